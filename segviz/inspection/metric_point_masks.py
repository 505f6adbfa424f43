"""Selection of the points that contribute to a metric value, using the metric's plugin."""

import numpy as np
from numpy.typing import ArrayLike

from segviz.core.results import SHARED_CLASSES_SUFFIX, TRUTH_CLASSES_SUFFIX
from segviz.evaluation.extension_prerequisites import create_case
from segviz.evaluation.scene_evaluation import SceneEvaluation
from segviz.evaluation.scene_statistics import compute_assessment_statistics
from segviz.evaluation.score_computation import build_total, compute_outcomes
from segviz.evaluation.subset_masks import validate_point_mask
from segviz.inspection.error_region_extraction import find_region_points, find_region_points_by_rank
from segviz.plugin.case import Case
from segviz.plugin.extension_types import Assessment
from segviz.plugin.outcome_types import Mean, Outcome, Score
from segviz.plugin.registry import Registry
from segviz.utils.arrays import Array
from segviz.utils.errors import SegvizError, wrap_plugin_errors
from segviz.utils.shared_constants import TRUTH

ERROR_REGION_METRIC = "place"  # stored in project files
_LEGACY_REGION_METRIC = "region"  # in project files of format 1


def compute_metric_point_mask(
    evaluation: SceneEvaluation,
    registry: Registry,
    assessment_name: str,
    metric: str,
    model: str,
    subset: str,
    cell: tuple[int, ...],
) -> Array:
    """Return the (N,) mask of the points that contribute to one `cell` of `metric`.

    A score without `select` selects the ground-truth points of its class. If `assessment_name` is
    empty, there are two cases:

    - For ERROR_REGION_METRIC, `subset` is the region's kind, and `cell` is its first row and link
    distance.
    - Otherwise, `cell[0]` is a class, and the mask has the points to which any source assigns it.
    """
    scene = evaluation.scene
    if not assessment_name and metric in (ERROR_REGION_METRIC, _LEGACY_REGION_METRIC):
        region_mask = np.zeros(len(scene), bool)
        if metric == ERROR_REGION_METRIC:
            region_mask[find_region_points(evaluation, registry, subset, *cell)] = True
        else:
            region_mask[find_region_points_by_rank(evaluation, model, cell[0])] = True
        return region_mask
    if not assessment_name:
        class_masks = [
            scene.classes(source_name) == cell[0] for source_name in (TRUTH, *evaluation.models)
        ]
        return np.logical_or.reduce(class_masks) & evaluation.get_subset_mask(
            subset, model or TRUTH
        )
    assessment = registry.find_extension(Assessment, assessment_name)
    case = create_case(assessment, evaluation, model, subset)
    (statistics,) = compute_assessment_statistics(
        assessment, evaluation, [model], [subset]
    ).values()
    with wrap_plugin_errors(str(assessment)):
        outcomes = compute_outcomes(assessment, build_total(statistics, case.labels, case.options))
        matching_outcomes = [
            outcome
            for outcome in outcomes
            if outcome.name
            in (
                metric,
                metric.removesuffix(TRUTH_CLASSES_SUFFIX).removesuffix(SHARED_CLASSES_SUFFIX),
            )
        ]
        if not matching_outcomes:
            raise SegvizError(f"{assessment} has no result {metric!r}")
        point_mask = _compute_outcome_point_mask(matching_outcomes[0], case, cell)
    return validate_point_mask(point_mask, evaluation.scene, assessment) & case.mask


def _compute_outcome_point_mask(outcome: Outcome, case: Case, cell: tuple[int, ...]) -> ArrayLike:
    outcome = outcome.of if isinstance(outcome, Mean) else outcome
    class_index = cell[0] if cell and cell[0] >= 0 else None
    if outcome.select is not None:
        return outcome.select(
            case, class_index if isinstance(outcome, Score) else (class_index, cell[1])
        )
    if not isinstance(outcome, Score):
        raise SegvizError(
            f"{outcome.name} defines no select function, so its points cannot be shown"
        )
    return case.mask if class_index is None else case.truth == class_index
