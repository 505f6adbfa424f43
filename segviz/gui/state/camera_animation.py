"""Animated camera transitions, which show the user how the viewpoint changed."""

from collections.abc import Callable

import numpy as np
from PyQt5.QtCore import QEasingCurve, QObject, QVariantAnimation

from segviz.gui.state.render_controller import RenderController
from segviz.gui.state.session import Session
from segviz.spatial.camera import Camera, to_vector

_DURATION_MILLISECONDS = 350


class CameraAnimation(QObject):
    """Interpolates the session's camera from its current state to a destination."""

    def __init__(self, session: Session, render_controller: RenderController) -> None:
        super().__init__(session)
        self._session = session
        self._render_controller = render_controller
        self._animation = QVariantAnimation(self)
        self._animation.setStartValue(0.0)
        self._animation.setEndValue(1.0)
        self._animation.setDuration(_DURATION_MILLISECONDS)
        self._animation.setEasingCurve(QEasingCurve.InOutQuad)
        self._animation.valueChanged.connect(self._interpolate_camera)
        self._animation.finished.connect(render_controller.stop_interaction)
        session.scene_changed.connect(self.stop_animation)

    @property
    def is_running(self) -> bool:
        return self._animation.state() == QVariantAnimation.Running

    def animate_to_camera(self, camera: Camera) -> None:
        self.start_animation(lambda: camera)

    def start_animation(self, get_end_camera: Callable[[], Camera]) -> None:
        """Animate to `get_destination()`, reevaluated per frame since the panes may resize."""
        self._animation.stop()
        self._start_camera = self._session.camera
        self._get_end_camera = get_end_camera
        self._render_controller.start_interaction()
        self._animation.start()

    def stop_animation(self) -> None:
        if self.is_running:
            self._animation.stop()
            self._render_controller.stop_interaction()

    def _interpolate_camera(self, progress_fraction: float) -> None:
        """Set the camera at `progress_fraction` of the transition. The span is geometric."""
        start_camera = self._start_camera
        end_camera = self._get_end_camera()
        azimuth_delta = (end_camera.azimuth - start_camera.azimuth + 180) % 360 - 180
        interpolated_camera = end_camera.replace(
            target=to_vector(
                start_camera.target
                + progress_fraction * np.subtract(end_camera.target, start_camera.target)
            ),
            span=start_camera.span * (end_camera.span / start_camera.span) ** progress_fraction,
            azimuth=start_camera.azimuth + progress_fraction * azimuth_delta,
            elevation=start_camera.elevation
            + progress_fraction * (end_camera.elevation - start_camera.elevation),
        )
        self._session.set_camera(end_camera if progress_fraction == 1 else interpolated_camera)
