"""The Reader and Writer extensions for LAS, LAZ and COPC files."""

from pathlib import Path

from segviz.io.reader_declaration import defer_import, read_header_bytes
from segviz.plugin.extension_types import Reader, Writer

_POINT_FORMAT_OFFSET = 104
_COMPRESSED_BIT = 0x80


def _list_cache_inputs(path: Path) -> list[Path]:
    """Return `[path]` if the points are compressed, and therefore slow to read; otherwise `[]`."""
    point_format_byte = int.from_bytes(read_header_bytes(path)[_POINT_FORMAT_OFFSET:][:1])
    return [path] if point_format_byte & _COMPRESSED_BIT else []


EXTENSIONS = [
    Reader(
        "las",
        (".las", ".laz", ".copc.laz"),
        defer_import(__name__, "reader.read_las"),
        states_bounds=True,
        open_stream=defer_import(__name__, "stream.LasStream"),
        list_cache_inputs=_list_cache_inputs,
        libraries=("laspy", "lazrs"),
    ),
    Writer(
        "las",
        defer_import(__name__, "correction_writer.write_correction"),
        suffixes=(".laz", ".las"),
        write_cloud=defer_import(__name__, "cloud_writer.write_cloud"),
        write_labels=defer_import(__name__, "cloud_writer.write_labels"),
    ),
]
