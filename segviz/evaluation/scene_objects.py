"""Finds a scene's objects, and completes those that continue in other tiles."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from segviz.core.masks_and_objects import Objects
from segviz.utils.arrays import Array, as_read_only, count_values
from segviz.utils.shared_constants import TRUTH

if TYPE_CHECKING:
    from segviz.evaluation.scene_evaluation import SceneEvaluation

# The columns of an object's totals. The error sizes take one column per measured model.
POINT_COUNT_COLUMN, OBJECT_SIZE_COLUMN, FIRST_ERROR_SIZE_COLUMN = range(3)


class ObjectComponents(NamedTuple):
    """The G connected components of one source in one scene. The last I are instances."""

    component_indices: Array  # (N,) each point's component index, or -1
    classes: Array  # (G,)
    point_counts: Array  # (G,)
    instance_ids: Array  # (I,) of the last I components


class SpanningObjects(NamedTuple):
    """The P components of one tile that are parts of objects with points in other tiles."""

    sources: tuple[str, ...]  # the ground truth, then each model
    source_indices: Array  # (P,)
    representative_point_indices: Array  # (P,) the index of one point of each component
    first_part_indices: Array  # (P,) the index, among these P, of the first part of the same object
    totals: Array  # (P, FIRST_ERROR_SIZE_COLUMN + sources) of the whole object
    is_owned: Array  # (P,) bool: this tile has the object's largest component


def find_components(
    evaluation: SceneEvaluation, source_name: str, cell_size: float
) -> ObjectComponents:
    """Return the connected components of each class of `source_name`, on a voxel grid.

    In the ground truth, each instance is one component, and only the other points use the grid.
    """
    from segviz.spatial.voxel_connected_components import Grid

    scene = evaluation.scene
    class_count = evaluation.class_count

    def compute_components() -> ObjectComponents:
        is_scored = evaluation.get_subset_mask()
        voxel_grid = evaluation.get_or_compute(
            ("grid", cell_size), lambda: Grid(scene.require_points(), cell_size, is_scored)
        )
        instance_ids = scene.instances.get(TRUTH) if source_name == TRUTH else None
        if instance_ids is None:
            return ObjectComponents(
                *voxel_grid.pieces(scene.classes(source_name), class_count), np.zeros(0, int)
            )
        has_instance_id = (instance_ids >= 0) & is_scored
        instance_keys = (
            instance_ids[has_instance_id].astype(np.int64) * class_count
            + scene.truth[has_instance_id]
        )
        unique_keys, instance_indices = np.unique(instance_keys, return_inverse=True)
        component_indices, component_classes, point_counts = voxel_grid.pieces(
            np.where(has_instance_id, class_count, scene.truth), class_count
        )
        component_indices[has_instance_id] = len(component_classes) + instance_indices
        return ObjectComponents(
            component_indices,
            np.append(component_classes, unique_keys % class_count),
            np.append(point_counts, np.bincount(instance_indices)),
            unique_keys // class_count,
        )

    return evaluation.get_or_compute(
        ("components", source_name, cell_size), compute_components, [source_name]
    )


def compute_component_totals(
    evaluation: SceneEvaluation, components: ObjectComponents, model_names: Sequence[str]
) -> Array:
    """Return the (G, FIRST_ERROR_SIZE_COLUMN + models) totals of `components`."""
    point_weights = evaluation.scene.weights

    def sum_weights(point_selector: Array | slice) -> Array:
        bin_count = len(components.classes) + 1
        selected_weights = None if point_weights is None else point_weights[point_selector]
        return count_values(
            components.component_indices[point_selector] + 1, bin_count, selected_weights
        )[1:]

    component_sizes = components.point_counts if point_weights is None else sum_weights(slice(None))
    error_sizes = [
        sum_weights(
            slice(0)
            if model_name == TRUTH
            else evaluation.get_misclassifications(model_name).indices
        )
        for model_name in model_names
    ]
    return np.column_stack([components.point_counts, component_sizes, *error_sizes])


def find_objects(
    evaluation: SceneEvaluation,
    source_name: str,
    model_name: str,
    cell_size: float,
    spanning_objects: SpanningObjects | None,
) -> Objects:
    """Return the objects of `source_name`, with the errors of `model_name`.

    They end at the tile's edge if the other tiles lack `source_name` or `model_name`, such as a
    copy of a model that was edited with the brush.
    """
    components = find_components(evaluation, source_name, cell_size)
    component_indices, object_classes = components.component_indices, components.classes
    object_totals = compute_component_totals(evaluation, components, [model_name])
    is_owned = np.ones(len(object_classes), bool)
    if spanning_objects is not None and {source_name, model_name} <= {*spanning_objects.sources}:
        part_indices = np.flatnonzero(
            spanning_objects.source_indices == spanning_objects.sources.index(source_name)
        )
        part_component_indices = component_indices[
            spanning_objects.representative_point_indices[part_indices]
        ]
        column_indices = [
            POINT_COUNT_COLUMN,
            OBJECT_SIZE_COLUMN,
            FIRST_ERROR_SIZE_COLUMN + spanning_objects.sources.index(model_name),
        ]
        object_totals[part_component_indices] = spanning_objects.totals[part_indices][
            :, column_indices
        ]
        is_owned[part_component_indices] = spanning_objects.is_owned[part_indices]
        # Several components of this tile are one object if another tile connects them.
        root_component_indices = np.arange(len(object_classes))
        root_component_indices[part_component_indices] = component_indices[
            spanning_objects.representative_point_indices[
                spanning_objects.first_part_indices[part_indices]
            ]
        ]
        root_component_indices, object_indices = np.unique(
            root_component_indices, return_inverse=True
        )
        component_indices = np.append(object_indices, -1).astype(component_indices.dtype)[
            component_indices
        ]
        object_classes, object_totals, is_owned = (
            object_classes[root_component_indices],
            object_totals[root_component_indices],
            is_owned[root_component_indices],
        )
    point_counts, object_sizes, error_sizes = object_totals.T
    object_arrays = (
        component_indices,
        object_classes,
        point_counts.astype(np.int64),
        object_sizes,
        error_sizes,
        is_owned,
    )
    return Objects(*map(as_read_only, object_arrays))
