"""Synthetic clouds whose objects span several tiles."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from blake3 import blake3
from helpers.synthetic_data import write_npy_file, write_ply_file, write_text_file

import segviz
from segviz.core.labels.mappings import LabelMapping
from segviz.datasets.review_decisions_and_edits import LabelEdit, ReviewStep
from segviz.datasets.review_log import ReviewLog

INPUT_ARGUMENTS = "whole.ply first=first.npy second=second.npy --labels labels.csv --ignore 0"
SCORE_ARGUMENTS = (
    "--metrics iou,error-kinds --subset boundary-errors,part-errors,object-errors"
    " --by size:0,20,50,200,1000,inf --derive vote,ceiling --bootstrap 0"
    " --set error-kinds.smallest=20"
)
LABELS_CSV = "id,name,tau\n1,A,2\n2,B,2\n3,C,2\n"


class LabeledCloud(NamedTuple):
    points: np.ndarray
    truth: np.ndarray
    instances: np.ndarray
    predictions: dict


def make_cloud(seed):
    """Return ground with 40 curved chains above it, each of 10 to 100 points 0.6 m apart.

    Each model classifies about 0%, 10% or 90% of a chain correctly. Pairs of distant chains share
    an instance id.
    """
    rng = np.random.default_rng(seed)
    point_groups = [rng.uniform((-20, -20, 0), (20, 20, 0.3), (2500, 3))]
    for _ in range(40):
        headings = rng.uniform(0, 7) + rng.normal(0, 0.25, rng.choice([10, 19, 20, 21, 60, 100]))
        headings += np.linspace(0, rng.uniform(0, 5), len(headings))
        displacements = 0.6 * np.column_stack([np.cos(headings), np.sin(headings), 0 * headings])
        point_groups.append(rng.uniform((-15, -15, 2), (15, 15, 40)) + displacements.cumsum(axis=0))
    chain_ids = np.repeat(np.arange(len(point_groups)), list(map(len, point_groups)))
    class_ids = np.append(1, rng.integers(2, 4, 40))[chain_ids]
    predictions = {}
    for model_name in ("first", "second"):
        correct_fractions = np.append(0.95, rng.choice([0, 0.1, 0.9], 40))[chain_ids]
        incorrect_ids = np.append(2, rng.integers(0, 4, 40))[chain_ids]
        is_correct = rng.random(len(chain_ids)) < correct_fractions
        predictions[model_name] = np.where(is_correct, class_ids, incorrect_ids)
    truth_ids = np.where(rng.random(len(chain_ids)) < 0.02, 0, class_ids).astype("u1")
    instance_ids = np.where(chain_ids % 3, 1 + chain_ids % 21, -1).astype("i4")
    return LabeledCloud(np.vstack(point_groups), truth_ids, instance_ids, predictions)


def write_cloud(cloud, has_instances=False):
    fields = {"instance": cloud.instances} if has_instances else {}
    write_ply_file("whole.ply", cloud.points, label=cloud.truth, **fields)
    for model_name, prediction in cloud.predictions.items():
        write_npy_file(f"{model_name}.npy", prediction)
    write_text_file("labels.csv", LABELS_CSV)


def write_tiles(cloud, tile_ids, has_instances=False):
    for tile_index, tile_id in enumerate(np.unique(tile_ids)):
        is_in_tile = tile_ids == tile_id
        fields = {"instance": cloud.instances[is_in_tile]} if has_instances else {}
        write_ply_file(
            f"truth/t{tile_index}.ply",
            cloud.points[is_in_tile],
            label=cloud.truth[is_in_tile],
            **fields,
        )
        for model_name, prediction in cloud.predictions.items():
            write_npy_file(f"{model_name}/t{tile_index}.npy", prediction[is_in_tile])


def write_tile_row(wire_point_count, correct_count):
    """Write 5 tiles in a row, with 400 ground points of A, and a wire of B 10 m above them.

    The wire has `wire_point_count` points. The model predicts all but the first `correct_count` as
    C.
    """
    x, y = np.indices((100, 4)).reshape(2, -1) * 0.5
    wire_points = np.column_stack(
        [np.arange(wire_point_count) + 0.5, np.full((wire_point_count, 2), (1, 10))]
    )
    points = np.vstack([np.column_stack([x, y, 0 * x]), wire_points])
    truth_ids = np.repeat([1, 2], [len(x), wire_point_count]).astype("u1")
    predicted_ids = truth_ids.copy()
    predicted_ids[len(x) + correct_count :] = 3
    write_tiles(LabeledCloud(points, truth_ids, None, {"net": predicted_ids}), points[:, 0] // 10)
    write_text_file("labels.csv", LABELS_CSV)


def write_review_log():
    """Relabel the first point of the strip's wire as A, which makes the wire one point smaller."""
    labels = segviz.load_labels("labels.csv")
    label_edit = LabelEdit.from_row_indices(
        "t0", np.array([80]), np.array([1]), 0, labels, LabelMapping()
    )
    digest_by_scene = {"t0": blake3(Path("truth/t0.ply").read_bytes()).hexdigest()}
    review_step = ReviewStep(
        "2027-01-02T10:00:00+00:00", "brush", digest_by_scene, None, (label_edit,)
    )
    ReviewLog.open_or_create(Path("segviz.review.jsonl")).append_entry(review_step)


def assert_same_tiled_scores(actual_results, expected_results):
    """Assert that a tiled run has the expected scores, ignoring objects' scenes and ids."""
    assert actual_results.run.scene_count > 2
    assert not actual_results.failures
    assert actual_results.values.keys() == expected_results.values.keys()
    for score_key, expected_values in expected_results.values.items():
        actual_values = actual_results.values[score_key]
        if score_key.metric == "lost_objects":
            expected_values, actual_values = (
                sorted(np.reshape(object_rows, (-1, 5))[:, [1, 3, 4]].tolist())
                for object_rows in (expected_values, actual_values)
            )
        np.testing.assert_allclose(
            actual_values, expected_values, rtol=1e-9, err_msg=str(score_key)
        )
