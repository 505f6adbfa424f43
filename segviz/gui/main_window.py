"""The main window, which creates and connects the panes, docks and menus."""

from pathlib import Path

from PyQt5.QtCore import QEventLoop, QSize, Qt, pyqtSignal
from PyQt5.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent
from PyQt5.QtWidgets import QApplication, QDockWidget, QMainWindow, QStackedWidget, QWidget

from segviz.config.project_file import PROJECT_FILE_NAME, is_project_file
from segviz.gui.dialogs.form_widgets import SuggestedFixButton
from segviz.gui.dialogs.inputs_dialog import InputsDialog
from segviz.gui.export_commands import ExportCommands
from segviz.gui.icons import load_app_icon
from segviz.gui.menus import WindowMenus, WindowPanels
from segviz.gui.palettes import apply_theme
from segviz.gui.panels.display_panel import DisplayPanel
from segviz.gui.panels.legend_panel import LegendPanel
from segviz.gui.panels.models_panel import ModelsPanel
from segviz.gui.panels.point_panel import PointPanel
from segviz.gui.panels.scenes_panel import ScenesPanel, get_scene_title
from segviz.gui.panels.truth_edit_panel import TruthEditPanel
from segviz.gui.panels.what_if_panel import WhatIfPanel
from segviz.gui.panes.mouse_tools import Toolbox
from segviz.gui.panes.pane_grid import PaneGrid
from segviz.gui.project_commands import ProjectCommands, add_recent_project
from segviz.gui.scores.scores_panel import ScoresPanel
from segviz.gui.state.async_result import format_error_message
from segviz.gui.status_bar import StatusBar
from segviz.gui.timeline import Timeline
from segviz.gui.welcome_page import WelcomePage
from segviz.gui.widget_helpers import (
    MessageBanner,
    create_vbox,
    wrap_in_scroll_area,
    wrap_in_widget,
)
from segviz.gui.window_context import WindowContext
from segviz.plugin.registry import Registry
from segviz.rendering.legend_entries import describe_filters


class MainWindow(QMainWindow):
    """The top-level window, which creates the panels, menus and state and connects them.

    If `owns_application` is true, segviz created the QApplication and may change its palette.
    """

    closed = pyqtSignal()

    def __init__(self, registry: Registry, owns_application: bool = False) -> None:
        super().__init__()
        self.owns_application = owns_application
        self._is_closed = False
        self.context = context = WindowContext(registry, self)
        self.session = session = context.session
        self.toolbox = toolbox = Toolbox(context)
        self.project_commands = ProjectCommands(self, session, context.review_controller.save_note)
        self.export_commands = ExportCommands(self, context)
        self.welcome_page = WelcomePage(self.project_commands)
        self.pane_grid = PaneGrid(context, toolbox)
        self.scenes_panel = ScenesPanel(context)
        self.models_panel = ModelsPanel(context)
        self.display_panel = DisplayPanel(context)
        self.legend_panel = LegendPanel(context)
        self.point_panel = PointPanel(context)
        self.what_if_panel = WhatIfPanel(context, toolbox)
        self.truth_edit_panel = TruthEditPanel(context, toolbox)
        self.timeline = Timeline(context)
        self.scores_panel = ScoresPanel(context, self.export_commands.export_error_regions)
        self.status_bar = StatusBar(context, toolbox)
        self.toolbar = self.addToolBar("Tools")
        self.toolbar.setMovable(False)
        self.toolbar.hide()
        self.docks = self._add_docks()
        panels = WindowPanels(
            self.scenes_panel, self.display_panel, self.what_if_panel, self.scores_panel, self.docks
        )
        self.menus = WindowMenus(
            self, context, toolbox, self.project_commands, self.export_commands, panels
        )
        self.menus.populate_toolbar(self.toolbar)
        self.error_banner = MessageBanner("217, 72, 15", "Dismiss")
        self.fix_button = SuggestedFixButton(session)
        self.error_banner.layout().insertWidget(1, self.fix_button)  # type: ignore[attr-defined]
        self.filter_banner = MessageBanner(
            "22, 115, 184", "Clear filters", self.menus.commands.clear_filters
        )
        self._page_stack = QStackedWidget()
        self._page_stack.addWidget(self.welcome_page)
        self._page_stack.addWidget(self._create_viewer_page())
        central_layout = create_vbox(self.error_banner, self._page_stack, margin_pixels=4)
        central_layout.setStretch(1, 1)
        self.setCentralWidget(wrap_in_widget(central_layout))
        self.setStatusBar(self.status_bar)
        self.setWindowIcon(load_app_icon())
        self.setContextMenuPolicy(Qt.NoContextMenu)
        self.setAcceptDrops(True)
        decoration_size = QSize(8, 40)  # an allowance for the window manager's decorations
        available_size = QApplication.primaryScreen().availableSize() - decoration_size
        self.resize(available_size.boundedTo(QSize(1600, 1000)))
        self._last_recorded_project_path: Path | None = None
        self._had_models = False
        self._is_dark_theme: bool | None = None
        session.change_view(dark=self.palette().window().color().lightness() < 100)
        session.error_reported.connect(self.error_banner.show_message)
        session.error_reported.connect(self.fix_button.hide)
        session.load_failed.connect(self._on_load_failed)
        session.scene_changed.connect(self._show_viewer_page)
        session.view_changed.connect(self._on_view_changed)
        session.saved_state_changed.connect(self._update_title_and_recent_projects)
        session.memory_exceeded.connect(self.project_commands.prompt_and_tile_scene)
        context.review_controller.set_save_handler(self.project_commands.prompt_and_save_for_review)
        context.brush.changed.connect(context.point_picker.refresh_point)
        self._on_view_changed()
        self._update_title_and_recent_projects()
        session.report_error_message(" ".join(registry.list_load_errors()))

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if any(url.isLocalFile() for url in event.mimeData().urls()):
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent) -> None:
        """Add the dropped paths as models if files are open; a project replaces the open one."""
        dropped_paths = [
            Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()
        ]
        if self.session.has_files and not any(
            is_project_file(path) or (path / PROJECT_FILE_NAME).is_file() for path in dropped_paths
        ):
            self.models_panel.add_models(dropped_paths)
        else:
            self.project_commands.open_paths(dropped_paths)

    def closeEvent(self, event: QCloseEvent) -> None:
        if self._is_closed:
            return
        while self.context.review_controller.is_saving:  # wait, so that no pending edit is lost
            QApplication.processEvents(
                QEventLoop.ExcludeUserInputEvents | QEventLoop.WaitForMoreEvents
            )
        if not self.project_commands.confirm_save_or_discard():
            event.ignore()
            return
        self._is_closed = True
        self.hide()
        self.context.camera_animation.stop_animation()
        self.session.jobs.shut_down()
        self.closed.emit()

    def _add_docks(self) -> list[QDockWidget]:
        """Create the left, right and bottom docks, initially hidden, and return them in order."""
        left_layout = create_vbox(
            self.scenes_panel, self.models_panel, self.display_panel, margin_pixels=4
        )
        right_layout = create_vbox(
            self.legend_panel,
            self.point_panel,
            self.truth_edit_panel,
            self.what_if_panel,
            margin_pixels=4,
        )
        for layout, stretch_factors in ((left_layout, (3, 2, 0)), (right_layout, (1, 0, 0))):
            layout.setSpacing(10)
            for item_index, stretch_factor in enumerate(stretch_factors):
                layout.setStretch(item_index, stretch_factor)
        dock_contents = {
            "Inputs and display": (wrap_in_scroll_area(left_layout), Qt.LeftDockWidgetArea),
            "Legend and tools": (wrap_in_scroll_area(right_layout), Qt.RightDockWidgetArea),
            "Scores": (self.scores_panel, Qt.BottomDockWidgetArea),
        }
        self.setCorner(Qt.BottomLeftCorner, Qt.LeftDockWidgetArea)
        docks = []
        for title, (widget, dock_area) in dock_contents.items():
            docks.append(QDockWidget(title, self))
            docks[-1].setWidget(widget)
            self.addDockWidget(dock_area, docks[-1])
            docks[-1].hide()
        return docks

    def _create_viewer_page(self) -> QWidget:
        layout = create_vbox(self.filter_banner, self.pane_grid, self.timeline)
        layout.setStretch(1, 1)
        return wrap_in_widget(layout)

    def _show_viewer_page(self) -> None:
        """Switch from the start page to the panes; show the Scores dock if there are models."""
        self.error_banner.hide()
        has_models = bool(self.session.displayed_models)
        if not self._page_stack.currentIndex():
            self.toolbar.show()
            self._page_stack.setCurrentIndex(1)
            for dock in self.docks[:2]:
                dock.show()
            self.resizeDocks(self.docks[:2], [215, 270], Qt.Horizontal)
        if has_models != self._had_models:
            self.docks[2].setVisible(has_models)
            self.resizeDocks(self.docks[2:], [min(290, round(0.33 * self.height()))], Qt.Vertical)
        self._had_models = has_models

    def _on_load_failed(self, error: BaseException) -> None:
        """Show `error` in the banner, unless an open InputsDialog displays it."""
        if not any(dialog.isVisible() for dialog in self.findChildren(InputsDialog)):
            self.error_banner.show_message(format_error_message(error))
            self.fix_button.show_suggestion(error)

    def _on_view_changed(self) -> None:
        """Apply the view's theme, and list its active filters in the banner."""
        session = self.session
        view = self.session.view
        if view.dark != self._is_dark_theme:
            self._is_dark_theme = view.dark
            apply_theme(self, view.dark, self.owns_application)
        filter_description = (
            describe_filters(view, session.render_scene.scene.labels)
            if session.loaded_state
            else ""
        )
        self.filter_banner.show_message(filter_description and f"Showing: {filter_description}")

    def _update_title_and_recent_projects(self) -> None:
        """Update the window title, and add a new project path to the recent projects."""
        session = self.session
        project_name = (
            "/".join(session.project_path.absolute().parts[-2:]) if session.project_path else ""
        )
        unsaved_suffix = (
            " (unsaved)" if session.is_project_unsaved or session.unsaved_prediction_names else ""
        )
        window_title = " – ".join(
            filter(None, [get_scene_title(session.view.scene), project_name, "segviz"])
        )
        # "[*]" is Qt's placeholder for the modified marker; doubling it escapes it.
        self.setWindowTitle(window_title.replace("[*]", "[*][*]") + unsaved_suffix)
        if session.project_path and session.project_path != self._last_recorded_project_path:
            self._last_recorded_project_path = session.project_path
            add_recent_project(session.project_path)
