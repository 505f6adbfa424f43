"""First runs of complete commands, on files that are not cached."""

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measurement import (
    SEGVIZ_COMMAND,
    ComparisonRow,
    ProcessUsage,
    build_python_command,
    measure_best_runs,
    measure_cold_and_warm_runs,
)
from benchmarks.workloads import BenchmarkContext

_DECODE_SCRIPT = "import laspy, sys\nfor name in sys.argv[1:]: laspy.read(name)"
_MAX_RATIO_BY_COMMAND = {"report": 2, "cloud": 2}


def run_benchmarks(context: BenchmarkContext) -> Iterator[ComparisonRow]:
    segviz_usage, baseline_usage = measure_best_runs(
        [*SEGVIZ_COMMAND, "--help"], build_python_command("import numpy"), round_count=10
    )
    yield ComparisonRow(
        "`--help`", segviz_usage.seconds, "Importing NumPy", baseline_usage.seconds, max_ratio=2
    )

    segviz_usage, baseline_usage = _measure_with_baseline(
        context, context.prepare_small_tile_files(), round_count=6
    )
    yield ComparisonRow(
        "`score` on four small tiles",
        segviz_usage.seconds,
        "SciPy",
        baseline_usage.seconds,
        max_ratio=1.5,
    )

    source_directories = context.write_tile("ply", context.large_tile, "ply npy")
    segviz_usage, baseline_usage = _measure_with_baseline(
        context, source_directories, round_count=4
    )
    yield ComparisonRow(
        "`score`",
        segviz_usage.seconds,
        "SciPy",
        baseline_usage.seconds,
        min_speedup=2,
    )
    yield ComparisonRow(
        "Peak memory of `score`",
        segviz_usage.peak_bytes,
        "SciPy",
        baseline_usage.peak_bytes,
        max_ratio=0.5,
        unit="bytes",
    )

    score_usage = segviz_usage
    input_arguments = [*source_directories, "--labels", context.labels_file]
    output_names = {"render": "a.png", "report": "a.html", "cloud": "a.laz", "regions": "a.csv"}
    for command_name, output_name in output_names.items():
        (segviz_usage,) = measure_best_runs(
            [
                *SEGVIZ_COMMAND,
                command_name,
                *input_arguments,
                "-o",
                context.directory / output_name,
            ],
            round_count=2,
        )
        yield ComparisonRow(
            f"`{command_name}`",
            segviz_usage.seconds,
            "`score`",
            score_usage.seconds,
            max_ratio=_MAX_RATIO_BY_COMMAND.get(command_name),
        )
    (segviz_usage,) = measure_best_runs(
        [*SEGVIZ_COMMAND, "info", source_directories[0]], round_count=2
    )
    yield ComparisonRow(
        "`info` on the PLY file", segviz_usage.seconds, "`score`", score_usage.seconds
    )

    source_directories = context.write_tile("laz", context.large_tile, "laz")
    score_command = build_score_command(context, source_directories)
    decode_command = build_python_command(
        _DECODE_SCRIPT, *(source_directory / "tile.laz" for source_directory in source_directories)
    )
    usages_by_round = [
        (
            *measure_cold_and_warm_runs(score_command, round_count=1),
            *measure_best_runs(score_command, decode_command, round_count=1),
        )
        for _ in range(3)
    ]
    cold_cache_seconds, no_cache_seconds, decode_seconds = (
        min(usages).seconds for usages in zip(*usages_by_round, strict=True)
    )
    yield ComparisonRow(
        "`score` on the large tile as four LAZ files, filling the cache",
        cold_cache_seconds,
        "Decoding with laspy",
        decode_seconds,
        max_ratio=1.05,
    )
    yield ComparisonRow(
        "`score` on the same LAZ files, with the cache off",
        no_cache_seconds,
        "Decoding with laspy",
        decode_seconds,
    )


def build_score_command(
    context: BenchmarkContext, source_directories: list[Path], *extra_arguments: object
) -> list[object]:
    return [
        *SEGVIZ_COMMAND,
        "score",
        *source_directories,
        "--labels",
        context.labels_file,
        *extra_arguments,
    ]


def _measure_with_baseline(
    context: BenchmarkContext, source_directories: list[Path], round_count: int
) -> list[ProcessUsage]:
    """Return the usage of `segviz score` and of the baseline script on `source_directories`."""
    baseline_command = [
        sys.executable,
        "-B",
        context.baseline_script,
        context.labels_file,
        *source_directories,
    ]
    return measure_best_runs(
        build_score_command(context, source_directories), baseline_command, round_count=round_count
    )
