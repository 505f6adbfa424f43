"""Tests of the what-if brush and of the preset predictions."""

import numpy as np
import pytest
from helpers.synthetic_data import ABC_LABELS, make_grid_points, make_stripe_labels
from PyQt5.QtCore import QPoint, Qt
from PyQt5.QtTest import QTest
from PyQt5.QtWidgets import QMessageBox

import segviz

EDITED_MODEL_NAME = "bad copy"


def score_edited_prediction(ui):
    scene = ui.session.render_scene.scene
    return segviz.score(
        scene.replace(predictions={EDITED_MODEL_NAME: scene.classes(EDITED_MODEL_NAME)})
    )


def test_brush_stroke_updates_scores_but_not_hard_points(ui, dialog_responses):
    ui.press_keys("7", "E")
    ui.select_menu_item(ui.window.what_if_panel.new_menu, "Copy of bad")
    results_before = ui.current_tab.results
    original_labels = np.load("bad/s0.npy")
    ui.drag_mouse(ui.project_point((1, 1, 0)), ui.project_point((8, 8, 0)), release=False)
    assert ui.current_tab.results.value("miou", EDITED_MODEL_NAME) > results_before.value(
        "miou", EDITED_MODEL_NAME
    )
    assert (
        ui.current_tab.results.array("confusion", EDITED_MODEL_NAME)
        == score_edited_prediction(ui).array("confusion")
    ).all()
    assert (ui.get_canvas(3).frame.pixels != ui.get_canvas(2).frame.pixels).any()
    QTest.mouseRelease(ui.get_canvas(), Qt.LeftButton)
    ui.wait_until_idle()
    results_after = ui.current_tab.results
    assert results_after.value("unique_error_share", EDITED_MODEL_NAME) is None
    assert results_after.value("mmde", EDITED_MODEL_NAME) == pytest.approx(
        score_edited_prediction(ui).value("mmde")
    )
    assert results_after.value("hard_share", "good") == results_before.value("hard_share", "good")
    for shortcut, expected_results in (("Ctrl+Z", results_before), ("Ctrl+Y", results_after)):
        ui.press_keys(shortcut)
        assert ui.current_tab.results.value("mmde", EDITED_MODEL_NAME) == expected_results.value(
            "mmde", EDITED_MODEL_NAME
        )

    ui.press_keys("PgDown", "PgUp")
    dialog_responses.button = QMessageBox.Cancel
    assert not ui.window.close()
    assert EDITED_MODEL_NAME in dialog_responses.questions[0]
    for dialog_responses.path in ("bad/s0.npy", "fixed.npy"):
        ui.click_widget(ui.window.what_if_panel.save_button)
    assert "is one of the inputs" in ui.error_message
    assert (np.load("bad/s0.npy") == original_labels).all()
    assert (
        np.load("fixed.npy") == make_stripe_labels(make_grid_points())
    ).mean() == results_after.value("accuracy", EDITED_MODEL_NAME)


def test_brush_paints_occluded_points_within_radius(open_window):
    points = np.vstack(
        [make_grid_points(60, 0.1) * (1, 1, 0) - (0, 0, depth) for depth in (0, 0.05, 3)]
    )
    ui = open_window(segviz.Scene(points, np.ones(len(points)), labels=ABC_LABELS))
    ui.press_keys("7", "5", "B")
    ui.select_combo_item(ui.window.what_if_panel.class_combo, "B")
    ui.click_widget(ui.get_canvas())
    surface_count, occluded_count, distant_count = (
        (ui.session.render_scene.scene.classes("blank") == 1).reshape(3, -1).sum(axis=1)
    )
    assert surface_count > 0
    assert occluded_count > 0
    assert distant_count == 0


@pytest.mark.parametrize("scene_type", ["mesh", "image"])
def test_brush_paints_meshes_and_images(open_window, demo_directory, dialog_responses, scene_type):
    ui = open_window(
        demo_directory / "room" / ("truth.ply" if scene_type == "mesh" else "frames"),
        labels="nyu13",
    )
    ui.press_keys("B")
    canvas_center = ui.get_canvas().rect().center()
    ui.drag_mouse(canvas_center, canvas_center + QPoint(40, 0))
    dialog_responses.path = "painted.ply" if scene_type == "mesh" else "painted.png"
    ui.click_widget(ui.window.what_if_panel.save_button)
    truth_path = (
        demo_directory / "room" / ("truth.ply" if scene_type == "mesh" else "frames/label/0.png")
    )
    saved_accuracy = segviz.score(truth_path, dialog_responses.path, labels="nyu13").value(
        "accuracy"
    )
    assert saved_accuracy == ui.current_tab.results.value("accuracy")
    assert 0 < saved_accuracy < 0.2


def test_presets_rank_differently_by_accuracy_and_miou(open_window):
    ui = open_window(segviz.demo_town(size=80))
    for preset_title in (
        "Majority class everywhere",
        "Correct except for the two most frequent classes",
    ):
        ui.select_menu_item(ui.window.what_if_panel.new_menu, preset_title)
    get_score = ui.current_tab.results.value
    assert get_score("accuracy", "majority") > 0.5 > get_score("accuracy", "all but two")
    assert get_score("miou", "majority") < 0.5 < get_score("miou", "all but two")
