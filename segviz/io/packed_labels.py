"""Unpacks columns that encode a class id and an instance id in one integer.

A column is unpacked if its name is a key of `UNPACKERS`.
"""

from collections.abc import Callable

import numpy as np

from segviz.core.labels.id_encoding import as_ids
from segviz.utils.arrays import Array

PACKED_COLUMN = "packed"  # instance << 16 | class, as in SemanticKITTI
PACKED_1000_COLUMN = "packed1000"  # class * 1000 + instance, as in ScanNet and nuScenes
LABEL_FIELD = "label"
INSTANCE_FIELD = "instance"


def _unpack_16_bit_class_ids(packed_values: Array) -> Array:
    return as_ids(packed_values).astype(np.uint16)


def _unpack_16_bit_instance_ids(packed_values: Array) -> Array:
    """Return the packed values as instance ids, made negative where the instance bits are 0.

    A negative id means no instance. It still encodes the raw class id, so that a benchmark can
    count the points of each raw class as a separate segment.
    """
    packed_ids = as_ids(packed_values)
    instance_ids: Array = packed_ids.astype(
        np.int32 if packed_ids.max(initial=0) < 2**31 else np.int64
    )
    instance_ids ^= np.negative(
        instance_ids <= 0xFFFF, dtype=np.int8
    )  # XOR with -1 inverts every bit
    return instance_ids


def _unpack_decimal_class_ids(packed_values: Array) -> Array:
    packed_ids = as_ids(packed_values)
    return np.where(packed_ids < 0, -1, packed_ids.astype(np.int32) // 1000)


def _unpack_decimal_instance_ids(packed_values: Array) -> Array:
    packed_ids = as_ids(packed_values).astype(np.int32)
    return np.where(packed_ids > 0, packed_ids, -1)


UNPACKERS: dict[str, dict[str, Callable[[Array], Array]]] = {
    PACKED_COLUMN: {
        LABEL_FIELD: _unpack_16_bit_class_ids,
        INSTANCE_FIELD: _unpack_16_bit_instance_ids,
    },
    PACKED_1000_COLUMN: {
        LABEL_FIELD: _unpack_decimal_class_ids,
        INSTANCE_FIELD: _unpack_decimal_instance_ids,
    },
}
