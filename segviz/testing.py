"""`check_plugin`, a contract test for plugin authors."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from segviz.config.scoring_settings import Selection, Settings
from segviz.core.labels.label_set import LabelSet
from segviz.core.labels.label_set_loader import LabelSetLike, load_labels
from segviz.core.masks_and_objects import Masks
from segviz.core.probability_summary import summarize_class_scores
from segviz.core.results import Results
from segviz.core.scene import Scene, SceneOrigin
from segviz.datasets.in_memory_scene_sources import SinglePassSceneStream, create_project_from_scene
from segviz.evaluation.additive_statistics import to_dense_array
from segviz.evaluation.evaluator import evaluate_source
from segviz.evaluation.plan import DEFAULT_KEYWORD
from segviz.evaluation.quantity_slices import compute_quantity_values
from segviz.evaluation.scene_evaluation_factory import create_scene_evaluation
from segviz.evaluation.scene_statistics import compute_assessment_statistics
from segviz.evaluation.subset_masks import compute_subset_mask
from segviz.inspection.metric_point_masks import compute_metric_point_mask
from segviz.plugin.extension_types import Assessment, Ensemble, Extension, Layer, Quantity, Subset
from segviz.plugin.registry import Registry, load_registry
from segviz.rendering.layer_coloring import compute_layer_coloring
from segviz.rendering.pane_layers import build_panes
from segviz.utils.arrays import Array, as_read_only
from segviz.utils.errors import SegvizError
from segviz.utils.filesystem import PathLike
from segviz.utils.shared_constants import ALL_POINTS_SUBSET, TRUTH
from segviz.utils.text_formatting import format_list

_MODEL_NAMES = ("a", "b")
_EMPTY_SELECTION = Selection("nowhere", field="height", low=1e9)
_SPLIT_OFFSET_METERS = 10_000.0  # between the two parts of the synthetic scene
_SPLIT_INDEX = 1000  # the parts are unequal, or a mean of means would pass the pooling check


def check_plugin(
    plugin: PathLike | object,
    labels: LabelSetLike = "dales",
    *,
    fields: Mapping[str, ArrayLike] | None = None,
    probabilities: ArrayLike | None = None,
) -> None:
    """Check on synthetic scenes that a plugin satisfies the extension contract.

    It checks that the parts of a split scene pool to the scores of the full scene, that absent
    classes and empty subsets work, and that no input is modified. It also verifies `pointwise`,
    `tallies_batches`, `summarizes_batches` and every `select`.

    Args:
        plugin: A plugin file, a module, or a single extension.
        labels: The label set of the synthetic scenes.
        fields: For each field that the plugin reads, values from which those of the points are
            sampled.
        probabilities: An (M, classes) array from whose rows the models' probabilities are sampled.
            None uses synthetic rows.

    Raises:
        AssertionError: The plugin fails to load or violates the contract. The message names the
            cause.
    """
    registry = load_registry([plugin])
    loaded_plugin = next(
        (
            candidate_plugin
            for candidate_plugin in registry.plugins
            if candidate_plugin.source is plugin
        ),
        registry.plugins[-1],
    )
    _assert_true(not loaded_plugin.load_errors, "; ".join(loaded_plugin.load_errors))
    scene = _build_synthetic_scene(load_labels(labels))
    scene = _with_fields_and_probabilities(scene, fields or {}, probabilities)
    check_by_type: dict[type[Extension], Callable[..., None]] = {
        Assessment: _check_assessment,
        Subset: _check_subset,
        Layer: _check_layer,
        Quantity: _check_quantity,
        Ensemble: _check_ensemble,
    }
    for extension in loaded_plugin.extensions:
        original_arrays = [array.copy() for array in _list_input_arrays(scene)]
        try:
            with np.errstate(divide="raise", invalid="raise"):
                check_by_type.get(type(extension), lambda *_: None)(extension, scene, registry)
        except SegvizError as error:
            raise AssertionError(str(error)) from error
        _assert_true(
            all(map(np.array_equal, original_arrays, _list_input_arrays(scene), strict=True)),
            f"{extension} changed its input",
        )


def _check_assessment(assessment: Assessment, scene: Scene, registry: Registry) -> None:
    """Check the score names, pooling, model order, subsets and selections of an assessment."""
    # Running with the default assessments detects score names that are already in use.
    _evaluate_scenes(registry, Settings(metrics=(DEFAULT_KEYWORD, assessment.name)), [scene])
    evaluate_scenes = partial(
        _evaluate_scenes,
        registry,
        Settings(metrics=(assessment.name,), regions=(_EMPTY_SELECTION,)),
    )
    full_results = evaluate_scenes([scene])
    undeclared_score_names = [
        metric_name
        for metric_name in full_results.metrics
        if not any(fnmatchcase(metric_name, name_pattern) for name_pattern in assessment.scores)
    ]
    if assessment.scores and undeclared_score_names:
        raise AssertionError(
            f"{assessment} returns {format_list(undeclared_score_names)}, which `scores` does "
            f"not list"
        )
    split_scenes = [
        scene.select_points(slice(_SPLIT_INDEX)),
        scene.select_points(slice(_SPLIT_INDEX, None)),
    ]
    if assessment.tallies_batches or assessment.summarizes_batches:
        _check_batched_scores(assessment, split_scenes, registry)
    _assert_same_scores(
        full_results,
        evaluate_scenes(split_scenes),
        f"{assessment}: split scenes do not pool to the scores of the full scene; divide in "
        "summarize, not in tally",
    )
    reordered_scene = scene.replace(predictions=dict(reversed(list(scene.predictions.items()))))
    order_message = (
        f"{assessment} depends on the order of the models; is case.model in each `cached` key?"
    )
    _assert_same_scores(full_results, evaluate_scenes([reordered_scene]), order_message)
    evaluation = create_scene_evaluation(scene, registry, Settings(regions=(_EMPTY_SELECTION,)))
    for statistics in compute_assessment_statistics(
        assessment, evaluation, _MODEL_NAMES, [_EMPTY_SELECTION.name]
    ).values():
        _assert_true(
            not (
                assessment.subsets
                and any(to_dense_array(statistic).any() for statistic in statistics.values())
            ),
            f"{assessment} counts points outside its subset; use case.count, case.wrong or "
            "case.mask",
        )
    if assessment.pointwise:
        interleaved_scenes = [
            scene.select_points(slice(start_index, None, 2)) for start_index in (0, 1)
        ]
        _assert_same_scores(
            full_results, evaluate_scenes(interleaved_scenes), f"{assessment} is not pointwise"
        )
    for scene_variant in _build_edge_case_scenes(scene):
        evaluate_scenes([scene_variant])
    for metric in full_results.metrics.values():
        if metric.is_score:
            metric_cell = (0,) if metric.kind == "per_class" else ()
            compute_metric_point_mask(
                evaluation,
                registry,
                assessment.name,
                metric.name,
                _MODEL_NAMES[0],
                ALL_POINTS_SUBSET,
                metric_cell,
            )


def _check_batched_scores(assessment: Assessment, scenes: list[Scene], registry: Registry) -> None:
    """Check that each scene has the same scores in a batch as when it is scored alone."""
    evaluate_scenes = partial(
        _evaluate_scenes,
        registry,
        Settings(metrics=(assessment.name,), subsets=(ALL_POINTS_SUBSET,), per_scene=True),
    )
    batch_results = evaluate_scenes(scenes)
    for scene_index, scene in enumerate(scenes):
        single_results = evaluate_scenes([scene])
        batch_values = {
            score_key: scene_values[scene_index]
            for score_key, scene_values in batch_results.values_by_scene.items()
            if score_key in single_results.values
        }
        failure_message = (
            f"{assessment} scores a scene differently in a batch; use negative axis indices"
        )
        _assert_same_scores(
            replace(single_results, values=batch_values), single_results, failure_message
        )


def _check_subset(subset: Subset, scene: Scene, registry: Registry) -> None:
    def compute_mask(input_scene: Scene) -> Array:
        return compute_subset_mask(
            subset, create_scene_evaluation(input_scene, registry, Settings())
        )

    for scene_variant in (scene, *_build_edge_case_scenes(scene)):
        _assert_true(
            np.array_equal(compute_mask(scene_variant), compute_mask(scene_variant)),
            f"{subset} differs from run to run",
        )


def _check_quantity(quantity: Quantity, scene: Scene, registry: Registry) -> None:
    for scene_variant in (scene, *_build_edge_case_scenes(scene)):
        compute_quantity_values(
            quantity, create_scene_evaluation(scene_variant, registry, Settings()), _MODEL_NAMES[0]
        )


def _check_ensemble(ensemble: Ensemble, scene: Scene, registry: Registry) -> None:
    for scene_variant in (scene, *_build_edge_case_scenes(scene)):
        create_scene_evaluation(scene_variant, registry, Settings(derive=(ensemble.name,)))


def _check_layer(layer: Layer, scene: Scene, registry: Registry) -> None:
    for scene_variant in (scene, *_build_edge_case_scenes(scene)):
        for pane in build_panes(registry, scene_variant, [layer.name]):
            if pane.layer == layer.name:
                compute_layer_coloring(
                    layer, pane, create_scene_evaluation(scene_variant, registry, Settings())
                )


def _evaluate_scenes(registry: Registry, settings: Settings, scenes: list[Scene]) -> Results:
    project = create_project_from_scene(scenes[0]).replace(settings=settings)
    results = evaluate_source(SinglePassSceneStream(scenes, project), registry)
    _assert_true(not results.failures, "; ".join(results.failures))
    return results


def _assert_same_scores(results: Results, other_results: Results, failure_message: str) -> None:
    for score_key, score_values in results.values.items():
        if results.metrics[score_key.metric].kind == "rows":  # object indices are local to a scene
            continue
        is_equal = np.allclose(
            score_values, other_results.values[score_key], rtol=1e-6, atol=1e-9, equal_nan=True
        )
        _assert_true(
            is_equal,
            f"{failure_message} ({score_key.metric} is {score_values}, then "
            f"{other_results.values[score_key]})",
        )


def _assert_true(condition: bool, failure_message: str) -> None:
    if not condition:
        raise AssertionError(failure_message)


def _list_input_arrays(scene: Scene) -> list[Array]:
    return [
        scene.require_points(),
        scene.truth,
        *scene.predictions.values(),
        *scene.instances.values(),
        *scene.fields.values(),
    ]


def _build_synthetic_scene(labels: LabelSet) -> Scene:
    """Return a scene of two distant parts that share no instance.

    No class is marked as stuff, because a stuff segment would span both parts.
    """
    labels = labels.replace(
        classes=tuple(label_class.replace(stuff=False) for label_class in labels.classes)
    )
    rng = np.random.default_rng(0)
    point_count = 3000
    points = rng.uniform(0, (40, 40, 4), (point_count, 3)).round(2)
    patch_ids = (points[:, 0] // 8 * 5 + points[:, 1] // 8).astype(int)
    points[_SPLIT_INDEX:, 0] += _SPLIT_OFFSET_METERS
    patch_ids[_SPLIT_INDEX:] += 100
    label_ids = np.array([labels.ids[0], *labels.ids, labels.unlabeled_id])
    truth_ids = label_ids[patch_ids % len(label_ids)]
    error_masks = {
        model_name: rng.random(point_count) < np.linspace(0.05, 0.4, point_count)
        for model_name in _MODEL_NAMES
    }
    predictions = {
        model_name: np.where(error_masks[model_name], rng.choice(label_ids, point_count), truth_ids)
        for model_name in _MODEL_NAMES
    }
    instance_ids_by_source = {TRUTH: patch_ids} | {
        model_name: np.where(error_masks[model_name], patch_ids + 1000, patch_ids)
        for model_name in _MODEL_NAMES
    }
    # One mask per patch, and another for the errors of each patch.
    confidence_by_model = {
        model_name: np.where(error_masks[model_name], 0.3, 0.5 + patch_ids / 1000)
        for model_name in _MODEL_NAMES
    }
    masks_by_model = {
        model_name: Masks.from_ids(
            instance_ids_by_source[model_name],
            predictions[model_name],
            confidence_by_model[model_name],
        )
        for model_name in _MODEL_NAMES
    }
    scene = Scene(
        points,
        truth_ids,
        predictions,
        labels,
        instances={**instance_ids_by_source, **masks_by_model},
        maps={TRUTH: "none"},
    )
    # Drop the validation statistics, which would not describe the scene's variants.
    return scene.replace(origin=SceneOrigin())


def _with_fields_and_probabilities(
    scene: Scene, fields: Mapping[str, ArrayLike], probabilities: ArrayLike | None
) -> Scene:
    """Return `scene` with fields and probabilities sampled from the given values.

    Each probability row is rolled, so that its maximum is in the column of the predicted class.
    """
    rng = np.random.default_rng(1)
    class_count = len(scene.labels)
    probability_rows = (
        rng.dirichlet(np.full(class_count, 0.2), 500)
        if probabilities is None
        else np.array(probabilities)
    )
    _assert_true(
        probability_rows.shape[1:] == (class_count,),
        f"probabilities must have a column for each of {class_count} classes",
    )
    details_by_model = {}
    for model_name, prediction in scene.predictions.items():
        sampled_rows = rng.choice(probability_rows, len(scene))
        column_shifts = sampled_rows.argmax(axis=1) - prediction
        class_scores = np.take_along_axis(
            sampled_rows, (np.arange(class_count) + column_shifts[:, None]) % class_count, axis=1
        )
        reduced_probabilities = summarize_class_scores(
            class_scores, "weights", np.arange(class_count), scene.truth, prediction
        )
        details_by_model[model_name] = replace(
            scene.get_details(model_name), probabilities=reduced_probabilities
        )
    sampled_fields = {
        field_name: as_read_only(rng.choice(np.asarray(field_values), len(scene)))
        for field_name, field_values in fields.items()
    }
    return scene.replace(details=details_by_model, fields=sampled_fields)


def _build_edge_case_scenes(scene: Scene) -> list[Scene]:
    """Return variants of `scene` that exercise edge cases.

    They have perfect predictions, no predictions, only the first class, only the second class, and
    a single point.
    """
    empty_prediction = np.full_like(scene.truth, len(scene.labels))
    point_indices_by_class = [
        np.flatnonzero(scene.truth == class_index)
        for class_index in range(min(2, len(scene.labels)))
    ]
    return [
        scene.replace(predictions=dict.fromkeys(_MODEL_NAMES, scene.truth)),
        scene.replace(predictions=dict.fromkeys(_MODEL_NAMES, empty_prediction)),
        *map(scene.select_points, point_indices_by_class),
        scene.select_points(point_indices_by_class[0][:1]),
    ]
