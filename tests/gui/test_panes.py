"""Tests of the panes: navigation, layers, filters, the legend and point picking."""

from itertools import combinations

import numpy as np
import pytest
from helpers.synthetic_data import (
    ABC_LABELS,
    compute_pairwise_distances,
    make_grid_points,
    make_stripe_labels,
    make_striped_scene,
    write_las_file,
    write_npy_file,
)
from helpers.synthetic_drive import write_drive
from PyQt5.QtCore import QPoint, Qt
from PyQt5.QtTest import QTest
from PyQt5.QtWidgets import QLabel

import segviz
from segviz_plugins._error_colors import get_error_palette

POINTS = make_grid_points()


def to_index_set(mask):
    return set(np.flatnonzero(mask).tolist())


def test_orbit_and_zoom_keep_point_under_cursor_in_every_pane(ui):
    cursor_position = ui.project_point(POINTS[105])
    world_position = ui.get_canvas().unproject_position(cursor_position)
    ui.drag_mouse(cursor_position, cursor_position + QPoint(40, 10), pane_index=1)
    ui.scroll_wheel(cursor_position, 3, pane_index=2)
    assert ui.view.camera.azimuth == pytest.approx(-25 - 40 * 0.35)
    assert (ui.project_point(world_position) - cursor_position).manhattanLength() <= 4
    ui.drag_mouse(cursor_position, cursor_position + QPoint(30, 20), button=Qt.RightButton)
    assert (
        ui.project_point(world_position) - cursor_position - QPoint(30, 20)
    ).manhattanLength() <= 5
    assert ui.get_drawn_indices(0) == ui.get_drawn_indices(2)
    assert ui.context.cursor_position == cursor_position + QPoint(30, 20)


def test_frames_are_interactive_only_while_dragging(ui):
    ui.drag_mouse(QPoint(90, 90), QPoint(130, 90), release=False)
    assert ui.context.render_controller.frame_set.is_interactive
    QTest.mouseRelease(ui.get_canvas(), Qt.LeftButton)
    ui.wait_until_idle()
    assert not ui.context.render_controller.frame_set.is_interactive


def test_view_shortcuts_set_direction_fit_and_point_size(ui):
    for shortcut, expected_angles in {"1": (0, 0), "3": (90, 0), "7": (0, 90)}.items():
        ui.press_keys(shortcut)
        assert (ui.view.camera.azimuth, ui.view.camera.elevation) == expected_angles
    ui.scroll_wheel(QPoint(50, 50), 9)
    ui.press_keys("5", "F")
    assert ui.view.camera.orthographic
    assert len(ui.get_drawn_indices()) == 400
    initial_pixel_count = len(ui.get_canvas().frame.get_drawn_indices())
    ui.press_keys(*"-" * 8)
    assert len(ui.get_canvas().frame.get_drawn_indices()) < initial_pixel_count


def test_pane_count_is_limited_to_one_through_nine(ui):
    ui.press_keys(*"A" * 8)
    assert len(ui.view.panes) == 9
    assert ui.get_drawn_indices(8)
    for _ in range(9):
        ui.click_widget(ui.window.pane_grid.pane_widgets[0].close_button)
    assert len(ui.view.panes) == 1


@pytest.mark.parametrize(
    ("layer_title", "expected_color"),
    [
        ("Error map", get_error_palette(ABC_LABELS).incorrect),
        ("Error distance", get_error_palette(ABC_LABELS).distant),
        ("Change", get_error_palette(ABC_LABELS).fixed),
        ("Incorrect model count", "#2d0a57"),
        ("Suspected label errors", get_error_palette(ABC_LABELS).suspected),
        ("RGB", "#010203"),
        ("Height", "#fde724"),
        ("bad.confidence", "#440154"),
    ],
)
def test_layer_draws_expected_color(open_window, layer_title, expected_color):
    point_fields = {
        "rgb": np.tile(np.uint8([1, 2, 3]), (400, 1)),
        "bad.confidence": np.arange(400.0),
    }
    ui = open_window(make_striped_scene(fields=point_fields))
    ui.press_keys("7", "L")
    ui.select_combo_item(ui.window.pane_grid.pane_widgets[2].layer_combo, layer_title)
    assert expected_color in ui.get_drawn_colors(2)
    assert ui.get_drawn_colors(0) == {
        *ABC_LABELS.colors,
        "#ffffff",
    }


def test_legend_hides_and_isolates_classes(ui):
    ui.press_keys("7")
    class_tree = ui.window.legend_panel.class_tree
    truth_ids = make_stripe_labels(POINTS)
    assert class_tree.topLevelItem(0).text(1) == "160"
    ui.click_cell(class_tree, 0, on_checkbox=True)
    assert ui.get_drawn_indices() == to_index_set(truth_ids != 1)
    ui.click_cell(class_tree, 2, double_click=True)
    assert ui.get_drawn_indices() == to_index_set(truth_ids == 3)
    ui.click_widget(ui.window.filter_banner.button)
    assert len(ui.get_drawn_indices()) == 400


def test_error_filter_shows_errors_of_each_pane_model(ui):
    ui.press_keys("7")
    ui.select_combo_item(ui.window.display_panel.subset_combo, "Errors")
    error_index_sets = [
        to_index_set(np.load(f"{model_name}/s0.npy") != make_stripe_labels(POINTS))
        for model_name in ("good", "bad")
    ]
    assert [ui.get_drawn_indices(pane_index) for pane_index in range(3)] == [
        error_index_sets[0] | error_index_sets[1],
        *error_index_sets,
    ]
    ui.select_combo_item(ui.window.display_panel.subset_combo, "Distant errors")
    assert set() < ui.get_drawn_indices(2) < error_index_sets[1]


def test_height_range_and_cross_section_filter_points(ui):
    ui.press_keys("7")
    for _ in range(100):
        QTest.keyClick(ui.window.display_panel.max_height_slider, Qt.Key_Left)
    ui.wait_until_idle()
    assert ui.get_drawn_indices() == to_index_set(POINTS[:, 2] <= ui.view.heights[1])
    assert ui.get_drawn_indices() != set(range(400))
    ui.press_keys("Ctrl+0", "X")
    ui.drag_mouse(ui.project_point((-0.3, 5, 0)), ui.project_point((9.8, 5, 0)))
    assert ui.get_drawn_indices() == to_index_set(POINTS[:, 1] == 5)
    assert ui.view.camera.elevation == 0


def test_selection_and_range_are_scored_as_subsets(ui):
    is_correct = np.load("bad/s0.npy") == make_stripe_labels(POINTS)
    ui.press_keys("7", "5", "R")
    ui.drag_mouse(ui.project_point((0.75, 0.75, 0)), ui.project_point((4.25, 6.25, 0)))
    is_inside = ((POINTS[:, :2] > 0.75) & (POINTS[:, :2] < (4.25, 6.25))).all(axis=1)
    assert ui.get_drawn_indices() == to_index_set(is_inside)
    assert (
        ui.current_tab.results.value("accuracy", "bad", "Selection") == is_correct[is_inside].mean()
    )
    ui.press_keys("Ctrl+R")
    ui.type_text(ui.visible_dialog.min_edit, "0,1", Qt.Key_Return)
    assert (
        ui.current_tab.results.value("accuracy", "bad", "height ≥ 0.1")
        == is_correct[POINTS[:, 2] >= 0.1].mean()
    )
    ui.click_widget(ui.window.display_panel.delete_button)
    assert len(ui.get_drawn_indices()) == 400


def test_point_panel_shows_file_coordinates_and_unclipped_distances(open_window):
    points = POINTS + np.array([627285.01, 4841948, 0])
    truth_ids = make_stripe_labels(POINTS)
    write_las_file("t.las", points, truth_ids)
    write_npy_file("m.npy", np.full(400, 3))
    ui = open_window("t.las", "m.npy", labels=ABC_LABELS)
    ui.press_keys("7")
    ui.click_widget(ui.get_canvas(1), ui.project_point(points[25]))
    assert ui.window.point_panel.position_label.text().startswith("627285.51, 4841950.5, 0.14")
    expected_distance = compute_pairwise_distances(points[[25]], points[truth_ids == 3]).min()
    assert ui.window.point_panel.table.topLevelItem(1).text(2) == f"{expected_distance:.2f} m"
    assert ui.context.point_picker.point_info.predictions["m"].nearest_position == pytest.approx(
        points[165]
    )


def test_back_face_culling_hides_room_ceiling(open_window):
    ui = open_window(room_scene := segviz.demo_room())
    ceiling_indices = to_index_set(room_scene.truth == room_scene.labels.index("Ceiling"))
    cull_checkbox = ui.window.display_panel.cull_checkbox
    assert not ui.get_drawn_indices() & ceiling_indices
    ui.click_widget(cull_checkbox, QPoint(8, cull_checkbox.height() // 2))
    assert ui.get_drawn_indices() & ceiling_indices


def test_image_scene_shows_truth_and_reprojected_prediction(open_window, demo_directory):
    ui = open_window(
        demo_directory / "room/frames", [demo_directory / "room/confused.ply"], labels="nyu13"
    )
    ui.press_keys("L")
    sofa_color = ui.session.render_scene.scene.labels.colors[8]
    assert sofa_color in ui.get_drawn_colors(0) - ui.get_drawn_colors(1)
    ui.click_widget(ui.get_canvas())
    assert ui.window.point_panel.position_label.text().startswith("column 3")


@pytest.mark.parametrize("window_height", [600, 800, 1000])
def test_legend_widgets_do_not_overlap(ui, window_height):
    ui.window.resize(1380, window_height)
    ui.press_keys("D")
    ui.click_widget(ui.get_canvas())
    ui.press_keys("B")
    legend_panel = ui.window.legend_panel
    widgets = [
        widget for widget in legend_panel.children() if widget.isWidgetType() and widget.isVisible()
    ]
    assert len(widgets) > 3
    assert not any(
        first_widget.geometry().intersects(second_widget.geometry())
        for first_widget, second_widget in combinations(widgets, 2)
    )


def test_legend_panel_lists_error_rates_for_error_layer(ui):
    ui.select_combo_item(ui.window.pane_grid.pane_widgets[2].layer_combo, "Error map")
    label_texts = [label.text() for label in ui.window.legend_panel.findChildren(QLabel)]
    assert "Error rate per pixel" in label_texts


def test_pane_colors_by_scan_intensity(open_window):
    drive_dataset = write_drive("drive", 2, 3000)
    for scan_path in (drive_dataset.truth / "sequences/08/velodyne").iterdir():
        scan_points = np.fromfile(scan_path, "<f4").reshape(-1, 4)
        scan_points[:, 3] = np.arange(len(scan_points)) % 2
        scan_points.tofile(scan_path)
    ui = open_window(drive_dataset.truth, drive_dataset.models, labels="semantickitti")
    ui.press_keys("L")
    ui.select_combo_item(ui.window.pane_grid.pane_widgets[1].layer_combo, "intensity")
    assert {"#440154", "#fde724"} <= ui.get_drawn_colors(1)  # the end colors of viridis
    ui.press_keys("PgDown")
    assert ui.view.scene == "08/000001"
    assert "#fde724" in ui.get_drawn_colors(1)
