"""Tests of whether two clouds of equal size have the same point in each row."""

import numpy as np

from segviz.utils.arrays import Array, iter_chunk_slices, sample_strided
from segviz.utils.concurrency import map_ranges_in_threads

_FIT_SAMPLE_SIZE = 2000
_MIN_POINTS_TO_FIT = 20  # fewer points can fit a transformation by chance
_MAX_ROUNDING_FRACTION = 0.1  # of the cloud's extent; coarser rounding would match anything


def are_points_in_same_order(
    truth_points: Array, predicted_points: Array, tolerance: float
) -> bool:
    """Return whether corresponding rows differ by at most `tolerance` along each axis.

    NaN matches any value.
    """
    if truth_points is predicted_points or truth_points.shape != predicted_points.shape:
        return truth_points is predicted_points

    def are_rows_close(truth_chunk: Array, predicted_chunk: Array) -> bool:
        if np.array_equal(truth_chunk, predicted_chunk):
            return True
        with np.errstate(invalid="ignore"):
            return not (np.abs(truth_chunk - predicted_chunk) > tolerance).any()

    def is_range_close(start_row: int, stop_row: int) -> bool:
        return all(
            are_rows_close(truth_points[chunk_slice], predicted_points[chunk_slice])
            for chunk_slice in iter_chunk_slices(stop_row, start_row)
        )

    if not are_rows_close(sample_strided(truth_points, 100), sample_strided(predicted_points, 100)):
        return False
    return all(map_ranges_in_threads(is_range_close, len(truth_points), 1 << 20))


def are_points_in_same_order_after_transform(
    truth_points: Array, predicted_points: Array, tolerance: float
) -> bool:
    """Return whether all rows correspond under one affine transformation and rounding.

    This covers predictions that were centered, rotated or scaled.
    """
    if truth_points.shape != predicted_points.shape:
        return False
    truth_sample = sample_strided(truth_points, _FIT_SAMPLE_SIZE)
    predicted_sample = sample_strided(predicted_points, _FIT_SAMPLE_SIZE)
    is_finite = np.isfinite(truth_sample).all(axis=1) & np.isfinite(predicted_sample).all(axis=1)
    if np.count_nonzero(is_finite) < _MIN_POINTS_TO_FIT:
        return False
    centered_samples = _CenteredSamples(truth_sample[is_finite], predicted_sample[is_finite])
    if centered_samples.is_within_tolerance(
        truth_points, predicted_points, np.eye(3), np.full(3, 2 * tolerance)
    ):
        return True
    linear_transform = np.linalg.lstsq(
        centered_samples.predicted_sample, centered_samples.truth_sample, rcond=None
    )[0]
    rounding_error = _estimate_quantization_steps(centered_samples.truth_sample) + (
        _estimate_quantization_steps(centered_samples.predicted_sample) + tolerance
    ) @ np.abs(linear_transform)
    max_residuals = (
        np.minimum(
            rounding_error,
            _MAX_ROUNDING_FRACTION * np.ptp(centered_samples.truth_sample, axis=0).max(),
        )
        + 2 * tolerance
    )
    if not centered_samples.is_within_tolerance(
        truth_points, predicted_points, linear_transform, max_residuals
    ):
        return False
    # A reversed regular grid also fits a rotation, and swaps of adjacent rows resemble rounding.
    return not _have_same_sorted_coordinates(truth_points, predicted_points, 2 * tolerance)


class _CenteredSamples:
    """Two centered samples, for fitting and verifying a transformation between clouds.

    Centering is necessary because a distant origin makes the fit ill-conditioned.
    """

    def __init__(self, truth_sample: Array, predicted_sample: Array) -> None:
        self._truth_center = truth_sample.mean(axis=0)
        self._predicted_center = predicted_sample.mean(axis=0)
        self.truth_sample = truth_sample - self._truth_center
        self.predicted_sample = predicted_sample - self._predicted_center

    def is_within_tolerance(
        self,
        truth_points: Array,
        predicted_points: Array,
        linear_transform: Array,
        max_residuals: Array,
    ) -> bool:
        """Return whether the (3, 3) `linear_transform` maps all rows to within `max_residuals`."""
        if (
            np.abs(self.predicted_sample @ linear_transform - self.truth_sample) > max_residuals
        ).any():
            return False
        for chunk_slice in iter_chunk_slices(len(truth_points)):
            with np.errstate(invalid="ignore"):
                transformed_points = (
                    predicted_points[chunk_slice] - self._predicted_center
                ) @ linear_transform + self._truth_center
                if (np.abs(transformed_points - truth_points[chunk_slice]) > max_residuals).any():
                    return False
        return True


def _estimate_quantization_steps(points: Array) -> Array:
    """Return the smallest nonzero coordinate difference per axis: the rounding step."""
    coordinate_deltas = np.diff(np.sort(points, axis=0), axis=0)
    min_deltas = np.where(coordinate_deltas > 0, coordinate_deltas, np.inf).min(axis=0)
    return np.where(min_deltas < np.inf, min_deltas, 0)


def _have_same_sorted_coordinates(
    truth_points: Array, predicted_points: Array, tolerance: float
) -> bool:
    """Return whether both clouds have the same values on each axis, up to order and a shift."""
    for axis in range(3):
        with np.errstate(invalid="ignore"):
            coordinate_differences = np.sort(truth_points[:, axis]) - np.sort(
                predicted_points[:, axis]
            )
        if np.nanmax(coordinate_differences) - np.nanmin(coordinate_differences) > 2 * tolerance:
            return False
    return True
