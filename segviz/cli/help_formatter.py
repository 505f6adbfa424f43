"""Click classes that group the options and commands of `--help` under headings."""

import textwrap
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import click

from segviz.config.option_spec import HelpSection

_DEFAULT_HEADING = "Options"  # for the options that are specific to a command
_FULL_HELP_KEY = "segviz.help_all"  # in the context's `meta`


class SharedOption(click.Option):
    """An option that several commands share. `--help` describes it only if `is_common`."""

    def __init__(self, *args: Any, heading: str, is_common: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.heading = heading
        self.is_common = is_common


class SectionedCommand(click.Command):
    """A command whose help groups the options under headings, and that has `--help-all`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        full_help_option = click.Option(
            ["--help-all"],
            is_flag=True,
            is_eager=True,
            expose_value=False,
            callback=_print_full_help,
            help="Describe every option.",
        )
        self.params.append(full_help_option)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        is_full_help = ctx.meta.get(_FULL_HELP_KEY, False)
        for heading, options in _group_options_by_heading(self.get_params(ctx)).items():
            abbreviated_options = [
                option for option in options if _is_uncommon_option(option) and not is_full_help
            ]
            help_records = [
                option.get_help_record(ctx)
                for option in options
                if option not in abbreviated_options
            ]
            with formatter.section(heading):
                if help_records:
                    formatter.write_dl(list(filter(None, help_records)))
                if abbreviated_options:
                    _write_option_flags(
                        abbreviated_options, "Also: " if help_records else "", formatter
                    )


class SectionedGroup(click.Group):
    """A group whose help lists the commands under headings, in insertion order."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._commands_by_heading: dict[str, Sequence[click.Command]] = {}

    def add_section(self, heading: str, commands: Sequence[click.Command]) -> None:
        self._commands_by_heading[heading] = commands
        for command in commands:
            self.add_command(command)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        name_width = max(map(len, self.commands))
        for heading, commands in self._commands_by_heading.items():
            command_rows = [
                (str(command.name).ljust(name_width), command.get_short_help_str(formatter.width))
                for command in commands
            ]
            with formatter.section(heading):
                formatter.write_dl(command_rows)


def _print_full_help(ctx: click.Context, parameter: click.Parameter, is_requested: bool) -> None:
    if is_requested and not ctx.resilient_parsing:
        ctx.meta[_FULL_HELP_KEY] = True
        click.echo(ctx.get_help(), color=ctx.color)
        ctx.exit()


def _group_options_by_heading(
    parameters: Sequence[click.Parameter],
) -> dict[str, list[click.Option]]:
    """Return the options by heading: command-specific ones first, `HelpSection` ones last."""
    options_by_heading: dict[str, list[click.Option]] = defaultdict(list, {_DEFAULT_HEADING: []})
    for option in parameters:
        if isinstance(option, click.Option):
            options_by_heading[
                option.heading if isinstance(option, SharedOption) else _DEFAULT_HEADING
            ].append(option)
    section_headings = [
        help_section.value
        for help_section in HelpSection
        if help_section.value in options_by_heading
    ]
    command_headings = [
        heading for heading in options_by_heading if heading not in section_headings
    ]
    return {
        heading: options_by_heading[heading] for heading in (*command_headings, *section_headings)
    }


def _is_uncommon_option(option: click.Option) -> bool:
    return isinstance(option, SharedOption) and not option.is_common


def _write_option_flags(
    options: Sequence[click.Option], first_line_prefix: str, formatter: click.HelpFormatter
) -> None:
    """Write the flags of `options`, wrapped here because Click would break them at hyphens."""
    indent = " " * formatter.current_indent
    wrapped_lines = textwrap.wrap(
        " ".join(option.opts[0] for option in options),
        formatter.width,
        initial_indent=indent + first_line_prefix,
        subsequent_indent=indent + " " * len(first_line_prefix),
        break_on_hyphens=False,
    )
    formatter.write("\n".join(wrapped_lines) + "\n")
