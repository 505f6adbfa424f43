"""Synthetic scenes and simulated models, with reference scores from NumPy and SciPy."""

from dataclasses import dataclass, field

import numpy as np
from scipy.spatial import KDTree

TAU = 4.0
UNLABELED = -1
UNPREDICTED = -1
CALIBRATION_BIN_COUNT = 15


@dataclass(frozen=True)
class LabelSpec:
    """A label set, with the file `ids` that its dataset's own documentation specifies."""

    labels_option: str  # the value of --labels
    ids: tuple
    unlabeled_id: int | None
    class_names: tuple = ()


_CUSTOM_CLASS_NAMES = ("Soil", "Bush", "Tree", "Roof", "Wall", "Car")
LABEL_SPECS = (
    LabelSpec("dales", (1, 2, 3, 4, 5, 6, 7, 8), 0),
    LabelSpec("fractal", (1, 2, 5, 6, 9, 17, 64), 0),
    LabelSpec("s3dis", tuple(range(13)), None),
    LabelSpec("nyu13", tuple(range(1, 14)), 0),
    LabelSpec(
        "semantickitti",
        (10, 11, 15, 18, 20, 30, 31, 32, 40, 44, 48, 49, 50, 51, 70, 71, 72, 80, 81),
        0,
    ),
    LabelSpec(
        "scannet20", (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 14, 16, 24, 28, 33, 34, 36, 39), 0
    ),
    LabelSpec("classes.csv", (1, 2, 3, 4, 5, 6), 0, _CUSTOM_CLASS_NAMES),
    LabelSpec("classes.csv", (2, 5, 6), 0, _CUSTOM_CLASS_NAMES[:3]),
    LabelSpec("classes.csv", (0, 1, 2, 3), 255, _CUSTOM_CLASS_NAMES[:4]),
    LabelSpec("classes.csv", (0, 1), None, _CUSTOM_CLASS_NAMES[:2]),
)
MODEL_ACCURACIES = ("constant", "random", 0.3, 0.45, 0.7, 0.7, 0.9, 0.9, 0.995, 1.0)


@dataclass
class SyntheticScene:
    """The points, ground truth and predictions of one scene."""

    points: np.ndarray
    truth: np.ndarray  # class indices
    predictions: dict
    probabilities: dict = field(default_factory=dict)  # (N, K) for the models that save scores


@dataclass
class SyntheticDataset:
    """Scenes and simulated models, and their expected scores."""

    label_spec: LabelSpec
    scenes: list
    models: dict  # by name: an entry of MODEL_ACCURACIES
    removed_class: int | None = None  # the index of a class that --ignore removes

    def compute_confusion_matrix(self, model_name):
        """Return the (K, K + 1) confusion matrix; the last column is for no scored class."""
        class_count = len(self.label_spec.ids)
        confusion_matrix = np.zeros((class_count, class_count + 1))
        for scene in self.scenes:
            is_labeled = scene.truth != UNLABELED
            np.add.at(
                confusion_matrix,
                (scene.truth[is_labeled], scene.predictions[model_name][is_labeled]),
                1,
            )
        if self.removed_class is not None:
            confusion_matrix[:, -1] += confusion_matrix[:, self.removed_class]
            confusion_matrix = np.delete(
                np.delete(confusion_matrix, self.removed_class, 0), self.removed_class, 1
            )
        return confusion_matrix

    def compute_scores(self, model_name, has_label_set):
        """Return accuracy and mIoU. Without a label set, only ground-truth classes count."""
        confusion_matrix = self.compute_confusion_matrix(model_name)
        true_positives = confusion_matrix.diagonal()
        union = confusion_matrix.sum(axis=0)[:-1] + confusion_matrix.sum(axis=1) - true_positives
        is_counted = (union if has_label_set else confusion_matrix.sum(axis=1)) > 0
        return {
            "accuracy": true_positives.sum() / confusion_matrix.sum(),
            "miou": np.mean(true_positives[is_counted] / union[is_counted]),
        }

    def compute_calibration(self, model_name):
        """Return NLL and ECE over the labeled points that have a prediction."""
        probabilities = np.concatenate([scene.probabilities[model_name] for scene in self.scenes])
        truth = np.concatenate([scene.truth for scene in self.scenes])
        predicted_classes = np.concatenate([scene.predictions[model_name] for scene in self.scenes])
        scored_indices = np.flatnonzero((truth != UNLABELED) & (predicted_classes != UNPREDICTED))
        confidences = probabilities[scored_indices, predicted_classes[scored_indices]]
        bin_indices = ((confidences - 1e-6) * CALIBRATION_BIN_COUNT).astype(
            int
        )  # an edge is in the lower bin
        bin_gaps = np.bincount(
            bin_indices, confidences - (truth == predicted_classes)[scored_indices]
        )
        return {
            "nll": -np.log(probabilities[scored_indices, truth[scored_indices]].clip(1e-12)).mean(),
            "ece": np.abs(bin_gaps).sum() / len(scored_indices),
        }

    def compute_max_mu_bounds(self, model_name, distance_tolerance):
        """Return the bounds of the largest per-class mu, given `distance_tolerance`."""
        distances_by_class = [[] for _ in self.label_spec.ids]
        for scene in self.scenes:
            predicted_classes = scene.predictions[model_name]
            is_misclassified = (scene.truth != UNLABELED) & (predicted_classes != scene.truth)
            for class_index in set(predicted_classes[is_misclassified]) & set(scene.truth) - {
                UNPREDICTED
            }:
                class_kdtree = KDTree(scene.points[scene.truth == class_index])
                distances_by_class[class_index] += list(
                    class_kdtree.query(
                        scene.points[is_misclassified & (predicted_classes == class_index)]
                    )[0]
                )

        def compute_max_mu(tau):
            distances_within_tau = [
                distances[distances <= tau] for distances in map(np.array, distances_by_class)
            ]
            return max(
                (distances.mean() for distances in distances_within_tau if len(distances)),
                default=0,
            )

        # segviz counts a distance within 1e-6 of tau as tau.
        lower_bound, upper_bound = (
            compute_max_mu(TAU + 1e-6 + sign * distance_tolerance) for sign in (-1, 1)
        )
        return lower_bound - distance_tolerance, upper_bound + distance_tolerance


def generate_dataset(rng):
    label_spec = LABEL_SPECS[rng.integers(len(LABEL_SPECS))]
    class_count = len(label_spec.ids)
    class_fractions = rng.permutation(rng.uniform(0.55, 0.9) ** np.arange(class_count) + 0.03)
    class_fractions[class_fractions.argmax()] *= 1.5
    class_fractions /= class_fractions.sum()
    unlabeled_fraction = 0 if label_spec.unlabeled_id is None else rng.choice([0, 0.02, 0.08, 0.3])
    model_names = ["net", "other"][: rng.integers(1, 3)]
    accuracy_by_model = {
        model_name: MODEL_ACCURACIES[rng.integers(len(MODEL_ACCURACIES))]
        for model_name in model_names
    }
    scene_count = rng.choice([1, 2, 3, 10], p=[0.3, 0.35, 0.3, 0.05])
    confusion_probabilities = {
        model_name: _generate_confusion_probabilities(rng, class_fractions)
        for model_name in model_names
    }
    scenes = []
    for _ in range(scene_count):
        points, truth = _generate_terrain(
            rng, class_fractions, int(rng.integers(3000, 5000) / scene_count**0.5)
        )
        predictions = {
            model_name: _simulate_prediction(
                rng,
                truth,
                accuracy_by_model[model_name],
                class_fractions,
                confusion_probabilities[model_name],
            )
            for model_name in model_names
        }
        truth = np.where(rng.random(len(truth)) < unlabeled_fraction, UNLABELED, truth)
        scenes.append(SyntheticScene(points, truth, predictions))
    return SyntheticDataset(label_spec, scenes, accuracy_by_model)


def _generate_terrain(rng, class_fractions, point_count):
    """Return distinct points on a centimeter grid, and classes that form Voronoi patches."""
    cell_indices = rng.choice(4000 * 4000, point_count, replace=False)
    xy_points = np.column_stack(np.divmod(cell_indices, 4000)) / 100
    voronoi_sites = rng.uniform(0, 40, (120, 2))
    patch_classes = rng.choice(len(class_fractions), len(voronoi_sites), p=class_fractions)
    patch_classes[: len(class_fractions)] = np.arange(len(class_fractions))
    patch_indices = KDTree(voronoi_sites).query(xy_points)[1]
    heights = (
        np.sin(xy_points[:, 0] / 7)
        + 0.2 * (patch_classes[patch_indices] % 4)
        + rng.normal(0, 0.05, point_count)
    )
    return np.column_stack([xy_points, heights.round(2)]), patch_classes[patch_indices]


def _generate_confusion_probabilities(rng, class_fractions):
    """Return the (K, K) distribution of erroneous predictions for each true class."""
    class_count = len(class_fractions)
    # With two classes, random confusion weights could be indistinguishable from swapped ids.
    distribution_index = rng.integers(3 if class_count > 2 else 2)
    confusion_weights = [
        np.ones((class_count, class_count)),
        np.tile(class_fractions, (class_count, 1)),
        rng.dirichlet(np.full(class_count, 2.0), class_count),
    ][distribution_index]
    return confusion_weights / confusion_weights.sum(axis=1, keepdims=True)


def _simulate_prediction(rng, truth, accuracy, class_fractions, confusion_probabilities):
    if accuracy == "constant":
        return np.full(len(truth), class_fractions.argmax())
    if accuracy == "random":
        return rng.integers(len(class_fractions), size=len(truth))
    sampled_classes = (
        confusion_probabilities[truth].cumsum(axis=1) < rng.random((len(truth), 1))
    ).sum(axis=1)
    return np.where(
        rng.random(len(truth)) < accuracy, truth, sampled_classes.clip(max=len(class_fractions) - 1)
    )
