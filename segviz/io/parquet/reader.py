"""Reads Parquet and GeoParquet files. A column of equal-length lists is a 2D field."""

from dataclasses import replace
from typing import Any, TypeGuard

import numpy as np

from segviz.io.arrays.named_arrays import POINT_ARRAY_NAMES
from segviz.io.contents_builders import (
    build_contents_from_columns,
    find_matching_column_names,
    select_columns_to_read,
    validate_numeric_coordinates,
    validate_scene_size,
)
from segviz.io.parquet.geometry_columns import DEFAULT_CRS, decode_points, find_geometry_columns
from segviz.plugin.io_types import PREVIEW_ROW_COUNT, Contents, CoordinateUnits, Request
from segviz.utils.arrays import Array, compute_bounding_box
from segviz.utils.errors import SegvizError
from segviz.utils.option_messages import Message, OptionRef
from segviz.utils.optional_imports import import_optional_module
from segviz.utils.text_formatting import format_list

# In degrees. Some writers omit the CRS whatever the coordinates are. A cloud with a larger span
# would be over 110 km wide, so it may be a scan in meters. The same applies within this distance of
# 0° N 0° E.
_MAX_DEFAULT_CRS_SPAN_DEGREES = 1.0


def read_parquet(request: Request) -> Contents:
    """Read the requested columns, with coordinates from a geometry column or from x, y and z."""
    parquet_module = import_optional_module("pyarrow.parquet", "parquet")
    with parquet_module.ParquetFile(request.path) as parquet_file:
        if not parquet_file.metadata.num_rows:
            raise SegvizError("contains no points")
        validate_scene_size(parquet_file.metadata.num_rows)
        schema = parquet_file.schema_arrow
        crs_by_geometry_column, primary_column = find_geometry_columns(parquet_file)
        undeclared_columns = [
            column_name
            for column_name in schema.names
            if column_name in (*POINT_ARRAY_NAMES, "wkb")
            and column_name not in crs_by_geometry_column
        ]
        numeric_columns = [
            arrow_field.name
            for arrow_field in schema
            if _is_numeric_type(arrow_field.type)
            and arrow_field.name not in (*undeclared_columns, *crs_by_geometry_column)
        ]
        if request.points and not (crs_by_geometry_column or undeclared_columns):
            validate_numeric_coordinates(schema.names, numeric_columns)
        required_columns, field_names = select_columns_to_read(numeric_columns, request)
        table = _read_table(parquet_file, required_columns, request.glance)
        columns = {
            column_name: _to_numpy_array(table[column_name], column_name)
            for column_name in required_columns
        }
        crs_definition = None
        if request.points:
            geometry_columns = [primary_column] if primary_column else list(crs_by_geometry_column)
            points = _read_points(parquet_file, geometry_columns, request.glance)
            if _has_z_coordinate(points):
                columns = _replace_coordinates(columns, points)
            elif (geometry_columns or undeclared_columns) and not find_matching_column_names(
                numeric_columns
            ):
                undeclared_points = _read_points(parquet_file, undeclared_columns, request.glance)
                if not _has_z_coordinate(undeclared_points):
                    column_name = [*undeclared_columns, *geometry_columns][0]
                    raise SegvizError(
                        f"column {column_name} contains geometries other than points with x, y "
                        f"and z"
                    )
                columns = _replace_coordinates(columns, undeclared_points)
            if _has_z_coordinate(points) or _has_matching_xy_columns(points, columns):
                crs_definition = crs_by_geometry_column[geometry_columns[0]]
    contents = replace(
        build_contents_from_columns(columns, replace(request, choose=list)), names=field_names
    )
    if crs_definition and contents.points is not None:
        contents.crs, contents.units = _resolve_crs_and_units(crs_definition, contents.points)
    return contents


def _read_table(parquet_file: Any, column_names: list[str], is_preview: bool) -> Any:
    """Return the columns `column_names`: all rows, or only the first batch if `is_preview`."""
    return (
        next(parquet_file.iter_batches(PREVIEW_ROW_COUNT, columns=column_names))
        if is_preview and column_names
        else parquet_file.read(column_names)
    )


def _read_points(parquet_file: Any, column_names: list[str], is_preview: bool) -> Array | None:
    """Return the points in `column_names`, or None. Other geometry types are skipped."""
    table = _read_table(parquet_file, column_names, is_preview)
    points_by_column = {
        column_name: points
        for column_name in column_names
        if (points := decode_points(table[column_name])) is not None
    }
    if not points_by_column:
        return None
    first_points, *other_points = points_by_column.values()
    if any(
        not np.array_equal(first_points, column_points, equal_nan=True)
        for column_points in other_points
    ):
        raise SegvizError(
            f"has different points in the columns {format_list(points_by_column)}, and no "
            "GeoParquet primary_column; save it with one of them"
        )
    return first_points


def _has_z_coordinate(points: Array | None) -> TypeGuard[Array]:
    return points is not None and points.shape[1] == 3


def _replace_coordinates(columns: dict[str, Array], points: Array) -> dict[str, Array]:
    """Return `columns` with its coordinate columns replaced by those of (N, 3) `points`."""
    replaced_names = (*find_matching_column_names(list(columns)), *"xyz")
    fields = {
        column_name: column_values
        for column_name, column_values in columns.items()
        if column_name not in replaced_names
    }
    return dict(zip("xyz", points.T, strict=True)) | fields


def _has_matching_xy_columns(points: Array | None, columns: dict[str, Array]) -> bool:
    """Return whether the coordinate columns repeat a 2D geometry, and so are in its CRS."""
    return points is not None and all(
        np.allclose(columns[axis_name], axis_values, equal_nan=True)
        for axis_name, axis_values in zip(
            find_matching_column_names(list(columns))[:2], points.T, strict=True
        )
    )


def _resolve_crs_and_units(
    crs_definition: Any, points: Array
) -> tuple[str, CoordinateUnits | None]:
    """Return the WKT and units of a CRS, checking that `DEFAULT_CRS` is plausible for `points`."""
    from segviz.io.crs import parse_crs_and_units

    if crs_definition is not DEFAULT_CRS:
        return parse_crs_and_units(crs_definition)
    xy_bounds = compute_bounding_box(points)[:, :2]
    if (np.abs(xy_bounds) > (360, 90)).any():
        return "", None
    wkt, units = parse_crs_and_units("OGC:CRS84")
    latitude_span = np.ptp(xy_bounds[:, 1])  # longitudes may wrap at the antimeridian
    if (
        latitude_span > _MAX_DEFAULT_CRS_SPAN_DEGREES
        or np.abs(xy_bounds).max() <= _MAX_DEFAULT_CRS_SPAN_DEGREES
    ):
        units = CoordinateUnits(
            unit_error=Message(
                t"the geometry column omits the CRS, which means degrees, but the coordinates "
                t"appear to be local; specify {OptionRef(units='deg')} or {OptionRef(units='m')}"
            )
        )
    return wkt, units


def _is_numeric_type(arrow_type: Any) -> bool:
    """Return whether `arrow_type` is an integer, float or boolean type, or a list of one."""
    from pyarrow import types

    if (
        types.is_list(arrow_type)
        or types.is_large_list(arrow_type)
        or types.is_fixed_size_list(arrow_type)
    ):
        arrow_type = arrow_type.value_type
    return (
        types.is_integer(arrow_type)
        or types.is_floating(arrow_type)
        or types.is_boolean(arrow_type)
    )


def _to_numpy_array(column: Any, column_name: str) -> Array:
    """Return an Arrow `column` as an (N,) or (N, K) array. A null becomes NaN."""
    from pyarrow import compute, types

    if not types.is_nested(column.type):
        return column.to_numpy(zero_copy_only=False)
    if len(compute.unique(compute.list_value_length(column))) > 1:
        raise SegvizError(
            f"column {column_name} has lists of different lengths, expected one length"
        )
    return compute.list_flatten(column).to_numpy(zero_copy_only=False).reshape(len(column), -1)
