"""Parallel maps over threads, for work that releases the GIL.

Each call has its own thread pool, so that rendering is never queued behind a long evaluation.
"""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from functools import cache
from threading import Event

from segviz.utils.progress import OperationCanceled, report_progress
from segviz.utils.system_info import get_available_core_count

THREADS_VARIABLE = "SEGVIZ_THREADS"

# One event for each enclosing `map_in_threads` call. It is set when that call ends.
_stop_events: ContextVar[tuple[Event, ...]] = ContextVar("stop_events", default=())


@cache
def get_thread_count() -> int:
    """Return the value of `SEGVIZ_THREADS`, or else the number of available cores."""
    if (thread_count_text := os.environ.get(THREADS_VARIABLE, "")).isdigit():
        return max(1, int(thread_count_text))
    return get_available_core_count()


def map_in_threads[T, R](
    function: Callable[[T], R], items: Iterable[T], use_threads: bool = True
) -> list[R]:
    """Return `function` applied to each of `items`, in order.

    Pass `use_threads=False` if the work takes less time than starting a thread. An exception
    cancels the remaining items, including those of nested calls.
    """
    items = list(items)
    if not use_threads or min(len(items), get_thread_count()) < 2:
        return [function(item) for item in items]

    stop_events = (*_stop_events.get(), Event())

    def process_item(item: T) -> R:
        if any(
            stop_event.is_set() for stop_event in stop_events
        ):  # Ctrl-C reaches only the main thread
            raise OperationCanceled
        _stop_events.set(stop_events)
        report_progress()
        return function(item)

    executor = ThreadPoolExecutor(min(len(items), get_thread_count()), "segviz")
    try:
        futures = [executor.submit(copy_context().run, process_item, item) for item in items]
        return [future.result() for future in futures]
    finally:
        stop_events[-1].set()
        executor.shutdown(cancel_futures=True)


def map_ranges_in_threads[R](
    function: Callable[[int, int], R], item_count: int, min_range_size: int
) -> list[R]:
    """Call `function(start, stop)` on consecutive ranges that cover `range(item_count)`.

    Each range has at least `min_range_size` items, unless there is only one.
    """
    range_count = max(1, min(item_count // min_range_size, 8 * get_thread_count()))
    range_boundaries = [
        item_count * range_index // range_count for range_index in range(range_count + 1)
    ]
    return map_in_threads(
        lambda range_index: function(
            range_boundaries[range_index], range_boundaries[range_index + 1]
        ),
        range(range_count),
    )
