"""The visibility buffer: the id and depth of the nearest point or face at each pixel.

Depth and id share one 64-bit integer, with depth in the high bits. Drawing is therefore a minimum
operation, and the result depends on neither the drawing order nor the thread count.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from segviz.spatial.camera import Projection
from segviz.spatial.jit import jit_inline
from segviz.utils.arrays import Array
from segviz.utils.concurrency import get_thread_count, map_in_threads

EMPTY_PIXEL = np.uint64(2**64 - 1)

_MAX_TOTAL_BUFFER_PIXELS = 1 << 25  # summed over the buffers of all threads


@dataclass(frozen=True)
class RasterStyle:
    """The settings of the rasterizer for one frame."""

    point_size: float = 1.0  # a multiple of the size at which points leave no gaps
    pixel_ratio: float = 1.0
    cull_back_faces: bool = False
    point_budget: int | None = None  # the approximate number of points in an interactive frame
    max_points_per_pixel: float | None = None  # keeps tall objects from hiding the ground
    min_point_pixels: float = 1.0  # side length
    has_round_splats: bool = False  # round splats; square splats are faster


@dataclass(frozen=True)
class VisibilityBuffer:
    """The packed depth and id of each pixel, with the projection that produced them."""

    packed_pixels: Array  # (H, W) uint64
    projection: Projection
    depth_origin: float  # subtracted from depths, so that the stored float32 values are positive
    is_surface: bool = False

    @property
    def element_indices(self) -> Array:
        """The (H, W) int32 point or face ids; -1 at empty pixels."""
        return self.packed_pixels.view(np.int32)[:, 0::2]

    @property
    def depths_from_origin(self) -> Array:
        """The (H, W) float32 depths in meters beyond `depth_origin`; NaN at empty pixels."""
        return self.packed_pixels.view(np.float32)[:, 1::2]

    @property
    def pixel_size_coefficients(self) -> tuple[float, float]:
        """The coefficients (a, b) of the pixel width in meters, a * relative_depth + b."""
        matrix = self.projection.matrix
        focal_length = self.projection.focal_length
        w_per_depth = float(np.linalg.norm(matrix[3, :3]) / np.linalg.norm(matrix[2, :3]))
        return w_per_depth / focal_length, 0.0 if w_per_depth else 1 / focal_length

    def pick_element(self, column: float, row: float, radius: int = 0) -> tuple[int, Array] | None:
        """Return the id and world position of the drawn pixel nearest to (`column`, `row`).

        Return None if no pixel within `radius` is drawn.
        """
        left_column = max(0, int(column) - radius)
        top_row = max(0, int(row) - radius)
        search_window = self.element_indices[
            top_row : max(0, int(row) + radius + 1), left_column : max(0, int(column) + radius + 1)
        ]
        drawn_rows, drawn_columns = np.nonzero(search_window >= 0)
        if not len(drawn_rows):
            return None
        nearest_index = np.hypot(
            drawn_columns + left_column - int(column), drawn_rows + top_row - int(row)
        ).argmin()
        y = drawn_rows[nearest_index] + top_row
        x = drawn_columns[nearest_index] + left_column
        depth = self.depth_origin + float(self.depths_from_origin[y, x])
        return int(self.element_indices[y, x]), self.projection.unproject_pixel(
            x + 0.5, y + 0.5, depth
        )


class Drawable(Hashable, Protocol):
    """Points or triangles in the form that the rasterizer reads."""

    def rasterize(self, projection: Projection, style: RasterStyle) -> VisibilityBuffer: ...

    def select_subset(self, mask: Array) -> Drawable:
        """Return the subset where the (N,) `mask` is true. Call it on the complete drawable."""


def draw_in_parallel(
    projection: Projection,
    estimated_cost: int,
    draw_kernel: Callable[..., None],
    *kernel_arguments: object,
) -> Array:
    """Call `draw(buffer, thread_index, buffer_count, *arguments)` in each thread.

    Return the merged buffers. `estimated_cost`, in points, determines the thread count.
    """
    pixel_count = projection.width * projection.height
    buffer_count = max(
        1,
        min(
            get_thread_count(),
            8,
            estimated_cost // max(pixel_count, 200_000),
            _MAX_TOTAL_BUFFER_PIXELS // pixel_count,
        ),
    )

    def draw_thread_buffer(thread_index: int) -> Array:
        thread_buffer = np.full((projection.height, projection.width), EMPTY_PIXEL)
        draw_kernel(thread_buffer, thread_index, buffer_count, *kernel_arguments)
        return thread_buffer

    merged_buffer, *other_buffers = map_in_threads(draw_thread_buffer, range(buffer_count))
    for other_buffer in other_buffers:
        np.minimum(merged_buffer, other_buffer, out=merged_buffer)
    return merged_buffer


def compute_depth_origin(projection: Projection, box_corners: Array) -> float:
    """Return a lower bound on the visible depths of a box with (8, 3) `box_corners`."""
    if projection.matrix[3, :3].any():
        return 0.0
    return float((box_corners @ projection.matrix[2, :3]).min() + projection.matrix[2, 3]) - 1.0


@jit_inline
def pack_depth_and_id(depth: float | np.float32, element_id: int) -> np.uint64:
    return np.uint64(np.float32(depth).view(np.uint32)) << np.uint64(32) | np.uint64(element_id)


@jit_inline
def unpack_depth(packed_pixel: np.uint64) -> np.float32:
    """Return the depth of a `packed_pixel` pixel; NaN if it is empty."""
    return np.uint32(packed_pixel >> np.uint64(32)).view(np.float32)
