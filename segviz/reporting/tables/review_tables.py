"""Tables of a review: the scores before and after its edits, its decisions and its edits."""

from collections.abc import Iterator, Sequence

import numpy as np

from segviz.core.results import MetricSpec, ResultKey, Results, to_optional_float
from segviz.datasets.review_decisions_and_edits import DECISION_TITLES, REVIEW_BIAS_CAVEAT, Review
from segviz.reporting.tables.result_formatting import create_number_cell, format_metric_heading
from segviz.reporting.tables.score_cells import create_score_cell
from segviz.reporting.tables.table_model import Cell, Table
from segviz.utils.shared_constants import ALL_POINTS_SUBSET
from segviz.utils.text_formatting import format_list

_DECISION_HEADER = ["Scene", "Error region", "Decision", "Note", "Position"]
_CHANGE_HEADER = ["Scene", "Time (UTC)", "Tool", "From", "To", "Points"]


def iter_edit_comparison_tables(results: Results, metrics: Sequence[MetricSpec]) -> Iterator[Table]:
    """Yield the table of scores before and after the edits, if there are any edits."""
    if not results.unedited:
        return

    def build_before_and_after_cells(result_key: ResultKey) -> list[Cell]:
        if result_key not in results.unedited:
            return [Cell(""), create_score_cell(results, result_key)]
        unedited_cell = create_number_cell(
            to_optional_float(results.unedited[result_key]), results.metrics[result_key.metric]
        )
        return [unedited_cell, create_score_cell(results, result_key)]

    table_rows = [
        [
            Cell(model_name),
            *(
                cell
                for metric in metrics
                for cell in build_before_and_after_cells(
                    ResultKey(model_name, ALL_POINTS_SUBSET, metric.name)
                )
            ),
        ]
        for model_name in results.models
    ]
    yield Table(
        "Before and after the ground truth edits",
        ["Model", *["before", "after"] * len(metrics)],
        table_rows,
        ["", *(format_metric_heading(metric, results) for metric in metrics for _ in range(2))],
        [f"Note: {REVIEW_BIAS_CAVEAT}."],
    )


def build_review_tables(review: Review) -> list[Table]:
    """Return the tables of review decisions and of label edits, omitting an empty one."""
    decision_rows = [
        [
            Cell(decision.scene),
            Cell(decision.place),
            Cell(DECISION_TITLES[decision.verdict]),
            Cell(decision.note),
            Cell(", ".join(f"{coordinate:.10g}" for coordinate in np.mean(decision.box, axis=0))),
        ]
        for decision in review.decisions
    ]
    change_rows = [
        [
            Cell(change.scene),
            Cell(review_step.time[:16].replace("T", " ")),
            Cell(review_step.tool),
            Cell(
                format_list(
                    f"{class_name} ({point_count:,})"
                    for class_name, point_count in change.were.items()
                )
            ),
            Cell(change.name),
            Cell(f"{change.count:,}", change.count),
        ]
        for review_step in review.steps
        for change in review_step.changes
    ]
    tables = [
        Table(
            "Reviewed error regions",
            _DECISION_HEADER,
            decision_rows,
            text_column_count=len(_DECISION_HEADER),
        ),
        Table(
            "Ground truth edits",
            _CHANGE_HEADER,
            change_rows,
            text_column_count=len(_CHANGE_HEADER) - 1,
        ),
    ]
    return [table for table in tables if table.rows]
