"""The Results of an evaluation, and the records that describe its metrics."""

from __future__ import annotations  # keeps inspect.signature from evaluating TYPE_CHECKING names

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import msgspec
import numpy as np

from segviz.core.input_manifest import Manifest
from segviz.core.labels.label_set import LabelSet
from segviz.core.model_comparison_records import ModelGrouping, SignificantDifference
from segviz.core.quantity_slicing import Slicing
from segviz.utils.arrays import Array
from segviz.utils.errors import SegvizError
from segviz.utils.option_messages import Message
from segviz.utils.serialization import Record
from segviz.utils.shared_constants import ALL_POINTS_SUBSET
from segviz.utils.text_formatting import format_count, format_list

if TYPE_CHECKING:
    import pandas

# Suffixes of metric names, for means over a restricted set of classes.
SHARED_CLASSES_SUFFIX = "_shared"  # the classes that every model was trained on
TRUTH_CLASSES_SUFFIX = "_in_truth"  # the classes in the ground truth

MetricDirection = Literal["higher", "lower"]
MetricKind = Literal["scalar", "per_class", "matrix", "histogram", "curve", "rows"]

# Column indices in the array of a "rows" metric. Its own columns start at ROW_VALUES.
SCENE_INDEX_COLUMN, CLASS_INDEX_COLUMN, RECORD_ID_COLUMN, FIRST_VALUE_COLUMN = range(4)


class ResultKey(NamedTuple):
    """Identifies the value of one metric for one model on one subset."""

    model: str
    subset: str
    metric: str


class MetricSpec(Record, frozen=True):
    """The display metadata of one metric, which is all that the viewer and exporters use."""

    name: str
    assessment: str
    kind: MetricKind
    title: str
    unit: str = ""  # "%" is a ratio, stored as 0..1
    better: MetricDirection | None = None
    headline: bool = False
    detail: bool = False
    task: tuple[str, str] | None = None
    # The per-class metric that this one averages.
    averaged_metric: str = msgspec.field(name="mean_of", default="")
    # The scalar metric that this one breaks down by class. Exports list both under that name.
    overall: str = ""
    # The metric whose loss this one is a component of, and a label for the component.
    part_of: tuple[str, str] | None = None
    rows: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    row_title: str = ""
    column_title: str = ""
    x: tuple[float, ...] = ()  # of a curve, whose axis labels are the row and column titles
    x_unit: str = ""
    diagonal: bool = False
    # For each column of a "rows" metric, the text of each integer code that it stores.
    codes: tuple[tuple[str, ...], ...] = ()

    @property
    def is_score(self) -> bool:
        return self.kind in ("scalar", "per_class")

    @property
    def is_drawable(self) -> bool:
        return self.kind not in ("scalar", "rows")


class MeanCoverage(Record, frozen=True):
    """How many classes and points a mean covers. A mean that omits less always ranks higher."""

    classes: int  # the number of classes that the mean covers
    of: int  # the number of classes that it should cover
    unpredicted: float = 0.0  # the fraction of points that have no prediction

    @property
    def sort_key(self) -> tuple[int, float]:
        """A sort key that is smaller for a mean that omits less."""
        return self.of - self.classes, self.unpredicted

    def __str__(self) -> str:
        omission_texts = []
        if self.classes < self.of:
            omission_texts.append(f"{self.classes} of {self.of} classes")
        if self.unpredicted > 0:
            fraction_text = f"{self.unpredicted:.1%}" if self.unpredicted >= 0.001 else "<0.1%"
            omission_texts.append(f"{fraction_text} unpredicted")
        return ", ".join(omission_texts)


class AveragedClassSet(Record, frozen=True):
    """The classes of one model's mean, where another model's mean is over different ones."""

    class_counts: tuple[int, ...]  # ascending; several for a method, none if they vary by scene
    extra_classes: tuple[int, ...]  # indices of the classes that the ground truth lacks
    is_ranked_in_truth: bool  # False if omitting the extra classes would hide errors

    def __str__(self) -> str:
        class_counts = self.class_counts
        if not class_counts:
            return "classes vary"
        return (
            f"{class_counts[0]} to {class_counts[-1]} classes"
            if class_counts[1:]
            else format_count(class_counts[0], "class")
        )


class ResamplingUnits(Record, frozen=True):
    """The resampling units that a run's intervals are computed from."""

    unit_count: int
    sequence_count: int = 0  # the number of sequences that were split into blocks of scans


class SectionHeading(Record, frozen=True):
    """The title and the explanatory note of a subset or an assessment."""

    title: str
    note: str = ""


class RunSummary(Record, frozen=True, omit_defaults=False):
    """What was scored and under which rules, as shown in every table header."""

    labels: LabelSet
    models: tuple[str, ...]
    subsets: dict[str, SectionHeading]
    assessments: dict[str, SectionHeading]
    scene_count: int = 1
    point_count: int = 0
    group_count: int = 1
    resample_count: int = msgspec.field(name="resamples", default=0)
    unit: str = "m"
    rules: tuple[str, ...] = ()
    source_descriptions: dict[str, str] = msgspec.field(name="read_as", default_factory=dict)
    coverage: dict[str, float] = msgspec.field(default_factory=dict)
    # The reason for excluding each scene, by name.
    excluded_scenes: dict[str, str] = msgspec.field(name="left_out", default_factory=dict)
    # Subsets of `rules`: plugin options, each with its extension's name, rules about methods, and
    # the note on a review's edits.
    option_rules: dict[str, str] = msgspec.field(default_factory=dict)
    method_rules: tuple[str, ...] = ()
    edit_rules: tuple[str, ...] = ()


@dataclass(eq=False)
class Results:
    """The scores of one or more models, as returned by `score`.

    Printing it gives the tables, and a notebook shows them as HTML.

    Attributes:
        labels: The label set that was scored. Per-class arrays are in the order of its classes.
        scenes: The names of the scenes.
        warnings: The warnings of the run.
        failures: Why a requested result is missing, and each requirement that was not met.
        notes: Observations about the inputs, which every table header shows.
    """

    run: RunSummary
    metrics: dict[str, MetricSpec] = field(default_factory=dict)
    values: dict[ResultKey, Array] = field(default_factory=dict)  # NaN where undefined
    mean_coverages: dict[ResultKey, MeanCoverage] = field(default_factory=dict)
    scenes: tuple[str, ...] = ()
    values_by_scene: dict[ResultKey, Array] = field(default_factory=dict)  # one row per scene
    intervals: dict[ResultKey, Array] = field(default_factory=dict)  # low and high
    # By (key, baseline): the interval of the key's value minus the baseline model's.
    difference_intervals: dict[tuple[ResultKey, str], Array] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    failures: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    manifest: Manifest | None = None
    loaded_path: str = ""  # the results file, if they were loaded from one
    # Paths that no output may overwrite, with their sizes in bytes if a results file has them.
    inputs: dict[str, int | None] = field(default_factory=dict)
    grouping: ModelGrouping = ModelGrouping()  # noqa: RUF009 (immutable)
    standard_deviations: dict[ResultKey, Array] = field(default_factory=dict)  # of a method's runs
    slicings: tuple[Slicing, ...] = ()
    subset_sizes: dict[tuple[str, str], float] = field(default_factory=dict)  # by model and subset
    differences: tuple[SignificantDifference, ...] = ()  # largest first
    requested_assessments: tuple[str, ...] = ()  # requested explicitly, so always printed
    unedited: dict[ResultKey, Array] = field(default_factory=dict)  # scores without review edits
    resampling: ResamplingUnits | None = None  # None without intervals, or with percentile ones
    class_sets: dict[ResultKey, AveragedClassSet] = field(
        default_factory=dict
    )  # only where models differ

    @property
    def labels(self) -> LabelSet:
        return self.run.labels

    @property
    def models(self) -> tuple[str, ...]:
        """The names of the models that tables show.

        A method replaces its runs, and a series is represented by its best checkpoint.
        """
        return self.grouping.displayed_models or self.run.models

    @property
    def ranked_models(self) -> list[str]:
        """The displayed models, without the derived ones."""
        return [
            model_name
            for model_name in self.models
            if model_name not in self.grouping.derived_models
        ]

    @property
    def unsliced_subsets(self) -> list[str]:
        """The names of the subsets that are not slices, including the one of all points."""
        slice_names = {
            subset_name for slicing in self.slicings for subset_name in slicing.subset_names
        }
        return [subset_name for subset_name in self.run.subsets if subset_name not in slice_names]

    @property
    def headline_metrics(self) -> list[MetricSpec]:
        """The main metrics for ranking models, with means over classes first."""
        ranked_metrics = [
            metric for metric in self.metrics.values() if metric.kind == "scalar" and metric.better
        ]
        return sorted(
            [metric for metric in ranked_metrics if metric.headline] or ranked_metrics[:1],
            key=lambda metric: not metric.averaged_metric,
        )

    def value(
        self,
        metric: str,
        model: str | None = None,
        subset: str = ALL_POINTS_SUBSET,
        cls: int | str | None = None,
        scene: str | None = None,
    ) -> float | None:
        """Return one score.

        Args:
            metric: A metric id, such as "miou".
            model: The name of a model or method. It can be omitted if there is only one.
            subset: The name of a subset or slice. The default is all labeled points.
            cls: The id or name of a class, for a per-class metric.
            scene: The name of a scene. By default the score covers all scenes.

        Returns:
            The score, or None if it is undefined. Ratios are between 0 and 1.

        Raises:
            SegvizError: An argument names something that the results lack, `cls` does not suit the
                metric, or the score was not kept for each scene.
        """
        metric = self._resolve_metric_name(metric, cls)
        result_key = self.key(metric, model, subset)
        if scene is None:
            metric_values = self.values[result_key]
        elif scene not in self.scenes:
            raise SegvizError(
                f"there is no scene {scene!r}; the scenes are {format_list(self.scenes)}"
            )
        elif result_key in self.values_by_scene:
            metric_values = self.values_by_scene[result_key][self.scenes.index(scene)]
        else:
            raise SegvizError(f"{metric} was not kept for each scene; score with per_scene=True")
        return to_optional_float(metric_values[self._get_value_index(metric, cls)])

    def array(
        self, metric: str, model: str | None = None, subset: str = ALL_POINTS_SUBSET
    ) -> Array:
        """Return all values of a per-class score, matrix, histogram or curve.

        Args:
            metric: A metric id, such as "iou".
            model: The name of a model or method. It can be omitted if there is only one.
            subset: The name of a subset or slice.

        Returns:
            A copy of the values, with NaN where they are undefined. Classes are in the order of
                `labels`.

        Raises:
            SegvizError: The results lack the metric, model or subset.
        """
        return self.values[self.key(metric, model, subset)].copy()

    def interval(
        self,
        metric: str,
        model: str | None = None,
        subset: str = ALL_POINTS_SUBSET,
        cls: int | str | None = None,
    ) -> tuple[float | None, float | None]:
        """Return the 95% confidence interval of a score.

        Args:
            metric: A metric id.
            model: The name of a model or method. It can be omitted if there is only one.
            subset: The name of a subset or slice.
            cls: The id or name of a class, for a per-class metric.

        Returns:
            The lower and upper bound. Both are None if intervals are disabled, or if fewer than 8
                resampling units have the score.

        Raises:
            SegvizError: An argument names something that the results lack, or `cls` does not suit
                the metric.
        """
        metric = self._resolve_metric_name(metric, cls)
        interval_bounds = self.intervals.get(self.key(metric, model, subset))
        value_index = self._get_value_index(metric, cls)
        return (
            (None, None)
            if interval_bounds is None
            else (
                to_optional_float(interval_bounds[0][value_index]),
                to_optional_float(interval_bounds[1][value_index]),
            )
        )

    def difference_interval(
        self,
        metric: str,
        model: str,
        baseline: str,
        subset: str = ALL_POINTS_SUBSET,
        cls: int | str | None = None,
    ) -> tuple[float | None, float | None]:
        """Return the paired 95% confidence interval of `model`'s score minus `baseline`'s.

        Either can be a method, in which case the variance between its runs is included.

        Args:
            metric: A metric id.
            model: The name of a model or method.
            baseline: The name of the model or method whose score is subtracted.
            subset: The name of a subset or slice.
            cls: The id or name of a class, for a per-class metric.

        Returns:
            The lower and upper bound. Both are None if intervals are disabled, if fewer than 8
                resampling units have the score, or if the metric does not rank models.

        Raises:
            SegvizError: An argument names something that the results lack, `model` equals
                `baseline`, or the run had too many models to store this pair.
        """
        metric = self._resolve_metric_name(metric, cls)
        result_key = self.key(metric, model, subset)
        self.key(metric, baseline, subset)
        value_index = self._get_value_index(metric, cls)
        if model == baseline:
            raise SegvizError(f"model and baseline are both {model!r}; expected different models")
        if not (self.run.resample_count and self.metrics[metric].better):
            return None, None
        interval_bounds = self.get_stored_difference_interval(result_key, baseline)
        if interval_bounds is None:
            raise SegvizError(
                f"these results have too many models to store the {metric} interval of {model} "
                f"minus {baseline}; score these two without the others"
            )
        return to_optional_float(interval_bounds[0][value_index]), to_optional_float(
            interval_bounds[1][value_index]
        )

    def std(
        self,
        metric: str,
        model: str | None = None,
        subset: str = ALL_POINTS_SUBSET,
        cls: int | str | None = None,
    ) -> float | None:
        """Return the sample standard deviation of a score over the runs of a method.

        Args:
            metric: A metric id.
            model: The name of a method. It can be omitted if there is only one.
            subset: The name of a subset or slice.
            cls: The id or name of a class, for a per-class metric.

        Returns:
            The standard deviation, or None for a single run or an undefined score.

        Raises:
            SegvizError: An argument names something that the results lack, or `cls` does not suit
                the metric.
        """
        metric = self._resolve_metric_name(metric, cls)
        standard_deviations = self.standard_deviations.get(self.key(metric, model, subset))
        return (
            None
            if standard_deviations is None
            else to_optional_float(standard_deviations[self._get_value_index(metric, cls)])
        )

    def get_subset_size(self, model_name: str, subset_name: str) -> float:
        """Return the number of points in `subset_name`, or their area if faces are labeled."""
        run_names = self.grouping.get_runs(model_name)
        return sum(
            self.subset_sizes.get((run_name, subset_name), 0) for run_name in run_names
        ) / len(run_names)

    def get_stored_difference_interval(
        self, result_key: ResultKey, baseline_name: str
    ) -> Array | None:
        """Return the stored 95% interval of a result minus that of `baseline_name`, or None."""
        if (result_key, baseline_name) in self.difference_intervals:
            return self.difference_intervals[result_key, baseline_name]
        reverse_interval = self.difference_intervals.get(
            (result_key._replace(model=baseline_name), result_key.model)
        )
        return None if reverse_interval is None else -reverse_interval[::-1]

    def list_component_metrics(self, metric: MetricSpec) -> list[MetricSpec]:
        """Return the metrics that decompose the loss of a per-class `metric` or its mean."""
        parent_metric_name = metric.averaged_metric or metric.name
        same_kind_metrics = [
            other_metric
            for other_metric in self.metrics.values()
            if other_metric.kind == metric.kind
        ]
        return [
            other_metric
            for other_metric in same_kind_metrics
            if other_metric.part_of and other_metric.part_of[0] == parent_metric_name
        ]

    def flat(self, prefix: str = "") -> dict[str, float]:
        """Return every defined score in one flat dictionary, for an experiment logger.

        Args:
            prefix: A string to put before each key, such as "val/".

        Returns:
            The pooled scores by `[MODEL/][SUBSET/]METRIC[/CLASS]`. The model is omitted if there is
                only one, and the subset is omitted for all points.
        """
        class_name_by_id = dict(zip(self.labels.ids, self.labels.names, strict=True))
        score_by_key = {}
        for score_row in takewhile(lambda score_row: "scene" not in score_row, self.rows()):
            model_name = score_row["model"] if len(self.run.models) > 1 else ""
            subset_name = "" if score_row["subset"] == ALL_POINTS_SUBSET else score_row["subset"]
            key_parts = filter(
                None,
                [
                    model_name,
                    subset_name,
                    score_row["metric"],
                    class_name_by_id.get(score_row["class"]),
                ],
            )
            if score_row["value"] is not None:
                score_by_key[prefix + "/".join(key_parts)] = score_row["value"]
        return score_by_key

    def best(
        self, metric: str, subset: str = ALL_POINTS_SUBSET, index: int | None = None
    ) -> list[str]:
        """Return the model with the best score, or all models that tie for it.

        If the models' mMDE values cover different classes, a model is best only if it is also best
        over the ground truth's classes.

        Args:
            metric: A metric id.
            subset: The name of a subset or slice.
            index: A class index, for a per-class metric.

        Returns:
            The model names. The list is empty if no model is best, or the metric does not rank
                models.

        Raises:
            SegvizError: The results lack the metric, or it is not a scalar and `index` is None.
        """
        if index is None and self.metric(metric).kind != "scalar":
            raise SegvizError(
                f"{metric} is not a scalar; pass a class index as index=, or use a mean metric"
            )
        sort_key_by_model = self.compute_sort_keys(metric, subset, index)
        if not sort_key_by_model:
            return []
        min_coverage_sort_key, min_signed_score = min(sort_key_by_model.values())
        best_models = [
            model_name
            for model_name, (coverage_sort_key, signed_score) in sort_key_by_model.items()
            if coverage_sort_key == min_coverage_sort_key
            and signed_score - min_signed_score <= 1e-12
        ]
        class_set = self.class_sets.get(ResultKey(best_models[0], subset, metric))
        if class_set is None or class_set.is_ranked_in_truth:
            return best_models
        return [
            model_name
            for model_name in best_models
            if model_name in self.best(metric + TRUTH_CLASSES_SUFFIX, subset)
        ]

    def compute_sort_keys(
        self, metric_name: str, subset_name: str = ALL_POINTS_SUBSET, class_index: int | None = None
    ) -> dict[str, tuple[tuple[int, float], float]]:
        """Return a sort key, best first, for each model that has this score."""
        better_direction = self.metrics[metric_name].better
        if better_direction is None:
            return {}
        sort_key_by_model = {}
        for model_name in self.ranked_models:
            result_key = ResultKey(model_name, subset_name, metric_name)
            if result_key not in self.values:
                continue
            metric_value = self.values[self.get_ranking_key(result_key)][
                () if class_index is None else class_index
            ]
            if not np.isnan(metric_value):
                coverage_sort_key = self.mean_coverages.get(result_key, MeanCoverage(0, 0)).sort_key
                sort_key_by_model[model_name] = (
                    coverage_sort_key,
                    float(-metric_value if better_direction == "higher" else metric_value),
                )
        return sort_key_by_model

    def get_ranking_key(self, result_key: ResultKey) -> ResultKey:
        """Return the key of the value by which `result_key` is compared with other models' values.

        Means over different classes are compared over the ground truth's classes.
        """
        class_set = self.class_sets.get(result_key)
        is_ranked_in_truth = class_set is not None and class_set.is_ranked_in_truth
        return (
            result_key._replace(metric=result_key.metric + TRUTH_CLASSES_SUFFIX)
            if is_ranked_in_truth
            else result_key
        )

    def describe_averaged_classes(self, result_key: ResultKey) -> str:
        """Return a note on the classes of a mean, such as "5 of 6 classes", or ""."""
        mean_coverage, class_set = (
            self.mean_coverages.get(result_key),
            self.class_sets.get(result_key),
        )
        if mean_coverage is None or class_set is None:
            return str(mean_coverage or class_set or "")
        if mean_coverage.classes == mean_coverage.of:
            return f"{class_set}, {mean_coverage}"
        extra_class_count = len(class_set.extra_classes)
        return (
            f"{mean_coverage}, {extra_class_count} extra"
            if extra_class_count
            else str(mean_coverage)
        )

    def worst_scenes(
        self,
        metric: str,
        models: Sequence[str] = (),
        subset: str = ALL_POINTS_SUBSET,
        index: int | None = None,
    ) -> list[tuple[str, float | None]]:
        """Return every scene with its score, worst first.

        Args:
            metric: A metric id.
            models: The models whose scores are averaged. The default is all but the derived ones.
            subset: The name of a subset or slice.
            index: A class index, for a per-class metric.

        Returns:
            A list of (scene name, score). Scenes with an undefined score come last, with None.

        Raises:
            SegvizError: The results do not have one value of `metric` for each scene.
        """
        result_keys = [
            ResultKey(model_name, subset, metric) for model_name in models or self.ranked_models
        ]
        scores_by_model = [
            self.values_by_scene[result_key]
            for result_key in result_keys
            if result_key in self.values_by_scene
        ]
        scores_by_model = (
            scores_by_model
            if index is None
            else [scene_scores[:, index] for scene_scores in scores_by_model]
        )
        if not scores_by_model or scores_by_model[0].ndim != 1:
            raise SegvizError(f"the results have no scalar {metric!r} for each scene")
        mean_scene_scores = np.ma.masked_invalid(scores_by_model).mean(axis=0).filled(np.nan)
        sort_order = np.argsort(
            -mean_scene_scores if self.metrics[metric].better == "lower" else mean_scene_scores,
            kind="stable",
        )
        return [
            (self.scenes[scene_index], to_optional_float(mean_scene_scores[scene_index]))
            for scene_index in sort_order
        ]

    def rows(self) -> Iterator[dict[str, Any]]:
        """Yield each score as a dictionary: pooled scores first, then those of each scene.

        Yields:
            A dictionary with the keys `model`, `subset`, `metric`, `class` (a label id or None) and
                `value` (None if undefined). Where they apply, it also has `std`, `low`, `high` and
                `shortfall`. Per-scene rows have `scene`, and exist only if there are several
                scenes.
        """
        for result_key, metric_values in self.values.items():
            if self.metrics[result_key.metric].is_score:
                for index, score_row in enumerate(
                    self._build_score_rows(result_key, metric_values)
                ):
                    if class_note := self.describe_averaged_classes(result_key):
                        score_row["shortfall"] = class_note
                    if result_key in self.standard_deviations:
                        score_row["std"] = to_optional_float(
                            self.standard_deviations[result_key].ravel()[index]
                        )
                    if result_key in self.intervals:
                        lower_bound, upper_bound = self.intervals[result_key].reshape(2, -1)[
                            :, index
                        ]
                        score_row |= {
                            "low": to_optional_float(lower_bound),
                            "high": to_optional_float(upper_bound),
                        }
                    yield score_row
        if len(self.scenes) < 2:
            return
        for index, scene_name in enumerate(self.scenes):
            for result_key, metric_values in self.values_by_scene.items():
                yield from (
                    score_row | {"scene": scene_name}
                    for score_row in self._build_score_rows(result_key, metric_values[index])
                )

    def to_pandas(self, per_scene: bool = False) -> pandas.DataFrame:
        """Return the scores as a DataFrame with one row per score.

        Args:
            per_scene: Whether to add each scene's scores after the pooled ones.

        Returns:
            The columns `model`, `subset`, `metric`, `class`, `class_name`, `value` and `shortfall`,
                plus `std`, `low`, `high` and `scene` where they apply. `shortfall` says how the
                classes of a mean differ, as in "5 of 6 classes" or "9 classes".

        Raises:
            ImportError: pandas is not installed.
        """
        import pandas

        column_names = ["model", "subset", "metric", "class", "class_name", "value"]
        if self.standard_deviations:
            column_names.append("std")
        if self.intervals:
            column_names += ["low", "high"]
        if per_scene:
            column_names.append("scene")
        column_names.append("shortfall")
        class_name_by_id = dict(zip(self.labels.ids, self.labels.names, strict=True))
        score_rows = (
            score_row for score_row in self.rows() if per_scene or "scene" not in score_row
        )
        named_rows = [
            score_row | {"class_name": class_name_by_id.get(score_row["class"])}
            for score_row in score_rows
        ]
        return pandas.DataFrame(named_rows, columns=column_names).astype(
            {"class": "Int64", "value": float}
        )

    def metric(self, name: str) -> MetricSpec:
        """Return the spec of the metric `name`, or raise an error that lists the metrics."""
        if name not in self.metrics:
            failures_message = Message(*("; " + failure for failure in self.failures))
            metric_names_text = format_list(self.metrics, 60)
            raise SegvizError(
                t"there is no metric {name!r}; the metrics are "
                t"{metric_names_text}{failures_message}"
            )
        return self.metrics[name]

    def key(self, metric: str, model: str | None, subset: str = ALL_POINTS_SUBSET) -> ResultKey:
        """Return the key of a result, or raise an error that names the part that is missing."""
        self.metric(metric)
        model = self.models[0] if model is None and len(self.models) == 1 else model
        model_names = (*self.grouping.methods, *self.run.models)
        if model is None:
            raise SegvizError(f"model is required; choose from {format_list(model_names)}")
        if model not in model_names:
            raise SegvizError(f"model is {model!r}, expected one of {format_list(model_names)}")
        if (result_key := ResultKey(model, subset, metric)) not in self.values:
            subset_names = [
                other_key.subset
                for other_key in self.values
                if (other_key.model, other_key.metric) == (model, metric)
            ]
            raise SegvizError(
                f"{model} has no {metric} on the subset {subset!r}, only on "
                f"{format_list(subset_names)}"
            )
        return result_key

    def _resolve_metric_name(self, metric_name: str, class_key: int | str | None) -> str:
        """Return `metric_name`, or its per-class counterpart if `class_key` selects a class."""
        return (
            metric_name
            if class_key is None
            else find_per_class_metric_name(metric_name, self.metrics.values())
        )

    def _get_value_index(self, metric_name: str, class_key: int | str | None) -> tuple[int, ...]:
        """Return the index of `class_key` in a metric's array; empty for a scalar."""
        metric_kind = self.metrics[metric_name].kind
        if metric_kind == "per_class" and class_key is not None:
            return (self.labels.index(class_key),)
        if metric_kind == "scalar" and class_key is None:
            return ()
        message_by_kind = {
            "scalar": "is a scalar and takes no class",
            "per_class": "has one value per class; pass a class as cls=",
        }
        raise SegvizError(
            f"{metric_name} {message_by_kind.get(metric_kind, f'is a {metric_kind}; use array()')}"
        )

    def _build_score_rows(
        self, result_key: ResultKey, metric_values: Array
    ) -> list[dict[str, Any]]:
        class_ids = self.labels.ids if metric_values.ndim else (None,)
        result_key = result_key._replace(
            metric=self.metrics[result_key.metric].overall or result_key.metric
        )
        return [
            {**result_key._asdict(), "class": class_id, "value": value if value == value else None}
            for class_id, value in zip(
                class_ids, np.atleast_1d(metric_values).tolist(), strict=True
            )
        ]


def find_per_class_metric_name(metric_name: str, metrics: Iterable[MetricSpec]) -> str:
    """Return the name of the per-class form of `metric_name`, or else `metric_name` itself."""
    return next((metric.name for metric in metrics if metric.overall == metric_name), metric_name)


def to_optional_float(value: Any) -> float | None:
    """Return `value` as a float, or None if it is NaN."""
    return None if np.isnan(value) else float(value)
