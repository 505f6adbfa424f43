"""Format 1 stored the titles of the open tab and the scene order; format 2 stores ids."""

import shutil
import tomllib
from pathlib import Path

import pytest

import segviz
from segviz.api.workspace import load_workspace
from segviz.utils.errors import SegvizError

RELEASE_DIRECTORY = Path(__file__).with_name("a4a78fc")
PROJECT_PATH = Path("project.toml")


def write_project(tables_toml, format_version=1):
    PROJECT_PATH.write_text(
        f'format = {format_version}\ntruth = "truth"\nlabels = "dales"\nmodels = ["blurry"]\n'
        f'[settings]\nby = ["z:2"]\n[tables]\n{tables_toml}\n',
        encoding="utf-8",
    )
    return PROJECT_PATH


@pytest.fixture
def open_window(qapp, tmp_path):
    from gui.driver import WindowDriver

    shutil.copytree(RELEASE_DIRECTORY, tmp_path, dirs_exist_ok=True)
    windows = []

    def open_project_window(project_path, **options):
        windows.append(segviz.view(project_path, block=False, **options))
        return WindowDriver(windows[-1])

    yield open_project_window
    for window in windows:
        assert window.close()


@pytest.mark.parametrize(
    ("tab_title", "expected_id"),
    [
        ("Places", "error-regions"),
        ("Kinds of error", "assessment:error-kinds"),
        ("By z", "trend:z"),
        ("Checkpoints", "trend:series"),
        ("By hand && eye", "title:By hand & eye"),
    ],
)
def test_load_workspace_migrates_tab_title(tab_title, expected_id):
    assert load_workspace(write_project(f'tab = "{tab_title}"')).tables.tab == expected_id


@pytest.mark.parametrize(
    ("order_title", "expected_order"),
    [
        ("Worst mIoU", ("miou", "")),
        ("Worst IoU: Roof: flat", ("iou", "Roof: flat")),
        ("Worst PQ, things", ("pq_things", "")),
        ("Worst mIoU, head, shared classes", ("miou_head_shared", "")),
        ("Worst Accuracy, plants merged", ("merged_accuracy_plants", "")),
        ("Worst Custom, weighted", ("title:Custom, weighted", "")),
    ],
)
def test_load_workspace_migrates_order_title(order_title, expected_order):
    table_state = load_workspace(write_project(f'order = "{order_title}"')).tables
    assert (table_state.order, table_state.order_class) == expected_order


def test_load_workspace_keeps_format_2_ids():
    assert (
        load_workspace(write_project('tab = "trend:z"', format_version=2)).tables.tab == "trend:z"
    )


def test_load_workspace_rejects_a_tab_that_is_not_a_string():
    with pytest.raises(SegvizError, match=r"tables\.tab"):
        load_workspace(write_project("tab = 3"))


def test_window_opens_released_project_on_its_saved_tab(open_window):
    ui = open_window("window.toml")
    assert ui.current_tab is ui.window.scores_panel.error_regions_tab


def test_window_opens_on_a_migrated_trend_tab(open_window):
    assert open_window(write_project('tab = "By z"')).current_tab.trend == "z"


def test_window_restores_a_migrated_per_class_order(open_window):
    ui = open_window(write_project('order = "Worst IoU: Cars"'))
    sort_order = ui.window.scenes_panel.sort_combo.value
    assert (sort_order.metric_name, sort_order.class_name) == ("iou", "Cars")


def test_window_opens_on_a_third_party_tab_by_its_format_1_title(open_window):
    custom_assessment = segviz.Assessment(
        "custom", lambda case: {}, lambda total: [], title="A & B"
    )
    ui = open_window(write_project('tab = "A && B"'), plugins=[custom_assessment])
    assert ui.current_tab.assessment == "custom"


def test_window_restores_one_of_two_tabs_with_equal_titles(open_window):
    custom_assessment = segviz.Assessment("custom", lambda case: {}, lambda total: [], title="IoU")
    ui = open_window(write_project("", format_version=2), plugins=[custom_assessment])
    ui.window.scores_panel.setCurrentWidget(ui.window.scores_panel.tabs_by_id["assessment:custom"])
    ui.press_keys("Ctrl+S")
    assert tomllib.loads(PROJECT_PATH.read_text())["tables"]["tab"] == "assessment:custom"
    assert open_window(PROJECT_PATH, plugins=[custom_assessment]).current_tab.assessment == "custom"
