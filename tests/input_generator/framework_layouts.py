"""Variants that replace the random file layout with that of a deep learning framework."""

from functools import partial
from pathlib import Path

import numpy as np
from helpers.ros_messages import make_cloud, write_bag
from helpers.synthetic_data import ensure_parent_directory, write_npy_file, write_text_file
from rosbags.rosbag2 import CompressionMode


def _use_flat_layout(case_writer):
    """Make the models pair by plain file name and match by row, keeping their containers."""
    case_writer.directory_layout = "flat"
    case_writer.case.has_coordinates = True
    case_writer.case.distance_tolerance = 1e-4  # single precision
    for source_format in case_writer.model_formats.values():
        source_format.row_order = "same"


def use_pointcept_layout(case_writer):
    """Use Pointcept's layout. Its zero-based ids require a built-in label set."""
    if case_writer.dataset.label_spec.class_names:
        return False
    _use_flat_layout(case_writer)
    case_writer.case.has_labels_option = True
    zero_based_ids = np.append(np.arange(len(case_writer.file_ids) - 1), -1)

    def write_truth(scene_name, points, class_indices):
        write_npy_file(f"truth/{scene_name}/coord.npy", points.astype("f4"))
        write_npy_file(
            f"truth/{scene_name}/segment.npy", zero_based_ids[class_indices].astype("i2")[:, None]
        )

    def create_model_writer(directory):
        return lambda scene_name, _, class_indices: write_npy_file(
            f"{directory}/result/{scene_name}_pred.npy", zero_based_ids[class_indices]
        )

    case_writer.custom_writers = {"truth": write_truth} | {
        model_name: create_model_writer(model_name) for model_name in case_writer.model_formats
    }
    return True


def use_mmdetection3d_layout(case_writer):
    _use_flat_layout(case_writer)

    def write_truth(scene_name, points, class_indices):
        np.c_[points, 0 * points].astype("f4").tofile(
            ensure_parent_directory(f"truth/points/{scene_name}.bin")
        )
        case_writer.file_ids[class_indices].astype("i8").tofile(
            ensure_parent_directory(f"truth/semantic_mask/{scene_name}.bin")
        )

    case_writer.custom_writers = {"truth": write_truth}
    return True


def use_pointnet_layout(case_writer):
    """Use PointNet's layout, where the ground truth takes the first model's coordinates."""
    _use_flat_layout(case_writer)
    model_name = next(iter(case_writer.model_formats))

    def write_truth(scene_name, points, class_indices):
        np.savetxt(
            ensure_parent_directory(f"truth/{scene_name}_gt.txt"),
            case_writer.file_ids[class_indices],
            "%d",
        )

    def write_prediction(scene_name, points, class_indices):
        table_rows = np.c_[
            points, 0 * points, np.ones(len(points)), case_writer.file_ids[class_indices]
        ]
        np.savetxt(
            ensure_parent_directory(f"{model_name}/{scene_name}_pred.txt"),
            table_rows,
            "%f %f %f %d %d %d %f %d",
        )

    case_writer.custom_writers = {"truth": write_truth, model_name: write_prediction}
    return True


def use_ros_bag_layout(case_writer, compression):
    """Write each source as a ROS 2 bag with INT64 labels and an empty last message."""
    _use_flat_layout(case_writer)
    messages_by_source = {source_name: [] for source_name in ("truth", *case_writer.model_formats)}

    def add_message(source_name, scene_name, points, class_indices):
        columns = dict(zip("xyz", points.T.astype("f4"), strict=True))
        columns |= dict.fromkeys(("label", "pred"), case_writer.file_ids[class_indices])
        messages_by_source[source_name].append(
            make_cloud(len(messages_by_source[source_name]), len(points), **columns)
        )

    def write_bags():
        for source_name, cloud_messages in messages_by_source.items():
            empty_message = make_cloud(len(cloud_messages), point_count=0)
            write_bag(
                f"bags/{source_name}", [*cloud_messages, empty_message], compression=compression
            )
            case_writer.case.replace_argument(
                source_name, f"{source_name}=bags/{source_name}".removeprefix("truth=")
            )

    case_writer.custom_writers = {
        source_name: partial(add_message, source_name) for source_name in messages_by_source
    }
    case_writer.post_write_hooks.append(write_bags)
    return True


def use_sequential_file_names(case_writer):
    """Number a model's files sequentially, so that pairing them requires `--order`."""
    if (
        len(case_writer.scene_names) < 2
        or case_writer.directory_layout == "sequences"
        or not case_writer.reserve_aspect("pairing")
    ):
        return False
    if not (model_name := case_writer.reserve_model()):
        return False
    source_format = case_writer.model_formats[model_name]

    def rename_files():
        for scene_index in range(len(case_writer.scene_names)):
            prediction_path = Path(case_writer.build_path(source_format, scene_index))
            prediction_path.rename(f"{model_name}/{scene_index + 9:010d}{prediction_path.suffix}")

    def add_order_file(error_message):
        write_text_file("order.txt", "\n".join(case_writer.scene_names))
        case_writer.case.arguments += ["--order", f"{model_name}=order.txt"]

    case_writer.post_write_hooks.insert(0, rename_files)
    case_writer.case.fixes_by_message["--order"] = add_order_file
    return True


LAYOUT_VARIANTS = {
    "Pointcept": use_pointcept_layout,
    "mmdetection3d": use_mmdetection3d_layout,
    "PointNet": use_pointnet_layout,
    "ROS bag": partial(use_ros_bag_layout, compression=None),
    "compressed ROS bag": partial(use_ros_bag_layout, compression=CompressionMode.FILE),
}
