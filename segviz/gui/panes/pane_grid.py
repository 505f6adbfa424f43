"""The grid of panes, each with its model and layer selectors."""

from collections.abc import Callable
from functools import partial

from PyQt5.QtCore import QSize
from PyQt5.QtGui import QPalette, QResizeEvent
from PyQt5.QtWidgets import QFrame, QSizePolicy, QToolButton, QWidget

from segviz.core.results import ResultKey
from segviz.evaluation.extension_prerequisites import find_unmet_prerequisite
from segviz.gui.icons import get_icon
from segviz.gui.panes.canvas import PaneCanvas
from segviz.gui.panes.mouse_tools import Toolbox
from segviz.gui.state.async_result import get_ready_value
from segviz.gui.widget_helpers import ValueComboBox, create_hbox, create_label, create_vbox
from segviz.gui.window_context import WindowContext
from segviz.plugin.extension_types import Layer
from segviz.rendering.pane_grid_layout import compute_grid_shape, compute_pane_aspect
from segviz.rendering.pane_layers import collect_available_layers
from segviz.rendering.view_state import MAX_PANES, Pane
from segviz.reporting.tables.score_cells import create_score_cell
from segviz.utils.shared_constants import ALL_POINTS_SUBSET, TRUTH

_PANE_SPACING_PIXELS = 4
_MIN_SCORE_PANE_WIDTH_PIXELS = 400  # pixels; a narrower pane hides its score


class PaneWidget(QFrame):
    """One pane: a canvas below a header with the model, the layer and the headline score."""

    def __init__(self, context: WindowContext, canvas: PaneCanvas, parent: QWidget) -> None:
        super().__init__(parent)
        self._session = context.session
        self._pane_index = canvas.pane_index
        self.canvas = canvas
        self.model_combo = ValueComboBox(
            lambda model_name: self._apply_pane_changes(model=model_name), 5
        )
        self.baseline_combo = ValueComboBox(
            lambda baseline_name: self._apply_pane_changes(other=baseline_name), 5
        )
        self.layer_combo = ValueComboBox(
            lambda layer_name: self._apply_pane_changes(layer=layer_name), 7
        )
        self._arrow_label = create_label("→")
        self.score_label = create_label(muted=True)
        self.score_label.setSizePolicy(QSizePolicy.Ignored, QSizePolicy.Preferred)
        toggle_maximized = partial(self._session.toggle_maximized_pane, self._pane_index)
        self.maximize_button = _create_tool_button(
            "maximize", "Maximize or restore pane (M)", toggle_maximized
        )
        self.close_button = _create_tool_button("close", "Close pane", self._close_pane)
        header_layout = create_hbox(
            self.baseline_combo,
            self._arrow_label,
            self.model_combo,
            self.layer_combo,
            self.score_label,
            self.maximize_button,
            self.close_button,
            margin_pixels=2,
        )
        for widget in (self.baseline_combo, self.model_combo, self.layer_combo, self.score_label):
            widget.setMaximumWidth(170 if widget is not self.score_label else 9999)
            header_layout.setStretchFactor(widget, 2)
        header_layout.setSpacing(2)
        # In a narrow pane, the model's name takes priority over the other controls.
        self.model_combo.setSizeAdjustPolicy(ValueComboBox.AdjustToContents)
        header_layout.setStretchFactor(self.model_combo, 0)
        layout = create_vbox(header_layout, self.canvas)
        layout.setSpacing(0)
        layout.setStretchFactor(self.canvas, 1)
        self.setLayout(layout)
        self.setFrameShape(QFrame.Box)
        self.setForegroundRole(QPalette.Mid)
        for child_widget in (
            self.model_combo,
            self.baseline_combo,
            self.layer_combo,
            self._arrow_label,
            self.close_button,
        ):
            child_widget.setForegroundRole(QPalette.WindowText)

    def update_controls(self, pane: Pane, layers_by_name: dict[str, Layer]) -> None:
        model_choices = [(model_name, model_name) for model_name in self._session.displayed_models]
        layer_scope = layers_by_name[pane.layer].shows if pane.layer in layers_by_name else "either"
        self.model_combo.set_options([(TRUTH, "Ground truth"), *model_choices], pane.model)
        self.model_combo.setVisible(layer_scope != "scene")  # a scene layer depends on no model
        self.baseline_combo.set_options(model_choices, pane.other)
        self.layer_combo.set_options(
            [(layer_name, layer.title) for layer_name, layer in layers_by_name.items()], pane.layer
        )
        for widget in (self.baseline_combo, self._arrow_label):
            widget.setVisible(layer_scope == "pair")
        self.close_button.setEnabled(len(self._session.view.panes) > 1)

    def _apply_pane_changes(self, **field_values: str) -> None:
        """Apply `field_values` to the pane, and keep its model, baseline and layer valid."""
        session = self._session
        pane = session.view.panes[self._pane_index].replace(**field_values)
        model_names = session.displayed_models
        layer_scope = collect_available_layers(session.registry, session.render_scene.scene)[
            pane.layer
        ].shows
        if "model" in field_values and (
            layer_scope == "scene" or (pane.model == TRUTH and layer_scope != "either")
        ):
            pane = Pane(pane.model)
            layer_scope = "either"
        if layer_scope in ("model", "pair") and pane.model == TRUTH:
            pane = pane.replace(model=model_names[-1 if layer_scope == "pair" else 0])
        if layer_scope == "scene":
            pane = pane.replace(model=TRUTH)
        if layer_scope != "pair":
            pane = pane.replace(other="")
        elif pane.other not in model_names or (
            pane.other == pane.model and "other" not in field_values
        ):
            pane = pane.replace(
                other=next(model_name for model_name in model_names if model_name != pane.model)
            )
        session.set_view(session.view.with_pane(self._pane_index, pane))

    def _close_pane(self) -> None:
        panes = self._session.view.panes
        self._session.change_view(panes=panes[: self._pane_index] + panes[self._pane_index + 1 :])


class PaneGrid(QWidget):
    """Positions the panes manually, since they share one viewport size."""

    def __init__(self, context: WindowContext, toolbox: Toolbox) -> None:
        super().__init__()
        self._toolbox = toolbox
        self._context = context
        self._session = context.session
        canvases = (PaneCanvas(context, toolbox, pane_index) for pane_index in range(MAX_PANES))
        self.pane_widgets = [PaneWidget(context, canvas, self) for canvas in canvases]
        self.setSizePolicy(QSizePolicy.Expanding, QSizePolicy.Expanding)
        self.setMinimumSize(300, 200)
        self._session.view_changed.connect(self._update_panes)
        self._session.render_scene_changed.connect(self._on_render_scene_changed)
        context.scene_scores.changed.connect(self._update_score_labels)
        for signal in (
            context.render_controller.frames_changed,
            context.point_picker.changed,
            context.overlay_changed,
        ):
            signal.connect(self._repaint_canvases)

    def sizeHint(self) -> QSize:
        return QSize(1000, 620)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._layout_panes()

    def _layout_panes(self) -> None:
        maximized_index = self._session.maximized_pane_index
        visible_indices = (
            list(range(len(self._session.view.panes)))
            if maximized_index is None
            else [maximized_index]
        )
        # Use the parent's height, so that showing or hiding a banner keeps the grid's shape.
        available_size = self.width(), 0.9 * (self.parentWidget() or self).height()
        column_count, row_count = compute_grid_shape(
            max(1, len(visible_indices)), *available_size, self._compute_scene_aspect_ratio()
        )
        cell_width = (self.width() + _PANE_SPACING_PIXELS) // column_count
        cell_height = (self.height() + _PANE_SPACING_PIXELS) // row_count
        for pane_index, pane_widget in enumerate(self.pane_widgets):
            row_index, column_index = divmod(
                visible_indices.index(pane_index) if pane_index in visible_indices else 0,
                column_count,
            )
            pane_widget.setGeometry(
                column_index * cell_width,
                row_index * cell_height,
                cell_width - _PANE_SPACING_PIXELS,
                cell_height - _PANE_SPACING_PIXELS,
            )
            pane_widget.setVisible(pane_index in visible_indices)
            pane_widget.score_label.setVisible(cell_width >= _MIN_SCORE_PANE_WIDTH_PIXELS)

    def _compute_scene_aspect_ratio(self) -> float:
        return (
            compute_pane_aspect(self._session.render_scene.geometry.framing_points)
            if self._session.loaded_state
            else 1.0
        )

    def _update_panes(self) -> None:
        if self._session.loaded_state is not None:
            layers_by_name = collect_usable_layers(self._context)
            for pane_widget, pane in zip(self.pane_widgets, self._session.view.panes, strict=False):
                pane_widget.update_controls(pane, layers_by_name)
            self._layout_panes()
            self._update_score_labels()

    def _on_render_scene_changed(self) -> None:
        if self._session.current_state.is_survey:  # the fields are known once tiles load
            self._update_panes()
        else:
            self._update_score_labels()

    def _update_score_labels(self) -> None:
        """Show the first pointwise headline metric in the header of each model's pane."""
        # During playback, the timeline shows the scores of the displayed scan.
        if self._session.render_scene.scene.name != self._session.view.scene:
            for pane_widget in self.pane_widgets:
                pane_widget.score_label.clear()
            return
        scores_controller = self._context.scene_scores
        pointwise_assessment_names = [
            assessment.name
            for assessment in scores_controller.list_applicable_assessments()
            if assessment.pointwise
            and assessment.name in scores_controller.list_default_assessment_names()
        ]
        results = (
            get_ready_value(scores_controller.request_results(pointwise_assessment_names))
            if pointwise_assessment_names
            else None
        )
        headline_metric = (
            next(iter(results.headline_metrics), None) if results is not None else None
        )
        for pane_widget, pane in zip(self.pane_widgets, self._session.view.panes, strict=False):
            score_text = ""
            if results is not None and headline_metric and pane.model != TRUTH:
                result_key = ResultKey(pane.model, ALL_POINTS_SUBSET, headline_metric.name)
                score_text = (
                    f"{headline_metric.title} {create_score_cell(results, result_key).text}"
                )
            pane_widget.score_label.setText(score_text)

    def _repaint_canvases(self) -> None:
        for pane_widget in self.pane_widgets:
            pane_widget.canvas.setCursor(self._toolbox.tool.cursor)
            pane_widget.canvas.update()


def _create_tool_button(
    icon_name: str, tooltip_text: str, on_click: Callable[[], None]
) -> QToolButton:
    button = QToolButton()
    button.setIcon(get_icon(icon_name))
    button.setAutoRaise(True)
    button.setToolTip(tooltip_text)
    button.clicked.connect(lambda: on_click())
    return button


def collect_usable_layers(context: WindowContext) -> dict[str, Layer]:
    """Return, by name, the layers that the scene and models support or that a pane shows."""
    session = context.session
    evaluation = session.render_scene.evaluation
    model_names = session.displayed_models

    def is_usable(layer: Layer) -> bool:
        if layer.shows == "either" and layer.needs and TRUTH in evaluation.scene.instances:
            return True
        meets_requirements = any(
            not find_unmet_prerequisite(layer, evaluation, model_name)
            for model_name in (TRUTH, *model_names)
        )
        return meets_requirements and len(model_names) >= {"model": 1, "pair": 2}.get(
            layer.shows, 0
        )

    layers_by_name = collect_available_layers(session.registry, session.render_scene.scene)
    active_layer_names = {pane.layer for pane in session.view.panes}
    return {
        layer_name: layer
        for layer_name, layer in layers_by_name.items()
        if layer_name in active_layer_names or is_usable(layer)
    }
