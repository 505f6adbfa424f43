"""Table cells for classes and scores, with the best and second-best models marked."""

from collections.abc import Sequence
from dataclasses import replace

from segviz.core.results import (
    TRUTH_CLASSES_SUFFIX,
    MetricSpec,
    ResultKey,
    Results,
    to_optional_float,
)
from segviz.reporting.tables.result_formatting import create_number_cell, get_display_scale
from segviz.reporting.tables.table_model import MISSING_VALUE_TEXT, Cell


def list_mean_metrics(results: Results, metric: MetricSpec) -> list[MetricSpec]:
    mean_metrics = [
        mean_metric
        for mean_metric in results.metrics.values()
        if mean_metric.averaged_metric == metric.name and mean_metric.is_score
    ]
    return [
        mean_metric
        for mean_metric in mean_metrics
        if metric.detail
        or not (mean_metric.detail and mean_metric.name.endswith(TRUTH_CLASSES_SUFFIX))
    ]


def create_class_cell(results: Results, class_index: int) -> Cell:
    label_class = results.labels.classes[class_index]
    return Cell(label_class.name, color=label_class.color, cell_index=(class_index,))


def create_score_cell(
    results: Results, result_key: ResultKey, class_index: int | None = None
) -> Cell:
    return create_score_cells(results, [result_key], class_index)[0]


def create_score_cells(
    results: Results, result_keys: Sequence[ResultKey], class_index: int | None = None
) -> list[Cell]:
    """Return a cell for each of `result_keys`. Pass all models at once, so they are ranked once.

    A score that only other models have is a dash, and one that no model has is blank.
    """
    ranking_keys = {
        (result_key.metric, result_key.subset)
        for result_key in result_keys
        if result_key in results.values
    }
    top_ranks = {
        ranking_key: _compute_top_ranks(results, *ranking_key, class_index)
        for ranking_key in ranking_keys
    }
    return [
        _create_ranked_cell(
            results,
            result_key,
            class_index,
            top_ranks[result_key.metric, result_key.subset].get(result_key.model),
        )
        if result_key in results.values
        else _create_missing_cell(results, result_key)
        for result_key in result_keys
    ]


def _create_missing_cell(results: Results, result_key: ResultKey) -> Cell:
    model_keys = (
        ResultKey(model_name, result_key.subset, result_key.metric) for model_name in results.models
    )
    return Cell(
        MISSING_VALUE_TEXT if any(model_key in results.values for model_key in model_keys) else ""
    )


def _create_ranked_cell(
    results: Results, result_key: ResultKey, class_index: int | None, rank: int | None
) -> Cell:
    cell_index = () if class_index is None else (class_index,)
    metric = results.metrics[result_key.metric]
    score = to_optional_float(results.values[result_key][cell_index])
    note = results.describe_averaged_classes(result_key) if score is not None else ""
    cell = create_number_cell(
        score,
        metric,
        is_best=rank == 1,
        is_second_best=rank == 2,
        note=note,
        result_key=result_key,
        cell_index=cell_index,
    )
    std = (
        to_optional_float(results.standard_deviations[result_key][cell_index])
        if result_key in results.standard_deviations
        else None
    )
    if std is None or not (std or metric.unit or metric.better):
        return cell
    decimals = cell.decimals if metric.unit or metric.better else 1
    return replace(cell, std=std * get_display_scale(metric.unit)).with_decimals(decimals)


def _compute_top_ranks(
    results: Results, metric_name: str, subset_name: str, class_index: int | None
) -> dict[str, int]:
    """Return rank 1 for the best models, and rank 2 for the runners-up.

    Rank 2 requires a single best model and at least three ranked ones. A class on which any model
    is undefined is not ranked, because that model may be correct in not predicting it.
    """
    ranked_models = results.ranked_models
    sort_keys = results.compute_sort_keys(metric_name, subset_name, class_index)
    scored_model_count = sum(
        ResultKey(model_name, subset_name, metric_name) in results.values
        for model_name in ranked_models
    )
    if class_index is not None and len(sort_keys) < scored_model_count:
        return {}
    best_models = results.best(metric_name, subset_name, class_index)
    if len(best_models) == len(ranked_models):
        return {}
    top_ranks = dict.fromkeys(best_models, 1)
    remaining_sort_keys = {
        model_name: sort_key
        for model_name, sort_key in sort_keys.items()
        if model_name not in top_ranks
    }
    if len(best_models) == 1 and len(remaining_sort_keys) > 1:
        second_sort_key = min(remaining_sort_keys.values())
        top_ranks |= {
            model_name: 2
            for model_name, sort_key in remaining_sort_keys.items()
            if sort_key == second_sort_key
        }
    return top_ranks
