"""A keyed cache whose missing entries a background job computes on demand."""

from collections.abc import Callable, Set
from functools import partial

from segviz.gui.state.async_result import AsyncResult, Failed, Pending, Ready
from segviz.gui.state.background_jobs import JobRunner


class CachedJob[K, V]:
    """A cached value that jobs compute on demand. Each key of type K names one entry of it.

    Args:
        job_runner: The runner in which jobs are started.
        queue_name: The job queue. At most one job runs in it, for all pending keys.
        title: The job's display name.
        create_job_function: Returns the function that computes the given keys on the worker thread.
        merge_values: Combines the cached value with a new one, whose entries take precedence.
        on_finished: Called on the UI thread with each job's result, after the cache is updated.
    """

    def __init__(
        self,
        job_runner: JobRunner,
        queue_name: str,
        title: str,
        create_job_function: Callable[[Set[K]], Callable[[], V]],
        merge_values: Callable[[V, V], V],
        on_finished: Callable[[Ready[V] | Failed], object],
    ) -> None:
        self._job_runner = job_runner
        self._queue_name = queue_name
        self._job_title = title
        self._create_job_function = create_job_function
        self._merge_values = merge_values
        self._on_finished = on_finished
        self._cached_value: V | None = None
        self._ready_keys: frozenset[K] = frozenset()
        self._pending_keys: frozenset[K] = frozenset()
        self._failures_by_key: dict[K, Failed] = {}

    @property
    def ready_keys(self) -> Set[K]:
        return self._ready_keys

    def get_cached_value(self, keys: Set[K] = frozenset()) -> V | None:
        """Return the value if all `keys` are ready, or None. Never starts a job."""
        return self._cached_value if keys <= self._ready_keys else None

    def request_result(self, keys: Set[K], can_start: bool = True) -> AsyncResult[V]:
        """Return the state of `keys`. If `can_start` and one of them is new, start a job."""
        if (cached_value := self.get_cached_value(keys)) is not None:
            return Ready(cached_value)
        missing_keys = keys - self._ready_keys
        if can_start and missing_keys - self._pending_keys - self._failures_by_key.keys():
            self._start_job(self._pending_keys | missing_keys)
        failure = next(
            (key_failure for key, key_failure in self._failures_by_key.items() if key in keys), None
        )
        return (
            failure or self._job_runner.get_progress(self._queue_name) or Pending(self._job_title)
        )

    def suspend_job(self) -> None:
        """Cancel the running job. Its keys stay pending until `recompute_value` is called."""
        self._job_runner.cancel_queue(self._queue_name)

    def recompute_value(self) -> None:
        """Start a job for all ready and pending keys. The old value is served until it ends."""
        if keys := self._ready_keys | self._pending_keys:
            self._start_job(keys)

    def clear_failures(self) -> None:
        """Clear errors and cancellations, so that the next request starts a job."""
        self._failures_by_key = {}

    def invalidate_keys(self, retained_keys: Set[K] = frozenset()) -> None:
        """Cancel the running job, and discard all failures and all but `retained_keys`."""
        self._job_runner.cancel_queue(self._queue_name)
        self._ready_keys &= retained_keys
        self._pending_keys = frozenset()
        self._failures_by_key = {}
        if not self._ready_keys:
            self._cached_value = None

    def _start_job(self, keys: frozenset[K]) -> None:
        job_function = self._create_job_function(keys)
        self._pending_keys = keys
        self._failures_by_key = {
            key: key_failure
            for key, key_failure in self._failures_by_key.items()
            if key not in keys
        }
        store_value = partial(self._store_value, keys)
        store_error = partial(self._store_error, keys)
        self._job_runner.start_job(
            self._queue_name, job_function, store_value, store_error, self._job_title
        )

    def _store_value(self, keys: frozenset[K], computed_value: V) -> None:
        self._cached_value = (
            computed_value
            if self._cached_value is None
            else self._merge_values(self._cached_value, computed_value)
        )
        self._ready_keys |= keys
        self._pending_keys = frozenset()
        self._on_finished(Ready(computed_value))

    def _store_error(self, keys: frozenset[K], error: BaseException) -> None:
        self._failures_by_key |= dict.fromkeys(keys, Failed(error))
        self._ready_keys -= keys  # after a failed recomputation, their values are stale
        self._pending_keys = frozenset()
        self._on_finished(Failed(error))
