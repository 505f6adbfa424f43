"""Formats options as command-line flags, as dialog titles, and as notes in a table header."""

import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from segviz.config.argument_parsing import OPTION_BY_KEYWORD
from segviz.config.option_parsers import FlagParser, IdListParser
from segviz.config.option_spec import OptionSpec, list_options
from segviz.config.project import Project, Source
from segviz.config.scoring_settings import Settings
from segviz.core.labels.label_set import LabelSet
from segviz.utils.option_messages import CommandRef, MessageLike, OptionRef, format_message
from segviz.utils.serialization import Record
from segviz.utils.text_formatting import format_list

# Keywords of single commands whose flag is not the keyword with dashes.
_FLAG_BY_KEYWORD = {"tables": "--table"}
_MAX_LISTED_VALUES = 5


def format_for_shell(message: MessageLike) -> str:
    """Return `message` with its options as arguments, such as `--points scan.las`."""
    return format_message(
        message, lambda option_reference: shlex.join(_iter_shell_arguments(option_reference))
    )


def format_for_gui(message: MessageLike) -> str:
    """Return `message` with its options as dialog titles, such as `“Units: deg”`."""
    return format_message(message, _format_dialog_titles)


def convert_project_to_keywords(project: Project) -> dict[str, Any]:
    """Return the arguments of a library function that reproduce `project`.

    Options that only `score` and `report` take, and those with no flag, are omitted.
    """
    keywords: dict[str, Any] = {"truth": _format_source_argument(project.truth)}
    if project.models:
        keywords["predictions"] = [_format_source_argument(model) for model in project.models]
    for source_name, source in project.sources.items():
        for option, option_value in _iter_non_default_options(source):
            if isinstance(option.parser, FlagParser):
                keywords.setdefault(option.keyword, []).append(source_name)
            else:
                keywords.setdefault(option.keyword, {})[source_name] = option_value
    for record in (project, project.settings):
        for option, option_value in _iter_non_default_options(record):
            keywords[option.keyword] = (
                option_value.name if isinstance(option_value, LabelSet) else option_value
            )
    return keywords


def _format_source_argument(source: Source) -> str:
    name_prefix = f"{source.name}=" if source.name else ""
    field_suffix = f":{source.field}" if source.field else ""
    return f"{name_prefix}{source.path}{field_suffix}"


def _iter_non_default_options(
    record: Project | Source | Settings,
) -> Iterator[tuple[OptionSpec, Any]]:
    """Yield each option of `record` that has a flag and a non-default value, with the value.

    Options that only `score` and `report` accept are skipped.
    """
    for option in list_options(type(record)):
        option_value = getattr(record, option.name)
        if option.flag and not option.is_score_or_report_only and option_value != option.default:
            yield option, option_value


def _iter_shell_arguments(option_reference: OptionRef) -> Iterator[str]:
    """Yield the unquoted command-line arguments for `option_reference`."""
    values_by_keyword = dict(option_reference.values)
    if isinstance(option_reference, CommandRef):
        yield from ("segviz", option_reference.command, values_by_keyword.pop("truth"))
        yield from values_by_keyword.pop("predictions", ())
    for keyword, option_value in values_by_keyword.items():
        option = OPTION_BY_KEYWORD.get(keyword)
        flag = option.flag if option else _FLAG_BY_KEYWORD.get(keyword)
        flag = flag or f"--{keyword.replace('_', '-')}"
        if option_value is None or option_value is True:
            yield flag
        else:
            for value_text in _format_flag_values(option, option_value):
                yield from (
                    [f"{flag}={value_text}"] if value_text.startswith("-") else [flag, value_text]
                )


def _format_dialog_titles(option_reference: OptionRef) -> str:
    """Return the quoted dialog title of each option in `option_reference`, with its value."""
    if isinstance(option_reference, CommandRef):
        return format_for_shell(option_reference)
    quoted_titles = []
    for keyword, option_value in option_reference.values.items():
        option = OPTION_BY_KEYWORD.get(keyword)
        dialog_title = option.title if option else keyword.replace("_", " ").capitalize()
        if option_value is not None and option_value is not True:
            dialog_title += f": {', '.join(_format_flag_values(option, option_value))}"
        quoted_titles.append(f"“{dialog_title}”")
    return " and ".join(quoted_titles)


def _format_flag_values(option: OptionSpec | None, option_value: Any) -> list[str]:
    """Return the text that follows each occurrence of the option's flag."""
    if isinstance(option_value, Mapping):
        return [
            assignment
            for key, nested_value in option_value.items()
            for assignment in _format_assignments(key, nested_value)
        ]
    if not isinstance(option_value, list | tuple):
        return [f"{option_value:.12g}" if isinstance(option_value, float) else str(option_value)]
    if option and isinstance(option.parser, IdListParser):
        return [",".join(map(str, option_value)) or "none"]
    return list(map(str, option_value))


def _format_assignments(key: str, value: Any) -> list[str]:
    if isinstance(value, Mapping):
        return [f"{key}.{nested_key}={nested_value}" for nested_key, nested_value in value.items()]
    return [f"{key}={','.join(map(str, value)) if isinstance(value, list | tuple) else value}"]


def describe_project_options(project: Project) -> tuple[str, ...]:
    """Return a table header's note for each non-default option that has a header template."""
    header_notes = [*_describe_record_options(project), *_describe_record_options(project.settings)]
    for source_name, source in project.sources.items():
        header_notes += _describe_record_options(source, source_name)
    return tuple(header_notes)


def _describe_record_options(record: Record, source_name: str = "") -> list[str]:
    """Return the header notes of one record. `source_name` fills `{name}` in a template."""
    header_notes = []
    for option in list_options(type(record)):
        option_value = getattr(record, option.name)
        # An empty list, as from `ignore=()`, has no items to name.
        if option.header_template and option_value not in (option.default, ()):
            # A header shows only a file's base name, because its directory is machine-specific.
            value_with_base_names = option.parser.relocate_paths(
                option_value, lambda path: Path(path).name, Path()
            )
            is_list = isinstance(value_with_base_names, tuple)
            value_text = (
                format_list(option_value, _MAX_LISTED_VALUES)
                if is_list
                else option.parser.format_value(value_with_base_names)
            )
            note_template = (
                option.header_template
                if isinstance(option.header_template, str)
                else option.header_template[option_value]
            )
            header_notes.append(note_template.format(name=source_name, value=value_text))
    return header_notes
