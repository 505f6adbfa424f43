"""Tests that runs never overwrite inputs, drop scores or leave worker processes running."""

import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers.six_class_scene import POINTS, PREDICTION, TRUTH
from helpers.synthetic_data import (
    assert_same_scores,
    make_striped_scene,
    write_las_file,
    write_npy_file,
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
from segviz import Assessment, Rows, Scene, Score


def test_export_does_not_overwrite_inputs_of_moved_results(cli):
    write_text_file("data/classes.csv", "id,name\n1,A\n2,B\n")
    write_npy_file("data/t.npy", [1, 2])
    write_text_file("data/m.csv", "1\n1\n")
    cli("score data/t.npy data/m.csv --labels data/classes.csv -o results.json")
    Path("moved/results").mkdir(parents=True)
    shutil.copy("results.json", "moved/results")
    for results_path in ("results.json", "moved/results/results.json"):
        for input_path in ("data/m.csv", "data/classes.csv"):
            assert "is one of the inputs" in cli.capture_error(
                f"export {results_path} -o {input_path}"
            )
    assert Path("data/m.csv").read_text() == "1\n1\n"
    assert str(Path.cwd()) not in Path("results.json").read_text()
    cli("export results.json -o m.csv")
    cli("export results.json -o m.csv")  # a previous output may be overwritten


def test_score_overwrites_previous_output_but_not_skipped_input(cli):
    write_npy_file("t/a.npy", TRUTH)
    write_npy_file("m/a.npy", PREDICTION)
    write_text_file("m/a_gt.csv", "1\n")
    assert "is one of the inputs" in cli.capture_error("score t m -o m/a_gt.csv")
    cli("score t m -o m/results.csv")
    cli("score t m -o m/results.csv")


def test_format_1_results_and_project_load_completely(cli, public_data_directory):
    saved_results = segviz.load_results(public_data_directory / "format-1/results.json")
    recomputed_results = cli.run_score(
        f"{public_data_directory}/format-1/segviz.toml --scenes northwest,southeast"
    )
    assert_same_scores(saved_results, recomputed_results)
    cli(
        f"render {public_data_directory}/format-1/segviz.toml --view Camera --size 300x200 -o a.png"
    )
    write_text_file("labels.csv", "id,name\n")
    assert "is one of the inputs" in cli.capture_error(
        f"export {public_data_directory}/format-1/results.json -o labels.csv"
    )


def test_resume_recomputes_statistics_missing_for_new_requirement(cli):
    input_arguments = f"{write_striped_dataset()} --resume state"
    cli(f"score {input_arguments}")
    results = cli.run_score(f"{input_arguments} --require 'mean_missed_distance<9'")
    assert results.value("mean_missed_distance", "good") > 0


def test_resume_entries_stay_small_with_many_classes(cli):
    class_ids = np.arange(6000) % 2000 + 1
    for scene_name in "ab":
        write_npy_file(f"t/{scene_name}.npy", class_ids)
        write_npy_file(f"m/{scene_name}.npy", np.where(class_ids % 7, class_ids, 1))
    initial_results = segviz.score("t", "m", resume="state")
    assert max(entry_path.stat().st_size for entry_path in Path("state").iterdir()) < 500_000
    assert_same_scores(segviz.score("t", "m", resume="state"), initial_results, rtol=0)
    assert initial_results.array("confusion").trace() == 2 * np.count_nonzero(class_ids % 7)


def make_height_assessment(container_type):
    def collect_heights(case):
        return {"z": container_type(case.points[case.wrong, 2][:5].tolist())}

    def summarize_heights(total):
        return [Score("rows", len(total["z"])), Score("top", total["z"].max(), better="lower")]

    return Assessment("heights", collect_heights, summarize_heights, subsets=False)


def test_rows_are_concatenated_in_process_on_workers_and_on_resume():
    write_striped_dataset(9)
    score_options = {
        "labels": "labels.csv",
        "plugins": [make_height_assessment(Rows)],
        "metrics": "heights",
    }
    expected_results = segviz.score("truth", "good", **score_options)
    assert expected_results.value("rows") == 45
    assert expected_results.interval("top")[1] == expected_results.value("top")
    for _ in range(2):
        assert_same_scores(
            segviz.score("truth", "good", resume="state", jobs=2, **score_options), expected_results
        )


def test_assessment_returning_variable_length_list_is_rejected():
    scenes = [make_striped_scene(0), make_striped_scene(1)]
    with pytest.warns(UserWarning, match=r"return it as segviz.Rows"):
        results = segviz.score(scenes, plugins=[make_height_assessment(list)])
    assert "rows" not in results.metrics


def test_assessment_returning_fixed_length_list_is_summed():
    scenes = [make_striped_scene(0), make_striped_scene(1)]
    assessment = Assessment(
        "two", lambda case: {"n": [1, 2]}, lambda total: [Score("two", total["n"][1])]
    )
    assert segviz.score(scenes, plugins=[assessment]).value("two", "good") == 4


def test_sparse_statistics_yield_same_interval_as_dense_statistics():
    def make_assessment(cell_count):
        def count_errors(case):
            counts = np.zeros(cell_count)
            counts[:2] = case.count(case.wrong), case.count()
            return {"counts": counts}

        def summarize_error_rate(total):
            return [Score("error_rate", total["counts"][0] / total["counts"][1], better="lower")]

        return Assessment("error_rate", count_errors, summarize_error_rate)

    scenes = [make_striped_scene(seed) for seed in range(9)]
    dense_results, sparse_results = (
        segviz.score(
            scenes, plugins=[make_assessment(cell_count)], metrics="error_rate", bootstrap=50
        )
        for cell_count in (2, 50_000)
    )
    assert sparse_results.interval("error_rate", "bad") == pytest.approx(
        dense_results.interval("error_rate", "bad")
    )


def test_scorer_parts_yield_same_scores_as_full_scene():
    def make_scene_part(point_slice):
        instances_by_source = {"truth": TRUTH[point_slice], "m": PREDICTION[point_slice]}
        return Scene(
            POINTS[point_slice],
            TRUTH[point_slice],
            {"m": PREDICTION[point_slice]},
            "dales",
            instances=instances_by_source,
        )

    expected_results = segviz.score([make_scene_part(slice(None)), make_scene_part(slice(3000))])
    scorer = segviz.Scorer()
    for start_index in range(0, 6000, 600):
        scorer.add(make_scene_part(slice(start_index, start_index + 600)), part_of="large")
        if start_index < 3000:
            scorer.add(make_scene_part(slice(start_index, start_index + 600)), part_of="small")
    assert_same_scores(scorer.results(), expected_results)
    scorer.finish("large")
    scorer.finish("small")
    assert_same_scores(scorer.results(), expected_results)
    assert scorer.results().run.group_count == 2


def test_api_accepts_execution_options_only_where_supported():
    write_striped_dataset()
    segviz.report("truth", "good", out="a.html", resume="state", keep_going=True)
    assert len(list(Path("state").iterdir())) == 3
    write_logging_plugin()
    segviz.score(
        [make_striped_scene(0), make_striped_scene(1)], jobs=2, plugins=["logging_plugin.py"]
    )
    assert len(read_log_column()) == 2
    assert str(psutil.Process().pid) not in read_log_column(1)
    with pytest.raises(segviz.SegvizError, match="resume can be given with files only"):
        segviz.score(make_striped_scene(), resume="state")
    with pytest.raises(TypeError, match="unknown option jobs"):
        segviz.load("truth", jobs=2)


def start_cli_process(argument_text, **popen_options):
    command_line = [sys.executable, "-m", "segviz", *argument_text.split()]
    return subprocess.Popen(command_line, stderr=subprocess.PIPE, text=True, **popen_options)


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_workers_exit_when_parent_is_terminated(signal_number):
    cli_process = start_cli_process(
        f"score {write_striped_dataset(4)} {write_logging_plugin(120)} -j 2"
    )
    wait_until(lambda: len(read_log_column()) == 2)
    worker_processes = [psutil.Process(int(pid)) for pid in read_log_column(1)]
    cli_process.send_signal(signal_number)
    stderr = cli_process.communicate(timeout=60)[1]  # the pipe stays open until every worker exits
    assert not [
        worker_process
        for worker_process in worker_processes
        if worker_process.is_running() and worker_process.status() != psutil.STATUS_ZOMBIE
    ]
    if signal_number == signal.SIGTERM:
        assert cli_process.returncode == 143
        assert stderr == "segviz: stopped: terminated\n"


def test_keep_going_skips_scene_that_crashes_worker(cli):
    input_arguments = f"{write_striped_dataset(5)} {write_logging_plugin(crash_scene='s1')} -j 2"
    assert "truth/s1.ply: its worker process crashed" in cli.capture_error(
        f"score {input_arguments}"
    )
    cli(f"score {input_arguments} --keep-going -o a.json", status=1)
    results = segviz.load_results("a.json")
    assert list(results.run.excluded_scenes) == ["s1"]
    assert results.run.scene_count == 4


def test_dask_scheduler_crash_reports_single_line_error():
    with start_dask_cluster(worker_count=1) as (scheduler_address, cluster_processes):
        cli_process = start_cli_process(
            f"score {write_striped_dataset(4)} {write_logging_plugin(5)} --scheduler "
            f"{scheduler_address}"
        )
        wait_until(read_log_column)
        cluster_processes[0].kill()
        (error_line,) = cli_process.communicate(timeout=100)[1].splitlines()
    assert cli_process.returncode == 1
    assert "lost the connection to the Dask scheduler" in error_line


def test_dask_backend_times_out_after_all_workers_crash(cli, monkeypatch):
    monkeypatch.setattr("segviz.evaluation.executors.dask_backend.WORKER_TIMEOUT_SECONDS", 1)
    monkeypatch.setattr(
        "segviz.evaluation.executors.dask_backend._HEALTH_CHECK_INTERVAL_SECONDS", 3
    )
    # The worker starts and crashes between two health checks.
    with start_dask_cluster(worker_count=1) as (scheduler_address, _):
        command_line = (
            f"score {write_striped_dataset(2)} {write_logging_plugin(crash_scene='s0')} "
            f"--scheduler {scheduler_address}"
        )
        assert "all Dask workers have terminated" in cli.capture_error(command_line)


@pytest.mark.parametrize(
    "command", ["cloud t.las m.npy -o out.laz", "score t.las m.npy -o out.xlsx"]
)
def test_full_disk_reports_single_line_error_and_leaves_no_output(command):
    def set_file_size_limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))

    write_las_file("t.las", POINTS, TRUTH)
    write_npy_file("m.npy", PREDICTION)
    # Compile the kernels first, so that Numba writes no cache file under the size limit.
    segviz.save_cloud("t.las", "m.npy", out="warm.ply")
    cli_process = start_cli_process(command, preexec_fn=set_file_size_limit)
    (error_line,) = cli_process.communicate(timeout=100)[1].splitlines()
    assert "out." in error_line
    assert "cannot be written: File too large" in error_line
    assert not list(Path().glob("*out*"))


@pytest.mark.parametrize("output_name", ["out.laz", "out.xlsx"])
def test_interrupt_during_write_raises_only_keyboard_interrupt(output_name, capsys):
    write_las_file("t.las", POINTS, TRUTH)
    write_npy_file("m.npy", PREDICTION)
    results = segviz.score("t.las", "m.npy")
    loaded_scene = segviz.load("t.las", "m.npy")

    def write_output():
        if output_name == "out.laz":
            segviz.save_cloud(loaded_scene, out=output_name)
        else:
            segviz.save(results, output_name)

    def raise_interrupt(*_):
        raise KeyboardInterrupt

    write_output()
    Path(output_name).unlink()
    previous_handler = signal.signal(signal.SIGALRM, raise_interrupt)
    interrupt_count = 0
    try:
        for delay_seconds in np.geomspace(1e-4, 0.05, 60):
            try:
                signal.setitimer(signal.ITIMER_REAL, delay_seconds)
                write_output()
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt:
                interrupt_count += 1
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler)
    assert interrupt_count
    assert not capsys.readouterr().err


def test_interrupt_wrapped_by_numba_is_not_reported_as_plugin_failure():
    def raise_wrapped_interrupt(case):
        raise SystemError("returned a result with an exception set") from KeyboardInterrupt()

    interrupting_assessment = segviz.Assessment(
        "interrupted", raise_wrapped_interrupt, lambda total: []
    )
    with pytest.raises(KeyboardInterrupt):
        segviz.score(
            segviz.Scene(POINTS, TRUTH, {"m": PREDICTION}), plugins=[interrupting_assessment]
        )
