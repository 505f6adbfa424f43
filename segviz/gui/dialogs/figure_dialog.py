"""The dialog that exports a qualitative figure for a paper."""

from pathlib import Path

from PyQt5 import sip
from PyQt5.QtCore import Qt
from PyQt5.QtGui import QPixmap
from PyQt5.QtWidgets import QCheckBox, QDialog, QLabel, QLineEdit, QWidget

from segviz.api.project_loader import OpenProject
from segviz.config.option_parsers import split_on_commas
from segviz.gui.dialogs import standard_dialogs
from segviz.gui.dialogs.form_widgets import FormDialog
from segviz.gui.state.async_result import format_error_message
from segviz.gui.state.session import Session
from segviz.gui.widget_helpers import create_hbox, format_tooltip, wrap_in_scroll_area
from segviz.rendering.pane_layers import collect_available_layers
from segviz.reporting.output_specs import DEFAULT_VIEWPOINTS, OutputSpec
from segviz.utils.delimited_tables import parse_number
from segviz.utils.text_formatting import format_list

_FIGURE_QUEUE = "figure"
_PREVIEW_WIDTH_PIXELS = 760
_CHECKBOX_TITLES = {
    "insets": "Insets",
    "titles": "Titles",
    "legend": "Legend",
    "scale_bar": "Scale bar",
}
_FIGURE_SUFFIXES = (".pdf", ".tex", ".svg", ".png")


class FigureDialog(FormDialog):
    """Edits a figure's OutputSpec, and renders a preview whenever a field changes."""

    def __init__(self, parent: QWidget, session: Session) -> None:
        super().__init__(parent, "Export figure", "Save…")
        self._session = session
        figure_specs = [
            output_spec for output_spec in session.output_specs if output_spec.is_figure
        ]
        self._output_spec = (
            figure_specs[-1]
            if figure_specs
            else OutputSpec(places=tuple(session.named_cameras) or DEFAULT_VIEWPOINTS)
        )
        output_spec = self._output_spec
        layers = collect_available_layers(session.registry, session.render_scene.scene)
        self.viewpoints_edit = self._add_text_field(
            "Rows",
            ", ".join(output_spec.places),
            format_list([*DEFAULT_VIEWPOINTS, *session.named_cameras, "a scene name"]),
        )
        self.layers_edit = self._add_text_field(
            "Layers", ", ".join(output_spec.layers), format_list(layers)
        )
        self.models_edit = self._add_text_field(
            "Columns", ", ".join(output_spec.models), "All models"
        )
        self.width_edit = self._add_text_field(
            "Width", output_spec.width, "page (default), column, 8.5cm or 3.3in"
        )
        self.font_size_edit = self._add_text_field(
            "Font size (pt)", f"{output_spec.font_size or 8:g}", ""
        )
        self.checkboxes = {
            field_name: QCheckBox(title) for field_name, title in _CHECKBOX_TITLES.items()
        }
        for field_name, checkbox in self.checkboxes.items():
            checkbox.setChecked(getattr(output_spec, field_name))
            checkbox.clicked.connect(self._on_field_changed)
        self.add_field("Show", create_hbox(*self.checkboxes.values(), None))
        self.preview_label = QLabel("Rendering…")
        self.preview_label.setAlignment(Qt.AlignCenter)
        scroll_area = wrap_in_scroll_area(create_hbox(self.preview_label))
        scroll_area.setMinimumSize(_PREVIEW_WIDTH_PIXELS + 30, 400)
        self.form_layout.addRow(scroll_area)
        self.finished.connect(lambda: session.jobs.cancel_queue(_FIGURE_QUEUE))
        self._previewed_spec: OutputSpec | None = None
        self._on_field_changed()

    def submit_form(self) -> None:
        """Prompt for a path, start the export, and add the figure to the project's outputs."""
        from segviz.api.figure_export import write_output_specs

        session = self._session
        output_spec = self._read_output_spec()
        output_path = standard_dialogs.prompt_for_save_path(
            self, "Export figure", output_spec.file or "figure.pdf", _FIGURE_SUFFIXES
        )
        if output_path is None:
            return
        open_project = self._create_isolated_open_project()
        # Also protect the files of the unchecked models, which this source does not list.
        open_project = open_project._replace(
            source=open_project.source.with_protected_paths(session.protected_paths)
        )
        session.start_export(
            output_path,
            lambda: write_output_specs(
                [output_spec.replace(file=output_path.name)], open_project, output_path.parent
            ),
        )
        project_directory = (
            session.project_path.parent if session.project_path else Path()
        ).resolve()
        is_in_project_directory = output_path.resolve().is_relative_to(project_directory)
        stored_path = (
            output_path.resolve().relative_to(project_directory).as_posix()
            if is_in_project_directory
            else output_path.name
        )
        session.store_output_spec(output_spec.replace(file=stored_path))
        self.accept()

    def _add_text_field(self, title: str, initial_text: str, placeholder_text: str) -> QLineEdit:
        line_edit = QLineEdit(initial_text)
        line_edit.setPlaceholderText(placeholder_text)
        line_edit.setToolTip(format_tooltip(placeholder_text))
        line_edit.editingFinished.connect(self._on_field_changed)
        self.add_field(title, line_edit)
        return line_edit

    def _read_output_spec(self) -> OutputSpec:
        return self._output_spec.replace(
            places=tuple(split_on_commas([self.viewpoints_edit.text()])),
            layers=tuple(split_on_commas([self.layers_edit.text()])),
            models=tuple(split_on_commas([self.models_edit.text()])),
            width=self.width_edit.text().strip(),
            font_size=parse_number(self.font_size_edit.text(), "the font size"),
            **{
                field_name: checkbox.isChecked() for field_name, checkbox in self.checkboxes.items()
            },
        )

    def _create_isolated_open_project(self) -> OpenProject:
        """Return the project with only the checked models, and a source with its own cache."""
        workspace = self._session.workspace
        source = self._session.current_state.source.with_project(workspace.compared_project)
        return OpenProject(source.copy_without_cache(), workspace, self._session.registry)

    def _on_field_changed(self) -> None:
        if self.result() != QDialog.Accepted:
            self.call_and_show_errors(self._update_preview)

    def _update_preview(self) -> None:
        """Start a job that renders the preview, unless the fields are unchanged."""
        output_spec = self._read_output_spec()
        if output_spec == self._previewed_spec:
            return
        self._previewed_spec = output_spec
        open_project = self._create_isolated_open_project()
        pixel_ratio = self.devicePixelRatioF()

        def render_preview() -> bytes:
            from segviz.api.figure_export import build_figure_sources
            from segviz.reporting.figures.qualitative_figure import render_qualitative_figure

            width_inches = output_spec.replace(width=output_spec.width or "page").width_inches
            dpi = pixel_ratio * _PREVIEW_WIDTH_PIXELS / max(width_inches, 5)
            return render_qualitative_figure(
                output_spec, build_figure_sources(open_project, output_spec), "png", dpi
            ).encoded_bytes

        def show_preview(png_bytes: bytes) -> None:
            if not sip.isdeleted(self.preview_label):
                pixmap = QPixmap()
                pixmap.loadFromData(png_bytes)
                pixmap.setDevicePixelRatio(pixel_ratio)
                self.preview_label.setPixmap(pixmap)

        def on_error(error: BaseException) -> None:
            if not sip.isdeleted(self.error_label):
                self.error_label.setText(format_error_message(error))

        self._session.jobs.start_job(
            _FIGURE_QUEUE, render_preview, show_preview, on_error, "Rendering figure"
        )
