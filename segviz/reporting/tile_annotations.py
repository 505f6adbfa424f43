"""The outlines and score labels of a survey's tiles."""

from segviz.core.results import ResultKey, Results, to_optional_float
from segviz.inspection.lod.survey_overview import SurveyOverview
from segviz.rendering.tile_outlines import TileAnnotation
from segviz.reporting.tables.result_formatting import create_number_cell, format_metric_heading
from segviz.utils.shared_constants import ALL_POINTS_SUBSET


def build_tile_annotations(
    overview: SurveyOverview, results: Results | None
) -> list[TileAnnotation]:
    """Return each tile's outline, with every model's first headline score if there are results."""
    score_labels_by_tile: dict[str, dict[str, tuple[str, str]]] = {
        tile_name: {} for tile_name in overview.tile_outlines
    }
    for metric in results.headline_metrics[:1] if results else ():
        assert results is not None
        for model_name in results.run.models:
            tile_scores = results.values_by_scene.get(
                ResultKey(model_name, ALL_POINTS_SUBSET, metric.name), ()
            )
            for tile_name, tile_score in zip(results.scenes, tile_scores, strict=False):
                cell = create_number_cell(to_optional_float(tile_score), metric)
                full_text, short_text = (
                    cell.with_decimals(max(0, cell.decimals - dropped_decimals)).text
                    for dropped_decimals in (1, 2)
                )
                score_labels_by_tile.setdefault(tile_name, {})[model_name] = full_text, short_text
    return [
        TileAnnotation(tile_name, tile_corners, score_labels_by_tile[tile_name])
        for tile_name, tile_corners in overview.tile_outlines.items()
    ]


def get_tile_score_title(results: Results | None) -> str:
    """Return the heading of the metric in the tile labels, or "" if there is none."""
    return (
        format_metric_heading(results.headline_metrics[0], results)
        if results and results.headline_metrics
        else ""
    )
