"""Tests the masks of selections that are drawn on the map or on the screen."""

import numpy as np
import pytest
from helpers.synthetic_data import list_metric_point_indices, make_striped_scene

from segviz.config.scoring_settings import Selection

TRIANGLE_VERTICES = ((0.9, 0.9), (6.2, 0.9), (0.9, 6.2))


def _compute_selection_mask_and_coordinates(selection):
    input_scene = make_striped_scene()
    selected_indices = np.concatenate(
        [
            list_metric_point_indices(
                input_scene, "", "", "", (class_index,), "selection", regions=(selection,)
            )
            for class_index in range(3)
        ]
    )
    return np.isin(np.arange(len(input_scene)), selected_indices), input_scene.points.T


def test_map_selection_contains_enclosed_points_at_any_height():
    is_selected, (x, y, _) = _compute_selection_mask_and_coordinates(
        Selection("selection", TRIANGLE_VERTICES)
    )
    assert np.array_equal(is_selected, (x > 0.9) & (y > 0.9) & (x + y < 7.1))


@pytest.mark.parametrize("depth", [2.0, -2.0])
def test_screen_selection_excludes_points_behind_camera(depth):
    projection_matrix = (0, depth, 0, 0), (depth / 2, 0, 0, 0), (0, 0, 0, depth)
    is_selected, (x, y, _) = _compute_selection_mask_and_coordinates(
        Selection("selection", TRIANGLE_VERTICES, projection_matrix)
    )
    assert np.array_equal(is_selected, (y > 0.9) & (x / 2 > 0.9) & (x / 2 + y < 7.1) & (depth > 0))
