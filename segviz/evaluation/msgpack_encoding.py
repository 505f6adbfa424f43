"""MessagePack encoding of a scene's statistics and of cache keys. Decoding runs no code."""

import hashlib
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from segviz.evaluation.additive_statistics import RowBlocks, SparseCounts, Statistic, StatisticKey
from segviz.evaluation.scene_statistics import SceneMetadata, SceneStatistics
from segviz.utils.option_messages import decode_message, encode_message

_ARRAY_EXTENSION_CODE = 1


class _EncodedStatistics(msgspec.Struct):
    """The cache entry of a SceneStatistics."""

    metadata: SceneMetadata  # without its warnings
    warnings: list[list[Any]]  # encoded Messages
    by_key: list[tuple[StatisticKey, dict[str, Any]]]


def encode_statistics(statistics: SceneStatistics) -> bytes:
    """Return the bytes of a scene's metadata and statistics. Failures are not encoded."""
    encoded_warnings = [encode_message(warning) for warning in statistics.metadata.warnings]
    scene_metadata = replace(statistics.metadata, warnings=())
    return _ENCODER.encode(
        _EncodedStatistics(scene_metadata, encoded_warnings, list(statistics.by_key.items()))
    )


def decode_statistics(encoded_bytes: bytes) -> SceneStatistics:
    """Return the statistics that `encode_statistics` encoded as `encoded_bytes`."""
    encoded_statistics = _DECODER.decode(encoded_bytes)
    statistics_by_key = {
        statistic_key: {
            statistic_name: _restore_statistic(decoded_statistic)
            for statistic_name, decoded_statistic in statistics_by_name.items()
        }
        for statistic_key, statistics_by_name in encoded_statistics.by_key
    }
    decoded_warnings = tuple(
        decode_message(encoded_warning) for encoded_warning in encoded_statistics.warnings
    )
    return SceneStatistics(
        replace(encoded_statistics.metadata, warnings=decoded_warnings), statistics_by_key
    )


def compute_digest(*values: object) -> str:
    """Return the SHA-256 of `values`, which may contain arrays and records."""
    return hashlib.sha256(_ENCODER.encode(values)).hexdigest()


def _restore_statistic(decoded_statistic: Any) -> Statistic:
    if not isinstance(decoded_statistic, dict):
        return decoded_statistic
    if "blocks" in decoded_statistic:
        return RowBlocks(decoded_statistic["blocks"])
    return SparseCounts(
        tuple(decoded_statistic["shape"]),
        decoded_statistic["flat_indices"],
        decoded_statistic["counts"],
    )


def _encode_array(array_like: Any) -> msgspec.msgpack.Ext:
    array = np.asarray(array_like)
    array_fields = array.dtype.str, array.shape, array.tobytes()
    return msgspec.msgpack.Ext(_ARRAY_EXTENSION_CODE, msgspec.msgpack.encode(array_fields))


def _decode_array(extension_code: int, payload: memoryview) -> Any:
    dtype, shape, array_bytes = msgspec.msgpack.decode(payload)
    return np.frombuffer(array_bytes, dtype).reshape(shape)


_ENCODER = msgspec.msgpack.Encoder(enc_hook=_encode_array)
_DECODER = msgspec.msgpack.Decoder(
    _EncodedStatistics, ext_hook=_decode_array, dec_hook=lambda target_type, array: array
)
