"""The commands `info`, `labels`, `plugins` and `cache`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from segviz.cli import options
from segviz.cli.console import (
    EXIT_INCOMPLETE,
    create_stdout_console,
    print_diagnostic,
    print_written_output,
)
from segviz.core.labels.label_set import NO_LABEL, LabelSet
from segviz.utils.errors import SegvizError
from segviz.utils.shared_constants import TRUTH
from segviz.utils.text_formatting import format_count, format_list, strip_control_characters

if TYPE_CHECKING:
    from segviz.plugin.extension_types import Extension

_MAX_LISTED_IDS = 40
_BYTES_PER_MEGABYTE = 10**6


@click.command("info")
@click.argument("file")
@click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")
@click.option(
    "--scene",
    metavar="NAME",
    help="The scene to show, if FILE is a directory or a ROS bag.  [default: the first]",
)
@options.create_click_option("labels")
@click.option("--map", "mapping", metavar="MAPPING", help="The label mapping of the file's ids.")
@options.create_click_option("columns")
@options.plugin_option
def run_info_command(
    file: str, as_json: bool, scene: str | None, mapping: str | None, **option_values: Any
) -> None:
    """Show a file's points, extent, units, fields and label counts.

    FILE is PATH[:FIELD]. PATH is a file, a directory of scenes or a ROS bag.
    """
    import msgspec

    from segviz.api.project_loader import build_workspace, validate_options_and_load_registry
    from segviz.datasets.file_summary import summarize_first_truth_file
    from segviz.datasets.reader_dispatch import ReaderDispatcher

    keyword_arguments = options.parse_option_values(file, (), option_values) | {"scenes": scene}
    if mapping:
        keyword_arguments["maps"] = {TRUTH: mapping}
    project = build_workspace(file, None, keyword_arguments).project.replace(models=())
    file_summary = summarize_first_truth_file(
        project, ReaderDispatcher(validate_options_and_load_registry(keyword_arguments))
    )
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(file_summary)))
    else:
        click.echo("\n".join(map(strip_control_characters, _format_file_summary(file_summary))))


def _format_file_summary(file_summary: dict[str, Any]) -> list[str]:
    lines = [
        file_summary["file"],
        *_format_file_overview(file_summary),
        "",
        "Fields",
        *_format_field_ranges(file_summary["fields"]),
    ]
    for field_name, label_counts in file_summary["labels"].items():
        heading = f"{field_name}: {len(label_counts):,} distinct ids"
        if (mapping_name := file_summary["numberings"].get(field_name, "none")) != "none":
            heading += f", with the class names of the mapping {mapping_name}"
        lines += [
            "",
            heading,
            *_format_label_counts(
                label_counts, file_summary["class_names_by_field"].get(field_name, {})
            ),
        ]
    return lines


def _format_file_overview(file_summary: dict[str, Any]) -> list[str]:
    point_count_text = f"{file_summary['points']:,}"
    if file_summary["invalid_points"]:
        point_count_text += f" ({file_summary['invalid_points']:,} with no coordinates)"
    text_by_property = {
        "format": file_summary["format"],
        "scenes": f"{file_summary['scenes']:,}",
        "points": point_count_text,
        "faces": f"{file_summary['faces']:,}",
        "units": file_summary["units"],
        "crs": file_summary["crs"] or "none",
    }
    if extent := file_summary["extent"]:
        for axis_name, min_coordinate, max_coordinate in zip(
            "xyz", extent["min"], extent["max"], strict=True
        ):
            text_by_property[axis_name] = (
                f"{min_coordinate:.10g} to {max_coordinate:.10g}  "
                f"({max_coordinate - min_coordinate:.6g})"
            )
    return [
        f"  {property_name:<8}{value_text}"
        for property_name, value_text in text_by_property.items()
    ]


def _format_field_ranges(field_summaries: dict[str, Any]) -> list[str]:
    name_width = max(map(len, field_summaries), default=0)
    lines = []
    for field_name, field_summary in field_summaries.items():
        range_text = (
            "no values"
            if field_summary["min"] is None
            else f"{field_summary['min']:.8g} to {field_summary['max']:.8g}"
        )
        if field_summary["on"] == "faces":
            range_text += ", on faces"
        lines.append(f"  {field_name:<{name_width}}  {field_summary['type']:<12}{range_text}")
    return lines


def _format_label_counts(
    label_counts: dict[int, int], class_name_by_id: dict[int, str]
) -> list[str]:
    total_point_count = sum(label_counts.values())
    return [
        (
            f"  {label_id:>6}  {point_count:>12,}  {point_count / total_point_count:7.2%}  "
            f"{class_name_by_id.get(label_id, '')}"
        ).rstrip()
        for label_id, point_count in list(label_counts.items())[:_MAX_LISTED_IDS]
    ]


@click.command("labels")
@click.argument("name", required=False)
@click.option(
    "--out",
    "-o",
    type=options.PATH_TYPE,
    metavar="FILE",
    help="Write the label set NAME to a .toml or .csv file for editing.",
)
def run_labels_command(name: str | None, out: Path | None) -> None:
    """List the built-in label sets, or show the classes of one.

    NAME is a built-in label set or a label set file.
    """
    from segviz.core.labels.label_set_loader import load_labels_with_warnings
    from segviz.reporting.label_set_export import save_label_set

    if name is None and out is not None:
        raise click.UsageError("--out requires the NAME of a label set")
    if name is None:
        _print_builtin_label_sets()
        return
    labels, warning_messages = load_labels_with_warnings(name)
    for warning_message in warning_messages:
        print_diagnostic("warning", warning_message)
    if out is not None:
        save_label_set(labels, out, [name])
        print_written_output(out)
    else:
        _print_class_table(labels)
        click.echo("\n" + "\n".join(map(strip_control_characters, _format_label_id_lines(labels))))


def _print_builtin_label_sets() -> None:
    from segviz.core.labels.label_set_loader import list_builtin_label_sets, load_labels

    for label_set_name in list_builtin_label_sets():
        labels = load_labels(label_set_name)
        summary_line = f"{label_set_name:<15}{labels.name}, {format_count(len(labels), 'class')}"
        if labels.numberings:
            summary_line += f"; label mappings: {format_list(labels.numberings)}"
        click.echo(summary_line)


def _print_class_table(labels: LabelSet) -> None:
    from rich.text import Text

    console = create_stdout_console()
    name_width = max(map(len, labels.names), default=0)
    console.print(Text(strip_control_characters(labels.name), "bold"))
    console.print(Text(f"{'id':>5}  {'name':<{name_width}}  {'color':<9}  {'tau':>5}", "bold"))
    for label_class, is_ground in zip(labels.classes, labels.ground, strict=True):
        id_and_name_text = (
            f"{label_class.id:>5}  {strip_control_characters(label_class.name):<{name_width}}  "
        )
        color_and_tau_text = f" {label_class.color}  {label_class.tau:>5g}"
        if label_class.stuff:
            color_and_tau_text += "  stuff"
        if is_ground:
            color_and_tau_text += "  ground"
        console.print(Text.assemble(id_and_name_text, ("■", label_class.color), color_and_tau_text))


def _format_label_id_lines(labels: LabelSet) -> list[str]:
    """Return lines that list the unlabeled ids, aliases, class groups and label mappings."""
    unlabeled_text = (
        "every other id" if labels.ignore_others else format_list([*labels.ignore, NO_LABEL])
    )
    lines = [f"Unlabeled: {unlabeled_text}"]
    if labels.aliases:
        lines.append(f"Aliases: {_format_id_mapping(labels.aliases)}")
    for entry_name, class_ids in labels.groups.items():
        lines.append(f"Class group {entry_name}: {format_list(class_ids)}")
    for entry_name, id_mapping in labels.numberings.items():
        lines.append(f"Label mapping {entry_name}: {_format_id_mapping(id_mapping)}")
    lines.append(
        f"Default label mapping: ground truth {labels.truth_numbering}, "
        f"predictions {labels.prediction_numbering}"
    )
    if labels.note:
        lines.append(labels.note)
    return lines


def _format_id_mapping(id_mapping: dict[int, int]) -> str:
    return format_list(
        (f"{source_id}→{target_id}" for source_id, target_id in id_mapping.items()), 60
    )


@click.command("plugins")
@options.plugin_option
def run_plugins_command(plugins: tuple[str, ...]) -> None:
    """List each plugin with its origin, extensions and options."""
    from segviz.plugin.registry import load_registry

    registry = load_registry(plugins)
    for plugin in registry.plugins:
        click.echo(f"{click.style(plugin.name, bold=True)} ({plugin.origin})")
        for extension in plugin.extensions:
            click.echo(_format_extension_line(extension))
            _print_extension_options(extension)
    for error_message in registry.list_load_errors():
        print_diagnostic("error", error_message)
    if registry.list_load_errors(is_requested=True):
        raise click.exceptions.Exit(EXIT_INCOMPLETE)


def _format_extension_line(extension: Extension) -> str:
    from segviz.plugin.extension_types import Reader

    display_name = extension.name
    if not getattr(extension, "default", True):
        display_name += " (not by default)"
    description = extension.help or extension.title
    if isinstance(extension, Reader):
        description = " ".join(extension.suffixes) or extension.help or "a directory"
    return f"  {extension.kind:<11}{display_name:<30}{description.strip().splitlines()[0]}"


def _print_extension_options(extension: Extension) -> None:
    declared_options = [
        option
        for option in extension.options
        if extension.get_option_owner(option) == extension.name
    ]
    for option in declared_options:
        option_line = f"--set {extension.name}.{option.name}={option.default}  {option.help}"
        if option.choices:
            option_line += f" ({', '.join(option.choices)})"
        click.echo(f"  {'':<11}{option_line}")


@click.command("cache")
@click.option("--clear", is_flag=True, help="Remove all cache entries.")
def run_cache_command(clear: bool) -> None:
    """Show or clear the cache of decoded files and results.

    The cache contains copies of your data. SEGVIZ_CACHE=DIR sets its directory, SEGVIZ_CACHE=off
    disables it, and SEGVIZ_CACHE_GB limits its size.
    """
    from segviz.cache import maintenance, open_cache
    from segviz.cache.cache_directory import is_private_directory

    cache = open_cache()
    cache_directory = cache.directory
    if cache_directory is None:
        if clear:
            raise SegvizError("the cache is off; unset SEGVIZ_CACHE to clear its earlier entries")
        click.echo("The cache is off, since SEGVIZ_CACHE=off.")
    elif os.path.lexists(cache_directory) and not is_private_directory(cache_directory):
        raise SegvizError(
            "is not a private directory, so nothing is cached; "
            "remove it, or set SEGVIZ_CACHE to another directory",
            source=cache_directory,
        )
    elif clear:
        click.echo(
            f"Removed {_format_megabytes(maintenance.clear_cache_directory(cache_directory))} "
            f"from {strip_control_characters(str(cache_directory))}"
        )
    else:
        _print_cache_usage(cache_directory, cache.max_bytes)


def _print_cache_usage(cache_directory: Path, max_bytes: int) -> None:
    from segviz.cache.maintenance import compute_usage_by_category

    usage_by_category = compute_usage_by_category(cache_directory)
    total_bytes = sum(category_usage.size_bytes for category_usage in usage_by_category.values())
    click.echo(
        f"{strip_control_characters(str(cache_directory))}: {_format_megabytes(total_bytes)} of "
        f"at most {_format_megabytes(max_bytes)}"
    )
    for category, category_usage in usage_by_category.items():
        entry_noun = "entry" if category_usage.entry_count == 1 else "entries"
        click.echo(
            f"  "
            f"{strip_control_characters(category):<20}{_format_megabytes(category_usage.size_bytes):>12}"
            f"{category_usage.entry_count:>9,} {entry_noun}"
        )


def _format_megabytes(byte_count: int) -> str:
    return f"{byte_count / _BYTES_PER_MEGABYTE:,.1f} MB"
