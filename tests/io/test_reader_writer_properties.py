"""Tests that the rest of segviz uses the properties that a Reader or Writer declares."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers.synthetic_data import make_striped_scene

import segviz
from segviz import Contents, Reader, SegvizError, Writer


def read_with_offset(request):
    label_offset = int(request.path.with_suffix(".offset").read_text())
    return Contents(fields={"label": np.loadtxt(request.path, int) + label_offset})


def create_ids_reader(**reader_properties):
    return Reader("ids", ".ids", read_with_offset, **reader_properties)


def write_ids_and_offset_files(path, label_offset=0):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("1\n2\n1\n2\n")
    Path(path).with_suffix(".offset").write_text(str(label_offset))


def test_registry_imports_no_format_library():
    script = (
        "import sys; from segviz.plugin.registry import load_registry\n"
        "assert not load_registry().list_load_errors(); print(*sys.modules)"
    )
    imported_module_names = subprocess.check_output(
        [sys.executable, "-c", script], text=True
    ).split()
    format_library_names = {
        "h5py",
        "laspy",
        "lazrs",
        "mcap",
        "PIL",
        "plyfile",
        "pyarrow",
        "pye57",
        "pyproj",
    }
    assert not {*format_library_names, "rosbags", "scipy", "trimesh"} & {*imported_module_names}


def test_reader_sidecar_patterns_protect_files_from_outputs():
    write_ids_and_offset_files("truth.ids")
    Path("truth.csv").touch()
    np.save("net.npy", [1, 2, 1, 1])
    reader = create_ids_reader(list_sidecar_patterns=lambda path: [f"{path.stem}.*"])
    results = segviz.score("truth.ids", "net.npy", plugins=[reader])
    with pytest.raises(SegvizError, match=r"truth\.csv: is one of the inputs"):
        segviz.save(results, "truth.csv")


def test_reader_generic_suffixes_skip_a_file_without_labels():
    write_ids_and_offset_files("truth/a.ids")
    Path("truth/readme.ids").write_text("not labels")
    Path("net").mkdir()
    np.save("net/a.npy", [1, 2, 1, 1])
    results = segviz.score("truth", "net", plugins=[create_ids_reader(generic_suffixes=".ids")])
    assert results.run.scene_count == 1


def test_writer_write_cloud_adds_a_suffix_to_save_cloud():
    def write_field_names(scene, fields, path):
        path.write_text(" ".join(fields))

    writer = Writer("names", print, suffixes="NAMES", write_cloud=write_field_names)
    segviz.save_cloud(make_striped_scene(), out="cloud.names", plugins=[writer])
    assert "truth_class" in Path("cloud.names").read_text().split()
