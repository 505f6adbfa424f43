"""`--benchmark`, compared with each reference evaluator's scores for the same synthetic files.

It also covers KITTI-360's classes and weights, and label sets that are given with a benchmark.
"""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from helpers import benchmark_submissions
from helpers.synthetic_data import (
    ABC_LABELS,
    assert_same_scores,
    ensure_parent_directory,
    make_striped_scene,
    write_npy_file,
    write_ply_file,
    write_text_file,
)

import segviz

EXPECTED_SCORES = json.loads(Path(__file__).with_name("evaluators.json").read_text())
TASK_SEED_PAIRS = [
    (task, seed) for task, scores_by_seed in EXPECTED_SCORES.items() for seed in scores_by_seed
]


@pytest.mark.parametrize(("task_name", "seed"), TASK_SEED_PAIRS)
def test_benchmark_scores_equal_official_evaluator(cli, task_name, seed):
    results = cli.run_score(benchmark_submissions.write_submission(task_name, int(seed)))
    expected_scores = EXPECTED_SCORES[task_name][seed]
    assert {
        metric_name: results.value(metric_name) for metric_name in expected_scores
    } == pytest.approx(expected_scores, abs=1e-8)
    assert f"benchmark {task_name.partition('_')[0]}" in results.run.rules


@pytest.mark.parametrize(
    ("conflicting_arguments", "expected_message"),
    [
        ("--absent-classes truth", "sets --absent-classes itself"),
        ("--average scenes", "sets --average itself"),
        ("--set panoptic.segments=objects", "sets --set panoptic.segments=objects itself"),
        ("--ignore 15", "has different classes"),
    ],
)
def test_benchmark_rejects_conflicting_option(cli, conflicting_arguments, expected_message):
    assert expected_message in cli.capture_error(
        f"score {benchmark_submissions.write_submission('semantickitti', 0)} "
        f"{conflicting_arguments}"
    )


def test_plugin_benchmark_applies_to_files_and_arrays():
    benchmark = segviz.Benchmark("custom", ABC_LABELS, metrics=["iou"], absent_classes="zero")
    write_npy_file("t.npy", [1, 1, 2, 2])
    write_npy_file("m.npy", [1, 2, 2, 2])
    file_results = segviz.score("t.npy", "m.npy", benchmark="custom", plugins=[benchmark])
    array_scene = segviz.Scene(None, [1, 1, 2, 2], {"m": [1, 2, 2, 2]}, ABC_LABELS)
    assert_same_scores(
        file_results, segviz.score(array_scene, benchmark="custom", plugins=[benchmark])
    )
    assert file_results.value("miou") == pytest.approx((1 / 2 + 2 / 3 + 0) / 3)
    assert "accuracy" not in file_results.metrics
    with pytest.raises(segviz.SegvizError, match="has different classes"):
        segviz.score(make_striped_scene(), benchmark="s3dis")


def make_three_instance_scene(**options):
    """Return a scene with two instances of class A and one of class B.

    The highest-scoring mask is a false positive, and the instance of B is missed.
    """
    instance_ids = np.repeat([0, 1, 2], 10)
    point_indices_by_mask = [range(20, 30), range(10), range(10, 20)]
    masks = segviz.Masks.from_indexes(point_indices_by_mask, [1, 1, 1], [0.9, 0.8, 0.7], 30)
    truth_ids = np.repeat([1, 1, 2], 10)
    points = np.c_[instance_ids * 100, np.arange(30), 0 * instance_ids]
    return segviz.Scene(
        points, truth_ids, {"m": masks}, ABC_LABELS, instances={"truth": instance_ids}, **options
    )


@pytest.mark.filterwarnings("ignore:m predicts the same id")
def test_ap_equals_area_under_curve_and_lists_detection_errors():
    results = segviz.score(
        [make_three_instance_scene(name="a"), make_three_instance_scene(name="b")]
    )
    # Precision is 1, 0, 1/2, 2/3 at recall 0, 0, 1/2, 1, with no monotonic envelope.
    expected_ap50 = (0 + 1 / 2) / 4 + (1 / 2 + 2 / 3) / 4
    assert results.array("ap50") == pytest.approx([expected_ap50, 0, np.nan], nan_ok=True)
    assert results.array("precision_recall")[0, [25, 50]] == pytest.approx([1 / 2, 2 / 3])
    assert results.value("accuracy") == pytest.approx(2 / 3)  # the classes come from the masks
    segviz.save(results, "a.json")
    segviz.save(segviz.load_results("a.json"), "a.tsv", tables="ap_faults")
    assert Path("a.tsv").read_text().splitlines()[2:6] == [
        "A\ta\tfalse\t0.9\t10.0",
        "A\tb\tfalse\t0.9\t10.0",
        "B\ta\tmissed\t–\t10.0",
        "B\tb\tmissed\t–\t10.0",
    ]


def test_ap_from_scored_instance_ids_is_independent_of_point_order(cli):
    truth_rows = [
        f"{x},0,0,{1 + x // 20},{x // 10},{(0.9, 0.8, 0.7)[x // 10]}\n" for x in range(30)
    ]
    write_text_file("t.csv", "x,y,z,label,instance,unused\n" + "".join(truth_rows))
    prediction_rows = [row.replace(",2,2,", ",1,2,") for row in truth_rows]
    write_text_file(
        "m.csv",
        "x,y,z,pred,instance,instance_score\n" + "".join(prediction_rows[7:] + prediction_rows[:7]),
    )
    results = cli.run_score("t.csv m.csv --instance-zero object")
    assert results.array("ap").tolist() == [1, 0]


def test_ap_is_equal_with_resume_and_workers_and_has_interval(cli):
    arguments = benchmark_submissions.write_submission("scannet_instances", 0)
    for copy_index in range(1, 3):  # enough rooms to resample
        for scene_path in [*Path("gt").glob("scene000*"), *Path("net").glob("scene000*")]:
            scene_path.with_name(
                scene_path.name.replace("scene000", f"scene00{copy_index}")
            ).write_text(scene_path.read_text())
    arguments += " --bootstrap 50"
    expected_results = cli.run_score(arguments)
    assert_same_scores(
        expected_results, cli.run_score(f"{arguments} --jobs 2 --resume checkpoints")
    )
    assert_same_scores(expected_results, cli.run_score(f"{arguments} --resume checkpoints"))
    lower_bound, upper_bound = expected_results.interval("map")
    assert lower_bound < expected_results.value("map") < upper_bound


@pytest.mark.parametrize(
    ("invalid_line", "expected_message"),
    [
        ("../secret.txt 3 0.5", "outside the list's directory"),
        ("/etc/secret.txt 3 0.5", "outside the list's directory"),
        ("pred_mask/gone.txt 3 0.5", "gone.txt: does not exist"),
        ("pred_mask/short.txt 3 0.5", "the masks have 2 to 3 points"),
        ("pred_mask/a.txt 3", "line 2 is invalid, expected a mask file"),
    ],
)
def test_mask_list_reader_reports_invalid_line(cli, invalid_line, expected_message):
    write_text_file("gt/scene0000_00.txt", "3001\n3001\n5002\n")
    write_text_file("secret.txt", "1\n1\n1\n")
    write_text_file("net/pred_mask/a.txt", "1\r\n1\r\n0")
    write_text_file("net/pred_mask/short.txt", "1\n1\n")
    write_text_file("net/scene0000_00.txt", f"pred_mask/a.txt 3 0.9\n{invalid_line}\n")
    assert expected_message in cli.capture_error("score gt net --benchmark scannet")


def test_score_reads_scans_only_for_metrics_that_need_coordinates(cli):
    arguments = benchmark_submissions.write_submission("semantickitti", 0)
    expected_results = cli.run_score(arguments)
    label_paths = sorted(Path("kitti/sequences/08/labels").iterdir())
    for label_path in label_paths:
        points = np.random.default_rng(0).random((label_path.stat().st_size // 4, 4), np.float32)
        points[: -1 if label_path == label_paths[1] else None].tofile(
            ensure_parent_directory(f"kitti/sequences/08/velodyne/{label_path.stem}.bin")
        )

    assert_same_scores(cli.run_score(arguments), expected_results)
    assert "(one per point of" in cli.capture_error(f"score {arguments} --metrics distance")


ROAD, BUILDING, CAR, BUS, GARAGE = 7, 11, 26, 28, 34
# The mIoU of kitti360Scripts' evalPointLevelSemanticLabeling.py for `write_kitti360_windows`.
KITTI360_MIOU = 0.7886374454252228


def generate_kitti360_window(seed):
    """Return synthetic points, ids of all 45 labels, confidences and a prediction."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(0, 45, 5000).astype("i4")
    confidence = rng.random(5000).astype("f4")
    is_correct = rng.random(5000) < 0.5 + confidence / 2
    prediction = np.where(is_correct, truth, rng.integers(0, 45, 5000)).astype("u1")
    return rng.random((5000, 3)).astype("f4") * 50, truth, confidence, prediction


def write_kitti360_windows():
    """Write two drives whose windows have the same name, in the dataset's layout."""
    window_name = "0000000002_0000000385"
    for drive_index in (0, 2):
        points, truth, confidence, prediction = generate_kitti360_window(drive_index)
        directory = f"train/2013_05_28_drive_{drive_index:04d}_sync"
        write_ply_file(
            f"{directory}/static/{window_name}.ply", points, semantic=truth, confidence=confidence
        )
        write_ply_file(f"{directory}/dynamic/{window_name}.ply", points[:9], semantic=truth[:9])
        write_npy_file(f"net/{drive_index:04d}_{window_name}.npy", prediction)


def test_kitti360_benchmark_equals_its_evaluator_on_files(cli):
    write_kitti360_windows()
    results = cli.run_score("train net --benchmark kitti360")
    assert results.value("miou") == pytest.approx(KITTI360_MIOU, abs=1e-12)


def test_kitti360_label_set_alone_warns_that_points_are_unweighted(cli):
    write_kitti360_windows()
    assert "give --benchmark kitti360" in cli("score train net --labels kitti360").stderr
    assert "not weighted" not in cli("score train net --benchmark kitti360").stderr


def test_kitti360_benchmark_equals_its_evaluator_on_arrays():
    scenes = [
        segviz.Scene(
            None, truth, {"net": prediction}, "kitti360", fields={"confidence": confidence}
        )
        for _, truth, confidence, prediction in map(generate_kitti360_window, (0, 2))
    ]
    with pytest.warns(UserWarning, match="count as incorrect"):
        results = segviz.score(scenes, benchmark="kitti360")
    assert results.value("miou") == pytest.approx(KITTI360_MIOU, abs=1e-12)


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [({}, "with --labels kitti360"), ({"confidence": np.array([1, -1.0, 1])}, "non-negative")],
)
def test_kitti360_benchmark_requires_valid_confidence(cli, fields, expected_message):
    label_ids = np.array([ROAD, BUILDING, CAR], "i4")
    write_ply_file("t.ply", np.eye(3), semantic=label_ids, **fields)
    write_npy_file("m.npy", label_ids)
    assert expected_message in cli.capture_error("score t.ply m.npy --benchmark kitti360")


def test_kitti360_label_set_excludes_unevaluated_classes(cli):
    write_npy_file("t.npy", [ROAD, GARAGE, CAR, CAR, BUS])
    write_npy_file("m.npy", [ROAD, BUILDING, CAR, BUS, CAR])
    results = cli.run_score("t.npy m.npy --labels kitti360")
    assert results.value("miou") == pytest.approx((1 + 1 + 1 / 2) / 3)


@pytest.mark.parametrize(("column_count", "column_indices"), [(19, [0, 2, 13]), (15, [0, 2, 11])])
def test_kitti360_label_set_reads_probabilities_of_both_widths(cli, column_count, column_indices):
    write_npy_file("t.npy", [ROAD, BUILDING, CAR] * 10)
    write_npy_file("m.npy", np.eye(column_count)[column_indices * 10] * 0.9 + 0.1 / column_count)
    assert cli.run_score("t.npy m.npy --labels kitti360").value("accuracy") == 1


@pytest.mark.parametrize("rule_pattern", [r"min_instance_size.*\n", ", stuff = true"])
def test_benchmark_supplies_a_rule_that_the_label_set_omits(cli, rule_pattern):
    arguments = benchmark_submissions.write_submission("semantickitti", 0)
    cli("labels semantickitti --out custom.toml")
    write_text_file("custom.toml", re.sub(rule_pattern, "", Path("custom.toml").read_text()))
    results = cli.run_score(f"{arguments} --labels custom.toml")
    expected_results = cli.run_score(arguments)
    assert results.labels == expected_results.labels
    assert results.value("mpq") == expected_results.value("mpq")


@pytest.mark.parametrize(
    ("original_text", "replacement_text", "conflicting_key"),
    [
        ("min_instance_size = 50", "min_instance_size = 5", "min_instance_size"),
        ("stuff = true", "stuff = false", "stuff"),
        ("\n52 = 0", "\n52 = 13", "numberings"),
    ],
)
def test_benchmark_rejects_a_label_set_that_contradicts_it(
    cli, original_text, replacement_text, conflicting_key
):
    arguments = benchmark_submissions.write_submission("semantickitti", 0)
    cli("labels semantickitti --out custom.toml")
    write_text_file(
        "custom.toml", Path("custom.toml").read_text().replace(original_text, replacement_text, 1)
    )
    assert f"semantickitti in {conflicting_key};" in cli.capture_error(
        f"score {arguments} --labels custom.toml"
    )
