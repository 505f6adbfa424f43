"""Reads and corrects headerless binary files.

Their columns come from a dataset layout, the `columns` option or the Manifest.
"""

import re
import shutil

import numpy as np

from segviz.io.column_correction import correct_unnamed_array
from segviz.io.contents_builders import (
    build_contents_from_columns,
    parse_column_names,
    validate_scene_size,
)
from segviz.plugin.extension_types import Reader, Writer
from segviz.plugin.io_types import PREVIEW_ROW_COUNT, Contents, Correction, Request
from segviz.utils.errors import SegvizError

_HEADER_BYTE_COUNT = 4096  # enough to distinguish text from ids that equal ASCII digits
_SAVE_AS_NPY_HINT = "save the labels with numpy.save"
# Magic bytes of other formats that are sometimes saved with the suffix of a raw file.
_SUGGESTION_BY_SIGNATURE = {
    **dict.fromkeys(
        (b"CCB0", b"CCB1", b"CCB2", b"CCB3"),  # the digit encodes the precision
        "a CloudCompare BIN file; export the cloud from CloudCompare as LAS or PLY",
    ),
    b"\x93NUMPY": "a NumPy array; rename it to end in .npy",
    b"PK\x03\x04": f"a ZIP archive, such as torch.save and numpy.savez write; {_SAVE_AS_NPY_HINT}",
    b"\x89HDF\r\n": "an HDF5 file; rename it to end in .h5",
    b"\x89PNG\r\n": "a PNG image; rename it to end in .png",
    b"LASF": "a LAS file; rename it to end in .las",
    b"ply\nformat": "a PLY file; rename it to end in .ply",
    b"ply\r\nformat": "a PLY file; rename it to end in .ply",
    b"# .PCD": "a PCD file; rename it to end in .pcd",
    b"version https://git-lfs": "a Git LFS pointer; fetch its content with `git lfs pull`",
}
# Protocol 4 or 5, and a 64-bit frame length. One float32 in 8 million has the first three bytes.
_PICKLE_HEADER_PATTERN = re.compile(rb"(?s)\x80[\x04\x05]\x95.{3}\x00{5}")
_NUMERIC_TEXT_PATTERN = re.compile(rb"(?:[-+.,\d \t]{0,200}\d[ \t]*\r?\n){8,}[-+.,\d \t]{0,200}\r?")


def reject_other_format_signature(header_bytes: bytes) -> None:
    """Raise if `header_bytes`, the start of a file, identifies a format other than raw binary."""
    for signature, suggestion in _SUGGESTION_BY_SIGNATURE.items():
        if header_bytes.startswith(signature):
            raise SegvizError(f"is not raw binary but {suggestion}")
    if _PICKLE_HEADER_PATTERN.match(header_bytes):
        raise SegvizError(
            f"is not raw binary but a pickle, which is never loaded; {_SAVE_AS_NPY_HINT}"
        )


def reject_numeric_text(header_bytes: bytes) -> None:
    """Raise if `header_bytes`, the start of a file, is lines of numbers."""
    if _NUMERIC_TEXT_PATTERN.fullmatch(header_bytes[:_HEADER_BYTE_COUNT]):
        raise SegvizError("is not raw binary but text; rename it to end in .txt")


def read_raw_binary(request: Request) -> Contents:
    """Read records of the type and columns in `request.columns`."""
    record_dtype = parse_record_dtype(request.columns)
    file_size = request.path.stat().st_size
    if file_size % record_dtype.itemsize:
        raise SegvizError(
            f"is truncated, or is not {request.columns}: its size of {file_size:,} bytes "
            f"is not a multiple of the {record_dtype.itemsize}-byte record"
        )
    validate_scene_size(file_size // record_dtype.itemsize)
    records = np.fromfile(request.path, record_dtype, PREVIEW_ROW_COUNT if request.glance else -1)
    reject_other_format_signature(records[:32].tobytes())
    return build_contents_from_columns(
        {column_name: records[column_name] for column_name in record_dtype.names or ()}, request
    )


def parse_record_dtype(column_spec: str) -> np.dtype:
    """Return the little-endian record dtype for `column_spec`, which has the form `TYPE:NAMES`."""
    type_name = column_spec.rpartition(":")[0]
    try:
        value_dtype = np.dtype(type_name).newbyteorder("<")
        if type_name and value_dtype.kind in "iuf":
            return np.dtype(
                [(column_name, value_dtype) for column_name in parse_column_names(column_spec)]
            )
    except TypeError, ValueError:
        pass
    raise SegvizError(
        f"the columns {column_spec!r} of a raw file must be a type and distinct names, "
        "as in float32:x,y,z,intensity or uint8:label"
    )


def write_correction(correction: Correction) -> None:
    """Copy a raw binary file and apply `correction` to the copy."""
    shutil.copyfile(correction.path, correction.out)
    correct_unnamed_array(
        np.memmap(correction.out, parse_record_dtype(correction.columns), "r+"), correction
    )


def _list_bin_column_specs() -> list[str]:
    """Return the candidate `columns` of a .bin file: a label, or x, y, z and up to six floats."""
    label_column_specs = [f"{dtype}:label" for dtype in ("uint8", "uint16", "int32", "int64")]
    column_names = ["x", "y", "z", *(f"column{column_number}" for column_number in range(4, 10))]
    return [
        *label_column_specs,
        *("float32:" + ",".join(column_names[:column_count]) for column_count in range(3, 10)),
    ]


EXTENSIONS = [
    Reader(
        "label",
        (".label",),
        read_raw_binary,
        raw_columns=("uint8:label", "uint32:packed", "int64:label"),
    ),
    Reader(
        "bin",
        (".bin", ".pcd.bin", "_lidarseg.bin"),
        read_raw_binary,
        raw_columns=tuple(_list_bin_column_specs()),
    ),
    Writer("label", write_correction),
    Writer("bin", write_correction),
]
