"""On-demand evaluation of all scenes: scores, error region rankings and tile samples."""

from collections.abc import Callable, Sequence, Set
from typing import Literal, NamedTuple

from PyQt5.QtCore import QObject, QTimer, pyqtSignal

from segviz.config.option_spec import PipelineStage
from segviz.core.results import Results
from segviz.evaluation.evaluator import evaluate_source
from segviz.evaluation.plan import DEFAULT_KEYWORD
from segviz.gui.state.async_result import AsyncResult, Failed, Ready
from segviz.gui.state.cached_job import CachedJob
from segviz.gui.state.render_controller import RenderController
from segviz.gui.state.session import Session
from segviz.inspection.error_region_extraction import get_error_kinds, with_error_kind_subsets
from segviz.inspection.error_region_ranking import ErrorRegionRanking
from segviz.inspection.lod.artifact_collector import ArtifactCollector
from segviz.inspection.lod.tile_samples import TileSample
from segviz.utils.errors import SegvizError
from segviz.utils.memoization import MemoCache
from segviz.utils.option_messages import join_messages
from segviz.utils.shared_constants import ALL_POINTS_SUBSET

# Per-class scores are stored for each scene only if scene count × class count is at most this.
_MAX_PER_CLASS_SCORES = 50_000
# The number of per-scene statistics and artifacts in memory; the disk cache serves the rest.
_MEMORY_CACHE_CAPACITY = 2000
_SAMPLE_POLL_MILLISECONDS = 400  # interval between checks for new tile samples

type _KeyCategory = Literal["assessment", "subset", "error_kind"]
type _DatasetScoreKey = tuple[_KeyCategory, str]

# The scores that `segviz score` computes for the project.
_DEFAULT_SCORES_KEY: _DatasetScoreKey = ("assessment", DEFAULT_KEYWORD)


class _DatasetScores(NamedTuple):
    """The scores and the error region rankings of all scenes."""

    results: Results
    rankings: dict[str, Ready[ErrorRegionRanking] | Failed]  # by error kind


class _EvaluationInputs(NamedTuple):
    """The parts of the loaded state whose change invalidates cached results."""

    ranking_key: object = None  # a change invalidates the rankings, samples and scores
    truth_edits: object = None  # a change invalidates the samples and scores
    compared_project: object = None  # a change invalidates the scores


class DatasetEvaluationController(QObject):
    """Computes the scores, error region rankings and tile samples of all scenes on demand.

    `changed` is emitted when a result may have changed.
    """

    changed = pyqtSignal()
    samples_changed = pyqtSignal()

    def __init__(self, session: Session, render_controller: RenderController) -> None:
        super().__init__(session)
        self._session = session
        self._render_controller = render_controller
        self.tile_samples: dict[str, TileSample] = {}
        self.memory_cache = MemoCache(_MEMORY_CACHE_CAPACITY)
        self._scoring_job: CachedJob[_DatasetScoreKey, _DatasetScores] = CachedJob(
            session.jobs,
            "dataset-score",
            "Scoring all scenes",
            self._create_scoring_function,
            lambda old_scores, new_scores: new_scores._replace(
                rankings=old_scores.rankings | new_scores.rankings
            ),
            self._on_scoring_finished,
        )
        self._has_all_samples = False
        self._artifact_collector: ArtifactCollector | None = None
        self._evaluation_inputs = _EvaluationInputs()
        self._sample_poll_timer = QTimer(self)
        self._sample_poll_timer.setInterval(_SAMPLE_POLL_MILLISECONDS)
        self._sample_poll_timer.timeout.connect(self._publish_new_samples)
        session.scene_changed.connect(self._on_scene_changed)
        render_controller.first_frame_rendered.connect(self._request_survey_scores)

    def get_cached_results(self) -> Results | None:
        """Return the last results for the current project, or None. Never starts a job."""
        scores = self._scoring_job.get_cached_value({_DEFAULT_SCORES_KEY})
        return scores.results if scores else None

    def request_results(
        self, assessment_names: Sequence[str] = (), subset_names: Sequence[str] = ()
    ) -> AsyncResult[Results]:
        """Return the default scores plus the named ones, or start the job that computes them."""
        plan = self._session.current_state.evaluation_plan
        default_assessment_names = plan.assessment_names if plan else ()
        default_subset_names = (
            (ALL_POINTS_SUBSET, *plan.subset_names) if plan else (ALL_POINTS_SUBSET,)
        )
        score_keys: set[_DatasetScoreKey] = {
            ("subset", requested_name)
            for requested_name in subset_names
            if requested_name not in default_subset_names
        }
        score_keys |= {
            ("assessment", requested_name)
            for requested_name in assessment_names
            if requested_name not in default_assessment_names
        }
        scores_result = self._request_scores(score_keys)
        return (
            Ready(scores_result.value.results)
            if isinstance(scores_result, Ready)
            else scores_result
        )

    def request_ranking(self, error_kind: str) -> AsyncResult[ErrorRegionRanking]:
        """Return the error regions of `error_kind` in all scenes; start a job if needed."""
        score_keys: set[_DatasetScoreKey] = {("error_kind", error_kind)}
        scores = self._scoring_job.get_cached_value(score_keys)
        scores_result = Ready(scores) if scores else self._request_scores(score_keys)
        return (
            scores_result.value.rankings[error_kind]
            if isinstance(scores_result, Ready)
            else scores_result
        )

    def clear_failures(self) -> None:
        """Clear errors and cancellations, so that the next request starts a job."""
        self._scoring_job.clear_failures()

    def _request_scores(self, score_keys: Set[_DatasetScoreKey]) -> AsyncResult[_DatasetScores]:
        default_keys: set[_DatasetScoreKey] = {
            ("error_kind", error_kind) for error_kind in self._get_default_error_kinds()
        }
        return self._scoring_job.request_result(
            {_DEFAULT_SCORES_KEY, *default_keys, *score_keys},
            can_start=not self._render_controller.is_first_frame_pending,
        )

    def _get_default_error_kinds(self) -> set[str]:
        """Return the error kinds to rank while scoring, so that a survey is read only once."""
        session = self._session
        if session.current_state.tiling is None:
            return set()
        model_count = len(session.evaluation.models)
        error_kinds = get_error_kinds(session.registry).values()
        return {
            ALL_POINTS_SUBSET,
            *(
                error_kind.name
                for error_kind in error_kinds
                if error_kind.labels_only and error_kind.min_models <= model_count
            ),
        }

    def _create_scoring_function(
        self, score_keys: Set[_DatasetScoreKey]
    ) -> Callable[[], _DatasetScores]:
        """Return a function that computes `score_keys`, and recomputes the ready scores."""
        all_score_keys = {*score_keys, *self._scoring_job.ready_keys} - {_DEFAULT_SCORES_KEY}
        session = self._session
        registry = session.registry
        loaded_state = session.current_state
        project = loaded_state.workspace.compared_project.replace(require=())
        settings = project.settings
        stores_per_class_scores = (
            len(loaded_state.source.scene_names) * len(loaded_state.source_scene.labels)
            <= _MAX_PER_CLASS_SCORES
        )
        project = project.with_settings(
            metrics=(
                *(settings.metrics or [DEFAULT_KEYWORD]),
                *_list_names_in_category(all_score_keys, "assessment"),
            ),
            subsets=(
                *(settings.subsets or [DEFAULT_KEYWORD]),
                *_list_names_in_category(all_score_keys, "subset"),
            ),
            per_scene=stores_per_class_scores,
        )
        error_kinds = _list_names_in_category(score_keys, "error_kind")
        project = with_error_kind_subsets(project, error_kinds, registry)
        source = loaded_state.source.with_project(project)
        needs_samples = loaded_state.tiling is not None and not self._has_all_samples
        artifact_collector = ArtifactCollector(
            source,
            registry,
            error_kinds,
            collect_samples=needs_samples,
            collect_grids=needs_samples,
            memory_cache=self.memory_cache,
        )

        def compute_scores() -> _DatasetScores:
            results = evaluate_source(source, registry, artifact_collector.extraction_spec)
            ranking_failure = (
                Failed(SegvizError(artifact_collector.error_message))
                if artifact_collector.error_message
                else None
            )
            rankings = artifact_collector.rankings.items()
            return _DatasetScores(
                results,
                {error_kind: ranking_failure or Ready(ranking) for error_kind, ranking in rankings},
            )

        self._artifact_collector = artifact_collector
        self._sample_poll_timer.start()
        return compute_scores

    def _on_scoring_finished(self, scores_result: Ready[_DatasetScores] | Failed) -> None:
        session = self._session
        self._has_all_samples |= isinstance(scores_result, Ready)
        self._publish_new_samples()
        self._sample_poll_timer.stop()
        self._artifact_collector = None
        self.changed.emit()
        if isinstance(scores_result, Ready):
            session.report_error_message(
                join_messages(" ", scores_result.value.results.failures[:3])
            )
        elif session.current_state.is_survey:
            # Opening a survey reads no tile, so no load job has reported this error.
            session.load_failed.emit(scores_result.error)

    def _publish_new_samples(self) -> None:
        """Publish the tile samples that the running job has produced so far."""
        collected_samples = (
            dict(self._artifact_collector.tile_samples) if self._artifact_collector else {}
        )
        if any(
            tile_sample is not self.tile_samples.get(tile_name)
            for tile_name, tile_sample in collected_samples.items()
        ):
            self.tile_samples = self.tile_samples | collected_samples
            self.samples_changed.emit()

    def _request_survey_scores(self) -> None:
        if self._session.loaded_state and self._session.current_state.is_survey:
            self.request_results()

    def _on_scene_changed(self) -> None:
        """Invalidate the results that depend on a changed part of the project.

        A ground-truth edit leaves the rankings valid, and makes only some of the samples stale.
        """
        loaded_state = self._session.current_state
        compared_project = loaded_state.workspace.compared_project.replace(review="")
        ranking_project = compared_project.with_only_stage_options(
            [PipelineStage.SCENE_SELECTION, PipelineStage.LOADING, PipelineStage.EVALUATION]
        )
        previous_inputs = self._evaluation_inputs
        current_inputs = _EvaluationInputs(
            (loaded_state.samples_key, ranking_project),
            loaded_state.source.review.edits_by_scene,
            compared_project,
        )
        if current_inputs == previous_inputs:
            return
        ranking_keys = {
            score_key for score_key in self._scoring_job.ready_keys if score_key[0] == "error_kind"
        }
        are_rankings_valid = current_inputs.ranking_key == previous_inputs.ranking_key
        self._scoring_job.invalidate_keys(ranking_keys if are_rankings_valid else set())
        self._sample_poll_timer.stop()
        self._artifact_collector = None
        if not are_rankings_valid or current_inputs.truth_edits != previous_inputs.truth_edits:
            self._has_all_samples = False
            self.tile_samples = dict(loaded_state.tile_samples)
        self._evaluation_inputs = current_inputs
        if not self._render_controller.is_first_frame_pending:
            self._request_survey_scores()


def _list_names_in_category(score_keys: Set[_DatasetScoreKey], category: _KeyCategory) -> list[str]:
    """Return the sorted names of the `score_keys` in `category`."""
    return sorted(key_name for key_category, key_name in score_keys if key_category == category)
