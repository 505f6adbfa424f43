"""Projection of a survey's tile outlines and labels into a pane."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from segviz.rendering.view_state import Pane
from segviz.spatial.camera import Projection
from segviz.utils.arrays import Array
from segviz.utils.shared_constants import TRUTH
from segviz.utils.text_formatting import strip_control_characters

OUTLINE_ALPHA = 85  # of 255
LABEL_ALPHA = 170
_MIN_OUTLINE_PIXELS = 10  # minimum side length; smaller outlines would hide the points
_FULL_LABEL_WIDTH_FACTOR = 2  # minimum tile width for the full label, in label widths
_NEAR_PLANE_FACTOR = 2  # edges are clipped at this multiple of the near plane distance


class TileAnnotation(NamedTuple):
    """A tile's outline and label texts."""

    name: str
    corners: Array  # (4, 3)
    # by model: the full text, and a shorter one for a small tile
    score_labels: Mapping[str, tuple[str, str]]


class ProjectedOutlines(NamedTuple):
    """Tile outlines and labels in pixel coordinates."""

    edges: Array  # (E, 4): x and y of both endpoints
    labels: list[tuple[str, float, float]]  # text and top left corner of each label that fits


def project_tile_outlines(
    tile_annotations: Sequence[TileAnnotation],
    pane: Pane,
    projection: Projection,
    measure_label: Callable[[str], tuple[float, float]],
) -> ProjectedOutlines:
    """Return the visible tile edges, and the labels that fit inside their tiles.

    A label is the tile's score in a model's pane, and the tile's name in any other pane.

    Args:
        measure_label: Returns the width and height of a text in pixels.
    """
    viewport_size = np.array([projection.width, projection.height])
    tile_corners = np.array([annotation.corners for annotation in tile_annotations]).reshape(
        -1, 4, 3
    )
    corner_pixels = np.sort(
        projection.project_points(tile_corners.reshape(-1, 3)).reshape(-1, 4, 2), axis=1
    )
    is_too_small = (corner_pixels[:, 3] - corner_pixels[:, 0]).max(axis=1) < _MIN_OUTLINE_PIXELS
    # The middle two of the corners' coordinates span a box that lies within the tile.
    top_left_corners = corner_pixels[:, 1].clip(0, viewport_size)
    available_sizes = corner_pixels[:, 2].clip(0, viewport_size) - top_left_corners
    longest_name = max((annotation.name for annotation in tile_annotations), key=len, default="")
    positioned_labels = []
    for tile_index in np.flatnonzero(
        available_sizes.min(axis=1, initial=np.inf) > _MIN_OUTLINE_PIXELS
    ).tolist():
        annotation = tile_annotations[tile_index]
        tile_name = strip_control_characters(annotation.name)
        label_variants = (
            (tile_name, tile_name)
            if pane.model == TRUTH
            else annotation.score_labels.get(pane.model)
        )
        if label_variants is None:
            continue
        fits_full_label = (
            available_sizes[tile_index, 0]
            >= _FULL_LABEL_WIDTH_FACTOR * measure_label(label_variants[0])[0]
        )
        label_text = label_variants[0] if fits_full_label else label_variants[1]
        # Measuring the longest name makes equally sized tiles show either all names or none.
        required_size = measure_label(
            strip_control_characters(longest_name) if pane.model == TRUTH else label_text
        )
        if (available_sizes[tile_index] >= required_size).all():
            left, top = top_left_corners[tile_index].tolist()
            positioned_labels.append((label_text, left, top))
    return ProjectedOutlines(
        _project_clipped_edges(tile_corners[~is_too_small], projection), positioned_labels
    )


@np.errstate(divide="ignore", invalid="ignore")
def _project_clipped_edges(tile_corners: Array, projection: Projection) -> Array:
    """Return the (E, 4) tile edges in pixels, clipped to the near plane and the viewport."""
    xyw_matrix = projection.matrix[[0, 1, 3]]
    clip_corners = tile_corners @ xyw_matrix[:, :3].T + xyw_matrix[:, 3]
    start_points = clip_corners.reshape(-1, 3)
    end_points = np.roll(clip_corners, -1, axis=1).reshape(-1, 3)

    def compute_clip_distances(clip_points: Array) -> Array:
        u, v, w = clip_points.T
        side_distances = (
            u + w,
            (projection.width + 1) * w - u,
            v + w,
            (projection.height + 1) * w - v,
        )
        return np.array([*side_distances, w - _NEAR_PLANE_FACTOR * projection.near_clip])

    start_distances = compute_clip_distances(start_points)
    end_distances = compute_clip_distances(end_points)
    crossing_fractions = start_distances / (start_distances - end_distances)
    entry_fractions = np.where(start_distances < 0, crossing_fractions, 0).max(axis=0)
    exit_fractions = np.where(end_distances < 0, crossing_fractions, 1).min(axis=0)
    is_visible = (entry_fractions < exit_fractions) & ~(
        (start_distances < 0) & (end_distances < 0)
    ).any(axis=0)
    clipped_endpoints = [
        (start_points + edge_fractions[:, None] * (end_points - start_points))[is_visible]
        for edge_fractions in (entry_fractions, exit_fractions)
    ]
    return np.hstack([clip_points[:, :2] / clip_points[:, 2:] for clip_points in clipped_endpoints])
