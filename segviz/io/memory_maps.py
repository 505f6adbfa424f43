"""Processes memory-mapped arrays in chunks, without keeping the whole file resident."""

import mmap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from segviz.utils.arrays import Array, iter_chunk_slices
from segviz.utils.concurrency import map_ranges_in_threads

_MIN_ROWS_PER_THREAD = 1 << 18  # fewer rows do not repay the overhead of a thread
_MAX_SMALL_ARRAY_ROWS = 1 << 21  # up to this size, releasing pages saves too little memory
_MAX_RESIDENT_ROWS = 1 << 17  # per thread
_ROWS_PER_CHUNK = 1 << 14  # small enough for the records to stay in the CPU cache


def map_row_chunks[R](process_chunk: Callable[[slice], R], columns: Sequence[Array]) -> list[R]:
    """Return `function(rows)` for consecutive row slices of `columns`, computed in threads.

    The columns have equal length. The pages of large memory-mapped columns are released after use.
    """
    should_release_pages = len(columns[0]) > _MAX_SMALL_ARRAY_ROWS

    def process_range(start_row: int, stop_row: int) -> list[R]:
        results: list[R] = []
        with np.errstate(invalid="ignore"):  # corrupt files can contain signaling NaNs
            for resident_slice in iter_chunk_slices(stop_row, start_row, _MAX_RESIDENT_ROWS):
                results += map(
                    process_chunk,
                    iter_chunk_slices(resident_slice.stop, resident_slice.start, _ROWS_PER_CHUNK),
                )
                if should_release_pages:
                    for column in columns:
                        _release_mapped_pages(column[resident_slice])
        return results

    return [
        result
        for range_results in map_ranges_in_threads(
            process_range, len(columns[0]), _MIN_ROWS_PER_THREAD
        )
        for result in range_results
    ]


def copy_in_native_byte_order(values: Array) -> Array:
    """Return a copy of `values` in native byte order, independent of any mapped file."""
    native_dtype = values.dtype.newbyteorder("=")
    if len(values) <= _MAX_SMALL_ARRAY_ROWS:
        return np.array(values, native_dtype)
    native_copy = np.empty(values.shape, native_dtype)
    map_row_chunks(lambda row_slice: np.copyto(native_copy[row_slice], values[row_slice]), [values])
    return native_copy


def _release_mapped_pages(mapped_view: Array) -> None:
    """Release the resident pages of a read-only mapped `mapped_view`. A later read reloads them."""
    base_buffer: Any = mapped_view
    while isinstance(base_buffer, np.ndarray):
        base_buffer = base_buffer.base
    if (
        not isinstance(base_buffer, mmap.mmap)
        or mapped_view.flags.writeable
        or not hasattr(base_buffer, "madvise")
    ):
        return
    base_address = np.frombuffer(base_buffer, np.uint8).ctypes.data
    start_offset, stop_offset = (
        address - base_address for address in np.lib.array_utils.byte_bounds(mapped_view)
    )
    start_offset -= start_offset % mmap.PAGESIZE
    base_buffer.madvise(mmap.MADV_DONTNEED, start_offset, stop_offset - start_offset)
