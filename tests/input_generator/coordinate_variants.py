"""Variants of coordinates: units, CRSs, and predictions on different points."""

import re
from functools import cache, partial

import numpy as np
import pyarrow
from helpers.synthetic_data import ensure_parent_directory, write_las_file, write_ply_file
from input_generator.case_writer import choose_random
from input_generator.container_writers import WkbType, encode_wkb, write_geoparquet
from input_generator.synthetic_dataset import UNLABELED
from pyarrow import parquet
from pyproj import CRS, Transformer
from scipy.spatial import KDTree

METERS_PER_FOOT = 0.3048
LOCAL_CRS = "+proj=aeqd +lon_0=10 +lat_0=52 +ellps=WGS84"  # undistorted meters near this position
REPROJECTION_TOLERANCE_METERS = (
    0.008  # meters: a scale error of 0.1% at tau, plus millimeter rounding
)
VOXEL_SIZE_METERS = 2.0
# Offset so that no point of the centimeter grid is equidistant from two voxel centers.
VOXEL_ORIGIN = np.array([0.001, 0.003, 0.005])


@cache
def _get_transformer(crs):
    return Transformer.from_crs(LOCAL_CRS, crs, always_xy=True)


def _project_points(crs, points):
    return np.column_stack([*_get_transformer(crs).transform(*points[:, :2].T), points[:, 2]])


def _reserve_coordinate_frame(case_writer, truth_container):
    if not case_writer.reserve_aspect("coordinate frame") or not case_writer.set_truth_container(
        truth_container
    ):
        return False
    case_writer.case.distance_tolerance = REPROJECTION_TOLERANCE_METERS
    return True


def _set_unit_to_feet(case_writer):
    for source_format in (case_writer.truth_format, *case_writer.model_formats.values()):
        source_format.meters_per_unit = METERS_PER_FOOT


def _set_projection(case_writer, crs):
    """Write every source in `crs`, in a container that has the precision and allows the unit."""
    for source_format in (case_writer.truth_format, *case_writer.model_formats.values()):
        source_format.project_points = partial(_project_points, crs)
        source_format.transform_name = "none"
        is_container_metric = re.search("las|e57|grouped|comma", source_format.container_name)
        if source_format is not case_writer.truth_format and is_container_metric:
            source_format.container_name = "csv"


def _set_las_writer(source_format, crs_by_scene):
    source_format.custom_writer = lambda path, label_ids, points, scene_index, _: write_las_file(
        path, points, label_ids, crs=crs_by_scene[scene_index], scale=0.001
    )


def use_distorted_projection(case_writer, crs):
    if not _reserve_coordinate_frame(case_writer, "las"):
        return False
    _set_projection(case_writer, crs)
    _set_las_writer(case_writer.truth_format, [crs] * len(case_writer.scene_names))
    if case_writer.rng.random() < 0.5 and (
        model_name := case_writer.reserve_model(
            predicate=lambda source_format: source_format.has_points
        )
    ):
        _use_utm_las(case_writer, case_writer.model_formats[model_name])
    return True


def _use_utm_las(case_writer, source_format):
    source_format.container_name, source_format.project_points = (
        "las",
        partial(_project_points, 32632),
    )
    _set_las_writer(source_format, [32632] * len(case_writer.scene_names))


def use_geoparquet_default_crs(case_writer):
    if not _reserve_coordinate_frame(case_writer, "geoparquet"):
        return False
    _set_projection(case_writer, 4326)
    case_writer.truth_format.custom_writer = lambda path, label_ids, points, *_: write_geoparquet(
        path, label_ids, points, "label", {}, declares_crs=False
    )
    return True


def use_parquet_geometry_type(case_writer):
    """Use the GEOMETRY logical type with the CRS OGC:CRS84, and no GeoParquet metadata."""
    if not _reserve_coordinate_frame(case_writer, "parquet"):
        return False
    _set_projection(case_writer, 4326)

    def write_table(path, label_ids, points, *_):
        geometry = WkbType({"crs": "OGC:CRS84"}).wrap_array(pyarrow.array(encode_wkb(points)))
        table = pyarrow.table({"shape": geometry, "label": label_ids})
        parquet.write_table(table, ensure_parent_directory(path), store_schema=False)

    case_writer.truth_format.custom_writer = write_table
    return True


def use_ply_in_feet(case_writer):
    if not _reserve_coordinate_frame(case_writer, "ply"):
        return False
    _set_unit_to_feet(case_writer)
    writer_options = {
        "comments": [
            "crs " + choose_random(case_writer.rng, ["EPSG:2992", CRS(2992).to_wkt("WKT1_GDAL")])
        ]
    }
    case_writer.origin = np.array([400_000.0, 300_000, 100])  # inside the CRS's area of use
    case_writer.truth_format.custom_writer = lambda path, label_ids, points, *_: write_ply_file(
        path, points, writer_options=writer_options, label=label_ids.astype("i4")
    )
    return True


def use_unit_row(case_writer):
    if not _reserve_coordinate_frame(case_writer, "csv"):
        return False
    _set_unit_to_feet(case_writer)
    case_writer.truth_format.custom_writer = lambda path, label_ids, points, *_: np.savetxt(
        ensure_parent_directory(path),
        np.c_[points, label_ids],
        "%.12g",
        ",",
        header="x,y,z,label\nft,ft,ft,",
        comments="",
    )
    return True


def omit_crs_of_one_tile(case_writer):
    if not _reserve_coordinate_frame(case_writer, "las"):
        return False
    _set_unit_to_feet(case_writer)
    crs_by_scene = [2992] * len(case_writer.scene_names)
    if len(crs_by_scene) > 1:
        crs_by_scene[case_writer.rng.integers(len(crs_by_scene))] = None
    _set_las_writer(case_writer.truth_format, crs_by_scene)
    return True


def use_degrees_without_crs(case_writer, corridor_length):
    """Write degrees with no CRS, spreading each scene's four strips over `corridor_length` m."""
    if not _reserve_coordinate_frame(
        case_writer, choose_random(case_writer.rng, ["ply", "csv", "npz"])
    ):
        return False
    _set_projection(case_writer, 4326)
    for scene in case_writer.dataset.scenes:
        scene.points[:, 0] += scene.points[:, 0] // 10 * corridor_length / 3
    case_writer.case.fixes_by_message["--units deg"] = lambda _: case_writer.case.arguments.append(
        "--units=deg"
    )
    return True


def use_two_utm_zones(case_writer):
    if len(case_writer.scene_names) < 2 or not _reserve_coordinate_frame(case_writer, "las"):
        return False
    case_writer.origin = np.array([500_000.0, 5_000_000, 0])
    _set_las_writer(
        case_writer.truth_format, [32631] + [32632] * (len(case_writer.scene_names) - 1)
    )
    case_writer.options.append("--contiguous")
    case_writer.case.fixes_by_message["zone 3.N.*zone 3.N"] = lambda _: (
        case_writer.case.arguments.remove("--contiguous")
    )
    return True


def _reserve_model_with_points(case_writer):
    """Return a model that can be matched by its coordinates, or None."""
    if not case_writer.truth_format.has_points or not case_writer.reserve_aspect(
        "coordinate frame"
    ):
        return None
    if model_name := case_writer.reserve_model(
        predicate=lambda source_format: source_format.has_points
    ):
        case_writer.reservations.add("truth container")
        (
            case_writer.model_formats[model_name].transform_name,
            case_writer.model_formats[model_name].extra_field_name,
        ) = (
            "none",
            "",
        )
    return model_name


def omit_unlabeled_points(case_writer):
    """Make a strip of each scene unlabeled, and omit its points from a prediction."""
    if case_writer.dataset.label_spec.unlabeled_id is None or not case_writer.reserve_aspect(
        "label mapping"
    ):
        return False
    if (
        not (model_name := _reserve_model_with_points(case_writer))
        or not case_writer.require_label_set()
    ):
        return False
    for scene in case_writer.dataset.scenes:
        scene.truth[scene.points[:, 1] < 10] = UNLABELED
        is_labeled = scene.truth != UNLABELED
        predicted_cloud = scene.points[is_labeled], scene.predictions[model_name][is_labeled]
        case_writer.model_formats[model_name].clouds.append(predicted_cloud)
    return True


def use_voxel_center_prediction(case_writer, is_shifted):
    """Label voxel centers, which `is_shifted` moves by two voxels along the surface."""
    if not (model_name := _reserve_model_with_points(case_writer)):
        return False
    shift_direction = np.array(choose_random(case_writer.rng, [(1, 0, 0), (0, -1, 0), (-1, 1, 0)]))
    shift = 2 * VOXEL_SIZE_METERS * shift_direction * is_shifted
    for scene in case_writer.dataset.scenes:
        voxel_coordinates = (scene.points - VOXEL_ORIGIN) // VOXEL_SIZE_METERS
        voxel_coordinates, first_rows = np.unique(voxel_coordinates, axis=0, return_index=True)
        voxel_centers = (voxel_coordinates + 0.5) * VOXEL_SIZE_METERS + VOXEL_ORIGIN
        predicted_classes = scene.predictions[model_name][first_rows]
        scene.predictions[model_name] = predicted_classes[
            KDTree(voxel_centers).query(scene.points)[1]
        ]
        case_writer.model_formats[model_name].clouds.append(
            (voxel_centers + shift, predicted_classes)
        )

    def add_exact_shift_option(error_message):
        """Pass the exact shift; return whether the suggestion is within one voxel of it."""
        suggested_shift_text = re.search(rf"--transform {model_name}=([-\d.,]*\d)", error_message)[
            1
        ]
        case_writer.case.arguments += ["--transform", f"{model_name}={','.join(map(str, -shift))}"]
        return bool(
            np.abs(np.array(suggested_shift_text.split(","), float) + shift).max()
            <= VOXEL_SIZE_METERS
        )

    case_writer.case.fixes_by_message[rf"--transform {model_name}=[-\d]"] = add_exact_shift_option
    return True


def add_extra_voxels(case_writer):
    """Make both sources list occupied voxels by index, with extra ones in the prediction."""
    if not (model_name := _reserve_model_with_points(case_writer)):
        return False
    for scene in case_writer.dataset.scenes:
        xy_cells = np.floor(scene.points[:, :2])
        sort_order = np.lexsort(xy_cells.T)
        voxel_column_indices = np.unique(xy_cells[sort_order, ::-1], axis=0, return_inverse=True)[1]
        scene.points[:, :2] = xy_cells
        scene.points[sort_order, 2] = np.arange(
            len(sort_order)
        ) - voxel_column_indices.searchsorted(voxel_column_indices)
        base_voxel_indices = np.flatnonzero(scene.points[:, 2] == 0)[::4]
        predicted_classes = scene.predictions[model_name]
        predicted_cloud = (
            np.r_[scene.points, scene.points[base_voxel_indices] - (0, 0, 1)],
            np.r_[predicted_classes, predicted_classes[base_voxel_indices]],
        )
        case_writer.model_formats[model_name].clouds.append(predicted_cloud)
    return True


VALID_VARIANTS = {
    "LAS in a conic projection": partial(use_distorted_projection, crs=3034),
    "LAS in Web Mercator": partial(use_distorted_projection, crs=3857),
    "GeoParquet in its default CRS": use_geoparquet_default_crs,
    "Parquet GEOMETRY": use_parquet_geometry_type,
    "PLY with a CRS in feet": use_ply_in_feet,
    "CSV with a unit row": use_unit_row,
    "prediction without unlabeled points": omit_unlabeled_points,
    "aligned voxels": partial(use_voxel_center_prediction, is_shifted=False),
}
FAULT_VARIANTS = {
    "feet with a missing CRS": omit_crs_of_one_tile,
    "degrees without a CRS": partial(use_degrees_without_crs, corridor_length=0),
    "corridor in degrees": partial(use_degrees_without_crs, corridor_length=12_000),
    "two UTM zones": use_two_utm_zones,
    "shifted voxels": partial(use_voxel_center_prediction, is_shifted=True),
    "extra voxels": add_extra_voxels,
}
