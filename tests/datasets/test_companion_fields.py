"""The fields of a separate coordinate file become fields of the scene. All data are synthetic."""

import numpy as np
import pytest
from helpers.synthetic_data import (
    ensure_parent_directory,
    make_grid_points,
    make_stripe_labels,
    write_npy_file,
    write_ply_file,
)

import segviz
from segviz.io import raw_binary

POINTS = make_grid_points()
TRUTH = make_stripe_labels(POINTS)
INTENSITY = np.linspace(0, 1, 400, dtype="f4")
PREDICTION = np.where(INTENSITY < 0.5, TRUTH, TRUTH % 3 + 1)


def write_semantickitti_inputs():
    np.c_[POINTS, INTENSITY].astype("f4").tofile(
        ensure_parent_directory("t/sequences/08/velodyne/000000.bin")
    )
    TRUTH.astype("u4").tofile(ensure_parent_directory("t/sequences/08/labels/000000.label"))
    PREDICTION.astype("u4").tofile(
        ensure_parent_directory("m/sequences/08/predictions/000000.label")
    )
    return "t m"


def write_nuscenes_inputs():
    scan_path = "samples/LIDAR_TOP/n1__LIDAR_TOP__1.pcd.bin"
    np.c_[POINTS, INTENSITY, TRUTH].astype("f4").tofile(ensure_parent_directory(f"t/{scan_path}"))
    ensure_parent_directory("t/v1/sample_data.json").write_text(
        f'[{{"token": "a", "filename": "{scan_path}"}}]'
    )
    TRUTH.tofile(ensure_parent_directory("t/lidarseg/v1/a_lidarseg.bin"))
    PREDICTION.astype("u1").tofile(ensure_parent_directory("m/a_lidarseg.bin"))
    return "t/lidarseg/v1 m"


def write_inputs_with_points_file():
    write_ply_file("scan.ply", POINTS, intensity=INTENSITY)
    write_npy_file("t.npy", TRUTH)
    write_npy_file("m.npy", PREDICTION)
    return "t.npy m.npy --points scan.ply"


@pytest.mark.parametrize(
    "write_inputs",
    [write_semantickitti_inputs, write_nuscenes_inputs, write_inputs_with_points_file],
)
def test_score_slices_by_companion_field(cli, write_inputs):
    results = cli.run_score(f"{write_inputs()} --metrics accuracy --by intensity:0,0.5,2")
    slice_names = "intensity:0..0.5", "intensity:0.5..2"
    assert [results.value("accuracy", subset=slice_name) for slice_name in slice_names] == [1, 0]


def test_render_colors_by_companion_field(cli):
    cli(f"render {write_semantickitti_inputs()} --color-by intensity --out a.png")


def test_score_reads_scan_only_when_labels_only_subset_uses_its_field(monkeypatch):
    write_semantickitti_inputs()
    read_suffixes = []
    build_contents = raw_binary.build_contents_from_columns

    def record_full_read(columns, request):
        if not request.glance:
            read_suffixes.append(request.path.suffix)
        return build_contents(columns, request)

    monkeypatch.setattr(raw_binary, "build_contents_from_columns", record_full_read)
    segviz.score("t", "m", labels="dales", metrics="accuracy")
    assert set(read_suffixes) == {".label"}
    low_intensity_subset = segviz.Subset(
        "dark", lambda case: case.scene.fields["intensity"] < 0.5, labels_only=True
    )
    results = segviz.score(
        "t", "m", metrics="accuracy", subsets="dark", plugins=[low_intensity_subset]
    )
    assert results.value("accuracy", subset="dark") == 1


def test_load_prefers_label_file_field_to_companion_field():
    write_ply_file("scan.ply", POINTS, label=TRUTH * 0, intensity=INTENSITY)
    write_npy_file("t.npy", TRUTH)
    assert (segviz.load("t.npy", points="scan.ply").fields["label"] == TRUTH).all()


def test_load_matches_fields_of_model_points_file():
    write_ply_file("t.ply", POINTS, label=TRUTH)
    write_ply_file("scan.ply", POINTS[::-1], intensity=INTENSITY[::-1])
    write_npy_file("m.npy", PREDICTION[::-1])
    scene = segviz.load("t.ply", "m.npy", points={"m": "scan.ply"})
    assert (scene.fields["m.intensity"] == INTENSITY).all()


def test_load_keeps_model_fields_under_model_name_if_truth_uses_its_points():
    write_npy_file("t.npy", TRUTH)
    write_ply_file("m.ply", POINTS, pred=PREDICTION.astype("u1"), confidence=INTENSITY)
    assert list(segviz.load("t.npy", "m.ply").fields) == ["label", "m.confidence"]


def test_load_transfers_vertex_field_to_labeled_faces():
    vertices = np.array([[0, 0, 0], [9, 0, 0], [0, 9, 0], [9, 9, 0], [20, 20, 0.0]])
    write_ply_file(
        "mesh.ply", vertices, [[0, 1, 2], [1, 3, 4]], intensity=np.float32([1, 2, 3, 4, 5])
    )
    write_npy_file("t.npy", [1, 2])
    assert segviz.load("t.npy", points="mesh.ply").fields["intensity"].tolist() == [1, 4]
