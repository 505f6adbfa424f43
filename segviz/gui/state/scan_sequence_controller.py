"""Playback of a sequence of scans, and accumulation of adjacent scans onto the current one."""

import time
from contextlib import suppress

from PyQt5.QtCore import QObject, Qt, QTimer, pyqtSignal

from segviz.datasets.scan_times_and_poses import Moment, read_scene_moments
from segviz.gui.state.render_controller import RenderController
from segviz.gui.state.session import Session
from segviz.inspection.lod.full_scene_loader import SceneLoader
from segviz.inspection.lod.scan_accumulation import ScanSequences
from segviz.rendering.camera_framing import transform_camera
from segviz.rendering.mosaic_render_scenes import create_accumulated_render_scene
from segviz.rendering.render_scene import RenderScene
from segviz.rendering.view_state import MAX_ACCUMULATED_SCANS
from segviz.spatial.camera import Camera
from segviz.utils.errors import SegvizError

_SCAN_QUEUE = "scan"
_DEFAULT_INTERVAL_SECONDS = 0.1  # between scans that have no timestamps
_MAX_INTERVAL_SECONDS = 1.0  # longer gaps in a recording are shortened to this


class ScanSequenceController(QObject):
    """Plays the current scan's sequence, and overlays adjacent scans on the current one.

    During playback, scans are only rendered. The last one is opened, with its scores, when playback
    stops.
    """

    changed = pyqtSignal()

    def __init__(self, session: Session, render_controller: RenderController) -> None:
        super().__init__(session)
        self._session = session
        self._render_controller = render_controller
        self.sequences: ScanSequences | None = None
        self.current_scan = ""  # the name of the displayed scan
        self.is_playing = False
        self.follows_sensor = True
        self.playback_speed = 1.0
        self._scan_metadata: dict[str, Moment] = {}  # by scan name
        self._metadata_revision: object = None  # the source revision of `_scan_metadata`
        self._scans_per_side = 0
        self._next_render_scene: RenderScene | None = None  # loaded, and not yet due for display
        self._next_frame_time = 0.0
        self._frame_timer = QTimer(self)
        self._frame_timer.setSingleShot(True)
        self._frame_timer.setTimerType(Qt.PreciseTimer)
        self._frame_timer.timeout.connect(self._show_next_scan)
        session.scene_changed.connect(self._on_scene_changed)
        session.view_changed.connect(self._update_accumulation)
        render_controller.frames_changed.connect(self._show_next_scan)

    @property
    def scan_names(self) -> list[str]:
        """The names of the scans in the current scan's sequence, in order."""
        return self.sequences.list_sequence_scans(self.current_scan) if self.sequences else []

    @property
    def has_pose(self) -> bool:
        return self.sequences is not None and self.sequences.has_pose(self.current_scan)

    def toggle_playback(self) -> None:
        if self.is_playing:
            self.stop_and_open_scan()
        elif len(self.scan_names) > 1:
            self._clear_scan_specific_focus()
            self.is_playing = True
            self._next_frame_time = time.monotonic()
            self._load_scan(self._get_next_scan_name(self.current_scan) or self.scan_names[0])
            self.changed.emit()

    def stop_and_open_scan(self, scan_name: str | None = None) -> None:
        """Stop playback, and open `scan_name` or else the displayed scan, with its scores."""
        self._cancel_playback()
        self._session.edit_workspace(scene_name=scan_name or self.current_scan)
        self.changed.emit()

    def set_speed(self, playback_speed: float) -> None:
        """Set the playback rate, as a multiple of the sensor's rate."""
        self.playback_speed = playback_speed

    def set_follows_sensor(self, follows_sensor: bool) -> None:
        self.follows_sensor = follows_sensor
        # Store the camera in the view: while the view has none, one is fitted to each new scan.
        self._session.set_camera(self._session.camera)

    def preview_scan(self, scan_name: str) -> None:
        """Display `scan_name` without opening it, while the user drags on the timeline."""
        self._cancel_playback()
        self._clear_scan_specific_focus()
        self._load_scan(scan_name)

    def _clear_scan_specific_focus(self) -> None:
        focus = self._session.view.focus
        if focus and focus.scene:  # its points exist in only one scan
            self._session.change_view(focus=None)

    def _cancel_playback(self) -> None:
        self.is_playing = False
        self._next_render_scene = None
        self._frame_timer.stop()
        self._session.jobs.cancel_queue(_SCAN_QUEUE)

    def _get_next_scan_name(self, scan_name: str) -> str | None:
        scan_names = self.scan_names
        return next(iter(scan_names[scan_names.index(scan_name) + 1 :]), None)

    def _load_scan(self, scan_name: str) -> None:
        """Start a job that loads `scan_name` with its accumulated scans and prepares its panes."""
        sequences = self.sequences
        assert sequences is not None
        view = self._session.view
        scans_per_side = view.accumulate if sequences.has_pose(scan_name) else 0

        def build_render_scene() -> RenderScene:
            if scans_per_side:
                render_scene: RenderScene = create_accumulated_render_scene(
                    sequences, scan_name, scans_per_side
                )
            else:
                render_scene = RenderScene(
                    sequences.scene_loader.load_evaluation(scan_name),
                    sequences.scene_loader.registry,
                )
            for pane in view.panes:
                with suppress(SegvizError):  # the pane displays the error later
                    render_scene.prepare_pane(view, pane)
            return render_scene

        def on_success(render_scene: RenderScene) -> None:
            self._next_render_scene = render_scene
            self._show_next_scan()

        def on_error(error: BaseException) -> None:
            self._session.report_error(error)
            if self.is_playing:
                self.stop_and_open_scan()

        job_title = "" if self.is_playing else "Loading scans"
        self._session.jobs.start_job(
            _SCAN_QUEUE, build_render_scene, on_success, on_error, job_title
        )

    def _show_next_scan(self) -> None:
        """Display the loaded scan once it is due, and start loading the next one.

        No scan is skipped, so playback slows down if rendering is slower than the sensor's rate.
        """
        render_scene = self._next_render_scene
        if render_scene is None or (self.is_playing and self._render_controller.is_rendering):
            return
        current_time = time.monotonic()
        if self.is_playing and current_time < self._next_frame_time:
            self._frame_timer.start(round(1000 * (self._next_frame_time - current_time)) + 1)
            return
        self._next_render_scene = None
        self._session.show_render_scene(
            render_scene, self._compute_scan_camera(render_scene.scene.name)
        )
        self.current_scan = render_scene.scene.name
        self.changed.emit()
        next_scan_name = self._get_next_scan_name(self.current_scan) if self.is_playing else None
        if next_scan_name is not None:
            interval_seconds = self._compute_interval_seconds(self.current_scan, next_scan_name)
            self._next_frame_time = max(self._next_frame_time + interval_seconds, current_time)
            self._load_scan(next_scan_name)
        elif self.is_playing:
            self.stop_and_open_scan()

    def _compute_interval_seconds(self, first_scan_name: str, second_scan_name: str) -> float:
        start_time = self._scan_metadata[first_scan_name].time
        end_time = self._scan_metadata[second_scan_name].time
        interval_seconds = (
            _DEFAULT_INTERVAL_SECONDS
            if start_time is None or end_time is None
            else end_time - start_time
        )
        return min(interval_seconds, _MAX_INTERVAL_SECONDS) / self.playback_speed

    def _compute_scan_camera(self, scan_name: str) -> Camera:
        """Return the camera in the sensor frame of `scan_name`.

        Unless `follows_sensor`, it is transformed so that it stays fixed in world coordinates.
        """
        camera = self._session.camera
        relative_pose = (
            self.sequences.compute_relative_pose(self.current_scan, scan_name)
            if self.sequences
            else None
        )
        return (
            camera
            if relative_pose is None or self.follows_sensor
            else transform_camera(camera, relative_pose)
        )

    def _on_scene_changed(self) -> None:
        """Stop playback, and read the scans' timestamps and poses if the source is new."""
        session = self._session
        loaded_state = session.current_state
        source = loaded_state.source
        self._cancel_playback()
        if not self.follows_sensor and loaded_state.source_scene.name != self.current_scan:
            session.set_camera(self._compute_scan_camera(loaded_state.source_scene.name))
        self.current_scan = loaded_state.source_scene.name
        self._scans_per_side = 0
        if source.revision is self._metadata_revision:
            self._apply_scan_metadata(self._scan_metadata)
            return
        self.sequences = None
        self.changed.emit()
        if len(source.scene_files) > 1:
            self._scan_metadata = {}
            self._metadata_revision = source.revision
            session.jobs.start_job(
                "scan-metadata", lambda: read_scene_moments(source), self._apply_scan_metadata
            )

    def _apply_scan_metadata(self, scan_metadata: dict[str, Moment]) -> None:
        session = self._session
        source = session.current_state.source
        if source.revision is not self._metadata_revision:
            return
        self._scan_metadata = scan_metadata
        scene_loader = SceneLoader(
            source.with_project(session.current_state.workspace.compared_project), session.registry
        )
        self.sequences = (
            ScanSequences(scan_metadata, scene_loader, 2 * MAX_ACCUMULATED_SCANS + 2)
            if scan_metadata
            else None
        )
        self.changed.emit()
        self._update_accumulation()

    def _update_accumulation(self) -> None:
        """Reload the displayed scan if the number of accumulated scans changed."""
        session = self._session
        if session.loaded_state is None:
            return
        can_accumulate = self.has_pose and not session.current_state.edited_predictions
        scans_per_side = session.view.accumulate if can_accumulate else 0
        if scans_per_side == self._scans_per_side:
            return
        self._scans_per_side = scans_per_side
        if self.is_playing:
            return
        if scans_per_side:
            self._load_scan(self.current_scan)
        else:
            self._cancel_playback()
            session.show_render_scene(session.current_state.render_scene)
