"""Additive statistics and their aggregation: counts are summed, and rows are concatenated."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from segviz.plugin.outcome_types import Rows
from segviz.utils.arrays import Array

SPARSE_THRESHOLD_CELLS = 1 << 14  # the size of a confusion matrix of 128 classes
_MAX_SPARSE_DENSITY = 0.25  # fraction of nonzero cells; each takes twice the memory of a dense cell


class StatisticKey(NamedTuple):
    """Identifies the statistics that one assessment computes for one model and subset."""

    assessment: str
    model: str
    subset: str


@dataclass(frozen=True)
class SparseCounts:
    """A large array of counts in coordinate format, for when most counts are 0."""

    shape: tuple[int, ...]
    flat_indices: Array  # of the nonzero cells, ascending
    counts: Array


@dataclass(frozen=True)
class RowBlocks:
    """A `Rows` statistic as one block per scene, so that appending a scene copies no rows."""

    blocks: list[Array]

    @property
    def shape(self) -> tuple[int, ...]:
        return (-1, *self.blocks[0].shape[1:])


@dataclass(frozen=True)
class RepeatedRows:
    """The rows that a stack of totals share, with their multiplicity in each total."""

    rows: Array
    repeats: Array  # (totals, rows) how many times each total contains each row

    def __iter__(self) -> Iterator[RowBlocks]:
        return (RowBlocks([self.rows.repeat(row_repeats, axis=0)]) for row_repeats in self.repeats)


type Statistic = Array | SparseCounts | RowBlocks
type Statistics = dict[StatisticKey, dict[str, Statistic]]
# One statistic for each of many scenes or resamples.
type StatisticStack = Sequence[Statistic] | Array | RepeatedRows
type StackedStatistics = Mapping[StatisticKey, Mapping[str, StatisticStack]]


def to_statistic(plugin_output: object) -> Statistic:
    """Convert one value that a plugin's `tally` returned, as sparse counts if smaller."""
    if isinstance(plugin_output, Rows):
        return RowBlocks([np.atleast_1d(np.array(plugin_output.values, np.float64))])
    count_array = np.asarray(plugin_output)
    if (
        count_array.size > SPARSE_THRESHOLD_CELLS
        and np.count_nonzero(count_array) < _MAX_SPARSE_DENSITY * count_array.size
    ):
        return _to_sparse_counts(count_array)
    return np.array(count_array, np.float64)


def to_dense_array(statistic: Statistic) -> Array:
    """Return `statistic` as a new array, which a plugin's `summarize` may modify."""
    if isinstance(statistic, RowBlocks):
        return np.concatenate(statistic.blocks)
    if isinstance(statistic, SparseCounts):
        dense_array = np.zeros(statistic.shape)
        dense_array.ravel()[statistic.flat_indices] = statistic.counts
        return dense_array
    return statistic.copy()


def restrict_to_keys(
    statistics: Statistics, statistic_keys: Collection[StatisticKey]
) -> Statistics:
    """Return the entries of `statistics` for those of `statistic_keys` that it has."""
    return {
        statistic_key: statistics[statistic_key]
        for statistic_key in statistic_keys
        if statistic_key in statistics
    }


def stack_statistics(
    unit_statistics: Sequence[Statistics],
) -> dict[StatisticKey, dict[str, list[Statistic]]]:
    """Return each statistic as a list over the units. Keys that a unit lacks are dropped."""
    stacks = {}
    for statistic_key, statistics_by_name in unit_statistics[0].items():
        with suppress(KeyError):
            key_statistics = [statistics[statistic_key] for statistics in unit_statistics]
            stacks[statistic_key] = {
                statistic_name: [
                    unit_statistics_by_name[statistic_name]
                    for unit_statistics_by_name in key_statistics
                ]
                for statistic_name in statistics_by_name
            }
    return stacks


def unstack_statistics(stacks: StackedStatistics, row_count: int) -> Iterator[Statistics]:
    """Yield the statistics of each of `row_count` rows; the inverse of `stack_statistics`."""

    def unstack_by_name(
        stacks_by_name: Mapping[str, StatisticStack],
    ) -> Iterator[dict[str, Statistic]]:
        row_statistics = (
            zip(*map(_iter_stack, stacks_by_name.values()), strict=True)
            if stacks_by_name
            else [()] * row_count
        )
        return (
            dict(zip(stacks_by_name, row_values, strict=False)) for row_values in row_statistics
        )

    row_statistics = (
        zip(*map(unstack_by_name, stacks.values()), strict=True) if stacks else [()] * row_count
    )
    return (dict(zip(stacks, row_values, strict=False)) for row_values in row_statistics)


def to_batch_array(stack: StatisticStack) -> Array:
    """Return a stack of equally shaped counts as one array with a leading stack axis."""
    if isinstance(stack, np.ndarray):
        return stack
    return np.array(
        [
            statistic if isinstance(statistic, np.ndarray) else to_dense_array(statistic)
            for statistic in stack
        ]
    )


def to_repeated_rows(stack: StatisticStack) -> RepeatedRows | None:
    """Return a stack of `Rows` statistics as RepeatedRows, or None if it holds counts."""
    if isinstance(stack, RepeatedRows):
        return stack
    if not isinstance(stack[0], RowBlocks):
        return None
    return _create_row_resampler(stack)(np.eye(len(stack), dtype=np.int32))


def has_sparse_counts(stack: StatisticStack) -> bool:
    if isinstance(stack, np.ndarray | RepeatedRows):
        return False
    return math.prod(stack[0].shape) > SPARSE_THRESHOLD_CELLS and any(
        isinstance(statistic, SparseCounts) for statistic in stack
    )


def count_values_per_resample(statistics: Sequence[Statistic]) -> int:
    """Return how many values one resample of `statistics` adds to a batch."""
    if isinstance(statistics[0], RowBlocks):
        return sum(
            len(row_block)
            for statistic in statistics
            for row_block in cast(RowBlocks, statistic).blocks
        )
    return math.prod(statistics[0].shape)


def get_additive_counts(statistic: Statistic) -> Array:
    """Return the values that are summed and must be finite. `Rows` have none."""
    if isinstance(statistic, RowBlocks):
        return np.zeros(0)
    return statistic.counts if isinstance(statistic, SparseCounts) else statistic


def accumulate_statistics(total: Statistics, addend: Statistics, sign: int = 1) -> set[str]:
    """Add `addend` to `total` in place, or subtract it if `sign` is -1.

    Returns:
        The assessments whose statistics differ in names or shapes, and so cannot be added.
    """
    mismatched_assessments = set()
    for statistic_key, statistics_by_name in addend.items():
        accumulated_by_name = total.get(statistic_key)
        if accumulated_by_name is None:
            total[statistic_key] = {
                statistic_name: _copy_statistic(statistic)
                for statistic_name, statistic in statistics_by_name.items()
            }
            continue
        if accumulated_by_name.keys() != statistics_by_name.keys():
            mismatched_assessments.add(statistic_key.assessment)
            continue
        for statistic_name, statistic in statistics_by_name.items():
            if accumulated_by_name[statistic_name].shape == statistic.shape:
                accumulated_by_name[statistic_name] = _add_statistic(
                    accumulated_by_name[statistic_name], statistic, sign
                )
            else:
                mismatched_assessments.add(statistic_key.assessment)
    return mismatched_assessments


def create_resampler(statistics: Sequence[Statistic]) -> Callable[[Array], StatisticStack]:
    """Return a function that sums `statistics` per row of (resamples, units) weights."""
    if isinstance(statistics[0], RowBlocks):
        return _create_row_resampler(statistics)
    if any(isinstance(statistic, SparseCounts) for statistic in statistics):
        sparse_statistics = [_to_sparse_counts(statistic) for statistic in statistics]
        flat_indices, inverse_indices = np.unique(
            np.concatenate([statistic.flat_indices for statistic in sparse_statistics]),
            return_inverse=True,
        )
        nonzero_counts = np.concatenate([statistic.counts for statistic in sparse_statistics])
        unit_indices = np.repeat(
            np.arange(len(statistics)),
            [len(statistic.flat_indices) for statistic in sparse_statistics],
        )
        return lambda resample_weights: [
            SparseCounts(
                statistics[0].shape,
                flat_indices,
                np.bincount(
                    inverse_indices, nonzero_counts * unit_weights[unit_indices], len(flat_indices)
                ),
            )
            for unit_weights in resample_weights
        ]
    stacked_counts = to_batch_array(statistics)
    return lambda resample_weights: np.tensordot(
        resample_weights.astype(np.float64), stacked_counts, 1
    )


def _create_row_resampler(statistics: Iterable[Statistic]) -> Callable[[Array], RepeatedRows]:
    unit_row_blocks = [to_dense_array(statistic) for statistic in statistics]
    concatenated_rows = np.concatenate(unit_row_blocks)
    unit_indices = np.repeat(
        np.arange(len(unit_row_blocks)), [len(row_block) for row_block in unit_row_blocks]
    )
    return lambda resample_weights: RepeatedRows(
        concatenated_rows, resample_weights.astype(np.int32).take(unit_indices, axis=1)
    )


def _iter_stack(stack: StatisticStack) -> Iterable[Statistic]:
    # iterating would yield scalars, not arrays
    if isinstance(stack, np.ndarray) and stack.ndim == 1:
        return (stack[row_index, ...] for row_index in range(len(stack)))
    return stack


def _copy_statistic(statistic: Statistic) -> Statistic:
    if isinstance(statistic, RowBlocks):
        return RowBlocks(list(statistic.blocks))
    return statistic if isinstance(statistic, SparseCounts) else np.array(statistic)


def _add_statistic(total: Statistic, addend: Statistic, sign: int) -> Statistic:
    if isinstance(total, np.ndarray) and isinstance(addend, np.ndarray):
        total += addend if sign == 1 else sign * addend
        return total
    if isinstance(total, RowBlocks) or isinstance(addend, RowBlocks):
        # Only RowBlocks have a shape that starts with -1, and the two shapes are equal.
        assert isinstance(total, RowBlocks) and isinstance(addend, RowBlocks)
        total.blocks.extend(addend.blocks)
        return total
    if isinstance(total, SparseCounts) and isinstance(addend, SparseCounts):
        flat_indices, inverse_indices = np.unique(
            np.concatenate([total.flat_indices, addend.flat_indices]), return_inverse=True
        )
        summed_counts = np.bincount(
            inverse_indices, np.concatenate([total.counts, sign * addend.counts]), len(flat_indices)
        )
        return SparseCounts(total.shape, flat_indices, summed_counts)
    return to_dense_array(total) + sign * to_dense_array(addend)


def _to_sparse_counts(statistic: Statistic) -> SparseCounts:
    if isinstance(statistic, SparseCounts):
        return statistic
    dense_counts = statistic if isinstance(statistic, np.ndarray) else to_dense_array(statistic)
    flat_indices = np.flatnonzero(dense_counts)
    return SparseCounts(
        dense_counts.shape, flat_indices, dense_counts.ravel()[flat_indices].astype(np.float64)
    )
