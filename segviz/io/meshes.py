"""Reads OBJ, OFF, STL and glTF geometry, preserving the file's vertex and face order.

Labels are matched by that order. Open3D merges and drops vertices in OBJ, STL and glTF, and rounds
OFF to single precision; trimesh regroups the polygons of OBJ and OFF.
"""

import json
import re
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from segviz.core.points_and_meshes import Faces
from segviz.io.contents_builders import TRUNCATED_FILE_MESSAGE, concatenate_arrays
from segviz.io.reader_declaration import list_path_as_cache_input
from segviz.plugin.extension_types import Reader
from segviz.plugin.io_types import RGB, Contents, Request
from segviz.utils.arrays import Array
from segviz.utils.errors import SegvizError

_ROW_END_SENTINEL = -(2**40)
_OBJ_VERTEX_PATTERN = re.compile(rb"\n[ \t]*v[ \t]([^\n#]*)")


def read_obj(request: Request) -> Contents:
    """Read the vertices, vertex colors and polygons of a Wavefront OBJ file."""
    file_bytes = request.path.read_bytes().removeprefix(b"\xef\xbb\xbf")
    file_bytes = b"\n" + re.sub(rb"\\\r?\n", b" ", file_bytes).replace(b"\r", b"\n")
    if request.glance:
        return _parse_vertices(
            [match[1] for match in islice(_OBJ_VERTEX_PATTERN.finditer(file_bytes), 1)]
        )
    contents = _parse_vertices(_OBJ_VERTEX_PATTERN.findall(file_bytes))
    face_lines = re.findall(rb"\n[ \t]*f[ \t]([^\n#]*)", file_bytes)
    if face_lines:
        vertex_indices, corner_counts = _parse_ragged_rows(
            re.sub(rb"/\S*", b"", b"\n".join(face_lines))
        )
        if vertex_indices.min() < 0:  # a negative index is relative to the preceding vertices
            is_face_line = np.array(re.findall(rb"\n[ \t]*([vf])[ \t]", file_bytes)) == b"f"
            vertex_indices += np.where(
                vertex_indices < 0,
                np.repeat(np.cumsum(~is_face_line)[is_face_line], corner_counts) + 1,
                0,
            )
        contents.faces = Faces.from_corners(vertex_indices - 1, corner_counts)
    return contents


def read_off(request: Request) -> Contents:
    """Read the vertices and polygons of an OFF file, and the vertex colors of a COFF file."""
    file_bytes = re.sub(rb"#[^\r\n]*", b"", request.path.read_bytes())
    header_match = re.match(rb"\W*([A-Z]*)OFF\s*(\d+)\s+(\d+)[^\r\n]*", file_bytes)
    if not header_match:
        raise SegvizError("is not an OFF file")
    vertex_count = int(header_match[2])
    face_count = int(header_match[3])
    data_lines = list(filter(bytes.strip, file_bytes[header_match.end() :].splitlines()))
    if len(data_lines) < vertex_count + face_count:
        raise SegvizError(TRUNCATED_FILE_MESSAGE)
    contents = _parse_vertices(data_lines[:vertex_count], has_color=header_match[1] == b"C")
    if face_count:
        face_integers, row_lengths = _parse_ragged_rows(
            b"\n".join(data_lines[vertex_count:][:face_count])
        )
        row_starts = np.cumsum(row_lengths) - row_lengths
        corner_counts = face_integers[row_starts]
        if (corner_counts >= row_lengths).any() or corner_counts.min() < 0:
            raise SegvizError("has a face with fewer vertex indices than it declares")
        column_indices = np.arange(len(face_integers)) - np.repeat(row_starts, row_lengths)
        # A color may follow the vertex indices of a face.
        is_vertex_index = (column_indices > 0) & (
            column_indices <= np.repeat(corner_counts, row_lengths)
        )
        contents.faces = Faces.from_corners(face_integers[is_vertex_index], corner_counts)
    return contents


def read_triangle_mesh(request: Request) -> Contents:
    """Read an STL or glTF file with trimesh, concatenating its transformed meshes."""
    if request.glance:  # these formats provide coordinates and no fields
        return Contents(np.zeros((1, 3)))
    import trimesh

    mesh_scene = trimesh.load_scene(request.path, process=False, skip_materials=True)
    vertex_arrays = []
    triangle_arrays = []
    vertex_count = 0
    for node_name in _list_nodes_in_file_order(mesh_scene):
        transform, geometry_name = mesh_scene.graph[node_name]
        geometry = mesh_scene.geometry[geometry_name]
        vertices = np.asarray(geometry.vertices)
        has_transform = not np.array_equal(transform, np.eye(4))
        vertex_arrays.append(
            trimesh.transform_points(vertices, transform) if has_transform else vertices
        )
        vertex_indices = np.asarray(getattr(geometry, "faces", ())).reshape(-1, 3)
        triangle_arrays.append(
            np.add(vertex_indices, vertex_count, dtype=np.int32, casting="unsafe")
        )
        vertex_count += len(vertices)
    if not vertex_count:
        raise SegvizError("contains no points, or is truncated")
    vertex_indices = concatenate_arrays(triangle_arrays)
    faces = Faces.from_array(vertex_indices) if len(vertex_indices) else None
    return Contents(
        concatenate_arrays(vertex_arrays), faces=faces, files=_list_gltf_buffer_files(request.path)
    )


def _list_gltf_buffer_files(path: Path) -> list[Path]:
    """Return the external buffer files of a .gltf file, at the paths where trimesh looks."""
    if path.suffix.lower() != ".gltf":
        return []
    uris = [buffer["uri"] for buffer in json.loads(path.read_bytes()).get("buffers", ())]
    relative_paths = [uri.strip().lstrip("/") for uri in uris if not uri.startswith("data:")]
    candidate_paths = (
        path.parent / candidate_path
        for relative_path in relative_paths
        for candidate_path in (relative_path, Path(relative_path).name)
    )
    return [
        candidate_path
        for candidate_path in dict.fromkeys(candidate_paths)
        if candidate_path.is_file()
    ]


def _list_nodes_in_file_order(mesh_scene: Any) -> list[str]:
    """Return the geometry nodes of a trimesh `mesh_scene` in file order.

    trimesh preserves the order of the meshes, but reverses the nodes that instantiate them.
    """
    index_by_name = {
        geometry_name: index for index, geometry_name in enumerate(mesh_scene.geometry)
    }
    node_names = reversed(mesh_scene.graph.nodes_geometry)
    return sorted(node_names, key=lambda node_name: index_by_name[mesh_scene.graph[node_name][1]])


def _parse_vertices(vertex_lines: list[bytes], has_color: bool = True) -> Contents:
    """Build Contents from text `vertex_lines` of x, y, z and, if `has_color`, optional r, g, b."""
    if not vertex_lines:
        raise SegvizError("contains no points")
    column_count = 6 if has_color and len(vertex_lines[0].split()) >= 6 else 3
    vertex_table = np.loadtxt(vertex_lines, usecols=range(column_count), ndmin=2)
    return Contents(
        np.ascontiguousarray(vertex_table[:, :3]),
        {RGB: vertex_table[:, 3:]} if column_count == 6 else {},
    )


def _parse_ragged_rows(text: bytes) -> tuple[Array, Array]:
    """Return the integers of all lines of `text` as a flat array, and each line's length."""
    delimited_text = (text + b"\n").replace(b"\n", b" %d " % _ROW_END_SENTINEL)
    numbers = np.loadtxt([delimited_text], ndmin=1)
    if not np.isfinite(numbers).all():
        raise SegvizError("has a face with a non-finite vertex index")
    is_row_end = numbers == _ROW_END_SENTINEL
    integers = numbers[~is_row_end].clip(-(2**31) + 1, 2**31 - 1).astype(np.int64)
    return integers, np.diff(np.flatnonzero(is_row_end), prepend=-1) - 1


EXTENSIONS = [
    Reader("obj", (".obj",), read_obj, list_cache_inputs=list_path_as_cache_input),
    Reader("off", (".off",), read_off, list_cache_inputs=list_path_as_cache_input),
    Reader("mesh", (".stl", ".gltf", ".glb"), read_triangle_mesh, libraries=("trimesh",)),
]
