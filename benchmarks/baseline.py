"""A tuned SciPy script that computes mIoU and mMDE on all points and on the hard points.

Usage: baseline.py LABELS.csv TRUTH_DIRECTORY PREDICTION_DIRECTORY...
"""

import csv
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
from scipy.spatial import cKDTree

SceneArrays = tuple[np.ndarray, np.ndarray, Mapping[str, np.ndarray]]


def score(
    scenes: Iterable[SceneArrays], tau: Mapping[int, float]
) -> dict[tuple[str, str, str], float]:
    """Return mIoU and mMDE by (model, subset, metric).

    Label ids are uint8. Ids that are not keys of `tau` are unlabeled.
    """
    class_count = len(tau)
    totals_by_model = {}
    class_index_by_id = np.full(256, class_count, np.uint8)
    class_index_by_id[list(tau)] = np.arange(class_count)
    for points, true_ids, predicted_ids_by_model in scenes:
        truth = class_index_by_id[true_ids]
        predictions = {
            model_name: class_index_by_id[label_ids]
            for model_name, label_ids in predicted_ids_by_model.items()
        }
        error_indices_by_model = {
            model_name: np.flatnonzero((prediction != truth) & (truth < class_count))
            for model_name, prediction in predictions.items()
        }
        is_hard = np.zeros(len(truth), bool)
        for error_indices in error_indices_by_model.values():
            is_hard[error_indices] = True
        for model_name, prediction in predictions.items():
            cell_indices = truth.astype(np.int32) * (class_count + 1) + prediction
            confusion_counts = [
                np.bincount(subset_cells, minlength=(class_count + 1) ** 2)
                for subset_cells in (cell_indices, cell_indices[is_hard])
            ]
            model_totals = totals_by_model.setdefault(
                model_name, [np.zeros((2, class_count + 1, class_count + 1)), np.zeros(class_count)]
            )
            model_totals[0] += np.reshape(confusion_counts, model_totals[0].shape)
        for class_index, max_distance in enumerate(tau.values()):
            # An unbalanced tree builds twice as fast, and building takes most of the time.
            kd_tree = cKDTree(
                points[truth == class_index], 32, compact_nodes=False, balanced_tree=False
            )
            for model_name, error_indices in error_indices_by_model.items():
                query_points = points[
                    error_indices[predictions[model_name][error_indices] == class_index]
                ]
                distances = kd_tree.query(
                    query_points, distance_upper_bound=max_distance + 1e-6, workers=-1
                )[0]
                totals_by_model[model_name][1][class_index] += np.minimum(
                    distances, max_distance
                ).sum()
    scores = {}
    with np.errstate(invalid="ignore"):
        for model_name, (confusion_matrices, clipped_distance_sums) in totals_by_model.items():
            for subset_name, confusion_matrix in zip(
                ("all", "hard"), confusion_matrices[:, :class_count], strict=True
            ):
                true_positives = confusion_matrix.diagonal()
                predicted_counts = confusion_matrix.sum(axis=0)[:class_count]
                union = confusion_matrix.sum(axis=1) + predicted_counts - true_positives
                scores[model_name, subset_name, "miou"] = np.nanmean(true_positives / union)
                scores[model_name, subset_name, "mmde"] = np.nanmean(
                    clipped_distance_sums / predicted_counts
                )
    return scores


def read_labeled_cloud(path: Path, with_points: bool) -> tuple[np.ndarray | None, np.ndarray]:
    if path.suffix == ".laz":
        import laspy

        cloud = laspy.read(path)
        return cloud.xyz if with_points else None, np.asarray(cloud.classification)
    if path.suffix == ".ply":
        import plyfile

        vertices = plyfile.PlyData.read(path)["vertex"]
        return np.stack([vertices["x"], vertices["y"], vertices["z"]], axis=1), np.array(
            vertices["label"]
        )
    return None, np.load(path) if path.suffix == ".npy" else np.loadtxt(path, np.uint8)


def iter_scenes(truth_directory: Path, model_directories: list[Path]) -> Iterator[SceneArrays]:
    for truth_path in sorted(truth_directory.iterdir()):
        paths_by_model = {
            model_directory.name: next(model_directory.glob(f"{truth_path.stem}.*"))
            for model_directory in model_directories
        }
        yield (
            *read_labeled_cloud(truth_path, True),
            {
                model_name: read_labeled_cloud(prediction_path, False)[1]
                for model_name, prediction_path in paths_by_model.items()
            },
        )


if __name__ == "__main__":
    label_set_path, truth_directory, *model_directories = map(Path, sys.argv[1:])
    class_rows = csv.DictReader(label_set_path.read_text().splitlines())
    tau_by_id = {int(class_row["id"]): float(class_row["tau"]) for class_row in class_rows}
    print(score(iter_scenes(truth_directory, model_directories), tau_by_id))
