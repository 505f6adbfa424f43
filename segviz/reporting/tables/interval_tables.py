"""Tables of the confidence intervals of each model and each pair of models."""

from collections.abc import Iterator, Sequence
from itertools import combinations

from segviz.core.results import MetricSpec, ResultKey, Results
from segviz.reporting.tables.result_formatting import (
    format_interval,
    format_metric_heading,
    format_subset_phrase,
)
from segviz.reporting.tables.scoring_notes import (
    describe_interval_caveats,
    describe_mean_class_differences,
    describe_resampling_units,
)
from segviz.reporting.tables.table_model import Cell, Table
from segviz.utils.arrays import Array


def iter_interval_tables(
    results: Results, metrics: Sequence[MetricSpec], subset_name: str
) -> Iterator[Table]:
    """Yield the table of each model's and each pair's intervals, if any were computed."""
    if not results.intervals:
        return
    metrics = [
        column_metric
        for metric in metrics
        for column_metric in _list_with_ranking_metric(results, metric, subset_name)
    ]
    table_rows = []
    for model_name in results.models:
        intervals = [
            results.intervals.get(ResultKey(model_name, subset_name, column_metric.name))
            for column_metric in metrics
        ]
        table_rows.append(
            [Cell(model_name), *map(_create_interval_cell, intervals, metrics, strict=True)]
        )
    for model_name, baseline_name in combinations(results.models, 2):
        intervals = [
            results.get_stored_difference_interval(
                ResultKey(model_name, subset_name, column_metric.name), baseline_name
            )
            for column_metric in metrics
        ]
        if any(interval is not None for interval in intervals):
            table_rows.append(
                [
                    Cell(f"{model_name} minus {baseline_name}"),
                    *map(_create_interval_cell, intervals, metrics, strict=True),
                ]
            )
    notes = [
        f"Paired, from {results.run.resample_count:,} resamples of "
        f"{describe_resampling_units(results)}."
    ]
    if results.resampling and results.standard_deviations:
        notes.append("A method's intervals include the variance between its runs.")
    result_keys = [
        ResultKey(model_name, subset_name, metric.name)
        for model_name in results.models
        for metric in metrics
    ]
    notes += [
        *describe_mean_class_differences(results, result_keys),
        *describe_interval_caveats(results),
    ]
    header = ["Model", *(format_metric_heading(metric, results) for metric in metrics)]
    yield Table(
        f"95% confidence intervals, {format_subset_phrase(results, subset_name)}",
        header,
        table_rows,
        notes=notes,
    )


def _list_with_ranking_metric(
    results: Results, metric: MetricSpec, subset_name: str
) -> list[MetricSpec]:
    """Return `metric`, and its mean over the ground-truth classes if it is ranked by that."""
    ranking_key = results.get_ranking_key(ResultKey(results.models[0], subset_name, metric.name))
    return [
        results.metrics[metric_name]
        for metric_name in dict.fromkeys((metric.name, ranking_key.metric))
    ]


def _create_interval_cell(interval: Array | None, metric: MetricSpec) -> Cell:
    return Cell("" if interval is None else format_interval(interval, metric))
