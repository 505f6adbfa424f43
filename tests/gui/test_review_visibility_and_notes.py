"""Tests that a review edits only visible points, and that it persists notes."""

import json
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers.synthetic_data import write_npy_file, write_ply_file, write_text_file
from helpers.tiled_survey import ORIGIN, SHARED_ERROR_SQUARE, write_survey
from PIL import Image
from PyQt5.QtCore import QPoint, Qt
from PyQt5.QtWidgets import QMessageBox

import segviz
from segviz.datasets.review_log import ReviewLog
from segviz.rendering.view_state import Section

REGION_POINT_COUNT = 169
REGION_SIDE_METERS = 6.0
DISTANT_SECTION = Section((ORIGIN[0], ORIGIN[1] + 50), (ORIGIN[0] + 60, ORIGIN[1] + 50), 2.0)
HIDING_FILTERS = {
    "section": {"section": DISTANT_SECTION},
    "heights": {"heights": (ORIGIN[2] + 0.1, ORIGIN[2] + 5)},
    "classes": {"hidden": (1, 2)},
    "subset": {"only": "boundary"},
}


@pytest.fixture
def ui(open_window):
    write_survey()
    return open_window("segviz.toml")


def count_visible_focus_points(ui):
    focus_indices = np.flatnonzero(ui.session.render_scene.compute_focus_mask(ui.view.focus))
    return len(ui.get_drawn_indices() & set(focus_indices.tolist()))


def count_edited_points(ui):
    return sum(
        label_edit.count
        for review_step in ui.context.review_controller.review.steps
        for label_edit in review_step.changes
    )


def read_log_format_version():
    return json.loads(Path("segviz.review.jsonl").read_text().splitlines()[0])["segviz_review"]


@pytest.mark.parametrize("filter_name", HIDING_FILTERS)
def test_next_region_removes_a_filter_that_hides_it(ui, filter_name):
    ui.session.change_view(**HIDING_FILTERS[filter_name])
    ui.press_keys("N")
    assert count_visible_focus_points(ui) == REGION_POINT_COUNT


def test_next_region_keeps_filters_that_do_not_hide_it(ui):
    section_y = ORIGIN[1] + SHARED_ERROR_SQUARE[0][1]
    section = Section((ORIGIN[0], section_y), (ORIGIN[0] + 60, section_y), 10.0)
    ui.session.change_view(section=section, hidden=(3,), heights=(0.0, 100.0))
    ui.press_keys("N")
    assert ui.view.section == section
    assert ui.view.hidden == (3,)
    assert ui.view.heights == (0.0, 100.0)


@pytest.mark.parametrize("filter_name", [*HIDING_FILTERS, "camera"])
def test_relabel_current_region_shows_hidden_points_before_it_changes_them(ui, filter_name):
    ui.press_keys("N")
    if filter_name == "camera":
        ui.session.set_camera(ui.session.camera.replace(target=tuple(ORIGIN)))
    else:
        ui.session.change_view(**HIDING_FILTERS[filter_name])
    ui.wait_until_idle()
    ui.press_keys("Y")
    assert count_edited_points(ui) == 0
    assert "Nothing was changed" in ui.error_message
    assert count_visible_focus_points(ui) == REGION_POINT_COUNT
    ui.press_keys("Y")
    assert count_edited_points(ui) == REGION_POINT_COUNT


def test_next_region_fits_panes_resized_during_camera_animation(ui):
    ui.open_tab("Error regions")
    ui.context.error_regions.select_adjacent_region(1)
    ui.session.pane_aspect = 0.05  # as when a banner makes the grid switch to narrow panes
    ui.context.render_controller.set_viewport_size = lambda *viewport_arguments: None
    ui.wait_until_idle()
    assert ui.view.camera.span * 0.05 >= REGION_SIDE_METERS


def drag_lasso_over_pane(ui, class_name):
    ui.press_keys("O")
    ui.select_combo_item(ui.window.truth_edit_panel.target_class_combo, class_name)
    ui.drag_mouse(QPoint(1, 1), QPoint(ui.get_canvas().width() - 2, ui.get_canvas().height() - 2))


def test_lasso_skips_points_hidden_by_isolation(ui):
    ui.press_keys("N")
    ui.session.change_view(context=False)
    ui.wait_until_idle()
    drag_lasso_over_pane(ui, "C")
    assert count_edited_points(ui) == REGION_POINT_COUNT


def write_room_mesh():
    """Write a floor of class A and a ceiling of class B that face each other, 49 vertices each."""
    x, y = np.indices((7, 7)).reshape(2, -1)
    corner_indices = np.flatnonzero((x < 6) & (y < 6))[:, None]
    floor_faces = np.vstack(
        [corner_indices + np.array([0, 7, 1]), corner_indices + np.array([1, 7, 8])]
    )
    vertices = np.vstack([np.column_stack([x, y, 0 * x + z]) for z in (0.0, 3.0)])
    truth_ids = np.repeat([1, 2], 49).astype("u1")
    write_ply_file(
        "room.ply", vertices, np.vstack([floor_faces, floor_faces[:, ::-1] + 49]), label=truth_ids
    )
    write_npy_file("net.npy", np.where(np.isin(np.arange(98), [72, 73, 79, 80]), 3, truth_ids))
    write_text_file("labels.csv", "id,name\n1,A\n2,B\n3,C\n")
    write_text_file(
        "segviz.toml", 'truth = "room.ply"\nmodels = ["net.npy"]\nlabels = "labels.csv"\n'
    )


@pytest.mark.parametrize("orthographic", [True, False])
def test_lasso_skips_culled_ceiling(open_window, orthographic):
    write_room_mesh()
    ui = open_window("segviz.toml")
    ui.session.fit_camera(
        ui.session.camera.with_standard_view("top").replace(orthographic=orthographic)
    )
    ui.wait_until_idle()
    drag_lasso_over_pane(ui, "C")
    assert segviz.load("segviz.toml").truth.tolist() == [2] * 49 + [1] * 49


def test_next_region_shows_a_region_on_a_culled_ceiling(open_window):
    write_room_mesh()
    ui = open_window("segviz.toml")
    ui.press_keys("N")
    assert count_visible_focus_points(ui) == 4


def test_region_focus_is_cleared_when_its_model_is_unchecked(ui):
    ui.press_keys("N", "N")
    ui.session.edit_workspace(lambda workspace: workspace.with_model_enabled("bad", False))
    ui.wait_until_idle()
    assert ui.view.focus is None


def test_render_of_another_scene_drops_the_saved_region_focus(ui, cli):
    ui.press_keys("N", "Ctrl+S")
    cli("render segviz.toml --scene t00 --color-by class --no-shading --out actual.png")
    pixels = np.asarray(Image.open("actual.png").convert("RGB"))
    class_color = bytes.fromhex(segviz.load_labels("labels.csv").classes[0].color[1:])
    assert (pixels == tuple(class_color)).all(axis=2).mean() > 0.1


@pytest.mark.parametrize("exit_action", ["enter", "next region", "other scene", "close"])
def test_note_without_decision_persists_after_reopening(ui, open_window, exit_action):
    ui.press_keys("N")
    ui.type_text(
        ui.current_tab.note_edit, "a shed?", Qt.Key_Return if exit_action == "enter" else None
    )
    if exit_action == "next region":
        ui.click_cell(ui.current_tab.region_tree, 1, 2)
    elif exit_action == "other scene":
        ui.session.edit_workspace(scene_name="t00")
        ui.wait_until_idle()
    if exit_action in ("other scene", "close"):
        assert ui.window.close()
    reopened_ui = open_window("segviz.toml")
    reopened_ui.press_keys("N")
    assert reopened_ui.context.error_regions.current_index == 0  # still undecided
    assert reopened_ui.current_tab.note_edit.text() == "a shed?"


def test_note_without_a_decision_is_exported_as_undecided(ui, cli):
    ui.press_keys("N")
    ui.type_text(ui.current_tab.note_edit, "a shed?", Qt.Key_Return)
    cli("regions segviz.toml --out regions.csv")
    first_row = pd.read_csv("regions.csv").iloc[0]
    assert first_row["verdict"] == "Undecided"
    assert first_row["note"] == "a shed?"


def test_log_format_version_increases_only_with_undecided_note(ui, open_window):
    ui.press_keys("N", "J")
    assert read_log_format_version() == 1
    ui.type_text(ui.current_tab.note_edit, "later", Qt.Key_Return)
    ui.press_keys("K")
    assert read_log_format_version() == 2
    decisions = open_window("segviz.toml").context.review_controller.review.decisions
    assert [(decision.verdict, decision.note) for decision in decisions] == [
        ("model", ""),
        ("label", "later"),
    ]


def test_close_is_canceled_while_note_cannot_be_saved(open_window, dialog_responses):
    write_survey()
    ui = open_window("truth", ["good", "bad"], labels="labels.csv", keep_initial_view=True)
    ui.press_keys("N")
    ui.type_text(ui.current_tab.note_edit, "a shed?")
    dialog_responses.button = QMessageBox.Cancel
    assert not ui.window.close()
    assert ui.current_tab.note_edit.text() == "a shed?"


def test_reload_keeps_an_undo_that_follows_its_read_of_the_log(ui, monkeypatch):
    ui.press_keys("PgDown", "N", "J")  # a survey does not read the log in its load job
    log_read_event = threading.Event()
    original_read_log = ReviewLog.from_file
    monkeypatch.setattr(
        ReviewLog,
        "from_file",
        lambda log_path: (original_read_log(log_path), log_read_event.set())[0],
    )
    ui.get_action("Reload files").trigger()
    assert log_read_event.wait(30)
    ui.get_action("Undo").trigger()
    ui.wait_until_idle()
    assert ui.context.review_controller.review.steps == ()


def test_reload_adopts_a_log_that_another_program_truncated(ui):
    ui.press_keys("N", "J")
    log_path = Path("segviz.review.jsonl")
    log_path.write_text(log_path.read_text().splitlines(keepends=True)[0])
    ui.press_keys("F5")
    assert ui.context.review_controller.review.steps == ()
