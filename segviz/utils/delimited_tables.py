"""Reads small CSV-like tables, such as label sets and mappings, saved by any spreadsheet."""

import csv
import io
import re
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from segviz.utils.errors import SegvizError
from segviz.utils.filesystem import read_text

DELIMITERS = ",;\t|"
# A leading `#`, unless it starts a spreadsheet error value or a hex color.
COMMENT_PATTERN = r"#(?!N/A|[A-Z/0]+[!?]|[0-9a-fA-F]{6}\b)"

_HEADER_CACHE_SIZE = 1024  # all files of a source have the same headings
_MAX_HEADER_LINE_NUMBER = 50  # the last line that is searched for a header row


class MissingHeaderError(SegvizError):
    """No row of a table has the expected column headings."""


@lru_cache(maxsize=_HEADER_CACHE_SIZE)
def normalize_column_header(column_header: str) -> str:
    """Return `column_header` in lowercase, without separators or a trailing unit in brackets."""
    return re.sub(r"\s*[(\[].*[)\]]\s*$|[\s_#-]", "", column_header).lower()


class DelimitedTable(NamedTuple):
    """The header and the data rows of a delimited text file."""

    column_headers: list[str]  # as written
    column_keys: list[str]  # `normalize_column_header` of each heading
    rows: list[tuple[int, list[str]]]  # each with its line number


def read_delimited_table(
    path: Path, is_header: Callable[[list[str]], bool], expected_header: str
) -> DelimitedTable:
    """Read a table with any of `DELIMITERS`, skipping titles, blank rows and comments.

    Args:
        is_header: Returns whether a row, given as normalized headings, is the header.
        expected_header: Describes the header, for the error if there is none.
    """
    lines = read_text(path).split("\n")
    try:
        for line_number, line in enumerate(lines[:_MAX_HEADER_LINE_NUMBER], 1):
            for delimiter in DELIMITERS:
                column_headers = [
                    cell.strip() for cell in next(_create_csv_reader(line, delimiter), [])
                ]
                column_keys = [
                    normalize_column_header(column_header) for column_header in column_headers
                ]
                if is_header(column_keys):
                    return DelimitedTable(
                        column_headers,
                        column_keys,
                        _parse_rows(lines, line_number, delimiter, column_keys),
                    )
    except csv.Error as error:
        raise SegvizError(str(error), source=path) from None
    raise MissingHeaderError(f"has no header row with {expected_header}", source=path)


def _create_csv_reader(text: str, delimiter: str) -> csv._reader:  # type: ignore[name-defined]
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)


def _parse_rows(
    lines: list[str], header_line_number: int, delimiter: str, column_keys: list[str]
) -> list[tuple[int, list[str]]]:
    """Return the line number and cells of each data row, padded to the length of `column_keys`."""
    numbered_rows = []
    csv_reader = _create_csv_reader("\n".join(lines[header_line_number:]), delimiter)
    for raw_cells in csv_reader:
        cells = [cell.strip() for cell in raw_cells] + [""] * (len(column_keys) - len(raw_cells))
        line_number = header_line_number + csv_reader.line_num
        if not any(cells) or re.match(COMMENT_PATTERN, cells[0]):
            continue
        if any(cells[len(column_keys) :]):
            raise csv.Error(
                f"line {line_number} has more cells than the header; put quotes around any cell "
                f"that contains {delimiter!r}"
            )
        numbered_rows.append((line_number, cells[: len(column_keys)]))
    return numbered_rows


def parse_number(number_text: str, value_description: str) -> float:
    """Parse a number with a decimal point or comma. `value_description` names it in errors."""
    if re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", number_text):
        raise SegvizError(
            f"{value_description} {number_text!r} is ambiguous; write it without a thousands "
            f"separator"
        )
    try:
        return float(number_text.replace(",", ".").replace("−", "-"))
    except ValueError:
        raise SegvizError(f"{value_description} {number_text!r} is not a number") from None


def parse_id(id_text: str, value_description: str = "id") -> int:
    """Parse an integer, which may be written as a float. `value_description` names it in errors."""
    number = parse_number(id_text, value_description)
    if not number.is_integer() or abs(number) > 2**53:
        raise SegvizError(f"{value_description} {id_text!r} is not an integer")
    return int(number)
