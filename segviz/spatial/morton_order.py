"""Sorting of points along a Morton curve, so that consecutive points are spatially close."""

from typing import NamedTuple

import numpy as np

from segviz.core.points_and_meshes import has_finite_coordinates
from segviz.spatial.jit import jit_kernel
from segviz.utils.arrays import Array, as_read_only, sample_strided
from segviz.utils.concurrency import get_thread_count, map_in_threads, map_ranges_in_threads

_MAX_BITS_PER_AXIS = 16
_MAX_POINTS_PER_CELL = 256  # denser cells are sorted again within their own bounds
_MIN_ROWS_PER_THREAD = 1 << 17
_KEYS_PER_BLOCK = 2048  # the buffer size of `_compact_indices`


class MortonOrder(NamedTuple):
    """Point indices in Morton order, group by group."""

    point_order: Array  # (M,) uint32 point indices
    group_starts: Array  # (group_count + 1,) the offset of each group in `order`


class MortonCurve:
    """The sort keys of (N, 3) finite points, ordered by group and then by Morton code.

    Points of group `group_count` are excluded and may be non-finite.
    """

    def __init__(self, points: Array, group_ids: Array, group_count: int) -> None:
        self._points = points
        self.index_bits = max(1, len(points) - 1).bit_length()
        group_shift = 64 - group_count.bit_length()
        # Bounds from a sample save a pass. Points outside them are clamped to the border cells.
        sample_points = sample_strided(points, 4096)[sample_strided(group_ids, 4096) < group_count]
        # The low bits of a key hold the point index, and the high bits its cell. A longer common
        # prefix means that two points are closer.
        self.keys = _compute_morton_keys(
            points, group_ids, sample_points, self.index_bits, group_shift
        )
        sort_keys_in_parallel(self.keys)
        self.group_starts = self.keys.searchsorted(
            np.arange(group_count + 1, dtype=np.uint64) << group_shift
        )

    def extract_point_order(self) -> Array:
        """Return the sorted point indices.

        This reuses the memory of `keys` and deletes the attribute, so hold no view of it.
        """
        morton_keys = self.keys
        del self.keys
        point_count = int(self.group_starts[-1])
        dense_ranges = _find_dense_cell_ranges(morton_keys[:point_count], self.index_bits)
        _compact_indices(morton_keys, point_count, self.index_bits, morton_keys.view(np.uint32))
        morton_keys.resize(-(-point_count // 2), refcheck=False)
        point_order = morton_keys.view(np.uint32)[:point_count]
        for start, stop in dense_ranges:
            _sort_dense_cell(self._points, point_order[start:stop])
        return point_order


def compute_morton_order(points: Array, group_ids: Array, group_count: int) -> MortonOrder:
    """Return the point indices and group offsets of the `MortonCurve` of `points`."""
    morton_curve = MortonCurve(points, group_ids, group_count)
    return MortonOrder(morton_curve.extract_point_order(), morton_curve.group_starts)


def assign_groups_by_finiteness(points: Array, group_count: int = 1) -> Array:
    """Return (N,) groups: 0 for finite points, and `group_count` (excluded) for the rest."""
    if has_finite_coordinates(points):
        return np.zeros(len(points), np.uint8)
    return np.where(np.isfinite(points).all(axis=1), 0, group_count).astype(
        np.min_scalar_type(group_count)
    )


def validate_group_ids(
    argument_name: str, group_ids: Array, point_count: int, group_count: int
) -> None:
    """Raise ValueError unless an argument has one id from 0 to `group_count` per point."""
    if group_ids.shape != (point_count,):
        raise ValueError(f"{argument_name} has shape {group_ids.shape}, expected ({point_count},)")
    if point_count and not 0 <= group_ids.min() <= group_ids.max() <= group_count:
        raise ValueError(
            f"{argument_name} has values from {group_ids.min()} to {group_ids.max()}, "
            f"expected values from 0 to {group_count}"
        )


def _sort_dense_cell(points: Array, point_indices: Array) -> None:
    """Sort the `point_indices` of one dense cell in place, on a finer Morton curve."""
    pending_cells = [point_indices]
    while pending_cells:
        point_indices = pending_cells.pop()
        cell_points = points[point_indices]
        if (cell_points != cell_points[0]).any():
            index_bits = len(cell_points).bit_length()
            morton_keys = _compute_morton_keys(
                cell_points, np.zeros(len(cell_points), np.uint8), cell_points, index_bits, 63
            )
            sort_keys_in_parallel(morton_keys)
            point_indices[:] = point_indices[morton_keys & ((1 << index_bits) - 1)]
            pending_cells += [
                point_indices[start:stop]
                for start, stop in _find_dense_cell_ranges(morton_keys, index_bits)
                if stop - start < len(morton_keys)
            ]


def _compute_morton_keys(
    points: Array, group_ids: Array, sample_points: Array, index_bits: int, group_shift: int
) -> Array:
    """Pack group, Morton code and index into one sortable integer per point."""
    # 1024 cells per point suffice, and keep the lookup tables of small clouds small.
    lookup_tables, min_corner, cell_scales = _build_morton_tables(
        as_read_only(sample_points), min(group_shift - index_bits, index_bits + 10)
    )
    lookup_tables <<= np.uint64(index_bits)
    morton_keys = np.empty(len(points), np.uint64)
    kernel_arguments = (
        as_read_only(points),
        as_read_only(group_ids),
        lookup_tables,
        min_corner,
        cell_scales,
        morton_keys,
    )
    map_ranges_in_threads(
        lambda start, stop: _fill_morton_keys(start, stop, group_shift, *kernel_arguments),
        len(points),
        _MIN_ROWS_PER_THREAD,
    )
    return morton_keys


def sort_keys_in_parallel(keys: Array) -> None:
    """Sort `keys` in place, using multiple threads."""
    partitions = [keys]
    while len(partitions) < get_thread_count() and len(partitions[0]) > 4 * _MIN_ROWS_PER_THREAD:
        map_in_threads(lambda partition: partition.partition(len(partition) // 2), partitions)
        partitions = [
            half for partition in partitions for half in np.split(partition, [len(partition) // 2])
        ]
    map_in_threads(np.ndarray.sort, partitions)


@jit_kernel
def _build_morton_tables(sample_points: Array, code_bits: int) -> tuple[Array, Array, Array]:
    """Return the per-axis lookup tables from cell to code bits, the origin and the scale.

    `scale[0]` is the number of cells per unit, and `scale[1]` the last cell index. Each bit halves
    the longest side, so a flat tile wastes no bits on height.
    """
    min_corner = np.zeros(3)
    axis_extents = np.zeros(3)
    for axis in range(3 if len(sample_points) else 0):
        min_value = max_value = sample_points[0, axis]
        for coordinate in sample_points[:, axis]:
            min_value = min(min_value, coordinate)
            max_value = max(max_value, coordinate)
        min_corner[axis] = min_value
        axis_extents[axis] = max_value - min_value
    bits_per_axis = np.zeros(3, np.int64)
    axis_by_bit = np.full(code_bits, -1)
    for bit_index in range(code_bits - 1, -1, -1):
        max_side_length = 0.0
        for axis in range(3):
            side_length = axis_extents[axis] / (1 << bits_per_axis[axis])
            if side_length > max_side_length and bits_per_axis[axis] < _MAX_BITS_PER_AXIS:
                max_side_length = side_length
                axis_by_bit[bit_index] = axis
        if axis_by_bit[bit_index] >= 0:
            bits_per_axis[axis_by_bit[bit_index]] += 1
    lookup_tables = np.zeros(
        (3, 1 << max(bits_per_axis[0], bits_per_axis[1], bits_per_axis[2])), np.uint64
    )
    cell_scales = np.zeros((2, 3))
    for axis in range(3):
        cell_count = 1
        for bit_index in range(code_bits):
            if axis_by_bit[bit_index] == axis:
                for cell_index in range(cell_count):
                    lookup_tables[axis, cell_count + cell_index] = lookup_tables[
                        axis, cell_index
                    ] | np.uint64(1 << bit_index)
                cell_count *= 2
        cell_scales[0, axis] = cell_count / axis_extents[axis] if axis_extents[axis] > 0 else 0.0
        cell_scales[1, axis] = cell_count - 1
    return lookup_tables, min_corner, cell_scales


@jit_kernel
def _fill_morton_keys(
    start_row: int,
    stop_row: int,
    group_shift: int,
    points: Array,
    group_ids: Array,
    lookup_tables: Array,
    min_corner: Array,
    cell_scales: Array,
    morton_keys: Array,
) -> None:
    """Write the keys of `points[start:stop]` to `morton_keys`."""
    for signed_index in range(start_row, stop_row):
        i = np.uint64(signed_index)
        morton_key = np.uint64(group_ids[i]) << np.uint64(group_shift) | i
        for axis in range(3):
            cell_coordinate = (points[i, axis] - min_corner[axis]) * cell_scales[0, axis]
            cell_coordinate = cell_coordinate if cell_coordinate > 0.0 else 0.0  # also catches NaN
            cell_coordinate = (
                cell_coordinate if cell_coordinate < cell_scales[1, axis] else cell_scales[1, axis]
            )
            morton_key |= lookup_tables[axis, np.uint32(np.int32(cell_coordinate))]
        morton_keys[i] = morton_key


@jit_kernel
def _compact_indices(
    morton_keys: Array, point_count: int, index_bits: int, point_order: Array
) -> None:
    """Write the index bits of `morton_keys` to `point_order`, a uint32 view of the same memory."""
    index_mask = np.uint64((1 << index_bits) - 1)
    index_buffer = np.empty(_KEYS_PER_BLOCK, np.uint32)  # avoids aliasing within each loop
    for block_start in range(0, point_count, _KEYS_PER_BLOCK):
        input_keys = morton_keys[block_start : min(block_start + _KEYS_PER_BLOCK, point_count)]
        for i in range(len(input_keys)):
            index_buffer[i] = input_keys[i] & index_mask
        output_indices = point_order[block_start : block_start + len(input_keys)]
        for i in range(len(input_keys)):
            output_indices[i] = index_buffer[i]


def _find_dense_cell_ranges(morton_keys: Array, index_bits: int) -> list[tuple[int, int]]:
    """Return the (start, stop) of each long run of sorted `morton_keys` that share a cell."""
    sampled_cells = morton_keys[::_MAX_POINTS_PER_CELL] >> index_bits
    dense_cells = sorted(set(sampled_cells[1:][sampled_cells[1:] == sampled_cells[:-1]].tolist()))
    min_keys = np.array(dense_cells, np.uint64) << index_bits
    range_limits = (
        morton_keys.searchsorted(min_keys),
        morton_keys.searchsorted(min_keys | (1 << index_bits) - 1, "right"),
    )
    return list(zip(*range_limits, strict=True))
