"""Formatting of result values, units, intervals, headings and titles for display."""

import math
from typing import Any

import numpy as np

from segviz.core.results import (
    MetricSpec,
    ResultKey,
    Results,
    to_optional_float,
)
from segviz.reporting.tables.table_model import MISSING_VALUE_TEXT, Cell
from segviz.utils.shared_constants import ALL_POINTS_SUBSET


def get_display_unit(metric: MetricSpec, results: Results) -> str:
    return results.run.unit if metric.unit == "m" else metric.unit


def get_display_scale(unit: str) -> int:
    """Return the factor from stored to displayed values: 100 for a percentage, else 1."""
    return 100 if unit == "%" else 1


def format_metric_heading(metric: MetricSpec, results: Results) -> str:
    unit = get_display_unit(metric, results)
    return f"{metric.title} ({unit})" if unit else metric.title


def create_number_cell(
    value: float | None,
    metric: MetricSpec,
    result_key: ResultKey | None = None,
    cell_index: tuple[int, ...] = (),
    **cell_fields: Any,
) -> Cell:
    """Return a cell for a stored `value`, or a dash for None or NaN.

    All other arguments except `metric` are fields of the `Cell`.
    """
    if value is None or math.isnan(value):
        return Cell(MISSING_VALUE_TEXT, result_key=result_key, cell_index=cell_index, **cell_fields)
    display_value = value * get_display_scale(metric.unit)
    decimals = _select_decimals(display_value, metric)
    return Cell(
        f"{display_value:,.{decimals}f}",
        display_value,
        decimals,
        result_key=result_key,
        cell_index=cell_index,
        **cell_fields,
    )


def _select_decimals(display_value: float, metric: MetricSpec) -> int:
    if metric.unit:
        return 2 if metric.unit == "%" else 3
    is_count = display_value == round(display_value) and not metric.better
    return 0 if is_count or abs(display_value) >= 1000 else 3


def format_value_with_unit(
    value: float, metric: MetricSpec, results: Results, percent_suffix: str = " pp"
) -> str:
    """Return `value` and its unit for use in a sentence.

    The default `percent_suffix`, percentage points, is that of a difference.
    """
    unit = get_display_unit(metric, results)
    return create_number_cell(value, metric).text + (
        percent_suffix if unit == "%" else f" {unit}".rstrip()
    )


def format_subset_phrase(results: Results, subset_name: str) -> str:
    """Return a subset's title with a lowercase initial, unless it starts with a user's name."""
    title = results.run.subsets[subset_name].title
    return (
        title if title.startswith(subset_name.partition(":")[0]) else title[:1].lower() + title[1:]
    )


def describe_cell(results: Results, result_key: ResultKey, cell_index: tuple[int, ...]) -> str:
    """Return the title of a table cell or chart mark: its model, metric, class and subset."""
    metric = results.metrics[result_key.metric]
    description = f"{result_key.model}: {metric.title}"
    if cell_index and cell_index[0] >= 0:
        description += f", {(metric.rows or results.labels.names)[cell_index[0]]}"
    if metric.kind == "matrix":
        description += f" → {metric.columns[cell_index[1]]}"
    elif metric.kind == "histogram":
        description += f", {metric.columns[cell_index[1]]}"
    elif metric.kind == "curve":
        description += f", at {metric.x[cell_index[1]]:.3g}"
    return (
        description
        if result_key.subset == ALL_POINTS_SUBSET
        else f"{description} ({results.run.subsets[result_key.subset].title})"
    )


def format_interval(interval: np.ndarray, metric: MetricSpec) -> str:
    lower_bound_text, upper_bound_text = (
        create_number_cell(to_optional_float(bound), metric).text for bound in interval
    )
    return (
        MISSING_VALUE_TEXT
        if MISSING_VALUE_TEXT in (lower_bound_text, upper_bound_text)
        else f"{lower_bound_text} to {upper_bound_text}"
    )
