"""Tests for the progress reports of long operations."""

import pytest
from helpers.synthetic_data import write_npy_file

import segviz
from segviz.utils.progress import install_progress_callback


@pytest.mark.parametrize("activity", ["Loading cached results", "Scoring scenes", "Resampling"])
def test_score_ends_each_counted_activity_with_a_complete_count(activity):
    for scene_index in range(8):
        write_npy_file(f"truth/s{scene_index}.npy", [1, 1, 2, 2])
        write_npy_file(f"net/s{scene_index}.npy", [1, 1 + scene_index % 2, 2, 2])
    last_counts_by_activity = {}
    with install_progress_callback(
        lambda reported_activity, *progress_counts: last_counts_by_activity.update(
            {reported_activity: progress_counts}
        )
    ):
        segviz.score("truth", "net", metrics="accuracy", resume="state", jobs=1)
    completed_count, total_count = last_counts_by_activity[activity]
    assert completed_count == total_count > 0
