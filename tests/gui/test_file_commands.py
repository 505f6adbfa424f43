"""Tests of assigning a CRS, reloading files, and protecting inputs from exports."""

from pathlib import Path

import numpy as np
from helpers.synthetic_data import (
    ABC_LABELS,
    add_label_noise,
    make_grid_points,
    make_stripe_labels,
    write_las_file,
    write_npy_file,
    write_striped_dataset,
)
from PyQt5.QtCore import Qt


def test_assign_crs_applies_its_unit(open_window):
    points_in_feet = np.add(make_grid_points(), (980_000, 190_000, 0))
    write_las_file("truth.las", points_in_feet, make_stripe_labels(make_grid_points()))
    write_npy_file("net.npy", make_stripe_labels(make_grid_points()))
    ui = open_window("truth.las", ["net.npy"])
    ui.select_menu_item(ui.window.menuBar().actions()[0].menu(), "Assign CRS…")
    ui.type_text(ui.visible_dialog.crs_edit, "EPSG:2263", Qt.Key_Return)
    points_in_meters = ui.session.current_state.source_scene.points
    np.testing.assert_allclose(points_in_meters, points_in_feet * 1200 / 3937, rtol=0, atol=0.01)


def test_figure_dialog_does_not_overwrite_file_of_unchecked_model(open_window, dialog_responses):
    write_striped_dataset(1)
    ui = open_window("truth", ["good", "bad"], labels="labels.csv")
    ui.session.edit_workspace(lambda workspace: workspace.with_model_enabled("bad", False))
    ui.wait_until_idle()
    original_bytes = Path("bad/s0.npy").read_bytes()
    Path("figure.png").symlink_to("bad/s0.npy")
    dialog_responses.path = "figure.png"
    ui.press_keys("Ctrl+G")
    ui.click_widget(ui.visible_dialog.ok_button)
    ui.wait_until_idle()
    assert "is one of the inputs" in ui.error_message
    assert Path("bad/s0.npy").read_bytes() == original_bytes


def test_reload_reads_a_file_that_changed_within_a_scene_directory(open_window):
    truth_ids = make_stripe_labels(make_grid_points())
    write_npy_file("room/coord.npy", make_grid_points())
    write_npy_file("room/segment.npy", truth_ids)
    write_npy_file("net.npy", add_label_noise(truth_ids, 0.2))
    ui = open_window("room", ["net.npy"], labels=ABC_LABELS)
    truth_ids[:10] = 3
    write_npy_file("room/segment.npy", truth_ids)
    ui.press_keys("F5")
    np.testing.assert_array_equal(ABC_LABELS.to_ids(ui.session.evaluation.scene.truth), truth_ids)


def test_export_does_not_replace_the_project_file_through_a_link(open_window, dialog_responses):
    write_striped_dataset(1)
    project_toml = 'truth = "truth"\nmodels = ["good"]\n'
    Path("segviz.toml").write_text(project_toml)
    Path("scores.md").symlink_to("segviz.toml")
    ui = open_window("segviz.toml")
    dialog_responses.path = "scores.md"
    ui.press_keys("Ctrl+T")
    assert "is one of the inputs" in ui.error_message
    assert Path("segviz.toml").read_text() == project_toml
