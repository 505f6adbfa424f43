"""Tests that objects that span tiles are scored as in the untiled file.

All data except the village dataset are synthetic.
"""

from pathlib import Path

import laspy
import numpy as np
import pandas as pd
import pytest
from helpers.synthetic_data import write_npy_file, write_ply_file, write_text_file
from helpers.tile_spanning_objects import (
    INPUT_ARGUMENTS,
    SCORE_ARGUMENTS,
    assert_same_tiled_scores,
    make_cloud,
    write_cloud,
    write_review_log,
    write_tile_row,
    write_tiles,
)
from helpers.tiled_survey import record_scene_reads

import segviz

TILE_INPUT_ARGUMENTS = "truth first second --labels labels.csv --ignore 0 --contiguous"
STRIP_SCORE_OPTIONS = {"labels": "labels.csv", "contiguous": True, "metrics": "error-kinds"}


@pytest.mark.parametrize("has_instances", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_tiling_preserves_object_scores(cli, seed, has_instances):
    write_cloud(make_cloud(seed), has_instances)
    cli(f"cut {INPUT_ARGUMENTS} --out tiles --tile-points {300 + 400 * seed}")
    option_arguments = f"{SCORE_ARGUMENTS} --set error-kinds.cell={(0, 0.7, 1.3, 0)[seed]}"
    expected_results = cli.run_score(f"{INPUT_ARGUMENTS} {option_arguments}")
    assert expected_results.array("missed_objects", "first").sum() > 0
    assert expected_results.array("ghost_objects", "first").sum() > 0
    assert_same_tiled_scores(
        cli.run_score(f"tiles/segviz.toml {option_arguments}"), expected_results
    )


@pytest.mark.parametrize("layout", ["squares", "diagonal strips", "interleaved"])
@pytest.mark.parametrize("seed", range(2))
def test_contiguous_joins_objects_of_any_tile_layout(cli, layout, seed):
    cloud = make_cloud(seed)
    write_cloud(cloud)
    x, y, _ = cloud.points.T
    tile_ids_by_layout = {
        "squares": x // 7.3 * 100 + y // 9.1,
        "diagonal strips": (x + y) // 6,
        "interleaved": np.arange(len(x)) % 3,
    }
    write_tiles(cloud, tile_ids_by_layout[layout])
    expected_results = cli.run_score(f"{INPUT_ARGUMENTS} {SCORE_ARGUMENTS}")
    assert_same_tiled_scores(
        cli.run_score(f"{TILE_INPUT_ARGUMENTS} {SCORE_ARGUMENTS}"), expected_results
    )


def test_contiguous_object_scores_do_not_depend_on_jobs(cli):
    write_cloud(make_cloud(0))
    cli(f"cut {INPUT_ARGUMENTS} --out tiles --tile-points 1500")
    expected_results = cli.run_score(f"{INPUT_ARGUMENTS} {SCORE_ARGUMENTS}")
    assert_same_tiled_scores(
        cli.run_score(f"tiles/segviz.toml {SCORE_ARGUMENTS} --jobs 2"), expected_results
    )


@pytest.mark.parametrize(
    ("point_count", "correct_count", "object_count", "missed_count"),
    [(49, 0, 0, 0), (50, 0, 1, 1), (50, 4, 1, 1), (50, 5, 1, 0)],
)
def test_score_applies_thresholds_to_joined_object(
    point_count, correct_count, object_count, missed_count
):
    write_tile_row(point_count, correct_count)
    results = segviz.score("truth", ["net"], **STRIP_SCORE_OPTIONS)
    assert results.array("objects")[1] == object_count
    assert results.array("missed_objects")[1] == missed_count
    assert len(results.array("lost_objects")) == missed_count + (point_count - correct_count >= 50)


def test_score_joins_tiles_that_touch_only_at_a_corner():
    write_text_file("labels.csv", "id,name,tau\n1,A,2\n2,B,2\n")
    for tile_name, sign in (("a", -1), ("b", 1)):
        diagonal_coordinates = sign * np.linspace(0.99, 10, 30)
        write_ply_file(
            f"truth/{tile_name}.ply",
            np.column_stack([diagonal_coordinates] * 3),
            label=np.ones(30, "u1"),
        )
        write_npy_file(f"net/{tile_name}.npy", np.ones(30, int))
    assert segviz.score("truth", ["net"], **STRIP_SCORE_OPTIONS).array("objects")[0] == 1


def test_score_chooses_size_edges_from_joined_objects():
    write_tile_row(50, 0)
    results = segviz.score("truth", ["net"], by="size", labels="labels.csv", contiguous=True)
    assert results.slicings[0].edges == (-np.inf, 400, np.inf)


@pytest.mark.parametrize("store_kind", ["resume", "cache"])
def test_score_recomputes_stored_tile_after_distant_tile_changes(store_kind, monkeypatch):
    score_options = STRIP_SCORE_OPTIONS | ({"resume": "state"} if store_kind == "resume" else {})
    if store_kind == "cache":
        monkeypatch.setattr("segviz.evaluation.result_cache.has_large_scene", lambda scenes: True)
    write_tile_row(50, 4)
    assert segviz.score("truth", ["net"], **score_options).array("object_loss")[1] == 46 / 50
    scene_reads = record_scene_reads(monkeypatch)
    segviz.score("truth", ["net"], **score_options)
    assert not scene_reads
    write_tile_row(50, 5)  # only the first tile's prediction differs
    results = segviz.score("truth", ["net"], **score_options)
    assert results.array("object_loss")[1] == 0
    assert results.array("missed_objects")[1] == 0


def test_score_applies_review_edit_to_object_in_distant_tiles():
    write_tile_row(50, 4)
    write_review_log()
    results = segviz.score("truth", ["net"], review="segviz.review.jsonl", **STRIP_SCORE_OPTIONS)
    assert results.unedited["net", "all", "object_loss"][1] == 46 / 50
    assert results.array("object_loss")[1] == 0
    assert results.array("objects")[1] == 0


def test_contiguous_counts_instances_per_file_in_tiles_that_were_not_cut(cli):
    cloud = make_cloud(0)
    write_cloud(cloud)
    tile_ids = cloud.points[:, 0] // 12
    write_tiles(cloud._replace(truth=cloud.predictions["first"].astype("u1")), tile_ids, True)
    Path("truth").rename("third")
    write_tiles(cloud, tile_ids, has_instances=True)
    extra_arguments = "third --metrics instances,panoptic --bootstrap 0"
    expected_results = cli.run_score(
        f"{TILE_INPUT_ARGUMENTS.removesuffix('--contiguous')} {extra_arguments}"
    )
    results = cli.run_score(f"{TILE_INPUT_ARGUMENTS} {extra_arguments}")
    assert "instance_miou" in results.metrics
    assert "pq" in results.metrics
    assert_same_tiled_scores(results, expected_results)
    for metric_arguments in (extra_arguments, "--metrics error-kinds"):
        assert (
            "instances counted per file"
            in cli.run_score(f"{TILE_INPUT_ARGUMENTS} {metric_arguments}").run.rules
        )
    assert "instances counted per file" not in cli.run_score(TILE_INPUT_ARGUMENTS).run.rules


def test_contiguous_does_not_join_equal_instance_ids_of_tiles_that_were_not_cut(cli):
    cloud = make_cloud(0)
    tile_ids = (cloud.points[:, 0] // 12).astype("i4")
    write_tiles(cloud, tile_ids, has_instances=True)
    distinct_instance_ids = np.where(
        cloud.instances < 0, -1, cloud.instances + 100 * (tile_ids + 10)
    )
    write_cloud(cloud._replace(instances=distinct_instance_ids), has_instances=True)
    assert_same_tiled_scores(
        cli.run_score(f"{TILE_INPUT_ARGUMENTS} {SCORE_ARGUMENTS}"),
        cli.run_score(f"{INPUT_ARGUMENTS} {SCORE_ARGUMENTS}"),
    )


def test_regions_kind_filter_covers_same_errors_on_tiles_and_original_file(cli):
    write_cloud(make_cloud(0))
    cli(f"cut {INPUT_ARGUMENTS} --out tiles --tile-points 700")

    def count_error_points(input_arguments, error_kind):
        cli(f"regions {input_arguments} --kind {error_kind} --most 100000 --out regions.csv")
        return pd.read_csv("regions.csv")["points"].sum()

    for error_kind in ("object-errors", "part-errors"):
        expected_count = count_error_points(INPUT_ARGUMENTS, error_kind)
        assert expected_count > 0
        assert count_error_points("tiles/segviz.toml", error_kind) == expected_count


def test_find_objects_requires_declared_cell_size_in_a_run():
    write_tile_row(50, 0)

    def score_with_assessment(**assessment_options):
        def count_owned_objects(case):
            objects = case.find_objects(1.0)
            return {"count": objects.is_owned.sum()}

        def summarize_count(total):
            return [segviz.Score("object_count", total["count"])]

        assessment = segviz.Assessment(
            "object-count", count_owned_objects, summarize_count, **assessment_options
        )
        return segviz.score(
            "truth", ["net"], plugins=[assessment], labels="labels.csv", contiguous=True
        )

    results = score_with_assessment(object_cell_size=lambda options, labels: 1.0)
    assert results.value("object_count") == 2
    with pytest.warns(UserWarning, match="object_cell_size"):
        score_with_assessment()


def test_contiguous_village_has_the_object_scores_of_its_merged_cloud(cli, public_data_directory):
    village_directory = public_data_directory / "village"
    tile_names = sorted(tile_path.stem for tile_path in (village_directory / "truth").glob("*.laz"))
    tiles = [
        laspy.read(village_directory / "truth" / f"{tile_name}.laz") for tile_name in tile_names
    ]
    class_ids = np.concatenate([tile.classification for tile in tiles])
    write_ply_file("merged.ply", np.vstack([tile.xyz for tile in tiles]), label=class_ids)
    write_npy_file(
        "forest.npy",
        np.concatenate(
            [np.load(village_directory / "forest" / f"{tile_name}.npy") for tile_name in tile_names]
        ),
    )
    option_arguments = (
        f"--labels {village_directory}/labels.csv --metrics iou,error-kinds --by size:0,50,1000,inf"
    )
    expected_results = cli.run_score(f"merged.ply forest=forest.npy {option_arguments}")
    results = cli.run_score(
        f"{village_directory}/truth {village_directory}/forest --contiguous {option_arguments}"
    )
    assert_same_tiled_scores(results, expected_results)
