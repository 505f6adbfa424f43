"""Pins a Manifest in a project, so that a later run stops if an input resolves differently."""

import os
from pathlib import Path

from segviz.config.project import Project, SourcePin
from segviz.core.input_manifest import INHERITED_UNITS, Manifest, format_resolved_option_title
from segviz.utils.errors import SegvizError
from segviz.utils.shared_constants import TRUTH
from segviz.utils.text_formatting import format_list

_REPIN_HINT = "if that is intended, pin it again with `segviz explain PROJECT --pin PROJECT`"


def build_source_pins(manifest: Manifest) -> dict[str, SourcePin]:
    return {
        source_name: _build_source_pin(source_name, manifest) for source_name in manifest.sources
    }


def validate_pins(project: Project, manifest: Manifest) -> None:
    """Raise if the options or files in `manifest` differ from those that `project` pins.

    Options that the user sets explicitly, and models that were added, are not checked.
    """
    truth_units = manifest.sources[TRUTH].units
    for source_name in project.pinned.keys() & manifest.sources.keys():
        saved_pin = project.pinned[source_name]
        current_pin = _build_source_pin(source_name, manifest)
        resolved_options = manifest.sources[source_name].resolved_options
        source_path = manifest.sources[source_name].labels.path
        for option_key in _list_pinned_option_keys(saved_pin, current_pin):
            pinned_value = saved_pin.choices.get(option_key, "none")
            current_value = current_pin.choices.get(option_key, "none")
            is_explicit = (
                option_key in resolved_options and resolved_options[option_key].is_explicit
            )
            # A file may declare the unit that it previously inherited from the ground truth.
            is_truth_unit = (
                pinned_value == INHERITED_UNITS
                and truth_units
                and current_value == truth_units.value
            )
            if pinned_value != current_value and not is_explicit and not is_truth_unit:
                option_title = format_resolved_option_title(option_key)
                raise SegvizError(
                    f"its {option_title} is {current_value}, but {pinned_value} is pinned; "
                    f"{_REPIN_HINT}",
                    source=source_path,
                )
        scene_names = (
            set(current_pin.files)
            if project.scenes
            else current_pin.files.keys() | saved_pin.files.keys()
        )
        if changed_scenes := sorted(
            scene_name
            for scene_name in scene_names
            if current_pin.files.get(scene_name) != saved_pin.files.get(scene_name)
        ):
            raise SegvizError(
                f"its files differ from the pinned ones for {format_list(changed_scenes, 6)}; "
                f"{_REPIN_HINT}",
                source=source_path,
            )


def _list_pinned_option_keys(saved_pin: SourcePin, current_pin: SourcePin) -> list[str]:
    """Return the keys of the resolved options that must be equal in both pins.

    A pin without a score kind constrains neither the kind nor the column ids of class scores. If
    `current_pin` has column ids, the pinned label mapping is skipped too, since it maps positions.
    """
    option_keys = saved_pin.choices.keys() | current_pin.choices.keys()
    if not any(option_key.startswith("class_scores") for option_key in saved_pin.choices):
        unpinned_keys = {
            option_key
            for option_key in option_keys - saved_pin.choices.keys()
            if option_key.startswith(("class_scores", "column_ids"))
        }
        has_column_ids = any(option_key.startswith("column_ids") for option_key in unpinned_keys)
        option_keys -= unpinned_keys | ({"numbering"} if has_column_ids else set())
    return sorted(option_keys)


def _build_source_pin(source_name: str, manifest: Manifest) -> SourcePin:
    source_spec = manifest.sources[source_name]
    path_prefix = source_spec.labels.path.partition("*")[0]
    base_directory = path_prefix if Path(path_prefix).is_dir() else Path(path_prefix).parent
    relative_paths_by_scene = {
        scene_files.name: Path(
            os.path.relpath(scene_files.sources[source_name].labels.path, base_directory)
        ).as_posix()
        for scene_files in manifest.scenes
    }
    option_values = {
        option_key: resolved_option.value
        for option_key, resolved_option in source_spec.resolved_options.items()
    }
    option_values.pop("matching", None)  # it is derived from the other options
    if source_spec.numbering.is_explicit:  # it may be a path, which changes when the project moves
        del option_values["numbering"]
    return SourcePin(option_values, relative_paths_by_scene)
