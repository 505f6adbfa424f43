"""Pins and Manifests of format 1 stored display text, which is converted to codes."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers.synthetic_data import (
    make_grid_points,
    make_stripe_labels,
    write_las_file,
    write_npy_file,
    write_ply_file,
    write_text_file,
)

import segviz
from segviz.core.input_manifest import ResolutionBasis, ResolvedOption

RELEASE_DIRECTORY = Path(__file__).with_name("a4a78fc")
# The project that release a4a78fc pins for the files of `_write_inputs`.
PINNED_PROJECT_TOML = """
format = 1
models = [
    { path = "net.ply", name = "net", instances = "instance", instance_zero = "object" },
]

[truth]
path = "truth.npy"
points = "points.txt"
instances = "truth.npy"
instance_zero = "object"

[pinned.truth.choices]
layout = "files"
field = "label"
"points' columns" = "x,y,z"
"instances' field" = "label"
numbering = "none"
units = "m"
"instance id 0" = "object"

[pinned.truth.files]
truth = "truth.npy"

[pinned.net.choices]
layout = "files"
field = "pred"
instances = "instance"
"instance scores" = "instance_score"
numbering = "none"
units = "as the truth"
"instance id 0" = "object"

[pinned.net.files]
truth = "net.ply"
"""


def _write_inputs():
    label_ids = make_stripe_labels(make_grid_points())
    write_npy_file("truth.npy", label_ids)
    np.savetxt("points.txt", make_grid_points())
    write_ply_file(
        "net.ply",
        make_grid_points(),
        pred=label_ids,
        instance=label_ids,
        instance_score=label_ids / 4,
    )


def _load_truth_units(unit_value, reason):
    results_json = json.loads((RELEASE_DIRECTORY / "results.json").read_text())
    results_json["manifest"]["sources"]["truth"]["units"] = {"value": unit_value, "reason": reason}
    write_text_file("results.json", json.dumps(results_json))
    return segviz.load_results("results.json").manifest.sources["truth"].units


def _collect_resolution_bases(manifest):
    return {
        (source_name, option_key): resolved_option.basis
        for source_name, source_spec in manifest.sources.items()
        for option_key, resolved_option in source_spec.resolved_options.items()
    }


def test_format_1_pin_accepts_unchanged_inputs(cli):
    _write_inputs()
    write_text_file("pinned.toml", PINNED_PROJECT_TOML)
    assert cli.run_score("pinned.toml").value("accuracy") == 1


@pytest.mark.parametrize(
    ("pinned_value", "option_title"),
    [("x,y,z", "points file columns"), ("instance_score", "instance scores")],
)
def test_format_1_pin_rejects_changed_option(cli, pinned_value, option_title):
    _write_inputs()
    write_text_file("pinned.toml", PINNED_PROJECT_TOML.replace(f'"{pinned_value}"', '"other"'))
    assert f"{option_title} is {pinned_value}, but other is pinned" in cli.capture_error(
        "score pinned.toml"
    )


def test_format_1_pin_accepts_unchanged_inputs_in_two_formats(cli):
    label_ids = make_stripe_labels(make_grid_points())
    for directory, field_name in (("truth", "label"), ("net", "pred")):
        write_ply_file(f"{directory}/a.ply", make_grid_points(), **{field_name: label_ids})
        write_las_file(f"{directory}/b.las", make_grid_points(), label_ids)
    cli("explain truth net --pin pinned.toml")
    project_text = Path("pinned.toml").read_text().replace("format = 2", "format = 1")
    assert '"field:ply"' in project_text
    write_text_file("pinned.toml", project_text.replace('"field:', '"field in '))
    assert cli.run_score("pinned.toml").value("accuracy") == 1


@pytest.mark.parametrize(
    ("reason", "expected_basis"),
    [
        ("you stated it", ResolutionBasis.EXPLICIT),
        ("you asked for column 3", ResolutionBasis.OTHER_OPTION),
        ("they lie where this layout has them", ResolutionBasis.LAYOUT),
        ("the truth has no coordinates, and takes this model's", ResolutionBasis.OTHER_SOURCE),
        ("the files of DALES are numbered so", ResolutionBasis.LABEL_SET),
        ("only this gives the 1,200 points of its partner", ResolutionBasis.CONTENT),
        ("assumed", ResolutionBasis.DEFAULT),
        ("an edited sentence", ResolutionBasis.UNKNOWN),
    ],
)
def test_load_results_derives_basis_from_format_1_reason(reason, expected_basis):
    assert _load_truth_units("m", reason) == ResolvedOption("m", expected_basis, reason)


def test_load_results_converts_format_1_units():
    assert _load_truth_units("in doubt", "the files of net are in ft").value == "ambiguous"


def test_load_results_derives_same_bases_as_explain():
    migrated_manifest = segviz.load_results(RELEASE_DIRECTORY / "results.json").manifest
    assert _collect_resolution_bases(migrated_manifest) == _collect_resolution_bases(
        segviz.explain(RELEASE_DIRECTORY / "pinned.toml")
    )


def test_source_spec_cache_key_depends_on_basis_and_not_on_reason():
    source_spec = segviz.explain(RELEASE_DIRECTORY / "pinned.toml").sources["truth"]
    reworded_spec = source_spec.replace(units=source_spec.units.replace(reason="another sentence"))
    explicit_spec = source_spec.replace(
        units=source_spec.units.replace(basis=ResolutionBasis.EXPLICIT)
    )
    assert reworded_spec.cache_key == source_spec.cache_key
    assert explicit_spec.cache_key != source_spec.cache_key
