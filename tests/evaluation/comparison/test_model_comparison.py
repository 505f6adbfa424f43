"""Tests significance in the summary, ranking inversions and `--require`."""

from pathlib import Path

import numpy as np
import pytest
from helpers.synthetic_data import (
    ABC_LABELS,
    add_label_noise,
    make_striped_scene,
    write_striped_dataset,
)

import segviz
from segviz.reporting.summary_text import format_summary


def test_summary_reports_large_difference_as_significant():
    results = segviz.score(make_striped_scene(seed) for seed in range(12))
    assert format_summary(results).startswith("good leads on mIoU")
    assert "statistically significant on mIoU" in format_summary(results)


def test_interval_matches_bootstrap_percentiles():
    results = segviz.score(make_striped_scene(seed) for seed in range(12))
    scene_accuracies = [
        results.value("accuracy", "bad", scene=scene_name) for scene_name in results.scenes
    ]
    bootstrap_means = np.random.default_rng(1).choice(scene_accuracies, (20_000, 12)).mean(axis=1)
    expected_interval = np.percentile(bootstrap_means, [2.5, 97.5])
    np.testing.assert_allclose(results.interval("accuracy", "bad"), expected_interval, atol=0.002)


def test_summary_reports_equivalent_models_as_not_significantly_different():
    truth = np.arange(300) % 3 + 1
    scenes = (
        segviz.Scene(
            None,
            truth,
            {
                model_name: add_label_noise(truth, 0.3, 2 * seed + model_index)
                for model_index, model_name in enumerate("ab")
            },
        )
        for seed in range(10)
    )
    assert "The difference is not significant" in format_summary(segviz.score(scenes))


def test_resampling_counts_each_sequence_as_one_unit():
    results = segviz.score(
        make_striped_scene(seed, group=f"drive {seed % 2}") for seed in range(10)
    )
    assert "2 resampling units, at least 8" in format_summary(results)
    assert results.interval("miou", "good") == (None, None)


def test_ranking_inversions_include_iou_and_distance_of_demo_models():
    results = segviz.score(segviz.demo_town())
    assert results.best("miou") != results.best("mmde")
    segviz.save(results, "all.md")
    assert "Ranking inversions" in Path("all.md").read_text()


def test_inversion_table_names_best_model_under_each_metric():
    points = [[x, 0, 0] for x in range(10)]
    truth = [1] * 5 + [2] * 5
    predictions = {"near": [1] * 3 + [2] * 7, "far": [2, *truth[1:]]}
    results = segviz.score(
        segviz.Scene(points, truth, predictions, ABC_LABELS), tau=9, subsets="all"
    )
    segviz.save(results, "inversions.md", tables="inversions")
    table_text = Path("inversions.md").read_text()
    assert "mIoU: far 81.67 vs. near 65.71" in table_text
    assert "mMDE: near" in table_text


@pytest.mark.parametrize(
    ("requirement", "expected_status"),
    [
        ("miou>=0.4", 0),
        ("miou>=0.7", 3),
        ("good:miou >= 70%", 0),
        ("good:iou[B]>0.99", 3),
        ("miou>=bad+0.1", 0),
        ("mmde@hard<=good", 3),
        ("mean_missed_distance<1", 0),
        ("miou>=70", 1),
        ("miou>=good-1", 1),
        ("mmde<50%", 1),
        ("miou=0.7", 1),
        ("iou[Z]>0", 1),
        ("unknown>0", 1),
    ],
)
def test_requirement_sets_exit_status(cli, requirement, expected_status):
    cli_result = cli(f"score {write_striped_dataset(1)} --require '{requirement}'", expected_status)
    assert cli_result.stderr.startswith("segviz: ")


def test_requirement_fails_if_mean_omits_class(cli):
    cli_result = cli(
        f"score {write_striped_dataset(1)} --untrained good=C --require good:miou>0.1", status=3
    )
    assert "2 of 3 classes" in cli_result.stderr
