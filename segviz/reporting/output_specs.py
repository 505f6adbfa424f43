"""The style and content of an exported table, chart or figure, as a project file stores them."""

import re

from segviz.rendering.view_state import DEFAULT_LAYER
from segviz.utils.delimited_tables import parse_number
from segviz.utils.errors import SegvizError, UsageError
from segviz.utils.serialization import Record

DEFAULT_VIEWPOINTS = ("differ", "worst", "typical")
MAX_PANELS = 120
LIST_VALUED_KEYS = ("places", "layers", "models")  # the keys of a figure that take several names

POINTS_PER_INCH = 72
NAMED_WIDTH_INCHES = {"column": 3.25, "page": 6.875}  # of two-column CVPR and ICCV papers

_INCHES_PER_UNIT = {"in": 1.0, "cm": 1 / 2.54, "mm": 1 / 25.4, "pt": 1 / POINTS_PER_INCH}
_LENGTH_PATTERN = re.compile(rf"(.+?)\s*({'|'.join(_INCHES_PER_UNIT)})")


class OutputStyle(Record, frozen=True):
    """The appearance of a table, chart or figure.

    Attributes:
        width: "column", "page", or a length such as "8.5cm". With a width, the output is for a
            paper, and its caption replaces its title.
        font_size: The font size of a chart or figure, in points.
        caption: The LaTeX caption.
        label: The LaTeX label.
        decimals: The number of decimals of a percentage. Other numbers get one more.
        bare: Write a LaTeX tabular without a float around it.
        fold_absent: Omit the classes for which no model has a score.
    """

    width: str = ""
    font_size: float = 0.0
    caption: str = ""
    label: str = ""
    decimals: int | None = None
    bare: bool = False
    fold_absent: bool = False

    def __post_init__(self) -> None:
        if self.width and not 1 <= self.width_inches <= 60:
            raise UsageError(f"the width must be from 1 to 60 inches, got {self.width}")
        if self.font_size and not 3 <= self.font_size <= 40:
            raise UsageError(f"the font size must be from 3 to 40 points, got {self.font_size:g}")
        if self.decimals is not None and not 0 <= self.decimals <= 8:
            raise UsageError(f"decimals must be from 0 to 8, got {self.decimals}")
        if not re.fullmatch(r"[\w:.+-]*", self.label, re.ASCII):
            raise UsageError(
                f"the label may contain only letters, digits and _ : . + -, got {self.label!r}"
            )

    @property
    def width_inches(self) -> float:
        """The width in inches, or 0 if `width` is not set."""
        if self.width in NAMED_WIDTH_INCHES or not self.width:
            return NAMED_WIDTH_INCHES.get(self.width, 0.0)
        match = _LENGTH_PATTERN.fullmatch(self.width.strip())
        if match is None:
            raise UsageError(
                f"the width must be column, page or a length such as 8.5cm or 3.3in, got "
                f"{self.width!r}"
            )
        return parse_number(match[1], "the width") * _INCHES_PER_UNIT[match[2]]

    @property
    def effective_font_size(self) -> float:
        return self.font_size or (8.0 if self.width else 9.0)


class OutputSpec(OutputStyle, frozen=True):
    """One output file. With neither `tables` nor `charts`, it is a qualitative figure.

    Attributes:
        file: The output path.
        tables: The tables to write instead of a figure.
        charts: The charts to write instead of a figure.
        places: The viewpoints: "differ", "worst", "typical", named cameras or scenes.
        layers: The layers that color the panels.
        models: The models to show, by default all. A method is shown as its first run.
        over: A layer to draw, faded, under the errors.
        span: The width of a proposed viewpoint in meters. The default follows the point spacing.
        insets: Draw magnified insets.
        titles: Draw the panels' titles.
        legend: Draw the legend.
        scale_bar: Draw the scale bar.
    """

    file: str = ""
    tables: tuple[str, ...] = ()
    charts: tuple[str, ...] = ()
    places: tuple[str, ...] = DEFAULT_VIEWPOINTS
    layers: tuple[str, ...] = (DEFAULT_LAYER,)
    models: tuple[str, ...] = ()
    over: str = ""
    span: float = 0.0
    insets: bool = True
    titles: bool = True
    legend: bool = True
    scale_bar: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tables and self.charts:
            raise SegvizError("give tables or charts, not both", source=self.file)
        if not (self.places and self.layers):
            raise SegvizError("a figure needs at least one entry in `places` and in `layers`")
        if not 0 <= self.span < 1e9:
            raise SegvizError(f"the span must be from 0 to 1e9 meters, got {self.span:g}")

    @property
    def is_figure(self) -> bool:
        return not (self.tables or self.charts)

    def with_default_width(self) -> OutputSpec:
        """Return the spec with a default width if it has none. Tables are sized by content."""
        if self.width or self.tables:
            return self
        return self.replace(width="page" if self.is_figure else "column")
