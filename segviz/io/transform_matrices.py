"""Reads transform matrices from files, and builds and validates rigid poses."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from segviz.utils.arrays import Array
from segviz.utils.errors import SegvizError
from segviz.utils.filesystem import read_text

if TYPE_CHECKING:
    from scipy.spatial.transform import Rotation

# Far above the error that odometry accumulates by multiplying thousands of rounded matrices.
_MAX_ORTHOGONALITY_ERROR = 0.01
_QUOTED_DECIMAL_PATTERN = re.compile(r'"([+-]?\d+),(\d+(?:[eE][+-]?\d+)?)"')
_DECIMAL_COMMA_PATTERN = re.compile(r"(?<=\d),(?=\d)")
_NON_COMMA_SEPARATOR_PATTERN = re.compile(r"\d[ \t;]+[+-]?\d")


def read_matrix(path: Path) -> Array:
    """Read a small matrix from a .npy file, or from text with one row per line.

    The text may come from NumPy, CloudCompare or a spreadsheet.
    """
    try:
        if path.suffix.lower() == ".npy":
            return np.load(path).astype(np.float64)
        lines = [line.partition("#")[0] for line in read_text(path).splitlines()]
        token_rows = [
            re.findall(r'[^\s,;|"\[\]]+', _replace_decimal_commas(line)) for line in lines
        ]
        return np.array([row for row in token_rows if row], np.float64)
    except ValueError, EOFError:
        raise SegvizError("is not a matrix of numbers", source=path) from None


def _replace_decimal_commas(text: str) -> str:
    """Replace decimal commas with periods.

    A comma is a decimal separator if it is within quotes, or if another character delimits the
    numbers.
    """
    text = _QUOTED_DECIMAL_PATTERN.sub(r"\1.\2", text.replace("−", "-"))
    if _NON_COMMA_SEPARATOR_PATTERN.search(text.replace('"', "")):
        return _DECIMAL_COMMA_PATTERN.sub(".", text)
    return text


def build_pose_matrices(translations: ArrayLike, rotations: Rotation) -> Array:
    """Return (N, 4, 4) matrices for (N, 3) `translations` and N `rotations`."""
    poses = np.tile(np.eye(4), (len(rotations), 1, 1))
    poses[:, :3, :3] = rotations.as_matrix()
    poses[:, :3, 3] = translations
    return poses


def is_rigid_transform(poses: Array) -> Array:
    """Return whether each of the (N, 4, 4) `poses` is only a rotation and a translation."""
    rotations = poses[:, :3, :3]
    with np.errstate(all="ignore"):
        orthogonality_error = np.abs(rotations @ rotations.swapaxes(1, 2) - np.eye(3)).max(
            axis=(1, 2)
        )
        has_positive_determinant = np.linalg.det(rotations) > 0
    return (
        np.isfinite(poses).all(axis=(1, 2))
        & (orthogonality_error < _MAX_ORTHOGONALITY_ERROR)
        & has_positive_determinant
    )
