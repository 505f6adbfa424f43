"""Per-class counts, error selections and class group means that several assessments share."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from segviz import Array, Case, LabelSet, Mean, ratio

_MAX_DISPLAYED_GROUPS = 4  # with more class groups, their means would crowd out the other scores


def compute_class_counts(case: Case) -> dict[str, Array]:
    """Return the true positives, the support and the predicted count of each class."""

    def reduce_confusion_matrix() -> dict[str, Array]:
        confusion_matrix = case.confusion
        return {
            "true_positives": confusion_matrix.diagonal(0, -2, -1),
            "support": confusion_matrix.sum(-1),
            "predicted_count": confusion_matrix.sum(-2)[..., :-1],
        }

    return case.cached(("class counts", case.model, case.subset), reduce_confusion_matrix)


def compute_iou(class_counts: Mapping[str, Array]) -> Array:
    """Return per-class intersection over union; NaN where the union is 0.

    `class_counts` is the result of `compute_class_counts`, or its total over scenes.
    """
    intersection = class_counts["true_positives"]
    union = class_counts["support"] + class_counts["predicted_count"] - intersection
    return ratio(intersection, union)


def get_subset_model_names(case: Case) -> Sequence[str]:
    """Return the models whose errors define a subset: that of a model's pane, or else all."""
    return case.models if case.model == "truth" else [case.model]


def select_false_negatives(case: Case, class_index: int | None) -> Array:
    """Return the mask of errors whose true class is `class_index`, or of all if it is None."""
    return case.wrong if class_index is None else case.wrong & (case.truth == class_index)


def select_false_positives(case: Case, class_index: int | None) -> Array:
    """Return the mask of errors predicted as `class_index`, or of all if it is None."""
    return case.wrong if class_index is None else case.wrong & (case.prediction == class_index)


def select_class_errors(case: Case, class_index: int | None) -> Array:
    """Return the mask of the false negatives and false positives of `class_index`."""
    return select_false_negatives(case, class_index) | select_false_positives(case, class_index)


def build_group_means(mean: Mean, labels: LabelSet) -> list[Mean]:
    """Return a copy of `mean` for each class group of `labels`, such as `miou_head`."""
    class_groups = labels.class_indices_by_group
    is_eligible = np.ones(len(labels), bool)
    if mean.over is not None:
        is_eligible = np.isin(np.arange(len(labels)), mean.over)
    per_class_score = replace(
        mean.of, detail=mean.of.detail or len(class_groups) > _MAX_DISPLAYED_GROUPS
    )
    return [
        Mean(
            f"{mean.name}_{group_name}",
            per_class_score,
            title=f"{mean.title}, {group_name}",
            absent_rule=mean.absent_rule,
            over=[class_index for class_index in class_indices if is_eligible[class_index]],
        )
        for group_name, class_indices in class_groups.items()
    ]
