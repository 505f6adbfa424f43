"""The entry points of input validation, and its notes and warnings about valid inputs.

The rules run in an order in which each suggested fix can be applied on its own. Two rules are
defined here: predictions that are a copy of the ground truth, and an ambiguous instance id 0.
"""

from collections.abc import Callable, Iterable, Iterator

from segviz.core.validation.alignment_checks import (
    find_alignment_errors,
    find_point_order_errors,
    is_chance_level,
)
from segviz.core.validation.argmax_agreement_checks import find_argmax_conflicts
from segviz.core.validation.context import (
    InputValidationError,
    ProvisionalValidationError,
    ValidationContext,
)
from segviz.core.validation.ignored_id_checks import find_ignored_id_errors
from segviz.core.validation.prediction_mapping_checks import find_prediction_mapping_errors
from segviz.core.validation.scene_sample_counts import SceneSampleCounts
from segviz.core.validation.statistics import SourceValidationStatistics, ValidationStatistics
from segviz.core.validation.truth_id_checks import (
    find_ignore_indices,
    find_truth_mapping_errors,
    find_unknown_truth_id_errors,
    find_unlabeled_id_without_column,
    find_unlabeled_ids_scored_as_classes,
)
from segviz.utils.option_messages import SuggestedFix
from segviz.utils.shared_constants import TRUTH
from segviz.utils.text_formatting import format_count, format_id_counts, format_list

type ValidationRule = Callable[
    [ValidationStatistics, ValidationContext], Iterator[InputValidationError]
]


def find_predictions_copied_from_truth(
    statistics: ValidationStatistics, context: ValidationContext
) -> Iterator[InputValidationError]:
    """Yield an error if a model equals the ground truth and has another candidate field.

    A prediction file often keeps the ground truth labels, which can be selected by mistake.
    """
    for model_name, model_statistics in statistics.models.items():
        ambiguous_sample = model_statistics.ambiguous_sample
        if (
            ambiguous_sample is None
            or model_name in context.trusted_sources
            or model_statistics.identical_scene_count < model_statistics.scene_count
        ):
            continue
        yield ProvisionalValidationError(
            t"the labels that were read as the prediction are identical to the ground truth, so "
            t"the real prediction may be in {format_list(ambiguous_sample.ambiguous_candidates)}; "
            t"select it with PATH:FIELD or a file pattern, or give "
            t"{SuggestedFix(trust=model_name)} if "
            t"the model is perfect",
            source=ambiguous_sample.file,
        )


def find_ambiguous_instance_zero(
    statistics: ValidationStatistics, context: ValidationContext
) -> Iterator[InputValidationError]:
    """Yield an error if the instance id 0 could be either an object or "no instance".

    Tools differ on this. A source with negative instance ids uses those for "no instance", so its
    id 0 is an object.
    """
    ambiguous_sources = {
        source_name: source_statistics
        for source_name, source_statistics in statistics.sources.items()
        if source_statistics.instance_zero_scene_count
        and not source_statistics.has_negative_instance_ids
        and source_name not in context.sources_with_defined_zero | context.trusted_sources
    }
    is_truth_one_based = not statistics.truth.instance_zero_scene_count
    if not ambiguous_sources or not (
        is_truth_one_based or any(map(_has_atypical_instance_zero, ambiguous_sources.values()))
    ):
        return

    def suggest_instance_zero(zero_meaning: str) -> SuggestedFix:
        return SuggestedFix(instance_zero=dict.fromkeys(ambiguous_sources, zero_meaning))

    yield ProvisionalValidationError(
        t'the instance id 0 is ambiguous: it can mean "no instance" or be a real object; give '
        t"{suggest_instance_zero('none')} "
        t"(or {suggest_instance_zero('object')} if it is an object)",
        source=format_list(map(context.get_source_path, ambiguous_sources)),
    )


def _has_atypical_instance_zero(source_statistics: SourceValidationStatistics) -> bool:
    return (
        2 * source_statistics.atypical_zero_scene_count
        >= source_statistics.instance_zero_scene_count
    )


_VALIDATION_RULES: tuple[ValidationRule, ...] = (
    find_predictions_copied_from_truth,
    find_truth_mapping_errors,
    find_unknown_truth_id_errors,
    find_ignored_id_errors,
    find_unlabeled_id_without_column,
    find_prediction_mapping_errors,
    find_unlabeled_ids_scored_as_classes,
    find_point_order_errors,
    find_argmax_conflicts,
)


def find_input_validation_error(
    statistics: ValidationStatistics, context: ValidationContext, clusters_instances: bool = False
) -> InputValidationError | None:
    """Return the first validation error of a run, or None if its inputs are valid.

    `clusters_instances` says whether models without instance ids get them by clustering.
    """
    if context.is_validated or TRUTH not in statistics.sources:
        return None
    rules = list(_VALIDATION_RULES)
    models_have_instances = clusters_instances or any(
        model_statistics.has_instances for model_statistics in statistics.models.values()
    )
    if statistics.truth.has_instances and models_have_instances:
        rules.append(find_ambiguous_instance_zero)
    return _run_rules_until_error(rules, statistics, context)


def _run_rules_until_error(
    rules: Iterable[ValidationRule], statistics: ValidationStatistics, context: ValidationContext
) -> InputValidationError | None:
    return next((error for rule in rules for error in rule(statistics, context)), None)


def find_scene_alignment_error(
    scene_sample: SceneSampleCounts, context: ValidationContext
) -> InputValidationError | None:
    """Return the first error in `scene_sample` that does not depend on other scenes, or None."""
    return next(find_alignment_errors(scene_sample, context), None)


def find_truth_id_error(
    scene_sample: SceneSampleCounts, context: ValidationContext
) -> InputValidationError | None:
    """Return an error in the ground truth's ids that one scene is enough to detect, or None.

    One scene is enough if it has unknown ids, if the label set is inferred from it, or if it has as
    many distinct ids as the label set has classes.
    """
    truth_sample = scene_sample.sources[TRUTH]
    covers_all_classes = len(truth_sample.pair_counts.predicted_ids) >= len(
        context.labels
    ) and not context.has_explicit_mapping(TRUTH)
    has_unknown_ids = truth_sample.unknown_id_counts and not context.labels.ignore_others
    if not (
        has_unknown_ids or (covers_all_classes and _is_truth_mapping_suspect(scene_sample, context))
    ):
        return None
    statistics = ValidationStatistics()
    statistics.add_scene(scene_sample)
    rules: list[ValidationRule] = [find_truth_mapping_errors, find_unknown_truth_id_errors]
    if next(find_unlabeled_ids_scored_as_classes(statistics, context), None):
        # A model with offset ids never predicts 0 either, so check its mapping first.
        rules += [find_prediction_mapping_errors, find_unlabeled_ids_scored_as_classes]
    return _run_rules_until_error(rules, statistics, context)


def _is_truth_mapping_suspect(scene_sample: SceneSampleCounts, context: ValidationContext) -> bool:
    """Return whether the id range justifies running the rules.

    This fast check lets most scenes of a training loop skip them.
    """
    min_id, max_id = scene_sample.sources[TRUTH].id_range
    if context.labels_are_inferred:
        return min_id <= 0 or max_id >= 255
    is_zero_based = min_id <= 0 and 0 not in context.labels.ids
    if not is_zero_based:
        return False
    max_class_id = max(context.labels.ids)
    if max_id in (context.ignored_ids or ()) or find_ignore_indices([max_id], context):
        sampled_ids = scene_sample.sources[TRUTH].pair_counts.predicted_ids
        max_id = int(sampled_ids[sampled_ids < max_id].max(initial=min_id))
    return max_id < max_class_id


def list_validation_notes(statistics: ValidationStatistics) -> list[str]:
    """Return the notes about the inputs for the header of each table."""
    notes = []
    if statistics.withheld_point_count:
        notes.append(f"{format_count(statistics.withheld_point_count, 'withheld point')} excluded")
    for model_name, model_statistics in statistics.models.items():
        if model_statistics.identical_scene_count == model_statistics.scene_count:
            notes.append(f"{model_name} equals the ground truth")
        elif is_chance_level(model_statistics.agreement):
            notes.append(f"{model_name} is no better than chance")
        if (
            model_statistics.alignment.is_nearest_neighbor_match
            and model_statistics.alignment.matched_point_count
        ):
            mean_distance = (
                model_statistics.alignment.distance_sum
                / model_statistics.alignment.matched_point_count
            )
            notes.append(
                f"{model_name} is matched by nearest neighbor (mean distance "
                f"{mean_distance:.3g} m, "
                f"maximum {model_statistics.alignment.max_distance:.3g} m)"
            )
    return notes


def list_validation_warnings(
    statistics: ValidationStatistics, context: ValidationContext
) -> list[str]:
    """Return the warnings about inputs that are suspicious but can be scored."""
    warnings = []
    for model_name, model_statistics in statistics.models.items():
        if model_statistics.unknown_id_counts:
            warnings.append(_format_unknown_ids_warning(model_name, model_statistics, context))
        if (
            model_statistics.min_id == model_statistics.max_id
            and model_statistics.identical_scene_count < model_statistics.scene_count
        ):
            warnings.append(
                f"{model_name} predicts the same id, {model_statistics.min_id}, for every point"
            )
        if coincident_point_count := model_statistics.alignment.unpaired_coincident_count:
            warnings.append(
                f"{model_name}: {format_count(coincident_point_count, 'point')} of different "
                f"classes "
                "have identical coordinates, and no shared field distinguishes them, so their "
                "labels may be swapped"
            )
    return warnings


def _format_unknown_ids_warning(
    model_name: str, model_statistics: SourceValidationStatistics, context: ValidationContext
) -> str:
    model_mapping = context.mappings[model_name]
    if model_mapping.table:
        id_space_name = f"the label mapping {model_mapping.name}"
    elif context.labels_are_inferred:
        id_space_name = "the ground truth"
    else:
        id_space_name = f"the label set {context.labels.name}"
    return (
        f"{model_name} predicts ids that are not in {id_space_name}, which count as incorrect: "
        f"{format_id_counts(model_statistics.unknown_id_counts)}"
    )
