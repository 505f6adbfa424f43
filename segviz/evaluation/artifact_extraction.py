"""Per-scene by-products of evaluation, computed while the scene is in memory."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from segviz.datasets.scene_source_protocols import SceneSource
from segviz.evaluation.scene_evaluation import SceneEvaluation
from segviz.evaluation.scene_evaluation_factory import create_scene_evaluation
from segviz.plugin.registry import Registry
from segviz.utils.arrays import Array
from segviz.utils.memoization import MemoCache

type SceneArtifact = Mapping[str, Array]


class SceneExtractor(Protocol):
    """Computes one artifact per scene. It is pickled for the workers, and its output is cached."""

    @property
    def cache_key(self) -> str:
        """The artifact's cache key, which includes every setting of the extractor."""

    @property
    def uses_edited_truth(self) -> bool:
        """Whether the artifact is of the reviewed ground truth, instead of that in the files."""

    @property
    def extensions(self) -> Sequence[object]:
        """The extensions whose code the extractor runs."""

    def __call__(self, evaluation: SceneEvaluation, point_count: int) -> SceneArtifact:
        """Return the artifact of the first `point_count` points. The rest are the halo."""


def _discard_artifact(scene_name: str, extractor: SceneExtractor, artifact: SceneArtifact) -> None:
    """Do nothing. Unlike a lambda, this can be pickled with a Scorer."""


class ExtractionSpec(NamedTuple):
    """The artifacts that an evaluation computes, and the callbacks that receive them.

    Args:
        extractors: Each computes one artifact per scene.
        on_artifact: Called with a scene's name, an extractor and its artifact.
        memory_cache: Holds statistics and artifacts for later runs in this process, even if the
            disk cache is disabled.
        on_evaluation: Called with the SceneEvaluation of each scene that is evaluated for
            `extractors` in this process, so that it can be reused. It is not called for cached
            scenes or on workers.
    """

    extractors: Sequence[SceneExtractor] = ()
    on_artifact: Callable[[str, SceneExtractor, SceneArtifact], object] = _discard_artifact
    memory_cache: MemoCache | None = None
    on_evaluation: Callable[[SceneEvaluation], None] | None = None


NO_EXTRACTION = ExtractionSpec()


def extract_artifacts(
    source: SceneSource, registry: Registry, extraction_spec: ExtractionSpec
) -> None:
    """Deliver the artifacts of every scene of `source`, without computing any scores."""
    for scene_name in source.scene_names if extraction_spec.extractors else ():
        evaluation = create_scene_evaluation(
            source.load_scene(scene_name), registry, source.project.settings
        )
        if extraction_spec.on_evaluation:
            extraction_spec.on_evaluation(evaluation)
        for extractor in extraction_spec.extractors:
            extraction_spec.on_artifact(
                scene_name, extractor, extractor(evaluation, len(evaluation.scene))
            )
