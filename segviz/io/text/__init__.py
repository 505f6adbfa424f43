"""The Reader and Writer extensions for delimited text files."""

from pathlib import Path

from segviz.core.scene import Scene
from segviz.io.reader_declaration import defer_import, list_path_as_cache_input
from segviz.plugin.extension_types import Reader, Writer
from segviz.utils.arrays import Array


def _write_labels(scene: Scene, label_ids: Array, path: Path) -> None:
    path.write_text("\n".join(map(str, label_ids.tolist())) + "\n")


read_delimited_text = defer_import(__name__, "reader.read_delimited_text")
_open_stream = defer_import(__name__, "stream.open_stream")
_write_correction = defer_import(__name__, "correction_writer.write_correction")

EXTENSIONS = [
    Reader(
        "text",
        (".txt", ".csv", ".tsv", ".xyz", ".asc", ".labels", ".seg"),
        read_delimited_text,
        generic_suffixes=(".txt", ".csv", ".tsv"),
        open_stream=_open_stream,
        list_cache_inputs=list_path_as_cache_input,
    ),
    Reader(
        "pts",
        (".pts",),
        read_delimited_text,
        column_names=("x", "y", "z", "intensity"),
        open_stream=_open_stream,
        list_cache_inputs=list_path_as_cache_input,
    ),
    Writer("text", _write_correction, suffixes=(".txt",), write_labels=_write_labels),
    Writer("pts", _write_correction),
]
