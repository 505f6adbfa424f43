"""Details of one point: each model's prediction and error distance, and its field values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from segviz.core.scene import Scene
from segviz.datasets.alignment.cloud_registration import apply_affine_transform
from segviz.evaluation.scene_evaluation import SceneEvaluation
from segviz.utils.arrays import Array
from segviz.utils.progress import report_progress
from segviz.utils.shared_constants import TRUTH
from segviz.utils.text_formatting import format_list


class PointPrediction(NamedTuple):
    """One model's prediction at a point."""

    predicted_class: int  # a class index
    error_distance: float | None  # the unclipped error distance; None if it is undefined
    nearest_position: Array | None  # the nearest ground-truth point of the predicted class


@dataclass(frozen=True)
class PointInfo:
    """The position, ground truth and predictions of one point."""

    index: int
    position: Array
    file_position: Array
    truth: int
    predictions: dict[str, PointPrediction]
    scene_name: str
    has_converted_units: bool  # whether `position` was converted from the file's units

    def with_pose(self, pose: Array | None) -> PointInfo:
        """Return a copy with its positions transformed by the (4, 4) `pose`, if given."""
        if pose is None:
            return self
        predictions = {
            model_name: prediction
            if prediction.nearest_position is None
            else prediction._replace(
                nearest_position=apply_affine_transform(prediction.nearest_position, pose)
            )
            for model_name, prediction in self.predictions.items()
        }
        return replace(
            self, position=apply_affine_transform(self.position, pose), predictions=predictions
        )


def inspect_point(
    evaluation: SceneEvaluation, point_index: int, model_names: Sequence[str]
) -> PointInfo:
    """Return the details of point `point_index` for `model_names`."""
    scene = evaluation.scene
    assert scene.file_points is not None
    predictions_by_model = {
        model_name: _inspect_prediction(evaluation, point_index, model_name)
        for model_name in model_names
    }
    position = scene.require_points()[point_index].copy()  # a view would keep the whole array alive
    true_class = int(scene.truth[point_index])
    has_converted_units = scene.origin.file_points is not None
    return PointInfo(
        point_index,
        position,
        scene.file_points[point_index].copy(),
        true_class,
        predictions_by_model,
        scene.name,
        has_converted_units,
    )


def _inspect_prediction(
    evaluation: SceneEvaluation, point_index: int, model_name: str
) -> PointPrediction:
    scene = evaluation.scene
    true_class = int(scene.truth[point_index])
    predicted_class = int(scene.classes(model_name)[point_index])
    if max(true_class, predicted_class) == evaluation.class_count:
        return PointPrediction(predicted_class, None, None)
    if predicted_class == true_class:
        return PointPrediction(predicted_class, 0.0, None)
    if scene.origin.unit_error:
        return PointPrediction(predicted_class, None, None)
    points = evaluation.points
    query_classes = scene.classes(model_name)[[point_index]]
    in_tile_distance, (nearest_index,) = evaluation.get_neighbor_index().nearest(
        points[[point_index]], query_classes
    )
    if evaluation.neighbor_tiles is not None:
        cross_tile_distance = evaluation.neighbor_tiles.compute_cross_tile_distances(
            points[[point_index]], query_classes, in_tile_distance, TRUTH
        )
        if cross_tile_distance < in_tile_distance:  # the neighbor is in a tile that is not drawn
            return PointPrediction(predicted_class, float(cross_tile_distance[0]), None)
    return PointPrediction(
        predicted_class,
        float(in_tile_distance[0]),
        points[nearest_index].copy() if nearest_index >= 0 else None,
    )


def format_field_values(scene: Scene, point_index: int) -> dict[str, str]:
    """Return the value of each field at point `point_index` as text, by field name."""
    text_by_field = {}
    for field_name in scene.fields:
        report_progress()
        field_values = np.ravel(scene.fields[field_name][point_index]).tolist()
        text_by_field[field_name] = format_list((f"{value:.10g}" for value in field_values), 8)
    return text_by_field
