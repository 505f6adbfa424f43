"""The layout and completeness of `--help` and `--help-all`."""

import re

import click
import pytest
from click.testing import CliRunner

from segviz.cli import main
from segviz.config.project import OPTIONS

MAX_HELP_LINES = 60
TERMINAL_WIDTH = 100


def get_help_text(*arguments):
    # Click leaves a margin of two columns.
    cli_result = CliRunner().invoke(main, arguments, terminal_width=TERMINAL_WIDTH - 2)
    assert cli_result.exit_code == 0, cli_result.output
    return cli_result.stdout


def parse_help_sections(help_text):
    return dict(re.findall(r"^(\w[^\n]*):\n((?:  .*\n)+)", help_text, re.MULTILINE))


def find_flags(help_text):
    return set(re.findall(r"(?<![\w-])--[a-z][\w-]*", help_text))


@pytest.mark.parametrize("command_name", main.commands)
def test_help_is_within_size_limits_and_lists_every_flag(command_name):
    help_text = get_help_text(command_name, "--help")
    assert len(help_text.splitlines()) <= MAX_HELP_LINES
    assert max(map(len, help_text.splitlines())) <= TERMINAL_WIDTH
    long_flags = {
        flag
        for parameter in main.commands[command_name].params
        for flag in parameter.opts
        if flag.startswith("--")
    }
    assert long_flags <= find_flags(help_text)


@pytest.mark.parametrize("command_name", main.commands)
def test_help_describes_the_command_and_every_option(command_name):
    command = main.commands[command_name]
    options = [parameter for parameter in command.params if isinstance(parameter, click.Option)]
    assert command.help
    assert [option.name for option in options if not option.help] == []


@pytest.mark.parametrize("help_flag", ["--help", "--help-all"])
def test_help_lists_each_option_under_its_topic(help_flag):
    text_by_heading = parse_help_sections(get_help_text("score", help_flag))
    for option_spec in OPTIONS:
        assert not option_spec.flag or option_spec.flag in find_flags(
            text_by_heading[option_spec.help_section.value]
        )
    assert "--jobs" in text_by_heading["Running"]
    assert "--labels" in text_by_heading["Classes"]


def test_help_all_describes_uncommon_options():
    assert "ICP" not in get_help_text("render", "--help")
    # Whitespace is removed, because Click wraps lines at spaces and at hyphens.
    full_help_text = "".join(get_help_text("render", "--help-all").split())
    for option in main.commands["render"].params:
        if isinstance(option, click.Option):
            assert "".join(option.help.split()) in full_help_text


def test_help_lists_each_command_once_under_a_heading():
    text_by_heading = parse_help_sections(get_help_text("--help"))
    del text_by_heading["Options"]
    listed_commands = [
        command_name
        for section_text in text_by_heading.values()
        for command_name in re.findall(r"^  (\w+)", section_text, re.M)
    ]
    assert len(text_by_heading) > 2
    assert sorted(listed_commands) == sorted(main.commands)
