"""Generates the manual's three reference pages from the commands, docstrings and declarations."""

import inspect
import json
import re
import sys
from annotationlib import Format, call_evaluate_function, get_annotations, type_repr
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeAliasType, get_origin, is_typeddict

import click
from docstrings import Docstring, join_lines, parse_docstring
from option_types import OptionType, list_option_types

import segviz
import segviz.testing
from segviz.cli import main
from segviz.cli.help_formatter import SharedOption
from segviz.config.option_spec import HelpSection, list_options
from segviz.config.project import Project, Source
from segviz.config.scoring_settings import Settings
from segviz.core.labels.label_set_loader import list_builtin_label_sets
from segviz.plugin.extension_types import Extension, format_title
from segviz.plugin.registry import BUILTIN_ORIGIN, load_registry

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
# The methods and properties that are part of the interface. Other members may change.
PUBLIC_MEMBERS = {
    "Case": "count count_by_truth count_by_prediction count_by models points weights mask wrong "
    "failures confusion instances ranked masks probabilities of on error_distance "
    "distance_to_class near_another_class find_objects cached",
    "Coloring": "categories ramp rgb",
    "Contents": "count",
    "Faces": "from_array",
    "Grid": "pieces",
    "LabelSet": "tau ground index to_ids",
    "Masks": "from_stack from_ids from_indexes",
    "NeighbourIndex": "nearest distance_to_other_groups",
    "Results": "models value array interval difference_interval std flat best worst_scenes rows "
    "to_pandas",
    "Scene": "classes",
    "Scorer": "add finish results merge reset",
    "Total": "repeats_of scenes_of",
}
CLASSES_WITH_PRIVATE_CONSTRUCTOR = ("Case", "Coloring", "Faces", "Results", "Total")
# Public names that have no docstring of their own.
CONSTANT_DESCRIPTIONS = {
    "Array": "The type of every array that segviz returns: a NumPy array of any dtype.",
    "Outcome": "The type of the items that an assessment's `summarize` returns.",
    "SLACK": "The tolerance in meters by which a distance may exceed tau and count as within it.",
    "hookimpl": "The decorator that marks a plugin's hook implementation.",
}
_PLUGIN_UTILITY_NAMES = (
    "OptionRef",
    "SuggestedFix",
    "Grid",
    "NeighbourIndex",
    "ratio",
    "testing.check_plugin",
)
_MAX_LINE_LENGTH = 100


def generate_pages() -> dict[str, str]:
    """Return the Markdown of each page, by file name."""
    blocks_by_page_name = {
        "cli-reference.md": _render_cli_page(),
        "api-reference.md": _render_api_page(),
        "reference.md": _render_keys_and_builtins_page(),
    }
    return {
        page_name: "\n\n".join(filter(None, markdown_blocks)) + "\n"
        for page_name, markdown_blocks in blocks_by_page_name.items()
    }


def _render_table(header_cells: Sequence[str], table_rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table without its empty columns, or "" if there are no rows."""
    table_rows = list(table_rows)
    columns = [column for column in zip(header_cells, *table_rows, strict=True) if any(column[1:])]
    lines = [
        "| " + " | ".join(join_lines(cell).replace("|", "\\|") for cell in row) + " |"
        for row in zip(*columns, strict=True)
    ]
    return "\n".join([lines[0], "|" + "---|" * len(columns), *lines[1:]]) if table_rows else ""


def _format_code_spans(*names: object) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _format_link(heading: str, page_name: str = "") -> str:
    return f"[`{heading}`]({page_name}#{heading.lower().replace('.', '').replace(' ', '-')})"


# The command-line reference


def _render_cli_page() -> Iterator[str]:
    yield "# Command-line reference"
    yield (
        "`make reference` generates this page. `segviz COMMAND --help` prints a command's common "
        "options, and `--help-all` prints all of them. `segviz --version` prints the version."
    )
    commands_by_name = dict(_iter_subcommands(main, "segviz"))
    table_rows = [
        (_format_link(command_name), subcommand.get_short_help_str(200))
        for command_name, subcommand in commands_by_name.items()
    ]
    yield _render_table(("Command", "Purpose"), table_rows)
    shared_options_by_heading: dict[str, dict[str, click.Option]] = {
        help_section.value: {} for help_section in HelpSection
    }
    for command in commands_by_name.values():
        for option in filter(_is_shared_option, command.params):
            shared_options_by_heading[option.heading].setdefault(option.name, option)
    yield "## Commands"
    for command_name, command in commands_by_name.items():
        yield from _render_command(command_name, command, shared_options_by_heading)
    yield "## Shared options"
    yield "Each command's section says which of these it accepts."
    for heading, options_by_name in shared_options_by_heading.items():
        yield f"### {heading}"
        yield _render_option_table(options_by_name.values())


def _iter_subcommands(
    command_group: click.Group, parent_command_name: str
) -> Iterator[tuple[str, click.Command]]:
    """Yield the full name and the command of every subcommand of `command_group`, recursively."""
    for command_name, command in command_group.commands.items():
        yield f"{parent_command_name} {command_name}", command
        if isinstance(command, click.Group):
            yield from _iter_subcommands(command, f"{parent_command_name} {command_name}")


def _is_shared_option(parameter: click.Parameter) -> bool:
    return isinstance(parameter, SharedOption) and parameter.heading in HelpSection


def _render_command(
    command_name: str,
    command: click.Command,
    shared_options_by_heading: dict[str, dict[str, click.Option]],
) -> Iterator[str]:
    """Yield the Markdown blocks of one command: its usage, help, options and shared options."""
    yield f"### {command_name}"
    yield (
        f"```text\n{command_name} "
        f"{' '.join(command.collect_usage_pieces(click.Context(command)))}\n```"
    )
    yield inspect.cleandoc(command.help or "").replace("\b\n", "")
    yield _escape_markdown(command.epilog or "")
    options = [option for option in command.params if isinstance(option, click.Option)]
    yield _render_option_table(
        option for option in options if option.expose_value and not _is_shared_option(option)
    )
    accepted_names = {option.name for option in options if _is_shared_option(option)}
    list_items = []
    for heading, options_by_name in shared_options_by_heading.items():
        accepted_flags = [
            option.opts[0]
            for option_name, option in options_by_name.items()
            if option_name in accepted_names
        ]
        excluded_flags = [
            option.opts[0]
            for option_name, option in options_by_name.items()
            if option_name not in accepted_names
        ]
        section_link = f"[{heading}](#{heading.lower().replace(' ', '-')})"
        if not excluded_flags:
            list_items.append(f"- {section_link}")
        elif len(excluded_flags) < len(accepted_flags):
            list_items.append(f"- {section_link}, except {_format_code_spans(*excluded_flags)}")
        elif accepted_flags:
            list_items.append(f"- {section_link}: only {_format_code_spans(*accepted_flags)}")
    if list_items:
        yield "Shared options:\n\n" + "\n".join(list_items)


def _render_option_table(options: Iterable[click.Option]) -> str:
    help_records = filter(None, (option.get_help_record(click.Context(main)) for option in options))
    table_rows = [
        (_format_code_spans(option_usage), _escape_markdown(help_text))
        for option_usage, help_text in help_records
    ]
    return _render_table(("Option", "Description"), table_rows)


def _escape_markdown(text: str) -> str:
    """Escape the characters of plain text that would be markup, except within code spans."""
    return re.sub(r"(`[^`]*`)|[*<\\]", lambda match: match[1] or f"\\{match[0]}", text)


# The API reference


def collect_public_objects() -> dict[str, object]:
    """Return the public functions and classes by name, without the TypedDicts of options."""
    public_names = sorted(set(segviz.__all__) - set(CONSTANT_DESCRIPTIONS), key=str.casefold)
    objects_by_name = {public_name: getattr(segviz, public_name) for public_name in public_names}
    objects_by_name["testing.check_plugin"] = segviz.testing.check_plugin
    return {
        public_name: public_object
        for public_name, public_object in objects_by_name.items()
        if not is_typeddict(public_object)
    }


def _render_api_page() -> Iterator[str]:
    yield "# API reference"
    yield (
        "`make reference` generates this page from the annotations and docstrings of the names in "
        "`import segviz`. For examples, read [Python](python.md) and "
        "[Writing a plugin](plugins.md)."
    )
    objects_by_section: dict[str, dict[str, object]] = {
        "Functions": {},
        "Classes": {},
        "For plugins": {},
    }
    for name, public_object in collect_public_objects().items():
        if name in _PLUGIN_UTILITY_NAMES or public_object.__module__.startswith("segviz.plugin"):
            objects_by_section["For plugins"][name] = public_object
        else:
            objects_by_section["Classes" if inspect.isclass(public_object) else "Functions"][
                name
            ] = public_object
    option_types = list_option_types()
    names_by_section = {
        **objects_by_section,
        "Options": [option_type.name for option_type in option_types],
    }
    table_rows = [
        (heading, ", ".join(map(_format_link, names)))
        for heading, names in names_by_section.items()
    ]
    yield _render_table(("Section", "Names"), table_rows)
    type_by_alias: dict[str, str] = {}
    for heading, objects_by_name in objects_by_section.items():
        yield f"## {heading}"
        for name, public_object in objects_by_name.items():
            yield f"### {name}"
            yield from _render_object(name, public_object, type_by_alias)
            for member_name in PUBLIC_MEMBERS.get(name, "").split():
                yield f"#### {name}.{member_name}"
                yield from _render_object(
                    member_name, getattr(public_object, member_name), type_by_alias
                )
    yield "## Options"
    yield "These TypedDicts are the types of `**options`. Every key is optional."
    for option_type in option_types:
        yield from _render_option_type(option_type)
    yield "## Constants"
    yield from (
        f"### {name}\n\n{description}" for name, description in CONSTANT_DESCRIPTIONS.items()
    )
    yield "## Type aliases"
    yield "The signatures above use these aliases. They are not exported."
    table_rows = [
        (_format_code_spans(name), _format_code_spans(type_by_alias[name]))
        for name in sorted(type_by_alias)
    ]
    yield _render_table(("Alias", "Type"), table_rows)


def _render_object(
    object_name: str, public_object: object, type_by_alias: dict[str, str]
) -> Iterator[str]:
    """Yield an object's signature and docstring, and add its aliases to `type_by_alias`."""
    property_getter = getattr(public_object, "fget", None) or getattr(public_object, "func", None)
    docstring = parse_docstring(public_object)
    if not docstring.description or docstring.description.startswith(f"{object_name}("):
        raise ValueError(f"{object_name} has no docstring")
    parameters = {}
    if object_name not in CLASSES_WITH_PRIVATE_CONSTRUCTOR:
        signature = _get_signature(property_getter or public_object)
        parameters = signature.parameters
        if property_getter:
            declaration = f"{object_name}: {signature.return_annotation}"
        else:
            declaration = _format_signature(object_name, signature)
        yield f"```py\n{declaration}\n```"
        _collect_type_aliases(
            declaration, (property_getter or public_object).__module__, type_by_alias
        )
    if unknown_names := docstring.parse_entries("Args").keys() - parameters.keys():
        raise ValueError(
            f"the docstring of {object_name} has unknown Args: {sorted(unknown_names)}"
        )
    yield docstring.description
    yield from _render_docstring_sections(docstring, parameters.values())


def _get_signature(public_object: object) -> inspect.Signature:
    """Return the signature without `self`, with its annotations as they are in the source."""
    signature = inspect.signature(public_object, annotation_format=Format.STRING)
    field_types = {}
    if inspect.isclass(public_object):
        signature = signature.replace(return_annotation=signature.empty)
        for base_class in reversed(public_object.__mro__):
            field_types |= get_annotations(base_class, format=Format.STRING)
        if not hasattr(public_object, "__match_args__"):
            field_types = {}  # a handwritten constructor converts its arguments
    parameters = [
        parameter.replace(annotation=field_types.get(parameter_name, parameter.annotation))
        for parameter_name, parameter in signature.parameters.items()
        if parameter_name != "self"
    ]
    return signature.replace(parameters=parameters)


def _format_signature(callable_name: str, signature: inspect.Signature) -> str:
    signature_text = signature.format(
        max_width=_MAX_LINE_LENGTH - len(callable_name), quote_annotation_strings=False
    )
    return callable_name + re.sub(r"= <[^>]*>", "= ...", signature_text)


def _collect_type_aliases(annotation: str, module_name: str, type_by_alias: dict[str, str]) -> None:
    """Add the type aliases that `annotation` uses to `type_by_alias`, recursively."""
    for type_name in re.findall(r"\b[A-Z]\w+", annotation):
        type_object = getattr(sys.modules[module_name], type_name, None)
        if (
            type_name in type_by_alias
            or type_name in CONSTANT_DESCRIPTIONS
            or type_name == "ArrayLike"
        ):
            continue
        if isinstance(type_object, TypeAliasType):
            type_by_alias[type_name] = call_evaluate_function(
                type_object.evaluate_value, Format.STRING
            )
            _collect_type_aliases(type_by_alias[type_name], type_object.__module__, type_by_alias)
        elif get_origin(type_object) is not None:
            type_by_alias[type_name] = re.sub(r"\b(\w+\.)+(?=[A-Za-z])", "", type_repr(type_object))


def _render_docstring_sections(
    docstring: Docstring, parameters: Iterable[inspect.Parameter]
) -> Iterator[str]:
    """Yield a Markdown block for each section of `docstring`."""
    argument_descriptions = docstring.parse_entries("Args")
    for parameter in parameters:
        if unpack_match := re.fullmatch(r"Unpack\[(\w+)\]", str(parameter.annotation)):
            text = argument_descriptions.pop(parameter.name, "")
            argument_descriptions[f"**{parameter.name}"] = (
                f"{text} See {_format_link(unpack_match[1])}.".strip()
            )
    yield _render_definition_list("Parameters", argument_descriptions)
    yield _render_definition_list("Attributes", docstring.parse_entries("Attributes"))
    for heading in ("Returns", "Yields"):
        if text := docstring.sections.get(heading):
            yield f"**{heading}**\n\n{text}"
    for heading in ("Raises", "Warns"):
        yield _render_definition_list(heading, docstring.parse_entries(heading))
    if example_code := docstring.sections.get("Example"):
        yield f"**Example**\n\n```py\n{example_code}\n```"


def _render_definition_list(heading: str, descriptions_by_name: dict[str, str]) -> str:
    list_items = [
        f"- `{name}`: {description}" for name, description in descriptions_by_name.items()
    ]
    return f"**{heading}**\n\n" + "\n".join(list_items) if list_items else ""


def _render_option_type(option_type: OptionType) -> Iterator[str]:
    yield f"### {option_type.name}"
    yield option_type.description
    if base_names := [
        base_name for base_name in option_type.base_classes.split(", ") if base_name != "TypedDict"
    ]:
        yield f"It also has the keys of {' and '.join(map(_format_link, base_names))}."
    table_rows = [
        (
            _format_code_spans(option_key.name),
            _format_code_spans(option_key.annotation),
            _escape_markdown(option_key.description),
        )
        for option_key in option_type.option_keys
    ]
    yield _render_table(("Keyword", "Type", "Description"), table_rows)


# The reference of project keys and built-in names


def _render_keys_and_builtins_page() -> Iterator[str]:
    yield "# Project keys and built-in names"
    yield (
        "`make reference` generates this page. See also the "
        "[command-line reference](cli-reference.md) and the [API reference](api-reference.md). "
        "`segviz plugins` lists the extensions that are installed."
    )
    yield from _render_project_keys()
    builtin_plugins = [
        plugin for plugin in load_registry(()).plugins if plugin.origin == BUILTIN_ORIGIN
    ]
    extensions = [extension for plugin in builtin_plugins for extension in plugin.extensions]
    for extension_type, heading, usage_text in (
        (segviz.Assessment, "Metrics", "`--metrics` takes an assessment's name or a metric id."),
        (segviz.Subset, "Subsets", "`--subset` takes these names."),
        (segviz.Quantity, "Quantities", "`--by` takes these names, or a field's."),
        (segviz.Layer, "Layers", "`--color-by` takes these names, or a field's."),
        (segviz.Ensemble, "Derived models", "`--derive` takes these names."),
        (segviz.Benchmark, "Benchmarks", "`--benchmark` takes these names."),
        (segviz.Layout, "Layouts", "`--layout` takes these names."),
        (segviz.Reader, "Readers", "A file's suffix or content selects its reader."),
    ):
        yield f"## {heading}"
        yield usage_text
        yield _render_extension_table(
            plugin_extension
            for plugin_extension in extensions
            if isinstance(plugin_extension, extension_type)
        )
    yield "## Extension options"
    yield "Set one with `--set KEY=VALUE`, or under `[settings.options]` in a project."
    yield _render_extension_options(extensions)
    yield "## Label sets"
    yield "`--labels` takes these names, and `segviz labels NAME` prints a set's classes."
    label_sets = {
        label_set_name: segviz.load_labels(label_set_name)
        for label_set_name in list_builtin_label_sets()
    }
    table_rows = [
        (
            _format_code_spans(label_set_name),
            label_set.name,
            str(len(label_set)),
            _format_code_spans(*label_set.numberings),
        )
        for label_set_name, label_set in label_sets.items()
    ]
    yield _render_table(("Name", "Title", "Classes", "Label mappings for `--map`"), table_rows)


def _render_project_keys() -> Iterator[str]:
    yield "## Project keys"
    yield "These are the options in a `segviz.toml`. [Results](results.md) has an example."
    for record_type, heading, introduction in (
        (Project, "Top level", "`truth` is a source, and `models` is a list of sources."),
        (
            Source,
            "Source",
            "A source is a path, or a table with `path`, `field`, `name` and these keys.",
        ),
        (Settings, "Settings", "These keys are under `[settings]`."),
    ):
        yield f"### {heading}"
        yield introduction
        table_rows = [
            (
                _format_code_spans(option.name),
                _format_code_spans(option.flag) if option.flag else "",
                _format_code_spans(option.keyword),
                _format_code_spans(json.dumps(option.default)) if option.default else "",
                _escape_markdown(option.help),
            )
            for option in list_options(record_type)
        ]
        yield _render_table(("Key", "Flag", "Python keyword", "Default", "Description"), table_rows)


def _render_extension_table(extensions: Iterable[Extension]) -> str:
    table_rows = [
        (
            _format_code_spans(extension.name),
            _describe_extension(extension),
            _format_code_spans(*getattr(extension, "scores", ())),
            _format_code_spans(*getattr(extension, "suffixes", ())),
            ", ".join(extension.needs),
            "" if getattr(extension, "default", True) else "yes",
        )
        for extension in extensions
    ]
    header_cells = ("Name", "Description", "Metric ids", "Suffixes", "Requires", "Only on request")
    return _render_table(header_cells, table_rows)


def _describe_extension(extension: Extension) -> str:
    has_custom_title = extension.title != format_title(extension.name)
    description = extension.help or (extension.title if has_custom_title else "")
    return _escape_markdown(description.split("\n\n")[0])


def _render_extension_options(extensions: Iterable[Extension]) -> str:
    options_by_key = {
        f"{extension.get_option_owner(option)}.{option.name}": option
        for extension in extensions
        for option in extension.options
    }
    table_rows = [
        (
            _format_code_spans(option_key),
            _format_code_spans(json.dumps(option.default)),
            _format_code_spans(*option.choices),
            _escape_markdown(option.help),
        )
        for option_key, option in options_by_key.items()
    ]
    return _render_table(("Key", "Default", "Choices", "Description"), table_rows)


if __name__ == "__main__":
    for file_name, markdown in generate_pages().items():
        (DOCS_DIRECTORY / file_name).write_text(markdown, "utf-8")
