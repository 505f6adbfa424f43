"""Variants in which the ground truth's file ids differ from the label set's ids."""

from functools import partial

import numpy as np
from input_generator.synthetic_dataset import UNLABELED

EXTRA_ID = 200  # is in no label set, and fits every container's dtype
MOVING_CAR_ID = 252  # SemanticKITTI's second raw id for its first class
_UNSIGNED_CONTAINERS = ("uint8", "uint32", "las")


def _reserve_truth_ids(case_writer):
    return (
        case_writer.reserve_aspect("label mapping")
        and case_writer.reserve_aspect("copy")
        and case_writer.require_label_set()
    )


def _split_class_and_ignore_ids(case_writer, class_index, second_id, ignored_subset):
    """Give half of a class's points `second_id`, and ignore the "first", "second" or "both"."""
    first_id = case_writer.truth_format.file_ids[class_index]
    for scene_index, scene in enumerate(case_writer.dataset.scenes):
        is_in_class = scene.truth == class_index
        has_second_id = is_in_class & (case_writer.rng.random(len(is_in_class)) < 0.5)
        file_ids = np.where(has_second_id, second_id, first_id)
        case_writer.truth_format.id_overrides[scene_index] = (is_in_class, file_ids[is_in_class])
        masks_by_subset = {
            "first": is_in_class & ~has_second_id,
            "second": has_second_id,
            "both": is_in_class,
        }
        scene.truth[masks_by_subset[ignored_subset]] = UNLABELED
    ignored_ids_by_subset = {
        "first": first_id,
        "second": second_id,
        "both": f"{first_id},{second_id}",
    }
    case_writer.options += ["--ignore", str(ignored_ids_by_subset[ignored_subset])]


def ignore_id_with_mapping_table(case_writer, ignored_subset, is_listed=True):
    """Rotate the ids with --map truth=TABLE, so each file id is another class's label-set id."""
    label_spec = case_writer.dataset.label_spec
    if label_spec.labels_option in ("semantickitti", "scannet20") or len(label_spec.ids) < 3:
        return False
    if not case_writer.has_enough_points_per_class() or (
        ignored_subset == "both" and not case_writer.reserve_aspect("class count")
    ):
        return False
    if not _reserve_truth_ids(case_writer):
        return False
    class_index = case_writer.rng.integers(len(label_spec.ids))
    case_writer.truth_format.file_ids = np.append(
        np.roll(label_spec.ids, 1), case_writer.file_ids[-1]
    )
    mapping_table = dict(zip(case_writer.truth_format.file_ids[:-1], label_spec.ids, strict=True))
    if is_listed:
        mapping_table[EXTRA_ID] = label_spec.ids[class_index]
    case_writer.options += [
        "--map",
        "truth=" + ",".join(f"{file_id}:{class_id}" for file_id, class_id in mapping_table.items()),
    ]
    _split_class_and_ignore_ids(case_writer, class_index, EXTRA_ID, ignored_subset)
    if ignored_subset == "both":
        case_writer.dataset.removed_class = class_index
    return True


def ignore_semantickitti_cars(case_writer, ignored_subset):
    if case_writer.dataset.label_spec.labels_option != "semantickitti" or not _reserve_truth_ids(
        case_writer
    ):
        return False
    _split_class_and_ignore_ids(case_writer, 0, MOVING_CAR_ID, ignored_subset)
    return True


def use_train_ids(case_writer, ignore_index):
    """Use zero-based ids in every source. `ignore_index` None means the class count."""
    class_count = len(case_writer.file_ids) - 1
    ignore_index = class_count if ignore_index is None else ignore_index
    model_accuracies = case_writer.dataset.models.values()
    # A random model reveals its label mapping only by its ids, which class scores lack.
    is_detectable = any(isinstance(accuracy, float) for accuracy in model_accuracies) or (
        (model_name := case_writer.reserve_model())
        and case_writer.dataset.models[model_name] == "random"
    )
    if (
        not is_detectable
        or 0 in case_writer.file_ids[:-1]
        or not case_writer.has_enough_points_per_class()
    ):
        return False
    if ignore_index < 0 and case_writer.truth_format.container_name in _UNSIGNED_CONTAINERS:
        return False
    if not _reserve_truth_ids(case_writer):
        return False
    for source_format in (case_writer.truth_format, *case_writer.model_formats.values()):
        source_format.file_ids = np.append(np.arange(class_count), ignore_index)
    return True


VALID_VARIANTS = {
    "ignore an unlisted id": partial(
        ignore_id_with_mapping_table, ignored_subset="second", is_listed=False
    ),
    "ignore one id of a class": partial(ignore_id_with_mapping_table, ignored_subset="first"),
    "ignore every id of a class": partial(ignore_id_with_mapping_table, ignored_subset="both"),
    "ignore parked cars": partial(ignore_semantickitti_cars, ignored_subset="first"),
    "ignore moving cars": partial(ignore_semantickitti_cars, ignored_subset="second"),
}
FAULT_VARIANTS = {
    "train ids with -1": partial(use_train_ids, ignore_index=-1),
    "train ids with -100": partial(use_train_ids, ignore_index=-100),
    "train ids with 255": partial(use_train_ids, ignore_index=255),
    "train ids with the class count": partial(use_train_ids, ignore_index=None),
}
