"""Variants whose files have missing values, or content that their names do not suggest."""

import json
from functools import partial
from pathlib import Path

import numpy as np
from helpers.synthetic_data import ensure_parent_directory, write_ply_file, write_text_file
from input_generator.case_writer import choose_random
from input_generator.synthetic_dataset import UNLABELED

EMPTY_ROW_COUNT = 120


def omit_first_label(case_writer):
    """Write a headerless CSV whose first row has an empty label and so resembles a header."""
    if not case_writer.reserve_aspect("label mapping") or not case_writer.set_truth_container(
        "csv"
    ):
        return False
    if not case_writer.reserve_aspect("coordinate frame"):
        return False
    for scene in case_writer.dataset.scenes:
        scene.truth[0] = UNLABELED

    def write_rows(path, label_ids, points, *_):
        label_cells = ["", *label_ids[1:]]
        point_label_pairs = zip(points.round(6).tolist(), label_cells, strict=True)
        write_text_file(
            path,
            "".join(f"{x},{y},{z},{label_cell}\n" for (x, y, z), label_cell in point_label_pairs),
        )

    case_writer.truth_format.custom_writer = write_rows
    return True


def omit_first_coordinates(case_writer):
    """Write a headerless CSV that lacks coordinates in all rows that the reader inspects."""
    if not case_writer.reserve_aspect("coordinate frame") or not case_writer.set_truth_container(
        "csv"
    ):
        return False
    if not case_writer.reserve_aspect("copy"):
        return False
    for source_format in case_writer.model_formats.values():
        source_format.row_order = "same"
    for scene_index, scene in enumerate(case_writer.dataset.scenes):
        is_omitted = np.arange(len(scene.truth)) < EMPTY_ROW_COUNT
        file_ids = case_writer.truth_format.file_ids[scene.truth[is_omitted]]
        case_writer.truth_format.id_overrides[scene_index] = (is_omitted, file_ids)
        scene.truth[is_omitted] = UNLABELED

    def write_rows(path, label_ids, points, *_):
        coordinate_texts = [",,"] * EMPTY_ROW_COUNT
        coordinate_texts += [
            f"{x},{y},{z}" for x, y, z in points[EMPTY_ROW_COUNT:].round(6).tolist()
        ]
        write_text_file(
            path,
            "".join(
                f"{coordinate_text},{label_id}\n"
                for coordinate_text, label_id in zip(coordinate_texts, label_ids, strict=True)
            ),
        )

    case_writer.truth_format.custom_writer = write_rows
    return True


def use_uint16_labels(case_writer, is_truth):
    if is_truth:
        if not case_writer.reserve_aspect(
            "coordinate frame"
        ) or not case_writer.set_truth_container("uint32"):
            return False
        source_format = case_writer.truth_format
        for model_format in case_writer.model_formats.values():
            model_format.row_order = "same"
    elif model_name := case_writer.reserve_model():
        source_format = case_writer.model_formats[model_name]
    else:
        return False
    source_format.container_name = "uint32"
    source_format.row_order = "same"
    source_format.extra_field_name = ""
    source_format.custom_writer = lambda path, label_ids, *_: label_ids.astype("<u2").tofile(
        ensure_parent_directory(path)
    )
    columns_option = f"--columns={source_format.directory}=uint16:label"
    case_writer.case.fixes_by_message[f"specify them with --columns {source_format.directory}="] = (
        lambda _: case_writer.case.arguments.append(columns_option)
    )
    return True


def _write_cloudcompare_bin(path, points, rng):
    """Write a CloudCompare BIN file with as many 32-bit words as there are `points`."""
    ensure_parent_directory(path).write_bytes(
        b"CCB2" + rng.integers(3, size=len(points) - 1, dtype="u4").tobytes()
    )


def _write_ept_metadata(path, points, rng):
    bounds = [*points.min(axis=0).round().tolist(), *points.max(axis=0).round().tolist()]
    write_text_file(path, json.dumps({"bounds": bounds, "dataType": "laszip", "schema": []}))


def _write_uncolored_cloud(path, points, rng):
    gray_channel = np.full(len(points), 77, "u1")  # the color of class 0 in the hsv palette
    write_ply_file(path, points, red=gray_channel, green=gray_channel, blue=gray_channel)


def replace_prediction_with_non_label_files(case_writer, suffix, write_content, expected_message):
    """Replace a model's files with ones that have no labels. The fix exports labels again."""
    if (
        not case_writer.reserve_aspect("copy")
        or not case_writer.reserve_aspect("pairing")
        or not (model_name := case_writer.reserve_model())
    ):
        return False
    source_format = case_writer.model_formats[model_name]

    def write_non_label_files():
        for scene_index, scene in enumerate(case_writer.dataset.scenes):
            Path(case_writer.build_path(source_format, scene_index)).unlink()
            path = case_writer.build_path(source_format, scene_index, file_extension=suffix)
            write_content(path, scene.points + case_writer.origin, case_writer.rng)

    def export_labels(error_message):
        for scene_index, scene in enumerate(case_writer.dataset.scenes):
            Path(case_writer.build_path(source_format, scene_index, file_extension=suffix)).unlink()
            case_writer.write_source_file(source_format, scene_index, scene.predictions[model_name])

    case_writer.post_write_hooks.append(write_non_label_files)
    case_writer.case.fixes_by_message[expected_message] = export_labels
    return True


def use_json_label_set(case_writer):
    label_spec = case_writer.dataset.label_spec
    if not label_spec.class_names or not case_writer.require_label_set():
        return False
    names_by_id = dict(zip(label_spec.ids, label_spec.class_names, strict=True))
    json_text = json.dumps(
        choose_random(case_writer.rng, [label_spec.class_names, names_by_id]), indent=2
    )
    label_set_path = choose_random(case_writer.rng, ["classes.json", "classes.txt"])

    def write_json():
        write_text_file(label_set_path, json_text)
        case_writer.case.replace_argument(label_spec.labels_option, label_set_path)

    case_writer.post_write_hooks.append(write_json)
    case_writer.case.fixes_by_message["not a class name"] = lambda _: (
        case_writer.case.replace_argument(label_set_path, label_spec.labels_option)
    )
    return True


def _define_replacement(suffix, write_content, expected_message):
    return partial(
        replace_prediction_with_non_label_files,
        suffix=suffix,
        write_content=write_content,
        expected_message=expected_message,
    )


VALID_VARIANTS = {
    "empty first label": omit_first_label,
    "empty first coordinates": omit_first_coordinates,
}
FAULT_VARIANTS = {
    "uint16 ground truth": partial(use_uint16_labels, is_truth=True),
    "uint16 prediction": partial(use_uint16_labels, is_truth=False),
    "CloudCompare BIN": _define_replacement(".bin", _write_cloudcompare_bin, "CloudCompare"),
    "EPT metadata": _define_replacement(".json", _write_ept_metadata, "Entwine"),
    "constant color": _define_replacement(".ply", _write_uncolored_cloud, "PATH:rgb"),
    "JSON label set": use_json_label_set,
}
