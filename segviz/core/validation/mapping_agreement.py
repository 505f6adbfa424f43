"""Measures a model's per-class agreement with the ground truth under a label mapping."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from segviz.core.labels.label_set import NO_LABEL, LabelSet
from segviz.core.labels.mappings import (
    LabelMapping,
)
from segviz.core.validation.scene_sample_counts import IdPairCounts
from segviz.utils.arrays import Array

MIN_INFORMEDNESS_GAIN = 0.1  # a model with 45% accuracy on three classes has about 0.17
MIN_CLASS_POINTS = 30  # a class with fewer sampled points is no evidence for or against a mapping

_MIN_TRAINED_KAPPA = 0.6
_MIN_LEARNED_CLASS_FRACTION = 0.85
_MIN_Z_SCORE = 3


@dataclass(frozen=True)
class MappingFit:
    """A model's sparse confusion counts under one mapping of its ids and the ground truth's.

    Each array has one entry per (true id, predicted id) pair that occurs on labeled points. The
    class index `class_count` means no class.
    """

    true_classes: Array  # class indices
    predicted_classes: Array
    predicted_ids: Array  # as in the model's files
    point_counts: Array
    class_count: int

    @classmethod
    def from_pair_counts(
        cls,
        pair_counts: IdPairCounts,
        labels: LabelSet,
        truth_mapping: LabelMapping,
        model_mapping: LabelMapping,
    ) -> MappingFit:
        """Convert `pair_counts` to class indices, dropping unlabeled and unpredicted points."""
        true_classes = map_ids_to_class_indices(pair_counts.true_ids, truth_mapping, labels)
        is_scored = (true_classes < len(labels)) & (pair_counts.predicted_ids != NO_LABEL)
        predicted_ids = pair_counts.predicted_ids[is_scored]
        predicted_classes = map_ids_to_class_indices(predicted_ids, model_mapping, labels)
        return cls(
            true_classes[is_scored],
            predicted_classes,
            predicted_ids,
            pair_counts.counts[is_scored],
            len(labels),
        )

    @cached_property
    def point_count(self) -> float:
        return float(self.point_counts.sum())

    @cached_property
    def support(self) -> Array:
        return np.bincount(self.true_classes, self.point_counts, self.class_count)

    @cached_property
    def true_positives(self) -> Array:
        is_correct = self.true_classes == self.predicted_classes
        return np.bincount(
            self.true_classes[is_correct], self.point_counts[is_correct], self.class_count
        )

    @cached_property
    def predicted_counts(self) -> Array:
        return np.bincount(self.predicted_classes, self.point_counts, self.class_count + 1)[:-1]

    @property
    def accuracy(self) -> float:
        return float(self.true_positives.sum()) / max(self.point_count, 1)

    @property
    def unmapped_fraction(self) -> float:
        """The fraction of points whose predicted id maps to no class."""
        return (
            1 - float(self.predicted_counts.sum()) / self.point_count if self.point_count else 0.0
        )

    @property
    def kappa(self) -> float:
        """Cohen's kappa: 0 at chance level, and 1 for a perfect model."""
        chance_agreement = (
            float(self.support @ self.predicted_counts) / max(self.point_count, 1) ** 2
        )
        return (
            (self.accuracy - chance_agreement) / (1 - chance_agreement)
            if chance_agreement < 1
            else 0.0
        )

    @cached_property
    def informedness(self) -> Array:
        """The recall minus the false-positive rate of each class.

        Unlike accuracy, it is 0 for a constant or random model under every mapping.
        """
        recall, false_positive_rate = self._recall_and_false_positive_rate
        return np.where(self.support > 0, recall - false_positive_rate, 0)

    @property
    def is_trained(self) -> bool:
        """Whether the model has a high kappa, or some informedness on nearly every class.

        An untrained network's outputs correlate with only a few large classes under any mapping.
        """
        is_learned = self.informedness[self.support >= MIN_CLASS_POINTS] > MIN_INFORMEDNESS_GAIN
        return self.kappa >= _MIN_TRAINED_KAPPA or int(
            is_learned.sum()
        ) >= _MIN_LEARNED_CLASS_FRACTION * len(is_learned)

    def compute_informedness_gains(self, baseline_fit: MappingFit) -> Array:
        """Return each class's informedness gain over the baseline; 0 if small or insignificant."""
        informedness_gains = self.informedness - baseline_fit.informedness.clip(0)
        standard_error = np.sqrt(
            self._informedness_variance + baseline_fit._informedness_variance
        ) + 1 / self.support.clip(1)
        return np.where(
            informedness_gains > np.maximum(MIN_INFORMEDNESS_GAIN, _MIN_Z_SCORE * standard_error),
            informedness_gains,
            0,
        )

    def compute_remapped_class_mask(self, baseline_fit: MappingFit) -> Array:
        """Return a mask of the true classes whose ids differ from those in `baseline_fit`."""
        has_different_class = self.predicted_classes != baseline_fit.predicted_classes
        is_remapped = np.zeros(self.class_count + 1, bool)
        is_remapped[self.predicted_classes[has_different_class]] = True
        is_remapped[baseline_fit.predicted_classes[has_different_class]] = True
        return is_remapped[:-1] & (self.support > 0)

    @cached_property
    def _recall_and_false_positive_rate(self) -> tuple[Array, Array]:
        """The recall and the false-positive rate of each class."""
        negative_counts = (self.point_count - self.support).clip(1)
        return self.true_positives / self.support.clip(1), (
            self.predicted_counts - self.true_positives
        ) / negative_counts

    @property
    def _informedness_variance(self) -> Array:
        """The sampling variance of `informedness`."""
        recall, false_positive_rate = self._recall_and_false_positive_rate
        recall_variance = recall * (1 - recall) / self.support.clip(1)
        return recall_variance + false_positive_rate * (1 - false_positive_rate) / (
            self.point_count - self.support
        ).clip(1)


def map_ids_to_class_indices(file_ids: Array, mapping: LabelMapping, labels: LabelSet) -> Array:
    """Return the class index of each file id, or `len(labels)` if it has no class."""
    class_index_by_id = mapping.build_class_lookup(labels)
    unique_ids, inverse_indices = np.unique(file_ids, return_inverse=True)
    class_indices = [class_index_by_id.get(file_id, len(labels)) for file_id in unique_ids.tolist()]
    return np.array(class_indices, np.intp)[inverse_indices]
