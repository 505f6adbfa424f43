"""Open a project from a public function's arguments: paths or scenes, and keyword options."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple, TypeGuard

from segviz.api.workspace import Workspace, load_workspace
from segviz.config.argument_parsing import (
    OPTION_BY_KEYWORD,
    apply_keywords,
    parse_source,
    validate_keywords,
)
from segviz.config.project import Project
from segviz.config.project_file import is_project_file, list_settings_files
from segviz.core.scene import Scene
from segviz.datasets.dataset import open_dataset
from segviz.datasets.in_memory_scene_sources import InMemorySceneSource
from segviz.datasets.reader_dispatch import ReaderDispatcher
from segviz.datasets.review_log import get_default_review_log_path
from segviz.datasets.scene_source_protocols import SceneSource
from segviz.datasets.write_protected_inputs import list_source_paths
from segviz.evaluation.scene_evaluation import SceneEvaluation
from segviz.evaluation.scene_evaluation_factory import create_scene_evaluation
from segviz.evaluation.slice_edges import resolve_slice_edges
from segviz.plugin.registry import Registry, load_registry
from segviz.utils.errors import SegvizError
from segviz.utils.filesystem import PathLike
from segviz.utils.text_formatting import format_list

type TruthInput = Scene | Iterable[Scene] | PathLike
type PredictionInputs = Mapping[str, PathLike] | Sequence[PathLike] | PathLike | None
type KeywordOptions = Mapping[str, Any]  # the declared options by keyword, and `plugins`


class OpenProject(NamedTuple):
    """A scene source with its workspace and its plugin registry."""

    source: SceneSource
    workspace: Workspace
    registry: Registry

    def load_evaluation(self, scene_name: str) -> SceneEvaluation:
        return load_scene_evaluation(self.source, scene_name, self.registry)


def load_scene_evaluation(
    scene_source: SceneSource, scene_name: str, registry: Registry
) -> SceneEvaluation:
    """Load one scene, and return its evaluation with slice edges and neighboring tiles."""
    scene = scene_source.load_scene(scene_name)
    settings = resolve_slice_edges(scene_source.project.settings, registry, [scene], scene_source)
    return create_scene_evaluation(
        scene, registry, settings, neighbor_tiles=scene_source.get_neighbor_tiles(scene_name)
    )


def is_path(truth: object) -> TypeGuard[PathLike]:
    return isinstance(truth, str | os.PathLike)


def validate_options_and_load_registry(
    options: KeywordOptions, allow_execution_options: bool = False
) -> Registry:
    """Validate the keywords of `options`, and load the registry with `options["plugins"]`.

    Every public function calls this first, so this is where a misspelled keyword is rejected.
    """
    validate_keywords(
        [keyword for keyword in options if keyword != "plugins"], allow_execution_options
    )
    plugins = options.get("plugins") or ()
    return load_registry(plugins if isinstance(plugins, list | tuple) else [plugins])


def build_workspace(
    truth: PathLike, predictions: PredictionInputs, options: KeywordOptions
) -> Workspace:
    """Return the workspace for a project file, or for ground-truth and prediction paths.

    With a project file, `predictions` are added to its models, and `options` override its values.
    """
    if isinstance(predictions, Mapping):
        model_sources = [
            parse_source(prediction_path, model_name)
            for model_name, prediction_path in predictions.items()
        ]
    else:
        prediction_paths: Any = [predictions] if is_path(predictions) else predictions or ()
        model_sources = [parse_source(prediction_path) for prediction_path in prediction_paths]
    if is_project_file(truth):
        workspace = load_workspace(Path(truth))
    else:
        workspace = Workspace(Project(parse_source(truth).replace(name="")))
    project = workspace.project.replace(models=(*workspace.project.models, *model_sources))
    return workspace.replace(project=apply_keywords(project, options))


def list_protected_paths(
    truth: PathLike, workspace: Workspace, options: KeywordOptions, registry: Registry
) -> tuple[Path, ...]:
    """Return the input files outside the compared project, which no output may overwrite.

    They are the project file, its review log, scene lists, and the files of sources that are
    disabled or that an option overrides.
    """
    get_locations = attrgetter("path", "layout", "points", "instances")
    scene_selectors = options.get("scenes") or ()
    protected_paths = [
        Path(str(scene_selector))
        for scene_selector in ([scene_selectors] if is_path(scene_selectors) else scene_selectors)
    ]
    projects = [workspace.project]
    if is_project_file(truth):
        projects.append(load_workspace(Path(truth)).project)
        protected_paths += [
            Path(truth),
            get_default_review_log_path(Path(truth)),
            Path(projects[-1].review),
        ]
    protected_paths = list(filter(os.path.isfile, protected_paths))
    listed_locations = set(map(get_locations, workspace.compared_project.sources.values()))
    for project in projects:
        source_names = [
            source_name
            for source_name, source in project.sources.items()
            if get_locations(source) not in listed_locations
        ]
        protected_paths += [
            *list_settings_files(project),
            *list_source_paths(project, source_names, ReaderDispatcher(registry)),
        ]
        listed_locations.update(map(get_locations, project.sources.values()))
    return tuple(dict.fromkeys(protected_paths))


def open_input_project(
    truth: TruthInput,
    predictions: PredictionInputs,
    options: KeywordOptions,
    allow_unlabeled: bool = False,
) -> OpenProject:
    """Open files or scenes in memory as a project, without scoring them.

    With `allow_unlabeled`, the ground truth does not need to have labels.
    """
    registry = validate_options_and_load_registry(options)
    if is_path(truth):
        workspace = build_workspace(truth, predictions, options)
        dataset = open_dataset(workspace.compared_project, registry, is_viewing=allow_unlabeled)
        protected_paths = list_protected_paths(truth, workspace, options, registry)
        return OpenProject(dataset.with_protected_paths(protected_paths), workspace, registry)
    scene_source = open_in_memory_source(truth, predictions, options)
    return OpenProject(scene_source, Workspace(scene_source.project), registry)


def open_in_memory_source(
    truth: TruthInput, predictions: PredictionInputs, options: KeywordOptions
) -> InMemorySceneSource:
    """Return a validated source for the Scenes in `truth`, with `options` applied."""
    validate_in_memory_options(predictions, options)
    scene_source = InMemorySceneSource(iter_input_scenes(truth))
    scene_source = scene_source.with_project(apply_keywords(scene_source.project, options))
    scene_source.validate_scenes()
    return scene_source


def iter_input_scenes(truth: object) -> Iterator[Scene]:
    """Yield the Scenes of `truth`, which is one Scene or an iterable of them."""
    scenes = truth if isinstance(truth, Iterable) else [truth]
    for scene in scenes:
        if not isinstance(scene, Scene):
            raise SegvizError(
                f"expected a path or a Scene, not {type(scene).__name__}; wrap arrays in "
                "segviz.Scene(points, truth, predictions)"
            )
        yield scene


def validate_in_memory_options(predictions: PredictionInputs, options: KeywordOptions) -> None:
    """Raise `SegvizError` if `predictions` or an option that requires files is given."""
    explicit_keywords = [
        keyword for keyword, option_value in options.items() if option_value is not None
    ]
    file_only_keywords = [
        keyword
        for keyword in explicit_keywords
        if keyword in OPTION_BY_KEYWORD and OPTION_BY_KEYWORD[keyword].requires_files
    ]
    if predictions is not None:
        file_only_keywords.insert(0, "predictions")
    if file_only_keywords:
        raise SegvizError(
            f"{format_list(file_only_keywords)} can be given with files only; for arrays, use "
            "the arguments of Scene"
        )
