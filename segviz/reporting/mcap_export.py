"""Export of all scenes as one ROS 2 MCAP recording, for playback in RViz or Foxglove."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from segviz.core.labels.colors import to_rgb
from segviz.core.scene import Scene
from segviz.evaluation.scene_evaluation import SceneEvaluation
from segviz.io.ros.mcap_recorder import McapRecorder
from segviz.plugin.layout_types import Moment
from segviz.plugin.registry import Registry
from segviz.reporting.cloud_export import build_field_prefixes, compute_cloud_fields
from segviz.utils.arrays import Array, compute_bounding_box
from segviz.utils.atomic_output import create_atomic_output
from segviz.utils.errors import SegvizError, prefix_errors
from segviz.utils.filesystem import PathLike

POINTS_TOPIC = "/segviz/points"
SCENE_NAME_TOPIC = "/segviz/scene"
WORLD_FRAME_ID = "world"  # the data's frame, if its coordinates are too large for float32
MAP_FRAME_ID = "map"  # the fixed frame to select in a viewer
SCAN_FRAME_ID = "scan"

_MAX_FLOAT32_COORDINATE = 4096  # meters; up to this, float32 is accurate to 0.25 mm
_NANOSECONDS_PER_SECOND = 10**9
_SCAN_PERIOD_NANOSECONDS = _NANOSECONDS_PER_SECOND // 10  # for scans without timestamps
_MAX_TIMESTAMP_NANOSECONDS = 2**31 * _NANOSECONDS_PER_SECOND - 1  # ROS 2 counts seconds in an int32


def save_mcap_recording(
    evaluations: Iterable[SceneEvaluation],
    moments: Sequence[Moment | None],
    registry: Registry,
    output_path: Path,
    input_paths: Iterable[PathLike] = (),
) -> None:
    """Write each of `evaluations` as a point cloud message, with its transforms.

    `moments` has one entry per evaluation, and the scans of a sequence must be consecutive.
    """
    timestamps_ns = list(_iter_timestamps(moments))
    if timestamps_ns[-1] > _MAX_TIMESTAMP_NANOSECONDS:
        raise SegvizError(
            "the scan timestamps exceed 2**31, the ROS 2 limit; expected seconds",
            source=output_path,
        )
    with (
        create_atomic_output(output_path, input_paths) as temporary_path,
        temporary_path.open("wb") as mcap_file,
    ):
        recorder = McapRecorder(mcap_file)
        map_origin = None
        for evaluation, moment, timestamp_ns in zip(
            evaluations, moments, timestamps_ns, strict=True
        ):
            scene = evaluation.scene
            scan_offset = _compute_origin_offset(compute_bounding_box(scene.require_points()))
            pose = moment.pose if moment else None
            world_transform = (
                _create_translation_matrix(scan_offset)
                if pose is None
                else pose @ _create_translation_matrix(scan_offset)
            )
            if map_origin is None:
                map_origin = _compute_origin_offset(world_transform[None, :3, 3])
                if map_origin.any():
                    recorder.write_transform(
                        timestamp_ns,
                        WORLD_FRAME_ID,
                        MAP_FRAME_ID,
                        _create_translation_matrix(map_origin),
                        is_static=True,
                    )
            frame_id = (
                SCAN_FRAME_ID
                if pose is not None or scan_offset.any() or map_origin.any()
                else MAP_FRAME_ID
            )
            if frame_id == SCAN_FRAME_ID:
                recorder.write_transform(
                    timestamp_ns,
                    MAP_FRAME_ID,
                    SCAN_FRAME_ID,
                    _create_translation_matrix(-map_origin) @ world_transform,
                )
            recorder.write_text(SCENE_NAME_TOPIC, timestamp_ns, scene.name)
            with prefix_errors(scene.name):
                recorder.write_cloud(
                    POINTS_TOPIC,
                    timestamp_ns,
                    frame_id,
                    _build_point_fields(evaluation, registry, scan_offset),
                )
        recorder.finalize_file()


def _iter_timestamps(moments: Sequence[Moment | None]) -> Iterator[int]:
    """Yield a non-decreasing timestamp in nanoseconds for each of `moments`.

    The first sequence keeps its timestamps. Each later one is shifted to start one second after the
    previous one ends, because sequences that all start at 0 or lie weeks apart cannot be played
    back.
    """
    timestamp_ns = 0
    previous_sequence = None
    offset_ns = 0
    for scan_index, moment in enumerate(moments):
        is_new_sequence = moment is None or moment.sequence != previous_sequence
        previous_sequence = moment.sequence if moment else None
        if moment is None or moment.time is None:
            timestamp_ns += _NANOSECONDS_PER_SECOND if is_new_sequence else _SCAN_PERIOD_NANOSECONDS
        else:
            # float64 Unix time has microsecond precision
            scan_time_ns = round(moment.time * 10**6) * 1000
            if is_new_sequence:
                offset_ns = (
                    timestamp_ns + _NANOSECONDS_PER_SECOND - scan_time_ns
                    if scan_index or scan_time_ns < 0
                    else 0
                )
            timestamp_ns = max(timestamp_ns, scan_time_ns + offset_ns)
        yield timestamp_ns


def _compute_origin_offset(corners: Array) -> Array:
    """Return the rounded center of (N, 3) `corners`, or zeros if float32 is accurate enough."""
    finite_corners = np.where(np.isfinite(corners), corners, 0)
    return (
        finite_corners.mean(axis=0).round()
        if np.abs(finite_corners).max() > _MAX_FLOAT32_COORDINATE
        else np.zeros(3)
    )


def _create_translation_matrix(offset: Array) -> Array:
    transform = np.eye(4)
    transform[:3, 3] = offset
    return transform


def _build_point_fields(
    evaluation: SceneEvaluation, registry: Registry, scan_offset: Array
) -> Mapping[str, Array]:
    scene = evaluation.scene
    points = scene.require_points()
    point_fields = {
        axis_name: (points[:, axis_index] - scan_offset[axis_index]).astype(np.float32)
        for axis_index, axis_name in enumerate("xyz")
    }
    point_fields["rgb"] = _pack_truth_colors(scene)
    point_fields |= compute_cloud_fields(evaluation, registry)
    is_labeled = scene.truth < len(scene.labels)
    for model_name, field_prefix in build_field_prefixes(evaluation.models).items():
        is_misclassified = is_labeled & (scene.classes(model_name) != scene.truth)
        point_fields[f"{field_prefix}_wrong"] = is_misclassified.view(np.uint8)
    return point_fields


def _pack_truth_colors(scene: Scene) -> Array:
    """Return the ground truth class colors in PCL's format: 0x00RRGGBB viewed as float32."""
    labels = scene.labels
    class_colors = [
        to_rgb(labels.get_class_color(class_index)) for class_index in range(len(labels) + 1)
    ]
    packed_colors = np.array([(blue, green, red, 0) for red, green, blue in class_colors], np.uint8)
    return packed_colors.view("<f4")[scene.truth, 0]
