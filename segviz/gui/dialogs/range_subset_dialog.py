"""The dialog that defines a subset by a range of heights or field values."""

import math

from PyQt5.QtWidgets import QLineEdit, QWidget

from segviz.config.scoring_settings import Selection
from segviz.evaluation.quantity_slices import HEIGHT_FIELD
from segviz.evaluation.subset_masks import collect_available_subsets
from segviz.gui.dialogs.form_widgets import FormDialog
from segviz.gui.widget_helpers import ValueComboBox
from segviz.gui.window_context import WindowContext
from segviz.plugin.io_types import RGB
from segviz.utils.delimited_tables import parse_number
from segviz.utils.errors import SegvizError
from segviz.utils.shared_constants import ALL_POINTS_SUBSET
from segviz.utils.text_formatting import make_unique_name


class RangeSubsetDialog(FormDialog):
    """Adds a subset of the points whose height or field value is within a range."""

    def __init__(self, parent: QWidget, context: WindowContext) -> None:
        super().__init__(parent, "Subset from range", "Add subset")
        self._context = context
        session = context.session
        point_heights = session.render_scene.geometry.framing_points[:, 2]
        field_titles = {
            HEIGHT_FIELD: (
                f"height in meters ({point_heights.min():.1f} to {point_heights.max():.1f})"
            )
        }
        self.field_combo = ValueComboBox(min_characters=28)
        self.min_edit = QLineEdit()
        self.max_edit = QLineEdit()
        self.name_edit = QLineEdit()
        self.field_combo.set_options(
            [
                (field_name, field_titles.get(field_name, field_name))
                for field_name in dict.fromkeys([HEIGHT_FIELD, *session.render_scene.scene.fields])
                if field_name != RGB
            ]
        )
        for line_edit, height_limit in zip(
            (self.min_edit, self.max_edit), session.view.heights, strict=True
        ):
            line_edit.setPlaceholderText("No limit")
            line_edit.setText(f"{height_limit:g}" if math.isfinite(height_limit) else "")
        self.name_edit.setPlaceholderText("Automatic")
        for title, widget in (
            ("Field", self.field_combo),
            ("Minimum", self.min_edit),
            ("Maximum", self.max_edit),
            ("Name", self.name_edit),
        ):
            self.add_field(title, widget)

    def submit_form(self) -> None:
        session = self._context.session
        field_name = self.field_combo.value
        min_value, max_value = (
            parse_number(line_edit.text(), "the limit")
            if line_edit.text().strip()
            else infinity_sign * math.inf
            for line_edit, infinity_sign in ((self.min_edit, -1), (self.max_edit, 1))
        )
        if not min_value <= max_value or (math.isinf(min_value) and math.isinf(max_value)):
            raise SegvizError("Enter at least one limit. The minimum must not exceed the maximum.")
        limit_texts = [
            f"{operator_symbol} {limit_value:g}"
            for operator_symbol, limit_value in (("≥", min_value), ("≤", max_value))
            if math.isfinite(limit_value)
        ]
        range_text = f"{min_value:g} to {max_value:g}" if len(limit_texts) == 2 else limit_texts[0]
        existing_subset_names = {
            ALL_POINTS_SUBSET,
            *collect_available_subsets(session.registry, session.project.settings),
        }
        subset_name = make_unique_name(
            self.name_edit.text().strip() or f"{field_name} {range_text}", existing_subset_names
        )
        self._context.add_selection(
            Selection(subset_name, field=field_name, low=min_value, high=max_value)
        )
        self.accept()
