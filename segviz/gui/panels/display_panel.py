"""The Display panel: point filters, point size and color options."""

import math
from typing import get_args

from PyQt5.QtCore import QSignalBlocker, Qt
from PyQt5.QtWidgets import QCheckBox, QFormLayout, QLineEdit, QSlider, QWidget

from segviz.config.option_parsers import split_on_commas
from segviz.gui.widget_helpers import (
    ValueComboBox,
    create_button,
    create_hbox,
    create_label,
    create_spin_box,
    create_vbox,
    wrap_in_widget,
)
from segviz.gui.window_context import WindowContext
from segviz.rendering.view_state import DEFAULT_LAYER
from segviz.spatial.camera import Axis
from segviz.utils.delimited_tables import parse_number
from segviz.utils.errors import SegvizError

_HEIGHT_SLIDER_STEPS = 200
_POINT_SIZE_FACTOR_PER_STEP = 1.15  # per slider step
_COLORMAP_NAMES = ("", "viridis", "magma", "cividis", "coolwarm", "gray")


class DisplayPanel(QWidget):
    """Edits the view's filters and appearance, and hides the controls that do not apply."""

    def __init__(self, context: WindowContext) -> None:
        super().__init__()
        self._context = context
        self._session = context.session
        change_view = self._session.change_view
        self.subset_combo = ValueComboBox(lambda selected_name: change_view(only=selected_name))
        self.delete_button = create_button(
            "Delete subset", lambda: context.remove_selection(self.subset_combo.value)
        )
        self.max_height_slider = _create_slider(0, _HEIGHT_SLIDER_STEPS)
        self.min_height_slider = _create_slider(0, _HEIGHT_SLIDER_STEPS)
        self._max_height_label = create_label(muted=True)
        self._min_height_label = create_label(muted=True)
        self.point_size_slider = _create_slider(-8, 14)
        self.section_width_spin_box = create_spin_box(0.001, 10_000, 3, " m")
        self.cull_checkbox = QCheckBox("Cutaway view")
        self.cull_checkbox.setToolTip("Hide the ceiling and the nearest walls")
        self._point_size_label = create_label(muted=True)
        self.base_layer_combo = ValueComboBox(lambda selected_name: change_view(over=selected_name))
        self.colormap_combo = ValueComboBox(
            lambda selected_name: change_view(colormap=selected_name)
        )
        self.up_axis_combo = ValueComboBox(lambda up_axis: change_view(up=up_axis, camera=None))
        self.value_range_edit = QLineEdit()
        self.value_range_edit.setPlaceholderText("min, max")
        self.value_range_edit.editingFinished.connect(self._apply_value_range)
        self.context_checkbox = QCheckBox("Show other points")
        self.context_checkbox.setToolTip("Draw the points that are not isolated in faded colors")
        self._form_layout = QFormLayout()
        self._form_layout.setVerticalSpacing(4)
        self._form_layout.addRow("Subset", self.subset_combo)
        self._form_layout.addRow(self.delete_button)
        self._form_layout.addRow(
            "Max z", wrap_in_widget(create_hbox(self.max_height_slider, self._max_height_label))
        )
        self._form_layout.addRow(
            "Min z", wrap_in_widget(create_hbox(self.min_height_slider, self._min_height_label))
        )
        self._form_layout.addRow(
            "Point size",
            wrap_in_widget(create_hbox(self.point_size_slider, self._point_size_label)),
        )
        self._form_layout.addRow("Base layer", self.base_layer_combo)
        self._form_layout.addRow("Colormap", self.colormap_combo)
        self._form_layout.addRow("Range", self.value_range_edit)
        self._form_layout.addRow("Up axis", self.up_axis_combo)
        self._form_layout.addRow("Thickness", self.section_width_spin_box)
        self.section_width_spin_box.setToolTip("Thickness of the cross-section")
        self.setLayout(
            create_vbox(
                create_label("Display", bold=True),
                self._form_layout,
                self.cull_checkbox,
                self.context_checkbox,
            )
        )
        for value_label in (self._max_height_label, self._min_height_label, self._point_size_label):
            value_label.setFixedWidth(self.fontMetrics().horizontalAdvance("8888.8 m"))
            value_label.setAlignment(Qt.AlignRight | Qt.AlignVCenter)
        self.max_height_slider.valueChanged.connect(
            lambda slider_value: change_view(
                heights=(
                    self._session.view.heights[0],
                    self._convert_slider_value_to_height(slider_value, 1),
                )
            )
        )
        self.min_height_slider.valueChanged.connect(
            lambda slider_value: change_view(
                heights=(
                    self._convert_slider_value_to_height(slider_value, -1),
                    self._session.view.heights[1],
                )
            )
        )
        self.point_size_slider.valueChanged.connect(
            lambda slider_value: change_view(
                point_size=round(_POINT_SIZE_FACTOR_PER_STEP**slider_value, 3)
            )
        )
        self.section_width_spin_box.valueChanged.connect(self._set_section_width)
        self.cull_checkbox.clicked.connect(
            lambda is_checked: change_view(cull_back_faces=is_checked)
        )
        self.context_checkbox.clicked.connect(lambda is_checked: change_view(context=is_checked))
        self._session.view_changed.connect(self._update_controls)
        context.render_controller.panes_prepared.connect(self._update_controls)

    def _get_height_range(self) -> tuple[float, float]:
        """Return the minimum and maximum z of the framing points, at least 1e-6 apart."""
        point_heights = self._session.render_scene.geometry.framing_points[:, 2]
        return float(point_heights.min()), max(
            float(point_heights.max()), float(point_heights.min()) + 1e-6
        )

    def _convert_slider_value_to_height(self, slider_value: int, infinity_sign: int) -> float:
        """Return the z coordinate for `slider_value`.

        It is +inf at the slider's maximum if `infinity_sign` is 1, and -inf at its minimum if
        `infinity_sign` is -1, which disables that limit.
        """
        min_height, max_height = self._get_height_range()
        return (
            infinity_sign * math.inf
            if slider_value == (_HEIGHT_SLIDER_STEPS if infinity_sign > 0 else 0)
            else round(
                min_height + (max_height - min_height) * slider_value / _HEIGHT_SLIDER_STEPS, 3
            )
        )

    def _apply_value_range(self) -> None:
        """Set the color scale's limits from the Range field; an empty field resets them."""
        try:
            range_bounds = tuple(
                parse_number(bound_text, "the range")
                for bound_text in split_on_commas([self.value_range_edit.text()])
            )
            if len(range_bounds) not in (0, 2):
                raise SegvizError(
                    f"the range must be two numbers, such as 0, 255; got {len(range_bounds)}"
                )
            self._session.change_view(value_range=range_bounds or None)
        except SegvizError as error:
            self._session.report_error(error)

    def _update_appearance_controls(self) -> None:
        view = self._session.view
        base_layer_choices = [("", "Plain gray"), (DEFAULT_LAYER, "Classes")]
        scene_fields = self._session.render_scene.scene.fields
        self.base_layer_combo.set_options(
            [*base_layer_choices, *((choice_name, choice_name) for choice_name in scene_fields)],
            view.over,
        )
        colormap_names = dict.fromkeys([*_COLORMAP_NAMES, view.colormap])
        self.colormap_combo.set_options(
            [(choice_name, choice_name or "Default") for choice_name in colormap_names],
            view.colormap,
        )
        self.up_axis_combo.set_options([(axis, axis) for axis in get_args(Axis)], view.up)
        self.value_range_edit.setText(", ".join(f"{bound:g}" for bound in view.value_range or ()))
        self._point_size_label.setText(f"{view.point_size:.2g}×")

    def _set_section_width(self, width_meters: float) -> None:
        if section := self._session.view.section:
            self._session.change_view(section=section.replace(width=width_meters))

    def _update_controls(self) -> None:
        """Copy the view's values into the controls, and show only those that apply."""
        session = self._session
        view = self._session.view
        if session.loaded_state is None:
            return
        scene = session.render_scene.scene
        min_height, max_height = self._get_height_range()
        self.subset_combo.set_options(self._context.list_subset_choices(), view.only)
        for slider, value_label, height_limit in zip(
            (self.min_height_slider, self.max_height_slider),
            (self._min_height_label, self._max_height_label),
            view.heights,
            strict=True,
        ):
            with QSignalBlocker(slider):
                slider.setValue(
                    round(
                        min(1, max(0, (height_limit - min_height) / (max_height - min_height)))
                        * _HEIGHT_SLIDER_STEPS
                    )
                )
            value_label.setText(
                f"{height_limit:.{1 if max_height - min_height > 10 else 2}f} m"
                if math.isfinite(height_limit)
                else "off"
            )
        with QSignalBlocker(self.point_size_slider), QSignalBlocker(self.section_width_spin_box):
            self.point_size_slider.setValue(
                round(math.log(view.point_size, _POINT_SIZE_FACTOR_PER_STEP))
            )
            self.section_width_spin_box.setValue(view.section.width if view.section else 1)
        self.cull_checkbox.setChecked(
            session.render_scene.geometry.is_room
            if view.cull_back_faces is None
            else view.cull_back_faces
        )
        self.context_checkbox.setChecked(view.context)
        self._update_appearance_controls()
        is_image = scene.origin.image_size is not None
        colorings = [
            prepared_pane.coloring
            for prepared_pane in self._context.render_controller.prepared_panes.values()
        ]
        visibility_by_widget = {
            self.delete_button: any(
                selection.name == view.only for selection in session.project.settings.regions
            ),
            self.max_height_slider.parentWidget(): not is_image,
            self.min_height_slider.parentWidget(): not is_image,
            self.point_size_slider.parentWidget(): scene.mesh is None and not is_image,
            self.base_layer_combo: any(coloring.on_top is not None for coloring in colorings),
            self.colormap_combo: any(coloring.scale for coloring in colorings),
            self.value_range_edit: any(
                coloring.scale and coloring.on_top is None for coloring in colorings
            ),
            self.up_axis_combo: not is_image,
            self.section_width_spin_box: view.section is not None,
            self.cull_checkbox: scene.mesh is not None or session.render_scene.geometry.is_room,
            self.context_checkbox: view.focus is not None,
        }
        for widget, is_visible in visibility_by_widget.items():
            for row_widget in filter(None, (widget, self._form_layout.labelForField(widget))):
                row_widget.setVisible(is_visible)


def _create_slider(min_value: int, max_value: int) -> QSlider:
    slider = QSlider(Qt.Horizontal)
    slider.setRange(min_value, max_value)
    return slider
