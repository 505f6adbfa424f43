"""Incremental collection of a run's scene artifacts: error regions, samples and error grids."""

from collections.abc import Iterable

from segviz.datasets.scene_source_protocols import SceneSource
from segviz.evaluation.artifact_extraction import ExtractionSpec, SceneArtifact, SceneExtractor
from segviz.inspection.error_region_extraction import ErrorRegionExtractor, decode_error_message
from segviz.inspection.error_region_ranking import DEFAULT_MAX_REGIONS, ErrorRegionRanking
from segviz.inspection.lod.error_grid import ErrorGrid, ErrorGridExtractor, decode_error_grid
from segviz.inspection.lod.tile_samples import TileSample, TileSampleExtractor, decode_tile_sample
from segviz.plugin.registry import Registry
from segviz.utils.memoization import MemoCache


class ArtifactCollector:
    """Collects scene artifacts. One thread may add them while another reads.

    Args:
        error_kinds: The kinds of error, each of which gets a ranking.
        max_regions: The number of regions that each ranking must be able to list.
        uses_edited_truth: Whether to rank errors against the edited ground truth instead of the
            files'.
    """

    def __init__(
        self,
        scene_source: SceneSource,
        registry: Registry,
        error_kinds: Iterable[str] = (),
        max_regions: int = DEFAULT_MAX_REGIONS,
        collect_samples: bool = False,
        collect_grids: bool = False,
        memory_cache: MemoCache | None = None,
        uses_edited_truth: bool = False,
    ) -> None:
        scene_names = scene_source.scene_names
        # A lower bound lets shorter rankings share their cached artifacts.
        max_regions = max(max_regions, DEFAULT_MAX_REGIONS)
        self._labels = scene_source.labels
        self._scene_indices = {
            scene_name: scene_index for scene_index, scene_name in enumerate(scene_names)
        }
        self._received_keys: set[tuple[str, str]] = set()
        model_names = scene_source.project.model_names
        self.rankings = {
            error_kind: ErrorRegionRanking(
                error_kind, max_regions, scene_names, model_names, self._labels
            )
            for error_kind in error_kinds
        }
        self.tile_samples: dict[str, TileSample] = {}
        self.error_message: str | None = None  # why some scene has no error regions
        self.error_grids: dict[str, ErrorGrid] = {}
        self.crs_definitions: set[str] = set()  # each scene's CRS as WKT, or "" for none
        extractors: list[SceneExtractor] = [
            ErrorRegionExtractor(registry, error_kind, max_regions, uses_edited_truth)
            for error_kind in self.rankings
        ]
        if collect_samples:
            extractors.append(TileSampleExtractor.from_tile_count(len(scene_names)))
        if collect_grids:
            extractors.append(ErrorGridExtractor())
        self.extraction_spec = ExtractionSpec(extractors, self._on_artifact, memory_cache)

    def _on_artifact(
        self, scene_name: str, extractor: SceneExtractor, artifact: SceneArtifact
    ) -> None:
        if (scene_name, extractor.cache_key) in self._received_keys:
            return
        self._received_keys.add((scene_name, extractor.cache_key))
        self.crs_definitions.add(str(artifact["crs"]))
        if isinstance(extractor, ErrorRegionExtractor):
            self.error_message = self.error_message or decode_error_message(artifact)
            ranking = self.rankings[extractor.error_kind]
            self.rankings[extractor.error_kind] = ranking.with_scene(
                self._scene_indices[scene_name], artifact
            )
        elif isinstance(extractor, TileSampleExtractor):
            self.tile_samples[scene_name] = decode_tile_sample(scene_name, artifact, self._labels)
        else:
            self.error_grids[scene_name] = decode_error_grid(artifact)
