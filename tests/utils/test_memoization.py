"""Tests for MemoCache: concurrent requests, invalidation by tag, and eviction."""

import pickle
import threading
from itertools import count

from segviz.utils.concurrency import map_in_threads
from segviz.utils.memoization import MemoCache


def test_memo_cache_computes_once_for_concurrent_requests():
    memo_cache = MemoCache()
    call_counter = count()
    delay_event = threading.Event()

    def compute_with_delay():
        delay_event.wait(0.05)
        return next(call_counter)

    cached_values = map_in_threads(
        lambda _: memo_cache.get_or_compute("key", compute_with_delay), range(4)
    )
    assert cached_values == [0, 0, 0, 0]


def test_memo_cache_copy_invalidates_tagged_entries_and_preserves_original():
    memo_cache = MemoCache()
    memo_cache.get_or_compute("tag a", int, ["a"])
    memo_cache.get_or_compute("both tags", int, ["a", "b"])
    memo_cache.get_or_compute("a", int, ["b"])  # the key equals the tag "a", but does not have it
    memo_copy = memo_cache.copy_without_tags("a")
    assert [key in memo_copy for key in ("tag a", "both tags", "a")] == [False, False, True]
    assert "tag a" in memo_cache


def test_memo_cache_evicts_least_recently_used_entry():
    memo_cache = MemoCache(2)
    for key in "abac":
        memo_cache.get_or_compute(key, int)
    assert [key in memo_cache for key in "abc"] == [True, False, True]


def test_memo_cache_evicts_old_version_before_computing_new_version():
    memo_cache = MemoCache()
    memo_cache.get_or_compute_version("truth", 1, int)
    assert (
        memo_cache.get_or_compute_version("truth", 2, lambda: ("truth", 1) in memo_cache) is False
    )


def test_memo_cache_is_empty_after_pickling():
    memo_cache = MemoCache()
    memo_cache.get_or_compute("key", int)
    assert "key" not in pickle.loads(pickle.dumps(memo_cache))
