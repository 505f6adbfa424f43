"""Reproducible encoding of a Matplotlib figure as PNG, SVG or PDF."""

import io

from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter

from segviz.utils.text_formatting import strip_control_characters

# Without dates, repeated exports are byte-identical.
_METADATA_WITHOUT_DATES = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


def encode_figure(figure: Figure, file_format: str, dpi: float) -> bytes:
    strip_figure_control_characters(figure)
    output_buffer = io.BytesIO()
    figure.savefig(
        output_buffer,
        format=file_format,
        dpi=dpi,
        metadata=_METADATA_WITHOUT_DATES.get(file_format),
    )
    return output_buffer.getvalue()


def strip_figure_control_characters(figure: Figure) -> None:
    """Remove control characters, which make an SVG malformed and have no glyph in any font."""

    def strip_control_characters_per_line(text: str) -> str:
        return "\n".join(map(strip_control_characters, text.split("\n")))

    for text in figure.findobj(Text):
        text.set_text(strip_control_characters_per_line(text.get_text()))
    for axis in figure.findobj(Axis):
        formatter = axis.get_major_formatter()
        if isinstance(formatter, FuncFormatter):  # it sets the tick labels again at each draw
            axis.set_major_formatter(
                lambda *tick_arguments, format_tick=formatter.func: (
                    strip_control_characters_per_line(format_tick(*tick_arguments))
                )
            )
