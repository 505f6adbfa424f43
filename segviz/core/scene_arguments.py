"""Validates and converts the arguments of the `Scene` constructor."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import replace
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from segviz.core.class_scores import (
    compute_predicted_columns,
    describe_kind_violation,
    detect_normalization,
    infer_score_kind,
    is_ranked_id_table,
    is_sigmoid_or_vote_table,
    refine_declared_kind,
    sample_predicted_rows,
    suggest_score_kind,
)
from segviz.core.labels.id_encoding import as_ids, could_be_top_k_labels, count_ids
from segviz.core.labels.ignored_ids import (
    build_mappings_with_ignored_ids,
    without_ignored_classes,
    without_placeholder_classes,
)
from segviz.core.labels.label_set import NO_LABEL, LabelSet
from segviz.core.labels.label_set_loader import infer_label_set
from segviz.core.labels.mappings import (
    IDENTITY_MAPPING,
    MappingLike,
    format_mapping,
    get_default_column_mapping_name,
    load_mapping,
)
from segviz.core.masks_and_objects import Masks
from segviz.core.points_and_meshes import validate_point_count
from segviz.core.source_details import RawSourceDetails
from segviz.core.source_label_encoding import with_zero_as_no_instance
from segviz.core.validation.context import ValidationContext
from segviz.utils.arrays import Array, as_read_only
from segviz.utils.errors import SegvizError, prefix_errors
from segviz.utils.shared_constants import SCORE_KINDS, TRUTH, ScoreKind
from segviz.utils.text_formatting import format_list

type PredictionLike = ArrayLike | Masks


def parse_label_arrays(
    truth: ArrayLike,
    predictions: Mapping[str, PredictionLike] | None,
    class_scores: str | Mapping[str, str] | None = None,
) -> tuple[dict[str, Array], dict[str, RawSourceDetails]]:
    """Return each source's (N,) ids, and any ranked ids, masks or class scores that it has."""
    if predictions is not None and not isinstance(predictions, Mapping):
        raise SegvizError(
            f"predictions has type {type(predictions).__name__}, expected a mapping by model name, "
            'as in {"mine": labels}'
        )
    predictions = predictions or {}
    if TRUTH in predictions:
        raise SegvizError(
            f"a model cannot be named {TRUTH!r}, which is reserved for the ground truth"
        )
    kind_by_model = parse_score_kinds(class_scores, predictions)
    details_by_source = {}
    top_labels, details_by_source[TRUTH] = _extract_top_labels(truth, None)
    ids_by_source = parse_id_arrays({TRUTH: top_labels}, "truth")
    point_count = len(ids_by_source[TRUTH])
    for model_name, prediction in predictions.items():
        with prefix_errors(model_name):
            top_labels, details_by_source[model_name] = _extract_top_labels(
                prediction, point_count, kind_by_model.get(model_name)
            )
        ids_by_source |= parse_id_arrays({model_name: top_labels}, "predictions", point_count)
    return ids_by_source, {
        source_name: raw_details
        for source_name, raw_details in details_by_source.items()
        if raw_details
    }


def parse_score_kinds(
    class_scores: str | Mapping[str, str] | None, predictions: Mapping[str, PredictionLike]
) -> dict[str, ScoreKind]:
    """Return the declared kind by model. One string applies to every 2-D prediction."""
    if isinstance(class_scores, str):
        multicolumn_model_names = [
            model_name
            for model_name, prediction in predictions.items()
            if _has_multiple_columns(prediction)
        ]
        declared_kind_by_model = dict.fromkeys(multicolumn_model_names, class_scores)
    else:
        declared_kind_by_model = dict(class_scores or {})
    validate_source_names("class_scores", declared_kind_by_model, predictions)
    for model_name, score_kind in declared_kind_by_model.items():
        if score_kind not in SCORE_KINDS:
            raise SegvizError(
                f"class_scores is {score_kind!r}, expected one of {format_list(SCORE_KINDS)}"
            )
        if not _has_multiple_columns(predictions[model_name]):
            raise SegvizError(
                f"class_scores names {model_name}, whose prediction is not an (N, C) array"
            )
    return cast(dict[str, ScoreKind], declared_kind_by_model)


def _has_multiple_columns(prediction: PredictionLike) -> bool:
    shape: tuple[int, ...] = getattr(prediction, "shape", ())
    return len(shape) == 2 and shape[1] > 1


def _extract_top_labels(
    source_labels: PredictionLike, point_count: int | None, declared_kind: ScoreKind | None = None
) -> tuple[ArrayLike, RawSourceDetails]:
    """Return each point's top label, and any ranked ids, masks or class scores in `source_labels`.

    `point_count` is None for the ground truth. Unrecognized `source_labels` are returned unchanged.
    """
    if isinstance(source_labels, Masks):
        return source_labels.get_point_classes(
            source_labels.compute_top_mask_indices()
        ), RawSourceDetails(masks=source_labels)
    if not _has_multiple_columns(source_labels):
        return source_labels, RawSourceDetails()
    table = np.asarray(source_labels)
    is_row_vector = len(table) == 1 and point_count != 1
    if is_row_vector or point_count not in (None, len(table)) or table.dtype.kind not in "biuf":
        return source_labels, RawSourceDetails()
    if point_count is None:
        if could_be_top_k_labels(table):
            return table[:, 0], RawSourceDetails(ranked_ids=table)
        return source_labels, RawSourceDetails()
    holds_class_scores = declared_kind is not None or table.dtype.kind == "f"
    if not holds_class_scores and is_ranked_id_table(table):
        return table[:, 0], RawSourceDetails(ranked_ids=table)
    if isinstance(source_labels, np.ma.MaskedArray):
        table = np.where(np.ma.getmaskarray(source_labels), np.nan, table)
    sampled_rows = sample_predicted_rows(table)
    if not holds_class_scores and not (len(sampled_rows) and detect_normalization(sampled_rows)):
        return source_labels, RawSourceDetails()  # a batch of labels, which `as_ids` rejects
    predicted_columns = compute_predicted_columns(table)
    return predicted_columns, RawSourceDetails(
        scores=table,
        score_kind=_select_score_kind(sampled_rows, declared_kind),
        is_unpredicted=predicted_columns == NO_LABEL
        if predicted_columns.dtype.kind == "i"
        else None,
    )


def _select_score_kind(sampled_rows: Array, declared_kind: ScoreKind | None) -> ScoreKind | None:
    """Return the verified kind, or None if there are no `sampled_rows` to infer it from."""
    if declared_kind is not None:
        score_kind = refine_declared_kind(sampled_rows, declared_kind)
        if violation_text := describe_kind_violation(sampled_rows, score_kind, is_declared=True):
            raise SegvizError(
                f"class_scores is {score_kind!r}, but {violation_text}; "
                f'pass class_scores="{suggest_score_kind(sampled_rows)}"'
            )
        return score_kind
    if not len(sampled_rows):
        return None
    score_kind = infer_score_kind(sampled_rows).score_kind
    # Scene takes probabilities or logits, so rows that are not normalized are logits, unless
    # their values also fit sigmoid outputs or vote counts.
    return (
        "logits"
        if score_kind == "none" and not is_sigmoid_or_vote_table(sampled_rows)
        else score_kind
    )


def split_masks_and_instance_ids(
    details_by_source: Mapping[str, RawSourceDetails], instances: Mapping[str, PredictionLike]
) -> tuple[dict[str, RawSourceDetails], dict[str, ArrayLike]]:
    """Return the details with the Masks in `instances` added, and each source's instance ids.

    Masks, whether given as a prediction or as instances, yield both details and instance ids.
    """
    merged_details = dict(details_by_source)
    instance_ids = {}
    for source_name, source_instances in instances.items():
        if isinstance(source_instances, Masks):
            merged_details[source_name] = replace(
                merged_details.get(source_name, RawSourceDetails()), masks=source_instances
            )
        else:
            instance_ids[source_name] = source_instances
    top_mask_indices = {
        source_name: raw_details.masks.compute_top_mask_indices()
        for source_name, raw_details in merged_details.items()
        if raw_details.masks is not None
    }
    return merged_details, top_mask_indices | instance_ids


def parse_id_arrays(
    array_by_source: Mapping[str, ArrayLike], argument_name: str, point_count: int | None = None
) -> dict[str, Array]:
    """Return each source's array as read-only ids. Errors name `argument_name`."""
    ids_by_source = {}
    for source_name, source_ids in array_by_source.items():
        with prefix_errors(source_name):
            ids = as_read_only(as_ids(source_ids))
            validate_point_count(len(ids))
        if point_count is not None and len(ids) != point_count:
            raise SegvizError(
                f"{argument_name}[{source_name!r}] has length {len(ids):,}, expected "
                f"{point_count:,}"
            )
        ids_by_source[source_name] = ids
    return ids_by_source


def validate_source_names(
    option_name: str, source_names: Iterable[str], valid_names: Container[str]
) -> None:
    if unknown_names := [
        source_name for source_name in source_names if source_name not in valid_names
    ]:
        raise SegvizError(
            f"{option_name} has an entry for {format_list(unknown_names)}, but there is no model "
            "with that name"
        )


def parse_instance_zero(
    instance_zero: str | Mapping[str, str] | None, source_names: Iterable[str]
) -> dict[str, str]:
    """Return the meaning of the instance id 0 by source. One string applies to all sources."""
    zero_meaning_by_source = (
        dict.fromkeys(source_names, instance_zero)
        if isinstance(instance_zero, str)
        else dict(instance_zero or {})
    )
    if not set(zero_meaning_by_source.values()) <= {"none", "object"}:
        raise SegvizError(f'instance_zero is {instance_zero!r}, expected "none" or "object"')
    return zero_meaning_by_source


def parse_instance_ids(
    instances: Mapping[str, ArrayLike], zero_meaning_by_source: Mapping[str, str], point_count: int
) -> dict[str, Array]:
    return {
        source_name: with_zero_as_no_instance(ids)
        if zero_meaning_by_source.get(source_name) == "none"
        else ids
        for source_name, ids in parse_id_arrays(instances, "instances", point_count).items()
    }


def parse_fields(values_by_field: Mapping[str, ArrayLike], point_count: int) -> dict[str, Array]:
    array_by_field = {
        field_name: as_read_only(np.asarray(field_values))
        for field_name, field_values in values_by_field.items()
    }
    for field_name, field_values in array_by_field.items():
        if field_values.shape[:1] != (point_count,):
            raise SegvizError(
                f"fields[{field_name!r}] has shape {field_values.shape}, expected length "
                f"{point_count:,}"
            )
    return array_by_field


def build_validation_context(
    ids_by_source: Mapping[str, Array],
    labels: LabelSet | None,
    ignore: tuple[int, ...] | None,
    maps: Mapping[str, MappingLike],
    score_column_counts: Mapping[str, int],
    sources_with_defined_zero: Iterable[str],
) -> ValidationContext:
    """Resolve the label set and each source's mapping for a scene that is built from arrays.

    Ids are used unchanged, unless `maps` has a mapping for their source.
    """
    validate_source_names("maps", maps, ids_by_source)
    with prefix_errors(TRUTH):
        truth_mapping = load_mapping(format_mapping(maps.get(TRUTH, IDENTITY_MAPPING.name)), labels)
    if labels is None:
        truth_id_counts = count_ids(ids_by_source[TRUTH])
        target_ids = map(truth_mapping.map_id, truth_id_counts)
        declared_labels = infer_label_set(
            label_id for label_id in target_ids if label_id is not None
        )
        enumerated_labels = without_ignored_classes(
            declared_labels, truth_id_counts, truth_mapping, ignore or ()
        )
    else:
        declared_labels = labels
        enumerated_labels = without_placeholder_classes(labels, truth_mapping, ignore or ())
    mapping_by_source = dict.fromkeys(ids_by_source, IDENTITY_MAPPING)
    for source_name in (*maps, *score_column_counts):
        with prefix_errors(source_name):
            column_count = score_column_counts.get(source_name, 0)
            mapping_text = (
                format_mapping(maps[source_name])
                if source_name in maps
                else get_default_column_mapping_name(column_count, enumerated_labels)
            )
            mapping = load_mapping(mapping_text, enumerated_labels)
            mapping_by_source[source_name] = (
                mapping.to_column_mapping(column_count, enumerated_labels)
                if column_count
                else mapping
            )
    return ValidationContext(
        enumerated_labels,
        build_mappings_with_ignored_ids(mapping_by_source, declared_labels, ignore or ()),
        default_mappings=dict.fromkeys(maps, IDENTITY_MAPPING),
        removed_class_ids=frozenset(declared_labels.ids) - frozenset(enumerated_labels.ids),
        score_column_counts=score_column_counts,
        ignored_ids=ignore,
        labels_are_inferred=labels is None,
        sources_with_defined_zero=frozenset(sources_with_defined_zero),
    )
