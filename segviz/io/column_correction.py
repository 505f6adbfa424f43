"""Writes corrected class ids into a column, preserving any instance ids packed into it."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from segviz.core.labels.id_encoding import as_ids
from segviz.io.contents_builders import (
    IMAGE_COLUMN_SPEC,
    get_single_column_name,
    parse_column_names,
)
from segviz.io.packed_labels import LABEL_FIELD, PACKED_1000_COLUMN, PACKED_COLUMN, UNPACKERS
from segviz.plugin.io_types import Correction
from segviz.utils.arrays import Array
from segviz.utils.errors import SegvizError

_CLASS_BIT_MASK = 0xFFFF


def find_field_column(field_name: str, column_names: Collection[str]) -> str | None:
    """Return the column that stores `field_name`, or None. A packed column is preferred."""
    packed_names = [
        column_name
        for column_name in column_names
        if column_name in UNPACKERS and field_name == LABEL_FIELD
    ]
    return next(
        (column_name for column_name in (*packed_names, field_name) if column_name in column_names),
        None,
    )


def require_field_column(field_name: str, column_names: Collection[str]) -> str:
    """Return the column of `column_names` that stores `field_name`, or raise SegvizError."""
    if (column_name := find_field_column(field_name, column_names)) is None:
        raise SegvizError(
            f"field {field_name!r} is not stored as one id per point, so it cannot be corrected"
        )
    return column_name


def validate_id_range(ids: Array, min_id: float, max_id: float, field_name: str) -> None:
    """Raise SegvizError if any of `ids` is outside the range that `field_name` can store."""
    if len(out_of_range_ids := ids[(ids < min_id) | (ids > max_id)]):
        raise SegvizError(
            f"id {out_of_range_ids[0]} is out of range for field {field_name!r}, "
            f"which stores {min_id:,} to {max_id:,}"
        )


def select_chunk_corrections(
    correction: Correction, first_row: int, row_count: int
) -> tuple[Array, Array]:
    """Return the corrected row indices within a chunk, relative to `first_row`, and their ids."""
    start_index, stop_index = np.searchsorted(correction.rows, [first_row, first_row + row_count])
    return correction.rows[start_index:stop_index] - first_row, correction.ids[
        start_index:stop_index
    ]


def pack_ids(original_values: Array, class_ids: Array, column_name: str) -> Array:
    """Return the values that encode `class_ids` in the column `column_name`.

    If the column is packed, the instance ids of `original_values` are preserved.
    """
    if column_name == PACKED_COLUMN:
        validate_id_range(class_ids, 0, _CLASS_BIT_MASK, LABEL_FIELD)
        return as_ids(original_values).astype(np.int64) & ~_CLASS_BIT_MASK | class_ids
    if column_name == PACKED_1000_COLUMN:
        instance_ids = as_ids(original_values).astype(np.int64).clip(min=0) % 1000
        return np.where(class_ids < 0, class_ids, class_ids * 1000 + instance_ids)
    return class_ids


def encode_ids_for_column(original_values: Array, class_ids: Array, column_name: str) -> Array:
    """Return the result of `pack_ids` in the dtype of `original_values`, checking its range."""
    if original_values.ndim != 1:
        raise SegvizError(
            f"field {column_name!r} has several values per point, so it cannot be corrected"
        )
    packed_ids = pack_ids(original_values, class_ids, column_name)
    validate_id_range(packed_ids, *get_exact_integer_range(original_values.dtype), column_name)
    return packed_ids.astype(original_values.dtype)


def get_exact_integer_range(dtype: np.dtype) -> tuple[int, int]:
    """Return the inclusive range in which `dtype` represents every integer exactly."""
    if dtype.kind == "b":
        return 0, 1
    if dtype.kind == "f":
        max_integer = 2 ** (np.finfo(dtype).nmant + 1)
        return -max_integer, max_integer
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def correct_column(column: Array, column_name: str, correction: Correction) -> None:
    """Apply `correction` in place to the (N,) or (N, 1) array `column`, called `column_name`."""
    if column.shape[1:] == (1,):
        column = column[:, 0]
    column[correction.rows] = encode_ids_for_column(
        column[correction.rows], correction.ids, column_name
    )


class _CellSelection(NamedTuple):
    """The name of the column to correct, and the array indices of its cells to overwrite."""

    column_name: str
    indices: tuple[Array, ...]


def correct_unnamed_array(array: Array, correction: Correction) -> None:
    """Apply `correction` in place to a label list, a table or a structured array.

    The layouts are those that `build_contents_from_array` reads.
    """
    if array.dtype.names:
        column_name = require_field_column(correction.field, array.dtype.names)
        cell_selection = _CellSelection(column_name, np.unravel_index(correction.rows, array.shape))
        array = array[column_name]
    else:
        array = array[0] if array.ndim == 3 else array  # drop a batch axis of length 1
        cell_selection = locate_corrected_cells(array.shape, correction)
    array[cell_selection.indices] = encode_ids_for_column(
        array[cell_selection.indices], correction.ids, cell_selection.column_name
    )


def locate_corrected_cells(shape: tuple[int, ...], correction: Correction) -> _CellSelection:
    """Return the cells that `correction` overwrites in an unstructured array of `shape`."""
    column_spec = correction.columns
    is_single_column = len(shape) < 2 or shape[1] == 1 or column_spec in ("", IMAGE_COLUMN_SPEC)
    column_names = (
        [get_single_column_name(column_spec)]
        if is_single_column
        else parse_column_names(column_spec)
    )
    column_name = require_field_column(correction.field, column_names)
    if is_single_column:
        return _CellSelection(column_name, np.unravel_index(correction.rows, shape))
    return _CellSelection(
        column_name,
        (correction.rows, np.full(len(correction.rows), column_names.index(column_name))),
    )


def correct_column_bytes(
    file_bytes: Array, byte_offsets: Array, dtype: np.dtype, column_name: str, class_ids: Array
) -> None:
    """Write `class_ids` in place into the `dtype` values at `byte_offsets` of `file_bytes`."""
    byte_indices = byte_offsets[:, None] + np.arange(dtype.itemsize)
    original_values = np.asarray(file_bytes[byte_indices]).view(dtype)[:, 0]
    file_bytes[byte_indices] = encode_ids_for_column(original_values, class_ids, column_name)[
        :, None
    ].view(np.uint8)
