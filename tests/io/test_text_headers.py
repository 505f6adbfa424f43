"""Tests valid text files whose header or trailing cells resemble corrupt data."""

import numpy as np
import pandas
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


def test_score_reads_unnamed_pandas_series(cli):
    write_npy_file("t.npy", TRUTH)
    pandas.Series(PREDICTION).to_csv("m.csv")
    assert cli.run_score("t.npy m.csv:0").value("accuracy") == EXPECTED_ACCURACY


@pytest.mark.parametrize(
    ("header", "row_format", "source"),
    [
        ("x y z rgb label", "%.3f %.3f %.3f 120 130 140 %d", "t.txt:column7"),
        ("", "%.3f,%.3f,%.3f,%d,5m", "t.txt"),
    ],
    ids=["one heading for three color channels", "trailing tag with a unit"],
)
def test_score_reads_text_with_intact_coordinates(cli, header, row_format, source):
    np.savetxt("t.txt", np.c_[POINTS, TRUTH], row_format, header=header)
    write_npy_file("m.npy", PREDICTION)
    assert cli.run_score(f"{source} m.npy").value("accuracy") == EXPECTED_ACCURACY
