"""Evaluates the scene that is open in the window, reusing its memoized SceneEvaluation."""

from collections.abc import Sequence
from dataclasses import replace

from segviz.config.option_formatting import describe_project_options
from segviz.config.project import Project
from segviz.core.results import Results
from segviz.datasets.review_decisions_and_edits import describe_truth_edits
from segviz.evaluation.evaluator import Evaluator
from segviz.evaluation.plan import EvaluationPlan, build_plan
from segviz.evaluation.provenance import RunMetadata
from segviz.evaluation.scene_evaluation import SceneEvaluation
from segviz.evaluation.scene_evaluation_factory import create_scene_evaluation
from segviz.evaluation.scene_statistics import (
    BASE_COUNTS_ASSESSMENT,
    SceneStatistics,
    compute_scene_statistics,
)
from segviz.evaluation.spanning_objects import find_spanning_objects_for_plan
from segviz.evaluation.tasks import SceneResult, TileNeighborhood, create_evaluation_with_halos
from segviz.evaluation.unedited_truth import get_unedited_evaluation
from segviz.plugin.registry import Registry
from segviz.utils.shared_constants import ALL_POINTS_SUBSET


def evaluate_open_scene(
    evaluation: SceneEvaluation, model_names: Sequence[str], project: Project, registry: Registry
) -> Results:
    """Return the scores of `model_names` on the scene of `evaluation`."""
    plan = build_plan(registry, project.settings, evaluation.scene.labels, model_names)
    return aggregate_scene_result(compute_scene_result(evaluation, plan), plan, evaluation, project)


def compute_scene_result(evaluation: SceneEvaluation, plan: EvaluationPlan) -> SceneResult:
    """Return the scene's statistics, and those before a review's edits if it has any."""
    statistics = _compute_statistics(evaluation, plan)
    if evaluation.scene.origin.unedited_labels is None:
        return SceneResult(statistics)
    # The probability of the unedited true class is not stored, so calibration is skipped.
    assessment_names = tuple(
        assessment.name
        for assessment in plan.assessments
        if "probabilities" not in assessment.needs
    )
    unedited_evaluation = get_unedited_evaluation(evaluation)
    if unedited_evaluation.settings.derive:  # a derived model may depend on the ground truth
        unedited_evaluation = create_scene_evaluation(
            unedited_evaluation.scene,
            plan.registry,
            unedited_evaluation.settings,
            unedited_evaluation.models,
            neighbor_tiles=unedited_evaluation.neighbor_tiles,
        )
    unedited_statistics = _compute_statistics(
        unedited_evaluation, replace(plan, assessment_names=assessment_names)
    )
    return SceneResult(statistics, unedited_statistics=unedited_statistics)


def aggregate_scene_result(
    scene_result: SceneResult, plan: EvaluationPlan, evaluation: SceneEvaluation, project: Project
) -> Results:
    """Return the scores of `plan`. Statistics in `scene_result` that it omits are ignored."""
    scene_origin = evaluation.scene.origin
    edit_rules = (
        (describe_truth_edits([scene_origin.unedited_labels[0]]),)
        if scene_origin.unedited_labels
        else ()
    )
    evaluator = Evaluator(
        plan,
        RunMetadata(
            (*describe_project_options(project), *edit_rules),
            scene_origin.validation_context,
            edit_rules=edit_rules,
        ),
    )
    unedited_statistics = scene_result.unedited_statistics and _select_statistics(
        scene_result.unedited_statistics, plan
    )
    statistics = _select_statistics(scene_result.statistics, plan)
    evaluator.add_outcome(SceneResult(statistics, unedited_statistics=unedited_statistics))
    return evaluator.compute_results()


def merge_scene_results(base_result: SceneResult, new_result: SceneResult) -> SceneResult:
    """Return the union of two results of one scene. `new_result` takes precedence."""
    base_unedited_statistics, new_unedited_statistics = (
        base_result.unedited_statistics,
        new_result.unedited_statistics,
    )
    return SceneResult(
        _merge_statistics(base_result.statistics, new_result.statistics),
        unedited_statistics=base_unedited_statistics
        and new_unedited_statistics
        and _merge_statistics(base_unedited_statistics, new_unedited_statistics),
    )


def _compute_statistics(evaluation: SceneEvaluation, plan: EvaluationPlan) -> SceneStatistics:
    """Return a scene's statistics. A tile is joined with its halos, as in a run of all tiles."""
    if neighbor_tiles := evaluation.neighbor_tiles:
        halos = evaluation.get_or_compute(
            ("halos", plan.search_radius),
            lambda: list(neighbor_tiles.iter_halos(plan.search_radius)),
        )
        objects_by_tile = find_spanning_objects_for_plan(
            neighbor_tiles.survey, replace(plan, models=evaluation.models)
        )
        neighborhood = TileNeighborhood(
            halos, plan.search_radius, objects_by_tile[neighbor_tiles.tile_name]
        )
        scene_plan = replace(plan, models=evaluation.models, settings=evaluation.settings)
        evaluation = create_evaluation_with_halos(evaluation.scene, scene_plan, neighborhood)
    return compute_scene_statistics(evaluation, plan)


def _merge_statistics(
    base_statistics: SceneStatistics, new_statistics: SceneStatistics
) -> SceneStatistics:
    failure_messages = base_statistics.failures | new_statistics.failures
    return replace(
        new_statistics,
        by_key=base_statistics.by_key | new_statistics.by_key,
        failures=failure_messages,
    )


def _select_statistics(statistics: SceneStatistics, plan: EvaluationPlan) -> SceneStatistics:
    """Return only the statistics and failures of the assessments and subsets in `plan`."""
    assessment_names = {BASE_COUNTS_ASSESSMENT, *plan.assessment_names}
    subset_names = {ALL_POINTS_SUBSET, *plan.subset_names}
    selected_statistics = {
        statistic_key: statistics_by_name
        for statistic_key, statistics_by_name in statistics.by_key.items()
        if statistic_key.assessment in assessment_names and statistic_key.subset in subset_names
    }
    extension_names = assessment_names | subset_names
    failure_messages = {
        extension_name: failure_message
        for extension_name, failure_message in statistics.failures.items()
        if extension_name in extension_names
    }
    return replace(statistics, by_key=selected_statistics, failures=failure_messages)
