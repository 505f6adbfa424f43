"""Extraction of error regions from a scene.

An error region is a cluster of neighboring points of one ground-truth class that at least one model
misclassifies.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from segviz.config.project import Project
from segviz.evaluation.artifact_extraction import SceneArtifact
from segviz.evaluation.plan import DEFAULT_KEYWORD
from segviz.evaluation.scene_evaluation import SceneEvaluation
from segviz.evaluation.subset_masks import collect_available_subsets, compute_subset_mask
from segviz.evaluation.unedited_truth import get_unedited_evaluation
from segviz.inspection.error_region_ranking import (
    DEFAULT_MAX_REGIONS,
    LINK_DISTANCE_SPACINGS,
    MICROMETERS_PER_METER,
    create_region_dtype,
    find_top_region_indices,
)
from segviz.plugin.extension_types import Subset
from segviz.plugin.registry import Registry
from segviz.spatial.bounding_polygons import compute_support_distances
from segviz.spatial.single_linkage_clustering import cluster_points
from segviz.utils.arrays import Array, ratio, sample_strided
from segviz.utils.errors import SegvizError
from segviz.utils.option_messages import Message, OptionRef, decode_message, encode_message
from segviz.utils.progress import report_progress
from segviz.utils.shared_constants import ALL_POINTS_SUBSET, TRUTH
from segviz.utils.text_formatting import format_list
from segviz.utils.unique_row_counting import count_rows

_SPACING_SAMPLE_SIZE = 2000


class _ErrorClusters(NamedTuple):
    """The E misclassified points of a scene, clustered into error regions."""

    point_indices: Array  # (E,) ascending point indices
    region_ids: Array  # (E,) the region of each point
    error_masks: dict[str, Array]  # by model: which of its misclassifications are included


@dataclass(frozen=True)
class ErrorRegionExtractor:
    """Extracts a scene's most severe error regions of one `error_kind`.

    The artifact holds `max_regions` regions for each combination of model and class filter.
    """

    registry: Registry
    error_kind: str = ALL_POINTS_SUBSET
    max_regions: int = DEFAULT_MAX_REGIONS
    uses_edited_truth: bool = False  # False keeps the ranking stable during a review

    @property
    def cache_key(self) -> str:
        suffix = " after edits" if self.uses_edited_truth else ""
        return f"{self.max_regions} error regions of {self.error_kind}{suffix}"

    @property
    def extensions(self) -> list[Subset]:
        subsets = self.registry.get_extensions(Subset)
        return [subsets[self.error_kind]] if self.error_kind in subsets else []

    def __call__(self, evaluation: SceneEvaluation, point_count: int) -> SceneArtifact:
        evaluation = evaluation if self.uses_edited_truth else get_unedited_evaluation(evaluation)
        scene = evaluation.scene
        region_records = np.zeros(0, create_region_dtype(len(evaluation.models)))
        error_message = scene.origin.unit_error
        if scene.points is None:
            error_message = Message(
                t"{scene.name}: has no coordinates; give them with {OptionRef('points')}"
            )
        if not error_message and any(
            len(evaluation.get_misclassifications(model_name).indices)
            for model_name in evaluation.models
        ):
            link_distance_micrometers = _compute_link_distance_micrometers(evaluation, point_count)
            error_clusters = _cluster_errors(
                evaluation, self.registry, self.error_kind, link_distance_micrometers
            )
            region_records = _build_top_region_records(evaluation, error_clusters, self.max_regions)
            region_records["link_distance"] = link_distance_micrometers
        return {
            "regions": region_records.view(np.uint8),
            "error_message": np.array(json.dumps(encode_message(error_message))),
            "crs": np.array(scene.origin.crs),
            "has_areas": np.array(scene.mesh is not None and scene.mesh.labels_on_faces),
        }


def decode_error_message(artifact: Mapping[str, Array]) -> Message | None:
    """Return why `ErrorRegionExtractor` could not compute the regions of `artifact`, or None."""
    return decode_message(json.loads(str(artifact["error_message"]))) or None


def get_error_kinds(registry: Registry) -> Mapping[str, Subset]:
    """Return the registered subsets that are kinds of error, by name."""
    return {
        subset_name: subset
        for subset_name, subset in registry.get_extensions(Subset).items()
        if subset.kind_of_error
    }


def with_error_kind_subsets(
    project: Project, error_kinds: Iterable[str], registry: Registry
) -> Project:
    """Return `project` with the cross-tile error `error_kinds` added to its scored subsets.

    This makes the evaluation plan include the data that they need from neighboring tiles.
    """
    registered_subsets = collect_available_subsets(registry, project.settings)
    subsets_by_error_kind = {
        error_kind: registered_subsets[error_kind]
        for error_kind in error_kinds
        if error_kind in registered_subsets
    }
    cross_tile_kinds = [
        error_kind
        for error_kind, subset in subsets_by_error_kind.items()
        if subset.reach or subset.object_cell_size
    ]
    if not (cross_tile_kinds and project.contiguous):
        return project
    return project.with_settings(
        subsets=(*(project.settings.subsets or [DEFAULT_KEYWORD]), *cross_tile_kinds)
    )


def find_region_points(
    evaluation: SceneEvaluation,
    registry: Registry,
    error_kind: str,
    first_row: int,
    link_distance_micrometers: int,
) -> Array:
    """Return the point indices of the error region that contains `first_row`.

    The region is computed from the unedited ground truth. `link_distance_micrometers` is in
    micrometers.
    """
    point_indices, region_ids, _ = _cluster_errors(
        get_unedited_evaluation(evaluation), registry, error_kind, link_distance_micrometers
    )
    return point_indices[np.isin(region_ids, region_ids[point_indices == first_row])]


def find_region_points_by_rank(
    evaluation: SceneEvaluation, model_name: str, region_rank: int
) -> Array:
    """Return the point indices of an error region as project files of format 1 identify it.

    Those files store its `region_rank` among the regions of `model_name`, where each region has a
    single pair of true and predicted class.
    """
    point_indices, true_classes, predicted_classes = evaluation.get_misclassifications(model_name)
    if not len(point_indices):
        return point_indices
    confusion_codes = (
        true_classes.astype(np.int32) * (evaluation.class_count + 1) + predicted_classes
    )
    region_ids = cluster_points(
        evaluation.points[point_indices],
        confusion_codes,
        LINK_DISTANCE_SPACINGS * evaluation.get_point_spacing(),
    )
    region_severities = np.bincount(
        region_ids,
        _get_point_weights(evaluation, point_indices)
        * _compute_clipped_distances_and_severities(evaluation, model_name)[1],
    )
    return point_indices[
        np.isin(region_ids, np.argsort(-region_severities, kind="stable")[region_rank:][:1])
    ]


def _compute_link_distance_micrometers(evaluation: SceneEvaluation, point_count: int) -> int:
    """Return the clustering distance in micrometers, from the scene's point spacing.

    It is rounded and sampled from the first `point_count` points, so that the halo of neighboring
    tiles does not change it.
    """
    points_and_truth_samples = (
        sample_strided(point_values[:point_count], _SPACING_SAMPLE_SIZE)
        for point_values in (evaluation.points, evaluation.scene.truth)
    )
    point_spacing = (
        evaluation.get_neighbor_index().estimate_spacing(*points_and_truth_samples) or 1.0
    )
    return max(
        1, round(float(f"{LINK_DISTANCE_SPACINGS * point_spacing:.2g}") * MICROMETERS_PER_METER)
    )


def _cluster_errors(
    evaluation: SceneEvaluation, registry: Registry, error_kind: str, link_distance_micrometers: int
) -> _ErrorClusters:
    """Return the memoized clusters of all models' errors of `error_kind`."""

    def compute_clusters() -> _ErrorClusters:
        report_progress("Finding error regions")
        error_masks = {
            model_name: _compute_error_kind_mask(evaluation, registry, error_kind, model_name)
            for model_name in evaluation.models
        }
        is_misclassified = np.zeros(len(evaluation.scene), bool)
        for model_name, error_mask in error_masks.items():
            is_misclassified[evaluation.get_misclassifications(model_name).indices[error_mask]] = (
                True
            )
        point_indices = np.flatnonzero(is_misclassified)
        error_points = evaluation.points.take(point_indices, axis=0)
        region_ids = cluster_points(
            error_points,
            evaluation.scene.truth[point_indices],
            link_distance_micrometers / MICROMETERS_PER_METER,
        )
        return _ErrorClusters(point_indices, region_ids, error_masks)

    return evaluation.get_or_compute(
        ("error clusters", error_kind, link_distance_micrometers), compute_clusters
    )


def _compute_error_kind_mask(
    evaluation: SceneEvaluation, registry: Registry, error_kind: str, model_name: str
) -> Array:
    """Return which of a model's errors are of `error_kind`, which can be any subset."""
    point_indices = evaluation.get_misclassifications(model_name).indices
    if error_kind == ALL_POINTS_SUBSET:
        return np.ones(len(point_indices), bool)
    subsets_by_name = collect_available_subsets(registry, evaluation.settings)
    if error_kind not in subsets_by_name:
        raise SegvizError(
            f"unknown subset {error_kind!r}; choose from {format_list(subsets_by_name)}"
        )
    if subsets_by_name[error_kind].per_model:
        return compute_subset_mask(subsets_by_name[error_kind], evaluation, model_name)[
            point_indices
        ]
    return evaluation.get_subset_mask(error_kind, TRUTH)[point_indices]


def _build_top_region_records(
    evaluation: SceneEvaluation, clusters: _ErrorClusters, max_regions: int
) -> Array:
    """Return the records of the `clusters` that `find_top_region_indices` selects."""
    point_indices, region_ids, _ = clusters
    region_count = int(region_ids.max(initial=-1)) + 1
    first_rows = np.full(region_count, len(evaluation.scene))
    np.minimum.at(first_rows, region_ids, point_indices)
    region_records = np.zeros(region_count, create_region_dtype(len(evaluation.models)))
    region_records["first_row"] = first_rows
    region_records["truth"] = evaluation.scene.truth[first_rows]
    region_records["points"] = np.bincount(region_ids, minlength=region_count)
    region_records["size"] = np.bincount(
        region_ids, _get_point_weights(evaluation, point_indices), region_count
    )
    _fill_per_model_fields(region_records, evaluation, clusters)
    selected_region_ids = find_top_region_indices(region_records, max_regions)
    region_records = region_records[selected_region_ids]
    new_region_ids = np.full(region_count, -1)
    new_region_ids[selected_region_ids] = np.arange(len(selected_region_ids))
    _fill_region_geometry(region_records, evaluation, point_indices, new_region_ids[region_ids])
    return region_records


def _fill_per_model_fields(
    region_records: Array, evaluation: SceneEvaluation, clusters: _ErrorClusters
) -> None:
    """Fill the per-model fields of `region_records`. Column 0 aggregates all models."""
    region_count = len(region_records)
    votes_per_model = []
    for model_column, model_name in enumerate(evaluation.models, 1):
        error_mask = clusters.error_masks[model_name]
        point_indices, _, predicted_classes = (
            error_values[error_mask]
            for error_values in evaluation.get_misclassifications(model_name)
        )
        clipped_distances, severities = (
            error_values[error_mask]
            for error_values in _compute_clipped_distances_and_severities(evaluation, model_name)
        )
        region_ids = clusters.region_ids[clusters.point_indices.searchsorted(point_indices)]
        point_weights = _get_point_weights(evaluation, point_indices)
        region_records["error_size"][:, model_column] = np.bincount(
            region_ids, point_weights, region_count
        )
        region_records["distance"][:, model_column] = np.bincount(
            region_ids, point_weights * clipped_distances, region_count
        )
        region_records["severity"][:, model_column] = np.bincount(
            region_ids, point_weights * severities, region_count
        )
        (vote_region_ids, vote_classes), vote_weights = count_rows(
            [region_ids, predicted_classes], point_weights
        )
        region_records["prediction"][:, model_column] = _find_majority_classes(
            vote_region_ids, vote_classes, vote_weights, region_count
        )
        votes_per_model.append((vote_region_ids, vote_classes, vote_weights))
    for field_name in ("error_size", "distance", "severity"):
        region_records[field_name][:, 0] = region_records[field_name][:, 1:].mean(axis=1)
    region_records["distance"] = ratio(region_records["distance"], region_records["error_size"])
    vote_region_ids, vote_classes, vote_weights = map(
        np.concatenate, zip(*votes_per_model, strict=True)
    )
    (vote_region_ids, vote_classes), vote_weights = count_rows(
        [vote_region_ids, vote_classes], vote_weights
    )
    region_records["prediction"][:, 0] = _find_majority_classes(
        vote_region_ids, vote_classes, vote_weights, region_count
    )


def _compute_clipped_distances_and_severities(
    evaluation: SceneEvaluation, model_name: str
) -> tuple[Array, Array]:
    """Return each error's distance clipped at tau, and its severity.

    Severity increases linearly from 0.5 at distance 0 to 1 at tau.
    """
    tau_per_error = np.append(evaluation.scene.labels.tau, np.nan)[
        evaluation.get_misclassifications(model_name).prediction
    ]
    clipped_distances = np.minimum(evaluation.get_error_distances(model_name), tau_per_error)
    return clipped_distances, 0.5 + 0.5 * np.nan_to_num(clipped_distances / tau_per_error, nan=1)


def _get_point_weights(evaluation: SceneEvaluation, point_indices: Array) -> Array:
    weights = evaluation.scene.weights
    return np.ones(len(point_indices)) if weights is None else weights[point_indices]


def _find_majority_classes(
    region_ids: Array, vote_classes: Array, vote_weights: Array, region_count: int
) -> Array:
    """Return the class with the largest weight in each region; the lowest in case of a tie."""
    max_weights = np.zeros(region_count)
    np.maximum.at(max_weights, region_ids, vote_weights)
    is_maximum = vote_weights == max_weights[region_ids]
    majority_classes = np.full(region_count, np.iinfo(np.uint16).max)
    np.minimum.at(majority_classes, region_ids[is_maximum], vote_classes[is_maximum])
    return majority_classes


def _fill_region_geometry(
    region_records: Array, evaluation: SceneEvaluation, point_indices: Array, region_ids: Array
) -> None:
    """Fill the bounding boxes, centroids and footprints of `region_records`.

    `region_ids` is negative for the points of regions that were not selected.
    """
    if not len(region_records):
        return
    region_order = np.argsort(region_ids, kind="stable")[np.count_nonzero(region_ids < 0) :]
    point_counts = region_records["points"].astype(np.int64)
    region_starts = np.cumsum(point_counts) - point_counts
    scene = evaluation.scene
    assert scene.file_points is not None
    file_points = scene.file_points.take(point_indices[region_order], axis=0)
    points_in_meters = scene.require_points().take(point_indices[region_order], axis=0)
    for field_name, points in (("box", points_in_meters), ("file_box", file_points)):
        region_records[field_name][:, 0] = np.minimum.reduceat(points, region_starts)
        region_records[field_name][:, 1] = np.maximum.reduceat(points, region_starts)
    region_records["centroid"] = np.add.reduceat(file_points, region_starts) / point_counts[:, None]
    centroid_offsets = file_points[:, :2] - np.repeat(
        region_records["centroid"][:, :2], point_counts, axis=0
    )
    region_records["support_distances"] = compute_support_distances(centroid_offsets, region_starts)
