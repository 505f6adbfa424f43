"""Tests of the cache of each tile's bounding box and classes. All data are synthetic."""

from pathlib import Path

import numpy as np
import trimesh
from helpers.synthetic_data import make_grid_points, write_npy_file, write_ply_file, write_text_file

from segviz.api.project_loader import open_input_project
from segviz.datasets.tile_extents import load_cached_extent

TILE_NAMES = ("east", "west")


def open_survey(truth_path, **options):
    return open_input_project(truth_path, None, {"contiguous": True, **options}).source.survey


def test_extent_cache_is_invalidated_when_label_colors_change():
    points = make_grid_points()
    max_channel = np.full(len(points), 255, "u1")
    zero_channel = np.zeros(len(points), "u1")
    write_ply_file(
        "truth/east.ply", points + 20, red=max_channel, green=zero_channel, blue=zero_channel
    )
    write_ply_file("truth/west.ply", points, red=zero_channel, green=zero_channel, blue=max_channel)

    def measure_east_tile_classes(color_a, color_b):
        write_text_file("labels.csv", f"id,name,color\n1,A,{color_a}\n2,B,{color_b}\n")
        survey = open_survey("truth:colors", labels="labels.csv")
        has_class = survey.compute_extents()["east"].has_class
        assert load_cached_extent(survey.reader, survey.tiles["east"])
        return has_class.tolist()

    assert measure_east_tile_classes("#ff0000", "#0000ff") == [True, False]
    assert measure_east_tile_classes("#0000ff", "#ff0000") == [False, True]


def test_extent_cache_is_invalidated_when_sidecar_file_changes():
    box_mesh = trimesh.creation.box()
    for tile_name in TILE_NAMES:
        write_npy_file(f"truth/{tile_name}.npy", np.arange(len(box_mesh.vertices)) % 2 + 1)
    Path("meshes").mkdir()
    for exported_name, file_bytes in box_mesh.export(file_type="gltf", merge_buffers=True).items():
        for file_name in (
            [f"{tile_name}.gltf" for tile_name in TILE_NAMES]
            if exported_name.endswith(".gltf")
            else [exported_name]
        ):
            Path("meshes", file_name).write_bytes(file_bytes)
    (buffer_path,) = Path("meshes").glob("*.bin")

    def measure_east_tile_max_x():
        return open_survey("truth", points="meshes/*.gltf").compute_extents()["east"].box[1, 0]

    assert measure_east_tile_max_x() == 0.5
    original_bytes, replacement_bytes = np.float32(0.5).tobytes(), np.float32(2).tobytes()
    buffer_path.write_bytes(buffer_path.read_bytes().replace(original_bytes, replacement_bytes))
    assert measure_east_tile_max_x() == 2
