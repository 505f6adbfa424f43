"""Checks of the ground truth's ids: their label mapping, and which of them are unlabeled."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from segviz.core.labels.ignored_ids import group_file_ids_by_class
from segviz.core.labels.label_set import COMMON_UNLABELED_IDS, NO_LABEL
from segviz.core.labels.mappings import ALPHABETICAL_MAPPING_NAME, OFFSET_MAPPINGS, LabelMapping
from segviz.core.validation.context import (
    InputValidationError,
    ProvisionalValidationError,
    ValidationContext,
)
from segviz.core.validation.mapping_agreement import (
    MIN_INFORMEDNESS_GAIN,
    MappingFit,
    map_ids_to_class_indices,
)
from segviz.core.validation.prediction_mapping_checks import (
    MAX_UNMAPPED_FRACTION,
    find_better_mapping,
    list_named_mappings,
)
from segviz.core.validation.statistics import SourceValidationStatistics, ValidationStatistics
from segviz.utils.option_messages import SuggestedFix
from segviz.utils.shared_constants import TRUTH
from segviz.utils.text_formatting import format_id_counts

_MIN_KAPPA_GAIN = 0.2  # from remapping the ground truth; above chance on `_MIN_POINT_COUNT` points
_MIN_POINT_COUNT = 200
_MAX_UNLEARNED_PREDICTION_RATIO = 0.01  # predicted count relative to the ground truth count
_MIN_LEARNED_INFORMEDNESS = 0.3  # three standard errors above chance on a class of 30 points
_MAX_SUGGESTED_IDS = 32  # in a suggested value of `ignore`
_UNSIGNED_MINUS_ONE_IDS = (2**8 - 1, 2**16 - 1, 2**32 - 1)  # -1 as uint8, uint16 and uint32


class _MappingCandidate(NamedTuple):
    """A mapping of the ground truth, with each model's best mapping and fit under it."""

    mapping_by_source: dict[str, LabelMapping]
    fit_by_model: dict[str, MappingFit]

    @property
    def max_kappa(self) -> float:
        """The highest kappa of any model that has enough sampled points."""
        return max(
            (
                mapping_fit.kappa
                for mapping_fit in self.fit_by_model.values()
                if mapping_fit.point_count >= _MIN_POINT_COUNT
            ),
            default=0.0,
        )


def find_truth_mapping_errors(
    statistics: ValidationStatistics, context: ValidationContext
) -> Iterator[InputValidationError]:
    """Yield an error if the ground truth's ids fit another named mapping better."""
    is_mapping_undetermined = not (
        context.labels_are_inferred
        or context.has_explicit_mapping(TRUTH)
        or TRUTH in context.trusted_sources
        or context.keeps_unlabeled
        or 0 in (context.ignored_ids or ())
    )
    if not is_mapping_undetermined:
        return
    truth_statistics = statistics.truth
    ignore_indices = find_ignore_indices(
        truth_statistics.observed_ids | set(truth_statistics.unknown_id_counts), context
    )
    # An id equal to the class count is an ignore index if no model predicts it, even if it is a
    # class.
    class_count = len(context.labels)
    is_class_count_predicted = any(
        _is_id_predicted(source_name, class_count, statistics, context)
        for source_name in statistics.models
    )
    if (
        statistics.models
        and not is_class_count_predicted
        and truth_statistics.max_id == class_count
    ):
        ignore_indices = sorted({*ignore_indices, class_count} - set(context.ignored_ids or ()))
    best_candidate = _find_best_truth_mapping(
        statistics, _with_ignored_ids(context, ignore_indices)
    )
    if best_candidate is None:
        return
    truth_mapping = best_candidate.mapping_by_source[TRUTH]
    suggested_fix = context.suggest_mappings(
        {
            source_name: mapping
            for source_name, mapping in best_candidate.mapping_by_source.items()
            if mapping != context.mappings[source_name]
        }
    )
    class_index_by_id = replace(truth_mapping, ignored_ids=frozenset()).build_class_lookup(
        context.labels
    )
    if unknown_ids := [file_id for file_id in ignore_indices if file_id not in class_index_by_id]:
        suggested_fix = SuggestedFix(
            **suggested_fix.values, **context.suggest_ignored_ids(unknown_ids).values
        )
    override_fix = context.suggest_mappings({TRUTH: context.mappings[TRUTH]})
    yield ProvisionalValidationError(
        t"its class ids ({truth_statistics.min_id} to {truth_statistics.max_id}) probably "
        t"follow the label mapping "
        t"{truth_mapping.name!r} of {context.labels.name}, not the mapping in use; give "
        t"{suggested_fix} (or {override_fix} if the ids are correct as they are)",
        source=context.get_source_path(TRUTH),
    )


def _is_id_predicted(
    model_name: str, file_id: int, statistics: ValidationStatistics, context: ValidationContext
) -> bool:
    """Return whether a model has the ground truth's `file_id`, or is mostly correct on it.

    A model with a different mapping, such as the columns of class scores, has other ids, so only
    its accuracy on those points is evidence.
    """
    model_statistics = statistics.sources[model_name]
    pair_counts = model_statistics.pair_counts
    true_classes = map_ids_to_class_indices(
        pair_counts.true_ids, context.mappings[TRUTH], context.labels
    )
    predicted_classes = map_ids_to_class_indices(
        pair_counts.predicted_ids, context.mappings[model_name], context.labels
    )
    has_file_id = pair_counts.true_ids == file_id
    is_correct = (predicted_classes == true_classes) & (true_classes < len(context.labels))
    correct_count = pair_counts.counts[has_file_id & is_correct].sum()
    return file_id in model_statistics.observed_ids or bool(
        2 * correct_count > pair_counts.counts[has_file_id].sum()
    )


def find_ignore_indices(file_ids: Iterable[int], context: ValidationContext) -> list[int]:
    """Return those of `file_ids` that training code commonly uses for unlabeled points.

    These are negative ids, -1 in an unsigned type, and the class count unless that is a class.
    """
    labels = context.labels
    candidate_ids = set(_UNSIGNED_MINUS_ONE_IDS) - set(labels.ids)
    no_class_index = class_count = len(labels)
    class_index_by_id = context.mappings[TRUTH].build_class_lookup(labels)
    if class_index_by_id.get(class_count, no_class_index) == no_class_index:
        candidate_ids.add(class_count)
    non_ignored_ids = set(file_ids) - set(context.ignored_ids or ())
    return sorted(
        file_id for file_id in non_ignored_ids if file_id < NO_LABEL or file_id in candidate_ids
    )


def _with_ignored_ids(context: ValidationContext, file_ids: list[int]) -> ValidationContext:
    """Return a copy of `context` in which `file_ids` are ignored too."""
    if not file_ids:
        return context
    ignored_ids = (*(context.ignored_ids or ()), *file_ids)
    truth_mapping = replace(context.mappings[TRUTH], ignored_ids=frozenset(ignored_ids))
    mapping_by_source = {**context.mappings, TRUTH: truth_mapping}
    return replace(context, ignored_ids=ignored_ids, mappings=mapping_by_source)


def find_unknown_truth_id_errors(
    statistics: ValidationStatistics, context: ValidationContext
) -> Iterator[InputValidationError]:
    """Yield an error if the ground truth has ids that are neither classes nor unlabeled."""
    truth_statistics = statistics.truth
    if not truth_statistics.unknown_id_counts or context.labels.ignore_others:
        return
    truth_mapping = context.mappings[TRUTH]
    id_space_name = (
        f"the label mapping {truth_mapping.name}"
        if truth_mapping.table
        else f"the label set {context.labels.name}"
    )
    suggested_ids = sorted(truth_statistics.unknown_id_counts)[:_MAX_SUGGESTED_IDS]
    yield ProvisionalValidationError(
        t"contains ids that are not in {id_space_name}: "
        t"{format_id_counts(truth_statistics.unknown_id_counts)}; give "
        t"{context.suggest_ignored_ids(suggested_ids)} "
        t"to exclude those points, or choose another label set",
        source=truth_statistics.first_file_with_unknown_ids or TRUTH,
    )


def find_unlabeled_ids_scored_as_classes(
    statistics: ValidationStatistics, context: ValidationContext
) -> Iterator[InputValidationError]:
    """Yield an error if an inferred class with the id 0 or 255 probably means unlabeled."""
    are_unlabeled_ids_undetermined = (
        context.labels_are_inferred and context.ignored_ids is None and not context.keeps_unlabeled
    )
    if (
        not are_unlabeled_ids_undetermined
        or not statistics.models
        or TRUTH in context.trusted_sources
    ):
        return
    file_ids_by_class = group_file_ids_by_class(context.labels, context.mappings[TRUTH])
    unlearned_class_ids = [
        class_id
        for class_id in file_ids_by_class
        if (class_id in COMMON_UNLABELED_IDS or 255 in file_ids_by_class[class_id])
        and _is_class_unlearned(class_id, statistics, context)
    ]
    unlabeled_file_ids = sorted(
        file_id for class_id in unlearned_class_ids for file_id in file_ids_by_class[class_id]
    )
    if unlabeled_file_ids and len(context.labels) - len(unlearned_class_ids) >= 2:
        id_text = " and ".join(map(str, unlabeled_file_ids))
        yield ProvisionalValidationError(
            t'contains the id {id_text}, which probably means "unlabeled" because no model has '
            t"learned to predict it; give {context.suggest_ignored_ids(unlabeled_file_ids)} (or "
            t"{context.suggest_ignored_ids(())} to score it as a class)",
            source=context.get_source_path(TRUTH),
        )


def find_unlabeled_id_without_column(
    statistics: ValidationStatistics, context: ValidationContext
) -> Iterator[InputValidationError]:
    """Run `find_unlabeled_ids_scored_as_classes` if a model has one score column too few.

    This must precede the mapping search, whose candidates would give the unlabeled id a column.
    """
    if len(context.labels) - 1 in context.score_column_counts.values():
        yield from find_unlabeled_ids_scored_as_classes(statistics, context)


def _is_class_unlearned(
    class_id: int, statistics: ValidationStatistics, context: ValidationContext
) -> bool:
    """Return whether no model has learned to predict the class `class_id`."""
    class_index = context.labels.ids.index(class_id)
    for model_name, model_statistics in statistics.models.items():
        mapping_fit = MappingFit.from_pair_counts(
            model_statistics.pair_counts,
            context.labels,
            context.mappings[TRUTH],
            context.mappings[model_name],
        )
        is_never_predicted = (
            mapping_fit.predicted_counts[class_index]
            <= _MAX_UNLEARNED_PREDICTION_RATIO * mapping_fit.support[class_index]
        )
        # An isolated id such as 255 is often copied from the ground truth into the prediction.
        is_isolated_id = class_id - 1 not in context.labels.ids and class_id > 0
        is_copied_from_truth = (
            is_isolated_id
            and mapping_fit.predicted_counts[class_index]
            == mapping_fit.true_positives[class_index]
            == mapping_fit.support[class_index]
        )
        # With one column too few, the first column is read as the id 0, which is then often
        # predicted.
        lacks_score_column = (
            context.score_column_counts.get(model_name) == len(context.labels) - 1
            and not context.has_explicit_mapping(model_name)
            and mapping_fit.informedness[class_index] < _MIN_LEARNED_INFORMEDNESS
        )
        if not (is_never_predicted or is_copied_from_truth or lacks_score_column):
            return False
    return True


def _find_best_truth_mapping(
    statistics: ValidationStatistics, context: ValidationContext
) -> _MappingCandidate | None:
    """Return the best mapping of the ground truth that the evidence supports, or None."""
    compatible_mappings = _list_compatible_mappings(statistics.truth, context)
    if not compatible_mappings:
        return None
    current_candidate = _build_mapping_candidate(context.mappings[TRUTH], statistics, context)
    candidates = [
        _build_mapping_candidate(mapping, statistics, context) for mapping in compatible_mappings
    ]
    supported_candidates = [
        candidate
        for candidate in candidates
        if _is_candidate_supported(candidate, current_candidate, statistics, context)
    ]
    return max(
        supported_candidates,
        key=lambda candidate: _compute_candidate_sort_key(candidate, statistics, context),
        default=None,
    )


def _list_compatible_mappings(
    truth_statistics: SourceValidationStatistics, context: ValidationContext
) -> list[LabelMapping]:
    """Return the other named mappings that cover every ground truth id in the run."""
    truth_ids = truth_statistics.observed_ids | set(truth_statistics.unknown_id_counts)
    current_mapping = context.mappings[TRUTH]
    has_unknown_ids = bool(_list_unknown_ids(truth_statistics, context))
    compatible_mappings = []
    for named_mapping in list_named_mappings(context.labels):
        is_unlikely = (
            named_mapping in OFFSET_MAPPINGS or named_mapping.name == ALPHABETICAL_MAPPING_NAME
        )
        if named_mapping.name == current_mapping.name or (is_unlikely and not has_unknown_ids):
            continue
        candidate_mapping = replace(named_mapping, ignored_ids=current_mapping.ignored_ids)
        if truth_ids <= candidate_mapping.build_class_lookup(context.labels).keys():
            compatible_mappings.append(candidate_mapping)
    return compatible_mappings


def _list_unknown_ids(
    truth_statistics: SourceValidationStatistics, context: ValidationContext
) -> list[int]:
    """Return the ground truth's ids that the mapping in use does not cover."""
    if context.labels.ignore_others:
        return []
    return [
        id_ for id_ in truth_statistics.unknown_id_counts if id_ not in (context.ignored_ids or ())
    ]


def _build_mapping_candidate(
    truth_mapping: LabelMapping, statistics: ValidationStatistics, context: ValidationContext
) -> _MappingCandidate:
    """Select each model's mapping, given `truth_mapping`.

    A model gets the ground truth's mapping, unless its ids or its fit indicate another.
    """
    mapping_by_source = {TRUTH: truth_mapping}
    fit_by_model = {}
    for model_name, model_statistics in statistics.models.items():
        model_mapping = context.mappings[model_name]
        if not context.has_confirmed_mapping(model_name):
            is_truth_remapped = truth_mapping != context.mappings[TRUTH]
            shared_mapping = replace(truth_mapping, ignored_ids=frozenset())
            if is_truth_remapped and _count_unmapped_points(
                model_statistics, shared_mapping, context
            ) <= _count_unmapped_points(model_statistics, model_mapping, context):
                model_mapping = shared_mapping
            model_mapping = (
                find_better_mapping(model_statistics, context, truth_mapping, model_mapping)
                or model_mapping
            )
        mapping_by_source[model_name] = model_mapping
        fit_by_model[model_name] = MappingFit.from_pair_counts(
            model_statistics.pair_counts, context.labels, truth_mapping, model_mapping
        )
    return _MappingCandidate(mapping_by_source, fit_by_model)


def _is_candidate_supported(
    candidate: _MappingCandidate,
    current_candidate: _MappingCandidate,
    statistics: ValidationStatistics,
    context: ValidationContext,
) -> bool:
    """Return whether the models' fit or the ids in use favor `candidate` over the current one."""
    truth_statistics = statistics.truth
    are_mappings_confirmed = all(map(context.has_confirmed_mapping, statistics.models))
    if (
        candidate.max_kappa - max(current_candidate.max_kappa, 0) >= _MIN_KAPPA_GAIN
        and not are_mappings_confirmed
    ):
        return True
    unknown_ids = _list_unknown_ids(truth_statistics, context)
    has_unknown_ids = bool(unknown_ids)
    if len(unknown_ids) > 1:  # a single unknown id more likely marks unlabeled points
        return True
    if _count_unmapped_points(
        truth_statistics, candidate.mapping_by_source[TRUTH], context
    ) >= _count_unmapped_points(
        truth_statistics, current_candidate.mapping_by_source[TRUTH], context
    ):
        return False
    if not statistics.models:
        return has_unknown_ids and _has_every_class(
            truth_statistics, candidate.mapping_by_source[TRUTH], context
        )
    model_statistics_pairs = statistics.models.items()
    if any(
        _count_unmapped_points(model_statistics, candidate.mapping_by_source[model_name], context)
        > 0
        for model_name, model_statistics in model_statistics_pairs
    ):
        return False
    return any(
        _has_learned_unlabeled_id(model_name, candidate, current_candidate, statistics, context)
        for model_name, _ in model_statistics_pairs
    )


def _has_learned_unlabeled_id(
    model_name: str,
    candidate: _MappingCandidate,
    current_candidate: _MappingCandidate,
    statistics: ValidationStatistics,
    context: ValidationContext,
) -> bool:
    """Return whether a model predicts a currently unlabeled id, other than by copying it."""
    pair_counts = statistics.sources[model_name].pair_counts
    no_class_index = len(context.labels)
    # For a model at chance level, its selected mapping is based only on its ids, which the ground
    # truth shares, so it is no independent evidence.
    model_mapping = (
        current_candidate.mapping_by_source[model_name]
        if current_candidate.fit_by_model[model_name].kappa >= MIN_INFORMEDNESS_GAIN
        else context.mappings[model_name]
    )
    is_predicted_unlabeled = (
        map_ids_to_class_indices(pair_counts.predicted_ids, model_mapping, context.labels)
        == no_class_index
    )
    ignored_ids = [NO_LABEL, *(context.ignored_ids or ())]
    is_predicted_unlabeled &= ~np.isin(pair_counts.predicted_ids, ignored_ids)
    is_truth_unlabeled = (
        map_ids_to_class_indices(
            pair_counts.true_ids, current_candidate.mapping_by_source[TRUTH], context.labels
        )
        == no_class_index
    )
    is_not_ignored = ~np.isin(pair_counts.true_ids, ignored_ids)
    is_truth_unlabeled &= is_not_ignored
    if (
        pair_counts.counts[is_predicted_unlabeled].sum()
        <= MAX_UNMAPPED_FRACTION * pair_counts.counts[is_truth_unlabeled].sum()
    ):
        return False
    is_copied_from_truth = (is_predicted_unlabeled == is_truth_unlabeled)[is_not_ignored].all()
    if is_copied_from_truth and model_mapping == context.mappings[model_name]:
        # A perfect model looks the same, but then every class of the set is likely to occur.
        return _has_every_class(statistics.truth, candidate.mapping_by_source[TRUTH], context)
    return True


def _compute_candidate_sort_key(
    candidate: _MappingCandidate, statistics: ValidationStatistics, context: ValidationContext
) -> tuple[float, ...]:
    """Return a sort key under which the most plausible candidate is the largest."""
    unmapped_truth_count = _count_unmapped_points(
        statistics.truth, candidate.mapping_by_source[TRUTH], context
    )
    unmapped_prediction_count = sum(
        _count_unmapped_points(model_statistics, candidate.mapping_by_source[model_name], context)
        for model_name, model_statistics in statistics.models.items()
    )
    remapped_model_count = sum(
        mapping != candidate.mapping_by_source[TRUTH]
        for mapping in candidate.mapping_by_source.values()
    )
    return (
        -unmapped_prediction_count,
        -remapped_model_count,
        round(candidate.max_kappa, 1),
        -unmapped_truth_count if unmapped_prediction_count else 0,
    )


def _count_unmapped_points(
    source_statistics: SourceValidationStatistics, mapping: LabelMapping, context: ValidationContext
) -> float:
    """Return the number of sampled points whose id has no class under `mapping`."""
    pair_counts = source_statistics.pair_counts
    is_unmapped = map_ids_to_class_indices(
        pair_counts.predicted_ids, mapping, context.labels
    ) == len(context.labels)
    is_ignored = np.isin(pair_counts.predicted_ids, [NO_LABEL, *(context.ignored_ids or ())])
    return float(pair_counts.counts[is_unmapped & ~is_ignored].sum())


def _has_every_class(
    source_statistics: SourceValidationStatistics, mapping: LabelMapping, context: ValidationContext
) -> bool:
    class_indices = map_ids_to_class_indices(
        np.array(list(source_statistics.observed_ids)), mapping, context.labels
    )
    return set(class_indices.tolist()) >= set(range(len(context.labels)))
