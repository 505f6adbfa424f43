"""Worker-thread code that loads a project or a scene into an immutable LoadedState."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from segviz.api.workspace import Workspace
from segviz.config.option_spec import PipelineStage
from segviz.config.project import Project
from segviz.config.scoring_settings import Settings
from segviz.core.labels.id_encoding import as_ids, encode_ids
from segviz.core.labels.label_set import LabelSet
from segviz.core.scene import Scene
from segviz.datasets.dataset import open_dataset
from segviz.datasets.file_change_detection import read_signature_with_sidecars
from segviz.datasets.scene_source_protocols import SceneSource
from segviz.evaluation.plan import EvaluationPlan, build_plan
from segviz.evaluation.scene_evaluation import SceneEvaluation
from segviz.evaluation.scene_evaluation_factory import create_scene_evaluation
from segviz.evaluation.slice_edges import resolve_slice_edges
from segviz.inspection.lod.full_scene_loader import SceneLoader
from segviz.inspection.lod.survey_detection import SurveyTiling, detect_survey_tiling
from segviz.inspection.lod.survey_overview import SurveyOverview
from segviz.inspection.lod.tile_samples import TileSample
from segviz.inspection.prediction_editing import EditedPrediction
from segviz.plugin.registry import Registry
from segviz.rendering.mosaic_render_scenes import SurveyRenderScene, create_preview_render_scene
from segviz.rendering.render_scene import RenderScene
from segviz.rendering.renderer_factory import create_renderer
from segviz.rendering.renderer_protocol import RenderOptions
from segviz.rendering.view_state import Pane, View
from segviz.spatial.camera import Camera
from segviz.utils.arrays import Array, count_values
from segviz.utils.errors import SegvizError
from segviz.utils.memoization import MemoCache
from segviz.utils.option_messages import OptionRef
from segviz.utils.shared_constants import SURVEY_SCENE_NAME


@dataclass(frozen=True)
class LoadedState:
    """The open project and scene. It is replaced atomically, so a failed load has no effect."""

    workspace: Workspace
    source: SceneSource
    source_scene: Scene  # as loaded from its files
    render_scene: RenderScene  # of `source_scene` plus its what-if copies
    edited_predictions: Mapping[str, EditedPrediction]
    class_counts: Array  # ground-truth points per class; the last entry counts unlabeled points
    tiling: SurveyTiling | None  # None unless the scenes form a survey
    truth_signatures: Mapping[str, object]  # each scene's file signature when the source was opened
    preview: RenderScene | None = None  # displayed until `render_scene` has its spatial index

    @property
    def is_survey(self) -> bool:
        """Whether the entire survey is displayed, as opposed to a single scene."""
        return isinstance(self.render_scene, SurveyRenderScene)

    @property
    def tile_samples(self) -> Mapping[str, TileSample]:
        """The survey's point samples by tile name; empty for a single scene."""
        return (
            self.render_scene.overview.tile_samples
            if isinstance(self.render_scene, SurveyRenderScene)
            else {}
        )

    @property
    def samples_key(self) -> object:
        """A value that changes whenever `tile_samples` become invalid."""
        return _get_samples_key(self.workspace, self.source)

    @cached_property
    def evaluation_plan(self) -> EvaluationPlan | None:
        """The plan that `segviz score` would run, or None if the settings are invalid for it."""
        compared_project = self.workspace.compared_project
        try:
            model_names = (*compared_project.model_names, *self.edited_predictions)
            return build_plan(
                self.render_scene.registry,
                compared_project.settings,
                self.source_scene.labels,
                model_names,
            )
        except SegvizError:
            return None

    def load_scene_evaluation(self, scene_name: str) -> SceneEvaluation:
        """Return the evaluation of `scene_name`, reading its files unless it is open."""
        if isinstance(self.render_scene, SurveyRenderScene):
            return self.render_scene.overview.scene_loader.load_evaluation(scene_name)
        if scene_name == self.source_scene.name:
            return self.render_scene.evaluation
        return SceneLoader(
            self.source.with_project(self.workspace.compared_project), self.render_scene.registry
        ).load_evaluation(scene_name)

    def with_survey_render_scene(self, render_scene: SurveyRenderScene) -> LoadedState:
        """Return a copy with the scene and the class counts of the survey's `render_scene`."""
        class_counts = render_scene.overview.class_counts
        return replace(
            self,
            source_scene=render_scene.scene,
            render_scene=render_scene,
            class_counts=class_counts,
        )

    @property
    def displayed_models(self) -> tuple[str, ...]:
        """The checked models, then the derived models, then this scene's what-if copies."""
        evaluation = self.render_scene.evaluation
        return (*evaluation.models, *evaluation.settings.derive, *self.edited_predictions)


def load_workspace_state(
    workspace: Workspace,
    scene_name: str,
    registry: Registry,
    previous_state: LoadedState | None,
    source: SceneSource | None,
    edited_predictions: Mapping[str, Mapping[str, tuple[EditedPrediction, LabelSet]]],
    reload_files: bool,
) -> LoadedState:
    """Load the scene or survey `scene_name`, reusing what is unchanged in `previous_state`.

    `source` is given only for in-memory scenes. `edited_predictions` holds the what-if copies by
    scene and model name, each with the label set of its class indices. If `reload_files` is true,
    the source is reopened even if its options are unchanged.
    """
    project = workspace.project
    registry.validate_options(project.settings.options)
    has_same_inputs = previous_state is not None and _filter_to_input_options(
        previous_state.workspace.project
    ) == _filter_to_input_options(project)
    can_reuse_source = has_same_inputs and not reload_files
    source = _open_or_reuse_scene_source(
        project, registry, previous_state.source if previous_state else source, can_reuse_source
    )
    is_same_revision = (
        previous_state is not None and previous_state.source.revision is source.revision
    )
    truth_signatures = (
        previous_state.truth_signatures
        if previous_state and is_same_revision
        else _read_truth_signatures(source, registry)
    )
    tiling = (
        previous_state.tiling
        if previous_state and is_same_revision
        else detect_survey_tiling(source)
    )
    is_survey_requested = scene_name == SURVEY_SCENE_NAME or (
        not scene_name and tiling and tiling.is_compact
    )
    if tiling and is_survey_requested and workspace.compared_project.model_names:
        tile_scenes = map(source.load_scene, source.scene_names)
        workspace = _with_resolved_bin_edges(workspace, source, registry, tile_scenes)
        render_scene = _create_survey_render_scene(
            workspace, source, registry, tiling, previous_state
        ).build_spatial_index()
        survey_class_counts = render_scene.overview.class_counts
        return LoadedState(
            workspace,
            source,
            render_scene.scene,
            render_scene,
            {},
            survey_class_counts,
            tiling,
            truth_signatures,
        )
    resolved_scene_name = scene_name if scene_name in source.scene_names else source.scene_names[0]
    # An in-memory scene has its own label set and needs no I/O, so it is always reloaded.
    is_already_loaded = (
        previous_state
        and can_reuse_source
        and resolved_scene_name in source.scene_files
        and resolved_scene_name == previous_state.source_scene.name
    )
    if (
        previous_state
        and is_already_loaded
        and _has_same_review_edits(resolved_scene_name, source, previous_state.source)
    ):
        source_scene = previous_state.source_scene.replace(labels=source.labels)
    else:
        source_scene = source.load_scene(resolved_scene_name)
    if source_scene.points is None:
        error_location = project.truth.path or resolved_scene_name
        raise SegvizError(
            t"has no coordinates to display; provide them with {OptionRef('points')}",
            source=error_location,
        )

    compatible_predictions = {
        model_name: _remap_edited_prediction(
            edited_prediction, prediction_labels, source_scene.labels
        )
        for model_name, (edited_prediction, prediction_labels) in edited_predictions.get(
            resolved_scene_name, {}
        ).items()
        if len(edited_prediction.classes) == len(source_scene)
    }
    edited_classes_by_model = {
        model_name: edited_prediction.classes
        for model_name, edited_prediction in compatible_predictions.items()
    }
    scene = source_scene.replace(
        predictions={**source_scene.predictions, **edited_classes_by_model}
    )

    # Store the resolved bin edges in the workspace, so that the next scene uses the same bins.
    workspace = _with_resolved_bin_edges(workspace, source, registry, [source_scene])
    compared_project = workspace.compared_project
    neighbor_tiles = source.get_neighbor_tiles(resolved_scene_name)
    evaluation = create_scene_evaluation(
        scene,
        registry,
        compared_project.settings,
        compared_project.model_names,
        neighbor_tiles=neighbor_tiles,
    )
    if previous_state:
        evaluation.reuse_truth_cache(previous_state.render_scene.evaluation)
    previous_geometry = previous_state.render_scene.geometry if previous_state else None
    class_counts = count_values(scene.truth, len(scene.labels) + 1)
    full_render_scene = RenderScene(evaluation, registry, previous_geometry)
    preview_scene = None
    if not full_render_scene.geometry.has_point_blocks:
        preview_scene = create_preview_render_scene(
            full_render_scene,
            SceneLoader(source.with_project(compared_project), registry, evaluation),
        )
    (preview_scene or full_render_scene).build_spatial_index()
    return LoadedState(
        workspace,
        source,
        source_scene,
        full_render_scene,
        compatible_predictions,
        class_counts,
        tiling,
        truth_signatures,
        preview_scene,
    )


def _create_survey_render_scene(
    workspace: Workspace,
    source: SceneSource,
    registry: Registry,
    tiling: SurveyTiling,
    previous_state: LoadedState | None,
) -> SurveyRenderScene:
    """Return the survey's render scene, reusing the valid samples of `previous_state`.

    Its loaded tiles are also reused, except those whose review edits changed.
    """
    scene_loader = SceneLoader(source.with_project(workspace.compared_project), registry)
    previous_render_scene = previous_state.render_scene if previous_state else None
    has_same_samples = (
        previous_state is not None
        and previous_state.samples_key == _get_samples_key(workspace, source)
    )
    if not (
        previous_state and has_same_samples and isinstance(previous_render_scene, SurveyRenderScene)
    ):
        return SurveyRenderScene(SurveyOverview(scene_loader, tiling, {}))
    tile_samples = {
        tile_name: tile_sample._replace(partial_scene=tile_sample.partial_scene.with_empty_cache())
        for tile_name, tile_sample in previous_render_scene.overview.tile_samples.items()
    }
    overview = SurveyOverview(scene_loader, tiling, tile_samples)
    detail_scenes = {
        tile_name: detail_scene.with_empty_cache()
        for tile_name, detail_scene in previous_render_scene.lod_state.detail_scenes.items()
        if _has_same_review_edits(tile_name, source, previous_state.source)
    }
    stale_tile_names = [
        tile_name
        for tile_name in previous_render_scene.lod_state.detail_scenes
        if tile_name not in detail_scenes
    ]
    return SurveyRenderScene(
        overview,
        overview.load_detail_tiles(
            previous_render_scene.lod_state._replace(detail_scenes=detail_scenes), stale_tile_names
        ),
    )


def _with_resolved_bin_edges(
    workspace: Workspace, source: SceneSource, registry: Registry, scenes: Iterable[Scene]
) -> Workspace:
    settings = resolve_slice_edges(workspace.project.settings, registry, scenes, source)
    return workspace.replace(project=workspace.project.replace(settings=settings))


def _get_samples_key(workspace: Workspace, source: SceneSource) -> object:
    """Return the inputs on which a survey's point samples depend."""
    compared_project = workspace.compared_project
    return (
        source.revision,
        source.labels,
        compared_project.model_names,
        compared_project.settings.derive,
    )


def _has_same_review_edits(scene_name: str, source: SceneSource, other_source: SceneSource) -> bool:
    return source.review.edits_by_scene.get(scene_name) == other_source.review.edits_by_scene.get(
        scene_name
    )


def _read_truth_signatures(source: SceneSource, registry: Registry) -> dict[str, object]:
    return {
        scene_name: read_signature_with_sidecars(scene_files.truth, registry)
        for scene_name, scene_files in source.scene_files.items()
    }


def _open_or_reuse_scene_source(
    project: Project,
    registry: Registry,
    previous_source: SceneSource | None,
    can_reuse_source: bool,
) -> SceneSource:
    if previous_source is None:
        return open_dataset(project, registry, is_viewing=True, recent_reads=MemoCache())
    return (
        previous_source.with_project(project)
        if can_reuse_source
        else previous_source.reopen_scenes(project, registry)
    )


def warm_up_kernels(registry: Registry) -> None:
    """Render two points, to load or compile the Numba kernels while files are being read."""
    scene = Scene(np.eye(3)[:2], [0, 1])
    view = View()
    render_scene = RenderScene(create_scene_evaluation(scene, registry, Settings()), registry)
    pane_render_data = [render_scene.prepare_pane(view, Pane()).render_data]
    render_options = RenderOptions.from_view(view, render_scene.geometry, (8, 8))
    create_renderer().render_frames(
        render_scene.geometry, pane_render_data, Camera((0, 0, 0), 3), render_options
    )


def _filter_to_input_options(project: Project) -> Project:
    """Return `project` with only the options that affect loading and validation."""
    return project.with_only_stage_options(
        [PipelineStage.SCENE_SELECTION, PipelineStage.LOADING, PipelineStage.VALIDATION]
    )


def _remap_edited_prediction(
    edited_prediction: EditedPrediction, old_labels: LabelSet, new_labels: LabelSet
) -> EditedPrediction:
    """Return `edited_prediction` with its class indices converted to `new_labels`.

    If the label set is inferred, adding a model can add classes and shift the indices.
    """
    if old_labels.ids == new_labels.ids:
        return edited_prediction
    remapped_prediction = EditedPrediction(
        encode_ids(as_ids(old_labels.to_ids(edited_prediction.classes)), new_labels).class_indices
    )
    remapped_prediction.is_saved = edited_prediction.is_saved
    return remapped_prediction
