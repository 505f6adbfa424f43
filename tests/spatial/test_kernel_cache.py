"""Tests that compiled kernels are cached where possible, and are never stale."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import segviz

HELPER_SOURCE = """
from segviz.spatial.jit import jit_inline

@jit_inline
def get_increment():
    return {}
"""
KERNEL_SOURCE = """
from segviz.spatial.helper import get_increment
from segviz.spatial.jit import jit_kernel

@jit_kernel
def add_increment(number):
    return number + get_increment()
"""
CALL_SCRIPT = (
    "from segviz.spatial.sample_kernel import add_increment; "
    "print(add_increment(1), len(add_increment.stats.cache_hits))"
)


@pytest.fixture
def package_directory():
    """Copy segviz, add a kernel that inlines from another file, and return its directory."""
    ignore_filter = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(segviz.__file__).parent, "segviz", ignore=ignore_filter)
    spatial_directory = Path("segviz/spatial")
    (spatial_directory / "helper.py").write_text(HELPER_SOURCE.format(1))
    (spatial_directory / "sample_kernel.py").write_text(KERNEL_SOURCE)
    return spatial_directory


def run_kernel_in_subprocess(**environment_overrides):
    """Return the kernel's result and its number of cache hits in a new process."""
    environment = os.environ | {"NUMBA_CACHE_DIR": ""} | environment_overrides
    stdout = subprocess.check_output([sys.executable, "-B", "-c", CALL_SCRIPT], env=environment)
    return tuple(map(int, stdout.split()))


def test_kernel_cache_recompiles_after_inlined_helper_changes(package_directory):
    assert run_kernel_in_subprocess() == (2, 0)
    assert run_kernel_in_subprocess() == (2, 1)
    (package_directory / "helper.py").write_text(HELPER_SOURCE.format(5))
    assert run_kernel_in_subprocess() == (6, 0)


def test_kernel_runs_without_writable_cache_directory(package_directory):
    (package_directory / "__pycache__").touch()  # a file, because root ignores permissions
    assert run_kernel_in_subprocess(HOME=os.devnull, XDG_CACHE_HOME=os.devnull) == (2, 0)


def test_kernel_cache_falls_back_to_numba_cache_without_private_api(package_directory):
    (package_directory / "kernel_cache.py").write_text("from numba.core.caching import MissingName")
    assert run_kernel_in_subprocess() == (2, 0)
    assert run_kernel_in_subprocess() == (2, 1)
