"""Parsing of chart specs, and the default charts of an export."""

from collections.abc import Sequence
from typing import NamedTuple

from segviz.core.results import MetricSpec, Results
from segviz.reporting.slice_and_checkpoint_trends import Trend, build_trends
from segviz.utils.errors import SegvizError
from segviz.utils.option_messages import OptionRef
from segviz.utils.shared_constants import ALL_POINTS_SUBSET
from segviz.utils.text_formatting import format_list

LOSS_CHART_PREFIX = "lost:"


class ChartSpec(NamedTuple):
    """A chart of one metric, on a subset or along a trend."""

    metric: MetricSpec
    subset: str = ALL_POINTS_SUBSET
    trend: Trend | None = None
    is_loss_breakdown: bool = False  # show the components of the metric's loss

    @property
    def shows_intervals(self) -> bool:
        is_checkpoint_trend = self.trend is not None and self.trend.slicing is None
        return self.metric.is_score and not (self.is_loss_breakdown or is_checkpoint_trend)

    @property
    def title(self) -> str:
        if self.trend is not None:
            return f"{self.metric.title} by {self.trend.title}"
        return (
            f"{self.metric.title} loss breakdown" if self.is_loss_breakdown else self.metric.title
        )


def select_charts(results: Results, spec_texts: Sequence[str]) -> list[ChartSpec]:
    """Return the charts of `spec_texts`, or the default charts if it is empty.

    Each spec is `[lost:]METRIC[@SUBSET]`, `METRIC@QUANTITY` or `METRIC@series`.
    """
    charts = [
        parse_chart_spec(results, spec_text)
        for spec_text in spec_texts or list_default_chart_spec_texts(results)
    ]
    if not charts:
        raise SegvizError("none of the computed metrics has a chart")
    return charts


def list_default_chart_spec_texts(results: Results) -> list[str]:
    """Return the specs of the default charts.

    These show the headline metrics by class and along each trend, every loss breakdown, and every
    matrix, histogram and curve.
    """
    headline_class_metric_names = {metric.averaged_metric for metric in results.headline_metrics}
    drawable_metrics = [metric for metric in results.metrics.values() if metric.is_drawable]
    averaged_metric_names = {metric.averaged_metric for metric in drawable_metrics}
    spec_texts = [
        metric.name
        for metric in drawable_metrics
        if metric.name in headline_class_metric_names
        or not (metric.is_score or metric.name in averaged_metric_names)
    ]
    spec_texts += [
        LOSS_CHART_PREFIX + metric.name
        for metric in drawable_metrics
        if metric.is_score and results.list_component_metrics(metric)
    ]
    spec_texts += [
        f"{metric.name}@{trend_name}"
        for trend_name in build_trends(results)
        for metric in results.headline_metrics[:1]
    ]
    return spec_texts or [metric.name for metric in drawable_metrics]


def parse_chart_spec(results: Results, spec_text: str) -> ChartSpec:
    metric_name, _, subset_name = spec_text.removeprefix(LOSS_CHART_PREFIX).partition("@")
    subset_name = subset_name or ALL_POINTS_SUBSET
    metric = results.metric(metric_name)
    trend = build_trends(results).get(subset_name)
    if spec_text.startswith(LOSS_CHART_PREFIX):
        if not results.list_component_metrics(metric) or subset_name != ALL_POINTS_SUBSET:
            raise SegvizError(
                t"no loss breakdown of {metric_name} was computed on {subset_name}; see "
                t"{OptionRef('metrics')}"
            )
        return ChartSpec(metric, is_loss_breakdown=True)
    subset_names = (
        {
            subset_name
            for line_steps in trend.steps_by_line.values()
            for _, subset_name in line_steps
        }
        if trend
        else {subset_name}
    )
    has_values = any(
        result_key.metric == metric_name and result_key.subset in subset_names
        for result_key in results.values
    )
    if metric.kind == "rows" or not has_values or (trend and not metric.is_score):
        choices_text = format_list(list_default_chart_spec_texts(results))
        raise SegvizError(
            f"{metric_name} has no chart on {subset_name}; choose from {choices_text}"
        )
    return ChartSpec(metric, ALL_POINTS_SUBSET if trend else subset_name, trend)
