"""Computes the mean, standard deviation and margin of error of a method's runs."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from segviz.core.model_comparison_records import ModelGrouping
from segviz.core.results import ResultKey, Results
from segviz.utils.arrays import Array

SIGNIFICANCE_LEVEL = 0.05  # of every interval and test


def with_method_scores(results: Results) -> Results:
    """Return `results` with each method's mean and standard deviation over its runs."""
    grouping = results.grouping
    if not grouping.methods:
        return results
    averageable_values = {
        result_key: metric_values
        for result_key, metric_values in results.values.items()
        if results.metrics[result_key.metric].kind != "rows"
    }
    scores_by_key = {
        result_key: metric_values
        for result_key, metric_values in averageable_values.items()
        if results.metrics[result_key.metric].is_score
    }
    method_means = compute_method_means(averageable_values, grouping)
    mean_coverages = dict(results.mean_coverages)
    for result_key in method_means:
        run_keys = [
            result_key._replace(model=run_key) for run_key in grouping.methods[result_key.model]
        ]
        if run_coverages := [
            results.mean_coverages[run_key]
            for run_key in run_keys
            if run_key in results.mean_coverages
        ]:
            mean_coverages[result_key] = max(run_coverages, key=lambda coverage: coverage.sort_key)
    return replace(
        results,
        values=results.values | method_means,
        standard_deviations=_reduce_over_runs(partial(np.nanstd, ddof=1), scores_by_key, grouping),
        mean_coverages=mean_coverages,
        values_by_scene=results.values_by_scene
        | compute_method_means(results.values_by_scene, grouping),
    )


def compute_method_means(
    values_by_key: Mapping[ResultKey, Array], grouping: ModelGrouping
) -> dict[ResultKey, Array]:
    """Return each method's mean of `values_by_key` over its runs, ignoring NaN."""
    return _reduce_over_runs(np.nanmean, values_by_key, grouping)


def compute_between_run_margin_of_error(
    results: Results,
    result_key: ResultKey,
    baseline_name: str | None = None,
    alpha: float = SIGNIFICANCE_LEVEL,
) -> Array | None:
    """Return the half-width of Welch's t interval over runs; None if no method has several runs.

    It is for the method's mean, or with `baseline_name` for the difference of the two means. A
    single run is assumed to vary as the runs of the method that it is compared with do.
    """
    model_names = [result_key.model] if baseline_name is None else [result_key.model, baseline_name]
    method_names = [
        model_name for model_name in model_names if len(results.grouping.get_runs(model_name)) > 1
    ]
    if not method_names:
        return None
    from scipy.special import stdtrit

    run_counts = [len(results.grouping.get_runs(method_name)) for method_name in method_names]
    method_variances = [
        results.standard_deviations[result_key._replace(model=method_name)] ** 2
        * (1 / run_count + len(model_names) - len(method_names))
        for method_name, run_count in zip(method_names, run_counts, strict=True)
    ]
    total_variance = np.sum(method_variances, axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        satterthwaite_denominators = [
            method_variance**2 / (run_count - 1)
            for method_variance, run_count in zip(method_variances, run_counts, strict=True)
        ]
        degrees_of_freedom = total_variance**2 / np.sum(satterthwaite_denominators, axis=0)
        margin_of_error = stdtrit(degrees_of_freedom, 1 - alpha / 2) * np.sqrt(total_variance)
    return np.where(total_variance == 0, 0, margin_of_error)


def _reduce_over_runs(
    reducer: Callable[..., ArrayLike],
    values_by_key: Mapping[ResultKey, Array],
    grouping: ModelGrouping,
) -> dict[ResultKey, Array]:
    """Apply `reducer` across each method's runs, for the keys that all of its runs have."""
    method_by_first_run = {
        run_keys[0]: method_name for method_name, run_keys in grouping.methods.items()
    }
    method_values = {}
    with warnings.catch_warnings(action="ignore"):  # a class may be undefined in every run
        for result_key in values_by_key:
            if method_name := method_by_first_run.get(result_key.model):
                run_keys = [result_key._replace(model=run) for run in grouping.methods[method_name]]
                if all(run in values_by_key for run in run_keys):
                    run_values = [values_by_key[run] for run in run_keys]
                    method_values[result_key._replace(model=method_name)] = np.asarray(
                        reducer(run_values, axis=0)
                    )
    return method_values
