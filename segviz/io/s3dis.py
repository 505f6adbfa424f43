"""Reads an S3DIS room in its published layout: one text file per object, named by class."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from segviz.core.labels.label_set_loader import load_labels
from segviz.io import text
from segviz.io.contents_builders import build_contents_from_columns
from segviz.plugin.extension_types import Reader
from segviz.plugin.io_types import Contents, Request
from segviz.utils.arrays import Array
from segviz.utils.errors import SegvizError, prefix_errors

_LABEL_SET_NAME = "s3dis"
_COLUMN_NAMES = ("x", "y", "z", "r", "g", "b")


def read_room_in_sorted_order(request: Request) -> Contents:
    """Read a room, concatenating its objects in file name order."""
    return _read_and_concatenate_objects(sorted(list_object_files(request.path)), request)


def read_room_in_directory_order(request: Request) -> Contents:
    """Read a room, concatenating its objects in directory listing order, as some frameworks do."""
    return _read_and_concatenate_objects(list_object_files(request.path), request)


def list_object_files(room_directory: Path) -> list[Path]:
    """Return the non-hidden .txt files in a room's Annotations directory, in listing order."""
    annotation_paths = (room_directory / "Annotations").iterdir()
    return [
        path
        for path in annotation_paths
        if path.suffix.lower() == ".txt" and not path.name.startswith(".")
    ]


def _read_and_concatenate_objects(object_paths: Sequence[Path], request: Request) -> Contents:
    """Build Contents from object files, with a class id and an instance id for each object."""
    selected_paths = object_paths[:1] if request.glance else object_paths
    object_tables = [_read_object_table(path, request.glance) for path in selected_paths]
    point_counts = [len(table) for table in object_tables]
    columns = dict(zip(_COLUMN_NAMES, np.concatenate(object_tables).T, strict=True))
    columns["label"] = np.repeat(
        np.array([_get_object_class_id(path) for path in selected_paths], np.uint8), point_counts
    )
    columns["instance"] = np.repeat(
        np.arange(1, len(selected_paths) + 1, dtype=np.int32), point_counts
    )
    contents = build_contents_from_columns(columns, request)
    return replace(
        contents,
        files=object_paths,
        numbering=_LABEL_SET_NAME,
        standards={"label": _LABEL_SET_NAME},
    )


def _read_object_table(path: Path, is_preview: bool) -> Array:
    with prefix_errors(path.name):
        contents = text.read_delimited_text(
            Request(path, columns=",".join(_COLUMN_NAMES), glance=is_preview)
        )
        if contents.table is None or contents.table.shape[1] != len(_COLUMN_NAMES):
            raise SegvizError("has invalid columns, expected x y z r g b on each line")
        return contents.table


def _get_object_class_id(path: Path) -> int:
    """Return the class id in an object's file name.

    Unknown classes, such as the few stairs, are clutter, as in every framework.
    """
    label_set = load_labels(_LABEL_SET_NAME)
    class_name = path.name.partition("_")[0].lower()
    return label_set.ids[
        label_set.index(class_name if class_name in label_set.names else "clutter")
    ]


def _list_sidecar_patterns(room_directory: Path) -> list[str]:
    return ["Annotations/*.txt"]


EXTENSIONS = [
    Reader(
        "s3dis",
        (),
        read_room_in_sorted_order,
        recognise=lambda path: any(path.glob("Annotations/*_*.txt")),
        is_folder=True,
        list_sidecar_patterns=_list_sidecar_patterns,
        list_cache_inputs=list_object_files,
    ),
    Reader(
        "s3dis-listed",
        (),
        read_room_in_directory_order,
        list_sidecar_patterns=_list_sidecar_patterns,
        list_cache_inputs=list_object_files,
        help="An S3DIS room, in directory order",
    ),
]
