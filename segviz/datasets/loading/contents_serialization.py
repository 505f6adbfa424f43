"""Conversion between `Contents` and the arrays of a cache entry."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from segviz.core.masks_and_objects import Masks
from segviz.core.points_and_meshes import Faces
from segviz.plugin.io_types import Contents, CoordinateUnits
from segviz.utils.arrays import Array, sample_strided
from segviz.utils.option_messages import decode_message, encode_message

_METADATA_KEY = "metadata"
_DOWNCAST_DTYPES = (np.uint8, np.int16, np.int32)
_DOWNCAST_SAMPLE_ROWS = 1000


class _ContentsMetadata(msgspec.Struct, frozen=True):
    """The non-array part of `Contents`.

    Field names are listed here, and their arrays are stored under the list index.
    """

    fingerprint: str | None
    types: dict[str, str]
    fields: list[str]
    face_fields: list[str]
    no_data: list[str]
    names: list[str]
    resolution: float
    crs: str
    units: CoordinateUnits | None  # without `unit_error`
    unit_error: list[Any]  # an encoded Message
    standards: dict[str, str]
    numbering: str
    image_size: tuple[int, int] | None
    files: list[str]  # relative to the path that was read
    class_names: dict[int, str]
    face_count: int | None
    mask_point_count: int | None


def serialize_contents(
    contents: Contents, input_path: Path, points_fingerprint: str | None
) -> dict[str, Array]:
    """Return the arrays of a cache entry for `contents`, which was read from `input_path`.

    The coordinates are omitted; `points_fingerprint` identifies their own entry.
    """
    assert contents.shot is None
    faces = contents.faces
    masks = contents.masks
    units = contents.units
    optional_arrays = {
        "table": contents.table,
        "class_scores": contents.class_scores,
        "withheld": contents.withheld,
        "bounds": contents.bounds,
    }
    arrays_by_key = {
        array_name: array for array_name, array in optional_arrays.items() if array is not None
    }
    arrays_by_key |= _key_arrays_by_index("field", contents.fields)
    arrays_by_key |= _key_arrays_by_index("face field", contents.face_fields)
    arrays_by_key |= _key_arrays_by_index("no data", contents.no_data)
    if faces is not None:
        arrays_by_key |= {"triangles": faces.triangles, "polygon indices": faces.polygon_indices}
    if masks is not None:
        arrays_by_key["members"] = np.concatenate([np.empty(0, np.int32), *masks.members])
        arrays_by_key["mask sizes"] = np.array(
            [len(member_indices) for member_indices in masks.members], np.int64
        )
        arrays_by_key |= {"mask classes": masks.classes, "mask scores": masks.scores}
    metadata = _ContentsMetadata(
        fingerprint=points_fingerprint,
        types={array_name: array.dtype.str for array_name, array in arrays_by_key.items()},
        fields=list(contents.fields),
        face_fields=list(contents.face_fields),
        no_data=list(contents.no_data),
        names=list(contents.names),
        resolution=contents.resolution,
        crs=contents.crs,
        units=units and units._replace(unit_error=""),
        unit_error=encode_message(units.unit_error if units else ""),
        standards=dict(contents.standards),
        numbering=contents.numbering,
        image_size=contents.image_size,
        files=[str(file_path.relative_to(input_path)) for file_path in contents.files],
        class_names=dict(contents.class_names),
        face_count=None if faces is None else faces.count,
        mask_point_count=None if masks is None else masks.point_count,
    )
    return {
        array_name: _downcast_losslessly(array) for array_name, array in arrays_by_key.items()
    } | {_METADATA_KEY: encode_msgpack_array(metadata)}


def deserialize_contents(
    cache_entry: Mapping[str, Array], input_path: Path
) -> tuple[Contents, str | None]:
    """Return the `Contents` of `cache_entry` without coordinates, and their fingerprint."""
    metadata = msgspec.msgpack.decode(cache_entry[_METADATA_KEY].data, type=_ContentsMetadata)
    arrays_by_key = {
        name: cache_entry[name].astype(dtype, copy=False) for name, dtype in metadata.types.items()
    }

    def get_arrays_by_name(key_prefix: str, field_names: list[str]) -> dict[str, Array]:
        return {
            field_name: arrays_by_key[f"{key_prefix} {index}"]
            for index, field_name in enumerate(field_names)
        }

    faces = None
    if metadata.face_count is not None:
        faces = Faces(
            arrays_by_key["triangles"], arrays_by_key["polygon indices"], metadata.face_count
        )
    masks = None
    if metadata.mask_point_count is not None:
        mask_members = tuple(
            np.split(arrays_by_key["members"], np.cumsum(arrays_by_key["mask sizes"]))[:-1]
        )
        masks = Masks(
            mask_members,
            arrays_by_key["mask classes"],
            arrays_by_key["mask scores"],
            metadata.mask_point_count,
        )
    contents = Contents(
        fields=get_arrays_by_name("field", metadata.fields),
        faces=faces,
        face_fields=get_arrays_by_name("face field", metadata.face_fields),
        names=metadata.names,
        no_data={
            name: no_data_array.flat[0]
            for name, no_data_array in get_arrays_by_name("no data", metadata.no_data).items()
        },
        resolution=metadata.resolution,
        crs=metadata.crs,
        units=metadata.units
        and metadata.units._replace(unit_error=decode_message(metadata.unit_error) or ""),
        table=arrays_by_key.get("table"),
        class_scores=arrays_by_key.get("class_scores"),
        standards=metadata.standards,
        numbering=metadata.numbering,
        withheld=arrays_by_key.get("withheld"),
        bounds=arrays_by_key.get("bounds"),
        image_size=metadata.image_size,
        files=[input_path / name for name in metadata.files],
        masks=masks,
        class_names=metadata.class_names,
    )
    return contents, metadata.fingerprint


def encode_msgpack_array(value: object) -> Array:
    """Return `value` encoded as MessagePack in a uint8 array."""
    return np.frombuffer(msgspec.msgpack.encode(value), np.uint8)


def _key_arrays_by_index(
    key_prefix: str, values_by_field: Mapping[str, Array | float]
) -> dict[str, Array]:
    return {
        f"{key_prefix} {field_index}": np.asarray(field_values)
        for field_index, field_values in enumerate(values_by_field.values())
    }


def _downcast_losslessly(array: Array) -> Array:
    """Return `array` in a narrower integer dtype if that loses nothing.

    Labels parsed from text use four or eight bytes each, and usually need only one.
    """
    if array.ndim != 1 or array.dtype.kind not in "iuf" or array.dtype.type is np.longdouble:
        return array
    for target_dtype in _DOWNCAST_DTYPES:
        is_narrower = np.dtype(target_dtype).itemsize < array.itemsize
        if is_narrower and _can_downcast_losslessly(
            sample_strided(array, _DOWNCAST_SAMPLE_ROWS), target_dtype
        ):
            return (
                array.astype(target_dtype)
                if _can_downcast_losslessly(array, target_dtype)
                else array
            )
    return array


def _can_downcast_losslessly(array: Array, target_dtype: type) -> bool:
    """Return whether a round trip preserves every bit, including the sign of zero."""
    bits_dtype = f"u{array.itemsize}"
    with np.errstate(invalid="ignore"):
        return np.array_equal(
            array.astype(target_dtype).astype(array.dtype).view(bits_dtype), array.view(bits_dtype)
        )
