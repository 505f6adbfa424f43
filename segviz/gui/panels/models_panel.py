"""The Models panel, which lists, adds, renames and removes the compared models."""

from collections.abc import Sequence
from pathlib import Path

from PyQt5.QtCore import QSignalBlocker, Qt, QTimer
from PyQt5.QtWidgets import (
    QListWidget,
    QListWidgetItem,
    QMenu,
    QWidget,
)

from segviz.config.project import Source, with_model_names
from segviz.gui.dialogs import standard_dialogs
from segviz.gui.widget_helpers import (
    create_button,
    create_hbox,
    create_label,
    create_vbox,
    format_tooltip,
)
from segviz.gui.window_context import WindowContext
from segviz.utils.errors import SegvizError


class ModelsPanel(QWidget):
    """Lists the models, and lets the user check, rename, add, reload and remove them."""

    def __init__(self, context: WindowContext) -> None:
        super().__init__()
        self._session = context.session
        self.model_list = QListWidget()
        self.model_list.setMinimumHeight(60)
        self.model_list.setHorizontalScrollBarPolicy(Qt.ScrollBarAlwaysOff)
        self.model_list.setToolTip(
            "Checked models are compared, and define the hard points. Double-click to rename."
        )
        self.model_list.itemChanged.connect(self._apply_model_name_or_check_state)
        self.add_button = create_button("Add", lambda: None)
        add_menu = QMenu(self.add_button)
        add_menu.addAction(
            "Files…",
            lambda: self.add_models(standard_dialogs.prompt_for_files(self, "Add predictions")),
        )
        add_menu.addAction(
            "Directory…",
            lambda: self.add_models(
                standard_dialogs.prompt_for_directory(self, "Add prediction directory")
            ),
        )
        self.add_button.setMenu(add_menu)
        self.reload_button = create_button(
            "Reload",
            lambda: self._session.edit_workspace(reload_files=True),
            "Reload the files that have changed",
        )
        self.remove_button = create_button("Remove", self._remove_selected_model)
        buttons = self.add_button, self.reload_button, self.remove_button
        for button in buttons:
            button.setMinimumWidth(40)
        self.setLayout(
            create_vbox(create_label("Models", bold=True), self.model_list, create_hbox(*buttons))
        )
        self._session.scene_changed.connect(self._populate_model_list)
        self._session.load_failed.connect(self._populate_model_list)

    def add_models(self, prediction_paths: Sequence[Path]) -> None:
        new_sources = [Source(str(path)) for path in prediction_paths]
        if new_sources:
            self._session.edit_project(
                lambda project: project.replace(
                    models=with_model_names([*with_model_names(project.models), *new_sources])
                )
            )

    def _populate_model_list(self) -> None:
        session = self._session
        if session.loaded_state is None:
            return
        current_row_index = self.model_list.currentRow()
        with QSignalBlocker(self.model_list):
            self.model_list.clear()
            for model_name, source in list(session.project.sources.items())[1:]:
                model_item = QListWidgetItem(model_name)
                model_item.setData(Qt.UserRole, model_name)
                model_item.setFlags(model_item.flags() | Qt.ItemIsUserCheckable | Qt.ItemIsEditable)
                is_checked = model_name not in session.current_state.workspace.unticked
                model_item.setCheckState(Qt.Checked if is_checked else Qt.Unchecked)
                if session.has_files:
                    source_description = (
                        session.current_state.source_scene.origin.source_descriptions.get(
                            model_name
                        )
                    )
                    model_item.setToolTip(format_tooltip(f"{source.path} ({source_description})"))
                self.model_list.addItem(model_item)
            self.model_list.setCurrentRow(min(current_row_index, self.model_list.count() - 1))
        self.add_button.setEnabled(session.has_files)
        self.reload_button.setEnabled(session.has_files)

    def _apply_model_name_or_check_state(self, model_item: QListWidgetItem) -> None:
        """Rename the model if the item's text changed, and otherwise apply its check state."""
        session = self._session
        old_name = model_item.data(Qt.UserRole)
        new_name = model_item.text().strip()
        is_checked = model_item.checkState() == Qt.Checked
        try:
            if new_name == old_name:
                session.edit_workspace(
                    lambda workspace: workspace.with_model_enabled(old_name, is_checked)
                )
            elif not new_name or any(
                new_name in edited_predictions
                for edited_predictions in session.edited_predictions.values()
            ):
                raise SegvizError(f"a model name must be nonempty and unique, got {new_name!r}")
            else:
                session.edit_workspace(
                    lambda workspace: workspace.with_model_renamed(old_name, new_name),
                    update_view=lambda view: view.with_renamed_model(old_name, new_name),
                )
        except SegvizError as error:
            session.report_error(error)
            QTimer.singleShot(0, self._populate_model_list)  # deferred: Qt still uses the item

    def _remove_selected_model(self) -> None:
        if (model_item := self.model_list.currentItem()) is not None:
            model_name = model_item.data(Qt.UserRole)
            self._session.edit_workspace(lambda workspace: workspace.with_model_removed(model_name))
