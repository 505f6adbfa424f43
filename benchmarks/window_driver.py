"""Drives the viewer for the benchmarks. The survey group runs each task in a new process.

Usage: python -m benchmarks.window_driver open|drag|flyover TIMINGS.json LABELS TRUTH PREDICTION...
"""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

from PyQt5.QtCore import QEventLoop
from PyQt5.QtWidgets import QApplication

import segviz

_PANE_COUNT = 4
_FRAME_COUNT = 60
_CLOSE_UP_SPAN_METERS = 150.0  # the height of the view


class WindowDriver:
    """Opens a viewer window, and times actions in it."""

    def __init__(self, label_set_spec: str, truth_path: str, *prediction_paths: str) -> None:
        self.window = segviz.view(truth_path, prediction_paths, labels=label_set_spec, block=False)
        self.window.resize(1600, 1000)
        self.context = self.window.context
        self.session = self.window.session
        self.session.load_failed.connect(lambda error: os._exit(print(error) or 1))

    def wait_until(self, is_done: Callable[[], object]) -> float:
        """Process events until `is_done` returns true, and return the elapsed seconds."""
        start_time = time.perf_counter()
        while not is_done():
            QApplication.processEvents(QEventLoop.WaitForMoreEvents)
        return time.perf_counter() - start_time

    def wait_until_idle(self) -> float:
        return self.wait_until(lambda: self.context.is_idle)

    def is_fully_rendered(self) -> bool:
        frame_set = self.context.render_controller.frame_set
        if frame_set is None or len(frame_set.frames) < _PANE_COUNT:
            return False
        lod_overview = getattr(frame_set.render_scene, "overview", None)
        return lod_overview is None or len(lod_overview.tile_samples) == len(
            lod_overview.tile_boxes
        )

    def measure_drag_frame_time(self) -> float:
        """Return the median time in seconds from a camera move until every pane is painted."""
        render_controller = self.context.render_controller
        render_controller.start_interaction()
        frame_seconds = []
        for _ in range(_FRAME_COUNT):
            start_time = time.perf_counter()
            camera = self.session.camera
            camera = camera.replace(azimuth=camera.azimuth + 0.2)
            self.session.set_camera(camera)
            self.wait_until(lambda camera=camera: render_controller.frame_set.camera == camera)
            QApplication.processEvents()
            frame_seconds.append(time.perf_counter() - start_time)
        render_controller.stop_interaction()
        self.wait_until_idle()
        return statistics.median(frame_seconds)

    def measure_camera_move(self, target_position: tuple[float, ...], span_meters: float) -> float:
        self.context.camera_animation.animate_to_camera(
            self.session.camera.replace(target=target_position, span=span_meters)
        )
        return self.wait_until_idle()

    def measure_drag_times_by_zoom(self) -> dict[str, float]:
        self.wait_until_idle()
        overview_seconds = self.measure_drag_frame_time()
        self.measure_camera_move(self.session.camera.target, _CLOSE_UP_SPAN_METERS)
        return {"zoomed out": overview_seconds, "zoomed in": self.measure_drag_frame_time()}

    def measure_survey_traversal(self) -> float:
        """Move to a corner of every tile, and return the median time to reach full detail.

        The stops alternate between two zoom levels.
        """
        tile_outlines = self.session.render_scene.overview.tile_outlines.values()
        spans_meters = _CLOSE_UP_SPAN_METERS, 4 * _CLOSE_UP_SPAN_METERS
        viewpoints = [
            (tuple(outline[2].tolist()), spans_meters[tile_index % 2])
            for tile_index, outline in enumerate(tile_outlines)
        ]
        return statistics.median(self.measure_camera_move(*viewpoint) for viewpoint in viewpoints)


def main(task_name: str, timings_path: str, *input_arguments: str) -> None:
    """Run `task_name` on `input_arguments`, and write its timings to `timings_path` as JSON."""
    driver = WindowDriver(*input_arguments)
    driver.wait_until(driver.is_fully_rendered)
    timings = {} if task_name == "open" else driver.measure_drag_times_by_zoom()
    if task_name == "flyover":
        timings["detail"] = driver.measure_survey_traversal()
    if task_name == "open" and driver.session.current_state.is_survey:
        driver.wait_until(lambda: not driver.session.jobs.is_queue_busy("dataset-score"))
    Path(timings_path).write_text(json.dumps(timings))
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
