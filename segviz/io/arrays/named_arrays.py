"""Parses and corrects a set of named arrays, as stored in .npz, JSON, HDF5 or a directory."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from segviz.core.labels.mappings import THINGS_MAPPING_NAME
from segviz.core.masks_and_objects import Masks
from segviz.core.points_and_meshes import Faces
from segviz.io.column_correction import correct_column, correct_unnamed_array, find_field_column
from segviz.io.contents_builders import (
    build_contents_from_array,
    build_contents_from_columns,
    build_contents_from_masks,
    estimate_coordinate_resolution,
    extract_numeric_columns,
    get_single_column_name,
    validate_numeric_coordinates,
    validate_scene_size,
)
from segviz.io.coordinate_buffers import stack_points
from segviz.io.packed_labels import LABEL_FIELD
from segviz.plugin.io_types import PREVIEW_ROW_COUNT, RGB, Contents, Correction, Request
from segviz.utils.arrays import Array
from segviz.utils.errors import SegvizError

_DEFAULT_ARRAY_NAMES = ("arr_0", "data")
POINT_ARRAY_NAMES = ("points", "xyz", "coord", "coords", "vertices", "positions", "pos")
FACE_ARRAY_NAMES = ("faces", "triangles")
_COLOR_ARRAY_NAMES = ("color", "colors", "colours")
MASK_ARRAY_NAMES = ("masks", "pred_masks", "instance_masks", "pts_instance_mask")
_MASK_CLASS_ARRAY_NAMES = ("labels", "classes", "pred_classes", "instance_labels")
_MASK_SCORE_ARRAY_NAMES = ("scores", "pred_scores", "instance_scores")


class PickledDataError(SegvizError):
    """A file contains pickled objects, which segviz never loads."""

    def __init__(self, message: str = "") -> None:
        super().__init__(
            message
            or "contains pickled objects, which are never loaded because unpickling can run code; "
            "save the labels with numpy.save('pred.npy', labels.cpu().numpy())"
        )


def build_contents_from_named_arrays(
    arrays: Mapping[str, Array], request: Request, has_field_names: bool = False
) -> Contents:
    """Build Contents from `arrays`, whose names identify masks, coordinates, faces and fields.

    A single array is read as a label list or a table, unless `has_field_names` is true.
    """
    if mask_contents := _parse_mask_stack(arrays):
        return mask_contents
    field_arrays = {
        RGB if name in _COLOR_ARRAY_NAMES else name: array
        for name, array in arrays.items()
        if array.ndim and array.size
    }
    for array_name, array in list(field_arrays.items()):
        if array.dtype.names:  # a structured array holds several fields
            field_arrays |= extract_numeric_columns(field_arrays.pop(array_name).ravel())
    if len(field_arrays) == 1 and not has_field_names:
        ((array_name, array),) = field_arrays.items()
        if (
            array_name in _DEFAULT_ARRAY_NAMES
            or array.ndim > 1
            or get_single_column_name(request.columns) != LABEL_FIELD
        ):
            contents = build_contents_from_array(array, request)
            has_table_name = contents.table is not None and array_name not in _DEFAULT_ARRAY_NAMES
            return replace(contents, names=[array_name]) if has_table_name else contents
    return _build_contents_from_numeric_arrays(field_arrays, request)


def _parse_mask_stack(arrays: Mapping[str, Array]) -> Contents | None:
    """Return the Contents of a mask stack with classes and scores, or None if there is none."""
    mask_array_name, class_array_name, score_array_name = (
        next((array_name for array_name in candidate_names if array_name in arrays), None)
        for candidate_names in (MASK_ARRAY_NAMES, _MASK_CLASS_ARRAY_NAMES, _MASK_SCORE_ARRAY_NAMES)
    )
    if (
        mask_array_name is None
        or class_array_name is None
        or score_array_name is None
        or arrays[mask_array_name].ndim != 2
    ):
        return None
    contents = build_contents_from_masks(
        Masks.from_stack(
            arrays[mask_array_name], arrays[class_array_name], arrays[score_array_name]
        )
    )
    # `instance_labels` is mmdetection3d's name. Its ids count from 0 over the thing classes.
    return replace(
        contents, numbering=THINGS_MAPPING_NAME if class_array_name == "instance_labels" else ""
    )


def _find_requested_row_count(arrays: Mapping[str, Array], request: Request) -> int | None:
    """Return the length of the first array that `request` selects; None if it selects all or none.

    Arrays of one row are ignored: they describe the whole file, such as a shape's category.
    """
    array_names = [array_name for array_name, array in arrays.items() if len(array) > 1]
    selected_names = [
        array_name for array_name in request.choose(array_names) if array_name in array_names
    ]
    return (
        len(arrays[selected_names[0]]) if selected_names and selected_names != array_names else None
    )


def _build_contents_from_numeric_arrays(arrays: dict[str, Array], request: Request) -> Contents:
    """Build Contents from the numeric arrays that have one row per point or per face."""
    numeric_arrays = {
        array_name: array for array_name, array in arrays.items() if array.dtype.kind in "biuf"
    }
    validate_numeric_coordinates(list(arrays), list(numeric_arrays))
    arrays = numeric_arrays
    if not arrays:
        raise SegvizError("contains no numeric arrays")
    face_indices = next(
        (
            arrays.pop(candidate_name)
            for candidate_name in FACE_ARRAY_NAMES
            if candidate_name in arrays
        ),
        None,
    )
    points = next(
        (
            arrays.pop(candidate_name)
            for candidate_name in POINT_ARRAY_NAMES
            if candidate_name in arrays
        ),
        None,
    )
    if points is not None and (points.ndim != 2 or points.shape[1] < 3):
        raise SegvizError(f"the coordinates have shape {points.shape}, expected (N, 3)")
    point_count = len(points) if points is not None else max(map(len, arrays.values()))
    face_count = -1 if face_indices is None else len(face_indices)
    requested_row_count = _find_requested_row_count(arrays, request)
    if requested_row_count is not None and requested_row_count not in (point_count, face_count):
        # The requested array describes a different point set from the file's main one.
        point_count, face_count, points, face_indices = requested_row_count, -1, None, None
    arrays = {
        name: array for name, array in arrays.items() if len(array) in (point_count, face_count)
    }
    arrays = {
        name: array[:, 0] if array.shape[1:] == (1,) else array for name, array in arrays.items()
    }
    if request.glance:
        arrays = {array_name: array[:PREVIEW_ROW_COUNT] for array_name, array in arrays.items()}
        points, face_indices = (
            None if array is None else array[:PREVIEW_ROW_COUNT] for array in (points, face_indices)
        )
        point_count = min(point_count, PREVIEW_ROW_COUNT)
    contents = build_contents_from_columns(arrays, request)
    if points is not None and request.points:
        validate_scene_size(point_count)
        # A memory map is copied, because the file may be rewritten while it is open.
        is_memory_mapped = isinstance(points.base, np.memmap)
        can_reuse_points = (
            points.shape[1] == 3 and points.dtype == np.float64 and not is_memory_mapped
        )
        contents.points = (
            points if can_reuse_points else stack_points([*points.T[:3]], request.expected)
        )
        contents.resolution = estimate_coordinate_resolution(list(points.T[:3]))
    if face_indices is not None:
        contents.faces = Faces.from_array(face_indices)
        contents.face_fields = {
            name: array for name, array in contents.fields.items() if len(array) != point_count
        }
        contents.fields = {
            name: array for name, array in contents.fields.items() if len(array) == point_count
        }
    return contents


def correct_matching_array(arrays: Mapping[str, Array], correction: Correction) -> str:
    """Apply `correction` in place to the array that stores its field; return that array's name."""
    nonempty_arrays = {
        array_name: array for array_name, array in arrays.items() if array.ndim and array.size
    }
    if len(nonempty_arrays) == 1:
        ((array_name, array),) = nonempty_arrays.items()
        if array_name != correction.field or array.ndim > 1 or correction.columns:
            is_packed = find_field_column(correction.field, [array_name]) not in (
                None,
                correction.field,
            )
            correct_unnamed_array(
                array, replace(correction, columns=array_name) if is_packed else correction
            )
            return array_name
    if column_name := find_field_column(correction.field, nonempty_arrays):
        correct_column(nonempty_arrays[column_name], column_name, correction)
        return column_name
    for array_name, array in nonempty_arrays.items():
        if find_field_column(correction.field, array.dtype.names or ()):
            correct_unnamed_array(array, correction)
            return array_name
    raise SegvizError(f"has no array {correction.field!r} to correct")
