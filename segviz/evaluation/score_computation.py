"""Computes scores from summed statistics, handling undefined, absent and untrained classes.

Under `--absent-classes skip`, a class that the ground truth lacks enters the mean of only the
models that predict it. Every mean is therefore also computed over the ground-truth classes, and
that version is kept if the models' class sets differ.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from segviz.core.labels.label_set import LabelSet
from segviz.core.results import (
    SHARED_CLASSES_SUFFIX,
    TRUTH_CLASSES_SUFFIX,
    AveragedClassSet,
    MeanCoverage,
    MetricSpec,
    ResultKey,
)
from segviz.evaluation.additive_statistics import (
    RowBlocks,
    StackedStatistics,
    Statistic,
    StatisticKey,
    Statistics,
    StatisticStack,
    has_sparse_counts,
    to_batch_array,
    to_dense_array,
    to_repeated_rows,
    unstack_statistics,
)
from segviz.evaluation.outcome_conversion import (
    build_metric_spec,
    extract_outcome_values,
    is_per_class,
)
from segviz.evaluation.plan import EvaluationPlan
from segviz.evaluation.scene_statistics import BASE_COUNTS_ASSESSMENT
from segviz.plugin.extension_types import Assessment
from segviz.plugin.outcome_types import Mean, Outcome, Score, Total
from segviz.utils.arrays import Array
from segviz.utils.errors import PluginError, wrap_plugin_errors
from segviz.utils.progress import report_progress


@dataclass
class ScoreSummary:
    """The values and specs of the metrics that are computed from one total."""

    values: dict[ResultKey, Array] = field(default_factory=dict)
    metrics: dict[str, MetricSpec] = field(default_factory=dict)
    mean_coverages: dict[ResultKey, MeanCoverage] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)  # by assessment
    # The classes in each mean that also has a variant over the ground-truth classes.
    class_sets: dict[ResultKey, AveragedClassSet] = field(default_factory=dict)


class _MetricValue(NamedTuple):
    """One metric's values, with the coverage and class set if it is a mean."""

    name: str
    values: Array
    coverage: MeanCoverage | None = None
    class_set: AveragedClassSet | None = None


def summarize_statistics(statistics: Statistics, plan: EvaluationPlan) -> ScoreSummary:
    """Return the outcomes of every assessment in `plan`. A plugin error becomes a failure."""
    score_summary = ScoreSummary()
    for assessment in plan.assessments:
        try:
            with _wrap_summarize_errors(assessment):
                assessment_summary = _summarize_assessment(assessment, statistics, plan)
            for metric_name in assessment_summary.metrics.keys() & score_summary.metrics.keys():
                owner_name = score_summary.metrics[metric_name].assessment
                raise PluginError(
                    f"{assessment} reuses the name {metric_name!r} of assessment {owner_name!r}"
                )
        except PluginError as error:
            score_summary.failures[assessment.name] = error.message
        else:
            score_summary.values |= assessment_summary.values
            score_summary.metrics |= assessment_summary.metrics
            score_summary.mean_coverages |= assessment_summary.mean_coverages
            score_summary.class_sets |= assessment_summary.class_sets
    return score_summary


def compute_stacked_scores(
    stacked_statistics: StackedStatistics, row_count: int, plan: EvaluationPlan
) -> dict[ResultKey, Array]:
    """Return the scores of `row_count` totals along a leading axis; NaN if a plugin fails."""
    scores_by_key: dict[ResultKey, Array] = {}
    for assessment in plan.assessments:
        assessment_stacks = {
            statistic_key: stacked_statistics[statistic_key]
            for statistic_key in stacked_statistics
            if statistic_key.assessment in (assessment.name, BASE_COUNTS_ASSESSMENT)
        }
        # A batch is a dense array, which for sparse statistics would take gigabytes.
        is_sparse = any(
            has_sparse_counts(stack)
            for stacks_by_name in assessment_stacks.values()
            for stack in stacks_by_name.values()
        )
        can_batch = assessment.summarizes_batches and not is_sparse
        compute_scores = _compute_scores_batched if can_batch else _compute_scores_sequentially
        assessment_scores = compute_scores(assessment, assessment_stacks, row_count, plan)
        if {result_key.metric for result_key in assessment_scores}.isdisjoint(
            result_key.metric for result_key in scores_by_key
        ):
            scores_by_key |= assessment_scores
    return scores_by_key


def build_total(
    statistics_by_name: Mapping[str, Statistic], labels: LabelSet, option_values: Mapping[str, Any]
) -> Total:
    """Return the Total that `summarize` receives, with copies of the statistics."""
    arrays_by_name = {
        statistic_name: to_dense_array(statistic)
        for statistic_name, statistic in statistics_by_name.items()
    }
    row_statistics = {
        statistic_name: statistic
        for statistic_name, statistic in statistics_by_name.items()
        if isinstance(statistic, RowBlocks)
    }
    row_counts_by_scene = {
        statistic_name: list(map(len, statistic.blocks))
        for statistic_name, statistic in row_statistics.items()
    }
    return Total(arrays_by_name, labels, option_values, row_counts_by_scene)


@contextmanager
def _wrap_summarize_errors(assessment: Assessment) -> Iterator[None]:
    with wrap_plugin_errors(str(assessment)), np.errstate(divide="ignore", invalid="ignore"):
        yield


def _compute_scores_batched(
    assessment: Assessment,
    stacked_statistics: StackedStatistics,
    row_count: int,
    plan: EvaluationPlan,
) -> dict[ResultKey, Array]:
    try:
        with _wrap_summarize_errors(assessment):
            option_values = assessment.settings(plan.settings.options)
            totals_by_key = {
                statistic_key: _build_batch_total(stacks_by_name, plan.labels, option_values)
                for statistic_key, stacks_by_name in stacked_statistics.items()
            }
            return _compute_assessment_scores(assessment, totals_by_key, plan, (row_count,))
    except PluginError:  # a single total may be the cause
        return _compute_scores_sequentially(assessment, stacked_statistics, row_count, plan)


def _compute_scores_sequentially(
    assessment: Assessment,
    stacked_statistics: StackedStatistics,
    row_count: int,
    plan: EvaluationPlan,
) -> dict[ResultKey, Array]:
    scores_by_key: dict[ResultKey, Array] = {}
    for row_index, statistics in enumerate(unstack_statistics(stacked_statistics, row_count)):
        report_progress()
        with suppress(PluginError), _wrap_summarize_errors(assessment):
            totals_by_key = _build_assessment_totals(assessment, statistics, plan)
            for result_key, score_values in _compute_assessment_scores(
                assessment, totals_by_key, plan
            ).items():
                if result_key not in scores_by_key:
                    scores_by_key[result_key] = np.full((row_count, *score_values.shape), np.nan)
                scores_by_key[result_key][row_index] = score_values
    return scores_by_key


def _compute_assessment_scores(
    assessment: Assessment,
    totals_by_key: Mapping[StatisticKey, Total],
    plan: EvaluationPlan,
    batch_shape: tuple[int, ...] = (),
) -> dict[ResultKey, Array]:
    return {
        ResultKey(statistic_key.model, statistic_key.subset, metric_value.name): metric_value.values
        for statistic_key, outcome in _iter_outcomes(assessment, totals_by_key)
        if isinstance(outcome.of if isinstance(outcome, Mean) else outcome, Score)
        for metric_value in _compute_metric_values(
            outcome, statistic_key, totals_by_key, plan, batch_shape
        )
    }


def _summarize_assessment(
    assessment: Assessment, statistics: Statistics, plan: EvaluationPlan
) -> ScoreSummary:
    assessment_summary = ScoreSummary()
    totals_by_key = _build_assessment_totals(assessment, statistics, plan)
    for statistic_key, outcome in _iter_outcomes(assessment, totals_by_key):
        for metric_name, metric_values, mean_coverage, class_set in _compute_metric_values(
            outcome, statistic_key, totals_by_key, plan
        ):
            result_key = ResultKey(statistic_key.model, statistic_key.subset, metric_name)
            assessment_summary.values[result_key] = metric_values
            if mean_coverage:
                assessment_summary.mean_coverages[result_key] = mean_coverage
            if class_set:
                assessment_summary.class_sets[result_key] = class_set
            if metric_name not in assessment_summary.metrics:
                assessment_summary.metrics[metric_name] = build_metric_spec(
                    metric_name, outcome, metric_values, statistic_key.assessment, plan.labels
                )
    return assessment_summary


def _build_assessment_totals(
    assessment: Assessment, statistics: Statistics, plan: EvaluationPlan
) -> dict[StatisticKey, Total]:
    option_values = assessment.settings(plan.settings.options)
    return {
        statistic_key: build_total(statistics_by_name, plan.labels, option_values)
        for statistic_key, statistics_by_name in statistics.items()
        if statistic_key.assessment in (assessment.name, BASE_COUNTS_ASSESSMENT)
    }


def _build_batch_total(
    stacks_by_name: Mapping[str, StatisticStack], labels: LabelSet, option_values: Mapping[str, Any]
) -> Total:
    arrays_by_name = {}
    row_repeats = {}
    for statistic_name, stack in stacks_by_name.items():
        if repeated_rows := to_repeated_rows(stack):
            arrays_by_name[statistic_name] = repeated_rows.rows.copy()
            row_repeats[statistic_name] = repeated_rows.repeats
        else:
            arrays_by_name[statistic_name] = to_batch_array(stack).copy()
    return Total(arrays_by_name, labels, option_values, row_repeats=row_repeats)


def _iter_outcomes(
    assessment: Assessment, totals_by_key: Mapping[StatisticKey, Total]
) -> Iterator[tuple[StatisticKey, Outcome]]:
    for statistic_key, total in totals_by_key.items():
        if statistic_key.assessment == assessment.name:
            for outcome in compute_outcomes(assessment, total):
                yield statistic_key, outcome


def compute_outcomes(assessment: Assessment, total: Total) -> Sequence[Outcome]:
    """Call the assessment's `summarize`, and validate the types and names of its outcomes."""
    plugin_output = assessment.summarize(total)
    outcomes = [plugin_output] if isinstance(plugin_output, Outcome) else plugin_output
    if not isinstance(outcomes, Sequence) or not all(
        isinstance(outcome, Outcome) for outcome in outcomes
    ):
        raise TypeError("summarize must return a list of Score, Mean or another Outcome")
    if len({outcome.name for outcome in outcomes}) < len(outcomes):
        raise ValueError("summarize returned two outcomes with the same name")
    return outcomes


def _compute_metric_values(
    outcome: Outcome,
    statistic_key: StatisticKey,
    totals_by_key: Mapping[StatisticKey, Total],
    plan: EvaluationPlan,
    batch_shape: tuple[int, ...] = (),
) -> list[_MetricValue]:
    """Return the metrics that `outcome` produces, with NaN for untrained classes."""
    if isinstance(outcome, Mean):
        base_counts = totals_by_key[
            StatisticKey(BASE_COUNTS_ASSESSMENT, statistic_key.model, statistic_key.subset)
        ]
        return _compute_class_means(outcome, statistic_key.model, base_counts, plan, batch_shape)
    outcome_values = extract_outcome_values(outcome, len(plan.labels), batch_shape)
    if statistic_key.model in plan.untrained_classes and is_per_class(
        outcome, outcome_values, batch_shape
    ):
        np.moveaxis(outcome_values, len(batch_shape), 0)[
            plan.untrained_classes[statistic_key.model]
        ] = np.nan
    if isinstance(outcome, Score) and outcome.needs_every_point and not outcome_values.ndim:
        base_counts = totals_by_key[
            StatisticKey(BASE_COUNTS_ASSESSMENT, statistic_key.model, statistic_key.subset)
        ]
        if unpredicted_count := float(base_counts["unpredicted"]):
            unpredicted_fraction = unpredicted_count / float(base_counts["true"].sum())
            class_count = int(np.count_nonzero(base_counts["true"]))
            return [
                _MetricValue(
                    outcome.name,
                    outcome_values,
                    MeanCoverage(class_count, class_count, unpredicted_fraction),
                )
            ]
    return [_MetricValue(outcome.name, outcome_values)]


def _compute_class_means(
    mean_outcome: Mean,
    model_name: str,
    base_counts: dict[str, Array],
    plan: EvaluationPlan,
    batch_shape: tuple[int, ...],
) -> list[_MetricValue]:
    """Return `mean_outcome`, and its variants over the shared and the ground-truth classes."""
    class_values = extract_outcome_values(mean_outcome.of, len(plan.labels), batch_shape)
    if not is_per_class(mean_outcome.of, class_values, batch_shape):
        raise ValueError(f"{mean_outcome.name} must be the mean of a per-class score")
    is_curve = not isinstance(mean_outcome.of, Score)
    if is_curve:  # so that the classes are the last axis
        class_values = class_values.T
    is_present = base_counts["true"] > 0
    is_eligible = _compute_eligible_class_mask(mean_outcome, is_present, plan)
    if mean_outcome.absent_rule and plan.settings.absent_classes == "zero":
        class_values = np.where(
            np.isnan(class_values) & is_present.any(axis=-1, keepdims=True), 0, class_values
        )
    is_defined = ~np.isnan(class_values[0] if is_curve else class_values)
    if model_name in plan.untrained_classes:
        is_defined[..., plan.untrained_classes[model_name]] = False

    def average_over_classes(metric_name: str, class_mask: Array) -> _MetricValue:
        is_counted = class_mask & is_defined
        class_average = np.asarray(
            np.where(is_counted, class_values, 0).sum(axis=-1) / is_counted.sum(axis=-1)
        )
        if class_average.ndim:
            return _MetricValue(metric_name, class_average)
        return _MetricValue(
            metric_name,
            class_average,
            _compute_mean_coverage(mean_outcome, class_mask & is_present, is_counted, base_counts),
        )

    def compute_means(metric_name: str, class_mask: Array) -> list[_MetricValue]:
        """Return the mean, and that over the ground-truth classes if class sets can differ."""
        if is_curve or not _can_class_sets_differ(mean_outcome, plan):
            return [average_over_classes(metric_name, class_mask)]
        class_set = (
            None
            if batch_shape
            else _build_class_set(mean_outcome, class_mask & is_defined, is_present)
        )
        mean_value = average_over_classes(metric_name, class_mask)._replace(class_set=class_set)
        return [
            mean_value,
            average_over_classes(metric_name + TRUTH_CLASSES_SUFFIX, class_mask & is_present),
        ]

    metric_values = compute_means(mean_outcome.name, is_eligible)
    if plan.untrained_classes:
        is_eligible[
            ...,
            [
                class_index
                for class_indices in plan.untrained_classes.values()
                for class_index in class_indices
            ],
        ] = False
        metric_values += compute_means(mean_outcome.name + SHARED_CLASSES_SUFFIX, is_eligible)
    return metric_values


def _can_class_sets_differ(mean_outcome: Mean, plan: EvaluationPlan) -> bool:
    has_fixed_class_set = mean_outcome.absent_rule and plan.settings.absent_classes != "skip"
    return len(plan.models) > 1 and not has_fixed_class_set


def _build_class_set(mean_outcome: Mean, is_counted: Array, is_present: Array) -> AveragedClassSet:
    extra_class_indices = tuple(np.flatnonzero(is_counted & ~is_present).tolist())
    return AveragedClassSet(
        (int(is_counted.sum()),), extra_class_indices, not mean_outcome.needs_every_point
    )


def _compute_mean_coverage(
    mean_outcome: Mean, is_expected: Array, is_counted: Array, base_counts: dict[str, Array]
) -> MeanCoverage | None:
    """Return the coverage of an incomplete mean, or None if the mean is complete."""
    unpredicted_count = float(base_counts["unpredicted"]) if mean_outcome.needs_every_point else 0.0
    expected_class_count = int(np.count_nonzero(is_expected))
    covered_class_count = int(np.count_nonzero(is_expected & is_counted))
    if covered_class_count == expected_class_count and not unpredicted_count:
        return None
    return MeanCoverage(
        covered_class_count,
        expected_class_count,
        unpredicted_count / float(base_counts["true"].sum()),
    )


def _compute_eligible_class_mask(
    mean_outcome: Mean, is_present: Array, plan: EvaluationPlan
) -> Array:
    """Return the mask of the classes that `mean_outcome` includes if their scores are defined."""
    is_eligible = np.full(is_present.shape, mean_outcome.over is None)
    if mean_outcome.over is not None:
        is_eligible[..., np.asarray(mean_outcome.over, int)] = True
    if mean_outcome.skip_unlabelled and plan.labels.unlabelled_class is not None:
        is_eligible[..., -1] = False
    if mean_outcome.absent_rule and plan.settings.absent_classes == "truth":
        is_eligible &= is_present
    return is_eligible
