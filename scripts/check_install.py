"""Installs segviz by each method in the README, and runs it outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

REPOSITORY_ROOT = Path(__file__).parents[1]
UV_COMMAND = sys.executable, "-m", "uv"
# A version, which uv finds or downloads, or the path of an interpreter.
NEWEST_PYTHON = os.environ.get("NEWEST_PYTHON", "3.15")


def run_command(working_directory: Path, *command: object) -> str:
    """Run `command` in `working_directory` without a display, and return its standard output."""
    headless_environment = os.environ | {"QT_QPA_PLATFORM": "offscreen"}
    arguments = list(map(str, command))
    return subprocess.check_output(
        arguments, cwd=working_directory, env=headless_environment, text=True
    )


def install_in_new_environment(
    directory: Path, python_interpreter: str, *pip_arguments: object
) -> None:
    """Create `directory/env`, and install `pip_arguments` and the example plugin into it."""
    directory.mkdir()
    run_command(directory, *UV_COMMAND, "venv", "--quiet", "--python", python_interpreter, "env")
    example_plugin_path = REPOSITORY_ROOT / "plugins/example"
    run_command(
        directory,
        *UV_COMMAND,
        "pip",
        "install",
        "--quiet",
        "--python",
        "env",
        *pip_arguments,
        example_plugin_path,
    )


def check_installation(
    directory: Path, *pip_arguments: object, python_interpreter: str = sys.executable
) -> None:
    """Install segviz with the pip `pip_arguments`, and run its main commands as a smoke test."""
    install_in_new_environment(directory, python_interpreter, *pip_arguments)
    segviz_executable = directory / "env/bin/segviz"
    assert "mMDE" in run_command(directory, segviz_executable, "demo")
    run_command(directory, segviz_executable, "demo", "--out", "demo")
    assert "Terrain RMSE" in run_command(
        directory, segviz_executable, "score", "demo/segviz.toml", "--jobs", 2
    )
    run_command(
        directory,
        segviz_executable,
        "render",
        "demo/segviz.toml",
        "--color-by",
        "terrain-error",
        "-o",
        "a.png",
    )
    run_command(directory, segviz_executable, "report", "demo/room/segviz.toml", "-o", "a.html")
    assert list(directory.glob("env/lib/*/site-packages/segviz/py.typed"))
    if data_directory := os.environ.get("SEGVIZ_TEST_DATA"):
        score_arguments = "truth", "forest", "pointwise", "voxel", "--labels", "labels.csv"
        assert "64.67*" in run_command(
            Path(data_directory, "village"), segviz_executable, "score", *score_arguments
        )
    print(f"{directory.name}: passed")


if __name__ == "__main__":
    with TemporaryDirectory() as temporary_directory_name:
        temporary_directory = Path(temporary_directory_name)
        run_command(
            REPOSITORY_ROOT,
            *UV_COMMAND,
            "build",
            "--quiet",
            "--out-dir",
            temporary_directory / "dist",
        )
        check_installation(
            temporary_directory / "wheel", str(next(temporary_directory.glob("dist/*.whl")))
        )
        check_installation(temporary_directory / "git", f"git+{REPOSITORY_ROOT.as_uri()}")
        (temporary_directory / "without.txt").write_text("open3d\npyqt5\n")
        lowest_version_flags = "--resolution", "lowest-direct"
        check_installation(
            temporary_directory / "server",
            "--excludes",
            temporary_directory / "without.txt",
            *lowest_version_flags,
            REPOSITORY_ROOT,
        )
        binary_only_flags = (
            "--only-binary=:all:",
            "--no-binary=segviz",
            "--no-binary=segviz-terrain",
        )
        check_installation(
            temporary_directory / "newest",
            *binary_only_flags,
            REPOSITORY_ROOT,
            python_interpreter=NEWEST_PYTHON,
        )
