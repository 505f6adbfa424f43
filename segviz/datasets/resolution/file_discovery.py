"""Lists the files at a path, detects their layout, and names the scenes among them."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from natsort import natsorted

from segviz.config.argument_parsing import expand_path_pattern, is_existing_path_or_pattern
from segviz.core.input_manifest import ResolutionBasis, ResolvedOption
from segviz.core.labels.label_set import LabelSet
from segviz.datasets.reader_dispatch import ReaderDispatcher
from segviz.datasets.resolution.file_name_parsing import ParsedFileName
from segviz.plugin.extension_types import Layout
from segviz.plugin.layout_types import Found, InputRole, Listing
from segviz.utils.errors import SegvizError, wrap_plugin_errors
from segviz.utils.filesystem import read_text
from segviz.utils.option_messages import OptionRef
from segviz.utils.text_formatting import format_count, format_list

PLAIN_LAYOUT = Layout(
    "files", lambda file_listing: file_listing.files, help="Every file is a scene."
)

_HIDDEN_PREFIXES = (".", "~$", "__MACOSX")


@dataclass(frozen=True, eq=False)
class CandidateFiles:
    """The files at one path that may be scenes, with their layout."""

    path: str
    role: InputRole
    layout: Layout
    layout_option: ResolvedOption
    files: list[ParsedFileName]
    files_outside_layout: list[Found]
    is_single_file: bool  # `path` is one file, which may hold several scenes

    @property
    def is_single_scene(self) -> bool:
        return self.is_single_file and len(self.files) == 1


def find_candidate_files(
    path: str,
    role: InputRole,
    readers: ReaderDispatcher,
    labels: LabelSet | None = None,
    explicit_layout: str = "",
    truth_candidates: CandidateFiles | None = None,
) -> CandidateFiles:
    """Return the scene files at `path`, which is a file, a directory or a pattern.

    The layout is detected unless `explicit_layout` names one. When listing a model, pass the ground
    truth's files as `truth_candidates`, because some layouts depend on them.
    """
    listed_files, is_single_file = _list_scene_files(path, readers)
    if not listed_files:
        raise SegvizError("contains no files in a supported format", source=path)
    file_listing = Listing(Path(path), listed_files, role, labels)
    if truth_candidates is not None:
        truth_scene_files = [scene_file.scene_file for scene_file in truth_candidates.files]
        file_listing = replace(
            file_listing, truth_layout=truth_candidates.layout.name, truth=truth_scene_files
        )
    layout, scene_files, layout_option = _select_layout(file_listing, explicit_layout, readers)
    files_outside_layout = (
        [] if layout is PLAIN_LAYOUT else _list_unused_files(listed_files, scene_files)
    )
    parsed_names = [
        ParsedFileName(scene_file, readers.generic_suffixes) for scene_file in scene_files
    ]
    return CandidateFiles(
        path, role, layout, layout_option, parsed_names, files_outside_layout, is_single_file
    )


def iter_files_with_companions(scene_files: Iterable[Found]) -> Iterator[Found]:
    """Yield each scene's label file, and its coordinate and instance files if it has any."""
    for scene_file in scene_files:
        yield from filter(None, (scene_file, scene_file.points, scene_file.instances))


def _list_unused_files(listed_files: list[Found], scene_files: list[Found]) -> list[Found]:
    """Return the `listed_files` that no scene uses for labels, coordinates or instances."""
    used_files = iter_files_with_companions(scene_files)
    working_directory = os.getcwd()  # noqa: PTH109 (pathlib is ten times slower per file)
    used_paths = {os.path.join(working_directory, used_file.path) for used_file in used_files}  # noqa: PTH118
    return [
        listed_file
        for listed_file in listed_files
        if os.path.join(working_directory, listed_file.path) not in used_paths  # noqa: PTH118
    ]


def _select_layout(
    file_listing: Listing, explicit_layout: str, readers: ReaderDispatcher
) -> tuple[Layout, list[Found], ResolvedOption]:
    """Return the explicit or detected layout, its scene files, and the Manifest's entry."""
    layouts_by_name = readers.registry.get_extensions(Layout)
    if explicit_layout:
        layout = (
            PLAIN_LAYOUT
            if explicit_layout == PLAIN_LAYOUT.name
            else readers.registry.find_extension(Layout, explicit_layout)
        )
        if not (scene_files := _find_layout_scenes(layout, file_listing)):
            raise SegvizError(
                f"does not match the layout {explicit_layout}: {layout.help}",
                source=file_listing.root,
            )
        return layout, scene_files, ResolvedOption.from_explicit_value(layout.name)
    scene_files_by_layout = {
        layout_name: _find_layout_scenes(layout, file_listing)
        for layout_name, layout in layouts_by_name.items()
    }
    matching_names = [
        layout_name for layout_name, scene_files in scene_files_by_layout.items() if scene_files
    ]
    overridden_names = {
        overridden_name
        for layout_name in matching_names
        for overridden_name in layouts_by_name[layout_name].outranks
    }
    matching_names = [
        layout_name for layout_name in matching_names if layout_name not in overridden_names
    ]
    if len(matching_names) > 1:
        raise SegvizError(
            t"matches several layouts ({format_list(matching_names)}); select one with "
            t"{OptionRef('layouts')}",
            source=file_listing.root,
        )
    if not matching_names:
        return (
            PLAIN_LAYOUT,
            list(file_listing.files),
            ResolvedOption(PLAIN_LAYOUT.name, ResolutionBasis.DEFAULT, "no dataset layout matches"),
        )
    (layout_name,) = matching_names
    return (
        layouts_by_name[layout_name],
        scene_files_by_layout[layout_name],
        ResolvedOption(layout_name, ResolutionBasis.NAME, "detected from the file names"),
    )


def _find_layout_scenes(layout: Layout, file_listing: Listing) -> list[Found]:
    with wrap_plugin_errors(str(layout)):
        scene_files = list(layout.find(file_listing))
        if not all(isinstance(scene_file, Found) for scene_file in scene_files):
            raise TypeError("find must return a list of Found")
        return scene_files


def _list_scene_files(path: str, readers: ReaderDispatcher) -> tuple[list[Found], bool]:
    """Return the scene files at `path`, and whether `path` is a single file."""
    if not is_existing_path_or_pattern(path):
        raise SegvizError("matches no file" if "*" in path else "does not exist", source=path)
    root = Path(path)
    if not root.exists():
        return list(_iter_pattern_matches(path, readers)), False
    reader_match = readers.identify_reader(root, root.is_dir())
    if reader_match is None and root.is_dir():
        return list(_walk_directory(root, "", readers, set())), False
    if reader_match is None:
        raise SegvizError(f"is not in a supported format ({readers.suffixes_text})", source=path)
    reader, stem = reader_match
    entry_names = readers.list_scene_entries(root, reader)
    return [
        Found(root, reader.name, entry_name or stem, entry=entry_name) for entry_name in entry_names
    ], True


def _iter_pattern_matches(pattern: str, readers: ReaderDispatcher) -> Iterator[Found]:
    """Yield the files that match `pattern`. The text that `*` matches is the scene name."""
    name_regex = re.compile("(.*)".join(map(re.escape, os.path.normpath(pattern).split("*"))))
    for matched_path in expand_path_pattern(pattern):
        path = Path(matched_path)
        reader_match = readers.identify_reader(path, path.is_dir())
        wildcard_match = name_regex.fullmatch(os.path.normpath(matched_path))
        if reader_match is not None and wildcard_match is not None:
            scene_name = "/".join(
                wildcard_text for wildcard_text in wildcard_match.groups() if wildcard_text
            )
            yield from _iter_file_scenes(
                path, reader_match.reader.name, scene_name or reader_match.stem, readers
            )


def _walk_directory(
    directory: Path, name_prefix: str, readers: ReaderDispatcher, visited_directories: set[Path]
) -> Iterator[Found]:
    """Yield the supported files under `directory`, with `name_prefix` prepended to their names.

    Hidden files are skipped. `visited_directories` prevents cycles through symbolic links.
    """
    visited_directories.add(directory.resolve())
    with os.scandir(directory) as directory_entries:
        child_entries = sorted(
            (directory_entry.name, directory_entry.is_dir())
            for directory_entry in directory_entries
        )
    for child_name, is_directory in child_entries:
        if child_name.startswith(_HIDDEN_PREFIXES):
            continue
        path = directory / child_name
        if reader_match := readers.identify_reader(path, is_directory):
            yield from _iter_file_scenes(
                path, reader_match.reader.name, name_prefix + reader_match.stem, readers
            )
        elif is_directory and path.resolve() not in visited_directories:
            yield from _walk_directory(
                path, f"{name_prefix}{child_name}/", readers, visited_directories
            )


def _iter_file_scenes(
    path: Path, reader_name: str, scene_name: str, readers: ReaderDispatcher
) -> Iterator[Found]:
    for entry_name in readers.list_scene_entries(path, readers.by_name[reader_name]):
        yield Found(
            path,
            reader_name,
            f"{scene_name}/{entry_name}" if entry_name else scene_name,
            entry=entry_name,
        )


def with_names_from_order_file(
    candidates: CandidateFiles, order_path: str, readers: ReaderDispatcher
) -> CandidateFiles:
    """Return the sequentially numbered `candidates`, renamed after the lines of `order_path`.

    Each line is a scene name, or the path of one of the scene's files.
    """
    lines = [line.strip() for line in read_text(Path(order_path)).splitlines()]
    scene_names = [
        _parse_scene_name(line, readers) for line in lines if line and not line.startswith("#")
    ]
    numbered_files = [file for file in candidates.files if re.search(r"\d", file.stem)]
    sorted_files = natsorted(numbered_files, key=lambda file: file.scene_file.name)
    if len(sorted_files) != len(scene_names):
        raise SegvizError(
            f"lists {format_count(len(scene_names), 'scene')}, but {candidates.path} contains "
            f"{format_count(len(sorted_files), 'numbered file')}; list one scene per file, in "
            f"order",
            source=order_path,
        )
    renamed_files = [
        replace(file.scene_file, name=scene_name)
        for file, scene_name in zip(sorted_files, scene_names, strict=True)
    ]
    return replace(
        candidates, files=[ParsedFileName(file, readers.generic_suffixes) for file in renamed_files]
    )


def _parse_scene_name(line: str, readers: ReaderDispatcher) -> str:
    path = Path(line.replace("\\", "/"))
    reader_match = readers.identify_reader(path, is_directory=False)
    stem = path.name if reader_match is None else reader_match.stem
    # A sequence or area directory is part of the name. Its ancestors may be specific to another
    # machine.
    sequence_directories = [
        directory for directory in path.parts[:-1] if re.fullmatch(r"\d+|Area_\d", directory)
    ]
    return "/".join([*sequence_directories[-1:], stem])
