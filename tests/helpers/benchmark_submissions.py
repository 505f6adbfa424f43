"""Seeded synthetic submissions to each benchmark, in its layout and with many edge cases.

Each writer returns the command-line arguments that score its files. The streams of `RandomState`
never change, so the reference evaluators' scores for these seeds remain valid.
"""

import numpy as np
from helpers.synthetic_data import (
    ensure_parent_directory,
    write_npy_file,
    write_ply_file,
    write_text_file,
)

# Raw ids as the datasets publish them, including those that are merged or never scored.
KITTI_RAW_IDS = [
    0, 1, 10, 11, 13, 15, 16, 18, 20, 30, 31, 32, 40, 44, 48, 49, 50, 51, 52, 60, 70, 71, 72,
    80, 81, 99, 252, 253, 254, 255, 256, 257, 258, 259,
]  # fmt: skip
# The challenge class of each raw id.
NUSCENES_CLASS_BY_RAW_ID = [
    0, 0, 7, 7, 7, 0, 7, 0, 0, 1, 0, 0, 8, 0, 2, 3, 3, 4, 5, 0, 0, 6, 9, 10, 11, 12, 13, 14,
    15, 0, 16, 0,
]  # fmt: skip
NYU40_IDS = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 16, 24, 28, 33, 34, 36, 39, 40]
SCANNET200_IDS = [0, 1, 2, 3, 4, 5, 12, 13, 21, 24, 40, 52, 63, 88, 103, 177, 399, 1163, 1190, 1300]
PART_COUNT_BY_SYNSET = {"02691156": 4, "02773838": 2, "03001627": 4, "03790512": 6, "04379243": 3}


def _generate_instances(rng, label_ids, instance_count=30):
    """Return per-point label ids and instance ids, with sizes near each minimum object size."""
    instance_sizes = rng.choice(
        [3, 14, 15, 16, 49, 50, 51, 99, 100, 101, 200, 300, 500], instance_count
    )
    present_ids = rng.choice(label_ids, max(4, len(label_ids) * 2 // 3), replace=False)
    return np.repeat(rng.choice(present_ids, instance_count), instance_sizes), np.repeat(
        np.arange(instance_count), instance_sizes
    )


def _corrupt_instances(rng, label_ids, instance_ids, candidate_ids):
    """Return ids with shifted boundaries, split, merged and relabeled instances, and noise."""
    shifted_indices = (np.arange(len(label_ids)) + rng.choice([0, 0, 5, 25])) % len(label_ids)
    label_ids = label_ids[shifted_indices]
    instance_ids = instance_ids[shifted_indices]
    for instance_id in np.unique(instance_ids):
        point_indices = np.flatnonzero(instance_ids == instance_id)
        error_type = rng.randint(8)
        if error_type == 0:  # split into halves, whose IoU is at the 0.5 threshold
            instance_ids[point_indices[: len(point_indices) // 2]] = 100 + instance_id
        elif error_type == 1:
            instance_ids[point_indices] = instance_ids[point_indices[0] - 1]
        elif error_type == 2:
            label_ids[point_indices] = rng.choice(candidate_ids)
    is_noise = rng.random_sample(len(label_ids)) < rng.choice([0, 0.03])
    return np.where(is_noise, rng.choice(candidate_ids, len(label_ids)), label_ids), instance_ids


def write_semantickitti(rng):
    for scan_index in range(3):
        label_ids, instance_ids = _generate_instances(rng, KITTI_RAW_IDS)
        # in both stuff and thing classes
        instance_ids[rng.random_sample(30)[instance_ids] < 0.4] = 0
        predicted_ids, predicted_instance_ids = _corrupt_instances(
            rng, label_ids, instance_ids, KITTI_RAW_IDS
        )
        for directory, packed_labels in (
            ("kitti/sequences/08/labels", label_ids | instance_ids << 16),
            ("net/sequences/08/predictions", predicted_ids | predicted_instance_ids << 16),
        ):
            packed_labels.astype("<u4").tofile(
                ensure_parent_directory(f"{directory}/{scan_index:06d}.label")
            )
    return "kitti net"


def write_nuscenes(rng):
    for sample_token in ("a1", "b2", "c3"):
        label_ids, instance_ids = _generate_instances(rng, range(32))
        challenge_class_ids = np.array(NUSCENES_CLASS_BY_RAW_ID)[label_ids]
        predicted_ids, _ = _corrupt_instances(
            rng, np.maximum(challenge_class_ids, 1), instance_ids, range(1, 17)
        )
        label_ids.astype("u1").tofile(
            ensure_parent_directory(f"nuscenes/lidarseg/v1.0-mini/{sample_token}_lidarseg.bin")
        )
        predicted_ids.astype("u1").tofile(
            ensure_parent_directory(f"net/lidarseg/val/{sample_token}_lidarseg.bin")
        )
    return "nuscenes net"


def write_nuscenes_panoptic(rng):
    for sample_token in ("a1", "b2", "c3"):
        label_ids, instance_ids = _generate_instances(rng, range(32))
        instance_ids[label_ids >= 24] = 0
        predicted_ids, predicted_instance_ids = _corrupt_instances(
            rng, np.array(NUSCENES_CLASS_BY_RAW_ID)[label_ids], instance_ids, range(17)
        )
        for directory, packed_labels in (
            ("nuscenes/panoptic/v1.0-mini", label_ids * 1000 + instance_ids),
            ("net/panoptic/val", predicted_ids * 1000 + predicted_instance_ids),
        ):
            output_path = ensure_parent_directory(f"{directory}/{sample_token}_panoptic.npz")
            np.savez_compressed(output_path, data=packed_labels.astype("u2"))
    return "nuscenes net"


def write_scannet(rng, candidate_ids=NYU40_IDS):
    for room_index in range(3):
        label_ids, instance_ids = _generate_instances(rng, candidate_ids)
        predicted_ids, _ = _corrupt_instances(rng, label_ids, instance_ids, candidate_ids)
        np.savetxt(ensure_parent_directory(f"gt/scene{room_index:04d}_00.txt"), label_ids, "%d")
        np.savetxt(
            ensure_parent_directory(f"net/scene{room_index:04d}_00.txt"), predicted_ids, "%d"
        )
    return "gt net"


def write_scannet_instances(rng, candidate_ids=NYU40_IDS):
    for room_index in range(3):
        scene_name = f"scene{room_index:04d}_00"
        label_ids, instance_ids = _generate_instances(rng, candidate_ids)
        np.savetxt(
            ensure_parent_directory(f"gt/{scene_name}.txt"),
            np.where(label_ids, label_ids * 1000 + instance_ids + 1, 0),
            "%d",
        )
        mask_list_lines = []
        for mask_index in range(0 if room_index == 2 and rng.randint(3) == 0 else 45):
            point_indices = np.flatnonzero(instance_ids == rng.randint(30))
            start_index = point_indices[0] + int(
                len(point_indices) * rng.choice([0, 0, 0.1, 0.25, 0.4, 0.5, -0.3])
            )
            mask_length = int(len(point_indices) * rng.choice([1, 1, 1, 0.5, 0.75, 1.25, 2, 3]))
            mask = np.zeros(len(label_ids), int)
            mask[max(0, start_index) : max(0, start_index + mask_length)] = rng.choice(
                [1, 1, 1, 255]
            )
            write_text_file(
                f"net/pred_mask/{scene_name}_{mask_index}.txt",
                "".join(f"{mask_value}\n" for mask_value in mask.tolist()),
            )
            label_id = label_ids[point_indices[0]] if rng.randint(6) else rng.choice(candidate_ids)
            mask_list_lines.append(
                f"pred_mask/{scene_name}_{mask_index}.txt {label_id} {rng.randint(1, 20) / 20}\n"
            )
        write_text_file(f"net/{scene_name}.txt", "".join(mask_list_lines))
    return "gt net"


def write_scannet200(rng):
    return write_scannet(rng, SCANNET200_IDS)


def write_scannet200_instances(rng):
    return write_scannet_instances(rng, SCANNET200_IDS)


def write_scannetpp(rng):
    has_top3_predictions = rng.randint(4) > 0
    for room_name in ("0a5c013435", "7b6477cb95"):
        label_ids, instance_ids = _generate_instances(rng, [-100, *range(0, 100, 6)])
        ranked_label_ids = np.column_stack(
            [label_ids, (label_ids + 6) % 100, (label_ids + 12) % 100]
        )
        ranked_label_ids[
            (label_ids[:, None] < 0)
            | (np.arange(3) > rng.choice([0, 0, 1, 2], 30)[instance_ids, None])
        ] = -100
        top1_ids, _ = _corrupt_instances(rng, np.maximum(label_ids, 0), instance_ids, range(100))
        top1_ids = np.where(rng.random_sample(len(label_ids)) < 0.2, (top1_ids + 6) % 100, top1_ids)
        top3_ids = np.column_stack([top1_ids, (top1_ids - 6) % 100, (top1_ids + 12) % 100])
        np.savetxt(ensure_parent_directory(f"gt/{room_name}.txt"), ranked_label_ids, "%d", ",")
        np.savetxt(
            ensure_parent_directory(f"net/{room_name}.txt"),
            top3_ids if has_top3_predictions else top1_ids,
            "%d",
            ",",
        )
        write_ply_file(
            f"data/{room_name}/scans/mesh_aligned_0.05.ply",
            rng.random_sample((len(label_ids), 3)),
            [[0, 1, 2]],
        )
        masked_indices = rng.permutation(len(label_ids))[: rng.choice([0, 1, 200])]
        np.savetxt(f"data/{room_name}/scans/mesh_aligned_0.05_mask.txt", masked_indices, "%d")
    return "gt net --points data"


def write_s3dis(rng):
    for room_name in ("office_1", "hallway_2"):
        label_ids, instance_ids = _generate_instances(rng, range(-1, 13), 12)
        write_npy_file(
            f"s3dis/Area_5/{room_name}/coord.npy",
            rng.random_sample((len(label_ids), 3)).astype("f4"),
        )
        write_npy_file(f"s3dis/Area_5/{room_name}/segment.npy", label_ids.astype("i2")[:, None])
        predicted_ids, _ = _corrupt_instances(
            rng, np.maximum(label_ids, 0), instance_ids, range(13)
        )
        write_npy_file(f"result/Area_5-{room_name}_pred.npy", predicted_ids)
    return "s3dis result"


def write_shapenetpart(rng):
    for shape_index in range(9):
        synset_id = rng.choice(list(PART_COUNT_BY_SYNSET))
        part_ids = range(1, PART_COUNT_BY_SYNSET[synset_id] + 1)
        instance_ids = np.repeat(np.arange(4), 60)
        label_ids = rng.choice(part_ids, 4)[instance_ids]
        shape_name = f"shape{shape_index}"
        np.savetxt(
            ensure_parent_directory(f"gt/{synset_id}/points/{shape_name}.pts"),
            rng.random_sample((240, 3)),
            "%.5f",
        )
        np.savetxt(
            ensure_parent_directory(
                f"gt/{synset_id}/expert_verified/points_label/{shape_name}.seg"
            ),
            label_ids,
            "%d",
        )
        predicted_ids, _ = _corrupt_instances(rng, label_ids, instance_ids, part_ids)
        np.savetxt(
            ensure_parent_directory(f"net/{synset_id}/{shape_name}.seg"), predicted_ids, "%d"
        )
    return "gt net"


SUBMISSION_WRITERS = {
    writer.__name__.removeprefix("write_"): writer
    for writer in (
        write_semantickitti,
        write_nuscenes,
        write_nuscenes_panoptic,
        write_scannet,
        write_scannet_instances,
        write_scannet200,
        write_scannet200_instances,
        write_scannetpp,
        write_s3dis,
        write_shapenetpart,
    )
}


def write_submission(task_name, seed):
    arguments = SUBMISSION_WRITERS[task_name](np.random.RandomState(seed))
    return f"{arguments} --benchmark {task_name.partition('_')[0]}"
