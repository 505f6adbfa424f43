"""Create Click options from the option specs, and convert their values to API keywords."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

from segviz.cli.help_formatter import SharedOption
from segviz.config.argument_parsing import OPTION_BY_KEYWORD, parse_option_texts, parse_source
from segviz.config.option_formatting import format_for_shell
from segviz.config.option_parsers import FlagParser
from segviz.config.option_spec import DefaultSources, HelpSection, OptionSpec
from segviz.config.project import OPTIONS, Project, Source
from segviz.config.project_file import is_project_file, read_project
from segviz.utils.errors import UsageError

PATH_TYPE = click.Path(path_type=Path)
SOURCES_HELP = (
    "TRUTH and each PREDICTION are [NAME=]PATH[:FIELD]. PATH is a file, a directory of scenes "
    'or a glob pattern such as "dump/*_gt.txt". A segviz.toml project file can replace them all.'
)


def _compose_decorators[F: Callable[..., Any]](
    *decorators: Callable[[Any], Any],
) -> Callable[[F], F]:
    def apply_decorators(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply_decorators


def _create_option_factory[F: Callable[..., Any]](heading: str) -> Callable[..., Callable[[F], F]]:
    return partial(click.option, cls=SharedOption, heading=heading)


_create_style_option = _create_option_factory("Output style")


def create_click_option[F: Callable[..., Any]](
    keyword: str, is_common: bool | None = None
) -> Callable[[F], F]:
    """Return the Click option for `keyword`. `is_common` overrides that of its `OptionSpec`."""
    option_spec = OPTION_BY_KEYWORD[keyword]
    parameter_declarations = [
        declaration
        for declaration in (option_spec.flag, option_spec.short_flag, keyword)
        if declaration
    ]
    help_text = option_spec.help + (
        f"  [default: {option_spec.default}]" if option_spec.default else ""
    )
    assert option_spec.help_section is not None
    is_common = option_spec.is_common if is_common is None else is_common
    create_option = partial(
        _create_option_factory(option_spec.help_section.value),
        *parameter_declarations,
        help=help_text,
        is_common=is_common,
    )
    if option_spec.record_type is Source:
        return create_option(multiple=True, metavar=_format_source_metavar(option_spec))
    if isinstance(option_spec.parser, FlagParser):
        return create_option(is_flag=True, default=None)
    if option_spec.parser.choices:
        return create_option(multiple=True, type=click.Choice(option_spec.parser.choices))
    return create_option(multiple=True, metavar=option_spec.metavar)


def _format_source_metavar(option_spec: OptionSpec) -> str:
    if isinstance(option_spec.parser, FlagParser):
        return "NAME"
    name_prefix = "NAME=" if option_spec.default_sources is DefaultSources.NONE else "[NAME=]"
    return name_prefix + option_spec.metavar


plugin_option = _create_option_factory(HelpSection.EXECUTION.value)(
    "--plugin",
    "plugins",
    metavar="FILE.py",
    multiple=True,
    help="Load a plugin from a file.",
    is_common=True,
)


def add_input_options[F: Callable[..., Any]](
    required: bool = True, is_scoring_command: bool = False
) -> Callable[[F], F]:
    """Return a decorator that adds the arguments and options of a command that takes TRUTH.

    `--help` describes the score and model comparison options only if `is_scoring_command`.
    """
    described_sections = (
        set(HelpSection)
        if is_scoring_command
        else set(HelpSection) - {HelpSection.SCORES, HelpSection.MODELS}
    )
    option_specs = [
        option_spec
        for option_spec in OPTIONS
        if option_spec.flag and not option_spec.is_score_or_report_only
    ]
    return _compose_decorators(
        click.argument("truth", required=required),
        click.argument("predictions", nargs=-1, metavar="[PREDICTION]..."),
        *(
            create_click_option(
                option_spec.keyword,
                option_spec.is_common and option_spec.help_section in described_sections,
            )
            for option_spec in option_specs
        ),
        plugin_option,
    )


add_execution_options = _compose_decorators(
    *(create_click_option(option.keyword) for option in OPTIONS if option.is_score_or_report_only)
)
_STYLE_OPTION_NAMES = ("width", "font_size", "caption", "label", "decimals", "bare", "fold_absent")
add_page_options = _compose_decorators(
    _create_style_option(
        "--width",
        metavar="LENGTH",
        help="The printed width: column, page, 8.5cm or 3.3in.",
        is_common=True,
    ),
    _create_style_option(
        "--font-size", metavar="POINTS", type=float, help="The font size of a chart or figure."
    ),
    _create_style_option(
        "--caption", metavar="TEXT", help="The LaTeX caption, instead of the title."
    ),
    _create_style_option("--label", metavar="KEY", help="The LaTeX label, for \\ref."),
)
add_output_options = _compose_decorators(
    click.option(
        "--out",
        "-o",
        "output_paths",
        type=PATH_TYPE,
        metavar="FILE",
        multiple=True,
        help="Write tables (.json .csv .tsv .md .tex .xlsx .html) or charts "
        "(.png .svg .pdf .tex .html) to this file. Repeatable.",
    ),
    click.option(
        "--table",
        "tables",
        metavar="NAME[:METRICS][@SUBSET]",
        multiple=True,
        help="A table to show: all, summary, classes, paper, subsets, tasks, scenes, intervals, "
        "inversions, slices, series, runs, review, default, or an assessment or score. Repeatable.",
    ),
    click.option(
        "--chart",
        "charts",
        metavar="METRIC[@SUBSET]",
        multiple=True,
        help="A chart to write to --out. Repeatable.",
    ),
    add_page_options,
    _create_style_option(
        "--decimals",
        metavar="N",
        type=int,
        help="The decimal places of percentages in exported tables.",
    ),
    _create_style_option(
        "--bare", is_flag=True, help="Write a LaTeX tabular without a float around it."
    ),
    _create_style_option(
        "--fold-absent", is_flag=True, help="Omit the classes for which every score is undefined."
    ),
)


def pop_style_options(option_values: dict[str, Any]) -> dict[str, Any]:
    """Remove the output style options from `option_values`, and return those that are set."""
    style_values = {
        option_name: option_values.pop(option_name, None) for option_name in _STYLE_OPTION_NAMES
    }
    return {
        option_name: option_value
        for option_name, option_value in style_values.items()
        if option_value is not None
    }


def parse_option_values(
    truth: str | None, predictions: Sequence[str], option_values: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the API keywords for the options that were given on the command line."""
    source_names = _list_source_names(truth, predictions)
    keyword_arguments = {}
    for keyword, raw_values in option_values.items():
        if raw_values is None or raw_values == ():
            continue
        option_spec = OPTION_BY_KEYWORD.get(keyword)
        if option_spec is None or raw_values is True:
            keyword_arguments[keyword] = raw_values
            continue
        try:
            keyword_arguments[keyword] = parse_option_texts(option_spec, raw_values, source_names)
        except UsageError as error:
            raise click.BadParameter(
                format_for_shell(error.message), param_hint=option_spec.flag
            ) from None
    return keyword_arguments


def _list_source_names(truth: str | None, predictions: Sequence[str]) -> list[str]:
    """Return the names of the ground truth and all models, which `NAME=` can refer to."""
    project = Project(Source(""))
    if truth and is_project_file(truth):
        project, _ = read_project(Path(truth))
    model_sources = (*project.models, *map(parse_source, predictions))
    return list(project.replace(models=model_sources).sources)
