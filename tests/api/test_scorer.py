"""`Scorer` in a training loop: logging, pickling, merging, resetting and deduplication."""

import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from helpers.synthetic_data import (
    ABC_LABELS,
    add_label_noise,
    assert_same_scores,
    make_striped_scene,
)
from PIL import Image

import segviz
from segviz.evaluation import scene_deduplication

SCORER_OPTIONS = {"by": "z:0", "metrics": ["default", "error-kinds"], "bootstrap": 30}


def make_scorer_from_seeds(seeds, keep_scenes=True):
    scorer = segviz.Scorer(keep_scenes=keep_scenes, **SCORER_OPTIONS)
    for seed in seeds:
        scorer.add(make_striped_scene(seed, group=f"drive {seed % 9}"))
    return scorer


def test_merge_of_worker_scorers_equals_single_scorer():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as executor:
        worker_scorers = list(executor.map(make_scorer_from_seeds, [range(5), [], range(5, 12)]))
    merged_results = (
        segviz.Scorer(keep_scenes=True, **SCORER_OPTIONS).merge(*worker_scorers).results()
    )

    expected_results = make_scorer_from_seeds(range(12)).results()
    assert_same_scores(merged_results, expected_results)
    assert merged_results.scenes == expected_results.scenes
    assert merged_results.run.group_count == 9
    assert merged_results.interval("miou", "bad") == pytest.approx(
        expected_results.interval("miou", "bad")
    )
    assert merged_results.value("miou", "bad", scene="s7") == expected_results.value(
        "miou", "bad", scene="s7"
    )
    assert_same_scores(worker_scorers[0].results(), make_scorer_from_seeds(range(5)).results())


def test_merge_combines_batches_of_one_scene():
    full_scene = make_striped_scene()
    scorers = [segviz.Scorer(), segviz.Scorer()]
    for start_index, scorer in enumerate(scorers):
        scorer.add(full_scene.select_points(slice(start_index, None, 2)), part_of="hall")
    merged_scorer = scorers[0].merge(pickle.loads(pickle.dumps(scorers[1])))
    assert_same_scores(merged_scorer.results(), segviz.score(full_scene))


def test_merge_includes_merged_scenes_in_validation():
    scene = make_striped_scene()
    label_ids = ABC_LABELS.to_ids(scene.truth)
    shifted_scorer = segviz.Scorer()
    shifted_scorer.add(segviz.Scene(None, label_ids, {"net": label_ids - 1}, ABC_LABELS))
    with pytest.raises(segviz.SegvizError, match="need a different label mapping"):
        segviz.Scorer().merge(shifted_scorer).results()


def test_merge_rejects_scorer_with_different_options():
    other_scorer = segviz.Scorer(tau=3, **SCORER_OPTIONS)
    other_scorer.add(make_striped_scene())
    with pytest.raises(segviz.SegvizError, match="same classes, models and options"):
        make_scorer_from_seeds([0], keep_scenes=False).merge(other_scorer)


def test_reset_discards_added_scenes():
    scorer = make_scorer_from_seeds(range(3))
    scorer.reset()
    with pytest.raises(segviz.SegvizError, match="no scenes"):
        scorer.results()
    scorer.add(make_striped_scene(4))
    assert_same_scores(scorer.results(), make_scorer_from_seeds([4]).results())


def test_results_flat_returns_only_finite_floats():
    single_model_scores = segviz.score(
        segviz.Scene(None, [1, 1, 2], {"net": [1, 2, 2]}, ABC_LABELS)
    ).flat("val/")
    assert single_model_scores["val/miou"] == 0.5
    assert single_model_scores["val/iou/A"] == 0.5
    assert "val/iou/C" not in single_model_scores
    results = segviz.score([make_striped_scene(0), make_striped_scene(1)])
    two_model_scores = results.flat()
    assert two_model_scores["bad/hard/mmde"] == results.value("mmde", "bad", "hard")
    assert {type(score_value) for score_value in two_model_scores.values()} == {float}
    assert np.isfinite(list(two_model_scores.values())).all()


def test_merge_into_empty_scorer_copies_run_metadata():
    for file_name in ("truth.png", "net.png"):
        Image.fromarray(np.uint8(np.arange(100).reshape(10, 10) % 2 + 1)).save(file_name)
    scorer = segviz.Scorer()
    scorer.add(segviz.load("truth.png", ["net.png"]))
    run_metadata = segviz.Scorer().merge(scorer).results().run
    assert run_metadata.unit == "px"
    assert run_metadata == scorer.results().run


def make_scorer(scenes, **options):
    scorer = segviz.Scorer(**options)
    for added_scene in scenes:
        scorer.add(added_scene)
    return scorer


@pytest.mark.parametrize("keep_scenes", [False, True])
@pytest.mark.parametrize("rank_order", [(0, 1, 2, 3), (3, 1, 2, 0)])
@pytest.mark.parametrize("scene_count", [2, 5, 17])
def test_merge_removes_sampler_padding(monkeypatch, keep_scenes, rank_order, scene_count):
    monkeypatch.setattr(scene_deduplication, "MAX_PENDING_SCENES", 2)
    scenes = [make_striped_scene(seed) for seed in range(scene_count)]
    padded_scenes = (scenes * 4)[: scene_count + -scene_count % 4]
    scorers = [make_scorer(padded_scenes[rank::4], keep_scenes=keep_scenes) for rank in rank_order]
    for scorer in scorers:
        scorer.results()
    first_scorer, *other_scorers = pickle.loads(pickle.dumps(scorers))
    merged_results = first_scorer.merge(*other_scorers).results()
    assert_same_scores(merged_results, segviz.score(scenes))
    assert merged_results.run.scene_count == scene_count
    assert merged_results.run.group_count == scene_count
    assert sorted(merged_results.scenes) == (
        sorted(scene.name for scene in scenes) if keep_scenes else []
    )
    assert "counted once (s0" in repr(merged_results) or "counted once (s1" in repr(merged_results)


def test_merge_deduplicates_scene_with_different_predictions():
    merged_scorer = make_scorer([make_striped_scene(0)]).merge(
        make_scorer([make_striped_scene(1).replace(name="s0")])
    )
    assert_same_scores(merged_scorer.results(), segviz.score(make_striped_scene(0)))


def test_merge_keeps_different_scenes_of_one_name():
    scorer = make_scorer([make_striped_scene(0)], keep_scenes=True)
    with pytest.warns(UserWarning, match="different scenes are named s0"):
        scorer.merge(
            make_scorer([make_striped_scene(0).select_points(slice(200))], keep_scenes=True)
        )
    assert len(set(scorer.results().scenes)) == 2


def test_merge_rejects_duplicate_aggregated_by_both_scorers(monkeypatch):
    monkeypatch.setattr(scene_deduplication, "MAX_PENDING_SCENES", 1)
    scorer = make_scorer([make_striped_scene(0), make_striped_scene(1)])
    with pytest.raises(segviz.SegvizError, match="both scorers have s0"):
        scorer.merge(make_scorer([make_striped_scene(0), make_striped_scene(2)]))
    assert scorer.results().run.scene_count == 2


def test_merge_counts_duplicate_batch_once():
    full_scene = make_striped_scene()
    scorers = [segviz.Scorer(), segviz.Scorer()]
    for batch_index, start_index in enumerate([0, 1, 2, 0]):
        scorers[batch_index % 2].add(
            full_scene.select_points(slice(start_index, None, 3)), part_of="hall"
        )
    assert_same_scores(scorers[0].merge(scorers[1]).results(), segviz.score(full_scene))


def test_add_removes_only_exact_duplicates_of_named_scenes():
    truth_ids = np.arange(300) % 3 + 1

    def count_scenes(seeds, groups=(None, None), **options):
        scenes = [
            segviz.Scene(
                None,
                truth_ids,
                {"net": add_label_noise(truth_ids, 0.2, seed)},
                ABC_LABELS,
                group=group,
                **options,
            )
            for seed, group in zip(seeds, groups, strict=True)
        ]
        return make_scorer(scenes).results().run.scene_count

    assert count_scenes((0, 0), name="room") == 1
    assert count_scenes((0, 1), name="room") == 2
    assert count_scenes((0, 0), groups="ab", name="000001") == 2
    assert count_scenes((0, 0)) == 2
