"""Formatting of a Manifest as the text that `segviz explain` prints."""

from collections import defaultdict
from collections.abc import Iterator

from segviz.core.input_manifest import (
    Manifest,
    ResolvedOption,
    SourceSpec,
    format_resolved_option_title,
)
from segviz.utils.text_formatting import format_count, format_list

_MAX_LISTED_ITEMS = 5


def format_manifest_lines(manifest: Manifest) -> list[str]:
    scene_names = [scene_files.name for scene_files in manifest.scenes]
    lines = [
        f"Label set: {_format_resolved_option(manifest.labels)}",
        f"{format_count(len(scene_names), 'scene')}: {format_list(scene_names, _MAX_LISTED_ITEMS)}",
        *_format_names_by_reason("Excluded", manifest.excluded_scenes),
    ]
    for source_name, source_spec in manifest.sources.items():
        lines += ["", f"{source_name}: {source_spec.labels.path}"]
        lines += [f"  {line}" for line in _iter_source_lines(source_name, source_spec, manifest)]
    if manifest.non_label_files:
        lines += [
            "",
            f"Files without labels: {format_list(manifest.non_label_files, _MAX_LISTED_ITEMS)}",
        ]
    return lines


def _iter_source_lines(
    source_name: str, source_spec: SourceSpec, manifest: Manifest
) -> Iterator[str]:
    source_files = [scene_files.sources[source_name] for scene_files in manifest.scenes]
    files_by_title = {
        "files": [input_files.labels for input_files in source_files],
        "points": [input_files.points for input_files in source_files if input_files.points],
        "instance files": [
            input_files.instances for input_files in source_files if input_files.instances
        ],
    }
    descriptions_by_title = {
        title: format_list(dict.fromkeys(input_files), 2)
        for title, input_files in files_by_title.items()
        if input_files
    }
    descriptions_by_title |= {
        format_resolved_option_title(option_key): _format_resolved_option(resolved_option)
        for option_key, resolved_option in source_spec.resolved_options.items()
    }
    title_width = max(map(len, descriptions_by_title))
    yield from (
        f"{title:<{title_width}}  {description}"
        for title, description in descriptions_by_title.items()
    )
    for source_input in source_spec.inputs:
        yield from _format_names_by_reason("skipped", source_input.skipped_files)


def _format_resolved_option(resolved_option: ResolvedOption) -> str:
    return f"{resolved_option.value} ({resolved_option.reason})"


def _format_names_by_reason(heading: str, reasons_by_name: dict[str, str]) -> list[str]:
    names_by_reason = defaultdict(list)
    for omitted_name, reason in reasons_by_name.items():
        names_by_reason[reason].append(omitted_name)
    return [
        f"{heading} ({reason}): {format_list(omitted_names, _MAX_LISTED_ITEMS)}"
        for reason, omitted_names in names_by_reason.items()
    ]
