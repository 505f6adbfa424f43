"""The binary format of a cache entry: a header, then array data, each with a checksum."""

from collections.abc import Callable, Iterable, Mapping
from itertools import accumulate
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np
from blake3 import blake3

from segviz.utils.arrays import Array, iter_chunk_slices
from segviz.utils.concurrency import map_in_threads

_MAGIC_BYTES = b"segviz cache 2\n"
_HEADER_LENGTH_FIELD_BYTES = 4
_MAX_HEADER_BYTES = 1 << 24
_CHECKSUM_BYTES = 32
_SEGMENT_BYTES = 1 << 24  # the unit of work of one reader thread
_HASH_BLOCK_BYTES = 1 << 20  # small enough to be hashed while it is in the CPU cache


class CorruptEntryError(Exception):
    """An entry file is truncated, fails its checksum, or belongs to another key."""


class EntryHeader(msgspec.Struct, frozen=True):
    """The metadata at the start of an entry file. `kind` is the entry's category."""

    key: str
    kind: str
    compute_seconds: float = msgspec.field(name="seconds")
    arrays: list[tuple[str, Any, tuple[int, ...]]]  # name, dtype descriptor and shape of each


def write_entry(
    entry_file: BinaryIO,
    key: str,
    arrays: Mapping[str, Array],
    compute_seconds: float,
    category: str,
) -> None:
    """Write the header, the data of `arrays` and their checksums to `entry_file`."""
    array_specs = [
        (array_name, np.lib.format.dtype_to_descr(array.dtype), array.shape)
        for array_name, array in arrays.items()
    ]
    header_bytes = msgspec.msgpack.encode(
        EntryHeader(key, category, float(compute_seconds), array_specs)
    )
    entry_file.write(
        _MAGIC_BYTES
        + len(header_bytes).to_bytes(_HEADER_LENGTH_FIELD_BYTES)
        + header_bytes
        + blake3(header_bytes).digest()
    )
    hasher = blake3(header_bytes)
    for segment in _split_into_segments(map(np.ascontiguousarray, arrays.values())):
        hasher.update(_transfer_and_hash_segment(segment, entry_file.write))
    entry_file.write(hasher.digest())


def read_entry_header(entry_file: BinaryIO) -> EntryHeader:
    """Read the header at the current position of `entry_file`, or raise CorruptEntryError."""
    return msgspec.msgpack.decode(_read_header_bytes(entry_file), type=EntryHeader)


def read_entry(path: Path, key: str) -> dict[str, Array]:
    """Return the arrays of the entry at `path`, reading a large entry in several threads.

    Raises CorruptEntryError if a checksum fails or the entry was not stored under `key`.
    """
    with path.open("rb") as entry_file:
        header_bytes = _read_header_bytes(entry_file)
        header = msgspec.msgpack.decode(header_bytes, type=EntryHeader)
        if header.key != key:
            raise CorruptEntryError
        arrays = {
            array_name: np.empty(shape, np.lib.format.descr_to_dtype(dtype_descriptor))
            for array_name, dtype_descriptor, shape in header.arrays
        }
        segments = _split_into_segments(arrays.values())
        *segment_offsets, end_offset = accumulate(map(len, segments), initial=entry_file.tell())
        entry_file.seek(end_offset)
        stored_checksum = entry_file.read(_CHECKSUM_BYTES)

    def read_segment(segment_index: int) -> bytes:
        with path.open("rb") as segment_file:
            segment_file.seek(segment_offsets[segment_index])
            return _transfer_and_hash_segment(segments[segment_index], segment_file.readinto)

    segment_digests = map_in_threads(
        read_segment, range(len(segments)), use_threads=end_offset > _SEGMENT_BYTES
    )
    if stored_checksum != blake3(b"".join([header_bytes, *segment_digests])).digest():
        raise CorruptEntryError
    return arrays


def compute_array_digest(array: Array) -> str:
    """Return a hexadecimal digest of the values, dtype and shape of `array`."""
    hasher = blake3(repr((array.dtype, array.shape)).encode())
    for segment in _split_into_segments([np.ascontiguousarray(array)]):
        hasher.update(segment)
    return hasher.hexdigest()


def _read_header_bytes(entry_file: BinaryIO) -> bytes:
    """Return the encoded header after verifying the magic bytes and its checksum."""
    if entry_file.read(len(_MAGIC_BYTES)) != _MAGIC_BYTES:
        raise CorruptEntryError
    header_bytes = entry_file.read(
        min(int.from_bytes(entry_file.read(_HEADER_LENGTH_FIELD_BYTES)), _MAX_HEADER_BYTES)
    )
    if entry_file.read(_CHECKSUM_BYTES) != blake3(header_bytes).digest():
        raise CorruptEntryError
    return header_bytes


def _split_into_segments(arrays: Iterable[Array]) -> list[memoryview]:
    """Return byte views of `arrays`, each at most `_SEGMENT_BYTES` long.

    NumPy rejects a byte view of an object array, so objects are never written or read.
    """
    buffers = [array.reshape(-1).view(np.uint8).data for array in arrays]
    return [
        buffer[byte_range]
        for buffer in buffers
        for byte_range in iter_chunk_slices(len(buffer), chunk_size=_SEGMENT_BYTES)
    ]


def _transfer_and_hash_segment(
    segment: memoryview, transfer_block: Callable[[memoryview], int]
) -> bytes:
    """Read or write `segment` by calling `transfer_block` on each block, and return its digest."""
    hasher = blake3()
    for byte_range in iter_chunk_slices(len(segment), chunk_size=_HASH_BLOCK_BYTES):
        block = segment[byte_range]
        if transfer_block(block) != len(block):
            raise CorruptEntryError
        hasher.update(block)
    return hasher.digest()
