"""Columns of delimited text that are empty in the first rows. The data are synthetic."""

import numpy as np
import pytest
from helpers.synthetic_data import (
    add_label_noise,
    make_grid_points,
    make_stripe_labels,
    write_npy_file,
    write_text_file,
)

import segviz

POINTS = make_grid_points(30)
TRUTH = make_stripe_labels(POINTS)
EMPTY_ROW_COUNT = 150


def write_sparse_table(
    path, table, sparse_columns, delimiter=",", missing_value="", header="", row_end=""
):
    cell_texts = np.asarray(table).astype(str)
    cell_texts[:EMPTY_ROW_COUNT, sparse_columns] = missing_value
    write_text_file(
        path,
        header + "".join(f"{delimiter.join(row_texts)}{row_end}\n" for row_texts in cell_texts),
    )


@pytest.mark.parametrize(
    ("delimiter", "missing_value"), [(",", ""), (";", "NA"), (",", '""'), ("|", "")]
)
@pytest.mark.parametrize("sparse_columns", [[0, 1, 2], [0], [2]], ids=str)
def test_text_reader_keeps_coordinates_that_start_empty(
    cli, sparse_columns, delimiter, missing_value
):
    write_sparse_table("a.csv", np.c_[POINTS, TRUTH], sparse_columns, delimiter, missing_value)
    write_npy_file("net.npy", add_label_noise(TRUTH, 0.2))
    assert (
        f"{EMPTY_ROW_COUNT} points not scored because of NaN" in cli("score a.csv net.npy").stderr
    )
    scene = segviz.load("a.csv")
    np.testing.assert_allclose(scene.points[EMPTY_ROW_COUNT:], POINTS[EMPTY_ROW_COUNT:])


def test_text_reader_keeps_named_column_that_starts_empty(cli):
    prediction = add_label_noise(TRUTH, 0.2)
    write_sparse_table("a.csv", np.c_[POINTS, TRUTH, prediction], [4], header="x,y,z,label,net\n")
    expected_accuracy = (prediction == TRUTH)[EMPTY_ROW_COUNT:].sum() / len(TRUTH)
    assert cli.run_score("a.csv net=a.csv:net").value("accuracy") == pytest.approx(
        expected_accuracy
    )


def test_text_reader_skips_column_that_is_always_empty():
    write_sparse_table("a.csv", np.c_[POINTS, TRUTH], [], row_end=",")
    np.testing.assert_allclose(segviz.load("a.csv").points, POINTS)
