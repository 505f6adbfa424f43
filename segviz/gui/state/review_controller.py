"""Review decisions and ground-truth edits. Each is written to the log before it is displayed."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import numpy as np
from PyQt5.QtCore import QObject, pyqtSignal

from segviz.cache import compute_content_key
from segviz.config.scoring_settings import Selection
from segviz.datasets.file_change_detection import read_signature_with_sidecars
from segviz.datasets.review_decisions_and_edits import (
    PENDING,
    DecisionKind,
    LabelEdit,
    LogEntry,
    RedoEntry,
    Review,
    ReviewDecision,
    ReviewStep,
    UndoEntry,
)
from segviz.datasets.review_log import NO_REVIEW, ReviewLog, get_default_review_log_path
from segviz.evaluation.scene_evaluation import SceneEvaluation
from segviz.evaluation.subset_masks import compute_selection_mask
from segviz.evaluation.unedited_truth import get_unedited_evaluation
from segviz.gui.state.error_regions_controller import ErrorRegionsController
from segviz.gui.state.render_controller import RenderController
from segviz.gui.state.session import Session
from segviz.inspection.error_region_extraction import find_region_points
from segviz.inspection.error_region_ranking import ErrorRegion
from segviz.rendering.render_scene import RenderScene
from segviz.spatial.camera import to_vector
from segviz.utils.arrays import Array
from segviz.utils.errors import SegvizError
from segviz.utils.shared_constants import TRUTH
from segviz.utils.text_formatting import format_count

_REVIEW_QUEUE = "review"
_NOT_VISIBLE_MESSAGE = (
    "Nothing was changed because some points of this error region were not visible. "
    "Check them, and accept again."
)
type _PointSelector = Callable[[SceneEvaluation], Array]  # returns point indices in a full scene


class ReviewController(QObject):
    """Appends decisions, notes and label edits to the review log, with undo and redo."""

    changed = pyqtSignal()

    def __init__(
        self,
        session: Session,
        render_controller: RenderController,
        regions_controller: ErrorRegionsController,
    ) -> None:
        super().__init__(session)
        self._session = session
        self._render_controller = render_controller
        self._regions_controller = regions_controller
        self._review_log: ReviewLog | None = None
        self._source_revision: object = None
        self.note = ""  # of the current error region
        self._unsaved_note_decision: ReviewDecision | None = None
        self.target_class = 0  # the class index that the brush and the lasso assign
        self.source_class: int | None = None  # the class to relabel; None for all labeled points
        self._save_project: Callable[[], bool] = lambda: False
        session.scene_changed.connect(self._on_scene_changed)
        session.render_scene_changed.connect(self.changed)
        session.load_failed.connect(self.changed)
        regions_controller.about_to_leave_region.connect(self.save_note)
        regions_controller.region_selected.connect(self._load_region_note)
        regions_controller.set_reviewed_predicate(self.is_decided)

    @property
    def review(self) -> Review:
        return self._review_log.review if self._review_log else Review()

    @property
    def is_saving(self) -> bool:
        return self._session.jobs.is_queue_busy(_REVIEW_QUEUE)

    @property
    def can_decide(self) -> bool:
        """Whether the current error region can receive a decision.

        It is False during a save or a load, so that a shortcut cannot record a decision for a
        region that is not displayed yet.
        """
        session = self._session
        is_busy = self.is_saving or session.is_loading
        return (
            session.has_files
            and not is_busy
            and self._regions_controller.current_region is not None
        )

    def set_save_handler(self, save_project: Callable[[], bool]) -> None:
        """Set the function that saves an unsaved project and returns whether it succeeded."""
        self._save_project = save_project

    def set_target_class(self, class_index: int) -> None:
        """Set the class that the brush and the lasso assign."""
        self.target_class = class_index

    def set_source_class(self, class_index: int | None) -> None:
        """Restrict the brush and the lasso to one class; None means all labeled points."""
        self.source_class = class_index

    def get_decision(self, error_region: ErrorRegion | None) -> ReviewDecision | None:
        ranking = self._regions_controller.ranking
        return (
            ranking.find_review_decision(error_region, self.review)
            if ranking and error_region
            else None
        )

    def is_decided(self, error_region: ErrorRegion) -> bool:
        """Return whether `error_region` has a decision; a note alone does not count."""
        decision = self.get_decision(error_region)
        return decision is not None and decision.verdict != PENDING

    def record_decision(self, decision_kind: DecisionKind) -> None:
        """Record a decision for the current error region, and select the next one."""
        error_region = self._regions_controller.current_region
        if (
            error_region
            and self.can_decide
            and self._record_step("decision", self._create_decision(error_region, decision_kind))
        ):
            self._regions_controller.select_adjacent_region(1)

    def set_note(self, note_text: str) -> None:
        """Hold `note_text` as the current region's note until `save_note` or a decision."""
        self.note = note_text
        if error_region := self._regions_controller.current_region:
            saved_decision = self.get_decision(error_region) or self._create_decision(
                error_region, PENDING
            ).replace(note="")
            self._unsaved_note_decision = (
                None if saved_decision.note == note_text else saved_decision.replace(note=note_text)
            )

    def save_note(self) -> bool:
        """Append the unsaved note to the log. Return False if it remains unsaved."""
        decision = self._unsaved_note_decision
        self._unsaved_note_decision = (
            None  # a save dialog takes the focus, which calls this method again
        )
        if decision is not None and not self._record_step("note", decision):
            self._unsaved_note_decision = decision
        return self._unsaved_note_decision is None

    def autosave_note(self) -> None:
        """Save the note, unless that would first prompt the user to save the project."""
        if self._review_log is not None or self._session.project_path is not None:
            self.save_note()

    def relabel_current_region(self, class_index: int | None = None) -> None:
        """Relabel the current error region as `class_index`, and select the next one.

        If `class_index` is None, the predicted class is assigned, and only to the points for which
        a model predicted it. If some of the region's points are not visible, all of them are shown
        instead, and no label changes.
        """
        error_region = self._regions_controller.current_region
        if not (error_region and self.can_decide and self._ensure_log_open()):
            return

        def accept_if_visible(is_visible: bool) -> None:
            if is_visible:
                self._relabel_region(error_region, class_index)
            elif self._regions_controller.current_region is error_region:
                self._session.set_view(self._session.view.without_filters())
                self._regions_controller.select_region(error_region)
                self._session.report_error_message(_NOT_VISIBLE_MESSAGE)
            self.changed.emit()

        is_focused = self._regions_controller.is_focused(error_region)
        check_visibility = (
            self._render_controller.create_focus_visibility_check() if is_focused else lambda: False
        )
        self._session.jobs.start_job(
            _REVIEW_QUEUE,
            check_visibility,
            accept_if_visible,
            self._report_error,
            replace_existing=False,
        )
        self.changed.emit()

    def _relabel_region(self, error_region: ErrorRegion, class_index: int | None) -> None:
        registry = self._session.registry
        filter_model_name = self._regions_controller.filters.model
        decision = self._create_decision(error_region, "label")

        def select_indices(evaluation: SceneEvaluation) -> Array:
            point_indices = find_region_points(
                evaluation,
                registry,
                error_region.error_kind,
                error_region.first_row,
                error_region.link_distance,
            )
            if class_index is not None:
                return point_indices
            model_names = [filter_model_name] if filter_model_name else evaluation.models
            prediction_masks = [
                evaluation.scene.classes(model_name)[point_indices] == error_region.prediction
                for model_name in model_names
            ]
            return point_indices[np.any(prediction_masks, axis=0)]

        def record_label_edits(label_edits: list[LabelEdit]) -> None:
            if (
                self._record_step("accepted", decision, label_edits)
                and self._regions_controller.current_region is error_region
            ):
                self._regions_controller.select_adjacent_region(1)

        target_class = error_region.prediction if class_index is None else class_index
        all_class_indices = range(len(self._session.current_state.source.labels) + 1)
        self._start_relabel_job(
            lambda: {error_region.scene: select_indices},
            target_class,
            all_class_indices,
            record_label_edits,
        )

    def find_points_in_sphere(
        self, center: Array, radius: float, pane_index: int
    ) -> tuple[RenderScene, Array] | None:
        """Return the displayed scene, and the indices of its points within a sphere.

        Points that the pane `pane_index` hides are excluded. Return None if it is not prepared.
        """
        render_scene = self._render_controller.render_scene
        filter_visible_indices = self._render_controller.create_visible_point_filter(pane_index)
        if render_scene is None or filter_visible_indices is None:
            return None
        return render_scene, filter_visible_indices(
            render_scene.geometry.find_points_in_radius(center, radius)
        )

    def relabel_points(
        self, tool_name: str, render_scene: RenderScene, find_indices: Callable[[], Array]
    ) -> None:
        """Assign `target_class` to those of the given points that match `source_class`.

        `find_indices` runs on the worker thread, and returns ascending indices into `render_scene`.
        """

        def create_selectors() -> dict[str, _PointSelector]:
            return {
                scene_name: _create_constant_selector(point_indices)
                for scene_name, point_indices in render_scene.iter_rows_by_scene(find_indices())
            }

        def record_label_edits(label_edits: list[LabelEdit]) -> None:
            if label_edits:
                self._record_step(tool_name, None, label_edits)
            else:
                self._session.status_message_posted.emit("No matching points to relabel")

        source_classes = (
            range(len(render_scene.scene.labels))
            if self.source_class is None
            else [self.source_class]
        )
        self._start_relabel_job(
            create_selectors, self.target_class, source_classes, record_label_edits
        )

    def relabel_selection(self, selection: Selection, pane_index: int) -> None:
        """Relabel the points inside `selection` that the pane `pane_index` does not hide."""
        render_scene = self._render_controller.render_scene
        filter_visible_indices = self._render_controller.create_visible_point_filter(pane_index)
        if render_scene is not None and filter_visible_indices is not None:
            compute_inside_mask = partial(compute_selection_mask, selection, render_scene.scene)
            self.relabel_points(
                "lasso",
                render_scene,
                lambda: filter_visible_indices(np.flatnonzero(compute_inside_mask())),
            )

    def undo_edit(self) -> None:
        self._run_after_pending_saves(
            lambda: (
                self.review.steps
                and self._append_log_entry(UndoEntry(), self.review.steps[-1], "Undone")
            )
        )

    def redo_edit(self) -> None:
        self._run_after_pending_saves(
            lambda: (
                self.review.undone_steps
                and self._append_log_entry(RedoEntry(), self.review.undone_steps[-1], "Redone")
            )
        )

    def _run_after_pending_saves(self, callback: Callable[[], object]) -> None:
        if self.is_saving:
            self._session.jobs.start_job(
                _REVIEW_QUEUE, lambda: None, lambda _: callback(), replace_existing=False
            )
        else:
            callback()

    def _start_relabel_job(
        self,
        create_selectors: Callable[[], dict[str, _PointSelector]],
        target_class: int,
        source_classes: Sequence[int],
        record_label_edits: Callable[[list[LabelEdit]], None],
    ) -> None:
        """Start a job that finds the selected points, and pass the edits to `record_label_edits`.

        Only points in `source_classes` change. Their current classes are computed from the files
        and the log, since the displayed scene may not include the latest edits.
        """
        loaded_state = self._session.current_state
        assert loaded_state.source.validation_context is not None  # only files can be edited
        labels_and_mapping = (
            loaded_state.source.labels,
            loaded_state.source.validation_context.mappings[TRUTH],
        )

        def read_original_classes() -> list[tuple[str, Array, Array]]:
            selected_points_per_scene = []
            for scene_name, select_indices in create_selectors().items():
                evaluation = loaded_state.load_scene_evaluation(scene_name)
                point_indices = select_indices(evaluation)
                selected_points_per_scene.append(
                    (
                        scene_name,
                        point_indices,
                        get_unedited_evaluation(evaluation).scene.truth[point_indices],
                    )
                )
            return selected_points_per_scene

        def on_success(selected_points_per_scene: list[tuple[str, Array, Array]]) -> None:
            label_edits = []
            try:
                for scene_name, point_indices, original_classes in selected_points_per_scene:
                    current_classes = self.review.compute_edited_classes(
                        scene_name, point_indices, original_classes, *labels_and_mapping
                    )
                    if (
                        change_mask := np.isin(current_classes, source_classes)
                        & (current_classes != target_class)
                    ).any():
                        label_edits.append(
                            LabelEdit.from_row_indices(
                                scene_name,
                                point_indices[change_mask],
                                current_classes[change_mask],
                                target_class,
                                *labels_and_mapping,
                            )
                        )
            except SegvizError as error:
                self._report_error(error)
            else:
                record_label_edits(label_edits)
                self.changed.emit()

        on_error = self._report_error
        self._session.jobs.start_job(
            _REVIEW_QUEUE,
            read_original_classes,
            on_success,
            on_error,
            "Saving edit",
            replace_existing=False,
        )
        self.changed.emit()

    def _report_error(self, error: BaseException) -> None:
        self._session.report_error(error)
        self.changed.emit()

    def _create_decision(
        self, error_region: ErrorRegion, decision_kind: DecisionKind
    ) -> ReviewDecision:
        ranking = self._regions_controller.ranking
        assert ranking is not None
        true_class_name = ranking.labels.get_class_name(error_region.truth)
        bounding_box = to_vector(error_region.file_box[0]), to_vector(error_region.file_box[1])
        return ReviewDecision(
            error_region.scene,
            true_class_name,
            bounding_box,
            decision_kind,
            ranking.describe_region(error_region),
            self.note,
        )

    def _record_step(
        self, tool_name: str, decision: ReviewDecision | None, label_edits: Sequence[LabelEdit] = ()
    ) -> bool:
        """Append a step with the digests of its ground-truth files. Return True on success."""
        if not self._ensure_log_open():
            return False
        scene_names = {label_edit.scene for label_edit in label_edits} | (
            {decision.scene} if decision else set()
        )
        try:
            truth_digests = {
                scene_name: self._compute_truth_digest(scene_name)
                for scene_name in sorted(scene_names)
            }
        except (SegvizError, OSError) as error:
            self._session.report_error(error)
            return False
        timestamp = datetime.now(UTC).isoformat(timespec="seconds")
        review_step = ReviewStep(timestamp, tool_name, truth_digests, decision, tuple(label_edits))
        is_saved = self._append_log_entry(review_step, review_step, "Saved")
        if is_saved and decision is not None:
            self._unsaved_note_decision = None
        return is_saved

    def _append_log_entry(
        self, log_entry: LogEntry, review_step: ReviewStep, message_prefix: str
    ) -> bool:
        """Append `log_entry`, and apply it to the project. Return True on success.

        The status message describes `review_step`, and starts with `message_prefix`.
        """
        assert self._review_log is not None
        session = self._session
        try:
            self._review_log = self._review_log.append_entry(log_entry)
        except SegvizError as error:
            session.report_error(error)
            return False
        point_count_text = format_count(
            sum(label_edit.count for label_edit in review_step.changes), "point"
        )
        step_description = "note" if review_step.tool == "note" else "review decision"
        session.status_message_posted.emit(
            f"{message_prefix}: edit of {point_count_text}"
            if review_step.changes
            else f"{message_prefix}: {step_description}"
        )
        log_path = str(self._review_log.path)
        if review_step.changes or session.project.review != log_path:
            session.edit_project(lambda project: project.replace(review=log_path))
        self.changed.emit()
        return True

    def _compute_truth_digest(self, scene_name: str) -> str:
        """Return the digest of a scene's ground-truth file; raise if the file has changed."""
        loaded_state = self._session.current_state
        truth_file = loaded_state.source.scene_files[scene_name].truth
        if (
            read_signature_with_sidecars(truth_file, self._session.registry)
            != loaded_state.truth_signatures[scene_name]
        ):
            raise SegvizError(
                "has changed since it was opened; reload the files", source=truth_file
            )
        return compute_content_key(truth_file.path)

    def _ensure_log_open(self) -> bool:
        """Open or create the review log, and return whether it is available.

        The log is stored next to the project file, so an unsaved project must be saved first.
        """
        session = self._session
        if self._review_log is not None:
            return True
        if session.project.review == NO_REVIEW:
            session.report_error_message(
                f"Reviewing is disabled: the option review is {NO_REVIEW!r}."
            )
            return False
        if session.project_path is None and not self._save_project():
            return False
        assert session.project_path is not None
        try:
            self._review_log = ReviewLog.open_or_create(
                get_default_review_log_path(Path(session.project_path).resolve())
            )
        except SegvizError as error:
            session.report_error(error)
        return self._review_log is not None

    def _load_region_note(self) -> None:
        """Load the saved note of the newly selected error region."""
        regions_controller = self._regions_controller
        saved_decision = self.get_decision(
            regions_controller.listed_regions[regions_controller.current_index]
        )
        self.note = saved_decision.note if saved_decision else ""
        self._unsaved_note_decision = None
        self.changed.emit()

    def _on_scene_changed(self) -> None:
        """Adopt the log of reloaded files, unless an entry was appended during the reload."""
        source = self._session.current_state.source
        loaded_log = source.review_log
        is_different_log = loaded_log is not None and (
            self._review_log is None or loaded_log.path != self._review_log.path
        )
        is_loaded_log_outdated = self._review_log is not None and self._review_log.is_newer_than(
            loaded_log
        )
        if (
            source.revision is not self._source_revision or is_different_log
        ) and not is_loaded_log_outdated:
            self._review_log = loaded_log
        self._source_revision = source.revision
        class_count = len(source.labels)
        self.target_class = min(self.target_class, class_count)
        self.source_class = None if (self.source_class or 0) > class_count else self.source_class
        self.changed.emit()


def _create_constant_selector(point_indices: Array) -> _PointSelector:
    return lambda evaluation: point_indices
