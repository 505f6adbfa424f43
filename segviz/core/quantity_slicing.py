"""Slicing: divides the range of a quantity into intervals, each of which is a subset."""

import math
from functools import cached_property
from itertools import pairwise

from segviz.utils.errors import UsageError
from segviz.utils.option_messages import OptionRef
from segviz.utils.serialization import Record

MAX_SLICES = 100


class Slicing(Record, frozen=True, dict=True):
    """The intervals of one quantity, parsed from a `spec` of the form `QUANTITY[:EDGE,...]`.

    Slices are [low, high), except that the last includes its upper edge if `is_closed`.
    """

    spec: str
    title: str = ""
    unit: str = ""
    per_model: bool = False  # the quantity depends on the model, so its slices do too
    is_closed: bool = False  # always False in format 1 results

    def __post_init__(self) -> None:
        edges = self.edges
        if not all(lower_edge < upper_edge for lower_edge, upper_edge in pairwise(edges)):
            raise UsageError(t"the edges of {OptionRef(by=self.spec)} must be in ascending order")
        if len(edges) > MAX_SLICES + 1:
            raise UsageError(t"{OptionRef(by=self.quantity)} has more than {MAX_SLICES} slices")

    @cached_property
    def edges(self) -> tuple[float, ...]:
        """The slice edges, or () if not yet chosen. A single edge gives two unbounded slices."""
        _, colon, edges_text = self.spec.rpartition(":")
        try:
            edges = tuple(map(float, edges_text.split(","))) if colon else ()
        except ValueError:  # the colon is part of a field's name
            return ()
        return (-math.inf, *edges, math.inf) if len(edges) == 1 else edges

    @property
    def quantity(self) -> str:
        return self.spec.rpartition(":")[0] if self.edges else self.spec

    @cached_property
    def subset_names(self) -> tuple[str, ...]:
        """The subset name of each slice, such as `range:10..20`, or `range:50..` if unbounded."""
        edge_texts = [_format_edge(edge) if math.isfinite(edge) else "" for edge in self.edges]
        return tuple(
            f"{self.quantity}:{lower_edge}..{upper_edge}"
            for lower_edge, upper_edge in pairwise(edge_texts)
        )

    @cached_property
    def interval_labels(self) -> tuple[str, ...]:
        """The label of each slice without its unit, such as "10 to 20"."""
        return tuple(
            _format_interval(lower_edge, upper_edge)
            for lower_edge, upper_edge in pairwise(self.edges)
        )

    @property
    def short_interval_labels(self) -> list[str]:
        """Like `interval_labels`, but short enough for an axis."""
        return [
            _format_short_interval(lower_edge, upper_edge)
            for lower_edge, upper_edge in pairwise(self.edges)
        ]

    def describe_slice(self, slice_index: int) -> str:
        lower_edge, upper_edge = self.edges[slice_index : slice_index + 2]
        return f"{self.title} {_format_interval(lower_edge, upper_edge, self.unit)}"

    def with_edges(self, edges: list[float]) -> Slicing:
        return self.replace(spec=f"{self.quantity}:{','.join(map(_format_edge, edges))}")


def _format_interval(lower_edge: float, upper_edge: float, unit: str = "") -> str:
    unit_suffix = f" {unit}" if unit else ""
    if lower_edge == -math.inf:
        return (
            f"any{unit_suffix}"
            if upper_edge == math.inf
            else f"under {_format_edge(upper_edge)}{unit_suffix}"
        )
    if upper_edge == math.inf:
        return f"{_format_edge(lower_edge)}{unit_suffix} or more"
    return f"{_format_edge(lower_edge)} to {_format_edge(upper_edge)}{unit_suffix}"


def _format_short_interval(lower_edge: float, upper_edge: float) -> str:
    if lower_edge == -math.inf:
        return "any" if upper_edge == math.inf else f"<{_format_edge(upper_edge)}"
    return (
        f"≥{_format_edge(lower_edge)}"
        if upper_edge == math.inf
        else f"{_format_edge(lower_edge)}–{_format_edge(upper_edge)}"
    )


def _format_edge(edge: float) -> str:
    return f"{edge + 0.0:.12g}"
