"""The built-in per-point quantities by which scores can be sliced."""

import math
from functools import partial

import numpy as np

import segviz
from segviz import Array, Case, Option, OptionRef, Quantity, SegvizError, hookimpl
from segviz_plugins._voxel_objects import CELL_SIZE_OPTION, find_objects, get_cell_size

_MAX_SENSOR_DISTANCE_METERS = 5000  # every scan has points within this distance of its sensor


def compute_sensor_range(case: Case) -> Array:
    """Return each point's distance from the origin, which is a scan's sensor position."""
    sensor_distances = np.sqrt(np.einsum("ij,ij->i", case.points, case.points))
    if np.nanmin(sensor_distances) > _MAX_SENSOR_DISTANCE_METERS:
        raise SegvizError(
            "range needs sensor coordinates, but every point is more than "
            f"{_MAX_SENSOR_DISTANCE_METERS} m from the origin"
        )
    return sensor_distances


def get_z_coordinates(case: Case) -> Array:
    return case.points[:, 2]


def compute_height_above_ground(case: Case) -> Array:
    """Return each point's height above the horizontally nearest true ground point.

    It is NaN if there is no ground within the `within` option.
    """
    projected_points = case.points * (1, 1, 0)
    is_ground = np.isin(case.truth, _resolve_ground_classes(case))
    non_ground_indices = np.flatnonzero(case.mask & ~is_ground)
    neighbor_index = segviz.NeighbourIndex(projected_points, (~is_ground).view(np.uint8))
    nearest_ground_indices = neighbor_index.nearest(
        projected_points[non_ground_indices], limit=case.options["within"]
    ).where
    heights_above_ground = np.zeros(len(projected_points))
    heights_above_ground[non_ground_indices] = np.where(
        nearest_ground_indices >= 0,
        case.points[non_ground_indices, 2] - case.points[nearest_ground_indices, 2],
        np.nan,
    )
    return heights_above_ground


def _resolve_ground_classes(case: Case) -> list[int]:
    labels = case.labels
    if class_names_text := case.options["classes"]:
        return [labels.index(class_name) for class_name in class_names_text.split(",")]
    if not labels.ground.any():
        raise SegvizError(
            t"{labels.name} declares no ground class; mark one with `ground` in the label set, or "
            t"give {OptionRef(options={'above-ground': {'classes': 'NAMES'}})}"
        )
    return np.flatnonzero(labels.ground).tolist()


def compute_point_density(case: Case) -> Array:
    """Return the labeled points per square meter in each point's horizontal grid cell."""
    cell_size = case.options["square"]
    voxel_grid = segviz.Grid(case.points * (1, 1, 0), cell_size, case.truth < len(case.labels))
    return voxel_grid.count_points_per_voxel() / cell_size**2


def compute_boundary_distance(case: Case) -> Array:
    """Return each point's distance to the nearest point of another true class."""
    neighbor_index = segviz.NeighbourIndex(case.points, case.truth, len(case.labels))
    return neighbor_index.distance_to_other_groups(case.reach)


def compute_object_size(case: Case) -> Array:
    """Return the size of each point's ground-truth object, or NaN if it is in none."""
    objects = find_objects(case, "truth")
    return np.append(objects.sizes, np.nan)[objects.indexes]


@hookimpl
def segviz_quantities() -> list[Quantity]:
    create_spatial_quantity = partial(Quantity, needs=["points"])
    ground_classes_option = Option(
        "classes", "", "The ground classes; by default those of the label set"
    )
    search_radius_option = Option(
        "within",
        50.0,
        "The search radius for ground in meters; beyond it, the height is undefined",
        minimum=0,
    )
    cell_size_option = Option("square", 1.0, "The side of a grid cell, in meters", minimum=0.001)
    return [
        create_spatial_quantity(
            "range",
            compute_sensor_range,
            help="The distance from the origin, which is a scan's sensor position",
            unit="m",
        ),
        create_spatial_quantity(
            "z", get_z_coordinates, title="z", help="The z coordinate", unit="m"
        ),
        create_spatial_quantity(
            "above-ground",
            compute_height_above_ground,
            title="Height above ground",
            help="The height above the horizontally nearest true ground point",
            unit="m",
            options=[ground_classes_option, search_radius_option],
            reach=lambda options: options["within"],
        ),
        create_spatial_quantity(
            "density",
            compute_point_density,
            help="The labeled points per square meter in the point's horizontal grid cell",
            unit="per m²",
            options=[cell_size_option],
            reach=lambda options: options["square"],
        ),
        create_spatial_quantity(
            "edge",
            compute_boundary_distance,
            title="Distance to an edge",
            help="The distance to the nearest point of another true class",
            unit="m",
            reach=math.inf,
        ),
        create_spatial_quantity(
            "size",
            compute_object_size,
            title="Object size",
            help="The size of the ground-truth object: its point count, or its face area",
            options=[CELL_SIZE_OPTION],
            object_cell_size=get_cell_size,
        ),
    ]
