"""Aggregates the statistics of scenes in order, and computes Results from their total."""

import copy
from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from segviz.core.results import ResultKey, Results
from segviz.evaluation.additive_statistics import (
    StackedStatistics,
    StatisticKey,
    Statistics,
    accumulate_statistics,
    stack_statistics,
    to_batch_array,
    to_dense_array,
    unstack_statistics,
)
from segviz.evaluation.class_set_resolution import resolve_class_sets_and_prune_means
from segviz.evaluation.comparison.confidence_intervals import MIN_RESAMPLING_UNITS
from segviz.evaluation.comparison.method_scores import with_method_scores
from segviz.evaluation.comparison.resampling import (
    ResamplingUnitStatistics,
    with_confidence_intervals,
)
from segviz.evaluation.plan import EvaluationPlan
from segviz.evaluation.provenance import InputProvenance, RunMetadata
from segviz.evaluation.run_and_checkpoint_grouping import select_best_checkpoints
from segviz.evaluation.run_summary import (
    build_run_summary,
    list_empty_subset_warnings,
    list_requested_assessment_names,
)
from segviz.evaluation.scene_statistics import BASE_COUNTS_ASSESSMENT, SceneStatistics
from segviz.evaluation.score_computation import (
    ScoreSummary,
    compute_stacked_scores,
    summarize_statistics,
)
from segviz.utils.arrays import Array, ratio
from segviz.utils.errors import SegvizError
from segviz.utils.shared_constants import ALL_POINTS_SUBSET
from segviz.utils.text_formatting import format_list, make_unique_name

_SCENE_SCORE_PREFIX = "scene:"  # of the keys that sum per-scene scores, for --average scenes
_SCENES_PER_BATCH = 64


class StatisticsAggregator:
    """Accumulates per-scene statistics, scores, failures and provenance.

    If `keep_scenes` is false, no per-scene scores are kept, so memory use does not grow with the
    number of scenes.
    """

    def __init__(
        self, plan: EvaluationPlan, run_metadata: RunMetadata, keep_scenes: bool = True
    ) -> None:
        self.plan = plan
        self.provenance = InputProvenance(
            run_metadata, plan.models, plan.settings.cluster_instances > 0
        )
        self.scene_count = 0
        self.excluded_scenes: dict[str, str] = {}
        self._keep_scenes = keep_scenes
        self._total_statistics: Statistics = {}
        self._scene_counts_by_key: Counter[StatisticKey] = Counter()
        self._resampling_units = ResamplingUnitStatistics()
        self._ranked_assessment_names: set[str] | None = None
        # Scenes with equal statistic keys, whose scores are computed as one batch.
        self._pending_statistics: list[SceneStatistics] = []
        self._scene_names: list[str] = []
        self._scene_name_set: set[str] = set()  # for constant-time lookup
        self._scene_score_buffers: dict[ResultKey, bytearray] = defaultdict(bytearray)
        self._failure_messages: dict[str, str] = {}

    def copy(self) -> Self:
        return copy.deepcopy(self)

    def add_scene(self, scene_statistics: SceneStatistics) -> None:
        self.scene_count += 1
        for extension_name, failure_message in scene_statistics.failures.items():
            self._failure_messages.setdefault(
                extension_name, failure_message + f" (scene {scene_statistics.metadata.name})"
            )
        self.provenance.add_scene(scene_statistics.metadata)
        if (
            self._pending_statistics
            and scene_statistics.by_key.keys() != self._pending_statistics[0].by_key.keys()
        ):
            self._flush_pending_scenes()
        self._pending_statistics.append(scene_statistics)
        if len(self._pending_statistics) >= _SCENES_PER_BATCH:
            self._flush_pending_scenes()

    def merge(self, other: StatisticsAggregator) -> None:
        """Add the scenes of an aggregator that has the same plan."""
        self._flush_pending_scenes()
        other._flush_pending_scenes()
        self.scene_count += other.scene_count
        self.excluded_scenes |= other.excluded_scenes
        self._scene_counts_by_key += other._scene_counts_by_key
        self._add_to_total(other._total_statistics)
        self._resampling_units.merge(other._resampling_units)
        self._add_scene_names(other._scene_names)
        for result_key, score_buffer in other._scene_score_buffers.items():
            self._scene_score_buffers[result_key] += score_buffer
        self._failure_messages = other._failure_messages | self._failure_messages
        self.provenance.merge(other.provenance)

    def compute_results(self) -> Results:
        """Return the results of the scenes added so far, or raise if validation fails."""
        if validation_error := self.provenance.find_validation_error():
            raise validation_error
        if not self.provenance.point_count:
            raise SegvizError("all ground-truth points are unlabeled, so there is nothing to score")
        self._flush_pending_scenes()
        failure_messages = self._describe_incomplete_assessments() | self._failure_messages
        total_statistics = {
            statistic_key: statistics_by_name
            for statistic_key, statistics_by_name in self._total_statistics.items()
            if not {statistic_key.assessment, statistic_key.subset} & failure_messages.keys()
            and self._scene_counts_by_key[statistic_key] in (0, self.scene_count)
        }
        results = with_method_scores(self._build_base_results(total_statistics, failure_messages))
        results = replace(results, grouping=select_best_checkpoints(results))
        return (
            self._with_intervals(results, total_statistics)
            if self.plan.settings.bootstrap
            else results
        )

    def _flush_pending_scenes(self) -> None:
        """Add the pending scenes to the total and to their resampling units."""
        pending_statistics = self._pending_statistics
        self._pending_statistics = []
        if not pending_statistics:
            return
        self._scene_counts_by_key.update(
            dict.fromkeys(pending_statistics[0].by_key, len(pending_statistics))
        )
        scene_score_stacks = self._compute_and_store_scene_scores(pending_statistics)
        statistic_keys = (
            [*pending_statistics[0].by_key, *scene_score_stacks]
            if self.plan.settings.bootstrap
            else []
        )
        unranked_assessment_names = (
            self._find_unranked_assessment_names(pending_statistics[0].by_key)
            if self.scene_count > 1
            else set()
        )
        resampled_keys = [
            statistic_key
            for statistic_key in statistic_keys
            if statistic_key.assessment not in unranked_assessment_names
        ]
        for scene_statistics, scene_scores in zip(
            pending_statistics,
            unstack_statistics(scene_score_stacks, len(pending_statistics)),
            strict=True,
        ):
            statistics = scene_statistics.by_key | scene_scores
            self._add_to_total(statistics)
            unit_statistics = {
                statistic_key: statistics[statistic_key] for statistic_key in resampled_keys
            }
            self._resampling_units.add_scene(
                scene_statistics.metadata.group, scene_statistics.metadata.name, unit_statistics
            )

    def _add_scene_names(self, scene_names: Sequence[str]) -> None:
        for scene_name in scene_names:
            self._scene_names.append(
                make_unique_name(scene_name, self._scene_name_set, len(self._scene_names) + 1)
            )
            self._scene_name_set.add(self._scene_names[-1])

    def _find_unranked_assessment_names(self, statistics: Statistics) -> set[str]:
        """Return the assessments that have no metric by which models can be ranked.

        They are not resampled, because their matrices would exhaust the memory.
        """
        if self._ranked_assessment_names is None:
            metric_specs = summarize_statistics(statistics, self.plan).metrics.values()
            self._ranked_assessment_names = {
                metric_spec.assessment for metric_spec in metric_specs if metric_spec.better
            }
        return set(self.plan.assessment_names) - self._ranked_assessment_names

    def _add_to_total(self, statistics: Statistics) -> None:
        for assessment_name in accumulate_statistics(
            self._total_statistics, statistics
        ).intersection(self.plan.assessment_names):
            self._failure_messages[assessment_name] = (
                f"assessment {assessment_name!r} returns statistics whose shape varies by scene; "
                "return a variable-length list as segviz.Rows(...)"
            )

    def _build_base_results(
        self, total_statistics: Statistics, failure_messages: dict[str, str]
    ) -> Results:
        """Return the results of `total_statistics`, without method scores or intervals."""
        plan = self.plan
        score_summary = summarize_statistics(total_statistics, plan)
        score_summary.values |= _compute_scene_averages(
            stack_statistics([total_statistics]), score_summary.values, 0
        )
        class_sets = resolve_class_sets_and_prune_means(score_summary, plan)
        run_summary = build_run_summary(plan, self.provenance, score_summary).replace(
            scene_count=self.scene_count,
            group_count=self._resampling_units.group_count,
            excluded_scenes=dict(self.excluded_scenes),
        )
        subset_sizes = {
            (statistic_key.model, statistic_key.subset): float(
                to_dense_array(statistics_by_name["true"]).sum()
            )
            for statistic_key, statistics_by_name in total_statistics.items()
            if statistic_key.assessment == BASE_COUNTS_ASSESSMENT
        }
        slicings = tuple(
            slicing
            for slicing in plan.slicings
            if slicing.edges and slicing.subset_names[0] in run_summary.subsets
        )
        missing_score_names = sorted(plan.requested_scores - score_summary.metrics.keys())
        return Results(
            run_summary,
            score_summary.metrics,
            score_summary.values,
            score_summary.mean_coverages,
            tuple(self._scene_names),
            self._collect_scene_scores(score_summary),
            warnings=(
                *plan.registry.list_load_errors(is_requested=False),
                *self.provenance.list_warnings(),
                *list_empty_subset_warnings(plan, subset_sizes),
            ),
            failures=(
                *plan.registry.list_load_errors(is_requested=True),
                *dict.fromkeys((failure_messages | score_summary.failures).values()),
                *(f"there is no score {name!r}" for name in missing_score_names),
                *(
                    f"scene {name} is excluded: " + exclusion_reason
                    for name, exclusion_reason in self.excluded_scenes.items()
                ),
            ),
            notes=tuple(self.provenance.list_notes()),
            manifest=self.provenance.run_metadata.manifest,
            inputs=dict(self.provenance.file_paths),
            grouping=plan.grouping,
            slicings=slicings,
            subset_sizes=subset_sizes,
            requested_assessments=list_requested_assessment_names(plan),
            class_sets=class_sets,
        )

    def _compute_and_store_scene_scores(
        self, pending_statistics: Sequence[SceneStatistics]
    ) -> StackedStatistics:
        """Compute per-scene scores, and store them if `keep_scenes` is true.

        Returns:
            The scores as additive statistics under `--average scenes`, and otherwise nothing.
        """
        averages_scenes = self.plan.settings.average == "scenes"
        if not (self._keep_scenes or averages_scenes):
            return {}
        scores_by_key = compute_stacked_scores(
            stack_statistics([scene_statistics.by_key for scene_statistics in pending_statistics]),
            len(pending_statistics),
            self.plan,
        )
        if self._keep_scenes:
            self._add_scene_names(
                [scene_statistics.metadata.name for scene_statistics in pending_statistics]
            )
            for result_key, scene_scores in scores_by_key.items():
                if scene_scores.ndim == 1 or self.plan.settings.per_scene:
                    self._scene_score_buffers[result_key] += scene_scores.tobytes()
        return _convert_scores_to_statistics(scores_by_key) if averages_scenes else {}

    def _collect_scene_scores(self, score_summary: ScoreSummary) -> dict[ResultKey, Array]:
        """Return the (scenes, ...) values of each score that every scene has."""
        return {
            result_key: np.frombuffer(bytes(score_buffer)).reshape(
                self.scene_count, *score_summary.values[result_key].shape
            )
            for result_key, score_buffer in self._scene_score_buffers.items()
            if result_key in score_summary.values
            and len(score_buffer) == self.scene_count * score_summary.values[result_key].nbytes
        }

    def _with_intervals(self, results: Results, total_statistics: Statistics) -> Results:
        if self.scene_count < MIN_RESAMPLING_UNITS:
            return results
        unranked_assessment_names = self._find_unranked_assessment_names(total_statistics)
        ranked_assessment_names = tuple(
            assessment_name
            for assessment_name in self.plan.assessment_names
            if assessment_name not in unranked_assessment_names
        )
        resampling_plan = replace(self.plan, assessment_names=ranked_assessment_names)
        statistic_keys = [
            statistic_key
            for statistic_key in total_statistics
            if statistic_key.assessment not in unranked_assessment_names
        ]

        def compute_scores(
            stacked_statistics: StackedStatistics, row_count: int
        ) -> dict[ResultKey, Array]:
            scores_by_key = compute_stacked_scores(stacked_statistics, row_count, resampling_plan)
            return scores_by_key | _compute_scene_averages(
                stacked_statistics, scores_by_key, slice(None)
            )

        resample_count = resampling_plan.settings.bootstrap
        return with_confidence_intervals(
            results, self._resampling_units, statistic_keys, compute_scores, resample_count
        )

    def _describe_incomplete_assessments(self) -> dict[str, str]:
        """Return a failure message for each assessment that only some scenes support.

        Its scores would otherwise exclude the other scenes silently.
        """
        assessments_by_name = {assessment.name: assessment for assessment in self.plan.assessments}
        return {
            statistic_key.assessment: (
                f"{assessments_by_name[statistic_key.assessment]} needs "
                f"{format_list(assessments_by_name[statistic_key.assessment].needs)}, "
                f"which only {scene_count:,} of {self.scene_count:,} scenes have"
            )
            for statistic_key, scene_count in self._scene_counts_by_key.items()
            if scene_count < self.scene_count
            and statistic_key.assessment in assessments_by_name
            and statistic_key.subset == ALL_POINTS_SUBSET
        }


def _convert_scores_to_statistics(scores_by_key: dict[ResultKey, Array]) -> StackedStatistics:
    """Return per-scene scores as the sums and counts from which their mean is computed."""
    return {
        StatisticKey(
            _SCENE_SCORE_PREFIX + result_key.metric, result_key.model, result_key.subset
        ): {
            "sum": np.nan_to_num(scene_scores),
            "count": np.asarray(~np.isnan(scene_scores), np.float64),
        }
        for result_key, scene_scores in scores_by_key.items()
    }


def _compute_scene_averages(
    stacked_statistics: StackedStatistics,
    result_keys: Container[ResultKey],
    row_selector: int | slice,
) -> dict[ResultKey, Array]:
    """Return the means of the per-scene scores, which replace the pooled scores."""
    means_by_key = {}
    for statistic_key, statistics_by_name in stacked_statistics.items():
        result_key = ResultKey(
            statistic_key.model,
            statistic_key.subset,
            statistic_key.assessment.removeprefix(_SCENE_SCORE_PREFIX),
        )
        if statistic_key.assessment.startswith(_SCENE_SCORE_PREFIX) and result_key in result_keys:
            means_by_key[result_key] = ratio(
                to_batch_array(statistics_by_name["sum"]),
                to_batch_array(statistics_by_name["count"]),
            )[row_selector, ...]
    return means_by_key
