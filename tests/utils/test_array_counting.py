"""Tests the optimized counting, lookup and argmax functions against reference implementations."""

from collections import Counter

import numpy as np
import pytest

import segviz
from segviz.utils.arrays import apply_lookup_table, compute_row_argmax, count_values


@pytest.mark.parametrize("max_id", [3, 1000, 2**20, 2**40])
@pytest.mark.parametrize("run_length", [1, 40])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_count_rows_matches_collections_counter(max_id, run_length, is_weighted):
    rng = np.random.default_rng(max_id)
    ids_by_column = rng.integers(-max_id, max_id, (3, 12))
    columns = [
        np.repeat(rng.choice(column_ids, 20_000 // run_length), run_length)
        for column_ids in ids_by_column
    ]
    weights = rng.integers(1, 9, 20_000) / 4 if is_weighted else None

    unique_columns, row_counts = segviz.count_rows(columns, weights)

    expected_counts = Counter()
    for row_index, row in enumerate(np.column_stack(columns).tolist()):
        expected_counts[tuple(row)] += weights[row_index] if is_weighted else 1
    actual_counts = zip(
        map(tuple, np.column_stack(unique_columns).tolist()), row_counts.tolist(), strict=True
    )
    assert list(actual_counts) == sorted(expected_counts.items())


def test_count_rows_sums_counts_across_chunks():
    columns = [np.arange(2_200_000) % 3, np.arange(2_200_000) // 1_100_000]
    unique_columns, row_counts = segviz.count_rows(columns)
    assert np.column_stack(unique_columns).tolist() == [[a, b] for a in range(3) for b in range(2)]
    assert row_counts.tolist() == np.bincount(2 * columns[0] + columns[1]).tolist()


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int32])
@pytest.mark.parametrize("bin_count", [3, 21, 63, 256])
@pytest.mark.parametrize("value_count", [0, 99, 20_001, 300_001])
def test_count_values_and_lookup_match_numpy(dtype, bin_count, value_count):
    rng = np.random.default_rng(value_count)
    values = rng.integers(0, bin_count, value_count).astype(dtype)
    values[: value_count // 2].sort()  # creates long runs of one value
    assert (
        count_values(values, bin_count).tolist()
        == np.bincount(values, minlength=bin_count).tolist()
    )
    lookup_table = rng.integers(0, 256, bin_count).astype(np.uint8)
    assert np.array_equal(apply_lookup_table(lookup_table, values), lookup_table[values])


def test_count_rows_distinguishes_large_adjacent_ids():
    large_ids = np.array([2**62 + 5, 2**62, 2**62 + 5])
    unique_columns, row_counts = segviz.count_rows([large_ids, -large_ids])
    assert np.column_stack(unique_columns).tolist() == [
        [2**62, -(2**62)],
        [2**62 + 5, -(2**62) - 5],
    ]
    assert row_counts.tolist() == [1, 2]


@pytest.mark.parametrize("column_count", [2, 7, 31, 32])
def test_row_argmax_returns_first_tie_or_first_nan(column_count):
    scores = (
        np.random.default_rng(column_count).integers(-2, 2, (500, column_count)).astype(np.float32)
    )
    assert compute_row_argmax(scores).tolist() == scores.argmax(axis=1).tolist()
    scores[::7, 1] = np.nan
    assert compute_row_argmax(scores).tolist() == scores.argmax(axis=1).tolist()
