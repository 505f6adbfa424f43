"""Tests of the timestamps and poses of scan sequences. All data are synthetic."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers.format_samples import LABEL_IDS, POINT_TABLE
from helpers.synthetic_data import (
    ensure_parent_directory,
    write_npy_file,
    write_striped_dataset,
    write_text_file,
)
from helpers.synthetic_drive import write_drive
from mcap.writer import Writer as McapWriter
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from scipy.spatial import KDTree

import segviz
from segviz.api.project_loader import open_input_project
from segviz.datasets.scan_times_and_poses import read_scene_moments

SEQUENCE_DIRECTORY = Path("truth/sequences/08")
START_SECONDS = 1_700_000_000


def open_scene_source(truth_path, **options):
    return open_input_project(truth_path, None, options).source


def create_pose(yaw_degrees, *translation):
    cos_yaw = np.cos(np.radians(yaw_degrees))
    sin_yaw = np.sin(np.radians(yaw_degrees))
    return np.array(
        [
            [cos_yaw, -sin_yaw, 0, translation[0]],
            [sin_yaw, cos_yaw, 0, translation[1]],
            [0, 0, 1, translation[2]],
            [0, 0, 0, 1],
        ]
    )


def test_semantickitti_poses_align_scans():
    drive = write_drive(".", 12, 20_000)
    dataset = open_scene_source(drive.truth, labels="semantickitti")
    moments = read_scene_moments(dataset)
    assert list(moments) == dataset.scene_names
    assert {moment.sequence for moment in moments.values()} == {"08"}
    np.testing.assert_allclose([moment.time for moment in moments.values()], drive.times)
    np.testing.assert_allclose([moment.pose for moment in moments.values()], drive.poses, atol=1e-6)
    world_pole_points = []
    for scene_name in (dataset.scene_names[0], dataset.scene_names[-1]):
        scene = dataset.load_scene(scene_name)
        pose = moments[scene_name].pose
        pole_points = scene.points[scene.truth == scene.labels.index("pole")]
        world_pole_points.append(pole_points @ pose[:3, :3].T + pose[:3, 3])
    assert np.median(KDTree(world_pole_points[0]).query(world_pole_points[1])[0]) < 0.2


def test_kitti_moments_are_indexed_by_scan_number_without_reading_scans():
    drive = write_drive(".", 4, 200)
    (SEQUENCE_DIRECTORY / "labels/000001.label").unlink()
    dataset = open_scene_source(SEQUENCE_DIRECTORY / "labels", labels="semantickitti")
    for scan_path in SEQUENCE_DIRECTORY.rglob("0*"):
        scan_path.unlink()
    assert [moment.time for moment in read_scene_moments(dataset).values()] == [0, 0.2, 0.3]
    (SEQUENCE_DIRECTORY / "times.txt").unlink()
    last_moment = read_scene_moments(dataset)["000003"]
    assert last_moment.time is None
    np.testing.assert_allclose(last_moment.pose, drive.poses[3], atol=1e-6)
    (SEQUENCE_DIRECTORY / "poses.txt").unlink()
    assert read_scene_moments(dataset) == {}


@pytest.mark.parametrize(
    ("file_name", "corrupt_text", "expected_message"),
    [
        ("poses.txt", lambda text: text[:-40], "is not a matrix of numbers"),
        ("poses.txt", lambda text: "", "has 0 lines, expected at least 3 for scan 000002"),
        ("poses.txt", lambda text: text + text, "has 6 poses, but times.txt has 3"),
        ("poses.txt", lambda text: text.replace("\n", " 1\n"), "has 13 values per line"),
        ("poses.txt", lambda text: text.replace("\n9.", "\n5.", 1), "000001 is not a rigid"),
        ("times.txt", lambda text: "0\n2\n1\n", "timestamp decreases at scan 000002"),
        ("times.txt", lambda text: "0\nnan\n1\n", "timestamp of scan 000001 is not finite"),
        ("calib.txt", lambda text: text.partition("Tr")[0], "needs a line Tr"),
    ],
)
def test_kitti_odometry_error_names_the_corrupt_file(file_name, corrupt_text, expected_message):
    drive = write_drive(".", 3, 200)
    (SEQUENCE_DIRECTORY / file_name).write_text(
        corrupt_text((SEQUENCE_DIRECTORY / file_name).read_text())
    )
    with pytest.raises(
        segviz.SegvizError, match=f"^{SEQUENCE_DIRECTORY / file_name}: .*{expected_message}"
    ):
        read_scene_moments(open_scene_source(drive.truth, labels="semantickitti"))


def test_nuscenes_moments_are_sorted_and_compose_ego_and_sensor_poses():
    sqrt_half = np.sqrt(0.5)
    timestamp_by_token = {"aa": 1532402928147847, "bb": 1532402999000000, "cc": 1532402927647951}
    rows_by_table = {
        "sample_data": [
            {
                "token": token,
                "filename": f"samples/LIDAR_TOP/n015__LIDAR_TOP__{timestamp}.pcd.bin",
                "timestamp": timestamp,
                "sample_token": f"s{token}",
                "ego_pose_token": token,
                "calibrated_sensor_token": "top",
            }
            for token, timestamp in timestamp_by_token.items()
        ],
        "ego_pose": [
            {
                "token": token,
                "translation": [400 + scan_index, 1100, 0],
                "rotation": [sqrt_half, 0, 0, sqrt_half],
            }
            for scan_index, token in enumerate(timestamp_by_token)
        ],
        "calibrated_sensor": [{"token": "top", "translation": [1, 0, 2], "rotation": [0, 0, 0, 1]}],
        "sample": [
            {"token": f"s{token}", "scene_token": "2" if token == "bb" else "1"}
            for token in timestamp_by_token
        ],
        "scene": [
            {"token": scene_number, "name": f"scene-000{scene_number}"} for scene_number in "12"
        ],
    }
    for table_name, table_rows in rows_by_table.items():
        write_text_file(f"nu/v1.0-mini/{table_name}.json", json.dumps(table_rows))
    for token in timestamp_by_token:
        LABEL_IDS.tofile(ensure_parent_directory(f"nu/lidarseg/v1.0-mini/{token}_lidarseg.bin"))
    dataset = open_scene_source("nu", labels="nuscenes")
    moments = read_scene_moments(dataset)
    assert [
        (scene_name, moment.sequence, moment.time) for scene_name, moment in moments.items()
    ] == [
        ("cc", "scene-0001", 1532402927.647951),
        ("aa", "scene-0001", 1532402928.147847),
        ("bb", "scene-0002", 1532402999.0),
    ]
    np.testing.assert_allclose(moments["cc"].pose, create_pose(270, 402, 1101, 2), atol=1e-9)
    write_text_file("nu/v1.0-mini/ego_pose.json", json.dumps(rows_by_table["ego_pose"])[:-9])
    with pytest.raises(segviz.SegvizError, match=r"^nu/v1.0-mini/ego_pose.json: is corrupt"):
        read_scene_moments(dataset)


def write_moving_bag(path, motion_topic):
    """Write a bag of a vehicle that turns by 90 degrees and moves 10 m in one second.

    The motion is published on `motion_topic`, or not at all if that is None.
    """
    is_ros1 = "ros1" in path
    typestore = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.LATEST)
    if is_ros1:
        message_definition = "geometry_msgs/TransformStamped[] transforms"
        typestore.register(get_types_from_msg(message_definition, "tf2_msgs/msg/TFMessage"))

    def create_message(message_type, *field_values):
        return typestore.types[message_type.replace("/", "/msg/")](*field_values)

    def create_header(elapsed_seconds, frame_id):
        timestamp = create_message(
            "builtin_interfaces/Time",
            START_SECONDS + int(elapsed_seconds),
            int(elapsed_seconds % 1 * 1e9),
        )
        return create_message("std_msgs/Header", *[0] * is_ros1, timestamp, frame_id)

    def create_quaternion(yaw_degrees):
        half_angle = np.radians(yaw_degrees) / 2
        return create_message(
            "geometry_msgs/Quaternion", 0, 0, np.sin(half_angle), np.cos(half_angle)
        )

    def create_transform(
        elapsed_seconds, parent_frame_id, child_frame_id, yaw_degrees, *translation
    ):
        rigid_transform = create_message(
            "geometry_msgs/Transform",
            create_message("geometry_msgs/Vector3", *translation),
            create_quaternion(yaw_degrees),
        )
        stamped_transform = create_message(
            "geometry_msgs/TransformStamped",
            create_header(elapsed_seconds, parent_frame_id),
            child_frame_id,
            rigid_transform,
        )
        return create_message("tf2_msgs/TFMessage", [stamped_transform])

    def create_odometry(
        elapsed_seconds, parent_frame_id, child_frame_id, yaw_degrees, *translation
    ):
        pose = create_message(
            "geometry_msgs/Pose",
            create_message("geometry_msgs/Point", *translation),
            create_quaternion(yaw_degrees),
        )
        zero_twist = create_message(
            "geometry_msgs/Twist", *[create_message("geometry_msgs/Vector3", 0, 0, 0)] * 2
        )
        return create_message(
            "nav_msgs/Odometry",
            create_header(elapsed_seconds, parent_frame_id),
            child_frame_id,
            create_message("geometry_msgs/PoseWithCovariance", pose, np.zeros(36)),
            create_message("geometry_msgs/TwistWithCovariance", zero_twist, np.zeros(36)),
        )

    messages = [("/tf_static", create_transform(0, "base_link", "/lidar", 0, 1, 0, 2))]
    for motion_seconds in (0, 1) if motion_topic else ():
        create_motion_message = create_transform if motion_topic == "/tf" else create_odometry
        messages.append(
            (
                motion_topic,
                create_motion_message(
                    motion_seconds,
                    "odom",
                    "base_link",
                    90 * motion_seconds,
                    10 * motion_seconds,
                    0,
                    0,
                ),
            )
        )
    field_names = ("x", "y", "z", "label")
    point_fields = [
        create_message("sensor_msgs/PointField", field_name, 4 * field_index, 7, 1)
        for field_index, field_name in enumerate(field_names)
    ]
    point_bytes = POINT_TABLE.astype("<f4").ravel().view(np.uint8)
    for elapsed_seconds in (0.25, 1, 3):
        cloud_arguments = (
            1,
            len(POINT_TABLE),
            point_fields,
            False,
            16,
            len(point_bytes),
            point_bytes,
            True,
        )
        messages.append(
            (
                "/points",
                create_message(
                    "sensor_msgs/PointCloud2",
                    create_header(elapsed_seconds, "lidar"),
                    *cloud_arguments,
                ),
            )
        )
    write_bag_messages(path, typestore, messages)


def write_bag_messages(path, typestore, messages):
    is_ros1 = "ros1" in path
    serialize_message = typestore.serialize_ros1 if is_ros1 else typestore.serialize_cdr
    type_by_topic = {topic: message.__msgtype__ for topic, message in messages}
    serialized_messages = [
        (topic, bytes(serialize_message(message, type_by_topic[topic])))
        for topic, message in messages
    ]
    if path.endswith(".mcap"):
        mcap_writer = McapWriter(path)
        mcap_writer.start()
        channel_by_topic = {
            topic: mcap_writer.register_channel(
                topic,
                "ros1",
                mcap_writer.register_schema(message_type.replace("/msg", ""), "ros1msg", b""),
            )
            for topic, message_type in type_by_topic.items()
        }
        for timestamp, (topic, message_bytes) in enumerate(serialized_messages, 1):
            mcap_writer.add_message(channel_by_topic[topic], timestamp, message_bytes, timestamp)
        mcap_writer.finish()
        return
    with rosbag1.Writer(path) if is_ros1 else rosbag2.Writer(path, version=9) as bag_writer:
        channel_by_topic = {
            topic: bag_writer.add_connection(topic, message_type, typestore=typestore)
            for topic, message_type in type_by_topic.items()
        }
        for timestamp, (topic, message_bytes) in enumerate(serialized_messages, 1):
            bag_writer.write(channel_by_topic[topic], timestamp, message_bytes)


@pytest.mark.parametrize("motion_topic", ["/tf", "/odom"])
@pytest.mark.parametrize("path", ["ros1.bag", "ros1.mcap", "ros2"])
def test_bag_poses_are_composed_and_interpolated(path, motion_topic):
    write_moving_bag(path, motion_topic)
    interpolated_moment, exact_moment, out_of_range_moment = read_scene_moments(
        open_scene_source(path)
    ).values()
    assert interpolated_moment.sequence == path
    assert interpolated_moment.time == START_SECONDS + 0.25
    assert out_of_range_moment.time == START_SECONDS + 3
    sensor_pose = create_pose(0, 1, 0, 2)
    np.testing.assert_allclose(
        interpolated_moment.pose, create_pose(22.5, 2.5, 0, 0) @ sensor_pose, atol=1e-9
    )
    np.testing.assert_allclose(
        exact_moment.pose, create_pose(90, 10, 0, 0) @ sensor_pose, atol=1e-9
    )
    assert out_of_range_moment.pose is None


def test_bag_with_only_static_transform_has_no_poses():
    write_moving_bag("ros2", None)
    moments = read_scene_moments(open_scene_source("ros2"))
    assert [moment.pose for moment in moments.values()] == [None] * 3


def test_scene_moments_are_empty_unless_layout_provides_them():
    write_striped_dataset()
    assert read_scene_moments(open_scene_source("truth")) == {}
    write_npy_file("own/a.npy", LABEL_IDS)
    write_npy_file("own/b.npy", LABEL_IDS)

    def create_layout(*moments):
        return segviz.Layout("own", lambda listing: listing.files, moments=lambda scenes: moments)

    timed_layout = create_layout(segviz.Moment("run", 2.0), segviz.Moment("run", 1.0))
    assert list(read_scene_moments(open_scene_source("own", plugins=[timed_layout]))) == ["b", "a"]
    with pytest.raises(segviz.SegvizError, match="layout 'own' failed"):
        read_scene_moments(
            open_scene_source(
                "own", plugins=[create_layout(None, segviz.Moment("run", pose=np.eye(3)))]
            )
        )
