"""Wrappers around Qt's file dialogs and message box."""

from collections.abc import Sequence
from pathlib import Path

from PyQt5.QtCore import Qt
from PyQt5.QtWidgets import QApplication, QFileDialog, QMessageBox, QWidget

_LAST_DIRECTORY_PROPERTY = "segviz_last_directory"  # a dynamic property of the QApplication


def prompt_for_files(parent: QWidget, title: str, name_filter: str = "") -> list[Path]:
    """Prompt for existing files. Return an empty list if the user cancels."""
    selected_paths = QFileDialog.getOpenFileNames(
        parent, title, _get_last_directory(), name_filter
    )[0]
    return [_store_last_directory(selected_path) for selected_path in selected_paths]


def prompt_for_directory(parent: QWidget, title: str) -> list[Path]:
    """Prompt for a directory. Return a list with its path, or an empty one if canceled."""
    selected_path = QFileDialog.getExistingDirectory(parent, title, _get_last_directory())
    return [_store_last_directory(selected_path)] if selected_path else []


def _get_last_directory() -> str:
    return QApplication.instance().property(_LAST_DIRECTORY_PROPERTY) or ""  # type: ignore[union-attr]


def _store_last_directory(selected_path: str) -> Path:
    """Return `selected_path` as a Path, and make the next dialog start in its parent."""
    application = QApplication.instance()
    assert application is not None
    application.setProperty(_LAST_DIRECTORY_PROPERTY, str(Path(selected_path).absolute().parent))
    return Path(selected_path)


def prompt_for_save_path(
    parent: QWidget, title: str, default_file_name: str, suffixes: Sequence[str]
) -> Path | None:
    """Prompt for an output path with one of `suffixes`. Return None if the user cancels.

    If the entered name has none of `suffixes`, that of the selected filter is appended.
    """
    sorted_suffixes = sorted(suffixes, key=lambda suffix: not default_file_name.endswith(suffix))
    suffixes_by_filter = {f"{suffix[1:].upper()} (*{suffix})": suffix for suffix in sorted_suffixes}
    initial_path = str(Path(_get_last_directory(), default_file_name))
    selected_path, selected_filter = QFileDialog.getSaveFileName(
        parent, title, initial_path, ";;".join(suffixes_by_filter)
    )
    if selected_path:
        _store_last_directory(selected_path)
    if not selected_path or Path(selected_path).suffix.lower() in suffixes:
        return Path(selected_path) if selected_path else None
    # The file dialog confirmed overwriting only for the name without the appended suffix.
    path_with_suffix = Path(
        selected_path + suffixes_by_filter.get(selected_filter, sorted_suffixes[0])
    )
    can_write = not path_with_suffix.exists() or prompt_for_confirmation(
        parent, f"{path_with_suffix.name} already exists. Replace it?", QMessageBox.Yes
    )
    return path_with_suffix if can_write else None


def prompt_for_confirmation(
    parent: QWidget, question: str, confirm_button: QMessageBox.StandardButton
) -> bool:
    """Show `question` with Cancel, and return whether the user clicked `confirm_button`."""
    return show_question_dialog(parent, question, confirm_button) == confirm_button


def show_question_dialog(
    parent: QWidget, question: str, *buttons: QMessageBox.StandardButton
) -> int:
    """Show a modal message box with `buttons` and Cancel, and return the clicked button."""
    message_box = QMessageBox(QMessageBox.Question, "segviz", "", QMessageBox.Cancel, parent)
    message_box.setTextFormat(Qt.PlainText)
    message_box.setText(question)
    for button in buttons:
        message_box.addButton(button)
    message_box.setDefaultButton(
        QMessageBox.Save if QMessageBox.Save in buttons else QMessageBox.Cancel
    )
    try:
        return message_box.exec()
    finally:
        message_box.deleteLater()
