"""Render a scene or a survey to an image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Unpack

from PIL import Image

from segviz.api.option_types import ProjectOptions
from segviz.api.project_loader import OpenProject, PredictionInputs, TruthInput, open_input_project
from segviz.api.spatial_error_export import evaluate_and_collect_artifacts, require_tiling
from segviz.core.labels.label_set import NO_LABEL
from segviz.core.scene import Scene
from segviz.datasets.scan_times_and_poses import read_scene_moments
from segviz.inspection.lod.artifact_collector import ArtifactCollector
from segviz.inspection.lod.full_scene_loader import SceneLoader
from segviz.inspection.lod.scan_accumulation import ScanSequences
from segviz.inspection.lod.survey_overview import SurveyOverview
from segviz.rendering.camera_framing import create_standard_camera
from segviz.rendering.mosaic_render_scenes import SurveyRenderScene, create_accumulated_render_scene
from segviz.rendering.pane_layers import build_panes
from segviz.rendering.render_scene import RenderScene
from segviz.rendering.view_image_composition import render_view_image, validate_image_size
from segviz.rendering.view_state import DEFAULT_LAYER, MAX_PANES, View
from segviz.reporting.tile_annotations import build_tile_annotations, get_tile_score_title
from segviz.spatial.camera import STANDARD_VIEWS, Axis
from segviz.utils.errors import SegvizError
from segviz.utils.option_messages import Message, OptionRef
from segviz.utils.shared_constants import SURVEY_SCENE_NAME
from segviz.utils.text_formatting import format_list


@dataclass(frozen=True)
class ImageOptions:
    """The view arguments of `render`. None keeps the value saved in the project file."""

    color_by: str | Sequence[str] | None = None
    view: str | None = None
    size: tuple[int, int] | None = None
    shading: bool | None = None
    scene: str | None = None
    only: str | None = None
    hide: Sequence[str | int] = ()
    point_size: float | None = None
    dark: bool | None = None
    over: str | None = None
    value_range: tuple[float, float] | None = None
    colormap: str | None = None
    up: Axis | None = None
    accumulate: int | None = None

    def __post_init__(self) -> None:
        if self.size is not None:
            validate_image_size(self.size)


def render(
    truth: TruthInput,
    predictions: PredictionInputs = None,
    *,
    color_by: str | Sequence[str] | None = None,
    view: str | None = None,
    size: tuple[int, int] | None = None,
    shading: bool | None = None,
    scene: str | None = None,
    only: str | None = None,
    hide: Sequence[str | int] = (),
    point_size: float | None = None,
    dark: bool | None = None,
    over: str | None = None,
    value_range: tuple[float, float] | None = None,
    colormap: str | None = None,
    up: Axis | None = None,
    survey: bool = False,
    accumulate: int | None = None,
    **options: Unpack[ProjectOptions],
) -> Image.Image:
    """Render the ground truth and the models side by side, with titles and a legend.

    An argument that is None takes the value saved in the project file, or else its default.

    Args:
        truth: A Scene, an iterable of Scenes, a project file, or the ground truth's `PATH[:FIELD]`.
        predictions: The models' paths, as a list or by model name.
        color_by: One or more layers, such as `"error"`, `"distance"` or the name of a field. The
            default is `"class"`.
        view: `"top"`, `"front"`, `"side"`, `"oblique"`, or a camera saved in the project file.
        size: The width and height of the whole image in pixels, by default (1600, 1000).
        shading: Shade and antialias the points. If False, they have exactly the legend's colors.
        scene: The name of the scene to render, by default the first.
        only: The subset to show, such as `"errors"`. The other points are omitted.
        hide: The names or ids of classes to omit. `"unlabelled"` omits the unlabeled points.
        point_size: A factor from 0.1 to 20 on the size at which points close their gaps.
        dark: Use a dark background.
        over: A layer to draw faded under the errors, such as `"rgb"` or `"class"`.
        value_range: The limits of the color scale of a field or another numeric layer.
        colormap: The name of a Matplotlib colormap, for every color scale.
        up: The vertical axis, such as `"y"`. The default is `"z"`.
        survey: Render all tiles of a survey in one image, instead of one scene.
        accumulate: The number of preceding scans, and of following scans, to add to the scan.
        **options: Options that override those of the project file.

    Returns:
        The rendered image.

    Raises:
        SegvizError: An input cannot be read or fails validation, an argument has an invalid value,
            or `color_by` produces more than 9 panes.
        TypeError: A keyword is not an option.
    """
    image_options = ImageOptions(
        color_by=color_by,
        view=view,
        size=size,
        shading=shading,
        scene=SURVEY_SCENE_NAME if survey else scene,
        only=only,
        hide=hide,
        point_size=point_size,
        dark=dark,
        over=over,
        value_range=value_range,
        colormap=colormap,
        up=up,
        accumulate=accumulate,
    )
    return render_project_image(
        open_input_project(truth, predictions, options, allow_unlabeled=True), image_options
    )


def render_project_image(open_project: OpenProject, image_options: ImageOptions) -> Image.Image:
    """Render the project's saved view, with `image_options` overriding it."""
    saved_cameras = open_project.workspace.cameras
    if image_options.view and image_options.view not in (*STANDARD_VIEWS, *saved_cameras):
        view_names_text = format_list([*STANDARD_VIEWS, *saved_cameras])
        raise SegvizError(f"there is no view {image_options.view!r}; choose from {view_names_text}")
    open_project.registry.validate_options(open_project.source.project.settings.options)
    camera_scene_name = open_project.workspace.camera_scenes.get(image_options.view or "")
    scene_name = (
        image_options.scene
        or camera_scene_name
        or open_project.workspace.view.scene
        or open_project.source.scene_names[0]
    )
    view = _build_view_with_overrides(scene_name, open_project, image_options)
    render_scene = (
        _build_survey_render_scene(open_project, view)
        if scene_name == SURVEY_SCENE_NAME
        else _build_render_scene(scene_name, open_project, view)
    )
    view = _with_pane_options(view, render_scene, image_options)
    is_standard_view = image_options.view in STANDARD_VIEWS
    initial_camera = (
        create_standard_camera(render_scene.scene, image_options.view or "", view.up)
        if is_standard_view
        else None
    )
    return render_view_image(render_scene, view, initial_camera)


def _build_render_scene(scene_name: str, open_project: OpenProject, view: View) -> RenderScene:
    """Load one scene for rendering, with the `view.accumulate` scans on each side of it."""
    scene_source = open_project.source
    if not view.accumulate:
        return RenderScene(open_project.load_evaluation(scene_name), open_project.registry)
    moment_by_scene = read_scene_moments(scene_source)
    scan_sequences = ScanSequences(
        moment_by_scene, SceneLoader(scene_source, open_project.registry), 2 * view.accumulate + 1
    )
    return create_accumulated_render_scene(scan_sequences, scene_name, view.accumulate)


def _build_survey_render_scene(open_project: OpenProject, view: View) -> RenderScene:
    """Score all tiles, and return their overview annotated with each tile's score."""
    survey_tiling = require_tiling(
        open_project.source, Message(t"{OptionRef(survey=True)} needs the tiles of a survey")
    )
    artifact_collector = ArtifactCollector(
        open_project.source, open_project.registry, collect_samples=True
    )
    results = evaluate_and_collect_artifacts(open_project, artifact_collector)
    survey_overview = SurveyOverview(
        SceneLoader(open_project.source, open_project.registry),
        survey_tiling,
        artifact_collector.tile_samples,
    )
    render_scene = SurveyRenderScene.from_view(survey_overview, view)
    return render_scene.with_tile_annotations(
        build_tile_annotations(survey_overview, results), get_tile_score_title(results)
    )


def _build_view_with_overrides(
    scene_name: str, open_project: OpenProject, image_options: ImageOptions
) -> View:
    """Return the saved view with the overrides that do not depend on the loaded scene.

    A saved camera or a focused error region is dropped if it belongs to another scene.
    """
    view = open_project.workspace.view
    option_names = (
        "size",
        "shading",
        "only",
        "point_size",
        "dark",
        "over",
        "value_range",
        "colormap",
        "up",
        "accumulate",
    )
    view = view.replace(
        **{
            option_name: getattr(image_options, option_name)
            for option_name in option_names
            if getattr(image_options, option_name) is not None
        }
    )
    if (
        view.focus
        and view.focus.is_error_region
        and scene_name not in (view.focus.scene, SURVEY_SCENE_NAME)
    ):
        view = view.replace(focus=None)
    is_different_scene = view.scene and view.scene != scene_name
    if image_options.view or image_options.up or is_different_scene:
        view = view.replace(camera=open_project.workspace.cameras.get(image_options.view or ""))
    return view


def _with_pane_options(view: View, render_scene: RenderScene, image_options: ImageOptions) -> View:
    """Return `view` with the hidden classes and the panes that `image_options` requests."""
    scene = render_scene.scene
    if image_options.hide:
        view = view.replace(
            hidden=tuple(_resolve_class_id(scene, class_key) for class_key in image_options.hide)
        )
    if image_options.color_by or (not view.panes and scene.models):
        layer_names = (
            [image_options.color_by]
            if isinstance(image_options.color_by, str)
            else image_options.color_by
        )
        panes = build_panes(render_scene.registry, scene, layer_names or [DEFAULT_LAYER])
        if len(panes) > MAX_PANES:
            raise SegvizError(
                t"{OptionRef('color_by')} produces {len(panes)} panes; the maximum is {MAX_PANES}"
            )
        view = view.replace(panes=panes)
    return view


def _resolve_class_id(scene: Scene, class_key: str | int) -> int:
    """Return the id for a class name or id, or `NO_LABEL` for "unlabelled"."""
    if str(class_key).lower() == "unlabelled":
        return NO_LABEL
    return scene.labels.ids[scene.labels.index(class_key)]
