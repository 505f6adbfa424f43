"""Detection of the ground truth, model directories and label set among selected paths."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from segviz.core.labels.label_set_loader import load_labels
from segviz.utils.errors import SegvizError

_MAX_LABEL_SET_BYTES = 1 << 20
_MAX_MODEL_COUNT = 30


def expand_input_paths(selected_paths: Sequence[Path]) -> list[Path]:
    """Return the inputs to suggest for `selected_paths`, with the ground truth first.

    A directory that contains a ground-truth directory is replaced by its subdirectories. If no path
    is a label set, a `labels.csv` or `labels.toml` next to the ground truth is appended.
    """
    input_paths = [
        source_path
        for path in selected_paths
        for source_path in find_source_directories(path) or [path]
    ]
    input_paths.sort(key=lambda path: not has_truth_name(path))
    if input_paths and not any(map(is_label_set_file, input_paths)):
        label_set_paths = [
            input_paths[0].parent / f"labels{suffix}" for suffix in (".csv", ".toml")
        ]
        input_paths += [
            path for path in label_set_paths if path.is_file() and is_label_set_file(path)
        ][:1]
    return input_paths


def find_source_directories(directory: Path) -> list[Path]:
    """Return the subdirectories of `directory` if they look like a ground truth and models.

    The list is empty unless there are at most `_MAX_MODEL_COUNT` subdirectories, of which exactly
    one has a ground-truth name.
    """
    if not directory.is_dir() or has_truth_name(directory):
        return []
    subdirectories = sorted(
        path for path in directory.iterdir() if path.is_dir() and not path.name.startswith(".")
    )
    has_one_truth = (
        sum(map(has_truth_name, subdirectories)) == 1 and len(subdirectories) <= _MAX_MODEL_COUNT
    )
    return subdirectories if has_one_truth else []


def has_truth_name(path: Path) -> bool:
    """Return whether the name of `path` contains "truth", "reference" or the word "gt"."""
    return bool(re.search(r"(?i)truth|\bgt\b|reference", path.name))


def is_label_set_file(path: Path) -> bool:
    """Return whether `path` is a small CSV, TOML or YAML file that loads as a label set."""
    if path.suffix.lower() not in (".csv", ".toml", ".yaml"):
        return False
    with suppress(SegvizError):
        return path.stat().st_size < _MAX_LABEL_SET_BYTES and len(load_labels(path)) > 0
    return False
