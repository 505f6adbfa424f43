"""Maps a function over scenes in this process, in local processes or on a Dask cluster."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from functools import partial
from itertools import islice
from typing import Any, Protocol, Self

from segviz.config.project import ExecutionOptions
from segviz.core.input_manifest import SceneFiles
from segviz.evaluation.executors.workload_estimation import (
    choose_scenes_per_task,
    estimate_job_count,
)
from segviz.utils.errors import SegvizError
from segviz.utils.option_messages import OptionRef
from segviz.utils.progress import report_progress

WORKER_CRASH_MESSAGE = "its worker process crashed, possibly out of memory"


class ExecutorBackend(Protocol):
    """The interface through which a WorkerPool submits tasks to other processes."""

    @property
    def max_pending_tasks(self) -> int:
        """The maximum number of submitted tasks whose results have not been consumed."""

    def submit[T, R](self, function: Callable[[T], R], item: T) -> Future[R]: ...
    def check_health(self) -> None:
        """Raise SegvizError if the pending tasks can no longer complete."""

    def is_worker_crash(self, error: BaseException) -> bool:
        """Return whether `error` is a worker crash, after which tasks are still accepted."""

    def close(self) -> None: ...


class WorkerPool:
    """Maps functions over items, in this process until a backend is started."""

    def __init__(self, execution_options: ExecutionOptions = ExecutionOptions()) -> None:  # noqa: B008 (immutable)
        self._execution_options = execution_options
        self._backend: ExecutorBackend | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        if self._backend is not None:
            self._backend.close()

    @property
    def is_in_process(self) -> bool:
        """Whether functions run in the calling process, so that nothing is pickled."""
        return self._backend is None

    def start_backend(self, job_count: int) -> None:
        """Start the backend, unless it is running or there is only one local job."""
        if self._backend is not None:
            return
        if self._execution_options.scheduler:
            from segviz.evaluation.executors.dask_backend import DaskBackend

            self._backend = DaskBackend(self._execution_options.scheduler)
        elif job_count > 1:
            from segviz.evaluation.executors.process_backend import ProcessBackend

            self._backend = ProcessBackend(job_count)

    def start_for_scenes(self, files_by_scene: Sequence[SceneFiles]) -> None:
        """Start the backend with the configured job count, or one estimated for the scenes."""
        if files_by_scene and self._backend is None:
            self.start_backend(
                min(
                    self._execution_options.jobs or estimate_job_count(files_by_scene),
                    len(files_by_scene),
                )
            )

    def map_scenes[R](
        self, function: Callable[[Any], R], files_by_scene: Sequence[SceneFiles]
    ) -> Iterator[R]:
        self.start_for_scenes(files_by_scene)
        return self.map(function, files_by_scene, chunk_size=choose_scenes_per_task(files_by_scene))

    def map[T, R](
        self,
        function: Callable[[T], R],
        items: Iterable[T],
        on_worker_crash: Callable[[T], R] | None = None,
        chunk_size: int = 1,
    ) -> Iterator[R]:
        """Yield the results in order. The number of pending tasks is bounded to limit memory.

        Args:
            on_worker_crash: Returns the result for an item that also crashes its worker when it is
                retried by itself. By default, SegvizError is raised.
            chunk_size: The number of items per task.
        """
        backend = self._backend
        if backend is None:
            yield from map(function, items)
            return
        item_iterator = iter(items)
        item_chunks = iter(lambda: list(islice(item_iterator, chunk_size)), [])
        map_chunk = partial(_map_chunk, function)
        pending_chunks: deque[tuple[list[T], Future[list[R]]]] = deque()
        while True:
            for item_chunk in islice(item_chunks, backend.max_pending_tasks - len(pending_chunks)):
                pending_chunks.append((item_chunk, backend.submit(map_chunk, item_chunk)))
            if not pending_chunks:
                return
            item_chunk, future = pending_chunks.popleft()
            if not _wait_and_detect_crash(future, backend):
                yield from future.result()
                continue
            for item in item_chunk:  # any pending task may have caused the crash
                retry_future = backend.submit(function, item)
                yield (
                    _handle_worker_crash(item, on_worker_crash)
                    if _wait_and_detect_crash(retry_future, backend)
                    else retry_future.result()
                )


def _map_chunk[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    return [function(item) for item in items]


def _wait_and_detect_crash(future: Future[Any], backend: ExecutorBackend) -> bool:
    while not wait([future], timeout=0.1).done and not future.cancelled():
        report_progress()
        backend.check_health()
    if future.cancelled():
        backend.check_health()
        return True
    error = future.exception()
    return error is not None and backend.is_worker_crash(error)


def _handle_worker_crash[T, R](item: T, on_worker_crash: Callable[[T], R] | None) -> R:
    if on_worker_crash is None:
        raise SegvizError(
            t"a scene could not be read: {WORKER_CRASH_MESSAGE}; lower {OptionRef('jobs')}"
        )
    return on_worker_crash(item)
