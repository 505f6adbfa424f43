"""Estimates the number of workers and the task size from the sizes of the input files."""

import os
import stat
from collections.abc import Sequence
from pathlib import Path

from segviz.core.input_manifest import InputFile, SceneFiles
from segviz.utils.arrays import select_evenly_spaced
from segviz.utils.concurrency import get_thread_count
from segviz.utils.system_info import get_available_memory_bytes

_PROCESS_OVERHEAD_BYTES = 400 << 20
_PROCESS_STARTUP_SECONDS = 2.0  # including Numba; workers slow down a run that is this short
_SCORED_BYTES_PER_SECOND = 150 << 20
_SCENE_OVERHEAD_SECONDS = 0.01
_PEAK_MEMORY_FACTOR = 4  # peak memory while scoring a scene, relative to its decoded size
_USABLE_MEMORY_FRACTION = 0.7
_BYTES_PER_TASK = 200 << 20
_MAX_SCENES_PER_TASK = 32
_MIN_TASK_COUNT = 64
# From this size on, a cache lookup is negligible compared with scoring the scene.
_LARGE_SCENE_BYTES = 16 << 20
_CONTAINER_SCENE_BYTES = 4 << 20  # one scene of a multi-scene file, such as a sweep in a bag
# Decoded size, including coordinates, relative to the file size.
_EXPANSION_FACTOR_BY_SUFFIX = {"laz": 12, "png": 100, "label": 6}


def estimate_job_count(files_by_scene: Sequence[SceneFiles]) -> int:
    """Return a number of workers that fits the CPUs, the memory and the amount of work."""
    scene_byte_counts = _estimate_bytes_per_scene(files_by_scene)
    estimated_seconds = sum(
        scene_byte_counts
    ) / _SCORED_BYTES_PER_SECOND + _SCENE_OVERHEAD_SECONDS * len(files_by_scene)
    if len(files_by_scene) < 2 or estimated_seconds < 2 * _PROCESS_STARTUP_SECONDS:
        return 1
    max_jobs_by_memory = (
        _USABLE_MEMORY_FRACTION
        * get_available_memory_bytes()
        / (_PEAK_MEMORY_FACTOR * max(scene_byte_counts) + _PROCESS_OVERHEAD_BYTES)
    )
    return max(
        1,
        int(
            min(
                get_thread_count(), max_jobs_by_memory, estimated_seconds / _PROCESS_STARTUP_SECONDS
            )
        ),
    )


def choose_scenes_per_task(files_by_scene: Sequence[SceneFiles]) -> int:
    """Return the number of scenes per task, so that small scenes share a task's overhead."""
    max_scenes_by_size = _BYTES_PER_TASK // max(
        [1, *_estimate_bytes_per_scene(select_evenly_spaced(files_by_scene, _MIN_TASK_COUNT))]
    )
    return max(
        1, min(_MAX_SCENES_PER_TASK, max_scenes_by_size, len(files_by_scene) // _MIN_TASK_COUNT)
    )


def has_large_scene(files_by_scene: Sequence[SceneFiles]) -> bool:
    """Return whether a sample of `files_by_scene` has one of at least _LARGE_SCENE_BYTES."""
    return (
        max(
            _estimate_bytes_per_scene(select_evenly_spaced(files_by_scene, _MIN_TASK_COUNT)),
            default=0,
        )
        >= _LARGE_SCENE_BYTES
    )


def _estimate_bytes_per_scene(files_by_scene: Sequence[SceneFiles]) -> list[int]:
    return [sum(map(_estimate_decoded_bytes, scene_files.files)) for scene_files in files_by_scene]


def _estimate_decoded_bytes(input_file: InputFile) -> int:
    if input_file.entry:
        return _CONTAINER_SCENE_BYTES
    stat_result = os.stat(input_file.path)  # noqa: PTH116 (pathlib takes five times as long, for each file)
    if stat.S_ISDIR(stat_result.st_mode):
        return sum(child_path.stat().st_size for child_path in Path(input_file.path).iterdir())
    return stat_result.st_size * _EXPANSION_FACTOR_BY_SUFFIX.get(
        input_file.path.rpartition(".")[2].lower(), 1
    )
