"""The Reader extension for ROS 1 bags, ROS 2 bags and MCAP files."""

from pathlib import Path

from segviz.io.reader_declaration import defer_import
from segviz.plugin.extension_types import Reader

_STORAGE_FILE_PATTERNS = ("*.db3", "*.mcap", "*.db3.zstd", "*.mcap.zstd")


def _is_bag_directory(path: Path) -> bool:
    has_metadata = any(path.glob("metadata.yaml"))
    return has_metadata and any(any(path.glob(pattern)) for pattern in _STORAGE_FILE_PATTERNS)


def _list_sidecar_patterns(path: Path) -> list[str]:
    return ["*.yaml", "*.db3*", "*.mcap*"] if path.is_dir() else []


EXTENSIONS = [
    Reader(
        "ros",
        (".bag", ".mcap", ".db3"),
        defer_import(__name__, "reader.read_cloud_message"),
        recognise=_is_bag_directory,
        entries=defer_import(__name__, "reader.list_cloud_entries"),
        is_folder=True,
        list_sidecar_patterns=_list_sidecar_patterns,
        libraries=("mcap", "rosbags"),
    ),
]
