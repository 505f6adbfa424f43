"""Rendering of a qualitative figure and its caption from an OutputSpec."""

from typing import NamedTuple

from segviz.reporting.figures.page_composition import (
    compute_panel_width,
    format_viewpoint_letter,
    render_figure_page,
)
from segviz.reporting.figures.panel_renderer import INSET_ZOOM, render_panel_rows
from segviz.reporting.figures.viewpoint_resolution import (
    MAX_SEARCHED_SCENES,
    FigureSources,
    resolve_viewpoints,
)
from segviz.reporting.output_specs import MAX_PANELS, POINTS_PER_INCH, OutputSpec
from segviz.utils.errors import SegvizError
from segviz.utils.text_formatting import join_with_and

PRINT_DPI = 400
_MIN_PANEL_WIDTH_PIXELS = 40


class RenderedFigure(NamedTuple):
    """An encoded figure and its caption."""

    encoded_bytes: bytes
    caption: str


def render_qualitative_figure(
    output_spec: OutputSpec, figure_sources: FigureSources, file_format: str, dpi: float = PRINT_DPI
) -> RenderedFigure:
    """Render the figure of `output_spec`, with a caption that states its viewpoints."""
    output_spec = output_spec.with_default_width()
    column_titles = ["Ground truth", *figure_sources.models_by_title]
    panel_count = len(column_titles) * len(output_spec.places) * len(output_spec.layers)
    if panel_count > MAX_PANELS:
        raise SegvizError(f"the figure has {panel_count} panels; the maximum is {MAX_PANELS}")
    panel_width_pixels = round(
        compute_panel_width(output_spec, len(column_titles)) / POINTS_PER_INCH * PRINT_DPI
    )
    if panel_width_pixels < _MIN_PANEL_WIDTH_PIXELS:
        raise SegvizError(
            f"{len(column_titles)} columns do not fit the width {output_spec.width}; select "
            f"fewer models"
        )
    viewpoints = resolve_viewpoints(output_spec, figure_sources)
    panel_rows = list(
        render_panel_rows(output_spec, figure_sources, viewpoints, panel_width_pixels)
    )

    viewpoint_descriptions = [
        f"{format_viewpoint_letter(viewpoint_index)} {viewpoint.description}"
        if output_spec.titles
        else viewpoint.description
        for viewpoint_index, viewpoint in enumerate(viewpoints)
    ]
    caption_sentences = [
        output_spec.caption or "Ground truth and each model's prediction.",
        f"The viewpoints are {join_with_and(viewpoint_descriptions)}.",
    ]
    if any(viewpoint.proposal for viewpoint in viewpoints):
        searched_scene_count = min(len(figure_sources.scene_names), MAX_SEARCHED_SCENES)
        scope_text = (
            f" from {searched_scene_count} of {len(figure_sources.scene_names):,} scenes"
            if searched_scene_count < len(figure_sources.scene_names)
            else ""
        )
        caption_sentences.append(f"They were selected automatically by these criteria{scope_text}.")
    if any(panel_row.inset_center for panel_row in panel_rows):
        caption_sentences.append(f"Insets magnify the boxed areas {INSET_ZOOM:g} times.")
    if run_names := [
        run_name
        for column_title, run_name in figure_sources.models_by_title.items()
        if run_name != column_title
    ]:
        caption_sentences.append(f"The runs shown are {join_with_and(run_names)}.")
    return RenderedFigure(
        render_figure_page(output_spec, column_titles, panel_rows, file_format, dpi),
        " ".join(caption_sentences),
    )
