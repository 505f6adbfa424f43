"""Level-of-detail selection for a survey: tile samples when zoomed out, detail when zoomed in."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from segviz.core.labels.label_set import LabelSet
from segviz.core.scene import Scene, SceneOrigin
from segviz.inspection.lod.full_scene_loader import SceneLoader
from segviz.inspection.lod.mosaic import Mosaic, MosaicChunk
from segviz.inspection.lod.partial_scenes import (
    PartialScene,
    compute_area_mask,
    compute_sample_mask,
    sample_point_indices,
)
from segviz.inspection.lod.survey_detection import SurveyTiling
from segviz.inspection.lod.tile_samples import TileSample
from segviz.spatial.box_projection import compute_screen_areas
from segviz.spatial.camera import Camera
from segviz.utils.arrays import Array, sample_strided
from segviz.utils.shared_constants import SURVEY_SCENE_NAME

MAX_DETAIL_POINTS = 4_000_000
_SUFFICIENT_SAMPLE_POINTS = 1_000_000  # with this many sample points in view, no detail is loaded
_MAX_POINTS_READ_PER_VIEW = 130_000_000  # the total size of the tiles that one view may read
_VIEW_MARGIN_FACTOR = 1.3  # so that a small camera movement requires no reload
_MAX_DETAIL_VIEW_HEIGHTS = 2.5  # the depth of the detail area at a grazing angle, in view heights
_CONTEXT_SPAN_FACTOR = 4.0  # tiles within this multiple of the view show their samples
_MIN_RELOAD_RATE_FACTOR = 2.0  # reload the detail if the sample rate can increase by this factor
_CULLING_VIEWPORT_HEIGHT_PIXELS = 1000
_UNIT_SQUARE_CORNERS = ((0, 0), (1, 0), (1, 1), (0, 1))


@dataclass(frozen=True, eq=False)
class DetailArea:
    """The rectangle of a survey that is shown at a higher density than the tile samples."""

    xy_bounds: Array  # (2, 2) the minimum and maximum of x and y
    sample_rate: float  # the fraction of its points that is shown
    tile_names: tuple[str, ...]  # by ascending distance from its center

    def can_replace(self, requested_area: DetailArea) -> bool:
        """Return whether this area covers the view of `requested_area` densely enough."""
        center = requested_area.xy_bounds.mean(axis=0)
        visible_corners = center + (requested_area.xy_bounds - center) / _VIEW_MARGIN_FACTOR
        has_sufficient_density = self.sample_rate == 1 or requested_area.sample_rate < min(
            1, _MIN_RELOAD_RATE_FACTOR * self.sample_rate
        )
        return bool(
            compute_area_mask(visible_corners, self.xy_bounds).all() and has_sufficient_density
        )


class LodState(NamedTuple):
    """The level of detail: which of a survey's points are drawn."""

    includes_rare_errors: bool = False
    tile_names: frozenset[str] | None = None  # the tiles whose samples are drawn; None for all
    detail_area: DetailArea | None = None
    detail_scenes: Mapping[str, PartialScene] = MappingProxyType({})  # loaded tiles of `area`

    @property
    def missing_tile_names(self) -> list[str]:
        return (
            [
                tile_name
                for tile_name in self.detail_area.tile_names
                if tile_name not in self.detail_scenes
            ]
            if self.detail_area
            else []
        )

    @property
    def is_complete(self) -> bool:
        return not self.missing_tile_names


@dataclass(frozen=True, eq=False)
class SurveyOverview:
    """The tile locations of a survey, and the samples of the tiles evaluated so far."""

    scene_loader: SceneLoader
    tiling: SurveyTiling
    tile_samples: Mapping[str, TileSample]

    @property
    def labels(self) -> LabelSet:
        return self.scene_loader.source.labels

    @cached_property
    def tile_boxes(self) -> dict[str, Array]:
        return self.tiling.boxes | {
            tile_name: tile_sample.box for tile_name, tile_sample in self.tile_samples.items()
        }

    @cached_property
    def sample_rate(self) -> float:
        """The lowest rate of any tile. All tiles use it, so that small ones are not denser."""
        return min(
            (tile_sample.sample_rate for tile_sample in self.tile_samples.values()), default=1.0
        )

    @cached_property
    def class_counts(self) -> Array:
        counts_per_tile = [tile_sample.class_counts for tile_sample in self.tile_samples.values()]
        return np.sum([np.zeros(len(self.labels) + 1), *counts_per_tile], axis=0)

    @cached_property
    def tile_outlines(self) -> dict[str, Array]:
        """The (4, 3) corners of each tile, at the median height of its points."""
        tile_heights = {
            tile_name: np.median(points[:, 2])
            for tile_name, points in self._sparse_points_by_tile.items()
        }
        median_height = np.median(
            list(tile_heights.values()) or [box[0, 2] for box in self.tile_boxes.values()]
        )
        return {
            tile_name: np.array(
                [
                    (box[i, 0], box[j, 1], tile_heights.get(tile_name, median_height))
                    for i, j in _UNIT_SQUARE_CORNERS
                ]
            )
            for tile_name, box in self.tile_boxes.items()
        }

    @cached_property
    def extent_points(self) -> Array:
        """A sparse set of points that spans the survey."""
        return np.concatenate([*self.tile_outlines.values(), *self._sparse_points_by_tile.values()])

    def with_samples(self, tile_samples: Mapping[str, TileSample]) -> SurveyOverview:
        has_same_samples = tile_samples.keys() == self.tile_samples.keys()
        has_same_samples = has_same_samples and all(
            tile_sample is self.tile_samples[tile_name]
            for tile_name, tile_sample in tile_samples.items()
        )
        return self if has_same_samples else replace(self, tile_samples=tile_samples)

    def compute_lod_state(
        self,
        camera: Camera,
        aspect_ratio: float,
        includes_rare_errors: bool,
        previous_state: LodState,
    ) -> LodState:
        """Return the level of detail for `camera`, reusing `previous_state` if it suffices."""
        requested_area = self.compute_detail_area(camera, aspect_ratio)
        if requested_area is None:
            return LodState(includes_rare_errors)
        previous_area = previous_state.detail_area
        is_reusable = (
            previous_area
            and previous_area.can_replace(requested_area)
            and set(previous_area.tile_names)
            == set(self._find_tiles_in_area(previous_area.xy_bounds))
        )
        lod_state = previous_state if is_reusable else LodState(detail_area=requested_area)
        tile_names = lod_state.tile_names
        visible_tile_names = self.find_visible_tiles(camera, aspect_ratio)
        if tile_names is None or not visible_tile_names <= tile_names:
            tile_names = visible_tile_names | self.find_visible_tiles(
                camera.replace(span=camera.span * _CONTEXT_SPAN_FACTOR), aspect_ratio
            )
        return lod_state._replace(includes_rare_errors=includes_rare_errors, tile_names=tile_names)

    def compute_detail_area(self, camera: Camera, aspect_ratio: float) -> DetailArea | None:
        """Return the area to show in detail.

        Return None if the samples are dense enough, or if too many tiles are in view.
        """
        xy_bounds = _compute_visible_ground_bounds(camera, aspect_ratio)
        tile_names = self._find_tiles_in_area(xy_bounds)
        if (
            self.sample_rate == 1
            or not tile_names
            or sum(self.tile_samples[tile_name].point_count for tile_name in tile_names)
            > _MAX_POINTS_READ_PER_VIEW
        ):
            return None
        estimated_point_count = 1.0
        for tile_name in tile_names:
            partial_scene, sample_rate, *_ = self.tile_samples[tile_name]
            is_visible = compute_area_mask(
                partial_scene.scene.require_points(), xy_bounds
            ) & compute_sample_mask(partial_scene.point_indices, sample_rate)
            estimated_point_count += np.count_nonzero(is_visible) / sample_rate
        if estimated_point_count * self.sample_rate > _SUFFICIENT_SAMPLE_POINTS:
            return None
        area_center = xy_bounds.mean(axis=0)
        tile_names.sort(
            key=lambda tile_name: _compute_distance_to_box(self.tile_boxes[tile_name], area_center)
        )
        return DetailArea(
            xy_bounds, min(1.0, MAX_DETAIL_POINTS / estimated_point_count), tuple(tile_names)
        )

    def load_detail_tiles(self, lod_state: LodState, tile_names: Iterable[str]) -> LodState:
        """Return `lod_state` with the detail points of the tiles `tile_names` loaded."""
        detail_area = lod_state.detail_area
        detail_scenes = dict(lod_state.detail_scenes)
        for tile_name in tile_names:
            assert detail_area is not None
            scene = self.scene_loader.load_evaluation(tile_name).scene
            point_indices = sample_point_indices(
                scene.require_points(), detail_area.sample_rate, detail_area.xy_bounds
            )
            detail_scenes[tile_name] = PartialScene.from_scene(scene, point_indices)
            del scene  # free it before the next tile is read
        return lod_state._replace(detail_scenes=detail_scenes)

    def find_visible_tiles(self, camera: Camera, aspect_ratio: float) -> frozenset[str]:
        projection = camera.create_projection(
            round(_CULLING_VIEWPORT_HEIGHT_PIXELS * aspect_ratio), _CULLING_VIEWPORT_HEIGHT_PIXELS
        )
        anchored_tile_boxes = np.array([(box[0], *box) for box in self.tile_boxes.values()])
        viewport_size = projection.width, projection.height
        screen_areas = compute_screen_areas(
            anchored_tile_boxes, projection.matrix, *viewport_size, projection.near_clip
        )
        return frozenset(
            tile_name
            for tile_name, screen_area in zip(self.tile_boxes, screen_areas, strict=True)
            if screen_area
        )

    def build_mosaic(self, lod_state: LodState) -> Mosaic:
        """Return the mosaic of the points that `lod_state` selects.

        Detail points come first, and replace the tile samples within the detail area.
        """
        includes_rare_errors, tile_names, detail_area, detail_scenes = lod_state
        is_full_resolution = detail_area is not None and detail_area.sample_rate == 1
        mosaic_chunks = [
            MosaicChunk(partial_scene, is_complete=is_full_resolution)
            for partial_scene in detail_scenes.values()
        ]
        for tile_name, tile_sample in self.tile_samples.items():
            if tile_names is not None and tile_name not in tile_names:
                continue
            is_visible = compute_sample_mask(
                tile_sample.partial_scene.point_indices,
                1 if includes_rare_errors else self.sample_rate,
            )
            if detail_area is not None and tile_name in detail_scenes:
                is_inside = compute_area_mask(
                    tile_sample.partial_scene.scene.require_points(), detail_area.xy_bounds
                )
                is_visible &= ~(
                    is_inside
                    & compute_sample_mask(
                        tile_sample.partial_scene.point_indices, detail_area.sample_rate
                    )
                )
            mosaic_chunks.append(
                MosaicChunk(
                    tile_sample.partial_scene,
                    np.flatnonzero(is_visible),
                    is_complete=self.sample_rate == 1,
                )
            )
        if not any(
            len(chunk.partial_scene.point_indices[chunk.selected_indices])
            for chunk in mosaic_chunks
        ):
            mosaic_chunks.append(MosaicChunk(self._create_placeholder_scene()))
        crs = next((tile_sample.crs for tile_sample in self.tile_samples.values()), "")
        return Mosaic(SURVEY_SCENE_NAME, mosaic_chunks, self.scene_loader, SceneOrigin(crs=crs))

    def _find_tiles_in_area(self, xy_bounds: Array) -> list[str]:
        return [
            tile_name
            for tile_name in self.tile_samples
            if _intersects_area(self.tile_boxes[tile_name], xy_bounds)
        ]

    @cached_property
    def _sparse_points_by_tile(self) -> dict[str, Array]:
        points_per_tile = max(8, 30_000 // len(self.tile_boxes))
        uniform_samples = {
            tile_name: tile_sample.partial_scene.scene.require_points()[
                compute_sample_mask(
                    tile_sample.partial_scene.point_indices, tile_sample.sample_rate
                )
            ]
            for tile_name, tile_sample in self.tile_samples.items()
        }
        return {
            tile_name: sample_strided(points, points_per_tile).copy()
            for tile_name, points in uniform_samples.items()
            if len(points)
        }

    def _create_placeholder_scene(self) -> PartialScene:
        """Return one unlabeled point at a tile corner, because a scene cannot be empty."""
        project = self.scene_loader.source.project
        model_names = (*project.model_names, *project.settings.derive)
        unlabeled_classes = np.full(1, len(self.labels), np.min_scalar_type(len(self.labels)))
        tile_name, tile_outline = next(iter(self.tile_outlines.items()))
        scene = Scene.from_parts(
            name=tile_name,
            labels=self.labels,
            points=tile_outline[:1],
            truth=unlabeled_classes,
            predictions=dict.fromkeys(model_names, unlabeled_classes),
        )
        error_distances_by_model = dict.fromkeys(model_names, np.zeros(1, np.float32))
        return PartialScene(scene, np.zeros(1, np.uint32), (), (), error_distances_by_model)


def _compute_visible_ground_bounds(camera: Camera, aspect_ratio: float) -> Array:
    """Return the (2, 2) x and y bounds of the ground in view, including a margin."""
    foreshortening = max(
        abs(math.sin(math.radians(camera.elevation))), 1 / _MAX_DETAIL_VIEW_HEIGHTS
    )
    half_width = camera.span * aspect_ratio / 2
    half_depth = camera.span / foreshortening / 2
    if not camera.orthographic and foreshortening < 1:  # perspective enlarges the far edge
        half_width /= foreshortening**0.5
        half_depth /= foreshortening**0.5
    abs_cos_azimuth = abs(math.cos(math.radians(camera.azimuth)))
    abs_sin_azimuth = abs(math.sin(math.radians(camera.azimuth)))
    half_extent = _VIEW_MARGIN_FACTOR * np.array(
        [
            abs_cos_azimuth * half_width + abs_sin_azimuth * half_depth,
            abs_sin_azimuth * half_width + abs_cos_azimuth * half_depth,
        ]
    )
    return np.array([camera.target[:2] - half_extent, camera.target[:2] + half_extent])


def _intersects_area(box: Array, xy_bounds: Array) -> bool:
    return bool((box[0, :2] <= xy_bounds[1]).all() and (box[1, :2] >= xy_bounds[0]).all())


def _compute_distance_to_box(box: Array, point: Array) -> float:
    return float(np.linalg.norm(np.maximum(box[0, :2] - point, point - box[1, :2]).clip(0)))
