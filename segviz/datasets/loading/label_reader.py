"""Reading of one file's label ids as the Manifest specifies, before any label mapping."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from segviz.core.class_scores import (
    compute_predicted_columns,
    describe_kind_violation,
    sample_predicted_rows,
    suggest_score_kind,
)
from segviz.core.input_manifest import FieldSpec, InputFile, InputSpec, ResolvedOption
from segviz.core.labels.id_encoding import as_ids
from segviz.core.labels.label_set import NO_LABEL, LabelSet
from segviz.core.masks_and_objects import Masks
from segviz.core.source_details import RawSourceDetails
from segviz.datasets.columns_to_fields import are_column_positions, parse_score_column_numbers
from segviz.datasets.field_name_rules import (
    PALETTE_NAMES,
    find_matching_fields,
    normalize_field_name,
    resolve_field_name,
    select_label_field,
)
from segviz.datasets.loading.label_color_decoding import (
    FACE_RGB_FIELD,
    decode_ids_from_colors,
    describe_uninformative_colors,
)
from segviz.datasets.reader_dispatch import ReaderDispatcher, create_single_field_selector
from segviz.plugin.io_types import RGB, Contents
from segviz.plugin.layout_types import InputRole
from segviz.utils.arrays import Array, sample_strided
from segviz.utils.errors import SegvizError, prefix_errors
from segviz.utils.option_messages import OptionRef
from segviz.utils.shared_constants import ScoreKind

_ARGMAX_SAMPLE_SIZE = 20_000  # a class with 0.1% of the points then has enough for validation


@dataclass(frozen=True)
class LabelData:
    """The label ids of one file, and its contents without the field arrays."""

    file: InputFile
    column_spec: str
    contents: Contents
    field_name: str  # the name of the label field in this file
    ids: Array | None  # None for a file without labels, which can only be viewed
    on_faces: bool = False
    instance_ids: Array | None = None
    details: RawSourceDetails = RawSourceDetails()  # noqa: RUF009 (immutable)
    points_file_data: LabelData | None = None  # its fields also belong to this source
    has_independent_arrays: bool = False  # copied from the file's Reader


def get_column_spec(input_spec: InputSpec, input_file: InputFile) -> str:
    """Return the `--columns` value that applies to `input_file`, or an empty string."""
    columns_option = input_spec.field_specs[input_file.reader].columns
    return columns_option.value if columns_option else ""


def read_label_data(
    reader_dispatcher: ReaderDispatcher,
    input_file: InputFile,
    input_spec: InputSpec,
    role: InputRole,
    labels: LabelSet | None = None,
    load_points: bool = False,
    expected_points: Array | None = None,
    expected_count: int = 0,
) -> LabelData:
    """Read the label ids, instance ids and class scores of `input_file`.

    `expected_points` and `expected_count` are the ground truth's coordinates and label count.
    """
    field_spec = input_spec.field_specs[input_file.reader]
    column_spec = get_column_spec(input_spec, input_file)
    field_patterns = [
        field_option.value
        for field_option in (field_spec.field, field_spec.instances, field_spec.instance_scores)
        if field_option
    ]
    field_patterns += _list_probability_fields(field_spec)

    def select_fields(field_names: Sequence[str]) -> list[str]:
        return [
            field_name
            for field_pattern in field_patterns
            for field_name in find_matching_fields(field_names, field_pattern)
        ]

    contents = reader_dispatcher.read_file(
        input_file,
        column_spec,
        needs_points=load_points,
        select_fields=select_fields,
        expected=expected_points,
        expected_count=expected_count,
    )
    contents_without_fields = replace(
        contents, fields={}, face_fields={}, class_scores=None, masks=None
    )
    with prefix_errors(input_file):
        if contents.table is not None:
            column_count = contents.table.shape[1]
            raise SegvizError(
                f"has {column_count} unnamed columns, but the other files of {input_spec.path} "
                "have named fields"
            )
        if field_spec.field is None:
            return LabelData(input_file, column_spec, contents_without_fields, "", None)
        label_field_name = _resolve_label_field_name(
            contents.names, field_spec.field, role, input_spec
        )
        label_ids, source_details = _decode_label_ids(
            contents, label_field_name, field_spec, labels
        )
        instance_ids = _decode_instance_ids(contents, field_spec)
        source_details = _with_score_fields(
            source_details, contents, field_spec, label_ids, instance_ids
        )
    labels_on_faces = label_field_name in contents.face_fields
    return LabelData(
        input_file,
        column_spec,
        contents_without_fields,
        label_field_name,
        label_ids,
        labels_on_faces,
        instance_ids,
        source_details,
        has_independent_arrays=reader_dispatcher.by_name[input_file.reader].has_independent_arrays,
    )


def read_field(
    reader_dispatcher: ReaderDispatcher, input_file: InputFile, column_spec: str, field_name: str
) -> Array:
    """Return a field's values, with NaN for its no-data value."""
    contents = reader_dispatcher.read_file(
        input_file,
        column_spec,
        needs_points=False,
        select_fields=create_single_field_selector(field_name),
    )
    field_values = contents.values[field_name]
    if field_name in contents.no_data:
        return np.where(field_values == contents.no_data[field_name], np.nan, field_values)
    return field_values


def _resolve_label_field_name(
    field_names: Sequence[str], field_option: ResolvedOption, role: InputRole, input_spec: InputSpec
) -> str:
    """Return this file's name for the label field that the Manifest selected.

    Unless the user named the field, it is an error if the file has a higher-ranked candidate.
    """
    if field_option.is_explicit:
        return resolve_field_name(field_names, field_option.value)
    if not find_matching_fields(field_names, field_option.value):
        raise SegvizError(
            f"lacks the field {field_option.value}, which other files of {input_spec.path} have"
        )
    field_name = resolve_field_name(field_names, field_option.value)
    with suppress(SegvizError):
        best_candidate = select_label_field(field_names, role)
        if (
            normalize_field_name(best_candidate.name) != normalize_field_name(field_name)
            and best_candidate.rank < select_label_field([field_name], role).rank
        ):
            field_option = field_option.replace(value=best_candidate.name)
    if not find_matching_fields([field_name], field_option.value):
        raise SegvizError(
            f"has the field {field_option.value}, which other files of {input_spec.path} lack"
        )
    return field_name


def _decode_label_ids(
    contents: Contents, field_name: str, field_spec: FieldSpec, labels: LabelSet | None
) -> tuple[Array, RawSourceDetails]:
    """Return the ids in `field_name`, which holds ids, colors, class scores or top-k ids."""
    assert field_spec.field is not None
    field_values = contents.values[field_name]
    if field_name == RGB:
        has_two_colorings = FACE_RGB_FIELD in contents.names and not field_spec.field.is_explicit
        if has_two_colorings and (rejection_reason := describe_uninformative_colors(contents)):
            raise SegvizError(f"{rejection_reason}; save the label ids as a field")
        palette_name = field_spec.field.value if field_spec.field.value in PALETTE_NAMES else ""
        is_image = contents.image_size is not None
        return decode_ids_from_colors(field_values, labels, palette_name, is_image)[
            0
        ], RawSourceDetails()
    source_details = RawSourceDetails(masks=contents.masks, scores=contents.class_scores)
    has_multiple_columns = field_values.ndim == 2 and field_values.shape[1] > 1
    with prefix_errors(field_name):
        if has_multiple_columns and (
            field_spec.score_column_count or _has_score_columns_with_ids(field_spec)
        ):
            source_details = RawSourceDetails(
                scores=field_values, column_ids=_resolve_score_column_ids(contents, field_spec)
            )
            field_values = compute_predicted_columns(field_values)
            if source_details.column_ids:  # an argmax of -1 selects the final NO_LABEL
                field_values = np.array([*source_details.column_ids, NO_LABEL])[field_values]
        elif has_multiple_columns:
            source_details = RawSourceDetails(
                ranked_ids=as_ids(field_values.ravel()).reshape(field_values.shape)
            )
            field_values = field_values[:, 0]
        label_ids = as_ids(field_values, contents.no_data.get(field_name))
    class_column_count = (
        0
        if source_details.scores is None or source_details.column_ids
        else source_details.scores.shape[1]
    )
    if class_column_count != field_spec.score_column_count:
        raise SegvizError(
            f"has {class_column_count} class scores per point, expected "
            f"{field_spec.score_column_count} as in the other files of this source"
        )
    return label_ids, source_details


def _decode_instance_ids(contents: Contents, field_spec: FieldSpec) -> Array | None:
    if field_spec.instances is None:
        return None
    field_name = resolve_field_name(contents.names, field_spec.instances.value)
    field_values = contents.values[field_name]
    with prefix_errors(field_name):  # if a point has several ids, use the first
        return as_ids(
            field_values if field_values.ndim == 1 else field_values[:, 0],
            contents.no_data.get(field_name),
        )


def _with_score_fields(
    source_details: RawSourceDetails,
    contents: Contents,
    field_spec: FieldSpec,
    label_ids: Array,
    instance_ids: Array | None,
) -> RawSourceDetails:
    """Return `source_details` with the instance and class scores stored in separate fields."""

    def get_field_values(field_name: str) -> Array:
        return contents.values[resolve_field_name(contents.names, field_name)]

    if field_spec.instance_scores and instance_ids is not None:
        instance_masks = Masks.from_ids(
            instance_ids, label_ids, get_field_values(field_spec.instance_scores.value)
        )
        source_details = replace(source_details, masks=instance_masks)
    if score_columns := [
        get_field_values(field_name) for field_name in _list_probability_fields(field_spec)
    ]:
        class_scores = np.column_stack(score_columns) if score_columns[1:] else score_columns[0]
        source_details = replace(
            source_details,
            scores=class_scores,
            column_ids=_resolve_score_column_ids(contents, field_spec),
        )
    return _with_validated_scores(source_details, field_spec, label_ids)


def _with_validated_scores(
    source_details: RawSourceDetails, field_spec: FieldSpec, label_ids: Array
) -> RawSourceDetails:
    """Validate the class scores against `field_spec.score_kind`, and mark unpredicted rows."""
    class_scores = source_details.scores
    if (
        class_scores is None
        or field_spec.score_kind is None
        or field_spec.score_kind.value == "none"
    ):
        return replace(source_details, scores=None)
    if class_scores.ndim != 2 or len(class_scores) != len(label_ids):
        raise SegvizError(
            f"has class scores of shape {class_scores.shape}, expected ({len(label_ids)}, "
            f"class_count)"
        )
    score_kind = cast("ScoreKind", field_spec.score_kind.value)
    sample_scores = sample_predicted_rows(class_scores)
    if violation_text := describe_kind_violation(
        sample_scores, score_kind, field_spec.score_kind.is_explicit
    ):
        suggested_kind = "none" if score_kind == "logits" else suggest_score_kind(sample_scores)
        raise SegvizError(
            t"the class scores of this source are {score_kind} ({field_spec.score_kind.reason}), "
            t"but in this file {violation_text}; save the same kind in every file, or give "
            t"{OptionRef(class_scores={'NAME': suggested_kind})}"
        )
    is_unpredicted = label_ids == NO_LABEL
    argmax_sample = None
    if field_spec.probabilities:
        argmax_columns = compute_predicted_columns(class_scores)
        is_unpredicted |= argmax_columns == NO_LABEL
        sample_indices = sample_strided(np.flatnonzero(~is_unpredicted), _ARGMAX_SAMPLE_SIZE)
        argmax_sample = label_ids[sample_indices], argmax_columns[sample_indices]
    return replace(
        source_details,
        score_kind=score_kind,
        is_unpredicted=is_unpredicted if is_unpredicted.any() else None,
        argmax_sample=argmax_sample,
    )


def _has_score_columns_with_ids(field_spec: FieldSpec) -> bool:
    """Return whether the labels are the argmax of columns such as `prob_2` and `prob_5`."""
    return field_spec.column_ids is not None and field_spec.probabilities is None


def _resolve_score_column_ids(contents: Contents, field_spec: FieldSpec) -> tuple[int, ...]:
    """Return the class ids in the score columns' names, which must match the Manifest."""
    field_option = field_spec.probabilities or field_spec.field
    assert field_option is not None
    column_ids = parse_score_column_numbers(contents.names, field_option.value)
    actual_ids_text = ",".join(map(str, column_ids))
    if field_spec.column_ids is None:
        if not column_ids or are_column_positions(column_ids):
            return ()
    elif actual_ids_text == field_spec.column_ids.value:
        return tuple(column_ids)
    expected_ids_text = (
        field_spec.column_ids.value if field_spec.column_ids else "every class in order"
    )
    raise SegvizError(
        f"has score columns for the ids {actual_ids_text or 'none'}, expected "
        f"{expected_ids_text} as in the "
        "other files of this source"
    )


def _list_probability_fields(field_spec: FieldSpec) -> list[str]:
    return field_spec.probabilities.value.split(",") if field_spec.probabilities else []
