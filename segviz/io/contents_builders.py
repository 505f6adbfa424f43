"""Builds Contents from columns: finds coordinates, colors and packed labels by name."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from itertools import combinations
from pathlib import Path

import numpy as np

from segviz.core.masks_and_objects import Masks
from segviz.core.points_and_meshes import validate_point_count
from segviz.io.coordinate_buffers import stack_points
from segviz.io.memory_maps import copy_in_native_byte_order
from segviz.io.packed_labels import INSTANCE_FIELD, LABEL_FIELD, UNPACKERS
from segviz.plugin.io_types import PREVIEW_ROW_COUNT, RGB, Contents, CoordinateUnits, Request
from segviz.utils.arrays import Array, sample_strided
from segviz.utils.delimited_tables import normalize_column_header
from segviz.utils.errors import SceneTooLargeError, SegvizError
from segviz.utils.length_units import (
    DEGREES_UNIT,
    METERS_PER_UNIT,
    extract_column_header_unit,
    normalize_unit_name,
)
from segviz.utils.option_messages import Message, OptionRef
from segviz.utils.system_info import get_available_memory_bytes
from segviz.utils.text_formatting import format_list

TRUNCATED_FILE_MESSAGE = "is truncated or corrupt: its header declares more data than it contains"
# The value of the `columns` option for a 2D array that holds one label per pixel.
IMAGE_COLUMN_SPEC = "image"
# Words in the names of label columns. PointNet's part labels are `pid`, PointCNN's `label_seg`.
LABEL_COLUMN_KEYWORDS = {
    *("label", "labels", "class", "classification", "seg", "segment", "semantic", "pid", "gt"),
    *("truth", "pred", "preds", "prediction", "predictions"),
}
_VERTICAL_AXIS_NAMES = "z", "elevation", "height", "altitude", "alt"
_GEOGRAPHIC_AXIS_NAME_PAIRS = (("lon", "lat"), ("longitude", "latitude"))
_XYZ_NAME_SETS = [
    (*horizontal_axes, vertical_axis)
    for horizontal_axes in (("x", "y"), ("easting", "northing"), *_GEOGRAPHIC_AXIS_NAME_PAIRS)
    for vertical_axis in _VERTICAL_AXIS_NAMES
]
_AXIS_NAME_PAIRS = [pair for axes in _XYZ_NAME_SETS for pair in combinations(axes, 2)]
_COLUMN_NAME_CACHE_SIZE = 64  # every file of a source has the same columns
_RGB_NAME_SETS = (
    ("red", "green", "blue"),
    ("r", "g", "b"),
    ("diffusered", "diffusegreen", "diffuseblue"),
)
_MEMORY_BYTES_PER_POINT = 70  # coordinates, a few label arrays and the nearest-neighbor index


def validate_scene_size(point_count: int) -> None:
    """Raise SceneTooLargeError if `point_count` exceeds the point limit or available memory.

    Readers call this before they allocate arrays.
    """
    validate_point_count(point_count)
    if point_count > 2_000_000:
        required_bytes = point_count * _MEMORY_BYTES_PER_POINT
        available_bytes = get_available_memory_bytes()
        if required_bytes > available_bytes:
            raise SceneTooLargeError(
                f"{point_count:,} points need about {required_bytes / 2**30:.1f} GiB of memory, "
                f"and {available_bytes / 2**30:.1f} GiB is free"
            )


def concatenate_arrays(arrays: Sequence[Array]) -> Array:
    """Concatenate `arrays`. A single array is returned without a copy."""
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def estimate_coordinate_resolution(coordinate_columns: Sequence[Array]) -> float:
    """Return the rounding step of float32 or float16 coordinates, or 0.0 for other dtypes."""
    if coordinate_columns[0].dtype.kind != "f" or coordinate_columns[0].dtype.itemsize > 4:
        return 0.0
    with np.errstate(invalid="ignore"):
        magnitudes = np.abs(
            np.concatenate([sample_strided(column, 1000).ravel() for column in coordinate_columns])
        )
    return 2 * float(np.spacing(magnitudes[np.isfinite(magnitudes)].max(initial=0)))


def find_matching_column_names(
    column_names: Sequence[str], candidate_name_sets: Sequence[Sequence[str]] = _XYZ_NAME_SETS
) -> list[str]:
    """Return the `column_names` that match the first complete set in `candidate_name_sets`.

    Names are normalized before matching. By default this finds the x, y and z columns. The
    result is empty if no set matches.
    """
    names_by_normalized_name = {
        normalize_column_header(column_name): column_name for column_name in reversed(column_names)
    }
    return next(
        (
            [names_by_normalized_name[normalized_name] for normalized_name in normalized_names]
            for normalized_names in candidate_name_sets
            if set(normalized_names) <= set(names_by_normalized_name)
        ),
        [],
    )


def validate_numeric_coordinates(column_names: Sequence[str], numeric_names: Sequence[str]) -> None:
    """Raise SegvizError if skipping the non-numeric columns would drop a coordinate column."""
    if len(numeric_names) == len(column_names) or find_matching_column_names(numeric_names):
        return
    if non_numeric_axes := [
        column_name
        for column_name in find_matching_column_names(column_names)
        if column_name not in numeric_names
    ]:
        raise SegvizError(
            f"the coordinate column {non_numeric_axes[0]!r} is not numeric; "
            "save it as floating-point values, with no unit"
        )


@lru_cache(maxsize=_COLUMN_NAME_CACHE_SIZE)
def find_incomplete_coordinate_columns(column_names: tuple[str, ...]) -> tuple[str, ...]:
    """Return two columns that are named like coordinates, or an empty tuple."""
    return tuple(find_matching_column_names(column_names, _AXIS_NAME_PAIRS))


@lru_cache(maxsize=_COLUMN_NAME_CACHE_SIZE)
def list_declared_fields(column_spec: str) -> tuple[str, ...]:
    """Return the field names that `column_spec`, in the form `[TYPE:]NAMES`, declares."""
    return tuple(select_columns_to_read(parse_column_names(column_spec), Request(Path()))[1])


def extract_requested_fields(
    columns: Mapping[str, Array], request: Request
) -> tuple[dict[str, Array], list[str]]:
    """Return the requested fields in native byte order, and the names of all fields.

    Color channels become `rgb`, and a packed column becomes `label` and `instance`.
    """
    field_factories: dict[str, Callable[[], Array]] = {}
    channel_names = find_matching_column_names(list(columns), _RGB_NAME_SETS)
    for column_name, column_values in columns.items():
        if column_name in UNPACKERS:
            field_factories |= {
                field_name: partial(unpack_field, column_values)
                for field_name, unpack_field in UNPACKERS[column_name].items()
            }
        elif column_name not in channel_names:
            field_factories[column_name] = partial(copy_in_native_byte_order, column_values)
    if channel_names:
        field_factories[RGB] = lambda: np.column_stack(
            [columns[channel_name] for channel_name in channel_names]
        )
    field_names = list(field_factories)
    return {
        column_name: field_factories[column_name]() for column_name in request.choose(field_names)
    }, field_names


def select_columns_to_read(
    column_names: Sequence[str], request: Request
) -> tuple[list[str], list[str]]:
    """Return the columns that a columnar reader must read, and the names of all fields."""
    axis_names = find_matching_column_names(column_names)
    channel_names = find_matching_column_names(column_names, _RGB_NAME_SETS)
    columns_by_field: dict[str, list[str]] = {}
    for name in column_names:
        if name not in (*axis_names, *channel_names):
            columns_by_field |= dict.fromkeys(UNPACKERS.get(name, [name]), [name])  # noqa: RUF024
    if channel_names:
        columns_by_field[RGB] = channel_names
    required_columns = [
        column_name
        for name in request.choose(list(columns_by_field))
        for column_name in columns_by_field[name]
    ]
    if request.points:
        required_columns = [*axis_names, *required_columns]
    return list(dict.fromkeys(required_columns)), list(columns_by_field)


def build_contents_from_masks(masks: Masks) -> Contents:
    """Build Contents in which each point has the class and index of its highest-scoring mask."""
    best_mask_indices = masks.compute_top_mask_indices()
    return Contents(
        fields={
            LABEL_FIELD: masks.get_point_classes(best_mask_indices),
            INSTANCE_FIELD: best_mask_indices,
        },
        masks=masks,
    )


def parse_column_names(column_spec: str) -> list[str]:
    """Return the names in `column_spec`, which has the form `[TYPE:]NAMES`."""
    return [column_name.strip() for column_name in column_spec.rpartition(":")[2].split(",")]


def get_single_column_name(column_spec: str) -> str:
    """Return the name of a file's only column: the packed name in `column_spec`, or `label`."""
    declared_name = column_spec.rpartition(":")[2]
    return declared_name if declared_name in UNPACKERS else LABEL_FIELD


def build_contents_from_columns(columns: Mapping[str, Array], request: Request) -> Contents:
    """Build Contents from named columns, separating the coordinates from the fields."""
    validate_scene_size(len(next(iter(columns.values()), ())))
    if request.glance:
        columns = {
            column_name: column_values[:PREVIEW_ROW_COUNT]
            for column_name, column_values in columns.items()
        }
    axis_names = find_matching_column_names(list(columns))
    fields, field_names = extract_requested_fields(
        {name: column for name, column in columns.items() if name not in axis_names}, request
    )
    if not (axis_names and request.points):
        return Contents(fields=fields, names=field_names)
    coordinate_columns = [columns[axis_name] for axis_name in axis_names]
    return Contents(
        stack_points(coordinate_columns, request.expected),
        fields,
        names=field_names,
        resolution=estimate_coordinate_resolution(coordinate_columns),
        units=_parse_column_header_units(axis_names),
    )


def _parse_column_header_units(column_names: Sequence[str]) -> CoordinateUnits | None:
    """Return the units that x, y and z column names imply, such as `X (ft)` or `lon`, or None."""
    unit_texts = [extract_column_header_unit(column_name) for column_name in column_names]
    x_unit, y_unit, z_unit = (
        normalize_unit_name(unit_text) if unit_text else "" for unit_text in unit_texts
    )
    if find_matching_column_names(column_names, _GEOGRAPHIC_AXIS_NAME_PAIRS):
        x_unit = y_unit = DEGREES_UNIT
    if not any(unit_texts) and not x_unit:
        return None
    has_only_vertical_unit = not x_unit and z_unit != "m"
    if (
        None in (x_unit, y_unit, z_unit)
        or x_unit != y_unit
        or z_unit == DEGREES_UNIT
        or has_only_vertical_unit
    ):
        return CoordinateUnits(
            unit_error=Message(
                t"the headings {format_list(column_names)} give an ambiguous unit, which distances "
                t"require; specify it with {OptionRef('units')}"
            )
        )
    horizontal_unit_meters = None if x_unit == DEGREES_UNIT else METERS_PER_UNIT[x_unit or "m"]
    return CoordinateUnits(
        horizontal_unit_meters, METERS_PER_UNIT[z_unit] if z_unit else horizontal_unit_meters or 1.0
    )


def build_contents_from_records(records: Array, request: Request) -> Contents:
    """Build Contents from a one-dimensional structured array."""
    return build_contents_from_columns(extract_numeric_columns(records), request)


def extract_numeric_columns(records: Array) -> dict[str, Array]:
    """Return the numeric columns of `records`, with PCL and ROS packed colors as channels."""
    numeric_names = [
        column_name
        for column_name in records.dtype.names or ()
        if records.dtype[column_name].base.kind in "biuf"
    ]
    validate_numeric_coordinates(records.dtype.names or (), numeric_names)
    columns = {column_name: records[column_name] for column_name in numeric_names}
    for column_name in numeric_names:
        if re.fullmatch("rgba?", column_name.lower()) and records.dtype[column_name].itemsize == 4:
            packed_colors = columns.pop(column_name)
            color_bits = packed_colors.view(
                np.dtype(np.uint32).newbyteorder(packed_colors.dtype.byteorder)
            )
            for channel_name, bit_shift in zip(_RGB_NAME_SETS[0], (16, 8, 0), strict=True):
                columns[channel_name] = (color_bits >> bit_shift).astype(np.uint8)
    return columns


def build_contents_from_array(array: Array, request: Request) -> Contents:
    """Build Contents from a structured array, a label list or a table.

    The columns of a table are named later, from the Manifest.
    """
    if array.dtype.names:
        return build_contents_from_records(array.ravel(), request)
    if array.dtype.kind not in "biuf":
        raise SegvizError(f"has dtype {array.dtype}, expected a numeric dtype")
    if array.ndim == 3 and len(array) == 1:  # drop a batch axis of length 1
        array = array[0]
    is_row_vector = (
        array.ndim == 2 and len(array) == 1 and not request.columns and is_integer_valued(array)
    )
    if array.ndim < 2 or array.shape[1:] == (1,) or is_row_vector:
        return build_contents_from_columns(
            {get_single_column_name(request.columns): array.ravel()}, request
        )
    if array.ndim != 2 or not array.size:
        raise SegvizError(f"has shape {array.shape}, expected one row per point")
    validate_scene_size(len(array))
    return Contents(
        table=sample_strided(array, PREVIEW_ROW_COUNT // 2) if request.glance else array
    )


def is_integer_valued(values: Array) -> bool:
    """Return whether every value is an integer or NaN, which means unlabeled."""
    if values.dtype.kind != "f":
        return True
    with np.errstate(invalid="ignore"):
        return bool((np.isnan(values) | (values == np.floor(values))).all())
