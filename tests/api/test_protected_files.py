"""No output overwrites an input file of the project, or loosens a file's permissions."""

import shutil
import stat
from pathlib import Path

import pytest
from helpers.synthetic_data import (
    add_label_noise,
    make_grid_points,
    make_stripe_labels,
    write_npy_file,
    write_ply_file,
    write_striped_dataset,
    write_text_file,
)
from PIL import Image

import segviz
from segviz.utils.atomic_output import create_atomic_output

TRUTH_IDS = make_stripe_labels(make_grid_points())
PROJECT_TEMPLATE = """
truth = "truth.ply"
models = ["net.npy", {name = "hidden", path = "%s"}]
labels = "labels.csv"
unticked = ["hidden"]
"""
COMMAND_BY_SUFFIX = {
    ".ply": "cloud",
    ".mcap": "cloud",
    ".png": "render",
    ".svg": "figure",
    ".csv": "regions",
    ".tif": "regions",
    ".json": "score",
    ".html": "report",
}


def write_project(disabled_model_path="hidden.ply"):
    write_ply_file("truth.ply", make_grid_points(), label=TRUTH_IDS)
    write_npy_file("net.npy", add_label_noise(TRUTH_IDS, 0.2))
    write_ply_file("hidden.ply", make_grid_points(), label=add_label_noise(TRUTH_IDS, 0.3))
    write_text_file("labels.csv", "id,name\n1,A\n2,B\n3,C\n")
    write_text_file("segviz.toml", PROJECT_TEMPLATE % disabled_model_path)


def assert_file_is_protected(cli, command_line, protected_path):
    """Assert that `command_line` refuses `--out path`, and leaves the file unchanged."""
    original_bytes = Path(protected_path).read_bytes()
    assert "is one of the inputs" in cli.capture_error(f"{command_line} --out {protected_path}")
    assert Path(protected_path).read_bytes() == original_bytes


@pytest.mark.parametrize("disabled_model_path", ["hidden.ply", "runs", "runs/*.ply"])
def test_cloud_does_not_replace_file_of_disabled_model(cli, disabled_model_path):
    write_project(disabled_model_path)
    write_ply_file("runs/a.ply", make_grid_points(), label=TRUTH_IDS)
    output_path = "hidden.ply" if disabled_model_path == "hidden.ply" else "runs/a.ply"
    assert_file_is_protected(cli, "cloud segviz.toml", output_path)


def test_cloud_tolerates_missing_file_of_disabled_model(cli):
    write_project("missing.ply")
    for _ in range(2):
        cli("cloud segviz.toml --out cloud.ply")


@pytest.mark.parametrize("suffix", COMMAND_BY_SUFFIX)
@pytest.mark.parametrize("create_link", [Path.symlink_to, Path.hardlink_to])
def test_commands_reject_output_linked_to_project_file(cli, suffix, create_link):
    write_project()
    write_text_file("segviz.review.jsonl", '{"segviz_review":1}\n')
    output_path = Path(f"output{suffix}")
    for link_target in ("hidden.ply", "segviz.toml", "segviz.review.jsonl"):
        create_link(output_path, link_target)
        assert_file_is_protected(
            cli, f"{COMMAND_BY_SUFFIX[suffix]} segviz.toml --review none", output_path
        )
        output_path.unlink()


def test_save_and_export_protect_file_of_disabled_model(cli):
    write_project("hidden.csv")
    write_text_file("hidden.csv", "\n".join(map(str, TRUTH_IDS)))
    with pytest.raises(segviz.SegvizError, match="is one of the inputs"):
        segviz.save(segviz.score("segviz.toml"), "hidden.csv")
    cli("score segviz.toml --out scores.json")
    assert_file_is_protected(cli, "export scores.json", "hidden.csv")


def test_score_protects_a_file_that_an_option_overrides(cli):
    write_project()
    shutil.copy("labels.csv", "other.csv")
    assert_file_is_protected(cli, "score segviz.toml --labels other.csv", "labels.csv")


def test_cloud_protects_the_files_of_unselected_scenes(cli):
    assert_file_is_protected(cli, f"cloud {write_striped_dataset()} --scenes s0", "truth/s1.ply")


def test_score_replaces_previous_results_in_input_directory(cli):
    arguments = write_striped_dataset()
    for _ in range(2):
        cli(f"score {arguments} --scenes s0 --out good/scores.json")


def test_render_protects_the_sidecar_files_of_other_scenes(cli, demo_directory):
    shutil.copytree(demo_directory / "room", "room")
    first_path, *_, last_path = sorted(Path("room/frames/depth").iterdir())
    command_line = (
        f"render room/frames room/blurry.ply --labels nyu13 --size 64x64 --scene {first_path.stem}"
    )
    assert_file_is_protected(cli, command_line, last_path)
    Image.new("L", (1, 1)).save("room/frames/view.png")
    cli(f"{command_line} --out room/frames/view.png")


@pytest.mark.parametrize("suffix", [".gpkg", ".tif", ".csv"])
@pytest.mark.parametrize("file_mode", [0o600, 0o664])
def test_regions_keeps_the_mode_of_the_output_that_it_replaces(cli, suffix, file_mode):
    write_project()
    output_path = Path(f"regions{suffix}")
    output_path.touch()
    output_path.chmod(file_mode)
    cli(f"regions segviz.toml --out {output_path}")
    assert output_path.stat().st_size > 0
    assert stat.S_IMODE(output_path.stat().st_mode) == file_mode


def test_atomic_output_is_private_while_it_replaces_a_file():
    Path("secret.csv").touch(0o600)
    with create_atomic_output(Path("secret.csv")) as temporary_path:
        temporary_path.write_text("labels")
        assert stat.S_IMODE(temporary_path.stat().st_mode) == 0o600
