"""Tests that `--resume` entries are verified, and keyed by the content of all of their inputs.

All data are synthetic.
"""

import errno
import os
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from helpers.synthetic_data import (
    ABC_LABELS,
    add_label_noise,
    assert_same_scores,
    make_grid_points,
    make_stripe_labels,
    write_npy_file,
    write_ply_file,
    write_striped_dataset,
)

import segviz
from segviz.cache import compute_code_key, store
from segviz.evaluation import result_cache, tasks


@pytest.fixture
def evaluated_scenes(monkeypatch):
    """The names of the scenes whose statistics are computed instead of loaded."""
    scene_names = []
    compute_statistics = tasks.compute_scene_statistics

    def record_scene(evaluation, plan):
        scene_names.append(evaluation.scene.name)
        return compute_statistics(evaluation, plan)

    monkeypatch.setattr(tasks, "compute_scene_statistics", record_scene)
    return scene_names


def score_with_resume(**score_options):
    return segviz.score(
        "truth", "good", labels="labels.csv", resume="state", jobs=1, **score_options
    )


def test_resume_recomputes_entry_whose_counts_do_not_match_its_checksum():
    write_npy_file("truth.npy", np.repeat([1, 2], [777, 223]))
    write_npy_file("net.npy", np.repeat([1, 2], [900, 100]))
    segviz.score("truth.npy", "net.npy", labels=ABC_LABELS, resume="state")
    (entry_path,) = Path("state").iterdir()
    original_bytes = entry_path.read_bytes()
    corrupted_bytes = original_bytes.replace(np.float64(777).tobytes(), np.float64(111).tobytes())
    assert corrupted_bytes != original_bytes  # it still decodes, so only the checksum can reject it
    entry_path.write_bytes(corrupted_bytes)
    results = segviz.score("truth.npy", "net.npy", labels=ABC_LABELS, resume="state")
    assert results.value("accuracy") == 0.877


def test_resume_recomputes_only_entry_with_corrupted_checksum(evaluated_scenes):
    write_striped_dataset()
    score_with_resume()
    entry_path = min(Path("state").iterdir())
    entry_bytes = entry_path.read_bytes()
    entry_path.write_bytes(entry_bytes[:-1] + bytes([entry_bytes[-1] ^ 1]))
    evaluated_scenes.clear()
    score_with_resume()
    assert len(evaluated_scenes) == 1


def test_resume_is_not_limited_by_cache_settings(evaluated_scenes, monkeypatch):
    monkeypatch.setenv("SEGVIZ_CACHE", "off")
    monkeypatch.setenv("SEGVIZ_CACHE_GB", "0")
    write_striped_dataset()
    score_with_resume()
    evaluated_scenes.clear()
    score_with_resume()
    assert evaluated_scenes == []


def test_resume_replaces_entries_after_options_change():
    write_striped_dataset()
    score_with_resume()
    score_with_resume(tau=3)
    assert len(list(Path("state").iterdir())) == 3


def test_resume_stores_statistics_that_were_loaded_from_shared_cache(evaluated_scenes, monkeypatch):
    monkeypatch.setattr("segviz.evaluation.executors.workload_estimation._LARGE_SCENE_BYTES", 0)
    write_striped_dataset()
    segviz.score("truth", "good", labels="labels.csv", jobs=1)
    evaluated_scenes.clear()
    score_with_resume()
    monkeypatch.setenv("SEGVIZ_CACHE", "off")
    score_with_resume()
    assert evaluated_scenes == []


def test_resume_reports_entry_that_cannot_be_written(monkeypatch):
    def raise_disk_full_error(*ignored_arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(store, "write_entry", raise_disk_full_error)
    write_striped_dataset()
    with pytest.raises(segviz.SegvizError, match=r"state.*cannot be written: No space left"):
        score_with_resume()


def test_resume_recomputes_entries_that_are_removed_during_run(evaluated_scenes, monkeypatch):
    def remove_entries(activity, completed_count, scene_count):
        for entry_path in Path("state").iterdir():
            entry_path.unlink()

    write_striped_dataset()
    expected_results = score_with_resume()
    evaluated_scenes.clear()
    monkeypatch.setattr(result_cache, "_MAX_PRELOADED_SCENES", 0)
    monkeypatch.setattr("segviz.evaluation.evaluator.report_progress", remove_entries)
    assert_same_scores(score_with_resume(), expected_results, rtol=0)
    assert evaluated_scenes == ["s1", "s2"]


def assert_resume_detects_change(modify_inputs, *input_paths, **score_options):
    """Assert that a resumed run equals a fresh one after `modify_inputs` changes the scores."""
    initial_results = segviz.score(*input_paths, resume="state", **score_options)
    modify_inputs()
    expected_results = segviz.score(*input_paths, **score_options)
    assert expected_results.value("accuracy") != initial_results.value("accuracy")
    assert_same_scores(
        segviz.score(*input_paths, resume="state", **score_options), expected_results
    )


def test_resume_rescores_room_after_object_file_is_added():
    annotations_directory = Path("Area_5/office_1/Annotations")
    annotations_directory.mkdir(parents=True)
    point_tables = [
        np.c_[make_grid_points() + 12 * object_index, np.zeros((400, 3))]
        for object_index in range(3)
    ]
    for class_name, point_table in zip(("ceiling", "floor", "wall"), point_tables, strict=True):
        np.savetxt(annotations_directory / f"{class_name}_1.txt", point_table, "%.3f")
    prediction = add_label_noise(np.repeat([0, 1, 2], 400), 0.1, candidate_ids=(0, 1, 2))
    write_ply_file("net/office_1.ply", np.vstack(point_tables)[:, :3], pred=prediction)

    def add_object():
        np.savetxt(annotations_directory / "board_1.txt", point_tables[2][:100] + 0.001, "%.3f")

    assert_resume_detects_change(add_object, "Area_5", "net", labels="s3dis")


def test_resume_rescores_after_a_link_is_retargeted_to_a_file_of_equal_size_and_time():
    truth = make_stripe_labels(make_grid_points())
    write_npy_file("truth.npy", truth)
    for epoch in (1, 2):
        write_npy_file(f"epoch{epoch}.npy", add_label_noise(truth, 0.4 / epoch))
        os.utime(f"epoch{epoch}.npy", (2**32, 2**32))  # later than either change time
    Path("best.npy").symlink_to("epoch1.npy")

    def retarget_link():
        Path("best.npy").unlink()
        Path("best.npy").symlink_to("epoch2.npy")

    assert_resume_detects_change(retarget_link, "truth.npy", "best.npy", labels=ABC_LABELS)


def test_resume_reuses_statistics_if_only_mtime_changes(cli, monkeypatch):
    cli_arguments = f"{write_striped_dataset()} --resume state"
    expected_results = cli.run_score(cli_arguments)
    for prediction_path in Path("good").iterdir():
        prediction_path.touch()
    monkeypatch.delattr("segviz.evaluation.tasks.compute_scene_statistics")
    assert_same_scores(cli.run_score(cli_arguments), expected_results)


def test_resume_rescores_after_the_code_changes(cli, monkeypatch):
    cli_arguments = f"{write_striped_dataset()} --resume state"
    cli.run_score(cli_arguments)
    monkeypatch.setattr(
        "segviz.evaluation.result_cache.compute_code_key", lambda: "another release"
    )
    monkeypatch.delattr("segviz.evaluation.tasks.compute_scene_statistics")
    with pytest.raises(NameError, match="compute_scene_statistics"):
        cli.run_score(cli_arguments)


def test_code_key_changes_with_the_release_of_a_decoding_library(monkeypatch):
    Path("lazrs-99.dist-info").mkdir()
    Path("lazrs-99.dist-info/METADATA").write_text("Name: lazrs\nVersion: 99\n")
    previous_code_key = compute_code_key.__wrapped__()
    monkeypatch.syspath_prepend(Path.cwd())
    assert metadata.version("lazrs") == "99"
    assert compute_code_key.__wrapped__() != previous_code_key
