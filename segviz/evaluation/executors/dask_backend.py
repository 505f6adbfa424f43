"""The executor backend for a Dask cluster."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from contextlib import suppress

from segviz.utils.errors import SegvizError, format_exception_message
from segviz.utils.option_messages import OptionRef
from segviz.utils.progress import report_progress

WORKER_TIMEOUT_SECONDS = 60.0  # without any worker; long enough for one to restart

_LOGGER_NAMES = ("distributed", "distributed.client")
_TASKS_PER_THREAD = 8
_CONNECT_TIMEOUT_SECONDS = 10
_HEALTH_CHECK_INTERVAL_SECONDS = 1.0


class DaskBackend:
    """Submits tasks to a Dask scheduler, and detects the loss of its workers."""

    def __init__(self, scheduler_address: str) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise SegvizError(
                t'{OptionRef("scheduler")} needs the cluster extra: pip install ".[cluster]"'
            ) from None
        self._scheduler_address = scheduler_address
        # Dask logs a traceback for each failure that `check_health` reports in one line.
        self._original_log_levels = {
            logger: logger.level for logger in map(logging.getLogger, _LOGGER_NAMES)
        }
        for logger in self._original_log_levels:
            logger.setLevel(logging.CRITICAL + 1)
        try:
            self._client = Client(
                scheduler_address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError) as error:
            self._restore_log_levels()
            raise SegvizError(
                f"cannot connect to a Dask scheduler ({format_exception_message(error)})",
                source=scheduler_address,
            ) from None
        self._executor = self._client.get_executor(pure=False)
        self._last_check_time = time.monotonic()
        thread_count = self._count_worker_threads()
        # The timeout starts with the first worker, which may wait long in a job queue.
        self._last_worker_alive_time = self._last_check_time if thread_count else None
        self._last_worker_removal_time = self._fetch_last_worker_removal_time()
        self.max_pending_tasks = _TASKS_PER_THREAD * max(4, thread_count)

    def submit[T, R](self, function: Callable[[T], R], item: T) -> Future[R]:
        self._validate_scheduler_connection()
        return self._executor.submit(function, item)

    def check_health(self) -> None:
        self._validate_scheduler_connection()
        current_time = time.monotonic()
        if current_time - self._last_check_time < _HEALTH_CHECK_INTERVAL_SECONDS:
            return
        self._last_check_time = current_time
        # A worker may have started and exited since the last check.
        removal_time = self._fetch_last_worker_removal_time()
        if self._count_worker_threads() or removal_time != self._last_worker_removal_time:
            self._last_worker_alive_time = current_time
            self._last_worker_removal_time = removal_time
        elif (
            self._last_worker_alive_time is not None
            and current_time - self._last_worker_alive_time > WORKER_TIMEOUT_SECONDS
        ):
            raise SegvizError("all Dask workers have terminated", source=self._scheduler_address)
        else:
            report_progress("Waiting for Dask workers")

    def is_worker_crash(self, error: BaseException) -> bool:
        from distributed import KilledWorker

        if isinstance(error, CancelledError | OSError):
            self._count_worker_threads()  # raises if the scheduler is unreachable too
        return isinstance(error, KilledWorker | CancelledError)

    def close(self) -> None:
        with suppress(OSError, CancelledError):
            self._client.close(timeout=_CONNECT_TIMEOUT_SECONDS)
        self._restore_log_levels()

    def _restore_log_levels(self) -> None:
        for logger, log_level in self._original_log_levels.items():
            logger.setLevel(log_level)

    def _count_worker_threads(self) -> int:
        return sum(self._query_scheduler(self._client.nthreads).values())

    def _fetch_last_worker_removal_time(self) -> float | None:
        """Return the scheduler's timestamp of the last worker removal, or None."""
        scheduler_events = self._query_scheduler(lambda: self._client.get_events("all"))
        removal_times = [
            timestamp
            for timestamp, event in scheduler_events
            if event.get("action") == "remove-worker"
        ]
        return max(removal_times, default=None)

    def _query_scheduler[R](self, query: Callable[[], R]) -> R:
        self._validate_scheduler_connection()
        try:
            return query()
        except OSError, CancelledError, RuntimeError, AttributeError:
            raise self._create_connection_error() from None

    def _validate_scheduler_connection(self) -> None:
        if self._client.status != "running":
            raise self._create_connection_error()

    def _create_connection_error(self) -> SegvizError:
        return SegvizError(
            t"lost the connection to the Dask scheduler; with {OptionRef('resume')}, a rerun "
            t"skips the completed scenes",
            source=self._scheduler_address,
        )
