"""Trains small classifiers on one village tile, and saves their probabilities for the others.

    python scripts/train_village.py DATA/village OUT

Writes truth/ (twelve scenes), runs/METHOD_sSEED, epochs/mlp_sSEED_eEPOCH and segviz.toml.
The village is IGN LiDAR HD, under the Licence Ouverte 2.0.
"""

import json
import shutil
import sys
from pathlib import Path

import laspy
import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import SGDClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler

from segviz import Array

TRAINING_TILE = "southwest"
CLASS_IDS = np.arange(1, 7)
SEEDS = (1, 2, 3)
SAVED_EPOCHS = (1, 2, 4, 8, 12, 16, 20)
TRAINING_POINT_COUNT = 30_000


def compute_features(cloud: laspy.LasData) -> Array:
    """Return per-point features: attributes, and height and return statistics on three grids."""
    x, y, z = cloud.xyz.T
    return_counts = np.array(cloud.number_of_returns)
    feature_columns = [
        cloud.red,
        cloud.green,
        cloud.blue,
        cloud.intensity,
        cloud.return_number,
        return_counts,
    ]
    for cell_size_meters in (1, 4, 12):
        cell_indices = np.unique(
            x // cell_size_meters * 1e7 + y // cell_size_meters, return_inverse=True
        )[1]
        min_heights = np.full(cell_indices.max() + 1, np.inf)
        max_heights = -min_heights
        np.minimum.at(min_heights, cell_indices, z)
        np.maximum.at(max_heights, cell_indices, z)
        mean_returns = np.bincount(cell_indices, return_counts) / np.bincount(cell_indices)
        feature_columns += [
            np.log1p(z - min_heights[cell_indices]),
            np.log1p(max_heights[cell_indices] - z),
        ]
        feature_columns.append(mean_returns[cell_indices])
    return np.column_stack(feature_columns).astype(float)


def write_quadrants(tile_path: Path, output_directory: Path) -> dict[str, Array]:
    """Split a tile into four scenes, and return the features of each by scene name.

    The tiles are split because confidence intervals require at least eight scenes.
    """
    cloud = laspy.read(tile_path)
    features = compute_features(cloud)
    is_above_median = cloud.xyz[:, :2] > np.median(cloud.xyz[:, :2], axis=0)
    quadrant_indices = is_above_median @ (2, 1)
    features_by_scene = {}
    for quadrant_index in range(4):
        scene_name = f"{tile_path.stem}-{quadrant_index + 1}"
        laspy.LasData(cloud.header, cloud.points[quadrant_indices == quadrant_index]).write(
            output_directory / f"{scene_name}.laz"
        )
        features_by_scene[scene_name] = features[quadrant_indices == quadrant_index]
    return features_by_scene


def save_probabilities(
    classifier: ClassifierMixin, features_by_scene: dict[str, Array], output_directory: Path
) -> None:
    output_directory.mkdir(parents=True, exist_ok=True)
    for scene_name, features in features_by_scene.items():
        np.save(
            output_directory / f"{scene_name}.npy",
            classifier.predict_proba(features).astype(np.float32),
        )


def main(village_directory: Path, output_directory: Path) -> None:
    (output_directory / "truth").mkdir(parents=True, exist_ok=True)
    shutil.copyfile(village_directory / "labels.csv", output_directory / "labels.csv")
    training_cloud = laspy.read(village_directory / "truth" / f"{TRAINING_TILE}.laz")
    scaler = StandardScaler()
    features = scaler.fit_transform(compute_features(training_cloud))
    class_ids = np.array(training_cloud.classification)
    features_by_scene = {}
    for tile_path in sorted((village_directory / "truth").iterdir()):
        if tile_path.stem != TRAINING_TILE:
            quadrant_features = write_quadrants(tile_path, output_directory / "truth")
            features_by_scene |= {
                scene_name: scaler.transform(scene_features)
                for scene_name, scene_features in quadrant_features.items()
            }

    for seed in SEEDS:
        sample_indices = np.random.default_rng(seed).choice(len(class_ids), TRAINING_POINT_COUNT)
        training_samples = features[sample_indices], class_ids[sample_indices]
        forest_classifier = RandomForestClassifier(
            20, min_samples_leaf=3, random_state=seed, n_jobs=-1
        )
        save_probabilities(
            forest_classifier.fit(*training_samples),
            features_by_scene,
            output_directory / "runs" / f"forest_s{seed}",
        )
        linear_classifier = SGDClassifier(loss="log_loss", random_state=seed)
        save_probabilities(
            linear_classifier.fit(*training_samples),
            features_by_scene,
            output_directory / "runs" / f"linear_s{seed}",
        )
        mlp_classifier = MLPClassifier((32, 32), learning_rate_init=3e-3, random_state=seed)
        for epoch in range(1, SAVED_EPOCHS[-1] + 1):
            mlp_classifier.partial_fit(*training_samples, classes=CLASS_IDS)
            if epoch in SAVED_EPOCHS:
                save_probabilities(
                    mlp_classifier,
                    features_by_scene,
                    output_directory / "epochs" / f"mlp_s{seed}_e{epoch}",
                )
        save_probabilities(
            mlp_classifier, features_by_scene, output_directory / "runs" / f"mlp_s{seed}"
        )
    run_paths_json = json.dumps(
        [
            f"runs/{run_directory.name}"
            for run_directory in sorted((output_directory / "runs").iterdir())
        ]
    )
    (output_directory / "segviz.toml").write_text(
        f'truth = "truth"\nlabels = "labels.csv"\nmodels = {run_paths_json}\n'
    )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
