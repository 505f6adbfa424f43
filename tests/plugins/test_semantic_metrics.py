"""The accuracy, IoU and distance scores, on worked examples and compared with brute force."""

import numpy as np
import pytest
from helpers.synthetic_data import (
    ABC_LABELS,
    add_label_noise,
    compute_pairwise_distances,
    make_label_set,
    make_striped_scene,
)
from pytest import approx

import segviz
from segviz import Scene

FIVE_CLASS_LABELS = make_label_set(*"ABCDE")
TRUTH_IDS = [1, 1, 1, 1, 2, 2, 2, 3, 3, 0]
PREDICTED_IDS = [1, 1, 1, 2, 2, 2, 4, 3, 3, 1]


@pytest.mark.parametrize(
    ("absent_classes_rule", "expected_miou"), [("skip", 0.5625), ("zero", 0.45), ("truth", 0.75)]
)
def test_miou_follows_absent_classes_rule(absent_classes_rule, expected_miou):
    results = segviz.score(
        Scene(None, TRUTH_IDS, {"m": PREDICTED_IDS}, FIVE_CLASS_LABELS),
        absent_classes=absent_classes_rule,
    )
    assert results.value("miou") == approx(expected_miou)
    assert results.value("accuracy") == approx(7 / 9)
    assert results.value("fiou") == approx(0.7222, abs=1e-4)


def generate_random_inputs(seed):
    rng = np.random.default_rng(seed)
    points = rng.uniform(0, 9, (400, 3)).round(1)
    truth = rng.choice([0, 1, 1, 1, 2, 3], 400)
    predictions = {
        model_name: add_label_noise(truth, 0.3, seed + model_index, range(6))
        for model_index, model_name in enumerate("ab")
    }
    return points, truth, predictions


def compute_expected_ratio(numerator, denominator):
    return approx(numerator / denominator) if denominator else None


@pytest.mark.parametrize("seed", range(6))
def test_semantic_scores_equal_brute_force(seed):
    points, truth, predictions = generate_random_inputs(seed)
    tau_by_class_id = {1: 0.5, 2: 1.0, 3: 1.5, 4: 2.0, 5: 3.0}
    results = segviz.score(
        Scene(points, truth, predictions, FIVE_CLASS_LABELS),
        tau=tau_by_class_id,
        metrics="all",
        subsets=["hard", "boundary"],
        options={"boundary": {"radius": 0.8}},
    )
    pairwise_distances = compute_pairwise_distances(points, points)
    is_labeled = truth > 0
    error_masks = {
        model_name: (prediction != truth) & is_labeled
        for model_name, prediction in predictions.items()
    }
    is_hard = error_masks["a"] | error_masks["b"]
    is_other_class = (truth[:, None] != truth) & is_labeled
    is_boundary = ((pairwise_distances <= 0.8 + 1e-6) & is_other_class).any(axis=1) & is_labeled
    for model_name, prediction in predictions.items():
        error_distances = np.where(prediction[:, None] == truth, pairwise_distances, np.inf).min(
            axis=1
        )
        missed_distances = np.where(
            (truth[:, None] == prediction) & is_labeled, pairwise_distances, np.inf
        ).min(axis=1)
        is_unique_error = error_masks[model_name] & ~(error_masks["a"] & error_masks["b"])
        assert results.value("hard_share", model_name) == compute_expected_ratio(
            is_hard.sum(), is_labeled.sum()
        )
        for subset_name, subset_mask in {
            "all": is_labeled,
            "hard": is_hard,
            "boundary": is_boundary,
        }.items():
            for class_id, class_tau in tau_by_class_id.items():
                is_true_class = subset_mask & (truth == class_id)
                is_predicted_class = subset_mask & (prediction == class_id)
                true_positive_count = (is_true_class & is_predicted_class).sum()
                is_false_positive = is_predicted_class & ~is_true_class
                is_distant = is_false_positive & (error_distances > class_tau + 1e-6)
                expected_scores = {
                    "class_accuracy": compute_expected_ratio(
                        true_positive_count, is_true_class.sum()
                    ),
                    "precision": compute_expected_ratio(
                        true_positive_count, is_predicted_class.sum()
                    ),
                    "f1": compute_expected_ratio(
                        2 * true_positive_count, is_true_class.sum() + is_predicted_class.sum()
                    ),
                    "iou": compute_expected_ratio(
                        true_positive_count, (is_true_class | is_predicted_class).sum()
                    ),
                    "mde": compute_expected_ratio(
                        error_distances[is_predicted_class].clip(0, class_tau).sum(),
                        is_predicted_class.sum(),
                    ),
                    "mde_errors": compute_expected_ratio(
                        error_distances[is_false_positive].clip(0, class_tau).sum(),
                        is_false_positive.sum(),
                    ),
                    "rho": compute_expected_ratio(is_distant.sum(), is_false_positive.sum()),
                    "mu": compute_expected_ratio(
                        error_distances[is_false_positive & ~is_distant].sum(),
                        (is_false_positive & ~is_distant).sum(),
                    ),
                    "distant_per_truth": compute_expected_ratio(
                        is_distant.sum(), is_true_class.sum()
                    ),
                    "missed_distance": compute_expected_ratio(
                        missed_distances[is_true_class].clip(0, class_tau).sum(),
                        is_true_class.sum(),
                    ),
                }
                if subset_name == "all":
                    false_negative_count = (error_masks[model_name] & is_true_class).sum()
                    expected_scores["unique_error_share"] = compute_expected_ratio(
                        (is_unique_error & is_true_class).sum(), false_negative_count
                    )
                actual_scores = {
                    metric_name: results.value(metric_name, model_name, subset_name, class_id)
                    for metric_name in expected_scores
                }
                assert actual_scores == expected_scores


def test_rho_treats_error_at_exactly_tau_as_near_at_utm_coordinates():
    points = np.array([[0, 0, 0], [0.6, 0.8, 0]]) + np.array([627285.13, 4841948.27, 0])
    results = segviz.score(Scene(points, [1, 2], {"m": [1, 1]}, ABC_LABELS))
    assert results.value("rho", cls=1) == 0


def test_precision_does_not_count_unpredicted_point_as_false_positive():
    results = segviz.score(Scene(None, [1, 1, 2], {"m": [1, 0, 2]}, ABC_LABELS))
    assert results.array("confusion").tolist() == [[1, 0, 0, 1], [0, 1, 0, 0], [0, 0, 0, 0]]
    assert results.value("precision", cls="A") == 1


def test_best_mmde_excludes_model_with_unpredicted_points():
    scene = make_striped_scene()
    truth = ABC_LABELS.to_ids(scene.truth)
    complete_prediction = ABC_LABELS.to_ids(scene.predictions["good"])
    partial_prediction = np.where(complete_prediction == truth, truth, 0)
    results = segviz.score(
        Scene(
            scene.points,
            truth,
            {"good": complete_prediction, "partial": partial_prediction},
            ABC_LABELS,
        )
    )
    assert results.value("mmde", "partial") == 0
    assert results.best("mmde") == ["good"]
    assert "unpredicted" in repr(results)


def test_untrained_classes_are_excluded_from_means_but_not_accuracy():
    scene = Scene(None, [1, 2, 3, 3], {"full": [1, 2, 3, 2], "part": [1, 2, 0, 0]}, ABC_LABELS)
    results = segviz.score(scene, untrained={"part": ["C"]})
    assert results.value("iou", "part", cls="C") is None
    assert results.value("miou", "part") == 1
    assert results.value("accuracy", "part") == 0.5
    assert results.value("miou_shared", "full") == 0.75
    assert results.best("miou") == ["full"]
    assert "2 of 3 classes" in repr(results)


def test_hard_subset_is_absent_for_single_model():
    results = segviz.score(make_striped_scene(models=["only"]))
    assert list(results.run.subsets) == ["all"]
    assert "hard_share" not in results.metrics
