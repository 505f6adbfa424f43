"""The colors of the error layers, selected to differ from the label set's class colors."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from segviz import Array, LabelSet

MUTED_COLOR = "#d2d2ce"
UNLABELED_COLOR = "#9a9a9a"
NO_CLASS_COLOR = "#6b4a2f"

_BACKGROUND_COLORS = ("#ffffff", "#15181c")
_DISTINCT_COLOR_DISTANCE = 30.0  # in CIELAB; colors this far apart are easy to distinguish


class ErrorPalette(NamedTuple):
    """The hex color of each error category."""

    incorrect: str
    distant: str
    broken: str
    fixed: str
    both_incorrect: str
    suspected: str
    boundary_error: str
    part_error: str
    object_error: str


# Each category takes its first candidate that is distinct from the class colors and from the
# earlier categories. No error is green, which suggests a correct prediction.
_CANDIDATE_COLORS_BY_CATEGORY = {
    "incorrect": ("#e0003c", "#e6007e", "#a100e6", "#ff7000", "#b3001b", "#ff6f91"),
    "distant": ("#ff5c00", "#ff00c8", "#ffb000", "#8c0040", "#a100e6", "#ffe600"),
    "broken": ("#8c0040", "#ff7ab8", "#5c3a00", "#7a1fd1"),
    "fixed": ("#00a88f", "#00c400", "#00e0d0", "#006b75"),
    "both_incorrect": ("#f0c419", "#8a6d00", "#ffa07a"),
    "suspected": ("#00d5ff", "#c8ff00", "#0000ff", "#8a6d00"),
    "boundary_error": ("#56b4e9", "#00d5ff", "#7f8cff", "#00e0d0"),
    "part_error": ("#ff9d00", "#b8860b", "#ff7ab8", "#ffa07a"),
    "object_error": ("#8c0040", "#4b0082", "#0000ff", "#5c3a00"),
}


# From distance 0 to tau. The lightness of each decreases at a constant rate.
_DISTANCE_COLORMAPS = (
    ("#3ec9e6", "#1f8fe0", "#2550c4", "#2c1685"),
    ("#c9a2ff", "#a566ff", "#7a26f0", "#4a00c8"),
    ("#7ff5dc", "#20d6c8", "#0a9aa8", "#065a6e"),
    ("#b8f533", "#6fd400", "#3a9e00", "#1c6100"),
)


def select_distance_colormap(labels: LabelSet) -> tuple[str, ...]:
    """Return the colormap that differs most from the class colors and the distant color."""
    used_colors = (*labels.colors, get_error_palette(labels).distant)
    return max(
        _DISTANCE_COLORMAPS,
        key=lambda colormap: _compute_min_color_distances(colormap, used_colors).min(),
    )


def get_error_palette(labels: LabelSet) -> ErrorPalette:
    return _build_error_palette(labels.colors)


@lru_cache(maxsize=8)
def _build_error_palette(class_colors: tuple[str, ...]) -> ErrorPalette:
    used_colors = [*class_colors, MUTED_COLOR, UNLABELED_COLOR, *_BACKGROUND_COLORS]
    for candidate_colors in _CANDIDATE_COLORS_BY_CATEGORY.values():
        used_colors.append(
            candidate_colors[
                int(_compute_min_color_distances(candidate_colors, tuple(used_colors)).argmax())
            ]
        )
    return ErrorPalette(*used_colors[-len(_CANDIDATE_COLORS_BY_CATEGORY) :])


def _compute_min_color_distances(colors: tuple[str, ...], other_colors: tuple[str, ...]) -> Array:
    """Return each color's CIELAB distance to the nearest of `other_colors`.

    Distances are clipped at `_DISTINCT_COLOR_DISTANCE`.
    """
    color_distances = np.linalg.norm(_to_cielab(colors)[:, None] - _to_cielab(other_colors), axis=2)
    return np.minimum(color_distances.min(axis=1), _DISTINCT_COLOR_DISTANCE)


def _to_cielab(colors: tuple[str, ...]) -> Array:
    """Convert hex colors to approximate (N, 3) CIELAB coordinates."""
    rgb = np.array([list(bytes.fromhex(color[1:])) for color in colors]) / 255
    # The rows are normalized by the white point.
    rgb_to_xyz = [[0.434, 0.376, 0.190], [0.213, 0.715, 0.072], [0.018, 0.109, 0.873]]
    x, y, z = np.cbrt(np.maximum(rgb_to_xyz @ rgb.T**2.2, 0.009))
    return np.column_stack([116 * y, 500 * (x - y), 200 * (y - z)])
