"""Tests format-specific reader features, and headers that deviate from their specification."""

import json
import struct
import sys
from pathlib import Path

import h5py
import numpy as np
import pyarrow
import pytest
from helpers.format_samples import LABEL_IDS, POINTS
from helpers.synthetic_data import write_e57_file, write_npy_file, write_text_file
from pyarrow import parquet
from pyproj import CRS

import segviz
from segviz.io import mask_lists

QUATERNION_90_DEGREES = 0.5**0.5, 0, 0, 0.5**0.5  # about z


def get_truth_ids(scene):
    return scene.labels.to_ids(scene.truth).tolist()


def test_read_e57_applies_scan_poses():
    point = np.array([[1.0, 0, 0]])
    write_e57_file(
        "a.e57",
        [
            (point, {"label": [1]}, None),
            (point, {"label": [2]}, (QUATERNION_90_DEGREES, (0, 0, 5))),
        ],
    )
    scene = segviz.load("a.e57")
    assert scene.points == pytest.approx(np.array([[1, 0, 0], [0, 1, 5]]))
    assert get_truth_ids(scene) == [1, 2]
    assert scene.fields["scan"].tolist() == [0, 1]


def test_read_ptx_applies_poses_and_gives_nan_for_missing_returns(cli):
    scanner_axes_text = "0 0 0\n1 0 0\n0 1 0\n0 0 1\n"
    identity_scan_text = (
        f"2\n1\n{scanner_axes_text}1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1\n1 0 0 .5 9 9 9\n0 0 0 .5\n"
    )
    rotated_scan_text = (
        f"1\n1\n{scanner_axes_text}0 1 0 0\n-1 0 0 0\n0 0 1 0\n0 0 5 1\n1 0 0 .5 7 7 7\n"
    )
    write_text_file("a.ptx", identity_scan_text + rotated_scan_text)
    write_npy_file("t.npy", [1, 1, 2])
    scene = segviz.load("t.npy", points="a.ptx")
    assert scene.points[[0, 2]].tolist() == [[1, 0, 0], [0, 1, 5]]
    assert np.isnan(scene.points[1]).all()
    write_text_file("short.ptx", identity_scan_text[:-9])
    assert "is truncated" in cli.capture_error("info short.ptx")


def test_read_hdf5_selects_dataset_by_path_with_its_group_coordinates(cli):
    with h5py.File("a.h5", "w") as hdf5_file:
        for group_index, group_path in enumerate(("day/one", "day/two")):
            hdf5_file[f"{group_path}/points"] = POINTS + group_index
            hdf5_file[f"{group_path}/label"] = LABEL_IDS + group_index
    assert "day/one/label, day/two/label" in cli.capture_error("score a.h5 a.h5")
    scene = segviz.load("a.h5:/day/two/label")
    assert (scene.points == POINTS + 1).all()
    assert get_truth_ids(scene) == (LABEL_IDS + 1).tolist()


def test_read_hdf5_yields_one_scene_per_block(cli):
    truth = np.array([np.roll(LABEL_IDS, shift) for shift in range(3)])
    with h5py.File("blocks.h5", "w") as hdf5_file:  # as PointNet prepares S3DIS
        hdf5_file["data"] = np.tile(np.c_[POINTS, POINTS, POINTS], (3, 1, 1)).astype("f4")
        hdf5_file["label"] = truth
    with h5py.File("net.h5", "w") as hdf5_file:
        hdf5_file["pred"] = np.where(np.arange(64) < 16, truth % 3 + 1, truth)
    results = cli.run_score("blocks.h5 net.h5")
    assert (len(results.scenes), results.run.group_count) == (3, 1)
    assert results.value("accuracy") == 0.75
    assert results.value("mmde") > 0


def test_read_hdf5_rejects_external_storage(cli):
    LABEL_IDS.tofile("private")
    with h5py.File("a.h5", "w") as hdf5_file:
        hdf5_file.create_dataset(
            "label", LABEL_IDS.shape, LABEL_IDS.dtype, external=[("private", 0, LABEL_IDS.size)]
        )
    assert "in other files" in cli.capture_error("info a.h5")


@pytest.mark.parametrize("encoding", ["WKB", "point"])
def test_read_parquet_converts_crs_units_to_meters(encoding):
    wkb_points = [struct.pack("<BIddd", 1, 1001, *point) for point in POINTS]
    struct_points = [dict(zip("xyz", point, strict=True)) for point in POINTS.tolist()]
    geo_metadata = {
        "columns": {"geometry": {"encoding": encoding, "crs": CRS(2992).to_json_dict()}}
    }
    columns = {
        "geometry": wkb_points if encoding == "WKB" else struct_points,
        "label": LABEL_IDS,
        "note": ["a"] * 64,
    }
    parquet.write_table(
        pyarrow.table(columns, metadata={"geo": json.dumps(geo_metadata)}), "a.parquet"
    )
    scene = segviz.load("a.parquet")
    assert scene.points == pytest.approx(POINTS * 0.3048)
    assert get_truth_ids(scene) == LABEL_IDS.tolist()


def test_info_reports_missing_optional_dependency(cli, monkeypatch):
    write_text_file("a.h5", "anything")
    monkeypatch.setitem(sys.modules, "h5py", None)
    assert 'pip install ".[hdf5]"' in cli.capture_error("info a.h5")


@pytest.mark.parametrize("encoding", ["binary_little_endian", "ascii"])
def test_read_ply_accepts_non_ascii_comment_and_bool_property(encoding):
    header = f"ply\nformat {encoding} 1.0\ncomment Zürich – 東京\nelement vertex 2\n"
    header += "".join(f"property float {axis}\n" for axis in "xyz")
    header += "property bool visible\nproperty uchar label\nend_header\n"
    encoded_rows = struct.pack("<3f?B3f?B", 1, 2, 3, True, 7, 4, 5, 6, False, 8)
    Path("a.ply").write_bytes(
        header.encode() + (b"1 2 3 1 7\n4 5 6 0 8\n" if encoding == "ascii" else encoded_rows)
    )
    scene = segviz.load("a.ply")
    assert scene.points.tolist() == [[1, 2, 3], [4, 5, 6]]
    assert get_truth_ids(scene) == [7, 8]
    assert scene.fields["visible"].tolist() == [1, 0]


@pytest.mark.parametrize(
    "header",
    [
        "# .PCD v.6\nVERSION .6\nFIELDS x y z label\nSIZE 4 4 4 4\nTYPE F F F F\nCOUNT 1 1 1 1\n"
        "WIDTH 2\nHEIGHT 1\nPOINTS 2\n",
        "VERSION 0.7\nFIELDS x y z label\nSIZE 4 4 4 4\nTYPE F F F F\nWIDTH 2\nHEIGHT 1\n",
        "COLUMNS x y z label\nPOINTS 2\n",
    ],
)
@pytest.mark.parametrize("encoding", ["ascii", "binary"])
def test_read_pcd_accepts_legacy_or_incomplete_header(header, encoding):
    encoded_rows = (
        b"1 2 3 7\n4 5 6 8\n" if encoding == "ascii" else struct.pack("<8f", 1, 2, 3, 7, 4, 5, 6, 8)
    )
    Path("a.pcd").write_bytes(f"{header}DATA {encoding}\n".encode() + encoded_rows)
    scene = segviz.load("a.pcd")
    assert scene.points.tolist() == [[1, 2, 3], [4, 5, 6]]
    assert get_truth_ids(scene) == [7, 8]


def test_read_pcd_names_undeclared_column_by_index():
    write_text_file("a.pcd", "FIELDS x y z\nPOINTS 2\nDATA ascii\n1 2 3 7\n4 5 6 8\n")
    assert get_truth_ids(segviz.load("a.pcd:column4")) == [7, 8]


@pytest.mark.parametrize(
    ("column_name", "packed_values"), [("packed", [5 << 16 | 7, 8]), ("packed1000", [7005, 8000])]
)
def test_load_splits_packed_column_into_class_and_instance(column_name, packed_values):
    np.savetxt("a.txt", np.c_[POINTS[:2], packed_values], "%.10g")
    write_npy_file("a.npy", packed_values)
    for scene in (
        segviz.load("a.txt", columns=f"x,y,z,{column_name}"),
        segviz.load("a.npy", columns=column_name),
    ):
        assert get_truth_ids(scene) == [7, 8]
        assert scene.instances["truth"][0] == packed_values[0]


def test_load_combines_color_columns_into_rgb_field():
    np.savetxt("a.txt", np.c_[POINTS, np.full((64, 3), (255, 0, 10)), LABEL_IDS], "%g")
    scene = segviz.load("a.txt", columns="x,y,z,r,g,b,label")
    assert (scene.fields["rgb"] == (255, 0, 10)).all()


def test_read_ptx_accepts_rows_without_color_in_any_chunk():
    point_count = 70_000  # more than one chunk
    scan_header = (
        f"{point_count}\n1\n0 0 0\n1 0 0\n0 1 0\n0 0 1\n1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 5 1\n"
    )
    write_text_file(
        "a.ptx", scan_header + "0 0 0 .5\n" * (point_count - 2) + "1 2 3 .5 7 8 9\n0 0 0 .5\n"
    )
    write_npy_file("t.npy", np.ones(point_count, int))
    scene = segviz.load("t.npy", points="a.ptx")
    assert np.flatnonzero(np.isfinite(scene.points[:, 0])).tolist() == [point_count - 2]
    assert scene.points[-2].tolist() == [1, 2, 8]


@pytest.mark.parametrize("invalid_geometry", [struct.pack("<BIdd", 1, 1, 1, 2), bytes(29)])
def test_read_parquet_rejects_geometry_with_non_point_row(cli, invalid_geometry):
    wkb_points = [struct.pack("<BIddd", 1, 1001, 1, 2, 3), invalid_geometry]
    parquet.write_table(pyarrow.table({"wkb": wkb_points, "label": [1, 2]}), "a.parquet")
    assert "contains geometries other than points" in cli.capture_error("info a.parquet")


def test_read_npz_decompresses_only_requested_members(monkeypatch):
    features = np.arange(64 * 5000.0).reshape(64, -1)
    np.savez(
        "a.npz",
        features=features,
        coord=POINTS,
        color=POINTS,
        label=LABEL_IDS,
        weight=LABEL_IDS * 2,
    )
    loaded_members = []
    original_getitem = np.lib.npyio.NpzFile.__getitem__
    monkeypatch.setattr(
        np.lib.npyio.NpzFile,
        "__getitem__",
        lambda archive, member_name: (
            loaded_members.append(member_name) or original_getitem(archive, member_name)
        ),
    )
    scene = segviz.load("a.npz")
    assert (scene.points == POINTS).all()
    assert get_truth_ids(scene) == LABEL_IDS.tolist()
    assert "features" not in loaded_members
    assert (scene.fields["weight"] == LABEL_IDS * 2).all()
    assert (scene.fields["rgb"] == POINTS).all()
    assert (scene.fields["features"] == features).all()


@pytest.mark.parametrize("mask", [b"0\n1\n1\n", b"0\r\n1\r\n1\r\n", b"0\n1\n1", b"0\r1\r1.0\r"])
def test_read_mask_list_accepts_any_line_ending(mask):
    Path("mask.txt").write_bytes(mask)
    write_text_file("list.txt", "mask.txt 3 0.5\n")
    masks = mask_lists.read_mask_list(segviz.Request(Path("list.txt"))).masks
    assert masks.point_count == 3
    assert masks.members[0].tolist() == [1, 2]
