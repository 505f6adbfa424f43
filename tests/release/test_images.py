"""The panes that `segviz render` draws match the reference images of a release.

Pane titles and the legend are not compared, because their wording may change.
"""

import contextlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from release.images import RENDER_ARGUMENTS, SIZE_OPTION

from segviz.rendering.view_image_composition import _ImageCanvas

RELEASE_DIRECTORY = Path(__file__).with_name("a4a78fc")
# Rounding differs between processors, and glyph edges between versions of FreeType.
CHANNEL_TOLERANCE = 8
MAX_CHANGED_PIXEL_FRACTION = 0.003
# The legend's height determines the pane size, so the test reserves the reference's height.
LEGEND_ROW_COUNTS = {"class": 2, "error": 4, "distance": 4, "survey": 2, "saved-view": 3, "mesh": 3}
# The top left corner of the first pane's border in the reference images.
BORDER_X, BORDER_Y = 6, 19


def load_pixels(image_path):
    return np.asarray(Image.open(image_path).convert("RGB"), int)


def compute_pane_row_mask(pixels):
    """Return a mask of the pixel rows that the left border of a pane passes through."""
    return (pixels[:, BORDER_X] == pixels[BORDER_Y, BORDER_X]).all(axis=1)


@pytest.mark.parametrize("image_name", RENDER_ARGUMENTS)
def test_render_panes_match_reference_image(cli, demo_directory, tmp_path, monkeypatch, image_name):
    empty_legend_rows = [[]] * LEGEND_ROW_COUNTS[image_name]
    monkeypatch.setattr(_ImageCanvas, "build_legend_rows", lambda *_: empty_legend_rows)
    actual_path = tmp_path / "actual.png"
    render_arguments = RENDER_ARGUMENTS[image_name].format(demo=demo_directory)
    with contextlib.chdir(RELEASE_DIRECTORY):
        cli(f"render {render_arguments} {SIZE_OPTION} --out {actual_path}")

    expected_pixels = load_pixels(RELEASE_DIRECTORY / f"images/{image_name}.png")
    is_pane_row = compute_pane_row_mask(expected_pixels)
    assert 0.7 < is_pane_row.mean() < 0.9
    is_changed = np.abs(load_pixels(actual_path) - expected_pixels).max(axis=2) > CHANNEL_TOLERANCE
    assert is_changed[is_pane_row].mean() <= MAX_CHANGED_PIXEL_FRACTION
