"""Tests that file ids and label-set ids stay distinct in options, suggestions and `info`."""

import json
import re
import warnings
from pathlib import Path

import numpy as np
import pytest
from helpers.synthetic_data import (
    ABC_LABELS,
    add_label_noise,
    write_las_file,
    write_npy_file,
    write_ply_file,
    write_text_file,
)

import segviz

MAPPED_ARGUMENTS = "t.npy m.npy --labels labels.csv --map truth=2:1,5:2,6:3"
KITTI_ARGUMENTS = "t.npy m.npy --labels semantickitti"


def write_mapped_scene(has_unlisted_id=True):
    """Write file ids 2, 5 and 6 for classes 1 to 3. A fifth of class 1 is misclassified."""
    write_text_file("labels.csv", "id,name\n1,Ground\n2,Tree\n3,Building\n")
    write_npy_file("t.npy", np.repeat([2, 5, 6, 1], [100, 100, 100, 10 * has_unlisted_id]))
    write_npy_file("m.npy", np.repeat([2, 1, 2, 3, 3], [20, 80, 100, 100, 10 * has_unlisted_id]))


def write_kitti_scene():
    """Write parked cars (10), moving cars (252), which are all missed, road and outliers."""
    write_npy_file("t.npy", np.repeat([10, 252, 40, 1], 100))
    write_npy_file("m.npy", np.repeat([10, 252, 40, 40, 40], [50, 50, 100, 100, 100]))


def parse_suggested_options(error_message):
    """Return the options that an error `error_message` suggests first."""
    return re.search(r"give (--.*?)(?: \(or | to |$)", error_message)[1]


def test_ignore_suggestion_excludes_the_unlisted_file_id(cli):
    write_mapped_scene()
    results = cli.run_score(
        f"{MAPPED_ARGUMENTS} "
        f"{parse_suggested_options(cli.capture_error(f'score {MAPPED_ARGUMENTS}'))}"
    )
    assert results.labels.ids == (1, 2, 3)
    assert results.value("accuracy") == pytest.approx(280 / 300)
    assert "10 points ignored by ground truth id: 1 (no class)" in results.notes


def test_ignore_removes_the_class_of_a_file_id(cli):
    write_mapped_scene()
    results = cli.run_score(f"{MAPPED_ARGUMENTS} --ignore 1,5")
    assert results.labels.names == ("Ground", "Building")
    assert results.value("accuracy") == pytest.approx(180 / 200)


def test_ignore_does_not_hide_a_file_id_equal_to_a_removed_class_id(cli):
    write_mapped_scene()
    assert "1 (10 points)" in cli.capture_error(f"score {MAPPED_ARGUMENTS} --ignore 2")


def test_ignore_excludes_one_of_several_file_ids_of_a_class(cli):
    write_kitti_scene()
    results = cli.run_score(f"{KITTI_ARGUMENTS} --ignore 252")
    assert results.value("accuracy") == 1  # a predicted 252 is still a car
    assert len(results.labels) == 19
    assert "car" not in cli.run_score(f"{KITTI_ARGUMENTS} --ignore 10,252").labels.names


@pytest.mark.parametrize(("id_", "class_name"), [(1, "car"), (9, "road")])
def test_ignore_rejects_a_label_set_id_and_suggests_the_file_ids(cli, id_, class_name):
    write_kitti_scene()
    error_message = cli.capture_error(f"score {KITTI_ARGUMENTS} --ignore {id_}")
    assert f"ignoring {id_} has no effect" in error_message
    labels = cli.run_score(f"{KITTI_ARGUMENTS} {parse_suggested_options(error_message)}").labels
    assert set(segviz.load_labels("semantickitti").names) - set(labels.names) == {class_name}


def test_ignore_warns_only_about_an_id_that_no_point_has(cli):
    truth = np.tile([1, 2, 3], 40_000)
    write_npy_file("m.npy", truth)
    truth[12_345] = 77  # too rare to be sampled
    write_npy_file("t.npy", truth)
    stderr = cli("score t.npy m.npy --labels dales --ignore 77,78").stderr
    assert "ignoring 78 has no effect" in stderr


def test_ignore_is_rejected_for_an_id_that_a_benchmark_evaluates(cli):
    write_kitti_scene()
    error_message = cli.capture_error("score t.npy m.npy --benchmark semantickitti --ignore 252")
    assert "evaluates the id 252 (car)" in error_message


def test_keep_unlabeled_scores_ignore_index_under_mapping(cli):
    write_npy_file("t.npy", [0, 1, 255, 255])
    write_npy_file("m.npy", [0, 1, 255, 1])
    option_arguments = (
        "--labels dales --map truth=train --map m=train --ignore 255 --keep-unlabelled"
    )
    assert cli.run_score(f"t.npy m.npy {option_arguments}").value("accuracy") == 0.75


def test_keep_unlabeled_scores_every_unlabeled_id(cli):
    write_npy_file("t.npy", [1, 0, -1, 13])
    write_npy_file("m.npy", [1, 0, 1, 1])
    option_arguments = "--labels scannet20 --map truth=none --keep-unlabelled"
    assert cli.run_score(f"t.npy m.npy {option_arguments}").value("accuracy") == 0.5


def test_ignore_in_a_project_takes_file_ids_and_is_pinned(cli):
    write_kitti_scene()
    cli(f"explain {KITTI_ARGUMENTS} --ignore 252 --pin segviz.toml")
    assert cli.run_score("segviz.toml").value("accuracy") == 1
    assert 'ignored_ids = "252 (car)"' in Path("segviz.toml").read_text()


@pytest.mark.parametrize("seed", range(30))
def test_ignore_matches_brute_force_for_arrays_and_files(seed):
    rng = np.random.default_rng(seed)
    labels = [None, ABC_LABELS][seed % 2]
    file_ids = rng.choice(8, 6, replace=False).tolist()
    mapping_table = dict(zip(file_ids, [1, 2, 3, *rng.integers(1, 4, 3).tolist()], strict=True))
    ignored_ids = rng.choice(file_ids, 2, replace=False).tolist()
    truth = rng.choice(file_ids, 600)
    class_ids = np.array([mapping_table[file_id] for file_id in truth])
    prediction = add_label_noise(class_ids, 0.2, seed)
    is_scored = ~np.isin(truth, ignored_ids)
    write_npy_file("t.npy", truth)
    write_npy_file("m.npy", prediction)
    options = {"ignore": ignored_ids, "maps": {"truth": mapping_table}}
    scene = segviz.Scene(None, truth, {"m": prediction}, labels, **options)
    with warnings.catch_warnings(action="ignore"):
        file_results = segviz.score(
            "t.npy", "m.npy", **options, **({"labels": ABC_LABELS} if labels else {})
        )
    for results in (segviz.score(scene), file_results):
        assert set(results.labels.ids) == set(class_ids[is_scored].tolist())
        expected_accuracy = (prediction == class_ids)[is_scored].mean()
        assert results.value("accuracy") == pytest.approx(expected_accuracy)


@pytest.mark.parametrize(
    ("labels", "ignore_index"),
    [
        ("scannet20", -100),
        ("scannet20", 255),
        ("scannet20", 20),
        ("dales", 8),
        ("dales", 255),
        ("dales", 65535),
        ("semantickitti", 255),
        ("semantickitti", 19),
    ],
)
def test_validation_detects_train_ids_with_ignore_index(cli, labels, ignore_index):
    class_count = len(segviz.load_labels(labels))
    truth = np.arange(4000) % class_count
    prediction = add_label_noise(truth, 0.2, candidate_ids=range(class_count))
    expected_accuracy = (prediction == truth)[300:].mean()
    truth[:300] = ignore_index
    write_npy_file("t.npy", truth)
    write_npy_file("m.npy", prediction)
    arguments = f"t.npy m.npy --labels {labels}"
    results = cli.run_score(
        f"{arguments} {parse_suggested_options(cli.capture_error(f'score {arguments}'))}"
    )
    assert results.value("accuracy") == pytest.approx(expected_accuracy)
    with pytest.raises(segviz.SegvizError, match='"truth": "train"'):
        segviz.score(segviz.Scene(None, truth, {"m": prediction}, labels))


@pytest.mark.parametrize("error_fraction", [0.1, 1.0])
def test_validation_accepts_label_set_ids_with_ignore_index(cli, error_fraction):
    truth = np.arange(4000) % 13
    prediction = add_label_noise(truth.clip(1), error_fraction, candidate_ids=range(1, 6))
    truth[:300] = 255
    write_npy_file("t.npy", truth)
    write_npy_file("m.npy", prediction)
    expected_accuracy = (prediction == truth)[(truth > 0) & (truth < 255)].mean()
    assert cli.run_score("t.npy m.npy --labels scannet20").value("accuracy") == pytest.approx(
        expected_accuracy
    )


def test_validation_suggests_file_id_of_unlabeled_class(cli):
    write_npy_file("t.npy", np.repeat([7, 8, 9], 100))
    write_npy_file("m.npy", np.repeat([1, 1, 2], 100))
    arguments = "t.npy m.npy --map truth=7:0,8:1,9:2"
    suggested_options = parse_suggested_options(cli.capture_error(f"score {arguments}"))
    assert suggested_options == "--ignore 7"
    assert cli.run_score(f"{arguments} {suggested_options}").value("accuracy") == 1


@pytest.mark.parametrize(
    ("mapping", "expected_names"),
    [
        ("2:0,5:1,6:2", ("Class 0", "Class 1", "Class 2")),
        ("2:2,5:6,6:6", ("Ground", "Building")),
    ],
)
def test_inferred_labels_have_asprs_names_only_for_asprs_ids(mapping, expected_names):
    write_las_file("t.las", np.eye(3), [2, 5, 6])
    assert segviz.load("t.las", maps={"truth": mapping}).labels.names == expected_names


def test_info_names_ids_through_the_mapping(cli):
    file_ids = np.array([10, 10, 9], "i4")
    write_ply_file("t.ply", np.eye(3), label=file_ids, instance=file_ids)
    info_json = json.loads(cli("info t.ply --labels semantickitti --json").stdout)
    assert info_json["class_names"]["10"] == "car"
    assert "9" not in info_json["class_names"]
    # The instance id 10 must not get a class name.
    assert cli("info t.ply --labels semantickitti").stdout.count("car") == 1
    assert "sidewalk" in cli("info t.ply --labels semantickitti --map train").stdout
