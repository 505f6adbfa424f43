"""The Reader and Writer extensions for Parquet and GeoParquet files."""

from segviz.io.reader_declaration import defer_import
from segviz.plugin.extension_types import Reader, Writer

EXTENSIONS = [
    Reader(
        "parquet",
        (".parquet",),
        defer_import(__name__, "reader.read_parquet"),
        libraries=("pyarrow",),
    ),
    Writer("parquet", defer_import(__name__, "correction_writer.write_correction")),
]
