"""Font fallback for user-supplied names.

Matplotlib's bundled font is preferred, so that most images are identical on every machine.
"""

from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

DEFAULT_FONT_FAMILY = "DejaVu Sans"
_LATIN_CODE_POINT_LIMIT = 0x250  # the default font covers all code points below this


class Font(NamedTuple):
    """An installed font's family name and file path."""

    family: str
    path: str


def list_font_families(text: str) -> list[str]:
    """Return the default font family and the installed fallbacks that `text` requires."""
    return [DEFAULT_FONT_FAMILY, *dict.fromkeys(font.family for font in _find_fallback_fonts(text))]


def find_font_path(text: str, bold: bool = False) -> str:
    """Return the path of the single font with which to draw a short `text`."""
    fallback_fonts = _find_fallback_fonts(text)
    return (
        fallback_fonts[0].path
        if fallback_fonts
        else _get_default_font_path("-Bold" if bold else "")
    )


def _find_fallback_fonts(text: str) -> list[Font]:
    code_points = sorted(
        {ord(character) for character in text if ord(character) >= _LATIN_CODE_POINT_LIMIT}
    )
    return list(dict.fromkeys(filter(None, map(_find_font_with_glyph, code_points))))


@cache
def _find_font_with_glyph(code_point: int) -> Font | None:
    """Return a fallback font, or None if the default font has the glyph or no font does."""
    from matplotlib import font_manager

    def has_glyph(font_path: str) -> bool:
        return bool(font_manager.get_font(font_path).get_char_index(code_point))

    if has_glyph(_get_default_font_path("")):
        return None
    sorted_fonts = sorted(
        (
            font_entry
            for font_entry in font_manager.fontManager.ttflist
            if "Last Resort" not in font_entry.name
        ),
        key=lambda font_entry: (
            font_entry.style != "normal",
            font_entry.weight != 400,
            "Sans" not in font_entry.name,
            font_entry.name,
        ),
    )
    matching_fonts = (
        font_entry
        for font_entry in sorted_fonts
        if Path(font_entry.fname).exists() and has_glyph(font_entry.fname)
    )
    return next((Font(font_entry.name, font_entry.fname) for font_entry in matching_fonts), None)


@cache
def _get_default_font_path(weight_suffix: str) -> str:
    module_spec = find_spec("matplotlib")
    assert module_spec is not None and module_spec.origin is not None
    return str(
        Path(module_spec.origin).parent
        / "mpl-data"
        / "fonts"
        / "ttf"
        / f"DejaVuSans{weight_suffix}.ttf"
    )
