"""Fields are found without the prefix `scalar_`, which `segviz cloud` and CloudCompare add."""

from pathlib import Path

import numpy as np
import pytest
from helpers.synthetic_data import (
    add_label_noise,
    make_grid_points,
    make_stripe_labels,
    write_npy_file,
    write_ply_file,
)

import segviz

POINTS = make_grid_points()
TRUTH = make_stripe_labels(POINTS).astype("i4")
PREDICTION = add_label_noise(TRUTH, 0.3)


@pytest.fixture
def exported_inputs(cli):
    write_ply_file("t.ply", POINTS, label=TRUTH)
    write_npy_file("pred.npy", PREDICTION)
    cli("cloud t.ply pred.npy --out out.ply")
    return "out.ply:label pred.npy"


def test_scene_fields_accept_name_without_scalar_prefix(exported_inputs):
    fields = segviz.load(*exported_inputs.split()).fields
    assert "scalar_pr_ed_class" in list(fields)
    assert "pred_class" not in list(fields)
    assert "pred_class" in fields
    assert "pred_klass" not in fields
    np.testing.assert_array_equal(fields["pred_class"], PREDICTION)


def test_by_option_accepts_name_without_scalar_prefix(cli, exported_inputs):
    actual_scores, expected_scores = (
        cli.run_score(f"{exported_inputs} --by {field_name}:1,2,4").to_pandas()
        for field_name in ("pred_class", "scalar_pr_ed_class")
    )
    assert actual_scores["subset"].nunique() > 2
    np.testing.assert_array_equal(actual_scores["value"], expected_scores["value"])


def test_scene_fields_omit_name_that_matches_two_scalar_fields():
    write_ply_file("t.ply", POINTS, label=TRUTH, scalar_a_b=TRUTH, scalar_AB=TRUTH)
    assert "ab" not in segviz.load("t.ply").fields


def test_by_option_prefers_builtin_height_to_scalar_height(cli):
    write_ply_file("t.ply", POINTS, label=TRUTH)
    write_npy_file("pred.npy", PREDICTION)
    write_ply_file("u.ply", POINTS, label=TRUTH, scalar_height=POINTS[:, 0])
    actual_scores, expected_scores = (
        cli.run_score(f"{truth_path} pred.npy --by height:-1,1,20").to_pandas()
        for truth_path in ("u.ply", "t.ply")
    )
    np.testing.assert_array_equal(actual_scores["value"], expected_scores["value"])


@pytest.mark.parametrize(
    "arguments",
    ["out.ply:label", "t.ply net=out.ply:pred_class"],
    ids=["ground truth field", "model field"],
)
def test_color_by_option_accepts_name_without_scalar_prefix(cli, exported_inputs, arguments):
    for output_path, field_name in (
        ("actual.png", "pred_distance"),
        ("expected.png", "scalar_pr_ed_distance"),
    ):
        cli(f"render {arguments} --color-by {field_name} --size 300x200 --out {output_path}")
    assert Path("actual.png").read_bytes() == Path("expected.png").read_bytes()
