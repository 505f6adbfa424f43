"""Implementations of SceneStream and SceneSource for scenes that are in memory."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Self

from segviz.config.project import Project, Source
from segviz.core.input_manifest import SceneFiles
from segviz.core.labels.label_set import LabelSet
from segviz.core.points_and_meshes import compute_label_positions
from segviz.core.scene import Scene
from segviz.core.validation.context import ValidationContext
from segviz.core.validation.statistics import ValidationStatistics
from segviz.core.validation.validator import find_input_validation_error
from segviz.datasets.loading.coordinate_conversion import CoordinateConversion
from segviz.datasets.loading.georeference import parse_crs_option
from segviz.datasets.neighbor_tiles import NeighborTiles
from segviz.datasets.resolution.project_resolution import Mapper
from segviz.datasets.review_decisions_and_edits import Review, SceneEdits
from segviz.plugin.registry import Registry
from segviz.utils.errors import SegvizError, prefix_errors
from segviz.utils.text_formatting import format_list, make_unique_name


class _InMemorySceneStream(ABC):
    """The members of a SceneStream that are the same for all scenes that have no files."""

    project: Project
    manifest = None
    survey = None
    warnings: tuple[str, ...] = ()

    @property
    def scene_files(self) -> Mapping[str, SceneFiles]:
        return {}

    @property
    def edits(self) -> Mapping[str, SceneEdits]:
        return {}

    @property
    def labels(self) -> LabelSet:
        return self._get_first_scene().labels

    @property
    def validation_context(self) -> ValidationContext | None:
        return build_validation_context(self._get_first_scene(), self.project)

    def iter_sample_scenes(self) -> Iterator[Scene]:
        yield self._get_first_scene()

    def create_reader(self, needs_coordinates: bool = True, needs_instances: bool = True) -> None:
        return None

    def with_project(self, project: Project) -> Self:
        source_copy = copy.copy(self)
        source_copy.project = project
        return source_copy

    def without_edits(self) -> Self:
        return self

    def copy_without_cache(self) -> Self:
        return self

    @abstractmethod
    def _get_first_scene(self) -> Scene:
        """Return the scene that determines the label set and how ids are validated."""


class SinglePassSceneStream(_InMemorySceneStream):
    """A SceneStream over a non-empty iterable, such as a generator, which is consumed once."""

    def __init__(self, scenes: Iterable[Scene], project: Project) -> None:
        self.project = project
        self._remaining_scenes = iter(scenes)
        self._first_scene = next(self._remaining_scenes)

    @property
    def input_paths(self) -> list[Path]:
        return []  # each scene's statistics record its input files

    def iter_scenes(self) -> Iterator[Scene]:
        scenes = chain([self._first_scene], self._remaining_scenes)
        return (with_project_crs(scene, self.project) for scene in scenes)

    def validate_scenes(self, mapper: Mapper = map) -> None:
        """Do nothing: without a second pass, the scenes are validated as they are aggregated."""

    def get_neighbor_tiles(self, scene_name: str) -> NeighborTiles | None:
        return None

    def _get_first_scene(self) -> Scene:
        return with_project_tau(with_project_crs(self._first_scene, self.project), self.project)


class InMemorySceneSource(_InMemorySceneStream):
    """A SceneSource over scenes in memory.

    Args:
        scenes: The scenes. Duplicate names are made unique.
        project: The options. Only tau, trust, crs, the settings, and the selection and names of the
            models apply.
        neighbor_tiles: The other tiles, if the only scene is a tile of a survey.
        review: The review of the scenes.
    """

    review_log = None
    _protected_paths: tuple[Path, ...] = ()

    def __init__(
        self,
        scenes: Iterable[Scene],
        project: Project | None = None,
        neighbor_tiles: NeighborTiles | None = None,
        review: Review = Review(),  # noqa: B008 (immutable)
    ) -> None:
        self._neighbor_tiles = neighbor_tiles
        self.revision = object()
        self.scenes: dict[str, Scene] = {}
        for scene in scenes:
            self.scenes[make_unique_name(scene.name, self.scenes, len(self.scenes) + 1)] = scene
        if not self.scenes:
            raise SegvizError("there are no scenes")
        self.project = project or create_project_from_scene(next(iter(self.scenes.values())))
        self.review = review

    @property
    def scene_names(self) -> list[str]:
        return list(self.scenes)

    @property
    def input_paths(self) -> list[Path]:
        scene_paths = (path for scene in self.scenes.values() for path in scene.origin.files)
        return [*scene_paths, *self._protected_paths]

    def with_protected_paths(self, paths: tuple[Path, ...]) -> Self:
        source_copy = copy.copy(self)
        source_copy._protected_paths += paths
        return source_copy

    def reopen_scenes(self, project: Project, registry: Registry) -> Self:
        return self.with_project(project)

    def with_project(self, project: Project) -> Self:
        source_copy = super().with_project(project)
        if project.crs != self.project.crs:  # it changes the scenes' coordinates
            source_copy.revision = object()
        return source_copy

    def iter_scenes(self) -> Iterator[Scene]:
        return map(self.load_scene, self.scenes)

    def validate_scenes(self, mapper: Mapper = map) -> None:
        statistics = ValidationStatistics()
        for scene in self.scenes.values():
            if scene.origin.sample is not None:
                statistics.add_scene(scene.origin.sample)
        validation_context = build_validation_context(
            next(iter(self.scenes.values())), self.project
        )
        if validation_context and (
            validation_error := find_input_validation_error(
                statistics, validation_context, self.project.settings.cluster_instances > 0
            )
        ):
            raise validation_error

    def get_neighbor_tiles(self, scene_name: str) -> NeighborTiles | None:
        return self._neighbor_tiles

    def load_scene(self, scene_name: str) -> Scene:
        if scene_name not in self.scenes:
            raise SegvizError(
                f"unknown scene {scene_name!r}; the scenes are {format_list(self.scenes)}"
            )
        scene = with_project_crs(self.scenes[scene_name], self.project)
        tau = self.project.tau
        # `Source.field` holds the model's original name in the scene.
        original_names = {
            new_name: source.field or new_name for new_name, source in self.project.sources.items()
        }
        origin = scene.origin
        if origin.sample is not None and origin.validation_context is not None:
            samples_by_source = origin.sample.sources
            renamed_samples = {
                new_name: samples_by_source[original_name]
                for new_name, original_name in original_names.items()
                if original_name in samples_by_source
            }
            mappings = {
                new_name: origin.validation_context.mappings[original_names[new_name]]
                for new_name in renamed_samples
            }
            origin = replace(
                origin,
                sample=replace(origin.sample, sources=renamed_samples),
                validation_context=replace(
                    origin.validation_context, mappings=mappings, is_validated=True
                ),
            )
        return scene.replace(
            name=scene_name,
            labels=scene.labels.with_tau(tau) if tau else scene.labels,
            predictions={
                model_name: scene.classes(original_names[model_name])
                for model_name in self.project.model_names
            },
            instances={
                new_name: scene.instances[original_name]
                for new_name, original_name in original_names.items()
                if original_name in scene.instances
            },
            details={
                new_name: scene.details[original_name]
                for new_name, original_name in original_names.items()
                if original_name in scene.details
            },
            origin=origin,
        )

    def _get_first_scene(self) -> Scene:
        return self.load_scene(next(iter(self.scenes)))


def with_project_tau(scene: Scene, project: Project) -> Scene:
    """Return `scene` with the per-class distance thresholds of `project`, if it sets any."""
    return scene.replace(labels=scene.labels.with_tau(project.tau)) if project.tau else scene


def with_project_crs(scene: Scene, project: Project) -> Scene:
    """Return `scene` in the CRS of `project`, if it sets one. Points are converted only once."""
    if not project.crs:
        return scene
    crs, units = parse_crs_option(project.crs)
    origin = replace(scene.origin, crs=crs)
    if scene.points is None or origin.image_size or origin.file_points is not None:
        return scene.replace(origin=origin)
    mesh = scene.mesh
    vertices = mesh.vertices if mesh else scene.points
    with prefix_errors(scene.name):
        coordinate_conversion = CoordinateConversion.from_points(vertices, units, crs)
    origin = replace(origin, unit_error="")
    if coordinate_conversion.is_identity:
        return scene.replace(origin=origin)
    faces, has_face_labels = (mesh.faces, mesh.labels_on_faces) if mesh else (None, False)
    label_positions = compute_label_positions(
        len(scene), coordinate_conversion.to_meters(vertices), faces, has_face_labels
    )
    return scene.replace(
        points=label_positions.points,
        mesh=label_positions.mesh,
        weights=label_positions.weights if has_face_labels else scene.weights,
        origin=replace(origin, file_points=scene.points, file_vertices=vertices),
    )


def create_project_from_scene(scene: Scene) -> Project:
    """Return a project with the models of `scene` and no paths, to which options are applied."""
    return Project(
        Source(""), tuple(Source("", model_name, model_name) for model_name in scene.models)
    )


def build_validation_context(scene: Scene, project: Project) -> ValidationContext | None:
    """Return the validation context of `scene`, with the trust and benchmark of `project`."""
    trusted_sources = frozenset(
        source_name for source_name, source in project.sources.items() if source.trust
    )
    validation_context = scene.origin.validation_context
    has_benchmark = bool(project.settings.benchmark)
    return validation_context and replace(
        validation_context, trusted_sources=trusted_sources, has_benchmark=has_benchmark
    )
