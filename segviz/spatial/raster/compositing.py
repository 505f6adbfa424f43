"""Compositing of visibility buffers into an image: overlays, colors, tints and fading."""

from dataclasses import replace

import numpy as np

from segviz.spatial.jit import jit_inline, jit_kernel
from segviz.spatial.raster.visibility_buffer import EMPTY_PIXEL, VisibilityBuffer, unpack_depth
from segviz.utils.arrays import Array, as_read_only


def overlay_buffer(base_buffer: VisibilityBuffer, top_buffer: VisibilityBuffer) -> VisibilityBuffer:
    """Return `base_buffer` with the non-empty pixels of `top_buffer` on top, at any depth."""
    return replace(
        base_buffer,
        packed_pixels=np.where(
            top_buffer.packed_pixels == EMPTY_PIXEL,
            base_buffer.packed_pixels,
            top_buffer.packed_pixels,
        ),
    )


def fill_cracks(visibility_buffer: VisibilityBuffer, min_depth_gap: float) -> None:
    """Fill in place the one-pixel gaps between points.

    A gap is empty, or shows something at least `min_depth_gap` meters behind its neighbors.
    """
    _fill_crack_pixels(visibility_buffer.packed_pixels, np.float32(min_depth_gap))


def shade_buffer(
    visibility_buffer: VisibilityBuffer,
    color_codes: Array,
    palette: Array,
    background_color: int,
    samples_per_axis: int,
) -> Array:
    """Return the (H, W) uint32 image of `visibility_buffer`, colored by `palette[codes[id]]`.

    Each pixel is the mean of `samples_per_axis` squared samples; `samples_per_axis` is 1 or 2. If
    `palette` is empty, `color_codes` holds packed colors.
    """
    height, width = visibility_buffer.packed_pixels.shape
    output_image = np.empty((height // samples_per_axis, width // samples_per_axis), np.uint32)
    _shade_pixels(
        visibility_buffer.packed_pixels,
        as_read_only(color_codes),
        as_read_only(palette),
        np.uint32(background_color),
        samples_per_axis,
        output_image,
    )
    return output_image


def tint_by_error_rate(
    image: Array,
    backdrop_image: Array,
    packed_nearest_points: Array,
    error_rates: Array,
    blend_weights: Array,
    color_codes: Array,
    palette: Array,
    min_strength: float,
) -> None:
    """Blend `image` toward `backdrop_image` tinted by each pixel's error rate, in place.

    Args:
        packed_nearest_points: The packed nearest marked point of each pixel, which determines the
            tint's color.
        error_rates: The fraction of marked points in each pixel.
        blend_weights: The blend weight, from 0 where points are distinct and `image` is unchanged,
            to 1.
        min_strength: The tint strength of a pixel whose rate is just above 0.
    """
    pixel_arrays = (
        image.ravel(),
        backdrop_image.ravel(),
        packed_nearest_points.ravel(),
        error_rates.ravel(),
        blend_weights.ravel(),
    )
    _tint_pixels(*pixel_arrays, as_read_only(color_codes), as_read_only(palette), min_strength)


def apply_lighting(image: Array, light_levels: Array) -> None:
    """Multiply the colors of `image` by the uint8 `light_levels`, in place."""
    _scale_pixel_colors(image.ravel(), light_levels.ravel())


def fade_unfocused(
    image: Array, focus_buffer: VisibilityBuffer, background_color: int, preserves_hue: bool
) -> None:
    """Fade `image` toward `background_color` in place wherever `focus_buffer` is empty.

    Faded pixels become gray unless `preserves_hue` is true.
    """
    _fade_pixels(image, focus_buffer.packed_pixels, np.uint32(background_color), preserves_hue)


@jit_inline
def _scale_color(color: np.uint32, light_level: np.uint32) -> np.uint32:
    """Scale red, green and blue by (light + 1) / 256, two channels in one multiplication."""
    channel_scale = light_level + np.uint32(1)
    channel_bits = np.uint32(8)
    red_blue = (color & np.uint32(0xFF00FF)) * channel_scale >> channel_bits & np.uint32(0xFF00FF)
    green = (color & np.uint32(0xFF00)) * channel_scale >> channel_bits & np.uint32(0xFF00)
    return np.uint32(red_blue | green | np.uint32(0xFF000000))


@jit_inline
def _average_colors(first_color: np.uint32, second_color: np.uint32) -> np.uint32:
    return np.uint32(
        (first_color & second_color)
        + ((first_color ^ second_color) >> np.uint32(1) & np.uint32(0x7F7F7F7F))
    )


@jit_inline
def _blend_colors(
    first_color: np.uint32, second_color: np.uint32, blend_fraction: float
) -> np.uint32:
    """Interpolate linearly from `first_color` (`blend_fraction` 0) to `second_color` (1)."""
    second_weight = np.int64(blend_fraction * 256)
    red_blue = (first_color & 0xFF00FF) * (256 - second_weight) + (
        second_color & 0xFF00FF
    ) * second_weight
    green = (first_color & 0xFF00) * (256 - second_weight) + (second_color & 0xFF00) * second_weight
    return np.uint32(red_blue >> 8 & 0xFF00FF | green >> 8 & 0xFF00 | 0xFF000000)


@jit_kernel
def _shade_pixels(
    packed_pixels: Array,
    color_codes: Array,
    palette: Array,
    background_color: np.uint32,
    samples_per_axis: int,
    output_image: Array,
) -> None:
    """Write the color of each pixel to `output_image`.

    Each step is a separate branch-free loop, so that its cache misses overlap.
    """
    max_element_id = np.uint32(len(color_codes) - 1)
    sample_rows = np.empty((2, packed_pixels.shape[1]), np.uint32)
    for row in range(len(output_image)):
        for sample_index in range(samples_per_axis):
            packed_row = packed_pixels[row * samples_per_axis + sample_index]
            color_row = output_image[row] if samples_per_axis == 1 else sample_rows[sample_index]
            for column in range(len(color_row)):
                color_row[column] = color_codes[min(np.uint32(packed_row[column]), max_element_id)]
            for column in range(len(color_row) if len(palette) else 0):
                color_row[column] = palette[color_row[column]]
            for column in range(len(color_row)):
                color_row[column] = (
                    background_color if packed_row[column] == EMPTY_PIXEL else color_row[column]
                )
        for column in range(output_image.shape[1] if samples_per_axis == 2 else 0):
            upper_color = _average_colors(
                sample_rows[0, 2 * column], sample_rows[0, 2 * column + 1]
            )
            lower_color = _average_colors(
                sample_rows[1, 2 * column], sample_rows[1, 2 * column + 1]
            )
            output_image[row, column] = _average_colors(upper_color, lower_color)


@jit_kernel
def _tint_pixels(
    image: Array,
    backdrop_image: Array,
    packed_nearest_points: Array,
    error_rates: Array,
    blend_weights: Array,
    color_codes: Array,
    palette: Array,
    min_strength: float,
) -> None:
    for i in range(len(image)):
        if blend_weights[i] > 0:
            tinted_color = backdrop_image[i]
            if packed_nearest_points[i] != EMPTY_PIXEL:
                color_code = color_codes[np.uint32(packed_nearest_points[i])]
                point_color = palette[color_code] if len(palette) else np.uint32(color_code)
                tinted_color = _blend_colors(
                    tinted_color,
                    point_color,
                    min(1.0, min_strength + (1 - min_strength) * error_rates[i]),
                )
            image[i] = (
                tinted_color
                if blend_weights[i] == 1
                else _blend_colors(image[i], tinted_color, blend_weights[i])
            )


@jit_kernel
def _scale_pixel_colors(image: Array, light_levels: Array) -> None:
    for i in range(len(image)):
        image[i] = _scale_color(image[i], np.uint32(light_levels[i]))


@jit_kernel
def _fill_crack_pixels(packed_pixels: Array, min_depth_gap: np.float32) -> None:
    """Fill each pixel whose two opposite neighbors are at least `min_depth_gap` nearer.

    Neighbors are read from unmodified copies of the rows, so that a fill does not propagate.
    """
    height, width = packed_pixels.shape
    current_row = np.empty(width, np.uint64)
    previous_row = packed_pixels[0].copy()
    for row in range(1, height - 1):
        current_row[:] = packed_pixels[row]
        next_row = packed_pixels[row + 1]
        output_row = packed_pixels[row]
        for column in range(1, width - 1):
            horizontal_neighbor = max(current_row[column - 1], current_row[column + 1])
            vertical_neighbor = max(previous_row[column], next_row[column])
            fill_value = min(horizontal_neighbor, vertical_neighbor)
            is_crack = (
                fill_value != EMPTY_PIXEL
                and not unpack_depth(current_row[column]) < unpack_depth(fill_value) + min_depth_gap
            )
            output_row[column] = fill_value if is_crack else current_row[column]
        previous_row[:] = current_row


@jit_kernel
def _fade_pixels(
    image: Array, packed_focus_pixels: Array, background_color: np.uint32, preserves_hue: bool
) -> None:
    for row in range(image.shape[0]):
        for column in range(image.shape[1]):
            color = image[row, column]
            if packed_focus_pixels[row, column] == EMPTY_PIXEL and color != background_color:
                gray_level = ((color & 255) + 2 * (color >> 8 & 255) + (color >> 16 & 255)) // 4
                faded_color = _scale_color(
                    color if preserves_hue else np.uint32(gray_level * 0x010101), np.uint32(63)
                )
                image[row, column] = faded_color + (
                    _scale_color(background_color, np.uint32(191)) & 0xFFFFFF
                )
