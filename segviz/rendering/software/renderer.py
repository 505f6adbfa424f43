"""The software renderer, and its caches of drawables and visibility buffers."""

from collections.abc import Callable, Sequence
from functools import partial
from weakref import WeakKeyDictionary

from segviz.rendering.renderer_protocol import Frame, PaneRenderData, PointMask, RenderOptions
from segviz.rendering.scene_geometry import SceneGeometry
from segviz.rendering.software.render_pass import PaneDrawables, RenderPass, create_raster_style
from segviz.spatial.camera import Camera
from segviz.spatial.raster.mesh_rasterizer import MeshDrawable
from segviz.spatial.raster.point_rasterizer import PointDrawable
from segviz.spatial.raster.visibility_buffer import Drawable
from segviz.utils.memoization import MemoCache


class SoftwareRenderer:
    """Rasterizes each drawable once per camera, and shades every pane from those buffers.

    A drawable is cached for the lifetime of its geometry or mask. A buffer is cached until the
    camera moves, so recoloring only repeats the shading.
    """

    def __init__(self) -> None:
        self._drawable_caches = WeakKeyDictionary[SceneGeometry | PointMask, MemoCache]()
        self._buffer_cache = MemoCache()
        self._buffer_key: object = None
        self._buffered_drawables: set[Drawable | None] = set()

    def prepare_pane(self, geometry: SceneGeometry, pane: PaneRenderData) -> None:
        self._get_pane_drawables(geometry, pane)

    def render_frames(
        self,
        geometry: SceneGeometry,
        panes: Sequence[PaneRenderData],
        camera: Camera,
        options: RenderOptions,
    ) -> Sequence[Frame]:
        drawables = [self._get_pane_drawables(geometry, render_data) for render_data in panes]
        raster_style = create_raster_style(geometry, options)
        self._evict_stale_buffers((camera, options.frame_size, raster_style), drawables)
        render_pass = RenderPass(self._buffer_cache, geometry, camera, options)
        return render_pass.render_frames(panes, drawables)

    def _get_pane_drawables(
        self, geometry: SceneGeometry, render_data: PaneRenderData
    ) -> PaneDrawables:
        scene_drawable = self._get_cached_drawable(geometry, partial(_create_drawable, geometry))

        def get_subset_drawable(mask: PointMask | None) -> Drawable | None:
            if mask is None:
                return None
            return self._get_cached_drawable(
                mask, partial(scene_drawable.select_subset, mask.values)
            )

        return PaneDrawables(
            get_subset_drawable(render_data.mask) or scene_drawable,
            get_subset_drawable(render_data.marked_mask),
            get_subset_drawable(render_data.focus_mask),
        )

    def _get_cached_drawable(
        self, geometry_or_mask: SceneGeometry | PointMask, create_drawable: Callable[[], Drawable]
    ) -> Drawable:
        """Return the drawable of `geometry_or_mask`. Concurrent callers share one result."""
        return self._drawable_caches.setdefault(geometry_or_mask, MemoCache()).get_or_compute(
            Drawable, create_drawable
        )

    def _evict_stale_buffers(
        self, buffer_key: object, drawables_by_pane: Sequence[PaneDrawables]
    ) -> None:
        """Evict all buffers if `buffer_key` has changed, or else those that no pane uses."""
        used_drawables = {
            None,
            *(drawable for pane_drawables in drawables_by_pane for drawable in pane_drawables),
        }
        unused_drawables = self._buffered_drawables - used_drawables
        self._buffer_cache = (
            self._buffer_cache.copy_without_tags(*unused_drawables)
            if buffer_key == self._buffer_key
            else MemoCache()
        )
        self._buffer_key = buffer_key
        self._buffered_drawables = used_drawables


def _create_drawable(geometry: SceneGeometry) -> Drawable:
    if geometry.mesh is None:
        return PointDrawable(geometry.get_point_blocks())
    return MeshDrawable(geometry.mesh)
