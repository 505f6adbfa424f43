"""Soak test: seeded random actions in a window. In tests/: `python -m gui.soak PROJECT... COUNT`.

It appends decisions and ground-truth edits to the projects' review logs. If SOAK_SAMPLES is set,
the sample sizes are reduced, so that small tiles exercise the level-of-detail code.
"""

import gc
import json
import os
import random
import re
import sys
import threading

import psutil
import pytest
from gui.driver import WindowDriver
from helpers.tiled_survey import patch_small_sample_sizes
from PyQt5.QtCore import QEvent, QPoint, Qt
from PyQt5.QtTest import QTest
from PyQt5.QtWidgets import (
    QApplication,
    QComboBox,
    QDialog,
    QListView,
    QMessageBox,
    QSlider,
    QTableView,
    QTreeView,
)

import segviz
from segviz.api.project_loader import open_input_project

_EXCLUDED_ACTION_PREFIXES = ("Open", "Save project", "Export", "Quit")
_REVIEW_ACTION_TITLES = (
    "Unsure",
    "Accept predicted class",
    "Relabel with brush",
    "Relabel with lasso",
    "Undo",
)


class NonBlockingDriver(WindowDriver):
    """A driver that starts the next action without waiting for background jobs."""

    def wait_until_idle(self):
        QTest.qWait(random.choice([0, 0, 0, 2, 15]))
        QApplication.sendPostedEvents(None, QEvent.DeferredDelete)


def perform_random_action(ui):
    window = ui.window
    pane_index = random.randrange(max(1, len(ui.view.panes)))
    mouse_positions = [QPoint(random.randrange(300), random.randrange(200)) for _ in range(3)]

    def select_random_widget(widget_types):
        candidate_widgets = [
            widget
            for widget in window.findChildren(widget_types)
            if widget.isVisible() and widget.isEnabled()
        ]
        return random.choice(candidate_widgets) if candidate_widgets else None

    action_type = random.choice(
        ["menu"] * 4
        + ["drag", "click", "scroll", "combo", "cell", "tab", "slider", "review", "seek"]
    )
    if action_type == "menu":
        enabled_actions = [action for action in window.menus.actions if action.isEnabled()]
        random.choice(
            [
                action
                for action in enabled_actions
                if not action.text().startswith(_EXCLUDED_ACTION_PREFIXES)
            ]
        ).trigger()
        if dialog := select_random_widget(QDialog):
            QTest.keyClick(dialog, random.choice([Qt.Key_Return, Qt.Key_Escape]))
            dialog.close()
    elif action_type == "tab":
        window.scores_panel.setCurrentIndex(random.randrange(12))
    elif ui.session.loaded_state is None:
        pass
    elif action_type == "review":
        for action_title in ("Next error region", random.choice(_REVIEW_ACTION_TITLES)):
            ui.get_action(action_title).trigger()
            ui.wait_until_idle()
    elif action_type == "seek" and window.timeline.isVisible():
        window.timeline.accumulate_spin_box.setValue(random.choice([0, 0, 2]))
        ui.click_widget(window.timeline.score_track, QPoint(random.randrange(600), 9))
    elif action_type == "drag":
        ui.drag_mouse(
            *mouse_positions,
            button=random.choice([Qt.LeftButton, Qt.RightButton]),
            pane_index=pane_index,
        )
    elif action_type == "click":
        ui.click_widget(ui.get_canvas(pane_index), mouse_positions[0])
    elif action_type == "scroll":
        ui.scroll_wheel(mouse_positions[0], random.randint(-4, 4), pane_index)
    elif action_type == "combo" and (combo_box := select_random_widget(QComboBox)):
        for _ in range(random.randint(1, 4)):
            QTest.keyClick(combo_box, random.choice([Qt.Key_Up, Qt.Key_Down, Qt.Key_Down]))
    elif action_type == "cell" and (
        item_view := select_random_widget((QTableView, QTreeView, QListView))
    ):
        ui.click_widget(
            item_view.viewport(), QPoint(random.choice([10, 60, 150]), random.randint(1, 90))
        )
    elif action_type == "slider" and (slider := select_random_widget(QSlider)):
        slider.setValue(random.randint(slider.minimum(), slider.maximum()))
    ui.wait_until_idle()


def _contains_exception_name(message):
    """Search `message` for an exception class name, which indicates an internal error."""
    return re.search(r"\b[A-Z]\w+Error\b", message)


def main(project_paths, action_count):
    """Perform 100 actions per window, and print the errors and the resource usage as JSON."""
    random.seed(action_count)
    error_messages = []
    resource_usage = []
    application = QApplication(["soak"])
    sys.excepthook = lambda *exception_info: (
        error_messages.append(repr(exception_info[1])),
        sys.__excepthook__(*exception_info),
    )
    QMessageBox.exec = lambda message_box: QMessageBox.Discard
    if os.environ.get("SOAK_SAMPLES"):
        patch_small_sample_sizes(pytest.MonkeyPatch())
    review_step_count = 0
    for window_index in range(action_count // 100):
        project_path = project_paths[window_index % len(project_paths)]
        ui = NonBlockingDriver(segviz.view(project_path, block=False))
        ui.session.error_reported.connect(
            lambda error_message: (
                _contains_exception_name(error_message) and error_messages.append(error_message)
            )
        )
        WindowDriver.wait_until_idle(ui)
        for _ in range(100):
            perform_random_action(ui)
        ui.press_keys("PgDown")
        ui.window.close()  # while the next scene is loading
        review = ui.context.review_controller.review
        if review != open_input_project(project_path, None, {}).source.review:
            error_messages.append(f"the log of {project_path} differs from the window's review")
        review_step_count += len(review.steps)
        ui.window.deleteLater()
        ui.wait_until_idle()
        del ui
        gc.collect()
        resident_mib = psutil.Process().memory_info().rss >> 20
        resource_usage.append(
            (threading.active_count(), len(application.allWidgets()), resident_mib)
        )
    print(
        json.dumps(
            {
                "errors": error_messages,
                "review_step_count": review_step_count,
                "resource_usage": resource_usage,
            }
        )
    )


if __name__ == "__main__":
    main(sys.argv[1:-1], int(sys.argv[-1]))
