"""Write a qualitative figure, or all `[[outputs]]` of a project file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

from segviz.api.option_types import FigureOptions
from segviz.api.project_loader import (
    OpenProject,
    PredictionInputs,
    TruthInput,
    is_path,
    open_input_project,
)
from segviz.config.project_file import is_project_file
from segviz.core.results import Results
from segviz.evaluation.evaluator import evaluate_source
from segviz.evaluation.run_and_checkpoint_grouping import build_model_grouping
from segviz.evaluation.scene_evaluation import SceneEvaluation
from segviz.reporting.figures.qualitative_figure import render_qualitative_figure
from segviz.reporting.figures.viewpoint_resolution import FigureSources
from segviz.reporting.latex_captions import build_chart_caption
from segviz.reporting.latex_export import format_latex_figure, get_pdf_path
from segviz.reporting.output_specs import LIST_VALUED_KEYS, OutputSpec
from segviz.reporting.results_export import (
    CHART_SUFFIXES,
    has_table_suffix,
    validate_result_paths,
    write_results_file,
)
from segviz.utils.atomic_output import create_atomic_outputs
from segviz.utils.errors import SegvizError, prefix_errors
from segviz.utils.filesystem import PathLike
from segviz.utils.memoization import MemoCache
from segviz.utils.option_messages import OptionRef
from segviz.utils.text_formatting import format_list


def figure(
    truth: TruthInput,
    predictions: PredictionInputs = None,
    *,
    out: PathLike | None = None,
    **options: Unpack[FigureOptions],
) -> list[Path]:
    """Write a qualitative figure for a paper, or all `[[outputs]]` of a project file.

    Either all files are written or none is.

    Args:
        truth: A Scene, an iterable of Scenes, a project file, or the ground truth's `PATH[:FIELD]`.
        predictions: The models' paths, as a list or by model name.
        out: A `.pdf`, `.svg` or `.png` path, or a `.tex` path for a PDF and the LaTeX that includes
            it. None writes the `[[outputs]]` of the project file `truth`.
        **options: The figure's content and style, and options that override those of the project
            file. Content and style options require `out`.

    Returns:
        The paths of the written files.

    Raises:
        SegvizError: An input cannot be read or fails validation, a model, layer or viewpoint is
            unknown, an output path is invalid, or `out` is None and there are no `[[outputs]]`.
        TypeError: A keyword is not an option.
    """
    project_options: dict[str, Any] = dict(options)
    spec_values = {
        field_name: project_options.pop(field_name)
        for field_name in OutputSpec.__struct_fields__
        if field_name in options
    }
    for field_name in spec_values.keys() & LIST_VALUED_KEYS:
        spec_values[field_name] = (
            (spec_values[field_name],)
            if isinstance(spec_values[field_name], str)
            else tuple(spec_values[field_name])
        )
    open_project = open_input_project(truth, predictions, project_options, allow_unlabeled=True)
    if out is not None:
        return write_output_specs([OutputSpec(file=str(out), **spec_values)], open_project, Path())
    if (
        not (is_path(truth) and is_project_file(truth) and open_project.workspace.outputs)
        or spec_values
    ):
        raise SegvizError(t"give {OptionRef('out')}, or only a project file that has [[outputs]]")
    return write_output_specs(
        open_project.workspace.outputs, open_project, Path(truth).parent, restrict_to_directory=True
    )


def write_output_specs(
    output_specs: Sequence[OutputSpec],
    open_project: OpenProject,
    output_directory: Path,
    restrict_to_directory: bool = False,
) -> list[Path]:
    """Write the files of `output_specs`, either all or none, and return their paths.

    `restrict_to_directory` rejects paths outside `output_directory`, so that an untrusted project
    file can write only inside its own directory.
    """
    output_specs = [output_spec.with_default_width() for output_spec in output_specs]
    output_paths = [
        output_path
        for output_spec in output_specs
        for output_path in _list_output_paths(output_spec, output_directory)
    ]
    for output_path in output_paths:
        if restrict_to_directory and not output_path.resolve().is_relative_to(
            output_directory.resolve()
        ):
            raise SegvizError(
                "a project's outputs must be inside the project file's directory",
                source=output_path,
            )
        if output_paths.count(output_path) > 1:
            raise SegvizError("two outputs have this name", source=output_path)
        output_path.parent.mkdir(parents=True, exist_ok=True)
    validate_result_paths(output_paths, open_project.source.input_paths)
    needs_scores = open_project.source.project.settings.series or not all(
        output_spec.is_figure for output_spec in output_specs
    )
    results = _evaluate_open_project(open_project) if needs_scores else None
    with create_atomic_outputs(output_paths, open_project.source.input_paths) as temporary_paths:
        temporary_path_by_output = dict(zip(output_paths, temporary_paths, strict=True))
        for output_spec in output_specs:
            spec_paths = _list_output_paths(output_spec, output_directory)
            with prefix_errors(output_spec.file):
                caption = _write_output_spec(
                    output_spec, temporary_path_by_output[spec_paths[0]], open_project, results
                )
            if len(spec_paths) > 1:
                temporary_path_by_output[spec_paths[1]].write_text(
                    format_latex_figure(spec_paths[0], caption, output_spec), "utf-8"
                )
    return output_paths


def build_figure_sources(
    open_project: OpenProject, output_spec: OutputSpec, results: Results | None = None
) -> FigureSources:
    """Return the scenes, models and cameras from which a qualitative figure is drawn.

    A method is represented by its first run. Without `results`, the model grouping is built from
    the project's settings.
    """
    project = open_project.source.project
    model_grouping = (
        results.grouping if results else build_model_grouping(project.settings, project.model_names)
    )
    available_model_names = (
        *model_grouping.methods,
        *project.model_names,
        *model_grouping.derived_models,
    )
    if unknown_model_names := [
        model_name for model_name in output_spec.models if model_name not in available_model_names
    ]:
        raise SegvizError(
            f"there is no model {format_list(unknown_model_names)}; the models are "
            f"{format_list(available_model_names)}"
        )
    selected_model_names = (
        output_spec.models or model_grouping.displayed_models or project.model_names
    )
    evaluation_cache = MemoCache()

    def get_evaluation(scene_name: str) -> SceneEvaluation:
        return evaluation_cache.get_or_compute_version(
            SceneEvaluation, scene_name, lambda: open_project.load_evaluation(scene_name)
        )

    workspace = open_project.workspace
    model_by_column = {
        model_name: model_grouping.get_runs(model_name)[0] for model_name in selected_model_names
    }
    camera_arguments = workspace.cameras, workspace.camera_scenes
    return FigureSources(
        open_project.registry,
        open_project.source.scene_names,
        get_evaluation,
        model_by_column,
        *camera_arguments,
    )


def _evaluate_open_project(open_project: OpenProject) -> Results:
    """Score the project, and raise the first failure as a `SegvizError`."""
    results = evaluate_source(open_project.source, open_project.registry)
    if results.failures:
        raise SegvizError(results.failures[0])
    return results


def _list_output_paths(output_spec: OutputSpec, output_directory: Path) -> list[Path]:
    """Return the files of `output_spec`. A `.tex` chart or figure has its PDF first."""
    output_path = output_directory / output_spec.file
    if output_spec.tables:
        if not has_table_suffix([output_path]):
            raise SegvizError("this format cannot hold `tables`", source=output_path)
        return [output_path]
    if output_path.suffix.lower() == ".tex":
        return [get_pdf_path(output_path), output_path]
    if output_path.suffix.lower() not in CHART_SUFFIXES:
        raise SegvizError(
            f"unsupported figure format; use {format_list([*CHART_SUFFIXES, '.tex'])}",
            source=output_path,
        )
    return [output_path]


def _write_output_spec(
    output_spec: OutputSpec, output_path: Path, open_project: OpenProject, results: Results | None
) -> str:
    """Write one output to `output_path`, and return its caption, which is empty for tables."""
    if output_spec.is_figure:
        rendered_figure = render_qualitative_figure(
            output_spec,
            build_figure_sources(open_project, output_spec, results),
            output_path.suffix.lower()[1:],
        )
        output_path.write_bytes(rendered_figure.encoded_bytes)
        is_truth_edited = bool(open_project.source.review.steps)
        return (
            f"{rendered_figure.caption} The ground truth was edited in a review."
            if is_truth_edited
            else rendered_figure.caption
        )
    assert results is not None
    if output_spec.tables:
        write_results_file(results, output_path, output_spec.tables, (), output_spec)
        return ""
    write_results_file(results, output_path, (), output_spec.charts, output_spec)
    return build_chart_caption(results, output_spec.charts, output_spec)
