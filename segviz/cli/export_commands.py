"""The commands `report`, `render`, `figure` and `export`."""

import re
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from segviz.cli import options
from segviz.cli.console import (
    create_stdout_console,
    print_diagnostic,
    print_diagnostics_and_exit_on_failure,
    print_written_output,
    show_progress_bar,
)
from segviz.cli.help_formatter import SectionedCommand
from segviz.config.option_parsers import split_on_commas
from segviz.utils.shared_constants import SURVEY_SCENE_NAME

if TYPE_CHECKING:
    from segviz.reporting.output_specs import OutputStyle

_over_option = click.option(
    "--over", metavar="LAYER", help="Draw errors over this faded layer: rgb, class or a field."
)


@click.command("report", cls=SectionedCommand, epilog=options.SOURCES_HELP)
@click.option(
    "--out",
    "-o",
    type=options.PATH_TYPE,
    metavar="FILE.html",
    required=True,
    help="The report file to write.",
)
@options.add_input_options(is_scoring_command=True)
@options.add_execution_options
def run_report_command(
    truth: str, predictions: tuple[str, ...], out: Path, **option_values: Any
) -> None:
    """Write an HTML report with a summary, tables, charts and images."""
    from segviz.api.results_export import write_report
    from segviz.reporting.summary_text import format_summary
    from segviz.utils.text_formatting import strip_control_characters

    keyword_arguments = options.parse_option_values(truth, predictions, option_values)
    with show_progress_bar():
        results, requirements, _ = write_report(truth, predictions, out, keyword_arguments)
    click.echo(strip_control_characters(format_summary(results)))
    print_written_output(out)
    print_diagnostics_and_exit_on_failure(results, requirements)


def _parse_image_size(
    context: click.Context, option: click.Parameter, size_text: str | None
) -> tuple[int, int] | None:
    size_match = re.fullmatch(r"(\d+)[xX×](\d+)", size_text or "")
    if size_text and not size_match:
        raise click.BadParameter(f"expected WIDTHxHEIGHT, such as 1600x1000, not {size_text!r}")
    return (int(size_match[1]), int(size_match[2])) if size_match else None


def _parse_value_range(
    context: click.Context, option: click.Parameter, range_text: str | None
) -> tuple[float, ...] | None:
    try:
        lower_bound, upper_bound = map(float, (range_text or "0,1").split(","))
    except ValueError:
        raise click.BadParameter(f"expected LOW,HIGH, such as 0,255, not {range_text!r}") from None
    return (lower_bound, upper_bound) if range_text else None


@click.command("render", cls=SectionedCommand, epilog=options.SOURCES_HELP)
@click.option(
    "--out",
    "-o",
    type=options.PATH_TYPE,
    metavar="FILE.png",
    required=True,
    help="The image to write, with {scene} in its name for several scenes.",
)
@click.option(
    "--color-by",
    metavar="LAYERS",
    multiple=True,
    help="Comma-separated layers: class, error, distance, change, failures, "
    "agreement, rgb, height, a field, or a plugin's layer.",
)
@click.option(
    "--view", metavar="NAME", help="The camera: top, front, side, oblique, or a saved camera."
)
@click.option(
    "--size",
    metavar="WxH",
    callback=_parse_image_size,
    help="The size of the whole image in pixels.  [default: 1600x1000]",
)
@click.option(
    "--shading/--no-shading",
    default=None,
    help="Shade the points, or use the legend's exact colors.",
)
@click.option(
    "--scene",
    "requested_scenes",
    metavar="NAME",
    multiple=True,
    help="The scene to render.  [default: the first; each if --out contains {scene}]",
)
@click.option("--survey", is_flag=True, help="Render all tiles of a survey in one image.")
@click.option(
    "--accumulate", metavar="N", type=int, help="Also render the N preceding and N following scans."
)
@click.option(
    "--only", metavar="SUBSET", help="Show only this subset, such as errors, distant or hard."
)
@click.option(
    "--hide", metavar="CLASSES", multiple=True, help="Hide these classes, or `unlabelled` points."
)
@click.option(
    "--point-size", metavar="FACTOR", type=float, help="Scale the point size, from 0.1 to 20."
)
@click.option("--dark/--light", default=None, help="Use a dark or a light background.")
@_over_option
@click.option(
    "--range",
    "value_range",
    metavar="LOW,HIGH",
    callback=_parse_value_range,
    help="The limits of the color scale of a numeric layer.",
)
@click.option("--colormap", metavar="NAME", help="The Matplotlib colormap of every color scale.")
@click.option(
    "--up",
    type=click.Choice(["z", "y", "x", "-z", "-y", "-x"]),
    help="The vertical axis.  [default: z]",
)
@options.add_input_options()
def run_render_command(
    truth: str,
    predictions: tuple[str, ...],
    out: Path,
    requested_scenes: tuple[str, ...],
    **option_values: Any,
) -> None:
    """Render the models side by side to an image. Needs no display and no GPU."""
    from segviz.api.image_export import ImageOptions, render_project_image
    from segviz.api.per_scene_outputs import SCENE_PLACEHOLDER, expand_scene_paths
    from segviz.api.project_loader import open_input_project
    from segviz.reporting.image_export import save_image, validate_image_path

    if option_values.pop("survey"):
        requested_scenes = (SURVEY_SCENE_NAME,)
    option_values |= {
        "color_by": split_on_commas(option_values["color_by"]),
        "hide": split_on_commas(option_values["hide"]),
        "scene": None,
    }
    image_options = ImageOptions(
        **{
            option_field.name: option_values.pop(option_field.name)
            for option_field in fields(ImageOptions)
        }
    )
    keyword_arguments = options.parse_option_values(truth, predictions, option_values)
    validate_image_path(out)
    with show_progress_bar():
        open_project = open_input_project(
            truth, predictions, keyword_arguments, allow_unlabeled=True
        )
        available_scene_names = open_project.source.scene_names
        scene_names = list(requested_scenes) or (
            available_scene_names if SCENE_PLACEHOLDER in str(out) else [""]
        )
        output_paths = expand_scene_paths(scene_names, str(out))
        for scene_name, output_path in zip(scene_names, output_paths, strict=True):
            save_image(
                render_project_image(open_project, replace(image_options, scene=scene_name)),
                output_path,
                open_project.source.input_paths,
            )
    has_saved_scene = (
        open_project.workspace.view.scene
        or image_options.view in open_project.workspace.camera_scenes
    )
    if len(available_scene_names) > 1 and scene_names == [""] and not has_saved_scene:
        print_diagnostic(
            "note",
            f"rendered {available_scene_names[0]}, the first of {len(available_scene_names):,} "
            f"scenes; see "
            "--scene and --survey",
        )
    for output_path in output_paths:
        print_written_output(output_path)


_FIGURE_FLAG_NAMES = ("insets", "titles", "legend", "scale_bar")


@click.command("figure", cls=SectionedCommand, epilog=options.SOURCES_HELP)
@click.option(
    "--out",
    "-o",
    type=options.PATH_TYPE,
    metavar="FILE",
    help="The figure to write: .pdf, .svg, .png, or .tex with its PDF.  "
    "[default: all [[outputs]] of the project file]",
)
@click.option(
    "--places",
    metavar="NAMES",
    multiple=True,
    help="The viewpoints: differ, worst, typical, saved cameras or scenes.",
)
@click.option(
    "--color-by",
    "layers",
    metavar="LAYERS",
    multiple=True,
    help="The layers. Each viewpoint has one row per layer.",
)
@click.option(
    "--models", metavar="NAMES", multiple=True, help="The models, one per column.  [default: all]"
)
@_over_option
@click.option("--span", metavar="METERS", type=float, help="The width of an automatic viewpoint.")
@click.option(
    "--insets/--no-insets",
    default=None,
    help="Draw a magnified inset for each automatic viewpoint.",
)
@click.option("--titles/--no-titles", default=None, help="Draw the column and row titles.")
@click.option("--legend/--no-legend", default=None, help="Draw the legend.")
@click.option("--scale-bar/--no-scale-bar", default=None, help="Draw the scale bar.")
@options.add_page_options
@options.add_input_options()
def run_figure_command(
    truth: str, predictions: tuple[str, ...], out: Path | None, **option_values: Any
) -> None:
    """Write a qualitative figure, or all outputs of a project file."""
    from segviz.api.figure_export import figure
    from segviz.reporting.output_specs import LIST_VALUED_KEYS

    spec_values = {
        option_name: split_on_commas(option_values.pop(option_name)) or None
        for option_name in LIST_VALUED_KEYS
    }
    spec_values |= {
        option_name: option_values.pop(option_name)
        for option_name in ("over", "span", *_FIGURE_FLAG_NAMES)
    }
    explicit_options: dict[str, Any] = {
        option_name: option_value
        for option_name, option_value in spec_values.items()
        if option_value is not None
    }
    explicit_options |= options.pop_style_options(option_values)
    with show_progress_bar():
        output_paths = figure(
            truth,
            predictions,
            out=out,
            **explicit_options,
            **options.parse_option_values(truth, predictions, option_values),
        )
    for output_path in output_paths:
        print_written_output(output_path)


@click.command("export", cls=SectionedCommand)
@click.argument("results_file", metavar="RESULTS.json", type=options.PATH_TYPE)
@options.add_output_options
@options.create_click_option("require", is_common=True)
def run_export_results_command(
    results_file: Path,
    output_paths: tuple[Path, ...],
    tables: tuple[str, ...],
    charts: tuple[str, ...],
    require: tuple[str, ...],
    **option_values: Any,
) -> None:
    """Print, export or check saved results, without rescoring.

    RESULTS.json is a file that `segviz score --out` wrote.
    """
    from segviz.evaluation.score_requirements import parse_requirements
    from segviz.reporting.output_specs import OutputStyle
    from segviz.reporting.results_export import save_results
    from segviz.reporting.results_json import load_results
    from segviz.reporting.tables.terminal_output import print_results

    output_style = OutputStyle(**options.pop_style_options(option_values))
    saved_table_specs = validate_outputs_and_select_tables(
        output_paths, tables, charts, output_style
    )
    results = load_results(results_file)
    parse_requirements(require, (*results.grouping.methods, *results.run.models), results.labels)
    save_results(results, output_paths, saved_table_specs, charts, output_style)
    if not output_paths or saved_table_specs != tables:
        print_results(results, create_stdout_console(), tables)
    for output_path in output_paths:
        print_written_output(output_path)
    print_diagnostics_and_exit_on_failure(results, require)


def validate_outputs_and_select_tables(
    output_paths: tuple[Path, ...],
    table_specs: tuple[str, ...],
    chart_specs: tuple[str, ...],
    output_style: OutputStyle,
) -> tuple[str, ...]:
    """Validate the output options, and return `table_specs`, or () if they can only be printed."""
    from segviz.reporting import results_export

    results_export.validate_result_paths(
        [
            *output_paths,
            *results_export.plan_chart_pdf_paths(output_paths, table_specs, chart_specs).values(),
        ]
    )
    for field_name in results_export.find_unused_style_fields(output_paths, output_style):
        print_diagnostic(
            "warning", f"--{field_name.replace('_', '-')} applies to none of the --out files"
        )
    return table_specs if results_export.has_table_suffix(output_paths) else ()
