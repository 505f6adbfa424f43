"""Checks that a model's class scores are consistent with the labels stored with them.

Post-processing, such as a CRF or a k-NN vote, can change any fraction of the labels, so no level of
agreement is required. The scores are rejected only if the labels follow another column order, or
are statistically independent of them.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from segviz.core.validation.context import InputValidationError, ValidationContext
from segviz.core.validation.scene_sample_counts import IdPairCounts, SourceSampleCounts
from segviz.utils.arrays import Array
from segviz.utils.option_messages import Message, OptionRef, SuggestedFix
from segviz.utils.text_formatting import format_list

if TYPE_CHECKING:
    from segviz.core.validation.statistics import ValidationStatistics

_MIN_POINTS_PER_PAIR = 20  # smoothing can swap the labels of fewer points by chance
_MIN_DOMINANT_FRACTION = 0.5  # of a column's points, and of a label's, for the two to correspond
_MIN_Z_SCORE = 3  # standard deviations of the agreement of independent labels
# Independence is reported only if the sample would reveal this fraction of the possible agreement.
_MAX_DETECTABLE_FRACTION = 0.15


class ArgmaxStatistics:
    """One model's (label, argmax) counts, pooled and for the file with the lowest agreement."""

    def __init__(self) -> None:
        self.pooled_pair_counts: IdPairCounts | None = None
        self.worst_counts_and_path: tuple[IdPairCounts, str] | None = None

    def add_sample(self, source_sample: SourceSampleCounts) -> None:
        if source_sample.argmax_pair_counts is not None:
            self._add_pair_counts(
                source_sample.argmax_pair_counts,
                (source_sample.argmax_pair_counts, source_sample.file),
            )

    def merge_statistics(self, other: ArgmaxStatistics) -> None:
        if other.pooled_pair_counts is not None and other.worst_counts_and_path is not None:
            self._add_pair_counts(other.pooled_pair_counts, other.worst_counts_and_path)

    def _add_pair_counts(
        self, pair_counts: IdPairCounts, worst_counts_and_path: tuple[IdPairCounts, str]
    ) -> None:
        self.pooled_pair_counts = (
            pair_counts
            if self.pooled_pair_counts is None
            else IdPairCounts.merge_counts([self.pooled_pair_counts, pair_counts])
        )
        if self.worst_counts_and_path is None or _compute_agreement_rate(
            worst_counts_and_path[0]
        ) < _compute_agreement_rate(self.worst_counts_and_path[0]):
            self.worst_counts_and_path = worst_counts_and_path


def find_argmax_conflicts(
    statistics: ValidationStatistics, context: ValidationContext
) -> Iterator[InputValidationError]:
    """Yield an error for each model whose class scores contradict its labels.

    The pooled counts are checked first. The file with the lowest agreement is checked next, if most
    of its labels differ from the argmax.
    """
    for model_name, model_statistics in statistics.models.items():
        argmax_statistics = model_statistics.argmax_statistics
        if (
            model_name in context.trusted_sources
            or argmax_statistics.pooled_pair_counts is None
            or argmax_statistics.worst_counts_and_path is None
        ):
            continue
        error_source_path, conflict_description = (
            context.get_source_path(model_name),
            _describe_argmax_conflict(argmax_statistics.pooled_pair_counts, context),
        )
        worst_pair_counts, worst_file_path = argmax_statistics.worst_counts_and_path
        if (
            not conflict_description
            and _compute_agreement_rate(worst_pair_counts) < _MIN_DOMINANT_FRACTION
        ):
            error_source_path, conflict_description = (
                worst_file_path,
                _describe_argmax_conflict(worst_pair_counts, context),
            )
        if conflict_description:
            suggested_fix = SuggestedFix(class_scores={model_name: "none"})
            labels_suggestion = (
                Message(
                    t"If the model has classes that the ground truth lacks, list all classes with "
                    t"{OptionRef('labels')}. "
                )
                if context.labels_are_inferred
                else ""
            )
            yield InputValidationError(
                t"its class scores contradict its labels: {conflict_description}. "
                t"{labels_suggestion}Save one "
                t"column per class in the label set's order, with the rows in the order of the "
                t"labels. To score only the labels, give {suggested_fix}",
                source=error_source_path,
            )


def _describe_argmax_conflict(pair_counts: IdPairCounts, context: ValidationContext) -> str:
    """Return how the labels contradict the argmax, or an empty string if they do not.

    `pair_counts.true_ids` holds the class indices of the labels, and `pair_counts.predicted_ids`
    those of the argmax.
    """
    if permuted_class_pairs := _find_permuted_columns(pair_counts):
        class_names = [*context.labels.names, "unlabeled"]
        example_texts = (
            f"{class_names[label_class_index]} where {class_names[argmax_class_index]} has the "
            f"highest score"
            for argmax_class_index, label_class_index in permuted_class_pairs
        )
        return f"the label is {format_list(example_texts, 3)}"
    if _is_independent_of_argmax(pair_counts):
        agreement_rate = _compute_agreement_rate(pair_counts)
        return (
            f"the argmax equals the label at {agreement_rate:.0%} of the points, which is "
            f"chance level"
        )
    return ""


def _find_permuted_columns(pair_counts: IdPairCounts) -> list[tuple[int, int]]:
    """Return the (argmax class, label class) pairs that correspond to each other but differ.

    A single such pair is also what a rule that renames one class produces, so it is returned only
    if it covers most points.
    """
    label_totals, argmax_totals = _compute_marginal_counts(pair_counts)
    larger_totals = np.maximum(
        label_totals[pair_counts.true_ids], argmax_totals[pair_counts.predicted_ids]
    )
    is_permuted = (pair_counts.true_ids != pair_counts.predicted_ids) & (
        pair_counts.counts >= _MIN_POINTS_PER_PAIR
    )
    is_permuted &= pair_counts.counts > _MIN_DOMINANT_FRACTION * larger_totals
    is_majority = (
        pair_counts.counts[is_permuted].sum() > _MIN_DOMINANT_FRACTION * pair_counts.counts.sum()
    )
    if np.count_nonzero(is_permuted) < 2 and not is_majority:
        return []
    return list(
        zip(
            pair_counts.predicted_ids[is_permuted].tolist(),
            pair_counts.true_ids[is_permuted].tolist(),
            strict=True,
        )
    )


def _is_independent_of_argmax(pair_counts: IdPairCounts) -> bool:
    """Return whether Cohen's kappa is not significantly above 0, given enough points.

    The test uses the variance of the agreement under the null hypothesis of independence.
    """
    point_count = pair_counts.counts.sum()
    label_fractions, argmax_fractions = (
        class_totals / point_count for class_totals in _compute_marginal_counts(pair_counts)
    )
    chance_probabilities = label_fractions * argmax_fractions
    chance_agreement = chance_probabilities.sum()
    null_variance = (
        chance_agreement
        + chance_agreement**2
        - chance_probabilities @ (label_fractions + argmax_fractions)
    )
    significance_threshold = _MIN_Z_SCORE * np.sqrt(max(null_variance, 0) / point_count)
    max_excess_agreement = np.minimum(label_fractions, argmax_fractions).sum() - chance_agreement
    is_detectable = (
        null_variance > 1e-12
        and significance_threshold < _MAX_DETECTABLE_FRACTION * max_excess_agreement
    )
    return bool(
        is_detectable
        and _compute_agreement_rate(pair_counts) - chance_agreement < significance_threshold
    )


def _compute_agreement_rate(pair_counts: IdPairCounts) -> float:
    """Return the fraction of points whose label equals the argmax."""
    return float(
        pair_counts.counts[pair_counts.true_ids == pair_counts.predicted_ids].sum()
        / pair_counts.counts.sum()
    )


def _compute_marginal_counts(pair_counts: IdPairCounts) -> tuple[Array, Array]:
    """Return the point count per class, of the labels and of the argmax."""
    class_count = int(max(pair_counts.true_ids.max(), pair_counts.predicted_ids.max())) + 1
    label_totals = np.bincount(pair_counts.true_ids, pair_counts.counts, class_count)
    return label_totals, np.bincount(pair_counts.predicted_ids, pair_counts.counts, class_count)
