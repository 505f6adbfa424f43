"""The voxel size that defines objects, for the kinds of error and for the `size` quantity."""

from collections.abc import Mapping
from typing import Any

from segviz import Case, LabelSet, Objects, Option

CELL_SIZE_OPTION = Option(
    "cell",
    0.0,
    "The voxel size in meters; touching voxels of a class form one object. "
    "0 is half the smallest tau",
    minimum=0,
    owner="error-kinds",
)


def get_cell_size(options: Mapping[str, Any], labels: LabelSet) -> float:
    """Return the voxel size in meters.

    It does not depend on the points, so a file and its tiles have the same grid.
    """
    return float(options["cell"] or labels.tau.min() / 2)


def find_objects(case: Case, source_name: str) -> Objects:
    """Return the objects of `source_name`, which is "truth" or a model name."""
    return case.find_objects(get_cell_size(case.options, case.labels), source_name)
