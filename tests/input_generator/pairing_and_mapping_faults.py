"""Faults in file pairing, in the choice of the prediction field, and in label mappings."""

import re
from pathlib import Path

import numpy as np
from input_generator.case_writer import choose_random
from input_generator.framework_layouts import use_sequential_file_names
from input_generator.synthetic_dataset import UNLABELED


def use_zero_based_model_ids(case_writer):
    zero_based_ids = np.arange(len(case_writer.file_ids))
    if np.array_equal(
        zero_based_ids[:-1], case_writer.file_ids[:-1]
    ) or not case_writer.reserve_aspect("label mapping"):
        return False
    if (
        not (model_name := case_writer.reserve_model(0.3))
        or not case_writer.has_enough_points_per_class()
    ):
        return False
    case_writer.model_formats[model_name].file_ids = zero_based_ids
    return True


def permute_model_ids(case_writer):
    if not (
        case_writer.reserve_aspect("label mapping") and case_writer.has_enough_points_per_class()
    ):
        return False
    if not (model_name := case_writer.reserve_model(0.7)):
        return False
    case_writer.model_formats[model_name].file_ids = np.append(
        np.roll(case_writer.file_ids[:-1], 2 - len(case_writer.file_ids) % 2), -1
    )
    return True


def omit_label_set_with_unlabeled_points(case_writer):
    has_unlabeled_points = any(
        (scene.truth == UNLABELED).any() for scene in case_writer.dataset.scenes
    )
    is_las = (
        case_writer.truth_format.container_name == "las"
        or case_writer.truth_format.field_name == "classification"
    )
    if (
        not has_unlabeled_points
        or is_las
        or 0 in case_writer.file_ids[:-1]
        or not case_writer.reserve_aspect("label mapping")
    ):
        return False
    if not case_writer.reserve_aspect("label set"):
        return False
    case_writer.case.has_labels_option = False
    return True


def store_truth_with_unrecognized_prediction_field(case_writer):
    def can_store_two_fields(source_format):
        return source_format.has_named_fields and case_writer.reserve_aspect("copy")

    if not (model_name := case_writer.reserve_model(predicate=can_store_two_fields)):
        return False
    source_format = case_writer.model_formats[model_name]
    source_format.extra_field_name = "truth"
    source_format.field_name = (
        "user_data"
        if source_format.container_name == "las"
        else choose_random(case_writer.rng, ["output", "v2"])
    )
    if not any(
        source_format.file_ids[scene.predictions[model_name]].any()
        for scene in case_writer.dataset.scenes
    ):
        source_format.field_name = "pred"  # a field of zeros would be considered unused

    def add_field_to_argument(error_message):
        assert source_format.field_name in error_message
        case_writer.case.replace_argument(model_name, f"{model_name}:{source_format.field_name}")

    case_writer.case.fixes_by_message["identical to the ground truth"] = add_field_to_argument
    return True


def copy_truth_into_model_directory(case_writer):
    if not case_writer.reserve_aspect("copy") or not (model_name := case_writer.reserve_model()):
        return False
    source_format = case_writer.model_formats[model_name]
    name_suffix = choose_random(case_writer.rng, ["_gt", ""])

    def copy_truth_files():
        for scene_index in range(len(case_writer.scene_names)):
            source_path = Path(case_writer.build_path(case_writer.truth_format, scene_index))
            target_path = Path(
                case_writer.build_path(source_format, scene_index, name_suffix, source_path.suffix)
            )
            if not target_path.exists():
                target_path.write_bytes(source_path.read_bytes())

    def use_suggested_pattern(error_message):
        file_suffix = Path(case_writer.build_path(source_format, 0)).name.removeprefix(
            case_writer.scene_names[0]
        )
        suggested_pattern = next(
            candidate_pattern
            for candidate_pattern in re.findall(r"'([^']*\*[^']*)'", error_message)
            if candidate_pattern.endswith(f"*{file_suffix}")
        )
        case_writer.case.replace_argument(model_name, f"{model_name}={suggested_pattern}")

    case_writer.post_write_hooks.append(copy_truth_files)
    case_writer.case.fixes_by_message["several files match"] = use_suggested_pattern
    return True


def shuffle_labels_without_coordinates(case_writer):
    def has_no_points(source_format):
        return not (source_format.has_points and case_writer.truth_format.has_points)

    if not case_writer.reserve_aspect("label mapping") or not (
        model_name := case_writer.reserve_model(0.9, has_no_points)
    ):
        return False
    source_format = case_writer.model_formats[model_name]
    source_format.row_order = "shuffled"
    # The ground truth may take its coordinates from another model, and match this one by them.
    for other_format in case_writer.model_formats.values():
        other_format.transform_name = "none"

    def save_in_order(error_message):
        source_format.row_order = "same"
        for scene_index, scene in enumerate(case_writer.dataset.scenes):
            case_writer.write_source_file(source_format, scene_index, scene.predictions[model_name])

    case_writer.case.fixes_by_message["in another order"] = save_in_order
    return True


def shuffle_and_shift_prediction(case_writer):
    model_name = case_writer.truth_format.has_points and case_writer.reserve_model(
        predicate=lambda source_format: source_format.has_points
    )
    if not model_name or not case_writer.reserve_aspect("coordinate frame"):
        return False
    case_writer.model_formats[model_name].row_order = "shuffled"
    case_writer.model_formats[model_name].transform_name = choose_random(
        case_writer.rng, ["large shift", "small shift"]
    )
    return True


def remove_prediction_file(case_writer):
    if (
        len(case_writer.scene_names) < 2
        or not case_writer.reserve_aspect("copy")
        or not (model_name := case_writer.reserve_model())
    ):
        return False
    source_format = case_writer.model_formats[model_name]
    removed_scene_index = len(case_writer.scene_names) - 1
    case_writer.post_write_hooks.append(
        lambda: Path(case_writer.build_path(source_format, removed_scene_index)).unlink()
    )
    predicted_classes = case_writer.dataset.scenes[removed_scene_index].predictions[model_name]
    case_writer.case.fixes_by_message["has no file for"] = lambda _: case_writer.write_source_file(
        source_format, removed_scene_index, predicted_classes
    )
    return True


FAULT_VARIANTS = {
    "sequential file names": use_sequential_file_names,
    "zero-based model ids": use_zero_based_model_ids,
    "permuted model ids": permute_model_ids,
    "unlabeled points without a label set": omit_label_set_with_unlabeled_points,
    "ground truth with an unrecognized field": store_truth_with_unrecognized_prediction_field,
    "ground-truth file in the model directory": copy_truth_into_model_directory,
    "shuffled labels": shuffle_labels_without_coordinates,
    "reordered and shifted": shuffle_and_shift_prediction,
    "missing prediction": remove_prediction_file,
}
