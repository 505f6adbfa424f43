"""Clouds that are written in several batches, read back with each format's own library."""

import laspy
import numpy as np
import pytest
from helpers.synthetic_data import (
    add_label_noise,
    make_grid_points,
    make_stripe_labels,
    write_las_file,
    write_npy_file,
    write_ply_file,
)
from plyfile import PlyData

from segviz.io.las import cloud_writer as las_writer
from segviz.io.ply import cloud_writer as ply_writer

POINTS = make_grid_points()
TRUTH = make_stripe_labels(POINTS)
PREDICTION = add_label_noise(TRUTH, 0.2)


@pytest.fixture(autouse=True)
def _small_batches(monkeypatch):
    monkeypatch.setattr(las_writer, "_BATCH_ROWS_PER_THREAD", 7)
    monkeypatch.setattr(ply_writer, "_BATCH_ROWS", 7)
    write_npy_file("net.npy", PREDICTION)


@pytest.mark.parametrize("truth_path", ["old.las", "new.laz", "truth.ply"])
def test_cloud_writes_every_las_row_across_batches(cli, truth_path):
    write_las_file(
        "old.las", POINTS, TRUTH, 3, withheld=TRUTH == 9, intensity=np.arange(len(TRUTH))
    )
    write_las_file("new.laz", POINTS, TRUTH, height=POINTS[:, 0])
    write_ply_file("truth.ply", POINTS, label=TRUTH)
    cli(f"cloud {truth_path} net.npy -o out.laz")
    output_cloud = laspy.read("out.laz")
    np.testing.assert_allclose(output_cloud.xyz, POINTS, atol=1e-9)
    assert (output_cloud.classification == TRUTH).all()
    assert (output_cloud.net_class == PREDICTION).all()
    for extra_bytes_struct in output_cloud.header.vlrs.get("ExtraBytesVlr")[0].extra_bytes_structs:
        field_values = output_cloud[extra_bytes_struct.format_name()]
        assert extra_bytes_struct.max is None or (
            extra_bytes_struct.min,
            extra_bytes_struct.max,
        ) == (
            field_values.min(),
            field_values.max(),
        )


def test_cloud_writes_every_ply_vertex_and_face_across_batches(cli):
    triangles = np.arange(399).reshape(-1, 3)
    write_ply_file("truth.ply", POINTS, triangles.tolist(), label=TRUTH)
    cli("cloud truth.ply net.npy -o out.ply")
    output_cloud = PlyData.read("out.ply")
    assert (output_cloud["vertex"]["x"] == POINTS[:, 0]).all()
    assert (output_cloud["vertex"]["scalar_net_class"] == PREDICTION).all()
    assert (np.stack(output_cloud["face"]["vertex_indices"]) == triangles).all()
