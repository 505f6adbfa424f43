"""A single file of ten times the size of the large tile."""

import os
from collections.abc import Iterator

from benchmarks.command_line import build_score_command
from benchmarks.measurement import ComparisonRow, build_python_command, measure_best_runs
from benchmarks.window import FIRST_FRAME_SCRIPT
from benchmarks.workloads import BenchmarkContext


def run_benchmarks(context: BenchmarkContext) -> Iterator[ComparisonRow]:
    os.environ["QT_QPA_PLATFORM"] = "offscreen"
    directories_by_size = (
        context.write_tile("huge", context.create_tile(10 * context.point_count), "ply npy"),
        context.write_tile("ply", context.large_tile, "ply npy"),
    )
    # By the descriptions of the time row and the memory row.
    commands_by_description = {
        ("`score`", "Peak memory of `score`"): [
            build_score_command(context, source_directories)
            for source_directories in directories_by_size
        ],
        ("Viewer, until the first frame", "Peak memory of the viewer"): [
            build_python_command(FIRST_FRAME_SCRIPT, context.labels_file, *source_directories)
            for source_directories in directories_by_size
        ],
    }
    for (time_description, memory_description), command_pair in commands_by_description.items():
        huge_usage, large_usage = measure_best_runs(*command_pair, round_count=2)
        yield ComparisonRow(
            time_description,
            huge_usage.seconds,
            "The large tile",
            large_usage.seconds,
            max_ratio=12,
        )
        yield ComparisonRow(
            memory_description,
            huge_usage.peak_bytes,
            "The large tile",
            large_usage.peak_bytes,
            unit="bytes",
        )
