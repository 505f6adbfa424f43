"""Every name, parameter and option that a release documented still exists."""

import json
from pathlib import Path

import pytest
from helpers.synthetic_data import make_striped_scene as make_scene
from release.interface import format_parameters, get_public_object, list_names_by_category

import segviz

RELEASED_INTERFACE = json.loads(
    Path(__file__).with_name("a4a78fc").joinpath("interface.json").read_text()
)


@pytest.mark.parametrize("dotted_name", RELEASED_INTERFACE["signatures"])
def test_public_name_keeps_its_parameters(dotted_name):
    """Positional parameters keep their order. New parameters need a default."""
    public_object = get_public_object(dotted_name)
    expected_parameters = RELEASED_INTERFACE["signatures"][dotted_name]
    if expected_parameters is None:
        assert public_object is not None
        return
    actual_parameters = format_parameters(public_object)
    positional_parameters = [
        parameter for parameter in expected_parameters if not parameter.startswith("*")
    ]
    assert actual_parameters[: len(positional_parameters)] == positional_parameters
    assert set(expected_parameters) <= set(actual_parameters)
    added_parameters = set(actual_parameters) - set(expected_parameters)
    assert [parameter for parameter in added_parameters if "=" not in parameter] == []


@pytest.mark.parametrize("category", RELEASED_INTERFACE["names"])
def test_released_option_and_extension_names_still_exist(category):
    assert (
        set(RELEASED_INTERFACE["names"][category]) - set(list_names_by_category()[category])
        == set()
    )


def test_scene_and_results_keep_their_attributes():
    scene = make_scene()
    instance_by_name = {"scene": scene, "results": segviz.score(scene)}
    missing_attributes = [
        f"{instance_name}.{attribute_name}"
        for instance_name, attribute_names in RELEASED_INTERFACE["attributes"].items()
        for attribute_name in attribute_names
        if not hasattr(instance_by_name[instance_name], attribute_name)
    ]
    assert missing_attributes == []
