"""`ignore` in a format 1 project excludes the same points as it did in that format."""

import tomllib
from pathlib import Path

import numpy as np
import pytest
from helpers.synthetic_data import write_npy_file, write_text_file

KITTI_HEADER = 'labels = "semantickitti"\ntruth = { path = "t.npy", map = "raw" }'
TABLE_MAPPING_HEADER = 'labels = "labels.csv"\ntruth = { path = "t.npy", map = "20:1,5:2,6:3" }'
TRAIN_MAPPING_HEADER = 'labels = "labels.csv"\ntruth = { path = "t.npy", map = "train" }'


def write_project(project_header, truth_ids, predicted_ids, ignore_id, format_version=1):
    """Write p.toml and its inputs; return the true file ids and the mask of correct points."""
    rng = np.random.default_rng(0)
    class_indices = rng.integers(0, len(truth_ids), 6000)
    is_correct = rng.random(6000) < 0.7 + 0.05 * class_indices
    write_npy_file("t.npy", np.array(truth_ids)[class_indices])
    write_npy_file(
        "m.npy",
        np.array(predicted_ids)[np.where(is_correct, class_indices, (class_indices + 1) % 3)],
    )
    write_text_file("labels.csv", "id,name\n1,A\n2,B\n3,C\n")
    write_text_file(
        "p.toml",
        f'format = {format_version}\nmodels = ["m.npy"]\nignore = '
        f"[{ignore_id}]\n{project_header}\n",
    )
    return np.array(truth_ids)[class_indices], is_correct


@pytest.mark.parametrize(
    ("project_header", "truth_ids", "predicted_ids", "ignore_id", "format_version", "excluded_id"),
    [
        (KITTI_HEADER, [10, 40, 44], [10, 40, 44], 1, 1, 10),
        (KITTI_HEADER, [10, 40, 44], [10, 40, 44], 10, 1, 44),
        (KITTI_HEADER, [10, 40, 44], [10, 40, 44], 10, 2, 10),
        (TABLE_MAPPING_HEADER, [20, 5, 6], [1, 2, 3], 1, 1, 20),
        (TABLE_MAPPING_HEADER, [20, 5, 6, 1], [1, 2, 3, 1], 1, 1, 1),
        (TRAIN_MAPPING_HEADER, [0, 1, 2], [1, 2, 3], 2, 1, 1),
    ],
    ids=["car", "parking", "format-2", "absent-id", "unmapped-id-in-file", "train-ids"],
)
def test_project_ignore_excludes_the_expected_points(
    cli, project_header, truth_ids, predicted_ids, ignore_id, format_version, excluded_id
):
    point_truth_ids, is_correct = write_project(
        project_header, truth_ids, predicted_ids, ignore_id, format_version
    )
    expected_accuracy = is_correct[point_truth_ids != excluded_id].mean()
    assert cli.run_score("p.toml").value("accuracy") == pytest.approx(expected_accuracy)


def test_project_saved_again_has_format_2_and_the_same_score(cli):
    write_project(KITTI_HEADER, [10, 40, 44], [10, 40, 44], 10)
    cli("explain p.toml --pin new.toml")
    assert tomllib.loads(Path("new.toml").read_text())["format"] == 2
    assert cli.run_score("new.toml").value("accuracy") == cli.run_score("p.toml").value("accuracy")
