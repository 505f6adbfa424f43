"""Finds the geometry columns that a Parquet file declares, and decodes their points."""

from typing import Any

import msgspec
import numpy as np

from segviz.utils.arrays import Array

DEFAULT_CRS = object()  # the file omits the CRS, which both specifications define as OGC:CRS84
_EWKB_Z, _EWKB_M, _EWKB_SRID = 1 << 31, 1 << 30, 1 << 29
# By WKB point type code: the number of spatial axes, and the number of values including M.
_AXIS_AND_VALUE_COUNTS_BY_WKB_TYPE = {
    1: (2, 2),
    **dict.fromkeys([1001, 1 | _EWKB_Z], (3, 3)),
    **dict.fromkeys([2001, 1 | _EWKB_M], (2, 3)),
    **dict.fromkeys([3001, 1 | _EWKB_Z | _EWKB_M], (3, 4)),
}


def find_geometry_columns(parquet_file: Any) -> tuple[dict[str, Any], str | None]:
    """Return each declared geometry column's CRS, and the `primary_column` if there is one.

    A CRS is a definition, DEFAULT_CRS, or None if it is unknown. GeoParquet's metadata takes
    precedence over the column's logical type, and that over GeoArrow's field metadata.
    """
    file_metadata = parquet_file.metadata.metadata or {}
    crs_by_column = {}
    for arrow_field in parquet_file.schema_arrow:
        if (geoarrow_metadata := _get_geoarrow_metadata(arrow_field)) is not None:
            crs_by_column[arrow_field.name] = _expand_crs_reference(
                geoarrow_metadata.get("crs"), file_metadata
            )
    for column_name, logical_type in read_geometry_types(parquet_file).items():
        crs_by_column[column_name] = _expand_crs_reference(
            logical_type.get("crs") or DEFAULT_CRS, file_metadata
        )
    geo_metadata = msgspec.json.decode(file_metadata.get(b"geo", b"{}"))
    for column_name, column_metadata in geo_metadata.get("columns", {}).items():
        if column_name in parquet_file.schema_arrow.names:
            crs_by_column[column_name] = column_metadata.get(
                "crs", crs_by_column.get(column_name) or DEFAULT_CRS
            )
    primary_column = geo_metadata.get("primary_column")
    return crs_by_column, primary_column if primary_column in crs_by_column else None


def read_geometry_types(parquet_file: Any) -> dict[str, dict[str, str]]:
    """Return the parameters of each top-level column of logical type GEOMETRY or GEOGRAPHY."""
    return {
        column.path: msgspec.json.decode(column.logical_type.to_json())
        for column in map(parquet_file.schema.column, range(len(parquet_file.schema)))
        if column.logical_type.type in ("GEOMETRY", "GEOGRAPHY") and column.path == column.name
    }


def decode_points(column: Any) -> Array | None:
    """Return (N, 2) or (N, 3) coordinates, or None unless all rows are points of one type.

    A null row has NaN coordinates.
    """
    from pyarrow import BaseExtensionType, chunked_array, compute, types

    column = chunked_array(column)  # a preview passes an unchunked array
    if isinstance(column.type, BaseExtensionType):
        column = chunked_array([chunk.storage for chunk in column.chunks])
    if types.is_struct(column.type):
        axis_names = [axis_name for axis_name in "xyz" if axis_name in column.type.names]
        axis_values = [
            compute.struct_field(column, axis_name).to_numpy() for axis_name in axis_names
        ]
        return np.column_stack(axis_values) if axis_names[:2] == ["x", "y"] else None
    decode_column = _decode_list_points if types.is_nested(column.type) else _decode_wkb_points
    points = decode_column(column.drop_null())
    if points is None or not column.null_count:
        return points
    all_points = np.full((len(column), points.shape[1]), np.nan)
    all_points[column.is_valid().to_numpy()] = points
    return all_points


def _decode_list_points(column: Any) -> Array | None:
    """Return up to three coordinates per row, or None unless rows are equal-length flat lists."""
    from pyarrow import compute, types

    list_lengths = compute.unique(compute.list_value_length(column)).to_pylist()
    if len(list_lengths) != 1 or list_lengths[0] < 2 or types.is_nested(column.type.value_type):
        return None
    return compute.list_flatten(column).to_numpy().reshape(len(column), -1)[:, :3]


def _decode_wkb_points(column: Any) -> Array | None:
    """Return the coordinates of WKB or EWKB points, or None unless all have the same point type."""
    from pyarrow import binary, compute, large_binary

    column = column.cast(large_binary())  # from any of Arrow's binary types
    wkb_sizes = compute.unique(compute.binary_length(column)).to_pylist()
    if len(wkb_sizes) != 1 or wkb_sizes[0] < 5:
        return None
    (wkb_size,) = wkb_sizes
    fixed_size_column = column.cast(binary(wkb_size)).combine_chunks()

    def view_wkb_field(dtype: Any, byte_offset: int) -> Array:
        start_offset = fixed_size_column.offset * wkb_size + byte_offset
        return np.ndarray(
            len(fixed_size_column), dtype, fixed_size_column.buffers()[1], start_offset, (wkb_size,)
        )

    wkb_prefixes = view_wkb_field("V5", 0)  # the byte order and the type code
    byte_order = "<" if view_wkb_field("u1", 0)[0] else ">"
    type_code = int(view_wkb_field(f"{byte_order}u4", 1)[0])
    axis_count, value_count = _AXIS_AND_VALUE_COUNTS_BY_WKB_TYPE.get(
        type_code & ~_EWKB_SRID, (0, 0)
    )
    byte_offset = 9 if type_code & _EWKB_SRID else 5
    if (
        not axis_count
        or wkb_size != byte_offset + 8 * value_count
        or (wkb_prefixes != wkb_prefixes[0]).any()
    ):
        return None
    return view_wkb_field((f"{byte_order}f8", axis_count), byte_offset)


def _get_geoarrow_metadata(arrow_field: Any) -> dict[str, Any] | None:
    """Return the GeoArrow extension metadata of `arrow_field`, or None if it has no GeoArrow type.

    The type need not be registered in this process.
    """
    field_metadata = arrow_field.metadata or {}
    extension_name = field_metadata.get(b"ARROW:extension:name", b"").decode()
    if getattr(arrow_field.type, "extension_name", extension_name) not in (
        "geoarrow.wkb",
        "geoarrow.point",
    ):
        return None
    serialized_metadata = field_metadata.get(b"ARROW:extension:metadata")
    return msgspec.json.decode(
        (serialized_metadata if extension_name else arrow_field.type.__arrow_ext_serialize__())
        or "{}"
    )


def _expand_crs_reference(crs_definition: Any, file_metadata: dict[bytes, bytes]) -> Any:
    """Resolve Parquet's `srid:NUMBER` and `projjson:KEY` forms. The SRID 0 means unknown."""
    if not isinstance(crs_definition, str):
        return crs_definition
    scheme, _, identifier = crs_definition.partition(":")
    if scheme == "srid":
        return None if identifier == "0" else f"EPSG:{identifier}"
    if scheme == "projjson":
        return file_metadata.get(identifier.encode(), crs_definition.encode()).decode()
    return crs_definition
