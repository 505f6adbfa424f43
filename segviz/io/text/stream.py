"""Streams text files with one line per point, for tiling.

Numbers are copied as text, and every line ending becomes a line feed.
"""

import re
from collections.abc import Callable, Iterator
from itertools import filterfalse, islice
from pathlib import Path
from typing import TextIO

import numpy as np

from segviz.io.text import reader as text
from segviz.plugin.io_types import Contents, Request, RowStream
from segviz.utils.arrays import Array
from segviz.utils.filesystem import TEXT_ENCODING
from segviz.utils.progress import report_progress

_POINT_COUNT_LINE_PATTERN = re.compile(rb"(?m)^\d+(?=\s*\Z)")  # the last line of a .pts header
_STRING_OVERHEAD_BYTES = 60  # the memory that a Python string needs beyond its characters


def open_stream(path: Path) -> RowStream:
    table_format = text.detect_table_format(text.read_first_lines(path))
    return LineStream(path, table_format.header_line_count, text.read_delimited_text)


class LineStream(RowStream):
    """Reads the data lines of a text file in batches.

    Args:
        path: The file.
        header_line_count: The number of lines before the first row.
        read_contents: The format's read function, which decodes the batches.
        row_count: The number of rows. If it is None, the lines are counted.
    """

    def __init__(
        self,
        path: Path,
        header_line_count: int,
        read_contents: Callable[[Request], Contents],
        row_count: int | None = None,
    ) -> None:
        self.path = path
        self._header_line_count = header_line_count
        self._read_contents = read_contents
        with self._open_file() as text_file:
            self._header_bytes = "".join(islice(text_file, header_line_count)).encode(
                errors="surrogateescape"
            )
            self.row_bytes = _STRING_OVERHEAD_BYTES + len(text_file.readline())
        if row_count is None:
            report_progress(f"Counting the lines of {path.name}")
            row_count = sum(1 for _ in self._iter_data_lines())
        self.row_count = row_count

    def _open_file(self) -> TextIO:
        return self.path.open(encoding=TEXT_ENCODING, errors="surrogateescape")

    def _iter_data_lines(self) -> Iterator[str]:
        with self._open_file() as text_file:
            yield from filterfalse(
                text.NON_DATA_LINE_PATTERN.match, islice(text_file, self._header_line_count, None)
            )

    def iter_batches(self, batch_size: int, coordinates_only: bool = False) -> Iterator[Array]:
        data_lines = islice(self._iter_data_lines(), self.row_count)
        while lines := list(islice(data_lines, batch_size)):
            lines[-1] = lines[-1].removesuffix("\n") + "\n"
            yield np.array(lines, object)

    def decode_rows(self, rows: Array, request: Request) -> Contents:
        """Decode `rows` by writing them to the temporary file `request.path` and reading it."""
        request.path.write_bytes(self.build_header(len(rows)) + self.encode_rows(rows))
        try:
            return self._read_contents(request)
        finally:
            request.path.unlink()

    def encode_rows(self, rows: Array) -> bytes:
        return "".join(rows.tolist()).encode(errors="surrogateescape")

    def build_header(self, row_count: int) -> bytes:
        return _POINT_COUNT_LINE_PATTERN.sub(b"%d" % row_count, self._header_bytes)
