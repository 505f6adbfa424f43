"""The tab widget in the Scores dock."""

from collections.abc import Callable

from PyQt5.QtCore import QSignalBlocker, Qt, QTimer
from PyQt5.QtWidgets import QApplication, QMenu, QTabWidget, QWidget

from segviz.config.format_migration import TITLE_PREFIX
from segviz.core.quantity_slicing import Slicing
from segviz.gui.scores.error_regions_tab import ErrorRegionsTab
from segviz.gui.scores.score_tab import ScoreTab
from segviz.gui.scores.table_view import CLIPBOARD_FORMATTERS
from segviz.gui.widget_helpers import (
    ValueComboBox,
    create_button,
    create_hbox,
    escape_mnemonics,
    wrap_in_widget,
)
from segviz.gui.window_context import WindowContext
from segviz.plugin.extension_types import Assessment
from segviz.reporting.slice_and_checkpoint_trends import SERIES_TREND_NAME
from segviz.utils.shared_constants import ALL_POINTS_SUBSET

_SUMMARY_TAB_ID = "summary"
_ERROR_REGIONS_TAB_ID = "error-regions"
_REDRAW_DELAY_MILLISECONDS = 30  # batches table updates, so that brush strokes stay responsive


class ScoresPanel(QTabWidget):
    """Holds the tabs and the subset and scope selectors. Only the current tab is computed."""

    def __init__(
        self, context: WindowContext, export_error_regions: Callable[[list[int]], None]
    ) -> None:
        super().__init__()
        self._context = context
        self._session = context.session
        self._scene_scores_controller = context.scene_scores
        self.subset_combo = ValueComboBox(lambda _: self._on_table_settings_changed(), 11)
        self.scope_combo = ValueComboBox(lambda _: self._on_table_settings_changed(), 10)
        self.copy_button = create_button(
            "Copy",
            lambda: None,
            "Copy all tables in this tab. Right-click a table to copy only that one.",
        )
        copy_menu = QMenu(self.copy_button)
        for format_name in CLIPBOARD_FORMATTERS:
            copy_menu.addAction(
                f"As {format_name}", lambda format_name=format_name: self.copy_tables(format_name)
            )
        self.copy_button.setMenu(copy_menu)
        self.setCornerWidget(
            wrap_in_widget(create_hbox(self.subset_combo, self.scope_combo, self.copy_button)),
            Qt.TopRightCorner,
        )
        self.error_regions_tab = ErrorRegionsTab(context, export_error_regions)
        self.tabs_by_id: dict[str, QWidget] = {
            _ERROR_REGIONS_TAB_ID: self.error_regions_tab
        }  # by id
        self.redraw_timer = QTimer(self)
        self.redraw_timer.setSingleShot(True)
        self.redraw_timer.setInterval(_REDRAW_DELAY_MILLISECONDS)
        self.redraw_timer.timeout.connect(self._update_current_tab)
        self.currentChanged.connect(self._on_table_settings_changed)
        self._listed_assessments: list[Assessment] = []
        self._session.scene_changed.connect(self._populate_tabs)
        self._session.render_scene_changed.connect(self._on_render_scene_changed)
        self._scene_scores_controller.changed.connect(
            lambda: self.redraw_timer.isActive() or self.redraw_timer.start()
        )
        context.subset_selected.connect(self._select_subset)

    @property
    def is_dataset_scope(self) -> bool:
        return bool(self.scope_combo.value)

    def copy_tables(self, format_name: str) -> None:
        """Copy the current tab's tables. `format_name` is a key of `CLIPBOARD_FORMATTERS`."""
        tab = self.currentWidget()
        if isinstance(tab, ScoreTab) and tab.results is not None:
            clipboard_text = CLIPBOARD_FORMATTERS[format_name](
                [table_view.table for table_view in tab.table_views], tab.results
            )
            QApplication.clipboard().setText(clipboard_text)

    def open_error_regions_tab(self) -> None:
        """Open the Error regions tab and refresh its list, retrying a failed computation."""
        self.setCurrentWidget(self.error_regions_tab)
        self._context.error_regions.clear_failures()
        self._context.error_regions.refresh_list()

    def select_adjacent_error_region(self, row_offset: int) -> None:
        """Open the Error regions tab, and move `row_offset` rows in its list."""
        self.open_error_regions_tab()
        self._context.error_regions.select_adjacent_region(row_offset)

    def _on_render_scene_changed(self) -> None:
        """Rebuild the tabs when a survey's first tiles reveal instances or probabilities."""
        if (
            self._session.current_state.is_survey
            and self._scene_scores_controller.list_applicable_assessments()
            != self._listed_assessments
        ):
            self._populate_tabs()

    def _populate_tabs(self) -> None:
        table_settings = self._session.table_settings
        assessments = self._listed_assessments = (
            self._scene_scores_controller.list_applicable_assessments()
        )
        tab_titles = {_SUMMARY_TAB_ID: "Summary"}
        tab_titles |= {
            f"assessment:{assessment.name}": assessment.title for assessment in assessments
        }
        tab_titles |= {
            f"trend:{trend_name}": title for trend_name, title in self._get_trend_titles().items()
        }
        tab_titles[_ERROR_REGIONS_TAB_ID] = "Error regions"
        with QSignalBlocker(self):
            self.clear()
            for tab_id, title in tab_titles.items():
                tab_index = self.addTab(self._get_or_create_tab(tab_id), escape_mnemonics(title))
                self.tabBar().setTabData(tab_index, tab_id)
                if table_settings.tab in (tab_id, TITLE_PREFIX + title):
                    self.setCurrentIndex(tab_index)
        scene_count = len(self._session.current_state.source.scene_names)
        self.subset_combo.set_options(self._context.list_subset_choices(), table_settings.subset)
        scope_choices = [] if self._session.current_state.is_survey else [(False, "This scene")]
        # What-if copies exist in only one scene, so they rule out the dataset scope.
        if scene_count > 1 and not self._session.current_state.edited_predictions:
            scope_choices.append((True, f"All {scene_count:,} scenes"))
        self.scope_combo.set_options(scope_choices, self._session.is_dataset_scope)
        self._update_current_tab()

    def _get_trend_titles(self) -> dict[str, str]:
        settings = self._session.evaluation.settings
        quantity_names = [Slicing(slicing_spec).quantity for slicing_spec in settings.by]
        trend_titles = {quantity_name: f"By {quantity_name}" for quantity_name in quantity_names}
        return (
            trend_titles | {SERIES_TREND_NAME: "Checkpoints"} if settings.series else trend_titles
        )

    def _get_or_create_tab(self, tab_id: str) -> QWidget:
        """Return the tab with `tab_id`, and create it on first use."""
        if tab_id not in self.tabs_by_id:
            tab_type, _, assessment_or_trend = tab_id.partition(":")
            assessment_name, trend_name = (
                ("", assessment_or_trend) if tab_type == "trend" else (assessment_or_trend, "")
            )
            tab = self.tabs_by_id[tab_id] = ScoreTab(self._context, assessment_name, trend_name)
            # Queued, because the slot may replace the table whose click is being handled.
            tab.score_selected.connect(self._show_record_tables, Qt.QueuedConnection)  # type: ignore[call-arg]
        return self.tabs_by_id[tab_id]

    def _show_record_tables(
        self, assessment_name: str, model_name: str, class_index: int | None
    ) -> None:
        """Open the assessment's record tables, if it has any, filtered by model and class."""
        tab = self.currentWidget()
        results = tab.results if isinstance(tab, ScoreTab) else None
        metrics = results.metrics.values() if results else ()
        if any(
            metric.kind == "rows" and metric.assessment == assessment_name for metric in metrics
        ):
            tab = self._get_or_create_tab(f"assessment:{assessment_name}")
            assert isinstance(tab, ScoreTab)
            tab.filter_record_tables(model_name, class_index)
            self.setCurrentWidget(tab)

    def _select_subset(self, subset_name: str) -> None:
        self.subset_combo.set_options(self._context.list_subset_choices(), subset_name)
        self._on_table_settings_changed()

    def _on_table_settings_changed(self) -> None:
        """Store the selected tab, subset and scope, and retry any computation that failed."""
        session = self._session
        session.change_table_settings(
            tab=self.tabBar().tabData(self.currentIndex()) or _SUMMARY_TAB_ID,
            subset=self.subset_combo.value or ALL_POINTS_SUBSET,
            shows_all_scenes=self.is_dataset_scope
            if self.scope_combo.count() > 1
            else session.table_settings.shows_all_scenes,
        )
        self._scene_scores_controller.clear_failures()
        self._context.error_regions.clear_failures()
        self._update_current_tab()

    def _update_current_tab(self) -> None:
        """Display the current tab's results, and request them if they are not cached."""
        tab = self.currentWidget()
        if self._session.loaded_state is None or not self._session.displayed_models:
            return
        self.subset_combo.setVisible(tab is not self.error_regions_tab)  # that tab has filters
        self.scope_combo.setEnabled(self.scope_combo.count() > 1)
        self.copy_button.setEnabled(tab is not self.error_regions_tab)
        if isinstance(tab, ScoreTab):
            assessment_names = self._scene_scores_controller.list_required_assessment_names(
                tab.assessment
            )
            scores_controller = (
                self._context.dataset_evaluation
                if self.is_dataset_scope
                else self._scene_scores_controller
            )
            tab.show_result(
                scores_controller.request_results(assessment_names, [self.subset_combo.value]),
                self.subset_combo.value,
            )
        else:
            self._context.error_regions.refresh_list()
