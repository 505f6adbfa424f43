"""Reads the timestamps and poses of nuScenes scans from the JSON tables in ROOT/VERSION."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path

import msgspec
import numpy as np
from scipy.spatial.transform import Rotation

from segviz.io.transform_matrices import build_pose_matrices
from segviz.plugin.layout_types import Moment
from segviz.utils.arrays import Array
from segviz.utils.errors import SegvizError

_MICROSECONDS_PER_SECOND = 1e6


class _TableRow(msgspec.Struct, gc=False):  # the full tables have millions of rows
    """A row of any nuScenes table."""

    token: str


class _ScanRow(_TableRow):
    """A row of sample_data.json."""

    filename: str
    timestamp: int | None = None
    sample_token: str | None = None
    ego_pose_token: str | None = None
    calibrated_sensor_token: str | None = None


class _PoseRow(_TableRow):
    """A row of ego_pose.json or calibrated_sensor.json."""

    translation: tuple[float, float, float]
    rotation: tuple[float, float, float, float]  # w, x, y, z


class _SampleRow(_TableRow):
    """A row of sample.json."""

    scene_token: str


class _SceneRow(_TableRow):
    """A row of scene.json."""

    name: str


def read_scan_times_and_poses(table_directory: Path, tokens: Collection[str]) -> dict[str, Moment]:
    """Return the Moment of each of `tokens` that sample_data.json lists."""
    scan_rows_by_token = _read_rows_by_token(table_directory / "sample_data.json", _ScanRow, tokens)
    sequence_names = _read_sequence_names(table_directory, scan_rows_by_token)
    poses_by_token: Mapping[str, Array | None] = defaultdict(lambda: None)
    if scan_rows_by_token and (table_directory / "ego_pose.json").is_file():
        ego_poses = _read_poses(
            table_directory / "ego_pose.json",
            [scan_row.ego_pose_token for scan_row in scan_rows_by_token.values()],
        )
        sensor_tokens = [
            scan_row.calibrated_sensor_token for scan_row in scan_rows_by_token.values()
        ]
        sensor_poses = _read_poses(table_directory / "calibrated_sensor.json", sensor_tokens)
        poses_by_token = dict(zip(scan_rows_by_token, ego_poses @ sensor_poses, strict=True))
    return {
        token: Moment(
            sequence_names[token],
            None if scan_row.timestamp is None else scan_row.timestamp / _MICROSECONDS_PER_SECOND,
            poses_by_token[token],
        )
        for token, scan_row in scan_rows_by_token.items()
    }


def _read_sequence_names(
    table_directory: Path, scan_rows_by_token: Mapping[str, _ScanRow]
) -> dict[str, str]:
    """Return each scan's sequence name, by token.

    It is the name of the nuScenes scene, or else the log name that prefixes the scan's file name.
    """
    sequence_names = {
        token: Path(scan_row.filename).name.partition("__")[0]
        for token, scan_row in scan_rows_by_token.items()
    }
    if (table_directory / "sample.json").is_file() and (table_directory / "scene.json").is_file():
        sample_rows_by_token = _read_rows_by_token(
            table_directory / "sample.json",
            _SampleRow,
            [table_row.sample_token for table_row in scan_rows_by_token.values()],
        )
        scene_rows_by_token = _read_rows_by_token(
            table_directory / "scene.json",
            _SceneRow,
            [table_row.scene_token for table_row in sample_rows_by_token.values()],
        )
        for token, scan_row in scan_rows_by_token.items():
            sample_row = sample_rows_by_token.get(scan_row.sample_token or "")
            if sample_row and sample_row.scene_token in scene_rows_by_token:
                sequence_names[token] = scene_rows_by_token[sample_row.scene_token].name
    return sequence_names


def _read_poses(path: Path, tokens: list[str | None]) -> Array:
    """Return the (N, 4, 4) poses of `tokens` in the table at `path`."""
    rows_by_token = _read_rows_by_token(path, _PoseRow, tokens)
    pose_rows = []
    for token in tokens:
        if token is None or token not in rows_by_token:
            raise SegvizError(
                f"has no token {token}, which sample_data.json refers to", source=path
            )
        if not np.isclose(np.linalg.norm(rows_by_token[token].rotation), 1, atol=0.01):
            raise SegvizError(f"the rotation of {token} is not a unit quaternion", source=path)
        pose_rows.append(rows_by_token[token])
    rotations = Rotation.from_quat(
        np.roll([pose_row.rotation for pose_row in pose_rows], -1, axis=1)
    )
    return build_pose_matrices([pose_row.translation for pose_row in pose_rows], rotations)


def _read_rows_by_token[RowT: _TableRow](
    path: Path, row_type: type[RowT], tokens: Collection[str | None]
) -> dict[str, RowT]:
    try:
        decoded_rows = msgspec.json.decode(path.read_bytes(), type=list[row_type])  # type: ignore[valid-type]
    except msgspec.DecodeError as error:
        raise SegvizError(f"is corrupt, or is not a nuScenes table: {error}", source=path) from None
    except OSError as error:
        raise SegvizError(f"{error.strerror}", source=path) from None
    requested_tokens = set(tokens)
    table_rows: list[RowT] = decoded_rows
    return {
        table_row.token: table_row
        for table_row in table_rows
        if table_row.token in requested_tokens
    }
