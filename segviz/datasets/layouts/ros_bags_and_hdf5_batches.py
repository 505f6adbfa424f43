"""The layouts of files that hold many scenes: ROS bags and HDF5 batches."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from segviz.plugin.extension_types import Layout
from segviz.plugin.layout_types import Found, Listing, Moment
from segviz.utils.errors import SegvizError, prefix_errors


def find_bag_sweeps(listing: Listing) -> list[Found]:
    """Finds a scene for each PointCloud2 message. Bags are paired by header.stamp."""
    sweeps = [scene_file for scene_file in listing.files if scene_file.reader == "ros"]
    empty_messages = _find_empty_messages(sweeps) if sweeps and listing.role == "truth" else set()
    return [
        replace(
            sweep,
            group=str(sweep.path),
            flaw="an empty PointCloud2" if (sweep.path, sweep.entry) in empty_messages else "",
        )
        for sweep in sweeps
    ]


def _find_empty_messages(sweeps: Sequence[Found]) -> set[tuple[Path, str]]:
    """Return the path and entry of each message with no points, as a filter node may publish."""
    from segviz.io.ros.reader import read_cloud_headers

    empty_messages = set()
    for bag_path in dict.fromkeys(sweep.path for sweep in sweeps):
        with suppress(Exception):  # the reader reports a damaged message, with its entry
            empty_messages |= {
                (bag_path, entry_name)
                for entry_name, header in read_cloud_headers(bag_path).items()
                if not header.point_count
            }
    return empty_messages


def build_timestamp_keys(sweeps: Sequence[Found]) -> list[str]:
    """Return the pairing key of each sweep: its timestamp and an occurrence number.

    Sweeps of one topic with equal timestamps, as when none was set, are thus paired in order.
    """
    from segviz.io.ros.reader import read_cloud_headers

    headers_by_path = {path: read_cloud_headers(path) for path in {sweep.path for sweep in sweeps}}
    occurrence_counts: Counter[object] = Counter()
    pairing_keys = []
    for sweep in sweeps:
        timestamp = headers_by_path[sweep.path][sweep.entry].stamp
        message_key = sweep.path, sweep.entry.rpartition("/")[0], timestamp
        pairing_keys.append(f"{timestamp}+{occurrence_counts[message_key]}")
        occurrence_counts[message_key] += 1
    return pairing_keys


def read_sweep_moments(sweeps: Sequence[Found]) -> list[Moment]:
    """Return the timestamp and pose of each sweep. Each topic of a bag is one sequence."""
    bag_paths = list(dict.fromkeys(sweep.path for sweep in sweeps))
    are_names_distinct = len({path.name for path in bag_paths}) == len(bag_paths)
    moments_by_bag = {}
    for path in bag_paths:
        with prefix_errors(path):
            try:
                moments_by_bag[path] = _read_bag_moments(
                    path, path.name if are_names_distinct else str(path)
                )
            except SegvizError:
                raise
            except Exception as error:  # each bag library raises its own exception types
                raise SegvizError("has corrupt timestamps or poses") from error
    return [moments_by_bag[sweep.path][sweep.entry] for sweep in sweeps]


def _read_bag_moments(path: Path, bag_name: str) -> dict[str, Moment]:
    """Return the Moment of each entry. Log times are used if no header has a timestamp."""
    from segviz.io.ros.poses import compute_scan_poses
    from segviz.io.ros.reader import read_cloud_headers

    headers_by_entry = read_cloud_headers(path)
    has_timestamps = any(header.stamp for header in headers_by_entry.values())
    timestamps_ns = [
        header.stamp if has_timestamps else header.log_time for header in headers_by_entry.values()
    ]
    frame_ids = [header.frame_id for header in headers_by_entry.values()]
    poses = compute_scan_poses(path, list(zip(frame_ids, timestamps_ns, strict=True)))
    return {
        entry_name: Moment(
            f"{bag_name}/{entry_name}".rpartition("/")[0], timestamp_ns / 10**9, pose
        )
        for entry_name, timestamp_ns, pose in zip(
            headers_by_entry, timestamps_ns, poses, strict=True
        )
    }


def find_hdf5_blocks(listing: Listing) -> list[Found]:
    """Finds a scene for each block of an HDF5 batch. A file is one resampling unit."""
    blocks = [
        scene_file
        for scene_file in listing.files
        if scene_file.reader == "hdf5" and scene_file.entry
    ]
    # The blocks of one file may come from the same room, so they are not independent.
    return [replace(block, group=str(block.path)) for block in blocks]


LAYOUTS = [
    Layout("ros", find_bag_sweeps, keys=build_timestamp_keys, moments=read_sweep_moments),
    Layout("blocks", find_hdf5_blocks),
]
