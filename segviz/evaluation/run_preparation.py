"""Chooses the slice edges, and builds the plan and the metadata of a run before it starts."""

from segviz.config.option_formatting import describe_project_options
from segviz.datasets.resolution.resampling_units import is_cut_output_directory
from segviz.datasets.review_decisions_and_edits import describe_truth_edits
from segviz.datasets.scene_source_protocols import SceneStream
from segviz.evaluation.extension_prerequisites import (
    UNSPLIT_OBJECTS_PREREQUISITE,
    is_full_scene_required,
)
from segviz.evaluation.plan import EvaluationPlan
from segviz.evaluation.provenance import RunMetadata
from segviz.evaluation.score_requirements import build_plan_with_requirements
from segviz.evaluation.slice_edges import has_missing_slice_edges, resolve_slice_edges
from segviz.evaluation.spanning_objects import list_object_cell_sizes
from segviz.plugin.extension_types import Extension
from segviz.plugin.registry import Registry
from segviz.utils.errors import prefix_errors
from segviz.utils.option_messages import Message
from segviz.utils.shared_constants import TRUTH
from segviz.utils.text_formatting import format_list


def prepare_run(
    source: SceneStream, registry: Registry
) -> tuple[SceneStream, EvaluationPlan, RunMetadata]:
    """Return `source` with every slice's edges chosen, and the plan and metadata of its run."""
    project = source.project
    if has_missing_slice_edges(project.settings):
        settings = resolve_slice_edges(
            project.settings, registry, source.iter_sample_scenes(), source
        )
        project = project.replace(settings=settings)
        source = (
            source.copy_without_cache() if len(source.scene_files) > 1 else source
        ).with_project(project)
    with prefix_errors(project.truth.path if not len(source.labels) else ""):
        plan = build_plan_with_requirements(project, registry, source.labels)
    tile_rules, tile_warnings = _describe_tiled_instance_handling(source, plan)
    edited_row_indices = [scene_edits.row_indices for scene_edits in source.edits.values()]
    edit_rules = (describe_truth_edits(edited_row_indices),) if edited_row_indices else ()
    run_metadata = RunMetadata(
        (*describe_project_options(project), *tile_rules, *edit_rules),
        source.validation_context,
        source.manifest,
        (*source.warnings, *tile_warnings),
        tuple(str(path.absolute()) for path in source.input_paths),
        edit_rules,
    )
    return source, plan, run_metadata


def _describe_tiled_instance_handling(
    source: SceneStream, plan: EvaluationPlan
) -> tuple[list[str], list[str]]:
    """Return the header rules and the warnings for extensions that need unsplit instances.

    For tiles that are separate input files, a rule states that instances are counted per file. For
    the tiles of `segviz cut`, those extensions are skipped, and a warning lists the ones that the
    user did not request. `compute_plan_statistics` reports the requested ones as failures.
    """
    survey = source.survey
    if survey is None:
        return [], []
    sources_with_instances = {
        name
        for name, source_spec in survey.manifest.sources.items()
        if source_spec.instances
        or any(field_spec.instances for field_spec in source_spec.labels.field_specs.values())
    }
    has_true_instances = TRUTH in sources_with_instances
    has_instances = has_true_instances and (
        len(sources_with_instances) > 1 or plan.settings.cluster_instances > 0
    )
    extensions: list[Extension] = [*plan.assessments, *plan.subsets]
    full_scene_extension_names = [
        extension.name
        for extension in extensions
        if is_full_scene_required(extension) and (has_instances or "whole-scene" in extension.needs)
    ]
    if not any(map(is_cut_output_directory, {tile.group for tile in survey.manifest.scenes})):
        uses_instances = full_scene_extension_names or (
            has_true_instances and list_object_cell_sizes(plan)
        )
        return ["instances counted per file"] if uses_instances else [], []
    skipped_extension_names = [
        name for name in full_scene_extension_names if name not in plan.requested_names
    ]
    if not skipped_extension_names:
        return [], []
    return [], [
        Message(
            t"not computed: {format_list(skipped_extension_names)}. These scores need "
            t"{UNSPLIT_OBJECTS_PREREQUISITE}"
        )
    ]
