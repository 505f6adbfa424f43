"""Builds the tables that table specs select, including the default, brief and full sets."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from segviz.core.model_comparison_records import ModelGrouping
from segviz.core.results import MetricSpec, ResultKey
from segviz.reporting.slice_and_checkpoint_trends import SERIES_TREND_NAME, build_trends
from segviz.reporting.tables.paper_tables import iter_paper_tables
from segviz.reporting.tables.result_formatting import (
    format_metric_heading,
)
from segviz.reporting.tables.review_tables import iter_edit_comparison_tables
from segviz.reporting.tables.score_cells import (
    create_score_cells,
)
from segviz.reporting.tables.slice_and_checkpoint_tables import iter_trend_tables
from segviz.reporting.tables.table_builder import TableBuilder
from segviz.reporting.tables.table_model import Cell, Table
from segviz.utils.errors import SegvizError
from segviz.utils.option_messages import join_messages
from segviz.utils.shared_constants import ALL_POINTS_SUBSET
from segviz.utils.text_formatting import format_list

DEFAULT_TABLES_SPEC = "default"
BRIEF_TABLES_SPEC = "brief"
ALL_TABLES_SPEC = "all"

_MAX_SHORT_TABLE_ROWS = 5
_METRIC_KIND_DESCRIPTIONS = {"scalar": "scalar", "per_class": "per-class"}
_METRIC_KINDS_BY_TABLE = dict.fromkeys(("classes", "subsets"), ("per_class",))
_METRIC_KINDS_BY_TABLE |= dict.fromkeys(
    ("summary", "scenes", "intervals", "runs", "review"), ("scalar",)
)


class TableSetBuilder(TableBuilder):
    """Builds the tables that table specs select."""

    def build_tables(self, table_specs: Sequence[str]) -> list[Table]:
        """Return the non-empty tables of `table_specs`, or the default tables.

        Each spec is `SHAPE[:METRIC,...]`, an assessment or a metric, optionally followed by
        `@SUBSET`.
        """
        return [
            table
            for table_spec in table_specs or [DEFAULT_TABLES_SPEC]
            for table in self._build_tables_from_spec(table_spec)
            if table.rows
        ]

    def build_brief_tables(self) -> Iterator[Table]:
        """Yield the summary, the headline metrics by class, and the requested assessments."""
        results = self.results
        visible_metrics = [metric for metric in results.metrics.values() if not metric.detail]
        yield from self.build_summary_tables(
            [metric for metric in visible_metrics if metric.kind == "scalar"]
        )
        yield from iter_edit_comparison_tables(results, results.headline_metrics)
        averaged_metrics = [
            results.metrics.get(metric.averaged_metric) for metric in results.headline_metrics
        ]
        main_metrics = list(dict.fromkeys(filter(None, averaged_metrics)))
        main_metrics = main_metrics[: max(1, self.max_columns // len(results.models))]
        yield from self.build_detail_tables(main_metrics, ALL_POINTS_SUBSET)
        for assessment_name in results.requested_assessments:
            assessment_metrics = [
                metric for metric in visible_metrics if metric.assessment == assessment_name
            ]
            assessment_metrics = assessment_metrics or [
                metric
                for metric in results.metrics.values()
                if metric.assessment == assessment_name
            ]
            yield from self.build_detail_tables(
                [metric for metric in assessment_metrics if metric not in main_metrics],
                ALL_POINTS_SUBSET,
            )
        yield from self.build_trend_tables(results.headline_metrics)
        if self._has_per_class_scene_scores:
            yield from self.build_scene_tables(results.headline_metrics[:1])

    def build_trend_tables(
        self,
        metrics: Sequence[MetricSpec],
        trend_names: Sequence[str] | None = None,
        include_intervals: bool = False,
    ) -> Iterator[Table]:
        for trend_name, trend in build_trends(self.results).items():
            if trend_names is None or trend_name in trend_names:
                yield from iter_trend_tables(
                    self.results, trend, metrics, self.max_columns, include_intervals
                )

    def build_default_tables(self) -> Iterator[Table]:
        results = self.results
        visible_metrics = [metric for metric in results.metrics.values() if not metric.detail]
        yield from self.build_summary_tables(
            [metric for metric in visible_metrics if metric.kind == "scalar"]
        )
        yield from iter_edit_comparison_tables(results, results.headline_metrics)
        yield from self.build_task_tables()
        averaged_metric_names = {metric.averaged_metric for metric in results.headline_metrics}
        for subset_name in results.unsliced_subsets:
            for assessment_name in results.run.assessments:
                assessment_metrics = [
                    metric
                    for metric in visible_metrics
                    if metric.assessment == assessment_name and metric.kind != "scalar"
                ]
                yield from self.build_detail_tables(
                    [
                        metric
                        for metric in assessment_metrics
                        if subset_name == ALL_POINTS_SUBSET or metric.name in averaged_metric_names
                    ],
                    subset_name,
                )
        yield from self.build_trend_tables(results.headline_metrics, include_intervals=True)
        yield from self.build_interval_tables(results.headline_metrics)
        yield from self.build_scene_tables(
            results.headline_metrics[:1],
            max_rows=self.max_rows if self._has_per_class_scene_scores else _MAX_SHORT_TABLE_ROWS,
        )
        yield from self.build_inversion_tables(max_rows=_MAX_SHORT_TABLE_ROWS)

    def build_all_tables(self) -> Iterator[Table]:
        results = self.results
        yield from self.build_summary_tables(self._list_metrics_by_kind("scalar"))
        yield from iter_edit_comparison_tables(results, results.headline_metrics)
        yield from self.build_task_tables()
        for subset_name in results.unsliced_subsets:
            for assessment_name in results.run.assessments:
                yield from self.build_detail_tables(
                    [
                        metric
                        for metric in results.metrics.values()
                        if metric.assessment == assessment_name
                    ],
                    subset_name,
                )
        yield from self.build_trend_tables(results.headline_metrics, include_intervals=True)
        yield from self.build_interval_tables(results.headline_metrics)
        yield from self.build_scene_tables(results.headline_metrics, max_rows=self.max_rows)
        yield from self.build_inversion_tables(self.max_rows)

    def _build_tables_from_spec(self, spec_text: str) -> Iterator[Table]:
        results = self.results
        spec_without_subset, _, requested_subset = spec_text.partition("@")
        table_name, _, metrics_text = spec_without_subset.partition(":")
        subset_name = requested_subset or ALL_POINTS_SUBSET
        if subset_name in build_trends(results):
            metrics = [results.metric(metric) for metric in spec_without_subset.split(",")]
            return self.build_trend_tables(
                [metric for metric in metrics if metric.is_score],
                [subset_name],
                include_intervals=True,
            )
        subset_names = (
            [subset_name] if subset_name in results.run.subsets else subset_name.split(",")
        )
        if not set(subset_names) <= results.run.subsets.keys() or (
            subset_names[1:] and table_name != "paper"
        ):
            choices_text = format_list([*build_trends(results), *results.run.subsets])
            raise SegvizError(f"unknown subset {subset_name!r}; choose from {choices_text}")
        requested_metrics = [results.metric(metric) for metric in metrics_text.split(",") if metric]
        averaged_metrics = [
            results.metrics[metric.averaged_metric]
            for metric in results.metrics.values()
            if metric.averaged_metric in results.metrics
        ]
        per_class_metrics = [
            metric for metric in requested_metrics if metric.kind == "per_class"
        ] or list(dict.fromkeys(averaged_metrics))
        scalar_metrics = [metric for metric in requested_metrics if metric.kind == "scalar"]
        _validate_metric_kinds(table_name, requested_metrics)
        slicing_quantities = [slicing.quantity for slicing in results.slicings]
        builders_by_name: dict[str, Callable[[], Iterator[Table]]] = {
            DEFAULT_TABLES_SPEC: self.build_default_tables,
            BRIEF_TABLES_SPEC: self.build_brief_tables,
            ALL_TABLES_SPEC: self.build_all_tables,
            "slices": lambda: self.build_trend_tables(
                requested_metrics or results.headline_metrics,
                slicing_quantities,
                include_intervals=True,
            ),
            SERIES_TREND_NAME: lambda: self.build_trend_tables(
                requested_metrics or results.headline_metrics, [SERIES_TREND_NAME]
            ),
            "runs": lambda: self._build_run_tables(scalar_metrics or results.headline_metrics),
            "summary": lambda: self.build_summary_tables(
                scalar_metrics or self._list_metrics_by_kind("scalar"),
                [requested_subset] if requested_subset else [],
            ),
            "classes": lambda: self.build_detail_tables(per_class_metrics, subset_name),
            "paper": lambda: iter_paper_tables(
                results, requested_metrics or per_class_metrics, subset_names
            ),
            "subsets": lambda: self.build_subset_tables(per_class_metrics),
            "review": lambda: iter_edit_comparison_tables(
                results, scalar_metrics or results.headline_metrics
            ),
            "tasks": self.build_task_tables,
            "scenes": lambda: self.build_scene_tables(
                scalar_metrics or results.headline_metrics, subset_name
            ),
            "intervals": lambda: self.build_interval_tables(
                scalar_metrics or results.headline_metrics, subset_name
            ),
            "inversions": self.build_inversion_tables,
        }
        if table_name in builders_by_name:
            return builders_by_name[table_name]()
        assessment_metrics = [
            metric for metric in results.metrics.values() if metric.assessment == table_name
        ]
        if not assessment_metrics and table_name not in results.metrics:
            choices_text = format_list(
                dict.fromkeys([*builders_by_name, *results.run.assessments, *results.metrics]), 80
            )
            error_detail = join_messages("; ", results.failures) or f"choose from {choices_text}"
            raise SegvizError(t"unknown table {table_name!r}; {error_detail}")
        assessment_metrics = (
            [
                metric
                for metric in assessment_metrics
                if not metric.detail or metric.kind == "scalar"
            ]
            or assessment_metrics
            or [results.metrics[table_name]]
        )
        summary_metrics = [
            metric
            for metric in assessment_metrics
            if (metric.kind == "scalar" and not metric.averaged_metric)
            or (len(assessment_metrics) == 1 and metric.kind == "scalar")
        ]
        return iter(
            [
                *self.build_summary_tables(summary_metrics, [subset_name]),
                *self.build_detail_tables(assessment_metrics, subset_name),
            ]
        )

    def _build_run_tables(self, metrics: Sequence[MetricSpec]) -> Iterator[Table]:
        """Yield a table with a row per scored run, without grouping runs into methods."""
        results = replace(
            self.results,
            grouping=ModelGrouping(derived_models=self.results.grouping.derived_models),
        )
        run_names = results.models
        cells_by_column = [
            create_score_cells(
                results,
                [ResultKey(run_name, ALL_POINTS_SUBSET, metric.name) for run_name in run_names],
            )
            for metric in metrics
        ]
        table_rows = [
            [Cell(run_name), *cells]
            for run_name, *cells in zip(run_names, *cells_by_column, strict=True)
        ]
        yield Table(
            "Runs, all points",
            ["Run", *(format_metric_heading(metric, results) for metric in metrics)],
            table_rows,
        )

    @property
    def _has_per_class_scene_scores(self) -> bool:
        return any(scene_scores.ndim > 1 for scene_scores in self.results.values_by_scene.values())

    def _list_metrics_by_kind(self, metric_kind: str) -> list[MetricSpec]:
        return [metric for metric in self.results.metrics.values() if metric.kind == metric_kind]


def _validate_metric_kinds(table_name: str, requested_metrics: Sequence[MetricSpec]) -> None:
    """Raise if the table cannot show a requested metric, instead of substituting another."""
    for metric in requested_metrics:
        allowed_kinds = _METRIC_KINDS_BY_TABLE.get(table_name, ("scalar", "per_class"))
        if metric.kind not in allowed_kinds:
            expected_kinds = " or ".join(
                _METRIC_KIND_DESCRIPTIONS[metric_kind] for metric_kind in allowed_kinds
            )
            raise SegvizError(
                f"the table {table_name} takes {expected_kinds} metrics, but {metric.name} is "
                f"not one"
            )
