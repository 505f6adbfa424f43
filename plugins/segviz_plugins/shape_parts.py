"""Part IoU as in ShapeNetPart: each scene is one shape, scored on its category's parts."""

from functools import partial

import numpy as np

from segviz import Array, Assessment, Case, Outcome, Score, Total, hookimpl, ratio
from segviz_plugins._class_metrics import compute_class_counts, compute_iou, select_false_negatives

SCORE_NAMES = ("shape_miou", "category_miou", "shape_miou_*")


def compute_statistics(case: Case) -> dict[str, Array]:
    """Return the shape count and the sum of the shapes' mIoUs, per category.

    A category is a class group of the label set. A shape belongs to the category that has the most
    of its ground-truth points.
    """
    class_counts = compute_class_counts(case)
    part_indices_by_category = list(case.labels.class_indices_by_group.values())
    category_point_counts = np.array(
        [class_counts["support"][part_indices].sum() for part_indices in part_indices_by_category]
    )
    shape_counts = np.zeros(len(part_indices_by_category))
    iou_sums = np.zeros(len(part_indices_by_category))
    if category_point_counts.any():
        category_index = category_point_counts.argmax()
        part_iou = compute_iou(class_counts)
        shape_counts[category_index] = 1
        # An absent part scores 1.
        iou_sums[category_index] = np.nan_to_num(
            part_iou[part_indices_by_category[category_index]], nan=1
        ).mean()
    return {"shapes": shape_counts, "sums": iou_sums}


def compute_scores(total: Total) -> list[Outcome]:
    shape_counts = total["shapes"]
    category_means = ratio(total["sums"], shape_counts)
    shape_miou = ratio(total["sums"].sum(-1), shape_counts.sum(-1))
    category_miou = ratio(np.nansum(category_means, -1), np.count_nonzero(shape_counts, -1))
    create_percentage_score = partial(
        Score, unit="%", better="higher", select=select_false_negatives
    )
    outcomes: list[Outcome] = [
        create_percentage_score("shape_miou", shape_miou, title="mIoU over shapes", headline=True),
        create_percentage_score(
            "category_miou", category_miou, title="mIoU over categories", headline=True
        ),
    ]
    for category_name, category_mean in zip(total.labels.groups, category_means.T, strict=True):
        outcomes.append(
            create_percentage_score(
                f"shape_miou_{category_name}", category_mean, title=category_name.capitalize()
            )
        )
    return outcomes


@hookimpl
def segviz_assessments() -> list[Assessment]:
    assessment = Assessment(
        "shape-parts",
        compute_statistics,
        compute_scores,
        help=__doc__,
        needs=["whole-scene"],
        scores=SCORE_NAMES,
        subsets=False,
        default=False,
        labels_only=True,
        summarizes_batches=True,
    )
    return [assessment]
