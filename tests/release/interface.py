"""Describe the documented interface as plain data, for comparison with that of a release."""

import inspect
import re
from pathlib import Path

import click

import segviz
import segviz.testing
from segviz.cli import main
from segviz.config.project import OPTIONS
from segviz.plugin import hooks
from segviz.plugin.registry import load_registry

SOURCE_ROOT = Path(segviz.__file__).parents[1]


def format_parameters(function):
    """Return `name` or `name=default` for each parameter, with `*` before keyword-only ones."""
    parameters = inspect.signature(function).parameters.values()
    parameter_texts = []
    for parameter in parameters:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        keyword_only_marker = "*" if parameter.kind == parameter.KEYWORD_ONLY else ""
        default_text = re.sub(r"<.*>", "...", repr(parameter.default))
        default_suffix = "" if parameter.default is parameter.empty else f"={default_text}"
        parameter_texts.append(keyword_only_marker + parameter.name + default_suffix)
    return parameter_texts


def get_public_object(dotted_name):
    public_object = segviz
    for attribute_name in dotted_name.split("."):
        public_object = getattr(public_object, attribute_name)
    return public_object


def read_documented_names():
    """Return the dotted names in the API reference, and whether it shows each one's parameters."""
    page_text = (SOURCE_ROOT / "docs/api-reference.md").read_text()
    heading_matches = re.findall(r"(?m)^####? ([\w.]+)\n\n(```py\n[\w.]+\()?", page_text)
    return {
        dotted_name: bool(signature_prefix) for dotted_name, signature_prefix in heading_matches
    }


def list_documented_attributes(instance):
    """Return the attributes of `instance` that the manual shows in code spans."""
    manual_text = "".join(
        page_path.read_text() for page_path in (SOURCE_ROOT / "docs").glob("*.md")
    )
    documented_names = set(re.findall(rf"\b{type(instance).__name__.lower()}\.(\w+)", manual_text))
    return sorted(
        attribute_name for attribute_name in documented_names if hasattr(instance, attribute_name)
    )


def list_names_by_category():
    """Return the option, flag, hook, extension and metric names, by category."""
    names_by_category = {
        "keywords": [option.keyword for option in OPTIONS],
        "project keys": [option.name for option in OPTIONS],
        "hooks": [hook_name for hook_name in vars(hooks) if hook_name.startswith("segviz_")],
        "label sets": [path.stem for path in SOURCE_ROOT.glob("resources/*/label_sets/*.toml")],
    }
    for command_name, command in main.commands.items():
        options = [option for option in command.params if isinstance(option, click.Option)]
        flags = [flag for option in options for flag in option.opts + option.secondary_opts]
        names_by_category[f"segviz {command_name}"] = flags
    for plugin in load_registry(()).plugins:
        for extension in plugin.extensions:
            names_by_category.setdefault(f"{extension.kind} extensions", []).append(extension.name)
            names_by_category.setdefault("metrics", []).extend(getattr(extension, "scores", ()))
            names_by_category.setdefault("extension options", []).extend(
                f"{extension.get_option_owner(option)}.{option.name}"
                for option in extension.options
            )
    return {
        category: sorted(set(category_names))
        for category, category_names in names_by_category.items()
    }


def build_interface_snapshot(scene, results):
    signatures = {
        dotted_name: format_parameters(get_public_object(dotted_name)) if has_parameters else None
        for dotted_name, has_parameters in read_documented_names().items()
    }
    return {
        "signatures": signatures,
        "attributes": {
            "scene": list_documented_attributes(scene),
            "results": list_documented_attributes(results),
        },
        "names": list_names_by_category(),
    }
