"""Tests for class scores: their kind, their column ids, and rows without a prediction."""

import re
from pathlib import Path

import numpy as np
import pytest
from helpers.synthetic_data import (
    ABC_LABELS,
    make_grid_points,
    write_npy_file,
    write_ply_file,
    write_text_file,
)
from scipy.special import expit, log_softmax, softmax

import segviz

POINTS = make_grid_points(60)
POINT_COUNT = len(POINTS)


def make_truth_and_logits(class_count=3, seed=0, point_count=POINT_COUNT):
    """Return class indices, and the logits of a model that is calibrated on them."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 3, (point_count, class_count))
    return (logits + rng.gumbel(size=logits.shape)).argmax(axis=1), logits


def compute_nll(truth, class_weights):
    class_weights = np.asarray(class_weights, float)
    true_probabilities = class_weights[np.arange(len(truth)), truth] / class_weights.sum(axis=1)
    return -np.log(np.maximum(true_probabilities, 1e-12)).mean()


def draw_vote_counts(probabilities, vote_counts):
    return np.random.default_rng(1).multinomial(vote_counts, probabilities)


def write_npz_arrays(path, **arrays):
    Path(path).parent.mkdir(exist_ok=True)
    np.savez(path, **arrays)


def has_calibration_metrics(results):
    return "nll" in repr(results).lower() or "ECE" in repr(results)


TRUTH, LOGITS = make_truth_and_logits()
PROBABILITIES = softmax(LOGITS, axis=1)
EXPECTED_NLL = compute_nll(TRUTH, PROBABILITIES)

# Each encoding has a function from probabilities to stored values, and one back to weights.
SCORE_ENCODINGS = {
    "float32": (lambda probabilities: probabilities.astype("f4"), np.asarray),
    "float16": (lambda probabilities: probabilities.astype("f2"), np.asarray),
    "two decimals": (lambda probabilities: probabilities.round(2), np.asarray),
    "log-probabilities": (np.log, np.exp),
    "percentages": (lambda probabilities: 100 * probabilities, np.asarray),
    "integer percentages": (
        lambda probabilities: (100 * probabilities).round().astype(int),
        np.asarray,
    ),
    "uint8": (lambda probabilities: (255 * probabilities).astype("u1"), np.asarray),
    "votes": (lambda probabilities: draw_vote_counts(probabilities, 5), np.asarray),
    "accumulated": (
        lambda probabilities: probabilities * (1 + np.arange(len(probabilities)) % 4)[:, None],
        np.asarray,
    ),
}


@pytest.mark.parametrize("class_count", [2, 3, 4, 7])
@pytest.mark.parametrize("encoding", SCORE_ENCODINGS)
def test_score_kind_is_inferred_from_row_sums(encoding, class_count):
    encode_probabilities, decode_to_weights = SCORE_ENCODINGS[encoding]
    truth, logits = make_truth_and_logits(class_count)
    class_scores = encode_probabilities(softmax(logits, axis=1))
    class_names = list("abcdefg"[:class_count])
    write_npy_file("truth.npy", truth)
    write_npy_file("table.npy", class_scores)
    write_npz_arrays("with_labels.npz", pred=class_scores.argmax(axis=1), probs=class_scores)

    file_results = segviz.score("truth.npy", ["table.npy", "with_labels.npz"], ignore=())
    array_results = segviz.score(segviz.Scene(None, truth, {"array": class_scores}, class_names))

    for results in (file_results, array_results):
        for model_name in results.models:
            assert (
                results.value("accuracy", model_name)
                == (class_scores.argmax(axis=1) == truth).mean()
            )
            expected_nll = compute_nll(truth, decode_to_weights(class_scores))
            assert results.value("nll", model_name) == pytest.approx(expected_nll, rel=1e-4)


@pytest.mark.parametrize("offset", [0, 50, 1e9, -1e9])
def test_softmax_of_logits_is_invariant_to_offset(offset):
    write_npy_file("truth.npy", TRUTH)
    write_npz_arrays("with_labels.npz", pred=LOGITS.argmax(axis=1), logits=LOGITS + offset)
    write_npz_arrays("scores.npz", logits=LOGITS + offset)
    source_by_model = {
        "a": "with_labels.npz",
        "b": "scores.npz",
        "c": "scores.npz:logits",
        "d": "scores.npz:argmax",
    }
    results = segviz.score("truth.npy", source_by_model, ignore=())
    array_results = segviz.score(
        segviz.Scene(None, TRUTH + 1, {"net": LOGITS + offset}, ABC_LABELS)
    )
    actual_nlls = [
        *(results.value("nll", model_name) for model_name in source_by_model),
        array_results.value("nll"),
    ]
    assert actual_nlls == pytest.approx([EXPECTED_NLL] * 5, rel=1e-5)


@pytest.mark.parametrize("memory_order", ["C", "F"])
@pytest.mark.parametrize("point_count", [6000, 60_000])
def test_npz_class_scores_are_found_beyond_preview_rows(cli, point_count, memory_order):
    truth, logits = make_truth_and_logits(point_count=point_count)
    write_npy_file("truth.npy", truth)
    stored_logits = np.asarray(logits, order=memory_order)
    write_npz_arrays(
        "net.npz", pred=logits.argmax(axis=1), logits=stored_logits, class_ids=np.arange(3)
    )
    expected_nll = compute_nll(truth, softmax(logits, axis=1))
    assert cli.run_score("truth.npy net.npz").value("nll") == pytest.approx(expected_nll, rel=1e-5)


def test_softmax_does_not_overflow_on_large_or_infinite_logits():
    logits = np.array([[1e300, 0, -1e300], [0, np.inf, 0], [-np.inf, -2, -2]])
    scene = segviz.Scene(None, [1, 2, 3], {"net": logits}, ABC_LABELS)
    assert scene.details["net"].probabilities.of_truth.tolist() == [1, 1, 0.5]


@pytest.mark.parametrize(
    ("field_name", "scores"), [("logits", PROBABILITIES), ("probs", log_softmax(LOGITS, axis=1))]
)
def test_score_kind_of_normalized_rows_overrides_field_name(cli, field_name, scores):
    write_npy_file("truth.npy", TRUTH)
    write_npz_arrays("net.npz", pred=LOGITS.argmax(axis=1), **{field_name: scores})
    assert cli.run_score("truth.npy net.npz").value("nll") == pytest.approx(EXPECTED_NLL, rel=1e-5)


@pytest.mark.parametrize(
    ("scores", "score_kind", "weights"),
    [
        (expit(LOGITS), "weights", expit(LOGITS)),
        (LOGITS + 50, "logits", PROBABILITIES),
        (LOGITS, "logits", PROBABILITIES),
    ],
    ids=["sigmoid", "non-negative logits", "logits"],
)
def test_class_scores_option_resolves_undetermined_kind(cli, scores, score_kind, weights):
    write_npy_file("truth.npy", TRUTH)
    write_npz_arrays("net.npz", pred=LOGITS.argmax(axis=1), probs=scores)

    assert "--class-scores net=KIND" in cli("score truth.npy net.npz").stderr
    undetermined_results = cli.run_score("truth.npy net.npz")
    declared_results = cli.run_score(f"truth.npy net.npz --class-scores net={score_kind}")

    assert undetermined_results.value("accuracy") == (LOGITS.argmax(axis=1) == TRUTH).mean()
    assert not has_calibration_metrics(undetermined_results)
    assert declared_results.value("nll") == pytest.approx(compute_nll(TRUTH, weights), rel=1e-5)
    assert not cli("score truth.npy net.npz --class-scores none").stderr


def test_class_scores_option_reads_unnamed_table_and_is_verified(cli):
    write_npy_file("truth.npy", TRUTH)
    write_npy_file("net.npy", LOGITS)
    write_npy_file("ids.npy", LOGITS.argmax(axis=1))
    results = cli.run_score("truth.npy net.npy --class-scores logits")
    assert results.value("nll") == pytest.approx(EXPECTED_NLL, rel=1e-5)
    assert "negative value" in cli.capture_error(
        "score truth.npy net.npy --class-scores probabilities"
    )
    assert "one value per point" in cli.capture_error(
        "score truth.npy ids.npy --class-scores logits"
    )


def test_class_scores_option_selects_between_contradicting_fields(cli):
    write_npy_file("truth.npy", TRUTH)
    prediction = LOGITS.argmax(axis=1)
    scaled_probabilities = softmax(LOGITS / 2, axis=1)
    write_npz_arrays("same.npz", pred=prediction, logits=LOGITS, probs=PROBABILITIES.astype("f2"))
    write_npz_arrays("net.npz", pred=prediction, logits=LOGITS, probs=scaled_probabilities)
    assert cli.run_score("truth.npy same.npz").value("nll") == pytest.approx(EXPECTED_NLL, rel=1e-5)
    assert "different probabilities" in cli("score truth.npy net.npz").stderr
    results = cli.run_score("truth.npy net.npz --class-scores weights")
    assert results.value("nll") == pytest.approx(compute_nll(TRUTH, scaled_probabilities), rel=1e-5)


def test_score_kind_is_decided_once_per_source(cli):
    for scene_name, logit_offset in (("a", 0), ("b", 50)):
        write_npy_file(f"truth/{scene_name}.npy", TRUTH)
        write_npy_file(f"net/{scene_name}.npy", LOGITS + logit_offset)
    assert cli.run_score("truth net:argmax").value("nll") == pytest.approx(EXPECTED_NLL, rel=1e-5)
    assert re.search(r"class scores +logits", cli("explain truth net:argmax").stdout)

    write_npy_file("net/b.npy", PROBABILITIES)
    error_message = cli.capture_error("score truth net:argmax")
    assert "b.npy" in error_message
    assert "each row sums to 1" in error_message
    assert not has_calibration_metrics(cli.run_score("truth net:argmax --class-scores net=none"))


@pytest.mark.parametrize("fill_value", [0, -1, -100, 255, np.nan, -np.inf])
@pytest.mark.parametrize("field_name", ["probs", "logits"])
def test_sentinel_rows_are_unpredicted_and_not_calibrated(field_name, fill_value):
    is_predicted = np.arange(POINT_COUNT) % 3 > 0
    class_scores = np.where(
        is_predicted[:, None], PROBABILITIES if field_name == "probs" else LOGITS, fill_value
    )
    prediction = np.where(is_predicted, LOGITS.argmax(axis=1), -1)
    write_npy_file("truth.npy", TRUTH)
    write_npz_arrays("scores.npz", **{field_name: class_scores})
    write_npz_arrays("with_labels.npz", pred=prediction, **{field_name: class_scores})
    predicted_points_scene = segviz.Scene(
        None, TRUTH[is_predicted] + 1, {"net": LOGITS[is_predicted]}, ABC_LABELS
    )
    expected_results = segviz.score(predicted_points_scene)

    file_results = segviz.score("truth.npy", ["scores.npz", "with_labels.npz"], ignore=())
    array_results = segviz.score(segviz.Scene(None, TRUTH + 1, {"net": class_scores}, ABC_LABELS))

    for results in (file_results, array_results):
        for model_name in results.models:
            assert results.value("accuracy", model_name) == (prediction == TRUTH).mean()
            for metric_name in ("ece", "nll", "brier", "confident_errors"):
                assert results.value(metric_name, model_name) == pytest.approx(
                    expected_results.value(metric_name), 1e-4
                )


def test_sentinel_detection_keeps_ties_as_predictions():
    for class_scores in ([[0.5, 0.5], [0.1, 0.9]], [[-0.7, -0.7], [1.0, 3.0]]):
        scene = segviz.Scene(None, [0, 1], {"net": np.array(class_scores)}, ["a", "b"])
        assert scene.predictions["net"].tolist() == [0, 1]


def test_best_nll_excludes_model_that_omits_its_errors():
    is_correct = LOGITS.argmax(axis=1) == TRUTH
    partial_probabilities = np.where(is_correct[:, None], PROBABILITIES, 0)
    results = segviz.score(
        segviz.Scene(None, TRUTH + 1, {"net": LOGITS, "partial": partial_probabilities}, ABC_LABELS)
    )
    assert results.value("nll", "partial") < results.value("nll", "net")
    assert results.best("nll") == ["net"]


@pytest.mark.parametrize("has_labels", [False, True])
@pytest.mark.parametrize(
    ("column_numbers", "column_ids", "class_ids"),
    [
        ((2, 5, 6), (2, 5, 6), (2, 5, 6)),
        ((2, 5, 6), (2, 5, 6), (6, 2, 5)),
        ((2, 5, 6), (2, 5, 6), (1, 2, 3, 5, 6)),
        ((1, 2, 3), (1, 2, 3), (1, 2, 3, 4)),
        ((0, 1, 2), (0, 1, 2), (2, 0, 1)),
        ((0, 1, 2), (2, 5, 6), (2, 5, 6)),
        ((1, 2, 3), (2, 5, 6), (2, 5, 6)),
    ],
)
def test_numbered_score_columns_follow_their_ids(
    cli, column_numbers, column_ids, class_ids, has_labels
):
    id_by_column = np.array(column_ids, "i4")
    ply_fields = {
        f"prob_{column_number}": PROBABILITIES[:, column_index]
        for column_index, column_number in enumerate(column_numbers)
    }
    if has_labels:
        ply_fields["pred"] = id_by_column[LOGITS.argmax(axis=1)]
    write_ply_file("truth.ply", POINTS, label=id_by_column[TRUTH])
    write_ply_file("net.ply", POINTS, **ply_fields)
    write_text_file("labels.csv", "id,name\n" + "".join(f"{id_},c{id_}\n" for id_ in class_ids))
    results = cli.run_score("truth.ply net.ply --labels labels.csv")
    assert results.value("accuracy") == (LOGITS.argmax(axis=1) == TRUTH).mean()
    assert results.value("nll") == pytest.approx(EXPECTED_NLL, rel=1e-5)


def test_numbered_score_columns_must_be_the_same_in_every_file(cli):
    for scene_name, column_numbers in (("a", (2, 5, 6)), ("b", (2, 5, 9))):
        write_npy_file(f"truth/{scene_name}.npy", np.array([2, 5, 6])[TRUTH])
        numbered_columns = zip(column_numbers, PROBABILITIES.T, strict=True)
        write_ply_file(
            f"net/{scene_name}.ply",
            POINTS,
            **{
                f"prob_{column_number}": column_values
                for column_number, column_values in numbered_columns
            },
        )
    assert "b.ply: probs: has score columns for the ids 2,5,9" in cli.capture_error(
        "score truth net"
    )


def test_pin_validates_score_kind_only_if_present(cli):
    write_npy_file("truth.npy", np.array([2, 5, 6])[TRUTH])
    numbered_columns = zip((2, 5, 6), PROBABILITIES.T, strict=True)
    write_ply_file(
        "net.ply",
        POINTS,
        **{
            f"prob_{column_number}": column_values
            for column_number, column_values in numbered_columns
        },
    )
    cli("explain truth.npy net.ply --pin pinned.toml")
    pin_text = Path("pinned.toml").read_text()
    text_before, _, text_after = pin_text.rpartition('numbering = "none"')
    legacy_pin_text = re.sub(
        r"(class_scores|column_ids) = .*\n", "", f'{text_before}numbering = "train"{text_after}'
    )

    write_text_file("pinned.toml", legacy_pin_text)
    assert cli.run_score("pinned.toml").value("nll") == pytest.approx(EXPECTED_NLL, rel=1e-5)
    write_text_file("pinned.toml", pin_text.replace('"probabilities"', '"logits"'))
    assert "logits is pinned" in cli.capture_error("score pinned.toml")


@pytest.mark.parametrize(
    "column_order", [[1, 0, 3, 4, 2], [0, 1, 2, 4, 3]], ids=["all", "two columns"]
)
def test_argmax_validation_rejects_permuted_columns(cli, column_order):
    truth, logits = make_truth_and_logits(5)
    write_npy_file("truth.npy", truth)
    write_npz_arrays("net.npz", pred=logits.argmax(axis=1), logits=logits[:, column_order])
    assert "give --class-scores net=none" in cli.capture_error("score truth.npy net.npz")
    results = cli.run_score("truth.npy net.npz --class-scores net=none")
    assert results.value("accuracy") == (logits.argmax(axis=1) == truth).mean()


def test_argmax_validation_rejects_permuted_rows_in_one_file(cli):
    for scene_name, scene_logits in (("a", LOGITS), ("b", LOGITS[::-1]), ("c", LOGITS)):
        write_npy_file(f"truth/{scene_name}.npy", TRUTH)
        write_npz_arrays(f"net/{scene_name}.npz", pred=LOGITS.argmax(axis=1), logits=scene_logits)
    assert "b.npz: its class scores contradict" in cli.capture_error("score truth net")


@pytest.mark.parametrize("neighbor_count", [5, 25, 100])
@pytest.mark.parametrize("signal", [0, 0.5, 3])
def test_argmax_validation_accepts_smoothed_labels(cli, neighbor_count, signal):
    from scipy.spatial import KDTree

    truth = (POINTS[:, 0] // 7).astype(int)
    logits = make_truth_and_logits(5)[1] / 3 + signal * np.eye(5)[truth]
    neighbor_indices = KDTree(POINTS).query(POINTS, neighbor_count)[1]
    smoothed_labels = np.eye(5)[logits.argmax(axis=1)][neighbor_indices].sum(axis=1).argmax(axis=1)
    write_npy_file("truth.npy", truth)
    write_npz_arrays("net.npz", pred=smoothed_labels, logits=logits)
    write_text_file("labels.csv", "id,name\n" + "".join(f"{id_},c{id_}\n" for id_ in range(5)))
    results = cli.run_score("truth.npy net.npz --labels labels.csv --map net=none")
    assert results.value("accuracy") == (smoothed_labels == truth).mean()
    assert results.value("nll") == pytest.approx(compute_nll(truth, softmax(logits, axis=1)), 1e-5)


def test_argmax_validation_runs_after_label_mapping_validation(cli):
    write_npy_file("truth.npy", TRUTH + 1)
    write_npz_arrays("net.npz", pred=LOGITS.argmax(axis=1), logits=LOGITS)
    suggested_option = re.search(r"--map \S+", cli.capture_error("score truth.npy net.npz"))[
        0
    ].rstrip(".,;")
    assert cli.run_score(f"truth.npy net.npz {suggested_option}").value("nll") == pytest.approx(
        EXPECTED_NLL, 1e-5
    )


def test_scene_class_scores_declares_kind():
    sigmoid_scores = expit(LOGITS)
    with pytest.warns(UserWarning, match='class_scores="weights"'):
        assert not has_calibration_metrics(
            segviz.score(segviz.Scene(None, TRUTH + 1, {"m": sigmoid_scores}, ABC_LABELS))
        )
    predictions = {"m": sigmoid_scores, "ids": LOGITS.argmax(axis=1) + 1}
    for score_kind, class_weights in (
        ("weights", sigmoid_scores),
        ("logits", np.exp(sigmoid_scores)),
    ):
        results = segviz.score(
            segviz.Scene(None, TRUTH + 1, predictions, ABC_LABELS, class_scores=score_kind)
        )
        assert results.value("nll", "m") == pytest.approx(
            compute_nll(TRUTH, class_weights), rel=1e-5
        )


@pytest.mark.parametrize(
    ("class_scores", "expected_message"),
    [
        ("probabilities", 'negative value .* class_scores="logits"'),
        ("softmax", "expected one of"),
        ({"other": "logits"}, "no model"),
    ],
)
def test_scene_class_scores_is_validated(class_scores, expected_message):
    with pytest.raises(segviz.SegvizError, match=expected_message):
        segviz.Scene(None, TRUTH + 1, {"net": LOGITS}, ABC_LABELS, class_scores=class_scores)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("part_of", [None, "scan"])
def test_scorer_keeps_logits_for_batches_that_fit_other_kinds(part_of):
    logit_batches = [LOGITS, LOGITS + 50, expit(LOGITS)]
    scorer = segviz.Scorer()
    for logits in logit_batches:
        scorer.add(segviz.Scene(None, TRUTH + 1, {"net": logits}, ABC_LABELS), part_of)
    expected_nll = compute_nll(np.tile(TRUTH, 3), softmax(np.concatenate(logit_batches), axis=1))
    assert scorer.results().value("nll") == pytest.approx(expected_nll, rel=1e-5)


def test_scorer_rejects_changed_score_kind():
    scenes = [
        segviz.Scene(None, TRUTH + 1, {"net": class_scores}, ABC_LABELS)
        for class_scores in (LOGITS, PROBABILITIES)
    ]
    first_scorer, second_scorer = segviz.Scorer(), segviz.Scorer()
    first_scorer.add(scenes[0])
    second_scorer.add(scenes[1])
    for combine_kinds in (
        lambda: first_scorer.add(scenes[1]),
        lambda: first_scorer.merge(second_scorer),
    ):
        with pytest.raises(segviz.SegvizError, match="are probabilities, but are logits"):
            combine_kinds()
    first_scorer.reset()
    first_scorer.add(scenes[1])
    assert first_scorer.results().value("nll") == pytest.approx(EXPECTED_NLL, rel=1e-5)


def test_proba_columns_produce_calibration_metrics(cli):
    write_npy_file("truth.npy", [2, 5] * 20)
    write_text_file("net.csv", "proba_2,proba_5\n" + "0.8,0.2\n0.2,0.8\n" * 20)
    assert cli.run_score("truth.npy net.csv").value("nll") == pytest.approx(-np.log(0.8))
