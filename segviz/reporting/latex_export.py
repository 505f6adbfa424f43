"""LaTeX tables and figure floats for a two-column paper, with all names escaped."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from segviz.core.results import Results
from segviz.reporting.latex_captions import (
    build_table_caption,
    collect_displayed_names,
    describe_caption_rules,
    is_incomplete_mean,
    substitute_greek_letters,
)
from segviz.reporting.output_specs import NAMED_WIDTH_INCHES, POINTS_PER_INCH, OutputStyle
from segviz.reporting.tables.result_formatting import format_metric_heading
from segviz.reporting.tables.scoring_notes import (
    describe_scoring_conditions,
)
from segviz.reporting.tables.table_model import Cell, Table
from segviz.reporting.tables.table_transforms import split_by_columns
from segviz.utils.errors import SegvizError
from segviz.utils.text_formatting import (
    strip_control_characters,
)

_LATEX_REPLACEMENTS = {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}",
    "*": "{*}", "–": "--", "≤": r"$\leq$", "≥": r"$\geq$", "→": r"$\rightarrow$", "−": "$-$",
    "²": r"$^2$", "†": r"$^\dagger$", "±": r"$\pm$",
} | {character: f"\\{character}" for character in "&%$#_{}"}  # fmt: skip
_GREEK_LETTER_NAMES = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi - pi rho - sigma tau"
)
_LATEX_REPLACEMENTS |= {
    chr(0x3B1 + n): f"$\\{name}$"
    for n, name in enumerate(_GREEK_LETTER_NAMES.split())
    if name != "-"
}

_LATEX_REPLACEMENTS |= {"↑": r"$\uparrow$", "↓": r"$\downarrow$"}
_ESCAPE_TABLE = str.maketrans(_LATEX_REPLACEMENTS)
_ARROWS_BY_DIRECTION = {"higher": "↑", "lower": "↓", None: ""}

# The file loads a document class only if none is loaded, so it compiles alone or under \input.
_PREAMBLE = r"""% Needs \usepackage{booktabs,graphicx}. Compile this file, or \input it.
\ifdefined\tablename\def\segvizend{}\else
\documentclass[twocolumn]{article}\usepackage[margin=2cm]{geometry}\usepackage{booktabs,graphicx}
\def\segvizend{\end{document}}\begin{document}\fi
"""
_CHARACTER_WIDTH_POINTS = 4.1  # points, in \footnotesize
_COLUMN_GAP_POINTS = 7.0  # points
_MAX_ROWS_PER_PAGE = 50
_TEXT_WIDTH_POINTS = {name: inches * POINTS_PER_INCH for name, inches in NAMED_WIDTH_INCHES.items()}
_MIN_TABLE_SCALE = 0.85  # a table that would shrink more spans both columns, or is split


def format_latex_document(tables: Sequence[Table], results: Results, style: OutputStyle) -> str:
    """Return a complete .tex file with a float for each of `tables`."""
    if len(tables) > 1 and style.label:
        float_styles = [
            style.replace(label=f"{style.label}-{table_number}")
            for table_number in range(1, len(tables) + 1)
        ]
    else:
        float_styles = [style] * len(tables)
    latex_floats = [
        format_latex_table(table, results, float_style)
        for table, float_style in zip(tables, float_styles, strict=True)
    ]
    return wrap_latex_document(latex_floats)


def wrap_latex_document(latex_floats: Sequence[str]) -> str:
    """Return a file of `latex_floats` that compiles alone, and can be included in another."""
    return "\n".join([_PREAMBLE, *latex_floats, "\\segvizend\n"])


def format_latex_table(table: Table, results: Results, style: OutputStyle = OutputStyle()) -> str:  # noqa: B008 (immutable)
    """Return the floats of `table`, split by columns and rows to fit the page."""
    available_width = style.width_inches * POINTS_PER_INCH
    if not available_width:
        fits_one_column = (
            _estimate_table_width(table, False) * _MIN_TABLE_SCALE <= _TEXT_WIDTH_POINTS["column"]
        )
        available_width = _TEXT_WIDTH_POINTS["column" if fits_one_column else "page"]
    rotate_headers = (
        bool(table.score_column_count)
        and _estimate_table_width(table, False) * _MIN_TABLE_SCALE > available_width
    )
    numeric_column_count = len(table.header) - table.text_column_count
    max_columns = max(
        1,
        int(
            numeric_column_count
            * available_width
            / _MIN_TABLE_SCALE
            / _estimate_table_width(table, rotate_headers)
        ),
    )
    subtables = [
        page_table
        for subtable in split_by_columns(table, max_columns)
        for page_table in _paginate_table(subtable)
    ]
    rule_sentences = describe_caption_rules(results, collect_displayed_names(table, results))
    latex_floats = []
    for subtable_index, subtable in enumerate(subtables):
        body_latex = _wrap_in_resizebox(_format_tabular(subtable, results, rotate_headers))
        caption_start = (
            f"{substitute_greek_letters(table.title)}, continued."
            if subtable_index
            else build_table_caption(table, results, style)
        )
        caption = " ".join([caption_start, *rule_sentences])
        float_style = style.replace(label="") if subtable_index else style
        latex_floats.append(
            body_latex
            if style.bare
            else format_latex_float("table", body_latex, caption, float_style, available_width)
        )
    return (
        "\n".join([*map(format_latex_comment, describe_scoring_conditions(results)), *latex_floats])
        + "\n"
    )


def format_latex_float(
    float_type: str, body_latex: str, caption: str, style: OutputStyle, width_points: float
) -> str:
    """Return a float environment, starred if `width_points` exceeds one column.

    The caption is above a table and below a figure.
    """
    environment_name = float_type + (
        "*" if width_points > 1.1 * _TEXT_WIDTH_POINTS["column"] else ""
    )
    caption_lines = [rf"\caption{{{escape_latex(caption)}}}"]
    if style.label:
        caption_lines.append(rf"\label{{{style.label}}}")
    content_lines = (
        [*caption_lines, r"\smallskip", body_latex]
        if float_type == "table"
        else [body_latex, *caption_lines]
    )
    return "\n".join(
        [
            rf"\begin{{{environment_name}}}[tp]",
            r"\centering",
            *content_lines,
            rf"\end{{{environment_name}}}",
        ]
    )


def format_latex_comment(text: str) -> str:
    return "% " + " ".join(strip_control_characters(text).split())


def escape_latex(text: str) -> str:
    return strip_control_characters(text).translate(_ESCAPE_TABLE)


def _format_tabular(table: Table, results: Results, rotate_headers: bool) -> str:
    column_alignments = "l" * table.text_column_count + "r" * (
        len(table.header) - table.text_column_count
    )
    latex_lines = [rf"\begin{{tabular}}{{@{{}}{column_alignments}@{{}}}}", r"\toprule"]
    latex_headings = _build_metric_headings(results)
    if group_spans := list(table.iter_group_spans()):
        group_headings = (
            rf"\multicolumn{{{column_count}}}{{c}}"
            rf"{{{escape_latex(latex_headings.get(group_title, group_title))}}}"
            for group_title, _, column_count in group_spans
        )
        latex_lines.append(" & ".join(group_headings) + r" \\")
        latex_lines.append(
            "".join(
                rf"\cmidrule(lr){{{first_column + 1}-{first_column + column_count}}}"
                for group_title, first_column, column_count in group_spans
                if group_title
            )
        )
    column_headings = [
        escape_latex(latex_headings.get(heading_text, heading_text))
        for heading_text in table.header
    ]
    for index in range(table.text_column_count + table.score_column_count, len(column_headings)):
        wrapped_heading = r"\\".join(rf"\strut {word}" for word in column_headings[index].split())
        if rotate_headers:
            column_headings[index] = rf"\rotatebox{{90}}{{{column_headings[index]}}}"
        elif table.score_column_count and " " in column_headings[index]:
            column_headings[index] = (
                rf"\begin{{tabular}}[b]{{@{{}}r@{{}}}}{wrapped_heading}\end{{tabular}}"
            )
    latex_lines += [" & ".join(column_headings) + r" \\", r"\midrule"]
    for index, row in enumerate(table.rows):
        if index == len(table.rows) - table.footer_row_count:
            latex_lines.append(r"\midrule")
        heading_text = escape_latex(latex_headings.get(row[0].text, row[0].text))
        latex_lines.append(
            " & ".join([heading_text, *(_format_latex_cell(cell, results) for cell in row[1:])])
            + r" \\"
        )
    return "\n".join([*latex_lines, r"\bottomrule", r"\end{tabular}"])


def _wrap_in_resizebox(tabular_latex: str) -> str:
    """Make LaTeX shrink `tabular_latex` if it is too wide, since the widths here are estimates."""
    return "\n".join([
        r"{\footnotesize\setlength{\tabcolsep}{3.5pt}\providecommand{\rotatebox}[2]{#2}%",
        r"\setbox0=\hbox{%",
        tabular_latex + "}%",
        r"\ifdefined\resizebox\ifdim\wd0>\linewidth\setbox0=\hbox{\resizebox{\linewidth}{!}{\box0}}\fi\fi",
        r"\leavevmode\box0\par}",
    ])  # fmt: skip


def _build_metric_headings(results: Results) -> dict[str, str]:
    """Map each metric heading to one with Greek symbols and an arrow toward better values."""
    return {
        format_metric_heading(metric, results): substitute_greek_letters(
            format_metric_heading(metric, results)
        )
        + _ARROWS_BY_DIRECTION[metric.better]
        for metric in results.metrics.values()
    }


def _format_latex_cell(cell: Cell, results: Results) -> str:
    value_text = (
        cell.text if cell.std is None else cell.with_decimals(cell.decimals, include_std=False).text
    )
    cell_latex = escape_latex(
        value_text.replace("-", "−") if cell.value is not None else value_text
    )
    if cell.is_best or cell.is_second_best:
        cell_latex = rf"\{'textbf' if cell.is_best else 'underline'}{{{cell_latex}}}"
    if cell.std is not None:
        cell_latex += rf"{{\scriptsize$\,\pm${cell.std:,.{cell.decimals}f}}}"
    if is_incomplete_mean(cell, results):
        return rf"$^\dagger${cell_latex}"
    return rf"{cell_latex} {{\scriptsize({escape_latex(cell.note)})}}" if cell.note else cell_latex


def _estimate_table_width(table: Table, rotate_headers: bool) -> float:
    total_width = 0.0
    for column_index, heading in enumerate(table.header):
        is_class_column = (
            table.score_column_count
            and column_index >= table.text_column_count + table.score_column_count
        )
        max_word_length = max(map(len, heading.split()), default=0)
        heading_length = (
            (2 if rotate_headers else max_word_length) if is_class_column else len(heading)
        )
        cell_lengths = [len(row[column_index].text.replace(" ", "")) for row in table.rows]
        total_width += (
            _CHARACTER_WIDTH_POINTS * max(heading_length, *cell_lengths) + _COLUMN_GAP_POINTS
        )
    return total_width


def _paginate_table(table: Table) -> list[Table]:
    first_row_indices = range(0, len(table.rows), _MAX_ROWS_PER_PAGE)
    page_tables = [
        replace(
            table,
            rows=table.rows[first_row_index : first_row_index + _MAX_ROWS_PER_PAGE],
            footer_row_count=0,
        )
        for first_row_index in first_row_indices
    ]
    return [*page_tables[:-1], replace(page_tables[-1], footer_row_count=table.footer_row_count)]


def get_pdf_path(latex_path: Path) -> Path:
    """Return the path of the PDF that `latex_path` includes."""
    if not re.fullmatch(r"[\w.-]+", latex_path.stem):
        raise SegvizError(
            "LaTeX cannot include a file with this name; use only letters, digits and _ . -",
            source=latex_path,
        )
    return latex_path.with_suffix(".pdf")


def format_latex_figure(pdf_path: Path, caption: str, style: OutputStyle) -> str:
    body_latex = rf"\includegraphics[width=\linewidth]{{{pdf_path.name}}}"
    return (
        format_latex_float(
            "figure", body_latex, caption, style, style.width_inches * POINTS_PER_INCH
        )
        + "\n"
    )
