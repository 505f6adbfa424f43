"""IoU with several true labels per point and the top k predicted classes, as in ScanNet++."""

from functools import partial

import numpy as np

from segviz import Array, Assessment, Case, Mean, Outcome, Score, Total, hookimpl, ratio

K_VALUES = (1, 3)
SCORE_NAMES = tuple(f"top{k}_{name}" for k in K_VALUES for name in ("iou", "miou"))


def resolve_top_k_classes(case: Case, k: int) -> tuple[Array, Array]:
    """Return one true and one predicted class for each point.

    If any of the top `k` predicted classes is among the point's true labels, the highest-ranked
    such class is used for both. Otherwise they are the first true label and the top prediction.
    """
    ranked_true_classes = case.of("truth").ranked
    truth = case.truth.copy()
    prediction = case.prediction.copy()
    for predicted_classes in case.ranked[:, :k].T[::-1]:
        is_match = np.zeros(len(predicted_classes), bool)
        for true_classes in ranked_true_classes.T:
            is_match |= predicted_classes == true_classes
        is_match &= predicted_classes < len(case.labels)
        np.copyto(truth, predicted_classes, where=is_match)
        np.copyto(prediction, predicted_classes, where=is_match)
    return truth, prediction


def compute_statistics(case: Case) -> dict[str, Array]:
    """Return the per-class intersection and union for each of `K_VALUES`."""
    bin_count = len(case.labels) + 1
    statistics = {}
    for k in K_VALUES:
        truth, prediction = resolve_top_k_classes(case, k)
        intersection = case.count_by(truth, bin_count, truth == prediction)
        union = (
            case.count_by(truth, bin_count) + case.count_by(prediction, bin_count) - intersection
        )
        statistics[f"top{k}"] = np.array([intersection, union])[:, :-1]
    return statistics


def select_top_k_errors(k: int, case: Case, class_index: int | None) -> Array:
    truth, prediction = resolve_top_k_classes(case, k)
    is_error = truth != prediction
    return (
        is_error
        if class_index is None
        else is_error & ((truth == class_index) | (prediction == class_index))
    )


def compute_scores(total: Total) -> list[Outcome]:
    outcomes: list[Outcome] = []
    for k in K_VALUES:
        statistic_name = f"top{k}"
        iou_score = Score(
            f"{statistic_name}_iou",
            ratio(total[statistic_name][..., 0, :], total[statistic_name][..., 1, :]),
            title=f"Top-{k} IoU",
            unit="%",
            better="higher",
            select=partial(select_top_k_errors, k),
        )
        mean_title = f"Top-{k} mIoU"
        mean_iou = Mean(
            f"{statistic_name}_miou", iou_score, title=mean_title, headline=True, absent_rule=True
        )
        outcomes += [iou_score, mean_iou]
    return outcomes


@hookimpl
def segviz_assessments() -> list[Assessment]:
    assessment = Assessment(
        "top-k",
        compute_statistics,
        compute_scores,
        title="Top-k IoU",
        help=__doc__,
        scores=SCORE_NAMES,
        default=False,
        labels_only=True,
        thread_safe=True,
        summarizes_batches=True,
    )
    return [assessment]
