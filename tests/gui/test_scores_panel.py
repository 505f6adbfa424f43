"""Tests of the Scores dock: tables, point isolation, settings and exports."""

from pathlib import Path

import numpy as np
import pytest
from helpers.synthetic_data import (
    assert_same_scores,
    compute_pairwise_distances,
    make_grid_points,
    make_stripe_labels,
    write_npy_file,
    write_ply_file,
    write_striped_dataset,
    write_text_file,
)
from plugins.test_benchmarks import make_three_instance_scene
from PyQt5.QtCore import QPoint, Qt
from PyQt5.QtWidgets import QApplication

import segviz

POINTS = make_grid_points()
TRUTH_IDS = make_stripe_labels(POINTS)


def test_summary_tab_states_different_class_counts(open_window):
    write_text_file("labels.csv", "id,name\n1,A\n2,B\n3,C\n")
    truth_ids = np.arange(len(make_grid_points())) % 2 + 1
    write_ply_file("truth.ply", make_grid_points(), label=truth_ids.astype(np.int32))
    write_npy_file("good.npy", [3, *truth_ids[1:]])
    write_npy_file("bad.npy", [1] * 50 + [*truth_ids[50:]])
    summary_tab = open_window("truth.ply", ["good.npy", "bad.npy"], labels="labels.csv").open_tab(
        "Summary"
    )
    assert "for good (3 classes)" in summary_tab.note_label.text()
    cell_texts = [
        cell.full_text for row_cells in summary_tab.table_views[0].table.rows for cell in row_cells
    ]
    assert any(cell_text.endswith("(2 classes)") for cell_text in cell_texts)


def capture_isolated_points_mask(ui):
    """Return the mask of the points that are drawn with "Show other points" unchecked."""
    checkbox = ui.window.display_panel.context_checkbox
    if checkbox.isChecked():
        ui.click_widget(checkbox, QPoint(8, checkbox.height() // 2))
    ui.press_keys("7")
    return np.isin(np.arange(400), list(ui.get_drawn_indices()))


def test_score_tab_isolates_points_of_clicked_row_cell_or_bar(ui):
    good_labels = np.load("good/s0.npy")
    bad_labels = np.load("bad/s0.npy")
    ui.click_cell(ui.open_tab("IoU").table_views[0], 1)
    assert (
        capture_isolated_points_mask(ui)
        == ((TRUTH_IDS == 2) | (good_labels == 2) | (bad_labels == 2))
    ).all()
    ui.click_cell(ui.open_tab("Confusion").table_views[1], 0, 3)
    assert (capture_isolated_points_mask(ui) == ((TRUTH_IDS == 1) & (bad_labels == 3))).all()
    chart_canvas = ui.open_tab("Distance").chart_view.canvas
    x, _, result_key, _ = chart_canvas.click_targets[-1]
    ui.click_widget(chart_canvas, QPoint(round(x), 40))
    is_distant = (
        np.where(
            bad_labels[:, None] == TRUTH_IDS, compute_pairwise_distances(POINTS, POINTS), np.inf
        ).min(axis=1)
        > 1
    )
    assert result_key.model == "bad"
    assert (capture_isolated_points_mask(ui) == is_distant).all()


def test_next_region_selects_regions_by_descending_severity(open_window):
    points = make_grid_points(60)
    predicted_ids = np.where(np.abs(points[:, :2] - (20, 9)).max(axis=1) < 2, 2, 1)
    predicted_ids[100] = 2
    ui = open_window(segviz.Scene(points, np.ones(3600), {"m": predicted_ids}))
    ui.press_keys("N")
    assert ui.view.camera.target == pytest.approx((20, 9, 0), abs=0.6)
    assert "49 points of Class 1 misclassified by m" in ui.window.filter_banner.message_label.text()
    ui.press_keys("N")
    assert ui.view.camera.target == pytest.approx(points[100])


def test_scores_panel_matches_score_for_subset_in_dataset_scope(ui):
    ui.select_combo_item(ui.window.scores_panel.subset_combo, "Hard points")
    ui.select_combo_item(ui.window.scores_panel.scope_combo, "All 3 scenes")
    assert_same_scores(
        ui.current_tab.results, segviz.score("truth", ["good", "bad"], labels="labels.csv")
    )
    assert "do not measure overall quality" in ui.current_tab.note_label.text()


def test_tau_edit_updates_scores_and_colors(ui):
    ui.press_keys("D", "L")
    assert "#ff5c00" in ui.get_drawn_colors(2)
    ui.press_keys("Ctrl+,")
    ui.type_text(ui.visible_dialog.tau_edit, "50", Qt.Key_Return)
    assert "#ff5c00" not in ui.get_drawn_colors(2)
    assert ui.current_tab.results.value("rho", "bad", cls=3) == 0
    ui.edit_cell(ui.window.legend_panel.class_tree, 2, 2, "0.1")
    assert ui.current_tab.results.value("rho", "bad", cls=3) == 1
    ui.edit_cell(ui.window.legend_panel.class_tree, 2, 2, "-1")
    assert "must be positive" in ui.error_message


def test_settings_dialog_validates_and_applies_plugin_options(ui):
    ui.press_keys("Ctrl+,")
    radius_edit = ui.visible_dialog.plugin_editors["boundary", "radius"]
    ui.type_text(radius_edit, "wide", Qt.Key_Return)
    assert "must be a number" in ui.visible_dialog.error_label.text()
    ui.type_text(radius_edit, "99", Qt.Key_Return)
    ui.select_combo_item(ui.window.scores_panel.subset_combo, "Boundary points")
    assert ui.current_tab.results.value("miou", "bad", "boundary") == ui.current_tab.results.value(
        "miou", "bad"
    )


@pytest.mark.parametrize(
    ("format_name", "expected_marker"), [("TSV", "\t"), ("Markdown", "| **"), ("LaTeX", "toprule")]
)
def test_copy_button_writes_tables_to_clipboard(ui, format_name, expected_marker):
    ui.select_menu_item(ui.window.scores_panel.copy_button.menu(), f"As {format_name}")
    assert all(
        expected_text in QApplication.clipboard().text()
        for expected_text in (expected_marker, "mIoU", "labels.csv")
    )


def test_window_exports_match_cli_output(ui, dialog_responses, cli):
    ui.select_combo_item(ui.window.scores_panel.scope_combo, "All 3 scenes")
    ui.open_tab("Error regions")
    file_names_by_export = {
        "tables or charts": "a.tex",
        "report": "a.html",
        "point cloud": "a.ply",
        "error regions": "a.csv",
    }
    for export_title, dialog_responses.path in file_names_by_export.items():
        ui.select_menu_item(ui.window.menuBar().actions()[0].menu(), f"Export {export_title}…")
    input_arguments = "truth good bad --labels labels.csv"
    cli(f"score {input_arguments} -o b.tex")
    cli(f"cloud {input_arguments} --scenes s0 -o b.ply")
    assert all(
        Path(f"a.{suffix}").read_bytes() == Path(f"b.{suffix}").read_bytes()
        for suffix in ("tex", "ply")
    )
    assert "Worst scenes" in Path("a.html").read_text()
    cli(f"regions {input_arguments} --most 100 -o b.csv")
    assert Path("a.csv").read_text() == Path("b.csv").read_text()
    dialog_responses.path = "labels.csv"
    ui.press_keys("Ctrl+T")
    assert "is one of the inputs" in ui.error_message


def test_ap_cell_lists_object_errors_and_row_click_opens_their_scene(open_window):
    ui = open_window([make_three_instance_scene(name="a"), make_three_instance_scene(name="b")])
    ui.select_combo_item(ui.window.scores_panel.scope_combo, "All 2 scenes")
    error_table_view, class_table_view = ui.open_tab("AP").table_views[:2]
    ui.click_cell(class_table_view, 1, 1)
    listed_rows = [
        [cell.text for cell in row_cells[:3]] for row_cells in error_table_view.table.rows
    ]
    assert listed_rows == [["B", "a", "missed"], ["B", "b", "missed"]]
    ui.click_cell(class_table_view, 0, 1)
    ui.click_cell(error_table_view, 1, 2)
    assert ui.view.scene == "b"
    assert "false, 0.900" in ui.window.filter_banner.message_label.text()
    assert ui.session.render_scene.compute_focus_mask(ui.view.focus).nonzero()[0].tolist() == list(
        range(20, 30)
    )
    assert ui.session.camera.target[0] == pytest.approx(200, abs=1)


def test_score_tab_isolates_points_of_clicked_difference_or_slice(open_window):
    write_striped_dataset(8)
    ui = open_window("truth", ["good", "bad"], labels="labels.csv", by="z:0", bootstrap=100)
    ui.select_combo_item(ui.window.scores_panel.scope_combo, "All 8 scenes")
    summary_tab = ui.open_tab("Summary")
    assert "good outperforms bad" in summary_tab.differences_label.text()
    class_indices = [difference.class_index for difference in summary_tab.results.differences]
    difference_index = next(
        row_index for row_index, class_index in enumerate(class_indices) if class_index is not None
    )
    summary_tab.differences_label.linkActivated.emit(str(difference_index))
    ui.wait_until_idle()
    bad_labels = np.load("bad/s0.npy")
    class_id = class_indices[difference_index] + 1
    assert (
        capture_isolated_points_mask(ui) == ((class_id == TRUTH_IDS) != (bad_labels == class_id))
    ).all()

    ui.click_cell(ui.open_tab("By z").table_views[0], 0, 3)
    assert (
        capture_isolated_points_mask(ui) == ((bad_labels != TRUTH_IDS) & (POINTS[:, 2] < 0))
    ).all()


def test_score_tab_updates_methods_and_derived_models_when_models_are_unchecked(open_window):
    write_striped_dataset(2, ["a1", "a2", "b"])
    ui = open_window("truth", ["a1", "a2", "b"], labels="labels.csv", groups="a", derive="vote")
    table_view = ui.open_tab("IoU").table_views[0]
    assert table_view.table.header == ["Class", "a", "b", "vote"]
    ui.click_cell(table_view, 0, 1)
    assert ui.view.focus.model == "a1"
    for model_name in ("a1", "a2"):
        ui.session.edit_workspace(
            lambda workspace, model_name=model_name: workspace.with_model_enabled(model_name, False)
        )
        ui.wait_until_idle()
    assert ui.current_tab.table_views[0].table.header == ["Class", "b"]
