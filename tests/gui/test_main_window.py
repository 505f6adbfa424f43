"""Tests of the main window's initial view, tools, dialogs and saved state."""

from pathlib import Path

import numpy as np
from helpers.synthetic_data import (
    add_label_noise,
    make_grid_points,
    make_stripe_labels,
    write_npy_file,
    write_ply_file,
    write_striped_dataset,
)
from PyQt5.QtCore import QPoint, Qt
from PyQt5.QtTest import QTest
from PyQt5.QtWidgets import QFileDialog

from segviz.rendering.view_state import Section


def test_window_opens_with_dataset_summary_and_error_layers(open_window):
    write_striped_dataset()
    ui = open_window("truth", ["good", "bad"], labels="labels.csv", keep_initial_view=True)
    assert [pane.layer for pane in ui.view.panes] == ["class", "error", "error"]
    assert "good leads" in ui.current_tab.note_label.text()
    assert ui.current_tab.results.run.scene_count == 3
    ui.press_keys("PgDown")
    ui.click_cell(ui.open_tab("Confusion").table_views[0], 0, 2)
    assert "this scene only" in ui.window.filter_banner.message_label.text()
    ui.click_widget(ui.current_tab.percentages_checkbox, QPoint(8, 8))
    assert round(sum(cell.value for cell in ui.current_tab.table_views[0].table.rows[0][1:])) == 100


def test_maximize_pane_hides_and_restores_other_panes(ui):
    initial_width = ui.get_canvas(1).width()
    ui.click_widget(ui.window.pane_grid.pane_widgets[1].maximize_button)
    assert ui.get_canvas(1).frame.pixels.shape[1] > 1.5 * initial_width
    assert not ui.get_canvas(0).isVisible()
    ui.press_keys("M")
    assert ui.get_canvas(1).width() == initial_width
    assert ui.get_canvas(0).frame is not None


def test_ruler_measures_distance_between_two_points(ui):
    points = ui.session.render_scene.scene.points
    ui.press_keys("7", "U")
    for point_index in (42, 42 + 6 * 20 + 8):
        ui.click_widget(ui.get_canvas(), ui.project_point(points[point_index]))
    assert "(5.00 horizontal" in ui.window.toolbox.tool.measurement_text


def test_section_shortcuts_move_and_clear_section(ui):
    ui.session.change_view(section=Section((0, 2), (9, 2), 1))
    ui.press_keys(".", ".")
    assert ui.view.section == Section((0, 4), (9, 4), 1)
    ui.press_keys("Esc")
    assert ui.view.section is None


def test_saved_project_restores_named_camera_and_table_settings(ui, open_window, dialog_responses):
    ui.press_keys("PgDown", "Ctrl+K")
    assert ui.visible_dialog.focusWidget() is ui.visible_dialog.name_edit
    ui.type_text(ui.visible_dialog.name_edit, "roof", Qt.Key_Return)
    ui.press_keys("PgDown")
    ui.open_tab("IoU")
    ui.select_combo_item(ui.window.scores_panel.subset_combo, "Hard points")
    ui.select_combo_item(ui.window.scenes_panel.sort_combo, "mIoU, worst first")
    dialog_responses.path = "saved.toml"
    ui.press_keys("Ctrl+S")

    reopened_ui = open_window("saved.toml")
    scores_panel = reopened_ui.window.scores_panel
    assert reopened_ui.current_tab.assessment == "iou"
    assert scores_panel.subset_combo.value == "hard"
    assert scores_panel.is_dataset_scope is False
    assert reopened_ui.window.scenes_panel.sort_combo.currentText() == "mIoU, worst first"
    reopened_ui.select_menu_item(reopened_ui.window.menus.cameras_menu, "roof")
    assert reopened_ui.view.scene == "s1"
    assert reopened_ui.get_drawn_indices()
    reopened_ui.press_keys("Ctrl+0")
    assert scores_panel.subset_combo.value == "all"


def test_file_dialog_starts_in_last_directory(ui, dialog_responses, monkeypatch):
    Path("exports").mkdir()
    dialog_responses.path = "exports/a.md"
    ui.press_keys("Ctrl+T")
    initial_paths = []
    monkeypatch.setattr(
        QFileDialog,
        "getSaveFileName",
        lambda *arguments: initial_paths.append(arguments[2]) or ("", ""),
    )
    ui.press_keys("Ctrl+T")
    assert Path(initial_paths[0]).parent == Path("exports").absolute()


def test_inputs_dialog_expands_dropped_directory_and_applies_suggested_fix(open_window):
    write_striped_dataset(1, ["good"])
    write_npy_file("good/s0.npy", np.load("good/s0.npy") - 1)
    ui = open_window()
    ui.drop_paths(Path.cwd())
    assert Path(ui.visible_dialog.labels_combo.currentText()).name == "labels.csv"
    dialog = ui.visible_dialog
    for source_row in dialog.source_rows:
        if Path(source_row.path).name not in ("truth", "good"):
            ui.click_widget(source_row.widgets[-1])
    ui.click_widget(dialog.ok_button)
    assert dialog.fix_button.text().startswith("Use “Map: good=")
    ui.click_widget(dialog.fix_button)
    assert ui.current_tab.results.value("accuracy") > 0.9


def test_inputs_dialog_adds_embedded_prediction_and_point_panel_lists_fields(
    open_window, dialog_responses
):
    points = make_grid_points()
    truth_ids = make_stripe_labels(points)
    write_ply_file(
        "both.ply",
        points,
        label=truth_ids,
        pred=add_label_noise(truth_ids, 0.1),
        echo=np.arange(400.0),
    )
    ui = open_window()
    ui.press_keys("Ctrl+O")
    dialog_responses.path = "both.ply"
    ui.click_widget(ui.visible_dialog.add_files_button)
    ui.click_widget(ui.visible_dialog.ok_button)
    assert ui.session.displayed_models == ("pred",)
    ui.context.point_picker.select_point(77)
    ui.wait_until_idle()
    assert "echo: 77" in ui.window.point_panel.fields_label.text()


def test_figure_dialog_previews_saves_and_stores_output_spec(ui, dialog_responses, cli):
    ui.press_keys("Ctrl+G")
    initial_height = ui.visible_dialog.preview_label.pixmap().height()
    ui.type_text(ui.visible_dialog.viewpoints_edit, "worst")
    ui.visible_dialog.viewpoints_edit.editingFinished.emit()
    ui.wait_until_idle()
    assert ui.visible_dialog.preview_label.pixmap().height() < initial_height / 2
    dialog_responses.path = "figure.pdf"
    QTest.mouseClick(ui.visible_dialog.ok_button, Qt.LeftButton)
    ui.wait_until_idle()
    expected_bytes = Path("figure.pdf").read_bytes()
    dialog_responses.path = "segviz.toml"
    ui.press_keys("Ctrl+S")
    Path("figure.pdf").unlink()
    cli("figure segviz.toml")
    assert Path("figure.pdf").read_bytes() == expected_bytes
