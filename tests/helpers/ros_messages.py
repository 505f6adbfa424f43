"""Build ROS 2 messages and write them to bags."""

import numpy as np
from rosbags.rosbag2 import CompressionFormat, StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

TYPESTORE = get_typestore(Stores.LATEST)
POINT_FIELD_TYPE_BY_DTYPE = {"|u1": 2, "<f4": 7, "<i8": 9, "<u8": 10, "|b1": 11, "<f2": 12}
LABEL_IDS = np.repeat(np.uint8([1, 2]), 10)


def make_message(type_name, *field_values):
    return TYPESTORE.types[type_name.replace("/", "/msg/")](*field_values)


def make_header(time_seconds, frame_id):
    stamp = make_message(
        "builtin_interfaces/Time", 1000 + int(time_seconds), int(time_seconds % 1 * 1e9)
    )
    return make_message("std_msgs/Header", stamp, frame_id)


def make_cloud(time_seconds, point_count=20, error_count=0, **extra_columns):
    """Return a topic and a PointCloud2 whose `pred` field starts with `error_count` 2s."""
    columns = dict.fromkeys("xyz", np.arange(20, dtype="f4")) | {"label": LABEL_IDS}
    columns |= {"pred": np.where(np.arange(20) < error_count, 2, LABEL_IDS), **extra_columns}
    point_records = np.rec.fromarrays(list(columns.values()), names=list(columns))[:point_count]
    point_fields = [
        make_message(
            "sensor_msgs/PointField",
            field_name,
            byte_offset,
            POINT_FIELD_TYPE_BY_DTYPE[dtype.str],
            1,
        )
        for field_name, (dtype, byte_offset) in point_records.dtype.fields.items()
    ]
    point_bytes = np.frombuffer(point_records.tobytes(), np.uint8)
    cloud_arguments = (
        1,
        point_count,
        point_fields,
        False,
        point_records.itemsize,
        point_records.nbytes,
        point_bytes,
        True,
    )
    header = make_header(time_seconds, "lidar")
    return "/points", make_message("sensor_msgs/PointCloud2", header, *cloud_arguments)


def make_transform(time_seconds, parent_frame, child_frame, x, topic="/tf", yaw_radians=0.0):
    rotation = make_message(
        "geometry_msgs/Quaternion", 0, 0, np.sin(yaw_radians / 2), np.cos(yaw_radians / 2)
    )
    translation = make_message("geometry_msgs/Vector3", x, 0, 0)
    transform = make_message("geometry_msgs/Transform", translation, rotation)
    header = make_header(time_seconds, parent_frame)
    stamped_transform = make_message(
        "geometry_msgs/TransformStamped", header, child_frame, transform
    )
    return topic, make_message("tf2_msgs/TFMessage", [stamped_transform])


def make_odometry(time_seconds, child_frame, x):
    rotation = make_message("geometry_msgs/Quaternion", 0, 0, 0, 1)
    pose = make_message(
        "geometry_msgs/Pose", make_message("geometry_msgs/Point", x, 0, 0), rotation
    )
    twist = make_message(
        "geometry_msgs/Twist", *[make_message("geometry_msgs/Vector3", 0, 0, 0)] * 2
    )
    return "/odom", make_message(
        "nav_msgs/Odometry",
        make_header(time_seconds, "odom"),
        child_frame,
        make_message("geometry_msgs/PoseWithCovariance", pose, np.zeros(36)),
        make_message("geometry_msgs/TwistWithCovariance", twist, np.zeros(36)),
    )


def write_bag(path, messages, storage=StoragePlugin.MCAP, compression=None):
    """Write (topic, message) pairs to a ROS 2 bag, in order."""
    bag_writer = Writer(path, version=9, storage_plugin=storage)
    if compression:
        bag_writer.set_compression(compression, CompressionFormat.ZSTD)
    message_type_by_topic = {topic: message.__msgtype__ for topic, message in messages}
    with bag_writer:
        connection_by_topic = {
            topic: bag_writer.add_connection(
                topic, message_type_by_topic[topic], typestore=TYPESTORE
            )
            for topic in message_type_by_topic
        }
        for log_time, (topic, message) in enumerate(messages, 1):
            bag_writer.write(
                connection_by_topic[topic],
                log_time,
                TYPESTORE.serialize_cdr(message, message_type_by_topic[topic]),
            )
