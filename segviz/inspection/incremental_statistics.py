"""Incremental update of a scene's statistics after an edit of a prediction."""

from collections.abc import Callable, Sequence

from segviz.evaluation.additive_statistics import Statistics, accumulate_statistics
from segviz.evaluation.scene_evaluation import SceneEvaluation
from segviz.evaluation.scene_statistics import compute_assessment_statistics, compute_base_counts
from segviz.inspection.prediction_editing import PredictionEdit
from segviz.plugin.extension_types import Assessment
from segviz.utils.arrays import Array


def apply_edit_to_statistics(
    statistics: Statistics,
    edit: PredictionEdit,
    model_name: str,
    assessments: Sequence[Assessment],
    evaluation: SceneEvaluation,
) -> None:
    """Update the `statistics` of pointwise `assessments` in place for `edit`.

    The edited points are subtracted with their old classes and added with their new classes.
    """
    statistic_keys = [
        statistic_key for statistic_key in statistics if statistic_key.model == model_name
    ]
    mask_functions = {
        statistic_key.subset: _create_constant_mask_function(
            evaluation.get_subset_mask(statistic_key.subset, model_name)[edit.indices]
        )
        for statistic_key in statistic_keys
    }
    edited_points_scene = evaluation.scene.select_points(edit.indices)
    for sign, predicted_classes in ((-1, edit.old_classes), (1, edit.new_classes)):
        scene = edited_points_scene.replace(
            predictions={**edited_points_scene.predictions, model_name: predicted_classes}
        )
        edit_evaluation = SceneEvaluation(
            scene, evaluation.models, evaluation.settings, mask_functions
        )
        statistics_delta = compute_base_counts(edit_evaluation, [model_name], list(mask_functions))
        for assessment in assessments:
            subset_names = [
                statistic_key.subset
                for statistic_key in statistic_keys
                if statistic_key.assessment == assessment.name
            ]
            statistics_delta |= (
                compute_assessment_statistics(
                    assessment, edit_evaluation, [model_name], subset_names
                )
                if subset_names
                else {}
            )
        accumulate_statistics(statistics, statistics_delta, sign)


def _create_constant_mask_function(mask: Array) -> Callable[[SceneEvaluation], Array]:
    return lambda evaluation: mask
