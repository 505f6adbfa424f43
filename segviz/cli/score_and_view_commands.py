"""The commands `demo`, `view`, `score` and `explain`."""

from pathlib import Path
from typing import Any

import click

from segviz.cli import options
from segviz.cli.console import (
    create_stdout_console,
    print_diagnostic,
    print_diagnostics_and_exit_on_failure,
    print_written_output,
    show_progress_bar,
)
from segviz.cli.export_commands import validate_outputs_and_select_tables
from segviz.cli.help_formatter import SectionedCommand

DEMO_IMAGE_PATH = Path("segviz-demo.png")


@click.command("demo")
@click.option(
    "--room",
    is_flag=True,
    help="Use the furnished room, a mesh with instances, instead of the town.",
)
@click.option(
    "--out",
    "-o",
    type=options.PATH_TYPE,
    metavar="DIR",
    help="Write the town and the room to this directory instead of showing them.",
)
@options.plugin_option
def run_demo_command(room: bool, out: Path | None, plugins: tuple[str, ...]) -> None:
    """Score and show synthetic scenes with three simulated models."""
    import segviz
    from segviz.demo.file_writer import write_demo_files
    from segviz.demo.synthetic_town import generate_demo_districts
    from segviz.reporting.image_export import save_image
    from segviz.reporting.tables.terminal_output import print_results
    from segviz.utils.system_info import has_display

    if out is not None:
        with show_progress_bar():
            write_demo_files(out)
        print_written_output(f"synthetic scenes to {out}; try: segviz view {out / 'segviz.toml'}")
        return
    with show_progress_bar():
        scenes = [segviz.demo_room()] if room else generate_demo_districts()
        results = segviz.score(scenes, plugins=plugins)
    click.echo("Synthetic data, with simulated models.")
    print_results(
        results, create_stdout_console(), ["summary:accuracy,miou,mmde", "tasks", "classes:iou,mde"]
    )
    if has_display():
        segviz.view(scenes, plugins=plugins, block=True)
    else:
        with show_progress_bar():
            save_image(segviz.render(scenes[0], color_by="distance"), DEMO_IMAGE_PATH)
        click.echo(f"There is no display, so the image was saved to {DEMO_IMAGE_PATH.absolute()}")


@click.command("view", cls=SectionedCommand, epilog=options.SOURCES_HELP)
@options.add_input_options(required=False, is_scoring_command=True)
def run_view_command(truth: str | None, predictions: tuple[str, ...], **option_values: Any) -> None:
    """Open the viewer, with the models and their scores side by side."""
    from segviz.gui.launcher import view

    view(
        truth,
        predictions,
        block=True,
        **options.parse_option_values(truth, predictions, option_values),
    )


@click.command("score", cls=SectionedCommand, epilog=options.SOURCES_HELP)
@options.add_output_options
@options.add_input_options(is_scoring_command=True)
@options.add_execution_options
def run_score_command(
    truth: str,
    predictions: tuple[str, ...],
    output_paths: tuple[Path, ...],
    tables: tuple[str, ...],
    charts: tuple[str, ...],
    **option_values: Any,
) -> None:
    """Score predictions against the ground truth, and print the tables."""
    from segviz.api.evaluation import run_evaluation
    from segviz.config.project_file import is_project_file
    from segviz.reporting.output_specs import OutputStyle
    from segviz.reporting.results_export import save_results
    from segviz.reporting.tables.terminal_output import print_results

    output_style = OutputStyle(**options.pop_style_options(option_values))
    keyword_arguments = options.parse_option_values(truth, predictions, option_values)
    if not predictions and not is_project_file(truth):
        raise click.UsageError("give at least one PREDICTION")
    saved_table_specs = validate_outputs_and_select_tables(
        output_paths, tables, charts, output_style
    )
    with show_progress_bar():
        results, requirements, _ = run_evaluation(
            truth, predictions, keyword_arguments, output_paths
        )
        save_results(results, output_paths, saved_table_specs, charts, output_style)
    print_results(results, create_stdout_console(), tables)
    for output_path in output_paths:
        print_written_output(output_path)
    print_diagnostics_and_exit_on_failure(results, requirements)


@click.command("explain", cls=SectionedCommand, epilog=options.SOURCES_HELP)
@click.option(
    "--json", "as_json", is_flag=True, help="Print the complete manifest as JSON, with every scene."
)
@click.option(
    "--pin",
    type=options.PATH_TYPE,
    metavar="FILE.toml",
    help="Write a project file whose runs stop if a resolved option changes.",
)
@options.add_input_options()
def run_explain_command(
    truth: str, predictions: tuple[str, ...], as_json: bool, pin: Path | None, **option_values: Any
) -> None:
    """Show which files would be read, with which options, and why."""
    import msgspec

    from segviz.api.input_inspection import resolve_and_pin_dataset
    from segviz.core.validation.context import InputValidationError
    from segviz.reporting.manifest_text import format_manifest_lines
    from segviz.utils.text_formatting import strip_control_characters

    with show_progress_bar():
        dataset = resolve_and_pin_dataset(
            truth, predictions, pin, options.parse_option_values(truth, predictions, option_values)
        )
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(dataset.manifest)))
    else:
        click.echo(
            "\n".join(map(strip_control_characters, format_manifest_lines(dataset.manifest)))
        )
    for warning_message in dataset.warnings:
        print_diagnostic("warning", warning_message)
    if pin is not None:
        print_written_output(pin)
        return
    try:
        with show_progress_bar():
            dataset.load_scene(dataset.scene_names[0])
    except InputValidationError as validation_error:
        print_diagnostic(
            "warning", "input validation would stop this run: " + validation_error.message
        )
