"""Reads the timestamps and poses of scans through the ground truth's layout."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from segviz.core.input_manifest import SceneFiles
from segviz.datasets.scene_source_protocols import SceneSource
from segviz.plugin.extension_types import Layout
from segviz.plugin.layout_types import Found, Moment
from segviz.utils.errors import SegvizError, wrap_plugin_errors
from segviz.utils.shared_constants import TRUTH

__all__ = ["Moment", "read_scene_moments"]


def read_scene_moments(scene_source: SceneSource) -> dict[str, Moment]:
    """Return the Moment of each scene that has a timestamp or pose, by sequence and time."""
    reader = scene_source.create_reader()
    if reader is None:  # the scenes are in memory, and have no layout
        return {}
    layouts_by_name = reader.source_reader.readers.registry.get_extensions(Layout)
    layout = layouts_by_name.get(reader.source_reader.source_specs[TRUTH].labels.layout.value)
    if layout is None or layout.moments is None:
        return {}
    moments_by_sequence: dict[str, dict[str, Moment]] = defaultdict(dict)
    for scene_name, moment in _read_layout_moments(
        layout, list(map(_to_layout_file, scene_source.scene_files.values()))
    ).items():
        if moment is not None and (moment.time is not None or moment.pose is not None):
            moments_by_sequence[moment.sequence][scene_name] = moment
    return {
        scene_name: moments_by_scene[scene_name]
        for moments_by_scene in moments_by_sequence.values()
        for scene_name in _sort_scene_names_by_time(moments_by_scene)
    }


def _to_layout_file(scene_files: SceneFiles) -> Found:
    truth_file = scene_files.truth
    return Found(
        Path(truth_file.path),
        truth_file.reader,
        scene_files.name,
        entry=truth_file.entry,
        group=scene_files.group,
    )


def _read_layout_moments(layout: Layout, scene_files: list[Found]) -> dict[str, Moment | None]:
    """Return the Moment that `layout` gives each scene, by scene name.

    A SegvizError concerns the user's files, and is raised unchanged. Any other exception is
    reported as a failure of the layout's plugin.
    """
    assert layout.moments is not None
    with wrap_plugin_errors(str(layout)):
        try:
            moments = list(layout.moments(scene_files))
        except SegvizError as error:
            input_error = error
        else:
            if len(moments) != len(scene_files) or not all(map(_is_valid_moment, moments)):
                raise TypeError("moments must return None or a finite Moment for each scene")
            return {
                scene_file.name: moment
                for scene_file, moment in zip(scene_files, moments, strict=True)
            }
    raise input_error


def _is_valid_moment(moment: object) -> bool:
    if not isinstance(moment, Moment):
        return moment is None
    pose = np.eye(4) if moment.pose is None else moment.pose
    return bool(pose.shape == (4, 4) and np.isfinite(pose).all() and np.isfinite(moment.time or 0))


def _sort_scene_names_by_time(moments_by_scene: dict[str, Moment]) -> list[str]:
    """Return the scene names by timestamp, or in their given order if any timestamp is missing."""
    times_by_scene = {
        scene_name: moment.time
        for scene_name, moment in moments_by_scene.items()
        if moment.time is not None
    }
    return (
        sorted(times_by_scene, key=times_by_scene.__getitem__)
        if len(times_by_scene) == len(moments_by_scene)
        else list(moments_by_scene)
    )
