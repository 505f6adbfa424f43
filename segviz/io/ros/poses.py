"""Computes sensor poses from a bag's transform tree: /tf, /tf_static and odometry.

As in tf2, a static transform is valid at all times and is replaced by the next one for its child
frame, and each dynamic transform has its own parent frame.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from segviz.io.ros.reader import TF_MESSAGE_TYPE, iter_bag_messages, to_nanoseconds
from segviz.io.transform_matrices import build_pose_matrices
from segviz.utils.arrays import Array
from segviz.utils.errors import SegvizError

_ODOMETRY_MESSAGE_TYPE = "nav_msgs/msg/Odometry"
_WORLD_FRAMES = ("earth", "map", "odom", "world")  # from REP 105; "world" is a common convention
_VEHICLE_FRAMES = ("base_link", "base_footprint")  # from REP 105 and REP 120
_MAX_EXTRAPOLATION_NANOSECONDS = 100_000_000  # how far outside the poses' time span a scan may be
_CONSTANT_POSE_TOLERANCE = 1e-6  # exceeds the rounding error of a republished transform


class _Transform(NamedTuple):
    """The pose of a child frame in its `parent_frame` frame."""

    parent_frame: str
    pose_components: tuple[float, ...]  # x, y, z and a quaternion


@dataclass
class _FrameLink:
    """The transforms from one child frame to its parents, by stamp."""

    source: Literal["tf", "tf_static", "odometry"]
    transforms_by_timestamp: dict[int, _Transform] = field(default_factory=dict)

    def add_transform(self, header: Any, translation: Any, rotation: Any) -> None:
        position = translation.x, translation.y, translation.z
        pose_components = *position, rotation.x, rotation.y, rotation.z, rotation.w
        timestamp_ns = 0 if self.source == "tf_static" else to_nanoseconds(header.stamp)
        self.transforms_by_timestamp[timestamp_ns] = _Transform(
            normalize_frame_id(header.frame_id), pose_components
        )

    @cached_property
    def _sorted_transforms(self) -> tuple[Array, Array, Array]:
        """The (T,) stamps, (T,) parent frames and (T, 7) values, sorted by stamp."""
        transform_times_ns = sorted(self.transforms_by_timestamp)
        parent_frames, pose_components = zip(
            *(self.transforms_by_timestamp[timestamp_ns] for timestamp_ns in transform_times_ns),
            strict=True,
        )
        return np.array(transform_times_ns), np.array(parent_frames), np.array(pose_components)

    def is_moving_in_parent(self, parent_frame: str) -> bool:
        """Return whether the child translates in `parent_frame`, unlike a mount or a hinge."""
        _, parent_frames, pose_components = self._sorted_transforms
        displacement = np.ptp(pose_components[parent_frames == parent_frame, :3], axis=0).max()
        return self.source == "odometry" or bool(displacement > _CONSTANT_POSE_TOLERANCE)

    def interpolate_poses(self, timestamps_ns: Array) -> tuple[Array, Array]:
        """Return (N,) parent frames and (N, 4, 4) poses, which are NaN outside the time span."""
        transform_times_ns, parent_frames, pose_components = self._sorted_transforms
        if not (
            np.isfinite(pose_components).all()
            and np.linalg.norm(pose_components[:, 3:], axis=1).all()
        ):
            raise SegvizError(f"has an invalid pose in the frame {parent_frames[0]}")
        rotations = Rotation.from_quat(pose_components[:, 3:])
        clipped_times_ns = timestamps_ns.clip(transform_times_ns[0], transform_times_ns[-1])
        previous_indices = transform_times_ns.searchsorted(clipped_times_ns, "right") - 1
        if len(transform_times_ns) == 1:
            poses = build_pose_matrices(pose_components[:, :3], rotations).repeat(
                len(timestamps_ns), axis=0
            )
        else:
            # tf2 does not interpolate across a change of parent; it holds the older transform.
            has_parent_change = (
                parent_frames[previous_indices]
                != parent_frames[(previous_indices + 1).clip(max=len(transform_times_ns) - 1)]
            )
            query_times = np.where(
                has_parent_change, transform_times_ns[previous_indices], clipped_times_ns
            )
            # Relative to the first stamp, since float64 rounds nanoseconds since 1970.
            knot_times, query_times = (
                (times_ns - transform_times_ns[0]).astype(np.float64)
                for times_ns in (transform_times_ns, query_times)
            )
            positions = np.column_stack(
                [np.interp(query_times, knot_times, axis) for axis in pose_components.T[:3]]
            )
            poses = build_pose_matrices(positions, Slerp(knot_times, rotations)(query_times))
        if not self._is_valid_at_all_times():
            poses[np.abs(timestamps_ns - clipped_times_ns) > _MAX_EXTRAPOLATION_NANOSECONDS] = (
                np.nan
            )
        return parent_frames[previous_indices], poses

    def _is_valid_at_all_times(self) -> bool:
        """Return whether the transform is static, or is a constant sensor mount on /tf.

        ROS 1's static_transform_publisher republishes a mount on /tf at an arbitrary rate.
        """
        _, parent_frames, pose_components = self._sorted_transforms
        is_constant = np.ptp(pose_components, axis=0).max() <= _CONSTANT_POSE_TOLERANCE
        is_mount = (
            is_constant
            and (parent_frames == parent_frames[0]).all()
            and not _is_world_frame(parent_frames[0])
        )
        return self.source == "tf_static" or bool(self.source == "tf" and is_mount)


def normalize_frame_id(frame_id: str) -> str:
    """Return `frame_id` without the leading slash of ROS 1 names, as tf2 does."""
    return frame_id.lstrip("/")


def _strip_namespace(frame_id: str) -> str:
    return frame_id.rpartition("/")[2]


def _is_world_frame(frame_id: str) -> bool:
    return _strip_namespace(frame_id) in _WORLD_FRAMES


def compute_scan_poses(
    bag_path: Path, frame_timestamp_pairs: list[tuple[str, int]]
) -> list[Array | None]:
    """Return the (4, 4) pose in the root frame for each (frame, stamp) in `frame_timestamp_pairs`.

    A pose is None if it is unavailable or the root frame is not fixed in the world.
    """
    links_by_child_frame = _read_frame_links(bag_path)
    indices_by_frame = defaultdict(list)
    for scan_index, (frame_id, _) in enumerate(frame_timestamp_pairs):
        indices_by_frame[normalize_frame_id(frame_id)].append(scan_index)
    poses = np.empty((len(frame_timestamp_pairs), 4, 4))
    for frame_id, scan_indices in indices_by_frame.items():
        timestamps_ns = np.array(
            [frame_timestamp_pairs[scan_index][1] for scan_index in scan_indices]
        )
        root_frames, frame_poses = _compute_root_poses(
            links_by_child_frame, (frame_id,), timestamps_ns, _is_world_frame(frame_id)
        )
        # Poses in different root frames cannot be combined, so keep only the most common root.
        root_counts = Counter(root_frames[np.isfinite(frame_poses).all(axis=(1, 2))])
        for root_frame, _ in root_counts.most_common()[1:]:
            frame_poses[root_frames == root_frame] = np.nan
        poses[scan_indices] = frame_poses
    return [pose if np.isfinite(pose).all() else None for pose in poses]


def _compute_root_poses(
    links_by_child_frame: dict[str, _FrameLink],
    frame_chain: tuple[str, ...],
    timestamps_ns: Array,
    is_world_fixed: bool,
) -> tuple[Array, Array]:
    """Return the (N,) root frames of `frame_chain[-1]` and its (N, 4, 4) poses in them.

    A pose is NaN unless the root is fixed in the world. That requires a frame in the chain that has
    a world frame's name, or in which the sensor moves and that is not a vehicle frame.
    `is_world_fixed` is whether `frame_chain` already meets this condition.
    """
    frame_id = frame_chain[-1]
    root_frames = np.full(len(timestamps_ns), frame_id, object)
    if frame_id not in links_by_child_frame:
        return root_frames, np.tile(
            np.eye(4) * (1 if is_world_fixed else np.nan), (len(timestamps_ns), 1, 1)
        )
    frame_link = links_by_child_frame[frame_id]
    parent_frames, poses = frame_link.interpolate_poses(timestamps_ns)
    for parent_frame in set(parent_frames.tolist()):
        if parent_frame in frame_chain:
            raise SegvizError(f"the transform tree has a cycle through the frame {parent_frame}")
        is_parent_fixed = (
            is_world_fixed
            or _is_world_frame(parent_frame)
            or frame_link.is_moving_in_parent(parent_frame)
        )
        is_parent_fixed &= _strip_namespace(parent_frame) not in _VEHICLE_FRAMES
        has_parent = parent_frames == parent_frame
        root_frames[has_parent], parent_poses = _compute_root_poses(
            links_by_child_frame,
            (*frame_chain, parent_frame),
            timestamps_ns[has_parent],
            is_parent_fixed,
        )
        poses[has_parent] = parent_poses @ poses[has_parent]
    return root_frames, poses


def _read_frame_links(bag_path: Path) -> dict[str, _FrameLink]:
    """Return each child frame's link: from tf, or else from its first odometry topic."""
    links_by_child_frame: dict[str, _FrameLink] = {}
    for topic, message in iter_bag_messages(bag_path, TF_MESSAGE_TYPE):
        transform_source: Literal["tf", "tf_static"] = (
            "tf_static" if topic.endswith("tf_static") else "tf"
        )
        for stamped_transform in message.transforms:
            child_frame = normalize_frame_id(stamped_transform.child_frame_id)
            if (
                child_frame not in links_by_child_frame
                or links_by_child_frame[child_frame].source != transform_source
            ):  # tf2 replaces its cache too
                links_by_child_frame[child_frame] = _FrameLink(transform_source)
            transform = stamped_transform.transform
            links_by_child_frame[child_frame].add_transform(
                stamped_transform.header, transform.translation, transform.rotation
            )
    odometry_links: dict[str, _FrameLink] = {}
    first_topic_by_frame: dict[str, str] = {}
    for topic, message in iter_bag_messages(bag_path, _ODOMETRY_MESSAGE_TYPE):
        child_frame = normalize_frame_id(message.child_frame_id)
        if first_topic_by_frame.setdefault(child_frame, topic) == topic:
            odometry_link = odometry_links.setdefault(child_frame, _FrameLink("odometry"))
            odometry_link.add_transform(
                message.header, message.pose.pose.position, message.pose.pose.orientation
            )
    for child_frame, odometry_link in odometry_links.items():
        _, poses = _compute_root_poses(
            links_by_child_frame,
            (child_frame,),
            np.array([*odometry_link.transforms_by_timestamp]),
            False,
        )
        if np.isnan(poses).any(axis=(1, 2)).all():  # tf has at most a mount for this frame
            links_by_child_frame[child_frame] = odometry_link
    return links_by_child_frame
