"""The exceptions that are reported to users, and helpers that wrap and format exceptions."""

import contextlib
import copy
import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from string.templatelib import Template

from segviz.utils.option_messages import Message, MessageLike, OptionRef, SuggestedFix


class SegvizError(Exception):
    """An error in the inputs or options.

    Its message is one line that gives the cause and, if there is one, the fix.

    Args:
        detail: The message without its source. A template string can contain an `OptionRef` or a
            `SuggestedFix`.
        source: The file, scene, model or option that the error is about.

    Attributes:
        code: A stable identifier of the error's type: "invalid-input", "invalid-option",
            "plugin-failed", "scene-too-large", "ambiguous-units" or "validation-failed".
        source: The `source` argument as a string, which may be empty.
        detail: The message without its source.
        message: The source and the detail.
        suggestions: The `SuggestedFix` objects in the message, the most likely first.
    """

    code = "invalid-input"  # stable, unlike the message
    source: str = ""

    def __init__(self, detail: MessageLike = "", *, source: object = "") -> None:
        super().__init__(Message(detail))
        self.source = _format_error_source(source)

    def __str__(self) -> str:
        return str(self.message)

    @property
    def detail(self) -> Message:
        return Message(*self.args)

    @property
    def message(self) -> Message:
        """The source and the detail, for a front end to format. `str` uses Python syntax."""
        return Message(self.source, ": ", self.detail) if self.source else self.detail

    @property
    def suggestions(self) -> tuple[SuggestedFix, ...]:
        """The alternative option values that resolve the error, the most likely first."""
        return self.message.suggestions

    def copy_without_traceback(self) -> SegvizError:
        """Return a copy that any process can unpickle, and that keeps no arrays alive."""
        error = SegvizError(self.detail, source=self.source)
        error.code = self.code
        return error


class UsageError(SegvizError):
    """An option's value has an invalid format."""

    code = "invalid-option"


class PluginError(SegvizError):
    """A plugin raised an exception or violated its contract."""

    code = "plugin-failed"


class SceneTooLargeError(SegvizError):
    """A scene does not fit in memory.

    Code that has the project replaces the generic `suggestion` with a complete command.
    """

    code = "scene-too-large"
    suggestion = Message("split it into tiles with `segviz cut`")

    @property
    def cause(self) -> Message:
        """The detail without the suggestion."""
        return super().detail

    @property
    def detail(self) -> Message:
        return Message(self.cause, "; ", self.suggestion)


class AmbiguousUnitsError(SegvizError):
    """A distance is needed, but the unit of the coordinates cannot be determined.

    It is raised inside a plugin's code, but is an error in the input and not in the plugin.
    """

    code = "ambiguous-units"


@contextmanager
def prefix_errors(source: object) -> Iterator[None]:
    """Set `source` on any SegvizError from the block. Its old source moves into the detail."""
    try:
        yield
    except SegvizError as error:
        source_text = _format_error_source(source)
        if source_text in ("", error.source):
            raise
        prefixed_error = copy.copy(error)
        if error.source:
            prefixed_error.args = (Message(error.source, ": ", *error.args),)
        prefixed_error.source = source_text
        raise prefixed_error from error


def _format_error_source(source: object) -> str:
    return Message(source) if isinstance(source, Message | Template | OptionRef) else str(source)


@contextmanager
def unwrap_keyboard_interrupts() -> Iterator[None]:
    """Re-raise a KeyboardInterrupt that Numba wrapped in SystemErrors as a kernel returned."""
    try:
        yield
    except SystemError as error:
        cause = error.__cause__
        while isinstance(cause, SystemError):
            cause = cause.__cause__
        if isinstance(cause, KeyboardInterrupt):
            raise cause from None
        raise


@contextmanager
def wrap_plugin_errors(plugin_name: str) -> Iterator[None]:
    """Re-raise any exception from the block as a PluginError that names `plugin_name`."""
    try:
        with unwrap_keyboard_interrupts():
            yield
    except PluginError, AmbiguousUnitsError, MemoryError:
        raise
    except (Exception, SystemExit) as error:
        raise PluginError(
            t"{plugin_name} failed: {format_exception_message(error)}{format_error_location(error)}"
        ) from error


def format_error_location(error: BaseException) -> str:
    """Return " (FILE, line N)" for the first file outside segviz in the traceback, or ""."""
    stack_frames = traceback.extract_tb(error.__traceback__)
    internal_path_prefixes = f"{Path(__file__).parents[1]}{os.sep}", contextlib.__file__, "<"
    external_file_paths = [
        stack_frame.filename
        for stack_frame in stack_frames
        if not stack_frame.filename.startswith(internal_path_prefixes)
    ]
    line_numbers = [
        stack_frame.lineno
        for stack_frame in stack_frames
        if stack_frame.filename in external_file_paths[:1]
    ]
    return (
        f" ({Path(external_file_paths[0]).name}, line {line_numbers[-1]})" if line_numbers else ""
    )


def format_exception_message(error: BaseException) -> str:
    """Return the message of any exception as one line, keeping its option references."""
    if isinstance(error, SegvizError):
        return error.message.join_lines()
    if isinstance(error, MemoryError):
        return Message(t"out of memory; split the scene into tiles, or lower {OptionRef('jobs')}")
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    has_message = len(error.args) == 1 and isinstance(error.args[0], Message)
    message_text = Message(error.args[0] if has_message else str(error)).join_lines()
    return f"{type(error).__name__}: " + message_text if message_text else type(error).__name__
