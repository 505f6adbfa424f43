"""The fraction of points that any model misclassifies, and of errors unique to one model."""

from segviz import Array, Assessment, Case, Outcome, Quantity, Score, Subset, Total, hookimpl, ratio
from segviz_plugins._class_metrics import select_false_negatives

SCORE_NAMES = ("hard_share", "unique_error_share", "class_unique_error_share")
HARD_SUBSET_HELP = (
    "Hard points are those that at least one of the compared models misclassifies: "
    "scores on them compare these models and do not measure overall quality."
)


def select_hard_points(case: Case, _: None = None) -> Array:
    return case.failures > 0


def select_errors(case: Case) -> Array:
    """Return the mask of the model's errors, or of the hard points for the ground truth."""
    return select_hard_points(case) if case.model == "truth" else case.wrong


def is_unique_error(case: Case) -> Array:
    """Return the (E,) mask of errors at which every other model is correct."""
    return case.failures[case.errors.index] == 1


def compute_statistics(case: Case) -> dict[str, Array]:
    confusion_matrix = case.confusion
    is_compared_model = case.model in case.models  # False for a what-if copy
    return {
        "hard": case.on("hard").confusion.sum((-2, -1)),
        "labeled": confusion_matrix.sum((-2, -1)),
        "unique": case.errors.count_by_truth(is_unique_error(case)),
        "errors": case.errors.count_by_truth() * is_compared_model,
    }


def select_unique_errors(case: Case, class_index: int | None) -> Array:
    return select_false_negatives(case, class_index) & case.errors.spread(is_unique_error(case))


def compute_scores(total: Total) -> list[Outcome]:
    unique_error_counts = total["unique"]
    error_counts = total["errors"]
    hard_fraction = ratio(total["hard"], total["labeled"])
    unique_error_fraction = ratio(unique_error_counts.sum(-1), error_counts.sum(-1))
    return [
        Score(
            "hard_share", hard_fraction, title="Hard points", unit="%", select=select_hard_points
        ),
        Score(
            "unique_error_share",
            unique_error_fraction,
            title="Unique errors",
            unit="%",
            select=select_unique_errors,
        ),
        Score(
            "class_unique_error_share",
            ratio(unique_error_counts, error_counts),
            title="Unique errors",
            unit="%",
            detail=True,
            overall="unique_error_share",
            select=select_unique_errors,
        ),
    ]


@hookimpl
def segviz_assessments() -> list[Assessment]:
    return [
        Assessment(
            "hard-points",
            compute_statistics,
            compute_scores,
            subsets=False,
            min_models=2,
            scores=SCORE_NAMES,
            labels_only=True,
            thread_safe=True,
            tallies_batches=True,
            summarizes_batches=True,
            help=__doc__,
        )
    ]


@hookimpl
def segviz_subsets() -> list[Subset]:
    return [
        Subset(
            "hard",
            select_hard_points,
            title="Hard points",
            help=HARD_SUBSET_HELP,
            min_models=2,
            labels_only=True,
            pointwise=True,
        ),
        Subset(
            "errors", select_errors, min_models=1, default=False, per_model=True, pointwise=True
        ),
    ]


@hookimpl
def segviz_quantities() -> list[Quantity]:
    return [
        Quantity(
            "hard",
            select_hard_points,
            help="1 if at least one model is incorrect, else 0",
            in_cloud=True,
        )
    ]
