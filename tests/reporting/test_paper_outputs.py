"""Publication-ready tables, charts and qualitative figures."""

import io
import re
import shutil
import subprocess
from base64 import b64decode
from pathlib import Path

import numpy as np
import pytest
from blake3 import blake3
from helpers.synthetic_data import (
    ABC_LABELS,
    add_label_noise,
    make_grid_points,
    make_label_set,
    make_stripe_labels,
    make_striped_scene,
    write_striped_dataset,
    write_text_file,
)
from PIL import Image

import segviz
from segviz.core.labels.mappings import LabelMapping
from segviz.datasets.review_decisions_and_edits import LabelEdit, ReviewStep
from segviz.datasets.review_log import ReviewLog

PROJECT_TOML = """
truth = "truth"
models = ["good", "fair", "bad"]
labels = "labels.csv"

[[outputs]]
file = "paper/main.tex"
tables = ["paper:accuracy,miou,iou"]
label = "tab:main"

[[outputs]]
file = "paper/iou.tex"
charts = ["iou"]

[[outputs]]
file = "paper/places.tex"
layers = ["class", "error"]
"""


def test_paper_table_lists_requested_metrics_in_order():
    results = segviz.score(make_striped_scene(models=("good", "fair", "bad")))
    segviz.save(results, "t.tex", tables="paper:miou,accuracy,mu", decimals=1, label="tab:x")
    latex_text = Path("t.tex").read_text()
    assert r"Model & mIoU (\%)$\uparrow$ & Accuracy (\%)$\uparrow$ & A & B & C" in latex_text
    assert r"$\mu$ (m)$\downarrow$" in latex_text
    assert r"\label{tab:x}" in latex_text
    assert rf"fair & \underline{{{100 * results.value('miou', 'fair'):.1f}}}" in latex_text
    with pytest.raises(segviz.SegvizError, match="miou is not"):
        segviz.save(results, "t.tex", tables="classes:miou")


def test_class_table_omits_absent_classes_and_does_not_rank_false_positive_class():
    predictions = {"perfect": [1, 1, 2, 2], "false_positive": [1, 3, 2, 2]}
    results = segviz.score(segviz.Scene(None, [1, 1, 2, 2], predictions, make_label_set(*"ABCD")))
    segviz.save(results, "t.md", tables="classes:iou", fold_absent=True)
    markdown_text = Path("t.md").read_text()
    assert "| C | – | 0.00 |" in markdown_text
    assert "| D |" not in markdown_text


def test_results_repr_transposes_table_of_twenty_models():
    truth = make_stripe_labels(make_grid_points())
    predictions = {
        f"epoch_{model_number}": add_label_noise(truth, 0.02 * model_number, model_number)
        for model_number in range(1, 21)
    }
    lines = repr(segviz.score(segviz.Scene(None, truth, predictions, ABC_LABELS))).splitlines()
    assert max(map(len, lines)) <= 100
    assert any(line.startswith("epoch_20 ") for line in lines)


def test_svg_chart_has_requested_width_and_text_elements():
    segviz.save(
        segviz.score(make_striped_scene()), "c.svg", charts="miou", width="8.5cm", font_size=7
    )
    svg_text = Path("c.svg").read_text()
    assert float(re.search(r'width="([\d.]+)pt"', svg_text)[1]) == pytest.approx(8.5 / 2.54 * 72)
    assert ">mIoU (%)</text>" in svg_text
    assert "7px" in svg_text


def test_figure_viewpoint_rules_select_the_injected_errors():
    points = make_grid_points(120)
    truth = np.ones(len(points), int)

    def create_patch_mask(x, y, half_width):
        return np.abs(points[:, :2] - (x, y)).max(axis=1) < half_width

    shared_prediction = np.where(create_patch_mask(45, 45, 6), 2, truth)
    input_scene = segviz.Scene(
        points,
        truth,
        {"a": shared_prediction, "b": np.where(create_patch_mask(15, 15, 3), 3, shared_prediction)},
        ABC_LABELS,
    )
    legend_classes_by_viewpoint = {}
    for viewpoint_name in ("differ", "worst"):
        segviz.figure(input_scene, out=f"{viewpoint_name}.svg", places=viewpoint_name, span=15)
        legend_classes_by_viewpoint[viewpoint_name] = set(
            re.findall(r">([ABC])</text>", Path(f"{viewpoint_name}.svg").read_text())
        )
    assert legend_classes_by_viewpoint == {"differ": {"A", "C"}, "worst": {"A", "B"}}


def test_figure_applies_width_and_annotation_options(cli):
    figure_command = f"figure {write_striped_dataset(2)} --places s1 --width 3in"
    cli(f"{figure_command} -o annotated.png")
    cli(f"{figure_command} -o bare.svg --no-titles --no-legend --no-scale-bar")
    assert Image.open("annotated.png").width == 1200
    assert "</text>" not in Path("bare.svg").read_text()
    assert "choose from differ" in cli.capture_error(f"{figure_command} --places nowhere -o x.pdf")


def test_figure_writes_project_outputs_atomically(cli):
    write_striped_dataset(2, ["good", "fair", "bad"])
    write_text_file(
        "segviz.toml", PROJECT_TOML + '\n[[outputs]]\nfile = "x.pdf"\ncharts = ["nope"]\n'
    )
    assert "nope" in cli.capture_error("figure segviz.toml")
    assert not list(Path("paper").iterdir())
    write_text_file("segviz.toml", PROJECT_TOML)
    cli("figure segviz.toml")
    output_names = sorted(path.name for path in Path("paper").iterdir())
    assert output_names == ["iou.pdf", "iou.tex", "main.tex", "places.pdf", "places.tex"]
    assert "(a) where the models differ most" in Path("paper/places.tex").read_text()


@pytest.mark.parametrize("file", ["../outside.pdf", "labels.csv"])
def test_figure_rejects_output_outside_project_directory_or_over_input(cli, file):
    write_striped_dataset(1, ["good", "fair", "bad"])
    original_bytes = Path("labels.csv").read_bytes()
    write_text_file("segviz.toml", PROJECT_TOML.replace("paper/main.tex", file))
    assert Path(file).name in cli.capture_error("figure segviz.toml")
    assert Path("labels.csv").read_bytes() == original_bytes
    assert not Path("../outside.pdf").exists()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
@pytest.mark.parametrize("labels", ["dales", "semantickitti", "scannet200"])
def test_latex_tables_compile_in_two_columns_without_overfull_box(labels):
    labels = segviz.load_labels(labels)
    truth = np.resize(labels.ids, 4000)
    predictions = {
        f"net_{model_number}": add_label_noise(
            truth, 0.1 * model_number, model_number, labels.ids[:9]
        )
        for model_number in (1, 2, 3)
    }
    predictions = {
        model_name: np.where(truth > 255, truth, predicted_ids)
        for model_name, predicted_ids in predictions.items()
    }
    results = segviz.score(segviz.Scene(None, truth, predictions, labels), trust=list(predictions))
    segviz.save(results, "t.tex", tables=["paper:accuracy,miou,iou", "classes:iou", "summary"])
    pdflatex_result = subprocess.run(
        ["pdflatex", "-halt-on-error", "t.tex"], capture_output=True, text=True
    )
    assert pdflatex_result.returncode == 0
    assert "Overfull" not in pdflatex_result.stdout
    assert "too large" not in pdflatex_result.stdout


def test_figure_selects_three_distinct_viewpoints_in_small_scene():
    segviz.figure(make_striped_scene(), out="f.svg", insets=False, legend=False)
    base64_panels = re.findall(r"base64,([^\"]+)", Path("f.svg").read_text())
    assert len(base64_panels) == 9
    assert len(set(base64_panels)) == len(base64_panels)


def test_figure_inset_shows_disagreement_between_models():
    """The larger error patch is at the scene's edge, where no panel can show all of it."""
    points = make_grid_points(120)
    truth = np.ones(len(points), int)
    prediction = np.where(np.abs(points[:, :2] - (0.5, 20)).max(axis=1) < 2.4, 2, truth)
    prediction[np.abs(points[:, :2] - (40, 40)).max(axis=1) < 1.4] = 3
    input_scene = segviz.Scene(points, truth, {"a": truth, "b": prediction}, ABC_LABELS)
    segviz.figure(input_scene, out="f.svg", places="differ", span=15, legend=False)
    base64_images = re.findall(r"base64,\s*([^\"]+)", Path("f.svg").read_text())
    *_, inset_a, _, inset_b = (
        Image.open(io.BytesIO(b64decode(base64_image))) for base64_image in base64_images
    )
    assert (np.array(inset_a) != np.array(inset_b)).any(axis=-1).mean() > 0.03


def test_figure_labels_panel_whose_layer_differs_from_its_row():
    points = make_grid_points()
    truth = make_stripe_labels(points)
    rgb_fields = {"rgb": np.full((len(points), 3), 120, np.uint8)}
    input_scene = segviz.Scene(
        points, truth, {"m": add_label_noise(truth, 0.1, 1)}, ABC_LABELS, fields=rgb_fields
    )
    segviz.figure(input_scene, out="f.svg", places=["worst", "typical"], layers=["class", "error"])
    assert Path("f.svg").read_text().count(">RGB</text>") == 2


def test_latex_caption_lists_only_options_of_displayed_metrics(cli):
    cli(
        f"score {write_striped_dataset(1)} --metrics default,error-kinds --absent-classes zero "
        f"-o a.json"
    )
    captions_by_spec = {}
    for table_spec in ("paper:miou", "error-kinds"):
        cli(f"export a.json --table {table_spec} -o t.tex")
        captions_by_spec[table_spec] = re.search(r"\\caption.*", Path("t.tex").read_text())[0]
        assert "absent classes score 0" in captions_by_spec[table_spec]
    assert "smallest" in captions_by_spec["error-kinds"]
    assert "smallest" not in captions_by_spec["paper:miou"]


def test_latex_captions_all_state_that_truth_was_edited(cli):
    write_striped_dataset(1, ["good", "fair", "bad"])
    narrow_output_toml = (
        '[[outputs]]\nfile = "paper/cut.tex"\ntables = ["classes"]\nwidth = "2in"\n'
    )
    write_text_file("segviz.toml", PROJECT_TOML + narrow_output_toml)
    truth_digests = {"s0": blake3(Path("truth/s0.ply").read_bytes()).hexdigest()}
    label_edit = LabelEdit.from_row_indices(
        "s0", np.arange(5), np.zeros(5, int), 2, ABC_LABELS, LabelMapping()
    )
    review_step = ReviewStep(
        "2027-01-02T10:00:00+00:00", "brush", truth_digests, None, (label_edit,)
    )
    ReviewLog.open_or_create(Path("segviz.review.jsonl")).append_entry(review_step)
    cli("figure segviz.toml")
    latex_text = "".join(path.read_text() for path in Path("paper").glob("*.tex"))
    captions = re.findall(r"\\caption.*", latex_text)
    assert any("continued" in caption for caption in captions)
    assert all("truth was edited" in caption for caption in captions)
