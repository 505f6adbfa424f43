"""Panoptic quality, and its factors: segmentation quality and recognition quality."""

from dataclasses import replace

import numpy as np

from segviz import Array, Assessment, Case, Mean, Option, Outcome, Score, Total, hookimpl, ratio
from segviz_plugins._class_metrics import compute_class_counts, compute_iou, select_class_errors
from segviz_plugins._instance_matching import ContingencyTable

SCORE_NAMES = ("pq", "mpq", "sq", "msq", "rq", "mrq", "pq_dagger", "pq_things", "pq_stuff")
OPTIONS = (
    Option(
        "segments",
        "objects",
        "With `ids`, each id is a segment, also in stuff classes, as in the driving benchmarks",
        choices=("objects", "ids"),
    ),
    Option(
        "absent_as_zero",
        False,
        "Score absent classes as 0 in the panoptic means, overriding absent-classes",
    ),
)
_IOU_THRESHOLD = 0.5  # above this IoU, a segment has at most one match


def compute_statistics(case: Case) -> dict[str, Array]:
    """Return, per class, the matched and unmatched segment counts and the matches' IoU sum."""
    contingency_table = ContingencyTable.from_case(case)
    class_count = len(case.labels)
    true_segment_indices, true_classes = _assign_segments(
        contingency_table.true_ids, contingency_table.true_classes, case
    )
    predicted_segment_indices, predicted_classes = _assign_segments(
        contingency_table.predicted_ids, contingency_table.predicted_classes, case
    )
    true_segment_sizes = np.bincount(true_segment_indices, contingency_table.cell_sizes)
    predicted_segment_sizes = np.bincount(predicted_segment_indices, contingency_table.cell_sizes)

    is_same_class = (
        true_classes[true_segment_indices] == predicted_classes[predicted_segment_indices]
    ) & (true_classes[true_segment_indices] < class_count)
    pair_keys, pair_indices = np.unique(
        (true_segment_indices * len(predicted_segment_sizes) + predicted_segment_indices)[
            is_same_class
        ],
        return_inverse=True,
    )
    intersection_sizes = np.bincount(pair_indices, contingency_table.cell_sizes[is_same_class])
    pair_true_segments, pair_predicted_segments = np.divmod(
        pair_keys, max(1, len(predicted_segment_sizes))
    )
    iou = intersection_sizes / (
        true_segment_sizes[pair_true_segments]
        + predicted_segment_sizes[pair_predicted_segments]
        - intersection_sizes
    )
    is_match = iou > _IOU_THRESHOLD

    def count_unmatched_segments(
        segment_sizes: Array, segment_classes: Array, matched_indices: Array
    ) -> Array:
        is_counted = segment_sizes >= (case.labels.min_instance_size if case.weights is None else 0)
        is_counted[matched_indices] = False
        return np.bincount(segment_classes[is_counted], minlength=class_count + 1)[:class_count]

    matched_classes = true_classes[pair_true_segments[is_match]]
    false_negative_counts = count_unmatched_segments(
        true_segment_sizes, true_classes, pair_true_segments[is_match]
    )
    false_positive_counts = count_unmatched_segments(
        predicted_segment_sizes, predicted_classes, pair_predicted_segments[is_match]
    )
    return compute_class_counts(case) | {
        "matched": np.bincount(matched_classes, minlength=class_count),
        "iou": np.bincount(matched_classes, iou[is_match], class_count),
        "unmatched": false_negative_counts + false_positive_counts,
    }


def _assign_segments(instance_ids: Array, cell_classes: Array, case: Case) -> tuple[Array, Array]:
    """Return each cell's segment index, and each segment's class index.

    Cells that belong to no segment are grouped under the void class, `len(case.labels)`.
    """
    void_class_index = len(case.labels)
    if case.options["segments"] == "objects":
        is_stuff = np.append(case.labels.stuff, False)[cell_classes]
        cell_classes = np.where(is_stuff | (instance_ids >= 0), cell_classes, void_class_index)
        instance_ids = np.where(is_stuff, 0, instance_ids)
    instance_indices = np.unique(instance_ids, return_inverse=True)[1]
    segment_keys, segment_indices = np.unique(
        instance_indices * (void_class_index + 1) + cell_classes, return_inverse=True
    )
    return segment_indices, segment_keys % (void_class_index + 1)


def compute_scores(total: Total) -> list[Outcome]:
    """Return PQ, SQ and RQ with their means, and PQ† and the PQ of things and of stuff."""
    true_positives = total["matched"]
    mean_segment_counts = true_positives + total["unmatched"] / 2
    pq_score = _create_quality_score("pq", ratio(total["iou"], mean_segment_counts))
    sq_score = _create_quality_score("sq", ratio(total["iou"], true_positives))
    rq_score = _create_quality_score("rq", ratio(true_positives, mean_segment_counts))

    def create_mean(
        mean_name: str, score: Score, title: str, class_indices: Array | None = None
    ) -> Mean:
        if total.options["absent_as_zero"]:
            score = replace(score, value=np.nan_to_num(score.value))
        return Mean(
            mean_name,
            score,
            title=title,
            headline=mean_name == "mpq",
            absent_rule=True,
            over=class_indices,
        )

    outcomes: list[Outcome] = []
    for score in (pq_score, sq_score, rq_score):
        outcomes += [score, create_mean(f"m{score.name}", score, f"m{score.title}")]
    is_stuff = total.labels.stuff
    if is_stuff.any() and not is_stuff.all():
        class_iou = compute_iou(total)
        outcomes += [
            create_mean(
                "pq_dagger",
                _create_quality_score("pq_or_iou", np.where(is_stuff, class_iou, pq_score.value)),
                "PQ†",
            ),
            create_mean("pq_things", pq_score, "PQ, things", np.flatnonzero(~is_stuff)),
            create_mean("pq_stuff", pq_score, "PQ, stuff", np.flatnonzero(is_stuff)),
        ]
    return outcomes


def _create_quality_score(score_name: str, class_values: Array) -> Score:
    return Score(
        score_name,
        class_values,
        title=score_name.upper(),
        unit="%",
        better="higher",
        select=select_class_errors,
    )


@hookimpl
def segviz_assessments() -> list[Assessment]:
    assessment = Assessment(
        "panoptic",
        compute_statistics,
        compute_scores,
        help=__doc__,
        needs=["instances"],
        scores=SCORE_NAMES,
        subsets=False,
        labels_only=True,
        thread_safe=True,
        summarizes_batches=True,
        options=OPTIONS,
    )
    return [assessment]
