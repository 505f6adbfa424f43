"""Trends: scores along the slices of a quantity, or along the checkpoints of a series."""

from typing import NamedTuple

from segviz.core.quantity_slicing import Slicing
from segviz.core.results import ResultKey, Results
from segviz.utils.shared_constants import ALL_POINTS_SUBSET

SERIES_TREND_NAME = "series"


class Trend(NamedTuple):
    """The steps of an axis, and the result to plot at each step for each line."""

    title: str
    axis_label: str  # the title with its unit
    step_labels: tuple[str, ...]
    steps_by_line: dict[
        str, list[tuple[str, str]]
    ]  # by line name: the (model, subset) at each step
    slicing: Slicing | None = None

    def list_result_keys(self, line_name: str, metric_name: str) -> list[ResultKey]:
        return [
            ResultKey(model_name, subset_name, metric_name)
            for model_name, subset_name in self.steps_by_line[line_name]
        ]


def build_trends(results: Results) -> dict[str, Trend]:
    """Return the available trends by their name in a spec: a quantity, or "series"."""
    trends_by_name = {
        slicing.quantity: _build_slice_trend(slicing, results) for slicing in results.slicings
    }
    if results.grouping.series:
        trends_by_name[SERIES_TREND_NAME] = _build_checkpoint_trend(results)
    return trends_by_name


def _build_slice_trend(slicing: Slicing, results: Results) -> Trend:
    unit = results.run.unit if slicing.unit == "m" else slicing.unit
    axis_label = f"{slicing.title} ({unit})" if unit else slicing.title
    is_user_defined_title = slicing.title == slicing.quantity
    title = (
        slicing.title if is_user_defined_title else slicing.title[:1].lower() + slicing.title[1:]
    )
    steps_by_line = {
        model_name: [(model_name, subset_name) for subset_name in slicing.subset_names]
        for model_name in results.models
    }
    return Trend(title, axis_label, slicing.interval_labels, steps_by_line, slicing)


def _build_checkpoint_trend(results: Results) -> Trend:
    checkpoints_by_series = {
        series_name: dict(checkpoints)
        for series_name, checkpoints in results.grouping.series.items()
    }
    checkpoint_numbers = sorted(
        {
            checkpoint_number
            for models_by_checkpoint in checkpoints_by_series.values()
            for checkpoint_number in models_by_checkpoint
        }
    )
    steps_by_line = {
        series_name: [
            (models_by_checkpoint.get(checkpoint_number, ""), ALL_POINTS_SUBSET)
            for checkpoint_number in checkpoint_numbers
        ]
        for series_name, models_by_checkpoint in checkpoints_by_series.items()
    }
    return Trend(
        "checkpoint",
        "Checkpoint",
        tuple(f"{checkpoint_number:.12g}" for checkpoint_number in checkpoint_numbers),
        steps_by_line,
    )
