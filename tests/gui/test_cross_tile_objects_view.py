"""Tests that the viewer treats an object that spans tiles as one object, on synthetic data."""

import numpy as np
import pytest
from helpers.synthetic_data import write_text_file
from helpers.tile_spanning_objects import write_review_log, write_tile_row

from segviz.rendering.view_state import Pane

PROJECT_TOML = 'truth = "truth"\nmodels = ["net"]\nlabels = "labels.csv"\ncontiguous = true\n'


@pytest.fixture(autouse=True)
def _project_files():
    write_tile_row(50, 4)
    write_text_file("segviz.toml", PROJECT_TOML)


def count_object_error_points(ui):
    """Return how many drawn points the layer `error-kind` shows as missed or ghost objects."""
    coloring = ui.session.render_scene.prepare_pane(ui.view, Pane("net", "error-kind")).coloring
    return np.count_nonzero(coloring.codes == 3)


def test_window_joins_objects_in_the_survey_and_in_one_tile(open_window):
    ui = open_window("segviz.toml")
    assert ui.open_tab("Kinds of error").results.array("missed_objects")[1] == 1
    assert count_object_error_points(ui) == 46
    ui.press_keys("PgDown", "PgDown")
    assert ui.session.view.scene == "t1"
    assert count_object_error_points(ui) == 10
    ui.select_combo_item(ui.window.scores_panel.scope_combo, "This scene")
    assert ui.current_tab.results.array("object_loss")[1] == 1


def test_window_applies_review_edit_in_distant_tile(open_window):
    write_review_log()
    ui = open_window("segviz.toml")
    assert count_object_error_points(ui) == 0
    ui.press_keys("Ctrl+Z")
    assert count_object_error_points(ui) == 46


def test_window_evaluates_edited_prediction_within_its_tile(open_window):
    ui = open_window("segviz.toml")
    ui.press_keys("PgDown", "PgDown")
    assert ui.session.view.scene == "t1"
    ui.select_menu_item(ui.window.what_if_panel.new_menu, "Majority class everywhere")
    ui.select_combo_item(ui.window.scores_panel.scope_combo, "This scene")
    results = ui.open_tab("Kinds of error").results
    assert results.array("object_loss", "net")[1] == 1
    assert results.array("part_loss", "majority")[1] == 1  # 10 points: below the option `smallest`
