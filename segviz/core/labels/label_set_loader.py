"""Loads a label set by built-in name or from a file, or infers one from the ids in use.

A file can be TOML, a CSV class table, a SemanticKITTI learning map, a list of names, or a PLY file
with class names in its header.
"""

import os
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path

import msgspec

import segviz_resources
from segviz.core.labels.label_set import (
    DEFAULT_TAU,
    NO_LABEL,
    LabelClass,
    LabelSet,
    validate_class_count,
)
from segviz.core.labels.mappings import TRAIN_MAPPING_NAME
from segviz.utils.delimited_tables import (
    MissingHeaderError,
    normalize_column_header,
    parse_id,
    parse_number,
    read_delimited_table,
)
from segviz.utils.errors import SegvizError, prefix_errors
from segviz.utils.filesystem import PathLike, read_text
from segviz.utils.length_units import extract_column_header_unit, get_meters_per_unit
from segviz.utils.serialization import convert_to_schema, read_toml
from segviz.utils.text_formatting import format_list

type LabelSetLike = LabelSet | PathLike | Sequence[str] | Mapping[int, str]

_BUILTIN_LABEL_SET_DIRECTORY = segviz_resources.RESOURCE_DIRECTORY / "label_sets"
_LABEL_SET_NAME_BY_ALIAS = {
    "asprslas14": "asprs",
    "nusceneslidarseg": "nuscenes",
    "scannet": "scannet20",
    "scannet++": "scannetpp",
}
_UINT32_MINUS_ONE = 2**32 - 1

# Class tables.
CLASS_TABLE_COLUMNS = ("id", "name", "color", "tau", "stuff", "ground", "ignore", "group")

_COLUMN_KEY_BY_ALIAS = {
    "colour": "color",
    "classid": "id",
    "classname": "name",
    "ignored": "ignore",
}
_TRUE_CELL_TEXTS = {"1", "yes", "y", "true", "x"}
_FALSE_CELL_TEXTS = {"", "0", "no", "n", "false"}

# Files of other tools: learning maps, name lists and PLY headers.
_RAW_MAPPING_NAME = "raw"
_UNLABELED_NAME_PATTERN = re.compile(r"(?i)unlabell?ed|undefined|ignored?|void")
_ID_AND_NAME_PATTERN = re.compile(r"(-?\d+)(?:[.)]\s|\s*[\s:,;=|])\s*(\S.*)")
# Brackets, keys, list items and control characters: JSON, XML, YAML, TOML, source code or binary.
_MARKUP_PATTERN = re.compile(
    r"""^[][{}]|^[-*] |[\[{}:]$|[\x00-\x1f]|["']\s*[:,]|^[\w.-]+\s*(?::\s+[-\d\["']|=)"""
)
# Markup only if most lines match, since `<unk>`, `(none)` and `Vegetation: low` are class names.
_POSSIBLE_MARKUP_PATTERN = re.compile(r"[<(]|[\w.-]+\s*:\s")
_EXTRA_COLUMNS_PATTERN = re.compile(
    r"#[0-9a-fA-F]{6}\b|(?:[\s,;|]+[\d.]+){3}$|[,;|]\s*[\d.]+(?:$|[,;|])"
)
_TRAILING_NUMBER_PATTERN = re.compile(r".*[\s:](-?\d+)")
_NAME_LIST_HEADERS = {"name", "names", "class", "classes", "classname", "classnames", "labels"}
_LABELME_IGNORE_NAME = "__ignore__"  # the first line of labelme's lists, whose id is -1
_NAME_LIST_FORMAT_HINT = "write one class name per line, or a CSV with the columns id and name"
_PLY_COMMENT_PATTERN = re.compile(rb"(?m)^comment label (-?\d+) +([^\r\n]+)")
_MAX_PLY_HEADER_BYTES = 1 << 20


class _LearningMapConfig(msgspec.Struct):
    """SemanticKITTI's configuration, which many driving frameworks copy."""

    labels: dict[int, str]
    learning_map: dict[int, int]
    learning_map_inv: dict[int, int] = {}
    learning_ignore: dict[int, bool] = {}
    color_map: dict[int, tuple[int, int, int]] = {}  # in BGR order
    labels_16: dict[int, str] = {}  # the merged classes' names, in copies made for nuScenes


def list_builtin_label_sets() -> list[str]:
    return sorted(path.stem for path in _BUILTIN_LABEL_SET_DIRECTORY.glob("*.toml"))


def find_builtin_label_set_name(requested_name: str) -> str | None:
    """Return the matching built-in name, ignoring case and separators, or None."""
    normalized_name = re.sub(r"[-_ ]", "", requested_name).lower()
    name_by_normalized_name = {
        builtin_name.replace("-", ""): builtin_name for builtin_name in list_builtin_label_sets()
    }
    return (_LABEL_SET_NAME_BY_ALIAS | name_by_normalized_name).get(normalized_name)


def load_labels(source: LabelSetLike) -> LabelSet:
    """Load a built-in label set or a label set file, or build one from class names.

    Args:
        source: The name of a built-in label set, the path of a file (CSV, TOML, YAML, PLY or a list
            of names), a list of class names whose ids count from 0, or a mapping from id to name. A
            `LabelSet` is returned unchanged.

    Returns:
        The label set.

    Raises:
        SegvizError: `source` is neither a file nor a built-in name, or the file is invalid.
    """
    return load_labels_with_warnings(source)[0]


def load_labels_with_warnings(source: LabelSetLike) -> tuple[LabelSet, list[str]]:
    """Like `load_labels`, but also return the warnings about the file."""
    if isinstance(source, LabelSet):
        return source, []
    if not isinstance(source, str | os.PathLike):
        id_name_pairs = source.items() if isinstance(source, Mapping) else enumerate(source)
        return LabelSet(
            "custom classes", [LabelClass(class_id, name) for class_id, name in id_name_pairs]
        ), []
    path = Path(source)
    if path.is_file():
        return _read_label_set_file(path)
    if name := find_builtin_label_set_name(str(source)):
        return _load_builtin_label_set(name), []
    raise SegvizError(
        f"is neither a file nor a built-in label set ({format_list(list_builtin_label_sets())})",
        source=source,
    )


def infer_label_set(
    true_ids: Iterable[int],
    standard_set_name: str = "",
    keep_zero: bool = False,
    names_by_id: Mapping[int, str] | None = None,
) -> LabelSet:
    """Return a label set with one class for each non-negative id in `true_ids`.

    Args:
        standard_set_name: The built-in label set whose codes the file format prescribes. It
            supplies the class names and the unlabeled ids.
        keep_zero: Whether to score the ids that `standard_set_name` treats as unlabeled.
        names_by_id: The class names that the files contain, by id.
    """
    distinct_ids = sorted(set(true_ids) - {_UINT32_MINUS_ONE})
    validate_class_count(len(distinct_ids))
    standard_labels = (
        _load_builtin_label_set(standard_set_name) if standard_set_name else LabelSet("", ())
    )
    class_by_id = {label_class.id: label_class for label_class in standard_labels.classes}
    class_by_id |= {
        id_: LabelClass(id_, label_set_name) for id_, label_set_name in (names_by_id or {}).items()
    }
    ignored_ids = [] if keep_zero else list(standard_labels.ignore)
    ignored_ids += [id_ for id_ in distinct_ids if id_ < NO_LABEL]
    classes = [
        class_by_id.get(id_) or LabelClass(id_, f"Class {id_}")
        for id_ in distinct_ids
        if id_ >= 0 and id_ not in ignored_ids
    ]
    label_set_name = (
        f"{standard_labels.name} codes in the ground truth"
        if standard_set_name
        else "ids in the ground truth"
    )
    return LabelSet(label_set_name, tuple(classes), tuple(ignored_ids))


def _read_label_set_file(path: Path) -> tuple[LabelSet, list[str]]:
    """Read `path` by its suffix. Other text is tried as a class table, then as a name list."""
    reader_by_suffix = {
        ".toml": _read_toml_label_set,
        ".yaml": read_learning_map,
        ".yml": read_learning_map,
        ".ply": read_ply_label_set,
    }
    file_suffix = path.suffix.lower()
    if file_suffix in reader_by_suffix:
        return reader_by_suffix[file_suffix](path), []
    try:
        return read_class_table(path)
    except MissingHeaderError:
        if file_suffix in (".csv", ".tsv"):
            raise
        return read_name_list(path), []


@cache
def _load_builtin_label_set(label_set_name: str) -> LabelSet:
    return _read_toml_label_set(_BUILTIN_LABEL_SET_DIRECTORY / f"{label_set_name}.toml")


def _read_toml_label_set(path: Path) -> LabelSet:
    return convert_to_schema({"name": path.name} | read_toml(path), LabelSet, path)


def read_class_table(path: Path) -> tuple[LabelSet, list[str]]:
    """Return the label set in a CSV-like table, and a warning if it has unknown columns."""
    table = read_delimited_table(
        path,
        lambda column_keys: {"id", "name"} <= set(_resolve_column_aliases(column_keys)),
        "the columns id and name",
    )
    column_keys = _resolve_column_aliases(table.column_keys)
    header_by_key = dict(zip(column_keys, table.column_headers, strict=True))
    tau_unit = extract_column_header_unit(header_by_key.get("tau", "")) or "m"
    classes = []
    ignored_ids = []
    ids_by_group: dict[str, list[int]] = {}
    group_name_by_normalized_name: dict[str, str] = {}  # the first spelling of each normalized name
    with prefix_errors(path):
        if duplicate_keys := {
            column_key
            for column_key in column_keys
            if column_key and column_keys.count(column_key) > 1
        }:
            raise SegvizError(f"has more than one column named {format_list(duplicate_keys)}")
        for line_number, cells in table.rows:
            cell_by_column = dict(zip(column_keys, cells, strict=True))
            with prefix_errors(f"line {line_number}"):
                if _parse_boolean(cell_by_column.get("ignore", "")):
                    ignored_ids.append(parse_id(cell_by_column["id"]))
                else:
                    classes.append(_parse_class_row(cell_by_column, tau_unit))
                    if cell_by_column.get("group"):
                        group_name = group_name_by_normalized_name.setdefault(
                            _normalize_group_name(cell_by_column["group"]), cell_by_column["group"]
                        )
                        ids_by_group.setdefault(group_name, []).append(classes[-1].id)
        if not classes:
            raise SegvizError("lists no classes")
        labels = LabelSet(path.name, tuple(classes), tuple(ignored_ids), groups=ids_by_group)
    unknown_headers = [
        column_header
        for column_key, column_header in header_by_key.items()
        if column_key and column_key not in CLASS_TABLE_COLUMNS
    ]
    if not unknown_headers:
        return labels, []
    return labels, [
        f"{path}: ignoring unknown columns: {format_list(unknown_headers)}; the supported columns "
        f"are {format_list(CLASS_TABLE_COLUMNS)}"
    ]


def _resolve_column_aliases(column_keys: list[str]) -> list[str]:
    return [_COLUMN_KEY_BY_ALIAS.get(column_key, column_key) for column_key in column_keys]


def _normalize_group_name(group_name: str) -> str:
    """Return `group_name` without differences in case, Unicode form, spacing or a final period."""
    return " ".join(unicodedata.normalize("NFKC", group_name).casefold().split()).rstrip(".")


def _parse_class_row(cell_by_column: dict[str, str], tau_unit: str) -> LabelClass:
    class_id = parse_id(cell_by_column["id"])
    class_name = " ".join(cell_by_column["name"].split()) or f"Class {class_id}"
    tau_meters = (
        _parse_tau_meters(cell_by_column["tau"], tau_unit)
        if cell_by_column.get("tau")
        else DEFAULT_TAU
    )
    is_stuff, is_ground = (
        _parse_boolean(cell_by_column.get(column_key, "")) for column_key in ("stuff", "ground")
    )
    return LabelClass(
        class_id,
        class_name,
        cell_by_column.get("color", ""),
        tau_meters,
        is_stuff,
        ground=is_ground,
    )


def _parse_tau_meters(cell_text: str, column_unit: str) -> float:
    """Parse a tau in meters. A unit in the cell, as in `50 cm`, overrides `column_unit`."""
    unit_match = re.fullmatch(r"(.*\d)\s*([A-Za-z-]+)", cell_text)
    if unit_match:
        return parse_number(unit_match[1], "tau") * get_meters_per_unit(unit_match[2])
    return parse_number(cell_text, "tau") * get_meters_per_unit(column_unit)


def _parse_boolean(cell_text: str) -> bool:
    if cell_text.lower() not in _TRUE_CELL_TEXTS | _FALSE_CELL_TEXTS:
        raise SegvizError(f"expected yes or no, got {cell_text!r}")
    return cell_text.lower() in _TRUE_CELL_TEXTS


def read_learning_map(path: Path) -> LabelSet:
    """Read a SemanticKITTI-style YAML file as a label set whose ids are the learning ids.

    Label files are assumed to hold raw ids, as the dataset's own tools expect.
    """
    try:
        yaml_document = msgspec.yaml.decode(read_text(path))
    except msgspec.DecodeError as error:
        raise SegvizError(
            f"is not valid YAML: {' '.join(str(error).split())}", source=path
        ) from None
    config = convert_to_schema(yaml_document, _LearningMapConfig, path)
    first_raw_id_by_train_id = {
        train_id: raw_id for raw_id, train_id in reversed(config.learning_map.items())
    }
    raw_id_by_train_id = first_raw_id_by_train_id | config.learning_map_inv
    names_by_train_id = {
        train_id: config.labels_16.get(train_id) or config.labels.get(raw_id, f"Class {train_id}")
        for train_id, raw_id in sorted(raw_id_by_train_id.items())
    }
    ignored_ids = [
        train_id for train_id, is_ignored in config.learning_ignore.items() if is_ignored
    ]
    if not config.learning_ignore:
        ignored_ids = [
            train_id
            for train_id, class_name in names_by_train_id.items()
            if _UNLABELED_NAME_PATTERN.fullmatch(class_name)
        ]

    class_ids = [train_id for train_id in names_by_train_id if train_id not in ignored_ids]

    def format_color(train_id: int) -> str:
        return " ".join(map(str, config.color_map.get(raw_id_by_train_id[train_id], ())[::-1]))

    with prefix_errors(path):
        return LabelSet(
            path.name,
            [
                LabelClass(train_id, names_by_train_id[train_id], format_color(train_id))
                for train_id in class_ids
            ],
            ignored_ids,
            numberings={
                _RAW_MAPPING_NAME: config.learning_map,
                TRAIN_MAPPING_NAME: dict(enumerate(class_ids)),
            },
            truth_numbering=_RAW_MAPPING_NAME,
            prediction_numbering="none" if config.labels_16 else _RAW_MAPPING_NAME,
        )


def read_name_list(path: Path) -> LabelSet:
    """Read one name per line. Ids count from 0, unless every line starts with its id."""
    text_by_line = {
        line_number: line_text.strip().strip(",;").strip()
        for line_number, line_text in enumerate(read_text(path).split("\n"), 1)
    }
    entry_by_line = {
        line_number: _remove_quotes(line_text)
        for line_number, line_text in text_by_line.items()
        if line_text and not line_text.startswith("#")
    }
    if (
        entry_by_line
        and normalize_column_header(entry_by_line[min(entry_by_line)]) in _NAME_LIST_HEADERS
    ):
        del entry_by_line[min(entry_by_line)]
    match_by_line = {
        line_number: _ID_AND_NAME_PATTERN.fullmatch(entry_text)
        for line_number, entry_text in entry_by_line.items()
    }
    name_by_line = {
        line_number: _remove_quotes(id_name_match[2])
        if id_name_match
        else entry_by_line[line_number]
        for line_number, id_name_match in match_by_line.items()
    }
    class_ids = [int(id_name_match[1]) for id_name_match in match_by_line.values() if id_name_match]
    with prefix_errors(path):
        is_file_markup = 2 * sum(
            bool(_POSSIBLE_MARKUP_PATTERN.match(class_name)) for class_name in name_by_line.values()
        ) > len(name_by_line)
        for line_number, class_name in name_by_line.items():
            _validate_class_name(class_name, line_number, is_file_markup)
        if not class_ids:
            _validate_positional_ids(name_by_line, text_by_line)
            first_id = -1 if _LABELME_IGNORE_NAME in list(name_by_line.values())[:1] else 0
            class_ids = list(range(first_id, first_id + len(name_by_line)))
        elif len(class_ids) < len(name_by_line):
            entry_without_id = next(
                entry_by_line[line_number]
                for line_number in match_by_line
                if not match_by_line[line_number]
            )
            entry_with_id = next(
                entry_by_line[line_number]
                for line_number in match_by_line
                if match_by_line[line_number]
            )
            raise SegvizError(
                f"{entry_without_id!r} has no id, but {entry_with_id!r} has one; start either "
                "every line or no line with an id"
            )
        return _build_label_set_from_names(
            path.name, list(zip(class_ids, name_by_line.values(), strict=True))
        )


def _remove_quotes(text: str) -> str:
    quoted_match = re.fullmatch(r"""\s*(["'])((?:(?!\1).)*)\1""", text)
    return quoted_match[2].strip() if quoted_match else text


def _validate_class_name(class_name: str, line_number: int, is_file_markup: bool) -> None:
    """Raise an error unless `class_name` is plain text that can be one class name."""
    is_markup = _MARKUP_PATTERN.search(class_name) or (
        is_file_markup and _POSSIBLE_MARKUP_PATTERN.match(class_name)
    )
    if is_markup or _EXTRA_COLUMNS_PATTERN.search(class_name):
        raise SegvizError(
            f"line {line_number}: {class_name[:40]!r} is not a class name; {_NAME_LIST_FORMAT_HINT}"
        )
    if not any(map(str.isalpha, class_name)):
        raise SegvizError(
            f"line {line_number}: holds numbers, not a class name; {_NAME_LIST_FORMAT_HINT}"
        )


def _validate_positional_ids(
    name_by_line: Mapping[int, str], text_by_line: Mapping[int, str]
) -> None:
    """Raise an error if the position of a name may not be its id. Both are keyed by line number."""
    if len(name_by_line) == 1 and re.search(r"[,;|]", name_by_line[min(name_by_line)]):
        raise SegvizError(f"has several names on one line; {_NAME_LIST_FORMAT_HINT}")
    first_line_numbers = list(name_by_line)[:2]
    line_spacings = [
        next_line_number - previous_line_number
        for previous_line_number, next_line_number in pairwise(name_by_line)
    ]
    if (
        len(line_spacings) > 1
        and line_spacings[0] > max(line_spacings[1:])
        and not text_by_line[first_line_numbers[0] + 1]
    ):
        raise SegvizError(
            f"line {first_line_numbers[0]}: {name_by_line[first_line_numbers[0]]!r} could be a "
            f"title or "
            "the class with id 0; start a title with #, or remove the blank line after a class"
        )
    trailing_numbers = [
        int(number_match[1])
        for number_match in map(_TRAILING_NUMBER_PATTERN.fullmatch, name_by_line.values())
        if number_match
    ]
    if len(set(trailing_numbers)) == len(name_by_line) > 1 and trailing_numbers != list(
        range(len(name_by_line))
    ):
        raise SegvizError(
            "each name ends with a number that may be its id, and differs from its position; "
            "start each line with its id"
        )


def read_ply_label_set(path: Path) -> LabelSet:
    """Read a label set from the `comment label` lines of a PLY header."""
    with prefix_errors(path):
        names_by_id = read_ply_class_names(path)
        if not names_by_id:
            raise SegvizError("has no class names in its header, such as `comment label 1 ground`")
        return _build_label_set_from_names(path.name, list(names_by_id.items()))


def read_ply_class_names(path: Path) -> Mapping[int, str]:
    """Return the names by id from the `comment label ID NAME` lines that CGAL writes."""
    with path.open("rb") as ply_file:
        header_bytes = ply_file.read(_MAX_PLY_HEADER_BYTES).partition(b"end_header")[0]
    comment_matches = _PLY_COMMENT_PATTERN.findall(header_bytes)
    return {
        int(encoded_id): encoded_name.decode(errors="replace").strip()
        for encoded_id, encoded_name in comment_matches
    }


def _build_label_set_from_names(
    label_set_name: str, id_name_pairs: list[tuple[int, str]]
) -> LabelSet:
    """Build a label set from (id, name) pairs, ignoring negative ids and names like "void"."""
    ignored_ids = [
        class_id
        for class_id, class_name in id_name_pairs
        if class_id < 0 or _UNLABELED_NAME_PATTERN.fullmatch(class_name)
    ]
    classes = [
        LabelClass(class_id, class_name)
        for class_id, class_name in id_name_pairs
        if class_id not in ignored_ids
    ]
    if not classes:
        raise SegvizError("lists no classes")
    return LabelSet(label_set_name, classes, ignored_ids)
