"""The output paths and the scene evaluations of exports that write each scene in turn."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from segviz.api.project_loader import (
    OpenProject,
)
from segviz.evaluation.scene_evaluation import SceneEvaluation
from segviz.utils.errors import SegvizError
from segviz.utils.option_messages import OptionRef
from segviz.utils.progress import iter_with_progress

SCENE_PLACEHOLDER = "{scene}"


def expand_scene_paths(scene_names: Sequence[str], path_pattern: str) -> list[Path]:
    """Return one path per scene, with the scene's name in place of `{scene}` in `path_pattern`."""
    if len(scene_names) > 1 and SCENE_PLACEHOLDER not in path_pattern:
        raise SegvizError(
            t"there are several scenes; put {SCENE_PLACEHOLDER} in the name, "
            t"or choose one with {OptionRef('scenes')}",
            source=path_pattern,
        )
    output_paths = [
        Path(path_pattern.replace(SCENE_PLACEHOLDER, scene_name.replace("/", "_")))
        for scene_name in scene_names
    ]
    if len(set(output_paths)) < len(output_paths):
        raise SegvizError(
            t"two scenes map to the same file name; choose one with {OptionRef('scenes')}",
            source=path_pattern,
        )
    return output_paths


def iter_scene_evaluations(
    open_project: OpenProject, scene_names: Sequence[str] = ()
) -> Iterator[SceneEvaluation]:
    """Yield the evaluation of each of `scene_names`, by default all, and report progress."""
    scene_names = scene_names or open_project.source.scene_names
    for scene_name in iter_with_progress("Writing", scene_names):
        yield open_project.load_evaluation(scene_name)
