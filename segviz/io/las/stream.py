"""Streams LAS, LAZ and COPC files for tiling."""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import laspy
import numpy as np

from segviz.io.las.metadata_copy import LasMetadataCopier
from segviz.io.las.reader import clear_extra_dimension_ranges, read_validated_header
from segviz.plugin.io_types import Contents, Request, RowStream
from segviz.utils.arrays import Array
from segviz.utils.progress import report_progress

_WRITE_BATCH_ROWS = 1_000_000  # enough LAZ chunks to use every core


class LasStream(RowStream):
    """Reads point records in batches, and writes tiles of them.

    A tile preserves the source's point format, scales, CRS and other metadata records.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._header = read_validated_header(path)
        self.row_count = self._header.point_count
        self.row_bytes = self._header.point_format.size

    def iter_batches(self, batch_size: int, coordinates_only: bool = False) -> Iterator[Array]:
        layer_flags = laspy.DecompressionSelection
        laz_layers = layer_flags.base() | layer_flags.Z if coordinates_only else layer_flags.all()
        with laspy.open(
            self.path, decompression_selection=laz_layers, read_evlrs=False
        ) as las_reader:
            for batch in las_reader.chunk_iterator(batch_size):
                yield batch.array

    def decode_rows(self, rows: Array, request: Request) -> Contents:
        integer_coordinates = np.column_stack([rows[axis] for axis in "XYZ"])
        points = integer_coordinates * self._header.scales + self._header.offsets
        return Contents(points, resolution=float(max(self._header.scales)))

    def write_file(self, encoded_rows: BinaryIO, row_count: int, output_path: Path) -> None:
        metadata_copier = LasMetadataCopier(self.path, self._header)
        header = metadata_copier.header
        clear_extra_dimension_ranges(header)
        is_compressed = self._header.are_points_compressed
        with output_path.open("wb") as output_file:
            las_writer = laspy.open(
                output_file, "w", header=header, do_compress=is_compressed, closefd=False
            )
            while record_bytes := encoded_rows.read(_WRITE_BATCH_ROWS * self.row_bytes):
                report_progress()
                las_writer.write_points(
                    laspy.PackedPointRecord.from_buffer(record_bytes, header.point_format)
                )
            las_writer.close()  # only on success: after a failure, close() would write again
            metadata_copier.finalize_file(output_file, las_writer.header)
