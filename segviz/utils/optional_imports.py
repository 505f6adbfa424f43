"""Imports optional dependencies on first use, with errors that say how to install them."""

from importlib import import_module
from typing import Any

from segviz.utils.errors import SegvizError


def import_optional_module(module_name: str, extra_name: str) -> Any:
    """Import `module_name`, or raise an error that names the extra that provides it."""
    try:
        return import_module(module_name)
    except ImportError:
        raise SegvizError(
            f'this feature requires the {extra_name} extra: pip install ".[{extra_name}]"'
        ) from None


def import_open3d() -> Any:
    """Import Open3D, which takes about a second and needs system libraries."""
    try:
        import open3d
    except ModuleNotFoundError as error:
        raise SegvizError(
            f"this feature requires Open3D ({error}): pip install open3d. Open3D has no build for "
            "Python 3.15 or later, so install it and segviz under Python 3.14"
        ) from None
    except (ImportError, OSError) as error:
        raise SegvizError(
            f"Open3D cannot be loaded ({error}); on Debian or Ubuntu, run: "
            "sudo apt-get install libusb-1.0-0 libgl1 libegl1 libgomp1"
        ) from None
    return open3d
