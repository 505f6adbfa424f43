"""Splits a sequence of scans into blocks that are long enough to be nearly independent."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from segviz.evaluation.additive_statistics import (
    Statistics,
    accumulate_statistics,
)
from segviz.utils.arrays import Array

# Blocks of 8 integrated autocorrelation times underestimate an AR(1) variance by at most 6%.
_AUTOCORRELATION_TIMES_PER_BLOCK = 8
# More blocks would narrow an interval by under 8%, and rely more on the estimated autocorrelation.
_MAX_BLOCK_COUNT = 16
# Two seconds of a 10 Hz sensor. Eight such blocks are enough to estimate an autocorrelation.
MIN_SCANS_PER_BLOCK = 20

# `08/000123`, `frame_123` or `drive2_123`, with the suffix that makes a repeated name unique.
# `office_12` and `tile_12` are numbered too, but their numbers are not a temporal order.
_SCAN_NAME_PATTERN = re.compile(r"(?i)(|.*/|.*\d[_-]|.*(?:frame|scan|sweep)[_-]?)(\d+)(?: \d+)?")


@dataclass
class ScanBin:
    """The pooled statistics of consecutive scans."""

    scan_count: int = 0
    statistics: Statistics = field(default_factory=dict)


class ScanSequence:
    """The scans of one group, pooled in bins by frame number. They may arrive in any order."""

    def __init__(self) -> None:
        self.is_ordered = True  # whether all names are one prefix followed by a frame number
        self._name_prefix: str | None = None
        self._bin_width_log2 = 0  # a bin spans 2**_bin_width_log2 frame numbers
        self._bins: dict[int, ScanBin] = {}

    @property
    def bins(self) -> list[ScanBin]:
        return [self._bins[bin_index] for bin_index in sorted(self._bins)]

    def add_scan(self, scan_name: str, statistics: Statistics) -> None:
        name_match = _SCAN_NAME_PATTERN.fullmatch(scan_name)
        if name_match is None:
            self._discard_order()
        elif self._record_prefix_and_check_order(name_match[1]):
            self._add_bin(int(name_match[2]) >> self._bin_width_log2, ScanBin(1, statistics))

    def merge(self, other: ScanSequence) -> None:
        if not other.is_ordered or other._name_prefix is None:
            self._discard_order()
        elif self._record_prefix_and_check_order(other._name_prefix):
            while self._bin_width_log2 < other._bin_width_log2:
                self._double_bin_width()
            for bin_index, scan_bin in other._bins.items():
                self._add_bin(bin_index >> (self._bin_width_log2 - other._bin_width_log2), scan_bin)

    def limit_bin_count(self, max_bin_count: int) -> None:
        while len(self._bins) > max_bin_count:
            self._double_bin_width()

    def _record_prefix_and_check_order(self, name_prefix: str) -> bool:
        """Record a name's prefix, and return whether the sequence is still ordered."""
        if self._name_prefix not in (None, name_prefix):
            self._discard_order()
        self._name_prefix = name_prefix
        return self.is_ordered

    def _discard_order(self) -> None:
        self.is_ordered = False
        self._bins = {}

    def _add_bin(self, bin_index: int, scan_bin: ScanBin) -> None:
        target_bin = self._bins.setdefault(bin_index, ScanBin())
        target_bin.scan_count += scan_bin.scan_count
        accumulate_statistics(target_bin.statistics, scan_bin.statistics)

    def _double_bin_width(self) -> None:
        previous_bins, self._bins = self._bins, {}
        self._bin_width_log2 += 1
        for bin_index, scan_bin in previous_bins.items():
            self._add_bin(bin_index >> 1, scan_bin)


def compute_scans_per_block(
    bins_by_sequence: Sequence[Sequence[ScanBin]], scores_by_metric: Iterable[Array]
) -> float:
    """Return the minimum number of scans in a block.

    Args:
        bins_by_sequence: The bins of each sequence.
        scores_by_metric: For each metric, (models, bins) values, with the bins of all
            `bins_by_sequence` in order. The autocorrelation is estimated for the models' mean and
            for their deviations from it.
    """
    scan_counts = [
        np.array([scan_bin.scan_count for scan_bin in scan_bins]) for scan_bins in bins_by_sequence
    ]
    min_scan_counts = [MIN_SCANS_PER_BLOCK, sum(map(np.sum, scan_counts)) / _MAX_BLOCK_COUNT]
    for bin_scores in scores_by_metric:
        mean_scores = bin_scores.mean(axis=0, keepdims=True)
        for score_series in (mean_scores, bin_scores - mean_scores):
            autocorrelation_time = _estimate_autocorrelation_time(score_series, scan_counts)
            min_scan_counts.append(_AUTOCORRELATION_TIMES_PER_BLOCK * autocorrelation_time)
    return float(max(min_scan_counts))


def split_into_blocks(scan_bins: Sequence[ScanBin], min_scan_count: float) -> list[Statistics]:
    """Pool a sequence's bins into equal blocks of about `min_scan_count` scans or more.

    A shorter sequence is one block.
    """
    scan_counts = np.array([scan_bin.scan_count for scan_bin in scan_bins])
    block_count = max(1, int(scan_counts.sum() / min_scan_count))
    bin_centers = scan_counts.cumsum() - scan_counts / 2
    statistics_by_block: dict[int, Statistics] = {}
    for bin_center, scan_bin in zip(bin_centers, scan_bins, strict=True):
        block_statistics = statistics_by_block.setdefault(
            int(bin_center * block_count / scan_counts.sum()), {}
        )
        accumulate_statistics(block_statistics, scan_bin.statistics)
    return list(statistics_by_block.values())


def _estimate_autocorrelation_time(score_series: Array, scan_counts: Sequence[Array]) -> float:
    """Return the integrated autocorrelation time in scans, pooled over rows and sequences.

    Each sequence is centered on its own mean, and the sum ends at the first non-positive lag.
    """
    autocovariance = np.zeros(max(map(np.sum, scan_counts)))
    sequence_offsets = np.cumsum([len(bin_scan_counts) for bin_scan_counts in scan_counts])[:-1]
    for sequence_series, bin_scan_counts in zip(
        np.split(score_series, sequence_offsets, axis=1), scan_counts, strict=True
    ):
        for bin_values in sequence_series:
            scan_values = np.ma.masked_invalid(bin_values.repeat(bin_scan_counts))
            # Rounding makes a constant series exactly 0.
            centered_values = (scan_values - scan_values.mean()).filled(0).round(12)
            power_spectrum = np.abs(np.fft.rfft(centered_values, 2 * len(centered_values))) ** 2
            autocovariance[: len(centered_values)] += np.fft.irfft(power_spectrum)[
                : len(centered_values)
            ]
    if not autocovariance[0]:
        return 1.0
    lag_count = np.argmax(np.append(autocovariance, 0) <= 0)
    return float(2 * autocovariance[:lag_count].sum() / autocovariance[0] - 1)
