"""The state of the Error regions tab: the ranked list, its filters and the current region."""

import operator
from collections.abc import Callable, Set
from typing import NamedTuple

from PyQt5.QtCore import QObject, pyqtSignal

from segviz.core.labels.label_set import NO_LABEL
from segviz.evaluation.extension_prerequisites import find_unmet_prerequisite
from segviz.gui.state.async_result import AsyncResult, Failed, Ready, get_ready_value
from segviz.gui.state.cached_job import CachedJob
from segviz.gui.state.camera_animation import CameraAnimation
from segviz.gui.state.dataset_evaluation_controller import DatasetEvaluationController
from segviz.gui.state.session import Session
from segviz.inspection.error_region_extraction import (
    ErrorRegionExtractor,
    decode_error_message,
    get_error_kinds,
)
from segviz.inspection.error_region_ranking import (
    DEFAULT_MAX_REGIONS,
    ErrorRegion,
    ErrorRegionRanking,
)
from segviz.inspection.metric_point_masks import ERROR_REGION_METRIC
from segviz.plugin.extension_types import Subset
from segviz.rendering.camera_framing import create_standard_camera, fit_camera_to_error_region
from segviz.rendering.render_scene import compute_slab_mask
from segviz.rendering.view_state import Focus, View
from segviz.spatial.box_projection import get_box_corners
from segviz.utils.errors import SegvizError
from segviz.utils.shared_constants import ALL_POINTS_SUBSET, TRUTH

type _RankingsByErrorKind = dict[str, Ready[ErrorRegionRanking] | Failed]  # by error kind


class ErrorRegionFilters(NamedTuple):
    """Restricts the list to an error kind, a model and a class. None matches any."""

    error_kind: str = ALL_POINTS_SUBSET
    model: str | None = None
    class_index: int | None = None


class ErrorRegionsController(QObject):
    """Ranks the error regions of the current scope, and navigates between them."""

    changed = pyqtSignal()
    about_to_leave_region = pyqtSignal()  # emitted before another region becomes current
    region_selected = pyqtSignal()

    def __init__(
        self,
        session: Session,
        dataset_controller: DatasetEvaluationController,
        camera_animation: CameraAnimation,
    ) -> None:
        super().__init__(session)
        self._session = session
        self._dataset_controller = dataset_controller
        self._camera_animation = camera_animation
        self.filters = ErrorRegionFilters()
        self.ranking_result: AsyncResult[ErrorRegionRanking] | None = None
        self.listed_regions: list[ErrorRegion] = []
        self._is_reviewed: Callable[[ErrorRegion], bool] = lambda error_region: False
        self._current_region_key: object = None  # the key of the current error region
        self._scene_ranking_job: CachedJob[str, _RankingsByErrorKind] = CachedJob(
            session.jobs,
            "error-regions",
            "Finding error regions",
            self._create_ranking_function,
            operator.or_,
            lambda _: self.refresh_list(),
        )
        self._ranked_scene_name: str | None = None  # the scene that `_scene_ranking_job` ranks
        self._project_key: object = None  # the source revision and the project that it ranks
        self._list_inputs: tuple[ErrorRegionRanking | None, ErrorRegionFilters] | None = None
        self._has_pending_navigation = False
        session.scene_changed.connect(self._on_scene_changed)

    @property
    def ranking(self) -> ErrorRegionRanking | None:
        return get_ready_value(self.ranking_result)

    @property
    def current_index(self) -> int:
        """The index of the current error region in `listed_regions`, or -1."""
        region_keys = [error_region.key for error_region in self.listed_regions]
        return (
            region_keys.index(self._current_region_key)
            if self._current_region_key in region_keys
            else -1
        )

    @property
    def current_region(self) -> ErrorRegion | None:
        """The current entry of `listed_regions`; None if its scene is not displayed."""
        session = self._session
        error_region = self.listed_regions[self.current_index] if self.current_index >= 0 else None
        is_displayed = error_region and (
            session.current_state.is_survey or session.render_scene.scene.name == error_region.scene
        )
        return error_region if is_displayed else None

    def set_reviewed_predicate(self, is_reviewed: Callable[[ErrorRegion], bool]) -> None:
        """Set the predicate for the regions to skip when the first region is selected."""
        self._is_reviewed = is_reviewed

    def set_filters(self, filters: ErrorRegionFilters) -> None:
        self.filters = filters
        self.clear_failures()
        self.refresh_list()

    def clear_failures(self) -> None:
        """Clear errors and cancellations, so that the next `refresh_list` starts a job."""
        self._scene_ranking_job.clear_failures()
        self._dataset_controller.clear_failures()

    def refresh_list(self) -> None:
        """List the cached error regions, or start the job that computes them."""
        error_kind, model_name, class_index = self.filters
        self.ranking_result = self._request_ranking(error_kind)
        previous_inputs = self._list_inputs or (None, None)
        if self.ranking is not previous_inputs[0] or self.filters != previous_inputs[1]:
            self._list_inputs = self.ranking, self.filters
            class_indices = [] if class_index is None else [class_index]
            self.listed_regions = (
                self.ranking.list_top_regions(DEFAULT_MAX_REGIONS, model_name, class_indices)
                if self.ranking
                else []
            )
        self._update_focus_title()
        self.changed.emit()
        if self._has_pending_navigation and self.ranking is not None:
            self.select_adjacent_region(1)

    def select_adjacent_region(self, row_offset: int) -> None:
        """Select the error region `row_offset` rows from the current one.

        If the ranking is not ready, the step is deferred until it is.
        """
        self._has_pending_navigation = self.ranking is None
        region_index = self.current_index + row_offset
        if self.current_index < 0:  # resume the review at the first undecided region
            region_index = next(
                (
                    row_index
                    for row_index, error_region in enumerate(self.listed_regions)
                    if not self._is_reviewed(error_region)
                ),
                0,
            )
        if 0 <= region_index < len(self.listed_regions):
            self.select_region(self.listed_regions[region_index])

    def select_region(self, error_region: ErrorRegion) -> None:
        """Isolate `error_region` and move the camera to it, opening its scene if necessary."""
        session = self._session
        focus = self._create_focus(error_region)

        def show_region() -> None:
            view = self._create_view_showing_region(error_region)
            camera = session.camera
            if session.view.section and not view.section:  # reset the cross-section's side view
                camera = create_standard_camera(session.render_scene.scene, up=view.up)
            session.set_view(view.replace(focus=focus))
            self._camera_animation.start_animation(
                lambda: fit_camera_to_error_region(camera, error_region, session.pane_aspect)
            )

        self.about_to_leave_region.emit()
        self._current_region_key = error_region.key
        self.region_selected.emit()
        is_survey = session.current_state.is_survey
        is_scene_open = (
            is_survey or error_region.scene == session.view.scene == session.render_scene.scene.name
        )
        if is_scene_open and not session.is_loading:
            show_region()
        else:
            session.edit_workspace(
                scene_name=session.requested_scene if is_survey else error_region.scene,
                on_loaded=show_region,
            )

    def is_focused(self, error_region: ErrorRegion) -> bool:
        """Return whether the view isolates the points of `error_region`."""
        focus = self._session.view.focus
        return (
            focus is not None and (focus.scene, focus.subset, *focus.cell[:1]) == error_region.key
        )

    def _create_view_showing_region(self, error_region: ErrorRegion) -> View:
        """Return the view without the filters that could hide a point of `error_region`."""
        view = self._session.view
        unfiltered_view = view.without_filters()
        box_corners = get_box_corners(*error_region.box)
        if not compute_slab_mask(box_corners, unfiltered_view.heights, view.section).all():
            view = view.replace(section=None)
        if not compute_slab_mask(box_corners, view.heights, None).all():
            view = view.replace(heights=unfiltered_view.heights)
        class_ids = (*self._session.evaluation.scene.labels.ids, NO_LABEL)
        region_class_ids = class_ids[error_region.truth], class_ids[error_region.prediction]
        hidden_class_ids = tuple(
            class_id for class_id in view.hidden if class_id not in region_class_ids
        )
        return view.replace(
            hidden=hidden_class_ids,
            only=view.only if view.only == error_region.error_kind else ALL_POINTS_SUBSET,
        )

    def _create_focus(self, error_region: ErrorRegion) -> Focus:
        assert self.ranking is not None
        region_locator = error_region.first_row, error_region.link_distance
        return Focus(
            "",
            ERROR_REGION_METRIC,
            "",
            error_region.error_kind,
            region_locator,
            self.ranking.describe_region(error_region),
            error_region.scene,
        )

    def _update_focus_title(self) -> None:
        """Refresh the focus's title, since a region's predicted class depends on the filters."""
        error_region = self.current_region
        if error_region and self.is_focused(error_region):
            self._session.change_view(focus=self._create_focus(error_region))

    def _request_ranking(self, error_kind: str) -> AsyncResult[ErrorRegionRanking]:
        if self._session.is_dataset_scope:
            return self._dataset_controller.request_ranking(error_kind)
        rankings_result = self._scene_ranking_job.request_result({error_kind})
        return (
            rankings_result.value[error_kind]
            if isinstance(rankings_result, Ready)
            else rankings_result
        )

    def _create_ranking_function(self, error_kinds: Set[str]) -> Callable[[], _RankingsByErrorKind]:
        """Return a function that ranks the open scene's error regions for each of `error_kinds`."""
        registry = self._session.registry
        evaluation = self._session.evaluation
        scene = evaluation.scene

        def compute_ranking(error_kind: str) -> Ready[ErrorRegionRanking] | Failed:
            artifact = ErrorRegionExtractor(registry, error_kind)(evaluation, len(scene))
            if error_message := decode_error_message(artifact):
                return Failed(SegvizError(error_message))
            empty_ranking = ErrorRegionRanking(
                error_kind, DEFAULT_MAX_REGIONS, [scene.name], evaluation.models, scene.labels
            )
            return Ready(empty_ranking.with_scene(0, artifact))

        return lambda: {error_kind: compute_ranking(error_kind) for error_kind in error_kinds}

    def _on_scene_changed(self) -> None:
        """Invalidate stale rankings, and reset the filters if they no longer apply."""
        loaded_state = self._session.current_state
        compared_project = loaded_state.workspace.compared_project.replace(review="")
        project_key = loaded_state.source.revision, compared_project
        has_project_changed = project_key != self._project_key
        if has_project_changed:  # class indices and models may have changed
            self.listed_regions = []
            self.ranking_result = None
            self._list_inputs = None
        if has_project_changed or loaded_state.source_scene.name != self._ranked_scene_name:
            self._scene_ranking_job.invalidate_keys()
            self._ranked_scene_name = loaded_state.source_scene.name
            self._project_key = project_key
        error_kind, model_name, class_index = self.filters
        evaluation = self._session.evaluation
        is_filter_invalid = (
            model_name not in (None, *evaluation.models)
            or (class_index or 0) >= evaluation.class_count
        )
        if is_filter_invalid or error_kind not in (
            ALL_POINTS_SUBSET,
            *self.get_applicable_error_kinds(),
        ):
            self.filters = ErrorRegionFilters()

    def get_applicable_error_kinds(self) -> dict[str, Subset]:
        """Return the error kinds whose prerequisites the scene and the models meet."""
        evaluation = self._session.evaluation
        error_kinds = get_error_kinds(self._session.registry)
        return {
            error_kind_name: error_kind
            for error_kind_name, error_kind in error_kinds.items()
            if not find_unmet_prerequisite(error_kind, evaluation, TRUTH)
        }
