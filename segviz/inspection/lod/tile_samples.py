"""Tile samples, which represent the tiles of a survey when zoomed out.

A tile sample is a uniform sample plus one point of each type of error in each grid cell, because a
uniform sample alone would lose rare errors. The extra points are drawn only when the points of a
metric are isolated, so they never bias the displayed error rate.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from segviz.core.labels.label_set import LabelSet
from segviz.core.probability_summary import Probabilities
from segviz.core.scene import Scene
from segviz.core.source_details import SourceDetails
from segviz.evaluation.artifact_extraction import SceneArtifact
from segviz.evaluation.scene_evaluation import SceneEvaluation
from segviz.inspection.lod.partial_scenes import PartialScene, sample_point_indices
from segviz.utils.arrays import (
    Array,
    apply_lookup_table,
    as_read_only,
    compute_bounding_box,
    count_values,
)

MAX_SURVEY_SAMPLE_SIZE = 4_500_000  # the total over all tiles
_MAX_TILE_SAMPLE_SIZE = 1 << 19
_MIN_TILE_SAMPLE_SIZE = 64
_CELLS_PER_TILE_SIDE = 16
_PROBABILITIES_KEY_PREFIX = "probabilities of "


class TileSample(NamedTuple):
    """The sampled points and summary statistics of one tile."""

    partial_scene: PartialScene  # the uniform sample and the rare errors
    sample_rate: float  # of the uniform sample
    class_counts: Array  # over all points of the tile; the last entry counts unlabeled points
    box: Array  # (2, 3)
    crs: str

    @property
    def point_count(self) -> int:
        return int(self.class_counts.sum())


@dataclass(frozen=True)
class TileSampleExtractor:
    """Extracts a `TileSample` with about `sample_size` uniform points as an artifact."""

    sample_size: int
    uses_edited_truth = True
    extensions = ()

    @classmethod
    def from_tile_count(cls, tile_count: int) -> TileSampleExtractor:
        """Create the extractor for a survey of `tile_count` tiles.

        The sample size is quantized, so that adding a tile rarely invalidates cached artifacts.
        """
        points_per_tile = np.clip(
            MAX_SURVEY_SAMPLE_SIZE / tile_count, _MIN_TILE_SAMPLE_SIZE, _MAX_TILE_SAMPLE_SIZE
        )
        return cls(int(2 ** (np.floor(2 * np.log2(points_per_tile)) / 2)))

    @property
    def cache_key(self) -> str:
        return f"sample of {self.sample_size}"

    def __call__(self, evaluation: SceneEvaluation, point_count: int) -> SceneArtifact:
        scene = evaluation.scene
        points = scene.require_points()[:point_count]
        tile_box = compute_bounding_box(points)
        sample_rate = min(1.0, self.sample_size / point_count)
        class_counts = count_values(scene.truth[:point_count], len(scene.labels) + 1)
        point_indices = sample_point_indices(points, sample_rate)
        if sample_rate < 1:
            is_rare_class = class_counts * sample_rate < _CELLS_PER_TILE_SIDE**2
            point_indices = np.union1d(
                point_indices, _sample_rare_errors(evaluation, point_count, tile_box, is_rare_class)
            ).astype(np.uint32)
        partial_scene = PartialScene.from_scene(scene, point_indices)
        sampled_scene = partial_scene.scene
        return {
            "sample_rate": np.array(sample_rate),
            "class_counts": class_counts,
            "box": tile_box,
            "crs": np.array(scene.origin.crs),
            "rows": point_indices,
            "points": sampled_scene.require_points(),
            "truth": sampled_scene.truth,
            "scored": evaluation.get_subset_mask()[point_indices],
            "models": np.array(sampled_scene.models, str),
            "predictions": np.array(list(sampled_scene.predictions.values())),
            "distances": np.array(
                [
                    compute_point_error_distances(evaluation, model_name, point_indices)
                    for model_name in evaluation.models
                ]
            ),
            "fields": np.array(partial_scene.field_names, str),
            "instance_sources": np.array(partial_scene.instance_sources, str),
            **{
                _PROBABILITIES_KEY_PREFIX + model_name: np.array(source_details.probabilities)
                for model_name, source_details in sampled_scene.details.items()
            },
        }


def decode_tile_sample(tile_name: str, artifact: SceneArtifact, labels: LabelSet) -> TileSample:
    model_names = artifact["models"].tolist()
    details_by_source = {
        array_name.removeprefix(_PROBABILITIES_KEY_PREFIX): SourceDetails(
            probabilities=Probabilities(*as_read_only(probability_arrays))
        )
        for array_name, probability_arrays in artifact.items()
        if array_name.startswith(_PROBABILITIES_KEY_PREFIX)
    }
    scene = Scene.from_parts(
        name=tile_name,
        labels=labels,
        points=artifact["points"],
        truth=artifact["truth"],
        scored=artifact["scored"],
        predictions=dict(zip(model_names, artifact["predictions"], strict=True)),
        details=details_by_source,
    )
    partial_scene = PartialScene(
        scene,
        artifact["rows"],
        tuple(artifact["fields"].tolist()),
        tuple(artifact["instance_sources"].tolist()),
        dict(zip(model_names, artifact["distances"], strict=False)),  # derived models have none
    )
    sample_rate = float(artifact["sample_rate"])
    return TileSample(
        partial_scene, sample_rate, artifact["class_counts"], artifact["box"], str(artifact["crs"])
    )


def compute_point_error_distances(
    evaluation: SceneEvaluation, model: str, point_indices: Array | slice = slice(None)
) -> Array:
    """Return the error distances at `point_indices`: 0 if correct, and infinite beyond tau."""
    distances = np.zeros(len(evaluation.scene), np.float32)
    distances[evaluation.get_misclassifications(model).indices] = evaluation.get_error_distances(
        model
    )
    return distances[point_indices]


def _sample_rare_errors(
    evaluation: SceneEvaluation, point_count: int, tile_box: Array, is_rare_class: Array
) -> Array:
    """Return, per grid cell, one row of each rare class and of each model's error types.

    An error type is a true class, a predicted class and whether the distance exceeds tau.
    """
    scene = evaluation.scene
    class_count = len(scene.labels) + 1
    cell_size = np.ptp(tile_box[:, :2], axis=0).max() / _CELLS_PER_TILE_SIDE or 1.0

    def select_one_per_cell(point_indices: Array, error_type_codes: Array) -> Array:
        x, y, _ = scene.require_points().take(point_indices, axis=0).T
        cell_columns = ((x - tile_box[0, 0]) / cell_size).astype(np.int64)
        cell_rows = ((y - tile_box[0, 1]) / cell_size).astype(np.int64)
        cell_indices = cell_columns * (_CELLS_PER_TILE_SIDE + 1) + cell_rows
        return point_indices[
            np.unique(
                error_type_codes * (_CELLS_PER_TILE_SIDE + 1) ** 2 + cell_indices, return_index=True
            )[1]
        ]

    rare_class_point_indices = np.flatnonzero(
        apply_lookup_table(is_rare_class, scene.truth[:point_count])
        & evaluation.get_subset_mask()[:point_count]
    )
    index_chunks = [
        select_one_per_cell(
            rare_class_point_indices, scene.truth[rare_class_point_indices].astype(np.int64)
        )
    ]
    for model_name in evaluation.models:
        error_indices, true_classes, predicted_classes = evaluation.get_misclassifications(
            model_name
        )
        is_beyond_tau = np.isinf(evaluation.get_error_distances(model_name))
        confusion_codes = true_classes.astype(np.int64) * class_count + predicted_classes
        index_chunks.append(select_one_per_cell(error_indices, 2 * confusion_codes + is_beyond_tau))
    return np.concatenate(index_chunks)
