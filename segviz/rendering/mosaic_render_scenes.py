"""Render scenes built from several scenes: surveys, accumulated scans and previews."""

import copy
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from segviz.core.scene import Scene
from segviz.evaluation.scene_evaluation import SceneEvaluation
from segviz.inspection.lod.full_scene_loader import SceneLoader
from segviz.inspection.lod.mosaic import (
    Mosaic,
    MosaicChunk,
    PerPointFunction,
    requires_unsampled_scenes,
)
from segviz.inspection.lod.partial_scenes import PartialScene
from segviz.inspection.lod.scan_accumulation import ScanSequences
from segviz.inspection.lod.survey_overview import LodState, SurveyOverview
from segviz.rendering.render_scene import PointQuery, PointSource, RenderScene
from segviz.rendering.renderer_protocol import INTERACTIVE_POINT_BUDGET
from segviz.rendering.scene_geometry import SceneGeometry
from segviz.rendering.tile_outlines import TileAnnotation
from segviz.rendering.view_state import View
from segviz.utils.arrays import Array
from segviz.utils.errors import SegvizError
from segviz.utils.text_formatting import format_count

_MIN_PREVIEW_POINTS = 4_000_000  # smaller clouds are indexed fast enough to need no preview
_MAX_PANE_ASPECT = 2.0  # width / height; determines the area that an export loads in detail


class MosaicRenderScene(RenderScene):
    """A RenderScene whose points are chunks of one or more source scenes.

    `full_render_scene` is set for a preview, and is exported in its place.
    """

    def __init__(
        self,
        mosaic: Mosaic,
        caption: str,
        create_geometry: Callable[[Scene], SceneGeometry] = SceneGeometry,
        full_render_scene: RenderScene | None = None,
    ) -> None:
        evaluation = mosaic.create_evaluation()
        geometry = create_geometry(evaluation.scene)
        super().__init__(evaluation, mosaic.scene_loader.registry, geometry)
        self.mosaic = mosaic
        self.full_render_scene = full_render_scene
        self.caption = caption

    def get_export_scene(self, view: View) -> RenderScene:
        return self.full_render_scene or self

    def get_point_source(self, point_index: int) -> PointSource:
        mosaic_chunk, row_index = self.mosaic.find_chunk_and_scene_row(point_index)
        return PointSource(
            self.mosaic.scene_loader.load_evaluation(mosaic_chunk.partial_scene.scene.name),
            row_index,
            mosaic_chunk.pose,
        )

    def iter_rows_by_scene(self, point_indices: Array) -> Iterator[tuple[str, Array]]:
        for mosaic_chunk, row_indices in self.mosaic.iter_scene_rows_by_chunk(point_indices):
            if not mosaic_chunk.is_complete:
                raise SegvizError(
                    "only a sample of these points is loaded; zoom in to load all of them"
                )
            yield mosaic_chunk.partial_scene.scene.name, row_indices

    def evaluate_query(self, query: PointQuery, model: str) -> Any:
        """Evaluate `query` on the mosaic, or on the full source scenes if it requires them."""
        query_key, compute_values, extensions, scene_name, is_per_model = query
        if scene_name is None and not any(
            requires_unsampled_scenes(extension, self.registry, self.scene)
            for extension in extensions
        ):
            return compute_values(self.evaluation, model)
        computes_all_models = is_per_model and model in self.evaluation.models
        model_names = self.evaluation.models if computes_all_models else [model]
        functions_by_key: dict[Hashable, PerPointFunction] = {
            (query_key, model_name): partial(_compute_with_model, compute_values, model_name)
            for model_name in model_names
        }
        return self.mosaic.compute_on_full_scenes((query_key, model), functions_by_key, scene_name)


class SurveyRenderScene(MosaicRenderScene):
    """All tiles of a survey at the level of detail of `lod_state`, with tile outlines."""

    def __init__(self, overview: SurveyOverview, lod_state: LodState = LodState()) -> None:  # noqa: B008 (immutable)
        self.overview = overview
        self.lod_state = lod_state
        self._score_title = ""
        self.sampling_rate = (
            lod_state.detail_area.sample_rate
            if lod_state.detail_area and lod_state.is_complete
            else overview.sample_rate
        )
        self._base_caption = (
            f"Survey of {format_count(len(overview.scene_loader.source.scene_names), 'tile')}"
        )
        if self.sampling_rate < 1:
            self._base_caption += f", showing {self.sampling_description}"
        detail_point_count = sum(
            len(scene_sample.point_indices) for scene_sample in lod_state.detail_scenes.values()
        )
        create_geometry = partial(
            SceneGeometry,
            framing_points=overview.extent_points,
            detail_count=detail_point_count,
            is_sample=self.sampling_rate < 1,
        )
        super().__init__(overview.build_mosaic(lod_state), self._base_caption, create_geometry)

    @classmethod
    def from_view(
        cls, overview: SurveyOverview, view: View, aspect: float = _MAX_PANE_ASPECT
    ) -> SurveyRenderScene:
        """Return the survey with all detail tiles that `view` requires loaded."""
        lod_state = LodState(requires_rare_error_sample(view))
        if view.camera is not None:
            lod_state = overview.compute_lod_state(
                view.camera, aspect, lod_state.includes_rare_errors, lod_state
            )
        return cls(overview, overview.load_detail_tiles(lod_state, lod_state.missing_tile_names))

    def get_export_scene(self, view: View) -> SurveyRenderScene:
        return self.from_view(self.overview, view).with_tile_annotations(
            self.tile_annotations, self._score_title
        )

    @property
    def sampling_description(self) -> str:
        return (
            "all points"
            if self.sampling_rate == 1
            else f"a uniform {100 * self.sampling_rate:.2g}% sample of the points"
        )

    def with_tile_annotations(
        self, tile_annotations: Sequence[TileAnnotation], score_title: str
    ) -> SurveyRenderScene:
        """Return a copy with `tile_annotations`.

        `score_title` names the metric in the tile labels, and is "" if they have no scores.
        """
        render_scene = copy.copy(self)
        render_scene.tile_annotations = tile_annotations
        render_scene._score_title = score_title
        render_scene.caption = (
            f"{self._base_caption}. Tile labels: {score_title}"
            if score_title
            else self._base_caption
        )
        return render_scene


def requires_rare_error_sample(view: View) -> bool:
    """Return whether the focus spans all tiles, so that a uniform sample may miss its points."""
    return view.focus is not None and not view.focus.scene


def create_accumulated_render_scene(
    sequences: ScanSequences, scan_name: str, scans_per_side: int
) -> MosaicRenderScene:
    """Return scan `scan_name` merged with up to `scans_per_side` scans before and after it."""
    mosaic = sequences.accumulate_scans(scan_name, scans_per_side)
    return MosaicRenderScene(
        mosaic, f"Scene: {scan_name}, with {format_count(len(mosaic.chunks) - 1, 'nearby scan')}"
    )


def create_preview_render_scene(
    render_scene: RenderScene, scene_loader: SceneLoader
) -> MosaicRenderScene | None:
    """Return a sample of a large cloud to show while its spatial index is built, or None."""
    scene = render_scene.scene
    if len(scene) < _MIN_PREVIEW_POINTS or scene.mesh or render_scene.geometry.is_flat:
        return None
    row_indices = np.arange(
        0, len(scene), len(scene) // INTERACTIVE_POINT_BUDGET | 1, dtype=np.uint32
    )
    origin = replace(scene.origin, file_points=None, unedited_labels=None)
    mosaic = Mosaic(
        scene.name, [MosaicChunk(PartialScene.from_scene(scene, row_indices))], scene_loader, origin
    )
    create_geometry = partial(
        SceneGeometry, framing_points=render_scene.geometry.framing_points, is_sample=True
    )
    return MosaicRenderScene(
        mosaic, render_scene.caption, create_geometry, full_render_scene=render_scene
    )


def _compute_with_model(
    compute_values: Callable[[SceneEvaluation, str], Any],
    model_name: str,
    evaluation: SceneEvaluation,
) -> Any:
    return compute_values(evaluation, model_name)
