"""The orbit camera and the projection from world coordinates to pixels."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from segviz.utils.arrays import Array
from segviz.utils.errors import SegvizError
from segviz.utils.serialization import Record

type Vector = tuple[float, float, float]
Axis = Literal["z", "y", "x", "-z", "-y", "-x"]

# In view heights, for a vertical field of view of 40 degrees.
_EYE_DISTANCE_VIEW_HEIGHTS = 0.5 / math.tan(math.radians(20))
STANDARD_VIEWS = {  # azimuth, elevation
    "top": (0.0, 90.0),
    "front": (0.0, 0.0),
    "side": (90.0, 0.0),
    "oblique": (-25.0, 42.0),
}


@dataclass(frozen=True)
class Projection:
    """A mapping from (x, y, z, 1) to (column * w, row * w, depth, w).

    Pixel centers are at half-integer coordinates.
    """

    matrix: Array  # (4, 4) float64
    width: int
    height: int
    focal_length: float  # pixels per meter at w = 1
    near_clip: float  # points with a smaller w are clipped

    @classmethod
    def from_pinhole(
        cls, intrinsics: Array, pose: Array, image_size: tuple[int, int]
    ) -> Projection:
        """Create the projection of a calibrated camera with integer pixel centers.

        `intrinsics` is (3, 3), `pose` is the (4, 4) camera-to-world matrix, and `image_size` is
        (width, height).
        """
        world_to_camera = np.linalg.inv(pose)[:3]
        u, v, w = intrinsics @ world_to_camera
        return cls(np.array([u + w / 2, v + w / 2, w, w]), *image_size, intrinsics[0, 0], 0.01)

    def project_points(self, points: Array) -> Array:
        """Return the (N, 2) pixel positions of `points`; NaN behind the camera."""
        u, v, _, w = self.matrix[:, :3] @ np.atleast_2d(points).T + self.matrix[:, 3:]
        return np.column_stack([u, v]) / np.where(w > self.near_clip, w, np.nan)[:, None]

    def unproject_pixel(self, column: float, row: float, depth: float) -> Array:
        """Return the world position that projects to (`column`, `row`) at `depth`."""
        u, v, depth_row, w = self.matrix
        plane_equations = np.array([u - column * w, v - row * w, depth_row - (0, 0, 0, depth)])
        return np.linalg.solve(plane_equations[:, :3], -plane_equations[:, 3])


class Camera(Record, frozen=True):
    """An orbit camera that looks at `target`, where the view is `span` meters high.

    Angles are in degrees. At azimuth 0 it looks north, along y; at elevation 90, straight down.
    """

    target: Vector
    span: float
    azimuth: float = 0.0
    elevation: float = 90.0
    orthographic: bool = False
    up: Axis = "z"

    def __post_init__(self) -> None:
        numeric_parameters = *self.target, self.span, self.azimuth, self.elevation
        if not (all(map(math.isfinite, numeric_parameters)) and self.span > 0):
            raise SegvizError(
                "camera parameters must be finite and span must be positive, got "
                f"target={self.target}, span={self.span}, azimuth={self.azimuth}, "
                f"elevation={self.elevation}"
            )

    @property
    def axes(self) -> Array:
        """The (3, 3) matrix whose rows are the right, up and forward unit vectors."""
        azimuth_radians = math.radians(self.azimuth)
        elevation_radians = math.radians(self.elevation)
        heading_east = -math.sin(azimuth_radians)
        heading_north = math.cos(azimuth_radians)
        cos_elevation = math.cos(elevation_radians)
        sin_elevation = math.sin(elevation_radians)
        z_up_axes = np.array([
            [heading_north, -heading_east, 0],
            [heading_east * sin_elevation, heading_north * sin_elevation, cos_elevation],
            [heading_east * cos_elevation, heading_north * cos_elevation, -sin_elevation],
        ]).round(15)  # fmt: skip
        if self.up.startswith("-"):
            z_up_axes *= (1, -1, -1)
        return np.roll(z_up_axes, "zxy".index(self.up[-1]), axis=1)

    @property
    def eye_distance(self) -> float:
        """The distance in meters from the eye to `target`."""
        return self.span * _EYE_DISTANCE_VIEW_HEIGHTS

    def create_projection(self, width: int, height: int) -> Projection:
        """Return the projection onto a viewport of `width` x `height` pixels."""
        right_row, up_row, forward_row = (
            np.append(axis, -axis @ self.target) for axis in self.axes
        )
        depth_row = forward_row + np.array([0, 0, 0, self.eye_distance])
        w_row = np.array([0, 0, 0, 1.0]) if self.orthographic else depth_row / self.eye_distance
        focal_length = height / self.span
        matrix_rows = (
            right_row * focal_length + w_row * width / 2,
            -up_row * focal_length + w_row * height / 2,
            depth_row,
            w_row,
        )
        return Projection(np.array(matrix_rows), width, height, focal_length, 0.01)

    def with_standard_view(self, view_name: str) -> Camera:
        """Return a copy with the azimuth and elevation of `STANDARD_VIEWS[view_name]`."""
        azimuth, elevation = STANDARD_VIEWS[view_name]
        return self.replace(azimuth=azimuth, elevation=elevation)

    def fit_to_points(
        self, points: Array, aspect_ratio: float, margin_factor: float = 1.06
    ) -> Camera:
        """Return a camera with the same orientation that shows all (N, 3) `points`.

        `aspect_ratio` is the viewport's width divided by its height.
        """
        camera_points = (points - points[0]) @ self.axes.T
        box_center = (camera_points.min(axis=0) + camera_points.max(axis=0)) / 2
        fitted_span = 1.0
        # Perspective shifts the center of the projected points, so the fit is iterative.
        for _ in range(1 if self.orthographic else 4):
            x, y, z = (camera_points - box_center).T
            required_spans = 2 * margin_factor * np.maximum(np.abs(x) / aspect_ratio, np.abs(y))
            if not self.orthographic:
                required_spans = required_spans - z / _EYE_DISTANCE_VIEW_HEIGHTS
            fitted_span = float(required_spans.max()) or 1.0
            if not self.orthographic:
                projected_points = (
                    np.column_stack([x, y])
                    / np.maximum(1 + z / fitted_span / _EYE_DISTANCE_VIEW_HEIGHTS, 0.1)[:, None]
                )
                center_shift = (projected_points.min(axis=0) + projected_points.max(axis=0)) / 2
                perspective_center = box_center.copy()
                box_center[:2] += center_shift
        view_center = box_center if self.orthographic else perspective_center
        return self.replace(target=to_vector(points[0] + view_center @ self.axes), span=fitted_span)

    def orbit_around_pivot(
        self, azimuth_delta: float, elevation_delta: float, pivot: Array
    ) -> Camera:
        """Return a rotated camera in which `pivot` keeps its screen position."""
        elevation = min(90.0, max(-90.0, self.elevation + elevation_delta))
        rotated_camera = self.replace(
            azimuth=(self.azimuth + azimuth_delta + 180) % 360 - 180, elevation=elevation
        )
        return rotated_camera.replace(
            target=to_vector(pivot + self.axes @ (self.target - pivot) @ rotated_camera.axes)
        )

    def pan_view(self, right_shift: float, up_shift: float, anchor_point: Array) -> Camera:
        """Return a camera whose image is shifted by `right_shift` and `up_shift`.

        Both are fractions of the view height at the depth of `anchor_point`.
        """
        span_at_anchor = self.span * self.compute_relative_depth(anchor_point)
        return self.replace(
            target=to_vector(
                self.target - np.array([right_shift, up_shift]) @ self.axes[:2] * span_at_anchor
            )
        )

    def zoom_at_anchor(self, zoom_factor: float, anchor_point: Array) -> Camera:
        """Return a camera magnified by `zoom_factor`, with `anchor_point` fixed on the screen.

        The target moves to the depth of `anchor_point`.
        """
        target_at_anchor_depth = self.target + self.axes[2] * (
            (anchor_point - self.target) @ self.axes[2]
        )
        span_at_anchor = self.span * self.compute_relative_depth(anchor_point)
        zoom_factor = span_at_anchor / min(1e9, max(1e-3, span_at_anchor / zoom_factor))
        return self.replace(
            target=to_vector(anchor_point + (target_at_anchor_depth - anchor_point) / zoom_factor),
            span=span_at_anchor / zoom_factor,
        )

    def compute_relative_depth(self, point: Array) -> float:
        """Return the depth of `point` divided by that of `target`; 1 if orthographic."""
        depth_offset = float((point - self.target) @ self.axes[2])
        return 1.0 if self.orthographic else max(1e-3, 1 + depth_offset / self.eye_distance)


def to_vector(values: Array) -> Vector:
    """Convert the first three `values` to a tuple of Python floats."""
    return float(values[0]), float(values[1]), float(values[2])
