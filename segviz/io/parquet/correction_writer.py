"""Writes corrected copies of Parquet files."""

from typing import Any

import msgspec

from segviz.io.column_correction import (
    encode_ids_for_column,
    require_field_column,
    select_chunk_corrections,
)
from segviz.io.parquet.geometry_columns import read_geometry_types
from segviz.plugin.io_types import Correction
from segviz.utils.arrays import Array
from segviz.utils.errors import SegvizError
from segviz.utils.optional_imports import import_optional_module


def write_correction(correction: Correction) -> None:
    """Copy a file one row group at a time, preserving its schema, metadata and compression."""
    parquet_module = import_optional_module("pyarrow.parquet", "parquet")
    with parquet_module.ParquetFile(correction.path) as parquet_file:
        schema = _annotate_geometry_columns(parquet_file)
        column_name = require_field_column(correction.field, schema.names)
        key_value_metadata = parquet_file.metadata.metadata or {}
        with parquet_module.ParquetWriter(
            correction.out, schema, **_get_writer_options(parquet_file)
        ) as writer:
            first_row = 0
            for row_group_index in range(parquet_file.num_row_groups):
                table = parquet_file.read_row_group(row_group_index)
                row_indices, ids = select_chunk_corrections(correction, first_row, len(table))
                corrected_column = _build_corrected_column(
                    table[column_name], column_name, row_indices, ids
                )
                table = table.set_column(
                    schema.names.index(column_name), schema.field(column_name), corrected_column
                )
                writer.write_table(table.cast(schema), row_group_size=max(1, len(table)))
                first_row += len(table)
            # The Arrow schema lacks metadata entries that were added after it was stored.
            writer.add_key_value_metadata(key_value_metadata)


def _get_writer_options(parquet_file: Any) -> dict[str, Any]:
    """Return the options that keep each column's compression and physical type."""
    row_group = parquet_file.metadata.row_group(0)
    columns = [row_group.column(column_index) for column_index in range(row_group.num_columns)]
    return {
        "compression": {
            column.path_in_schema: column.compression.replace("UNCOMPRESSED", "NONE")
            for column in columns
        },
        "use_compliant_nested_type": not any(
            ".list.item" in column.path_in_schema for column in columns
        ),
        "use_deprecated_int96_timestamps": any(
            column.physical_type == "INT96" for column in columns
        ),
        "store_schema": False,  # any Arrow schema of the source is copied with its metadata
    }


def _annotate_geometry_columns(parquet_file: Any) -> Any:
    """Return the Arrow schema, with the types that pyarrow writes as GEOMETRY or GEOGRAPHY."""
    import pyarrow

    class WkbType(pyarrow.ExtensionType):
        """The `geoarrow.wkb` extension type, with its serialized CRS parameters."""

        def __init__(self, storage_type: Any, serialized_parameters: bytes) -> None:
            self._serialized_parameters = serialized_parameters
            super().__init__(storage_type, "geoarrow.wkb")

        def __arrow_ext_serialize__(self) -> bytes:
            return self._serialized_parameters

        @classmethod
        def __arrow_ext_deserialize__(cls, storage_type: Any, serialized_parameters: bytes) -> Any:
            return cls(storage_type, serialized_parameters)

    schema = parquet_file.schema_arrow
    for column_name, logical_type in read_geometry_types(parquet_file).items():
        arrow_field = schema.field(column_name)
        if isinstance(arrow_field.type, pyarrow.BaseExtensionType):  # a GeoArrow library is loaded
            continue
        crs_parameters = {"crs": logical_type.get("crs") or "OGC:CRS84"}
        if logical_type["Type"] == "Geography":
            crs_parameters["edges"] = logical_type.get("algorithm", "spherical")
        wkb_type = WkbType(arrow_field.type, msgspec.json.encode(crs_parameters))
        schema = schema.set(schema.get_field_index(column_name), arrow_field.with_type(wkb_type))
    return schema


def _build_corrected_column(column: Any, column_name: str, row_indices: Array, ids: Array) -> Any:
    """Return a copy of `column` with `ids` at `row_indices`. Nulls in other rows are preserved."""
    import pyarrow

    if pyarrow.types.is_nested(column.type):
        raise SegvizError(
            f"field {column_name!r} has several values per point, so it cannot be corrected"
        )
    is_missing = column.is_null().to_numpy().copy()
    column_values = column.fill_null(pyarrow.scalar(0).cast(column.type)).to_numpy().copy()
    column_values[row_indices] = encode_ids_for_column(column_values[row_indices], ids, column_name)
    is_missing[row_indices] = False
    return pyarrow.array(column_values, column.type, mask=is_missing)
