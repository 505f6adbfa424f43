"""Tests for coordinate reference systems: comparison, scale, units and export.

All data are synthetic.
"""

import json
from pathlib import Path

import laspy
import numpy as np
import pytest
from helpers.synthetic_data import (
    make_grid_points,
    make_stripe_labels,
    write_las_file,
    write_npy_file,
    write_ply_file,
)
from pyproj import CRS, Geod, Transformer

import segviz

POINTS = make_grid_points(24)  # 11.5 m square
TRUTH = np.where(POINTS[:, 0] < 1, 6, 2)
PREDICTION = np.where(np.abs(POINTS[:, :2] - 6).max(axis=1) < 3, 6, TRUTH)
METERS_PER_US_FOOT = 1200 / 3937


def get_wkt(crs, wkt_version="WKT2_2019"):
    return CRS(crs).to_wkt(wkt_version)


def project_position(crs, longitude, latitude):
    return (*Transformer.from_crs(4326, crs, always_xy=True).transform(longitude, latitude), 0)


def write_tiles(crs_definitions, origin=(500_000, 5_000_000, 0)):
    for tile_index, wkt in enumerate(crs_definitions):
        write_las_file(
            f"truth/{tile_index}.las", POINTS + origin + (12 * tile_index, 0, 0), TRUTH, wkt=wkt
        )
        write_npy_file(f"net/{tile_index}.npy", PREDICTION)


def write_las_with_geotiff_keys(points, geo_keys, wkt=None):
    write_las_file("truth.las", points, TRUTH, point_format=1, wkt=wkt)
    las_data = laspy.read("truth.las")
    key_directory = [
        (1, 1, 0, len(geo_keys)),
        *((key_id, 0, 1, key_value) for key_id, key_value in geo_keys.items()),
    ]
    las_data.vlrs.append(
        laspy.VLR("LASF_Projection", 34735, "", np.array(key_directory, "<u2").tobytes())
    )
    las_data.write("truth.las")


def export_first_region_rings(cli, argument_text):
    """Export error regions as GeoJSON, and return the rings of the first region."""
    write_npy_file("net.npy", PREDICTION)
    cli(f"regions {argument_text} --out out.geojson")
    geometry = json.loads(Path("out.geojson").read_text())["features"][0]["geometry"]
    is_multipolygon = geometry["type"] == "MultiPolygon"
    polygons = geometry["coordinates"] if is_multipolygon else [geometry["coordinates"]]
    return [np.array(ring) for (ring,) in polygons]


@pytest.mark.parametrize("wkt_version", ["WKT1_GDAL", "WKT1_ESRI"])
def test_contiguous_accepts_one_crs_in_two_wkt_dialects(cli, wkt_version):
    write_tiles([get_wkt(2193), get_wkt(2193, wkt_version)], (1_684_000, 5_460_000, 0))
    cli("score truth net --contiguous")
    cli("regions truth net --out out.gpkg")
    cli("render truth net --survey --out out.png")


@pytest.mark.parametrize(
    "crs_definitions",
    [(32631, 32632), (26910, 26710), ("EPSG:26910+5703", "EPSG:26910+5702")],
    ids=str,
)
def test_contiguous_rejects_tiles_in_different_systems(cli, crs_definitions):
    write_tiles(map(get_wkt, crs_definitions))
    # The second `score` uses the cache.
    for command in ("score", "score", "regions --out out.csv", "render --survey --out out.png"):
        error_message = cli.capture_error(f"{command} truth net --contiguous")
        assert "0.las" in error_message
        assert "1.las" in error_message
        assert CRS(crs_definitions[1]).name in error_message
    cli("score truth net")
    assert "one CRS" in cli.capture_error("render truth net --survey --out out.png")


def test_survey_view_rejects_two_systems_in_files_without_bounds(cli):
    for tile_index, epsg_code in enumerate((32631, 32632)):
        points = np.add(POINTS, (500_000 + 12 * tile_index, 5_000_000, 0))
        writer_options = {"comments": [f"crs EPSG:{epsg_code}"]}
        write_ply_file(
            f"truth/{tile_index}.ply",
            points,
            writer_options=writer_options,
            label=TRUTH.astype("u1"),
        )
    assert "one CRS" in cli.capture_error("render truth --survey --out out.png")


def test_regions_names_both_systems_and_suggests_scenes(cli):
    write_tiles([get_wkt(32631), get_wkt(32632)])
    error_message = cli.capture_error("regions truth net --out out.gpkg")
    assert "zone 31N" in error_message
    assert "zone 32N" in error_message
    assert "--scenes" in error_message
    cli("regions truth net --out out.gpkg --scenes 1")


def test_contiguous_accepts_tile_without_crs_unless_others_are_reprojected(cli):
    write_tiles([get_wkt(32631), None])
    cli("score truth net --contiguous")
    write_tiles([get_wkt(3857), None])
    assert "1.las: specifies no projected CRS" in cli.capture_error("score truth net --contiguous")


def test_score_names_systems_that_have_no_transformation(cli):
    write_las_file("truth.las", POINTS, TRUTH, crs=32631)
    write_las_file("net.las", POINTS[::2], PREDICTION[::2], wkt='LOCAL_CS["site",UNIT["metre",1]]')
    assert "site, has no transformation" in cli.capture_error("score truth.las net.las")
    np.savetxt("identity.txt", np.eye(4))
    cli("score truth.las net.las --transform net=identity.txt")


@pytest.mark.parametrize("wkt_version", ["WKT1_GDAL", "WKT2_2019"])
@pytest.mark.parametrize(
    ("crs", "lon_lat"), [(3034, (10, 52)), (3978, (-95, 63)), (32631, (13, 1)), (27572, (2, 36))]
)
def test_load_corrects_scale_error_of_any_projection(crs, lon_lat, wkt_version):
    points = POINTS + project_position(crs, *lon_lat)
    write_las_file("truth.las", points, TRUTH, wkt=get_wkt(crs, wkt_version), scale=0.001)
    endpoints = Transformer.from_crs(crs, 4326, always_xy=True).transform(*points[[0, -1], :2].T)
    first_point, *_, last_point = segviz.load("truth.las").points[:, :2]
    assert np.hypot(*last_point - first_point) == pytest.approx(
        Geod(ellps="WGS84").line_length(*endpoints), 1e-3
    )


@pytest.mark.parametrize("wkt_version", ["WKT1_GDAL", "WKT2_2019"])
@pytest.mark.parametrize("origin", [(0, 0, 0), (650_000, 6_860_000, 0)], ids=["local", "Paris"])
def test_load_keeps_coordinates_in_a_national_grid(origin, wkt_version):
    write_las_file("truth.las", POINTS + origin, TRUTH, wkt=get_wkt(2154, wkt_version))
    np.testing.assert_allclose(segviz.load("truth.las").points, POINTS + origin, atol=1e-6)


def test_load_projects_degrees_split_evenly_by_the_antimeridian():
    longitude = (180 + (POINTS[:, 0] - 5.75) / 111_320 + 180) % 360 - 180
    points = np.column_stack([longitude, POINTS[:, 1] / 110_574, POINTS[:, 2]])
    write_ply_file("truth.ply", points, label=TRUTH.astype("u1"))
    first_point, *_, last_point = segviz.load("truth.ply", units="deg").points[:, :2]
    assert last_point - first_point == pytest.approx([11.5, 11.5], 1e-3)


@pytest.mark.parametrize(("units", "meters_per_unit"), [("us-ft", METERS_PER_US_FOOT), ("m", 1)])
def test_regions_exports_true_position_if_unit_key_contradicts_code(cli, units, meters_per_unit):
    points = (POINTS + project_position(26918, -74, 40.7)) / meters_per_unit
    write_las_with_geotiff_keys(points, {1024: 1, 3072: 26918, 3076: 9003})
    (ring,) = export_first_region_rings(cli, f"truth.las net.npy --units {units}")
    assert ring[0] == pytest.approx([-74, 40.7], abs=0.001)


def test_load_uses_geotiff_keys_if_wkt_bit_is_unset():
    write_las_with_geotiff_keys(POINTS, {1024: 1, 3072: 32632}, wkt=get_wkt(32631))
    assert CRS(segviz.load("truth.las").origin.crs).to_epsg() == 32632


@pytest.mark.parametrize("vertical_keys", [{4096: 5703, 4099: 9003}, {4099: 9003}])
def test_cloud_keeps_vertical_unit_of_geotiff_keys(cli, vertical_keys):
    write_las_with_geotiff_keys(POINTS, {1024: 1, 3072: 26918} | vertical_keys)
    cli("cloud truth.las --out out.ply")
    np.testing.assert_allclose(
        segviz.load("out.ply").points, POINTS * (1, 1, METERS_PER_US_FOOT), atol=1e-9
    )


@pytest.mark.parametrize(("crs", "lon_lat"), [(3460, (180, -16.8)), (3031, (0, -90))])
def test_regions_splits_geojson_polygon_at_the_antimeridian(cli, crs, lon_lat):
    write_las_file(
        "truth.las", POINTS + project_position(crs, *lon_lat) - (6, 6, 0), TRUTH, crs=crs
    )
    rings = export_first_region_rings(cli, "truth.las net.npy")
    assert len(rings) == 2
    assert {-180, 180} <= set(np.concatenate(rings)[:, 0])
    assert all(np.abs(ring[:, 0]).max() <= 180 for ring in rings)
    assert all((ring[0] == ring[-1]).all() for ring in rings)
    signed_ring_areas = [Geod(ellps="WGS84").polygon_area_perimeter(*ring.T)[0] for ring in rings]
    # Edges are straight in degrees, so they are curved near a pole.
    assert min(signed_ring_areas) > 0
    assert sum(signed_ring_areas) == pytest.approx(25, 0.2)


def test_regions_writes_counterclockwise_ring_for_mirrored_axes(cli):
    write_las_file("truth.las", POINTS + project_position(2065, 15, 50), TRUTH, crs=2065)
    (ring,) = export_first_region_rings(cli, "truth.las net.npy")
    assert Geod(ellps="WGS84").polygon_area_perimeter(*ring.T)[0] > 0


def sample_box_points(box_size, origin, bend_factor=0.0):
    """Return random points in a box of `box_size` at `origin`, bent along y by `bend_factor`."""
    unit_points = np.random.default_rng(0).random((len(TRUTH), 3))
    points = unit_points * box_size + origin
    points[:, 1] += bend_factor * np.abs(unit_points[:, 0] - 0.5)
    return points


@pytest.mark.parametrize(
    "points",
    [
        sample_box_points((0.13, 0.0007, 30), (3, 36, 0)),
        sample_box_points((0.13, 0.0007, 0), (3, 36, 0)),
        sample_box_points((0.13, 0.0007, 2), (-122, 44, 90), bend_factor=0.1),
        sample_box_points((1.0, 0.002, 40), (10, 52, 0)),
        sample_box_points((0.3, 0.2, 400), (7, 46, 900)),
    ],
    ids=["corridor", "flat corridor", "bent corridor", "long corridor", "region"],
)
def test_score_asks_for_units_if_coordinates_look_like_degrees(cli, points):
    write_ply_file("truth.ply", points, label=TRUTH.astype("u1"))
    write_npy_file("net.npy", PREDICTION)
    assert "--units deg" in cli.capture_error("score truth.ply net.npy")
    assert np.ptp(segviz.load("truth.ply", units="deg").points[:, 0]) > 10_000


@pytest.mark.parametrize(
    "points",
    [
        sample_box_points((1, 0.02, 3), (10, 20, 0)),
        sample_box_points((0.2, 0.02, 3), (10, 20, 0)),
        sample_box_points((0.4, 0, 0.4), (3, 2, 1)),
        sample_box_points((0.3, 0.3, 12), (15, 4, 0)),
        sample_box_points((0.4, 0.003, 1), (-0.2, 0, -0.5)),
    ],
    ids=["wall block", "wall sliver", "plane", "stem", "normalized shape"],
)
def test_load_assumes_meters_for_thin_objects(points):
    write_ply_file("truth.ply", points, label=TRUTH.astype("u1"))
    assert not segviz.load("truth.ply").origin.unit_error


def test_cloud_writes_crs_in_requested_units(cli):
    write_las_file("truth.las", POINTS, TRUTH, crs=26918)
    cli("cloud truth.las --units us-ft --out out.ply")
    np.testing.assert_allclose(
        segviz.load("out.ply").points, POINTS * METERS_PER_US_FOOT, atol=1e-9
    )


def test_load_drops_geographic_crs_if_units_are_linear():
    write_las_file("truth.las", POINTS, TRUTH, crs=4326)
    assert not segviz.load("truth.las", units="m").origin.crs


def test_contiguous_measures_across_the_scale_error_limit(cli):
    northings = (0, 899_000)  # Web Mercator's scale errors are 0.7% and 1.7%
    for tile_index, northing in enumerate(northings):
        write_las_file(
            f"truth/{tile_index}.las",
            np.add(POINTS, (500_000, northing, 0)),
            TRUTH + tile_index,
            crs=3857,
        )
        write_npy_file(f"net/{tile_index}.npy", np.where(PREDICTION == 6, 7, TRUTH + tile_index))
    cli("cloud truth net --contiguous --trust net --out {scene}.ply")
    endpoints = Transformer.from_crs(3857, 4326, always_xy=True).transform([5e5] * 2, northings)
    max_error_distance = segviz.load("0.ply").fields["scalar_net_distance"].max()
    assert max_error_distance == pytest.approx(Geod(ellps="WGS84").line_length(*endpoints), 1e-3)


def test_crs_option_joins_tiles_whose_systems_differ_only_in_name(cli):
    points = make_grid_points() + np.array([500_000, 5_500_000, 0])
    for tile_index, crs in enumerate(("EPSG:25832", "EPSG:32632")):
        write_las_file(
            f"truth/t{tile_index}.las",
            points + np.array([10 * tile_index, 0, 0]),
            make_stripe_labels(make_grid_points()),
            crs=crs,
        )
        write_npy_file(f"net/t{tile_index}.npy", make_stripe_labels(make_grid_points()))
    assert "--crs" in cli.capture_error("score truth net --contiguous")
    assert cli.run_score("truth net --contiguous --crs EPSG:25832").run.scene_count == 2
