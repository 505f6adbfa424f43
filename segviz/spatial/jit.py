"""Decorators that compile Numba kernels with the project's settings."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import numba
from numba.core import event

from segviz.utils.progress import report_progress


def jit_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` as a kernel that releases the GIL and is cached on disk.

    `parallel=True` is avoided: its default threading layer aborts when two threads enter it.
    """
    dispatcher = numba.njit(nogil=True, error_model="numpy")(function)
    with suppress(RuntimeError):  # no writable cache directory: every run compiles
        _enable_disk_cache(dispatcher)
    return cast(F, dispatcher)


def jit_inline[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` as a helper that is inlined into the kernels that call it."""
    return cast(F, numba.njit(inline="always", error_model="numpy")(function))


def _enable_disk_cache(dispatcher: Any) -> None:
    """Attach a `KernelCache` to `dispatcher`, or Numba's own cache if that is unsupported."""
    with suppress(ImportError):
        from segviz.spatial import kernel_cache

        if kernel_cache.has_required_numba_api():
            dispatcher._cache = kernel_cache.KernelCache(dispatcher.py_func)
            return
    dispatcher.enable_caching()  # equivalent to `cache=True`


class _CompilationListener(event.Listener):
    """Reports progress when Numba starts to compile a segviz kernel."""

    def on_start(self, compilation_event: Any) -> None:
        if compilation_event.data["dispatcher"].py_func.__module__.startswith("segviz"):
            report_progress("Compiling for this machine (first run only)")

    def on_end(self, compilation_event: Any) -> None:
        """Do nothing: the next progress message replaces the compilation notice."""


event.register("numba:compile", _CompilationListener())
