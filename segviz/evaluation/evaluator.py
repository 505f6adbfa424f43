"""The Evaluator, which computes the statistics of scenes and aggregates them into Results."""

import copy
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Self

from segviz.config.project import ExecutionOptions, Project
from segviz.config.project_file import relocate_project_paths
from segviz.core.input_manifest import SceneFiles
from segviz.core.results import Results
from segviz.core.validation.scene_sample_counts import SceneSampleCounts
from segviz.core.validation.validator import find_scene_alignment_error
from segviz.datasets.dataset import SAMPLE_SCENE_COUNT, Dataset, open_dataset
from segviz.datasets.scene_source_protocols import SceneStream
from segviz.evaluation.artifact_extraction import (
    NO_EXTRACTION,
    ExtractionSpec,
    SceneArtifact,
    SceneExtractor,
)
from segviz.evaluation.executors.worker_pool import WorkerPool
from segviz.evaluation.executors.workload_estimation import choose_scenes_per_task
from segviz.evaluation.msgpack_encoding import compute_digest
from segviz.evaluation.plan import EvaluationPlan
from segviz.evaluation.provenance import InputProvenance, RunMetadata
from segviz.evaluation.result_cache import ResultCache, should_use_shared_cache
from segviz.evaluation.run_preparation import prepare_run
from segviz.evaluation.scene_normalizer import SceneNormalizer
from segviz.evaluation.slice_edges import has_missing_slice_edges
from segviz.evaluation.spanning_objects import (
    find_spanning_objects_for_plan,
)
from segviz.evaluation.statistics_aggregator import StatisticsAggregator
from segviz.evaluation.tasks import (
    EvaluationTask,
    FileTask,
    SceneFailure,
    SceneOutcome,
    SceneResult,
    TaskContext,
    create_batch_tasks,
    create_tile_tasks,
    run_task,
)
from segviz.evaluation.unedited_truth import with_unedited_scores
from segviz.plugin.registry import Registry
from segviz.utils.arrays import select_evenly_spaced
from segviz.utils.errors import SegvizError, prefix_errors
from segviz.utils.memoization import MemoCache
from segviz.utils.progress import report_progress
from segviz.utils.shared_constants import TRUTH
from segviz.utils.text_formatting import format_count, format_list

DEFAULT_EXECUTION_OPTIONS = ExecutionOptions()
_KEEP_GOING_OPTIONS = ExecutionOptions(keep_going=True)


class Evaluator:
    """Computes per-scene statistics under one plan, and aggregates them.

    `evaluate_scenes` does both for a whole source. A caller that receives scenes one at a time, or
    that edits their statistics, uses its steps: `run_tasks`, `add_outcome` and `compute_results`.

    Args:
        plan: The assessments and subsets to compute.
        metadata: The information about the run that is available before any scene is read.
        execution_options: The number of jobs, the resume directory, and whether a failure ends the
            run.
        worker_pool: The pool that runs the tasks. By default, they run in this process.
        extraction_spec: The artifacts to compute in addition to the statistics.
        keep_scenes: Whether the results include per-scene scores.
    """

    def __init__(
        self,
        plan: EvaluationPlan,
        metadata: RunMetadata,
        execution_options: ExecutionOptions = DEFAULT_EXECUTION_OPTIONS,
        worker_pool: WorkerPool | None = None,
        extraction_spec: ExtractionSpec = NO_EXTRACTION,
        keep_scenes: bool = True,
    ) -> None:
        self.plan = plan
        self.metadata = metadata
        self.aggregator = StatisticsAggregator(plan, metadata, keep_scenes)
        self._unedited_aggregator: StatisticsAggregator | None = None
        self._execution_options = execution_options
        self._worker_pool = worker_pool or WorkerPool()
        self._extraction_spec = extraction_spec

    def evaluate_scenes(self, source: SceneStream) -> Results:
        """Evaluate every scene of `source`, and return the aggregated results."""
        scene_count = len(source.scene_files)
        generate_outcomes = self._evaluate_with_edits if source.edits else self._evaluate_in_order
        with closing(generate_outcomes(source, self._extraction_spec)) as outcomes:
            for completed_count, outcome in enumerate(outcomes, 1):
                if scene_count:  # it is unknown for an iterator of scenes
                    report_progress("Scoring scenes", completed_count, scene_count)
                self.add_outcome(outcome)
        self._raise_on_failed_scenes()
        with prefix_errors(
            source.project.truth.path if not self.aggregator.provenance.point_count else ""
        ):
            return self.compute_results()

    def run_tasks(
        self,
        tasks: Iterable[EvaluationTask],
        extraction_spec: ExtractionSpec = NO_EXTRACTION,
        tasks_per_chunk: int = 1,
    ) -> Iterator[SceneOutcome]:
        """Yield each scene's outcome in order. A worker gets `tasks_per_chunk` tasks at a time."""

        def retry_after_crash(task: EvaluationTask) -> Sequence[SceneOutcome]:
            single_scene_tasks = task.split_by_scene()
            if len(single_scene_tasks) == 1:
                return [task.create_crash_failure()]
            return list(self.run_tasks(single_scene_tasks, extraction_spec))

        on_evaluation = extraction_spec.on_evaluation if self._worker_pool.is_in_process else None
        task_function = partial(
            run_task, TaskContext(self.plan, extraction_spec.extractors, on_evaluation)
        )
        return chain.from_iterable(
            self._worker_pool.map(task_function, tasks, retry_after_crash, tasks_per_chunk)
        )

    def add_outcome(self, outcome: SceneOutcome) -> None:
        """Aggregate a scene's statistics. A failure is recorded if the run continues, or raised."""
        if isinstance(outcome, SceneFailure):
            self._raise_if_fatal(outcome)
            self.aggregator.excluded_scenes[outcome.scene_name] = outcome.error.message
            return
        self.aggregator.add_scene(outcome.statistics)
        if outcome.unedited_statistics is not None:
            if self._unedited_aggregator is None:
                plan_without_intervals = replace(
                    self.plan, settings=self.plan.settings.replace(bootstrap=0)
                )
                self._unedited_aggregator = StatisticsAggregator(
                    plan_without_intervals, self.metadata, keep_scenes=False
                )
            self._unedited_aggregator.add_scene(outcome.unedited_statistics)

    def compute_results(self) -> Results:
        """Return the scores of the scenes added so far, or raise if input validation fails."""
        results = self.aggregator.compute_results()
        if self._unedited_aggregator is None:
            return results
        return with_unedited_scores(results, self._unedited_aggregator.compute_results())

    def copy(self) -> Self:
        """Return an evaluator with the same scenes, to which more can be added independently."""
        evaluator_copy = copy.copy(self)
        evaluator_copy.aggregator = self.aggregator.copy()
        if self._unedited_aggregator is not None:
            evaluator_copy._unedited_aggregator = self._unedited_aggregator.copy()
        return evaluator_copy

    def _evaluate_with_edits(
        self, source: SceneStream, extraction_spec: ExtractionSpec
    ) -> Generator[SceneOutcome]:
        """Yield outcomes with statistics before and after a review's edits.

        Only the scenes that an edit can affect are evaluated twice.
        """
        affected_scene_names = self._find_scenes_affected_by_edits(source)
        affected_scene_files = [
            scene_files
            for scene_name, scene_files in source.scene_files.items()
            if scene_name in affected_scene_names
        ]
        edited_truth_extractors = [
            extractor for extractor in extraction_spec.extractors if extractor.uses_edited_truth
        ]
        edited_outcomes = self._evaluate_files(
            source,
            affected_scene_files,
            extraction_spec._replace(extractors=edited_truth_extractors),
            resume_directory="",
        )
        edited_outcome_by_name = dict(
            zip(
                (scene_files.name for scene_files in affected_scene_files),
                edited_outcomes,
                strict=True,
            )
        )

        def on_unedited_artifact(
            scene_name: str, extractor: SceneExtractor, artifact: SceneArtifact
        ) -> None:
            if not (extractor.uses_edited_truth and scene_name in edited_outcome_by_name):
                extraction_spec.on_artifact(scene_name, extractor, artifact)

        unedited_outcomes = self._evaluate_in_order(
            source.without_edits(), extraction_spec._replace(on_artifact=on_unedited_artifact)
        )
        with closing(unedited_outcomes):
            for scene_name, unedited_outcome in zip(
                source.scene_files, unedited_outcomes, strict=True
            ):
                if isinstance(unedited_outcome, SceneFailure):
                    yield unedited_outcome
                    continue
                outcome = edited_outcome_by_name.get(scene_name, unedited_outcome)
                if isinstance(outcome, SceneFailure):
                    raise outcome.error
                yield outcome._replace(unedited_statistics=unedited_outcome.statistics)

    def _find_scenes_affected_by_edits(self, source: SceneStream) -> set[str]:
        """Return the edited scenes, and the tiles whose halos or spanning objects they change."""
        affected_scene_names = set(source.edits)
        if survey := source.survey:
            self._precompute_extents_and_spanning_objects(source)
            affected_scene_names.update(
                *(
                    survey.find_tiles_within_radius(scene_name, self.plan.search_radius)
                    for scene_name in source.edits
                )
            )
            edited_objects = find_spanning_objects_for_plan(survey, self.plan)
            unedited_objects = find_spanning_objects_for_plan(
                survey.with_edits({}), self.plan, self._worker_pool
            )
            affected_scene_names.update(
                tile_name
                for tile_name in edited_objects
                if compute_digest(edited_objects[tile_name])
                != compute_digest(unedited_objects[tile_name])
            )
        return affected_scene_names

    def _evaluate_in_order(
        self, source: SceneStream, extraction_spec: ExtractionSpec
    ) -> Generator[SceneOutcome]:
        """Yield every scene's outcome in order.

        If there are many files, an evenly spaced sample is evaluated and validated first, so that
        invalid inputs end a long run early.
        """
        all_scene_files = list(source.scene_files.values())
        if not all_scene_files:
            yield from self._evaluate_loaded_scenes(source, extraction_spec)
            return
        sample_scene_files = (
            select_evenly_spaced(all_scene_files, SAMPLE_SCENE_COUNT)
            if len(all_scene_files) > SAMPLE_SCENE_COUNT
            else []
        )
        sample_scene_names = [scene_files.name for scene_files in sample_scene_files]
        remaining_scene_files = [
            scene_files
            for scene_files in all_scene_files
            if scene_files.name not in sample_scene_names
        ]
        outcomes = self._evaluate_files(
            source,
            [*sample_scene_files, *remaining_scene_files],
            extraction_spec,
            self._execution_options.resume,
        )
        with closing(outcomes):
            sample_outcomes = dict(
                zip(sample_scene_names, islice(outcomes, len(sample_scene_files)), strict=True)
            )
            self._validate_sample_scenes(sample_outcomes.values(), source)
            for scene_files in all_scene_files:
                outcome = (
                    sample_outcomes.pop(scene_files.name)
                    if scene_files.name in sample_outcomes
                    else next(outcomes)
                )
                if sample_scene_files and _has_unknown_true_ids(outcome, source):
                    # Raise the validation error now instead of after the last scene.
                    source.validate_scenes(self._worker_pool.map_scenes)
                yield outcome

    def _validate_sample_scenes(
        self, outcomes: Iterable[SceneOutcome], source: SceneStream
    ) -> None:
        """Raise if the sample fails validation. If that is inconclusive, validate every scene."""
        plan = self.plan
        provenance = InputProvenance(
            self.metadata, plan.models, plan.settings.cluster_instances > 0
        )
        for outcome in outcomes:
            if isinstance(outcome, SceneFailure):
                self._raise_if_fatal(outcome)
            else:
                provenance.add_scene(outcome.statistics.metadata)
        if validation_error := provenance.find_validation_error():
            if validation_error.is_final:
                raise validation_error
            source.validate_scenes(self._worker_pool.map_scenes)

    def _evaluate_loaded_scenes(
        self, source: SceneStream, extraction_spec: ExtractionSpec
    ) -> Iterator[SceneOutcome]:
        """Yield the outcomes of scenes in memory, which are batched and never cached."""
        self._worker_pool.start_backend(self._execution_options.jobs or 1)
        scenes = SceneNormalizer(source.project, self.plan).normalize_scenes(source.iter_scenes())
        return self._run_tasks_and_deliver_artifacts(
            create_batch_tasks(scenes, self.plan), extraction_spec
        )

    def _evaluate_files(
        self,
        source: SceneStream,
        files_by_scene: Sequence[SceneFiles],
        extraction_spec: ExtractionSpec,
        resume_directory: str,
    ) -> Generator[SceneOutcome]:
        """Yield the outcomes of `files_by_scene`, cached or computed. A misaligned scene fails."""
        compute_outcomes = partial(self._compute_uncached_outcomes, source, extraction_spec)
        uses_shared_cache = should_use_shared_cache(files_by_scene, extraction_spec)
        if uses_shared_cache or resume_directory:
            self._precompute_extents_and_spanning_objects(source)
            result_cache = ResultCache(
                source, self.plan, extraction_spec, resume_directory, uses_shared_cache
            )
            outcomes = result_cache.load_or_compute(files_by_scene, compute_outcomes)
        else:
            outcomes = compute_outcomes(files_by_scene)
        validation_context = source.validation_context
        for scene_files, outcome in zip(files_by_scene, outcomes, strict=True):
            validation_sample = _get_validation_sample(outcome)
            alignment_error = (
                find_scene_alignment_error(validation_sample, validation_context)
                if validation_sample and validation_context
                else None
            )
            yield (
                SceneFailure(scene_files.name, alignment_error.copy_without_traceback())
                if alignment_error
                else outcome
            )

    def _compute_uncached_outcomes(
        self,
        source: SceneStream,
        extraction_spec: ExtractionSpec,
        files_by_scene: Sequence[SceneFiles],
    ) -> Iterator[SceneOutcome]:
        """Yield the scenes' outcomes, reading only what the plan and the extractors use."""
        if not files_by_scene:
            return
        plan = self.plan
        worker_pool = self._worker_pool
        has_extractors = bool(extraction_spec.extractors)
        scene_reader = source.create_reader(
            needs_coordinates=has_extractors or plan.needs_coordinates,
            needs_instances=has_extractors or not plan.needs_only_classes,
        )
        assert scene_reader is not None
        reads_scans = scene_reader.source_reader.reads_scans
        files_to_read = (
            files_by_scene
            if reads_scans
            else [scene_files.without_truth_points_file() for scene_files in files_by_scene]
        )
        worker_pool.start_for_scenes(files_to_read)
        if survey := source.survey:
            survey.compute_extents(worker_pool.map)
            scene_reader = replace(survey.reader, labels=plan.labels)
            tasks = create_tile_tasks(scene_reader, survey, files_by_scene, plan, worker_pool)
            yield from self._run_tasks_and_deliver_artifacts(tasks, extraction_spec)
        else:
            tasks = (FileTask(scene_reader, scene_files) for scene_files in files_by_scene)
            yield from self._run_tasks_and_deliver_artifacts(
                tasks, extraction_spec, choose_scenes_per_task(files_to_read)
            )

    def _run_tasks_and_deliver_artifacts(
        self,
        tasks: Iterable[EvaluationTask],
        extraction_spec: ExtractionSpec,
        tasks_per_chunk: int = 1,
    ) -> Iterator[SceneOutcome]:
        """Yield the outcomes of `tasks`, after passing their artifacts to `on_artifact`."""
        for outcome in self.run_tasks(tasks, extraction_spec, tasks_per_chunk):
            if isinstance(outcome, SceneResult):
                for extractor, artifact in zip(
                    extraction_spec.extractors, outcome.artifacts, strict=True
                ):
                    extraction_spec.on_artifact(
                        outcome.statistics.metadata.name, extractor, artifact
                    )
            yield outcome

    def _precompute_extents_and_spanning_objects(self, source: SceneStream) -> None:
        """Find the tiles' extents and spanning objects on the workers. The survey memoizes both."""
        if survey := source.survey:
            survey.compute_extents(self._worker_pool.map_scenes)
            find_spanning_objects_for_plan(survey, self.plan, self._worker_pool)

    def _raise_if_fatal(self, failure: SceneFailure) -> None:
        """Raise the scene's error, unless `--keep-going` or `--resume` is set.

        With `--resume`, the remaining scenes are evaluated and stored, and the run fails at its
        end.
        """
        if not (self._execution_options.keep_going or self._execution_options.resume):
            raise failure.error

    def _raise_on_failed_scenes(self) -> None:
        """Raise if any scene failed, unless `--keep-going` is set and at least one succeeded."""
        error_messages = self.aggregator.excluded_scenes.values()
        success_count = self.aggregator.scene_count
        if error_messages and not (self._execution_options.keep_going and success_count):
            scene_count_text = format_count(len(error_messages) + success_count, "scene")
            raise SegvizError(
                t"{len(error_messages):,} of {scene_count_text} failed: "
                t"{format_list(error_messages, 10)}"
            )


def evaluate_project(
    project: Project,
    registry: Registry,
    execution_options: ExecutionOptions,
    on_open: Callable[[Dataset], ExtractionSpec],
    extra_input_paths: tuple[Path, ...] = (),
) -> tuple[Results, Dataset]:
    """Open the files of `project` and evaluate them, both on the same workers.

    Args:
        on_open: Returns the artifacts to compute. It is called before any scene is evaluated, so it
            can reject an output path early.
        extra_input_paths: Files that are not read, but that no output may overwrite.
    """
    if execution_options.scheduler:  # Dask workers have different working directories
        project = relocate_project_paths(project, os.path.abspath)
    with WorkerPool(execution_options) as worker_pool:
        # Scenes that are read to choose the slice edges are cached, to avoid a second read.
        scene_cache = MemoCache() if has_missing_slice_edges(project.settings) else None
        dataset = open_dataset(
            project, registry, recent_reads=scene_cache, mapper=worker_pool.map_scenes
        )
        dataset = replace(dataset, extra_input_paths=extra_input_paths)
        extraction_spec = on_open(dataset)
        source, plan, run_metadata = prepare_run(dataset, registry)
        evaluator = Evaluator(plan, run_metadata, execution_options, worker_pool, extraction_spec)
        return evaluator.evaluate_scenes(source), dataset


def evaluate_source(
    source: SceneStream,
    registry: Registry,
    extraction_spec: ExtractionSpec = NO_EXTRACTION,
    execution_options: ExecutionOptions = _KEEP_GOING_OPTIONS,
) -> Results:
    """Evaluate a source that is already open, with the options of its project."""
    with WorkerPool(execution_options) as worker_pool:
        source, plan, run_metadata = prepare_run(source.copy_without_cache(), registry)
        return Evaluator(
            plan, run_metadata, execution_options, worker_pool, extraction_spec
        ).evaluate_scenes(source)


def _get_validation_sample(outcome: SceneOutcome) -> SceneSampleCounts | None:
    if isinstance(outcome, SceneFailure):
        return None
    return outcome.statistics.metadata.validation_sample


def _has_unknown_true_ids(outcome: SceneOutcome, source: SceneStream) -> bool:
    validation_sample = _get_validation_sample(outcome)
    return bool(
        validation_sample
        and validation_sample.sources[TRUTH].unknown_id_counts
        and not source.labels.ignore_others
    )
