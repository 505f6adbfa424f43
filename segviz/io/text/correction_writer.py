"""Writes corrected copies of text files, replacing single cells and preserving all other bytes."""

import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice

import numpy as np

from segviz.io.column_correction import (
    get_exact_integer_range,
    locate_corrected_cells,
    pack_ids,
    require_field_column,
    validate_id_range,
)
from segviz.io.text.reader import (
    NON_DATA_LINE_PATTERN,
    detect_table_format,
    is_printed_list,
    read_first_lines,
    with_sparse_columns,
)
from segviz.plugin.io_types import Correction
from segviz.utils.delimited_tables import COMMENT_PATTERN
from segviz.utils.errors import SegvizError

_UNBOUNDED_ROW_COUNT = 2**40  # the rows are not counted in advance
_CELL_PATTERN = re.compile(rf'(?s)([\s"\ufeff]*)(.*?)([\s"]*(?:(?:{COMMENT_PATTERN}|//).*)?)')
_FIXED_POINT_PATTERN = re.compile(r"[+\-−]?\d+([.,]0*)")
_SCIENTIFIC_NOTATION_PATTERN = re.compile(r"[+\-−]?\d([.,])(\d+)([eE])[+-]?\d+")


@dataclass(frozen=True)
class CellEdit:
    """A class id to write into one cell."""

    row_index: int  # the index among the data lines
    column_index: int
    class_id: int


@dataclass(frozen=True)
class TextTableLayout:
    """The layout of a table in a text file.

    Attributes:
        header_line_count: The number of lines before the first row.
        column_name: The name of the column to correct.
        dtype: The column's type, which limits the range of the ids.
        delimiter: The cell delimiter, or None for runs of whitespace.
        locate_cell: Maps a row's cells and a column index to a cell index. The two indices differ
            after a PLY list.
    """

    header_line_count: int
    column_name: str
    dtype: np.dtype
    delimiter: str | None = None
    locate_cell: Callable[[list[str], int], int] = lambda cells, column_index: column_index


def list_column_edits(
    correction: Correction, column_index: int, preceding_row_count: int = 0
) -> list[CellEdit]:
    """Return an edit of `column_index` for each corrected row, offset by `preceding_row_count`."""
    row_id_pairs = zip(correction.rows.tolist(), correction.ids.tolist(), strict=True)
    return [
        CellEdit(preceding_row_count + row_index, column_index, class_id)
        for row_index, class_id in row_id_pairs
    ]


def copy_with_cell_edits(
    correction: Correction, table_layout: TextTableLayout, cell_edits: Iterable[CellEdit]
) -> None:
    """Copy `correction.path` to `correction.out`, applying `cell_edits`."""
    edits_by_row = defaultdict(list)
    for cell_edit in cell_edits:
        edits_by_row[cell_edit.row_index].append(cell_edit)
    with (
        correction.path.open(encoding="utf-8", errors="surrogateescape", newline="") as source_file,
        correction.out.open(
            "w", encoding="utf-8", errors="surrogateescape", newline=""
        ) as output_file,
    ):
        output_file.writelines(islice(source_file, table_layout.header_line_count))
        row_index = 0
        while edits_by_row:
            if not (line := source_file.readline()):
                raise SegvizError("does not have one point per line, so it cannot be corrected")
            if not NON_DATA_LINE_PATTERN.match(line):
                if row_index in edits_by_row:
                    line = _apply_line_edits(line, edits_by_row.pop(row_index), table_layout)
                row_index += 1
            output_file.write(line)
        shutil.copyfileobj(source_file, output_file)


def _apply_line_edits(line: str, cell_edits: list[CellEdit], table_layout: TextTableLayout) -> str:
    line_content = line.rstrip("\r\n")
    if table_layout.delimiter is None:
        cell_pattern = r'("[^"]*"|[^\s\ufeff]+)'
    else:
        escaped_delimiter = re.escape(table_layout.delimiter)
        cell_pattern = (
            rf"(?:^|(?<={escaped_delimiter}))"
            rf'( *"(?:[^"]|"")*"[^{escaped_delimiter}]*|[^{escaped_delimiter}]*)'
        )
    tokens = re.split(cell_pattern, line_content)
    cell_texts = tokens[1::2]
    for cell_edit in cell_edits:
        cell_index = table_layout.locate_cell(cell_texts, cell_edit.column_index)
        tokens[2 * cell_index + 1] = _replace_cell_id(
            cell_texts[cell_index], cell_edit.class_id, table_layout
        )
    return "".join(tokens) + line[len(line_content) :]


def _replace_cell_id(cell_text: str, class_id: int, table_layout: TextTableLayout) -> str:
    """Return `cell_text` with the class `class_id`, preserving quotes, spaces and comments."""
    cell_match = _CELL_PATTERN.fullmatch(cell_text)
    assert cell_match is not None
    prefix, original_text, suffix = cell_match.groups()
    packed_ids = pack_ids(
        np.array([_parse_cell_number(original_text)]),
        np.array([class_id]),
        table_layout.column_name,
    )
    validate_id_range(
        packed_ids, *get_exact_integer_range(table_layout.dtype), table_layout.column_name
    )
    return prefix + _format_like_original(original_text, int(packed_ids[0])) + suffix


def _parse_cell_number(cell_text: str) -> float:
    try:
        return float(cell_text.replace(",", ".").replace("−", "-"))
    except ValueError:  # an empty cell, or a missing-value marker such as NA
        return np.nan


def _format_like_original(original_text: str, number: int) -> str:
    """Format `number` in the notation of `original_text`, such as 2.000000.

    Other tools may expect a uniform column format.
    """
    if fixed_match := _FIXED_POINT_PATTERN.fullmatch(original_text):
        return f"{number}{fixed_match[1]}"
    if scientific_match := _SCIENTIFIC_NOTATION_PATTERN.fullmatch(original_text):
        decimal_separator, decimal_digits, exponent_marker = scientific_match.groups()
        precision = max(len(decimal_digits), len(str(abs(number))) - 1)
        return f"{number:.{precision}{exponent_marker}}".replace(".", decimal_separator)
    return str(number)


def write_correction(correction: Correction) -> None:
    """Write a corrected copy of delimited text."""
    first_lines = read_first_lines(correction.path)
    if is_printed_list(first_lines):
        raise SegvizError("is a printed list, which cannot be corrected; use numpy.savetxt")
    table_format = with_sparse_columns(
        detect_table_format(first_lines), first_lines, correction.path
    )
    if table_format.header_cells:
        indices_by_column_name = dict(
            zip(table_format.numeric_column_names, table_format.numeric_column_indices, strict=True)
        )
        column_name = require_field_column(correction.field, indices_by_column_name)
        cell_edits = list_column_edits(correction, indices_by_column_name[column_name])
    else:
        column_name, (row_indices, column_indices) = locate_corrected_cells(
            (_UNBOUNDED_ROW_COUNT, len(table_format.numeric_column_indices)), correction
        )
        row_column_id_triples = zip(
            row_indices.tolist(), column_indices.tolist(), correction.ids.tolist(), strict=True
        )
        cell_edits = [
            CellEdit(row_index, table_format.numeric_column_indices[column_index], class_id)
            for row_index, column_index, class_id in row_column_id_triples
        ]
    copy_with_cell_edits(
        correction,
        TextTableLayout(
            table_format.header_line_count,
            column_name,
            np.dtype(np.float64),
            table_format.delimiter,
        ),
        cell_edits,
    )
