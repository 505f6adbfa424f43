"""Paper tables: a row per model, with the scalar metrics followed by a column per class."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from segviz.core.results import MetricSpec, ResultKey, Results
from segviz.reporting.tables.result_formatting import (
    format_metric_heading,
    format_subset_phrase,
)
from segviz.reporting.tables.score_cells import (
    create_score_cells,
    list_mean_metrics,
)
from segviz.reporting.tables.scoring_notes import (
    list_subset_notes,
)
from segviz.reporting.tables.table_model import Cell, Table
from segviz.utils.errors import SegvizError
from segviz.utils.option_messages import OptionRef
from segviz.utils.text_formatting import join_with_and


class _PaperColumn(NamedTuple):
    """One numeric column of a paper table."""

    metric: MetricSpec
    subset_name: str
    class_index: int | None = None


def iter_paper_tables(
    results: Results, metrics: Sequence[MetricSpec], subset_names: Sequence[str]
) -> Iterator[Table]:
    """Yield a paper table per per-class metric, or one table of the scalar metrics.

    Without scalar metrics, a per-class metric is preceded by its means. Several subsets are placed
    side by side.
    """
    if not metrics:
        raise SegvizError(
            t"no computed metric has a mean; list the table's metrics, as in "
            t"{OptionRef(tables=['paper:SCORE'])}"
        )
    scalar_metrics = [metric for metric in metrics if metric.kind == "scalar"]
    per_class_metrics = [metric for metric in metrics if metric.kind == "per_class"]
    for metric in per_class_metrics:
        yield _build_paper_table(
            results, scalar_metrics or list_mean_metrics(results, metric), metric, subset_names
        )
    if not per_class_metrics:
        yield _build_paper_table(results, scalar_metrics, None, subset_names)


def _build_paper_table(
    results: Results,
    scalar_metrics: Sequence[MetricSpec],
    per_class_metric: MetricSpec | None,
    subset_names: Sequence[str],
) -> Table:
    columns = []
    for subset_name in subset_names:
        columns += [_PaperColumn(metric, subset_name) for metric in scalar_metrics]
        if per_class_metric:
            columns += [
                _PaperColumn(per_class_metric, subset_name, class_index)
                for class_index in range(len(results.labels))
            ]
    cells_by_column = [_build_paper_column_cells(results, column) for column in columns]
    header = []
    column_groups = []
    for metric, subset_name, class_index in columns:
        header.append(
            format_metric_heading(metric, results)
            if class_index is None
            else results.labels.names[class_index]
        )
        if len(subset_names) > 1:
            column_groups.append(results.run.subsets[subset_name].title)
        else:
            column_groups.append(
                "" if class_index is None else format_metric_heading(metric, results)
            )
    metric_titles = [metric.title for metric in scalar_metrics]
    if per_class_metric:
        metric_titles.append(f"{per_class_metric.title} by class")
    subset_phrases = [format_subset_phrase(results, subset_name) for subset_name in subset_names]
    return Table(
        f"{join_with_and(metric_titles)}, {join_with_and(subset_phrases)}",
        ["Model", *header],
        [
            [Cell(model_name), *score_cells]
            for model_name, *score_cells in zip(results.models, *cells_by_column, strict=True)
        ],
        ["", *column_groups] if any(column_groups) else [],
        list_subset_notes(results, subset_names),
        score_column_count=len(scalar_metrics) if len(subset_names) == 1 else len(columns),
    )


def _build_paper_column_cells(results: Results, column: _PaperColumn) -> list[Cell]:
    """Return a column's cells. Class columns omit the ± std, which would double the width."""
    result_keys = [
        ResultKey(model_name, column.subset_name, column.metric.name)
        for model_name in results.models
    ]
    cells = create_score_cells(results, result_keys, column.class_index)
    if column.class_index is None:
        return cells
    return [cell.with_decimals(cell.decimals, include_std=False) for cell in cells]
