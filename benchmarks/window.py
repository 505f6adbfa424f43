"""The viewer, offscreen at 1600 x 1000."""

import os
import time
from collections.abc import Callable, Iterator

from PyQt5.QtCore import QEventLoop, QPointF
from PyQt5.QtWidgets import QApplication

import segviz
from benchmarks.measurement import (
    ComparisonRow,
    build_python_command,
    measure_best_runs,
    measure_best_times,
    measure_seconds,
)
from benchmarks.workloads import BenchmarkContext

_START_SCRIPT = """
import os, sys, segviz
window = segviz.view({arguments}block=False)
window.resize(1600, 1000)
from PyQt5.QtWidgets import QApplication
render_controller = window.context.render_controller
window.session.load_failed.connect(lambda _: os._exit(1))
"""
_OPEN_SCRIPT = _START_SCRIPT.format(arguments="sys.argv[2], sys.argv[3:], labels=sys.argv[1], ")
FIRST_FRAME_SCRIPT = _OPEN_SCRIPT + (
    "has_all_panes = lambda: render_controller.frame_set and "
    "len(render_controller.frame_set.frames) == 4\n"
    "render_controller.frames_changed.connect(lambda: has_all_panes() and os._exit(0))\n"
    "QApplication.exec()"
)
FULL_DETAIL_SCRIPT = (
    _OPEN_SCRIPT
    + "render_controller.first_frame_rendered.connect(lambda: os._exit(0))\nQApplication.exec()"
)
_START_AND_READ_SCRIPT = _START_SCRIPT.format(arguments="") + (
    "QApplication.processEvents()\n"
    "[segviz.load(sys.argv[2], sys.argv[3:], labels=sys.argv[1]), os._exit(0)]"
)


def run_benchmarks(context: BenchmarkContext) -> Iterator[ComparisonRow]:
    os.environ |= {"QT_QPA_PLATFORM": "offscreen", "QT_LOGGING_RULES": "default.warning=false"}
    for directory_name, suffixes in (("ply", "ply npy"), ("laz-npy", "laz npy")):
        input_paths = (
            context.labels_file,
            *context.write_tile(directory_name, context.large_tile, suffixes),
        )
        scripts = FIRST_FRAME_SCRIPT, FULL_DETAIL_SCRIPT, _START_AND_READ_SCRIPT
        first_frame_usage, full_detail_usage, read_usage = measure_best_runs(
            *(build_python_command(script, *input_paths) for script in scripts), round_count=5
        )
        description = f"Opening a {directory_name[:3].upper()} file"
        yield ComparisonRow(
            f"{description}, until the first frame",
            first_frame_usage.seconds,
            "Start and read",
            read_usage.seconds,
            max_ratio=1.3,
        )
        yield ComparisonRow(
            f"{description}, until all points are drawn",
            full_detail_usage.seconds,
            "Start and read",
            read_usage.seconds,
        )
    yield from _measure_interactions(context)


def _measure_interactions(context: BenchmarkContext) -> Iterator[ComparisonRow]:
    scene = context.large_tile.to_scene()
    window = segviz.view(scene, block=False)
    window.resize(1600, 1000)
    window_context = window.context
    session = window.session
    blocking_seconds = [0.0]

    def measure_until_idle(action: Callable[[], object]) -> float:
        start_time = time.perf_counter()
        blocking_seconds.append(measure_seconds(action))
        while not window_context.is_idle or window.scores_panel.redraw_timer.isActive():
            blocking_seconds.append(measure_seconds(QApplication.processEvents))
            time.sleep(0.001)
        return time.perf_counter() - start_time

    def trigger_menu_action(action_title: str) -> float:
        action = next(action for action in window.menus.actions if action.text() == action_title)
        return measure_until_idle(action.trigger)

    measure_until_idle(lambda: QApplication.processEvents(QEventLoop.AllEvents))
    (scoring_seconds,) = measure_best_times(lambda: segviz.score(scene))
    blocking_seconds.clear()
    canvas = window.pane_grid.pane_widgets[0].canvas
    point_index, picked_position = canvas.pick_point(QPointF(canvas.rect().center()), 50)
    seconds_by_action = {
        "Coloring by error distance": trigger_menu_action("Error distance"),
        "Switching to the top view": trigger_menu_action("Top"),
        "Hiding a class": measure_until_idle(
            lambda: session.change_view(hidden=scene.labels.ids[:1])
        ),
        "Inspecting a point": measure_until_idle(
            lambda: window_context.point_picker.select_point(point_index)
        ),
        "Changing tau": measure_until_idle(
            lambda: session.edit_project(lambda project: project.replace(tau={"*": 4.0}))
        ),
        "Finding the error regions and moving the camera to one": trigger_menu_action(
            "Next error region"
        ),
    }
    yield from (
        ComparisonRow(description, elapsed_seconds, "Default scores", scoring_seconds)
        for description, elapsed_seconds in seconds_by_action.items()
    )
    yield ComparisonRow(
        "Longest time that the interface is unresponsive during these six actions",
        max(blocking_seconds),
        "Default scores",
        scoring_seconds,
    )

    trigger_menu_action("Clear filters")
    window.scores_panel.setCurrentIndex(0)
    trigger_menu_action("What-if brush")
    stroke_seconds = []
    for class_index in range(4):
        window_context.brush.class_index = class_index
        stroke_seconds.append(
            measure_seconds(
                lambda: (
                    window_context.brush.paint_sphere(picked_position, 10, 0),
                    _request_accuracy_and_iou(window),
                )
            )
        )
        measure_until_idle(window_context.brush.end_stroke)
    description = "A 10 m brush stroke, until accuracy and IoU are updated"
    yield ComparisonRow(
        description, min(stroke_seconds), "Default scores", scoring_seconds, max_ratio=0.1
    )
    session.edited_predictions.clear()
    window.close()


def _request_accuracy_and_iou(window: object) -> object:
    return window.context.scene_scores.request_results(["accuracy", "iou"]).value.values
