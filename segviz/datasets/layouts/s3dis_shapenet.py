"""The layouts of S3DIS, with a directory per room, and ShapeNetPart, with a scene per object."""

from dataclasses import replace
from pathlib import Path

from segviz.plugin.extension_types import Layout
from segviz.plugin.layout_types import Found, Listing

_LISTING_ORDER_DIRECTORIES = ("S3DIS", "val_preds")  # outputs of Open3D-ML and RandLA-Net
_COLUMNS_WITH_NORMALS = "x,y,z,nx,ny,nz,label"


def find_s3dis_scenes(listing: Listing) -> list[Found]:
    """Finds Area_5/office_1/Annotations/chair_1.txt, and joins a room's objects by name order."""
    if listing.role != "prediction":
        return [scene_file for scene_file in listing.files if scene_file.reader == "s3dis"]
    # These frameworks concatenate a room's objects in directory listing order, so the coordinates
    # of their predictions are read in that order.
    rooms_by_name = {
        f"{room.directory_name}_{room.path.name}": room
        for room in listing.truth
        if room.reader == "s3dis"
    }
    prediction_files = [
        scene_file
        for scene_file in listing.files
        if scene_file.directory_name in _LISTING_ORDER_DIRECTORIES
    ]
    return [
        replace(
            scene_file, points=replace(rooms_by_name[scene_file.path.stem], reader="s3dis-listed")
        )
        for scene_file in prediction_files
        if scene_file.path.stem in rooms_by_name
    ]


def find_shapenetpart_scenes(listing: Listing) -> list[Found]:
    """Finds 02691156/points_label/SHAPE.seg with points/SHAPE.pts, or 02691156/SHAPE.txt."""
    candidate_files = [
        scene_file
        for scene_file in listing.files
        if scene_file.path.suffix.lower() in (".seg", ".txt")
    ]
    if listing.role not in ("truth", "prediction") or not candidate_files:
        return []
    from segviz.io.shapenet import CATEGORY_BY_SYNSET, find_synset_id

    part_label_files = [
        scene_file
        for scene_file in candidate_files
        if scene_file.path.suffix.lower() == ".seg" and find_synset_id(scene_file.path)
    ]
    if part_label_files:
        # The full release also has crowdsourced labels, in a separate file for each part.
        verified_files = [
            scene_file
            for scene_file in part_label_files
            if "expert_verified" in scene_file.path.parts
        ]
        return [
            _build_shapenet_scene_file(scene_file, str(find_synset_id(scene_file.path)), listing)
            for scene_file in verified_files or part_label_files
        ]
    if listing.role != "truth":
        return []
    cloud_files = [
        scene_file
        for scene_file in candidate_files
        if scene_file.directory_name in CATEGORY_BY_SYNSET
    ]
    return [replace(cloud_file, columns=_COLUMNS_WITH_NORMALS) for cloud_file in cloud_files]


def _build_shapenet_scene_file(label_file: Found, synset: str, listing: Listing) -> Found:
    shape_file = replace(label_file, reader="shapenet", name=f"{synset}/{label_file.path.stem}")
    path_parts = label_file.path.absolute().parts
    category_directory = Path(*path_parts[: path_parts.index(synset) + 1])
    cloud_path = category_directory / "points" / f"{label_file.path.stem}.pts"
    if listing.role != "truth" or not cloud_path.is_file():
        return shape_file
    return replace(shape_file, points=Found(cloud_path, "pts", shape_file.name))


LAYOUTS = [Layout("s3dis", find_s3dis_scenes), Layout("shapenetpart", find_shapenetpart_scenes)]
