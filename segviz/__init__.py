"""Score and compare 3D semantic segmentation models, and find the points behind each score.

Each name is imported on first use, so that `import segviz` loads neither Numba, Qt nor Open3D.
"""

import sys

# `python -m segviz` puts the working directory first on sys.path, where a project's files would
# shadow any module. It is removed here, because this file's imports run before __main__.py.
if sys.argv[:1] == ["-m"] and not sys.flags.safe_path:
    _module_argument = sys.orig_argv[-len(sys.argv)]  # "segviz", or joined as in "-msegviz"
    if _module_argument in (__name__, f"-m{__name__}"):
        del sys.path[0]

import lazy_loader

__version__ = "0.2.0.dev0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
