"""Tests ROS 2 storage options, PointField datatypes, empty messages and tf2's lookup rules."""

from pathlib import Path

import numpy as np
import pytest
from helpers.ros_messages import (
    LABEL_IDS,
    make_cloud,
    make_odometry,
    make_transform,
    write_bag,
)
from mcap.reader import make_reader
from mcap.writer import Writer as McapWriter
from rosbags.rosbag2 import CompressionMode, StoragePlugin
from rosbags.rosbag2.storage_mcap import McapReader

import segviz
from segviz.api.project_loader import open_input_project
from segviz.datasets.scan_times_and_poses import read_scene_moments


def rewrite_mcap_without_chunks(path):
    """Rewrite an MCAP file as rosbag2's fastwrite preset stores it."""
    with path.open("rb") as mcap_file:
        message_records = list(make_reader(mcap_file).iter_messages())
    with path.open("wb") as mcap_file:
        writer = McapWriter(mcap_file, use_chunking=False)
        writer.start("ros2")
        new_channel_id_by_old_id = {}
        for schema, channel, message in message_records:
            if channel.id not in new_channel_id_by_old_id:
                schema_id = writer.register_schema(schema.name, schema.encoding, schema.data)
                new_channel_id_by_old_id[channel.id] = writer.register_channel(
                    channel.topic, "cdr", schema_id, channel.metadata
                )
            writer.add_message(
                new_channel_id_by_old_id[channel.id], message.log_time, message.data, 0
            )
        writer.finish()


def assert_expected_scene_accuracies(cli, bag_path):
    results = cli.run_score(f"{bag_path}:label m={bag_path}:pred")
    accuracies = [results.value("accuracy", scene=scene_name) for scene_name in results.scenes]
    assert accuracies == pytest.approx([1, 0.95, 0.9, 0.85])


CLOUD_MESSAGES = [make_cloud(index, error_count=index) for index in range(4)]


@pytest.mark.parametrize("storage", list(StoragePlugin))
@pytest.mark.parametrize("compression", [CompressionMode.FILE, CompressionMode.MESSAGE])
def test_score_reads_compressed_bag(cli, monkeypatch, storage, compression):
    write_bag("bag", CLOUD_MESSAGES, storage, compression)
    Path("temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(Path("temporary").absolute()))
    assert_expected_scene_accuracies(cli, "bag")
    assert not list(Path("temporary").iterdir())
    assert len(list(Path("bag").iterdir())) == 2


@pytest.mark.parametrize(
    ("path", "compression"),
    [("bag", None), ("bag", CompressionMode.MESSAGE), ("bag/bag.mcap", None)],
)
def test_score_seeks_in_unchunked_mcap_without_scanning(cli, monkeypatch, path, compression):
    messages = [*CLOUD_MESSAGES[:2], make_transform(0, "odom", "lidar", 1), *CLOUD_MESSAGES[2:]]
    write_bag("bag", messages, compression=compression)
    rewrite_mcap_without_chunks(Path("bag/bag.mcap"))
    scanned_topics = []
    monkeypatch.setattr(
        McapReader,
        "messages_scan",
        lambda _, connections, *bounds: (
            scanned_topics.extend(connection.topic for connection in connections) or ()
        ),
    )
    monkeypatch.setattr(
        "mcap.reader.NonSeekingReader.iter_messages",
        lambda _, topics, **options: scanned_topics.extend(topics) or (),
    )
    assert_expected_scene_accuracies(cli, path)
    assert "/points" not in scanned_topics


def test_load_reads_64_bit_and_boolean_point_fields():
    columns = {
        "offset": np.arange(20, dtype="i8") - 2**40,
        "time": np.arange(20, dtype="u8") + 2**63,
        "valid": np.arange(20) % 2 == 0,
    }
    write_bag("bag", [make_cloud(0, label=LABEL_IDS.astype("u8"), **columns)])
    scene = segviz.load("bag:label")
    assert scene.labels.to_ids(scene.truth).tolist() == LABEL_IDS.tolist()
    for field_name, field_values in columns.items():
        assert scene.fields[field_name].tolist() == field_values.tolist()


def test_info_reports_unknown_point_field_datatype(cli):
    write_bag("bag", [make_cloud(0, half=np.zeros(20, "f2"))])
    assert "bag (000000): field half has PointField datatype 12" in cli.capture_error("info bag")


def test_score_skips_and_counts_empty_ground_truth_message(cli):
    write_bag("bag", [make_cloud(0, 0), make_cloud(1, error_count=2), make_cloud(2)])
    results = cli.run_score("bag:label m=bag:pred")
    assert results.value("accuracy") == 0.95
    assert "1 scene excluded (an empty PointCloud2): 000000" in results.warnings


def test_score_reports_empty_prediction_message(cli):
    write_bag("truth", [make_cloud(0), make_cloud(1)])
    write_bag("net", [make_cloud(0), make_cloud(1, 0)])
    assert "net (000001): contains no points" in cli.capture_error("score truth:label net:pred")


def write_bag_and_read_sensor_x(messages, scan_seconds=(0, 1, 2)):
    """Return the x of each scan's pose, or None where it has no pose."""
    write_bag("bag", [*messages, *map(make_cloud, scan_seconds)])
    dataset = open_input_project("bag", None, {}).source
    poses = [frame_info.pose for frame_info in read_scene_moments(dataset).values()]
    return [None if pose is None else round(pose[0, 3], 9) for pose in poses]


def make_vehicle_transforms(parent_frame="odom", child_frame="base_link"):
    return [
        make_transform(seconds, parent_frame, child_frame, 10 * seconds) for seconds in range(3)
    ]


@pytest.mark.parametrize(
    ("parent", "displacement", "yaw"),
    [("chassis", 0, 0), ("chassis", 0, 1), ("base_link", 0.1, 0), ("robot/base_link", 0.1, 0)],
    ids=["rigid", "revolute", "prismatic", "namespace"],
)
def test_scan_poses_ignore_sensor_mount_on_tf(parent, displacement, yaw):
    mount_transforms = [
        make_transform(
            seconds, parent, "lidar", 1 + displacement * seconds, yaw_radians=yaw * seconds
        )
        for seconds in range(3)
    ]
    assert write_bag_and_read_sensor_x(mount_transforms) == [None] * 3


@pytest.mark.parametrize("world_frame", ["odom", "robot/map", "camera_init"])
def test_scan_poses_apply_sparsely_published_mount_at_all_times(world_frame):
    mount_transform = make_transform(1, "base_link", "lidar", 1)
    assert write_bag_and_read_sensor_x(
        [*make_vehicle_transforms(world_frame), mount_transform]
    ) == [
        1,
        11,
        21,
    ]


def test_scan_poses_use_latest_static_transform_and_its_parent():
    mount_transforms = [
        make_transform(0, "old_rig", "lidar", 5, "/tf_static"),
        make_transform(0, "base_link", "lidar", 1, "/tf_static"),
    ]
    assert write_bag_and_read_sensor_x([*mount_transforms, *make_vehicle_transforms()]) == [
        1,
        11,
        21,
    ]


def test_scan_poses_follow_change_of_dynamic_parent():
    messages = [
        make_transform(0, "map", "odom", 100, "/tf_static"),
        make_transform(0, "odom", "lidar", 1),
        make_transform(2, "map", "lidar", 120),
        make_transform(4, "map", "lidar", 140),
    ]
    assert write_bag_and_read_sensor_x(messages, (0, 1, 3)) == [101, 101, 130]


def test_scan_poses_never_mix_unconnected_roots():
    messages = [
        make_transform(seconds, "map" if seconds else "odom", "lidar", 10 * seconds)
        for seconds in range(3)
    ]
    assert write_bag_and_read_sensor_x(messages) == [None, 10, 20]


def test_scan_poses_use_odometry_when_tf_has_only_mounts():
    mount_transforms = [
        make_transform(0, "base_footprint", "base_link", 0.5),
        make_transform(0, "base_link", "lidar", 1),
    ]
    odometry_messages = [make_odometry(seconds, "base_link", 10 * seconds) for seconds in range(3)]
    assert write_bag_and_read_sensor_x([*mount_transforms, *odometry_messages]) == [1, 11, 21]
