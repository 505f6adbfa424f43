"""Builds (N, 3) coordinate arrays, and shares one array among files with equal coordinates."""

import threading
from collections.abc import Sequence
from weakref import ref

import numpy as np

from segviz.io.memory_maps import map_row_chunks
from segviz.utils.arrays import Array

_registered_fingerprints: list[tuple[ref[Array], str]] = []  # oldest first
_fingerprint_lock = threading.Lock()


class CoordinateBuffer:
    """An (N, 3) float64 array, `points`, that is filled by consecutive batches.

    Args:
        point_count: N.
        expected_points: Coordinates that the file may repeat. As long as the batches equal them,
            `points` is this array and nothing is allocated.
        scales_and_offsets: The (scale, offset) of each axis, if the columns hold quantized
            integers.
    """

    def __init__(
        self,
        point_count: int,
        expected_points: Array | None = None,
        scales_and_offsets: Sequence[tuple[float, float]] | None = None,
    ) -> None:
        self._expected_points = (
            expected_points
            if expected_points is not None and len(expected_points) == point_count
            else None
        )
        self._scales_and_offsets = scales_and_offsets
        self.points = (
            np.empty((point_count, 3)) if self._expected_points is None else self._expected_points
        )

    def write_batch(self, start_row: int, columns: Sequence[Array]) -> None:
        """Write the x, y and z `columns` starting at `start_row`. Batches must arrive in order."""

        def decode_rows(row_slice: slice) -> list[Array]:
            if self._scales_and_offsets is None:
                return [column[row_slice] for column in columns]
            quantized_columns = zip(columns, self._scales_and_offsets, strict=True)
            return [
                column[row_slice] * scale + offset for column, (scale, offset) in quantized_columns
            ]

        def is_equal_to_expected(row_slice: slice) -> bool:
            return all(
                map(
                    np.array_equal,
                    decode_rows(row_slice),
                    self.points[start_row:][row_slice].T,
                    strict=True,
                )
            )

        def fill_rows(row_slice: slice) -> None:
            for axis, column in enumerate(decode_rows(row_slice)):
                self.points[start_row:][row_slice, axis] = column

        if self.points is self._expected_points:
            first_row_slice = slice(
                0, min(1, len(columns[0]))
            )  # most mismatches occur in the first row
            if is_equal_to_expected(first_row_slice) and all(
                map_row_chunks(is_equal_to_expected, columns)
            ):
                return
            self.points = np.empty(self._expected_points.shape)
            self.points[:start_row] = self._expected_points[:start_row]
        map_row_chunks(fill_rows, columns)


def stack_points(xyz_columns: Sequence[Array], expected_points: Array | None = None) -> Array:
    """Return x, y and z `xyz_columns` as (N, 3) float64, or `expected_points` if they are equal."""
    coordinate_buffer = CoordinateBuffer(len(xyz_columns[0]), expected_points)
    coordinate_buffer.write_batch(0, xyz_columns)
    return coordinate_buffer.points


def transform_points_in_place(points: Array, matrix: Array, translation: Array) -> None:
    """Set (N, 3) `points` to `points @ matrix + translation`.

    It works in chunks, because one large product would start BLAS's own threads.
    """

    def transform_rows(row_slice: slice) -> None:
        points[row_slice] = points[row_slice] @ matrix + translation

    map_row_chunks(transform_rows, [points])


def register_fingerprint(points: Array, fingerprint: str) -> None:
    """Register `fingerprint` for read-only `points`. Equal fingerprints imply equal arrays."""
    assert not points.flags.writeable
    with _fingerprint_lock:
        _registered_fingerprints[:] = [
            (array_ref, stored_fingerprint)
            for array_ref, stored_fingerprint in _registered_fingerprints
            if array_ref() is not None
        ]
        _registered_fingerprints.append((ref(points), fingerprint))


def get_fingerprints(points: Array | None) -> list[str]:
    """Return the fingerprints of the array object `points`, oldest first.

    A copy or a view of the array has none.
    """
    if points is None:  # a dead weak reference also returns None
        return []
    with _fingerprint_lock:
        return [
            fingerprint
            for array_ref, fingerprint in _registered_fingerprints
            if array_ref() is points
        ]
