"""The menu bar and toolbar: every action with its title, shortcut and enabled state."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from PyQt5.QtCore import QSize
from PyQt5.QtWidgets import QDockWidget, QMainWindow, QMenu, QSlider, QToolBar

from segviz.datasets.review_decisions_and_edits import DECISION_TITLES
from segviz.gui.action_registry import (
    ActionRegistry,
    Predicate,
    add_dynamic_submenu,
    is_always_enabled,
)
from segviz.gui.dialogs.camera_and_crs_dialogs import CrsDialog, SaveCameraDialog
from segviz.gui.dialogs.figure_dialog import FigureDialog
from segviz.gui.dialogs.help_dialogs import show_about_dialog, show_shortcuts_dialog
from segviz.gui.dialogs.image_export_dialog import ImageExportDialog, copy_image_to_clipboard
from segviz.gui.dialogs.range_subset_dialog import RangeSubsetDialog
from segviz.gui.dialogs.settings_dialog import SettingsDialog
from segviz.gui.export_commands import ExportCommands
from segviz.gui.icons import get_icon
from segviz.gui.menu_commands import MenuCommands
from segviz.gui.panels.display_panel import DisplayPanel
from segviz.gui.panels.scenes_panel import ScenesPanel
from segviz.gui.panels.what_if_panel import WhatIfPanel
from segviz.gui.panes.mouse_tools import (
    CrossSectionTool,
    MouseTool,
    NavigateTool,
    PredictionBrushTool,
    RulerTool,
    SelectionTool,
    Toolbox,
    TruthBrushTool,
    TruthLassoTool,
)
from segviz.gui.project_commands import ProjectCommands, list_recent_projects
from segviz.gui.scores.error_regions_tab import ACCEPT_SHORTCUT, DECISION_SHORTCUTS
from segviz.gui.scores.scores_panel import ScoresPanel
from segviz.gui.widget_helpers import create_label
from segviz.gui.window_context import WindowContext
from segviz.plugin.extension_types import Layer
from segviz.rendering.view_state import MAX_PANES

_VIEW_DIRECTION_SHORTCUTS = {"top": "7", "front": "1", "side": "3", "oblique": "9"}  # numpad layout


class WindowPanels(NamedTuple):
    """The panels that menu actions operate on."""

    scenes: ScenesPanel
    display: DisplayPanel
    what_if: WhatIfPanel
    scores: ScoresPanel
    docks: list[QDockWidget]


class WindowMenus:
    """Builds the window's menus and toolbar, and refreshes their actions on state changes."""

    def __init__(
        self,
        window: QMainWindow,
        context: WindowContext,
        toolbox: Toolbox,
        project_commands: ProjectCommands,
        export_commands: ExportCommands,
        panels: WindowPanels,
    ) -> None:
        self._window = window
        self._context = context
        self._session = session = context.session
        self._toolbox = toolbox
        self._project_commands = project_commands
        self._export_commands = export_commands
        self._panels = panels
        self._action_registry = ActionRegistry(self._is_project_open)
        self._shortcut_layers = [
            layer for layer in session.registry.get_extensions(Layer).values() if layer.shortcut
        ]
        self.actions = self._action_registry.actions
        self.commands = MenuCommands(context, toolbox)

        menu_bar = window.menuBar()
        self._populate_file_menu(menu_bar.addMenu("&File"))
        self._populate_edit_menu(menu_bar.addMenu("&Edit"))
        self._populate_view_menu(menu_bar.addMenu("&View"))
        self._populate_go_menu(menu_bar.addMenu("&Go"))
        self._populate_review_menu(menu_bar.addMenu("&Review"))
        self._populate_tools_menu(menu_bar.addMenu("&Tools"))
        self._populate_help_menu(menu_bar.addMenu("&Help"))
        for layer in self._shortcut_layers:  # last, so that built-in shortcuts take precedence
            self._action_registry.bind_shortcuts(
                self._action_registry.actions_by_id[f"layer:{layer.name}"], layer.shortcut
            )

        change_signals = session.view_changed, session.camera_changed, context.brush.changed
        for signal in (
            *change_signals,
            toolbox.changed,
            context.review_controller.changed,
            context.sequence_controller.changed,
        ):
            signal.connect(self._action_registry.refresh_actions)
        context.error_regions.changed.connect(self._action_registry.refresh_actions)
        self._action_registry.refresh_actions()

    def populate_toolbar(self, toolbar: QToolBar) -> None:
        action_groups = [
            ("Tools", ["navigate", "select", "cross-section", "ruler", "brush"]),
            ("Camera", ["fit", *_VIEW_DIRECTION_SHORTCUTS, "orthographic"]),
            ("Color", [*(f"layer:{layer.name}" for layer in self._shortcut_layers), "add-pane"]),
            ("Export", ["export-image", "export-figure"]),
        ]
        toolbar.setIconSize(QSize(20, 20))
        for group_title, action_ids in action_groups:
            toolbar.addWidget(create_label(f"  {group_title} ", muted=True))
            for action_id in action_ids:
                action = self._action_registry.actions_by_id[action_id]
                action.setIcon(get_icon(action_id))
                action.setIconVisibleInMenu(False)
                toolbar.addAction(action)
            toolbar.addSeparator()

    def _is_project_open(self) -> bool:
        return self._session.loaded_state is not None

    def _has_files(self) -> bool:
        return self._session.has_files

    def _has_models(self) -> bool:
        return self._is_project_open() and bool(self._session.evaluation.models)

    def _is_3d_scene(self) -> bool:
        return self._is_project_open() and not self._session.render_scene.scene.origin.image_size

    def _populate_file_menu(self, menu: QMenu) -> None:
        add_action = partial(self._action_registry.add_action, menu)
        project_commands = self._project_commands
        export_commands = self._export_commands
        scores_panel = self._panels.scores

        def get_recent_project_callbacks() -> dict[str, Callable[[], None]]:
            return {
                str(project_path): partial(project_commands.open_paths, [project_path])
                for project_path in list_recent_projects()
            }

        def export_error_regions() -> None:
            scores_panel.open_error_regions_tab()
            export_commands.export_error_regions(
                scores_panel.error_regions_tab.selected_row_indices
            )

        def can_export_point_cloud() -> bool:
            return self._has_models() and not self._session.current_state.is_survey

        add_action("Open…", "Ctrl+O", project_commands.open_inputs_dialog, is_always_enabled)
        add_action(
            "Open project…",
            "Ctrl+Shift+O",
            project_commands.prompt_and_open_project,
            is_always_enabled,
        )
        add_dynamic_submenu(menu, "Open recent", get_recent_project_callbacks)
        add_action("Open demo town", "", project_commands.open_demo, is_always_enabled)
        add_action(
            "Open demo room",
            "",
            partial(project_commands.open_demo, use_room=True),
            is_always_enabled,
        )
        menu.addSeparator()
        add_action("Save project", "Ctrl+S", project_commands.save_project, self._has_files)
        add_action(
            "Save project as…",
            "Ctrl+Shift+S",
            partial(project_commands.save_project, True),
            self._has_files,
        )
        menu.addSeparator()
        add_action(
            "Export image…",
            "Ctrl+E",
            lambda: ImageExportDialog(self._window, self._session).open(),
            action_id="export-image",
        )
        add_action(
            "Export figure…",
            "Ctrl+G",
            lambda: FigureDialog(self._window, self._session).open(),
            action_id="export-figure",
        )
        add_action(
            "Export tables or charts…", "Ctrl+T", export_commands.export_scores, self._has_models
        )
        add_action(
            "Export report…",
            "",
            partial(export_commands.export_scores, as_report=True),
            self._has_models,
        )
        add_action(
            "Export point cloud…", "", export_commands.export_point_cloud, can_export_point_cloud
        )
        add_action("Export error regions…", "", export_error_regions, self._has_models)
        add_action(
            "Export error rate raster…", "", export_commands.export_error_map, self._has_models
        )
        add_action("Assign CRS…", "", lambda: CrsDialog(self._window, self._session).open())
        menu.addSeparator()
        add_action("Quit", "Ctrl+Q", self._window.close, is_always_enabled)

    def _populate_edit_menu(self, menu: QMenu) -> None:
        add_action = partial(self._action_registry.add_action, menu)
        session = self._session
        brush = self._context.brush
        review_controller = self._context.review_controller
        add_action(
            "Undo",
            "Ctrl+Z",
            self.commands.undo_or_redo_edit,
            lambda: bool(brush.edited_prediction or review_controller.review.steps),
        )
        redo_edit = partial(self.commands.undo_or_redo_edit, is_redo=True)
        add_action(
            "Redo",
            "Ctrl+Shift+Z Ctrl+Y",
            redo_edit,
            lambda: bool(brush.edited_prediction or review_controller.review.undone_steps),
        )
        menu.addSeparator()
        add_action("Copy image", "Ctrl+Shift+C", partial(copy_image_to_clipboard, session))
        menu.addSeparator()
        add_action(
            "Inputs…", "Ctrl+I", self._project_commands.open_edit_inputs_dialog, self._has_files
        )
        add_action(
            "Reload files",
            "F5",
            partial(session.edit_workspace, reload_files=True),
            self._has_files,
        )
        add_action("Settings…", "Ctrl+,", lambda: SettingsDialog(self._window, session).open())

    def _populate_view_menu(self, menu: QMenu) -> None:
        add_action = partial(self._action_registry.add_action, menu)
        session = self._session
        commands = self.commands
        trigger_point_size_slider = self._panels.display.point_size_slider.triggerAction

        def is_orthographic() -> bool:
            return session.camera.orthographic

        def can_add_pane() -> bool:
            return self._is_project_open() and len(session.view.panes) < MAX_PANES

        def add_toggle_action(
            title: str, shortcut: str, view_field_name: str, is_enabled: Predicate | None = None
        ) -> None:
            def is_checked() -> bool:
                return getattr(session.view, view_field_name)

            add_action(
                title,
                shortcut,
                lambda: session.change_view(**{view_field_name: not is_checked()}),
                is_enabled,
                is_checked,
            )

        add_action("Zoom to fit", "F", commands.fit_camera, action_id="fit")
        for view_direction, shortcut in _VIEW_DIRECTION_SHORTCUTS.items():
            add_action(
                view_direction.capitalize(),
                shortcut,
                partial(commands.fit_camera, view_direction),
                self._is_3d_scene,
                action_id=view_direction,
            )
        add_action(
            "Orthographic",
            "5",
            commands.toggle_projection,
            self._is_3d_scene,
            is_orthographic,
            "orthographic",
        )
        menu.addSeparator()
        for layer in self._shortcut_layers:
            add_action(
                layer.title,
                "",
                partial(commands.set_model_pane_layers, layer.name),
                self._has_models,
                action_id=f"layer:{layer.name}",
            )
        add_action("Add pane", "A", commands.add_pane, can_add_pane, action_id="add-pane")
        add_action(
            "Remove last pane",
            "Shift+A",
            commands.remove_last_pane,
            lambda: len(session.view.panes) > 1,
        )
        add_action("Maximize pane", "M", commands.toggle_maximized_pane)
        menu.addSeparator()
        add_action(
            "Increase point size",
            "+ =",
            partial(trigger_point_size_slider, QSlider.SliderSingleStepAdd),
        )
        add_action(
            "Decrease point size",
            "-",
            partial(trigger_point_size_slider, QSlider.SliderSingleStepSub),
        )
        add_toggle_action("Shading", "L", "shading")
        add_toggle_action("Dark theme", "Ctrl+D", "dark", is_always_enabled)
        add_action("Clear filters", "Ctrl+0", commands.clear_filters)
        menu.addSeparator()
        menu.addActions([dock.toggleViewAction() for dock in self._panels.docks])

    def _populate_go_menu(self, menu: QMenu) -> None:
        add_action = partial(self._action_registry.add_action, menu)
        session = self._session
        sequence_controller = self._context.sequence_controller

        def get_restore_camera_callbacks() -> dict[str, Callable[[], None]]:
            return {
                camera_name: partial(self.commands.restore_camera, camera_name)
                for camera_name in session.named_cameras
            }

        def get_delete_camera_callbacks() -> dict[str, Callable[[], None]]:
            return {
                camera_name: partial(session.set_or_delete_named_camera, camera_name, None)
                for camera_name in session.named_cameras
            }

        add_action("Next scene", "PgDown", partial(self._panels.scenes.open_adjacent_scene, 1))
        add_action("Previous scene", "PgUp", partial(self._panels.scenes.open_adjacent_scene, -1))
        add_action(
            "Play/pause",
            "Space",
            sequence_controller.toggle_playback,
            lambda: len(sequence_controller.scan_names) > 1,
        )
        menu.addSeparator()
        for title, shortcut, direction in (
            ("Move cross-section forward", ".", 1),
            ("Move cross-section backward", ",", -1),
        ):
            move_cross_section = partial(self.commands.move_cross_section, direction)
            add_action(
                title, shortcut, move_cross_section, lambda: session.view.section is not None
            )
        menu.addSeparator()
        add_action("Save camera…", "Ctrl+K", lambda: SaveCameraDialog(self._window, session).open())
        self.cameras_menu = add_dynamic_submenu(
            menu, "Restore camera", get_restore_camera_callbacks
        )
        add_dynamic_submenu(menu, "Delete camera", get_delete_camera_callbacks)

    def _populate_review_menu(self, menu: QMenu) -> None:
        add_action = partial(self._action_registry.add_action, menu)
        review_controller = self._context.review_controller
        select_adjacent_region = self._panels.scores.select_adjacent_error_region

        def can_record_decision() -> bool:
            return review_controller.can_decide

        def can_edit_truth() -> bool:
            return self._has_files() and self._has_classes()

        def has_truth_edits() -> bool:
            return bool(review_controller.review.edits_by_scene)

        add_action("Next error region", "N", partial(select_adjacent_region, 1), self._has_models)
        add_action(
            "Previous error region",
            "Shift+N",
            partial(select_adjacent_region, -1),
            self._has_models,
        )
        menu.addSeparator()
        for decision_kind, shortcut in DECISION_SHORTCUTS.items():
            add_action(
                DECISION_TITLES[decision_kind],
                shortcut,
                partial(review_controller.record_decision, decision_kind),
                can_record_decision,
            )
        add_action(
            "Accept predicted class",
            ACCEPT_SHORTCUT,
            review_controller.relabel_current_region,
            can_record_decision,
        )
        menu.addSeparator()
        self._add_tool_action(menu, "Relabel with brush", "T", TruthBrushTool, can_edit_truth)
        self._add_tool_action(menu, "Relabel with lasso", "O", TruthLassoTool, can_edit_truth)
        menu.addSeparator()
        add_action(
            "Export corrected ground truth…",
            "",
            self._export_commands.export_corrected_truth,
            has_truth_edits,
        )

    def _add_tool_action(
        self,
        menu: QMenu,
        title: str,
        shortcut: str,
        tool_class: type[MouseTool],
        is_enabled: Predicate | None = None,
        action_id: str = "",
    ) -> None:
        """Add an action that activates `tool_class`, and is checked while that tool is active."""
        activate_tool = partial(self.commands.activate_tool, tool_class)
        self._action_registry.add_action(
            menu,
            title,
            shortcut,
            activate_tool,
            is_enabled,
            lambda: type(self._toolbox.tool) is tool_class,
            action_id,
        )

    def _has_classes(self) -> bool:
        return self._is_project_open() and len(self._session.evaluation.scene.labels) > 0

    def _populate_tools_menu(self, menu: QMenu) -> None:
        add_action = partial(self._action_registry.add_action, menu)
        trigger_brush_radius_slider = self._panels.what_if.radius_slider.triggerAction

        add_tool_action = partial(self._add_tool_action, menu)

        def can_paint() -> bool:
            return self._has_classes() and not self._session.current_state.is_survey

        add_tool_action("Navigate", "V", NavigateTool, action_id="navigate")
        add_tool_action("Select points", "R", SelectionTool, action_id="select")
        add_tool_action(
            "Cross-section", "X", CrossSectionTool, self._is_3d_scene, action_id="cross-section"
        )
        add_tool_action("Ruler", "U", RulerTool, action_id="ruler")
        add_tool_action("What-if brush", "B", PredictionBrushTool, can_paint, action_id="brush")
        add_action(
            "Subset from range…",
            "Ctrl+R",
            lambda: RangeSubsetDialog(self._window, self._context).open(),
        )
        menu.addSeparator()
        add_action(
            "Increase brush size",
            "]",
            partial(trigger_brush_radius_slider, QSlider.SliderPageStepAdd),
        )
        add_action(
            "Decrease brush size",
            "[",
            partial(trigger_brush_radius_slider, QSlider.SliderPageStepSub),
        )
        add_action("Exit current mode", "Esc", self.commands.exit_current_mode)

    def _populate_help_menu(self, menu: QMenu) -> None:
        add_action = partial(self._action_registry.add_action, menu)
        window = self._window
        add_action(
            "Keyboard shortcuts",
            "F1",
            lambda: show_shortcuts_dialog(window, self.actions),
            is_always_enabled,
        )
        add_action(
            "About segviz",
            "",
            lambda: show_about_dialog(window, self._session.registry),
            is_always_enabled,
        )
