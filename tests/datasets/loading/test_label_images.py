"""Tests for label images: color decoding, and reprojection of 3D predictions into frames."""

import shutil

import numpy as np
import pytest
from helpers.synthetic_data import make_grid_points, write_ply_file
from matplotlib import colormaps
from PIL import Image

import segviz

PIXEL_LABEL_IDS = np.repeat(np.uint8([[1, 2, 5, 7]]), 3, axis=1).repeat(4, axis=0)


def encode_hsv_colors(label_ids):
    colors = colormaps["hsv"]((label_ids - 1.0) / label_ids.max())[..., :3]
    return (np.where(label_ids[..., None] == 0, 0.3, colors) * 255).astype(np.uint8)


def encode_palette_image(label_ids):
    image = Image.fromarray(label_ids).convert("P")
    image.putpalette(bytes(range(255, 0, -1)))
    return image


def encode_label_color_image(label_ids):
    hex_colors = ["#000000", *segviz.load_labels("nyu13").colors]
    return Image.fromarray(
        np.uint8([list(bytes.fromhex(hex_color[1:])) for hex_color in hex_colors])[label_ids]
    )


@pytest.mark.parametrize(
    "encode_image",
    [
        Image.fromarray,
        lambda ids: Image.fromarray(ids.astype(np.uint16)),
        encode_palette_image,
        lambda ids: Image.fromarray(ids).convert("RGB"),
        encode_label_color_image,
        lambda ids: Image.fromarray(encode_hsv_colors(ids)),
    ],
    ids=["gray", "16-bit", "palette", "gray as RGB", "label set colors", "hsv"],
)
def test_score_decodes_each_image_encoding_and_measures_in_pixels(cli, encode_image):
    prediction = PIXEL_LABEL_IDS.copy()
    prediction[0, 0] = 2
    prediction[3, 11] = 13  # so that the two hsv palettes differ
    encode_image(PIXEL_LABEL_IDS).save("t.png")
    encode_image(prediction).save("m.png")
    results = cli.run_score("t.png m.png --labels nyu13")
    assert results.value("accuracy") == 46 / 48
    assert results.value("mu", cls=2) == 3
    assert results.run.unit == "px"


def test_load_decodes_cloud_with_hsv_colors():
    label_ids = np.arange(400) % 12
    write_ply_file(
        "a.ply",
        make_grid_points(),
        **dict(zip(("red", "green", "blue"), encode_hsv_colors(label_ids).T, strict=True)),
    )
    scene = segviz.load("a.ply", labels="nyu13")
    assert (scene.labels.to_ids(scene.truth) == label_ids).all()


def test_score_rejects_unknown_or_ambiguous_palette(cli):
    Image.fromarray(PIXEL_LABEL_IDS).save("t.png")
    Image.new("RGB", (12, 4), (1, 2, 3)).save("m.png")
    assert "m.png: its colors (#010203)" in cli.capture_error("score t.png m.png --labels nyu13")
    Image.fromarray(encode_hsv_colors(np.full((4, 12), 100))).save("m.png")
    assert "several palettes" in cli.capture_error("score t.png m.png")


@pytest.mark.parametrize("depth_option", ["", "--ignore-depth"])
def test_reprojection_of_truth_map_matches_its_frames(cli, demo_directory, depth_option):
    results = cli.run_score(
        f"{demo_directory}/room/frames map={demo_directory}/room/truth.ply --labels nyu13 "
        f"{depth_option}"
    )
    assert len(results.scenes) == 8
    assert results.run.group_count == 1
    assert results.value("accuracy") > 0.98
    assert results.value("miou") > 0.98
    assert results.run.coverage["map"] > 0.98


def test_reprojection_penalizes_unmatched_pixels_and_reports_invalid_poses(cli, demo_directory):
    shutil.copytree(demo_directory / "room/frames", "frames")
    for frame_index in range(2, 8):
        np.savetxt(f"frames/pose/{frame_index}.txt", np.full((4, 4), -np.inf))
    room_scene = segviz.load(demo_directory / "room/truth.ply", labels="nyu13")
    is_above_one_meter = room_scene.points[:, 2] > 1
    write_ply_file(
        "part.ply",
        room_scene.points[is_above_one_meter],
        label=room_scene.labels.to_ids(room_scene.truth)[is_above_one_meter],
    )
    results = cli.run_score("frames part.ply --labels nyu13")
    assert "6 frames excluded (an invalid pose): 2, 3, 4, 5, 6, 7" in results.warnings
    assert results.value("accuracy") == pytest.approx(results.run.coverage["part"], abs=0.02)
    assert results.run.coverage["part"] < 0.7


def test_score_accepts_array_with_image_shape_as_prediction(cli):
    Image.fromarray(PIXEL_LABEL_IDS.T.copy()).save("t.png")
    np.save("m.npy", PIXEL_LABEL_IDS.T)
    assert cli.run_score("t.png m.npy").value("accuracy") == 1
