"""`segviz cloud --out FILE.mcap`, read back by MCAP's own ROS 2 decoder. All data are synthetic."""

from collections import defaultdict
from pathlib import Path

import numpy as np
from helpers.synthetic_data import (
    add_label_noise,
    make_grid_points,
    make_stripe_labels,
    make_striped_scene,
    write_las_file,
    write_npy_file,
)
from helpers.synthetic_drive import write_drive
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory
from scipy.spatial.transform import Rotation

import segviz
from segviz.api.project_loader import open_input_project
from segviz.datasets.scan_times_and_poses import read_scene_moments

DTYPES_BY_DATATYPE = dict(enumerate(["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8"], 1))
DRIVE_ARGUMENTS = "truth steady jumpy --labels semantickitti"


def read_messages_by_topic(mcap_path):
    """Return the messages by topic, decoded from the schemas in the file alone."""
    messages_by_topic = defaultdict(list)
    with Path(mcap_path).open("rb") as mcap_file:
        reader = make_reader(mcap_file, validate_crcs=True, decoder_factories=[DecoderFactory()])
        assert reader.get_header().profile == "ros2"
        for _, channel, _, message in reader.iter_decoded_messages():
            messages_by_topic[channel.topic].append(message)
    return messages_by_topic


def decode_point_fields(cloud_message):
    dtypes_and_offsets = {
        field.name: (DTYPES_BY_DATATYPE[field.datatype], field.offset)
        for field in cloud_message.fields
    }
    assert cloud_message.point_step % 4 == 0
    assert cloud_message.row_step == len(cloud_message.data)
    assert cloud_message.row_step == cloud_message.width * cloud_message.point_step
    return {
        field_name: np.ndarray(
            cloud_message.width, dtype, cloud_message.data, byte_offset, cloud_message.point_step
        )
        for field_name, (dtype, byte_offset) in dtypes_and_offsets.items()
    }


def get_timestamp_seconds(message):
    return message.header.stamp.sec + message.header.stamp.nanosec / 1e9


def apply_transform(points, transform_message):
    (stamped_transform,) = transform_message.transforms
    rotation = stamped_transform.transform.rotation
    translation = stamped_transform.transform.translation
    rotated_points = Rotation.from_quat([rotation.x, rotation.y, rotation.z, rotation.w]).apply(
        points
    )
    return np.add(rotated_points, (translation.x, translation.y, translation.z))


def decode_points(cloud_message):
    return np.column_stack([decode_point_fields(cloud_message)[axis] for axis in "xyz"]).astype(
        float
    )


def test_recording_contains_timestamps_poses_classes_and_errors(cli):
    drive = write_drive(".", 4, 2000)
    cli(f"cloud {DRIVE_ARGUMENTS} --out drive.mcap")
    messages_by_topic = read_messages_by_topic("drive.mcap")
    assert set(messages_by_topic) == {"/segviz/points", "/segviz/scene", "/tf"}
    np.testing.assert_allclose(
        list(map(get_timestamp_seconds, messages_by_topic["/segviz/points"])), drive.times
    )
    source = open_input_project(drive.truth, drive.models, {"labels": "semantickitti"}).source
    assert [message.data for message in messages_by_topic["/segviz/scene"]] == source.scene_names
    for scan_index, scene_name in enumerate(source.scene_names):
        scan = source.load_scene(scene_name)
        cloud_message = messages_by_topic["/segviz/points"][scan_index]
        transform_message = messages_by_topic["/tf"][scan_index]
        (stamped_transform,) = transform_message.transforms
        assert stamped_transform.header.frame_id == "map"
        assert stamped_transform.child_frame_id == cloud_message.header.frame_id
        assert get_timestamp_seconds(stamped_transform) == get_timestamp_seconds(cloud_message)
        pose = drive.poses[scan_index]
        world_points = scan.points @ pose[:3, :3].T + pose[:3, 3]
        np.testing.assert_allclose(
            apply_transform(decode_points(cloud_message), transform_message),
            world_points,
            atol=1e-5,
        )
        point_fields = decode_point_fields(cloud_message)
        is_misclassified = scan.classes("jumpy") != scan.truth
        assert np.array_equal(
            point_fields["jumpy_class"], scan.labels.to_ids(scan.classes("jumpy"))
        )
        assert np.array_equal(point_fields["jumpy_wrong"], is_misclassified)
        assert np.array_equal(point_fields["jumpy_distance"] > 0, is_misclassified)
        hex_colors = [f"#{packed_color:06x}" for packed_color in point_fields["rgb"].view("u4")]
        assert hex_colors == [scan.labels.colors[class_index] for class_index in scan.truth]


def test_recording_round_trips_scores_and_poses(cli):
    drive = write_drive(".", 3, 2000)
    cli(f"cloud {DRIVE_ARGUMENTS} --out drive.mcap")
    model_arguments = "steady=drive.mcap:steady_class jumpy=drive.mcap:jumpy_class"
    map_options = "--map truth=none --map steady=none --map jumpy=none"
    reloaded_results = cli.run_score(
        f"drive.mcap {model_arguments} --labels semantickitti {map_options} --metrics iou"
    )
    original_results = cli.run_score(f"{DRIVE_ARGUMENTS} --metrics iou")
    for result_key, original_values in original_results.values.items():
        np.testing.assert_allclose(reloaded_results.values[result_key], original_values)
    moments = read_scene_moments(open_input_project("drive.mcap", None, {}).source).values()
    np.testing.assert_allclose([moment.pose for moment in moments], drive.poses, atol=1e-6)


def test_recording_preserves_millimeter_precision_of_distant_tiles(cli):
    points_by_tile = [
        np.add(make_grid_points(), (x, 5_400_000.01, 300)) for x in (400_000.03, 700_000.07)
    ]
    for tile_index, points in enumerate(points_by_tile):
        write_las_file(f"truth/{tile_index}.laz", points, make_stripe_labels(make_grid_points()))
        write_npy_file(
            f"net/{tile_index}.npy", add_label_noise(make_stripe_labels(make_grid_points()), 0.1)
        )
    cli("cloud truth net --out tiles.mcap")
    messages_by_topic = read_messages_by_topic("tiles.mcap")
    (world_transform_message,) = messages_by_topic["/tf_static"]
    for points, cloud_message, transform_message in zip(
        points_by_tile, messages_by_topic["/segviz/points"], messages_by_topic["/tf"], strict=True
    ):
        map_points = apply_transform(decode_points(cloud_message), transform_message)
        np.testing.assert_allclose(
            apply_transform(map_points, world_transform_message), points, rtol=0, atol=1e-3
        )
    assert np.abs(apply_transform(np.zeros(3), messages_by_topic["/tf"][0])).max() < 10


def test_recording_offsets_sequences_with_equal_start_times(cli):
    write_drive(".", 2, 2000, sequence="08")
    write_drive(".", 2, 2000, sequence="09")
    cli(f"cloud {DRIVE_ARGUMENTS} --out both.mcap")
    timestamps = list(
        map(get_timestamp_seconds, read_messages_by_topic("both.mcap")["/segviz/points"])
    )
    np.testing.assert_allclose(timestamps, [0, 0.1, 1.1, 1.2])


def test_recording_of_in_memory_scenes_has_no_transforms():
    segviz.save_cloud([make_striped_scene(0), make_striped_scene(1)], out="two.mcap")
    messages_by_topic = read_messages_by_topic("two.mcap")
    assert set(messages_by_topic) == {"/segviz/points", "/segviz/scene"}
    cloud_messages = messages_by_topic["/segviz/points"]
    assert [cloud_message.header.frame_id for cloud_message in cloud_messages] == ["map", "map"]
    assert [get_timestamp_seconds(cloud_message) for cloud_message in cloud_messages] == [1, 2]


def test_recording_is_not_written_after_failure(cli):
    write_drive(".", 3, 2000)
    assert "remove {scene}" in cli.capture_error(f"cloud {DRIVE_ARGUMENTS} --out {{scene}}.mcap")
    Path("truth/sequences/08/velodyne/000002.bin").write_bytes(bytes(7))
    assert "000002" in cli.capture_error(f"cloud {DRIVE_ARGUMENTS} --out drive.mcap")
    assert not list(Path().glob("*.mcap"))
