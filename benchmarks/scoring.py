"""Scoring in memory."""

import multiprocessing
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

import segviz
from benchmarks import synthetic_clouds
from benchmarks.measurement import ComparisonRow, measure_best_times
from benchmarks.synthetic_submissions import corrupt_labels, generate_label_runs
from benchmarks.workloads import BenchmarkContext, WorkloadTile

_BASELINE_TIMEOUT_SECONDS = 60
_LOOP_CLASS_COUNT = 20
_LOOP_STEP_COUNT = 1024  # a multiple of the batch size, so that no scene remains buffered
# The transformation of the large tile and the minimum speedup, by row description.
_WORKLOADS = {
    "Points in random order": (synthetic_clouds.with_shuffled_points, 2),
    "A spinning LiDAR scene": (synthetic_clouds.create_spinning_lidar_scan, 2),
    "A building interior with 200 classes": (synthetic_clouds.create_building_interior, 8),
    "One outlier point 1,000 km away": (synthetic_clouds.with_outlier, 2),
    "Points in random order, with the outlier": (
        lambda tile: synthetic_clouds.with_outlier(synthetic_clouds.with_shuffled_points(tile)),
        2,
    ),
    "One model misclassifies half of the points": (
        synthetic_clouds.with_half_incorrect_first_model,
        2,
    ),
    "One class is predicted far from its true points": (synthetic_clouds.with_distant_class, 2),
    "Ten models": (synthetic_clouds.with_ten_models, 2),
}


def run_benchmarks(context: BenchmarkContext) -> Iterator[ComparisonRow]:
    tile = context.large_tile
    small_size_text = f"{len(context.small_tile.truth) / 1e6:.1f} M points"
    large_size_text = f"{len(tile.truth) / 1e6:.1f} M points"
    yield _compare_with_baseline(
        context,
        f"{context.data_description.capitalize()}, {small_size_text}",
        [context.small_tile],
        0,
        5,
    )
    yield _compare_with_baseline(
        context, f"The large tile, {large_size_text}, three models", [tile], 8, 4
    )
    for description, (transform_tile, min_speedup) in _WORKLOADS.items():
        yield _compare_with_baseline(context, description, [transform_tile(tile)], min_speedup, 2)
    points_per_scene = len(tile.truth) // 3000
    small_tiles = [
        tile.select_rows(
            slice(scene_index * points_per_scene, (scene_index + 1) * points_per_scene)
        )
        for scene_index in range(3000)
    ]
    yield _compare_with_baseline(
        context, f"3,000 scenes of {points_per_scene:,} points", small_tiles, 5, 2
    )
    yield _compare_with_time_limited_baseline(
        context,
        "A quarter of the points have the same coordinates",
        synthetic_clouds.with_coincident_points(tile),
    )
    for point_count in (4096, 40_000, 120_000):
        yield from _measure_validation_loop(point_count)


def _measure_validation_loop(point_count: int) -> Iterator[ComparisonRow]:
    """Yield the rows for one step of a validation loop, on synthetic labels in scan order."""
    rng = np.random.default_rng(0)
    class_ids = np.arange(_LOOP_CLASS_COUNT)
    truth = generate_label_runs(rng, class_ids, point_count)
    prediction = corrupt_labels(rng, truth, class_ids)
    labels = segviz.load_labels([f"Class {class_id}" for class_id in class_ids])
    create_scene = partial(segviz.Scene, None, truth, {"net": prediction}, labels)
    scene = create_scene()
    scorer = segviz.Scorer()

    def repeat_step(run_step: Callable[[], object]) -> Callable[[], object]:
        return lambda: deque((run_step() for _ in range(_LOOP_STEP_COUNT)), 0)

    total_seconds_by_case = measure_best_times(
        repeat_step(lambda: scorer.add(scene)),
        repeat_step(lambda: scorer.add(create_scene())),
        repeat_step(lambda: np.bincount(truth * _LOOP_CLASS_COUNT + prediction)),
    )
    add_seconds, create_and_add_seconds, bincount_seconds = (
        total_seconds / _LOOP_STEP_COUNT for total_seconds in total_seconds_by_case
    )
    yield ComparisonRow(
        f"`Scorer.add`, {point_count:,} points",
        add_seconds,
        "One `bincount`",
        bincount_seconds,
        max_ratio=1.5 if point_count > 4096 else None,
    )
    yield ComparisonRow(
        f"`Scorer.add` and creating the `Scene`, {point_count:,} points",
        create_and_add_seconds,
        "One `bincount`",
        bincount_seconds,
    )


def _run_baseline(context: BenchmarkContext, tiles: Sequence[WorkloadTile]) -> object:
    labels = tiles[0].labels
    tau_by_id = dict(zip(labels.ids, labels.tau, strict=True))
    return context.baseline_score(
        [(tile.points, tile.truth, tile.predictions) for tile in tiles], tau_by_id
    )


def _compare_with_baseline(
    context: BenchmarkContext,
    description: str,
    tiles: Sequence[WorkloadTile],
    min_speedup: int,
    round_count: int,
) -> ComparisonRow:
    """Time segviz and the baseline on `tiles`, and check that their mIoU and mMDE agree."""
    results_by_tool = {}
    segviz_seconds, baseline_seconds = measure_best_times(
        lambda: results_by_tool.update(segviz=segviz.score(tile.to_scene() for tile in tiles)),
        lambda: results_by_tool.update(baseline=_run_baseline(context, tiles)),
        round_count=round_count,
    )
    expected_scores = results_by_tool["baseline"]
    if isinstance(expected_scores, list):  # rows, as in a results file
        expected_scores = {
            (result_row["model"], result_row["subset"], result_row["metric"]): result_row["value"]
            for result_row in expected_scores
        }
    for (model_name, subset_name, metric_name), expected_value in expected_scores.items():
        if metric_name in ("miou", "mmde"):
            np.testing.assert_allclose(
                results_by_tool["segviz"].value(metric_name, model_name, subset_name),
                expected_value,
                1e-6,
            )
    return ComparisonRow(
        description, segviz_seconds, "SciPy", baseline_seconds, min_speedup=min_speedup
    )


def _compare_with_time_limited_baseline(
    context: BenchmarkContext, description: str, tile: WorkloadTile
) -> ComparisonRow:
    """Time segviz on `tile`, and the baseline in a process that is killed at the timeout."""
    (segviz_seconds,) = measure_best_times(lambda: segviz.score(tile.to_scene()))
    baseline_process = multiprocessing.get_context("fork").Process(
        target=_run_baseline, args=(context, [tile])
    )
    (baseline_seconds,) = measure_best_times(
        lambda: (baseline_process.start(), baseline_process.join(_BASELINE_TIMEOUT_SECONDS)),
        round_count=1,
    )
    baseline_name = "SciPy, stopped at the timeout" if baseline_process.is_alive() else "SciPy"
    baseline_process.kill()
    return ComparisonRow(
        description, segviz_seconds, baseline_name, baseline_seconds, min_speedup=2
    )
