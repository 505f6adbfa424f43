"""Tests of opening, editing and saving projects in the viewer, including load failures."""

import json
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from gui.driver import convert_qimage_to_array
from helpers.synthetic_data import (
    make_grid_points,
    make_label_set,
    make_stripe_labels,
    make_striped_scene,
    write_npy_file,
    write_ply_file,
    write_striped_dataset,
    write_text_file,
)
from PIL import Image
from PyQt5.QtCore import QPoint, Qt
from PyQt5.QtTest import QTest
from PyQt5.QtWidgets import QApplication, QLabel, QMessageBox, QTreeWidget

import segviz
from segviz.rendering.render_scene import RenderScene
from segviz.rendering.software.renderer import SoftwareRenderer
from segviz.utils.progress import report_progress


def test_welcome_page_opens_demo(open_window):
    ui = open_window()
    ui.click_widget(ui.window.welcome_page.room_button)
    assert ui.window.pane_grid.isVisible()
    assert len(ui.get_drawn_indices(3)) > 1000


def test_inputs_dialog_is_populated_from_dropped_directories(open_window, tmp_path):
    write_striped_dataset()
    ui = open_window()
    ui.drop_paths(*(tmp_path / file_name for file_name in ("good", "labels.csv", "truth")))
    assert ui.visible_dialog.source_rows[0].field_combo.currentText() == "label (automatic)"
    ui.click_widget(ui.visible_dialog.ok_button)
    assert ui.session.displayed_models == ("good",)
    assert ui.session.render_scene.scene.labels.names[0] == "A"


def test_inputs_dialog_stays_open_until_fields_are_valid(open_window, dialog_responses):
    write_ply_file(
        "both.ply",
        make_grid_points(),
        label=make_stripe_labels(make_grid_points()),
        custom=make_stripe_labels(make_grid_points()),
    )
    ui = open_window()
    dialog_responses.path = "both.ply"
    ui.press_keys("Ctrl+O")
    ui.click_widget(ui.visible_dialog.add_files_button)
    ui.click_widget(ui.visible_dialog.add_files_button)
    ui.click_widget(ui.visible_dialog.ok_button)
    assert "Its other fields are custom" in ui.visible_dialog.error_label.text()
    ui.select_combo_item(ui.visible_dialog.source_rows[1].field_combo, "custom")
    ui.click_widget(ui.visible_dialog.ok_button)
    assert ui.current_tab.results.value("accuracy") == 1


def test_models_panel_edits_preserve_camera(ui, tmp_path):
    ui.scroll_wheel(QPoint(200, 100), 2)
    initial_camera = ui.view.camera
    models_panel = ui.window.models_panel
    initial_hard_fraction = ui.current_tab.results.value("hard_share", "good")
    for scene_index in range(3):
        write_npy_file(f"third/s{scene_index}.npy", np.ones(400, np.uint8))
    ui.drop_paths(tmp_path / "third")
    assert ui.current_tab.results.value("hard_share", "good") > initial_hard_fraction
    assert len(ui.view.panes) == 4
    ui.click_cell(models_panel.model_list, 2, on_checkbox=True)
    assert ui.current_tab.results.value("hard_share", "good") == initial_hard_fraction
    ui.edit_cell(models_panel.model_list, 0, 0, "best")
    assert ui.view.panes[1].model == "best"
    write_npy_file("bad/s0.npy", make_stripe_labels(make_grid_points()))
    ui.click_widget(models_panel.reload_button)
    assert ui.current_tab.results.value("accuracy", "bad") == 1
    ui.click_cell(models_panel.model_list, 1)
    ui.click_widget(models_panel.remove_button)
    assert ui.current_tab.results.models == ("best",)
    assert ui.view.camera == initial_camera


def test_scenes_panel_sorts_by_score_and_steps_in_that_order(ui):
    scenes_panel = ui.window.scenes_panel
    ui.select_combo_item(scenes_panel.sort_combo, "mIoU, worst first")
    worst_scenes = segviz.score("truth", ["good", "bad"], labels="labels.csv").worst_scenes("miou")
    assert [
        scenes_panel.scene_tree.topLevelItem(row_index).text(0) for row_index in range(1, 4)
    ] == [scene_name for scene_name, _ in worst_scenes]
    ui.click_cell(scenes_panel.scene_tree, 1)
    ui.press_keys("PgDown")
    assert ui.session.render_scene.scene.name == worst_scenes[1][0]


def test_saved_project_restores_view_and_renders_exported_image(
    ui, open_window, dialog_responses, cli
):
    ui.press_keys("PgDown", "D", "A", "Ctrl+D", "+")
    ui.drag_mouse(QPoint(100, 100), QPoint(150, 120))
    ui.click_cell(ui.window.legend_panel.class_tree, 0, on_checkbox=True)
    ui.click_cell(ui.open_tab("IoU").table_views[0], 1, 2)
    ui.press_keys("Ctrl+K")
    ui.type_text(ui.visible_dialog.name_edit, "Roof", Qt.Key_Return)
    dialog_responses.path = "window.png"
    ui.press_keys("Ctrl+E")
    ui.type_text(ui.visible_dialog.size_spin_boxes[0], "700", Qt.Key_Tab)
    ui.click_widget(ui.visible_dialog.ok_button)
    dialog_responses.path = "segviz.toml"
    ui.press_keys("Ctrl+S", "Ctrl+Shift+C")

    cli("render segviz.toml -o command.png")
    cli("render segviz.toml --view Roof -o roof.png")
    exported_pixels = np.array(Image.open("window.png"))
    assert exported_pixels.shape == (1000, 700, 3)
    assert all(
        (exported_pixels == Image.open(file_name)).all()
        for file_name in ("command.png", "roof.png")
    )
    assert (exported_pixels == convert_qimage_to_array(QApplication.clipboard().image())).all()
    reopened_ui = open_window()
    reopened_ui.click_widget(reopened_ui.window.welcome_page.recent_buttons[0])
    assert reopened_ui.view == ui.view
    assert reopened_ui.session.named_cameras == ui.session.named_cameras


def test_load_failure_preserves_session_state(ui, tmp_path):
    initial_state = ui.session.loaded_state
    write_text_file("broken/s0.npy", "nonsense")
    write_text_file("truth/s1.ply", "ply")
    ui.drop_paths(tmp_path / "broken")
    assert "broken" in ui.error_message
    assert ui.session.loaded_state is initial_state
    ui.press_keys("PgDown")
    assert "s1.ply" in ui.error_message
    assert ui.window.scenes_panel.scene_tree.currentItem().text(0) == "s0"
    ui.press_keys("PgDown")
    ui.select_combo_item(ui.window.scores_panel.scope_combo, "All 3 scenes")
    ui.open_tab("Missed distance")  # the default scores were cached before the corruption
    assert ui.view.scene == "s2"
    assert list(ui.current_tab.results.run.excluded_scenes) == ["s1"]


def test_window_reports_plugin_errors_and_shows_other_results(open_window):
    failing_extensions = [
        segviz.Assessment("failing", lambda case: 1 / 0, list),
        segviz.Layer("malformed", lambda case: [1]),
    ]
    ui = open_window(make_striped_scene(), plugins=failing_extensions)
    assert "ZeroDivisionError" in ui.current_tab.note_label.text()
    assert ui.current_tab.results.value("miou", "good")
    ui.select_combo_item(ui.window.pane_grid.pane_widgets[1].layer_combo, "Malformed")
    assert "layer 'malformed' failed" in str(ui.context.render_controller.pane_states[1].error)
    assert ui.get_drawn_indices(2)


@pytest.mark.parametrize("exit_action", ["cancel", "close"])
def test_scores_panel_starts_cancelable_job_when_tab_is_opened(open_window, qtbot, exit_action):
    job_started = threading.Event()

    def run_until_canceled(case):
        assert threading.current_thread() is not threading.main_thread()
        job_started.set()
        while True:
            report_progress()

    ui = open_window(
        make_striped_scene(),
        plugins=[segviz.Assessment("slow", run_until_canceled, list, default=False)],
    )
    assert not job_started.is_set()
    ui.window.scores_panel.setCurrentWidget(ui.window.scores_panel.tabs_by_id["assessment:slow"])
    qtbot.waitUntil(ui.window.status_bar.cancel_button.isVisible, timeout=60_000)
    if exit_action == "cancel":
        ui.click_widget(ui.window.status_bar.cancel_button)
        assert ui.current_tab.note_label.text() == "Canceled."
    else:
        assert ui.window.close()
        assert not ui.session.jobs.active_jobs


def test_quit_prompts_to_save_changes(ui, dialog_responses):
    ui.drag_mouse(QPoint(100, 100), QPoint(150, 120))
    assert "unsaved" not in ui.window.windowTitle()
    ui.edit_cell(ui.window.legend_panel.class_tree, 0, 2, "7")
    dialog_responses.button = QMessageBox.Cancel
    ui.press_keys("Ctrl+Q")
    assert ui.window.isVisible()
    assert dialog_responses.questions
    dialog_responses.button = QMessageBox.Save
    dialog_responses.path = "saved"
    ui.press_keys("Ctrl+Q")
    assert not ui.window.isVisible()
    assert "1 = 7.0" in Path("saved.toml").read_text()


def test_labels_display_markup_in_names_as_plain_text(open_window):
    ui = open_window(make_striped_scene(0, make_label_set("<b>x", "a & b", "=1"), ["<i>m", "n"]))
    ui.click_widget(ui.get_canvas())
    ui.click_cell(ui.current_tab.table_views[1], 0, 1)
    markup_labels = [label for label in ui.window.findChildren(QLabel) if "<" in label.text()]
    assert markup_labels
    assert all(label.textFormat() == Qt.PlainText for label in markup_labels)


def test_help_dialog_lists_shortcuts(ui):
    ui.press_keys("F1")
    assert ui.visible_dialog.findChild(QTreeWidget).findItems("Ctrl+E", Qt.MatchExactly, 1)
    QTest.keyClick(ui.visible_dialog, Qt.Key_Escape)


def test_inputs_dialog_reports_validation_error_until_mapping_is_set(open_window, dialog_responses):
    write_ply_file("truth.ply", make_grid_points(), label=make_stripe_labels(make_grid_points()))
    write_npy_file("m.npy", make_stripe_labels(make_grid_points()) - 1)
    ui = open_window()
    ui.drop_paths(Path("truth.ply").absolute(), Path("m.npy").absolute())
    ui.click_widget(ui.visible_dialog.ok_button)
    assert "give “Map: m=train”" in ui.visible_dialog.error_label.text()
    ui.click_widget(ui.visible_dialog.source_rows[1].options_button)
    ui.type_text(ui.visible_dialog.source_rows[1].option_fields["map"].widget, "train", Qt.Key_Tab)
    ui.click_widget(ui.visible_dialog.ok_button)
    assert ui.current_tab.results.value("accuracy") == 1


def test_window_tile_scores_match_contiguous_evaluation(open_window):
    write_striped_dataset()
    write_ply_file(
        "truth/s1.ply", make_grid_points() + np.array([10, 0, 0]), label=np.full(400, 3, np.uint8)
    )
    project_options = {"labels": "labels.csv", "contiguous": True, "trust": ["good", "bad"]}
    contiguous_results = segviz.score("truth", ["good", "bad"], **project_options)
    independent_results = segviz.score(
        "truth", ["good", "bad"], **project_options | {"contiguous": False}
    )
    displayed_score = open_window(
        "truth", ["good", "bad"], **project_options
    ).current_tab.results.value("mmde", "bad")
    assert displayed_score == contiguous_results.value("mmde", "bad", scene="s0")
    assert displayed_score < independent_results.value("mmde", "bad", scene="s0")


@pytest.mark.parametrize("variant_suffix", ["", "-contiguous"])
def test_window_scores_match_expected_village_scores(
    open_window, public_data_directory, variant_suffix
):
    village_directory = public_data_directory / "village"
    model_directories = [
        village_directory / model_name for model_name in ("forest", "pointwise", "voxel")
    ]
    ui = open_window(
        village_directory / "truth",
        model_directories,
        labels=village_directory / "labels.csv",
        contiguous=bool(variant_suffix),
    )
    ui.select_combo_item(ui.window.scores_panel.scope_combo, "All 4 scenes")
    score_rows = json.loads((village_directory / f"expected{variant_suffix}.json").read_text())[
        "scores"
    ]
    aggregate_rows = [
        score_row
        for score_row in score_rows
        if not score_row.get("scene") and score_row["subset"] == "all"
    ]
    for score_row in aggregate_rows:
        actual_score = ui.current_tab.results.value(
            score_row["metric"], score_row["model"], cls=score_row["class"]
        )
        assert actual_score == pytest.approx(score_row["value"], abs=1e-9)
    assert aggregate_rows


def test_window_renders_preview_before_full_point_cloud(open_window, monkeypatch):
    monkeypatch.setattr("segviz.rendering.mosaic_render_scenes._MIN_PREVIEW_POINTS", 100)
    monkeypatch.setattr("segviz.rendering.mosaic_render_scenes.INTERACTIVE_POINT_BUDGET", 80)
    point_counts = []
    original_render_frames = SoftwareRenderer.render_frames

    def record_point_count(renderer, geometry, *arguments):
        point_counts.append(len(geometry.points))
        return original_render_frames(renderer, geometry, *arguments)

    monkeypatch.setattr(SoftwareRenderer, "render_frames", record_point_count)
    original_build_index = RenderScene.build_spatial_index
    monkeypatch.setattr(
        RenderScene,
        "build_spatial_index",
        lambda render_scene: (
            time.sleep(len(render_scene.scene) / 400),
            original_build_index(render_scene),
        )[1],
    )
    ui = open_window(make_striped_scene())
    assert 80 in point_counts
    assert point_counts[-1] == 400
    assert len(ui.get_drawn_indices()) == 400
    assert (
        ui.current_tab.results.flat() == segviz.score(make_striped_scene(), subsets=["all"]).flat()
    )
