"""Fingerprints the coordinates of a LAZ file without decompressing them.

In point formats 6 to 10, a chunk stores its first point uncompressed, its point count, the length
of each layer, and then the layers. The first layer encodes x, y, the returns and the scanner
channel, and the second encodes z. Neither depends on any other layer.
"""

import struct
from pathlib import Path
from typing import Any

import lazrs
from blake3 import blake3

from segviz.io.las.metadata_copy import LASZIP_ITEM_STRUCT, LASZIP_ITEMS_OFFSET

_LAYERED_COMPRESSOR_ID = 3  # the compressor id, in the first two bytes of the LASzip record
_LAYER_COUNT_BY_ITEM_TYPE = {10: 9, 11: 1, 12: 2, 13: 1}  # extra bytes have one layer per byte
_UINT32_BYTES = 4
_XYZ_SLICE = slice(0, 12)
_RETURNS_OFFSET = 14
_FLAGS_OFFSET = 15
_CHANNEL_BIT_MASK = 0b0011_0000


def compute_coordinate_fingerprint(path: Path, header: Any) -> str | None:
    """Return a digest of all data that determines the coordinates of a LAZ file.

    Returns None if the file is uncompressed, does not use layered compression, or has a corrupt
    chunk.
    """
    if not header.are_points_compressed:
        return None
    laszip_record = header.vlrs.get("LasZipVlr")[0].record_data
    if int.from_bytes(laszip_record[:2], "little") != _LAYERED_COMPRESSOR_ID:
        return None
    laz_vlr = lazrs.LazVlr(laszip_record)
    item_count = int.from_bytes(
        laszip_record[LASZIP_ITEMS_OFFSET - 2 : LASZIP_ITEMS_OFFSET], "little"
    )
    laszip_items = list(
        LASZIP_ITEM_STRUCT.iter_unpack(
            laszip_record[LASZIP_ITEMS_OFFSET:][: item_count * LASZIP_ITEM_STRUCT.size]
        )
    )
    layer_count = sum(
        _LAYER_COUNT_BY_ITEM_TYPE.get(item_type, item_size)
        for item_type, item_size, _ in laszip_items
    )
    layer_lengths_offset = laz_vlr.item_size() + _UINT32_BYTES
    layers_offset = layer_lengths_offset + _UINT32_BYTES * layer_count
    scales_and_offsets = header.scales.tolist(), header.offsets.tolist()
    hasher = blake3(repr((header.point_count, scales_and_offsets, laszip_items[0])).encode())
    with path.open("rb") as laz_file:
        laz_file.seek(header.offset_to_point_data)
        chunk_table = lazrs.read_chunk_table(laz_file, laz_vlr)
        chunk_offset = header.offset_to_point_data + 8  # skip the offset of the chunk table
        for point_count, chunk_byte_count in chunk_table:
            laz_file.seek(chunk_offset)
            chunk_offset += chunk_byte_count
            chunk_header = laz_file.read(min(chunk_byte_count, layers_offset))
            if not point_count:
                continue
            if len(chunk_header) < layers_offset:  # corrupt; decoding will report it
                return None
            xy_layer_bytes, z_layer_bytes = struct.unpack_from(
                "<II", chunk_header, layer_lengths_offset
            )
            first_point = (
                chunk_header[_XYZ_SLICE],
                chunk_header[_RETURNS_OFFSET],
                chunk_header[_FLAGS_OFFSET] & _CHANNEL_BIT_MASK,
            )
            hasher.update(repr((point_count, first_point, xy_layer_bytes, z_layer_bytes)).encode())
            hasher.update(
                laz_file.read(min(xy_layer_bytes + z_layer_bytes, chunk_byte_count - layers_offset))
            )
    return f"laz {hasher.hexdigest()}"
