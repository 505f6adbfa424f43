"""Tests the scan pose and the CRS of synthetic E57 files."""

import numpy as np
import pye57
import pytest
from helpers.synthetic_data import make_grid_points
from pye57 import libe57
from pyproj import CRS
from scipy.spatial.transform import Rotation

import segviz

POINTS = make_grid_points()


def write_scan(pose, crs_definition=""):
    """Write POINTS to scan.e57, with the elements of `pose` in the order of its keys."""

    def create_structure_node(values):
        node = libe57.StructureNode(image_file)
        for node_name, value in values.items():
            is_nested = isinstance(value, dict)
            node.set(
                node_name,
                create_structure_node(value) if is_nested else libe57.FloatNode(image_file, value),
            )
        return node

    class MinimalE57File(pye57.E57):
        """An E57 file whose root has only the CRS and the list of scans."""

        def write_default_header(self):
            self.root.set("coordinateMetadata", libe57.StringNode(self.image_file, crs_definition))
            self.root.set("data3D", libe57.VectorNode(self.image_file, True))

    columns = dict(zip(("cartesianX", "cartesianY", "cartesianZ"), POINTS.T.copy(), strict=True))
    with MinimalE57File("scan.e57", "w") as e57_file:
        image_file = e57_file.image_file
        scan_node = create_structure_node({"pose": pose})
        prototype_node = create_structure_node(dict.fromkeys(columns, 0.0))
        points_node = libe57.CompressedVectorNode(
            image_file, prototype_node, libe57.VectorNode(image_file, True)
        )
        scan_node.set("points", points_node)
        e57_file.data3d.append(scan_node)
        buffers = libe57.VectorSourceDestBuffer()
        for node_name, values in columns.items():
            buffers.append(
                libe57.SourceDestBuffer(image_file, node_name, values, len(values), True, True)
            )
        writer = points_node.writer(buffers)
        writer.write(len(POINTS))
        writer.close()


@pytest.mark.parametrize("element_order", ["wxyz", "xyzw", "zwyx"])
def test_load_reads_pose_elements_by_name(element_order):
    rotation = Rotation.from_euler("xyz", (10, 20, 40), degrees=True)
    quaternion = dict(zip("xyzw", rotation.as_quat(), strict=True))
    translation = {"z": 3.0, "x": 1.0, "y": 2.0}
    write_scan(
        {
            "rotation": {element_name: quaternion[element_name] for element_name in element_order},
            "translation": translation,
        }
    )
    expected_points = np.add(rotation.apply(POINTS), (1, 2, 3))
    np.testing.assert_allclose(segviz.load("scan.e57").points, expected_points, atol=1e-9)


def test_info_rejects_zero_quaternion(cli):
    write_scan({"rotation": dict.fromkeys("wxyz", 0.0)})
    assert "quaternion is zero" in cli.capture_error("info scan.e57")


@pytest.mark.parametrize(("metadata", "has_crs"), [(CRS(32631).to_wkt(), True), ("site", False)])
def test_load_reads_crs_from_coordinate_metadata(metadata, has_crs):
    write_scan({}, metadata)
    scene = segviz.load("scan.e57")
    assert bool(scene.origin.crs) == has_crs
    assert (scene.points == POINTS).all()
