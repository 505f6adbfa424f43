"""Converts (N, C) class scores to probabilities, and reduces them to four values per point."""

from typing import NamedTuple

import numpy as np

from segviz.utils.arrays import (
    Array,
    as_read_only,
    iter_chunk_slices,
)
from segviz.utils.concurrency import map_ranges_in_threads
from segviz.utils.shared_constants import ScoreKind

_VALUES_PER_CHUNK = 1 << 17  # their float32 temporaries fit in the CPU cache
_MIN_ROWS_PER_THREAD = 1 << 18
_LOG_EPSILON = np.float32(1e-30)
_MAX_FLOAT32_LOGIT = 256  # above this, float32 changes a difference of logits by over 1e-5


class Probabilities(NamedTuple):
    """A per-point summary of a model's class probabilities, whatever the number of classes.

    Each attribute is an (N,) float32 array. All four are 0 at a point without a prediction.

    Attributes:
        confidence: The probability of the predicted class.
        of_truth: The probability of the ground truth class.
        squares: The sum of the squared probabilities of all classes.
        entropy: The entropy of the probabilities, in nats.
    """

    confidence: Array
    of_truth: Array
    squares: Array
    entropy: Array


def summarize_class_scores(
    class_scores: Array,
    score_kind: ScoreKind,
    column_class_indices: Array,
    truth: Array,
    prediction: Array,
    score_row_indices: Array | None = None,
) -> Probabilities:
    """Reduce (M, C) class scores of one `score_kind` to the `Probabilities` of N points.

    Args:
        column_class_indices: The (C,) class index of each column.
        truth: The (N,) ground truth class indices.
        prediction: The (N,) predicted class indices.
        score_row_indices: Each point's row of `class_scores`, or -1 if it has no prediction. None
            means that the rows are in point order.
    """
    unique_classes, merged_row_by_column = np.unique(column_class_indices, return_inverse=True)
    has_merged_columns = len(unique_classes) < len(column_class_indices)
    merge_matrix = np.equal.outer(np.arange(len(unique_classes)), merged_row_by_column).astype(
        np.float32
    )
    row_by_class = np.full(1 << 16, -1)  # the row of each class index in `block`
    row_by_class[unique_classes if has_merged_columns else column_class_indices] = np.arange(
        len(unique_classes)
    )
    summary_arrays = np.empty((len(Probabilities._fields), len(truth)), np.float32)

    def summarize_range(start: int, stop: int) -> None:
        for chunk_slice in iter_chunk_slices(
            stop, start, max(1, _VALUES_PER_CHUNK // class_scores.shape[1])
        ):
            probability_chunk = compute_transposed_probabilities(
                class_scores[chunk_slice]
                if score_row_indices is None
                else class_scores[score_row_indices[chunk_slice]],
                score_kind,
            )
            if score_row_indices is not None:
                probability_chunk[:, score_row_indices[chunk_slice] < 0] = 0
            if has_merged_columns:
                probability_chunk = merge_matrix @ probability_chunk
            summary_arrays[0, chunk_slice] = _gather_column_values(
                probability_chunk, row_by_class.take(prediction[chunk_slice])
            )
            summary_arrays[1, chunk_slice] = _gather_column_values(
                probability_chunk, row_by_class.take(truth[chunk_slice])
            )
            np.einsum(
                "ij,ij->j", probability_chunk, probability_chunk, out=summary_arrays[2, chunk_slice]
            )
            summary_arrays[3, chunk_slice] = -np.einsum(
                "ij,ij->j", probability_chunk, np.log(probability_chunk + _LOG_EPSILON)
            )

    map_ranges_in_threads(summarize_range, len(truth), _MIN_ROWS_PER_THREAD)
    return Probabilities(*as_read_only(summary_arrays))


@np.errstate(invalid="ignore", divide="ignore", over="ignore")
def compute_transposed_probabilities(class_scores: Array, score_kind: ScoreKind) -> Array:
    """Return (C, N) float32 probabilities, or zeros for a row that cannot be normalized.

    The result is transposed because NumPy is slow at reducing short rows.
    """
    probabilities = np.array(class_scores.T, np.float32, order="C")
    if score_kind == "logits":
        max_logits = probabilities.max(axis=0)
        if (np.abs(max_logits) > _MAX_FLOAT32_LOGIT).any():
            finite_scores = np.nan_to_num(class_scores.T.astype(np.float64), nan=np.nan)
            probabilities[:] = finite_scores - finite_scores.max(axis=0)
        else:
            probabilities -= max_logits
        np.exp(probabilities, out=probabilities)
    elif not probabilities.min() >= 0:
        np.maximum(probabilities, 0, out=probabilities)
    row_sums = probabilities.sum(axis=0)
    probabilities /= row_sums
    has_invalid_sum = ~np.isfinite(row_sums) | (row_sums == 0)
    if has_invalid_sum.any():
        probabilities[:, has_invalid_sum] = 0
    return probabilities


def _gather_column_values(matrix: Array, row_indices: Array) -> Array:
    """Return `matrix[rows[j], j]` for each column j, or 0 where `row_indices[j]` is -1."""
    column_count = len(row_indices)
    return matrix.take(row_indices * column_count + np.arange(column_count)) * (row_indices >= 0)
