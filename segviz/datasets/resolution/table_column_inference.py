"""Infers the columns of a table without a header, from a sample of its rows."""

import re
from collections.abc import Sequence

import numpy as np

from segviz.core.class_scores import detect_normalization, is_ranked_id_table, sample_predicted_rows
from segviz.core.input_manifest import ResolutionBasis, ResolvedOption
from segviz.core.labels.label_set import MAX_CLASSES
from segviz.datasets.columns_to_fields import ARGMAX_FIELD, RANKED_COLUMNS, SCORE_COLUMNS
from segviz.io.contents_builders import IMAGE_COLUMN_SPEC, is_integer_valued
from segviz.plugin.layout_types import InputRole
from segviz.utils.arrays import Array
from segviz.utils.errors import SegvizError

_MIN_ROW_COUNT = 20  # with fewer rows, every column has few distinct values
_MAX_PLAIN_LABEL_COUNT = 12  # vote counts with fewer distinct values are detected by repeated rows
# Distinct labels, as a fraction of the distinct voxel indices along the longest axis. Real grids
# have far more indices than labels.
_MAX_LABEL_FRACTION = 0.6
_AXIS_NAMES = ["x", "y", "z"]


def infer_table_columns(
    sample_rows: Array,
    role: InputRole,
    field_name: str,
    format_column_names: Sequence[str],
    image_width: int,
) -> ResolvedOption:
    """Return the column names of a table without a header, inferred from `sample_rows`.

    Args:
        sample_rows: A sample of the table's rows.
        role: What the table is used for.
        field_name: The field that the user selected, or an empty string.
        format_column_names: The column names that the file format defines, if any.
        image_width: The width of the ground truth if it is an image, or else 0.
    """
    column_count = sample_rows.shape[1]
    if column_count == image_width and is_integer_valued(sample_rows):
        return ResolvedOption(
            IMAGE_COLUMN_SPEC, ResolutionBasis.CONTENT, "the shape matches the ground truth image"
        )
    if column_count > MAX_CLASSES:
        raise SegvizError(
            f"has {column_count:,} columns; expected a row per point, so transpose it"
        )
    if field_name == ARGMAX_FIELD:
        return ResolvedOption(
            SCORE_COLUMNS, ResolutionBasis.OTHER_OPTION, f"the field {ARGMAX_FIELD} was selected"
        )
    column_number = parse_column_number(field_name)
    is_ranked = role != "points" and not column_number and _are_ranked_labels(sample_rows, role)
    can_be_scores = role != "points" and not column_number and not is_ranked
    if can_be_scores and (reason := _describe_score_normalization(sample_rows)):
        return ResolvedOption(SCORE_COLUMNS, ResolutionBasis.CONTENT, reason)
    column_names = [f"column{one_based_index}" for one_based_index in range(1, column_count + 1)]
    if 0 < column_number <= len(_AXIS_NAMES):
        return ResolvedOption(
            ",".join(column_names),
            ResolutionBasis.OTHER_OPTION,
            f"column {column_number} was selected",
        )
    if is_ranked:
        return ResolvedOption(
            RANKED_COLUMNS, ResolutionBasis.CONTENT, "each row holds distinct class ids"
        )
    if column_count < len(_AXIS_NAMES):
        return ResolvedOption(
            ",".join(column_names), ResolutionBasis.CONTENT, "too few columns for coordinates"
        )
    if format_column_names and not column_number:
        standard_names = format_column_names[:column_count]
        return ResolvedOption(
            ",".join([*standard_names, *column_names[len(standard_names) :]]),
            ResolutionBasis.FORMAT,
            "defined by the file format",
        )
    has_label_column = (
        column_count == 4 and role != "points" and is_integer_valued(sample_rows[:, 3])
    )
    if has_label_column and not column_number and not _can_xyz_label_be_vote_counts(sample_rows):
        return ResolvedOption(
            "x,y,z,label",
            ResolutionBasis.CONTENT,
            "four columns, of which the last holds integers",
        )
    return ResolvedOption(
        ",".join([*_AXIS_NAMES, *column_names[3:]]),
        ResolutionBasis.DEFAULT,
        "the first three columns are assumed to be coordinates",
    )


def can_ranked_ids_be_vote_counts(sample_rows: Array, class_count: int) -> bool:
    """Return whether rows that fit ranked ids also fit vote counts for `class_count` classes.

    Vote counts without ties look like a ranking. But a ranking of all classes has no values other
    than the class ids and one unlabeled id.
    """
    has_column_per_class = sample_rows.shape[1] == class_count and sample_rows.min() >= 0
    return bool(has_column_per_class and len(np.unique(sample_rows)) > class_count + 1)


def parse_column_number(field_name: str) -> int:
    """Return the number in `column8` or `8`, counted from 1, or 0 for any other field."""
    match = re.fullmatch(r"(?:column)?(\d+)", field_name)
    return int(match[1]) if match else 0


def _describe_score_normalization(sample_rows: Array) -> str:
    """Return why the row sums identify class scores, or an empty string."""
    predicted_rows = sample_predicted_rows(sample_rows)
    score_kind_decision = detect_normalization(predicted_rows) if len(predicted_rows) else None
    return score_kind_decision.reason if score_kind_decision else ""


def _can_xyz_label_be_vote_counts(sample_rows: Array) -> bool:
    """Return whether four columns could be vote counts, instead of voxel indices and a label.

    Unlike voxel indices, counts repeat the same three values in many rows, or have as many distinct
    values in the fourth column as in the others.
    """
    if (
        not is_integer_valued(sample_rows)
        or len(sample_rows) < _MIN_ROW_COUNT
        or (sample_rows[:, :3] < -1).any()
    ):
        return False
    *axis_sizes, label_count = (len(np.unique(column)) for column in sample_rows.T)
    has_many_labels = label_count > max(
        _MAX_PLAIN_LABEL_COUNT, _MAX_LABEL_FRACTION * max(axis_sizes)
    )
    return has_many_labels or 2 * len(np.unique(sample_rows[:, :3], axis=0)) < len(sample_rows)


def _are_ranked_labels(sample_rows: Array, role: InputRole) -> bool:
    """Return whether `sample_rows` hold top-k labels, and not voxel indices or row numbers.

    Voxel indices repeat a value within some rows, and row numbers increase by a constant step.
    """
    is_padded = sample_rows.min() < 0
    # ground truth with several labels per point is padded
    if role != "prediction" and not is_padded:
        return False
    is_in_range = sample_rows.max() < min(MAX_CLASSES, max(256, len(sample_rows)))
    first_column_steps = np.diff(sample_rows[:, 0].astype(np.float64))
    is_row_counter = (
        len(sample_rows) > 2
        and first_column_steps[0] > 0
        and (first_column_steps == first_column_steps[0]).all()
    )
    return bool(is_in_range and not is_row_counter and is_ranked_id_table(sample_rows))
