"""The points that each cell of a built-in metric selects."""

import numpy as np
import pytest
from helpers.synthetic_data import ABC_LABELS, list_metric_point_indices

import segviz

# With tau 1, the points are: correct, an error at distance 0.25 m, correct, an error at distance 4
# m, unpredicted, and unlabeled.
X_COORDINATES = [0, 1, 1.25, 5, 6, 7]
TRUTH_IDS = [1, 1, 2, 2, 3, 0]
PREDICTED_IDS = [1, 2, 2, 1, 0, 1]


@pytest.mark.parametrize(
    ("assessment_name", "metric_name", "metric_cell", "expected_indices"),
    [
        ("accuracy", "accuracy", (), [1, 3, 4]),
        ("accuracy", "class_accuracy", (0,), [1]),
        ("accuracy", "precision", (0,), [3]),
        ("iou", "iou", (1,), [1, 3]),
        ("confusion", "confusion", (2, 3), [4]),
        ("distance", "mmde", (), [1, 3, 4]),
        ("distance", "rho", (0,), [3]),
        ("distance", "rho", (1,), []),
        ("distance", "mu", (1,), [1]),
        ("distance", "unpredicted_share", (), [4]),
        ("distance", "distance_histogram", (-1, 2), [1]),
        ("distance", "distance_histogram", (-1, 10), [3]),
        ("distance", "distance_histogram", (1, 10), []),
    ],
)
def test_metric_cell_selects_expected_points(
    assessment_name, metric_name, metric_cell, expected_indices
):
    scene = segviz.Scene(
        np.outer(X_COORDINATES, [1, 0, 0]), TRUTH_IDS, {"net": PREDICTED_IDS}, ABC_LABELS
    )
    assert (
        list_metric_point_indices(scene, assessment_name, metric_name, "net", metric_cell)
        == expected_indices
    )
