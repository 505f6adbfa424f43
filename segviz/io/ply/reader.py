"""Reads PLY point clouds and meshes."""

import io
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from plyfile import PlyData, PlyElementParseError, PlyProperty

from segviz.core.labels.label_set_loader import read_ply_class_names
from segviz.core.points_and_meshes import Faces
from segviz.io.contents_builders import (
    TRUNCATED_FILE_MESSAGE,
    build_contents_from_records,
    extract_numeric_columns,
    extract_requested_fields,
    find_matching_column_names,
    validate_scene_size,
)
from segviz.io.ply.header_comments import get_crs_definition, parse_header_comments
from segviz.plugin.io_types import Contents, Request
from segviz.utils.arrays import Array
from segviz.utils.errors import SegvizError

VERTEX_INDEX_PROPERTIES = ("vertex_indices", "vertex_index")


class ElementSpec(NamedTuple):
    """An element as declared in a PLY header. `row_count` is its row count."""

    name: str
    row_count: int
    properties: list[list[str]]  # for each property, the tokens after "property"

    @property
    def has_lists(self) -> bool:
        return any(tokens[0] == "list" for tokens in self.properties)


class PlyHeader(NamedTuple):
    """The parsed header of a PLY file."""

    elements: list[ElementSpec]
    sanitized_bytes: bytes  # sanitized for plyfile; as long as the file's header
    encoding: str  # the token after "format"

    @property
    def is_text(self) -> bool:
        return self.encoding == "ascii"

    @property
    def byte_order(self) -> Literal["<", ">"]:
        return ">" if self.encoding == "binary_big_endian" else "<"


def read_ply(request: Request) -> Contents:
    """Read a point cloud or mesh, with the CRS and class names in its header comments."""
    header = read_header(request.path)
    records_by_element = read_elements(request.path, request.glance, header)
    vertex_element_name, face_element_name = find_geometry_element_names(records_by_element)
    if vertex_element_name is None or not len(records_by_element[vertex_element_name]):
        raise SegvizError("contains no points")
    if face_element_name is None or not len(records_by_element[face_element_name]):
        contents = build_contents_from_records(records_by_element[vertex_element_name], request)
    else:
        contents = _build_mesh_contents(
            records_by_element[vertex_element_name], records_by_element[face_element_name], request
        )
    if contents.points is not None and b"comment crs " in header.sanitized_bytes:
        from segviz.io.crs import parse_crs_and_units

        if crs_definition := get_crs_definition(parse_header_comments(header.sanitized_bytes)):
            contents.crs, contents.units = parse_crs_and_units(crs_definition)
    return replace(
        contents, class_names=read_ply_class_names(request.path) if request.glance else {}
    )


def find_geometry_element_names(
    records_by_element: Mapping[str, Array],
) -> tuple[str | None, str | None]:
    """Return the names of the vertex element and the face element."""
    property_names_by_element = {
        element_name: records.dtype.names or ()
        for element_name, records in records_by_element.items()
    }
    face_element_name = next(
        (
            element_name
            for element_name in records_by_element
            if set(property_names_by_element[element_name]) & set(VERTEX_INDEX_PROPERTIES)
        ),
        None,
    )
    non_face_element_names = sorted(
        (element_name for element_name in records_by_element if element_name != face_element_name),
        key=lambda element_name: element_name != "vertex",
    )
    fallback_name = non_face_element_names[0] if non_face_element_names else None
    vertex_element_name = next(
        (
            element_name
            for element_name in non_face_element_names
            if find_matching_column_names(property_names_by_element[element_name])
        ),
        fallback_name,
    )
    return vertex_element_name, face_element_name


def _build_mesh_contents(vertex_records: Array, face_records: Array, request: Request) -> Contents:
    """Build Contents with the requested vertex fields and face fields, and the faces."""
    listing_request = Request(request.path, points=False, choose=lambda field_names: [])
    face_columns = {
        column_name: column
        for column_name, column in extract_numeric_columns(face_records).items()
        if column.ndim == 1
    }
    vertex_field_names = build_contents_from_records(vertex_records, listing_request).names
    # A name that both elements have refers to the vertex field, and "face_NAME" to the face field.
    face_columns_by_field = {
        f"face_{field_name}" if field_name in vertex_field_names else field_name: field_name
        for field_name in extract_requested_fields(face_columns, listing_request)[1]
    }
    requested_names = request.choose([*vertex_field_names, *face_columns_by_field])

    def create_field_request(field_names: list[str]) -> Request:
        return replace(request, choose=lambda _: field_names)

    requested_vertex_names = [
        column_name for column_name in requested_names if column_name not in face_columns_by_field
    ]
    requested_face_columns = {
        column_name: face_columns_by_field[column_name]
        for column_name in requested_names
        if column_name in face_columns_by_field
    }
    contents = build_contents_from_records(
        vertex_records, create_field_request(requested_vertex_names)
    )
    face_values, _ = extract_requested_fields(
        face_columns, create_field_request(list(requested_face_columns.values()))
    )
    contents.face_fields = {
        column_name: face_values[column] for column_name, column in requested_face_columns.items()
    }
    contents.names = [*vertex_field_names, *face_columns_by_field]
    vertex_indices = face_records[
        next(
            column_name
            for column_name in VERTEX_INDEX_PROPERTIES
            if column_name in (face_records.dtype.names or ())
        )
    ]
    if vertex_indices.dtype == object:
        corner_counts = np.fromiter(map(len, vertex_indices), np.int64, len(vertex_indices))
        contents.faces = Faces.from_corners(np.concatenate(list(vertex_indices)), corner_counts)
    else:
        contents.faces = Faces.from_array(np.array(vertex_indices, np.int64))
    return contents


def read_elements(
    path: Path, is_preview: bool, header: PlyHeader | None = None
) -> dict[str, Array]:
    """Return the records of each element by name. A preview has one row of zeros for each."""
    header = header or read_header(path)
    element_specs = header.elements
    validate_scene_size(max((element.row_count for element in element_specs), default=0))
    if is_preview:
        return {element.name: _create_placeholder_row(element) for element in element_specs}
    if header.is_text:
        try:
            return _read_fixed_length_ascii(path, element_specs, len(header.sanitized_bytes))
        except ValueError, IndexError:
            # Polygons of mixed size, or invalid data, for which plyfile raises a descriptive error.
            return _read_with_plyfile(path, header, {})
    for vertices_per_face in (3, 4):
        list_lengths = dict.fromkeys(VERTEX_INDEX_PROPERTIES, vertices_per_face) | {
            "texcoord": 2 * vertices_per_face
        }
        with suppress(PlyElementParseError):
            return _read_with_plyfile(
                path, header, {element.name: list_lengths for element in element_specs}
            )
    return _read_with_plyfile(path, header, {})


def _read_with_plyfile(
    path: Path, header: PlyHeader, list_lengths: dict[str, dict[str, int]]
) -> dict[str, Array]:
    """Return the records of each element. Known `list_lengths` let plyfile memory-map lists."""
    with io.BufferedReader(_PatchedHeaderFile(path, header.sanitized_bytes)) as ply_file:
        return {element.name: element.data for element in PlyData.read(ply_file, "r", list_lengths)}


class _PatchedHeaderFile(io.FileIO):
    """A file whose first bytes read as `header_bytes`, and which can still be memory-mapped."""

    def __init__(self, path: Path, header_bytes: bytes) -> None:
        super().__init__(path)
        self._header_bytes = header_bytes

    def readinto(self, buffer: Any) -> int:
        start_offset = self.tell()
        byte_count = super().readinto(buffer) or 0
        replacement_bytes = self._header_bytes[start_offset : start_offset + byte_count]
        buffer[: len(replacement_bytes)] = replacement_bytes
        return byte_count


def _sanitize_header(header_bytes: bytes) -> bytes:
    """Replace non-ASCII bytes and the nonstandard type `bool`, preserving the length."""
    ascii_header = re.sub(rb"[\x80-\xff]", b"?", header_bytes)
    return re.sub(rb"(\sproperty\s+)bool(?=\s)", rb"\1int8", ascii_header)


def _create_placeholder_row(element: ElementSpec) -> Array:
    dtype_fields = [
        (
            property_name,
            get_property_dtype(type_tokens[-1]),
            (3,) if type_tokens[0] == "list" else (),
        )
        for *type_tokens, property_name in element.properties
    ]
    return np.zeros(min(1, element.row_count), dtype_fields)


def read_header(path: Path) -> PlyHeader:
    """Parse a PLY header, and raise SegvizError if it declares more data than the file has.

    plyfile would allocate the declared size and then read it row by row.
    """
    with path.open("rb") as ply_file:
        header_match = re.match(
            rb"(?s)(?:\xef\xbb\xbf)?ply\s.*?\send_header[ \t]*(\r\n|\n|\r)", ply_file.read(1 << 20)
        )
    if not header_match:
        raise SegvizError("is not a PLY file, or its header is truncated")
    sanitized_header = _sanitize_header(header_match[0])
    elements: list[ElementSpec] = []
    encodings = []
    for keyword, *tokens in (
        line.split() for line in sanitized_header.decode().splitlines() if line.strip()
    ):
        if keyword == "format":
            encodings.append(tokens[0])
        elif keyword == "element":
            elements.append(ElementSpec(tokens[0], int(tokens[1]), []))
        elif keyword == "property":
            elements[-1].properties.append(tokens)
    if not encodings:
        raise SegvizError("is not a PLY file: its header has no format line")
    header = PlyHeader(elements, sanitized_header, encodings[0])
    min_data_bytes = sum(
        element.row_count * _compute_min_row_bytes(element, header.is_text) for element in elements
    )
    if header_match.end() + min_data_bytes > path.stat().st_size or any(
        element_spec.row_count < 0 for element_spec in elements
    ):
        raise SegvizError(TRUNCATED_FILE_MESSAGE)
    return header


def _compute_min_row_bytes(element: ElementSpec, is_text: bool) -> int:
    """Return a lower bound on the size of one row. An empty list stores only its length."""
    type_names = [tokens[1] if tokens[0] == "list" else tokens[0] for tokens in element.properties]
    min_row_bytes = (
        len(type_names)
        if is_text
        else sum(get_property_dtype(type_name).itemsize for type_name in type_names)
    )
    return max(1, min_row_bytes)


def get_property_dtype(type_name: str) -> np.dtype:
    """Return the NumPy dtype of the PLY type `type_name`, such as `uchar`."""
    return np.dtype(PlyProperty("value", type_name).val_dtype)


def _read_fixed_length_ascii(
    path: Path, elements: list[ElementSpec], data_offset: int
) -> dict[str, Array]:
    """Read text elements from `data_offset` with NumPy, about 30 times as fast as plyfile.

    Raises ValueError or IndexError if rows are missing or the rows of an element differ in length.
    """
    records_by_element = {}
    with path.open(encoding="latin-1") as ply_file, warnings.catch_warnings(action="ignore"):
        ply_file.seek(data_offset)
        for element_name, row_count, properties in (
            element for element in elements if element.row_count
        ):
            first_line = next(filter(str.strip, ply_file), "")
            tokens = first_line.split()
            token_index = 0
            dtype_fields: list[tuple[str, object] | tuple[str, object, tuple[int]]] = []
            for *type_tokens, property_name in properties:
                # Text can have more digits than its declared float type, and UTM coordinates need
                # them.
                dtype = (
                    np.float64
                    if get_property_dtype(type_tokens[-1]).kind == "f"
                    else get_property_dtype(type_tokens[-1])
                )
                if type_tokens[0] == "list":
                    list_length = min(int(tokens[token_index]), len(tokens))
                    dtype_fields += [
                        (f"{property_name} length", np.int32),
                        (property_name, dtype, (list_length,)),
                    ]
                    token_index += list_length
                else:
                    dtype_fields.append((property_name, dtype))
                token_index += 1
            records = np.loadtxt(
                chain([first_line], ply_file), dtype_fields, max_rows=row_count, ndmin=1
            )
            length_columns = [
                dtype_field[0] for dtype_field in dtype_fields if dtype_field[0].endswith(" length")
            ]
            if len(records) < row_count or any(
                np.ptp(records[column_name]) for column_name in length_columns
            ):
                raise ValueError
            records_by_element[element_name] = records[[tokens[-1] for tokens in properties]]
    return records_by_element
