"""The Open and Inputs dialog, which selects the ground truth, predictions and label set."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from PyQt5 import sip
from PyQt5.QtWidgets import (
    QCheckBox,
    QComboBox,
    QDialogButtonBox,
    QGridLayout,
    QLineEdit,
    QPushButton,
    QRadioButton,
    QWidget,
)

from segviz.api.workspace import Workspace
from segviz.config.option_spec import list_options
from segviz.config.project import Project, Source, with_model_names
from segviz.core.labels.label_set import ALL_CLASSES_KEY
from segviz.core.labels.label_set_loader import list_builtin_label_sets, load_labels
from segviz.datasets.field_name_rules import is_prediction_field, is_score_field, select_label_field
from segviz.datasets.file_summary import read_truth_field_names
from segviz.datasets.reader_dispatch import ReaderDispatcher
from segviz.gui.dialogs import standard_dialogs
from segviz.gui.dialogs.form_widgets import FormDialog, OptionField, SuggestedFixButton
from segviz.gui.dialogs.input_path_detection import expand_input_paths, is_label_set_file
from segviz.gui.state.async_result import format_error_message
from segviz.gui.state.session import Session
from segviz.gui.widget_helpers import (
    ValueComboBox,
    create_button,
    create_hbox,
    create_label,
    format_tooltip,
    wrap_in_widget,
)
from segviz.plugin.benchmark_rules import find_benchmark
from segviz.plugin.extension_types import Benchmark
from segviz.utils.errors import SegvizError

_COLUMN_HEADERS = ("Ground truth", "File or directory", "Name", "Field")


class SourceRow:
    """The widgets of one source: a row of main fields, and a collapsible grid of options."""

    def __init__(self, source: Source) -> None:
        self.path = source.path
        self.field_names: list[str] = []
        self.truth_button = QRadioButton()
        self.truth_button.toggled.connect(self.update_field_choices)
        self.path_label = create_label(str(Path(*Path(source.path).parts[-2:])))
        self.path_label.setToolTip(format_tooltip(source.path))
        self.name_edit = QLineEdit(source.name)
        self.field_combo = ValueComboBox(min_characters=20)
        self.field_combo.set_options([(source.field, source.field or "Loading…")])
        self.option_fields = {
            option_spec.name: OptionField(option_spec, getattr(source, option_spec.name))
            for option_spec in list_options(Source)
        }
        self.options_button, self.options_widget = _create_collapsible_options(
            "Options", list(self.option_fields.values())
        )
        self.widgets: list[QWidget] = [
            self.truth_button,
            self.path_label,
            self.name_edit,
            self.field_combo,
            self.options_button,
        ]

    def update_field_choices(self) -> None:
        """List the file's fields, starting with the default for the row's role."""
        is_truth = self.truth_button.isChecked()
        self.name_edit.setEnabled(not is_truth)
        automatic_title = "Select a field…"
        with suppress(SegvizError):
            default_field = select_label_field(
                self.field_names, "truth" if is_truth else "prediction"
            )
            automatic_title = f"{default_field.name} (automatic)"
        if self.field_names:
            field_names = dict.fromkeys(filter(None, [*self.field_names, self.field_combo.value]))
            self.field_combo.set_options(
                [("", automatic_title), *((field_name, field_name) for field_name in field_names)]
            )

    def read_source(self) -> Source:
        """Return the Source that the row's widgets describe."""
        model_name = "" if self.truth_button.isChecked() else self.name_edit.text().strip()
        option_values = {
            option_name: option_field.value
            for option_name, option_field in self.option_fields.items()
        }
        return Source(self.path, self.field_combo.value, model_name).replace(**option_values)


class InputsDialog(FormDialog):
    """Opens new inputs or, if `project` is given, edits its inputs and preserves the view."""

    def __init__(
        self,
        parent: QWidget,
        session: Session,
        paths: Sequence[Path] = (),
        project: Project | None = None,
    ) -> None:
        super().__init__(parent, "Inputs" if project else "Open", "Apply" if project else "Open")
        self._session = session
        self._initial_project = project
        self._is_loading = False
        self.source_rows: list[SourceRow] = []
        self._source_grid_layout = QGridLayout()
        for column_index, header_text in enumerate(_COLUMN_HEADERS):
            self._source_grid_layout.addWidget(
                create_label(header_text, bold=True), 0, column_index
            )
        self._source_grid_layout.setColumnStretch(1, 1)
        self._source_grid_layout.setHorizontalSpacing(12)
        self.form_layout.addRow(wrap_in_widget(self._source_grid_layout))
        self._add_path_buttons()
        self._add_option_fields(project or Project(Source("")))
        if project is not None:
            for source in project.sources.values():
                self._add_source_row(source)
        self.add_paths(paths)
        self.setMinimumWidth(900)
        session.scene_changed.connect(self._on_load_succeeded)
        session.load_failed.connect(self._on_load_failed)

    def add_paths(self, paths: Sequence[Path]) -> None:
        """Add a source row for each path, or select it as the label set if it is one.

        The first row is the ground truth. If there is no row yet, `paths` are expanded and sorted
        by `expand_input_paths`.
        """
        candidate_paths = paths if self.source_rows else expand_input_paths(paths)
        for path in candidate_paths:
            if is_label_set_file(path):
                self.labels_combo.setCurrentText(str(path))
            elif not self.source_rows:
                self._add_source_row(Source(str(path)))
            else:
                existing_sources = [
                    Source(source_row.path, name=source_row.name_edit.text())
                    for source_row in self.source_rows
                ]
                self._add_source_row(with_model_names([*existing_sources, Source(str(path))])[-1])

    def submit_form(self) -> None:
        """Start loading the inputs. The dialog closes when the load succeeds."""
        project = self._read_project()
        if self._initial_project is None:
            self._session.open_workspace(Workspace(project))
        else:
            if project.labels != self._initial_labels and set(project.tau) - {ALL_CLASSES_KEY}:
                default_tau = {
                    class_key: tau
                    for class_key, tau in project.tau.items()
                    if class_key == ALL_CLASSES_KEY
                }
                project = project.replace(tau=default_tau)
                self._session.status_message_posted.emit(
                    "Per-class tau values were reset because the label set changed"
                )
            self._session.edit_workspace(lambda workspace: workspace.with_project(project))
        self._is_loading = True
        self.ok_button.setEnabled(False)

    def _read_project(self) -> Project:
        truth_sources = [
            source_row.read_source()
            for source_row in self.source_rows
            if source_row.truth_button.isChecked()
        ]
        if not truth_sources:
            raise SegvizError("Add a file or directory, and mark it as the ground truth.")
        model_sources = [
            source_row.read_source()
            for source_row in self.source_rows
            if not source_row.truth_button.isChecked()
        ]
        base_project = self._initial_project or Project(truth_sources[0])
        return base_project.with_settings(benchmark=self.benchmark_combo.value).replace(
            truth=truth_sources[0],
            models=with_model_names(model_sources),
            labels=self.labels_combo.currentText().strip()
            if self.labels_combo.isEnabled()
            else self._initial_labels,
            **{
                option_name: option_field.value
                for option_name, option_field in self.option_fields.items()
            },
        )

    def _add_path_buttons(self) -> None:
        self.add_files_button = create_button(
            "Add files…",
            lambda: self.add_paths(standard_dialogs.prompt_for_files(self, "Add files")),
        )
        self.add_directory_button = create_button(
            "Add directory…",
            lambda: self.add_paths(standard_dialogs.prompt_for_directory(self, "Add directory")),
        )
        hint_text = "Add the ground truth and the predictions. Files are paired by name."
        self.form_layout.addRow(
            create_hbox(
                self.add_files_button,
                self.add_directory_button,
                create_label(hint_text, muted=True),
                None,
            )
        )

    def _add_option_fields(self, project: Project) -> None:
        """Add the label set, the benchmark and the collapsible advanced options."""
        self._initial_labels = project.labels
        self.labels_combo = QComboBox()
        self.labels_combo.setEditable(True)
        self.labels_combo.addItems(["", *list_builtin_label_sets()])
        self.labels_combo.lineEdit().setPlaceholderText("Infer from the ground truth's ids")
        self.labels_combo.setEnabled(isinstance(project.labels, str))
        is_name_or_path = isinstance(project.labels, str)
        self.labels_combo.setCurrentText(
            str(project.labels if is_name_or_path else load_labels(project.labels).name)
        )
        labels_layout = create_hbox(
            self.labels_combo, create_button("Browse…", self._select_label_set_file)
        )
        labels_layout.setStretch(0, 1)
        self.benchmark_combo = ValueComboBox(min_characters=16)
        benchmarks = self._session.registry.get_extensions(Benchmark).values()
        benchmark_choices = [
            ("", "None"),
            *((benchmark.name, benchmark.title) for benchmark in benchmarks),
        ]
        selected_benchmark = find_benchmark(project.settings, self._session.registry)
        self.benchmark_combo.set_options(
            benchmark_choices, selected_benchmark.name if selected_benchmark else ""
        )
        labels_layout.addWidget(create_label("Benchmark"))
        labels_layout.addWidget(self.benchmark_combo)
        self.add_field("Label set", labels_layout)
        self.option_fields = {
            option_spec.name: OptionField(option_spec, getattr(project, option_spec.name))
            for option_spec in list_options(Project)
            if option_spec.requires_files and option_spec.name != "labels"
        }
        self.advanced_options_button, advanced_options_widget = _create_collapsible_options(
            "Advanced options", list(self.option_fields.values())
        )
        self.fix_button = SuggestedFixButton(self._session)
        self.fix_button.pressed.connect(lambda: setattr(self, "_is_loading", True))
        self.button_box.addButton(self.fix_button, QDialogButtonBox.ActionRole)
        self.button_box.addButton(self.advanced_options_button, QDialogButtonBox.ResetRole)
        self.fix_button.hide()
        self.form_layout.addRow(advanced_options_widget)

    def _select_label_set_file(self) -> None:
        for label_set_path in standard_dialogs.prompt_for_files(
            self, "Select label set", "*.csv *.toml *.yaml *.txt *.ply"
        ):
            self.labels_combo.setCurrentText(str(label_set_path))

    def _add_source_row(self, source: Source) -> None:
        source_row = SourceRow(source)
        source_row.widgets.append(
            create_button("Remove", partial(self._remove_source_row, source_row))
        )
        row_index = self._source_grid_layout.rowCount()
        for column_index, widget in enumerate(source_row.widgets):
            self._source_grid_layout.addWidget(widget, row_index, column_index)
        self._source_grid_layout.addWidget(source_row.options_widget, row_index + 1, 1, 1, -1)
        source_row.truth_button.setChecked(not self.source_rows)
        self.source_rows.append(source_row)
        self._load_field_names(source_row, source)

    def _load_field_names(self, source_row: SourceRow, source: Source) -> None:
        """Start a job that reads the field names of `source` into `source_row`."""

        def show_field_names(field_names: list[str]) -> None:
            if not sip.isdeleted(source_row.field_combo):
                source_row.field_names = field_names
                source_row.field_combo.set_options([(source.field, source.field or "No fields")])
                source_row.update_field_choices()
                self._add_embedded_prediction_rows(source_row)

        def on_error(error: BaseException) -> None:
            if not sip.isdeleted(source_row.field_combo):
                show_field_names([])
                self.error_label.setText(format_error_message(error))

        single_source_project = Project(
            Source(source.path, layout=source.layout, columns=source.columns)
        )
        read_field_names = partial(
            read_truth_field_names, single_source_project, ReaderDispatcher(self._session.registry)
        )
        self._session.jobs.start_job(
            "field-names", read_field_names, show_field_names, on_error, replace_existing=False
        )

    def _add_embedded_prediction_rows(self, source_row: SourceRow) -> None:
        """Add a row for each prediction field in the ground truth, if it is the only source."""
        prediction_field_names = [
            field_name
            for field_name in source_row.field_names
            if is_prediction_field(field_name) and not is_score_field(field_name)
        ]
        if (
            self.source_rows == [source_row]
            and self._initial_project is None
            and len(prediction_field_names) < len(source_row.field_names)
        ):
            for field_name in prediction_field_names:
                self._add_source_row(Source(source_row.path, field_name, field_name))

    def _remove_source_row(self, source_row: SourceRow) -> None:
        self.source_rows.remove(source_row)
        for widget in (*source_row.widgets, source_row.options_widget):
            widget.deleteLater()

    def _on_load_succeeded(self) -> None:
        if self._is_loading:
            self.accept()

    def _on_load_failed(self, error: BaseException) -> None:
        self._is_loading = False
        self.ok_button.setEnabled(True)
        self.error_label.setText(format_error_message(error))
        self.fix_button.show_suggestion(error)


def _create_collapsible_options(
    button_text: str, option_fields: Sequence[OptionField]
) -> tuple[QPushButton, QWidget]:
    """Return a toggle button, and the grid of `option_fields` that it shows and hides.

    The grid is initially shown only if an option differs from its default.
    """
    grid_widget = _create_option_grid(option_fields, 3)
    toggle_button = create_button(
        button_text, lambda: grid_widget.setVisible(toggle_button.isChecked())
    )
    toggle_button.setCheckable(True)
    toggle_button.setChecked(
        any(option_field.value != option_field.option.default for option_field in option_fields)
    )
    grid_widget.setHidden(not toggle_button.isChecked())
    return toggle_button, grid_widget


def _create_option_grid(option_fields: Sequence[OptionField], column_count: int) -> QWidget:
    """Return a widget with the value editors in a grid, and the checkboxes in a row below."""
    grid_layout = QGridLayout()
    grid_layout.setHorizontalSpacing(12)
    checkboxes = [
        option_field.widget
        for option_field in option_fields
        if isinstance(option_field.widget, QCheckBox)
    ]
    value_fields = [
        option_field for option_field in option_fields if option_field.widget not in checkboxes
    ]
    for field_index, option_field in enumerate(value_fields):
        row_index, column_index = divmod(field_index, column_count)
        grid_layout.addWidget(create_label(option_field.option.title), row_index, 2 * column_index)
        grid_layout.addWidget(option_field.widget, row_index, 2 * column_index + 1)
        grid_layout.setColumnStretch(2 * column_index + 1, 1)
    checkbox_layout = create_hbox(*checkboxes)
    checkbox_layout.setSpacing(18)
    checkbox_layout.addStretch()
    grid_layout.addLayout(checkbox_layout, grid_layout.rowCount(), 0, 1, 2 * column_count)
    grid_layout.setContentsMargins(0, 0, 0, 8)
    return wrap_in_widget(grid_layout)
