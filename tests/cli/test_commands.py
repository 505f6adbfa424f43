"""The command line: the demo, argument handling, error reporting and exit statuses."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers.synthetic_data import (
    assert_same_scores,
    write_npy_file,
    write_striped_dataset,
    write_text_file,
)

from segviz.cli import main


def test_demo_writes_image_without_display(cli):
    stdout_text = cli("demo").stdout
    assert "Synthetic" in stdout_text
    assert "mMDE" in stdout_text
    assert str(Path("segviz-demo.png").absolute()) in stdout_text
    assert Path("segviz-demo.png").stat().st_size > 50_000


def test_demo_files_can_be_scored_and_are_not_overwritten(cli, demo_directory):
    assert cli.run_score(f"{demo_directory}/segviz.toml").run.scene_count == 4
    assert cli.run_score(f"{demo_directory}/room/segviz.toml").value("mpq", "merged") < 1
    assert "already contains" in cli.capture_error(f"demo --out {demo_directory}")


def test_score_table_marks_best_value_and_lists_label_fields(cli):
    cli_result = cli(f"score {write_striped_dataset(1)}")
    miou_row = next(line for line in cli_result.stdout.splitlines() if line.startswith("mIoU"))
    assert [cell.endswith("*") for cell in miou_row.split()[2:4]] == [True, False]
    assert "truth: label" in cli_result.stdout
    assert not cli_result.stderr


@pytest.mark.parametrize("command_name", main.commands)
def test_command_prints_usage_with_help_flag(cli, command_name):
    assert "Usage:" in cli(f"{command_name} --help").stdout


@pytest.mark.parametrize(
    "invalid_arguments", ["--tau x", "--map unknown", "--jobs 0", "--unknown", "--set a=1"]
)
def test_score_exits_with_status_2_on_usage_error(cli, invalid_arguments):
    assert "Error" in cli(f"score {write_striped_dataset(1)} {invalid_arguments}", status=2).stderr


@pytest.mark.parametrize(
    ("invalid_arguments", "expected_message"),
    [
        ("missing", "missing: does not exist"),
        ("--tau 0", "must be positive"),
        ("--tau Z=1", "no class 'Z'"),
        ("--labels unknown", "nor a built-in label set"),
        ("--metrics unknown", "no assessment 'unknown'"),
        ("--subset unknown", "no subset unknown"),
        ("--map unknown=+1", "no model 'unknown'"),
        ("--table unknown -o a.md", "unknown table 'unknown'"),
        ("-o a.doc", "unsupported suffix"),
        ("-o missing/a.csv", "does not exist"),
    ],
)
def test_score_reports_invalid_input_in_one_line(cli, invalid_arguments, expected_message):
    assert expected_message in cli.capture_error(
        f"score {write_striped_dataset(1)} {invalid_arguments}"
    )


def test_project_file_matches_arguments_and_is_relocatable(cli):
    expected_results = cli.run_score(f"{write_striped_dataset(2)} --tau A=2 --untrained bad=C")
    project_text = """
        truth = "truth"
        models = ["good", { path = "bad", name = "bad" }]
        labels = "labels.csv"
        tau = { A = 2 }
        settings.untrained = { bad = ["C"] }
    """
    write_text_file("moved/segviz.toml", project_text)
    for input_path in ("truth", "good", "bad", "labels.csv"):
        shutil.move(input_path, "moved")
    assert_same_scores(cli.run_score("moved/segviz.toml"), expected_results)
    write_text_file("moved/segviz.toml", 'plugins = ["code.py"]' + project_text)
    assert "unknown field `plugins`" in cli.capture_error("score moved/segviz.toml")


def test_score_prints_ascii_table_borders_on_cp1252_stream():
    command = [
        sys.executable,
        "-m",
        "segviz",
        "score",
        *write_striped_dataset(1).split(),
        "--metrics",
        "iou",
    ]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    stdout_bytes = subprocess.run(command, env=environment, capture_output=True, check=True).stdout
    assert b"mIoU" in stdout_bytes
    assert b"-----" in stdout_bytes
    assert b"?" not in stdout_bytes


# Click takes its Windows branch if the `os` module that it imported is named "nt".
WINDOWS_LAUNCHER_SCRIPT = """
import os, types, click.core, segviz.cli
click.core.os = types.SimpleNamespace(**{**vars(os), "name": "nt"})
segviz.cli.run()
"""


def test_cli_treats_quoted_pattern_as_one_source_on_windows():
    truth_ids = np.arange(300) % 3
    for file_stem in ("a_gt", "a_pred", "b_gt", "b_pred"):
        write_npy_file(f"dump/{file_stem}.npy", truth_ids)
    arguments = "explain", "dump/*_gt.npy", "dump/*_pred.npy", "--json"
    command = [sys.executable, "-c", WINDOWS_LAUNCHER_SCRIPT, *arguments]
    manifest = json.loads(subprocess.check_output(command))
    assert [scene_entry["name"] for scene_entry in manifest["scenes"]] == ["a", "b"]


def test_info_lists_points_without_an_instance_as_minus_one(cli):
    np.array([252, 40, 10 + (7 << 16)], "<u4").tofile("scan.label")
    file_summary = json.loads(cli("info scan.label --columns uint32:packed --json").stdout)
    assert file_summary["labels"]["instance"]["-1"] == 2
