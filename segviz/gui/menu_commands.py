"""Handlers of the menu actions that change the view, the camera or the active tool."""

import math

import numpy as np

from segviz.gui.panes.mouse_tools import MouseTool, NavigateTool, PredictionBrushTool, Toolbox
from segviz.gui.panes.pane_grid import collect_usable_layers
from segviz.gui.state.session import LOAD_QUEUE
from segviz.gui.window_context import WindowContext
from segviz.rendering.view_state import Pane
from segviz.spatial.camera import to_vector
from segviz.utils.shared_constants import ALL_POINTS_SUBSET, SURVEY_SCENE_NAME, TRUTH


class MenuCommands:
    """The menu actions that need more than a single call to the session."""

    def __init__(self, context: WindowContext, toolbox: Toolbox) -> None:
        self._toolbox = toolbox
        self._context = context
        self._session = context.session

    def clear_filters(self) -> None:
        """Show all points, and reset the camera if it faced a cross-section."""
        had_section = self._session.view.section is not None
        self._session.set_view(self._session.view.without_filters().replace(focus=None))
        self._context.subset_selected.emit(ALL_POINTS_SUBSET)
        if had_section:
            self._session.set_camera(None)

    def exit_current_mode(self) -> None:
        """Clear the first that is active: tool, isolation, picked point or cross-section."""
        if type(self._toolbox.tool) is not NavigateTool:
            self._toolbox.activate_tool(NavigateTool)
        elif self._session.view.focus:
            self._session.change_view(focus=None)
        elif self._context.point_picker.point_info is None and self._session.view.section:
            self._session.change_view(section=None)
            self._session.set_camera(None)
        else:
            self._context.point_picker.select_point(None)

    def restore_camera(self, camera_name: str) -> None:
        """Move to the saved camera `camera_name`, and open the scene that it belongs to."""
        session = self._session
        camera = session.named_cameras[camera_name]
        scene_name = session.camera_scenes.get(camera_name, session.view.scene)
        if scene_name == session.view.scene or scene_name not in (
            SURVEY_SCENE_NAME,
            *session.current_state.source.scene_names,
        ):
            self._context.camera_animation.animate_to_camera(camera)
        else:
            session.edit_workspace(
                scene_name=scene_name, on_loaded=lambda: session.set_camera(camera)
            )

    def move_cross_section(self, direction: int) -> None:
        """Move the cross-section by its width: away from the camera (1) or toward it (-1)."""
        session = self._session
        if section := session.view.section:
            delta_x, delta_y = np.subtract(section.end, section.start)
            offset_xy = (
                np.array([-delta_y, delta_x])
                * direction
                * section.width
                / math.hypot(delta_x, delta_y)
            )
            start_xy, end_xy = (
                tuple((offset_xy + endpoint).tolist()) for endpoint in (section.start, section.end)
            )
            session.change_view(section=section.replace(start=start_xy, end=end_xy))
            camera_target = to_vector(np.append(offset_xy, 0) + session.camera.target)
            session.set_camera(session.camera.replace(target=camera_target))

    def toggle_maximized_pane(self) -> None:
        """Maximize the pane that the cursor was last over, or restore the grid."""
        self._session.toggle_maximized_pane(
            min(self._context.hovered_pane_index, len(self._session.view.panes) - 1)
        )

    def fit_camera(self, view_direction: str = "") -> None:
        """Fit the scene into the view, from the standard `view_direction` if one is given."""
        self._context.camera_animation.stop_animation()
        camera = self._session.camera
        self._session.fit_camera(
            camera.with_standard_view(view_direction) if view_direction else camera
        )

    def activate_tool(self, tool_class: type[MouseTool]) -> None:
        """Activate a mouse tool. For the what-if brush, first create a copy if there is none."""
        session = self._session
        if (
            tool_class is PredictionBrushTool
            and not session.current_state.edited_predictions
            and not session.jobs.is_queue_busy(LOAD_QUEUE)
        ):
            model_names = session.evaluation.models
            self._context.brush.add_edited_prediction(
                model_names[0] if model_names else "blank", is_preset=not model_names
            )
        self._toolbox.activate_tool(tool_class)

    def undo_or_redo_edit(self, is_redo: bool = False) -> None:
        """Undo or redo a step in the what-if brush's history or in the review's.

        The brush's history is used if a what-if copy exists, and either the brush is the active
        tool or the review has no step to undo or redo.
        """
        context = self._context
        review = context.review_controller.review
        has_review_steps = bool(review.undone_steps if is_redo else review.steps)
        uses_brush_history = context.brush.edited_prediction and (
            type(self._toolbox.tool) is PredictionBrushTool or not has_review_steps
        )
        history_owner = context.brush if uses_brush_history else context.review_controller
        (history_owner.redo_edit if is_redo else history_owner.undo_edit)()

    def set_model_pane_layers(self, layer_name: str) -> None:
        """Show the layer `layer_name` in every model's pane, if the scene supports it."""
        panes = self._session.view.panes
        if layer_name in collect_usable_layers(self._context):
            self._session.change_view(
                panes=tuple(
                    pane if pane.model == TRUTH else Pane(pane.model, layer_name) for pane in panes
                )
            )

    def add_pane(self) -> None:
        """Add a pane for the first model that has none, or else for an unused scene layer."""
        session = self._session
        layers_by_name = collect_usable_layers(self._context)
        candidate_panes = [
            Pane(model_name)
            for model_name in (TRUTH, *session.displayed_models)
            if all(pane.model != model_name for pane in session.view.panes)
        ]
        candidate_panes += [
            Pane(layer=layer_name)
            for layer_name, layer in layers_by_name.items()
            if layer.shows == "scene"
        ]
        new_pane = next(
            (pane for pane in candidate_panes if pane not in session.view.panes), Pane()
        )
        session.change_view(panes=(*session.view.panes, new_pane))

    def remove_last_pane(self) -> None:
        self._session.change_view(panes=self._session.view.panes[:-1])

    def toggle_projection(self) -> None:
        camera = self._session.camera
        self._session.set_camera(camera.replace(orthographic=not camera.orthographic))
