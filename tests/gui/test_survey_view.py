"""Tests of viewing and reviewing a survey of synthetic tiles."""

from pathlib import Path

import laspy
import numpy as np
import pandas as pd
import pytest
from helpers.synthetic_data import assert_same_scores, write_npy_file
from helpers.tiled_survey import (
    ORIGIN,
    SHARED_ERROR_SQUARE,
    patch_small_sample_sizes,
    record_scene_reads,
    write_survey,
)
from PIL import Image
from PyQt5.QtCore import QPoint, Qt
from PyQt5.QtWidgets import QMessageBox

import segviz
from segviz.utils.errors import SceneTooLargeError


@pytest.fixture
def survey(monkeypatch):
    patch_small_sample_sizes(monkeypatch)
    return write_survey()


@pytest.fixture
def ui(survey, open_window):
    return open_window("segviz.toml")


def to_world_position(x, y):
    return ORIGIN + np.array([x, y, 0])


def move_camera(ui, x, y, span=8.0):
    ui.context.camera_animation.animate_to_camera(
        ui.session.camera.replace(target=tuple(to_world_position(x, y)), span=span)
    )
    ui.wait_until_idle()


def load_xy_and_truth_ids(tile_name):
    scene = segviz.load("segviz.toml", scene=tile_name)
    return scene.points[:, :2] - ORIGIN[:2], scene.labels.to_ids(scene.truth)


def test_survey_opens_with_tile_scores_and_reopens_from_cache(ui, open_window, monkeypatch):
    results = segviz.score("segviz.toml", per_scene=True)
    assert_same_scores(ui.current_tab.results, results)
    assert "14,400 points in 9 tiles" in ui.window.status_bar.scene_info_label.text()
    score_labels_by_tile = {
        annotation.name: annotation.score_labels
        for annotation in ui.context.render_controller.frame_set.render_scene.tile_annotations
    }
    assert (
        score_labels_by_tile["t20"]["bad"][0]
        == f"{100 * results.value('miou', 'bad', scene='t20'):.1f}"
    )
    recorded_reads = record_scene_reads(monkeypatch)
    reopened_ui = open_window("segviz.toml")
    assert len(reopened_ui.get_drawn_indices()) > 1000
    assert reopened_ui.open_tab("Error regions").region_tree.topLevelItemCount() == 4
    assert not recorded_reads


def test_tile_outlines_are_drawn_before_any_tile_is_read(survey, qtbot, open_window, monkeypatch):
    recorded_reads = record_scene_reads(monkeypatch)
    window = segviz.view("segviz.toml")
    render_controller = window.context.render_controller
    frame_sets_and_reads = []
    render_controller.frames_changed.connect(
        lambda: (
            render_controller.frame_set
            and frame_sets_and_reads.append((render_controller.frame_set, list(recorded_reads)))
        )
    )
    qtbot.waitUntil(lambda: bool(frame_sets_and_reads), timeout=60_000)
    frame_set, reads_at_first_frame = frame_sets_and_reads[0]
    assert len(frame_set.render_scene.tile_annotations) == 9
    assert not reads_at_first_frame
    window.close()


def test_zoom_loads_full_detail_and_pick_reports_tile(ui):
    move_camera(ui, 40, 20)
    assert "all points" in ui.window.status_bar.scene_info_label.text()
    ui.click_widget(ui.get_canvas(), ui.project_point(to_world_position(41, 19)))
    assert ui.window.point_panel.position_label.text().startswith("650041, 6860019")
    assert "of t20" in ui.window.point_panel.position_label.toolTip()
    assert "intensity: 60" in ui.window.point_panel.fields_label.text()
    ui.press_keys("F")
    assert "a uniform" in ui.window.status_bar.scene_info_label.text()
    assert len(ui.get_drawn_indices()) > 1000


def test_score_tab_isolates_points_of_dataset_score_across_tiles(ui):
    move_camera(ui, 5, 5)
    ui.click_cell(ui.open_tab("Confusion").table_views[0], 0, 2)  # A predicted as B by `good`
    render_scene = ui.session.render_scene
    focused_xy = (
        render_scene.scene.points[render_scene.compute_focus_mask(ui.view.focus), :2] - ORIGIN[:2]
    )
    assert {tuple(tile_coordinates) for tile_coordinates in focused_xy // 20} == {
        (2, 0),
        (1, 2),
    }
    assert ui.view.camera.span > 55


def test_review_decisions_and_edits_persist_export_and_undo(
    ui, survey, open_window, dialog_responses
):
    initial_accuracy = ui.current_tab.results.value("accuracy", "good")
    ui.press_keys("N")
    assert ui.view.camera.target == pytest.approx(
        to_world_position(*SHARED_ERROR_SQUARE[0]), abs=0.3
    )
    assert ui.session.render_scene.compute_focus_mask(ui.view.focus).sum() == 169
    ui.press_keys("Y")
    ui.type_text(ui.current_tab.note_edit, "=a shed", Qt.Key_Return)
    ui.press_keys("J", "Q")
    assert not ui.error_message
    assert not ui.session.is_project_unsaved
    reopened_ui = open_window("segviz.toml")
    assert reopened_ui.current_tab.results.value("accuracy", "good") == pytest.approx(
        initial_accuracy + 169 / 14_400
    )
    assert "favors the models" in reopened_ui.current_tab.note_label.text()
    assert "Before and after" in reopened_ui.current_tab.table_views[1].title_label.text()
    dialog_responses.path = "a.csv"
    reopened_ui.click_widget(reopened_ui.open_tab("Error regions").export_button)
    exported_table = pd.read_csv("a.csv").fillna("")
    assert exported_table["verdict"].tolist() == ["Label's error", "Model's error", "Unsure", ""]
    assert exported_table["note"].tolist() == ["", "'=a shed", "", ""]
    dialog_responses.path = "fixed"
    reopened_ui.get_action("Export corrected ground truth…").trigger()
    reopened_ui.wait_until_idle()
    corrected_labels = laspy.read("fixed/t20.laz").classification
    assert (corrected_labels == survey.predictions["good"][survey.tile_names == "t20"]).all()
    reopened_ui.press_keys(*["Ctrl+Z"] * 4)
    assert reopened_ui.open_tab("Summary").results.value("accuracy", "good") == initial_accuracy


def test_error_region_export_writes_only_selected_rows(ui, dialog_responses):
    regions_tab = ui.open_tab("Error regions")
    for row_index in (1, 3):
        regions_tab.region_tree.topLevelItem(row_index).setSelected(True)
    dialog_responses.path = "a.csv"
    ui.click_widget(regions_tab.export_button)
    assert pd.read_csv("a.csv")["rank"].tolist() == [2, 4]
    ui.select_combo_item(regions_tab.error_kind_combo, "Distant errors")
    ui.select_combo_item(regions_tab.class_combo, "C")
    assert [error_region.scene for error_region in ui.context.error_regions.listed_regions] == [
        "t01"
    ]


def test_lasso_relabels_one_class_across_tiles_and_rejects_sampled_tiles(ui):
    truth_edit_panel = ui.window.truth_edit_panel
    ui.press_keys("O")
    ui.select_combo_item(truth_edit_panel.target_class_combo, "C")
    ui.select_combo_item(truth_edit_panel.source_class_combo, "B")
    ui.drag_mouse(
        ui.project_point(to_world_position(5, 5)), ui.project_point(to_world_position(30, 30))
    )
    assert "zoom in" in ui.error_message
    assert not Path("segviz.review.jsonl").exists()
    move_camera(ui, 40, 20)
    ui.drag_mouse(
        ui.project_point(to_world_position(38.75, 18.75)),
        ui.project_point(to_world_position(41.25, 21.25)),
    )
    for tile_name, expected_count in {"t10": 4, "t20": 6, "t11": 0, "t21": 0}.items():
        assert (load_xy_and_truth_ids(tile_name)[1] == 3).sum() == expected_count
    assert (ui.session.render_scene.scene.truth == 2).sum() >= 10
    assert ui.window.legend_panel.class_tree.topLevelItem(2).text(1) == "11"


def test_truth_brush_relabels_one_scene_and_undo_reverts_entire_stroke(ui):
    ui.press_keys("PgDown", "7", "T")
    ui.select_combo_item(ui.window.truth_edit_panel.target_class_combo, "C")
    ui.drag_mouse(
        ui.project_point(to_world_position(4, 8)),
        ui.project_point(to_world_position(9, 8)),
        ui.project_point(to_world_position(14, 8)),
    )
    xy_positions, class_ids = load_xy_and_truth_ids("t00")
    painted_points = xy_positions[class_ids == 3]
    assert np.ptp(painted_points[:, 0]) > 10
    assert np.abs(painted_points[:, 1] - 8).max() < 3
    assert (ui.session.render_scene.scene.truth == 2).sum() == len(painted_points)
    ui.select_combo_item(ui.window.scores_panel.scope_combo, "This scene")
    results = ui.current_tab.results
    assert results.unedited["good", "all", "accuracy"] == 1
    assert results.value("accuracy", "good") == pytest.approx(1 - len(painted_points) / 1600)
    ui.press_keys("Ctrl+Z")
    assert not (load_xy_and_truth_ids("t00")[1] == 3).any()
    assert not (ui.session.render_scene.scene.truth == 2).any()
    ui.press_keys("Ctrl+Y")
    assert (load_xy_and_truth_ids("t00")[1] == class_ids).all()


def test_review_requires_saved_project_and_unchanged_truth_file(
    survey, open_window, dialog_responses
):
    ui = open_window("truth", ["good", "bad"], labels="labels.csv", keep_initial_view=True)
    dialog_responses.button = QMessageBox.Cancel
    ui.press_keys("N", "K")
    assert not ui.context.review_controller.review.steps
    dialog_responses.button = QMessageBox.Save
    dialog_responses.path = "saved.toml"
    ui.press_keys("K")
    assert len(Path("saved.review.jsonl").read_text().splitlines()) == 2
    Path("truth/t01.laz").write_bytes(Path("truth/t01.laz").read_bytes())
    ui.press_keys("K")
    assert "has changed since it was opened" in ui.error_message


def test_render_of_saved_survey_view_matches_window_export(ui, dialog_responses, cli):
    move_camera(ui, 50, 8)
    ui.drag_mouse(QPoint(100, 100), QPoint(102, 92))
    dialog_responses.path = "a.png"
    ui.press_keys("Ctrl+E")
    ui.click_widget(ui.visible_dialog.ok_button)
    ui.press_keys("Ctrl+S")
    cli("render segviz.toml -o b.png")
    assert (np.array(Image.open("a.png")) == np.array(Image.open("b.png"))).all()


def test_window_prompts_to_tile_file_that_exceeds_memory(
    survey, open_window, dialog_responses, monkeypatch
):
    def validate_scene_size(point_count):
        if not dialog_responses.questions:
            raise SceneTooLargeError("is large")

    monkeypatch.setattr("segviz.io.las.reader.validate_scene_size", validate_scene_size)
    dialog_responses.button = QMessageBox.Yes
    ui = open_window("truth/t00.laz", ["good/t00.npy"], labels="labels.csv", keep_initial_view=True)
    assert "too large for memory" in dialog_responses.questions[0]
    assert ui.session.project_path.parts[-2:] == ("t00_tiles", "segviz.toml")


def test_assigned_crs_georeferences_error_region_export(open_window, dialog_responses):
    write_survey(crs=None)
    ui = open_window("segviz.toml")
    dialog_responses.path = "a.geojson"
    ui.click_widget(ui.open_tab("Error regions").export_button)
    assert "assign a CRS" in ui.error_message
    ui.select_menu_item(ui.window.menuBar().actions()[0].menu(), "Assign CRS…")
    ui.type_text(ui.visible_dialog.crs_edit, "EPSG:2154", Qt.Key_Return)
    ui.click_widget(ui.current_tab.export_button)
    assert "[2.31" in Path("a.geojson").read_text()


@pytest.fixture
def ui_with_disagreement(survey, open_window):
    """In the top error region, `bad` predicts B for the two lowest rows and C elsewhere."""
    is_in_tile = survey.tile_names == "t20"
    is_in_upper_rows = survey.compute_square_mask(SHARED_ERROR_SQUARE) & (
        survey.points[:, 1] > ORIGIN[1] + 5.7
    )
    write_npy_file(
        "bad/t20.npy", np.where(is_in_upper_rows, 3, survey.predictions["bad"])[is_in_tile]
    )
    return open_window("segviz.toml")


def test_relabel_current_region_changes_only_points_predicted_as_listed_class(ui_with_disagreement):
    ui = ui_with_disagreement
    ui.press_keys("N")
    ui.select_combo_item(ui.current_tab.model_combo, "bad")
    assert "mostly as C" in ui.window.filter_banner.message_label.text()
    assert "Accept C" in ui.current_tab.accept_button.text()
    ui.press_keys("Y")
    assert np.bincount(load_xy_and_truth_ids("t20")[1]).tolist() == [0, 1280 - 143, 320, 143]


def test_review_controller_records_rapid_actions_once_and_keeps_edit_after_undo(ui):
    review_controller = ui.context.review_controller
    ui.press_keys("N")
    review_controller.relabel_current_region()
    review_controller.relabel_current_region()
    review_controller.record_decision("model")
    ui.wait_until_idle()
    assert [step.tool for step in review_controller.review.steps] == ["accepted"]
    ui.press_keys("Shift+N")
    render_scene = ui.context.render_controller.render_scene
    review_controller.target_class = 1
    review_controller.undo_edit()
    review_controller.relabel_points(
        "lasso",
        render_scene,
        lambda: np.flatnonzero(render_scene.compute_focus_mask(ui.view.focus)),
    )
    assert ui.window.close()
    assert (load_xy_and_truth_ids("t20")[1] == 2).sum() == 320 + 169


def test_notes_and_decisions_stay_attached_to_their_error_regions(ui, open_window):
    ui.press_keys("N", "J", "K", "Shift+N", "Shift+N")
    ui.type_text(ui.current_tab.note_edit, "first")
    ui.click_cell(ui.current_tab.region_tree, 1, 2)
    ui.current_tab.note_edit.editingFinished.emit()
    assert [decision.note for decision in ui.context.review_controller.review.decisions] == [
        "first",
        "",
    ]
    ui.select_combo_item(ui.current_tab.error_kind_combo, "Suspected label errors")
    assert ui.current_tab.status_label.text().startswith("1 of the top 1")
    reopened_ui = open_window("segviz.toml")
    reopened_ui.press_keys("N")
    assert reopened_ui.context.error_regions.current_index == 2


def test_survey_skips_and_reports_corrupt_tile(survey, open_window, cli):
    tile_path = Path("truth/t11.laz")
    tile_path.write_bytes(tile_path.read_bytes()[:-200])
    ui = open_window("segviz.toml")
    assert "in 8 tiles" in ui.window.status_bar.scene_info_label.text()
    assert "t11.laz" in ui.error_message
    assert "t11.laz" in cli.capture_error("render segviz.toml --survey -o a.png")
