"""The timeline of a sequence: playback controls, and a plot of each model's score per scan."""

import html

import numpy as np
from PyQt5.QtCore import QPointF, QRectF, QSignalBlocker, Qt
from PyQt5.QtGui import QColor, QMouseEvent, QPainter, QPaintEvent, QPen, QPixmap, QPolygonF
from PyQt5.QtWidgets import QCheckBox, QSizePolicy, QSpinBox, QToolButton, QWidget

from segviz.core.results import ResultKey, Results, to_optional_float
from segviz.gui.icons import get_icon
from segviz.gui.state.async_result import AsyncResult, format_result_status, get_ready_value
from segviz.gui.widget_helpers import ValueComboBox, create_hbox, create_label, create_vbox
from segviz.gui.window_context import WindowContext
from segviz.rendering.theme import get_theme
from segviz.rendering.view_state import MAX_ACCUMULATED_SCANS
from segviz.reporting.model_styles import get_model_color
from segviz.reporting.tables.result_formatting import create_number_cell, format_metric_heading
from segviz.utils.arrays import Array
from segviz.utils.shared_constants import ALL_POINTS_SUBSET

_PLAYBACK_SPEEDS = (0.25, 0.5, 1.0, 2.0, 4.0)
_TRACK_HEIGHT_PIXELS = 74
_AXIS_WIDTH_PIXELS = 44
_PADDING_PIXELS = 7


class ScoreTrack(QWidget):
    """Plots the first headline metric as one line per model. A click or drag selects a scan."""

    def __init__(self, context: WindowContext) -> None:
        super().__init__()
        self._context = context
        self._sequence_controller = context.sequence_controller
        self.scores_by_model: dict[str, Array] = {}  # one score per scan of the sequence
        self._results: Results | None = None
        self._scan_names: list[str] = []
        self._pixmap_cache: tuple[object, QPixmap] | None = None
        self.setFixedHeight(_TRACK_HEIGHT_PIXELS)
        self.setCursor(Qt.PointingHandCursor)
        self.setSizePolicy(QSizePolicy.Expanding, QSizePolicy.Fixed)

    def show_scores(self, results: Results | None, scan_names: list[str]) -> None:
        if results is not self._results or scan_names is not self._scan_names:
            self._results = results
            self._scan_names = scan_names
            self._pixmap_cache = None
            self.scores_by_model = (
                _get_score_series(results, scan_names)
                if results and results.headline_metrics
                else {}
            )
        self.update()

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self.mouseMoveEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self._scan_names:
            self._sequence_controller.preview_scan(self._get_scan_name_under_cursor(event))

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if self._scan_names:
            self._sequence_controller.stop_and_open_scan(self._get_scan_name_under_cursor(event))

    def paintEvent(self, event: QPaintEvent) -> None:
        theme = get_theme(self._context.session.view)
        cache_key = self.size(), theme, self.devicePixelRatioF()
        # The plot is cached, since a sequence can have thousands of scans.
        if self._pixmap_cache is None or self._pixmap_cache[0] != cache_key:
            self._pixmap_cache = cache_key, self._draw_score_series()
        with QPainter(self) as painter:
            painter.drawPixmap(0, 0, self._pixmap_cache[1])
            if self._sequence_controller.current_scan in self._scan_names:
                x = self._compute_scan_x(
                    self._scan_names.index(self._sequence_controller.current_scan)
                )
                painter.setPen(QPen(QColor(theme.text), 1.5))
                painter.drawLine(QPointF(x, 0), QPointF(x, self.height()))

    def _draw_score_series(self) -> QPixmap:
        theme = get_theme(self._context.session.view)
        pixel_ratio = self.devicePixelRatioF()
        pixmap = QPixmap(self.size() * pixel_ratio)
        pixmap.setDevicePixelRatio(pixel_ratio)
        pixmap.fill(QColor(theme.background))
        all_scores = np.concatenate([[], *self.scores_by_model.values()])
        if self._results is None or not np.isfinite(all_scores).any():
            return pixmap
        min_score = float(np.nanmin(all_scores))
        max_score = float(np.nanmax(all_scores))
        with QPainter(pixmap) as painter:
            painter.setRenderHint(QPainter.Antialiasing)
            painter.setPen(QColor(theme.muted_text))
            axis_rect = QRectF(0, 0, _AXIS_WIDTH_PIXELS - 5, self.height())
            for score, alignment in ((max_score, Qt.AlignTop), (min_score, Qt.AlignBottom)):
                score_text = create_number_cell(score, self._results.headline_metrics[0]).text
                painter.drawText(axis_rect, int(Qt.AlignRight | alignment), score_text)
            for model_name, scan_scores in self.scores_by_model.items():
                y_positions = _PADDING_PIXELS + (max_score - scan_scores) / (
                    max_score - min_score or 1
                ) * (self.height() - 2 * _PADDING_PIXELS)
                vertices = [
                    QPointF(self._compute_scan_x(scan_index), y)
                    for scan_index, y in enumerate(y_positions)
                    if np.isfinite(y)
                ]
                painter.setPen(QPen(QColor(get_model_color(model_name, self._results)), 1.3))
                painter.drawPolyline(QPolygonF(vertices))
        return pixmap

    def _compute_scan_x(self, scan_index: int) -> float:
        return _AXIS_WIDTH_PIXELS + scan_index / max(1, len(self._scan_names) - 1) * (
            self.width() - _AXIS_WIDTH_PIXELS - _PADDING_PIXELS
        )

    def _get_scan_name_under_cursor(self, event: QMouseEvent) -> str:
        track_fraction = (event.x() - _AXIS_WIDTH_PIXELS) / max(
            1, self.width() - _AXIS_WIDTH_PIXELS - _PADDING_PIXELS
        )
        return self._scan_names[round(min(1, max(0, track_fraction)) * (len(self._scan_names) - 1))]


class Timeline(QWidget):
    """The playback controls and the score plot. It is hidden unless a sequence is open."""

    def __init__(self, context: WindowContext) -> None:
        super().__init__()
        self._session = session = context.session
        self._dataset_controller = context.dataset_evaluation
        self._sequence_controller = sequence_controller = context.sequence_controller
        self.play_button = QToolButton()
        self.play_button.setToolTip("Play/pause (Space)")
        self.play_button.clicked.connect(sequence_controller.toggle_playback)
        self.speed_combo = ValueComboBox(sequence_controller.set_speed, 4)
        self.speed_combo.set_options(
            [(speed, f"{speed:g}×") for speed in _PLAYBACK_SPEEDS],
            sequence_controller.playback_speed,
        )
        self.speed_combo.setToolTip("Playback speed, relative to the sensor's frame rate")
        self.follow_checkbox = QCheckBox("Follow sensor")
        self.follow_checkbox.setChecked(sequence_controller.follows_sensor)
        self.follow_checkbox.clicked.connect(sequence_controller.set_follows_sensor)
        self.accumulate_spin_box = QSpinBox()
        self.accumulate_spin_box.setRange(0, MAX_ACCUMULATED_SCANS)
        self.accumulate_spin_box.setPrefix("Overlay ± ")
        self.accumulate_spin_box.setSuffix(" scans")
        self.accumulate_spin_box.setToolTip(
            "Number of earlier and later scans to overlay on the current one"
        )
        self.accumulate_spin_box.setKeyboardTracking(False)
        self.accumulate_spin_box.valueChanged.connect(
            lambda scan_count: session.change_view(accumulate=scan_count)
        )
        self.status_label = create_label()
        self.status_label.setTextFormat(Qt.RichText)
        self.status_label.setSizePolicy(QSizePolicy.Ignored, QSizePolicy.Preferred)
        self.score_track = ScoreTrack(context)
        controls_layout = create_hbox(
            self.play_button,
            self.speed_combo,
            self.status_label,
            self.follow_checkbox,
            self.accumulate_spin_box,
        )
        controls_layout.setStretchFactor(self.status_label, 1)
        self.setLayout(create_vbox(controls_layout, self.score_track))
        self.hide()
        for signal in (
            sequence_controller.changed,
            self._dataset_controller.changed,
            context.render_controller.first_frame_rendered,
        ):
            signal.connect(self._update_controls)
        session.view_changed.connect(self._update_controls)

    def _update_controls(self) -> None:
        sequence_controller = self._sequence_controller
        scan_names = sequence_controller.scan_names
        self.setVisible(len(scan_names) > 1)
        if len(scan_names) < 2:
            return
        async_result = (
            self._dataset_controller.request_results() if self._session.evaluation.models else None
        )
        self.score_track.show_scores(get_ready_value(async_result), scan_names)
        self.play_button.setIcon(get_icon("pause" if sequence_controller.is_playing else "play"))
        for widget in (self.follow_checkbox, self.accumulate_spin_box):
            widget.setVisible(sequence_controller.has_pose)
        with QSignalBlocker(self.accumulate_spin_box):
            self.accumulate_spin_box.setValue(self._session.view.accumulate)
        self.status_label.setText(" &nbsp; ".join(self._format_status_items(async_result)))

    def _format_status_items(self, async_result: AsyncResult[Results] | None) -> list[str]:
        """Return HTML fragments for the current scan's name, its time and each model's score."""
        sequence_controller = self._sequence_controller
        assert sequence_controller.sequences is not None
        scan_metadata = sequence_controller.sequences.moments
        status_items = [f"<b>{html.escape(sequence_controller.current_scan)}</b>"]
        start_time = scan_metadata[sequence_controller.scan_names[0]].time
        current_time = scan_metadata[sequence_controller.current_scan].time
        if start_time is not None and current_time is not None:
            status_items.append(f"{current_time - start_time:.1f} s")
        results = get_ready_value(async_result)
        if results is None or not self.score_track.scores_by_model:
            return [*status_items, html.escape(format_result_status(async_result))]
        metric = results.headline_metrics[0]
        status_items.append(html.escape(format_metric_heading(metric, results)))
        scan_index = sequence_controller.scan_names.index(sequence_controller.current_scan)
        for model_name, scan_scores in self.score_track.scores_by_model.items():
            swatch_html = f'<span style="color:{get_model_color(model_name, results)}">■</span>'
            score_text = create_number_cell(to_optional_float(scan_scores[scan_index]), metric).text
            status_items.append(f"{swatch_html} {html.escape(model_name)} {score_text}")
        return status_items


def _get_score_series(results: Results, scan_names: list[str]) -> dict[str, Array]:
    """Return each model's first headline metric for `scan_names`; NaN for a failed scan."""
    scene_indices = {
        scene_name: scene_index for scene_index, scene_name in enumerate(results.scenes)
    }
    # A failed scan gets index -1, which selects the NaN that is appended below.
    row_indices = [scene_indices.get(scene_name, -1) for scene_name in scan_names]
    result_keys = {
        model_name: ResultKey(model_name, ALL_POINTS_SUBSET, results.headline_metrics[0].name)
        for model_name in results.models
    }
    return {
        model_name: np.append(results.values_by_scene[result_key], np.nan)[row_indices]
        for model_name, result_key in result_keys.items()
        if result_key in results.values_by_scene
    }
