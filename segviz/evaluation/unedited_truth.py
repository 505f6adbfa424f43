"""Evaluates a scene against the ground truth as it was before a review's edits."""

from dataclasses import replace

from segviz.core.results import Results
from segviz.datasets.neighbor_tiles import NeighborTiles
from segviz.evaluation.scene_evaluation import SceneEvaluation
from segviz.utils.arrays import as_read_only


def get_unedited_evaluation(evaluation: SceneEvaluation) -> SceneEvaluation:
    """Return the evaluation with the original ground truth, in neighboring tiles too."""
    scene = evaluation.scene
    neighbor_tiles = evaluation.neighbor_tiles
    has_edited_tiles = neighbor_tiles and any(
        map(neighbor_tiles.survey.is_tile_edited, neighbor_tiles.survey.tiles)
    )
    if scene.origin.unedited_labels is None and not has_edited_tiles:
        return evaluation

    def build_unedited_evaluation() -> SceneEvaluation:
        unedited_truth = scene.truth
        if scene.origin.unedited_labels is not None:
            edited_indices, original_classes = scene.origin.unedited_labels
            unedited_truth = unedited_truth.copy()
            unedited_truth[edited_indices] = original_classes
        unedited_evaluation = SceneEvaluation(
            scene.replace(
                truth=as_read_only(unedited_truth),
                origin=replace(scene.origin, unedited_labels=None),
            ),
            evaluation.models,
            evaluation.settings,
            evaluation.mask_functions,
            neighbor_tiles=neighbor_tiles
            and NeighborTiles(neighbor_tiles.survey.with_edits({}), neighbor_tiles.tile_name),
            slices=evaluation.slices,
        )
        unedited_evaluation.reuse_truth_cache(evaluation)
        return unedited_evaluation

    return evaluation.get_or_compute(("unedited",), build_unedited_evaluation, scene.models)


def with_unedited_scores(results: Results, unedited_results: Results) -> Results:
    """Return `results` with the scores of `unedited_results` as its `unedited` values."""
    score_keys = [
        result_key for result_key in results.values if results.metrics[result_key.metric].is_score
    ]
    return replace(
        results,
        unedited={
            result_key: unedited_results.values[result_key]
            for result_key in score_keys
            if result_key in unedited_results.values
        },
    )
