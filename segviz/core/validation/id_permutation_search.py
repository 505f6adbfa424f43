"""Finds a better one-to-one mapping of a model's ids by solving an assignment problem."""

from dataclasses import replace

import numpy as np

from segviz.core.labels.label_set import LabelSet
from segviz.core.labels.mappings import (
    LabelMapping,
    format_mapping,
)
from segviz.core.validation.mapping_agreement import (
    MIN_CLASS_POINTS,
    MIN_INFORMEDNESS_GAIN,
    MappingFit,
)
from segviz.utils.arrays import Array
from segviz.utils.unique_row_counting import count_rows

# Thresholds for arbitrary permutations.
_MIN_PERMUTATION_POINTS = 300  # with a few objects, some permutation fits by chance
_MAX_CHANCE_KAPPA = 0.1
_MIN_MEAN_INFORMEDNESS_GAIN = 0.3
_MIN_TRUE_POSITIVE_RATIO = 1.3  # a permuted model with 45% accuracy on three classes rises from 27%
_IDENTITY_BONUS = 1e-6  # breaks ties in favor of the assignment that changes the fewest ids


def find_better_permutation(
    current_fit: MappingFit, labels: LabelSet, min_improved_class_count: int
) -> LabelMapping | None:
    """Return a one-to-one mapping that improves at least `min_improved_class_count` classes.

    Returns None if no such mapping is significantly better than `current_fit`.
    """
    if current_fit.point_count < _MIN_PERMUTATION_POINTS:
        return None
    output_indices, output_classes = _enumerate_model_outputs(current_fit)
    (true_classes, pair_output_indices), pair_counts = count_rows(
        [current_fit.true_classes, output_indices], current_fit.point_counts
    )
    false_positives = (
        np.bincount(pair_output_indices, pair_counts)[pair_output_indices] - pair_counts
    )
    informedness = pair_counts / current_fit.support[true_classes] - false_positives / (
        current_fit.point_count - current_fit.support[true_classes]
    ).clip(1)
    can_improve = (
        informedness - current_fit.informedness[true_classes].clip(0) > MIN_INFORMEDNESS_GAIN
    )
    # This is the usual case, and returning early avoids importing SciPy.
    if len(np.unique(true_classes[can_improve])) < min_improved_class_count:
        return None
    informedness_matrix = np.zeros((current_fit.class_count, len(output_classes)))
    informedness_matrix[true_classes, pair_output_indices] = informedness.clip(0)
    assigned_classes = _find_best_assignment(
        current_fit, informedness_matrix, output_indices, output_classes, min_improved_class_count
    )
    if assigned_classes is None:
        return None
    class_index_by_id = dict(
        zip(
            current_fit.predicted_ids.tolist(),
            assigned_classes[output_indices].tolist(),
            strict=True,
        )
    )
    id_table = {
        file_id: labels.ids[class_index]
        for file_id, class_index in sorted(class_index_by_id.items())
        if class_index < len(labels)
    }
    return LabelMapping(format_mapping(id_table), id_table)


def _enumerate_model_outputs(mapping_fit: MappingFit) -> tuple[Array, Array]:
    """Enumerate the model's distinct outputs: each predicted class, and each unmapped id.

    Returns the output index of each entry of `mapping_fit`, and the current class index of each
    output.
    """
    no_class_index = mapping_fit.class_count
    unmapped_keys = np.unique(mapping_fit.predicted_ids, return_inverse=True)[1] + no_class_index
    output_keys, output_indices = np.unique(
        np.where(
            mapping_fit.predicted_classes < no_class_index,
            mapping_fit.predicted_classes,
            unmapped_keys,
        ),
        False,
        True,
    )
    return output_indices, output_keys.clip(max=no_class_index)


def _find_best_assignment(
    current_fit: MappingFit,
    informedness_matrix: Array,
    output_indices: Array,
    output_classes: Array,
    min_improved_class_count: int,
) -> Array | None:
    """Return the best class index for each output, or None if it is not significantly better.

    A class that is remapped without a gain is fixed to its current output, and the assignment is
    solved again, until every remapped class gains.
    """
    has_enough_points = current_fit.support >= MIN_CLASS_POINTS
    is_reassignable = np.ones(current_fit.class_count, bool)
    while True:
        assigned_classes = _solve_assignment(informedness_matrix, output_classes, is_reassignable)
        candidate_fit = replace(current_fit, predicted_classes=assigned_classes[output_indices])
        informedness_gains = candidate_fit.compute_informedness_gains(current_fit)
        if (
            np.count_nonzero(informedness_gains) < min_improved_class_count
            or not candidate_fit.is_trained
        ):
            return None
        is_remapped_without_gain = (
            candidate_fit.compute_remapped_class_mask(current_fit)
            & has_enough_points
            & (informedness_gains == 0)
        )
        # A model that goes from chance level to a good fit may have a class that it never learned,
        # so that class need not gain.
        is_full_permutation = (
            current_fit.kappa < _MAX_CHANCE_KAPPA
            and informedness_gains[informedness_gains > 0].mean() > _MIN_MEAN_INFORMEDNESS_GAIN
        )
        if is_full_permutation or not (is_remapped_without_gain & is_reassignable).any():
            is_remapped = candidate_fit.compute_remapped_class_mask(current_fit)
            return (
                assigned_classes
                if candidate_fit.true_positives[is_remapped].sum()
                > _MIN_TRUE_POSITIVE_RATIO * current_fit.true_positives[is_remapped].sum()
                else None
            )
        is_reassignable &= ~is_remapped_without_gain


def _solve_assignment(
    informedness_matrix: Array, output_classes: Array, is_reassignable: Array
) -> Array:
    """Return each output's class under the assignment that maximizes total informedness."""
    from scipy.optimize import linear_sum_assignment

    reassignable_classes = np.flatnonzero(is_reassignable)
    output_indices = np.flatnonzero(np.append(is_reassignable, True)[output_classes])
    assignment_scores = informedness_matrix[
        np.ix_(reassignable_classes, output_indices)
    ] + _IDENTITY_BONUS * (reassignable_classes[:, None] == output_classes[output_indices])
    row_indices, column_indices = linear_sum_assignment(assignment_scores, maximize=True)
    assigned_classes = output_classes.copy()
    assigned_classes[output_indices] = len(is_reassignable)
    assigned_classes[output_indices[column_indices]] = reassignable_classes[row_indices]
    return assigned_classes
