"""Construction of a `Scene` from the aligned sources of one scene."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from segviz.core.input_manifest import FieldSpec, SceneFiles, SourceSpec
from segviz.core.labels.label_set import NO_LABEL, LabelSet
from segviz.core.labels.mappings import LabelMapping, build_column_mapping
from segviz.core.points_and_meshes import Mesh, compute_label_positions
from segviz.core.scene import Scene, SceneOrigin
from segviz.core.source_details import (
    RawSourceDetails,
    SourceDetails,
    count_argmax_pairs,
    encode_source_details,
)
from segviz.core.source_label_encoding import (
    EncodedSources,
    encode_sources,
    with_zero_as_no_instance,
)
from segviz.core.validation.context import ValidationContext
from segviz.core.validation.scene_sample_counts import SceneSampleCounts, SourceSampleCounts
from segviz.datasets.alignment.point_matching import PointMatch, match_mesh_elements
from segviz.datasets.loading.alternative_prediction_search import find_alternative_predictions
from segviz.datasets.loading.label_reader import LabelData
from segviz.datasets.loading.lazy_fields import LazyFields
from segviz.datasets.loading.prediction_alignment import (
    AlignmentTarget,
    compute_label_positions_and_mesh,
)
from segviz.datasets.loading.source_reader import (
    AlignedSource,
    SourceReader,
    list_source_field_names,
)
from segviz.datasets.review_decisions_and_edits import SceneEdits
from segviz.io.contents_builders import find_incomplete_coordinate_columns
from segviz.io.packed_labels import INSTANCE_FIELD, PACKED_COLUMN
from segviz.plugin.benchmark_rules import apply_benchmark_weights
from segviz.utils.arrays import Array, as_read_only
from segviz.utils.errors import SegvizError, prefix_errors
from segviz.utils.shared_constants import TRUTH
from segviz.utils.text_formatting import format_list


@dataclass(frozen=True)
class SceneReader:
    """Reads scenes and maps their file ids to class indices.

    Attributes:
        labels: The label set that is scored.
        validation_context: Holds the label mapping of each source.
        edits: The ground-truth edits, by scene name.
    """

    source_reader: SourceReader
    labels: LabelSet
    validation_context: ValidationContext
    edits: Mapping[str, SceneEdits] = field(default_factory=dict)

    def read_scene(self, scene_files: SceneFiles) -> Scene:
        """Read, align and encode all sources in `scene_files`, and apply the ground-truth edits."""
        alignment_target, aligned_models = self.source_reader.read_sources(scene_files)
        truth_data = alignment_target.label_data
        aligned_sources = {TRUTH: AlignedSource(truth_data, PointMatch()), **aligned_models}
        is_withheld = truth_data.contents.withheld if self.labels.ignore_withheld else None
        unmatched_masks = {
            model_name: aligned_model.point_match.indices < 0
            for model_name, aligned_model in aligned_models.items()
            if aligned_model.point_match.indices is not None
        }
        ids_by_source = {
            source_name: _gather_aligned_ids(aligned_source, alignment_target.label_count)
            for source_name, aligned_source in aligned_sources.items()
        }
        unlabeled_masks = dict(unmatched_masks)
        if is_withheld is not None:
            ids_by_source[TRUTH] = np.where(
                is_withheld, NO_LABEL, ids_by_source[TRUTH].astype(np.int64)
            )
            unlabeled_masks[TRUTH] = is_withheld
        instance_ids_by_source = self._gather_instance_ids(aligned_sources)
        with prefix_errors(truth_data.file):
            label_positions = compute_label_positions(
                alignment_target.label_count,
                alignment_target.vertices,
                truth_data.contents.faces,
                truth_data.on_faces,
            )
        encoded_sources = encode_sources(
            ids_by_source,
            self.labels,
            self.validation_context.mappings,
            label_positions.points,
            instance_ids_by_source,
            unlabeled_masks,
        )
        samples_by_source = {
            source_name: self._build_source_sample(
                source_name, aligned_sources, encoded_sources, scene_files.name
            )
            for source_name in aligned_sources
        }
        scene_sample = SceneSampleCounts(
            scene_files.name,
            samples_by_source,
            0 if is_withheld is None else int(is_withheld.sum()),
        )
        is_scored = None
        if self.source_reader.project.matched_only and unmatched_masks:
            is_scored = as_read_only(~np.any(list(unmatched_masks.values()), axis=0))
        scene_origin = self._build_origin(
            scene_files, alignment_target, aligned_sources, scene_sample
        )
        if edits := self.edits.get(scene_files.name):
            with prefix_errors(truth_data.file):
                edited_truth = edits.compute_edited_truth(encoded_sources.truth)
            scene_origin = replace(
                scene_origin,
                unedited_labels=(edits.row_indices, encoded_sources.truth[edits.row_indices]),
            )
            encoded_sources = encoded_sources._replace(truth=edited_truth)
        scene = Scene.from_parts(
            name=scene_files.name,
            group=scene_files.group or None,
            labels=self.labels,
            truth=encoded_sources.truth,
            predictions=encoded_sources.predictions,
            instances=instance_ids_by_source,
            details=self._encode_source_details(aligned_sources, encoded_sources),
            fields=self._build_lazy_fields(
                aligned_sources, alignment_target.label_count, label_positions.mesh
            ),
            scored=is_scored,
            warnings=(
                *encoded_sources.warnings,
                *self._iter_unused_coordinate_warnings(aligned_sources),
            ),
            origin=scene_origin,
            **label_positions._asdict(),
        )
        settings = self.source_reader.project.settings
        return apply_benchmark_weights(scene, settings, self.source_reader.readers.registry)

    def without_packed_instances(self) -> SceneReader:
        """Return a reader that does not unpack instance ids from packed label columns.

        No packed instance has the id 0, so the validation of ambiguous zero ids is unaffected.
        """
        source_specs = {
            source_name: _without_packed_instances(source_spec)
            for source_name, source_spec in self.source_reader.source_specs.items()
        }
        return replace(self, source_reader=replace(self.source_reader, source_specs=source_specs))

    @cached_property
    def _uncached_reader(self) -> SourceReader:
        return replace(self.source_reader, recent_cache=None)

    @cached_property
    def _validated_context(self) -> ValidationContext:
        """The context to attach to scenes. Callers validate a scene before they return it."""
        return replace(self.validation_context, is_validated=True)

    def _gather_instance_ids(
        self, aligned_sources: Mapping[str, AlignedSource]
    ) -> dict[str, Array]:
        """Return the instance ids of each source that has them, in ground-truth order."""
        instance_ids_by_source = {}
        for source_name, (label_data, point_match) in aligned_sources.items():
            if label_data.instance_ids is not None:
                instance_ids = as_read_only(
                    point_match.gather_values(label_data.instance_ids, NO_LABEL)
                )
                instance_zero_option = self.source_reader.source_specs[source_name].instance_zero
                instance_ids_by_source[source_name] = (
                    with_zero_as_no_instance(instance_ids)
                    if instance_zero_option and instance_zero_option.value == "none"
                    else instance_ids
                )
        return instance_ids_by_source

    def _encode_source_details(
        self, aligned_sources: Mapping[str, AlignedSource], encoded_sources: EncodedSources
    ) -> dict[str, SourceDetails]:
        """Return each source's class scores, masks and top-k ids, encoded as class indices."""
        details_by_source = {}
        class_indices_by_source = {TRUTH: encoded_sources.truth, **encoded_sources.predictions}
        for source_name, (label_data, point_match) in aligned_sources.items():
            raw_details = label_data.details
            if not raw_details:
                continue
            label_mapping = self.validation_context.mappings[source_name]
            column_mapping = self._resolve_score_column_mapping(source_name, label_data)
            details_by_source[source_name] = encode_source_details(
                raw_details,
                self.labels,
                label_mapping,
                column_mapping,
                encoded_sources.truth,
                class_indices_by_source[source_name],
                point_match.indices,
            )
        return details_by_source

    def _resolve_score_column_mapping(
        self, source_name: str, label_data: LabelData
    ) -> LabelMapping:
        """Return the mapping of the column ids or positions of a source's class scores."""
        label_mapping = self.validation_context.mappings[source_name]
        class_scores = label_data.details.scores
        probabilities_option = (
            self.source_reader.source_specs[source_name]
            .labels.field_specs[label_data.file.reader]
            .probabilities
        )
        if probabilities_option is None or class_scores is None or label_data.details.column_ids:
            return label_mapping
        named_label_set = self.source_reader.named_label_set
        # Several fields: one for each class of the named label set.
        if "," in probabilities_option.value and named_label_set is not None:
            return LabelMapping(probabilities_option.value, dict(enumerate(named_label_set.ids)))
        with prefix_errors(label_data.file):
            return build_column_mapping(
                class_scores.shape[1], label_mapping, self.validation_context.labels
            )

    def _build_source_sample(
        self,
        source_name: str,
        aligned_sources: Mapping[str, AlignedSource],
        encoded_sources: EncodedSources,
        scene_name: str,
    ) -> SourceSampleCounts:
        """Return the validation sample of source `source_name`, with its file-specific evidence."""
        aligned_source = aligned_sources[source_name]
        source_sample = encoded_sources.samples[source_name]
        if (raw_details := aligned_source.label_data.details).argmax_sample is not None:
            column_mapping = self._resolve_score_column_mapping(
                source_name, aligned_source.label_data
            )
            argmax_pair_counts = count_argmax_pairs(
                raw_details,
                self.labels,
                self.validation_context.mappings[source_name],
                column_mapping,
            )
            source_sample = replace(source_sample, argmax_pair_counts=argmax_pair_counts)
        ambiguous_candidates: tuple[str, ...] = ()
        if source_sample.equals_truth:
            source_spec = self.source_reader.source_specs[source_name]
            ambiguous_candidates = find_alternative_predictions(
                aligned_source,
                aligned_sources[TRUTH].label_data,
                source_spec,
                scene_name,
                self.source_reader,
            )
        alignment = aligned_source.point_match.alignment
        if alignment is not None:
            has_match_radius = bool(self.source_reader.project.match_radius)
            alignment = aligned_source.point_match.compute_alignment_summary(
                encoded_sources.truth < len(self.labels), has_match_radius
            )
        return replace(
            source_sample,
            file=str(aligned_source.label_data.file),
            ambiguous_candidates=ambiguous_candidates,
            alignment=alignment,
        )

    def _build_lazy_fields(
        self,
        aligned_sources: Mapping[str, AlignedSource],
        truth_label_count: int,
        mesh: Mesh | None,
    ) -> LazyFields:
        """Return the ground truth's fields, and each model's other fields as `MODEL.FIELD`."""
        truth_data = aligned_sources[TRUTH].label_data
        truth_field_names = list_source_field_names(truth_data)
        field_readers: dict[str, Callable[[], Array]] = {}
        for source_name, (label_data, point_match) in aligned_sources.items():
            label_count = truth_label_count if label_data.ids is None else len(label_data.ids)
            label_metadata = replace(
                label_data, ids=None, instance_ids=None, details=RawSourceDetails()
            )
            field_reader = partial(
                _read_aligned_field,
                self._uncached_reader,
                AlignedSource(label_metadata, PointMatch(point_match.indices)),
                label_count,
                mesh,
            )
            if source_name == TRUTH:
                field_readers |= {
                    field_name: partial(field_reader, field_name)
                    for field_name in truth_field_names
                }
                continue
            for field_name in list_source_field_names(label_data):
                # Only the ground truth's label file shadows a field of this file, which may also be
                # the ground truth's points file.
                shadowed_names = (
                    truth_data.contents.names
                    if field_name in label_data.contents.names
                    else truth_field_names
                )
                if field_name != label_data.field_name and field_name not in shadowed_names:
                    field_readers[f"{source_name}.{field_name}"] = partial(field_reader, field_name)
        return LazyFields(field_readers)

    def _iter_unused_coordinate_warnings(
        self, aligned_sources: Mapping[str, AlignedSource]
    ) -> Iterator[str]:
        """Yield a warning for each source that has only two of the three coordinate columns."""
        for source_name, (label_data, _) in aligned_sources.items():
            column_names = tuple(
                column_name
                for column_name in label_data.contents.names
                if column_name != label_data.field_name
            )
            if self.source_reader.source_specs[source_name].units is None and (
                axis_names := find_incomplete_coordinate_columns(column_names)
            ):
                yield (
                    f"{source_name}: the columns {format_list(axis_names)} are not used as "
                    f"coordinates, because "
                    "the third is missing or not numeric; name the three columns x, y and z"
                )

    def _build_origin(
        self,
        scene_files: SceneFiles,
        target: AlignmentTarget,
        aligned_sources: Mapping[str, AlignedSource],
        scene_sample: SceneSampleCounts,
    ) -> SceneOrigin:
        truth_data = target.label_data
        input_paths = [Path(input_file.path) for input_file in scene_files.files]
        input_paths += [
            path
            for aligned_source in aligned_sources.values()
            for path in aligned_source.label_data.contents.files
        ]
        file_vertices = None if target.conversion.is_identity else truth_data.contents.points
        file_points = (
            None
            if file_vertices is None
            else compute_label_positions_and_mesh(truth_data, file_vertices)[0]
        )
        unit_error = target.conversion.units.unit_error
        return SceneOrigin(
            files=tuple(dict.fromkeys(input_paths)),
            source_descriptions={
                source_name: self.source_reader.source_specs[source_name].summary
                for source_name in aligned_sources
            },
            crs=target.conversion.resolve_crs(truth_data.contents.crs),
            file_points=file_points,
            file_vertices=file_vertices,
            unit="px" if truth_data.contents.image_size else "m",
            unit_error=f"{truth_data.file}: " + unit_error if unit_error else "",
            image_size=truth_data.contents.image_size,
            sample=scene_sample,
            validation_context=self._validated_context,
        )


def _without_packed_instances(source_spec: SourceSpec) -> SourceSpec:
    def without_packed_instance_field(field_spec: FieldSpec) -> FieldSpec:
        is_packed = field_spec.columns is not None and field_spec.columns.value.endswith(
            f":{PACKED_COLUMN}"
        )
        uses_packed_instances = (
            field_spec.instances is not None and field_spec.instances.value == INSTANCE_FIELD
        )
        return (
            field_spec.replace(instances=None)
            if is_packed and uses_packed_instances
            else field_spec
        )

    field_specs = {
        reader_name: without_packed_instance_field(field_spec)
        for reader_name, field_spec in source_spec.labels.field_specs.items()
    }
    return source_spec.replace(labels=source_spec.labels.replace(field_specs=field_specs))


def _gather_aligned_ids(aligned_source: AlignedSource, label_count: int) -> Array:
    """Return a source's file ids in ground-truth order, with NO_LABEL where unmatched."""
    if aligned_source.label_data.ids is None:
        return np.full(label_count, NO_LABEL, np.int8)
    return aligned_source.point_match.gather_values(aligned_source.label_data.ids, NO_LABEL)


def _read_aligned_field(
    source_reader: SourceReader,
    aligned_source: AlignedSource,
    label_count: int,
    truth_mesh: Mesh | None,
    field_name: str,
) -> Array:
    """Return the value of field `field_name` of `aligned_source` for each ground-truth label.

    `truth_mesh` is the ground truth's.
    """
    field_values = source_reader.read_field_values(aligned_source.label_data, field_name)
    if len(field_values) == label_count:
        return aligned_source.point_match.gather_values(field_values, np.nan)
    if truth_mesh is not None and aligned_source.point_match.indices is None:
        other_element_count = (
            len(truth_mesh.vertices) if truth_mesh.labels_on_faces else truth_mesh.faces.count
        )
        point_match = match_mesh_elements(
            truth_mesh.vertices, truth_mesh.faces, truth_mesh.labels_on_faces, None
        )
        if point_match is not None and len(field_values) == other_element_count:
            return point_match.gather_values(field_values, np.nan)
    raise SegvizError(
        f"the field {field_name} has {len(field_values):,} values, expected {label_count:,} "
        f"(one per label)",
        source=aligned_source.label_data.file,
    )
