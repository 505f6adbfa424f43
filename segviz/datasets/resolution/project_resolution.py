"""Resolves a project into its Manifest, label set and label mappings."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from segviz.config.project import Project
from segviz.config.project_file import list_settings_files
from segviz.core.input_manifest import (
    Manifest,
    ResolutionBasis,
    ResolvedOption,
    SceneFiles,
    SourceFiles,
    SourceSpec,
)
from segviz.core.labels.id_encoding import count_ids
from segviz.core.labels.ignored_ids import (
    build_mappings_with_ignored_ids,
    describe_ignored_ids,
    migrate_ignored_ids,
    without_ignored_classes,
    without_placeholder_classes,
)
from segviz.core.labels.label_set import DEFAULT_TAU, LabelSet, validate_class_count
from segviz.core.labels.label_set_loader import infer_label_set, load_labels_with_warnings
from segviz.core.labels.mappings import LabelMapping, load_mapping
from segviz.core.validation.context import ValidationContext
from segviz.datasets.loading.source_reader import SourceReader
from segviz.datasets.reader_dispatch import ReaderDispatcher
from segviz.datasets.resolution.class_score_resolver import resolve_column_positions
from segviz.datasets.resolution.default_label_mappings import (
    resolve_default_mapping,
    validate_layout_mapping,
)
from segviz.datasets.resolution.input_resolver import (
    InputResolver,
    ResolvedInput,
    SourceInputs,
    get_label_input,
)
from segviz.datasets.resolution.instance_field_resolution import resolve_instance_fields
from segviz.datasets.resolution.manifest_pins import validate_pins
from segviz.datasets.resolution.scene_pairing import ScenePairing
from segviz.datasets.resolution.source_specs import build_source_spec
from segviz.plugin.benchmark_rules import (
    apply_benchmark_labels,
    inherit_benchmark_label_rules,
    list_weighting_warnings,
)
from segviz.utils.errors import SegvizError, prefix_errors
from segviz.utils.memoization import MemoCache
from segviz.utils.progress import report_progress
from segviz.utils.shared_constants import TRUTH

# The signature of `map`, which may be replaced by a parallel implementation.
type Mapper = Callable[[Callable[[Any], Any], Sequence[Any]], Iterator[Any]]


@dataclass(frozen=True)
class ResolvedProject:
    """The Manifest of a project, and the objects that read and validate its scenes."""

    manifest: Manifest
    labels: LabelSet  # without ignored classes; the project's other options are not applied
    validation_context: ValidationContext
    reader: SourceReader
    warnings: tuple[str, ...]


def resolve_project(
    project: Project,
    readers: ReaderDispatcher,
    is_viewing: bool = False,
    recent_reads: MemoCache | None = None,
    mapper: Mapper = map,
) -> ResolvedProject:
    """Resolve every input of `project`, and check the result against its pins.

    Args:
        is_viewing: Whether to accept a ground truth without labels.
        recent_reads: A cache of decoded files to reuse.
        mapper: Runs the pass over all ground truth files that infers the label set, if none is
            specified.
    """
    report_progress("Finding scenes")
    has_explicit_labels = bool(project.labels)
    project = apply_benchmark_labels(project, readers.registry)
    configured_label_set, label_set_warnings = (
        load_labels_with_warnings(project.labels) if project.labels else (None, [])
    )
    if configured_label_set is not None and has_explicit_labels:
        configured_label_set = inherit_benchmark_label_rules(
            configured_label_set, project.settings, readers.registry
        )
    pairing, inputs_by_source = InputResolver(
        project, readers, configured_label_set, is_viewing
    ).resolve_inputs()
    resolve_instance_fields(project, inputs_by_source, readers)
    all_scene_files = _build_scene_files(pairing, inputs_by_source)
    label_inputs = {
        source_name: get_label_input(inputs_by_role)
        for source_name, inputs_by_role in inputs_by_source.items()
    }
    if configured_label_set is None:
        # A single scene is cached, so that inferring the label set does not read it twice.
        recent_reads = recent_reads or (MemoCache() if len(all_scene_files) == 1 else None)

    @cache
    def read_truth_ids() -> set[int]:
        truth_spec = build_source_spec(
            TRUTH, project, inputs_by_source, ResolvedOption("", ResolutionBasis.DEFAULT, "")
        )
        source_reader = SourceReader(
            project, readers, {TRUTH: truth_spec}, configured_label_set, recent_cache=recent_reads
        )
        return _collect_truth_ids(source_reader, all_scene_files, mapper)

    if configured_label_set is None:
        truth_mapping = load_mapping(project.truth.map or "none", None)
        labels = _infer_label_set(project, read_truth_ids(), truth_mapping, label_inputs[TRUTH])
    else:
        labels = _adjust_tau_for_images(configured_label_set, project, label_inputs[TRUTH])
        mapping_option = resolve_default_mapping(
            TRUTH, label_inputs[TRUTH], labels, has_explicit_label_set=True
        )
        truth_mapping = load_mapping(project.truth.map or mapping_option.value, labels)
    ignored_ids = migrate_ignored_ids(
        project.ignore or (), project.format_1_ignore, labels, truth_mapping, read_truth_ids
    )
    if configured_label_set is None:
        mapped_label_set = without_ignored_classes(
            labels, read_truth_ids(), truth_mapping, ignored_ids
        )
        _resolve_score_column_positions(
            [label_inputs[source_name] for source_name in project.model_names],
            len(mapped_label_set),
        )
    else:
        mapped_label_set = without_placeholder_classes(labels, truth_mapping, ignored_ids)
    source_specs = {}
    mappings = {}
    default_mappings = {}
    for source_name, resolved_input in label_inputs.items():
        explicit_mapping = project.sources[source_name].map
        defines_label_set = source_name == TRUTH and configured_label_set is None
        target_label_set = None if defines_label_set else mapped_label_set
        source_mapping_option = resolve_default_mapping(
            source_name, resolved_input, target_label_set, configured_label_set is not None
        )
        if explicit_mapping:
            default_mappings[source_name] = load_mapping(
                source_mapping_option.value, target_label_set
            )
            source_mapping_option = ResolvedOption.from_explicit_value(explicit_mapping)
        elif configured_label_set is not None:
            validate_layout_mapping(source_name, resolved_input, configured_label_set)
        source_specs[source_name] = build_source_spec(
            source_name, project, inputs_by_source, source_mapping_option
        )
        mappings[source_name] = _load_source_mapping(source_specs[source_name], target_label_set)
    mappings = build_mappings_with_ignored_ids(mappings, labels, ignored_ids)
    if ignored_ids_description := describe_ignored_ids(labels, mappings[TRUTH]):
        ignored_ids_option = ResolvedOption.from_explicit_value(ignored_ids_description)
        source_specs[TRUTH] = source_specs[TRUTH].replace(ignored_ids=ignored_ids_option)
    manifest = Manifest(
        _resolve_label_set_option(labels.name, project, bool(has_explicit_labels)),
        source_specs,
        all_scene_files,
        pairing.excluded_scenes,
        tuple(
            path
            for inputs_by_role in inputs_by_source.values()
            for resolved_input in inputs_by_role.values()
            for path in resolved_input.matched_files.auxiliary_paths
        ),
        tuple(map(str, list_settings_files(project))),
    )
    validate_pins(project, manifest)
    migrated_project = project.replace(ignore=ignored_ids) if ignored_ids else project
    removed_class_ids = frozenset(labels.ids) - frozenset(mapped_label_set.ids)
    validation_context = _build_validation_context(
        migrated_project,
        source_specs,
        mapped_label_set,
        mappings,
        default_mappings,
        removed_class_ids,
    )
    source_reader = SourceReader(
        project, readers, source_specs, configured_label_set, recent_cache=recent_reads
    )
    weighting_warnings = list_weighting_warnings(project, readers.registry)
    all_warnings = (
        *label_set_warnings,
        *pairing.warnings,
        *manifest.list_warnings(),
        *weighting_warnings,
    )
    return ResolvedProject(
        manifest,
        validation_context.get_scored_labels(),
        validation_context,
        source_reader,
        all_warnings,
    )


def _resolve_score_column_positions(
    model_inputs: Iterable[ResolvedInput], class_count: int
) -> None:
    """Update, in place, the field specs that depend on the size of an inferred label set."""
    for model_input in model_inputs:
        for reader_name, field_spec in model_input.field_specs.items():
            model_input.field_specs[reader_name] = resolve_column_positions(field_spec, class_count)


def _resolve_label_set_option(
    label_set_name: str, project: Project, is_explicit: bool
) -> ResolvedOption:
    if is_explicit:
        return ResolvedOption.from_explicit_value(label_set_name)
    if project.settings.benchmark:
        return ResolvedOption(
            label_set_name, ResolutionBasis.OTHER_OPTION, "defined by the benchmark"
        )
    return ResolvedOption(label_set_name, ResolutionBasis.DEFAULT, "no label set was specified")


def _build_scene_files(
    pairing: ScenePairing, inputs_by_source: Mapping[str, SourceInputs]
) -> tuple[SceneFiles, ...]:
    def get_source_files(inputs_by_role: SourceInputs, scene_index: int) -> SourceFiles:
        label_file = get_label_input(inputs_by_role).get_file(scene_index)
        assert label_file is not None
        points_file = (
            inputs_by_role["points"].get_file(scene_index) if "points" in inputs_by_role else None
        )
        instances_file = (
            inputs_by_role["instances"].get_file(scene_index)
            if "instances" in inputs_by_role
            else None
        )
        return SourceFiles(label_file, points_file, instances_file)

    return tuple(
        SceneFiles(
            scene_name,
            {
                source_name: get_source_files(inputs_by_role, scene_index)
                for source_name, inputs_by_role in inputs_by_source.items()
            },
            pairing.truth.files[scene_index].scene_file.group,
        )
        for scene_index, scene_name in enumerate(pairing.scene_names)
    )


def _adjust_tau_for_images(
    labels: LabelSet, project: Project, truth_input: ResolvedInput
) -> LabelSet:
    """Return `labels`, with the default tau if it is built in and the ground truth is an image.

    A built-in label set's tau is in meters, but distances in an image are in pixels.
    """
    is_builtin = isinstance(project.labels, str) and not Path(project.labels).is_file()
    is_image = truth_input.all_previews[0].image_size is not None
    return labels.with_tau(DEFAULT_TAU) if is_builtin and is_image else labels


def _load_source_mapping(source_spec: SourceSpec, labels: LabelSet | None) -> LabelMapping:
    """Return a source's label mapping. For class scores, it maps column positions."""
    mapping = load_mapping(source_spec.numbering.value, labels)
    column_counts = {
        field_spec.score_column_count for field_spec in source_spec.labels.field_specs.values()
    }
    with prefix_errors(source_spec.labels.path):
        if len(column_counts) > 1:
            raise SegvizError(
                "has class scores for only some scenes; save all scenes in the same form"
            )
        (column_count,) = column_counts
        return (
            mapping.to_column_mapping(column_count, labels)
            if column_count and labels is not None
            else mapping
        )


def _build_validation_context(
    project: Project,
    source_specs: Mapping[str, SourceSpec],
    labels: LabelSet,
    mappings: Mapping[str, LabelMapping],
    default_mappings: Mapping[str, LabelMapping],
    removed_class_ids: frozenset[int],
) -> ValidationContext:
    return ValidationContext(
        labels,
        mappings,
        default_mappings,
        project.ignore,
        labels_are_inferred=not project.labels,
        has_benchmark=bool(project.settings.benchmark),
        keeps_unlabeled=project.keep_unlabelled,
        sources_with_defined_zero=frozenset(
            source_name
            for source_name, source_spec in source_specs.items()
            if source_spec.instance_zero
        ),
        trusted_sources=frozenset(
            source_name for source_name, source in project.sources.items() if source.trust
        ),
        paths={
            source_name: source_spec.labels.path
            for source_name, source_spec in source_specs.items()
        },
        removed_class_ids=removed_class_ids,
        score_column_counts={
            source_name: field_spec.score_column_count
            for source_name, source_spec in source_specs.items()
            for field_spec in source_spec.labels.field_specs.values()
            if field_spec.score_column_count
        },
    )


def _collect_truth_ids(
    source_reader: SourceReader, all_scene_files: Sequence[SceneFiles], mapper: Mapper
) -> set[int]:
    """Return the file ids that occur in the ground truth of any scene."""
    ids_by_scene: Iterable[set[int]]
    if len(all_scene_files) == 1:
        ids_by_scene = [_read_truth_ids(source_reader, all_scene_files[0], is_only_scene=True)]
    else:
        ids_by_scene = mapper(
            partial(_read_truth_ids, replace(source_reader, recent_cache=None)), all_scene_files
        )
    file_ids: set[int] = set()
    for completed_count, scene_file_ids in enumerate(ids_by_scene, 1):
        report_progress("Inferring the label set", completed_count, len(all_scene_files))
        file_ids |= scene_file_ids
    return file_ids


def _infer_label_set(
    project: Project, file_ids: set[int], mapping: LabelMapping, truth_input: ResolvedInput
) -> LabelSet:
    """Return a label set with a class for each of the ground truth's `file_ids` after `mapping`.

    Ids that occur only in a model add no class.
    """
    label_ids = {
        mapped_id for label_id in file_ids if (mapped_id := mapping.map_id(label_id)) is not None
    }
    standard_names = {
        preview.standards.get(field_spec.field.value, "") if field_spec.field else ""
        for reader_name, field_spec in truth_input.field_specs.items()
        for preview in truth_input.previews[reader_name]
    }
    # The names in a file, or in its format's specification, describe the file's ids. They hold
    # for the converted ids only if `mapping` merges classes without renumbering them.
    keeps_file_ids = all(
        mapping.map_id(label_id) == label_id for label_id in label_ids if label_id > 0
    )
    keeps_file_ids &= any(label_id > 0 for label_id in label_ids) or mapping.is_identity
    standard_name = standard_names.pop() if len(standard_names) == 1 and keeps_file_ids else ""
    class_names = truth_input.all_previews[0].class_names if mapping.is_identity else {}
    with prefix_errors(project.truth.path):
        return infer_label_set(label_ids, standard_name, project.ignore == (), class_names)


def _read_truth_ids(
    source_reader: SourceReader, scene_files: SceneFiles, is_only_scene: bool = False
) -> set[int]:
    """Return the file ids in one scene's ground truth.

    An unreadable file gives no ids, and is reported when it is loaded. If `is_only_scene` is true,
    its error is raised at once.
    """
    try:
        label_data = (
            source_reader.read_truth(scene_files).label_data
            if is_only_scene
            else source_reader.read_labels(TRUTH, scene_files.truth)
        )
    except SegvizError:
        if is_only_scene:
            raise
        return set()
    file_ids = label_data.ids
    if (
        file_ids is not None
        and label_data.contents.withheld is not None
        and not source_reader.project.keep_withheld
    ):
        file_ids = file_ids[~label_data.contents.withheld]
    unique_ids = set() if file_ids is None else set(count_ids(file_ids))
    with prefix_errors(label_data.file):
        validate_class_count(len(unique_ids))
    return unique_ids
