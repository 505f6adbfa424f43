"""Reads and writes NumPy .npy files, and directories with one .npy file per field."""

import io
import math
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import numpy as np

from segviz.core.scene import Scene
from segviz.io.arrays.named_arrays import (
    PickledDataError,
    build_contents_from_named_arrays,
    correct_matching_array,
)
from segviz.io.column_correction import correct_unnamed_array
from segviz.io.contents_builders import build_contents_from_array
from segviz.plugin.io_types import Contents, Correction, Request, RowStream
from segviz.utils.arrays import Array, iter_chunk_slices
from segviz.utils.errors import SegvizError


class NpyStream(RowStream):
    """Reads the rows of a .npy file in batches, through a memory map."""

    def __init__(self, path: Path) -> None:
        self.path = path
        array = self._open_memmap()
        self.row_count = len(array)
        self._dtype = array.dtype
        self._row_shape = array.shape[1:]
        self.row_bytes = array.itemsize * math.prod(self._row_shape)

    def _open_memmap(self) -> Array:
        array = np.atleast_1d(np.lib.format.open_memmap(self.path, "r"))
        if array.dtype.names:  # an organized cloud has one record per beam and azimuth
            return array.reshape(-1)
        # drop a batch axis of length 1
        return array[0] if array.ndim > 1 and len(array) == 1 else array

    def iter_batches(self, batch_size: int, coordinates_only: bool = False) -> Iterator[Array]:
        for row_slice in iter_chunk_slices(self.row_count, chunk_size=batch_size):
            # Map the file again for each batch: a persistent map would accumulate resident pages.
            yield np.array(self._open_memmap()[row_slice], order="C")

    def decode_rows(self, rows: Array, request: Request) -> Contents:
        return build_contents_from_array(rows, request)

    def build_header(self, row_count: int) -> bytes:
        header_fields = np.lib.format.header_data_from_array_1_0(np.empty(0, self._dtype))
        header_buffer = io.BytesIO()
        np.lib.format.write_array_header_1_0(
            header_buffer, header_fields | {"shape": (row_count, *self._row_shape)}
        )
        return header_buffer.getvalue()


def read_npy(request: Request) -> Contents:
    return build_contents_from_array(_load_npy(request.path), request)


def read_npy_directory(request: Request) -> Contents:
    """Read each .npy file of a directory as a named array.

    Object arrays, such as those that Pointcept stores for Waymo, are skipped.
    """
    npy_paths = [
        path for path in sorted(request.path.glob("*.npy")) if not path.name.startswith(".")
    ]
    arrays = {}
    for path in npy_paths:
        with suppress(PickledDataError):
            arrays[path.stem] = _load_npy(path)
    return replace(build_contents_from_named_arrays(arrays, request), files=npy_paths)


def reject_pickle(request: Request) -> NoReturn:
    """Raise PickledDataError. This is the read function of .pth, .pt and .pkl files."""
    raise PickledDataError


def _load_npy(path: Path) -> Array:
    """Return a read-only memory map of the array in `path`."""
    try:
        return np.asarray(np.lib.format.open_memmap(path, "r"))
    except ValueError as error:
        if "Python objects" in str(error):
            raise PickledDataError from None
        raise SegvizError(f"is not a .npy file, or is truncated ({error})") from None


def write_npy_correction(correction: Correction) -> None:
    """Copy a .npy file and apply `correction` to the copy."""
    shutil.copyfile(correction.path, correction.out)
    correct_unnamed_array(np.lib.format.open_memmap(correction.out, "r+"), correction)


def write_directory_correction(correction: Correction) -> None:
    """Copy a directory of .npy files and apply `correction` to the array that stores its field."""
    shutil.copytree(correction.path, correction.out, copy_function=shutil.copyfile)
    for directory in (correction.out, *correction.out.rglob("*/")):  # datasets are often read-only
        directory.chmod(directory.stat().st_mode | stat.S_IWUSR)
    arrays = {}
    for path in correction.out.glob("*.npy"):
        with suppress(ValueError):  # pickled objects, which the reader also skips
            arrays[path.stem] = np.lib.format.open_memmap(path, "r+")
    correct_matching_array(arrays, correction)


def write_labels(scene: Scene, label_ids: Array, path: Path) -> None:
    with path.open("wb") as output_file:  # given a path, np.save appends ".npy" to ".NPY"
        np.save(output_file, label_ids)
