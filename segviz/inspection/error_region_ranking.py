"""The ranking of a run's error regions. Its size is bounded regardless of the scene count."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from segviz.core.labels.label_set import LabelSet
from segviz.datasets.review_decisions_and_edits import Review, ReviewDecision
from segviz.evaluation.artifact_extraction import SceneArtifact
from segviz.spatial.bounding_polygons import FOOTPRINT_SIDE_COUNT, compute_footprint_corners
from segviz.utils.arrays import Array
from segviz.utils.errors import SegvizError
from segviz.utils.text_formatting import format_count, format_list, join_with_and

DEFAULT_MAX_REGIONS = 100
LINK_DISTANCE_SPACINGS = 3.0  # points at most this many spacings apart are linked
MICROMETERS_PER_METER = 1e6  # link distances are integers, so that project files store them exactly
_MIN_MODEL_ERROR_RATIO = 0.25  # a model is listed if it has this fraction of the worst one's errors
_MAX_LISTED_MODELS = 4
_MAX_PENDING_REGIONS = 200_000  # the ranking is pruned when more regions have accumulated


def create_region_dtype(model_count: int) -> np.dtype:
    """Return the structured dtype of an error region.

    Per-model fields have one column for all models combined, followed by one for each model.
    """
    per_model_shape = (model_count + 1,)
    return np.dtype(
        [
            ("scene", "<u4"),
            ("first_row", "<u4"),
            ("link_distance", "<u8"),  # micrometers
            ("truth", "<u2"),
            ("points", "<u4"),
            ("size", "<f8"),
            ("error_size", "<f8", per_model_shape),
            ("prediction", "<u2", per_model_shape),
            ("distance", "<f8", per_model_shape),
            ("severity", "<f8", per_model_shape),
            ("box", "<f8", (2, 3)),  # meters
            ("file_box", "<f8", (2, 3)),
            ("centroid", "<f8", (3,)),  # in the file's coordinates
            ("support_distances", "<f4", (FOOTPRINT_SIDE_COUNT,)),  # from the centroid
        ]
    )


class ErrorRegion(NamedTuple):
    """An error region, with the statistics of one model or of all models combined."""

    scene: str
    error_kind: str
    first_row: int  # its lowest point index, which identifies it
    link_distance: int  # micrometers
    models: tuple[str, ...]  # those that misclassify a substantial part, by descending severity
    truth: int  # class index
    prediction: int  # the most frequently predicted class index
    point_count: int
    size: float  # points, or square meters of faces
    mean_distance: float  # clipped at tau; NaN if some point has no predicted class
    severity: float  # the misclassified size, weighted from 0.5 (distance 0) to 1 (distance tau)
    box: Array
    file_box: Array
    centroid: Array
    footprint: Array  # (K, 2) corners in the file's coordinates; fewer than 3 if it has no area

    @property
    def point_spacing(self) -> float:
        """The point spacing of the region's scene, in meters."""
        return self.link_distance / MICROMETERS_PER_METER / LINK_DISTANCE_SPACINGS

    @property
    def key(self) -> tuple[str, str, int]:
        return self.scene, self.error_kind, self.first_row


@dataclass(frozen=True)
class ErrorRegionRanking:
    """The `max_regions` most severe error regions for every model and class filter."""

    error_kind: str
    max_regions: int
    scenes: Sequence[str]
    models: Sequence[str]
    labels: LabelSet
    region_chunks: tuple[Array, ...] = ()
    crs_definitions: frozenset[str] = frozenset()  # each scene's CRS as WKT, or "" for none
    has_areas: bool = False

    def with_scene(self, scene_index: int, artifact: SceneArtifact) -> ErrorRegionRanking:
        """Return a ranking that also includes the regions in a scene's `artifact`."""
        region_records = artifact["regions"].view(create_region_dtype(len(self.models))).copy()
        region_records["scene"] = scene_index
        region_chunks = (*self.region_chunks, region_records)
        if sum(map(len, region_chunks[1:])) > _MAX_PENDING_REGIONS:
            all_region_records = np.concatenate(region_chunks)
            region_chunks = (
                all_region_records[find_top_region_indices(all_region_records, self.max_regions)],
            )
        crs_definitions = self.crs_definitions | {str(artifact["crs"])}
        return replace(
            self,
            region_chunks=region_chunks,
            crs_definitions=crs_definitions,
            has_areas=bool(artifact["has_areas"]),
        )

    def list_top_regions(
        self, max_regions: int, model: str | None = None, class_indices: Sequence[int] = ()
    ) -> list[ErrorRegion]:
        """Return the `max_regions` most severe regions of `model`, or of all models.

        If class indices are given in `class_indices`, a region's true or predicted class must be
        one of them.
        """
        if model is not None and model not in self.models:
            raise SegvizError(f"unknown model {model!r}; choose from {format_list(self.models)}")
        if not self.region_chunks:
            return []
        model_column = 0 if model is None else 1 + self.models.index(model)
        top_regions_per_chunk = []
        for region_records in self.region_chunks:
            is_selected = region_records["error_size"][:, model_column] > 0
            if class_indices:
                matches_truth = np.isin(region_records["truth"], class_indices)
                is_selected &= matches_truth | np.isin(
                    region_records["prediction"][:, model_column], class_indices
                )
            region_indices = np.flatnonzero(is_selected)
            top_regions_per_chunk.append(
                region_records[
                    region_indices[
                        _argsort_by_severity(region_records, model_column, region_indices)[
                            :max_regions
                        ]
                    ]
                ]
            )
        region_records = np.concatenate(top_regions_per_chunk)
        return [
            self._create_region(region_record, model_column)
            for region_record in region_records[
                _argsort_by_severity(region_records, model_column)[:max_regions]
            ]
        ]

    def format_region_size(self, error_region: ErrorRegion) -> str:
        if self.has_areas:
            return f"{error_region.size:,.2f} m²"
        return format_count(error_region.point_count, "point")

    def describe_region(self, error_region: ErrorRegion) -> str:
        """Return a one-line caption with the region's size, classes and models."""
        models_text = (
            join_with_and(error_region.models)
            if len(error_region.models) <= _MAX_LISTED_MODELS
            else f"{len(error_region.models)} models"
        )
        true_name = self.labels.get_class_name(error_region.truth)
        predicted_name = self.labels.get_class_name(error_region.prediction)
        return (
            f"{self.format_region_size(error_region)} of {true_name} misclassified by "
            f"{models_text}, mostly as {predicted_name}"
        )

    def find_review_decision(
        self, error_region: ErrorRegion, review: Review
    ) -> ReviewDecision | None:
        return review.find_decision(
            error_region.scene,
            self.labels.get_class_name(error_region.truth),
            error_region.file_box,
        )

    def _create_region(self, region_record: np.void, model_column: int) -> ErrorRegion:
        error_sizes = region_record["error_size"][1:]
        contributing_model_indices = np.flatnonzero(
            error_sizes >= _MIN_MODEL_ERROR_RATIO * error_sizes.max()
        )
        model_indices_by_severity = contributing_model_indices[
            np.argsort(-region_record["severity"][1:][contributing_model_indices], kind="stable")
        ]
        listed_model_indices = [model_column - 1] if model_column else model_indices_by_severity
        return ErrorRegion(
            self.scenes[region_record["scene"]],
            self.error_kind,
            int(region_record["first_row"]),
            int(region_record["link_distance"]),
            tuple(self.models[model_index] for model_index in listed_model_indices),
            int(region_record["truth"]),
            int(region_record["prediction"][model_column]),
            int(region_record["points"]),
            float(region_record["size"]),
            float(region_record["distance"][model_column]),
            float(region_record["severity"][model_column]),
            region_record["box"],
            region_record["file_box"],
            region_record["centroid"],
            region_record["centroid"][:2]
            + compute_footprint_corners(region_record["support_distances"]),
        )


def find_top_region_indices(region_records: Array, max_regions: int) -> Array:
    """Return the rows among the `max_regions` most severe for some model and some class."""
    is_selected = np.zeros(len(region_records), bool)
    for model_column in range(region_records["error_size"].shape[1]):
        region_indices = np.flatnonzero(region_records["error_size"][:, model_column] > 0)
        region_indices = region_indices[
            _argsort_by_severity(region_records, model_column, region_indices)
        ]
        for region_classes in (
            region_records["truth"][region_indices],
            region_records["prediction"][region_indices, model_column],
        ):
            class_order = np.argsort(region_classes, kind="stable")
            sorted_classes = region_classes[class_order]
            ranks_in_class = np.arange(len(region_indices)) - sorted_classes.searchsorted(
                sorted_classes
            )
            is_selected[region_indices[class_order[ranks_in_class < max_regions]]] = True
    return np.flatnonzero(is_selected)


def _argsort_by_severity(
    region_records: Array, model_column: int, region_indices: Array | slice = slice(None)
) -> Array:
    """Return the order of `region_indices` by descending severity, then by scene and first row."""
    tie_break_keys = (
        region_records["scene"][region_indices].astype(np.uint64) << np.uint64(32)
        | region_records["first_row"][region_indices]
    )
    return np.lexsort((tie_break_keys, -region_records["severity"][region_indices, model_column]))
