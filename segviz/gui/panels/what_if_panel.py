"""The panel that manages editable copies of predictions, and the brush that paints them."""

from functools import partial
from pathlib import Path

from PyQt5.QtCore import Qt
from PyQt5.QtWidgets import QMenu, QMessageBox, QSlider, QWidget

from segviz.gui.dialogs import standard_dialogs
from segviz.gui.panes.mouse_tools import (
    PredictionBrushTool,
    Toolbox,
)
from segviz.gui.state.prediction_brush import TRUE_CLASS_INDEX
from segviz.gui.widget_helpers import (
    ValueComboBox,
    create_button,
    create_hbox,
    create_label,
    create_swatch_icon,
    create_vbox,
    escape_mnemonics,
    wrap_in_widget,
)
from segviz.gui.window_context import WindowContext
from segviz.inspection.prediction_editing import PREDICTION_PRESETS
from segviz.reporting.cloud_export import get_label_writers, save_labels


class WhatIfPanel(QWidget):
    """Creates, saves and discards what-if copies, and sets the brush's class and radius."""

    def __init__(self, context: WindowContext, toolbox: Toolbox) -> None:
        super().__init__()
        self._toolbox = toolbox
        self._context = context
        self._session = context.session
        self._brush = context.brush
        self.new_button = create_button(
            "New copy",
            lambda: None,
            "Create an editable prediction, to see how edits change the scores",
        )
        self.new_menu = QMenu(self.new_button)
        self.new_button.setMenu(self.new_menu)
        self.prediction_combo = ValueComboBox(self._brush.select_prediction)
        self.class_combo = ValueComboBox(self._brush.set_class_index)
        self.radius_slider = QSlider(Qt.Horizontal)
        self.radius_slider.setRange(2, 120)
        self.radius_slider.setValue(round(self._brush.radius))
        self.radius_slider.valueChanged.connect(self._on_radius_changed)
        self.save_button = create_button("Save as…", self.save_edited_prediction)
        self.discard_button = create_button("Discard", self._discard_edited_prediction)
        self.prediction_combo.setToolTip("Copy to edit")
        self.class_combo.setToolTip("Class to paint")
        self.radius_slider.setToolTip("Brush size")
        control_layouts = (
            create_hbox(self.prediction_combo, self.class_combo),
            create_hbox(self.radius_slider, self.save_button, self.discard_button),
        )
        self._brush_controls = wrap_in_widget(create_vbox(*control_layouts))
        self.setLayout(
            create_vbox(
                create_hbox(create_label("What-if", bold=True), None, self.new_button),
                self._brush_controls,
            )
        )
        self._brush.changed.connect(self._update_controls)

    def save_edited_prediction(self) -> None:
        """Prompt for a path, and write the selected copy's labels in a background job."""
        session = self._session
        prediction_name = self._brush.selected_prediction_name
        edited_prediction = self._brush.edited_prediction
        if edited_prediction is None:
            return
        scene = session.evaluation.scene
        protected_paths = session.protected_paths
        default_file_name = (
            f"{Path(scene.name).name}{'.png' if scene.origin.image_size else '.npy'}"
        )
        registry = session.registry
        supported_suffixes = list(get_label_writers(registry))
        if output_path := standard_dialogs.prompt_for_save_path(
            self, f"Save {prediction_name}", default_file_name, supported_suffixes
        ):
            saved_classes = edited_prediction.classes.copy()  # painting can continue meanwhile
            scene_snapshot = scene.replace(predictions={prediction_name: saved_classes})
            session.jobs.start_job(
                "export",
                lambda: save_labels(
                    scene_snapshot, prediction_name, registry, output_path, protected_paths
                ),
                lambda _: session.mark_prediction_saved(edited_prediction, saved_classes),
                title="Saving",
                replace_existing=False,
            )

    def _discard_edited_prediction(self) -> None:
        """Remove the selected copy, after a confirmation if it has unsaved changes."""
        edited_prediction = self._brush.edited_prediction
        prediction_name = self._brush.selected_prediction_name
        question = f"{prediction_name} has unsaved changes. Discard them?"
        if edited_prediction and (
            edited_prediction.is_saved
            or standard_dialogs.prompt_for_confirmation(self, question, QMessageBox.Discard)
        ):
            self._brush.remove_edited_prediction(prediction_name)

    def _create_edited_prediction(self, source_name: str, is_preset: bool) -> None:
        self._brush.add_edited_prediction(source_name, is_preset)
        self._toolbox.activate_tool(PredictionBrushTool)

    def _on_radius_changed(self, radius_pixels: int) -> None:
        self._brush.set_radius(radius_pixels)
        self._context.overlay_changed.emit()

    def _update_controls(self) -> None:
        if self._session.loaded_state is None:
            return
        edited_predictions = self._session.current_state.edited_predictions
        labels = self._session.evaluation.scene.labels
        self.setVisible(not self._session.current_state.is_survey)  # a copy belongs to one scene
        self.new_button.setEnabled(len(labels) > 0)
        self.new_menu.clear()
        for model_name in self._session.project.model_names:
            self.new_menu.addAction(
                escape_mnemonics(f"Copy of {model_name}"),
                partial(self._create_edited_prediction, model_name, False),
            )
        self.new_menu.addSeparator()
        for prediction_name, preset in PREDICTION_PRESETS.items():
            self.new_menu.addAction(
                preset.title, partial(self._create_edited_prediction, prediction_name, True)
            )
        self._brush_controls.setVisible(bool(edited_predictions))
        self.prediction_combo.set_options(
            [(prediction_name, prediction_name) for prediction_name in edited_predictions],
            self._brush.selected_prediction_name,
        )
        self.class_combo.set_options(
            [(TRUE_CLASS_INDEX, "True class"), *enumerate([*labels.names, "No class"])],
            self._brush.class_index,
        )
        for item_index, color in enumerate(labels.colors, 1):
            self.class_combo.setItemIcon(item_index, create_swatch_icon(color))
