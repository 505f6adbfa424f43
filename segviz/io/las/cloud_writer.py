"""Writes a scene's points and additional fields as LAS or LAZ, in batches."""

import io
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import laspy
import lazrs
import numpy as np

from segviz.core.points_and_meshes import has_finite_coordinates
from segviz.core.scene import Scene
from segviz.io.crs import convert_to_wkt1, get_crs_name
from segviz.io.las.crs_records import is_crs_declared_in_header, read_las_crs_and_units
from segviz.io.las.metadata_copy import LasMetadataCopier
from segviz.io.las.reader import clear_extra_dimension_ranges
from segviz.io.memory_maps import map_row_chunks
from segviz.utils.arrays import Array, compute_bounding_box, iter_chunk_slices, sample_strided
from segviz.utils.concurrency import get_thread_count
from segviz.utils.errors import SegvizError
from segviz.utils.progress import report_progress

_BATCH_ROWS_PER_THREAD = 250_000  # five LAZ chunks, so one slow chunk idles no core for long


class _ErrorRecordingFile(io.FileIO):
    """A file that records the OSError of a failed write, which lazrs replaces with LazrsError."""

    write_error: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            self.write_error = error
            raise


def write_labels(scene: Scene, label_ids: Array, path: Path) -> None:
    """Write `label_ids` as `prediction`, and as the `classification` that other programs read."""
    write_cloud(scene, {"prediction": label_ids, "classification": label_ids}, path)


def write_cloud(scene: Scene, fields: Mapping[str, Array], path: Path) -> None:
    """Write the points of `scene` with `fields`.

    If the ground truth is a LAS or LAZ file, all of its dimensions and its exact coordinates are
    preserved.
    """
    scene.require_points()
    source_path = next(iter(scene.origin.files), Path())
    is_source_las = source_path.suffix.lower() in (".las", ".laz")
    with ExitStack() as exit_stack:
        las_reader = exit_stack.enter_context(laspy.open(source_path)) if is_source_las else None
        if las_reader and las_reader.header.point_count != len(scene):
            raise SegvizError("has changed since it was read", source=source_path)
        metadata_copier = (
            _create_metadata_copier(scene, source_path, las_reader.header) if las_reader else None
        )
        output_file = exit_stack.enter_context(_ErrorRecordingFile(path, "w"))
        try:
            buffered_file = io.BufferedWriter(output_file)
            _write_point_records(
                scene,
                fields,
                las_reader,
                metadata_copier,
                buffered_file,
                should_compress=path.suffix.lower() == ".laz",
            )
        except lazrs.LazrsError as error:
            # lazrs reports a KeyboardInterrupt in `write` as a failed call.
            if output_file.write_error is None and "Failed to call" in str(error):
                raise KeyboardInterrupt from None
            raise output_file.write_error or SegvizError(
                f"cannot be copied: {error}", source=source_path
            ) from None


def _create_metadata_copier(scene: Scene, source_path: Path, header: Any) -> LasMetadataCopier:
    """Return a copier that keeps the source's CRS records unless `crs` or `units` overrode them."""
    crs_wkt = scene.origin.crs
    has_unresolved_units = (
        bool(scene.origin.unit_error) and crs_wkt == read_las_crs_and_units(header)[0]
    )
    should_keep_crs = (
        not crs_wkt or has_unresolved_units or is_crs_declared_in_header(header, crs_wkt)
    )
    return LasMetadataCopier(
        source_path, header, "" if should_keep_crs else _format_scene_crs_as_wkt1(scene)
    )


def _format_scene_crs_as_wkt1(scene: Scene) -> str:
    """Return the CRS of `scene` as WKT1, or raise SegvizError if WKT1 cannot express it."""
    wkt = convert_to_wkt1(scene.origin.crs)
    if wkt is None:
        raise SegvizError(
            f"LAS 1.4 requires WKT1, which cannot express the CRS "
            f"{get_crs_name(scene.origin.crs)}; use .ply",
            source=scene.name,
        )
    return wkt


def _write_point_records(
    scene: Scene,
    fields: Mapping[str, Array],
    las_reader: Any,
    metadata_copier: LasMetadataCopier | None,
    output_file: BinaryIO,
    should_compress: bool,
) -> None:
    """Write the header and all points to `output_file`.

    `las_reader` is the open LAS ground truth whose records are copied, or None to create new
    records.
    """
    points = scene.file_points
    assert points is not None
    header = (
        metadata_copier.header
        if metadata_copier
        else _create_header(scene, points, "red" in fields)
    )
    if not las_reader:
        fields = {"classification": scene.labels.to_ids(scene.truth), **fields}
    if "classification" in fields:
        fields = {
            **fields,
            "classification": _to_classification_codes(fields["classification"], header),
        }
    _add_extra_dimensions(header, fields)
    las_writer = laspy.open(
        output_file, "w", header=header, do_compress=should_compress, closefd=False
    )
    batch_size = min(len(scene), _BATCH_ROWS_PER_THREAD * get_thread_count())
    # reused: each batch sets the same fields
    record_buffer = np.zeros(batch_size, header.point_format.dtype())
    if not las_reader:  # return numbers start at 1
        template_record = laspy.PackedPointRecord.zeros(1, header.point_format)
        template_record["return_number"] = template_record["number_of_returns"] = [1]
        record_buffer["bit_fields"] = template_record.array["bit_fields"]
    for row_slice in iter_chunk_slices(len(scene), chunk_size=batch_size):
        report_progress()
        record_batch = record_buffer[: row_slice.stop - row_slice.start]
        source_points = (
            las_reader.read_points(batch_size).array if las_reader else points[row_slice]
        )
        _fill_record_batch(
            record_batch,
            source_points,
            {field_name: field_values[row_slice] for field_name, field_values in fields.items()},
            header,
        )
        las_writer.write_points(laspy.PackedPointRecord(record_batch, header.point_format))
    las_writer.close()  # only on success: after a failure, close() would write again
    if metadata_copier:
        metadata_copier.finalize_file(output_file, las_writer.header)
    output_file.flush()


def _fill_record_batch(
    record_batch: Array, source_points: Array, fields: Mapping[str, Array], header: Any
) -> None:
    """Fill the point records `record_batch` from `source_points` and `fields`.

    `source_points` holds the ground truth's LAS records, or (N, 3) coordinates.
    """

    def fill_rows(row_slice: slice) -> None:
        record_chunk = record_batch[row_slice]
        if source_points.dtype.names:
            for dimension_name in set(source_points.dtype.names) - set(fields):
                record_chunk[dimension_name] = source_points[dimension_name][row_slice]
        else:
            for axis, dimension_name in enumerate("XYZ"):
                grid_coordinates = (
                    source_points[row_slice, axis] - header.offsets[axis]
                ) / header.scales[axis]
                record_chunk[dimension_name] = grid_coordinates.round()
        packed_records = laspy.PackedPointRecord(
            record_chunk, header.point_format
        )  # some fields share a byte
        for dimension_name, field_values in fields.items():
            packed_records[dimension_name] = field_values[row_slice]

    map_row_chunks(fill_rows, [record_batch])


def _to_classification_codes(label_ids: Array, header: Any) -> Array:
    """Return `label_ids` as uint8, with 0 ("never classified") where the format cannot fit one."""
    max_code = 31 if header.point_format.id < 6 else 255
    return label_ids.astype(np.uint8) * ((label_ids >= 0) & (label_ids <= max_code))


def _create_header(scene: Scene, points: Array, has_color: bool) -> Any:
    """Return a LAS 1.4 header with the scales, offsets and CRS for `points`."""
    if not has_finite_coordinates(points):
        raise SegvizError(
            "has points with non-finite coordinates, which LAS cannot store; use .ply",
            source=scene.name,
        )
    header = laspy.LasHeader(point_format=7 if has_color else 6)
    min_corner, max_corner = compute_bounding_box(points)
    header.offsets = np.floor(min_corner)
    # z has its own scale, because x and y may be degrees.
    max_offsets = max_corner - header.offsets
    horizontal_scale = _choose_quantization_scale(points[:, :2], max_offsets[:2].max())
    header.scales = np.array(
        [
            horizontal_scale,
            horizontal_scale,
            _choose_quantization_scale(points[:, 2], max_offsets[2]),
        ]
    )
    header.global_encoding.wkt = True  # point formats 6 to 10 require it, even with no CRS
    header.global_encoding.synthetic_return_numbers = True
    if scene.origin.crs:
        header.vlrs.append(
            laspy.vlrs.known.WktCoordinateSystemVlr(_format_scene_crs_as_wkt1(scene))
        )
    return header


def _choose_quantization_scale(coordinates: Array, max_offset: float) -> float:
    """Return 0.01 or 0.001 if `coordinates` lie on that grid, or else the finest valid scale.

    The scale is never so fine that `max_offset` overflows int32. Coarser scales compress much
    better.
    """
    min_scale = 10.0 ** np.ceil(np.log10(max(1, max_offset) / (2**31 - 1)))
    coordinate_sample = sample_strided(coordinates, 10_000)
    matching_scales = (
        scale
        for scale in (0.01, 0.001)
        if np.allclose(coordinate_sample, np.round(coordinate_sample / scale) * scale, 0, 1e-8)
    )
    return max(min_scale, next(matching_scales, min_scale))


def _add_extra_dimensions(header: Any, fields: Mapping[str, Array]) -> None:
    """Declare the nonstandard `fields` in `header`, preserving the other extra dimensions."""
    descriptors_by_name = {
        name: v for name, v in _get_extra_descriptors_by_name(header).items() if name not in fields
    }
    if replaced_names := set(header.point_format.extra_dimension_names) & set(fields):
        header.remove_extra_dims(replaced_names)
    standard_names = set(header.point_format.standard_dimension_names)
    extra_dimensions = [
        laspy.ExtraBytesParams(name, v.dtype)
        for name, v in fields.items()
        if name not in standard_names
    ]
    if extra_dimensions:
        header.add_extra_dims(extra_dimensions)
        # laspy has rebuilt the descriptors, without the no-data values.
        (extra_bytes_vlr,) = header.vlrs.get("ExtraBytesVlr")
        extra_bytes_vlr.extra_bytes_structs = [
            descriptor
            for rebuilt_descriptor in extra_bytes_vlr.extra_bytes_structs
            for descriptor in descriptors_by_name.get(
                rebuilt_descriptor.format_name(), [rebuilt_descriptor]
            )
        ]
    clear_extra_dimension_ranges(header)


def _get_extra_descriptors_by_name(header: Any) -> dict[str, list[Any]]:
    """Return the descriptors of each of laspy's extra dimensions.

    laspy reads only the first extra bytes record, and joins the dimensions that further records
    describe into one, named ExtraBytes.
    """
    first_vlr_descriptors, *other_descriptor_lists = [
        vlr.extra_bytes_structs for vlr in header.vlrs.get("ExtraBytesVlr")
    ] or [[]]
    descriptors_by_name = {
        descriptor.format_name(): [descriptor] for descriptor in first_vlr_descriptors
    }
    additional_descriptors = [
        descriptor for vlr_descriptors in other_descriptor_lists for descriptor in vlr_descriptors
    ]
    described_bytes = sum(
        descriptor.dtype().itemsize
        for descriptor in (*first_vlr_descriptors, *additional_descriptors)
    )
    if additional_descriptors and described_bytes == header.point_format.num_extra_bytes:
        descriptors_by_name["ExtraBytes"] = additional_descriptors
    return descriptors_by_name
