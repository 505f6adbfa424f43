"""File suffixes are matched case-insensitively."""

from pathlib import Path

import numpy as np
import pytest
from helpers.synthetic_data import (
    ensure_parent_directory,
    make_grid_points,
    make_stripe_labels,
    write_npy_file,
    write_ply_file,
    write_striped_dataset,
    write_text_file,
)

import segviz


@pytest.mark.parametrize("file_name", ["v.txt", "V.TXT"])
def test_scenes_option_reads_a_list(cli, file_name):
    input_arguments = write_striped_dataset()
    expected_scene_names = sorted(path.stem for path in Path("truth").iterdir())[1:]
    write_text_file(file_name, "\n".join(expected_scene_names))
    assert (
        list(cli.run_score(f"{input_arguments} --scenes {file_name}").scenes)
        == expected_scene_names
    )


def test_transform_option_reads_an_upper_case_npy(cli):
    points = make_grid_points()
    write_ply_file("truth.ply", points, label=make_stripe_labels(points))
    write_ply_file("net.ply", points[::2] - (50, 0, 0), pred=make_stripe_labels(points)[::2])
    transform_matrix = np.eye(4)
    transform_matrix[0, 3] = 50
    write_npy_file("move.npy", transform_matrix)
    Path("move.npy").rename("MOVE.NPY")
    assert cli.run_score("truth.ply net.ply --transform MOVE.NPY").value("accuracy") == 1


def test_s3dis_room_includes_an_upper_case_object():
    rng = np.random.default_rng(0)
    for file_name in ("floor_1.txt", "CHAIR_1.TXT"):
        point_table = np.column_stack([rng.uniform(0, 3, (50, 3)), rng.integers(0, 255, (50, 3))])
        np.savetxt(
            ensure_parent_directory(f"Area_5/office_1/Annotations/{file_name}"),
            point_table,
            "%.3f " * 3 + "%d " * 3,
        )
    scene = segviz.load("Area_5", labels="s3dis")
    assert sorted({scene.labels.names[class_index] for class_index in scene.truth}) == [
        "chair",
        "floor",
    ]
