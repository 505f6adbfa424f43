"""The software renderer's crack filling and caches."""

import gc
import weakref

import numpy as np
import pytest
from helpers.synthetic_data import ABC_LABELS, make_grid_points, make_striped_scene
from PIL import ImageColor

import segviz
from segviz.config.scoring_settings import Settings
from segviz.evaluation.scene_evaluation_factory import create_scene_evaluation
from segviz.plugin.registry import load_registry
from segviz.rendering.render_scene import RenderScene
from segviz.rendering.renderer_protocol import RenderOptions
from segviz.rendering.software.renderer import SoftwareRenderer
from segviz.rendering.view_state import Pane, View
from segviz.spatial.camera import Camera
from segviz.spatial.raster.point_rasterizer import PointDrawable

CAMERA = Camera((5, 5, 0), 12)
HEIGHT_CLIPPED_VIEW = View(heights=(0, 1))


def count_floor_pixels(roof_points):
    """Render `roof_points` 10 m above a floor, and count the floor's central pixels."""
    floor_points = make_grid_points(120, 0.1) * (1, 1, 0) - (0, 0, 10)
    truth = np.repeat([1, 2], [len(roof_points), len(floor_points)])
    input_scene = segviz.Scene(np.vstack([roof_points, floor_points]), truth, labels=ABC_LABELS)
    image = segviz.render(input_scene, size=(400, 300), view="top", shading=False)
    center_pixels = np.array(image)[80:180, 150:250]
    return (center_pixels == ImageColor.getrgb(ABC_LABELS.colors[1])).all(axis=2).sum()


def create_jittered_roof_points():
    jitter = np.random.default_rng(0).uniform(-0.06, 0.06, (120 * 120, 3))
    return (make_grid_points(120, 0.1) + jitter) * (1, 1, 0)


def test_render_fills_cracks_between_points():
    """Without crack filling, the floor is visible in about 400 of the 10,000 pixels."""
    assert count_floor_pixels(create_jittered_roof_points()) < 100


def test_render_does_not_fill_an_opening():
    roof_points = create_jittered_roof_points()
    is_opening = np.abs(roof_points[:, :2] - 6).max(axis=1) < 1
    assert count_floor_pixels(roof_points[~is_opening]) > 600


def create_render_scene():
    registry = load_registry()
    return RenderScene(
        create_scene_evaluation(make_striped_scene(), registry, Settings()), registry
    )


def render_models(renderer, render_scene, model_names=("good", "bad"), camera=CAMERA):
    render_data = [
        render_scene.prepare_pane(HEIGHT_CLIPPED_VIEW, Pane(model_name)).render_data
        for model_name in model_names
    ]
    render_options = RenderOptions.from_view(HEIGHT_CLIPPED_VIEW, render_scene.geometry, (64, 48))
    return renderer.render_frames(render_scene.geometry, render_data, camera, render_options)


@pytest.fixture
def result_recorder(monkeypatch):
    """Return a function that collects weak references to a PointDrawable method's results."""

    def patch_method(method_name):
        weak_references = []
        original_method = getattr(PointDrawable, method_name)

        def call_and_record(*arguments):
            return_value = original_method(*arguments)
            weak_references.append(weakref.ref(return_value))
            return return_value

        monkeypatch.setattr(PointDrawable, method_name, call_and_record)
        return weak_references

    return patch_method


def test_render_frames_shares_one_buffer_among_panes_and_recolorings(result_recorder):
    buffer_references = result_recorder("rasterize")
    renderer, render_scene = SoftwareRenderer(), create_render_scene()
    render_models(renderer, render_scene)
    render_models(renderer, render_scene, ["bad"])
    assert len(buffer_references) == 1


def test_render_frames_keeps_subset_when_camera_moves(result_recorder):
    subset_references = result_recorder("select_subset")
    renderer, render_scene = SoftwareRenderer(), create_render_scene()
    render_models(renderer, render_scene)
    render_models(renderer, render_scene, camera=CAMERA.replace(azimuth=30))
    assert len(subset_references) == 1


def test_prepare_pane_selects_subset_before_first_frame(result_recorder):
    renderer, render_scene = SoftwareRenderer(), create_render_scene()
    renderer.prepare_pane(
        render_scene.geometry, render_scene.prepare_pane(HEIGHT_CLIPPED_VIEW, Pane()).render_data
    )
    subset_references = result_recorder("select_subset")
    render_models(renderer, render_scene)
    assert not subset_references


def test_software_renderer_frees_drawables_of_discarded_render_scene(result_recorder):
    subset_references = result_recorder("select_subset")
    renderer = SoftwareRenderer()
    render_models(renderer, create_render_scene())
    render_models(renderer, create_render_scene())
    gc.collect()
    assert subset_references[0]() is None
