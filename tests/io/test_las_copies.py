"""Tests that exported, corrected and cut LAS files preserve unchanged data (synthetic)."""

import struct
from pathlib import Path

import laspy
import numpy as np
import pytest
from helpers.synthetic_data import (
    make_grid_points,
    make_stripe_labels,
    write_npy_file,
    write_ply_file,
)
from laspy.vlrs.known import ExtraBytesStruct
from pyproj import CRS
from reporting.test_corrected_copies import save_corrections

import segviz
from segviz.core.scene import SceneOrigin

POINTS = make_grid_points(50)
TRUTH = make_stripe_labels(POINTS)
WAVEFORM_BYTES = np.random.default_rng(0).bytes(4 * len(POINTS))
VLR_HEADER_FORMAT, EVLR_HEADER_FORMAT = "<2x16sHH32s", "<2x16sHQ32s"


def create_random_las_cloud(point_format, version="1.4", extra_dimensions=()):
    """Return a cloud with random values in every field, on up to four scanner channels."""
    header = laspy.LasHeader(point_format=point_format, version=version)
    header.add_extra_dims(list(extra_dimensions))
    random_bytes = np.random.default_rng(point_format).bytes(len(POINTS) * header.point_format.size)
    records = laspy.PackedPointRecord.from_buffer(bytearray(random_bytes), header.point_format)
    cloud = laspy.LasData(header, records)
    cloud.xyz = POINTS
    cloud.classification = TRUTH
    cloud.withheld[:] = 0
    return cloud


def encode_record(struct_format, user_id, record_id, payload, description=b""):
    return struct.pack(struct_format, user_id, record_id, len(payload), description) + payload


def write_packed_values(path, byte_offset, struct_format, *values):
    with Path(path).open("r+b") as las_file:
        las_file.seek(byte_offset)
        las_file.write(struct.pack(struct_format, *values))


def write_with_vlrs(cloud, path, vlrs):
    cloud.header.extra_vlr_bytes = b"".join(vlrs)
    cloud.write(path)
    write_packed_values(path, 100, "<I", len(laspy.open(path).header.vlrs) + len(vlrs))


def write_copies(cli, path, operation):
    """Apply `operation` to the ground truth at `path`, and return the output files.

    `operation` is "correct", "cut", or the suffix of the file for `segviz cloud` to write.
    """
    if operation == "correct":
        return save_corrections(path, [0], [2])
    if operation == "cut":
        cli(f"cut {path} --out tiles --tile-points 1000")
        return sorted(Path("tiles/truth").iterdir())
    write_npy_file("net.npy", TRUTH)
    cli(f"cloud {path} net.npy --out out{operation}")
    return [Path(f"out{operation}")]


@pytest.mark.parametrize("point_format", range(11))
@pytest.mark.parametrize("operation", [".laz", "correct", "cut"])
def test_laz_copy_keeps_every_field_of_every_point_format(cli, point_format, operation):
    source_cloud = create_random_las_cloud(point_format)
    source_cloud.write("truth.laz")
    copied_record_arrays = [
        laspy.read(path).points.array for path in write_copies(cli, "truth.laz", operation)
    ]
    actual_records = np.concatenate(copied_record_arrays)
    actual_records = actual_records[np.lexsort((actual_records["Y"], actual_records["X"]))]
    if operation == "correct":
        source_cloud.classification[0] = 3
    for dimension_name in source_cloud.points.array.dtype.names:
        assert (
            actual_records[dimension_name].tobytes()
            == source_cloud.points.array[dimension_name].tobytes()
        ), dimension_name


@pytest.mark.parametrize("path", ["truth.las", "truth.laz"])
@pytest.mark.parametrize(("version", "point_format"), [("1.3", 4), ("1.4", 9)])
@pytest.mark.parametrize("operation", [".las", ".laz", "correct", "cut"])
def test_las_copy_points_to_its_waveform_record(cli, path, version, point_format, operation):
    cloud = create_random_las_cloud(point_format, version)
    cloud.header.global_encoding.waveform_data_packets_internal = True
    cloud.write(path)
    other_record = (
        encode_record(EVLR_HEADER_FORMAT, b"vendor", 7, b"data") if version == "1.4" else b""
    )
    waveform_record = encode_record(EVLR_HEADER_FORMAT, b"LASF_Spec", 65535, WAVEFORM_BYTES)
    file_bytes = Path(path).read_bytes()
    Path(path).write_bytes(file_bytes + other_record + waveform_record)
    write_packed_values(path, 227, "<Q", len(file_bytes) + len(other_record))
    if version == "1.4":
        write_packed_values(path, 235, "<QI", len(file_bytes), 2)
    for output_path in write_copies(cli, path, operation):
        header = laspy.read(output_path).header
        assert (
            output_path.read_bytes()[header.start_of_waveform_data_packet_record :]
            == waveform_record
        )
        if version == "1.4":
            assert [record.record_id for record in header.evlrs] == [7, 65535]


@pytest.mark.parametrize("operation", [".laz", "cut"])
def test_laz_copy_declares_laszip_compatible_wave_packet_version(cli, operation):
    write_with_vlrs(
        create_random_las_cloud(4),
        "truth.laz",
        [encode_record(VLR_HEADER_FORMAT, b"vendor", 1, b"a")],
    )
    for output_path in write_copies(cli, "truth.laz", operation):
        with laspy.open(output_path) as reader:
            laszip_items = reader.header.vlrs.get("LasZipVlr")[0].record_data[34:]
        assert (9, 29, 1) in struct.iter_unpack("<HHH", laszip_items)


def test_cloud_clears_waveform_offset_that_points_to_no_record(cli):
    create_random_las_cloud(9).write("truth.las")
    write_packed_values("truth.las", 227, "<Q", 1000)
    (output_path,) = write_copies(cli, "truth.las", ".las")
    assert laspy.read(output_path).header.start_of_waveform_data_packet_record == 0


@pytest.mark.parametrize("operation", [".las", ".laz", "correct", "cut"])
def test_las_copy_keeps_vlrs_byte_for_byte(cli, operation):
    vlrs = [
        encode_record(
            VLR_HEADER_FORMAT, b"LASF_Spec", 0, struct.pack("<B15s", 1, b"low-veg (<1 m)")
        ),
        encode_record(VLR_HEADER_FORMAT, b"sixteen-byte-id.", 5, b"data", "Levé aérien".encode()),
        encode_record(VLR_HEADER_FORMAT, b"vendor", 6, b"", b"x" * 32),
    ]
    write_with_vlrs(create_random_las_cloud(6), "truth.las", vlrs)
    for output_path in write_copies(cli, "truth.las", operation):
        assert b"".join(vlrs) in output_path.read_bytes()
        assert {0, 5, 6} <= {record.record_id for record in laspy.read(output_path).header.vlrs}


@pytest.mark.parametrize("operation", [".las", "correct", "cut"])
def test_las_copy_keeps_extra_dimension_descriptors(cli, operation):
    extra_dimension = laspy.ExtraBytesParams(
        "height", "i2", "above ground", [5], [0.1], no_data=[-999]
    )
    create_random_las_cloud(6, extra_dimensions=[extra_dimension]).write("truth.las")
    for output_path in write_copies(cli, "truth.las", operation):
        descriptor = laspy.read(output_path).vlrs.get("ExtraBytesVlr")[0].extra_bytes_structs[0]
        assert descriptor.description == b"above ground"
        assert descriptor.offset[0] == 5
        assert descriptor.scale[0] == 0.1
        assert descriptor.no_data[0] == -999


def test_cloud_keeps_dimensions_of_a_second_extra_bytes_record(cli):
    source_cloud = create_random_las_cloud(
        6, extra_dimensions=[laspy.ExtraBytesParams(name, "u4") for name in "ab"]
    )
    source_cloud.header.vlrs.get("ExtraBytesVlr")[0].extra_bytes_structs.pop()
    second_record = encode_record(
        VLR_HEADER_FORMAT, b"LASF_Spec", 4, bytes(ExtraBytesStruct(b"b", 5))
    )
    write_with_vlrs(source_cloud, "truth.las", [second_record])
    copied_cloud = laspy.read(*write_copies(cli, "truth.las", ".las"))
    assert (copied_cloud["b"] == source_cloud["b"]).all()
    assert (copied_cloud["net_class"] == TRUTH).all()


def test_correct_unsets_a_maximum_that_the_new_id_exceeds():
    cloud = create_random_las_cloud(6, extra_dimensions=[laspy.ExtraBytesParams("gt", "u1")])
    cloud["gt"] = np.ones(len(POINTS))
    cloud.write("truth.las")
    copied_cloud = laspy.read(*save_corrections("truth.las:gt", [0], [2]))
    descriptor = copied_cloud.vlrs.get("ExtraBytesVlr")[0].extra_bytes_structs[0]
    assert copied_cloud["gt"][0] == 3
    assert descriptor.min[0] == 1
    assert descriptor.max is None


def test_cloud_writes_legacy_point_count_for_legacy_point_format(cli):
    create_random_las_cloud(3).write("truth.las")
    (output_path,) = write_copies(cli, "truth.las", ".las")
    assert struct.unpack_from("<I", output_path.read_bytes(), 107) == (len(POINTS),)


def test_cloud_from_ply_has_return_numbers_and_wkt_bit(cli):
    write_ply_file("truth.ply", POINTS, label=TRUTH)
    copied_cloud = laspy.read(*write_copies(cli, "truth.ply", ".las"))
    assert set(copied_cloud.return_number) == set(copied_cloud.number_of_returns) == {1}
    assert copied_cloud.header.number_of_points_by_return[0] == len(POINTS)
    assert copied_cloud.header.global_encoding.wkt
    assert copied_cloud.header.global_encoding.synthetic_return_numbers


def save_with_crs(points, crs, path):
    origin = SceneOrigin(crs=CRS(crs).to_wkt())
    segviz.save_cloud(segviz.Scene(points, TRUTH, {"net": TRUTH}).replace(origin=origin), out=path)


@pytest.mark.parametrize(
    ("crs", "keyword"), [(2154, "PROJCS["), ("EPSG:2154+5720", "COMPD_CS["), (4979, "GEOGCS[")]
)
def test_save_cloud_writes_wkt1_in_las_1_4(crs, keyword):
    save_with_crs(POINTS, crs, "out.las")
    header = laspy.read("out.las").header
    assert header.vlrs.get("WktCoordinateSystemVlr")[0].string.startswith(keyword)
    assert header.parse_crs().to_2d().to_epsg() == CRS(crs).to_2d().to_epsg()


def test_save_cloud_suggests_ply_for_crs_without_wkt1():
    with pytest.raises(segviz.SegvizError, match=r"Equal Earth.*use \.ply"):
        save_with_crs(POINTS, 8857, "out.las")
    save_with_crs(POINTS, 8857, "out.ply")
    assert CRS(segviz.load("out.ply").origin.crs).to_epsg() == 8857


def test_save_cloud_keeps_precision_of_degrees_with_large_heights():
    points = POINTS * (1.234567e-5, 1.234567e-5, 5000) + (7, 46, 2000)
    save_with_crs(points, 4326, "out.las")
    np.testing.assert_allclose(laspy.read("out.las").xyz[:, :2], points[:, :2], rtol=0, atol=1e-9)


def test_cloud_rejects_a_copc_file_name(cli):
    create_random_las_cloud(6).write("truth.las")
    assert ".copc.laz cannot be written" in cli.capture_error("cloud truth.las --out out.copc.laz")
