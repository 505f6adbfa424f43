"""Tests the cache's storage, permissions, failure handling and eviction."""

import errno
import os
import pickle
import shutil
import stat
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from segviz import SegvizError
from segviz.cache import eviction, metadata_records, open_cache, store

ENTRY_BYTES = 100_000
SECONDS_PER_DAY = 24 * 3600


def make_entry_arrays(fill_value, size_bytes=ENTRY_BYTES):
    return {"values": np.full(size_bytes, fill_value, np.uint8)}


def list_entry_paths():
    return sorted(open_cache().directory.glob("*.entry"))


def sum_entry_bytes():
    return sum(path.stat().st_size for path in list_entry_paths())


@pytest.fixture
def small_cache(monkeypatch):
    """Return a cache whose size limit fits ten entries."""
    monkeypatch.setenv("SEGVIZ_CACHE_GB", "0.00105")
    return open_cache()


def count_hits_and_store_misses(
    cache, keys, get_compute_seconds=lambda: 1.0, size_bytes=ENTRY_BYTES
):
    """Load each of `keys`, store an entry on each miss, and return the number of hits."""
    hit_count = 0
    for key in keys:
        if cache.load_arrays(str(key)) is None:
            cache.store_arrays(
                str(key), make_entry_arrays(1, size_bytes), get_compute_seconds(), "test"
            )
        else:
            hit_count += 1
    return hit_count


@pytest.fixture
def advance_clock(monkeypatch):
    def advance_time(seconds):
        original_time = time.time
        monkeypatch.setattr(time, "time", lambda: original_time() + seconds)

    return advance_time


def test_cache_round_trips_arrays():
    table = np.arange(24.0).reshape(4, 6)
    arrays = {
        "table": table,
        "strided": table[::2, 1::2],
        "Fortran order": np.asfortranarray(table),
        "big endian": np.arange(3, dtype=">i4"),
        "flags": np.array([True, False]),
        "empty": np.empty((0, 3), np.float32),
        "scalar": np.array(7),
        "strings": np.array(["roof", "žeme"]),
        "records": np.array([(1, [2, 3, 4])], [("id", "u2"), ("position", "f4", 3)]),
        "long": np.arange(1_000_003),
    }
    assert open_cache().load_arrays("key") is None
    open_cache().store_arrays("key", arrays, 1, "test")
    loaded_arrays = open_cache().load_arrays("key")
    assert list(loaded_arrays) == list(arrays)
    for array_name, array in arrays.items():
        np.testing.assert_array_equal(loaded_arrays[array_name], array, strict=True)


def test_cache_rejects_object_arrays():
    with pytest.raises(TypeError):
        open_cache().store_arrays("key", {"objects": np.array([print])}, 1, "test")
    assert [path.name for path in open_cache().directory.iterdir()] == ["CACHEDIR.TAG"]


def test_cache_stores_nothing_when_disabled(monkeypatch, tmp_path):
    monkeypatch.setenv("SEGVIZ_CACHE", "off")
    open_cache().store_arrays("key", make_entry_arrays(1), 1, "test")
    assert open_cache().load_arrays("key") is None
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("size_limit", ["5GB", "-1", "1e300"])
def test_open_cache_rejects_invalid_size_limit(monkeypatch, size_limit):
    monkeypatch.setenv("SEGVIZ_CACHE_GB", size_limit)
    with pytest.raises(SegvizError, match="SEGVIZ_CACHE_GB must be a number"):
        open_cache()


def test_cache_keeps_its_directory_when_pickled(monkeypatch):
    open_cache().store_arrays("key", make_entry_arrays(1), 1, "test")
    pickled_cache = pickle.dumps(open_cache())
    monkeypatch.setenv("SEGVIZ_CACHE", "off")
    assert pickle.loads(pickled_cache).load_arrays("key")["values"][0] == 1


def test_cache_files_have_owner_only_permissions():
    open_cache().store_arrays("key", make_entry_arrays(1), 1, "test")
    cache_directory = open_cache().directory
    assert stat.S_IMODE(cache_directory.stat().st_mode) == 0o700
    assert {stat.S_IMODE(path.stat().st_mode) for path in cache_directory.iterdir()} == {0o600}


@pytest.mark.parametrize("violation", ["world-writable", "other owner", "symlink"])
def test_cache_does_not_read_or_write_non_private_directory(violation, monkeypatch, tmp_path):
    cache = open_cache()
    cache.store_arrays("key", make_entry_arrays(1), 1, "test")
    if violation == "world-writable":
        cache.directory.chmod(0o777)
    elif violation == "other owner":
        monkeypatch.setattr(os, "getuid", lambda: 54321)
    else:
        cache.directory.symlink_to(cache.directory.rename(tmp_path / "elsewhere"))
    cache.store_arrays("other", make_entry_arrays(2), 1, "test")
    assert cache.load_arrays("key") is None
    assert len(list(cache.directory.glob("*.entry"))) == 1


def test_cache_misses_on_corrupt_or_truncated_entry():
    cache = open_cache()
    cache.store_arrays("key", {"a": np.arange(5), "b": np.ones((2, 3))}, 1, "test")
    (entry_path,) = list_entry_paths()
    original_bytes = entry_path.read_bytes()
    for byte_offset in range(len(original_bytes)):
        flipped_bytes = (
            original_bytes[:byte_offset]
            + bytes([original_bytes[byte_offset] ^ 1 << byte_offset % 8])
            + original_bytes[byte_offset + 1 :]
        )
        for corrupt_bytes in (flipped_bytes, original_bytes[:byte_offset]):
            entry_path.write_bytes(corrupt_bytes)
            assert cache.load_arrays("key") is None
            assert not entry_path.exists()
    entry_path.write_bytes(original_bytes)
    assert cache.load_arrays("key") is not None


def test_cache_misses_on_entry_with_mismatched_key():
    cache = open_cache()
    count_hits_and_store_misses(cache, "ab")
    first_path, second_path = list_entry_paths()
    shutil.copy(first_path, second_path)
    assert [cache.load_arrays(key) is None for key in "ab"].count(True) == 1


def test_cache_tolerates_directory_creation_failure(monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("SEGVIZ_CACHE", "file/cache")
    assert count_hits_and_store_misses(open_cache(), "aa") == 0


def test_cache_loads_entries_from_read_only_filesystem(monkeypatch):
    def raise_read_only_error(*arguments, **options):
        raise OSError(errno.EROFS, "Read-only file system")

    count_hits_and_store_misses(open_cache(), "a")
    for function_name in ("open", "utime", "unlink", "mkdir"):
        monkeypatch.setattr(os, function_name, raise_read_only_error)
    assert count_hits_and_store_misses(open_cache(), "abab") == 2


def test_cache_removes_partial_file_when_disk_is_full(monkeypatch):
    def write_and_raise_disk_full(entry_file, *arguments):
        entry_file.write(b"partial data")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(store, "write_entry", write_and_raise_disk_full)
    assert count_hits_and_store_misses(open_cache(), "aa") == 0
    assert [path.name for path in open_cache().directory.iterdir()] == ["CACHEDIR.TAG"]


def test_cache_preserves_minimum_free_disk_space(monkeypatch):
    nearly_full_usage = shutil.disk_usage(".")._replace(free=store.MIN_FREE_DISK_BYTES)
    monkeypatch.setattr(shutil, "disk_usage", lambda directory: nearly_full_usage)
    assert count_hits_and_store_misses(open_cache(), "aa") == 0


def test_cache_recreates_deleted_directory(small_cache):
    count_hits_and_store_misses(small_cache, range(10))
    shutil.rmtree(small_cache.directory)
    assert count_hits_and_store_misses(small_cache, "aa") == 1


def test_eviction_keeps_hit_count_when_working_set_exceeds_limit(small_cache, advance_clock):
    rng = np.random.default_rng(0)
    keys = range(30)
    count_hits_and_store_misses(small_cache, keys, lambda: rng.uniform(1, 1.5))
    for idle_seconds in (0, 0, 30 * SECONDS_PER_DAY, 0):
        advance_clock(idle_seconds)
        assert count_hits_and_store_misses(small_cache, keys, lambda: rng.uniform(1, 1.5)) == 10
        assert sum_entry_bytes() <= small_cache.max_bytes


def test_eviction_retains_entries_with_highest_cost_per_byte(small_cache, advance_clock):
    def count_label_hits():
        label_hit_count = 0
        for scene_index in range(30):
            count_hits_and_store_misses(small_cache, [f"points {scene_index}"])
            label_hit_count += count_hits_and_store_misses(
                small_cache, [f"labels {scene_index}"], size_bytes=ENTRY_BYTES // 10
            )
        return label_hit_count

    count_label_hits()
    assert count_label_hits() == 30
    advance_clock(30 * SECONDS_PER_DAY)
    assert count_label_hits() == 30
    assert sum_entry_bytes() <= small_cache.max_bytes


def test_eviction_replaces_idle_entries_with_new_entries(small_cache, advance_clock):
    count_hits_and_store_misses(small_cache, range(10), lambda: 100)
    assert [count_hits_and_store_misses(small_cache, "abcde") for _ in range(3)] == [0, 0, 5]
    advance_clock(2 * SECONDS_PER_DAY)
    assert [count_hits_and_store_misses(small_cache, "vwxyz") for _ in range(2)] == [0, 5]


def test_eviction_removes_nothing_for_entry_larger_than_limit(small_cache):
    count_hits_and_store_misses(small_cache, range(5))
    small_cache.store_arrays("huge", make_entry_arrays(1, 20 * ENTRY_BYTES), 1e6, "test")
    assert small_cache.load_arrays("huge") is None
    assert count_hits_and_store_misses(small_cache, range(5)) == 5


def test_eviction_removes_lowest_priority_entries_when_limit_decreases(monkeypatch):
    for entry_index in range(20):
        open_cache().store_arrays(
            str(entry_index), make_entry_arrays(entry_index), 1 + entry_index, "test"
        )
    monkeypatch.setenv("SEGVIZ_CACHE_GB", "0.00105")
    open_cache().store_arrays("cheap", make_entry_arrays(0), 0.1, "test")
    retained_indices = [
        entry_index for entry_index in range(20) if open_cache().load_arrays(str(entry_index))
    ]
    assert retained_indices == list(range(10, 20))


def test_metadata_records_are_pruned_to_max_count(small_cache, monkeypatch):
    monkeypatch.setattr(metadata_records, "MAX_RECORD_COUNT", 5)
    monkeypatch.setattr(metadata_records, "_WRITES_PER_PRUNE", 1)
    count_hits_and_store_misses(small_cache, range(30))
    assert len(list(small_cache.directory.glob("*.note"))) == 5


CONCURRENT_ACCESS_SCRIPT = """
import sys
import numpy as np
from segviz.cache import open_cache
random = np.random.default_rng(int(sys.argv[1]))
for number in random.integers(0, 25, 300):
    arrays = open_cache().load_arrays(str(number))
    if arrays is None:
        seconds = random.uniform(0, 10)
        arrays = {"values": np.full(100_000, number, "u1")}
        open_cache().store_arrays(str(number), arrays, seconds, "test")
    else:
        assert (arrays["values"] == number).all()
"""

CRASH_DURING_WRITE_SCRIPT = """
import os
import numpy as np
from segviz.cache import open_cache, store
def write_and_exit(file, *arguments):
    file.write(bytes(100_000))
    os._exit(9)
store.write_entry = write_and_exit
open_cache().store_arrays("key", {"values": np.ones(9)}, 1, "test")
"""


def test_cache_supports_concurrent_processes(small_cache):
    processes = [
        subprocess.Popen([sys.executable, "-c", CONCURRENT_ACCESS_SCRIPT, seed]) for seed in "123"
    ]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert 0 < sum_entry_bytes() <= small_cache.max_bytes
    assert not list(small_cache.directory.glob("*.partial"))


def test_cache_ignores_and_removes_partial_file_of_killed_process(small_cache):
    assert subprocess.run([sys.executable, "-c", CRASH_DURING_WRITE_SCRIPT]).returncode == 9
    (partial_path,) = small_cache.directory.glob("*.partial")
    assert count_hits_and_store_misses(small_cache, ["key", "key"]) == 1
    assert partial_path.exists()  # another process could still be writing it
    os.utime(partial_path, (0, time.time() - 2 * eviction.PARTIAL_FILE_TIMEOUT_SECONDS))
    count_hits_and_store_misses(small_cache, "a")
    assert not partial_path.exists()
