"""Rasterization of point blocks into a visibility buffer.

Blocks outside the frustum are culled. Under a point budget, a prefix of each block is drawn.
"""

import copy
from typing import NamedTuple

import numpy as np

from segviz.spatial.box_projection import apply_matrix_row, compute_screen_areas
from segviz.spatial.camera import Projection
from segviz.spatial.jit import jit_inline, jit_kernel
from segviz.spatial.point_blocks import POINTS_PER_BLOCK, PointBlocks
from segviz.spatial.raster.visibility_buffer import (
    EMPTY_PIXEL,
    RasterStyle,
    VisibilityBuffer,
    compute_depth_origin,
    draw_in_parallel,
    pack_depth_and_id,
)
from segviz.utils.arrays import Array, as_read_only
from segviz.utils.concurrency import map_ranges_in_threads

_OFF_SCREEN_COORDINATE = -8192.0  # the pixel coordinate of a clipped point
_MIN_POINTS_PER_BLOCK = 8  # under a point budget, so that isolated points never disappear
_BLOCK_OVERHEAD_POINTS = 100  # the cost of the cache misses at the start of a block, in points
_MAX_POINT_PIXELS = 22
_DISC_DIAMETER_SPACINGS = 1.55  # in point spacings: the size at which discs leave no gaps


class BlockBatch(NamedTuple):
    """The blocks to draw and their projection, as one kernel argument."""

    relative_coordinates: Array  # (B, 3, BLOCK_SIZE) float32, relative to each block's origin
    point_indices: Array  # (B, BLOCK_SIZE)
    boxes: Array  # (B, 3, 3): origin, minimum, maximum
    subset_slots: Array  # the visible slots, block by block; empty if all are visible
    subset_starts: Array  # (B,) the offset of each block in `subset_slots`
    point_counts: Array  # (B,) the number of points to draw
    projection_matrix: Array
    near_clip: float


@jit_inline
def _project_block(
    block_batch: BlockBatch,
    block_index: int,
    screen_points: Array,
    subset_point_indices: Array,
    subset_coordinates: Array,
) -> Array:
    """Fill `screen_points` with a block's column, row, depth and 1 / w; return its ids.

    `subset_point_indices` and `subset_coordinates` are scratch buffers.
    """
    point_count = block_batch.point_counts[block_index]
    block_coordinates = block_batch.relative_coordinates[block_index]
    point_indices = block_batch.point_indices[block_index]
    if len(block_batch.subset_slots):
        for i in range(point_count):
            slot = block_batch.subset_slots[block_batch.subset_starts[block_index] + i]
            subset_point_indices[i] = point_indices[slot]
            for axis in range(3):
                subset_coordinates[axis, i] = block_coordinates[axis, slot]
        block_coordinates = subset_coordinates
        point_indices = subset_point_indices
    # The block's origin is projected in float64, to keep centimeter precision at UTM coordinates.
    float32 = np.float32
    matrix = block_batch.projection_matrix
    origin_x, origin_y, origin_z = block_batch.boxes[block_index, 0]
    u_coefficients = (
        float32(matrix[0, 0]),
        float32(matrix[0, 1]),
        float32(matrix[0, 2]),
        float32(apply_matrix_row(matrix, 0, origin_x, origin_y, origin_z)),
    )
    v_coefficients = (
        float32(matrix[1, 0]),
        float32(matrix[1, 1]),
        float32(matrix[1, 2]),
        float32(apply_matrix_row(matrix, 1, origin_x, origin_y, origin_z)),
    )
    depth_coefficients = (
        float32(matrix[2, 0]),
        float32(matrix[2, 1]),
        float32(matrix[2, 2]),
        float32(apply_matrix_row(matrix, 2, origin_x, origin_y, origin_z)),
    )
    w_coefficients = (
        float32(matrix[3, 0]),
        float32(matrix[3, 1]),
        float32(matrix[3, 2]),
        float32(apply_matrix_row(matrix, 3, origin_x, origin_y, origin_z)),
    )
    near_clip = float32(block_batch.near_clip)
    xs = block_coordinates[0]
    ys = block_coordinates[1]
    zs = block_coordinates[2]
    screen_columns = screen_points[0]
    screen_rows = screen_points[1]
    depths = screen_points[2]
    inverse_ws = screen_points[3]
    for i in range(point_count):
        x = xs[i]
        y = ys[i]
        z = zs[i]
        clip_w = (
            w_coefficients[0] * x
            + w_coefficients[1] * y
            + w_coefficients[2] * z
            + w_coefficients[3]
        )
        inverse_w = float32(1) / clip_w
        column = (
            u_coefficients[0] * x
            + u_coefficients[1] * y
            + u_coefficients[2] * z
            + u_coefficients[3]
        ) * inverse_w
        screen_columns[i] = column if clip_w > near_clip else float32(_OFF_SCREEN_COORDINATE)
        screen_rows[i] = (
            v_coefficients[0] * x
            + v_coefficients[1] * y
            + v_coefficients[2] * z
            + v_coefficients[3]
        ) * inverse_w
        depths[i] = (
            depth_coefficients[0] * x
            + depth_coefficients[1] * y
            + depth_coefficients[2] * z
            + depth_coefficients[3]
        )
        inverse_ws[i] = inverse_w
    return point_indices


@jit_inline
def _draw_disc(
    packed_pixels: Array,
    screen_point: tuple[float, ...],
    diameter_pixels: float,
    dome_height: float,
    point_index: int,
) -> None:
    """Draw a round splat whose depth increases by `dome_height` from center to edge.

    Where two discs overlap, each pixel therefore goes to the disc with the nearer center.
    """
    height, width = packed_pixels.shape
    x, y, depth = screen_point
    radius_pixels = np.float32(0.5) * np.float32(diameter_pixels)
    curvature = np.float32(dome_height) / (radius_pixels * radius_pixels)
    for row in range(
        max(0, int(y - radius_pixels + 0.5)), min(height, int(y + radius_pixels + 0.5))
    ):
        dy = np.float32(row) + np.float32(0.5) - y
        half_chord = np.sqrt(max(np.float32(0), radius_pixels * radius_pixels - dy * dy))
        buffer_row = packed_pixels[row]
        for column in range(
            max(0, int(x - half_chord + 0.5)), min(width, int(x + half_chord + 0.5))
        ):
            dx = np.float32(column) + np.float32(0.5) - x
            pixel_index = np.uint64(column)
            buffer_row[pixel_index] = min(
                buffer_row[pixel_index],
                pack_depth_and_id(depth + curvature * (dx * dx + dy * dy), point_index),
            )


@jit_kernel
def _draw_splats(
    packed_pixels: Array,
    thread_index: int,
    buffer_count: int,
    block_batch: BlockBatch,
    splat_sizes: Array,
    min_splat_pixels: float,
    max_splat_pixels: float,
    rounding_offset: float,
    dome_height: float,
) -> None:
    """Draw the blocks assigned to `thread_index`: as squares, or as discs if `dome_height`.

    The vectorizable loops are separate from the scatter loop.
    """
    height, width = packed_pixels.shape
    flat_buffer = packed_pixels.ravel()
    screen_points = np.empty((4, POINTS_PER_BLOCK), np.float32)
    subset_coordinates = np.empty((3, POINTS_PER_BLOCK), np.float32)
    subset_point_indices = np.empty(POINTS_PER_BLOCK, np.uint32)
    left_columns = np.empty(POINTS_PER_BLOCK, np.int32)
    top_rows = np.empty(POINTS_PER_BLOCK, np.int32)
    side_lengths = np.empty(POINTS_PER_BLOCK, np.int32)
    packed_values = np.empty(POINTS_PER_BLOCK, np.uint64)
    screen_columns = screen_points[0]
    screen_rows = screen_points[1]
    depths = screen_points[2]
    inverse_ws = screen_points[3]
    float32 = np.float32
    half = float32(0.5)
    min_side = float32(min_splat_pixels)
    max_side = float32(max_splat_pixels)
    size_offset = float32(rounding_offset)
    off_screen_coordinate = float32(_OFF_SCREEN_COORDINATE)
    for block_index in range(len(block_batch.point_counts)):
        point_count = block_batch.point_counts[block_index]
        if not point_count or block_index // 8 % buffer_count != thread_index:
            continue
        point_indices = _project_block(
            block_batch, block_index, screen_points, subset_point_indices, subset_coordinates
        )
        splat_size = float32(splat_sizes[block_index])
        for i in range(point_count):
            side_length = min(
                max(np.floor(splat_size * inverse_ws[i] + size_offset), min_side), max_side
            )
            left_column = np.floor(screen_columns[i] - half * side_length + half)
            top_row = np.floor(screen_rows[i] - half * side_length + half)
            is_visible = (
                (left_column > off_screen_coordinate)
                & (left_column < width)
                & (top_row > off_screen_coordinate)
                & (top_row < height)
            )
            left_columns[i] = np.int32(left_column if is_visible else off_screen_coordinate)
            top_rows[i] = np.int32(top_row if is_visible else off_screen_coordinate)
            side_lengths[i] = np.int32(side_length if is_visible else float32(1))
            packed_values[i] = pack_depth_and_id(depths[i], point_indices[i])
        for i in range(point_count):
            column = left_columns[i]
            row = top_rows[i]
            splat_side = side_lengths[i]
            packed_value = packed_values[i]
            if splat_side == 1:
                if column | row >= 0:
                    pixel_index = np.uint64(row * width + column)
                    flat_buffer[pixel_index] = min(flat_buffer[pixel_index], packed_value)
            elif dome_height and splat_side > 2:
                _draw_disc(
                    packed_pixels,
                    (screen_columns[i], screen_rows[i], depths[i]),
                    splat_side,
                    dome_height,
                    point_indices[i],
                )
            else:
                for pixel_row in range(max(row, 0), min(row + splat_side, height)):
                    for pixel_column in range(max(column, 0), min(column + splat_side, width)):
                        pixel_index = np.uint64(pixel_row * width + pixel_column)
                        flat_buffer[pixel_index] = min(flat_buffer[pixel_index], packed_value)


@jit_kernel
def _accumulate_point_counts(
    block_batch: BlockBatch,
    block_weights: Array,
    depth_limits: Array,
    pixel_point_counts: Array,
    packed_nearest_points: Array,
) -> None:
    """Accumulate each pixel's weighted point count and its `packed_nearest_points` point.

    Points behind `depth_limits` are skipped.
    """
    height, width = depth_limits.shape
    screen_points = np.empty((4, POINTS_PER_BLOCK), np.float32)
    subset_coordinates = np.empty((3, POINTS_PER_BLOCK), np.float32)
    subset_point_indices = np.empty(POINTS_PER_BLOCK, np.uint32)
    for block_index in range(len(block_batch.point_counts)):
        if not block_batch.point_counts[block_index]:
            continue
        point_indices = _project_block(
            block_batch, block_index, screen_points, subset_point_indices, subset_coordinates
        )
        for i in range(block_batch.point_counts[block_index]):
            if 0 <= screen_points[0, i] < width and 0 <= screen_points[1, i] < height:
                pixel_index = (
                    np.uint64(np.int32(screen_points[1, i])),
                    np.uint64(np.int32(screen_points[0, i])),
                )
                # Negated, because the limit is NaN at empty pixels.
                if not screen_points[2, i] > depth_limits[pixel_index]:
                    pixel_point_counts[pixel_index] += block_weights[block_index]
                    packed_nearest_points[pixel_index] = min(
                        packed_nearest_points[pixel_index],
                        pack_depth_and_id(screen_points[2, i], point_indices[i]),
                    )


class PointDrawable:
    """All points of `blocks`, or a subset. A subset shares the blocks' coordinates."""

    def __init__(self, blocks: PointBlocks) -> None:
        self.spacing = blocks.spacing
        self._blocks = blocks
        self._point_counts = blocks.point_counts
        self._subset_slots = np.zeros(0, np.uint16)
        self._subset_starts = np.zeros(0, np.int64)

    def select_subset(self, mask: Array) -> PointDrawable:
        blocks = self._blocks

        def select_range(start_block: int, stop_block: int) -> tuple[Array, Array]:
            return _select_visible_slots(
                blocks.point_indices[start_block:stop_block],
                blocks.point_counts[start_block:stop_block],
                as_read_only(mask),
            )

        chunk_results = map_ranges_in_threads(select_range, len(blocks.point_counts), 64)
        subset_drawable = copy.copy(self)
        subset_drawable._subset_slots, subset_drawable._point_counts = map(
            np.concatenate, zip(*chunk_results, strict=True)
        )
        subset_drawable._subset_starts = (
            np.cumsum(subset_drawable._point_counts) - subset_drawable._point_counts
        )
        return subset_drawable

    @property
    def point_count(self) -> int:
        return int(self._point_counts.sum())

    def rasterize(self, projection: Projection, style: RasterStyle) -> VisibilityBuffer:
        projection_matrix, depth_origin, point_counts = self._cull_blocks(
            projection, style.point_budget, style.max_points_per_pixel
        )
        splat_sizes = self._blocks.block_spacings * projection.focal_length
        min_splat_pixels = 1
        max_splat_pixels = 4096.0
        rounding_offset = 0.999  # added to a size before it is truncated to whole pixels
        has_discs = style.has_round_splats and not self._blocks.is_pixel_grid
        if not self._blocks.is_pixel_grid:
            is_subsampled = style.point_budget is not None and not len(self._subset_slots)
            subsampling_scale = (
                np.sqrt(self._point_counts / np.maximum(point_counts, 1)) if is_subsampled else 1
            )
            splat_sizes = (
                splat_sizes
                * style.point_size
                * subsampling_scale
                * (_DISC_DIAMETER_SPACINGS if has_discs else 1)
            )
            rounding_offset = 0.5 if has_discs else 0.75
            min_splat_pixels = max(
                1, round(style.pixel_ratio * style.point_size * style.min_point_pixels)
            )
            max_splat_pixels = _MAX_POINT_PIXELS * style.pixel_ratio * max(1.0, style.point_size)
        dome_height = self.spacing / 2 if has_discs else 0.0
        splat_parameters = (
            splat_sizes,
            float(min_splat_pixels),
            float(max_splat_pixels),
            rounding_offset,
            dome_height,
        )
        block_batch = self._create_batch(point_counts, projection_matrix, projection)
        packed_pixels = draw_in_parallel(
            projection,
            _estimate_draw_cost(point_counts),
            _draw_splats,
            block_batch,
            *splat_parameters,
        )
        return VisibilityBuffer(packed_pixels, projection, depth_origin)

    def count_points_per_pixel(
        self, projection: Projection, depth_limits: Array, point_budget: int | None
    ) -> tuple[Array, Array]:
        """Return each pixel's point count up to its depth limit, and its packed nearest point.

        With a `point_budget`, the counts are extrapolated from a uniform sample.
        """
        projection_matrix, _, point_counts = self._cull_blocks(projection, point_budget)
        block_weights = (self._point_counts / np.maximum(point_counts, 1)).astype(np.float32)
        pixel_point_counts = np.zeros(depth_limits.shape, np.float32)
        packed_nearest_points = np.full(depth_limits.shape, EMPTY_PIXEL)
        block_batch = self._create_batch(point_counts, projection_matrix, projection)
        _accumulate_point_counts(
            block_batch, block_weights, depth_limits, pixel_point_counts, packed_nearest_points
        )
        return pixel_point_counts, packed_nearest_points

    def _cull_blocks(
        self,
        projection: Projection,
        point_budget: int | None,
        max_points_per_pixel: float | None = None,
    ) -> tuple[Array, float, Array]:
        """Return the matrix, the origin of its depths, and the point count to draw per block."""
        blocks = self._blocks
        projection_matrix = projection.matrix.copy()
        depth_origin = (
            compute_depth_origin(projection, blocks.corners) if len(self._point_counts) else 0.0
        )
        projection_matrix[2, 3] -= depth_origin
        frustum_parameters = projection.width, projection.height, projection.near_clip
        screen_areas = compute_screen_areas(blocks.boxes, projection_matrix, *frustum_parameters)
        point_counts = np.where(screen_areas > 0, self._point_counts, 0)
        if max_points_per_pixel is not None:
            max_counts = np.maximum(screen_areas * max_points_per_pixel, _MIN_POINTS_PER_BLOCK)
            point_counts = np.minimum(point_counts, max_counts).astype(np.int64)
        if point_budget is not None and not blocks.is_pixel_grid:
            point_counts = _allocate_point_budget(point_counts, screen_areas, point_budget)
        return projection_matrix, depth_origin, point_counts

    def _create_batch(
        self, point_counts: Array, projection_matrix: Array, projection: Projection
    ) -> BlockBatch:
        blocks = self._blocks
        block_arrays = (
            blocks.relative_coordinates,
            blocks.point_indices,
            blocks.boxes,
            self._subset_slots,
            self._subset_starts,
        )
        return BlockBatch(
            *block_arrays, point_counts, projection_matrix, float(projection.near_clip)
        )


def _estimate_draw_cost(point_counts: Array) -> int:
    """Return the cost of drawing `point_counts` points per block, in points."""
    return int(point_counts.sum() + _BLOCK_OVERHEAD_POINTS * np.count_nonzero(point_counts))


def _allocate_point_budget(point_counts: Array, screen_areas: Array, point_budget: int) -> Array:
    """Return the point count per block, dividing `point_budget` in proportion to screen area.

    A block with fewer points than its allocation draws them all.
    """
    if point_counts.sum() <= point_budget:
        return point_counts
    min_points_per_block = max(
        1, min(_MIN_POINTS_PER_BLOCK, point_budget // int(np.count_nonzero(point_counts)))
    )
    points_per_pixel = point_budget / screen_areas[point_counts > 0].sum()
    for _ in range(4):
        allocated_counts = np.minimum(
            point_counts, np.maximum(screen_areas * points_per_pixel, min_points_per_block)
        )
        points_per_pixel *= point_budget / allocated_counts.sum()
    return allocated_counts.astype(np.int64)


@jit_kernel
def _select_visible_slots(
    point_indices: Array, point_counts: Array, is_visible: Array
) -> tuple[Array, Array]:
    """Return the concatenated visible slots of all blocks, and their count per block."""
    selected_slots = np.empty(point_indices.size + 1, np.uint16)
    selected_counts = np.empty_like(point_counts)
    slot_count = 0
    for block_index in range(len(point_counts)):
        block_start = slot_count
        for slot in range(point_counts[block_index]):
            selected_slots[slot_count] = slot
            slot_count += is_visible[point_indices[block_index, slot]]
        selected_counts[block_index] = slot_count - block_start
    return selected_slots[:slot_count].copy(), selected_counts
