"""Average precision of scored instance masks, as ScanNet defines it."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from segviz import (
    Array,
    Assessment,
    Case,
    Curve,
    Mean,
    Option,
    Outcome,
    Rows,
    RowTable,
    Score,
    Total,
    hookimpl,
    ratio,
)
from segviz_plugins._class_metrics import build_group_means
from segviz_plugins._mask_matching import (
    IOU_25_INDEX,
    IOU_50_INDEX,
    IOU_THRESHOLDS,
    get_mask_matches,
)

SCORE_NAMES = (
    "ap",
    "ap50",
    "ap25",
    "map",
    "map50",
    "map25",
    "map*_*",
    "precision_recall",
    "ap_faults",
)
RECALL_LEVELS = np.linspace(0, 1, 51)
FALSE_POSITIVE, FALSE_NEGATIVE = 0, 1

# The columns of the "masks" statistic, which has one row per mask.
CLASS_COLUMN, SCORE_COLUMN, INDEX_COLUMN, SIZE_COLUMN = range(4)
TRUE_POSITIVE_COLUMNS = slice(4, 4 + len(IOU_THRESHOLDS))
FALSE_POSITIVE_COLUMNS = slice(TRUE_POSITIVE_COLUMNS.stop, None)


def compute_statistics(case: Case) -> dict[str, Array | Rows]:
    """Return a row per evaluated mask and per missed object, and the object count per class."""
    mask_matches = get_mask_matches(case)
    truth_objects = mask_matches.truth_objects
    masks = case.masks
    mask_columns = masks.classes, masks.scores, np.arange(len(masks)), mask_matches.mask_sizes
    missed_indices = np.flatnonzero(mask_matches.is_missed)
    return {
        "masks": Rows(
            np.column_stack(
                [*mask_columns, mask_matches.true_positives, mask_matches.false_positives]
            )[mask_matches.is_mask_evaluated]
        ),
        "missed": Rows(
            np.column_stack(
                [
                    truth_objects.class_indices[missed_indices],
                    missed_indices,
                    truth_objects.object_sizes[missed_indices],
                ]
            )
        ),
        "objects": np.bincount(
            truth_objects.class_indices[mask_matches.is_object_evaluated],
            minlength=len(case.labels),
        ),
    }


def find_present_classes(total: Total) -> Array:
    """Return the indices of the classes that have at least one ground-truth object."""
    return np.flatnonzero(np.atleast_2d(total["objects"]).any(axis=0))


def iter_precision_recall_curves(total: Total) -> Iterator[tuple[int, int, Array, Array]]:
    """Yield (class index, threshold index, recall, precision), in descending order of score."""
    mask_rows = total["masks"]
    sort_order = np.lexsort((-mask_rows[:, SCORE_COLUMN], mask_rows[:, CLASS_COLUMN]))
    class_offsets = mask_rows[sort_order, CLASS_COLUMN].searchsorted(
        np.arange(len(total.labels) + 1)
    )
    for class_index in find_present_classes(total).tolist():
        row_indices = sort_order[class_offsets[class_index] : class_offsets[class_index + 1]]
        class_rows = mask_rows[row_indices]
        resample_weights = total.repeats_of("masks").take(row_indices, axis=-1)
        mask_scores = np.concatenate([[np.nan], class_rows[:, SCORE_COLUMN], [np.nan]])
        # 0, then the end of each run of equal scores
        tie_end_indices = np.flatnonzero(mask_scores[1:] != mask_scores[:-1])
        true_positive_increments = class_rows[:, TRUE_POSITIVE_COLUMNS].T.astype(np.int32)
        detection_increments = true_positive_increments + class_rows[
            :, FALSE_POSITIVE_COLUMNS
        ].T.astype(np.int32)
        for threshold_index in range(len(IOU_THRESHOLDS)):
            true_positive_counts, detection_counts = _compute_cumulative_counts(
                true_positive_increments[threshold_index],
                detection_increments[threshold_index],
                resample_weights,
                tie_end_indices,
            )
            precision = np.where(
                detection_counts > 0, true_positive_counts / np.maximum(detection_counts, 1), 1
            )
            yield (
                class_index,
                threshold_index,
                ratio(true_positive_counts, total["objects"][..., class_index, None]),
                precision,
            )


def _compute_cumulative_counts(
    true_positive_increments: Array,
    detection_increments: Array,
    resample_weights: Array,
    tie_end_indices: Array,
) -> tuple[Array, Array]:
    """Return the cumulative true positives and detections at each corner of the curve.

    The corners are the `tie_end_indices` just before or after an increase in recall, and both
    endpoints.
    """
    true_positive_indices = np.flatnonzero(true_positive_increments)
    preceding_row_counts = true_positive_indices.searchsorted(tie_end_indices)
    is_recall_increase = np.diff(preceding_row_counts) > 0
    is_corner = np.append(True, is_recall_increase) | np.append(is_recall_increase, True)
    true_positive_counts = _compute_prefix_sums(
        resample_weights.take(true_positive_indices, axis=-1)
        * true_positive_increments[true_positive_indices],
        preceding_row_counts[is_corner],
    )
    return true_positive_counts, _compute_prefix_sums(
        resample_weights * detection_increments, tie_end_indices[is_corner]
    )


def _compute_prefix_sums(counts: Array, end_indices: Array) -> Array:
    """Return the sum of `counts[..., :end]` for each `end` in `end_indices`."""
    prefix_sums = np.zeros((*counts.shape[:-1], counts.shape[-1] + 1), np.int32)
    np.cumsum(counts, axis=-1, dtype=np.int32, out=prefix_sums[..., 1:])
    return prefix_sums.take(end_indices, axis=-1)


def compute_scores(total: Total) -> list[Outcome]:
    """Return AP, AP50 and AP25 with their means, the curves and the detection error table."""
    average_precisions = np.full((*total["objects"].shape, len(IOU_THRESHOLDS)), np.nan)
    sampled_precision = np.full((len(total.labels), len(RECALL_LEVELS)), np.nan)
    for class_index, threshold_index, recall, precision in iter_precision_recall_curves(total):
        average_precisions[..., class_index, threshold_index] = np.trapezoid(precision, recall)
        if threshold_index == IOU_50_INDEX and not total.is_batch:
            sampled_precision[class_index] = np.interp(RECALL_LEVELS, recall, precision, right=0)
    average_precisions[total["objects"] == 0] = np.nan

    outcomes: list[Outcome] = []
    class_ap_by_suffix = {
        "": average_precisions[..., :IOU_25_INDEX].mean(-1),
        "50": average_precisions[..., IOU_50_INDEX],
        "25": average_precisions[..., IOU_25_INDEX],
    }
    create_percentage_score = partial(
        Score, unit="%", better="higher", select=select_class_detection_error_points
    )
    present_classes = find_present_classes(total)
    for suffix, class_ap in class_ap_by_suffix.items():
        ap_score = create_percentage_score(f"ap{suffix}", class_ap, title=f"AP{suffix}")
        mean_ap = Mean(
            f"map{suffix}",
            ap_score,
            title=f"mAP{suffix}",
            headline=not suffix,
            over=present_classes,
        )
        outcomes += [ap_score, mean_ap, *build_group_means(mean_ap, total.labels)]
    if total.is_batch:
        return outcomes
    precision_recall_curve = Curve(
        "precision_recall",
        RECALL_LEVELS,
        sampled_precision,
        title="Precision-recall curve at IoU 0.5",
        x_title="Recall",
        x_unit="%",
        y_title="Precision",
        unit="%",
        detail=True,
    )
    return [*outcomes, precision_recall_curve, build_detection_error_table(total)]


def build_detection_error_table(total: Total) -> RowTable:
    """Return a table of false-positive masks by descending score, then missed objects by size."""
    mask_rows = total["masks"]
    false_positive_indices = np.flatnonzero(mask_rows[:, FALSE_POSITIVE_COLUMNS][:, IOU_50_INDEX])
    false_positive_indices = false_positive_indices[
        np.argsort(-mask_rows[false_positive_indices, SCORE_COLUMN], kind="stable")
    ]
    size_order = np.argsort(-total["missed"][:, 2], kind="stable")
    missed_classes, missed_indices, missed_sizes = total["missed"][size_order].T
    return RowTable(
        "ap_faults",
        {
            "Fault": np.repeat(
                [FALSE_POSITIVE, FALSE_NEGATIVE], [len(false_positive_indices), len(size_order)]
            ),
            "Score": np.append(
                mask_rows[false_positive_indices, SCORE_COLUMN], np.full(len(size_order), np.nan)
            ),
            "Size": np.append(mask_rows[false_positive_indices, SIZE_COLUMN], missed_sizes),
        },
        classes=np.append(mask_rows[false_positive_indices, CLASS_COLUMN], missed_classes),
        ids=np.append(mask_rows[false_positive_indices, INDEX_COLUMN], -1 - missed_indices),
        scenes=np.append(
            total.scenes_of("masks")[false_positive_indices], total.scenes_of("missed")[size_order]
        ),
        names={"Fault": ("false", "missed")},
        title="False-positive masks and missed objects at IoU 0.5",
        select=select_detection_row_points,
    )


def select_detection_row_points(case: Case, table_cell: tuple[int, int]) -> Array:
    """Return the point mask of one row of the detection error table.

    The row id is a mask's index, or `-1 - index` for a ground-truth object.
    """
    row_id = table_cell[1]
    if row_id < 0:
        return get_mask_matches(case).truth_objects.object_indices == -1 - row_id
    is_selected = np.zeros(len(case.truth), bool)
    is_selected[case.masks.members[row_id]] = True
    return is_selected


def select_class_detection_error_points(case: Case, class_index: int | None) -> Array:
    """Return the point mask of a class's missed objects and false-positive masks at IoU 0.5."""
    mask_matches = get_mask_matches(case)
    is_missed = mask_matches.is_missed
    is_false_positive = mask_matches.false_positives[:, IOU_50_INDEX] > 0
    if class_index is not None:
        is_missed = is_missed & (mask_matches.truth_objects.class_indices == class_index)
        is_false_positive &= case.masks.classes == class_index
    is_selected = np.append(is_missed, False)[mask_matches.truth_objects.object_indices]
    for mask_index in np.flatnonzero(is_false_positive).tolist():
        is_selected[case.masks.members[mask_index]] = True
    return is_selected


@hookimpl
def segviz_assessments() -> list[Assessment]:
    min_size_option = Option(
        "smallest", 0, "The minimum size of an evaluated object or mask, in points", minimum=0
    )
    assessment = Assessment(
        "ap",
        compute_statistics,
        compute_scores,
        title="AP",
        help=__doc__,
        needs=["masks"],
        scores=SCORE_NAMES,
        subsets=False,
        labels_only=True,
        thread_safe=True,
        summarizes_batches=True,
        options=[min_size_option],
    )
    return [assessment]
