"""Reads 2D ground truth frames and their cameras, in ScanNet's export layout."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from segviz.io import label_images
from segviz.io.transform_matrices import read_matrix
from segviz.plugin.extension_types import Reader
from segviz.plugin.io_types import Contents, ImageCamera, Request
from segviz.utils.arrays import Array
from segviz.utils.errors import SegvizError, prefix_errors

_LABEL_DIRECTORY_NAMES = ("label-filt", "label", "labels")
_CAMERA_TYPES = ("color", "depth")
_METERS_PER_DEPTH_UNIT = 0.001
_SIDECAR_PATTERNS = (
    "label*/*.png",
    "depth/*.png",
    "pose/*.txt",
    "intrinsic/*.txt",
    "intrinsics_*.txt",
)


def list_frame_entries(scan_directory: Path) -> list[str]:
    """Return the file stems of the label images, in numeric order."""
    frame_names = [path.stem for path in find_label_directory(scan_directory).glob("[!.]*.png")]
    if not frame_names:
        raise SegvizError(f"has no label images in {find_label_directory(scan_directory).name}/")
    return sorted(frame_names, key=lambda stem: (len(stem), stem))


def read_label_frame(request: Request) -> Contents:
    """Read the label image that `request.entry` names. Its camera is loaded on demand."""
    image_path = find_label_directory(request.path) / f"{request.entry}.png"
    with prefix_errors(image_path):
        contents = label_images.read_label_image(replace(request, path=image_path))
    assert contents.image_size is not None
    sidecar_paths = _get_pose_and_depth_paths(request.path, request.entry)
    intrinsics_paths = [
        path
        for camera_type in _CAMERA_TYPES
        for path in _get_intrinsics_paths(request.path, camera_type)
    ]
    camera_loader = partial(_read_frame_camera, request.path, request.entry, contents.image_size)
    return replace(
        contents, shot=camera_loader, files=[image_path, *sidecar_paths, *intrinsics_paths]
    )


def read_pose(scan_directory: Path, frame_name: str) -> Array | None:
    """Return the (4, 4) camera pose of frame `frame_name`, or None if it is missing or invalid.

    ScanNet writes infinities where tracking was lost.
    """
    pose_path = _get_pose_and_depth_paths(scan_directory, frame_name)[0]
    pose = read_matrix(pose_path) if pose_path.is_file() else np.zeros(0)
    is_valid = pose.shape == (4, 4) and np.isfinite(pose).all()
    return pose if is_valid and abs(np.linalg.det(pose[:3, :3]) - 1) < 0.05 else None


def _read_frame_camera(
    scan_directory: Path, frame_name: str, image_size: tuple[int, int]
) -> ImageCamera:
    """Return the intrinsics, pose and depth of frame `frame_name`, for an image of `image_size`."""
    pose = read_pose(scan_directory, frame_name)
    depth_path = _get_pose_and_depth_paths(scan_directory, frame_name)[1]
    if pose is None:
        raise SegvizError(f"frame {frame_name} has no valid pose", source=scan_directory)
    depth_image = label_images.read_pixels(depth_path) if depth_path.is_file() else None
    if depth_image is not None and depth_image.ndim != 2:
        raise SegvizError(
            "has color channels, expected a 16-bit grayscale depth image in millimeters",
            source=depth_path,
        )
    color_intrinsics, depth_intrinsics = (
        _read_intrinsics(scan_directory, camera_type) for camera_type in _CAMERA_TYPES
    )
    if color_intrinsics is not None and _is_principal_point_centered(color_intrinsics, image_size):
        intrinsics = color_intrinsics
    elif depth_intrinsics is not None and depth_image is not None:
        intrinsics = _scale_intrinsics(depth_intrinsics, depth_image.shape[::-1], image_size)
    else:
        raise SegvizError(
            f"has no intrinsics for label images of {image_size[0]} x {image_size[1]}",
            source=scan_directory,
        )
    if depth_image is None:
        return ImageCamera(intrinsics, pose, None)
    if depth_intrinsics is None:
        depth_intrinsics = _scale_intrinsics(intrinsics, image_size, depth_image.shape[::-1])
    return ImageCamera(
        intrinsics, pose, _resample_depth(depth_image, depth_intrinsics, intrinsics, image_size)
    )


def find_label_directory(scan_directory: Path) -> Path:
    return next(
        (
            scan_directory / directory_name
            for directory_name in _LABEL_DIRECTORY_NAMES
            if (scan_directory / directory_name).is_dir()
        ),
        scan_directory / "label",
    )


def _get_pose_and_depth_paths(scan_directory: Path, frame_name: str) -> tuple[Path, Path]:
    return (
        scan_directory / "pose" / f"{frame_name}.txt",
        scan_directory / "depth" / f"{frame_name}.png",
    )


def _get_intrinsics_paths(scan_directory: Path, camera_type: str) -> tuple[Path, Path]:
    return (
        scan_directory / "intrinsic" / f"intrinsic_{camera_type}.txt",
        scan_directory / f"intrinsics_{camera_type}.txt",
    )


def _read_intrinsics(scan_directory: Path, camera_type: str) -> Array | None:
    """Return the (3, 3) intrinsic matrix of `camera_type`, or None if it has no file."""
    for path in _get_intrinsics_paths(scan_directory, camera_type):
        if path.is_file():
            camera_matrix = read_matrix(path)
            if (
                camera_matrix.shape not in ((3, 3), (4, 4))
                or not min(camera_matrix[0, 0], camera_matrix[1, 1]) > 0
            ):
                raise SegvizError(
                    "is not a camera matrix, expected 3x3 or 4x4 with positive focal lengths",
                    source=path,
                )
            return camera_matrix[:3, :3]
    return None


def _is_principal_point_centered(intrinsics: Array, image_size: tuple[int, int]) -> bool:
    """Return whether the principal point is near the center of an image of `image_size`.

    Intrinsics do not record their image size, so this tests whether they belong to the image.
    """
    return bool((np.abs(intrinsics[:2, 2] / image_size - 0.5) < 0.08).all())


def _scale_intrinsics(
    intrinsics: Array, source_size: tuple[int, ...], target_size: tuple[int, ...]
) -> Array:
    """Return `intrinsics` for an image resized from `source_size` to `target_size`."""
    x_scale, y_scale = np.divide(target_size, source_size)
    return (
        np.array([[x_scale, 0, (x_scale - 1) / 2], [0, y_scale, (y_scale - 1) / 2], [0, 0, 1]])
        @ intrinsics
    )


def _resample_depth(
    depth_image: Array,
    source_intrinsics: Array,
    target_intrinsics: Array,
    image_size: tuple[int, int],
) -> Array:
    """Return the depth in meters along the ray of each label pixel; NaN where it is unknown."""
    column_indices, row_indices = (
        np.rint(
            (np.arange(pixel_count) - target_intrinsics[axis, 2])
            / target_intrinsics[axis, axis]
            * source_intrinsics[axis, axis]
            + source_intrinsics[axis, 2]
        )
        .clip(0, depth_image.shape[1 - axis] - 1)
        .astype(np.intp)
        for axis, pixel_count in enumerate(image_size)
    )
    raw_depths = depth_image[np.ix_(row_indices, column_indices)]
    return np.where(raw_depths > 0, raw_depths * _METERS_PER_DEPTH_UNIT, np.nan)


EXTENSIONS = [
    Reader(
        "frames",
        (),
        read_label_frame,
        recognise=lambda path: any(path.glob("pose")) and any(path.glob("intrinsic*")),
        entries=list_frame_entries,
        is_folder=True,
        list_sidecar_patterns=lambda path: _SIDECAR_PATTERNS,
    ),
]
