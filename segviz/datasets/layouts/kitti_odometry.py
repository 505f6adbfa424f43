"""Reads the timestamps and poses of a KITTI sequence: times.txt, poses.txt and calib.txt."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from segviz.io.transform_matrices import is_rigid_transform, read_matrix
from segviz.plugin.layout_types import Found, Moment
from segviz.utils.arrays import Array
from segviz.utils.errors import SegvizError
from segviz.utils.filesystem import read_text

_POSE_VALUE_COUNT = 12  # the top three rows of a 4 x 4 matrix


class _Trajectory(NamedTuple):
    """A sequence's (N,) timestamps and (N, 4, 4) poses, each None if its file is missing."""

    timestamps: Array | None
    poses: Array | None


def read_scan_times_and_poses(scans: Sequence[Found]) -> list[Moment]:
    """Return the timestamp and pose of each scan. Line N of each file belongs to scan N."""
    sequence_directories = [scan.get_sibling_directory("times.txt").parent for scan in scans]
    scan_indices = [int(scan.path.stem) if scan.path.stem.isdecimal() else None for scan in scans]
    scan_counts: dict[Path, int] = dict.fromkeys(sequence_directories, 0)
    for sequence_directory, scan_index in zip(sequence_directories, scan_indices, strict=True):
        scan_counts[sequence_directory] = max(
            scan_counts[sequence_directory], (scan_index or 0) + 1
        )
    trajectories = {
        sequence_directory: _read_trajectory(sequence_directory, scan_count)
        for sequence_directory, scan_count in scan_counts.items()
    }
    sequence_names = _build_sequence_names(list(trajectories))
    return [
        _build_moment(
            sequence_names[sequence_directory], trajectories[sequence_directory], scan_index
        )
        for sequence_directory, scan_index in zip(sequence_directories, scan_indices, strict=True)
    ]


def _build_sequence_names(directories: list[Path]) -> dict[Path, str]:
    """Return a name for each directory: its base name if that is unique, or else its path."""
    base_names = {directory: directory.resolve().name for directory in directories}
    name_counts = Counter(base_names.values())
    return {
        directory: base_name if name_counts[base_name] == 1 else str(directory)
        for directory, base_name in base_names.items()
    }


def _build_moment(sequence_name: str, trajectory: _Trajectory, scan_index: int | None) -> Moment:
    if scan_index is None:
        return Moment(sequence_name)
    timestamp = None if trajectory.timestamps is None else float(trajectory.timestamps[scan_index])
    return Moment(
        sequence_name, timestamp, None if trajectory.poses is None else trajectory.poses[scan_index]
    )


def _read_trajectory(sequence_directory: Path, scan_count: int) -> _Trajectory:
    times_path = sequence_directory / "times.txt"
    poses_path = sequence_directory / "poses.txt"
    timestamps = _read_timestamps(times_path, scan_count) if times_path.is_file() else None
    poses = _read_lidar_poses(poses_path, scan_count) if poses_path.is_file() else None
    if timestamps is not None and poses is not None and len(timestamps) != len(poses):
        raise SegvizError(
            f"has {len(poses):,} poses, but times.txt has {len(timestamps):,} timestamps",
            source=poses_path,
        )
    return _Trajectory(timestamps, poses)


def _read_per_scan_table(path: Path, column_count: int, scan_count: int) -> Array:
    table = read_matrix(path)
    if table.size and table.shape[1] != column_count:
        raise SegvizError(
            f"has {table.shape[1]} values per line, expected {column_count}", source=path
        )
    if len(table) < scan_count:
        raise SegvizError(
            f"has {len(table):,} lines, expected at least {scan_count:,} for scan "
            f"{scan_count - 1:06d}",
            source=path,
        )
    return table


def _read_timestamps(path: Path, scan_count: int) -> Array:
    timestamps = _read_per_scan_table(path, 1, scan_count)[:, 0]
    if not np.isfinite(timestamps).all():
        raise SegvizError(
            f"the timestamp of scan {np.isfinite(timestamps).argmin():06d} is not finite",
            source=path,
        )
    if len(decreasing_indices := np.flatnonzero(np.diff(timestamps) < 0)):
        raise SegvizError(
            f"the timestamp decreases at scan {decreasing_indices[0] + 1:06d}", source=path
        )
    return timestamps


def _read_lidar_poses(path: Path, scan_count: int) -> Array:
    """Return the (N, 4, 4) lidar poses, converted from the camera poses in `path`.

    The world frame is the lidar's frame at the first scan.
    """
    camera_poses = _to_pose_matrices(_read_per_scan_table(path, _POSE_VALUE_COUNT, scan_count))
    if not (is_rigid := is_rigid_transform(camera_poses)).all():
        raise SegvizError(
            f"the pose of scan {is_rigid.argmin():06d} is not a rigid transform", source=path
        )
    sensor_to_camera = _read_lidar_to_camera_transform(path.with_name("calib.txt"))
    return np.linalg.inv(sensor_to_camera) @ camera_poses @ sensor_to_camera


def _read_lidar_to_camera_transform(path: Path) -> Array:
    """Return the 4 x 4 lidar-to-camera transform in the line `Tr:` of calib.txt."""
    if not path.is_file():
        raise SegvizError(
            "is missing; its line Tr: is required to convert the camera poses in poses.txt",
            source=path,
        )
    match = re.search(r"(?m)^\s*Tr\s*:(.*)", read_text(path))
    try:
        sensor_to_camera = _to_pose_matrices(
            np.array([match[1].split() if match else []], np.float64)
        )
    except ValueError:
        raise SegvizError(
            f"needs a line Tr: with {_POSE_VALUE_COUNT} numbers", source=path
        ) from None
    if not is_rigid_transform(sensor_to_camera).all():
        raise SegvizError("Tr is not a rigid transform", source=path)
    return sensor_to_camera[0]


def _to_pose_matrices(flattened_poses: Array) -> Array:
    pose_matrices = np.tile(np.eye(4), (len(flattened_poses), 1, 1))
    pose_matrices[:, :3] = flattened_poses.reshape(len(flattened_poses), 3, 4)
    return pose_matrices
