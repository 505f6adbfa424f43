"""Complete benchmark submissions, compared with the reference evaluators."""

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measurement import (
    SEGVIZ_COMMAND,
    ComparisonRow,
    build_python_command,
    measure_best_runs,
)
from benchmarks.synthetic_submissions import write_kitti_submission, write_scannet_submission
from benchmarks.workloads import BenchmarkContext

SCAN_COUNT = 4000
ROOM_COUNT = 312
# ScanNet's scripts take minutes on all rooms, so their time is extrapolated from this many.
_SAMPLE_ROOM_COUNT = 12

_BINCOUNT_MIOU_SCRIPT = """
import sys, numpy as np
from pathlib import Path
table = np.arange(1 << 16, dtype=np.int32) % 20
matrix = 0
for truth in Path(sys.argv[1], "sequences/08/labels").iterdir():
    prediction = Path(sys.argv[2], "sequences/08/predictions", truth.name)
    true, predicted = (table[np.fromfile(file, "u4") & 0xFFFF] for file in (truth, prediction))
    matrix += np.bincount(true * 20 + predicted, minlength=400)
"""


def run_benchmarks(context: BenchmarkContext) -> Iterator[ComparisonRow]:
    yield from _measure_semantickitti(context)
    yield from _measure_scannet(context)


def _measure_semantickitti(context: BenchmarkContext) -> Iterator[ComparisonRow]:
    truth_directory, prediction_directory = write_kitti_submission(
        context.directory / "kitti", SCAN_COUNT
    )
    segviz_command = [
        *SEGVIZ_COMMAND,
        "score",
        truth_directory,
        prediction_directory,
        "--benchmark",
        "semantickitti",
    ]
    miou_usage, pq_usage, bincount_usage = measure_best_runs(
        [*segviz_command, "--metrics", "miou"],
        segviz_command,
        build_python_command(_BINCOUNT_MIOU_SCRIPT, truth_directory, prediction_directory),
        round_count=2,
    )
    description_suffix = f"of {SCAN_COUNT:,} SemanticKITTI scans"
    yield ComparisonRow(
        f"mIoU {description_suffix}",
        miou_usage.seconds,
        "A `bincount` loop",
        bincount_usage.seconds,
        max_ratio=1.25,
    )
    yield ComparisonRow(
        f"PQ {description_suffix}", pq_usage.seconds, "A `bincount` loop", bincount_usage.seconds
    )
    if context.evaluator_directory is None:
        return
    api_directory = context.evaluator_directory / "semantic-kitti-api"
    evaluator_arguments = [
        "-d",
        truth_directory,
        "-p",
        prediction_directory,
        "-s",
        "valid",
        "-dc",
        api_directory / "config/semantic-kitti.yaml",
    ]
    for metric_name, segviz_usage, task_name, min_speedup in (
        ("mIoU", miou_usage, "semantics", 2),
        ("PQ", pq_usage, "panoptic", 5),
    ):
        evaluator_command = [
            sys.executable,
            api_directory / f"evaluate_{task_name}.py",
            *evaluator_arguments,
        ]
        (evaluator_usage,) = measure_best_runs(evaluator_command, round_count=1)
        yield ComparisonRow(
            f"{metric_name} {description_suffix}",
            segviz_usage.seconds,
            "Reference evaluator",
            evaluator_usage.seconds,
            min_speedup=min_speedup,
        )


def _measure_scannet(context: BenchmarkContext) -> Iterator[ComparisonRow]:
    rooms_directory = context.directory / "rooms"
    write_scannet_submission(rooms_directory, ROOM_COUNT)
    sample_directory = context.directory / "sample-rooms"
    task_specs = (("mIoU", "labels", "net", "label"), ("AP", "instances", "masks", "instance"))
    if context.evaluator_directory is not None:
        write_scannet_submission(sample_directory, _SAMPLE_ROOM_COUNT)
    for metric_name, truth_subdirectory, prediction_subdirectory, task_name in task_specs:
        description = f"{metric_name} of {ROOM_COUNT} ScanNet rooms"
        segviz_command = [
            *SEGVIZ_COMMAND,
            "score",
            rooms_directory / truth_subdirectory,
            rooms_directory / prediction_subdirectory,
            "--benchmark",
            "scannet",
        ]
        segviz_usage, read_usage = measure_best_runs(
            segviz_command,
            _build_read_command(
                rooms_directory / truth_subdirectory, rooms_directory / prediction_subdirectory
            ),
            round_count=2,
        )
        yield ComparisonRow(
            description, segviz_usage.seconds, "Reading the files", read_usage.seconds
        )
        if context.evaluator_directory is not None:
            script_directory = context.evaluator_directory / "BenchmarkScripts" / "3d_evaluation"
            evaluator_command = [
                sys.executable,
                script_directory / f"evaluate_semantic_{task_name}.py",
            ]
            evaluator_command += ["--gt_path", sample_directory / truth_subdirectory]
            evaluator_command += ["--pred_path", sample_directory / prediction_subdirectory]
            (evaluator_usage,) = measure_best_runs(
                [*evaluator_command, "--output_file", context.directory / "out.txt"], round_count=1
            )
            extrapolated_seconds = evaluator_usage.seconds * ROOM_COUNT / _SAMPLE_ROOM_COUNT
            yield ComparisonRow(
                description,
                segviz_usage.seconds,
                "Reference evaluator",
                extrapolated_seconds,
                min_speedup=5,
            )


def _build_read_command(*directories: Path) -> list[object]:
    script = "import sys, pathlib\nfor directory in sys.argv[1:]:\n"
    script += "    for file in pathlib.Path(directory).rglob('*.txt'): file.read_bytes()"
    return build_python_command(script, *directories)
