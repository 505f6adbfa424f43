"""The state of the picked point, which background jobs compute."""

import weakref
from functools import partial

from PyQt5.QtCore import QObject, pyqtSignal

from segviz.core.scene import Scene
from segviz.gui.state.render_controller import RenderController
from segviz.gui.state.session import Session
from segviz.inspection.point_info import PointInfo, format_field_values, inspect_point
from segviz.rendering.render_scene import RenderScene
from segviz.rendering.scene_geometry import SceneGeometry

PICK_QUEUE = "pick"
_FIELDS_QUEUE = "point-fields"


class PointPicker(QObject):
    """Holds the classes, error distances and field values of the point that was clicked."""

    changed = pyqtSignal()

    def __init__(self, session: Session, render_controller: RenderController) -> None:
        super().__init__(session)
        self._render_controller = render_controller
        self._session = session
        self.point_info: PointInfo | None = None
        self.field_texts: dict[
            str, str
        ] = {}  # set after `point_info`, since they may need file I/O
        self._picked_point: tuple[weakref.ref[SceneGeometry], int] | None = None
        session.scene_changed.connect(self.refresh_point)
        session.render_scene_changed.connect(self._on_render_scene_changed)

    def select_point(self, point_index: int | None) -> None:
        """Pick the point at `point_index` in the displayed geometry; None clears the pick."""
        self._request_point_info(self._render_controller.render_scene, point_index)

    def refresh_point(self) -> None:
        """Recompute the picked point's details, or clear the pick if the geometry changed."""
        render_scene = self._session.render_scene
        is_same_geometry = (
            self._picked_point is not None and self._picked_point[0]() is render_scene.geometry
        )
        self._request_point_info(
            render_scene, self._picked_point[1] if self._picked_point and is_same_geometry else None
        )

    def _request_point_info(
        self, render_scene: RenderScene | None, point_index: int | None
    ) -> None:
        session = self._session
        if render_scene is None or point_index is None:
            session.jobs.cancel_queue(PICK_QUEUE)
            self._picked_point = None
            self._publish_point_info(None)
            return
        model_names = [
            model_name
            for model_name in session.displayed_models
            if model_name in render_scene.scene.models
        ]

        def compute_point_info() -> tuple[PointInfo, Scene]:
            evaluation, source_index, pose = render_scene.get_point_source(point_index)
            return inspect_point(evaluation, source_index, model_names).with_pose(
                pose
            ), evaluation.scene

        self._picked_point = weakref.ref(render_scene.geometry), point_index
        session.jobs.start_job(
            PICK_QUEUE, compute_point_info, self._publish_point_info, title="Inspecting point"
        )

    def _on_render_scene_changed(self) -> None:
        """Clear the pick, since each scan of a sequence has its own coordinate frame.

        In a survey, all levels of detail share one frame, so the pick is kept.
        """
        if self._picked_point and not self._session.current_state.is_survey:
            self.select_point(None)

    def _publish_point_info(self, info_and_scene: tuple[PointInfo, Scene] | None) -> None:
        """Publish the point's details, and start the job that reads its field values."""
        self.point_info = info_and_scene[0] if info_and_scene else None
        self.field_texts = {}
        self.changed.emit()
        self._session.jobs.cancel_queue(_FIELDS_QUEUE)
        if info_and_scene is not None:
            point_info, scene = info_and_scene
            read_fields = partial(format_field_values, scene, point_info.index)
            self._session.jobs.start_job(
                _FIELDS_QUEUE, read_fields, self._set_field_texts, title="Reading fields"
            )

    def _set_field_texts(self, field_texts: dict[str, str]) -> None:
        self.field_texts = field_texts
        self.changed.emit()
