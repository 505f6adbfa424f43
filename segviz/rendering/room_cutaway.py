"""Detection of rooms, and the mask that hides a room's ceiling and near walls."""

import numpy as np

from segviz.core.points_and_meshes import Mesh
from segviz.spatial.camera import STANDARD_VIEWS, Camera
from segviz.utils.arrays import Array, iter_chunk_slices, sample_strided

_ROOM_HEIGHT_RANGE_METERS = (2.0, 6.0)  # floor to ceiling, in meters
_WALL_THICKNESS_METERS = 0.25  # assumed thickness of a wall or ceiling, in meters
_MIN_SURFACE_FRACTION = 0.08  # of the points, in each of the floor, ceiling and walls
_MAX_ROOM_WIDTH_METERS = 60.0  # meters
_STRIP_COUNT = 200  # vertical strips of the oblique view in which the nearest wall is found


def has_inward_normals(mesh: Mesh) -> bool:
    """Return whether the faces point toward the center, as in a room but not an object."""
    triangle_corners = mesh.vertices[sample_strided(mesh.faces.triangles, 20_000).T]
    a, b, c = np.nan_to_num(triangle_corners, posinf=0, neginf=0).clip(-1e15, 1e15)
    outward_components = (np.cross(b - a, c - a) * (a - a.mean(axis=0))).sum(axis=1)
    return bool(outward_components.sum() < -0.5 * np.abs(outward_components).sum())


def is_room_cloud(framing_points: Array) -> bool:
    """Return whether a cloud has the size of a room, with a floor, a ceiling and walls."""
    floor_height, ceiling_height = _estimate_floor_and_ceiling_heights(framing_points)
    is_floor = framing_points[:, 2] < floor_height + _WALL_THICKNESS_METERS / 2
    is_ceiling = framing_points[:, 2] > ceiling_height - _WALL_THICKNESS_METERS / 2
    has_room_height = (
        _ROOM_HEIGHT_RANGE_METERS[0] < ceiling_height - floor_height < _ROOM_HEIGHT_RANGE_METERS[1]
    )
    has_room_width = np.ptp(framing_points[:, :2], axis=0).max() < _MAX_ROOM_WIDTH_METERS
    surface_masks = is_floor, is_ceiling, ~(is_floor | is_ceiling)
    return bool(
        has_room_height
        and has_room_width
        and all(mask.mean() > _MIN_SURFACE_FRACTION for mask in surface_masks)
    )


def compute_cutaway_mask(points: Array, framing_points: Array) -> Array:
    """Return the (N,) mask that hides a room's ceiling and near walls in the oblique view.

    The near wall is the frontmost `_WALL_THICKNESS_METERS` of each vertical strip of that view.
    """
    floor_height, ceiling_height = _estimate_floor_and_ceiling_heights(framing_points)
    right_axis, _, forward_axis = Camera((0, 0, 0), 1, STANDARD_VIEWS["oblique"][0], 0).axes
    lateral_offsets = framing_points @ right_axis
    strip_edges = np.linspace(lateral_offsets.min(), lateral_offsets.max(), _STRIP_COUNT)
    front_depths = np.full(_STRIP_COUNT + 1, np.inf)
    np.minimum.at(
        front_depths, strip_edges.searchsorted(lateral_offsets), framing_points @ forward_axis
    )
    front_depths[np.isinf(front_depths)] = -np.inf
    is_visible = np.empty(len(points), bool)
    for chunk_slice in iter_chunk_slices(len(points)):
        chunk_points = points[chunk_slice]
        is_behind_near_wall = (
            chunk_points @ forward_axis
            > front_depths[strip_edges.searchsorted(chunk_points @ right_axis)]
            + _WALL_THICKNESS_METERS
        )
        is_floor = chunk_points[:, 2] < floor_height + _WALL_THICKNESS_METERS / 4
        is_visible[chunk_slice] = is_floor | (
            is_behind_near_wall & (chunk_points[:, 2] < ceiling_height - _WALL_THICKNESS_METERS)
        )
    return is_visible


def _estimate_floor_and_ceiling_heights(framing_points: Array) -> Array:
    """Return the heights of the floor and the ceiling, ignoring outliers."""
    return np.percentile(framing_points[:, 2], [0.5, 99.5])
