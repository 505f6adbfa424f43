"""Tests the Evaluator's aggregation, executors, failure handling and interruption."""

import gc
import os
import signal
import subprocess
import sys
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers.synthetic_data import (
    ABC_LABELS,
    add_label_noise,
    assert_same_scores,
    make_striped_scene,
    write_npy_file,
    write_ply_file,
    write_striped_dataset,
    write_text_file,
)
from helpers.worker_monitoring import (
    read_log_column,
    start_dask_cluster,
    wait_until,
    write_logging_plugin,
)

import segviz


def test_score_sums_counts_before_dividing_unless_averaging_scenes():
    scenes = [
        segviz.Scene(None, [1] * 9, {"m": [1] * 9}, ABC_LABELS, name="large"),
        segviz.Scene(None, [1], {"m": [2]}, ABC_LABELS, name="small"),
    ]
    pooled_results = segviz.score(scenes)
    assert pooled_results.value("accuracy") == 0.9
    assert pooled_results.value("accuracy", scene="small") == 0
    assert pooled_results.worst_scenes("accuracy") == [("small", 0), ("large", 1)]
    assert segviz.score(scenes, average="scenes").value("accuracy") == 0.5


def test_score_output_is_byte_identical_for_any_job_count(cli):
    input_arguments = write_striped_dataset(9)
    cli(f"score {input_arguments} --jobs 1 -o one.json")
    cli(f"score {input_arguments} --jobs 3 -o three.json")
    assert Path("one.json").read_bytes() == Path("three.json").read_bytes()


def test_dask_backend_preserves_scores_when_worker_is_killed(cli):
    input_arguments = write_striped_dataset(12)
    with start_dask_cluster(worker_count=2) as (scheduler_address, cluster_processes):

        def kill_worker():
            wait_until(lambda: len(set(read_log_column(1))) == 2)
            cluster_processes[-1].kill()

        kill_thread = threading.Thread(target=kill_worker)
        kill_thread.start()
        cluster_results = cli.run_score(
            f"{input_arguments} {write_logging_plugin(0.5)} --scheduler {scheduler_address}"
        )
        kill_thread.join()
        assert cluster_processes[-1].wait(5) == -signal.SIGKILL
    assert_same_scores(cluster_results, cli.run_score(input_arguments), rtol=0)


def test_score_reports_failed_scene_by_name(cli):
    input_arguments = write_striped_dataset()
    write_npy_file("bad/s1.npy", [1])
    assert "bad/s1.npy: has 1 label" in cli.capture_error(f"score {input_arguments} -o a.md")
    assert not Path("a.md").exists()
    cli_result = cli(f"score {input_arguments} --keep-going -o a.md", status=1)
    assert "scene s1 is excluded: bad/s1.npy" in cli_result.stderr
    for output_text in (cli_result.stdout, Path("a.md").read_text()):
        assert "1 scene excluded (s1)" in output_text


def test_resume_evaluates_only_missing_or_changed_scenes(cli, monkeypatch):
    base_arguments = write_striped_dataset()
    resume_arguments = f"{base_arguments} {write_logging_plugin()} --resume state"
    original_prediction = np.load("bad/s1.npy")

    def run_and_list_evaluated_scenes(extra_arguments=""):
        Path("log").unlink()
        Path("log").touch()
        cli(f"score {resume_arguments} {extra_arguments}")
        return read_log_column()

    write_npy_file("bad/s1.npy", [1])
    assert "1 of 3 scenes failed" in cli.capture_error(f"score {resume_arguments}")
    write_npy_file("bad/s1.npy", original_prediction)
    assert run_and_list_evaluated_scenes() == ["s1"]
    assert run_and_list_evaluated_scenes() == []
    assert_same_scores(cli.run_score(resume_arguments), cli.run_score(base_arguments), rtol=0)
    write_npy_file("good/s2.npy", original_prediction)
    assert run_and_list_evaluated_scenes() == ["s2"]
    next(Path("state").iterdir()).write_bytes(b"truncated")
    assert len(run_and_list_evaluated_scenes()) == 1
    write_logging_plugin(0.001)
    assert len(run_and_list_evaluated_scenes()) == 3
    monkeypatch.syspath_prepend(Path.cwd())
    write_text_file(
        "logging_plugin.py", Path("logging_plugin.py").read_text() + "import json, plugin_helper"
    )
    for helper_constant in (1, 100):
        write_text_file("plugin_helper.py", f"K = {helper_constant}")
        assert len(run_and_list_evaluated_scenes()) == 3
    assert len(run_and_list_evaluated_scenes("--tau 3")) == 3


@pytest.mark.parametrize("jobs", ["1", "2"])
def test_sigint_stops_all_processes_and_writes_no_output(jobs):
    command_line = (
        f"{sys.executable} -m segviz score {write_striped_dataset(6)} "
        f"{write_logging_plugin(60)} -j {jobs} -o a.json"
    )
    cli_process = subprocess.Popen(
        command_line.split(), stderr=subprocess.PIPE, start_new_session=True
    )
    wait_until(lambda: len(read_log_column()) == int(jobs))
    os.killpg(cli_process.pid, signal.SIGINT)
    assert cli_process.communicate(timeout=30)[1] == b"segviz: stopped: interrupted\n"
    assert cli_process.returncode == 130
    assert not list(Path().glob("*a*.json"))
    assert not any(Path("/proc", pid).exists() for pid in read_log_column(1))


@pytest.mark.parametrize("seed", range(3))
def test_contiguous_tiles_equal_the_merged_cloud(seed):
    rng = np.random.default_rng(seed)
    points = rng.uniform(0, (12, 12, 1), (1500, 3))
    truth = rng.choice(np.uint8([0, 1, 2, 3]), 1500, p=[0.05, 0.88, 0.05, 0.02])
    predictions = {
        model_name: add_label_noise(truth, 0.3, model_index)
        for model_index, model_name in enumerate("ab")
    }
    tile_ids = points[:, 0] // 4 * 3 + points[:, 1] // 4 + (rng.random(1500) < 0.02 * seed)
    for tile_id in np.unique(tile_ids):
        write_ply_file(
            f"truth/{tile_id:.0f}.ply",
            points[tile_ids == tile_id],
            label=truth[tile_ids == tile_id],
        )
        for model_name, predicted_ids in predictions.items():
            write_npy_file(f"{model_name}/{tile_id:.0f}.npy", predicted_ids[tile_ids == tile_id])
    metric_names = ["default", "missed-distance", "tau-sensitivity"]
    score_options = {"metrics": metric_names, "subsets": ["hard", "boundary"], "bootstrap": 0}
    merged_results = segviz.score(
        segviz.Scene(points, truth, predictions, ABC_LABELS), **score_options
    )
    contiguous_results = segviz.score(
        "truth", ["a", "b"], labels=ABC_LABELS, contiguous=True, **score_options
    )
    assert_same_scores(contiguous_results, merged_results)
    per_tile_results = segviz.score("truth", ["a"], labels=ABC_LABELS)
    assert per_tile_results.value("mmde") > merged_results.value("mmde", "a")


def test_scorer_memory_does_not_grow_with_scene_count():
    scorer = segviz.Scorer(metrics="iou")
    input_scene = make_striped_scene().replace(name="scene")

    def add_scenes_and_measure_memory(scene_count):
        for _ in range(scene_count):
            scorer.add(input_scene)
        gc.collect()  # also clears Python's free lists
        return tracemalloc.get_traced_memory()[0]

    # Multiples of the batch size, so that equally many scenes are pending at each measurement.
    add_scenes_and_measure_memory(320)
    tracemalloc.start()
    initial_bytes = add_scenes_and_measure_memory(128)
    final_bytes = add_scenes_and_measure_memory(640)
    tracemalloc.stop()
    assert final_bytes - initial_bytes < 100_000
    assert scorer.results().value("miou", "bad") == pytest.approx(
        segviz.score(input_scene).value("miou", "bad")
    )


def test_sigint_during_worker_startup_prints_single_line():
    command_line = (
        f"{sys.executable} -m segviz score {write_striped_dataset(6)} "
        f"{write_logging_plugin(60)} -j 2"
    )
    cli_process = subprocess.Popen(
        command_line.split(), stderr=subprocess.PIPE, start_new_session=True
    )

    def is_worker_importing():
        child_processes = psutil.Process(cli_process.pid).children()
        worker_processes = [
            child for child in child_processes if "popen_loky" in " ".join(child.cmdline())
        ]
        return any(worker.cpu_times().user > 0.03 for worker in worker_processes)

    wait_until(is_worker_importing)
    os.killpg(cli_process.pid, signal.SIGINT)
    assert cli_process.communicate(timeout=30)[1] == b"segviz: stopped: interrupted\n"
