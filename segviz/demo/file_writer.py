"""Write the demo scenes as files, in a typical directory layout."""

from pathlib import Path

import numpy as np
from PIL import Image

from segviz.api.workspace import Workspace, save_workspace
from segviz.config.project import Project, Source
from segviz.config.project_file import PROJECT_FILE_NAME
from segviz.core.scene import Scene
from segviz.demo.synthetic_room import demo_room, iter_camera_poses
from segviz.demo.synthetic_town import generate_demo_districts
from segviz.io.las.cloud_writer import write_cloud
from segviz.io.ply.cloud_writer import write_geometry_and_fields
from segviz.spatial.depth_camera import DepthCamera
from segviz.utils.atomic_output import create_atomic_directory
from segviz.utils.errors import SegvizError
from segviz.utils.shared_constants import TRUTH
from segviz.utils.text_formatting import format_list

_SYNTHETIC_DATA_NOTICE = (
    "Synthetic data made by `segviz demo`. The predictions are simulated, not a network's.\n"
)
_IMAGE_SIZE_BY_KIND = {"color": (640, 480), "depth": (512, 384)}


def write_demo_files(output_directory: Path) -> None:
    """Write the town and the room to `output_directory`, without overwriting any file."""

    def move_staged_files(staging_directory: Path) -> None:
        entry_names = sorted(path.name for path in staging_directory.iterdir())
        if conflicting_names := [
            entry_name for entry_name in entry_names if (output_directory / entry_name).exists()
        ]:
            raise SegvizError(
                f"already contains {format_list(conflicting_names)}; choose another directory",
                source=output_directory,
            )
        for entry_name in entry_names:
            (staging_directory / entry_name).rename(output_directory / entry_name)

    with create_atomic_directory(
        output_directory, merge_into_output=move_staged_files
    ) as staging_directory:
        _write_town(staging_directory)
        _write_room(staging_directory / "room", demo_room())
        (staging_directory / "SYNTHETIC.md").write_text(_SYNTHETIC_DATA_NOTICE)


def _write_town(output_directory: Path) -> None:
    districts = generate_demo_districts()
    for source_name in (TRUTH, *districts[0].models):
        (output_directory / source_name).mkdir()
    for scene in districts:
        color_fields = dict(
            zip(("red", "green", "blue"), scene.fields["rgb"].T * np.uint16(257), strict=True)
        )
        write_cloud(scene, color_fields, output_directory / TRUTH / f"{scene.name}.laz")
        for model_name in scene.models:
            np.save(
                output_directory / model_name / f"{scene.name}.npy",
                scene.labels.to_ids(scene.classes(model_name)),
            )
    _write_project(
        output_directory,
        "dales",
        {source_name: source_name for source_name in (TRUTH, *districts[0].models)},
    )


def _write_room(output_directory: Path, room_scene: Scene) -> None:
    output_directory.mkdir()
    file_name_by_source = {
        source_name: f"{source_name}.ply" for source_name in (TRUTH, *room_scene.models)
    }
    for source_name, file_name in file_name_by_source.items():
        fields = {
            "label": room_scene.labels.to_ids(room_scene.classes(source_name)),
            "instance": room_scene.instances[source_name].astype(np.int32),
        }
        write_geometry_and_fields(room_scene, fields, output_directory / file_name)
    _write_project(output_directory, "nyu13", file_name_by_source)
    write_camera_frames(room_scene, output_directory / "frames")


def write_camera_frames(room_scene: Scene, output_directory: Path) -> None:
    """Render label and depth images of `room_scene`, in the layout of ScanNet's exported frames."""
    assert room_scene.mesh is not None
    for subdirectory_name in ("label", "depth", "pose", "intrinsic"):
        (output_directory / subdirectory_name).mkdir(parents=True)
    depth_camera = DepthCamera(room_scene.mesh)
    label_ids = np.append(room_scene.labels.to_ids(room_scene.truth), np.uint8(0))
    for image_kind, (width_pixels, height_pixels) in _IMAGE_SIZE_BY_KIND.items():
        intrinsics = np.eye(4)
        intrinsics[:2, :3] = [
            [0.85 * width_pixels, 0, (width_pixels - 1) / 2],
            [0, 0.85 * width_pixels, (height_pixels - 1) / 2],
        ]
        np.savetxt(output_directory / "intrinsic" / f"intrinsic_{image_kind}.txt", intrinsics)
        for frame_index, camera_pose in enumerate(iter_camera_poses()):
            np.savetxt(output_directory / "pose" / f"{frame_index}.txt", camera_pose)
            vertex_indices, depth_meters = depth_camera.capture_image(
                intrinsics[:3, :3], camera_pose, (width_pixels, height_pixels)
            )
            depth_millimeters = np.nan_to_num(depth_meters * 1000).round().astype(np.uint16)
            subdirectory_name, pixels = (
                ("depth", depth_millimeters)
                if image_kind == "depth"
                else ("label", label_ids[vertex_indices])
            )
            Image.fromarray(pixels).save(
                output_directory / subdirectory_name / f"{frame_index}.png"
            )


def _write_project(
    output_directory: Path, label_set_name: str, path_by_source: dict[str, str]
) -> None:
    truth_source, *model_sources = (
        Source(str(output_directory / relative_path)) for relative_path in path_by_source.values()
    )
    save_workspace(
        Workspace(Project(truth_source, tuple(model_sources), labels=label_set_name)),
        output_directory / PROJECT_FILE_NAME,
    )
