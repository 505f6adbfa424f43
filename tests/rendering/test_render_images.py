"""The images of `segviz.render` and `segviz render`: colors, filters, cameras and options."""

from pathlib import Path

import numpy as np
import pytest
from helpers.synthetic_data import (
    ABC_LABELS,
    make_grid_points,
    make_label_set,
    make_striped_scene,
    write_striped_dataset,
)
from PIL import Image, ImageColor

import segviz

IMAGE_SIZE = 640, 400
CORRECT_COLOR = "#d2d2ce"
INCORRECT_COLOR = "#e0003c"


def count_pixels_by_color(image):
    return {
        f"#{bytes(color).hex()}": pixel_count for pixel_count, color in image.getcolors(1 << 20)
    }


def find_dominant_colors(image):
    """Return the colors of large areas, which excludes those of text and legend swatches."""
    layout_colors = {"#ffffff", "#d5d9de", "#1d232a"}
    return {
        color for color, pixel_count in count_pixels_by_color(image).items() if pixel_count > 500
    } - layout_colors


def test_render_without_shading_uses_only_legend_colors():
    assert find_dominant_colors(
        segviz.render(make_striped_scene(), size=IMAGE_SIZE, shading=False)
    ) == set(ABC_LABELS.colors)
    assert len(count_pixels_by_color(segviz.render(make_striped_scene(), size=IMAGE_SIZE))) > 400


def test_render_omits_hidden_classes_and_points_outside_subset():
    image = segviz.render(make_striped_scene(), size=IMAGE_SIZE, shading=False, hide=["B"])
    assert find_dominant_colors(image) == {ABC_LABELS.colors[0], ABC_LABELS.colors[2]}
    error_image = segviz.render(
        make_striped_scene(), size=IMAGE_SIZE, shading=False, color_by="error", only="errors"
    )
    error_colors = find_dominant_colors(error_image)
    assert INCORRECT_COLOR in error_colors
    assert CORRECT_COLOR not in error_colors


def measure_error_tint(error_rate, points_per_side=1000, **render_options):
    """Return the tint of each pixel of the model's pane: 0 for gray, 1 for the error color."""
    points = make_grid_points(points_per_side, 0.1)
    truth = np.ones(points_per_side**2, np.uint8)
    prediction = truth.copy()
    error_indices = np.random.default_rng(0).permutation(points_per_side**2)[
        : max(1, round(error_rate * points_per_side**2))
    ]
    prediction[error_indices] = 2
    input_scene = segviz.Scene(points, truth, {"m": prediction}, ABC_LABELS)
    image = segviz.render(
        input_scene, size=IMAGE_SIZE, color_by="error", view="top", shading=False, **render_options
    )
    green_channel = np.array(image)[30:300, 335:625, 1].astype(float)
    return 1 - green_channel[green_channel < 211] / 210


@pytest.mark.parametrize("points_per_side", [100, 500, 1500])
def test_render_tint_matches_error_rate_at_any_density(points_per_side):
    error_rates = [0.036, 0.1, 0.6]
    measured_rates = [
        measure_error_tint(error_rate, points_per_side).mean() for error_rate in error_rates
    ]
    assert measured_rates == pytest.approx(error_rates, abs=0.1)
    assert measured_rates == sorted(measured_rates)


def test_render_tints_single_error_among_million_points():
    tint_strengths = measure_error_tint(0)
    assert 0.1 < tint_strengths.max() < 0.3
    assert np.count_nonzero(tint_strengths) == 1


@pytest.mark.parametrize("labels", ["dales", "fractal", "semantickitti", "s3dis", "scannet20"])
def test_error_palette_differs_from_classes_backgrounds_and_itself(labels):
    from segviz_plugins._error_colors import get_error_palette

    labels = segviz.load_labels(labels)
    reserved_colors = [*labels.colors, "white", "#15181c"]
    error_colors = np.array(
        [ImageColor.getrgb(color) for color in get_error_palette(labels)[:6]], float
    )
    all_colors = np.vstack([error_colors, [ImageColor.getrgb(color) for color in reserved_colors]])
    color_distances = np.linalg.norm(error_colors[:, None] - all_colors, axis=2)
    nearest_other_distances = np.sort(color_distances, axis=1)[:, 1]
    assert nearest_other_distances.min() > 40


def test_render_draws_plane_without_cracks_or_point_outlines():
    rng = np.random.default_rng(0)
    points = (make_grid_points(40) + rng.uniform(-0.05, 0.05, (1600, 3))) * (1, 1, 0)
    input_scene = segviz.Scene(points, np.ones(1600, int), labels=ABC_LABELS)
    image = segviz.render(input_scene, size=IMAGE_SIZE, view="oblique")
    center_pixels = np.array(image)[140:230, 260:380].astype(int)
    assert np.ptp(center_pixels, axis=(0, 1)).max() < 24


def test_render_shares_color_scale_among_panes_of_one_quantity():
    input_scene = make_striped_scene(
        fields={"good.doubt": np.linspace(0, 1, 400), "bad.doubt": np.linspace(0, 4, 400)}
    )
    default_image = segviz.render(input_scene, size=IMAGE_SIZE, color_by="doubt")
    value_range = (
        np.percentile(input_scene.fields["good.doubt"], 1),
        np.percentile(input_scene.fields["bad.doubt"], 99),
    )
    assert default_image == segviz.render(
        input_scene, size=IMAGE_SIZE, color_by="doubt", value_range=value_range
    )
    assert default_image != segviz.render(
        input_scene, size=IMAGE_SIZE, color_by="doubt", colormap="gray"
    )


def test_render_applies_up_axis():
    input_scene = make_striped_scene()
    y_up_scene = input_scene.replace(points=np.roll(input_scene.points, 2, axis=1).copy())
    render_options = {"size": IMAGE_SIZE, "view": "front", "shading": False}
    z_up_pixels, y_up_pixels = (
        np.array(segviz.render(input_scene, **render_options)),
        np.array(segviz.render(y_up_scene, up="y", **render_options)),
    )
    assert (z_up_pixels != y_up_pixels).any(axis=2).mean() < 0.002


def test_render_hides_ceiling_of_room_cloud():
    room_scene = segviz.demo_room()
    cloud_scene = segviz.Scene(
        room_scene.points, room_scene.labels.to_ids(room_scene.truth), labels=room_scene.labels
    )
    visible_colors = find_dominant_colors(
        segviz.render(cloud_scene, size=IMAGE_SIZE, shading=False)
    )
    colors_by_class = {
        class_name: room_scene.labels.colors[room_scene.labels.index(class_name)]
        for class_name in ("Bed", "Ceiling")
    }
    assert colors_by_class["Bed"] in visible_colors
    assert colors_by_class["Ceiling"] not in visible_colors


def test_render_writes_one_image_per_selected_scene(cli):
    input_arguments = write_striped_dataset(3)
    cli(f"render {input_arguments} --scene s0 --scene s2 --size 300x200 -o {{scene}}.png")
    assert sorted(path.name for path in Path().glob("*.png")) == ["s0.png", "s2.png"]
    assert "{scene}" in cli.capture_error(
        f"render {input_arguments} --scene s0 --scene s2 -o one.png"
    )


def test_render_draws_newline_in_name_as_space():
    newline_scene, space_scene = (
        make_striped_scene(labels=make_label_set(class_name, "B", "C"))
        for class_name in ("low\nwall", "low wall")
    )
    assert segviz.render(newline_scene, size=IMAGE_SIZE) == segviz.render(
        space_scene, size=IMAGE_SIZE
    )


def test_render_does_not_interpolate_mesh_vertex_classes():
    input_scene = segviz.Scene(np.eye(3), [1, 2, 3], labels=ABC_LABELS, faces=[[0, 1, 2]])
    image = segviz.render(input_scene, size=IMAGE_SIZE, view="top", shading=False)
    assert find_dominant_colors(image) == set(ABC_LABELS.colors)
    assert len(count_pixels_by_color(image.crop((50, 50, 600, 300)))) == 4


def test_render_hides_ceiling_of_room_mesh():
    room_scene = segviz.demo_room()
    visible_colors = find_dominant_colors(
        segviz.render(room_scene, size=IMAGE_SIZE, view="top", shading=False)
    )
    floor_color, ceiling_color = (
        room_scene.labels.colors[room_scene.labels.index(class_name)]
        for class_name in ("Floor", "Ceiling")
    )
    assert floor_color in visible_colors
    assert ceiling_color not in visible_colors


@pytest.mark.parametrize(
    "layer", ["class", "error", "distance", "change", "failures", "agreement", "height"]
)
def test_render_command_matches_api_output(cli, layer):
    cli(
        f"render {write_striped_dataset(2)} --scene s1 --color-by {layer} --view top --size "
        f"500x300 -o a.png"
    )
    render_options = {"scene": "s1", "color_by": layer, "view": "top", "size": (500, 300)}
    image = segviz.render("truth", ["good", "bad"], labels="labels.csv", **render_options)
    assert image.size == (500, 300)
    assert image.tobytes() == Image.open("a.png").tobytes()


@pytest.mark.parametrize(
    ("option", "expected_message"),
    [
        ("--color-by nope", "choose from"),
        ("--view nope", "top, front"),
        ("--scene nope", "s0"),
        ("--size 99999x100", "16,384"),
        ("--color-by instance-match", "--instances"),
    ],
)
def test_render_lists_valid_choices_for_invalid_option(cli, option, expected_message):
    assert expected_message in cli.capture_error(
        f"render {write_striped_dataset(1)} {option} -o a.png"
    )


def test_initial_camera_is_behind_sensor_for_scan_and_above_tile():
    from segviz.rendering.camera_framing import create_initial_camera

    rng = np.random.default_rng(0)
    azimuths = rng.uniform(0, 2 * np.pi, 5000)
    beam_ranges = 1.7 / np.tan(np.radians(rng.uniform(1.2, 25, 5000)))  # of beams hitting the road
    scan_points = np.column_stack(
        [beam_ranges * np.cos(azimuths), beam_ranges * np.sin(azimuths), np.full(5000, -1.7)]
    )
    tile_points = rng.uniform((-80, -80, 0), (80, 80, 20), (5000, 3))
    scan_camera, tile_camera = [
        create_initial_camera(segviz.Scene(points, np.ones(5000, int)), points, 1.5)
        for points in (scan_points, tile_points)
    ]
    assert scan_camera.axes[2, 0] > 0.8
    assert tile_camera.elevation == 90
