"""Counts the distinct rows of integer columns."""

import math
from collections.abc import Sequence

import numpy as np

from segviz.utils.arrays import Array, iter_chunk_slices
from segviz.utils.concurrency import map_in_threads

_INT64_KEY_LIMIT = 2**63
_ROWS_PER_CHUNK = 1 << 19  # a chunk is sorted within the CPU cache, and reduces to far fewer rows
_MAX_DENSE_KEYS_PER_ROW = 4  # with more possible keys per row, sorting replaces bincount
_SAMPLE_ROW_COUNT = 1024
_MIN_RUN_LENGTH_ENCODING_ROWS = 16 * _SAMPLE_ROW_COUNT
_MAX_RUN_START_FRACTION = 0.3  # fraction of rows that differ from the previous one


def count_rows(columns: Sequence[Array], weights: Array | None = None) -> tuple[list[Array], Array]:
    """Return the distinct rows of integer columns, and the count or total weight of each.

    The counting is sparse, so the columns may hold tens of thousands of different ids.

    Args:
        columns: One or more (N,) integer arrays.
        weights: The (N,) weight of each row, or None to count each row once.

    Returns:
        A list with one (M,) int64 array per column, which holds the M distinct rows in
            lexicographic order, and their (M,) float64 counts.
    """
    if not len(columns[0]):
        return [np.zeros(0, np.int64) for _ in columns], np.zeros(0)
    if len(columns[0]) < 4 * _ROWS_PER_CHUNK:
        return _count_rows_serially(columns, weights)

    def count_chunk_rows(chunk_slice: slice) -> tuple[list[Array], Array]:
        chunk_weights = None if weights is None else weights[chunk_slice]
        return _count_rows_serially([column[chunk_slice] for column in columns], chunk_weights)

    unique_columns_by_chunk, counts_by_chunk = zip(
        *map_in_threads(
            count_chunk_rows, iter_chunk_slices(len(columns[0]), chunk_size=_ROWS_PER_CHUNK)
        ),
        strict=True,
    )
    return _count_rows_serially(
        [np.concatenate(column) for column in zip(*unique_columns_by_chunk, strict=True)],
        np.concatenate(counts_by_chunk),
    )


def _count_rows_serially(
    columns: Sequence[Array], weights: Array | None
) -> tuple[list[Array], Array]:
    if weights is None and _has_long_runs(columns):
        run_starts = np.flatnonzero(_compute_run_start_mask(columns))
        run_lengths = np.diff(run_starts, append=len(columns[0]))
        return _count_rows_serially([column.take(run_starts) for column in columns], run_lengths)
    value_ranges = [(int(column.min()), int(column.max())) for column in columns]
    return count_bounded_rows(columns, value_ranges, weights)


def count_bounded_rows(
    columns: Sequence[Array], value_ranges: Sequence[tuple[int, int]], weights: Array | None = None
) -> tuple[list[Array], Array]:
    """Like `count_rows`, given each column's inclusive (minimum, maximum) in `value_ranges`."""
    range_sizes = [max_value - min_value + 1 for min_value, max_value in value_ranges]
    key_range_size = math.prod(range_sizes)
    if key_range_size >= _INT64_KEY_LIMIT:
        return _count_rows_by_rank(columns, weights)
    packed_keys = columns[0].astype(np.int64)
    key_offset = value_ranges[0][0]
    for column, range_size, (min_value, _) in zip(
        columns[1:], range_sizes[1:], value_ranges[1:], strict=True
    ):
        packed_keys *= range_size
        packed_keys += column
        key_offset = key_offset * range_size + min_value
    if key_offset:  # modular arithmetic also undoes any int64 overflow of the keys
        packed_keys -= (key_offset + _INT64_KEY_LIMIT) % (2 * _INT64_KEY_LIMIT) - _INT64_KEY_LIMIT
    unique_keys, key_counts = _count_packed_keys(packed_keys, key_range_size, weights)
    column_offsets = np.unravel_index(unique_keys, range_sizes)
    unique_columns = [
        value_offsets + min_value
        for value_offsets, (min_value, _) in zip(column_offsets, value_ranges, strict=True)
    ]
    return unique_columns, key_counts.astype(float)


def _has_long_runs(columns: Sequence[Array]) -> bool:
    """Return whether most rows repeat the previous one, as labels in scan or mesh order do."""
    row_count = len(columns[0])
    if row_count < _MIN_RUN_LENGTH_ENCODING_ROWS:
        return False
    sample_columns = [column[row_count // 2 :][:_SAMPLE_ROW_COUNT] for column in columns]
    return bool(
        np.count_nonzero(_compute_run_start_mask(sample_columns))
        < _MAX_RUN_START_FRACTION * _SAMPLE_ROW_COUNT
    )


def _compute_run_start_mask(columns: Sequence[Array]) -> Array:
    is_run_start = np.zeros(len(columns[0]), bool)
    is_run_start[0] = True
    for column in columns:
        is_run_start[1:] |= column[1:] != column[:-1]
    return is_run_start


def _count_rows_by_rank(
    columns: Sequence[Array], weights: Array | None
) -> tuple[list[Array], Array]:
    """Count rows whose id ranges are too large to pack into one int64 key."""
    packed_keys = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        unique_values, value_ranks = np.unique(column, return_inverse=True)
        _, first_indices, packed_keys = np.unique(
            packed_keys * len(unique_values) + value_ranks, return_index=True, return_inverse=True
        )
    unique_columns = [column[first_indices].astype(np.int64) for column in columns]
    return unique_columns, np.bincount(packed_keys, weights).astype(float)


def _count_packed_keys(
    packed_keys: Array, key_range_size: int, weights: Array | None
) -> tuple[Array, Array]:
    """Return the distinct keys, all below `key_range_size`, and their counts or weights."""
    if key_range_size <= _MAX_DENSE_KEYS_PER_ROW * len(packed_keys):
        key_counts = np.bincount(packed_keys)
        (unique_keys,) = (key_counts > 0).nonzero()
        return unique_keys, (key_counts if weights is None else np.bincount(packed_keys, weights))[
            unique_keys
        ]
    if weights is None:
        return np.unique(packed_keys, return_counts=True)
    index_bit_count = len(packed_keys).bit_length()
    if key_range_size << index_bit_count < _INT64_KEY_LIMIT:
        # Sorting keys with the row index in their low bits is faster than argsort.
        sorted_keys = np.sort(packed_keys << index_bit_count | np.arange(len(packed_keys)))
        sort_order = sorted_keys & (1 << index_bit_count) - 1
    else:
        sort_order = packed_keys.argsort()
    packed_keys = packed_keys[sort_order]
    run_starts = np.flatnonzero(_compute_run_start_mask([packed_keys]))
    return packed_keys[run_starts], np.add.reduceat(weights[sort_order], run_starts, dtype=float)
