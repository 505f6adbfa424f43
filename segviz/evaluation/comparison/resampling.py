"""Builds a run's resampling units, and adds intervals and significant differences to Results.

A unit holds the statistics of one independent group of scenes. If a run has only a few long
sequences, the units are blocks of consecutive scans instead.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from segviz.core.results import ResamplingUnits, ResultKey, Results
from segviz.evaluation.additive_statistics import (
    StatisticKey,
    Statistics,
    accumulate_statistics,
    restrict_to_keys,
)
from segviz.evaluation.comparison.confidence_intervals import (
    MIN_RESAMPLING_UNITS,
    ScoreFunction,
    compute_difference_intervals,
    compute_score_intervals,
    resample_scores,
    score_weighted_units,
    select_model_pairs,
)
from segviz.evaluation.comparison.scan_blocks import (
    MIN_SCANS_PER_BLOCK,
    ScanBin,
    ScanSequence,
    compute_scans_per_block,
    split_into_blocks,
)
from segviz.evaluation.comparison.significant_differences import find_significant_differences
from segviz.utils.shared_constants import ALL_POINTS_SUBSET

MAX_RESAMPLING_UNITS = 256  # further groups are assigned round-robin, so the units stay independent
_MAX_SCAN_BINS = 512  # over all sequences; gives over 10 bins per block in bounded memory


class ResamplingUnitStatistics:
    """Accumulates the statistics of scenes by resampling unit."""

    def __init__(self) -> None:
        self.group_count = 0
        self.units: list[Statistics] = []
        self._unit_index_by_group: dict[str, int] = {}
        self._sequences: dict[str, ScanSequence] = {}  # by group; only below MIN_UNITS groups

    def add_scene(self, group_name: str, scene_name: str, statistics: Statistics) -> None:
        """Add a scene to the unit of `group_name`. Without one, it is a group by itself."""
        self._add_to_unit(statistics, [group_name] if group_name else [])
        if group_name and self.group_count < MIN_RESAMPLING_UNITS:
            self._sequences.setdefault(group_name, ScanSequence()).add_scan(scene_name, statistics)
        self._limit_sequence_bins()

    def merge(self, other: ResamplingUnitStatistics) -> None:
        group_names_by_unit: list[list[str]] = [[] for _ in other.units]
        for group_name, unit_index in other._unit_index_by_group.items():
            group_names_by_unit[unit_index].append(group_name)
        group_count = (
            self.group_count
            + other.group_count
            - len(self._unit_index_by_group.keys() & other._unit_index_by_group.keys())
        )
        for statistics, group_names in zip(other.units, group_names_by_unit, strict=True):
            self._add_to_unit(statistics, group_names)
        self.group_count = group_count
        for group_name, scan_sequence in other._sequences.items():
            self._sequences.setdefault(group_name, ScanSequence()).merge(scan_sequence)
        self._limit_sequence_bins()

    def partition_sequences(self) -> tuple[list[list[ScanBin]], list[Statistics]]:
        """Return the bins of each group of numbered scans, and the units of the other groups."""
        bins_by_group = {
            group_name: scan_sequence.bins
            for group_name, scan_sequence in sorted(self._sequences.items())
            if scan_sequence.is_ordered
        }
        sequence_unit_indices = {
            self._unit_index_by_group[group_name] for group_name in bins_by_group
        }
        other_units = [
            unit_statistics
            for unit_index, unit_statistics in enumerate(self.units)
            if unit_index not in sequence_unit_indices
        ]
        return list(bins_by_group.values()), other_units

    def _limit_sequence_bins(self) -> None:
        if self.group_count >= MIN_RESAMPLING_UNITS:
            self._sequences.clear()
        for scan_sequence in self._sequences.values():
            scan_sequence.limit_bin_count(_MAX_SCAN_BINS // len(self._sequences))

    def _add_to_unit(self, statistics: Statistics, group_names: Sequence[str]) -> None:
        unit_index = next(
            (
                self._unit_index_by_group[group_name]
                for group_name in group_names
                if group_name in self._unit_index_by_group
            ),
            None,
        )
        if unit_index is None:
            unit_index = (
                len(self.units)
                if len(self.units) < MAX_RESAMPLING_UNITS
                else self.group_count % MAX_RESAMPLING_UNITS
            )
            self.group_count += 1
        if unit_index == len(self.units):
            self.units.append({})
        for group_name in group_names:
            self._unit_index_by_group.setdefault(group_name, unit_index)
        accumulate_statistics(self.units[unit_index], statistics)


def with_confidence_intervals(
    results: Results,
    resampling_units: ResamplingUnitStatistics,
    statistic_keys: Collection[StatisticKey],
    compute_scores: ScoreFunction,
    resample_count: int,
) -> Results:
    """Return `results` with intervals, or unchanged if there are fewer than MIN_UNITS units.

    `statistic_keys` identifies the statistics that `compute_scores` requires.
    """
    statistics_by_unit, resampling_summary = (
        resampling_units.units,
        ResamplingUnits(resampling_units.group_count),
    )
    if resampling_units.group_count < MIN_RESAMPLING_UNITS:
        statistics_by_unit, resampling_summary = _split_sequences_into_units(
            results, resampling_units, statistic_keys, compute_scores
        )
    if len(statistics_by_unit) < MIN_RESAMPLING_UNITS:
        return results
    model_pairs = select_model_pairs(results)
    statistics_by_unit = [
        restrict_to_keys(unit_statistics, statistic_keys) for unit_statistics in statistics_by_unit
    ]
    resamples = resample_scores(
        results, statistics_by_unit, compute_scores, model_pairs, resample_count
    )
    results = replace(
        results,
        run=results.run.replace(resample_count=len(resamples.inclusion_matrix)),
        resampling=resampling_summary,
        intervals=compute_score_intervals(results, resamples),
        difference_intervals=compute_difference_intervals(results, resamples, model_pairs),
    )
    return replace(results, differences=find_significant_differences(results, resamples))


def _split_sequences_into_units(
    results: Results,
    resampling_units: ResamplingUnitStatistics,
    statistic_keys: Collection[StatisticKey],
    compute_scores: ScoreFunction,
) -> tuple[list[Statistics], ResamplingUnits]:
    """Return the groups as units, with each sequence split into blocks of consecutive scans."""
    bins_by_sequence, statistics_by_unit = resampling_units.partition_sequences()
    scan_bins = [scan_bin for sequence_bins in bins_by_sequence for scan_bin in sequence_bins]
    if (
        sum(scan_bin.scan_count for scan_bin in scan_bins)
        < MIN_RESAMPLING_UNITS * MIN_SCANS_PER_BLOCK
    ):
        return resampling_units.units, ResamplingUnits(resampling_units.group_count)
    run_names = [
        run_name
        for model_name in results.models
        for run_name in results.grouping.get_runs(model_name)
    ]
    keys_by_metric = [
        [
            result_key
            for run_name in run_names
            if (result_key := ResultKey(run_name, ALL_POINTS_SUBSET, metric_spec.name))
            in results.values
        ]
        for metric_spec in results.headline_metrics
    ]
    bin_scores = score_weighted_units(
        [restrict_to_keys(scan_bin.statistics, statistic_keys) for scan_bin in scan_bins],
        {
            result_key: results.values[result_key]
            for result_keys in keys_by_metric
            for result_key in result_keys
        },
        np.eye(len(scan_bins), dtype=int),
        compute_scores,
    )
    score_series = [
        np.array([bin_scores[result_key] for result_key in result_keys])
        for result_keys in keys_by_metric
        if result_keys
    ]
    scans_per_block = compute_scans_per_block(bins_by_sequence, score_series)
    statistics_by_unit += [
        block_statistics
        for scan_bins in bins_by_sequence
        for block_statistics in split_into_blocks(scan_bins, scans_per_block)
    ]
    return statistics_by_unit, ResamplingUnits(len(statistics_by_unit), len(bins_by_sequence))
