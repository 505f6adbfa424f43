"""The generated reference pages and option types, and the docstring format behind them."""

import inspect
import re
from annotationlib import Format
from importlib import import_module
from pathlib import Path

import pytest

import segviz
from segviz.cli import main

REPOSITORY_ROOT = Path(__file__).parents[1]


@pytest.fixture
def reference_script(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY_ROOT / "scripts")
    return import_module("reference")


@pytest.fixture
def render_as_score(reference_script, monkeypatch):
    """Return a function that renders the API page with another function in place of `score`."""

    def render_section(function):
        monkeypatch.setattr(segviz, "score", function)
        page_text = reference_script.generate_pages()["api-reference.md"]
        return page_text.partition("### score\n")[2].partition("\n### ")[0]

    return render_section


@pytest.mark.parametrize("page_name", ["cli-reference.md", "api-reference.md", "reference.md"])
def test_reference_page_is_up_to_date(reference_script, page_name):
    saved_page_text = (REPOSITORY_ROOT / "docs" / page_name).read_text("utf-8")
    assert saved_page_text == reference_script.generate_pages()[page_name], "run `make reference`"


@pytest.mark.usefixtures("reference_script")
def test_option_types_are_up_to_date():
    generator_module = import_module("option_types")
    assert (
        generator_module.MODULE_PATH.read_text("utf-8") == generator_module.generate_module_source()
    ), "run `make reference`"


def test_cli_reference_lists_every_flag(reference_script):
    documented_flags = set(
        re.findall(r"--[\w-]+", reference_script.generate_pages()["cli-reference.md"])
    )
    parameters = [parameter for command in main.commands.values() for parameter in command.params]
    long_flags = {
        flag for parameter in parameters for flag in parameter.opts if flag.startswith("--")
    }
    assert long_flags - documented_flags == set()


def test_api_reference_renders_every_docstring_section(render_as_score):
    def score(limit: int | None = None) -> float:
        """Return a score.

        Args:
            limit: A description
                on two lines.

        Returns:
            A ratio.

        Raises:
            ValueError: `limit` is negative.

        Example:
            score(3)
        """

    expected_markdown = """
        ```py
        score(limit: int | None = None) -> float
        ```

        Return a score.

        **Parameters**

        - `limit`: A description on two lines.

        **Returns**

        A ratio.

        **Raises**

        - `ValueError`: `limit` is negative.

        **Example**

        ```py
        score(3)
        ```
    """
    assert render_as_score(score).strip() == inspect.cleandoc(expected_markdown).strip()


def test_api_reference_documents_every_parameter_of_the_api_functions():
    public_objects = [getattr(segviz, name) for name in segviz.__all__]
    undocumented_parameters = [
        f"{public_object.__name__}({name})"
        for public_object in public_objects
        if inspect.isfunction(public_object) and public_object.__module__.startswith("segviz.api.")
        for name in inspect.signature(public_object, annotation_format=Format.STRING).parameters
        if not re.search(rf"(?m)^    \**{name}: ", inspect.getdoc(public_object))
    ]
    assert undocumented_parameters == []


def test_api_reference_rejects_description_of_unknown_parameter(render_as_score):
    def score(limit: int) -> None:
        """Return a score.

        Args:
            maximum: The parameter's former name.
        """

    with pytest.raises(ValueError, match=r"unknown Args: \['maximum'\]"):
        render_as_score(score)
