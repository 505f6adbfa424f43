"""The arguments and return types of a layout's functions."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Literal

from segviz.core.labels.label_set import LabelSet
from segviz.utils.arrays import Array

InputRole = Literal["truth", "prediction", "points", "instances"]


@dataclass(frozen=True)
class Found:
    """The file of one scene. A layout overrides its attributes with `dataclasses.replace`.

    Args:
        path: The path of the file or directory.
        reader: The name of the reader that opens it.
        name: The scene's name, such as "08/000000". Ground truth and predictions are paired by it.
        entry: The scene's name within a file that contains several scenes.
        field: The field that contains the labels.
        columns: `[TYPE:]NAMES`, for a file that does not describe its columns.
        numbering: The label mapping of the file's ids. It applies if the label set defines it.
        points: The file with the coordinates, if this file has none.
        instances: The file with the instance ids, if this file has none.
        alias: Another name that a model's file may have for this scene.
        group: A name shared by scenes that are not independent, such as the scans of a sequence.
            They form one resampling unit.
        part_of: The name of a prediction that covers this scene and others, such as a room's map.
        flaw: The reason for excluding the scene, such as "an invalid pose". With `part_of`, it is
            excluded only when such a prediction is scored.
    """

    path: Path
    reader: str
    name: str
    _: KW_ONLY
    entry: str = ""
    field: str = ""
    columns: str = ""
    numbering: str = ""
    points: Found | None = None
    instances: Found | None = None
    alias: str = ""
    group: str = ""
    part_of: str = ""
    flaw: str = ""

    @property
    def directory_name(self) -> str:
        """The name of the file's parent directory."""
        parent_name = self.path.parent.name
        return parent_name if parent_name not in ("", "..") else self.path.parent.resolve().name

    def get_sibling_directory(self, directory_name: str) -> Path:
        """Return the path of `directory_name` next to the file's parent directory."""
        parent_directory = self.path.parent
        return (
            parent_directory / ".."
            if parent_directory.name in ("", "..")
            else parent_directory.parent
        ) / directory_name


@dataclass(frozen=True)
class Listing:
    """The argument of a layout's `find` function: the readable files under an input path.

    Args:
        root: The input path.
        files: The files at or below `root` that a reader recognizes, each named after its path.
        role: What the input path was given as.
        labels: The label set, if the user specified one.
        truth_layout: The name of the ground truth's layout, unless `role` is "truth".
        truth: The ground-truth scenes, unless `role` is "truth".
    """

    root: Path
    files: Sequence[Found]
    role: InputRole
    labels: LabelSet | None = None
    truth_layout: str = ""
    truth: Sequence[Found] = ()


@dataclass(frozen=True, eq=False)
class Moment:
    """The timestamp and pose of one scan in a sequence.

    Args:
        sequence: A name shared by the scans that have the same clock and world frame.
        time: The timestamp in seconds, or None if it is unknown.
        pose: The (4, 4) transform from the scene's points, in meters, to the sequence's world
            frame, or None if it is unknown.
    """

    sequence: str
    time: float | None = None
    pose: Array | None = None
