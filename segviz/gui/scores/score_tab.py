"""A tab of the Scores dock, with its tables, chart and notes."""

import html
from dataclasses import replace

from PyQt5.QtCore import Qt, pyqtSignal
from PyQt5.QtWidgets import QCheckBox, QWidget

from segviz.config.option_formatting import format_for_gui
from segviz.core.results import MetricSpec, ResultKey, Results
from segviz.gui.scores.chart_view import ChartView
from segviz.gui.scores.table_view import TableView
from segviz.gui.state.async_result import AsyncResult, Ready, format_result_status, get_ready_value
from segviz.gui.widget_helpers import (
    clear_layout,
    create_hbox,
    create_label,
    create_vbox,
    format_tooltip,
    wrap_in_scroll_area,
    wrap_in_widget,
)
from segviz.gui.window_context import WindowContext
from segviz.rendering.mosaic_render_scenes import SurveyRenderScene
from segviz.rendering.view_state import Focus
from segviz.reporting.cell_focus import create_cell_focus
from segviz.reporting.charts.chart_selection import ChartSpec
from segviz.reporting.slice_and_checkpoint_trends import build_trends
from segviz.reporting.summary_text import (
    DifferenceStatement,
    describe_ranking,
    describe_significant_differences,
)
from segviz.reporting.tables.matrix_and_record_tables import build_record_table
from segviz.reporting.tables.review_tables import iter_edit_comparison_tables
from segviz.reporting.tables.scoring_notes import describe_scoring_conditions
from segviz.reporting.tables.slice_and_checkpoint_tables import iter_trend_tables
from segviz.reporting.tables.table_builder import TableBuilder
from segviz.reporting.tables.table_model import Cell, Table
from segviz.utils.shared_constants import ALL_POINTS_SUBSET

_MAX_TABLE_COLUMNS = 10_000


class ScoreTab(QWidget):
    """Shows the scores of an `assessment`, a `trend`, or the summary if both are empty."""

    score_selected = pyqtSignal(str, str, object)  # assessment name, model, class index or None

    def __init__(self, context: WindowContext, assessment: str = "", trend: str = "") -> None:
        super().__init__()
        self._context = context
        self.assessment = assessment
        self.trend = trend
        self.results: Results | None = None
        self.table_views: list[TableView] = []
        self.chart_view = ChartView(context.session, self._isolate_points)
        self.differences_label = create_label(wrap=True)
        self.differences_label.setTextFormat(Qt.RichText)
        self.differences_label.linkActivated.connect(self._on_difference_clicked)
        self.differences_label.hide()
        self.note_label = create_label(muted=bool(assessment or trend), wrap=True)
        self.note_label.setTextInteractionFlags(Qt.TextSelectableByMouse)
        self._table_headers: object = None
        self._subset_name = ALL_POINTS_SUBSET
        self._record_filter: tuple[str, int | None] = "", None
        # The main tables are to the left of the chart, and the detail tables to its right.
        self._table_layouts = (create_hbox(), create_hbox())
        content_layout = create_hbox(
            self._table_layouts[0], self.chart_view, self._table_layouts[1], None
        )
        for table_layout in (*self._table_layouts, content_layout):
            table_layout.setSpacing(12)
        content_layout.setStretchFactor(self.chart_view, 100)
        self._scroll_area = wrap_in_scroll_area(content_layout)
        self._scroll_area.setVerticalScrollBarPolicy(Qt.ScrollBarAlwaysOff)
        self.percentages_checkbox = QCheckBox("Row percentages")
        self.percentages_checkbox.clicked.connect(self._refresh_tables)
        self.percentages_checkbox.hide()
        footer_layout = create_hbox(self.note_label, self.percentages_checkbox)
        footer_layout.setStretch(0, 1)
        layout = create_vbox(
            self._scroll_area, footer_layout, self.differences_label, margin_pixels=6
        )
        layout.setStretchFactor(self._scroll_area, 1)
        self.setLayout(layout)

    def show_result(self, async_result: AsyncResult[Results], subset_name: str) -> None:
        """Display the scores on `subset_name`, or the status of `async_result` if it has none."""
        results = self.results = get_ready_value(async_result)
        self._scroll_area.setVisible(results is not None)
        self.note_label.setAlignment(Qt.AlignCenter if results is None else Qt.AlignLeft)
        if results is None:
            self.differences_label.hide()
            self.note_label.setText(format_result_status(async_result))
            return
        notes = [f"{format_for_gui(failure)}." for failure in results.failures]
        notes += [f"Note: {edit_rule}." for edit_rule in results.run.edit_rules]
        metrics = [
            metric
            for metric in results.metrics.values()
            if self.assessment in ("", metric.assessment)
        ]
        scored_metric_names = {
            result_key.metric for result_key in results.values if result_key.subset == subset_name
        }
        if subset_name != ALL_POINTS_SUBSET and scored_metric_names.isdisjoint(
            metric.name for metric in metrics
        ):
            subset_name = ALL_POINTS_SUBSET
            notes.append("These scores are computed on all points.")
        self._subset_name = subset_name
        if self.trend:
            notes += self._show_trend_and_get_notes(results)
        elif self.assessment:
            self._show_assessment(results, metrics, subset_name)
            notes.append(results.run.assessments[self.assessment].note if metrics else "")
        else:
            self._show_tables(
                _build_summary_tables(TableBuilder(results, _MAX_TABLE_COLUMNS), subset_name), []
            )
            self.chart_view.hide()
            notes.append(describe_ranking(results) if subset_name == ALL_POINTS_SUBSET else "")
            self._show_differences(
                describe_significant_differences(results)
                if subset_name == ALL_POINTS_SUBSET
                else []
            )
        self.note_label.setText(
            " ".join(filter(None, [*notes, results.run.subsets[subset_name].note]))
        )
        self.note_label.setToolTip(format_tooltip(" ".join(describe_scoring_conditions(results))))

    def filter_record_tables(self, model_name: str, class_index: int | None) -> None:
        """Filter the record tables, such as missed objects, by `model_name` and `class_index`."""
        self._record_filter = model_name, class_index
        self._refresh_tables()

    def _refresh_tables(self) -> None:
        if self.results is not None:
            self.show_result(Ready(self.results), self._subset_name)

    def _show_assessment(
        self, results: Results, metrics: list[MetricSpec], subset_name: str
    ) -> None:
        table_builder = TableBuilder(results, _MAX_TABLE_COLUMNS)
        main_tables = _build_assessment_tables(
            table_builder, [metric for metric in metrics if not metric.detail], subset_name
        )
        detail_tables = _build_assessment_tables(
            table_builder, [metric for metric in metrics if metric.detail], subset_name
        )
        model_name, class_index = self._record_filter
        if model_name not in results.models or (class_index or 0) >= len(results.labels):
            model_name = results.models[0]
            class_index = None
        record_keys = [
            ResultKey(model_name, subset_name, metric.name)
            for metric in metrics
            if metric.kind == "rows"
        ]
        record_tables = [
            build_record_table(results, result_key, class_index) for result_key in record_keys
        ]
        has_matrix = any(metric.kind == "matrix" for metric in metrics)
        self.percentages_checkbox.setVisible(has_matrix)
        if has_matrix:
            detail_tables = [
                _build_compact_matrix_table(table, self.percentages_checkbox.isChecked())
                for table in detail_tables
            ]
        self._show_tables(
            [*record_tables, *(main_tables or detail_tables)], detail_tables if main_tables else []
        )
        drawable_metrics = [
            metric for metric in metrics if metric.is_drawable and metric.kind != "matrix"
        ]
        chart_specs = [
            ChartSpec(metric, subset_name)
            for metric in sorted(drawable_metrics, key=lambda metric: metric.kind == "per_class")
        ]
        parent_metric_names = {
            metric.part_of[0] for metric in metrics if metric.part_of
        } & results.metrics.keys()
        self._show_charts(
            [
                ChartSpec(results.metrics[metric_name], is_loss_breakdown=True)
                for metric_name in parent_metric_names
            ]
            + chart_specs
        )

    def _show_trend_and_get_notes(self, results: Results) -> list[str]:
        """Show the trend's tables and charts, and return the notes to display below them."""
        trend = build_trends(results).get(self.trend)
        tables = (
            list(iter_trend_tables(results, trend, results.headline_metrics, _MAX_TABLE_COLUMNS))
            if trend
            else []
        )
        self._show_tables([], tables)
        ranked_metrics = [
            metric
            for metric in results.metrics.values()
            if metric.is_score and metric.better and not metric.detail
        ]
        chart_specs = [
            ChartSpec(metric, trend=trend)
            for metric in dict.fromkeys([*results.headline_metrics, *ranked_metrics])
        ]
        self._show_charts(chart_specs if trend else [])
        return tables[0].notes if tables else []

    def _show_charts(self, chart_specs: list[ChartSpec]) -> None:
        assert self.results is not None
        self.chart_view.setVisible(bool(chart_specs))
        if chart_specs:
            self.chart_view.show_charts(self.results, chart_specs)

    def _show_differences(self, statements: list[DifferenceStatement]) -> None:
        """Show each significant difference as a link that isolates its points."""
        html_links = [
            f'<a href="{statement_index}">{html.escape(statement.text)}</a>'
            for statement_index, statement in enumerate(statements)
        ]
        self.differences_label.setText("<br>".join(html_links))
        self.differences_label.setVisible(bool(html_links))

    def _on_difference_clicked(self, link_target: str) -> None:
        if self.results is not None:
            statement = describe_significant_differences(self.results)[int(link_target)]
            self._context.isolate_points(
                self._create_focus(statement.result_key, statement.cell_index)
            )

    def _show_tables(self, main_tables: list[Table], detail_tables: list[Table]) -> None:
        """Display the tables, reusing the existing views if the headers are unchanged."""
        assert self.results is not None
        tables = [*main_tables, *detail_tables]
        table_headers = [table.flat_header for table in tables]
        if table_headers != self._table_headers:
            self._table_headers = table_headers
            self.table_views = [TableView(table, self._on_cell_clicked) for table in tables]
            for table_layout in self._table_layouts:
                clear_layout(table_layout)
            for table_index, table_view in enumerate(self.table_views):
                table_layout = (
                    self._table_layouts[0]
                    if table_index < len(main_tables)
                    else self._table_layouts[1]
                )
                table_layout.addWidget(
                    wrap_in_widget(create_vbox(table_view.title_label, table_view))
                )
        for table_view, table in zip(self.table_views, tables, strict=True):
            table_view.show_table(table, self.results)
            table_view.parentWidget().setFixedWidth(table_view.width())

    def _create_focus(self, result_key: ResultKey, cell_indices: tuple[int, ...]) -> Focus:
        """Return the Focus of a score. Its title says if only some of its points are shown."""
        assert self.results is not None
        focus = create_cell_focus(self.results, result_key, cell_indices)
        render_scene = self._context.session.render_scene
        if isinstance(render_scene, SurveyRenderScene):
            has_all_points = render_scene.overview.sample_rate == 1
            return (
                focus
                if has_all_points
                else focus.replace(title=f"{focus.title}; sampled when zoomed out")
            )
        is_aggregated = self.results.run.scene_count > 1
        return focus.replace(title=f"{focus.title}; this scene only") if is_aggregated else focus

    def _on_cell_clicked(self, row_cells: list[Cell], clicked_cell: Cell) -> None:
        """Isolate the points of `clicked_cell`.

        A record isolates its object, and a class name isolates the points that have that class in
        the ground truth or in a prediction. Any other row header acts as the first score in its
        row.
        """
        linked_cell = next(
            (
                candidate_cell
                for candidate_cell in (clicked_cell, *row_cells)
                if candidate_cell.result_key is not None
            ),
            None,
        )
        if linked_cell is None or linked_cell.result_key is None or self.results is None:
            return
        if clicked_cell.scene:
            focus_title = (
                f"{linked_cell.result_key.model}: "
                f"{', '.join(row_cell.text for row_cell in row_cells)}"
            )
            focus = create_cell_focus(
                self.results, linked_cell.result_key, clicked_cell.cell_index
            ).replace(title=focus_title)
            self._context.isolate_points(focus, clicked_cell.scene, force_camera_move=True)
        elif clicked_cell.color:
            focus_title = (
                f"{self.results.labels.names[clicked_cell.cell_index[0]]}, true or predicted"
            )
            self._context.isolate_points(
                Focus(
                    "", "", "", linked_cell.result_key.subset, clicked_cell.cell_index, focus_title
                )
            )
        else:
            self._isolate_points(linked_cell.result_key, linked_cell.cell_index)

    def _isolate_points(self, result_key: ResultKey, cell_indices: tuple[int, ...]) -> None:
        if self.results is None:
            return
        self._context.isolate_points(self._create_focus(result_key, cell_indices))
        metric = self.results.metrics[result_key.metric]
        if metric.is_score:
            self.score_selected.emit(
                metric.assessment, result_key.model, cell_indices[0] if cell_indices else None
            )


def _build_compact_matrix_table(matrix_table: Table, as_percentages: bool) -> Table:
    """Return `matrix_table` with class numbers as column headers, which are narrow."""
    class_names = [row_cells[0].text for row_cells in matrix_table.rows]
    if matrix_table.header[1 : len(class_names) + 1] != class_names:
        return matrix_table
    table_rows = []
    for class_number, (header_cell, *value_cells) in enumerate(matrix_table.rows, 1):
        if as_percentages:
            value_cells = [
                replace(cell, text=f"{100 * cell.shade:.1f}", value=100 * cell.shade)
                for cell in value_cells
            ]
        table_rows.append(
            [replace(header_cell, text=f"{class_number} {header_cell.text}"), *value_cells]
        )
    column_headers = [
        matrix_table.header[0],
        *map(str, range(1, len(class_names) + 1)),
        *matrix_table.header[len(class_names) + 1 :],
    ]
    return replace(matrix_table, header=column_headers, rows=table_rows)


def _build_assessment_tables(
    table_builder: TableBuilder, metrics: list[MetricSpec], subset_name: str
) -> list[Table]:
    """Return the tables of the per-class, matrix and scalar `metrics`.

    Histograms are omitted because the chart shows them, and class means because they are the last
    row of their per-class table.
    """
    tables = [
        *table_builder.build_detail_tables(
            [metric for metric in metrics if metric.kind in ("per_class", "matrix")], subset_name
        ),
        *table_builder.build_summary_tables(
            [
                metric
                for metric in metrics
                if metric.kind == "scalar" and not metric.averaged_metric
            ],
            [subset_name],
        ),
    ]
    return [table for table in tables if table.rows]


def _build_summary_tables(table_builder: TableBuilder, subset_name: str) -> list[Table]:
    metrics_by_name = table_builder.results.metrics
    headline_metrics = table_builder.results.headline_metrics
    per_class_metrics = {
        metric.averaged_metric: metrics_by_name[metric.averaged_metric]
        for metric in headline_metrics
        if metric.averaged_metric in metrics_by_name
    }
    scalar_metrics = [
        metric
        for metric in metrics_by_name.values()
        if metric.kind == "scalar" and not metric.detail
    ]
    tables = [
        *table_builder.build_summary_tables(scalar_metrics, [subset_name]),
        *iter_edit_comparison_tables(table_builder.results, headline_metrics),
        *table_builder.build_task_tables(),
        *table_builder.build_detail_tables(list(per_class_metrics.values()), subset_name),
        *table_builder.build_interval_tables(headline_metrics, subset_name),
        *table_builder.build_inversion_tables(max_rows=30),
    ]
    return [table for table in tables if table.rows]
