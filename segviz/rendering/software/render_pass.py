"""Rasterizes, shades, tints and lights the panes of one camera."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from segviz.plugin.coloring import Coloring, pack_colors
from segviz.rendering.renderer_protocol import (
    INTERACTIVE_POINT_BUDGET,
    MIN_TINT_STRENGTH,
    PaneRenderData,
    RenderOptions,
)
from segviz.rendering.scene_geometry import SceneGeometry
from segviz.spatial.camera import Camera
from segviz.spatial.raster.compositing import (
    apply_lighting,
    fade_unfocused,
    fill_cracks,
    overlay_buffer,
    shade_buffer,
    tint_by_error_rate,
)
from segviz.spatial.raster.depth_lighting import compute_lighting
from segviz.spatial.raster.point_rasterizer import PointDrawable
from segviz.spatial.raster.visibility_buffer import Drawable, RasterStyle, VisibilityBuffer
from segviz.utils.arrays import Array
from segviz.utils.concurrency import map_in_threads
from segviz.utils.memoization import MemoCache

_SAMPLE_POINTS_PER_PIXEL = 1.2  # at this density, a class's pixel and point fractions are equal
_FOCUS_POINT_PIXELS = 3.0  # side length
_MAX_FOCUS_COVERAGE = 0.15  # of a survey's pane; above it, focused points shrink to stay distinct
_ERROR_RATE_DEPTH_PIXELS = 24.0  # depth behind the surface, in pixel widths, of counted points
_MAX_COUNTED_POINTS_PER_PIXEL = 5  # above it, error rates come from a uniform sample
_OVERLAPPING_SPACING_PIXELS = 1.0  # at or below it, pixels show only error rates
_DISTINCT_SPACING_PIXELS = 2.0  # at or above it, pixels show only individual points
_CRACK_DEPTH_SPACINGS = 4.0  # a pixel this far behind both of its neighbors is a crack
_MAX_SUPERSAMPLED_PIXELS = 8_000_000  # aliasing is not noticeable in a larger frame


class PaneDrawables(NamedTuple):
    """The drawables of a pane's visible, marked and focused points."""

    base: Drawable
    marked: Drawable | None
    focused: Drawable | None


@dataclass(frozen=True, eq=False)
class SoftwareFrame:
    """A Frame that picks points from its visibility buffer."""

    pixels: Array
    shows_error_rates: bool
    _visibility_buffer: VisibilityBuffer  # larger than `pixels` if the frame is supersampled

    def pick_point(self, x: float, y: float, radius: float) -> tuple[int, Array] | None:
        supersampling_factor = len(self._visibility_buffer.packed_pixels) // len(self.pixels)
        return self._visibility_buffer.pick_element(
            x * supersampling_factor, y * supersampling_factor, round(radius * supersampling_factor)
        )

    def get_drawn_indices(self) -> Array:
        point_indices = self._visibility_buffer.element_indices
        return point_indices[point_indices >= 0]


def create_raster_style(geometry: SceneGeometry, options: RenderOptions) -> RasterStyle:
    """Return the style of the points that are not in focus."""
    supersampling_factor = _select_supersampling_factor(geometry, options)
    return RasterStyle(
        options.point_size,
        options.pixel_ratio * supersampling_factor,
        options.cull_back_faces,
        point_budget=INTERACTIVE_POINT_BUDGET if options.is_interactive else None,
        max_points_per_pixel=_SAMPLE_POINTS_PER_PIXEL if geometry.is_sample else None,
        min_point_pixels=1 / supersampling_factor,
        has_round_splats=not options.is_interactive,
    )


def _select_supersampling_factor(geometry: SceneGeometry, options: RenderOptions) -> int:
    """Return the number of subpixels along one side of a pixel."""
    if options.is_interactive or options.has_focus or geometry.is_flat or not options.shading:
        return 1
    frame_width, frame_height = options.frame_size
    return 2 if frame_width * frame_height <= _MAX_SUPERSAMPLED_PIXELS else 1


class RenderPass:
    """One `render_frames` call. Its panes share the intermediate results in `buffer_cache`."""

    def __init__(
        self,
        buffer_cache: MemoCache,
        geometry: SceneGeometry,
        camera: Camera,
        options: RenderOptions,
    ) -> None:
        frame_width, frame_height = options.frame_size
        self._buffer_cache = buffer_cache
        self._options = options
        self._is_sample = geometry.is_sample
        self._raster_style = create_raster_style(geometry, options)
        self._supersampling_factor = supersampling_factor = _select_supersampling_factor(
            geometry, options
        )
        self._pixel_projection = camera.create_projection(frame_width, frame_height)
        self._subpixel_projection = camera.create_projection(
            frame_width * supersampling_factor, frame_height * supersampling_factor
        )
        # A sample is thinned to about one point per pixel.
        self._min_point_spacing = camera.span / frame_height if geometry.is_sample else 0.0
        self._packed_background = int(pack_colors([options.background])[0])

    def render_frames(
        self, panes: Sequence[PaneRenderData], drawables: Sequence[PaneDrawables]
    ) -> list[SoftwareFrame]:
        for pane_drawables in drawables:  # in sequence, since each one uses all threads
            self._get_visibility_buffer(pane_drawables.base)
        pane_drawable_pairs = zip(panes, drawables, strict=True)
        return map_in_threads(
            lambda pane_and_drawables: self._render_frame(*pane_and_drawables), pane_drawable_pairs
        )

    def _render_frame(self, render_data: PaneRenderData, drawables: PaneDrawables) -> SoftwareFrame:
        options = self._options
        base_drawable, _, focus_drawable = drawables
        visibility_buffer = self._get_visibility_buffer(base_drawable)
        focus_buffer = None
        if focus_drawable is not None:
            focus_buffer = self._get_visibility_buffer(
                focus_drawable, self._create_focus_style(focus_drawable)
            )
            visibility_buffer = overlay_buffer(visibility_buffer, focus_buffer)
        pixels = self._shade_buffer(visibility_buffer, render_data.colors)
        # An interactive frame draws a uniform sample, which represents the error rate by itself.
        shows_error_rates = not options.is_interactive and self._tint_error_rates(
            pixels, render_data, drawables
        )
        if options.shading:
            disc_spacing = self._get_disc_spacing(base_drawable)
            compute_buffer_lighting = partial(
                compute_lighting,
                visibility_buffer,
                self._supersampling_factor,
                options.pixel_ratio,
                disc_spacing,
            )
            lighting = self._buffer_cache.get_or_compute(
                ("lighting", base_drawable, focus_drawable),
                compute_buffer_lighting,
                [base_drawable, focus_drawable],
            )
            apply_lighting(pixels, lighting)
        if focus_buffer is not None:
            keeps_hues = options.is_focus_error_region
            fade_unfocused(pixels, focus_buffer, self._packed_background, keeps_hues)
        return SoftwareFrame(pixels, shows_error_rates, visibility_buffer)

    def _get_visibility_buffer(
        self, drawable: Drawable, focus_style: RasterStyle | None = None
    ) -> VisibilityBuffer:
        def rasterize_drawable() -> VisibilityBuffer:
            visibility_buffer = drawable.rasterize(
                self._subpixel_projection, focus_style or self._raster_style
            )
            disc_spacing = self._get_disc_spacing(drawable)
            if focus_style is None and disc_spacing and self._options.point_size >= 1:
                fill_cracks(
                    visibility_buffer,
                    _CRACK_DEPTH_SPACINGS * max(disc_spacing, self._min_point_spacing),
                )
            return visibility_buffer

        return self._buffer_cache.get_or_compute(
            ("visibility", drawable, focus_style), rasterize_drawable, [drawable]
        )

    def _create_focus_style(self, focus_drawable: Drawable) -> RasterStyle:
        """Return a style in which every focused point is visible at any distance."""
        options = self._options
        side_pixels = _FOCUS_POINT_PIXELS
        if self._is_sample and isinstance(focus_drawable, PointDrawable):
            frame_width, frame_height = options.frame_size
            max_area_pixels = (
                _MAX_FOCUS_COVERAGE * frame_width * frame_height / options.pixel_ratio**2
            )
            side_pixels = float(
                np.clip(
                    np.sqrt(max_area_pixels / max(1, focus_drawable.point_count)), 1, side_pixels
                )
            )
        return replace(
            self._raster_style,
            cull_back_faces=options.cull_back_faces and not options.is_focus_error_region,
            point_budget=self._raster_style.point_budget and self._raster_style.point_budget // 5,
            max_points_per_pixel=None,
            min_point_pixels=side_pixels,
        )

    def _shade_buffer(self, visibility_buffer: VisibilityBuffer, coloring: Coloring) -> Array:
        return shade_buffer(
            visibility_buffer,
            coloring.codes,
            coloring.palette,
            self._packed_background,
            self._supersampling_factor,
        )

    def _get_disc_spacing(self, drawable: Drawable) -> float:
        """Return the point spacing in meters, or 0 if `drawable` is not drawn as discs."""
        has_discs = self._raster_style.has_round_splats
        return drawable.spacing if has_discs and isinstance(drawable, PointDrawable) else 0.0

    def _tint_error_rates(
        self, pixels: Array, render_data: PaneRenderData, drawables: PaneDrawables
    ) -> bool:
        """Tint the `pixels` that cover several points, and return whether there are any."""
        base_drawable, marked_drawable, _ = drawables
        if not (
            isinstance(base_drawable, PointDrawable) and isinstance(marked_drawable, PointDrawable)
        ):
            return False
        assert render_data.backdrop is not None
        compute_overlap = partial(self._compute_overlap, base_drawable)
        pixel_overlaps, depth_limits = self._buffer_cache.get_or_compute(
            ("overlap", base_drawable), compute_overlap, [base_drawable]
        )
        if not pixel_overlaps.any():
            return False
        point_budget = _MAX_COUNTED_POINTS_PER_PIXEL * pixels.size

        def count_points(drawable: PointDrawable) -> tuple[Array, Array]:
            count_arguments = self._pixel_projection, depth_limits, point_budget
            count_per_pixel = partial(drawable.count_points_per_pixel, *count_arguments)
            return self._buffer_cache.get_or_compute(
                ("counts", base_drawable, drawable), count_per_pixel, [base_drawable, drawable]
            )

        total_counts, _ = count_points(base_drawable)
        marked_counts, nearest_marked_indices = count_points(marked_drawable)
        tint_by_error_rate(
            pixels,
            self._shade_buffer(self._get_visibility_buffer(base_drawable), render_data.backdrop),
            nearest_marked_indices,
            marked_counts / np.maximum(total_counts, 1),
            np.where(total_counts + marked_counts > 0, pixel_overlaps, 0),
            render_data.colors.codes,
            render_data.colors.palette,
            MIN_TINT_STRENGTH,
        )
        return True

    def _compute_overlap(self, base_drawable: PointDrawable) -> tuple[Array, Array]:
        """Return per pixel the overlap of its points, from 0 to 1, and the counting depth limit."""
        visibility_buffer = self._get_visibility_buffer(base_drawable)
        supersampling_factor = self._supersampling_factor
        depths = visibility_buffer.depths_from_origin[
            ::supersampling_factor, ::supersampling_factor
        ]
        slope, intercept = visibility_buffer.pixel_size_coefficients
        pixel_widths = (depths * np.float32(slope) + np.float32(intercept)) * supersampling_factor
        with np.errstate(divide="ignore", invalid="ignore"):
            spacing_pixels = np.float32(base_drawable.spacing) / pixel_widths
        transition_pixels = _DISTINCT_SPACING_PIXELS - _OVERLAPPING_SPACING_PIXELS
        pixel_overlaps = np.fmax((_DISTINCT_SPACING_PIXELS - spacing_pixels) / transition_pixels, 0)
        depth_ranges = _ERROR_RATE_DEPTH_PIXELS * self._options.pixel_ratio * pixel_widths
        return np.minimum(pixel_overlaps, 1), depths + depth_ranges
