"""Jobs that run on worker threads, and return their results to the UI thread."""

import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from PyQt5.QtCore import QObject, Qt, pyqtSignal

from segviz.gui.state.async_result import Failed, Pending, Ready
from segviz.utils.errors import SegvizError
from segviz.utils.progress import OperationCanceled, install_progress_callback


@dataclass(eq=False)
class Job:
    """A queued or running job, with its progress and its callbacks."""

    queue_name: str
    progress: Pending  # a job without a title is not displayed, and the user cannot cancel it
    on_success: Callable[[Any], object]
    on_error: Callable[[BaseException], object]  # gets OperationCanceled if the user cancels
    is_canceled: bool = False
    start_time: float = 0.0

    def update_progress(self, activity: str, completed_count: int, total_count: int) -> None:
        """Store a progress report, or raise OperationCanceled if the job was canceled.

        A report with a `total_count` of 0 is ignored while the stored `fraction` is below 1.
        """
        if self.is_canceled:
            raise OperationCanceled
        if total_count:
            self.progress = Pending(
                self.progress.title,
                f"{activity} {completed_count:,} of {total_count:,}",
                completed_count / total_count,
            )
        elif activity and self.progress.fraction in (None, 1):
            self.progress = Pending(self.progress.title, activity)


class JobRunner(QObject):
    """Runs jobs in named queues, each of which has one worker thread.

    By default a new job cancels the others in its queue, so that no stale result is delivered.
    """

    _job_finished = pyqtSignal(object, object)

    def __init__(self, report_error: Callable[[BaseException], object], parent: QObject) -> None:
        super().__init__(parent)
        self._report_error = report_error
        self._executors_by_queue: dict[str, ThreadPoolExecutor] = {}
        self._is_shut_down = False
        self.active_jobs: list[Job] = []
        self._job_finished.connect(self._deliver_result, Qt.QueuedConnection)  # type: ignore[call-arg]

    def start_job[R](
        self,
        queue_name: str,
        job_function: Callable[[], R],
        on_success: Callable[[R], object],
        on_error: Callable[[BaseException], object] | None = None,
        title: str = "",
        replace_existing: bool = True,
    ) -> None:
        """Run `job_function` on the worker thread of `queue_name`. It must not access a widget.

        `on_success` or `on_error` is called on the UI thread; `on_error` defaults to the runner's
        `report_error`. A job with a `title` appears in the status bar, where the user can cancel
        it. If `replace_existing` is false, the job waits for the earlier jobs instead of canceling
        them.
        """
        if self._is_shut_down:
            return
        if replace_existing:
            self.cancel_queue(queue_name)
        job = Job(
            queue_name,
            Pending(title),
            on_success,
            on_error or self._report_error,
            start_time=time.monotonic(),
        )
        self.active_jobs.append(job)
        if queue_name not in self._executors_by_queue:
            self._executors_by_queue[queue_name] = ThreadPoolExecutor(1, f"segviz-{queue_name}")
        self._executors_by_queue[queue_name].submit(self._run_job, job, job_function)

    def is_queue_busy(self, queue_name: str) -> bool:
        return any(job.queue_name == queue_name for job in self.active_jobs)

    def get_progress(self, queue_name: str) -> Pending | None:
        """Return the progress of the oldest job in `queue_name`, or None if it has none."""
        return next(
            (job.progress for job in self.active_jobs if job.queue_name == queue_name), None
        )

    def cancel_queue(self, queue_name: str) -> None:
        """Cancel all jobs in `queue_name`, without calling their callbacks."""
        for job in [job for job in self.active_jobs if job.queue_name == queue_name]:
            job.is_canceled = True
            self.active_jobs.remove(job)

    def cancel_titled_jobs(self) -> None:
        """Cancel each queue with a titled job, and pass OperationCanceled to those jobs."""
        canceled_jobs = [job for job in self.active_jobs if job.progress.title]
        for job in canceled_jobs:
            self.cancel_queue(job.queue_name)
        for job in canceled_jobs:
            job.on_error(OperationCanceled())

    def shut_down(self) -> None:
        """Cancel all jobs, reject new ones, and join the worker threads."""
        self._is_shut_down = True
        for queue_name in self._executors_by_queue:
            self.cancel_queue(queue_name)
        while self._executors_by_queue:
            self._executors_by_queue.popitem()[1].shutdown(cancel_futures=True)

    def _run_job(self, job: Job, job_function: Callable[[], object]) -> None:
        """Run `job_function` on the worker thread. Print a traceback only for unexpected errors."""
        try:
            with install_progress_callback(job.update_progress):
                job.update_progress("", 0, 0)
                self._job_finished.emit(job, Ready(job_function()))
        except OperationCanceled:
            pass
        except Exception as error:
            if not (job.is_canceled or isinstance(error, SegvizError | OSError | MemoryError)):
                traceback.print_exception(error)
            _release_tracebacks(error)
            self._job_finished.emit(job, Failed(error))

    def _deliver_result(self, job: Job, job_result: Ready[object] | Failed) -> None:
        """Call the job's callback on the UI thread, unless the job was canceled."""
        if job in self.active_jobs:
            self.active_jobs.remove(job)
            if isinstance(job_result, Ready):
                job.on_success(job_result.value)
            else:
                job.on_error(job_result.error)


def _release_tracebacks(error: BaseException | None) -> None:
    """Drop the tracebacks of `error` and its causes, whose frames reference the job's arrays."""
    while error is not None and error.__traceback__ is not None:
        error.__traceback__ = None
        error = error.__cause__ or error.__context__
