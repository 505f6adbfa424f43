"""The swatch that each layer assigns to each point, and the ranking of error regions."""

import numpy as np
import pandas as pd
import pytest
from helpers.synthetic_data import ABC_LABELS, make_grid_points

import segviz
from segviz.config.scoring_settings import Settings
from segviz.evaluation.scene_evaluation_factory import create_scene_evaluation
from segviz.plugin.registry import load_registry
from segviz.rendering.layer_coloring import compute_layer_coloring
from segviz.rendering.pane_layers import find_layer
from segviz.rendering.view_state import Pane

# The points are: correct in both models, incorrect in old, incorrect in new, incorrect with the
# same class, incorrect with different classes, and unlabeled.
TRUTH = [1, 2, 3, 1, 2, 0]
OLD_PREDICTION = [1, 1, 3, 2, 1, 1]
NEW_PREDICTION = [1, 2, 1, 2, 3, 1]
OTHER_POINTS_SWATCH_NAME = "Other points"

EXPECTED_SWATCH_NAMES = [
    (Pane(layer="class"), ["A", "B", "C", "A", "B"]),
    (Pane("new", "error"), ["Correct", "Correct", "Incorrect", "Incorrect", "Incorrect"]),
    (Pane("old", "error"), ["Correct", "Incorrect", "Correct", "Incorrect", "Incorrect"]),
    (
        Pane("new", "change", "old"),
        ["Both correct", "Fixed", "Broken", "Both incorrect", "Both incorrect"],
    ),
    (Pane(layer="failures"), ["All correct", *["1 of 2 incorrect"] * 2, *["2 of 2 incorrect"] * 2]),
    (
        Pane(layer="agreement"),
        [
            OTHER_POINTS_SWATCH_NAME,
            OTHER_POINTS_SWATCH_NAME,
            OTHER_POINTS_SWATCH_NAME,
            "All agree, ground truth differs",
            OTHER_POINTS_SWATCH_NAME,
        ],
    ),
]


@pytest.mark.parametrize(("pane", "expected_names"), EXPECTED_SWATCH_NAMES)
def test_layer_assigns_expected_swatch_to_each_point(pane, expected_names):
    scene = segviz.Scene(
        make_grid_points()[:6], TRUTH, {"old": OLD_PREDICTION, "new": NEW_PREDICTION}, ABC_LABELS
    )
    registry = load_registry()
    layer = find_layer(registry, scene, pane.layer)
    coloring = compute_layer_coloring(
        layer, pane, create_scene_evaluation(scene, registry, Settings())
    )
    assert [coloring.swatches[code].name for code in coloring.codes] == [
        *expected_names,
        "Unlabeled",
    ]


def test_save_regions_ranks_distant_region_above_larger_adjacent_region():
    points = np.column_stack([np.arange(200) * 0.1, np.zeros((200, 2))])
    truth = np.repeat([2, 1], 100)
    prediction = truth.copy()
    prediction[100:105] = 2  # 0.1 to 0.5 m from a ground truth B, whose tau is 1 m
    prediction[180:184] = 2  # beyond tau
    segviz.save_regions(
        segviz.Scene(points, truth, {"m": prediction}, ABC_LABELS), out="regions.csv"
    )
    region_table = pd.read_csv("regions.csv")
    assert region_table["points"].tolist() == [4, 5]
    assert region_table["severity"].tolist() == pytest.approx([4, 5 * (0.5 + 0.5 * 0.3)])


def test_instance_layer_shares_color_only_between_matched_instances():
    truth_instances = [0, 0, 0, 80, 80, 80, -1]
    predicted_instances = [5, 5, 0, 9, 9, 9, -1]
    instance_ids = {"truth": truth_instances, "net": predicted_instances}
    scene = segviz.Scene(
        make_grid_points()[:7], [1] * 7, {"net": [1] * 7}, ABC_LABELS, instances=instance_ids
    )
    registry = load_registry()
    evaluation = create_scene_evaluation(scene, registry, Settings())
    layer = find_layer(registry, scene, "instance")
    truth_codes, prediction_codes = (
        compute_layer_coloring(layer, Pane(source_name), evaluation).codes
        for source_name in instance_ids
    )
    assert (truth_codes == prediction_codes).tolist() == [True, True, False, True, True, True, True]
    assert len({*truth_codes, *prediction_codes}) == 4
