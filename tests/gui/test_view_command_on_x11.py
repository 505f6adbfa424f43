"""End-to-end tests that run `segviz view` as a subprocess on an Xvfb display."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from helpers.synthetic_data import write_striped_dataset
from helpers.synthetic_drive import write_drive
from helpers.tiled_survey import write_survey
from PIL import ImageGrab

import segviz

pytestmark = pytest.mark.skipif(not shutil.which("Xvfb"), reason="needs Xvfb and xdotool")


@pytest.fixture
def display_environment(tmp_path):
    xvfb_command = ["Xvfb", "-displayfd", "1", "-screen", "0", "1400x900x24", "-nolisten", "tcp"]
    # Xvfb resets when its last client leaves, as each screenshot does, and drops new connections.
    xvfb_command.append("-noreset")
    with subprocess.Popen(
        xvfb_command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as xvfb_process:
        yield os.environ | {
            "DISPLAY": f":{int(xvfb_process.stdout.readline())}",
            "QT_QPA_PLATFORM": "xcb",
            "XDG_CONFIG_HOME": str(tmp_path),
            "XDG_RUNTIME_DIR": str(tmp_path),
            "PYTHONPATH": str(Path(__file__).parents[1]),
        }
        xvfb_process.terminate()


def wait_for_color(hex_color, environment, viewer_process):
    """Poll the X display until more than 2,000 pixels are close to `hex_color`."""
    deadline = time.monotonic() + 90
    while True:
        screenshot = ImageGrab.grab(xdisplay=environment["DISPLAY"])
        is_matching_color = (
            np.abs(np.array(screenshot, int) - list(bytes.fromhex(hex_color[1:]))).max(axis=2) < 25
        )
        if is_matching_color.sum() > 2000:  # the tolerance allows for shading
            return
        assert time.monotonic() < deadline
        assert viewer_process.poll() is None
        time.sleep(0.2)


def press_keys(environment, *key_names):
    focus_arguments = "search", "--onlyvisible", "--name", "segviz", "windowfocus", "--sync"
    subprocess.run(["xdotool", *focus_arguments, "sleep", "0.3"], env=environment, check=True)
    subprocess.run(["xdotool", "key", *key_names], env=environment, check=True)


@pytest.mark.parametrize("scale_factor", ["1", "2"])
def test_view_command_renders_handles_keys_and_quits(display_environment, scale_factor):
    view_command = [sys.executable, "-m", "segviz", "view", *write_striped_dataset().split()]
    viewer_process = subprocess.Popen(
        view_command,
        env=display_environment | {"QT_SCALE_FACTOR": scale_factor},
        stderr=subprocess.PIPE,
    )

    try:
        wait_for_color(
            segviz.load_labels("labels.csv").colors[1], display_environment, viewer_process
        )
        press_keys(display_environment, "e", "l")
        wait_for_color("#e0003c", display_environment, viewer_process)
        press_keys(display_environment, "ctrl+q")
        assert b"Traceback" not in viewer_process.communicate(timeout=60)[1]
        assert viewer_process.returncode == 0
    finally:
        viewer_process.kill()


def test_review_edit_persists_after_process_is_killed(display_environment):
    write_survey()
    log_path = Path("segviz.review.jsonl")
    initial_accuracy = segviz.score("segviz.toml").value("accuracy", "good")
    view_command = [sys.executable, "-m", "segviz", "view", "segviz.toml"]
    viewer_process = subprocess.Popen(
        view_command, env=display_environment, stderr=subprocess.DEVNULL
    )
    try:
        wait_for_color(
            segviz.load_labels("labels.csv").colors[0], display_environment, viewer_process
        )
        press_keys(display_environment, "n")
        deadline = time.monotonic() + 90
        while not (log_path.exists() and log_path.read_text().count("\n") > 1):
            assert time.monotonic() < deadline
            press_keys(display_environment, "y")
    finally:
        viewer_process.kill()
        viewer_process.wait()
    assert segviz.score("segviz.toml").value("accuracy", "good") > initial_accuracy


def test_window_has_no_errors_or_leaks_under_random_actions(display_environment, demo_directory):
    write_survey()
    write_drive("drive", 5, 2000)
    project_toml = 'truth="truth"\nmodels=["steady","jumpy"]\nlabels="semantickitti"'
    Path("drive/segviz.toml").write_text(project_toml)
    shutil.copytree(demo_directory / "room", "room")
    project_paths = "segviz.toml", "drive/segviz.toml", "room/segviz.toml"
    soak_command = [sys.executable, "-m", "gui.soak", *project_paths, "400"]
    environment = display_environment | {"SOAK_SAMPLES": "1"}
    completed_process = subprocess.run(
        soak_command, env=environment, capture_output=True, text=True, timeout=300
    )
    assert completed_process.returncode == 0, completed_process.stderr
    assert "Traceback" not in completed_process.stderr, completed_process.stderr
    soak_report = json.loads(completed_process.stdout)
    assert not soak_report["errors"]
    assert soak_report["review_step_count"]
    thread_counts, widget_counts, _ = zip(*soak_report["resource_usage"], strict=True)
    assert set(thread_counts) == {1}
    assert max(widget_counts) <= 2  # Qt's internal desktop widgets


def test_view_command_reports_missing_display():
    headless_environment = {
        variable_name: variable_value
        for variable_name, variable_value in os.environ.items()
        if "DISPLAY" not in variable_name and variable_name != "QT_QPA_PLATFORM"
    }
    completed_process = subprocess.run(
        [sys.executable, "-m", "segviz", "view"], env=headless_environment, capture_output=True
    )
    assert completed_process.returncode == 1
    assert b"no display" in completed_process.stderr
