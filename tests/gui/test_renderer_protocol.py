"""Tests of the window and the exports with a Renderer that is independent of the built-in one."""

import base64
import io
import re
import threading
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from gui.driver import convert_qimage_to_array
from helpers.synthetic_data import (
    ABC_LABELS,
    make_grid_points,
    make_stripe_labels,
    make_striped_scene,
    write_striped_dataset,
)
from PIL import Image
from PyQt5.QtCore import QPoint

import segviz
from segviz.plugin.coloring import pack_colors

POINTS = make_grid_points()
BACKGROUND_RGB = (255, 0, 255)  # no theme uses it, so it identifies the renderer


@dataclass
class SinglePixelFrame:
    """The Frame that `SinglePixelRenderer` returns."""

    pixels: np.ndarray
    indices: np.ndarray
    pixel_positions: np.ndarray
    points: np.ndarray
    shows_error_rates: bool = False

    def pick_point(self, x, y, radius):
        distances = np.abs(self.pixel_positions - (x, y)).max(axis=1)
        if distances.min(initial=np.inf) > radius:
            return None
        point_index = int(self.indices[distances.argmin()])
        return point_index, self.points[point_index]

    def get_drawn_indices(self):
        return self.indices


class SinglePixelRenderer:
    """Draws each point as one pixel, with no depth test."""

    def __init__(self, calling_threads):
        self._calling_threads = calling_threads

    def prepare_pane(self, geometry, pane):
        self._calling_threads["prepare_pane"].add(threading.current_thread())

    def render_frames(self, geometry, panes, camera, options):
        self._calling_threads["render_frames"].add(threading.current_thread())
        pixel_positions = camera.create_projection(*options.frame_size).project_points(
            geometry.points
        )
        is_inside = ((pixel_positions >= 0) & (pixel_positions < options.frame_size)).all(axis=1)
        frames = []
        for pane in panes:
            is_drawn = is_inside if pane.mask is None else is_inside & pane.mask.values
            drawn_indices = np.flatnonzero(is_drawn)
            pixel_columns, pixel_rows = pixel_positions[drawn_indices].astype(int).T
            color_codes, palette = pane.colors.codes[drawn_indices], pane.colors.palette
            pixels = np.full(options.frame_size[::-1], pack_colors(["#ff00ff"])[0])
            pixels[pixel_rows, pixel_columns] = (
                palette[color_codes] if len(palette) else color_codes
            )
            frames.append(
                SinglePixelFrame(
                    pixels, drawn_indices, pixel_positions[drawn_indices], geometry.points
                )
            )
        return frames


@pytest.fixture(autouse=True)
def calling_threads(monkeypatch):
    """Install the renderer, and return the threads that call each of its methods."""
    threads_by_method = {"prepare_pane": set(), "render_frames": set()}
    monkeypatch.setattr(
        "segviz.rendering.renderer_factory.SoftwareRenderer",
        lambda: SinglePixelRenderer(threads_by_method),
    )
    return threads_by_method


def compute_background_fraction(image):
    return (np.asarray(image)[..., :3] == BACKGROUND_RGB).all(axis=2).mean()


def test_window_displays_frames_of_another_renderer(ui):
    assert (
        compute_background_fraction(convert_qimage_to_array(ui.get_canvas().grab().toImage())) > 0.9
    )


def test_window_passes_color_codes_and_palette(ui):
    assert ui.get_drawn_colors() == {*ABC_LABELS.colors, "#ff00ff"}


def test_window_passes_mask_of_hidden_class(ui):
    ui.click_cell(ui.window.legend_panel.class_tree, 0, on_checkbox=True)
    assert ui.get_drawn_indices() == set(np.flatnonzero(make_stripe_labels(POINTS) != 1).tolist())


def test_window_picks_through_frame(ui):
    ui.press_keys("7")
    ui.click_widget(ui.get_canvas(1), ui.project_point(POINTS[105]))
    assert ui.context.point_picker.point_info.index == 105


@pytest.mark.parametrize("method_name", ["prepare_pane", "render_frames"])
def test_window_calls_renderer_only_from_worker_threads(ui, calling_threads, method_name):
    ui.drag_mouse(QPoint(90, 90), QPoint(130, 90))
    assert calling_threads[method_name]
    assert threading.main_thread() not in calling_threads[method_name]


def test_render_uses_another_renderer():
    assert compute_background_fraction(segviz.render(make_striped_scene(), size=(640, 400))) > 0.4


def test_figure_uses_another_renderer():
    segviz.figure(make_striped_scene(), out="figure.png")
    assert compute_background_fraction(Image.open("figure.png")) > 0.2


def test_report_uses_another_renderer(cli):
    cli(f"report {write_striped_dataset(1)} -o report.html")
    encoded_images = re.findall(r"data:image/\w+;base64,([^\"']+)", Path("report.html").read_text())
    images = [
        Image.open(io.BytesIO(base64.b64decode(encoded_image))) for encoded_image in encoded_images
    ]
    background_masks = [
        np.abs(np.asarray(image.convert("RGB"), int) - BACKGROUND_RGB).max(axis=2) < 16  # lossy
        for image in images
    ]
    assert max(mask.mean() for mask in background_masks) > 0.4
