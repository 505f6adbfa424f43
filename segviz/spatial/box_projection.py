"""Corners and frustum culling of axis-aligned bounding boxes."""

import numpy as np

from segviz.spatial.jit import jit_inline, jit_kernel
from segviz.utils.arrays import Array


def get_box_corners(min_corner: Array, max_corner: Array) -> Array:
    """Return the (8, 3) corners of the box from `min_corner` to `max_corner`."""
    return np.where(np.indices((2, 2, 2)).reshape(3, 8).T, max_corner, min_corner)


@jit_inline
def apply_matrix_row(matrix: Array, row_index: int, x: float, y: float, z: float) -> float:
    """Return the dot product of one `row_index` of a (4, 4) `matrix` with (x, y, z, 1)."""
    return (
        matrix[row_index, 0] * x
        + matrix[row_index, 1] * y
        + matrix[row_index, 2] * z
        + matrix[row_index, 3]
    )


@jit_kernel
def compute_screen_areas(
    boxes: Array,
    projection_matrix: Array,
    viewport_width: int,
    viewport_height: int,
    near_clip: float,
) -> Array:
    """Return the area in pixels of each box: at least 1, or 0 if it is outside the frustum.

    `boxes` is (B, 3, 3), with the minimum corners at index 1 and the maximum corners at index 2.
    """
    screen_areas = np.zeros(len(boxes))
    margin_pixels = (
        0.05 * viewport_height
    )  # the splat of a point just outside can overlap the viewport
    for box_index in range(len(boxes)):
        left = top = np.inf
        right = bottom = -np.inf
        behind_camera_count = 0
        outcode = 15
        for corner_index in range(8):
            x = boxes[box_index, 1 + (corner_index & 1), 0]
            y = boxes[box_index, 1 + (corner_index >> 1 & 1), 1]
            z = boxes[box_index, 1 + (corner_index >> 2), 2]
            u = apply_matrix_row(projection_matrix, 0, x, y, z)
            v = apply_matrix_row(projection_matrix, 1, x, y, z)
            w = apply_matrix_row(projection_matrix, 3, x, y, z)
            outcode &= (
                (u < -margin_pixels * w)
                | (u > (viewport_width + margin_pixels) * w) << 1
                | ((v < -margin_pixels * w) << 2 | (v > (viewport_height + margin_pixels) * w) << 3)
            )
            behind_camera_count += w <= near_clip
            left = min(left, u / w)
            right = max(right, u / w)
            top = min(top, v / w)
            bottom = max(bottom, v / w)
        if behind_camera_count < 8 and not outcode:
            area_pixels = min(right - left, viewport_width) * min(bottom - top, viewport_height)
            screen_areas[box_index] = (
                viewport_width * viewport_height / 16
                if behind_camera_count
                else max(1.0, area_pixels)
            )
    return screen_areas
