"""The table of model pairs that two criteria rank in opposite order."""

from functools import cache

from segviz.core.results import ResultKey, Results
from segviz.evaluation.comparison.ranking_inversions import (
    RankingCriterion,
    RankingInversion,
    find_ranking_inversions,
)
from segviz.reporting.tables.result_formatting import format_subset_phrase
from segviz.reporting.tables.score_cells import create_class_cell, create_score_cells
from segviz.reporting.tables.table_model import Cell, Table
from segviz.utils.shared_constants import ALL_POINTS_SUBSET


def build_inversion_table(results: Results, max_rows: int | None = None) -> Table:
    """Return the table of model pairs that two criteria rank in opposite order."""

    @cache
    def build_cells_by_model(
        criterion: RankingCriterion, class_index: int | None
    ) -> dict[str, Cell]:
        result_keys = [
            ResultKey(model_name, criterion.subset, criterion.metric)
            for model_name in results.models
        ]
        result_keys = list(map(results.get_ranking_key, result_keys))
        return dict(
            zip(results.models, create_score_cells(results, result_keys, class_index), strict=True)
        )

    def differs_after_rounding(inversion: RankingInversion) -> bool:
        """Return whether the two models' values still differ after rounding."""
        cell_maps = (
            build_cells_by_model(inversion.first_criterion, inversion.class_index),
            build_cells_by_model(inversion.second_criterion, inversion.class_index),
        )
        return all(
            cells_by_model[inversion.first_better_model].text
            != cells_by_model[inversion.second_better_model].text
            for cells_by_model in cell_maps
        )

    def create_comparison_cell(
        criterion: RankingCriterion, class_index: int | None, better_model: str, worse_model: str
    ) -> Cell:
        better_cell = build_cells_by_model(criterion, class_index)[better_model]
        worse_cell = build_cells_by_model(criterion, class_index)[worse_model]
        score_title = results.metrics[
            results.get_ranking_key(
                ResultKey(better_model, criterion.subset, criterion.metric)
            ).metric
        ].title
        if criterion.subset != ALL_POINTS_SUBSET:
            score_title += f" on {format_subset_phrase(results, criterion.subset)}"
        comparison_text = (
            f"{score_title}: {better_model} {better_cell.text} vs. {worse_model} {worse_cell.text}"
        )
        return Cell(
            comparison_text, result_key=worse_cell.result_key, cell_index=worse_cell.cell_index
        )

    inversions = list(filter(differs_after_rounding, find_ranking_inversions(results)))
    table_rows = [
        [
            Cell("Mean") if class_index is None else create_class_cell(results, class_index),
            create_comparison_cell(criterion_a, class_index, model_a, model_b),
            create_comparison_cell(criterion_b, class_index, model_b, model_a),
        ]
        for _, class_index, criterion_a, model_a, criterion_b, model_b in inversions[:max_rows]
    ]
    count_suffix = (
        f" ({len(table_rows)} of {len(inversions)})" if len(table_rows) < len(inversions) else ""
    )
    title = f"Ranking inversions, largest first{count_suffix}"
    return Table(
        title, ["Class", "Better", "Better by another criterion"], table_rows, text_column_count=3
    )
