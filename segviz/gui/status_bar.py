"""The status bar: the active tool's hint, job progress and the scene's size."""

import time

from PyQt5.QtCore import QTimer
from PyQt5.QtWidgets import QProgressBar, QSizePolicy, QStatusBar

from segviz.core.scene import Scene
from segviz.gui.panes.mouse_tools import Toolbox
from segviz.gui.widget_helpers import create_button, create_label
from segviz.gui.window_context import WindowContext
from segviz.rendering.mosaic_render_scenes import SurveyRenderScene
from segviz.utils.text_formatting import format_count

_PROGRESS_DELAY_SECONDS = 0.25  # a job that finishes sooner shows no progress bar


class StatusBar(QStatusBar):
    """Shows the active tool's hint, the progress of slow jobs and the scene's size."""

    def __init__(self, context: WindowContext, toolbox: Toolbox) -> None:
        super().__init__()
        self._toolbox = toolbox
        self._context = context
        self._session = context.session
        self.hint_label = create_label(muted=True)
        self.activity_label = create_label()
        self.scene_info_label = create_label(muted=True)
        self.hint_label.setSizePolicy(QSizePolicy.Ignored, QSizePolicy.Preferred)
        self.progress_bar = QProgressBar()
        self.cancel_button = create_button("Cancel", self._session.jobs.cancel_titled_jobs)
        self.progress_bar.setFixedSize(140, 12)
        self.progress_bar.setTextVisible(False)
        self.setSizeGripEnabled(False)
        self.setContentsMargins(6, 0, 6, 0)
        # A fixed height keeps the panes from resizing when the Cancel button appears.
        self.setFixedHeight(self.cancel_button.sizeHint().height() + 6)
        self.addWidget(self.hint_label, 1)
        for widget in (
            self.activity_label,
            self.progress_bar,
            self.cancel_button,
            self.scene_info_label,
        ):
            self.addPermanentWidget(widget)
        self._session.status_message_posted.connect(
            lambda status_message: self.showMessage(status_message, 6000)
        )
        self._session.scene_changed.connect(self._update_scene_info_and_hint)
        self._session.render_scene_changed.connect(self._update_scene_info_and_hint)
        toolbox.changed.connect(self._update_scene_info_and_hint)
        # The timer also lets Python handle Ctrl+C, which it cannot do while Qt waits for events.
        self._progress_timer = QTimer(self)
        self._progress_timer.timeout.connect(self._update_progress)
        self._progress_timer.start(100)
        self._update_progress()

    def _update_scene_info_and_hint(self) -> None:
        render_scene = (
            self._session.current_state.render_scene
            if self._session.is_previewing
            else self._session.render_scene
        )
        scene = render_scene.scene
        coverage_texts = [
            f"{model_name} covers {covered_count / total_count:.1%}"
            for model_name, (covered_count, total_count) in scene.origin.coverage.items()
            if covered_count < total_count
        ]
        size_text = f"{len(scene):,} {_get_element_noun(scene)}"
        if isinstance(render_scene, SurveyRenderScene):
            point_count = render_scene.overview.class_counts.sum()
            size_text = (
                f"{point_count:,.0f} points in "
                f"{format_count(len(render_scene.overview.tile_samples), 'tile')}"
            )
            coverage_texts = [f"showing {render_scene.sampling_description}"] if point_count else []
        self.scene_info_label.setText(" · ".join([size_text, scene.labels.name, *coverage_texts]))
        self.hint_label.setText(self._toolbox.tool.hint)

    def _update_progress(self) -> None:
        """Show the oldest titled job that has run for at least `_PROGRESS_DELAY_SECONDS`."""
        current_time = time.monotonic()
        titled_jobs = (job for job in self._session.jobs.active_jobs if job.progress.title)
        job = next(
            (job for job in titled_jobs if current_time - job.start_time > _PROGRESS_DELAY_SECONDS),
            None,
        )
        self._context.set_has_slow_job(job is not None)
        for widget in (self.activity_label, self.progress_bar, self.cancel_button):
            widget.setVisible(job is not None)
        if job is not None:
            progress_fraction = job.progress.fraction
            self.activity_label.setText(f"{job.progress.activity or job.progress.title}…")
            self.progress_bar.setMaximum(0 if progress_fraction is None else 1000)
            self.progress_bar.setValue(round(1000 * (progress_fraction or 0)))


def _get_element_noun(scene: Scene) -> str:
    """Return the plural noun for the labeled elements of `scene`."""
    if scene.mesh is not None:
        return "faces" if scene.mesh.labels_on_faces else "vertices"
    return "pixels" if scene.origin.image_size else "points"
