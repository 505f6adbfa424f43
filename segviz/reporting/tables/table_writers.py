"""Table writers for Markdown, CSV, TSV and XLSX.

Names are escaped, so that they are never interpreted as markup or as spreadsheet formulas.
"""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

from segviz.core.results import Results
from segviz.reporting.tables.table_model import Cell, Table
from segviz.utils.text_formatting import strip_control_characters

_MAX_SHEET_ROWS = 1_048_576
_MAX_SHEET_NAME_LENGTH = 31  # characters
_HEADING_ROW_COUNT = 3


def format_markdown_tables(
    tables: Sequence[Table], scoring_conditions: Sequence[str], summary: str = ""
) -> str:
    markdown_blocks = [_escape_markdown(summary)] if summary else []
    for table in tables:
        alignment_row = [
            "---" if column_index < table.text_column_count else "---:"
            for column_index in range(len(table.header))
        ]
        markdown_rows = [
            [_escape_markdown(heading) for heading in table.flat_header],
            alignment_row,
        ]
        markdown_rows += [
            [
                f"**{_escape_markdown(cell.full_text)}**"
                if cell.is_best
                else _escape_markdown(cell.full_text)
                for cell in row
            ]
            for row in table.rows
        ]
        markdown_blocks += [
            f"## {_escape_markdown(table.title)}",
            "\n".join(f"| {' | '.join(row)} |" for row in markdown_rows),
        ]
        markdown_blocks += map(_escape_markdown, table.notes)
    return "\n\n".join([*markdown_blocks, *map(_escape_markdown, scoring_conditions)]) + "\n"


def _escape_markdown(text: str) -> str:
    escaped_text = re.sub(
        r"([\\`*_\[\]|~$#])", r"\\\1", " ".join(strip_control_characters(text).split())
    )
    return escaped_text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def format_delimited_rows(rows: Iterable[Sequence[object]], delimiter: str = ",") -> str:
    csv_buffer = io.StringIO()
    csv_writer = csv.writer(csv_buffer, delimiter=delimiter, lineterminator="\n")
    escape_formula = cache(_escape_formula)  # the same few names fill millions of rows
    csv_writer.writerows(
        [escape_formula(value) if isinstance(value, str) else value for value in row]
        for row in rows
    )
    return csv_buffer.getvalue()


def format_scores_csv(results: Results) -> str:
    """Return CSV with a row per score, each including the rules it was computed under."""
    run_summary = results.run
    classes_by_id = {label_class.id: label_class for label_class in results.labels.classes}
    exclusion_notes = (
        [f"{len(run_summary.excluded_scenes)} scenes excluded"]
        if run_summary.excluded_scenes
        else []
    )
    rules_text = "; ".join([*run_summary.rules, *results.notes, *exclusion_notes])
    column_names = [
        "model",
        "subset",
        "metric",
        "class",
        "value",
        "class_name",
        "scene",
        "low",
        "high",
    ]
    if results.standard_deviations:
        column_names.append("std")

    def build_csv_row(score_row: dict[str, Any]) -> list[object]:
        label_class = classes_by_id.get(score_row["class"])
        score_row["class_name"] = label_class and label_class.name
        extra_values = (
            score_row.get("shortfall"),
            run_summary.labels.name,
            label_class and label_class.tau,
            rules_text,
        )
        return [*map(score_row.get, column_names), *extra_values]

    header = [*column_names, "shortfall", "label_set", "tau", "rules"]
    return format_delimited_rows(chain([header], map(build_csv_row, results.rows())))


def format_delimited_tables(
    tables: Sequence[Table], scoring_conditions: Sequence[str], delimiter: str
) -> str:
    output_rows: list[Sequence[object]] = []
    for table in tables:
        output_rows += [
            [table.title],
            table.flat_header,
            *([_to_csv_value(cell) for cell in row] for row in table.rows),
        ]
        output_rows += [*([note] for note in table.notes), []]
    return format_delimited_rows(
        [*output_rows, *([scoring_condition] for scoring_condition in scoring_conditions)],
        delimiter,
    )


def write_xlsx(
    output_path: Path, tables: Sequence[Table], scoring_conditions: Sequence[str], summary: str
) -> None:
    """Write a workbook with a sheet per table. The first sheet also has the `summary`."""
    import xlsxwriter

    xlsx_buffer = io.BytesIO()
    # Build in memory, since xlsxwriter wraps an OSError of its temporary files in its own exception
    # types.
    workbook_options = {"strings_to_formulas": False, "strings_to_urls": False, "in_memory": True}
    workbook = xlsxwriter.Workbook(xlsx_buffer, workbook_options)
    get_format = cache(lambda **format_properties: workbook.add_format(format_properties))
    for sheet_number, table in enumerate(tables, 1):
        sheet_name = re.sub(
            r"[\[\]:*?/\\']", " ", strip_control_characters(f"{sheet_number} {table.title}")
        )
        sheet = workbook.add_worksheet(sheet_name[:_MAX_SHEET_NAME_LENGTH].strip())
        _write_headings(sheet, table, get_format)
        _write_cells(sheet, table, get_format)
        notes = [*table.notes, *scoring_conditions]
        if sheet_number == 1:
            notes.insert(0, summary)
        for row_index, note in enumerate(notes, _HEADING_ROW_COUNT + len(table.rows) + 1):
            sheet.write_string(row_index, 0, strip_control_characters(note))
        sheet.freeze_panes(_HEADING_ROW_COUNT, 1)
    workbook.close()
    output_path.write_bytes(xlsx_buffer.getvalue())


def _write_headings(sheet: Any, table: Table, get_format: Callable[..., Any]) -> None:
    heading_format = get_format(bold=True, bottom=1, align="center")
    sheet.write_string(0, 0, strip_control_characters(table.title), get_format(bold=True))
    for group_title, first_column, column_count in table.iter_group_spans():
        if column_count > 1:
            sheet.merge_range(
                1, first_column, 1, first_column + column_count - 1, "", heading_format
            )
        sheet.write_string(
            1,
            first_column,
            strip_control_characters(group_title),
            heading_format if group_title else None,
        )
    for column_index, heading in enumerate(table.header):
        sheet.write_string(2, column_index, strip_control_characters(heading), heading_format)
        max_text_length = max(
            [len(heading), *(len(row[column_index].full_text) for row in table.rows)]
        )
        sheet.set_column(column_index, column_index, min(60, max(11, max_text_length + 2)))


def _write_cells(sheet: Any, table: Table, get_format: Callable[..., Any]) -> None:
    @cache
    def get_cell_format(decimals: int, is_best: bool, is_text: bool) -> Any:
        number_format = f"#,##0.{'0' * decimals}".rstrip(".")
        return get_format(
            num_format=number_format, bold=is_best, align="left" if is_text else "right"
        )

    for row_index, row in enumerate(table.rows[: _MAX_SHEET_ROWS - 20], _HEADING_ROW_COUNT):
        for column_index, cell in enumerate(row):
            cell_format = get_cell_format(
                cell.decimals, cell.is_best, column_index < table.text_column_count
            )
            if not cell.is_plain_number:
                sheet.write_string(
                    row_index, column_index, strip_control_characters(cell.full_text), cell_format
                )
            else:
                sheet.write_number(row_index, column_index, cell.value, cell_format)


def _to_csv_value(cell: Cell) -> object:
    return round(cell.value or 0, 6) if cell.is_plain_number else cell.full_text


def _escape_formula(text: str) -> str:
    return f"'{text}" if re.match(r"\s*[=+\-@]|[\t\r]", text) else text
