"""Files that a release saved load without data loss, and give that release's scores."""

import json
import shutil
import tomllib
from pathlib import Path

import laspy
import numpy as np
import pytest

import segviz

RELEASE_DIRECTORY = Path(__file__).with_name("a4a78fc")
RESULTS_OPTIONS = "--metrics default,error-kinds --subset hard --subset boundary --by z:2"


@pytest.fixture(autouse=True)
def _copy_release_files(tmp_path):
    shutil.copytree(RELEASE_DIRECTORY, tmp_path, dirs_exist_ok=True)


def read_scores(results_path):
    score_rows = json.loads(Path(results_path).read_text())["scores"]
    key_names = "model", "subset", "metric", "class", "scene"
    return {
        tuple(score_row.get(key_name) for key_name in key_names): score_row["value"]
        for score_row in score_rows
    }


def assert_scores_preserved(actual_path, expected_path):
    """Assert that `actual_path` has every score of `expected_path`. It may have more."""
    expected_scores = read_scores(expected_path)
    actual_scores = read_scores(actual_path)
    assert expected_scores
    assert expected_scores.keys() - actual_scores.keys() == set()
    assert {score_key: actual_scores[score_key] for score_key in expected_scores} == pytest.approx(
        expected_scores
    )


def flatten_nested_values(node, key_path=()):
    """Return the scalars of nested dicts and lists, keyed by their paths."""
    if not isinstance(node, dict | list):
        return {key_path: node}
    children = node.items() if isinstance(node, dict) else enumerate(node)
    return {
        leaf_path: leaf_value
        for key, child in children
        for leaf_path, leaf_value in flatten_nested_values(child, (*key_path, key)).items()
    }


@pytest.mark.parametrize(
    ("arguments", "expected_path"),
    [
        ("window.toml --per-scene", "window-results.json"),
        (f"pinned.toml {RESULTS_OPTIONS}", "results.json"),
        ("cut/segviz.toml --per-scene", "cut-results.json"),
    ],
    ids=["window", "pinned", "cut"],
)
def test_project_gives_released_scores(cli, arguments, expected_path):
    cli(f"score {arguments} --out actual.json")
    assert_scores_preserved("actual.json", expected_path)


@pytest.mark.parametrize("results_stem", ["results", "window-results", "cut-results"])
def test_results_file_keeps_every_value_when_saved_again(cli, results_stem):
    cli(f"export {results_stem}.json --out actual.json")
    expected_json, actual_json = (
        json.loads(Path(f"{file_stem}.json").read_text()) for file_stem in (results_stem, "actual")
    )
    del (
        expected_json["format"],
        expected_json["segviz"],
    )  # these describe the program that wrote the file
    del (
        expected_json["verdict"],
        expected_json["inversions"],
    )  # display text that is derived from the scores
    assert (
        flatten_nested_values(expected_json).items() <= flatten_nested_values(actual_json).items()
    )


@pytest.mark.parametrize("suffix", ["csv", "md", "tex", "xlsx", "html", "pdf"])
def test_results_file_exports_to_every_format(cli, suffix):
    cli(f"export results.json --out actual.{suffix}")
    assert Path(f"actual.{suffix}").stat().st_size > 1000


def test_pinned_project_rejects_a_changed_set_of_files(cli):
    for path in list(Path().glob("*/southwest.*")):
        path.unlink()
    assert "pinned" in cli.capture_error("score pinned.toml")


def test_review_log_restores_decisions_and_notes(cli):
    cli("regions window.toml --most 100 --out regions.csv")
    assert "a synthetic note" in Path("regions.csv").read_text()


def test_correct_applies_released_review_log_edits(cli):
    first_step = json.loads(Path("window.review.jsonl").read_text().splitlines()[1])
    (label_edit,) = first_step["changes"]
    cli("correct window.toml --out corrected")
    original_ids, corrected_ids = (
        np.asarray(laspy.read(f"{directory}/{label_edit['scene']}.laz").classification)
        for directory in ("truth", "corrected")
    )
    assert (
        corrected_ids[corrected_ids != original_ids].tolist()
        == [label_edit["to"]] * label_edit["count"]
    )


def test_window_project_keeps_every_value_when_saved_again(qapp):
    from gui.driver import WindowDriver

    expected_toml = tomllib.loads(Path("window.toml").read_text())
    del expected_toml["format"]
    expected_toml["tables"]["tab"] = "error-regions"  # format 1 stored the title
    ui = WindowDriver(segviz.view("window.toml", block=False))
    Path("window.toml").write_text("")
    ui.press_keys("Ctrl+S")
    assert not ui.error_message
    assert ui.window.close()
    actual_toml = tomllib.loads(Path("window.toml").read_text())
    assert (
        flatten_nested_values(expected_toml).items() <= flatten_nested_values(actual_toml).items()
    )


@pytest.mark.parametrize(
    ("directory_name", "score_arguments"),
    [
        ("format-1", "--scenes northwest,southeast --subset hard --subset Region --per-scene"),
        ("release-a4a78fc", "--metrics default,error-kinds --by z:90,100"),
    ],
)
def test_public_sample_project_gives_released_scores(
    cli, public_data_directory, directory_name, score_arguments
):
    project_directory = public_data_directory / directory_name
    cli(f"score {project_directory}/segviz.toml {score_arguments} --out actual.json")
    cli(f"export {project_directory}/results.json --out saved.json")
    assert_scores_preserved("saved.json", project_directory / "results.json")
    assert_scores_preserved("actual.json", project_directory / "results.json")
