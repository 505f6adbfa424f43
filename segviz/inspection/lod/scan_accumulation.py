"""Accumulation of consecutive scans into one scan's frame, using their poses."""

from collections.abc import Mapping

import numpy as np

from segviz.core.scene import SceneOrigin
from segviz.datasets.scan_times_and_poses import Moment
from segviz.inspection.lod.full_scene_loader import SceneLoader
from segviz.inspection.lod.mosaic import Mosaic, MosaicChunk
from segviz.inspection.lod.partial_scenes import PartialScene
from segviz.utils.arrays import Array
from segviz.utils.errors import SegvizError
from segviz.utils.memoization import MemoCache
from segviz.utils.progress import report_progress


class ScanSequences:
    """The ordered scans of a run. Recent scans are cached, so each step reads only one."""

    def __init__(
        self, moments: Mapping[str, Moment], scene_loader: SceneLoader, max_cached_scans: int
    ) -> None:
        self.moments = moments
        self.scene_loader = scene_loader
        self._scan_cache = MemoCache(max_cached_scans)
        self._scans_by_sequence: dict[str, list[str]] = {}
        for scan_name, moment in moments.items():
            self._scans_by_sequence.setdefault(moment.sequence, []).append(scan_name)

    def list_sequence_scans(self, scan_name: str) -> list[str]:
        """Return the scans in the sequence of scan `scan_name`; empty if it is in no sequence."""
        return (
            self._scans_by_sequence[self.moments[scan_name].sequence]
            if scan_name in self.moments
            else []
        )

    def has_pose(self, scan_name: str) -> bool:
        return scan_name in self.moments and self.moments[scan_name].pose is not None

    def compute_relative_pose(self, source_scan_name: str, target_scan_name: str) -> Array | None:
        """Return the (4, 4) transformation from the source scan's frame to the target scan's.

        Return None unless both have poses and are in the same sequence.
        """
        if not (self.has_pose(source_scan_name) and self.has_pose(target_scan_name)):
            return None
        source_moment = self.moments[source_scan_name]
        target_moment = self.moments[target_scan_name]
        if source_moment.sequence != target_moment.sequence:
            return None
        return np.linalg.solve(target_moment.pose, source_moment.pose)  # type: ignore[arg-type]

    def accumulate_scans(self, scan_name: str, scans_per_side: int) -> Mosaic:
        """Return a mosaic of scan `scan_name` and up to `scans_per_side` before and after it."""
        if not self.has_pose(scan_name):
            raise SegvizError(
                "has no pose, so scans cannot be accumulated in its frame", source=scan_name
            )
        sequence_scan_names = self.list_sequence_scans(scan_name)
        scan_index = sequence_scan_names.index(scan_name)
        window_scan_names = sequence_scan_names[
            max(0, scan_index - scans_per_side) : scan_index + scans_per_side + 1
        ]
        mosaic_chunks = [
            MosaicChunk(
                self._load_scan(window_scan_name),
                is_complete=True,
                pose=self.compute_relative_pose(window_scan_name, scan_name),
            )
            for window_scan_name in window_scan_names
            if self.has_pose(window_scan_name)
        ]
        return Mosaic(scan_name, mosaic_chunks, self.scene_loader, SceneOrigin())

    def _load_scan(self, scan_name: str) -> PartialScene:
        def read_scan() -> PartialScene:
            report_progress("Reading scans")
            scene = self.scene_loader.load_evaluation(scan_name).scene
            return PartialScene.from_scene(scene, np.arange(len(scene), dtype=np.uint32))

        return self._scan_cache.get_or_compute(scan_name, read_scan)
