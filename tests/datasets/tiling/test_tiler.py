"""`segviz cut` writes tiles that score the same as the original file. All data are synthetic."""

import shlex
from pathlib import Path

import laspy
import numpy as np
import pytest
from helpers.synthetic_data import write_las_file, write_npy_file, write_ply_file, write_text_file
from plyfile import PlyData

import segviz
from segviz.api.project_loader import build_workspace
from segviz.datasets.tiling import tiler
from segviz.io import contents_builders
from segviz.utils.errors import SceneTooLargeError

RNG = np.random.default_rng(0)
POINT_COUNT = 6000
POINTS_PER_TILE = 1000
# A dense corner, so that the tiles differ in size.
XY_POSITIONS = np.vstack([RNG.random((4000, 2)) * 60, RNG.random((2000, 2)) * 12])[
    RNG.permutation(POINT_COUNT)
]
LOCAL_POINTS = np.c_[XY_POSITIONS, RNG.random(POINT_COUNT)].round(2)
POINTS = np.add(LOCAL_POINTS, (650_000, 6_860_000, 100))
TRUTH = (1 + (LOCAL_POINTS[:, 0] // 9 + LOCAL_POINTS[:, 1] // 14) % 3).astype("u1")
PREDICTION = np.where(
    np.sin(LOCAL_POINTS[:, 0] / 2) * np.sin(LOCAL_POINTS[:, 1] / 3) > 0.6, 1 + TRUTH % 3, TRUTH
)
SHUFFLED_INDICES = RNG.permutation(POINT_COUNT)
SCORING_ARGUMENTS = "--labels labels.csv --tau 2 --metrics iou,distance,accuracy"


@pytest.fixture(autouse=True)
def _small_batches(monkeypatch, _temporary_working_directory):
    monkeypatch.setattr(tiler, "MAX_BATCH_ROWS", 1700)
    write_text_file("labels.csv", "id,name\n1,A\n2,B\n3,C\n")


def write_truth(path="truth.laz"):
    extra_fields = {"intensity": np.arange(POINT_COUNT, dtype="u2"), "guess": PREDICTION}
    if path.endswith(".ply"):
        ply_options = {"text": "text" in path, "byte_order": ">", "comments": ["synthetic"]}
        write_ply_file(path, POINTS, writer_options=ply_options, label=TRUTH, **extra_fields)
    else:
        write_las_file(
            path, POINTS, TRUTH, 6 if path.endswith("z") else 1, "EPSG:2154", **extra_fields
        )


def write_prediction_table(path, row_indices, **savetxt_options):
    np.savetxt(path, np.c_[POINTS, PREDICTION][row_indices], "%.2f", **savetxt_options)


MODEL_WRITERS = {
    "net.npy": lambda path: write_npy_file(path, PREDICTION),
    "batch.npy": lambda path: write_npy_file(path, PREDICTION[None]),
    "scores.npy": lambda path: write_npy_file(
        path, np.asfortranarray(np.eye(3)[PREDICTION - 1] * 0.7 + 0.1)
    ),
    "net.txt": lambda path: write_text_file(path, "pred\r\n" + "\r\n".join(map(str, PREDICTION))),
    "same.laz": lambda path: write_las_file(path, POINTS, PREDICTION),
    "rounded.las": lambda path: write_las_file(path, POINTS, PREDICTION, scale=0.05),
    "centered.ply": lambda path: write_ply_file(
        path, (LOCAL_POINTS - 30).astype("f4"), label=PREDICTION
    ),
    "shuffled.laz": lambda path: write_las_file(
        path, POINTS[SHUFFLED_INDICES], PREDICTION[SHUFFLED_INDICES]
    ),
    "shuffled.csv": lambda path: write_prediction_table(
        path, SHUFFLED_INDICES, delimiter=",", header="x,y,z,pred"
    ),
    "late-swap.xyz": lambda path: write_prediction_table(
        path, np.r_[:5000, POINT_COUNT - 1 : 4999 : -1]
    ),
    "thinned.npy": lambda path: write_npy_file(path, np.c_[POINTS, PREDICTION][::3]),
    "thinned.ply": lambda path: write_ply_file(
        path, POINTS[::2], writer_options={"text": True}, label=PREDICTION[::2]
    ),
}


def assert_tiled_scores_equal_untiled(cli, input_arguments):
    cli(f"cut {input_arguments} --out tiles --tile-points {POINTS_PER_TILE}")
    assert len(list(Path("tiles/truth").iterdir())) > 6
    untiled_results = cli.run_score(input_arguments)
    tiled_results = cli.run_score("tiles/segviz.toml")
    assert untiled_results.values.keys() == tiled_results.values.keys()
    for result_key, untiled_values in untiled_results.values.items():
        np.testing.assert_allclose(
            tiled_results.values[result_key], untiled_values, 1e-6, err_msg=str(result_key)
        )


@pytest.mark.parametrize("model", MODEL_WRITERS)
def test_cut_preserves_scores_for_each_prediction_format(cli, model):
    write_truth()
    MODEL_WRITERS[model](model)
    assert_tiled_scores_equal_untiled(
        cli, f"truth.laz {model} own=truth.laz:guess {SCORING_ARGUMENTS}"
    )


@pytest.mark.parametrize("truth", ["truth.las", "truth.ply", "text.ply"])
def test_cut_preserves_scores_for_each_truth_format(cli, truth):
    write_truth(truth)
    write_npy_file("net.npy", PREDICTION - 1)
    assert_tiled_scores_equal_untiled(
        cli, f"{truth} net.npy own={truth}:guess --map net=train {SCORING_ARGUMENTS}"
    )


def test_cut_accepts_separate_points_files_and_transforms(cli):
    write_npy_file("truth.npy", TRUTH)
    write_ply_file("cloud.ply", POINTS)
    write_npy_file("net.npy", PREDICTION[::2])
    write_npy_file("voxels.npy", LOCAL_POINTS[::2])
    point_options = "--points cloud.ply --points net=voxels.npy --transform 650000,6860000,100"
    assert_tiled_scores_equal_untiled(cli, f"truth.npy net.npy {point_options} {SCORING_ARGUMENTS}")


def test_cut_preserves_scores_of_partial_prediction(cli):
    write_truth()
    is_covered = LOCAL_POINTS[:, 0] < 25
    write_las_file("part.laz", POINTS[is_covered], PREDICTION[is_covered])
    assert_tiled_scores_equal_untiled(
        cli, f"truth.laz part.laz --match-radius 1 {SCORING_ARGUMENTS}"
    )


def test_cut_writes_disjoint_tiles_with_all_fields_and_crs():
    write_truth()
    assert segviz.cut("truth.laz", out="tiles", tile_points=POINTS_PER_TILE) == Path(
        "tiles/segviz.toml"
    )
    tiles = [laspy.read(path) for path in Path("tiles/truth").iterdir()]
    assert max(map(len, tiles)) <= POINTS_PER_TILE
    assert {tile.header.parse_crs().to_epsg() for tile in tiles} == {2154}
    all_records = np.concatenate([tile.points.array for tile in tiles])
    assert (
        np.sort(all_records, order="intensity").tobytes()
        == laspy.read("truth.laz").points.array.tobytes()
    )
    tile_boxes = np.array([[tile.header.mins[:2], tile.header.maxs[:2]] for tile in tiles])
    overlaps_by_axis = (tile_boxes[:, None, 0] < tile_boxes[:, 1]) & (
        tile_boxes[:, None, 1] > tile_boxes[:, 0]
    )
    assert overlaps_by_axis.all(axis=2).sum() == len(tiles)
    write_truth("truth.ply")
    segviz.cut("truth.ply", out="others", tile_points=POINTS_PER_TILE)
    assert PlyData.read(next(Path("others/truth").iterdir())).comments == ["synthetic"]


def get_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in Path(directory).rglob("*") if path.is_file()}


def test_cut_rewrites_tiles_only_if_inputs_changed(cli):
    write_truth()
    write_npy_file("net.npy", PREDICTION)
    cut_command = f"cut truth.laz net.npy --out tiles --tile-points {POINTS_PER_TILE}"
    cli(cut_command)
    initial_mtimes = get_modification_times("tiles")
    assert "Kept" in cli(cut_command).stderr
    assert get_modification_times("tiles") == initial_mtimes
    cli(f"{cut_command} --tau 3")
    assert build_workspace("tiles/segviz.toml", None, {}).project.tau == {"*": 3}
    assert get_modification_times("tiles/truth").items() <= initial_mtimes.items()
    write_npy_file("net.npy", TRUTH)
    cli(cut_command)
    assert cli.run_score("tiles/segviz.toml --trust net --metrics accuracy").value("accuracy") == 1
    write_text_file("tiles/notes.md", "mine")
    write_npy_file("net.npy", PREDICTION)
    assert "contains notes.md, which would be lost" in cli.capture_error(cut_command)


def test_cut_writes_no_files_for_invalid_input(cli):
    write_truth()
    write_npy_file("short.npy", PREDICTION[1:])
    write_las_file("away.laz", LOCAL_POINTS[::2], PREDICTION[::2])
    write_text_file(
        "broken.xyz", "".join(f"{x} {y} {z} 1\n" for x, y, z in POINTS[1:]) + "1 2 oops 1\n"
    )
    write_ply_file("mesh.ply", POINTS[:3], [[0, 1, 2]], label=TRUTH[:3])
    np.savez("net.npz", PREDICTION)
    Path("short.laz").write_bytes(Path("truth.laz").read_bytes()[:-900])
    initial_paths = set(Path().iterdir())
    expected_errors = {
        "truth.laz short.npy": "has 5,999 labels, expected 6,000 for the points of",
        "truth.laz truth.laz:gues": "truth.laz: has no field 'gues'",
        "truth.laz away.laz": "does not overlap the ground truth",
        "truth.laz away.laz --icp away": "use --transform",
        "truth.laz broken.xyz": "'oops' is not a number",
        "truth.laz net.npz": "only las, ply, text, pts and npy files can be cut",
        "mesh.ply": "is a mesh",
        "short.npy": "short.npy: has no coordinates",
        "short.laz": "truncated",
    }
    for input_arguments, expected_message in expected_errors.items():
        assert expected_message in cli.capture_error(
            f"cut {input_arguments} --out tiles --tile-points {POINTS_PER_TILE}"
        )
        assert set(Path().iterdir()) == initial_paths
    assert "working directory" in cli.capture_error("cut truth.laz --out .")
    cli("cut truth.laz --out tiles")
    assert "contains one of the inputs" in cli.capture_error(
        "cut tiles/truth/tile_0.laz --out tiles"
    )


def test_cut_warns_that_instance_scores_are_unavailable(cli):
    write_truth()
    write_npy_file("objects.npy", TRUTH)
    cut_command = (
        f"cut truth.laz --instances objects.npy --out tiles --tile-points {POINTS_PER_TILE}"
    )
    assert "instance scores are not computed on tiles" in cli(cut_command).stderr
    project = build_workspace("tiles/segviz.toml", None, {}).project
    assert Path(project.truth.instances) == Path("tiles/truth_instances").resolve()


def test_too_large_error_suggests_working_cut_command(cli, monkeypatch):
    point_count = 2_100_000
    write_las_file(
        "big one.las",
        np.c_[np.arange(point_count) % 1500, np.arange(point_count) // 1500, np.zeros(point_count)],
        np.ones(point_count, "u1"),
        0,
    )
    write_npy_file("net.npy", np.ones(point_count, "u1"))
    monkeypatch.setattr(contents_builders, "get_available_memory_bytes", lambda: 10**8)
    monkeypatch.setattr(tiler, "MAX_BATCH_ROWS", 10**6)
    with pytest.raises(SceneTooLargeError):
        segviz.score("big one.las", "net.npy")
    option_arguments = (
        "--labels labels.csv --tau 2 --tau B=3 --ignore=-5 --map new=none --trust new"
    )
    option_arguments += " --keep-withheld --untrained new=B,C --set boundary.radius=1"
    error_message = cli.capture_error(
        f"score 'big one.las':classification new=net.npy {option_arguments}"
    )
    assert "segviz cut" in cli.capture_error("info 'big one.las'")
    suggested_arguments = shlex.split(error_message.partition("first: segviz ")[2])
    assert suggested_arguments[-2:] == ["--out", "big one_tiles"]
    cli(shlex.join([*suggested_arguments, "--tile-points", "1000000"]))
    cli(
        f"cut 'big one.las':classification new=net.npy {option_arguments} --out other "
        f"--tile-points 1000000"
    )
    assert Path("other/segviz.toml").read_text() == Path("big one_tiles/segviz.toml").read_text()
    assert cli.run_score("'big one_tiles/segviz.toml' --metrics accuracy").value("accuracy") == 1


@pytest.mark.parametrize("comment", ["was format ascii 1.0", "was binary_big_endian"])
def test_cut_ignores_format_keywords_in_ply_comments(cli, comment):
    write_ply_file(
        "truth.ply", POINTS, writer_options={"byte_order": "<", "comments": [comment]}, label=TRUTH
    )
    write_npy_file("net.npy", PREDICTION)
    assert_tiled_scores_equal_untiled(cli, f"truth.ply net.npy {SCORING_ARGUMENTS}")


def test_cut_flattens_organized_record_array(cli):
    point_records = np.rec.fromarrays([*POINTS.T, TRUTH], names="x,y,z,label")
    np.save("truth.npy", point_records.reshape(60, -1))
    write_npy_file("net.npy", PREDICTION)
    assert_tiled_scores_equal_untiled(cli, f"truth.npy net.npy {SCORING_ARGUMENTS}")
