"""The Matplotlib style that all charts and figures share."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib

from segviz.rendering.font_fallback import list_font_families
from segviz.rendering.theme import LIGHT_THEME, Theme

_STYLE_LOCK = threading.Lock()  # Matplotlib's style is global, and the window draws in threads


@contextmanager
def use_chart_style(
    theme: Theme = LIGHT_THEME, font_size: float = 9, display_names: str = ""
) -> Iterator[None]:
    """Apply the chart style to Matplotlib, holding a lock because the style is global.

    `display_names` contains the user-supplied names to be drawn, for which fallback fonts are
    selected.
    """
    rc_params: dict[Any, Any] = {
        "text.parse_math": False,  # dollar signs in a name are literal
        "text.usetex": False,  # a matplotlibrc in the working directory must not run LaTeX
        "font.family": [
            *list_font_families(display_names),
            "sans-serif",
        ],  # fallback for SVG viewers
        "font.size": font_size,
        "axes.titlesize": font_size,
        "figure.titlesize": font_size,
        "svg.hashsalt": "segviz",
        "svg.fonttype": "none",
        "pdf.fonttype": 42,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.axisbelow": True,
        "axes.titlelocation": "left",
        "legend.frameon": False,
        "legend.handlelength": 1.3,
        "legend.handletextpad": 0.5,
        "legend.columnspacing": 1.2,
        "legend.borderaxespad": 0.1,
        "lines.linewidth": font_size / 7,
        "lines.markersize": font_size / 2.4,
        "grid.color": theme.line,
        "axes.edgecolor": theme.muted_text,
    }
    line_width_keys = "axes.linewidth", "grid.linewidth", "xtick.major.width", "ytick.major.width"
    rc_params |= dict.fromkeys(line_width_keys, 0.6)
    rc_params |= dict.fromkeys(("xtick.major.size", "ytick.major.size"), 2.5)
    rc_params |= dict.fromkeys(("figure.facecolor", "axes.facecolor"), theme.background)
    text_color_keys = "text.color", "axes.labelcolor", "xtick.color", "ytick.color"
    rc_params |= dict.fromkeys(text_color_keys, theme.text)
    with (
        _STYLE_LOCK,
        matplotlib.rc_context(rc_params),
        warnings.catch_warnings(action="ignore", category=UserWarning),
    ):
        yield
