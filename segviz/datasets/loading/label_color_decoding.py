"""Decoding of label ids from the colors of images and clouds that store no ids."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from segviz.core.labels.colors import UNLABELED_COLOR, to_rgb
from segviz.core.labels.label_set import NO_LABEL, LabelSet
from segviz.plugin.coloring import Coloring
from segviz.plugin.io_types import RGB, Contents
from segviz.utils.arrays import Array
from segviz.utils.errors import SegvizError
from segviz.utils.option_messages import Message, OptionRef
from segviz.utils.text_formatting import format_list

type Color = tuple[int, ...]

FACE_RGB_FIELD = f"face_{RGB}"  # the faces' colors, in a mesh whose vertices also have colors
_HSV_COLORMAP_SIZE = 256
_HSV_ZERO_ID_COLORS = ((76, 76, 76), (77, 77, 77))  # 0.3 * 255, truncated or rounded


class UnknownPaletteError(SegvizError):
    """The colors match no known palette."""


def decode_ids_from_colors(
    rgb: Array, labels: LabelSet | None, requested_palette: str, is_image: bool
) -> tuple[Array, str]:
    """Return the (N,) ids of `rgb` and the palette's name: "colors", "hsv" or "grey".

    "colors" is the palette of `labels`. If `requested_palette` is empty, every palette is tried,
    and all that match must give the same ids.
    """
    packed_colors, color_indices = np.unique(Coloring.rgb(rgb).codes, return_inverse=True)
    unique_colors = [
        tuple(color[:3]) for color in packed_colors[:5000].view(np.uint8).reshape(-1, 4).tolist()
    ]
    palette_name_by_ids: dict[tuple[int, ...], str] = {}
    if requested_palette in ("", "hsv") and len(unique_colors) <= 2 * _HSV_COLORMAP_SIZE:
        palette_name_by_ids |= dict.fromkeys(_list_hsv_decodings(unique_colors, labels), "hsv")
    if requested_palette in ("", "colors") and labels is not None:
        palette_name_by_ids |= dict.fromkeys(
            _iter_label_set_decodings(unique_colors, labels), "colors"
        )
    may_be_gray = requested_palette == "grey" or (
        is_image and not palette_name_by_ids and not requested_palette
    )
    if may_be_gray and all(len(set(color)) == 1 for color in unique_colors):
        palette_name_by_ids[tuple(color[0] for color in unique_colors)] = "grey"
    if not palette_name_by_ids or len(packed_colors) > len(unique_colors):
        label_set_text = (
            f"the label set {labels.name}"
            if labels
            else Message(t"a label set (none is given with {OptionRef('labels')})")
        )
        color_text = format_list(("#" + bytes(color).hex() for color in unique_colors), 4)
        raise UnknownPaletteError(
            t"its colors ({color_text}) match neither {label_set_text} nor the hsv palette"
        )
    if len(palette_name_by_ids) > 1:
        fits_multiple_palettes = len(set(palette_name_by_ids.values())) > 1
        suggestion = (
            "specify one as PATH:colors or PATH:hsv"
            if fits_multiple_palettes
            else Message(t"give {OptionRef('labels')}, or save ids instead of colors")
        )
        raise SegvizError(t"its colors match several palettes, with different ids; {suggestion}")
    ids_per_color, palette_name = palette_name_by_ids.popitem()
    return np.array(ids_per_color, np.int32)[color_indices], palette_name


def describe_uninformative_colors(contents: Contents) -> str:
    """Return why a cloud's or mesh's `rgb` field does not indicate labels, or an empty string.

    Tools color unlabeled geometry gray or in a primary color, which palettes also contain. Any
    other constant color is a class that covers the scene, unless the faces have colors too.
    """
    if contents.image_size is not None:
        return ""
    packed_colors = Coloring.rgb(contents.values[RGB]).codes
    if (packed_colors != packed_colors[0]).any():
        return ""
    color = packed_colors[:1].view(np.uint8)[:3]
    constant_color_text = f"every point has the color #{color.tobytes().hex()}"
    if FACE_RGB_FIELD in contents.names:
        return f"{constant_color_text}, while face colors ({FACE_RGB_FIELD}) are not read as labels"
    is_default_color = len(set(color.tolist())) == 1 or set(color.tolist()) <= {0, 255}
    return (
        f"{constant_color_text} (if that is a class, give PATH:{RGB})" if is_default_color else ""
    )


def _iter_label_set_decodings(colors: list[Color], labels: LabelSet) -> Iterator[tuple[int, ...]]:
    """Yield the ids of `colors` under each palette of `labels` that contains them all."""
    id_by_unlabeled_color: dict[Color, int] = dict.fromkeys(
        [(0, 0, 0), to_rgb(UNLABELED_COLOR)], NO_LABEL
    )
    # The two orders give different ids if two classes share one of `colors`.
    for label_classes in (labels.classes, labels.classes[::-1]):
        id_by_display_color = {
            to_rgb(label_class.color): label_class.id for label_class in label_classes
        }
        id_by_file_color = {
            to_rgb(label_class.file_color): label_class.id
            for label_class in label_classes
            if label_class.file_color
        }
        for id_by_color in (
            id_by_unlabeled_color | id_by_display_color,
            id_by_unlabeled_color | id_by_file_color,
        ):
            if set(colors) <= set(id_by_color):
                label_ids = (id_by_color[color] for color in colors)
                yield tuple(
                    labels.unlabeled_id if label_id == NO_LABEL else label_id
                    for label_id in label_ids
                )


def _list_hsv_decodings(colors: list[Color], labels: LabelSet | None) -> list[tuple[int, ...]]:
    """Return every tuple of ids that the hsv colormap encodes as `colors`.

    Class i has the color at (i - 1) / m of the colormap, where m is the largest id in the file.
    """
    indices_per_color = [_get_hsv_indices_by_color().get(color) for color in colors]
    if any(
        colormap_indices is None and color not in _HSV_ZERO_ID_COLORS
        for color, colormap_indices in zip(colors, indices_per_color, strict=True)
    ):
        return []
    if not any(indices_per_color):
        return [(0,) * len(colors)]
    decodings = []
    for max_id in range(1, _HSV_COLORMAP_SIZE + 1):
        id_by_colormap_index = {
            int((i - 1) / max_id * _HSV_COLORMAP_SIZE): i for i in range(1, max_id + 1)
        }
        ids_per_color = [
            max(id_by_colormap_index.get(colormap_index, -1) for colormap_index in colormap_indices)
            if colormap_indices
            else 0
            for colormap_indices in indices_per_color
        ]
        are_ids_known = (
            labels is None or labels.ignore_others or set(ids_per_color) <= {0, *labels.index_by_id}
        )
        if min(ids_per_color) >= 0 and max(ids_per_color) == max_id and are_ids_known:
            decodings.append(tuple(ids_per_color))
    return decodings


@cache
def _get_hsv_indices_by_color() -> dict[Color, list[int]]:
    """Return the hsv colormap indices of each 8-bit color, whether truncated or rounded."""
    from matplotlib import colormaps

    float_colors = colormaps["hsv"](np.arange(_HSV_COLORMAP_SIZE))[:, :3] * 255
    indices_by_color: dict[Color, list[int]] = {}
    for quantized_colors in (np.floor(float_colors), np.round(float_colors)):
        for colormap_index, color in enumerate(quantized_colors.astype(int).tolist()):
            indices_by_color.setdefault(tuple(color), []).append(colormap_index)
    return indices_by_color
