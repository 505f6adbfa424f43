"""Points sorted into spatially compact blocks, for culling, level of detail and box queries."""

import numpy as np

from segviz.spatial.box_projection import get_box_corners
from segviz.spatial.jit import jit_kernel
from segviz.spatial.morton_order import assign_groups_by_finiteness, compute_morton_order
from segviz.utils.arrays import Array, as_read_only
from segviz.utils.concurrency import map_ranges_in_threads

POINTS_PER_BLOCK = 2048
_BIT_REVERSED_ORDER = np.array([int(f"{n:011b}"[::-1], 2) for n in range(POINTS_PER_BLOCK)])


class PointBlocks:
    """The finite rows of (N, 3) `points` in B blocks. Any prefix of a block is a uniform sample.

    Args:
        is_pixel_grid: Whether the points are the unit-spaced pixels of an image.
        detail_point_count: The number of leading points that are at full resolution, if the
            remaining points are a sparse sample.

    Attributes:
        relative_coordinates: (B, 3, BLOCK_SIZE) float32 coordinates, relative to each block's
            origin.
        point_indices: (B, BLOCK_SIZE) uint32 row indices into `points`.
        point_counts: (B,) the number of slots in use.
        boxes: (B, 3, 3) float64 origin, minimum and maximum of each block.
        corners: (8, 3) the bounding box of all blocks.
        spacing: the median distance between neighboring points; 0 for a pixel grid.
        block_spacings: (B,) the spacing that determines each block's point size.
    """

    def __init__(
        self, points: Array, is_pixel_grid: bool = False, detail_point_count: int = 0
    ) -> None:
        group_count = 2 if detail_point_count else 1
        group_ids = assign_groups_by_finiteness(points, group_count)
        if detail_point_count:  # separate groups, so that no block mixes dense and sparse points
            np.maximum(group_ids[detail_point_count:], 1, out=group_ids[detail_point_count:])
        point_order = compute_morton_order(points, group_ids, group_count).point_order
        block_count = -(-len(point_order) // POINTS_PER_BLOCK)
        self.is_pixel_grid = is_pixel_grid
        self.relative_coordinates = np.empty((block_count, 3, POINTS_PER_BLOCK), np.float32)
        self.point_indices = np.empty((block_count, POINTS_PER_BLOCK), np.uint32)
        self.boxes = np.empty((block_count, 3, 3))
        measured_spacings = np.empty(block_count)
        input_arrays = as_read_only(points), point_order, _BIT_REVERSED_ORDER
        output_arrays = self.relative_coordinates, self.point_indices, self.boxes, measured_spacings
        map_ranges_in_threads(
            lambda start, stop: _fill_blocks(start, stop, *input_arrays, *output_arrays),
            block_count,
            64,
        )
        self.point_counts = np.minimum(
            len(point_order) - POINTS_PER_BLOCK * np.arange(block_count), POINTS_PER_BLOCK
        )
        self.corners = get_box_corners(
            self.boxes[:, 1].min(axis=0, initial=np.inf),
            self.boxes[:, 2].max(axis=0, initial=-np.inf),
        )
        is_detail = self.point_indices[:, 0] < detail_point_count
        if not is_detail.any():
            is_detail = np.ones(block_count, bool)
        median_spacing = np.median(measured_spacings[is_detail]) if block_count else 1.0
        self.spacing = 0.0 if is_pixel_grid else float(median_spacing)
        # A uniform point size hides block boundaries, so only much sparser blocks differ.
        clamped_spacings = np.clip(measured_spacings / 2, median_spacing, 4 * median_spacing)
        self.block_spacings = (
            np.ones(block_count)
            if is_pixel_grid
            else np.where(is_detail, clamped_spacings, measured_spacings)
        )

    def find_points_near_box(self, min_corner: Array, max_corner: Array) -> Array:
        """Return the ids in every block that intersects the box between the two corners."""
        intersects_box = ((self.boxes[:, 1] <= max_corner) & (self.boxes[:, 2] >= min_corner)).all(
            axis=1
        )
        return self.point_indices[intersects_box][
            np.arange(POINTS_PER_BLOCK) < self.point_counts[intersects_box, None]
        ]


@jit_kernel
def _fill_blocks(
    start_block: int,
    stop_block: int,
    points: Array,
    point_order: Array,
    slot_order: Array,
    relative_coordinates: Array,
    slot_point_indices: Array,
    block_boxes: Array,
    block_spacings: Array,
) -> None:
    """Fill the coordinates, point indices, boxes and spacings of a range of blocks."""
    spacing_samples = np.empty(32)
    for block_index in range(start_block, stop_block):
        point_indices = point_order[
            block_index * POINTS_PER_BLOCK : (block_index + 1) * POINTS_PER_BLOCK
        ]
        point_count = 0
        block_point_indices = slot_point_indices[block_index]
        xs = relative_coordinates[block_index, 0]
        ys = relative_coordinates[block_index, 1]
        zs = relative_coordinates[block_index, 2]
        x0 = x1 = origin_x = points[point_indices[0], 0]
        y0 = y1 = origin_y = points[point_indices[0], 1]
        z0 = z1 = origin_z = points[point_indices[0], 2]
        for curve_position in slot_order:
            if curve_position < len(point_indices):
                i = point_indices[np.uint64(curve_position)]
                slot = np.uint64(point_count)
                point_count = point_count + 1
                x = points[i, 0]
                y = points[i, 1]
                z = points[i, 2]
                block_point_indices[slot] = i
                xs[slot] = x - origin_x
                ys[slot] = y - origin_y
                zs[slot] = z - origin_z
                x0 = x if x < x0 else x0
                y0 = y if y < y0 else y0
                z0 = z if z < z0 else z0
                x1 = x if x > x1 else x1
                y1 = y if y > y1 else y1
                z1 = z if z > z1 else z1
        for flat_index, coordinate in enumerate(
            (origin_x, origin_y, origin_z, x0, y0, z0, x1, y1, z1)
        ):
            block_boxes[block_index, flat_index // 3, flat_index % 3] = coordinate
        # On a surface, points 16 positions apart on the curve are about 4 spacings apart.
        curve_stride = min(16, point_count - 1)
        for sample_index in range(len(spacing_samples)):
            first_position = sample_index * (point_count - curve_stride) // len(spacing_samples)
            first_point_index = point_indices[first_position]
            second_point_index = point_indices[first_position + curve_stride]
            squared_distance = 0.0
            for axis in range(3):
                squared_distance += (
                    points[first_point_index, axis] - points[second_point_index, axis]
                ) ** 2
            spacing_samples[sample_index] = np.sqrt(squared_distance / max(1, curve_stride))
        for sample_index in range(1, len(spacing_samples)):  # insertion sort, for the median
            while (
                sample_index and spacing_samples[sample_index] < spacing_samples[sample_index - 1]
            ):
                spacing_samples[sample_index], spacing_samples[sample_index - 1] = (
                    spacing_samples[sample_index - 1],
                    spacing_samples[sample_index],
                )
                sample_index -= 1
        block_spacings[block_index] = spacing_samples[len(spacing_samples) // 2]
