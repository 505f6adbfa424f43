"""Reads PTX, the text format of terrestrial laser scanners."""

from itertools import islice
from typing import TextIO

import numpy as np

from segviz.io.contents_builders import (
    build_contents_from_columns,
    concatenate_arrays,
    validate_scene_size,
)
from segviz.io.coordinate_buffers import transform_points_in_place
from segviz.io.reader_declaration import list_path_as_cache_input
from segviz.plugin.extension_types import Reader
from segviz.plugin.io_types import PREVIEW_ROW_COUNT, Contents, Request
from segviz.utils.arrays import Array, iter_chunk_slices
from segviz.utils.errors import SegvizError
from segviz.utils.filesystem import TEXT_ENCODING
from segviz.utils.progress import report_progress

_HEADER_LINE_COUNT = 10  # columns, rows, the scanner's position and three axes, and a 4x4 matrix
_COLUMN_NAMES = ("x", "y", "z", "intensity", "r", "g", "b")
_TRUNCATED_SCAN_MESSAGE = "is truncated: a scan's header declares more points than follow it"


def read_ptx(request: Request) -> Contents:
    """Read all scans as one scene. The field `scan` is each point's scan index."""
    scan_tables = []
    with request.path.open(encoding=TEXT_ENCODING) as ptx_file:
        while header_lines := list(islice(filter(str.strip, ptx_file), _HEADER_LINE_COUNT)):
            scan_tables.append(_read_scan_table(header_lines, ptx_file, request.glance))
            validate_scene_size(sum(map(len, scan_tables)))
            if request.glance:
                break
    if not scan_tables:
        raise SegvizError("contains no points")
    column_count = min(scan_table.shape[1] for scan_table in scan_tables)
    table = concatenate_arrays([scan_table[:, :column_count] for scan_table in scan_tables])
    columns = dict(zip(_COLUMN_NAMES, table.T, strict=False))
    columns["scan"] = np.repeat(
        np.arange(len(scan_tables)), [len(scan_table) for scan_table in scan_tables]
    )
    return build_contents_from_columns(columns, request)


def _read_scan_table(header_lines: list[str], ptx_file: TextIO, is_preview: bool) -> Array:
    """Return the rows of one scan, transformed by its matrix. Points with no return are NaN."""
    try:
        point_count = int(header_lines[0]) * int(header_lines[1])
        transform_matrix = np.loadtxt(header_lines[6:]).reshape(4, 4)
    except ValueError, IndexError:
        raise SegvizError(
            "has a scan with an invalid header, expected its size and a 4x4 matrix"
        ) from None
    validate_scene_size(point_count)
    row_count = min(point_count, PREVIEW_ROW_COUNT) if is_preview else point_count
    if row_count < 1:
        raise SegvizError(_TRUNCATED_SCAN_MESSAGE)
    table = np.zeros((row_count, len(_COLUMN_NAMES)))
    column_count = 0
    for row_slice in iter_chunk_slices(row_count):
        report_progress()
        lines = list(islice(filter(str.strip, ptx_file), row_slice.stop - row_slice.start))
        if len(lines) < row_slice.stop - row_slice.start:
            raise SegvizError(_TRUNCATED_SCAN_MESSAGE)
        chunk_table = _parse_point_rows(lines)
        table[row_slice, : chunk_table.shape[1]] = chunk_table
        column_count = max(column_count, chunk_table.shape[1])
    has_no_return = (table[:, 0] == 0) & (table[:, 1] == 0) & (table[:, 2] == 0)
    transform_points_in_place(
        table[:, :3], transform_matrix[:3, :3], transform_matrix[3, :3]
    )  # row-vector convention
    table[has_no_return, :3] = np.nan
    return table[:, :column_count]


def _parse_point_rows(lines: list[str]) -> Array:
    try:
        return np.loadtxt(lines, ndmin=2)[:, : len(_COLUMN_NAMES)]
    except ValueError:  # some scanners omit the color of points with no return
        column_count = min(max(map(len, map(str.split, lines))), len(_COLUMN_NAMES))
        padded_lines = (f"{line.rstrip()} 0 0 0" for line in lines)
        return np.loadtxt(padded_lines, usecols=range(column_count), ndmin=2)


EXTENSIONS = [Reader("ptx", (".ptx",), read_ptx, list_cache_inputs=list_path_as_cache_input)]
