"""Tests for rendering surveys from tile samples, and for accumulating scans."""

from pathlib import Path

import numpy as np
import pytest
from helpers.synthetic_data import ABC_LABELS, write_npy_file
from helpers.synthetic_drive import write_drive
from helpers.tiled_survey import INPUT_ARGUMENTS, ORIGIN, patch_small_sample_sizes, write_survey

import segviz
from segviz.api.project_loader import open_input_project
from segviz.api.spatial_error_export import evaluate_and_collect_artifacts
from segviz.core.labels.colors import to_rgb
from segviz.inspection.lod.artifact_collector import ArtifactCollector
from segviz.inspection.lod.full_scene_loader import SceneLoader
from segviz.inspection.lod.survey_detection import detect_survey_tiling
from segviz.inspection.lod.survey_overview import SurveyOverview
from segviz.rendering.mosaic_render_scenes import SurveyRenderScene
from segviz.rendering.render_scene import RenderScene
from segviz.rendering.view_state import Focus, Pane, View
from segviz.spatial.camera import Camera

TILE_CORNER_CAMERA = Camera(tuple(ORIGIN + np.array([40, 20, 0])), 8.0)


def find_sparse_points(case):
    """Search for neighbors without declaring it, as a third-party plugin may."""
    from scipy.spatial import cKDTree

    points = case.scene.points
    return cKDTree(points).query(points, 2)[0][:, 1] > 0.52


def create_overview(monkeypatch, **project_options):
    write_survey()
    patch_small_sample_sizes(monkeypatch)
    open_project = open_input_project("segviz.toml", None, project_options)
    artifact_collector = ArtifactCollector(
        open_project.source, open_project.registry, collect_samples=True
    )
    evaluate_and_collect_artifacts(open_project, artifact_collector)
    scene_loader = SceneLoader(open_project.source, open_project.registry)
    return SurveyOverview(
        scene_loader, detect_survey_tiling(open_project.source), artifact_collector.tile_samples
    )


@pytest.fixture
def overview(monkeypatch):
    return create_overview(monkeypatch, plugins=[segviz.Layer("sparse", find_sparse_points)])


def compute_on_full_tiles(render_scene, compute_values):
    """Apply `compute_values` to each full tile, and return it at the mosaic's points."""
    scene_loader = render_scene.overview.scene_loader
    values_per_chunk = []
    for chunk in render_scene.mosaic.chunks:
        tile_render_scene = RenderScene(
            scene_loader.load_evaluation(chunk.partial_scene.scene.name), scene_loader.registry
        )
        values_per_chunk.append(
            compute_values(tile_render_scene)[
                chunk.partial_scene.point_indices[chunk.selected_indices]
            ]
        )
    return np.concatenate(values_per_chunk)


@pytest.mark.parametrize("camera", [None, TILE_CORNER_CAMERA])
def test_survey_layers_and_filters_match_full_tiles(overview, camera):
    render_scene = SurveyRenderScene.from_view(overview, View(camera=camera), 1.0)
    assert 100 < len(render_scene.scene) < 2000
    view = View(value_range=(0, 120))
    for layer_name in (
        "class",
        "error",
        "distance",
        "agreement",
        "error-kind",
        "intensity",
        "sparse",
    ):

        def compute_colors(render_scene, layer_name=layer_name):
            return render_scene.prepare_pane(view, Pane("bad", layer_name)).coloring.as_rgb()

        assert (
            compute_colors(render_scene) == compute_on_full_tiles(render_scene, compute_colors)
        ).all(), layer_name
    for subset_name in ("hard", "distant", "boundary", "object-errors"):

        def compute_visibility(render_scene, subset_name=subset_name):
            return render_scene.prepare_pane(View(only=subset_name), Pane("bad")).visible_mask

        assert (
            compute_visibility(render_scene)
            == compute_on_full_tiles(render_scene, compute_visibility)
        ).all(), subset_name


def test_survey_draws_error_distances_without_loading_tiles(overview, monkeypatch):
    render_scene = SurveyRenderScene(overview)
    monkeypatch.setattr(SceneLoader, "load_evaluation", lambda *_: pytest.fail("a tile was loaded"))
    focus = Focus("distance", "rho", "bad", "hard", (), "")
    render_data = render_scene.prepare_pane(
        View(only="distant", focus=focus), Pane("bad", "distance")
    )
    assert not render_data.is_empty


def test_survey_computes_third_party_slice_on_full_tiles(monkeypatch):
    quantity = segviz.Quantity(
        "sparse", lambda case: find_sparse_points(case) + 0 * case.points[:, 0]
    )
    render_scene = SurveyRenderScene(
        create_overview(monkeypatch, plugins=[quantity], by=["sparse:0.5"])
    )
    focus = Focus("iou", "miou", "bad", next(iter(render_scene.evaluation.slices)), (), "")
    expected_mask = compute_on_full_tiles(
        render_scene, lambda tile_render_scene: tile_render_scene.compute_focus_mask(focus)
    )
    np.testing.assert_array_equal(render_scene.compute_focus_mask(focus), expected_mask)


def test_survey_rejects_labels_only_layer_that_uses_coordinates(monkeypatch):
    layer = segviz.Layer("x", lambda case: case.points[:, 0], labels_only=True)
    render_scene = SurveyRenderScene(create_overview(monkeypatch, plugins=[layer]))
    with pytest.raises(segviz.SegvizError, match="must not declare labels_only"):
        render_scene.prepare_pane(View(), Pane("bad", "x"))


def test_survey_detail_includes_every_point_across_tile_edges(overview):
    render_scene = SurveyRenderScene.from_view(overview, View(camera=TILE_CORNER_CAMERA), 1.0)
    is_in_view = (
        np.abs(render_scene.scene.points - TILE_CORNER_CAMERA.target)[:, :2].max(axis=1) <= 4
    )
    assert is_in_view.sum() == 17 * 17
    assert len(np.unique(render_scene.scene.points[is_in_view], axis=0)) == 17 * 17
    assert set(render_scene.lod_state.detail_scenes) == {"t10", "t11", "t20", "t21"}


def test_survey_sample_preserves_rare_error_without_biasing_error_rate(overview):
    focus = Focus("confusion", "confusion", "bad", cell=(2, 0))
    render_scene = SurveyRenderScene.from_view(overview, View(focus=focus), 1.0)
    assert (
        render_scene.scene.points[render_scene.compute_focus_mask(focus), :2] - ORIGIN[:2]
    ).tolist() == [[57, 42]]
    sampled_scene = SurveyRenderScene(overview).scene
    error_rate = (sampled_scene.classes("bad") != sampled_scene.truth).mean()
    assert error_rate == pytest.approx(
        1 - segviz.score("segviz.toml").value("accuracy", "bad"), abs=0.004
    )


def test_render_and_report_draw_all_tiles(cli):
    write_survey()
    survey_image = segviz.render("segviz.toml", survey=True, color_by="error", shading=False)
    error_free_image = segviz.render("segviz.toml", scene="t00", color_by="error", shading=False)
    error_pixel_count, legend_pixel_count = (
        (np.array(image) == (0xE0, 0, 0x3C)).all(axis=2).sum()
        for image in (survey_image, error_free_image)
    )
    assert error_pixel_count > 5 * legend_pixel_count
    cli(f"render {INPUT_ARGUMENTS} --survey -o a.png")
    cli(f"report {INPUT_ARGUMENTS} -o a.html")
    report_html = Path("a.html").read_text()
    assert ">Survey<" in report_html
    assert "169 points of A misclassified by good and bad, mostly as B" in report_html


def test_render_accumulate_increases_road_coverage():
    drive_dataset = write_drive("drive", 7, 1500)

    def count_road_pixels(**extra_options):
        render_options = {"scene": "08/000003", "view": "top", "point_size": 0.1, "shading": False}
        image = segviz.render(
            drive_dataset.truth,
            drive_dataset.models,
            labels="semantickitti",
            **render_options,
            **extra_options,
        )
        return (np.array(image) == (255, 0, 255)).all(axis=2).sum()  # the color of the road class

    assert count_road_pixels(accumulate=3) > 1.5 * count_road_pixels()


def test_survey_render_does_not_occlude_ground_with_tall_classes(monkeypatch):
    monkeypatch.setattr("segviz.inspection.lod.tile_samples._MAX_TILE_SAMPLE_SIZE", 1 << 17)
    rng = np.random.default_rng(0)
    tile_scenes = []
    for tile_index in range(2):
        truth = np.where(rng.random(200_000) < 0.3, 2, 1)
        points = rng.random((200_000, 3)) * (3000, 6000, 0) + np.outer(truth - 1, (0, 0, 15))
        points[:, 0] += 3000 * tile_index
        tile_scenes.append(
            segviz.Scene(points, truth, {"m": truth}, ABC_LABELS, name=str(tile_index))
        )
    image = np.array(segviz.render(tile_scenes, survey=True, size=(300, 220), shading=False))
    ground_pixel_count, tree_pixel_count = (
        (image == to_rgb(color)).all(axis=2).sum() for color in ABC_LABELS.colors[:2]
    )
    assert 0.25 < tree_pixel_count / (tree_pixel_count + ground_pixel_count) < 0.6


def test_survey_render_reports_corrupt_review_log(cli):
    write_survey()
    Path("segviz.review.jsonl").write_text('{"segviz_review":1}\nnonsense\n')
    assert "line 2 is corrupt" in cli.capture_error("render segviz.toml --survey -o a.png")


def assert_layer_matches_full_tiles(overview, layer_name):
    def compute_colors(render_scene):
        return render_scene.prepare_pane(View(), Pane("bad", layer_name)).coloring.as_rgb()

    render_scene = SurveyRenderScene.from_view(overview, View(), 1.0)
    expected_colors = compute_on_full_tiles(render_scene, compute_colors)
    assert len(np.unique(expected_colors, axis=0)) == 2
    np.testing.assert_array_equal(compute_colors(render_scene), expected_colors)


def test_survey_layer_of_labels_can_read_a_subset_that_needs_neighbors(monkeypatch):
    layer = segviz.Layer("edge", lambda case: case.on("boundary").mask, labels_only=True)
    assert_layer_matches_full_tiles(create_overview(monkeypatch, plugins=[layer]), "edge")


def test_survey_layer_of_labels_sees_the_full_instances_of_each_tile(monkeypatch):
    def select_large_instances(case):
        instance_ids = case.of("truth").instances
        return np.bincount(instance_ids)[instance_ids] > 1000

    survey = write_survey()
    for tile_name in np.unique(survey.tile_names):
        write_npy_file(f"instances/{tile_name}.npy", survey.truth[survey.tile_names == tile_name])
    layer = segviz.Layer("large", select_large_instances, labels_only=True)
    overview = create_overview(monkeypatch, plugins=[layer], instances={"truth": "instances"})
    assert_layer_matches_full_tiles(overview, "large")
