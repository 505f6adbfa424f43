"""The central state of one window: the loaded project, the view and the job runner."""

import math
import weakref
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from PyQt5.QtCore import QObject, pyqtSignal

from segviz.api.workspace import TableState, Workspace
from segviz.config.option_formatting import format_for_gui
from segviz.config.project import Project
from segviz.core.labels.label_set import LabelSet
from segviz.datasets.review_log import get_default_review_log_path
from segviz.datasets.scene_source_protocols import SceneSource
from segviz.evaluation.scene_evaluation import SceneEvaluation
from segviz.gui.state.async_result import format_error_message
from segviz.gui.state.background_jobs import JobRunner
from segviz.gui.state.project_loader import LoadedState, load_workspace_state, warm_up_kernels
from segviz.gui.state.view_reconciliation import reconcile_view
from segviz.inspection.prediction_editing import EditedPrediction
from segviz.plugin.registry import Registry
from segviz.rendering.camera_framing import create_initial_camera
from segviz.rendering.mosaic_render_scenes import SurveyRenderScene
from segviz.rendering.render_scene import RenderScene
from segviz.rendering.view_state import View
from segviz.reporting.output_specs import OutputSpec
from segviz.spatial.camera import Camera
from segviz.utils.arrays import Array
from segviz.utils.errors import SceneTooLargeError
from segviz.utils.option_messages import join_messages

LOAD_QUEUE = "load"


class Session(QObject):
    """The open project and its view. Widgets change it only through its methods.

    They read its attributes, and connect to its signals to learn of changes.
    """

    scene_changed = pyqtSignal()  # the scene, models, classes or settings changed
    render_scene_changed = pyqtSignal()  # other points of the same survey or sequence are shown
    view_changed = pyqtSignal()  # any field of the view except the camera
    camera_changed = pyqtSignal()
    saved_state_changed = pyqtSignal()
    load_failed = pyqtSignal(object)  # the exception
    memory_exceeded = pyqtSignal(object)  # the workspace whose files do not fit in memory
    error_reported = pyqtSignal(str)  # for the error banner
    status_message_posted = pyqtSignal(str)  # for the status bar

    def __init__(self, registry: Registry, parent: QObject) -> None:
        super().__init__(parent)
        self.registry = registry
        self.jobs = JobRunner(self.report_error, self)
        self.loaded_state: LoadedState | None = None
        self.view = View()
        self.named_cameras: dict[str, Camera] = {}
        self.camera_scenes: dict[str, str] = {}
        self.table_settings = TableState()
        self.output_specs: tuple[OutputSpec, ...] = ()
        self.maximized_pane_index: int | None = None
        self.project_path: Path | None = None
        self.pane_aspect = 1.5  # a pane's width divided by its height
        # What-if copies by scene name and model name, each with the label set of its indices.
        self.edited_predictions: dict[str, dict[str, tuple[EditedPrediction, LabelSet]]] = {}
        self.attempted_project: Project | None = None  # the project of the last load request
        self._retry_load: Callable[[Project], None] = lambda project: None
        self._displayed_scene: RenderScene | None = None
        self._saved_workspace_snapshot: object = None
        # The workspace and the scene name of the edit that is being loaded.
        self._pending_load_request: tuple[Workspace, str] | None = None
        self._default_camera_cache: tuple[object, Camera] | None = None

    @property
    def current_state(self) -> LoadedState:
        """`loaded_state`, for callers that require an open project."""
        assert self.loaded_state is not None
        return self.loaded_state

    @property
    def render_scene(self) -> RenderScene:
        """The displayed scene. During a preview or playback, it differs from the open scene."""
        return self._displayed_scene or self.current_state.render_scene

    @property
    def evaluation(self) -> SceneEvaluation:
        """The evaluation of the open scene."""
        return self.current_state.render_scene.evaluation

    @property
    def is_dataset_scope(self) -> bool:
        """Whether scores and error regions cover all scenes. A what-if copy prevents that."""
        loaded_state = self.current_state
        supports_dataset_scope = (
            len(loaded_state.source.scene_names) > 1 and not loaded_state.edited_predictions
        )
        return loaded_state.is_survey or (
            supports_dataset_scope and self.table_settings.shows_all_scenes
        )

    @property
    def is_previewing(self) -> bool:
        """Whether a sample of the scene is displayed while its spatial index is being built."""
        return (
            self._displayed_scene is not None
            and self._displayed_scene is self.current_state.preview
        )

    @property
    def is_loading(self) -> bool:
        return self._pending_load_request is not None

    @property
    def project(self) -> Project:
        return self.current_state.workspace.project

    @property
    def displayed_models(self) -> tuple[str, ...]:
        return self.current_state.displayed_models

    @property
    def requested_scene(self) -> str:
        """The name of the scene that is being loaded, or else of the open scene."""
        return self._pending_load_request[1] if self._pending_load_request else self.view.scene

    @property
    def has_files(self) -> bool:
        """Whether the open scenes come from files, as opposed to memory."""
        return self.loaded_state is not None and bool(self.loaded_state.source.scene_files)

    @property
    def protected_paths(self) -> tuple[Path, ...]:
        """The files that no export may replace: the inputs and the project file."""
        return (
            *self.current_state.source.input_paths,
            *([self.project_path] if self.project_path else []),
        )

    @property
    def workspace(self) -> Workspace:
        """The state to save in the project file. It excludes references to what-if copies."""
        view = self.view
        edited_prediction_names = set(self.current_state.edited_predictions)
        panes = tuple(
            pane for pane in view.panes if not {pane.model, pane.other} & edited_prediction_names
        )
        focus = None if view.focus and view.focus.model in edited_prediction_names else view.focus
        return self.current_state.workspace.replace(
            view=view.replace(panes=panes, focus=focus),
            cameras=dict(self.named_cameras),
            camera_scenes={
                camera_name: self.camera_scenes[camera_name]
                for camera_name in self.named_cameras
                if camera_name in self.camera_scenes
            },
            tables=self.table_settings,
            outputs=self.output_specs,
        )

    @property
    def camera(self) -> Camera:
        """The view's camera, or the scene's initial camera if the view has none."""
        if self.view.camera is not None:
            return self.view.camera
        cache_key = weakref.ref(self.render_scene.geometry), self.pane_aspect, self.view.up
        if self._default_camera_cache is None or self._default_camera_cache[0] != cache_key:
            framing_points = self.render_scene.geometry.framing_points
            self._default_camera_cache = (
                cache_key,
                create_initial_camera(
                    self.render_scene.scene, framing_points, self.pane_aspect, self.view.up
                ),
            )
        return self._default_camera_cache[1]

    @property
    def is_project_unsaved(self) -> bool:
        return (
            self.has_files and self._create_workspace_snapshot() != self._saved_workspace_snapshot
        )

    @property
    def unsaved_prediction_names(self) -> list[str]:
        return [
            f"{prediction_name} ({scene_name})"
            for scene_name, edited_predictions in self.edited_predictions.items()
            for prediction_name, (edited_prediction, _) in edited_predictions.items()
            if not edited_prediction.is_saved
        ]

    def report_error_message(self, message: str) -> None:
        if message:
            self.error_reported.emit(format_for_gui(message))

    def report_error(self, error: BaseException) -> None:
        """Display the message of `error`, unless it is a cancellation."""
        self.report_error_message(format_error_message(error))

    def open_workspace(
        self,
        workspace: Workspace,
        source: SceneSource | None = None,
        project_path: Path | None = None,
    ) -> None:
        """Load `workspace` in the background, and replace the session's state on success.

        `source` provides in-memory scenes, and `project_path` is the workspace's project file.
        """

        def reset_session(loaded_state: LoadedState) -> None:
            is_dark = workspace.view.dark if project_path else self.view.dark
            self.edited_predictions = {}
            self.named_cameras = dict(workspace.cameras)
            self.camera_scenes = dict(workspace.camera_scenes)
            self.table_settings = workspace.tables
            self.output_specs = workspace.outputs
            self.maximized_pane_index = None
            self.project_path = project_path
            self.loaded_state = loaded_state
            self._displayed_scene = loaded_state.preview
            self.view = reconcile_view(workspace.view.replace(dark=is_dark), loaded_state, None)
            self._saved_workspace_snapshot = self._create_workspace_snapshot()
            self._emit_signals_and_warnings(None)

        self._pending_load_request = None
        self._retry_load = lambda project: self.open_workspace(
            workspace.replace(project=project), source, project_path
        )
        self.attempted_project = workspace.project
        scene_name = workspace.view.scene
        if self.loaded_state is None:
            self.jobs.start_job("warm-up", lambda: warm_up_kernels(self.registry), lambda _: None)
        self._start_load(
            lambda: load_workspace_state(
                workspace, scene_name, self.registry, None, source, {}, False
            ),
            reset_session,
            workspace,
        )

    def edit_workspace(
        self,
        update_workspace: Callable[[Workspace], Workspace] = lambda workspace: workspace,
        scene_name: str | None = None,
        reload_files: bool = False,
        update_view: Callable[[View], View] = lambda view: view,
        on_loaded: Callable[[], object] = lambda: None,
    ) -> None:
        """Load a modified workspace or another scene in the background, preserving the view.

        `update_workspace` is applied to the pending request if there is one, so that rapid edits
        accumulate. After a successful load, `update_view` is applied and `on_loaded` is called.
        """
        previous_state = self.current_state
        base_workspace, target_scene_name = self._pending_load_request or (
            previous_state.workspace,
            previous_state.source_scene.name,
        )
        workspace, target_scene_name = self._pending_load_request = (
            update_workspace(base_workspace),
            scene_name or target_scene_name,
        )
        self._retry_load = lambda project: self.edit_workspace(
            lambda _: workspace.replace(project=project), target_scene_name
        )
        self.attempted_project = workspace.project
        edited_predictions = {
            edited_scene_name: dict(scene_predictions)
            for edited_scene_name, scene_predictions in self.edited_predictions.items()
        }

        def commit_state(loaded_state: LoadedState) -> None:
            view = reconcile_view(update_view(self.view), loaded_state, previous_state)
            is_same_geometry = (
                loaded_state.render_scene.geometry is previous_state.render_scene.geometry
                or (loaded_state.is_survey and previous_state.is_survey)
            )
            self.view = (
                view
                if is_same_geometry
                else self._adapt_view_to_scene(view, loaded_state, previous_state)
            )
            self.loaded_state = loaded_state
            self._displayed_scene = loaded_state.preview
            labels = loaded_state.source_scene.labels
            self.edited_predictions.setdefault(target_scene_name, {}).update(
                {
                    model_name: (edited_prediction, labels)
                    for model_name, edited_prediction in loaded_state.edited_predictions.items()
                }
            )
            self._emit_signals_and_warnings(previous_state)
            on_loaded()

        self._start_load(
            lambda: load_workspace_state(
                workspace,
                target_scene_name,
                self.registry,
                previous_state,
                None,
                edited_predictions,
                reload_files,
            ),
            commit_state,
            workspace,
        )

    def retry_load(self, project: Project) -> None:
        """Repeat the last `open_workspace` or `edit_workspace` with `project` substituted."""
        self._retry_load(project)

    def edit_project(
        self, update_project: Callable[[Project], Project], **edit_options: Any
    ) -> None:
        """Apply `update_project` through `edit_workspace`, which receives `edit_options`."""
        self.edit_workspace(
            lambda workspace: workspace.replace(project=update_project(workspace.project)),
            **edit_options,
        )

    def start_export(self, output_path: Path, write_output: Callable[[], object]) -> None:
        """Run `write_output` in the export queue, and report `output_path` on success."""
        self.jobs.start_job(
            "export",
            write_output,
            lambda _: self.status_message_posted.emit(f"Exported to {output_path}"),
            title="Exporting",
            replace_existing=False,
        )

    def set_view(self, view: View) -> None:
        if view != self.view:
            if len(view.panes) != len(self.view.panes):
                self.maximized_pane_index = None
            self.view = view
            self.view_changed.emit()
            self.saved_state_changed.emit()

    def change_view(self, **field_values: object) -> None:
        self.set_view(self.view.replace(**field_values))

    def change_table_settings(self, **field_values: object) -> None:
        """Store the tab, subset, scope or scene order that the project file will save."""
        self.table_settings = self.table_settings.replace(**field_values)

    def show_render_scene(self, render_scene: RenderScene, camera: Camera | None = None) -> None:
        """Display `render_scene` without changing the open scene or its scores.

        `camera` is set without emitting `camera_changed`, so it is not applied to the old points.
        """
        if isinstance(render_scene, SurveyRenderScene):
            self.loaded_state = self.current_state.with_survey_render_scene(render_scene)
        else:
            self._displayed_scene = (
                None if render_scene is self.current_state.render_scene else render_scene
            )
        self.view = self.view.replace(camera=camera or self.view.camera)
        self.render_scene_changed.emit()

    def set_pane_aspect(self, pane_aspect: float) -> None:
        """Set the width-to-height ratio of a pane, to which cameras are fitted."""
        self.pane_aspect = pane_aspect

    def set_camera(self, camera: Camera | None) -> None:
        self.view = self.view.replace(camera=camera)
        self.camera_changed.emit()

    def fit_camera(self, camera: Camera | None = None, points: Array | None = None) -> None:
        """Fit `camera` to `points`. The defaults are the current camera and the entire scene."""
        framing_points = self.render_scene.geometry.framing_points if points is None else points
        self.set_camera((camera or self.camera).fit_to_points(framing_points, self.pane_aspect))

    def set_or_delete_named_camera(self, camera_name: str, camera: Camera | None) -> None:
        """Save `camera` as `camera_name` for the current scene; None deletes that name."""
        self.named_cameras = {
            existing_name: named_camera
            for existing_name, named_camera in (self.named_cameras | {camera_name: camera}).items()
            if named_camera is not None
        }
        self.camera_scenes[camera_name] = self.view.scene
        self.saved_state_changed.emit()

    def toggle_maximized_pane(self, pane_index: int) -> None:
        """Maximize the pane `pane_index`, or restore the grid if a pane is maximized."""
        self.maximized_pane_index = pane_index if self.maximized_pane_index is None else None
        self.view_changed.emit()

    def add_edited_prediction(
        self, prediction_name: str, edited_prediction: EditedPrediction
    ) -> None:
        """Add `edited_prediction` as the model `prediction_name`, and reload the scene."""
        scene = self.evaluation.scene
        self.edited_predictions.setdefault(scene.name, {})[prediction_name] = (
            edited_prediction,
            scene.labels,
        )
        self.edit_workspace()

    def remove_edited_prediction(self, prediction_name: str) -> None:
        """Remove the what-if copy `prediction_name` from the open scene, and reload it."""
        self.edited_predictions[self.evaluation.scene.name].pop(prediction_name, None)
        self.edit_workspace()

    def invalidate_edited_prediction(self, prediction_name: str) -> None:
        """Discard the cached values that depend on the what-if copy `prediction_name`."""
        self.loaded_state = replace(
            self.current_state,
            render_scene=self.current_state.render_scene.copy_invalidating_model(prediction_name),
        )
        self.saved_state_changed.emit()

    def mark_prediction_saved(
        self, edited_prediction: EditedPrediction, saved_classes: Array
    ) -> None:
        """Mark `edited_prediction` as saved, unless it differs from `saved_classes`."""
        edited_prediction.is_saved = bool((edited_prediction.classes == saved_classes).all())
        self.saved_state_changed.emit()

    def store_output_spec(self, output_spec: OutputSpec) -> None:
        """Add `output_spec` to the project's outputs, replacing any with the same file name."""
        self.output_specs = (
            *(
                existing_spec
                for existing_spec in self.output_specs
                if existing_spec.file != output_spec.file
            ),
            output_spec,
        )
        self.saved_state_changed.emit()

    def mark_project_saved(self, project_path: Path) -> None:
        """Record that the current workspace was saved to the project file `project_path`."""
        self.project_path = project_path
        self._saved_workspace_snapshot = self._create_workspace_snapshot()
        self.saved_state_changed.emit()

    def _create_workspace_snapshot(self) -> object:
        """Return the part of the workspace in which a difference counts as an unsaved change.

        The camera, filters and table settings never count. The panes count once there is a project
        file.
        """
        workspace = self.workspace
        project = workspace.project
        # A log at the default path is found without being named in the project file.
        if self.project_path and project.review == str(
            get_default_review_log_path(self.project_path.resolve())
        ):
            workspace = workspace.replace(project=project.replace(review=""))
        return workspace.replace(
            view=View(workspace.view.panes if self.project_path else ()), tables=TableState()
        )

    def _start_load(
        self,
        load_function: Callable[[], LoadedState],
        commit_state: Callable[[LoadedState], None],
        workspace: Workspace,
    ) -> None:
        def on_success(loaded_state: LoadedState) -> None:
            self._pending_load_request = None
            commit_state(loaded_state)
            self._start_spatial_index_job(loaded_state)

        def on_error(error: BaseException) -> None:
            self._pending_load_request = None
            self.load_failed.emit(error)
            if isinstance(error, SceneTooLargeError):
                self.memory_exceeded.emit(workspace)

        self.jobs.start_job(LOAD_QUEUE, load_function, on_success, on_error, "Loading")

    def _start_spatial_index_job(self, loaded_state: LoadedState) -> None:
        """Start a job that builds the full scene's spatial index, then replace the preview."""

        def show_full_scene(_: RenderScene) -> None:
            if self._displayed_scene is loaded_state.preview:
                self.show_render_scene(self.current_state.render_scene)

        if loaded_state.preview is not None:
            self.jobs.start_job(
                "spatial-index", loaded_state.render_scene.build_spatial_index, show_full_scene
            )

    def _emit_signals_and_warnings(self, previous_state: LoadedState | None) -> None:
        """Emit the change signals, and report the warnings that `previous_state` did not have."""
        if (self.maximized_pane_index or 0) >= len(self.view.panes):
            self.maximized_pane_index = None

        def list_warnings(loaded_state: LoadedState | None) -> tuple[str, ...]:
            if loaded_state is None:
                return ()
            scene = loaded_state.source_scene
            return (*loaded_state.source.warnings, *scene.warnings, *scene.origin.warnings)

        self.scene_changed.emit()
        self.view_changed.emit()
        self.saved_state_changed.emit()
        new_warnings = (
            warning
            for warning in list_warnings(self.loaded_state)
            if warning not in list_warnings(previous_state)
        )
        self.report_error_message(join_messages(" ", new_warnings))

    def _adapt_view_to_scene(
        self, view: View, loaded_state: LoadedState, previous_state: LoadedState
    ) -> View:
        """Return `view` adapted to the geometry of a newly opened scene.

        It is unchanged if the camera's target is within the new scene, as for consecutive scans.
        Otherwise the camera is refitted, and the cross-section and the height range are cleared.
        """
        framing_points = loaded_state.render_scene.geometry.framing_points
        camera = view.camera
        min_xy = framing_points.min(axis=0)[:2]
        max_xy = framing_points.max(axis=0)[:2]
        is_target_in_bounds = (
            camera and ((min_xy <= camera.target[:2]) & (camera.target[:2] <= max_xy)).all()
        )
        if is_target_in_bounds and not (loaded_state.is_survey or previous_state.is_survey):
            return view
        fitted_camera = camera and camera.fit_to_points(framing_points, self.pane_aspect)
        return view.replace(camera=fitted_camera, section=None, heights=(-math.inf, math.inf))
