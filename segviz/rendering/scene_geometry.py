"""The part of a drawn scene that depends only on its coordinates."""

from functools import partial

import numpy as np

from segviz.core.scene import Scene
from segviz.rendering.camera_framing import sample_framing_points
from segviz.rendering.room_cutaway import has_inward_normals, is_room_cloud
from segviz.rendering.view_state import View
from segviz.spatial.camera import Camera
from segviz.spatial.point_blocks import PointBlocks
from segviz.utils.arrays import Array
from segviz.utils.memoization import MemoCache

_BLOCKS_CACHE_KEY = "blocks"


class SceneGeometry:
    """A scene's points or mesh. It is immutable, and reused when models or settings change.

    Args:
        framing_points: The points that the default camera must show; by default, a sample of the
            scene's.
        detail_count: See `PointBlocks`.
        is_sample: Whether the points are a sample of a larger cloud.
    """

    def __init__(
        self,
        scene: Scene,
        framing_points: Array | None = None,
        detail_count: int = 0,
        is_sample: bool = False,
    ) -> None:
        self._detail_count = detail_count
        self._memo = MemoCache()
        self.is_sample = is_sample
        self.points = scene.require_points()
        self.mesh = scene.mesh
        self.framing_points = (
            sample_framing_points(scene) if framing_points is None else framing_points
        )
        self.is_flat = scene.origin.image_size is not None
        self.is_room = (
            has_inward_normals(scene.mesh) if scene.mesh else is_room_cloud(self.framing_points)
        )

    def is_cutaway_enabled(self, view: View) -> bool:
        """Return whether a room is shown without its ceiling and near walls."""
        return self.is_room if view.cull_back_faces is None else view.cull_back_faces

    def uses_cutaway_mask(self, view: View) -> bool:
        """Return whether `compute_cutaway_mask` filters the points. A mesh is culled instead."""
        return self.mesh is None and self.is_room and self.is_cutaway_enabled(view)

    def culls_back_faces(self, view: View) -> bool:
        """Return whether back faces are culled.

        Culling is off if only an error region is drawn, which must be visible from either side.
        """
        shows_only_region = view.focus and view.focus.is_error_region and not view.context
        return self.is_cutaway_enabled(view) and not shows_only_region

    def exclude_culled_indices(self, point_indices: Array, view: View, camera: Camera) -> Array:
        """Return the `point_indices` that back-face culling leaves visible from `camera`."""
        mesh = self.mesh
        if mesh is None or not self.culls_back_faces(view):
            return point_indices
        forward_axis = camera.axes[2]
        camera_position = camera.target - forward_axis * camera.eye_distance
        homogeneous_eye = (
            np.append(-forward_axis, 0) if camera.orthographic else np.append(camera_position, 1)
        )
        is_front_facing = self._memo.get_or_compute_version(
            "front faces", camera, partial(mesh.compute_front_facing_mask, homogeneous_eye)
        )
        return point_indices[is_front_facing[point_indices]]

    @property
    def has_point_blocks(self) -> bool:
        return _BLOCKS_CACHE_KEY in self._memo

    def get_point_blocks(self) -> PointBlocks:
        """Return the points in spatial blocks. The first call sorts them, which is slow."""
        create_blocks = partial(PointBlocks, self.points, self.is_flat, self._detail_count)
        return self._memo.get_or_compute(_BLOCKS_CACHE_KEY, create_blocks)

    def build_point_blocks(self) -> None:
        """Build a cloud's blocks ahead of its first frame. Drawing a mesh needs none."""
        if self.mesh is None:
            self.get_point_blocks()

    @property
    def point_spacing(self) -> float:
        """The distance between a cloud's points, in meters; infinite for a mesh or an image."""
        return np.inf if self.mesh or self.is_flat else self.get_point_blocks().spacing

    def find_points_in_radius(self, center: Array, radius: float) -> Array:
        """Return the indices of all points within `radius` of `center`, visible or not."""
        candidate_indices = self.get_point_blocks().find_points_near_box(
            center - radius, center + radius
        )
        return candidate_indices[
            np.square(self.points[candidate_indices] - center).sum(axis=1) <= radius**2
        ]
