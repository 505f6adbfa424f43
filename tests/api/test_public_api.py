"""The public API: lazy imports, Open3D conversion, argument errors and warnings."""

import subprocess
import sys

import numpy as np
import open3d
import pytest
from helpers.synthetic_data import (
    ABC_LABELS,
    add_label_noise,
    assert_same_scores,
    make_grid_points,
    make_stripe_labels,
    make_striped_scene,
)

import segviz

POINTS = make_grid_points()
TRUTH_IDS = make_stripe_labels(POINTS)
PREDICTED_IDS = add_label_noise(TRUTH_IDS, 0.3)


def list_imported_modules(python_code):
    """Return the names of the modules that `python_code` imports in a new interpreter."""
    script = f"import sys\n{python_code}\nprint(*sys.modules)"
    completed_process = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    return set(completed_process.stdout.split())


def test_package_imports_large_dependencies_lazily():
    gui_packages = {"PyQt5", "open3d"}
    help_script = "from segviz.cli import main; main(['score', '--help'], standalone_mode=False)"
    assert not list_imported_modules(help_script) & {*gui_packages, "numba", "numpy"}
    render_script = "import segviz; segviz.render(segviz.demo_town(size=30))"
    assert not list_imported_modules(render_script) & gui_packages
    labels_only_script = "import segviz; segviz.score(segviz.Scene(None, [1], {'m': [1]}))"
    assert "numba" not in list_imported_modules(labels_only_script)


def test_package_resolves_every_public_name():
    assert all(getattr(segviz, public_name) is not None for public_name in segviz.__all__)


def test_from_open3d_accepts_legacy_and_tensor_clouds():
    legacy_cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(POINTS))
    tensor_cloud = open3d.t.geometry.PointCloud(POINTS)
    tensor_cloud.point.gt = TRUTH_IDS[:, None]
    tensor_cloud.point.pred = PREDICTED_IDS
    expected_results = segviz.score(
        segviz.Scene(POINTS, TRUTH_IDS, {"m": PREDICTED_IDS}, ABC_LABELS)
    )
    for scene in (
        segviz.from_open3d(legacy_cloud, TRUTH_IDS, {"m": PREDICTED_IDS}, ABC_LABELS),
        segviz.from_open3d(tensor_cloud, "gt", {"m": "pred"}, ABC_LABELS),
    ):
        assert_same_scores(segviz.score(scene), expected_results)
    with pytest.raises(segviz.SegvizError, match="gt"):
        segviz.from_open3d(tensor_cloud, "unknown")


def test_from_open3d_round_trips_mesh_with_face_labels():
    box_mesh = open3d.t.geometry.TriangleMesh.create_box()
    box_mesh.triangle.label = np.arange(12) % 3 + 1
    scene = segviz.from_open3d(box_mesh, "label", labels=ABC_LABELS)
    assert scene.weights.sum() == 6
    assert segviz.to_open3d(scene).get_surface_area() == 6
    assert len(segviz.from_open3d(box_mesh.to_legacy(), [1] * 8)) == 8


def test_to_open3d_colors_by_requested_layer():
    scene = make_striped_scene()
    colors = segviz.to_open3d(scene, "error", "bad", tensor=True).point.colors.numpy()
    assert ((colors[:, 1] == 0) == (scene.truth != scene.predictions["bad"])).all()


def test_public_api_raises_descriptive_errors_for_invalid_calls():
    results = segviz.score(make_striped_scene())
    for invalid_call, expected_message in (
        (lambda: results.value("miou"), "model is required"),
        (lambda: results.value("iou", "good"), "has one value per class"),
        (lambda: results.value("mIOU", "good"), "the metrics are"),
        (lambda: segviz.score(make_striped_scene(), labels="dales"), "with files only"),
        (lambda: segviz.score(POINTS), "segviz.Scene"),
        (
            lambda: segviz.score([make_striped_scene(), make_striped_scene(models=["x"])]),
            "has the models x",
        ),
    ):
        with pytest.raises(segviz.SegvizError, match=expected_message):
            invalid_call()


def test_scene_accepts_class_names_and_numpy_ids_as_labels():
    explicit_labels = segviz.LabelSet(
        "custom",
        [segviz.LabelClass(class_id, "ab"[class_id], (255, 0, 0)) for class_id in np.arange(2)],
    )
    for labels in (["a", "b"], {0: "a", 1: "b"}, explicit_labels):
        scene = segviz.Scene(None, [0, 1, 255], {"m": [0, 0, 0]}, labels, ignore=255)
        segviz.save(segviz.score(scene), "a.json")
        assert segviz.load_results("a.json").value("iou", cls="a") == 0.5
    with pytest.raises(segviz.SegvizError, match="ignore=255"):
        segviz.Scene(None, [0, 1, 255], {"m": [0, 0, 0]})


def test_score_warns_about_dropped_points_and_unmet_requirements():
    scene = segviz.Scene([[0, 0, 0], [np.nan] * 3], [1, 1], {"m": [1, 2]})
    with pytest.warns(UserWarning, match="1 point not scored because of NaN"):
        segviz.score(scene)
    with pytest.warns(UserWarning, match="not met: miou>0.99"):
        assert len(segviz.score(make_striped_scene(), require="miou>0.99").failures) == 2


def test_to_pandas_marks_mean_that_excludes_a_class():
    score_frame = segviz.score(make_striped_scene(), untrained={"bad": ["C"]}).to_pandas()
    shortfall_by_model = (
        score_frame.query("metric == 'miou' and subset == 'all'").set_index("model").shortfall
    )
    assert shortfall_by_model["bad"] == "2 of 3 classes"
    assert shortfall_by_model.isna()["good"]
