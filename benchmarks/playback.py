"""Playback of a synthetic scan sequence in the viewer, offscreen at 1600 x 1000."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.measurement import ComparisonRow
from benchmarks.synthetic_clouds import create_spinning_lidar_scan
from benchmarks.synthetic_submissions import KITTI_STUFF_IDS, KITTI_THING_IDS, POINTS_PER_SCAN
from benchmarks.window_driver import WindowDriver
from benchmarks.workloads import BenchmarkContext

_SCAN_COUNT = 200
_SCAN_PERIOD_SECONDS = 0.1
_UNTHROTTLED_SPEED = 100


def run_benchmarks(context: BenchmarkContext) -> Iterator[ComparisonRow]:
    os.environ |= {"QT_QPA_PLATFORM": "offscreen", "QT_LOGGING_RULES": "default.warning=false"}
    driver = WindowDriver("semantickitti", *map(str, _write_sequence(context)))
    driver.wait_until(driver.is_fully_rendered)
    driver.wait_until_idle()
    sequence_controller = driver.context.sequence_controller
    sequence_controller.playback_speed = _UNTHROTTLED_SPEED
    sequence_controller.toggle_playback()
    seconds_per_scan = driver.wait_until(lambda: not sequence_controller.is_playing) / (
        _SCAN_COUNT - 1
    )
    yield ComparisonRow(
        f"Playing one synthetic scan of {POINTS_PER_SCAN:,} points in four panes",
        seconds_per_scan,
        "Scan period of the sensor",
        _SCAN_PERIOD_SECONDS,
        max_ratio=1,
    )
    driver.wait_until_idle()
    driver.window.close()


def _write_sequence(context: BenchmarkContext) -> list[Path]:
    """Write a SemanticKITTI sequence, and return the root directory of each source."""
    scan = create_spinning_lidar_scan(context.small_tile.select_rows(slice(POINTS_PER_SCAN)))
    raw_ids = np.unique(KITTI_STUFF_IDS + KITTI_THING_IDS).astype("<u4")
    root_directories = {
        source_name: context.directory / "drive" / source_name
        for source_name in ("truth", *scan.predictions)
    }
    sequence_directory = root_directories["truth"] / "sequences/08"
    arrays_by_path = {
        sequence_directory / "velodyne/scan.bin": np.pad(scan.points, ((0, 0), (0, 1))).astype(
            "<f4"
        ),
        sequence_directory / "labels/scan.label": raw_ids[scan.truth],
    }
    for model_name, predicted_ids in scan.predictions.items():
        arrays_by_path[root_directories[model_name] / "sequences/08/predictions/scan.label"] = (
            raw_ids[predicted_ids]
        )
    for template_path, scan_array in arrays_by_path.items():
        template_path.parent.mkdir(parents=True)
        for scan_index in range(_SCAN_COUNT):
            scan_array.tofile(template_path.with_stem(f"{scan_index:06d}"))
    np.savetxt(
        sequence_directory / "times.txt", np.arange(_SCAN_COUNT) * _SCAN_PERIOD_SECONDS, "%e"
    )
    return list(root_directories.values())
