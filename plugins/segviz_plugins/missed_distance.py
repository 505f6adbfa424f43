"""The distance from each point to the nearest point predicted as its true class."""

import numpy as np

from segviz import Array, Assessment, Case, Mean, Outcome, Score, Total, hookimpl, ratio
from segviz_plugins._class_metrics import select_false_negatives

SCORE_NAMES = ("missed_distance", "mean_missed_distance")


def compute_statistics(case: Case) -> dict[str, Array]:
    """Return the sum of the distances, clipped at tau, and the support of each true class.

    Unlike MDE, which groups points by predicted class, this measures missed objects.
    """

    def compute_clipped_distances() -> Array:
        errors = case.on("all").errors
        missed_distances = case.distance_to_class(errors.index, errors.truth, of=case.model)
        return np.minimum(missed_distances, case.labels.tau[errors.truth])

    clipped_distances = case.cached(("missed distance", case.model), compute_clipped_distances)
    is_in_subset = case.mask[case.on("all").errors.index]
    return {
        "sum": case.errors.count_by_truth(clipped_distances[is_in_subset]),
        "support": case.confusion.sum(-1),
    }


def compute_scores(total: Total) -> list[Outcome]:
    mean_distances = ratio(total["sum"], total["support"])
    distance_score = Score(
        "missed_distance", mean_distances, unit="m", better="lower", select=select_false_negatives
    )
    return [distance_score, Mean("mean_missed_distance", distance_score, headline=True)]


@hookimpl
def segviz_assessments() -> list[Assessment]:
    assessment = Assessment(
        "missed-distance",
        compute_statistics,
        compute_scores,
        needs=["points"],
        default=False,
        tallies_batches=True,
        summarizes_batches=True,
        scores=SCORE_NAMES,
        help=__doc__,
    )
    return [assessment]
