"""A test driver that operates the viewer's window through mouse and key events."""

import time

import numpy as np
from PyQt5.QtCore import QEvent, QMimeData, QPoint, QPointF, Qt, QUrl
from PyQt5.QtGui import QDragEnterEvent, QDropEvent, QImage, QKeySequence, QMouseEvent, QWheelEvent
from PyQt5.QtTest import QTest
from PyQt5.QtWidgets import QApplication, QDialog


class WindowDriver:
    """Sends input events to a main window. Each action waits until the window is idle."""

    def __init__(self, window):
        self.window = window
        self.session = window.session
        self.context = window.context
        window.resize(1400, 900)
        self.wait_until_idle()

    @property
    def view(self):
        return self.session.view

    @property
    def current_tab(self):
        return self.window.scores_panel.currentWidget()

    @property
    def visible_dialog(self):
        (visible_dialog,) = (
            dialog for dialog in self.window.findChildren(QDialog) if dialog.isVisible()
        )
        return visible_dialog

    @property
    def error_message(self):
        return (
            self.window.error_banner.message_label.text()
            if self.window.error_banner.isVisible()
            else ""
        )

    def wait_until_idle(self):
        """Process events until three consecutive polls find no pending work."""
        deadline = time.monotonic() + 120
        idle_poll_count = 0
        while idle_poll_count < 3:
            assert time.monotonic() < deadline, self.session.jobs.active_jobs
            QTest.qWait(1)
            is_idle = self.context.is_idle and not self.window.scores_panel.redraw_timer.isActive()
            idle_poll_count = idle_poll_count + 1 if is_idle else 0

    def get_canvas(self, pane_index=0):
        return self.window.pane_grid.pane_widgets[pane_index].canvas

    def press_keys(self, *shortcuts):
        for shortcut in shortcuts:
            QApplication.setActiveWindow(self.window)
            QTest.keySequence(self.window, QKeySequence(shortcut))
            self.wait_until_idle()

    def click_widget(self, widget, position=None):
        QTest.mouseClick(widget, Qt.LeftButton, pos=position or widget.rect().center())
        self.wait_until_idle()

    def click_cell(
        self, item_view, row_index, column_index=0, double_click=False, on_checkbox=False
    ):
        model_index = item_view.model().index(row_index, column_index)
        item_view.scrollTo(model_index)
        cell_rect = item_view.visualRect(model_index)
        position = (
            QPoint(cell_rect.left() + 10, cell_rect.center().y())
            if on_checkbox
            else cell_rect.center()
        )
        QTest.mouseClick(item_view.viewport(), Qt.LeftButton, pos=position)
        if double_click:
            QTest.mouseDClick(item_view.viewport(), Qt.LeftButton, pos=position)
        self.wait_until_idle()

    def edit_cell(self, item_view, row_index, column_index, text):
        self.click_cell(item_view, row_index, column_index, double_click=True)
        self.type_text(
            item_view.indexWidget(item_view.model().index(row_index, column_index)),
            text,
            Qt.Key_Return,
        )

    def type_text(self, line_edit, text, final_key=None):
        line_edit.selectAll()
        QTest.keyClicks(line_edit, text)
        if final_key:
            QTest.keyClick(line_edit, final_key)
        self.wait_until_idle()

    def select_combo_item(self, combo_box, title):
        row_index = combo_box.findText(title)
        assert row_index >= 0, [
            combo_box.itemText(item_index) for item_index in range(combo_box.count())
        ]
        combo_box.showPopup()
        combo_box.view().setCurrentIndex(combo_box.model().index(row_index, 0))
        QTest.keyClick(combo_box.view(), Qt.Key_Return)
        self.wait_until_idle()

    def select_menu_item(self, menu, title):
        menu.popup(QPoint())
        action = next(action for action in menu.actions() if action.text() == title)
        self.click_widget(menu, menu.actionGeometry(action).center())

    def get_action(self, title):
        return next(action for action in self.window.menus.actions if action.text() == title)

    def open_tab(self, title):
        tab_bar = self.window.scores_panel.tabBar()
        self.click_widget(
            tab_bar,
            tab_bar.tabRect(
                [tab_bar.tabText(tab_index) for tab_index in range(tab_bar.count())].index(title)
            ).center(),
        )
        return self.current_tab

    def project_point(self, world_position, pane_index=0):
        """Return the pixel of the pane `pane_index` at which `world_position` is drawn."""
        canvas = self.get_canvas(pane_index)
        projection = self.session.camera.create_projection(canvas.width(), canvas.height())
        return QPoint(
            *projection.project_points(np.array(world_position, float))[0].round().astype(int)
        )

    def drag_mouse(self, *positions, button=Qt.LeftButton, pane_index=0, release=True):
        canvas = self.get_canvas(pane_index)
        QTest.mousePress(canvas, button, pos=positions[0])
        for position in positions[1:]:  # QTest.mouseMove moves the cursor but sends no event
            move_event = QMouseEvent(
                QEvent.MouseMove, QPointF(position), Qt.NoButton, button, Qt.NoModifier
            )
            QApplication.sendEvent(canvas, move_event)
        if release:
            QTest.mouseRelease(canvas, button, pos=positions[-1])
        self.wait_until_idle()

    def scroll_wheel(self, position, notch_count, pane_index=0):
        angle_delta = QPoint(0, 120 * notch_count)
        float_position = QPointF(position)
        event_arguments = Qt.NoButton, Qt.NoModifier, Qt.NoScrollPhase, False
        QApplication.sendEvent(
            self.get_canvas(pane_index),
            QWheelEvent(float_position, float_position, QPoint(), angle_delta, *event_arguments),
        )
        self.wait_until_idle()

    def drop_paths(self, *paths):
        mime_data = QMimeData()
        mime_data.setUrls([QUrl.fromLocalFile(str(path)) for path in paths])
        for event_class in (QDragEnterEvent, QDropEvent):
            event = event_class(
                QPoint(9, 9), Qt.CopyAction, mime_data, Qt.LeftButton, Qt.NoModifier
            )
            QApplication.sendEvent(self.window, event)
        self.wait_until_idle()

    def get_drawn_indices(self, pane_index=0):
        return set(self.get_canvas(pane_index).frame.get_drawn_indices().tolist())

    def get_drawn_colors(self, pane_index=0):
        packed_colors = np.unique(self.get_canvas(pane_index).frame.pixels)
        return {"#" + packed_color.tobytes()[:3].hex() for packed_color in packed_colors}


def convert_qimage_to_array(image):
    """Return the RGB values of `image`, with shape (height, width, 3)."""
    image = image.convertToFormat(QImage.Format_RGBA8888)
    rgba_bytes = np.frombuffer(image.bits().asstring(image.sizeInBytes()), np.uint8)
    return rgba_bytes.reshape(image.height(), image.width(), 4)[..., :3]
