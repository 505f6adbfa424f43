"""Computes each tile's bounding box, classes and CRS, and caches them on disk."""

import time
from typing import NamedTuple

import msgspec
import numpy as np

from segviz.cache import compute_code_key, compute_content_key, open_cache
from segviz.config.option_spec import PipelineStage
from segviz.core.input_manifest import InputFile, SceneFiles
from segviz.core.labels.id_encoding import encode_ids
from segviz.datasets.loading.scene_reader import SceneReader
from segviz.plugin.io_types import Contents
from segviz.utils.arrays import Array, compute_bounding_box, count_values
from segviz.utils.errors import SegvizError
from segviz.utils.option_messages import OptionRef
from segviz.utils.shared_constants import TRUTH


class TileExtent(NamedTuple):
    """The bounding box, classes and coordinate system of a tile's ground truth."""

    box: Array  # (2, 3) minimum and maximum corner, in meters
    meridian: float | None  # the central meridian, if the tile is reprojected
    has_class: Array  # (C,) bool: whether each class occurs
    is_cloud: bool  # it is not a mesh, and its unit is unambiguous
    crs: str  # WKT, or "" if the file specifies none


def compute_and_cache_tile_extent(reader: SceneReader, tile_files: SceneFiles) -> TileExtent:
    """Read a tile's ground truth, and return its extent, storing it in the disk cache."""
    start_time = time.perf_counter()
    cache_key = _build_extent_cache_key(reader, tile_files)
    alignment_target = reader.source_reader.read_truth(tile_files)
    if alignment_target.positions is None or alignment_target.label_data.contents.image_size:
        raise SegvizError(
            t"{OptionRef(contiguous=True)} needs 3D coordinates", source=tile_files.truth
        )
    file_ids = alignment_target.label_data.ids
    has_class = np.zeros(len(reader.labels), bool)
    if file_ids is not None:
        class_indices = encode_ids(
            file_ids, reader.labels, reader.validation_context.mappings[TRUTH]
        ).class_indices
        has_class = count_values(class_indices, len(reader.labels) + 1)[:-1] > 0
    is_cloud = (
        alignment_target.label_data.contents.faces is None
        and not alignment_target.conversion.units.unit_error
    )
    crs = alignment_target.conversion.resolve_crs(alignment_target.label_data.contents.crs)
    extent = TileExtent(
        compute_bounding_box(alignment_target.positions),
        alignment_target.conversion.meridian,
        has_class,
        is_cloud,
        crs,
    )
    if (
        cache_key
        and _has_no_sidecar_files(tile_files, alignment_target.label_data.contents)
        and cache_key == _build_extent_cache_key(reader, tile_files)
    ):
        extent_arrays = extent._asdict() | {"meridian": np.array(extent.meridian, float)}
        extent_arrays["crs"] = np.array(crs)
        open_cache().store_arrays(
            cache_key, extent_arrays, time.perf_counter() - start_time, "summaries"
        )
    return extent


def load_cached_extent(reader: SceneReader, tile_files: SceneFiles) -> TileExtent | None:
    cache_key = _build_extent_cache_key(reader, tile_files)
    cached_arrays = open_cache().load_arrays(cache_key) if cache_key else None
    if cached_arrays is None:
        return None
    meridian = None if np.isnan(cached_arrays["meridian"]) else float(cached_arrays["meridian"])
    return TileExtent(
        cached_arrays["box"],
        meridian,
        cached_arrays["has_class"],
        bool(cached_arrays["is_cloud"]),
        str(cached_arrays["crs"]),
    )


def _has_no_sidecar_files(tile_files: SceneFiles, truth_contents: Contents) -> bool:
    """Return whether the cache key covers every file that `truth_contents` was read from.

    It cannot cover a file that is discovered during reading, such as the buffer of a .gltf file.
    """
    keyed_paths = [input_file.path for input_file in _list_truth_files(tile_files)]
    return all(
        any(map(input_path.is_relative_to, keyed_paths)) for input_path in truth_contents.files
    )


def _list_truth_files(tile_files: SceneFiles) -> list[InputFile]:
    truth_files = tile_files.sources[TRUTH]
    return [input_file for input_file in (truth_files.labels, truth_files.points) if input_file]


def _build_extent_cache_key(reader: SceneReader, tile_files: SceneFiles) -> str | None:
    """Return the cache key of a tile's extent, or None if it must not be cached.

    Files that a third-party reader reads are never cached.
    """
    source_reader = reader.source_reader
    readers = source_reader.readers
    truth_files = _list_truth_files(tile_files)
    are_readers_builtin = all(
        readers.registry.is_builtin(readers.by_name[input_file.reader])
        for input_file in truth_files
    )
    if not (are_readers_builtin and open_cache().is_enabled):
        return None
    try:
        file_digests = [
            (input_file.reader, input_file.entry, compute_content_key(input_file.path))
            for input_file in truth_files
        ]
    except OSError:
        return None
    loading_options = source_reader.project.replace(models=(), review="").with_only_stage_options(
        [PipelineStage.LOADING]
    )
    class_index_by_id = reader.validation_context.mappings[TRUTH].build_class_lookup(reader.labels)
    source_spec_key = source_reader.source_specs[TRUTH].cache_key
    # The ground truth's ids may be decoded from the classes' colors.
    label_classes = source_reader.named_label_set and source_reader.named_label_set.classes
    key_parts = (
        "extent",
        compute_code_key(),
        file_digests,
        loading_options,
        source_spec_key,
        class_index_by_id,
        label_classes,
        source_reader.meridian,
    )
    return msgspec.json.encode(key_parts).decode()
