"""The executor backend for local worker processes, which never outlive the parent process."""

import gc
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future
from contextlib import contextmanager
from multiprocessing import resource_tracker

import loky
import psutil

from segviz.utils.concurrency import THREADS_VARIABLE, get_thread_count

_PENDING_TASKS_PER_WORKER = 8
_GC_THRESHOLD = 100_000  # imports make a million objects that never become garbage
# The feeder thread exits immediately, unless it was writing to a worker that has terminated.
_FEEDER_JOIN_TIMEOUT_SECONDS = 0.5
# By default, glibc unmaps each small scene's memory, and the next scene page-faults it back in.
_MALLOC_ENVIRONMENT = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}
# Without it, `python -m` and `python -c` put the working directory first on sys.path.
_SAFE_PATH_VARIABLE = "PYTHONSAFEPATH"
_environment_lock = threading.Lock()


class ProcessBackend:
    """Submits tasks to a loky process pool, which it restarts after a worker crashes."""

    def __init__(self, job_count: int) -> None:
        self.max_pending_tasks = _PENDING_TASKS_PER_WORKER * job_count
        self._job_count = job_count
        self._executor = self._create_executor()

    def submit[T, R](self, function: Callable[[T], R], item: T) -> Future[R]:
        try:
            return self._submit_to_executor(function, item)
        except BrokenExecutor:  # one worker's crash terminates the whole pool
            self.close()
            self._executor = self._create_executor()
            return self._submit_to_executor(function, item)

    def check_health(self) -> None:
        """Do nothing: loky fails the tasks of a crashed worker, so no wait can hang."""

    def is_worker_crash(self, error: BaseException) -> bool:
        return isinstance(error, BrokenExecutor)

    def close(self) -> None:
        self._executor.shutdown(kill_workers=True)
        # loky leaves this thread to free a semaphore. If Python exits first, a leak is reported.
        for thread in threading.enumerate():
            if thread.name == "QueueFeederThread":
                thread.join(_FEEDER_JOIN_TIMEOUT_SECONDS)

    def _submit_to_executor[T, R](self, function: Callable[[T], R], item: T) -> Future[R]:
        with _enable_safe_path(), _block_sigint():  # the first submission starts the workers
            return self._executor.submit(function, item)

    def _create_executor(self) -> loky.ProcessPoolExecutor:
        threads_per_worker = str(max(1, get_thread_count() // self._job_count))
        thread_count_variables = THREADS_VARIABLE, "RAYON_NUM_THREADS", "OPENBLAS_NUM_THREADS"
        with _enable_safe_path():  # its queues start a resource tracker
            return loky.ProcessPoolExecutor(
                self._job_count,
                initializer=_initialize_worker,
                initargs=(os.getpid(),),
                env=dict.fromkeys(thread_count_variables, threads_per_worker)
                | _MALLOC_ENVIRONMENT
                | {_SAFE_PATH_VARIABLE: "1"},
            )


@contextmanager
def _enable_safe_path() -> Iterator[None]:
    """Keep the working directory off sys.path in Python processes started in this block.

    The resource trackers can only inherit this process's environment. A worker later receives this
    process's sys.path, so it finds the modules of a user's script.
    """
    with _environment_lock:
        previous_value = os.environ.get(_SAFE_PATH_VARIABLE)
        os.environ[_SAFE_PATH_VARIABLE] = "1"
        try:
            yield
        finally:
            if previous_value is None:
                del os.environ[_SAFE_PATH_VARIABLE]
            else:
                os.environ[_SAFE_PATH_VARIABLE] = previous_value


@contextmanager
def _block_sigint() -> Iterator[None]:
    """Block SIGINT. Child processes inherit the mask, so Ctrl-C cannot interrupt their imports."""
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()  # starting it later would unblock SIGINT
    previous_signal_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_signal_mask)


def _initialize_worker(parent_pid: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C and stops the workers
    gc.set_threshold(_GC_THRESHOLD)
    threading.Thread(target=_exit_with_parent, args=(parent_pid,), daemon=True).start()


def _exit_with_parent(parent_pid: int) -> None:
    """Exit this worker once its parent is gone, since a killed parent cannot stop it.

    On POSIX, an orphaned process gets a different parent id.
    """
    while os.getppid() == parent_pid and psutil.pid_exists(parent_pid):
        time.sleep(0.2)
    os._exit(1)
