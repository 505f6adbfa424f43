"""Helpers that observe worker processes: a logging plugin and a local Dask cluster."""

import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from helpers.synthetic_data import write_text_file

# Logs each scene's name and process id, sleeps for `delay_seconds`, and crashes on `crash_scene`.
LOGGING_PLUGIN_TEMPLATE = """
import os, time
from segviz import *

def tally(case):
    if case.model == "good":
        with open({log_path!r}, "a") as log:
            print(case.scene.name, os.getpid(), file=log)
        if case.scene.name == {crash_scene!r}:
            os._exit(9)
        time.sleep({delay_seconds})
    return {{}}

@hookimpl
def segviz_assessments():
    return [Assessment("logging", tally, lambda total: [], subsets=False)]
"""


def write_logging_plugin(delay_seconds=0, crash_scene=None):
    """Write the logging plugin, and return the command-line option that loads it."""
    log_path = str(Path("log").absolute())
    write_text_file(
        "logging_plugin.py",
        LOGGING_PLUGIN_TEMPLATE.format(
            log_path=log_path, delay_seconds=delay_seconds, crash_scene=crash_scene
        ),
    )
    return "--plugin logging_plugin.py"


def read_log_column(column_index=0):
    """Return the logged scene names (`column_index` 0) or process ids (1)."""
    log_lines = Path("log").read_text().splitlines() if Path("log").exists() else []
    return [line.split()[column_index] for line in log_lines]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def start_dask_cluster(worker_count):
    """Yield the address of a local Dask cluster, and its scheduler and worker processes."""
    dask_command = [sys.executable, "-m", "dask"]
    devnull_streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    localhost_arguments = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
    ]
    scheduler_command = [
        *dask_command,
        "scheduler",
        *localhost_arguments,
        "--port",
        "0",
        "--scheduler-file",
        "s.json",
    ]
    processes = [subprocess.Popen(scheduler_command, **devnull_streams)]
    try:
        wait_until(lambda: Path("s.json").exists() and "tcp" in Path("s.json").read_text())
        scheduler_address = re.search(r"tcp://[\d.:]+", Path("s.json").read_text())[0]
        worker_command = [
            *dask_command,
            "worker",
            scheduler_address,
            *localhost_arguments,
            "--nthreads",
            "1",
            "--no-nanny",
        ]
        Path("elsewhere").mkdir()
        processes += [
            subprocess.Popen(worker_command, cwd="elsewhere", **devnull_streams)
            for _ in range(worker_count)
        ]
        yield scheduler_address, processes
    finally:
        for process in processes:
            process.kill()
            process.wait()
