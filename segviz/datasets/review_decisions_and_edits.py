"""Review decisions, ground truth edits, and their undo history."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from msgspec import field

from segviz.core.labels.label_set import NO_LABEL, LabelSet
from segviz.core.labels.mappings import LabelMapping, list_file_ids
from segviz.core.points_and_meshes import MAX_POINTS
from segviz.utils.arrays import Array, as_read_only
from segviz.utils.errors import SegvizError
from segviz.utils.serialization import Record
from segviz.utils.text_formatting import format_count

DecisionKind = Literal["model", "label", "unsure", "pending"]
PENDING: DecisionKind = "pending"  # an error region that has a note but no review decision
DECISION_TITLES: dict[DecisionKind, str] = {
    "model": "Model's error",
    "label": "Label's error",
    "unsure": "Unsure",
    PENDING: "Undecided",
}
REVIEW_BIAS_CAVEAT = "only the models' error regions were reviewed, which favors the models"
Position = tuple[float, float, float]
_MIN_REGION_OVERLAP = 0.6  # intersection over union of two boxes, along each axis
_ROW_INDEX_DTYPE = np.dtype("<u4")


class LabelEdit(Record, frozen=True):
    """A change of the ground truth class of some points in one scene.

    The attribute names are the keys of the log.

    Attributes:
        to: The new class as an id of the ground truth file, so it is independent of the label set.
        name: The name of the new class at the time of the edit.
        count: The number of edited points.
        gaps: The differences between ascending row indices, as zlib-compressed little-endian
            uint32.
        were: The number of edited points by previous class name.
    """

    scene: str
    to: int
    name: str
    count: int
    gaps: bytes
    were: dict[str, int]

    @classmethod
    def from_row_indices(
        cls,
        scene_name: str,
        row_indices: Array,
        previous_classes: Array,
        new_class_index: int,
        labels: LabelSet,
        mapping: LabelMapping,
    ) -> LabelEdit:
        """Return the edit that assigns `new_class_index` to a scene's ascending `row_indices`.

        `previous_classes` holds the class index of each row before the edit.
        """
        class_names = [*labels.names, "Unlabelled"]
        file_ids = (
            list_file_ids(labels, mapping, new_class_index)
            if new_class_index < len(labels)
            else [NO_LABEL]
        )
        if not file_ids:
            raise SegvizError(
                f"the ground truth's label mapping has no id for {class_names[new_class_index]}"
            )
        class_indices, point_counts = np.unique(previous_classes, return_counts=True)
        previous_class_counts = {
            class_names[class_index]: point_count
            for class_index, point_count in zip(class_indices, point_counts.tolist(), strict=True)
        }
        compressed_row_deltas = zlib.compress(
            np.diff(row_indices, prepend=0).astype(_ROW_INDEX_DTYPE).tobytes()
        )
        return cls(
            scene_name,
            file_ids[0],
            class_names[new_class_index],
            len(row_indices),
            compressed_row_deltas,
            previous_class_counts,
        )

    @property
    def row_indices(self) -> Array:
        """The ascending indices of the edited rows."""
        byte_count = min(max(self.count, 0), MAX_POINTS) * _ROW_INDEX_DTYPE.itemsize
        try:
            delta_bytes = zlib.decompressobj().decompress(self.gaps, byte_count + 1)
        except zlib.error:
            delta_bytes = b""
        if not byte_count or len(delta_bytes) != byte_count:
            raise SegvizError(f"an edit of {self.scene} is corrupt")
        return np.frombuffer(delta_bytes, _ROW_INDEX_DTYPE).cumsum(dtype=np.int64)

    def get_class_index(self, labels: LabelSet, mapping: LabelMapping) -> int:
        """Return the index of the new class in `labels`, or `len(labels)` for unlabeled."""
        class_index = mapping.build_class_lookup(labels).get(self.to)
        if class_index is None and not labels.ignore_others:
            raise SegvizError(
                f"an edit assigns the id {self.to} ({self.name}), which is not in {labels.name}"
            )
        return len(labels) if class_index is None else class_index


class ReviewDecision(Record, frozen=True):
    """The review decision on one error region. The attribute names are the keys of the log."""

    scene: str
    truth: str  # the name of the true class
    box: tuple[Position, Position]  # minimum and maximum corner, in the file's coordinates
    verdict: DecisionKind
    place: str  # a description of the error region
    note: str = ""

    def matches_region(self, scene_name: str, true_class_name: str, region_box: Array) -> bool:
        """Return whether this decision applies to the error region with the bounding `region_box`.

        The boxes need only overlap, because a region varies slightly with the models and filters.
        """
        if (scene_name, true_class_name) != (self.scene, self.truth):
            return False
        decision_box = np.array(self.box)
        intersection_size = np.minimum(decision_box[1], region_box[1]) - np.maximum(
            decision_box[0], region_box[0]
        )
        union_size = np.maximum(decision_box[1], region_box[1]) - np.minimum(
            decision_box[0], region_box[0]
        )
        return bool((intersection_size >= _MIN_REGION_OVERLAP * union_size).all())


class ReviewStep(Record, frozen=True, tag="step", tag_field="do"):
    """The effect of one key press or brush stroke, which is undone as a unit."""

    time: str  # ISO 8601
    tool: str
    truths: dict[str, str]  # the BLAKE3 digest of the ground truth file, by scene name
    decision: ReviewDecision | None = None
    changes: tuple[LabelEdit, ...] = field(default_factory=tuple)


class UndoEntry(Record, frozen=True, tag="undo", tag_field="do"):
    """A log entry that undoes the last active step."""


class RedoEntry(Record, frozen=True, tag="redo", tag_field="do"):
    """A log entry that restores the most recently undone step."""


LogEntry = ReviewStep | UndoEntry | RedoEntry


class SceneEdits(NamedTuple):
    """The merged edits of one scene's ground truth."""

    row_indices: Array  # ascending
    class_indices: Array  # the new class index of each row

    def compute_edited_truth(self, truth: Array) -> Array:
        """Return a read-only copy of the class indices `truth`, with the edits applied."""
        if self.row_indices[-1] >= len(truth):
            raise SegvizError(
                f"has {len(truth):,} labels, but its review edits row {self.row_indices[-1]:,}"
            )
        edited_truth = truth.copy()
        edited_truth[self.row_indices] = self.class_indices
        return as_read_only(edited_truth)


@dataclass(frozen=True)
class Review:
    """The state of a review: its active steps, and those that can be redone."""

    steps: tuple[ReviewStep, ...] = ()  # the active steps, oldest first
    undone_steps: tuple[ReviewStep, ...] = ()  # the last is the next to redo

    @classmethod
    def from_entries(cls, entries: Sequence[LogEntry]) -> Review:
        """Return the state that results from replaying the log `entries`."""
        steps: list[ReviewStep] = []
        undone_steps: list[ReviewStep] = []
        for entry in entries:
            if isinstance(entry, ReviewStep):
                steps.append(entry)
                undone_steps.clear()
            elif isinstance(entry, UndoEntry) and steps:
                undone_steps.append(steps.pop())
            elif isinstance(entry, RedoEntry) and undone_steps:
                steps.append(undone_steps.pop())
        return cls(tuple(steps), tuple(undone_steps))

    @cached_property
    def decisions(self) -> list[ReviewDecision]:
        """The latest decision on each error region."""
        all_decisions = filter(None, (step.decision for step in self.steps))
        return list(
            {
                (decision.scene, decision.truth, decision.box): decision
                for decision in all_decisions
            }.values()
        )

    def find_decision(
        self, scene_name: str, true_class_name: str, region_box: Array
    ) -> ReviewDecision | None:
        """Return the latest decision that matches an error region, or None."""
        reversed_decisions = filter(None, (step.decision for step in reversed(self.steps)))
        return next(
            (
                decision
                for decision in reversed_decisions
                if decision.matches_region(scene_name, true_class_name, region_box)
            ),
            None,
        )

    @cached_property
    def edits_by_scene(self) -> dict[str, list[LabelEdit]]:
        """The label edits by scene name, oldest first."""
        edits_by_scene: dict[str, list[LabelEdit]] = {}
        for step in self.steps:
            for edit in step.changes:
                edits_by_scene.setdefault(edit.scene, []).append(edit)
        return edits_by_scene

    def filter_by_scene(self, scene_name: str) -> Review:
        matching_steps = (step for step in self.steps if scene_name in step.truths)
        scene_steps = (
            step.replace(changes=tuple(edit for edit in step.changes if edit.scene == scene_name))
            for step in matching_steps
        )
        return Review(tuple(scene_steps))

    def merge_edits(self, scene_name: str, labels: LabelSet, mapping: LabelMapping) -> SceneEdits:
        """Return a scene's edits as one. Where edits overlap, the latest takes precedence."""
        reversed_edits = self.edits_by_scene[scene_name][::-1]
        row_indices = np.concatenate([edit.row_indices for edit in reversed_edits])
        class_indices = [edit.get_class_index(labels, mapping) for edit in reversed_edits]
        class_index_per_row = np.repeat(class_indices, [edit.count for edit in reversed_edits])
        row_indices, first_indices = np.unique(row_indices, return_index=True)
        return SceneEdits(row_indices, class_index_per_row[first_indices])

    def compute_edited_classes(
        self,
        scene_name: str,
        row_indices: Array,
        original_classes: Array,
        labels: LabelSet,
        mapping: LabelMapping,
    ) -> Array:
        """Return the edited class indices of `row_indices`, given their `original_classes`."""
        if scene_name not in self.edits_by_scene:
            return original_classes
        scene_edits = self.merge_edits(scene_name, labels, mapping)
        edit_indices = scene_edits.row_indices.searchsorted(row_indices).clip(
            0, len(scene_edits.row_indices) - 1
        )
        return np.where(
            scene_edits.row_indices[edit_indices] == row_indices,
            scene_edits.class_indices[edit_indices],
            original_classes,
        )


def describe_truth_edits(row_indices_by_scene: Sequence[Array]) -> str:
    """Return the table note for an edited ground truth, given each scene's edited rows."""
    point_count_text = format_count(sum(map(len, row_indices_by_scene)), "point")
    return (
        f"the ground truth was edited at {point_count_text} in "
        f"{format_count(len(row_indices_by_scene), 'scene')} ({REVIEW_BIAS_CAVEAT})"
    )
