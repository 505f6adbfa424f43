"""Loading of the full scenes behind a mosaic, one at a time."""

import threading

from segviz.datasets.scene_source_protocols import SceneSource
from segviz.evaluation.scene_evaluation import SceneEvaluation
from segviz.evaluation.scene_evaluation_factory import create_scene_evaluation
from segviz.plugin.registry import Registry
from segviz.utils.memoization import MemoCache


class SceneLoader:
    """Loads full scenes one at a time, and caches only the most recent."""

    def __init__(
        self,
        source: SceneSource,
        registry: Registry,
        loaded_evaluation: SceneEvaluation | None = None,
    ) -> None:
        self.source = source.copy_without_cache()
        self.registry = registry
        self._cache = MemoCache()
        self._lock = threading.Lock()
        if loaded_evaluation is not None:
            self._cache.get_or_compute_version(
                "scene", loaded_evaluation.scene.name, lambda: loaded_evaluation
            )

    def load_evaluation(self, scene_name: str) -> SceneEvaluation:
        with self._lock:
            return self._cache.get_or_compute_version(
                "scene", scene_name, lambda: self._read_evaluation(scene_name)
            )

    def _read_evaluation(self, scene_name: str) -> SceneEvaluation:
        scene_source = self.source
        settings = scene_source.project.settings
        return create_scene_evaluation(
            scene_source.load_scene(scene_name),
            self.registry,
            settings,
            neighbor_tiles=scene_source.get_neighbor_tiles(scene_name),
        )
