"""Tests how option values appear in table headers and in dialog fields."""

from typing import Annotated

import pytest

from segviz.config.option_formatting import _describe_record_options, describe_project_options
from segviz.config.option_parsers import NumberParser
from segviz.config.option_spec import OptionSpec, PipelineStage, list_options
from segviz.config.project import Project, Source
from segviz.utils.serialization import Record

RADIUS_OPTION = OptionSpec(
    "Set a radius.", PipelineStage.EVALUATION, NumberParser(), header_template="radius {value} m"
)


class RadiusOptions(Record, frozen=True):
    """One numeric option for each kind of default: nonzero, None and zero."""

    default_two: Annotated[float, RADIUS_OPTION] = 2.0
    default_none: Annotated[float | None, RADIUS_OPTION] = None
    default_zero: Annotated[float, RADIUS_OPTION] = 0.0


@pytest.mark.parametrize(
    ("option_name", "expected_notes"),
    [("default_two", ["radius 0 m"]), ("default_none", ["radius 0 m"]), ("default_zero", [])],
)
def test_describe_record_options_includes_zero_unless_default(option_name, expected_notes):
    assert _describe_record_options(RadiusOptions(**{option_name: 0.0})) == expected_notes


def test_describe_project_options_omits_empty_ignore_list():
    assert describe_project_options(Project(Source("truth.npy"), ignore=())) == ()


def test_number_parser_formats_zero_as_empty_only_if_default():
    formatted_zeros = [option.parser.format_value(0) for option in list_options(RadiusOptions)]
    assert formatted_zeros == ["0", "0", ""]
