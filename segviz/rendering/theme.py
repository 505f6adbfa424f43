"""The light and dark color themes of panes, charts and the window."""

from typing import NamedTuple

from segviz.rendering.view_state import View


class Theme(NamedTuple):
    """The colors of the background, text and lines, as hex strings."""

    background: str
    text: str
    muted_text: str
    line: str


LIGHT_THEME = Theme("#ffffff", "#1d232a", "#68717b", "#d5d9de")
DARK_THEME = Theme("#15181c", "#e8eaed", "#9aa3ad", "#3a4048")


def get_theme(view: View) -> Theme:
    return DARK_THEME if view.dark else LIGHT_THEME
