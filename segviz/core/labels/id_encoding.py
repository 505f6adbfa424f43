"""Validates arrays of label ids, and converts them to class indices."""

from itertools import repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from segviz.core.labels.label_set import NO_LABEL, LabelSet
from segviz.core.labels.mappings import IDENTITY_MAPPING, LabelMapping
from segviz.utils.arrays import Array, apply_lookup_table, count_values, sample_strided
from segviz.utils.errors import SegvizError

_MAX_LOOKUP_TABLE_SIZE = 1 << 16  # for a wider id range, sorting replaces the lookup table
_SAMPLE_ROW_COUNT = 5000


class EncodedLabels(NamedTuple):
    """The class indices of one source, with statistics of its original ids."""

    class_indices: Array  # (N,) uint8 or uint16; `len(labels)` where there is no class
    unknown_id_counts: dict[int, int]  # the point count of each id that the label set lacks
    id_range: tuple[int, int]  # the minimum and maximum id


def as_ids(label_values: ArrayLike, no_data_value: float | None = None) -> Array:
    """Return labels as (N,) integers, with NaN, masked and no-data values as NO_LABEL."""
    try:
        label_array = np.asarray(label_values)
    except ValueError:
        raise SegvizError("labels must be one array; concatenate the batches") from None
    if label_array is not label_values and isinstance(label_values, np.ma.MaskedArray):
        label_array = np.where(np.ma.getmaskarray(label_values), np.nan, label_array)
    if label_array.ndim == 2 and 1 in label_array.shape:
        label_array = label_array.ravel()
    if label_array.ndim != 1:
        raise SegvizError(
            f"labels have shape {label_array.shape}, expected one per point; "
            "flatten a batch, or take the argmax of logits"
        )
    if label_array.dtype.kind not in "biuf":
        raise SegvizError(f"labels must be numbers, got dtype {label_array.dtype}")
    if label_array.dtype.kind == "b":
        return label_array.astype(np.uint8)
    if label_array.dtype.kind != "f" and no_data_value is None:
        return label_array.astype(np.int64) if label_array.dtype == np.uint64 else label_array
    with np.errstate(invalid="ignore"):
        is_missing = (
            np.isnan(label_array)
            if no_data_value is None
            else np.isnan(label_array) | (label_array == no_data_value)
        )
        label_ids = label_array.astype(np.int64)
        is_fractional = (label_ids != label_array) & ~is_missing
    if is_fractional.any():
        first_fractional_index = int(is_fractional.argmax())
        raise SegvizError(
            f"label {label_array[first_fractional_index]:g} of point "
            f"{first_fractional_index + 1:,} is not an integer"
        )
    label_ids[is_missing] = NO_LABEL
    return label_ids


def is_one_hot(score_rows: Array) -> bool:
    """Return whether each of (N, C) rows has exactly one nonzero value, of any magnitude."""
    return bool((np.count_nonzero(score_rows, axis=1) == 1).all())


def could_be_top_k_labels(table: Array) -> bool:
    """Return whether each row of `table` could be ranked labels, padded with a negative id."""
    sampled_rows = sample_strided(table, _SAMPLE_ROW_COUNT)
    if sampled_rows.dtype.kind not in "iuf" or not (sampled_rows == np.floor(sampled_rows)).all():
        return False
    is_padding = sampled_rows < 0
    has_trailing_padding = (is_padding[:, :-1] <= is_padding[:, 1:]).all()
    sorted_rows = np.sort(sampled_rows, axis=1)
    is_duplicate = (sorted_rows[:, 1:] == sorted_rows[:, :-1]) & (sorted_rows[:, 1:] >= 0)
    return bool(
        has_trailing_padding
        and not is_duplicate.any()
        and len(np.unique(sampled_rows[is_padding])) < 2
    )


def count_ids(ids: Array) -> dict[int, int]:
    """Return the number of occurrences of each distinct id."""
    candidate_ids, id_codes, _ = _factorize_ids(ids)
    id_counts = count_values(id_codes, len(candidate_ids))
    return dict(
        zip(candidate_ids[id_counts > 0].tolist(), map(int, id_counts[id_counts > 0]), strict=True)
    )


def encode_ids(
    ids: Array, labels: LabelSet, mapping: LabelMapping = IDENTITY_MAPPING
) -> EncodedLabels:
    """Convert (N,) integer file ids to class indices under `mapping`."""
    class_index_by_id = mapping.build_class_lookup(labels)
    unknown_class_index = len(labels) + 1
    candidate_ids, id_codes, id_range = _factorize_ids(ids)
    lookup_table = np.fromiter(
        map(class_index_by_id.get, candidate_ids.tolist(), repeat(unknown_class_index)),
        get_class_index_dtype(labels),
    )
    class_indices = _look_up_class_indices(
        lookup_table, id_codes, id_range[0] - int(candidate_ids[0])
    )
    if class_indices.max(initial=0) < unknown_class_index:
        return EncodedLabels(class_indices, {}, id_range)
    is_unknown = class_indices == unknown_class_index
    unknown_id_counts = count_ids(ids[is_unknown])
    class_indices[is_unknown] = class_index_by_id[NO_LABEL] if labels.ignore_others else len(labels)
    return EncodedLabels(class_indices, unknown_id_counts, id_range)


def _look_up_class_indices(lookup_table: Array, id_codes: Array, min_code: int) -> Array:
    """Return `lookup_table[codes]`, by adding an offset if the table's entries are consecutive.

    That is the usual case, and addition is ten times as fast as a lookup.
    """
    used_entries = lookup_table[min_code:]
    if id_codes.dtype == lookup_table.dtype and (used_entries[1:] - used_entries[:-1] == 1).all():
        return id_codes + (used_entries[:1] - np.array(min_code, lookup_table.dtype))
    return apply_lookup_table(lookup_table, id_codes)


def get_class_index_dtype(labels: LabelSet) -> type[np.unsignedinteger]:
    return np.uint8 if len(labels) < 255 else np.uint16


class _FactorizedIds(NamedTuple):
    """Ids represented as indices into a short array."""

    candidate_ids: Array  # includes every id that occurs
    codes: Array  # (N,) each point's index in `candidate_ids`
    id_range: tuple[int, int]


def _factorize_ids(ids: Array) -> _FactorizedIds:
    """Encode `ids` as small indexes: by subtracting an offset, or by sorting if too sparse."""
    min_id, max_id = (int(ids.min()), int(ids.max())) if len(ids) else (NO_LABEL, NO_LABEL)
    # Ids from 0 to 255 serve as their own codes.
    first_id = 0 if min_id >= 0 and max_id < 256 else min_id
    if max_id - first_id >= min(_MAX_LOOKUP_TABLE_SIZE, max(len(ids), 256)):
        candidate_ids, codes = np.unique(ids, return_inverse=True)
        return _FactorizedIds(candidate_ids, codes, (min_id, max_id))
    narrow_codes: Array = ids.astype(np.uint8 if max_id - first_id < 256 else np.uint16, copy=False)
    if first_id:
        narrow_codes = narrow_codes - np.array(first_id).astype(narrow_codes.dtype)
    return _FactorizedIds(np.arange(first_id, max_id + 1), narrow_codes, (min_id, max_id))
