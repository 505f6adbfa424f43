"""Removes repeated named scenes, such as those with which a distributed sampler pads a dataset."""

import warnings
import zlib
from collections import deque
from typing import NamedTuple

from segviz.core.scene import DEFAULT_SCENE_NAME, Scene
from segviz.evaluation.additive_statistics import StatisticKey, to_dense_array
from segviz.evaluation.scene_statistics import BASE_COUNTS_ASSESSMENT, SceneStatistics
from segviz.utils.arrays import Array
from segviz.utils.errors import SegvizError
from segviz.utils.shared_constants import ALL_POINTS_SUBSET
from segviz.utils.text_formatting import format_count, format_list

# Aggregated statistics cannot be removed, so this many scenes are buffered. Padding is at the end
# of each process's scenes, and is at most one batch.
MAX_PENDING_SCENES = 256
_MAX_CHECKSUM_ROWS = 4096  # so that a checksum's cost does not grow with the scene

type _SceneKey = tuple[str, str]  # name and group


class _SceneFingerprint(NamedTuple):
    """The checksums by which a duplicate scene is recognized."""

    class_counts_checksum: int  # of the ground truth, so independent of the point order
    content_checksum: int  # from `compute_scene_checksum`


def compute_scene_checksum(scene: Scene) -> int:
    """Return a checksum of evenly spaced rows of the coordinates, ground truth and predictions."""
    row_stride = 1 + len(scene) // _MAX_CHECKSUM_ROWS
    point_arrays: list[Array | None] = [scene.points, scene.truth, *scene.predictions.values()]
    return zlib.crc32(
        b"".join(array[::row_stride].tobytes() for array in point_arrays if array is not None)
    )


class SceneDeduplicator:
    """Buffers the latest scenes' statistics, to remove duplicates before aggregation.

    Within one scorer, a duplicate has the same name, group and content. Between scorers, the same
    name, group and ground-truth class counts suffice, because augmentation can differ by process.
    """

    def __init__(self) -> None:
        self.pending_statistics: deque[SceneStatistics] = deque()
        self._duplicate_names: list[str] = []
        # None for a name that several different scenes have, which therefore identifies none.
        self._fingerprints: dict[_SceneKey, _SceneFingerprint | None] = {}

    def add_scene(
        self, statistics: SceneStatistics, content_checksum: int
    ) -> list[SceneStatistics]:
        """Buffer a scene's statistics, and return those that are ready to be aggregated."""
        if statistics.metadata.name != DEFAULT_SCENE_NAME:
            scene_key = _get_scene_key(statistics)
            base_counts_key = next(
                statistic_key
                for statistic_key in statistics.by_key
                if statistic_key
                == StatisticKey(BASE_COUNTS_ASSESSMENT, statistic_key.model, ALL_POINTS_SUBSET)
            )
            class_counts = to_dense_array(statistics.by_key[base_counts_key]["true"]).round(6)
            fingerprint = _SceneFingerprint(zlib.crc32(class_counts.tobytes()), content_checksum)
            if self._fingerprints.get(scene_key) == fingerprint:
                self._duplicate_names.append(statistics.metadata.name)
                return []
            self._fingerprints[scene_key] = None if scene_key in self._fingerprints else fingerprint
        self.pending_statistics.append(statistics)
        ready_statistics = []
        while self.pending_statistics and (
            len(self.pending_statistics) > MAX_PENDING_SCENES
            or self.pending_statistics[0].metadata.name == DEFAULT_SCENE_NAME
        ):
            ready_statistics.append(self.pending_statistics.popleft())
        return ready_statistics

    def merge(self, other: SceneDeduplicator) -> None:
        """Add the pending scenes of `other`, and remove one copy of each scene that both have."""
        shared_keys = self._fingerprints.keys() & other._fingerprints.keys()
        duplicate_keys = {
            scene_key
            for scene_key in shared_keys
            if (fingerprint := self._fingerprints[scene_key]) is not None
            and (other_fingerprint := other._fingerprints[scene_key]) is not None
            and fingerprint.class_counts_checksum == other_fingerprint.class_counts_checksum
        }
        keys_to_remove = duplicate_keys - set(map(_get_scene_key, other.pending_statistics))
        if aggregated_keys := keys_to_remove - set(map(_get_scene_key, self.pending_statistics)):
            raise SegvizError(
                f"both scorers have "
                f"{format_list(sorted(scene_name for scene_name, _ in aggregated_keys))}, "
                f"but duplicates can be removed only from a scorer's last {MAX_PENDING_SCENES} "
                "scenes; add each scene to only one scorer"
            )
        if ambiguous_keys := shared_keys - duplicate_keys:
            scene_names_text = format_list(sorted(scene_name for scene_name, _ in ambiguous_keys))
            message = (
                f"different scenes are named {scene_names_text} in two scorers; each is counted"
            )
            warnings.warn(message, stacklevel=4)
        self.pending_statistics = deque(
            [
                statistics
                for statistics in self.pending_statistics
                if _get_scene_key(statistics) not in keys_to_remove
            ]
            + [
                statistics
                for statistics in other.pending_statistics
                if _get_scene_key(statistics) not in duplicate_keys - keys_to_remove
            ]
        )
        self._duplicate_names += [
            *other._duplicate_names,
            *sorted(scene_name for scene_name, _ in duplicate_keys),
        ]
        self._fingerprints = (
            other._fingerprints | self._fingerprints | dict.fromkeys(ambiguous_keys)
        )

    def describe_duplicates(self) -> list[str]:
        """Return the note for the results' header, if a duplicate was removed."""
        duplicate_names = list(dict.fromkeys(self._duplicate_names))
        duplicate_note = (
            f"{format_count(len(duplicate_names), 'repeated scene')} counted once "
            f"({format_list(duplicate_names)})"
        )
        return [duplicate_note] if duplicate_names else []


def remove_duplicate_parts(new_parts: list[Scene], existing_parts: list[Scene]) -> list[Scene]:
    """Return the `new_parts` of a scene whose coordinates are not in `existing_parts`."""

    def compute_checksum(points: Array) -> tuple[int, int]:
        return len(points), zlib.crc32(points.tobytes())

    existing_checksums = {
        compute_checksum(scene_part.points)
        for scene_part in existing_parts
        if scene_part.points is not None
    }
    return [
        scene_part
        for scene_part in new_parts
        if scene_part.points is None
        or compute_checksum(scene_part.points) not in existing_checksums
    ]


def _get_scene_key(statistics: SceneStatistics) -> _SceneKey:
    return statistics.metadata.name, statistics.metadata.group
