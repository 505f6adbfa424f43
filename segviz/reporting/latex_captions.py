"""The wording of the captions of LaTeX tables and charts."""

import re
from collections.abc import Container, Sequence

from segviz.core.results import Results
from segviz.reporting.charts.chart_selection import select_charts
from segviz.reporting.output_specs import OutputStyle
from segviz.reporting.tables.scoring_notes import (
    describe_interval_caveats,
    describe_mean_class_differences,
)
from segviz.reporting.tables.table_model import Cell, Table
from segviz.utils.text_formatting import (
    format_count,
    format_list,
    join_with_and,
)

_GREEK_LETTERS_BY_NAME = {"rho": "\N{GREEK SMALL LETTER RHO}", "mu": "μ", "tau": "τ"}


def describe_caption_rules(results: Results, displayed_names: Container[str]) -> list[str]:
    """Return the sentences on scoring rules without which the numbers would be misleading.

    Options of assessments and subsets that are not in `displayed_names` are omitted, as are the
    rules that the ± notation already implies.
    """
    run_summary = results.run
    hidden_rules = {
        rule_text
        for rule_text, extension_name in run_summary.option_rules.items()
        if extension_name not in displayed_names
    }
    rule_texts = [
        rule_text
        for rule_text in run_summary.rules
        if rule_text not in hidden_rules and rule_text not in run_summary.method_rules
    ]
    sentences = [f"Rules: {'; '.join(rule_texts)}."] if rule_texts else []
    if run_summary.excluded_scenes:
        sentences.append(
            f"Incomplete: {format_count(len(run_summary.excluded_scenes), 'scene')} excluded."
        )
    mean_keys = [
        result_key
        for result_key in results.class_sets
        if result_key.model in results.models
        and result_key.subset in displayed_names
        and results.metrics[result_key.metric].assessment in displayed_names
    ]
    return (
        sentences
        + describe_mean_class_differences(results, mean_keys)
        + describe_interval_caveats(results)
    )


def build_table_caption(table: Table, results: Results, style: OutputStyle) -> str:
    """Return a table's caption. The input conditions go in a LaTeX comment instead."""
    run_summary = results.run
    cells = [cell for row in table.rows for cell in row]
    sentences = [
        style.caption or f"{substitute_greek_letters(table.title)}.",
        f"{format_count(run_summary.scene_count, 'scene')}, with the classes of "
        f"{run_summary.labels.name}.",
        *table.notes,
    ]
    if any(cell.std is not None for cell in cells):
        run_counts = sorted({len(run_names) for run_names in results.grouping.methods.values()})
        sentences.append(f"Mean ± standard deviation over {format_list(run_counts)} runs.")
    if any(cell.is_best for cell in cells):
        has_second_best = any(cell.is_second_best for cell in cells)
        sentences.append("Best in bold" + (", second best underlined." if has_second_best else "."))
    if coverage_notes := dict.fromkeys(
        cell.note for cell in cells if is_incomplete_mean(cell, results)
    ):
        sentences.append(f"† Over only {format_list(coverage_notes)}.")
    if any(
        cell.result_key and results.metrics[cell.result_key.metric].unit == "m" for cell in cells
    ):
        sentences.append(f"τ is {run_summary.labels.describe_tau(run_summary.unit)}.")
    return " ".join(sentences)


def collect_displayed_names(table: Table, results: Results) -> set[str]:
    """Return the names of the assessments, subsets and slice quantities in `table`."""
    result_keys = {cell.result_key for row in table.rows for cell in row if cell.result_key}
    displayed_names = {
        results.metrics[result_key.metric].assessment for result_key in result_keys
    } | {result_key.subset for result_key in result_keys}
    return displayed_names | {
        slicing.quantity
        for slicing in results.slicings
        if not displayed_names.isdisjoint(slicing.subset_names)
    }


def substitute_greek_letters(text: str) -> str:
    return re.sub(
        rf"\b({'|'.join(_GREEK_LETTERS_BY_NAME)})\b",
        lambda match: _GREEK_LETTERS_BY_NAME[match[1]],
        text,
    )


def is_incomplete_mean(cell: Cell, results: Results) -> bool:
    return bool(cell.note) and cell.result_key in results.mean_coverages


def build_chart_caption(results: Results, chart_specs: Sequence[str], style: OutputStyle) -> str:
    charts = select_charts(results, chart_specs)
    caption = style.caption or f"{join_with_and([chart.title for chart in charts])}."
    if results.intervals and any(chart.shows_intervals for chart in charts):
        caption += " Error bars and bands are 95% confidence intervals."
    displayed_names = {
        displayed_name
        for chart in charts
        for displayed_name in (chart.metric.assessment, chart.subset)
    }
    return " ".join([caption, *describe_caption_rules(results, displayed_names)])
