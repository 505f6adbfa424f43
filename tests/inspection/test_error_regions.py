"""Tests for extracting, ranking, caching and exporting error regions."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyogrio.raw
import pytest
import rasterio
from helpers.synthetic_data import (
    ABC_LABELS,
    compute_pairwise_distances,
    make_grid_points,
    write_npy_file,
    write_ply_file,
)
from helpers.tiled_survey import (
    BAD_MODEL_ERROR_SQUARE,
    INPUT_ARGUMENTS,
    ORIGIN,
    SHARED_ERROR_SQUARE,
    record_scene_reads,
    write_survey,
)
from matplotlib.path import Path as Polygon
from scipy.sparse.csgraph import connected_components

import segviz


def export_regions_table(*inputs, **options):
    segviz.save_regions(*inputs, out="regions.csv", **options)
    return pd.read_csv("regions.csv")


def test_regions_merges_error_shared_by_two_models_into_one_row(cli):
    survey = write_survey()
    cli(f"regions {INPUT_ARGUMENTS} --most 3 -o a.csv")
    region_table = pd.read_csv("a.csv")
    assert region_table["model"].tolist() == ["good, bad", "bad", "good"]
    assert region_table["scene"].tolist() == ["t20", "t01", "t12"]
    assert region_table["points"][0] == survey.compute_square_mask(SHARED_ERROR_SQUARE).sum()
    assert (
        region_table.loc[1, ["x", "y"]].tolist()
        == (ORIGIN[:2] + BAD_MODEL_ERROR_SQUARE[0]).tolist()
    )


@pytest.mark.parametrize(
    ("filter_options", "expected_scenes"),
    [
        ("--model good", ["t20", "t12"]),
        ("--class C", ["t01", "t22"]),
        ("--class b --model bad", ["t20"]),
        ("--kind suspected", ["t20"]),
        ("--kind object-errors --model good", ["t20"]),
    ],
)
def test_regions_filters_by_model_class_and_kind(cli, filter_options, expected_scenes):
    write_survey()
    cli(f"regions {INPUT_ARGUMENTS} {filter_options} -o a.csv")
    assert pd.read_csv("a.csv")["scene"].tolist() == expected_scenes


@pytest.mark.parametrize("invalid_option", ["--model god", "--class D", "--kind near"])
def test_regions_rejects_invalid_filter_before_reading_scenes(cli, monkeypatch, invalid_option):
    write_survey()
    read_scene_names = record_scene_reads(monkeypatch)
    assert invalid_option.split()[1] in cli.capture_error(
        f"regions {INPUT_ARGUMENTS} {invalid_option} -o a.csv"
    )
    assert not read_scene_names


@pytest.mark.parametrize("seed", range(3))
def test_regions_ranking_equals_brute_force(seed, monkeypatch):
    monkeypatch.setattr("segviz.inspection.lod.artifact_collector.DEFAULT_MAX_REGIONS", 1)
    monkeypatch.setattr("segviz.inspection.error_region_ranking._MAX_PENDING_REGIONS", 10)
    rng = np.random.default_rng(seed)
    points = make_grid_points(24) * (1, 1, 0)
    distance_matrix = compute_pairwise_distances(points, points)
    scenes = []
    expected_severities = []
    for scene_index in range(4):
        truth = (1 + points[:, 0] // 4).astype(int)
        predictions = {
            model_name: np.where(rng.random(576) < 0.02, truth % 3 + 1, truth)
            for model_name in "ab"
        }
        scenes.append(
            segviz.Scene(points, truth, predictions, ABC_LABELS.with_tau(9), name=f"s{scene_index}")
        )
        is_misclassified = np.any(
            [prediction != truth for prediction in predictions.values()], axis=0
        )
        adjacency_matrix = (
            (distance_matrix <= 1.5 + 1e-6)
            & (truth == truth[:, None])
            & is_misclassified
            & is_misclassified[:, None]
        )
        region_ids = connected_components(adjacency_matrix)[1]
        error_distances = np.where(predictions["b"][:, None] == truth, distance_matrix, np.inf).min(
            axis=1
        )
        point_severities = np.where(
            predictions["b"] != truth, 0.5 + 0.5 * np.minimum(error_distances, 9) / 9, 0
        )
        for region_id in np.unique(region_ids[is_misclassified]):
            if truth[region_ids == region_id][0] in (1, 3):  # class A, or predicted as A
                expected_severities.append(point_severities[region_ids == region_id].sum())
    region_table = export_regions_table(scenes, most=5, model="b", classes=["A"])
    assert region_table["severity"].tolist() == pytest.approx(
        sorted(expected_severities, reverse=True)[:5]
    )


def test_suspected_regions_exclude_low_confidence_predictions():
    points = make_grid_points()
    is_mislabeled = points[:, 0] < 1
    confident_probabilities = np.where(is_mislabeled[:, None], (0.05, 0.9, 0.05), (0.9, 0.05, 0.05))
    uncertain_probabilities = np.where(
        (is_mislabeled & (points[:, 1] < 5))[:, None], (0.3, 0.4, 0.3), confident_probabilities
    )
    scene = segviz.Scene(
        points,
        np.ones(400, int),
        {"a": confident_probabilities, "b": uncertain_probabilities},
        ABC_LABELS,
    )
    assert export_regions_table(scene, kind="suspected")["points"].tolist() == [20]


def test_regions_gis_export_has_correct_positions_in_gdal(cli):
    survey = write_survey()
    cli(f"regions {INPUT_ARGUMENTS} -o a.gpkg")
    cli(f"regions {INPUT_ARGUMENTS} -o a.geojson")
    layer_metadata, _, geometries, attribute_columns = pyogrio.raw.read("a.gpkg")
    assert layer_metadata["crs"] == "EPSG:2154"
    assert len(geometries) == 4
    assert dict(zip(layer_metadata["fields"], attribute_columns, strict=True))[
        "truth"
    ].tolist() == list("AAAC")
    polygon_ring = np.frombuffer(geometries[0], "<f8", offset=13).reshape(-1, 2) - ORIGIN[:2]
    is_inside = Polygon(polygon_ring).contains_points(
        survey.points[:, :2] - ORIGIN[:2], radius=0.01
    )
    assert (is_inside == survey.compute_square_mask(SHARED_ERROR_SQUARE)).all()
    min_longitude, min_latitude, *_ = pyogrio.read_info("a.geojson", force_total_bounds=True)[
        "total_bounds"
    ]
    assert (min_longitude, min_latitude) == pytest.approx((2.32, 48.84), abs=0.01)


def test_regions_geojson_requires_crs_convertible_to_degrees(cli):
    write_survey(crs=None)
    assert "--crs" in cli.capture_error(f"regions {INPUT_ARGUMENTS} -o a.geojson")
    assert "cannot be degrees" in cli.capture_error(
        f"regions {INPUT_ARGUMENTS} --crs EPSG:4326 -o a.geojson"
    )
    assert "is outside the area of use" in cli.capture_error(
        f"regions {INPUT_ARGUMENTS} --crs EPSG:3035 -o a.geojson"
    )
    assert not Path("a.geojson").exists()
    cli(f"regions {INPUT_ARGUMENTS} -o a.gpkg")
    assert "Cartesian" in pyogrio.read_info("a.gpkg")["crs"]
    cli(f"regions {INPUT_ARGUMENTS} --crs EPSG:2154 -o a.geojson")
    feature = json.loads(Path("a.geojson").read_text())["features"][0]
    assert feature["geometry"]["coordinates"][0][0] == pytest.approx([2.32, 48.84], abs=0.01)


def test_regions_geotiff_stores_error_rate_per_cell(cli):
    survey = write_survey()
    cli(f"regions {INPUT_ARGUMENTS} -o a.tif")
    with rasterio.open("a.tif") as geotiff_file:
        assert geotiff_file.crs.to_epsg() == 2154
        assert geotiff_file.descriptions[1] == "bad: error rate"
        _, error_rates, labeled_counts = geotiff_file.read()
        # A point on a cell's edge belongs to the cell to its northeast.
        cell_indices = rasterio.transform.rowcol(
            geotiff_file.transform, *(survey.points[:, :2] + 1e-4).T
        )
    expected_counts = np.zeros((2, *error_rates.shape))
    np.add.at(expected_counts[0], cell_indices, 1)
    np.add.at(expected_counts[1], cell_indices, survey.predictions["bad"] != survey.truth)
    np.testing.assert_array_equal(np.nan_to_num(labeled_counts), expected_counts[0])
    np.testing.assert_allclose(
        np.nan_to_num(error_rates * labeled_counts), expected_counts[1], atol=1e-5
    )


def test_geotiff_and_survey_render_reject_overlapping_scenes(cli):
    for scene_name in "ab":
        write_ply_file(f"truth/{scene_name}.ply", make_grid_points(), label=np.ones(400, "u1"))
        write_npy_file(f"m/{scene_name}.npy", np.ones(400, "u1"))
    assert "side by side" in cli.capture_error("regions truth m -o a.tif")
    assert "side by side" in cli.capture_error("render truth m --survey -o a.png")


def test_regions_reuses_cached_artifacts_until_file_content_changes(cli, monkeypatch):
    write_survey()
    cli(f"regions {INPUT_ARGUMENTS} -o a.csv")
    read_scene_names = record_scene_reads(monkeypatch)
    cli(f"regions {INPUT_ARGUMENTS} --class C -o a.csv")
    assert not read_scene_names
    write_npy_file("bad/t01.npy", np.load("good/t01.npy"))
    cli(f"regions {INPUT_ARGUMENTS} --class C -o a.csv")
    assert read_scene_names == ["t01"]
    assert pd.read_csv("a.csv")["scene"].tolist() == ["t22"]


def test_score_does_not_cache_third_party_statistics(monkeypatch):
    write_survey()
    monkeypatch.setattr("segviz.evaluation.executors.workload_estimation._LARGE_SCENE_BYTES", 0)
    external_state = [1]
    plugin_assessment = segviz.Assessment(
        "n", lambda case: {"n": external_state[0]}, lambda total: [segviz.Score("n", total["n"])]
    )
    read_scene_names = record_scene_reads(monkeypatch)
    first_results, second_results = (segviz.score("segviz.toml") for _ in range(2))
    assert len(read_scene_names) == 9
    assert first_results.flat() == second_results.flat()
    for external_state[0] in (1, 2):
        assert (
            segviz.score("segviz.toml", plugins=[plugin_assessment]).value("n", "good")
            == 9 * external_state[0]
        )
