"""Tests of scene discovery, of pairing files across sources, and of label field selection."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers.format_samples import write_bag
from helpers.six_class_scene import (
    CLASS_INDICES,
    POINTS,
    PREDICTION,
    SHUFFLED_ORDER,
    TRUTH,
    score_with_suggested_options,
)
from helpers.synthetic_data import (
    ensure_parent_directory,
    write_las_file,
    write_npy_file,
    write_ply_file,
    write_text_file,
)

import segviz


def write_text_labels(path, label_ids):
    np.savetxt(ensure_parent_directory(path), label_ids, "%d")


@pytest.mark.parametrize("copy_name", ["a_gt.npy", "a.las"])
def test_pairing_prefers_prediction_to_truth_copy_in_same_directory(cli, copy_name):
    write_las_file("t/a.las", POINTS, TRUTH)
    write_text_labels("m/a_pred.txt", PREDICTION)
    if copy_name == "a_gt.npy":
        write_npy_file("m/a_gt.npy", TRUTH)
    else:
        shutil.copy("t/a.las", "m")
    results = cli.run_score("t m")
    assert results.value("accuracy") == 0.7
    assert list(results.manifest.sources["m"].labels.skipped_files) == [
        str(Path("m", copy_name).absolute())
    ]


def test_pairing_does_not_use_input_copy_for_missing_prediction(cli):
    for scene_name in "ab":
        write_las_file(f"t/{scene_name}.las", POINTS, TRUTH)
        write_las_file(f"m/{scene_name}.las", POINTS, TRUTH)
    write_text_labels("m/a_pred.txt", PREDICTION)
    assert "no file for 1 of the 2 scenes: b" in cli.capture_error("score t m")
    assert score_with_suggested_options(cli, "t m").scenes == ("a",)


def test_validation_rejects_truth_copy_and_names_unpaired_file(cli):
    write_las_file("t/a.las", POINTS, TRUTH)
    write_las_file("m/a.las", POINTS, TRUTH)
    write_text_labels("m/a_run3.txt", PREDICTION)
    assert "may be in m/a_run3.txt" in cli.capture_error("score t m")
    assert cli.run_score("t 'm/*_run3.txt'").value("accuracy") == 0.7


@pytest.mark.parametrize("duplicate_path", ["m/a.txt", "m/old/a.npy"])
def test_pairing_rejects_ambiguous_files_and_suggests_pattern(cli, duplicate_path):
    write_npy_file("t/a.npy", TRUTH)
    write_npy_file("m/a.npy", PREDICTION)
    (write_text_labels if duplicate_path.endswith("txt") else write_npy_file)(duplicate_path, TRUTH)
    assert "'m/*.npy'" in cli.capture_error("score t m")
    assert cli.run_score("t 'm/*.npy'").value("accuracy", "m") == 0.7


def test_pairing_accepts_truth_and_prediction_in_one_directory(cli):
    for room_name in ("hall", "office"):
        write_text_labels(f"dump/{room_name}_gt.txt", TRUTH)
        write_text_labels(f"dump/{room_name}_pred.txt", PREDICTION)
    for input_arguments in ("dump dump", "'dump/*_gt.txt' 'dump/*_pred.txt'"):
        results = cli.run_score(input_arguments)
        assert results.scenes == ("hall", "office")
        assert results.value("accuracy") == 0.7
    error_message = cli.capture_error("score dump/hall_pred.txt dump/hall_gt.txt")
    assert "give the ground truth first" in error_message


@pytest.mark.parametrize("field", ["output", "user_data"])
@pytest.mark.parametrize(
    "row_order", [slice(None), SHUFFLED_ORDER], ids=["same order", "reordered"]
)
@pytest.mark.parametrize("truth_path", ["t.las", "t.ply"])
def test_validation_rejects_prediction_file_with_truth_labels(cli, field, row_order, truth_path):
    write_las_file("t.las", POINTS, TRUTH, scale=0.001)
    write_ply_file("t.ply", POINTS, label=TRUTH)
    write_las_file(
        "m.las", POINTS[row_order], TRUTH[row_order], scale=0.001, **{field: PREDICTION[row_order]}
    )
    assert f"may be in {field};" in cli.capture_error(f"score {truth_path} m.las")
    assert cli.run_score(f"{truth_path} m.las:{field}").value("accuracy") == 0.7
    trusted_results = cli.run_score(f"{truth_path} m.las --trust m")
    assert "m trusted without input validation" in trusted_results.run.rules


def test_score_reports_perfect_model_if_no_other_field_is_plausible(cli):
    write_las_file("t.las", POINTS, TRUTH, user_data=PREDICTION)
    write_las_file(
        "copy.las", POINTS, TRUTH, user_data=PREDICTION, intensity=PREDICTION.astype("u2")
    )
    np.savetxt("m.csv", np.c_[np.arange(6000), TRUTH], "%d", ",", header="id,label", comments="")
    stdout = cli("score t.las copy.las m.csv").stdout
    assert "copy equals the ground truth" in stdout
    assert "m equals the ground truth" in stdout


def test_field_resolver_matches_full_field_names_only(cli):
    write_ply_file("t.ply", POINTS, label=TRUTH)
    write_ply_file(
        "m.ply", POINTS, label=PREDICTION, pred_correct=(PREDICTION == TRUTH).astype("u1")
    )
    assert cli.run_score("t.ply m.ply").value("accuracy") == 0.7
    write_ply_file("gt.ply", POINTS, gt=TRUTH)
    assert "has no label field" in cli.capture_error("score t.ply gt.ply")


def test_pairing_preserves_scene_names_that_resemble_affixes(cli):
    scene_names = ("drive", "drive_out", "las_vegas", "log-yard", "Results Hall")
    for scene_index, scene_name in enumerate(scene_names):
        write_text_labels(f"t/{scene_name}.txt", np.roll(TRUTH, scene_index))
        write_text_labels(f"m/{scene_name}.txt", np.roll(PREDICTION, scene_index))
    write_text_file("t/log.txt", "0.93\n0.71\n")
    results = cli.run_score("t m")
    assert set(results.scenes) == set(scene_names)
    assert results.value("accuracy") == 0.7


def test_pairing_includes_truth_files_of_mixed_formats(cli):
    write_ply_file("t/a.ply", POINTS, label=TRUTH)
    write_text_labels("t/b.txt", TRUTH)
    write_npy_file("m/a.npy", PREDICTION)
    assert "no file for 1 of the 2 scenes: b" in cli.capture_error("score t m")
    write_npy_file("m/b.npy", PREDICTION)
    write_text_file("t/b.txt", "oops")
    assert "t/b.txt: contains no rows" in cli.capture_error("score t m")


def test_scenes_option_rejects_empty_list(cli):
    write_npy_file("t/a.npy", TRUTH)
    write_npy_file("m/a.npy", PREDICTION)
    write_text_file("split.txt", "\n")
    assert "lists no scenes" in cli.capture_error("score t m --scenes split.txt")
    with pytest.raises(segviz.SegvizError, match="lists no scenes"):
        segviz.score("t", "m", scenes=[])


def test_pointcept_layout_selects_segment_file_by_class_count(cli):
    write_npy_file("val/room/coord.npy", POINTS)
    write_npy_file("m/room_pred.npy", PREDICTION - 1)
    write_npy_file("val/room/segment20.npy", CLASS_INDICES)
    write_npy_file("val/room/segment200.npy", CLASS_INDICES[::-1] + 50)
    assert cli.run_score("val m --labels scannet20").value("accuracy") == 0.7
    assert "(segment20, segment200)" in cli.capture_error("score val m")


def test_pairing_matches_bag_messages_by_header_timestamp(cli):
    def create_sweeps(label_ids, timestamps):
        return {
            timestamp: np.c_[POINTS, np.roll(label_ids, 97 * timestamp)] for timestamp in timestamps
        }

    write_bag("t.bag", create_sweeps(TRUTH, range(3, 8)))
    write_bag("early.bag", create_sweeps(PREDICTION, range(8)))
    write_bag("late.bag", create_sweeps(PREDICTION, range(6, 11)))
    assert cli.run_score("t.bag early.bag").value("accuracy") == 0.7
    assert "no file for 3 of the 5 scenes" in cli.capture_error("score t.bag late.bag")
    late_results = score_with_suggested_options(cli, "t.bag late.bag")
    assert late_results.scenes == ("000003", "000004")
    assert late_results.value("accuracy") == 0.7


def test_source_argument_accepts_field_and_name_with_slash(cli):
    write_ply_file("t/a.ply", POINTS, label=TRUTH)
    write_ply_file("p/a.ply", POINTS, mine=PREDICTION)
    results = cli.run_score("t 'PTv3 w/ TTA=p:mine' --map 'PTv3 w/ TTA=none'")
    assert results.value("accuracy", "PTv3 w/ TTA") == 0.7
    assert cli.run_score("t p:mine").models == ("p",)


@pytest.mark.parametrize(
    "content",
    [
        "pred,note\n" + "".join(f"{label_id},checked by eye\n" for label_id in PREDICTION),
        f"{PREDICTION.tolist()}\n",
        f"{list(PREDICTION)}\n",
        np.array2string(PREDICTION, threshold=10**6),
    ],
    ids=["with a note", "a list", "a list of NumPy numbers", "an array"],
)
def test_text_reader_accepts_printed_lists_and_note_columns(cli, content):
    write_npy_file("t.npy", TRUTH)
    write_text_file("m.csv", content)
    assert cli.run_score("t.npy m.csv").value("accuracy") == 0.7


def test_column_inference_reads_xyz_and_pts_intensity_as_non_labels(cli):
    write_npy_file("t.npy", TRUTH)
    write_npy_file("m.npy", PREDICTION)
    np.savetxt("xyz.txt", POINTS / 200)
    np.savetxt("scan.pts", np.c_[POINTS, TRUTH], "%g", header="6000", comments="")
    assert segviz.load("t.npy", points="xyz.txt").points == pytest.approx(POINTS / 200)
    assert "has no label field" in cli.capture_error("score t.npy xyz.txt")
    assert "Its fields are intensity" in cli.capture_error("score scan.pts m.npy")
    assert cli.run_score("scan.pts m.npy --columns x,y,z,label").value("accuracy") == 0.7


@pytest.mark.parametrize(
    ("file_name", "dtype"), [("a.bin", "<i8"), ("a.label", "u1"), ("a.label", "<u4")]
)
def test_column_inference_detects_dtype_of_raw_labels(cli, file_name, dtype):
    TRUTH.astype(dtype).tofile(ensure_parent_directory(f"t/{file_name}"))
    PREDICTION.astype(dtype).tofile(ensure_parent_directory(f"m/{file_name}"))
    np.c_[POINTS, POINTS[:, ::-1] * 4].astype("f4").tofile(ensure_parent_directory("points/a.bin"))
    assert cli.run_score("t m").run.point_count == 6000
    assert segviz.load("t", points="points").points == pytest.approx(POINTS)
    assert segviz.load("points").points == pytest.approx(POINTS)


def test_column_inference_requires_columns_for_ambiguous_raw_binary(cli):
    np.zeros(64, "u1").tofile("t.bin")
    np.zeros(64, "u1").tofile("m.bin")
    assert "--columns truth=" in cli.capture_error("score t.bin m.bin")
    assert cli.run_score("t.bin m.bin --columns int64:label").run.point_count == 8


def test_explain_prints_the_manifest_that_results_embed(cli):
    write_las_file("t/a.las", POINTS, TRUTH)
    write_npy_file("m/a_pred.npy", PREDICTION - 1)
    write_npy_file("m/a_gt.npy", TRUTH)
    input_arguments = "t m --labels dales --map m=train"
    stdout = cli(f"explain {input_arguments}").stdout
    for expected_line in (
        "classification (the name indicates labels)",
        "train (set explicitly)",
        "m (assumed)",
    ):
        assert expected_line in stdout
    assert "skipped (the name indicates ground truth): m/a_gt.npy" in stdout
    cli(f"score {input_arguments} -o s.json")
    explained_manifest = json.loads(cli(f"explain {input_arguments} --json").stdout)
    assert json.loads(Path("s.json").read_text())["manifest"] == explained_manifest
    assert "input validation would stop this run" in cli("explain t m --labels dales").stderr


def test_pinned_project_fails_if_resolved_option_or_files_change(cli):
    write_ply_file("t/a.ply", POINTS, label=TRUTH)
    write_ply_file("m/a.ply", POINTS, label=PREDICTION)
    cli("explain t m --pin pinned.toml")
    assert cli.run_score("pinned.toml").value("accuracy") == 0.7
    write_ply_file("m/a.ply", POINTS, label=PREDICTION, pred=TRUTH)
    assert "its field is pred, but label is pinned" in cli.capture_error("score pinned.toml")
    cli("explain pinned.toml --pin pinned.toml")
    assert cli.run_score("pinned.toml").value("accuracy") == 1
    shutil.copy("t/a.ply", "t/b.ply")
    shutil.copy("m/a.ply", "m/b.ply")
    assert "its files differ from the pinned ones for b" in cli.capture_error("score pinned.toml")


def test_plugin_layout_sets_columns_mapping_points_and_group():
    def find_scenes(listing):
        label_files = [
            scene_file for scene_file in listing.files if scene_file.path.name == "answers.bin"
        ]
        return [
            segviz.Found(
                scene_file.path,
                "bin",
                scene_file.path.parent.name.removeprefix("site-"),
                columns="uint16:label",
                numbering="train",
                points=segviz.Found(scene_file.path.with_name("xyz.npy"), "npy", ""),
                group="one valley",
            )
            for scene_file in label_files
        ]

    for site_name in "ab":
        CLASS_INDICES.astype("u2").tofile(
            ensure_parent_directory(f"t/site-{site_name}/answers.bin")
        )
        write_npy_file(f"t/site-{site_name}/xyz.npy", POINTS)
        write_npy_file(f"m/{site_name}.npy", PREDICTION)
    results = segviz.score("t", "m", labels="dales", plugins=[segviz.Layout("sites", find_scenes)])
    assert results.scenes == ("a", "b")
    assert results.run.group_count == 1
    assert results.value("accuracy") == 0.7
    assert results.value("mmde") > 0


def test_shared_scenes_option_selects_scenes_of_all_models(cli):
    for scene_name in "abc":
        write_las_file(f"t/{scene_name}.las", POINTS, TRUTH)
    for path in ("m/a.npy", "m/b.npy", "n/b.npy", "n/c.npy"):
        write_npy_file(path, PREDICTION)
    assert "--shared-scenes" in cli.capture_error("score t m n")
    assert list(cli.run_score("t m n --shared-scenes").scenes) == ["b"]


def test_layout_option_overrides_detected_layout(cli):
    write_text_labels("t/a.labels", TRUTH)
    np.savetxt("t/a.txt", POINTS)
    write_npy_file("m/a.npy", PREDICTION)
    detected_layout_results = cli.run_score("t m")
    explicit_layout_results = cli.run_score("t m --layout semantic3d")
    assert detected_layout_results.value("mmde") > 0
    assert explicit_layout_results.value("mmde") == detected_layout_results.value("mmde")
    labels_only_results = cli.run_score("t/*.labels m --layout files")
    assert labels_only_results.value("accuracy") == detected_layout_results.value("accuracy")
    with pytest.raises(segviz.SegvizError):
        labels_only_results.value("mmde")


def test_point_columns_option_selects_coordinate_columns(cli):
    write_npy_file("t.npy", TRUTH)
    write_npy_file("m.npy", PREDICTION)
    write_npy_file("plain.npy", POINTS)
    write_npy_file("numbered.npy", np.column_stack([np.arange(len(POINTS)), POINTS]))
    expected_mmde = cli.run_score("t.npy m.npy --points plain.npy").value("mmde")
    results = cli.run_score("t.npy m.npy --points numbered.npy --point-columns number,x,y,z")
    assert expected_mmde > 0
    assert results.value("mmde") == expected_mmde


def test_pairing_rejects_predicted_scene_outside_detected_layout(cli):
    for scene_name in ("scene0011_00", "lobby"):
        write_text_file(f"t/{scene_name}.txt", "3001\n5002\n")
        write_text_file(f"m/{scene_name}.txt", "3\n5\n")
    assert "t/lobby.txt: has a prediction" in cli.capture_error("score t m --labels scannet20")
    assert cli.run_score("t m --labels scannet20 --layout scannet-text").scenes == ("scene0011_00",)


def test_order_option_requires_one_line_per_numbered_file(cli):
    for scene_index, scene_name in enumerate("ab"):
        write_npy_file(f"t/{scene_name}.npy", [1, 2, scene_index + 1])
        write_npy_file(f"m/{10 - scene_index}.npy", [1, 2, scene_index + 1])
    write_text_file("order.txt", "b\na\n")
    assert cli.run_score("t m --order order.txt").value("accuracy") == 1
    write_text_file("order.txt", "b\n")
    assert "lists 1 scene, but m contains 2 numbered files" in cli.capture_error(
        "score t m --order order.txt"
    )
