"""The format-independent data model of a table and its cells."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby

from segviz.core.results import (
    ResultKey,
)

MISSING_VALUE_TEXT = "–"


@dataclass(frozen=True)
class Cell:
    """A table cell's display text, value and styling, and the result that it shows."""

    text: str
    value: float | None = None  # in display units: a percentage is from 0 to 100
    decimals: int = 0
    is_best: bool = False
    note: str = ""
    result_key: ResultKey | None = None  # the result that the cell shows
    cell_index: tuple[int, ...] = ()  # the element of that result, as in `Focus.cell`
    scene: str = ""  # set for a record, such as one missed object
    color: str = ""  # the class color, for a cell that names a class
    shade: float = 0.0  # row fraction from 0 to 1, in a matrix
    is_second_best: bool = False  # set only if at least three models are ranked
    std: float | None = None  # over a method's runs, in display units

    def with_decimals(self, decimals: int, include_std: bool = True) -> Cell:
        if self.value is None:
            return self
        text = f"{self.value:,.{decimals}f}"
        std = self.std if include_std else None
        if std is not None:
            text += f" ± {std:,.{decimals}f}"
        return replace(self, text=text, decimals=decimals, std=std)

    @property
    def is_plain_number(self) -> bool:
        return self.value is not None and self.std is None and not self.note

    @property
    def full_text(self) -> str:
        return f"{self.text} ({self.note})" if self.note else self.text


@dataclass
class Table:
    """A titled grid of cells, with optional column groups, footer rows and notes."""

    title: str
    header: list[str]
    rows: list[list[Cell]]
    groups: list[str] = field(default_factory=list)  # each column's group heading, or empty
    notes: list[str] = field(default_factory=list)
    text_column_count: int = 1  # leading text columns; the others are numeric
    footer_row_count: int = 0  # trailing rows that aggregate the others
    score_column_count: int = 0  # scalar metric columns between the text and class columns

    def iter_group_spans(self) -> Iterator[tuple[str, int, int]]:
        """Yield each group's heading, first column and number of columns."""
        first_column = 0
        for group_title, group_columns in groupby(self.groups):
            yield group_title, first_column, (column_count := len(list(group_columns)))
            first_column += column_count

    @property
    def flat_header(self) -> list[str]:
        groups_and_headings = zip(self.groups or [""] * len(self.header), self.header, strict=True)
        return [
            f"{group_title}: {heading}" if group_title else heading
            for group_title, heading in groups_and_headings
        ]
