"""Finds the scores on which the two best models differ significantly.

Many scores are tested, so each difference interval is widened to a significance level of 5% divided
by their number (the Bonferroni correction).
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from segviz.core.model_comparison_records import SignificantDifference
from segviz.core.results import TRUTH_CLASSES_SUFFIX, MetricSpec, ResultKey, Results
from segviz.evaluation.comparison.confidence_intervals import Resamples
from segviz.evaluation.comparison.method_scores import (
    SIGNIFICANCE_LEVEL,
    compute_between_run_margin_of_error,
)
from segviz.utils.arrays import Array
from segviz.utils.shared_constants import ALL_POINTS_SUBSET

_MIN_RELATIVE_DIFFERENCE = 0.01  # relative to the best model's headline score
_MAX_CLASS_DIFFERENCE_COUNT = 2


class _DifferenceCandidate(NamedTuple):
    """A score whose difference between the two best models is tested."""

    breakdown_kind: (
        str  # "class", "part" or a slicing's spec; only the largest of each are reported
    )
    metric_name: str
    subset_name: str
    class_index: int | None
    unit_point_counts: Array  # (units,) ground-truth points behind the score

    @property
    def value_index(self) -> tuple[int, ...]:
        return () if self.class_index is None else (self.class_index,)


def find_significant_differences(
    results: Results, resamples: Resamples
) -> tuple[SignificantDifference, ...]:
    """Return the largest significant differences between the two best models.

    At most two are per-class scores, one is a component metric, and one is from each slicing.
    """
    headline_metric = next(iter(results.headline_metrics), None)
    sort_keys = results.compute_sort_keys(headline_metric.name) if headline_metric else {}
    if headline_metric is None or len(sort_keys) < 2:
        return ()
    best_model, second_best_model = sorted(sort_keys, key=sort_keys.__getitem__)[:2]
    first_run_name = results.grouping.get_runs(best_model)[0]
    truth_counts_by_subset = {
        subset_name: unit_truth_counts
        for (run_name, subset_name), unit_truth_counts in resamples.truth_counts.items()
        if run_name == first_run_name
    }
    candidates = [
        candidate._replace(
            metric_name=results.get_ranking_key(
                ResultKey(best_model, candidate.subset_name, candidate.metric_name)
            ).metric
        )
        for candidate in _iter_candidates(results, headline_metric, truth_counts_by_subset)
    ]
    candidates = [
        candidate
        for candidate in candidates
        if _is_testable(results, candidate, best_model, second_best_model)
    ]
    candidate_differences = [
        (
            _compute_significant_difference(
                results, candidate, best_model, second_best_model, len(candidates)
            ),
            candidate,
        )
        for candidate in candidates
    ]
    significant_differences = []
    reported_kinds: list[str] = []
    for score_difference, candidate in sorted(
        candidate_differences,
        key=lambda difference_and_candidate: -abs(difference_and_candidate[0]),
    ):
        max_count_per_kind = _MAX_CLASS_DIFFERENCE_COUNT if candidate.class_index is not None else 1
        if (
            abs(score_difference) > _MIN_RELATIVE_DIFFERENCE * abs(sort_keys[best_model][1])
            and reported_kinds.count(candidate.breakdown_kind) < max_count_per_kind
        ):
            reported_kinds.append(candidate.breakdown_kind)
            better_model, worse_model = (
                (best_model, second_best_model)
                if score_difference > 0
                else (second_best_model, best_model)
            )
            significant_differences.append(
                SignificantDifference(
                    candidate.metric_name,
                    candidate.subset_name,
                    candidate.class_index,
                    better_model,
                    worse_model,
                )
            )
    return tuple(significant_differences)


def _iter_candidates(
    results: Results, headline_metric: MetricSpec, truth_counts_by_subset: Mapping[str, Array]
) -> Iterator[_DifferenceCandidate]:
    """Yield the headline score's breakdown by class, by component and by slice."""
    if headline_metric.averaged_metric in results.metrics:
        for class_index, unit_point_counts in enumerate(
            truth_counts_by_subset[ALL_POINTS_SUBSET].T
        ):
            yield _DifferenceCandidate(
                "class",
                headline_metric.averaged_metric,
                ALL_POINTS_SUBSET,
                class_index,
                unit_point_counts,
            )
    for component_metric in results.list_component_metrics(headline_metric):
        yield _DifferenceCandidate(
            "part",
            component_metric.name,
            ALL_POINTS_SUBSET,
            None,
            truth_counts_by_subset[ALL_POINTS_SUBSET].sum(axis=1),
        )
    for slicing in results.slicings:
        if not slicing.per_model:  # otherwise each model is scored on different points
            for slice_name in (
                subset_name
                for subset_name in slicing.subset_names
                if subset_name in truth_counts_by_subset
            ):
                yield _DifferenceCandidate(
                    slicing.spec,
                    headline_metric.name,
                    slice_name,
                    None,
                    truth_counts_by_subset[slice_name].sum(1),
                )


def _is_testable(
    results: Results, candidate: _DifferenceCandidate, model_name: str, baseline_name: str
) -> bool:
    """Return whether the difference has an interval, and compares the same classes."""
    result_key = ResultKey(model_name, candidate.subset_name, candidate.metric_name)
    difference_interval = results.get_stored_difference_interval(result_key, baseline_name)
    return (
        difference_interval is not None
        and not np.isnan(difference_interval[0][candidate.value_index])
        and _has_same_class_set(results, result_key, result_key._replace(model=baseline_name))
    )


def _compute_significant_difference(
    results: Results,
    candidate: _DifferenceCandidate,
    model_name: str,
    baseline_name: str,
    candidate_count: int,
) -> float:
    """Return the difference, positive if `model_name` is better; 0 if it is not significant.

    The resamples cannot resolve the corrected tail probabilities. The scenes' part of the interval
    is instead scaled by a ratio of t quantiles, with Kish's effective number of units.
    """
    from scipy.special import stdtrit

    result_key = ResultKey(model_name, candidate.subset_name, candidate.metric_name)
    value_index = candidate.value_index
    score_difference = float(
        results.values[result_key][value_index]
        - results.values[result_key._replace(model=baseline_name)][value_index]
    )
    difference_interval = results.get_stored_difference_interval(result_key, baseline_name)
    assert difference_interval is not None
    squared_margin = (
        difference_interval[int(score_difference < 0)][value_index] - score_difference
    ) ** 2
    adjusted_alpha = SIGNIFICANCE_LEVEL / candidate_count
    run_margin, adjusted_run_margin = (
        0.0 if margin_of_error is None else np.nan_to_num(margin_of_error[value_index])
        for margin_of_error in (
            compute_between_run_margin_of_error(results, result_key, baseline_name, alpha)
            for alpha in (SIGNIFICANCE_LEVEL, adjusted_alpha)
        )
    )
    effective_unit_count = (
        candidate.unit_point_counts.sum() ** 2 / np.square(candidate.unit_point_counts).sum()
    )
    t_quantiles = stdtrit(
        max(effective_unit_count - 1, 1), [SIGNIFICANCE_LEVEL / 2, adjusted_alpha / 2]
    )
    quantile_ratio = t_quantiles[1] / t_quantiles[0]
    squared_margin = (squared_margin - run_margin**2) * quantile_ratio**2 + adjusted_run_margin**2
    if score_difference**2 <= squared_margin:
        return 0.0
    return (
        score_difference
        if results.metrics[candidate.metric_name].better == "higher"
        else -score_difference
    )


def _has_same_class_set(results: Results, result_key: ResultKey, baseline_key: ResultKey) -> bool:
    """Return whether both scores are means over the same classes, or are not means.

    In a slice, one point predicted as an absent class can halve a model's mean.
    """
    if results.mean_coverages.get(result_key) != results.mean_coverages.get(baseline_key):
        return False
    class_metric_name = results.metrics[result_key.metric].averaged_metric
    if class_metric_name not in results.metrics or result_key.metric.endswith(TRUTH_CLASSES_SUFFIX):
        return True
    run_names = [
        run_name
        for model_name in (result_key.model, baseline_key.model)
        for run_name in results.grouping.get_runs(model_name)
    ]
    is_undefined = np.isnan(
        [
            results.values[ResultKey(run_name, result_key.subset, class_metric_name)]
            for run_name in run_names
        ]
    )
    return bool((is_undefined == is_undefined[0]).all())
