"""Resolution of a figure's viewpoint names to cameras, scenes or automatic proposals."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from segviz.evaluation.scene_evaluation import SceneEvaluation
from segviz.plugin.registry import Registry
from segviz.reporting.figures.viewpoint_proposals import (
    RULE_DESCRIPTIONS,
    ViewpointCandidates,
    ViewpointProposal,
    find_viewpoint_candidates,
    propose_viewpoint,
)
from segviz.reporting.output_specs import OutputSpec
from segviz.spatial.camera import Camera
from segviz.utils.arrays import select_evenly_spaced
from segviz.utils.errors import SegvizError
from segviz.utils.progress import iter_with_progress
from segviz.utils.shared_constants import SURVEY_SCENE_NAME
from segviz.utils.text_formatting import format_list

MAX_SEARCHED_SCENES = 24


@dataclass(frozen=True)
class FigureSources:
    """The scenes, models and named cameras that a figure can show."""

    registry: Registry
    scene_names: Sequence[str]
    load_evaluation: Callable[[str], SceneEvaluation]
    models_by_title: Mapping[str, str]  # by column title
    cameras_by_name: Mapping[str, Camera]
    scene_names_by_camera: Mapping[str, str]


class Viewpoint(NamedTuple):
    """A scene to show, with a named camera, a proposed position, or neither for all of it."""

    scene_name: str
    description: str  # for the caption
    camera: Camera | None = None
    proposal: ViewpointProposal | None = None


def resolve_viewpoints(output_spec: OutputSpec, figure_sources: FigureSources) -> list[Viewpoint]:
    """Resolve each of `output_spec.places` as a camera, a selection rule or a scene."""
    candidates: list[ViewpointCandidates] = []
    viewpoints: list[Viewpoint] = []
    for viewpoint_name in output_spec.places:
        if viewpoint_name in figure_sources.cameras_by_name:
            scene_name = figure_sources.scene_names_by_camera.get(
                viewpoint_name, figure_sources.scene_names[0]
            )
            if scene_name == SURVEY_SCENE_NAME:
                raise SegvizError(
                    f"the camera {viewpoint_name} shows the entire survey, not one scene; use "
                    f"`render` for it"
                )
            viewpoints.append(
                Viewpoint(
                    scene_name, viewpoint_name, figure_sources.cameras_by_name[viewpoint_name]
                )
            )
        elif viewpoint_name in RULE_DESCRIPTIONS:
            candidates = candidates or _collect_viewpoint_candidates(output_spec, figure_sources)
            best_proposal = propose_viewpoint(
                viewpoint_name,
                candidates,
                filter(None, (viewpoint.proposal for viewpoint in viewpoints)),
            )
            viewpoints.append(
                Viewpoint(
                    best_proposal.scene_name, RULE_DESCRIPTIONS[viewpoint_name], None, best_proposal
                )
            )
        elif viewpoint_name in figure_sources.scene_names:
            viewpoints.append(Viewpoint(viewpoint_name, viewpoint_name))
        else:
            choices_text = format_list(
                [*RULE_DESCRIPTIONS, *figure_sources.cameras_by_name, *figure_sources.scene_names]
            )
            raise SegvizError(f"unknown viewpoint {viewpoint_name!r}; choose from {choices_text}")
    return viewpoints


def _collect_viewpoint_candidates(
    output_spec: OutputSpec, figure_sources: FigureSources
) -> list[ViewpointCandidates]:
    model_names = list(figure_sources.models_by_title.values())
    if not model_names:
        raise SegvizError(
            "automatic viewpoints need a prediction; give a model, or a scene as the viewpoint"
        )
    scene_names = select_evenly_spaced(figure_sources.scene_names, MAX_SEARCHED_SCENES)
    candidates = []
    for scene_name in iter_with_progress("Selecting viewpoints", scene_names):
        scene_candidates = find_viewpoint_candidates(
            figure_sources.load_evaluation(scene_name), model_names, output_spec.span
        )
        if len(scene_candidates.centers):
            candidates.append(scene_candidates)
    if not candidates:
        raise SegvizError("cannot select a viewpoint: no scene has labeled points")
    return candidates
