"""Tests for reading a container's CPU and memory limits from cgroup v1 and v2 files."""

import os
from pathlib import Path

import pytest

from segviz.utils import system_info

MIB = 1 << 20
CGROUP_V2_MEMBERSHIP = "0::/job/step\n"
CGROUP_V1_MEMBERSHIP = "4:memory:/job/step\n3:cpu,cpuacct:/job/step\n"


@pytest.fixture
def cgroup_writer(monkeypatch):
    """Simulate a 64-core machine, and return a function that writes its cgroup files."""
    monkeypatch.setattr(system_info, "CGROUP_ROOT", Path("cgroup"))
    monkeypatch.setattr(system_info, "PROCESS_CGROUP_FILE", Path("membership"))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))

    def write_cgroup_files(cgroup_membership, content_by_path):
        Path("membership").write_text(cgroup_membership)
        for relative_path, file_content in content_by_path.items():
            path = Path("cgroup", relative_path)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{file_content}\n")

    return write_cgroup_files


def build_cpu_quota_file_contents(quota_microseconds):
    cgroup_directory = "cpu,cpuacct/job/step"
    return {
        f"{cgroup_directory}/cpu.cfs_quota_us": quota_microseconds,
        f"{cgroup_directory}/cpu.cfs_period_us": 100000,
    }


@pytest.mark.parametrize(
    ("cgroup_membership", "files", "expected_core_count"),
    [
        (CGROUP_V2_MEMBERSHIP, {"job/step/cpu.max": "max 100000"}, 64),
        (CGROUP_V2_MEMBERSHIP, {"job/step/cpu.max": "250000 100000"}, 3),
        (
            CGROUP_V2_MEMBERSHIP,
            {"job/step/cpu.max": "max 100000", "job/cpu.max": "50000 100000"},
            1,
        ),
        (CGROUP_V1_MEMBERSHIP, build_cpu_quota_file_contents(-1), 64),
        (CGROUP_V1_MEMBERSHIP, build_cpu_quota_file_contents(400000), 4),
    ],
)
def test_get_available_cores_is_limited_by_smallest_quota(
    cgroup_writer, cgroup_membership, files, expected_core_count
):
    cgroup_writer(cgroup_membership, files)
    assert system_info.get_available_core_count() == expected_core_count


@pytest.mark.parametrize(
    ("cgroup_membership", "limit_path", "memory_stat_text"),
    [
        (CGROUP_V2_MEMBERSHIP, "job/memory.max", f"anon {10 * MIB}\nfile {50 * MIB}"),
        (
            CGROUP_V1_MEMBERSHIP,
            "memory/job/memory.limit_in_bytes",
            f"total_rss {10 * MIB}\ntotal_cache 99",
        ),
    ],
)
def test_get_available_memory_equals_limit_minus_unreclaimable_memory(
    cgroup_writer, cgroup_membership, limit_path, memory_stat_text
):
    cgroup_writer(
        cgroup_membership,
        {limit_path: 64 * MIB, Path(limit_path).with_name("memory.stat"): memory_stat_text},
    )
    assert system_info.get_available_memory_bytes() == 54 * MIB
