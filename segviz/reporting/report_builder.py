"""The HTML report, with images of the survey, the worst scenes and the worst error regions.

The data for these images is collected from each scene while it is scored.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from segviz.core.results import Results
from segviz.datasets.review_decisions_and_edits import DECISION_TITLES
from segviz.datasets.scene_source_protocols import SceneSource
from segviz.evaluation.artifact_extraction import ExtractionSpec
from segviz.evaluation.extension_prerequisites import find_unmet_prerequisite
from segviz.evaluation.scene_evaluation import SceneEvaluation
from segviz.inspection.error_region_ranking import ErrorRegion
from segviz.inspection.lod.artifact_collector import ArtifactCollector
from segviz.inspection.lod.full_scene_loader import SceneLoader
from segviz.inspection.lod.survey_detection import SurveyTiling, detect_survey_tiling
from segviz.inspection.lod.survey_overview import SurveyOverview
from segviz.plugin.extension_types import Layer
from segviz.plugin.registry import Registry
from segviz.rendering.camera_framing import create_standard_camera, fit_camera_to_error_region
from segviz.rendering.mosaic_render_scenes import SurveyRenderScene
from segviz.rendering.pane_layers import build_default_panes, build_panes
from segviz.rendering.render_scene import RenderScene
from segviz.rendering.view_image_composition import render_view_image
from segviz.rendering.view_state import MAX_PANES, Pane, View
from segviz.reporting.cell_focus import create_cell_focus
from segviz.reporting.html_export import ReportImage, format_report_html
from segviz.reporting.suffix_validation import validate_suffix
from segviz.reporting.summary_text import DifferenceStatement, describe_significant_differences
from segviz.reporting.tables.result_formatting import create_number_cell, format_metric_heading
from segviz.reporting.tables.review_tables import build_review_tables
from segviz.reporting.tile_annotations import build_tile_annotations, get_tile_score_title
from segviz.utils.atomic_output import create_atomic_output, validate_output_path
from segviz.utils.memoization import MemoCache
from segviz.utils.progress import iter_with_progress, report_progress
from segviz.utils.shared_constants import ALL_POINTS_SUBSET

_IMAGE_SIZE = 1400, 900
_WIDE_IMAGE_SIZE = 1400, 560
_PANE_ASPECT = 1.7
_MAX_RENDERED_SCENES = 3
_MAX_ERROR_REGIONS = 4


@dataclass(frozen=True)
class ReportDataCollector:
    """Collects the inputs of the report's images during scoring.

    These are each scene's error regions and survey sample, and the RenderScene of a single scene.
    """

    artifact_collector: ArtifactCollector
    tiling: SurveyTiling | None
    registry: Registry
    render_scenes: dict[str, RenderScene] | None  # by name; None if scenes are not retained

    @classmethod
    def from_source(
        cls, source: SceneSource, registry: Registry, memo: MemoCache | None = None
    ) -> ReportDataCollector:
        tiling = detect_survey_tiling(source)
        artifact_collector = ArtifactCollector(
            source,
            registry,
            [ALL_POINTS_SUBSET],
            collect_samples=bool(tiling),
            memory_cache=memo,
            uses_edited_truth=True,
        )
        # A single scene is always rendered, so retaining it avoids a second read and search.
        can_reuse_evaluation = not (source.project.contiguous or source.review.steps)
        retains_render_scene = len(source.scene_names) == 1 and can_reuse_evaluation
        return cls(artifact_collector, tiling, registry, {} if retains_render_scene else None)

    @property
    def extraction_spec(self) -> ExtractionSpec:
        return self.artifact_collector.extraction_spec._replace(
            on_evaluation=self._retain_render_scene
        )

    def load_render_scene(self, scene_name: str, scene_loader: SceneLoader) -> RenderScene | None:
        """Return the retained or reloaded RenderScene, or None if it has no coordinates."""
        if self.render_scenes and scene_name in self.render_scenes:
            return self.render_scenes[scene_name]
        evaluation = scene_loader.load_evaluation(scene_name)
        return (
            None
            if evaluation.scene.points is None
            else RenderScene(evaluation, scene_loader.registry)
        )

    def _retain_render_scene(self, evaluation: SceneEvaluation) -> None:
        if self.render_scenes is None or evaluation.scene.points is None:
            return
        render_scene = self.render_scenes[evaluation.scene.name] = RenderScene(
            evaluation, self.registry
        )
        # Sort the points while the error regions are computed. An error here is raised again by
        # rendering.
        executor = ThreadPoolExecutor(1, "segviz")
        executor.submit(render_scene.build_spatial_index)
        executor.shutdown(wait=False)


class _DifferenceImage(NamedTuple):
    """An image of a significant difference, and the number of error points in it."""

    point_count: int
    report_image: ReportImage


def save_report(
    results: Results,
    source: SceneSource,
    registry: Registry,
    report_collector: ReportDataCollector,
    output_path: Path,
) -> None:
    """Render the report's images and write the HTML file atomically."""
    validate_report_path(output_path)
    settings = source.project.settings.replace(
        by=tuple(slicing.spec for slicing in results.slicings)
    )
    source = source.with_project(source.project.replace(settings=settings))
    with create_atomic_output(
        output_path, [*results.inputs, *source.input_paths]
    ) as temporary_path:
        scene_loader = SceneLoader(source, registry)
        report_images = chain(
            _render_survey_images(scene_loader, results, report_collector),
            _render_scene_images(scene_loader, results, report_collector),
        )
        review_tables = build_review_tables(source.review)
        temporary_path.write_text(
            format_report_html(results, report_images, review_tables=review_tables), "utf-8"
        )


def validate_report_path(output_path: Path) -> None:
    validate_suffix(output_path, (".html", ".htm"))
    validate_output_path(output_path)


def _render_survey_images(
    scene_loader: SceneLoader, results: Results, report_collector: ReportDataCollector
) -> Iterator[ReportImage]:
    """Yield the survey colored by class, by errors, and by changes from the first model."""
    if report_collector.tiling is None:
        return
    report_progress("Rendering the survey")
    overview = SurveyOverview(
        scene_loader, report_collector.tiling, report_collector.artifact_collector.tile_samples
    )
    render_scene = SurveyRenderScene(overview).with_tile_annotations(
        build_tile_annotations(overview, results), get_tile_score_title(results)
    )
    yield ReportImage(
        "Survey",
        "By class.",
        render_view_image(render_scene, _create_default_view(render_scene)),
    )
    for layer in render_scene.registry.get_extensions(Layer).values():
        is_pair_layer = layer.shows == "pair" and len(render_scene.scene.models) > 1
        if (layer.at_first or is_pair_layer) and not render_scene.registry.is_third_party(layer):
            yield ReportImage(
                "Survey",
                f"{layer.title}.",
                render_view_image(render_scene, _create_layer_view(render_scene, layer)),
            )


def _render_scene_images(
    scene_loader: SceneLoader, results: Results, report_collector: ReportDataCollector
) -> Iterator[ReportImage]:
    """Yield the images of scenes, error regions and differences, loading each scene once."""
    captions_by_scene = dict(_list_worst_scene_captions(results))
    ranking = report_collector.artifact_collector.rankings[ALL_POINTS_SUBSET]
    error_regions = ranking.list_top_regions(_MAX_ERROR_REGIONS)
    scene_names = dict.fromkeys(
        [*captions_by_scene, *(error_region.scene for error_region in error_regions)]
    )
    difference_images: dict[DifferenceStatement, _DifferenceImage] = {}
    for scene_name in iter_with_progress("Rendering the worst scenes", scene_names):
        render_scene = report_collector.load_render_scene(scene_name, scene_loader)
        if render_scene is None:
            continue
        if scene_name in captions_by_scene:
            yield from _render_scene_overviews(render_scene, captions_by_scene[scene_name])
        for rank, error_region in enumerate(error_regions, 1):
            if error_region.scene == scene_name:
                caption = f"{rank}. {scene_name}: {ranking.describe_region(error_region)}."
                if decision := ranking.find_review_decision(
                    error_region, scene_loader.source.review
                ):
                    caption += f" Review decision: {DECISION_TITLES[decision.verdict]}."
                yield ReportImage(
                    "Worst error regions",
                    caption,
                    _render_error_region(error_region, render_scene),
                    rank=rank,
                )
        if not render_scene.scene.origin.unit_error:
            _update_difference_images(difference_images, results, render_scene)
    yield from (difference_image.report_image for difference_image in difference_images.values())
    report_progress("Writing the report")


def _update_difference_images(
    difference_images: dict[DifferenceStatement, _DifferenceImage],
    results: Results,
    render_scene: RenderScene,
) -> None:
    """Render each significant difference that has more points here than in earlier scenes."""
    for statement_number, statement in enumerate(describe_significant_differences(results), 1):
        focus = create_cell_focus(results, statement.result_key, statement.cell_index)
        point_count = int(render_scene.compute_focus_mask(focus).sum())
        if point_count > (
            difference_images[statement].point_count if statement in difference_images else 0
        ):
            difference = results.differences[statement_number - 1]
            run_names = [
                results.grouping.get_runs(model_name)[0]
                for model_name in (difference.ahead, difference.behind)
            ]
            view = View((Pane(), *map(Pane, run_names)), focus=focus, size=_WIDE_IMAGE_SIZE)
            caption = (
                f"{statement.text} Shown: the errors of {focus.model} in {render_scene.scene.name}."
            )
            report_image = ReportImage(
                "Significant differences",
                caption,
                render_view_image(render_scene, view),
                f"difference-{statement_number}",
                statement,
            )
            difference_images[statement] = _DifferenceImage(point_count, report_image)


def _list_worst_scene_captions(results: Results) -> list[tuple[str, str]]:
    """Return the name and caption of the worst scenes by the first headline metric."""
    if not results.headline_metrics:
        return [(scene_name, scene_name) for scene_name in results.scenes[:_MAX_RENDERED_SCENES]]
    metric = results.headline_metrics[0]
    metric_heading = format_metric_heading(metric, results)
    return [
        (
            scene_name,
            f"{scene_name}: {metric_heading} {create_number_cell(score, metric).text}, averaged "
            f"over the models",
        )
        for scene_name, score in results.worst_scenes(metric.name)[:_MAX_RENDERED_SCENES]
    ]


def _render_scene_overviews(render_scene: RenderScene, caption: str) -> Iterator[ReportImage]:
    """Yield the scene's default view, then a view of each layer with `in_report`."""
    scene = render_scene.scene
    yield ReportImage(
        "Worst scenes",
        f"{caption}.",
        render_view_image(render_scene, _create_default_view(render_scene)),
    )
    for layer in render_scene.registry.get_extensions(Layer).values():
        meets_requirements = all(
            not find_unmet_prerequisite(layer, render_scene.evaluation, model_name)
            for model_name in scene.models
        )
        has_unit_error = "points" in layer.needs and scene.origin.unit_error
        if layer.in_report and meets_requirements and not has_unit_error:
            view = _create_layer_view(render_scene, layer)
            yield ReportImage(
                "Worst scenes",
                f"{scene.name}: {layer.title}.",
                render_view_image(render_scene, view),
            )


def _render_error_region(error_region: ErrorRegion, render_scene: RenderScene) -> Image.Image:
    camera = fit_camera_to_error_region(
        create_standard_camera(render_scene.scene), error_region, _PANE_ASPECT
    )
    return render_view_image(
        render_scene, _create_default_view(render_scene).replace(camera=camera)
    )


def _create_layer_view(render_scene: RenderScene, layer: Layer) -> View:
    return View(
        build_panes(render_scene.registry, render_scene.scene, [layer.name])[:MAX_PANES],
        size=_IMAGE_SIZE,
    )


def _create_default_view(render_scene: RenderScene) -> View:
    return View(build_default_panes(render_scene.registry, render_scene.scene), size=_IMAGE_SIZE)
