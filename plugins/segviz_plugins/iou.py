"""Intersection over union: per class, as a mean over classes, and frequency-weighted."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from segviz import Array, Assessment, Case, Mean, Option, Outcome, Score, Total, hookimpl, ratio
from segviz_plugins._class_metrics import (
    build_group_means,
    compute_class_counts,
    compute_iou,
    select_class_errors,
)

SCORE_NAMES = ("iou", "fiou", "miou", "miou_*", "merged_iou_*", "merged_accuracy_*")


def compute_statistics(case: Case) -> dict[str, Array]:
    """Return the class counts and, per class group, the points correctly predicted in it."""
    class_groups = case.labels.class_indices_by_group.values()
    if not class_groups:
        return compute_class_counts(case)
    within_group_counts = [
        case.confusion[..., class_indices, :][..., class_indices].sum((-2, -1))
        for class_indices in class_groups
    ]
    return compute_class_counts(case) | {"group_true_positives": np.stack(within_group_counts, -1)}


def iter_merged_group_scores(total: Total) -> Iterator[Score]:
    """Yield the IoU and accuracy of each class group, with its classes merged into one."""
    for group_index, (group_name, class_indices) in enumerate(
        total.labels.class_indices_by_group.items()
    ):
        true_positives = total["group_true_positives"][..., group_index]
        support = total["support"][..., class_indices].sum(-1)
        union = support + total["predicted_count"][..., class_indices].sum(-1) - true_positives
        select_errors = partial(select_cross_group_errors, class_indices)
        create_percentage_score = partial(
            Score, unit="%", better="higher", detail=True, select=select_errors
        )
        yield create_percentage_score(
            f"merged_iou_{group_name}",
            ratio(true_positives, union),
            title=f"IoU, {group_name} merged",
        )
        yield create_percentage_score(
            f"merged_accuracy_{group_name}",
            ratio(true_positives, support),
            title=f"Accuracy, {group_name} merged",
        )


def select_cross_group_errors(class_indices: list[int], case: Case, _: None) -> Array:
    """Return the mask of points whose true or predicted class, but not both, is in the group."""
    return np.isin(case.truth, class_indices) != np.isin(case.prediction, class_indices)


def truncate_counts(total: Total) -> dict[str, Array]:
    """Round the weighted true positives, support and false positives down to integers."""
    true_positives = np.floor(total["true_positives"])
    false_positives = np.floor(total["predicted_count"] - total["true_positives"])
    support = np.floor(total["support"])
    return {
        "true_positives": true_positives,
        "support": support,
        "predicted_count": true_positives + false_positives,
    }


def compute_scores(total: Total) -> list[Outcome]:
    """Return IoU, FIoU, mIoU and the scores of the class groups."""
    support = total["support"]
    class_iou = compute_iou(truncate_counts(total) if total.options["truncate"] else total)
    weighted_iou = ratio(np.where(support > 0, support * class_iou, 0).sum(-1), support.sum(-1))
    create_percentage_score = partial(Score, unit="%", better="higher", select=select_class_errors)
    iou_score = create_percentage_score("iou", class_iou, title="IoU")
    task_title = "Classification"
    mean_iou = Mean(
        "miou", iou_score, title="mIoU", headline=True, task=(task_title, "mIoU"), absent_rule=True
    )
    fiou_score = create_percentage_score(
        "fiou", weighted_iou, title="FIoU", task=(task_title, "FIoU")
    )
    return [
        iou_score,
        fiou_score,
        mean_iou,
        *build_group_means(mean_iou, total.labels),
        *iter_merged_group_scores(total),
    ]


@hookimpl
def segviz_assessments() -> list[Assessment]:
    truncate_option = Option("truncate", False, "Round weighted counts down, as KITTI-360 does")
    return [
        Assessment(
            "iou",
            compute_statistics,
            compute_scores,
            title="IoU",
            pointwise=True,
            tallies_batches=True,
            summarizes_batches=True,
            scores=SCORE_NAMES,
            options=[truncate_option],
            help=__doc__,
        )
    ]
