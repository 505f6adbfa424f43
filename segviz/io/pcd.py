"""Reads and corrects PCD files in the ascii, binary and binary_compressed encodings."""

import re
import shutil
import struct
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from segviz.io.column_correction import correct_column_bytes, require_field_column
from segviz.io.contents_builders import (
    TRUNCATED_FILE_MESSAGE,
    build_contents_from_columns,
    extract_numeric_columns,
    validate_scene_size,
)
from segviz.io.reader_declaration import read_header_bytes
from segviz.plugin.extension_types import Reader, Writer
from segviz.plugin.io_types import Contents, Correction, Request
from segviz.utils.arrays import Array
from segviz.utils.errors import SegvizError

ASCII_ENCODING = "ascii"
BINARY_ENCODING = "binary"
COMPRESSED_ENCODING = "binary_compressed"
LZF_HEADER_STRUCT = struct.Struct(
    "<II"
)  # the byte counts of an LZF block, compressed and decompressed

_MAX_HEADER_BYTES = 1 << 16
_MAX_VALUES_PER_POINT = 1 << 16  # PCL's largest descriptor has 1,980
_PADDING_PREFIX = "_ "  # padding fields are all called "_", and no real name contains a space


class PcdHeader(NamedTuple):
    """The parsed header of a PCD file.

    A field with a COUNT over 1 has the columns NAME__0000, NAME__0001 and so on in `dtype`.
    """

    dtype: np.dtype
    value_counts: Sequence[int]  # the COUNT of each field
    point_count: int
    encoding: str
    data_offset: int


def read_pcd(request: Request) -> Contents:
    """Read all fields of a PCD file except padding."""
    with request.path.open("rb") as pcd_file:
        header = read_header(pcd_file)
        _validate_data_size(header, pcd_file, request.path.stat().st_size - header.data_offset)
        pcd_file.seek(header.data_offset)
        if header.encoding == ASCII_ENCODING:
            records = _read_ascii_records(pcd_file, header.dtype, 1 if request.glance else None)
        elif request.glance:  # the header is enough to list the fields
            records = np.zeros(1, header.dtype)
        elif header.encoding == BINARY_ENCODING:
            records = np.fromfile(pcd_file, header.dtype, header.point_count)
        else:
            records = _interleave_fields(read_lzf_block(pcd_file), header)
    if len(records) != header.point_count and not request.glance:
        raise SegvizError(
            f"contains {len(records):,} points, but its header declares {header.point_count:,}"
        )
    columns = extract_numeric_columns(records)
    field_names = (
        field_name for field_name in columns if not field_name.startswith(_PADDING_PREFIX)
    )
    return build_contents_from_columns(
        {field_name: columns[field_name] for field_name in field_names}, request
    )


def read_header(pcd_file: BinaryIO) -> PcdHeader:
    """Parse a PCD header. Entries that versions before 0.7 lack get PCL's defaults."""
    header_match = re.match(rb"(?s).*?(^|\n)DATA +\w+[ \t\r]*\n", pcd_file.read(_MAX_HEADER_BYTES))
    if not header_match:
        raise SegvizError("is not a PCD file, or its header is truncated")
    header_line_tokens = map(str.split, header_match[0].decode("utf-8-sig", "replace").splitlines())
    values_by_keyword = {
        line_tokens[0]: line_tokens[1:] for line_tokens in header_line_tokens if line_tokens
    }
    field_names = values_by_keyword.get("FIELDS") or values_by_keyword.get("COLUMNS")
    if not field_names:
        raise SegvizError("is not a PCD file: its header has no FIELDS line")
    (encoding,) = values_by_keyword["DATA"]
    if encoding not in (ASCII_ENCODING, BINARY_ENCODING, COMPRESSED_ENCODING):
        raise SegvizError(
            f"has DATA {encoding}, expected {ASCII_ENCODING}, {BINARY_ENCODING} or "
            f"{COMPRESSED_ENCODING}"
        )
    if "POINTS" in values_by_keyword:
        point_count = int(values_by_keyword["POINTS"][0])
    else:
        point_count = int(values_by_keyword["WIDTH"][0]) * int(values_by_keyword["HEIGHT"][0])
    value_counts = [
        int(value_count) for value_count in values_by_keyword.get("COUNT", ["1"] * len(field_names))
    ]
    if point_count < 0 or min(value_counts) < 1 or sum(value_counts) > _MAX_VALUES_PER_POINT:
        raise SegvizError(TRUNCATED_FILE_MESSAGE)
    type_codes = values_by_keyword.get("TYPE", ["F"] * len(field_names))
    value_sizes = values_by_keyword.get("SIZE", ["4"] * len(field_names))
    dtype = _build_dtype(field_names, type_codes, value_sizes, value_counts)
    return PcdHeader(dtype, value_counts, point_count, encoding, header_match.end())


def import_lzf() -> Any:
    """Return the `lzf` module, or raise SegvizError with installation instructions."""
    try:
        import lzf
    except ImportError:
        raise SegvizError(
            "compressed PCD needs an LZF library: pip install python-neo-lzf "
            "(on Python 3.15 and later, that needs a C compiler)"
        ) from None
    return lzf


def read_lzf_block(pcd_file: BinaryIO) -> bytes:
    """Read and decompress the LZF block at the current position of `pcd_file`."""
    compressed_size, decompressed_size = LZF_HEADER_STRUCT.unpack(
        pcd_file.read(LZF_HEADER_STRUCT.size)
    )
    decompressed_bytes = import_lzf().decompress(pcd_file.read(compressed_size), decompressed_size)
    if decompressed_bytes is None or len(decompressed_bytes) != decompressed_size:
        raise SegvizError(TRUNCATED_FILE_MESSAGE)
    return decompressed_bytes


def _build_dtype(
    field_names: Sequence[str],
    type_codes: Sequence[str],
    value_sizes: Sequence[str],
    value_counts: Sequence[int],
) -> np.dtype:
    """Return the record dtype for the header's FIELDS, TYPE, SIZE and COUNT entries."""
    dtype_fields = []
    field_specs = zip(field_names, type_codes, value_sizes, value_counts, strict=True)
    for field_index, (field_name, type_code, value_size, value_count) in enumerate(field_specs):
        value_type = "<" + {"F": "f", "I": "i", "U": "u"}[type_code] + value_size
        name_prefix = f"{_PADDING_PREFIX}{field_index}" if field_name == "_" else field_name
        name_suffixes = (
            [f"__{value_index:04}" for value_index in range(value_count)]
            if value_count > 1
            else [""]
        )
        dtype_fields += [(name_prefix + name_suffix, value_type) for name_suffix in name_suffixes]
    return np.dtype(dtype_fields)


def _validate_data_size(header: PcdHeader, pcd_file: BinaryIO, available_bytes: int) -> None:
    """Raise SegvizError if the file is empty, smaller than `header` declares, or too large."""
    if not header.point_count:
        raise SegvizError("contains no points")
    expected_bytes = header.point_count * header.dtype.itemsize
    if header.encoding == COMPRESSED_ENCODING:
        pcd_file.seek(header.data_offset)
        compressed_size, decompressed_size = LZF_HEADER_STRUCT.unpack(
            pcd_file.read(LZF_HEADER_STRUCT.size)
        )
        is_complete = compressed_size <= available_bytes and decompressed_size == expected_bytes
    else:
        is_complete = (
            header.point_count if header.encoding == ASCII_ENCODING else expected_bytes
        ) <= available_bytes
    if not is_complete:
        raise SegvizError(TRUNCATED_FILE_MESSAGE)
    validate_scene_size(header.point_count)


def _read_ascii_records(
    pcd_file: BinaryIO, declared_dtype: np.dtype, max_rows: int | None
) -> Array:
    """Read up to `max_rows` text records. An undeclared column is named `columnN`."""
    first_line = next(filter(bytes.strip, pcd_file), b"")
    extra_column_numbers = range(len(declared_dtype.descr) + 1, len(first_line.split()) + 1)
    dtype = np.dtype(
        [
            *declared_dtype.descr,
            *((f"column{column_number}", "f8") for column_number in extra_column_numbers),
        ]
    )
    return np.loadtxt(chain([first_line], pcd_file), dtype, max_rows=max_rows, ndmin=1)


def _interleave_fields(decompressed_bytes: bytes, header: PcdHeader) -> Array:
    """Return records for `decompressed_bytes`, which has a (point_count, COUNT) array per field."""
    records = np.empty(header.point_count, header.dtype)
    field_names = header.dtype.names or ()
    first_column = 0
    byte_offset = 0
    for value_count in header.value_counts:
        field_values = np.frombuffer(
            decompressed_bytes,
            header.dtype[first_column],
            header.point_count * value_count,
            byte_offset,
        )
        for value_index in range(value_count):
            records[field_names[first_column + value_index]] = field_values[
                value_index::value_count
            ]
        first_column += value_count
        byte_offset += field_values.nbytes
    return records


def write_correction(correction: Correction) -> None:
    """Write a corrected copy in the same encoding, with the same header."""
    from segviz.io.text.correction_writer import (
        TextTableLayout,
        copy_with_cell_edits,
        list_column_edits,
    )

    with correction.path.open("rb") as pcd_file:
        header = read_header(pcd_file)
        pcd_file.seek(0)
        header_bytes = pcd_file.read(header.data_offset)
        field_names = header.dtype.names or ()
        field_name = require_field_column(correction.field, field_names)
        assert header.dtype.fields is not None
        dtype, field_offset, *_ = header.dtype.fields[field_name]
        if header.encoding == ASCII_ENCODING:
            cell_edits = list_column_edits(correction, field_names.index(field_name))
            copy_with_cell_edits(
                correction,
                TextTableLayout(len(header_bytes.splitlines()), field_name, dtype),
                cell_edits,
            )
        elif header.encoding == BINARY_ENCODING:
            shutil.copyfile(correction.path, correction.out)
            byte_offsets = (
                header.data_offset + field_offset + correction.rows * header.dtype.itemsize
            )
            correct_column_bytes(
                np.memmap(correction.out, mode="r+"),
                byte_offsets,
                dtype,
                field_name,
                correction.ids,
            )
        else:
            decompressed_bytes = bytearray(read_lzf_block(pcd_file))
            # The decompressed data is stored field by field.
            byte_offsets = field_offset * header.point_count + correction.rows * dtype.itemsize
            correct_column_bytes(
                np.frombuffer(decompressed_bytes, np.uint8),
                byte_offsets,
                dtype,
                field_name,
                correction.ids,
            )
            max_compressed_bytes = (
                2 * len(decompressed_bytes) + 16
            )  # enough for incompressible data
            compressed_block = import_lzf().compress(
                bytes(decompressed_bytes), max_compressed_bytes
            )
            correction.out.write_bytes(
                header_bytes
                + LZF_HEADER_STRUCT.pack(len(compressed_block), len(decompressed_bytes))
                + compressed_block
            )


def _list_cache_inputs(path: Path) -> list[Path]:
    """Return `[path]` if the data is text or compressed, and so slow to read; otherwise `[]`."""
    return (
        [path] if re.search(rb"\nDATA +(ascii|binary_compressed)", read_header_bytes(path)) else []
    )


EXTENSIONS = [
    Reader(
        "pcd",
        (".pcd",),
        read_pcd,
        list_cache_inputs=_list_cache_inputs,
        libraries=("python-neo-lzf",),
    ),
    Writer("pcd", write_correction),
]
