"""Helpers for declaring the Reader and Writer extensions of a format."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

_HEADER_BYTE_COUNT = 1 << 16


def defer_import(package_name: str, qualified_function_name: str) -> Callable[..., Any]:
    """Return a proxy for a "module.function" in `package_name`, imported on its first call."""
    module_name, function_name = qualified_function_name.split(".")
    return lambda *arguments: getattr(
        import_module(f"{package_name}.{module_name}"), function_name
    )(*arguments)


def list_path_as_cache_input(path: Path) -> list[Path]:
    """Return `[path]`: the `list_cache_inputs` of a format that is always slow to decode."""
    return [path]


def read_header_bytes(path: Path) -> bytes:
    """Return the first bytes of a file, enough to hold its header."""
    with path.open("rb") as input_file:
        return input_file.read(_HEADER_BYTE_COUNT)
