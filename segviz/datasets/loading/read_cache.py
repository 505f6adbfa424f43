"""The disk cache of decoded files, and the serialization of `Contents` for it.

One read stores up to three entries:

- The field names that the reader listed. They are needed to determine which fields a request
selects.
- The selected fields and the metadata.
- The coordinates. These are large, so they are evicted first, and files with identical coordinates
share one entry.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from segviz.cache.content_keys import can_memoize_digest, compute_code_key, compute_content_key
from segviz.cache.entry_format import compute_array_digest
from segviz.cache.store import Cache
from segviz.datasets.loading.contents_serialization import (
    deserialize_contents,
    encode_msgpack_array,
    serialize_contents,
)
from segviz.io.contents_builders import validate_scene_size
from segviz.io.coordinate_buffers import get_fingerprints, register_fingerprint
from segviz.plugin.io_types import Contents, Request
from segviz.utils.arrays import Array, as_read_only

FIELDS_CATEGORY = "labels and fields"
COORDINATES_CATEGORY = "coordinates"

MIN_CACHED_FILE_BYTES = 100_000  # smaller files decode about as fast as a cache lookup
MAX_CACHED_PREVIEW_BYTES = 200_000_000  # a preview must be fast even if the file must be hashed
LOAD_SECONDS_PER_BYTE = 1e-9  # contents that decode faster than this are not cached


def read_with_cache(
    cache: Cache,
    read_contents: Callable[[Request], Contents],
    request: Request,
    reader_name: str,
    file_paths: Sequence[Path],
) -> Contents:
    """Return `read(request)`, from `cache` if possible.

    The result of `read_contents` must depend only on `request` and the contents of `file_paths`.
    """
    if not _should_cache_read(file_paths, request.glance):
        return read_contents(request)
    source_key = _build_source_key(request, reader_name, file_paths)
    cached_contents = _load_cached_contents(cache, source_key, request)
    if cached_contents is not None:
        return cached_contents
    field_name_lists: list[list[str]] = []

    def record_and_select_fields(field_names: Sequence[str]) -> Sequence[str]:
        field_name_lists.append(list(field_names))
        return request.choose(field_names)

    start_time = time.perf_counter()
    contents = read_contents(replace(request, choose=record_and_select_fields))
    decode_seconds = time.perf_counter() - start_time
    if _build_source_key(request, reader_name, file_paths) == source_key:  # the files are unchanged
        with suppress(MemoryError, UnicodeEncodeError):  # a file name may be invalid Unicode
            _store_contents(cache, source_key, request, field_name_lists, contents, decode_seconds)
    return contents


def _should_cache_read(file_paths: Sequence[Path], is_preview: bool) -> bool:
    """Return whether caching a read of `file_paths` is likely to save time.

    A cached preview avoids importing the format's library, which is a large part of a rerun.
    """
    total_bytes = sum(file_path.stat().st_size for file_path in file_paths)
    if total_bytes < MIN_CACHED_FILE_BYTES:
        return False
    return not is_preview or (
        total_bytes <= MAX_CACHED_PREVIEW_BYTES and all(map(can_memoize_digest, file_paths))
    )


def _build_source_key(request: Request, reader_name: str, file_paths: Sequence[Path]) -> str:
    file_keys = [
        (str(file_path.relative_to(request.path)), compute_content_key(file_path))
        for file_path in file_paths
    ]
    request_parameters = request.columns, request.points, request.glance, request.count
    return repr((compute_code_key(), reader_name, file_keys, request_parameters))


def _build_fields_key(source_key: str, request: Request, field_name_lists: list[list[str]]) -> str:
    """Return the key of the fields that `request` selects from `field_name_lists`.

    A reader may call `request.choose` several times. Its result depends only on the selections.
    """
    return repr(
        (
            source_key,
            [(field_names, list(request.choose(field_names))) for field_names in field_name_lists],
        )
    )


def _build_points_key(fingerprint: str) -> str:
    return repr((compute_code_key(), fingerprint))


def _load_cached_contents(cache: Cache, source_key: str, request: Request) -> Contents | None:
    """Return the cached result of `request`, or None if any of its entries is missing."""
    field_index_entry = cache.load_arrays(source_key)
    if field_index_entry is None:
        return None
    field_name_lists = msgspec.msgpack.decode(field_index_entry["field names"].data)
    fields_entry = cache.load_arrays(_build_fields_key(source_key, request, field_name_lists))
    if fields_entry is None:
        return None
    validate_scene_size(int(field_index_entry["count"]))
    contents, fingerprint = deserialize_contents(fields_entry, request.path)
    if fingerprint is None:
        return contents
    points = _load_cached_points(cache, fingerprint, request.expected)
    return None if points is None else replace(contents, points=points)


def _load_cached_points(
    cache: Cache, fingerprint: str, expected_points: Array | None
) -> Array | None:
    """Return the coordinates with `fingerprint`, reusing `expected_points` if they match."""
    if expected_points is not None and fingerprint in _get_or_compute_fingerprints(expected_points):
        return expected_points
    points_entry = cache.load_arrays(_build_points_key(fingerprint))
    if points_entry is None:
        return None
    points = as_read_only(points_entry["points"])
    register_fingerprint(points, fingerprint)
    return points


def _store_contents(
    cache: Cache,
    source_key: str,
    request: Request,
    field_name_lists: list[list[str]],
    contents: Contents,
    decode_seconds: float,
) -> None:
    """Store the entries for `contents`, unless loading them would be slower than decoding."""
    points = contents.points
    fingerprint = None if points is None else _get_or_compute_fingerprints(points)[0]
    fields_entry = serialize_contents(contents, request.path, fingerprint)
    unshared_points = None if points is request.expected else points
    total_bytes = sum(
        array.nbytes for array in (*fields_entry.values(), unshared_points) if array is not None
    )
    if decode_seconds < total_bytes * LOAD_SECONDS_PER_BYTE:
        return
    if not cache.store_arrays(
        _build_fields_key(source_key, request, field_name_lists),
        fields_entry,
        decode_seconds,
        FIELDS_CATEGORY,
    ):
        return  # the other two entries are useless without this one
    field_index_entry = {
        "field names": encode_msgpack_array(field_name_lists),
        "count": np.array(contents.count),
    }
    cache.store_arrays(source_key, field_index_entry, decode_seconds, FIELDS_CATEGORY)
    if unshared_points is not None:
        assert fingerprint is not None
        cache.store_arrays(
            _build_points_key(fingerprint),
            {"points": unshared_points},
            decode_seconds,
            COORDINATES_CATEGORY,
        )


def _get_or_compute_fingerprints(points: Array) -> list[str]:
    """Return the fingerprints that a reader assigned to `points`, or else their digest."""
    if fingerprints := get_fingerprints(points):
        return fingerprints
    digest = compute_array_digest(points)
    if not points.flags.writeable:
        register_fingerprint(points, digest)
    return [digest]
