"""Rendering of a qualitative figure's panels and insets."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from segviz.plugin.io_types import RGB
from segviz.rendering.camera_framing import create_initial_camera
from segviz.rendering.legend_entries import LegendEntry, build_legend_entries
from segviz.rendering.pane_layers import find_layer
from segviz.rendering.render_scene import PreparedPane, RenderScene
from segviz.rendering.renderer_factory import create_renderer
from segviz.rendering.renderer_protocol import Frame, RenderOptions
from segviz.rendering.scale_bar import compute_scale_bar
from segviz.rendering.view_state import Pane, View
from segviz.reporting.figures.viewpoint_resolution import FigureSources, Viewpoint
from segviz.reporting.output_specs import OutputSpec
from segviz.spatial.camera import Camera, to_vector
from segviz.utils.arrays import Array
from segviz.utils.memoization import MemoCache
from segviz.utils.progress import iter_with_progress
from segviz.utils.shared_constants import TRUTH

PANEL_ASPECT = 4 / 3
INSET_SIDE_FRACTION = 0.44  # of a panel's height
INSET_ZOOM = 2.0
_ELEVATION_DEGREES = 65.0


class PanelRow(NamedTuple):
    """The rendered panels of one viewpoint and one layer."""

    viewpoint_index: int
    layer_title: str
    truth_layer_title: str  # differs from `layer_title` if that layer needs a prediction
    panel_images: list[Array | None]  # (H, W, 3) each, the ground truth first
    inset_images: list[Array | None]
    inset_center: tuple[float, float] | None  # of the magnified box, as fractions of the panel
    scale_bar: tuple[float, str]  # its length as a fraction of the panel width, and its label
    legend_entries: list[LegendEntry]


def render_panel_rows(
    output_spec: OutputSpec,
    figure_sources: FigureSources,
    viewpoints: Sequence[Viewpoint],
    panel_width_pixels: int,
) -> Iterator[PanelRow]:
    """Yield a row of rendered panels for each viewpoint and layer."""
    panel_size = panel_width_pixels, round(panel_width_pixels / PANEL_ASPECT)
    inset_size = (round(INSET_SIDE_FRACTION * panel_size[1]),) * 2
    view = View(over=output_spec.over)
    memo = MemoCache()

    def get_render_scene(scene_name: str) -> RenderScene:
        """Reuse the spatial index and colorings for consecutive viewpoints in a scene."""
        return memo.get_or_compute_version(
            RenderScene,
            scene_name,
            lambda: RenderScene(
                figure_sources.load_evaluation(scene_name), figure_sources.registry
            ),
        )

    for viewpoint_index, viewpoint in enumerate(
        iter_with_progress("Rendering the figure", viewpoints)
    ):
        render_scene = get_render_scene(viewpoint.scene_name)
        camera, inset_camera = _create_panel_cameras(viewpoint, render_scene)
        inset_center = None
        if output_spec.insets and inset_camera is not None:
            x, y = (
                camera.create_projection(*panel_size).project_points(np.array(inset_camera.target))[
                    0
                ]
                / panel_size
            )
            inset_center = float(x), float(y)
        scale_bar_length, scale_bar_label = compute_scale_bar(
            camera, *panel_size, render_scene.scene.origin.unit
        )
        panel_renderer, inset_renderer = create_renderer(), create_renderer()
        geometry = render_scene.geometry
        render_options = RenderOptions.from_view(view, geometry, panel_size)
        inset_options = render_options._replace(frame_size=inset_size)
        for layer_name in output_spec.layers:
            panes = _build_row_panes(
                render_scene, layer_name, figure_sources, len(output_spec.layers) > 1
            )
            prepared_panes = [
                render_scene.prepare_pane(view, pane) for pane in panes if pane is not None
            ]
            render_data = [pane.render_data for pane in prepared_panes]
            frames = panel_renderer.render_frames(geometry, render_data, camera, render_options)
            inset_frames: Sequence[Frame] = []
            if inset_center and inset_camera:
                inset_frames = inset_renderer.render_frames(
                    geometry, render_data, inset_camera, inset_options
                )
            panes_with_drawn_counts = list(
                map(_with_drawn_swatch_counts, prepared_panes, frames, strict=True)
            )
            shows_error_rates = any(frame.shows_error_rates for frame in frames)
            yield PanelRow(
                viewpoint_index,
                prepared_panes[-1].layer.title,
                prepared_panes[0].layer.title,
                _align_frames_to_columns(frames, panes),
                _align_frames_to_columns(inset_frames, panes),
                inset_center,
                (scale_bar_length / panel_size[0], scale_bar_label),
                build_legend_entries(
                    panes_with_drawn_counts,
                    render_scene.scene.labels,
                    include_error_rates=shows_error_rates,
                    only_present=True,
                ),
            )


def _create_panel_cameras(
    viewpoint: Viewpoint, render_scene: RenderScene
) -> tuple[Camera, Camera | None]:
    """Return the panel camera, and the inset camera if the viewpoint is proposed.

    Proposed cameras are orthographic, so that the scale bar is valid across the panel.
    """
    framing_points = render_scene.geometry.framing_points
    proposal = viewpoint.proposal
    if proposal is None:
        return viewpoint.camera or create_initial_camera(
            render_scene.scene, framing_points, PANEL_ASPECT
        ), None
    elevation_degrees = 90.0 if render_scene.geometry.is_flat else _ELEVATION_DEGREES

    def create_camera(center: Array, search_radius: float, span: float) -> Camera:
        distances = np.abs(framing_points[:, :2] - center).max(axis=1)
        nearby_heights = framing_points[distances <= max(search_radius, distances.min()), 2]
        return Camera(
            to_vector(np.append(center, np.median(nearby_heights))),
            span,
            0.0,
            elevation_degrees,
            True,
        )

    span = proposal.span / PANEL_ASPECT
    inset_camera = create_camera(
        proposal.inset_center, span / 8, INSET_SIDE_FRACTION * span / INSET_ZOOM
    )
    return create_camera(proposal.center, span / 2, span), inset_camera


def _build_row_panes(
    render_scene: RenderScene,
    layer_name: str,
    figure_sources: FigureSources,
    has_other_layers: bool,
) -> list[Pane | None]:
    """Return a row's pane for each column, or None for an empty column.

    In the row of an error layer, the ground truth column shows the scene's RGB colors if it has
    them and the figure has other layers.
    """
    layer = find_layer(render_scene.registry, render_scene.scene, layer_name)
    model_names = list(figure_sources.models_by_title.values())
    if layer.shows == "scene":
        return [Pane(layer=layer_name), *(None for _ in model_names)]
    truth_pane = Pane(TRUTH, layer_name) if layer.shows == "either" else Pane()
    if layer.shows != "either" and has_other_layers and RGB in render_scene.scene.fields:
        truth_pane = Pane(layer=RGB)
    if layer.shows == "pair":
        return [
            truth_pane,
            None,
            *(Pane(model_name, layer_name, model_names[0]) for model_name in model_names[1:]),
        ]
    return [truth_pane, *(Pane(model_name, layer_name) for model_name in model_names)]


def _with_drawn_swatch_counts(prepared_pane: PreparedPane, frame: Frame) -> PreparedPane:
    """Return `prepared_pane` with swatch counts that include only what `frame` shows."""
    if not prepared_pane.coloring.swatches:
        return prepared_pane
    drawn_counts = np.bincount(
        prepared_pane.coloring.codes[frame.get_drawn_indices()],
        minlength=len(prepared_pane.swatch_point_counts),
    )
    return replace(
        prepared_pane, swatch_point_counts=drawn_counts[: len(prepared_pane.swatch_point_counts)]
    )


def _align_frames_to_columns(
    frames: Sequence[Frame], panes: Sequence[Pane | None]
) -> list[Array | None]:
    """Return the (H, W, 3) pixels of `frames`, with None for each empty column."""
    rgb_images = (
        frame.pixels.view(np.uint8).reshape(*frame.pixels.shape, 4)[..., :3] for frame in frames
    )
    return [None if pane is None else next(rgb_images, None) for pane in panes]
