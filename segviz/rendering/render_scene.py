"""Computes each pane's colors and masks for any renderer, and caches them between frames."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from segviz.core.labels.label_set import NO_LABEL
from segviz.evaluation.quantity_slices import find_quantity
from segviz.evaluation.scene_evaluation import SceneEvaluation
from segviz.evaluation.subset_masks import collect_available_subsets, compute_subset_mask
from segviz.inspection.metric_point_masks import compute_metric_point_mask
from segviz.plugin.case import Case
from segviz.plugin.coloring import Coloring
from segviz.plugin.extension_types import Assessment, Extension, Layer, Subset
from segviz.plugin.registry import Registry
from segviz.rendering.layer_coloring import (
    compute_layer_coloring,
    create_plain_backdrop,
    fade_coloring,
    overlay_on_backdrop,
)
from segviz.rendering.pane_layers import find_layer
from segviz.rendering.renderer_protocol import PaneRenderData, PointMask
from segviz.rendering.room_cutaway import compute_cutaway_mask
from segviz.rendering.scene_geometry import SceneGeometry
from segviz.rendering.tile_outlines import TileAnnotation
from segviz.rendering.view_state import Focus, Pane, Section, View
from segviz.spatial.camera import Projection
from segviz.utils.arrays import Array, apply_lookup_table, count_values, iter_chunk_slices
from segviz.utils.errors import SegvizError
from segviz.utils.memoization import MemoCache
from segviz.utils.progress import report_progress
from segviz.utils.shared_constants import ALL_POINTS_SUBSET, TRUTH
from segviz.utils.text_formatting import format_list

_CUTAWAY_CACHE_KEY = "cutaway"
_MAX_CACHED_POINTS = 600_000_000  # budget for all cached masks and colorings, in points


@dataclass(frozen=True, eq=False)
class PreparedPane:
    """A pane's input to the renderer, and the data for its title and legend."""

    pane: Pane
    layer: Layer
    coloring: Coloring  # without the backdrop that `render_data.colors` may add
    swatch_point_counts: Array  # points per swatch, then on the ramp
    is_empty: bool  # the filters remove every point
    render_data: PaneRenderData

    @property
    def visible_mask(self) -> Array | None:
        """(N,) bool: the points that pass the filters, or None for all."""
        mask = self.render_data.mask
        return None if mask is None else mask.values

    def select_visible_indices(self, point_indices: Array) -> Array:
        """Return the `point_indices` that pass the filters."""
        return (
            point_indices
            if self.visible_mask is None
            else point_indices[self.visible_mask[point_indices]]
        )


class _PointFilter(NamedTuple):
    """A lazily computed point mask and its cache key."""

    cache_key: Hashable
    model_dependencies: tuple[str, ...]  # the models whose labels it depends on
    compute_mask: Callable[[], Array]  # (N,) bool: the points that pass


class PointQuery(NamedTuple):
    """A request for a per-point color, number or boolean, evaluated for one model."""

    cache_key: Hashable
    compute_values: Callable[[SceneEvaluation, str], Any]
    extensions: Sequence[Extension] = ()  # the extensions that `compute` calls
    scene_name: str | None = None  # for a mask: the only scene in which it can be true
    is_per_model: bool = False  # the same query will be evaluated for the other models


class PointSource(NamedTuple):
    """The source scene and row of a drawn point."""

    evaluation: SceneEvaluation  # of the full source scene
    row_index: int
    pose: Array | None = None  # (4, 4) transform from source to drawn coordinates


class RenderScene:
    """A scene's evaluation and geometry, with a cache of its colorings and masks."""

    tile_annotations: Sequence[TileAnnotation] = ()

    def __init__(
        self, evaluation: SceneEvaluation, registry: Registry, geometry: SceneGeometry | None = None
    ) -> None:
        self.evaluation = evaluation
        self.registry = registry
        self.scene = evaluation.scene
        self.caption = f"Scene: {self.scene.name}"
        has_same_points = geometry is not None and geometry.points is self.scene.points
        self.geometry = geometry if geometry and has_same_points else SceneGeometry(self.scene)
        self._memo = MemoCache(min(200, max(24, _MAX_CACHED_POINTS // len(self.scene))))

    def copy_invalidating_model(self, model_name: str) -> RenderScene:
        """Return a copy without the cached values that depend on the labels of `model_name`."""
        render_scene = RenderScene(
            self.evaluation.copy_invalidating_model(model_name), self.registry, self.geometry
        )
        render_scene._memo = self._memo.copy_without_tags(model_name)
        return render_scene

    def evaluate_query(self, query: PointQuery, model: str) -> Any:
        return query.compute_values(self.evaluation, model)

    def get_point_source(self, point_index: int) -> PointSource:
        return PointSource(self.evaluation, point_index)

    def iter_rows_by_scene(self, point_indices: Array) -> Iterator[tuple[str, Array]]:
        """Yield each source scene's name for the sorted `point_indices`, and their rows in it."""
        yield self.scene.name, point_indices

    def get_export_scene(self, view: View) -> RenderScene:
        """Return the scene that `segviz render` draws, regardless of what is loaded."""
        return self

    def build_spatial_index(self) -> Self:
        """Sort a cloud's points on this thread, so that the first frame is not delayed."""
        self.geometry.build_point_blocks()
        return self

    def prepare_pane(self, view: View, pane: Pane) -> PreparedPane:
        """Return the coloring and masks of `pane`, from the cache where possible."""
        layer = find_layer(self.registry, self.scene, pane.layer)
        report_progress("Coloring")
        model_dependencies = pane.model, pane.other
        coloring_key = pane, view.value_range, view.colormap
        compute_coloring = partial(
            self._compute_coloring, layer, pane, view.value_range, view.colormap
        )
        coloring = self._memo.get_or_compute(
            ("colors", coloring_key), compute_coloring, model_dependencies
        )
        drawn_coloring, backdrop = self._memo.get_or_compute(
            ("backdrop", coloring_key, view.over),
            partial(self._apply_backdrop, coloring, view.over),
            model_dependencies,
        )
        swatch_point_counts = self._memo.get_or_compute(
            ("counts", pane), partial(_count_points_per_swatch, coloring), model_dependencies
        )

        point_filters = self._build_filters(view, pane, layer, coloring)
        visible_mask = self._get_combined_mask(point_filters)
        is_empty = visible_mask is not None and not visible_mask.values.any()
        marked_mask = None
        focus_mask = None
        is_cloud = self.scene.mesh is None and not self.scene.origin.image_size
        if view.focus is not None:
            focus_mask = self._get_combined_mask(
                self._build_focus_filters(view.focus, point_filters)
            )
            if not view.context:
                visible_mask, focus_mask = focus_mask, None
        elif coloring.on_top is not None and is_cloud:
            is_marked = coloring.on_top
            marked_filter = _PointFilter(("marked", pane), model_dependencies, lambda: is_marked)
            marked_mask = self._get_combined_mask([*point_filters, marked_filter])
        self.geometry.build_point_blocks()
        render_data = PaneRenderData(
            drawn_coloring, visible_mask, marked_mask, backdrop, focus_mask
        )
        return PreparedPane(pane, layer, coloring, swatch_point_counts, is_empty, render_data)

    def is_focus_visible(self, view: View, panes: Sequence[Pane], projection: Projection) -> bool:
        """Return whether every focused point is inside the viewport and drawn in one of `panes`."""
        if view.focus is None:
            return False
        focus_indices = np.flatnonzero(self.compute_focus_mask(view.focus))
        is_drawn = np.zeros(len(focus_indices), bool)
        for pane in panes:
            prepared_pane = self.prepare_pane(view, pane)
            point_filters = self._build_filters(
                view, pane, prepared_pane.layer, prepared_pane.coloring
            )
            drawn_focus_mask = self._get_combined_mask(
                self._build_focus_filters(view.focus, point_filters)
            )
            assert drawn_focus_mask is not None
            is_drawn |= drawn_focus_mask.values[focus_indices]
        pixel_positions = projection.project_points(self.geometry.points[focus_indices])
        is_inside = (pixel_positions >= 0) & (
            pixel_positions <= (projection.width, projection.height)
        )
        return bool(len(focus_indices) and is_drawn.all() and is_inside.all())

    def _build_focus_filters(
        self, focus: Focus, point_filters: Sequence[_PointFilter]
    ) -> list[_PointFilter]:
        """Return `point_filters` and the filter of `focus`.

        An error region is exempt from the cutaway, since it can lie on the ceiling.
        """
        applicable_filters = [
            point_filter
            for point_filter in point_filters
            if point_filter.cache_key != _CUTAWAY_CACHE_KEY or not focus.is_error_region
        ]
        return [
            *applicable_filters,
            _PointFilter(focus, (focus.model,), partial(self.compute_focus_mask, focus)),
        ]

    def _compute_coloring(self, layer: Layer, pane: Pane, *scale_options: Any) -> Coloring:
        def compute_values(case: Case) -> Coloring | ArrayLike:
            def evaluate_layer(
                evaluation: SceneEvaluation, model_name: str
            ) -> Coloring | ArrayLike:
                return layer.values(replace(case, evaluation=evaluation, model=model_name))

            cache_key = "layer", layer.name, case.other
            return self.evaluate_query(
                PointQuery(cache_key, evaluate_layer, [layer], is_per_model=True), case.model
            )

        return compute_layer_coloring(
            replace(layer, values=compute_values), pane, self.evaluation, *scale_options
        )

    def _apply_backdrop(
        self, coloring: Coloring, layer_name: str
    ) -> tuple[Coloring, Coloring | None]:
        """Return the colors to draw and the backdrop, which is None without marked points."""
        if coloring.on_top is None:
            return coloring, None
        if not layer_name:
            return coloring, create_plain_backdrop(coloring)
        layer = find_layer(self.registry, self.scene, layer_name)
        backdrop = self._memo.get_or_compute(
            ("faded", layer_name),
            lambda: fade_coloring(self._compute_coloring(layer, Pane(layer=layer_name))),
        )
        return overlay_on_backdrop(coloring, backdrop), backdrop

    def compute_focus_mask(self, focus: Focus) -> Array:
        """Return the cached (N,) boolean mask of the points that `focus` selects."""

        def compute_mask(evaluation: SceneEvaluation, model_name: str) -> Array:
            if focus.scene not in ("", evaluation.scene.name):
                return np.zeros(len(evaluation.scene), bool)
            cell_key = focus.assessment, focus.metric, model_name, focus.subset, focus.cell
            return compute_metric_point_mask(evaluation, self.registry, *cell_key)

        assessment = self.registry.get_extensions(Assessment).get(focus.assessment)
        extensions = [
            extension
            for extension in (assessment, self._find_subset_extension(focus.subset))
            if extension
        ]
        # An error region of a format 1 project file names no scene.
        default_scene_name = self.scene.name if focus.metric and not focus.assessment else None
        query = PointQuery(focus, compute_mask, extensions, focus.scene or default_scene_name)
        return self._memo.get_or_compute(
            focus, partial(self.evaluate_query, query, focus.model), [focus.model]
        )

    def _build_filters(
        self, view: View, pane: Pane, layer: Layer, coloring: Coloring
    ) -> list[_PointFilter]:
        point_filters = []
        if view.hidden:
            # A class pane filters by the classes that it shows, any other by the ground truth.
            source_name = pane.model if coloring.are_classes else TRUTH
            is_class_visible = ~np.isin([*self.scene.labels.ids, NO_LABEL], view.hidden)
            compute_class_mask = partial(
                apply_lookup_table, is_class_visible, self.scene.classes(source_name)
            )
            point_filters.append(
                _PointFilter(
                    ("classes", source_name, view.hidden), (source_name,), compute_class_mask
                )
            )
        if self.geometry.uses_cutaway_mask(view):
            compute_cutaway = partial(
                compute_cutaway_mask, self.geometry.points, self.geometry.framing_points
            )
            point_filters.append(_PointFilter(_CUTAWAY_CACHE_KEY, (), compute_cutaway))
        if view.only != ALL_POINTS_SUBSET:
            point_filters.append(self._build_subset_filter(view.only, pane, layer))
        if view.section or np.isfinite(view.heights).any():
            compute_slab = partial(
                compute_slab_mask, self.geometry.points, view.heights, view.section
            )
            point_filters.append(
                _PointFilter(("slab", view.heights, view.section), (), compute_slab)
            )
        return point_filters

    def _build_subset_filter(self, subset_name: str, pane: Pane, layer: Layer) -> _PointFilter:
        subsets_by_name = collect_available_subsets(self.registry, self.evaluation.settings)
        if subset_name not in subsets_by_name:
            raise SegvizError(
                f"unknown subset {subset_name!r}; choose from {format_list(subsets_by_name)}"
            )
        subset = subsets_by_name[subset_name]
        is_per_model = subset.per_model and layer.shows != "scene"
        model_name = pane.model if is_per_model else TRUTH

        def compute_mask(evaluation: SceneEvaluation, model_name: str) -> Array:
            return (
                evaluation.get_subset_mask(subset_name)
                if model_name == TRUTH
                else compute_subset_mask(subset, evaluation, model_name)
            )

        extensions = [self._find_subset_extension(subset_name) or subset]
        query = PointQuery(("subset", subset_name), compute_mask, extensions, is_per_model=True)
        return _PointFilter(
            ("subset", subset_name, model_name),
            (model_name,),
            partial(self.evaluate_query, query, model_name),
        )

    def _find_subset_extension(self, subset_name: str) -> Extension | None:
        """Return the extension whose code computes a subset; for a slice, that is its quantity."""
        if subset_name in self.evaluation.slices:
            return find_quantity(
                self.registry, self.evaluation.slices[subset_name].slicing.quantity
            )
        return self.registry.get_extensions(Subset).get(subset_name)

    def _get_combined_mask(self, point_filters: Sequence[_PointFilter]) -> PointMask | None:
        """Return the points that pass all `point_filters`, or None if there are no filters.

        Equal filters give the same instance, so that their panes share a renderer's caches.
        """
        if not point_filters:
            return None
        filter_masks = [
            self._memo.get_or_compute(("mask", cache_key), compute_mask, model_dependencies)
            for cache_key, model_dependencies, compute_mask in point_filters
        ]

        def intersect_masks() -> PointMask:
            return PointMask(
                filter_masks[0] if len(filter_masks) == 1 else np.logical_and.reduce(filter_masks)
            )

        cache_key = "intersection", *(point_filter.cache_key for point_filter in point_filters)
        model_names = [
            model_name
            for point_filter in point_filters
            for model_name in point_filter.model_dependencies
        ]
        return self._memo.get_or_compute(cache_key, intersect_masks, model_names)


def _count_points_per_swatch(coloring: Coloring) -> Array:
    """Return the point count of each swatch, followed by that of the entire ramp."""
    if not coloring.swatches:
        return np.zeros(0)
    code_counts = count_values(coloring.codes, len(coloring.palette))
    return np.append(
        code_counts[: len(coloring.swatches)], code_counts[len(coloring.swatches) :].sum()
    )


def compute_slab_mask(
    points: Array, height_range: tuple[float, float], section: Section | None
) -> Array:
    """Return the (N,) mask of the `points` within `height_range` and, if given, `section`."""
    is_inside = np.empty(len(points), bool)
    for chunk_slice in iter_chunk_slices(len(points)):
        x, y, z = points[chunk_slice].T
        is_inside[chunk_slice] = (z >= height_range[0]) & (z <= height_range[1])
        if section:
            dx, dy = np.subtract(section.end, section.start)
            x = x - section.start[0]
            y = y - section.start[1]
            section_length = np.hypot(dx, dy)
            with np.errstate(invalid="ignore"):
                longitudinal_offsets = (x * dx + y * dy) / section_length
                lateral_offsets = (y * dx - x * dy) / section_length
            is_inside[chunk_slice] &= (
                (longitudinal_offsets >= 0)
                & (longitudinal_offsets <= section_length)
                & (np.abs(lateral_offsets) <= section.width / 2)
            )
    return is_inside
