"""Tests that output files and directories are written completely or not at all."""

import errno
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from segviz import SegvizError
from segviz.utils.atomic_output import create_atomic_directory, create_atomic_output


def list_file_names(directory="."):
    return sorted(path.name for path in Path(directory).iterdir())


def merge_into_output_directory(staging_directory):
    for path in staging_directory.iterdir():
        path.rename(Path("out", path.name))


def create_nonempty_output_directory():
    Path("out").mkdir()
    Path("out/old.txt").touch()


def test_atomic_output_gives_a_new_file_the_default_mode():
    Path("reference.csv").touch()
    with create_atomic_output(Path("new.csv")) as temporary_path:
        temporary_path.write_text("new")
    assert Path("new.csv").stat().st_mode == Path("reference.csv").stat().st_mode


def test_atomic_output_removes_the_temporary_file_after_an_interrupt():
    with pytest.raises(KeyboardInterrupt), create_atomic_output(Path("new.csv")):
        raise KeyboardInterrupt
    assert list_file_names() == []


@pytest.mark.parametrize(
    ("merge", "expected_names"),
    [(None, ["new.txt"]), (merge_into_output_directory, ["new.txt", "old.txt"])],
)
def test_atomic_directory_keeps_existing_files_only_with_merge(merge, expected_names):
    create_nonempty_output_directory()
    with create_atomic_directory(Path("out"), merge) as staging_directory:
        (staging_directory / "new.txt").touch()
    assert list_file_names("out") == expected_names
    assert list_file_names() == ["out"]


@pytest.mark.parametrize("merge", [None, merge_into_output_directory])
def test_atomic_directory_leaves_nothing_after_a_write_error(merge):
    with (
        pytest.raises(SegvizError, match="out: cannot be written: No space left"),
        create_atomic_directory(Path("out"), merge),
    ):
        raise OSError(errno.ENOSPC, "No space left")
    assert list_file_names() == []


@pytest.mark.skipif(sys.platform == "win32", reason="requires POSIX modes and symbolic links")
def test_atomic_directory_follows_a_symbolic_link_and_keeps_the_mode():
    create_nonempty_output_directory()
    Path("out").chmod(0o750)
    Path("link").symlink_to("out")
    with create_atomic_directory(Path("link")) as staging_directory:
        (staging_directory / "new.txt").touch()
    assert list_file_names("out") == ["new.txt"]
    assert stat.S_IMODE(Path("out").stat().st_mode) == 0o750


def test_atomic_directory_restores_the_old_directory_if_the_rename_fails(monkeypatch):
    create_nonempty_output_directory()
    original_replace = Path.replace

    def replace_unless_staging(source_path, target_path):
        if source_path == staging_directory:
            raise OSError(errno.EIO, "Input/output error")
        return original_replace(source_path, target_path)

    with pytest.raises(SegvizError), create_atomic_directory(Path("out")) as staging_directory:
        monkeypatch.setattr(Path, "replace", replace_unless_staging)
    assert list_file_names("out") == ["old.txt"]


def test_atomic_directory_removes_the_staging_directory_of_a_killed_merge():
    script = (
        "import os, pathlib\n"
        "from segviz.utils.atomic_output import create_atomic_directory\n"
        "with create_atomic_directory(pathlib.Path('out'), print): os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    assert list_file_names("out") != []
    with create_atomic_directory(Path("out"), merge_into_output_directory):
        pass
    assert list_file_names("out") == []
