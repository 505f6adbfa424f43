"""Coordinates and meshes, and the positions of labels on points, vertices or faces."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from segviz.utils.arrays import Array, as_read_only, ratio
from segviz.utils.concurrency import map_ranges_in_threads
from segviz.utils.errors import SceneTooLargeError, SegvizError

MAX_POINTS = 2**31 - 1


@dataclass(frozen=True)
class Faces:
    """The polygons of a mesh, triangulated. Create them with `from_array`.

    Attributes:
        triangles: The (T, 3) int32 vertex indices of the triangles.
        polygon_indices: The (T,) int32 index of the polygon that each triangle belongs to.
        count: The number of polygons.
    """

    triangles: Array
    polygon_indices: Array
    count: int

    @classmethod
    def from_array(cls, polygons: ArrayLike) -> Faces:
        """Triangulate polygons that all have the same number of corners.

        Args:
            polygons: The (F, K) integer vertex indices of F polygons, where K is at least 3.

        Returns:
            The triangulated faces.

        Raises:
            SegvizError: `polygons` has another shape, or is not an integer array.
        """
        polygon_array = np.asarray(polygons)
        if (
            polygon_array.ndim != 2
            or polygon_array.shape[1] < 3
            or polygon_array.dtype.kind not in "iu"
        ):
            raise SegvizError(
                f"faces has shape {polygon_array.shape} and dtype {polygon_array.dtype}, "
                f"expected (F, 3) integer "
                "vertex indices"
            )
        if polygon_array.shape[1] > 3:
            return cls.from_corners(
                polygon_array.ravel(), np.full(len(polygon_array), polygon_array.shape[1])
            )
        triangles = np.ascontiguousarray(polygon_array, np.int32)
        return cls(triangles, np.arange(len(polygon_array), dtype=np.int32), len(polygon_array))

    @classmethod
    def from_corners(cls, corner_vertex_indices: Array, corner_counts: Array) -> Faces:
        """Triangulate polygons, given their concatenated vertex indices and their sizes."""
        triangle_counts = np.maximum(corner_counts - 2, 0)
        polygon_indices = np.repeat(np.arange(len(corner_counts), dtype=np.int32), triangle_counts)
        first_corner_indices = (np.cumsum(corner_counts) - corner_counts)[polygon_indices]
        second_corner_indices = (
            first_corner_indices
            + 1
            + np.arange(len(polygon_indices))
            - (np.cumsum(triangle_counts) - triangle_counts)[polygon_indices]
        )
        triangles = corner_vertex_indices[
            np.column_stack(
                [first_corner_indices, second_corner_indices, second_corner_indices + 1]
            )
        ].astype(np.int32)
        return cls(triangles, polygon_indices, len(corner_counts))

    def validate_vertex_indices(self, vertex_count: int) -> None:
        min_vertex_index = self.triangles.min(initial=0)
        max_vertex_index = self.triangles.max(initial=-1)
        if min_vertex_index < 0 or max_vertex_index >= vertex_count:
            invalid_index = min_vertex_index if min_vertex_index < 0 else max_vertex_index
            raise SegvizError(
                f"a face uses vertex {invalid_index}, but the mesh has {vertex_count:,} vertices"
            )

    @np.errstate(invalid="ignore", over="ignore")  # vertices may be NaN
    def compute_centroids_and_areas(self, vertices: Array) -> tuple[Array, Array]:
        """Return the (F, 3) centroids and (F,) areas of the polygons.

        Triangle areas are summed with their signs, so that concave polygons are correct.
        """
        a, b, c = (vertices[vertex_indices] for vertex_indices in self.triangles.T)
        triangle_normals = compute_triangle_normals(a, b, c)
        triangle_centroids = (a + b + c) / 3
        if np.array_equal(self.polygon_indices, np.arange(self.count)):
            return triangle_centroids, np.linalg.norm(triangle_normals, axis=1)
        polygon_normals = self._sum_by_polygon(triangle_normals)
        polygon_areas = np.linalg.norm(polygon_normals, axis=1)
        signed_weights = (triangle_normals * polygon_normals[self.polygon_indices]).sum(
            axis=1, keepdims=True
        )
        triangle_weights = np.where(
            polygon_areas[self.polygon_indices, None] > 0, signed_weights, 1
        )
        return ratio(
            self._sum_by_polygon(triangle_centroids * triangle_weights),
            self._sum_by_polygon(triangle_weights),
        ), polygon_areas

    def _sum_by_polygon(self, triangle_values: Array) -> Array:
        return np.column_stack(
            [np.bincount(self.polygon_indices, column, self.count) for column in triangle_values.T]
        )


@dataclass(frozen=True)
class Mesh:
    """The surface of a scene that is labeled on its vertices or on its faces."""

    vertices: Array  # (V, 3) float64, meters
    faces: Faces
    labels_on_faces: bool

    @np.errstate(invalid="ignore", over="ignore")  # vertices may be NaN
    def compute_front_facing_mask(self, camera_position: Array) -> Array:
        """Return a mask of the labeled faces or vertices that back-face culling leaves visible.

        `camera_position` is the camera's homogeneous position, whose last entry is 0 if it is
        orthographic.
        """
        triangles = self.faces.triangles
        a, b, c = (self.vertices[vertex_indices] for vertex_indices in triangles.T)
        is_front_facing = (
            compute_triangle_normals(a, b, c) * (camera_position[:3] - camera_position[3] * a)
        ).sum(axis=1) > 0
        is_visible = np.zeros(
            self.faces.count if self.labels_on_faces else len(self.vertices), bool
        )
        is_visible[
            (self.faces.polygon_indices if self.labels_on_faces else triangles)[is_front_facing]
        ] = True
        return is_visible


def compute_triangle_normals(a: Array, b: Array, c: Array) -> Array:
    """Return the (T, 3) normals of triangles with corners `a`, `b`, `c`. Length equals area."""
    return np.cross(b - a, c - a) / 2


class LabelPositions(NamedTuple):
    """The position and weight of each label, and the mesh that they belong to."""

    points: Array | None  # (N, 3); a face is represented by its centroid
    weights: Array | None = None  # (N,) areas, if the labels are on faces
    mesh: Mesh | None = None


def compute_label_positions(
    label_count: int, vertices: Array | None, faces: Faces | None, labels_on_faces: bool | None
) -> LabelPositions:
    """Return the positions of `label_count` labels: the vertices, or the face centroids.

    If `labels_on_faces` is None, the labels are on the faces if their count matches only the faces.
    """
    if vertices is None:
        return LabelPositions(None)
    label_positions = LabelPositions(vertices)
    if faces is not None:
        faces.validate_vertex_indices(len(vertices))
        if labels_on_faces is None:
            labels_on_faces = label_count == faces.count and label_count != len(vertices)
        mesh = Mesh(vertices, faces, labels_on_faces) if len(faces.triangles) else None
        label_positions = LabelPositions(vertices, None, mesh)
        if labels_on_faces:
            face_centroids, face_areas = faces.compute_centroids_and_areas(vertices)
            label_positions = LabelPositions(
                as_read_only(face_centroids), as_read_only(np.nan_to_num(face_areas)), mesh
            )
    assert label_positions.points is not None
    if len(label_positions.points) != label_count:
        raise SegvizError(
            f"got {label_count:,} labels for {len(label_positions.points):,} points, expected "
            f"one label "
            "per point"
        )
    return label_positions


def as_points(points: ArrayLike) -> Array:
    """Return `points` as a read-only (N, 3) float64 array, copying only if necessary."""
    with np.errstate(invalid="ignore"):  # damaged files can hold signaling NaNs
        point_array = np.asarray(points, np.float64)
    if point_array.ndim != 2 or point_array.shape[1] not in (2, 3):
        raise SegvizError(f"points has shape {point_array.shape}, expected shape (N, 3)")
    if point_array.shape[1] == 2:
        point_array = np.pad(point_array, ((0, 0), (0, 1)))
    return as_read_only(np.ascontiguousarray(point_array))


def has_finite_coordinates(points: Array) -> bool:
    coordinates = points.ravel()
    return all(
        map_ranges_in_threads(
            lambda start, stop: np.isfinite(coordinates[start:stop]).all(),
            len(coordinates),
            1 << 20,
        )
    )


def validate_point_count(point_count: int) -> None:
    if point_count > MAX_POINTS:
        raise SceneTooLargeError(
            f"{point_count:,} points exceed the limit of {MAX_POINTS:,} per scene"
        )
