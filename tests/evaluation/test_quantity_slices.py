"""Tests `--by`, which computes every score on each interval of a quantity.

Slices are [low, high) with the last one closed, and points outside all slices are counted.
"""

import numpy as np
import pytest
from helpers.synthetic_data import (
    ABC_LABELS,
    add_label_noise,
    assert_same_scores,
    compute_pairwise_distances,
    list_metric_point_indices,
    make_grid_points,
    make_label_set,
    make_striped_scene,
    write_npy_file,
    write_ply_file,
    write_striped_dataset,
    write_text_file,
)
from sklearn.metrics import jaccard_score

import segviz
from segviz.config.scoring_settings import Selection


def make_scene_with_intensity(seed=0):
    quantity_values = np.random.default_rng(seed).uniform(0, 100, 400)
    quantity_values[:5] = [np.nan, 20, 50, np.inf, -3]
    return make_striped_scene(seed, fields={"intensity": quantity_values})


def test_slice_includes_lower_edge_and_matches_reference_miou():
    scenes = [make_scene_with_intensity(seed) for seed in range(3)]
    results = segviz.score(scenes, by="intensity:0,20,50,inf")
    quantity_values = np.concatenate([input_scene.fields["intensity"] for input_scene in scenes])
    truth = np.concatenate([input_scene.truth for input_scene in scenes])
    prediction = np.concatenate([input_scene.predictions["bad"] for input_scene in scenes])
    for range_name, lower_bound, upper_bound in (
        ("0..20", 0, 20),
        ("20..50", 20, 50),
        ("50..", 50, np.nan),
    ):
        is_in_slice = (quantity_values >= lower_bound) & ~(quantity_values >= upper_bound)
        subset_name = f"intensity:{range_name}"
        assert results.get_subset_size("bad", subset_name) == is_in_slice.sum()
        expected_miou = jaccard_score(truth[is_in_slice], prediction[is_in_slice], average="macro")
        assert results.value("miou", "bad", subset_name) == pytest.approx(expected_miou)


def test_slice_scores_equal_those_of_equivalent_selection():
    input_scene = make_scene_with_intensity()
    selection = Selection("same", field="intensity", low=20, high=50.000001)
    results = segviz.score(input_scene, by={"intensity": [20, 50]}, regions=[selection])
    selection_keys = [result_key for result_key in results.values if result_key.subset == "same"]
    assert {"mde", "confusion", "distance_histogram"} <= {
        result_key.metric for result_key in selection_keys
    }
    for result_key in selection_keys:
        slice_values = results.values[result_key._replace(subset="intensity:20..50")]
        np.testing.assert_allclose(slice_values, results.values[result_key])
    slice_point_indices = list_metric_point_indices(
        input_scene, "accuracy", "accuracy", "bad", (), "intensity:20..50", by=("intensity:20,50",)
    )
    assert slice_point_indices == list_metric_point_indices(
        input_scene, "accuracy", "accuracy", "bad", (), "same", regions=(selection,)
    )


def _compute_reference_quantities(points, truth):
    distances_3d = compute_pairwise_distances(points, points)
    horizontal_distances = compute_pairwise_distances(points[:, :2], points[:, :2])
    grid_cells = np.floor(points[:, :2])
    nearest_ground_indices = np.where(truth == 1, horizontal_distances, np.inf).argmin(axis=1)
    return {
        "range:3,6": np.linalg.norm(points, axis=1),
        "z:1,2": points[:, 2],
        "height:1,2": points[:, 2],
        "above-ground:-0.5,1": points[:, 2] - points[nearest_ground_indices, 2],
        "density:6,9": (grid_cells[:, None] == grid_cells).all(axis=2).sum(axis=1),
        "edge:0.5,2": np.where(truth[:, None] != truth, distances_3d, np.inf).min(axis=1),
        "size:100,200": np.bincount(truth)[truth],
    }


def test_quantities_match_brute_force_reference():
    points = np.random.default_rng(0).uniform(0, (8, 8, 3), (500, 3))
    truth = np.digitize(points[:, 0], (0, 2, 6))
    labels = make_label_set("Ground", "B", "C", tau=4.0)
    input_scene = segviz.Scene(points, truth, {"net": np.roll(truth, 1)}, labels)
    for slicing_spec, quantity_values in _compute_reference_quantities(points, truth).items():
        quantity_name, _, edges_text = slicing_spec.partition(":")
        lower_bound, upper_bound = map(float, edges_text.split(","))
        subset_name = f"{quantity_name}:{edges_text.replace(',', '..')}"
        indices_by_class = [
            list_metric_point_indices(
                input_scene, "", "", "", (class_index,), subset_name, by=(slicing_spec,)
            )
            for class_index in range(3)
        ]
        expected_indices = np.flatnonzero(
            (quantity_values >= lower_bound) & (quantity_values <= upper_bound)
        )
        assert 0 < len(expected_indices) < 500
        assert sorted(set().union(*indices_by_class)) == expected_indices.tolist(), slicing_spec


def test_confidence_slices_are_computed_per_model():
    probabilities = np.array([[0.95, 0.05, 0], [0.6, 0.4, 0], [0.95, 0.05, 0]])
    predictions = {
        "first": probabilities,
        "second": probabilities[[1, 0, 1]],
        "labels_only": [1, 1, 1],
    }
    results = segviz.score(
        segviz.Scene(None, [1, 2, 1], predictions, ABC_LABELS), by="confidence:0.9"
    )
    top_slice_name = "confidence:0.9.."
    assert [results.get_subset_size(model_name, top_slice_name) for model_name in predictions] == [
        2,
        1,
        0,
    ]
    assert [
        results.value("accuracy", model_name, top_slice_name) for model_name in predictions
    ] == [1, 0, None]


@pytest.mark.parametrize(
    ("quantity_values", "edges"),
    [
        (np.linspace(3, 78, 400), "10,20,30,40,50,60,70"),
        (np.linspace(0.51, 0.83, 400), "0.55,0.6,0.65,0.7,0.75,0.8"),
        (np.arange(400) % 3 + 1, "2,3"),
        (np.geomspace(3, 3e5, 400), "10,100,1000,10000,100000"),
    ],
)
def test_automatic_slice_edges_are_round_and_cover_all_points(quantity_values, edges):
    second_scene = make_striped_scene(1, fields={"value": quantity_values * 100 - 500})
    results = segviz.score(
        [make_striped_scene(fields={"value": quantity_values}), second_scene], by="value"
    )
    (slicing,) = results.slicings
    assert slicing.spec == f"value:-inf,{edges},inf"
    assert (
        sum(results.get_subset_size("good", subset_name) for subset_name in slicing.subset_names)
        == 800
    )


def test_slices_support_export_requirements_charts_and_workers(cli):
    cli_arguments = f"{write_striped_dataset(8)} --by z --by range:0,20,40,1000 --bootstrap 50"
    stdout = cli(
        f"score {cli_arguments} -o r.json -o r.svg --chart miou@range --chart iou@z"
    ).stdout
    assert "mIoU" in stdout.partition("by range")[0].splitlines()[-1]
    results = segviz.load_results("r.json")
    assert results.interval("miou", "bad", "range:40..1000") == (None, None)  # under 8 scenes
    first_z_slice_name = results.slicings[0].subset_names[0]
    lower_bound, upper_bound = results.interval("miou", "bad", first_z_slice_name)
    assert lower_bound < results.value("miou", "bad", first_z_slice_name) < upper_bound
    assert cli("export r.json").stdout == stdout
    assert "C IoU" in cli("export r.json --table iou@range").stdout
    cli("export r.json --require miou@range:0..20>=0.99", status=3)
    cli("export r.json --require good:miou@range:0..20>=bad")
    assert_same_scores(results, cli.run_score(f"{cli_arguments} --jobs 2"))


def test_slices_of_contiguous_tiles_equal_those_of_merged_cloud(cli):
    cli_arguments = (
        f"{write_striped_dataset(2)} --contiguous --by edge:0,1.2,3 --by density:4,5 --tau 0.1"
    )
    tiles = [
        segviz.load("truth", ["good", "bad"], scene=tile_name, labels=ABC_LABELS)
        for tile_name in ("s0", "s1")
    ]

    def concatenate_labels(source_name):
        return np.concatenate([ABC_LABELS.to_ids(tile.classes(source_name)) for tile in tiles])

    points = np.concatenate([tile.points for tile in tiles])
    merged_scene = segviz.Scene(
        points,
        concatenate_labels("truth"),
        {model_name: concatenate_labels(model_name) for model_name in ("good", "bad")},
        ABC_LABELS,
    )
    expected_results = segviz.score(merged_scene, by=["edge:0,1.2,3", "density:4,5"], tau=0.1)
    assert_same_scores(cli.run_score(cli_arguments), expected_results)


def test_slicing_reports_cause_of_invalid_spec(cli):
    cli_arguments = write_striped_dataset(1)
    assert "quantities are" in cli.capture_error(f"score {cli_arguments} --by unknown")
    assert "probabilities" in cli.capture_error(f"score {cli_arguments} --by confidence")
    assert "above-ground.classes" in cli.capture_error(f"score {cli_arguments} --by above-ground")
    assert "ascend" in cli(f"score {cli_arguments} --by z:2,1", status=1).stderr
    assert "no labeled points in z:7..8" in cli(f"score {cli_arguments} --by z:-1,7,8").stderr


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
def test_slices_match_numpy_histogram(dtype):
    truth = np.arange(900) % 3 + 1
    quantity_values = np.random.default_rng(0).integers(0, 9, len(truth)).astype(dtype)
    scene = segviz.Scene(
        None,
        truth,
        {"net": add_label_noise(truth, 0.2, 0)},
        ABC_LABELS,
        fields={"f": quantity_values},
    )
    results = segviz.score(scene, by="f:1,3,6")
    expected_counts = np.histogram(quantity_values, [1, 3, 6])[0]
    slice_sizes = [
        results.get_subset_size("net", subset_name) for subset_name in ("f:1..3", "f:3..6")
    ]
    assert slice_sizes == expected_counts.tolist()
    assert f"In no slice of f: {len(truth) - expected_counts.sum()} points" in repr(results)


def test_confidence_slices_include_one_and_count_unsliced_points_per_model():
    truth = np.arange(9000) % 3 + 1
    probabilities = np.eye(3)[truth - 1]
    probabilities[0] = 0.4, 0.3, 0.3
    scene = segviz.Scene(None, truth, {"net": probabilities}, ABC_LABELS)
    results = segviz.score(scene, by="confidence:0.9,1")
    assert results.get_subset_size("net", "confidence:0.9..1") == 8999
    assert "In no slice of confidence: 1 point (0.0%) for net." in repr(results)


@pytest.mark.parametrize(
    ("format_version", "quantity", "expected_count"),
    [(1, "z", 100), (2, "z", 200), (1, "grade", 200)],
)
def test_last_slice_is_open_only_for_lengths_in_a_format_1_project(
    cli, format_version, quantity, expected_count
):
    quantity_values = np.arange(400) % 4
    truth = np.arange(400) % 3 + 1
    write_ply_file(
        "truth.ply",
        np.column_stack([make_grid_points()[:, :2], quantity_values]),
        label=truth * 1.0,
        grade=quantity_values * 1.0,
    )
    write_npy_file("net.npy", add_label_noise(truth, 0.2))
    write_text_file(
        "p.toml", f'format = {format_version}\ntruth = "truth.ply"\nmodels = ["net.npy"]\n'
    )
    results = cli.run_score(f"p.toml --by {quantity}:1,2")
    assert results.get_subset_size("net", f"{quantity}:1..2") == expected_count
