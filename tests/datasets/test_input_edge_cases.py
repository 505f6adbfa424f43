"""Inputs that other tools have scored incorrectly without reporting an error."""

import laspy
import numpy as np
import pytest
from helpers.synthetic_data import (
    ABC_LABELS,
    add_label_noise,
    ensure_parent_directory,
    make_grid_points,
    make_stripe_labels,
    write_las_file,
    write_npy_file,
    write_ply_file,
    write_text_file,
)
from PIL import Image

import segviz

POINTS = make_grid_points()
TRUTH = make_stripe_labels(POINTS)
UTM_OFFSET = np.array([627285, 4841948, 0])


def write_label_files(truth, prediction, option_arguments="", dtype=None):
    write_npy_file("t.npy", np.array(truth, dtype))
    write_npy_file("m.npy", np.array(prediction, dtype))
    return f"t.npy m.npy {option_arguments}"


def test_score_excludes_absent_classes_from_miou(cli):
    input_arguments = write_label_files([2, 3, 5], [2, 3, 5], "--labels tracasa-pna20")
    results = cli.run_score(input_arguments)
    assert results.value("miou") == 1
    assert np.isnan(results.array("iou")).sum() == 2
    output_lines = cli(f"score {input_arguments} --table iou").stdout.splitlines()
    assert sum(output_line.endswith(" –") for output_line in output_lines) == 2


@pytest.mark.parametrize("unknown_id", [25, 2**32 - 1])
def test_score_counts_unknown_predicted_id_as_error_and_warns(cli, unknown_id):
    results = cli.run_score(write_label_files([1, 1], [1, unknown_id], "--labels dales", np.uint32))
    assert results.value("iou", cls=1) == 0.5
    assert f"{unknown_id} (1 point)" in results.warnings[0]


def test_score_rejects_unknown_truth_id_unless_ignored(cli):
    input_arguments = write_label_files([1, 2, 77, 77], [1, 2, 1, 1], "--labels dales")
    error_message = cli.capture_error(f"score {input_arguments}")
    assert "t.npy" in error_message
    assert "77 (2 points)" in error_message
    assert "--ignore" in error_message
    assert cli.run_score(f"{input_arguments} --ignore 77").value("accuracy") == 1


@pytest.mark.parametrize("options", ["--labels dales", ""])
def test_validation_suggests_mapping_for_shifted_ids(cli, options):
    input_arguments = write_label_files(TRUTH, TRUTH - 1, options)
    suggested_mapping = (
        cli.capture_error(f"score {input_arguments}").partition("--map ")[2].split()[0]
    )
    assert cli.run_score(f"{input_arguments} --map {suggested_mapping}").value("accuracy") == 1
    assert cli.run_score(f"{input_arguments} --map m=none").value("accuracy") == 0


def test_validation_suggests_kpconv_mapping_for_reordered_s3dis_ids(cli):
    truth = np.repeat(np.arange(13), [900] * 7 + [40] * 4 + [900] * 2)
    swapped_ids = np.array([0, 1, 2, 3, 4, 5, 6, 8, 7, 10, 9, 11, 12])[truth]
    input_arguments = write_label_files(truth, swapped_ids, "--labels s3dis")
    assert "--map m=kpconv" in cli.capture_error(f"score {input_arguments}")
    assert cli.run_score(f"{input_arguments} --map m=kpconv").value("miou") == 1


@pytest.mark.parametrize(
    "prediction", [np.full(400, 1), add_label_noise(TRUTH, 1.0)], ids=["constant", "random"]
)
def test_validation_accepts_constant_or_random_prediction(cli, prediction):
    assert (
        cli.run_score(write_label_files(TRUTH, prediction, "--labels dales")).value("accuracy")
        < 0.5
    )


def test_score_requires_match_radius_for_partial_prediction(cli):
    points = make_grid_points(60)
    is_covered = points[:, 1] < 22.4
    write_ply_file("t.ply", points, label=make_stripe_labels(points))
    write_ply_file("m.ply", points[is_covered], label=make_stripe_labels(points)[is_covered])
    assert "--match-radius" in cli.capture_error("score t.ply m.ply")
    results = cli.run_score("t.ply m.ply --match-radius 0.1")
    assert results.value("accuracy") == 0.75
    assert results.run.coverage["m"] == 0.75
    assert cli.run_score("t.ply m.ply --match-radius 0.1 --matched-only").value("accuracy") == 1


def test_model_names_use_directories_if_file_names_are_equal(cli):
    for path in ("t.npy", "a/pred.npy", "b/pred.npy", "epoch=12/x.npy"):
        write_npy_file(path, TRUTH)
    assert cli.run_score("t.npy a/pred.npy b/pred.npy").models == ("a", "b")
    assert cli.run_score("t.npy epoch=12/x.npy mine=a/pred.npy").models == ("x", "mine")


def test_score_rejects_model_with_missing_scene(cli, tmp_path):
    write_npy_file("truth/one.npy", TRUTH)
    write_npy_file("truth/two.npy", TRUTH)
    (tmp_path / "m").mkdir()
    assert "m: contains no files" in cli.capture_error("score truth m")
    write_npy_file("m/one.npy", TRUTH)
    assert "no file for 1 of the 2 scenes: two" in cli.capture_error("score truth m")
    assert cli.run_score("truth m --scenes one").scenes == ("one",)


def test_pairing_matches_by_name_and_skips_unrelated_files(cli):
    for tile_number, prediction_stem in ((1, "tile_1_pred"), (2, "tile_2"), (10, "tile_10")):
        write_las_file(f"truth/tile_{tile_number}.LAZ", POINTS, np.roll(TRUTH, 30 * tile_number))
        write_npy_file(f"m/{prediction_stem}.npy", np.roll(TRUTH, 30 * tile_number))
    for directory_name in ("truth", "m"):
        for unrelated_name in (".DS_Store", "._tile_1.LAZ", "README.txt", "README.md"):
            write_text_file(f"{directory_name}/{unrelated_name}", "Notes, 2 of them")
    results = cli.run_score("truth m")
    assert results.scenes == ("tile_1", "tile_2", "tile_10")
    assert results.value("accuracy") == 1


@pytest.mark.parametrize("options", ["", "--labels dales"])
def test_unlabeled_truth_is_rendered_but_not_scored(cli, options):
    write_las_file("t.las", POINTS, 0 * TRUTH)
    write_npy_file("m.npy", TRUTH)
    assert "ground-truth points are unlabeled" in cli.capture_error(f"score t.las m.npy {options}")
    cli(f"render t.las m.npy {options} --size 200x200 -o a.png")


def test_length_mismatch_error_names_both_files(cli):
    assert "m.npy: has 9 labels, expected 10 (one per point of t.npy)" in cli.capture_error(
        f"score {write_label_files([1] * 10, [1] * 9)}"
    )


def test_field_resolver_lists_fields_if_ambiguous(cli):
    write_ply_file("t.ply", POINTS, label=TRUTH, mine=TRUTH)
    assert "Its other fields are mine" in cli.capture_error("score t.ply t.ply")
    assert "no field 'nope'; its fields are label, mine" in cli.capture_error(
        "score t.ply t.ply:nope"
    )
    write_ply_file("two.ply", POINTS, label=TRUTH, scalar_Classification=TRUTH)
    assert "(label, scalar_Classification)" in cli.capture_error("score two.ply t.ply")
    assert cli.run_score("t.ply t.ply:MINE").run.source_descriptions == {
        "truth": "label",
        "t": "mine",
    }


def test_score_accepts_float_labels_only_if_integral_or_nan(cli):
    assert (
        cli.run_score(write_label_files([1.0, 2.0, np.nan], [1.0, 2.0, 1.0])).value("accuracy") == 1
    )
    assert "1.5 of point 2 is not an integer" in cli.capture_error(
        f"score {write_label_files([1, 2], [1, 1.5])}"
    )


def test_score_treats_declared_no_data_value_as_unlabeled(cli):
    cloud = laspy.create(point_format=6)
    cloud.add_extra_dim(laspy.ExtraBytesParams("label", "f4", no_data=[-999]))
    cloud.xyz = POINTS[:3]
    cloud.label = [1, 2, -999]
    cloud.write("t.las")
    write_npy_file("m.npy", [1, 2, 2])
    assert cli.run_score("t.las:label m.npy").run.point_count == 2


def test_confusion_matrix_does_not_overflow_with_uint8_labels(cli):
    truth = np.tile(np.arange(1, 21), 2)
    results = cli.run_score(
        write_label_files(truth, np.r_[truth[:20], truth[:20][::-1]], dtype=np.uint8)
    )
    assert (results.array("confusion")[:, :20] == np.eye(20) + np.eye(20)[::-1]).all()


def test_las_reader_keeps_high_class_ids_and_masks_flag_bits(cli):
    write_las_file("new.las", POINTS[:2], [64, 255])
    assert segviz.load("new.las").labels.ids == (64, 255)
    write_las_file(
        "old.las",
        POINTS[:3],
        [2, 6, 6],
        1,
        synthetic=[1, 0, 0],
        key_point=[0, 1, 0],
        withheld=[0, 0, 1],
    )
    write_npy_file("m.npy", [2, 6, 2])
    results = cli.run_score("old.las m.npy")
    assert results.labels.ids == (2, 6)
    assert results.value("accuracy") == 1


def test_utm_offset_changes_neither_image_nor_distances():
    points = make_grid_points(30, 0.01)
    predictions = {"m": add_label_noise(np.ones(900), 0.3)}
    local_scene, utm_scene = (
        segviz.Scene(
            coordinates, add_label_noise(predictions["m"], 0.2, 5), predictions, ABC_LABELS
        )
        for coordinates in (points, points + UTM_OFFSET)
    )
    np.testing.assert_allclose(
        segviz.score(local_scene).array("mu"), segviz.score(utm_scene).array("mu"), 1e-6
    )
    local_image, utm_image = (
        np.array(segviz.render(scene, size=(500, 300))) for scene in (local_scene, utm_scene)
    )
    assert (local_image != utm_image).any(axis=2).mean() < 0.002


@pytest.mark.parametrize(
    ("crs", "offset", "options", "expected_meters"),
    [
        ("EPSG:2992", (3, 0, 4), "", 5 * 0.3048),
        ("EPSG:2992+5703", (0, 0, 4), "", 4),
        ("EPSG:4326", (0, 1e-5, 0), "", 1.1057),
        ("EPSG:4326", (0, 0, 2), "", 2),
        ("EPSG:2992", (3, 0, 4), "--units m", 5),
    ],
)
def test_score_converts_distances_to_meters(cli, crs, offset, options, expected_meters):
    write_las_file("t.las", np.array([(0, 0, 0), offset], float), [2, 6], crs=crs, scale=1e-7)
    write_npy_file("m.npy", [2, 2])
    assert cli.run_score(f"t.las m.npy --tau 9 {options}").value("mu", cls=2) == pytest.approx(
        expected_meters, 1e-3
    )


def test_malformed_crs_requires_units_option_only_if_ambiguous(cli):
    write_npy_file("m.npy", add_label_noise(TRUTH, 0.2))
    write_las_file("t.las", POINTS, TRUTH, wkt='PROJCS["broken",UNIT["metre",1')
    assert cli.run_score("t.las m.npy").value("mmde") > 0
    write_las_file("t.las", POINTS, TRUTH, wkt='PROJCS["broken",UNIT["metre",1],UNIT["foot"')
    assert "--units" in cli.capture_error("score t.las m.npy")
    assert cli.run_score("t.las m.npy --metrics iou").value("miou") > 0
    assert cli.run_score("t.las m.npy --units ft").value("mmde") > 0


def test_score_excludes_nan_points_and_keeps_labels_aligned(cli):
    points = np.where(np.arange(400)[:, None] % 7 == 0, np.nan, POINTS)
    write_ply_file("t.ply", points, label=TRUTH)
    write_npy_file("m.npy", np.where(np.isnan(points[:, 0]), 1, TRUTH))
    results = cli.run_score("t.ply m.npy")
    assert results.value("accuracy") == 1
    assert results.run.point_count == 342
    cli("render t.ply m.npy --color-by distance --size 200x200 -o a.png")


def test_class_color_is_independent_of_other_classes():
    write_ply_file("a.ply", POINTS[:2], label=np.uint8([3, 7]))
    write_ply_file("b.ply", POINTS[:2], label=np.uint8([7, 40]))
    assert segviz.load("a.ply").labels.colors[1] == segviz.load("b.ply").labels.colors[0]


@pytest.mark.parametrize("file_name", ["t.las", "t.laz", "t.ply", "t.npy"])
@pytest.mark.parametrize("retained_fraction", [0, 0.1, 0.9])
def test_truncated_file_error_names_the_file(cli, tmp_path, file_name, retained_fraction):
    write_las_file("t.las", POINTS, TRUTH)
    write_las_file("t.laz", POINTS, TRUTH)
    write_ply_file("t.ply", POINTS, label=TRUTH)
    write_npy_file("t.npy", TRUTH)
    write_npy_file("m.npy", TRUTH)
    file_bytes = (tmp_path / file_name).read_bytes()
    (tmp_path / file_name).write_bytes(file_bytes[: int(retained_fraction * len(file_bytes))])
    assert f"error: {file_name}: " in cli.capture_error(f"score {file_name} m.npy -o out.json")
    assert not (tmp_path / "out.json").exists()


@pytest.mark.parametrize("id_", [0, 255])
def test_score_requires_ignore_option_for_likely_unlabeled_id(cli, id_):
    input_arguments = write_label_files([id_, 4, 7, 7], [4, 4, 7, 7])
    assert f"--ignore {id_}" in cli.capture_error(f"score {input_arguments}")
    assert cli.run_score(f"{input_arguments} --ignore {id_}").value("accuracy") == 1
    assert cli.run_score(f"{input_arguments} --ignore none").value("accuracy") == 0.75


def test_keep_unlabelled_option_scores_unlabeled_points(cli):
    results = cli.run_score(
        write_label_files([0, 0, 1, 1], [0, 1, 1, 1], "--labels dales --keep-unlabelled")
    )
    assert results.value("accuracy") == 0.75
    assert results.value("mean_class_accuracy") == 1


def test_readers_reject_inputs_over_size_limits(cli, tmp_path):
    assert "limit of 4,096" in cli.capture_error(
        f"score {write_label_files(np.arange(1, 5000), np.arange(1, 5000))}"
    )
    Image.new("L", (16_385, 1)).save("wide.png")
    assert "16,384" in cli.capture_error("info wide.png")
    for point_count, expected_message in (
        (2**31, "exceed the limit"),
        (2**31 - 1, "GiB of memory"),
    ):
        np.lib.format.open_memmap("huge.npy", "w+", np.uint8, (point_count,))  # sparse on disk
        assert expected_message in cli.capture_error("info huge.npy")
    (tmp_path / "huge.npy").unlink()


@pytest.mark.parametrize("field", ["semantic_pred", "PredClass", "y_pred"])
def test_field_resolver_prefers_prediction_field_to_truth_field(cli, field):
    write_las_file("t.las", POINTS, TRUTH)
    write_las_file(
        "m.las", POINTS, TRUTH, pred_confidence=TRUTH * 0.1, **{field: np.roll(TRUTH, 20)}
    )
    assert cli.run_score("t.las m.las").value("accuracy") == 0.75


def test_validation_rejects_truth_copy_as_prediction(cli):
    for scene_name in "ab":
        write_las_file(f"t/{scene_name}.las", POINTS, TRUTH)
        write_las_file(f"odd/{scene_name}.las", POINTS, TRUTH, result=TRUTH)
        write_las_file(
            f"part/{scene_name}.las", POINTS, TRUTH, **{"pred": TRUTH} if scene_name == "b" else {}
        )
    assert "the real prediction may be in result" in cli.capture_error("score t odd")
    assert cli.run_score("t odd:classification").value("accuracy") == 1
    assert "part/a.las: lacks the field pred" in cli.capture_error("score t part")


def test_validation_rejects_mapping_that_fits_only_some_files(cli):
    write_npy_file("t/a.npy", TRUTH)
    write_npy_file("t/b.npy", TRUTH)
    write_npy_file("m/a.npy", TRUTH - 1)
    write_npy_file("m/b.npy", TRUTH)
    assert "m/b.npy: its class ids" in cli.capture_error("score t m --labels dales --map m=train")


def test_alignment_does_not_treat_voxel_indices_as_coordinates(cli):
    points = np.random.default_rng(0).uniform(0, 60, (3000, 3))
    write_ply_file("t.ply", points, label=make_stripe_labels(points))
    voxel_table = np.column_stack([points // 0.2, make_stripe_labels(points)]).astype(int)
    write_npy_file("m.npy", voxel_table)
    # The rows correspond one to one, under a single transform.
    assert cli.run_score("t.ply m.npy").value("accuracy") == 1
    write_npy_file("m.npy", np.unique(voxel_table, axis=0))
    assert "no better than chance" in cli.capture_error("score t.ply m.npy")


def test_score_requires_header_or_units_option_for_degrees_without_crs(cli):
    point_table = np.column_stack([POINTS * (1e-5, 1e-5, 9) + (2, 45, 0), TRUTH])
    write_npy_file("m.npy", add_label_noise(TRUTH, 0.2))
    for file_stem, header in (("named", "lon,lat,alt,label"), ("bare", "x,y,z,label")):
        np.savetxt(f"{file_stem}.csv", point_table, delimiter=",", header=header, comments="")
    assert "--units deg" in cli.capture_error("score bare.csv m.npy")
    header_results = cli.run_score("named.csv m.npy")
    option_results = cli.run_score("bare.csv m.npy --units deg")
    assert header_results.value("mmde") > 0.1
    assert option_results.value("mmde") == header_results.value("mmde")


def test_output_cannot_overwrite_files_of_unselected_scenes(cli):
    for scene_name in "ab":
        write_las_file(f"t/{scene_name}.las", POINTS, TRUTH)
        np.savetxt(ensure_parent_directory(f"m/{scene_name}.las.csv"), TRUTH, "%d")
    assert "one of the inputs" in cli.capture_error("cloud t m --scenes a -o t/b.las")
    assert "one of the inputs" in cli.capture_error("score t m --scenes a -o m/b.las.csv")


def test_validation_distinguishes_class_zero_from_masked_prediction(cli):
    truth = np.repeat([0, 1, 2, 3], 25)
    masked_prediction = np.where(np.arange(100) // 10 == 3, 2, truth)
    results = cli.run_score(write_label_files(truth, masked_prediction, "--labels dales"))
    assert results.value("accuracy") == 65 / 75
    input_arguments = write_label_files(truth, np.r_[1, masked_prediction[1:]], "--labels dales")
    assert "--map truth=train" in cli.capture_error(f"score {input_arguments}")
    assert cli.run_score(f"{input_arguments} --ignore 0").value("accuracy") == 65 / 75


def test_validation_does_not_infer_id_shift_from_few_points(cli):
    input_arguments = write_label_files([1, 1, 2, 2, 3], [2, 2, 3, 3, 1], "--labels dales")
    assert cli.run_score(input_arguments).value("accuracy") == 0


def test_field_resolver_does_not_select_row_number_column(cli):
    input_arguments = write_label_files(TRUTH[:200], np.c_[np.arange(200) + 9, TRUTH[:200]])
    assert "column1, column2" in cli.capture_error(f"score {input_arguments}")
    assert cli.run_score("t.npy m.npy:column2").value("accuracy") == 1


def test_instances_option_applies_only_to_sources_with_the_field(cli):
    write_ply_file("t.ply", POINTS, label=TRUTH, object=POINTS[:, 0] // 2)
    write_npy_file("m.npy", TRUTH)
    assert "m.npy: has no field 'object'" in cli.capture_error(
        "score t.ply m.npy --instances object"
    )
    assert cli.run_score("t.ply m.npy --instances object --cluster-instances 1").value("mpq") == 1
