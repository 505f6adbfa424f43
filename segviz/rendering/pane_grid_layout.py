"""The aspect ratio of a pane, and the column and row counts of a grid of panes."""

import math

import numpy as np

from segviz.rendering.camera_framing import MIN_OUTDOOR_EXTENT_METERS
from segviz.utils.arrays import Array, sample_strided


def compute_pane_aspect(points: Array) -> float:
    """Return the preferred pane aspect ratio: that of an outdoor scene's footprint, or 4:3."""
    x_extent, y_extent, _ = np.ptp(sample_strided(points, 1000), axis=0)
    return (
        float(np.clip(x_extent / y_extent, 1, 2))
        if min(x_extent, y_extent) > MIN_OUTDOOR_EXTENT_METERS
        else 4 / 3
    )


def compute_grid_shape(
    pane_count: int, available_width: float, available_height: float, pane_aspect: float = 4 / 3
) -> tuple[int, int]:
    """Return the column and row counts that maximize the size of an image with `pane_aspect`."""

    def score_layout(column_count: int) -> tuple[float, int]:
        row_count = math.ceil(pane_count / column_count)
        return min(
            available_width / column_count / pane_aspect, available_height / row_count
        ), -row_count * column_count

    column_count = max(range(1, pane_count + 1), key=score_layout)
    return column_count, math.ceil(pane_count / column_count)
