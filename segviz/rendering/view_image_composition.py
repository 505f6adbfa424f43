"""Composition of panes, titles, a scale bar and a legend into one exported image."""

from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from segviz.core.labels.colors import to_rgb
from segviz.io.label_images import MAX_IMAGE_SIDE_PIXELS
from segviz.plugin.coloring import ColorRamp, Swatch, pack_colors
from segviz.rendering.camera_framing import create_initial_camera
from segviz.rendering.font_fallback import find_font_path
from segviz.rendering.legend_entries import LegendEntry, build_legend_entries, describe_filters
from segviz.rendering.pane_grid_layout import compute_grid_shape, compute_pane_aspect
from segviz.rendering.pane_layers import build_default_panes, format_pane_title
from segviz.rendering.render_scene import PreparedPane, RenderScene
from segviz.rendering.renderer_factory import create_renderer
from segviz.rendering.renderer_protocol import RenderOptions
from segviz.rendering.scale_bar import compute_scale_bar
from segviz.rendering.theme import Theme, get_theme
from segviz.rendering.tile_outlines import (
    LABEL_ALPHA,
    OUTLINE_ALPHA,
    TileAnnotation,
    project_tile_outlines,
)
from segviz.rendering.view_state import Pane, View
from segviz.spatial.camera import Camera
from segviz.utils.errors import SegvizError
from segviz.utils.text_formatting import strip_control_characters

MIN_IMAGE_SIDE_PIXELS = 64
# Point spacings per image pixel above which a pane may show the error rate per pixel.
_ERROR_RATE_SPACINGS_PER_PIXEL = 0.1
_REFERENCE_IMAGE_SIZE = 1600, 1000  # the image size at which one layout unit is one pixel

# An item's width in pixels, and a function that draws it at (x, y).
type LegendItem = tuple[float, Callable[[float, float], None]]


def validate_image_size(image_size: tuple[int, int]) -> None:
    if not (min(image_size) >= MIN_IMAGE_SIDE_PIXELS and max(image_size) <= MAX_IMAGE_SIDE_PIXELS):
        raise SegvizError(
            f"the image size is {image_size[0]}x{image_size[1]}; each side must be from "
            f"{MIN_IMAGE_SIDE_PIXELS} to "
            f"{MAX_IMAGE_SIDE_PIXELS:,} pixels"
        )


def render_view_image(
    render_scene: RenderScene, view: View, direction_camera: Camera | None = None
) -> Image.Image:
    """Render `view` as an image of `view.size`.

    If `view.camera` is None, the full scene is shown, from the direction of `direction_camera` if
    that is given.
    """
    validate_image_size(view.size)
    prepared_panes = [
        render_scene.prepare_pane(view, pane)
        for pane in view.panes or build_default_panes(render_scene.registry, render_scene.scene)
    ]
    image_width, image_height = view.size
    layout_scale = max(
        0.6, float(np.sqrt(image_width * image_height / np.prod(_REFERENCE_IMAGE_SIZE)))
    )
    canvas = _ImageCanvas(view.size, get_theme(view), layout_scale)
    gap_pixels = round(12 * layout_scale)
    title_height = round(34 * layout_scale)
    legend_row_height = round(28 * layout_scale)
    view_span = (
        view.camera.span
        if view.camera
        else np.ptp(render_scene.geometry.framing_points, axis=0).max()
    )
    may_show_error_rates = (
        view_span
        > _ERROR_RATE_SPACINGS_PER_PIXEL * render_scene.geometry.point_spacing * image_height
    )
    legend_rows = canvas.build_legend_rows(
        render_scene, view, prepared_panes, image_width - 2 * gap_pixels, may_show_error_rates
    )[: image_height // 3 // legend_row_height]
    legend_top = image_height - gap_pixels - len(legend_rows) * legend_row_height
    column_count, row_count = compute_grid_shape(
        len(prepared_panes),
        image_width,
        legend_top,
        compute_pane_aspect(render_scene.geometry.framing_points),
    )
    cell_size = (
        (image_width - gap_pixels) // column_count,
        (legend_top - gap_pixels // 2) // row_count,
    )
    pane_size = max(1, cell_size[0] - gap_pixels), max(1, cell_size[1] - title_height)
    framing_points = render_scene.geometry.framing_points
    pane_aspect = pane_size[0] / pane_size[1]
    camera = view.camera or (
        direction_camera and direction_camera.fit_to_points(framing_points, pane_aspect)
    )
    camera = camera or create_initial_camera(
        render_scene.scene, framing_points, pane_aspect, view.up
    )
    render_options = RenderOptions.from_view(
        view, render_scene.geometry, pane_size, pixel_ratio=max(1.0, layout_scale)
    )
    render_data = [pane.render_data for pane in prepared_panes]
    frames = create_renderer().render_frames(
        render_scene.geometry, render_data, camera, render_options
    )
    for index, (pane, frame) in enumerate(zip(prepared_panes, frames, strict=True)):
        pane_left = gap_pixels + index % column_count * cell_size[0]
        pane_top = index // column_count * cell_size[1] + title_height
        pane_image = Image.frombuffer("RGBX", pane_size, frame.pixels, "raw", "RGBX", 0, 1).convert(
            "RGB"
        )
        canvas.draw_tile_outlines(pane_image, render_scene.tile_annotations, pane.pane, camera)
        canvas.image.paste(pane_image, (pane_left, pane_top))
        canvas.image_draw.rectangle(
            (pane_left - 1, pane_top - 1, pane_left + pane_size[0], pane_top + pane_size[1]),
            outline=canvas.theme.line,
        )
        canvas.draw_pane_title(pane, pane_left, pane_top - title_height * 0.42, pane_size[0])
        if not index and pane_size[1] > 80 * layout_scale:
            canvas.draw_scale_bar(
                *compute_scale_bar(camera, *pane_size, render_scene.scene.origin.unit),
                pane_left + gap_pixels,
                pane_top + pane_size[1] - gap_pixels,
            )
    for index, legend_row in enumerate(legend_rows):
        x = float(gap_pixels)
        for item_width, draw_item in legend_row:
            draw_item(x, legend_top + (index + 0.6) * legend_row_height)
            x += item_width
    return canvas.image


class _ImageCanvas:
    """An image on which text and legends are drawn in `theme`, with sizes times `layout_scale`."""

    def __init__(self, image_size: tuple[int, int], theme: Theme, layout_scale: float) -> None:
        self.image = Image.new("RGB", image_size, theme.background)
        self.image_draw = ImageDraw.Draw(self.image)
        self.theme = theme
        self.layout_scale = layout_scale

    def get_font(self, text: str, bold: bool = False) -> ImageFont.FreeTypeFont:
        return _load_font(find_font_path(text, bold), round(16 * self.layout_scale))

    def measure_text_width(self, text: str, bold: bool = False) -> float:
        return self.get_font(text, bold).getlength(_to_single_line(text))

    def draw_text(
        self, text: str, x: float, y: float, bold: bool = False, muted: bool = False
    ) -> None:
        color = self.theme.muted_text if muted else self.theme.text
        self.image_draw.text(
            (round(x), round(y)),
            _to_single_line(text),
            color,
            self.get_font(text, bold),
            "lm",
        )

    def draw_pane_title(
        self, prepared_pane: PreparedPane, x: float, y: float, available_width: int
    ) -> None:
        """Draw the pane's title, elided to fit, and the layer's title if there is space."""
        title = format_pane_title(prepared_pane.pane, prepared_pane.layer)
        while len(title) > 2 and self.measure_text_width(title, bold=True) > available_width:
            title = title[:-2] + "…"
        self.draw_text(title, x, y, bold=True)
        subtitle_offset = self.measure_text_width(title, bold=True) + 10 * self.layout_scale
        omits_subtitle = prepared_pane.layer.shows == "scene" or prepared_pane.coloring.are_classes
        if (
            not omits_subtitle
            and subtitle_offset + self.measure_text_width(prepared_pane.layer.title)
            <= available_width
        ):
            self.draw_text(prepared_pane.layer.title, x + subtitle_offset, y, muted=True)

    def draw_tile_outlines(
        self,
        pane_image: Image.Image,
        tile_annotations: Sequence[TileAnnotation],
        pane: Pane,
        camera: Camera,
    ) -> None:
        image_draw = ImageDraw.Draw(pane_image, "RGBA")
        padding_pixels = 2 * self.layout_scale

        def get_label_font(label_text: str) -> ImageFont.FreeTypeFont:
            return _load_font(find_font_path(label_text), round(11 * self.layout_scale))

        def measure_label(label_text: str) -> tuple[float, float]:
            return get_label_font(label_text).getlength(
                label_text
            ) + 2 * padding_pixels, 11 * self.layout_scale + 2 * padding_pixels

        outlines = project_tile_outlines(
            tile_annotations, pane, camera.create_projection(*pane_image.size), measure_label
        )
        for edge in outlines.edges.tolist():
            image_draw.line(edge, (*to_rgb(self.theme.text), OUTLINE_ALPHA))
        for label_text, x, y in outlines.labels:
            label_width, label_height = measure_label(label_text)
            label_box = x + 1, y + 1, x + label_width, y + label_height
            image_draw.rectangle(label_box, (*to_rgb(self.theme.background), LABEL_ALPHA))
            image_draw.text(
                (x + label_width / 2, y + label_height / 2),
                label_text,
                self.theme.text,
                get_label_font(label_text),
                "mm",
            )

    def draw_scale_bar(self, length_pixels: float, label_text: str, x: int, y: int) -> None:
        layout_scale = self.layout_scale
        box_right = x + length_pixels + self.measure_text_width(label_text) + 12 * layout_scale
        self.image_draw.rectangle(
            (x - 5 * layout_scale, y - 18 * layout_scale, box_right, y + 5 * layout_scale),
            self.theme.background,
        )
        self.image_draw.rectangle(
            (x, y - 8 * layout_scale, x + length_pixels, y - 5 * layout_scale), self.theme.text
        )
        self.draw_text(label_text, x + length_pixels + 6 * layout_scale, y - 7 * layout_scale)

    def build_legend_rows(
        self,
        render_scene: RenderScene,
        view: View,
        prepared_panes: Sequence[PreparedPane],
        available_width: int,
        may_show_error_rates: bool,
    ) -> list[list[LegendItem]]:
        """Return the legend entries and the caption, wrapped to `available_width`."""
        labels = render_scene.scene.labels
        legend_rows = list[list[LegendItem]]()
        legend_entries = build_legend_entries(
            prepared_panes, labels, view.hidden, may_show_error_rates and not view.focus
        )
        item_groups = [self._build_legend_items(legend_entry) for legend_entry in legend_entries]
        filter_description = describe_filters(view, labels)
        caption = f"{render_scene.caption}."
        if render_scene.geometry.uses_cutaway_mask(view):
            caption += " The ceiling and the near walls are hidden."
        if filter_description:
            caption += f" Shown: {filter_description}."
        if any(
            legend_entry.ramp and legend_entry.ramp.high_label == "tau"
            for legend_entry in legend_entries
        ):
            caption += f" tau is {labels.describe_tau(render_scene.scene.origin.unit)}."
        item_groups.append(
            [self._create_text_item(word, 5, muted=True) for word in caption.split()]
        )
        for legend_items in item_groups:
            used_width = float(available_width)
            for legend_item in legend_items:
                if used_width + legend_item[0] > available_width:
                    legend_rows.append([])
                    used_width = 0.0
                legend_rows[-1].append(legend_item)
                used_width += legend_item[0]
        return legend_rows

    def _build_legend_items(self, legend_entry: LegendEntry) -> list[LegendItem]:
        legend_items = [self._create_text_item(legend_entry.title, 16, bold=True)]
        if ramp := legend_entry.ramp:
            legend_items += [
                self._create_text_item(ramp.low_label, 6),
                (206 * self.layout_scale, partial(self._draw_ramp, ramp)),
                self._create_text_item(ramp.high_label, 22),
            ]
        return legend_items + [
            (
                self.measure_text_width(swatch.name) + 44 * self.layout_scale,
                partial(self._draw_swatch, swatch),
            )
            for swatch in legend_entry.swatches
        ]

    def _create_text_item(
        self, text: str, right_padding: int, bold: bool = False, muted: bool = False
    ) -> LegendItem:
        item_width = self.measure_text_width(text, bold) + right_padding * self.layout_scale
        return item_width, partial(self.draw_text, text, bold=bold, muted=muted)

    def _draw_swatch(self, swatch: Swatch, x: float, y: float) -> None:
        half_size = 8 * self.layout_scale
        self.image_draw.rectangle(
            (x, y - half_size, x + 2 * half_size, y + half_size), swatch.color, self.theme.line
        )
        self.draw_text(swatch.name, x + 23 * self.layout_scale, y)

    def _draw_ramp(self, ramp: ColorRamp, x: float, y: float) -> None:
        ramp_image = Image.fromarray(
            pack_colors(ramp.colors).view(np.uint8).reshape(1, -1, 4)[..., :3]
        )
        ramp_size = round(200 * self.layout_scale), round(16 * self.layout_scale)
        self.image.paste(
            ramp_image.resize(ramp_size, Image.Resampling.NEAREST),
            (round(x), round(y - ramp_size[1] / 2)),
        )


def _to_single_line(text: str) -> str:
    return " ".join(strip_control_characters(text).split())


@cache
def _load_font(font_path: str, font_size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(font_path, font_size)
