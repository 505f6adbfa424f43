"""The Point panel, which shows the details of the picked point."""

import math

from PyQt5.QtCore import Qt
from PyQt5.QtWidgets import QHeaderView, QTreeWidget, QTreeWidgetItem, QWidget

from segviz.core.scene import Scene
from segviz.gui.widget_helpers import create_label, create_swatch_icon, create_vbox, format_tooltip
from segviz.gui.window_context import WindowContext
from segviz.inspection.point_info import PointInfo

_MAX_VISIBLE_ROWS = 8  # the table scrolls if it has more rows


class PointPanel(QWidget):
    """Shows a point's coordinates and fields, and each model's class and error distance."""

    def __init__(self, context: WindowContext) -> None:
        super().__init__()
        self._session = context.session
        self._point_picker = context.point_picker
        self.position_label = create_label()
        self.position_label.setMinimumWidth(1)
        self.position_label.setTextInteractionFlags(Qt.TextSelectableByMouse)
        self.table = QTreeWidget()
        self.table.setRootIsDecorated(False)
        self.table.setHeaderLabels(["", "Class", "Error"])
        self.table.header().setStretchLastSection(False)
        self.table.header().setSectionResizeMode(QHeaderView.ResizeToContents)
        self.table.header().setSectionResizeMode(1, QHeaderView.Stretch)
        self.fields_label = create_label(muted=True, wrap=True)
        self.fields_label.setTextInteractionFlags(Qt.TextSelectableByMouse)
        self.setLayout(
            create_vbox(
                create_label("Point", bold=True), self.position_label, self.table, self.fields_label
            )
        )
        self._point_picker.changed.connect(self._update_point_info)
        self._update_point_info()

    def _update_point_info(self) -> None:
        point_info = self._point_picker.point_info
        self.fields_label.setText(
            "\n".join(
                f"{field_name}: {value_text}"
                for field_name, value_text in self._point_picker.field_texts.items()
            )
        )
        self.fields_label.setVisible(bool(self._point_picker.field_texts))
        self.table.clear()
        self.table.setVisible(point_info is not None)
        if point_info is None:
            self.position_label.setText("Click a point to inspect it.")
            return
        scene = self._session.render_scene.scene
        self.position_label.setText(_format_position(point_info, scene))
        self.position_label.setToolTip(
            format_tooltip(
                f"Point {point_info.index:,} of {point_info.scene_name} (zero-based index)"
            )
        )
        is_labeled = point_info.truth < len(scene.labels)
        true_class_name = (
            scene.labels.get_class_name(point_info.truth) if is_labeled else "Unlabeled"
        )
        self._add_row(
            "Ground truth", true_class_name, scene.labels.get_class_color(point_info.truth), ""
        )
        for model_name, (class_index, error_distance, _) in point_info.predictions.items():
            is_correct = is_labeled and class_index == point_info.truth
            error_text = (
                "correct" if is_correct else _format_distance(error_distance, scene.origin.unit)
            )
            self._add_row(
                model_name,
                scene.labels.get_class_name(class_index),
                scene.labels.get_class_color(class_index),
                error_text,
            )
        visible_row_count = min(self.table.topLevelItemCount(), _MAX_VISIBLE_ROWS)
        header_height_pixels = self.table.header().sizeHint().height()
        self.table.setFixedHeight(
            header_height_pixels + visible_row_count * self.table.sizeHintForRow(0) + 6
        )

    def _add_row(self, source_name: str, class_name: str, color: str, error_text: str) -> None:
        row_item = QTreeWidgetItem(self.table, [source_name, class_name, error_text])
        row_item.setIcon(1, create_swatch_icon(color))
        row_item.setToolTip(1, format_tooltip(class_name))
        row_item.setToolTip(2, "Distance to the nearest ground-truth point of the predicted class")
        row_item.setTextAlignment(2, int(Qt.AlignRight | Qt.AlignVCenter))


def _format_position(point_info: PointInfo, scene: Scene) -> str:
    """Return the point's coordinates as stored in its file, or an image's column and row."""

    def format_coordinate(coordinate: float) -> str:
        has_converted_units = abs(coordinate) <= 360 and point_info.has_converted_units
        decimal_places = 8 if has_converted_units else 4
        return f"{coordinate:.{decimal_places}f}".rstrip("0").rstrip(".")

    x_text, y_text, z_text = map(format_coordinate, point_info.file_position)
    return (
        f"column {x_text}, row {y_text.lstrip('-')}"
        if scene.origin.image_size
        else f"{x_text}, {y_text}, {z_text}"
    )


def _format_distance(distance: float | None, unit: str) -> str:
    if distance is None:
        return "–"
    return "∞" if math.isinf(distance) else f"{distance:,.2f} {unit}"
