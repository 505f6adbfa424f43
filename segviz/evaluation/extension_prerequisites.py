"""Checks whether an extension can run on a scene, and creates the Case that it receives."""

import math

from segviz.datasets.resolution.resampling_units import is_cut_output_directory
from segviz.evaluation.scene_evaluation import SceneEvaluation
from segviz.plugin.case import Case
from segviz.plugin.extension_types import Extension, Layer
from segviz.utils.option_messages import Message, OptionRef
from segviz.utils.shared_constants import ALL_POINTS_SUBSET, TRUTH
from segviz.utils.text_formatting import format_count

UNSPLIT_OBJECTS_PREREQUISITE = Message(
    t"whole objects, but an object can span several tiles of `segviz cut`; score the original "
    t"file, or count objects per tile by omitting "
    t"{OptionRef(contiguous=True)} (`contiguous = false` in a project file)"
)


def is_full_scene_required(extension: Extension) -> bool:
    """Return whether `extension` counts instances or shapes, which tiling would split.

    A layer only colors instances, so it works on tiles.
    """
    counts_instances = {"instances", "masks"} & {*extension.needs} and not isinstance(
        extension, Layer
    )
    return bool(counts_instances) or "whole-scene" in extension.needs


def create_case(
    extension: Extension,
    evaluation: SceneEvaluation,
    model: str = TRUTH,
    subset: str = ALL_POINTS_SUBSET,
    other_model: str = "",
) -> Case:
    """Return a Case with the option values of `extension`."""
    return Case(
        evaluation, model, subset, extension.settings(evaluation.settings.options), other_model
    )


def find_unmet_prerequisite(extension: Extension, evaluation: SceneEvaluation, model: str) -> str:
    """Return a description of what `extension` needs but lacks, or "" if it can run."""
    if len(evaluation.models) < extension.min_models:
        return f"at least {format_count(extension.min_models, 'model')}"
    if "points" in extension.needs and evaluation.scene.points is None:
        return Message(t"coordinates ({OptionRef('points')})")
    if "instances" in extension.needs and not evaluation.has_instances(model):
        return Message(
            t"instances in the ground truth and the model ({OptionRef('instances')}, "
            t"{OptionRef('cluster_instances')})"
        )
    scene = evaluation.scene
    has_masks = TRUTH in scene.instances and scene.get_details(model).masks is not None
    if "masks" in extension.needs and not has_masks:
        return "instances in the ground truth, and a model's masks or instances with scores"
    # A subset's case has the model TRUTH, and can use the probabilities of any model.
    candidate_models = evaluation.models if model == TRUTH else [model]
    if "probabilities" in extension.needs and not any(
        scene.get_details(candidate_model).probabilities for candidate_model in candidate_models
    ):
        return "a model's probabilities or logits"
    is_tile = evaluation.neighbor_tiles is not None or math.isfinite(evaluation.search_radius)
    if is_tile and is_full_scene_required(extension) and is_cut_output_directory(scene.group or ""):
        return UNSPLIT_OBJECTS_PREREQUISITE
    return ""
