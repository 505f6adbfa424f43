"""Eye-dome lighting and ambient occlusion. They use only depth, so they need no normals."""

import numpy as np

from segviz.spatial.jit import jit_inline, jit_kernel
from segviz.spatial.raster.visibility_buffer import VisibilityBuffer
from segviz.utils.arrays import Array

_MAX_LIGHT_LEVEL = 255
_MIN_BRIGHTNESS = 0.5
_EYE_DOME_STRENGTH = 0.06
_SURFACE_TOLERANCE_SPACINGS = 3.0  # the maximum depth difference within a surface
_MAX_OCCLUSION = 0.5  # the fraction of light that a fully occluded pixel loses
_BACKGROUND_DEPTH = 1e30


def compute_lighting(
    visibility_buffer: VisibilityBuffer,
    pixel_step: int,
    pixel_ratio: float,
    point_spacing: float = 0.0,
) -> Array:
    """Return the uint8 light of every `pixel_step`-th pixel.

    The light comes from the upper left and is reduced in concavities. If the point `point_spacing`
    in meters is given, the splats are first smoothed into a surface.
    """
    pixel_size_per_depth, base_pixel_size = (
        pixel_step * coefficient for coefficient in visibility_buffer.pixel_size_coefficients
    )
    depth_image = np.fmin(
        visibility_buffer.depths_from_origin[::pixel_step, ::pixel_step],
        np.float32(_BACKGROUND_DEPTH),
    )
    radius_pixels = max(1, round(pixel_ratio))
    if not point_spacing:
        return _compute_eye_dome_lighting(
            depth_image,
            radius_pixels,
            pixel_size_per_depth,
            base_pixel_size,
            visibility_buffer.is_surface,
        )
    depth_sample = depth_image[::8, ::8]
    median_depth = (
        float(np.median(depth_sample[depth_sample < _BACKGROUND_DEPTH]))
        if (depth_sample < _BACKGROUND_DEPTH).any()
        else 1.0
    )
    meters_per_pixel = pixel_size_per_depth * median_depth + base_pixel_size
    spacing_pixels = min(point_spacing / meters_per_pixel, 12 * pixel_ratio)
    for stride_pixels in (max(1, round(spacing_pixels / 6)), round(spacing_pixels / 2))[
        : 1 + (spacing_pixels > 2)
    ]:
        depth_image = _smooth_depth(
            depth_image, stride_pixels, _SURFACE_TOLERANCE_SPACINGS * point_spacing
        )
    light_levels = _compute_eye_dome_lighting(
        depth_image, radius_pixels, pixel_size_per_depth, base_pixel_size, True
    )
    if spacing_pixels > 1:  # at smaller spacings, eye-dome lighting has the same effect
        _apply_ambient_occlusion(
            light_levels,
            depth_image,
            round(4 * spacing_pixels),
            4 * spacing_pixels * meters_per_pixel,
        )
    return light_levels


@jit_inline
def _accumulate_neighbor_pair(
    delta_sums: Array,
    weight_sums: Array,
    previous_depths: Array,
    center_depths: Array,
    next_depths: Array,
    depth_tolerance: np.float32,
) -> None:
    """Add the weighted depth differences of two opposite neighbors to `delta_sums`.

    Both get the same weight, so that a slope is preserved at the edge of a surface.
    """
    for i in range(len(delta_sums)):
        previous_delta = previous_depths[i] - center_depths[i]
        next_delta = next_depths[i] - center_depths[i]
        pair_weight = max(
            np.float32(0),
            np.float32(1) - max(abs(previous_delta), abs(next_delta)) / depth_tolerance,
        )
        delta_sums[i] += pair_weight * (previous_delta + next_delta)
        weight_sums[i] += pair_weight + pair_weight


@jit_kernel
def _smooth_depth(depth_image: Array, stride_pixels: int, depth_tolerance: float) -> Array:
    """Return `depth_image` smoothed over the neighbors within `depth_tolerance`."""
    height, width = depth_image.shape
    max_depth_delta = np.float32(depth_tolerance)
    delta_sums = np.empty(width, np.float32)
    weight_sums = np.empty(width, np.float32)
    row_smoothed_depth = np.empty_like(depth_image)
    smoothed_depth = np.empty_like(depth_image)
    for row in range(height):
        row_depths = depth_image[row]
        delta_sums[:] = 0
        weight_sums[:] = 1
        for neighbor_offset in range(
            stride_pixels, min(2 * stride_pixels + 1, width // 2), stride_pixels
        ):
            inner_columns = slice(neighbor_offset, width - neighbor_offset)
            _accumulate_neighbor_pair(
                delta_sums[inner_columns],
                weight_sums[inner_columns],
                row_depths,
                row_depths[inner_columns],
                row_depths[2 * neighbor_offset :],
                max_depth_delta,
            )
        for column in range(width):
            row_smoothed_depth[row, column] = (
                row_depths[column] + delta_sums[column] / weight_sums[column]
            )
    for row in range(height):
        row_depths = row_smoothed_depth[row]
        delta_sums[:] = 0
        weight_sums[:] = 1
        for neighbor_offset in range(
            stride_pixels, min(2 * stride_pixels, row, height - 1 - row) + 1, stride_pixels
        ):
            _accumulate_neighbor_pair(
                delta_sums,
                weight_sums,
                row_smoothed_depth[row - neighbor_offset],
                row_depths,
                row_smoothed_depth[row + neighbor_offset],
                max_depth_delta,
            )
        for column in range(width):
            smoothed_depth[row, column] = (
                row_depths[column] + delta_sums[column] / weight_sums[column]
            )
    return smoothed_depth


@jit_kernel
def _sum_column_windows(image: Array, radius_pixels: int) -> Array:
    """Return the transposed sliding-window sums of each column of `image`.

    Two calls therefore compute the sums over a square window.
    """
    height, width = image.shape
    window_sums = np.empty((width, height))
    running_sums = np.zeros(width)
    for row in range(-radius_pixels, height):
        for column in range(width if row + radius_pixels < height else 0):
            running_sums[column] += image[row + radius_pixels, column]
        for column in range(width if row > radius_pixels else 0):
            running_sums[column] -= image[row - radius_pixels - 1, column]
        for column in range(width if row >= 0 else 0):
            window_sums[column, row] = running_sums[column]
    return window_sums


def _apply_ambient_occlusion(
    light_levels: Array, depth_image: Array, radius_pixels: int, radius_meters: float
) -> None:
    """Darken `light_levels` in place where the depth exceeds its mean within `radius_pixels`."""
    is_drawn = depth_image < _BACKGROUND_DEPTH / 2
    depth_sums = np.where(is_drawn, depth_image, 0)[::2, ::2].astype(float)
    drawn_pixel_counts = is_drawn[::2, ::2].astype(float)
    for _ in range(2):
        depth_sums = _sum_column_windows(depth_sums, radius_pixels // 2)
        drawn_pixel_counts = _sum_column_windows(drawn_pixel_counts, radius_pixels // 2)
    _darken_occluded_pixels(
        light_levels,
        depth_image,
        depth_sums / np.maximum(drawn_pixel_counts, 1),
        radius_pixels,
        radius_meters,
    )


@jit_kernel
def _darken_occluded_pixels(
    light_levels: Array,
    depth_image: Array,
    mean_depths: Array,
    radius_pixels: int,
    radius_meters: float,
) -> None:
    """Scale `light_levels` by how far `depth_image` exceeds the half-resolution `mean_depths`."""
    for row in range(len(light_levels)):
        # Fade out at the top edge: the ground recedes, so all neighbors there are nearer.
        max_occlusion = _MAX_OCCLUSION * min(1.0, row / radius_pixels) ** 3
        for column in range(light_levels.shape[1]):
            depth_excess = (
                max(0.0, depth_image[row, column] - mean_depths[row // 2, column // 2])
                / radius_meters
            )
            if depth_image[row, column] < _BACKGROUND_DEPTH / 2:
                light_levels[row, column] *= 1 - max_occlusion * depth_excess / (1 + depth_excess)


@jit_inline
def _select_smaller_slope(backward_slope: np.float32, forward_slope: np.float32) -> np.float32:
    """Return the slope of smaller magnitude, which is the one that does not cross an edge."""
    return backward_slope if abs(backward_slope) < abs(forward_slope) else forward_slope


@jit_kernel
def _compute_eye_dome_lighting(
    depth_image: Array,
    radius_pixels: int,
    pixel_size_per_depth: float,
    base_pixel_size: float,
    has_directional_light: bool,
) -> Array:
    """Return eye-dome lighting: a pixel is darker the farther it is behind its neighbors."""
    height, width = depth_image.shape
    float32 = np.float32
    padded_depth = np.full(
        (height + 2 * radius_pixels, width + 2 * radius_pixels), float32(_BACKGROUND_DEPTH)
    )
    for row in range(height):
        padded_row = padded_depth[row + radius_pixels, radius_pixels:]
        for column in range(width):
            padded_row[column] = depth_image[row, column]
    light_levels = np.empty((height, width), np.uint8)
    distance_per_depth = float32(pixel_size_per_depth * radius_pixels)
    base_distance = float32(base_pixel_size * radius_pixels)
    zero = float32(0)
    one = float32(1)
    max_slope = float32(100)
    for row in range(height):
        upper_depths = padded_depth[row, radius_pixels:]
        lower_depths = padded_depth[row + 2 * radius_pixels, radius_pixels:]
        left_depths = padded_depth[row + radius_pixels]
        right_depths = padded_depth[row + radius_pixels, 2 * radius_pixels :]
        center_depths = padded_depth[row + radius_pixels, radius_pixels:]
        light_row = light_levels[row]
        for column in range(width):
            center_depth = center_depths[column]
            inverse_distance = one / (distance_per_depth * center_depth + base_distance)
            upper_slope = max((center_depth - upper_depths[column]) * inverse_distance, -max_slope)
            lower_slope = max((center_depth - lower_depths[column]) * inverse_distance, -max_slope)
            left_slope = max((center_depth - left_depths[column]) * inverse_distance, -max_slope)
            right_slope = max((center_depth - right_depths[column]) * inverse_distance, -max_slope)
            occlusion = zero
            for slope in (upper_slope, lower_slope, left_slope, right_slope):
                occlusion += slope if slope > zero else zero
            brightness = float32(_MIN_BRIGHTNESS) + float32(1 - _MIN_BRIGHTNESS) / (
                one + occlusion * float32(_EYE_DOME_STRENGTH)
            )
            if has_directional_light:
                dx = _select_smaller_slope(left_slope, -right_slope)
                dy = _select_smaller_slope(upper_slope, -lower_slope)
                diffuse_light = float32(0.6) - float32(0.4) * dx - float32(0.7) * dy
                diffuse_light /= np.sqrt(one + dx * dx + dy * dy)
                brightness *= float32(0.83) + float32(0.26) * diffuse_light
            brightness = (
                brightness
                if brightness <= one and center_depth < float32(_BACKGROUND_DEPTH / 2)
                else one
            )
            light_row[column] = np.uint8(np.int32(brightness * float32(_MAX_LIGHT_LEVEL)))
    return light_levels
