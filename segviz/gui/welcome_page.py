"""The start page, which the main window shows until a project is open."""

from functools import partial

from PyQt5.QtCore import Qt
from PyQt5.QtWidgets import QLabel, QWidget

from segviz.gui.icons import load_app_icon
from segviz.gui.project_commands import ProjectCommands, list_recent_projects
from segviz.gui.widget_helpers import (
    create_button,
    create_hbox,
    create_label,
    create_vbox,
    escape_mnemonics,
    wrap_in_widget,
)


class WelcomePage(QWidget):
    """The start page, with buttons that open files, a project, a demo or a recent project."""

    def __init__(self, project_commands: ProjectCommands) -> None:
        super().__init__()
        icon_label = QLabel()
        title_label = create_label("segviz", bold=True)
        icon_label.setPixmap(load_app_icon().pixmap(72, 72))
        title_font = title_label.font()
        title_font.setPointSizeF(title_font.pointSizeF() * 2.4)
        title_label.setFont(title_font)
        tagline_label = create_label("Compare 3D segmentation models and inspect their errors")
        self.open_button = create_button(
            "Open ground truth and predictions…", project_commands.open_inputs_dialog
        )
        self.project_button = create_button(
            "Open project…", project_commands.prompt_and_open_project
        )
        self.town_button = create_button("Open demo town", project_commands.open_demo)
        self.room_button = create_button(
            "Open demo room", partial(project_commands.open_demo, use_room=True)
        )
        self.recent_buttons = [
            create_button(escape_mnemonics(str(path)), partial(project_commands.open_paths, [path]))
            for path in list_recent_projects()
        ]
        for button in (self.open_button, self.project_button, self.town_button, self.room_button):
            button.setMinimumHeight(40)
        for button in self.recent_buttons:
            button.setFlat(True)
            button.setStyleSheet("text-align: left; padding: 4px")
            button.setCursor(Qt.PointingHandCursor)
        header_layout = create_hbox(
            icon_label, create_vbox(None, title_label, tagline_label, None), None
        )
        header_layout.setSpacing(16)
        content_layout = create_vbox(
            header_layout,
            create_label(),
            create_hbox(self.open_button, self.project_button),
            create_hbox(self.town_button, self.room_button),
            create_label(
                "Or drop files or directories here: LAS, LAZ, PLY, PCD, mesh, NPY, text, bag, PNG.",
                muted=True,
            ),
            create_label(),
            *(
                [create_label("Recent projects", bold=True), *self.recent_buttons]
                if self.recent_buttons
                else []
            ),
        )
        content_layout.setSpacing(8)
        content_widget = wrap_in_widget(content_layout)
        content_widget.setFixedWidth(600)
        self.setLayout(create_vbox(None, create_hbox(None, content_widget, None), None, None))
