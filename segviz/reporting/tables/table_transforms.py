"""Table transformations that apply to any table: rounding, splitting and transposing."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from segviz.core.results import Results
from segviz.reporting.output_specs import OutputStyle
from segviz.reporting.tables.table_model import MISSING_VALUE_TEXT, Cell, Table


def apply_table_style(table: Table, style: OutputStyle, results: Results) -> Table:
    if style.decimals is not None:
        table_rows = [
            [_round_cell(cell, style.decimals, results) for cell in row] for row in table.rows
        ]
        table = replace(table, rows=table_rows)
    return _drop_absent_classes(table) if style.fold_absent else table


def select_columns(table: Table, numeric_column_indices: Sequence[int]) -> Table:
    """Return `table` with its text columns and only the given `numeric_column_indices`."""
    selected_column_indices = [*range(table.text_column_count), *numeric_column_indices]
    return replace(
        table,
        header=[table.header[column_index] for column_index in selected_column_indices],
        groups=[table.groups[column_index] for column_index in selected_column_indices]
        if table.groups
        else [],
        rows=[
            [row[column_index] for column_index in selected_column_indices] for row in table.rows
        ],
        score_column_count=sum(
            column_index < table.text_column_count + table.score_column_count
            for column_index in numeric_column_indices
        ),
    )


def split_by_columns(table: Table, max_columns: int) -> list[Table]:
    """Split `table` evenly into the fewest tables with at most `max_columns` numeric columns."""
    numeric_column_indices = range(table.text_column_count, len(table.header))
    if len(numeric_column_indices) <= max_columns:
        return [table]
    chunk_size = -(-len(numeric_column_indices) // -(-len(numeric_column_indices) // max_columns))
    return [
        select_columns(table, numeric_column_indices[chunk_start : chunk_start + chunk_size])
        for chunk_start in range(0, len(numeric_column_indices), chunk_size)
    ]


def transpose_model_columns(
    table: Table, model_names: Sequence[str], max_columns: int
) -> Iterator[Table]:
    """Yield a table with a row per model for each column group.

    A table whose columns are not `model_names` is yielded unchanged.
    """
    if not table.groups or table.header[1:][: len(model_names)] != list(model_names):
        yield table
        return
    for group_title, first_column, column_count in list(table.iter_group_spans())[1:]:
        table_rows = [
            [Cell(table.header[column_index]), *(row[column_index] for row in table.rows)]
            for column_index in range(first_column, first_column + column_count)
        ]
        header = ["Model", *(row[0].text for row in table.rows)]
        transposed_table = Table(
            f"{table.title}: {group_title}", header, table_rows, notes=table.notes
        )
        nonempty_column_indices = [
            column_index
            for column_index in range(1, len(header))
            if any(row[column_index].text for row in table_rows)
        ]
        yield from split_by_columns(
            select_columns(transposed_table, nonempty_column_indices), max_columns
        )


def _round_cell(cell: Cell, decimals: int, results: Results) -> Cell:
    if cell.result_key is None or not cell.decimals:
        return cell
    return cell.with_decimals(decimals + (results.metrics[cell.result_key.metric].unit != "%"))


def _drop_absent_classes(table: Table) -> Table:
    def is_absent_class(cells: Sequence[Cell]) -> bool:
        return any(cell.cell_index for cell in cells) and all(
            cell.text in (MISSING_VALUE_TEXT, "") for cell in cells
        )

    numeric_column_indices = range(table.text_column_count, len(table.header))
    kept_column_indices = [
        column_index
        for column_index in numeric_column_indices
        if not is_absent_class([row[column_index] for row in table.rows])
    ]
    table_rows = [row for row in table.rows if not is_absent_class(row[table.text_column_count :])]
    if (len(table_rows), len(kept_column_indices)) == (
        len(table.rows),
        len(numeric_column_indices),
    ):
        return table
    notes = [*table.notes, "Classes for which no model has a score are omitted."]
    return select_columns(replace(table, rows=table_rows, notes=notes), kept_column_indices)
