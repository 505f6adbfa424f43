"""Rendering panes of 800 x 450 pixels without a GPU."""

import subprocess
from collections.abc import Callable, Iterator
from itertools import count

import numpy as np

from benchmarks.measurement import ComparisonRow, build_python_command, measure_best_times
from benchmarks.workloads import BenchmarkContext, WorkloadTile
from segviz.config.scoring_settings import Settings
from segviz.evaluation.scene_evaluation_factory import create_scene_evaluation
from segviz.plugin.registry import load_registry
from segviz.rendering.camera_framing import create_standard_camera
from segviz.rendering.render_scene import RenderScene
from segviz.rendering.renderer_factory import create_renderer
from segviz.rendering.renderer_protocol import RenderOptions
from segviz.rendering.view_state import Pane, View

_PANE_SIZE = 800, 450
_OPEN3D_SCRIPT = """
import sys, time, numpy as np, open3d as o3d
points = np.load(sys.argv[1])
cloud = o3d.t.geometry.PointCloud(points)
cloud.point.colors = np.random.default_rng(0).random(points.shape, np.float32)
material = o3d.visualization.rendering.MaterialRecord()
material.shader, material.point_size = "defaultUnlit", 1
renderer = o3d.visualization.rendering.OffscreenRenderer(800, 450)
renderer.scene.add_geometry("cloud", cloud, material)
extent, times = float(np.ptp(points[:, 0])), []
for frame in range(2):
    renderer.setup_camera(40, [0, 0, 0], [frame, -1.4 * extent, 1.2 * extent], [0, 0, 1])
    start = time.perf_counter()
    for pane in range(4 if frame else 1):
        renderer.render_to_image()
    times.append(time.perf_counter() - start)
print(min(times[1:]))
"""


class _RenderBenchmark:
    """The render scene and camera of a tile, for timing the software renderer."""

    def __init__(self, tile: WorkloadTile) -> None:
        scene = tile.to_scene()
        registry = load_registry()
        self._render_scene = RenderScene(
            create_scene_evaluation(scene, registry, Settings()), registry
        )
        self._camera = create_standard_camera(scene).fit_to_points(
            self._render_scene.geometry.framing_points, 16 / 9
        )
        self._frame_counter = count()

    def create_render_function(
        self,
        pane_count: int = 4,
        layer_name: str = "class",
        is_interactive: bool = False,
        is_moving: bool = True,
    ) -> Callable[[], object]:
        """Return a function that renders one frame. It is called once here as a warm-up."""
        render_scene = self._render_scene
        renderer = create_renderer()
        render_options = RenderOptions.from_view(
            View(), render_scene.geometry, _PANE_SIZE, is_interactive=is_interactive
        )
        selected_panes = [
            Pane(),
            *(Pane(model_name, layer_name) for model_name in render_scene.scene.models),
        ][:pane_count]
        render_data = [
            render_scene.prepare_pane(View(), pane).render_data for pane in selected_panes
        ]

        def render_frame() -> object:
            camera = self._camera.replace(azimuth=next(self._frame_counter) / 100 * is_moving - 25)
            return renderer.render_frames(
                render_scene.geometry, render_data, camera, render_options
            )

        render_frame()
        return render_frame


def run_benchmarks(context: BenchmarkContext) -> Iterator[ComparisonRow]:
    large_benchmark = _RenderBenchmark(context.large_tile)
    small_benchmark = _RenderBenchmark(context.small_tile)
    (
        four_pane_seconds,
        one_pane_seconds,
        recolor_seconds,
        error_layer_seconds,
        drag_seconds,
        small_drag_seconds,
    ) = measure_best_times(
        large_benchmark.create_render_function(),
        large_benchmark.create_render_function(pane_count=1),
        large_benchmark.create_render_function(is_moving=False),
        large_benchmark.create_render_function(layer_name="distance"),
        large_benchmark.create_render_function(is_interactive=True),
        small_benchmark.create_render_function(is_interactive=True),
        round_count=25,
    )
    yield ComparisonRow(
        "A full frame of four panes",
        four_pane_seconds,
        "One pane",
        one_pane_seconds,
        max_ratio=1.3,
    )
    yield ComparisonRow(
        "Recoloring four panes without moving the camera",
        recolor_seconds,
        "A full frame",
        four_pane_seconds,
        max_ratio=0.2,
    )
    yield ComparisonRow(
        "A full frame with the error rate per pixel",
        error_layer_seconds,
        "A full frame by class",
        four_pane_seconds,
    )
    yield ComparisonRow(
        "One frame while dragging",
        drag_seconds,
        f"The same on {len(context.small_tile.truth) / 1e6:.1f} M points",
        small_drag_seconds,
        max_ratio=2,
    )

    centered_points = context.large_tile.points - context.large_tile.points.mean(axis=0)
    np.save(path := context.directory / "open3d.npy", centered_points.astype(np.float32))
    completed_process = subprocess.run(
        list(map(str, build_python_command(_OPEN3D_SCRIPT, path))), capture_output=True, text=True
    )
    if completed_process.returncode:
        print("Open3D cannot render here; without a GPU, it needs mesa-vulkan-drivers.")
    else:
        open3d_seconds = float(completed_process.stdout.split()[-1])
        yield ComparisonRow(
            "A full frame of four panes",
            four_pane_seconds,
            "Open3D OffscreenRenderer",
            open3d_seconds,
            min_speedup=100,
        )
