"""Tests the coverage, power and availability of score and difference intervals."""

import itertools
import json
import re
from pathlib import Path

import numpy as np
import pytest
from helpers.interval_simulation import (
    SCORE_OPTIONS,
    generate_scenes,
    sample_independent_scenes,
    sample_scan_sequence,
    simulate_independent_scenes,
    simulate_scan_sequence,
)
from helpers.synthetic_data import ABC_LABELS, add_label_noise

import segviz
from segviz.evaluation.comparison import confidence_intervals
from segviz.reporting.summary_text import format_summary


def score_random_scenes(scene_count, models="ab", logit_offsets=None, **score_options):
    logit_offsets = np.zeros(len(models)) if logit_offsets is None else logit_offsets
    confusion_matrices = sample_independent_scenes(
        np.random.default_rng(0), scene_count, 1, logit_offsets
    )
    return segviz.score(
        generate_scenes(confusion_matrices, models), **SCORE_OPTIONS | score_options
    )


@pytest.mark.parametrize("size_sigma", [0, 2])
@pytest.mark.parametrize(("scene_count", "trial_count"), [(8, 400), (20, 200), (100, 100)])
def test_intervals_cover_scores_and_differences(scene_count, trial_count, size_sigma):
    miss_rates = simulate_independent_scenes(trial_count, scene_count, size_sigma)
    standard_error = np.sqrt(0.05 * 0.95 / trial_count)
    assert miss_rates[:3].mean() <= 0.065 + standard_error
    assert miss_rates[3:6].mean() <= 0.065 + 2 * standard_error


def test_difference_interval_has_the_power_of_a_paired_t_test():
    miss_rates = simulate_independent_scenes(100, 8, 0, logit_offset=0.55)
    assert miss_rates[0] > miss_rates[6] - 0.08
    assert miss_rates[6] - 0.08 > 0.3


def test_difference_interval_inverts_the_exact_sign_flip_test():
    rng = np.random.default_rng(1)
    sign_patterns = np.array(list(itertools.product((-1, 1), repeat=8)))
    significant_count = 0
    for _ in range(30):
        confusion_matrices = sample_independent_scenes(rng, 8, 1, (0.4, 0))
        results = segviz.score(generate_scenes(confusion_matrices), **SCORE_OPTIONS)
        lower_bound, _ = results.difference_interval("accuracy", "a", "b")
        correct_count_differences = confusion_matrices.trace(axis1=2, axis2=3) @ [1, -1]
        p_value = 2 * np.mean(
            sign_patterns @ correct_count_differences >= correct_count_differences.sum()
        )
        assert lower_bound <= 0 or p_value < 0.05
        significant_count += lower_bound > 0
    assert significant_count > 5


def test_difference_interval_of_methods_includes_the_variance_between_runs():
    rng = np.random.default_rng(0)
    run_names = [f"{method_name}_s{seed}" for method_name in "ab" for seed in range(3)]
    significant_count = 0
    for _ in range(60):
        confusion_matrices = sample_independent_scenes(rng, 20, 0, rng.normal(0, 0.5, 6))
        results = segviz.score(
            generate_scenes(confusion_matrices, run_names), groups=["a", "b"], **SCORE_OPTIONS
        )
        lower_bound, upper_bound = results.difference_interval("miou", "a", "b")
        is_significant = not lower_bound <= 0 <= upper_bound
        significant_count += is_significant
        significance_pattern = (
            r"On mIoU( and Accuracy)? the difference is statistically significant"
        )
        assert is_significant == bool(re.search(significance_pattern, format_summary(results)))
    assert significant_count <= 5


def test_difference_interval_exists_for_every_pair_after_loading():
    run_names = [
        *(f"net_s{seed}" for seed in range(3)),
        *(f"e{epoch}" for epoch in range(3)),
        *"pqrstuvwxy",
    ]
    results = score_random_scenes(9, run_names, groups="net", series={"train": "e*"})
    segviz.save(results, "r.json")
    loaded_results = segviz.load_results("r.json")
    assert repr(loaded_results) == repr(results)
    for first_model, baseline_name in itertools.combinations(["net", *run_names], 2):
        for metric_name, class_name in (("miou", None), ("iou", "c")):
            lower_bound, upper_bound = loaded_results.difference_interval(
                metric_name, first_model, baseline_name, cls=class_name
            )
            pair_scores = [
                results.value(metric_name, model_name, cls=class_name)
                for model_name in (first_model, baseline_name)
            ]
            assert lower_bound < pair_scores[0] - pair_scores[1] < upper_bound
            assert results.difference_interval(
                metric_name, baseline_name, first_model, cls=class_name
            ) == (
                -upper_bound,
                -lower_bound,
            )


def test_difference_interval_beyond_the_storage_limit_keeps_scalars(monkeypatch):
    monkeypatch.setattr(confidence_intervals, "_MAX_DIFFERENCE_COUNT", 400)
    results = score_random_scenes(8, "abcdefghijkl", [2] + [0] * 11)
    assert None not in results.difference_interval("miou", "k", "l")
    assert None not in results.difference_interval("iou", "l", "a", cls="c")
    with pytest.raises(segviz.SegvizError, match="score these two"):
        results.difference_interval("iou", "k", "l", cls="c")


def test_difference_interval_rejects_unknown_and_identical_models():
    results = score_random_scenes(8)
    for baseline_name, expected_message in (
        ("z", "model is 'z', expected one of"),
        ("a", "both 'a'"),
    ):
        with pytest.raises(segviz.SegvizError, match=expected_message):
            results.difference_interval("miou", "a", baseline_name)


@pytest.mark.parametrize(("scene_count", "options"), [(7, {}), (8, {"bootstrap": 0})])
def test_intervals_are_absent_below_eight_units_or_when_disabled(scene_count, options):
    results = score_random_scenes(scene_count, **options)
    assert results.interval("miou", "a") == (None, None)
    assert results.difference_interval("miou", "a", "b") == (None, None)


@pytest.mark.parametrize("occurrence_count", [1, 7, 8])
def test_class_and_slice_intervals_need_eight_units_with_points(occurrence_count):
    def make_scene(scene_index):
        truth = np.arange(300) % (3 if scene_index < occurrence_count else 2) + 1
        predictions = {
            "a": add_label_noise(truth, 0.2, scene_index),
            "b": add_label_noise(truth, 0.3, 99 + scene_index),
        }
        return segviz.Scene(None, truth, predictions, ABC_LABELS, fields={"f": truth})

    results = segviz.score(map(make_scene, range(12)), by="f:3")
    intervals = [
        results.interval("iou", "a", cls="C"),
        results.interval("accuracy", "a", "f:3.."),
        results.difference_interval("iou", "a", "b", cls="C"),
        results.difference_interval("accuracy", "a", "b", "f:3.."),
    ]
    assert [lower_bound is not None for lower_bound, _ in intervals] == [occurrence_count >= 8] * 4
    assert None not in results.interval("iou", "a", cls="A")


def test_interval_of_a_total_is_scaled_to_all_units():
    error_assessment = segviz.Assessment(
        "errors",
        lambda case: {"count": (case.mask & (case.truth != case.prediction)).sum()},
        lambda total: [segviz.Score("error_count", total["count"], better="lower")],
    )
    results = score_random_scenes(12, plugins=[error_assessment], metrics=["errors"])
    error_counts = [
        results.value("error_count", "a", scene=scene_name) for scene_name in results.scenes
    ]
    lower_bound, upper_bound = results.interval("error_count", "a")
    assert (upper_bound - lower_bound) / 2 == pytest.approx(
        2.2 * np.std(error_counts, ddof=1) * 12**0.5, rel=0.2
    )


def test_load_results_reads_and_labels_percentile_intervals():
    segviz.save(results := score_random_scenes(8), "r.json")
    saved_json = json.loads(Path("r.json").read_text())
    del saved_json["resampling"]
    Path("r.json").write_text(json.dumps(saved_json))
    loaded_results = segviz.load_results("r.json")
    assert loaded_results.interval("miou", "a") == results.interval("miou", "a")
    assert "plain bootstrap percentiles" in format_summary(loaded_results)


def test_block_intervals_cover_an_autocorrelated_sequence():
    miss_rates = simulate_scan_sequence(40, 400, 0.5)
    assert miss_rates[6] > 0.8
    assert miss_rates[:6].mean() <= 0.12


def test_block_intervals_report_limitation_and_are_independent_of_scan_order():
    confusion_matrices = sample_scan_sequence(np.random.default_rng(0), 600, 0.5, (0.5, 0))
    scenes = list(generate_scenes(confusion_matrices, group="08"))
    results = segviz.score(scenes, **SCORE_OPTIONS)
    assert results.difference_interval("miou", "a", "b")[0] > 0
    assert "blocks of consecutive scans" in format_summary(results)
    segviz.save(results, "r.json")
    for output_path in ("r.tex", "r.md"):
        segviz.save(results, output_path, tables="intervals")
    for output_text in (format_summary(segviz.load_results("r.json")), Path("r.md").read_text()):
        assert "hold for this sequence only" in output_text
    assert "this sequence only" in Path("r.tex").read_text().partition("\\caption")[2]
    scorers = [segviz.Scorer(**SCORE_OPTIONS) for _ in range(3)]
    for scan_index, scene in enumerate(reversed(scenes)):
        scorers[scan_index % 3].add(scene)
    merged_results = scorers[0].merge(*scorers[1:]).results()
    assert merged_results.interval("miou", "a") == pytest.approx(results.interval("miou", "a"))


def test_block_intervals_are_absent_if_the_autocorrelation_is_too_long():
    scenes = generate_scenes(sample_scan_sequence(np.random.default_rng(0), 400, 0.995), group="08")
    assert not segviz.score(scenes, **SCORE_OPTIONS).intervals


def test_block_intervals_need_frame_numbers():
    scenes = generate_scenes(sample_scan_sequence(np.random.default_rng(0), 200, 0), group="area")
    results = segviz.score(
        (scene.replace(name=f"tile_{scene.name}") for scene in scenes), **SCORE_OPTIONS
    )
    assert not results.intervals
