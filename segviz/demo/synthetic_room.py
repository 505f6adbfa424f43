"""A synthetic furnished room: a mesh in NYU-13 classes, with instances and camera frames."""

from collections.abc import Iterator

import numpy as np

from segviz.core.scene import Scene
from segviz.spatial.camera import Camera
from segviz.spatial.neighbors.neighbor_index import NeighbourIndex
from segviz.utils.arrays import Array
from segviz.utils.shared_constants import TRUTH

BED, BOOKS, CEILING, CHAIR, FLOOR, FURNITURE, OBJECTS, PICTURE, SOFA, TABLE, TV, WALL, WINDOW = (
    range(1, 14)
)

type Box = tuple[float, float, float, float, float, float]  # min and max of x, then y, then z

_ROOM_BOUNDS: Box = 0, 6, 0, 4.6, 0, 2.6
_VERTEX_SPACING_METERS = 0.03


def _build_leg_boxes(x0: float, x1: float, y0: float, y1: float, leg_height: float) -> list[Box]:
    return [
        (x, x + 0.05, y, y + 0.05, 0, leg_height) for x in (x0, x1 - 0.05) for y in (y0, y1 - 0.05)
    ]


def _build_chair_boxes(x: float, y: float, backrest_offset: float) -> list[Box]:
    seat_box: Box = x, x + 0.44, y, y + 0.44, 0.42, 0.47
    return [
        seat_box,
        (x, x + 0.44, y + backrest_offset, y + backrest_offset + 0.05, 0.47, 0.92),
        *_build_leg_boxes(*seat_box[:5]),
    ]


_ROOM_INSTANCES: list[tuple[int, list[Box]]] = [
    (BED, [(0.1, 1.7, 2.4, 4.45, 0.1, 0.55), (0.1, 1.7, 4.45, 4.55, 0, 1.05)]),
    (OBJECTS, [(0.25, 0.85, 4.0, 4.4, 0.55, 0.68)]),
    (OBJECTS, [(0.95, 1.55, 4.0, 4.4, 0.55, 0.68)]),
    (FURNITURE, [(1.85, 2.35, 4.1, 4.55, 0, 0.55)]),
    (OBJECTS, [(2.06, 2.14, 4.3, 4.38, 0.55, 0.8), (1.97, 2.23, 4.21, 4.47, 0.8, 1.02)]),
    (SOFA, [(3.3, 5.3, 3.65, 4.3, 0.05, 0.45), (3.1, 5.5, 4.3, 4.55, 0.05, 0.9),
            (3.1, 3.3, 3.65, 4.3, 0.05, 0.65), (5.3, 5.5, 3.65, 4.3, 0.05, 0.65)]),
    (TABLE, [(3.7, 4.9, 2.6, 3.2, 0.36, 0.41), *_build_leg_boxes(3.7, 4.9, 2.6, 3.2, 0.36)]),
    (BOOKS, [(3.9, 4.2, 2.75, 2.98, 0.41, 0.48)]),
    (TABLE, [(1.3, 2.9, 0.75, 1.6, 0.72, 0.77), *_build_leg_boxes(1.3, 2.9, 0.75, 1.6, 0.72)]),
    *(
        (CHAIR, _build_chair_boxes(x, y, backrest_offset))
        for x in (1.5, 2.25)
        for y, backrest_offset in ((0.35, 0), (1.55, 0.39))
    ),
    (FURNITURE, [(5.55, 5.97, 0.7, 2.5, 0, 0.55)]),
    (TV, [(5.78, 5.84, 1.0, 2.2, 0.65, 1.35), (5.76, 5.86, 1.5, 1.7, 0.55, 0.65)]),
    (FURNITURE, [*((0.03, 0.38, 0.6, 1.8, z, z + 0.04) for z in (0.02, 0.48, 0.94, 1.4, 1.86)),
                 *((0.03, 0.38, y, y + 0.04, 0, 1.9) for y in (0.56, 1.8))]),
    *((BOOKS, [(0.08, 0.32, y, y + 0.7, z, z + 0.28)])
      for y, z in ((0.65, 0.52), (1.05, 0.98), (0.7, 1.44))),
    (PICTURE, [(3.7, 4.9, 4.56, 4.6, 1.25, 2.0)]),
    (PICTURE, [(0.55, 1.25, 4.56, 4.6, 1.4, 1.9)]),
    (WINDOW, [(5.96, 6.0, 2.8, 4.1, 0.95, 2.2)]),
]  # fmt: skip


def demo_room(seed: int = 0) -> Scene:
    """Return a synthetic furnished room with three simulated models.

    `blurry` displaces class boundaries. `confused` finds the objects but misclassifies some of
    them. `merged` has nearly all classes correct but merges neighboring objects of one class.

    Args:
        seed: The seed of the simulated errors.

    Returns:
        A mesh with NYU-13 classes and instance ids.
    """
    rng = np.random.default_rng(seed)
    vertices, faces, truth_ids, instance_ids = _build_room_mesh()
    vertex_displacements = 0.05 * np.sin(vertices[:, [1, 2, 0]] * 7) + rng.normal(
        0, 0.012, vertices.shape
    )
    neighbor_indices = NeighbourIndex(vertices).nearest(vertices + vertex_displacements).where
    confused_label_ids = np.select(
        [truth_ids == SOFA, truth_ids == TV, (truth_ids == TABLE) & (vertices[:, 0] > 3)],
        [BED, PICTURE, FURNITURE],
        truth_ids,
    )
    is_false_window = (truth_ids == WALL) & (
        np.hypot(vertices[:, 0] - 2.6, vertices[:, 2] - 1.7) < 0.35
    )
    merged_instance_ids = np.where(
        np.isin(truth_ids, (CHAIR, BOOKS, OBJECTS)), 100 + truth_ids, instance_ids
    )
    return Scene(
        vertices,
        truth_ids,
        {
            "blurry": truth_ids[neighbor_indices],
            "confused": confused_label_ids,
            "merged": np.where(is_false_window, WINDOW, truth_ids),
        },
        "nyu13",
        name="synthetic-room",
        faces=faces,
        instances={
            TRUTH: instance_ids,
            "blurry": instance_ids[neighbor_indices],
            "confused": instance_ids,
            "merged": np.where(is_false_window, 99, merged_instance_ids),
        },
    )


def iter_camera_poses(pose_count: int = 8) -> Iterator[Array]:
    """Yield the camera-to-world matrices of one full rotation at the center of the room."""
    for azimuth_degrees in np.linspace(0, 360, pose_count, endpoint=False):
        right, up, forward = Camera((0, 0, 0), 1, azimuth=float(azimuth_degrees), elevation=20).axes
        camera_pose = np.eye(4)
        camera_pose[:3] = np.column_stack(
            [right, -up, forward, np.array([3.0, 2.3, 1.55]) - 0.5 * forward]
        )
        yield camera_pose


def _build_room_mesh() -> tuple[Array, Array, Array, Array]:
    """Return the vertices, the triangles, and each vertex's label id and instance id."""
    mesh_patches = []
    for instance_id, (vertices, faces) in enumerate(_triangulate_box(_ROOM_BOUNDS)):
        mesh_patches.append(
            (
                vertices,
                faces[:, ::-1],
                (WALL, WALL, WALL, WALL, FLOOR, CEILING)[instance_id],
                instance_id,
            )
        )
    for instance_id, (label_id, boxes) in enumerate(_ROOM_INSTANCES, len(mesh_patches)):
        mesh_patches += [
            (*side_mesh, label_id, instance_id)
            for box in boxes
            for side_mesh in _triangulate_box(box)
        ]
    vertex_counts = [len(mesh_patch[0]) for mesh_patch in mesh_patches]
    vertex_offsets = np.cumsum(vertex_counts) - vertex_counts
    return (
        np.concatenate([mesh_patch[0] for mesh_patch in mesh_patches]),
        np.concatenate(
            [
                mesh_patch[1] + vertex_offset
                for mesh_patch, vertex_offset in zip(mesh_patches, vertex_offsets, strict=True)
            ]
        ),
        np.repeat([mesh_patch[2] for mesh_patch in mesh_patches], vertex_counts).astype(np.int64),
        np.repeat([mesh_patch[3] for mesh_patch in mesh_patches], vertex_counts).astype(np.int32),
    )


def _triangulate_box(box: Box) -> Iterator[tuple[Array, Array]]:
    """Yield the vertices and the outward-facing triangles of each of the six sides."""
    axis_bounds = np.reshape(box, (3, 2))
    for axis in range(3):
        u_axis = (axis + 1) % 3
        v_axis = (axis + 2) % 3
        u_coordinates, v_coordinates = (
            np.linspace(
                axis_bounds[a, 0],
                axis_bounds[a, 1],
                int(np.ceil(np.ptp(axis_bounds[a]) / _VERTEX_SPACING_METERS)) + 1,
            )
            for a in (u_axis, v_axis)
        )
        vertex_indices = np.arange(len(u_coordinates) * len(v_coordinates)).reshape(
            len(u_coordinates), len(v_coordinates)
        )
        a, b, c, d = (
            corner_indices.ravel()
            for corner_indices in (
                vertex_indices[:-1, :-1],
                vertex_indices[1:, :-1],
                vertex_indices[1:, 1:],
                vertex_indices[:-1, 1:],
            )
        )
        faces = np.column_stack([a, b, c, a, c, d]).reshape(-1, 3)
        for bound_index in (0, 1):
            vertices = np.full((vertex_indices.size, 3), axis_bounds[axis, bound_index], np.float64)
            vertices[:, u_axis] = np.repeat(u_coordinates, len(v_coordinates))
            vertices[:, v_axis] = np.tile(v_coordinates, len(u_coordinates))
            yield vertices, faces if bound_index else faces[:, ::-1]
