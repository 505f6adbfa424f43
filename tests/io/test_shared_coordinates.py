"""Tests that a prediction shares the ground truth's coordinate array only if they are equal."""

from pathlib import Path

import laspy
import numpy as np
import pytest
from helpers.synthetic_data import write_las_file, write_ply_file

from segviz.io import memory_maps
from segviz.io.coordinate_buffers import CoordinateBuffer
from segviz.io.las import reader as las_format
from segviz.io.ply import reader as ply_format
from segviz.plugin.io_types import Request

POINT_COUNT = 50_010  # two chunks
POINTS = np.random.default_rng(0).uniform(0, 50, (POINT_COUNT, 3)).round(2)
LABEL_IDS = np.arange(POINT_COUNT, dtype=np.uint8) % 5


def read_las_file(file_name, expected_points=None):
    return las_format.read_las(Request(Path(file_name), expected=expected_points))


def write_modified_copy(modify_cloud):
    cloud = laspy.read("truth.laz")
    modify_cloud(cloud)
    cloud.write("net.laz")
    return "net.laz"


@pytest.mark.parametrize("point_format", range(6, 11))
def test_read_las_skips_decoding_coordinates_of_relabeled_file(point_format, monkeypatch):
    def relabel_cloud(cloud):
        cloud.add_extra_dim(laspy.ExtraBytesParams("guess", "u2"))
        cloud.guess = cloud.classification = LABEL_IDS[::-1]
        cloud.withheld = LABEL_IDS == 0

    write_las_file("truth.laz", POINTS, LABEL_IDS, point_format)
    truth_points = read_las_file("truth.laz").points
    monkeypatch.delattr(CoordinateBuffer, "write_batch")
    prediction_contents = read_las_file(write_modified_copy(relabel_cloud), truth_points)
    assert prediction_contents.points is truth_points
    assert (prediction_contents.fields["guess"] == LABEL_IDS[::-1]).all()
    assert (prediction_contents.fields["classification"] == LABEL_IDS[::-1]).all()
    assert (prediction_contents.withheld == (LABEL_IDS == 0)).all()


@pytest.mark.parametrize("point_format", [3, 6, 7, 8, 10])
def test_read_las_detects_one_changed_coordinate(point_format):
    write_las_file("truth.laz", POINTS, LABEL_IDS, point_format, extra=LABEL_IDS)
    truth_points = read_las_file("truth.laz").points
    for axis_name, row_index in (("X", 0), ("Z", 49_999), ("Z", 50_000), ("Y", -1), ("Z", -1)):

        def shift_point(cloud, axis_name=axis_name, row_index=row_index):
            cloud[axis_name][row_index] += 1

        actual_points = read_las_file(write_modified_copy(shift_point), truth_points).points
        assert np.array_equal(actual_points, laspy.read("net.laz").xyz)
        assert np.count_nonzero(actual_points != truth_points) == 1


def test_read_las_distinguishes_equal_integers_with_different_offsets():
    write_las_file("truth.laz", POINTS, LABEL_IDS)
    write_las_file("net.laz", POINTS + 100, LABEL_IDS)
    assert np.array_equal(laspy.read("truth.laz").X, laspy.read("net.laz").X)
    truth_points = read_las_file("truth.laz").points
    np.testing.assert_allclose(read_las_file("net.laz", truth_points).points, truth_points + 100)


def test_read_ply_reads_memory_mapped_file_in_chunks(monkeypatch):
    monkeypatch.setattr(memory_maps, "_MAX_SMALL_ARRAY_ROWS", 0)
    points = np.random.default_rng(1).random((600_001, 3))
    label_ids = np.arange(len(points), dtype=np.int32)
    write_ply_file("a.ply", points, writer_options={"byte_order": ">"}, label=label_ids)
    modified_points = points.copy()
    modified_points[-1, 2] = 2
    for expected_points in (None, points, modified_points):
        contents = ply_format.read_ply(Request(Path("a.ply"), expected=expected_points))
        assert (contents.points is expected_points) == (expected_points is points)
        np.testing.assert_array_equal(contents.points, points)
        np.testing.assert_array_equal(contents.fields["label"], label_ids, strict=True)
