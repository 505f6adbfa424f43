"""The distance from each error to the nearest ground-truth point of its predicted class."""

from functools import partial

import numpy as np

from segviz import (
    Array,
    Assessment,
    Case,
    Coloring,
    Histogram,
    Layer,
    Mean,
    Outcome,
    Quantity,
    Score,
    Subset,
    Total,
    hookimpl,
    ratio,
)
from segviz_plugins._class_metrics import (
    compute_class_counts,
    get_subset_model_names,
    select_false_positives,
)
from segviz_plugins._error_colors import (
    MUTED_COLOR,
    NO_CLASS_COLOR,
    UNLABELED_COLOR,
    get_error_palette,
    select_distance_colormap,
)

SCORE_NAMES = (
    "mde",
    "mmde",
    "rho",
    "mu",
    "mde_errors",
    "distant_per_truth",
    "unpredicted_share",
    "distance_histogram",
)
NEAR_BIN_COUNT = 10
BIN_LABELS = (
    *(f"≤{(bin_index + 1) / NEAR_BIN_COUNT:g}" for bin_index in range(NEAR_BIN_COUNT)),
    ">1",
)


def compute_normalized_distances(case: Case) -> Array:
    """Return the (E,) error distances divided by tau; infinite for a distant error."""
    return case.errors.distance() / np.append(case.labels.tau, 1)[case.errors.prediction]


def compute_bin_indices(case: Case) -> Array:
    """Return the (E,) histogram bin of each error. Distant errors are in the last bin."""
    # The tolerance keeps a value on a bin edge, common on a centimeter grid, in the lower bin.
    return (
        (compute_normalized_distances(case) * NEAR_BIN_COUNT - 1e-6)
        .clip(0, NEAR_BIN_COUNT)
        .astype(np.int32)
    )


def compute_statistics(case: Case) -> dict[str, Array]:
    """Return the near errors' distance sum and the distance histogram, by predicted class."""
    errors = case.errors

    def accumulate_distances() -> dict[str, Array]:
        error_distances = errors.distance()
        class_count = len(case.labels)
        cell_indices = errors.prediction.astype(np.int32) * len(BIN_LABELS) + compute_bin_indices(
            case
        )
        histogram_counts = errors.count_by(cell_indices, (class_count + 1) * len(BIN_LABELS))[
            ..., : class_count * len(BIN_LABELS)
        ]
        return {
            "near_sum": errors.count_by_prediction(
                np.where(error_distances < np.inf, error_distances, 0)
            ),
            "histogram": histogram_counts.reshape(
                *histogram_counts.shape[:-1], class_count, len(BIN_LABELS)
            ),
        }

    # Subsets that contain all of the model's errors, such as the hard points, share these sums.
    has_all_errors = len(errors) == len(case.on("all").errors)
    distance_statistics = (
        case.cached(("distance", case.model), accumulate_distances)
        if has_all_errors
        else accumulate_distances()
    )
    return (
        compute_class_counts(case)
        | distance_statistics
        | {"unpredicted": case.confusion[..., -1].sum(-1)}
    )


def select_distant_errors(case: Case, class_index: int | None) -> Array:
    has_predicted_class = case.prediction < len(case.labels)
    return (
        select_false_positives(case, class_index)
        & has_predicted_class
        & case.errors.spread(compute_normalized_distances(case) > 1)
    )


def select_near_errors(case: Case, class_index: int | None) -> Array:
    return select_false_positives(case, class_index) & case.errors.spread(
        compute_normalized_distances(case) <= 1
    )


def select_distance_bin(case: Case, histogram_cell: tuple[int | None, int]) -> Array:
    has_predicted_class = case.prediction < len(case.labels)
    return (
        select_false_positives(case, histogram_cell[0])
        & has_predicted_class
        & case.errors.spread(compute_bin_indices(case) == histogram_cell[1])
    )


def select_unpredicted_points(case: Case, _: None) -> Array:
    return case.prediction == len(case.labels)


def compute_scores(total: Total) -> list[Outcome]:
    """Return MDE, mMDE, rho, mu and the other scores that derive from error distances."""
    near_distance_sums = total["near_sum"]
    histogram_counts = total["histogram"]
    support = total["support"]
    error_counts = histogram_counts.sum(-1)
    distant_counts = histogram_counts[..., -1]
    clipped_distance_sums = near_distance_sums + distant_counts * total.labels.tau
    create_distance_score = partial(Score, unit="m", better="lower")
    create_percentage_score = partial(Score, unit="%", better="lower")
    mde_score = create_distance_score(
        "mde",
        ratio(clipped_distance_sums, total["predicted_count"]),
        title="MDE",
        select=select_false_positives,
    )
    return [
        mde_score,
        Mean("mmde", mde_score, title="mMDE", headline=True, needs_every_point=True),
        create_percentage_score(
            "rho", ratio(distant_counts, error_counts), title="rho", select=select_distant_errors
        ),
        create_distance_score(
            "mu",
            ratio(near_distance_sums, error_counts - distant_counts),
            title="mu",
            select=select_near_errors,
        ),
        # Each model averages over different errors, so no value is marked best.
        Score(
            "mde_errors",
            ratio(clipped_distance_sums, error_counts),
            title="MDE of errors",
            unit="m",
            detail=True,
            select=select_false_positives,
        ),
        create_percentage_score(
            "distant_per_truth",
            ratio(distant_counts, support),
            title="Distant / ground truth",
            detail=True,
            select=select_distant_errors,
        ),
        create_percentage_score(
            "unpredicted_share",
            ratio(total["unpredicted"], support.sum(-1)),
            title="Unpredicted",
            detail=True,
            select=select_unpredicted_points,
        ),
        Histogram(
            "distance_histogram",
            histogram_counts,
            BIN_LABELS,
            title="Error distances",
            axis="Error distance / tau",
            detail=True,
            select=select_distance_bin,
        ),
    ]


def color_by_error_distance(case: Case) -> Coloring:
    normalized_distances = case.errors.spread(compute_normalized_distances(case).astype(np.float32))
    distinct_tau_values = set(case.labels.tau)
    return Coloring.ramp(
        normalized_distances,
        0,
        1,
        ends=(
            "0",
            f"{min(distinct_tau_values):g} {case.scene.origin.unit}"
            if len(distinct_tau_values) == 1
            else "tau",
        ),
        special=[
            ("Correct", MUTED_COLOR, ~case.wrong),
            ("Beyond tau", get_error_palette(case.labels).distant, normalized_distances > 1),
            ("No class", NO_CLASS_COLOR, case.wrong & select_unpredicted_points(case, None)),
            ("Unlabeled", UNLABELED_COLOR, ~case.mask),
        ],
        colormap=select_distance_colormap(case.labels),
        on_top=case.wrong,
    )


def compute_unclipped_distances(case: Case) -> Array:
    """Return the (N,) error distances, not clipped at tau: 0 if correct, NaN if not scored."""
    error_distances = np.where(case.mask, np.float32(0), np.float32(np.nan))
    error_distances[case.errors.index] = case.errors.distance(limit=case.reach)
    return error_distances


def select_distant_error_subset(case: Case) -> Array:
    """Return the mask of points that are a distant error of any model of the subset."""
    return np.any(
        [
            select_distant_errors(case.of(model_name), None)
            for model_name in get_subset_model_names(case)
        ],
        axis=0,
    )


@hookimpl
def segviz_assessments() -> list[Assessment]:
    return [
        Assessment(
            "distance",
            compute_statistics,
            compute_scores,
            needs=["points"],
            error_distances_only=True,
            tallies_batches=True,
            summarizes_batches=True,
            scores=SCORE_NAMES,
            help=__doc__,
        )
    ]


@hookimpl
def segviz_subsets() -> list[Subset]:
    subset = Subset(
        "distant",
        select_distant_error_subset,
        title="Distant errors",
        help="Distant errors are points whose error distance exceeds tau for at least one model.",
        needs=["points"],
        error_distances_only=True,
        min_models=1,
        default=False,
        per_model=True,
        kind_of_error=True,
    )
    return [subset]


@hookimpl
def segviz_layers() -> list[Layer]:
    layer = Layer(
        "distance",
        color_by_error_distance,
        title="Error distance",
        needs=["points"],
        error_distances_only=True,
        shortcut="D",
        in_report=True,
    )
    return [layer]


@hookimpl
def segviz_quantities() -> list[Quantity]:
    quantity = Quantity(
        "distance",
        compute_unclipped_distances,
        title="Error distance",
        unit="m",
        needs=["points"],
        per_model=True,
        in_cloud=True,
        reach=np.inf,
    )
    return [quantity]
