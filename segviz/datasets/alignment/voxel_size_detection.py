"""Detection of the cubic lattice that two lists of occupied voxels share."""

import numpy as np

from segviz.utils.arrays import Array, sample_strided, select_finite_points

_LATTICE_SAMPLE_SIZE = 2000
_MAX_LATTICE_OFFSET_STEPS = (
    0.01  # in lattice steps; float32 rounding stays below it, and scans do not
)
# In lattice steps. Voxels that share only a corner are sqrt(3) steps apart.
_MAX_SPACING_STEPS = 1.75


def find_voxel_size(truth_points: Array, predicted_points: Array, point_spacing: float) -> float:
    """Return the step of a cubic lattice whose adjacent cells both clouds occupy, or 0.

    `point_spacing` is the typical distance between predicted points. Coordinates that were only
    rounded, for example to millimeters, are also on a lattice, but many steps apart.
    """
    sample_points = np.concatenate(
        [
            sample_strided(truth_points, _LATTICE_SAMPLE_SIZE),
            sample_strided(predicted_points, _LATTICE_SAMPLE_SIZE),
        ]
    )
    sample_points = select_finite_points(sample_points)
    coordinate_deltas = np.diff(np.sort(sample_points, axis=0), axis=0)
    coordinate_deltas = np.where(
        coordinate_deltas > _MAX_LATTICE_OFFSET_STEPS * point_spacing, coordinate_deltas, np.inf
    )
    min_deltas = coordinate_deltas.min(axis=0, initial=np.inf)
    voxel_size = min_deltas.min()
    if not (np.isfinite(min_deltas).all() and point_spacing <= _MAX_SPACING_STEPS * voxel_size):
        return 0.0  # a constant axis indicates a raster, not a list of occupied voxels
    deltas_in_voxels = coordinate_deltas[np.isfinite(coordinate_deltas)] / voxel_size
    return (
        float(voxel_size)
        if np.abs(deltas_in_voxels - deltas_in_voxels.round()).max() <= _MAX_LATTICE_OFFSET_STEPS
        else 0.0
    )
