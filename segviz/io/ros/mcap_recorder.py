"""Writes point clouds and transforms to MCAP as rosbag2 does: CDR messages with schemas."""

from collections.abc import Mapping
from typing import Any, BinaryIO

import msgspec
import numpy as np
from scipy.spatial.transform import Rotation

from segviz.io.ros.reader import CLOUD_MESSAGE_TYPE, POINT_FIELD_DTYPES, TF_MESSAGE_TYPE
from segviz.utils.arrays import Array
from segviz.utils.errors import SegvizError
from segviz.utils.optional_imports import import_optional_module

_TYPE_CODE_BY_DTYPE = {
    np.dtype(field_name): type_code for type_code, field_name in POINT_FIELD_DTYPES.items()
}
_MAX_MESSAGE_BYTES = 2**32 - 1  # CDR stores a sequence length in 32 bits
_ALIGNMENT_BYTES = 4  # Foxglove copies a cloud whose points are not aligned to this
_UNSPECIFIED_DURATION = {"sec": 0, "nsec": 0}
# Reliable and transient-local, for late subscribers. Every rosbag2 version reads numeric policies.
_LATCHED_QOS_PROFILE = {
    "history": 1,
    "depth": 1,
    "reliability": 1,
    "durability": 1,
    "deadline": {**_UNSPECIFIED_DURATION},
    "lifespan": {**_UNSPECIFIED_DURATION},
    "liveliness": 1,
    "liveliness_lease_duration": {**_UNSPECIFIED_DURATION},
    "avoid_ros_namespace_conventions": False,
}
_STATIC_TF_TOPIC = "/tf_static"


class McapRecorder:
    """Writes ROS 2 messages to an MCAP file, which is complete after `finalize_file`.

    Each `stamp` is in nanoseconds, and must not be less than the previous one.
    """

    def __init__(self, output_file: BinaryIO) -> None:
        typesys = import_optional_module("rosbags.typesys", "ros")
        self._typestore = typesys.get_typestore(typesys.Stores.LATEST)
        self._writer = import_optional_module("mcap.writer", "ros").Writer(output_file)
        self._schema_id_by_type: dict[str, int] = {}
        self._channel_id_by_topic: dict[str, int] = {}
        self._writer.start(profile="ros2", library="segviz")

    def write_cloud(
        self, topic: str, timestamp_ns: int, frame_id: str, columns: Mapping[str, Array]
    ) -> None:
        """Write a PointCloud2 message with one field per column, including x, y and z."""
        records = _to_point_records(columns)
        if records.nbytes > _MAX_MESSAGE_BYTES:
            raise SegvizError(
                f"{len(records):,} points exceed the 4 GiB limit of a PointCloud2 message"
            )
        point_fields = [
            self._create_message(
                "sensor_msgs/msg/PointField", field_name, byte_offset, _TYPE_CODE_BY_DTYPE[dtype], 1
            )
            for field_name, (dtype, byte_offset, *_) in (records.dtype.fields or {}).items()
        ]
        message = self._typestore.types[CLOUD_MESSAGE_TYPE](
            header=self._create_header(timestamp_ns, frame_id),
            height=1,
            width=len(records),
            fields=point_fields,
            is_bigendian=False,
            point_step=records.itemsize,
            row_step=records.nbytes,
            data=records.view(np.uint8),
            is_dense=all(np.isfinite(records[axis]).all() for axis in "xyz"),
        )
        self._write_message(topic, timestamp_ns, message)

    def write_text(self, topic: str, timestamp_ns: int, text: str) -> None:
        self._write_message(topic, timestamp_ns, self._create_message("std_msgs/msg/String", text))

    def write_transform(
        self,
        timestamp_ns: int,
        parent_frame: str,
        child_frame: str,
        pose: Array,
        is_static: bool = False,
    ) -> None:
        """Write the (4, 4) `pose`, which maps `child_frame` coordinates to `parent_frame`."""
        quaternion = Rotation.from_matrix(pose[:3, :3]).as_quat()
        transform = self._create_message(
            "geometry_msgs/msg/Transform",
            self._create_message("geometry_msgs/msg/Vector3", *pose[:3, 3].tolist()),
            self._create_message("geometry_msgs/msg/Quaternion", *quaternion.tolist()),
        )
        header = self._create_header(timestamp_ns, parent_frame)
        stamped_transform = self._create_message(
            "geometry_msgs/msg/TransformStamped", header, child_frame, transform
        )
        self._write_message(
            _STATIC_TF_TOPIC if is_static else "/tf",
            timestamp_ns,
            self._create_message(TF_MESSAGE_TYPE, [stamped_transform]),
        )

    def finalize_file(self) -> None:
        self._writer.finish()

    def _create_message(self, message_type: str, *field_values: object) -> Any:
        return self._typestore.types[message_type](*field_values)

    def _create_header(self, timestamp_ns: int, frame_id: str) -> Any:
        time_message = self._create_message(
            "builtin_interfaces/msg/Time", *divmod(timestamp_ns, 10**9)
        )
        return self._create_message("std_msgs/msg/Header", time_message, frame_id)

    def _write_message(self, topic: str, timestamp_ns: int, message: Any) -> None:
        """Serialize and write `message`, registering its schema and channel on first use."""
        message_type = message.__msgtype__
        if message_type not in self._schema_id_by_type:
            message_definition, _ = self._typestore.generate_msgdef(message_type, ros_version=2)
            self._schema_id_by_type[message_type] = self._writer.register_schema(
                message_type, "ros2msg", message_definition.encode()
            )
        if topic not in self._channel_id_by_topic:
            qos_yaml = (
                msgspec.yaml.encode([_LATCHED_QOS_PROFILE]).decode()
                if topic == _STATIC_TF_TOPIC
                else ""
            )
            self._channel_id_by_topic[topic] = self._writer.register_channel(
                topic,
                "cdr",
                self._schema_id_by_type[message_type],
                {"offered_qos_profiles": qos_yaml},
            )
        serialized_message = bytes(
            self._typestore.serialize_cdr(message, message_type, little_endian=True)
        )
        self._writer.add_message(
            self._channel_id_by_topic[topic],
            timestamp_ns,
            serialized_message,
            publish_time=timestamp_ns,
        )


def _to_point_records(columns: Mapping[str, Array]) -> Array:
    """Return `columns` as aligned records.

    64-bit integers become FLOAT64, because older ROS distributions lack INT64 and UINT64.
    """
    dtype_by_field = {
        field_name: field_values.dtype
        if field_values.dtype in _TYPE_CODE_BY_DTYPE
        else np.dtype(np.float64)
        for field_name, field_values in columns.items()
    }
    sorted_fields = sorted(
        dtype_by_field.items(),
        key=lambda name_and_dtype: -min(name_and_dtype[1].itemsize, _ALIGNMENT_BYTES),
    )
    records = np.zeros(len(columns["x"]), np.dtype(sorted_fields, align=True))
    for field_name, field_values in columns.items():
        records[field_name] = field_values
    return records
