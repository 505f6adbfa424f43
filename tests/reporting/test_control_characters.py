"""Every output format stays valid if names contain control characters. All data are synthetic."""

import re
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import laspy
import numpy as np
import pytest
from helpers.synthetic_data import (
    add_label_noise,
    make_grid_points,
    make_stripe_labels,
    write_las_file,
    write_npy_file,
    write_text_file,
)
from plyfile import PlyData

import segviz

CONTROL_CHARACTER_PATTERN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")
INPUT_ARGUMENTS = "'truth\x07.las' 'net\x1b[0m\x7f=net.npy' other.npy --labels labels.csv"


@pytest.fixture(autouse=True)
def _input_files(_temporary_working_directory):
    truth = make_stripe_labels(make_grid_points())
    write_las_file(
        "truth\x07.las", np.add(make_grid_points(), (650_000, 6_860_000, 0)), truth, crs="EPSG:2154"
    )
    write_npy_file("net.npy", add_label_noise(truth, 0.3))
    write_npy_file("other.npy", add_label_noise(truth, 0.4, seed=1))
    write_text_file(
        "labels.csv", 'id,name\n1,Ground\n2,"\x1b[32mTree"\n3,"Roof\x08\x9b\nend_header"\n'
    )


def read_svg_texts(svg_path):
    return [element.text for element in ElementTree.parse(svg_path).iterfind(".//{*}text")]


def test_svg_outputs_are_well_formed_and_show_the_names(cli):
    cli(f"score {INPUT_ARGUMENTS} --chart iou --chart confusion --out chart.svg --out chart.pdf")
    assert {"Tree", "net "} <= set(read_svg_texts("chart.svg"))
    cli(f"figure {INPUT_ARGUMENTS} --out figure.svg")
    assert "net " in read_svg_texts("figure.svg")


def test_render_draws_a_name_without_its_ansi_sequence():
    def render_pixels(model_name):
        return segviz.render("truth\x07.las", {model_name: "net.npy"}, size=(200, 100)).tobytes()

    assert render_pixels("\x1b[32mnet") == render_pixels("net")


@pytest.mark.parametrize("suffix", ["md", "tex", "html"])
def test_document_outputs_contain_no_control_characters(cli, suffix):
    cli(f"score {INPUT_ARGUMENTS} --table all --out tables.{suffix}")
    document_text = Path(f"tables.{suffix}").read_text("utf-8")
    assert "Tree" in document_text
    assert "32m" not in document_text
    assert not CONTROL_CHARACTER_PATTERN.search(document_text)


def test_xlsx_is_well_formed_and_shows_the_names(cli):
    cli(f"score {INPUT_ARGUMENTS} --out tables.xlsx")
    with zipfile.ZipFile("tables.xlsx") as archive:
        xml_roots = [
            ElementTree.fromstring(archive.read(member_name)) for member_name in archive.namelist()
        ]
    assert "Tree" in {element.text for xml_root in xml_roots for element in xml_root.iter()}


@pytest.mark.parametrize("command", ["score --table all", "explain", "cloud --out {scene}.ply"])
def test_terminal_output_contains_no_control_characters(cli, command):
    assert not CONTROL_CHARACTER_PATTERN.search(cli(f"{command} {INPUT_ARGUMENTS}").output)


def test_data_exports_are_readable_and_preserve_names(cli):
    import pyogrio.raw

    assert "\x1b[32mTree" in cli.run_score(INPUT_ARGUMENTS).labels.names
    for suffix in ("gpkg", "geojson"):
        cli(f"regions {INPUT_ARGUMENTS} --out regions.{suffix}")
        assert any(
            "\x1b[32mTree" in list(column) for column in pyogrio.raw.read(f"regions.{suffix}")[3]
        )
    cli(f"cloud {INPUT_ARGUMENTS} --out cloud.ply")
    cli(f"cloud {INPUT_ARGUMENTS} --out cloud.laz")
    assert PlyData.read("cloud.ply")["vertex"].count == 400
    assert len(laspy.read("cloud.laz")) == 400
    assert segviz.load("cloud.ply:truth_class").truth.shape == (400,)
