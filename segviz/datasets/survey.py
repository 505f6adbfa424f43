"""The tiles of a contiguous survey, in one coordinate frame."""

import copy
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from itertools import combinations, compress
from typing import Any, NamedTuple

import numpy as np

from segviz.core.input_manifest import InputFile, Manifest
from segviz.core.scene import Scene
from segviz.datasets.loading.coordinate_conversion import may_need_reprojection
from segviz.datasets.loading.scene_reader import SceneReader
from segviz.datasets.review_decisions_and_edits import SceneEdits
from segviz.datasets.tile_extents import (
    TileExtent,
    compute_and_cache_tile_extent,
    load_cached_extent,
)
from segviz.utils.errors import SegvizError
from segviz.utils.memoization import MemoCache
from segviz.utils.option_messages import OptionRef
from segviz.utils.progress import report_progress
from segviz.utils.shared_constants import TRUTH

# Survey-wide results in memory: with and without review edits, for the run and for the viewer.
_CACHED_RESULT_COUNT = 4


class _SharedFrame(NamedTuple):
    """A reader that puts all tiles in one coordinate frame, and their extents in that frame."""

    reader: SceneReader
    extents: dict[str, TileExtent]


class Survey:
    """The tiles of one contiguous survey, in a shared coordinate frame.

    Extents are computed on first use, which reads every ground truth file once.
    """

    def __init__(self, reader: SceneReader, manifest: Manifest) -> None:
        self.manifest = manifest
        self.tiles = {tile_files.name: tile_files for tile_files in manifest.scenes}
        self._base_reader = reader
        self._edits: Mapping[str, SceneEdits] = {}
        self._memo = MemoCache()
        self._result_cache = MemoCache(_CACHED_RESULT_COUNT)

    def get_or_compute_result[R](self, cache_key: Hashable, compute: Callable[[], R]) -> R:
        """Return a memoized survey-wide result. `cache_key` must identify the relevant edits."""
        return self._result_cache.get_or_compute(cache_key, compute)

    def compute_extents(self, mapper: Callable[..., Iterable[Any]] = map) -> dict[str, TileExtent]:
        """Return each tile's extent by name. `mapper` computes those that are not cached."""
        return self._resolve_shared_frame(mapper).extents

    @property
    def meridian(self) -> float | None:
        """The meridian that is imposed on tiles whose own meridians differ, or else None."""
        return self.reader.source_reader.meridian

    def get_shared_meridian(self, tile: Scene) -> float | None:
        """Return `meridian`, or None without computing extents if `tile` needs no reprojection."""
        is_converted = tile.origin.file_points is not None
        return self.meridian if is_converted or may_need_reprojection(tile.origin.crs) else None

    @property
    def reader(self) -> SceneReader:
        """A reader that transforms all tiles to the shared coordinate frame."""
        return replace(self._resolve_shared_frame(map).reader, edits=self._edits)

    def read_tile(self, tile_name: str, source_name: str) -> Scene:
        """Return a tile with its ground truth, and with `source_name` if that is a model."""
        source_reader = self.reader.source_reader
        model_sources = (
            () if source_name == TRUTH else (source_reader.project.sources[source_name],)
        )
        single_source_reader = replace(
            source_reader, project=source_reader.project.replace(models=model_sources)
        )
        return replace(self.reader, source_reader=single_source_reader).read_scene(
            self.tiles[tile_name]
        )

    def find_tiles_within_radius(self, tile_name: str, search_radius: float) -> list[str]:
        """Return the other tiles within `search_radius` of tile `tile_name`, in both x and y."""
        extents = self.compute_extents()
        xy_boxes = np.array([extent.box[:, :2] for extent in extents.values()])
        min_corner, max_corner = extents[tile_name].box[:, :2]
        is_within_radius = (xy_boxes[:, 0] <= max_corner + search_radius).all(1) & (
            xy_boxes[:, 1] >= min_corner - search_radius
        ).all(1)
        return [
            other_name
            for other_name in compress(extents, is_within_radius)
            if other_name != tile_name
        ]

    def with_edits(self, edits: Mapping[str, SceneEdits]) -> Survey:
        """Return a copy that applies `edits` to the ground truth, and shares the extents."""
        survey_copy = copy.copy(self)
        survey_copy._edits = edits
        return survey_copy

    def has_source(self, source_name: str) -> bool:
        return source_name in self._base_reader.source_reader.project.sources

    def is_tile_edited(self, tile_name: str) -> bool:
        return tile_name in self._edits

    def _resolve_shared_frame(self, mapper: Callable[..., Iterable[Any]]) -> _SharedFrame:
        """Return the memoized frame. Tiles whose meridians differ are reprojected to one."""

        def compute_frame() -> _SharedFrame:
            reader = self._base_reader
            extents = self._load_or_compute_extents(reader, mapper)
            validate_same_crs(
                {extent.crs: self.tiles[tile_name].truth for tile_name, extent in extents.items()}
            )
            meridians = [extent.meridian for extent in extents.values()]
            if len(set(meridians)) == 1:
                return _SharedFrame(reader, extents)
            shared_meridian = next(meridian for meridian in meridians if meridian is not None)
            reader = replace(
                reader, source_reader=replace(reader.source_reader, meridian=shared_meridian)
            )
            extents = self._load_or_compute_extents(reader, mapper)
            self._validate_all_reprojected(extents)
            return _SharedFrame(reader, extents)

        return self._memo.get_or_compute("extents", compute_frame)

    def _validate_all_reprojected(self, extents: Mapping[str, TileExtent]) -> None:
        for tile_name, extent in extents.items():
            if extent.meridian is None:
                raise SegvizError(
                    t"specifies no projected CRS, so it cannot be reprojected with the other "
                    t"tiles; "
                    t"specify their CRS with {OptionRef('crs')}, or score the tiles separately, "
                    t"without {OptionRef(contiguous=True)}",
                    source=self.tiles[tile_name].truth,
                )

    def _load_or_compute_extents(
        self, reader: SceneReader, mapper: Callable[..., Iterable[Any]]
    ) -> dict[str, TileExtent]:
        cached_extents = {
            tile_name: load_cached_extent(reader, tile_files)
            for tile_name, tile_files in self.tiles.items()
        }
        extents = {tile_name: extent for tile_name, extent in cached_extents.items() if extent}
        uncached_tiles = [
            tile_files for tile_name, tile_files in self.tiles.items() if tile_name not in extents
        ]
        for tile_files, extent in zip(
            uncached_tiles,
            mapper(partial(compute_and_cache_tile_extent, reader), uncached_tiles),
            strict=True,
        ):
            extents[tile_files.name] = extent
            report_progress("Computing tile extents", len(extents), len(self.tiles))
        return {tile_name: extents[tile_name] for tile_name in self.tiles}


def validate_same_crs(files_by_crs: Mapping[str, InputFile]) -> None:
    """Raise if two tiles are in different CRSs.

    `files_by_crs` maps each WKT to a tile's file. Tiles without a CRS, whose key is an empty
    string, are not compared.
    """
    for first_crs, second_crs in combinations(filter(None, files_by_crs), 2):
        from segviz.io.crs import get_crs_name, is_same_crs

        if not is_same_crs(first_crs, second_crs):
            raise SegvizError(
                t"its CRS is {get_crs_name(second_crs)}, but that of {files_by_crs[first_crs]} is "
                t"{get_crs_name(first_crs)}; reproject the tiles to one CRS, or select the "
                t"tiles of "
                t"one CRS with {OptionRef('scenes')}. If their coordinates do agree, specify their "
                t"common CRS with {OptionRef('crs')}",
                source=files_by_crs[second_crs],
            )
