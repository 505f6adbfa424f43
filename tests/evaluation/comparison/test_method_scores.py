"""Tests methods, checkpoint series, derived models and significant differences."""

from pathlib import Path

import numpy as np
import pytest
from helpers.synthetic_data import (
    ABC_LABELS,
    add_label_noise,
    make_grid_points,
    make_label_set,
    make_stripe_labels,
    write_striped_dataset,
)
from scipy.stats import ttest_ind

import segviz
from segviz.reporting.summary_text import describe_significant_differences, format_summary

POINTS = make_grid_points()
TRUTH = make_stripe_labels(POINTS)


def generate_scenes(noise_rates, scene_count=10, seed=0):
    """Yield scenes in which each run predicts a random class at its rate in `noise_rates`."""
    seed_iterator = iter(range(seed * 10_000, 10**9))
    for _ in range(scene_count):
        predictions = {
            run_name: add_label_noise(TRUTH, noise_rate, next(seed_iterator))
            for run_name, noise_rate in noise_rates.items()
        }
        yield segviz.Scene(None, TRUTH, predictions, ABC_LABELS)


def test_method_score_is_mean_and_std_of_its_runs(cli):
    input_arguments = write_striped_dataset(2, ["a_1", "a_2", "a_3", "b"])
    results = cli.run_score(f"{input_arguments} --group A=a_* --require A:miou>=b")
    assert results.models == ("A", "b")
    for metric_name, class_name in (("miou", None), ("mde", "B")):
        run_scores = [
            results.value(metric_name, f"a_{run_number}", cls=class_name)
            for run_number in (1, 2, 3)
        ]
        assert results.value(metric_name, "A", cls=class_name) == pytest.approx(np.mean(run_scores))
        assert results.std(metric_name, "A", cls=class_name) == pytest.approx(
            np.std(run_scores, ddof=1)
        )
    score_table = (
        results.to_pandas().query("metric == 'miou' and subset == 'all'").set_index("model")
    )
    assert score_table["std"].notna().to_dict() == dict.fromkeys(results.run.models, False) | {
        "A": True
    }
    mean_percent, std_percent = 100 * score_table.loc["A", ["value", "std"]]
    assert f"{mean_percent:.2f} ± {std_percent:.2f}" in cli("export scored.json").stdout
    assert "a_2" in cli("export scored.json --table runs").stdout.partition("Runs")[2]
    ungrouped_hard_fraction = cli.run_score(input_arguments).value("hard_share", "b")
    assert results.value("hard_share", "A") == pytest.approx(ungrouped_hard_fraction)


@pytest.mark.parametrize(
    ("baseline_noise_rates", "scene_count", "expected_text"),
    [
        ((0.3, 0.31, 0.32), 10, "On mIoU and Accuracy the difference is statistically significant"),
        ((0.1, 0.15, 0.6), 10, "is not statistically significant over runs ("),
        ((0.3, 0.31, 0.32), 2, "may not hold on other scenes"),
    ],
)
def test_summary_reports_significance_only_above_run_and_scene_variance(
    baseline_noise_rates, scene_count, expected_text
):
    noise_rates = dict(
        zip(
            ["a1", "a2", "a3", "b1", "b2", "b3"],
            (0.1, 0.11, 0.12, *baseline_noise_rates),
            strict=True,
        )
    )
    results = segviz.score(
        generate_scenes(noise_rates, scene_count), groups=["a", "b"], bootstrap=200
    )
    assert expected_text in format_summary(results)
    run_scores = [
        [results.value("miou", f"{method_name}{run_number}") for run_number in (1, 2, 3)]
        for method_name in "ab"
    ]
    is_significant = ttest_ind(*run_scores, equal_var=False).pvalue < 0.05
    assert is_significant == (
        "not statistically significant over runs (" not in format_summary(results)
    )


def test_series_is_sorted_by_checkpoint_and_displays_best_checkpoint():
    noise_rates = {
        f"s{seed}_e{epoch}": noise_rate
        for seed in (1, 2)
        for epoch, noise_rate in ((100, 0.2), (5, 0.6), (20, 0.1))
    }
    results = segviz.score(generate_scenes(noise_rates | {"old": 0.4}, 2), series={"net": "s*"})
    assert [tuple(checkpoint) for checkpoint in results.grouping.series["net"]] == [
        (epoch, f"net {epoch}") for epoch in (5, 20, 100)
    ]
    assert results.models == ("net 20", "old")
    assert "best checkpoint by mIoU is 20 for net" in format_summary(results)
    expected_miou = np.mean([results.value("miou", f"s{seed}_e100") for seed in (1, 2)])
    assert results.value("miou", "net 100") == pytest.approx(expected_miou)
    segviz.save(results, "r.json")
    segviz.save(results, "r.pdf", charts="miou@series")
    assert repr(segviz.load_results("r.json")) == repr(results)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"groups": {"m": "x*"}}, "matches no model"),
        ({"groups": {"a1": "a*"}}, "is already in use"),
        ({"groups": {"m": "a*", "n": "a1,b"}}, "a1 already belongs to m"),
        ({"series": {"m": "*"}}, "b has no number"),
        ({"derive": "mean"}, "choose from vote, ceiling"),
    ],
)
def test_model_grouping_raises_descriptive_error_for_invalid_options(options, expected_message):
    with pytest.raises(segviz.SegvizError, match=expected_message):
        segviz.score(generate_scenes({"a1": 0.1, "a2": 0.1, "b": 0.2}, 1), **options)


def test_derived_models_are_scored_but_excluded_from_best():
    predictions = {"a": [1, 2, 0, 3, 2], "b": [1, 3, 0, 1, 2], "c": [2, 3, 3, 2, 2]}
    scene = segviz.Scene(make_grid_points()[:5], [1, 2, 3, 1, 1], predictions, ABC_LABELS)
    results = segviz.score(scene, derive=["vote", "ceiling"])
    expected_predictions = {"vote": [1, 3, 3, 3, 2], "ceiling": [1, 2, 3, 1, 2]}
    expected_results = segviz.score(
        segviz.Scene(make_grid_points()[:5], [1, 2, 3, 1, 1], expected_predictions, ABC_LABELS)
    )
    for model_name in expected_predictions:
        np.testing.assert_array_equal(
            results.array("confusion", model_name), expected_results.array("confusion", model_name)
        )
        assert results.value("mmde", model_name) == expected_results.value("mmde", model_name)
    assert results.best("accuracy") == ["a", "b"]
    assert results.value("hard_share", "a") == segviz.score(scene).value("hard_share", "a")


def test_class_group_is_scored_as_merged_class():
    labels = make_label_set("A", "B", "C", groups={"plants": [2, 3]})
    results = segviz.score(segviz.Scene(None, [1, 1, 2, 3, 3], {"net": [1, 2, 3, 3, 1]}, labels))
    assert results.value("merged_iou_plants") == 2 / 4
    assert results.value("merged_accuracy_plants") == 2 / 3
    assert results.value("miou_plants") == pytest.approx((0 + 1 / 3) / 2)


def test_significant_differences_contain_only_injected_errors():
    def make_scene_with_injected_errors(seed):
        weak_prediction = add_label_noise(TRUTH, 0.1, seed + 100)
        weak_prediction[(TRUTH == 3) & (POINTS[:, 1] >= 5)] = 0
        predictions = {"strong": add_label_noise(TRUTH, 0.1, seed), "weak": weak_prediction}
        return segviz.Scene(POINTS, TRUTH, predictions, ABC_LABELS, fields={"north": POINTS[:, 1]})

    score_options = {"by": "north:5", "metrics": ["default", "error-kinds"], "bootstrap": 200}
    results = segviz.score(map(make_scene_with_injected_errors, range(12)), **score_options)

    reported_differences = {
        (difference.metric, difference.subset, difference.class_index, difference.ahead)
        for difference in results.differences
    }
    assert reported_differences == {
        ("iou", "all", 2, "strong"),
        ("miou", "north:5..", None, "strong"),
        ("mean_part_loss", "all", None, "strong"),
    }
    largest_difference = describe_significant_differences(results)[0]
    iou_difference = results.value("iou", "strong", cls="C") - results.value("iou", "weak", cls="C")
    assert largest_difference.text.startswith(
        f"strong outperforms weak on C IoU (+{100 * iou_difference:.2f} pp): "
    )
    assert largest_difference.result_key == ("weak", "all", "part_loss")
    assert largest_difference.cell_index == (2,)
    assert format_summary(results).endswith(describe_significant_differences(results)[-1].text)


@pytest.mark.parametrize("run_count", [1, 3])
def test_significant_differences_respect_false_positive_rate(run_count):
    """The methods are equal on average, but scene sizes and error rates vary by scene and run."""
    labels = make_label_set(*"ABCDEF")
    run_names = [
        f"{method_name}{run_index}" for method_name in "ab" for run_index in range(run_count)
    ]

    def generate_trial_scenes(rng):
        error_rate_factors = {
            run_name: rng.uniform(0.9, 1.1, 7) if run_count > 1 else np.ones(7)
            for run_name in run_names
        }
        for _ in range(10):
            point_count = rng.integers(200, 1500)
            truth = rng.choice(np.arange(1, 7), point_count, p=rng.dirichlet([8, 4, 2, 2, 1, 0.5]))
            predictions = {}
            for run_name in run_names:
                is_misclassified = (
                    rng.random(point_count)
                    < (error_rate_factors[run_name] * rng.uniform(0.1, 0.4, 7))[truth]
                )
                predictions[run_name] = np.where(
                    is_misclassified, rng.integers(1, 7, point_count), truth
                )
            yield segviz.Scene(
                None, truth, predictions, labels, fields={"f": rng.random(point_count)}
            )

    score_options = {
        "by": "f:0.5",
        "metrics": "iou",
        "subsets": "all",
        "bootstrap": 60,
        "groups": ["a", "b"],
    }
    trial_results = [
        segviz.score(generate_trial_scenes(np.random.default_rng(seed)), **score_options)
        for seed in range(100)
    ]
    assert sum(bool(results.differences) for results in trial_results) <= 5


def test_report_links_each_significant_difference_to_figure(cli):
    cli(f"report {write_striped_dataset(8)} --bootstrap 100 --out report.html")
    report_html = Path("report.html").read_text()
    assert '<a href="#difference-1">good outperforms ' in report_html
    assert '<figure id="difference-1">' in report_html
