"""Rasterization of triangle meshes into a visibility buffer.

Edges are tested in homogeneous coordinates, so a triangle that extends behind the camera needs no
clipping. Each pixel receives the id of one face or vertex, so classes are never interpolated.
"""

import copy

import numpy as np

from segviz.core.points_and_meshes import Mesh
from segviz.spatial.box_projection import apply_matrix_row, get_box_corners
from segviz.spatial.camera import Projection
from segviz.spatial.jit import jit_inline, jit_kernel
from segviz.spatial.raster.visibility_buffer import (
    RasterStyle,
    VisibilityBuffer,
    compute_depth_origin,
    draw_in_parallel,
    pack_depth_and_id,
)
from segviz.utils.arrays import Array, as_read_only


class MeshDrawable:
    """A mesh, or a subset of it, prepared for rasterization.

    A pixel's id is the face index if the labels are on faces, and otherwise the index of the
    triangle's nearest vertex.
    """

    def __init__(self, mesh: Mesh) -> None:
        self._vertices = vertices = as_read_only(np.ascontiguousarray(mesh.vertices))
        self._triangles = as_read_only(mesh.faces.triangles)
        self._face_indices = as_read_only(
            mesh.faces.polygon_indices[: None if mesh.labels_on_faces else 0]
        )
        self._is_vertex_visible = as_read_only(np.zeros(0, bool))
        finite_vertices = vertices[np.isfinite(vertices).all(axis=1)]
        self._corners = get_box_corners(finite_vertices.min(axis=0), finite_vertices.max(axis=0))

    def select_subset(self, mask: Array) -> MeshDrawable:
        subset_drawable = copy.copy(self)
        if len(self._face_indices):
            is_selected = mask[self._face_indices]
            subset_drawable._face_indices = as_read_only(self._face_indices[is_selected])
        else:
            is_selected = np.logical_or.reduce(mask[self._triangles], axis=1)
            subset_drawable._is_vertex_visible = as_read_only(mask)
        subset_drawable._triangles = as_read_only(self._triangles[is_selected])
        return subset_drawable

    def rasterize(self, projection: Projection, style: RasterStyle) -> VisibilityBuffer:
        projection_matrix = projection.matrix.copy()
        depth_origin = compute_depth_origin(projection, self._corners)
        projection_matrix[2, 3] -= depth_origin
        mesh_arrays = (
            _project_vertices(self._vertices, projection_matrix),
            self._triangles,
            self._face_indices,
            self._is_vertex_visible,
        )
        estimated_cost = 4 * len(self._triangles) + 2 * projection.width * projection.height
        culling_parameters = projection.near_clip, style.cull_back_faces
        packed_pixels = draw_in_parallel(
            projection, estimated_cost, _draw_triangles, *mesh_arrays, *culling_parameters
        )
        return VisibilityBuffer(packed_pixels, projection, depth_origin, is_surface=True)


@jit_kernel
def _project_vertices(vertices: Array, projection_matrix: Array) -> Array:
    """Return (V, 6) clip vertices: column * w, row * w, depth, w, column, row."""
    clip_vertices = np.empty((len(vertices), 6))
    for i in range(len(vertices)):
        x = vertices[i, 0]
        y = vertices[i, 1]
        z = vertices[i, 2]
        for row in range(4):
            clip_vertices[i, row] = apply_matrix_row(projection_matrix, row, x, y, z)
        clip_vertices[i, 4] = clip_vertices[i, 0] / clip_vertices[i, 3]
        clip_vertices[i, 5] = clip_vertices[i, 1] / clip_vertices[i, 3]
    return clip_vertices


@jit_inline
def _compute_edge_equation(
    clip_vertices: Array, start_vertex: int, end_vertex: int
) -> tuple[float, float, float]:
    """Return the line through two vertices as coefficients of column, row and 1."""
    return (
        clip_vertices[start_vertex, 1] * clip_vertices[end_vertex, 3]
        - clip_vertices[start_vertex, 3] * clip_vertices[end_vertex, 1],
        clip_vertices[start_vertex, 3] * clip_vertices[end_vertex, 0]
        - clip_vertices[start_vertex, 0] * clip_vertices[end_vertex, 3],
        clip_vertices[start_vertex, 0] * clip_vertices[end_vertex, 1]
        - clip_vertices[start_vertex, 1] * clip_vertices[end_vertex, 0],
    )


@jit_inline
def _compute_pixel_range(
    clip_vertices: Array, vertex_indices: Array, axis: int, pixel_count: int, near_clip: float
) -> tuple[int, int]:
    """Return the half-open pixel range along `axis` of a triangle clipped to `near_clip`."""
    min_coordinate = np.inf
    max_coordinate = -np.inf
    for corner_index in range(3):
        start_vertex = vertex_indices[corner_index]
        end_vertex = vertex_indices[(corner_index + 1) % 3]
        if clip_vertices[start_vertex, 3] > near_clip:
            min_coordinate = min(min_coordinate, clip_vertices[start_vertex, 4 + axis])
            max_coordinate = max(max_coordinate, clip_vertices[start_vertex, 4 + axis])
        if (clip_vertices[start_vertex, 3] > near_clip) != (
            clip_vertices[end_vertex, 3] > near_clip
        ):
            clip_fraction = (near_clip - clip_vertices[start_vertex, 3]) / (
                clip_vertices[end_vertex, 3] - clip_vertices[start_vertex, 3]
            )
            clipped_coordinate = (
                clip_vertices[start_vertex, axis]
                + clip_fraction
                * (clip_vertices[end_vertex, axis] - clip_vertices[start_vertex, axis])
            ) / near_clip
            min_coordinate = min(min_coordinate, clipped_coordinate)
            max_coordinate = max(max_coordinate, clipped_coordinate)
    if not (min_coordinate < pixel_count and max_coordinate > 0):
        return 0, 0
    return int(np.ceil(max(min_coordinate, 0.0) - 0.5)), int(
        np.floor(min(max_coordinate, pixel_count) - 0.5)
    ) + 1


@jit_kernel
def _draw_triangles(
    packed_pixels: Array,
    thread_index: int,
    buffer_count: int,
    clip_vertices: Array,
    triangles: Array,
    face_indices: Array,
    is_vertex_visible: Array,
    near_clip: float,
    cull_back_faces: bool,
) -> None:
    """Rasterize the chunk of `triangles` assigned to `thread_index` into `packed_pixels`."""
    height, width = packed_pixels.shape
    for triangle_index in range(
        len(triangles) * thread_index // buffer_count,
        len(triangles) * (thread_index + 1) // buffer_count,
    ):
        vertex_indices = triangles[triangle_index]
        start_column, stop_column = _compute_pixel_range(
            clip_vertices, vertex_indices, 0, width, near_clip
        )
        if start_column >= stop_column:
            continue
        start_row, stop_row = _compute_pixel_range(
            clip_vertices, vertex_indices, 1, height, near_clip
        )
        vertex_a = vertex_indices[0]
        vertex_b = vertex_indices[1]
        vertex_c = vertex_indices[2]
        edge_bc = _compute_edge_equation(clip_vertices, vertex_b, vertex_c)
        edge_ca = _compute_edge_equation(clip_vertices, vertex_c, vertex_a)
        edge_ab = _compute_edge_equation(clip_vertices, vertex_a, vertex_b)
        signed_volume = (
            edge_bc[0] * clip_vertices[vertex_a, 0]
            + edge_bc[1] * clip_vertices[vertex_a, 1]
            + edge_bc[2] * clip_vertices[vertex_a, 3]
        )
        # Rows increase downward, so a counterclockwise face has a negative volume.
        if not (signed_volume < 0 or (signed_volume > 0 and not cull_back_faces)):
            continue
        winding_sign = 1.0 if signed_volume > 0 else -1.0
        for row in range(start_row, stop_row):
            for column in range(start_column, stop_column):
                x = column + 0.5
                y = row + 0.5
                weight_a = winding_sign * (edge_bc[0] * x + edge_bc[1] * y + edge_bc[2])
                weight_b = winding_sign * (edge_ca[0] * x + edge_ca[1] * y + edge_ca[2])
                weight_c = winding_sign * (edge_ab[0] * x + edge_ab[1] * y + edge_ab[2])
                weight_sum = weight_a + weight_b + weight_c
                if (
                    weight_a < 0
                    or weight_b < 0
                    or weight_c < 0
                    or not winding_sign * signed_volume > near_clip * weight_sum > 0
                ):
                    continue
                if len(face_indices):
                    element_id = face_indices[triangle_index]
                else:  # use the nearest vertex
                    element_id = vertex_b if weight_b >= weight_c else vertex_c
                    if weight_a >= max(weight_b, weight_c):
                        element_id = vertex_a
                    if len(is_vertex_visible) and not is_vertex_visible[element_id]:
                        continue
                depth = (
                    weight_a * clip_vertices[vertex_a, 2]
                    + weight_b * clip_vertices[vertex_b, 2]
                    + weight_c * clip_vertices[vertex_c, 2]
                ) / weight_sum
                packed_pixels[row, column] = min(
                    packed_pixels[row, column], pack_depth_and_id(depth, element_id)
                )
