"""Copies the header fields, VLRs and EVLRs of a source file into a new LAS or LAZ file.

The records are copied as bytes. laspy would re-encode those that it recognizes, truncate their user
ids and descriptions, and leave the waveform data offset at its value in the source.
"""

import copy
import struct
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import laspy

from segviz.utils.arrays import iter_chunk_slices
from segviz.utils.progress import report_progress

# Byte offsets of fields in the public header block.
_HEADER_SIZE_OFFSET = 94
_VLR_COUNT_OFFSET = 100
_LEGACY_COUNTS_OFFSET = 107
WAVEFORM_START_OFFSET = 227
EVLR_START_OFFSET = 235

_VLR_HEADER_STRUCT = struct.Struct("<2x16sHH32x")  # user id, record id and payload size
EVLR_HEADER_STRUCT = struct.Struct("<2x16sHQ32x")
_WAVEFORM_RECORD_KEY = b"LASF_Spec", 65535
EXTRA_BYTES_RECORD_KEY = b"LASF_Spec", 4
_LASZIP_RECORD_KEY = b"laszip encoded", 22204
LASZIP_ITEMS_OFFSET = 34
LASZIP_ITEM_STRUCT = struct.Struct("<HHH")  # type, size and version
_WAVEPACKET13_ITEM_TYPE = 9
_COPC_USER_ID = b"copc"  # its records index the chunks of the source, so a copy omits them
_CRS_USER_IDS = b"LASF_Projection", b"liblas"  # libLAS and PDAL repeat the WKT under the second
_COPY_BUFFER_BYTES = 1 << 24


class RecordLocation(NamedTuple):
    """The location of a VLR or EVLR in a file."""

    key: tuple[bytes, int]  # user id and record id
    start_offset: int
    payload_offset: int
    end_offset: int


class LasMetadataCopier:
    """Copies a source file's metadata into a file whose points laspy writes.

    The caller writes the points with `header`, then calls `finalize_file`. A nonempty `wkt`
    replaces the source's CRS records. The copy is then at least LAS 1.4, the first version that
    allows WKT.
    """

    def __init__(self, source_path: Path, source_header: Any, wkt: str = "") -> None:
        self._omitted_user_ids = {_COPC_USER_ID, *(_CRS_USER_IDS if wkt else ())}
        self._source_path = source_path
        self._source_header = source_header
        self.header = copy.deepcopy(source_header)
        self.header.version = max(self.header.version, laspy.header.Version(1, 2))
        if self.header.point_format.id >= 6 and not self.header.vlrs.get("GeoKeyDirectoryVlr"):
            self.header.global_encoding.wkt = True  # these point formats require it
        # laspy writes the extra bytes and LASzip records, and then `extra_vlr_bytes`.
        self.header.vlrs[:] = self.header.vlrs.get("ExtraBytesVlr")
        self.header.evlrs = None
        if wkt:
            self.header.version = max(self.header.version, laspy.header.Version(1, 4))
            self.header.global_encoding.wkt = True
            self.header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr(wkt))
        with source_path.open("rb") as source_file:
            encoded_vlrs = [
                bytes(2)
                + _read_byte_range(
                    source_file, record.start_offset + 2, record.end_offset
                )  # 0xAABB in LAS 1.0
                for record in list_vlr_locations(source_file)
                if record.key not in (EXTRA_BYTES_RECORD_KEY, _LASZIP_RECORD_KEY)
                and record.key[0] not in self._omitted_user_ids
            ]
        self.header.extra_vlr_bytes = b"".join(encoded_vlrs) + self.header.extra_vlr_bytes
        self._copied_vlr_count = len(encoded_vlrs)

    def finalize_file(self, output_file: BinaryIO, written_header: Any) -> None:
        """Complete a file whose points laspy has written, with `written_header` as its header."""
        vlr_count = len(written_header.vlrs) + self._copied_vlr_count
        _write_packed_values(output_file, _VLR_COUNT_OFFSET, "<I", vlr_count)
        _correct_wave_packet_version(output_file, written_header)
        self._copy_evlrs(output_file)
        point_count = written_header.point_count
        # laspy sets the legacy counts to zero in LAS 1.4.
        if written_header.point_format.id < 6 and point_count < 2**32:
            return_counts = written_header.number_of_points_by_return[:5].tolist()
            _write_packed_values(
                output_file, _LEGACY_COUNTS_OFFSET, "<6I", point_count, *return_counts
            )

    def _copy_evlrs(self, output_file: BinaryIO) -> None:
        """Append the source's EVLRs to `output_file`, and write their offsets into its header.

        The points' waveform offsets are relative to the waveform record, so they stay valid.
        """
        first_evlr_offset = output_file.seek(0, 2)
        waveform_offset = 0
        with self._source_path.open("rb") as source_file:
            evlr_locations = _list_evlr_locations(source_file, self._source_header)
            evlr_locations = [
                evlr_location
                for evlr_location in evlr_locations
                if evlr_location.key[0] not in self._omitted_user_ids
            ]
            for evlr_location in evlr_locations:
                if evlr_location.key == _WAVEFORM_RECORD_KEY and not waveform_offset:
                    waveform_offset = output_file.tell()
                source_file.seek(evlr_location.start_offset)
                for byte_range in iter_chunk_slices(
                    evlr_location.end_offset - evlr_location.start_offset,
                    chunk_size=_COPY_BUFFER_BYTES,
                ):
                    report_progress()
                    output_file.write(source_file.read(byte_range.stop - byte_range.start))
        if self.header.version.minor >= 3:
            _write_packed_values(output_file, WAVEFORM_START_OFFSET, "<Q", waveform_offset)
        if self.header.version.minor >= 4 and evlr_locations:
            _write_packed_values(
                output_file, EVLR_START_OFFSET, "<QI", first_evlr_offset, len(evlr_locations)
            )


def _correct_wave_packet_version(las_file: BinaryIO, header: Any) -> None:
    """Set the version of the wave packet codec of point formats 4 and 5 to 1, its only version.

    lazrs writes version 2, which LASzip rejects.
    """
    if not header.are_points_compressed:
        return
    laszip_payload = bytes(header.vlrs[-1].record_data)  # laspy appends the LASzip record
    payload_offset = header.offset_to_point_data - len(header.extra_vlr_bytes) - len(laszip_payload)
    for item_offset in range(LASZIP_ITEMS_OFFSET, len(laszip_payload), LASZIP_ITEM_STRUCT.size):
        item_type, item_size, _ = LASZIP_ITEM_STRUCT.unpack_from(laszip_payload, item_offset)
        if item_type == _WAVEPACKET13_ITEM_TYPE:
            _write_packed_values(
                las_file,
                payload_offset + item_offset,
                LASZIP_ITEM_STRUCT.format,
                item_type,
                item_size,
                1,
            )


def list_vlr_locations(las_file: BinaryIO) -> list[RecordLocation]:
    """Return the location of each variable-length record of an open LAS or LAZ file."""
    las_file.seek(_HEADER_SIZE_OFFSET)
    header_size, _, record_count = struct.unpack("<HII", las_file.read(10))
    return _list_record_locations(las_file, _VLR_HEADER_STRUCT, header_size, record_count)


def _list_evlr_locations(las_file: BinaryIO, header: Any) -> list[RecordLocation]:
    """Return the location of each extended variable-length record, in file order.

    LAS 1.3 has no EVLR count, so only the waveform offset locates its one record.
    """
    evlr_locations = _list_record_locations(
        las_file, EVLR_HEADER_STRUCT, header.start_of_first_evlr, header.number_of_evlrs
    )
    waveform_offset = header.start_of_waveform_data_packet_record
    file_size = las_file.seek(0, 2)
    if not header.offset_to_point_data < waveform_offset <= file_size - EVLR_HEADER_STRUCT.size:
        return evlr_locations
    (record,) = _list_record_locations(las_file, EVLR_HEADER_STRUCT, waveform_offset, 1)
    if record.key[1] != _WAVEFORM_RECORD_KEY[1]:  # the offset is stale
        return evlr_locations
    # Some scanners misspell the user id, or write an incorrect size in LAS 1.3.
    waveform_end_offset = (
        file_size if header.version.minor < 4 else min(record.end_offset, file_size)
    )
    waveform_record = record._replace(key=_WAVEFORM_RECORD_KEY, end_offset=waveform_end_offset)
    return sorted(
        [
            waveform_record,
            *(
                other_record
                for other_record in evlr_locations
                if other_record.start_offset != waveform_offset
            ),
        ],
        key=lambda other_record: other_record.start_offset,
    )


def _list_record_locations(
    las_file: BinaryIO, header_struct: struct.Struct, record_offset: int, record_count: int
) -> list[RecordLocation]:
    """Return `record_count` consecutive records at `record_offset`, headed by `header_struct`."""
    record_locations = []
    for _ in range(record_count):
        payload_offset = record_offset + header_struct.size
        user_id, record_id, payload_size = header_struct.unpack(
            _read_byte_range(las_file, record_offset, payload_offset)
        )
        record_key = user_id.partition(b"\0")[0], record_id
        record_locations.append(
            RecordLocation(record_key, record_offset, payload_offset, payload_offset + payload_size)
        )
        record_offset = payload_offset + payload_size
    return record_locations


def _read_byte_range(las_file: BinaryIO, start_offset: int, end_offset: int) -> bytes:
    las_file.seek(start_offset)
    return las_file.read(end_offset - start_offset)


def _write_packed_values(
    las_file: BinaryIO, byte_offset: int, struct_format: str, *values: int
) -> None:
    las_file.seek(byte_offset)
    las_file.write(struct.pack(struct_format, *values))
