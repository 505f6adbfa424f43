"""The argument of an assessment's `summarize` function, and the outcomes that it returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from segviz.core.labels.label_set import LabelSet
from segviz.core.results import MetricDirection
from segviz.plugin.case import Case
from segviz.utils.arrays import Array

type PointSelector = Callable[[Case, Any], ArrayLike]


@dataclass(frozen=True)
class Rows:
    """A statistic with one row per item, which is concatenated across scenes, not summed.

    Args:
        values: (R,) or (R, columns) numbers.
    """

    values: ArrayLike


class Total(dict[str, Array]):
    """The argument of `summarize`: a dictionary of the statistics, summed over scenes.

    Attributes:
        labels: The `LabelSet`.
        options: The values of the assessment's options, by name.
        is_batch: Whether each count has a leading axis with one row per total. Only the `Score` and
            `Mean` outcomes are then used.
    """

    def __init__(
        self,
        statistics: Mapping[str, Array],
        labels: LabelSet,
        options: Mapping[str, Any],
        row_counts_by_scene: Mapping[str, Sequence[int]] | None = None,
        row_repeats: Mapping[str, Array] | None = None,
    ) -> None:
        super().__init__(statistics)
        self.labels = labels
        self.options = options
        self._row_counts_by_scene = row_counts_by_scene or {}
        self._row_repeats = row_repeats or {}
        self.is_batch = row_repeats is not None

    def repeats_of(self, name: str) -> Array:
        """Return how many times each row of a `Rows` statistic counts.

        Args:
            name: The statistic's key.

        Returns:
            (totals, R) counts if `is_batch` is true, and otherwise (R,) ones.
        """
        return self._row_repeats[name] if self.is_batch else np.ones(len(self[name]), np.int32)

    def scenes_of(self, name: str) -> Array:
        """Return the scene that each row of a `Rows` statistic came from.

        Args:
            name: The statistic's key.

        Returns:
            (R,) scene indices.
        """
        row_counts = self._row_counts_by_scene.get(name, [len(self[name])])
        return np.repeat(np.arange(len(row_counts)), row_counts)


@dataclass(frozen=True)
class Score:
    """An outcome that is one number, or one number per class.

    Args:
        name: The metric id, which must be unique among all assessments.
        value: A scalar or (classes,) values, with NaN where the score is undefined.
        title: The display name. By default, it is derived from `name`.
        unit: "%" for a ratio from 0 to 1, "m" for a distance, or any other text.
        better: "higher" or "lower". Without it, the score has no ranking and no intervals.
        headline: Whether the summary compares the models on it.
        detail: Whether it is omitted from the default tables.
        task: Its (task, score) position in the `tasks` table.
        overall: For a per-class score, the name of the scalar score that it breaks down. Exported
            files and `Results.value` then use that name for both.
        part_of: The per-class score whose loss this score is a component of, and a phrase for the
            component, as in `("iou", "at boundaries")`. Significant differences are then broken
            down by it.
        select: `select(case, class_index)` returns the (N,) mask of the points behind a value.
            `class_index` is None for a scalar score.
        needs_every_point: As in `Mean`. It applies only to a scalar score.
    """

    name: str
    value: ArrayLike
    _: KW_ONLY
    title: str = ""
    unit: str = ""
    better: MetricDirection | None = None
    headline: bool = False
    detail: bool = False
    task: tuple[str, str] | None = None
    overall: str = ""
    part_of: tuple[str, str] | None = None
    select: PointSelector | None = None
    needs_every_point: bool = False


@dataclass(frozen=True)
class Mean:
    """An outcome that is the mean of a per-class `Score` or `Curve` over the classes.

    It follows the rules for undefined and untrained classes.

    Args:
        name: The metric id, which must be unique among all assessments.
        of: The per-class outcome to average.
        over: The indices of the classes to include. The default is all classes.
        title: The display name. By default, it is derived from `name`.
        headline: Whether the summary compares the models on it.
        task: As in `Score`.
        absent_rule: Whether `--absent-classes` applies.
        needs_every_point: Whether the score excludes points with no predicted class, so that a
            model that has such points must not be ranked best.
        skip_unlabelled: Whether to exclude the class that `--keep-unlabelled` adds.
    """

    name: str
    of: Score | Curve
    _: KW_ONLY
    over: ArrayLike | None = None
    title: str = ""
    headline: bool = False
    task: tuple[str, str] | None = None
    absent_rule: bool = False
    needs_every_point: bool = False
    skip_unlabelled: bool = False


@dataclass(frozen=True)
class Matrix:
    """An outcome that is a matrix of counts.

    Args:
        name: The metric id, which must be unique among all assessments.
        value: (rows, columns) counts.
        title: The display name. By default, it is derived from `name`.
        rows: The names of the rows. The default is the class names.
        columns: The names of the columns. The default is the class names.
        row_title: The label of the row axis.
        column_title: The label of the column axis.
        detail: Whether it is omitted from the default tables.
        select: `select(case, (row, column))` returns the (N,) mask of a cell's points.
    """

    name: str
    value: ArrayLike
    _: KW_ONLY
    title: str = ""
    rows: Sequence[str] = ()
    columns: Sequence[str] = ()
    row_title: str = ""
    column_title: str = ""
    detail: bool = False
    select: PointSelector | None = None


@dataclass(frozen=True)
class Histogram:
    """An outcome that is a histogram, or one histogram per class.

    Args:
        name: The metric id, which must be unique among all assessments.
        value: (bins,) or (classes, bins) counts.
        bins: The name of each bin, not the bin edges.
        title: The display name. By default, it is derived from `name`.
        axis: The label of the bin axis.
        detail: Whether it is omitted from the default tables.
        select: `select(case, (class_index, bin_index))` returns the (N,) mask of a bar's points.
            `class_index` is None for a single histogram.
    """

    name: str
    value: ArrayLike
    bins: Sequence[str]
    _: KW_ONLY
    title: str = ""
    axis: str = ""
    detail: bool = False
    select: PointSelector | None = None


@dataclass(frozen=True)
class Curve:
    """An outcome that is a curve, or one curve per class.

    Args:
        name: The metric id, which must be unique among all assessments.
        x: The (points,) x coordinates, which must be the same for every model.
        value: The (points,) or (classes, points) y coordinates.
        title: The display name. By default, it is derived from `name`.
        x_title: The label of the x axis.
        x_unit: The unit of `x`.
        y_title: The label of the y axis.
        unit: The unit of `value`, as in `Score`.
        diagonal: Whether charts draw the line y = x, on which a perfect model would lie.
        detail: Whether it is omitted from the default tables.
        select: `select(case, (class_index, point_index))` returns the (N,) mask of the points
            behind a value. `class_index` is None for a single curve.
    """

    name: str
    x: ArrayLike
    value: ArrayLike
    _: KW_ONLY
    title: str = ""
    x_title: str = ""
    x_unit: str = ""
    y_title: str = ""
    unit: str = ""
    diagonal: bool = False
    detail: bool = False
    select: PointSelector | None = None


@dataclass(frozen=True)
class RowTable:
    """An outcome that is a table with one row per item, such as an object, in display order.

    Args:
        name: The metric id, which must be unique among all assessments.
        columns: (R,) numbers by column title.
        classes: (R,) class indices.
        ids: (R,) integers that identify each item within its scene, for `select`.
        scenes: (R,) scene indices, from `Total.scenes_of`.
        names: For each column of zero-based codes, the name of each code.
        title: The display name. By default, it is derived from `name`.
        detail: Whether it is omitted from the default tables.
        select: `select(case, (class_index, id))` returns the (N,) mask of an item's points.
    """

    name: str
    columns: Mapping[str, ArrayLike]
    _: KW_ONLY
    classes: ArrayLike
    ids: ArrayLike
    scenes: ArrayLike
    names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    title: str = ""
    detail: bool = True
    select: PointSelector | None = None


Outcome = Score | Mean | Matrix | Histogram | Curve | RowTable  # a run-time union, for isinstance
