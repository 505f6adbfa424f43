"""Synthetic point distributions that are difficult for a nearest-neighbor search."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

import segviz
from benchmarks.workloads import WorkloadTile
from segviz import Array


def with_shuffled_points(tile: WorkloadTile) -> WorkloadTile:
    return tile.select_rows(_create_rng().permutation(len(tile.truth)))


def with_outlier(tile: WorkloadTile) -> WorkloadTile:
    points = tile.points.copy()
    points[0, 0] += 1e6
    return replace(tile, points=points)


def create_spinning_lidar_scan(tile: WorkloadTile) -> WorkloadTile:
    """Return a scan of the size of `tile`: ground and surrounding walls, dense at the center."""
    rng = _create_rng()
    point_count = len(tile.truth)
    azimuth = np.linspace(0, 2 * np.pi, point_count)
    elevation = rng.uniform(-0.9, 0.05, point_count)
    wall_distance = 25 + 15 * np.sin(7 * azimuth)
    horizontal_range = np.minimum(1.8 / np.tan(np.maximum(-elevation, 1e-3)), wall_distance)
    points = (
        np.column_stack([np.cos(azimuth), np.sin(azimuth), np.tan(elevation)])
        * horizontal_range[:, None]
    )
    points += rng.normal(0, 0.01, points.shape)
    return _create_labeled_tile(
        points, lambda xyz: np.hypot(xyz[:, 0], xyz[:, 1]) // 3 + xyz[:, 0] // 9, 19, 0.1
    )


def create_building_interior(tile: WorkloadTile) -> WorkloadTile:
    """Return eight stories of floors and walls in 200 classes, of the size of `tile`."""
    rng = _create_rng()
    point_count = len(tile.truth)
    points = rng.uniform(0, (60, 40, 24), (point_count, 3))
    normal_axis = rng.integers(0, 3, point_count)
    for axis, spacing_meters in enumerate((5, 5, 3)):
        points[normal_axis == axis, axis] //= spacing_meters
        points[normal_axis == axis, axis] *= spacing_meters
    points = points[np.argsort(points // (5, 5, 3) @ (1, 12, 96), kind="stable")]
    return _create_labeled_tile(
        points, lambda xyz: (xyz + 0.4) // (1.7, 1.7, 1.3) @ (1, 37, 101), 200, 0.03
    )


def with_coincident_points(tile: WorkloadTile) -> WorkloadTile:
    points = tile.points.copy()
    duplicate_count = len(tile.truth) // 4
    points[:duplicate_count] = points[0]
    return replace(tile, points=points)


def with_half_incorrect_first_model(tile: WorkloadTile) -> WorkloadTile:
    rng = _create_rng()
    model_name = next(iter(tile.predictions))
    class_ids = np.array(tile.labels.ids, np.uint8)
    incorrect_ids = class_ids[
        (class_ids.searchsorted(tile.truth) + rng.integers(1, len(class_ids), len(tile.truth)))
        % len(class_ids)
    ]
    noisy_ids = np.where(rng.random(len(incorrect_ids)) < 0.5, incorrect_ids, tile.truth)
    return replace(tile, predictions=tile.predictions | {model_name: noisy_ids})


def with_distant_class(tile: WorkloadTile) -> WorkloadTile:
    """Return `tile` with one class that is true only in the west, and predicted in the east."""
    x = tile.points[:, 0]
    distant_id, replacement_id, *_ = tile.labels.ids
    is_west = x < np.quantile(x, 0.05)
    is_east = x > np.quantile(x, 0.9)
    truth = np.where(
        is_west, distant_id, np.where(tile.truth == distant_id, replacement_id, tile.truth)
    ).astype(np.uint8)
    predictions = {
        model_name: np.where(is_east, np.uint8(distant_id), predicted_ids)
        for model_name, predicted_ids in tile.predictions.items()
    }
    return replace(tile, truth=truth, predictions=predictions)


def with_ten_models(tile: WorkloadTile) -> WorkloadTile:
    rng = _create_rng()
    base_predictions = list(tile.predictions.values())
    predictions = {}
    for model_index in range(10):
        predicted_ids = base_predictions[model_index % len(base_predictions)].copy()
        changed_indices = rng.integers(0, len(predicted_ids), len(predicted_ids) // 100)
        predicted_ids[changed_indices] = rng.choice(tile.labels.ids, len(changed_indices))
        predictions[f"model{model_index}"] = predicted_ids
    return replace(tile, predictions=predictions)


def _create_labeled_tile(
    points: Array, compute_zone: Callable[[Array], Array], class_count: int, noise_std: float
) -> WorkloadTile:
    """Return a tile whose classes are the zones of `compute_zone`, with three models.

    Each model labels positions that are perturbed by `noise_std`, and gives 1% of the points a
    random class.
    """
    rng = _create_rng()

    def compute_label_ids(positions: Array) -> Array:
        return (compute_zone(positions) % class_count).astype(np.uint8)

    predictions = {}
    for model_name in "abc":
        predictions[model_name] = predicted_ids = compute_label_ids(
            points + rng.normal(0, noise_std, points.shape)
        )
        random_indices = rng.integers(0, len(predicted_ids), len(predicted_ids) // 100)
        predicted_ids[random_indices] = rng.integers(0, class_count, len(random_indices))
    label_classes = tuple(
        segviz.LabelClass(class_id, f"Class {class_id}", tau=2.0) for class_id in range(class_count)
    )
    return WorkloadTile(
        points, compute_label_ids(points), predictions, segviz.LabelSet("synthetic", label_classes)
    )


def _create_rng() -> np.random.Generator:
    return np.random.default_rng(0)
