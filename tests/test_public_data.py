"""Scores and readers on the public files in `SEGVIZ_TEST_DATA`. They are skipped without it."""

import json
import tarfile

import pytest

import segviz

EXPECTED_READ_ERRORS = {
    "pdal_no-points.las": "contains no points",
    "1.2r0.laz": "obsolete LASzip 1 compressor",
}


def format_village_arguments(data_directory, *model_names):
    directory_arguments = " ".join(
        str(data_directory / "village" / source_name) for source_name in ("truth", *model_names)
    )
    return f"{directory_arguments} --labels {data_directory / 'village/labels.csv'}"


@pytest.mark.parametrize(
    ("variant_suffix", "extra_arguments"), [("", ""), ("-contiguous", "--contiguous")]
)
def test_village_scores_match_expected_values(
    cli, public_data_directory, tmp_path, variant_suffix, extra_arguments
):
    arguments = format_village_arguments(public_data_directory, "forest", "pointwise", "voxel")
    cli(f"score {arguments} -o s.json {extra_arguments}")

    def read_aggregate_scores(results_path):
        score_rows = (
            score_row
            for score_row in json.loads(results_path.read_text())["scores"]
            if not score_row.get("scene")
        )
        return {
            (
                score_row["model"],
                score_row["subset"],
                score_row["metric"],
                score_row["class"],
            ): score_row["value"]
            for score_row in score_rows
        }

    actual_scores = read_aggregate_scores(tmp_path / "s.json")
    expected_scores = read_aggregate_scores(
        public_data_directory / f"village/expected{variant_suffix}.json"
    )
    assert {score_key: actual_scores[score_key] for score_key in expected_scores} == pytest.approx(
        expected_scores, abs=1e-9
    )


def test_voxel_downsampled_prediction_is_matched_to_truth(cli, public_data_directory):
    results = cli.run_score(format_village_arguments(public_data_directory, "voxel-sparse"))
    assert round(results.value("accuracy"), 4) == 0.9559


@pytest.mark.parametrize("file_name", ["tile.laz", "tile-reordered.laz"])
def test_myria3d_output_needs_no_options(cli, public_data_directory, file_name):
    results = cli.run_score(
        f"{public_data_directory}/myria3d/tile.laz {public_data_directory}/myria3d/{file_name}"
    )
    assert round(results.value("accuracy"), 6) == 0.745342


def test_sample_files_load_or_report_expected_error(cli, public_data_directory):
    for sample_path in sorted((public_data_directory / "formats").iterdir()):
        if expected_message := next(
            (
                error_message
                for file_name, error_message in EXPECTED_READ_ERRORS.items()
                if sample_path.name.endswith(file_name)
            ),
            None,
        ):
            assert expected_message in cli.capture_error(f"info {sample_path}")
        else:
            assert json.loads(cli(f"info {sample_path} --json").stdout)["points"] > 0
            cli(f"render {sample_path} --size 200x200 -o a.png")
            cli(f"info {sample_path}")


def test_units_follow_the_files_crs(cli, public_data_directory):
    def read_units(file_name):
        info_json = cli(f"info {public_data_directory}/formats/pdal_{file_name} --json").stdout
        return json.loads(info_json)["units"]

    assert read_units("autzen_trim.laz") == "ft"
    assert read_units("mvk-thin.las") == "ambiguous"
    projected_scene, geographic_scene = (
        segviz.load(f"{public_data_directory}/formats/pdal_autzen-{crs_suffix}.las")
        for crs_suffix in ("utm", "dd")
    )
    horizontal_distances = [
        ((scene.points[0] - scene.points[-1])[:2] ** 2).sum() ** 0.5
        for scene in (projected_scene, geographic_scene)
    ]
    assert horizontal_distances[0] == pytest.approx(horizontal_distances[1], rel=1e-3)


def test_readers_load_face_labels_instances_and_bag_frames(cli, public_data_directory):
    mesh_scene = segviz.load(public_data_directory / "formats/urbanmesh_tiny_test_c.ply")
    assert mesh_scene.mesh.labels_on_faces
    assert len(mesh_scene) == mesh_scene.mesh.faces.count
    forest_scene = segviz.load(
        public_data_directory / "formats/lidr_MixedConifer.laz", instances="treeID"
    )
    assert len(set(forest_scene.instances["truth"]) - {-1}) == 205
    bag_info_json = cli(
        f"info {public_data_directory}/formats/pointcloudset_test.mcap --json"
    ).stdout
    assert json.loads(bag_info_json)["scenes"] == 2


@pytest.mark.parametrize("benchmark_name", ["semantickitti", "scannet"])
def test_submission_scores_equal_official_evaluator(cli, public_data_directory, benchmark_name):
    with tarfile.open(public_data_directory / "submissions/submissions.tar.xz") as archive:
        archive.extractall(filter="data")
    expected_path = public_data_directory / "submissions/expected.json"
    expected_scores = json.loads(expected_path.read_text())[benchmark_name]
    results = cli.run_score(expected_scores.pop("arguments"))
    del expected_scores["from"]
    assert {
        metric_name: results.value(metric_name) for metric_name in expected_scores
    } == pytest.approx(expected_scores, abs=1e-9)
