"""Tests of how scene files are grouped into resampling units."""

import shutil

import numpy as np
import pytest
from helpers.synthetic_data import (
    ABC_LABELS,
    add_label_noise,
    make_grid_points,
    make_stripe_labels,
    write_npy_file,
    write_ply_file,
)

import segviz

TRUTH = np.arange(300) % 3 + 1


@pytest.mark.parametrize(
    ("template", "expected_count"),
    [
        ("room_{outer}_{inner}.npy", 12),
        ("labels/room_{outer}_{inner}.npy", 12),
        ("drive{outer}/{inner:06}.npy", 3),
        ("val/drive{outer}/labels/{inner:06}.npy", 3),
        ("drive{outer}/{inner:06}/labels.npy", 3),
        ("drive{outer}/{inner:06}/cloud.npy", 3),
        ("room_{outer}_{inner}/labels.npy", 12),
        ("Area_{outer}/office_{inner}/labels.npy", 12),
        ("Area_{outer}/office_{inner}/cloud.npy", 12),
        ("Area_{outer}/office_{inner}/office_{inner}.npy", 12),
    ],
)
def test_resampling_units_are_subdirectories_with_several_scenes(template, expected_count):
    for outer_index, inner_index in np.ndindex(3, 4):
        relative_path = template.format(outer=outer_index, inner=inner_index)
        write_npy_file(f"truth/{relative_path}", TRUTH)
        write_npy_file(
            f"net/{relative_path}", add_label_noise(TRUTH, 0.2, 4 * outer_index + inner_index)
        )
    results = segviz.score("truth", ["net"], labels=ABC_LABELS)
    assert (results.run.scene_count, results.run.group_count) == (12, expected_count)
    assert bool(results.intervals) == (expected_count >= 8)


def test_resampling_units_separate_pointcept_rooms_of_one_area():
    points = make_grid_points()
    for room_index in range(8):
        write_npy_file(f"data/Area_5/office_{room_index}/coord.npy", points)
        write_npy_file(f"data/Area_5/office_{room_index}/segment.npy", make_stripe_labels(points))
        write_npy_file(
            f"net/Area_5/office_{room_index}.npy",
            add_label_noise(make_stripe_labels(points), 0.2, room_index),
        )
    assert segviz.score("data", ["net"], labels=ABC_LABELS).run.group_count == 8


def test_resampling_units_group_tiles_of_one_cut_file():
    points = np.random.default_rng(0).uniform(0, (100, 100, 2), (6000, 3))
    truth = np.digitize(points[:, 0], (0, 30, 60))
    write_ply_file("truth.ply", points, label=truth.astype(np.int32))
    write_npy_file("net.npy", add_label_noise(truth, 0.2, 0))
    project_file = segviz.cut("truth.ply", ["net.npy"], out="tiles", tile_points=500)
    shutil.copytree("tiles/truth", "corrected")
    for results in (segviz.score(project_file), segviz.score("corrected", ["tiles/net"])):
        assert results.run.scene_count >= 8
        assert results.run.group_count == 1
        assert not results.intervals
