"""Printing of results and tables to a terminal, or to a plain string."""

import io
from collections.abc import Callable, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from segviz.config.option_formatting import format_for_shell
from segviz.core.results import Results
from segviz.reporting.summary_text import describe_ranking, describe_significant_differences
from segviz.reporting.tables.scoring_notes import describe_scoring_conditions
from segviz.reporting.tables.table_model import Cell, Table
from segviz.reporting.tables.table_set_builder import BRIEF_TABLES_SPEC, TableSetBuilder
from segviz.reporting.tables.table_transforms import transpose_model_columns
from segviz.utils.option_messages import OptionRef
from segviz.utils.text_formatting import format_list, strip_control_characters

BEST_MARKER = "*"
_COLUMN_SEPARATOR = "  "
_MAX_RECORD_ROWS = 20
_TRANSPOSED_COLUMN_WIDTH = 17  # characters


def _format_shell_hint(table_names: str) -> str:
    return format_for_shell(t"More tables with {OptionRef('tables')}: {table_names}.")


def _format_python_hint(table_names: str) -> str:
    return f'More tables: {table_names}.\nExample: segviz.save(results, "tables.md", tables="all")'


def print_results(
    results: Results,
    console: Console,
    table_specs: Sequence[str] = (),
    format_hint: Callable[[str], str] = _format_shell_hint,
) -> None:
    """Print the conditions, the tables and the summary of `results`.

    Without `table_specs`, print the brief tables, and end with `format_hint` of the names of the
    other available tables.
    """
    column_width = max(
        14 if results.standard_deviations else 8,
        *(cell_len(model_name) + 1 for model_name in results.models),
    ) + len(_COLUMN_SEPARATOR)
    available_width = console.width - max(map(cell_len, results.labels.names), default=0) - 2
    tables = TableSetBuilder(
        results, available_width // column_width, _MAX_RECORD_ROWS
    ).build_tables(table_specs or [BRIEF_TABLES_SPEC])
    if len(results.models) > available_width // column_width:
        max_columns = max(1, console.width // _TRANSPOSED_COLUMN_WIDTH - 1)
        tables = [
            subtable
            for table in tables
            for subtable in transpose_model_columns(table, results.models, max_columns)
        ]
    for scoring_condition in describe_scoring_conditions(results):
        console.print(Text(strip_control_characters(scoring_condition), "dim"))
    printed_notes = set(describe_scoring_conditions(results))
    for table in tables:
        console.print()
        print_table(table, console)
        for note in (note for note in table.notes if note not in printed_notes):
            console.print(Text(strip_control_characters(note), "dim"))
            printed_notes.add(note)
    legend_items = [f"{BEST_MARKER} best"] if len(results.ranked_models) > 1 else []
    if results.standard_deviations:
        legend_items.append("± standard deviation over a method's runs")
    if legend_items:
        console.print(Text("\n" + "; ".join(legend_items), "dim"))
    console.print(Text("\n" + strip_control_characters(describe_ranking(results)), "bold"))
    for statement in describe_significant_differences(results):
        console.print(Text(f"- {strip_control_characters(statement.text)}"))
    if not table_specs:
        hint = format_hint(format_list(_list_available_table_names(results)))
        console.print(Text(f"\n{hint}", "dim"))


def _list_available_table_names(results: Results) -> list[str]:
    assessment_names = list(results.run.assessments)
    availability_by_table = {
        "subsets": len(results.unsliced_subsets) > 1,
        "slices": results.slicings,
        "runs": results.grouping.methods or results.grouping.series,
        "intervals": results.intervals,
        "inversions": len(results.ranked_models) > 1,
        "scenes": len(results.scenes) > 1,
        "all": True,
    }
    return assessment_names + [
        table_name for table_name, is_available in availability_by_table.items() if is_available
    ]


def format_results_text(results: Results) -> str:
    text_buffer = io.StringIO()
    print_results(
        results,
        Console(file=text_buffer, width=100, color_system=None, force_jupyter=False),
        format_hint=_format_python_hint,
    )
    return text_buffer.getvalue()


def print_table(table: Table, console: Console) -> None:
    """Print `table` with a custom layout, since Rich cannot span columns and truncates numbers."""
    footer_start_index = len(table.rows) - table.footer_row_count
    body_rows = [
        line for row in table.rows[:footer_start_index] for line in _expand_row_with_notes(row)
    ]
    footer_rows = [
        line for row in table.rows[footer_start_index:] for line in _expand_row_with_notes(row)
    ]
    header_cells = [Cell(heading) for heading in table.header]
    column_widths = _compute_column_widths(table, [header_cells, *body_rows, *footer_rows])
    line_character = "-" if console.options.ascii_only else "─"
    separator_line = Text(line_character * _compute_total_width(column_widths), "dim")

    lines = [Text(strip_control_characters(table.title), "bold")]
    if table.groups:
        lines.append(_format_group_line(table, column_widths, line_character))
    lines += [_format_row(header_cells, table, column_widths, "bold"), separator_line]
    lines += [_format_row(row, table, column_widths) for row in body_rows]
    if footer_rows:
        lines += [separator_line, *(_format_row(row, table, column_widths) for row in footer_rows)]
    for line in lines:
        line.rstrip()
    console.print(Text("\n").join(lines), soft_wrap=True)


def _expand_row_with_notes(row: list[Cell]) -> list[list[Cell]]:
    return [row, [Cell(cell.note) for cell in row]] if any(cell.note for cell in row) else [row]


def _compute_column_widths(table: Table, rows: list[list[Cell]]) -> list[int]:
    column_widths = [
        max(cell_len(_format_cell_text(row[column_index], column_index, table)) for row in rows)
        for column_index in range(len(table.header))
    ]
    for group_title, first_column, column_count in table.iter_group_spans():
        missing_width = (
            cell_len(group_title)
            + 1
            - _compute_total_width(column_widths[first_column : first_column + column_count])
        )
        column_widths[first_column] += max(0, missing_width)
    return column_widths


def _compute_total_width(column_widths: Sequence[int]) -> int:
    return sum(column_widths) + len(_COLUMN_SEPARATOR) * (len(column_widths) - 1)


def _format_group_line(table: Table, column_widths: list[int], line_character: str) -> Text:
    group_texts = []
    for group_title, first_column, column_count in table.iter_group_spans():
        group_width = _compute_total_width(
            column_widths[first_column : first_column + column_count]
        )
        group_texts.append(
            f" {strip_control_characters(group_title)} ".center(group_width, line_character)[
                -group_width:
            ]
            if group_title
            else " " * group_width
        )
    return Text(_COLUMN_SEPARATOR.join(group_texts), "cyan")


def _format_row(
    row: list[Cell], table: Table, column_widths: list[int], text_style: str = ""
) -> Text:
    cell_texts = []
    for column_index, cell in enumerate(row):
        cell_text = _format_cell_text(cell, column_index, table)
        padding = " " * (column_widths[column_index] - cell_len(cell_text))
        padded_text = (
            cell_text + padding if column_index < table.text_column_count else padding + cell_text
        )
        cell_texts.append(Text(padded_text, "bold green" if cell.is_best else text_style))
    return Text(_COLUMN_SEPARATOR).join(cell_texts)


def _format_cell_text(cell: Cell, column_index: int, table: Table) -> str:
    """Return a cell's text; a number is followed by the best marker or by a space."""
    if column_index < table.text_column_count:
        return strip_control_characters(cell.text)
    return strip_control_characters(cell.text) + (BEST_MARKER if cell.is_best else " ")
