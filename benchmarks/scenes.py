"""Scoring many scenes of 0.5 M points each."""

import shutil
from collections.abc import Iterator

from benchmarks.command_line import build_score_command
from benchmarks.measurement import ComparisonRow, measure_best_runs
from benchmarks.workloads import BenchmarkContext


def run_benchmarks(context: BenchmarkContext) -> Iterator[ComparisonRow]:
    scene_directories = context.write_tile("scenes", context.small_tile, "laz npy")
    few_scenes_command, many_scenes_command = (
        build_score_command(context, context.create_linked_scenes(scene_directories, scene_count))
        for scene_count in (20, 200)
    )
    single_core_prefix = ["taskset", "-c", "0"] if shutil.which("taskset") else []
    few_scenes_usage, serial_usage, parallel_usage = measure_best_runs(
        [*single_core_prefix, *few_scenes_command, "--jobs", 1],
        [*single_core_prefix, *many_scenes_command, "--jobs", 1],
        [*many_scenes_command, "--jobs", 2],
        round_count=2,
    )
    yield ComparisonRow(
        "Peak memory for 200 scenes",
        serial_usage.peak_bytes,
        "20 scenes",
        few_scenes_usage.peak_bytes,
        max_ratio=1.2,
        unit="bytes",
    )
    yield ComparisonRow(
        "200 scenes with two jobs",
        parallel_usage.seconds,
        "One job on one core",
        serial_usage.seconds,
        min_speedup=1.6,
    )

    (resumed_usage,) = measure_best_runs(
        [*many_scenes_command, "--resume", context.directory / "resume"], round_count=2
    )
    yield ComparisonRow(
        "`--resume` when all 200 scenes are already scored",
        resumed_usage.seconds,
        "The run with two jobs",
        parallel_usage.seconds,
    )
    tiles_command = build_score_command(context, context.prepare_small_tile_files())
    contiguous_usage, separate_usage = measure_best_runs(
        [*tiles_command, "--contiguous"], tiles_command
    )
    yield ComparisonRow(
        "Four tiles with `--contiguous`",
        contiguous_usage.seconds,
        "Without `--contiguous`",
        separate_usage.seconds,
    )
