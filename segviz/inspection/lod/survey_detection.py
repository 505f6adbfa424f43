"""Detection of surveys: runs whose scenes are non-overlapping tiles in one coordinate frame."""

from collections.abc import Iterator
from itertools import combinations, starmap
from typing import NamedTuple

import numpy as np

from segviz.core.input_manifest import SceneFiles
from segviz.datasets.loading.source_reader import SourceReader
from segviz.datasets.scene_source_protocols import SceneSource
from segviz.datasets.tile_extents import compute_and_cache_tile_extent, load_cached_extent
from segviz.spatial.box_projection import get_box_corners
from segviz.utils.arrays import Array, compute_bounding_box
from segviz.utils.errors import SegvizError
from segviz.utils.option_messages import Message, SuggestedFix
from segviz.utils.progress import iter_with_progress
from segviz.utils.shared_constants import TRUTH

NOT_A_SURVEY_MESSAGE = Message(
    t"the scenes are not point clouds that lie side by side in one coordinate frame; if they are "
    t"overlapping tiles in one CRS, give {SuggestedFix(contiguous=True)}"
)
_MAX_OVERLAP_FRACTION = 0.5  # of the smaller tile; tiles often have a buffer
_MAX_GAP_FRACTION = 0.1  # of a tile's side length; tiles with a smaller gap are adjacent
_MAX_TILES_TO_READ = 4  # among those with neither bounds in the header nor a cached extent


class SurveyTiling(NamedTuple):
    """The bounding boxes of a survey's tiles."""

    boxes: dict[str, Array]  # (2, 3) minimum and maximum in meters, of the tiles located so far
    is_compact: bool  # most tiles are adjacent to another, so the overview is a useful first view


class _TileLocation(NamedTuple):
    """The bounding box of one tile in meters, and its coordinate frame."""

    name: str
    box: Array
    crs: str  # WKT, or "" if the tile states none
    meridian: float | None = None  # of the projection that `box` is in, if it was reprojected


def detect_survey_tiling(scene_source: SceneSource) -> SurveyTiling | None:
    """Return the tiling of `scene_source`, or None if its scenes are not a survey.

    This reads file headers, or a few tiles if the headers have no bounds.
    """
    if len(scene_source.scene_names) < 2:
        return None
    is_declared_contiguous = scene_source.project.contiguous
    tile_locations: list[_TileLocation] = []
    tile_boxes = np.empty((len(scene_source.scene_names), 2, 3))
    for tile_location in _iter_tile_locations(scene_source):
        if tile_location is None:
            return None
        is_disjoint = not _has_large_overlap(tile_location.box, tile_boxes[: len(tile_locations)])
        if not (is_declared_contiguous or is_disjoint):
            return None
        tile_boxes[len(tile_locations)] = tile_location.box
        tile_locations.append(tile_location)
    if not tile_locations:
        return None
    if not _have_same_frame(tile_locations, allow_missing_crs=is_declared_contiguous):
        if scene_source.survey is None:
            return None
        # This projects all tiles about one meridian, or raises if their CRSs differ.
        return SurveyTiling(
            {
                tile_name: extent.box
                for tile_name, extent in scene_source.survey.compute_extents().items()
            },
            True,
        )
    is_compact = is_declared_contiguous or _is_majority_adjacent(tile_boxes[: len(tile_locations)])
    return SurveyTiling(
        {tile_location.name: tile_location.box for tile_location in tile_locations}, is_compact
    )


def _have_same_frame(locations: list[_TileLocation], allow_missing_crs: bool) -> bool:
    """Return whether all `locations` have equivalent CRSs and the same reprojection."""
    if len({location.meridian for location in locations}) > 1:
        return False
    crs_definitions = {location.crs for location in locations} - (
        {""} if allow_missing_crs else set()
    )
    if len(crs_definitions) < 2:
        return True
    from segviz.io.crs import is_same_crs

    return "" not in crs_definitions and all(starmap(is_same_crs, combinations(crs_definitions, 2)))


def _iter_tile_locations(scene_source: SceneSource) -> Iterator[_TileLocation | None]:
    """Yield each available tile location; None for a scene that is not a cloud in meters."""
    scene_reader = scene_source.without_edits().copy_without_cache().create_reader()
    if scene_reader is None:
        for scene in scene_source.iter_scenes():
            origin = scene.origin
            is_cloud = not (scene.mesh or origin.image_size or origin.unit_error)
            if is_cloud and scene.points is not None:
                yield _TileLocation(scene.name, compute_bounding_box(scene.points), origin.crs)
            else:
                yield None
        return
    if scene_reader.source_reader.source_specs[TRUTH].units is None:
        return  # the ground truth has no coordinates
    read_tile_count = 0
    for tile_name, scene_files in iter_with_progress(
        "Locating tiles", scene_source.scene_files.items()
    ):
        try:
            tile_location = _read_location_from_header(scene_reader.source_reader, scene_files)
            tile_extent = None if tile_location else load_cached_extent(scene_reader, scene_files)
            if not (tile_location or tile_extent) and read_tile_count < _MAX_TILES_TO_READ:
                read_tile_count += 1
                tile_extent = compute_and_cache_tile_extent(scene_reader, scene_files)
        except SegvizError:  # evaluation will report the error
            continue
        if tile_location is not None:
            yield tile_location
        elif tile_extent is not None:
            yield (
                _TileLocation(tile_name, tile_extent.box, tile_extent.crs, tile_extent.meridian)
                if tile_extent.is_cloud
                else None
            )


def _read_location_from_header(
    source_reader: SourceReader, scene_files: SceneFiles
) -> _TileLocation | None:
    """Return a tile's location from the bounds in its header, or None if they are unusable."""
    truth_files = scene_files.sources[TRUTH]
    coordinates_file = truth_files.points or truth_files.labels
    if not source_reader.readers.by_name[coordinates_file.reader].states_bounds:
        return None
    header = source_reader.read_truth_header(scene_files)
    if header.bounds is None or not (header.bounds[1, :2] > header.bounds[0, :2]).all():
        return None
    box_corners = get_box_corners(*header.bounds)
    conversion = source_reader.create_coordinate_conversion(header, box_corners)
    if conversion.units.unit_error:
        return None
    tile_box = compute_bounding_box(conversion.to_meters(box_corners))
    return _TileLocation(
        scene_files.name, tile_box, conversion.resolve_crs(header.crs), conversion.meridian
    )


def _compute_side_lengths(boxes: Array) -> Array:
    return boxes[..., 1, :2] - boxes[..., 0, :2]


def _compute_overlap_lengths(box: Array, other_boxes: Array) -> Array:
    """Return the (N, 2) x and y overlap of `box` with `other_boxes`; negative for a gap."""
    return np.minimum(box[1, :2], other_boxes[:, 1, :2]) - np.maximum(
        box[0, :2], other_boxes[:, 0, :2]
    )


def _has_large_overlap(box: Array, other_boxes: Array) -> bool:
    overlap_areas = _compute_overlap_lengths(box, other_boxes).clip(0).prod(axis=1)
    min_areas = np.minimum(
        _compute_side_lengths(box).prod(), _compute_side_lengths(other_boxes).prod(axis=1)
    )
    return not (overlap_areas < _MAX_OVERLAP_FRACTION * min_areas).all()


def _is_majority_adjacent(tile_boxes: Array) -> bool:
    """Return whether more than half of `tile_boxes` are adjacent to another box."""
    adjacent_count = 0
    for tile_box in tile_boxes:
        is_adjacent = (
            _compute_overlap_lengths(tile_box, tile_boxes)
            >= -_MAX_GAP_FRACTION * _compute_side_lengths(tile_box).max()
        ).all(axis=1)
        adjacent_count += bool(is_adjacent.sum() > 1)  # every box is adjacent to itself
    return bool(2 * adjacent_count > len(tile_boxes))
