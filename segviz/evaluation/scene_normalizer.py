"""Validates in-memory scenes against a plan, and applies the project's options to them."""

from collections.abc import Iterable, Iterator

from segviz.config.project import Project
from segviz.core.scene import Scene
from segviz.core.score_kind_tracker import ScoreKindTracker
from segviz.datasets.in_memory_scene_sources import with_project_tau
from segviz.evaluation.plan import EvaluationPlan
from segviz.plugin.benchmark_rules import apply_benchmark_weights
from segviz.utils.errors import SegvizError
from segviz.utils.text_formatting import format_list, make_unique_name


class SceneNormalizer:
    """Validates in-memory scenes against a plan, and applies the project's options.

    It sets tau, the kind of class scores and the benchmark weights, as SceneReader does for files.
    """

    def __init__(self, project: Project, plan: EvaluationPlan) -> None:
        self._project = project
        self._plan = plan
        self._score_kind_tracker = ScoreKindTracker()

    def normalize_scene(self, scene: Scene) -> Scene:
        """Return `scene` with the run's tau, kinds of class scores and benchmark weights.

        Raises:
            SegvizError: Its classes or models differ from those of the plan.
        """
        plan = self._plan
        scene = with_project_tau(scene, self._project)
        if scene.labels is not plan.labels and scene.labels != plan.labels:
            raise SegvizError(
                "has different classes than the first scene; pass the same labels= to every scene",
                source=scene.name,
            )
        if set(scene.models) != set(plan.models):
            expected_models_text = format_list(plan.models)
            raise SegvizError(
                f"has the models {format_list(scene.models)}, expected {expected_models_text}",
                source=scene.name,
            )
        scene = self._score_kind_tracker.apply_score_kinds(scene)
        return apply_benchmark_weights(scene, self._project.settings, plan.registry)

    def normalize_scenes(self, scenes: Iterable[Scene]) -> Iterator[Scene]:
        """Yield each scene normalized, and renamed if an earlier one has its name."""
        used_names: set[str] = set()
        for scene in map(self.normalize_scene, scenes):
            unique_name = make_unique_name(scene.name, used_names, len(used_names) + 1)
            used_names.add(unique_name)
            yield scene.replace(name=unique_name)

    def merge(self, other: SceneNormalizer) -> None:
        """Adopt the kinds of class scores that `other` has seen, or raise if they conflict."""
        self._score_kind_tracker.merge_kinds(other._score_kind_tracker)
