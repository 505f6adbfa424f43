"""`load` and `explain`, which read and describe the inputs without scoring them."""

from pathlib import Path
from typing import Unpack

from segviz.api.option_types import ProjectOptions
from segviz.api.project_loader import (
    KeywordOptions,
    PredictionInputs,
    build_workspace,
    open_input_project,
    validate_options_and_load_registry,
)
from segviz.api.workspace import save_workspace
from segviz.core.input_manifest import Manifest
from segviz.core.scene import Scene
from segviz.datasets.dataset import Dataset, open_dataset
from segviz.datasets.resolution.manifest_pins import build_source_pins
from segviz.utils.errors import SegvizError
from segviz.utils.filesystem import PathLike
from segviz.utils.text_formatting import format_list


def load(
    truth: PathLike,
    predictions: PredictionInputs = None,
    *,
    scene: str | None = None,
    **options: Unpack[ProjectOptions],
) -> Scene:
    """Read one scene, with its ground truth and predictions, from files.

    Args:
        truth: A project file, or the ground truth's path as `PATH[:FIELD]`.
        predictions: The models' paths, as a list or by model name.
        scene: The name of the scene to read. It is required if `truth` holds several scenes.
        **options: Options that override those of the project file.

    Returns:
        The scene, with coordinates in meters and labels as class indices.

    Raises:
        SegvizError: An input cannot be read or fails validation, or `scene` is missing or unknown.
        TypeError: A keyword is not an option.
    """
    scene_source = open_input_project(truth, predictions, options, allow_unlabeled=True).source
    if scene is None and len(scene_source.scene_names) > 1:
        raise SegvizError(
            f"contains several scenes; set scene= to one of "
            f"{format_list(scene_source.scene_names)}",
            source=truth,
        )
    return scene_source.load_scene(scene or scene_source.scene_names[0])


def explain(
    truth: PathLike,
    predictions: PredictionInputs = None,
    *,
    pin: PathLike | None = None,
    **options: Unpack[ProjectOptions],
) -> Manifest:
    """Return which files would be read, with which options and why, without scoring them.

    Args:
        truth: A project file, or the ground truth's path as `PATH[:FIELD]`.
        predictions: The models' paths, as a list or by model name.
        pin: A project file to write, after every scene is validated. It records the resolved
            options, and a run of it stops if one of them changes.
        **options: Options that override those of the project file.

    Returns:
        The manifest: the files of each scene, and each resolved option with its reason.

    Raises:
        SegvizError: The inputs cannot be found or paired or, with `pin`, fail validation.
        TypeError: A keyword is not an option.
    """
    return resolve_and_pin_dataset(truth, predictions, pin, options).manifest


def resolve_and_pin_dataset(
    truth: PathLike,
    predictions: PredictionInputs,
    pin_path: PathLike | None,
    options: KeywordOptions,
) -> Dataset:
    """Open the dataset. With `pin_path`, validate all scenes and write a pinned project file."""
    registry = validate_options_and_load_registry(options)
    workspace = build_workspace(truth, predictions, options)
    if pin_path is not None:
        workspace = workspace.replace(project=workspace.project.replace(pinned={}))
    dataset = open_dataset(workspace.compared_project, registry, is_viewing=True)
    if pin_path is not None:
        dataset.read_and_validate_all_scenes()
        project = workspace.project.replace(pinned=build_source_pins(dataset.manifest))
        save_workspace(workspace.replace(project=project), Path(pin_path))
    return dataset
