"""Tests that each validation rule rejects its mistake, suggests a fix, and accepts weak models."""

import re
import shutil

import numpy as np
import pytest
from helpers.six_class_scene import (
    CLASS_INDICES,
    POINTS,
    PREDICTION,
    SHUFFLED_ORDER,
    TRUTH,
    score_with_suggested_options,
    simulate_prediction,
)
from helpers.synthetic_data import (
    add_label_noise,
    ensure_parent_directory,
    make_grid_points,
    make_stripe_labels,
    write_las_file,
    write_npy_file,
    write_ply_file,
    write_text_file,
)
from PIL import Image

import segviz
from segviz import Scene, SegvizError

CLASS_TABLE_CSV = "id,name\n1,Soil\n2,Bush\n3,Tree\n4,Roof\n5,Wall\n6,Car\n"


def write_label_arrays(truth, *predictions):
    """Save the ground truth and each model's ids, and return the paths as arguments."""
    write_npy_file("t.npy", truth)
    for model_index, predicted_ids in enumerate(predictions):
        write_npy_file(f"m{model_index}.npy", predicted_ids)
    return " ".join(["t.npy", *(f"m{model_index}.npy" for model_index in range(len(predictions)))])


@pytest.mark.parametrize(
    "second_prediction",
    [
        simulate_prediction(0.2, CLASS_INDICES),
        np.where(CLASS_INDICES == 0, 0, simulate_prediction(0.8, CLASS_INDICES)),
    ],
    ids=["weak", "full recall on ground"],
)
def test_validation_suggests_train_mapping_for_zero_based_truth_and_models(cli, second_prediction):
    results = score_with_suggested_options(
        cli,
        f"{write_label_arrays(CLASS_INDICES, PREDICTION - 1, second_prediction)} --labels dales",
    )
    assert results.run.point_count == 6000
    assert results.value("accuracy", "m0") == 0.7
    assert results.value("class_accuracy", "m1", cls="Ground") == np.mean(
        second_prediction[CLASS_INDICES == 0] == 0
    )


def test_validation_suggests_mapping_when_only_truth_is_zero_based(cli):
    results = score_with_suggested_options(
        cli, f"{write_label_arrays(CLASS_INDICES, PREDICTION)} --labels dales"
    )
    assert results.run.point_count == 6000
    assert results.value("accuracy") == 0.7


@pytest.mark.parametrize("accuracy", [0.7, 1])
def test_scene_rejects_zero_based_arrays_and_suggests_maps_keyword(accuracy):
    truth = np.arange(3800) % 19
    predictions = {"net": simulate_prediction(accuracy, truth)}
    with pytest.raises(SegvizError, match=re.escape('maps={"truth": "train", "net": "train"}')):
        Scene(None, truth, predictions, "semantickitti")
    scene = Scene(
        None, truth, predictions, "semantickitti", maps={"truth": "train", "net": "train"}
    )
    results = segviz.score(scene)
    assert results.run.point_count == 3800
    assert results.value("accuracy") == pytest.approx(accuracy)


def test_validation_pools_ambiguous_frame_with_other_frames(cli):
    ambiguous_frame = np.repeat(np.uint8([0, 1, 2, 3]), 100).reshape(20, 20)
    for frame_index in range(34):
        truth = (
            np.where(ambiguous_frame == 3, 13, ambiguous_frame)
            if frame_index == 20
            else ambiguous_frame
        )
        Image.fromarray(truth).save(ensure_parent_directory(f"t/{frame_index}.png"))
        Image.fromarray(np.roll(truth, 1, axis=0)).save(
            ensure_parent_directory(f"m/{frame_index}.png")
        )
    assert cli.run_score("t m --labels nyu13").value("accuracy") == 0.8
    assert len(segviz.load("t", "m", labels="nyu13", scene="0")) == 400
    assert "--map truth=train" in cli.capture_error("score t m --labels nyu13 --scenes 0,1")


def test_validation_accepts_model_that_predicts_unlabeled_id(cli):
    truth = np.where(np.arange(6000) % 12 == 0, 0, np.arange(6000) // 750 + 1)
    prediction = simulate_prediction(0.8, truth)
    results = cli.run_score(f"{write_label_arrays(truth, prediction)} --labels dales")
    assert results.value("accuracy") == np.mean((truth == prediction)[truth > 0])


@pytest.mark.parametrize(
    ("file_ids", "accuracy", "expected_mapping"),
    [
        ([0, 1, 2, 3, 4, 5], 0.45, "train"),
        ([2, 3, 4, 5, 6, 7], 0.45, "-1"),
        ([3, 0, 4, 2, 5, 1], 0.7, "alphabetical"),
        ([1, 2, 3, 4, 6, 5], 0.9, "1:1,2:2,3:3,4:4,5:6,6:5"),
        ([30, 10, 60, 20, 50, 40], 0.5, "10:2,20:4,30:1,40:6,50:5,60:3"),
    ],
)
def test_validation_suggests_mapping_for_remapped_predictions(
    cli, file_ids, accuracy, expected_mapping
):
    write_text_file("classes.csv", CLASS_TABLE_CSV)
    arguments = (
        f"{write_label_arrays(TRUTH, np.array(file_ids)[simulate_prediction(accuracy) - 1])} "
        f"--labels classes.csv"
    )
    results = score_with_suggested_options(cli, arguments)
    assert results.value("accuracy") == accuracy
    assert results.manifest.sources["m0"].numbering.value == expected_mapping


def test_validation_maps_zero_based_model_to_las_codes_without_label_set(cli):
    class_indices = CLASS_INDICES % 3
    write_las_file("t.las", POINTS, np.uint8([2, 5, 6])[class_indices])
    write_npy_file("m.npy", simulate_prediction(0.7, class_indices))
    assert score_with_suggested_options(cli, "t.las m.npy").value("accuracy") == 0.7


@pytest.mark.parametrize(
    "prediction",
    [
        np.where(TRUTH == 1, 2, TRUTH),
        np.where(TRUTH < 4, 3, 1),
        np.random.default_rng(0).integers(1, 7, 6000),
        np.ones(6000, int),
    ],
    ids=["merges two classes", "correlated but untrained", "random", "constant"],
)
def test_validation_accepts_low_accuracy_model(cli, prediction):
    results = cli.run_score(f"{write_label_arrays(TRUTH, prediction)} --labels dales")
    assert results.value("accuracy") == np.mean(prediction == TRUTH)


def test_validation_accepts_every_training_checkpoint():
    rng = np.random.default_rng(0)
    features = np.c_[np.eye(6)[CLASS_INDICES] @ rng.normal(0, 1, (6, 4)), np.ones(6000)]
    features[:, :4] += rng.normal(0, 0.7, (6000, 4))
    model_weights = rng.normal(0, 0.3, (5, 6))
    epoch_accuracies = []
    for _ in range(12):
        for batch_indices in np.array_split(rng.permutation(6000), 20):
            probabilities = np.exp(features[batch_indices] @ model_weights)
            probabilities /= probabilities.sum(axis=1, keepdims=True)
            model_weights -= (
                0.05
                * features[batch_indices].T
                @ (probabilities - np.eye(6)[CLASS_INDICES[batch_indices]])
                / len(batch_indices)
            )
        scene = Scene(None, TRUTH, {"m": features @ model_weights}, dict(enumerate("abcdef", 1)))
        epoch_accuracies.append(segviz.score(scene).value("accuracy"))
    assert epoch_accuracies[0] < epoch_accuracies[-1]
    assert epoch_accuracies[-1] == np.mean((features @ model_weights).argmax(1) == CLASS_INDICES)


def test_score_of_probabilities_equals_labels_under_many_to_one_mapping(cli):
    write_text_file("merge.csv", "source,target\n1,1\n2,2\n3,2\n4,3\n5,3\n6,3\n")
    write_text_file("three.csv", "id,name\n1,Low\n2,Mid\n3,High\n")
    arguments = write_label_arrays(TRUTH, PREDICTION, np.eye(6)[PREDICTION - 1] * 0.7 + 0.05)
    map_arguments = " ".join(
        f"--map {source_name}=merge.csv" for source_name in ("truth", "m0", "m1")
    )
    results = cli.run_score(f"{arguments} --labels three.csv {map_arguments}")
    assert results.value("accuracy", "m1") == results.value("accuracy", "m0")
    assert results.value("accuracy", "m0") > 0.7


def test_validation_rejects_shuffled_labels_in_every_entry_point(cli):
    shuffled_prediction = simulate_prediction(0.9)[SHUFFLED_ORDER]
    assert "another order" in cli.capture_error(
        f"score {write_label_arrays(TRUTH, shuffled_prediction)}"
    )
    scene = Scene(POINTS, TRUTH, {"m": shuffled_prediction})
    scorer = segviz.Scorer()
    scorer.add(scene)
    for entry_point in (
        lambda: segviz.load("t.npy", "m0.npy"),
        lambda: segviz.score(scene),
        lambda: segviz.render(scene),
        scorer.results,
    ):
        with pytest.raises(SegvizError, match="another order"):
            entry_point()
    assert "m is no better than chance" in segviz.score(scene, trust="m").notes


def test_validation_reports_single_shuffled_or_offset_file(cli):
    for scene_index in range(12):
        write_npy_file(f"t/{scene_index}.npy", TRUTH)
        write_npy_file(f"m/{scene_index}.npy", simulate_prediction(0.9, seed=scene_index))
    write_npy_file("m/5.npy", simulate_prediction(0.9)[SHUFFLED_ORDER])
    assert "m/5.npy: its labels are probably in another order" in cli.capture_error("score t m")
    write_npy_file("m/5.npy", simulate_prediction(0.9) + 1)
    assert "m/5.npy: its class ids seem to be numbered differently" in cli.capture_error(
        "score t m"
    )


def test_validation_notes_chance_level_model(cli):
    random_prediction = np.random.default_rng(0).integers(1, 7, 6000)
    assert (
        "m0 is no better than chance"
        in cli(f"score {write_label_arrays(TRUTH, random_prediction)}").stdout
    )
    assert not cli.run_score(write_label_arrays(TRUTH, simulate_prediction(0.4))).notes


def test_inferred_label_set_excludes_id_present_only_in_prediction(cli):
    prediction = TRUTH.copy()
    prediction[:3] = 255
    results = cli.run_score(write_label_arrays(TRUTH, prediction))
    assert len(results.labels) == 6
    assert results.value("miou") > 0.998
    assert results.warnings[0].endswith("count as incorrect: 255 (3 points)")


def test_load_suggests_ignoring_probable_unlabeled_id():
    write_label_arrays(np.where(np.arange(6000) % 9, TRUTH, 255), PREDICTION)
    with pytest.raises(SegvizError, match="ignore=255"):
        segviz.load("t.npy", "m0.npy")
    assert len(segviz.load("t.npy", "m0.npy", ignore=255).labels) == 6


def test_validation_warns_of_constant_binary_prediction(cli):
    results = cli.run_score(write_label_arrays(CLASS_INDICES % 2, np.ones(6000, int)))
    assert results.value("accuracy") == np.mean(CLASS_INDICES % 2)
    assert results.warnings == ("m0 predicts the same id, 1, for every point",)


def test_validation_warns_of_predicted_id_outside_scannet20(cli):
    results = cli.run_score(f"{write_label_arrays([1, 1], [1, 25])} --labels scannet20")
    assert results.value("accuracy") == 0.5
    assert "25 (1 point)" in results.warnings[0]


def test_validation_suggests_mapping_for_raw_scannet_frames(cli, demo_directory):
    shutil.copytree(demo_directory / "room/frames", "frames")
    shutil.move("frames/label", "frames/label-filt")
    arguments = f"frames map={demo_directory}/room/truth.ply --labels nyu13 --scenes 0"
    assert "scannetv2-labels.combined.tsv:id:nyu40id" in cli.capture_error(f"score {arguments}")
    assert cli.run_score(f"{arguments} --map truth=none").value("accuracy") > 0.98


def test_validation_rejects_instance_zero_when_truth_is_one_based(cli):
    instance_ids = (POINTS[:, 1] // 6 + 1).astype("u1")
    write_ply_file("t.ply", POINTS, label=np.ones(6000, "u1"), instance=instance_ids)
    write_ply_file(
        "m.ply",
        POINTS,
        label=np.ones(6000, "u1"),
        instance=np.where(instance_ids == 4, 0, instance_ids),
    )
    assert score_with_suggested_options(cli, "t.ply m.ply").value("rq", cls=1) == pytest.approx(
        9 / 9.5
    )
    assert cli.run_score("t.ply m.ply --instance-zero object").value("rq", cls=1) == 1


def test_validation_rejects_instance_zero_of_atypical_size(cli):
    for file_stem, instance_ids in (
        ("from-zero", POINTS[:, 1] // 6),
        ("none", (POINTS[:, 1] // 6 - 5).clip(0)),
    ):
        write_ply_file(
            f"{file_stem}.ply",
            POINTS,
            label=np.ones(6000, "u1"),
            pred=np.ones(6000),
            instance=instance_ids,
        )
    assert cli.run_score("from-zero.ply from-zero.ply").value("mpq") == 1
    assert "--instance-zero truth=none" in cli.capture_error("score none.ply none.ply")


@pytest.mark.parametrize("labels_option", ["", "--labels dales", "--labels classes.csv"])
def test_score_excludes_and_counts_withheld_points(cli, labels_option):
    write_text_file("classes.csv", CLASS_TABLE_CSV)
    write_las_file("t.las", POINTS, TRUTH, withheld=np.arange(6000) < 1000)
    write_npy_file("m.npy", PREDICTION)
    results = cli.run_score(f"t.las m.npy {labels_option}")
    assert results.run.point_count == 5000
    assert "1,000 withheld points excluded" in results.notes
    assert cli.run_score(f"t.las m.npy {labels_option} --keep-withheld").run.point_count == 6000


def test_load_names_las_class_12_overlap():
    write_las_file("t.las", POINTS[:2], [2, 12], point_format=1)
    assert segviz.load("t.las").labels.names == ("Ground", "Overlap")


def test_score_warns_of_unknown_label_set_columns(cli):
    write_text_file("classes.csv", CLASS_TABLE_CSV.replace("name", "name,threshold"))
    results = cli.run_score(f"{write_label_arrays(TRUTH, PREDICTION)} --labels classes.csv")
    assert "ignoring unknown columns: threshold" in results.warnings[0]


def test_validation_error_stops_run_after_first_scenes():
    scored_scene_names = []
    spy_assessment = segviz.Assessment(
        "w", lambda case: scored_scene_names.append(case.scene.name) or {}, lambda _: []
    )
    for scene_index in range(40):
        write_npy_file(f"t/{scene_index}.npy", TRUTH)
        write_npy_file(f"m/{scene_index}.npy", PREDICTION + 1)
    with pytest.raises(SegvizError, match=r'maps={"m": "-1"}'):
        segviz.score("t", "m", labels="dales", plugins=[spy_assessment], jobs=1)
    assert len(scored_scene_names) == 8
    assert {"0", "39"} < set(scored_scene_names)


def test_validation_detects_zero_based_truth_despite_incorrect_model_offset(cli):
    points = make_grid_points()
    truth = make_stripe_labels(points)
    write_ply_file("t.ply", points, label=truth - 1)
    write_npy_file("m.npy", add_label_noise(truth, 0.1) - 1)
    write_text_file("l.csv", "id,name\n1,A\n2,B\n3,C\n")
    error_message = cli.capture_error("score t.ply m.npy --labels l.csv --map m=-1")
    assert "give --map truth=train --map m=train" in error_message


@pytest.mark.parametrize("period", [16, 17])
def test_validation_detects_offset_ids_despite_periodic_errors(cli, period):
    truth = np.tile(TRUTH, 20)
    prediction = truth - 1
    prediction[::period] = 0
    error_message = cli.capture_error(f"score {write_label_arrays(truth, prediction)}")
    assert "--map m0=train" in error_message
