"""Caches the statistics and artifacts of scenes, so that a later run computes only what changed.

A cache key is a digest of everything that a scene's statistics depend on.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from segviz.cache import EntryStore, compute_code_key, open_cache
from segviz.config.option_spec import PipelineStage
from segviz.config.project_file import relocate_project_paths
from segviz.core.input_manifest import SceneFiles
from segviz.datasets.file_change_detection import InputDigests
from segviz.datasets.scene_source_protocols import SceneStream
from segviz.evaluation.artifact_extraction import ExtractionSpec, SceneExtractor
from segviz.evaluation.executors.workload_estimation import has_large_scene
from segviz.evaluation.msgpack_encoding import compute_digest, decode_statistics, encode_statistics
from segviz.evaluation.plan import EvaluationPlan
from segviz.evaluation.scene_statistics import SceneStatistics
from segviz.evaluation.spanning_objects import find_spanning_objects_for_plan
from segviz.evaluation.tasks import SceneOutcome, SceneResult
from segviz.plugin.extension_types import Ensemble, Reader
from segviz.utils.arrays import Array
from segviz.utils.errors import SegvizError
from segviz.utils.memoization import MemoCache
from segviz.utils.option_messages import Message, OptionRef
from segviz.utils.progress import iter_with_progress

# The array names of an entry. An artifact has its own arrays instead of _STATISTICS_ARRAY.
_STATISTICS_ARRAY_NAME = "statistics"
_SIDECAR_FILES_ARRAY_NAME = (
    "sidecar files"  # files that readers opened but the Manifest does not list
)
_DEPENDENCY_DIGEST_ARRAY_NAME = (
    "dependency digest"  # of the entry's key and the sidecar files' content
)

# Cache hits beyond this count are discarded after the lookup and reloaded, to bound memory use.
_MAX_PRELOADED_SCENES = 1000

type _NamedArrays = Mapping[str, Array]


class CacheKeyBuilder:
    """Digests segviz's code, the options and Manifest of a run, and the content of its files."""

    def __init__(self, source: SceneStream, plan: EvaluationPlan) -> None:
        manifest = source.manifest
        assert manifest is not None
        # A directory has the same key whether it is an argument or is named in a project file.
        project = relocate_project_paths(source.project, os.path.abspath)
        project = project.with_only_stage_options([PipelineStage.LOADING, PipelineStage.EVALUATION])
        self._source = source
        self._plan = plan
        self._input_digests = InputDigests(manifest, plan.registry)
        self._spanning_objects = find_spanning_objects_for_plan(source.survey, plan)
        self._run_key = compute_digest(
            compute_code_key(),
            project.replace(review="").with_settings(metrics=(), subsets=()),
            plan.labels,
            plan.settings.options,  # the project lacks those that its benchmark sets
            {
                source_name: source_spec.cache_key
                for source_name, source_spec in manifest.sources.items()
            },
            list(map(self._input_digests.compute_path_fingerprint, manifest.settings_files)),
        )

    def compute_scene_key(self, scene_files: SceneFiles) -> str:
        """Return the key of a scene and its adjacent tiles, or "" if a file cannot be read.

        It excludes the choice of assessments and subsets, which artifacts do not depend on.
        """
        source = self._source
        survey = source.survey
        try:
            adjacent_tile_names = (
                survey.find_tiles_within_radius(scene_files.name, self._plan.search_radius)
                if survey
                else []
            )
            files_by_tile = [
                scene_files,
                *(source.scene_files[tile_name] for tile_name in adjacent_tile_names),
            ]
            tile_identities = [
                (
                    self._input_digests.compute_scene_fingerprint(tile_files),
                    source.edits.get(tile_files.name),
                )
                for tile_files in files_by_tile
            ]
        except OSError:  # evaluating the scene reports it
            return ""
        central_meridian = survey and survey.meridian  # it can depend on a distant tile
        spanning_objects = self._spanning_objects.get(
            scene_files.name
        )  # these can depend on distant tiles too
        return compute_digest(self._run_key, central_meridian, spanning_objects, tile_identities)

    def compute_dependency_digest(self, cache_key: str, sidecar_paths: Iterable[str]) -> str:
        """Return a digest of `cache_key` and the files' content, or "" if one cannot be read."""
        try:
            return compute_digest(
                cache_key, list(map(self._input_digests.compute_path_fingerprint, sidecar_paths))
            )
        except OSError:
            return ""


class _ArrayStore(Protocol):
    """A key-value store of named arrays."""

    def load_arrays(self, key: str) -> _NamedArrays | None: ...
    def store_arrays(
        self, key: str, arrays: _NamedArrays, compute_seconds: float, category: str
    ) -> object: ...


class _MemoryStore(NamedTuple):
    """An array store whose entries last as long as this process."""

    memo_cache: MemoCache

    def load_arrays(self, key: str) -> _NamedArrays | None:
        return (
            (self.memo_cache.get_or_compute(key, dict) or None) if key in self.memo_cache else None
        )

    def store_arrays(
        self, key: str, arrays: _NamedArrays, compute_seconds: float, category: str
    ) -> None:
        self.memo_cache.get_or_compute(key, lambda: arrays)


class _EntryLocation(NamedTuple):
    """Where a value may be stored, and the key under which it is valid there."""

    store: _ArrayStore
    entry_name: str
    cache_key: str


class ResultCache:
    """Looks results up in the resume directory, then in memory, then in the user's cache.

    The resume directory holds one entry of statistics per scene, which is replaced when the scene
    changes. The user's cache holds nothing that a third-party extension computed, because that may
    depend on more than its inputs.

    Args:
        resume_directory: The value of `--resume`, or "".
        uses_shared_cache: Whether to use the user's cache too.
    """

    def __init__(
        self,
        source: SceneStream,
        plan: EvaluationPlan,
        extraction_spec: ExtractionSpec,
        resume_directory: str,
        uses_shared_cache: bool,
    ) -> None:
        registry = plan.registry
        reader_names = {
            input_file.reader
            for scene_files in source.scene_files.values()
            for input_file in scene_files.files
        }
        readers = [
            registry.get_extensions(Reader)[extension_name] for extension_name in reader_names
        ]
        ensembles = [
            registry.find_extension(Ensemble, extension_name)
            for extension_name in plan.settings.derive
        ]

        def select_stores(extensions: Iterable[object]) -> list[_ArrayStore]:
            memory_cache = extraction_spec.memory_cache
            array_stores: list[_ArrayStore] = (
                [] if memory_cache is None else [_MemoryStore(memory_cache)]
            )
            if uses_shared_cache and not any(map(registry.is_third_party, [*readers, *extensions])):
                array_stores.append(open_cache())
            return array_stores

        self._plan = plan
        self._extraction_spec = extraction_spec
        self._resume_store = (
            _open_resume_store(Path(resume_directory)) if resume_directory else None
        )
        self._plugin_digest = registry.hash_third_party_code() if resume_directory else ""
        self._statistics_stores = select_stores(
            [*plan.assessments, *plan.subsets, *plan.quantities, *ensembles]
        )
        self._artifact_stores = {
            extractor.cache_key: select_stores(extractor.extensions)
            for extractor in extraction_spec.extractors
        }
        self._key_builder = CacheKeyBuilder(source, plan)

    def load_or_compute(
        self,
        files_by_scene: Sequence[SceneFiles],
        compute_outcomes: Callable[[Sequence[SceneFiles]], Iterator[SceneOutcome]],
    ) -> Iterator[SceneOutcome]:
        """Yield each scene's outcome in order, calling `compute_outcomes` for those not stored.

        Stored artifacts are delivered first, so that the window can show them at once.
        """
        scene_keys = {}
        cache_hits: dict[str, SceneStatistics | None] = {}
        for scene_files in iter_with_progress("Loading cached results", files_by_scene):
            scene_key = scene_keys[scene_files.name] = self._key_builder.compute_scene_key(
                scene_files
            )
            has_artifacts = scene_key and self._deliver_cached_artifacts(scene_files, scene_key)
            if has_artifacts and (statistics := self._load_statistics(scene_files, scene_key)):
                cache_hits[scene_files.name] = (
                    statistics if len(cache_hits) < _MAX_PRELOADED_SCENES else None
                )
        computed_outcomes = compute_outcomes(
            [scene_files for scene_files in files_by_scene if scene_files.name not in cache_hits]
        )
        for scene_files in files_by_scene:
            scene_key = scene_keys[scene_files.name]
            if scene_files.name not in cache_hits:
                outcome = next(computed_outcomes)
            elif statistics := cache_hits.pop(scene_files.name) or self._load_statistics(
                scene_files, scene_key
            ):
                yield SceneResult(statistics)
                continue
            else:  # it was evicted or invalidated since the lookup
                (outcome,) = compute_outcomes([scene_files])
            if isinstance(outcome, SceneResult):
                self._store_result(scene_files, scene_key, outcome)
            yield outcome

    def _deliver_cached_artifacts(self, scene_files: SceneFiles, scene_key: str) -> bool:
        """Pass a scene's cached artifacts to `on_artifact`; return whether all were cached."""
        has_all_artifacts = True
        for extractor in self._extraction_spec.extractors:
            artifact = self._load_arrays(
                self._list_artifact_locations(extractor, scene_key), "summaries"
            )
            if artifact is None:
                has_all_artifacts = False
            else:
                self._extraction_spec.on_artifact(scene_files.name, extractor, artifact)
        return has_all_artifacts

    def _load_statistics(self, scene_files: SceneFiles, scene_key: str) -> SceneStatistics | None:
        entry_arrays = self._load_arrays(
            self._list_statistics_locations(scene_files, scene_key), "scores"
        )
        if entry_arrays is None:
            return None
        statistics = decode_statistics(entry_arrays[_STATISTICS_ARRAY_NAME].tobytes())
        extension_names = {
            extension_name
            for statistic_key in statistics.by_key
            for extension_name in (statistic_key.assessment, statistic_key.subset)
        }
        # An assessment that was skipped as inapplicable must be reported once it is requested.
        return statistics if self._plan.requested_names <= extension_names else None

    def _store_result(
        self, scene_files: SceneFiles, scene_key: str, scene_result: SceneResult
    ) -> None:
        if not scene_key or scene_key != self._key_builder.compute_scene_key(scene_files):
            return  # a file changed while it was read
        listed_paths = {str(Path(input_file.path).absolute()) for input_file in scene_files.files}
        sidecar_paths = [
            path for path in scene_result.statistics.metadata.files if path not in listed_paths
        ]
        if not scene_result.statistics.failures:
            statistics_arrays = {
                _STATISTICS_ARRAY_NAME: np.frombuffer(
                    encode_statistics(scene_result.statistics), np.uint8
                )
            }
            entry_locations = self._list_statistics_locations(scene_files, scene_key)
            self._store_arrays(
                entry_locations,
                statistics_arrays,
                sidecar_paths,
                scene_result.elapsed_seconds,
                "scores",
            )
        for extractor, artifact in zip(
            self._extraction_spec.extractors, scene_result.artifacts, strict=True
        ):
            entry_locations = self._list_artifact_locations(extractor, scene_key)
            self._store_arrays(
                entry_locations, artifact, sidecar_paths, scene_result.elapsed_seconds, "summaries"
            )

    def _list_statistics_locations(
        self, scene_files: SceneFiles, scene_key: str
    ) -> list[_EntryLocation]:
        cache_key = compute_digest(scene_key, self._plan.assessment_names, self._plan.subset_names)
        entry_locations = [
            _EntryLocation(array_store, cache_key, cache_key)
            for array_store in self._statistics_stores
        ]
        if self._resume_store is not None:
            resume_key = compute_digest(cache_key, self._plugin_digest)
            entry_locations.insert(
                0, _EntryLocation(self._resume_store, scene_files.name, resume_key)
            )
        return entry_locations

    def _list_artifact_locations(
        self, extractor: SceneExtractor, scene_key: str
    ) -> list[_EntryLocation]:
        cache_key = compute_digest(scene_key, extractor.cache_key)
        return [
            _EntryLocation(array_store, cache_key, cache_key)
            for array_store in self._artifact_stores[extractor.cache_key]
        ]

    def _load_arrays(
        self, entry_locations: Sequence[_EntryLocation], cache_category: str
    ) -> _NamedArrays | None:
        """Return the first valid entry, after copying it to the locations that precede it."""
        for location_index, entry_location in enumerate(entry_locations):
            entry_arrays = dict(entry_location.store.load_arrays(entry_location.entry_name) or {})
            if not entry_arrays:
                continue
            sidecar_paths = entry_arrays.pop(_SIDECAR_FILES_ARRAY_NAME).tolist()
            stored_digest = str(entry_arrays.pop(_DEPENDENCY_DIGEST_ARRAY_NAME))
            if stored_digest == self._key_builder.compute_dependency_digest(
                entry_location.cache_key, sidecar_paths
            ):
                self._store_arrays(
                    entry_locations[:location_index],
                    entry_arrays,
                    sidecar_paths,
                    0.0,
                    cache_category,
                )
                return entry_arrays
        return None

    def _store_arrays(
        self,
        entry_locations: Sequence[_EntryLocation],
        entry_arrays: _NamedArrays,
        sidecar_paths: Sequence[str],
        compute_seconds: float,
        cache_category: str,
    ) -> None:
        for array_store, entry_name, cache_key in entry_locations:
            if dependency_digest := self._key_builder.compute_dependency_digest(
                cache_key, sidecar_paths
            ):
                dependency_arrays = {
                    _SIDECAR_FILES_ARRAY_NAME: np.array(sidecar_paths, str),
                    _DEPENDENCY_DIGEST_ARRAY_NAME: np.array(dependency_digest),
                }
                array_store.store_arrays(
                    entry_name,
                    {**entry_arrays, **dependency_arrays},
                    compute_seconds,
                    cache_category,
                )


def should_use_shared_cache(
    files_by_scene: Sequence[SceneFiles], extraction_spec: ExtractionSpec
) -> bool:
    """Return whether caching saves time: for artifacts, in the window, and for large scenes."""
    if extraction_spec.extractors or extraction_spec.memory_cache is not None:
        return True
    return has_large_scene(files_by_scene) and open_cache().is_enabled


def _open_resume_store(resume_directory: Path) -> EntryStore:
    try:
        resume_directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        message = Message(t"cannot create the {OptionRef('resume')} directory: {error.strerror}")
        raise SegvizError(message, source=resume_directory) from None
    return EntryStore(resume_directory)
