"""Record the saved files, images and interface of a release, for the tests in this directory.

Run it with the interpreter of that release's environment:

    RELEASE/.venv/bin/python tests/release/record.py tests/release/COMMIT

All of the data is synthetic: a 48 m town from `segviz.demo_town`, in four tiles.
"""

import contextlib
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import laspy
import numpy as np
import pyproj
from images import RENDER_ARGUMENTS, SIZE
from interface import SOURCE_ROOT, describe_interface

import segviz

TOWN_SIZE_METERS = 48.0
ORIGIN = np.array([650_000.0, 6_860_000.0, 0.0])
INPUT_ARGUMENTS = "truth blurry patchy myopic --labels dales"
SCORE_OPTIONS = "--metrics default,error-kinds --subset hard --subset boundary --by z:2"


def run_segviz(arguments):
    subprocess.run([sys.executable, "-m", "segviz", *shlex.split(arguments)], check=True)


def write_input_files():
    town = segviz.demo_town(size=TOWN_SIZE_METERS)
    is_east, is_north = (town.points[:, :2] >= TOWN_SIZE_METERS / 2).T
    tile_masks = {
        "northeast": is_north & is_east,
        "northwest": is_north & ~is_east,
        "southeast": ~is_north & is_east,
        "southwest": ~is_north & ~is_east,
    }
    for source_name in ("truth", *town.models):
        Path(source_name).mkdir()
    for tile_name, tile_mask in tile_masks.items():
        las_header = laspy.LasHeader(point_format=6, version="1.4")
        las_header.offsets = ORIGIN
        las_header.add_crs(pyproj.CRS(2154))
        las_data = laspy.LasData(las_header)
        las_data.x, las_data.y, las_data.z = (town.points[tile_mask] + ORIGIN).T
        las_data.classification = town.labels.to_ids(town.truth[tile_mask])
        las_data.write(f"truth/{tile_name}.laz")
        for model_name, predicted_classes in town.predictions.items():
            np.save(
                f"{model_name}/{tile_name}.npy", town.labels.to_ids(predicted_classes[tile_mask])
            )


def save_window_project():
    """Save window.toml and its review log, whose decisions this script makes."""
    os.environ["QT_QPA_PLATFORM"] = "offscreen"
    sys.path.append(str(SOURCE_ROOT / "tests"))
    from gui.driver import WindowDriver
    from PyQt5.QtCore import QPoint, Qt
    from PyQt5.QtWidgets import QFileDialog

    QFileDialog.getSaveFileName = lambda *_: ("window.toml", "")
    model_names = ["blurry", "patchy", "myopic"]
    ui = WindowDriver(
        segviz.view("truth", model_names, labels="dales", tau={"Ground": 1}, block=False)
    )
    ui.session.edit_workspace(lambda workspace: workspace.with_model_enabled("myopic", False))
    ui.wait_until_idle()
    ui.press_keys("Ctrl+S", "N", "Y")
    ui.type_text(ui.current_tab.note_edit, "a synthetic note", Qt.Key_Return)
    ui.press_keys("J", "Q", "K", "Ctrl+Z", "Ctrl+Z", "Ctrl+Y", "Esc", "F", "R")
    ui.drag_mouse(QPoint(150, 60), QPoint(330, 170))
    ui.press_keys("Ctrl+0", "N")
    ui.session.set_or_delete_named_camera("corner", ui.session.camera)
    ui.press_keys("Ctrl+S")
    assert not ui.error_message
    assert ui.window.close()


def record_release(demo_directory):
    write_input_files()
    save_window_project()
    run_segviz(f"explain {INPUT_ARGUMENTS} --pin pinned.toml")
    run_segviz(
        "cut truth/northeast.laz blurry/northeast.npy --labels dales -o cut --tile-points 3000"
    )
    run_segviz(f"score {INPUT_ARGUMENTS} {SCORE_OPTIONS} --out results.json")
    for project_path, file_stem in ("window.toml", "window"), ("cut/segviz.toml", "cut"):
        run_segviz(f"score {project_path} --per-scene --out {file_stem}-results.json")
    Path("images").mkdir()
    for file_stem, arguments in RENDER_ARGUMENTS.items():
        run_segviz(
            f"render {arguments.format(demo=demo_directory)} {SIZE} -o images/{file_stem}.png"
        )
    scene = segviz.load("pinned.toml", scene="northeast")
    interface_snapshot = describe_interface(scene, segviz.score(scene))
    Path("interface.json").write_text(json.dumps(interface_snapshot, indent=1) + "\n")


if __name__ == "__main__":
    os.environ["SEGVIZ_CACHE"] = "off"
    output_directory = Path(sys.argv[1])
    output_directory.mkdir()
    with TemporaryDirectory() as demo_directory, contextlib.chdir(output_directory):
        run_segviz(f"demo --out {demo_directory}")
        record_release(demo_directory)
