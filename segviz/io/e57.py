"""Reads E57 files. All scans form one scene, and the field `scan` is each point's scan index."""

from dataclasses import replace
from typing import Any

import numpy as np

from segviz.io.contents_builders import (
    build_contents_from_columns,
    concatenate_arrays,
    select_columns_to_read,
    validate_scene_size,
)
from segviz.io.coordinate_buffers import transform_points_in_place
from segviz.io.reader_declaration import list_path_as_cache_input
from segviz.plugin.extension_types import Reader
from segviz.plugin.io_types import Contents, CoordinateUnits, Request
from segviz.utils.arrays import Array
from segviz.utils.errors import SegvizError
from segviz.utils.optional_imports import import_optional_module

_AXIS_NAMES = ("x", "y", "z")
_SCAN_FIELD = "scan"
_CARTESIAN_FIELDS = ("cartesianX", "cartesianY", "cartesianZ")
_SPHERICAL_FIELDS = ("sphericalRange", "sphericalAzimuth", "sphericalElevation")
_INVALID_STATE_FIELDS = ("cartesianInvalidState", "sphericalInvalidState")
_CHANNEL_NAME_BY_STORED_NAME = {"colorRed": "red", "colorGreen": "green", "colorBlue": "blue"}


def read_e57(request: Request) -> Contents:
    """Read all nonempty scans, each transformed by its pose, with the fields that they share."""
    pye57 = import_optional_module("pye57", "e57")
    with pye57.E57(str(request.path)) as e57_file:
        scan_headers = [
            e57_file.get_header(scan_index) for scan_index in range(e57_file.scan_count)
        ]
        validate_scene_size(sum(scan_header.point_count for scan_header in scan_headers))
        scan_readers = [
            _ScanReader(e57_file, scan_header, scan_index, pye57.libe57, request.glance)
            for scan_index, scan_header in enumerate(scan_headers)
            if scan_header.point_count
        ]
        if not scan_readers:
            raise SegvizError("contains no points")
        common_field_names = [
            field_name
            for field_name in scan_readers[0].stored_name_by_field
            if all(field_name in scan_reader.stored_name_by_field for scan_reader in scan_readers)
        ]
        required_columns, field_names = select_columns_to_read(
            [*_AXIS_NAMES, *common_field_names, _SCAN_FIELD], request
        )
        scan_columns = [scan_reader.read_columns(required_columns) for scan_reader in scan_readers]
        crs_wkt = _read_crs_wkt(e57_file.root) if request.points else ""
    columns = {
        field_name: concatenate_arrays(
            [columns_by_name[field_name] for columns_by_name in scan_columns]
        )
        for field_name in required_columns
    }
    contents = build_contents_from_columns(columns, replace(request, choose=list))
    # The E57 standard requires meters, the default of CoordinateUnits.
    return replace(contents, names=field_names, crs=crs_wkt, units=CoordinateUnits())


class _ScanReader:
    """Reads one scan through libe57, because pye57 omits extension fields such as labels."""

    def __init__(
        self, e57_file: Any, scan_header: Any, scan_index: int, libe57: Any, is_preview: bool
    ) -> None:
        self._e57_file = e57_file
        self._scan_header = scan_header
        self._scan_index = scan_index
        self._libe57 = libe57
        self._point_count = 1 if is_preview else scan_header.point_count
        prototype = libe57.StructureNode(scan_header.points.prototype())
        numeric_types = libe57.E57_INTEGER, libe57.E57_SCALED_INTEGER, libe57.E57_FLOAT
        stored_names = [
            field_name
            for field_name in scan_header.point_fields
            if prototype.get(field_name).type() in numeric_types
        ]
        self._coordinate_field_names = [
            field_name
            for field_name in stored_names
            if field_name in (*_CARTESIAN_FIELDS, *_SPHERICAL_FIELDS, *_INVALID_STATE_FIELDS)
        ]
        self.stored_name_by_field = {
            _CHANNEL_NAME_BY_STORED_NAME.get(field_name, field_name.rpartition(":")[2]): field_name
            for field_name in stored_names
            if field_name not in self._coordinate_field_names
        }

    def read_columns(self, required_columns: list[str]) -> dict[str, Array]:
        """Return `required_columns`. Each field is a separate stream, so no others are decoded."""
        requested_stored_names = {
            field_name: self.stored_name_by_field[field_name]
            for field_name in required_columns
            if field_name in self.stored_name_by_field
        }
        needs_coordinates = set(_AXIS_NAMES) <= set(required_columns)
        raw_columns = self._decode_fields(
            [
                *requested_stored_names.values(),
                *(self._coordinate_field_names if needs_coordinates else ()),
            ]
        )
        columns = (
            dict(zip(_AXIS_NAMES, self._compute_world_points(raw_columns).T, strict=True))
            if needs_coordinates
            else {}
        )
        columns |= {
            field_name: raw_columns[stored_name]
            for field_name, stored_name in requested_stored_names.items()
        }
        return columns | {_SCAN_FIELD: np.broadcast_to(self._scan_index, self._point_count)}

    def _decode_fields(self, stored_names: list[str]) -> dict[str, Array]:
        raw_columns = {field_name: np.empty(self._point_count) for field_name in stored_names}
        if not raw_columns:
            return raw_columns
        image_file = self._e57_file.image_file
        buffers = self._libe57.VectorSourceDestBuffer()
        for field_name, column_values in raw_columns.items():
            buffer = self._libe57.SourceDestBuffer(
                image_file, field_name, column_values, self._point_count, True, True
            )
            buffers.append(buffer)
        vector_reader = self._scan_header.points.reader(buffers)
        vector_reader.read()
        vector_reader.close()
        return raw_columns

    def _compute_world_points(self, raw_columns: dict[str, Array]) -> Array:
        """Return the (N, 3) coordinates after the scan's pose, with NaN for invalid points."""
        points = _compute_local_points(raw_columns)
        if self._scan_header.has_pose():
            rotation, translation = _read_pose(self._scan_header.node)
            transform_points_in_place(points, rotation.T, translation)
        for field_name in raw_columns.keys() & set(_INVALID_STATE_FIELDS):
            points[raw_columns[field_name] != 0] = np.nan
        return points


def _read_pose(scan_node: Any) -> tuple[Array, Array]:
    """Return the rotation matrix and translation of `scan_node`.

    Elements are read by name, because pye57 reads them by position.
    """
    from scipy.spatial.transform import Rotation

    def read_vector(vector_name: str, default_elements: dict[str, float]) -> list[float]:
        if not scan_node.isDefined(f"pose/{vector_name}"):
            return list(default_elements.values())
        return [
            scan_node["pose"][vector_name][element_name].value()
            for element_name in default_elements
        ]

    quaternion = read_vector("rotation", {"x": 0, "y": 0, "z": 0, "w": 1})
    if not any(quaternion):
        raise SegvizError("has a scan whose rotation quaternion is zero")
    translation = read_vector("translation", dict.fromkeys(_AXIS_NAMES, 0))
    return Rotation.from_quat(quaternion).as_matrix(), np.array(translation)


def _read_crs_wkt(root_node: Any) -> str:
    """Return `coordinateMetadata` as WKT if its unit is meters, as E57 requires; otherwise ""."""
    crs_definition = (
        root_node["coordinateMetadata"].value() if root_node.isDefined("coordinateMetadata") else ""
    )
    if not crs_definition.strip():
        return ""
    from segviz.io.crs import parse_crs_and_units

    crs_wkt, units = parse_crs_and_units(crs_definition)
    return crs_wkt if units == CoordinateUnits() else ""


def _compute_local_points(raw_columns: dict[str, Array]) -> Array:
    """Return (N, 3) Cartesian coordinates from the Cartesian or spherical fields."""
    if raw_columns.keys() >= set(_CARTESIAN_FIELDS):
        return np.column_stack([raw_columns[field_name] for field_name in _CARTESIAN_FIELDS])
    if not raw_columns.keys() >= set(_SPHERICAL_FIELDS):
        raise SegvizError("has a scan with no coordinates")
    distance, azimuth, elevation = (raw_columns[field_name] for field_name in _SPHERICAL_FIELDS)
    horizontal_distance = distance * np.cos(elevation)
    z = distance * np.sin(elevation)
    return np.column_stack(
        [horizontal_distance * np.cos(azimuth), horizontal_distance * np.sin(azimuth), z]
    )


EXTENSIONS = [
    Reader(
        "e57", (".e57",), read_e57, list_cache_inputs=list_path_as_cache_input, libraries=("pye57",)
    )
]
