"""The panel that selects the tool and the classes for relabeling the ground truth."""

from PyQt5.QtWidgets import QFormLayout, QWidget

from segviz.gui.panes.mouse_tools import (
    Toolbox,
    TruthBrushTool,
    TruthLassoTool,
)
from segviz.gui.widget_helpers import (
    ValueComboBox,
    create_button,
    create_hbox,
    create_label,
    create_swatch_icon,
    create_vbox,
    wrap_in_widget,
)
from segviz.gui.window_context import WindowContext
from segviz.utils.text_formatting import format_count

_ANY_CLASS_INDEX = -1


class TruthEditPanel(QWidget):
    """Selects the relabeling tool and its source and target classes, and counts the edits."""

    def __init__(self, context: WindowContext, toolbox: Toolbox) -> None:
        super().__init__()
        self._session = context.session
        self._review_controller = review_controller = context.review_controller
        self._toolbox = toolbox
        self.brush_button = create_button(
            "Brush", lambda: toolbox.activate_tool(TruthBrushTool), "Relabel with brush (T)"
        )
        self.lasso_button = create_button(
            "Lasso", lambda: toolbox.activate_tool(TruthLassoTool), "Relabel with lasso (O)"
        )
        self.target_class_combo = ValueComboBox(review_controller.set_target_class)
        self.source_class_combo = ValueComboBox(self._on_source_class_selected)
        self.edit_count_label = create_label(muted=True, wrap=True)
        form_layout = QFormLayout()
        form_layout.setContentsMargins(0, 0, 0, 0)
        form_layout.addRow("From class", self.source_class_combo)
        form_layout.addRow("To class", self.target_class_combo)
        self._class_controls = wrap_in_widget(form_layout)
        for button in (self.brush_button, self.lasso_button):
            button.setMinimumWidth(40)
        header_layout = create_hbox(
            create_label("Ground truth", bold=True), None, self.brush_button, self.lasso_button
        )
        self.setLayout(create_vbox(header_layout, self._class_controls, self.edit_count_label))
        review_controller.changed.connect(self._update_controls)
        toolbox.changed.connect(self._update_controls)

    def _on_source_class_selected(self, class_index: int) -> None:
        self._review_controller.set_source_class(
            None if class_index == _ANY_CLASS_INDEX else class_index
        )

    def _update_controls(self) -> None:
        session = self._session
        if session.loaded_state is None:
            return
        review_controller = self._review_controller
        labels = session.evaluation.scene.labels
        self.setVisible(session.has_files and len(labels) > 0)
        self._class_controls.setVisible(
            isinstance(self._toolbox.tool, TruthBrushTool | TruthLassoTool)
        )
        class_choices = list(enumerate([*labels.names, "Unlabeled"]))
        source_class_index = (
            _ANY_CLASS_INDEX
            if review_controller.source_class is None
            else review_controller.source_class
        )
        self.target_class_combo.set_options(class_choices, review_controller.target_class)
        self.source_class_combo.set_options(
            [(_ANY_CLASS_INDEX, "Any class"), *class_choices], source_class_index
        )
        for class_index, _ in class_choices:
            swatch_icon = create_swatch_icon(labels.get_class_color(class_index))
            self.target_class_combo.setItemIcon(class_index, swatch_icon)
            self.source_class_combo.setItemIcon(class_index + 1, swatch_icon)
        edit_count = sum(
            bool(review_step.changes) for review_step in review_controller.review.steps
        )
        self.edit_count_label.setText(f"{format_count(edit_count, 'edit')} saved in the review log")
        self.edit_count_label.setVisible(edit_count > 0)
