"""Overlays drawn on a pane: scale bar, north arrow, tile outlines and cross-section axes."""

import math
from collections.abc import Sequence

import numpy as np
from PyQt5.QtCore import QLineF, QPointF, QRectF, QSize, Qt
from PyQt5.QtGui import QColor, QPainter, QPolygonF

from segviz.core.scene import Scene
from segviz.rendering.camera_framing import orient_camera_to_section
from segviz.rendering.scale_bar import compute_scale_bar, round_down_length
from segviz.rendering.theme import Theme
from segviz.rendering.tile_outlines import (
    LABEL_ALPHA,
    OUTLINE_ALPHA,
    TileAnnotation,
    project_tile_outlines,
)
from segviz.rendering.view_state import Pane, Section
from segviz.spatial.camera import Camera

_ARROW_SIZE_PIXELS = 11.0
_MAX_TICK_SPACING_PIXELS = 110
_TICK_LENGTH_PIXELS = 4
_TILE_FONT_SCALE = 0.75


def get_length_unit(scene: Scene) -> str:
    """Return the unit to display with lengths in `scene`, or "units" if it has a unit error."""
    return "units" if scene.origin.unit_error else scene.origin.unit


def draw_scale_bar(
    painter: QPainter, pane_size: QSize, camera: Camera, scene: Scene, theme: Theme
) -> None:
    length_unit = get_length_unit(scene)
    bar_length_pixels, length_text = compute_scale_bar(
        camera, pane_size.width(), pane_size.height(), length_unit
    )
    text_width = painter.fontMetrics().horizontalAdvance(length_text)
    painter.setPen(QColor(theme.text))
    left_x = pane_size.width() - bar_length_pixels - text_width - 22
    painter.fillRect(
        QRectF(left_x, 6, bar_length_pixels + text_width + 16, 20), QColor(theme.background)
    )
    painter.fillRect(QRectF(left_x + 4, 15, bar_length_pixels, 3), QColor(theme.text))
    painter.drawText(
        QRectF(left_x + bar_length_pixels + 10, 6, text_width + 4, 20), Qt.AlignVCenter, length_text
    )


def draw_north_arrow(
    painter: QPainter, pane_size: QSize, camera: Camera, scene: Scene, theme: Theme
) -> None:
    """Draw an arrow along the y axis, labeled N if the scene has a CRS and y otherwise."""
    if scene.origin.image_size or camera.up != "z":
        return
    arrow_center = QPointF(pane_size.width() - 22, 50)
    painter.save()
    painter.setPen(Qt.NoPen)
    painter.setBrush(QColor(theme.background))
    painter.drawEllipse(arrow_center, 1.5 * _ARROW_SIZE_PIXELS, 1.5 * _ARROW_SIZE_PIXELS)
    painter.setBrush(QColor(theme.text))
    painter.translate(arrow_center)
    painter.rotate(camera.azimuth)
    painter.drawPolygon(
        QPolygonF([QPointF(0, -1.4 * _ARROW_SIZE_PIXELS), QPointF(5, -7), QPointF(-5, -7)])
    )
    painter.restore()
    text_rect = QRectF(arrow_center.x() - 10, arrow_center.y() - 9, 20, 20)
    painter.drawText(text_rect, Qt.AlignCenter, "N" if scene.origin.crs else "y")


def draw_tile_outlines(
    painter: QPainter,
    pane_size: QSize,
    camera: Camera,
    tile_annotations: Sequence[TileAnnotation],
    pane: Pane,
    theme: Theme,
) -> None:
    """Draw the outline of each survey tile, with its label for `pane`."""
    if not tile_annotations:
        return
    painter.save()
    font = painter.font()
    font.setPointSizeF(font.pointSizeF() * _TILE_FONT_SCALE)
    painter.setFont(font)
    font_metrics = painter.fontMetrics()

    def measure_text(text: str) -> tuple[float, float]:
        return font_metrics.horizontalAdvance(text) + 4, font_metrics.height()

    outline_color = QColor(theme.text)
    outline_color.setAlpha(OUTLINE_ALPHA)
    label_background_color = QColor(theme.background)
    label_background_color.setAlpha(LABEL_ALPHA)
    projection = camera.create_projection(pane_size.width(), pane_size.height())
    outlines = project_tile_outlines(tile_annotations, pane, projection, measure_text)
    painter.setPen(outline_color)
    painter.drawLines(*[QLineF(*edge) for edge in outlines.edges.tolist()] or [QLineF()])
    painter.setPen(QColor(theme.text))
    for text, x, y in outlines.labels:
        text_rect = QRectF(x + 1, y + 1, *measure_text(text))
        painter.fillRect(text_rect, label_background_color)
        painter.drawText(text_rect, Qt.AlignCenter, text)
    painter.restore()


def draw_section_axes(
    painter: QPainter, pane_size: QSize, camera: Camera, section: Section, theme: Theme
) -> None:
    """Draw ticks for the distance along `section` and for z, in meters.

    Nothing is drawn unless `camera` faces the section, since the ticks would be inaccurate.
    """
    if camera != orient_camera_to_section(camera, section):
        return
    meters_per_pixel = camera.span / pane_size.height()
    tick_spacing = round_down_length(_MAX_TICK_SPACING_PIXELS * meters_per_pixel)
    center_distance = float(np.subtract(camera.target[:2], section.start) @ camera.axes[0, :2])
    painter.setPen(QColor(theme.text))
    bottom_y = pane_size.height()
    for tick_value in _compute_tick_values(
        center_distance, pane_size.width() * meters_per_pixel, tick_spacing
    ):
        x = pane_size.width() / 2 + (tick_value - center_distance) / meters_per_pixel
        painter.drawLine(QPointF(x, bottom_y), QPointF(x, bottom_y - _TICK_LENGTH_PIXELS))
        painter.drawText(
            QRectF(x - 40, bottom_y - 22, 80, 18), Qt.AlignCenter, f"{tick_value:.8g} m"
        )
    for tick_value in _compute_tick_values(
        camera.target[2], camera.span - 50 * meters_per_pixel, tick_spacing
    ):
        y = bottom_y / 2 - (tick_value - camera.target[2]) / meters_per_pixel
        painter.drawLine(QPointF(0, y), QPointF(_TICK_LENGTH_PIXELS, y))
        painter.drawText(
            QRectF(_TICK_LENGTH_PIXELS + 3, y - 9, 90, 18), Qt.AlignVCenter, f"{tick_value:.8g} m"
        )


def _compute_tick_values(axis_center: float, axis_span: float, tick_spacing: float) -> list[float]:
    """Return the multiples of `tick_spacing` within `axis_span` / 2 of `axis_center`."""
    first_index = math.ceil((axis_center - axis_span / 2) / tick_spacing)
    return [
        tick_index * tick_spacing
        for tick_index in range(
            first_index, math.floor((axis_center + axis_span / 2) / tick_spacing) + 1
        )
    ]
