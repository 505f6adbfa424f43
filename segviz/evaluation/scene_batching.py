"""Evaluates small scenes as one concatenated scene, to amortize the cost of each plugin call."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from segviz.core.scene import Scene, concatenate_scenes
from segviz.evaluation.additive_statistics import (
    SPARSE_THRESHOLD_CELLS,
    Statistic,
    StatisticKey,
    StatisticStack,
    to_dense_array,
    to_statistic,
    unstack_statistics,
)
from segviz.evaluation.plan import EvaluationPlan
from segviz.evaluation.scene_evaluation import SceneEvaluation
from segviz.evaluation.scene_evaluation_factory import create_scene_evaluation
from segviz.evaluation.scene_statistics import (
    BASE_COUNTS_ASSESSMENT,
    SceneStatistics,
    build_scene_metadata,
    compute_plan_statistics,
    compute_scene_statistics,
)
from segviz.evaluation.subset_masks import collect_available_subsets, compute_subset_mask
from segviz.plugin.extension_types import Extension
from segviz.utils.arrays import COUNT_CHUNK_ROWS, Array, as_read_only, count_values
from segviz.utils.shared_constants import ALL_POINTS_SUBSET

# Up to this size, floating-point sums round as they do for an unbatched scene.
_MAX_BATCHED_SCENE_POINTS = COUNT_CHUNK_ROWS
_MAX_BATCH_POINTS = 1 << 20
_MAX_BATCH_SCENES = 64
_MAX_BATCH_MATRIX_CELLS = 1 << 18  # of a batch's confusion matrices


class SceneBatcher:
    """Collects consecutive small scenes into batches that are evaluated together.

    This is faster, because the overhead of one plugin call equals the cost of thousands of points.
    """

    def __init__(self, plan: EvaluationPlan) -> None:
        self.pending_scenes: list[Scene] = []
        self._plan = plan
        self._pending_point_count = 0
        self._max_scene_count = min(
            _MAX_BATCH_SCENES, _MAX_BATCH_MATRIX_CELLS // (len(plan.labels) + 1) ** 2
        )
        self._unbatchable_prerequisites = [
            set(extension.needs) for extension in _iter_unbatchable_extensions(plan)
        ]

    def add_scene(self, scene: Scene) -> list[list[Scene]]:
        """Add `scene`, and return the completed batches in order.

        A scene that cannot be batched is a batch by itself.
        """
        if not self._can_batch_scene(scene):
            return [*self.flush_pending_scenes(), [scene]]
        is_compatible = not self.pending_scenes or (self.pending_scenes[0].points is None) == (
            scene.points is None
        )
        ready_batches = [] if is_compatible else self.flush_pending_scenes()
        if scene.points is not None:  # the caller may reuse its buffer for the next scene
            scene = scene.replace(points=as_read_only(scene.points.copy()))
        self.pending_scenes.append(scene)
        self._pending_point_count += len(scene)
        is_full = (
            self._pending_point_count >= _MAX_BATCH_POINTS
            or len(self.pending_scenes) >= self._max_scene_count
        )
        return ready_batches + self.flush_pending_scenes() if is_full else ready_batches

    def flush_pending_scenes(self) -> list[list[Scene]]:
        """Remove the pending scenes, and return them as a list of at most one batch."""
        pending_scenes = self.pending_scenes
        self.pending_scenes = []
        self._pending_point_count = 0
        return [pending_scenes] if pending_scenes else []

    def _can_batch_scene(self, scene: Scene) -> bool:
        has_no_weights_mask_or_unit_error = (
            scene.weights is None and scene.scored is None and not scene.origin.unit_error
        )
        if not (
            has_no_weights_mask_or_unit_error
            and 0 < len(scene) <= _MAX_BATCHED_SCENE_POINTS
            and self._max_scene_count > 1
        ):
            return False
        available_inputs = set() if scene.points is None else {"points"}
        if scene.instances or scene.details:
            available_inputs |= {"instances", "masks", "probabilities"}
        return not any(
            prerequisites <= available_inputs for prerequisites in self._unbatchable_prerequisites
        )


def compute_batch_statistics(
    scenes: Sequence[Scene], plan: EvaluationPlan
) -> list[SceneStatistics]:
    """Return the statistics of each of `scenes`, computed as one batch if possible.

    If the batch fails, each scene is evaluated separately to attribute the failure.
    """
    statistics = _compute_statistics_as_one_batch(scenes, plan) if len(scenes) > 1 else None
    return statistics or [_compute_unbatched_statistics(scene, plan) for scene in scenes]


def _compute_unbatched_statistics(scene: Scene, plan: EvaluationPlan) -> SceneStatistics:
    return compute_scene_statistics(
        create_scene_evaluation(scene, plan.registry, plan.settings, plan.models), plan
    )


class _BatchEvaluation(SceneEvaluation):
    """The evaluation of concatenated scenes, whose counts have a leading scene axis.

    Neighbor searches stay within each scene, so the statistics equal those of separate evaluation.
    """

    def __init__(self, scenes: Sequence[Scene], plan: EvaluationPlan) -> None:
        subsets_by_name = collect_available_subsets(plan.registry, plan.settings)
        mask_functions = {
            subset_name: partial(compute_subset_mask, subset)
            for subset_name, subset in subsets_by_name.items()
        }
        self._scenes = [scene.replace(fields={}, instances={}, details={}) for scene in scenes]
        scene = concatenate_scenes(self._scenes, scenes[0].name)
        super().__init__(scene, plan.models, plan.settings, mask_functions)
        self.batch_shape = (len(scenes),)
        self._scene_offsets = np.cumsum([0, *map(len, scenes)])

    def count_bins(
        self,
        bin_indices: Array,
        bin_count: int,
        weights: Array | None = None,
        point_indices: Array | None = None,
    ) -> Array:
        if point_indices is not None:
            flat_bin_indices = (
                self._scene_indices.take(point_indices).astype(np.intp) * bin_count + bin_indices
            )
            bin_counts = np.bincount(flat_bin_indices, weights, self.batch_shape[0] * bin_count)
            return bin_counts.reshape(-1, bin_count).astype(float)
        scene_slices = [
            slice(*scene_bounds) for scene_bounds in pairwise(self._scene_offsets.tolist())
        ]
        return np.array([
            count_values(
 bin_indices[scene_slice], bin_count, None if weights is None else weights[scene_slice]
)
            for scene_slice in scene_slices
        ])  # fmt: skip

    def compute_search_groups(
        self, class_indices: Array, point_indices: Array | None = None
    ) -> tuple[Array, int]:
        group_count = self.batch_shape[0] * self.class_count
        scene_indices = (
            self._scene_indices if point_indices is None else self._scene_indices[point_indices]
        )
        group_indices = (
            scene_indices.astype(np.min_scalar_type(group_count)) * self.class_count + class_indices
        )
        group_indices[class_indices == self.class_count] = group_count
        return group_indices, group_count

    def compute_boundary_mask(self, radius: float) -> Array:
        # One index per scene, since the batch's index treats other scenes as other classes.
        return np.concatenate(
            [SceneEvaluation(scene).compute_boundary_mask(radius) for scene in self._scenes]
        )

    @cached_property
    def _scene_indices(self) -> Array:
        """(N,) the scene index of each point."""
        return np.repeat(
            np.arange(self.batch_shape[0], dtype=np.uint8), np.diff(self._scene_offsets)
        )


def _compute_statistics_as_one_batch(
    scenes: Sequence[Scene], plan: EvaluationPlan
) -> list[SceneStatistics] | None:
    """Return each scene's statistics, or None if a plugin fails or omits the batch axis."""
    batch_statistics, failures = compute_plan_statistics(_BatchEvaluation(scenes, plan), plan)
    leading_axis_shapes = {
        statistic.shape[:1]
        for statistics_by_name in batch_statistics.values()
        for statistic in statistics_by_name.values()
    }
    if failures or leading_axis_shapes != {(len(scenes),)}:
        return None
    stacked_statistics = {
        statistic_key: {
            statistic_name: _split_by_scene(statistic)
            for statistic_name, statistic in statistics_by_name.items()
        }
        for statistic_key, statistics_by_name in batch_statistics.items()
    }
    point_counts = to_dense_array(
        batch_statistics[StatisticKey(BASE_COUNTS_ASSESSMENT, plan.models[0], ALL_POINTS_SUBSET)][
            "true"
        ]
    ).sum(axis=1)
    return [
        SceneStatistics(build_scene_metadata(scene, int(point_count)), statistics)
        for scene, point_count, statistics in zip(
            scenes, point_counts, unstack_statistics(stacked_statistics, len(scenes)), strict=True
        )
    ]


def _split_by_scene(statistic: Statistic) -> StatisticStack:
    batch_counts = to_dense_array(statistic)
    return (
        batch_counts
        if batch_counts[0].size <= SPARSE_THRESHOLD_CELLS
        else [to_statistic(scene_counts) for scene_counts in batch_counts]
    )


def _iter_unbatchable_extensions(plan: EvaluationPlan) -> Iterator[Extension]:
    """Yield the extensions that prevent batching a scene that meets their `needs`."""
    unbatchable_assessments = [
        extension
        for extension in plan.assessments
        if not _can_process_batches(extension, extension.tallies_batches)
    ]
    unbatchable_subsets = [
        extension
        for extension in plan.subsets
        if not _can_process_batches(extension, extension.pointwise)
    ]
    yield from (
        extension
        for extension in (*unbatchable_assessments, *unbatchable_subsets)
        if extension.min_models <= len(plan.models)
    )
    yield from map(Extension, plan.settings.derive)


def _can_process_batches(extension: Extension, declares_batch_support: bool) -> bool:
    """Return whether `extension` can run on a batch, which has only labels and coordinates."""
    return declares_batch_support and set(extension.needs) <= {"points"}
