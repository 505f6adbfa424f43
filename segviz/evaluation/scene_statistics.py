"""Computes the additive statistics of one scene, which a dataset or a resample then sums."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import product

import numpy as np

from segviz.core.scene import Scene
from segviz.core.validation.scene_sample_counts import SceneSampleCounts
from segviz.evaluation.additive_statistics import (
    Statistic,
    StatisticKey,
    Statistics,
    get_additive_counts,
    to_statistic,
)
from segviz.evaluation.extension_prerequisites import create_case, find_unmet_prerequisite
from segviz.evaluation.plan import EvaluationPlan
from segviz.evaluation.scene_evaluation import SceneEvaluation
from segviz.plugin.extension_types import Assessment, Extension
from segviz.utils.concurrency import map_in_threads
from segviz.utils.errors import PluginError, wrap_plugin_errors
from segviz.utils.option_messages import Message
from segviz.utils.progress import report_progress
from segviz.utils.shared_constants import ALL_POINTS_SUBSET, TRUTH

BASE_COUNTS_ASSESSMENT = ""  # the assessment name of the class counts that every Mean requires

_MIN_POINTS_FOR_THREADS = 1_000_000


@dataclass(frozen=True)
class SceneMetadata:
    """The name, provenance and validation sample that accompany a scene's statistics."""

    name: str
    group: str
    point_count: int  # scored points only
    warnings: tuple[str, ...] = ()
    source_descriptions: dict[str, str] = field(default_factory=dict)
    unit: str = "m"
    files: tuple[str, ...] = ()
    validation_sample: SceneSampleCounts | None = None


@dataclass(frozen=True)
class SceneStatistics:
    """The statistics of one scene, with its metadata and its failed extensions."""

    metadata: SceneMetadata
    by_key: Statistics
    failures: dict[str, str] = field(default_factory=dict)  # by assessment or subset


def compute_scene_statistics(evaluation: SceneEvaluation, plan: EvaluationPlan) -> SceneStatistics:
    statistics, failure_messages = compute_plan_statistics(evaluation, plan)
    scene_metadata = build_scene_metadata(
        evaluation.scene, int(np.count_nonzero(evaluation.get_subset_mask()))
    )
    return SceneStatistics(scene_metadata, statistics, failure_messages)


def compute_plan_statistics(
    evaluation: SceneEvaluation, plan: EvaluationPlan
) -> tuple[Statistics, dict[str, str]]:
    """Return the statistics of `plan`, and the failure messages by extension name."""
    report_progress("Scoring")
    if _should_use_threads(evaluation):
        _precompute_shared_values(evaluation, plan.scored_models)
    failure_messages: dict[str, str] = {}

    def select_eligible_models(extension: Extension, model_names: Sequence[str]) -> list[str]:
        unmet_prerequisites = {
            model_name: find_unmet_prerequisite(extension, evaluation, model_name)
            for model_name in model_names
        }
        if all(unmet_prerequisites.values()) and extension.name in plan.requested_names:
            failure_messages[extension.name] = Message(
                t"{extension} needs {unmet_prerequisites[model_names[0]]}"
            )
        return [
            model_name
            for model_name, unmet_prerequisite in unmet_prerequisites.items()
            if not unmet_prerequisite
        ]

    subset_names = [ALL_POINTS_SUBSET]
    for subset in plan.subsets:
        try:
            if select_eligible_models(subset, [TRUTH]):
                evaluation.get_truth_counts(subset.name, plan.models[0])
                subset_names.append(subset.name)
        except PluginError as error:
            failure_messages[subset.name] = error.message
    statistics = compute_base_counts(evaluation, plan.scored_models, subset_names)
    # The search with the largest radius runs first, so that the others can reuse it.
    for assessment in sorted(plan.assessments, key=lambda extension: -extension.reach_in_taus):
        try:
            model_names = select_eligible_models(assessment, plan.scored_models)
            statistics |= compute_assessment_statistics(
                assessment, evaluation, model_names, subset_names
            )
        except PluginError as error:
            failure_messages[assessment.name] = error.message
    return statistics, failure_messages


def compute_base_counts(
    evaluation: SceneEvaluation, model_names: Sequence[str], subset_names: Sequence[str]
) -> Statistics:
    """Return the ground-truth class counts and unpredicted count, per model and subset."""
    statistic_keys = [
        StatisticKey(BASE_COUNTS_ASSESSMENT, model_name, subset_name)
        for subset_name in subset_names
        for model_name in model_names
    ]
    # These come first, since they call plugins for the subsets, which may not be thread safe.
    truth_counts = [
        evaluation.get_truth_counts(statistic_key.subset, statistic_key.model)
        for statistic_key in statistic_keys
    ]
    confusion_matrices = map_in_threads(
        lambda statistic_key: evaluation.get_confusion_matrix(
            statistic_key.model, statistic_key.subset
        ),
        statistic_keys,
        _should_use_threads(evaluation),
    )
    return {
        statistic_key: {
            "true": class_counts.copy(),
            "unpredicted": np.asarray(confusion_matrix[..., -1].sum(-1)),
        }
        for statistic_key, class_counts, confusion_matrix in zip(
            statistic_keys, truth_counts, confusion_matrices, strict=True
        )
    }


def compute_assessment_statistics(
    assessment: Assessment,
    evaluation: SceneEvaluation,
    model_names: Sequence[str],
    subset_names: Sequence[str],
) -> Statistics:
    """Call the assessment's `tally` for each model and subset, and validate the output."""
    subset_model_pairs = product(
        subset_names if assessment.subsets else [ALL_POINTS_SUBSET], model_names
    )
    statistic_keys = [
        StatisticKey(assessment.name, model_name, subset_name)
        for subset_name, model_name in subset_model_pairs
    ]

    def compute_statistics(statistic_key: StatisticKey) -> dict[str, Statistic]:
        report_progress()
        with wrap_plugin_errors(str(assessment)):
            plugin_output = assessment.tally(
                create_case(assessment, evaluation, statistic_key.model, statistic_key.subset)
            )
            if not isinstance(plugin_output, Mapping):
                raise TypeError(f"tally must return a dict, got {type(plugin_output).__name__}")
            if statistic_key == statistic_keys[0]:
                _reject_variable_length_lists(
                    plugin_output, assessment, evaluation, statistic_key.model
                )
            return {
                statistic_name: to_statistic(statistic_values)
                for statistic_name, statistic_values in plugin_output.items()
            }

    should_use_threads = assessment.thread_safe and _should_use_threads(evaluation)
    statistics = dict(
        zip(
            statistic_keys,
            map_in_threads(compute_statistics, statistic_keys, should_use_threads),
            strict=True,
        )
    )
    with wrap_plugin_errors(str(assessment)):
        additive_counts = [
            get_additive_counts(statistic)
            for statistics_by_name in statistics.values()
            for statistic in statistics_by_name.values()
        ]
        if additive_counts and not np.isfinite(np.concatenate(additive_counts, axis=None)).all():
            raise ValueError("tally must return finite counts; divide in summarize")
    return statistics


def _reject_variable_length_lists(
    plugin_output: Mapping[str, object],
    assessment: Assessment,
    evaluation: SceneEvaluation,
    model_name: str,
) -> None:
    """Raise TypeError if `plugin_output` has a list whose length depends on the scene.

    `tally` is called again on a single point. A list of counts keeps its length, but a list of
    objects does not.
    """
    list_lengths = {
        statistic_name: len(statistic_values)
        for statistic_name, statistic_values in plugin_output.items()
        if isinstance(statistic_values, list)
    }
    if not list_lengths:
        return
    single_point_scene = evaluation.scene.select_points(
        np.flatnonzero(evaluation.get_subset_mask())[:1]
    )
    single_point_evaluation = SceneEvaluation(
        single_point_scene, evaluation.models, evaluation.settings, evaluation.mask_functions
    )
    single_point_lengths = list_lengths
    with suppress(Exception):  # the check is skipped if the plugin fails on a single point
        single_point_output = assessment.tally(
            create_case(assessment, single_point_evaluation, model_name)
        )
        single_point_lengths = {
            statistic_name: len(np.asarray(single_point_output[statistic_name]))
            for statistic_name in list_lengths
        }
    if variable_length_names := [
        statistic_name
        for statistic_name in list_lengths
        if list_lengths[statistic_name] != single_point_lengths[statistic_name]
    ]:
        raise TypeError(
            f"the length of the list {variable_length_names[0]!r} depends on the scene, so it "
            "cannot be added; return it as segviz.Rows(...) to concatenate the scenes' rows"
        )


def _should_use_threads(evaluation: SceneEvaluation) -> bool:
    return len(evaluation.scene) > _MIN_POINTS_FOR_THREADS and not evaluation.batch_shape


def _precompute_shared_values(evaluation: SceneEvaluation, model_names: Sequence[str]) -> None:
    """Run the passes over all points concurrently, so that plugins find them memoized."""
    computations: list[Callable[[], object]] = [
        partial(evaluation.get_truth_counts, ALL_POINTS_SUBSET),
        evaluation.get_failure_counts,
    ]
    computations += [
        partial(evaluation.get_misclassifications, model_name) for model_name in model_names
    ]
    map_in_threads(lambda computation: computation(), computations)


def build_scene_metadata(scene: Scene, scored_point_count: int) -> SceneMetadata:
    return SceneMetadata(
        scene.name,
        scene.group or "",
        scored_point_count,
        scene.warnings,
        dict(scene.origin.source_descriptions),
        scene.origin.unit,
        tuple(str(path.absolute()) for path in scene.origin.files),
        scene.origin.sample,
    )
