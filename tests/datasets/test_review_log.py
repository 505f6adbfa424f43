"""Tests of the review log, and of scoring against an edited ground truth."""

from pathlib import Path

import laspy
import numpy as np
import pytest
from blake3 import blake3
from helpers.synthetic_data import ABC_LABELS, assert_same_scores, write_las_file
from helpers.tiled_survey import (
    BAD_MODEL_ERROR_SQUARE,
    SHARED_ERROR_SQUARE,
    record_scene_reads,
    write_survey,
)

import segviz
from segviz.api.project_loader import open_input_project
from segviz.core.labels.mappings import LabelMapping
from segviz.datasets.review_decisions_and_edits import (
    LabelEdit,
    RedoEntry,
    ReviewDecision,
    ReviewStep,
    UndoEntry,
)
from segviz.datasets.review_log import ReviewLog
from segviz.evaluation.open_scene_evaluation import evaluate_open_scene

LOG_PATH = Path("segviz.review.jsonl")


def create_edit_step(scene_name, row_indices, new_class_index, decision=None):
    truth_digest = blake3(Path(f"truth/{scene_name}.laz").read_bytes()).hexdigest()
    edit = LabelEdit.from_row_indices(
        scene_name,
        np.array(row_indices),
        np.zeros(len(row_indices), int),
        new_class_index,
        ABC_LABELS,
        LabelMapping(),
    )
    return ReviewStep(
        "2027-01-02T10:00:00+00:00", "brush", {scene_name: truth_digest}, decision, (edit,)
    )


def append_entries(*entries):
    review_log = ReviewLog.open_or_create(LOG_PATH)
    for entry in entries:
        review_log = review_log.append_entry(entry)


@pytest.fixture
def survey():
    return write_survey()


def relabel_largest_error_region(survey, decision=None):
    row_indices = np.flatnonzero(
        survey.compute_square_mask(SHARED_ERROR_SQUARE)[survey.tile_names == "t20"]
    )
    append_entries(create_edit_step("t20", row_indices, 1, decision))
    return row_indices


@pytest.mark.parametrize("contiguous", [False, True])
def test_review_scores_equal_those_of_original_and_corrected_files(survey, cli, contiguous):
    score_options = {"contiguous": contiguous, "tau": 15}
    unedited_results = segviz.score("segviz.toml", **score_options)
    relabel_largest_error_region(survey)
    # These rows are next to the region that `bad` predicts as C.
    append_entries(create_edit_step("t11", [0, 1, 2, 40], 2), create_edit_step("t11", [1], 3))
    edited_results = segviz.score("segviz.toml", **score_options)
    assert_same_scores(
        segviz.score("segviz.toml", review="none", **score_options), unedited_results
    )
    for result_key, unedited_values in edited_results.unedited.items():
        np.testing.assert_allclose(
            unedited_values, unedited_results.values[result_key], err_msg=str(result_key)
        )
    Path("labels.csv").write_text(Path("labels.csv").read_text() + "0,Unlabelled,\n")
    cli("correct segviz.toml --ignore 0 --out fixed")
    for tile_path in Path("fixed").iterdir():
        tile_path.replace(Path("truth", tile_path.name))
    assert_same_scores(
        segviz.score("segviz.toml", review="none", ignore=[0], **score_options), edited_results
    )


def test_exports_state_that_truth_was_edited(survey, cli):
    decision = ReviewDecision(
        "t20", "A", ((1, 2, 3), (4, 5, 6)), "label", "a field", "<b>paved</b>"
    )
    relabel_largest_error_region(survey, decision)
    stdout = cli("score segviz.toml -o a.json -o a.csv -o a.tex").stdout
    assert "Before and after" in stdout
    assert "edited at 169 points in 1 scene" in stdout
    cli("export a.json -o a.md")
    cli("report segviz.toml -o a.html")
    for suffix in ("csv", "tex", "md", "html"):
        assert "which favors the models" in Path(f"a.{suffix}").read_text(), suffix
    assert "Before and after" in Path("a.md").read_text()
    report_html = Path("a.html").read_text()
    assert "&lt;b&gt;paved" in report_html
    assert "Ground truth edits" in report_html
    assert "A (169)" in report_html


def test_save_corrected_changes_only_edited_ids(survey, cli):
    row_indices = relabel_largest_error_region(survey)
    original_bytes = Path("truth/t20.laz").read_bytes()
    assert "input" in cli.capture_error("correct segviz.toml --out truth")
    assert segviz.save_corrected("segviz.toml", out="fixed") == [Path("fixed/t20.laz")]
    expected_cloud = laspy.read("truth/t20.laz")
    expected_cloud.classification[row_indices] = 2
    assert (
        laspy.read("fixed/t20.laz").points.array.tobytes() == expected_cloud.points.array.tobytes()
    )
    assert Path("truth/t20.laz").read_bytes() == original_bytes


@pytest.mark.parametrize("seed", range(4))
def test_review_undo_and_redo_match_snapshot_stack(survey, seed):
    rng = np.random.default_rng(seed)
    truth_snapshots = [segviz.load("segviz.toml", scene="t00").truth]
    snapshot_index = 0
    for action_index in rng.integers(4, size=25):
        if action_index == 0:
            append_entries(UndoEntry())
            snapshot_index = max(0, snapshot_index - 1)
        elif action_index == 1:
            append_entries(RedoEntry())
            snapshot_index = min(len(truth_snapshots) - 1, snapshot_index + 1)
        else:
            row_indices = np.unique(rng.integers(60, size=20))
            new_class_index = int(rng.integers(4))
            append_entries(create_edit_step("t00", row_indices, new_class_index))
            truth_snapshots[snapshot_index + 1 :] = [truth_snapshots[snapshot_index].copy()]
            snapshot_index += 1
            truth_snapshots[snapshot_index][row_indices] = new_class_index
    assert (segviz.load("segviz.toml", scene="t00").truth == truth_snapshots[snapshot_index]).all()


def test_review_log_loses_only_last_entry_when_truncated(survey):
    append_entries(create_edit_step("t00", [0], 1))
    committed_bytes = LOG_PATH.read_bytes()
    append_entries(create_edit_step("t00", [1], 1))
    complete_bytes = LOG_PATH.read_bytes()
    for truncated_size in range(len(committed_bytes), len(complete_bytes) - 1, 7):
        LOG_PATH.write_bytes(complete_bytes[:truncated_size])
        append_entries(create_edit_step("t00", [2], 1))
        assert ReviewLog.from_file(LOG_PATH).review.merge_edits(
            "t00", ABC_LABELS, LabelMapping()
        ).row_indices.tolist() == [0, 2]


def test_review_log_rejects_modified_truth_file(survey, cli):
    relabel_largest_error_region(survey)
    is_in_tile = survey.tile_names == "t20"
    write_las_file(
        "truth/t20.laz",
        survey.points[is_in_tile][::-1],
        survey.truth[is_in_tile][::-1],
        crs="EPSG:2154",
    )
    assert "t20.laz: has changed since it was reviewed" in cli.capture_error("score segviz.toml")


@pytest.mark.parametrize(
    ("old_bytes", "new_bytes", "expected_message"),
    [
        (b'"do":"step"', b'"do":"jump"', "line 2 is corrupt"),
        (b'"count":1', b'"count":2', "an edit of t00 is corrupt"),
        (b'"to":2', b'"to":9', "the id 9"),
        (b'review":1', b'review":3', "needs a newer segviz"),
    ],
)
def test_review_log_corruption_error_names_the_file(
    survey, cli, old_bytes, new_bytes, expected_message
):
    append_entries(create_edit_step("t00", [0], 1))
    LOG_PATH.write_bytes(LOG_PATH.read_bytes().replace(old_bytes, new_bytes))
    error_message = cli.capture_error("score segviz.toml")
    assert expected_message in error_message
    assert LOG_PATH.name in error_message


def test_review_log_rejects_concurrent_append(survey):
    first_log, second_log = ReviewLog.open_or_create(LOG_PATH), ReviewLog.open_or_create(LOG_PATH)
    first_log.append_entry(create_edit_step("t00", [0], 1))
    with pytest.raises(segviz.SegvizError, match="modified by another process"):
        second_log.append_entry(UndoEntry())


def test_review_edit_invalidates_only_the_edited_tile(survey, cli, monkeypatch):
    cli("regions segviz.toml -o a.csv")
    relabel_largest_error_region(survey)
    read_scene_names = record_scene_reads(monkeypatch)
    cli("regions segviz.toml -o b.csv")
    assert read_scene_names == ["t20"]
    assert Path("a.csv").read_text() == Path("b.csv").read_text()


def test_review_edit_applies_file_id_under_any_label_set(survey, cli):
    row_indices = relabel_largest_error_region(survey)
    Path("zero.csv").write_text("id,name\n0,A\n1,B\n2,C\n")
    mappings = dict.fromkeys(["truth", "good", "bad"], "-1")
    remapped_scene = segviz.load("segviz.toml", scene="t20", labels="zero.csv", maps=mappings)
    assert {
        remapped_scene.labels.get_class_name(class_index)
        for class_index in remapped_scene.truth[row_indices]
    } == {"B"}
    scene_without_class_b = segviz.load("segviz.toml", scene="t20", ignore=[2])
    assert (scene_without_class_b.truth[row_indices] == len(scene_without_class_b.labels)).all()
    assert "ignores or merges" in cli.capture_error("correct segviz.toml --ignore 0,2 --out fixed")


def test_review_log_rejects_edits_of_renamed_tile(survey, cli):
    relabel_largest_error_region(survey)
    for tile_path in Path().glob("*/t20.*"):
        tile_path.rename(tile_path.with_stem("t20_v1"))
    assert "has edits of t20" in cli.capture_error("score segviz.toml")
    cli("score segviz.toml --scenes t00")


def test_open_scene_unedited_ceiling_uses_unedited_truth(survey):
    row_indices = np.flatnonzero(
        survey.compute_square_mask(BAD_MODEL_ERROR_SQUARE)[survey.tile_names == "t01"]
    )
    append_entries(create_edit_step("t01", row_indices, 2))
    score_options = {"scenes": "t01", "derive": "ceiling"}
    open_project = open_input_project("segviz.toml", None, score_options)
    project = open_project.source.project
    open_scene_results = evaluate_open_scene(
        open_project.load_evaluation("t01"), project.model_names, project, open_project.registry
    )
    result_key = "ceiling", "all", "accuracy"
    assert (
        open_scene_results.unedited[result_key]
        == segviz.score("segviz.toml", **score_options).unedited[result_key]
    )


def test_review_log_is_unchanged_after_failed_write():
    resource = pytest.importorskip("resource")
    step = ReviewStep("2027-01-02T10:00:00+00:00", "brush", {"scene": "digest"})
    review_log = ReviewLog.open_or_create(LOG_PATH).append_entry(step)
    remaining_bytes = 80
    file_size_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(
        resource.RLIMIT_FSIZE, (review_log.file_size + remaining_bytes, file_size_limits[1])
    )
    try:
        with pytest.raises(segviz.SegvizError, match="cannot be written"):
            review_log.append_entry(step)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, file_size_limits)
    assert LOG_PATH.read_bytes() == review_log.content
    review_log.append_entry(step)
    assert ReviewLog.from_file(LOG_PATH).entries == (step, step)
