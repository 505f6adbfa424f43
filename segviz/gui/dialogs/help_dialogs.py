"""The Help menu's dialogs: keyboard shortcuts, and the version with the loaded plugins."""

from collections.abc import Iterable, Sequence

from PyQt5.QtCore import Qt
from PyQt5.QtGui import QKeySequence
from PyQt5.QtWidgets import QAction, QDialog, QTreeWidget, QTreeWidgetItem, QWidget

from segviz import __version__
from segviz.gui.widget_helpers import create_vbox
from segviz.plugin.registry import Registry
from segviz.utils.text_formatting import format_list

_MOUSE_GESTURES = (
    ("Orbit around the point under the cursor", "Drag"),
    ("Pan", "Right-drag, middle-drag or Shift+drag"),
    ("Zoom toward the cursor", "Scroll"),
    ("Inspect a point", "Click"),
    ("Move the camera to a point", "Double-click"),
    ("Isolate the points of a score", "Click a row, cell or bar"),
    ("Copy a table", "Right-click or Ctrl+C"),
)


def show_shortcuts_dialog(parent: QWidget, actions: Iterable[QAction]) -> None:
    shortcut_rows = [
        (action.text().rstrip("…"), action.shortcut().toString(QKeySequence.NativeText))
        for action in actions
        if action.shortcuts()
    ]
    _show_table_dialog(
        parent, "Keyboard shortcuts", ("Action", "Shortcut"), [*_MOUSE_GESTURES, *shortcut_rows]
    )


def show_about_dialog(parent: QWidget, registry: Registry) -> None:
    """Show the segviz version, and each plugin's origin, load errors and extensions."""
    plugin_rows = [
        (plugin.name, plugin.origin, format_list([*plugin.load_errors, *plugin.extensions]))
        for plugin in registry.plugins
    ]
    _show_table_dialog(
        parent, f"segviz {__version__}", ("Plugin", "Origin", "Extensions"), plugin_rows
    )


def _show_table_dialog(
    parent: QWidget, title: str, column_headers: Sequence[str], table_rows: Iterable[Sequence[str]]
) -> None:
    dialog = QDialog(parent)
    tree_widget = QTreeWidget()
    dialog.setWindowTitle(title)
    dialog.setAttribute(Qt.WA_DeleteOnClose)
    dialog.setAttribute(Qt.WA_WindowPropagation)
    tree_widget.setRootIsDecorated(False)
    tree_widget.setAlternatingRowColors(True)
    tree_widget.setHeaderLabels(column_headers)
    tree_widget.addTopLevelItems([QTreeWidgetItem(list(cell_texts)) for cell_texts in table_rows])
    for column_index in range(len(column_headers)):
        tree_widget.resizeColumnToContents(column_index)
    dialog.setLayout(create_vbox(tree_widget, margin_pixels=8))
    dialog.resize(640, 720)
    dialog.show()
