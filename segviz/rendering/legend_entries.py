"""The content of a view's legend. The window and the image export each lay it out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from segviz.core.labels.colors import blend_colors
from segviz.core.labels.label_set import NO_LABEL, LabelSet
from segviz.plugin.coloring import RAMP_COLOR_COUNT, ColorRamp, Swatch
from segviz.rendering.render_scene import PreparedPane
from segviz.rendering.renderer_protocol import compute_tint_strength
from segviz.rendering.view_state import View
from segviz.utils.arrays import sample_strided
from segviz.utils.shared_constants import ALL_POINTS_SUBSET
from segviz.utils.text_formatting import format_list

_MAX_FULL_LEGEND_CLASSES = 24  # with more classes, only those present in a pane are listed
_MIXED_RAMP_COLOR = "#333333"  # of the rate ramp, if the marked points have several colors


class LegendEntry(NamedTuple):
    """The swatches and the color ramp of one coloring."""

    title: str
    swatches: list[Swatch]
    ramp: ColorRamp | None
    are_classes: bool
    all_swatches: tuple[Swatch, ...] = ()  # including those omitted from `swatches`


def build_legend_entries(
    prepared_panes: Sequence[PreparedPane],
    labels: LabelSet,
    hidden_class_ids: Sequence[int] = (),
    include_error_rates: bool = False,
    only_present: bool = False,
) -> list[LegendEntry]:
    """Return one entry for each distinct coloring of `prepared_panes`.

    Args:
        include_error_rates: Add the ramp for pixels that cover several points.
        only_present: Omit the classes that have no points in any pane.
    """
    panes_by_coloring: dict[object, list[PreparedPane]] = {}
    for prepared_pane in prepared_panes:
        panes_by_coloring.setdefault(
            (
                prepared_pane.layer.title,
                prepared_pane.coloring.swatches,
                prepared_pane.coloring.scale,
            ),
            [],
        ).append(prepared_pane)
    legend_entries = []
    for same_coloring_panes in panes_by_coloring.values():
        coloring = same_coloring_panes[0].coloring
        swatch_point_counts = sum(
            prepared_pane.swatch_point_counts for prepared_pane in same_coloring_panes
        )
        is_listed = [*map(bool, swatch_point_counts)] if coloring.swatches else []  # type: ignore[arg-type]
        has_backdrop = same_coloring_panes[0].render_data.colors is not coloring
        if has_backdrop and is_listed:  # the backdrop replaces the color of the unmarked points
            is_listed[0] = False
        if coloring.are_classes:
            for class_index, class_id in enumerate([*labels.ids, NO_LABEL]):
                is_always_listed = (
                    class_index < len(labels) <= _MAX_FULL_LEGEND_CLASSES and not only_present
                )
                is_listed[class_index] = (
                    is_listed[class_index] or is_always_listed
                ) and class_id not in hidden_class_ids
        swatches = [
            swatch
            for swatch, is_included in zip(coloring.swatches, is_listed, strict=False)
            if is_included
        ]
        if swatches or coloring.scale:
            legend_entries.append(
                LegendEntry(
                    same_coloring_panes[0].layer.title,
                    swatches,
                    coloring.scale,
                    coloring.are_classes,
                    coloring.swatches,
                )
            )
    marked_panes = [
        prepared_pane
        for prepared_pane in prepared_panes
        if prepared_pane.render_data.marked_mask is not None
    ]
    return (
        [*legend_entries, _build_error_rate_entry(marked_panes[0])]
        if include_error_rates and marked_panes
        else legend_entries
    )


def _build_error_rate_entry(prepared_pane: PreparedPane) -> LegendEntry:
    """Return the rate ramp, in the marked points' color, or gray if they have several."""
    coloring = prepared_pane.coloring
    assert coloring.on_top is not None
    marked_codes = np.unique(
        sample_strided(coloring.codes, 20_000)[sample_strided(coloring.on_top, 20_000)]
    )
    has_single_color = (
        len(marked_codes) <= 1 and coloring.scale is None and len(coloring.swatches) > 1
    )
    marked_color = (
        coloring.swatches[marked_codes[0] if len(marked_codes) else 1].color
        if has_single_color
        else _MIXED_RAMP_COLOR
    )
    backdrop_color = coloring.swatches[0].color if coloring.swatches else "#ffffff"
    tint_strengths = compute_tint_strength(np.linspace(0, 1, RAMP_COLOR_COUNT)).tolist()
    ramp_colors = tuple(
        blend_colors(backdrop_color, marked_color, tint_strength)
        for tint_strength in tint_strengths
    )
    return LegendEntry("Error rate per pixel", [], ColorRamp(ramp_colors, "0%", "100%"), False)


def describe_filters(view: View, labels: LabelSet) -> str:
    """Return a description of the focus and filters of `view`, or "" if it has none."""
    class_names_by_id = dict(zip(labels.ids, labels.names, strict=True)) | {NO_LABEL: "Unlabeled"}
    descriptions = [view.focus.title or view.focus.metric] if view.focus else []
    if view.only != ALL_POINTS_SUBSET:
        descriptions.append(f"only {view.only}")
    if hidden_class_names := [
        class_names_by_id[class_id] for class_id in view.hidden if class_id in class_names_by_id
    ]:
        visible_class_names = [
            class_name
            for class_id, class_name in class_names_by_id.items()
            if class_id not in view.hidden
        ]
        descriptions.append(
            f"only {format_list(visible_class_names, 3)}"
            if len(visible_class_names) < len(hidden_class_names)
            else f"without {format_list(hidden_class_names, 3)}"
        )
    min_height, max_height = view.heights
    if height_limit_texts := [
        f"{relation} {z:.6g} m"
        for relation, z in (("above", min_height), ("below", max_height))
        if abs(z) < 1e300
    ]:
        descriptions.append(" and ".join(height_limit_texts))
    if view.section:
        descriptions.append(f"cross-section {view.section.width:.3g} m wide")
    return "; ".join(descriptions)
