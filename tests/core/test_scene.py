"""Tests for building, validating, slicing and concatenating a Scene."""

import numpy as np
import pytest
from helpers.synthetic_data import ABC_LABELS, make_grid_points

import segviz
from segviz import Scene, SegvizError
from segviz.core.scene import concatenate_scenes
from segviz.utils.arrays import apply_lookup_table, count_values


class FakeTensor:
    """An object that, like a PyTorch tensor, converts to an array through `__array__`."""

    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return np.array(self.values, dtype)


def test_scene_accepts_array_like_inputs():
    scene = Scene(
        FakeTensor([[0, 0, 0], [1, 0, 0]]), [1, 2], {"m": FakeTensor([[1.0], [1.0]])}, ABC_LABELS
    )
    assert segviz.score(scene).value("accuracy") == 0.5


def test_scene_leaves_input_arrays_writable_and_unchanged():
    points = make_grid_points()
    label_ids = np.ones(400, np.uint8)
    segviz.score(Scene(points, label_ids, {"m": label_ids + 1}, ABC_LABELS))
    assert points.flags.writeable
    assert (points == make_grid_points()).all()
    assert (label_ids == 1).all()


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ((None, [1, 2], {"m": [1]}), r"predictions\['m'\] has length 1, expected 2"),
        (([[0, 0, 0]], [1, 2], {}), "2 labels for 1 points"),
        (([0, 0], [1, 2], {}), r"shape \(N, 3\)"),
        ((None, [1], {"truth": [1]}), "cannot be named"),
        ((None, [1], [1]), "by model name"),
        ((None, ["a"], {}), "must be numbers"),
        ((None, np.arange(5000), {}), "limit of 4,096"),
    ],
)
def test_scene_rejects_invalid_arrays(arguments, expected_message):
    with pytest.raises(SegvizError, match=expected_message):
        Scene(*arguments)


def test_scene_scores_faces_as_centroids_weighted_by_area():
    vertices = [[0, 0, 0], [3, 0, 0], [0, 2, 0], [0, 0, 2], [9, 9, 9]]
    scene = Scene(vertices, [1, 2], {"m": [1, 1]}, ABC_LABELS, faces=[[0, 1, 2], [0, 2, 3]])
    results = segviz.score(scene, tau=9)
    assert results.value("accuracy") == pytest.approx(3 / 5)
    assert results.value("mu", cls="A") == pytest.approx(np.hypot(1, 2 / 3))


@pytest.mark.parametrize("value_count", [100, 1_100_001])
def test_lookup_table_and_count_values_match_numpy_for_uint8(value_count):
    rng = np.random.default_rng(0)
    values = rng.integers(0, 9, value_count, np.uint8)
    lookup_table = rng.integers(0, 255, 9, np.uint8)
    assert (apply_lookup_table(lookup_table, values) == lookup_table[values]).all()
    assert (count_values(values, 12) == np.bincount(values, minlength=12)).all()


def create_line_scene(truth, **scene_options):
    points = np.column_stack([truth, np.zeros((len(truth), 2))])
    return Scene(points, truth, {"m": truth[::-1]}, ABC_LABELS, **scene_options)


def test_concatenate_scenes_restores_a_scene_that_was_split():
    scene_options = {"fields": {"f": [0.1, 0.2, 0.3]}, "instances": {"truth": [7, 8, 9]}}
    scene = create_line_scene([1, 2, 3], **scene_options)
    restored_scene = concatenate_scenes(
        [scene.select_points(slice(1)), scene.select_points(np.array([1, 2]))], "all"
    )
    for attribute_name in ("points", "truth", "predictions", "fields", "instances"):
        np.testing.assert_equal(
            getattr(restored_scene, attribute_name), getattr(scene, attribute_name)
        )


def test_concatenate_scenes_scores_every_point_of_a_scene_without_a_mask():
    masked_scene = create_line_scene([1, 2]).replace(scored=np.array([False, True]))
    scene = concatenate_scenes([create_line_scene([3, 1]), masked_scene], "all")
    assert scene.scored.tolist() == [True, True, False, True]


def test_concatenate_scenes_rejects_a_field_that_only_one_scene_has():
    scenes = [create_line_scene([1, 2]), create_line_scene([1, 2], fields={"f": [0, 1]})]
    with pytest.raises(SegvizError, match="all: only some of its parts have f"):
        concatenate_scenes(scenes, "all")


def test_select_points_accepts_boolean_mask():
    scene = create_line_scene([1, 2, 3]).select_points(np.array([True, False, True]))
    assert scene.points[:, 0].tolist() == [1, 3]
