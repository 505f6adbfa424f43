"""Tests how the number of score columns and the ignored ids determine each column's class."""

import numpy as np
import pytest
from helpers.synthetic_data import write_npy_file, write_text_file

KITTI_RAW_IDS = np.array(
    [10, 11, 15, 18, 20, 30, 31, 32, 40, 44, 48, 49, 50, 51, 70, 71, 72, 80, 81]
)


def create_synthetic_predictions(class_count, copy_rate):
    """Return true class indices, predicted ones, and probabilities of 0.7 for the latter."""
    rng = np.random.default_rng(0)
    truth, random_classes = rng.integers(class_count, size=(2, 4000))
    prediction = np.where(rng.random(len(truth)) < copy_rate, truth, random_classes)
    return (
        truth,
        prediction,
        np.where(np.eye(class_count)[prediction], 0.7, 0.3 / (class_count - 1)),
    )


def test_score_reads_one_column_per_class_with_raw_ids(cli):
    truth, prediction, probabilities = create_synthetic_predictions(len(KITTI_RAW_IDS), 0.8)
    write_npy_file("truth.npy", KITTI_RAW_IDS[truth])
    np.savez("net.npz", pred=KITTI_RAW_IDS[prediction], probs=probabilities)
    expected_nll = -np.log(probabilities[np.arange(len(truth)), truth]).mean()
    results = cli.run_score("truth.npy net.npz --labels semantickitti")
    assert results.value("nll") == pytest.approx(expected_nll, rel=1e-5)


def test_score_rejects_two_columns_that_fit_both_votes_and_ranked_ids(cli):
    truth, prediction, _ = create_synthetic_predictions(2, 0.8)
    vote_counts = np.eye(2, dtype=int)[prediction] * (3 + np.arange(len(truth)) % 9)[:, None]
    write_text_file("labels.csv", "id,name\n0,a\n1,b\n")
    write_npy_file("truth.npy", truth)
    write_npy_file("net.npy", vote_counts)
    error_message = cli.capture_error("score truth.npy net.npy --labels labels.csv")
    assert "PATH:argmax" in error_message
    assert "--columns net=ranked" in error_message
    vote_results = cli.run_score("truth.npy net.npy:argmax --labels labels.csv")
    ranked_id_results = cli.run_score("truth.npy net.npy --labels labels.csv --columns net=ranked")
    assert vote_results.value("accuracy") == (prediction == truth).mean()
    assert ranked_id_results.value("accuracy") == (vote_counts[:, 0] == truth).mean()


@pytest.mark.parametrize("labels_option", ["--labels labels.csv", ""])
def test_ignore_removes_class_whose_file_id_is_another_class_id(cli, labels_option):
    truth, prediction, _ = create_synthetic_predictions(4, 0.8)
    write_text_file("labels.csv", "id,name\n0,a\n1,b\n2,c\n3,d\n")
    write_npy_file("truth.npy", (truth - 1) % 4)
    write_npy_file("net.npy", prediction)
    results = cli.run_score(
        f"truth.npy net.npy --map truth=3:0,0:1,1:2,2:3 --ignore 3 {labels_option}"
    )
    assert results.value("accuracy") == (prediction == truth)[truth != 0].mean()


@pytest.mark.parametrize("copy_rate", [0.3, 0.9])
def test_score_suggests_ignoring_zero_if_class_scores_lack_one_column(cli, copy_rate):
    truth, prediction, probabilities = create_synthetic_predictions(3, copy_rate)
    is_labeled = np.arange(len(truth)) % 10 > 0
    write_npy_file("truth.npy", np.array([2, 5, 6])[truth] * is_labeled)
    write_npy_file("net.npy", probabilities)
    assert "give --ignore 0" in cli.capture_error("score truth.npy net.npy")
    results = cli.run_score("truth.npy net.npy --ignore 0")
    assert results.value("accuracy") == (prediction == truth)[is_labeled].mean()


def test_score_accepts_class_scores_that_lack_the_last_class(cli):
    truth, prediction, probabilities = create_synthetic_predictions(3, 0.8)
    truth[::10] = 3
    write_npy_file("truth.npy", truth)
    write_npy_file("net.npy", probabilities)
    assert cli.run_score("truth.npy net.npy").value("accuracy") == (prediction == truth).mean()
