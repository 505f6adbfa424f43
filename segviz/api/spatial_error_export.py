"""Export where the errors of all scenes are: the ranked error regions and the error rate raster."""

from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from segviz.api.option_types import ProjectOptions
from segviz.api.project_loader import (
    OpenProject,
    PredictionInputs,
    TruthInput,
    open_input_project,
)
from segviz.core.results import Results
from segviz.datasets.scene_source_protocols import SceneSource
from segviz.datasets.survey import validate_same_crs
from segviz.evaluation.evaluator import DEFAULT_EXECUTION_OPTIONS, evaluate_source
from segviz.evaluation.subset_masks import collect_available_subsets
from segviz.inspection.error_region_extraction import with_error_kind_subsets
from segviz.inspection.lod.artifact_collector import ArtifactCollector
from segviz.inspection.lod.survey_detection import (
    NOT_A_SURVEY_MESSAGE,
    SurveyTiling,
    detect_survey_tiling,
)
from segviz.reporting import error_region_export
from segviz.reporting.error_map_export import ERROR_MAP_SUFFIXES, save_error_map
from segviz.utils.atomic_output import validate_output_path
from segviz.utils.errors import SegvizError
from segviz.utils.filesystem import PathLike
from segviz.utils.memoization import MemoCache
from segviz.utils.shared_constants import ALL_POINTS_SUBSET
from segviz.utils.text_formatting import format_list

DEFAULT_MAX_ERROR_REGIONS = 50


def save_regions(
    truth: TruthInput,
    predictions: PredictionInputs = None,
    *,
    out: PathLike,
    most: int = DEFAULT_MAX_ERROR_REGIONS,
    model: str | None = None,
    classes: Sequence[str | int] = (),
    kind: str = ALL_POINTS_SUBSET,
    **options: Unpack[ProjectOptions],
) -> int:
    """Write the most severe error regions of all scenes to a file.

    Args:
        truth: A Scene, an iterable of Scenes, a project file, or the ground truth's `PATH[:FIELD]`.
        predictions: The models' paths, as a list or by model name.
        out: A `.gpkg`, `.geojson` or `.csv` path.
        most: The maximum number of regions, across all scenes.
        model: The model by whose errors the regions are ranked. None uses those of all models.
        classes: Class names or ids. Only regions that have one of these true classes, or are
            predicted as one of them, are written. Empty selects all classes.
        kind: The subset whose errors are used, such as `"distant"` or `"suspected"`.
        **options: Options that override those of the project file.

    Returns:
        The number of regions written.

    Raises:
        SegvizError: An input cannot be read or fails validation, `model`, `classes` or `kind` is
            unknown, or `out` has an unsupported suffix or is an input.
        TypeError: A keyword is not an option.
    """
    output_path = Path(out)
    if output_path.suffix.lower() not in error_region_export.ERROR_REGION_SUFFIXES:
        raise SegvizError(
            f"unsupported format for error regions; use "
            f"{format_list(error_region_export.ERROR_REGION_SUFFIXES)}",
            source=output_path,
        )
    open_project = open_input_project(truth, predictions, options)
    scene_source = open_project.source
    validate_output_path(output_path, scene_source.input_paths)
    artifact_collector = ArtifactCollector(scene_source, open_project.registry, [kind], most)
    class_keys = [classes] if isinstance(classes, str | int) else classes
    class_indices = list(map(artifact_collector.rankings[kind].labels.index, class_keys))
    # Raises for an unknown `model` before any scene is scored.
    artifact_collector.rankings[kind].list_top_regions(most, model)
    evaluate_and_collect_artifacts(open_project, artifact_collector)
    if artifact_collector.error_message:
        raise SegvizError(artifact_collector.error_message)
    region_ranking = artifact_collector.rankings[kind]
    ranked_regions = list(enumerate(region_ranking.list_top_regions(most, model, class_indices), 1))
    error_region_export.save_error_regions(
        ranked_regions, region_ranking, output_path, scene_source.review, scene_source.input_paths
    )
    return len(ranked_regions)


def save_map(
    truth: TruthInput,
    predictions: PredictionInputs = None,
    *,
    out: PathLike,
    **options: Unpack[ProjectOptions],
) -> None:
    """Write the error rate raster of one scene or a survey as a GeoTIFF.

    Each model has a band with its error rate per pixel.

    Args:
        truth: A Scene, an iterable of Scenes, a project file, or the ground truth's `PATH[:FIELD]`.
        predictions: The models' paths, as a list or by model name.
        out: A `.tif` or `.tiff` path.
        **options: Options that override those of the project file.

    Raises:
        SegvizError: An input cannot be read or fails validation, the scenes are not the tiles of
            one survey, or `out` has an unsupported suffix or is an input.
        TypeError: A keyword is not an option.
    """
    write_project_error_map(open_input_project(truth, predictions, options), Path(out))


def write_project_error_map(
    open_project: OpenProject, output_path: Path, artifact_cache: MemoCache | None = None
) -> None:
    """Write the error rate raster of an open project, reusing the grids in `artifact_cache`."""
    scene_source = open_project.source
    if output_path.suffix.lower() not in ERROR_MAP_SUFFIXES:
        raise SegvizError(
            f"unsupported format for an error rate raster; use {format_list(ERROR_MAP_SUFFIXES)}",
            source=output_path,
        )
    validate_output_path(output_path, scene_source.input_paths)
    if len(scene_source.scene_names) > 1:
        require_tiling(
            scene_source, "an error rate raster needs one scene or the tiles of a survey"
        )
    artifact_collector = ArtifactCollector(
        scene_source, open_project.registry, collect_grids=True, memory_cache=artifact_cache
    )
    evaluate_and_collect_artifacts(open_project, artifact_collector)
    error_grids = artifact_collector.error_grids.values()
    save_error_map(
        error_grids,
        scene_source.project.model_names,
        artifact_collector.crs_definitions,
        output_path,
        scene_source.input_paths,
    )


def require_tiling(scene_source: SceneSource, error_prefix: str) -> SurveyTiling:
    """Return the survey's tiling, or raise an error that starts with `error_prefix`."""
    if (survey_tiling := detect_survey_tiling(scene_source)) is not None:
        return survey_tiling
    if len(scene_source.scene_names) < 2:
        raise SegvizError(
            f"{error_prefix}, but there is only the scene {scene_source.scene_names[0]}"
        )
    scene_reader = scene_source.create_reader()
    # Report differing CRSs here, since the suggested `contiguous` option would fail on them.
    if scene_reader is not None and not scene_source.project.crs:
        read_header = scene_reader.source_reader.read_truth_header
        validate_same_crs(
            {
                read_header(scene_files).crs: scene_files.truth
                for scene_files in scene_source.scene_files.values()
            }
        )
    raise SegvizError(t"{error_prefix}, but {NOT_A_SURVEY_MESSAGE}")


def evaluate_and_collect_artifacts(
    open_project: OpenProject, artifact_collector: ArtifactCollector
) -> Results:
    """Score every scene, passing its artifacts to the collector, and return the results.

    A scene whose artifacts are cached is not read.
    """
    project = open_project.source.project
    settings = project.settings
    subset_names = collect_available_subsets(open_project.registry, settings)
    error_kinds = [
        error_kind for error_kind in artifact_collector.rankings if error_kind != ALL_POINTS_SUBSET
    ]
    if unknown_kinds := [
        error_kind for error_kind in error_kinds if error_kind not in subset_names
    ]:
        raise SegvizError(
            f"there is no kind of error {unknown_kinds[0]!r}; choose from "
            f"{format_list(subset_names)}"
        )
    project = with_error_kind_subsets(project, error_kinds, open_project.registry)
    project = project.replace(require=()).with_settings(bootstrap=0)
    scene_source = open_project.source.with_project(project)
    return evaluate_source(
        scene_source,
        open_project.registry,
        artifact_collector.extraction_spec,
        DEFAULT_EXECUTION_OPTIONS,
    )
