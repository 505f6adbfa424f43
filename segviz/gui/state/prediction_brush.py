"""The what-if brush, which edits copies of predictions.

Edits to a copy affect neither the input files nor the set of hard points.
"""

from PyQt5.QtCore import QObject, pyqtSignal

from segviz.gui.state.render_controller import RenderController
from segviz.gui.state.scene_scores_controller import SceneScoresController
from segviz.gui.state.session import Session
from segviz.inspection.prediction_editing import (
    PREDICTION_PRESETS,
    EditedPrediction,
    PredictionEdit,
    create_preset_prediction,
)
from segviz.utils.arrays import Array
from segviz.utils.shared_constants import TRUTH
from segviz.utils.text_formatting import make_unique_name

TRUE_CLASS_INDEX = -1  # a `class_index` that assigns each point its ground-truth class


class PredictionBrush(QObject):
    """Applies strokes to the selected what-if copy, and updates its scores and panes."""

    changed = pyqtSignal()

    def __init__(
        self,
        session: Session,
        render_controller: RenderController,
        scores_controller: SceneScoresController,
    ) -> None:
        super().__init__(session)
        self._session = session
        self._render_controller = render_controller
        self._scores_controller = scores_controller
        self.selected_prediction_name = ""  # the name of the selected copy
        self.class_index = TRUE_CLASS_INDEX
        self.radius = 18.0  # in screen pixels
        session.scene_changed.connect(self._on_scene_changed)

    @property
    def edited_prediction(self) -> EditedPrediction | None:
        """The selected what-if copy, or None."""
        return (
            self._session.current_state.edited_predictions.get(self.selected_prediction_name)
            if self._session.loaded_state
            else None
        )

    def add_edited_prediction(self, source_name: str, is_preset: bool = False) -> None:
        """Add and select a copy of the model `source_name`, or of a preset if `is_preset`."""
        session = self._session
        scene = self._session.evaluation.scene
        base_name = PREDICTION_PRESETS[source_name].name if is_preset else f"{source_name} copy"
        edited_predictions = session.edited_predictions.get(scene.name, {})
        self.selected_prediction_name = make_unique_name(
            base_name, {TRUTH, *session.project.model_names, *edited_predictions}
        )
        class_indices = (
            create_preset_prediction(scene, source_name)
            if is_preset
            else scene.classes(source_name)
        )
        session.add_edited_prediction(
            self.selected_prediction_name, EditedPrediction(class_indices)
        )

    def remove_edited_prediction(self, prediction_name: str) -> None:
        self._session.remove_edited_prediction(prediction_name)

    def set_class_index(self, class_index: int) -> None:
        """Set the class to paint, or `TRUE_CLASS_INDEX`."""
        self.class_index = class_index

    def set_radius(self, radius_pixels: float) -> None:
        """Set the brush's radius, in pixels."""
        self.radius = radius_pixels

    def select_prediction(self, model_name: str) -> None:
        """Select `model_name` if it is a what-if copy; any other name is ignored."""
        if (
            model_name in self._session.current_state.edited_predictions
            and model_name != self.selected_prediction_name
        ):
            self.selected_prediction_name = model_name
            self.changed.emit()

    def paint_sphere(self, center: Array, radius: float, pane_index: int) -> None:
        """Paint the points within `radius` of `center`, in world units.

        Occluded points are included. Points that the filters of pane `pane_index` hide are not.
        """
        render_scene = self._session.current_state.render_scene
        filter_visible_indices = self._render_controller.create_visible_point_filter(pane_index)
        is_scene_drawn = (
            self._render_controller.render_scene is not None
            and self._render_controller.render_scene.geometry is render_scene.geometry
        )
        if self.edited_prediction is None or filter_visible_indices is None or not is_scene_drawn:
            return
        point_indices = filter_visible_indices(
            render_scene.geometry.find_points_in_radius(center, radius)
        )
        self._propagate_edits(
            self.edited_prediction.paint_points(
                point_indices,
                render_scene.scene.truth[point_indices]
                if self.class_index == TRUE_CLASS_INDEX
                else self.class_index,
            )
        )

    def end_stroke(self) -> None:
        """Complete the undo step, and recompute the scores that are not pointwise."""
        if self.edited_prediction is not None:
            self.edited_prediction.end_stroke()
        self._scores_controller.finish_stroke()
        self.changed.emit()

    def undo_edit(self) -> None:
        self._propagate_edits(self.edited_prediction.undo() if self.edited_prediction else [])
        self.end_stroke()

    def redo_edit(self) -> None:
        self._propagate_edits(self.edited_prediction.redo() if self.edited_prediction else [])
        self.end_stroke()

    def _propagate_edits(self, edits: list[PredictionEdit]) -> None:
        """Update the cached evaluation, the pointwise scores and the panes after `edits`."""
        if edits:
            self._session.invalidate_edited_prediction(self.selected_prediction_name)
            self._scores_controller.apply_edits(self.selected_prediction_name, edits)
            self._render_controller.request_pane_refresh()

    def _on_scene_changed(self) -> None:
        edited_predictions = self._session.current_state.edited_predictions
        self.selected_prediction_name = (
            self.selected_prediction_name
            if self.selected_prediction_name in edited_predictions
            else next(iter(edited_predictions), "")
        )
        self.class_index = (
            self.class_index
            if self.class_index <= len(self._session.evaluation.scene.labels)
            else TRUE_CLASS_INDEX
        )
        self.changed.emit()
