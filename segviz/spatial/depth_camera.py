"""A simulated calibrated depth camera, which finds the nearest point or face at each pixel."""

from typing import NamedTuple

from segviz.core.points_and_meshes import Mesh
from segviz.spatial.camera import Projection
from segviz.spatial.point_blocks import PointBlocks
from segviz.spatial.raster.mesh_rasterizer import MeshDrawable
from segviz.spatial.raster.point_rasterizer import PointDrawable
from segviz.spatial.raster.visibility_buffer import RasterStyle
from segviz.utils.arrays import Array

_WATERTIGHT_STYLE = RasterStyle(point_size=1.3)  # splats overlap, so surfaces have no holes


class DepthImage(NamedTuple):
    """The index and depth of the nearest point or face at each pixel."""

    element_indices: Array  # (H, W) int32 point or face indices; -1 for the background
    depth: Array  # (H, W) float32 meters along the optical axis; NaN for the background


class DepthCamera:
    """Captures depth images of a mesh or of (N, 3) points.

    The images are input data rather than display output, so no `Renderer` is involved.
    """

    def __init__(self, geometry: Mesh | Array) -> None:
        self._drawable = (
            MeshDrawable(geometry)
            if isinstance(geometry, Mesh)
            else PointDrawable(PointBlocks(geometry))
        )

    def capture_image(
        self, intrinsics: Array, pose: Array, image_size: tuple[int, int]
    ) -> DepthImage:
        """Return the view of a pinhole camera with (3, 3) `intrinsics` and a (4, 4) `pose`."""
        projection = Projection.from_pinhole(intrinsics, pose, image_size)
        visibility_buffer = self._drawable.rasterize(projection, _WATERTIGHT_STYLE)
        return DepthImage(visibility_buffer.element_indices, visibility_buffer.depths_from_origin)
