"""A feature that needs PyQt5, Open3D or LZF names the package to install if it is missing."""

import sys

import numpy as np
import pypcd4
import pytest
from helpers.synthetic_data import make_striped_scene

import segviz


@pytest.mark.parametrize(
    ("package_name", "api_function"), [("PyQt5", segviz.view), ("open3d", segviz.to_open3d)]
)
def test_api_function_suggests_installing_missing_package(monkeypatch, package_name, api_function):
    monkeypatch.setitem(sys.modules, package_name, None)
    with pytest.raises(segviz.SegvizError, match=f"pip install {package_name}"):
        api_function(make_striped_scene())


def test_pcd_reader_requires_lzf_only_for_compressed_files(monkeypatch, cli):
    cloud = pypcd4.PointCloud.from_xyzl_points(np.arange(40, dtype="f4").reshape(10, 4) % 7)
    for encoding in ("ascii", "binary", "binary_compressed"):
        cloud.save(f"{encoding}.pcd", pypcd4.Encoding(encoding))
    monkeypatch.setitem(sys.modules, "lzf", None)
    assert len(segviz.load("ascii.pcd")) == 10
    assert len(segviz.load("binary.pcd")) == 10
    assert "pip install python-neo-lzf" in cli.capture_error("info binary_compressed.pcd")
