"""How well a model's probabilities match how often it is correct."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from segviz import (
    Array,
    Assessment,
    Case,
    Coloring,
    Curve,
    Layer,
    Outcome,
    Quantity,
    Score,
    Subset,
    Total,
    hookimpl,
    ratio,
)
from segviz_plugins._class_metrics import get_subset_model_names, select_false_negatives

SCORE_NAMES = (
    "ece",
    "overconfidence",
    "nll",
    "brier",
    "confident_errors",
    "reliability",
    "risk_coverage",
)
CONFIDENCE_BIN_COUNT = 15
CONFIDENCE_THRESHOLD = 0.9
COVERAGE_LEVELS = np.linspace(0.05, 1, 20)

_MIN_PROBABILITY = np.float32(1e-12)
_ROUNDING_TOLERANCE = 1e-6  # for float32; a value on a bin edge belongs to the lower bin
_ROWS_PER_CHUNK = 1 << 16

# Points are ranked by their uncertainty, 1 - confidence, with 32 ranks per factor of two.
_DROPPED_MANTISSA_BITS = 18
_MIN_UNCERTAINTY = np.float32(2**-24)
_RANK_OFFSET = int(_MIN_UNCERTAINTY.view(np.int32)) >> _DROPPED_MANTISSA_BITS
_RANK_COUNT = 24 * 32 + 1


def compute_bin_indices(confidence: Array) -> Array:
    return ((confidence - np.float32(_ROUNDING_TOLERANCE)) * CONFIDENCE_BIN_COUNT).astype(np.intp)


def compute_uncertainty_ranks(confidence: Array) -> Array:
    """Return each point's uncertainty rank, which is 0 for the most confident.

    The leading bits of a float32 approximate its logarithm.
    """
    uncertainty = np.maximum(1 - confidence, _MIN_UNCERTAINTY)
    return (uncertainty.view(np.int32) >> _DROPPED_MANTISSA_BITS) - _RANK_OFFSET


def compute_statistics(case: Case) -> dict[str, Array | float]:
    """Return point and error counts by confidence bin and by rank, and the summed losses."""
    point_counts = np.zeros(CONFIDENCE_BIN_COUNT)
    confidence_sums = np.zeros(CONFIDENCE_BIN_COUNT)
    counts_by_rank = np.zeros(_RANK_COUNT)
    nll_sum = 0.0
    brier_sum = 0.0
    probabilities = case.probabilities
    is_predicted = select_predicted_points(case)
    for point_indices in _iter_mask_index_chunks(case.mask & is_predicted):
        weights = None if case.weights is None else case.weights[point_indices]
        confidence = probabilities.confidence[point_indices]
        true_class_probability = probabilities.of_truth[point_indices]
        bin_indices = compute_bin_indices(confidence)
        point_counts += np.bincount(bin_indices, weights, CONFIDENCE_BIN_COUNT)
        confidence_sums += np.bincount(
            bin_indices, _apply_weights(confidence, weights), CONFIDENCE_BIN_COUNT
        )
        counts_by_rank += np.bincount(compute_uncertainty_ranks(confidence), weights, _RANK_COUNT)
        nll_sum -= _apply_weights(
            np.log(np.maximum(true_class_probability, _MIN_PROBABILITY)), weights
        ).sum(dtype=float)
        brier_sum += _apply_weights(
            probabilities.squares[point_indices] - 2 * true_class_probability + 1, weights
        ).sum(dtype=float)

    errors = case.errors
    confidence = probabilities.confidence[errors.index]
    is_error_predicted = is_predicted[errors.index]
    return {
        "points": point_counts,
        "confidence_sums": confidence_sums,
        "errors": errors.count_by(
            compute_bin_indices(confidence), CONFIDENCE_BIN_COUNT, is_error_predicted
        ),
        "points_by_rank": counts_by_rank,
        "errors_by_rank": errors.count_by(
            compute_uncertainty_ranks(confidence), _RANK_COUNT, is_error_predicted
        ),
        "confident_errors": errors.count(_is_confident(confidence)),
        "nll": nll_sum,
        "brier": brier_sum,
    }


def select_predicted_points(case: Case) -> Array:
    """Return the (N,) mask of points that have probabilities. Only these are evaluated."""
    return case.probabilities.squares > 0


def _iter_mask_index_chunks(mask: Array) -> Iterator[Array | slice]:
    """Yield the indices where `mask` is True, in chunks that fit in the CPU cache."""
    for start_index in range(0, len(mask), _ROWS_PER_CHUNK):
        chunk_slice = slice(start_index, start_index + _ROWS_PER_CHUNK)
        yield (
            chunk_slice
            if mask[chunk_slice].all()
            else start_index + np.flatnonzero(mask[chunk_slice])
        )


def _apply_weights(point_values: Array, weights: Array | None) -> Array:
    return point_values if weights is None else point_values * weights


def _is_confident(confidence: Array) -> Array:
    return confidence > CONFIDENCE_THRESHOLD + _ROUNDING_TOLERANCE


def compute_scores(total: Total) -> list[Outcome]:
    """Return ECE, overconfidence, NLL, Brier score, confident errors and both curves."""
    point_counts = total["points"]
    total_point_count = point_counts.sum(-1)
    correct_counts = point_counts - total["errors"]
    overconfidence_sums = total["confidence_sums"] - correct_counts
    create_percentage_score = partial(Score, unit="%", better="lower", needs_every_point=True)
    create_loss_score = partial(
        Score, better="lower", detail=True, select=select_false_negatives, needs_every_point=True
    )
    outcomes: list[Outcome] = [
        create_percentage_score(
            "ece",
            ratio(np.abs(overconfidence_sums).sum(-1), total_point_count),
            title="ECE",
            select=select_false_negatives,
        ),
        Score(
            "overconfidence",
            ratio(overconfidence_sums.sum(-1), total_point_count),
            title="Confidence minus accuracy",
            unit="%",
            detail=True,
            select=select_confident_errors,
        ),
        create_loss_score("nll", ratio(total["nll"], total_point_count), title="NLL"),
        create_loss_score("brier", ratio(total["brier"], total_point_count), title="Brier score"),
        create_percentage_score(
            "confident_errors",
            ratio(total["confident_errors"], total["errors"].sum(-1)),
            select=select_confident_errors,
        ),
    ]
    return outcomes if total.is_batch else outcomes + _build_calibration_curves(total)


def _build_calibration_curves(total: Total) -> list[Outcome]:
    point_counts = total["points"]
    create_curve = partial(Curve, x_unit="%", unit="%", detail=True)
    return [
        create_curve(
            "reliability",
            (np.arange(CONFIDENCE_BIN_COUNT) + 0.5) / CONFIDENCE_BIN_COUNT,
            ratio(point_counts - total["errors"], point_counts),
            x_title="Confidence",
            y_title="Accuracy",
            diagonal=True,
            select=select_confidence_bin,
        ),
        create_curve(
            "risk_coverage",
            COVERAGE_LEVELS,
            _compute_selective_risks(total["points_by_rank"], total["errors_by_rank"]),
            title="Risk by coverage",
            x_title="Coverage, most confident first",
            y_title="Error rate",
            select=select_errors_at_coverage,
        ),
    ]


def _compute_selective_risks(point_counts: Array, error_counts: Array) -> Array:
    """Return the error rate at each coverage level, assuming uniform errors within a rank."""
    covered_counts = COVERAGE_LEVELS * point_counts.sum()
    covered_error_counts = np.interp(
        covered_counts, np.append(0, point_counts.cumsum()), np.append(0, error_counts.cumsum())
    )
    return ratio(covered_error_counts, covered_counts)


def select_confident_errors(case: Case, _: None = None) -> Array:
    return case.wrong & _is_confident(case.probabilities.confidence)


def select_confidence_bin(case: Case, curve_cell: tuple[None, int]) -> Array:
    return select_predicted_points(case) & (
        compute_bin_indices(case.probabilities.confidence) == curve_cell[1]
    )


def select_errors_at_coverage(case: Case, curve_cell: tuple[None, int]) -> Array:
    """Return the mask of errors among the most confident points, at coverage `curve_cell[1]`."""
    uncertainty_ranks = compute_uncertainty_ranks(case.probabilities.confidence)
    is_predicted = select_predicted_points(case)
    cumulative_counts = case.count_by(uncertainty_ranks, _RANK_COUNT, is_predicted).cumsum()
    is_covered = uncertainty_ranks <= cumulative_counts.searchsorted(
        COVERAGE_LEVELS[curve_cell[1]] * cumulative_counts[-1]
    )
    return case.wrong & is_predicted & is_covered


def select_confident_error_subset(case: Case) -> Array:
    """Return the mask of points that any model of the subset misclassifies confidently."""
    probabilistic_model_names = [
        model_name
        for model_name in get_subset_model_names(case)
        if case.scene.get_details(model_name).probabilities
    ]
    return np.any(
        [select_confident_errors(case.of(model_name)) for model_name in probabilistic_model_names],
        axis=0,
    )


def get_confidence(case: Case) -> Array:
    return np.where(select_predicted_points(case), case.probabilities.confidence, np.nan)


def get_entropy(case: Case) -> Array:
    return np.where(select_predicted_points(case), case.probabilities.entropy, np.nan)


def color_by_confidence(case: Case) -> Coloring:
    """Color by confidence, on one fixed scale so that the models' panes are comparable."""
    return Coloring.ramp(get_confidence(case), 1 / len(case.labels), 1, unit="%", colormap="magma")


def color_by_entropy(case: Case) -> Coloring:
    max_entropy = float(np.log(len(case.labels)))
    return Coloring.ramp(get_entropy(case), 0, max_entropy, unit="nats", colormap="magma_r")


@hookimpl
def segviz_assessments() -> list[Assessment]:
    assessment = Assessment(
        "calibration",
        compute_statistics,
        compute_scores,
        help=__doc__,
        needs=["probabilities"],
        scores=SCORE_NAMES,
        labels_only=True,
        thread_safe=True,
        summarizes_batches=True,
    )
    return [assessment]


@hookimpl
def segviz_subsets() -> list[Subset]:
    subset = Subset(
        "confident-errors",
        select_confident_error_subset,
        help=(
            "Confident errors are points that at least one model misclassifies with a "
            f"probability above {CONFIDENCE_THRESHOLD}."
        ),
        needs=["probabilities"],
        default=False,
        per_model=True,
        labels_only=True,
    )
    return [subset]


@hookimpl
def segviz_layers() -> list[Layer]:
    return [
        Layer("confidence", color_by_confidence, needs=["probabilities"]),
        Layer("entropy", color_by_entropy, needs=["probabilities"]),
    ]


@hookimpl
def segviz_quantities() -> list[Quantity]:
    create_model_quantity = partial(
        Quantity, needs=["probabilities"], per_model=True, labels_only=True
    )
    return [
        create_model_quantity(
            "confidence", get_confidence, help="The probability of the predicted class"
        ),
        create_model_quantity(
            "entropy", get_entropy, unit="nats", help="The entropy of the class probabilities"
        ),
    ]
