"""Writers for the labels of one source and scene, one for each container format."""

import json
import struct
from collections.abc import Callable
from typing import NamedTuple

import h5py
import numpy as np
import pyarrow
import pypcd4
from helpers.synthetic_data import (
    ensure_parent_directory,
    write_e57_file,
    write_las_file,
    write_npy_file,
    write_ply_file,
    write_text_file,
)
from pyarrow import parquet
from scipy.spatial.transform import Rotation


class Container(NamedTuple):
    """A file format for labels."""

    suffix: str
    write: Callable  # called with (path, ids, points, field, extra_fields)
    has_points: bool = False
    has_named_fields: bool = False


def _build_columns(label_ids, points, field_name, extra_fields):
    coordinate_columns = {} if points is None else dict(zip("xyz", points.T, strict=True))
    return coordinate_columns | {field_name: label_ids} | extra_fields


def _write_id_lines(path, label_ids, points, field_name, extra_fields):
    np.savetxt(ensure_parent_directory(path), label_ids, "%d")


def _write_python_list(path, label_ids, points, field_name, extra_fields):
    write_text_file(path, f"{label_ids.tolist()}\n")


def _write_json(path, label_ids, points, field_name, extra_fields):
    write_text_file(path, json.dumps(label_ids.tolist()))


def _write_id_array(path, label_ids, points, field_name, extra_fields):
    write_npy_file(path, label_ids)


def _write_float_column(path, label_ids, points, field_name, extra_fields):
    write_npy_file(path, label_ids[:, None].astype(np.float32))


def _create_binary_writer(dtype):
    return lambda path, label_ids, points, field_name, extra_fields: label_ids.astype(dtype).tofile(
        ensure_parent_directory(path)
    )


def _write_npy_table(path, label_ids, points, field_name, extra_fields):
    write_npy_file(path, np.column_stack([points, label_ids]))


def _write_headerless_text(path, label_ids, points, field_name, extra_fields):
    np.savetxt(ensure_parent_directory(path), np.column_stack([points, label_ids]), "%.12g")


def _write_csv(path, label_ids, points, field_name, extra_fields):
    columns_by_name = _build_columns(label_ids, points, field_name, extra_fields)
    table_rows = np.column_stack(list(columns_by_name.values()))
    np.savetxt(
        ensure_parent_directory(path),
        table_rows,
        "%.12g",
        ",",
        header=",".join(columns_by_name),
        comments="",
    )


def _write_indexed_csv(path, label_ids, points, field_name, extra_fields):
    _write_csv(path, np.arange(len(label_ids)), None, "id", {field_name: label_ids} | extra_fields)


def _write_npz(path, label_ids, points, field_name, extra_fields):
    np.savez(ensure_parent_directory(path), xyz=points, **{field_name: label_ids}, **extra_fields)


def _write_ply(path, label_ids, points, field_name, extra_fields):
    int32_fields = {
        column_name: column_values.astype("i4")
        for column_name, column_values in ({field_name: label_ids} | extra_fields).items()
    }
    write_ply_file(path, points, **int32_fields)


def _write_pcd(path, label_ids, points, field_name, extra_fields):
    columns_by_name = _build_columns(label_ids, points, field_name, extra_fields)
    column_arrays = [
        np.asarray(column_values, np.float64) for column_values in columns_by_name.values()
    ]
    cloud = pypcd4.PointCloud.from_points(
        column_arrays, list(columns_by_name), [np.float64] * len(columns_by_name)
    )
    cloud.save(ensure_parent_directory(path))


def _write_las(path, label_ids, points, field_name, extra_fields):
    fields = {field_name: label_ids} | extra_fields
    classification_ids = fields.pop("classification", 0 * label_ids)
    uint8_fields = {
        column_name: column_values.astype("u1") for column_name, column_values in fields.items()
    }
    write_las_file(path, points, classification_ids, scale=0.001, **uint8_fields)


def _write_hdf5(path, label_ids, points, field_name, extra_fields):
    with h5py.File(ensure_parent_directory(path), "w") as hdf5_file:
        for column_name, column_values in (
            {"xyz": points, field_name: label_ids} | extra_fields
        ).items():
            hdf5_file[f"scan/{column_name}"] = column_values


def _write_parquet(path, label_ids, points, field_name, extra_fields):
    columns_by_name = _build_columns(label_ids, points, field_name, extra_fields)
    parquet.write_table(pyarrow.table(columns_by_name), ensure_parent_directory(path))


def _write_structured_npz(path, label_ids, points, field_name, extra_fields):
    columns_by_name = _build_columns(label_ids, points, field_name, extra_fields)
    np.savez(
        ensure_parent_directory(path),
        cloud=np.rec.fromarrays(list(columns_by_name.values()), names=list(columns_by_name)),
    )


def _write_e57(path, label_ids, points, field_name, extra_fields):
    write_e57_file(path, [(points, {field_name: label_ids} | extra_fields, None)])


def _write_top_k_array(path, label_ids, points, field_name, extra_fields):
    padding_columns = np.full((len(label_ids), 2), min(label_ids.min(), -1))
    write_npy_file(path, np.column_stack([label_ids, padding_columns]))


def _write_grouped_csv(path, label_ids, points, field_name, extra_fields):
    """Write numbers as "1,050.960", as a spreadsheet exports formatted cells."""
    csv_lines = [
        ",".join([*(f'"{coordinate:,.3f}"' for coordinate in point), *map(str, column_values)])
        for point, *column_values in zip(
            points.tolist(), label_ids, *extra_fields.values(), strict=True
        )
    ]
    write_text_file(
        path, "\r\n".join([",".join(["X", "Y", "Z", field_name, *extra_fields]), *csv_lines])
    )


def _write_decimal_comma_csv(path, label_ids, points, field_name, extra_fields):
    """Write numbers as 1.050,960, between semicolons and after a byte order mark."""
    separator_swap = str.maketrans(",.", ".,")
    csv_lines = [
        ";".join(
            [*(f"{coordinate:,.3f}" for coordinate in point), *map(str, column_values)]
        ).translate(separator_swap)
        for point, *column_values in zip(
            points.tolist(), label_ids, *extra_fields.values(), strict=True
        )
    ]
    write_text_file(
        path, "\n".join([";".join(["\ufeffx", "y", "z", field_name, *extra_fields]), *csv_lines])
    )


def _write_feature_hdf5(path, label_ids, points, field_name, extra_fields):
    """Write HDF5 with an (N, 64) integer dataset, which resembles a batch of N blocks."""
    columns_by_name = dict(zip(("easting", "northing", "height"), points.T, strict=True))
    with h5py.File(ensure_parent_directory(path), "w") as hdf5_file:
        hdf5_file.update(
            columns_by_name
            | {field_name: label_ids, "descriptor": np.ones((len(label_ids), 64), "u1")}
            | extra_fields
        )


def _write_posed_e57(path, label_ids, points, field_name, extra_fields):
    rotation = Rotation.from_euler("xyz", (10, 20, 40), degrees=True)
    local_points = rotation.inv().apply(points - points[0])
    pose = (rotation.as_quat(), points[0])
    write_e57_file(
        path,
        [(local_points, {field_name: label_ids} | extra_fields, pose)],
        quaternion_order="xyzw",
    )


class WkbType(pyarrow.ExtensionType):
    """The GeoArrow WKB type, which pyarrow writes as GEOMETRY or GEOGRAPHY."""

    def __init__(self, parameters):
        self.parameters = parameters
        super().__init__(pyarrow.binary(), "geoarrow.wkb")

    def __arrow_ext_serialize__(self):
        return json.dumps(self.parameters).encode()

    @classmethod
    def __arrow_ext_deserialize__(cls, storage_type, serialized):
        return cls(json.loads(serialized))


def encode_wkb(points):
    return [struct.pack("<BIddd", 1, 1001, *point) for point in points.tolist()]


def write_geoparquet(path, label_ids, points, field_name, extra_fields, declares_crs=True):
    """Write GeoParquet in which another geometry precedes the primary column.

    If `declares_crs`, the CRS is null, which means unknown. Otherwise it is omitted, which means
    OGC:CRS84.
    """
    wkb_by_column = {"sensor": encode_wkb(points[::-1]), "geometry": encode_wkb(points)}
    column_metadata = {"encoding": "WKB", "geometry_types": ["Point Z"]}
    metadata_by_column = dict.fromkeys(
        wkb_by_column, column_metadata | ({"crs": None} if declares_crs else {})
    )
    geo_metadata = {"version": "1.1.0", "primary_column": "geometry", "columns": metadata_by_column}
    table = pyarrow.table(
        wkb_by_column | {field_name: label_ids} | extra_fields,
        metadata={"geo": json.dumps(geo_metadata)},
    )
    parquet.write_table(table, ensure_parent_directory(path))


def _write_mixed_length_npz(path, label_ids, points, field_name, extra_fields):
    """Write an archive in which arrays of other lengths precede the labels."""
    other_arrays = {
        "voxel_features": np.zeros((len(label_ids) + 7, 2), "f2"),
        "class_ids": np.unique(label_ids),
    }
    np.savez(
        ensure_parent_directory(path),
        **other_arrays,
        xyz=points,
        **{field_name: label_ids},
        **extra_fields,
    )


CONTAINERS = {
    "lines": Container(".txt", _write_id_lines),
    "python list": Container(".txt", _write_python_list),
    "json": Container(".json", _write_json),
    "array": Container(".npy", _write_id_array),
    "float column": Container(".npy", _write_float_column),
    "uint8": Container(".label", _create_binary_writer("u1")),
    "uint32": Container(".label", _create_binary_writer("<u4")),
    "int64": Container(".bin", _create_binary_writer("<i8")),
    "seg": Container(".seg", _write_id_lines),
    "top-k array": Container(".npy", _write_top_k_array),
    "indexed csv": Container(".csv", _write_indexed_csv, has_named_fields=True),
    "table": Container(".npy", _write_npy_table, has_points=True),
    "headerless text": Container(".xyz", _write_headerless_text, has_points=True),
    "csv": Container(".csv", _write_csv, has_points=True, has_named_fields=True),
    "npz": Container(".npz", _write_npz, has_points=True, has_named_fields=True),
    "ply": Container(".ply", _write_ply, has_points=True, has_named_fields=True),
    "pcd": Container(".pcd", _write_pcd, has_points=True, has_named_fields=True),
    "hdf5": Container(".h5", _write_hdf5, has_points=True, has_named_fields=True),
    "parquet": Container(".parquet", _write_parquet, has_points=True, has_named_fields=True),
    "structured": Container(".npz", _write_structured_npz, has_points=True, has_named_fields=True),
    "e57": Container(".e57", _write_e57, has_points=True, has_named_fields=True),
    "grouped csv": Container(".csv", _write_grouped_csv, has_points=True, has_named_fields=True),
    "decimal comma csv": Container(
        ".csv", _write_decimal_comma_csv, has_points=True, has_named_fields=True
    ),
    "feature hdf5": Container(".h5", _write_feature_hdf5, has_points=True, has_named_fields=True),
    "posed e57": Container(".e57", _write_posed_e57, has_points=True, has_named_fields=True),
    "geoparquet": Container(".parquet", write_geoparquet, has_points=True, has_named_fields=True),
    "mixed-length npz": Container(
        ".npz", _write_mixed_length_npz, has_points=True, has_named_fields=True
    ),
    "las": Container(".las", _write_las, has_points=True, has_named_fields=True),
}
