"""The commands `regions`, `correct`, `cloud` and `cut`."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from segviz.cli import options
from segviz.cli.console import print_diagnostic, print_written_output, show_progress_bar
from segviz.cli.help_formatter import SectionedCommand
from segviz.config.option_parsers import split_on_commas


@click.command("regions", cls=SectionedCommand, epilog=options.SOURCES_HELP)
@click.option(
    "--out",
    "-o",
    type=options.PATH_TYPE,
    metavar="FILE",
    required=True,
    help=(
        "The file to write: .gpkg, .geojson or .csv for error regions, .tif for the error rate "
        "raster."
    ),
)
@click.option(
    "--most",
    metavar="N",
    type=click.IntRange(1),
    default=50,
    show_default=True,
    help="The maximum number of regions, across all scenes.",
)
@click.option("--model", metavar="NAME", help="Rank the regions by this model's errors only.")
@click.option(
    "--class",
    "classes",
    metavar="CLASSES",
    multiple=True,
    help="List only regions that have, or are predicted as, one of these classes.",
)
@click.option(
    "--kind",
    metavar="SUBSET",
    default="all",
    help="Use only the errors in this subset, such as suspected, distant, boundary-errors, "
    "part-errors or object-errors.",
)
@options.add_input_options()
def run_regions_command(
    truth: str, predictions: tuple[str, ...], out: Path, **option_values: Any
) -> None:
    """Write the most severe error regions of all scenes, or an error rate raster."""
    from segviz.api.spatial_error_export import save_map, save_regions
    from segviz.reporting.error_map_export import ERROR_MAP_SUFFIXES
    from segviz.utils.text_formatting import format_count

    region_filters = {
        option_name: option_values.pop(option_name)
        for option_name in ("most", "model", "classes", "kind")
    }
    region_filters["classes"] = split_on_commas(region_filters["classes"])
    keyword_arguments = options.parse_option_values(truth, predictions, option_values)
    is_error_map = out.suffix.lower() in ERROR_MAP_SUFFIXES
    if is_error_map and (
        region_filters["model"] or region_filters["classes"] or region_filters["kind"] != "all"
    ):
        raise click.UsageError(
            "--model, --class and --kind apply to error regions, not to an error rate raster"
        )
    with show_progress_bar():
        if is_error_map:
            save_map(truth, predictions, out=out, **keyword_arguments)
        else:
            region_count = save_regions(
                truth, predictions, out=out, **region_filters, **keyword_arguments
            )
    print_written_output(
        out if is_error_map else f"{format_count(region_count, 'error region')} to {out}"
    )


@click.command("correct", cls=SectionedCommand, epilog=options.SOURCES_HELP)
@click.option(
    "--out",
    "-o",
    type=options.PATH_TYPE,
    metavar="DIR",
    required=True,
    help="The directory for the corrected copies.",
)
@options.add_input_options()
def run_correct_command(
    truth: str, predictions: tuple[str, ...], out: Path, **option_values: Any
) -> None:
    """Write copies of the ground-truth files with a review's edits."""
    from segviz.api.corrected_truth_export import write_corrected_truth

    keyword_arguments = options.parse_option_values(truth, predictions, option_values)
    with show_progress_bar():
        output_paths = write_corrected_truth(
            truth, predictions, out, keyword_arguments, partial(print_diagnostic, "warning")
        )
    for output_path in output_paths:
        print_written_output(output_path)


@click.command("cloud", cls=SectionedCommand, epilog=options.SOURCES_HELP)
@click.option(
    "--out",
    "-o",
    metavar="FILE",
    required=True,
    help="The file to write: .laz, .las or .ply, with {scene} in its name for several scenes, "
    "or one .mcap file for all scenes.",
)
@options.add_input_options()
def run_cloud_command(
    truth: str, predictions: tuple[str, ...], out: str, **option_values: Any
) -> None:
    """Write the points with each model's class and error distance."""
    from segviz.api.cloud_export import save_cloud

    with show_progress_bar():
        output_paths = save_cloud(
            truth,
            predictions,
            out=out,
            **options.parse_option_values(truth, predictions, option_values),
        )
    for output_path in output_paths:
        print_written_output(output_path)


@click.command(
    "cut",
    cls=SectionedCommand,
    epilog="TRUTH and each PREDICTION are [NAME=]FILE[:FIELD]. A segviz.toml project file can "
    "replace them all.",
)
@click.option(
    "--out",
    "-o",
    type=options.PATH_TYPE,
    metavar="DIR",
    required=True,
    help="The directory for the tiles and their project file.",
)
@click.option(
    "--tile-points",
    type=click.IntRange(1),
    metavar="N",
    help="The approximate maximum number of points per tile.  [default: 10000000]",
)
@options.add_input_options()
def run_cut_command(
    truth: str,
    predictions: tuple[str, ...],
    out: Path,
    tile_points: int | None,
    **option_values: Any,
) -> None:
    """Cut a file that is too large for memory into tiles."""
    from segviz.api.project_loader import build_workspace, validate_options_and_load_registry
    from segviz.api.tile_export import DEFAULT_TILE_POINTS, export_tiles
    from segviz.utils.text_formatting import format_count, strip_control_characters

    keyword_arguments = options.parse_option_values(truth, predictions, option_values)
    workspace = build_workspace(truth, predictions, keyword_arguments)
    with show_progress_bar():
        tiling_result = export_tiles(
            workspace,
            validate_options_and_load_registry(keyword_arguments),
            out,
            tile_points or DEFAULT_TILE_POINTS,
        )
    for warning_message in tiling_result.warnings:
        print_diagnostic("warning", warning_message)
    tile_count_text = format_count(tiling_result.tile_count, "tile")
    if tiling_result.is_new:
        print_written_output(f"{tile_count_text}; open them as {tiling_result.project_file}")
    else:
        reuse_message = (
            f"Kept {tile_count_text} of the same inputs; open them as {tiling_result.project_file}"
        )
        click.echo(strip_control_characters(reuse_message), err=True)
