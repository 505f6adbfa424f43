"""Files and fields that hold something other than labels are rejected, or read correctly."""

import io
import json
import pickle

import numpy as np
import pytest
from helpers.synthetic_data import (
    add_label_noise,
    ensure_parent_directory,
    make_grid_points,
    make_stripe_labels,
    write_npy_file,
    write_ply_file,
    write_text_file,
)

import segviz

POINTS = make_grid_points(60)
TRUTH = make_stripe_labels(POINTS)
PREDICTION = add_label_noise(TRUTH, 0.2)
EXPECTED_ACCURACY = (TRUTH == PREDICTION).mean()
PALETTE = np.array([(0, 0, 0), (128, 128, 128), (200, 150, 30), (30, 60, 220)], "u1")


def split_color_channels(colors):
    return dict(zip(("red", "green", "blue"), colors.T, strict=True))


def write_colored_label_set():
    csv_lines = (
        f"{class_id},c{class_id},#{PALETTE[class_id].tobytes().hex()}\n" for class_id in (1, 2, 3)
    )
    write_text_file("labels.csv", "id,name,color\n" + "".join(csv_lines))


def serialize_truth(save_array):
    buffer = io.BytesIO()
    save_array(buffer, TRUTH)
    return buffer.getvalue()


@pytest.mark.parametrize("suffix", [".bin", ".label"])
@pytest.mark.parametrize(
    ("content", "description"),
    [
        (b"CCB2" + bytes(range(40)) * 10, "CloudCompare"),
        (b"CCB3" + bytes(range(40)) * 10, "CloudCompare"),
        (serialize_truth(np.save), "NumPy array"),
        (serialize_truth(np.savez), "ZIP archive"),
        (pickle.dumps(TRUTH.tolist()), "pickle"),
        (serialize_truth(lambda file, ids: np.savetxt(file, ids, "%d")), "text"),
        (np.random.default_rng(0).bytes(4001), "data type and columns cannot be inferred"),
    ],
    ids=["CCB2", "CCB3", "npy", "zip", "pickle", "text", "random"],
)
def test_raw_reader_rejects_other_formats(cli, content, description, suffix):
    ensure_parent_directory(f"a{suffix}").write_bytes(content)
    assert description in cli.capture_error(f"info a{suffix}")


def test_raw_reader_accepts_ids_that_are_ascii_digits(cli):
    label_ids = np.random.default_rng(0).choice([10, 48, 49, 50], 4000).astype("u1")
    label_ids.tofile("a.bin")
    assert json.loads(cli("info a.bin --json").stdout)["points"] == len(label_ids)


@pytest.mark.parametrize("has_invalid_mask", [False, True])
def test_raw_reader_rejects_scene_completion_grid(cli, has_invalid_mask):
    voxel_labels = np.zeros((256, 256, 32), "u2")
    voxel_labels[:, :, 2], voxel_labels[50:70, 100:110, 3:10] = 40, 10
    for directory_name in ("voxels", "predictions"):
        voxel_labels.tofile(ensure_parent_directory(f"{directory_name}/000000.label"))
    if has_invalid_mask:
        np.packbits(voxel_labels == 0).tofile("voxels/000000.invalid")
    assert "scene completion" in cli.capture_error(
        "score voxels predictions --labels semantickitti"
    )


@pytest.mark.parametrize("file_name", ["a.label", "000000.label"])
def test_raw_reader_never_reads_uint16_labels_as_uint32(cli, file_name):
    TRUTH.astype("u2").tofile(ensure_parent_directory(f"labels/{file_name}"))
    PREDICTION.astype("u2").tofile(ensure_parent_directory(f"predictions/{file_name}"))
    arguments = "labels predictions"
    for _ in range(1 if file_name == "a.label" else 2):
        arguments += " " + cli.capture_error(f"score {arguments}").partition("otherwise give ")[2]
    assert cli.run_score(arguments).value("accuracy") == EXPECTED_ACCURACY


def test_raw_reader_never_reads_odd_number_of_uint16_labels_as_uint8(cli):
    TRUTH[1:].astype("u2").tofile("truth.label")
    PREDICTION[1:].astype("u2").tofile("net.label")
    suggestion = cli.capture_error("score truth.label net.label").partition("otherwise give ")[2]
    results = cli.run_score(f"truth.label net.label {suggestion}")
    assert results.value("accuracy") == (TRUTH == PREDICTION)[1:].mean()


@pytest.mark.parametrize("point_count", [1000, 1001])
def test_raw_reader_accepts_uint16_zeros_if_point_count_confirms(cli, point_count):
    truth = TRUTH[:point_count] - 1
    write_npy_file("truth.npy", truth)
    np.zeros(point_count, "u2").tofile("net.label")
    assert cli.run_score("truth.npy net.label").value("accuracy") == (truth == 0).mean()


def test_raw_reader_accepts_instances_numbered_like_classes_if_point_count_confirms(cli):
    write_npy_file("truth.npy", TRUTH)
    (PREDICTION.astype("u4") * 0x10001).tofile("net.label")
    assert cli.run_score("truth.npy net.label").value("accuracy") == EXPECTED_ACCURACY


@pytest.mark.parametrize(
    ("content", "description"),
    [
        ({"bounds": [0, 0, 0, 9, 9, 9], "dataType": "laszip", "schema": []}, "Entwine"),
        ({"type": "FeatureCollection", "bbox": [0, 0, 9, 9], "features": []}, "GeoJSON"),
    ],
)
def test_json_reader_rejects_metadata(cli, content, description):
    write_text_file("ept.json", json.dumps(content))
    assert description in cli.capture_error("info ept.json")


def test_json_reader_skips_ragged_lists_and_reads_null_as_unlabeled(cli):
    write_npy_file("truth.npy", [1, 2, 3, 3])
    write_text_file("net.json", json.dumps({"pred": [1, 2, 3, None], "segments": [[0, 1], [2]]}))
    assert cli.run_score("truth.npy net.json").value("accuracy") == 0.75


def test_field_resolver_rejects_constant_default_color_unless_selected(cli):
    write_colored_label_set()
    write_npy_file("truth.npy", TRUTH)
    write_ply_file("net.ply", POINTS, **split_color_channels(PALETTE[np.ones_like(TRUTH)]))
    assert "give PATH:rgb" in cli.capture_error("score truth.npy net.ply --labels labels.csv")
    results = cli.run_score("truth.npy net.ply:rgb --labels labels.csv")
    assert results.value("accuracy") == (TRUTH == 1).mean()


@pytest.mark.parametrize("scenes", [[np.full_like(TRUTH, 2)], [np.ones_like(TRUTH), PREDICTION]])
def test_field_resolver_decodes_constant_class_color(cli, scenes):
    write_colored_label_set()
    for scene_index, predicted_ids in enumerate(scenes):
        write_npy_file(f"truth/s{scene_index}.npy", TRUTH)
        write_ply_file(
            f"net/s{scene_index}.ply", POINTS, **split_color_channels(PALETTE[predicted_ids])
        )
    results = cli.run_score("truth net --labels labels.csv")
    assert results.value("accuracy") == pytest.approx((np.array(scenes) == TRUTH).mean())


@pytest.mark.parametrize("field", ["", ":face_rgb"])
def test_field_resolver_rejects_face_colors_with_vertex_colors(cli, field):
    write_colored_label_set()
    vertex_colors = split_color_channels(PALETTE[np.full(len(POINTS), 2)])
    face_colors = split_color_channels(PALETTE[TRUTH[:-61]])
    faces = np.arange(len(POINTS) - 61)[:, None] + (0, 1, 60)
    write_ply_file("truth.ply", POINTS, faces, {"label": TRUTH[:-61]})
    write_ply_file("net.ply", POINTS, faces, face_colors, **vertex_colors)
    assert "face_rgb" in cli.capture_error(f"score truth.ply net.ply{field} --labels labels.csv")


def test_score_field_resolver_rejects_vector_attribute(cli):
    write_npy_file("truth.npy", TRUTH)
    np.savez("net.npz", points=POINTS, normals=np.random.default_rng(0).normal(size=POINTS.shape))
    assert "not labels or class scores" in cli.capture_error("score truth.npy net.npz:normals")


@pytest.mark.parametrize(("low", "high"), [(1, 6), (10, 30), (100, 1000)])
def test_column_inference_does_not_read_votes_as_coordinates_and_label(cli, low, high):
    rng = np.random.default_rng(0)
    truth = rng.integers(0, 4, 3000)
    vote_counts = rng.multinomial(rng.integers(low, high, 3000), 0.1 + 0.6 * np.eye(4)[truth])
    write_npy_file("truth.npy", truth)
    write_npy_file("net.npy", vote_counts)
    assert "give PATH:argmax" in cli.capture_error("score truth.npy net.npy")
    expected_accuracy = (vote_counts.argmax(axis=1) == truth).mean()
    assert cli.run_score("truth.npy net.npy:argmax").value("accuracy") == expected_accuracy


def test_column_inference_reads_voxel_indices_as_coordinates_and_label(cli):
    voxel_indices = (2 * POINTS).astype(int)
    write_npy_file("truth.npy", np.c_[voxel_indices, TRUTH])
    write_npy_file("net.npy", np.c_[voxel_indices, PREDICTION][::-1])
    assert cli.run_score("truth.npy net.npy").value("accuracy") == EXPECTED_ACCURACY


@pytest.mark.parametrize("repeat_count", [1, 50])
def test_npz_reader_ignores_lengths_of_unselected_arrays(cli, repeat_count):
    truth, prediction = np.tile(TRUTH, repeat_count), np.tile(PREDICTION, repeat_count)
    longer_array = np.zeros((len(truth) + 7, 3))
    np.savez(
        "a.npz",
        points=longer_array,
        probs=longer_array,
        label=longer_array[:, 0],
        gt=truth,
        pred=prediction,
    )
    assert cli.run_score("a.npz a.npz").value("accuracy") == EXPECTED_ACCURACY
    assert cli.run_score("a.npz:gt net=a.npz:pred").value("accuracy") == EXPECTED_ACCURACY


@pytest.mark.parametrize("grid_side", [60, 300])
def test_npz_reader_pairs_coordinates_with_arrays_of_equal_length(cli, grid_side):
    points = make_grid_points(grid_side)
    np.savez(
        "a.npz",
        points=points,
        label=make_stripe_labels(points),
        intensity=points[:, 0],
        ids=[1, 2, 3],
    )
    summary = json.loads(cli("info a.npz --json").stdout)
    assert list(summary["fields"]) == ["label", "intensity"]
    assert summary["extent"]["max"] == points.max(axis=0).tolist()
    assert "units" in cli("explain a.npz").stdout


def test_field_resolver_selects_table_by_only_npz_key(cli):
    write_npy_file("truth.npy", TRUTH)
    np.savez("cloud.npz", result=np.c_[POINTS, PREDICTION])
    np.savez("net.npz", output=7.5 * np.eye(3)[PREDICTION - 1] - 2)
    results = cli.run_score("truth.npy cloud.npz:result net.npz:output")
    assert [results.value("accuracy", model) for model in results.models] == [EXPECTED_ACCURACY] * 2


@pytest.mark.parametrize("field", ["column8", "8", "pred"])
def test_field_resolver_selects_layout_column_by_number_or_name(field):
    prediction_table = np.c_[POINTS, np.zeros((len(POINTS), 3)), np.ones(len(POINTS)), PREDICTION]
    np.savetxt(ensure_parent_directory("dump/room_gt.txt"), TRUTH, "%d")
    np.savetxt("dump/room_pred.txt", prediction_table, "%f %f %f %d %d %d %f %d")
    assert segviz.score("dump", {"net": f"dump:{field}"}).value("accuracy") == EXPECTED_ACCURACY
