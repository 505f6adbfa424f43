"""Page layout of a qualitative figure, in typographic points from the top left corner."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from string import ascii_lowercase
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.patches import Rectangle
from matplotlib.textpath import text_to_path

from segviz.plugin.coloring import ColorRamp, Swatch, pack_colors
from segviz.rendering.legend_entries import LegendEntry
from segviz.reporting.charts.chart_encoding import encode_figure
from segviz.reporting.charts.chart_style import use_chart_style
from segviz.reporting.figures.panel_renderer import (
    INSET_SIDE_FRACTION,
    INSET_ZOOM,
    PANEL_ASPECT,
    PanelRow,
)
from segviz.reporting.output_specs import POINTS_PER_INCH, OutputSpec
from segviz.utils.arrays import Array

_PANEL_GAP_POINTS = 2.0
_VIEWPOINT_GAP_POINTS = 4.0
_FOREGROUND_COLOR = "#1d232a"
_BORDER_COLOR = "#9aa3ad"

# An item's width, and a function that draws it at (x, y).
type LegendItem = tuple[float, Callable[[float, float], None]]


def format_viewpoint_letter(viewpoint_index: int) -> str:
    return f"({ascii_lowercase[viewpoint_index % len(ascii_lowercase)]})"


def compute_panel_width(output_spec: OutputSpec, column_count: int) -> float:
    return (
        _get_page_width(output_spec)
        - _get_left_margin(output_spec)
        - _PANEL_GAP_POINTS * (column_count - 1)
    ) / column_count


def render_figure_page(
    output_spec: OutputSpec,
    column_titles: Sequence[str],
    panel_rows: Sequence[PanelRow],
    file_format: str,
    dpi: float,
) -> bytes:
    """Return the page with column `column_titles`, panel `panel_rows` and the legend, encoded."""
    legend_entries = (
        _merge_legend_entries(
            [legend_entry for panel_row in panel_rows for legend_entry in panel_row.legend_entries]
        )
        if output_spec.legend
        else []
    )
    display_names = [
        *column_titles,
        *(swatch.name for legend_entry in legend_entries for swatch in legend_entry.swatches),
    ]
    with use_chart_style(
        font_size=output_spec.effective_font_size, display_names="".join(display_names)
    ):
        figure_page = _FigurePage(output_spec, len(column_titles))
        row_top = figure_page.draw_column_titles(column_titles) if output_spec.titles else 0.0
        for panel_row, previous_row in zip(panel_rows, [None, *panel_rows], strict=False):
            is_new_viewpoint = (
                previous_row is None or previous_row.viewpoint_index != panel_row.viewpoint_index
            )
            if previous_row is not None:
                row_top += _VIEWPOINT_GAP_POINTS if is_new_viewpoint else _PANEL_GAP_POINTS
            row_top = figure_page.draw_row(panel_row, row_top, is_new_viewpoint)
        return figure_page.encode_page(
            figure_page.draw_legend(legend_entries, row_top), file_format, dpi
        )


class _FigurePage:
    """A Matplotlib figure that is filled from top to bottom.

    The public drawing methods return the y coordinate of the bottom of what they drew.
    """

    def __init__(self, output_spec: OutputSpec, column_count: int) -> None:
        self._output_spec = output_spec
        self._font_size = output_spec.effective_font_size
        self._panel_width = compute_panel_width(output_spec, column_count)
        self._panel_height = self._panel_width / PANEL_ASPECT
        self._figure = Figure()
        self._axes: Axes = self._figure.add_axes((0, 0, 1, 1))
        self._axes.set_axis_off()
        self._z_orders = count()  # each artist is drawn over the previous ones

    def draw_column_titles(self, column_titles: Sequence[str]) -> float:
        for column_index, title in enumerate(column_titles):
            font_size = self._font_size * min(
                1, self._panel_width / self._measure_text_width(title)
            )
            self._draw_text(
                self._get_column_left(column_index) + self._panel_width / 2,
                0.7 * self._font_size,
                title,
                "center",
                size=font_size,
            )
        return 1.5 * self._font_size

    def draw_row(self, panel_row: PanelRow, row_top: float, is_new_viewpoint: bool) -> float:
        for column_index, (panel_pixels, inset_pixels) in enumerate(
            zip(panel_row.panel_images, panel_row.inset_images, strict=True)
        ):
            if panel_pixels is not None:
                self._draw_image(
                    panel_pixels,
                    self._get_column_left(column_index),
                    row_top,
                    self._panel_width,
                    self._panel_height,
                    _BORDER_COLOR,
                    0.3,
                )
            if inset_pixels is not None and panel_row.inset_center is not None:
                self._draw_inset(
                    inset_pixels,
                    panel_row.inset_center,
                    self._get_column_left(column_index),
                    row_top,
                )
        if self._output_spec.titles:
            title_parts = (
                [format_viewpoint_letter(panel_row.viewpoint_index)] if is_new_viewpoint else []
            )
            if len(self._output_spec.layers) > 1:
                title_parts.append(panel_row.layer_title)
            title = " ".join(title_parts)
            font_size = self._font_size * min(
                1, self._panel_height / max(1, self._measure_text_width(title))
            )
            rotation_degrees = 90 if len(self._output_spec.layers) > 1 else 0
            self._draw_text(
                0.7 * self._font_size,
                row_top + self._panel_height / 2,
                title,
                "center",
                size=font_size,
                rotation=rotation_degrees,
            )
            if (
                panel_row.truth_layer_title != panel_row.layer_title
                and len(self._output_spec.layers) > 1
            ):
                self._draw_layer_label(panel_row, row_top)
        if self._output_spec.scale_bar and is_new_viewpoint:
            self._draw_scale_bar(panel_row, row_top)
        return row_top + self._panel_height

    def draw_legend(self, legend_entries: Sequence[LegendEntry], cursor_y: float) -> float:
        """Draw centered lines; an entry starts a new one unless it fits on the current line."""
        available_width = _get_page_width(self._output_spec)
        legend_lines: list[list[LegendItem]] = [[]]
        for legend_items in map(self._build_legend_items, legend_entries):
            if (
                legend_lines[-1]
                and sum(item_width for item_width, _ in legend_lines[-1] + legend_items)
                > available_width
            ):
                legend_lines.append([])
            for legend_item in legend_items:
                if (
                    legend_lines[-1]
                    and sum(item_width for item_width, _ in legend_lines[-1]) + legend_item[0]
                    > available_width
                ):
                    legend_lines.append([])
                legend_lines[-1].append(legend_item)
        for legend_line in filter(None, legend_lines):
            cursor_y += 1.45 * self._font_size
            x = (
                available_width - sum(item_width for item_width, _ in legend_line) + self._font_size
            ) / 2
            for item_width, draw_item in legend_line:
                draw_item(x, cursor_y - 0.45 * self._font_size)
                x += item_width
        return cursor_y + (0.3 * self._font_size if legend_entries else 0.5)

    def encode_page(self, height_points: float, file_format: str, dpi: float) -> bytes:
        width_points = _get_page_width(self._output_spec)
        self._figure.set_size_inches(
            width_points / POINTS_PER_INCH, height_points / POINTS_PER_INCH
        )
        self._axes.set(xlim=(0, width_points + 0.3), ylim=(height_points, -0.3))
        return encode_figure(self._figure, file_format, dpi)

    def _draw_inset(
        self,
        inset_pixels: Array,
        relative_center: tuple[float, float],
        panel_left: float,
        panel_top: float,
    ) -> None:
        """Draw the magnified box, and the inset in the panel corner farthest from it."""
        inset_side = INSET_SIDE_FRACTION * self._panel_height
        x = panel_left + (0 if relative_center[0] > 0.5 else self._panel_width - inset_side)
        y = panel_top + (0 if relative_center[1] > 0.5 else self._panel_height - inset_side)
        box_center = (
            panel_left + relative_center[0] * self._panel_width,
            panel_top + relative_center[1] * self._panel_height,
        )
        self._draw_border(
            box_center[0] - inset_side / INSET_ZOOM / 2,
            box_center[1] - inset_side / INSET_ZOOM / 2,
            inset_side / INSET_ZOOM,
            inset_side / INSET_ZOOM,
            _FOREGROUND_COLOR,
            0.6,
        )
        self._draw_border(x, y, inset_side, inset_side, "white", 2.2)
        self._draw_image(inset_pixels, x, y, inset_side, inset_side, _FOREGROUND_COLOR, 0.6)

    def _draw_layer_label(self, panel_row: PanelRow, row_top: float) -> None:
        """Label the ground truth panel with its layer, which differs from the row's."""
        font_size = 0.8 * self._font_size
        label_width = 0.8 * self._measure_text_width(panel_row.truth_layer_title) + 4
        inset_occupies_corner = (
            panel_row.inset_center is not None and min(panel_row.inset_center) > 0.5
        )
        label_left = self._get_column_left(0) + (
            self._panel_width - label_width - 2 if inset_occupies_corner else 2
        )
        self._draw_rectangle(
            label_left, row_top + 2, label_width, 1.2 * font_size, color="white", alpha=0.85, lw=0
        )
        self._draw_text(
            label_left + 2,
            row_top + 2 + 0.6 * font_size,
            panel_row.truth_layer_title,
            size=font_size,
        )

    def _draw_scale_bar(self, panel_row: PanelRow, row_top: float) -> None:
        font_size = 0.8 * self._font_size
        bar_width = panel_row.scale_bar[0] * self._panel_width
        box_width = bar_width + 0.8 * self._measure_text_width(panel_row.scale_bar[1]) + 6
        inset_occupies_corner = (
            panel_row.inset_center is not None
            and panel_row.inset_center[0] > 0.5
            and panel_row.inset_center[1] <= 0.5
        )
        box_left = self._get_column_left(0) + (
            self._panel_width - box_width - 2 if inset_occupies_corner else 2
        )
        y = row_top + self._panel_height - 2 - 0.6 * font_size
        self._draw_rectangle(
            box_left,
            y - 0.6 * font_size,
            box_width,
            1.2 * font_size,
            color="white",
            alpha=0.85,
            lw=0,
        )
        self._draw_rectangle(box_left + 2, y - 0.6, bar_width, 1.2, color=_FOREGROUND_COLOR, lw=0)
        self._draw_text(box_left + bar_width + 4, y, panel_row.scale_bar[1], size=font_size)

    def _build_legend_items(self, legend_entry: LegendEntry) -> list[LegendItem]:
        def create_text_item(text: str, padding_em: float) -> LegendItem:
            item_width = self._measure_text_width(text) + padding_em * self._font_size
            return item_width, lambda x, y: self._draw_text(x, y, text)

        legend_items = (
            [] if legend_entry.are_classes else [create_text_item(f"{legend_entry.title}:", 0.5)]
        )
        if legend_entry.ramp:
            ramp_item = 4.4 * self._font_size, partial(self._draw_ramp, legend_entry.ramp)
            legend_items += [
                create_text_item(legend_entry.ramp.low_label, 0.3),
                ramp_item,
                create_text_item(legend_entry.ramp.high_label.replace("tau", "τ"), 1),
            ]
        for swatch in legend_entry.swatches:
            swatch_name = (
                swatch.name if legend_entry.are_classes else swatch.name.replace("tau", "τ")
            )
            item_width = self._measure_text_width(swatch_name) + 2.1 * self._font_size
            legend_items.append(
                (item_width, partial(self._draw_swatch, swatch._replace(name=swatch_name)))
            )
        return legend_items

    def _draw_swatch(self, swatch: Swatch, x: float, y: float) -> None:
        side_length = 0.8 * self._font_size
        self._draw_rectangle(
            x,
            y - side_length / 2,
            side_length,
            side_length,
            fc=swatch.color,
            ec=_BORDER_COLOR,
            lw=0.3,
        )
        self._draw_text(x + 1.1 * self._font_size, y, swatch.name)

    def _draw_ramp(self, ramp: ColorRamp, x: float, y: float) -> None:
        ramp_pixels = pack_colors(ramp.colors).view("u1").reshape(1, -1, 4)
        self._draw_image(
            ramp_pixels,
            x,
            y - 0.4 * self._font_size,
            4.1 * self._font_size,
            0.8 * self._font_size,
            _BORDER_COLOR,
            0.3,
        )

    def _draw_image(
        self,
        pixels: Array,
        x: float,
        y: float,
        width: float,
        height: float,
        border_color: str,
        line_width: float,
    ) -> None:
        extent = x, x + width, y + height, y
        z_order = next(self._z_orders)
        self._axes.imshow(
            pixels, extent=extent, aspect="auto", interpolation="none", zorder=z_order
        )
        self._draw_border(x, y, width, height, border_color, line_width)

    def _draw_border(
        self, x: float, y: float, width: float, height: float, color: str, line_width: float
    ) -> None:
        self._draw_rectangle(x, y, width, height, fill=False, ec=color, lw=line_width)

    def _draw_rectangle(
        self, x: float, y: float, width: float, height: float, **patch_properties: Any
    ) -> None:
        z_order = next(self._z_orders)
        self._axes.add_patch(Rectangle((x, y), width, height, zorder=z_order, **patch_properties))

    def _draw_text(
        self,
        x: float,
        y: float,
        text: str,
        horizontal_alignment: str = "left",
        **text_properties: Any,
    ) -> None:
        z_order = next(self._z_orders)
        vertical_alignment = "center" if text_properties.get("rotation") else "center_baseline"
        self._axes.text(
            x,
            y,
            " ".join(text.split()),
            ha=horizontal_alignment,
            va=vertical_alignment,
            zorder=z_order,
            **text_properties,
        )

    def _measure_text_width(self, text: str) -> float:
        font = FontProperties(size=self._font_size)
        return text_to_path.get_text_width_height_descent(" ".join(text.split()), font, False)[0]

    def _get_column_left(self, column_index: int) -> float:
        return _get_left_margin(self._output_spec) + column_index * (
            self._panel_width + _PANEL_GAP_POINTS
        )


def _get_page_width(output_spec: OutputSpec) -> float:
    return output_spec.width_inches * POINTS_PER_INCH


def _get_left_margin(output_spec: OutputSpec) -> float:
    return 1.6 * output_spec.effective_font_size if output_spec.titles else 0.0


def _merge_legend_entries(legend_entries: Sequence[LegendEntry]) -> list[LegendEntry]:
    """Return one entry for each title, with every swatch that any row shows."""
    entries_by_key: dict[object, LegendEntry] = {}
    for legend_entry in legend_entries:
        title_and_ramp = legend_entry.title, legend_entry.ramp
        previous_swatches = (
            entries_by_key[title_and_ramp].swatches if title_and_ramp in entries_by_key else []
        )
        swatches = sorted(
            {*previous_swatches, *legend_entry.swatches}, key=legend_entry.all_swatches.index
        )
        entries_by_key[title_and_ramp] = legend_entry._replace(swatches=swatches)
    return sorted(entries_by_key.values(), key=lambda legend_entry: not legend_entry.are_classes)
