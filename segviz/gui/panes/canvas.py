"""The widget that displays a pane's rendered frame and handles its mouse input."""

import numpy as np
from PyQt5.QtCore import QEvent, QPointF, QRectF, Qt
from PyQt5.QtGui import QColor, QMouseEvent, QPainter, QPaintEvent, QPen, QResizeEvent, QWheelEvent
from PyQt5.QtWidgets import QSizePolicy, QWidget

from segviz.gui.panes.mouse_tools import MouseTool, PanTool, Toolbox
from segviz.gui.panes.overlays import (
    draw_north_arrow,
    draw_scale_bar,
    draw_section_axes,
    draw_tile_outlines,
)
from segviz.gui.state.async_result import format_result_status
from segviz.gui.state.render_controller import FrameSet
from segviz.gui.widget_helpers import to_qimage
from segviz.gui.window_context import WindowContext
from segviz.rendering.renderer_protocol import Frame
from segviz.rendering.theme import Theme, get_theme
from segviz.utils.arrays import Array

_PICK_RADIUS_PIXELS = 6
_PIVOT_RADIUS_PIXELS = 40
_ZOOM_FACTOR_PER_NOTCH = 1.25


class PaneCanvas(QWidget):
    """Draws one pane's frame and overlays, and forwards mouse events to the active tool."""

    def __init__(self, context: WindowContext, toolbox: Toolbox, pane_index: int) -> None:
        super().__init__()
        self._toolbox = toolbox
        self._context = context
        self.pane_index = pane_index
        self._pressed_tool: MouseTool | None = None
        self.setMouseTracking(True)
        self.setFocusPolicy(Qt.ClickFocus)
        self.setAttribute(Qt.WA_OpaquePaintEvent)
        self.setSizePolicy(QSizePolicy.Ignored, QSizePolicy.Ignored)
        self.setMinimumSize(60, 40)

    @property
    def frame(self) -> Frame | None:
        """The pane's last rendered frame; None if there is none or its layer failed."""
        render_controller = self._context.render_controller
        has_failed = (
            self.pane_index in render_controller.pane_states
            and self.pane_index not in render_controller.prepared_panes
        )
        return (
            None
            if render_controller.frame_set is None or has_failed
            else render_controller.frame_set.frames.get(self.pane_index)
        )

    @property
    def _is_first_visible_pane(self) -> bool:
        """Whether this is the first visible pane, which sets the size of all viewports."""
        return self.pane_index == (self._context.session.maximized_pane_index or 0)

    def pick_point(
        self, position: QPointF, radius_pixels: int = _PICK_RADIUS_PIXELS
    ) -> tuple[int, Array] | None:
        """Return the index and world position of the point near `position`, or None.

        `position` and the search `radius_pixels` are in logical pixels.
        """
        frame = self.frame
        render_controller = self._context.render_controller
        if not (frame and render_controller.frame_set and render_controller.render_scene):
            return None
        if (
            render_controller.frame_set.render_scene.geometry
            is not render_controller.render_scene.geometry
        ):
            return None  # the frame's indices refer to the previous geometry
        pixel_ratio = self.devicePixelRatioF()
        return frame.pick_point(
            position.x() * pixel_ratio, position.y() * pixel_ratio, radius_pixels * pixel_ratio
        )

    def unproject_position(self, position: QPointF, on_surface: bool = True) -> Array:
        """Return the world position under the screen `position`.

        Its depth is that of a point drawn nearby if `on_surface` is true and there is one, and
        otherwise that of the camera's target.
        """
        camera = self._context.session.camera
        picked_point = self.pick_point(position, _PIVOT_RADIUS_PIXELS) if on_surface else None
        depth_offset = (
            float((picked_point[1] - camera.target) @ camera.axes[2]) if picked_point else 0.0
        )
        eye_depth = (
            camera.eye_distance + depth_offset
            if camera.orthographic
            else max(camera.eye_distance + depth_offset, camera.eye_distance / 100)
        )
        return camera.create_projection(self.width(), self.height()).unproject_pixel(
            position.x(), position.y(), eye_depth
        )

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if self._pressed_tool is None:
            self._context.camera_animation.stop_animation()
            uses_tool = event.button() == Qt.LeftButton and not event.modifiers() & Qt.ShiftModifier
            self._pressed_tool = self._toolbox.tool if uses_tool else PanTool(self._context)
            self._pressed_tool.on_press(self, event.localPos())

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self._pressed_tool is not None:
            self._pressed_tool.on_mouse_move(self, event.localPos())
        self._context.set_cursor_position(event.localPos(), self.pane_index)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        pressed_tool = self._pressed_tool
        self._pressed_tool = None
        if pressed_tool is not None:
            pressed_tool.on_release(self, event.localPos())

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        if event.button() == Qt.LeftButton:
            self._toolbox.tool.on_double_click(self, event.localPos())

    def wheelEvent(self, event: QWheelEvent) -> None:
        session = self._context.session
        zoom_factor = _ZOOM_FACTOR_PER_NOTCH ** (event.angleDelta().y() / 120)
        self._context.camera_animation.stop_animation()
        self._context.render_controller.start_interaction(auto_stop=True)
        session.set_camera(
            session.camera.zoom_at_anchor(zoom_factor, self.unproject_position(event.position()))
        )

    def leaveEvent(self, event: QEvent) -> None:
        self._context.set_cursor_position(None)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self.update_viewport_size()

    def update_viewport_size(self) -> None:
        if self._is_first_visible_pane:
            self._context.render_controller.set_viewport_size(
                self.width(), self.height(), self.devicePixelRatioF()
            )

    def paintEvent(self, event: QPaintEvent) -> None:
        context = self._context
        frame = self.frame
        theme = get_theme(context.session.view)
        frame_set = context.render_controller.frame_set
        self.update_viewport_size()  # the window may have moved to a screen with another DPI
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), QColor(theme.background))
            if frame is not None and frame_set is not None:
                painter.drawImage(0, 0, to_qimage(frame.pixels, frame_set.pixel_ratio))
                pane = frame_set.panes[self.pane_index].pane
                draw_tile_outlines(
                    painter,
                    self.size(),
                    frame_set.camera,
                    frame_set.render_scene.tile_annotations,
                    pane,
                    theme,
                )
                painter.setRenderHint(QPainter.Antialiasing)
                # Draw twice: a wide outline in the background color, then the line itself.
                for color, pen_width in ((theme.background, 3.5), (theme.text, 1.4)):
                    painter.setPen(QPen(QColor(color), pen_width))
                    self._draw_overlays(painter, frame_set, pane.model)
                scene = frame_set.render_scene.scene
                if self._is_first_visible_pane:
                    draw_scale_bar(painter, self.size(), frame_set.camera, scene, theme)
                    draw_north_arrow(painter, self.size(), frame_set.camera, scene, theme)
                if section := context.session.view.section:
                    draw_section_axes(painter, self.size(), frame_set.camera, section, theme)
            status_text = format_result_status(
                context.render_controller.pane_states.get(self.pane_index)
            )
            if frame is None or (status_text and context.has_slow_job):
                self._draw_status_text(painter, status_text or "Rendering…", theme)
            elif frame_set and frame_set.panes[self.pane_index].is_empty:
                self._draw_status_text(painter, "No points match the current filters.", theme)

    def _draw_overlays(self, painter: QPainter, frame_set: FrameSet, pane_model_name: str) -> None:
        """Draw the crosshair, the tool's overlays and the marker of the picked point.

        A line connects that point to the nearest ground-truth point of the class that
        `pane_model_name` predicted, or of each model's class in a pane that shows no model.
        """
        cursor_position = self._context.cursor_position
        point_info = self._context.point_picker.point_info
        height_pixels, width_pixels = frame_set.frames[self.pane_index].pixels.shape
        projection = frame_set.camera.create_projection(width_pixels, height_pixels)

        def project_to_screen(world_position: Array) -> QPointF | None:
            x, y = projection.project_points(world_position)[0] / frame_set.pixel_ratio
            return QPointF(x, y) if np.abs([x, y]).max() < 1e6 else None

        if cursor_position is not None and not self.underMouse():
            for direction in (QPointF(1, 0), QPointF(-1, 0), QPointF(0, 1), QPointF(0, -1)):
                painter.drawLine(cursor_position + direction * 4, cursor_position + direction * 12)
        self._toolbox.tool.draw_screen_overlay(painter, cursor_position)
        self._toolbox.tool.draw_world_overlay(painter, project_to_screen)
        if (
            point_info is not None
            and (screen_position := project_to_screen(point_info.position)) is not None
        ):
            painter.drawEllipse(screen_position, 6.0, 6.0)
            for model_name, (_, _, nearest_position) in point_info.predictions.items():
                nearest_screen_position = (
                    None if nearest_position is None else project_to_screen(nearest_position)
                )
                if nearest_screen_position is not None and (
                    pane_model_name == model_name or pane_model_name not in point_info.predictions
                ):
                    painter.drawLine(screen_position, nearest_screen_position)
                    painter.drawRect(
                        QRectF(
                            nearest_screen_position - QPointF(3, 3),
                            nearest_screen_position + QPointF(3, 3),
                        )
                    )

    def _draw_status_text(self, painter: QPainter, status_text: str, theme: Theme) -> None:
        text_flags = int(Qt.AlignCenter) | int(Qt.TextWordWrap)
        text_rect = painter.boundingRect(
            QRectF(self.rect()).adjusted(16, 8, -16, -8), text_flags, status_text
        )
        painter.fillRect(text_rect.adjusted(-8, -4, 8, 4), QColor(theme.background))
        painter.setPen(QColor(theme.muted_text))
        painter.drawText(text_rect, text_flags, status_text)
