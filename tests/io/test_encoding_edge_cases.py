"""Tests encodings that libraries decode incorrectly, with files built from the specifications."""

import struct
import zlib
from pathlib import Path

import lzf
import numpy as np
import pytest
import trimesh
from helpers.synthetic_data import (
    make_grid_points,
    make_stripe_labels,
    write_npy_file,
    write_ply_file,
    write_text_file,
)

import segviz


def test_read_pcd_decodes_compressed_multi_value_field_in_point_order():
    points = make_grid_points(6).astype("<f4")
    histogram = np.arange(72, dtype="<f4").reshape(36, 2)
    uncompressed_bytes = (
        points.T.tobytes() + histogram.tobytes() + make_stripe_labels(points).tobytes()
    )
    compressed_bytes = lzf.compress(uncompressed_bytes, 2 * len(uncompressed_bytes))
    header = (
        "VERSION 0.7\nFIELDS x y z histogram label\nSIZE 4 4 4 4 1\nTYPE F F F F U\n"
        "COUNT 1 1 1 2 1\nWIDTH 36\nHEIGHT 1\nVIEWPOINT 0 0 0 1 0 0 0\nPOINTS 36\n"
        "DATA binary_compressed\n"
    )
    Path("a.pcd").write_bytes(
        header.encode()
        + struct.pack("<II", len(compressed_bytes), len(uncompressed_bytes))
        + compressed_bytes
    )
    scene = segviz.load("a.pcd")
    assert (scene.points == points).all()
    assert (scene.fields["histogram__0001"] == histogram[:, 1]).all()


def test_read_triangle_mesh_preserves_gltf_mesh_order():
    vertices = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0]], float)
    mesh_scene = trimesh.Scene()
    for mesh_index, mesh_name in enumerate(["wall", "door", "roof"]):
        mesh = trimesh.Trimesh(vertices, [[0, 1, 2]], process=False)
        translation = trimesh.transformations.translation_matrix([10 * mesh_index, 0, 0])
        mesh_scene.add_geometry(mesh, mesh_name, mesh_name, transform=translation)
    mesh_scene.export("house.glb")
    write_npy_file("labels.npy", [1] * 9)
    x_coordinates = segviz.load("labels.npy", points="house.glb").points[:, 0]
    assert x_coordinates.tolist() == [0, 1, 0, 10, 11, 10, 20, 21, 20]


@pytest.mark.parametrize(
    ("bit_depth", "encoded_row", "expected_ids"),
    [(4, b"\x12\x3f", [1, 2, 3, 15]), (2, b"\x6d", [1, 2, 3, 1])],
)
def test_read_label_image_returns_unscaled_ids_for_low_bit_depth(
    bit_depth, encoded_row, expected_ids
):
    def encode_png_chunk(chunk_type, chunk_data):
        return (
            struct.pack(">I", len(chunk_data))
            + chunk_type
            + chunk_data
            + struct.pack(">I", zlib.crc32(chunk_type + chunk_data))
        )

    header_chunk = encode_png_chunk(b"IHDR", struct.pack(">IIBBBBB", 4, 1, bit_depth, 0, 0, 0, 0))
    pixel_chunk = encode_png_chunk(b"IDAT", zlib.compress(b"\0" + encoded_row))
    Path("a.png").write_bytes(
        b"\x89PNG\r\n\x1a\n" + header_chunk + pixel_chunk + encode_png_chunk(b"IEND", b"")
    )
    scene = segviz.load("a.png")
    assert scene.labels.to_ids(scene.truth).tolist() == expected_ids


@pytest.mark.parametrize(
    "first_row", ['"1","0","0","40.5"', "1;0;0;40,5", '1,0,0,"40,5"', "1,0 0,0 0,0 40,5"]
)
def test_read_matrix_parses_spreadsheet_formats(cli, first_row):
    points = make_grid_points()
    write_ply_file("t.ply", points, label=make_stripe_labels(points))
    write_ply_file("m.ply", points[::-1] - (40.5, 0, 0), label=make_stripe_labels(points)[::-1])
    write_text_file("move.csv", f"{first_row}\n0\t1\t0\t0\n0\t0\t1\t0\n0\t0\t0\t1\n")
    assert cli.run_score("t.ply m.ply --transform m=move.csv").value("accuracy") == 1
