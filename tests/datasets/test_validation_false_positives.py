"""Valid inputs that resemble those that validation rejects or that inference reads differently."""

import re
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers.synthetic_data import (
    add_label_noise,
    make_grid_points,
    make_stripe_labels,
    write_las_file,
    write_npy_file,
    write_ply_file,
    write_text_file,
)

POINTS = make_grid_points(40)
TRUTH = make_stripe_labels(POINTS)
PREDICTION = add_label_noise(TRUTH, 0.3)
EXPECTED_ACCURACY = (PREDICTION == TRUTH).mean()


@pytest.mark.parametrize("has_labels", [False, True])
@pytest.mark.parametrize("class_ids", [(0, 1, 2), (1, 2, 3), (1, 2, 6), (1, 5, 6)])
def test_one_based_score_columns_are_positions_without_label_set(cli, class_ids, has_labels):
    id_by_class_index = np.array(class_ids, "i4")
    probabilities = np.eye(3)[PREDICTION - 1] * 0.7 + 0.1
    ply_fields = {
        f"prob_{class_index + 1}": class_probabilities
        for class_index, class_probabilities in enumerate(probabilities.T)
    }
    if has_labels:
        ply_fields["pred"] = id_by_class_index[PREDICTION - 1]
    write_npy_file("t.npy", id_by_class_index[TRUTH - 1])
    write_ply_file("m.ply", POINTS, **ply_fields)
    cli("explain t.npy m.ply --pin pinned.toml")
    pinned_text = Path("pinned.toml").read_text()
    write_text_file("unverified.toml", re.sub(r"class_scores = .*\n", "", pinned_text))

    expected_nll = -(EXPECTED_ACCURACY * np.log(0.8) + (1 - EXPECTED_ACCURACY) * np.log(0.1))
    for arguments in ("t.npy m.ply", "pinned.toml", "unverified.toml"):
        results = cli.run_score(arguments)
        assert results.value("accuracy") == EXPECTED_ACCURACY
        assert results.value("nll") == pytest.approx(expected_nll, rel=1e-5)


def test_score_reads_negative_coordinates_with_label_one(cli):
    """The positive values of each of the first rows sum to 1, as those of probabilities do."""
    truth = np.repeat([1, 2], [6000, 400])
    points = -0.1 - 10 * np.random.default_rng(0).random((len(truth), 3))
    np.savetxt("t.txt", np.c_[points, truth], "%.3f %.3f %.3f %d")
    prediction = add_label_noise(truth, 0.3, candidate_ids=(1, 2))
    write_npy_file("m.npy", prediction)
    assert cli.run_score("t.txt m.npy").value("accuracy") == (prediction == truth).mean()


def test_score_accepts_dense_rounded_scan_with_buffer(cli):
    """Points about 1 cm apart, rounded to 1 cm, fill adjacent cells as voxels do."""
    points = np.random.default_rng(0).random((8000, 3)) * (1, 1, 0.02)
    class_ids = np.where(points[:, 1] < 0.505, 2, 6)
    is_in_tile = points[:, 0] < 0.9
    write_las_file("t.las", points[is_in_tile], class_ids[is_in_tile])
    write_las_file("m.las", points, class_ids)
    assert cli.run_score("t.las m.las").value("accuracy") == 1


def test_score_reads_hdf5_part_labels_with_shape_categories(cli):
    category_ids = np.zeros((4, 1), "u1")
    with h5py.File("t.h5", "w") as hdf5_file:
        hdf5_file.update(
            data=POINTS.reshape(4, 400, 3), label=category_ids, pid=TRUTH.reshape(4, 400)
        )
    with h5py.File("m.h5", "w") as hdf5_file:
        hdf5_file.update(label=category_ids, pred=PREDICTION.reshape(4, 400))
    results = cli.run_score("t.h5:pid m.h5")
    assert results.run.scene_count == 4
    assert results.value("accuracy") == EXPECTED_ACCURACY


def test_score_reads_scan_whose_first_float_starts_like_pickle(cli):
    record_bytes = np.c_[POINTS + 1.3, TRUTH].astype("<f4").tobytes()
    Path("t.bin").write_bytes(b"\x80\x04\x95" + record_bytes[3:])
    write_npy_file("m.npy", PREDICTION)
    results = cli.run_score("t.bin m.npy --columns truth=float32:x,y,z,label")
    assert results.value("accuracy") == EXPECTED_ACCURACY


@pytest.mark.parametrize("class_name", ["<unk>", "(other)", "Vegetation: low"])
def test_name_list_accepts_name_that_resembles_markup(cli, class_name):
    write_npy_file("t.npy", TRUTH - 1)
    write_npy_file("m.npy", PREDICTION - 1)
    write_text_file("names.txt", f"{class_name}\nroad\ncar\n")
    assert cli.run_score("t.npy m.npy --labels names.txt").labels.names == (
        class_name,
        "road",
        "car",
    )


def test_score_names_the_fields_of_archive_whose_label_count_differs(cli):
    np.savez("t.npz", points=POINTS, segment=TRUTH, gt_labels=np.arange(9))
    write_npy_file("m.npy", PREDICTION)
    assert "ground truth's gt_labels; name another array" in cli.capture_error("score t.npz m.npy")
    assert cli.run_score("t.npz:segment m.npy").value("accuracy") == EXPECTED_ACCURACY


def test_argmax_validation_suggests_label_set_if_truth_lacks_a_class(cli):
    class_ids = np.array([1, 2, 3])
    truth = np.minimum(TRUTH, 2)
    write_npy_file("t.npy", truth)
    np.savez("m.npz", pred=PREDICTION, probs=(PREDICTION[:, None] == class_ids) * 0.7 + 0.1)
    assert "list all classes with --labels" in cli.capture_error("score t.npy m.npz")
    write_text_file("labels.csv", "id,name\n1,a\n2,b\n3,c\n")
    results = cli.run_score("t.npy m.npz --labels labels.csv")
    assert results.value("accuracy") == (truth == PREDICTION).mean()


@pytest.mark.parametrize("first_id", [0, 1])
def test_one_based_score_columns_follow_ply_label_ids(cli, first_id):
    """The ground truth has an extra class, so only the model's labels give the column ids."""
    truth, prediction = TRUTH - 1 + first_id, (PREDICTION - 1 + first_id).astype("i4")
    truth[:100] = 7
    probabilities = np.eye(3)[PREDICTION - 1] * 0.7 + 0.1
    ply_fields = {
        f"prob_{class_index + 1}": class_probabilities
        for class_index, class_probabilities in enumerate(probabilities.T)
    }
    write_npy_file("t.npy", truth)
    write_ply_file("m.ply", POINTS, pred=prediction, **ply_fields)
    accuracy = (prediction == truth).mean()
    assert cli.run_score("t.npy m.ply").value("ece") == pytest.approx(abs(0.8 - accuracy), abs=1e-5)
