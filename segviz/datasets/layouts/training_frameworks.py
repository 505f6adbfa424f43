"""The layouts of the preprocessed datasets and predictions of training frameworks."""

import re
from dataclasses import replace
from pathlib import Path

from segviz.datasets.layouts.scannet import parse_room_name
from segviz.plugin.extension_types import Layout
from segviz.plugin.layout_types import Found, Listing

_KPCONV_SCAN_PATTERN = re.compile(r"(\d{2})_0(\d{6})\.npy")
_AREA_FILE_PATTERN = re.compile(r"Area_\d\.ply")
_POINTNET_COLUMNS = "x,y,z,r,g,b,confidence,pred"


def find_pointcept_scenes(listing: Listing) -> list[Found]:
    """Finds SCENE/coord.npy with segment.npy, and predictions in result/SCENE_pred.npy."""
    if listing.role == "prediction":
        prediction_files = [
            scene_file for scene_file in listing.files if scene_file.path.name.endswith("_pred.npy")
        ]
        has_dataset_layout = listing.truth_layout in ("semantickitti", "nuscenes", "s3dis")
        is_in_result_directory = (
            prediction_files
            and has_dataset_layout
            and prediction_files[0].directory_name == "result"
        )
        if is_in_result_directory or (prediction_files and listing.truth_layout == "pointcept"):
            return [replace(scene_file, numbering="train") for scene_file in prediction_files]
    scene_directories = [
        scene_file for scene_file in listing.files if scene_file.reader == "arrays"
    ]
    return [
        replace(
            scene_file,
            numbering="train",
            field=_select_segment_field(scene_file, listing),
            group=_get_resampling_unit(scene_file),
        )
        for scene_file in scene_directories
    ]


def _select_segment_field(scene_directory: Found, listing: Listing) -> str:
    """Return the field that is named after the label set's size, or an empty string.

    Pointcept's ScanNet directories hold both segment20.npy and segment200.npy.
    """
    if listing.role != "truth" or listing.labels is None:
        return ""
    field_name = f"segment{len(listing.labels)}"
    return field_name if (scene_directory.path / f"{field_name}.npy").is_file() else ""


def _get_resampling_unit(scene_directory: Found) -> str:
    is_waymo_sweep = scene_directory.directory_name.startswith("segment-")
    return scene_directory.directory_name if is_waymo_sweep else parse_room_name(scene_directory)


def find_mmdetection3d_scenes(listing: Listing) -> list[Found]:
    """Finds semantic_mask/SCENE.bin and instance_mask/ (int64), with points/ (six floats)."""
    if listing.role != "truth":
        return []
    mask_files = [
        scene_file
        for scene_file in listing.files
        if scene_file.reader == "bin" and scene_file.directory_name == "semantic_mask"
    ]

    def find_sibling_file(mask_file: Found, directory_name: str, columns: str) -> Found | None:
        path = mask_file.get_sibling_directory(directory_name) / mask_file.path.name
        return Found(path, "bin", mask_file.path.stem, columns=columns) if path.is_file() else None

    return [
        replace(
            mask_file,
            name=mask_file.path.stem,
            columns="int64:label",
            points=find_sibling_file(mask_file, "points", "float32:x,y,z,r,g,b"),
            instances=find_sibling_file(mask_file, "instance_mask", "int64:instance"),
            group=parse_room_name(mask_file),
        )
        for mask_file in mask_files
    ]


def find_kpconv_scenes(listing: Listing) -> list[Found]:
    """Finds original_ply/Area_5.ply, and predictions/ beside potentials/, or val_probs/."""
    if listing.role == "truth":
        area_files = [
            scene_file
            for scene_file in listing.files
            if _AREA_FILE_PATTERN.fullmatch(scene_file.path.name)
        ]
        full_resolution_areas = [
            scene_file for scene_file in area_files if scene_file.directory_name == "original_ply"
        ]
        return [
            replace(area_file, name=area_file.path.stem, numbering="kpconv")
            for area_file in full_resolution_areas
        ]
    if listing.role != "prediction":
        return []
    scan_files = []
    for scene_file in listing.files:
        if match := _KPCONV_SCAN_PATTERN.fullmatch(scene_file.path.name):
            scan_files.append(replace(scene_file, name=f"{match[1]}/{match[2]}", columns="scores"))
    cloud_files = [
        scene_file
        for scene_file in listing.files
        if scene_file.reader == "ply" and scene_file.directory_name == "predictions"
    ]
    if scan_files or not (
        cloud_files and cloud_files[0].get_sibling_directory("potentials").is_dir()
    ):
        return scan_files
    return [replace(cloud_file, numbering="kpconv") for cloud_file in cloud_files]


def find_pointnet_scenes(listing: Listing) -> list[Found]:
    """Finds ROOM_gt.txt with ROOM_pred.txt, which holds x y z r g b, confidence and class."""
    truth_files = [
        scene_file for scene_file in listing.files if scene_file.path.name.endswith("_gt.txt")
    ]
    prediction_files = [
        scene_file for scene_file in listing.files if scene_file.path.name.endswith("_pred.txt")
    ]
    if listing.role == "truth" and truth_files:
        prediction_path = truth_files[0].path.with_name(
            truth_files[0].path.name[: -len("gt.txt")] + "pred.txt"
        )
        return truth_files if _has_pointnet_columns(prediction_path) else []
    if (
        listing.role == "prediction"
        and prediction_files
        and _has_pointnet_columns(prediction_files[0].path)
    ):
        return [replace(scene_file, columns=_POINTNET_COLUMNS) for scene_file in prediction_files]
    return []


def _has_pointnet_columns(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        first_line = stream.readline(200)
    return bool(re.fullmatch(rb"(-?\d+\.\d{6} ){3}(-?\d+ ){3}-?\d+\.\d{6} \d+\s*", first_line))


LAYOUTS = [
    # Pointcept's result directory also holds a submission in the dataset's own layout.
    Layout(
        "pointcept",
        find_pointcept_scenes,
        instance_zero="object",
        outranks=("semantickitti", "nuscenes"),
    ),
    Layout(
        "mmdetection3d",
        find_mmdetection3d_scenes,
        instance_zero="none",
        outranks=("scannet", "s3dis"),
    ),
    Layout("kpconv", find_kpconv_scenes, outranks=("s3dis",)),
    Layout("pointnet", find_pointnet_scenes),
]
