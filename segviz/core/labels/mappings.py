"""Label mappings, which convert one source's ids to a label set's, and their text syntax."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from segviz.core.labels.label_set import NO_LABEL, LabelSet
from segviz.utils.delimited_tables import normalize_column_header, parse_id, read_delimited_table
from segviz.utils.errors import SegvizError, prefix_errors
from segviz.utils.filesystem import PathLike
from segviz.utils.text_formatting import format_list

type MappingLike = PathLike | int | Mapping[int, int]

TRAIN_MAPPING_NAME = "train"
THINGS_MAPPING_NAME = "things"
ALPHABETICAL_MAPPING_NAME = "alphabetical"

_OFFSET_PATTERN = re.compile(r"(?:offset[:=]?)?([+-]?\d+)")
_ID_PAIRS_PATTERN = re.compile(r"-?\d+:-?\d+(?:, ?-?\d+:-?\d+)*")


@dataclass(frozen=True)
class LabelMapping:
    """Converts a source's file ids to label-set ids, with a table or else an offset.

    Two mappings that differ only in their unlabeled ids compare equal.

    Attributes:
        name: The text that `load_mapping` parses to this mapping.
        ignored_ids: File ids that are unlabeled, whatever they would be converted to.
        ignore_indices: File ids that are unlabeled unless they are converted to a known id. None
            means the label set's unlabeled ids.
    """

    name: str = "none"
    table: Mapping[int, int] | None = None
    offset: int = 0
    ignored_ids: frozenset[int] = field(default=frozenset(), compare=False)
    ignore_indices: frozenset[int] | None = field(default=None, compare=False)

    @property
    def is_identity(self) -> bool:
        return self.table is None and not self.offset

    def map_listed_ids(self, labels: LabelSet) -> dict[int, int]:
        """Return the class index of each file id that the table or offset itself covers."""
        class_index_by_label_id = labels.index_by_id
        if self.table is None:
            class_index_by_file_id = {
                id_ - self.offset: class_index
                for id_, class_index in class_index_by_label_id.items()
                if id_ != NO_LABEL
            }
        else:
            class_index_by_file_id = {
                id_: class_index_by_label_id[target_id]
                for id_, target_id in self.table.items()
                if target_id in class_index_by_label_id
            }
        return {NO_LABEL: class_index_by_label_id[NO_LABEL]} | class_index_by_file_id

    def build_class_lookup(self, labels: LabelSet) -> dict[int, int]:
        """Return the class index of each file id that is a class or is unlabeled."""
        unlabeled_class_index = labels.index_by_id[NO_LABEL]
        ignore_indices = labels.ignore if self.ignore_indices is None else self.ignore_indices
        return (
            dict.fromkeys((NO_LABEL, *sorted(ignore_indices)), unlabeled_class_index)
            | self.map_listed_ids(labels)
            | dict.fromkeys(sorted(self.ignored_ids), unlabeled_class_index)
        )

    def map_id(self, file_id: int) -> int | None:
        """Return the label-set id of the file id `file_id`, or None if the table lacks it."""
        if file_id == NO_LABEL:
            return NO_LABEL
        return file_id + self.offset if self.table is None else self.table.get(file_id)

    def to_column_mapping(self, column_count: int, labels: LabelSet) -> LabelMapping:
        """Return the equivalent mapping for the column indices of class scores."""
        if self.table is None:
            return self
        file_ids = sorted(self.table)
        scored_file_ids = [file_id for file_id in file_ids if self.table[file_id] in labels.ids]
        for column_file_ids in (file_ids, scored_file_ids):
            if len(column_file_ids) == column_count:
                return LabelMapping(
                    self.name,
                    {
                        column_index: self.table[file_id]
                        for column_index, file_id in enumerate(column_file_ids)
                    },
                )
        if file_ids[0] == 0:
            return self
        raise SegvizError(
            f"has {column_count} columns of class scores, but the label mapping {self.name} lists "
            f"{len(file_ids)} ids; list one id for each column"
        )


IDENTITY_MAPPING = LabelMapping()
OFFSET_MAPPINGS = (LabelMapping("+1", offset=1), LabelMapping("-1", offset=-1))


def list_file_ids(labels: LabelSet, mapping: LabelMapping, class_index: int) -> list[int]:
    """Return a source's file ids for `class_index`, with the canonical one first.

    The canonical id is the first in `mapping` that maps to the class's own id and not to an alias.
    """
    label_id = labels.ids[class_index] if class_index < len(labels) else labels.unlabeled_id
    class_index_by_id = mapping.build_class_lookup(labels)
    file_ids = [
        file_id
        for file_id in dict.fromkeys([*(mapping.table or ()), *class_index_by_id])
        if class_index_by_id.get(file_id) == class_index
    ]
    return sorted(
        file_ids, key=lambda file_id: (file_id == NO_LABEL, mapping.map_id(file_id) != label_id)
    )


def build_named_mappings(labels: LabelSet) -> dict[str, LabelMapping]:
    """Return the mappings that `labels` declares, then those derived from its class list."""
    table_by_name = dict(labels.numberings)
    classes = [
        label_class for label_class in labels.classes if label_class.id != labels.unlabelled_class
    ]
    sorted_classes = sorted(classes, key=lambda label_class: label_class.name.casefold())
    table_by_name.setdefault(
        TRAIN_MAPPING_NAME, {file_id: label_class.id for file_id, label_class in enumerate(classes)}
    )
    table_by_name.setdefault(
        ALPHABETICAL_MAPPING_NAME,
        {file_id: label_class.id for file_id, label_class in enumerate(sorted_classes)},
    )
    if any(label_class.stuff for label_class in classes):
        thing_classes = [label_class for label_class in classes if not label_class.stuff]
        table_by_name.setdefault(
            THINGS_MAPPING_NAME,
            {file_id: label_class.id for file_id, label_class in enumerate(thing_classes)},
        )
    return {
        mapping_name: LabelMapping(mapping_name, id_table)
        for mapping_name, id_table in table_by_name.items()
    }


def is_derived_mapping(mapping: LabelMapping, labels: LabelSet) -> bool:
    """Return whether `mapping` enumerates the classes, and so changes if one is removed."""
    return (
        mapping.name
        in {TRAIN_MAPPING_NAME, ALPHABETICAL_MAPPING_NAME, THINGS_MAPPING_NAME}
        - labels.numberings.keys()
    )


def get_default_column_mapping_name(column_count: int, labels: LabelSet) -> str:
    """Return the name of the default mapping for `column_count` columns of class scores."""
    # The train mapping may also number classes that are not scored.
    train_id_count = len(labels.numberings.get(TRAIN_MAPPING_NAME, labels.ids))
    return (
        TRAIN_MAPPING_NAME
        if column_count in (len(labels), train_id_count)
        else IDENTITY_MAPPING.name
    )


def format_mapping(mapping: MappingLike) -> str:
    """Return `mapping` in the text syntax that `load_mapping` parses."""
    if isinstance(mapping, Mapping):
        return ",".join(f"{source_id}:{target_id}" for source_id, target_id in mapping.items())
    return os.fspath(mapping) if isinstance(mapping, os.PathLike) else str(mapping)


def load_mapping(mapping_text: str, labels: LabelSet | None) -> LabelMapping:
    """Parse `none`, a mapping name, an offset, `SOURCE:TARGET,...` or `FILE[:SOURCE:TARGET]`."""
    named_mappings = {IDENTITY_MAPPING.name: IDENTITY_MAPPING} | (
        {} if labels is None else build_named_mappings(labels)
    )
    if mapping_text in named_mappings:
        return named_mappings[mapping_text]
    if offset_match := _OFFSET_PATTERN.fullmatch(mapping_text):
        return LabelMapping(f"{int(offset_match[1]):+d}", offset=int(offset_match[1]))
    if _ID_PAIRS_PATTERN.fullmatch(mapping_text):
        id_table: dict[int, int] = {}
        with prefix_errors(f"the label mapping {mapping_text}"):
            for source_id, _, target_id in (
                pair_text.partition(":") for pair_text in mapping_text.split(",")
            ):
                _add_unique_id_pair(id_table, int(source_id), int(target_id))
        return LabelMapping(mapping_text, id_table)
    if path_and_columns := find_mapping_file(mapping_text):
        return LabelMapping(mapping_text, _read_mapping_table(*path_and_columns))
    raise SegvizError(
        f"unknown label mapping {mapping_text!r}; expected a file, an offset such as +1, a "
        f"table such as "
        f"0:2,1:5, or one of the names {format_list(named_mappings)}"
    )


def _add_unique_id_pair(id_table: dict[int, int], source_id: int, target_id: int) -> None:
    if id_table.setdefault(source_id, target_id) != target_id:
        raise SegvizError(
            f"the id {source_id} is mapped to both {id_table[source_id]} and {target_id}"
        )


def find_mapping_file(
    mapping_text: str, base_directory: Path = Path()
) -> tuple[Path, list[str]] | None:
    """Return the path and any column names in `FILE[:SOURCE:TARGET]`, or None if no file."""
    if _ID_PAIRS_PATTERN.fullmatch(mapping_text):  # an inline table can exceed the file name limit
        return None
    if (base_directory / mapping_text).is_file():
        return base_directory / mapping_text, []
    path_and_columns_match = re.fullmatch(r"(.+):([^:,]+)[:,]([^:,]+)", mapping_text)
    if path_and_columns_match and (base_directory / path_and_columns_match[1]).is_file():
        return base_directory / path_and_columns_match[1], [
            path_and_columns_match[2],
            path_and_columns_match[3],
        ]
    return None


def _read_mapping_table(path: Path, column_names: list[str]) -> dict[int, int]:
    """Read the source-to-target table in `path`, from the two named `column_names` if given."""
    column_keys = [normalize_column_header(column_name) for column_name in column_names]
    if column_keys:
        expected_header = f"the columns {' and '.join(column_names)}"
        file_table = read_delimited_table(
            path, lambda header_keys: set(column_keys) <= set(header_keys), expected_header
        )
        source_column_index, target_column_index = map(file_table.column_keys.index, column_keys)
    else:
        expected_header = "two columns, or source and target; name others as FILE:SOURCE:TARGET"
        file_table = read_delimited_table(
            path,
            lambda header_keys: len(_find_mapping_column_indices(header_keys)) == 2,
            expected_header,
        )
        source_column_index, target_column_index = _find_mapping_column_indices(
            file_table.column_keys
        )
        if re.fullmatch(r"[+-]?[\d.]+", file_table.column_headers[source_column_index]):
            raise SegvizError("needs a header row, such as source,target", source=path)
    id_table: dict[int, int] = {}
    for line_number, cells in file_table.rows:
        with prefix_errors(path), prefix_errors(f"line {line_number}"):
            if cells[source_column_index] or (cells[target_column_index] and not column_names):
                target_id = (
                    parse_id(cells[target_column_index]) if cells[target_column_index] else NO_LABEL
                )
                if column_names:  # in a wider table, such as ScanNet's, ids repeat
                    id_table.setdefault(parse_id(cells[source_column_index]), target_id)
                else:
                    _add_unique_id_pair(id_table, parse_id(cells[source_column_index]), target_id)
    if set(id_table.values()) <= {NO_LABEL}:
        raise SegvizError("maps no ids to a class", source=path)
    return id_table


def _find_mapping_column_indices(column_keys: list[str]) -> list[int]:
    """Return the indices of the source and target columns, or else of all named columns."""
    for column_name_pair in (("source", "target"), ("from", "to")):
        if set(column_name_pair) <= set(column_keys):
            return [column_keys.index(column_name) for column_name in column_name_pair]
    return [column_index for column_index, column_key in enumerate(column_keys) if column_key]


def build_column_mapping(
    column_count: int, mapping: LabelMapping, labels: LabelSet
) -> LabelMapping:
    """Return the mapping of score columns that accompany ids under `mapping`.

    A dataset's raw mapping has more ids than classes, but its models have one column per class.
    """
    id_table = mapping.table or {}
    class_id_count = sum(target_id in labels.ids for target_id in id_table.values())
    is_raw_mapping = mapping.name in labels.numberings and column_count < class_id_count
    if (mapping.table is None or is_raw_mapping) and get_default_column_mapping_name(
        column_count, labels
    ) == TRAIN_MAPPING_NAME:
        mapping = build_named_mappings(labels)[TRAIN_MAPPING_NAME]
    return mapping.to_column_mapping(column_count, labels)
