"""Finds pairs of models whose order reverses when the metric or the subset changes."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

from segviz.core.results import SHARED_CLASSES_SUFFIX, Results
from segviz.utils.shared_constants import ALL_POINTS_SUBSET


class RankingCriterion(NamedTuple):
    """A metric on a subset, by which models are ranked."""

    metric: str
    subset: str


class RankingInversion(NamedTuple):
    """Two models, each of which is the better one under one of two criteria."""

    magnitude: float  # the smaller of the two differences, each relative to the larger score
    class_index: int | None
    first_criterion: RankingCriterion
    first_better_model: str
    second_criterion: RankingCriterion
    second_better_model: str


def find_ranking_inversions(results: Results) -> list[RankingInversion]:
    """Return the inversions in descending order of magnitude.

    Each headline mean is compared with the others, and on all points with each subset.
    """
    mean_metrics = [
        metric_spec
        for metric_spec in results.headline_metrics
        if metric_spec.averaged_metric in results.metrics
        and not metric_spec.name.endswith(SHARED_CLASSES_SUFFIX)
    ]
    inversions: list[RankingInversion] = []
    for class_index in (None, *range(len(results.labels))):
        metric_names = [
            mean_metric.name if class_index is None else mean_metric.averaged_metric
            for mean_metric in mean_metrics
        ]
        for subset_name in results.unsliced_subsets:
            criterion_pairs = [
                (
                    RankingCriterion(first_metric_name, subset_name),
                    RankingCriterion(second_metric_name, subset_name),
                )
                for first_metric_name, second_metric_name in combinations(metric_names, 2)
            ]
            criterion_pairs += [
                (
                    RankingCriterion(metric_name, ALL_POINTS_SUBSET),
                    RankingCriterion(metric_name, subset_name),
                )
                for metric_name in metric_names
                if subset_name != ALL_POINTS_SUBSET
            ]
            for first_criterion, second_criterion in criterion_pairs:
                inversions += _iter_inversions(
                    results, class_index, first_criterion, second_criterion
                )
    return sorted(inversions, key=lambda inversion: -inversion.magnitude)


def _iter_inversions(
    results: Results,
    class_index: int | None,
    first_criterion: RankingCriterion,
    second_criterion: RankingCriterion,
) -> Iterator[RankingInversion]:
    if not all(
        results.best(metric_name, subset_name, class_index)
        for metric_name, subset_name in (first_criterion, second_criterion)
    ):
        return
    first_sort_keys, second_sort_keys = (
        results.compute_sort_keys(metric_name, subset_name, class_index)
        for metric_name, subset_name in (first_criterion, second_criterion)
    )
    for first_model, second_model in combinations(
        [model_name for model_name in first_sort_keys if model_name in second_sort_keys], 2
    ):
        relative_differences = [
            abs(sort_keys[first_model][1] - sort_keys[second_model][1])
            / (max(abs(sort_keys[first_model][1]), abs(sort_keys[second_model][1])) or 1)
            for sort_keys in (first_sort_keys, second_sort_keys)
        ]
        if (first_sort_keys[first_model] < first_sort_keys[second_model]) != (
            second_sort_keys[first_model] < second_sort_keys[second_model]
        ) and min(relative_differences) > 1e-9:
            better_model, worse_model = (
                (first_model, second_model)
                if first_sort_keys[first_model] < first_sort_keys[second_model]
                else (second_model, first_model)
            )
            yield RankingInversion(
                min(relative_differences),
                class_index,
                first_criterion,
                better_model,
                second_criterion,
                worse_model,
            )
