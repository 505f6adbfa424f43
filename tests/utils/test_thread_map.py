"""Tests for cancellation in `map_in_threads`."""

import threading
import time

import pytest

from segviz.utils import concurrency


def test_map_in_threads_cancels_nested_maps_after_a_failure(monkeypatch):
    monkeypatch.setattr(concurrency, "get_thread_count", lambda: 2)
    started_event = threading.Event()
    completed_indices = []

    def run_inner_task(task_index):
        started_event.set()
        time.sleep(0.01)
        completed_indices.append(task_index)

    def run_outer_task(should_fail):
        if should_fail:
            started_event.wait()
            raise KeyboardInterrupt
        concurrency.map_in_threads(run_inner_task, range(1000))

    with pytest.raises(KeyboardInterrupt):
        concurrency.map_in_threads(run_outer_task, [True, False])
    assert 0 < len(completed_indices) < 1000
