"""Export scenes as point cloud files or as one ROS 2 recording, without overwriting inputs."""

import os
from pathlib import Path
from typing import Unpack

from segviz.api.option_types import ProjectOptions
from segviz.api.per_scene_outputs import (
    SCENE_PLACEHOLDER,
    expand_scene_paths,
    iter_scene_evaluations,
)
from segviz.api.project_loader import OpenProject, PredictionInputs, TruthInput, open_input_project
from segviz.datasets.scan_times_and_poses import read_scene_moments
from segviz.reporting import cloud_export
from segviz.utils.atomic_output import validate_output_path, validate_output_paths
from segviz.utils.errors import SegvizError
from segviz.utils.filesystem import PathLike
from segviz.utils.text_formatting import format_list

RECORDING_SUFFIX = ".mcap"


def save_cloud(
    truth: TruthInput,
    predictions: PredictionInputs = None,
    *,
    out: PathLike,
    **options: Unpack[ProjectOptions],
) -> list[Path]:
    """Write each scene as a point cloud with the models' classes and error distances.

    A further field, `hard`, marks the points that at least one model misclassifies.

    Args:
        truth: A Scene, an iterable of Scenes, a project file, or the ground truth's `PATH[:FIELD]`.
        predictions: The models' paths, as a list or by model name.
        out: A `.laz`, `.las` or `.ply` path. For several scenes it must contain `{scene}`, as in
            `"checked/{scene}.laz"`. A single `.mcap` file holds all scenes, as ROS 2 messages with
            the scans' timestamps and poses.
        **options: Options that override those of the project file.

    Returns:
        The paths of the written files.

    Raises:
        SegvizError: An input cannot be read or fails validation, `out` has an unsupported suffix or
            lacks `{scene}`, or an output would overwrite an input.
        TypeError: A keyword is not an option.
    """
    open_project = open_input_project(truth, predictions, options)
    path_pattern = os.fspath(out)
    if Path(path_pattern).suffix.lower() == RECORDING_SUFFIX:
        return [_export_recording(open_project, Path(path_pattern))]
    writer_by_suffix = cloud_export.get_cloud_writers(open_project.registry)
    if Path(path_pattern).suffix.lower() not in writer_by_suffix:
        supported_suffixes_text = format_list([*writer_by_suffix, RECORDING_SUFFIX])
        raise SegvizError(
            f"unsupported point cloud format; use {supported_suffixes_text}", source=path_pattern
        )
    output_paths = expand_scene_paths(open_project.source.scene_names, path_pattern)
    input_paths = open_project.source.input_paths
    open_project.source.validate_scenes()
    if SCENE_PLACEHOLDER in path_pattern:
        for output_path in output_paths:
            output_path.parent.mkdir(parents=True, exist_ok=True)
    validate_output_paths(output_paths, input_paths)
    for evaluation, output_path in zip(
        iter_scene_evaluations(open_project), output_paths, strict=True
    ):
        cloud_export.save_cloud(evaluation, open_project.registry, output_path)
    return output_paths


def _export_recording(open_project: OpenProject, output_path: Path) -> Path:
    """Write all scenes to one MCAP file, timestamped scans first, and return `output_path`."""
    from segviz.reporting.mcap_export import save_mcap_recording

    scene_source = open_project.source
    if SCENE_PLACEHOLDER in os.fspath(output_path):
        raise SegvizError(
            f"one recording contains all scenes; remove {SCENE_PLACEHOLDER} from the name",
            source=output_path,
        )
    validate_output_path(output_path, scene_source.input_paths)
    moment_by_scene = read_scene_moments(scene_source)
    scene_names = list(dict.fromkeys([*moment_by_scene, *scene_source.scene_names]))
    scene_source.validate_scenes()
    evaluations = iter_scene_evaluations(open_project, scene_names)
    save_mcap_recording(
        evaluations,
        list(map(moment_by_scene.get, scene_names)),
        open_project.registry,
        output_path,
        scene_source.input_paths,
    )
    return output_path
