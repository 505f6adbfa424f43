"""Assigns resampling units to scenes whose layout gives none, by tiling and by directory."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from segviz.datasets.resolution.file_discovery import PLAIN_LAYOUT
from segviz.datasets.resolution.file_name_parsing import ParsedFileName
from segviz.plugin.extension_types import Layout
from segviz.utils.shared_constants import TILING_RECORD_NAME


def is_cut_output_directory(resampling_unit: str) -> bool:
    """Return whether `resampling_unit` is an output directory of `segviz cut`."""
    return (
        Path(resampling_unit).is_absolute() and Path(resampling_unit, TILING_RECORD_NAME).is_file()
    )


def with_resampling_units(
    truth_files: Sequence[ParsedFileName],
    other_source_files: Sequence[Sequence[ParsedFileName]],
    layout: Layout,
) -> list[ParsedFileName]:
    """Return the ground truth's `truth_files`, each with its resampling unit in `group`.

    Args:
        other_source_files: Each other source's file for each scene. They identify the tiles of one
            file even if the ground truth is a corrected copy in another directory.
    """

    @cache
    def find_cut_directory(tile_directory: Path) -> str:
        parent_directory = tile_directory.resolve().parent
        return str(parent_directory) if is_cut_output_directory(str(parent_directory)) else ""

    scene_counts = Counter(truth_file.directories for truth_file in truth_files)
    grouped_files = []
    for truth_file, *other_files in zip(truth_files, *other_source_files, strict=True):
        cut_directories = (
            find_cut_directory(parsed_name.scene_file.path.parent)
            for parsed_name in (truth_file, *other_files)
        )
        resampling_unit = (
            truth_file.scene_file.group
            or next(filter(None, cut_directories), "")
            or _find_resampling_directory(truth_file, layout, scene_counts)
        )
        is_unchanged = resampling_unit == truth_file.scene_file.group
        grouped_files.append(
            truth_file
            if is_unchanged
            else replace(
                truth_file, scene_file=replace(truth_file.scene_file, group=resampling_unit)
            )
        )
    return grouped_files


def _find_resampling_directory(
    truth_file: ParsedFileName, layout: Layout, scene_counts: Counter[tuple[str, ...]]
) -> str:
    """Return the subdirectory that `truth_file` shares with dependent scenes, or an empty string.

    The result is empty for a scene that has its own directory, such as a room of an area, unless
    that directory is named by a frame number. Only `PLAIN_LAYOUT` groups scenes that are files.

    Args:
        scene_counts: The number of scenes in each subdirectory.
    """
    directory_names, scene_stem = truth_file.loose_key
    if not directory_names:
        return ""
    path = truth_file.scene_file.path
    if not truth_file.scene_file.entry and (scene_stem == path.parent.name or path.is_dir()):
        return (
            "/".join(directory_names)
            if scene_stem.isdigit() and (layout is PLAIN_LAYOUT or path.is_dir())
            else ""
        )
    if layout is not PLAIN_LAYOUT:
        return ""
    if (
        scene_counts[directory_names] == 1 and directory_names[-1].isdigit()
    ):  # drive0/000001/cloud.ply
        directory_names = directory_names[:-1]
    return "/".join(directory_names)
