"""A thread-safe in-memory cache with invalidation by tag."""

import threading
from collections.abc import Callable, Hashable, Iterable, MutableMapping
from typing import Any, NamedTuple

from cachetools import LRUCache

from segviz.utils.errors import unwrap_keyboard_interrupts


class _CacheEntry(NamedTuple):
    """A cached value, with the tags that invalidate it."""

    value: Any
    tags: frozenset[Hashable]


class MemoCache:
    """Computes each key's value once, even if several threads request it at the same time.

    An entry has tags for what it depends on, such as a model, and is invalidated with any of them.
    With a `capacity`, the least recently used entries are evicted. Pickling gives an empty cache.
    """

    def __init__(self, capacity: int | None = None) -> None:
        self._capacity = capacity
        self._entry_by_key: MutableMapping[Hashable, _CacheEntry] = {}
        if capacity is not None:
            self._entry_by_key = LRUCache(capacity)
        self._lock = threading.Lock()
        self._lock_by_key: dict[Hashable, threading.RLock] = {}

    def __reduce__(self) -> tuple[type, tuple[int | None]]:
        return MemoCache, (self._capacity,)

    def __contains__(self, key: Hashable) -> bool:
        return self._find_entry(key) is not None

    def get_or_compute[R](
        self, key: Hashable, compute: Callable[[], R], tags: Iterable[Hashable] = ()
    ) -> R:
        """Return the cached value of `key`, or call `compute` and store it with `tags`."""
        if entry := self._find_entry(key):
            return entry.value
        with self._lock_by_key.setdefault(key, threading.RLock()):
            if entry := self._find_entry(key):
                return entry.value
            with unwrap_keyboard_interrupts():
                value = compute()
            with self._lock:
                self._entry_by_key[key] = _CacheEntry(value, frozenset(tags))
            self._lock_by_key.pop(key, None)
            return value

    def get_or_compute_version[R](
        self, tag: Hashable, version: Hashable, compute: Callable[[], R]
    ) -> R:
        """Return the value of `tag` at `version`, and keep no other version.

        The old version is evicted before `compute` runs, so the two are never in memory together.
        """
        key = tag, version
        if key not in self:
            self.invalidate_tag(tag)
        return self.get_or_compute(key, compute, [tag])

    def invalidate_tag(self, tag: Hashable) -> None:
        with self._lock:
            for key, entry in list(self._entry_by_key.items()):
                if tag in entry.tags:
                    del self._entry_by_key[key]

    def copy_without_tags(self, *tags: Hashable) -> MemoCache:
        """Return a copy without the entries that have `tags`. Running jobs keep the original."""
        cache_copy = MemoCache(self._capacity)
        with self._lock:
            cache_copy._entry_by_key.update(list(self._entry_by_key.items()))
        for tag in tags:
            cache_copy.invalidate_tag(tag)
        return cache_copy

    def _find_entry(self, key: Hashable) -> _CacheEntry | None:
        with self._lock:
            return self._entry_by_key.get(key)
