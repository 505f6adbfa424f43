"""`segviz correct` never loses data in its output directory. All data are synthetic."""

import base64
import json
import shutil
import stat
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers.synthetic_data import (
    add_label_noise,
    make_grid_points,
    make_stripe_labels,
    write_npy_file,
    write_text_file,
)

import segviz
from segviz.cache import compute_content_key

CORRECT_COMMAND = "correct segviz.toml --out corrected"
TRUTH = make_stripe_labels(make_grid_points())
UNDO_ENTRY = {"do": "undo"}


@pytest.fixture(autouse=True)
def _project_files(_temporary_working_directory):
    for scene_name in ("east", "west"):
        write_npy_file(f"truth/{scene_name}.npy", TRUTH)
        write_npy_file(f"net/{scene_name}.npy", add_label_noise(TRUTH, 0.1))
    write_text_file("labels.csv", "id,name\n1,A\n2,B\n3,C\n")
    write_text_file("segviz.toml", 'truth = "truth"\nmodels = ["net"]\nlabels = "labels.csv"\n')


def create_edit_step(scene_name, row_count=5, truth_path=None):
    """Return a log entry that changes the first `row_count` labels from A to B."""
    row_deltas = np.diff(np.arange(row_count), prepend=0).astype("<u4").tobytes()
    label_edit = {
        "scene": scene_name,
        "to": 2,
        "name": "B",
        "count": row_count,
        "were": {"A": row_count},
    }
    return {
        "do": "step",
        "time": "2020-01-01T00:00:00Z",
        "tool": "brush",
        "truths": {scene_name: compute_content_key(truth_path or f"truth/{scene_name}.npy")},
        "changes": [label_edit | {"gaps": base64.b64encode(zlib.compress(row_deltas)).decode()}],
    }


def write_review_log(*log_entries):
    json_lines = map(json.dumps, [{"segviz_review": 1}, *log_entries])
    write_text_file("segviz.review.jsonl", "\n".join(json_lines) + "\n")


def count_edits_by_scene():
    """Return the number of changed labels in each corrected copy, by scene."""
    copy_paths = Path("corrected").glob("*.npy")
    return {
        copy_path.stem: np.count_nonzero(np.load(copy_path) != TRUTH) for copy_path in copy_paths
    }


def test_correct_removes_the_copies_whose_edits_were_undone(cli):
    edit_steps = create_edit_step("east"), create_edit_step("west")
    write_review_log(*edit_steps)
    cli(CORRECT_COMMAND)
    write_review_log(*edit_steps, UNDO_ENTRY)
    assert "west.npy, whose edits were undone" in cli(CORRECT_COMMAND).stderr
    assert count_edits_by_scene() == {"east": 5}
    write_review_log(*edit_steps, UNDO_ENTRY, UNDO_ENTRY)
    cli(CORRECT_COMMAND)
    assert count_edits_by_scene() == {}
    assert "no review has edited" in cli.capture_error(CORRECT_COMMAND)


def test_correct_restores_an_unedited_copy_that_it_replaced(cli):
    shutil.copytree("truth", "corrected")
    write_review_log(create_edit_step("east"))
    cli(CORRECT_COMMAND)
    assert count_edits_by_scene() == {"east": 5, "west": 0}
    write_review_log(create_edit_step("east"), UNDO_ENTRY)
    cli(CORRECT_COMMAND)
    assert count_edits_by_scene() == {"east": 0, "west": 0}


def test_correct_keeps_the_copies_of_unselected_scenes_and_of_another_review(cli):
    write_review_log(create_edit_step("east"), create_edit_step("west"))
    cli(CORRECT_COMMAND)
    assert "warning" not in cli(f"{CORRECT_COMMAND} --scenes east").stderr
    write_review_log(create_edit_step("east", 7))
    expected_warning = "still contains west.npy, with the edits of another review"
    assert expected_warning in cli(CORRECT_COMMAND).stderr
    assert count_edits_by_scene() == {"east": 7, "west": 5}


@pytest.mark.parametrize("cause", ["changed", "unrecorded"])
@pytest.mark.parametrize("is_undone", [False, True])
def test_correct_refuses_to_replace_modified_or_unrecorded_copy(cli, cause, is_undone):
    write_review_log(create_edit_step("east"), create_edit_step("west"))
    cli(CORRECT_COMMAND)
    if cause == "changed":
        write_npy_file("corrected/west.npy", np.full_like(TRUTH, 3))
    else:
        Path("corrected/.corrected.json").unlink()
    expected_edit_counts = count_edits_by_scene()
    write_review_log(
        create_edit_step("east"),
        create_edit_step("west"),
        UNDO_ENTRY if is_undone else create_edit_step("west", 9),
    )
    assert "corrected: contains west.npy, modified after" in cli.capture_error(CORRECT_COMMAND)
    assert count_edits_by_scene() == expected_edit_counts
    Path("corrected/west.npy").rename("moved.npy")
    cli(CORRECT_COMMAND)
    assert count_edits_by_scene() == ({"east": 5} if is_undone else {"east": 5, "west": 9})


def test_correct_preserves_file_mode_of_original_or_replaced_copy(cli):
    Path("truth/east.npy").chmod(0o640)
    write_review_log(create_edit_step("east"))
    copy_path = Path("corrected/east.npy")
    cli(CORRECT_COMMAND)
    assert stat.S_IMODE(copy_path.stat().st_mode) == 0o640
    copy_path.chmod(0o600)
    cli(CORRECT_COMMAND)
    assert stat.S_IMODE(copy_path.stat().st_mode) == 0o600


def test_correct_copies_an_hdf5_batch_once(cli, monkeypatch):
    label_ids = np.tile(TRUTH, (6, 1))
    with h5py.File("truth.h5", "w") as hdf5_file:
        hdf5_file["data"], hdf5_file["label"] = np.tile(make_grid_points(), (6, 1, 1)), label_ids
    scene_names = [scene_files.name for scene_files in segviz.explain("truth.h5").scenes]
    write_review_log(
        *(create_edit_step(scene_name, truth_path="truth.h5") for scene_name in scene_names[1:])
    )
    copied_paths = []
    original_copyfile = shutil.copyfile
    monkeypatch.setattr(
        shutil, "copyfile", lambda *paths: copied_paths.append(original_copyfile(*paths))
    )
    cli("correct truth.h5 --labels labels.csv --review segviz.review.jsonl --out corrected")
    label_ids[1:, :5] = 2
    with h5py.File("corrected/truth.h5") as hdf5_file:
        np.testing.assert_array_equal(hdf5_file["label"], label_ids)
    assert len(copied_paths) == 1
