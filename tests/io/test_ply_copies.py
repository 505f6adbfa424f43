"""Tests the preserved data and the compatibility of PLY outputs, with synthetic data."""

import re
from pathlib import Path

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
from plyfile import PlyData, PlyElement
from pyproj import CRS
from reporting.test_corrected_copies import save_corrections

import segviz
from segviz.io.ply.header_comments import format_comments, get_crs_definition, parse_header_comments

POINTS = make_grid_points(50)
TRUTH = make_stripe_labels(POINTS)
PREDICTION = add_label_noise(TRUTH, 0.2)
OREGON_FEET_CRS = CRS("EPSG:2992+6360")
OREGON_POINTS = np.add(POINTS, (636_000, 849_000, 400))
RPLY_LINE_BUFFER_BYTES = 1024


@pytest.fixture(autouse=True)
def _prediction_file():
    write_npy_file("net.npy", PREDICTION)


def read_max_header_line_bytes(path):
    return max(map(len, Path(path).read_bytes().partition(b"end_header")[0].splitlines()))


def test_cloud_splits_crs_into_short_comments_that_are_read_back(cli):
    write_las_file("truth.las", OREGON_POINTS, TRUTH, crs=OREGON_FEET_CRS)
    cli("cloud truth.las net.npy --out out.ply")
    assert read_max_header_line_bytes("out.ply") < RPLY_LINE_BUFFER_BYTES
    exported_scene = segviz.load("out.ply")
    assert CRS(exported_scene.origin.crs) == OREGON_FEET_CRS
    np.testing.assert_allclose(exported_scene.points, segviz.load("truth.las").points)


def test_load_reads_crs_from_one_long_comment_and_unprefixed_fields(cli):
    comments = [f"crs {OREGON_FEET_CRS.to_wkt()}".encode("ascii", "replace").decode()]
    fields = {"truth_class": TRUTH, "net_class": PREDICTION}
    write_ply_file("truth.ply", OREGON_POINTS, writer_options={"comments": comments}, **fields)
    scene = segviz.load("truth.ply", "net=truth.ply:net_class")
    np.testing.assert_allclose(scene.points[:, :2], OREGON_POINTS[:, :2] * 0.3048)
    cli("cloud truth.ply net.npy --out out.ply")
    assert read_max_header_line_bytes("out.ply") < RPLY_LINE_BUFFER_BYTES
    property_names = PlyData.read("out.ply")["vertex"].data.dtype.names
    assert "net_class" not in property_names
    assert "scalar_net_class" in property_names


def test_load_ignores_crs_comment_that_is_not_a_definition():
    write_ply_file("truth.ply", POINTS, writer_options={"comments": ["crs unknown"]}, label=TRUTH)
    origin = segviz.load("truth.ply").origin
    assert not origin.crs
    assert not origin.unit_error


def test_format_comments_round_trips_random_crs_text():
    rng = np.random.default_rng(0)
    for character_count in rng.integers(1, 4000, 200):
        crs_text = "A[" + " ".join("".join(rng.choice([*"ab, "], character_count)).split()) + "]"
        header_bytes = format_comments(["comment " + "é" * character_count], crs_text)
        assert max(map(len, header_bytes.splitlines())) < RPLY_LINE_BUFFER_BYTES
        assert header_bytes.decode().count("é") == character_count
        assert get_crs_definition(parse_header_comments(header_bytes)) == crs_text


@pytest.mark.parametrize("model", ["net", "pred", "tiny", "ONNX", "greenblue"])
def test_cloud_names_fields_as_cloudcompare_scalars(cli, model):
    write_ply_file("truth.ply", POINTS, label=TRUTH)
    cli(f"cloud truth.ply {model}=net.npy --out out.ply")
    for property_name in PlyData.read("out.ply")["vertex"].data.dtype.names[4:]:
        assert property_name.startswith("scalar_")
        assert not re.search("(?i)red|green|blue|n[xyz]", property_name)
    accuracy = cli.run_score(f"out.ply out.ply:{model}_class").value("accuracy")
    assert accuracy == np.mean(PREDICTION == TRUTH)


@pytest.mark.parametrize("encoding", [{}, {"text": True}, {"byte_order": ">"}], ids=str)
@pytest.mark.parametrize("operation", ["cloud", "correct", "cut"])
def test_ply_copy_keeps_properties_and_comments(cli, encoding, operation):
    fields = {"red": TRUTH, "green": TRUTH, "blue": TRUTH, "time": np.arange(2500, dtype="f4")}
    header_options = {"comments": ["label 1 ground"], "obj_info": ["scanner 7"]}
    write_ply_file(
        "truth.ply", POINTS, writer_options=encoding | header_options, label=TRUTH, **fields
    )
    if operation == "correct":
        output_paths = save_corrections("truth.ply", [0], [2])
    elif operation == "cut":
        cli("cut truth.ply --out tiles --tile-points 1000")
        output_paths = list(Path("tiles/truth").iterdir())
    else:
        output_paths = segviz.save_cloud("truth.ply", "net.npy", out="out.ply")
    copied_plys = [PlyData.read(path) for path in output_paths]
    assert all(copied_ply.comments == ["label 1 ground"] for copied_ply in copied_plys)
    assert all(copied_ply.obj_info == ["scanner 7"] for copied_ply in copied_plys)
    vertices = np.concatenate([copied_ply["vertex"].data for copied_ply in copied_plys])
    vertices = vertices[np.argsort(vertices["time"])]
    for property_name, property_values in fields.items():
        assert (vertices[property_name] == property_values).all()
        assert vertices[property_name].itemsize == property_values.itemsize


def test_cloud_wraps_a_long_comment_of_the_source(cli):
    write_ply_file(
        "truth.ply", POINTS, writer_options={"comments": ["label 1 " + "x" * 3000]}, label=TRUTH
    )
    cli("cloud truth.ply net.npy --out out.ply")
    assert read_max_header_line_bytes("out.ply") < RPLY_LINE_BUFFER_BYTES
    assert "".join(PlyData.read("out.ply").comments) == "label 1 " + "x" * 3000


def test_cloud_keeps_face_properties_lists_and_other_elements(cli):
    vertices = np.zeros(4, [*((axis, "f8") for axis in "xyz"), ("weights", "f4", 2)])
    vertices["x"], vertices["y"], vertices["weights"] = [0, 1, 0, 1], [0, 0, 1, 1], [0.25, 0.75]
    faces = np.array(
        [([0, 1, 2], range(6), 1), ([1, 3, 2], range(6, 12), 2)],
        [("vertex_indices", "i4", 3), ("texcoord", "f4", 6), ("label", "u1")],
    )
    source_elements = {
        "vertex": vertices,
        "face": faces,
        "camera": np.array([(3.5,)], [("focal", "f4")]),
    }
    ply_elements = [
        PlyElement.describe(
            element_records, property_name, val_types={"texcoord": "f4", "weights": "f4"}
        )
        for property_name, element_records in source_elements.items()
    ]
    PlyData(ply_elements).write("truth.ply")
    write_npy_file("net.npy", [1, 1])
    cli("cloud truth.ply net.npy --out out.ply")
    copied_ply = PlyData.read("out.ply")
    for element_name, element_records in source_elements.items():
        for property_name in element_records.dtype.names:
            np.testing.assert_array_equal(
                list(copied_ply[element_name][property_name]), element_records[property_name]
            )
    assert copied_ply["face"]["net_class"].tolist() == [1, 1]
