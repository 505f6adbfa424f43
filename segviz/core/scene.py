"""The Scene: one point cloud, mesh or image with its ground truth and predictions."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import MappingProxyType
from typing import Self, TypedDict, Unpack, cast

import numpy as np
from numpy.typing import ArrayLike

from segviz.core import scene_arguments
from segviz.core.labels.label_set import LabelSet
from segviz.core.labels.label_set_loader import LabelSetLike, load_labels_with_warnings
from segviz.core.labels.mappings import LabelMapping, MappingLike
from segviz.core.points_and_meshes import Faces, Mesh, as_points, compute_label_positions
from segviz.core.scene_arguments import PredictionLike
from segviz.core.source_details import (
    RawSourceDetails,
    SourceDetails,
    encode_source_details,
    require_all_or_none,
)
from segviz.core.source_label_encoding import encode_sources
from segviz.core.validation.context import ValidationContext
from segviz.core.validation.scene_sample_counts import SceneSampleCounts
from segviz.core.validation.statistics import ValidationStatistics
from segviz.core.validation.validator import find_truth_id_error, list_validation_warnings
from segviz.utils.arrays import Array, as_read_only, take_rows
from segviz.utils.errors import SegvizError, prefix_errors
from segviz.utils.option_messages import OptionRef
from segviz.utils.shared_constants import TRUTH
from segviz.utils.text_formatting import format_list

DEFAULT_SCENE_NAME = "scene"


@dataclass(frozen=True)
class SceneOrigin:
    """Where a scene was read from, and the metadata that was collected while reading it."""

    files: tuple[Path, ...] = ()
    source_descriptions: Mapping[str, str] = field(default_factory=dict)  # field and mapping
    crs: str = ""  # WKT
    file_points: Array | None = None  # (N, 3), if the file's coordinates differ from `points`
    file_vertices: Array | None = None  # (V, 3) likewise, for a mesh that is labeled on its faces
    unit: str = "m"
    unit_error: str = ""  # why distances cannot be measured
    image_size: tuple[int, int] | None = None  # width and height, if the points are pixels
    sample: SceneSampleCounts | None = None  # the counts that input validation checks
    validation_context: ValidationContext | None = None
    # The indices of the points that a review edited, and their original classes.
    unedited_labels: tuple[Array, Array] | None = None

    @property
    def coverage(self) -> dict[str, tuple[int, int]]:
        """The (matched, total) count of labeled points, for each model with its own points."""
        sample_by_source = self.sample.sources if self.sample else {}
        alignment_by_source = {
            source_name: source_sample.alignment
            for source_name, source_sample in sample_by_source.items()
        }
        return {
            source_name: (alignment.matched_count, alignment.labeled_count)
            for source_name, alignment in alignment_by_source.items()
            if alignment
        }

    @property
    def warnings(self) -> list[str]:
        """The validation warnings of this scene alone. A run reports them once for all scenes."""
        if self.sample is None or self.validation_context is None:
            return []
        statistics = ValidationStatistics()
        statistics.add_scene(self.sample)
        return list_validation_warnings(statistics, self.validation_context)


def format_score_kind_warning(model_name: str) -> str:
    """Return the warning for in-memory class scores whose kind cannot be inferred."""
    return (
        f"{model_name} has no calibration metrics, because the kind of its class scores is "
        f"unknown: its "
        "rows do not sum to 1, and could be sigmoid outputs, votes or logits; pass "
        'class_scores="weights" or class_scores="logits" to Scene'
    )


class SceneAttributes(TypedDict, total=False):
    """The attributes of a Scene, as keyword arguments of `from_parts` and `replace`."""

    name: str
    points: Array | None
    truth: Array
    predictions: Mapping[str, Array]
    labels: LabelSet
    fields: Mapping[str, Array]
    instances: Mapping[str, Array]
    details: Mapping[str, SourceDetails]
    group: str | None
    weights: Array | None
    mesh: Mesh | None
    scored: Array | None
    origin: SceneOrigin
    warnings: tuple[str, ...]


class Scene:
    """A point cloud or mesh with its ground truth labels and each model's predictions.

    Float64 `points`, `fields` and `instances` are not copied, so do not modify them afterwards.

    Args:
        points: The (N, 3) coordinates in meters, or None to score labels without geometry.
        truth: The (N,) ground truth label ids. If a point can have several labels, an (N, R) array
            that is padded with a negative id.
        predictions: Each model's prediction, by name: (N,) label ids, (N, R) ids ranked best first,
            (N, C) probabilities or logits, or `Masks`. Class scores are reduced to four values per
            point. A row that has NaN, or has 0 or a sentinel such as -1 in every column, means no
            prediction.
        labels: The name of a built-in label set, a file, a `LabelSet`, or class names by id. By
            default each id in `truth` is a class.
        name: The scene's name in results and error messages.
        faces: The (F, 3) vertex indices of a mesh, whose vertices are `points`.
        fields: Additional (N,) arrays to color or select by. The field "rgb" is (N, 3).
        instances: The (N,) instance ids, by model name or "truth". A negative id means no instance.
            A model's value can also be `Masks`.
        instance_zero: The meaning of the instance id 0, "none" or "object", for all sources or by
            source.
        ignore: The values in `truth` that mean unlabeled, before any label mapping.
        maps: The label mapping of each source, by model name or "truth", as in {"truth": "train"}.
        class_scores: The kind of (N, C) predictions, for all models or by model: "probabilities",
            "logits", "weights" (divided by the row sum) or "none" (only the argmax is used). By
            default it is inferred from the row sums.
        group: The resampling unit. Scenes with the same group, such as the scans of one sequence,
            are not treated as independent.
        labels_on_faces: Whether the labels belong to the faces and not the vertices. By default
            they do if their number equals the face count and not the vertex count.

    Attributes:
        points: The (N, 3) float64 coordinates, or None. A labeled face is represented by its
            centroid.
        truth: The (N,) ground truth class indices. `labels.to_ids` converts them to label ids.
        predictions: The (N,) predicted class indices, by model name.
        models: The model names.
        labels: The `LabelSet` that is scored.

    Raises:
        SegvizError: An array has an invalid shape or type, or input validation rejects the ground
            truth's ids.
    """

    name: str
    points: Array | None  # (N, 3) float64; a face is represented by its centroid
    truth: Array  # (N,) class indices
    predictions: Mapping[str, Array]
    labels: LabelSet
    fields: Mapping[str, Array] = MappingProxyType({})
    instances: Mapping[str, Array] = MappingProxyType({})
    details: Mapping[str, SourceDetails] = MappingProxyType({})  # only for sources that have any
    group: str | None = None
    weights: Array | None = None  # (N,) face areas, or a benchmark's point weights
    mesh: Mesh | None = None
    scored: Array | None = None  # (N,) bool; the other points are used only as neighbors
    origin = SceneOrigin()
    warnings: tuple[str, ...] = ()

    def __init__(
        self,
        points: ArrayLike | None,
        truth: ArrayLike,
        predictions: Mapping[str, PredictionLike] | None = None,
        labels: LabelSetLike | None = None,
        *,
        name: str = DEFAULT_SCENE_NAME,
        faces: ArrayLike | Faces | None = None,
        fields: Mapping[str, ArrayLike] | None = None,
        instances: Mapping[str, PredictionLike] | None = None,
        instance_zero: str | Mapping[str, str] | None = None,
        ignore: int | Iterable[int] | None = None,
        maps: Mapping[str, MappingLike] | None = None,
        class_scores: str | Mapping[str, str] | None = None,
        group: str | None = None,
        labels_on_faces: bool | None = None,
    ) -> None:
        ids_by_source, details = scene_arguments.parse_label_arrays(
            truth, predictions, class_scores
        )
        details, instance_ids = scene_arguments.split_masks_and_instance_ids(
            details, instances or {}
        )
        score_column_counts = {
            source_name: raw_details.scores.shape[1]
            for source_name, raw_details in details.items()
            if raw_details.scores is not None
        }
        point_count = len(ids_by_source[TRUTH])
        if ignore is not None:
            ignore = tuple(ignore) if isinstance(ignore, Iterable) else (ignore,)
        if faces is not None and not isinstance(faces, Faces):
            faces = Faces.from_array(faces)
        vertices = None if points is None else as_points(points)
        label_set, warnings = (None, []) if labels is None else load_labels_with_warnings(labels)
        zero_meaning_by_source = scene_arguments.parse_instance_zero(instance_zero, ids_by_source)
        zero_meaning_by_source |= {
            source_name: "object"
            for source_name, raw_details in details.items()
            if raw_details.masks is not None
        }
        validation_context = scene_arguments.build_validation_context(
            ids_by_source,
            label_set,
            ignore,
            maps or {},
            score_column_counts,
            zero_meaning_by_source,
        )
        scene_arguments.validate_source_names("instances", instances or {}, ids_by_source)

        self.name = name
        self.group = group
        self.labels = validation_context.get_scored_labels()
        self.points, self.weights, self.mesh = compute_label_positions(
            point_count, vertices, faces, labels_on_faces
        )
        self.instances = scene_arguments.parse_instance_ids(
            instance_ids, zero_meaning_by_source, point_count
        )
        self.fields = scene_arguments.parse_fields(fields or {}, point_count)
        encoded_sources = encode_sources(
            ids_by_source, self.labels, validation_context.mappings, self.points, self.instances
        )
        self.truth = encoded_sources.truth
        self.predictions = encoded_sources.predictions
        declared_kind_by_model = scene_arguments.parse_score_kinds(class_scores, predictions or {})
        self.details = {
            source_name: self._encode_source_details(
                source_name,
                raw_details,
                validation_context.mappings[source_name],
                source_name in declared_kind_by_model,
            )
            for source_name, raw_details in details.items()
        }
        undetermined_models = [
            model_name
            for model_name, raw_details in self.details.items()
            if raw_details.softmax_probabilities
        ]
        warnings += map(format_score_kind_warning, undetermined_models)
        self.warnings = (*warnings, *encoded_sources.warnings)
        scene_sample = SceneSampleCounts(name, encoded_sources.samples)
        self.origin = SceneOrigin(sample=scene_sample, validation_context=validation_context)
        if validation_error := find_truth_id_error(scene_sample, validation_context):
            raise validation_error

    def _encode_source_details(
        self,
        source_name: str,
        raw_details: RawSourceDetails,
        mapping: LabelMapping,
        is_kind_declared: bool,
    ) -> SourceDetails:
        """Encode `raw_details`, also as logits if the kind of its scores is undetermined."""
        encoding_arguments = self.labels, mapping, mapping, self.truth, self.classes(source_name)
        details = encode_source_details(raw_details, *encoding_arguments)
        if raw_details.score_kind != "none" or is_kind_declared:
            return details
        logit_details = encode_source_details(
            replace(raw_details, score_kind="logits"), *encoding_arguments
        )
        return replace(details, softmax_probabilities=logit_details.probabilities)

    @classmethod
    def from_parts(cls, **attributes: Unpack[SceneAttributes]) -> Self:
        """Return a scene of `attributes`, which are neither validated, converted nor copied."""
        scene = cls.__new__(cls)
        vars(scene).update(attributes)
        return scene

    def __len__(self) -> int:
        return len(self.truth)

    def __repr__(self) -> str:
        return (
            f"<Scene {self.name!r}: {len(self):,} points, models {format_list(self.predictions)}>"
        )

    @property
    def models(self) -> tuple[str, ...]:
        return tuple(self.predictions)

    @property
    def file_points(self) -> Array | None:
        """The coordinates in the file's own units."""
        return self.points if self.origin.file_points is None else self.origin.file_points

    def classes(self, source: str) -> Array:
        """Return the class indices of a model or of the ground truth.

        Args:
            source: A model name, or "truth".

        Returns:
            The read-only (N,) class indices, with `len(labels)` for a point that has no class.

        Raises:
            SegvizError: The scene has no such model.
        """
        if source == TRUTH:
            return self.truth
        if source not in self.predictions:
            model_names_text = format_list(self.models)
            raise SegvizError(f"there is no model {source!r}; the models are {model_names_text}")
        return self.predictions[source]

    def get_details(self, source_name: str) -> SourceDetails:
        return self.details.get(source_name, SourceDetails())

    def require_points(self) -> Array:
        """Return `points`, or raise an error if the scene has no coordinates."""
        if self.points is None:
            raise SegvizError(
                t"has no coordinates; give them with {OptionRef('points')}", source=self.name
            )
        return self.points

    def replace(self, **attributes: Unpack[SceneAttributes]) -> Self:
        """Return a shallow copy with `attributes` replaced."""
        return self.from_parts(**cast(SceneAttributes, vars(self) | attributes))

    def select_points(self, index: Array | slice) -> Scene:
        """Return the points at `index` as a cloud, without the fields that are read lazily."""

        def select_rows(array: Array) -> Array:
            return as_read_only(np.ascontiguousarray(take_rows(array, index)))

        def select_rows_by_key(array_by_key: Mapping[str, Array]) -> dict[str, Array]:
            return {key: select_rows(array) for key, array in array_by_key.items()}

        return self.replace(
            points=None if self.points is None else select_rows(self.points),
            truth=select_rows(self.truth),
            predictions=select_rows_by_key(self.predictions),
            instances=select_rows_by_key(self.instances),
            details={
                source_name: details.select_points(index)
                for source_name, details in self.details.items()
            },
            fields=select_rows_by_key(self.fields) if isinstance(self.fields, dict) else {},
            weights=None if self.weights is None else select_rows(self.weights),
            scored=None if self.scored is None else select_rows(self.scored),
            mesh=None,
            origin=SceneOrigin(unit=self.origin.unit, unit_error=self.origin.unit_error),
        )


def concatenate_scenes(scenes: Sequence[Scene], scene_name: str) -> Scene:
    """Return one cloud with the points of all `scenes`, in order.

    The label set, the group and the unit are those of the first scene. Every field is read, so
    first `replace` the attributes that are not needed.

    Raises:
        SegvizError: An array other than `scored` is present in only some of `scenes`.
    """

    def concatenate_optional_arrays(
        arrays: Sequence[Array | None], array_description: str
    ) -> Array | None:
        present_arrays = require_all_or_none(arrays, array_description)
        return as_read_only(np.concatenate(present_arrays)) if present_arrays else None

    def concatenate_arrays_by_key(
        array_mappings: Sequence[Mapping[str, Array]],
    ) -> dict[str, Array]:
        keys = dict.fromkeys(key for array_mapping in array_mappings for key in array_mapping)
        arrays_by_key = {
            key: require_all_or_none(
                [array_mapping.get(key) for array_mapping in array_mappings], key
            )
            for key in keys
        }
        return {key: as_read_only(np.concatenate(arrays)) for key, arrays in arrays_by_key.items()}

    scored_mask = None
    if any(scene.scored is not None for scene in scenes):
        scored_masks = [
            np.ones(len(scene), bool) if scene.scored is None else scene.scored for scene in scenes
        ]
        scored_mask = as_read_only(np.concatenate(scored_masks))
    source_names = dict.fromkeys(source_name for scene in scenes for source_name in scene.details)
    with prefix_errors(scene_name):
        return scenes[0].replace(
            name=scene_name,
            details={
                source_name: SourceDetails.concatenate_details(
                    [scene.get_details(source_name) for scene in scenes]
                )
                for source_name in source_names
            },
            points=concatenate_optional_arrays([scene.points for scene in scenes], "coordinates"),
            truth=as_read_only(np.concatenate([scene.truth for scene in scenes])),
            weights=concatenate_optional_arrays([scene.weights for scene in scenes], "faces"),
            scored=scored_mask,
            predictions=concatenate_arrays_by_key([scene.predictions for scene in scenes]),
            instances=concatenate_arrays_by_key([scene.instances for scene in scenes]),
            fields=concatenate_arrays_by_key([scene.fields for scene in scenes]),
            mesh=None,
            warnings=tuple(warning for scene in scenes for warning in scene.warnings),
            origin=SceneOrigin(unit=scenes[0].origin.unit),
        )
