"""Drawing functions for each plot type: bars, lines and matrices.

Bars show a score, per-class scores, a histogram or a loss breakdown. Lines show a plugin's curve,
or a score along slices or checkpoints. Matrices are shaded by row percentage.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import FigureBase
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from segviz.core.results import MetricSpec, ResultKey, Results
from segviz.reporting.charts.chart_layout import (
    add_legend,
    get_size_inches,
    select_label_rotation,
    set_category_ticks,
)
from segviz.reporting.model_styles import get_model_color, get_model_marker
from segviz.reporting.output_specs import POINTS_PER_INCH
from segviz.reporting.slice_and_checkpoint_trends import Trend
from segviz.reporting.tables.result_formatting import format_metric_heading, get_display_scale
from segviz.utils.arrays import Array, ratio
from segviz.utils.shared_constants import ALL_POINTS_SUBSET

PANELS_PER_ROW = 3

_BAR_GROUP_WIDTH = 0.8  # of a group of bars, in x axis units
_MIN_COLOR_STRENGTH = 0.3  # of a loss component, relative to its model's color
_MAX_MARKERS_PER_LINE = 25
_BAND_OPACITY = 0.13

_MIN_MATRIX_WIDTH_INCHES = 2.2  # width of one matrix
_MAX_MATRICES_PER_ROW = 3
_CELL_WIDTH_FRACTION = 0.8  # of a matrix's width; the rest holds tick labels
_FONT_POINTS_PER_INCH = 26  # font size per inch of column width, including margins
_MAX_TOTAL_TICKS = 630  # per axis over all matrices, since each tick takes milliseconds
_MIN_TICKS_PER_AXIS = 40  # regardless of the number of matrices
_MAX_ANNOTATED_COLUMNS = 25  # with more, numbers do not fit in the cells
_MAX_ANNOTATIONS = 4000  # over all matrices
_MIN_ANNOTATED_PERCENT = 0.5


class ChartMark(NamedTuple):
    """A bar or a curve point in data coordinates, and the result cell that it shows."""

    axes: Axes
    x: float
    y: float | None  # None for a bar, which is hit at any height
    result_key: ResultKey
    cell_index: tuple[int, ...]


def draw_score_bars(
    axes: Axes, results: Results, result_keys: Sequence[ResultKey]
) -> list[ChartMark]:
    """Draw a bar per model, grouped by class for a per-class metric."""
    metric = results.metrics[result_keys[0].metric]
    axes.set_ylabel(format_metric_heading(metric, results))
    chart_marks = []
    for model_index, result_key in enumerate(result_keys):
        bar_heights = np.atleast_1d(results.values[result_key] * get_display_scale(metric.unit))
        is_scalar = metric.kind == "scalar"
        bar_positions = (
            np.array([model_index])
            if is_scalar
            else _compute_bar_positions(len(bar_heights), model_index, len(result_keys))
        )
        bar_width = _BAR_GROUP_WIDTH / (1.3 if is_scalar else len(result_keys))
        _draw_bars(
            axes,
            bar_positions,
            np.nan_to_num(bar_heights),
            bar_width,
            get_model_color(result_key.model, results),
        )
        _draw_error_bars(axes, bar_positions, results, result_key)
        chart_marks += [
            ChartMark(axes, bar_x, None, result_key, () if is_scalar else (class_index,))
            for class_index, bar_x in enumerate(bar_positions)
        ]
    if metric.kind == "scalar":
        class_notes = map(results.describe_averaged_classes, result_keys)
        keys_and_notes = zip(result_keys, class_notes, strict=True)
        set_category_ticks(
            axes,
            [
                f"{result_key.model}\n({class_note})" if class_note else result_key.model
                for result_key, class_note in keys_and_notes
            ],
        )
    else:
        set_category_ticks(axes, results.labels.names)
        _add_model_legend(axes, results, result_keys)
    return chart_marks


def draw_histogram(
    axes: Axes, results: Results, result_keys: Sequence[ResultKey], class_index: int | None
) -> list[ChartMark]:
    """Draw each model's histogram of one class, or the sum if `class_index` is None."""
    metric = results.metrics[result_keys[0].metric]
    chart_marks = []
    for model_index, result_key in enumerate(result_keys):
        bin_counts = np.atleast_2d(results.values[result_key])
        bar_positions = _compute_bar_positions(len(metric.columns), model_index, len(result_keys))
        bar_heights = bin_counts.sum(axis=0) if class_index is None else bin_counts[class_index]
        _draw_bars(
            axes,
            bar_positions,
            bar_heights,
            _BAR_GROUP_WIDTH / len(result_keys),
            get_model_color(result_key.model, results),
        )
        row_index = -1 if class_index is None else class_index
        chart_marks += [
            ChartMark(axes, bar_x, None, result_key, (row_index, bin_index))
            for bin_index, bar_x in enumerate(bar_positions)
        ]
    axes.set(xlabel=metric.column_title, ylabel="Points")
    set_category_ticks(axes, metric.columns)
    _add_model_legend(axes, results, result_keys)
    return chart_marks


def draw_loss_breakdown(axes: Axes, results: Results, metric: MetricSpec) -> list[ChartMark]:
    """Draw the components of the loss of `metric`, stacked in shades of each model's color."""
    component_metrics = results.list_component_metrics(metric)
    color_strengths = np.linspace(_MIN_COLOR_STRENGTH, 1, len(component_metrics))
    model_names = [
        model_name
        for model_name in results.models
        if ResultKey(model_name, ALL_POINTS_SUBSET, component_metrics[0].name) in results.values
    ]
    tick_labels = results.labels.names if metric.kind == "per_class" else [metric.title]
    chart_marks = []
    for model_index, model_name in enumerate(model_names):
        bar_positions = _compute_bar_positions(len(tick_labels), model_index, len(model_names))
        bar_bottoms = np.zeros(len(bar_positions))
        for component_metric, color_strength in reversed(
            list(zip(component_metrics, color_strengths, strict=True))
        ):
            result_key = ResultKey(model_name, ALL_POINTS_SUBSET, component_metric.name)
            bar_heights = np.nan_to_num(
                np.atleast_1d(results.values[result_key])
            ) * get_display_scale(component_metric.unit)
            color = _lighten_color(get_model_color(model_name, results), color_strength)
            _draw_bars(
                axes,
                bar_positions,
                bar_heights,
                0.92 * _BAR_GROUP_WIDTH / len(model_names),
                color,
                bar_bottoms,
            )
            for class_index, (bar_x, center_y) in enumerate(
                zip(bar_positions, bar_bottoms + bar_heights / 2, strict=True)
            ):
                chart_marks.append(
                    ChartMark(
                        axes,
                        bar_x,
                        center_y,
                        result_key,
                        (class_index,) if metric.kind == "per_class" else (),
                    )
                )
            bar_bottoms += bar_heights
    axes.set_ylabel(format_metric_heading(metric.replace(title=f"{metric.title} loss"), results))
    set_category_ticks(axes, tick_labels)
    legend_colors = [get_model_color(model_name, results) for model_name in model_names]
    legend_colors += [
        _lighten_color("#444444", color_strength) for color_strength in color_strengths
    ]
    component_names = [
        component_metric.part_of[1]
        for component_metric in component_metrics
        if component_metric.part_of
    ]
    add_legend(
        axes.figure,
        [Patch(color=color) for color in legend_colors],
        [*model_names, *component_names],
    )
    return chart_marks


def _draw_bars(
    axes: Axes,
    bar_positions: Array,
    bar_heights: Array,
    bar_width: float,
    color: str,
    bar_bottoms: Array | float = 0.0,
) -> None:
    """Draw bars as one collection, since `Axes.bar` takes seconds for thousands of them."""
    corner_xs = bar_positions[:, None] + bar_width * np.array([-0.5, -0.5, 0.5, 0.5])
    corner_ys = np.reshape(bar_bottoms, (-1, 1)) + bar_heights[:, None] * np.array([0, 1, 1, 0])
    bar_collection = PolyCollection(
        list(np.stack([corner_xs, corner_ys], axis=-1)), facecolors=color, linewidths=0
    )
    bar_collection.sticky_edges.y.append(0)
    axes.add_collection(bar_collection)
    axes.margins(x=0.01)
    axes.autoscale()


def _compute_bar_positions(group_count: int, model_index: int, model_count: int) -> Array:
    return np.arange(group_count) + _BAR_GROUP_WIDTH * ((model_index + 0.5) / model_count - 0.5)


def _draw_error_bars(
    axes: Axes, bar_positions: Array, results: Results, result_key: ResultKey
) -> None:
    if result_key in results.intervals:
        lower_bounds, upper_bounds = results.intervals[result_key] * get_display_scale(
            results.metrics[result_key.metric].unit
        )
        axes.vlines(
            bar_positions,
            lower_bounds,
            upper_bounds,
            color=axes.xaxis.label.get_color(),
            linewidth=0.6,
        )


def _add_model_legend(axes: Axes, results: Results, result_keys: Sequence[ResultKey]) -> None:
    patches = [
        Patch(color=get_model_color(result_key.model, results)) for result_key in result_keys
    ]
    add_legend(axes.figure, patches, [result_key.model for result_key in result_keys])


def _lighten_color(color: str, strength: float) -> str:
    return to_hex(1 - strength * (1 - np.array(to_rgb(color))))


def draw_curves(
    axes: Axes, results: Results, result_keys: Sequence[ResultKey], class_index: int | None
) -> list[ChartMark]:
    """Draw each model's curve. Per-class curves are averaged if `class_index` is None."""
    metric = results.metrics[result_keys[0].metric]
    x_values = np.multiply(metric.x, get_display_scale(metric.x_unit))
    legend_handles = []
    chart_marks = []
    for result_key in result_keys:
        y_values = results.values[result_key] * get_display_scale(metric.unit)
        if metric.rows and class_index is None:
            y_values = np.ma.masked_invalid(y_values).mean(axis=0).filled(np.nan)
        elif metric.rows:
            y_values = y_values[class_index]
        legend_handles.append(_draw_model_line(axes, x_values, y_values, result_key.model, results))
        row_index = -1 if class_index is None else class_index
        chart_marks += [
            ChartMark(axes, point_x, y_values[point_index], result_key, (row_index, point_index))
            for point_index, point_x in enumerate(x_values)
        ]
    if metric.diagonal:
        axes.axline(
            (x_values[-1], x_values[-1]), slope=1, color="grey", linestyle=":", linewidth=0.8
        )
    y_title = metric.row_title or metric.title
    if metric.rows and class_index is None:
        y_title += ", mean of classes"
    axes.set_xlabel(
        format_metric_heading(
            metric.replace(title=metric.column_title, unit=metric.x_unit), results
        )
    )
    axes.set_ylabel(format_metric_heading(metric.replace(title=y_title), results))
    add_legend(axes.figure, legend_handles, [result_key.model for result_key in result_keys])
    return chart_marks


def draw_trend(
    figure: FigureBase, results: Results, metric: MetricSpec, trend: Trend, class_index: int | None
) -> list[ChartMark]:
    """Draw `metric` along `trend`, with a panel per class unless `class_index` selects one."""
    class_indices: list[int | None] = [class_index if metric.kind == "per_class" else None]
    if metric.kind == "per_class" and class_index is None:
        class_indices = list(range(len(results.labels)))
    column_count = min(len(class_indices), PANELS_PER_ROW)
    axes_grid = figure.subplots(
        -(-len(class_indices) // column_count), column_count, squeeze=False, sharey=True
    ).ravel()
    chart_marks = []
    for axes, panel_class_index in zip(axes_grid, class_indices, strict=False):
        axes.grid(axis="y")
        chart_marks += _draw_trend_panel(axes, results, metric, trend, panel_class_index)
        if trend.slicing is not None:
            set_category_ticks(
                axes,
                _format_trend_tick_labels(results, trend, len(class_indices) == 1),
                column_count,
            )
        if len(class_indices) > 1 and panel_class_index is not None:
            axes.set_title(results.labels.names[panel_class_index])
        if axes.get_subplotspec().is_first_col():
            axes.set_ylabel(format_metric_heading(metric, results))
    for axes in axes_grid[len(class_indices) :]:
        axes.set_visible(False)
    for axes in axes_grid[: len(class_indices)][-column_count:]:
        shows_point_counts = (
            trend.slicing and not trend.slicing.per_model and len(class_indices) == 1
        )
        axes.set_xlabel(
            f"{trend.axis_label}, with point counts" if shows_point_counts else trend.axis_label
        )
    add_legend(figure, axes_grid[0].lines[: len(trend.steps_by_line)], list(trend.steps_by_line))
    return chart_marks


def _draw_trend_panel(
    axes: Axes, results: Results, metric: MetricSpec, trend: Trend, class_index: int | None
) -> list[ChartMark]:
    """Draw a line and a band for each model or series.

    The band is the 95% interval of a slice, or the standard deviation of a checkpoint's runs.
    """
    cell_index = () if class_index is None else (class_index,)
    display_scale = get_display_scale(metric.unit)
    step_positions = (
        np.arange(len(trend.step_labels)) if trend.slicing else np.array(trend.step_labels, float)
    )
    chart_marks = []
    for line_name in trend.steps_by_line:
        result_keys = trend.list_result_keys(line_name, metric.name)
        scores = display_scale * np.array(
            [
                _get_value_or_nan(results.values, result_key, cell_index)
                for result_key in result_keys
            ]
        )
        if trend.slicing:
            lower_bounds = display_scale * np.array(
                [
                    _get_value_or_nan(results.intervals, result_key, (0, *cell_index))
                    for result_key in result_keys
                ]
            )
            upper_bounds = display_scale * np.array(
                [
                    _get_value_or_nan(results.intervals, result_key, (1, *cell_index))
                    for result_key in result_keys
                ]
            )
        else:
            standard_deviations = display_scale * np.array(
                [
                    _get_value_or_nan(results.standard_deviations, result_key, cell_index)
                    for result_key in result_keys
                ]
            )
            lower_bounds = scores - standard_deviations
            upper_bounds = scores + standard_deviations
        has_value = np.array([result_key in results.values for result_key in result_keys])
        line_color = get_model_color(line_name, results)
        _draw_model_line(axes, step_positions[has_value], scores[has_value], line_name, results)
        axes.fill_between(
            step_positions[has_value],
            lower_bounds[has_value],
            upper_bounds[has_value],
            color=line_color,
            alpha=_BAND_OPACITY,
            lw=0,
        )
        if not trend.slicing:
            is_best_checkpoint = [result_key.model in results.models for result_key in result_keys]
            axes.scatter(
                step_positions[is_best_checkpoint],
                scores[is_best_checkpoint],
                70,
                facecolors="none",
                edgecolors=line_color,
                lw=0.8,
            )
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        chart_marks += [
            ChartMark(axes, step_positions[step_index], scores[step_index], result_key, cell_index)
            for step_index, result_key in enumerate(result_keys)
        ]
    return chart_marks


def _get_value_or_nan(
    arrays_by_key: dict[ResultKey, Array], result_key: ResultKey, cell_index: tuple[int, ...]
) -> float:
    return float(arrays_by_key[result_key][cell_index]) if result_key in arrays_by_key else np.nan


def _format_trend_tick_labels(results: Results, trend: Trend, with_point_counts: bool) -> list[str]:
    assert trend.slicing is not None
    slice_labels = list(trend.slicing.short_interval_labels)
    if not with_point_counts or trend.slicing.per_model:
        return slice_labels
    point_counts = [
        results.get_subset_size(*step) for step in next(iter(trend.steps_by_line.values()))
    ]
    return [
        f"{slice_label}\n{_abbreviate_count(point_count)}"
        for slice_label, point_count in zip(slice_labels, point_counts, strict=True)
    ]


def _abbreviate_count(count: float) -> str:
    for magnitude, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if count >= magnitude:
            return f"{count / magnitude:.0f}{suffix}"
    return f"{count:.0f}"


def _draw_model_line(
    axes: Axes, x_values: Array, y_values: Array, model_name: str, results: Results
) -> Line2D:
    marker = get_model_marker(model_name, results) if len(x_values) <= _MAX_MARKERS_PER_LINE else ""
    return axes.plot(x_values, y_values, marker=marker, color=get_model_color(model_name, results))[
        0
    ]


def count_matrices_per_row(matrix_count: int, width_inches: float) -> int:
    return max(
        1, min(matrix_count, _MAX_MATRICES_PER_ROW, int(width_inches / _MIN_MATRIX_WIDTH_INCHES))
    )


def draw_matrices(figure: FigureBase, results: Results, result_keys: Sequence[ResultKey]) -> None:
    """Draw a heatmap of row percentages for each of `result_keys`."""
    metric = results.metrics[result_keys[0].metric]
    width_inches = get_size_inches(figure)[0]
    column_count = count_matrices_per_row(len(result_keys), width_inches)
    axes_grid = figure.subplots(
        -(-len(result_keys) // column_count), column_count, squeeze=False
    ).ravel()
    max_ticks = max(_MIN_TICKS_PER_AXIS, _MAX_TOTAL_TICKS // len(result_keys))
    tick_count = min(max_ticks, len(metric.columns))
    font_size = float(
        np.clip(
            _FONT_POINTS_PER_INCH * width_inches / column_count / tick_count,
            2,
            rcParams["font.size"],
        )
    )
    rotation_options = select_label_rotation(
        _CELL_WIDTH_FRACTION * POINTS_PER_INCH * width_inches / column_count / tick_count, font_size
    )
    count_matrices = np.array([results.values[result_key] for result_key in result_keys])
    all_percentages = 100 * ratio(count_matrices, np.nansum(count_matrices, axis=2, keepdims=True))
    annotation_count = np.count_nonzero(all_percentages >= _MIN_ANNOTATED_PERCENT)
    has_annotations = (
        len(metric.columns) <= _MAX_ANNOTATED_COLUMNS and annotation_count <= _MAX_ANNOTATIONS
    )
    for axes, result_key, percentages in zip(axes_grid, result_keys, all_percentages, strict=False):
        axes.imshow(
            percentages, cmap="Blues", vmin=0, vmax=100, interpolation="none", aspect="auto"
        )
        axes.set_title(result_key.model, y=1)  # an explicit y skips the slow automatic placement
        axes.set_xticks(
            *_select_ticks(metric.columns, max_ticks), size=font_size, **rotation_options
        )
        axes.set_xlabel(metric.column_title)
        if axes.get_subplotspec().is_first_col():
            axes.set_yticks(*_select_ticks(metric.rows, max_ticks), size=font_size)
            axes.set_ylabel(metric.row_title)
        else:
            axes.set_yticks([])
        if has_annotations:
            _annotate_cells(axes, percentages, font_size)
    for axes in axes_grid[len(result_keys) :]:
        axes.set_visible(False)


def _annotate_cells(axes: Axes, percentages: Array, font_size: float) -> None:
    for row_index, column_index in np.argwhere(percentages >= _MIN_ANNOTATED_PERCENT):
        percentage = percentages[row_index, column_index]
        text_color = "white" if percentage > 55 else "black"
        text_artist = axes.text(
            column_index, row_index, f"{percentage:.0f}", ha="center", va="center", size=font_size
        )
        text_artist.set(color=text_color, in_layout=False)


def _select_ticks(tick_labels: Sequence[str], max_ticks: int) -> tuple[range, Sequence[str]]:
    tick_step = -(-len(tick_labels) // max_ticks)
    return range(0, len(tick_labels), tick_step), tick_labels[::tick_step]
