"""Uniformly sampled subsets of a scene's points."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from segviz.core.scene import Scene
from segviz.core.source_details import SourceDetails
from segviz.utils.arrays import Array, iter_chunk_slices
from segviz.utils.memoization import MemoCache

# Fibonacci hashing: the multiples are evenly distributed for any periodicity of the rows.
_GOLDEN_RATIO_MULTIPLIER = np.uint32(0x9E3779B9)
_MAX_CACHED_VALUES = 24  # colorings and masks per partial scene


def compute_sample_mask(point_indices: Array, sample_rate: float) -> Array:
    """Return the mask of `point_indices` that are in the uniform sample at `sample_rate`.

    The sample at a lower rate is a subset of the sample at a higher rate.
    """
    if sample_rate >= 1:
        return np.ones(len(point_indices), bool)
    return point_indices.astype(np.uint32, copy=False) * _GOLDEN_RATIO_MULTIPLIER < np.uint32(
        sample_rate * 2**32
    )


def sample_point_indices(
    points: Array, sample_rate: float, area_bounds: Array | None = None
) -> Array:
    """Return the rows of a uniform sample of the finite `points`, within `area_bounds` if set."""
    index_chunks = []
    for chunk_slice in iter_chunk_slices(len(points), chunk_size=1 << 18):
        point_indices = np.arange(chunk_slice.start, chunk_slice.stop, dtype=np.uint32)
        chunk_points = points[chunk_slice]
        if sample_rate < 1:
            point_indices = point_indices[compute_sample_mask(point_indices, sample_rate)]
            chunk_points = points.take(point_indices, axis=0)
        is_inside = (
            compute_area_mask(chunk_points, area_bounds)
            if area_bounds is not None
            else np.isfinite(chunk_points[:, 0])
        )
        index_chunks.append(
            point_indices[is_inside & np.isfinite(chunk_points[:, 1] + chunk_points[:, 2])]
        )
    return np.concatenate(index_chunks)


def compute_area_mask(points: Array, area_bounds: Array) -> Array:
    """Return the mask of `points` inside `area_bounds`, a (2, 2) minimum and maximum of x and y."""
    x = points[:, 0]
    y = points[:, 1]
    return (
        (x >= area_bounds[0, 0])
        & (x <= area_bounds[1, 0])
        & (y >= area_bounds[0, 1])
        & (y <= area_bounds[1, 1])
    )


@dataclass(frozen=True, eq=False)
class PartialScene:
    """A subset of a scene's points.

    `scene` has their coordinates, classes and probabilities, and the name of the full scene.
    """

    scene: Scene
    point_indices: Array  # ascending indices into the full scene
    field_names: tuple[str, ...]  # the field names of the full scene
    instance_sources: tuple[str, ...]  # the sources that have instance ids
    error_distances: Mapping[str, Array] = field(default_factory=dict)  # error distances, by model
    # Values that were computed on the full scene, at `point_indices`.
    value_cache: MemoCache = field(default_factory=lambda: MemoCache(_MAX_CACHED_VALUES))

    @classmethod
    def from_scene(cls, scene: Scene, point_indices: Array) -> PartialScene:
        details_by_source = {
            source_name: SourceDetails(probabilities=source_details.probabilities)
            for source_name, source_details in scene.details.items()
            if source_details.probabilities
        }
        minimal_scene = scene.replace(details=details_by_source, instances={}, fields={})
        selected_scene = minimal_scene.select_points(
            point_indices if len(point_indices) < len(scene) else slice(None)
        )
        return cls(selected_scene, point_indices, tuple(scene.fields), tuple(scene.instances))

    def with_empty_cache(self) -> PartialScene:
        """Return a copy without cached values, for use after the settings change."""
        return replace(self, value_cache=MemoCache(_MAX_CACHED_VALUES))
