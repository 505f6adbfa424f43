"""Tests for the point and mesh rasterizers, and for the camera."""

import numpy as np
import open3d
import pytest

from segviz.core.points_and_meshes import Faces, Mesh
from segviz.spatial.camera import Camera
from segviz.spatial.point_blocks import PointBlocks
from segviz.spatial.raster.mesh_rasterizer import MeshDrawable
from segviz.spatial.raster.point_rasterizer import PointDrawable
from segviz.spatial.raster.visibility_buffer import RasterStyle

VIEWPORT_WIDTH = 96
VIEWPORT_HEIGHT = 64


def create_random_camera(rng, orthographic=False, span=12.0):
    return Camera((5, 5, 5), span, rng.uniform(-180, 180), rng.uniform(-80, 80), orthographic)


@pytest.mark.parametrize("seed", range(4))
def test_point_drawable_stores_nearest_visible_point_per_pixel(seed):
    rng = np.random.default_rng(seed)
    points = rng.uniform(0, 10, (9000, 3))
    is_visible = rng.random(9000) < 0.6
    camera = create_random_camera(rng, orthographic=seed % 2 == 1)
    projection = camera.create_projection(VIEWPORT_WIDTH, VIEWPORT_HEIGHT)
    drawable = PointDrawable(PointBlocks(points)).select_subset(is_visible)
    element_indices = drawable.rasterize(projection, RasterStyle(point_size=0.01)).element_indices

    expected_indices = np.full((VIEWPORT_HEIGHT, VIEWPORT_WIDTH), -1)
    for i in np.argsort(-points @ camera.axes[2]):
        column, row = np.floor(projection.project_points(points[i])[0])
        if is_visible[i] and 0 <= column < VIEWPORT_WIDTH and 0 <= row < VIEWPORT_HEIGHT:
            expected_indices[int(row), int(column)] = i
    assert (element_indices != expected_indices).sum() <= 2  # float32 rounding at pixel edges


@pytest.mark.parametrize("span", [12.0, 1.0], ids=["outside", "among the triangles"])
@pytest.mark.parametrize("seed", range(3))
def test_mesh_drawable_matches_open3d_ray_casting(seed, span):
    rng = np.random.default_rng(seed)
    vertices = rng.uniform(0, 10, (90, 3))
    triangles = np.arange(90).reshape(-1, 3)
    camera = create_random_camera(rng, span=span)
    projection = camera.create_projection(VIEWPORT_WIDTH, VIEWPORT_HEIGHT)
    mesh = Mesh(vertices, Faces.from_array(triangles), labels_on_faces=True)
    element_indices = (
        MeshDrawable(mesh).rasterize(projection, RasterStyle()).element_indices.ravel()
    )

    pixel_centers = np.indices((VIEWPORT_HEIGHT, VIEWPORT_WIDTH)).reshape(2, -1).T + 0.5
    ray_origins = np.array(
        [projection.unproject_pixel(x, y, camera.eye_distance / 100) for y, x in pixel_centers]
    )
    eye_position = camera.target - camera.axes[2] * camera.eye_distance
    raycasting_scene = open3d.t.geometry.RaycastingScene()
    raycasting_scene.add_triangles(vertices.astype("f4"), triangles.astype("u4"))
    ray_hits = raycasting_scene.cast_rays(
        np.hstack([ray_origins, ray_origins - eye_position]).astype("f4")
    )
    assert (element_indices >= 0).mean() > 0.2
    assert (element_indices != ray_hits["primitive_ids"].numpy().view("i4")).mean() < 0.002


def test_point_budget_preserves_isolated_points():
    rng = np.random.default_rng(0)
    points = rng.uniform(0, 10, (300_000, 3)) * (1, 1, 0)
    is_isolated = np.arange(len(points)) % 20_000 == 0
    projection = Camera((5, 5, 0), 12, orthographic=True).create_projection(200, 200)
    drawable = PointDrawable(PointBlocks(points)).select_subset(is_isolated)
    element_indices = drawable.rasterize(projection, RasterStyle(point_budget=1000)).element_indices
    assert set(element_indices[element_indices >= 0]) == set(np.flatnonzero(is_isolated))


@pytest.mark.parametrize("orthographic", [False, True])
def test_camera_orbit_and_zoom_preserve_anchor_screen_position(orthographic):
    camera = create_random_camera(np.random.default_rng(0), orthographic)
    anchor_point = np.array([7.0, 4, 6])
    screen_position = camera.create_projection(VIEWPORT_WIDTH, VIEWPORT_HEIGHT).project_points(
        anchor_point
    )
    for moved_camera in (
        camera.orbit_around_pivot(30, 10, anchor_point),
        camera.zoom_at_anchor(3, anchor_point),
    ):
        np.testing.assert_allclose(
            moved_camera.create_projection(VIEWPORT_WIDTH, VIEWPORT_HEIGHT).project_points(
                anchor_point
            ),
            screen_position,
        )
