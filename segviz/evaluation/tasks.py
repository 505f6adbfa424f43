"""The units of work that an Evaluator runs, in this process or on a worker."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, Protocol

import numpy as np

from segviz.core.input_manifest import SceneFiles
from segviz.core.scene import Scene
from segviz.datasets.loading.scene_reader import SceneReader
from segviz.datasets.survey import Survey
from segviz.evaluation.artifact_extraction import SceneArtifact, SceneExtractor
from segviz.evaluation.executors.worker_pool import WORKER_CRASH_MESSAGE, WorkerPool
from segviz.evaluation.plan import EvaluationPlan
from segviz.evaluation.scene_batching import SceneBatcher, compute_batch_statistics
from segviz.evaluation.scene_evaluation import SceneEvaluation
from segviz.evaluation.scene_evaluation_factory import create_scene_evaluation
from segviz.evaluation.scene_objects import SpanningObjects
from segviz.evaluation.scene_statistics import SceneStatistics, compute_scene_statistics
from segviz.evaluation.spanning_objects import find_spanning_objects_for_plan
from segviz.evaluation.tile_halos import HaloStore, append_halos
from segviz.utils.errors import SegvizError, format_exception_message


class SceneResult(NamedTuple):
    """The statistics and artifacts of one scene."""

    statistics: SceneStatistics
    artifacts: Sequence[SceneArtifact] = ()  # one per extractor
    elapsed_seconds: float = 0.0  # the computation time, which sets the cache priority
    unedited_statistics: SceneStatistics | None = None  # if a review has edited the ground truth


class SceneFailure(NamedTuple):
    """A scene that could not be evaluated. The source of `error` is its file."""

    scene_name: str
    error: SegvizError


type SceneOutcome = SceneResult | SceneFailure


class TaskContext(NamedTuple):
    """What every task of a run computes."""

    plan: EvaluationPlan
    extractors: Sequence[SceneExtractor] = ()
    on_evaluation: Callable[[SceneEvaluation], None] | None = None


class EvaluationTask(Protocol):
    """A picklable unit of work that evaluates one or more scenes."""

    def run(self, context: TaskContext) -> Sequence[SceneOutcome]:
        """Return one outcome per scene, in order."""

    def split_by_scene(self) -> Sequence[EvaluationTask]:
        """Return one task per scene."""

    def create_crash_failure(self) -> SceneFailure:
        """Return the failure to report if this single-scene task crashes its worker."""


@dataclass(frozen=True)
class BatchTask:
    """Evaluates scenes that are in memory. Errors propagate to the caller."""

    scenes: Sequence[Scene]

    def run(self, context: TaskContext) -> Sequence[SceneResult]:
        if context.extractors:  # an extractor takes one scene at a time
            return [_evaluate_scene(scene, context) for scene in self.scenes]
        return list(map(SceneResult, compute_batch_statistics(self.scenes, context.plan)))

    def split_by_scene(self) -> Sequence[EvaluationTask]:
        return [BatchTask([scene]) for scene in self.scenes]

    def create_crash_failure(self) -> SceneFailure:
        scene_name = self.scenes[0].name
        return SceneFailure(scene_name, SegvizError(WORKER_CRASH_MESSAGE, source=scene_name))


class TileNeighborhood(NamedTuple):
    """What a tile requires from the other tiles of its survey."""

    halos: Sequence[Scene] = ()
    search_radius: float = np.inf
    spanning_objects: Mapping[float, SpanningObjects] | None = None  # by cell size


EMPTY_NEIGHBORHOOD = TileNeighborhood()


@dataclass(frozen=True)
class FileTask:
    """Reads and evaluates one scene. An error in its files becomes a SceneFailure."""

    reader: SceneReader
    scene_files: SceneFiles
    neighborhood: TileNeighborhood = EMPTY_NEIGHBORHOOD

    def run(self, context: TaskContext) -> Sequence[SceneOutcome]:
        start_time = time.perf_counter()
        try:
            scene_result = _evaluate_scene(
                self.reader.read_scene(self.scene_files), context, self.neighborhood
            )
        except SegvizError as error:
            return [SceneFailure(self.scene_files.name, error.copy_without_traceback())]
        except (MemoryError, OSError) as error:
            return [
                SceneFailure(
                    self.scene_files.name,
                    SegvizError(format_exception_message(error), source=self.scene_files.truth),
                )
            ]
        return [scene_result._replace(elapsed_seconds=time.perf_counter() - start_time)]

    def split_by_scene(self) -> Sequence[EvaluationTask]:
        return [self]

    def create_crash_failure(self) -> SceneFailure:
        return SceneFailure(
            self.scene_files.name, SegvizError(WORKER_CRASH_MESSAGE, source=self.scene_files.truth)
        )


def run_task(context: TaskContext, task: EvaluationTask) -> Sequence[SceneOutcome]:
    """Run `task`. This is the function that is sent to the workers."""
    return task.run(context)


def create_batch_tasks(scenes: Iterable[Scene], plan: EvaluationPlan) -> Iterator[BatchTask]:
    """Yield tasks that join consecutive small scenes, consuming `scenes` lazily."""
    batcher = SceneBatcher(plan)
    for scene in scenes:
        yield from map(BatchTask, batcher.add_scene(scene))
    yield from map(BatchTask, batcher.flush_pending_scenes())


def create_tile_tasks(
    reader: SceneReader,
    survey: Survey,
    tiles: Sequence[SceneFiles],
    plan: EvaluationPlan,
    worker_pool: WorkerPool,
) -> Iterator[FileTask]:
    """Yield a task for each of `tiles`, with its halos and its spanning objects."""
    search_radius = plan.search_radius
    with TemporaryDirectory() as halo_directory:
        halo_store = HaloStore(survey, worker_pool, Path(halo_directory))
        halo_store.extract_and_store_halos(tiles, search_radius)
        objects_by_tile = find_spanning_objects_for_plan(survey, plan, worker_pool)
        for tile in tiles:
            tile_halos = list(halo_store.consume_halos(tile))
            neighborhood = TileNeighborhood(tile_halos, search_radius, objects_by_tile[tile.name])
            yield FileTask(reader, tile, neighborhood)


def create_evaluation_with_halos(
    scene: Scene, plan: EvaluationPlan, neighborhood: TileNeighborhood
) -> SceneEvaluation:
    """Return the evaluation of `scene` joined with its halos, if it has any."""
    return create_scene_evaluation(
        append_halos(scene, neighborhood.halos),
        plan.registry,
        plan.settings,
        plan.models,
        neighborhood.search_radius,
        spanning_objects=neighborhood.spanning_objects,
    )


def _evaluate_scene(
    scene: Scene, context: TaskContext, neighborhood: TileNeighborhood = EMPTY_NEIGHBORHOOD
) -> SceneResult:
    point_count = len(scene)
    evaluation = create_evaluation_with_halos(scene, context.plan, neighborhood)
    del scene  # frees a tile that has halos, of which the evaluation holds a copy
    statistics = compute_scene_statistics(evaluation, context.plan)
    if context.on_evaluation:
        context.on_evaluation(evaluation)
    artifacts = [extractor(evaluation, point_count) for extractor in context.extractors]
    return SceneResult(statistics, artifacts)
