"""Builds each kind of score table, with the models side by side."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from segviz.core.results import MetricSpec, ResultKey, Results, to_optional_float
from segviz.reporting.tables.interval_tables import iter_interval_tables
from segviz.reporting.tables.inversion_table import build_inversion_table
from segviz.reporting.tables.matrix_and_record_tables import build_matrix_table, build_record_table
from segviz.reporting.tables.result_formatting import (
    create_number_cell,
    format_metric_heading,
    format_subset_phrase,
    get_display_scale,
)
from segviz.reporting.tables.score_cells import (
    create_class_cell,
    create_score_cells,
    list_mean_metrics,
)
from segviz.reporting.tables.scoring_notes import list_subset_notes
from segviz.reporting.tables.table_model import MISSING_VALUE_TEXT, Cell, Table
from segviz.utils.shared_constants import ALL_POINTS_SUBSET
from segviz.utils.text_formatting import format_list

_SCENE_CLASSES_NOTE = "Within one scene, the models' means can be over different classes."


@dataclass(frozen=True)
class TableBuilder:
    """Builds each kind of table from `results`, split and truncated to the size limits."""

    results: Results
    max_columns: int = 9  # numeric columns that fit side by side
    max_record_rows: int = 1000  # of a record table
    max_cells: int = 100_000  # of a matrix that is shown in full
    max_rows: int | None = None  # of the scene and inversion tables

    def build_summary_tables(
        self, metrics: Sequence[MetricSpec], subset_names: Sequence[str] = ()
    ) -> Iterator[Table]:
        """Yield tables with a row per metric and a column group per subset."""
        for subset_batch in self._split_into_batches(subset_names or self.results.unsliced_subsets):
            table_rows = [
                [
                    Cell(format_metric_heading(metric, self.results)),
                    *(
                        cell
                        for subset_name in subset_batch
                        for cell in self._build_model_cells(metric.name, subset_name)
                    ),
                ]
                for metric in metrics
            ]
            group_titles = [self._get_subset_title(subset_name) for subset_name in subset_batch]
            nonempty_rows = [
                table_row for table_row in table_rows if any(cell.text for cell in table_row[1:])
            ]
            yield self._build_grouped_table(
                "Summary", "Score", group_titles, nonempty_rows, subset_batch
            )

    def build_detail_tables(
        self, metrics: Sequence[MetricSpec], subset_name: str
    ) -> Iterator[Table]:
        """Yield the tables of the per-class, matrix, histogram, record and curve `metrics`."""
        available_metrics = [
            metric
            for metric in metrics
            if any(
                ResultKey(model_name, subset_name, metric.name) in self.results.values
                for model_name in self.results.models
            )
        ]
        for metric_batch in self._split_into_batches(
            [metric for metric in available_metrics if metric.kind == "per_class"]
        ):
            title = (
                f"{format_list(metric.title for metric in metric_batch)} by class, "
                f"{self._get_subset_phrase(subset_name)}"
            )
            yield self._build_class_table(
                title,
                [
                    (metric, subset_name, format_metric_heading(metric, self.results))
                    for metric in metric_batch
                ],
            )
        for metric in available_metrics:
            result_keys = [
                ResultKey(model_name, subset_name, metric.name)
                for model_name in self.results.models
            ]
            if metric.kind in ("matrix", "histogram"):
                yield from (
                    build_matrix_table(self.results, result_key, self.max_cells)
                    for result_key in result_keys
                )
            elif metric.kind == "rows":
                yield from (
                    build_record_table(self.results, result_key, max_rows=self.max_record_rows)
                    for result_key in result_keys
                )
            elif metric.kind == "curve" and not metric.rows:  # per-class curves have only charts
                yield self._build_curve_table(metric, result_keys)

    def build_subset_tables(self, metrics: Sequence[MetricSpec]) -> Iterator[Table]:
        """Yield tables for each metric, with a row per class and a column group per subset."""
        for metric in metrics:
            for subset_batch in self._split_into_batches(self.results.unsliced_subsets):
                title = f"{format_metric_heading(metric, self.results)} by class"
                yield self._build_class_table(
                    title,
                    [
                        (metric, subset_name, self._get_subset_title(subset_name))
                        for subset_name in subset_batch
                    ],
                )

    def build_task_tables(self) -> Iterator[Table]:
        """Yield tables with a row per task, if the metrics belong to at least two tasks."""
        metric_name_by_task = {
            metric.task: metric.name for metric in self.results.metrics.values() if metric.task
        }
        task_names = list(dict.fromkeys(task_name for task_name, _ in metric_name_by_task))
        if len(task_names) < 2:
            return
        score_titles = list(dict.fromkeys(score_title for _, score_title in metric_name_by_task))
        for score_batch in self._split_into_batches(score_titles):
            table_rows = [
                [
                    Cell(task_name),
                    *(
                        cell
                        for score_title in score_batch
                        for cell in self._build_model_cells(
                            metric_name_by_task.get((task_name, score_title), ""), ALL_POINTS_SUBSET
                        )
                    ),
                ]
                for task_name in task_names
            ]
            yield self._build_grouped_table(
                "Tasks, all points",
                "Task",
                [f"{score_title} (%)" for score_title in score_batch],
                table_rows,
                [],
            )

    def build_scene_tables(
        self,
        metrics: Sequence[MetricSpec],
        subset_name: str = ALL_POINTS_SUBSET,
        max_rows: int | None = None,
    ) -> Iterator[Table]:
        """Yield tables with a row per scene, sorted worst first by the first of `metrics`."""
        results = self.results
        available_metrics = [
            metric
            for metric in metrics
            if any(
                result_key[1:] == (subset_name, metric.name)
                for result_key in results.values_by_scene
            )
        ]
        if len(results.scenes) < 2 or not available_metrics:
            return
        scene_index_by_name = {
            scene_name: scene_index for scene_index, scene_name in enumerate(results.scenes)
        }
        scene_names = [
            scene_name
            for scene_name, _ in results.worst_scenes(available_metrics[0].name, subset=subset_name)
        ][:max_rows]
        row_scene_indices = [scene_index_by_name[scene_name] for scene_name in scene_names]
        for metric_batch in self._split_into_batches(available_metrics):
            result_keys = [
                ResultKey(model_name, subset_name, metric.name)
                for metric in metric_batch
                for model_name in results.models
            ]
            cells_by_column = [
                self._build_scene_cells(result_key, row_scene_indices) for result_key in result_keys
            ]
            table_rows = [
                [Cell(scene_name), *cells]
                for scene_name, *cells in zip(scene_names, *cells_by_column, strict=True)
            ]
            title_prefix = (
                "Worst scenes"
                if len(scene_names) < len(scene_index_by_name)
                else "Scenes, worst first"
            )
            title = (
                f"{title_prefix} by {available_metrics[0].title}, "
                f"{self._get_subset_phrase(subset_name)}"
            )
            table = self._build_grouped_table(
                title,
                "Scene",
                [format_metric_heading(metric, results) for metric in metric_batch],
                table_rows,
                [subset_name],
            )
            if any(len(results.models) > 1 and metric.averaged_metric for metric in metric_batch):
                table.notes.append(_SCENE_CLASSES_NOTE)
            yield table

    def build_interval_tables(
        self, metrics: Sequence[MetricSpec], subset_name: str = ALL_POINTS_SUBSET
    ) -> Iterator[Table]:
        return iter_interval_tables(self.results, metrics, subset_name)

    def build_inversion_tables(self, max_rows: int | None = None) -> Iterator[Table]:
        yield build_inversion_table(self.results, max_rows)

    def _build_curve_table(self, metric: MetricSpec, result_keys: Sequence[ResultKey]) -> Table:
        x_metric = metric.replace(title=metric.column_title, unit=metric.x_unit)
        table_rows = []
        for point_index, x in enumerate(metric.x):
            table_row = [Cell(f"{x * get_display_scale(x_metric.unit):.4g}")]
            for result_key in result_keys:
                y_values = self.results.values.get(result_key)
                y_value = None if y_values is None else to_optional_float(y_values[point_index])
                table_row.append(
                    create_number_cell(
                        y_value, metric, result_key=result_key, cell_index=(-1, point_index)
                    )
                )
            table_rows.append(table_row)
        subset_name = result_keys[0].subset
        group_title = format_metric_heading(
            metric.replace(title=metric.row_title or metric.title), self.results
        )
        title = f"{metric.title}, {self._get_subset_phrase(subset_name)}"
        return self._build_grouped_table(
            title,
            format_metric_heading(x_metric, self.results),
            [group_title],
            table_rows,
            [subset_name],
        )

    def _build_class_table(
        self, title: str, column_groups: Sequence[tuple[MetricSpec, str, str]]
    ) -> Table:
        """Return a table with a row per class, and the means as its footer.

        Each of `column_groups` is the metric, subset and heading of one group of model columns.
        """
        table_rows = []
        for class_index in range(len(self.results.labels)):
            table_row = [create_class_cell(self.results, class_index)]
            for metric, subset_name, _ in column_groups:
                table_row += self._build_model_cells(metric.name, subset_name, class_index)
            table_rows.append(table_row)
        footer_rows = self._build_mean_rows(column_groups)
        _, subset_names, group_titles = zip(*column_groups, strict=True)
        table = self._build_grouped_table(
            title, "Class", list(group_titles), table_rows + footer_rows, subset_names
        )
        return replace(table, footer_row_count=len(footer_rows))

    def _build_mean_rows(
        self, column_groups: Sequence[tuple[MetricSpec, str, str]]
    ) -> list[list[Cell]]:
        """Return the footer rows of the means.

        Means share a row if their titles have the same suffix, as in "mIoU, head" and "mAP, head".
        """
        mean_names_by_column = [
            {
                _format_footer_label(mean_metric): mean_metric.name
                for mean_metric in list_mean_metrics(self.results, column_group[0])
            }
            for column_group in column_groups
        ]
        table_rows = []
        for footer_label in dict.fromkeys(
            footer_label for mean_names in mean_names_by_column for footer_label in mean_names
        ):
            table_row = [Cell(footer_label)]
            for mean_names, (_, subset_name, _) in zip(
                mean_names_by_column, column_groups, strict=True
            ):
                table_row += self._build_model_cells(mean_names.get(footer_label, ""), subset_name)
            table_rows.append(table_row)
        return table_rows

    def _build_grouped_table(
        self,
        title: str,
        row_header: str,
        group_titles: list[str],
        table_rows: list[list[Cell]],
        subset_names: Sequence[str],
    ) -> Table:
        model_names = self.results.models
        column_groups = ["", *(group_title for group_title in group_titles for _ in model_names)]
        return Table(
            title,
            [row_header, *model_names * len(group_titles)],
            table_rows,
            column_groups,
            list_subset_notes(self.results, subset_names),
        )

    def _build_model_cells(
        self, metric_name: str, subset_name: str, class_index: int | None = None
    ) -> list[Cell]:
        result_keys = [
            ResultKey(model_name, subset_name, metric_name) for model_name in self.results.models
        ]
        return create_score_cells(self.results, result_keys, class_index)

    def _build_scene_cells(self, result_key: ResultKey, scene_indices: Sequence[int]) -> list[Cell]:
        scene_scores = self.results.values_by_scene.get(result_key)
        if scene_scores is None:
            return [Cell(MISSING_VALUE_TEXT)] * len(scene_indices)
        metric = self.results.metrics[result_key.metric]
        return [
            create_number_cell(scene_score, metric)
            for scene_score in scene_scores[scene_indices].tolist()
        ]

    def _split_into_batches[T](self, column_groups: Sequence[T]) -> list[Sequence[T]]:
        """Split column `column_groups`, each with a column per model, to fit `max_columns`."""
        batch_size = max(1, self.max_columns // len(self.results.models))
        return [
            column_groups[batch_start : batch_start + batch_size]
            for batch_start in range(0, len(column_groups), batch_size)
        ]

    def _get_subset_title(self, subset_name: str) -> str:
        return self.results.run.subsets[subset_name].title

    def _get_subset_phrase(self, subset_name: str) -> str:
        return format_subset_phrase(self.results, subset_name)


def _format_footer_label(mean_metric: MetricSpec) -> str:
    _, comma, suffix = mean_metric.title.partition(",")
    return f"Mean{comma}{suffix}"
