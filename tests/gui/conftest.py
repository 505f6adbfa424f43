"""Fixtures that open the viewer's window and stub its modal dialogs."""

import threading
from types import SimpleNamespace

import pytest
from gui.driver import WindowDriver
from helpers.synthetic_data import write_striped_dataset
from PyQt5.QtCore import QSettings
from PyQt5.QtWidgets import QFileDialog, QMessageBox

import segviz


@pytest.fixture
def dialog_responses(monkeypatch):
    """Stub the modal dialogs: they return `path` or `button`, and record `questions`."""
    responses = SimpleNamespace(path="", button=QMessageBox.Discard, questions=[])

    def record_question(message_box):
        responses.questions.append(message_box.text())
        return responses.button

    monkeypatch.setattr(QMessageBox, "exec", record_question)
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (responses.path, ""))
    monkeypatch.setattr(QFileDialog, "getOpenFileNames", lambda *_: ([responses.path], ""))
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: responses.path)
    return responses


@pytest.fixture
def open_window(qtbot, dialog_responses, tmp_path):
    """Yield a factory of window drivers, then close the windows and check for leaked threads."""
    QSettings.setPath(QSettings.NativeFormat, QSettings.UserScope, str(tmp_path / "settings"))
    windows = []

    def create_driver(*inputs, keep_initial_view=False, **options):
        """Open a window. Unless `keep_initial_view`, show one scene's classes and scores."""
        windows.append(segviz.view(*inputs, **options))
        ui = WindowDriver(windows[-1])
        if not keep_initial_view and ui.session.loaded_state and not ui.session.project_path:
            if ui.session.current_state.is_survey:
                ui.press_keys("PgDown")
            ui.press_keys("C")
            if ui.window.scores_panel.isVisible() and ui.window.scores_panel.is_dataset_scope:
                ui.select_combo_item(ui.window.scores_panel.scope_combo, "This scene")
        return ui

    yield create_driver
    dialog_responses.button = QMessageBox.Discard
    for window in windows:
        assert window.close()
        window.deleteLater()
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("segviz")]


@pytest.fixture
def ui(open_window):
    """Return the driver of a window on three scenes with the models `good` and `bad`."""
    write_striped_dataset()
    return open_window("truth", ["good", "bad"], labels="labels.csv")
