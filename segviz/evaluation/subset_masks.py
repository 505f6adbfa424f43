"""Lists the subsets, selections and slices of a run, and computes their point masks."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from segviz.config.scoring_settings import Selection, Settings
from segviz.core.scene import Scene
from segviz.evaluation.extension_prerequisites import create_case, find_unmet_prerequisite
from segviz.evaluation.quantity_slices import (
    find_quantity,
    get_field_values,
    resolve_slicings,
)
from segviz.evaluation.scene_evaluation import SceneEvaluation
from segviz.plugin.case import Case
from segviz.plugin.extension_types import Subset
from segviz.plugin.registry import Registry
from segviz.utils.arrays import Array, iter_chunk_slices
from segviz.utils.errors import PluginError, SegvizError, wrap_plugin_errors
from segviz.utils.shared_constants import ALL_POINTS_SUBSET, TRUTH


def collect_available_subsets(registry: Registry, settings: Settings) -> dict[str, Subset]:
    """Return the registered subsets, the user's selections and the slices, by name."""
    subsets_by_name = dict(registry.get_extensions(Subset))
    for selection in settings.regions:
        if selection.name in subsets_by_name or selection.name == ALL_POINTS_SUBSET:
            raise SegvizError(f"there is already a subset named {selection.name!r}")
        subsets_by_name[selection.name] = Subset(
            selection.name, partial(_compute_case_selection_mask, selection), title=selection.name
        )
    return subsets_by_name | {
        subset.name: subset for subset in _iter_slice_subsets(registry, settings)
    }


def validate_point_mask(mask: ArrayLike, scene: Scene, mask_source: object) -> Array:
    """Return `mask` as an array, or raise PluginError if it is not (N,) booleans."""
    mask_array = np.asarray(mask)
    if mask_array.shape != (len(scene),) or mask_array.dtype != bool:
        raise PluginError(
            f"{mask_source} must return {len(scene):,} booleans, got shape {mask_array.shape} of "
            f"{mask_array.dtype}"
        )
    return mask_array


def compute_subset_mask(subset: Subset, evaluation: SceneEvaluation, model: str = TRUTH) -> Array:
    if unmet_prerequisite := find_unmet_prerequisite(subset, evaluation, model):
        raise PluginError(t"{subset} needs {unmet_prerequisite}")
    with wrap_plugin_errors(str(subset)):
        return validate_point_mask(
            subset.mask(create_case(subset, evaluation, model)), evaluation.scene, subset
        )


def _iter_slice_subsets(registry: Registry, settings: Settings) -> Iterator[Subset]:
    for slicing in resolve_slicings(registry, settings):
        quantity = find_quantity(registry, slicing.quantity)
        for slice_index, subset_name in enumerate(slicing.subset_names):
            yield Subset(
                subset_name,
                partial(_get_slice_mask, subset_name),
                title=slicing.describe_slice(slice_index),
                needs=quantity.needs,
                labels_only=quantity.labels_only,
                per_model=quantity.per_model,
            )


def _get_slice_mask(subset_name: str, case: Case) -> Array:
    return case.on(subset_name).mask


def _compute_case_selection_mask(selection: Selection, case: Case) -> Array:
    return compute_selection_mask(selection, case.scene)


def compute_selection_mask(selection: Selection, scene: Scene) -> Array:
    """Return the (N,) mask of the points within a selection's field range and outline."""
    is_inside = np.ones(len(scene), bool)
    if selection.field:
        field_values = get_field_values(scene, selection.field)
        is_inside &= (field_values >= selection.low) & (field_values <= selection.high)
    if selection.outline:
        from matplotlib.path import Path

        points = scene.require_points()
        outline_vertices = np.array(selection.outline)
        projection_matrix = (
            np.array(selection.projection) if selection.projection else np.eye(4)[[0, 1, 3]]
        )
        min_u, min_v = outline_vertices.min(axis=0)
        max_u, max_v = outline_vertices.max(axis=0)
        for point_slice in iter_chunk_slices(len(points)):
            with np.errstate(all="ignore"):
                u, v, w = (
                    projection_matrix[:, :3] @ points[point_slice].T + projection_matrix[:, 3:]
                )
                u = u / w
                v = v / w
            is_candidate = (w > 0) & (u >= min_u) & (u <= max_u) & (v >= min_v) & (v <= max_v)
            is_candidate[is_candidate] = Path(outline_vertices).contains_points(
                np.column_stack([u[is_candidate], v[is_candidate]])
            )
            is_inside[point_slice] &= is_candidate
    return is_inside
