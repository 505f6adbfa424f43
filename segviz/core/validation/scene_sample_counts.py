"""The counts that input validation needs from one scene, taken from a sample of its points."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from segviz.core.labels.id_encoding import EncodedLabels
from segviz.core.labels.label_set import NO_LABEL
from segviz.utils.arrays import Array
from segviz.utils.shared_constants import TRUTH
from segviz.utils.unique_row_counting import count_bounded_rows, count_rows

_MIN_SAMPLE_SIZE = 4096  # points; a class with 1% of the points then has 40
_MAX_SAMPLE_SIZE = 1 << 17  # costs about 1% of the time that scoring a large tile takes
_SAMPLE_STRIDE = 16
_MIN_INSTANCE_PURITY = 0.95  # fraction of an instance's points that have its majority class
_OUTLIER_SIZE_RATIO = 3  # relative to the largest other instance
_MIN_INSTANCE_POINTS = 20


class IdPairCounts(NamedTuple):
    """The point count of each (true id, predicted id) pair that occurs.

    The ids are file ids, except in `argmax_pair_counts`, which holds (label, argmax) class indices.
    """

    true_ids: Array
    predicted_ids: Array
    counts: Array

    @classmethod
    def merge_counts(cls, pair_counts: Sequence[IdPairCounts]) -> IdPairCounts:
        true_ids, predicted_ids, point_counts = map(np.concatenate, zip(*pair_counts, strict=True))
        (true_ids, predicted_ids), point_counts = count_rows(
            [true_ids, predicted_ids], point_counts
        )
        return cls(true_ids, predicted_ids, point_counts)


class AgreementCounts(NamedTuple):
    """Agreement between a prediction and the ground truth, as counts of sampled points.

    Every field can be summed over scenes. A histogram distance is the number of points that must
    change class for the predicted class frequencies to equal the ground truth's.
    """

    point_count: float = 0.0
    correct_count: float = 0.0
    chance_correct_count: float = 0.0  # expected if the predictions were shuffled within the scene
    histogram_distance: float = 0.0
    uniform_histogram_distance: float = 0.0  # if the predicted classes were equally frequent
    constant_histogram_distance: float = 0.0  # if the majority class were always predicted

    def add_counts(self, other: AgreementCounts) -> AgreementCounts:
        return AgreementCounts(*map(operator.add, self, other, strict=True))

    @property
    def kappa(self) -> float:
        """Cohen's kappa: 0 at chance level, and 1 for a perfect model."""
        chance_error_count = self.point_count - self.chance_correct_count
        return (
            (self.correct_count - self.chance_correct_count) / chance_error_count
            if chance_error_count > 0
            else 1.0
        )


@dataclass(frozen=True)
class AlignmentSummary:
    """How a prediction's own points were matched to the ground truth's. Lengths are in meters."""

    matched_count: int = 0  # labeled ground truth points that received a prediction
    labeled_count: int = 0
    mean_distance: float = 0.0
    max_distance: float = 0.0
    is_nearest_neighbor_match: bool = False  # False if the two clouds have the same points
    uncovered_fraction: float = 0.0  # of labeled points beyond `search_radius`, if no radius is set
    search_radius: float = 0.0
    shift: tuple[float, ...] = ()  # a translation that aligns the clouds, in the file's units
    needs_icp: bool = False  # `shift` cannot be passed as a transform
    needs_radius: bool = False  # points remain uncovered after `shift`, and no radius is set
    exceeds_truth_bounds: bool = False  # most predicted points lie outside the ground truth
    unpaired_coincident_count: int = 0  # coincident points whose labels may be swapped
    voxel_size: float = 0.0  # set if both list occupied voxels of one grid, and no radius is set
    extra_voxel_count: int = 0  # voxels that only the prediction lists
    missing_voxel_count: int = 0  # labeled voxels that only the ground truth lists


class InstanceZeroUsage(NamedTuple):
    """Evidence on whether a source's instance id 0 is an object or means "no instance"."""

    is_used: bool
    has_negative_ids: bool
    is_atypical: bool  # instance 0 spans several classes, or is far larger than the others


@dataclass(frozen=True)
class SourceSampleCounts:
    """The validation counts of one source, the ground truth or a model, in one scene."""

    id_range: tuple[int, int]  # the minimum and maximum id over all points
    unknown_id_counts: dict[int, int]  # over all points
    pair_counts: IdPairCounts  # the ground truth is paired with itself
    agreement: AgreementCounts = field(default_factory=AgreementCounts)
    equals_truth: bool = False  # on every labeled point
    instance_zero: InstanceZeroUsage | None = None
    file: str = ""
    # If `equals_truth`: the other fields or files that could hold the prediction.
    ambiguous_candidates: tuple[str, ...] = ()
    alignment: AlignmentSummary | None = None
    ignored_counts: dict[int, int] = field(default_factory=dict)  # over all points, by ignored id
    argmax_pair_counts: IdPairCounts | None = (
        None  # (label, argmax of class scores), as class indices
    )


@dataclass(frozen=True)
class SceneSampleCounts:
    """The validation counts of every source in one scene."""

    name: str
    sources: dict[str, SourceSampleCounts]
    withheld_count: int = 0


def compute_source_sample_counts(
    ids_by_source: Mapping[str, Array],
    encoded_labels: Mapping[str, EncodedLabels],
    class_count: int,
    instances: Mapping[str, Array],
) -> dict[str, SourceSampleCounts]:
    """Return the validation counts of each source.

    `ids_by_source` holds each source's file ids, and `encoded_labels` the same labels as class
    indices.
    """
    sample_size = min(
        _MAX_SAMPLE_SIZE, max(_MIN_SAMPLE_SIZE, len(ids_by_source[TRUTH]) // _SAMPLE_STRIDE)
    )
    true_ids = _draw_stratified_sample(ids_by_source[TRUTH], sample_size)
    truth, _, true_id_range = encoded_labels[TRUTH]
    true_classes = _draw_stratified_sample(truth, sample_size)
    is_labeled = true_classes < class_count
    sample_by_source = {}
    for source_name, (class_indices, unknown_id_counts, id_range) in encoded_labels.items():
        if source_name == TRUTH:
            sampled_classes = true_classes
            (pair_true_ids,), point_counts = count_bounded_rows([true_ids], [id_range])
            pair_predicted_ids = pair_true_ids
            agreement = AgreementCounts()
        else:
            sampled_classes = _draw_stratified_sample(class_indices, sample_size)
            predicted_ids = _draw_stratified_sample(ids_by_source[source_name], sample_size)
            (pair_true_ids, pair_predicted_ids), point_counts = count_bounded_rows(
                [true_ids, predicted_ids], [true_id_range, id_range]
            )
            is_scored = (
                is_labeled & (predicted_ids != NO_LABEL) if id_range[0] <= NO_LABEL else is_labeled
            )
            agreement = _compute_agreement_counts(
                true_classes[is_scored], sampled_classes[is_scored], class_count
            )
        may_equal_truth = 0 < agreement.point_count == agreement.correct_count
        equals_truth = (
            may_equal_truth and not ((class_indices != truth) & (truth < class_count)).any()
        )
        instance_zero_usage = None
        if source_name in instances:
            instance_zero_usage = _classify_instance_zero(
                instances[source_name], sample_size, sampled_classes, is_labeled
            )
        pair_counts = IdPairCounts(pair_true_ids, pair_predicted_ids, point_counts)
        sample_by_source[source_name] = SourceSampleCounts(
            id_range, unknown_id_counts, pair_counts, agreement, equals_truth, instance_zero_usage
        )
    return sample_by_source


def _draw_stratified_sample(values: Array, sample_size: int) -> Array:
    """Return about `sample_size` of `values`. Arrays of one length are sampled at the same rows."""
    stride = len(values) // sample_size
    if stride < 2:
        return np.ascontiguousarray(values)
    row_count = len(values) // stride
    return values[_draw_sample_indices(stride, 1 << row_count.bit_length())[:row_count]]


@lru_cache(maxsize=32)
def _draw_sample_indices(stride: int, index_count: int) -> Array:
    """Return one seeded random index from each of `index_count` windows of `stride` rows.

    A fixed offset would alias with periodic data, such as the beams of a scanner.
    """
    window_offsets = np.random.default_rng(stride).integers(stride, size=index_count)
    return np.arange(index_count) * stride + window_offsets


def _compute_agreement_counts(
    true_classes: Array, predicted_classes: Array, class_count: int
) -> AgreementCounts:
    point_count = len(true_classes)
    if not point_count:
        return AgreementCounts()
    true_counts = np.bincount(true_classes, minlength=class_count + 1)
    predicted_counts = np.bincount(predicted_classes, minlength=class_count + 1)
    predicted_class_count = np.count_nonzero(predicted_counts)
    return AgreementCounts(
        point_count,
        int(np.count_nonzero(true_classes == predicted_classes)),
        float(true_counts @ predicted_counts) / point_count,
        point_count - float(np.minimum(true_counts, predicted_counts).sum()),
        point_count - float(np.minimum(true_counts, point_count / predicted_class_count).sum()),
        point_count - float(true_counts.max()),
    )


def _classify_instance_zero(
    point_instance_ids: Array, sample_size: int, sampled_classes: Array, is_labeled: Array
) -> InstanceZeroUsage:
    """Compare the size and class purity of instance 0 with those of the other instances."""
    has_negative_ids = bool(point_instance_ids.min(initial=0) < 0)
    sampled_ids = _draw_stratified_sample(point_instance_ids, sample_size)[is_labeled]
    if has_negative_ids or not (sampled_ids == 0).any():
        return InstanceZeroUsage(bool((sampled_ids == 0).any()), has_negative_ids, False)
    (instance_ids, _), pair_point_counts = count_rows([sampled_ids, sampled_classes[is_labeled]])
    instance_starts = np.flatnonzero(np.diff(instance_ids, prepend=-1))
    instance_point_counts = np.add.reduceat(pair_point_counts, instance_starts)  # id 0 comes first
    majority_counts = np.maximum.reduceat(pair_point_counts, instance_starts)
    if len(instance_point_counts) < 2 or instance_point_counts[0] < _MIN_INSTANCE_POINTS:
        return InstanceZeroUsage(True, False, False)
    are_other_instances_pure = (
        majority_counts[1:].sum() >= _MIN_INSTANCE_PURITY * instance_point_counts[1:].sum()
    )
    has_mixed_classes = (
        are_other_instances_pure
        and majority_counts[0] < _MIN_INSTANCE_PURITY * instance_point_counts[0]
    )
    is_size_outlier = (
        instance_point_counts[0] > _OUTLIER_SIZE_RATIO * instance_point_counts[1:].max()
    )
    return InstanceZeroUsage(True, False, bool(has_mixed_classes or is_size_outlier))
