"""Variants in which a model saves class scores, with various encodings and invalid rows."""

from functools import partial

import numpy as np
from helpers.synthetic_data import ensure_parent_directory, write_npy_file, write_ply_file
from input_generator.case_writer import choose_random
from input_generator.synthetic_dataset import UNPREDICTED
from scipy.spatial import KDTree
from scipy.special import softmax

VOTE_COUNT = 20


def _create_logits(rng, class_indices, class_count):
    logits = rng.normal(0, 1, (len(class_indices), class_count)).clip(-2, 2)
    logits[np.arange(len(class_indices)), class_indices] = rng.uniform(2.3, 6, len(class_indices))
    return logits


def _encode_scores(rng, logits, encoding):
    """Return the stored values and the probabilities that they encode, with the same argmax."""
    probabilities = softmax(logits, axis=1)
    if encoding in ("logits", "non-negative logits", "log-probabilities"):
        stored_scores = {"logits": logits, "non-negative logits": logits + 5}
        return stored_scores.get(encoding, np.log(probabilities)), probabilities
    if encoding in ("votes", "varying votes"):
        vote_counts = (
            VOTE_COUNT if encoding == "votes" else rng.integers(3, VOTE_COUNT, len(logits))
        )
        stored_scores = rng.multinomial(vote_counts // 2, probabilities)
        stored_scores[np.arange(len(logits)), logits.argmax(axis=1)] += vote_counts // 2 + 1
    elif encoding == "8-bit probabilities":
        stored_scores = (255 * probabilities).round().astype("u1")
    else:
        stored_scores = (probabilities * (100 if encoding == "percentages" else 1)).astype("f4")
    return stored_scores, stored_scores / stored_scores.sum(axis=1, keepdims=True, dtype=float)


def _create_scores(case_writer, model_name, encoding, fill_value, permuted_axis):
    """Return each scene's stored scores, and record their probabilities in the dataset."""
    rng, dataset = case_writer.rng, case_writer.dataset
    scores_by_scene = []
    for scene in dataset.scenes:
        logits = _create_logits(rng, scene.predictions[model_name], len(dataset.label_spec.ids))
        class_scores, scene.probabilities[model_name] = _encode_scores(rng, logits, encoding)
        if fill_value is not None:
            is_filled = rng.random(len(class_scores)) < 0.2
            class_scores[is_filled] = fill_value
            scene.predictions[model_name][is_filled] = UNPREDICTED
        if permuted_axis:
            class_scores = np.roll(class_scores, 1, axis=1 if permuted_axis == "columns" else 0)
        scores_by_scene.append(class_scores)
    return scores_by_scene


def add_class_scores(
    case_writer, encoding, container=None, fill_values=(), permuted_axis=None, is_smoothed=False
):
    """Make a model save class scores, alone or together with its labels.

    `container` is "array" for an unnamed table, "npz" for a named array, or "ply" for columns named
    by class id. A fifth of the rows get one of `fill_values`. `permuted_axis` is "columns" or
    "rows", to store those in a different order than the labels imply. If `is_smoothed`, the labels
    are a majority vote among neighbors instead of the argmax.
    """
    rng, dataset = case_writer.rng, case_writer.dataset
    if not case_writer.case.has_labels_option and not case_writer.has_enough_points_per_class():
        return False
    # A constant model's labels are consistent with its scores in any row order.
    model_name = case_writer.reserve_model(0.3 if permuted_axis else 0)
    if not model_name or dataset.removed_class is not None:
        return False
    case_writer.reservations.add("class count")
    source_format = case_writer.model_formats[model_name]
    source_format.container_name = container or choose_random(rng, ["array", "npz"])
    source_format.extra_field_name = ""
    if not source_format.has_points:
        source_format.row_order = "same"
    has_labels = bool(permuted_axis) or is_smoothed or rng.random() < 0.5
    array_name = "logits" if "logits" in encoding else "probs"
    fill_value = choose_random(rng, fill_values) if fill_values else None
    scores_by_scene = _create_scores(case_writer, model_name, encoding, fill_value, permuted_axis)
    for scene in dataset.scenes if is_smoothed else ():
        neighbor_indices = KDTree(scene.points).query(scene.points, 5)[1]
        neighbor_votes = np.eye(len(dataset.label_spec.ids))[
            scene.predictions[model_name][neighbor_indices]
        ].sum(axis=1)
        scene.predictions[model_name] = neighbor_votes.argmax(axis=1)

    def write_scores(path, label_ids, points, scene_index, row_order):
        class_scores = scores_by_scene[scene_index][row_order]
        is_predicted = dataset.scenes[scene_index].predictions[model_name][row_order] != UNPREDICTED
        label_arrays = (
            {"pred": np.where(is_predicted, label_ids, -1).astype("i4")} if has_labels else {}
        )
        if source_format.container_name == "array":
            write_npy_file(path, class_scores)
        elif source_format.container_name == "npz":
            np.savez(
                ensure_parent_directory(path),
                xyz=points,
                **{array_name: class_scores},
                **label_arrays,
            )
        else:
            column_names = [
                f"{array_name[:-1]}_{class_id}" for class_id in source_format.file_ids[:-1]
            ]
            write_ply_file(
                path, points, **dict(zip(column_names, class_scores.T, strict=True)), **label_arrays
            )

    source_format.custom_writer = write_scores
    is_score_kind_ambiguous = encoding == "varying votes" or (
        encoding == "non-negative logits" and source_format.container_name == "array"
    )
    if permuted_axis or is_score_kind_ambiguous:
        case_writer.case.optional_calibration.add(model_name)
    if source_format.container_name == "array":
        add_argmax = partial(case_writer.case.replace_argument, model_name, f"{model_name}:argmax")
        case_writer.case.fixes_by_message[f"{model_name}/.*PATH:argmax"] = lambda _: add_argmax()
    return True


def _define_variant(encoding, container=None, **variant_options):
    return partial(add_class_scores, encoding=encoding, container=container, **variant_options)


_SENTINEL_SCORES = (-1, -100, 255, np.nan)
VALID_VARIANTS = {
    "probabilities": _define_variant("probabilities"),
    "log-probabilities": _define_variant("log-probabilities"),
    "percentages": _define_variant("percentages"),
    "8-bit probabilities": _define_variant("8-bit probabilities"),
    "votes": _define_variant("votes"),
    "named logits": _define_variant("logits", "npz"),
    "named non-negative logits": _define_variant("non-negative logits", "npz"),
    "probabilities named by id": _define_variant("probabilities", "ply"),
    "logits named by id": _define_variant("logits", "ply"),
    "smoothed labels": _define_variant("logits", "npz", is_smoothed=True),
    "zero rows": _define_variant("probabilities", fill_values=[0]),
    "sentinel probabilities": _define_variant("probabilities", fill_values=_SENTINEL_SCORES),
    "sentinel logits": _define_variant("logits", "npz", fill_values=(0, *_SENTINEL_SCORES)),
}
FAULT_VARIANTS = {
    "unnamed logits": _define_variant("logits", "array"),
    "unnamed non-negative logits": _define_variant("non-negative logits", "array"),
    "unnamed varying votes": _define_variant("varying votes", "array"),
    "score columns contradict labels": _define_variant(
        "probabilities", "npz", permuted_axis="columns"
    ),
    "score rows contradict labels": _define_variant("logits", "npz", permuted_axis="rows"),
}
