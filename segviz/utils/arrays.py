"""The `Array` type, and faster or leaner versions of common NumPy operations."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from segviz.utils.concurrency import map_ranges_in_threads

Array = NDArray[Any]

CACHE_CHUNK_ROWS = 1 << 16  # a temporary array of this many rows fits in the CPU cache
COUNT_CHUNK_ROWS = 2 * CACHE_CHUNK_ROWS
_MAX_BINS_FOR_COMPARISON = 12  # up to this, one byte comparison per value is faster than bincount
_MIN_NATIVE_ARGMAX_COLUMNS = 32
_MAX_RUN_START_FRACTION = 0.2  # fraction of values that differ from the previous one
_MIN_FAST_COUNT_LENGTH = 8192


def take_rows(array: Array, index: Array | slice) -> Array:
    """Return `array[index]`. `take` is faster for integers, but copies a strided `array`."""
    if isinstance(index, np.ndarray) and index.dtype != bool and array.flags.c_contiguous:
        return array.take(index, axis=0)
    return array[index]


def as_read_only(array: Array) -> Array:
    """Return a read-only view of `array`, which itself stays writable."""
    if not array.flags.writeable:
        return array
    read_only_view = array.view()
    read_only_view.flags.writeable = False
    return read_only_view


def iter_chunk_slices(
    stop: int, start: int = 0, chunk_size: int = CACHE_CHUNK_ROWS
) -> Iterator[slice]:
    """Return consecutive slices of up to `chunk_size` that cover `range(start, stop)`."""
    return (
        slice(chunk_start, min(chunk_start + chunk_size, stop))
        for chunk_start in range(start, stop, chunk_size)
    )


def sample_strided(array: Array, sample_size: int) -> Array:
    """Return a view of about `sample_size` evenly spaced rows."""
    return array[:: (len(array) // sample_size) | 1]


def select_evenly_spaced[T](items: Sequence[T], max_count: int) -> list[T]:
    """Return up to `max_count` evenly spaced items, including the first and the last."""
    if len(items) <= max_count:
        return list(items)
    return [items[index * (len(items) - 1) // (max_count - 1)] for index in range(max_count)]


def compute_bounding_box(points: Array) -> Array:
    """Return the (2, 3) minimum and maximum of (N, 3) points, ignoring NaN.

    Chunks are transposed because NumPy is many times slower at reducing a narrow array by rows.
    """
    column_chunks = (
        np.ascontiguousarray(points[chunk_slice].T)
        for chunk_slice in iter_chunk_slices(len(points), chunk_size=1 << 14)
    )
    chunk_bounds = np.array(
        [(np.fmin.reduce(columns, 1), np.fmax.reduce(columns, 1)) for columns in column_chunks]
    )
    return np.array([np.fmin.reduce(chunk_bounds[:, 0]), np.fmax.reduce(chunk_bounds[:, 1])])


def apply_lookup_table(lookup_table: Array, indices: Array) -> Array:
    """Return `lookup_table[indices]`, without converting all of `indices` to int64 at once."""
    mapped_values = np.empty(len(indices), lookup_table.dtype)
    if lookup_table.itemsize == 1 and indices.dtype == np.uint8:  # bytes.translate is twice as fast
        translation_bytes = lookup_table[:256].tobytes().ljust(256, lookup_table[-1:].tobytes())
        for chunk_slice in iter_chunk_slices(len(indices), chunk_size=4 * CACHE_CHUNK_ROWS):
            mapped_values[chunk_slice] = np.frombuffer(
                indices[chunk_slice].tobytes().translate(translation_bytes), lookup_table.dtype
            )
        return mapped_values
    for chunk_slice in iter_chunk_slices(len(indices)):
        lookup_table.take(indices[chunk_slice], out=mapped_values[chunk_slice], mode="clip")
    return mapped_values


def find_nonzero_indices(mask: Array) -> Array:
    """Return `np.flatnonzero(mask)`, computed in parallel."""
    index_chunks = map_ranges_in_threads(
        lambda start, stop: mask[start:stop].nonzero()[0] + start, len(mask), 16 * CACHE_CHUNK_ROWS
    )
    return np.concatenate(index_chunks)


def compute_row_argmax(scores: Array) -> Array:
    """Return the argmax of each row of (N, C) scores."""
    argmax_columns = np.empty(len(scores), np.min_scalar_type(scores.shape[1]))

    def fill_argmax_range(start: int, stop: int) -> None:
        for chunk_slice in iter_chunk_slices(
            stop, start, max(1, 2 * CACHE_CHUNK_ROWS // scores.shape[1])
        ):
            argmax_columns[chunk_slice] = _compute_chunk_argmax(scores[chunk_slice])

    map_ranges_in_threads(fill_argmax_range, len(scores), 4 * CACHE_CHUNK_ROWS)
    return argmax_columns


def _compute_chunk_argmax(scores: Array) -> Array:
    """Return the argmax of each row, comparing by column if the rows are short.

    NumPy's argmax takes as long for a short row as for a long one.
    """
    column_count = scores.shape[1]
    # NumPy has no SIMD operations for float16.
    if column_count >= _MIN_NATIVE_ARGMAX_COLUMNS or scores.dtype == np.float16:
        return scores.argmax(axis=1)
    columns = np.ascontiguousarray(scores.T)
    is_maximum = columns == columns.max(axis=0)
    reverse_indices = (
        is_maximum.view(np.uint8) * np.arange(column_count, 0, -1, dtype=np.uint8)[:, None]
    ).max(axis=0)
    has_nan = not reverse_indices.all()
    return scores.argmax(axis=1) if has_nan else column_count - reverse_indices


def count_values(values: Array, bin_count: int, weights: Array | None = None) -> Array:
    """Return the float64 count, or total weight, of each value in `range(length)`."""
    value_counts = np.zeros(bin_count)
    for chunk_slice in iter_chunk_slices(len(values), chunk_size=max(COUNT_CHUNK_ROWS, bin_count)):
        if weights is None and len(values) > _MIN_FAST_COUNT_LENGTH:
            value_counts += _count_values_by_runs(values[chunk_slice], bin_count)
        else:
            value_counts += np.bincount(
                values[chunk_slice], None if weights is None else weights[chunk_slice], bin_count
            )
    return value_counts


def _count_values_by_runs(values: Array, bin_count: int) -> Array:
    """Return `np.bincount(values)`, optimized for long runs of one value.

    Labels mostly come in such runs, on which `bincount` is slowest.
    """
    if values.itemsize == 1 and bin_count <= _MAX_BINS_FOR_COMPARISON:
        return np.array([np.count_nonzero(values == value) for value in range(bin_count)])
    is_run_boundary = np.ones(len(values) + 1, bool)
    np.not_equal(values[1:], values[:-1], out=is_run_boundary[1:-1])
    if np.count_nonzero(is_run_boundary) > _MAX_RUN_START_FRACTION * len(values):
        return np.bincount(values, minlength=bin_count)
    (run_boundaries,) = is_run_boundary.nonzero()
    return np.bincount(
        values.take(run_boundaries[:-1]), run_boundaries[1:] - run_boundaries[:-1], bin_count
    )


def ratio(numerator: ArrayLike, denominator: ArrayLike) -> Array:
    """Divide element-wise, with NaN where the denominator is 0.

    Args:
        numerator: A number or an array.
        denominator: A number or an array that broadcasts with `numerator`.

    Returns:
        The floating-point quotients. segviz shows NaN as an undefined score.
    """
    if np.count_nonzero(denominator) == np.size(denominator):
        return np.divide(numerator, denominator)
    return np.divide(numerator, np.where(np.equal(denominator, 0), np.nan, denominator))


def select_finite_points(points: Array) -> Array:
    """Return the rows of `points` whose coordinates are all finite."""
    return points[np.isfinite(points).all(axis=1)]
