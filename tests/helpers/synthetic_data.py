"""Small synthetic scenes, and writers for the files that tests read."""

from pathlib import Path

import laspy
import numpy as np
from plyfile import PlyData, PlyElement

import segviz


def make_label_set(*class_names, tau=1.0, **options):
    """Return a label set with the ids 1, 2, ... for `class_names`, and 0 for unlabeled points."""
    label_classes = [
        segviz.LabelClass(class_id, class_name, tau=tau)
        for class_id, class_name in enumerate(class_names, 1)
    ]
    return segviz.LabelSet("test", tuple(label_classes), (0,), **options)


ABC_LABELS = make_label_set("A", "B", "C")


def make_grid_points(points_per_side=20, spacing_meters=0.5):
    x, y = np.indices((points_per_side, points_per_side)).reshape(2, -1) * spacing_meters
    return np.column_stack([x, y, np.round(np.sin(x) * 0.3, 2)])


def make_stripe_labels(points, class_count=3):
    """Return the label ids 1 to `class_count`, repeating along x in stripes 2 m wide."""
    return (1 + points[:, 0] // 2 % class_count).astype(np.uint8)


def add_label_noise(truth_ids, noise_rate, seed=0, candidate_ids=(1, 2, 3)):
    """Return `truth_ids` with a fraction `noise_rate` redrawn from `candidate_ids`."""
    rng = np.random.default_rng(seed)
    return np.where(
        rng.random(len(truth_ids)) < noise_rate,
        rng.choice(candidate_ids, len(truth_ids)),
        truth_ids,
    ).astype("u1")


def make_striped_scene(seed=0, labels=ABC_LABELS, models=("good", "bad"), **options):
    """Return a scene of 400 points in three classes, with increasingly noisy models."""
    points = make_grid_points()
    truth_ids = make_stripe_labels(points)
    predictions = {
        model_name: add_label_noise(truth_ids, 0.1 + 0.3 * model_index, seed * 10 + model_index)
        for model_index, model_name in enumerate(models)
    }
    return segviz.Scene(points, truth_ids, predictions, labels, name=f"s{seed}", **options)


def ensure_parent_directory(path):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write_npy_file(path, array):
    np.save(ensure_parent_directory(path), np.asarray(array))


def write_text_file(path, content):
    ensure_parent_directory(path).write_bytes(content.encode())


def write_ply_file(
    path, points=None, faces=None, face_fields=None, element="vertex", writer_options=None, **fields
):
    vertex_columns = ({} if points is None else dict(zip("xyz", points.T, strict=True))) | fields
    vertex_records = np.rec.fromarrays(list(vertex_columns.values()), names=list(vertex_columns))
    ply_elements = [PlyElement.describe(vertex_records, element)]
    if faces is not None:
        face_columns = face_fields or {}
        face_records = np.empty(
            len(faces),
            [("vertex_indices", "O"), *((field_name, "u1") for field_name in face_columns)],
        )
        for face_index, face in enumerate(faces):
            face_records[face_index] = (
                np.array(face, "i4"),
                *(field_values[face_index] for field_values in face_columns.values()),
            )
        ply_elements.append(PlyElement.describe(face_records, "face"))
    PlyData(ply_elements, **writer_options or {}).write(ensure_parent_directory(path))


def write_las_file(path, points, classes, point_format=6, crs=None, scale=0.01, wkt=None, **fields):
    las_data = laspy.create(point_format=point_format)
    las_data.header.offsets = points.min(axis=0).round()
    las_data.header.scales = np.full(3, 1.0) * scale
    if crs:
        from pyproj import CRS

        las_data.header.add_crs(CRS(crs))
    if wkt:
        las_data.header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr(wkt))
    for field_name, field_values in fields.items():
        if field_name not in las_data.point_format.dimension_names:
            las_data.add_extra_dim(laspy.ExtraBytesParams(field_name, field_values.dtype))
    las_data.x, las_data.y, las_data.z = points.T
    las_data.classification = classes
    for field_name, field_values in fields.items():
        las_data[field_name] = field_values
    las_data.write(ensure_parent_directory(path))


def write_e57_file(path, scans, quaternion_order="wxyz"):
    """Write an E57 file.

    Each scan is (points, extension fields, pose), and a pose is None or (quaternion, translation).
    """
    import pye57
    from pye57 import libe57

    with pye57.E57(str(ensure_parent_directory(path)), "w") as e57_file:
        image_file = e57_file.image_file
        image_file.extensionsAdd("own", "urn:segviz:tests")
        for scan_index, (points, fields, pose) in enumerate(scans):
            scan_node = libe57.StructureNode(image_file)
            scan_node.set("guid", libe57.StringNode(image_file, f"scan {scan_index}"))
            if pose is not None:
                pose_node = libe57.StructureNode(image_file)
                scan_node.set("pose", pose_node)
                for node_name, component_names, node_values in zip(
                    ("rotation", "translation"), (quaternion_order, "xyz"), pose, strict=True
                ):
                    component_node = libe57.StructureNode(image_file)
                    for component_name, component_value in zip(
                        component_names, node_values, strict=True
                    ):
                        component_node.set(
                            component_name, libe57.FloatNode(image_file, float(component_value))
                        )
                    pose_node.set(node_name, component_node)
            columns = {
                f"cartesian{component_name}": node_values
                for component_name, node_values in zip("XYZ", points.T, strict=True)
            }
            columns |= {
                f"own:{node_name}": node_values for node_name, node_values in fields.items()
            }
            array_by_node_name = {
                node_name: np.ascontiguousarray(node_values, float)
                for node_name, node_values in columns.items()
            }
            record_prototype = libe57.StructureNode(image_file)
            for node_name in array_by_node_name:
                record_prototype.set(node_name, libe57.FloatNode(image_file))
            vector_node = libe57.CompressedVectorNode(
                image_file, record_prototype, libe57.VectorNode(image_file, True)
            )
            scan_node.set("points", vector_node)
            e57_file.data3d.append(scan_node)
            buffers = libe57.VectorSourceDestBuffer()
            for node_name, node_values in array_by_node_name.items():
                buffers.append(
                    libe57.SourceDestBuffer(
                        image_file, node_name, node_values, len(node_values), True, True
                    )
                )
            vector_writer = vector_node.writer(buffers)
            vector_writer.write(len(points))
            vector_writer.close()


def write_striped_dataset(scene_count=3, models=("good", "bad")):
    """Write truth/, a directory per model and labels.csv, and return the CLI arguments."""
    write_text_file("labels.csv", "id,name,tau\n1,A,1\n2,B,1\n3,C,1\n")
    for seed in range(scene_count):
        scene = make_striped_scene(seed, models=models)
        write_ply_file(
            f"truth/s{seed}.ply",
            np.add(scene.points, (10 * seed, 0, 0)),
            label=ABC_LABELS.to_ids(scene.truth),
        )
        for model_name in models:
            write_npy_file(
                f"{model_name}/s{seed}.npy", ABC_LABELS.to_ids(scene.predictions[model_name])
            )
    return f"truth {' '.join(models)} --labels labels.csv"


def assert_same_scores(actual_results, expected_results, rtol=1e-9):
    assert actual_results.values.keys() == expected_results.values.keys()
    for score_key, actual_values in actual_results.values.items():
        np.testing.assert_allclose(
            actual_values, expected_results.values[score_key], rtol, 1e-12, err_msg=str(score_key)
        )


def compute_pairwise_distances(points, other_points):
    return np.sqrt(np.square(points[:, None] - other_points).sum(axis=2))


def list_metric_point_indices(
    scene, assessment_name, metric_name, model_name, cell=(), subset="all", **settings
):
    """Return the indices of the points that the viewer isolates for one cell of a metric."""
    from segviz.config.scoring_settings import Settings
    from segviz.evaluation.scene_evaluation_factory import create_scene_evaluation
    from segviz.inspection.metric_point_masks import compute_metric_point_mask
    from segviz.plugin.registry import load_registry

    registry = load_registry()
    evaluation = create_scene_evaluation(scene, registry, Settings(**settings))
    point_mask = compute_metric_point_mask(
        evaluation, registry, assessment_name, metric_name, model_name, subset, cell
    )
    return np.flatnonzero(point_mask).tolist()
