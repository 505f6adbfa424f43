"""Tests GeoParquet, and Parquet's GEOMETRY and GEOGRAPHY types, with synthetic data."""

import json
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers.synthetic_data import make_grid_points, make_stripe_labels, write_npy_file
from input_generator.container_writers import WkbType
from pyproj import CRS, Transformer
from reporting.test_corrected_copies import save_corrections

import segviz

LOCAL_POINTS = make_grid_points()
TRUTH = make_stripe_labels(LOCAL_POINTS)
UTM_POINTS = np.add(LOCAL_POINTS, (500_000, 4_000_000, 0))
GEOGRAPHIC_POINTS = np.column_stack(
    Transformer.from_crs(32631, 4326, always_xy=True).transform(*UTM_POINTS.T)
)
UTM_CRS_METADATA = {"crs": CRS(32631).to_json_dict()}


def encode_wkb_points(points):
    type_code, struct_format = (1001, "<BIddd") if points.shape[1] == 3 else (1, "<BIdd")
    return [struct.pack(struct_format, 1, type_code, *point) for point in points]


def write_geoparquet(columns, geometry_metadata, primary_column="geometry"):
    """Write a.parquet with its `geo` metadata outside the Arrow schema, as PDAL does."""
    table = pa.table(columns | {"label": TRUTH})
    geo_metadata = {
        "version": "1.1.0",
        "primary_column": primary_column,
        "columns": geometry_metadata,
    }
    with pq.ParquetWriter("a.parquet", table.schema) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({"geo": json.dumps(geo_metadata)})


def write_parquet_with_geometry_type(points, type_parameters, store_schema=False):
    geometry_column = WkbType(type_parameters).wrap_array(pa.array(encode_wkb_points(points)))
    table = pa.table({"shape": geometry_column, "label": TRUTH})
    with pq.ParquetWriter("a.parquet", table.schema, store_schema=store_schema) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({"utm": CRS(32631).to_json()})


def assert_loads_in_meters(expected_crs, **load_options):
    scene = segviz.load("a.parquet", **load_options)
    np.testing.assert_allclose(
        scene.points - scene.points[0], LOCAL_POINTS - LOCAL_POINTS[0], atol=0.01
    )
    assert not scene.origin.unit_error
    assert (scene.origin.crs and CRS(scene.origin.crs).to_string()) == expected_crs


def test_load_uses_primary_column_and_its_crs():
    columns = {
        "points": encode_wkb_points(GEOGRAPHIC_POINTS[::-1]),
        "geometry": encode_wkb_points(UTM_POINTS),
    }
    write_geoparquet(columns, {"points": {}, "geometry": UTM_CRS_METADATA})
    assert_loads_in_meters("EPSG:32631")


@pytest.mark.parametrize(
    ("points", "metadata", "expected_crs"),
    [(GEOGRAPHIC_POINTS, {}, "OGC:CRS84"), (LOCAL_POINTS, {"crs": None}, ""), (UTM_POINTS, {}, "")],
    ids=["omitted", "null", "omitted but not degrees"],
)
def test_load_applies_default_crs(points, metadata, expected_crs):
    write_geoparquet({"geometry": encode_wkb_points(points)}, {"geometry": metadata})
    assert_loads_in_meters(expected_crs)


def test_score_requires_units_if_default_crs_is_implausible(cli):
    write_geoparquet({"geometry": encode_wkb_points(LOCAL_POINTS)}, {"geometry": {}})
    write_npy_file("net.npy", np.roll(TRUTH, 20))
    assert "--units m" in cli.capture_error("score a.parquet net.npy")
    cli("score a.parquet net.npy --units m")


@pytest.mark.parametrize(
    ("geometry", "metadata", "expected_crs"),
    [(UTM_POINTS, UTM_CRS_METADATA, "EPSG:32631"), (GEOGRAPHIC_POINTS, {}, "")],
)
def test_load_applies_2d_geometry_crs_to_matching_xyz_columns(geometry, metadata, expected_crs):
    columns = {"geometry": encode_wkb_points(geometry[:, :2])} | dict(
        zip("xyz", UTM_POINTS.T, strict=True)
    )
    write_geoparquet(columns, {"geometry": metadata})
    assert_loads_in_meters(expected_crs)


@pytest.mark.parametrize(
    "encode",
    [
        lambda point: struct.pack(">BIddd", 0, 1001, *point),
        lambda point: struct.pack("<BIdddd", 1, 3001, *point, 7),
        lambda point: struct.pack("<BIIddd", 1, 0xA000_0001, 32631, *point),
    ],
    ids=["big-endian", "ZM", "EWKB"],
)
def test_load_decodes_wkb_variants(encode):
    write_geoparquet({"geometry": list(map(encode, UTM_POINTS))}, {"geometry": UTM_CRS_METADATA})
    assert_loads_in_meters("EPSG:32631")


def test_load_returns_nan_coordinates_for_null_geometry():
    write_geoparquet(
        {"geometry": [None, *encode_wkb_points(UTM_POINTS[1:])]}, {"geometry": UTM_CRS_METADATA}
    )
    points = segviz.load("a.parquet").points
    assert np.isnan(points[0]).all()
    assert (points[1:] == UTM_POINTS[1:]).all()


def test_info_rejects_xym_points(cli):
    wkb_points = [struct.pack("<BIddd", 1, 2001, *point) for point in UTM_POINTS]
    write_geoparquet({"geometry": wkb_points}, {"geometry": UTM_CRS_METADATA})
    assert "other than points with x, y and z" in cli.capture_error("info a.parquet")


def test_info_rejects_two_different_point_columns(cli):
    pq.write_table(
        pa.table({"pos": UTM_POINTS.tolist(), "xyz": LOCAL_POINTS.tolist()}), "a.parquet"
    )
    assert "different points in the columns pos, xyz" in cli.capture_error("info a.parquet")


@pytest.mark.parametrize("store_schema", [False, True])
@pytest.mark.parametrize(
    ("points", "parameters", "expected_crs"),
    [
        (UTM_POINTS, {"crs": "EPSG:32631"}, "EPSG:32631"),
        (UTM_POINTS, {"crs": "srid:32631"}, "EPSG:32631"),
        (UTM_POINTS, {"crs": "projjson:utm"}, "EPSG:32631"),
        (UTM_POINTS, UTM_CRS_METADATA, "EPSG:32631"),
        (LOCAL_POINTS, {}, ""),
        (GEOGRAPHIC_POINTS, {"crs": "OGC:CRS84"}, "OGC:CRS84"),
        (GEOGRAPHIC_POINTS, {"crs": "OGC:CRS84", "edges": "vincenty"}, "OGC:CRS84"),
    ],
)
def test_correct_preserves_geometry_logical_type(points, parameters, expected_crs, store_schema):
    write_parquet_with_geometry_type(points, parameters, store_schema)
    assert_loads_in_meters(expected_crs)
    source_metadata, corrected_metadata = map(
        pq.read_metadata, ["a.parquet", *save_corrections("a.parquet", [0], [2])]
    )
    assert (
        corrected_metadata.schema.column(0).logical_type.to_json()
        == source_metadata.schema.column(0).logical_type.to_json()
    )
    assert corrected_metadata.metadata == source_metadata.metadata


def test_correct_supports_registered_geoarrow_type():
    write_parquet_with_geometry_type(UTM_POINTS, {"crs": "EPSG:32631"})
    pa.register_extension_type(WkbType({}))
    try:
        assert_loads_in_meters("EPSG:32631")
        (corrected_path,) = save_corrections("a.parquet", [0], [2])
    finally:
        pa.unregister_extension_type("geoarrow.wkb")
    assert pq.read_metadata(corrected_path).schema.equals(pq.read_metadata("a.parquet").schema)


def test_correct_keeps_metadata_outside_the_arrow_schema():
    write_geoparquet({"geometry": encode_wkb_points(UTM_POINTS)}, {"geometry": UTM_CRS_METADATA})
    (corrected_path,) = save_corrections("a.parquet", [0], [2])
    assert pq.read_metadata(corrected_path).metadata == pq.read_metadata("a.parquet").metadata


@pytest.mark.parametrize("use_compliant_nested_type", [False, True])
def test_correct_keeps_column_types_and_compression(use_compliant_nested_type):
    columns = {
        "xyz": pa.array(LOCAL_POINTS.tolist(), pa.list_(pa.float64(), 3)),
        "label": TRUTH,
        "time": pa.array(range(len(TRUTH)), pa.timestamp("ns", "Europe/Paris")),
        "site": pa.array(["a"] * len(TRUTH)).dictionary_encode(),
    }
    writer_options = {"use_compliant_nested_type": use_compliant_nested_type}
    compression_by_column = {"label": "zstd", "time": "gzip", "xyz.list.element": "snappy"}
    pq.write_table(
        pa.table(columns), "a.parquet", compression=compression_by_column, **writer_options
    )
    source_file, corrected_file = map(
        pq.ParquetFile, ["a.parquet", *save_corrections("a.parquet", [0], [2])]
    )
    assert (
        corrected_file.read().drop_columns("label").equals(source_file.read().drop_columns("label"))
    )
    for column_index in range(len(columns)):
        expected_column, actual_column = (
            parquet_file.metadata.row_group(0).column(column_index)
            for parquet_file in (source_file, corrected_file)
        )
        assert actual_column.compression == expected_column.compression


def test_info_rejects_coordinate_column_of_strings(cli):
    pq.write_table(pa.table({"x": ["1"], "y": [2.0], "z": [3.0], "label": [1]}), "a.parquet")
    assert "a.parquet" in cli.capture_error("info a.parquet")
