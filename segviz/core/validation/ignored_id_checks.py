"""Checks that each id in the `ignore` option excludes the points that it was meant to."""

from collections.abc import Iterator
from dataclasses import replace

from segviz.core.labels.ignored_ids import describe_ignored_ids, group_file_ids_by_class
from segviz.core.validation.context import (
    InputValidationError,
    ProvisionalValidationError,
    ValidationContext,
)
from segviz.core.validation.statistics import ValidationStatistics
from segviz.utils.option_messages import Message, OptionRef
from segviz.utils.shared_constants import TRUTH
from segviz.utils.text_formatting import format_count, format_list


def find_ignored_id_errors(
    statistics: ValidationStatistics, context: ValidationContext
) -> Iterator[InputValidationError]:
    """Yield an error for each ignored id that a benchmark scores, or that is not a file id."""
    if not context.ignored_ids:
        return
    labels = context.labels
    truth_mapping = context.mappings[TRUTH]
    class_index_by_id = truth_mapping.map_listed_ids(labels)
    scored_class_ids = context.get_scored_labels().ids
    for ignored_id in context.ignored_ids:
        if truth_mapping.map_id(ignored_id) in context.removed_class_ids:
            continue
        class_index = class_index_by_id.get(ignored_id, len(labels))
        if class_index < len(labels):
            if context.has_benchmark:
                yield InputValidationError(
                    t"the benchmark evaluates the id {ignored_id} "
                    t"({labels.names[class_index]}), so it "
                    t"cannot be ignored; {_suggest_ignore_replacement(context, ignored_id, [])}",
                    source=context.get_source_path(TRUTH),
                )
            continue
        is_already_unlabeled = ignored_id in class_index_by_id
        has_effect = not is_already_unlabeled and ignored_id in statistics.truth.ignored_id_counts
        if (
            ignored_id in scored_class_ids
            and not has_effect
            and TRUTH not in context.trusted_sources
        ):
            yield _create_id_space_error(ignored_id, is_already_unlabeled, context)


def _create_id_space_error(
    ignored_id: int, is_already_unlabeled: bool, context: ValidationContext
) -> InputValidationError:
    """Return the error for an `ignored_id` that excludes no point but is a scored class's id."""
    labels = context.labels
    class_name = labels.names[labels.ids.index(ignored_id)]
    cause_text = "is already unlabeled" if is_already_unlabeled else "does not occur"
    message = Message(
        t"ignoring {ignored_id} has no effect: ignored ids refer to the ids in the ground truth "
        t"files, "
        t"where {ignored_id} {cause_text}; {_suggest_ignore_replacement(context, ignored_id, [])}"
    )
    file_ids = group_file_ids_by_class(labels, context.mappings[TRUTH]).get(ignored_id)
    if file_ids and not context.has_benchmark:
        message += Message(
            t", or {_suggest_ignore_replacement(context, ignored_id, file_ids)} to exclude the "
            t"class "
            t"{class_name}, which has the id {ignored_id} in the label set {labels.name}"
        )
    error_type = InputValidationError if is_already_unlabeled else ProvisionalValidationError
    return error_type(message, source=context.get_source_path(TRUTH))


def _suggest_ignore_replacement(
    context: ValidationContext, removed_id: int, added_ids: list[int]
) -> str:
    """Return a suggestion to replace `removed_id` with `added_ids` in the `ignore` option."""
    remaining_ids = tuple(
        ignored_id
        for ignored_id in context.ignored_ids or ()
        if ignored_id not in (removed_id, *added_ids)
    )
    if not remaining_ids and not added_ids:
        return Message(t"remove {OptionRef('ignore')}")
    return Message(
        t"give {replace(context, ignored_ids=remaining_ids).suggest_ignored_ids(added_ids)}"
    )


def list_ignore_warnings(statistics: ValidationStatistics, context: ValidationContext) -> list[str]:
    """Return a warning if an ignored id is not a class and occurs in no source."""
    if not context.ignored_ids or TRUTH not in statistics.sources:
        return []
    labels = context.labels
    class_index_by_id = context.mappings[TRUTH].map_listed_ids(labels)
    present_ids = set(statistics.truth.ignored_id_counts).union(
        *(model_statistics.observed_ids for model_statistics in statistics.models.values())
    )
    scored_file_ids = {
        file_id for file_id, class_index in class_index_by_id.items() if class_index < len(labels)
    }
    unused_ids = [
        file_id for file_id in context.ignored_ids if file_id not in present_ids | scored_file_ids
    ]
    if not unused_ids:
        return []
    return [f"ignoring {format_list(unused_ids)} has no effect: no ground truth point has that id"]


def list_ignore_notes(statistics: ValidationStatistics, context: ValidationContext) -> list[str]:
    """Return a header note on the ignored ids, if their classes have other label-set ids."""
    if not context.ignored_ids or TRUTH not in statistics.sources:
        return []
    ignored_ids_text = describe_ignored_ids(context.labels, context.mappings[TRUTH])
    point_count_text = format_count(statistics.truth.ignored_id_counts.total(), "point")
    return (
        [f"{point_count_text} ignored by ground truth id: {ignored_ids_text}"]
        if ignored_ids_text
        else []
    )
