"""Rendering of charts to a file format, or to pixels for the window."""

import math
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure, FigureBase

from segviz.core.results import ResultKey, Results
from segviz.rendering.theme import LIGHT_THEME, Theme
from segviz.reporting.charts.chart_encoding import encode_figure, strip_figure_control_characters
from segviz.reporting.charts.chart_selection import ChartSpec
from segviz.reporting.charts.chart_style import use_chart_style
from segviz.reporting.charts.plot_drawing import (
    PANELS_PER_ROW,
    ChartMark,
    count_matrices_per_row,
    draw_curves,
    draw_histogram,
    draw_loss_breakdown,
    draw_matrices,
    draw_score_bars,
    draw_trend,
)
from segviz.reporting.output_specs import OutputStyle
from segviz.reporting.tables.scoring_notes import describe_scoring_conditions
from segviz.utils.arrays import Array

_SCREEN_DPI = 96
_DEFAULT_WIDTH_INCHES = 9.0
_MAX_WIDTH_INCHES = 30.0
_INCHES_PER_BAR = 0.16
_INCHES_PER_CELL = 0.19
_DEFAULT_DPI = 170
_PRINT_DPI = 300
_MAX_PIXEL_COUNT = 30e6  # limit for a chart without an explicit width


class ClickTarget(NamedTuple):
    """The pixel position of a chart mark, and the result cell that it shows."""

    x: float
    y: float | None
    result_key: ResultKey
    cell_index: tuple[int, ...]


def render_charts_to_bytes(
    results: Results,
    charts: Sequence[ChartSpec],
    file_format: str,
    style: OutputStyle = OutputStyle(),  # noqa: B008 (immutable)
    include_conditions: bool = True,
) -> bytes:
    """Return one figure with `charts` stacked vertically, encoded as "png", "svg" or "pdf".

    Titles and the conditions footer are for on-screen use: with `style.width` the footer is
    omitted, and so is the title of a single chart.
    """
    width_inches = style.width_inches or max(
        _compute_default_width_inches(chart, results) for chart in charts
    )
    heights_inches = [
        _compute_chart_height_inches(chart, results, width_inches, style.effective_font_size)
        for chart in charts
    ]
    footer_text = (
        _format_footer(results, charts, width_inches)
        if include_conditions and not style.width
        else ""
    )
    if footer_text:
        heights_inches.append(0.14 * (footer_text.count("\n") + 2))
    with use_chart_style(
        font_size=style.effective_font_size, display_names=_concatenate_display_names(results)
    ):
        figure = Figure((width_inches, sum(heights_inches)), layout="constrained")
        figure.get_layout_engine().set(w_pad=0.02, h_pad=0.03)  # type: ignore[union-attr, call-arg]
        subfigures = figure.subfigures(
            len(heights_inches), squeeze=False, height_ratios=heights_inches
        ).ravel()
        for subfigure, chart in zip(subfigures, charts, strict=False):
            _draw_chart(subfigure, results, chart)
            if len(charts) > 1 or not style.width:
                subfigure.suptitle(
                    _format_chart_title(chart, results), x=0.01, ha="left", weight="bold"
                )
        if footer_text:
            subfigures[-1].text(
                0.01, 0.5, footer_text, size=7, color=LIGHT_THEME.muted_text, va="center"
            )
        return encode_figure(figure, file_format, _select_dpi(figure, style))


def render_clickable_chart(
    results: Results,
    chart: ChartSpec,
    class_index: int | None,
    size_pixels: tuple[int, int],
    pixel_ratio: float,
    theme: Theme,
) -> tuple[Array, list[ClickTarget]]:
    """Return the chart as (H, W, 4) pixels, and the click target of each mark.

    `size_pixels` and the targets are in logical pixels, and `pixel_ratio` is the device pixel
    ratio. `class_index` restricts the chart to one class.
    """
    with use_chart_style(theme, display_names=_concatenate_display_names(results)):
        size_inches = size_pixels[0] / _SCREEN_DPI, size_pixels[1] / _SCREEN_DPI
        figure = Figure(size_inches, dpi=_SCREEN_DPI * pixel_ratio, layout="constrained")
        canvas = FigureCanvasAgg(figure)
        chart_marks = _draw_chart(figure, results, chart, class_index)
        strip_figure_control_characters(figure)
        canvas.draw()
        click_targets = []
        for mark in chart_marks:
            x, y = mark.axes.transData.transform((mark.x, mark.y or 0)) / pixel_ratio
            if np.isfinite(y):
                click_targets.append(
                    ClickTarget(
                        x,
                        None if mark.y is None else size_pixels[1] - y,
                        mark.result_key,
                        mark.cell_index,
                    )
                )
        return np.array(canvas.buffer_rgba()), click_targets


def _select_dpi(figure: Figure, style: OutputStyle) -> float:
    if style.width:
        return _PRINT_DPI
    return min(_DEFAULT_DPI, math.sqrt(_MAX_PIXEL_COUNT / figure.get_size_inches().prod()))


def _draw_chart(
    figure: FigureBase, results: Results, chart: ChartSpec, class_index: int | None = None
) -> list[ChartMark]:
    metric = chart.metric
    if chart.trend is not None:
        return draw_trend(figure, results, metric, chart.trend, class_index)
    result_keys = [
        ResultKey(model_name, chart.subset, metric.name) for model_name in results.models
    ]
    result_keys = [result_key for result_key in result_keys if result_key in results.values]
    if not result_keys:
        return []
    if metric.kind == "matrix":
        draw_matrices(figure, results, result_keys)
        return []
    axes = figure.subplots()
    axes.grid(axis="y")
    if chart.is_loss_breakdown:
        return draw_loss_breakdown(axes, results, metric)
    if metric.kind == "curve":
        return draw_curves(axes, results, result_keys, class_index)
    if metric.kind == "histogram":
        return draw_histogram(axes, results, result_keys, class_index)
    return draw_score_bars(axes, results, result_keys)


def _compute_default_width_inches(chart: ChartSpec, results: Results) -> float:
    """Return the width in inches; it grows only for charts with all classes side by side."""
    class_count = len(results.labels)
    model_count = len(results.models)
    required_inches = 0.0
    if chart.metric.kind == "matrix":
        required_inches = (
            _INCHES_PER_CELL
            * len(chart.metric.columns)
            * count_matrices_per_row(model_count, _MAX_WIDTH_INCHES)
        )
    elif chart.metric.kind == "per_class" and chart.trend is None:
        required_inches = _INCHES_PER_BAR * class_count * model_count
    return min(_MAX_WIDTH_INCHES, max(_DEFAULT_WIDTH_INCHES, required_inches))


def _compute_chart_height_inches(
    chart: ChartSpec, results: Results, width_inches: float, font_size: float
) -> float:
    if chart.metric.kind == "matrix":
        column_count = count_matrices_per_row(len(results.models), width_inches)
        side_inches = min(width_inches / column_count, 2.6 + 0.3 * len(results.labels))
        return (side_inches + 0.3) * -(-len(results.models) // column_count)
    default_height_inches = min(3.3, max(0.33 * width_inches, 0.33 * font_size))
    if chart.trend is not None and chart.metric.kind == "per_class":
        return 0.75 * default_height_inches * -(-len(results.labels) // PANELS_PER_ROW) + 0.5
    return default_height_inches


def _format_chart_title(chart: ChartSpec, results: Results) -> str:
    if chart.trend is not None:
        return chart.title
    title = f"{chart.title}: {results.run.subsets[chart.subset].title}"
    return f"{title} (% of each row)" if chart.metric.kind == "matrix" else title


def _format_footer(results: Results, charts: Sequence[ChartSpec], width_inches: float) -> str:
    notes = [*dict.fromkeys(results.run.subsets[chart.subset].note for chart in charts)]
    if results.intervals:
        notes.append("Error bars and the bands of slices are 95% confidence intervals.")
    return textwrap.fill(
        " ".join(filter(None, [*notes, *describe_scoring_conditions(results)])),
        int(width_inches * 18),
    )


def _concatenate_display_names(results: Results) -> str:
    return "".join([*results.models, *results.labels.names, *results.run.subsets])
