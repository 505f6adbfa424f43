"""Reads and writes `segviz.toml`, and rewrites the paths in a project.

Paths in the file are relative to it. It never names code to run.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from segviz.config.format_migration import migrate_project, migrate_table_titles
from segviz.config.option_parsers import PathConverter
from segviz.config.option_spec import list_options
from segviz.config.project import Project, Source
from segviz.config.scoring_settings import Settings
from segviz.core.labels.mappings import find_mapping_file
from segviz.utils.atomic_output import create_atomic_output
from segviz.utils.errors import SegvizError
from segviz.utils.filesystem import PathLike, make_relative_path, resolve_stored_path
from segviz.utils.serialization import convert_to_schema, read_toml

PROJECT_FILE_NAME = "segviz.toml"
PROJECT_FORMAT_VERSION = 2  # in format 1, `ignore` held label-set ids as well as file ids

_VIEW_STATE_KEYS = ("view", "cameras", "unticked", "camera_scenes", "outputs", "tables")


def relocate_project_paths(
    project: Project, convert_path: PathConverter, base_directory: Path = Path()
) -> Project:
    """Apply `convert_path` to every path in `project`. They are relative to `base_directory`."""

    def relocate_option_paths[RecordT: (Project, Source)](record: RecordT) -> RecordT:
        relocated_options = {
            option.name: option.parser.relocate_paths(
                getattr(record, option.name), convert_path, base_directory
            )
            for option in list_options(type(record))
        }
        return record.replace(**relocated_options)

    truth, *models = (
        relocate_option_paths(source).replace(path=convert_path(source.path))
        for source in project.sources.values()
    )
    return relocate_option_paths(project).replace(truth=truth, models=tuple(models))


def list_settings_files(project: Project) -> list[Path]:
    """Return the project's label set, mapping, transform and scene order files that exist."""
    candidate_paths = [Path(project.labels)] if isinstance(project.labels, str) else []
    for source in project.sources.values():
        candidate_paths += [Path(source.transform), Path(source.order)]
        if path_and_columns := find_mapping_file(source.map):
            candidate_paths.append(path_and_columns[0])
    return [path for path in candidate_paths if path.is_file()]


def is_project_file(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".toml"


def read_project(path: Path) -> tuple[Project, dict[str, Any]]:
    """Return the project in `path`, and the TOML tables that hold the viewer's state."""
    toml_document = read_toml(path)
    format_version = toml_document.pop("format", PROJECT_FORMAT_VERSION)
    if format_version not in (1, PROJECT_FORMAT_VERSION):
        raise SegvizError(
            f"has format version {format_version}, expected at most {PROJECT_FORMAT_VERSION}; "
            "open it with a newer segviz",
            source=path,
        )
    view_state = {key: toml_document.pop(key) for key in _VIEW_STATE_KEYS if key in toml_document}
    if misplaced_keys := [
        option.name for option in list_options(Settings) if option.name in toml_document
    ]:
        raise SegvizError(f"the key {misplaced_keys[0]} belongs under [settings]", source=path)
    project = convert_to_schema(_expand_shorthands(toml_document), Project, path)
    if format_version == 1:
        project = migrate_project(project)
        if isinstance(view_state.get("tables"), dict):
            view_state["tables"] = migrate_table_titles(view_state["tables"], project.settings)
    if sources_without_path := [
        source_name for source_name, source in project.sources.items() if not source.path
    ]:
        raise SegvizError(f"the source {sources_without_path[0]} has no path", source=path)
    project_directory = path.parent.resolve()
    return relocate_project_paths(
        project,
        lambda input_path: resolve_stored_path(project_directory, input_path),
        project_directory,
    ), view_state


def write_project(
    project: Project,
    path: Path,
    view_state: Mapping[str, Any],
    input_paths: Iterable[PathLike] = (),
) -> None:
    """Save `project` and `view_state`. An existing file is replaced only if it is a project."""
    if not is_project_file(path):
        raise SegvizError("the name of a project file must end in .toml", source=path)
    if path.exists() and path.stat().st_size and "truth" not in read_toml(path):
        raise SegvizError("exists and is not a segviz project; choose another name", source=path)
    project_directory = path.parent.resolve()
    relative_project = relocate_project_paths(
        project, lambda input_path: make_relative_path(project_directory, input_path)
    )
    toml_document = {
        "format": PROJECT_FORMAT_VERSION,
        **encode_without_defaults(relative_project),
        **view_state,
    }
    with create_atomic_output(
        path, [*list_settings_files(project), *input_paths]
    ) as temporary_path:
        temporary_path.write_bytes(msgspec.toml.encode(toml_document))


def encode_without_defaults(value: Any) -> Any:
    """Return a record as built-in types, without the fields that equal their defaults.

    msgspec omits a field only if its value is the default object itself.
    """
    if isinstance(value, msgspec.Struct):
        field_infos = msgspec.structs.fields(value)
        field_value_pairs = (
            (field_info, getattr(value, field_info.name)) for field_info in field_infos
        )
        return {
            field_info.encode_name: encode_without_defaults(field_value)
            for field_info, field_value in field_value_pairs
            if field_info.required or field_value not in (field_info.default, {})
        }
    if isinstance(value, dict):
        return {key: encode_without_defaults(nested_value) for key, nested_value in value.items()}
    if isinstance(value, tuple):
        return [encode_without_defaults(nested_value) for nested_value in value]
    return value


def _expand_shorthands(toml_document: dict[str, Any]) -> dict[str, Any]:
    """Expand the short forms that handwritten project files may use."""
    if "truth" in toml_document:
        toml_document["truth"] = _expand_source_shorthand(toml_document["truth"])
    if isinstance(toml_document.get("models"), list):
        toml_document["models"] = [
            _expand_source_shorthand(model) for model in toml_document["models"]
        ]
    if "points" in toml_document and isinstance(toml_document.get("truth"), dict):
        toml_document["truth"]["points"] = toml_document.pop("points")
    if isinstance(toml_document.get("tau"), int | float):
        toml_document["tau"] = {"*": toml_document["tau"]}
    if toml_document.get("ignore") == "none":
        toml_document["ignore"] = []
    return toml_document


def _expand_source_shorthand(path_or_table: object) -> object:
    return {"path": path_or_table} if isinstance(path_or_table, str) else path_or_table
