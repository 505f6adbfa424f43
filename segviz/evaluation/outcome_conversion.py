"""Validates a plugin's outcomes, and converts each to an array and a MetricSpec."""

import numpy as np

from segviz.core.labels.label_set import LabelSet
from segviz.core.results import SHARED_CLASSES_SUFFIX, TRUTH_CLASSES_SUFFIX, MetricSpec
from segviz.plugin.extension_types import format_title
from segviz.plugin.outcome_types import Curve, Histogram, Matrix, Mean, Outcome, RowTable, Score
from segviz.utils.arrays import Array

type ArrayOutcome = Score | Matrix | Histogram | Curve | RowTable


def extract_outcome_values(
    outcome: ArrayOutcome, class_count: int, batch_shape: tuple[int, ...] = ()
) -> Array:
    """Return the values of `outcome` as a float64 copy, with NaN for infinities.

    Raises:
        ValueError: Their shape is not `batch_shape` followed by one that the outcome type allows.
    """
    if isinstance(outcome, RowTable):
        table_columns = outcome.scenes, outcome.classes, outcome.ids, *outcome.columns.values()
        return np.column_stack(table_columns).astype(np.float64)
    outcome_values = np.array(outcome.value, np.float64)
    allowed_shapes = [batch_shape + shape for shape in _list_allowed_shapes(outcome, class_count)]
    if outcome_values.shape not in allowed_shapes:
        expected_shapes_text = " or ".join(map(str, allowed_shapes))
        hint_text = "; `bins` must have one name per bin" if isinstance(outcome, Histogram) else ""
        raise ValueError(
            f"{outcome.name} has shape {outcome_values.shape}, expected "
            f"{expected_shapes_text}{hint_text}"
        )
    np.putmask(outcome_values, np.isinf(outcome_values), np.nan)
    return outcome_values


def is_per_class(
    outcome: ArrayOutcome, outcome_values: Array, batch_shape: tuple[int, ...] = ()
) -> bool:
    """Return whether `outcome` is a per-class Score or Curve.

    Only those are masked for untrained classes. Matrices and histograms are plain counts.
    """
    if isinstance(outcome, Score):
        return outcome_values.ndim == len(batch_shape) + 1
    return isinstance(outcome, Curve) and outcome_values.ndim == len(batch_shape) + 2


def build_metric_spec(
    metric_name: str,
    outcome: Outcome,
    outcome_values: Array,
    assessment_name: str,
    labels: LabelSet,
) -> MetricSpec:
    """Return the MetricSpec that describes `outcome` under the id `metric_name`."""
    if isinstance(outcome, Mean):
        return _build_mean_metric_spec(
            metric_name, outcome, outcome_values, assessment_name, labels
        )
    title = outcome.title or format_title(outcome.name)
    metric_spec = MetricSpec(metric_name, assessment_name, "scalar", title, detail=outcome.detail)
    row_names = labels.names if outcome_values.ndim == 2 else ()
    match outcome:
        case Score():
            if outcome.better not in (None, "higher", "lower"):
                raise ValueError(f'better must be "higher" or "lower", got {outcome.better!r}')
            return metric_spec.replace(
                kind="per_class" if outcome_values.ndim else "scalar",
                unit=outcome.unit,
                better=outcome.better,
                headline=outcome.headline,
                task=outcome.task,
                overall=outcome.overall,
                part_of=outcome.part_of,
            )
        case Matrix():
            return metric_spec.replace(
                kind="matrix",
                rows=tuple(map(str, outcome.rows)) or labels.names,
                columns=tuple(map(str, outcome.columns)) or labels.names,
                row_title=outcome.row_title,
                column_title=outcome.column_title,
            )
        case Histogram():
            bin_names = tuple(map(str, outcome.bins))
            return metric_spec.replace(
                kind="histogram", rows=row_names, columns=bin_names, column_title=outcome.axis
            )
        case Curve():
            return metric_spec.replace(
                kind="curve",
                unit=outcome.unit,
                rows=row_names,
                row_title=outcome.y_title,
                column_title=outcome.x_title,
                x=tuple(np.asarray(outcome.x, np.float64).tolist()),
                x_unit=outcome.x_unit,
                diagonal=outcome.diagonal,
            )
        case RowTable():
            code_names = tuple(
                tuple(outcome.names.get(column_title, ())) for column_title in outcome.columns
            )
            return metric_spec.replace(
                kind="rows", columns=tuple(outcome.columns), codes=code_names
            )


def _build_mean_metric_spec(
    metric_name: str,
    mean_outcome: Mean,
    outcome_values: Array,
    assessment_name: str,
    labels: LabelSet,
) -> MetricSpec:
    title = mean_outcome.title or format_title(mean_outcome.name)
    is_over_truth_classes = metric_name != mean_outcome.name and metric_name.endswith(
        TRUTH_CLASSES_SUFFIX
    )
    if metric_name.startswith(mean_outcome.name + SHARED_CLASSES_SUFFIX):
        title += ", shared classes"
    metric_spec = build_metric_spec(
        metric_name, mean_outcome.of, outcome_values, assessment_name, labels
    )
    return metric_spec.replace(
        title=f"{title}, ground-truth classes" if is_over_truth_classes else title,
        headline=mean_outcome.headline and not is_over_truth_classes,
        task=mean_outcome.task if metric_name == mean_outcome.name else None,
        averaged_metric=mean_outcome.of.name,
        overall="",
        part_of=None if is_over_truth_classes else metric_spec.part_of,
    )


def _list_allowed_shapes(
    outcome: Score | Matrix | Histogram | Curve, class_count: int
) -> list[tuple[int, ...]]:
    if isinstance(outcome, Score):
        return [(), (class_count,)]
    if isinstance(outcome, Matrix):
        return [(len(outcome.rows) or class_count, len(outcome.columns) or class_count)]
    column_count = len(outcome.bins) if isinstance(outcome, Histogram) else np.size(outcome.x)
    return [(column_count,), (class_count, column_count)]
