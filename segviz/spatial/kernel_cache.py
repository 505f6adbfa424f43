"""The disk cache of compiled kernels, built on Numba's private `FunctionCache`."""

from functools import cache
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

from segviz.utils.source_code_hashing import hash_source_files, iter_package_files


class KernelCache(FunctionCache):
    """A `FunctionCache` that loads faster and is keyed by all sources of this package."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Load machine code without importing the compiler, which takes half a second."""
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)

    def _index_key(self, sig: Any, codegen: Any) -> tuple[Any, ...]:
        """Return Numba's cache key, extended with a hash of this package's sources.

        Numba tracks only a kernel's own file, but helpers from other files are inlined.
        """
        return (*super()._index_key(sig, codegen), _hash_kernel_sources())


def has_required_numba_api() -> bool:
    """Return whether the installed Numba has the private API that `KernelCache` uses."""
    method_names = ("_guard_against_spurious_io_errors", "_load_overload", "_index_key")
    return all(hasattr(FunctionCache, method_name) for method_name in method_names) and hasattr(
        rtsys, "initialize"
    )


@cache
def _hash_kernel_sources() -> str:
    return hash_source_files(iter_package_files(Path(__file__).parent))
