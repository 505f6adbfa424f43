"""Selects the label mapping of a source that has no explicit one."""

from segviz.core.input_manifest import ResolutionBasis, ResolvedOption
from segviz.core.labels.label_set import LabelSet
from segviz.core.labels.mappings import (
    IDENTITY_MAPPING,
    THINGS_MAPPING_NAME,
    get_default_column_mapping_name,
)
from segviz.datasets.resolution.input_resolver import ResolvedInput
from segviz.utils.errors import SegvizError
from segviz.utils.option_messages import OptionRef
from segviz.utils.shared_constants import TRUTH
from segviz.utils.text_formatting import format_list


def resolve_default_mapping(
    source_name: str,
    resolved_input: ResolvedInput,
    labels: LabelSet | None,
    has_explicit_label_set: bool,
) -> ResolvedOption:
    """Return the label mapping of a source that has no explicit one.

    Raise if the source's file formats imply different mappings.
    """
    mapping_options = [
        _resolve_reader_mapping(
            source_name, resolved_input, reader_name, labels, has_explicit_label_set
        )
        for reader_name in resolved_input.field_specs
    ]
    if len({mapping_option.value for mapping_option in mapping_options}) > 1:
        mappings_text = format_list(
            dict.fromkeys(
                f"{mapping_option.value} ({mapping_option.reason})"
                for mapping_option in mapping_options
            )
        )
        raise SegvizError(
            f"its files need different label mappings: {mappings_text}; save them all in the "
            f"same form",
            source=resolved_input.matched_files.candidates.path,
        )
    return mapping_options[0]


def validate_layout_mapping(
    source_name: str, resolved_input: ResolvedInput, labels: LabelSet
) -> None:
    """Raise if the layout's ids need a mapping table from the publisher that `labels` lacks."""
    candidates = resolved_input.matched_files.candidates
    layout_mapping_names = {
        parsed_name.scene_file.numbering for parsed_name in resolved_input.files if parsed_name
    } - {""}
    if candidates.layout.map_help and layout_mapping_names - set(labels.numberings):
        raise SegvizError(
            t"{candidates.layout.map_help}; give it with "
            t"{OptionRef(maps={source_name: 'FILE:SOURCE:TARGET'})} (or "
            t"{OptionRef(maps={source_name: 'none'})} "
            t"if the ids are already converted)",
            source=candidates.path,
        )


def _resolve_reader_mapping(
    source_name: str,
    resolved_input: ResolvedInput,
    reader_name: str,
    labels: LabelSet | None,
    has_explicit_label_set: bool,
) -> ResolvedOption:
    """Return the default label mapping of the input's files that `reader_name` reads."""
    field_spec = resolved_input.field_specs[reader_name]
    if labels is None:
        return ResolvedOption(
            IDENTITY_MAPPING.name, ResolutionBasis.DEFAULT, "the ids define the classes"
        )
    if field_spec.score_column_count:
        mapping_name = get_default_column_mapping_name(field_spec.score_column_count, labels)
        return ResolvedOption(
            mapping_name,
            ResolutionBasis.CONTENT,
            f"{field_spec.score_column_count} columns for {len(labels)} classes",
        )
    if field_spec.field is not None and field_spec.field.value == "colors":
        return ResolvedOption(
            IDENTITY_MAPPING.name, ResolutionBasis.LABEL_SET, "the colors match the label set"
        )
    parsed_name = next(
        parsed_name
        for parsed_name in resolved_input.files
        if parsed_name and parsed_name.scene_file.reader == reader_name
    )
    if parsed_name.scene_file.numbering in labels.numberings:
        return ResolvedOption(
            parsed_name.scene_file.numbering, ResolutionBasis.LAYOUT, "defined by the layout"
        )
    format_mapping_name = resolved_input.previews[reader_name][0].numbering
    if format_mapping_name in labels.numberings or (
        format_mapping_name == THINGS_MAPPING_NAME and labels.stuff.any()
    ):
        return ResolvedOption(
            format_mapping_name, ResolutionBasis.FORMAT, "defined by the file format"
        )
    default_mapping_name = (
        labels.truth_numbering if source_name == TRUTH else labels.prediction_numbering
    )
    if default_mapping_name in labels.numberings:
        return ResolvedOption(
            default_mapping_name,
            ResolutionBasis.LABEL_SET,
            f"the default for {labels.name} files",
        )
    return ResolvedOption(
        IDENTITY_MAPPING.name,
        ResolutionBasis.DEFAULT,
        "the default" if has_explicit_label_set else "the ground truth's ids define the classes",
    )
