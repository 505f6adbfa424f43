"""Detects a model whose ids fit a named mapping, an offset or a permutation better."""

from collections.abc import Iterator

import numpy as np

from segviz.core.labels.label_set import LabelSet
from segviz.core.labels.mappings import (
    IDENTITY_MAPPING,
    OFFSET_MAPPINGS,
    LabelMapping,
    build_named_mappings,
    format_mapping,
)
from segviz.core.validation.context import (
    InputValidationError,
    ProvisionalValidationError,
    ValidationContext,
)
from segviz.core.validation.id_permutation_search import find_better_permutation
from segviz.core.validation.mapping_agreement import MappingFit
from segviz.core.validation.scene_sample_counts import IdPairCounts
from segviz.core.validation.statistics import SourceValidationStatistics, ValidationStatistics
from segviz.utils.option_messages import Message, SuggestedFix
from segviz.utils.shared_constants import TRUTH

MAX_UNMAPPED_FRACTION = 0.005  # of labels without a class, such as a "no prediction" marker

# Thresholds for named mappings.
_MIN_GAIN_TO_LOSS_RATIO = 3  # offset ids can by chance be correct on a class that is confused
_MIN_IMPROVED_POINT_FRACTION = 0.5  # of the points of the classes whose ids the mapping changes
_LOW_ACCURACY_THRESHOLD = 0.5
# A few objects with random classes can look like a weak model with offset ids.
_MIN_POINTS_AT_LOW_ACCURACY = 500
_MIN_REFERENCE_KAPPA = 0.3  # some scene must reach this before another counts as an outlier
_MIN_OUTLIER_CLASS_COUNT = 3  # in one scene, a model may confuse two classes with adjacent ids


def find_prediction_mapping_errors(
    statistics: ValidationStatistics, context: ValidationContext
) -> Iterator[InputValidationError]:
    """Yield an error for each model, or single file, that fits another mapping better."""
    truth_mapping = context.mappings[TRUTH]
    for model_name, model_statistics in statistics.models.items():
        if model_name in context.trusted_sources:
            continue
        current_mapping = context.mappings[model_name]
        better_id_mapping = (
            None
            if context.has_confirmed_mapping(model_name)
            else find_better_mapping(model_statistics, context, truth_mapping, current_mapping)
        )
        if better_id_mapping is not None:
            yield _create_mapping_error(model_name, model_statistics, better_id_mapping, context)
        yield from _find_outlier_file_errors(model_name, model_statistics, context)


def find_better_mapping(
    model_statistics: SourceValidationStatistics,
    context: ValidationContext,
    truth_mapping: LabelMapping,
    current_mapping: LabelMapping,
) -> LabelMapping | None:
    """Return the named mapping, offset or table that fits the model far better, or None."""
    named_mapping = _find_better_named_mapping(
        model_statistics.pair_counts, context.labels, truth_mapping, current_mapping
    )
    if context.has_benchmark:
        return named_mapping
    baseline_fit = MappingFit.from_pair_counts(
        model_statistics.pair_counts,
        context.labels,
        truth_mapping,
        named_mapping or current_mapping,
    )
    # A gain in only one class indicates merged classes, unless `named_mapping` has just left that
    # class without an id.
    table_mapping = find_better_permutation(
        baseline_fit, context.labels, min_improved_class_count=1 if named_mapping else 2
    )
    return (
        named_mapping
        if table_mapping is None
        else _with_unsampled_ids(table_mapping, named_mapping or current_mapping, context.labels)
    )


def list_named_mappings(labels: LabelSet) -> list[LabelMapping]:
    """Return every named mapping, in order of preference for those that fit equally well."""
    return [IDENTITY_MAPPING, *build_named_mappings(labels).values(), *OFFSET_MAPPINGS]


def _find_better_named_mapping(
    pair_counts: IdPairCounts,
    labels: LabelSet,
    truth_mapping: LabelMapping,
    current_mapping: LabelMapping,
) -> LabelMapping | None:
    """Return the named mapping that improves most on `current_mapping`, or None."""
    current_fit = MappingFit.from_pair_counts(pair_counts, labels, truth_mapping, current_mapping)
    best_mapping = None
    best_sort_key = (-np.inf, -np.inf)
    for candidate_mapping in list_named_mappings(labels):
        candidate_fit = MappingFit.from_pair_counts(
            pair_counts, labels, truth_mapping, candidate_mapping
        )
        if _is_significantly_better(candidate_fit, current_fit) or _is_supported_by_unmapped_ids(
            candidate_fit, current_fit
        ):
            # If no class gains, a few more correct points are due to chance, so accuracy is not
            # part of the rank.
            sort_key = (
                round(candidate_fit.compute_informedness_gains(current_fit).sum(), 1),
                -round(candidate_fit.unmapped_fraction, 2),
            )
            if sort_key > best_sort_key:
                best_mapping = candidate_mapping
                best_sort_key = sort_key
    return best_mapping


def _is_significantly_better(
    candidate_fit: MappingFit, current_fit: MappingFit, min_class_count: int = 2
) -> bool:
    """Return whether `candidate_fit` improves `min_class_count` classes, with few losses."""
    informedness_gains = candidate_fit.compute_informedness_gains(current_fit)
    has_too_few_points = (
        candidate_fit.accuracy < _LOW_ACCURACY_THRESHOLD
        and candidate_fit.point_count < _MIN_POINTS_AT_LOW_ACCURACY
    )
    if (
        np.count_nonzero(informedness_gains) < min_class_count
        or has_too_few_points
        or not candidate_fit.is_trained
    ):
        return False
    is_gain_dominant = (
        informedness_gains.sum()
        >= _MIN_GAIN_TO_LOSS_RATIO * current_fit.compute_informedness_gains(candidate_fit).sum()
    )
    remapped_point_count = current_fit.support[
        candidate_fit.compute_remapped_class_mask(current_fit)
    ].sum()
    return bool(
        is_gain_dominant
        and current_fit.support[informedness_gains > 0].sum()
        >= _MIN_IMPROVED_POINT_FRACTION * remapped_point_count
    )


def _is_supported_by_unmapped_ids(candidate_fit: MappingFit, current_fit: MappingFit) -> bool:
    """Return whether `candidate_fit` plausibly gives a class to every unmapped id.

    This is evidence for a mapping even if the model is weak.
    """
    if (
        current_fit.unmapped_fraction <= MAX_UNMAPPED_FRACTION
        or candidate_fit.unmapped_fraction > 0
    ):
        return False
    if current_fit.compute_informedness_gains(candidate_fit).any():
        return False
    predicts_every_class = (
        candidate_fit.class_count > 1 and (candidate_fit.predicted_counts > 0).all()
    )
    is_candidate_perfect = (
        candidate_fit.accuracy == 1 and np.count_nonzero(candidate_fit.support) > 1
    )
    is_no_worse = candidate_fit.accuracy >= current_fit.accuracy
    has_few_points = candidate_fit.point_count < _MIN_GAIN_TO_LOSS_RATIO * candidate_fit.class_count
    covers_label_set = predicts_every_class and (is_no_worse or not has_few_points)
    return bool(
        candidate_fit.compute_informedness_gains(current_fit).any()
        or is_candidate_perfect
        or covers_label_set
    )


def _with_unsampled_ids(
    table_mapping: LabelMapping, base_mapping: LabelMapping, labels: LabelSet
) -> LabelMapping:
    """Add the entries of `base_mapping` for unsampled ids whose classes are unassigned."""
    assert table_mapping.table is not None
    unsampled_entries = {
        file_id: labels.ids[class_index]
        for file_id, class_index in base_mapping.build_class_lookup(labels).items()
        if class_index < len(labels) and labels.ids[class_index] not in table_mapping.table.values()
    }
    merged_table = dict(sorted((unsampled_entries | dict(table_mapping.table)).items()))
    return LabelMapping(format_mapping(merged_table), merged_table)


def _create_mapping_error(
    model_name: str,
    model_statistics: SourceValidationStatistics,
    better_id_mapping: LabelMapping,
    context: ValidationContext,
) -> InputValidationError:
    """Return the error that suggests `better_id_mapping` for the model `model_name`.

    It is final only for a named mapping that is significantly better.
    """
    truth_mapping = context.mappings[TRUTH]
    current_mapping = context.mappings[model_name]
    current_fit = MappingFit.from_pair_counts(
        model_statistics.pair_counts, context.labels, truth_mapping, current_mapping
    )
    candidate_fit = MappingFit.from_pair_counts(
        model_statistics.pair_counts, context.labels, truth_mapping, better_id_mapping
    )
    override_fix = (
        SuggestedFix(trust=model_name)
        if context.has_explicit_mapping(model_name)
        else context.suggest_mappings({model_name: current_mapping})
    )
    message = Message(
        t"its class ids ({model_statistics.min_id} to {model_statistics.max_id}) probably need "
        t"a different label "
        t"mapping, which raises its accuracy from {current_fit.accuracy:.0%} to "
        t"{candidate_fit.accuracy:.0%}; give "
        t"{context.suggest_mappings({model_name: better_id_mapping})} "
        t"(or {override_fix} if the ids are correct as they are)"
    )
    is_named_mapping = better_id_mapping in list_named_mappings(context.labels)
    is_conclusive = is_named_mapping and _is_significantly_better(candidate_fit, current_fit)
    return (InputValidationError if is_conclusive else ProvisionalValidationError)(
        message, source=context.get_source_path(model_name)
    )


def _find_outlier_file_errors(
    model_name: str, model_statistics: SourceValidationStatistics, context: ValidationContext
) -> Iterator[InputValidationError]:
    """Yield an error if one file fits another mapping than the model's other files."""
    if model_statistics.scene_count < 2 or model_statistics.max_kappa < _MIN_REFERENCE_KAPPA:
        return
    truth_mapping = context.mappings[TRUTH]
    for source_sample in model_statistics.worst_samples:
        if source_sample.agreement.kappa > model_statistics.max_kappa / 2:
            return
        current_fit = MappingFit.from_pair_counts(
            source_sample.pair_counts, context.labels, truth_mapping, context.mappings[model_name]
        )
        for candidate_mapping in list_named_mappings(context.labels):
            candidate_fit = MappingFit.from_pair_counts(
                source_sample.pair_counts, context.labels, truth_mapping, candidate_mapping
            )
            if _is_significantly_better(candidate_fit, current_fit, _MIN_OUTLIER_CLASS_COUNT):
                yield InputValidationError(
                    t"its class ids seem to be numbered differently from the other files of "
                    t"{model_name}: the label mapping {candidate_mapping.name!r} raises its "
                    t"accuracy from "
                    t"{current_fit.accuracy:.0%} to {candidate_fit.accuracy:.0%}; save every file "
                    t"with the same ids, or give {SuggestedFix(trust=model_name)} if they are "
                    t"correct",
                    source=source_sample.file,
                )
                return
