"""Mouse tools for navigating, measuring, selecting and painting in a pane.

The active tool handles the left button. The right and middle buttons and the wheel always navigate.
Each gesture that edits the ground truth is one step of the review.
"""

from collections.abc import Callable
from functools import partial
from typing import Protocol

import numpy as np
from PyQt5.QtCore import QLineF, QObject, QPointF, QRectF, Qt, pyqtSignal
from PyQt5.QtGui import QColor, QPainter, QPen, QPolygonF

from segviz.config.scoring_settings import Selection
from segviz.evaluation.subset_masks import collect_available_subsets
from segviz.gui.panes.overlays import get_length_unit
from segviz.gui.window_context import WindowContext
from segviz.rendering.camera_framing import orient_camera_to_section, sample_framing_points
from segviz.rendering.render_scene import RenderScene
from segviz.rendering.theme import get_theme
from segviz.rendering.view_state import Section
from segviz.utils.arrays import Array
from segviz.utils.text_formatting import make_unique_name

_DEGREES_PER_PIXEL = 0.35
_DRAG_THRESHOLD_PIXELS = 4
_STROKE_OPACITY = 0.3

# Converts a world position to a screen position; None if x or y is NaN or beyond ±1e6 pixels.
type Projector = Callable[[Array], QPointF | None]


class ToolCanvas(Protocol):
    """The methods of a PaneCanvas that mouse tools use."""

    pane_index: int

    def width(self) -> int: ...

    def height(self) -> int: ...

    def pick_point(self, position: QPointF) -> tuple[int, Array] | None: ...

    def unproject_position(self, position: QPointF, on_surface: bool = True) -> Array: ...


class MouseTool:
    """Base class of mouse tools. `hint` is shown in the status bar while a tool is active."""

    cursor = Qt.CrossCursor
    hint = ""

    def __init__(self, context: WindowContext, on_done: Callable[[], None] = lambda: None) -> None:
        """Create the tool. A single-use tool calls `on_done` when its gesture is complete."""
        self._on_done = on_done
        self.context = context
        self.session = context.session

    def on_press(self, canvas: ToolCanvas, position: QPointF) -> None:
        self._press_position = self._last_position = position
        self._has_dragged = False

    def on_mouse_move(self, canvas: ToolCanvas, position: QPointF) -> None:
        """Call `on_drag` once the cursor has moved beyond the drag threshold."""
        self._has_dragged |= (
            QLineF(self._press_position, position).length() > _DRAG_THRESHOLD_PIXELS
        )
        if self._has_dragged:
            self.on_drag(canvas, self._last_position, position)
            self._last_position = position

    def on_drag(self, canvas: ToolCanvas, previous_position: QPointF, position: QPointF) -> None:
        """Handle a mouse movement while the button is pressed."""

    def on_release(self, canvas: ToolCanvas, position: QPointF) -> None:
        """Handle the release of the button."""

    def on_double_click(self, canvas: ToolCanvas, position: QPointF) -> None:
        """Handle a double-click. The default implementation does nothing."""

    def draw_screen_overlay(self, painter: QPainter, cursor_position: QPointF | None) -> None:
        """Draw the gesture in progress, in screen coordinates. Called for every pane."""

    def draw_world_overlay(self, painter: QPainter, project_to_screen: Projector) -> None:
        """Draw markers at world positions, which `project_to_screen` converts to pixels."""


class PanTool(MouseTool):
    """Pans the camera so that the dragged point stays under the cursor."""

    def on_press(self, canvas: ToolCanvas, position: QPointF) -> None:
        super().on_press(canvas, position)
        self._pivot_point = canvas.unproject_position(position)

    def on_drag(self, canvas: ToolCanvas, previous_position: QPointF, position: QPointF) -> None:
        pan_offset = (position - previous_position) / canvas.height()
        self.context.render_controller.start_interaction()
        self.session.set_camera(
            self.session.camera.pan_view(pan_offset.x(), -pan_offset.y(), self._pivot_point)
        )

    def on_release(self, canvas: ToolCanvas, position: QPointF) -> None:
        self.context.render_controller.stop_interaction()


class NavigateTool(PanTool):
    """The default tool: a drag orbits (or pans an image), and a click picks a point.

    A double-click zooms in on a point and centers it.
    """

    cursor = Qt.ArrowCursor
    hint = "Drag to orbit, right-drag to pan, scroll to zoom. Click a point to inspect it."

    def on_drag(self, canvas: ToolCanvas, previous_position: QPointF, position: QPointF) -> None:
        if self.session.render_scene.scene.origin.image_size:
            super().on_drag(canvas, previous_position, position)
        else:
            angle_offset = (position - previous_position) * _DEGREES_PER_PIXEL
            self.context.render_controller.start_interaction()
            self.session.set_camera(
                self.session.camera.orbit_around_pivot(
                    -angle_offset.x(), angle_offset.y(), self._pivot_point
                )
            )

    def on_release(self, canvas: ToolCanvas, position: QPointF) -> None:
        super().on_release(canvas, position)
        if not self._has_dragged:
            picked_point = canvas.pick_point(position)
            self.context.point_picker.select_point(picked_point[0] if picked_point else None)

    def on_double_click(self, canvas: ToolCanvas, position: QPointF) -> None:
        if picked_point := canvas.pick_point(position):
            zoomed_camera = self.session.camera.zoom_at_anchor(2, picked_point[1])
            self.context.camera_animation.animate_to_camera(
                zoomed_camera.replace(target=tuple(picked_point[1].tolist()))
            )


class RulerTool(NavigateTool):
    """Measures the distance between two clicked points."""

    cursor = Qt.CrossCursor
    hint = "Click two points to measure their distance. Drag to orbit. Press Esc to exit."

    def __init__(self, context: WindowContext, on_done: Callable[[], None]) -> None:
        super().__init__(context, on_done)
        self._endpoints: list[Array] = []

    @property
    def measurement_text(self) -> str:
        """The distance with its horizontal and vertical components; empty before two clicks."""
        if len(self._endpoints) < 2:
            return ""
        displacement = self._endpoints[1] - self._endpoints[0]
        length_unit = get_length_unit(self.session.render_scene.scene)
        horizontal_distance = np.hypot(*displacement[:2])
        return (
            f"{np.linalg.norm(displacement):,.2f} {length_unit} ({horizontal_distance:,.2f} "
            f"horizontal, "
            f"{displacement[2]:+,.2f} vertical)"
        )

    def on_release(self, canvas: ToolCanvas, position: QPointF) -> None:
        self.context.render_controller.stop_interaction()
        picked_point = None if self._has_dragged else canvas.pick_point(position)
        if picked_point and self.context.render_controller.render_scene:
            world_position = self.context.render_controller.render_scene.geometry.points[
                picked_point[0]
            ].copy()
            self._endpoints = (
                [*self._endpoints, world_position]
                if len(self._endpoints) == 1
                else [world_position]
            )
            self.context.overlay_changed.emit()

    def draw_world_overlay(self, painter: QPainter, project_to_screen: Projector) -> None:
        screen_positions = [
            screen_position
            for screen_position in map(project_to_screen, self._endpoints)
            if screen_position is not None
        ]
        for screen_position in screen_positions:
            painter.drawEllipse(screen_position, 3.0, 3.0)
        if len(screen_positions) == 2:
            painter.drawLine(*screen_positions)
            text_rect = QRectF(painter.fontMetrics().boundingRect(self.measurement_text)).adjusted(
                -4, -2, 4, 2
            )
            text_rect.moveBottomLeft(QPointF(6, painter.device().height() - 6))
            painter.fillRect(text_rect, QColor(get_theme(self.session.view).background))
            painter.drawText(text_rect, Qt.AlignCenter, self.measurement_text)


class LassoTool(MouseTool):
    """Base class of tools that draw a polygon, by a drag or by clicking its vertices.

    A double-click closes a clicked polygon. A nearly straight drag draws a rectangle.
    """

    def __init__(self, context: WindowContext, on_done: Callable[[], None]) -> None:
        super().__init__(context, on_done)
        self._vertices: list[QPointF] = []

    def on_press(self, canvas: ToolCanvas, position: QPointF) -> None:
        super().on_press(canvas, position)
        self._vertices.append(position)

    def on_drag(self, canvas: ToolCanvas, previous_position: QPointF, position: QPointF) -> None:
        if QLineF(self._vertices[-1], position).length() > _DRAG_THRESHOLD_PIXELS:
            self._vertices.append(position)

    def on_release(self, canvas: ToolCanvas, position: QPointF) -> None:
        if self._has_dragged:
            start_vertex = self._vertices[0]
            bounding_rect = QPolygonF(self._vertices).boundingRect()
            x, y = np.array([(vertex.x(), vertex.y()) for vertex in self._vertices]).T
            if (
                abs(x @ np.roll(y, 1) - y @ np.roll(x, 1))
                < 0.25 * bounding_rect.width() * bounding_rect.height()
            ):
                # The shoelace area is small, so treat the drag as a rectangle's diagonal.
                self._vertices = [
                    start_vertex,
                    QPointF(position.x(), start_vertex.y()),
                    position,
                    QPointF(start_vertex.x(), position.y()),
                ]
            self.on_double_click(canvas, position)

    def on_double_click(self, canvas: ToolCanvas, position: QPointF) -> None:
        if len(self._vertices) < 3:
            return
        session = self.session
        projection_matrix = session.camera.create_projection(
            canvas.width(), canvas.height()
        ).matrix[[0, 1, 3]]
        polygon_vertices = tuple((vertex.x(), vertex.y()) for vertex in self._vertices)
        self._vertices = []
        self.context.overlay_changed.emit()
        self.on_selection_completed(
            Selection("", polygon_vertices, tuple(map(tuple, projection_matrix.tolist()))),
            canvas.pane_index,
        )

    def on_selection_completed(self, selection: Selection, pane_index: int) -> None:
        """Handle the closed polygon, which was drawn in the pane `pane_index`."""
        raise NotImplementedError

    def draw_screen_overlay(self, painter: QPainter, cursor_position: QPointF | None) -> None:
        if self._vertices:
            painter.drawPolygon(
                QPolygonF([*self._vertices, *([cursor_position] if cursor_position else [])])
            )


class SelectionTool(LassoTool):
    """Adds the points inside a polygon to the project as a subset."""

    hint = "Drag around points, or click each vertex and double-click the last. Esc cancels."

    def on_selection_completed(self, selection: Selection, pane_index: int) -> None:
        existing_subsets = collect_available_subsets(
            self.session.registry, self.session.project.settings
        )
        self._on_done()
        self.context.add_selection(
            selection.replace(name=make_unique_name("Selection", existing_subsets))
        )


class CrossSectionTool(MouseTool):
    """Switches to the top view, and creates a cross-section along the dragged line."""

    hint = "Drag a line to create a cross-section. Esc cancels."

    def __init__(self, context: WindowContext, on_done: Callable[[], None]) -> None:
        super().__init__(context, on_done)
        self._section_line: QLineF | None = None
        session = self.session
        top_camera = session.camera.with_standard_view("top").replace(orthographic=True)
        if session.view.section or session.view.camera is None:
            session.change_view(section=None)
            session.fit_camera(top_camera)
        else:
            session.set_camera(top_camera)

    def on_drag(self, canvas: ToolCanvas, previous_position: QPointF, position: QPointF) -> None:
        self._section_line = QLineF(self._press_position, position)

    def on_release(self, canvas: ToolCanvas, position: QPointF) -> None:
        if self._section_line is None or self._section_line.length() <= _DRAG_THRESHOLD_PIXELS:
            return
        session = self.session
        start_xy, end_xy = (
            canvas.unproject_position(screen_position, on_surface=False)[:2]
            for screen_position in (self._press_position, position)
        )
        if not (section_length := float(np.linalg.norm(end_xy - start_xy))):
            return
        section = Section(
            (float(start_xy[0]), float(start_xy[1])),
            (float(end_xy[0]), float(end_xy[1])),
            float(f"{section_length / 25:.1g}"),
        )
        self._on_done()
        session.change_view(section=section)
        session.fit_camera(
            orient_camera_to_section(session.camera, section),
            self._compute_slab_corners(start_xy, end_xy, section.width),
        )

    def draw_screen_overlay(self, painter: QPainter, cursor_position: QPointF | None) -> None:
        if self._section_line is not None:
            painter.drawLine(self._section_line)

    def _compute_slab_corners(self, start_xy: Array, end_xy: Array, section_width: float) -> Array:
        """Return the section's corners, shape (4, 3), spanning the z range of nearby points."""
        framing_points = sample_framing_points(self.session.render_scene.scene)
        line_fraction = (
            (framing_points[:, :2] - start_xy)
            @ (end_xy - start_xy)
            / np.square(end_xy - start_xy).sum()
        ).clip(0, 1)
        is_near_section = (
            np.linalg.norm(
                framing_points[:, :2] - start_xy - line_fraction[:, None] * (end_xy - start_xy),
                axis=1,
            )
            < 2 * section_width
        )
        point_heights = framing_points[is_near_section if is_near_section.any() else slice(None), 2]
        return np.array(
            [
                (*xy, z)
                for xy in (start_xy, end_xy)
                for z in (point_heights.min(), point_heights.max())
            ]
        )


class BrushTool(MouseTool):
    """Base class of tools that paint spheres at intervals along a stroke."""

    def on_press(self, canvas: ToolCanvas, position: QPointF) -> None:
        super().on_press(canvas, position)
        self._paint_at_position(canvas, position)

    def paint_sphere(self, center: Array, radius: float, pane_index: int) -> None:
        """Paint the points within `radius` of `center`, both in world units."""
        raise NotImplementedError

    def on_drag(self, canvas: ToolCanvas, previous_position: QPointF, position: QPointF) -> None:
        stroke_segment = QLineF(previous_position, position)
        step_count = min(20, int(stroke_segment.length() / self.context.brush.radius * 1.5) + 1)
        for step_index in range(1, step_count + 1):
            self._paint_at_position(canvas, stroke_segment.pointAt(step_index / step_count))

    def draw_screen_overlay(self, painter: QPainter, cursor_position: QPointF | None) -> None:
        if cursor_position is not None:
            painter.drawEllipse(
                cursor_position, self.context.brush.radius, self.context.brush.radius
            )

    def _paint_at_position(self, canvas: ToolCanvas, position: QPointF) -> None:
        brush = self.context.brush
        camera = self.session.camera
        if picked_point := canvas.pick_point(position):
            meters_per_pixel = (
                camera.span * camera.compute_relative_depth(picked_point[1]) / canvas.height()
            )
            self.paint_sphere(picked_point[1], brush.radius * meters_per_pixel, canvas.pane_index)


class PredictionBrushTool(BrushTool):
    """Paints a what-if copy. Pressing in a copy's pane selects that copy."""

    hint = "Drag in any pane to paint the copy. Right-drag to pan. [ and ] resize the brush."

    def on_press(self, canvas: ToolCanvas, position: QPointF) -> None:
        self.context.brush.select_prediction(self.session.view.panes[canvas.pane_index].model)
        super().on_press(canvas, position)

    def paint_sphere(self, center: Array, radius: float, pane_index: int) -> None:
        self.context.brush.paint_sphere(center, radius, pane_index)

    def on_release(self, canvas: ToolCanvas, position: QPointF) -> None:
        self.context.brush.end_stroke()


class TruthBrushTool(BrushTool):
    """Collects the points under a stroke, and relabels their ground truth on release."""

    hint = "Drag to relabel the ground truth. Right-drag to pan. [ and ] resize; Ctrl+Z undoes."

    def __init__(self, context: WindowContext, on_done: Callable[[], None]) -> None:
        super().__init__(context, on_done)
        self._stroke_positions: list[QPointF] = []
        # Keyed by render scene, since the level of detail can change during a stroke.
        self._painted_indices_by_scene: dict[RenderScene, list[Array]] = {}

    def on_drag(self, canvas: ToolCanvas, previous_position: QPointF, position: QPointF) -> None:
        super().on_drag(canvas, previous_position, position)
        self._stroke_positions += [previous_position, position]

    def paint_sphere(self, center: Array, radius: float, pane_index: int) -> None:
        if scene_and_indices := self.context.review_controller.find_points_in_sphere(
            center, radius, pane_index
        ):
            render_scene, point_indices = scene_and_indices
            self._painted_indices_by_scene.setdefault(render_scene, []).append(point_indices)

    def on_release(self, canvas: ToolCanvas, position: QPointF) -> None:
        indices_by_scene = self._painted_indices_by_scene
        self._painted_indices_by_scene = {}
        self._stroke_positions = []
        for render_scene, index_arrays in indices_by_scene.items():
            self.context.review_controller.relabel_points(
                "brush", render_scene, partial(np.unique, np.concatenate(index_arrays))
            )
        self.context.overlay_changed.emit()

    def draw_screen_overlay(self, painter: QPainter, cursor_position: QPointF | None) -> None:
        super().draw_screen_overlay(painter, cursor_position)
        stroke_color = QColor(
            self.session.evaluation.scene.labels.get_class_color(
                self.context.review_controller.target_class
            )
        )
        stroke_color.setAlphaF(_STROKE_OPACITY)
        pen_width = 2 * self.context.brush.radius
        painter.save()
        painter.setPen(QPen(stroke_color, pen_width, Qt.SolidLine, Qt.RoundCap, Qt.RoundJoin))
        painter.drawPolyline(QPolygonF(self._stroke_positions))
        painter.restore()


class TruthLassoTool(LassoTool):
    """Relabels the ground truth of the points inside a polygon."""

    hint = "Drag around the points to relabel, including occluded ones. Ctrl+Z undoes."

    def on_selection_completed(self, selection: Selection, pane_index: int) -> None:
        self.context.review_controller.relabel_selection(selection, pane_index)


class Toolbox(QObject):
    """Holds the active tool of the left mouse button, and emits `changed` on a switch."""

    changed = pyqtSignal()

    def __init__(self, context: WindowContext) -> None:
        super().__init__(context)
        self._context = context
        self.tool: MouseTool = NavigateTool(context)

    def activate_tool(self, tool_class: type[MouseTool]) -> None:
        self._context.brush.end_stroke()
        self.tool = tool_class(self._context, on_done=lambda: self.activate_tool(NavigateTool))
        self.changed.emit()
        self._context.overlay_changed.emit()
