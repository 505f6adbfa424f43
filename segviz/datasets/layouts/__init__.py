"""The built-in layouts, which describe how datasets arrange their files.

The docstring of each layout's `find` function is its help text, which `segviz plugins` prints.
"""

from segviz.datasets.layouts import (
    driving_datasets,
    ros_bags_and_hdf5_batches,
    s3dis_shapenet,
    scannet,
    semantic3d,
    training_frameworks,
)
from segviz.plugin.extension_types import Layout
from segviz.plugin.hooks import hookimpl


@hookimpl
def segviz_layouts() -> list[Layout]:
    layout_modules = (
        driving_datasets,
        scannet,
        s3dis_shapenet,
        semantic3d,
        training_frameworks,
        ros_bags_and_hdf5_batches,
    )
    return [layout for module in layout_modules for layout in module.LAYOUTS]
