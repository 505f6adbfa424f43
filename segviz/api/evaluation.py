"""Scoring: `score` for a single call, and `Scorer` for a validation loop."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Unpack

from segviz.api.option_types import EvaluationOptions, ScoreOptions
from segviz.api.project_loader import (
    KeywordOptions,
    PredictionInputs,
    TruthInput,
    build_workspace,
    is_path,
    iter_input_scenes,
    list_protected_paths,
    validate_in_memory_options,
    validate_options_and_load_registry,
)
from segviz.config.argument_parsing import apply_keywords, parse_execution_options
from segviz.config.project import Project
from segviz.core.results import Results
from segviz.core.scene import DEFAULT_SCENE_NAME, Scene
from segviz.datasets.dataset import Dataset
from segviz.datasets.in_memory_scene_sources import (
    InMemorySceneSource,
    SinglePassSceneStream,
    create_project_from_scene,
)
from segviz.datasets.scene_source_protocols import SceneSource
from segviz.evaluation.artifact_extraction import NO_EXTRACTION, ExtractionSpec
from segviz.evaluation.evaluator import evaluate_project, evaluate_source
from segviz.evaluation.incremental_evaluation import IncrementalEvaluation
from segviz.evaluation.score_requirements import evaluate_requirements
from segviz.reporting.displayable_results import DisplayableResults
from segviz.utils.atomic_output import validate_output_paths
from segviz.utils.errors import SegvizError


class EvaluationRun(NamedTuple):
    """The results of a run, with its `require` rules and its scene source."""

    results: Results
    requirements: Sequence[str]
    source: SceneSource | None  # None for scenes in memory, which may have come from a generator


def score(
    truth: TruthInput, predictions: PredictionInputs = None, **options: Unpack[ScoreOptions]
) -> Results:
    """Compute the scores of each model against the ground truth.

    Args:
        truth: A Scene, an iterable of Scenes, a project file, or the ground truth's path as
            `PATH[:FIELD]`. The path names a file, a directory of scenes or a glob pattern.
        predictions: The models' paths, as a list or by model name. With a project file, they are
            added to its models. It must be None if `truth` holds Scenes.
        **options: Options that override those of the project file.

    Returns:
        The scores, pooled over all scenes. An unmet `require` rule is listed in `failures`.

    Raises:
        SegvizError: An input cannot be read or fails validation, or an option has an invalid value.
        TypeError: A keyword is not an option.

    Warns:
        UserWarning: Once for each entry of the results' `failures` and `warnings`.
    """
    evaluation_run = run_evaluation(truth, predictions, options)
    return emit_result_warnings(evaluation_run.results, evaluation_run.requirements)


def run_evaluation(
    truth: TruthInput,
    predictions: PredictionInputs,
    options: KeywordOptions,
    output_paths: Sequence[Path] = (),
    create_extraction_spec: Callable[[SceneSource], ExtractionSpec] | None = None,
) -> EvaluationRun:
    """Evaluate files or scenes in memory, for both `score` and the command line.

    `output_paths` are validated before any scene is scored. `create_extraction_spec` returns the
    per-scene artifacts to extract; with it, scenes in memory are retained and returned as the
    source.
    """
    registry = validate_options_and_load_registry(options, allow_execution_options=True)
    execution_options = parse_execution_options(options)
    if is_path(truth):

        def on_dataset_opened(dataset: Dataset) -> ExtractionSpec:
            if output_paths:
                validate_output_paths(output_paths, dataset.input_paths)
            return create_extraction_spec(dataset) if create_extraction_spec else NO_EXTRACTION

        workspace = build_workspace(truth, predictions, options)
        project = workspace.compared_project
        protected_paths = list_protected_paths(truth, workspace, options, registry)
        results, dataset = evaluate_project(
            project, registry, execution_options, on_dataset_opened, protected_paths
        )
        return EvaluationRun(results, project.require, dataset)
    validate_in_memory_options(predictions, options)
    scenes = iter_input_scenes(truth)
    first_scene = next(scenes, None)
    if first_scene is None:
        raise SegvizError("there are no scenes to score")
    project = apply_keywords(create_project_from_scene(first_scene), options)
    scenes = chain([first_scene], scenes)
    scene_source = None
    extraction_spec = NO_EXTRACTION
    if create_extraction_spec:
        retained_scenes = list(scenes)
        scenes = iter(retained_scenes)
        scene_source = InMemorySceneSource(retained_scenes, project)
        extraction_spec = create_extraction_spec(scene_source)
    results = evaluate_source(
        SinglePassSceneStream(scenes, project), registry, extraction_spec, execution_options
    )
    return EvaluationRun(results, project.require, scene_source)


def emit_result_warnings(results: Results, requirements: Sequence[str] = ()) -> Results:
    """Emit a warning for each failure and warning of `results`, and return the results.

    Unmet `requirements` are appended to `failures`, which then lists everything that makes the
    command line exit with status 1 or 3.
    """
    requirement_checks = evaluate_requirements(requirements, results)
    unmet_requirement_messages = [
        f"not met: {requirement_check.message}"
        for requirement_check in requirement_checks
        if not requirement_check.passed
    ]
    results = replace(results, failures=(*results.failures, *unmet_requirement_messages))
    for warning_message in (*results.failures, *results.warnings):
        warnings.warn(warning_message, stacklevel=3)
    return DisplayableResults.from_results(results)


class Scorer:
    """Accumulates scores over scenes that arrive one at a time, as in a validation loop.

    Args:
        keep_scenes: Also keep the scores of each scene. Without it, memory use is constant.
        **options: The options of `score` that apply to scenes in memory.

    Raises:
        SegvizError: An option applies only to files, or a plugin cannot be loaded.
        TypeError: A keyword is not an option.
    """

    def __init__(self, *, keep_scenes: bool = False, **options: Unpack[EvaluationOptions]) -> None:
        self._registry = validate_options_and_load_registry(options)
        validate_in_memory_options(None, options)
        self._options = options
        self._keep_scenes = keep_scenes or bool(options.get("per_scene"))
        self._project: Project | None = None  # keeps the resolved slice edges across `reset`
        self._evaluation: IncrementalEvaluation | None = None
        self._last_scene_name = DEFAULT_SCENE_NAME

    def add(self, scene: Scene, part_of: str | None = None) -> None:
        """Add a complete scene, or one batch of a scene.

        Batches are held until `finish`, so that nearest neighbors and instances are found across
        them. An exact duplicate of a named scene counts once.

        Args:
            scene: The ground truth and the predictions to add.
            part_of: The name of the scene of which `scene` is a batch. None adds a complete scene.

        Raises:
            SegvizError: The scene fails validation or does not match the earlier scenes, or an
                option has an invalid value.

        Warns:
            UserWarning: Two consecutive scenes have the same name, and `part_of` is None.
        """
        if self._evaluation is None:
            project = self._project or apply_keywords(
                create_project_from_scene(scene), self._options
            )
            self._evaluation = IncrementalEvaluation.from_first_scene(
                scene, project, self._registry, self._keep_scenes
            )
        if part_of is not None:
            self._evaluation.add_scene_part(scene, part_of)
            return
        if scene.name == self._last_scene_name != DEFAULT_SCENE_NAME and scene.points is not None:
            suggestion = f"if they are batches of one scene, add them with part_of={scene.name!r}"
            warnings.warn(f"two scenes are named {scene.name!r}; {suggestion}", stacklevel=2)
        self._last_scene_name = scene.name
        self._evaluation.add_scene(scene)

    def finish(self, name: str) -> None:
        """Score a scene that was added in batches, and release the batches.

        Args:
            name: The `part_of` value with which the batches were added.

        Raises:
            SegvizError: No batch was added under `name`.
        """
        self._get_evaluation().finish_scene(name)

    def results(self) -> Results:
        """Return the scores of the scenes added so far. More can be added afterwards.

        Returns:
            The pooled scores, including those of scenes for which `finish` was not called.

        Raises:
            SegvizError: No scene has been added.

        Warns:
            UserWarning: Once for each entry of the results' `failures` and `warnings`.
        """
        evaluation = self._get_evaluation()
        return emit_result_warnings(evaluation.compute_results(), evaluation.project.require)

    def merge(self, *others: Scorer) -> Scorer:
        """Add the scenes of other scorers to this one.

        A scorer can be pickled, so the scorers of other processes can be gathered and merged. A
        named scene that several scorers have counts once.

        Args:
            *others: Scorers with the same options as this one.

        Returns:
            This scorer.

        Raises:
            SegvizError: `others` includes this scorer, or one with different options.
        """
        for other_scorer in others:
            if other_scorer is self:
                raise SegvizError("a scorer cannot be merged with itself")
            if other_scorer._evaluation is None:
                continue
            if self._evaluation is None:
                self._evaluation = other_scorer._evaluation.create_empty_copy(self._keep_scenes)
            self._evaluation.merge(other_scorer._evaluation)
        return self

    def reset(self) -> None:
        """Discard all scenes, for example before the next epoch."""
        self._last_scene_name = DEFAULT_SCENE_NAME
        if self._evaluation is not None:
            self._project = self._evaluation.project
            self._evaluation = None

    def _get_evaluation(self) -> IncrementalEvaluation:
        if self._evaluation is None:
            raise SegvizError("there are no scenes to score")
        return self._evaluation
