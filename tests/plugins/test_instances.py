"""The instance and panoptic scores, on worked examples and compared with brute force."""

import numpy as np
import pytest
from helpers.synthetic_data import ABC_LABELS, make_label_set
from pytest import approx

import segviz
from segviz import Scene


def score_instances(
    truth, true_instance_ids, prediction, predicted_instance_ids, labels=ABC_LABELS
):
    instances = {"truth": true_instance_ids, "m": predicted_instance_ids}
    return segviz.score(Scene(None, truth, {"m": prediction}, labels, instances=instances))


def test_instance_scores_equal_worked_example():
    # The first object is found except for one point. The second is found but misclassified.
    results = score_instances(
        [1] * 4 + [2] * 2, [7] * 4 + [8] * 2, [1] * 4 + [3] * 2, [1, 1, 1, 2, 3, 3]
    )
    assert results.value("instance_accuracy") == approx(5 / 6)
    assert results.value("instance_miou") == approx((0.75 + 1 + 0) / 3)
    assert results.value("instance_fiou") == approx((4 * 0.75 + 2) / 6)
    assert results.value("semantic_instance_accuracy") == approx(3 / 6)
    assert results.value("semantic_instance_miou") == approx(0.75 / 4)
    assert [results.value(metric_name, cls="A") for metric_name in ("sq", "rq", "pq")] == approx(
        [0.75, 2 / 3, 0.5]
    )
    assert results.value("mpq") == approx(0.5 / 3)


def test_pq_merges_stuff_and_ignores_small_unmatched_segments():
    labels = make_label_set("Thing", "Stuff", min_instance_size=2)
    labels = labels.replace(classes=(labels.classes[0], labels.classes[1].replace(stuff=True)))
    class_ids = [1, 1, 1, 1, 2, 2]
    results = score_instances(
        class_ids, [1, 1, 1, 1, -1, -1], class_ids, [1, 1, 1, 2, 3, 4], labels
    )
    assert results.array("pq").tolist() == [0.75, 1]


def list_instance_masks(instance_ids, point_mask):
    return [
        (instance_ids == instance_id) & point_mask
        for instance_id in np.unique(instance_ids[point_mask & (instance_ids >= 0)])
    ]


def compute_mask_iou(mask, other_mask):
    return (mask & other_mask).sum() / (mask | other_mask).sum()


@pytest.mark.parametrize("seed", range(15))
def test_instance_scores_equal_brute_force(seed):
    rng = np.random.default_rng(seed)
    true_instance_ids = rng.integers(-1, 8, 200)
    predicted_instance_ids = np.where(
        rng.random(200) < seed / 20, rng.integers(-1, 11, 200), true_instance_ids
    )
    truth = np.where(rng.random(200) < 0.05, 0, true_instance_ids % 3 + 1)
    prediction = np.where(
        rng.random(200) < 0.1,
        rng.integers(1, 4, 200),
        rng.integers(1, 4, 12)[predicted_instance_ids],
    )
    results = score_instances(truth, true_instance_ids, prediction, predicted_instance_ids)

    is_evaluated = (truth > 0) & (true_instance_ids >= 0)
    true_masks = list_instance_masks(true_instance_ids, is_evaluated)
    predicted_masks = list_instance_masks(predicted_instance_ids, is_evaluated)
    for task_name in ("instance", "semantic_instance"):
        instance_pairs = sorted(
            (-compute_mask_iou(true_mask, predicted_mask), true_index, predicted_index)
            for true_index, true_mask in enumerate(true_masks)
            for predicted_index, predicted_mask in enumerate(predicted_masks)
            if compute_mask_iou(true_mask, predicted_mask) > 0
            and (
                task_name == "instance"
                or np.bincount(truth[true_mask]).argmax()
                == np.bincount(prediction[predicted_mask]).argmax()
            )
        )
        predicted_by_true_index = {}
        for _, true_index, predicted_index in instance_pairs:
            if (
                true_index not in predicted_by_true_index
                and predicted_index not in predicted_by_true_index.values()
            ):
                predicted_by_true_index[true_index] = predicted_index
        instance_pairs = [
            (true_masks[true_index], predicted_masks[predicted_index])
            for true_index, predicted_index in predicted_by_true_index.items()
        ]
        intersection_sizes = [
            (true_mask & predicted_mask).sum() for true_mask, predicted_mask in instance_pairs
        ]
        true_sizes = [true_mask.sum() for true_mask, _ in instance_pairs]
        pair_ious = [compute_mask_iou(*mask_pair) for mask_pair in instance_pairs]
        expected_scores = {
            "accuracy": sum(intersection_sizes) / is_evaluated.sum(),
            "fiou": np.dot(true_sizes, pair_ious) / is_evaluated.sum(),
            "miou": sum(pair_ious) / (len(true_masks) + len(predicted_masks) - len(instance_pairs)),
        }
        assert {
            metric_name: results.value(f"{task_name}_{metric_name}")
            for metric_name in expected_scores
        } == approx(expected_scores)
    for class_id in (1, 2, 3):
        true_masks = list_instance_masks(true_instance_ids, truth == class_id)
        predicted_masks = list_instance_masks(
            predicted_instance_ids, (prediction == class_id) & (truth > 0)
        )
        matched_ious = [
            compute_mask_iou(true_mask, predicted_mask)
            for true_mask in true_masks
            for predicted_mask in predicted_masks
            if compute_mask_iou(true_mask, predicted_mask) > 0.5
        ]
        assert results.value("pq", cls=class_id) == approx(
            sum(matched_ious) / (len(true_masks) + len(predicted_masks)) * 2
        )


def test_score_clusters_instances_only_when_requested():
    points = [[x, 0, 0] for x in (0, 0.2, 5, 5.2)]
    scene = Scene(points, [1] * 4, {"m": [1] * 4}, ABC_LABELS, instances={"truth": [1, 1, 2, 2]})
    assert "mpq" not in segviz.score(scene).metrics
    assert segviz.score(scene, cluster_instances=0.3).value("mpq") == 1
    assert segviz.score(scene, cluster_instances=9).value("instance_miou") == 0.25


def test_instance_layer_gives_matched_instances_the_same_color():
    instance_ids = {"truth": [1, 1, 2, 2], "m": [9, 9, 1, 1]}
    scene = Scene(np.eye(4)[:, :3], [1] * 4, {"m": [1] * 4}, ABC_LABELS, instances=instance_ids)
    true_colors, predicted_colors = (
        np.array(segviz.to_open3d(scene, "instance", model_name).colors)
        for model_name in (None, "m")
    )
    assert (true_colors == predicted_colors).all()
    assert (true_colors[0] != true_colors[2]).any()


def test_instance_matching_handles_long_chain_of_tied_overlaps():
    instance_count = 20_000
    point_indices = np.arange(2 * instance_count)
    label_ids = np.ones(len(point_indices), np.uint8)
    instances = {
        "truth": 1 + point_indices // 2,
        "m": 1 + (point_indices + 1) // 2 % instance_count,
    }
    results = segviz.score(segviz.Scene(None, label_ids, {"m": label_ids}, instances=instances))
    assert results.value("instance_accuracy") == 0.5
    assert results.value("instance_miou") == pytest.approx(1 / 3)
