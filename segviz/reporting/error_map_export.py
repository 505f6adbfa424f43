"""Export of a survey's error rates as a GeoTIFF."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import numpy as np

from segviz.inspection.lod.error_grid import ErrorGrid, merge_error_grids
from segviz.reporting.gis_writers import get_shared_crs, write_geotiff
from segviz.utils.arrays import ratio
from segviz.utils.atomic_output import create_atomic_output
from segviz.utils.errors import prefix_errors
from segviz.utils.filesystem import PathLike

ERROR_MAP_SUFFIXES = (".tif", ".tiff")


def save_error_map(
    error_grids: Iterable[ErrorGrid],
    model_names: Sequence[str],
    crs_wkts: Collection[str],
    output_path: Path,
    input_paths: Iterable[PathLike] = (),
) -> None:
    """Write a GeoTIFF with an error rate band per model and a band of labeled point counts."""
    count_rasters, first_cell, cell_size_exponent = merge_error_grids(error_grids)
    cell_size = 2.0**cell_size_exponent
    labeled_counts, *error_counts = count_rasters[:, ::-1]
    bands_by_name = {
        f"{model_name}: error rate": ratio(model_error_counts, labeled_counts)
        for model_name, model_error_counts in zip(model_names, error_counts, strict=True)
    }
    bands_by_name["labeled points"] = np.where(labeled_counts > 0, labeled_counts, np.nan)
    northwest_corner = cell_size * np.array([first_cell[0], first_cell[1] + len(labeled_counts)])
    with (
        create_atomic_output(output_path, input_paths) as temporary_path,
        prefix_errors(output_path),
    ):
        write_geotiff(
            temporary_path, bands_by_name, northwest_corner, cell_size, get_shared_crs(crs_wkts)
        )
