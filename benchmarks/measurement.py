"""Measurement of run time and peak memory, and the table rows that compare two results."""

import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil

TABLE_HEADER = (
    "| Case | segviz | Baseline | Baseline result | Ratio | Target |\n|---|--:|---|--:|--:|---|"
)
SEGVIZ_COMMAND = [sys.executable, "-m", "segviz"]


@dataclass(frozen=True)
class ComparisonRow:
    """A Markdown table row that compares a measurement of segviz with a baseline.

    If `min_speedup` is set, the ratio is shown as a speedup, and 0 means no target. Otherwise it is
    segviz's value divided by the baseline's, with the optional target `max_ratio`.
    """

    description: str
    segviz_value: float
    baseline_name: str
    baseline_value: float
    min_speedup: float | None = None
    max_ratio: float | None = None
    unit: str = "s"  # or "bytes"

    def __str__(self) -> str:
        if self.min_speedup is None:
            ratio = self.segviz_value / self.baseline_value
            ratio_text = f"{ratio:.2g}x" if ratio < 0.1 else f"{ratio:.2f}x"
            target_text = "" if self.max_ratio is None else f"at most {self.max_ratio:g}x"
            is_target_met = self.max_ratio is None or ratio <= self.max_ratio
        else:
            ratio = self.baseline_value / self.segviz_value
            ratio_text = f"{ratio:.1f}x faster"
            target_text = f"{self.min_speedup:g}x" if self.min_speedup else ""
            is_target_met = ratio >= self.min_speedup
        if not is_target_met:
            target_text += ", **missed**"
        value_cells = (
            self._format_value(self.segviz_value),
            self.baseline_name,
            self._format_value(self.baseline_value),
        )
        table_cells = self.description, *value_cells, ratio_text, target_text
        return f"| {' | '.join(table_cells)} |"

    def _format_value(self, value: float) -> str:
        if self.unit == "bytes":
            return f"{value / 2**20:,.0f} MiB"
        return f"{value * 1000:.3g} ms" if value < 0.9995 else f"{value:.3g} s"


class ProcessUsage(NamedTuple):
    """The wall time and peak resident memory of a process and its children."""

    seconds: float
    peak_bytes: int


def measure_seconds(function: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_best_times(*functions: Callable[[], object], round_count: int = 3) -> list[float]:
    """Return the minimum time of each function, in seconds.

    The calls are interleaved, so that a temporary slowdown affects all functions equally.
    """
    seconds_by_round = [
        [measure_seconds(function) for function in functions] for _ in range(round_count)
    ]
    return [min(function_seconds) for function_seconds in zip(*seconds_by_round, strict=True)]


def measure_best_runs(*commands: Sequence[object], round_count: int = 3) -> list[ProcessUsage]:
    """Return the usage of the fastest run of each command, with the cache off."""
    usages_by_round = [
        [measure_process_usage(command) for command in commands] for _ in range(round_count)
    ]
    return [min(command_usages) for command_usages in zip(*usages_by_round, strict=True)]


def measure_cold_and_warm_runs(
    cold_command: Sequence[object],
    *warm_commands: Sequence[object],
    round_count: int = 3,
    max_cache_bytes: float | None = None,
) -> list[ProcessUsage]:
    """Return the usage of `cold_command` on an empty cache, then of each of `warm_commands`.

    Each warm command gets its own copy of the cache that `cold_command` filled.
    """

    def run_round(round_directory: Path) -> list[ProcessUsage]:
        filled_cache_directory = round_directory / "first"
        filled_cache_directory.mkdir()
        usages = [
            measure_process_usage(
                cold_command,
                cache_directory=filled_cache_directory,
                max_cache_bytes=max_cache_bytes,
            )
        ]
        for command in warm_commands:
            # Hard links suffice, because cache entries are replaced and never modified.
            copied_cache_directory = shutil.copytree(
                filled_cache_directory, round_directory / "later", copy_function=os.link
            )
            usages.append(
                measure_process_usage(
                    command, cache_directory=copied_cache_directory, max_cache_bytes=max_cache_bytes
                )
            )
            shutil.rmtree(copied_cache_directory)
        return usages

    usages_by_round = []
    for _ in range(round_count):
        with TemporaryDirectory(prefix="segviz-bench-cache-") as round_directory:
            usages_by_round.append(run_round(Path(round_directory)))
    return [min(command_usages) for command_usages in zip(*usages_by_round, strict=True)]


def measure_process_usage(
    command: Sequence[object],
    timeout_seconds: float | None = None,
    cache_directory: Path | None = None,
    max_cache_bytes: float | None = None,
) -> ProcessUsage:
    """Run `command`, and return its wall time and peak memory.

    Peak memory is the sum of the high-water marks of the process and its children.

    Args:
        cache_directory: The directory of segviz's cache. If None, the cache is off.
        max_cache_bytes: The size limit of the cache. If None, the default applies.
    """
    cache_environment = {
        "SEGVIZ_CACHE": "off" if cache_directory is None else str(cache_directory),
        "SEGVIZ_CACHE_GB": "" if max_cache_bytes is None else str(max_cache_bytes / 1e9),
    }
    peak_bytes_by_pid: dict[int, int] = {}
    start_time = time.perf_counter()
    process = psutil.Popen(
        list(map(str, command)),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        env=os.environ | cache_environment,
    )

    def poll_peak_memory() -> None:
        while not finished_event.wait(0.02):
            with suppress(psutil.Error, OSError, StopIteration):
                is_long_running = time.perf_counter() - start_time > 3  # listing children is slow
                for monitored_process in (
                    process,
                    *(process.children(True) if is_long_running else ()),
                ):
                    peak_bytes_by_pid[monitored_process.pid] = _read_peak_memory(monitored_process)

    finished_event = threading.Event()
    polling_thread = threading.Thread(target=poll_peak_memory)
    polling_thread.start()
    try:
        stderr = process.communicate(timeout=timeout_seconds)[1]
        elapsed_seconds = time.perf_counter() - start_time
    finally:
        finished_event.set()
        polling_thread.join()
        with suppress(psutil.NoSuchProcess):
            process.kill()
    if process.returncode:
        raise RuntimeError(f"{command} failed: {stderr.decode()}")
    return ProcessUsage(elapsed_seconds, sum(peak_bytes_by_pid.values()))


def build_python_command(source_code: str, *arguments: object) -> list[object]:
    return [sys.executable, "-c", source_code, *arguments]


def _read_peak_memory(process: psutil.Process) -> int:
    if sys.platform != "linux":
        return process.memory_info().rss
    status_lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in status_lines if line.startswith("VmHWM"))
