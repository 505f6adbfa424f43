"""Write results as tables or charts, and write HTML reports. No input is overwritten."""

from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from segviz.api.evaluation import EvaluationRun, emit_result_warnings, run_evaluation
from segviz.api.option_types import ScoreOptions, StyleOptions
from segviz.api.project_loader import (
    KeywordOptions,
    PredictionInputs,
    TruthInput,
    validate_options_and_load_registry,
)
from segviz.core.results import Results
from segviz.datasets.scene_source_protocols import SceneSource
from segviz.evaluation.artifact_extraction import ExtractionSpec
from segviz.reporting.html_export import preload_chart_renderer
from segviz.reporting.output_specs import OutputStyle
from segviz.reporting.report_builder import ReportDataCollector, save_report, validate_report_path
from segviz.reporting.results_export import save_results
from segviz.utils.filesystem import PathLike


def save(
    results: Results,
    path: PathLike,
    *,
    tables: str | Sequence[str] = (),
    charts: str | Sequence[str] = (),
    **style: Unpack[StyleOptions],
) -> None:
    """Write results as tables or charts, in the format of the path's suffix.

    Args:
        results: The results of `score`, `Scorer.results` or `load_results`.
        path: The output file. Tables are written as `.json`, `.csv`, `.tsv`, `.md`, `.tex`, `.xlsx`
            or `.html`, and charts as `.png`, `.svg`, `.pdf`, `.tex` or `.html`.
        tables: The tables to write, each as `NAME[:METRICS][@SUBSET]`. Empty writes the default
            content of the format.
        charts: The charts to draw, each as `METRIC[@SUBSET]`. Empty draws the default charts.
        **style: The width, caption and other style options.

    Raises:
        SegvizError: The suffix is unsupported, a table or chart is unknown, a style option is
            invalid, or `path` is an input or cannot be written.
        TypeError: A keyword is not a style option.
    """
    tables = [tables] if isinstance(tables, str) else tables
    charts = [charts] if isinstance(charts, str) else charts
    save_results(results, [Path(path)], tables, charts, OutputStyle(**style))


def report(
    truth: TruthInput,
    predictions: PredictionInputs = None,
    *,
    out: PathLike,
    **options: Unpack[ScoreOptions],
) -> Results:
    """Score the models, and write one HTML file with a summary, tables, charts and images.

    Args:
        truth: A Scene, an iterable of Scenes, a project file, or the ground truth's `PATH[:FIELD]`.
        predictions: The models' paths, as a list or by model name.
        out: The `.html` file to write.
        **options: Options that override those of the project file.

    Returns:
        The scores, as `score` returns them.

    Raises:
        SegvizError: An input cannot be read or fails validation, an option has an invalid value, or
            `out` is not a writable `.html` path.
        TypeError: A keyword is not an option.

    Warns:
        UserWarning: Once for each entry of the results' `failures` and `warnings`.
    """
    evaluation_run = write_report(truth, predictions, Path(out), options)
    return emit_result_warnings(evaluation_run.results, evaluation_run.requirements)


def write_report(
    truth: TruthInput, predictions: PredictionInputs, output_path: Path, options: KeywordOptions
) -> EvaluationRun:
    """Score the models and write the HTML report, for both `report` and the command line."""
    validate_report_path(output_path)
    registry = validate_options_and_load_registry(options, allow_execution_options=True)
    report_collectors: list[ReportDataCollector] = []

    def create_extraction_spec(scene_source: SceneSource) -> ExtractionSpec:
        report_collectors.append(ReportDataCollector.from_source(scene_source, registry))
        return report_collectors[0].extraction_spec

    with preload_chart_renderer():
        evaluation_run = run_evaluation(
            truth, predictions, options, [output_path], create_extraction_spec
        )
    assert evaluation_run.source is not None
    save_report(
        evaluation_run.results, evaluation_run.source, registry, report_collectors[0], output_path
    )
    return evaluation_run
