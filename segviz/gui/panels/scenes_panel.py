"""The Scenes panel, which lists the scenes by name or score and opens the selected one."""

from typing import NamedTuple

from PyQt5.QtCore import QSignalBlocker, Qt
from PyQt5.QtWidgets import (
    QHeaderView,
    QTreeWidget,
    QTreeWidgetItem,
    QWidget,
)

from segviz.config.format_migration import TITLE_PREFIX
from segviz.core.results import Results
from segviz.gui.state.async_result import (
    Ready,
    format_error_message,
    format_result_status,
    get_ready_value,
)
from segviz.gui.widget_helpers import (
    ValueComboBox,
    create_hbox,
    create_label,
    create_vbox,
    format_tooltip,
)
from segviz.gui.window_context import WindowContext
from segviz.reporting.tables.result_formatting import create_number_cell
from segviz.utils.errors import SegvizError
from segviz.utils.shared_constants import SURVEY_SCENE_NAME

_NAME_ORDER_CHOICE = (), "By name"
_MAX_SORTABLE_CLASSES = 50  # with more classes, per-class sort keys would make the list too long


class SceneSortKey(NamedTuple):
    """The metric by which scenes are sorted, and the class if it is a per-class metric."""

    assessment_name: str
    metric_name: str
    class_index: int | None = None
    class_name: str = ""


class ScenesPanel(QWidget):
    """Lists the scenes by name or by a score, worst first, and opens the selected one."""

    def __init__(self, context: WindowContext) -> None:
        super().__init__()
        self._session = context.session
        self._scene_scores_controller = context.scene_scores
        self._dataset_controller = context.dataset_evaluation
        self._sequence_controller = context.sequence_controller
        self.sort_combo = ValueComboBox(self._on_sort_changed)
        self.model_combo = ValueComboBox(self._on_sort_changed)
        self.scene_tree = QTreeWidget()
        self.scene_tree.setColumnCount(2)
        self.scene_tree.setHeaderHidden(True)
        self.scene_tree.setRootIsDecorated(False)
        self.scene_tree.setUniformRowHeights(True)
        self.scene_tree.setTextElideMode(Qt.ElideMiddle)
        self.scene_tree.header().setStretchLastSection(False)
        self.scene_tree.header().setSectionResizeMode(0, QHeaderView.Stretch)
        self.scene_tree.header().setSectionResizeMode(1, QHeaderView.ResizeToContents)
        self.scene_tree.currentItemChanged.connect(self._on_current_item_changed)
        self._status_label = create_label(muted=True)
        self._status_label.setMinimumWidth(1)
        self._scene_rows: list[tuple[str, str]] = []
        self._sort_choices: list[tuple[SceneSortKey, str]] = []
        self.sort_combo.set_options([_NAME_ORDER_CHOICE])
        self._requested_scene_name = ""
        header_layout = create_hbox(create_label("Scenes", bold=True), self.sort_combo)
        header_layout.setStretch(1, 1)
        self.setLayout(
            create_vbox(header_layout, self.model_combo, self.scene_tree, self._status_label)
        )
        self._session.scene_changed.connect(self._on_scene_changed)
        self._session.load_failed.connect(self._select_requested_scene_item)
        self._scene_scores_controller.changed.connect(self._update_sort_choices)
        self._scene_scores_controller.changed.connect(self._populate_scene_list)

    def open_adjacent_scene(self, row_offset: int) -> None:
        """Open the scene `row_offset` rows from the last requested one.

        The requested scene may have failed to load. Counting from it lets the user skip that scene.
        """
        scene_names = [scene_name for scene_name, _ in self._scene_rows]
        sequence_controller = self._sequence_controller
        current_scene_name = (
            sequence_controller.current_scan
            if sequence_controller.is_playing
            else self._requested_scene_name or self._session.requested_scene
        )
        if current_scene_name in scene_names and 0 <= (
            row_index := scene_names.index(current_scene_name) + row_offset
        ) < len(scene_names):
            self._open_scene(scene_names[row_index])

    def _open_scene(self, scene_name: str) -> None:
        self._requested_scene_name = scene_name
        self._session.edit_workspace(scene_name=scene_name)
        self._select_requested_scene_item()

    def _on_scene_changed(self) -> None:
        session = self._session
        self._requested_scene_name = ""
        self.setVisible(len(session.current_state.source.scene_names) > 1)
        model_choices = [(model_name, model_name) for model_name in session.evaluation.models]
        self.model_combo.set_options(
            [("", "Mean of all models"), *model_choices], session.table_settings.order_model
        )
        self._populate_scene_list()

    def _update_sort_choices(self) -> None:
        """List the metrics of the open scene's results as sort keys, and select the saved one."""
        if self.isHidden():
            return
        results = get_ready_value(
            self._scene_scores_controller.request_results(
                self._scene_scores_controller.list_default_assessment_names()
            )
        )
        if (
            results is not None
            and (sort_choices := _list_sort_choices(results)) != self._sort_choices
        ):
            self._sort_choices = sort_choices
            table_settings = self._session.table_settings
            matching_sort_keys = (
                sort_key
                for sort_key, _ in sort_choices
                if table_settings.order
                in (
                    sort_key.metric_name,
                    TITLE_PREFIX + results.metrics[sort_key.metric_name].title,
                )
                and table_settings.order_class == sort_key.class_name
            )
            self.sort_combo.set_options(
                [_NAME_ORDER_CHOICE, *sort_choices], next(matching_sort_keys, ())
            )

    def _on_sort_changed(self, _: object) -> None:
        sort_key = self.sort_combo.value or SceneSortKey("", "")
        self._session.change_table_settings(
            order=sort_key.metric_name,
            order_class=sort_key.class_name,
            order_model=self.model_combo.value,
        )
        self._scene_scores_controller.clear_failures()
        self._populate_scene_list()

    def _populate_scene_list(self) -> None:
        """Rebuild the list in the selected order, and request the scores that it needs."""
        sort_key = self.sort_combo.value
        scene_rows = [
            (scene_name, "") for scene_name in self._session.current_state.source.scene_names
        ]
        status_text = ""
        if sort_key and not self.isHidden():
            async_result = self._dataset_controller.request_results([sort_key.assessment_name])
            status_text = format_result_status(async_result)
            try:
                if isinstance(async_result, Ready):
                    scene_rows = self._rank_scenes(async_result.value, sort_key)
            except SegvizError as error:
                status_text = format_error_message(error)
        self._status_label.setText(status_text)
        self._status_label.setToolTip(format_tooltip(status_text))
        self._status_label.setVisible(bool(status_text))
        self.model_combo.setVisible(bool(sort_key))
        loaded_state = self._session.current_state
        if loaded_state.tiling and self._session.evaluation.models:
            scene_rows.insert(0, (SURVEY_SCENE_NAME, ""))
        if scene_rows != self._scene_rows:
            self._scene_rows = scene_rows
            with QSignalBlocker(self.scene_tree):
                self.scene_tree.clear()
                for scene_name, score_text in scene_rows:
                    scene_title = get_scene_title(scene_name)
                    QTreeWidgetItem(self.scene_tree, [scene_title, score_text]).setToolTip(
                        0, format_tooltip(scene_title)
                    )
        self._select_requested_scene_item()

    def _rank_scenes(self, results: Results, sort_key: SceneSortKey) -> list[tuple[str, str]]:
        """Return (scene name, score text) rows: failed scenes first, then the worst scores."""
        metric = results.metric(sort_key.metric_name)
        model_names = [self.model_combo.value] if self.model_combo.value else []
        worst_scene_scores = results.worst_scenes(
            metric.name, model_names, index=sort_key.class_index
        )
        failed_rows = [(scene_name, "failed") for scene_name in results.run.excluded_scenes]
        return failed_rows + [
            (scene_name, create_number_cell(score, metric).text)
            for scene_name, score in worst_scene_scores
        ]

    def _select_requested_scene_item(self) -> None:
        scene_names = [scene_name for scene_name, _ in self._scene_rows]
        if self._session.requested_scene in scene_names:
            with QSignalBlocker(self.scene_tree):
                self.scene_tree.setCurrentItem(
                    self.scene_tree.topLevelItem(scene_names.index(self._session.requested_scene))
                )
            self.scene_tree.viewport().update()

    def _on_current_item_changed(self, scene_item: QTreeWidgetItem | None) -> None:
        scene_name = (
            scene_item and self._scene_rows[self.scene_tree.indexOfTopLevelItem(scene_item)][0]
        )
        if scene_name and scene_name != self._session.requested_scene:
            self._open_scene(scene_name)


def get_scene_title(scene_name: str) -> str:
    """Return the display name of the scene `scene_name`."""
    return "Whole survey" if scene_name == SURVEY_SCENE_NAME else scene_name


def _list_sort_choices(results: Results) -> list[tuple[SceneSortKey, str]]:
    """Return a (key, title) pair for each scalar metric, and for each per-class score."""
    metrics = results.metrics.values()
    scalar_metrics = [metric for metric in metrics if metric.kind == "scalar"]
    sort_choices = [
        (SceneSortKey(metric.assessment, metric.name), f"{metric.title}, worst first")
        for metric in scalar_metrics
    ]
    if len(results.labels) > _MAX_SORTABLE_CLASSES:
        return sort_choices
    for metric in metrics:
        if metric.kind == "per_class" and not metric.detail:
            for class_index, class_name in enumerate(results.labels.names):
                sort_key = SceneSortKey(metric.assessment, metric.name, class_index, class_name)
                sort_choices.append((sort_key, f"{metric.title} of {class_name}, worst first"))
    return sort_choices
