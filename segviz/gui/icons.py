"""The application icon, and the SVG icons of the toolbar and the buttons."""

from functools import cache

from PyQt5.QtCore import QByteArray, Qt
from PyQt5.QtGui import QIcon, QPainter, QPixmap
from PyQt5.QtSvg import QSvgRenderer

import segviz_resources

_ICON_COLOR = "#6f7b88"  # legible in both themes
_ICON_SIZE_PIXELS = 80
_CUBE_SVG_PATH = "M3 7H13V17H3ZM3 7L7 3H17L13 7M17 3V13L13 17"

# Each icon's stroked and filled SVG paths, in a 20 × 20 view box.
_ICON_SVG_PATHS = {
    "navigate": ("M5 2.5V15.5L8.5 12.5L11 17.5L13 16.5L10.7 11.7H15Z", ""),
    "select": ("M3 8L8 3L17 6L15 15L6 16Z", ""),
    "cross-section": ("M2 16L7 10L11 13L15 7L18 11M10 2V5M10 7V10M10 15V18", ""),
    "ruler": ("M2 14L14 2L18 6L6 18ZM6 10L8 12M9 7L11 9M12 4L14 6", ""),
    "brush": ("M17 3L9 12M3 17C6 17 9 16 9 13L7 11C4 11 5 15 3 17Z", ""),
    "fit": ("M3 7V3H7M13 3H17V7M17 13V17H13M7 17H3V13", "M8 8H12V12H8Z"),
    "top": (_CUBE_SVG_PATH, "M3 7L7 3H17L13 7Z"),
    "front": (_CUBE_SVG_PATH, "M3 7H13V17H3Z"),
    "side": (_CUBE_SVG_PATH, "M13 7L17 3V13L13 17Z"),
    "oblique": ("M10 2L17 6V14L10 18L3 14V6ZM3 6L10 10L17 6M10 10V18", ""),
    "orthographic": ("M3 3H17V17H3ZM3 10H17M10 3V17", ""),
    "add-pane": ("M2 4H18V16H2ZM10 7V13M7 10H13", ""),
    "export-image": ("M2 4H18V16H2ZM2 14L7 9L11 13L14 10L18 14", "M13 6H15V8H13Z"),
    "export-figure": (
        "M4 2H16V18H4ZM7 12H13M7 15H13",
        "M6.5 5H9.5V9H6.5ZM10.5 5H13.5V9H10.5Z",
    ),
    "play": ("M6 4L16 10L6 16Z", "M6 4L16 10L6 16Z"),
    "pause": ("M6 4H8V16H6ZM12 4H14V16H12Z", "M6 4H8V16H6ZM12 4H14V16H12Z"),
    "maximize": ("M11 4H16V9M16 4L11.5 8.5M9 16H4V11M4 16L8.5 11.5", ""),
    "close": ("M5 5L15 15M15 5L5 15", ""),
}


@cache
def get_icon(icon_name: str) -> QIcon:
    """Return the icon `icon_name`, or a null icon, for which a button shows its text."""
    if icon_name not in _ICON_SVG_PATHS:
        return QIcon()
    stroke_path, fill_path = _ICON_SVG_PATHS[icon_name]
    svg_markup = (
        f'<svg viewBox="0 0 20 20"><path d="{fill_path or "M0 0"}" fill="{_ICON_COLOR}"/>'
        f'<path d="{stroke_path}" fill="none" stroke="{_ICON_COLOR}" stroke-width="1.5" '
        'stroke-linejoin="round" stroke-linecap="round"/></svg>'
    )
    pixmap = QPixmap(_ICON_SIZE_PIXELS, _ICON_SIZE_PIXELS)
    pixmap.fill(Qt.transparent)
    with QPainter(pixmap) as painter:
        QSvgRenderer(QByteArray(svg_markup.encode())).render(painter)
    return QIcon(pixmap)


def load_app_icon() -> QIcon:
    return QIcon(str(segviz_resources.RESOURCE_DIRECTORY / "icon.svg"))
