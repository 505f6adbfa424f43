"""How mMDE changes when every tau is multiplied by one factor."""

import numpy as np

from segviz import Array, Assessment, Case, Curve, Mean, Outcome, Total, hookimpl, ratio
from segviz_plugins._class_metrics import compute_class_counts, select_false_positives

SCORE_NAMES = ("mde_by_tau", "mmde_by_tau")
TAU_FACTORS = (0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4)


def compute_error_distances_and_tau(case: Case) -> tuple[Array, Array]:
    """Return the (E,) error distances, and the tau of each error's predicted class."""
    class_tau = case.labels.tau
    return case.errors.distance(TAU_FACTORS[-1] * class_tau), np.append(class_tau, 0)[
        case.errors.prediction
    ]


def compute_statistics(case: Case) -> dict[str, Array]:
    """Return the sums of clipped distances per class and tau factor, and the predicted counts."""
    error_distances, error_tau = compute_error_distances_and_tau(case)
    distance_sums = [
        case.errors.count_by_prediction(np.minimum(error_distances, tau_factor * error_tau))
        for tau_factor in TAU_FACTORS
    ]
    return {
        "sums": np.transpose(distance_sums),
        "predicted_count": compute_class_counts(case)["predicted_count"],
    }


def select_clipped_errors(case: Case, curve_cell: tuple[int | None, int]) -> Array:
    """Return the mask of errors beyond the scaled tau; `curve_cell` is (class, factor index)."""
    error_distances, error_tau = compute_error_distances_and_tau(case)
    return select_false_positives(case, curve_cell[0]) & case.errors.spread(
        error_distances > TAU_FACTORS[curve_cell[1]] * error_tau
    )


def compute_curves(total: Total) -> list[Outcome]:
    mde_curve = Curve(
        "mde_by_tau",
        TAU_FACTORS,
        ratio(total["sums"], total["predicted_count"][..., None]),
        title="MDE by tau",
        x_title="Tau scale factor",
        y_title="MDE",
        unit="m",
        select=select_clipped_errors,
    )
    return [Mean("mmde_by_tau", mde_curve, title="mMDE by tau"), mde_curve]


@hookimpl
def segviz_assessments() -> list[Assessment]:
    assessment = Assessment(
        "tau-sensitivity",
        compute_statistics,
        compute_curves,
        help=__doc__,
        needs=["points"],
        scores=SCORE_NAMES,
        default=False,
        subsets=False,
        thread_safe=True,
        summarizes_batches=True,
        reach_in_taus=TAU_FACTORS[-1],
    )
    return [assessment]
