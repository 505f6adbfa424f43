"""The errors that mypy reports for user code that passes options to the public functions."""

import inspect
import json
import subprocess
import sys
from annotationlib import Format
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import segviz

REPOSITORY_ROOT = Path(__file__).parents[1]
ERROR_CODE_BY_INVALID_CALL = {
    'score("t", "m", metric="miou")': "call-arg",
    'score("t", "m", bootstrap="many")': "arg-type",
    'score("t", "m", average="point")': "arg-type",
    'score("t", "m", maps="train")': "arg-type",  # it must be a mapping by source name
    'score("t", "m", tau={"Ground": "far"})': "dict-item",
    'load("t", "m", jobs=2)': "call-arg",  # only scoring functions accept it
    'Scorer(units="ft")': "call-arg",  # it applies only to files
    'figure("t", "m", legend="no")': "arg-type",
    'save(segviz.score("t"), "a.tex", decimal=1)': "call-arg",
    'from_open3d(None, "label", groups="a")': "call-arg",
}
VALID_CALLS = [
    'score("t", "m", metrics="miou", subsets=["hard"], bootstrap=0, jobs=None, resume=Path("r"))',
    'score("t", "m", tau={"Ground": 1, 2: 0.5}, ignore=[0, 255], labels={1: "A"}, trust="m")',
    'score("t", "m", maps={"truth": "train", "a": -1, "b": {0: 2}}, points=Path("p"))',
    'score("t", "m", by={"z": [0, 2.5]}, options={"boundary": {"radius": 1}}, plugins="p.py")',
    'score("t", "m", class_scores={"m": "logits"}, groups={"ours": ["a", "b"]}, average="scenes")',
    'figure("t", "m", out="a.pdf", places="worst", width="page", labels="dales")',
]


@pytest.fixture(scope="module")
def mypy_errors(tmp_path_factory):
    """Return mypy's errors for a script of the calls above and for each page of the manual."""
    script_directory = tmp_path_factory.mktemp("user_code")
    call_lines = [
        f"segviz.{call_source}" for call_source in (*ERROR_CODE_BY_INVALID_CALL, *VALID_CALLS)
    ]
    lines_by_script = {"calls": ["import segviz; from pathlib import Path", *call_lines]}
    for page_path in (REPOSITORY_ROOT / "README.md", *REPOSITORY_ROOT.glob("docs/*.md")):
        tokens = MarkdownIt().parse(page_path.read_text("utf-8"))
        code_blocks = [token.content for token in tokens if token.info.startswith("python")]
        lines_by_script[f"manual_{page_path.stem.replace('-', '_')}"] = [
            "import segviz",
            *code_blocks,
        ]
    for script_name, script_lines in lines_by_script.items():
        (script_directory / f"{script_name}.py").write_text("\n".join(script_lines), "utf-8")
    mypy_command = [sys.executable, "-m", "mypy", "--output=json", *script_directory.iterdir()]
    mypy_process = subprocess.run(
        mypy_command, cwd=REPOSITORY_ROOT, capture_output=True, text=True, check=False
    )
    assert mypy_process.returncode == 1, mypy_process.stdout + mypy_process.stderr
    diagnostics = map(json.loads, mypy_process.stdout.splitlines())
    return [diagnostic for diagnostic in diagnostics if diagnostic["severity"] == "error"]


def _collect_option_annotations():
    """Return the annotation of `**options` for each public callable that takes it."""
    public_objects = {public_name: getattr(segviz, public_name) for public_name in segviz.__all__}
    return {
        public_name: parameter.annotation
        for public_name, public_object in public_objects.items()
        if inspect.isfunction(public_object) or public_object is segviz.Scorer
        for parameter in inspect.signature(
            public_object, annotation_format=Format.STRING
        ).parameters.values()
        if parameter.kind is parameter.VAR_KEYWORD
    }


def _list_error_codes(errors, call_source):
    line_number = [*ERROR_CODE_BY_INVALID_CALL, *VALID_CALLS].index(call_source) + 2
    call_location = ("calls", line_number)
    return [
        error["code"]
        for error in errors
        if (Path(error["file"]).stem, error["line"]) == call_location
    ]


@pytest.mark.parametrize("call_source", ERROR_CODE_BY_INVALID_CALL)
def test_mypy_reports_invalid_option(mypy_errors, call_source):
    assert _list_error_codes(mypy_errors, call_source) == [ERROR_CODE_BY_INVALID_CALL[call_source]]


@pytest.mark.parametrize("call_source", VALID_CALLS)
def test_mypy_accepts_valid_options(mypy_errors, call_source):
    assert _list_error_codes(mypy_errors, call_source) == []


def test_mypy_accepts_calls_in_manual(mypy_errors):
    errors = [error for error in mypy_errors if Path(error["file"]).stem.startswith("manual_")]
    quoted_function_names = [
        f'"{function_name}"' for function_name in _collect_option_annotations()
    ]
    call_errors = [
        f"{error['file']}:{error['line']}: {error['message']}"
        for error in errors
        if error["code"] in ("dict-item", "list-item")
        or any(function_name in error["message"] for function_name in quoted_function_names)
    ]
    assert call_errors == []


def test_public_functions_have_no_untyped_options():
    annotation_by_function = _collect_option_annotations()
    assert [
        function_name
        for function_name, annotation_text in annotation_by_function.items()
        if not annotation_text.startswith("Unpack[")
    ] == []
