"""Export of results as JSON, tables or charts, in the format of each file's suffix."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from segviz.core.results import Results
from segviz.reporting.charts.chart_selection import select_charts
from segviz.reporting.latex_captions import build_chart_caption
from segviz.reporting.latex_export import (
    format_latex_document,
    format_latex_figure,
    get_pdf_path,
    wrap_latex_document,
)
from segviz.reporting.output_specs import OutputStyle
from segviz.reporting.results_json import encode_results_json
from segviz.reporting.suffix_validation import validate_suffix
from segviz.reporting.summary_text import format_summary
from segviz.reporting.tables.scoring_notes import describe_scoring_conditions
from segviz.reporting.tables.table_model import Table
from segviz.reporting.tables.table_set_builder import (
    ALL_TABLES_SPEC,
    DEFAULT_TABLES_SPEC,
    TableSetBuilder,
)
from segviz.reporting.tables.table_transforms import apply_table_style
from segviz.reporting.tables.table_writers import (
    format_delimited_tables,
    format_markdown_tables,
    format_scores_csv,
    write_xlsx,
)
from segviz.utils.atomic_output import create_atomic_outputs, validate_output_path
from segviz.utils.errors import SegvizError, UsageError
from segviz.utils.filesystem import PathLike
from segviz.utils.text_formatting import format_list

CHART_SUFFIXES = (".png", ".svg", ".pdf")
RESULT_SUFFIXES = (".json", ".csv", ".tsv", ".md", ".tex", ".xlsx", ".html", *CHART_SUFFIXES)
_TABLE_SUFFIXES = (".csv", ".tsv", ".md", ".tex", ".xlsx", ".html")
# The formats on which each field of OutputStyle has an effect.
_SUFFIXES_BY_STYLE_FIELD = {
    "width": (".tex", *CHART_SUFFIXES),
    "font_size": (".tex", *CHART_SUFFIXES),
    "caption": (".tex",),
    "label": (".tex",),
    "bare": (".tex",),
    "decimals": _TABLE_SUFFIXES,
    "fold_absent": _TABLE_SUFFIXES,
}
_INPUT_SUFFIXES = (".json", ".csv", ".tsv", ".png")


def validate_result_paths(
    output_paths: Iterable[Path], input_paths: Sequence[PathLike] = ()
) -> None:
    """Raise if a path cannot be written. Call this before scoring, in order to fail early."""
    for output_path in output_paths:
        validate_suffix(output_path, RESULT_SUFFIXES)
        validate_output_path(output_path, input_paths)


def has_table_suffix(paths: Iterable[Path]) -> bool:
    return _has_suffix(paths, _TABLE_SUFFIXES)


def plan_chart_pdf_paths(
    output_paths: Sequence[Path], table_specs: Sequence[str], chart_specs: Sequence[str]
) -> dict[Path, Path]:
    """Return the PDF path for each .tex path that is to include `chart_specs`.

    A .tex file includes the charts only if no other path has a format that supports charts. Raise
    UsageError if there is no such path and no .tex path.
    """
    if not chart_specs or _has_suffix(output_paths, (*CHART_SUFFIXES, ".html")):
        return {}
    latex_paths = [path for path in output_paths if path.suffix.lower() == ".tex"]
    if not latex_paths:
        raise UsageError(
            f"the chart {format_list(chart_specs)} has no output file; give one that ends in "
            f"{format_list([*CHART_SUFFIXES, '.html', '.tex'])}"
        )
    if table_specs and not has_table_suffix(set(output_paths) - set(latex_paths)):
        raise UsageError(
            "a .tex file holds tables or charts, not both; add a .pdf output for the charts",
            source=latex_paths[0],
        )
    return {path: get_pdf_path(path) for path in latex_paths}


def find_unused_style_fields(output_paths: Sequence[Path], style: OutputStyle) -> list[str]:
    """Return the fields of `style` that are set, but have no effect on any of `output_paths`."""
    return [
        field_name
        for field_name, suffixes in _SUFFIXES_BY_STYLE_FIELD.items()
        if getattr(style, field_name) != getattr(OutputStyle(), field_name)
        and not _has_suffix(output_paths, suffixes)
    ]


def _has_suffix(paths: Iterable[Path], suffixes: Sequence[str]) -> bool:
    return any(path.suffix.lower() in suffixes for path in paths)


def save_results(
    results: Results,
    output_paths: Sequence[Path],
    table_specs: Sequence[str] = (),
    chart_specs: Sequence[str] = (),
    style: OutputStyle = OutputStyle(),  # noqa: B008 (immutable)
) -> None:
    """Write `results` to all of `output_paths`, or to none if any write fails."""
    pdf_paths = plan_chart_pdf_paths(output_paths, table_specs, chart_specs)
    output_paths = [*output_paths, *pdf_paths.values()]
    validate_result_paths(output_paths)
    if table_specs and not has_table_suffix(output_paths):
        raise UsageError(
            f"the table {format_list(table_specs)} has no output file; give one that ends in "
            f"{format_list(_TABLE_SUFFIXES)}"
        )
    if pdf_paths:
        style = style.replace(width=style.width or "column")
    for output_path in output_paths:
        if output_path.exists() and _is_possible_input(output_path, results):
            raise SegvizError("is one of the inputs; choose another name", source=output_path)
    with create_atomic_outputs(
        output_paths, filter(None, [results.loaded_path, *results.inputs])
    ) as temporary_paths:
        for output_path, temporary_path in zip(output_paths, temporary_paths, strict=True):
            if output_path in pdf_paths:
                caption = build_chart_caption(results, chart_specs, style)
                latex_document = wrap_latex_document(
                    [format_latex_figure(pdf_paths[output_path], caption, style)]
                )
                temporary_path.write_text(latex_document, "utf-8")
            else:
                write_results_file(results, temporary_path, table_specs, chart_specs, style)


def _is_possible_input(output_path: Path, results: Results) -> bool:
    """Return whether `output_path` looks like an input of `results` by its name and size.

    Paths are not compared, because saved results may have been moved, or predate the input list.
    """
    file_size = output_path.stat().st_size
    if any(
        Path(input_path).name == output_path.name and recorded_size == file_size
        for input_path, recorded_size in results.inputs.items()
    ):
        return True
    lacks_input_list = results.run.source_descriptions and not results.inputs
    has_input_name = output_path.name == results.labels.name or output_path.stem in (
        *results.models,
        *results.scenes,
    )
    return bool(
        lacks_input_list and has_input_name and output_path.suffix.lower() in _INPUT_SUFFIXES
    )


def write_results_file(
    results: Results,
    output_path: Path,
    table_specs: Sequence[str],
    chart_specs: Sequence[str],
    style: OutputStyle,
) -> None:
    """Write one file in the format of its suffix, without validation or atomicity."""
    suffix = output_path.suffix.lower()
    scoring_conditions = describe_scoring_conditions(results)

    def build_tables(default_spec: str = DEFAULT_TABLES_SPEC) -> list[Table]:
        return [
            apply_table_style(table, style, results)
            for table in TableSetBuilder(results).build_tables(table_specs or [default_spec])
        ]

    if suffix == ".json":
        output_path.write_bytes(encode_results_json(results, output_path.parent))
    elif suffix == ".xlsx":
        write_xlsx(
            output_path, build_tables(ALL_TABLES_SPEC), scoring_conditions, format_summary(results)
        )
    elif suffix in CHART_SUFFIXES:
        from segviz.reporting.charts.chart_renderer import render_charts_to_bytes

        output_path.write_bytes(
            render_charts_to_bytes(results, select_charts(results, chart_specs), suffix[1:], style)
        )
    elif suffix == ".html":
        from segviz.reporting.html_export import format_report_html

        output_path.write_text(
            format_report_html(results, (), table_specs, chart_specs, style), "utf-8"
        )
    elif suffix == ".md":
        output_path.write_text(
            format_markdown_tables(build_tables(), scoring_conditions, format_summary(results)),
            "utf-8",
        )
    elif suffix == ".tex":
        output_path.write_text(format_latex_document(build_tables(), results, style), "utf-8")
    elif suffix == ".csv" and not table_specs:
        output_path.write_text(format_scores_csv(results), "utf-8")
    else:
        delimiter = "," if suffix == ".csv" else "\t"
        output_path.write_text(
            format_delimited_tables(build_tables(), scoring_conditions, delimiter), "utf-8"
        )
