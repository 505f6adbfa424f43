"""Distance queries and halos across the tile boundaries of a survey."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from segviz.core.scene import Scene
from segviz.datasets.survey import Survey
from segviz.datasets.tile_extents import TileExtent
from segviz.utils.arrays import Array
from segviz.utils.shared_constants import TRUTH


@dataclass(frozen=True)
class NeighborTiles:
    """The tiles of `survey` other than the tile `tile_name`."""

    survey: Survey
    tile_name: str

    def compute_cross_tile_distances(
        self, points: Array, classes: Array, distances: Array, source_name: str
    ) -> Array:
        """Return `distances`, reduced where another tile has a nearer point of the same class.

        `source_name` supplies the classes in the other tiles. A tile is read only if it could hold
        such a point, and the nearest tiles are read first.
        """
        from segviz.spatial.neighbors.neighbor_index import NeighbourIndex

        if not self.survey.has_source(source_name):
            return distances
        distances = distances.copy()
        for tile_name, extent in self._list_tiles_by_distance():
            may_contain_any_class = source_name != TRUTH or self.survey.is_tile_edited(tile_name)
            may_contain_class = np.append(extent.has_class | may_contain_any_class, False)[classes]
            query_indices = np.flatnonzero(
                may_contain_class & (_compute_box_distances(points, points, extent.box) < distances)
            )
            if not len(query_indices):
                continue
            tile = self.survey.read_tile(tile_name, source_name)
            unlabeled_index = len(tile.labels)
            tile_classes = np.where(
                tile.truth < unlabeled_index, tile.classes(source_name), unlabeled_index
            )
            neighbor_index = NeighbourIndex(tile.require_points(), tile_classes, unlabeled_index)
            nearest_neighbors = neighbor_index.nearest(
                points[query_indices], classes[query_indices], distances[query_indices].max()
            )
            distances[query_indices] = np.minimum(
                distances[query_indices], nearest_neighbors.distance
            )
        return distances

    def iter_halos(self, search_radius: float) -> Iterator[Scene]:
        """Yield each other tile's points that are within `search_radius` of this tile."""
        bounding_box = self.survey.compute_extents()[self.tile_name].box
        for tile_name in self.survey.find_tiles_within_radius(self.tile_name, search_radius):
            yield extract_halo(
                self.survey.reader.read_scene(self.survey.tiles[tile_name]),
                bounding_box,
                search_radius,
            )

    def _list_tiles_by_distance(self) -> list[tuple[str, TileExtent]]:
        extents_by_tile = dict(self.survey.compute_extents())
        min_corner, max_corner = extents_by_tile.pop(self.tile_name).box
        return sorted(
            extents_by_tile.items(),
            key=lambda name_and_extent: _compute_box_distances(
                min_corner[None], max_corner[None], name_and_extent[1].box
            )[0],
        )


def extract_halo(tile: Scene, bounding_box: Array, search_radius: float) -> Scene:
    """Return the labeled points of `tile` within `search_radius` of `bounding_box`, in x and y."""
    x, y, _ = tile.require_points().T
    min_corner = bounding_box[0] - search_radius
    max_corner = bounding_box[1] + search_radius
    is_within_radius = (
        (x >= min_corner[0]) & (x <= max_corner[0]) & (y >= min_corner[1]) & (y <= max_corner[1])
    )
    halo = tile.replace(details={}).select_points(
        np.flatnonzero(is_within_radius & (tile.truth < len(tile.labels)))
    )
    return halo.replace(origin=replace(halo.origin, files=tile.origin.files))


def _compute_box_distances(min_corners: Array, max_corners: Array, bounding_box: Array) -> Array:
    """Return the distance to `bounding_box` from each of N boxes. A point has equal corners."""
    return np.linalg.norm(
        np.maximum(bounding_box[0] - max_corners, min_corners - bounding_box[1]).clip(0), axis=1
    )
