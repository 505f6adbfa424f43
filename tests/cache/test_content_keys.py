"""Tests content keys, the memoization of file digests, and the code key."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

import segviz
from segviz.cache import compute_code_key, compute_content_key, content_keys, open_cache
from segviz.utils.memoization import MemoCache

CLOCK_TICK_SECONDS = 0.02  # longer than the resolution of file timestamps


@pytest.fixture
def hashed_file_names(monkeypatch):
    """Return a list that records the name of each file that is hashed."""
    file_names = []
    original_hash_file = content_keys._hash_file

    def record_and_hash_file(input_file, file_size):
        file_names.append(Path(input_file.name).name)
        return original_hash_file(input_file, file_size)

    monkeypatch.setattr(content_keys, "_hash_file", record_and_hash_file)
    return file_names


@pytest.fixture
def large_file():
    path = Path("large")
    path.write_bytes(bytes(content_keys.MIN_MEMOIZED_FILE_BYTES))
    return path


@pytest.fixture
def stable_file(large_file, monkeypatch):
    """Return a large file whose ctime is treated as reliable, so its digest is memoized."""
    monkeypatch.setattr(content_keys, "MIN_STABLE_AGE_SECONDS", CLOCK_TICK_SECONDS)
    monkeypatch.setattr(content_keys, "_detect_filesystem_type", lambda path: "ext4")
    time.sleep(2 * CLOCK_TICK_SECONDS)
    return large_file


def modify_preserving_size_and_mtime(path):
    """Overwrite the last byte of `path`, and restore its timestamps."""
    original_stat = path.stat()
    with path.open("r+b") as binary_file:
        binary_file.seek(-1, os.SEEK_END)
        binary_file.write(b"!")
    os.utime(path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))


def test_content_key_depends_on_content_and_not_file_name(large_file):
    shutil.copy(large_file, "copy")
    assert compute_content_key("copy") == compute_content_key(large_file)
    modify_preserving_size_and_mtime(large_file)
    assert compute_content_key("copy") != compute_content_key(large_file)


def compute_key_with_empty_memo(path):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(content_keys, "_digest_memo", MemoCache())
        return compute_content_key(path)


def test_content_key_hashes_unchanged_file_once(stable_file, hashed_file_names):
    assert compute_key_with_empty_memo(stable_file) == compute_key_with_empty_memo(stable_file)
    assert hashed_file_names == ["large"]


def test_content_key_hashes_file_once_per_process_with_cache_disabled(
    stable_file, hashed_file_names, monkeypatch
):
    monkeypatch.setenv("SEGVIZ_CACHE", "off")
    assert compute_content_key(stable_file) == compute_content_key(stable_file)
    assert hashed_file_names == ["large"]


def test_content_key_detects_change_with_same_size_and_mtime(stable_file):
    original_key = compute_content_key(stable_file)
    modify_preserving_size_and_mtime(stable_file)
    assert compute_key_with_empty_memo(stable_file) != original_key
    assert compute_content_key(stable_file) != original_key


def test_content_key_does_not_memoize_recently_written_file(large_file, hashed_file_names):
    assert compute_content_key(large_file) == compute_content_key(large_file)
    assert hashed_file_names == ["large", "large"]


@pytest.mark.parametrize("filesystem_type", ["exfat", "fuse.sshfs", "NTFS", "tmpfs", "nfs", None])
def test_content_key_rehashes_on_filesystem_with_unreliable_ctime(
    filesystem_type, stable_file, hashed_file_names, monkeypatch
):
    monkeypatch.setattr(content_keys, "_detect_filesystem_type", lambda path: filesystem_type)
    assert compute_content_key(stable_file) == compute_content_key(stable_file)
    assert hashed_file_names == ["large", "large"]


def test_content_key_ignores_corrupt_metadata_record(stable_file):
    original_key = compute_content_key(stable_file)
    (record_path,) = open_cache().directory.glob("*.note")
    record_bytes = record_path.read_bytes()
    record_path.write_bytes(record_bytes[:-1] + bytes([record_bytes[-1] ^ 1]))
    assert compute_key_with_empty_memo(stable_file) == original_key


def test_content_key_of_directory_depends_on_file_names_and_contents():
    Path("room/inner").mkdir(parents=True)
    Path("room/inner/loop").symlink_to("..")
    Path("outside").mkdir()
    Path("room/linked").symlink_to("../outside")
    directory_keys = [compute_content_key("room")]
    for file_name in ("room/inner/a", "outside/b"):
        Path(file_name).write_text("12")
        directory_keys.append(compute_content_key("room"))
        modify_preserving_size_and_mtime(Path(file_name))
        directory_keys.append(compute_content_key("room"))
    Path("room/inner/a").rename("room/inner/c")
    directory_keys.append(compute_content_key("room"))
    assert len(set(directory_keys)) == len(directory_keys)
    assert compute_content_key(Path("room").rename("moved")) == directory_keys[-1]


def test_code_key_changes_with_source_code():
    def compute_key_in_subprocess():
        script = "from segviz.cache import compute_code_key; print(compute_code_key())"
        return subprocess.check_output([sys.executable, "-c", script], text=True).strip()

    ignore_bytecode = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(segviz.__file__).parent, "segviz", ignore=ignore_bytecode)
    assert compute_key_in_subprocess() == compute_code_key()
    with Path("segviz/io/las/reader.py").open("a") as source_file:
        source_file.write("\n")
    assert compute_key_in_subprocess() != compute_code_key()
