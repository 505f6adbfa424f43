"""An editable copy of a prediction, with presets, undo and redo."""

from typing import NamedTuple

import numpy as np

from segviz.core.scene import Scene
from segviz.utils.arrays import Array, as_read_only, count_values


class PredictionPreset(NamedTuple):
    """The model name and menu title of an initial prediction for editing."""

    name: str
    title: str


PREDICTION_PRESETS = {
    "blank": PredictionPreset("blank", "Blank"),
    "majority": PredictionPreset("majority", "Majority class everywhere"),
    "all-but-two": PredictionPreset(
        "all but two", "Correct except for the two most frequent classes"
    ),
}


class PredictionEdit(NamedTuple):
    """A change to the predicted class indices of some points."""

    indices: Array
    old_classes: Array
    new_classes: Array

    def to_inverse(self) -> PredictionEdit:
        return PredictionEdit(self.indices, self.new_classes, self.old_classes)


def create_preset_prediction(scene: Scene, preset_name: str) -> Array:
    """Return the (N,) class indices of `PREDICTION_PRESETS[preset_name]` for `scene`."""
    class_count = len(scene.labels)
    classes_by_frequency = np.argsort(
        -count_values(scene.truth, class_count + 1, scene.weights)[:class_count], kind="stable"
    )
    if preset_name == "all-but-two":  # swap the two most frequent classes
        lookup_table = np.arange(class_count + 1, dtype=scene.truth.dtype)
        lookup_table[classes_by_frequency[:2]] = classes_by_frequency[:2][::-1]
        return lookup_table[scene.truth]
    return np.full_like(
        scene.truth, classes_by_frequency[0] if preset_name == "majority" else class_count
    )


class EditedPrediction:
    """Editable class indices, with undo and redo by brush stroke."""

    def __init__(self, classes: Array) -> None:
        self._classes = classes.copy()
        self.classes = as_read_only(self._classes)
        self._undo_stack: list[list[PredictionEdit]] = []
        self._redo_stack: list[list[PredictionEdit]] = []
        self._is_in_stroke = False
        self.is_saved = True

    def paint_points(
        self, point_indices: Array, class_indices: Array | int
    ) -> list[PredictionEdit]:
        """Assign `class_indices` to `point_indices` in the current stroke, and return the edits."""
        old_classes = self._classes[point_indices]
        new_classes = np.broadcast_to(class_indices, old_classes.shape).astype(old_classes.dtype)
        if not (is_changed := old_classes != new_classes).any():
            return []
        if not self._is_in_stroke:
            self._undo_stack.append([])
            self._redo_stack = []
            self._is_in_stroke = True
        edit = PredictionEdit(
            point_indices[is_changed], old_classes[is_changed], new_classes[is_changed]
        )
        self._undo_stack[-1].append(edit)
        return self._apply_edits([edit])

    def end_stroke(self) -> None:
        self._is_in_stroke = False

    def undo(self) -> list[PredictionEdit]:
        self.end_stroke()
        if not self._undo_stack:
            return []
        self._redo_stack.append(self._undo_stack.pop())
        return self._apply_edits([edit.to_inverse() for edit in reversed(self._redo_stack[-1])])

    def redo(self) -> list[PredictionEdit]:
        if not self._redo_stack:
            return []
        self._undo_stack.append(self._redo_stack.pop())
        return self._apply_edits(self._undo_stack[-1])

    def _apply_edits(self, edits: list[PredictionEdit]) -> list[PredictionEdit]:
        for edit in edits:
            self._classes[edit.indices] = edit.new_classes
        self.is_saved = False
        return edits
