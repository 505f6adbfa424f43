"""Transformation of predictions into the ground truth's frame, by a given matrix or by ICP."""

from pathlib import Path

import numpy as np

from segviz.config.option_parsers import parse_translation
from segviz.io.transform_matrices import read_matrix
from segviz.utils.arrays import Array, sample_strided
from segviz.utils.errors import SegvizError
from segviz.utils.progress import report_progress


def read_transform(path_or_translation: str) -> Array:
    """Return the 4x4 matrix that a file holds, or that a translation `X,Y,Z` describes."""
    if shift := parse_translation(path_or_translation):
        matrix = np.eye(4)
        matrix[:3, 3] = shift
        return matrix
    matrix_path = Path(path_or_translation)
    if not matrix_path.is_file():
        raise SegvizError("does not exist", source=matrix_path)
    matrix = read_matrix(matrix_path)
    matrix = matrix.reshape(4, 4) if matrix.size == 16 else matrix
    is_affine = matrix.shape == (4, 4) and np.allclose(matrix[3], (0, 0, 0, 1))
    if not (is_affine and np.isfinite(matrix).all()):
        raise SegvizError(
            "expected a finite 4x4 matrix whose last row is 0 0 0 1, got "
            + (str(matrix.tolist()) if matrix.shape == (4, 4) else f"shape {matrix.shape}"),
            source=matrix_path,
        )
    return matrix


def apply_affine_transform(points: Array, matrix: Array) -> Array:
    """Apply the (4, 4) affine `matrix` to (N, 3) `points`."""
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def refine_by_icp(predicted_points: Array, truth_points: Array) -> Array:
    """Return `predicted_points` rigidly registered to `truth_points` by iterative closest point.

    The clouds must already be approximately aligned.
    """
    from segviz.utils.optional_imports import import_open3d

    open3d = import_open3d()
    report_progress("Aligning by ICP")
    predicted_sample, truth_sample = (
        points[np.isfinite(points).all(axis=1)]
        for points in (
            sample_strided(predicted_points, 50_000),
            sample_strided(truth_points, 2_000_000),
        )
    )
    predicted_centroid = predicted_sample.mean(
        axis=0
    )  # rotations about a distant origin are ill-conditioned
    open3d_clouds = [
        open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points - predicted_centroid))
        for points in (predicted_sample, truth_sample)
    ]
    registration_module = open3d.pipelines.registration
    icp_transform = np.eye(4)
    diagonal_length = float(np.linalg.norm(np.ptp(predicted_sample, axis=0))) or 1.0
    for distance_fraction in (0.05, 0.015, 0.005):
        convergence_criteria = registration_module.ICPConvergenceCriteria(max_iteration=60)
        icp_transform = registration_module.registration_icp(
            *open3d_clouds,
            diagonal_length * distance_fraction,
            icp_transform,
            criteria=convergence_criteria,
        ).transformation
    return (
        apply_affine_transform(predicted_points - predicted_centroid, np.asarray(icp_transform))
        + predicted_centroid
    )
