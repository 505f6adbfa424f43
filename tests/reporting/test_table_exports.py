"""Export of results in each format: escaping, round trips, size limits and errors."""

import csv
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from helpers.synthetic_data import make_label_set, make_striped_scene, write_striped_dataset
from markdown_it import MarkdownIt
from PIL import Image

import segviz
from segviz.datasets.loading.scene_reader import SceneReader

SPECIAL_CHARACTER_NAMES = "<b>", "a_b & 5%", "=1+1"


@pytest.fixture(scope="module")
def special_name_results():
    labels = make_label_set(*SPECIAL_CHARACTER_NAMES, r"$x$ | *y* \z ~^{[")
    return segviz.score(
        [make_striped_scene(seed, labels, SPECIAL_CHARACTER_NAMES) for seed in range(8)],
        bootstrap=50,
    )


def test_markdown_export_escapes_names(special_name_results):
    segviz.save(special_name_results, "a.md", tables="all")
    html_text = MarkdownIt().enable("table").render(Path("a.md").read_text())
    assert "<b>" not in html_text
    assert "<em>" not in html_text
    assert "<strong>" in html_text
    for expected_cell_html in ("&lt;b&gt;", "a_b &amp; 5%", "=1+1", r"$x$ | *y* \z ~^{["):
        assert f"<td>{expected_cell_html}</td>" in html_text


def test_html_export_escapes_names(special_name_results):
    segviz.save(special_name_results, "a.html")
    for html_text in (Path("a.html").read_text(), special_name_results._repr_html_()):
        assert "<b>" not in html_text
        assert "&lt;b&gt;" in html_text


@pytest.mark.parametrize(("file_name", "tables"), [("a.csv", ()), ("a.csv", "all"), ("a.tsv", ())])
def test_delimited_export_escapes_formulas(special_name_results, file_name, tables):
    segviz.save(special_name_results, file_name, tables=tables)
    csv_rows = csv.reader(
        Path(file_name).read_text().splitlines(), delimiter=",\t"[file_name == "a.tsv"]
    )
    cells = [cell for row in csv_rows for cell in row]
    assert "'=1+1" in cells
    assert not any(cell.startswith("=") for cell in cells)


def test_xlsx_export_contains_numbers_and_no_formulas(special_name_results):
    segviz.save(special_name_results, "a.xlsx")
    cells = [cell for sheet in openpyxl.load_workbook("a.xlsx") for row in sheet for cell in row]
    assert not any(cell.data_type == "f" for cell in cells)
    assert set(SPECIAL_CHARACTER_NAMES) <= {cell.value for cell in cells}
    expected_best_score = pytest.approx(100 * special_name_results.value("miou", "<b>"))
    assert any(cell.value == expected_best_score and cell.font.bold for cell in cells)


def test_latex_export_escapes_names_and_marks_best_and_undefined_values(special_name_results):
    segviz.save(special_name_results, "a.tex", tables="paper:iou")
    latex_text = Path("a.tex").read_text()
    assert r"a\_b \& 5\%" in latex_text
    assert r"\textless{}b" in latex_text
    assert "& -- " in latex_text
    assert rf"\textbf{{{100 * special_name_results.value('miou', '<b>'):.2f}}}" in latex_text


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("file_name", ["a.tex", "paper.tex"])
def test_latex_export_compiles_standalone_and_included(special_name_results, file_name):
    segviz.save(special_name_results, "a.tex", tables=["all", "paper", "subsets"])
    paper_latex = (
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{a}\end{document}"
    )
    Path("paper.tex").write_text(paper_latex)
    pdflatex_result = subprocess.run(
        ["pdflatex", "-halt-on-error", file_name], capture_output=True, text=True
    )
    assert pdflatex_result.returncode == 0, pdflatex_result.stdout


def test_chart_export_writes_png_svg_and_pdf(special_name_results):
    for file_name in ("a.png", "a.svg", "a.pdf"):
        segviz.save(
            special_name_results, file_name, charts=["iou", "confusion@hard", "distance_histogram"]
        )
    assert Image.open("a.png").height > 1000
    assert Path("a.pdf").read_bytes().startswith(b"%PDF")
    assert "<b>" not in Path("a.svg").read_text()


def test_export_of_saved_results_equals_direct_output(cli):
    suffixes = "json", "csv", "md", "tex"
    output_options = " ".join(f"-o a.{suffix}" for suffix in suffixes)
    cli(
        f"score {write_striped_dataset(8)} --untrained bad=C --per-scene --bootstrap 50 "
        f"{output_options}"
    )
    cli(f"export a.json {output_options.replace('a.', 'b.')}")
    for suffix in suffixes:
        assert Path(f"a.{suffix}").read_text() == Path(f"b.{suffix}").read_text()


def test_results_json_has_documented_schema(cli):
    cli(f"score {write_striped_dataset(2)} -o a.json")
    document = json.loads(Path("a.json").read_text())
    assert document["format"] == 2
    assert document["warnings"] == []
    assert document["settings"]
    score_keys = {
        (score_row["metric"], score_row["class"], score_row.get("scene"))
        for score_row in document["scores"]
    }
    assert {("iou", 2, None), ("miou", None, "s1"), ("unique_error_share", 2, None)} <= score_keys
    Path("b.json").write_text(json.dumps(document | {"format": 3}))
    assert "needs a newer segviz" in cli.capture_error("export b.json")


def test_to_pandas_contains_values_and_class_names(special_name_results):
    data_frame = special_name_results.to_pandas().query(
        "model == '<b>' and subset == 'all' and metric == 'iou'"
    )
    assert data_frame.value.iloc[1] == special_name_results.value("iou", "<b>", cls=2)
    assert data_frame.class_name.iloc[1] == SPECIAL_CHARACTER_NAMES[1]


@pytest.mark.parametrize("suffix", ["md", "tex", "tsv", "html"])
def test_export_states_scoring_rules_in_every_format(cli, suffix):
    cli(f"score {write_striped_dataset(1)} --absent-classes zero -o a.{suffix}")
    exported_text = Path(f"a.{suffix}").read_text()
    for expected_text in (
        "labels.csv",
        "tau: 1 m",
        "absent classes score 0",
        "not measure overall quality",
    ):
        assert expected_text in exported_text


def test_outputs_are_atomic_and_never_overwrite_inputs(cli):
    input_arguments = write_striped_dataset(1)
    labels_path = Path("labels.csv")
    Path("link.csv").symlink_to(labels_path)
    for file_name in ("labels.csv", "link.csv"):
        assert "is one of the inputs" in cli.capture_error(
            f"score {input_arguments} -o a.json -o {file_name}"
        )
    assert "no metric 'nope'" in cli.capture_error(
        f"score {input_arguments} -o a.json -o a.png --chart nope"
    )
    assert "is one of the inputs" in cli.capture_error(f"cloud {input_arguments} -o truth/s0.ply")
    assert labels_path.read_text().startswith("id,name")
    assert not list(Path().glob("*a.*"))


def test_matrix_table_lists_largest_cells_above_size_limit():
    truth = [*range(400), 7, 7]
    results = segviz.score(segviz.Scene(None, truth, {"m": [*range(400), 9, 9]}))
    segviz.save(results, "a.tsv", tables="confusion")
    lines = Path("a.tsv").read_text().splitlines()
    assert lines[2] == "Class 7\tClass 9\t2.0"
    assert len(lines) < 420


@pytest.mark.parametrize("seed", range(5))
def test_latex_table_marks_best_and_second_best_with_ties(seed):
    rng = np.random.default_rng(seed)
    truth = np.repeat([1, 2, 3, 4], 4)
    correct_masks_by_model = {f"m{number}": rng.random(16) < 0.8 for number in range(4)}
    predictions = {
        name: np.where(is_correct, truth, truth % 4 + 1)
        for name, is_correct in correct_masks_by_model.items()
    }
    results = segviz.score(
        segviz.Scene(None, truth, predictions, make_label_set(*"ABCD")), trust=list(predictions)
    )
    segviz.save(results, "t.tex", tables="classes:class_accuracy")
    for class_index, name in enumerate("ABCD"):
        correct_counts = [
            int(is_correct[truth == class_index + 1].sum())
            for is_correct in correct_masks_by_model.values()
        ]
        *_, second_best_count, best_count = sorted(correct_counts)
        latex_cells = re.search(rf"^{name} & (.*)", Path("t.tex").read_text(), re.M)[1].split(" & ")
        assert ["textbf" in cell for cell in latex_cells] == [
            min(correct_counts) < number == best_count for number in correct_counts
        ]
        assert ["underline" in cell for cell in latex_cells] == [
            number == second_best_count < best_count for number in correct_counts
        ]


@pytest.mark.parametrize(
    "invalid_fields",
    [{"scores": 3}, {"scenes": ["other", "names"]}, {"metrics": []}, {"format": None}],
)
def test_export_reports_path_of_corrupt_results_file(cli, invalid_fields):
    cli(f"score {write_striped_dataset(2)} -o a.json")
    Path("b.json").write_text(json.dumps(json.loads(Path("a.json").read_text()) | invalid_fields))
    assert "b.json: " in cli.capture_error("export b.json")


def test_html_export_transposes_wide_tables_and_truncates_large_matrices(monkeypatch):
    monkeypatch.setattr("segviz.reporting.html_export._MAX_MATRIX_CELLS", 40)
    truth = np.resize([1, 2, 3], 300)
    predictions = {
        f"m{model_number}": np.where(np.arange(300) < 5 * model_number, 1, truth)
        for model_number in range(10)
    }
    results = segviz.score(segviz.Scene(None, truth, predictions, make_label_set(*"ABC")))
    segviz.save(results, "a.html")
    html_text = Path("a.html").read_text()
    assert "<h1>10 models" in html_text
    assert ">m9</td>" in html_text
    assert "(largest cells)" in html_text
    segviz.save(results, "a.html", tables="confusion")
    assert "(largest cells)" not in Path("a.html").read_text().partition("<details>")[0]


def test_report_reuses_single_scene_without_changing_output(cli, monkeypatch):
    command = f"report {write_striped_dataset(1)} --derive vote --by z:0,1"
    monkeypatch.setenv("SEGVIZ_CACHE", "off")
    read_calls = []
    original_read = SceneReader.read_scene
    monkeypatch.setattr(
        SceneReader,
        "read_scene",
        lambda *arguments: read_calls.append(1) or original_read(*arguments),
    )
    cli(f"{command} -o once.html")
    read_count = len(read_calls)
    monkeypatch.setattr(
        "segviz.reporting.report_builder.ReportDataCollector._retain_render_scene", lambda *_: None
    )
    cli(f"{command} -o twice.html")
    assert len(read_calls) == 2 * read_count + 1
    assert Path("once.html").read_text() == Path("twice.html").read_text()


def test_results_repr_ends_with_runnable_example():
    results = segviz.score(make_striped_scene())
    example_code = repr(results).rpartition("Example: ")[2]
    eval(example_code, {"segviz": segviz, "results": results})
    assert "## Summary" in Path("tables.md").read_text()


def test_tables_handle_results_without_headline_metric(cli):
    input_arguments = write_striped_dataset(1, ("net1", "net2"))
    assert "list the table's metrics" in cli.capture_error(
        f"score {input_arguments} --metrics confusion --table paper"
    )
    command = (
        f"score {input_arguments} --metrics hard-points --series net=net* --table series:hard_share"
    )
    assert "Hard points by checkpoint" in cli(command).stdout


def test_save_latex_sets_the_standard_deviation_of_a_method_in_small_type():
    truth = np.repeat([1, 2], 50)
    predictions = {
        f"net_s{seed}": np.where(np.arange(100) < error_count, 2, truth)
        for seed, error_count in enumerate([10, 20, 30])
    }
    results = segviz.score(segviz.Scene(None, truth, predictions), metrics="accuracy", groups="net")
    segviz.save(results, "table.tex", tables="accuracy", decimals=1)
    assert r"80.0{\scriptsize$\,\pm$10.0}" in Path("table.tex").read_text()
