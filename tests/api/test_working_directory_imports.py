"""No process that segviz starts runs code from the working directory."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers.synthetic_data import write_striped_dataset, write_text_file

# Imported by the package, the resource trackers, a worker's startup and a worker's tasks.
SHADOWED_MODULE_NAMES = ("lazy_loader", "click", "random", "signal", "psutil", "loky", "numpy")

PLUGIN_SCRIPT = """
import os, sys
import segviz
from helper import tally

def summarize(total):
    return [segviz.Score("point_count", total["count"])]

plugin = segviz.Assessment("counting", tally, summarize)
results = segviz.score("truth", ["good"], labels="labels.csv", jobs=2, plugins=[plugin])
assert results.value("point_count") == 1200
assert "PYTHONSAFEPATH" not in os.environ
"""


@pytest.fixture(autouse=True)
def _default_import_environment(monkeypatch):
    for variable_name in ("PYTHONSAFEPATH", "PYTHONPATH", "NUMBA_CACHE_DIR"):
        monkeypatch.delenv(variable_name, raising=False)


def write_shadowing_modules():
    for module_name in SHADOWED_MODULE_NAMES:
        write_text_file(f"{module_name}.py", f"open('{module_name}.executed', 'w').close()\n")


@pytest.mark.parametrize(
    "launch_command", [[Path(sys.executable).with_name("segviz")], [sys.executable, "-m", "segviz"]]
)
def test_score_runs_no_code_from_the_working_directory(launch_command):
    arguments = write_striped_dataset().split()
    write_shadowing_modules()
    write_text_file(".numba_config.yaml", "cache_dir: pickles\n")
    write_text_file("matplotlibrc", "text.usetex: True\ntext.latex.preamble: \\undefined\n")
    arguments += ["--jobs", "2", "--out", "chart.svg"]
    subprocess.run([*launch_command, "score", *arguments], check=True, capture_output=True)
    assert not list(Path().glob("*.executed"))
    assert not os.path.lexists("pickles")


def test_workers_import_modules_from_script_directory():
    write_striped_dataset()
    write_shadowing_modules()
    write_text_file("scripts/helper.py", "def tally(case):\n    return {'count': case.count()}\n")
    write_text_file("scripts/evaluate.py", PLUGIN_SCRIPT)
    subprocess.run([sys.executable, "scripts/evaluate.py"], check=True)
    assert not list(Path().glob("*.executed"))
