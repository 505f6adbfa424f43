"""On-demand scoring of the open scene, with incremental updates during brush strokes."""

from collections.abc import Callable, Sequence, Set
from functools import partial

from PyQt5.QtCore import QObject, pyqtSignal

from segviz.core.results import Results
from segviz.evaluation.extension_prerequisites import find_unmet_prerequisite
from segviz.evaluation.open_scene_evaluation import (
    aggregate_scene_result,
    compute_scene_result,
    merge_scene_results,
)
from segviz.evaluation.plan import EvaluationPlan, build_plan
from segviz.evaluation.tasks import SceneResult
from segviz.gui.state.async_result import AsyncResult, Failed, Ready
from segviz.gui.state.cached_job import CachedJob
from segviz.gui.state.dataset_evaluation_controller import DatasetEvaluationController
from segviz.gui.state.render_controller import RenderController
from segviz.gui.state.session import Session
from segviz.inspection.incremental_statistics import apply_edit_to_statistics
from segviz.inspection.prediction_editing import PredictionEdit
from segviz.plugin.benchmark_rules import find_benchmark_only_assessment_names
from segviz.plugin.extension_types import Assessment
from segviz.utils.errors import SegvizError
from segviz.utils.shared_constants import ALL_POINTS_SUBSET

type SceneScoreKey = tuple[str, str]  # (assessment name, subset name)


class SceneScoresController(QObject):
    """Scores the open scene on demand. `changed` is emitted when a result may have changed."""

    changed = pyqtSignal()

    def __init__(
        self,
        session: Session,
        render_controller: RenderController,
        dataset_controller: DatasetEvaluationController,
    ) -> None:
        super().__init__(session)
        self._session = session
        self._render_controller = render_controller
        self._scoring_job: CachedJob[SceneScoreKey, SceneResult] = CachedJob(
            session.jobs,
            "score",
            "Scoring",
            self._create_scoring_function,
            merge_scene_results,
            lambda _: self.changed.emit(),
        )
        self._dataset_controller = dataset_controller
        self._is_painting = False
        session.scene_changed.connect(self._invalidate_scores)
        render_controller.first_frame_rendered.connect(self.changed)
        dataset_controller.changed.connect(self.changed)

    def list_applicable_assessments(self) -> list[Assessment]:
        """Return the assessments whose prerequisites at least one model meets.

        Those that belong to a benchmark are included only if the project's plan has them.
        """
        evaluation = self._session.evaluation
        model_names = self._session.displayed_models
        registry = self._session.registry
        hidden_names = find_benchmark_only_assessment_names(registry) - set(
            self._planned_assessment_names
        )
        assessments = [
            assessment
            for assessment in registry.get_extensions(Assessment).values()
            if assessment.name not in hidden_names
        ]
        return [
            assessment
            for assessment in assessments
            if any(
                not find_unmet_prerequisite(assessment, evaluation, model_name)
                for model_name in model_names
            )
        ]

    def list_default_assessment_names(self) -> list[str]:
        """Return the names of the assessments that `segviz score` computes for this project."""
        return [
            assessment.name
            for assessment in self.list_applicable_assessments()
            if assessment.name in self._planned_assessment_names
        ]

    def list_required_assessment_names(self, assessment_name: str) -> list[str]:
        """Return the assessments that the tab of `assessment_name` needs; "" is the summary.

        A non-default assessment may break down the default scores, so it requires those too.
        """
        default_names = self.list_default_assessment_names()
        return (
            [assessment_name]
            if assessment_name in default_names
            else [*filter(None, [assessment_name]), *default_names]
        )

    def request_results(
        self, assessment_names: Sequence[str], subset_names: Sequence[str] = (ALL_POINTS_SUBSET,)
    ) -> AsyncResult[Results]:
        """Return the open scene's scores, and start a job for those that are not cached."""
        session = self._session
        if session.current_state.is_survey:
            return self._dataset_controller.request_results(assessment_names, subset_names)
        score_keys = {
            (assessment_name, subset_name)
            for assessment_name in assessment_names
            for subset_name in (ALL_POINTS_SUBSET, *subset_names)
        }
        can_start = not (self._is_painting or self._render_controller.is_first_frame_pending)
        try:
            plan = self._create_plan(assessment_names, subset_names)
            async_result = self._scoring_job.request_result(score_keys, can_start)
            if not isinstance(async_result, Ready):
                return async_result
            return Ready(
                aggregate_scene_result(
                    async_result.value, plan, session.evaluation, session.project
                )
            )
        except SegvizError as error:
            return Failed(error)

    def clear_failures(self) -> None:
        """Clear errors and cancellations, so that the next request starts a job."""
        self._scoring_job.clear_failures()
        self._dataset_controller.clear_failures()

    def apply_edits(self, model_name: str, edits: Sequence[PredictionEdit]) -> None:
        """Update the pointwise scores of a what-if copy incrementally from `edits`."""
        self._is_painting = True
        self._scoring_job.suspend_job()
        scene_result = self._scoring_job.get_cached_value()
        if scene_result is None:
            return
        pointwise_assessments = [
            assessment for assessment in self.list_applicable_assessments() if assessment.pointwise
        ]
        try:
            for edit in edits:
                apply_edit_to_statistics(
                    scene_result.statistics.by_key,
                    edit,
                    model_name,
                    pointwise_assessments,
                    self._session.evaluation,
                )
        except SegvizError as error:
            self._session.report_error(error)
        self.changed.emit()

    def finish_stroke(self) -> None:
        """Recompute all scores after a stroke. The old values are displayed until then."""
        if self._is_painting:
            self._is_painting = False
            self._scoring_job.recompute_value()

    @property
    def _planned_assessment_names(self) -> Sequence[str]:
        plan = self._session.current_state.evaluation_plan
        return plan.assessment_names if plan else ()

    def _create_plan(
        self, assessment_names: Sequence[str], subset_names: Sequence[str]
    ) -> EvaluationPlan:
        session = self._session
        settings = session.evaluation.settings.replace(
            metrics=tuple(assessment_names), subsets=(ALL_POINTS_SUBSET, *subset_names)
        )
        model_names = [
            model_name
            for model_name in session.displayed_models
            if model_name not in settings.derive
        ]
        return build_plan(session.registry, settings, session.evaluation.scene.labels, model_names)

    def _create_scoring_function(self, score_keys: Set[SceneScoreKey]) -> Callable[[], SceneResult]:
        plan = self._create_plan(*map(sorted, map(set, zip(*score_keys, strict=True))))
        return partial(compute_scene_result, self._session.evaluation, plan)

    def _invalidate_scores(self) -> None:
        self._scoring_job.invalidate_keys()
        self._is_painting = False
