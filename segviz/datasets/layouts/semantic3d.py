"""The layout of Semantic3D, which stores a cloud's labels in a separate file."""

from dataclasses import replace

from segviz.plugin.extension_types import Layout
from segviz.plugin.layout_types import Found, Listing


def find_semantic3d_scenes(listing: Listing) -> list[Found]:
    """Finds NAME.labels, with its coordinates in NAME.txt."""
    if listing.role != "truth":
        return []
    label_files = [
        scene_file for scene_file in listing.files if scene_file.path.suffix == ".labels"
    ]
    cloud_paths = [scene_file.path.with_suffix(".txt") for scene_file in label_files]
    if not any(cloud_path.is_file() for cloud_path in cloud_paths):
        return []
    return [
        replace(scene_file, points=Found(cloud_path, "text", scene_file.name))
        if cloud_path.is_file()
        else scene_file
        for scene_file, cloud_path in zip(label_files, cloud_paths, strict=True)
    ]


LAYOUTS = [Layout("semantic3d", find_semantic3d_scenes)]
