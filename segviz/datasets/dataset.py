"""The SceneSource that loads and validates a project's scenes from files."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

from segviz.config.project import Project
from segviz.core.input_manifest import Manifest, ResolutionBasis, SceneFiles
from segviz.core.labels.label_set import LabelSet
from segviz.core.scene import Scene
from segviz.core.validation.context import ValidationContext
from segviz.core.validation.scene_sample_counts import SceneSampleCounts
from segviz.core.validation.statistics import ValidationStatistics
from segviz.core.validation.validator import find_input_validation_error, find_scene_alignment_error
from segviz.datasets.loading.scene_reader import SceneReader
from segviz.datasets.loading.source_reader import get_model_cache_slot
from segviz.datasets.neighbor_tiles import NeighborTiles
from segviz.datasets.reader_dispatch import ReaderDispatcher
from segviz.datasets.resolution.project_resolution import Mapper, ResolvedProject, resolve_project
from segviz.datasets.review_decisions_and_edits import Review, SceneEdits
from segviz.datasets.review_log import NO_REVIEW, ReviewLog
from segviz.datasets.survey import Survey
from segviz.datasets.tiling.cut_suggestion import suggest_cut_if_too_large
from segviz.datasets.write_protected_inputs import list_unread_inputs
from segviz.plugin.registry import Registry
from segviz.utils.arrays import select_evenly_spaced
from segviz.utils.errors import SegvizError, prefix_errors
from segviz.utils.memoization import MemoCache
from segviz.utils.progress import report_progress
from segviz.utils.shared_constants import TRUTH
from segviz.utils.text_formatting import format_list

SAMPLE_SCENE_COUNT = 8  # scenes that are validated before a long run
# The maximum number of points that are read from other scenes to validate one before it is shown.
# A scene with more than half as many is validated alone.
_MAX_PREVALIDATION_POINTS = 2_000_000


@dataclass(frozen=True)
class Dataset:
    """A SceneSource over files: a project with its Manifest, read one scene at a time."""

    project: Project
    resolution: ResolvedProject
    revision: object = field(default_factory=object)
    # The survey and the validation results, which do not depend on tau.
    _memo: MemoCache = field(default_factory=MemoCache)
    extra_input_paths: tuple[Path, ...] = ()  # the project file, and the files of disabled models

    @property
    def manifest(self) -> Manifest:
        return self.resolution.manifest

    @property
    def validation_context(self) -> ValidationContext:
        return self.resolution.validation_context

    @property
    def warnings(self) -> tuple[str, ...]:
        return self.resolution.warnings

    @cached_property
    def scenes(self) -> dict[str, SceneFiles]:
        return {scene_files.name: scene_files for scene_files in self.manifest.scenes}

    @property
    def scene_files(self) -> Mapping[str, SceneFiles]:
        return self.scenes

    @property
    def scene_names(self) -> list[str]:
        return list(self.scenes)

    @property
    def input_paths(self) -> list[Path]:
        """The paths and patterns that no output may overwrite."""
        log_paths = [self.review_log.path] if self.review_log else []
        unread_paths = list_unread_inputs(
            self.project, self.manifest, self.resolution.reader.readers
        )
        return [*map(Path, self.manifest.paths), *log_paths, *unread_paths, *self.extra_input_paths]

    @cached_property
    def review_log(self) -> ReviewLog | None:
        """The project's review log as of the first access, or None if it has no review."""
        if self.project.review in ("", NO_REVIEW):
            return None
        review_log = ReviewLog.from_file(Path(self.project.review))
        is_scene_subset = bool(self.project.scenes or self.project.shared_scenes)
        review_log.validate_truth_digests(self.scenes, is_scene_subset)
        return review_log

    @property
    def review(self) -> Review:
        return self.review_log.review if self.review_log else Review()

    @cached_property
    def edits(self) -> dict[str, SceneEdits]:
        """The review's edits of the ground truth, by scene name."""
        if self.review_log is None:
            return {}
        review = self.review
        truth_mapping = self.validation_context.mappings[TRUTH]
        with prefix_errors(self.review_log.path):
            return {
                scene_name: review.merge_edits(scene_name, self.labels, truth_mapping)
                for scene_name in review.edits_by_scene
                if scene_name in self.scenes
            }

    @cached_property
    def labels(self) -> LabelSet:
        """The label set, with the project's scoring options and tau applied."""
        project = self.project
        labels = self.resolution.labels.with_scoring_options(
            keep_unlabeled=project.keep_unlabelled, keep_withheld=project.keep_withheld
        )
        return labels.with_tau(project.tau) if project.tau else labels

    @cached_property
    def reader(self) -> SceneReader:
        source_reader = replace(self.resolution.reader, project=self.project)
        return SceneReader(source_reader, self.labels, self.validation_context, self.edits)

    @property
    def _are_scans_coordinates_only(self) -> bool:
        """Whether the ground truth's scans are raw files that affect no label.

        Such scans withhold no point and are not needed to align a model, so they can be skipped
        when no metric needs coordinates.
        """
        source_specs = self.manifest.sources
        scan_input_spec = source_specs[TRUTH].points
        if (
            scan_input_spec is None
            or scan_input_spec.layout.basis is not ResolutionBasis.LAYOUT
            or self.project.contiguous
        ):
            return False
        readers_by_name = self.resolution.reader.readers.by_name
        are_scans_raw = all(
            readers_by_name[reader_name].raw_columns for reader_name in scan_input_spec.field_specs
        )
        return are_scans_raw and not any(
            source_specs[model_name].units for model_name in self.project.model_names
        )

    @property
    def survey(self) -> Survey | None:
        if not self.project.contiguous or len(self.scenes) < 2:
            return None
        survey = self._memo.get_or_compute(
            "survey",
            lambda: Survey(self.without_edits().copy_without_cache().reader, self.manifest),
        )
        return survey.with_edits(self.edits)

    def without_edits(self) -> Dataset:
        """Return the same scenes, with the unedited ground truth."""
        return replace(self, project=self.project.replace(review=""))

    def copy_without_cache(self) -> Dataset:
        """Return a copy that caches nothing that it reads, so it can be used concurrently."""
        source_reader = replace(self.resolution.reader, recent_cache=None, map_cache=MemoCache())
        return replace(self, resolution=replace(self.resolution, reader=source_reader))

    def with_project(self, project: Project) -> Dataset:
        if project.sources.keys() == self.project.sources.keys():
            return replace(self, project=project)
        resolution = replace(
            self.resolution, manifest=self.manifest.select_sources(project.sources)
        )
        return Dataset(project, resolution, self.revision, extra_input_paths=self.extra_input_paths)

    def reopen_scenes(self, project: Project, registry: Registry) -> Dataset:
        removed_cache_slots = set(map(get_model_cache_slot, self.project.models)) - set(
            map(get_model_cache_slot, project.models)
        )
        recent_reads = self.resolution.reader.recent_cache or MemoCache()
        return open_dataset(
            project,
            registry,
            is_viewing=True,
            recent_reads=recent_reads.copy_without_tags(*removed_cache_slots),
        )

    def with_protected_paths(self, paths: tuple[Path, ...]) -> Dataset:
        return replace(self, extra_input_paths=(*self.extra_input_paths, *paths))

    def get_neighbor_tiles(self, scene_name: str) -> NeighborTiles | None:
        return None if self.survey is None else NeighborTiles(self.survey, scene_name)

    def load_scene(self, scene_name: str) -> Scene:
        if scene_name not in self.scenes:
            raise SegvizError(
                f"unknown scene {scene_name!r}; the scenes are {format_list(self.scenes)}"
            )
        scene = self.reader.read_scene(self.scenes[scene_name])
        meridian = self.survey.get_shared_meridian(scene) if self.survey else None
        if meridian is not None:  # all tiles of a survey share one projection
            source_reader = replace(self.reader.source_reader, meridian=meridian)
            scene = replace(self.reader, source_reader=source_reader).read_scene(
                self.scenes[scene_name]
            )
        self._validate_with_sample_scenes(scene)
        return scene

    def iter_scenes(self) -> Iterator[Scene]:
        return map(self.load_scene, self.scenes)

    def iter_sample_scenes(self) -> Iterator[Scene]:
        """Yield evenly spaced scenes, skipping unreadable ones. Raise if none is readable."""
        read_errors = []
        sample_scene_files = select_evenly_spaced(self.manifest.scenes, SAMPLE_SCENE_COUNT)
        for scene_files in sample_scene_files:
            try:
                yield self.reader.read_scene(scene_files)
            except SegvizError as error:
                read_errors.append(error)
        if len(read_errors) == len(sample_scene_files):
            raise read_errors[0]

    def create_reader(
        self, needs_coordinates: bool = True, needs_instances: bool = True
    ) -> SceneReader:
        reader = self.reader
        if not needs_coordinates and self._are_scans_coordinates_only:
            reader = replace(reader, source_reader=replace(reader.source_reader, reads_scans=False))
        return reader if needs_instances else reader.without_packed_instances()

    def validate_scenes(self, mapper: Mapper = map) -> None:
        if len(self.scenes) > 1:  # a single scene is validated when it is loaded
            self._memo.get_or_compute(
                "validated", partial(self.read_and_validate_all_scenes, mapper)
            )

    def read_and_validate_all_scenes(self, mapper: Mapper = map) -> None:
        """Read every scene without scoring it, and raise the first input validation error."""
        statistics = ValidationStatistics()
        samples = mapper(
            partial(read_validation_sample, self.copy_without_cache().reader),
            list(self.scenes.values()),
        )
        for completed_count, sample in enumerate(samples, 1):
            report_progress("Validating scenes", completed_count, len(self.scenes))
            if sample is not None:
                statistics.add_scene(sample)
        if validation_error := find_input_validation_error(
            statistics, self.validation_context, self.project.settings.cluster_instances > 0
        ):
            raise validation_error

    def _validate_with_sample_scenes(self, scene: Scene) -> None:
        """Validate `scene` together with a sample of the other scenes.

        If that gives an error which more scenes could refute, all scenes are validated.
        """
        sample = scene.origin.sample
        assert sample is not None
        if validation_error := find_scene_alignment_error(sample, self.validation_context):
            raise validation_error
        if "validated" in self._memo:
            return
        other_samples = self._memo.get_or_compute(
            "samples", lambda: self._read_validation_samples(scene)
        )
        statistics = _aggregate_validation_samples(
            [
                sample,
                *(
                    other_sample
                    for other_sample in other_samples
                    if other_sample.name != scene.name
                ),
            ]
        )
        validation_error = find_input_validation_error(
            statistics, self.validation_context, self.project.settings.cluster_instances > 0
        )
        if validation_error and (
            validation_error.is_final or statistics.truth.scene_count == len(self.scenes)
        ):
            raise validation_error
        if validation_error:
            self._memo.get_or_compute("validated", self.read_and_validate_all_scenes)

    def _read_validation_samples(self, loaded_scene: Scene) -> list[SceneSampleCounts]:
        """Return the validation samples of `loaded_scene` and of evenly spaced other scenes."""
        sample_count = min(
            SAMPLE_SCENE_COUNT, _MAX_PREVALIDATION_POINTS // max(1, len(loaded_scene))
        )
        assert loaded_scene.origin.sample is not None
        other_scene_files = [
            scene_files
            for scene_name, scene_files in self.scenes.items()
            if scene_name != loaded_scene.name
        ]
        read_sample = partial(read_validation_sample, self.copy_without_cache().reader)
        samples = map(
            read_sample,
            select_evenly_spaced(other_scene_files, sample_count) if sample_count > 1 else [],
        )
        return [loaded_scene.origin.sample, *filter(None, samples)]


def open_dataset(
    project: Project,
    registry: Registry,
    *,
    is_viewing: bool = False,
    recent_reads: MemoCache | None = None,
    mapper: Mapper = map,
) -> Dataset:
    """Resolve the inputs of `project`, and return its Dataset.

    If `is_viewing` is true, a ground truth without labels is accepted.
    """
    readers = ReaderDispatcher(registry)
    with suggest_cut_if_too_large(project, readers):
        return Dataset(project, resolve_project(project, readers, is_viewing, recent_reads, mapper))


def read_validation_sample(
    reader: SceneReader, scene_files: SceneFiles
) -> SceneSampleCounts | None:
    """Return a scene's validation sample, or None if it is unreadable or misaligned.

    Such a scene is left out of validating the others. Its error is raised when it is loaded.
    """
    with suppress(SegvizError):
        sample = reader.read_scene(scene_files).origin.sample
        if (
            sample is not None
            and find_scene_alignment_error(sample, reader.validation_context) is None
        ):
            return sample
    return None


def _aggregate_validation_samples(samples: Iterable[SceneSampleCounts]) -> ValidationStatistics:
    statistics = ValidationStatistics()
    for sample in samples:
        statistics.add_scene(sample)
    return statistics
