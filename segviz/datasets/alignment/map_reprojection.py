"""Reprojection of a labeled 3D map into camera frames, to find the point at each pixel."""

from functools import cached_property

import numpy as np

from segviz.core.points_and_meshes import Mesh
from segviz.datasets.alignment.cloud_registration import apply_affine_transform
from segviz.plugin.io_types import ImageCamera
from segviz.spatial.depth_camera import DepthCamera
from segviz.spatial.neighbors.neighbor_index import NeighbourIndex
from segviz.utils.arrays import Array

DEFAULT_MATCH_RADIUS_METERS = 0.05  # meters


class MapProjector:
    """Projects a model's labeled points or mesh. One instance serves all frames of a room."""

    def __init__(self, points: Array, mesh: Mesh | None) -> None:
        self._points = points
        self._mesh = mesh

    def match_pixels_to_points(
        self, camera: ImageCamera, image_size: tuple[int, int], match_radius: float | None
    ) -> Array:
        """Return the index of the map point at each pixel, or -1.

        With a depth image, it is the nearest point within `match_radius` meters of the unprojected
        pixel. Without one, the map is rasterized.
        """
        if camera.depth is None:
            depth_image = self._depth_camera.capture_image(
                camera.intrinsics, camera.pose, image_size
            )
            return depth_image.element_indices.ravel()
        pixel_rows, pixel_columns = np.indices(camera.depth.shape).reshape(2, -1)
        ray_directions = (
            np.column_stack([pixel_columns, pixel_rows, np.ones(len(pixel_rows))])
            @ np.linalg.inv(camera.intrinsics).T
        )
        world_points = apply_affine_transform(
            ray_directions * camera.depth.reshape(-1, 1), camera.pose
        )
        return self._neighbor_index.nearest(
            world_points, limit=match_radius or DEFAULT_MATCH_RADIUS_METERS
        ).where

    @cached_property
    def _neighbor_index(self) -> NeighbourIndex:
        return NeighbourIndex(self._points)

    @cached_property
    def _depth_camera(self) -> DepthCamera:
        return DepthCamera(self._points if self._mesh is None else self._mesh)
