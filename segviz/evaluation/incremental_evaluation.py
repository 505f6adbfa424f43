"""Evaluates scenes, or parts of scenes, that are added one call at a time."""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from segviz.config.project import Project
from segviz.core.results import Results
from segviz.core.scene import Scene, concatenate_scenes
from segviz.datasets.in_memory_scene_sources import SinglePassSceneStream, with_project_crs
from segviz.evaluation.evaluator import Evaluator
from segviz.evaluation.plan import EvaluationPlan
from segviz.evaluation.provenance import RunMetadata
from segviz.evaluation.run_preparation import prepare_run
from segviz.evaluation.scene_batching import SceneBatcher
from segviz.evaluation.scene_deduplication import (
    SceneDeduplicator,
    compute_scene_checksum,
    remove_duplicate_parts,
)
from segviz.evaluation.scene_normalizer import SceneNormalizer
from segviz.evaluation.tasks import BatchTask, SceneResult
from segviz.plugin.registry import Registry
from segviz.utils.errors import SegvizError
from segviz.utils.text_formatting import format_list


class IncrementalEvaluation:
    """The state of a Scorer: a partial batch, unfinished scenes, and the statistics so far."""

    def __init__(
        self, project: Project, plan: EvaluationPlan, run_metadata: RunMetadata, keep_scenes: bool
    ) -> None:
        self.project = project
        self._keep_scenes = keep_scenes
        self._evaluator = Evaluator(plan, run_metadata, keep_scenes=keep_scenes)
        self._normalizer = SceneNormalizer(project, plan)
        self._deduplicator = SceneDeduplicator()
        self._batcher = SceneBatcher(plan)
        self._batch_checksums: deque[int] = deque()
        self._parts_by_scene: dict[str, list[Scene]] = defaultdict(list)

    @classmethod
    def from_first_scene(
        cls, scene: Scene, project: Project, registry: Registry, keep_scenes: bool
    ) -> Self:
        """Return an empty evaluation whose classes and slice edges are taken from `scene`."""
        source, plan, run_metadata = prepare_run(SinglePassSceneStream([scene], project), registry)
        return cls(source.project, plan, run_metadata, keep_scenes)

    def create_empty_copy(self, keep_scenes: bool) -> IncrementalEvaluation:
        """Return an evaluation with the same plan and no scenes."""
        plan, run_metadata = self._evaluator.plan, self._evaluator.metadata
        return IncrementalEvaluation(self.project, plan, run_metadata, keep_scenes)

    def add_scene(self, scene: Scene) -> None:
        """Add one scene, unless it repeats an earlier named one."""
        scene = self._normalizer.normalize_scene(with_project_crs(scene, self.project))
        self._batch_checksums.append(compute_scene_checksum(scene))
        self._evaluate_batches(self._batcher.add_scene(scene))

    def add_scene_part(self, scene_part: Scene, scene_name: str) -> None:
        """Store a copy of `scene_part` until the scene `scene_name` is finished."""
        scene_part = self._normalizer.normalize_scene(scene_part)
        if self.project.crs:  # the whole scene is converted, so that it has one projection
            scene_part = scene_part.replace(points=scene_part.file_points)
        # The part is copied, because the caller may reuse its buffers.
        self._parts_by_scene[scene_name].append(
            scene_part.select_points(np.arange(len(scene_part)))
        )
        if scene_part.origin.sample is not None:
            self._evaluator.aggregator.provenance.validation_statistics.add_scene(
                scene_part.origin.sample
            )

    def finish_scene(self, scene_name: str) -> None:
        """Add the scene that consists of the parts added under `scene_name`, and free them."""
        if scene_name not in self._parts_by_scene:
            raise SegvizError(
                f"there is no unfinished scene {scene_name!r}; the unfinished scenes are "
                f"{format_list(self._parts_by_scene)}"
            )
        self.add_scene(concatenate_scenes(self._parts_by_scene.pop(scene_name), scene_name))

    def merge(self, other: IncrementalEvaluation) -> None:
        """Add the scenes and parts of `other`, without removing them from it."""
        slicing_specs = self._evaluator.plan.settings.by
        if slicing_specs != other._evaluator.plan.settings.by:
            raise SegvizError(
                f"the scorers' slices differ; specify their edges, as in by={slicing_specs[:1]}"
            )
        if self._get_merge_key() != other._get_merge_key():
            raise SegvizError(
                "only scorers with the same classes, models and options can be merged"
            )
        self._normalizer.merge(other._normalizer)
        self._evaluate_batches(self._batcher.flush_pending_scenes())
        other._evaluate_batches(other._batcher.flush_pending_scenes())
        self._deduplicator.merge(other._deduplicator)
        self._evaluator.aggregator.merge(other._evaluator.aggregator)
        for scene_name, scene_parts in other._parts_by_scene.items():
            self._parts_by_scene[scene_name] += remove_duplicate_parts(
                scene_parts, self._parts_by_scene[scene_name]
            )

    def compute_results(self) -> Results:
        """Return the scores so far. An unfinished scene counts with the parts that it has."""
        self._evaluate_batches(self._batcher.flush_pending_scenes())
        pending_statistics = self._deduplicator.pending_statistics
        evaluator = (
            self._evaluator.copy()
            if self._parts_by_scene or pending_statistics
            else self._evaluator
        )
        for statistics in pending_statistics:
            evaluator.add_outcome(SceneResult(statistics))
        unfinished_scenes = (
            concatenate_scenes(scene_parts, scene_name)
            for scene_name, scene_parts in self._parts_by_scene.items()
        )
        tasks = (BatchTask([with_project_crs(scene, self.project)]) for scene in unfinished_scenes)
        for outcome in evaluator.run_tasks(tasks):
            evaluator.add_outcome(outcome)
        results = evaluator.compute_results()
        return replace(results, notes=(*results.notes, *self._deduplicator.describe_duplicates()))

    def _evaluate_batches(self, scene_batches: Iterable[Sequence[Scene]]) -> None:
        for batch_scenes in scene_batches:
            checksums = [self._batch_checksums.popleft() for _ in batch_scenes]
            outcomes = self._evaluator.run_tasks([BatchTask(batch_scenes)])
            for outcome, checksum in zip(outcomes, checksums, strict=True):
                assert isinstance(outcome, SceneResult)  # there is no worker that could crash
                for statistics in self._deduplicator.add_scene(outcome.statistics, checksum):
                    self._evaluator.add_outcome(SceneResult(statistics))

    def _get_merge_key(self) -> object:
        """Return the value that must be equal for two evaluations to be merged."""
        plan = self._evaluator.plan
        return plan.labels, plan.models, plan.settings, plan.assessment_names, self._keep_scenes
