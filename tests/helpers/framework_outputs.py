"""Synthetic files in the layout that each framework writes. Every model is 90% accurate."""

import json
from pathlib import Path

import numpy as np
from helpers.synthetic_data import (
    ensure_parent_directory,
    write_las_file,
    write_npy_file,
    write_ply_file,
    write_text_file,
)

POINT_COUNT = 2600
POINTS = np.random.default_rng(0).uniform(0, 30, (POINT_COUNT, 3)).round(2)
COLORS = np.random.default_rng(1).integers(0, 256, (POINT_COUNT, 3))

NYU40_IDS = np.array([1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 14, 16, 24, 28, 33, 34, 36, 39])
STRUCTURAL_CLASS_NAMES = ["ceiling", "floor", "wall", "beam", "column", "window", "door"]
S3DIS_CLASS_NAMES = [
    *STRUCTURAL_CLASS_NAMES,
    "table",
    "chair",
    "sofa",
    "bookcase",
    "board",
    "clutter",
]
KPCONV_CLASS_NAMES = [
    *STRUCTURAL_CLASS_NAMES,
    "chair",
    "table",
    "bookcase",
    "sofa",
    "board",
    "clutter",
]
KITTI_IDS = np.array([10, 11, 15, 18, 20, 30, 31, 32, 40, 44, 48, 49, 50, 51, 70, 71, 72, 80, 81])
NUSCENES_IDS = np.array([9, 14, 15, 17, 18, 21, 2, 12, 22, 23, 24, 25, 26, 27, 28, 30])
FRACTAL_IDS = np.array([1, 2, 5, 6, 9, 17, 64])


def _create_truth_and_prediction(class_count, class_offset=0):
    """Return the zero-based class indices of the ground truth and of a prediction."""
    truth = (np.arange(POINT_COUNT) + class_offset) % class_count
    return truth, np.where(
        np.arange(POINT_COUNT) < POINT_COUNT // 10, (truth + 5) % class_count, truth
    )


def _write_binary_file(path, array, dtype):
    np.asarray(array, dtype).tofile(ensure_parent_directory(path))


def _write_json(path, **content):
    write_text_file(path, json.dumps(content))


def write_framework_outputs():
    for write_dataset in (
        _write_scannet_files,
        _write_scannetpp_files,
        _write_s3dis_files,
        _write_kitti_files,
        _write_nuscenes_files,
        _write_waymo_files,
        _write_aerial_datasets,
    ):
        write_dataset()


def _write_scannet_files():
    room_names = ["scene0568_00", "scene0011_00"]  # the validation list is not sorted
    write_text_file("scannetv2_val.txt", "".join(f"{room_name}.ply\n" for room_name in room_names))
    write_text_file(
        "splits/scannetv2_val.txt", "".join(f"{room_name}\n" for room_name in room_names)
    )
    for class_offset, room_name in enumerate(room_names):
        truth, prediction = _create_truth_and_prediction(20, class_offset)
        path_prefix = f"scannet/scans/{room_name}/{room_name}"
        write_ply_file(
            f"{path_prefix}_vh_clean_2.labels.ply",
            POINTS,
            [[0, 1, 2]],
            label=NYU40_IDS[truth].astype("u2"),
        )
        write_ply_file(f"{path_prefix}_vh_clean_2.ply", POINTS)
        _write_json(f"{path_prefix}_vh_clean_2.0.010000.segs.json", segIndices=truth.tolist())
        _write_json(
            f"{path_prefix}.aggregation.json",
            segGroups=[{"segments": [segment_id]} for segment_id in range(20)],
        )
        np.savetxt(
            ensure_parent_directory(f"submission/{room_name}.txt"), NYU40_IDS[prediction], "%d"
        )

        write_npy_file(f"data/scannet/val/{room_name}/coord.npy", POINTS.astype("f4"))
        write_npy_file(f"data/scannet/val/{room_name}/segment20.npy", truth)
        write_npy_file(f"data/scannet/val/{room_name}/segment200.npy", truth + 100)
        write_npy_file(f"exp/scannet/result/{room_name}_pred.npy", prediction)
        np.savetxt(
            ensure_parent_directory(f"exp/scannet/result/submit/{room_name}.txt"),
            NYU40_IDS[prediction],
            "%d",
        )

        _write_binary_file(f"mmdet3d/scannet/points/{room_name}.bin", np.c_[POINTS, COLORS], "f4")
        _write_binary_file(f"mmdet3d/scannet/semantic_mask/{room_name}.bin", NYU40_IDS[truth], "i8")
        _write_binary_file(f"mmdet3d/scannet/instance_mask/{room_name}.bin", truth + 1, "i8")
        _write_json(
            f"mmdet3d/outputs/preds/{room_name}.json", pts_semantic_mask=prediction.tolist()
        )

        voxel_table = np.column_stack([POINTS + 0.01, NYU40_IDS[prediction]])
        write_npy_file(f"minkowski/pred_{class_offset:04d}_00.npy", voxel_table[::-1])
        _write_scannet_instances(room_name, truth)


def _write_scannet_instances(room_name, truth):
    """Write one instance per class, and an exact mask for each except wall and floor."""
    np.savetxt(
        ensure_parent_directory(f"instance_gt/{room_name}.txt"),
        NYU40_IDS[truth] * 1000 + truth + 1,
        "%d",
    )
    thing_indices = np.arange(2, 20)
    for class_index in thing_indices:
        np.savetxt(
            ensure_parent_directory(f"mask3d/pred_mask/{room_name}_{class_index}.txt"),
            truth == class_index,
            "%d",
        )
    mask_list_lines = [
        f"pred_mask/{room_name}_{class_index}.txt {NYU40_IDS[class_index]} {class_index / 20}\n"
        for class_index in thing_indices
    ]
    write_text_file(f"mask3d/{room_name}.txt", "".join(mask_list_lines))
    np.savez(
        ensure_parent_directory(f"oneformer3d/{room_name}.npz"),
        pts_instance_mask=truth == thing_indices[:, None],
        instance_labels=thing_indices - 2,
        instance_scores=thing_indices / 20,
    )


def _write_scannetpp_files():
    truth, prediction = _create_truth_and_prediction(50)
    secondary_labels = np.where(truth % 2, truth + 50, -1)
    directory = "data/scannetpp/val/0a5c013435"
    write_npy_file(f"{directory}/coord.npy", POINTS.astype("f4"))
    write_npy_file(
        f"{directory}/segment.npy",
        np.c_[truth, secondary_labels, np.full(POINT_COUNT, -1)].astype("i2"),
    )
    write_npy_file(
        f"{directory}/instance.npy",
        np.c_[truth, secondary_labels, np.full(POINT_COUNT, -1)].astype("i2"),
    )
    write_npy_file(
        "exp/scannetpp/result/0a5c013435_pred.npy",
        np.c_[prediction, 99 - prediction % 7, 88 - prediction % 7],
    )


def _write_s3dis_files():
    truth, prediction = _create_truth_and_prediction(13)
    room_directory = Path("Stanford3dDataset/Area_5/office_1")
    np.savetxt(
        ensure_parent_directory(room_directory / "office_1.txt"),
        np.c_[POINTS, COLORS],
        "%.3f %.3f %.3f %d %d %d",
    )
    point_indices_by_path = {}
    for class_index, class_name in enumerate(S3DIS_CLASS_NAMES):
        annotation_path = ensure_parent_directory(
            room_directory / f"Annotations/{class_name.replace('clutter', 'stairs')}_1.txt"
        )
        point_indices_by_path[annotation_path] = np.flatnonzero(truth == class_index)
        np.savetxt(
            annotation_path,
            np.c_[POINTS, COLORS][point_indices_by_path[annotation_path]],
            "%.3f %.3f %.3f %d %d %d",
        )
    indices_in_name_order = np.concatenate(
        [
            point_indices_by_path[annotation_path]
            for annotation_path in sorted(point_indices_by_path)
        ]
    )
    indices_in_listing_order = np.concatenate(
        [
            point_indices_by_path[annotation_path]
            for annotation_path in room_directory.glob("Annotations/*.txt")
        ]
    )

    write_npy_file("exp/s3dis/result/Area_5-office_1_pred.npy", prediction[indices_in_name_order])
    write_npy_file("test/S3DIS/Area_5_office_1.npy", prediction[indices_in_listing_order])
    true_label_ids = truth[indices_in_listing_order].astype("u1")
    write_ply_file(
        "randla/original_ply/Area_5_office_1.ply",
        POINTS[indices_in_listing_order],
        **{"class": true_label_ids},
    )
    write_ply_file(
        "randla/val_preds/Area_5_office_1.ply",
        pred=prediction[indices_in_listing_order].astype("i4"),
        label=true_label_ids,
    )

    kpconv_ids = np.array(
        [KPCONV_CLASS_NAMES.index(class_name) for class_name in S3DIS_CLASS_NAMES], "i4"
    )
    write_ply_file("kpconv/original_ply/Area_5.ply", POINTS, **{"class": kpconv_ids[truth]})
    write_ply_file("kpconv/test/Log/predictions/Area_5.ply", POINTS, preds=kpconv_ids[prediction])
    write_ply_file("kpconv/test/Log/potentials/Area_5.ply", POINTS[:9], pots=np.ones(9))
    write_ply_file(
        "kpconv/test/Log/probs/Area_5.ply",
        POINTS,
        **dict.fromkeys(KPCONV_CLASS_NAMES, np.ones(POINT_COUNT)),
    )

    np.savetxt(ensure_parent_directory("dump/Area_6_office_1_gt.txt"), truth, "%d")
    prediction_table = np.c_[POINTS, COLORS, np.full(POINT_COUNT, 0.8), prediction]
    np.savetxt("dump/Area_6_office_1_pred.txt", prediction_table, "%f %f %f %d %d %d %f %d")
    write_text_file("dump/log_evaluate.txt", "Model restored.\n")


def _write_kitti_files():
    learning_map = {0: 0} | {
        raw_id: train_id for train_id, raw_id in enumerate(KITTI_IDS.tolist(), 1)
    }
    dataset_config = {
        "labels": {raw_id: f"raw {raw_id}" for raw_id in KITTI_IDS.tolist()} | {0: "unlabeled"}
    }
    write_text_file(
        "semantic-kitti.yaml", f"labels: {dataset_config['labels']}\nlearning_map: {learning_map}\n"
    )
    write_text_file(
        "scans.txt",
        "".join(f"/data/sequences/08/velodyne/{scan_index:06d}.bin\n" for scan_index in range(2)),
    )
    for sequence_name, scan_index in (("08", 0), ("08", 1), ("09", 0)):
        truth, prediction = _create_truth_and_prediction(19, scan_index + int(sequence_name))
        directory = f"kitti/dataset/sequences/{sequence_name}"
        _write_binary_file(f"{directory}/velodyne/{scan_index:06d}.bin", np.c_[POINTS, truth], "f4")
        _write_binary_file(
            f"{directory}/labels/{scan_index:06d}.label", KITTI_IDS[truth] | (truth < 8) << 16, "u4"
        )
        write_text_file(f"{directory}/poses.txt", "1 0 0 0 0 1 0 0 0 0 1 0\n" * 2)
        write_text_file(f"{directory}/calib.txt", "Tr: 1 0 0 0 0 1 0 0 0 0 1 0\n")
        if sequence_name != "08":
            continue
        for model_directory in ("method", "baseline", "exp/kitti/result/submit"):
            _write_binary_file(
                f"{model_directory}/sequences/08/predictions/{scan_index:06d}.label",
                KITTI_IDS[prediction],
                "u4",
            )
        _write_binary_file(
            f"candidate/sequences/08/predictions/{scan_index:06d}.label", prediction, "u4"
        )
        write_npy_file(f"exp/kitti/result/08_{scan_index:06d}_pred.npy", prediction)
        write_npy_file(f"openpcseg/{scan_index:010d}.npy", prediction + 1)
        # KPConv's smoothed votes sum to far less than 255.
        class_votes = (np.eye(19)[prediction] * 100 + 1).astype("u1")
        write_npy_file(f"kpconv/test/Kitti/val_probs/08_{scan_index:07d}.npy", class_votes)


def _write_nuscenes_files():
    truth, prediction = _create_truth_and_prediction(16)
    scan_name = "n008-2018-08-01__LIDAR_TOP__1533151603547590.pcd"
    _write_binary_file(
        f"nuscenes/samples/LIDAR_TOP/{scan_name}.bin", np.c_[POINTS, truth, truth], "f4"
    )
    sample_records = [{"token": "ab12", "filename": f"samples/LIDAR_TOP/{scan_name}.bin"}]
    write_text_file("nuscenes/v1.0-trainval/sample_data.json", json.dumps(sample_records))
    _write_binary_file(
        "nuscenes/lidarseg/v1.0-trainval/ab12_lidarseg.bin", NUSCENES_IDS[truth], "u1"
    )
    _write_binary_file("results/lidarseg/val/ab12_lidarseg.bin", prediction + 1, "u1")
    for directory, label_ids in (
        ("nuscenes/panoptic/v1.0-trainval", NUSCENES_IDS[truth]),
        ("results/panoptic/val", prediction + 1),
    ):
        packed_labels = (label_ids * 1000 + (truth < 10)).astype("u2")
        np.savez_compressed(
            ensure_parent_directory(f"{directory}/ab12_panoptic.npz"), data=packed_labels
        )
    _write_json(f"mmdet3d/nuscenes/preds/{scan_name}.json", pts_semantic_mask=prediction.tolist())


def _write_waymo_files():
    drive_name = "segment-1020365635_7625_000_7645_000_with_camera_labels"
    for class_offset, timestamp in enumerate(["1522688014970187", "1522688015469977"]):
        truth, prediction = _create_truth_and_prediction(22, class_offset)
        directory = f"data/waymo/validation/{drive_name}/{timestamp}"
        write_npy_file(f"{directory}/coord.npy", POINTS.astype("f4"))
        write_npy_file(f"{directory}/segment.npy", truth)
        write_npy_file(f"{directory}/pose.npy", np.eye(4))
        write_npy_file(
            f"{directory}/mask.npy", np.array([np.ones(3, bool), np.ones(5, bool)], object)
        )
        write_npy_file(f"exp/waymo/result/{drive_name}_{timestamp}_pred.npy", prediction)


def _write_aerial_datasets():
    truth, prediction = _create_truth_and_prediction(7)
    write_las_file(
        "myria3d/tile.laz",
        POINTS,
        FRACTAL_IDS[truth],
        PredictedClassification=FRACTAL_IDS[prediction] * 1.0,
    )

    truth, prediction = _create_truth_and_prediction(8)
    label_ids = (truth + 1).astype("i4")
    write_ply_file(
        "dales/5080_54400.ply",
        POINTS,
        element="testing",
        sem_class=label_ids,
        ins_class=label_ids * 3,
    )
    write_npy_file("dales-net/5080_54400.npy", prediction + 1)

    truth, prediction = _create_truth_and_prediction(13)
    write_ply_file("sensaturban/birmingham_block_1.ply", POINTS, **{"class": truth.astype("u1")})
    _write_binary_file("test_preds/birmingham_block_1.label", prediction, "u1")
