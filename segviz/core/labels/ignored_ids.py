"""Applies the `ignore` option, whose ids are the ground truth's file ids, not label-set ids."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace

from segviz.core.labels.label_set import COMMON_UNLABELED_IDS, NO_LABEL, LabelSet
from segviz.core.labels.mappings import LabelMapping, is_derived_mapping
from segviz.utils.shared_constants import TRUTH


def group_file_ids_by_class(labels: LabelSet, mapping: LabelMapping) -> dict[int, list[int]]:
    """Return the file ids that `mapping` converts to each class id, ignored ones included."""
    file_ids_by_class: dict[int, list[int]] = {}
    for file_id, class_index in mapping.map_listed_ids(labels).items():
        if class_index < len(labels):
            file_ids_by_class.setdefault(labels.ids[class_index], []).append(file_id)
    return file_ids_by_class


def find_ignored_label_ids(
    labels: LabelSet, truth_mapping: LabelMapping, ignored_ids: Collection[int]
) -> list[int]:
    """Return the label-set ids that become unlabeled when the file ids are ignored.

    A class is removed only if all of its file ids are in `ignored_ids`. If the file uses the label
    set's ids, an ignore index such as 255 is returned too, so that exports write it.
    """
    if not ignored_ids:
        return []
    class_index_by_id = labels.index_by_id
    if truth_mapping.is_identity and all(
        class_index_by_id.get(ignored_id, len(labels)) == len(labels) for ignored_id in ignored_ids
    ):
        # Fast path for an ignore index.
        return [ignored_id for ignored_id in ignored_ids if ignored_id not in class_index_by_id]
    removed_class_ids = [
        class_id
        for class_id, file_ids in group_file_ids_by_class(labels, truth_mapping).items()
        if all(file_id in ignored_ids for file_id in file_ids)
    ]
    if not truth_mapping.is_identity:
        return removed_class_ids
    return [
        ignored_id
        for ignored_id in ignored_ids
        if ignored_id in removed_class_ids or ignored_id not in class_index_by_id
    ]


def migrate_ignored_ids(
    ignored_ids: Iterable[int],
    format_1_ids: Collection[int],
    labels: LabelSet,
    truth_mapping: LabelMapping,
    read_file_ids: Callable[[], Collection[int]],
) -> tuple[int, ...]:
    """Return `ignored_ids` as file ids. Those in `format_1_ids` may be label-set ids.

    An id is unchanged if `truth_mapping` does not list it and the files contain it: format 1
    required such an id to be ignored, and then also removed the unrelated class with the same id.
    """
    if not format_1_ids:
        return tuple(ignored_ids)
    file_ids_by_class = group_file_ids_by_class(labels, truth_mapping)
    class_index_by_listed_id = truth_mapping.map_listed_ids(labels)
    file_ids = []
    for ignored_id in ignored_ids:
        may_be_class_id = ignored_id in format_1_ids and ignored_id in file_ids_by_class
        if may_be_class_id and (
            ignored_id in class_index_by_listed_id or ignored_id not in read_file_ids()
        ):
            file_ids += file_ids_by_class[ignored_id]
        else:
            file_ids.append(ignored_id)
    return tuple(dict.fromkeys(file_ids))


def without_placeholder_classes(
    labels: LabelSet, truth_mapping: LabelMapping, ignored_ids: Collection[int]
) -> LabelSet:
    """Return the label set that derived mappings such as `train` enumerate.

    An ignored class with the id 0 or 255 is a placeholder for unlabeled points, and gets no train
    id. Any other ignored class keeps its train id, because the models were trained with it.
    """
    # A derived `truth_mapping` enumerates every class.
    if not ignored_ids or is_derived_mapping(truth_mapping, labels):
        return labels
    ignored_label_ids = find_ignored_label_ids(labels, truth_mapping, ignored_ids)
    placeholder_ids = [
        label_id
        for label_id in ignored_label_ids
        if label_id in COMMON_UNLABELED_IDS or label_id not in labels.ids
    ]
    return labels.with_ignored_ids(placeholder_ids) if placeholder_ids else labels


def without_ignored_classes(
    labels: LabelSet,
    file_ids: Iterable[int],
    truth_mapping: LabelMapping,
    ignored_ids: Collection[int],
) -> LabelSet:
    """Return inferred `labels` without the classes that only ignored `file_ids` map to."""
    scored_label_ids = {truth_mapping.map_id(id_) for id_ in file_ids if id_ not in ignored_ids}
    ignored_label_ids = (truth_mapping.map_id(id_) for id_ in ignored_ids)
    return labels.with_ignored_ids(
        id_
        for id_ in ignored_label_ids
        if id_ is not None and id_ != NO_LABEL and id_ not in scored_label_ids
    )


def build_mappings_with_ignored_ids(
    mapping_by_source: Mapping[str, LabelMapping], labels: LabelSet, ignored_ids: Collection[int]
) -> dict[str, LabelMapping]:
    """Return each source's mapping with its unlabeled file ids set.

    A model may use other ids than the ground truth, so an id in `ignored_ids` is unlabeled in a
    prediction only if it has no other meaning there. `labels` has all its declared classes.
    """
    if not ignored_ids and all(mapping.is_identity for mapping in mapping_by_source.values()):
        return dict(mapping_by_source)
    ignore_indices = frozenset((*labels.ignore, *ignored_ids))
    return {
        source_name: replace(
            mapping,
            ignored_ids=frozenset(ignored_ids if source_name == TRUTH else ()),
            ignore_indices=ignore_indices,
        )
        for source_name, mapping in mapping_by_source.items()
    }


def describe_ignored_ids(labels: LabelSet, truth_mapping: LabelMapping) -> str:
    """Return the class of each ignored file id, or "" if the ids are those of whole classes."""
    class_index_by_id = truth_mapping.map_listed_ids(labels)
    class_index_by_ignored_id = {
        file_id: class_index_by_id.get(file_id, len(labels))
        for file_id in sorted(truth_mapping.ignored_ids)
    }
    affected_class_ids = {
        labels.ids[class_index]
        for class_index in class_index_by_ignored_id.values()
        if class_index < len(labels)
    }
    removed_class_ids = set(
        find_ignored_label_ids(labels, truth_mapping, truth_mapping.ignored_ids)
    ) & set(labels.ids)
    if affected_class_ids == removed_class_ids == truth_mapping.ignored_ids & set(labels.ids):
        return ""
    return ", ".join(
        f"{file_id} ({labels.names[class_index] if class_index < len(labels) else 'no class'})"
        for file_id, class_index in class_index_by_ignored_id.items()
    )
