"""The summary text: which model leads, by how much, and with what statistical significance.

It ends with the significant differences between the two leading models.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from segviz.core.model_comparison_records import SignificantDifference
from segviz.core.results import TRUTH_CLASSES_SUFFIX, MetricSpec, ResultKey, Results
from segviz.evaluation.comparison.confidence_intervals import MIN_RESAMPLING_UNITS
from segviz.evaluation.comparison.method_scores import compute_between_run_margin_of_error
from segviz.reporting.tables.result_formatting import (
    create_number_cell,
    format_subset_phrase,
    format_value_with_unit,
)
from segviz.reporting.tables.scoring_notes import (
    describe_interval_caveats,
    describe_resampling_units,
)
from segviz.utils.shared_constants import ALL_POINTS_SUBSET
from segviz.utils.text_formatting import join_with_and

# By whether Welch's test over runs is significant, and whether the difference interval excludes 0.
_SIGNIFICANCE_TEXTS: dict[tuple[bool, bool | None], str] = {
    (True, True): "is statistically significant over runs and scenes",
    (True, False): "is not statistically significant over runs and scenes combined",
    (True, None): "is statistically significant over runs, but may not hold on other scenes",
}
_WITHIN_RUN_VARIANCE_TEXT = "is not statistically significant over runs"
_NO_LEADER_TEXT = ", so neither leads"


class DifferenceStatement(NamedTuple):
    """A significant difference as a sentence.

    The other fields identify the result element that counts the worse model's errors.
    """

    text: str
    result_key: ResultKey
    cell_index: tuple[int, ...]


class _MetricComparison(NamedTuple):
    """The comparison of the two best models on one metric."""

    text: str  # the metric's title and the difference
    interval_excludes_zero: bool | None = None  # None if the difference has no confidence interval
    is_significant_across_runs: bool | None = None  # None if there is no test over runs


def describe_significant_differences(results: Results) -> list[DifferenceStatement]:
    return [_describe_difference(difference, results) for difference in results.differences]


def _describe_difference(
    difference: SignificantDifference, results: Results
) -> DifferenceStatement:
    metric = results.metrics[difference.metric]
    better_model = difference.ahead
    worse_model = difference.behind
    result_key = ResultKey(worse_model, difference.subset, metric.name)
    class_index = difference.class_index
    advantage = _compute_advantage(difference, metric, results)
    if metric.part_of:
        sentence = (
            f"{metric.part_of[1].capitalize()}, {better_model} loses "
            f"{format_value_with_unit(advantage, metric, results)} less "
            f"{results.headline_metrics[0].title} than {worse_model}."
        )
        return DifferenceStatement(sentence, result_key, ())
    difference_text = _format_advantage(advantage, metric, results)
    if class_index is None:
        sentence = f"{better_model} outperforms {worse_model} on {metric.title}"
        if difference.subset != ALL_POINTS_SUBSET:
            sentence += f" at {format_subset_phrase(results, difference.subset)}"
        return DifferenceStatement(f"{sentence} ({difference_text}).", result_key, ())
    sentence = (
        f"{better_model} outperforms {worse_model} on {results.labels.names[class_index]} "
        f"{metric.title} ({difference_text})"
    )
    advantages_by_component = {
        component_metric: _compute_advantage(difference, component_metric, results)
        for component_metric in results.list_component_metrics(metric)
    }
    if advantages_by_component:
        component_texts = [
            f"{_add_plus_sign(create_number_cell(component_advantage, component_metric).text)} "
            f"{component_metric.part_of[1]}"
            for component_metric, component_advantage in advantages_by_component.items()
            if component_metric.part_of
        ]
        sentence += f": {join_with_and(component_texts)}"
        result_key = result_key._replace(
            metric=max(advantages_by_component, key=advantages_by_component.__getitem__).name
        )
    return DifferenceStatement(f"{sentence}.", result_key, (class_index,))


def _compute_advantage(
    difference: SignificantDifference, metric: MetricSpec, results: Results
) -> float:
    """Return by how much the better model is better on `metric`; negative if it is worse."""
    cell_index = () if difference.class_index is None else difference.class_index
    better_value, worse_value = (
        results.values[ResultKey(model_name, difference.subset, metric.name)][cell_index]
        for model_name in (difference.ahead, difference.behind)
    )
    return float(
        better_value - worse_value if metric.better == "higher" else worse_value - better_value
    )


def _format_advantage(advantage: float, metric: MetricSpec, results: Results) -> str:
    """Return the better value minus the worse one, with its sign: "+2.80 pp" or "-0.355 m"."""
    difference = advantage if metric.better == "higher" else -advantage
    return _add_plus_sign(format_value_with_unit(difference, metric, results))


def _add_plus_sign(number_text: str) -> str:
    return f"+{number_text}" if number_text[0].isdigit() else number_text


def format_summary(results: Results) -> str:
    """Return the ranking and its significance, followed by the significant differences."""
    return " ".join(
        [
            describe_ranking(results),
            *(statement.text for statement in describe_significant_differences(results)),
        ]
    ).strip()


def describe_ranking(results: Results) -> str:
    """Return the sentences on the best models, their significance and its limitations."""
    sentences = [
        *_describe_best_checkpoints(results),
        *_describe_best_models(results),
        *describe_interval_caveats(results),
        *_describe_differing_class_sets(results),
    ]
    return " ".join(filter(None, sentences))


def _describe_best_checkpoints(results: Results) -> Iterator[str]:
    checkpoints_by_series = results.grouping.series
    if not (checkpoints_by_series and results.headline_metrics):
        return
    checkpoint_texts = [
        f"{checkpoint.number:g} for {series_name}"
        for series_name, checkpoints in checkpoints_by_series.items()
        for checkpoint in checkpoints
        if checkpoint.model in results.models
    ]
    yield (
        f"The best checkpoint by {results.headline_metrics[0].title} is "
        f"{join_with_and(checkpoint_texts)}."
    )
    yield "It was selected on these same scenes, so its score is optimistically biased."


def _describe_best_models(results: Results) -> Iterator[str]:
    if len(results.ranked_models) == 1:
        yield _describe_single_model(results)
        return
    texts_by_best_models: dict[tuple[str, ...], list[str]] = defaultdict(list)
    comparisons_by_title = {}
    for metric in results.headline_metrics:
        if best_models := results.best(metric.name):
            comparisons_by_title[metric.title] = _compare_top_two_models(metric, results)
            texts_by_best_models[tuple(best_models)].append(comparisons_by_title[metric.title].text)
    for model_names, comparison_texts in texts_by_best_models.items():
        verb = "leads" if len(model_names) == 1 else "tie"
        if len(model_names) == 1 and results.grouping.methods:
            verb = "has the best mean"
        yield f"{join_with_and(model_names)} {verb} on {join_with_and(comparison_texts)}."
    if any(len(model_names) == 1 for model_names in texts_by_best_models):
        has_run_test = any(
            comparison.is_significant_across_runs is not None
            for comparison in comparisons_by_title.values()
        )
        yield (_describe_run_significance if has_run_test else _describe_scene_significance)(
            results, comparisons_by_title
        )


def _describe_differing_class_sets(results: Results) -> Iterator[str]:
    """Yield a sentence for each headline mean whose classes differ between the top two models.

    The sentence also gives the means over the ground-truth classes only.
    """
    for metric in results.headline_metrics:
        sort_keys = results.compute_sort_keys(metric.name)
        result_keys = [
            ResultKey(model_name, ALL_POINTS_SUBSET, metric.name)
            for model_name in sorted(sort_keys, key=sort_keys.__getitem__)[:2]
        ]
        if len(result_keys) == 2 and result_keys[0] in results.class_sets:
            score_texts = []
            restricted_score_texts = []
            for result_key in result_keys:
                value_text = format_value_with_unit(
                    float(results.values[result_key]), metric, results, "%"
                )
                score_texts.append(
                    f"{value_text} for {result_key.model} "
                    f"({results.describe_averaged_classes(result_key)})"
                )
                restricted_value = results.values[
                    result_key._replace(metric=metric.name + TRUTH_CLASSES_SUFFIX)
                ]
                restricted_score_texts.append(
                    format_value_with_unit(float(restricted_value), metric, results, "%")
                )
            yield (
                f"{metric.title} is {join_with_and(score_texts)}; over the ground-truth classes "
                f"alone it is {join_with_and(restricted_score_texts)}"
                f"{'' if results.best(metric.name) else _NO_LEADER_TEXT}."
            )


def _describe_single_model(results: Results) -> str:
    score_texts = []
    for metric in results.headline_metrics:
        score = results.value(metric.name, results.ranked_models[0])
        if score is not None:
            score_texts.append(
                f"{metric.title} {format_value_with_unit(score, metric, results, '%')}"
            )
    return f"{results.ranked_models[0]} scores {join_with_and(score_texts)}." if score_texts else ""


def _compare_top_two_models(metric: MetricSpec, results: Results) -> _MetricComparison:
    sort_keys = results.compute_sort_keys(metric.name)
    if len(sort_keys) < 2 or len(results.best(metric.name)) > 1:
        return _MetricComparison(metric.title)
    best_model, second_model = sorted(sort_keys, key=sort_keys.__getitem__)[:2]
    difference = sort_keys[second_model][1] - sort_keys[best_model][1]
    if difference <= 0:  # the second model has the better value, but its mean is incomplete
        mean_coverage = results.mean_coverages[
            ResultKey(second_model, ALL_POINTS_SUBSET, metric.name)
        ]
        return _MetricComparison(f"{metric.title} ({second_model} has {mean_coverage})")
    rounds_to_zero = not create_number_cell(difference, metric).text.strip("0.")
    difference_text = (
        "marginal difference" if rounds_to_zero else _format_advantage(difference, metric, results)
    )
    result_key = results.get_ranking_key(ResultKey(best_model, ALL_POINTS_SUBSET, metric.name))
    scope_text = "" if result_key.metric == metric.name else " over the ground-truth classes"
    comparison_text = f"{metric.title} ({difference_text} vs. {second_model}{scope_text})"
    interval = results.get_stored_difference_interval(result_key, second_model)
    has_interval = interval is not None and not np.isnan(interval).any()
    direction_sign = 1 if metric.better == "higher" else -1
    run_margin_of_error = compute_between_run_margin_of_error(results, result_key, second_model)
    return _MetricComparison(
        comparison_text,
        bool((interval * direction_sign > 0).all())
        if interval is not None and has_interval
        else None,
        None
        if run_margin_of_error is None or np.isnan(run_margin_of_error)
        else bool(difference > run_margin_of_error),
    )


def _describe_scene_significance(
    results: Results, comparisons_by_title: Mapping[str, _MetricComparison]
) -> str:
    """Return the sentence on which differences have a paired interval that excludes 0."""
    if not results.run.resample_count:
        return _describe_missing_intervals(results)
    titles_by_outcome = {
        outcome_text: [
            metric_title
            for metric_title, comparison in comparisons_by_title.items()
            if comparison.interval_excludes_zero is excludes_zero
        ]
        for outcome_text, excludes_zero in (
            ("statistically significant", True),
            ("not significant", False),
        )
    }
    clauses = [
        f"{outcome_text} on {join_with_and(metric_titles)}"
        for outcome_text, metric_titles in titles_by_outcome.items()
        if metric_titles
    ]
    if not clauses:
        return ""
    test_description = f"95% paired interval over {describe_resampling_units(results)}"
    return f"The difference is {', and '.join(clauses)} ({test_description})."


def _describe_run_significance(
    results: Results, comparisons_by_title: Mapping[str, _MetricComparison]
) -> str:
    """Return the sentences on significance, which must hold over both runs and scenes."""
    titles_by_outcome = defaultdict(list)
    for metric_title, comparison in comparisons_by_title.items():
        if comparison.is_significant_across_runs is not None:
            outcome_text = _SIGNIFICANCE_TEXTS.get(
                (comparison.is_significant_across_runs, comparison.interval_excludes_zero),
                _WITHIN_RUN_VARIANCE_TEXT,
            )
            titles_by_outcome[outcome_text].append(metric_title)
    sentences = [
        f"On {join_with_and(metric_titles)} the difference {outcome_text}"
        for outcome_text, metric_titles in titles_by_outcome.items()
    ]
    test_description = "Welch's t-test over runs"
    if results.run.resample_count:
        test_description += f", paired interval over {describe_resampling_units(results)}"
    return (
        f"{'. '.join(sentences)} (95%; {test_description}). {_describe_missing_intervals(results)}"
    ).strip()


def _describe_missing_intervals(results: Results) -> str:
    run_summary = results.run
    if run_summary.resample_count or run_summary.group_count >= MIN_RESAMPLING_UNITS:
        return ""
    explanation = (
        f"No confidence intervals: {describe_resampling_units(results)}, at least "
        f"{MIN_RESAMPLING_UNITS} are required."
    )
    if run_summary.group_count < run_summary.scene_count:
        explanation += " The scenes of one sequence, room, subdirectory or cut file are one unit."
    return explanation
