"""The Renderer protocol: geometry, color codes, masks and a camera in; pickable frames out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np

from segviz.plugin.coloring import Coloring
from segviz.rendering.scene_geometry import SceneGeometry
from segviz.rendering.theme import get_theme
from segviz.rendering.view_state import View
from segviz.spatial.camera import Camera
from segviz.utils.arrays import Array

INTERACTIVE_POINT_BUDGET = 400_000  # per frame while the camera moves
MIN_TINT_STRENGTH = 0.1  # keeps a single error visible among any number of correct points


@dataclass(frozen=True, eq=False)
class PointMask:
    """An immutable subset of one geometry's points, hashed by identity.

    Panes with equal filters share one instance, so a renderer can use it as a weak cache key.
    """

    values: Array  # (N,) bool


@dataclass(frozen=True, eq=False)
class PaneRenderData:
    """The colors and masks of one pane, valid for any renderer and any camera.

    Attributes:
        colors: A code per point and their palette. With an empty palette, codes are packed colors.
        mask: The points to draw, or None for all.
        marked_mask: A subset of `mask`, such as the errors. A pixel that covers many points is
            tinted by the fraction of them that is marked; see `compute_tint_strength`.
        backdrop: The colors under that tint. It is set whenever `marked_mask` is.
        focus_mask: Points that are drawn in front of all others, which are faded.
    """

    colors: Coloring
    mask: PointMask | None = None
    marked_mask: PointMask | None = None
    backdrop: Coloring | None = None
    focus_mask: PointMask | None = None


class RenderOptions(NamedTuple):
    """The settings that all panes of one `Renderer.render_frames` call share."""

    frame_size: tuple[int, int]  # width and height in device pixels
    pixel_ratio: float  # device pixels per logical pixel
    is_interactive: bool  # the camera is moving, so latency matters more than quality
    background: str
    point_size: float
    shading: bool
    cull_back_faces: bool
    has_focus: bool
    is_focus_error_region: bool  # it is never culled, and its faded context keeps its hues

    @classmethod
    def from_view(
        cls,
        view: View,
        geometry: SceneGeometry,
        frame_size: tuple[int, int],
        pixel_ratio: float = 1.0,
        is_interactive: bool = False,
    ) -> Self:
        return cls(
            frame_size,
            pixel_ratio,
            is_interactive,
            background=get_theme(view).background,
            point_size=view.point_size,
            shading=view.shading,
            cull_back_faces=geometry.culls_back_faces(view),
            has_focus=view.focus is not None,
            is_focus_error_region=view.focus is not None and view.focus.is_error_region,
        )


class Frame(Protocol):
    """One rendered pane. It is immutable, and the UI thread reads it during later renders."""

    @property
    def pixels(self) -> Array:
        """(H, W) uint32, each the bytes R, G, B, 255."""

    @property
    def shows_error_rates(self) -> bool:
        """Whether any pixel is tinted by its fraction of marked points."""

    def pick_point(self, x: float, y: float, radius: float) -> tuple[int, Array] | None:
        """Return the index and 3D position of the drawn point nearest to pixel (`x`, `y`).

        The result is None if nothing is drawn within `radius` pixels along each axis.
        """

    def get_drawn_indices(self) -> Array:
        """Return the point index at every covered pixel, or subpixel if it is supersampled."""


class Renderer(Protocol):
    """Draws panes, and may cache whatever it derives from a geometry, a mask or a camera."""

    def prepare_pane(self, geometry: SceneGeometry, pane: PaneRenderData) -> None:
        """Do the camera-independent work for `pane`, so that it does not delay a frame.

        Callers may omit this. It can run on another thread, concurrently with `render_frames`.
        """

    def render_frames(
        self,
        geometry: SceneGeometry,
        panes: Sequence[PaneRenderData],
        camera: Camera,
        options: RenderOptions,
    ) -> Sequence[Frame]:
        """Return one frame per pane. All calls on one instance come from one thread."""


def compute_tint_strength(error_rate: Array) -> Array:
    """Return the weight, from 0 to 1, of the marked color in a pixel with this `error_rate`."""
    return np.where(error_rate > 0, MIN_TINT_STRENGTH + (1 - MIN_TINT_STRENGTH) * error_rate, 0)
