"""Optional scores and exports, through the Python library."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

import segviz
from benchmarks.measurement import ComparisonRow, measure_best_times
from benchmarks.workloads import BenchmarkContext, write_cloud


def run_benchmarks(context: BenchmarkContext) -> Iterator[ComparisonRow]:
    tile = context.create_tile(min(10_000_000, context.point_count))
    scene = tile.to_scene()
    rng = np.random.default_rng(0)
    (default_seconds,) = measure_best_times(lambda: segviz.score(scene))

    def compare_with_default(
        description: str, function: Callable[[], object], max_ratio: float | None = None
    ) -> ComparisonRow:
        return ComparisonRow(
            description,
            measure_best_times(function, round_count=2)[0],
            "Default scores",
            default_seconds,
            max_ratio=max_ratio,
        )

    def create_grid_instances(offset_meters: float) -> np.ndarray:
        """Return the ids of about 20,000 instances, which are the cells of a grid."""
        xy = scene.points[:, :2] - scene.points[:, :2].min(axis=0) + offset_meters
        return (xy // (xy.max(axis=0) / 141) @ (1, 142)).astype(np.int32)

    instance_ids_by_source = {"truth": create_grid_instances(0)} | {
        model_name: create_grid_instances(rng.uniform(0.3, 2)) for model_name in scene.models
    }
    instance_scene = tile.to_scene(instances=instance_ids_by_source)
    yield compare_with_default(
        f"Instance and panoptic scores, {len(scene) / 1e6:.0f} M points, 20,000 instances",
        lambda: segviz.score(instance_scene, metrics=["instances", "panoptic"]),
        max_ratio=3,
    )
    truth_instance_scene = tile.to_scene(instances={"truth": instance_ids_by_source["truth"]})
    yield compare_with_default(
        "Instance scores, with the instances of three models found by clustering",
        lambda: segviz.score(truth_instance_scene, metrics="instances", cluster_instances=0.5),
        max_ratio=6,
    )
    yield compare_with_default(
        "`missed-distance`", partial(segviz.score, scene, metrics="missed-distance")
    )
    yield from _measure_error_analyses(context)
    yield compare_with_default(
        "The `boundary` subset", partial(segviz.score, scene, subsets="boundary"), max_ratio=3
    )
    yield compare_with_default(
        "Slices of `edge`", partial(segviz.score, scene, by="edge:0.2,0.5,1")
    )
    labels_only_scene = segviz.Scene(None, tile.truth, tile.predictions, tile.labels)
    yield compare_with_default(
        "Scoring labels without coordinates", partial(segviz.score, labels_only_scene)
    )
    yield compare_with_default(
        "`render`, colored by error distance", partial(segviz.render, scene, color_by="distance")
    )

    shuffled_indices = rng.permutation(len(scene))
    output_directory = context.directory
    write_cloud(output_directory / "truth.ply", tile.points, tile.truth)
    write_cloud(output_directory / "same.ply", tile.points, tile.truth)
    write_cloud(
        output_directory / "shuffled.ply",
        tile.points[shuffled_indices],
        tile.truth[shuffled_indices],
    )
    load_scene = partial(segviz.load, output_directory / "truth.ply", labels=tile.labels)
    shuffled_seconds, ordered_seconds = measure_best_times(
        *(
            partial(load_scene, output_directory / f"{file_stem}.ply")
            for file_stem in ("shuffled", "same")
        )
    )
    yield ComparisonRow(
        "Loading a prediction whose points are in random order",
        shuffled_seconds,
        "Points in the same order",
        ordered_seconds,
    )

    small_scenes = [
        context.small_tile.select_rows(slice(first_row_index, None, 20)).to_scene()
        for first_row_index in range(20)
    ]
    bootstrap_seconds, no_bootstrap_seconds = measure_best_times(
        *(
            partial(segviz.score, small_scenes, bootstrap=resample_count)
            for resample_count in (1000, 0)
        )
    )
    yield ComparisonRow(
        "Scoring 20 small scenes with 1,000 resamples",
        bootstrap_seconds,
        "No intervals",
        no_bootstrap_seconds,
    )
    results = segviz.score(small_scenes)
    for suffix in ("json", "csv", "md", "tex", "xlsx", "png"):
        (save_seconds,) = measure_best_times(
            partial(segviz.save, results, output_directory / f"scores.{suffix}")
        )
        yield ComparisonRow(
            f"Saving their results as `.{suffix}`",
            save_seconds,
            "Scoring the 20 scenes",
            bootstrap_seconds,
        )


def _measure_error_analyses(context: BenchmarkContext) -> Iterator[ComparisonRow]:
    """Yield the rows for slices, calibration and kinds of error.

    Each time includes the default scores and, unless its row says otherwise, creating the Scene.
    """
    tile = context.large_tile
    rng = np.random.default_rng(0)
    fields = {"intensity": rng.random(len(tile.truth), np.float32)}
    one_hot_matrix = np.eye(len(tile.labels), dtype=np.float32)
    logits_by_model = {}
    for model_name, predicted_classes in tile.to_scene().predictions.items():
        logit_noise = rng.random((len(predicted_classes), len(one_hot_matrix)), np.float32)
        logits_by_model[model_name] = 4 * one_hot_matrix[predicted_classes] - 3 * logit_noise
    bin_edges = np.linspace(0, 1, 11).round(1)
    default_seconds, slice_seconds, calibration_seconds, error_kind_seconds = measure_best_times(
        lambda: segviz.score(tile.to_scene()),
        lambda: segviz.score(tile.to_scene(fields=fields), by={"intensity": bin_edges}),
        lambda: segviz.score(replace(tile, predictions=logits_by_model).to_scene()),
        lambda: segviz.score(tile.to_scene(), metrics=["default", "error-kinds"]),
    )
    probability_scene = replace(tile, predictions=logits_by_model).to_scene()
    (scoring_seconds,) = measure_best_times(lambda: segviz.score(probability_scene))
    size_text = f"{len(tile.truth) / 1e6:.1f} M points"
    yield ComparisonRow(
        f"Ten slices of a field, {size_text}",
        slice_seconds,
        "Default scores",
        default_seconds,
        max_ratio=1.5,
    )
    yield ComparisonRow(
        "Calibration from logits, including creating the `Scene`",
        calibration_seconds,
        "Default scores",
        default_seconds,
        max_ratio=2,
    )
    yield ComparisonRow(
        "Calibration from logits, on an existing `Scene`",
        scoring_seconds,
        "Default scores",
        default_seconds,
    )
    yield ComparisonRow(
        "Kinds of error", error_kind_seconds, "Default scores", default_seconds, max_ratio=4
    )
