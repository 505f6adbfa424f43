"""Reads ScanNet instance submissions: one line per mask, with its file, class and score."""

import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from segviz.core.masks_and_objects import Masks
from segviz.io import text
from segviz.io.arrays import npy
from segviz.io.contents_builders import build_contents_from_masks
from segviz.plugin.extension_types import Reader
from segviz.plugin.io_types import Contents, Request
from segviz.utils.arrays import Array
from segviz.utils.errors import SegvizError, prefix_errors
from segviz.utils.filesystem import TEXT_ENCODING, read_text
from segviz.utils.progress import report_progress

_MASK_LINE_PATTERN = re.compile(
    r"\s*(\S.*\.(?:txt|npy))[\s,]+(-?\d+)(?:\.0*)?[\s,]+([-+]?[\d.]+(?:[eE][-+]?\d+)?)\s*"
)
_ZERO_LINE, _ONE_LINE = np.frombuffer(b"0\n1\n", np.uint16)


def is_mask_list(path: Path) -> bool:
    """Return whether the first nonblank line of `path` is a mask file, a class and a score."""
    with path.open(encoding=TEXT_ENCODING, errors="replace") as text_file:
        return bool(_MASK_LINE_PATTERN.fullmatch(text_file.read(1000).strip().partition("\n")[0]))


def read_mask_list(request: Request) -> Contents:
    """Read a mask list and every mask file that it names."""
    class_and_score_by_path = _parse_mask_entries(request.path)
    if (
        request.glance or not class_and_score_by_path
    ):  # a scene with no detections has an empty list
        return build_contents_from_masks(Masks.from_indexes([], [], [], request.count or 1))
    point_indices_per_mask = []
    point_counts = set()
    for mask_path in class_and_score_by_path:
        report_progress()
        with prefix_errors(mask_path.name):
            mask = _read_mask(mask_path)
        point_indices_per_mask.append(np.flatnonzero(mask))
        point_counts.add(len(mask))
    if len(point_counts) > 1:
        raise SegvizError(
            f"the masks have {min(point_counts):,} to {max(point_counts):,} points, "
            "expected equal lengths"
        )
    class_ids, scores = zip(*class_and_score_by_path.values(), strict=True)
    masks = Masks.from_indexes(point_indices_per_mask, class_ids, scores, point_counts.pop())
    return replace(build_contents_from_masks(masks), files=list(class_and_score_by_path))


def _parse_mask_entries(list_path: Path) -> dict[Path, tuple[int, float]]:
    """Return the (class, score) of each mask file.

    As in ScanNet, the last line is used for a file that is listed twice.
    """
    class_and_score_by_path = {}
    for line_number, line in enumerate(read_text(list_path).splitlines(), 1):
        if not line.strip():
            continue
        line_match = _MASK_LINE_PATTERN.fullmatch(line)
        if line_match is None:
            raise SegvizError(
                f"line {line_number} is invalid, expected a mask file, class and score"
            )
        relative_path = Path(os.path.normpath(line_match[1].replace("\\", "/")))
        if relative_path.is_absolute() or ".." in relative_path.parts:
            raise SegvizError(
                f"line {line_number} names {line_match[1]}, which is outside the list's directory"
            )
        class_and_score_by_path[list_path.parent / relative_path] = (
            int(line_match[2]),
            float(line_match[3]),
        )
    return class_and_score_by_path


def _read_mask(path: Path) -> Array:
    """Return the (N,) boolean mask in a .txt or .npy file."""
    if not path.is_file():
        raise SegvizError("does not exist")
    is_text = path.suffix.lower() == ".txt"
    if is_text:
        # Fast path: a test set has tens of thousands of masks, and parsing is 100 times slower.
        line_codes = _view_lines_as_uint16(path.read_bytes())
        is_in_mask = line_codes == _ONE_LINE
        binary_line_count = np.count_nonzero(is_in_mask) + np.count_nonzero(
            line_codes == _ZERO_LINE
        )
        if len(line_codes) and binary_line_count == len(line_codes):
            return is_in_mask
    fields = (text.read_delimited_text if is_text else npy.read_npy)(Request(path)).fields
    if len(fields) != 1:
        raise SegvizError(f"has {len(fields)} fields, expected one number per point")
    return next(iter(fields.values())) != 0


def _view_lines_as_uint16(file_bytes: bytes) -> Array:
    """Return each (character, newline) byte pair as a uint16; empty if the byte count is odd."""
    if b"\r" in file_bytes:
        file_bytes = file_bytes.translate(None, b"\r")
    if not file_bytes.endswith(b"\n"):
        file_bytes += b"\n"
    return np.frombuffer(b"" if len(file_bytes) % 2 else file_bytes, np.uint16)


EXTENSIONS = [Reader("masks", (), read_mask_list, may_be_empty=True, help="A list of masks")]
