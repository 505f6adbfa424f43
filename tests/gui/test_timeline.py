"""Tests of the timeline, playback and scan accumulation, on a synthetic sequence."""

import numpy as np
import pytest
from helpers.synthetic_data import write_striped_dataset
from helpers.synthetic_drive import write_drive
from PyQt5.QtCore import QPoint
from scipy.spatial import cKDTree

import segviz


@pytest.fixture
def drive():
    return write_drive("drive", 6, 3000)


@pytest.fixture
def ui(drive, open_window):
    return open_window(drive.truth, drive.models, labels="semantickitti", keep_initial_view=True)


def test_timeline_plots_scan_scores_and_click_opens_scan(ui, drive):
    results = segviz.score(drive.truth, drive.models, labels="semantickitti")
    score_track = ui.window.timeline.score_track
    expected_scores = [
        results.value("miou", "jumpy", scene=scan_name) for scan_name in results.scenes
    ]
    assert score_track.scores_by_model["jumpy"].tolist() == expected_scores
    ui.click_widget(score_track, QPoint(score_track.width() - 3, 10))
    assert ui.view.scene == "08/000005"
    assert "0.5 s" in ui.window.timeline.status_label.text()


def test_playback_draws_every_scan_in_order_and_opens_last(ui):
    render_controller = ui.context.render_controller
    drawn_scan_digits = []
    render_controller.frames_changed.connect(
        lambda: drawn_scan_digits.append(render_controller.frame_set.render_scene.scene.name[-1])
    )
    initial_camera = ui.session.camera
    ui.press_keys("Space")
    assert "".join(dict.fromkeys(drawn_scan_digits)).lstrip("0") == "12345"
    assert ui.view.scene == "08/000005"
    assert ui.session.camera == initial_camera


def test_camera_stays_fixed_in_world_frame_unless_following_sensor(ui, drive):
    ui.click_widget(ui.window.timeline.follow_checkbox, QPoint(8, 8))
    initial_target = ui.session.camera.target
    ui.press_keys("PgDown", "Space")
    world_target = drive.poses[-1] @ (*ui.session.camera.target, 1)
    assert world_target[:3] == pytest.approx(initial_target, abs=1e-3)


def test_accumulation_aligns_scans_and_keeps_single_scan_scores(ui, drive):
    ui.press_keys("PgDown", "PgDown")
    ui.select_combo_item(ui.window.scores_panel.scope_combo, "This scene")
    initial_scores = ui.current_tab.results.flat()
    ui.window.timeline.accumulate_spin_box.setValue(2)
    ui.wait_until_idle()
    accumulated_points = ui.context.render_controller.frame_set.render_scene.scene.points
    assert len(accumulated_points) == 5 * 3000
    assert ui.current_tab.results.flat() == initial_scores
    last_scan_points = np.fromfile(drive.truth / "sequences/08/velodyne/000004.bin", "<f4").reshape(
        -1, 4
    )
    last_scan_points[:, 3] = 1
    expected_points = last_scan_points @ np.linalg.solve(drive.poses[2], drive.poses[4]).T
    assert cKDTree(accumulated_points).query(expected_points[:, :3])[0].max() < 1e-3
    ui.window.timeline.accumulate_spin_box.setValue(0)
    ui.wait_until_idle()
    assert len(ui.context.render_controller.frame_set.render_scene.scene) == 3000


def test_timeline_is_hidden_without_sequence(open_window):
    write_striped_dataset()
    assert not open_window("truth", ["good"], labels="labels.csv").window.timeline.isVisible()


def test_playback_clears_error_region_focus(ui):
    ui.select_combo_item(ui.window.scores_panel.scope_combo, "This scene")
    ui.press_keys("N", "Space")
    assert ui.view.focus is None
    assert not ui.context.review_controller.can_decide
