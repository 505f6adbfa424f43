"""Synthetic benchmark submissions of realistic size. Most scenes are hard links to a few."""

import os
from pathlib import Path

import numpy as np

from segviz import Array

KITTI_STUFF_IDS = [0, 40, 44, 48, 49, 50, 51, 60, 70, 71, 72, 80, 81]
KITTI_THING_IDS = [10, 10, 10, 10, 11, 15, 18, 20, 30, 31, 32, 252]
NYU40_IDS = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 14, 16, 24, 28, 33, 34, 36, 39, 40]

POINTS_PER_SCAN = 120_000
VERTICES_PER_ROOM = 150_000
MASKS_PER_ROOM = 100
_DISTINCT_SCAN_COUNT = 100
_DISTINCT_ROOM_COUNT = 12


def write_kitti_submission(output_directory: Path, scan_count: int) -> tuple[Path, Path]:
    """Write sequence 08 with scans and instances, and return the dataset and submission paths."""
    rng = np.random.default_rng(0)
    truth_directory = output_directory / "dataset" / "sequences" / "08"
    prediction_directory = output_directory / "net" / "sequences" / "08" / "predictions"
    for scene_index in range(scan_count):
        scene_name = f"{scene_index:06d}"
        file_paths = [
            truth_directory / "labels" / f"{scene_name}.label",
            prediction_directory / f"{scene_name}.label",
        ]
        file_paths.append(truth_directory / "velodyne" / f"{scene_name}.bin")
        if scene_index >= _DISTINCT_SCAN_COUNT:
            _create_hard_links(file_paths, scene_name, f"{scene_index % _DISTINCT_SCAN_COUNT:06d}")
            continue
        thing_ids = rng.choice(KITTI_THING_IDS, 30) | np.arange(1, 31) << 16
        segment_ids = np.append(np.repeat(KITTI_STUFF_IDS, 20), thing_ids).astype("<u4")
        truth_ids = generate_label_runs(rng, segment_ids, POINTS_PER_SCAN)
        points = rng.normal(0, 20, (POINTS_PER_SCAN, 4)).astype("<f4")
        for file_path, scan_array in zip(
            file_paths,
            (truth_ids, corrupt_labels(rng, truth_ids, segment_ids), points),
            strict=True,
        ):
            file_path.parent.mkdir(parents=True, exist_ok=True)
            scan_array.tofile(file_path)
    return output_directory / "dataset", output_directory / "net"


def write_scannet_submission(output_directory: Path, room_count: int) -> None:
    """Write `labels/` and `net/` (semantic task), and `instances/` and `masks/` (instances)."""
    rng = np.random.default_rng(0)
    for scene_index in range(room_count):
        scene_name = f"scene{scene_index:04d}_00"
        file_paths = [
            output_directory / subdirectory / f"{scene_name}.txt"
            for subdirectory in ("labels", "net", "instances")
        ]
        file_paths += [
            output_directory / "masks" / "pred_mask" / f"{scene_name}_{mask_index}.txt"
            for mask_index in range(MASKS_PER_ROOM)
        ]
        original_name = f"scene{scene_index % _DISTINCT_ROOM_COUNT:04d}_00"
        mask_list_path = output_directory / "masks" / f"{scene_name}.txt"
        if scene_name != original_name:
            _create_hard_links(file_paths, scene_name, original_name)
            mask_list_path.write_text(
                mask_list_path.with_stem(original_name)
                .read_text()
                .replace(original_name, scene_name)
            )
            continue
        object_ids = rng.choice(NYU40_IDS, 40) * 1000 + np.arange(1, 41)
        truth_ids = generate_label_runs(rng, object_ids, VERTICES_PER_ROOM)
        mask_object_ids = rng.choice(object_ids, MASKS_PER_ROOM)
        masks = [
            (corrupt_labels(rng, truth_ids, object_ids) == object_id).astype(np.uint8)
            for object_id in mask_object_ids
        ]
        ids_by_file = [
            truth_ids // 1000,
            corrupt_labels(rng, truth_ids, object_ids) // 1000,
            truth_ids,
            *masks,
        ]
        for file_path, file_ids in zip(file_paths, ids_by_file, strict=True):
            file_path.parent.mkdir(parents=True, exist_ok=True)
            file_path.write_text("\n".join(map(str, file_ids.tolist())) + "\n")
        mask_list_lines = [
            f"pred_mask/{file_path.name} {object_id // 1000} {rng.random():.4f}\n"
            for file_path, object_id in zip(file_paths[3:], mask_object_ids, strict=True)
        ]
        mask_list_path.write_text("".join(mask_list_lines))


def generate_label_runs(rng: np.random.Generator, label_ids: Array, point_count: int) -> Array:
    """Return random `label_ids` in runs with a mean length of 30, as a scanner produces."""
    run_indices = np.cumsum(rng.random(point_count) < 1 / 30)
    return rng.choice(label_ids, run_indices[-1] + 1)[run_indices]


def corrupt_labels(rng: np.random.Generator, truth_ids: Array, label_ids: Array) -> Array:
    """Return `truth_ids` shifted by two points, with 2% replaced by random `label_ids`."""
    prediction = np.roll(truth_ids, 2)
    is_noise = rng.random(len(truth_ids)) < 0.02
    prediction[is_noise] = rng.choice(label_ids, is_noise.sum())
    return prediction


def _create_hard_links(file_paths: list[Path], scene_name: str, original_name: str) -> None:
    for file_path in file_paths:
        os.link(file_path.with_name(file_path.name.replace(scene_name, original_name)), file_path)
