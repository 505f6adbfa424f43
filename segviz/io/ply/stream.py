"""Streams PLY point clouds for tiling.

A tile preserves the header comments, and small elements such as PCL's camera.
"""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from segviz.io.contents_builders import build_contents_from_records
from segviz.io.ply import reader as ply
from segviz.io.text.stream import LineStream
from segviz.plugin.io_types import Contents, Request, RowStream
from segviz.utils.arrays import Array, iter_chunk_slices
from segviz.utils.errors import SegvizError

_FIRST_ELEMENT_COUNT_PATTERN = re.compile(rb"((?:^|[\r\n])\s*element\s+\S+\s+)\d+")
_MAX_NON_VERTEX_ROWS = 100  # a larger element is assumed to be data, not metadata


def open_stream(path: Path) -> RowStream:
    """Return a stream of the vertices.

    Raises SegvizError for a mesh, an empty cloud, or over `_MAX_NON_VERTEX_ROWS` other rows.
    """
    header = ply.read_header(path)
    vertex_element, *other_elements = header.elements
    non_vertex_row_count = sum(element.row_count for element in other_elements)
    has_lists = any(element.has_lists for element in header.elements if element.row_count)
    if has_lists or non_vertex_row_count > _MAX_NON_VERTEX_ROWS or not vertex_element.row_count:
        raise SegvizError(
            "is a mesh, is empty or has elements other than points, so it cannot be cut"
        )
    with path.open("rb") as ply_file:
        header_bytes = ply_file.read(len(header.sanitized_bytes))
    if header.is_text:
        return _TextPlyStream(path, header_bytes, vertex_element.row_count, non_vertex_row_count)
    dtype = np.dtype(
        [
            (property_name, ply.get_property_dtype(type_name))
            for type_name, property_name in vertex_element.properties
        ]
    )
    dtype = dtype.newbyteorder(header.byte_order)
    return _BinaryPlyStream(path, header_bytes, vertex_element.row_count, dtype)


def _replace_vertex_count(header_bytes: bytes, vertex_count: int) -> bytes:
    return _FIRST_ELEMENT_COUNT_PATTERN.sub(rb"\g<1>%d" % vertex_count, header_bytes, count=1)


class _BinaryPlyStream(RowStream):
    """Reads the vertex records of a binary PLY file in batches."""

    def __init__(self, path: Path, header_bytes: bytes, row_count: int, dtype: np.dtype) -> None:
        self.path = path
        self.row_count = row_count
        self.row_bytes = dtype.itemsize
        self._header_bytes = header_bytes
        self._dtype = dtype

    def iter_batches(self, batch_size: int, coordinates_only: bool = False) -> Iterator[Array]:
        with self.path.open("rb") as ply_file:
            ply_file.seek(len(self._header_bytes))
            for row_slice in iter_chunk_slices(self.row_count, chunk_size=batch_size):
                yield np.fromfile(ply_file, self._dtype, row_slice.stop - row_slice.start)

    def decode_rows(self, rows: Array, request: Request) -> Contents:
        return build_contents_from_records(rows, request)

    def build_header(self, row_count: int) -> bytes:
        return _replace_vertex_count(self._header_bytes, row_count)

    def build_footer(self) -> bytes:
        with self.path.open("rb") as ply_file:
            ply_file.seek(len(self._header_bytes) + self.row_count * self.row_bytes)
            return ply_file.read()


class _TextPlyStream(LineStream):
    """Reads the vertex lines of a text PLY file in batches."""

    def __init__(
        self, path: Path, header_bytes: bytes, row_count: int, non_vertex_row_count: int
    ) -> None:
        super().__init__(path, len(header_bytes.splitlines()), ply.read_ply, row_count)
        non_vertex_rows = (
            islice(self._iter_data_lines(), row_count, row_count + non_vertex_row_count)
            if non_vertex_row_count
            else ()
        )
        self._footer_bytes = self.encode_rows(np.array(list(non_vertex_rows), object))

    def build_header(self, row_count: int) -> bytes:
        return _replace_vertex_count(self._header_bytes, row_count)

    def build_footer(self) -> bytes:
        return self._footer_bytes
