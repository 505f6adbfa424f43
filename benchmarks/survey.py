"""A survey of a billion points, with the viewer offscreen at 1600 x 1000."""

import json
import math
import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.command_line import build_score_command
from benchmarks.measurement import ComparisonRow, measure_process_usage
from benchmarks.workloads import BenchmarkContext

_MEMORY_BUDGET_BYTES = 3 * 2**30


def run_benchmarks(context: BenchmarkContext) -> Iterator[ComparisonRow]:
    os.environ |= {"QT_QPA_PLATFORM": "offscreen", "QT_LOGGING_RULES": "default.warning=false"}
    source_directories = _prepare_survey(context)
    tile_directories = context.write_tile("laz-npy", context.large_tile, "laz npy")
    timings_path = context.directory / "timings.json"

    def measure_viewer_task(
        task_name: str, input_directories: list[Path], cache_name: str
    ) -> tuple[float, int, dict[str, float]]:
        driver_command = (
            sys.executable,
            "-m",
            "benchmarks.window_driver",
            task_name,
            timings_path,
            context.labels_file,
        )
        usage = measure_process_usage(
            [*driver_command, *input_directories], cache_directory=context.directory / cache_name
        )
        return *usage, json.loads(timings_path.read_text())

    score_usage = measure_process_usage(
        build_score_command(context, source_directories),
        cache_directory=context.directory / "score-cache",
    )
    cold_tile_seconds = measure_viewer_task("open", tile_directories, "tile")[0]
    warm_tile_seconds = min(
        measure_viewer_task("open", tile_directories, "tile")[0] for _ in range(3)
    )
    yield ComparisonRow("`score`", score_usage.seconds, "Opening the large tile", cold_tile_seconds)
    yield ComparisonRow(
        "Peak memory of `score`",
        score_usage.peak_bytes,
        "Memory budget",
        _MEMORY_BUDGET_BYTES,
        unit="bytes",
    )
    cold_survey_seconds, peak_bytes, _ = measure_viewer_task("open", source_directories, "survey")
    yield ComparisonRow(
        "First opening in the viewer, until all tiles are scored",
        cold_survey_seconds,
        "`score`",
        score_usage.seconds,
        max_ratio=1.5,
    )
    yield ComparisonRow(
        "Peak memory of the first opening",
        peak_bytes,
        "`score`",
        score_usage.peak_bytes,
        unit="bytes",
    )
    warm_survey_seconds = min(
        measure_viewer_task("open", source_directories, "survey")[0] for _ in range(3)
    )
    reopening_description = "Reopening, until all tiles are displayed"
    yield ComparisonRow(
        reopening_description,
        warm_survey_seconds,
        "Opening the large tile",
        cold_tile_seconds,
        max_ratio=2,
    )
    yield ComparisonRow(
        reopening_description, warm_survey_seconds, "Reopening the large tile", warm_tile_seconds
    )
    _, peak_bytes, survey_timings = measure_viewer_task("flyover", source_directories, "survey")
    _, _, tile_timings = measure_viewer_task("drag", tile_directories, "tile")
    yield ComparisonRow(
        "Peak memory during the flyover",
        peak_bytes,
        "Memory budget",
        _MEMORY_BUDGET_BYTES,
        max_ratio=1,
        unit="bytes",
    )
    for zoom_level in ("zoomed out", "zoomed in"):
        yield ComparisonRow(
            f"One frame while dragging, {zoom_level}",
            survey_timings[zoom_level],
            "The large tile",
            tile_timings[zoom_level],
            max_ratio=1.5,
        )
    yield ComparisonRow(
        "Reaching full detail at a stop of the flyover",
        survey_timings["detail"],
        "Opening the large tile",
        cold_tile_seconds,
    )


def _prepare_survey(context: BenchmarkContext) -> list[Path]:
    """Return each source's directory. Unless a survey was given, write a synthetic one."""
    if context.survey_directory is not None:
        return [
            context.survey_directory / source_name
            for source_name in ("truth", *context.large_tile.predictions)
        ]
    tile = context.large_tile
    tiles_per_side = math.ceil(math.sqrt(10**9 / len(tile.truth)))
    tile_offset = np.ptp(tile.points, axis=0) * (1, 1, 0)
    for grid_row, grid_column in np.ndindex(tiles_per_side, tiles_per_side):
        shifted_tile = replace(tile, points=tile.points + tile_offset * (grid_column, grid_row, 0))
        source_directories = context.write_tile(
            "survey", shifted_tile, "laz npy", f"tile_{grid_row}_{grid_column}"
        )
    return source_directories
