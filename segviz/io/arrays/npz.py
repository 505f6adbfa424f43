"""Reads and corrects NumPy .npz archives. Only the requested members are decompressed."""

import shutil
import zipfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from segviz.io.arrays.named_arrays import (
    FACE_ARRAY_NAMES,
    MASK_ARRAY_NAMES,
    POINT_ARRAY_NAMES,
    PickledDataError,
    build_contents_from_named_arrays,
    correct_matching_array,
)
from segviz.plugin.io_types import PREVIEW_ROW_COUNT, Contents, Correction, Request
from segviz.utils.arrays import Array

# Decompressing a smaller archive is faster than determining which members are requested.
MIN_SELECTIVE_READ_BYTES = 1 << 20


def read_npz(request: Request) -> Contents:
    """Read the requested members of an archive, skipping pickled members."""
    with request.path.open("rb") as archive_file, np.lib.npyio.NpzFile(archive_file) as archive:
        has_masks = any(array_name in MASK_ARRAY_NAMES for array_name in archive.files)
        is_preview = request.glance and not has_masks and _has_uniform_row_count(archive)
        placeholders = {} if has_masks else _create_unrequested_placeholders(archive, request)
        arrays = {}
        for array_name in archive.files:
            with suppress(PickledDataError):
                arrays[array_name] = (
                    placeholders[array_name]
                    if array_name in placeholders
                    else _read_member_or_preview(archive, array_name, is_preview)
                )
    if not arrays and archive.files:
        raise PickledDataError
    # Placeholders and Fortran-order members still have all their rows.
    if is_preview and len(arrays) > 1:
        arrays = {
            array_name: array[:PREVIEW_ROW_COUNT] if array.ndim else array
            for array_name, array in arrays.items()
        }
    return build_contents_from_named_arrays(arrays, request)


def _has_uniform_row_count(archive: Any) -> bool:
    """Return whether all members that a preview would truncate have the same row count."""
    row_counts = set()
    for member in archive.zip.infolist():
        header = _read_member_header(archive, member)
        if header is not None and header.shape and header.shape[0] >= PREVIEW_ROW_COUNT:
            row_counts.add(header.shape[0])
    return len(row_counts) < 2


def _create_unrequested_placeholders(archive: Any, request: Request) -> dict[str, Array]:
    """Return a zero-stride placeholder array for each member that need not be decompressed."""
    members = archive.zip.infolist()
    is_small_archive = sum(member.file_size for member in members) < MIN_SELECTIVE_READ_BYTES
    if (
        is_small_archive
        or len(members) < 2
        or any(array_name in FACE_ARRAY_NAMES for array_name in archive.files)
    ):
        return {}
    placeholders = {}
    for array_name, member in zip(archive.files, members, strict=True):
        header = _read_member_header(archive, member)
        # The fields of an object or structured array cannot be listed from a placeholder.
        if header is None or header.dtype.kind in "OV":
            return {}
        placeholders[array_name] = np.broadcast_to(np.zeros((), header.dtype), header.shape)
    field_listing = build_contents_from_named_arrays(
        placeholders, replace(request, points=False, choose=lambda names: [])
    )
    if field_listing.table is not None:
        return {}
    unrequested_names = {*field_listing.names, *(() if request.points else POINT_ARRAY_NAMES)}
    unrequested_names -= set(request.choose(field_listing.names))
    return {
        array_name: placeholder
        for array_name, placeholder in placeholders.items()
        if array_name in unrequested_names
    }


class _NpyHeader(NamedTuple):
    """The header of a .npy member."""

    shape: tuple[int, ...]
    is_fortran_order: bool
    dtype: np.dtype


def _read_member_header(archive: Any, member: zipfile.ZipInfo) -> _NpyHeader | None:
    """Return the header of `member`, or None unless it is a version 1.0 .npy file."""
    with archive.zip.open(member) as member_file:
        return _read_npy_header(member_file) if member.filename.endswith(".npy") else None


def _read_npy_header(npy_file: IO[bytes]) -> _NpyHeader | None:
    """Return a version 1.0 header, or None for a later version.

    NumPy writes later versions only for unusual structured arrays.
    """
    if np.lib.format.read_magic(npy_file) != (1, 0):
        return None
    return _NpyHeader(*np.lib.format.read_array_header_1_0(npy_file))


def _read_member_or_preview(archive: Any, array_name: str, is_preview: bool) -> Array:
    """Return a member. If `is_preview`, decompress only its first rows where possible."""
    member_name = f"{array_name}.npy"
    if not is_preview or member_name not in archive.zip.namelist():
        return _read_full_member(archive, array_name)
    with archive.zip.open(member_name) as member_file:
        header = _read_npy_header(member_file)
        if header is None or header.is_fortran_order or header.dtype.hasobject:
            return _read_full_member(archive, array_name)
        if not header.shape or header.shape[0] <= PREVIEW_ROW_COUNT:
            return _read_full_member(archive, array_name)
        first_rows = np.empty((PREVIEW_ROW_COUNT, *header.shape[1:]), header.dtype)
        member_file.readinto(first_rows.reshape(-1).view(np.uint8))
        return first_rows


def _read_full_member(archive: Any, array_name: str) -> Array:
    try:
        return np.asarray(archive[array_name])
    except ValueError as error:
        raise PickledDataError if "allow_pickle" in str(error) else error from None


def write_correction(correction: Correction) -> None:
    """Write a copy of the archive in which only the corrected member differs."""
    arrays = {}
    with np.load(correction.path) as archive:
        for array_name in archive.files:
            with suppress(ValueError):  # pickled objects, which the reader also skips
                arrays[array_name] = np.asarray(archive[array_name])
    corrected_array_name = correct_matching_array(arrays, correction)
    with (
        zipfile.ZipFile(correction.path) as source_archive,
        zipfile.ZipFile(correction.out, "w") as output_archive,
    ):
        output_archive.comment = source_archive.comment
        for member in source_archive.infolist():
            with (
                source_archive.open(member) as source_file,
                output_archive.open(member, "w", force_zip64=True) as output_file,
            ):
                if member.filename == f"{corrected_array_name}.npy":
                    np.lib.format.write_array(output_file, arrays[corrected_array_name])
                else:
                    shutil.copyfileobj(source_file, output_file)


def list_cache_inputs(path: Path) -> list[Path]:
    """Return `[path]` if any member is compressed, and therefore slow to read; otherwise `[]`."""
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
    return [path] if any(member.compress_type != zipfile.ZIP_STORED for member in members) else []
