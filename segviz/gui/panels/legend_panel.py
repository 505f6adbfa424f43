"""The Legend panel: classes with their point counts and tau, and the other layers' legends."""

from PyQt5.QtCore import QModelIndex, QPoint, QSignalBlocker, Qt, QTimer
from PyQt5.QtGui import QPixmap
from PyQt5.QtWidgets import (
    QHeaderView,
    QLabel,
    QMenu,
    QSizePolicy,
    QTreeWidget,
    QTreeWidgetItem,
    QWidget,
)

from segviz.core.labels.colors import UNLABELED_COLOR
from segviz.core.labels.label_set import NO_LABEL
from segviz.gui.widget_helpers import (
    clear_layout,
    create_hbox,
    create_label,
    create_swatch_icon,
    create_vbox,
    format_tooltip,
    to_qimage,
    wrap_in_widget,
)
from segviz.gui.window_context import WindowContext
from segviz.plugin.coloring import ColorRamp, Swatch, pack_colors
from segviz.rendering.legend_entries import build_legend_entries
from segviz.utils.delimited_tables import parse_number
from segviz.utils.errors import SegvizError

_NAME_COLUMN, _COUNT_COLUMN, _TAU_COLUMN = range(3)


class LegendPanel(QWidget):
    """Shows the legends, and lets the user hide or isolate a class and edit its tau."""

    def __init__(self, context: WindowContext) -> None:
        super().__init__()
        self._session = context.session
        self._render_controller = context.render_controller
        self.class_tree = QTreeWidget()
        self.class_tree.setRootIsDecorated(False)
        self.class_tree.setColumnCount(3)
        self.class_tree.setMinimumHeight(160)
        self.class_tree.setEditTriggers(QTreeWidget.NoEditTriggers)
        self.class_tree.setContextMenuPolicy(Qt.CustomContextMenu)
        header_view = self.class_tree.header()
        header_view.setStretchLastSection(False)
        header_view.setMinimumSectionSize(30)
        header_view.setSectionResizeMode(QHeaderView.ResizeToContents)
        header_view.setSectionResizeMode(_NAME_COLUMN, QHeaderView.Stretch)
        self.class_tree.itemChanged.connect(self._apply_class_visibility_or_tau)
        self.class_tree.doubleClicked.connect(self._on_double_click)
        self.class_tree.customContextMenuRequested.connect(self._show_context_menu)
        self._class_ids: list[int] = []
        self._legend_entries: object = None
        self._legend_layout = create_vbox()
        self._legend_layout.setSpacing(2)
        hint_label = create_label("Double-click a class or tau", muted=True)
        hint_label.setMinimumWidth(1)
        hint_label.setToolTip(
            "Uncheck a class to hide it. Double-click a class to isolate it, or its tau to edit it."
        )
        self.setLayout(
            create_vbox(
                create_hbox(create_label("Legend", bold=True), None, hint_label),
                self.class_tree,
                self._legend_layout,
            )
        )
        self._session.scene_changed.connect(self._populate_classes)
        self._session.load_failed.connect(self._populate_classes)
        self._session.render_scene_changed.connect(self._update_point_counts)
        self._session.view_changed.connect(self._update_check_states)
        self._render_controller.panes_prepared.connect(self._update_layer_legends)

    def toggle_class_isolation(self, class_id: int) -> None:
        """Show only the class `class_id`, or all classes if it is already the only one shown."""
        other_ids = tuple(other_id for other_id in self._class_ids if other_id != class_id)
        self._session.change_view(
            hidden=() if self._session.view.hidden == other_ids else other_ids
        )

    def _populate_classes(self) -> None:
        if self._session.loaded_state is None:
            return
        scene = self._session.evaluation.scene
        class_rows = [
            (label_class.id, label_class.name, label_class.color, f"{label_class.tau:g}")
            for label_class in scene.labels.classes
        ]
        class_rows.append((NO_LABEL, "Unlabeled", UNLABELED_COLOR, ""))
        self._class_ids = [class_id for class_id, *_ in class_rows]
        self.class_tree.setHeaderLabels(["Class", "Count", f"Tau ({scene.origin.unit})"])
        with QSignalBlocker(self.class_tree):
            self.class_tree.clear()
            for class_id, class_name, color, tau_text in class_rows:
                class_item = QTreeWidgetItem(self.class_tree, [class_name, "", tau_text])
                class_item.setIcon(_NAME_COLUMN, create_swatch_icon(color))
                class_item.setFlags(class_item.flags() | Qt.ItemIsUserCheckable | Qt.ItemIsEditable)
                class_item.setToolTip(_NAME_COLUMN, format_tooltip(f"{class_name} (id {class_id})"))
                for column_index in (_COUNT_COLUMN, _TAU_COLUMN):
                    class_item.setTextAlignment(column_index, int(Qt.AlignRight | Qt.AlignVCenter))
        self._update_point_counts()
        self._update_check_states()

    def _update_point_counts(self) -> None:
        class_counts = self._session.current_state.class_counts
        with QSignalBlocker(self.class_tree):
            for row_index, point_count in enumerate(class_counts):
                class_item = self.class_tree.invisibleRootItem().child(row_index)
                class_item.setText(_COUNT_COLUMN, f"{point_count:,.0f}")
                class_item.setToolTip(
                    _COUNT_COLUMN,
                    f"{point_count / max(1, class_counts.sum()):.2%} of the ground truth",
                )

    def _update_check_states(self) -> None:
        with QSignalBlocker(self.class_tree):
            for row_index, class_id in enumerate(self._class_ids):
                class_item = self.class_tree.invisibleRootItem().child(row_index)
                is_hidden = class_id in self._session.view.hidden
                class_item.setCheckState(_NAME_COLUMN, Qt.Unchecked if is_hidden else Qt.Checked)
        self.class_tree.viewport().update()

    def _apply_class_visibility_or_tau(
        self, class_item: QTreeWidgetItem, column_index: int
    ) -> None:
        """Apply a class's check state to the view, or its edited tau to the project."""
        session = self._session
        class_id = self._class_ids[self.class_tree.indexOfTopLevelItem(class_item)]
        if column_index == _NAME_COLUMN:
            hidden_ids = set(session.view.hidden) - {class_id} | (
                {class_id} if class_item.checkState(_NAME_COLUMN) == Qt.Unchecked else set()
            )
            session.change_view(
                hidden=tuple(other_id for other_id in self._class_ids if other_id in hidden_ids)
            )
            return
        try:
            tau = parse_number(class_item.text(_TAU_COLUMN).removesuffix("m").strip(), "tau")
            session.edit_project(
                lambda project: project.replace(
                    tau={
                        class_key: class_tau
                        for class_key, class_tau in project.tau.items()
                        if class_key != str(class_id)
                    }
                    | {str(class_id): tau}
                )
            )
        except SegvizError as error:
            session.report_error(error)
            QTimer.singleShot(0, self._populate_classes)  # deferred: Qt still uses the item

    def _on_double_click(self, model_index: QModelIndex) -> None:
        if model_index.column() != _TAU_COLUMN:
            self.toggle_class_isolation(self._class_ids[model_index.row()])
        elif model_index.row() < len(self._class_ids) - 1:
            self.class_tree.editItem(self.class_tree.topLevelItem(model_index.row()), _TAU_COLUMN)

    def _show_context_menu(self, position: QPoint) -> None:
        menu = QMenu(self)
        row_index = self.class_tree.indexAt(position).row()
        menu.setAttribute(Qt.WA_DeleteOnClose)
        if row_index >= 0:
            menu.addAction(
                "Isolate class",
                lambda class_id=self._class_ids[row_index]: self.toggle_class_isolation(class_id),
            )
        menu.addAction("Show all classes", lambda: self._session.change_view(hidden=()))
        menu.popup(self.class_tree.viewport().mapToGlobal(position))

    def _update_layer_legends(self) -> None:
        """Rebuild the color bars and swatches of the layers that do not show classes."""
        prepared_panes = [
            prepared_pane
            for _, prepared_pane in sorted(self._render_controller.prepared_panes.items())
        ]
        labels = self._session.evaluation.scene.labels
        legend_entries = [
            legend_entry
            for legend_entry in build_legend_entries(
                prepared_panes, labels, include_error_rates=True
            )
            if not legend_entry.are_classes
        ]
        if legend_entries == self._legend_entries:
            return
        self._legend_entries = legend_entries
        clear_layout(self._legend_layout)
        for legend_entry in legend_entries:
            self._legend_layout.addWidget(create_label(legend_entry.title, bold=True))
            if legend_entry.ramp:
                self._legend_layout.addWidget(
                    wrap_in_widget(
                        create_hbox(
                            create_label(legend_entry.ramp.low_label),
                            _create_color_bar(legend_entry.ramp),
                            create_label(legend_entry.ramp.high_label),
                        )
                    )
                )
            swatch_widgets = [
                _create_swatch_widget(swatch) for swatch in legend_entry.swatches[:24]
            ]
            column_count = 1 + all(len(swatch.name) < 15 for swatch in legend_entry.swatches)
            for start_index in range(0, len(swatch_widgets), column_count):
                self._legend_layout.addWidget(
                    wrap_in_widget(
                        create_hbox(*swatch_widgets[start_index : start_index + column_count])
                    )
                )


def _create_swatch_widget(swatch: Swatch) -> QWidget:
    color_label = QLabel()
    color_label.setPixmap(create_swatch_icon(swatch.color).pixmap(14, 14))
    return wrap_in_widget(create_hbox(color_label, create_label(swatch.name), None))


def _create_color_bar(color_ramp: ColorRamp) -> QLabel:
    color_bar = QLabel()
    pixels = pack_colors(color_ramp.colors).reshape(1, -1)
    color_bar.setPixmap(QPixmap.fromImage(to_qimage(pixels).copy()))
    color_bar.setScaledContents(True)
    color_bar.setFixedHeight(14)
    color_bar.setSizePolicy(QSizePolicy.Expanding, QSizePolicy.Fixed)
    return color_bar
