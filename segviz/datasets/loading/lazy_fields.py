"""The extra per-point fields of a scene, each read on first access."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping

from segviz.utils.arrays import Array, as_read_only
from segviz.utils.memoization import MemoCache

_SCALAR_PREFIX_PATTERN = re.compile(r"(?i)(^|(?<=\.))scalar_")  # at the start, or after `MODEL.`


def resolve_scalar_prefix(stored_names: Iterable[str], field_name: str) -> str:
    """Return the unique stored name that is `field_name` with a `scalar_` prefix, or `field_name`.

    Case and underscores are ignored, because `segviz cloud` adds underscores for CloudCompare.
    """
    stored_names = list(stored_names)
    if field_name in stored_names:
        return field_name
    matching_names = [
        stored_name
        for stored_name in stored_names
        if _SCALAR_PREFIX_PATTERN.search(stored_name)
        and _normalize_scalar_field_name(stored_name) == _normalize_scalar_field_name(field_name)
    ]
    return matching_names[0] if len(matching_names) == 1 else field_name


def _normalize_scalar_field_name(field_name: str) -> str:
    return _SCALAR_PREFIX_PATTERN.sub("", field_name).replace("_", "").lower()


class LazyFields(Mapping[str, Array]):
    """A mapping from field name to array that calls each of `field_readers` on first access.

    Iteration yields the names as stored in the files. A lookup may omit the prefix `scalar_`.
    """

    def __init__(self, field_readers: Mapping[str, Callable[[], Array]]) -> None:
        self._field_readers = field_readers
        self._cache = MemoCache()

    def __reduce__(self) -> tuple[type, tuple[object]]:
        return LazyFields, (self._field_readers,)

    def __getitem__(self, field_name: str) -> Array:
        field_name = resolve_scalar_prefix(self._field_readers, field_name)
        return as_read_only(self._cache.get_or_compute(field_name, self._field_readers[field_name]))

    def __contains__(self, field_name: object) -> bool:
        return (
            isinstance(field_name, str)
            and resolve_scalar_prefix(self._field_readers, field_name) in self._field_readers
        )

    def __iter__(self) -> Iterator[str]:
        return iter(self._field_readers)

    def __len__(self) -> int:
        return len(self._field_readers)
