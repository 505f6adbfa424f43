"""Camera placement: the initial view, close-ups and cross-sections."""

import math

import numpy as np

from segviz.core.scene import Scene
from segviz.inspection.error_region_ranking import ErrorRegion
from segviz.rendering.view_state import Section
from segviz.spatial.box_projection import get_box_corners
from segviz.spatial.camera import Axis, Camera, to_vector
from segviz.utils.arrays import Array, sample_strided
from segviz.utils.errors import SegvizError
from segviz.utils.shared_constants import SURVEY_SCENE_NAME

# minimum span of a close-up, in point spacings; a smaller one shows only isolated points
_MIN_CLOSE_UP_POINT_SPACINGS = 60
MIN_OUTDOOR_EXTENT_METERS = 40.0  # horizontal extent, in meters
_MAX_AERIAL_HEIGHT_RATIO = 0.6  # height / width of terrain with trees and buildings


def sample_framing_points(scene: Scene, point_indices: Array | None = None) -> Array:
    """Return a sample of the points of `scene`, or of `point_indices`, without distant outliers."""
    points = (
        scene.require_points()
        if scene.mesh is None or point_indices is not None
        else scene.mesh.vertices
    )
    sampled_points = (
        sample_strided(points, 30_000)
        if point_indices is None
        else points[sample_strided(point_indices, 30_000)]
    )
    sampled_points = sampled_points[np.isfinite(sampled_points).all(axis=1)]
    if not len(sampled_points):
        raise SegvizError("has no point with finite coordinates", source=scene.name)
    min_corner, max_corner = np.percentile(sampled_points, [2, 98], axis=0, method="nearest")
    outlier_margin = 2 * (max_corner - min_corner).max() or np.inf
    return sampled_points[
        (
            (sampled_points >= min_corner - outlier_margin)
            & (sampled_points <= max_corner + outlier_margin)
        ).all(axis=1)
    ]


def create_standard_camera(scene: Scene, direction: str = "", up: Axis = "z") -> Camera:
    """Return a camera oriented along `direction`. The caller must fit it to the points."""
    direction = direction or ("top" if scene.origin.image_size else "oblique")
    return Camera((0, 0, 0), 1.0, orthographic=direction != "oblique", up=up).with_standard_view(
        direction
    )


def create_initial_camera(scene: Scene, points: Array, aspect: float, up: Axis = "z") -> Camera:
    """Return the default camera for `scene`, fitted to `points`.

    Aerial data is viewed from above, a lidar scan from behind its sensor, and any other scene
    obliquely.
    """
    x_extent, y_extent, z_extent = np.ptp(points, axis=0)
    if up != "z" or scene.origin.image_size or max(x_extent, y_extent) < MIN_OUTDOOR_EXTENT_METERS:
        return create_standard_camera(scene, up=up).fit_to_points(points, aspect)
    near_range, median_range, far_range = np.percentile(
        np.hypot(points[:, 0], points[:, 1]), [1, 50, 99]
    )
    contains_origin = ((points[:, :2].min(axis=0) < 0) & (points[:, :2].max(axis=0) > 0)).all()
    if contains_origin and median_range < 0.35 * far_range and near_range < 0.6 * median_range:
        ground_height = float(np.percentile(points[:, 2], 20))
        return Camera(
            (0.6 * float(median_range), 0, ground_height), 2.4 * float(median_range), -90.0, 28.0
        )
    if z_extent < _MAX_AERIAL_HEIGHT_RATIO * max(x_extent, y_extent):
        # An orthographic projection aligns the tile outlines with their points.
        is_survey = scene.name == SURVEY_SCENE_NAME
        top_camera = create_standard_camera(scene, "top").replace(orthographic=is_survey)
        return top_camera.fit_to_points(points, aspect, 1.01)
    return create_standard_camera(scene).fit_to_points(points, aspect)


def fit_close_up_camera(camera: Camera, points: Array, aspect: float, min_span: float) -> Camera:
    """Return `camera` fitted to `points`, with a margin that shows their surroundings."""
    fitted_camera = camera.fit_to_points(points, aspect, margin_factor=1.8)
    return fitted_camera.replace(span=max(fitted_camera.span, min_span))


def fit_camera_to_error_region(camera: Camera, error_region: ErrorRegion, aspect: float) -> Camera:
    return fit_close_up_camera(
        camera,
        get_box_corners(*error_region.box),
        aspect,
        _MIN_CLOSE_UP_POINT_SPACINGS * error_region.point_spacing,
    )


def transform_camera(camera: Camera, transform: Array) -> Camera:
    """Return a camera with the same view of the points after a (4, 4) rigid `transform`."""
    yaw_degrees = math.degrees(math.atan2(transform[1, 0], transform[0, 0]))
    target = transform[:3, :3] @ camera.target + transform[:3, 3]
    return camera.replace(
        target=to_vector(target), azimuth=(camera.azimuth + yaw_degrees + 180) % 360 - 180
    )


def orient_camera_to_section(camera: Camera, section: Section) -> Camera:
    """Return `camera` as a horizontal orthographic view, perpendicular to `section`."""
    section_direction = np.subtract(section.end, section.start)
    return camera.replace(
        azimuth=math.degrees(math.atan2(section_direction[1], section_direction[0])),
        elevation=0.0,
        orthographic=True,
    )
