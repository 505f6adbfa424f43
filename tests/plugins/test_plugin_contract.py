"""Loading third-party plugins, reporting their failures, and `check_plugin`."""

import ast
import importlib
from pathlib import Path

import numpy as np
import pytest
from helpers.synthetic_data import (
    assert_same_scores,
    make_label_set,
    make_striped_scene,
    write_striped_dataset,
    write_text_file,
)

import segviz
import segviz_terrain
from segviz import Assessment, Score, ratio
from segviz.testing import check_plugin

PLUGIN_SOURCE = """
import numpy as np
from segviz import *

def tally(case):
    far = case.error_distance(limit=case.options["limit"]) > case.options["limit"]
    return {"far": case.count(far), "all": case.count()}

def summarize(total):
    return [Score("far_errors", ratio(total["far"], total["all"]), unit="%", better="lower")]

@hookimpl
def segviz_assessments():
    return [Assessment("far", tally, summarize, options=[Option("limit", 0.6, minimum=0)])]

@hookimpl
def segviz_subsets():
    return [Subset("high", lambda case: case.points[:, 2] > 0)]

@hookimpl
def segviz_layers():
    return [Layer("eastness", lambda case: case.points[:, 0])]

@hookimpl
def segviz_readers():
    read = lambda request: Contents(fields={"label": np.fromfile(request.path, "u1")})
    return [Reader("bytes", [".u8"], read)]
"""


def test_plugin_file_adds_score_subset_layer_and_reader(cli):
    arguments = write_striped_dataset(8) + " --plugin custom.py"
    write_text_file("custom.py", PLUGIN_SOURCE)
    np.load("good/s0.npy").tofile("good/s0.u8")
    Path("good/s0.npy").unlink()
    results = cli.run_score(arguments)
    assert results.interval("far_errors", "bad", "high")[0] > 0
    assert_same_scores(results, cli.run_score(f"{arguments} --jobs 2"))
    assert cli.run_score(f"{arguments} --set far.limit=50").value("far_errors", "bad") == 0
    assert "Far errors" in cli(f"score {arguments} -o a.md -o a.tex -o a.html").stdout
    assert all("Far errors" in Path(f"a.{suffix}").read_text() for suffix in ("md", "tex", "html"))
    cli(f"render {arguments} --color-by eastness --size 300x200 -o a.png")
    assert "--set far.limit=0.6" in cli("plugins --plugin custom.py").stdout
    assert "must be from 0" in cli.capture_error(f"score {arguments} --set far.limit=-1")
    assert "no option far.limt" in cli.capture_error(f"score {arguments} --set far.limt=1")


@pytest.mark.parametrize(
    ("original_text", "replacement_text", "expected_message"),
    [
        ("import numpy as np", "import missing_package", "custom.py: could not be loaded"),
        ("import numpy as np", "raise SystemExit(0)", "custom.py: could not be loaded"),
        ("def segviz_subsets", "def segviz_subset", "unknown hook 'segviz_subset'"),
        ('"all": case.count()', '"all": 1 / 0', "assessment 'far' failed: ZeroDivisionError"),
        ('total["all"])', "np.ones(7))", "far_errors has shape (7,)"),
        ("case.points[:, 2] > 0", "case.points > 0", "subset 'high' must return 400 booleans"),
        ('Assessment("far"', 'Assessment("iou"', "assessment 'iou' reuses a name"),
        ('Score("far_errors"', 'Score("miou"', "reuses the name 'miou'"),
        ("    far =", "    case.truth[0] = 1\n    far =", "read-only"),
    ],
)
def test_score_reports_failing_plugin_and_runs_other_plugins(
    cli, original_text, replacement_text, expected_message
):
    write_text_file("custom.py", PLUGIN_SOURCE.replace(original_text, replacement_text))
    cli_result = cli(f"score {write_striped_dataset(1)} --plugin custom.py", status=1)
    assert expected_message in cli_result.stderr
    assert "mIoU" in cli_result.stdout


def test_score_only_warns_about_failing_installed_plugin(cli, monkeypatch):
    write_text_file("site/broken-1.0.dist-info/METADATA", "Name: broken\nVersion: 1.0\n")
    write_text_file(
        "site/broken-1.0.dist-info/entry_points.txt",
        "[segviz]\nb = missing_module\nt = segviz_terrain",
    )
    write_text_file("custom.py", PLUGIN_SOURCE)
    monkeypatch.syspath_prepend("site")
    cli_result = cli(f"score {write_striped_dataset(1)} --plugin custom.py")
    assert "warning: plugin b: could not be loaded" in cli_result.stderr
    assert "Terrain RMSE" in cli_result.stdout


BUILTIN_PLUGIN_DIRECTORY = Path(importlib.import_module("segviz_plugins").__file__).parent


@pytest.mark.parametrize(
    "plugin_name", sorted(path.stem for path in BUILTIN_PLUGIN_DIRECTORY.glob("[a-z]*.py"))
)
def test_check_plugin_accepts_builtin_plugin(plugin_name):
    assert check_plugin(importlib.import_module(f"segviz_plugins.{plugin_name}")) is None


def test_check_plugin_rejects_non_additive_statistic_and_false_pointwise_flag():
    def compute_scores(total):
        return [Score("x", ratio(total["x"], total["n"]))]

    def compute_non_additive_statistics(case):
        return {"x": case.count(case.wrong) / max(1, case.count()) * 2, "n": case.count()}

    def compute_spatial_statistics(case):
        return {"x": case.count(case.error_distance() > 1), "n": case.count()}

    with pytest.raises(AssertionError, match="do not pool"):
        check_plugin(Assessment("x", compute_non_additive_statistics, compute_scores))
    with pytest.raises(AssertionError, match="not pointwise"):
        check_plugin(Assessment("x", compute_spatial_statistics, compute_scores, pointwise=True))


def test_check_plugin_rejects_reduction_across_batch_axis():
    def compute_statistics(case):
        return {"x": case.count(case.wrong), "n": case.count()}

    def compute_scores_across_batch(total):
        return [Score("x", ratio(total["x"], total["n"].sum()))]

    def compute_statistics_across_batch(case):
        return {"x": np.full_like(case.count(), np.sum(case.count(case.wrong)))}

    invalid_assessments = [
        Assessment("x", compute_statistics, compute_scores_across_batch, summarizes_batches=True),
        Assessment(
            "x",
            compute_statistics_across_batch,
            lambda total: [Score("x", total["x"])],
            tallies_batches=True,
        ),
    ]
    for assessment in invalid_assessments:
        with pytest.raises(AssertionError, match="in a batch"):
            check_plugin(assessment)


def test_terrain_plugin_measures_height_of_false_ground():
    check_plugin(segviz_terrain)
    points = [[0, 0, 10], [9, 0, 11], [8, 0, 14], [1, 0, 10.1], [500, 0, 0]]
    scene = segviz.Scene(points, [1, 1, 2, 2, 2], {"m": [1] * 5}, make_label_set("Ground", "Roof"))
    results = segviz.score(scene, plugins=[segviz_terrain])
    assert results.value("terrain_rmse") == pytest.approx(np.sqrt((9 + 0.01) / 4))
    assert results.value("terrain_spikes") == 2 / 5
    results = segviz.score(make_striped_scene(), plugins=[segviz_terrain])  # it has no ground class
    assert results.value("terrain_rmse", "bad") is None


def test_terrain_plugin_imports_only_public_names():
    syntax_tree = ast.parse(Path(segviz_terrain.__file__).read_text())
    import_nodes = [node for node in ast.walk(syntax_tree) if isinstance(node, ast.ImportFrom)]
    assert [node.module for node in import_nodes] == ["segviz"]
    assert {alias.name for alias in import_nodes[0].names} <= set(segviz.__all__)


@pytest.mark.parametrize(
    ("compute_count", "score_name", "expected_message"),
    [
        (
            lambda case: case.cached(case.subset, lambda: case.count(case.wrong)),
            "x",
            "order of the models",
        ),
        (lambda case: (case.truth != case.prediction).sum(), "x", "outside its subset"),
        (lambda case: case.count_by(case.truth, 2).sum(), "x", "from 0 to 7, expected 0 to 1"),
        (
            lambda case: case.labels.index("Grund"),
            "x",
            r"assessment 'custom' failed.*test_plugin_contract.py, line",
        ),
        (lambda case: case.count(), "miou", "reuses the name"),
    ],
)
def test_check_plugin_rejects_common_contract_violations(
    compute_count, score_name, expected_message
):
    assessment = Assessment(
        "custom",
        lambda case: {"n": compute_count(case)},
        lambda total: [Score(score_name, total["n"])],
    )
    with pytest.raises(AssertionError, match=expected_message):
        check_plugin(assessment)


def test_table_option_reports_error_of_failed_plugin(cli):
    write_text_file("custom.py", PLUGIN_SOURCE.replace('total["all"]', 'total["al"]'))
    assert "KeyError: 'al' (custom.py, line 10)" in cli.capture_error(
        f"score {write_striped_dataset(1)} --plugin custom.py --table far"
    )


def test_metrics_option_resolves_undeclared_score_or_reports_error(cli):
    write_text_file("custom.py", PLUGIN_SOURCE)
    arguments = f"{write_striped_dataset(1)} --plugin custom.py"
    assert set(cli.run_score(f"{arguments} --metrics far_errors").metrics) == {"far_errors"}
    assert set(cli.run_score(f"{arguments} --metrics miou").metrics) == {"iou", "fiou", "miou"}
    cli_result = cli(f"score {arguments} --metrics far_erors", status=1)
    assert "there is no score 'far_erors'" in cli_result.stderr


def test_save_cloud_writes_plugin_quantity_as_field():
    quantity = segviz.Quantity("doubled", lambda case: 2 * case.points[:, 2], in_cloud=True)
    scene = make_striped_scene()
    segviz.save_cloud(scene, out="a.ply", plugins=[quantity])
    assert segviz.load("a.ply:truth_class").fields["scalar_doubled"] == pytest.approx(
        2 * scene.points[:, 2]
    )


def test_check_plugin_uses_supplied_fields_and_probabilities():
    observed_values = []

    def compute_statistics(case):
        observed_values.append(
            (set(case.scene.fields["echo"]), set(case.probabilities.confidence.round(3)))
        )
        return {"sum": case.count(case.scene.fields["echo"] * case.probabilities.entropy)}

    def compute_scores(total):
        return [segviz.Score("echo_entropy", total["sum"])]

    assessment = segviz.Assessment(
        "echo", compute_statistics, compute_scores, needs=["probabilities"]
    )
    with pytest.raises(AssertionError, match="echo"):
        check_plugin(assessment, ["A", "B"])
    check_plugin(assessment, ["A", "B"], fields={"echo": [1, 4]}, probabilities=[[0.75, 0.25]])
    field_values, confidences = observed_values[0]
    assert field_values == {1, 4}
    assert confidences == {0, 0.75}  # a point with no predicted class has confidence 0
