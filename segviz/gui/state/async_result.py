"""The result of a background job (pending, ready or failed), and its status text."""

from dataclasses import dataclass

from segviz.config.option_formatting import format_for_gui
from segviz.utils.errors import format_exception_message
from segviz.utils.progress import OperationCanceled


@dataclass(frozen=True)
class Pending:
    """The job has not finished. `activity` and `fraction` are its last progress report."""

    title: str
    activity: str = ""
    fraction: float | None = None


@dataclass(frozen=True)
class Ready[T]:
    """The job finished and returned `value`."""

    value: T


@dataclass(frozen=True)
class Failed:
    """The job raised `error`, which is an `OperationCanceled` if the user canceled it."""

    error: BaseException


type AsyncResult[T] = Pending | Ready[T] | Failed


def get_ready_value[T](async_result: AsyncResult[T] | None) -> T | None:
    """Return the value of a `Ready` result, or None."""
    return async_result.value if isinstance(async_result, Ready) else None


def format_error_message(error: BaseException) -> str:
    """Return the one-line message for `error`; empty for a cancellation, which needs no alert."""
    return (
        ""
        if isinstance(error, OperationCanceled)
        else format_for_gui(format_exception_message(error))
    )


def format_result_status(async_result: AsyncResult[object] | None) -> str:
    """Return the text to display instead of the value; empty if there is nothing to report."""
    match async_result:
        case Pending(title) if title:
            return f"{title}…"
        case Failed(error):
            return format_error_message(error) or "Canceled."
    return ""
