"""Footprints of point groups: the tightest 2D polygons whose sides have fixed normals."""

import numpy as np

from segviz.utils.arrays import Array

FOOTPRINT_SIDE_COUNT = 16
_SIDE_NORMAL_ANGLES = np.linspace(0, 2 * np.pi, FOOTPRINT_SIDE_COUNT, endpoint=False)
_SIDE_NORMALS = np.column_stack([np.cos(_SIDE_NORMAL_ANGLES), np.sin(_SIDE_NORMAL_ANGLES)])
_CORNER_TOLERANCE = 1e-5  # relative to the polygon's size; distances are stored as float32


def compute_support_distances(centered_points: Array, group_starts: Array) -> Array:
    """Return each group's maximum projection onto each side normal.

    `centered_points` holds (N, 2) points sorted by group, and `group_starts` the first row of each
    of the G groups. The result is (G, FOOTPRINT_SIDE_COUNT).
    """
    support_distances = (
        np.maximum.reduceat(centered_points @ side_normal, group_starts)
        for side_normal in _SIDE_NORMALS
    )
    return np.column_stack(list(support_distances))


def compute_footprint_corners(support_distances: Array) -> Array:
    """Return one group's (K, 2) corners, counterclockwise. K < 3 if the area is zero."""
    adjacent_normal_pairs = np.stack([_SIDE_NORMALS, np.roll(_SIDE_NORMALS, -1, axis=0)], axis=1)
    distance_pairs = np.column_stack([support_distances, np.roll(support_distances, -1)]).astype(
        np.float64
    )
    corners = np.linalg.solve(adjacent_normal_pairs, distance_pairs[..., None])[..., 0]
    edge_lengths = np.abs(corners - np.roll(corners, 1, axis=0)).max(axis=1)
    return corners[edge_lengths > _CORNER_TOLERANCE * np.ptp(corners, axis=0).max()]
