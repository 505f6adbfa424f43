"""The menu commands that export scores, point clouds, error regions and corrections."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from PyQt5.QtWidgets import QWidget

from segviz.api.project_loader import OpenProject
from segviz.api.spatial_error_export import write_project_error_map
from segviz.config.project import Project, Source
from segviz.core.results import Results
from segviz.datasets.in_memory_scene_sources import InMemorySceneSource
from segviz.datasets.scene_source_protocols import SceneSource
from segviz.evaluation.artifact_extraction import NO_EXTRACTION, ExtractionSpec, extract_artifacts
from segviz.evaluation.evaluator import evaluate_source
from segviz.evaluation.open_scene_evaluation import evaluate_open_scene
from segviz.evaluation.plan import DEFAULT_KEYWORD
from segviz.gui.dialogs import standard_dialogs
from segviz.gui.window_context import WindowContext
from segviz.reporting import cloud_export, error_region_export, results_export
from segviz.reporting.corrected_copies import save_reviewed_copies
from segviz.reporting.error_map_export import ERROR_MAP_SUFFIXES
from segviz.utils.atomic_output import validate_output_path
from segviz.utils.text_formatting import format_count


class ExportCommands:
    """Commands that prompt for an output path and write it in a background job."""

    def __init__(self, window: QWidget, context: WindowContext) -> None:
        self._window = window
        self._context = context
        self._session = context.session

    def export_scores(self, as_report: bool = False) -> None:
        """Export the current scope's tables or charts, or the HTML report if `as_report`."""
        default_file_name = "report.html" if as_report else "scores.xlsx"
        output_path = standard_dialogs.prompt_for_save_path(
            self._window,
            "Export report" if as_report else "Export tables or charts",
            default_file_name,
            [".html"] if as_report else results_export.RESULT_SUFFIXES,
        )
        if output_path is None:
            return
        session = self._session
        registry = session.registry
        is_dataset_scope = session.is_dataset_scope
        source = self._create_scoped_source()
        project = session.current_state.workspace.compared_project
        subset_names = (
            *(project.settings.subsets or [DEFAULT_KEYWORD]),
            session.table_settings.subset,
        )
        project = project.replace(require=()).with_settings(subsets=subset_names)
        protected_paths = session.protected_paths
        evaluation = session.evaluation
        model_names = session.displayed_models
        memory_cache = self._context.dataset_evaluation.memory_cache

        def compute_results(extraction_spec: ExtractionSpec) -> Results:
            if is_dataset_scope:
                results = evaluate_source(source.with_project(project), registry, extraction_spec)
            else:
                extract_artifacts(source, registry, extraction_spec)
                results = evaluate_open_scene(evaluation, model_names, project, registry)
            return replace(
                results, inputs=results.inputs | dict.fromkeys(map(str, protected_paths))
            )

        def write_scores() -> None:
            from segviz.reporting.report_builder import ReportDataCollector, save_report

            if as_report:
                report_collector = ReportDataCollector.from_source(source, registry, memory_cache)
                results = compute_results(report_collector.extraction_spec)
                save_report(results, source, registry, report_collector, output_path)
            else:
                results_export.save_results(
                    compute_results(NO_EXTRACTION._replace(memory_cache=memory_cache)),
                    [output_path],
                )

        session.start_export(output_path, write_scores)

    def export_point_cloud(self) -> None:
        """Export the open scene's points with each model's predictions and errors."""
        session = self._session
        evaluation = session.evaluation
        protected_paths = session.protected_paths
        file_stem = re.sub(r"[^\w.-]", "_", evaluation.scene.name)
        supported_suffixes = list(cloud_export.get_cloud_writers(session.registry))
        if output_path := standard_dialogs.prompt_for_save_path(
            self._window, "Export point cloud", f"{file_stem}-errors.laz", supported_suffixes
        ):
            session.start_export(
                output_path,
                lambda: cloud_export.save_cloud(
                    evaluation, session.registry, output_path, protected_paths
                ),
            )

    def export_error_regions(self, row_indices: Sequence[int] = ()) -> None:
        """Export the listed error regions at `row_indices`, or all of them if it is empty."""
        session = self._session
        regions_controller = self._context.error_regions
        ranking = regions_controller.ranking
        if ranking is None:
            session.report_error_message(
                "Error regions are still being computed. Export them once they are listed."
            )
            return
        ranked_regions = [
            (row_index + 1, regions_controller.listed_regions[row_index])
            for row_index in row_indices or range(len(regions_controller.listed_regions))
        ]
        review = self._context.review_controller.review
        protected_paths = session.protected_paths
        dialog_title = f"Export {format_count(len(ranked_regions), 'error region')}"
        if output_path := standard_dialogs.prompt_for_save_path(
            self._window,
            dialog_title,
            "error-regions.gpkg",
            error_region_export.ERROR_REGION_SUFFIXES,
        ):
            write_regions = partial(
                error_region_export.save_error_regions,
                ranked_regions,
                ranking,
                output_path,
                review,
                protected_paths,
            )
            session.start_export(output_path, write_regions)

    def export_error_map(self) -> None:
        """Export a raster of each model's error rate in the current scope."""
        session = self._session
        open_project = OpenProject(
            self._create_scoped_source(), session.workspace, session.registry
        )
        protected_paths = session.protected_paths
        memory_cache = self._context.dataset_evaluation.memory_cache
        output_path = standard_dialogs.prompt_for_save_path(
            self._window, "Export error rate raster", "errors.tif", ERROR_MAP_SUFFIXES
        )
        if output_path is None:
            return

        def write_map_file() -> None:
            validate_output_path(output_path, protected_paths)
            write_project_error_map(open_project, output_path, memory_cache)

        session.start_export(output_path, write_map_file)

    def export_corrected_truth(self) -> None:
        """Prompt for a directory, and write a corrected copy of each edited ground-truth file."""
        session = self._session
        source = session.current_state.source.with_project(session.project)
        for output_directory in standard_dialogs.prompt_for_directory(
            self._window, "Select output directory"
        ):
            self._start_corrections_export(source, output_directory)

    def _start_corrections_export(self, source: SceneSource, output_directory: Path) -> None:
        session = self._session
        status_messages = [f"Exported to {output_directory}"]
        session.jobs.start_job(
            "export",
            partial(save_reviewed_copies, source, output_directory, status_messages.append),
            lambda _: session.status_message_posted.emit("; ".join(status_messages)),
            title="Exporting",
            replace_existing=False,
        )

    def _create_scoped_source(self) -> SceneSource:
        """Return a source of the scenes in the current scope, with only the checked models."""
        loaded_state = self._session.current_state
        compared_project = loaded_state.workspace.compared_project
        if self._session.is_dataset_scope:
            return loaded_state.source.with_project(compared_project)
        model_sources = tuple(
            Source("", model_name, model_name) for model_name in compared_project.model_names
        )
        in_memory_project = Project(Source(""), model_sources, settings=compared_project.settings)
        scene_review = self._context.review_controller.review.filter_by_scene(
            loaded_state.source_scene.name
        )
        return InMemorySceneSource(
            [loaded_state.source_scene],
            in_memory_project,
            loaded_state.render_scene.evaluation.neighbor_tiles,
            scene_review,
        )
