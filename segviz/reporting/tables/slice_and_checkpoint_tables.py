"""Tables of a trend, with a row for each slice or checkpoint."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from segviz.core.results import MetricSpec, ResultKey, Results
from segviz.reporting.slice_and_checkpoint_trends import Trend
from segviz.reporting.tables.result_formatting import format_interval, format_metric_heading
from segviz.reporting.tables.score_cells import create_score_cells
from segviz.reporting.tables.scoring_notes import (
    describe_interval_caveats,
    describe_unsliced_points,
)
from segviz.reporting.tables.table_model import Cell, Table
from segviz.utils.text_formatting import format_list

_CLOSED_EDGES_NOTE = "A slice includes its lower edge; only the last also includes its upper edge."
_OPEN_EDGES_NOTE = "A slice includes its lower edge, and not its upper edge."
_ABSENT_CLASSES_NOTE = (
    "A single false positive of a class that is absent from a slice can lower a mean; "
    "the absent-classes setting can exclude such classes."
)
_PER_MODEL_SLICES_NOTE = (
    "Slices are computed per model, so the models' scores are on different points."
)


class _TrendColumn(NamedTuple):
    """One column group of a trend table: a metric, or one class of it."""

    title: str
    metric_name: str
    class_index: int | None


def iter_trend_tables(
    results: Results,
    trend: Trend,
    metrics: Sequence[MetricSpec],
    max_columns: int,
    include_intervals: bool = False,
) -> Iterator[Table]:
    """Yield the tables of `metrics` along `trend`, split to fit `max_columns`."""
    first_line_name = next(iter(trend.steps_by_line))
    available_metrics = [
        metric
        for metric in metrics
        if results.values.keys() & set(trend.list_result_keys(first_line_name, metric.name))
    ]
    columns = [
        column for metric in available_metrics for column in _list_trend_columns(metric, results)
    ]
    counted_line_names = _list_lines_with_point_counts(trend)
    batch_size = max(1, (max_columns - len(counted_line_names)) // len(trend.steps_by_line))
    for column_batch in (
        columns[batch_start : batch_start + batch_size]
        for batch_start in range(0, len(columns), batch_size)
    ):
        table_rows = []
        for step_index, step_label in enumerate(trend.step_labels):
            table_row = [
                Cell(step_label),
                *(
                    _create_point_count_cell(results, *trend.steps_by_line[line_name][step_index])
                    for line_name in counted_line_names
                ),
            ]
            for column in column_batch:
                result_keys = [
                    ResultKey(*line_steps[step_index], column.metric_name)
                    for line_steps in trend.steps_by_line.values()
                ]
                cells = create_score_cells(results, result_keys, column.class_index)
                for result_key, cell in zip(result_keys, cells, strict=True):
                    table_row.append(
                        _annotate_trend_cell(trend, cell, results, result_key, include_intervals)
                    )
            table_rows.append(table_row)
        metric_titles = dict.fromkeys(
            results.metrics[column.metric_name].title for column in column_batch
        )
        count_headers = (
            counted_line_names
            if len(counted_line_names) > 1
            else ["Points"] * len(counted_line_names)
        )
        count_group_titles = ["Points" if len(counted_line_names) > 1 else ""] * len(
            counted_line_names
        )
        yield Table(
            f"{format_list(metric_titles)} by {trend.title}",
            [
                trend.axis_label,
                *count_headers,
                *(line_name for _ in column_batch for line_name in trend.steps_by_line),
            ],
            table_rows,
            [
                "",
                *count_group_titles,
                *(column.title for column in column_batch for _ in trend.steps_by_line),
            ],
            _list_trend_notes(results, trend, include_intervals),
        )


def _list_trend_columns(metric: MetricSpec, results: Results) -> list[_TrendColumn]:
    title = format_metric_heading(metric, results)
    if metric.kind == "scalar":
        return [_TrendColumn(title, metric.name, None)]
    class_names = results.labels.names
    return [
        _TrendColumn(f"{class_name} {title}", metric.name, class_index)
        for class_index, class_name in enumerate(class_names)
    ]


def _list_lines_with_point_counts(trend: Trend) -> list[str]:
    if trend.slicing is None:
        return []
    return list(trend.steps_by_line)[: None if trend.slicing.per_model else 1]


def _create_point_count_cell(results: Results, model_name: str, subset_name: str) -> Cell:
    point_count = results.get_subset_size(model_name, subset_name)
    return Cell(f"{point_count:,.0f}", point_count)


def _annotate_trend_cell(
    trend: Trend, cell: Cell, results: Results, result_key: ResultKey, include_intervals: bool
) -> Cell:
    """Return `cell` with its best marker adjusted for `trend`, and its interval as a note."""
    if trend.slicing is None:
        is_selection_metric = any(
            metric.name == result_key.metric for metric in results.headline_metrics[:1]
        )
        return replace(cell, is_best=result_key.model in results.models and is_selection_metric)
    if trend.slicing.per_model:
        cell = replace(cell, is_best=False)
    if (
        include_intervals
        and result_key in results.intervals
        and result_key not in results.mean_coverages
    ):
        interval = results.intervals[result_key].T[cell.cell_index]
        notes = filter(
            None, [cell.note, format_interval(interval, results.metrics[result_key.metric])]
        )
        return replace(cell, note="; ".join(notes))
    return cell


def _list_trend_notes(results: Results, trend: Trend, include_intervals: bool) -> list[str]:
    if trend.slicing is None:
        return []
    edges_note = _CLOSED_EDGES_NOTE if trend.slicing.is_closed else _OPEN_EDGES_NOTE
    notes = [edges_note, _ABSENT_CLASSES_NOTE, *describe_unsliced_points(results, [trend.slicing])]
    if trend.slicing.per_model:
        notes.append(_PER_MODEL_SLICES_NOTE)
    if include_intervals and results.intervals:
        notes += [
            "Each score is shown with its 95% confidence interval.",
            *describe_interval_caveats(results),
        ]
    return notes
