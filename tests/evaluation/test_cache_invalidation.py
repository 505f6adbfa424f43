"""Tests that cached statistics and artifacts are invalidated by sidecar files and by rules."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers.synthetic_data import (
    ABC_LABELS,
    make_grid_points,
    write_npy_file,
    write_ply_file,
    write_text_file,
)

import segviz
from segviz.cache import compute_content_key
from segviz.datasets import file_change_detection


@pytest.fixture(autouse=True)
def _enable_cache_for_small_scenes(monkeypatch):
    monkeypatch.setattr("segviz.evaluation.executors.workload_estimation._LARGE_SCENE_BYTES", 0)


def write_room():
    class_ids = np.repeat(np.uint8([1, 2]), 200)
    write_ply_file("truth/room.ply", make_grid_points(), label=class_ids, instance=class_ids)
    write_text_file("net/room.txt", "masks/first.npy 1 0.9\nmasks/second.npy 2 0.8\n")
    write_masks(error_count=20)


def write_masks(error_count):
    is_first_object = np.arange(400) < 200 + error_count
    write_npy_file("net/masks/first.npy", is_first_object)
    write_npy_file("net/masks/second.npy", ~is_first_object)


def test_cache_recomputes_error_regions_after_mask_file_changes():
    def count_error_points():
        segviz.save_regions("truth", ["net"], labels=ABC_LABELS, out="regions.csv")
        return pd.read_csv("regions.csv")["points"].sum()

    write_room()
    assert count_error_points() == 20
    write_masks(error_count=60)
    assert count_error_points() == 60
    assert count_error_points() == 60  # from the cache


def test_cache_distinguishes_copied_directory_with_different_masks(monkeypatch):
    Path("first").mkdir()
    monkeypatch.chdir("first")
    write_room()
    assert segviz.score("truth", ["net"], labels=ABC_LABELS).value("accuracy") == 380 / 400
    shutil.copytree(".", "../second")
    monkeypatch.chdir("../second")
    write_masks(error_count=60)
    results = segviz.score("truth", ["net"], labels=ABC_LABELS)
    assert results.value("accuracy") == 340 / 400
    assert all(Path(input_path).is_relative_to(Path.cwd()) for input_path in results.inputs)


def test_cache_is_invalidated_when_plugin_benchmark_rules_change():
    def compute_mean_average_precision(min_object_size):
        benchmark_options = {"ap": {"smallest": min_object_size}}
        benchmark = segviz.Benchmark("custom", ABC_LABELS, metrics=("ap",), rules=benchmark_options)
        return segviz.score("truth", ["net"], benchmark="custom", plugins=[benchmark]).value("map")

    write_room()
    assert compute_mean_average_precision(min_object_size=1) is not None
    assert compute_mean_average_precision(min_object_size=1000) is None


def test_cache_is_invalidated_when_sidecar_file_is_created():
    def score_scene():
        return segviz.score(
            "gt", ["net"], points="data", benchmark="scannetpp", metrics=["accuracy"]
        )

    write_text_file("gt/0a5c013435.txt", "0\n" * 200 + "1\n" * 200)
    write_text_file("net/0a5c013435.txt", "0\n" * 220 + "1\n" * 180)
    write_ply_file("data/0a5c013435/scans/mesh_aligned_0.05.ply", make_grid_points(), [[0, 1, 2]])
    initial_results = score_scene()
    assert initial_results.value("accuracy") == 380 / 400
    assert all(
        Path(input_path).exists() for input_path in initial_results.inputs if "*" not in input_path
    )
    np.savetxt("data/0a5c013435/scans/mesh_aligned_0.05_mask.txt", range(200, 220), "%d")
    assert score_scene().value("accuracy") == 1


def test_cache_is_shared_by_project_file_and_directory_arguments(monkeypatch):
    write_room()
    write_text_file("labels.csv", "id,name\n1,A\n2,B\n")
    write_text_file(
        "reviews/segviz.toml", 'truth="../truth"\nmodels=["../net"]\nlabels="../labels.csv"'
    )
    expected_accuracy = segviz.score("truth", ["net"], labels="labels.csv").value("accuracy")
    monkeypatch.delattr("segviz.evaluation.tasks.compute_scene_statistics")
    assert segviz.score("reviews/segviz.toml").value("accuracy") == expected_accuracy
    monkeypatch.chdir("reviews")
    assert segviz.score("segviz.toml").value("accuracy") == expected_accuracy


def test_cache_hashes_frames_once_and_is_invalidated_by_intrinsics_change(
    demo_directory, monkeypatch
):
    def compute_accuracy():
        return segviz.score("room/frames", ["room/blurry.ply"], labels="nyu13").value("accuracy")

    hashed_paths = []
    monkeypatch.setattr(
        file_change_detection,
        "compute_content_key",
        lambda path: hashed_paths.append(path) or compute_content_key(path),
    )
    shutil.copytree(demo_directory / "room", "room")
    initial_accuracy = compute_accuracy()
    assert hashed_paths
    assert len(hashed_paths) == len(set(hashed_paths))
    for intrinsics_path in Path("room/frames/intrinsic").iterdir():
        intrinsics = np.loadtxt(intrinsics_path)
        intrinsics[0, 0] *= 1.02
        np.savetxt(intrinsics_path, intrinsics)
    assert compute_accuracy() < initial_accuracy


def test_cache_invalidates_tile_when_neighbor_masks_change():
    def compute_score_rows():
        score_options = {"metrics": ["missed-distance"], "tau": 30}
        results = segviz.score(
            "truth", ["net"], labels=ABC_LABELS, contiguous=True, **score_options
        )
        return list(results.rows())

    write_room()
    for name_suffix, x_offset in (("", 0), ("_east", 10)):
        class_ids = np.repeat(np.uint8([1, 2]), 200)
        write_ply_file(
            f"truth/room{name_suffix}.ply",
            np.add(make_grid_points(), (x_offset, 0, 0)),
            label=class_ids,
            instance=class_ids,
        )
    write_text_file("net/room_east.txt", "masks/east.npy 2 0.9\n")
    write_npy_file("net/masks/east.npy", np.arange(400) < 300)
    write_npy_file("net/masks/second.npy", np.arange(400) == 0)
    initial_rows = compute_score_rows()
    write_npy_file("net/masks/east.npy", np.arange(400) >= 100)
    updated_rows = compute_score_rows()
    shutil.rmtree(os.environ["SEGVIZ_CACHE"])
    assert repr(updated_rows) != repr(initial_rows)
    assert repr(updated_rows) == repr(compute_score_rows())
