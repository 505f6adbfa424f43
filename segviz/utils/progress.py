"""Progress reporting and cancellation through a context variable, not through parameters."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

type ProgressCallback = Callable[[str, int, int], None]

_progress_callback: ContextVar[ProgressCallback | None] = ContextVar(
    "progress_callback", default=None
)


class OperationCanceled(BaseException):
    """Raised by a progress callback to cancel the work. `except Exception` does not catch it."""


@contextmanager
def install_progress_callback(callback: ProgressCallback | None) -> Iterator[None]:
    """Send the block's `report_progress` calls to `callback`."""
    token = _progress_callback.set(callback)
    try:
        yield
    finally:
        _progress_callback.reset(token)


def report_progress(activity: str = "", completed_count: int = 0, total_count: int = 0) -> None:
    """Call the progress callback, if any. Without arguments, only check for cancellation."""
    if callback := _progress_callback.get():
        callback(activity, completed_count, total_count)


def iter_with_progress[T](
    activity: str, items: Iterable[T], total_count: int | None = None
) -> Iterator[T]:
    """Yield `items`, reporting the completed count at the start and after each item.

    The last report is complete, so a display does not keep an unfinished count. Without
    `total_count`, `items` is consumed at once to count it.
    """
    if total_count is None:
        items = list(items)
        total_count = len(items)
    report_progress(activity, 0, total_count)
    for completed_count, item in enumerate(items, 1):
        yield item
        report_progress(activity, completed_count, total_count)
