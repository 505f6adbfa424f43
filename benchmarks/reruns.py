"""Reruns of complete commands, compared with the first `score`, which filled the cache."""

import os
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from benchmarks.command_line import build_score_command
from benchmarks.measurement import (
    SEGVIZ_COMMAND,
    ComparisonRow,
    build_python_command,
    measure_cold_and_warm_runs,
)
from benchmarks.window import FIRST_FRAME_SCRIPT
from benchmarks.workloads import BenchmarkContext

_BASELINE_NAME = "First run"
_TILE_COUNT = 8
_POINTS_PER_TILE = 1_000_000
_CACHED_BYTES_PER_POINT = 28  # coordinates, and a label from each of four files


def run_benchmarks(context: BenchmarkContext) -> Iterator[ComparisonRow]:
    yield from _measure_large_tile_reruns(context)
    yield from _measure_undersized_cache(context)


def _measure_large_tile_reruns(context: BenchmarkContext) -> Iterator[ComparisonRow]:
    os.environ["QT_QPA_PLATFORM"] = "offscreen"
    tile = context.large_tile
    source_directories = context.write_tile("laz", tile, "laz")
    *_, model_name = tile.predictions
    # Changing only a tenth keeps the error count, and thus the work, about the same.
    corrected_count = len(tile.truth) // 10
    retrained_ids = np.concatenate(
        [tile.truth[:corrected_count], tile.predictions[model_name][corrected_count:]]
    )
    retrained_tile = replace(tile, predictions={model_name: retrained_ids})
    retrained_directories = [
        *source_directories[:-1],
        context.write_tile("retrained", retrained_tile, "laz")[-1],
    ]
    input_arguments = [*source_directories, "--labels", context.labels_file]
    warm_run_specs = {
        "`score` with the same options": (build_score_command(context, source_directories), 5),
        "`score` with different options": (
            build_score_command(context, source_directories, "--tau", 2),
            0,
        ),
        "`view`, until the first frame": (
            build_python_command(FIRST_FRAME_SCRIPT, context.labels_file, *source_directories),
            5,
        ),
        "`render`": (
            [*SEGVIZ_COMMAND, "render", *input_arguments, "-o", context.directory / "a.png"],
            5,
        ),
        "`report`": (
            [*SEGVIZ_COMMAND, "report", *input_arguments, "-o", context.directory / "a.html"],
            5,
        ),
        "`score` with one model replaced": (
            build_score_command(context, retrained_directories),
            2.5,
        ),
    }
    warm_commands = (command for command, _ in warm_run_specs.values())
    cold_usage, *warm_usages = measure_cold_and_warm_runs(
        build_score_command(context, source_directories), *warm_commands
    )
    for (description, (_, min_speedup)), warm_usage in zip(
        warm_run_specs.items(), warm_usages, strict=True
    ):
        yield ComparisonRow(
            description,
            warm_usage.seconds,
            _BASELINE_NAME,
            cold_usage.seconds,
            min_speedup=min_speedup,
        )


def _measure_undersized_cache(context: BenchmarkContext) -> Iterator[ComparisonRow]:
    """Yield the rows for a rerun with a sufficient and with an undersized cache.

    The rerun has different options, so it needs the decoded files and not only cached statistics.
    """
    tile = context.create_tile(min(_POINTS_PER_TILE, context.point_count))
    for tile_index in range(_TILE_COUNT):
        # Identical files would share their cache entries.
        shifted_tile = replace(tile, points=tile.points + tile_index)
        source_directories = context.write_tile(
            "distinct", shifted_tile, "laz", f"tile_{tile_index}"
        )
    commands = (
        build_score_command(context, source_directories),
        build_score_command(context, source_directories, "--tau", 2),
    )
    required_bytes = _TILE_COUNT * len(tile.truth) * _CACHED_BYTES_PER_POINT
    for cache_description, max_cache_bytes in (
        ("that holds all tiles", None),
        ("a quarter of the required size", required_bytes / 4),
    ):
        cold_usage, warm_usage = measure_cold_and_warm_runs(
            *commands, round_count=2, max_cache_bytes=max_cache_bytes
        )
        description = (
            f"`score` on {_TILE_COUNT} tiles with different options, with a cache "
            f"{cache_description}"
        )
        yield ComparisonRow(
            description, warm_usage.seconds, _BASELINE_NAME, cold_usage.seconds, min_speedup=0
        )
