"""Instance and semantic instance accuracy, FIoU and mIoU. They are not benchmark scores."""

from functools import partial

import numpy as np

from segviz import Array, Assessment, Case, Coloring, Layer, Outcome, Score, Total, hookimpl, ratio
from segviz_plugins._error_colors import MUTED_COLOR, UNLABELED_COLOR, get_error_palette
from segviz_plugins._instance_matching import ContingencyTable, InstanceOverlaps, InstancePairs

REQUIRES_SAME_CLASS_BY_TASK = {"instance": False, "semantic_instance": True}
SCORE_NAMES = tuple(
    f"{task}_{name}"
    for task in REQUIRES_SAME_CLASS_BY_TASK
    for name in ("accuracy", "fiou", "miou")
)


def get_instance_overlaps(case: Case) -> InstanceOverlaps:
    """Return the cached instance overlaps, over the points that have a true instance."""

    def build_overlaps() -> InstanceOverlaps:
        contingency_table = ContingencyTable.from_case(case)
        contingency_table = contingency_table.select_cells(contingency_table.true_ids >= 0)
        return InstanceOverlaps(
            contingency_table, contingency_table.true_ids, contingency_table.predicted_ids
        )

    return case.cached(("instance overlaps", case.model), build_overlaps)


def compute_statistics(case: Case) -> dict[str, Array]:
    """Return, per task, the correct points, weighted IoU sum, IoU sum and instance count."""
    overlaps = get_instance_overlaps(case)
    statistics = {"points": overlaps.true_instances.instance_sizes.sum()}
    for task_name, require_same_class in REQUIRES_SAME_CLASS_BY_TASK.items():
        matched_pairs = overlaps.match_instances(require_same_class)
        instance_count = (
            len(overlaps.true_instances.instance_sizes)
            + len(overlaps.predicted_instances.instance_sizes)
            - len(matched_pairs.iou)
        )
        weighted_iou_sum = (
            overlaps.true_instances.instance_sizes[matched_pairs.true_indices] * matched_pairs.iou
        ).sum()
        statistics[task_name] = np.array(
            [
                matched_pairs.intersection_sizes.sum(),
                weighted_iou_sum,
                matched_pairs.iou.sum(),
                instance_count,
            ]
        )
    return statistics


def find_matched_ids(case: Case, require_same_class: bool = False) -> tuple[Array, Array]:
    """Return the true ids and the predicted ids of the matched instance pairs."""
    overlaps = get_instance_overlaps(case)
    matched_pairs: InstancePairs = overlaps.match_instances(require_same_class)
    true_ids, predicted_ids = (
        np.unique(instance_ids[instance_ids >= 0])
        for instance_ids in (overlaps.true_ids, overlaps.predicted_ids)
    )
    return true_ids[matched_pairs.true_indices], predicted_ids[matched_pairs.predicted_indices]


def map_to_true_instances(case: Case, require_same_class: bool = False) -> Array:
    """Return the (N,) true instance id that matches each point's predicted instance, or -1."""
    true_ids, predicted_ids = find_matched_ids(case, require_same_class)
    sort_order = np.argsort(predicted_ids)
    sorted_positions = np.searchsorted(predicted_ids[sort_order], case.instances)
    is_matched = np.append(predicted_ids[sort_order], -1)[sorted_positions] == case.instances
    return np.where(is_matched, np.append(true_ids[sort_order], -1)[sorted_positions], -1)


def select_instance_errors(require_same_class: bool, case: Case, _: None) -> Array:
    true_instance_ids = case.of("truth").instances
    return (true_instance_ids >= 0) & (
        map_to_true_instances(case, require_same_class) != true_instance_ids
    )


def compute_scores(total: Total) -> list[Outcome]:
    outcomes: list[Outcome] = []
    for task_name, require_same_class in REQUIRES_SAME_CLASS_BY_TASK.items():
        correct_count, weighted_iou_sum, iou_sum, instance_count = total[task_name].T
        task_title = task_name.replace("_", " ").capitalize()
        create_percentage_score = partial(
            Score,
            unit="%",
            better="higher",
            select=partial(select_instance_errors, require_same_class),
        )
        value_by_title = {
            "Accuracy": ratio(correct_count, total["points"]),
            "FIoU": ratio(weighted_iou_sum, total["points"]),
            "mIoU": ratio(iou_sum, instance_count),
        }
        outcomes += [
            create_percentage_score(
                f"{task_name}_{metric_title.lower()}",
                score_value,
                title=f"{task_title} {metric_title}",
                task=(task_title, metric_title),
                detail=True,
            )
            for metric_title, score_value in value_by_title.items()
        ]
    return outcomes


def color_by_instance(case: Case) -> Coloring:
    """Color by a hash of the instance id. A matched instance has its true instance's color."""
    instance_ids = case.instances.astype(np.int64)
    if case.model != "truth":
        matched_true_ids = map_to_true_instances(case)
        instance_ids = np.where(
            matched_true_ids >= 0,
            matched_true_ids,
            np.where(instance_ids >= 0, instance_ids + 2**40, -1),
        )
    id_hashes = (instance_ids.astype(np.uint64) + 1) * np.uint64(0x9E3779B97F4A7C15)
    id_hashes = (id_hashes ^ id_hashes >> 29) * np.uint64(0xBF58476D1CE4E5B9)
    rgb_colors = 80 + id_hashes.view(np.uint8).reshape(-1, 8)[:, 5:] // 3 * 2
    rgb_colors[instance_ids < 0] = 0x9A
    return Coloring.rgb(rgb_colors)


def color_by_match_status(case: Case) -> Coloring:
    """Color each point by whether its instance is matched, missed or spurious."""
    matched_true_ids, matched_predicted_ids = find_matched_ids(case)
    true_instance_ids = case.of("truth").instances
    predicted_instance_ids = case.instances
    is_evaluated = case.mask & (true_instance_ids >= 0)
    is_missed = is_evaluated & ~np.isin(true_instance_ids, matched_true_ids)
    is_spurious = (
        is_evaluated
        & (predicted_instance_ids >= 0)
        & ~np.isin(predicted_instance_ids, matched_predicted_ids)
    )
    category_codes = np.select(
        [~is_evaluated, is_missed, is_spurious, map_to_true_instances(case) == true_instance_ids],
        [4, 1, 2, 0],
        3,
    )
    palette = get_error_palette(case.labels)
    legend = {
        "Matched": palette.fixed,
        "Missed": palette.object_error,
        "Spurious": palette.incorrect,
        "Outside its match": MUTED_COLOR,
        "No instance": UNLABELED_COLOR,
    }
    return Coloring.categories(category_codes, legend, on_top=is_missed | is_spurious)


@hookimpl
def segviz_assessments() -> list[Assessment]:
    return [
        Assessment(
            "instances",
            compute_statistics,
            compute_scores,
            needs=["instances"],
            subsets=False,
            scores=SCORE_NAMES,
            labels_only=True,
            thread_safe=True,
            summarizes_batches=True,
            help=__doc__,
        )
    ]


@hookimpl
def segviz_layers() -> list[Layer]:
    return [
        Layer("instance", color_by_instance, shows="either", needs=["instances"]),
        Layer("instance-match", color_by_match_status, needs=["instances"]),
    ]
