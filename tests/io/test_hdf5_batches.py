"""Tests the detection of whether the rows of an HDF5 file are points or blocks of points."""

import h5py
import numpy as np
import pytest
from helpers.synthetic_data import (
    add_label_noise,
    make_grid_points,
    make_stripe_labels,
    write_npy_file,
)

POINTS = make_grid_points()
TRUTH = make_stripe_labels(POINTS)
PREDICTION = add_label_noise(TRUTH, 0.3)
EXPECTED_ACCURACY = (PREDICTION == TRUTH).mean()
FEATURES = np.random.default_rng(0).integers(0, 9, (400, 64), dtype="u1")
BLOCK_DATASETS = {"data": POINTS.reshape(4, 100, 3), "label": TRUTH.reshape(4, 100)}


def write_hdf5(path, **datasets):
    with h5py.File(path, "w") as hdf5_file:
        hdf5_file.update(datasets)


@pytest.mark.parametrize(
    "datasets",
    [
        {"points": POINTS, "features": FEATURES},
        {"points": POINTS, "neighbors": np.zeros((400, 64, 3))},
        {**dict(zip("xyz", POINTS.T, strict=True)), "features": FEATURES},
        {"features": FEATURES},
        {"neighbors": np.zeros((400, 64, 3))},
    ],
    ids=["integer table", "three axes", "separate axes", "no coordinates", "three axes only"],
)
def test_score_reads_one_scene_from_file_with_wide_dataset(cli, datasets):
    write_hdf5("t.h5", label=TRUTH, **datasets)
    write_npy_file("m.npy", PREDICTION)
    results = cli.run_score("t.h5 m.npy")
    assert results.run.scene_count == 1
    assert results.value("accuracy") == EXPECTED_ACCURACY


@pytest.mark.parametrize(
    "datasets",
    [{}, {"block_size": np.full(4, 100)}, {"embedding": FEATURES[:4]}],
    ids=["alone", "value per block", "vector per block"],
)
def test_score_reads_batch_from_file_with_other_datasets(cli, datasets):
    write_hdf5("t.h5", **BLOCK_DATASETS, **datasets)
    write_hdf5("m.h5", pred=PREDICTION.reshape(4, 100), **datasets)
    results = cli.run_score("t.h5 m.h5")
    assert results.run.scene_count == 4
    assert results.value("accuracy") == EXPECTED_ACCURACY


@pytest.mark.parametrize("class_ids", [255, 3, [1, 2, 3, 2]], ids=str)
@pytest.mark.parametrize(
    "coordinates", [{"data": BLOCK_DATASETS["data"]}, {}], ids=["data", "labels only"]
)
def test_score_reads_batch_with_one_nonzero_label_per_block(cli, class_ids, coordinates):
    block_label_ids = np.zeros((4, 100), "u1")
    block_label_ids[range(4), [3, 50, 7, 99]] = class_ids
    write_hdf5("t.h5", label=block_label_ids, **coordinates)
    write_hdf5("m.h5", pred=block_label_ids)
    results = cli.run_score("t.h5 m.h5")
    assert results.run.scene_count == 4
    assert results.value("accuracy") == 1


@pytest.mark.parametrize(("dataset_name", "nonzero_value"), [("pred", 1), ("scores", 255)])
def test_score_reads_one_scene_from_wide_one_hot_table(cli, dataset_name, nonzero_value):
    label_ids = np.arange(400) % 70
    write_npy_file("t.npy", label_ids)
    write_hdf5("m.h5", **{dataset_name: np.eye(70, dtype="u1")[label_ids] * nonzero_value})
    results = cli.run_score("t.npy m.h5")
    assert results.run.scene_count == 1
    assert results.value("accuracy") == 1


def test_info_rejects_ambiguous_rows_until_coordinates_are_added(cli):
    write_hdf5("t.h5", a=TRUTH, b=FEATURES)
    assert "could be points or blocks (a (400,), b (400, 64))" in cli.capture_error("info t.h5:a")
    write_hdf5("t.h5", a=TRUTH, b=FEATURES, points=POINTS)
    cli("info t.h5:a")


def test_info_rejects_two_batches_of_different_shapes(cli):
    write_hdf5(
        "t.h5",
        **BLOCK_DATASETS,
        **{
            f"test/{dataset_name}": block_array[:2]
            for dataset_name, block_array in BLOCK_DATASETS.items()
        },
    )
    assert "contains batches of different shapes" in cli.capture_error("info t.h5")
