"""An export's legend explains the tint of pixels that show error rates."""

from pathlib import Path

import pytest
from helpers.synthetic_data import ABC_LABELS, add_label_noise, make_grid_points, make_stripe_labels
from PIL import ImageDraw

import segviz

ERROR_RATE_TITLE = "Error rate per pixel"
PARAMETRIZE_POINT_DENSITY = pytest.mark.parametrize(
    ("points_per_side", "has_error_rates"), [(600, True), (10, False)], ids=["dense", "sparse"]
)


def create_scene(points_per_side):
    points = make_grid_points(points_per_side, 60 / points_per_side)
    truth = make_stripe_labels(points)
    return segviz.Scene(
        points, truth, {"model": add_label_noise(truth, 0.2)}, ABC_LABELS, name="field"
    )


@pytest.fixture
def drawn_texts(monkeypatch):
    recorded_texts = []
    original_draw_text = ImageDraw.ImageDraw.text

    def record_text(image_draw, position, text, *arguments):
        recorded_texts.append(text)
        original_draw_text(image_draw, position, text, *arguments)

    monkeypatch.setattr(ImageDraw.ImageDraw, "text", record_text)
    return recorded_texts


@PARAMETRIZE_POINT_DENSITY
def test_render_legend_lists_error_rates_only_if_points_overlap(
    drawn_texts, points_per_side, has_error_rates
):
    segviz.render(create_scene(points_per_side), color_by="error", size=(640, 400))
    assert (ERROR_RATE_TITLE in drawn_texts) == has_error_rates


@PARAMETRIZE_POINT_DENSITY
def test_figure_legend_lists_error_rates_only_if_points_overlap(points_per_side, has_error_rates):
    segviz.figure(create_scene(points_per_side), out="figure.svg", layers="error", places="field")
    assert (ERROR_RATE_TITLE in Path("figure.svg").read_text()) == has_error_rates
