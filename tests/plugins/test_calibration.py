"""The calibration scores, compared with scikit-learn and with NumPy implementations."""

import numpy as np
import pytest
from helpers.synthetic_data import (
    ABC_LABELS,
    list_metric_point_indices,
    make_grid_points,
    make_label_set,
    make_stripe_labels,
    write_las_file,
    write_npy_file,
    write_ply_file,
)
from scipy.special import softmax
from sklearn import metrics

import segviz


def generate_truth_and_logits(seed=0, point_count=3000, class_count=3, temperature=1.0):
    """Return ground-truth ids and logits, which are calibrated at `temperature` 1."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 3, (point_count, class_count))
    truth = 1 + (softmax(logits, 1).cumsum(1) < rng.random((point_count, 1))).sum(1).clip(
        max=class_count - 1
    )
    return truth, logits / temperature


@pytest.mark.parametrize(("seed", "class_count"), [(0, 2), (1, 3), (2, 200)])
@pytest.mark.parametrize("as_logits", [False, True])
def test_calibration_scores_equal_reference_implementation(seed, class_count, as_logits):
    truth, logits = generate_truth_and_logits(seed, class_count=class_count, temperature=0.7)
    truth[::10] = 0
    class_scores = logits if as_logits else softmax(logits, 1)
    labels = make_label_set(*map(str, range(1, class_count + 1)))
    scenes = [
        segviz.Scene(None, truth[i::3], {"net": class_scores[i::3]}, labels) for i in range(3)
    ]
    results = segviz.score(scenes)

    probabilities = softmax(logits, 1)[truth > 0]
    true_classes = truth[truth > 0] - 1
    confidence = probabilities.max(1)
    is_correct = probabilities.argmax(1) == true_classes
    bin_indices = np.minimum(np.ceil(confidence * 15) - 1, 14)
    expected_ece = sum(
        abs(is_correct[bin_indices == i].sum() - confidence[bin_indices == i].sum())
        for i in range(15)
    ) / len(true_classes)
    expected_scores = {
        "ece": expected_ece,
        "nll": metrics.log_loss(true_classes, probabilities, labels=range(class_count)),
        "brier": np.square(probabilities - np.eye(class_count)[true_classes]).sum(1).mean(),
        "confident_errors": (confidence[~is_correct] > 0.9).mean(),
        "overconfidence": confidence.mean() - is_correct.mean(),
    }
    assert {
        metric_name: results.value(metric_name) for metric_name in expected_scores
    } == pytest.approx(expected_scores, abs=1e-5)
    expected_reliability = [
        is_correct[bin_indices == i].mean() if i in bin_indices else np.nan for i in range(15)
    ]
    np.testing.assert_allclose(results.array("reliability"), expected_reliability)
    is_correct_by_confidence = is_correct[np.argsort(-confidence)]
    expected_risks = [
        1 - is_correct_by_confidence[: round(i / 20 * len(confidence))].mean() for i in range(1, 21)
    ]
    np.testing.assert_allclose(results.array("risk_coverage"), expected_risks, atol=0.005)


def test_ece_is_low_when_calibrated_and_high_when_overconfident():
    truth, logits = generate_truth_and_logits(point_count=60_000)
    predictions = {"calibrated": logits, "overconfident": 4 * logits}
    results = segviz.score(segviz.Scene(None, truth, predictions, ABC_LABELS))
    assert results.value("ece", "calibrated") < 0.01
    assert results.value("ece", "overconfident") > 0.1
    assert results.value("miou", "calibrated") == results.value("miou", "overconfident")


def test_ece_is_undefined_only_for_model_without_probabilities():
    truth, logits = generate_truth_and_logits()
    results = segviz.score(
        segviz.Scene(None, truth, {"labels_only": 1 + logits.argmax(1), "net": logits}, ABC_LABELS)
    )
    assert not results.failures
    (ece_row,) = (line for line in repr(results).splitlines() if line.startswith("ECE"))
    assert ece_row.split()[2] == "–"
    assert results.best("ece") == ["net"]


def test_nll_is_equal_for_every_file_format(cli):
    points = make_grid_points()
    truth = make_stripe_labels(points)
    logits = generate_truth_and_logits(point_count=len(truth))[1] + 4 * np.eye(3)[truth - 1]
    probabilities = softmax(logits, 1).astype("f4")
    predicted_ids = (1 + probabilities.argmax(1)).astype("u1")
    write_ply_file("truth.ply", points, label=truth)
    write_npy_file("table.npy", probabilities)
    write_npy_file("logits.npy", logits)
    np.savez("archive.npz", pred=predicted_ids, probs=probabilities)
    write_ply_file(
        "numbered.ply",
        points,
        pred=predicted_ids,
        prob_0=probabilities[:, 0],
        prob_1=probabilities[:, 1],
        prob_2=probabilities[:, 2],
    )
    shuffled_indices = np.random.default_rng(0).permutation(len(truth))
    write_las_file(
        "named.las",
        points[shuffled_indices],
        predicted_ids[shuffled_indices],
        A=probabilities[shuffled_indices, 0],
        B=probabilities[shuffled_indices, 1],
        C=probabilities[shuffled_indices, 2],
    )
    prediction_paths = [
        "table.npy",
        "logits.npy:argmax",
        "archive.npz",
        "numbered.ply",
        "named.las",
    ]

    results = segviz.score("truth.ply", prediction_paths, labels=ABC_LABELS)

    expected_nll = metrics.log_loss(truth, probabilities)
    assert [results.value("nll", model_name) for model_name in results.models] == pytest.approx(
        [expected_nll] * 5, 1e-4
    )


def test_label_mapping_sums_probabilities_of_merged_classes():
    probabilities = np.array([[0.3, 0.3, 0.4], [0.1, 0.1, 0.8]])
    scene = segviz.Scene(
        None, [1, 2], {"net": probabilities}, make_label_set("A", "B"), maps={"net": "0:1,1:1,2:2"}
    )
    assert segviz.score(scene).value("nll") == pytest.approx(-np.log([0.6, 0.8]).mean())


def test_confident_errors_define_subset_and_select_points():
    probabilities = np.array([[0.95, 0.05, 0], [0.95, 0.05, 0], [0.9, 0.1, 0], [0.2, 0.8, 0]])
    scene = segviz.Scene(make_grid_points()[:4], [1, 2, 2, 2], {"net": probabilities}, ABC_LABELS)
    results = segviz.score(scene, subsets="confident-errors")
    assert results.value("confident_errors") == 0.5
    assert results.array("confusion", subset="confident-errors").sum() == 1
    assert list_metric_point_indices(scene, "calibration", "confident_errors", "net") == [1]
    assert list_metric_point_indices(scene, "calibration", "reliability", "net", (-1, 11)) == [3]
    assert list_metric_point_indices(scene, "calibration", "risk_coverage", "net", (-1, 9)) == [1]
