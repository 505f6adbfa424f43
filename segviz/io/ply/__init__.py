"""The Reader and Writer extensions for PLY point clouds and meshes."""

import re
from pathlib import Path

from segviz.io.reader_declaration import defer_import, read_header_bytes
from segviz.plugin.extension_types import Reader, Writer


def _list_cache_inputs(path: Path) -> list[Path]:
    """Return `[path]` if the data is text, and therefore slow to read; otherwise `[]`."""
    return [path] if re.search(rb"[\r\n]\s*format\s+ascii", read_header_bytes(path)) else []


read_ply = defer_import(__name__, "reader.read_ply")
write_correction = defer_import(__name__, "correction_writer.write_correction")

EXTENSIONS = [
    Reader(
        "ply",
        (".ply",),
        read_ply,
        open_stream=defer_import(__name__, "stream.open_stream"),
        list_cache_inputs=_list_cache_inputs,
        libraries=("plyfile",),
    ),
    Writer(
        "ply",
        write_correction,
        suffixes=(".ply",),
        write_cloud=defer_import(__name__, "cloud_writer.write_cloud"),
        write_labels=defer_import(__name__, "cloud_writer.write_labels"),
    ),
]
