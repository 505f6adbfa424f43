"""Resolves each source of a project to single streamable files, and rewrites their paths."""

import os
from collections.abc import Mapping
from pathlib import Path

from segviz.config.argument_parsing import is_existing_path_or_pattern, parse_source
from segviz.config.project import Project, Source
from segviz.core.labels.label_set_loader import load_labels
from segviz.datasets.reader_dispatch import ReaderDispatcher
from segviz.datasets.resolution.file_discovery import find_candidate_files
from segviz.plugin.benchmark_rules import apply_benchmark_labels
from segviz.plugin.layout_types import Found, InputRole
from segviz.utils.errors import SegvizError
from segviz.utils.option_messages import SuggestedFix
from segviz.utils.shared_constants import TRUTH


def resolve_single_file_sources(project: Project, readers: ReaderDispatcher) -> Project:
    """Return `project` with one file at each path, and its layouts' decisions made explicit.

    Tiles are named differently from their source file, so no layout would recognize them.
    """
    if Path(project.review).is_file():
        raise SegvizError(
            t"a review's edits cannot be applied to tiles; cut a corrected copy of the ground "
            t"truth, "
            t"or give {SuggestedFix(review='none')}",
            source=project.review,
        )
    label_set_spec = apply_benchmark_labels(project, readers.registry).labels
    mappings_by_name = load_labels(label_set_spec).numberings if label_set_spec else {}
    for source_name, source in project.sources.items():
        role: InputRole = "truth" if source_name == TRUTH else "prediction"
        label_file = find_streamable_file(source.path, role, readers, source.layout)
        points_file = (
            find_streamable_file(source.points, "points", readers)
            if source.points
            else label_file.points
        )
        project = project.with_source(
            source_name,
            path=str(label_file.path),
            layout="",
            order="",
            field=source.field or label_file.field,
            columns=source.columns or label_file.columns,
            map=source.map
            or (label_file.numbering if label_file.numbering in mappings_by_name else ""),
            points=str(points_file.path) if points_file else "",
            point_columns=source.point_columns or (points_file.columns if points_file else ""),
        )
        for path in get_paths_by_directory_suffix(project.sources[source_name]).values():
            find_streamable_file(str(path), role, readers)
    return project.replace(scenes=(), shared_scenes=False, pinned={}, review="")


def find_streamable_file(
    path: str, role: InputRole, readers: ReaderDispatcher, layout_name: str = ""
) -> Found:
    """Return the only scene file at `path`. Raise if there are several, or it is not streamable."""
    first_file, *other_files = find_candidate_files(
        path, role, readers, explicit_layout=layout_name
    ).files
    if other_files:
        raise SegvizError("contains several scenes; cut expects one file per source", source=path)
    if readers.by_name[first_file.scene_file.reader].open_stream is None:
        raise SegvizError(
            f"only {readers.streamable_formats_text} files can be cut; convert it to LAZ",
            source=path,
        )
    return first_file.scene_file


def get_paths_by_directory_suffix(source: Source) -> dict[str, Path]:
    """Return the absolute paths of `source`, by the suffix of their tile directory's name."""
    instances_path = parse_source(source.instances).path
    paths_by_suffix = {"": source.path, "_points": source.points}
    paths_by_suffix["_instances"] = (
        instances_path if is_existing_path_or_pattern(instances_path) else ""
    )
    return {suffix: Path(os.path.abspath(path)) for suffix, path in paths_by_suffix.items() if path}  # noqa: PTH100


def with_source_paths(project: Project, new_paths: Mapping[Path, Path]) -> Project:
    """Return `project` with each input path replaced by its value in `new_paths`."""
    for source_name, source in project.sources.items():
        paths_by_suffix = {
            suffix: str(new_paths[path])
            for suffix, path in get_paths_by_directory_suffix(source).items()
        }
        instances_spec = source.instances
        if "_instances" in paths_by_suffix:
            instance_field = parse_source(instances_spec).field
            instances_spec = paths_by_suffix["_instances"] + (
                f":{instance_field}" if instance_field else ""
            )
        points_path = paths_by_suffix.get("_points", "")
        project = project.with_source(
            source_name, path=paths_by_suffix[""], points=points_path, instances=instances_spec
        )
    return project
