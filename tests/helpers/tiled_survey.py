"""A synthetic survey of 3 x 3 LAZ tiles, with errors at known positions."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from helpers.synthetic_data import write_las_file, write_npy_file, write_text_file

TILE_SIZE_METERS = 20.0  # meters
ORIGIN = np.array([650_000.0, 6_860_000.0, 30.0])
INPUT_ARGUMENTS = "truth good bad --labels labels.csv"
# Squares of class A that are misclassified, as ((center x, center y), half side).
SHARED_ERROR_SQUARE = (50, 8), 3.1
BAD_MODEL_ERROR_SQUARE = (10, 30), 2.1
GOOD_MODEL_ERROR_SQUARE = (30, 50), 1.1


class TiledSurvey(NamedTuple):
    points: np.ndarray
    truth: np.ndarray
    predictions: dict
    tile_names: np.ndarray  # the tile name of each point

    def compute_square_mask(self, square):
        center, half_side = square
        return np.abs(self.points[:, :2] - ORIGIN[:2] - center).max(axis=1) < half_side


def write_survey(crs="EPSG:2154"):
    """Write the tiles, the predictions and segviz.toml, and return the survey.

    The last 4 m along y of each tile are class B, a single point is class C, and the rest is A.
    """
    x, y = np.indices((120, 120)).reshape(2, -1) * 0.5
    points = np.column_stack([x, y, np.round(np.sin(x) * 0.2, 2)]) + ORIGIN
    truth_ids = np.where(y % TILE_SIZE_METERS < 16, 1, 2).astype(np.uint8)
    truth_ids[(x == 57) & (y == 42)] = 3
    tile_names = np.array(
        [
            f"t{tile_column:.0f}{tile_row:.0f}"
            for tile_column, tile_row in zip(
                x // TILE_SIZE_METERS, y // TILE_SIZE_METERS, strict=True
            )
        ]
    )
    predictions = {"good": truth_ids.copy(), "bad": truth_ids.copy()}
    survey = TiledSurvey(points, truth_ids, predictions, tile_names)
    for prediction in predictions.values():
        prediction[survey.compute_square_mask(SHARED_ERROR_SQUARE)] = 2
    predictions["bad"][survey.compute_square_mask(BAD_MODEL_ERROR_SQUARE)] = 3
    predictions["bad"][truth_ids == 3] = 1
    predictions["good"][survey.compute_square_mask(GOOD_MODEL_ERROR_SQUARE)] = 2
    for tile_name in np.unique(tile_names):
        is_in_tile = tile_names == tile_name
        write_las_file(
            f"truth/{tile_name}.laz",
            points[is_in_tile],
            truth_ids[is_in_tile],
            crs=crs,
            intensity=(x + y)[is_in_tile].astype("u2"),
        )
        for model_name, prediction in predictions.items():
            write_npy_file(f"{model_name}/{tile_name}.npy", prediction[is_in_tile])
    write_text_file("labels.csv", "id,name,tau\n1,A,1\n2,B,1\n3,C,1\n")
    project_text = 'truth = "truth"\nmodels = ["good", "bad"]\nlabels = "labels.csv"\n'
    Path("segviz.toml").write_text(project_text)
    return survey


def patch_small_sample_sizes(monkeypatch):
    """Lower the sample size limits, so that these small tiles are subsampled like large ones."""
    monkeypatch.setattr("segviz.inspection.lod.tile_samples._MAX_TILE_SAMPLE_SIZE", 128)
    monkeypatch.setattr("segviz.inspection.lod.survey_overview._SUFFICIENT_SAMPLE_POINTS", 400)


def record_scene_reads(monkeypatch):
    """Return a list to which the name of each scene is appended when it is read."""
    from segviz.datasets.loading.scene_reader import SceneReader

    scene_names = []
    original_read = SceneReader.read_scene
    monkeypatch.setattr(
        SceneReader,
        "read_scene",
        lambda scene_reader, scene_files: (
            scene_names.append(scene_files.name),
            original_read(scene_reader, scene_files),
        )[1],
    )
    return scene_names
