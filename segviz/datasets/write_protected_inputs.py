"""Lists the input files that a run does not read, so that no output overwrites them."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from segviz.config.argument_parsing import is_existing_path_or_pattern, parse_source
from segviz.config.project import Project
from segviz.core.input_manifest import InputFile, Manifest
from segviz.datasets.file_change_detection import list_sidecar_patterns
from segviz.datasets.reader_dispatch import ReaderDispatcher
from segviz.datasets.resolution.file_discovery import (
    find_candidate_files,
    iter_files_with_companions,
)
from segviz.plugin.layout_types import InputRole
from segviz.utils.errors import SegvizError
from segviz.utils.shared_constants import TRUTH


def list_unread_inputs(
    project: Project, manifest: Manifest, readers: ReaderDispatcher
) -> list[Path]:
    """Return the patterns of sidecar files, and the files of the scenes that a run excludes."""
    unread_paths = _list_sidecar_patterns(
        (input_file for scene_files in manifest.scenes for input_file in scene_files.files), readers
    )
    if project.scenes or manifest.excluded_scenes:
        covered_paths = {*map(Path, (*manifest.paths, *manifest.non_label_files)), *unread_paths}
        source_paths = list_source_paths(project, project.sources, readers)
        unread_paths += [path for path in source_paths if path not in covered_paths]
    return unread_paths


def list_source_paths(
    project: Project, source_names: Iterable[str], readers: ReaderDispatcher
) -> list[Path]:
    """Return the files and sidecar patterns of `source_names`, for all scenes."""
    input_files = []
    for source_name in source_names:
        source = project.sources[source_name]
        role: InputRole = "truth" if source_name == TRUTH else "prediction"
        input_files += _list_input_files(source.path, role, source.layout, readers)
        input_files += _list_input_files(source.points, "points", "", readers)
        input_files += _list_input_files(
            parse_source(source.instances).path, "instances", "", readers
        )
    source_paths = [
        *(Path(input_file.path) for input_file in input_files),
        *_list_sidecar_patterns(input_files, readers),
    ]
    return list(dict.fromkeys(source_paths))


def _list_sidecar_patterns(
    input_files: Iterable[InputFile], readers: ReaderDispatcher
) -> list[Path]:
    """Return the sidecar patterns of `input_files`.

    Files of single-file readers are skipped, so most runs make no system call here.
    """
    single_file_readers = {
        reader_name
        for reader_name, reader in readers.by_name.items()
        if not (reader.recognise or reader.list_sidecar_patterns)
    }
    unique_files = {
        (input_file.reader, input_file.path): input_file
        for input_file in input_files
        if input_file.reader not in single_file_readers
    }
    return [
        Path(pattern)
        for input_file in unique_files.values()
        for pattern in list_sidecar_patterns(input_file, readers.registry)
    ]


def _list_input_files(
    path: str, role: InputRole, layout_name: str, readers: ReaderDispatcher
) -> list[InputFile]:
    """Return the files of every scene at `path`, including coordinate and instance files."""
    if not is_existing_path_or_pattern(path):
        return []
    with suppress(SegvizError, OSError):
        candidates = find_candidate_files(path, role, readers, explicit_layout=layout_name)
        scene_files = [
            *(parsed_name.scene_file for parsed_name in candidates.files),
            *candidates.files_outside_layout,
        ]
        return [
            InputFile(str(scene_file.path), scene_file.reader)
            for scene_file in iter_files_with_companions(scene_files)
        ]
    # A source that cannot be listed must not stop a run that excludes it. Its whole path is
    # protected instead.
    return [InputFile(path, "")]
