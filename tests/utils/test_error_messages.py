"""Tests an error's source, code and suggestions, and its message in each front end's syntax."""

import ast
import inspect
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from helpers.synthetic_data import (
    add_label_noise,
    make_grid_points,
    make_stripe_labels,
    write_las_file,
    write_npy_file,
    write_ply_file,
    write_striped_dataset,
)

import segviz
from segviz.config.argument_parsing import OPTION_BY_KEYWORD
from segviz.config.option_formatting import format_for_gui, format_for_shell
from segviz.datasets.loading import read_cache
from segviz.utils.errors import SceneTooLargeError, SegvizError, prefix_errors
from segviz.utils.option_messages import CommandRef, Message, OptionRef, SuggestedFix

PYTHON_SOURCE_PATHS = sorted(Path(segviz.__file__).parent.rglob("*.py"))


def write_model_with_offset_ids():
    write_striped_dataset(2, ["good"])
    for path in Path("good").iterdir():
        write_npy_file(str(path), np.load(path) - 1)


def write_scenes_in_degrees():
    points = make_grid_points()
    truth = make_stripe_labels(points)
    for scene_name in "ab":
        write_ply_file(
            f"truth/{scene_name}.ply", points * [1e-5, 1e-5, 1] + [8.5, 47.3, 0], label=truth
        )
        write_npy_file(f"net/{scene_name}.npy", add_label_noise(truth, 0.1))


def capture_score_error(*arguments, **options):
    with pytest.raises(SegvizError) as exception_info:
        segviz.score(*arguments, **options)
    return exception_info.value


@pytest.mark.parametrize(
    ("reference", "python_text", "shell_text", "gui_text"),
    [
        (OptionRef("points"), "points=", "--points", "“Points”"),
        (
            OptionRef(points="a b.las"),
            'points="a b.las"',
            "--points 'a b.las'",
            "“Points: a b.las”",
        ),
        (OptionRef(contiguous=True), "contiguous=True", "--contiguous", "“Contiguous”"),
        (OptionRef(ignore=[-1, 9]), "ignore=[-1, 9]", "--ignore=-1,9", "“Ignore: -1,9”"),
        (OptionRef(ignore=[]), "ignore=[]", "--ignore none", "“Ignore: none”"),
        (OptionRef(ignore=0), "ignore=0", "--ignore 0", "“Ignore: 0”"),
        (
            OptionRef(maps={"a": "+1", "b": "train"}),
            'maps={"a": "+1", "b": "train"}',
            "--map a=+1 --map b=train",
            "“Map: a=+1, b=train”",
        ),
        (
            OptionRef(icp="a", match_radius=0.2),
            'icp="a", match_radius=0.2',
            "--icp a --match-radius 0.2",
            "“Align by ICP: a” and “Match radius: 0.2”",
        ),
        (
            CommandRef("cut", truth="a.las", predictions=["b.las"], out="tiles"),
            'segviz.cut(truth="a.las", predictions=["b.las"], out="tiles")',
            "segviz cut a.las b.las --out tiles",
            "segviz cut a.las b.las --out tiles",
        ),
    ],
)
def test_option_ref_is_formatted_in_the_syntax_of_each_front_end(
    reference, python_text, shell_text, gui_text
):
    assert Message(t"give {reference}") == f"give {python_text}"
    assert format_for_shell(t"give {reference}") == f"give {shell_text}"
    assert format_for_gui(t"give {reference}") == f"give {gui_text}"


def test_message_formats_other_values_as_an_f_string_does():
    assert Message(t"{12345:,} {'a'!r} {Path('b')}") == "12,345 'a' b"


def test_validation_error_names_a_flag_on_the_command_line(cli):
    write_model_with_offset_ids()
    assert "give --map good=train (or" in cli.capture_error("score truth good --labels labels.csv")


def test_validation_error_in_python_names_keywords_that_resolve_it():
    write_model_with_offset_ids()
    error_message = str(capture_score_error("truth", "good", labels="labels.csv"))
    suggested_keywords = eval(f"dict({re.search(r'give (.*) \(or', error_message)[1]})")
    assert (
        segviz.score("truth", "good", labels="labels.csv", **suggested_keywords).value("accuracy")
        > 0.8
    )


def test_validation_error_has_a_source_a_code_and_suggestions():
    write_model_with_offset_ids()
    error = capture_score_error("truth", "good", labels="labels.csv")
    assert error.source == "good"
    assert error.code == "validation-failed"
    assert error.suggestions[0].values == {"maps": {"good": "train"}}


@pytest.mark.parametrize("jobs", [1, 2])
def test_scene_failure_keeps_its_code_and_references(jobs):
    write_scenes_in_degrees()
    error = capture_score_error("truth", "net", jobs=jobs)
    assert error.code == "ambiguous-units"
    assert format_for_shell(error.message).endswith("--units deg or --units m")


def test_skipped_scene_is_reported_and_saved_with_flags(cli):
    write_scenes_in_degrees()
    points = make_grid_points()
    write_ply_file("truth/a.ply", points, label=make_stripe_labels(points))
    assert "--units deg" in cli("score truth net --keep-going --out r.json", status=1).stderr
    assert "--units deg" in segviz.load_results("r.json").failures[0]


def test_skipped_scene_is_a_python_warning_with_keywords():
    write_scenes_in_degrees()
    points = make_grid_points()
    write_ply_file("truth/a.ply", points, label=make_stripe_labels(points))
    with pytest.warns(UserWarning, match='units="deg"'):
        segviz.score("truth", "net", keep_going=True)


def test_missing_input_of_a_metric_names_a_flag_on_the_command_line(cli):
    write_striped_dataset(2, ["good"])
    stderr = cli("score truth good --metrics panoptic", status=1).stderr
    assert "(--instances, --cluster-instances)" in stderr


def test_cached_file_keeps_the_references_of_its_unit_error(cli, monkeypatch):
    monkeypatch.setattr(read_cache, "MIN_CACHED_FILE_BYTES", 0)
    points = make_grid_points()
    truth = make_stripe_labels(points)
    point_rows = np.column_stack([points, truth])
    np.savetxt("t.csv", point_rows, "%g", ",", header="x (ft),y (m),z (m),label", comments="")
    write_npy_file("m.npy", add_label_noise(truth, 0.1))
    for _ in range(2):
        assert cli.capture_error("score t.csv m.npy").endswith("specify it with --units")


def test_scene_too_large_error_suggests_valid_cut_call(monkeypatch):
    points = make_grid_points()
    write_las_file("t.las", points, make_stripe_labels(points))
    write_las_file("m.las", points, add_label_noise(make_stripe_labels(points), 0.1))
    with monkeypatch.context() as patch:
        patch.setattr("segviz.core.points_and_meshes.MAX_POINTS", 10)
        error = capture_score_error("t.las", {"net": "m.las"}, tau=2, trust="net")
    assert isinstance(error, SceneTooLargeError)
    project_path = eval(str(error).partition("first: ")[2])
    assert segviz.score(project_path).models == ("net",)


def test_segviz_error_round_trips_through_pickle():
    error = SceneTooLargeError(t"give {SuggestedFix(units='ft')}", source="a.las")
    unpickled_error = pickle.loads(pickle.dumps(error))
    assert format_for_shell(unpickled_error.message) == format_for_shell(error.message)
    assert unpickled_error.suggestions[0].values == {"units": "ft"}


def test_prefix_errors_adds_each_source_once_and_keeps_suggestions():
    with (
        pytest.raises(SegvizError) as exception_info,
        prefix_errors("a.las"),
        prefix_errors(Path("a.las")),
    ):
        raise SegvizError(t"give {SuggestedFix(units='ft')}", source="label")
    assert format_for_shell(exception_info.value.message) == "a.las: label: give --units ft"
    assert exception_info.value.source == "a.las"


def test_segviz_error_with_plain_text_is_not_reformatted():
    error = SegvizError("give --units {ft}")
    assert str(error) == "give --units {ft}"
    assert format_for_gui(error.message) == "give --units {ft}"
    assert not error.suggestions


def test_option_references_in_source_name_existing_keywords():
    api_functions = (segviz.cut, segviz.render, segviz.save)
    valid_keywords = {
        *OPTION_BY_KEYWORD,
        *(
            parameter_name
            for api_function in api_functions
            for parameter_name in inspect.signature(api_function).parameters
        ),
    }
    referenced_keywords = set()
    for path in PYTHON_SOURCE_PATHS:
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if getattr(getattr(node, "func", None), "id", "") in ("OptionRef", "SuggestedFix"):
                referenced_keywords |= {
                    argument_node.value
                    for argument_node in node.args
                    if isinstance(argument_node, ast.Constant)
                }
                referenced_keywords |= {
                    keyword_node.arg for keyword_node in node.keywords if keyword_node.arg
                }
    assert "points" in referenced_keywords
    assert referenced_keywords <= valid_keywords


def test_errors_outside_cli_contain_no_literal_flags():
    string_literals = [
        node.value
        for path in PYTHON_SOURCE_PATHS
        if "cli" not in path.parts
        for statement in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(statement, ast.Raise)
        for node in ast.walk(statement)
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    ]
    assert [
        string_literal
        for string_literal in string_literals
        if re.search(r"--[a-z]", string_literal)
    ] == []


def test_score_returns_failures_as_plain_strings():
    with pytest.warns(UserWarning, match="instances"):
        results = segviz.score(
            segviz.Scene(None, [1, 2], {"m": [1, 1]}), metrics=["iou", "instances"]
        )
    assert [type(failure) for failure in results.failures] == [str]


def test_score_command_writes_option_flags_to_html(cli):
    np.save("t.npy", [1, 2])
    np.save("m.npy", [1, 1])
    cli("score t.npy m.npy --metrics iou,instances --out a.html", status=1)
    assert "--instances" in Path("a.html").read_text()
