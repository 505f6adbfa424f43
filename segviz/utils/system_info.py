"""The cores, memory and display that are available to this process.

In a container, the cgroup limits apply and not the machine's totals.
"""

import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

CGROUP_ROOT = Path("/sys/fs/cgroup")
PROCESS_CGROUP_FILE = Path("/proc/self/cgroup")


def get_available_core_count() -> int:
    """Return the number of cores that the CPU affinity and the cgroup quotas allow."""
    core_count = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    )
    core_limits = [core_count or 1]
    for cgroup_directory in _iter_cgroup_directories("cpu"):
        # cgroup v2 has the quota and the period in one file, and v1 has a file for each.
        quota_and_period = _read_integers(
            cgroup_directory / "cpu.max",
            cgroup_directory / "cpu.cfs_quota_us",
            cgroup_directory / "cpu.cfs_period_us",
        )
        if len(quota_and_period) == 2:
            core_limits.append(math.ceil(quota_and_period[0] / quota_and_period[1]))
    return min(core_limits)


def get_available_memory_bytes() -> int:
    """Return the number of bytes that can still be allocated."""
    import psutil

    available_byte_counts = [psutil.virtual_memory().available]
    for cgroup_directory in _iter_cgroup_directories("memory"):
        for limit_bytes in _read_integers(
            cgroup_directory / "memory.max", cgroup_directory / "memory.limit_in_bytes"
        ):
            available_byte_counts.append(
                limit_bytes - _read_anonymous_memory_bytes(cgroup_directory)
            )
    return max(0, min(available_byte_counts))


def _iter_cgroup_directories(controller_name: str) -> Iterator[Path]:
    """Yield the directories of this process's cgroup and of its ancestors, which limit it too."""
    for membership_line in _read_optional_text(PROCESS_CGROUP_FILE).splitlines():
        _, controllers_text, cgroup_path = membership_line.split(":", 2)
        if not controllers_text or controller_name in controllers_text.split(","):
            process_cgroup = Path(cgroup_path.lstrip("/"))
            yield from (
                CGROUP_ROOT / controllers_text / ancestor_path
                for ancestor_path in (process_cgroup, *process_cgroup.parents)
            )


def _read_anonymous_memory_bytes(cgroup_directory: Path) -> int:
    """Return a cgroup's anonymous memory in bytes. The kernel can reclaim the page cache."""
    counter_text_by_name = dict(
        line.split() for line in _read_optional_text(cgroup_directory / "memory.stat").splitlines()
    )
    return int(counter_text_by_name.get("anon") or counter_text_by_name.get("total_rss") or 0)


def _read_integers(*paths: Path) -> list[int]:
    """Return the non-negative integers in `paths`, which omits `max` and -1 (no limit)."""
    return [
        int(token)
        for path in paths
        for token in _read_optional_text(path).split()
        if token.isdigit()
    ]


def _read_optional_text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def has_display() -> bool:
    """Return whether a window would be visible, without importing Qt."""
    if os.environ.get("QT_QPA_PLATFORM", "").startswith(("offscreen", "minimal")):
        return False
    return sys.platform in ("win32", "darwin") or any(
        map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY"))
    )
