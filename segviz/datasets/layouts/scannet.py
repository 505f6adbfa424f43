"""The layouts of ScanNet's meshes, frames and instance files, and of ScanNet++'s meshes."""

import re
from dataclasses import replace

from segviz.plugin.extension_types import Layout
from segviz.plugin.io_types import Request
from segviz.plugin.layout_types import Found, Listing
from segviz.utils.errors import SegvizError

_SCAN_NAME_PATTERN = re.compile(r"(scene\d{4})_\d{2}")
_RAW_ID_MAPPING = "scannet-raw"
_MIN_PACKED_ID = 2000  # above every class id; a packed floor (class 2) or chair reaches it


def parse_room_name(scene_file: Found) -> str:
    """Return the room in a ScanNet file name, such as `scene0011`, or an empty string.

    The room is the resampling unit, because its scans are not independent.
    """
    match = _SCAN_NAME_PATTERN.match(scene_file.path.name)
    return match[1] if match else ""


def find_scannet_meshes(listing: Listing) -> list[Found]:
    """Finds scene0011_00/scene0011_00_vh_clean_2.labels.ply among a scan's files."""
    if listing.role not in ("truth", "points"):
        return []
    mesh_files = [scene_file for scene_file in listing.files if scene_file.reader == "scannet"]
    return [replace(mesh_file, group=parse_room_name(mesh_file)) for mesh_file in mesh_files]


def find_text_ground_truth(listing: Listing) -> list[Found]:
    """Finds scene0011_00.txt, which holds a class, or class x 1000 + instance, per vertex."""
    text_files = [
        scene_file for scene_file in listing.files if scene_file.path.suffix.lower() == ".txt"
    ]
    room_files = [
        scene_file
        for scene_file in text_files
        if _SCAN_NAME_PATTERN.fullmatch(scene_file.path.stem)
    ]
    has_other_scans = any(
        scene_file.reader != "text" and parse_room_name(scene_file) for scene_file in listing.files
    )
    if listing.role != "truth" or not room_files or has_other_scans:
        return []
    columns = "packed1000" if _has_packed_ids(room_files[0]) else ""
    if not columns and len(room_files) < len(listing.files):  # the names alone are weak evidence
        return []
    return [
        replace(room_file, columns=columns, group=parse_room_name(room_file))
        for room_file in room_files
    ]


def _has_packed_ids(scene_file: Found) -> bool:
    from segviz.io.text import reader as text

    try:
        label_ids = text.read_delimited_text(Request(scene_file.path, points=False)).fields.get(
            "label"
        )
    except SegvizError, UnicodeDecodeError:  # the error is reported when the file is loaded
        return False
    return label_ids is not None and bool((label_ids >= _MIN_PACKED_ID).any())


def find_mask_lists(listing: Listing) -> list[Found]:
    """Finds SCENE.txt, with a line per mask: its relative path, class and confidence score."""
    text_files = [
        scene_file for scene_file in listing.files if scene_file.path.suffix.lower() == ".txt"
    ]
    if listing.role not in ("prediction", "instances") or not text_files:
        return []
    from segviz.io.mask_lists import is_mask_list

    min_depth = min(scene_file.name.count("/") for scene_file in text_files)
    top_level_files = [
        scene_file for scene_file in text_files if scene_file.name.count("/") == min_depth
    ]
    nonempty_files = [
        scene_file for scene_file in top_level_files if scene_file.path.stat().st_size
    ]
    if not any(
        is_mask_list(scene_file.path) for scene_file in (*nonempty_files[:2], *nonempty_files[-2:])
    ):
        return []
    return [replace(scene_file, reader="masks") for scene_file in top_level_files]


def find_rgbd_frames(listing: Listing) -> list[Found]:
    """Finds a room's label/N.png with pose/N.txt and intrinsic/, as ScanNet exports them."""
    frames = [scene_file for scene_file in listing.files if scene_file.reader == "frames"]
    if not frames:
        return []
    from segviz.io.scannet_frames import find_label_directory, read_pose

    def annotate_frame(frame: Found) -> Found:
        has_invalid_pose = listing.role == "truth" and read_pose(frame.path, frame.entry) is None
        return replace(
            frame,
            numbering=_RAW_ID_MAPPING
            if find_label_directory(frame.path).name == "label-filt"
            else "",
            group=str(frame.path),
            part_of=frame.path.absolute().name,
            flaw="an invalid pose" if has_invalid_pose else "",
        )

    return [annotate_frame(frame) for frame in frames]


def find_scannetpp_meshes(listing: Listing) -> list[Found]:
    """Finds SCENE/scans/mesh_aligned_0.05.ply. Its anonymized vertices are not scored."""
    if listing.role != "points":
        return []
    mesh_files = [
        scene_file
        for scene_file in listing.files
        if scene_file.path.name == "mesh_aligned_0.05.ply"
    ]
    return [
        replace(mesh_file, reader="scannetpp", name=mesh_file.path.absolute().parents[1].name)
        for mesh_file in mesh_files
    ]


LAYOUTS = [
    Layout("scannet", find_scannet_meshes, instance_zero="object"),
    Layout("scannet-text", find_text_ground_truth),
    Layout("mask-lists", find_mask_lists),
    Layout(
        "frames",
        find_rgbd_frames,
        map_help="label-filt holds ScanNet's raw ids, which require its label mapping table, as in "
        "scannetv2-labels.combined.tsv:id:nyu40id",
    ),
    Layout("scannetpp", find_scannetpp_meshes),
]
