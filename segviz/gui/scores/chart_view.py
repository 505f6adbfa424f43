"""The widget that displays a chart of results, and reports clicks on its values."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from PyQt5.QtCore import Qt
from PyQt5.QtGui import (
    QColor,
    QMouseEvent,
    QPainter,
    QPaintEvent,
    QResizeEvent,
    QShowEvent,
)
from PyQt5.QtWidgets import QSizePolicy, QWidget

from segviz.core.results import ResultKey, Results
from segviz.gui.state.session import Session
from segviz.gui.widget_helpers import (
    ValueComboBox,
    create_hbox,
    create_vbox,
    to_qimage,
)
from segviz.rendering.theme import get_theme
from segviz.reporting.charts.chart_selection import ChartSpec
from segviz.utils.arrays import Array

if TYPE_CHECKING:
    from segviz.reporting.charts.chart_renderer import ClickTarget


_CLICK_RADIUS_PIXELS = 25


class _ChartCanvas(QWidget):
    """Displays a rendered chart, and calls `on_click` with the key and cell of a click."""

    def __init__(
        self,
        session: Session,
        redraw_chart: Callable[[], None],
        on_click: Callable[[ResultKey, tuple[int, ...]], None],
    ) -> None:
        super().__init__()
        self._session = session
        self._redraw_chart = redraw_chart
        self._on_click = on_click
        self.pixels: Array | None = None
        self.click_targets: list[ClickTarget] = []
        self.setCursor(Qt.PointingHandCursor)
        self.setSizePolicy(QSizePolicy.Expanding, QSizePolicy.Expanding)

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), QColor(get_theme(self._session.view).background))
            if self.pixels is not None:
                painter.drawImage(0, 0, to_qimage(self.pixels, self.devicePixelRatioF()))

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._redraw_chart()

    def showEvent(self, event: QShowEvent) -> None:
        self._redraw_chart()

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        """Select the nearest target. A bar matches at any height, since it may be very short."""
        click_position = event.localPos()

        def compute_weighted_distance(click_target: ClickTarget) -> float:
            return abs(click_target.x - click_position.x()) + (
                0 if click_target.y is None else abs(click_target.y - click_position.y()) / 8
            )

        nearest_target = min(self.click_targets, key=compute_weighted_distance, default=None)
        if (
            nearest_target is not None
            and compute_weighted_distance(nearest_target) < _CLICK_RADIUS_PIXELS
        ):
            self._on_click(nearest_target.result_key, nearest_target.cell_index)


class ChartView(QWidget):
    """A chart with metric and class selectors, rendered in a background job."""

    def __init__(
        self, session: Session, on_click: Callable[[ResultKey, tuple[int, ...]], None]
    ) -> None:
        super().__init__()
        self._session = session
        self._results_and_charts: tuple[Results, dict[tuple[str, bool], ChartSpec]] | None = None
        self._rendered_inputs: object = None
        self.metric_combo = ValueComboBox(lambda _: self._redraw_chart(), 26)
        self.class_combo = ValueComboBox(lambda _: self._redraw_chart(), 12)
        self.canvas = _ChartCanvas(session, self._redraw_chart, on_click)
        self.setLayout(
            create_vbox(create_hbox(self.metric_combo, self.class_combo, None), self.canvas)
        )
        self.setMinimumWidth(640)
        session.view_changed.connect(self._redraw_chart)

    def show_charts(self, results: Results, chart_specs: Sequence[ChartSpec]) -> None:
        charts_by_key = {
            (chart_spec.metric.name, chart_spec.is_loss_breakdown): chart_spec
            for chart_spec in chart_specs
        }
        self._results_and_charts = results, charts_by_key
        self.metric_combo.set_options(
            (chart_key, chart_spec.title) for chart_key, chart_spec in charts_by_key.items()
        )
        self.class_combo.set_options([(-1, "All classes"), *enumerate(results.labels.names)])
        self._redraw_chart()

    def _redraw_chart(self) -> None:
        """Start a job that renders the selected chart, unless its inputs are unchanged."""
        if self._results_and_charts is None or not self.canvas.isVisible():
            return
        results, charts_by_key = self._results_and_charts
        chart_spec = charts_by_key[self.metric_combo.value]
        metric = chart_spec.metric
        theme = get_theme(self._session.view)
        is_single_class = chart_spec.trend is not None and metric.kind == "per_class"
        has_class_choice = bool(metric.rows) or is_single_class
        self.class_combo.setVisible(has_class_choice)
        if is_single_class and self.class_combo.value < 0:  # no space for one subplot per class
            self.class_combo.setCurrentIndex(1)
        class_index = (
            self.class_combo.value if has_class_choice and self.class_combo.value >= 0 else None
        )
        canvas_size = (max(200, self.canvas.width()), max(90, self.canvas.height()))
        pixel_ratio = self.devicePixelRatioF()
        metric_names = {
            metric.name,
            *(component_metric.name for component_metric in results.list_component_metrics(metric)),
        }
        value_bytes = [
            metric_values.tobytes()
            for result_key, metric_values in results.values.items()
            if result_key.metric in metric_names
        ]
        render_inputs = (
            value_bytes,
            results.models,
            chart_spec,
            class_index,
            canvas_size,
            pixel_ratio,
            theme,
        )
        if render_inputs == self._rendered_inputs:
            return

        def render_chart() -> tuple[Array, list[ClickTarget]]:
            from segviz.reporting.charts.chart_renderer import render_clickable_chart

            return render_clickable_chart(
                results, chart_spec, class_index, canvas_size, pixel_ratio, theme
            )

        def show_chart(rendered_chart: tuple[Array, list[ClickTarget]]) -> None:
            self._rendered_inputs = render_inputs
            self.canvas.pixels, self.canvas.click_targets = rendered_chart
            self.canvas.update()

        self._session.jobs.start_job("chart", render_chart, show_chart)
