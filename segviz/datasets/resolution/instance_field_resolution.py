"""Resolves each source's instance field, and what its instance id 0 means."""

from collections.abc import Mapping

from segviz.config.project import Project, Source
from segviz.core.input_manifest import ResolutionBasis, ResolvedOption
from segviz.datasets.field_name_rules import (
    find_instance_fields,
    find_instance_score_fields,
    find_matching_fields,
)
from segviz.datasets.loading.label_reader import read_field
from segviz.datasets.reader_dispatch import ReaderDispatcher
from segviz.datasets.resolution.field_resolver import PREVIEW_FILE_COUNT
from segviz.datasets.resolution.input_resolver import ResolvedInput, SourceInputs, get_label_input
from segviz.plugin.io_types import Contents
from segviz.utils.arrays import select_evenly_spaced
from segviz.utils.errors import SegvizError
from segviz.utils.option_messages import OptionRef, SuggestedFix
from segviz.utils.shared_constants import TRUTH
from segviz.utils.text_formatting import format_list


def resolve_instance_fields(
    project: Project, inputs_by_source: Mapping[str, SourceInputs], readers: ReaderDispatcher
) -> None:
    """Record each source's instance field in its field specs, in place.

    A model's instance field is detected only if the ground truth has instances.
    """
    label_inputs = {
        source_name: get_label_input(inputs_by_role)
        for source_name, inputs_by_role in inputs_by_source.items()
    }
    models_without_field = _list_models_without_instance_field(project, label_inputs)
    truth_has_instances = "instances" in inputs_by_source[TRUTH]
    for source_name, source in project.sources.items():
        if (
            "instances" in inputs_by_source[source_name]
            or source.instances == "none"
            or source_name in models_without_field
        ):
            continue
        resolved_input = label_inputs[source_name]
        for reader_name, field_spec in resolved_input.field_specs.items():
            instance_field = None
            if source.instances:
                instance_field = ResolvedOption.from_explicit_value(source.instances)
            elif source_name == TRUTH or truth_has_instances:
                instance_field = _detect_instance_field(resolved_input, reader_name, readers)
            instance_score_field = (
                _find_instance_score_field(resolved_input.previews[reader_name][0])
                if instance_field
                else None
            )
            resolved_input.field_specs[reader_name] = field_spec.replace(
                instances=instance_field, instance_scores=instance_score_field
            )
            truth_has_instances |= source_name == TRUTH and instance_field is not None


def resolve_instance_zero(source: Source, inputs_by_role: SourceInputs) -> ResolvedOption | None:
    """Return what the instance id 0 means in `source`, or None if unknown or not applicable."""
    label_input = get_label_input(inputs_by_role)
    has_instances = "instances" in inputs_by_role or any(
        field_spec.instances for field_spec in label_input.field_specs.values()
    )
    if not has_instances:
        return None
    if source.instance_zero:
        return ResolvedOption.from_explicit_value(source.instance_zero)
    instance_input = inputs_by_role.get("instances", label_input)
    if instance_input.all_previews[0].masks is not None:
        return ResolvedOption("object", ResolutionBasis.FORMAT, "masks are numbered from 0")
    if instance_input.matched_files.candidates.layout.instance_zero:
        return ResolvedOption(
            instance_input.matched_files.candidates.layout.instance_zero,
            ResolutionBasis.LAYOUT,
            "defined by the layout",
        )
    return None


def _find_instance_score_field(preview: Contents) -> ResolvedOption | None:
    field_names = find_instance_score_fields(preview.names)
    return (
        ResolvedOption(field_names[0], ResolutionBasis.NAME, "the name indicates instance scores")
        if field_names
        else None
    )


def _list_models_without_instance_field(
    project: Project, label_inputs: Mapping[str, ResolvedInput]
) -> list[str]:
    """Return the models that lack the instance field which was specified for all sources.

    Return an empty list if no model would have instances, so that the missing field is an error.
    """
    requested_field = project.truth.instances
    requesting_models = [
        model_name
        for model_name in project.model_names
        if requested_field and project.sources[model_name].instances == requested_field
    ]
    models_without_field = [
        model_name
        for model_name in requesting_models
        if not find_matching_fields(label_inputs[model_name].all_previews[0].names, requested_field)
    ]
    has_scorable_model = project.settings.cluster_instances or len(models_without_field) < len(
        requesting_models
    )
    return models_without_field if has_scorable_model else []


def _detect_instance_field(
    resolved_input: ResolvedInput, reader_name: str, readers: ReaderDispatcher
) -> ResolvedOption | None:
    """Return the field that is named like instance ids, if it holds masks or a positive id."""
    preview = resolved_input.previews[reader_name][0]
    field_names = find_instance_fields(preview.names)
    if not field_names:
        return None
    if preview.masks is not None:
        return ResolvedOption(field_names[0], ResolutionBasis.CONTENT, "the file holds masks")
    input_files = [
        file.input_file
        for file in resolved_input.files
        if file and file.scene_file.reader == reader_name
    ]
    field_spec = resolved_input.field_specs[reader_name]
    if len(field_names) > 1:  # instance20 belongs to segment20
        label_field_digits = "".join(
            filter(str.isdigit, field_spec.field.value if field_spec.field else "")
        )
        field_names = [
            field_name
            for field_name in field_names
            if "".join(filter(str.isdigit, field_name)) == label_field_digits
        ] or field_names
    if len(field_names) > 1:
        raise SegvizError(
            t"has several possible instance fields ({format_list(field_names)}); select one with "
            t"{OptionRef('instances')}, or give {SuggestedFix(instances='none')}",
            source=input_files[0],
        )
    columns = field_spec.columns.value if field_spec.columns else ""
    for file in select_evenly_spaced(input_files, PREVIEW_FILE_COUNT):
        try:
            if (read_field(readers, file, columns, field_names[0]) > 0).any():
                return ResolvedOption(
                    field_names[0],
                    ResolutionBasis.NAME,
                    "the name indicates instance ids, and some are positive",
                )
        except SegvizError:
            continue  # the error is reported when the file is loaded
    return None
