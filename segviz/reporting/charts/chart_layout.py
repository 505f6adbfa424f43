"""Placement of a chart's legend and tick labels within the available space."""

import math
from collections.abc import Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase

from segviz.reporting.output_specs import POINTS_PER_INCH
from segviz.utils.arrays import Array

_LEGEND_ROW_HEIGHT_EM = 1.8  # in font sizes, including margins
_TICK_ROTATION_DEGREES = 35
_MAX_UNSCROLLED_WIDTH_POINTS = (
    1500  # points; only the left part of a wider chart is visible at first
)


def get_size_inches(figure: Any) -> Array:
    """Return the width and height of a figure or subfigure."""
    return figure.bbox.size / figure.dpi


def add_legend(
    figure: FigureBase, legend_handles: Sequence[Any], entry_labels: Sequence[str]
) -> None:
    """Add a legend below the chart in as few rows as fit, or beside a wide chart."""
    width_points, height_points = get_size_inches(figure) * POINTS_PER_INCH
    entry_width = matplotlib.rcParams["font.size"] * (3 + 0.6 * max(map(len, entry_labels)))
    entries_per_row = max(1, int(width_points / entry_width))
    row_count = -(-len(entry_labels) // entries_per_row)
    is_wide = width_points > 3 * height_points
    if is_wide:
        row_count = max(
            1, int(height_points / (_LEGEND_ROW_HEIGHT_EM * matplotlib.rcParams["font.size"]))
        )
    side_location: Any = (
        "outside left center"
        if width_points > _MAX_UNSCROLLED_WIDTH_POINTS
        else "outside right center"
    )
    legend = figure.legend(
        legend_handles,
        ["x"] * len(entry_labels),
        loc=side_location if is_wide else "outside lower center",
        ncols=-(-len(entry_labels) // row_count),
    )
    # Matplotlib omits a label with a leading underscore, so the names are set afterward.
    for label_artist, entry_label in zip(legend.get_texts(), entry_labels, strict=True):
        label_artist.set_text(entry_label)


def set_category_ticks(axes: Axes, category_names: Sequence[str], panel_count: int = 1) -> None:
    """Label x positions 0, 1, ... with `category_names`, wrapped, rotated or thinned to fit."""
    font_size = matplotlib.rcParams["font.size"]
    available_width = (
        get_size_inches(axes.figure)[0] * POINTS_PER_INCH / panel_count * 0.9 - 5 * font_size
    )
    tick_step = max(1, round(len(category_names) * font_size / available_width + 0.49))

    def has_enough_width(tick_labels: Sequence[str]) -> bool:
        max_line_length = max(
            len(line) for tick_label in tick_labels for line in tick_label.split("\n")
        )
        return len(tick_labels) * (max_line_length * 0.58 + 0.3) * font_size <= available_width

    wrapped_names = [category_name.replace(" ", "\n", 1) for category_name in category_names]
    if not has_enough_width(category_names) and has_enough_width(wrapped_names):
        category_names = wrapped_names
    has_overlap = not has_enough_width(category_names)
    rotation_options: Any = (
        select_label_rotation(available_width * tick_step / len(category_names), font_size)
        if has_overlap
        else {}
    )
    axes.set_xticks(
        range(0, len(category_names), tick_step), category_names[::tick_step], **rotation_options
    )


def select_label_rotation(label_spacing: float, font_size: float) -> dict[str, Any]:
    """Return the text properties that keep labels `label_spacing` points apart from overlapping."""
    if label_spacing * math.sin(math.radians(_TICK_ROTATION_DEGREES)) < font_size:
        return {"rotation": 90}
    return {"rotation": _TICK_ROTATION_DEGREES, "ha": "right", "rotation_mode": "anchor"}
