"""Writes a scene's points or mesh and additional fields as binary PLY, in batches."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
from plyfile import PlyData, PlyElement

from segviz.core.scene import Scene
from segviz.io.contents_builders import find_matching_column_names
from segviz.io.memory_maps import map_row_chunks
from segviz.io.ply import reader as ply
from segviz.io.ply.header_comments import format_comments, parse_header_comments
from segviz.utils.arrays import Array, iter_chunk_slices
from segviz.utils.errors import prefix_errors
from segviz.utils.progress import report_progress

type Columns = dict[str, Array]

_BATCH_ROWS = 1 << 19
# CloudCompare's command line loads only the vertex properties that have this prefix.
_SCALAR_FIELD_PREFIX = "scalar_"
# CloudCompare loads a property as a color or a normal if its name contains one of these.
_COLOR_OR_NORMAL_PATTERN = re.compile(r"(?i)r(?=ed)|g(?=reen)|b(?=lue)|n(?=[xyz])")
_MAX_LIST_LENGTH = 255  # lengths are written as uchar


def write_cloud(scene: Scene, fields: Mapping[str, Array], path: Path) -> None:
    """Write `scene` with `fields`, preserving a PLY ground truth's properties and comments."""
    scene.require_points()
    source_elements, comments = _read_source_elements(scene)
    if not (scene.mesh and scene.mesh.labels_on_faces):
        fields = {
            _format_scalar_name(field_name): column_values
            for field_name, column_values in fields.items()
        }
    _write_elements(_build_elements(scene, fields, source_elements), comments, scene, path)


def write_labels(scene: Scene, label_ids: Array, path: Path) -> None:
    write_geometry_and_fields(scene, {"prediction": label_ids}, path)


def write_geometry_and_fields(scene: Scene, fields: Mapping[str, Array], path: Path) -> None:
    """Write only the geometry and `fields`, so that no other property can be read as the labels."""
    scene.require_points()
    _write_elements(_build_elements(scene, fields, {}), (), scene, path)


def _format_scalar_name(field_name: str) -> str:
    """Return a name that CloudCompare loads as a scalar field: `pred` gives `scalar_pr_ed`.

    segviz ignores the prefix and underscores when it looks up a field.
    """
    return _SCALAR_FIELD_PREFIX + _COLOR_OR_NORMAL_PATTERN.sub(r"\g<0>_", field_name)


def _write_elements(
    columns_by_element: dict[str, Columns], comments: Sequence[str], scene: Scene, path: Path
) -> None:
    """Write `columns_by_element` as little-endian PLY, with `comments` and the scene's CRS.

    plyfile generates only the header, because it needs all rows at once and writes faces one by
    one.
    """
    ply_elements = [
        _create_ply_element(element_name, columns)
        for element_name, columns in columns_by_element.items()
    ]
    magic_line, format_line, declarations = PlyData(ply_elements, byte_order="<").header.split(
        "\n", 2
    )
    with path.open("wb") as output_file:
        output_file.write(f"{magic_line}\n{format_line}\n".encode("ascii"))
        output_file.write(format_comments(comments, scene.origin.crs))
        output_file.write(f"{declarations}\n".encode("ascii"))
        for columns in columns_by_element.values():
            _write_rows(output_file, _add_list_length_columns(columns))


def _read_source_elements(scene: Scene) -> tuple[dict[str, Columns], list[str]]:
    """Return a PLY ground truth's non-geometry properties by element, and its comments.

    Variable-length lists are omitted. Both results are empty for other formats.
    """
    source_path = next(iter(scene.origin.files), Path())
    if source_path.suffix.lower() != ".ply":
        return {}, []
    with prefix_errors(source_path):
        header = ply.read_header(source_path)
        records_by_name = ply.read_elements(source_path, is_preview=False, header=header)
    with source_path.open("rb") as source_file:  # `header.content` has its non-ASCII bytes replaced
        comments = parse_header_comments(source_file.read(len(header.sanitized_bytes)))
    vertex_element_name, face_element_name = ply.find_geometry_element_names(records_by_name)
    columns_by_element = {}
    for element in header.elements:
        if not element.row_count:
            continue
        records = records_by_name[element.name]
        coordinate_names = (
            find_matching_column_names(records.dtype.names or ())
            if element.name == vertex_element_name
            else ()
        )
        columns = {
            # The reader widens the floats of a text file, so restore the declared type.
            property_name: column_values.astype(ply.get_property_dtype(type_tokens[-1]), copy=False)
            for *type_tokens, property_name in element.properties
            if property_name not in (*coordinate_names, *ply.VERTEX_INDEX_PROPERTIES)
            and (column_values := _stack_list_property(records[property_name])) is not None
        }
        if columns:
            columns_by_element[
                {vertex_element_name: "vertex", face_element_name: "face"}.get(
                    element.name, element.name
                )
            ] = columns
    return columns_by_element, comments


def _stack_list_property(column_values: Array) -> Array | None:
    """Return a property as a regular array, or None if it has lists that cannot be written."""
    if column_values.dtype == object:
        if len(set(map(len, column_values))) > 1:
            return None
        column_values = np.stack(list(column_values))
    return (
        column_values
        if column_values.ndim == 1 or 0 < column_values.shape[1] <= _MAX_LIST_LENGTH
        else None
    )


def _build_elements(
    scene: Scene, fields: Mapping[str, Array], source_elements: dict[str, Columns]
) -> dict[str, Columns]:
    """Return the columns of each output element: geometry, preserved properties and `fields`.

    `fields` belong to the faces if the mesh has face labels, and otherwise to the vertices.
    """
    assert scene.file_points is not None
    mesh = scene.mesh
    has_face_labels = mesh is not None and mesh.labels_on_faces
    vertices = scene.file_points
    if mesh is not None and has_face_labels:
        file_vertices = scene.origin.file_vertices
        vertices = mesh.vertices if file_vertices is None else file_vertices
    vertex_columns = _select_preserved_columns(source_elements, "vertex", len(vertices), fields)
    columns_by_element = {"vertex": _split_coordinate_columns(vertices) | vertex_columns}
    columns_by_element["vertex"] |= {} if has_face_labels else fields
    if mesh is not None:
        faces = mesh.faces
        face_columns = _select_preserved_columns(source_elements, "face", faces.count, fields)
        if len(faces.triangles) != faces.count:  # per-corner lists are invalid after triangulation
            face_columns = {
                name: values for name, values in face_columns.items() if values.ndim == 1
            }
        face_columns |= fields if has_face_labels else {}
        columns_by_element["face"] = {"vertex_indices": faces.triangles}
        columns_by_element["face"] |= {
            column_name: column_values[faces.polygon_indices]
            for column_name, column_values in face_columns.items()
        }
    return columns_by_element | {
        name: values for name, values in source_elements.items() if name not in ("vertex", "face")
    }


def _select_preserved_columns(
    source_elements: dict[str, Columns],
    element_name: str,
    row_count: int,
    fields: Mapping[str, Array],
) -> Columns:
    """Return an element's source columns that have `row_count` rows and are not in `fields`.

    The row count can differ if the `points` option supplied the geometry.
    """
    return {
        column_name: column_values
        for column_name, column_values in source_elements.get(element_name, {}).items()
        if len(column_values) == row_count
        and not {column_name, _format_scalar_name(column_name)} & fields.keys()
    }


def _split_coordinate_columns(points: Array) -> Columns:
    return dict(zip("xyz", points.T, strict=True))


def _get_row_count(columns: Columns) -> int:
    return len(next(iter(columns.values())))


def _build_record_dtype(columns: Columns) -> np.dtype:
    """Return the little-endian record dtype. PLY has no 64-bit integers, so they become float64."""
    dtype_fields = [
        (
            column_name,
            np.float64 if column_values.itemsize == 8 else column_values.dtype,
            column_values.shape[1:],
        )
        for column_name, column_values in columns.items()
    ]
    return np.dtype(dtype_fields).newbyteorder("<")


def _create_ply_element(element_name: str, columns: Columns) -> PlyElement:
    """Return a PlyElement that describes `columns` for the header, without copying their data."""
    placeholder_row = np.zeros((), _build_record_dtype(columns))
    return PlyElement.describe(
        np.broadcast_to(placeholder_row, _get_row_count(columns)), element_name
    )


def _add_list_length_columns(columns: Columns) -> Columns:
    """Return `columns` with a uint8 length column before each 2D column, as PLY lists require."""
    output_columns = {}
    for column_name, column_values in columns.items():
        if column_values.ndim == 2:
            output_columns[f"{column_name} length"] = np.broadcast_to(
                np.uint8(column_values.shape[1]), len(column_values)
            )
        output_columns[column_name] = column_values
    return output_columns


def _write_rows(output_file: BinaryIO, columns: Columns) -> None:
    row_count = _get_row_count(columns)
    record_buffer = np.empty(min(row_count, _BATCH_ROWS), _build_record_dtype(columns))
    for row_slice in iter_chunk_slices(row_count, chunk_size=_BATCH_ROWS):
        report_progress()
        record_batch = record_buffer[: row_slice.stop - row_slice.start]
        _fill_record_batch(
            record_batch,
            {
                column_name: column_values[row_slice]
                for column_name, column_values in columns.items()
            },
        )
        output_file.write(record_batch.view(np.uint8).data)


def _fill_record_batch(record_batch: Array, columns: Columns) -> None:
    def fill_rows(row_slice: slice) -> None:
        for column_name, column_values in columns.items():
            record_batch[column_name][row_slice] = column_values[row_slice]

    map_row_chunks(fill_rows, [record_batch])
