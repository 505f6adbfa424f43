"""Tables of one model's matrix, histogram or records, such as its missed objects."""

from dataclasses import replace
from itertools import takewhile

import numpy as np

from segviz.core.results import (
    CLASS_INDEX_COLUMN,
    FIRST_VALUE_COLUMN,
    RECORD_ID_COLUMN,
    SCENE_INDEX_COLUMN,
    ResultKey,
    Results,
)
from segviz.reporting.tables.result_formatting import create_number_cell, format_subset_phrase
from segviz.reporting.tables.score_cells import create_class_cell
from segviz.reporting.tables.scoring_notes import list_subset_notes
from segviz.reporting.tables.table_model import MISSING_VALUE_TEXT, Cell, Table
from segviz.utils.arrays import Array, ratio

_MAX_LISTED_CELLS = 1000


def build_matrix_table(results: Results, result_key: ResultKey, max_cells: int) -> Table:
    """Return a matrix or histogram, or a list of its largest cells if it exceeds `max_cells`."""
    metric = results.metrics[result_key.metric]
    count_matrix = results.values.get(result_key)
    title = (
        f"{metric.title}: {result_key.model}, {format_subset_phrase(results, result_key.subset)}"
    )
    if count_matrix is not None and count_matrix.size > max_cells:
        return _build_largest_cells_table(
            results, result_key, f"{title} (largest cells)", max_cells
        )
    has_class_rows = metric.rows == results.labels.names
    table_rows = []
    for row_index, row_counts in enumerate(
        () if count_matrix is None else np.atleast_2d(count_matrix)
    ):
        row_name = metric.rows[row_index] if metric.rows else "All"
        cell_row_index = row_index if metric.rows else -1
        row_fractions = np.nan_to_num(ratio(row_counts, np.nansum(row_counts))).tolist()
        cells = (
            create_number_cell(
                cell_count,
                metric,
                result_key=result_key,
                cell_index=(cell_row_index, column_index),
                shade=row_fractions[column_index],
            )
            for column_index, cell_count in enumerate(row_counts.astype(float).tolist())
        )
        table_rows.append(
            [create_class_cell(results, row_index) if has_class_rows else Cell(row_name), *cells]
        )
    row_header = " \\ ".join(filter(None, [metric.row_title, metric.column_title]))
    return Table(
        title,
        [row_header, *metric.columns],
        table_rows,
        notes=list_subset_notes(results, [result_key.subset]),
    )


def _build_largest_cells_table(
    results: Results, result_key: ResultKey, title: str, max_cells: int
) -> Table:
    metric = results.metrics[result_key.metric]
    count_matrix = np.atleast_2d(results.values[result_key])
    nonzero_indices = np.flatnonzero(count_matrix > 0)
    largest_indices = nonzero_indices[
        np.argsort(-count_matrix.flat[nonzero_indices], kind="stable")[
            : min(max_cells, _MAX_LISTED_CELLS)
        ]
    ]
    table_rows = []
    for row_index, column_index in (
        divmod(int(flat_index), count_matrix.shape[1]) for flat_index in largest_indices
    ):
        cell_index = (row_index if metric.rows else -1), column_index
        count_cell = create_number_cell(
            float(count_matrix[row_index, column_index]),
            metric,
            result_key=result_key,
            cell_index=cell_index,
        )
        row_name = metric.rows[row_index] if metric.rows else "All"
        table_rows.append([Cell(row_name), Cell(metric.columns[column_index]), count_cell])
    header = [metric.row_title or "Row", metric.column_title or "Column", "Count"]
    return Table(
        title,
        header,
        table_rows,
        notes=list_subset_notes(results, [result_key.subset]),
        text_column_count=2,
    )


def build_record_table(
    results: Results, result_key: ResultKey, class_index: int | None = None, max_rows: int = 1000
) -> Table:
    """Return the table of a metric's records. A method shows those of its first run."""
    result_key = result_key._replace(model=results.grouping.get_runs(result_key.model)[0])
    metric = results.metrics[result_key.metric]
    title = f"{metric.title}: {result_key.model}"
    records = results.values.get(result_key, np.zeros((0, FIRST_VALUE_COLUMN)))
    if class_index is not None:
        records = records[records[:, CLASS_INDEX_COLUMN] == class_index]
        title += f", {results.labels.names[class_index]}"
    if len(records) > max_rows:
        title += f" (the first {max_rows:,} of {len(records):,})"
    key_columns = ["Class", "Scene"] if results.run.scene_count > 1 else ["Class"]
    table_rows = [_build_record_row(record, result_key, results) for record in records[:max_rows]]
    categorical_column_count = len(list(takewhile(bool, metric.codes)))
    return Table(
        title,
        [*key_columns, *metric.columns],
        table_rows,
        text_column_count=len(key_columns) + categorical_column_count,
    )


def _build_record_row(record: Array, result_key: ResultKey, results: Results) -> list[Cell]:
    metric = results.metrics[result_key.metric]
    class_index = int(record[CLASS_INDEX_COLUMN])
    scene_index = int(record[SCENE_INDEX_COLUMN])
    scene_name = results.scenes[scene_index] if results.scenes else str(scene_index + 1)
    row_cells = [Cell(results.labels.names[class_index], color=results.labels.colors[class_index])]
    if results.run.scene_count > 1:
        row_cells.append(Cell(scene_name))
    row_cells += map(
        _create_record_cell, record[FIRST_VALUE_COLUMN:].tolist(), metric.codes, strict=True
    )
    return [
        replace(
            cell,
            result_key=result_key,
            cell_index=(class_index, int(record[RECORD_ID_COLUMN])),
            scene=scene_name,
        )
        for cell in row_cells
    ]


def _create_record_cell(field_value: float, category_names: tuple[str, ...]) -> Cell:
    if np.isnan(field_value):
        return Cell(MISSING_VALUE_TEXT)
    if category_names:
        return Cell(category_names[int(field_value)])
    decimals = 0 if field_value.is_integer() else 3
    return Cell(f"{field_value:,.{decimals}f}", field_value, decimals)
