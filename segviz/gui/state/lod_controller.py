"""Level-of-detail control of a survey, driven by the camera and by newly scored tiles."""

from PyQt5.QtCore import QObject

from segviz.gui.state.dataset_evaluation_controller import DatasetEvaluationController
from segviz.gui.state.render_controller import RenderController
from segviz.gui.state.session import Session
from segviz.inspection.lod.survey_overview import DetailArea, LodState, SurveyOverview
from segviz.rendering.mosaic_render_scenes import SurveyRenderScene, requires_rare_error_sample
from segviz.reporting.tile_annotations import build_tile_annotations, get_tile_score_title

_SURVEY_QUEUE = "survey"


class LodController(QObject):
    """Loads the visible tiles of a survey at the level of detail that the camera requires.

    Loading is incremental: each job reads a few tiles, displays them, and starts the next job.
    """

    def __init__(
        self,
        session: Session,
        render_controller: RenderController,
        dataset_controller: DatasetEvaluationController,
    ) -> None:
        super().__init__(session)
        self._session = session
        self._render_controller = render_controller
        self._dataset_controller = dataset_controller
        # Shown immediately if the camera moves beyond the loaded tiles.
        self._overview_scene: SurveyRenderScene | None = None
        self._loading_area: DetailArea | None = None
        self._has_job_failed = False
        session.scene_changed.connect(self._cancel_jobs_and_reset)
        session.camera_changed.connect(self._on_camera_changed)
        session.view_changed.connect(self._on_view_changed)
        render_controller.camera_stopped.connect(self._on_camera_changed)
        dataset_controller.samples_changed.connect(self._start_next_job)
        dataset_controller.changed.connect(self._update_tile_scores)

    @property
    def _survey_scene(self) -> SurveyRenderScene | None:
        render_scene = self._session.render_scene if self._session.loaded_state else None
        return render_scene if isinstance(render_scene, SurveyRenderScene) else None

    def _cancel_jobs_and_reset(self) -> None:
        self._session.jobs.cancel_queue(_SURVEY_QUEUE)
        self._overview_scene = None
        self._has_job_failed = False

    def _on_view_changed(self) -> None:
        # A survey that was just loaded has no annotations yet.
        if self._survey_scene and not self._survey_scene.tile_annotations:
            self._update_tile_scores()
        self._start_next_job()

    def _on_camera_changed(self) -> None:
        """Show the overview if visible tiles are missing; load detail once the camera stops."""
        render_scene = self._survey_scene
        if render_scene is None:
            return
        session = self._session
        self._has_job_failed = False
        if self._overview_scene is not None and not self._contains_all_visible_tiles(render_scene):
            self._show_render_scene(self._overview_scene)
        if self._render_controller.is_camera_moving:
            return
        if self._loading_area is not None and session.jobs.is_queue_busy(_SURVEY_QUEUE):
            required_area = render_scene.overview.compute_detail_area(
                session.camera, session.pane_aspect
            )
            if required_area is None or not self._loading_area.can_replace(required_area):
                session.jobs.cancel_queue(_SURVEY_QUEUE)
        self._start_next_job()

    def _contains_all_visible_tiles(self, render_scene: SurveyRenderScene) -> bool:
        """Return whether `render_scene` includes every tile that the camera sees."""
        session = self._session
        included_tile_names = render_scene.lod_state.tile_names
        return (
            included_tile_names is None
            or render_scene.overview.find_visible_tiles(session.camera, session.pane_aspect)
            <= included_tile_names
        )

    def _start_next_job(self) -> None:
        """Start the next job that the camera requires: tile detail first, then the overview."""
        render_scene = self._survey_scene
        session = self._session
        is_blocked = (
            self._render_controller.is_camera_moving
            or self._has_job_failed
            or session.jobs.is_queue_busy(_SURVEY_QUEUE)
        )
        if render_scene is None or is_blocked:
            return
        overview = render_scene.overview.with_samples(self._dataset_controller.tile_samples)
        include_rare_errors = requires_rare_error_sample(session.view)
        lod_state = overview.compute_lod_state(
            session.camera, session.pane_aspect, include_rare_errors, render_scene.lod_state
        )
        is_up_to_date = overview is render_scene.overview and lod_state == render_scene.lod_state
        if not (is_up_to_date and lod_state.is_complete):
            self._start_detail_job(overview, lod_state, render_scene.lod_state)
        elif lod_state.detail_area is None:
            self._overview_scene = render_scene
        elif self._overview_scene is None:
            self._start_overview_job(overview)

    def _start_detail_job(
        self, overview: SurveyOverview, lod_state: LodState, current_lod_state: LodState
    ) -> None:
        def build_render_scene() -> SurveyRenderScene:
            # Load the tiles that already show detail first, so that none reverts to its sample.
            tiles_to_load = [
                tile_name
                for tile_name in lod_state.missing_tile_names
                if tile_name in current_lod_state.detail_scenes
            ] or lod_state.missing_tile_names[:1]
            return SurveyRenderScene(
                overview, overview.load_detail_tiles(lod_state, tiles_to_load)
            ).build_spatial_index()

        def on_success(render_scene: SurveyRenderScene) -> None:
            self._show_render_scene(render_scene)
            self._start_next_job()

        self._loading_area = lod_state.detail_area
        job_title = "Loading tiles" if lod_state.missing_tile_names else "Rendering survey"
        self._session.jobs.start_job(
            _SURVEY_QUEUE, build_render_scene, on_success, self._on_error, job_title
        )

    def _start_overview_job(self, overview: SurveyOverview) -> None:
        def on_success(render_scene: SurveyRenderScene) -> None:
            self._overview_scene = render_scene
            self._start_next_job()

        self._loading_area = None
        self._session.jobs.start_job(
            _SURVEY_QUEUE,
            lambda: SurveyRenderScene(overview).build_spatial_index(),
            on_success,
            self._on_error,
        )

    def _on_error(self, error: BaseException) -> None:
        self._has_job_failed = True  # suppresses retries until the camera moves
        self._session.report_error(error)

    def _show_render_scene(self, render_scene: SurveyRenderScene) -> None:
        """Display `render_scene`, with its tiles annotated with the cached scores."""
        results = self._dataset_controller.get_cached_results()
        tile_annotations = build_tile_annotations(render_scene.overview, results)
        self._session.show_render_scene(
            render_scene.with_tile_annotations(tile_annotations, get_tile_score_title(results))
        )

    def _update_tile_scores(self) -> None:
        if render_scene := self._survey_scene:
            self._show_render_scene(render_scene)
