"""Shared parts of dialogs: the form base class, option editors and the suggested-fix button."""

from collections.abc import Callable
from contextlib import suppress

from PyQt5.QtCore import Qt
from PyQt5.QtWidgets import (
    QCheckBox,
    QDialog,
    QDialogButtonBox,
    QFormLayout,
    QLayout,
    QLineEdit,
    QPushButton,
    QWidget,
)

from segviz.config.argument_parsing import apply_keywords
from segviz.config.option_formatting import format_for_gui
from segviz.config.option_parsers import FlagParser
from segviz.config.option_spec import OptionSpec
from segviz.config.project import Project
from segviz.gui.state.session import Session
from segviz.gui.widget_helpers import (
    ValueComboBox,
    create_label,
    create_vbox,
    escape_mnemonics,
    format_tooltip,
)
from segviz.utils.errors import SegvizError, prefix_errors


class SuggestedFixButton(QPushButton):
    """A button that applies an error's first suggestion to the project and retries the load."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._fixed_project: Project | None = None
        self.setAutoDefault(False)
        self.clicked.connect(self._apply_suggestion)
        self.hide()

    def show_suggestion(self, error: BaseException) -> None:
        """Show the button if `error` has a suggestion that changes the attempted project."""
        attempted_project = self._session.attempted_project
        self._fixed_project = None
        if attempted_project and isinstance(error, SegvizError) and error.suggestions:
            suggestion = error.suggestions[0]
            with suppress(SegvizError):  # a plugin may suggest an invalid value
                self._fixed_project = apply_keywords(attempted_project, suggestion.values)
            self.setText(escape_mnemonics(format_for_gui(t"Use {suggestion}")))
        self.setVisible(self._fixed_project not in (None, attempted_project))

    def _apply_suggestion(self) -> None:
        self.hide()
        if self._fixed_project is not None:
            self._session.retry_load(self._fixed_project)


class FormDialog(QDialog):
    """Base class of form dialogs. It stays open and shows the error if a field is invalid."""

    def __init__(self, parent: QWidget, title: str, ok_text: str = "OK") -> None:
        super().__init__(parent)
        self.setWindowTitle(title)
        self.setAttribute(Qt.WA_DeleteOnClose)
        self.setAttribute(Qt.WA_WindowPropagation)
        self.form_layout = QFormLayout()
        self.error_label = create_label(wrap=True)
        self.error_label.setStyleSheet("color: #d9480f")
        self.error_label.setTextInteractionFlags(Qt.TextSelectableByMouse)
        self.button_box = QDialogButtonBox(QDialogButtonBox.Ok | QDialogButtonBox.Cancel)
        self.ok_button = self.button_box.button(QDialogButtonBox.Ok)
        self.ok_button.setText(ok_text)
        self.button_box.accepted.connect(lambda: self.call_and_show_errors(self.submit_form))
        self.button_box.rejected.connect(self.reject)
        self.setLayout(
            create_vbox(self.form_layout, self.error_label, self.button_box, margin_pixels=14)
        )
        self.setMinimumWidth(380)

    def add_field(self, title: str, editor: QWidget | QLayout) -> None:
        self.form_layout.addRow(create_label(title), editor)

    def call_and_show_errors(self, callback: Callable[[], None]) -> None:
        """Call `callback`, and display any SegvizError that it raises below the form."""
        try:
            self.error_label.clear()
            callback()
        except SegvizError as error:
            self.error_label.setText(format_for_gui(error.message))

    def submit_form(self) -> None:
        """Apply the fields and call `accept`, or raise SegvizError."""
        raise NotImplementedError


class OptionField:
    """An editor generated from an OptionSpec, so that a new option needs no GUI code."""

    def __init__(self, option: OptionSpec, initial_value: object) -> None:
        self.option = option
        self.widget = _create_option_widget(option, initial_value)
        self.widget.setToolTip(format_tooltip(f"{option.flag}: {option.help}"))

    @property
    def value(self) -> object:
        """The parsed input, in the type that the project stores; the default if it is empty."""
        if isinstance(self.widget, QCheckBox):
            return self.widget.isChecked()
        if isinstance(self.widget, ValueComboBox):
            return self.widget.value
        assert isinstance(self.widget, QLineEdit)
        entered_text = self.widget.text().strip()
        if not entered_text:
            return self.option.default
        option_parser = self.option.parser
        with prefix_errors(self.option.title):
            parsed_value = option_parser.convert_argument(
                option_parser.parse_argument_texts([entered_text]), self.option.default
            )
        return tuple(parsed_value) if isinstance(parsed_value, list) else parsed_value


def _create_option_widget(option_spec: OptionSpec, initial_value: object) -> QWidget:
    """Return a checkbox for a flag, a combo box for choices, and otherwise a text field."""
    if isinstance(option_spec.parser, FlagParser):
        checkbox = QCheckBox(option_spec.title)
        checkbox.setChecked(bool(initial_value))
        return checkbox
    if option_spec.parser.choices:
        combo_box = ValueComboBox()
        choices = dict.fromkeys([option_spec.default, *option_spec.parser.choices])
        combo_box.set_options(
            [(choice, choice or "Automatic") for choice in choices], initial_value
        )
        return combo_box
    line_edit = QLineEdit(option_spec.parser.format_value(initial_value))
    line_edit.setPlaceholderText(option_spec.metavar.lower())
    return line_edit
