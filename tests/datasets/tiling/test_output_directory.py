"""`segviz cut` never loses data in its output directory. All data are synthetic."""

import json
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers.synthetic_data import (
    add_label_noise,
    make_grid_points,
    make_stripe_labels,
    write_npy_file,
    write_text_file,
)

from segviz.api.workspace import load_workspace, save_workspace
from segviz.datasets.tiling.tiler import Tiler
from segviz.utils.atomic_output import create_scratch_directory

CUT_COMMAND = "cut truth.npy net.npy --out tiles --tile-points 150"
TRUTH = make_stripe_labels(make_grid_points())
TILE_PATH = Path("tiles/truth/tile_0.npy")

SIGNALING_SCRIPT = """
import os, signal, sys
from segviz.cli import run
from segviz.datasets.tiling.tiler import TileWriter

signal_number = int(sys.argv.pop(1))
signal.signal(signal.SIGHUP, signal.SIG_DFL)
TileWriter.write_tile_files = lambda *_: os.kill(os.getpid(), signal_number)
run()
"""


@pytest.fixture(autouse=True)
def _input_files(_temporary_working_directory):
    write_npy_file("truth.npy", np.c_[make_grid_points(), TRUTH])
    write_npy_file("net.npy", add_label_noise(TRUTH, 0.1))


def edit_tile_labels():
    """Change labels without changing the tile's size, and return its bytes."""
    tile_table = np.load(TILE_PATH)
    tile_table[:10, 3] = 3
    np.save(TILE_PATH, tile_table)
    return TILE_PATH.read_bytes()


def overwrite_prediction():
    write_npy_file("net.npy", add_label_noise(TRUTH, 0.2))


def test_cut_keeps_and_reports_corrected_tile_if_inputs_are_unchanged(cli):
    cli(CUT_COMMAND)
    expected_bytes = edit_tile_labels()
    Path("truth.npy").touch()
    assert "keeps truth/tile_0.npy" in cli(CUT_COMMAND).stderr
    assert TILE_PATH.read_bytes() == expected_bytes


def test_cut_does_not_overwrite_corrected_tile(cli):
    cli(CUT_COMMAND)
    expected_bytes = edit_tile_labels()
    overwrite_prediction()
    assert "contains truth/tile_0.npy, which changed" in cli.capture_error(CUT_COMMAND)
    assert TILE_PATH.read_bytes() == expected_bytes
    TILE_PATH.rename("corrected.npy")
    assert "Wrote" in cli(CUT_COMMAND).stderr


def test_cut_keeps_a_tile_that_is_corrected_during_the_cut(cli, monkeypatch):
    cli(CUT_COMMAND)
    overwrite_prediction()
    edited_tile_contents = []
    original_write_tiles = Tiler.write_tiles
    monkeypatch.setattr(
        Tiler,
        "write_tiles",
        lambda *arguments: (
            edited_tile_contents.append(edit_tile_labels()) or original_write_tiles(*arguments)
        ),
    )
    assert "which changed" in cli.capture_error(CUT_COMMAND)
    assert [TILE_PATH.read_bytes()] == edited_tile_contents


def test_cut_reuses_but_never_replaces_tiles_whose_record_has_no_checksums(cli):
    cli(CUT_COMMAND)
    tiling_record = json.loads(Path("tiles/.cut.json").read_text())
    record_keys = "inputs", "project", "project_file", "sizes", "tiles", "warnings"
    write_text_file(
        "tiles/.cut.json",
        json.dumps({record_key: tiling_record[record_key] for record_key in record_keys}),
    )
    expected_bytes = edit_tile_labels()
    assert "Kept" in cli(CUT_COMMAND).stderr
    overwrite_prediction()
    assert "has no checksums" in cli.capture_error(CUT_COMMAND)
    assert TILE_PATH.read_bytes() == expected_bytes
    shutil.rmtree("tiles")
    cli(CUT_COMMAND)


def test_cut_updates_options_unless_project_file_was_edited(cli):
    cli(CUT_COMMAND)
    project_file = Path("tiles/segviz.toml")
    save_workspace(load_workspace(project_file).with_model_enabled("net", False), project_file)
    for tau in (3, 4):
        cli(f"{CUT_COMMAND} --tau {tau}")
        workspace = load_workspace(project_file)
        assert workspace.unticked == ("net",)
        assert workspace.project.tau == {"*": tau}
    project_file.write_text(f"keep_withheld = true\n{project_file.read_text()}")
    assert "its options would be lost" in cli.capture_error(f"{CUT_COMMAND} --tau 5")
    project_file.rename("previous.toml")
    cli(f"{CUT_COMMAND} --tau 5")


def test_cut_preserves_source_file_mode_and_directory_mode(cli):
    Path("truth.npy").chmod(0o600)
    Path("default").mkdir()
    cli(CUT_COMMAND)
    assert stat.S_IMODE(TILE_PATH.stat().st_mode) == 0o600
    assert Path("tiles").stat().st_mode == Path("default").stat().st_mode
    Path("tiles").chmod(0o710)
    overwrite_prediction()
    cli(CUT_COMMAND)
    assert stat.S_IMODE(Path("tiles").stat().st_mode) == 0o710


@pytest.mark.parametrize("signal_name", ["SIGHUP", "SIGKILL"])
def test_cut_removes_scratch_data_after_signal(cli, signal_name):
    signal_number = signal.Signals[signal_name].value
    command = [sys.executable, "-c", SIGNALING_SCRIPT, str(signal_number), *CUT_COMMAND.split()]
    completed_process = subprocess.run(command, capture_output=True)
    if signal_name == "SIGHUP":
        assert completed_process.returncode == 128 + signal_number
    else:
        assert list(Path().glob(".tiles*"))
        cli(CUT_COMMAND)
    assert not list(Path().glob(".tiles*"))


def test_cut_preserves_active_scratch_data_and_other_hidden_directories(cli):
    write_text_file(".tiles.backup01/notes.txt", "mine")
    with create_scratch_directory(Path.cwd(), "tiles") as scratch_directory:
        cli(CUT_COMMAND)
        assert scratch_directory.is_dir()
    assert [path.name for path in Path().glob(".*")] == [".tiles.backup01"]
