"""Every requested table and chart is written, printed or rejected with an error."""

import base64
import re
from pathlib import Path

import pytest
from helpers.synthetic_data import write_striped_dataset, write_text_file

import segviz


@pytest.fixture
def results(cli):
    return cli.run_score(f"{write_striped_dataset()} --metrics iou")


def test_export_of_a_chart_to_latex_writes_a_figure_and_its_pdf(cli, results):
    cli("export scored.json --chart iou --label fig:iou --out chart.tex")
    latex_text = Path("chart.tex").read_text()
    assert r"\includegraphics[width=\linewidth]{chart.pdf}" in latex_text
    assert r"\label{fig:iou}" in latex_text
    assert "tabular" not in latex_text
    assert Path("chart.pdf").read_bytes().startswith(b"%PDF")


def test_save_of_a_chart_to_latex_writes_its_pdf(results):
    segviz.save(results, "chart.tex", charts="iou")
    assert Path("chart.pdf").read_bytes().startswith(b"%PDF")


def test_export_writes_latex_tables_if_another_output_supports_charts(cli, results):
    cli("export scored.json --chart iou --out tables.tex --out chart.svg")
    assert "tabular" in Path("tables.tex").read_text()
    assert not Path("tables.pdf").exists()


@pytest.mark.parametrize("output_options", ["", "--out a.csv", "--out a.json --out a.md"])
def test_score_rejects_chart_without_compatible_output(cli, output_options):
    assert ".pdf" in cli.capture_error(
        f"score {write_striped_dataset()} --chart iou {output_options}"
    )
    assert not list(Path().glob("a.*"))


def test_export_rejects_a_table_and_a_chart_in_one_latex_file(cli, results):
    export_command = "export scored.json --table summary --chart iou --out both.tex"
    assert "add a .pdf output" in cli.capture_error(export_command)
    cli(f"{export_command} --out chart.pdf")
    assert "tabular" in Path("both.tex").read_text()


def test_export_prints_table_without_compatible_output(cli, results):
    assert "mIoU" in cli("export scored.json --table summary --out chart.svg").stdout


def test_save_rejects_table_in_image_format(results):
    with pytest.raises(segviz.SegvizError, match="summary has no output file"):
        segviz.save(results, "chart.png", tables="summary")


def test_figure_rejects_project_output_with_tables_in_image_format(cli):
    write_striped_dataset()
    outputs_toml = '[[outputs]]\nfile = "a.png"\ntables = ["summary"]\n'
    write_text_file("segviz.toml", f'truth = "truth"\nmodels = ["good"]\n{outputs_toml}')
    assert "cannot hold `tables`" in cli.capture_error("figure segviz.toml")


def test_export_to_html_applies_charts_and_decimals(cli, results):
    cli("export scored.json --chart miou --decimals 5 --out page.html")
    html_text = Path("page.html").read_text()
    (base64_chart,) = re.findall(r"svg\+xml;base64,([\w+/=]+)", html_text)
    assert "mIoU" in base64.b64decode(base64_chart).decode()
    assert f"{100 * results.value('miou', 'good'):.5f}" in html_text


def test_export_warns_of_a_style_option_that_has_no_effect(cli, results):
    assert "--caption applies to none" in cli("export scored.json --caption A -o a.csv").stderr
    assert "warning" not in cli("export scored.json --caption A --decimals 0 -o a.tex").stderr
