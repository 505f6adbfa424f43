"""`Coloring`, the per-point colors and the legend that a layer returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from segviz.core.labels.colors import UNLABELED_COLOR, to_hex, to_rgb
from segviz.utils.arrays import Array, iter_chunk_slices, sample_strided

RAMP_COLOR_COUNT = 128


class Swatch(NamedTuple):
    """One legend entry: a category's name and its hex color."""

    name: str
    color: str


class ColorRamp(NamedTuple):
    """A continuous color scale: its hex colors, and the labels of its two ends."""

    colors: tuple[str, ...]
    low_label: str
    high_label: str


@dataclass(frozen=True, eq=False)
class Coloring:
    """A color for each point, with a legend. Create one with `categories`, `ramp` or `rgb`.

    Attributes:
        codes: (N,) uint8, uint16 or uint32 indices into `swatches` followed by the colors of
            `scale`. If there are neither, each code is a packed RGBA color.
        swatches: The name and color of each category in the legend.
        scale: The continuous color scale, or None.
        on_top: (N,) booleans that mark the points that must remain visible when zoomed out, or
            None. A pixel that covers many points shows the fraction that is marked.
        are_classes: Whether the codes are class indices.
    """

    codes: Array
    swatches: tuple[Swatch, ...] = ()
    scale: ColorRamp | None = None
    on_top: Array | None = None
    are_classes: bool = False

    @classmethod
    def categories(
        cls,
        codes: ArrayLike,
        legend: Mapping[str, str] | Sequence[tuple[str, str]],
        *,
        on_top: ArrayLike | None = None,
        are_classes: bool = False,
    ) -> Coloring:
        """Return a coloring with one named color per integer code.

        Args:
            codes: (N,) indices into `legend`.
            legend: The name and color of each category, in the order of the codes.
            on_top: (N,) booleans that mark the points that must remain visible when zoomed out.
            are_classes: Whether the codes are class indices.

        Raises:
            ValueError: A code is negative, or has no entry in `legend`.
        """
        legend_entries = legend.items() if isinstance(legend, Mapping) else legend
        swatches = tuple(
            Swatch(category_name, to_hex(color)) for category_name, color in legend_entries
        )
        code_array = np.asarray(codes)
        if code_array.min(initial=0) < 0 or code_array.max(initial=0) >= len(swatches):
            raise ValueError(
                f"codes must be from 0 to {len(swatches) - 1}, "
                f"got {code_array.min()} to {code_array.max()}"
            )
        compact_codes = code_array.astype(np.min_scalar_type(len(swatches) - 1), copy=False)
        return cls(compact_codes, swatches, None, _to_boolean_mask(on_top), are_classes)

    @classmethod
    def ramp(
        cls,
        values: ArrayLike,
        low: float | None = None,
        high: float | None = None,
        *,
        unit: str = "",
        ends: tuple[str, str] | None = None,
        colormap: str | Sequence[str] = "viridis",
        special: Sequence[tuple[str, str, ArrayLike]] = (),
        on_top: ArrayLike | None = None,
    ) -> Coloring:
        """Return a coloring that maps numbers to a continuous color scale.

        Args:
            values: (N,) numbers. NaN gets the legend entry "No value".
            low: The value at the start of the scale. The default is the 1st percentile.
            high: The value at the end of the scale. The default is the 99th percentile.
            unit: The unit in the legend. "%" formats ratios from 0 to 1 as percentages.
            ends: The labels of the two ends of the scale, instead of `low` and `high`.
            colormap: The name of a Matplotlib colormap, or colors to interpolate between.
            special: (name, color, mask) triples. The points in each mask get that color instead.
            on_top: (N,) booleans that mark the points that must remain visible when zoomed out.
        """
        value_array = np.asarray(values)
        if low is None or high is None:
            default_range = compute_default_ramp_range(value_array)
            low = default_range[0] if low is None else low
            high = default_range[1] if high is None else high
        swatches = [Swatch(category_name, to_hex(color)) for category_name, color, _ in special]
        swatches.append(Swatch("No value", UNLABELED_COLOR))
        codes = np.empty(len(value_array), np.uint8)
        colors_per_unit = RAMP_COLOR_COUNT / (high - low) if high > low else 1.0
        for point_slice in iter_chunk_slices(len(value_array)):
            with np.errstate(invalid="ignore", over="ignore"):
                color_indices = (
                    (value_array[point_slice].astype(np.float64) - low) * colors_per_unit
                ).clip(0, RAMP_COLOR_COUNT - 1)
            color_indices[np.isnan(color_indices)] = -1
            codes[point_slice] = color_indices + len(swatches)
        for swatch_code, (_, _, special_mask) in enumerate(special):
            np.putmask(codes, np.asarray(special_mask, bool), swatch_code)
        ends = ends or (_format_range_label(low, unit), _format_range_label(high, unit))
        return cls(
            codes,
            tuple(swatches),
            ColorRamp(sample_colormap(colormap), *ends),
            _to_boolean_mask(on_top),
        )

    @classmethod
    def rgb(cls, colors: ArrayLike) -> Coloring:
        """Return a coloring with an explicit color for each point, and no legend.

        Args:
            colors: (N, 3) RGB values from 0 to 1, 255 or 65,535. The range is inferred from the
                dtype and the maximum.
        """
        color_array = np.asarray(colors)
        max_value = np.nanmax(color_array, initial=0)
        if color_array.dtype != np.uint8:
            scale_factor = 1 if max_value < 256 else 1 / 257
            if color_array.dtype.kind == "f" and max_value <= 1:
                scale_factor = 255
            color_array = np.nan_to_num(color_array * np.float32(scale_factor)).round().clip(0, 255)
        packed_colors = np.full((len(color_array), 4), 255, np.uint8)
        packed_colors[:, :3] = color_array[:, :3]
        return cls(packed_colors.view(np.uint32).ravel())

    @property
    def palette(self) -> Array:
        """The packed color of each code, as uint32 with the bytes R, G, B and 255."""
        swatch_colors = [swatch.color for swatch in self.swatches]
        return pack_colors([*swatch_colors, *(self.scale.colors if self.scale else ())])

    def as_rgb(self) -> Array:
        """Return each point's color as (N, 3) uint8."""
        packed_colors = self.palette[self.codes] if self.swatches else self.codes
        return packed_colors.view(np.uint8).reshape(-1, 4)[:, :3]


def pack_colors(colors: Sequence[str]) -> Array:
    """Return each of `colors` as a uint32 with the bytes R, G, B and 255."""
    return _pack_colors_cached(tuple(colors))


@cache
def _pack_colors_cached(colors: tuple[str, ...]) -> Array:
    return np.array([(*to_rgb(color), 255) for color in colors], np.uint8).view(np.uint32).ravel()


def sample_colormap(colormap: str | Sequence[str]) -> tuple[str, ...]:
    """Return RAMP_COLOR_COUNT hex colors from a Matplotlib colormap or from color stops."""
    sample_positions = np.linspace(0, 1, RAMP_COLOR_COUNT)
    if isinstance(colormap, str):
        from matplotlib import colormaps

        rgb_rows = colormaps[colormap](sample_positions, bytes=True)[:, :3]
    else:
        stop_positions = np.linspace(0, 1, len(colormap))
        stop_channels = np.transpose([*map(to_rgb, colormap)])
        rgb_rows = (
            np.transpose(
                [
                    np.interp(sample_positions, stop_positions, channel_values)
                    for channel_values in stop_channels
                ]
            )
            .round()
            .astype(np.uint8)
        )
    return tuple("#" + bytes(rgb_row).hex() for rgb_row in rgb_rows)


def compute_default_ramp_range(values: Array) -> tuple[float, float]:
    """Return the 1st and 99th percentiles of the finite `values`, widened if they are equal."""
    # The sample can miss sparse values, so the full array is the fallback.
    for sampled_values in (sample_strided(values, 100_000), values):
        finite_values = sampled_values[np.isfinite(sampled_values)].astype(np.float64)
        if not len(finite_values):
            continue
        for tail_percent in (1, 0):
            lower_bound, upper_bound = np.percentile(
                finite_values, [tail_percent, 100 - tail_percent]
            )
            if upper_bound > lower_bound:
                return float(lower_bound), float(upper_bound)
    return (
        (float(finite_values[0]), float(finite_values[0]) + 1) if len(finite_values) else (0.0, 1.0)
    )


def _format_range_label(bound_value: float, unit: str) -> str:
    if unit == "%":
        return f"{bound_value:.0%}"
    return (
        f"{bound_value:,.0f} {unit}".strip()
        if abs(bound_value) >= 1000
        else f"{bound_value:.3g} {unit}".strip()
    )


def _to_boolean_mask(mask: ArrayLike | None) -> Array | None:
    return None if mask is None else np.asarray(mask, bool)
