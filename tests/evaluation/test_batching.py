"""Tests that batches of small scenes yield the same results as unbatched scenes."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

import segviz
from segviz import Assessment, LabelClass, LabelSet, Masks, Scene, Score
from segviz.plugin.registry import Registry, load_registry

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def make_label_set(class_count):
    label_classes = [
        LabelClass(class_id, f"c{class_id}", tau=1 + class_id % 3, stuff=class_id == 1)
        for class_id in range(class_count)
    ]
    return LabelSet("synthetic", label_classes, groups={"low": [0, 1], "high": [2, 3]})


def generate_scenes(
    scene_count=11, class_count=5, models="ab", has_points=True, has_instances_and_logits=False
):
    """Yield overlapping scenes of varying size, with absent classes and unlabeled points."""
    rng = np.random.default_rng(scene_count)
    for scene_index in range(scene_count):
        point_count = int(rng.integers(1, 400))
        points = rng.uniform(0, 9, (point_count, 3)) + 1e6 * (scene_index == 3)
        truth = rng.integers(-1, rng.integers(2, class_count + 1), point_count)
        predictions = {
            model_name: np.where(
                rng.random(point_count) < 0.7, truth, rng.integers(-1, class_count, point_count)
            )
            for model_name in models
        }
        instances_by_source = {}
        if has_instances_and_logits:
            instances_by_source = {
                source_name: class_ids * 2 + 3
                for source_name, class_ids in {"truth": truth, **predictions}.items()
            }
            for model_name, class_ids in predictions.items():
                instances_by_source[model_name] = Masks.from_ids(
                    instances_by_source[model_name],
                    class_ids,
                    np.round(class_ids / 9 + rng.random(), 1),
                )
            logit_noise = rng.normal(size=(point_count, class_count))
            predictions = {
                model_name: 5 * np.eye(class_count)[class_ids] + logit_noise
                for model_name, class_ids in predictions.items()
            }
        yield Scene(
            points if has_points else None,
            truth,
            predictions,
            make_label_set(class_count),
            instances=instances_by_source,
        )


def assert_equal_results(actual_results, expected_results):
    assert actual_results.failures == expected_results.failures
    assert actual_results.scenes == expected_results.scenes
    assert actual_results.subset_sizes == expected_results.subset_sizes
    for attribute_name in ("values", "values_by_scene", "intervals", "difference_intervals"):
        actual_values = getattr(actual_results, attribute_name)
        assert actual_values.keys() == getattr(expected_results, attribute_name).keys()
        for result_key, expected_values in getattr(expected_results, attribute_name).items():
            np.testing.assert_allclose(
                actual_values[result_key], expected_values, 1e-12, 1e-14, err_msg=str(result_key)
            )


def disable_batching(monkeypatch):
    unbatched_assessments = {
        assessment_name: replace(assessment, tallies_batches=False, summarizes_batches=False)
        for assessment_name, assessment in load_registry().get_extensions(Assessment).items()
    }
    original_get_extensions = Registry.get_extensions
    monkeypatch.setattr(
        Registry,
        "get_extensions",
        lambda self, extension_type: (
            unbatched_assessments
            if extension_type is Assessment
            else original_get_extensions(self, extension_type)
        ),
    )


@pytest.mark.parametrize(
    ("scene_options", "options"),
    [
        ({}, {"metrics": ["default", "missed-distance"], "subsets": ["hard", "errors"]}),
        ({"scene_count": 70}, {"absent_classes": "zero", "untrained": {"a": ["c2"]}}),
        ({"class_count": 40}, {"absent_classes": "truth", "average": "scenes"}),
        ({"class_count": 140, "scene_count": 15}, {}),
        ({"models": "a", "has_points": False}, {}),
        (
            {"has_instances_and_logits": True},
            {
                "metrics": ["all", "shape-parts", "top-k"],
                "options": {"error-kinds": {"smallest": 1}},
            },
        ),
    ],
)
def test_batching_preserves_builtin_scores(scene_options, options, monkeypatch):
    options = options | {"per_scene": True, "bootstrap": 12}
    batched_results = segviz.score(generate_scenes(**scene_options), **options)
    disable_batching(monkeypatch)
    assert batched_results.intervals
    assert_equal_results(batched_results, segviz.score(generate_scenes(**scene_options), **options))


def test_batching_keeps_large_confusion_matrices_sparse():
    scene_count, class_count = 64, 300
    scenes = list(generate_scenes(scene_count, class_count, has_points=False))
    tracemalloc.start()
    try:
        segviz.score(scenes, metrics="confusion")
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < scene_count * class_count**2 * 8


def make_error_count_assessment(compute_statistics):
    def summarize_errors(total):
        return [Score("error_count", total["error_count"], better="lower")]

    return Assessment(
        "error_count",
        compute_statistics,
        summarize_errors,
        tallies_batches=True,
        summarizes_batches=True,
    )


def count_misclassified_points(scene):
    return np.count_nonzero((scene.truth != scene.classes("a")) & (scene.truth < 5))


def test_batching_calls_batch_assessment_once_for_all_scenes():
    point_counts_by_call = []

    def count_errors(case):
        point_counts_by_call.append(len(case.truth))
        return {"error_count": case.count(case.wrong)}

    results = segviz.score(
        generate_scenes(models="a"), plugins=[make_error_count_assessment(count_errors)]
    )
    assert point_counts_by_call == [sum(map(len, generate_scenes(models="a")))]
    expected_error_counts = [
        count_misclassified_points(scene) for scene in generate_scenes(models="a")
    ]
    assert results.values_by_scene["a", "all", "error_count"].tolist() == expected_error_counts


def test_batching_falls_back_if_assessment_omits_batch_axis():
    assessment = make_error_count_assessment(lambda case: {"error_count": case.wrong.sum()})
    results = segviz.score(generate_scenes(), plugins=[assessment])
    assert results.values_by_scene["a", "all", "error_count"].tolist() == list(
        map(count_misclassified_points, generate_scenes())
    )


def test_batching_reports_name_of_failing_scene():
    def count_errors(case):
        if case.points.max() > 1e5:
            raise ValueError("coordinates out of range")
        return {"error_count": case.count(case.wrong)}

    (failure_message,) = segviz.score(
        generate_scenes(), plugins=[make_error_count_assessment(count_errors)]
    ).failures
    assert failure_message.endswith("(scene scene 4)")


def test_batching_copies_reused_point_buffer():
    def iter_scenes_with_shared_buffer():
        point_buffer = np.empty((400, 3))
        for scene in generate_scenes():
            point_buffer[: len(scene)] = scene.points
            yield scene.replace(points=point_buffer[: len(scene)])

    assert_equal_results(
        segviz.score(iter_scenes_with_shared_buffer()), segviz.score(generate_scenes())
    )


def test_scorer_merge_preserves_order_of_pending_scenes():
    scorers = [segviz.Scorer(keep_scenes=True) for _ in range(2)]
    for scene_index, scene in enumerate(generate_scenes()):
        scorers[scene_index > 4].add(scene.replace(name=f"s{scene_index}"))
    named_scenes = (
        scene.replace(name=f"s{scene_index}") for scene_index, scene in enumerate(generate_scenes())
    )
    assert_equal_results(scorers[0].merge(scorers[1]).results(), segviz.score(named_scenes))


def test_multithreaded_evaluation_preserves_scores(monkeypatch):
    def score_scenes():
        metric_names = ["all", "top-k"]
        return segviz.score(
            generate_scenes(scene_count=2, has_instances_and_logits=True),
            metrics=metric_names,
            per_scene=True,
        )

    single_thread_results = score_scenes()
    monkeypatch.setattr("segviz.evaluation.scene_statistics._MIN_POINTS_FOR_THREADS", 0)
    monkeypatch.setattr("segviz.evaluation.distance_queries._MIN_POINTS_PER_QUERY_CHUNK", 20)
    monkeypatch.setattr("segviz.evaluation.scene_evaluation._QUERIES_PER_CHUNK", 20)
    assert_equal_results(score_scenes(), single_thread_results)


def test_near_another_class_stays_within_each_scene_of_a_batch():
    batch_shapes = []

    def count_boundary_points(case):
        batch_shapes.append(case.confusion.shape[:-2])
        return {"error_count": case.count(case.near_another_class(1.0))}

    batch_assessment = make_error_count_assessment(count_boundary_points)
    score_options = {"metrics": "error_count", "per_scene": True}
    expected_results = segviz.score(
        generate_scenes(),
        plugins=[replace(batch_assessment, tallies_batches=False)],
        **score_options,
    )
    batch_shapes.clear()
    assert_equal_results(
        segviz.score(generate_scenes(), plugins=[batch_assessment], **score_options),
        expected_results,
    )
    assert set(batch_shapes) == {(11,)}
