"""The layouts of the driving datasets SemanticKITTI, KITTI-360 and nuScenes."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import msgspec

from segviz.plugin.extension_types import Layout
from segviz.plugin.layout_types import Found, Listing, Moment

_KITTI_SCAN_COLUMNS = "float32:x,y,z,intensity"
_NUSCENES_SCAN_COLUMNS = "float32:x,y,z,intensity,ring"
_KITTI_LABEL_FILE_PATTERN = re.compile(r"\d{6}\.label")
_KITTI360_WINDOW_PATTERN = re.compile(
    r"/2013_05_28_drive_(\d{4})_sync/static/(\d{10}_\d{10})\.ply$"
)


def find_semantickitti_scenes(listing: Listing) -> list[Found]:
    """Finds sequences/08/labels/000000.label, with velodyne/ and predictions/ beside it."""
    label_files = [
        scene_file
        for scene_file in listing.files
        if _KITTI_LABEL_FILE_PATTERN.fullmatch(scene_file.path.name)
    ]
    if listing.role == "points" or not label_files:
        scan_files = [
            scene_file
            for scene_file in listing.files
            if scene_file.reader == "bin" and scene_file.directory_name == "velodyne"
        ]
        return [
            _with_columns_and_sequence_group(scan_file, _KITTI_SCAN_COLUMNS)
            for scan_file in scan_files
        ]
    expected_directory_name = "labels" if listing.role == "truth" else "predictions"
    conforming_files = [
        scene_file
        for scene_file in label_files
        if scene_file.directory_name == expected_directory_name
    ]
    if not conforming_files:  # the names match, but the data type is unknown
        return [_with_columns_and_sequence_group(scene_file, "") for scene_file in label_files]
    packed_files = [
        _with_columns_and_sequence_group(scene_file, "uint32:packed")
        for scene_file in conforming_files
    ]
    return (
        [_with_kitti_scan(scene_file) for scene_file in packed_files]
        if listing.role == "truth"
        else packed_files
    )


def _with_columns_and_sequence_group(scene_file: Found, columns: str) -> Found:
    """Return `scene_file` with `columns`, and with its directory as its resampling unit."""
    return replace(scene_file, columns=columns, group=str(scene_file.path.parent))


def _with_kitti_scan(label_file: Found) -> Found:
    """Return `label_file` with its scan in velodyne/ as its coordinates, if that exists."""
    scan_path = label_file.get_sibling_directory("velodyne") / f"{label_file.path.stem}.bin"
    if not scan_path.is_file():
        return label_file
    return replace(
        label_file, points=Found(scan_path, "bin", label_file.name, columns=_KITTI_SCAN_COLUMNS)
    )


def find_kitti360_scenes(listing: Listing) -> list[Found]:
    """Finds 2013_05_28_drive_0000_sync/static/FIRST_LAST.ply, paired with 0000_FIRST_LAST.npy."""
    if listing.role != "truth":
        return []
    window_files = []
    for scene_file in listing.files:
        if scene_file.reader != "ply":
            continue
        if match := _KITTI360_WINDOW_PATTERN.search(scene_file.path.absolute().as_posix()):
            drive_number, frame_range = match.groups()
            window_files.append(
                replace(scene_file, alias=f"{drive_number}_{frame_range}", group=drive_number)
            )
    return window_files


class _SampleDataRow(msgspec.Struct):
    """The columns of a row of nuScenes' sample_data.json that locate a scan."""

    token: str
    filename: str


def find_nuscenes_scenes(listing: Listing) -> list[Found]:
    """Finds ROOT/lidarseg/VERSION/TOKEN_lidarseg.bin, and its scan via sample_data.json."""
    label_files = [
        scene_file for scene_file in listing.files if scene_file.path.name.endswith("_lidarseg.bin")
    ]
    if listing.role == "points" or not label_files:
        scan_files = [
            scene_file for scene_file in listing.files if scene_file.path.name.endswith(".pcd.bin")
        ]
        return [replace(scan_file, columns=_NUSCENES_SCAN_COLUMNS) for scan_file in scan_files]
    files_with_columns = [
        replace(scene_file, name=_parse_nuscenes_token(scene_file), columns="uint8:label")
        for scene_file in label_files
    ]
    return (
        [_with_nuscenes_scan(scene_file) for scene_file in files_with_columns]
        if listing.role == "truth"
        else files_with_columns
    )


def find_nuscenes_panoptic_scenes(listing: Listing) -> list[Found]:
    """Finds ROOT/panoptic/VERSION/TOKEN_panoptic.npz, which holds class x 1000 + instance."""
    packed_files = [
        replace(scene_file, name=_parse_nuscenes_token(scene_file), columns="packed1000")
        for scene_file in listing.files
        if scene_file.path.name.endswith("_panoptic.npz")
    ]
    return (
        [_with_nuscenes_scan(scene_file) for scene_file in packed_files]
        if listing.role == "truth"
        else packed_files
    )


def _parse_nuscenes_token(label_file: Found) -> str:
    """Return the sample data token in the name of `label_file`.

    The token alone names a scan, because the ground truth's directory is named after a version, and
    a submission's after a split.
    """
    return label_file.path.name.rpartition("_")[0]


def _get_nuscenes_table_directory(label_file: Found) -> Path:
    """Return ROOT/VERSION, the directory of the JSON tables that describe `label_file`."""
    label_directory = (
        label_file.path.parent
        if len(label_file.path.parts) > 2
        else label_file.path.absolute().parent
    )
    return label_directory.parent.parent / label_directory.name


def _with_nuscenes_scan(label_file: Found) -> Found:
    """Return `label_file` with the scan, alias and drive that sample_data.json gives it."""
    table_path = _get_nuscenes_table_directory(label_file) / "sample_data.json"
    dataset_root = table_path.parent.parent
    if not table_path.is_file():
        return label_file
    filename_by_token = _read_scan_filenames(table_path.absolute(), table_path.stat().st_mtime_ns)
    scan_path = dataset_root / filename_by_token.get(label_file.name, "")
    points_file = (
        Found(scan_path, "bin", label_file.name, columns=_NUSCENES_SCAN_COLUMNS)
        if scan_path.is_file()
        else None
    )
    drive_name, separator, _ = scan_path.name.partition("__")
    alias = scan_path.name.removesuffix(".pcd.bin")
    return replace(
        label_file, points=points_file, alias=alias, group=drive_name if separator else ""
    )


@lru_cache(maxsize=1)
def _read_scan_filenames(table_path: Path, _mtime_ns: int) -> dict[str, str]:
    """Return each scan's file name by token. `_mtime_ns` only invalidates the cache."""
    sample_rows = msgspec.json.decode(table_path.read_bytes(), type=list[_SampleDataRow])
    return {
        sample_row.token: sample_row.filename
        for sample_row in sample_rows
        if sample_row.filename.endswith(".bin")
    }


def _read_kitti_moments(scans: Sequence[Found]) -> list[Moment]:
    from segviz.datasets.layouts import kitti_odometry

    return kitti_odometry.read_scan_times_and_poses(scans)


def _read_nuscenes_moments(scans: Sequence[Found]) -> list[Moment | None]:
    from segviz.datasets.layouts import nuscenes_odometry

    tokens = list(map(_parse_nuscenes_token, scans))
    moments_by_token: dict[str, Moment] = {}
    for table_directory in set(map(_get_nuscenes_table_directory, scans)):
        if (table_directory / "sample_data.json").is_file():
            moments_by_token |= nuscenes_odometry.read_scan_times_and_poses(table_directory, tokens)
    return list(map(moments_by_token.get, tokens))


LAYOUTS = [
    Layout("semantickitti", find_semantickitti_scenes, moments=_read_kitti_moments),
    Layout("kitti360", find_kitti360_scenes),
    Layout("nuscenes", find_nuscenes_scenes, moments=_read_nuscenes_moments),
    Layout("nuscenes-panoptic", find_nuscenes_panoptic_scenes, moments=_read_nuscenes_moments),
]
