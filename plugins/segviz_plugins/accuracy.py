"""Overall and per-class accuracy, precision and F1."""

from functools import partial

from segviz import Assessment, Mean, Option, Outcome, Score, Total, hookimpl, ratio
from segviz_plugins._class_metrics import (
    compute_class_counts,
    select_class_errors,
    select_false_negatives,
    select_false_positives,
)

SCORE_NAMES = ("accuracy", "class_accuracy", "mean_class_accuracy", "precision", "f1")
create_percentage_score = partial(Score, unit="%", better="higher")


def compute_scores(total: Total) -> list[Outcome]:
    """Return overall, per-class and mean class accuracy, and per-class precision and F1."""
    true_positives = total["true_positives"]
    support = total["support"]
    predicted_count = total["predicted_count"]
    recall_score = create_percentage_score(
        "class_accuracy",
        ratio(true_positives, support),
        title="Class accuracy",
        select=select_false_negatives,
    )
    evaluated_count = support if total.options["unpredicted"] == "wrong" else predicted_count
    overall_accuracy = ratio(true_positives.sum(-1), evaluated_count.sum(-1))
    task_table_cell = ("Classification", "Accuracy")
    return [
        create_percentage_score(
            "accuracy",
            overall_accuracy,
            headline=True,
            task=task_table_cell,
            select=select_false_negatives,
        ),
        recall_score,
        Mean(
            "mean_class_accuracy",
            recall_score,
            title="mAcc",
            absent_rule=True,
            skip_unlabelled=True,
        ),
        create_percentage_score(
            "precision",
            ratio(true_positives, predicted_count),
            detail=True,
            select=select_false_positives,
        ),
        create_percentage_score(
            "f1",
            ratio(2 * true_positives, support + predicted_count),
            detail=True,
            select=select_class_errors,
        ),
    ]


@hookimpl
def segviz_assessments() -> list[Assessment]:
    unpredicted_option = Option(
        "unpredicted",
        "wrong",
        "How overall accuracy counts a point that has no predicted class",
        choices=("wrong", "left-out"),
    )
    assessment = Assessment(
        "accuracy",
        compute_class_counts,
        compute_scores,
        help=__doc__,
        scores=SCORE_NAMES,
        pointwise=True,
        tallies_batches=True,
        summarizes_batches=True,
        options=[unpredicted_option],
    )
    return [assessment]
