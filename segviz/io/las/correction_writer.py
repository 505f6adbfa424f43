"""Writes corrected copies of LAS, LAZ and COPC files, recompressing only the changed chunks."""

import shutil
import struct
from typing import Any, BinaryIO

import laspy
import lazrs
import numpy as np
from laspy.vlrs.known import ExtraBytesStruct

from segviz.io.column_correction import (
    encode_ids_for_column,
    select_chunk_corrections,
    validate_id_range,
)
from segviz.io.las.metadata_copy import (
    EVLR_HEADER_STRUCT,
    EVLR_START_OFFSET,
    EXTRA_BYTES_RECORD_KEY,
    WAVEFORM_START_OFFSET,
    list_vlr_locations,
)
from segviz.io.las.reader import read_validated_header
from segviz.plugin.io_types import Correction
from segviz.utils.arrays import Array
from segviz.utils.errors import SegvizError
from segviz.utils.progress import report_progress

_FILE_OFFSET_STRUCT = struct.Struct("<q")
_COPC_INFO_OFFSET = 375 + 54  # the payload of the first VLR: header size plus VLR header size
_COPC_ROOT_OFFSET = _COPC_INFO_OFFSET + 40
_COPC_HIERARCHY_RECORD_KEY = b"copc".ljust(16, b"\0"), 1000
_COPC_NODE_DTYPE = np.dtype(
    [("key", "<i4", 4), ("start", "<i8"), ("size", "<i4"), ("count", "<i4")]
)


def write_correction(correction: Correction) -> None:
    """Write a copy of a LAS or LAZ file in which only the corrected ids differ."""
    header = read_validated_header(correction.path)
    if header.are_points_compressed:
        with correction.path.open("rb") as source_file, correction.out.open("w+b") as output_file:
            _write_laz_correction(source_file, output_file, header, correction)
    else:
        shutil.copyfile(correction.path, correction.out)
        dtype = header.point_format.dtype()
        data_offset = header.offset_to_point_data
        records = np.memmap(correction.out, dtype, "r+", data_offset, (header.point_count,))
        _correct_records(records, header, correction.field, correction.rows, correction.ids)
    if correction.field in header.point_format.extra_dimension_names:
        with correction.out.open("r+b") as output_file:
            _clear_exceeded_descriptor_range(output_file, correction.field, correction.ids)


def _clear_exceeded_descriptor_range(output_file: BinaryIO, field_name: str, ids: Array) -> None:
    """Unset the minimum or maximum of an extra dimension's descriptor if `ids` exceed it."""
    extra_bytes_vlrs = [
        record for record in list_vlr_locations(output_file) if record.key == EXTRA_BYTES_RECORD_KEY
    ]
    descriptor_size = ExtraBytesStruct.size()
    for descriptor_offset in (
        descriptor_offset
        for vlr in extra_bytes_vlrs
        for descriptor_offset in range(vlr.payload_offset, vlr.end_offset, descriptor_size)
    ):
        output_file.seek(descriptor_offset)
        descriptor = ExtraBytesStruct.from_buffer_copy(output_file.read(descriptor_size))
        if descriptor.format_name() != field_name or not descriptor.data_type:
            continue
        if descriptor.min is not None and (ids < descriptor.min[0]).any():
            descriptor.options &= ~descriptor.MIN_BIT_MASK
        if descriptor.max is not None and (ids > descriptor.max[0]).any():
            descriptor.options &= ~descriptor.MAX_BIT_MASK
        output_file.seek(descriptor_offset)
        output_file.write(bytes(descriptor))


def _correct_records(
    records: Array, header: Any, field_name: str, row_indices: Array, ids: Array
) -> None:
    """Set a field to `ids` at `row_indices`, preserving the flags that share its byte."""
    packed_records = laspy.PackedPointRecord(np.array(records[row_indices]), header.point_format)
    dimension = header.point_format.dimension_by_name(field_name)
    if dimension.kind == laspy.DimensionKind.BitField:
        validate_id_range(ids, dimension.min, dimension.max, field_name)
        packed_records[field_name] = ids.astype(np.uint8)
    else:
        packed_records.array[field_name] = encode_ids_for_column(
            packed_records.array[field_name], _to_unscaled_values(ids, dimension), field_name
        )
    records[row_indices] = packed_records.array


def _to_unscaled_values(ids: Array, dimension: Any) -> Array:
    """Return the stored values that represent `ids` under the scale and offset of `dimension`."""
    if not dimension.is_scaled:
        return ids
    scale = 1 if dimension.scales is None else dimension.scales[0]
    offset = 0 if dimension.offsets is None else dimension.offsets[0]
    unscaled_values = (ids - offset) / scale
    return unscaled_values if dimension.dtype.kind == "f" else unscaled_values.round()


def _write_laz_correction(
    source_file: BinaryIO, output_file: BinaryIO, header: Any, correction: Correction
) -> None:
    """Copy a LAZ file chunk by chunk, recompressing each chunk that has corrected rows."""
    laszip_record = header.vlrs.get("LasZipVlr")[0].record_data
    laz_vlr = lazrs.LazVlr(laszip_record)
    output_file.write(source_file.read(header.offset_to_point_data))
    source_chunk_table = lazrs.read_chunk_table(source_file, laz_vlr)
    source_file.seek(header.offset_to_point_data + _FILE_OFFSET_STRUCT.size)
    output_file.write(bytes(_FILE_OFFSET_STRUCT.size))
    output_location_by_chunk_offset = {}  # source offset -> (output offset, output size)
    output_chunk_table = []
    first_row = 0
    for declared_point_count, chunk_byte_count in source_chunk_table:
        report_progress()
        point_count = min(declared_point_count, header.point_count - first_row)
        chunk_offset = source_file.tell()
        chunk_bytes = source_file.read(chunk_byte_count)
        row_indices, ids = select_chunk_corrections(correction, first_row, point_count)
        if len(row_indices):
            uncompressed_bytes = np.empty(point_count * header.point_format.size, np.uint8)
            lazrs.decompress_points_with_chunk_table(
                chunk_bytes, laszip_record, uncompressed_bytes, [(point_count, chunk_byte_count)]
            )
            records = uncompressed_bytes.view(header.point_format.dtype())
            _correct_records(records, header, correction.field, row_indices, ids)
            chunk_bytes = _compress_chunk(uncompressed_bytes, laz_vlr)
        output_location_by_chunk_offset[chunk_offset] = output_file.tell(), len(chunk_bytes)
        output_chunk_table.append((point_count, len(chunk_bytes)))
        output_file.write(chunk_bytes)
        first_row += point_count
    _write_file_offset(output_file, header.offset_to_point_data, output_file.tell())
    lazrs.write_chunk_table(output_file, output_chunk_table, laz_vlr)
    _copy_extended_records(source_file, output_file, header, output_location_by_chunk_offset)


def _compress_chunk(uncompressed_bytes: Array, laz_vlr: Any) -> bytes:
    """Return the compressed bytes of one chunk.

    lazrs writes the chunk table's offset before the chunk and the table after it; both are removed.
    """
    compressed_bytes = bytes(lazrs.compress_points(laz_vlr, uncompressed_bytes, False))
    return compressed_bytes[
        _FILE_OFFSET_STRUCT.size : _FILE_OFFSET_STRUCT.unpack_from(compressed_bytes)[0]
    ]


def _copy_extended_records(
    source_file: BinaryIO,
    output_file: BinaryIO,
    header: Any,
    output_location_by_chunk_offset: dict[int, tuple[int, int]],
) -> None:
    """Copy the EVLRs and waveform data that follow the points, and update all offsets to them."""
    positions_by_field_offset = {
        WAVEFORM_START_OFFSET: header.start_of_waveform_data_packet_record,
        EVLR_START_OFFSET: header.start_of_first_evlr if header.number_of_evlrs else 0,
    }
    positions_by_field_offset = {
        field_offset: source_position
        for field_offset, source_position in positions_by_field_offset.items()
        if source_position > header.offset_to_point_data
    }
    if not positions_by_field_offset:
        return
    offset_shift = output_file.seek(0, 2) - source_file.seek(
        min(positions_by_field_offset.values())
    )
    shutil.copyfileobj(source_file, output_file)
    for field_offset, source_position in positions_by_field_offset.items():
        _write_file_offset(output_file, field_offset, source_position + offset_shift)
    record_offset = header.start_of_first_evlr + offset_shift
    for _ in range(header.number_of_evlrs):
        output_file.seek(record_offset)
        user_id, record_id, payload_size = EVLR_HEADER_STRUCT.unpack(
            output_file.read(EVLR_HEADER_STRUCT.size)
        )
        record_offset += EVLR_HEADER_STRUCT.size
        if (user_id, record_id) == _COPC_HIERARCHY_RECORD_KEY:
            _relocate_copc_hierarchy(
                output_file,
                record_offset,
                payload_size,
                output_location_by_chunk_offset,
                offset_shift,
            )
        record_offset += payload_size


def _relocate_copc_hierarchy(
    output_file: BinaryIO,
    payload_offset: int,
    payload_size: int,
    output_location_by_chunk_offset: dict[int, tuple[int, int]],
    offset_shift: int,
) -> None:
    """Update the root offset, and the offsets in the COPC hierarchy at `payload_offset`.

    A node points to its chunk or, if its count is -1, to a child page of nodes.
    """
    hierarchy_nodes = np.frombuffer(bytearray(output_file.read(payload_size)), _COPC_NODE_DTYPE)
    hierarchy_nodes["start"][hierarchy_nodes["count"] < 0] += offset_shift
    for node_index in np.flatnonzero(hierarchy_nodes["count"] > 0):
        if (
            chunk_location := output_location_by_chunk_offset.get(
                int(hierarchy_nodes["start"][node_index])
            )
        ) is None:
            raise SegvizError("is corrupt: a COPC hierarchy node points to no chunk")
        hierarchy_nodes["start"][node_index], hierarchy_nodes["size"][node_index] = chunk_location
    output_file.seek(payload_offset)
    output_file.write(hierarchy_nodes.tobytes())
    output_file.seek(_COPC_ROOT_OFFSET)
    _write_file_offset(
        output_file,
        _COPC_ROOT_OFFSET,
        _FILE_OFFSET_STRUCT.unpack(output_file.read(_FILE_OFFSET_STRUCT.size))[0] + offset_shift,
    )


def _write_file_offset(output_file: BinaryIO, field_offset: int, target_offset: int) -> None:
    """Write `target_offset` as an int64 at `field_offset`, then seek to the end of the file."""
    output_file.seek(field_offset)
    output_file.write(_FILE_OFFSET_STRUCT.pack(target_offset))
    output_file.seek(0, 2)
