"""The arguments and return types of readers and writers, and the row stream interface."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, NamedTuple

from segviz.core.masks_and_objects import Masks
from segviz.core.points_and_meshes import Faces
from segviz.utils.arrays import Array

RGB = "rgb"  # the name that every reader gives to the (N, 3) color field
PREVIEW_ROW_COUNT = 5000


@dataclass(frozen=True)
class Request:
    """The argument of a reader's `read` function: a file, and the data needed from it.

    A reader may skip the data that is not needed, or always return everything.

    Args:
        path: The file or directory to read.
        entry: One of the names that the reader's `entries` function returned, if it has one.
        points: Whether the coordinates are needed.
        choose: Given the names of all of the file's fields, returns those that are needed.
        expected: Coordinates that probably equal the file's. If they do, the reader may return this
            array instead of allocating another.
        columns: `[TYPE:]NAMES`, for a file that does not describe its columns.
        glance: Whether only names, shapes and units are needed, so that the first rows suffice.
        count: The number of ground-truth points, for a file that does not store its length.
    """

    path: Path
    entry: str = ""
    points: bool = True
    choose: Callable[[Sequence[str]], Sequence[str]] = list
    expected: Array | None = None
    columns: str = ""
    glance: bool = False
    count: int = 0


class CoordinateUnits(NamedTuple):
    """Meters per coordinate unit.

    `horizontal` is None for degrees. `unit_error` says why distances cannot be measured, if so.
    """

    horizontal: float | None = 1.0
    vertical: float = 1.0
    unit_error: str = ""


@dataclass(frozen=True)
class ImageCamera:
    """The camera of a label image."""

    intrinsics: Array  # (3, 3)
    pose: Array  # (4, 4) camera to world; x right, y down, z forward
    depth: Array | None  # (H, W) meters along z; NaN where the depth is unknown


@dataclass
class Contents:
    """The coordinates and named arrays that a reader returns, before labels are mapped.

    Args:
        points: (N, 3) coordinates, or None if the file has none.
        fields: (N,) or (N, C) per-point arrays by name.
        faces: The faces of a mesh, whose vertices are `points`.
        face_fields: Per-face arrays by name.
        names: The names of all of the file's fields, if only some were read.
        no_data: For each field that has one, the value that means "no data".
        resolution: The step to which the coordinates were quantized when they were written.
        crs: The coordinate reference system, as WKT.
        units: The meters per coordinate unit, if the file specifies them.
        table: (N, C) values with unnamed columns, instead of `points` and `fields`.
        class_scores: (N, C) class scores, if a field holds their argmax.
        standards: For each field whose codes the format defines, the built-in label set of those
            codes.
        numbering: The name of the label mapping that this format always uses.
        withheld: (N,) booleans that mark the points that must not be scored.
        image_size: The width and height, if the points are the pixels of an image.
        shot: Returns the camera of an image, so that 3D predictions can be scored against it.
        files: The other files that were read for this one, or that would be read if they existed.
        masks: The predicted instances with their label ids, if `fields` were derived from them.
        class_names: The class names that the file itself gives to its ids.
        bounds: (2, 3) minimum and maximum coordinates, if the header has them.
    """

    points: Array | None = None
    fields: Mapping[str, Array] = field(default_factory=dict)
    faces: Faces | None = None
    face_fields: Mapping[str, Array] = field(default_factory=dict)
    names: Sequence[str] = ()
    no_data: Mapping[str, float] = field(default_factory=dict)
    resolution: float = 0.0
    crs: str = ""
    units: CoordinateUnits | None = None
    table: Array | None = None
    class_scores: Array | None = None
    standards: Mapping[str, str] = field(default_factory=dict)
    numbering: str = ""
    withheld: Array | None = None
    image_size: tuple[int, int] | None = None
    shot: Callable[[], ImageCamera] | None = None
    files: Sequence[Path] = ()
    masks: Masks | None = None
    class_names: Mapping[int, str] = field(default_factory=dict)
    bounds: Array | None = None

    def __post_init__(self) -> None:
        self.names = list(dict.fromkeys(self.names or [*self.fields, *self.face_fields]))

    @property
    def values(self) -> dict[str, Array]:
        """The per-point and per-face fields, by name."""
        return {**self.fields, **self.face_fields}

    @property
    def count(self) -> int:
        """The number of points or vertices."""
        if self.points is not None:
            return len(self.points)
        if self.table is not None:
            return len(self.table)
        return len(next(iter(self.fields.values()), ()))


@dataclass(frozen=True)
class Correction:
    """The argument of a writer's `write` function: a file to copy, and the labels to change.

    Everything except the given rows of `field` must remain unchanged.

    Args:
        path: The file or directory to copy.
        out: The path of the copy, which does not exist yet. It must become a directory if `path` is
            one.
        field: The label field, as the reader names it.
        rows: (R,) distinct, ascending indices into the values that the reader returns.
        ids: (R,) int64 ids that the reader must return for those rows of the copy.
        entry: As in `Request`.
        columns: As in `Request`.
    """

    path: Path
    out: Path
    field: str
    rows: Array
    ids: Array
    entry: str = ""
    columns: str = ""


class RowStream(ABC):
    """Reads a file's raw rows in batches, and writes any of them in the same format."""

    path: Path
    row_count: int
    row_bytes: int  # memory per row

    @abstractmethod
    def iter_batches(self, batch_size: int, coordinates_only: bool = False) -> Iterator[Array]:
        """Yield arrays of up to `batch_size` rows.

        With `coordinates_only`, the other fields may be left undecoded.
        """

    @abstractmethod
    def decode_rows(self, rows: Array, request: Request) -> Contents:
        """Return the coordinates or the table of `rows`, as the reader would.

        `request.path` may be used as a temporary file.
        """

    def encode_rows(self, rows: Array) -> bytes:
        """Return the bytes of `rows`, in the form that `write_file` takes."""
        return rows.tobytes()

    def write_file(self, encoded_rows: BinaryIO, row_count: int, output_path: Path) -> None:
        """Write a file of `row_count` rows from the concatenated output of `encode_rows`."""
        with output_path.open("wb") as output_file:
            output_file.write(self.build_header(row_count))
            shutil.copyfileobj(encoded_rows, output_file)
            output_file.write(self.build_footer())

    def build_header(self, row_count: int) -> bytes:
        return b""

    def build_footer(self) -> bytes:
        return b""
