"""Tests that the tiles of `segviz cut` yield either the original file's score or no score.

All data are synthetic.
"""

from pathlib import Path

import numpy as np
import pytest
from helpers.synthetic_data import write_npy_file, write_ply_file, write_text_file

import segviz

POINT_COUNT = 5000
SLICING_SPECS = (
    "z:0,0.5,100",
    "range:0,20,inf",
    "above-ground:-inf,0,0.3,inf",
    "density:0,3,5,inf",
    "edge:0,0.7,2,inf",
    "intensity:0,100,300",
    "confidence:0,0.8,1",
    "entropy:0,0.5,inf",
    "distance:0,0.5,1.5,inf",
    "hard:0,1,2",
    "size:0,300,inf",
)
INPUT_ARGUMENTS = "truth.ply first.npy second.npy --labels labels.csv --ignore 0"


def write_tiled_scene(cli, cliff_height=0.0, has_instances=False):
    """Write a file and its tiles. Class regions span several tiles; a cliff is at x = 20."""
    rng = np.random.default_rng(0)
    points = rng.uniform(0, (40, 40, 1), (POINT_COUNT, 3))
    points[:, 2] += cliff_height * (points[:, 0] > 20)
    region_ids = (points[:, 0] // 13 + 4 * (points[:, 1] // 17)).astype("i4")
    truth = np.where(rng.random(POINT_COUNT) < 0.03, 0, 1 + region_ids % 3).astype("u1")
    instance_fields = {"instance": region_ids + 1} if has_instances else {}
    intensity = rng.integers(0, 300, POINT_COUNT).astype("u2")
    write_ply_file("truth.ply", points, label=truth, intensity=intensity, **instance_fields)
    for model_name in ("first", "second"):
        logits = 3 * np.eye(3)[region_ids % 3] + rng.normal(0, 1.2, (POINT_COUNT, 3))
        write_npy_file(
            f"{model_name}.npy", np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
        )
    write_text_file("labels.csv", "id,name,tau\n1,Ground,2\n2,Tree,2\n3,Building,2\n")
    cli(f"cut {INPUT_ARGUMENTS} --out tiles --tile-points 600")


@pytest.mark.parametrize("cliff_height", [0, 70])
def test_tiling_preserves_every_semantic_score(cli, cliff_height):
    write_tiled_scene(cli, cliff_height)
    option_arguments = (
        "--metrics all --subset hard,boundary,boundary-errors,distant,confident-errors"
    )
    option_arguments += (
        ",suspected --derive vote,ceiling --bootstrap 0 --set above-ground.classes=Ground"
    )
    option_arguments += "".join(f" --by {slicing_spec}" for slicing_spec in SLICING_SPECS)
    full_scene_results = cli.run_score(f"{INPUT_ARGUMENTS} {option_arguments}")
    tiled_results = cli.run_score(f"tiles/segviz.toml {option_arguments}")

    assert tiled_results.values.keys() == full_scene_results.values.keys()
    mismatched_scores = {
        (result_key.subset, full_scene_results.metrics[result_key.metric].assessment)
        for result_key, tiled_values in tiled_results.values.items()
        if result_key.metric != "lost_objects"  # its rows name their tiles
        and not np.allclose(
            tiled_values, full_scene_results.values[result_key], 1e-6, 1e-12, equal_nan=True
        )
    }
    assert not sorted(mismatched_scores)


@pytest.mark.parametrize(
    "metric_arguments",
    [
        "--metrics panoptic --cluster-instances 1",
        "--metrics instances --cluster-instances 1",
    ],
)
def test_score_rejects_instance_scores_on_tiles_with_working_suggestions(cli, metric_arguments):
    write_tiled_scene(cli, has_instances=True)
    cli_result = cli(f"score tiles/segviz.toml {metric_arguments}", status=1)
    assert "an object can span several tiles" in cli_result.stderr

    cli.run_score(f"{INPUT_ARGUMENTS} {metric_arguments}")
    project_path = Path("tiles/segviz.toml")
    project_path.write_text(
        project_path.read_text().replace("contiguous = true", "contiguous = false")
    )
    cli.run_score(f"tiles/segviz.toml {metric_arguments}")


def test_score_skips_default_instance_scores_on_tiles_with_warning(cli):
    write_tiled_scene(cli, has_instances=True)
    assert "instance_miou" in cli.run_score(f"{INPUT_ARGUMENTS} --cluster-instances 1").metrics
    with pytest.warns(UserWarning, match="not computed: instances.*span several tiles"):
        results = segviz.score("tiles/segviz.toml", cluster_instances=1)
    assert "instance_miou" not in results.metrics
    assert not results.failures
    assert not any(
        "not computed" in warning for warning in cli.run_score("tiles/segviz.toml").warnings
    )
