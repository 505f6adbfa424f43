"""Validation of an output path's suffix against the formats that an export supports."""

from collections.abc import Collection
from pathlib import Path

from segviz.utils.errors import SegvizError
from segviz.utils.text_formatting import format_list


def validate_suffix(path: Path, supported_suffixes: Collection[str]) -> None:
    """Raise unless the lowercase suffix of `path` is one of `supported_suffixes`."""
    if path.suffix.lower() not in supported_suffixes:
        raise SegvizError(
            f"has an unsupported suffix, expected {format_list(supported_suffixes)}", source=path
        )
