"""The Settings dialog: evaluation settings and the options that plugins declare."""

from PyQt5.QtWidgets import QCheckBox, QLineEdit, QWidget

from segviz.config.option_parsers import split_on_commas
from segviz.config.option_spec import PipelineStage, list_options
from segviz.config.project import Project
from segviz.config.scoring_settings import OptionValue, Settings
from segviz.core.labels.label_set import ALL_CLASSES_KEY
from segviz.gui.dialogs.form_widgets import FormDialog, OptionField
from segviz.gui.state.session import Session
from segviz.gui.widget_helpers import ValueComboBox, create_label, format_tooltip
from segviz.plugin.extension_types import Option, format_title
from segviz.utils.delimited_tables import parse_number
from segviz.utils.errors import prefix_errors


class SettingsDialog(FormDialog):
    """Edits tau, the evaluation settings, untrained classes and plugin options."""

    def __init__(self, parent: QWidget, session: Session) -> None:
        super().__init__(parent, "Settings", "Apply")
        self._session = session
        self.tau_edit = QLineEdit()
        self.tau_edit.setPlaceholderText("Keep per-class values")
        self.add_field("Tau (all classes)", self.tau_edit)
        self._add_setting_fields(session.project.settings)
        self._add_untrained_class_fields(session.project)
        self._add_plugin_option_fields(session.project.settings)

    def submit_form(self) -> None:
        tau_by_class = {}
        if self.tau_edit.text().strip():
            tau_by_class[ALL_CLASSES_KEY] = parse_number(self.tau_edit.text(), "tau")
            self._session.render_scene.scene.labels.with_tau(
                tau_by_class
            )  # raises if tau is invalid
        settings_values = {
            option_name: option_field.value
            for option_name, option_field in self.setting_fields.items()
        }
        settings_values |= {
            "untrained": self._read_untrained_classes(),
            "options": self._read_changed_plugin_options(),
        }
        self._session.edit_project(
            lambda project: project.replace(tau=tau_by_class or project.tau).with_settings(
                **settings_values
            )
        )
        self.accept()

    def _add_setting_fields(self, settings: Settings) -> None:
        """Add a field for each declared option of `Settings` that has no editor elsewhere."""
        self.setting_fields = {}
        for option_spec in list_options(Settings):
            is_input_option = option_spec.stage is PipelineStage.LOADING  # in the Inputs dialog
            has_custom_fields = option_spec.name in ("untrained", "options")
            if option_spec.flag and not (
                option_spec.is_score_or_report_only or has_custom_fields or is_input_option
            ):
                self.setting_fields[option_spec.name] = OptionField(
                    option_spec, getattr(settings, option_spec.name)
                )
                self.add_field(option_spec.title, self.setting_fields[option_spec.name].widget)

    def _add_untrained_class_fields(self, project: Project) -> None:
        self.untrained_class_edits = {}
        for model_name in project.model_names:
            line_edit = QLineEdit(
                ", ".join(map(str, project.settings.untrained.get(model_name, ())))
            )
            line_edit.setPlaceholderText("Class names or ids")
            self.untrained_class_edits[model_name] = line_edit
            self.add_field(f"Untrained classes of {model_name}", line_edit)

    def _add_plugin_option_fields(self, settings: Settings) -> None:
        """Add an editor for each plugin option, under a heading for its extension."""
        self.plugin_editors: dict[tuple[str, str], QWidget] = {}
        for (
            extension_name,
            option_name,
        ), plugin_option in self._session.registry.get_options().items():
            if all(extension_name != existing_name for existing_name, _ in self.plugin_editors):
                self.form_layout.addRow(create_label(format_title(extension_name), bold=True))
            option_value = plugin_option.parse(
                settings.options.get(extension_name, {}).get(option_name, plugin_option.default)
            )
            editor = self.plugin_editors[extension_name, option_name] = (
                _create_plugin_option_editor(plugin_option, option_value)
            )
            editor.setToolTip(format_tooltip(plugin_option.help))
            self.add_field(option_name, editor)

    def _read_untrained_classes(self) -> dict[str, tuple[int, ...]]:
        """Return the class ids entered for each model, omitting models that have none."""
        labels = self._session.render_scene.scene.labels
        class_keys_by_model = {
            model_name: split_on_commas([line_edit.text()])
            for model_name, line_edit in self.untrained_class_edits.items()
        }
        return {
            model_name: tuple(labels.ids[labels.index(class_key)] for class_key in class_keys)
            for model_name, class_keys in class_keys_by_model.items()
            if class_keys
        }

    def _read_changed_plugin_options(self) -> dict[str, dict[str, OptionValue]]:
        """Return the values that differ from their defaults, by extension and option name."""
        changed_options: dict[str, dict[str, OptionValue]] = {}
        for (
            extension_name,
            option_name,
        ), plugin_option in self._session.registry.get_options().items():
            with prefix_errors(extension_name):
                option_value = plugin_option.parse(
                    _get_editor_value(self.plugin_editors[extension_name, option_name])
                )
            if option_value != plugin_option.default:
                changed_options.setdefault(extension_name, {})[option_name] = option_value
        return changed_options


def _create_plugin_option_editor(plugin_option: Option, initial_value: OptionValue) -> QWidget:
    """Return a checkbox for a boolean, a combo box for choices, and otherwise a text field."""
    if isinstance(initial_value, bool):
        checkbox = QCheckBox()
        checkbox.setChecked(initial_value)
        return checkbox
    if plugin_option.choices:
        combo_box = ValueComboBox()
        combo_box.set_options([(choice, choice) for choice in plugin_option.choices], initial_value)
        return combo_box
    return QLineEdit(str(initial_value))


def _get_editor_value(editor: QWidget) -> OptionValue:
    if isinstance(editor, QLineEdit):
        return editor.text()
    return editor.value if isinstance(editor, ValueComboBox) else editor.property("checked")
