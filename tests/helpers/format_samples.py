"""One small synthetic cloud and one mesh, written in every format."""

import json

import numpy as np
import pypcd4
import trimesh
from helpers.synthetic_data import (
    make_grid_points,
    make_stripe_labels,
    write_las_file,
    write_npy_file,
    write_ply_file,
    write_text_file,
)
from input_generator.container_writers import CONTAINERS
from mcap.writer import Writer as McapWriter
from PIL import Image
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

POINTS = make_grid_points(8).round(1) + 0.5
LABEL_IDS = make_stripe_labels(POINTS)
POINT_TABLE = np.column_stack([POINTS, LABEL_IDS])
# The fifth vertex repeats the first, and no face uses the last.
VERTICES = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 0, 0], [0, 0, 2], [7, 7, 7.0]])
POLYGONS = [[0, 1, 2, 3], [4, 1, 5]]
_CLOUD_MESSAGE_TYPE = "sensor_msgs/msg/PointCloud2"


def _create_pcd_writer(encoding):
    cloud = pypcd4.PointCloud.from_xyzl_points(POINT_TABLE)
    return lambda path: cloud.save(path, pypcd4.Encoding(encoding))


def _iter_cloud_messages(is_ros1, point_table_by_timestamp=None):
    """Yield the typestore and a serialized PointCloud2 for each sweep.

    `point_table_by_timestamp` maps a timestamp in seconds to a table with the columns x, y, z and
    label.
    """
    typestore = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.LATEST)
    message_types = typestore.types
    field_names = ("x", "y", "z", "label")
    point_fields = [
        message_types["sensor_msgs/msg/PointField"](field_name, 4 * column_index, 7, 1)
        for column_index, field_name in enumerate(field_names)
    ]
    serialize_message = typestore.serialize_ros1 if is_ros1 else typestore.serialize_cdr
    for timestamp_seconds, point_table in (
        point_table_by_timestamp or {0: POINT_TABLE, 1: POINT_TABLE[:10]}
    ).items():
        stamp = message_types["builtin_interfaces/msg/Time"](timestamp_seconds, 0)
        header = message_types["std_msgs/msg/Header"](*[0] * is_ros1, stamp, "map")
        point_bytes = point_table.astype("<f4").ravel().view(np.uint8)
        cloud_message = message_types[_CLOUD_MESSAGE_TYPE](
            header,
            1,
            len(point_table),
            point_fields,
            False,
            16,
            len(point_bytes),
            point_bytes,
            True,
        )
        yield typestore, bytes(serialize_message(cloud_message, _CLOUD_MESSAGE_TYPE))


def write_bag(path, point_table_by_timestamp=None):
    is_ros1 = path.endswith(".bag")
    with rosbag1.Writer(path) if is_ros1 else rosbag2.Writer(path, version=9) as bag_writer:
        for message_index, (typestore, message_bytes) in enumerate(
            _iter_cloud_messages(is_ros1, point_table_by_timestamp)
        ):
            if not message_index:
                connection = bag_writer.add_connection(
                    "/points", _CLOUD_MESSAGE_TYPE, typestore=typestore
                )
            bag_writer.write(connection, message_index + 1, message_bytes)


def _write_mcap(path):
    message_encoding = "ros1" if "ros1" in path else "cdr"
    with open(path, "wb") as mcap_file:  # noqa: PTH123
        mcap_writer = McapWriter(mcap_file)
        mcap_writer.start()
        channel_id = mcap_writer.register_channel(
            "/p", message_encoding, mcap_writer.register_schema(_CLOUD_MESSAGE_TYPE, "", b"")
        )
        for _, message_bytes in _iter_cloud_messages(message_encoding == "ros1"):
            mcap_writer.add_message(channel_id, 5, message_bytes, 5)
        mcap_writer.finish()


def _create_container_writer(container_name):
    return lambda path: CONTAINERS[container_name][1](path, LABEL_IDS, POINTS, "label", {})


def _format_rows(rows, line_prefix=""):
    return "".join(f"{line_prefix}{' '.join(map(str, row))}\n" for row in rows)


def _write_triangle_mesh(path):
    trimesh.Trimesh(VERTICES, [[0, 1, 2], [4, 1, 5]], process=False).export(path)


CLOUD_WRITERS = {
    "old.las": lambda path: write_las_file(path, POINTS, LABEL_IDS, 3),
    "old.laz": lambda path: write_las_file(path, POINTS, LABEL_IDS, 1),
    "new.laz": lambda path: write_las_file(
        path, POINTS, LABEL_IDS, crs="EPSG:2154", extra=LABEL_IDS
    ),
    "binary.ply": lambda path: write_ply_file(path, POINTS, element="testing", sem_class=LABEL_IDS),
    "big.ply": lambda path: write_ply_file(
        path, POINTS, writer_options={"byte_order": ">"}, label=LABEL_IDS.astype("u2")
    ),
    "text.ply": lambda path: write_ply_file(
        path, POINTS, writer_options={"text": True}, scalar_Label=LABEL_IDS * 1.0
    ),
    "ascii.pcd": _create_pcd_writer("ascii"),
    "binary.pcd": _create_pcd_writer("binary"),
    "packed.pcd": _create_pcd_writer("binary_compressed"),
    "bare.xyz": lambda path: np.savetxt(path, POINT_TABLE, "%g"),
    "named.csv": lambda path: np.savetxt(
        path, POINT_TABLE, "%g", ",", header="X,Y,Z,class", comments="//"
    ),
    "columns.npy": lambda path: write_npy_file(path, POINT_TABLE),
    "arrays.npz": lambda path: np.savez_compressed(path, points=POINTS, labels=LABEL_IDS),
    "records.npz": _create_container_writer("structured"),
    "groups.h5": _create_container_writer("hdf5"),
    "columns.parquet": _create_container_writer("parquet"),
    "scan.e57": _create_container_writer("e57"),
    "one.bag": write_bag,
    "ros1.mcap": _write_mcap,
    "ros2.mcap": _write_mcap,
    "ros2-directory": write_bag,
}
MESH_WRITERS = {
    "mesh.ply": lambda path: write_ply_file(path, VERTICES, POLYGONS),
    "text-mesh.ply": lambda path: write_ply_file(
        path, VERTICES, POLYGONS, writer_options={"text": True}
    ),
    "mesh.obj": lambda path: write_text_file(
        path, _format_rows(VERTICES, "v ") + "f 1/1 2/1 3/1 4/1\nf -3 2 6\n"
    ),
    "mesh.off": lambda path: write_text_file(
        path,
        "OFF\n7 2 0\n"
        + _format_rows(VERTICES)
        + _format_rows([len(polygon), *polygon] for polygon in POLYGONS),
    ),
}
OTHER_WRITERS = {
    "mesh.stl": _write_triangle_mesh,
    "mesh.glb": _write_triangle_mesh,
    "labels.txt": lambda path: np.savetxt(path, LABEL_IDS, "%d"),
    "mask.json": lambda path: write_text_file(
        path, json.dumps({"pts_semantic_mask": LABEL_IDS.tolist()})
    ),
    "image.png": lambda path: Image.fromarray(LABEL_IDS.reshape(8, 8)).save(path),
    "scan.bin": lambda path: POINT_TABLE.astype("f4").tofile(path),
    "scan.label": lambda path: LABEL_IDS.astype("u4").tofile(path),
}
