"""The container of a window's state objects, which is passed to each widget."""

import numpy as np
from PyQt5.QtCore import QObject, QPointF, pyqtSignal

from segviz.config.scoring_settings import Selection
from segviz.evaluation.extension_prerequisites import find_unmet_prerequisite
from segviz.evaluation.subset_masks import collect_available_subsets
from segviz.gui.state.camera_animation import CameraAnimation
from segviz.gui.state.dataset_evaluation_controller import DatasetEvaluationController
from segviz.gui.state.error_regions_controller import ErrorRegionsController
from segviz.gui.state.lod_controller import LodController
from segviz.gui.state.point_picker import PICK_QUEUE, PointPicker
from segviz.gui.state.prediction_brush import PredictionBrush
from segviz.gui.state.render_controller import RenderController
from segviz.gui.state.review_controller import ReviewController
from segviz.gui.state.scan_sequence_controller import ScanSequenceController
from segviz.gui.state.scene_scores_controller import SceneScoresController
from segviz.gui.state.session import Session
from segviz.plugin.extension_types import Subset
from segviz.plugin.registry import Registry
from segviz.rendering.camera_framing import fit_close_up_camera, sample_framing_points
from segviz.rendering.view_state import Focus
from segviz.utils.arrays import Array
from segviz.utils.shared_constants import ALL_POINTS_SUBSET, TRUTH
from segviz.utils.text_formatting import format_count


class WindowContext(QObject):
    """Owns a window's models and controllers, and the operations that involve several."""

    overlay_changed = pyqtSignal()  # the crosshair or a tool's overlay needs repainting
    subset_selected = pyqtSignal(str)  # the name of the subset that the tables should show

    def __init__(self, registry: Registry, parent: QObject) -> None:
        super().__init__(parent)
        self.session = session = Session(registry, self)
        self.render_controller = RenderController(session)
        self.point_picker = PointPicker(session, self.render_controller)
        self.dataset_evaluation = DatasetEvaluationController(session, self.render_controller)
        self.scene_scores = SceneScoresController(
            session, self.render_controller, self.dataset_evaluation
        )
        self.brush = PredictionBrush(session, self.render_controller, self.scene_scores)
        self.camera_animation = CameraAnimation(session, self.render_controller)
        self.lod_controller = LodController(
            session, self.render_controller, self.dataset_evaluation
        )
        self.sequence_controller = ScanSequenceController(session, self.render_controller)
        self.error_regions = ErrorRegionsController(
            session, self.dataset_evaluation, self.camera_animation
        )
        self.review_controller = ReviewController(
            session, self.render_controller, self.error_regions
        )
        self.cursor_position: QPointF | None = None
        self.hovered_pane_index = 0
        self.has_slow_job = False  # whether the status bar shows a job's progress
        self._new_selection_name = ""
        self.brush.changed.connect(self.overlay_changed)
        session.scene_changed.connect(self._select_new_subset)

    @property
    def is_idle(self) -> bool:
        """Whether no job, camera movement or playback is in progress."""
        is_moving = (
            self.camera_animation.is_running
            or self.render_controller.is_idle_timer_active
            or self.sequence_controller.is_playing
        )
        return not (self.session.jobs.active_jobs or is_moving)

    def get_applicable_subsets(self) -> dict[str, Subset]:
        """Return the subsets whose prerequisites the scene and the models meet."""
        evaluation = self.session.evaluation
        subsets_by_name = collect_available_subsets(self.session.registry, evaluation.settings)
        return {
            subset_name: subset
            for subset_name, subset in subsets_by_name.items()
            if not find_unmet_prerequisite(subset, evaluation, TRUTH)
        }

    def list_subset_choices(self) -> list[tuple[str, str]]:
        return [
            (ALL_POINTS_SUBSET, "All points"),
            *(
                (subset_name, subset.title)
                for subset_name, subset in self.get_applicable_subsets().items()
            ),
        ]

    def set_cursor_position(self, position: QPointF | None, pane_index: int | None = None) -> None:
        """Set the cursor's position, and `hovered_pane_index` unless `pane_index` is None."""
        self.cursor_position = position
        if pane_index is not None:
            self.hovered_pane_index = pane_index
        self.overlay_changed.emit()

    def set_has_slow_job(self, has_slow_job: bool) -> None:
        """Set whether a job has run long enough for the panes to display its status."""
        if has_slow_job != self.has_slow_job:
            self.has_slow_job = has_slow_job
            self.overlay_changed.emit()

    def add_selection(self, selection: Selection) -> None:
        """Add `selection` to the project as a subset, and show it in the panes and tables."""
        self._new_selection_name = selection.name
        self.session.edit_project(
            lambda project: project.with_settings(regions=(*project.settings.regions, selection)),
            update_view=lambda view: view.replace(only=selection.name),
        )

    def remove_selection(self, selection_name: str) -> None:
        self.session.edit_project(
            lambda project: project.with_settings(
                regions=tuple(
                    selection
                    for selection in project.settings.regions
                    if selection.name != selection_name
                ),
                subsets=tuple(
                    subset_name
                    for subset_name in project.settings.subsets
                    if subset_name != selection_name
                ),
            )
        )

    def isolate_points(
        self, focus: Focus, scene_name: str = "", force_camera_move: bool = False
    ) -> None:
        """Isolate the points of `focus`, first opening `scene_name` if it is another scene.

        The camera moves to the points if they are hard to see, or if `force_camera_move` is true.
        """
        session = self.session
        if session.current_state.is_survey and not scene_name:
            session.change_view(focus=focus)
            overview_camera = session.camera.fit_to_points(
                session.render_scene.geometry.framing_points, session.pane_aspect
            )
            self.camera_animation.animate_to_camera(overview_camera)
            return
        if scene_name not in ("", session.view.scene):
            session.edit_workspace(
                scene_name=scene_name,
                on_loaded=lambda: self.isolate_points(focus, force_camera_move=force_camera_move),
            )
            return
        render_scene = self.session.render_scene
        session.change_view(focus=focus)

        def find_focused_points() -> tuple[int, Array | None]:
            point_indices = np.flatnonzero(render_scene.compute_focus_mask(focus))
            if not len(point_indices):
                return 0, None
            return len(point_indices), sample_framing_points(render_scene.scene, point_indices)

        def on_success(count_and_points: tuple[int, Array | None]) -> None:
            point_count, framing_points = count_and_points
            if (
                session.view.focus != focus
                or session.render_scene.geometry is not render_scene.geometry
            ):
                return
            if framing_points is None:
                session.change_view(focus=None)
                session.status_message_posted.emit(
                    f"No matching points in this scene: {focus.title}"
                )
                return
            session.status_message_posted.emit(
                f"{format_count(point_count, 'point')} in {render_scene.scene.name}"
            )
            self._fit_camera_if_needed(framing_points, force_camera_move)

        def on_error(error: BaseException) -> None:
            if session.view.focus == focus:
                session.change_view(focus=None)
            session.report_error(error)

        session.jobs.start_job(
            PICK_QUEUE, find_focused_points, on_success, on_error, "Finding points"
        )

    def _fit_camera_if_needed(self, points: Array, force_camera_move: bool) -> None:
        """Fit the camera to `points` if most are out of view or they cover little of it."""
        camera = self.session.camera
        aspect_ratio = self.session.pane_aspect
        target_camera = fit_close_up_camera(camera, points, aspect_ratio, 0)
        viewport_size = (round(1000 * aspect_ratio), 1000)
        pixel_positions = camera.create_projection(*viewport_size).project_points(points)
        visible_fraction = (
            ((pixel_positions >= 0) & (pixel_positions <= viewport_size)).all(axis=1).mean()
        )
        if force_camera_move or visible_fraction < 0.5 or target_camera.span < camera.span / 2:
            overview_camera = camera.fit_to_points(
                self.session.render_scene.geometry.framing_points, aspect_ratio
            )
            target_camera = target_camera.replace(
                span=max(target_camera.span, overview_camera.span / 12)
            )
            self.camera_animation.animate_to_camera(
                overview_camera if target_camera.span > overview_camera.span else target_camera
            )

    def _select_new_subset(self) -> None:
        """Select the subset from `add_selection` in the tables, once it has been loaded."""
        subset_name = self._new_selection_name
        self._new_selection_name = ""
        if subset_name in self.get_applicable_subsets():
            self.subset_selected.emit(subset_name)
