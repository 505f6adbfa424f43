"""A synthetic SemanticKITTI sequence: a sensor that drives along a curved street.

The street is static, so the scans align when their poses are applied.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

CAR, ROAD, SIDEWALK, BUILDING, FENCE, VEGETATION, TRUNK, TERRAIN, POLE = (
    10, 40, 48, 50, 51, 70, 71, 72, 80
)  # fmt: skip
TRUCK = 18
PARKING = 44
CONFUSED_ID_BY_CLASS = {
    CAR: TRUCK,
    ROAD: PARKING,
    SIDEWALK: ROAD,
    BUILDING: FENCE,
    VEGETATION: BUILDING,
    TRUNK: POLE,
    TERRAIN: VEGETATION,
    POLE: TRUNK,
}
SCANS_PER_SECOND = 10
METERS_PER_SCAN = 0.8
SENSOR_RANGE_METERS = 45  # along the street
SENSOR_HEIGHT_METERS = 1.73
ROAD_EDGE_OFFSET = 5.0
SIDEWALK_EDGE_OFFSET = 7.5
FACADE_OFFSET = 11.0
# The camera's z axis points forward, and its y axis points down.
SENSOR_TO_CAMERA = np.array([[0, -1, 0, -0.01], [0, 0, -1, -0.05], [1, 0, 0, -0.29], [0, 0, 0, 1]])


class SyntheticDrive(NamedTuple):
    truth: Path
    models: dict[str, Path]
    times: np.ndarray  # (scans,) seconds
    poses: np.ndarray  # (scans, 4, 4), from each scan to the first


def write_drive(directory, scan_count, point_count, sequence="08"):
    """Write truth/, steady/ and jumpy/ in `directory`, for the label set `semantickitti`.

    The errors of `steady` are at the same world positions in every scan. Those of `jumpy` are at
    random positions in each scan.
    """
    directory = Path(directory)
    sequence_directory = directory / "truth/sequences" / sequence
    model_directories = {file_stem: directory / file_stem for file_stem in ("steady", "jumpy")}
    sensor_poses = np.array(
        [_compute_sensor_pose(scan_index * METERS_PER_SCAN) for scan_index in range(scan_count)]
    )
    for scan_index, sensor_pose in enumerate(sensor_poses):
        rng = np.random.default_rng(scan_index)
        street_points, label_ids, instance_ids = _sample_street_points(
            rng, scan_index * METERS_PER_SCAN, point_count
        )
        rotation, translation = sensor_pose[:3, :3], sensor_pose[:3, 3]
        sensor_points = (_to_world_coordinates(street_points) - translation) @ rotation
        file_stem = f"{scan_index:06d}"
        _write_binary_file(
            sequence_directory / f"velodyne/{file_stem}.bin",
            np.c_[sensor_points, rng.random(point_count)],
            "<f4",
        )
        _write_binary_file(
            sequence_directory / f"labels/{file_stem}.label", label_ids | instance_ids << 16, "<u4"
        )
        predictions = {
            "steady": _predict_with_fixed_errors(street_points, label_ids),
            "jumpy": _predict_with_random_errors(rng, street_points, label_ids),
        }
        for model_name, predicted_ids in predictions.items():
            prediction_path = (
                model_directories[model_name]
                / f"sequences/{sequence}/predictions/{file_stem}.label"
            )
            _write_binary_file(prediction_path, predicted_ids | instance_ids << 16, "<u4")
    timestamps = np.arange(scan_count) / SCANS_PER_SECOND
    relative_poses = np.linalg.inv(sensor_poses[0]) @ sensor_poses
    camera_poses = SENSOR_TO_CAMERA @ relative_poses @ np.linalg.inv(SENSOR_TO_CAMERA)
    np.savetxt(sequence_directory / "times.txt", timestamps, "%e")
    np.savetxt(sequence_directory / "poses.txt", camera_poses[:, :3].reshape(-1, 12), "%.9e")
    matrix_by_key = {f"P{scan_index}": np.eye(4) for scan_index in range(4)} | {
        "Tr": SENSOR_TO_CAMERA
    }
    calibration_lines = (
        f"{calibration_key}: "
        f"{' '.join(f'{matrix_entry:.12e}' for matrix_entry in matrix[:3].ravel())}\n"
        for calibration_key, matrix in matrix_by_key.items()
    )
    (sequence_directory / "calib.txt").write_text("".join(calibration_lines))
    return SyntheticDrive(directory / "truth", model_directories, timestamps, relative_poses)


def _write_binary_file(path, values, dtype):
    path.parent.mkdir(parents=True, exist_ok=True)
    values.astype(dtype).tofile(path)


def _compute_heading(longitudinal_meters):
    return np.arctan(0.6 * np.cos(longitudinal_meters / 40))


def _to_world_coordinates(street_points):
    """Convert (longitudinal, lateral, vertical) street coordinates to x, y and z, in meters."""
    longitudinal_meters, lateral_meters, vertical_meters = street_points.T
    heading_radians = _compute_heading(longitudinal_meters)
    x = longitudinal_meters - lateral_meters * np.sin(heading_radians)
    y = 24 * np.sin(longitudinal_meters / 40) + lateral_meters * np.cos(heading_radians)
    return np.column_stack([x, y, vertical_meters])


def _compute_sensor_pose(longitudinal_meters):
    sensor_pose = np.eye(4)
    pitch_radians = 0.01 * np.sin(longitudinal_meters)
    sensor_pose[:3, :3] = Rotation.from_euler(
        "ZY", [_compute_heading(longitudinal_meters), pitch_radians]
    ).as_matrix()
    sensor_pose[:3, 3] = _to_world_coordinates(
        np.array([[longitudinal_meters, -1.2, SENSOR_HEIGHT_METERS]])
    )[0]
    return sensor_pose


def _sample_street_points(rng, sensor_position, point_count):
    """Return points on the street's surfaces, denser near the sensor, with ids and instances."""
    longitudinal_meters = (
        sensor_position
        + SENSOR_RANGE_METERS * rng.choice([-1, 1], point_count) * rng.random(point_count) ** 1.6
    )
    side_signs = rng.choice([-1, 1], point_count)
    lateral_meters = FACADE_OFFSET * rng.random(point_count) ** 1.3
    label_ids = np.select(
        [lateral_meters < ROAD_EDGE_OFFSET, lateral_meters < SIDEWALK_EDGE_OFFSET],
        [ROAD, SIDEWALK],
        TERRAIN,
    )
    vertical_meters = np.where(label_ids == ROAD, 0, 0.12)
    instance_ids = np.zeros(point_count, np.int64)
    street_points = np.column_stack([longitudinal_meters, lateral_meters, vertical_meters])
    class_fractions = {
        BUILDING: 0.22,
        CAR: 0.12,
        VEGETATION: 0.1,
        TRUNK: 0.015,
        POLE: 0.015,
        0: 0.53,
    }
    object_classes = rng.choice(
        list(class_fractions), point_count, p=list(class_fractions.values())
    )
    for class_id, (spacing_meters, sample_object) in OBJECT_SAMPLERS.items():
        point_indices = np.flatnonzero(object_classes == class_id)
        object_indices = np.round(longitudinal_meters[point_indices] / spacing_meters)
        street_points[point_indices] = sample_object(rng, object_indices)
        street_points[point_indices, 0] += object_indices * spacing_meters
        label_ids[point_indices] = class_id
        if class_id == CAR:
            instance_ids[point_indices] = (
                1 + (2 * object_indices + (side_signs[point_indices] > 0)) % 60_000
            )
    street_points[:, 1] *= side_signs
    return street_points, label_ids, instance_ids


def _sample_facade(rng, object_indices):
    facade_heights = 6 + 2 * (object_indices % 3)
    longitudinal_meters = rng.uniform(-8, 8, len(object_indices))
    return np.column_stack(
        [
            longitudinal_meters,
            np.full(len(object_indices), FACADE_OFFSET),
            facade_heights * rng.random(len(object_indices)),
        ]
    )


def _sample_unit_sphere(rng, object_indices):
    directions = rng.normal(size=(len(object_indices), 3))
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)


def _sample_car(rng, object_indices):
    directions = _sample_unit_sphere(rng, object_indices)
    rounded_box_points = directions / np.linalg.norm(directions, 6, axis=1, keepdims=True)
    return rounded_box_points * (2.1, 0.85, 0.7) + (0, 3.9, 0.85)


def _sample_tree_crown(rng, object_indices):
    return _sample_unit_sphere(rng, object_indices) * (2, 1.8, 1.6) + (0, 8.6, 4.4)


def _create_cylinder_sampler(lateral_meters, radius_meters, height_meters):
    def sample_cylinder(rng, object_indices):
        angles = rng.uniform(0, 2 * np.pi, len(object_indices))
        vertical_meters = height_meters * rng.random(len(object_indices))
        return np.column_stack(
            [
                radius_meters * np.cos(angles),
                lateral_meters + radius_meters * np.sin(angles),
                vertical_meters,
            ]
        )

    return sample_cylinder


OBJECT_SAMPLERS = {  # the spacing in meters, and the point sampler, by class
    BUILDING: (19, _sample_facade),
    CAR: (11, _sample_car),
    VEGETATION: (14, _sample_tree_crown),
    TRUNK: (14, _create_cylinder_sampler(8.6, 0.2, 2.9)),
    POLE: (23, _create_cylinder_sampler(5.5, 0.07, 6)),
}


def _replace_with_confused_ids(label_ids, is_error):
    lookup_table = np.arange(max(CONFUSED_ID_BY_CLASS) + 1)
    lookup_table[list(CONFUSED_ID_BY_CLASS)] = list(CONFUSED_ID_BY_CLASS.values())
    return np.where(is_error, lookup_table[label_ids], label_ids)


def _predict_with_fixed_errors(street_points, label_ids):
    longitudinal_meters, lateral_meters, vertical_meters = street_points.T
    is_in_patch = (
        np.sin(longitudinal_meters / 3.7)
        * np.sin(longitudinal_meters / 9.1 + lateral_meters / 2.3)
        * np.cos(vertical_meters / 3)
        > 0.8
    )
    is_curb = (label_ids == SIDEWALK) & (np.abs(lateral_meters) < ROAD_EDGE_OFFSET + 0.2)
    return _replace_with_confused_ids(label_ids, is_in_patch | is_curb)


def _predict_with_random_errors(rng, street_points, label_ids):
    is_error = np.zeros(len(label_ids), bool)
    for patch_center in street_points[rng.integers(len(label_ids), size=rng.integers(3, 12))]:
        is_error |= np.square(street_points - patch_center).sum(axis=1) < rng.uniform(1, 2.5) ** 2
    return _replace_with_confused_ids(label_ids, is_error)
