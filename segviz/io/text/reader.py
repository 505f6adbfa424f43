"""Reads delimited text: one label per line, or a point table with an optional header."""

import csv
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from segviz.io.contents_builders import (
    LABEL_COLUMN_KEYWORDS,
    build_contents_from_array,
    build_contents_from_columns,
    find_matching_column_names,
    validate_numeric_coordinates,
)
from segviz.plugin.io_types import PREVIEW_ROW_COUNT, Contents, Request
from segviz.utils.arrays import Array
from segviz.utils.delimited_tables import COMMENT_PATTERN, normalize_column_header
from segviz.utils.errors import SegvizError
from segviz.utils.filesystem import TEXT_ENCODING, read_text
from segviz.utils.length_units import extract_column_header_unit, normalize_unit_name

NON_DATA_LINE_PATTERN = re.compile(rf'[\s,;|"\ufeff]*(?:$|{COMMENT_PATTERN}|//)')
_SAMPLE_LINE_COUNT = 100
_SEARCH_CHUNK_CHARACTERS = 1 << 20
_SPACE_CHARACTERS = " \xa0\u2009\u202f"  # also no-break, thin and narrow no-break spaces
_APOSTROPHE_CHARACTERS = "'’"
_GROUPED_DIGITS_PATTERN = (
    rf"\d{{1,3}}(?:[{_SPACE_CHARACTERS}{_APOSTROPHE_CHARACTERS}]\d{{3}})+"  # 1 050 or 1'050
)
_NUMBER_PATTERN = re.compile(
    rf"(?i)[+\-−]?(\d[\d.,]*|[.,]\d+|{_GROUPED_DIGITS_PATTERN}([.,]\d+)?)(e[+-]?\d+)?|[+-]?(nan|inf)"
)
_NUMBER_WITH_UNIT_PATTERN = re.compile(r"""[+\-−]?\d[\d.,]*\s*([cmk]?m|ft|°.*)""")
_COMMENT_PATTERN = re.compile(rf"(?m)[ \t]*(?:{COMMENT_PATTERN}|//).*$")
_PRINTED_LIST_PATTERN = re.compile(r"\s*(array\(|tensor\()?\[\s*(np\.\w+\()?-?\d")
# NA, N/A, #N/A, null or none, case-insensitive, as a whole word.
_MISSING_VALUE_PATTERN = re.compile(
    r"[#Nn](?<![\w/].)(?i:(?<=#)N/A|(?<=N)(?:A|/A|ull|one))(?![\w/])"
)


class TableFormat(NamedTuple):
    """The layout of a delimited text file, as detected from its first lines."""

    delimiter: str | None  # None for runs of whitespace
    header_line_count: int  # lines before the data
    header_cells: list[str]
    numeric_column_indices: list[int]  # the indices of the columns that contain numbers
    column_count: int

    @property
    def numeric_column_names(self) -> list[str]:
        """The names of the numeric columns. Only valid if the file has a header."""
        return [
            self.header_cells[column_index] or f"column{column_index + 1}"
            for column_index in self.numeric_column_indices
        ]


def read_delimited_text(request: Request) -> Contents:
    """Read the numeric columns of a text table, or a printed list of labels."""
    first_lines = read_first_lines(request.path)
    if is_printed_list(first_lines):
        return build_contents_from_array(_parse_printed_list(read_text(request.path)), request)
    table_format = with_sparse_columns(detect_table_format(first_lines), first_lines, request.path)
    table = _read_numeric_table(
        request.path, table_format, PREVIEW_ROW_COUNT if request.glance else None
    )
    if not table_format.header_cells:
        return build_contents_from_array(table, request)
    column_names = table_format.numeric_column_names
    if len(set(column_names)) < len(column_names):
        raise SegvizError("has duplicate column names")
    return build_contents_from_columns(dict(zip(column_names, table.T, strict=True)), request)


def read_first_lines(path: Path) -> list[str]:
    """Return the first `_SAMPLE_LINE_COUNT` lines, from which the table format is detected."""
    with path.open(encoding=TEXT_ENCODING) as text_file:
        return [line.strip("\n") for line in islice(text_file, _SAMPLE_LINE_COUNT)]


def with_sparse_columns(
    table_format: TableFormat, first_lines: list[str], path: Path
) -> TableFormat:
    """Return `table_format` with the columns that are empty in `first_lines` but numeric later."""
    if (
        table_format.delimiter is None
        or len(table_format.numeric_column_indices) == table_format.column_count
        or len(first_lines) < _SAMPLE_LINE_COUNT
    ):
        return table_format
    cell_rows = [
        _split_cells(line, table_format.delimiter)
        for line in first_lines[table_format.header_line_count :]
        if not NON_DATA_LINE_PATTERN.match(line)
    ]
    empty_column_indices = {
        column_index
        for column_index in range(len(table_format.header_cells) or table_format.column_count)
        if column_index not in table_format.numeric_column_indices
        and all(
            _is_missing_value(row[column_index]) for row in cell_rows if column_index < len(row)
        )
    }
    escaped_delimiter = re.escape(table_format.delimiter)
    cell_pattern = rf'(?: *+"[^"\n]*+")?+[^{escaped_delimiter}\n]*+{escaped_delimiter}'
    numeric_column_indices = set(table_format.numeric_column_indices)
    for column_index in empty_column_indices:
        # A pattern rejects the other lines many times faster than parsing them would.
        candidate_pattern = re.compile(
            rf'\n((?:{cell_pattern}){{{column_index}}}[ "]*+[-+−]?\.?\d.*)'
        )
        if any(
            _has_number_in_column(
                _split_cells(_COMMENT_PATTERN.sub("", line), table_format.delimiter), column_index
            )
            for line in _iter_matching_lines(
                path, candidate_pattern, table_format.header_line_count
            )
        ):
            numeric_column_indices.add(column_index)
    return table_format._replace(numeric_column_indices=sorted(numeric_column_indices))


def _iter_matching_lines(
    path: Path, pattern: re.Pattern[str], header_line_count: int
) -> Iterator[str]:
    """Yield the first group of each match of `pattern` after `header_line_count` lines.

    In the searched text, a newline precedes every line.
    """
    with path.open(encoding=TEXT_ENCODING) as text_file:
        list(islice(text_file, header_line_count))
        while text_chunk := text_file.read(_SEARCH_CHUNK_CHARACTERS):
            yield from (
                match[1] for match in pattern.finditer(f"\n{text_chunk}{text_file.readline()}")
            )


def is_printed_list(first_lines: list[str]) -> bool:
    """Return whether `first_lines` start like a printed Python list, array or tensor."""
    return bool(_PRINTED_LIST_PATTERN.match("\n".join(first_lines)))


def _parse_printed_list(text: str) -> Array:
    """Parse the labels in the `print` output of a list, an array or a tensor."""
    if "..." in text:
        raise SegvizError(
            "was printed with ... in place of most labels; save it with numpy.savetxt"
        )
    list_text = re.sub(r"np\.\w+\(|\)", "", text.partition("[")[2].rpartition("]")[0])
    try:
        return np.array(list_text.replace(",", " ").split(), np.float64)
    except ValueError:
        raise SegvizError("is not a single list of numbers") from None


def _split_cells(line: str, delimiter: str | None) -> list[str]:
    if delimiter is None:
        return [cell.strip('"') for cell in re.findall(r'"[^"]*"|\S+', line)]
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _is_data_row(cells: list[str]) -> bool:
    """Return whether `cells` has at least three numbers, or mostly numbers among its values."""
    number_count = sum(bool(_NUMBER_PATTERN.fullmatch(cell)) for cell in cells)
    missing_count = sum(map(_is_missing_value, cells))
    return number_count > 0 and (number_count >= 3 or 2 * number_count > len(cells) - missing_count)


def detect_table_format(lines: list[str]) -> TableFormat:
    """Detect the delimiter, header and numeric columns from the first `lines` of a file."""
    first_lines = [
        line if _COMMENT_PATTERN.match(line) else _COMMENT_PATTERN.sub("", line) for line in lines
    ]
    content_lines = [
        line for line in first_lines if re.search(r"\w", line) and not _COMMENT_PATTERN.match(line)
    ]
    if not content_lines:
        raise SegvizError("contains no points")
    sample_line = sorted(
        content_lines[-3:], key=lambda line: _is_data_row(re.split(r"[\s,;|\"]+", line))
    )[-1]
    delimiter = _detect_delimiter(sample_line)
    cell_rows = [_split_cells(line, delimiter) for line in first_lines]
    data_line_indices = [
        line_index
        for line_index, row in enumerate(cell_rows)
        if first_lines[line_index] in content_lines and _is_data_row(row)
    ]
    if delimiter and 2 * len(data_line_indices) < len(content_lines):
        data_line_indices = _find_data_rows_by_numeric_column(cell_rows) or data_line_indices
    if not data_line_indices:
        raise SegvizError(f"contains no rows of numbers; it has lines such as {sample_line[:40]!r}")
    first_rows = [cell_rows[row_index] for row_index in data_line_indices[:2]]
    if len(data_line_indices) > 1 and (
        _is_point_count_row(*first_rows) or _is_series_header(*first_rows)
    ):
        data_line_indices.pop(0)
    else:
        data_line_indices[:0] = _find_incomplete_first_rows(cell_rows, data_line_indices[0])
    data_rows = [cell_rows[row_index] for row_index in data_line_indices]
    column_count = len(data_rows[0])
    numeric_column_indices = [
        column_index
        for column_index in range(column_count)
        if any(_has_number_in_column(row, column_index) for row in data_rows)
    ]
    preamble_rows = [
        _split_cells(text_line.lstrip("#/ "), delimiter)
        for text_line in first_lines[: data_line_indices[0]]
        if re.search(r"\w", text_line)
    ]
    if delimiter is None:
        _reject_spaces_in_numbers(
            preamble_rows, first_lines[data_line_indices[0]], data_line_indices[0] + 1
        )
    header_cells = _select_header_row(preamble_rows, numeric_column_indices, column_count)
    if header_cells:
        header_cells = _merge_unit_row(header_cells, preamble_rows[-1])
        numeric_column_indices = sorted(
            {*numeric_column_indices, *_find_empty_required_columns(header_cells, data_rows)}
        )
        validate_numeric_coordinates(
            header_cells, [header_cells[column_index] for column_index in numeric_column_indices]
        )
    else:
        _reject_units_in_cells(data_rows[0], numeric_column_indices, data_line_indices[0] + 1)
    return TableFormat(
        delimiter, data_line_indices[0], header_cells, numeric_column_indices, column_count
    )


def _is_point_count_row(row: list[str], next_row: list[str]) -> bool:
    """Return whether `row` is the leading point count of a .pts file, possibly with empty cells."""
    is_padded = len(row) == len(next_row)
    min_next_row_cells = 3 if is_padded else 2  # two columns are an index and a label
    return (
        bool(row[0])
        and _count_nonempty_cells(row) == 1
        and _count_nonempty_cells(next_row) >= min_next_row_cells
    )


def _is_series_header(row: list[str], next_row: list[str]) -> bool:
    """Return whether `row` is the header that pandas writes for an unnamed, 0-indexed Series."""
    return row == ["", "0"] and next_row[0] == "0"


def _is_missing_value(cell: str) -> bool:
    return not cell or bool(_MISSING_VALUE_PATTERN.fullmatch(cell))


def _find_incomplete_first_rows(cell_rows: list[list[str]], first_data_row_index: int) -> range:
    """Return the data rows directly above `first_data_row_index` that `_is_data_row` rejected.

    Such a row has only numbers and missing values, or starts with a number and follows a header.
    """
    column_count = len(cell_rows[first_data_row_index])
    start_index = first_data_row_index
    while start_index and len(row := cell_rows[start_index - 1]) == column_count and any(row):
        previous_row = cell_rows[start_index - 2] if start_index > 1 else []
        is_after_header = _count_nonempty_cells(previous_row) == column_count and not any(
            map(_NUMBER_PATTERN.match, previous_row)
        )
        is_incomplete = all(
            _is_missing_value(cell) or _NUMBER_PATTERN.fullmatch(cell) for cell in row
        )
        if not (is_incomplete or (is_after_header and _NUMBER_PATTERN.fullmatch(row[0]))):
            break
        start_index -= 1
    return range(start_index, first_data_row_index)


def _find_empty_required_columns(header_cells: list[str], data_rows: list[list[str]]) -> list[int]:
    """Return the coordinate and label columns that have no value in the first rows."""
    axis_names = find_matching_column_names(header_cells)
    return [
        column_index
        for column_index, column_name in enumerate(header_cells)
        if (
            column_name in axis_names
            or normalize_column_header(column_name) in LABEL_COLUMN_KEYWORDS
        )
        and all(
            _is_missing_value(row[column_index]) for row in data_rows if column_index < len(row)
        )
    ]


def _merge_unit_row(header_cells: list[str], last_row: list[str]) -> list[str]:
    """Append to each coordinate's heading the unit that a row below the header gives it."""
    axis_names = find_matching_column_names(header_cells)
    units_by_column = dict(
        zip(header_cells, (cell.strip("()[]") for cell in last_row), strict=False)
    )
    return [
        f"{column_name} ({units_by_column[column_name]})"
        if column_name in axis_names
        and units_by_column.get(column_name)
        and normalize_unit_name(units_by_column[column_name])
        and not extract_column_header_unit(column_name)
        else column_name
        for column_name in header_cells
    ]


def _reject_spaces_in_numbers(
    candidate_header_rows: list[list[str]], line: str, line_number: int
) -> None:
    """Raise SegvizError if a space-delimited `line` has numbers such as `1 050.96`.

    Such a number would be read as two columns.
    """
    if all(re.search("[.,]", cell) for cell in line.split()[:3]):
        return  # no coordinate is split, and further integers such as `120 130 140` may be a color
    ungrouped_column_count = len(
        re.sub(rf"(?<![\d.,]){_GROUPED_DIGITS_PATTERN}(?!\d)", "0", line).split()
    )
    for header_cells in filter(find_matching_column_names, candidate_header_rows):
        if ungrouped_column_count <= len(header_cells) < len(line.split()):
            raise SegvizError(
                f"line {line_number:,} has {len(line.split())} values for {len(header_cells)} "
                f"headings; "
                "save numbers with no thousands separator, and a heading for every column"
            )


def _reject_units_in_cells(
    row: list[str], numeric_column_indices: list[int], line_number: int
) -> None:
    """Raise SegvizError if a cell of a headerless table is a number with a unit.

    Skipping its column would shift the next column into a coordinate's position.
    """
    for column_index, cell in enumerate(row[: max(3, numeric_column_indices[-1])]):
        if column_index not in numeric_column_indices and _NUMBER_WITH_UNIT_PATTERN.fullmatch(cell):
            raise SegvizError(
                f"line {line_number:,}: {cell[:40]!r} is not a number; save it with no unit"
            )


def _detect_delimiter(line: str) -> str | None:
    """Return the delimiter of a data `line`, or None for runs of whitespace."""
    delimiter = next((candidate for candidate in ";\t|," if candidate in line), None)
    has_decimal_commas = re.fullmatch(r"\s*(-?\d+(,\d+)?\s+){2,}-?\d+(,\d+)?\s*", line)
    has_alignment_tabs = delimiter == "\t" and re.search(r"\d +-?\d|\t\t+\d.*\t\t", line)
    cells = line.strip().split("\t")
    if (
        len(cells) > 2
        and re.search(_GROUPED_DIGITS_PATTERN, line)
        and all(map(_NUMBER_PATTERN.fullmatch, cells))
    ):
        return "\t"  # its spaces separate thousands
    return None if has_decimal_commas or has_alignment_tabs else delimiter


def _select_header_row(
    preamble_rows: list[list[str]], numeric_column_indices: list[int], column_count: int
) -> list[str]:
    """Return the header among `preamble_rows`, the lines above the data, or `[]` if there is none.

    A row that names coordinates is preferred, and then the row nearest to the data.
    """
    valid_length_rows = [
        row for row in preamble_rows if numeric_column_indices[-1] < len(row) <= column_count
    ]
    candidate_rows = [
        row
        for row in valid_length_rows
        if any(row[column_index] for column_index in numeric_column_indices)
    ]
    if not candidate_rows:
        return []
    header_cells = next(
        (row for row in reversed(candidate_rows) if find_matching_column_names(row)),
        candidate_rows[-1],
    )
    is_single_column = len(numeric_column_indices) == 1 and _count_nonempty_cells(header_cells) < 2
    return (
        header_cells
        if _is_header_row(header_cells, numeric_column_indices) and not is_single_column
        else []
    )


def _count_nonempty_cells(row: list[str]) -> int:
    return sum(map(bool, row))


def _has_number_in_column(row: list[str], column_index: int) -> bool:
    return column_index < len(row) and bool(_NUMBER_PATTERN.fullmatch(row[column_index]))


def _find_data_rows_by_numeric_column(cell_rows: list[list[str]]) -> list[int]:
    """Return the data row indices of a mostly textual table, such as `pred,note`.

    They are identified by a column that is numeric in every row below a header.
    """
    nonempty_row_indices = [row_index for row_index, row in enumerate(cell_rows) if any(row)]
    for column_index in range(len(cell_rows[nonempty_row_indices[-1]])):
        numeric_row_indices = [
            candidate_index
            for candidate_index in nonempty_row_indices
            if _has_number_in_column(cell_rows[candidate_index], column_index)
        ]
        is_numeric_column = (
            numeric_row_indices
            and numeric_row_indices == nonempty_row_indices[-len(numeric_row_indices) :]
        )
        if is_numeric_column and len(numeric_row_indices) < len(nonempty_row_indices):
            header_cells = cell_rows[nonempty_row_indices[-len(numeric_row_indices) - 1]]
            if len(header_cells) == len(cell_rows[numeric_row_indices[0]]) > 1:
                return numeric_row_indices
    return []


def _is_header_row(row: list[str], numeric_column_indices: list[int]) -> bool:
    """Return whether `row` is a header, rather than a title padded with empty cells."""
    return (
        bool(row)
        and sum(bool(row[column_index]) for column_index in numeric_column_indices)
        >= max(1, len(numeric_column_indices) - 1)
        and bool(row[numeric_column_indices[-1]])
    )


def _read_numeric_table(path: Path, table_format: TableFormat, max_rows: int | None) -> Array:
    """Return up to `max_rows` rows of the numeric columns, normalizing the text if necessary."""

    def parse_table(path_or_lines: Path | list[str], dtype: type = np.float64) -> Array:
        return np.loadtxt(
            path_or_lines,
            dtype,
            delimiter=table_format.delimiter,
            skiprows=table_format.header_line_count,
            usecols=table_format.numeric_column_indices
            if len(table_format.numeric_column_indices) < table_format.column_count
            else None,
            ndmin=2,
            encoding=TEXT_ENCODING,
            quotechar='"',
            comments=None,
            max_rows=max_rows,
        )

    candidate_dtypes = [np.int32, np.float64] if table_format.column_count == 1 else [np.float64]
    with warnings.catch_warnings(action="ignore"):
        for dtype in candidate_dtypes:
            try:
                return parse_table(path, dtype)
            except ValueError:
                continue
        if max_rows is not None:
            with path.open(encoding=TEXT_ENCODING) as text_file:
                preview_text = "".join(islice(text_file, table_format.header_line_count + max_rows))
            with suppress(SegvizError, ValueError):  # the full file may resolve an ambiguity
                return parse_table(_normalize_table_text(preview_text, table_format).split("\n"))
        lines = _normalize_table_text(read_text(path), table_format).split("\n")
        try:
            return parse_table(lines)
        except ValueError:
            raise SegvizError(_describe_first_invalid_row(lines, table_format)) from None


def _normalize_table_text(text: str, table_format: TableFormat) -> str:
    """Normalize spreadsheet output: empty rows, digit groups, decimal commas, and missing values.

    Patterns start with a literal character where possible, which makes the search many times
    faster.
    """
    text = _COMMENT_PATTERN.sub("", text) if "#" in text or "//" in text else text
    text = _remove_thousands_separators(text, table_format)
    text = "\n" + text.replace("−", "-").replace("\xa0", " ")  # a newline precedes every line
    text = re.sub(r'(?m)\n[ \t,;|"]+$', "\n", text)
    data_text = text.split("\n", table_format.header_line_count + 1)[-1]
    if _has_decimal_commas(data_text, table_format.delimiter):
        quoted_decimal_pattern = r'(?<="[-\d])(\d*),(\d+)(?=")'
        text = (
            re.sub(quoted_decimal_pattern, r"\1.\2", text)
            if table_format.delimiter == ","
            else text.replace(",", ".")
        )
    if "n" in data_text or "N" in data_text:
        text = _MISSING_VALUE_PATTERN.sub("nan", text)
    if table_format.delimiter:
        escaped_delimiter = re.escape(table_format.delimiter)
        text = re.sub(
            rf'(?m){escaped_delimiter}(?: *|"")(?={escaped_delimiter}|$)',
            f"{table_format.delimiter}nan",
            text,
        )
        text = re.sub(rf'\n(?:"")?(?={escaped_delimiter})', "\nnan", text)
        text = (
            re.sub(rf'{escaped_delimiter} +(?=")', table_format.delimiter, text)
            if '"' in text
            else text
        )
    return text[1:]


def _remove_thousands_separators(text: str, table_format: TableFormat) -> str:
    """Remove spaces and apostrophes between digit groups, and unambiguous commas or periods.

    A comma or period is unambiguous if some number has both, and the first only ever separates
    thousands.
    """
    *header_lines, data_text = text.split("\n", table_format.header_line_count)
    group_separators = _APOSTROPHE_CHARACTERS + (
        _SPACE_CHARACTERS if table_format.delimiter else ""
    )
    # If the delimiter is a comma, a number that contains a comma is quoted.
    lookbehind = r"(?<![\w.])" if table_format.delimiter == "," else r"(?<![\w.,])"
    if re.search(rf"[{group_separators}](?<=\d.)\d", data_text):
        grouped_pattern = rf"{lookbehind}\d{{1,3}}(?:[{group_separators}]\d{{3}})+(?!\d)"
        data_text = re.sub(grouped_pattern, lambda match: re.sub(r"\D", "", match[0]), data_text)
    if (
        "." in data_text
        and "," in data_text
        and (table_format.delimiter != "," or '"' in data_text)
    ):
        number_pattern = r'"[-+−]?\d[\d.,]*"' if table_format.delimiter == "," else r"\d[\d.,]*"
        data_text = _remove_digit_group_separators(data_text, number_pattern)
    return "\n".join([*header_lines, data_text])


def _remove_digit_group_separators(data_text: str, number_pattern: str) -> str:
    """Remove the comma or period that consistently separates thousands in `data_text`, if any."""
    number_texts = re.findall(number_pattern, data_text)
    for group_separator, decimal_separator in (",.", ".,"):
        grouped_pattern = re.compile(
            rf'\D*[1-9]\d{{0,2}}([{group_separator}]\d{{3}})+([{decimal_separator}]\d+)?"?'
        )
        grouped_numbers = [number for number in number_texts if group_separator in number]
        if any(decimal_separator in number for number in grouped_numbers) and all(
            map(grouped_pattern.fullmatch, grouped_numbers)
        ):
            break
    else:
        return data_text
    return re.sub(number_pattern, lambda number: number[0].replace(group_separator, ""), data_text)


def _has_decimal_commas(data_text: str, delimiter: str | None) -> bool:
    """Return whether `data_text` uses decimal commas. Raise SegvizError if a comma is ambiguous."""
    comma_text = (
        " ".join(re.findall(r'"[^"\n]*,[^"\n]*"', data_text)) if delimiter == "," else data_text
    )
    if not re.search(r",(?<=\d,)\d", comma_text):
        return False
    unambiguous_match = re.search(r"\d,(\d{1,2}|\d{4,})(?!\d)|(?<![\d,])(0|\d{4,}),\d", comma_text)
    if not unambiguous_match or re.search(r"\.(?<=\d\.)\d", data_text):
        ambiguous_number = next(re.finditer(r"[\d.]+,[\d.,]*\d", comma_text))[0]
        raise SegvizError(
            f"the comma in {ambiguous_number!r} could mark decimals or thousands; "
            "save numbers with a decimal point and no thousands separator"
        )
    return True


def _describe_first_invalid_row(lines: list[str], table_format: TableFormat) -> str:
    """Return an error message for the first line with an incorrect cell count or a non-number."""
    for line_number, line in enumerate(
        lines[table_format.header_line_count :], table_format.header_line_count + 1
    ):
        cells = _split_cells(line, table_format.delimiter)
        if not cells:
            continue
        if len(cells) != table_format.column_count:
            return (
                f"line {line_number:,} has {len(cells)} values, "
                f"expected {table_format.column_count} as in the first row"
            )
        for column_index in table_format.numeric_column_indices:
            try:
                float(cells[column_index].encode("ascii"))  # NumPy accepts only ASCII digits
            except ValueError:
                return f"line {line_number:,}: {cells[column_index][:40]!r} is not a number"
    return "is not a table of numbers"
