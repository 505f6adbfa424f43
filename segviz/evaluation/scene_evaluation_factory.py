"""Creates a SceneEvaluation with the subsets, slices and derived models of the settings."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from segviz.config.scoring_settings import Settings
from segviz.core.scene import Scene
from segviz.datasets.neighbor_tiles import NeighborTiles
from segviz.evaluation.extension_prerequisites import create_case, find_unmet_prerequisite
from segviz.evaluation.quantity_slices import (
    QuantitySlice,
    compute_quantity_values,
    find_quantity,
    resolve_slicings,
)
from segviz.evaluation.scene_evaluation import SceneEvaluation
from segviz.evaluation.scene_objects import SpanningObjects
from segviz.evaluation.subset_masks import collect_available_subsets, compute_subset_mask
from segviz.plugin.benchmark_rules import apply_benchmark_options
from segviz.plugin.extension_types import Ensemble
from segviz.plugin.registry import Registry
from segviz.utils.arrays import as_read_only
from segviz.utils.errors import SegvizError, wrap_plugin_errors
from segviz.utils.option_messages import OptionRef
from segviz.utils.shared_constants import TRUTH


def create_scene_evaluation(
    scene: Scene,
    registry: Registry,
    settings: Settings,
    models: Sequence[str] | None = None,
    search_radius: float = np.inf,
    neighbor_tiles: NeighborTiles | None = None,
    spanning_objects: Mapping[float, SpanningObjects] | None = None,
) -> SceneEvaluation:
    """Return the evaluation of `scene`, with the subsets and derived models of `settings`."""
    settings = apply_benchmark_options(settings, registry)
    slices_by_name: dict[str, QuantitySlice] = {}
    for slicing in resolve_slicings(registry, settings):
        compute_values = partial(compute_quantity_values, find_quantity(registry, slicing.quantity))
        slices_by_name |= {
            subset_name: QuantitySlice(slicing, slice_index, compute_values)
            for slice_index, subset_name in enumerate(slicing.subset_names)
        }
    subsets_by_name = collect_available_subsets(registry, settings)
    mask_functions = {
        subset_name: partial(compute_subset_mask, subsets_by_name[subset_name])
        for subset_name in subsets_by_name
        if subset_name not in slices_by_name
    }
    evaluation_arguments = (
        settings,
        mask_functions,
        search_radius,
        neighbor_tiles,
        slices_by_name,
        spanning_objects,
    )
    evaluation = SceneEvaluation(scene, models, *evaluation_arguments)
    if not settings.derive:
        return evaluation
    scene = _build_scene_with_derived_models(evaluation, registry)
    return SceneEvaluation(scene, evaluation.models, *evaluation_arguments)


def _build_scene_with_derived_models(evaluation: SceneEvaluation, registry: Registry) -> Scene:
    """Return the scene with the predictions of the ensembles in `settings.derive`."""
    scene = evaluation.scene
    derived_predictions = {}
    for ensemble_name in evaluation.settings.derive:
        ensemble = registry.find_extension(Ensemble, ensemble_name)
        if ensemble_name in evaluation.models:
            raise SegvizError(
                t"a model already has that name", source=OptionRef(derive=ensemble_name)
            )
        if unmet_prerequisite := find_unmet_prerequisite(ensemble, evaluation, TRUTH):
            raise SegvizError(t"{OptionRef(derive=ensemble_name)} needs {unmet_prerequisite}")
        with wrap_plugin_errors(str(ensemble)):
            predicted_classes = np.asarray(ensemble.classes(create_case(ensemble, evaluation)))
            has_valid_shape_and_dtype = (
                predicted_classes.shape == (len(scene),) and predicted_classes.dtype.kind in "iu"
            )
            if not (
                has_valid_shape_and_dtype
                and 0 <= predicted_classes.min() <= predicted_classes.max() <= len(scene.labels)
            ):
                raise ValueError(
                    f"classes must return a class index from 0 to {len(scene.labels)} for each "
                    f"point"
                )
        derived_predictions[ensemble_name] = as_read_only(
            predicted_classes.astype(scene.truth.dtype, copy=False)
        )
    return scene.replace(predictions={**scene.predictions, **derived_predictions})
