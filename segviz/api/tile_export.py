"""Cut a file that is too large for memory into tiles, and write a project file for them."""

import hashlib
import re
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple, Unpack

import msgspec

from segviz.api.option_types import ProjectOptions
from segviz.api.project_loader import (
    PredictionInputs,
    build_workspace,
    validate_options_and_load_registry,
)
from segviz.api.workspace import Workspace, load_workspace, save_workspace
from segviz.cache import compute_content_key
from segviz.config.project import Project
from segviz.config.project_file import (
    PROJECT_FILE_NAME,
    encode_without_defaults,
    list_settings_files,
    relocate_project_paths,
)
from segviz.datasets.reader_dispatch import ReaderDispatcher, get_stat_signature
from segviz.datasets.tiling.source_paths import (
    get_paths_by_directory_suffix,
    resolve_single_file_sources,
    with_source_paths,
)
from segviz.datasets.tiling.source_streams import SourceStreams
from segviz.datasets.tiling.tiler import Tiler
from segviz.plugin.registry import Registry
from segviz.utils.atomic_output import (
    copy_permissions,
    create_atomic_directory,
    create_atomic_output,
    create_scratch_directory,
    remove_stale_scratch_directories,
    wrap_write_errors,
)
from segviz.utils.errors import SegvizError
from segviz.utils.filesystem import PathLike, make_relative_path
from segviz.utils.option_messages import OptionRef
from segviz.utils.shared_constants import TILING_RECORD_NAME
from segviz.utils.text_formatting import format_list, make_unique_name

DEFAULT_TILE_POINTS = 10_000_000
_SPLIT_INSTANCES_WARNING = (
    "instance scores are not computed on tiles, because an instance can span several"
)


class TilingResult(NamedTuple):
    """The outcome of `export_tiles`."""

    project_file: Path
    tile_count: int
    is_new: bool  # False if existing tiles were reused
    warnings: tuple[str, ...]


class _TilingRecord(msgspec.Struct):
    """The saved record of the inputs from which a tile directory was created.

    The strings are digests. The field names are the keys of the saved file.
    """

    inputs: str  # of the input files' sizes and modification times
    project: str  # of the requested project
    project_file: str  # of the written project file
    sizes: dict[str, int]  # each tile's size in bytes, by its path relative to the directory
    tiles: int
    warnings: tuple[str, ...]
    # A saved record may lack the following fields. Without `tile_digests`, edited tiles cannot be
    # detected, so the directory is never replaced.
    input_content: str = ""  # of the input files' contents
    tile_digests: dict[str, str] = {}
    project_options: str = ""  # of the options in the written project file


def cut(
    truth: PathLike,
    predictions: PredictionInputs = None,
    *,
    out: PathLike,
    tile_points: int = DEFAULT_TILE_POINTS,
    **options: Unpack[ProjectOptions],
) -> Path:
    """Cut one large scene into square tiles, and write a project file for them.

    The inputs are read in batches, so they do not need to fit in memory. If `out` already contains
    the tiles of the same inputs, they are reused.

    Args:
        truth: A project file, or the ground truth's file as `FILE[:FIELD]`.
        predictions: The models' files, as a list or by model name.
        out: The output directory. It must be new, empty, or the output of an earlier `cut`.
        tile_points: The approximate maximum number of points per tile.
        **options: Options that override those of the project file.

    Returns:
        The path of the tiles' project file.

    Raises:
        SegvizError: An input cannot be read, `tile_points` is less than 1, or replacing `out` would
            delete an input or a file that segviz did not write.
        TypeError: A keyword is not an option.

    Warns:
        UserWarning: The inputs have instances, which are not scored on tiles, or a reused tile was
            modified.
    """
    registry = validate_options_and_load_registry(options)
    tiling_result = export_tiles(
        build_workspace(truth, predictions, options), registry, Path(out), tile_points
    )
    for warning_message in tiling_result.warnings:
        warnings.warn(warning_message, stacklevel=2)
    return tiling_result.project_file


def export_tiles(
    workspace: Workspace,
    registry: Registry,
    output_directory: Path,
    max_tile_points: int = DEFAULT_TILE_POINTS,
) -> TilingResult:
    """Write the tiles and their project file, or reuse the existing tiles of the same inputs."""
    if max_tile_points < 1:
        raise SegvizError(f"tile_points must be at least 1, not {max_tile_points}")
    reader_dispatcher = ReaderDispatcher(registry)
    project = resolve_single_file_sources(workspace.project, reader_dispatcher).replace(
        contiguous=True
    )
    tile_workspace = Workspace(project, cameras=workspace.cameras, unticked=workspace.unticked)
    resolved_directory = output_directory.resolve()
    with wrap_write_errors(output_directory):
        remove_stale_scratch_directories(resolved_directory.parent, resolved_directory.name)
        tiling_record = _read_tiling_record(resolved_directory)
        if tiling_record and _has_current_tiles(
            resolved_directory, tiling_record, project, max_tile_points
        ):
            _update_project_file(tile_workspace, resolved_directory, tiling_record)
            warning_messages = [_SPLIT_INSTANCES_WARNING] if tiling_record.warnings else []
            if changed_tile_paths := _find_changed_tiles(resolved_directory, tiling_record):
                warning_messages.append(
                    f"{output_directory}: keeps {format_list(changed_tile_paths, 3)}, which "
                    f"changed "
                    "since segviz wrote it; to cut the inputs again, move it elsewhere"
                )
            return TilingResult(
                output_directory / PROJECT_FILE_NAME,
                tiling_record.tiles,
                False,
                tuple(warning_messages),
            )
        tiling_record = _write_tile_directory(
            output_directory, tile_workspace, reader_dispatcher, max_tile_points
        )
    return TilingResult(
        output_directory / PROJECT_FILE_NAME, tiling_record.tiles, True, tiling_record.warnings
    )


def _write_tile_directory(
    output_directory: Path,
    workspace: Workspace,
    reader_dispatcher: ReaderDispatcher,
    max_tile_points: int,
) -> _TilingRecord:
    """Atomically write the tiles, the project file and the tiling record."""
    project = workspace.project
    _validate_output_directory(output_directory, project)
    input_digest = _compute_input_digest(project, max_tile_points, get_stat_signature)
    with (
        create_atomic_directory(output_directory) as staging_directory,
        create_scratch_directory(
            staging_directory.parent, output_directory.resolve().name
        ) as scratch_directory,
    ):
        input_streams = SourceStreams(project, reader_dispatcher, scratch_directory)
        tile_directories = _map_inputs_to_tile_directories(project, staging_directory)
        tile_count = Tiler(input_streams, scratch_directory, max_tile_points).write_tiles(
            tile_directories
        )
        content_digest = _compute_input_digest(project, max_tile_points, compute_content_key)
        if _compute_input_digest(project, max_tile_points, get_stat_signature) != input_digest:
            raise SegvizError("an input changed while it was being cut", source=project.truth.path)
        file_sizes = {
            relative_path: (staging_directory / relative_path).stat().st_size
            for relative_path in _iter_relative_file_paths(staging_directory)
        }
        save_workspace(
            workspace.replace(project=with_source_paths(project, tile_directories)),
            staging_directory / PROJECT_FILE_NAME,
        )
        tiling_record = _TilingRecord(
            input_digest,
            _compute_json_digest(project),
            _compute_json_digest((staging_directory / PROJECT_FILE_NAME).read_bytes()),
            file_sizes,
            tile_count,
            (_SPLIT_INSTANCES_WARNING,) if input_streams.has_instances and tile_count > 1 else (),
            content_digest,
            {
                relative_path: compute_content_key(staging_directory / relative_path)
                for relative_path in file_sizes
            },
            _compute_options_digest(staging_directory),
        )
        (staging_directory / TILING_RECORD_NAME).write_bytes(msgspec.json.encode(tiling_record))
        for input_path, tile_directory in tile_directories.items():
            for tile_path in tile_directory.iterdir():
                copy_permissions(input_path, tile_path)
        # Validate again, because cutting can take hours.
        _validate_output_directory(output_directory, project)
    return tiling_record


def _map_inputs_to_tile_directories(project: Project, root_directory: Path) -> dict[Path, Path]:
    """Return each input file's tile directory, named after the first source that uses it."""
    directory_name_by_input: dict[Path, str] = {}
    for source_name, source in project.sources.items():
        for directory_suffix, input_path in get_paths_by_directory_suffix(source).items():
            sanitized_name = re.sub(r"[^\w-]+", "_", source_name.casefold()) + directory_suffix
            directory_name_by_input.setdefault(
                input_path, make_unique_name(sanitized_name, set(directory_name_by_input.values()))
            )
    return {
        input_path: root_directory / source_name
        for input_path, source_name in directory_name_by_input.items()
    }


def _compute_input_digest(
    project: Project, max_tile_points: int, get_file_identity: Callable[[PathLike], object]
) -> str:
    """Return a digest of everything that determines the rows of each tile."""
    sources = project.sources.values()
    transform_paths = [source.transform for source in sources if Path(source.transform).is_file()]
    tile_directories = _map_inputs_to_tile_directories(project, Path())
    return _compute_json_digest([
        [
(get_file_identity(input_path), tile_directory.name)
 for input_path, tile_directory in tile_directories.items()
],
        [
            (source.columns, source.point_columns, source.transform, source.icp)
            for source in sources
        ],
        list(map(get_file_identity, transform_paths)),
        (project.units, project.match_radius, max_tile_points),
        *([project.crs] if project.crs else []),  # records without a CRS keep their digest
    ])  # fmt: skip


def _compute_json_digest(serializable_value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(serializable_value)).hexdigest()


def _read_tiling_record(output_directory: Path) -> _TilingRecord | None:
    try:
        return msgspec.json.decode(
            (output_directory / TILING_RECORD_NAME).read_bytes(), type=_TilingRecord
        )
    except OSError, msgspec.DecodeError:
        return None


def _iter_relative_file_paths(directory: Path) -> Iterable[str]:
    file_paths = (path for path in directory.rglob("*") if path.is_symlink() or not path.is_dir())
    return (path.relative_to(directory).as_posix() for path in file_paths)


def _has_current_tiles(
    output_directory: Path, tiling_record: _TilingRecord, project: Project, max_tile_points: int
) -> bool:
    """Return whether `output_directory` has every tile of these inputs, modified or not."""
    if not all(
        (output_directory / relative_path).is_file() for relative_path in tiling_record.sizes
    ):
        return False
    if tiling_record.input_content:
        return tiling_record.input_content == _compute_input_digest(
            project, max_tile_points, compute_content_key
        )
    return tiling_record.inputs == _compute_input_digest(
        project, max_tile_points, get_stat_signature
    )


def _find_changed_tiles(output_directory: Path, tiling_record: _TilingRecord) -> list[str]:
    """Return the relative paths of the tiles that were modified after they were written."""

    def is_tile_changed(relative_path: str) -> bool:
        if relative_path in tiling_record.tile_digests:
            return (
                compute_content_key(output_directory / relative_path)
                != tiling_record.tile_digests[relative_path]
            )
        return (output_directory / relative_path).stat().st_size != tiling_record.sizes[
            relative_path
        ]

    return sorted(
        relative_path
        for relative_path in tiling_record.sizes
        if (output_directory / relative_path).is_file() and is_tile_changed(relative_path)
    )


def _update_project_file(
    workspace: Workspace, output_directory: Path, tiling_record: _TilingRecord
) -> None:
    """Write the options of `workspace` to the project file of reused tiles.

    The state that the viewer saved in the file is preserved.
    """
    project_path = output_directory / PROJECT_FILE_NAME
    project_digest = _compute_json_digest(workspace.project)
    if project_digest == tiling_record.project and project_path.is_file():
        return
    project = with_source_paths(
        workspace.project, _map_inputs_to_tile_directories(workspace.project, output_directory)
    )
    is_project_edited = _is_project_edited(output_directory, tiling_record)
    if (
        is_project_edited
        and _compute_options_digest(output_directory) != tiling_record.project_options
    ):
        raise SegvizError(
            "changed since segviz wrote it, and its options would be lost; "
            "edit it to change the options, or move it elsewhere",
            source=project_path,
        )
    saved_workspace = load_workspace(project_path) if is_project_edited else workspace
    selections = saved_workspace.project.settings.regions
    project = project.replace(review=saved_workspace.project.review).with_settings(
        regions=selections
    )
    save_workspace(saved_workspace.with_project(project), project_path)
    file_digest = (
        tiling_record.project_file
        if is_project_edited
        else _compute_json_digest(project_path.read_bytes())
    )
    tiling_record = msgspec.structs.replace(
        tiling_record,
        project=project_digest,
        project_file=file_digest,
        project_options=_compute_options_digest(output_directory),
    )
    with create_atomic_output(output_directory / TILING_RECORD_NAME) as temporary_path:
        temporary_path.write_bytes(msgspec.json.encode(tiling_record))


def _compute_options_digest(output_directory: Path) -> str:
    """Return a digest of the options that `_update_project_file` replaces in `output_directory`."""
    project = load_workspace(output_directory / PROJECT_FILE_NAME).project
    project = project.replace(review="").with_settings(regions=())
    root_directory = output_directory.resolve()
    return _compute_json_digest(
        encode_without_defaults(
            relocate_project_paths(project, partial(make_relative_path, root_directory))
        )
    )


def _is_project_edited(output_directory: Path, tiling_record: _TilingRecord) -> bool:
    project_path = output_directory / PROJECT_FILE_NAME
    return (
        project_path.is_file()
        and _compute_json_digest(project_path.read_bytes()) != tiling_record.project_file
    )


def _validate_output_directory(output_directory: Path, project: Project) -> None:
    """Raise `SegvizError` unless `output_directory` can be replaced without losing data.

    It may contain only unmodified files that an earlier cut wrote.
    """
    if output_directory.exists() and not output_directory.is_dir():
        raise SegvizError("is a file, expected a directory", source=output_directory)
    if Path.cwd().is_relative_to(output_directory.resolve()):
        raise SegvizError(
            "is or contains the working directory; choose another directory",
            source=output_directory,
        )
    input_paths = [
        *_map_inputs_to_tile_directories(project, output_directory),
        *list_settings_files(project),
    ]
    if any(
        input_path.resolve().is_relative_to(output_directory.resolve())
        for input_path in input_paths
    ):
        raise SegvizError(
            "contains one of the inputs; choose another directory", source=output_directory
        )
    generated_paths = set()
    tiling_record = _read_tiling_record(output_directory)
    if tiling_record is not None:
        generated_paths = {*tiling_record.sizes, TILING_RECORD_NAME}
        if not _is_project_edited(output_directory, tiling_record):
            generated_paths.add(PROJECT_FILE_NAME)
    if unexpected_paths := sorted(
        set(_iter_relative_file_paths(output_directory)) - generated_paths
    ):
        raise SegvizError(
            f"contains {format_list(unexpected_paths, 3)}, which would be lost; "
            "choose another directory",
            source=output_directory,
        )
    if tiling_record is None:
        return
    if not tiling_record.tile_digests:
        raise SegvizError(
            t"has no checksums to show that its tiles were not corrected; delete it, or give "
            t"another {OptionRef('out')}",
            source=output_directory,
        )
    if changed_tile_paths := _find_changed_tiles(output_directory, tiling_record):
        raise SegvizError(
            t"contains {format_list(changed_tile_paths, 3)}, which changed since segviz wrote "
            t"it and "
            t"would be lost; move it elsewhere, or give another {OptionRef('out')}",
            source=output_directory,
        )
