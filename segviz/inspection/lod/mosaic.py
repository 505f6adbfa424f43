"""Mosaics: subsets of several scenes, concatenated into one scene that plugins can process.

Values that depend only on a point's labels are computed on the mosaic. A neighbor search would give
incorrect results there, so an extension that may need one runs on each full scene instead.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from segviz.core.scene import Scene, SceneOrigin, concatenate_scenes
from segviz.datasets.alignment.cloud_registration import apply_affine_transform
from segviz.datasets.loading.lazy_fields import LazyFields
from segviz.evaluation.scene_evaluation import SLACK, SceneEvaluation
from segviz.evaluation.scene_evaluation_factory import create_scene_evaluation
from segviz.evaluation.subset_masks import collect_available_subsets
from segviz.inspection.lod.full_scene_loader import SceneLoader
from segviz.inspection.lod.partial_scenes import PartialScene
from segviz.inspection.lod.tile_samples import compute_point_error_distances
from segviz.plugin.coloring import Coloring
from segviz.plugin.extension_types import Extension
from segviz.plugin.registry import Registry
from segviz.utils.arrays import Array, as_read_only, take_rows
from segviz.utils.errors import SegvizError
from segviz.utils.progress import iter_with_progress

type PerPointValues = Coloring | Array
type PerPointFunction = Callable[[SceneEvaluation], Any]  # returns PerPointValues

_FULL_SCENE_NEEDS = {"instances", "masks", "whole-scene"}
_NO_NEIGHBORS_MESSAGE = (
    "coordinates and neighbors require a full scene; open one. An extension that uses them must "
    "not declare labels_only or error_distances_only"
)


def requires_unsampled_scenes(extension: Extension, registry: Registry, scene: Scene) -> bool:
    """Return whether `extension` must be computed on each full scene, not on the mosaic `scene`."""
    if _FULL_SCENE_NEEDS.intersection(extension.needs):
        return True
    # A third-party plugin may use instances or coordinates without declaring that it needs them.
    is_third_party = registry.is_third_party(extension)
    if is_third_party and scene.instances:
        return True
    if extension.error_distances_only:
        return False
    return "points" in extension.needs or (is_third_party and not extension.labels_only)


class MosaicChunk(NamedTuple):
    """The points that one scene contributes to a mosaic."""

    partial_scene: PartialScene
    selected_indices: Array | slice = slice(None)  # indices into `partial_scene`
    is_complete: bool = False  # whether it includes every point of the area that it covers
    pose: Array | None = None  # (4, 4) transformation into the mosaic's frame


class Mosaic:
    """A sequence of chunks that is presented as one scene, with access to the full scenes."""

    def __init__(
        self,
        mosaic_name: str,
        chunks: Sequence[MosaicChunk],
        scene_loader: SceneLoader,
        origin: SceneOrigin,
    ) -> None:
        self._mosaic_name = mosaic_name
        self._origin = origin
        self.chunks = chunks
        self.scene_loader = scene_loader
        chunk_sizes = [
            len(chunk.partial_scene.point_indices[chunk.selected_indices]) for chunk in chunks
        ]
        self.chunk_starts = np.cumsum([0, *chunk_sizes])

    def create_evaluation(self) -> SceneEvaluation:
        """Concatenate the chunks into a `SceneEvaluation`.

        The mosaic holds no reference to it, so that it is freed without garbage collection.
        """
        return _MosaicEvaluation(self, self._build_scene())

    def find_chunk_and_scene_row(self, point_index: int) -> tuple[MosaicChunk, int]:
        """Return the chunk of mosaic point `point_index`, and its row in the full scene."""
        chunk_index = int(self.chunk_starts.searchsorted(point_index, "right")) - 1
        chunk = self.chunks[chunk_index]
        return chunk, int(
            chunk.partial_scene.point_indices[chunk.selected_indices][
                point_index - self.chunk_starts[chunk_index]
            ]
        )

    def iter_scene_rows_by_chunk(self, point_indices: Array) -> Iterable[tuple[MosaicChunk, Array]]:
        """Yield each chunk with any of the ascending `point_indices`, and their full-scene rows."""
        indices_per_chunk = np.split(
            point_indices, point_indices.searchsorted(self.chunk_starts[1:-1])
        )
        for chunk, chunk_start, chunk_point_indices in zip(
            self.chunks, self.chunk_starts, indices_per_chunk, strict=False
        ):
            if len(chunk_point_indices):
                yield (
                    chunk,
                    chunk.partial_scene.point_indices[chunk.selected_indices][
                        chunk_point_indices - chunk_start
                    ],
                )

    def compute_on_full_scenes(
        self,
        cache_key: Hashable,
        functions_by_key: Mapping[Hashable, PerPointFunction],
        only_scene_name: str | None = None,
    ) -> PerPointValues:
        """Compute `functions_by_key[key]` on the full scenes, and return it at the mosaic's points.

        Args:
            functions_by_key: The other entries are also computed and cached while each scene is
                loaded.
            only_scene_name: For a mask, the only scene in which it can be true.
        """
        uncached_partials_by_scene = defaultdict(list)
        for chunk in self.chunks:
            scene_name = chunk.partial_scene.scene.name
            if (
                only_scene_name in (None, scene_name)
                and cache_key not in chunk.partial_scene.value_cache
            ):
                uncached_partials_by_scene[scene_name].append(chunk.partial_scene)
        for scene_name, partial_scenes in iter_with_progress(
            "Reading scenes", uncached_partials_by_scene.items()
        ):
            for function_key, compute_values in functions_by_key.items():
                with suppress(*() if function_key == cache_key else (SegvizError,)):
                    self._cache_values(
                        function_key,
                        compute_values(self.scene_loader.load_evaluation(scene_name)),
                        partial_scenes,
                    )

        def get_partial_values(partial_scene: PartialScene) -> PerPointValues:
            if only_scene_name not in (None, partial_scene.scene.name):
                return np.zeros(len(partial_scene.point_indices), bool)
            load_evaluation = partial(self.scene_loader.load_evaluation, partial_scene.scene.name)
            return partial_scene.value_cache.get_or_compute(
                cache_key,
                lambda: _select_point_values(
                    functions_by_key[cache_key](load_evaluation()), partial_scene.point_indices
                ),
            )

        return _concatenate_point_values(
            [
                _select_point_values(
                    get_partial_values(chunk.partial_scene), chunk.selected_indices
                )
                for chunk in self.chunks
            ]
        )

    def compute_error_distances(self, model: str) -> Array:
        """Return the (N,) error distances of `model`, as `compute_point_error_distances`.

        Tile samples include their distances, so their scenes are not loaded.
        """
        cache_key = "distances", model
        for chunk in self.chunks:
            if model in chunk.partial_scene.error_distances:
                chunk.partial_scene.value_cache.get_or_compute(
                    cache_key, partial(chunk.partial_scene.error_distances.__getitem__, model)
                )
        model_names = dict.fromkeys([model, *self.scene_loader.source.project.model_names])
        functions_by_key: dict[Hashable, PerPointFunction] = {
            ("distances", model_name): partial(compute_point_error_distances, model=model_name)
            for model_name in model_names
        }
        return np.asarray(self.compute_on_full_scenes(cache_key, functions_by_key))

    def _cache_values(
        self,
        cache_key: Hashable,
        point_values: PerPointValues,
        partial_scenes: Sequence[PartialScene],
    ) -> None:
        for partial_scene in partial_scenes:
            partial_scene.value_cache.get_or_compute(
                cache_key, partial(_select_point_values, point_values, partial_scene.point_indices)
            )

    def _load_field(self, field_name: str) -> Array:
        cache_key = "field", field_name
        return np.asarray(
            self.compute_on_full_scenes(
                cache_key, {cache_key: lambda evaluation: evaluation.scene.fields[field_name]}
            )
        )

    def _load_instances(self, source_name: str) -> Array:
        """Return (N,) instance ids, which are unique only within each scene."""
        cache_key = "instances", source_name
        return np.asarray(
            self.compute_on_full_scenes(
                cache_key, {cache_key: lambda evaluation: evaluation.scene.instances[source_name]}
            )
        )

    def _build_scene(self) -> Scene:
        partial_scenes = [chunk.partial_scene for chunk in self.chunks]
        model_names = partial_scenes[0].scene.models
        sources_with_details = _intersect_names(
            partial_scene.scene.details for partial_scene in partial_scenes
        )

        def build_chunk_scene(chunk: MosaicChunk) -> Scene:
            scene = chunk.partial_scene.scene
            scene = scene.replace(
                predictions={model_name: scene.classes(model_name) for model_name in model_names},
                details={
                    source_name: scene.details[source_name] for source_name in sources_with_details
                },
                weights=None,
                warnings=(),
            ).select_points(chunk.selected_indices)
            if chunk.pose is None:
                return scene
            return scene.replace(points=apply_affine_transform(scene.require_points(), chunk.pose))

        field_names = _intersect_names(
            partial_scene.field_names for partial_scene in partial_scenes
        )
        instance_source_names = _intersect_names(
            partial_scene.instance_sources for partial_scene in partial_scenes
        )
        return concatenate_scenes(
            list(map(build_chunk_scene, self.chunks)), self._mosaic_name
        ).replace(
            group=None,
            fields=LazyFields(
                {field_name: partial(self._load_field, field_name) for field_name in field_names}
            ),
            instances=LazyFields(
                {
                    source_name: partial(self._load_instances, source_name)
                    for source_name in instance_source_names
                }
            ),
            origin=self._origin,
        )


class _MosaicEvaluation(SceneEvaluation):
    """An evaluation that takes error distances from the chunks and rejects other searches."""

    def __init__(self, mosaic: Mosaic, scene: Scene) -> None:
        project = mosaic.scene_loader.source.project
        registry = mosaic.scene_loader.registry
        base_settings = project.settings.replace(derive=())  # the chunks include the derived models
        base_evaluation = create_scene_evaluation(
            scene, registry, base_settings, project.model_names
        )
        settings = base_evaluation.settings.replace(derive=project.settings.derive)
        mask_functions = dict(base_evaluation.mask_functions)
        subsets = collect_available_subsets(registry, settings)
        for subset_name in mask_functions:
            if requires_unsampled_scenes(subsets[subset_name], registry, scene):
                mask_functions[subset_name] = partial(_gather_subset_mask, mosaic, subset_name)
        super().__init__(
            scene,
            base_evaluation.models,
            settings,
            mask_functions,
            slices=base_evaluation.slices,
        )
        self._compute_distances = mosaic.compute_error_distances

    @property
    def points(self) -> Array:
        raise SegvizError(_NO_NEIGHBORS_MESSAGE)

    def get_neighbor_index(self, source_name: str = "") -> NoReturn:
        raise SegvizError(_NO_NEIGHBORS_MESSAGE)

    def get_error_distances(self, model: str, distance_limit: ArrayLike | None = None) -> Array:
        class_limits = self.resolve_distance_limits(distance_limit)
        if (class_limits > self.scene.labels.tau).any():
            raise SegvizError(_NO_NEIGHBORS_MESSAGE)

        def apply_distance_limits() -> Array:
            error_indices, _, predicted_classes = self.get_misclassifications(model)
            distances = self._compute_distances(model)[error_indices].astype(np.float64)
            point_limits = np.append(class_limits, np.inf)[predicted_classes]
            return as_read_only(
                np.where(
                    distances <= point_limits + SLACK, np.minimum(distances, point_limits), np.inf
                )
            )

        return self.get_or_compute(
            ("mosaic error distances", model, class_limits.tobytes()), apply_distance_limits
        )


def _gather_subset_mask(mosaic: Mosaic, subset_name: str, _: SceneEvaluation) -> Array:
    """Return the mask of a subset at the points of `mosaic`, computed on the full scenes."""
    cache_key = "subset mask", subset_name
    return np.asarray(
        mosaic.compute_on_full_scenes(
            cache_key, {cache_key: lambda evaluation: evaluation.get_subset_mask(subset_name)}
        )
    )


def _intersect_names(name_lists: Iterable[Iterable[str]]) -> list[str]:
    """Return the names that occur in all `name_lists`, in the order of the first."""
    first_names, *other_name_lists = map(list, name_lists)
    return [
        name for name in first_names if all(name in other_names for other_names in other_name_lists)
    ]


def _select_point_values(
    point_values: PerPointValues, selected_indices: Array | slice
) -> PerPointValues:
    if not isinstance(point_values, Coloring):
        return take_rows(np.asarray(point_values), selected_indices)
    on_top_mask = None if point_values.on_top is None else point_values.on_top[selected_indices]
    return replace(point_values, codes=point_values.codes[selected_indices], on_top=on_top_mask)


def _concatenate_point_values(chunk_values: Sequence[Any]) -> PerPointValues:
    """Concatenate per-chunk arrays or colorings, merging the colorings' swatches."""
    first_values = chunk_values[0]
    if not isinstance(first_values, Coloring):
        return np.concatenate(chunk_values)
    codes_per_chunk = [coloring.codes for coloring in chunk_values]
    swatches = tuple(
        dict.fromkeys(swatch for coloring in chunk_values for swatch in coloring.swatches)
    )
    if any(
        (coloring.swatches, coloring.scale) != (first_values.swatches, first_values.scale)
        for coloring in chunk_values
    ):
        if any(coloring.scale for coloring in chunk_values):
            raise SegvizError(
                "its color scale differs between scenes, so it can be shown for only one scene "
                "at a time"
            )
        index_by_swatch = {swatch: swatch_index for swatch_index, swatch in enumerate(swatches)}
        lookup_tables = [
            np.array([index_by_swatch[swatch] for swatch in coloring.swatches], np.uint32)
            for coloring in chunk_values
        ]
        codes_per_chunk = [
            lookup_table[chunk_codes]
            for lookup_table, chunk_codes in zip(lookup_tables, codes_per_chunk, strict=True)
        ]
    else:
        swatches = first_values.swatches
    on_top_mask = (
        None
        if first_values.on_top is None
        else np.concatenate([coloring.on_top for coloring in chunk_values])
    )
    return replace(
        first_values, codes=np.concatenate(codes_per_chunk), swatches=swatches, on_top=on_top_mask
    )
