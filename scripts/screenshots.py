"""Regenerates the manual's screenshots from the viewer window, using the synthetic demo data."""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import segviz
from segviz.demo.file_writer import write_demo_files
from segviz.demo.synthetic_town import generate_demo_districts

REPOSITORY_ROOT = Path(__file__).parents[1]
sys.path.append(str(REPOSITORY_ROOT / "tests"))

from gui.driver import WindowDriver  # noqa: E402


def open_viewer(scenes: list[segviz.Scene] | Path) -> WindowDriver:
    """Open a 1600 x 1000 viewer on `scenes`, and wait until it is idle."""
    driver = WindowDriver(segviz.view(scenes, block=False))
    driver.window.resize(1600, 1000)
    driver.wait_until_idle()
    return driver


def save_screenshot(driver: WindowDriver, image_name: str) -> None:
    """Save the window as docs/images/`image_name`.png."""
    driver.context.set_cursor_position(None)
    driver.wait_until_idle()
    driver.window.grab().save(str(REPOSITORY_ROOT / "docs" / "images" / f"{image_name}.png"))


def main() -> None:
    os.environ["QT_QPA_PLATFORM"] = "xcb"
    district_scenes = generate_demo_districts()
    image = segviz.render(
        district_scenes, color_by="distance", scene="synthetic-east", size=(1200, 800)
    )
    image.save(REPOSITORY_ROOT / "docs" / "images" / "errors.png")

    segviz.render(district_scenes, color_by="error", survey=True, size=(1200, 800)).save(
        REPOSITORY_ROOT / "docs" / "images" / "survey.png"
    )
    with TemporaryDirectory() as temporary_directory:
        write_demo_files(Path(temporary_directory))
        review_driver = open_viewer(Path(temporary_directory, "segviz.toml"))
        review_driver.press_keys("9", "C", "N", "J", "J")
        save_screenshot(review_driver, "review")
        review_driver.session.mark_project_saved(Path(temporary_directory, "segviz.toml"))
        review_driver.window.close()

    town_driver = open_viewer(district_scenes)
    town_driver.press_keys("PgDown", "D", "9")
    town_driver.scroll_wheel(town_driver.get_canvas().rect().center(), 2)
    save_screenshot(town_driver, "window")

    town_driver.press_keys("C")
    ground_index, buildings_index = (
        town_driver.session.render_scene.scene.labels.index(class_name)
        for class_name in ("Ground", "Buildings")
    )
    town_driver.click_cell(
        town_driver.open_tab("Confusion").table_views[1], buildings_index, ground_index + 1
    )
    save_screenshot(town_driver, "isolated")
    town_driver.window.close()

    room_driver = open_viewer([segviz.demo_room()])
    room_driver.press_keys("Ctrl+D")
    room_driver.scroll_wheel(room_driver.get_canvas().rect().center(), 1)
    for pane in room_driver.window.pane_grid.pane_widgets[:4]:
        room_driver.select_combo_item(pane.layer_combo, "Instance")
    save_screenshot(room_driver, "room")
    room_driver.window.close()


if __name__ == "__main__":
    main()
