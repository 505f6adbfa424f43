"""The built-in file formats. Each is a module or package that lists its `EXTENSIONS`.

The registry imports all of them, so each defers importing its format's library until a file needs
it.
"""

from importlib import import_module

from segviz.plugin.extension_types import Reader, Writer
from segviz.plugin.hooks import hookimpl

# If several readers recognize a directory, the last one reads it.
_FORMAT_MODULE_NAMES = (
    "las",
    "ply",
    "pcd",
    "meshes",
    "text",
    "mask_lists",
    "label_images",
    "e57",
    "ptx",
    "hdf5",
    "parquet",
    "scannet",
    "shapenet",
    "s3dis",
    "raw_binary",
    "arrays",
    "scannet_frames",
    "ros",
)


@hookimpl
def segviz_readers() -> list[Reader]:
    """Return the readers of all built-in formats."""
    return _list_extensions(Reader)


@hookimpl
def segviz_writers() -> list[Writer]:
    """Return the writers of all built-in formats."""
    return _list_extensions(Writer)


def _list_extensions[ExtensionT](extension_type: type[ExtensionT]) -> list[ExtensionT]:
    modules = [import_module(f"{__name__}.{module_name}") for module_name in _FORMAT_MODULE_NAMES]
    return [
        extension
        for module in modules
        for extension in module.EXTENSIONS
        if isinstance(extension, extension_type)
    ]
