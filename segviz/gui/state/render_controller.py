"""Scheduling of the background jobs that prepare and render the panes."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from PyQt5.QtCore import QObject, QTimer, pyqtSignal

from segviz.gui.state.async_result import Failed, Pending
from segviz.gui.state.session import Session
from segviz.rendering.render_scene import PreparedPane, RenderScene
from segviz.rendering.renderer_factory import create_renderer
from segviz.rendering.renderer_protocol import Frame, Renderer, RenderOptions
from segviz.rendering.view_state import Pane, View
from segviz.spatial.camera import Camera
from segviz.utils.arrays import Array

_PREPARE_QUEUE = "prepare"
_RENDER_QUEUE = "render"
_IDLE_DELAY_MILLISECONDS = 160


class FrameSet(NamedTuple):
    """The rendered frames of the visible panes, with the inputs that produced them."""

    frames: dict[int, Frame]  # by pane index
    camera: Camera
    pixel_ratio: float  # device pixels per logical pixel
    is_interactive: bool
    render_scene: RenderScene
    panes: dict[int, PreparedPane]


class RenderController(QObject):
    """Keeps the frames up to date with the view, and never renders on the UI thread.

    While a slow layer is computed, its pane keeps its previous colors and the camera can still
    move. Likewise, new geometry for the same scene is displayed only once all of its panes are
    prepared.
    """

    panes_prepared = pyqtSignal()
    frames_changed = pyqtSignal()
    first_frame_rendered = pyqtSignal()
    camera_stopped = pyqtSignal()  # emitted when an interaction ends

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._session = session
        self._renderer = create_renderer()
        self.prepared_panes: dict[int, PreparedPane] = {}
        self.pane_states: dict[int, Pending | Failed] = {}  # of the panes that are out of date
        self.frame_set: FrameSet | None = None
        # Other jobs wait for a scene's first frame, so that they do not delay it.
        self.is_first_frame_pending = False
        self.render_scene: RenderScene | None = None  # the scene of `prepared_panes`
        self.is_camera_moving = False
        self._incoming_panes: dict[int, PreparedPane] | None = None
        self._source_revision: object = None
        self._viewport_size = (0, 0)
        self._pixel_ratio = 1.0
        self._has_pending_render = False
        self._has_pending_refresh = False
        self._idle_timer = QTimer(self)
        self._idle_timer.setSingleShot(True)
        self._idle_timer.setInterval(_IDLE_DELAY_MILLISECONDS)
        self._idle_timer.timeout.connect(self.stop_interaction)
        session.scene_changed.connect(self._on_scene_changed)
        session.render_scene_changed.connect(lambda: self.prepare_panes(status_text=""))
        session.view_changed.connect(self.prepare_panes)
        session.camera_changed.connect(self.request_render)

    @property
    def is_idle_timer_active(self) -> bool:
        return self._idle_timer.isActive()

    @property
    def is_rendering(self) -> bool:
        """Whether a job is preparing panes or rendering frames."""
        return self._session.jobs.is_queue_busy(_PREPARE_QUEUE) or self._session.jobs.is_queue_busy(
            _RENDER_QUEUE
        )

    def create_visible_point_filter(self, pane_index: int) -> Callable[[Array], Array] | None:
        """Return a function that removes the point indices that a pane hides or culls.

        Return None if the pane `pane_index` is not prepared.
        """
        render_scene = self.render_scene
        prepared_pane = self.prepared_panes.get(pane_index)
        if render_scene is None or prepared_pane is None:
            return None
        view = self._session.view
        camera = self._session.camera
        return lambda point_indices: render_scene.geometry.exclude_culled_indices(
            prepared_pane.select_visible_indices(point_indices), view, camera
        )

    def create_focus_visibility_check(self) -> Callable[[], bool]:
        """Return a function that checks whether the current view shows all isolated points."""
        session = self._session
        view = session.view
        visible_panes = [
            pane
            for pane_index, pane in enumerate(view.panes)
            if session.maximized_pane_index in (None, pane_index)
        ]
        if self.render_scene is None:
            return lambda: False
        projection = session.camera.create_projection(*self._viewport_size)
        return partial(self.render_scene.is_focus_visible, view, visible_panes, projection)

    def set_viewport_size(
        self, logical_width: int, logical_height: int, pixel_ratio: float
    ) -> None:
        """Set the size of each pane in logical pixels, and render again if it changed."""
        device_size = (
            max(1, round(logical_width * pixel_ratio)),
            max(1, round(logical_height * pixel_ratio)),
        )
        if (device_size, pixel_ratio) != (self._viewport_size, self._pixel_ratio):
            self._viewport_size = device_size
            self._pixel_ratio = pixel_ratio
            self._session.set_pane_aspect(device_size[0] / device_size[1])
            self.request_render()

    def start_interaction(self, auto_stop: bool = False) -> None:
        """Switch to fast, interactive frames; with `auto_stop`, only until a short idle delay."""
        self.is_camera_moving = True
        self._idle_timer.stop()
        if auto_stop:
            self._idle_timer.start()

    def stop_interaction(self) -> None:
        """End the interaction, and render a full-quality frame."""
        if self.is_camera_moving:
            self.is_camera_moving = False
            self.request_render()
            self.camera_stopped.emit()

    def request_pane_refresh(self) -> None:
        """Call `prepare_panes`, but only after its running jobs have finished.

        Canceling them on every edit would leave the panes unchanged during a long brush stroke.
        """
        if self._session.jobs.is_queue_busy(_PREPARE_QUEUE):
            self._has_pending_refresh = True
        else:
            self.prepare_panes(status_text="")

    def prepare_panes(self, status_text: str = "Computing") -> None:
        """Restart the jobs that compute each pane's colors and mask.

        `status_text` is the status text of a pane until it is prepared.
        """
        session = self._session
        if session.loaded_state is None:
            return
        render_scene = session.render_scene
        view = session.view
        self._has_pending_refresh = False
        if self.render_scene is None or self.render_scene.geometry is render_scene.geometry:
            self.render_scene = render_scene
        self._incoming_panes = None if self.render_scene is render_scene else {}
        self.prepared_panes = {
            pane_index: prepared_pane
            for pane_index, prepared_pane in self.prepared_panes.items()
            if pane_index < len(view.panes)
        }
        self.pane_states = dict.fromkeys(range(len(view.panes)), Pending(status_text))
        session.jobs.cancel_queue(_PREPARE_QUEUE)
        for pane_index, pane in enumerate(view.panes):
            job_function = partial(_prepare_pane, render_scene, self._renderer, view, pane)
            on_success = partial(self._on_pane_prepared, pane_index)
            on_error = partial(self._on_pane_failed, pane_index)
            session.jobs.start_job(
                _PREPARE_QUEUE,
                job_function,
                on_success,
                on_error,
                "Computing colors",
                replace_existing=False,
            )

    def request_render(self) -> None:
        """Start a render job, or schedule one to follow the job that is running."""
        session = self._session
        self._has_pending_render = session.jobs.is_queue_busy(_RENDER_QUEUE)
        if (
            self._has_pending_render
            or self.render_scene is None
            or not (self.prepared_panes and all(self._viewport_size))
        ):
            return
        prepared_panes = {
            pane_index: prepared_pane
            for pane_index, prepared_pane in self.prepared_panes.items()
            if session.maximized_pane_index in (None, pane_index)
        }
        renderer = self._renderer
        render_scene = self.render_scene
        camera = session.camera
        render_options = RenderOptions.from_view(
            session.view,
            render_scene.geometry,
            self._viewport_size,
            self._pixel_ratio,
            is_interactive=self.is_camera_moving,
        )

        def render_frame_set() -> FrameSet:
            render_data = [visible_pane.render_data for visible_pane in prepared_panes.values()]
            frames = renderer.render_frames(
                render_scene.geometry, render_data, camera, render_options
            )
            frames_by_pane = dict(zip(prepared_panes, frames, strict=True))
            return FrameSet(
                frames_by_pane,
                camera,
                render_options.pixel_ratio,
                render_options.is_interactive,
                render_scene,
                prepared_panes,
            )

        job_title = "Rendering" if self.frame_set is None else ""
        session.jobs.start_job(
            _RENDER_QUEUE,
            render_frame_set,
            self._on_frames_rendered,
            self._on_render_failed,
            job_title,
        )

    def _on_scene_changed(self) -> None:
        """Discard the renderer and its frames, unless the scene or its geometry is the same."""
        loaded_state = self._session.current_state
        displayed_scene = self.render_scene
        is_same_revision = loaded_state.source.revision is self._source_revision
        is_same_scene = (
            displayed_scene
            and is_same_revision
            and displayed_scene.scene.name == loaded_state.source_scene.name
        )
        self._source_revision = loaded_state.source.revision
        if not (
            is_same_scene
            or (displayed_scene and displayed_scene.geometry is loaded_state.render_scene.geometry)
        ):
            self._session.jobs.cancel_queue(_RENDER_QUEUE)
            self.render_scene = None
            self._renderer = create_renderer()
            self.prepared_panes = {}
            self.frame_set = None
            self.is_first_frame_pending = True

    def _emit_first_frame_signal_if_ready(self) -> None:
        """Emit `first_frame_rendered` once the full scene, not its preview, has been rendered."""
        if self.is_first_frame_pending and not (self.is_rendering or self._session.is_previewing):
            self.is_first_frame_pending = False
            self.first_frame_rendered.emit()

    def _on_pane_prepared(self, pane_index: int, prepared_pane: PreparedPane) -> None:
        (self.prepared_panes if self._incoming_panes is None else self._incoming_panes)[
            pane_index
        ] = prepared_pane
        self.pane_states.pop(pane_index, None)
        self._on_pane_finished()

    def _on_pane_failed(self, pane_index: int, error: BaseException) -> None:
        self.prepared_panes.pop(pane_index, None)
        self.pane_states[pane_index] = Failed(error)
        self._on_pane_finished()

    def _on_pane_finished(self) -> None:
        """Render the prepared panes. Switch to new geometry only after its last pane."""
        is_last_pane = not self._session.jobs.is_queue_busy(_PREPARE_QUEUE)
        if is_last_pane and self._incoming_panes is not None:
            self.render_scene = self._session.render_scene
            self.prepared_panes = self._incoming_panes
            self._incoming_panes = None
        if self._incoming_panes is None:
            self.request_render()
        if is_last_pane:
            self.panes_prepared.emit()
            self.frames_changed.emit()
            if self._has_pending_refresh:
                self.prepare_panes(status_text="")
        self._emit_first_frame_signal_if_ready()

    def _on_frames_rendered(self, frame_set: FrameSet) -> None:
        self.frame_set = frame_set
        if self._has_pending_render:
            self.request_render()
        self.frames_changed.emit()
        self._emit_first_frame_signal_if_ready()

    def _on_render_failed(self, error: BaseException) -> None:
        self._session.report_error(error)
        self._emit_first_frame_signal_if_ready()


def _prepare_pane(
    render_scene: RenderScene, renderer: Renderer, view: View, pane: Pane
) -> PreparedPane:
    prepared_pane = render_scene.prepare_pane(view, pane)
    renderer.prepare_pane(render_scene.geometry, prepared_pane.render_data)
    return prepared_pane
