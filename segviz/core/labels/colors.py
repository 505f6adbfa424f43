"""The default class colors, and color parsing and blending."""

import colorsys
import re

from segviz.utils.errors import SegvizError

UNLABELED_COLOR = "#9a9a9a"

# Okabe and Ito's palette, then Paul Tol's. Both are designed for color-blind readers.
_CATEGORICAL_PALETTE = (
    "#56b4e9", "#e69f00", "#009e73", "#f0e442", "#0072b2", "#d55e00", "#cc79a7", "#332288",
    "#ddcc77", "#882255", "#44aa99", "#999933", "#aa4499", "#117733", "#ffaabb", "#99ddff",
)  # fmt: skip
_INVERSE_GOLDEN_RATIO = 0.618033988749895


def get_default_color(color_index: int) -> str:
    """Return a color that depends only on `color_index`, and differs from nearby ones."""
    if 0 <= color_index < len(_CATEGORICAL_PALETTE):
        return _CATEGORICAL_PALETTE[color_index]
    hue = color_index * _INVERSE_GOLDEN_RATIO % 1
    rgb_channels = colorsys.hsv_to_rgb(
        hue, (0.45, 0.85, 0.65)[color_index % 3], (0.95, 0.7)[color_index % 2]
    )
    return "#" + bytes(round(255 * channel) for channel in rgb_channels).hex()


def to_rgb(color: str) -> tuple[int, int, int]:
    """Parse `#rrggbb`, `r g b` or a CSS color to channels from 0 to 255."""
    if hex_match := re.fullmatch(r"#?([0-9a-fA-F]{6})", color):
        rgb_channels = list(bytes.fromhex(hex_match[1]))
    elif decimal_match := re.fullmatch(r"[(\[]?(\d+)[ ,;]+(\d+)[ ,;]+(\d+)[)\]]?", color):
        rgb_channels = [int(channel_text) for channel_text in decimal_match.groups()]
    else:
        from PIL import ImageColor

        try:
            rgb_channels = list(ImageColor.getrgb(color)[:3])
        except ValueError:
            rgb_channels = []
    if not rgb_channels or max(rgb_channels) > 255:
        raise SegvizError(f"{color!r} is not a color; expected #rrggbb")
    return rgb_channels[0], rgb_channels[1], rgb_channels[2]


def to_hex(color: str) -> str:
    return "#" + bytes(to_rgb(color)).hex()


def blend_colors(color: str, other_color: str, other_weight: float) -> str:
    """Interpolate linearly from `color` (`other_weight` 0) to `other_color` (`other_weight` 1)."""
    channel_pairs = zip(to_rgb(color), to_rgb(other_color), strict=True)
    return (
        "#"
        + bytes(
            round(start_channel + other_weight * (end_channel - start_channel))
            for start_channel, end_channel in channel_pairs
        ).hex()
    )
