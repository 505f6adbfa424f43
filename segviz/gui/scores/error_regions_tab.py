"""The Error regions tab: the ranked list, its filters and the review controls."""

from collections.abc import Callable
from functools import partial

from PyQt5.QtCore import QSignalBlocker, Qt
from PyQt5.QtGui import QShowEvent
from PyQt5.QtWidgets import QHeaderView, QLineEdit, QMenu, QTreeWidget, QTreeWidgetItem, QWidget

from segviz.datasets.review_decisions_and_edits import DECISION_TITLES, DecisionKind
from segviz.gui.state.async_result import format_result_status
from segviz.gui.state.error_regions_controller import ErrorRegionFilters
from segviz.gui.widget_helpers import (
    ValueComboBox,
    create_button,
    create_hbox,
    create_label,
    create_swatch_icon,
    create_vbox,
    escape_mnemonics,
    format_tooltip,
    wrap_in_widget,
)
from segviz.gui.window_context import WindowContext
from segviz.inspection.error_region_ranking import ErrorRegion, ErrorRegionRanking
from segviz.utils.shared_constants import ALL_POINTS_SUBSET

DECISION_SHORTCUTS: dict[DecisionKind, str] = {"model": "J", "label": "K", "unsure": "Q"}
ACCEPT_SHORTCUT = "Y"
_COLUMN_HEADERS = (
    "",
    "Scene",
    "Ground truth",
    "Predicted as",
    "Models",
    "Size",
    "Distance",
    "Severity",
    "Review",
)
(
    _RANK_COLUMN,
    _SCENE_COLUMN,
    _TRUTH_COLUMN,
    _PREDICTION_COLUMN,
    _MODELS_COLUMN,
    _SIZE_COLUMN,
    _DISTANCE_COLUMN,
    _SEVERITY_COLUMN,
    _REVIEW_COLUMN,
) = range(9)
_COLUMN_TOOLTIPS = {
    _DISTANCE_COLUMN: "Mean error distance, clipped at tau",
    _SEVERITY_COLUMN: (
        "Misclassified points, weighted from 0.5 at distance 0 to 1 at tau, averaged over models"
    ),
}
_ANY_CLASS_INDEX = -1
_MAX_COLUMN_WIDTH_PIXELS = 190


class ErrorRegionsTab(QWidget):
    """Lists error regions by descending severity. Clicking a row moves the camera there.

    The Export button calls `export_rows` with `selected_row_indices`.
    """

    def __init__(self, context: WindowContext, export_rows: Callable[[list[int]], None]) -> None:
        super().__init__()
        self._session = context.session
        self._regions_controller = regions_controller = context.error_regions
        self._review_controller = review_controller = context.review_controller
        self.error_kind_combo = ValueComboBox(self._on_filter_changed, 16)
        self.model_combo = ValueComboBox(self._on_filter_changed, 9)
        self.class_combo = ValueComboBox(self._on_filter_changed, 11)
        self.status_label = create_label(muted=True)
        self.status_label.setMinimumWidth(1)
        self.export_button = create_button(
            "Export…",
            lambda: export_rows(self.selected_row_indices),
            "Export the selected rows, or the entire list",
        )
        self.region_tree = self._create_region_tree()
        self.decision_buttons = {
            decision_kind: create_button(
                f"{DECISION_TITLES[decision_kind]} ({shortcut})",
                partial(review_controller.record_decision, decision_kind),
            )
            for decision_kind, shortcut in DECISION_SHORTCUTS.items()
        }
        self.accept_button = create_button(
            "",
            review_controller.relabel_current_region,
            "Assign the predicted class to the points for which a model predicted it",
        )
        self.relabel_button = create_button(
            "Relabel as", lambda: None, "Assign a class to all points of this error region"
        )
        self.relabel_menu = QMenu(self.relabel_button)
        self.relabel_button.setMenu(self.relabel_menu)
        self.note_edit = QLineEdit()
        self.note_edit.setPlaceholderText("Add a note")
        self.note_edit.textEdited.connect(review_controller.set_note)
        self.note_edit.editingFinished.connect(review_controller.autosave_note)
        self.note_edit.returnPressed.connect(self.note_edit.clearFocus)
        review_buttons = (
            *self.decision_buttons.values(),
            self.accept_button,
            self.relabel_button,
        )
        self._review_controls = wrap_in_widget(create_hbox(*review_buttons, self.note_edit))
        filter_layout = create_hbox(
            self.error_kind_combo,
            self.model_combo,
            self.class_combo,
            self.status_label,
            self.export_button,
        )
        filter_layout.setStretchFactor(self.status_label, 1)
        self.setLayout(
            create_vbox(filter_layout, self.region_tree, self._review_controls, margin_pixels=4)
        )
        self._listed_regions: list[ErrorRegion] | None = None
        regions_controller.changed.connect(self._update_filters_and_rows)
        review_controller.changed.connect(self._update_review_status)

    @property
    def selected_row_indices(self) -> list[int]:
        """The indices of the selected rows; empty unless at least two are selected.

        Navigating to an error region selects its row, so a single row is not a user's selection.
        """
        row_indices = sorted(
            model_index.row() for model_index in self.region_tree.selectionModel().selectedRows()
        )
        return row_indices if len(row_indices) > 1 else []

    def showEvent(self, event: QShowEvent) -> None:
        self._update_review_status()

    def _create_region_tree(self) -> QTreeWidget:
        region_tree = QTreeWidget()
        region_tree.setRootIsDecorated(False)
        region_tree.setUniformRowHeights(True)
        region_tree.setSelectionMode(QTreeWidget.ExtendedSelection)
        region_tree.setFocusPolicy(
            Qt.NoFocus
        )  # with focus, keyboard search would consume the review keys
        region_tree.setHeaderLabels(_COLUMN_HEADERS)
        region_tree.header().setSectionResizeMode(QHeaderView.ResizeToContents)
        region_tree.header().setMaximumSectionSize(_MAX_COLUMN_WIDTH_PIXELS)
        for column_index, tooltip_text in _COLUMN_TOOLTIPS.items():
            region_tree.model().setHeaderData(
                column_index, Qt.Horizontal, tooltip_text, Qt.ToolTipRole
            )
        region_tree.itemClicked.connect(self._on_item_clicked)
        return region_tree

    def _on_filter_changed(self, _: object) -> None:
        class_index = None if self.class_combo.value == _ANY_CLASS_INDEX else self.class_combo.value
        self._regions_controller.set_filters(
            ErrorRegionFilters(
                self.error_kind_combo.value, self.model_combo.value or None, class_index
            )
        )

    def _update_filters_and_rows(self) -> None:
        """Update the filter choices, and rebuild the rows if the listed regions changed."""
        regions_controller = self._regions_controller
        evaluation = self._session.evaluation
        error_kind, filter_model_name, class_index = regions_controller.filters
        error_kind_choices = [
            (error_kind_name, subset.title)
            for error_kind_name, subset in regions_controller.get_applicable_error_kinds().items()
        ]
        self.error_kind_combo.set_options(
            [(ALL_POINTS_SUBSET, "All errors"), *error_kind_choices], error_kind
        )
        self.model_combo.set_options(
            [("", "All models"), *((model_name, model_name) for model_name in evaluation.models)],
            filter_model_name or "",
        )
        class_choices = [
            (_ANY_CLASS_INDEX, "All classes"),
            *enumerate(evaluation.scene.labels.names),
        ]
        self.class_combo.set_options(
            class_choices, _ANY_CLASS_INDEX if class_index is None else class_index
        )
        self.export_button.setEnabled(bool(regions_controller.listed_regions))
        if regions_controller.listed_regions is not self._listed_regions:
            self._listed_regions = regions_controller.listed_regions
            self.region_tree.clear()
            for rank, error_region in enumerate(regions_controller.listed_regions, 1):
                assert regions_controller.ranking is not None
                self._add_row(rank, error_region, regions_controller.ranking)
            self.region_tree.setColumnHidden(_SCENE_COLUMN, not self._session.is_dataset_scope)
        self._update_review_status()

    def _add_row(self, rank: int, error_region: ErrorRegion, ranking: ErrorRegionRanking) -> None:
        labels = ranking.labels
        length_unit = self._session.evaluation.scene.origin.unit
        involves_all_models = len(error_region.models) == len(ranking.models) > 1
        cell_texts = [
            str(rank),
            error_region.scene,
            labels.get_class_name(error_region.truth),
            labels.get_class_name(error_region.prediction),
            f"all {len(error_region.models)}"
            if involves_all_models
            else ", ".join(error_region.models),
            ranking.format_region_size(error_region),
            f"{error_region.mean_distance:.2f} {length_unit}".replace("nan", "–"),
            f"{error_region.severity:,.1f}",
        ]
        region_item = QTreeWidgetItem(self.region_tree, cell_texts)
        region_item.setIcon(
            _TRUTH_COLUMN, create_swatch_icon(labels.get_class_color(error_region.truth))
        )
        region_item.setIcon(
            _PREDICTION_COLUMN, create_swatch_icon(labels.get_class_color(error_region.prediction))
        )
        for column_index in (_RANK_COLUMN, _SIZE_COLUMN, _DISTANCE_COLUMN, _SEVERITY_COLUMN):
            region_item.setTextAlignment(column_index, int(Qt.AlignRight | Qt.AlignVCenter))

    def _update_review_status(self) -> None:
        """Update the Review column, the progress text and the current row."""
        regions_controller = self._regions_controller
        if not self.isVisible() or regions_controller.listed_regions is not self._listed_regions:
            return
        decisions = list(
            map(self._review_controller.get_decision, regions_controller.listed_regions)
        )
        for row_index, decision in enumerate(decisions):
            review_texts = [DECISION_TITLES[decision.verdict], decision.note] if decision else []
            region_item = self.region_tree.invisibleRootItem().child(row_index)
            region_item.setText(_REVIEW_COLUMN, ": ".join(filter(None, review_texts)))
            region_item.setToolTip(_REVIEW_COLUMN, format_tooltip(region_item.text(_REVIEW_COLUMN)))
        reviewed_count = sum(
            map(self._review_controller.is_decided, regions_controller.listed_regions)
        )
        progress_text = (
            f"{reviewed_count} of the top {len(decisions)} reviewed" if reviewed_count else ""
        )
        status_text = format_result_status(regions_controller.ranking_result)
        self.status_label.setText(
            status_text or (progress_text if decisions else "No matching error regions.")
        )
        if regions_controller.current_index != self.region_tree.currentIndex().row():
            with QSignalBlocker(self.region_tree):
                self.region_tree.setCurrentItem(
                    self.region_tree.topLevelItem(regions_controller.current_index)
                )
        self._update_review_controls()

    def _update_review_controls(self) -> None:
        review_controller = self._review_controller
        labels = self._session.evaluation.scene.labels
        error_region = (
            self._regions_controller.current_region if review_controller.can_decide else None
        )
        self._review_controls.setVisible(self._session.has_files)
        self._review_controls.setEnabled(error_region is not None)
        class_name = (
            labels.get_class_name(error_region.prediction) if error_region else "predicted class"
        )
        self.accept_button.setText(escape_mnemonics(f"Accept {class_name} ({ACCEPT_SHORTCUT})"))
        if self.note_edit.text() != review_controller.note:
            self.note_edit.setText(review_controller.note)
        if not self.relabel_menu.isVisible():
            self.relabel_menu.clear()
            for class_index, class_name in enumerate([*labels.names, "Unlabeled"]):
                swatch_icon = create_swatch_icon(labels.get_class_color(class_index))
                self.relabel_menu.addAction(
                    swatch_icon,
                    escape_mnemonics(class_name),
                    partial(review_controller.relabel_current_region, class_index),
                )

    def _on_item_clicked(self, region_item: QTreeWidgetItem) -> None:
        if not self.selected_row_indices:
            self._regions_controller.select_region(
                self._regions_controller.listed_regions[
                    self.region_tree.indexOfTopLevelItem(region_item)
                ]
            )
