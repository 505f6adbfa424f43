"""Applies keyword options to a Project, and parses `[NAME=]PATH[:FIELD]` arguments.

The command line converts its flags to keywords first.
"""

import glob
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from segviz.config.option_parsers import FlagParser
from segviz.config.option_spec import DefaultSources, OptionSpec, list_options
from segviz.config.project import OPTIONS, ExecutionOptions, Project, Source
from segviz.utils.errors import SegvizError, UsageError
from segviz.utils.filesystem import PathLike, escape_except_wildcards
from segviz.utils.serialization import Record
from segviz.utils.shared_constants import TRUTH
from segviz.utils.text_formatting import format_list

OPTION_BY_KEYWORD = {option.keyword: option for option in OPTIONS}

_PATH_AND_FIELD_PATTERN = re.compile(r"(.+):([^:/\\]+)")
# A field with slashes, such as an HDF5 dataset. The path has 2+ characters, so `C:/` is no match.
_PATH_AND_NESTED_FIELD_PATTERN = re.compile(r"(.{2,}):/?([^:\\]+)")


def validate_keywords(keywords: Iterable[str], allows_execution_options: bool = False) -> None:
    """Raise a TypeError for a keyword that is not an option.

    Execution options are valid only with `allows_execution_options`, because a function that does
    not evaluate a dataset would silently ignore them.
    """
    valid_keywords = [
        option.keyword
        for option in OPTIONS
        if allows_execution_options or option.record_type is not ExecutionOptions
    ]
    if unknown_keywords := [keyword for keyword in keywords if keyword not in valid_keywords]:
        raise TypeError(
            f"unknown option {format_list(unknown_keywords)}; the options are "
            f"{format_list(valid_keywords, 60)}"
        )


def apply_keywords(project: Project, keywords: Mapping[str, Any]) -> Project:
    """Return `project` with the options in `keywords` set. None leaves an option unchanged."""
    for option in list_options(Source):
        argument = keywords.get(option.keyword)
        values_by_source = (
            {}
            if argument is None
            else _expand_to_values_by_source(option, argument, list(project.sources))
        )
        for source_name, source_argument in values_by_source.items():
            project = project.with_source(
                source_name, **{option.name: option.parser.convert_argument(source_argument, None)}
            )
    return _apply_record_options(
        project.replace(settings=_apply_record_options(project.settings, keywords)), keywords
    )


def parse_execution_options(keywords: Mapping[str, Any]) -> ExecutionOptions:
    return _apply_record_options(ExecutionOptions(), keywords)


def parse_option_texts(
    option: OptionSpec, argument_texts: Sequence[str], source_names: Sequence[str]
) -> object:
    """Convert the command-line `argument_texts` of `option` to the value that its keyword takes."""
    if option.record_type is not Source:
        return option.parser.parse_argument_texts(argument_texts)
    if isinstance(option.parser, FlagParser):
        return list(argument_texts)
    default_values = {}
    values_by_source = {}
    for argument_text in argument_texts:
        source_name = _parse_source_prefix(
            argument_text,
            source_names,
            is_optional=option.default_sources is not DefaultSources.NONE,
        )
        if source_name:
            values_by_source[source_name] = argument_text.removeprefix(f"{source_name}=")
        else:
            default_values = dict.fromkeys(
                _list_default_sources(option, source_names), argument_text
            )
    return default_values | values_by_source


def _parse_source_prefix(argument_text: str, source_names: Sequence[str], is_optional: bool) -> str:
    """Return the NAME of `NAME=VALUE`, or "" if `argument_text` has no such prefix.

    Names and paths may both contain `=`, so `source_names` are tried first.
    """
    matching_names = [
        source_name for source_name in source_names if argument_text.startswith(f"{source_name}=")
    ]
    if matching_names:
        return max(matching_names, key=len)
    is_path = is_optional and os.path.exists(argument_text)  # noqa: PTH110
    return argument_text.partition("=")[0] if "=" in argument_text and not is_path else ""


def _expand_to_values_by_source(
    option: OptionSpec, argument: Any, source_names: Sequence[str]
) -> Mapping[str, Any]:
    """Return the value of a per-source option as a mapping from source name to value."""
    if isinstance(argument, Mapping):
        return argument
    if isinstance(option.parser, FlagParser):
        return dict.fromkeys([argument] if isinstance(argument, str) else argument, True)
    return dict.fromkeys(_list_default_sources(option, source_names), argument)


def _list_default_sources(option: OptionSpec, source_names: Sequence[str]) -> Sequence[str]:
    """Return the sources that `option` applies to when it is given without a name."""
    if option.default_sources is DefaultSources.TRUTH:
        return [TRUTH]
    if option.default_sources is DefaultSources.ALL_SOURCES:
        return source_names
    if option.default_sources is DefaultSources.ONLY_MODEL and len(source_names) == 2:
        return source_names[1:]
    raise UsageError(f"specify the source that it applies to, as NAME={option.metavar}")


def _apply_record_options[RecordT: Record](record: RecordT, keywords: Mapping[str, Any]) -> RecordT:
    """Return `record` with its options set from `keywords`, and validated against its types."""
    field_values = msgspec.structs.asdict(record)
    for option in list_options(type(record)):
        if keywords.get(option.keyword) is not None:
            field_values[option.name] = option.parser.convert_argument(
                keywords[option.keyword], field_values[option.name]
            )
    try:
        return msgspec.convert(
            msgspec.to_builtins(field_values, enc_hook=_to_builtin_value), type(record)
        )
    except msgspec.ValidationError as error:
        raise SegvizError(str(error).replace("`$.", "`")) from None


def _to_builtin_value(value: Any) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else list(value)


def parse_source(argument: PathLike | Source, source_name: str = "") -> Source:
    """Parse `[NAME=]PATH[:FIELD]`. An existing path is taken whole, even with `=` or `:`."""
    if isinstance(argument, Source):
        return argument.replace(name=source_name or argument.name)
    argument_text = os.fspath(argument)
    unnamed_sources = _list_source_interpretations(argument_text, source_name)
    name_prefix, separator, path_and_field = argument_text.partition("=")
    named_sources = (
        _list_source_interpretations(path_and_field, name_prefix)
        if separator and name_prefix and not source_name
        else []
    )
    for source in (*unnamed_sources, *named_sources):
        if is_existing_path_or_pattern(source.path):
            return source
    # No candidate exists, so choose the one that gives the clearest error. A prefix with a path
    # separator is not a name.
    has_name_prefix = named_sources and not re.search(r"[/\\]", name_prefix)
    return named_sources[-1] if has_name_prefix else unnamed_sources[-1]


def is_existing_path_or_pattern(path: str) -> bool:
    """Return whether `path` exists, or is a pattern that matches something."""
    if os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a name that is too long)
        return True
    return "*" in path and bool(expand_path_pattern(path))


def expand_path_pattern(pattern: str) -> list[str]:
    """Return the sorted matches of `pattern`. Only `*` is special, as names may have brackets."""
    return sorted(glob.glob(escape_except_wildcards(pattern)))  # noqa: PTH207


def _list_source_interpretations(argument_text: str, source_name: str) -> list[Source]:
    """Return the interpretations of `argument_text`: as a path, and then as a path with a field."""
    argument_text = os.path.expanduser(argument_text)  # noqa: PTH111 (keeps the spelling of the rest)
    candidate_sources = [Source(argument_text, name=source_name)]
    if field_match := _PATH_AND_FIELD_PATTERN.fullmatch(
        argument_text
    ) or _PATH_AND_NESTED_FIELD_PATTERN.fullmatch(argument_text):
        candidate_sources.append(Source(field_match[1], field_match[2], source_name))
    return candidate_sources
