"""The records of a model comparison: methods, checkpoint series and significant differences."""

from typing import NamedTuple

import msgspec
from msgspec import field

from segviz.utils.serialization import Record


class Checkpoint(NamedTuple):
    """One step of a training series."""

    number: float
    model: str  # a run, or the method that combines the runs with this number


class ModelGrouping(Record, frozen=True):
    """The methods, series and derived models of a run. If empty, no model is grouped."""

    # The models that tables show: methods, the best checkpoint of each series, and all others.
    displayed_models: tuple[str, ...] = msgspec.field(name="shown", default=())
    methods: dict[str, tuple[str, ...]] = field(default_factory=dict)  # the runs of each method
    series: dict[str, tuple[Checkpoint, ...]] = field(default_factory=dict)  # in training order
    # Models that are computed from the others, and are therefore never ranked.
    derived_models: tuple[str, ...] = msgspec.field(name="derived", default=())

    def get_runs(self, model_name: str) -> tuple[str, ...]:
        """Return the runs of a method, or `model_name` alone if it is not a method."""
        return self.methods.get(model_name, (model_name,))


class SignificantDifference(Record, frozen=True):
    """A statistically significant difference between the two leading models on one score."""

    metric: str
    subset: str
    class_index: int | None
    ahead: str
    behind: str
