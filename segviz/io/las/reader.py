"""Reads LAS, LAZ and COPC files, decompressing only the requested layers."""

import struct
from pathlib import Path
from typing import Any, BinaryIO

import laspy
import lazrs
import numpy as np

from segviz.io.contents_builders import TRUNCATED_FILE_MESSAGE, validate_scene_size
from segviz.io.coordinate_buffers import CoordinateBuffer, get_fingerprints, register_fingerprint
from segviz.io.las.coordinate_fingerprint import compute_coordinate_fingerprint
from segviz.io.las.crs_records import read_las_crs_and_units
from segviz.plugin.io_types import RGB, Contents, Request
from segviz.utils.arrays import Array, as_read_only, iter_chunk_slices
from segviz.utils.concurrency import get_thread_count
from segviz.utils.errors import SegvizError
from segviz.utils.progress import report_progress

_COLOR_CHANNEL_NAMES = ("red", "green", "blue")
_LABEL_STANDARDS = {"classification": "asprs"}
_TYPICAL_CHUNK_POINTS = 50_000  # LASzip's default chunk size
_UNCOMPRESSED_BATCH_ROWS = 1 << 16
_MAX_CHUNK_POINTS = 10_000_000
_LazLayer = laspy.DecompressionSelection
_LAYER_BY_FIELD = {
    "classification": _LazLayer.CLASSIFICATION,
    "intensity": _LazLayer.INTENSITY,
    "scan_angle": _LazLayer.SCAN_ANGLE,
    "user_data": _LazLayer.USER_DATA,
    "point_source_id": _LazLayer.POINT_SOURCE_ID,
    "gps_time": _LazLayer.GPS_TIME,
    "nir": _LazLayer.NIR,
    "withheld": _LazLayer.FLAGS,
    RGB: _LazLayer.RGB,
}


def read_las(request: Request) -> Contents:
    """Read the requested dimensions and coordinates. A preview reads only the header."""
    header = read_validated_header(request.path)
    validate_scene_size(header.point_count)
    dimension_names = [
        field_name
        for field_name in header.point_format.dimension_names
        if field_name not in ("X", "Y", "Z")
    ]
    field_names = [
        field_name for field_name in dimension_names if field_name not in _COLOR_CHANNEL_NAMES
    ]
    if "red" in dimension_names:
        field_names.append(RGB)
    requested_names = list(request.choose(field_names))
    contents = Contents(
        names=field_names, standards=_LABEL_STANDARDS, no_data=_get_no_data_values(header)
    )
    if request.points:
        contents.crs, contents.units = read_las_crs_and_units(header)
        contents.resolution = float(max(header.scales))
    if request.glance:
        placeholder_record = laspy.ScaleAwarePointRecord.zeros(1, header=header)
        contents.points = np.zeros((1, 3))
        contents.bounds = np.array([header.mins, header.maxs])
        contents.fields = {
            field_name: _extract_dimension(placeholder_record, field_name)
            for field_name in requested_names
        }
    elif request.points or requested_names:
        _decode_points_into_contents(request, header, requested_names, contents)
    return contents


def read_validated_header(path: Path) -> Any:
    """Return the laspy header, after validating its counts and offsets against the file size.

    On a corrupt count, laspy and lazrs can loop for a long time or abort the process.
    """
    file_size = path.stat().st_size
    with path.open("rb") as las_file:
        header_bytes = las_file.read(247)
        if not header_bytes.startswith(b"LASF") or len(header_bytes) < 227:
            raise SegvizError("is not a LAS or LAZ file, or is truncated")
        data_offset, vlr_count = struct.unpack_from("<II", header_bytes, 96)
        _require_intact_file(54 * vlr_count <= data_offset <= file_size)
        if header_bytes[25] >= 4:
            evlr_offset, evlr_count = struct.unpack_from("<QI", header_bytes, 235)
            _validate_extended_records(las_file, evlr_offset, evlr_count, file_size)
        las_file.seek(0)
        header = laspy.LasHeader.read_from(las_file, read_evlrs=True)
        if not header.point_count:
            raise SegvizError("contains no points")
        if header.are_points_compressed:
            _validate_chunk_table(las_file, header, file_size)
        else:
            _require_intact_file(
                data_offset + header.point_count * header.point_format.size <= file_size
            )
    _require_intact_file(bool(np.isfinite([header.scales, header.offsets]).all()))
    return header


def clear_extra_dimension_ranges(header: Any) -> None:
    """Unset the minimum and maximum of each extra dimension in `header`.

    laspy would compute incorrect values, because it examines only one point per batch.
    """
    for record in header.vlrs.get("ExtraBytesVlr"):
        for descriptor in record.extra_bytes_structs:
            if descriptor.data_type:  # for undocumented bytes (type 0), `options` is the byte count
                descriptor.options &= ~(descriptor.MIN_BIT_MASK | descriptor.MAX_BIT_MASK)


def _require_intact_file(is_intact: bool) -> None:
    """Raise SegvizError, reporting a truncated or corrupt file, unless `is_intact` is true."""
    if not is_intact:
        raise SegvizError(TRUNCATED_FILE_MESSAGE)


def _validate_extended_records(
    las_file: BinaryIO, record_offset: int, record_count: int, file_size: int
) -> None:
    """Raise SegvizError unless `record_count` EVLRs from `record_offset` fit in `file_size`."""
    for _ in range(record_count):
        _require_intact_file(record_offset + 60 <= file_size)
        las_file.seek(record_offset + 20)
        record_offset += 60 + int.from_bytes(las_file.read(8), "little")
        _require_intact_file(record_offset <= file_size)


def _validate_chunk_table(las_file: BinaryIO, header: Any, file_size: int) -> None:
    """Raise SegvizError unless the LAZ chunk table is consistent with `header` and `file_size`."""
    laszip_records = header.vlrs.get("LasZipVlr")
    _require_intact_file(bool(laszip_records))
    if laszip_records[0].record_data[0] < 2:
        raise SegvizError("uses the obsolete LASzip 1 compressor; convert it with a current laszip")
    laz_vlr = lazrs.LazVlr(laszip_records[0].record_data)
    _require_intact_file(
        laz_vlr.item_size() == header.point_format.size and laz_vlr.chunk_size() > 0
    )
    las_file.seek(header.offset_to_point_data)
    chunk_table_offset = int.from_bytes(las_file.read(8), "little", signed=True)
    if (
        chunk_table_offset == -1
    ):  # written to an unseekable stream: the offset is in the last 8 bytes
        las_file.seek(-8, 2)
        chunk_table_offset = int.from_bytes(las_file.read(8), "little", signed=True)
    _require_intact_file(header.offset_to_point_data < chunk_table_offset <= file_size - 8)
    las_file.seek(chunk_table_offset + 4)
    _require_intact_file(int.from_bytes(las_file.read(4), "little") <= file_size // 8)
    las_file.seek(header.offset_to_point_data)
    point_counts, byte_counts = (
        np.array(lazrs.read_chunk_table(las_file, laz_vlr), np.float64).reshape(-1, 2).T
    )
    _require_intact_file(
        int(byte_counts.sum()) <= file_size and int(point_counts.sum()) >= header.point_count
    )
    _require_intact_file(int(point_counts.max()) <= max(header.point_count, _MAX_CHUNK_POINTS))


def _decode_points_into_contents(
    request: Request, header: Any, requested_names: list[str], contents: Contents
) -> None:
    """Set the fields, withheld mask and coordinates of `contents`.

    The coordinates are not decoded if their fingerprint matches that of `request.expected`.
    """
    fingerprint = compute_coordinate_fingerprint(request.path, header) if request.points else None
    has_expected_coordinates = fingerprint in get_fingerprints(request.expected)
    coordinate_buffer = None
    if request.points and not has_expected_coordinates:
        scales_and_offsets = list(zip(header.scales, header.offsets, strict=True))
        coordinate_buffer = CoordinateBuffer(
            header.point_count, request.expected, scales_and_offsets
        )
    fields = _read_fields_in_batches(
        request.path, header, {*requested_names, "withheld"}, coordinate_buffer
    )
    contents.fields = {field_name: fields[field_name] for field_name in requested_names}
    contents.withheld = fields["withheld"] > 0 if fields["withheld"].any() else None
    if has_expected_coordinates:
        contents.points = request.expected
    elif coordinate_buffer is not None:
        contents.points = as_read_only(coordinate_buffer.points)
        if fingerprint is not None:
            register_fingerprint(contents.points, fingerprint)


def _read_fields_in_batches(
    path: Path, header: Any, field_names: set[str], coordinate_buffer: CoordinateBuffer | None
) -> dict[str, Array]:
    """Return the fields `field_names`, and fill `coordinate_buffer` if there is one.

    Only the layers that these need are decompressed.
    """
    extra_dimension_names = set(header.point_format.extra_dimension_names)
    laz_layers = _LazLayer.base() | _LazLayer.FLAGS | (_LazLayer.Z if coordinate_buffer else 0)
    for field_name in field_names:
        laz_layers |= (
            _LazLayer.ALL_EXTRA_BYTES
            if field_name in extra_dimension_names
            else _LAYER_BY_FIELD.get(field_name, _LazLayer.WAVEPACKET)
        )
    point_count = header.point_count
    fields: dict[str, Array] = {}
    # Just enough chunks to use every core, because lazrs blocks the GUI thread while it decodes.
    batch_size = (
        10 * _TYPICAL_CHUNK_POINTS * get_thread_count()
        if header.are_points_compressed
        else _UNCOMPRESSED_BATCH_ROWS
    )
    with laspy.open(path, decompression_selection=laz_layers, read_evlrs=False) as las_reader:
        for row_slice in iter_chunk_slices(point_count, chunk_size=batch_size):
            report_progress()
            record_batch = las_reader.read_points(batch_size)
            if coordinate_buffer:
                coordinate_buffer.write_batch(
                    row_slice.start, [record_batch.array[axis] for axis in "XYZ"]
                )
            for field_name in field_names:
                field_values = _extract_dimension(record_batch, field_name)
                if field_name not in fields:
                    fields[field_name] = np.empty(
                        (point_count, *field_values.shape[1:]), field_values.dtype
                    )
                fields[field_name][row_slice] = field_values
    return fields


def _extract_dimension(record_batch: Any, field_name: str) -> Array:
    if field_name == RGB and "red" in record_batch.point_format.dimension_names:
        return np.column_stack(
            [record_batch[channel_name] for channel_name in _COLOR_CHANNEL_NAMES]
        )
    return np.asarray(record_batch[field_name])


def _get_no_data_values(header: Any) -> dict[str, float]:
    """Return the scaled no-data value of each extra dimension that declares one."""
    return {
        descriptor.format_name(): descriptor.no_data[0] * _get_first_or_default(descriptor.scale, 1)
        + _get_first_or_default(descriptor.offset, 0)
        for record in header.vlrs.get("ExtraBytesVlr")
        for descriptor in record.extra_bytes_structs
        if descriptor.data_type and descriptor.no_data is not None
    }


def _get_first_or_default(values: Array | None, default: int) -> float:
    return default if values is None else values[0]
