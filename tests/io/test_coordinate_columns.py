"""Tests coordinates in spreadsheet number formats, and invalid coordinate columns."""

import h5py
import numpy as np
import pyarrow
import pytest
from helpers.synthetic_data import write_npy_file, write_ply_file, write_text_file
from pyarrow import parquet

import segviz

POINTS = np.array([[1050.96, 6860013.5, 92.05], [-2981.5, 999.25, 135.5], [12.5, 1000.0, 7.25]])
LABEL_IDS = [1, 2, 3]


def get_truth_ids(scene):
    return scene.labels.to_ids(scene.truth).tolist()


@pytest.mark.parametrize("has_header", [True, False])
@pytest.mark.parametrize(
    ("thousands_separator", "decimal_separator", "delimiter"),
    [
        *((separator, ",", ";") for separator in " \xa0\u202f."),
        *((separator, ".", delimiter) for separator in " '," for delimiter in ";,\t"),
        (" ", ",", "\t"),
        ("\xa0", ",", ","),
        (".", ",", ","),
        ("’", ".", " "),
    ],
)
def test_load_parses_thousands_separators(
    thousands_separator, decimal_separator, delimiter, has_header
):
    def format_number(value):
        cell = f"{value:,.2f}".translate(
            {ord(","): thousands_separator, ord("."): decimal_separator}
        )
        return f'"{cell}"' if delimiter in cell else cell

    table_rows = [
        [*map(format_number, point), str(label)]
        for point, label in zip(POINTS, LABEL_IDS, strict=True)
    ]
    table_rows = [["x", "y", "z", "label"]] * has_header + table_rows
    write_text_file("a.csv", "\n".join(map(delimiter.join, table_rows)))
    scene = segviz.load("a.csv")
    assert scene.points.tolist() == POINTS.tolist()
    assert get_truth_ids(scene) == LABEL_IDS


@pytest.mark.parametrize(
    ("csv_text", "expected_message"),
    [
        ("x,y,z,label\n1.5 m,2,3,1\n2.5 m,2,3,2", "coordinate column 'x' is not numeric"),
        ("1.5m,2,3,4,1\n2.5m,2,3,4,2", "line 1: '1.5m' is not a number"),
        ("x y z label\n1 050.5 2.5 3.5 1\n1 060.5 2.5 3.5 1", "line 2 has 5 values for 4 headings"),
        ("x;y;z;label\n1,050;2.5;3;1\n1,060;2.5;3;1", "could mark decimals or thousands"),
        ("x;y;z;label\n1;2;3;1\n1.5 200;2;3;1", "line 3: '1.5 200' is not a number"),
        ("id,label\n0,#DIV/0!\n1,2\n2,3", "line 2: '#DIV/0!' is not a number"),
        ("id,label\n0,1\n1,\uff12\n2,3", "line 3: '\uff12' is not a number"),
    ],
)
def test_info_reports_unreadable_text_value(cli, csv_text, expected_message):
    write_text_file("a.csv", csv_text)
    assert expected_message in cli.capture_error("info a.csv")


@pytest.mark.parametrize(
    "csv_text",
    [
        "id,label\n0,\n1,2\n2,3",
        "id,label\n0,n/a\n1,2\n2,3",
        "NA\n2\n3",
        "x,y,z,label\n,,,1\n1,2,3,2\n1,2,4,3",
        "NA NA NA 1\n1 2 3 2\n1 2 4 3",
    ],
)
def test_load_keeps_first_row_with_missing_values(csv_text):
    write_text_file("a.csv", csv_text)
    assert get_truth_ids(segviz.load("a.csv")) == [-1, 2, 3]


@pytest.mark.parametrize("incomplete_row", [",,,1", "1,2,3,"])
def test_load_keeps_column_that_starts_with_many_empty_cells(incomplete_row):
    write_text_file("a.csv", "\n".join(["x,y,z,label", *[incomplete_row] * 200, "4,5,6,2"]))
    scene = segviz.load("a.csv")
    assert scene.points[-1].tolist() == [4, 5, 6]
    assert get_truth_ids(scene)[-1] == 2


def test_load_applies_unit_row_below_header():
    write_text_file("a.csv", "x,y,z,label\nft,ft,[ft],\n10,0,0,1\n0,0,100,2")
    assert segviz.load("a.csv").points == pytest.approx(np.array([[3.048, 0, 0], [0, 0, 30.48]]))


def write_columns(path, columns):
    if path.endswith(".npy"):
        write_npy_file(path, np.rec.fromarrays(list(columns.values()), names=list(columns)))
    elif path.endswith(".npz"):
        np.savez(path, **columns)
    elif path.endswith(".parquet"):
        parquet.write_table(pyarrow.table(columns), path)
    elif path.endswith(".ply"):
        write_ply_file(path, **columns)
    elif path.endswith(".csv"):
        table_rows = [list(columns), *zip(*columns.values(), strict=True)]
        write_text_file(path, "\n".join(",".join(map(str, row)) for row in table_rows))
    else:
        with h5py.File(path, "w") as hdf5_file:
            hdf5_file.update(columns)


@pytest.mark.parametrize("path", ["a.npy", "a.npz", "a.parquet", "a.h5"])
def test_info_rejects_coordinates_stored_as_strings(cli, path):
    write_columns(
        path, dict(zip("xyz", POINTS.T.astype("S12"), strict=True)) | {"label": LABEL_IDS}
    )
    assert "coordinate column 'x' is not numeric" in cli.capture_error(f"info {path}")


@pytest.mark.parametrize("path", ["a.npy", "a.npz", "a.parquet", "a.h5", "a.ply", "a.csv"])
def test_score_warns_of_incomplete_coordinates(cli, path):
    write_columns(path, dict(zip("xyh", POINTS.T, strict=True)) | {"label": np.uint8(LABEL_IDS)})
    write_npy_file("m.npy", [1, 2, 2])
    (warning,) = cli.run_score(f"{path} m.npy").warnings
    assert "truth: the columns x, y are not used as coordinates" in warning
    write_columns(path, dict(zip("xyz", POINTS.T, strict=True)) | {"label": np.uint8(LABEL_IDS)})
    results = cli.run_score(f"{path} m.npy")
    assert "mmde" in results.metrics
    assert not results.warnings


def test_load_reads_hdf5_coordinates_with_alternative_axis_names():
    axis_names = "easting", "northing", "elevation"
    write_columns("a.h5", dict(zip(axis_names, POINTS.T, strict=True)) | {"label": LABEL_IDS})
    assert segviz.load("a.h5").points.tolist() == POINTS.tolist()
