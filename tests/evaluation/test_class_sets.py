"""Tests that means over different classes are marked, and ranked over the ground-truth classes."""

from pathlib import Path

import numpy as np
import pytest
from helpers.synthetic_data import ABC_LABELS, add_label_noise, make_grid_points, write_npy_file
from sklearn.metrics import jaccard_score

import segviz
from segviz.reporting.summary_text import format_summary

POINTS = make_grid_points()
TRUTH = 1 + (POINTS[:, 0] > np.median(POINTS[:, 0]))


def make_predictions(seed=0):
    """Return predictions in which `stray` is better, but predicts absent class C for seed 0."""
    rng = np.random.default_rng(seed)
    predictions = {
        model_name: np.where(rng.random(len(TRUTH)) < error_rate, 3 - TRUTH, TRUTH)
        for model_name, error_rate in (("stray", 0.03), ("plain", 0.12))
    }
    predictions["stray"][0] = 3 if seed == 0 else TRUTH[0]
    return predictions


def score_scenes(scene_count=1, **score_options):
    scenes = [
        segviz.Scene(POINTS, TRUTH, make_predictions(seed), ABC_LABELS)
        for seed in range(scene_count)
    ]
    return segviz.score(scenes, subsets="all", **score_options)


def test_miou_keeps_its_value_and_is_ranked_over_the_ground_truth_classes():
    results = score_scenes()
    for model_name, prediction in make_predictions().items():
        for metric_name, class_ids in (("miou", None), ("miou_in_truth", [1, 2])):
            expected_miou = jaccard_score(TRUTH, prediction, labels=class_ids, average="macro")
            assert results.value(metric_name, model_name) == pytest.approx(expected_miou)
    assert results.value("miou", "stray") < results.value("miou", "plain")
    assert results.best("miou") == ["stray"]


def test_mmde_has_no_best_model_if_ranking_depends_on_class_set():
    results = score_scenes()
    assert results.value("mmde_in_truth", "stray") < results.value("mmde_in_truth", "plain")
    assert results.best("mmde") == []
    assert "so neither leads" in format_summary(results)


def test_summary_reports_both_means_and_significance_of_ranked_mean():
    output_text = format_summary(score_scenes(10))
    assert "vs. plain over the ground-truth classes" in output_text
    assert "for stray (3 classes)" in output_text
    assert "for plain (2 classes)" in output_text
    assert "statistically significant on mIoU" in output_text


@pytest.mark.parametrize("suffix", [".md", ".tex", ".html", ".csv"])
def test_exports_include_class_counts(suffix):
    segviz.save(results := score_scenes(), "r.json")
    loaded_results = segviz.load_results("r.json")
    assert repr(loaded_results) == repr(results)
    assert "stray predicts C, which the ground truth of those points" in " ".join(
        repr(loaded_results).split()
    )
    segviz.save(loaded_results, f"r{suffix}")
    output_text = Path(f"r{suffix}").read_text()
    assert "3 classes" in output_text
    assert "2 classes" in output_text


def test_method_reports_class_count_range_of_its_runs():
    predictions = make_predictions() | {"stray2": make_predictions(1)["stray"]}
    results = segviz.score(segviz.Scene(None, TRUTH, predictions, ABC_LABELS), groups="net=stray*")
    assert "2 to 3 classes" in repr(results)
    assert results.best("miou") == ["net"]


def test_scene_average_is_ranked_over_each_scenes_ground_truth_classes():
    results = score_scenes(2, average="scenes")
    assert results.value("miou", "stray") < results.value("miou_in_truth", "stray")
    assert "classes vary" in repr(results)


@pytest.mark.parametrize("absent_classes", ["truth", "zero"])
def test_absent_classes_rule_with_fixed_class_set_adds_no_mean(absent_classes):
    results = score_scenes(absent_classes=absent_classes, metrics="iou")
    assert not results.class_sets
    assert "miou_in_truth" not in results.metrics


def test_score_adds_no_mean_if_class_sets_are_equal():
    predictions = {
        model_name: add_label_noise(TRUTH, 0.2, seed) for seed, model_name in enumerate("ab")
    }
    results = segviz.score(segviz.Scene(None, TRUTH, predictions, ABC_LABELS))
    assert not results.class_sets
    assert "miou_in_truth" not in results.metrics


def test_requirement_compares_with_a_baseline_over_the_same_classes(cli):
    for source_name, class_ids in (make_predictions() | {"truth": TRUTH}).items():
        write_npy_file(f"{source_name}.npy", class_ids)
    Path("labels.csv").write_text("id,name\n1,A\n2,B\n3,C\n")
    command_prefix = "score truth.npy stray.npy plain.npy --labels labels.csv --require"
    cli(f"{command_prefix} 'stray:miou>plain'")
    assert "over the ground-truth classes" in cli(f"{command_prefix} 'plain:miou>stray'", 3).stderr
