"""Reading of the sources of one scene, and alignment of each model with the ground truth."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from segviz.config.option_spec import PipelineStage
from segviz.config.project import Project, Source
from segviz.core.input_manifest import (
    AMBIGUOUS_UNITS,
    InputFile,
    ResolutionBasis,
    SceneFiles,
    SourceFiles,
    SourceSpec,
)
from segviz.core.labels.label_set import LabelSet
from segviz.core.validation.scene_sample_counts import AlignmentSummary
from segviz.datasets.alignment.point_matching import PointMatch
from segviz.datasets.file_change_detection import read_signature_with_sidecars
from segviz.datasets.loading.coordinate_conversion import CoordinateConversion
from segviz.datasets.loading.georeference import (
    are_units_meters,
    format_units,
    parse_units_option,
    resolve_georeference,
)
from segviz.datasets.loading.label_reader import (
    LabelData,
    get_column_spec,
    read_field,
    read_label_data,
)
from segviz.datasets.loading.prediction_alignment import (
    AlignmentTarget,
    align_prediction,
    compute_label_positions_and_mesh,
    transform_to_truth_frame,
)
from segviz.datasets.reader_dispatch import ReaderDispatcher, select_no_fields
from segviz.io.contents_builders import list_declared_fields
from segviz.plugin.io_types import Contents, CoordinateUnits
from segviz.plugin.layout_types import InputRole
from segviz.utils.arrays import Array
from segviz.utils.concurrency import map_in_threads
from segviz.utils.errors import SegvizError, prefix_errors
from segviz.utils.memoization import MemoCache
from segviz.utils.option_messages import Message, OptionRef, SuggestedFix
from segviz.utils.shared_constants import TRUTH
from segviz.utils.text_formatting import format_list

_MIN_POINTS_FOR_THREADS = 500_000


class AlignedSource(NamedTuple):
    """The labels of one source, and their correspondence to the ground truth's."""

    label_data: LabelData
    point_match: PointMatch


@dataclass(frozen=True)
class SourceReader:
    """Reads and aligns a scene's sources. It is small enough to pickle with each scene.

    Attributes:
        named_label_set: The label set that the user specified, whose colors may encode ids.
        meridian: The central meridian shared by all tiles of a reprojected survey.
        recent_cache: Holds the most recent read of each source, for the window or a single-scene
            run.
        map_cache: Holds each model's 3D map, which is reprojected into many frames.
        reads_scans: If False, the raw scans that accompany the ground truth are read only when one
            of their fields is used, and scenes have no coordinates.
    """

    project: Project
    readers: ReaderDispatcher
    source_specs: Mapping[str, SourceSpec]
    named_label_set: LabelSet | None
    meridian: float | None = None
    recent_cache: MemoCache | None = None
    map_cache: MemoCache = field(default_factory=MemoCache)
    reads_scans: bool = True

    def read_sources(
        self, scene_files: SceneFiles
    ) -> tuple[AlignmentTarget, dict[str, AlignedSource]]:
        """Return the ground truth, and each model aligned with it, by name."""
        alignment_target = self.read_truth(scene_files)
        truth_cache_key = self._build_cache_key(TRUTH, scene_files)

        def read_cached_model(model_name: str) -> AlignedSource:
            field_specs = self.source_specs[model_name].labels.field_specs.values()
            if any(
                field_spec.score_column_count or field_spec.score_kind for field_spec in field_specs
            ):  # class scores are too large to cache
                return self._read_aligned_model(model_name, scene_files, alignment_target)
            model_source = self._sources_by_name[model_name]
            cache_key = truth_cache_key, self._build_cache_key(model_name, scene_files)
            return self._get_cached_or_read(
                get_model_cache_slot(model_source),
                cache_key,
                lambda: self._read_aligned_model(model_name, scene_files, alignment_target),
            )

        model_names = list(self._sources_by_name)[1:]
        aligned_models = map_in_threads(
            read_cached_model, model_names, alignment_target.label_count > _MIN_POINTS_FOR_THREADS
        )
        return alignment_target, dict(zip(model_names, aligned_models, strict=True))

    def read_truth(self, scene_files: SceneFiles) -> AlignmentTarget:
        return self._get_cached_or_read(
            TRUTH,
            self._build_cache_key(TRUTH, scene_files),
            lambda: self._read_truth_uncached(scene_files),
        )

    def read_labels(
        self,
        source_name: str,
        input_file: InputFile,
        load_points: bool = False,
        target: AlignmentTarget | None = None,
    ) -> LabelData:
        """Read `input_file` as the label file of source `source_name`, without aligning it."""
        role: InputRole = "truth" if source_name == TRUTH else "prediction"
        input_spec = self.source_specs[source_name].labels
        expected_points = target.label_data.contents.points if target else None
        expected_count = target.label_count if target else 0
        return read_label_data(
            self.readers,
            input_file,
            input_spec,
            role,
            self.named_label_set,
            load_points,
            expected_points,
            expected_count,
        )

    def read_field_values(self, label_data: LabelData, field_name: str) -> Array:
        """Read field `field_name` from a source's label file, or else from its points file."""
        if label_data.points_file_data is not None and field_name not in label_data.contents.names:
            label_data = label_data.points_file_data
        return read_field(self.readers, label_data.file, label_data.column_spec, field_name)

    def create_coordinate_conversion(
        self, truth_contents: Contents, points: Array
    ) -> CoordinateConversion:
        """Return the conversion of the ground truth's coordinates to meters.

        `points` may be any subset of those coordinates.
        """
        if truth_contents.image_size is not None:
            return CoordinateConversion()
        crs, units = resolve_georeference(truth_contents, self.project.crs)
        projection_crs = "" if self.project.units else crs
        conversion = CoordinateConversion.from_points(
            points, self._resolve_units(units), projection_crs, self.meridian
        )
        return replace(conversion, declared_crs=crs) if self.project.crs else conversion

    def read_truth_header(self, scene_files: SceneFiles) -> Contents:
        """Return the metadata of the file that has the ground truth's coordinates."""
        source_files = scene_files.sources[TRUTH]
        source_spec = self.source_specs[TRUTH]
        coordinates_file = source_files.points or source_files.labels
        input_spec = (
            source_spec.points if source_files.points and source_spec.points else source_spec.labels
        )
        return self.readers.read_file(
            coordinates_file,
            get_column_spec(input_spec, coordinates_file),
            select_fields=select_no_fields,
            is_preview=True,
        )

    @cached_property
    def _sources_by_name(self) -> dict[str, Source]:
        """`project.sources`, cached because naming models costs as much as a small read."""
        return self.project.sources

    def _build_cache_key(self, source_name: str, scene_files: SceneFiles) -> object:
        """Return everything that reading source `source_name` depends on; None without a cache."""
        if self.recent_cache is None:
            return None
        source_files = scene_files.sources[source_name]
        source = self._sources_by_name[source_name].replace(name="", map="", trust=False)
        single_source_project = self.project.replace(
            truth=source, models=(), labels="", ignore=None
        )
        source_spec = self.source_specs[source_name]
        return (
            single_source_project.with_only_stage_options([PipelineStage.LOADING]),
            [
                (input_file, read_signature_with_sidecars(input_file, self.readers.registry))
                for input_file in (source_files.labels, source_files.points, source_files.instances)
                if input_file
            ],
            [input_spec.field_specs for input_spec in source_spec.inputs],
            source_spec.units,
            self.meridian,
            self.reads_scans,
            self.named_label_set and (self.named_label_set.ids, self.named_label_set.colors),
        )

    def _get_cached_or_read[R](
        self, cache_slot: Hashable, cache_key: object, read_value: Callable[[], R]
    ) -> R:
        return (
            read_value()
            if self.recent_cache is None
            else self.recent_cache.get_or_compute_version(cache_slot, repr(cache_key), read_value)
        )

    def _read_source(
        self, source_name: str, source_files: SourceFiles, target: AlignmentTarget | None = None
    ) -> LabelData:
        """Read a source's label file, and its points and instance files if it has them."""
        label_data = self.read_labels(
            source_name, source_files.labels, load_points=True, target=target
        )
        if source_files.points is not None:
            label_data = self._with_points_file(source_name, label_data, source_files.points)
        if source_files.instances is not None:
            label_data = self._with_instance_file(source_name, label_data, source_files.instances)
        return label_data

    def _read_truth_uncached(self, scene_files: SceneFiles) -> AlignmentTarget:
        truth_data = self._read_source(TRUTH, scene_files.sources[TRUTH])
        file_points = truth_data.contents.points
        if file_points is None:
            if truth_data.ids is None:
                raise SegvizError("has neither coordinates nor labels", source=truth_data.file)
            return AlignmentTarget(
                truth_data, CoordinateConversion(), None, None, len(truth_data.ids)
            )
        with prefix_errors(truth_data.file):
            conversion = self.create_coordinate_conversion(truth_data.contents, file_points)
        vertices = conversion.to_meters(file_points)
        positions, _ = compute_label_positions_and_mesh(truth_data, vertices)
        return AlignmentTarget(truth_data, conversion, vertices, positions, len(positions))

    def _resolve_units(self, file_units: CoordinateUnits | None) -> CoordinateUnits | None:
        """Return the units of a ground-truth file that declares `file_units`.

        They are ambiguous if the file declares none while others are not in meters, or the reverse.
        """
        units_option = self.source_specs[TRUTH].units
        if self.project.units:
            return parse_units_option(self.project.units)
        if units_option is None or (file_units is not None and file_units.unit_error):
            return file_units
        if file_units is None and units_option.value == AMBIGUOUS_UNITS:
            return CoordinateUnits(
                unit_error=Message(
                    t"states no unit, and {units_option.reason}; specify the unit with "
                    t"{OptionRef('units')}"
                )
            )
        if file_units is None and units_option.value != "m":
            return CoordinateUnits(
                unit_error=Message(
                    t"states no unit, while other files are in {units_option.value}; if it uses "
                    t"the same unit, give {SuggestedFix(units=units_option.value)}"
                )
            )
        if (
            file_units is not None
            and units_option.basis is ResolutionBasis.DEFAULT
            and not are_units_meters(file_units)
        ):
            return CoordinateUnits(
                unit_error=Message(
                    t"is in {format_units(file_units)}, while other files state no unit; if they "
                    t"use the same unit, give {SuggestedFix(units=format_units(file_units))}"
                )
            )
        return file_units

    def _with_points_file(
        self, source_name: str, label_data: LabelData, points_file: InputFile
    ) -> LabelData:
        """Return `label_data` with the coordinates and faces of the points `points_file`."""
        input_spec = self.source_specs[source_name].points
        assert input_spec is not None
        column_spec = get_column_spec(input_spec, points_file)

        def create_points_file_data(field_names: Sequence[str]) -> LabelData | None:
            if input_spec.layout.basis is ResolutionBasis.OTHER_SOURCE:
                return None  # the file belongs to a model, and so do its fields
            return LabelData(points_file, column_spec, Contents(names=field_names), "", None)

        if source_name == TRUTH and not self.reads_scans:
            return replace(
                label_data,
                points_file_data=create_points_file_data(list_declared_fields(column_spec)),
            )
        cloud_contents = self.readers.read_file(
            points_file, column_spec, select_fields=select_no_fields
        )
        if cloud_contents.points is None:
            raise SegvizError("has no coordinates", source=points_file)
        label_count = cloud_contents.count if label_data.ids is None else len(label_data.ids)
        labels_on_faces = (
            label_count != cloud_contents.count
            and cloud_contents.faces is not None
            and label_count == cloud_contents.faces.count
        )
        if label_count != cloud_contents.count and not labels_on_faces:
            raise SegvizError(
                f"has {label_count:,} labels, expected {cloud_contents.count:,} (one per point "
                f"of {points_file})",
                source=label_data.file,
            )
        contents = replace(
            label_data.contents,
            points=cloud_contents.points,
            faces=cloud_contents.faces,
            resolution=cloud_contents.resolution,
            crs=cloud_contents.crs,
            units=cloud_contents.units,
            files=[*label_data.contents.files, *cloud_contents.files],
            withheld=label_data.contents.withheld
            if cloud_contents.withheld is None
            else cloud_contents.withheld,
        )
        points_file_data = create_points_file_data(cloud_contents.names)
        return replace(
            label_data,
            contents=contents,
            on_faces=labels_on_faces,
            points_file_data=points_file_data,
        )

    def _with_instance_file(
        self, source_name: str, label_data: LabelData, instance_file: InputFile
    ) -> LabelData:
        """Return `label_data` with the instance ids and masks of the instance `instance_file`."""
        input_spec = self.source_specs[source_name].instances
        assert input_spec is not None
        label_count = 0 if label_data.ids is None else len(label_data.ids)
        instance_data = read_label_data(
            self.readers, instance_file, input_spec, "instances", expected_count=label_count
        )
        if instance_data.ids is None or len(instance_data.ids) != label_count:
            instance_id_count = 0 if instance_data.ids is None else len(instance_data.ids)
            raise SegvizError(
                f"has {instance_id_count:,} instance ids, expected {label_count:,} (one per "
                f"label of "
                f"{label_data.file})",
                source=instance_file,
            )
        instance_masks = instance_data.details.masks
        instance_ids = (
            instance_data.ids
            if instance_masks is None
            else instance_masks.compute_top_mask_indices()
        )
        return replace(
            label_data,
            instance_ids=instance_ids,
            details=replace(label_data.details, masks=instance_masks),
        )

    def _read_aligned_model(
        self, model_name: str, scene_files: SceneFiles, target: AlignmentTarget
    ) -> AlignedSource:
        """Read model `model_name` and align it with `target`."""
        truth_data = target.label_data
        source_files = scene_files.sources[model_name]
        if truth_data.contents.shot is not None and self.source_specs[model_name].is_room_map:
            return self._read_reprojected_map(model_name, source_files, target)
        model_data = self._read_source(model_name, source_files, target)
        self._validate_distinct_from_truth(model_name, model_data, truth_data)

        def iter_shared_fields() -> Iterator[tuple[Array, Array]]:
            for field_name in set(list_source_field_names(truth_data)) & set(
                list_source_field_names(model_data)
            ) - {model_data.field_name}:
                truth_values = self.read_field_values(truth_data, field_name)
                if truth_values.shape == (target.label_count,):
                    yield truth_values, self.read_field_values(model_data, field_name)

        with prefix_errors(model_data.file):
            point_match = align_prediction(
                target,
                model_data,
                self._sources_by_name[model_name],
                self.project,
                iter_shared_fields,
            )
        return AlignedSource(
            replace(model_data, contents=replace(model_data.contents, points=None, faces=None)),
            point_match,
        )

    def _validate_distinct_from_truth(
        self, model_name: str, model_data: LabelData, truth_data: LabelData
    ) -> None:
        """Raise if `model_data` and `truth_data` are the same field of the same file."""
        is_same_field = (
            model_data.field_name == truth_data.field_name
            and model_data.file.entry == truth_data.file.entry
        )
        if is_same_field and model_data.file.is_same_file(truth_data.file):
            other_fields_text = format_list(
                (
                    field_name
                    for field_name in truth_data.contents.names
                    if field_name != truth_data.field_name
                ),
                60,
            )
            raise SegvizError(
                f"the ground truth and {model_name} both use its field {truth_data.field_name}; "
                f"name the prediction as PATH:FIELD. Its other fields are {other_fields_text}",
                source=model_data.file,
            )

    def _read_reprojected_map(
        self, model_name: str, source_files: SourceFiles, target: AlignmentTarget
    ) -> AlignedSource:
        """Read the 3D map of model `model_name`, and match the pixels of `target` to its points."""
        from segviz.datasets.alignment.map_reprojection import MapProjector

        def read_map() -> tuple[LabelData, MapProjector]:
            model_data = self._read_source(model_name, source_files)
            if model_data.contents.points is None:
                raise SegvizError(
                    t"has no coordinates to reproject; give them with {OptionRef('points')}",
                    source=model_data.file,
                )
            map_points = transform_to_truth_frame(
                target, model_data, self._sources_by_name[model_name], self.project
            )
            return model_data, MapProjector(
                *compute_label_positions_and_mesh(model_data, map_points)
            )

        file_signature = read_signature_with_sidecars(source_files.labels, self.readers.registry)
        model_data, projector = self.map_cache.get_or_compute_version(
            model_name, (source_files, file_signature), read_map
        )
        image_contents = target.label_data.contents
        assert image_contents.shot is not None and image_contents.image_size is not None
        camera = image_contents.shot()
        if self.project.ignore_depth:
            camera = replace(camera, depth=None)
        point_indices = projector.match_pixels_to_points(
            camera, image_contents.image_size, self.project.match_radius
        )
        return AlignedSource(model_data, PointMatch(point_indices, AlignmentSummary()))


def list_source_field_names(label_data: LabelData) -> list[str]:
    """Return the fields of a source's label file, followed by those that its points file adds."""
    points_file_field_names = (
        label_data.points_file_data.contents.names if label_data.points_file_data else ()
    )
    return list(dict.fromkeys([*label_data.contents.names, *points_file_field_names]))


def get_model_cache_slot(model_source: Source) -> Hashable:
    """Return a model's slot in `SourceReader.recent_cache`, independent of its name."""
    return model_source.path, model_source.field
