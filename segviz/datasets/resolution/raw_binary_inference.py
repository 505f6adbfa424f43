"""Infers and validates the record format of a raw binary file, such as `float32:x,y,z`."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from segviz.core.input_manifest import ResolutionBasis, ResolvedOption
from segviz.core.labels.label_set import MAX_CLASSES
from segviz.io.packed_labels import PACKED_COLUMN
from segviz.io.raw_binary import (
    parse_record_dtype,
    reject_numeric_text,
    reject_other_format_signature,
)
from segviz.utils.arrays import Array, sample_strided
from segviz.utils.errors import SegvizError, prefix_errors
from segviz.utils.option_messages import OptionRef, SuggestedFix

# A multiple of the record size of every candidate format, and about ten thousand points.
_SAMPLE_BYTE_COUNT = 8 * 2520 * 8
_COORDINATE_MAGNITUDE_RANGE = (1e-12, 1e9)  # integers reinterpreted as floats are far smaller
_MIN_LABEL_ID = -255  # negative ids, such as -1 and -100, mark unlabeled points
# The low bytes of all records hold ids about equally often; padding bytes almost never do.
_MIN_ID_BYTE_RATIO = 0.25
_SMOOTHNESS_MARGIN = 0.85
_PACKED_COLUMNS = f"uint32:{PACKED_COLUMN}"
_UINT16_COLUMNS = "uint16:label"
_COMPLETION_GRID_BYTE_COUNT = 256 * 256 * 32 * 2  # SemanticKITTI's and SSCBench's voxel grids
_WORD_SAMPLE_SIZE = 50_000  # gives a thousand ids from a voxel grid with 1% occupancy
_MIN_WORD_COUNT = 100  # with fewer words, instance ids can match the class ids by chance
# uint16 labels overlap fully except for sampling noise; instance ids overlap far less.
_MIN_HISTOGRAM_OVERLAP = 0.8
_MAX_DISTINCT_BYTE_IDS = 224  # ScanNet200 has 200 ids; compressed or arbitrary data has all 256

# Returns the keyword argument that declares the given columns for a file's source.
type ColumnsOptionBuilder = Callable[[str], dict[str, dict[str, str]]]


def infer_raw_columns(
    path: Path,
    candidate_formats: Sequence[str],
    expected_point_count: int | None,
    build_columns_option: ColumnsOptionBuilder,
) -> ResolvedOption:
    """Return the one format of `candidate_formats` that fits the raw binary file at `path`.

    `expected_point_count` is the point count of another source's file for the same scene, if known.
    Raise if no format or several fit.
    """
    byte_count = path.stat().st_size
    sample_bytes = np.fromfile(path, np.uint8, _SAMPLE_BYTE_COUNT)
    divisible_formats = [
        record_format
        for record_format in candidate_formats
        if byte_count % parse_record_dtype(record_format).itemsize == 0
    ]
    plausible_formats = [
        record_format
        for record_format in divisible_formats
        if _has_plausible_values(sample_bytes, parse_record_dtype(record_format))
    ]
    formats_matching_count = [
        record_format
        for record_format in plausible_formats
        if byte_count // parse_record_dtype(record_format).itemsize == expected_point_count
    ]
    formats_matching_pattern = _filter_by_byte_pattern(sample_bytes, plausible_formats)
    has_two_bytes_per_point = not formats_matching_count and byte_count == 2 * (
        expected_point_count or 0
    )
    if has_two_bytes_per_point and (not sample_bytes.any() or has_uint16_pattern(path)):
        formats_matching_count = [_UINT16_COLUMNS]
    if len(formats_matching_count) == 1:
        return ResolvedOption(
            formats_matching_count[0],
            ResolutionBasis.CONTENT,
            f"only this format gives the {expected_point_count:,} points of the paired file",
        )
    if len(np.unique(sample_bytes)) > _MAX_DISTINCT_BYTE_IDS:
        formats_matching_pattern = [
            record_format
            for record_format in formats_matching_pattern
            if parse_record_dtype(record_format).itemsize > 1
        ]
    if len(formats_matching_pattern) == 1 and _is_uint16_read_as_bytes(
        sample_bytes, formats_matching_pattern[0], byte_count
    ):
        raise SegvizError(
            t"every second byte is padding, as in uint16 labels; if it has one label per byte, "
            t"specify {OptionRef(**build_columns_option(formats_matching_pattern[0]))}, and "
            t"otherwise give "
            t"{SuggestedFix(**build_columns_option(_UINT16_COLUMNS))}",
            source=path,
        )
    if len(formats_matching_pattern) == 1:
        return ResolvedOption(
            formats_matching_pattern[0],
            ResolutionBasis.CONTENT,
            "only this format gives plausible values",
        )
    example_formats_text = " or ".join(
        (formats_matching_pattern or plausible_formats or divisible_formats or candidate_formats)[
            :4
        ]
    )
    raise SegvizError(
        t"is raw binary, and its data type and columns cannot be inferred; specify them with "
        t"{OptionRef(**build_columns_option('TYPE:NAMES'))}, such as {example_formats_text}",
        source=path,
    )


def _is_uint16_read_as_bytes(sample_bytes: Array, record_format: str, byte_count: int) -> bool:
    """Return whether `record_format` is uint8, although the sample looks like uint16 labels.

    An odd number of uint16 labels fits no 32-bit format, which leaves only uint8.
    """
    if (
        parse_record_dtype(record_format).itemsize > 1
        or byte_count % 2
        or byte_count < 4 * _MIN_WORD_COUNT
    ):
        return False
    return _select_narrowest_id_format(sample_bytes, [record_format, _UINT16_COLUMNS]) == [
        _UINT16_COLUMNS
    ]


def validate_raw_content(path: Path) -> None:
    """Raise if `path` holds another format or a voxel grid, instead of one record per point."""
    sample_bytes = np.fromfile(path, np.uint8, _SAMPLE_BYTE_COUNT).tobytes()
    with prefix_errors(path):
        reject_other_format_signature(sample_bytes)
        reject_numeric_text(sample_bytes)
        is_grid_sized = path.stat().st_size == _COMPLETION_GRID_BYTE_COUNT
        is_voxel_grid = (
            is_grid_sized and path.suffix == ".label" and _compute_half_word_overlap(path) > 0
        )
        if is_voxel_grid or path.with_suffix(".invalid").is_file():
            raise SegvizError(
                "is a voxel grid for scene completion (256 x 256 x 32 uint16 labels, with an "
                ".invalid mask), which is not supported; expected a label for each point"
            )


def validate_packed_columns(
    path: Path,
    columns: str,
    count_points: Callable[[], int | None],
    build_columns_option: ColumnsOptionBuilder,
) -> None:
    """Raise if `columns` are packed uint32, but the content is uint16 labels.

    `count_points` returns the scene's point count if it is known, which can confirm `columns`.
    """
    resembles_uint16 = columns == _PACKED_COLUMNS and has_uint16_pattern(path)
    if resembles_uint16 and count_points() != path.stat().st_size // 4:
        raise SegvizError(
            t"the high and low 16 bits of its values hold the same ids, as in uint16 labels; if it "
            t"is uint32 with instance ids, specify "
            t"{OptionRef(**build_columns_option(_PACKED_COLUMNS))}, and "
            t"otherwise give {SuggestedFix(**build_columns_option(_UINT16_COLUMNS))}",
            source=path,
        )


def has_uint16_pattern(path: Path) -> bool:
    """Return whether the two halves of the file's 32-bit words hold the same ids equally often.

    In packed labels the high half is 0, or an instance id.
    """
    return _compute_half_word_overlap(path) > _MIN_HISTOGRAM_OVERLAP


def _compute_half_word_overlap(path: Path) -> float:
    """Return how similar the low and high 16 bits of a file's 32-bit words are, from 0 to 1.

    This is the overlap of the histograms of their non-zero values.
    """
    word_count = path.stat().st_size // 4
    if word_count < _MIN_WORD_COUNT:
        return 0.0
    half_words = sample_strided(
        np.memmap(path, "<u2", "r", shape=(word_count, 2)), _WORD_SAMPLE_SIZE
    )
    low_half_counts, high_half_counts = (
        np.bincount(half_word_column, minlength=1 << 16)[1:] for half_word_column in half_words.T
    )
    max_total_count = max(low_half_counts.sum(), high_half_counts.sum(), 1)
    return float(np.minimum(low_half_counts, high_half_counts).sum() / max_total_count)


def _has_plausible_values(sample_bytes: Array, record_dtype: np.dtype) -> bool:
    """Return whether `sample_bytes`, read as `record_dtype`, give coordinates or label ids."""
    value_dtype = record_dtype[0]
    decoded_values = sample_bytes[
        : len(sample_bytes) // value_dtype.itemsize * value_dtype.itemsize
    ].view(value_dtype)
    if not len(decoded_values):
        return False
    if value_dtype.kind == "f":
        magnitudes = np.abs(decoded_values[np.isfinite(decoded_values) & (decoded_values != 0)])
        is_in_range = (magnitudes > _COORDINATE_MAGNITUDE_RANGE[0]) & (
            magnitudes < _COORDINATE_MAGNITUDE_RANGE[1]
        )
        return bool(len(magnitudes) and is_in_range.mean() > 0.99)
    if _has_plausible_values(sample_bytes, np.dtype([("x", "<f4")])) and value_dtype.itemsize == 1:
        return len(np.unique(sample_bytes)) < 64 and not _has_float_pattern(sample_bytes)
    label_ids = (
        decoded_values.astype(np.int16)
        if record_dtype.names == (PACKED_COLUMN,) or value_dtype.itemsize == 2
        else decoded_values
    )
    return bool(label_ids.min() >= _MIN_LABEL_ID and label_ids.max() < MAX_CLASSES)


def _has_float_pattern(sample_bytes: Array) -> bool:
    """Return whether the low and high bytes of the sample's 32-bit words have different values.

    They do in floats, but not in uint8 ids that happen to be valid floats.
    """
    byte_columns = sample_bytes[: len(sample_bytes) // 4 * 4].reshape(-1, 4)
    return not np.isin(byte_columns[:, 0], byte_columns[:, 3]).mean() > 0.9


def _filter_by_byte_pattern(sample_bytes: Array, candidate_formats: Sequence[str]) -> list[str]:
    """Return the formats whose record size equals the period of the sample's byte pattern."""
    float_formats = [
        record_format
        for record_format in candidate_formats
        if parse_record_dtype(record_format)[0].kind == "f"
    ]
    integer_formats = [
        record_format for record_format in candidate_formats if record_format not in float_formats
    ]
    return _select_narrowest_id_format(
        sample_bytes, integer_formats
    ) + _select_smoothest_float_format(sample_bytes, float_formats)


def _select_narrowest_id_format(sample_bytes: Array, candidate_formats: Sequence[str]) -> list[str]:
    """Return the narrowest integer format whose records all start with an id, or else all.

    An id's low byte holds its class. The higher bytes are padding: 0, or 255 for a negative id.
    """
    if len(candidate_formats) < 2 or len(sample_bytes) < 8:
        return list(candidate_formats)
    byte_columns = sample_bytes[: len(sample_bytes) // 8 * 8].reshape(-1, 8)
    non_padding_fractions = ((byte_columns != 0) & (byte_columns != 255)).mean(axis=0)
    if not non_padding_fractions[0]:
        return list(candidate_formats)
    formats_by_size = sorted(
        candidate_formats, key=lambda record_format: parse_record_dtype(record_format).itemsize
    )
    record_sizes = [parse_record_dtype(record_format).itemsize for record_format in formats_by_size]
    is_id_start = [
        non_padding_fractions[record_size % 8] >= _MIN_ID_BYTE_RATIO * non_padding_fractions[0]
        for record_size in record_sizes
    ]
    return (
        [formats_by_size[is_id_start.index(True)]] if any(is_id_start) else list(candidate_formats)
    )


def _select_smoothest_float_format(
    sample_bytes: Array, candidate_formats: Sequence[str]
) -> list[str]:
    """Return the float format whose columns vary most smoothly, or all if none is clearly best.

    Consecutive values of a column are similar if the column count is correct or a multiple of the
    correct one.
    """
    if len(candidate_formats) < 2:
        return list(candidate_formats)
    float_values = np.nan_to_num(
        sample_bytes[: len(sample_bytes) // 4 * 4].view("<f4").astype(np.float64)
    )
    formats_by_column_count = {
        record_format.count(",") + 1: record_format for record_format in candidate_formats
    }
    value_ranks = float_values.argsort(
        kind="stable"
    ).argsort()  # so that no column's scale dominates
    mean_differences = {
        column_count: np.abs(value_ranks[column_count:] - value_ranks[:-column_count]).mean()
        for column_count in formats_by_column_count
        if column_count < len(value_ranks)
    }
    for column_count in sorted(mean_differences):
        other_differences = [
            difference
            for other_column_count, difference in mean_differences.items()
            if other_column_count % column_count
        ]
        is_as_smooth = _SMOOTHNESS_MARGIN * mean_differences[column_count] <= min(
            mean_differences.values()
        )
        if is_as_smooth and all(
            mean_differences[column_count] < _SMOOTHNESS_MARGIN * difference
            for difference in other_differences
        ):
            return [formats_by_column_count[column_count]]
    return list(candidate_formats)
