"""Seeded, paired 95% intervals by random subsampling of the resampling units.

Each resample includes every unit with probability 1/2, and the interval is a pair of order
statistics of the resamples' scores (Hartigan's typical values). This inverts a sign-flip test, so
for a ratio of sums it is exact when the units' errors are independent and symmetric, whatever
their sizes and variances. The errors of a difference between equally good models are symmetric.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from segviz.core.results import ResultKey, Results
from segviz.evaluation.additive_statistics import (
    StackedStatistics,
    StatisticKey,
    Statistics,
    count_values_per_resample,
    create_resampler,
    restrict_to_keys,
    stack_statistics,
    to_dense_array,
)
from segviz.evaluation.comparison.method_scores import (
    SIGNIFICANCE_LEVEL,
    compute_between_run_margin_of_error,
    compute_method_means,
)
from segviz.evaluation.scene_statistics import BASE_COUNTS_ASSESSMENT
from segviz.utils.arrays import Array, iter_chunk_slices
from segviz.utils.progress import report_progress

# With fewer units, a 95% interval spans nearly all of their scores, and its level is too coarse.
MIN_RESAMPLING_UNITS = 8
# The number of non-empty subsets of MIN_UNITS units. Slices get only this many resamples, because
# each slice costs as much as all points do.
MIN_RESAMPLES = 2**MIN_RESAMPLING_UNITS - 1

# Model pairs times values. Sorting this many takes about a second, and they fill 10 MB of JSON.
_MAX_DIFFERENCE_COUNT = 250_000
_MAX_MODELS_FOR_ALL_PAIRS = 10  # the interval table lists every pair of up to this many models
_VALUES_PER_BATCH = 1 << 21  # bounds the resampled statistics that are in memory at once

type ScoreFunction = Callable[[StackedStatistics, int], dict[ResultKey, Array]]


class Resamples(NamedTuple):
    """The scores of the resamples. Scores on slices have only the first MIN_RESAMPLES."""

    inclusion_matrix: Array  # (resamples, units): 1 where the resample includes the unit, else 0
    # (resamples, ...); all NaN where too few units define the value.
    scores: dict[ResultKey, Array]
    truth_counts: dict[
        tuple[str, str], Array
    ]  # by run and subset: (units, classes) ground-truth points


class ModelPairs(NamedTuple):
    """The pairs of models whose differences get intervals."""

    all_score_pairs: list[tuple[str, str]]
    scalar_score_pairs: list[tuple[str, str]]  # no per-class scores and no slices


def select_model_pairs(results: Results) -> ModelPairs:
    """Return the pairs of methods and runs to compare, within _MAX_DIFFERENCE_COUNT."""
    model_names = list(
        dict.fromkeys((*results.models, *results.grouping.methods, *results.run.models))
    )
    result_keys = [
        result_key
        for result_key in _list_rankable_result_keys(results)
        if result_key.model == model_names[0]
    ]
    value_count = sum(results.values[result_key].size for result_key in result_keys)
    all_pairs = list(combinations(model_names, 2))
    if len(all_pairs) * value_count <= _MAX_DIFFERENCE_COUNT:
        return ModelPairs(all_pairs, [])
    displayed_pairs = list(combinations(results.models, 2))
    if (
        len(results.models) > _MAX_MODELS_FOR_ALL_PAIRS
        and len(displayed_pairs) * value_count > _MAX_DIFFERENCE_COUNT
    ):
        best_model_names = {
            model_name
            for metric_spec in results.headline_metrics
            for model_name in results.best(metric_spec.name)[:1]
        }
        displayed_pairs = [
            model_pair
            for model_pair in displayed_pairs
            if best_model_names.intersection(model_pair)
        ]
    if len(all_pairs) * len(_select_scalar_keys(results, result_keys)) > _MAX_DIFFERENCE_COUNT:
        return ModelPairs(displayed_pairs, [])
    selected_pairs = set(displayed_pairs)
    return ModelPairs(
        displayed_pairs,
        [model_pair for model_pair in all_pairs if model_pair not in selected_pairs],
    )


def resample_scores(
    results: Results,
    resampling_units: Sequence[Statistics],
    compute_scores: ScoreFunction,
    model_pairs: ModelPairs,
    resample_count: int,
) -> Resamples:
    """Score the same resamples for every model, which makes the intervals paired."""
    inclusion_matrix = _draw_inclusion_matrix(
        len(resampling_units), max(resample_count, MIN_RESAMPLES)
    )
    unit_truth_counts = {
        (statistic_key.model, statistic_key.subset): np.array(
            [
                to_dense_array(unit_statistics[statistic_key]["true"])
                for unit_statistics in resampling_units
            ]
        )
        for statistic_key in resampling_units[0]
        if statistic_key.assessment == BASE_COUNTS_ASSESSMENT
    }
    fully_scored_models = {
        *results.models,
        *(model_name for model_pair in model_pairs.all_score_pairs for model_name in model_pair),
    }
    fully_scored_runs = {
        run_name
        for model_name in fully_scored_models
        for run_name in results.grouping.get_runs(model_name)
    }
    run_keys = [
        result_key
        for result_key in _list_rankable_result_keys(results)
        if result_key[:2] in unit_truth_counts
    ]
    scalar_keys = _select_scalar_keys(results, run_keys)
    result_keys = [
        result_key
        for result_key in run_keys
        if result_key.model in fully_scored_runs or result_key in scalar_keys
    ]
    unsliced_subsets = set(results.unsliced_subsets)
    scores_by_key: dict[ResultKey, Array] = {}
    for is_unsliced, inclusion_rows in (
        (True, inclusion_matrix),
        (False, inclusion_matrix[:MIN_RESAMPLES]),
    ):
        point_estimates = {
            result_key: results.values[result_key]
            for result_key in result_keys
            if (result_key.subset in unsliced_subsets) == is_unsliced
        }
        scores_by_key |= _score_resamples(
            resampling_units, point_estimates, inclusion_rows, unit_truth_counts, compute_scores
        )
    for result_key, resampled_scores in compute_method_means(
        scores_by_key, results.grouping
    ).items():
        run_scores = [
            scores_by_key[result_key._replace(model=run_name)]
            for run_name in results.grouping.methods[result_key.model]
        ]
        scores_by_key[result_key] = np.where(
            np.isnan(run_scores).all(axis=1).any(axis=0), np.nan, resampled_scores
        )
    return Resamples(inclusion_matrix, scores_by_key, unit_truth_counts)


def compute_score_intervals(results: Results, resamples: Resamples) -> dict[ResultKey, Array]:
    """Return (low, high) for each score. A method's interval includes its runs' variance."""
    intervals_by_key = {}
    for result_key, resampled_scores in resamples.scores.items():
        interval = _compute_interval(results.values[result_key], resampled_scores)
        if (
            between_run_margin := compute_between_run_margin_of_error(results, result_key)
        ) is not None:
            is_ratio = results.metrics[result_key.metric].unit == "%"
            lower_limit = np.where(interval[0] >= 0, 0, -np.inf)
            upper_limit = np.where(is_ratio & (interval[1] <= 1), 1, np.inf)
            interval = np.clip(
                _widen_interval(interval, results.values[result_key], between_run_margin),
                lower_limit,
                upper_limit,
            )
        intervals_by_key[result_key] = interval
    return intervals_by_key


def compute_difference_intervals(
    results: Results, resamples: Resamples, model_pairs: ModelPairs
) -> dict[tuple[ResultKey, str], Array]:
    """Return (low, high) of the key's model minus the other model, for each score and pair."""
    keys_by_model: dict[str, list[ResultKey]] = {}
    for result_key in resamples.scores:
        keys_by_model.setdefault(result_key.model, []).append(result_key)
    scalar_keys = _select_scalar_keys(results, resamples.scores)
    difference_intervals = {}
    for has_all_scores, selected_pairs in (
        (True, model_pairs.all_score_pairs),
        (False, model_pairs.scalar_score_pairs),
    ):
        for model_name, baseline_name in selected_pairs:
            report_progress()
            for result_key in keys_by_model.get(model_name, ()):
                baseline_key = ResultKey(baseline_name, result_key.subset, result_key.metric)
                if baseline_key in resamples.scores and (
                    has_all_scores or result_key in scalar_keys
                ):
                    score_difference = results.values[result_key] - results.values[baseline_key]
                    resampled_differences = (
                        resamples.scores[result_key] - resamples.scores[baseline_key]
                    )
                    interval = _compute_interval(score_difference, resampled_differences)
                    if (
                        between_run_margin := compute_between_run_margin_of_error(
                            results, result_key, baseline_name
                        )
                    ) is not None:
                        interval = _widen_interval(interval, score_difference, between_run_margin)
                    difference_intervals[result_key, baseline_name] = interval
    return difference_intervals


def score_weighted_units(
    resampling_units: Sequence[Statistics],
    point_estimates: Mapping[ResultKey, Array],
    unit_weights: Array,
    compute_scores: ScoreFunction,
) -> dict[ResultKey, Array]:
    """Return the scores in `point_estimates` for each row of the (rows, units) `unit_weights`."""
    scores_by_key = {
        result_key: np.full((len(unit_weights), *point_estimate.shape), np.nan)
        for result_key, point_estimate in point_estimates.items()
    }
    model_subset_pairs = {result_key[:2] for result_key in point_estimates}
    statistic_keys = [
        statistic_key
        for statistic_key in resampling_units[0]
        if statistic_key[1:] in model_subset_pairs
    ]
    for row_slice, stacked_statistics in (
        _iter_resampled_batches(resampling_units, statistic_keys, unit_weights)
        if statistic_keys
        else ()
    ):
        report_progress("Resampling", row_slice.stop, len(unit_weights))
        for result_key, batch_scores in compute_scores(
            stacked_statistics, row_slice.stop - row_slice.start
        ).items():
            if result_key in scores_by_key:
                scores_by_key[result_key][row_slice] = batch_scores
    return scores_by_key


def _list_rankable_result_keys(results: Results) -> list[ResultKey]:
    """Return the keys of the scores by which models can be ranked."""
    return [
        result_key for result_key in results.values if results.metrics[result_key.metric].better
    ]


def _select_scalar_keys(results: Results, result_keys: Iterable[ResultKey]) -> set[ResultKey]:
    """Return those of `result_keys` that are neither per class nor on a slice."""
    unsliced_subsets = set(results.unsliced_subsets)
    return {
        result_key
        for result_key in result_keys
        if result_key.subset in unsliced_subsets and not results.values[result_key].ndim
    }


def _draw_inclusion_matrix(unit_count: int, resample_count: int) -> Array:
    """Return the (resamples, units) inclusion matrix of random non-empty subsets.

    If there are at most `resample_count` such subsets, each occurs exactly once.
    """
    rng = np.random.default_rng(0)
    if 2**unit_count - 1 <= resample_count:
        bit_masks = rng.permutation(np.arange(1, 2**unit_count))
        return (bit_masks[:, None] >> np.arange(unit_count)) & 1
    inclusion_matrix = rng.integers(0, 2, (resample_count, unit_count))
    inclusion_matrix[~inclusion_matrix.any(axis=1)] = 1
    return inclusion_matrix


def _score_resamples(
    resampling_units: Sequence[Statistics],
    point_estimates: Mapping[ResultKey, Array],
    inclusion_matrix: Array,
    unit_truth_counts: Mapping[tuple[str, str], Array],
    compute_scores: ScoreFunction,
) -> dict[ResultKey, Array]:
    """Return each resample's scores, with NaN where fewer than MIN_UNITS units have the value.

    Each unit is also scored alone, to count the units in which a value is defined. The whole set is
    scored with weight 2, to detect scores that are sums; those are scaled to the full unit count.
    """
    unit_count = len(resampling_units)
    unit_weights = np.vstack(
        [inclusion_matrix, np.eye(unit_count, dtype=int), np.full(unit_count, 2)]
    )
    scores_by_key = {}
    for result_key, stacked_scores in score_weighted_units(
        resampling_units, point_estimates, unit_weights, compute_scores
    ).items():
        resampled_scores, unit_scores, doubled_scores = (
            stacked_scores[: len(inclusion_matrix)],
            stacked_scores[len(inclusion_matrix) : -1],
            stacked_scores[-1],
        )
        point_estimate = np.nan_to_num(point_estimates[result_key])
        if point_estimate.any() and np.allclose(
            np.nan_to_num(doubled_scores), 2 * point_estimate, atol=0
        ):
            resampled_scores = (resampled_scores.T * unit_count / inclusion_matrix.sum(axis=1)).T
        truth_counts = (
            unit_truth_counts[result_key[:2]]
            if point_estimate.ndim
            else unit_truth_counts[result_key[:2]].sum(axis=1)
        )
        defined_unit_counts = np.count_nonzero(~np.isnan(unit_scores), axis=0)
        # A score that no single unit defines, such as a variance between scenes, is exempt.
        has_enough_units = (defined_unit_counts >= MIN_RESAMPLING_UNITS) | (
            defined_unit_counts == 0
        )
        has_enough_units &= np.count_nonzero(truth_counts, axis=0) >= MIN_RESAMPLING_UNITS
        scores_by_key[result_key] = np.where(has_enough_units, resampled_scores, np.nan)
    return scores_by_key


def _iter_resampled_batches(
    resampling_units: Sequence[Statistics],
    statistic_keys: Sequence[StatisticKey],
    unit_weights: Array,
) -> Iterator[tuple[slice, StackedStatistics]]:
    """Yield slices of the rows of `unit_weights`, each with its weighted sums of the units."""
    stacked_statistics = stack_statistics(
        [restrict_to_keys(unit_statistics, statistic_keys) for unit_statistics in resampling_units]
    )
    resamplers = {
        statistic_key: {
            statistic_name: create_resampler(stack)
            for statistic_name, stack in entries_by_name.items()
        }
        for statistic_key, entries_by_name in stacked_statistics.items()
    }
    values_per_resample = sum(
        count_values_per_resample(stack)
        for entries_by_name in stacked_statistics.values()
        for stack in entries_by_name.values()
    )
    for row_slice in iter_chunk_slices(
        len(unit_weights), chunk_size=1 + _VALUES_PER_BATCH // (1 + values_per_resample)
    ):
        resampled_stacks = {
            statistic_key: {
                statistic_name: resampler(unit_weights[row_slice])
                for statistic_name, resampler in entries_by_name.items()
            }
            for statistic_key, entries_by_name in resamplers.items()
        }
        yield row_slice, resampled_stacks


def _compute_interval(point_estimate: Array, resampled_scores: Array) -> Array:
    """Return (low, high) from the non-NaN `resampled_scores`; NaN if they are too few.

    A mean over rare classes is biased in half samples. The interval is therefore extended on one
    side by the distance from the resamples' median to `point_estimate`, which it then contains.
    """
    sorted_scores = np.sort(resampled_scores.reshape(len(resampled_scores), -1).T)  # NaN comes last
    defined_counts = np.count_nonzero(~np.isnan(sorted_scores), axis=1)
    tail_ranks = (SIGNIFICANCE_LEVEL / 2 * (defined_counts + 1)).astype(int)
    order_indices = np.clip(
        [tail_ranks - 1, defined_counts // 2, defined_counts - tail_ranks],
        0,
        len(resampled_scores) - 1,
    )
    lower_bound, median_score, upper_bound = np.where(
        tail_ranks > 0, sorted_scores[np.arange(len(sorted_scores)), order_indices], np.nan
    )
    median_bias = point_estimate.ravel() - median_score
    interval = np.array(
        [lower_bound + np.minimum(median_bias, 0), upper_bound + np.maximum(median_bias, 0)]
    )
    # Clipping to the observed scores keeps the extended interval within the score's valid range.
    min_scores = np.minimum(sorted_scores[:, 0], point_estimate.ravel())
    max_scores = np.maximum(
        sorted_scores[np.arange(len(sorted_scores)), defined_counts - 1], point_estimate.ravel()
    )
    return np.clip(interval, min_scores, max_scores).reshape(2, *point_estimate.shape)


def _widen_interval(interval: Array, point_estimate: Array, extra_margin: Array) -> Array:
    """Add an independent source of error to each side in quadrature (the MOVER rule)."""
    lower_margin, upper_margin = np.hypot(interval - point_estimate, np.nan_to_num(extra_margin))
    return np.array([point_estimate - lower_margin, point_estimate + upper_margin])
