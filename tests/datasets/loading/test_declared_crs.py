"""Tests that a CRS given with `--crs` acts like one in the file's header. Data are synthetic."""

from pathlib import Path

import laspy
import numpy as np
import pytest
from helpers.synthetic_data import make_grid_points, write_las_file, write_npy_file
from pyproj import CRS, Transformer
from scipy.spatial import cKDTree

import segviz

METERS_PER_US_FOOT = 1200 / 3937
POINTS_IN_METERS = make_grid_points(24) * (1, 1, 0) + make_grid_points(24)[:, :1] * (0, 0, 0.5)
POINTS_IN_FEET = POINTS_IN_METERS / METERS_PER_US_FOOT + (980_000, 190_000, 0)
UTM_POINTS = np.add(POINTS_IN_METERS, (500_000, 5_500_000, 0))
TRUTH = np.where(POINTS_IN_METERS[:, 0] < 5, 6, 2)
PREDICTION = np.where(POINTS_IN_METERS[:, 0] < 7, 6, 2)
EXPECTED_MMDE = np.mean(
    [
        cKDTree(POINTS_IN_METERS[class_id == TRUTH])
        .query(POINTS_IN_METERS[class_id == PREDICTION])[0]
        .mean()
        for class_id in (2, 6)
    ]
)
SHUFFLED_ORDER = np.random.default_rng(0).permutation(len(POINTS_IN_METERS))


def write_truth_csv(points, header="x,y,z"):
    table_rows = np.column_stack([points, TRUTH])
    np.savetxt(
        "truth.csv", table_rows, "%.10f,%.10f,%.4f,%d", header=f"{header},label", comments=""
    )


def assert_expected_mmde(results, scale_factor=1.0):
    """Assert that the mMDE of `results` is EXPECTED_MMDE times `scale_factor`."""
    assert results.value("mmde") == pytest.approx(EXPECTED_MMDE * scale_factor, rel=2e-3)


@pytest.fixture(autouse=True)
def write_prediction(cli):
    write_npy_file("net.npy", PREDICTION)


@pytest.mark.parametrize("header_crs", [None, 32618, 4326, 2263])
def test_crs_option_sets_unit(cli, header_crs):
    write_las_file("truth.las", POINTS_IN_FEET, TRUTH, crs=header_crs, scale=0.001)
    assert_expected_mmde(cli.run_score("truth.las net.npy --tau 20 --crs EPSG:2263"))
    assert "us-ft" in cli("explain truth.las net.npy --crs EPSG:2263").stdout


def test_crs_option_invalidates_cache_and_is_overridden_by_units(cli):
    write_truth_csv(POINTS_IN_FEET)
    assert_expected_mmde(cli.run_score("truth.csv net.npy --tau 20"), 1 / METERS_PER_US_FOOT)
    assert_expected_mmde(cli.run_score("truth.csv net.npy --tau 20 --crs EPSG:2263"))
    results = cli.run_score("truth.csv net.npy --tau 20 --crs EPSG:2263 --units m")
    assert_expected_mmde(results, 1 / METERS_PER_US_FOOT)


@pytest.mark.parametrize("crs", [4326, 3857])
def test_crs_option_reprojects_to_true_meters(cli, crs):
    write_truth_csv(
        np.column_stack(Transformer.from_crs(32632, crs, always_xy=True).transform(*UTM_POINTS.T))
    )
    assert_expected_mmde(cli.run_score(f"truth.csv net.npy --tau 20 --crs EPSG:{crs}"))


@pytest.mark.parametrize("model_crs", [None, 32617, 2263, 32618])
def test_crs_option_keeps_model_aligned(cli, model_crs):
    write_las_file("truth.las", POINTS_IN_FEET, TRUTH, crs=32617, scale=0.001)
    model_points = POINTS_IN_FEET
    if model_crs == 32618:
        x, y = Transformer.from_crs(2263, 32618, always_xy=True).transform(*POINTS_IN_FEET.T[:2])
        model_points = np.column_stack([x, y, POINTS_IN_METERS[:, 2]])
    write_las_file(
        "net.las",
        model_points[SHUFFLED_ORDER],
        PREDICTION[SHUFFLED_ORDER],
        crs=model_crs,
        scale=0.001,
    )
    results = cli.run_score("truth.las net.las --tau 20 --crs EPSG:2263")
    assert results.value("accuracy") == (TRUTH == PREDICTION).mean()
    assert_expected_mmde(results)


def test_crs_option_keeps_separate_height_unit(cli):
    write_las_file(
        "truth.las",
        UTM_POINTS / (1, 1, METERS_PER_US_FOOT),
        TRUTH,
        crs="EPSG:26918+6360",
        scale=0.001,
    )
    assert_expected_mmde(cli.run_score("truth.las net.npy --tau 20 --crs EPSG:32632"))
    cli("cloud truth.las --crs EPSG:32632 --out out.laz")
    np.testing.assert_allclose(segviz.load("out.laz").points, UTM_POINTS, rtol=0, atol=1e-3)


def test_crs_option_requires_units_if_column_headers_conflict(cli):
    write_truth_csv(POINTS_IN_FEET, "X (ft),Y (ft),Z (ft)")
    assert "units=" in segviz.load("truth.csv", crs="EPSG:32618").origin.unit_error
    assert_expected_mmde(cli.run_score("truth.csv net.npy --tau 20 --crs EPSG:32618 --units ft"))


@pytest.mark.parametrize("crs_definition", ["nowhere", "EPSG:5703"])
def test_crs_option_rejects_definition_without_x_and_y(cli, crs_definition):
    write_truth_csv(POINTS_IN_FEET)
    assert f"--crs {crs_definition} is not" in cli.capture_error(
        f"score truth.csv net.npy --crs {crs_definition}"
    )


def test_crs_option_applies_to_scene_in_memory():
    scene = segviz.Scene(POINTS_IN_FEET, TRUTH, {"net": PREDICTION})
    assert_expected_mmde(segviz.score(scene, crs="EPSG:2263", tau=20))


def test_scorer_converts_scene_parts_once():
    scorer = segviz.Scorer(crs="EPSG:2263", tau=20)
    for point_indices in np.array_split(SHUFFLED_ORDER, 2):
        scorer.add(
            segviz.Scene(
                POINTS_IN_FEET[point_indices],
                TRUTH[point_indices],
                {"net": PREDICTION[point_indices]},
            ),
            part_of="a",
        )
    assert_expected_mmde(scorer.results())
    scorer.finish("a")
    assert_expected_mmde(scorer.results())


def test_project_crs_overrides_pinned_default_unit(cli):
    write_truth_csv(POINTS_IN_FEET)
    cli("explain truth.csv net.npy --pin pinned.toml")
    project_path = Path("pinned.toml")
    project_path.write_text('crs = "EPSG:2263"\n' + project_path.read_text())
    assert_expected_mmde(cli.run_score("pinned.toml --tau 20"))


def test_cut_aligns_model_under_crs_option(cli):
    write_las_file("truth.las", POINTS_IN_FEET, TRUTH, crs=32617, scale=0.001)
    write_las_file(
        "net.las",
        POINTS_IN_FEET[SHUFFLED_ORDER],
        PREDICTION[SHUFFLED_ORDER],
        crs=32617,
        scale=0.001,
    )
    cli("cut truth.las net.las --crs EPSG:2263 --tile-points 200 --out tiles")
    assert_expected_mmde(cli.run_score("tiles/segviz.toml --tau 20"))


@pytest.mark.parametrize("output_path", ["out.laz", "out.ply"])
@pytest.mark.parametrize(
    ("point_format", "header_crs"), [(6, None), (6, 32618), (1, None), (1, 32618)]
)
def test_cloud_writes_declared_crs(cli, output_path, point_format, header_crs):
    write_las_file("truth.las", POINTS_IN_FEET, TRUTH, point_format, header_crs, scale=0.001)
    cli(f"cloud truth.las net.npy --crs EPSG:2263 --out {output_path}")
    scene = segviz.load(f"{output_path}:truth_class")
    assert CRS(scene.origin.crs).to_epsg() == 2263
    np.testing.assert_allclose(scene.points, POINTS_IN_FEET * METERS_PER_US_FOOT, rtol=0, atol=1e-3)
    if output_path == "out.laz":
        header = laspy.read(output_path).header
        assert header.version == "1.4"
        assert header.global_encoding.wkt
        assert [vlr.record_id for vlr in header.vlrs if vlr.user_id == "LASF_Projection"] == [2112]


def test_cloud_writes_units_option_into_las_copy(cli):
    write_las_file("truth.las", POINTS_IN_FEET, TRUTH, crs=26918, scale=0.001)
    cli("cloud truth.las --units us-ft --out out.laz")
    np.testing.assert_allclose(
        segviz.load("out.laz").points, POINTS_IN_FEET * METERS_PER_US_FOOT, rtol=0, atol=1e-3
    )


@pytest.mark.parametrize("command", ["render --survey --out out.png", "regions --out out.tif"])
@pytest.mark.parametrize("east_offset", [0, 12])
def test_survey_error_names_both_systems(cli, command, east_offset):
    for tile_index, crs in enumerate((32631, 32632, 32631)):
        tile_offset = (east_offset, 0, 0) if tile_index == 1 else (0, 6 * tile_index, 0)
        write_las_file(f"truth/t{tile_index}.las", UTM_POINTS + tile_offset, TRUTH, crs=crs)
        write_npy_file(f"model/t{tile_index}.npy", PREDICTION)
    error_message = cli.capture_error(f"{command} truth model")
    assert "zone 31N" in error_message
    assert "zone 32N" in error_message
    assert "--contiguous" not in error_message
    cli(f"{command} truth model --scenes t0,t2")
    if east_offset:
        cli(f"{command} truth model --crs EPSG:32631")
