"""Takes the argmax of a model's (N, C) class scores, and infers and verifies their kind."""

from typing import NamedTuple

import numpy as np

from segviz.core.labels.id_encoding import could_be_top_k_labels, is_one_hot
from segviz.core.labels.label_set import NO_LABEL
from segviz.utils.arrays import (
    CACHE_CHUNK_ROWS,
    Array,
    compute_row_argmax,
    iter_chunk_slices,
    sample_strided,
)
from segviz.utils.concurrency import map_ranges_in_threads
from segviz.utils.shared_constants import ScoreKind

_SAMPLE_ROW_COUNT = 2000  # an incorrect kind shows in nearly every row
_MIN_INFERENCE_ROW_COUNT = 20  # fewer rows can have a common sum by coincidence
_STRICT_SUM_TOLERANCE = 0.02  # of a row sum; bfloat16 rounding reaches 0.004
_LOOSE_SUM_TOLERANCE = 0.11  # of a row sum; covers two-decimal text, and KPConv's smoothed votes
_FLOAT32_SUM_TOLERANCE = 1e-3  # of a sum of float32 softmax outputs
_DESCRIPTION_BY_SCALE = {100: "percentages", 255: "probabilities quantized to 8 bits"}
_MAX_NARROW_COLUMN_COUNT = (
    4  # so few coordinates or small logits can sum to less than 1 in every row
)
_POSITIVE_SENTINELS = (255, 9999, 65535)
_MIN_FILL_VALUE = 1e30  # NetCDF's fill value and the largest float32 are above this


class ScoreKindDecision(NamedTuple):
    """An inferred kind of class scores, with the reason to show to the user."""

    score_kind: ScoreKind
    reason: str


def compute_unpredicted_row_mask(class_scores: Array) -> Array:
    """Return the (N,) mask of rows that contain NaN, or one sentinel value in every column.

    A sentinel is an integer of at most 0, or a common fill value. Any other constant row is a tie.
    """
    first_column = class_scores[:, 0].astype(np.float64)
    is_sentinel = (first_column <= 0) & (first_column == np.floor(first_column))
    is_sentinel |= np.isin(first_column, _POSITIVE_SENTINELS) | (first_column >= _MIN_FILL_VALUE)
    is_constant = (class_scores == class_scores[:, :1]).all(axis=1)
    return np.asarray((is_sentinel & is_constant) | np.isnan(class_scores).any(axis=1))


def compute_predicted_columns(class_scores: Array) -> Array:
    """Return each row's best column index, or NO_LABEL for a row without a prediction."""
    predicted_columns = np.empty(len(class_scores), np.min_scalar_type(class_scores.shape[1]))

    def fill_range_and_find_unpredicted(start: int, stop: int) -> Array:
        unpredicted_indices = [np.empty(0, np.intp)]
        for chunk_slice in iter_chunk_slices(
            stop, start, max(1, 2 * CACHE_CHUNK_ROWS // class_scores.shape[1])
        ):
            score_rows = class_scores[chunk_slice]
            predicted_columns[chunk_slice] = chunk_argmax = compute_row_argmax(score_rows)
            # NaN is the maximum of its row, and the argmax of a constant row is 0.
            may_be_unpredicted = (chunk_argmax == 0) & (score_rows[:, 0] == score_rows[:, -1])
            if np.isnan(score_rows.max()):
                may_be_unpredicted[:] = True
            if len(candidate_indices := np.flatnonzero(may_be_unpredicted)):
                is_unpredicted = compute_unpredicted_row_mask(score_rows[candidate_indices])
                unpredicted_indices.append(chunk_slice.start + candidate_indices[is_unpredicted])
        return np.concatenate(unpredicted_indices)

    unpredicted_indices = np.concatenate(
        map_ranges_in_threads(
            fill_range_and_find_unpredicted, len(class_scores), 4 * CACHE_CHUNK_ROWS
        )
    )
    if not len(unpredicted_indices):
        return predicted_columns
    signed_columns = predicted_columns.astype(np.int32)
    signed_columns[unpredicted_indices] = NO_LABEL
    return signed_columns


def sample_predicted_rows(class_scores: Array) -> Array:
    """Return evenly spaced rows that hold a prediction."""
    score_rows = sample_strided(class_scores, _SAMPLE_ROW_COUNT)
    predicted_rows = score_rows[compute_predicted_columns(score_rows) != NO_LABEL]
    if len(predicted_rows) < min(len(score_rows), _MIN_INFERENCE_ROW_COUNT) and len(
        score_rows
    ) < len(class_scores):
        predicted_indices = np.flatnonzero(compute_predicted_columns(class_scores) != NO_LABEL)
        predicted_rows = class_scores[sample_strided(predicted_indices, _SAMPLE_ROW_COUNT)]
    return np.asarray(predicted_rows)


def infer_score_kind(
    score_rows: Array, kind_from_name: ScoreKind | None = None
) -> ScoreKindDecision:
    """Return the only kind that fits `score_rows` and the field's name, or "none".

    Args:
        score_rows: The result of `sample_predicted_rows`.
        kind_from_name: The kind that the field's name implies. Normalized rows override it, because
            softmax outputs are often saved as `logits`, and log-probabilities as `probs`.
    """
    if not len(score_rows):
        if kind_from_name:
            return ScoreKindDecision(kind_from_name, "the field's name implies it")
        return ScoreKindDecision("none", "no sampled row holds a prediction")
    if kind_decision := detect_normalization(score_rows, kind_from_name):
        return kind_decision
    if kind_from_name == "logits":
        return ScoreKindDecision("logits", "the field's name implies it, and rows do not sum to 1")
    if score_rows.min() < 0:
        if kind_from_name is None:
            return ScoreKindDecision("logits", "no other kind has negative values")
        return ScoreKindDecision(
            "none", f"the field's name implies {kind_from_name}, but it has negative values"
        )
    if kind_from_name == "weights" or (kind_from_name and _has_integer_values(score_rows)):
        return ScoreKindDecision("weights", "the field holds counts")
    row_sums = _sum_positive_values_by_row(score_rows)
    return ScoreKindDecision(
        "none",
        f"values are non-negative and rows sum to between {row_sums.min():.3g} and "
        f"{row_sums.max():.3g}, which fits sigmoid outputs, votes and logits",
    )


def detect_normalization(
    score_rows: Array, kind_from_name: ScoreKind | None = None
) -> ScoreKindDecision | None:
    """Return the kind that the row sums confirm, if any. `score_rows` must not be empty."""
    needs_strict_tolerance = (
        kind_from_name == "logits" or len(score_rows) < _MIN_INFERENCE_ROW_COUNT
    )
    has_negatives = bool(score_rows.min() < 0)  # a negative entry can mark a class without a score
    sum_tolerance = (
        _STRICT_SUM_TOLERANCE if needs_strict_tolerance or has_negatives else _LOOSE_SUM_TOLERANCE
    )
    row_sums = _sum_positive_values_by_row(score_rows)
    if np.abs(row_sums - 1).max() <= sum_tolerance and not _has_varied_negatives(score_rows):
        return ScoreKindDecision("probabilities", "each row sums to 1")
    may_omit_classes = (
        kind_from_name == "probabilities" or score_rows.shape[1] > _MAX_NARROW_COLUMN_COUNT
    )
    if score_rows.max() <= _FLOAT32_SUM_TOLERANCE and has_negatives:
        row_sums = np.exp(score_rows.astype(np.float64)).sum(axis=1)
        sum_deviations = row_sums - 1 if may_omit_classes else np.abs(row_sums - 1)
        is_normalized = sum_deviations.max() <= _LOOSE_SUM_TOLERANCE
        return ScoreKindDecision("logits", "rows are log-probabilities") if is_normalized else None
    if has_negatives or kind_from_name == "logits" or not np.isfinite(row_sums).all():
        return None
    if may_omit_classes and row_sums.max() <= 1 + sum_tolerance:
        return ScoreKindDecision("probabilities", "each row sums to at most 1")
    weights_reason = _describe_weights_evidence(score_rows, row_sums, may_omit_classes)
    return ScoreKindDecision("weights", weights_reason) if weights_reason else None


def describe_kind_violation(score_rows: Array, score_kind: ScoreKind, is_declared: bool) -> str:
    """Return how the sampled `score_rows` contradict `score_kind`, or an empty string."""
    if not len(score_rows) or score_kind == "none":
        return ""
    if score_kind == "logits":
        if is_declared or len(score_rows) < _MIN_INFERENCE_ROW_COUNT:
            return ""
        kind_decision = detect_normalization(score_rows, "logits")
        return (
            kind_decision.reason if kind_decision and kind_decision.score_kind != score_kind else ""
        )
    row_sums = _sum_positive_values_by_row(score_rows)
    has_negative_value = (score_rows < 0).any(axis=1)
    if (np.abs(row_sums[has_negative_value] - 1) > _STRICT_SUM_TOLERANCE).any():
        return f"they contain the negative value {score_rows.min():.3g}"
    max_row_sum = (
        1 + _LOOSE_SUM_TOLERANCE if score_kind == "probabilities" else np.finfo(np.float32).max
    )
    return f"a row sums to {row_sums.max():.3g}" if row_sums.max() > max_row_sum else ""


def refine_declared_kind(score_rows: Array, score_kind: ScoreKind) -> ScoreKind:
    """Return "weights" for declared probabilities on a scale such as 100; else `score_kind`."""
    if (
        score_kind == "probabilities"
        and len(score_rows)
        and infer_score_kind(score_rows, score_kind).score_kind == "weights"
    ):
        return "weights"
    return score_kind


def suggest_score_kind(score_rows: Array) -> ScoreKind:
    """Return a kind that `score_rows` satisfy, to suggest when they are not probabilities."""
    return (
        "logits" if describe_kind_violation(score_rows, "weights", is_declared=True) else "weights"
    )


def is_sigmoid_or_vote_table(score_rows: Array) -> bool:
    """Return whether non-negative `score_rows` are all at most 1, or are many varied integers."""
    has_varied_values = (
        len(score_rows) >= _MIN_INFERENCE_ROW_COUNT and len(np.unique(score_rows)) > 2
    )
    return bool(score_rows.max() <= 1) or (has_varied_values and _has_integer_values(score_rows))


def is_ranked_id_table(table: Array) -> bool:
    """Return whether `table` lists ids, best first, and is not a table of counts.

    Two columns with an odd number of votes never repeat a value within a row either.
    """
    if not could_be_top_k_labels(table):
        return False
    score_rows = sample_predicted_rows(table)
    if (
        not len(score_rows)
        or score_rows.min() < 0
        or detect_normalization(score_rows.astype(np.int64)) is None
    ):
        return True
    is_full_ranking = len(np.unique(score_rows)) == score_rows.shape[1]
    return is_full_ranking and bool(score_rows.max() > 1)  # else one-hot, with two classes


def _describe_weights_evidence(score_rows: Array, row_sums: Array, may_omit_classes: bool) -> str:
    """Return why non-negative `score_rows` are proportional to probabilities, or ""."""
    has_integer_values = _has_integer_values(score_rows)
    has_enough_rows = len(score_rows) >= _MIN_INFERENCE_ROW_COUNT
    for expected_row_sum, scale_description in _DESCRIPTION_BY_SCALE.items():
        # Truncation to an integer loses less than 1 in each column.
        sum_tolerance = (
            score_rows.shape[1]
            if has_integer_values and has_enough_rows
            else expected_row_sum * 5 * _FLOAT32_SUM_TOLERANCE
        )
        if np.abs(row_sums - expected_row_sum).max() <= sum_tolerance:
            return f"each row sums to {expected_row_sum}, as for {scale_description}"
    if (
        score_rows.dtype == np.uint8
        and may_omit_classes
        and row_sums.max() <= 255 * (1 + _STRICT_SUM_TOLERANCE)
    ):
        return "each row of uint8 values sums to at most 255"
    if not has_enough_rows:
        return ""
    if not has_integer_values:
        is_on_grid = (
            len(np.unique(score_rows % 1)) < _MIN_INFERENCE_ROW_COUNT
        )  # as voxel centers are
        sum_deviations = np.abs(row_sums - np.maximum(row_sums.round(), 1))
        has_integer_sums = sum_deviations.max() <= _FLOAT32_SUM_TOLERANCE and not is_on_grid
        return (
            "each row sums to an integer, as for accumulated probabilities"
            if has_integer_sums
            else ""
        )
    # A float one-hot matrix times a constant is also a common way to construct logits.
    is_scaled_one_hot = score_rows.dtype.kind == "f" and is_one_hot(score_rows)
    if row_sums.min() == row_sums.max() and not is_scaled_one_hot:
        return f"each row holds {row_sums[0]:g} votes"
    return ""


def _has_varied_negatives(score_rows: Array) -> bool:
    """Return whether the negative values are measurements, and not one sentinel or rounding."""
    negative_values = score_rows[score_rows < -_STRICT_SUM_TOLERANCE]
    return bool((negative_values != negative_values[:1]).any())


def _sum_positive_values_by_row(score_rows: Array) -> Array:
    """Return the sum of each row's positive values."""
    with np.errstate(over="ignore"):
        return np.asarray(np.maximum(score_rows, 0).sum(axis=1, dtype=np.float64))


def _has_integer_values(score_rows: Array) -> bool:
    return score_rows.dtype.kind != "f" or bool((score_rows == np.floor(score_rows)).all())
