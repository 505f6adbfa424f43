"""Tests of the asynchronous result type and of CachedJob."""

import gc
import operator
import threading
import weakref

import numpy as np
import pytest
from PyQt5.QtCore import QObject

from segviz.gui.state.async_result import Failed, Pending, Ready, format_result_status
from segviz.gui.state.background_jobs import JobRunner
from segviz.gui.state.cached_job import CachedJob
from segviz.utils.errors import SegvizError
from segviz.utils.progress import OperationCanceled, report_progress


class JobFixture:
    """A `CachedJob` whose value maps each key to the number of the job that computed it."""

    def __init__(self, qtbot):
        self._qtbot = qtbot
        self._parent = QObject()
        self.jobs = JobRunner(pytest.fail, self._parent)
        self.started_key_sets = []
        self.run_in_job = lambda: None
        self.cached_job = CachedJob(
            self.jobs, "test", "Test", self._create_work, operator.or_, bool
        )

    def wait_for_result(self, keys):
        self.cached_job.request_result(keys)
        self._qtbot.waitUntil(lambda: not self.jobs.active_jobs, timeout=60_000)
        return self.cached_job.request_result(keys)

    def _create_work(self, keys):
        self.started_key_sets.append(keys)
        job_number = len(self.started_key_sets)

        def compute_value():
            self.run_in_job()
            return dict.fromkeys(keys, job_number)

        return compute_value


@pytest.fixture
def job_fixture(qtbot):
    created_fixture = JobFixture(qtbot)
    yield created_fixture
    created_fixture.jobs.shut_down()


def raise_segviz_error():
    raise SegvizError("bad input")


def test_request_result_starts_one_job_for_repeated_requests(job_fixture):
    job_fixture.cached_job.request_result({"a"})
    job_fixture.wait_for_result({"a"})
    assert job_fixture.started_key_sets == [{"a"}]


def test_request_result_computes_only_missing_keys(job_fixture):
    job_fixture.wait_for_result({"a"})
    assert job_fixture.wait_for_result({"a", "b"}) == Ready({"a": 1, "b": 2})


def test_request_result_keeps_pending_keys_when_it_replaces_a_job(job_fixture):
    job_fixture.cached_job.request_result({"a"})
    assert job_fixture.wait_for_result({"b"}) == Ready({"a": 2, "b": 2})


def test_request_result_starts_no_job_unless_can_start(job_fixture):
    assert job_fixture.cached_job.request_result({"a"}, can_start=False) == Pending("Test")
    assert job_fixture.started_key_sets == []


def test_request_result_returns_progress_while_pending(job_fixture):
    progress_reported = threading.Event()
    job_fixture.run_in_job = lambda: (report_progress("Scene", 1, 4), progress_reported.set())
    job_fixture.cached_job.request_result({"a"})
    progress_reported.wait(60)
    assert job_fixture.cached_job.request_result({"a"}) == Pending("Test", "Scene 1 of 4", 0.25)


def test_request_result_returns_the_raised_exception(job_fixture):
    job_fixture.run_in_job = raise_segviz_error
    assert type(job_fixture.wait_for_result({"a"}).error) is SegvizError


def test_request_result_does_not_repeat_a_failed_job(job_fixture):
    job_fixture.run_in_job = raise_segviz_error
    job_fixture.wait_for_result({"a"})
    assert job_fixture.started_key_sets == [{"a"}]


def test_request_result_serves_ready_keys_after_another_key_fails(job_fixture):
    job_fixture.wait_for_result({"a"})
    job_fixture.run_in_job = raise_segviz_error
    job_fixture.wait_for_result({"b"})
    assert job_fixture.cached_job.request_result({"a"}) == Ready({"a": 1})


def test_failed_result_does_not_retain_the_arrays_of_its_job(job_fixture):
    array_references = []

    def allocate_and_raise():
        array = np.zeros(1)
        array_references.append(weakref.ref(array))
        raise_segviz_error()

    job_fixture.run_in_job = allocate_and_raise
    job_fixture.wait_for_result({"a"})
    job_fixture.jobs.shut_down()
    gc.collect()
    assert array_references[0]() is None


def test_clear_failures_restarts_a_canceled_job(job_fixture):
    job_fixture.cached_job.request_result({"a"})
    job_fixture.jobs.cancel_titled_jobs()
    assert type(job_fixture.cached_job.request_result({"a"}).error) is OperationCanceled
    job_fixture.cached_job.clear_failures()
    assert job_fixture.wait_for_result({"a"}) == Ready({"a": 2})


def test_invalidate_keys_discards_the_running_job(job_fixture):
    job_fixture.cached_job.request_result({"a"})
    job_fixture.cached_job.invalidate_keys()
    assert job_fixture.wait_for_result({"a"}) == Ready({"a": 2})


def test_invalidate_keys_keeps_retained_keys(job_fixture):
    job_fixture.wait_for_result({"a", "b"})
    job_fixture.cached_job.invalidate_keys({"a"})
    assert job_fixture.wait_for_result({"a", "b"}) == Ready({"a": 1, "b": 2})


def test_recompute_value_serves_the_old_value_until_the_job_ends(job_fixture):
    job_fixture.wait_for_result({"a"})
    job_fixture.cached_job.recompute_value()
    assert job_fixture.cached_job.request_result({"a"}) == Ready({"a": 1})
    assert job_fixture.wait_for_result({"a"}) == Ready({"a": 2})


def test_recompute_value_is_not_lost_when_another_key_is_requested(job_fixture):
    job_fixture.wait_for_result({"a"})
    job_fixture.cached_job.recompute_value()
    assert job_fixture.wait_for_result({"b"}) == Ready({"a": 3, "b": 3})


def test_recompute_value_does_not_serve_stale_keys_after_cancellation(job_fixture):
    job_fixture.wait_for_result({"a"})
    job_fixture.cached_job.recompute_value()
    job_fixture.jobs.cancel_titled_jobs()
    assert isinstance(job_fixture.cached_job.request_result({"a"}), Failed)


def test_recompute_value_resumes_a_suspended_job(job_fixture):
    job_fixture.cached_job.request_result({"a"})
    job_fixture.cached_job.suspend_job()
    job_fixture.cached_job.recompute_value()
    assert job_fixture.wait_for_result({"a"}) == Ready({"a": 2})


@pytest.mark.parametrize(
    ("async_result", "expected_text"),
    [
        (Pending("Scoring"), "Scoring…"),
        (Pending(""), ""),
        (Ready("a value"), ""),
        (Failed(SegvizError("bad input")), "bad input"),
        (Failed(OperationCanceled()), "Canceled."),
    ],
)
def test_format_result_status_describes_each_state(async_result, expected_text):
    assert format_result_status(async_result) == expected_text
