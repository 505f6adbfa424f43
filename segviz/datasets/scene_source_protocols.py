"""The protocols through which scenes are loaded, from files or from memory."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Protocol, Self

from segviz.config.project import Project
from segviz.core.input_manifest import Manifest, SceneFiles
from segviz.core.labels.label_set import LabelSet
from segviz.core.scene import Scene
from segviz.core.validation.context import ValidationContext
from segviz.datasets.loading.scene_reader import SceneReader
from segviz.datasets.neighbor_tiles import NeighborTiles
from segviz.datasets.resolution.project_resolution import Mapper
from segviz.datasets.review_decisions_and_edits import Review, SceneEdits
from segviz.datasets.review_log import ReviewLog
from segviz.datasets.survey import Survey
from segviz.plugin.registry import Registry


class SceneStream(Protocol):
    """Scenes that can be iterated over once, which is all that evaluation requires."""

    @property
    def project(self) -> Project: ...
    @property
    def input_paths(self) -> list[Path]: ...
    @property
    def warnings(self) -> tuple[str, ...]: ...
    @property
    def labels(self) -> LabelSet: ...
    @property
    def validation_context(self) -> ValidationContext | None: ...

    @property
    def manifest(self) -> Manifest | None:
        """How the files are read, or None if the scenes are in memory."""

    @property
    def scene_files(self) -> Mapping[str, SceneFiles]:
        """The files of each scene by name. It is empty if the scenes are in memory."""

    @property
    def edits(self) -> Mapping[str, SceneEdits]:
        """The review's edits that are applied as the files are read, by scene name."""

    @property
    def survey(self) -> Survey | None:
        """The geometry of the tiles, if the scenes are the files of one contiguous survey."""

    def iter_scenes(self) -> Iterator[Scene]:
        """Yield every scene, in order."""

    def iter_sample_scenes(self) -> Iterator[Scene]:
        """Yield the few scenes from which the bin edges of slices are computed."""

    def create_reader(
        self, needs_coordinates: bool = True, needs_instances: bool = True
    ) -> SceneReader | None:
        """Return a picklable reader of `scene_files`, which may skip what is not needed."""

    def validate_scenes(self, mapper: Mapper = map) -> None:
        """Validate all scenes together, and raise the first input validation error."""

    def get_neighbor_tiles(self, scene_name: str) -> NeighborTiles | None:
        """Return the other tiles, if the scenes are one survey."""

    def with_project(self, project: Project) -> Self:
        """Return the same scenes under `project`, which may omit models but not change reading."""

    def without_edits(self) -> Self:
        """Return the same scenes without `edits`."""

    def copy_without_cache(self) -> Self:
        """Return a copy that caches nothing that it reads, for use on another thread."""


class SceneSource(SceneStream, Protocol):
    """Scenes that can be loaded by name, from files or from memory."""

    @property
    def scene_names(self) -> list[str]: ...
    @property
    def review(self) -> Review: ...

    @property
    def review_log(self) -> ReviewLog | None:
        """The file that `review` was read from, if there is one."""

    @property
    def revision(self) -> object:
        """A token that is replaced whenever the scenes are resolved again."""

    def load_scene(self, scene_name: str) -> Scene:
        """Return a scene. Raise if it, or a sample of other scenes, fails validation."""

    def reopen_scenes(self, project: Project, registry: Registry) -> SceneSource:
        """Return the scenes under a project that reads them differently, for viewing.

        Files are listed again, and those that were recently decoded are reused.
        """

    def with_protected_paths(self, paths: tuple[Path, ...]) -> Self:
        """Return a copy whose `input_paths` include `paths`, so that no output overwrites them."""
