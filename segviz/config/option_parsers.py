"""One parser for each type of option value.

A parser converts command-line text to a keyword value, and a keyword value to a project value. It
also formats a value for display, and rewrites the paths in it.
"""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from segviz.core.labels.label_set import ALL_CLASSES_KEY, LabelSet
from segviz.core.labels.mappings import find_mapping_file, format_mapping
from segviz.utils.delimited_tables import parse_id, parse_number
from segviz.utils.errors import SegvizError, UsageError
from segviz.utils.filesystem import read_text
from segviz.utils.option_messages import OptionRef
from segviz.utils.text_formatting import format_list

type PathConverter = Callable[[str], str]

_NUMBER_PATTERN = re.compile(r"[-+]?(inf|[\d.]+(e[-+]?\d+)?)", re.IGNORECASE)


class OptionParser:
    """The base class of option parsers, which accepts any string unchanged."""

    is_repeatable = False  # the flag can occur several times on the command line
    choices: Sequence[str] = ()
    keyword_type = "str"  # the type that `convert_argument` takes, for scripts/option_types.py

    def with_default(self, default: Any) -> Self:
        """Return the parser for an option whose default value is `default`."""
        return self

    def parse_argument_texts(self, argument_texts: Sequence[str]) -> object:
        """Convert the text of each occurrence of the flag to the keyword's value."""
        return argument_texts[-1]

    def convert_argument(self, argument: Any, current_value: Any) -> object:
        """Convert a keyword's value to the project's, which was `current_value` before."""
        return os.fspath(argument) if isinstance(argument, os.PathLike) else argument

    def format_value(self, value: Any) -> str:
        """Return the text that `parse_argument_texts` would parse to `value`."""
        return "" if value is None else str(value)

    def relocate_paths(self, value: Any, convert_path: PathConverter, directory: Path) -> object:
        """Apply `convert_path` to each path in `value`. Paths are relative to `directory`."""
        return value


class FlagParser(OptionParser):
    """Parses a Boolean flag."""

    keyword_type = "bool"

    def convert_argument(self, argument: Any, current_value: Any) -> object:
        return bool(argument)


@dataclass(frozen=True)
class ChoiceParser(OptionParser):
    """Parses one of a fixed list of strings."""

    choices: Sequence[str]


@dataclass(frozen=True)
class NumberParser(OptionParser):
    """Parses a number of at least `minimum`."""

    is_integer: bool = False
    minimum: float = 0
    is_default_zero: bool = False  # 0 then means that the option is unset

    def __post_init__(self) -> None:
        object.__setattr__(self, "keyword_type", "int" if self.is_integer else "float")

    def with_default(self, default: Any) -> Self:
        return replace(self, is_default_zero=default == 0)

    def parse_argument_texts(self, argument_texts: Sequence[str]) -> object:
        number = _parse_option_number(
            argument_texts[-1], parse_id if self.is_integer else parse_number
        )
        if number < self.minimum:
            raise UsageError(f"must be at least {self.minimum:g}, got {number:g}")
        return number

    def format_value(self, value: Any) -> str:
        is_unset = value is None or (value == 0 and self.is_default_zero)
        return "" if is_unset else f"{value:.12g}"


class ListParser(OptionParser):
    """Parses one value per occurrence of the flag. A value may contain commas."""

    is_repeatable = True
    keyword_type = "str | Iterable[str]"

    def parse_argument_texts(self, argument_texts: Sequence[str]) -> object:
        return list(argument_texts)

    def convert_argument(self, argument: Any, current_value: Any) -> object:
        return [argument] if isinstance(argument, str | int) else list(argument)

    def format_value(self, value: Any) -> str:
        return ", ".join(map(str, value))


class CommaListParser(ListParser):
    """Parses comma-separated names."""

    def parse_argument_texts(self, argument_texts: Sequence[str]) -> object:
        return split_on_commas(argument_texts)


class SlicingParser(ListParser):
    """Parses a comma-separated list of `QUANTITY[:EDGE,...]`."""

    keyword_type = "str | Sequence[str] | Mapping[str, Iterable[float]]"

    def parse_argument_texts(self, argument_texts: Sequence[str]) -> object:
        slicing_specs: list[str] = []
        for spec_or_edge in split_on_commas(argument_texts):
            if slicing_specs and _NUMBER_PATTERN.fullmatch(spec_or_edge):
                slicing_specs[-1] += f",{spec_or_edge}"
            else:
                slicing_specs.append(spec_or_edge)
        return slicing_specs

    def convert_argument(self, argument: Any, current_value: Any) -> object:
        if isinstance(argument, Mapping):
            return [
                f"{quantity_name}:{','.join(map(str, slice_edges))}".rstrip(":")
                for quantity_name, slice_edges in argument.items()
            ]
        return self.parse_argument_texts([argument] if isinstance(argument, str) else argument)


class NamedPatternParser(OptionParser):
    """Parses `NAME=PATTERN`. A bare name is its own pattern, which matches as a base name."""

    is_repeatable = True
    keyword_type = "str | Sequence[str] | Mapping[str, str | Iterable[str]]"

    def parse_argument_texts(self, argument_texts: Sequence[str]) -> object:
        split_assignments = (
            assignment.partition("=")
            for argument_text in argument_texts
            for assignment in argument_text.split(";")
        )
        return {
            group_name.strip(): pattern.strip() or group_name.strip()
            for group_name, _, pattern in split_assignments
        }

    def convert_argument(self, argument: Any, current_value: Any) -> object:
        if not isinstance(argument, Mapping):
            argument = self.parse_argument_texts(
                [argument] if isinstance(argument, str) else argument
            )
        return current_value | {
            group_name: patterns if isinstance(patterns, str) else ",".join(patterns)
            for group_name, patterns in argument.items()
        }

    def format_value(self, value: Any) -> str:
        return "; ".join(f"{group_name}={pattern}" for group_name, pattern in value.items())


class SceneNamesParser(CommaListParser):
    """Parses scene names and patterns, or text files that list them."""

    keyword_type = "PathLike | Iterable[PathLike | int]"

    def convert_argument(self, argument: Any, current_value: Any) -> object:
        names_or_paths: Any = [argument] if isinstance(argument, str | os.PathLike) else argument
        scene_names = []
        for name_or_path in map(str, names_or_paths):
            is_list_file = name_or_path.lower().endswith(".txt") and Path(name_or_path).is_file()
            scene_names += (
                split_on_commas(read_text(Path(name_or_path)).splitlines())
                if is_list_file
                else [name_or_path]
            )
        if not scene_names:
            raise SegvizError(t"{OptionRef('scenes')} lists no scenes; omit it to score all scenes")
        return scene_names

    def format_value(self, value: Any) -> str:
        return format_list(value, len(value)) if value else ""


class IdListParser(ListParser):
    """Parses a list of ids. `none` gives an empty list, which differs from an unset option."""

    keyword_type = "int | str | Iterable[int]"

    def parse_argument_texts(self, argument_texts: Sequence[str]) -> object:
        id_texts = split_on_commas(
            argument_text.replace(";", ",").replace(" ", ",") for argument_text in argument_texts
        )
        return [
            _parse_option_number(id_text, parse_id) for id_text in id_texts if id_text != "none"
        ]

    def convert_argument(self, argument: Any, current_value: Any) -> object:
        if isinstance(argument, str):
            return self.parse_argument_texts([argument])
        return list(argument) if isinstance(argument, Iterable) else [argument]

    def format_value(self, value: Any) -> str:
        return "" if value is None else super().format_value(value) or "none"


class TauParser(OptionParser):
    """Parses `[CLASS=]METERS`. A value for all classes replaces the per-class values."""

    is_repeatable = True
    keyword_type = "float | Mapping[Any, float]"

    def parse_argument_texts(self, argument_texts: Sequence[str]) -> object:
        tau_by_class = {}
        for argument_text in argument_texts:
            is_list = argument_text.count("=") > 1 and "," in argument_text
            assignments = split_on_commas([argument_text]) if is_list else [argument_text]
            for assignment in assignments:
                class_name, _, tau_text = assignment.rpartition("=")
                tau_by_class[class_name or ALL_CLASSES_KEY] = _parse_option_number(
                    tau_text.removesuffix("m"), parse_number
                )
        return tau_by_class

    def convert_argument(self, argument: Any, current_value: Any) -> object:
        tau_by_class = argument if isinstance(argument, Mapping) else {ALL_CLASSES_KEY: argument}
        retained_tau_by_class = {} if ALL_CLASSES_KEY in tau_by_class else current_value
        return retained_tau_by_class | {
            str(class_key): float(tau_meters) for class_key, tau_meters in tau_by_class.items()
        }


class ClassesByModelParser(OptionParser):
    """Parses `NAME=CLASS,...` to a list of classes for each model."""

    is_repeatable = True
    keyword_type = "Mapping[str, Sequence[str | int]]"

    def parse_argument_texts(self, argument_texts: Sequence[str]) -> object:
        classes_by_model: dict[str, list[str]] = {}
        for argument_text in argument_texts:
            model_name, separator, classes_text = argument_text.rpartition("=")
            if not separator:
                raise UsageError(f"expected NAME=CLASSES, got {argument_text!r}")
            classes_by_model.setdefault(model_name, []).extend(split_on_commas([classes_text]))
        return classes_by_model

    def convert_argument(self, argument: Any, current_value: Any) -> object:
        return current_value | dict(argument)


class PluginOptionsParser(OptionParser):
    """Parses `PLUGIN.OPTION=VALUE` to a mapping of options for each extension."""

    is_repeatable = True
    keyword_type = "Mapping[str, Mapping[str, bool | float | str]]"

    def parse_argument_texts(self, argument_texts: Sequence[str]) -> object:
        options_by_extension: dict[str, dict[str, str]] = {}
        for argument_text in argument_texts:
            qualified_name, separator, value_text = argument_text.partition("=")
            extension_name, _, option_name = qualified_name.rpartition(".")
            if not (separator and extension_name):
                raise UsageError(f"expected PLUGIN.OPTION=VALUE, got {argument_text!r}")
            options_by_extension.setdefault(extension_name, {})[option_name] = value_text
        return options_by_extension

    def convert_argument(self, argument: Any, current_value: Any) -> object:
        if not all(
            isinstance(extension_options, Mapping) for extension_options in argument.values()
        ):
            raise SegvizError(
                'options must be nested by extension name, as in {"boundary": {"radius": 1}}'
            )
        return current_value | {
            extension_name: current_value.get(extension_name, {}) | dict(new_options)
            for extension_name, new_options in argument.items()
        }


class RecordListParser(OptionParser):
    """Accepts a list of records, each given as a mapping from its keys to their values."""

    keyword_type = "Sequence[Mapping[str, Any]]"


class PathParser(OptionParser):
    """Parses the path of a file or directory, or a path pattern."""

    keyword_type = "PathLike"

    def relocate_paths(self, value: Any, convert_path: PathConverter, directory: Path) -> object:
        return convert_path(value) if value else value


class NameOrPathParser(OptionParser):
    """Parses a name or `PATH[:FIELD]`. The value is a path if it exists or contains `*`."""

    keyword_type = "PathLike"

    def relocate_paths(self, value: Any, convert_path: PathConverter, directory: Path) -> object:
        for path in (value, value.rpartition(":")[0]):
            if path and ("*" in path or (directory / path).exists()):
                return convert_path(path) + value.removeprefix(path)
        return value


class LabelSetParser(OptionParser):
    """Parses a built-in label set's name or a file path, or accepts a label set."""

    keyword_type = "LabelSetLike"

    def convert_argument(self, argument: Any, current_value: Any) -> object:
        if isinstance(argument, str | os.PathLike | LabelSet):
            return super().convert_argument(argument, current_value)
        from segviz.core.labels.label_set_loader import load_labels

        return load_labels(argument)

    def format_value(self, value: Any) -> str:
        return value.name if isinstance(value, LabelSet) else value

    def relocate_paths(self, value: Any, convert_path: PathConverter, directory: Path) -> object:
        if isinstance(value, LabelSet) or not value:
            return value
        is_path = (directory / value).is_file() or Path(value).suffix
        return convert_path(value) if is_path else value


class LabelMappingParser(OptionParser):
    """Parses a label mapping, which is stored in its command-line syntax."""

    keyword_type = "MappingLike"

    def convert_argument(self, argument: Any, current_value: Any) -> object:
        return format_mapping(argument)

    def relocate_paths(self, value: Any, convert_path: PathConverter, directory: Path) -> object:
        path_and_columns = find_mapping_file(value, directory)
        if path_and_columns is None:
            return value
        column_names = path_and_columns[1]
        path = value[: len(value) - sum(1 + len(column_name) for column_name in column_names)]
        return ":".join([convert_path(path), *column_names])


class TransformParser(PathParser):
    """Parses the path of a file with a 4x4 matrix, or a translation as `X,Y,Z`."""

    def relocate_paths(self, value: Any, convert_path: PathConverter, directory: Path) -> object:
        return (
            value
            if parse_translation(value)
            else super().relocate_paths(value, convert_path, directory)
        )


def parse_translation(translation_text: str) -> list[float] | None:
    """Return the three numbers of `X,Y,Z`, or None if `translation_text` has another format."""
    try:
        axis_offsets = [float(offset_text) for offset_text in translation_text.split(",")]
    except ValueError:
        return None
    return axis_offsets if len(axis_offsets) == 3 else None


def split_on_commas(comma_separated_texts: Iterable[str]) -> list[str]:
    """Return the stripped, non-empty items of all comma-separated `comma_separated_texts`."""
    tokens = (token.strip() for text in comma_separated_texts for token in text.split(","))
    return [token for token in tokens if token]


def _parse_option_number(number_text: str, parse_text: Callable[[str, str], float]) -> float:
    """Return the number that `parse_text` reads from `number_text`, or raise a UsageError."""
    try:
        return parse_text(number_text.strip(), "the value")
    except SegvizError as error:
        raise UsageError(error.message) from None
