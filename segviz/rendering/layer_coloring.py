"""A layer's per-point colors, and the neutral or faded backdrop under its marked points."""

from dataclasses import replace

import numpy as np

from segviz.evaluation.extension_prerequisites import create_case, find_unmet_prerequisite
from segviz.evaluation.scene_evaluation import SceneEvaluation
from segviz.plugin.coloring import Coloring, compute_default_ramp_range, sample_colormap
from segviz.plugin.extension_types import Layer
from segviz.rendering.view_state import Pane
from segviz.utils.arrays import Array, sample_strided
from segviz.utils.errors import SegvizError, wrap_plugin_errors
from segviz.utils.shared_constants import TRUTH

_BOOLEAN_LEGEND = {"No": "#d2d2ce", "Yes": "#1d232a"}
_FADE_STRENGTH = 0.62  # blend weight of white


def compute_layer_coloring(
    layer: Layer,
    pane: Pane,
    evaluation: SceneEvaluation,
    value_range: tuple[float, float] | None = None,
    colormap_name: str = "",
) -> Coloring:
    """Evaluate `layer` for `pane`, and convert boolean or numeric values to a Coloring.

    `value_range` overrides the default range of numeric values, and `colormap_name` the colors of
    any ramp.
    """
    model_name = TRUTH if layer.shows == "scene" else pane.model
    has_truth_instances = (
        layer.shows == "either" and model_name == TRUTH and TRUTH in evaluation.scene.instances
    )
    if (
        unmet_requirement := find_unmet_prerequisite(layer, evaluation, model_name)
    ) and not has_truth_instances:
        raise SegvizError(t"{layer} needs {unmet_requirement}")
    colormap_colors = _get_colormap_colors(colormap_name) if colormap_name else ()
    with wrap_plugin_errors(str(layer)):
        layer_output = layer.values(
            create_case(layer, evaluation, model_name, other_model=pane.other)
        )
        point_values = (
            layer_output.codes if isinstance(layer_output, Coloring) else np.asarray(layer_output)
        )
        if point_values.shape != (len(evaluation.scene),):
            raise ValueError(
                f"returned shape {point_values.shape}, expected ({len(evaluation.scene)},)"
            )
        if point_values.dtype == bool:
            return Coloring.categories(point_values, _BOOLEAN_LEGEND, on_top=point_values)
        if not isinstance(layer_output, Coloring):
            lower_bound, upper_bound = value_range or _compute_shared_value_range(
                layer, pane, evaluation, point_values
            )
            layer_output = Coloring.ramp(point_values, lower_bound, upper_bound, unit=layer.unit)
    return (
        replace(layer_output, scale=layer_output.scale._replace(colors=colormap_colors))
        if colormap_colors and layer_output.scale
        else layer_output
    )


def _compute_shared_value_range(
    layer: Layer, pane: Pane, evaluation: SceneEvaluation, pane_values: Array
) -> tuple[float, float]:
    """Return a value range that covers all models, so that their panes are comparable."""
    scene = evaluation.scene
    value_arrays = [pane_values]
    matching_models = [
        model_name for model_name in scene.models if layer.name.startswith(f"{model_name}.")
    ]
    # "net.v2.confidence" belongs to "net.v2", not "net".
    field_model_name = max(matching_models, key=len, default=None)
    if field_model_name is not None:
        field_names = (
            model_name + layer.name.removeprefix(field_model_name) for model_name in scene.models
        )
        value_arrays += [
            scene.fields[field_name] for field_name in field_names if field_name in scene.fields
        ]
    elif layer.shows != "scene":
        supported_models = [
            model_name
            for model_name in evaluation.models
            if not find_unmet_prerequisite(layer, evaluation, model_name)
        ]
        cases = (
            create_case(layer, evaluation, model_name, other_model=pane.other)
            for model_name in supported_models
        )
        value_arrays += [
            np.asarray(layer.values(case)) for case in cases if case.model != pane.model
        ]
    lower_bounds, upper_bounds = zip(*map(compute_default_ramp_range, value_arrays), strict=True)
    return min(lower_bounds), max(upper_bounds)


def _get_colormap_colors(colormap_name: str) -> tuple[str, ...]:
    try:
        return sample_colormap(colormap_name)
    except KeyError:
        raise SegvizError(f"unknown Matplotlib colormap {colormap_name!r}; try viridis") from None


def create_plain_backdrop(coloring: Coloring) -> Coloring:
    """Return `coloring` with the marked points in the most frequent unmarked color."""
    assert coloring.on_top is not None
    unmarked_codes = sample_strided(coloring.codes, 10_000)[
        ~sample_strided(coloring.on_top, 10_000)
    ]
    unique_codes, code_counts = np.unique(unmarked_codes, return_counts=True)
    backdrop_code = (
        unique_codes[code_counts.argmax()] if len(unique_codes) else coloring.codes.dtype.type(0)
    )
    return replace(
        coloring, codes=np.where(coloring.on_top, backdrop_code, coloring.codes), on_top=None
    )


def fade_coloring(coloring: Coloring) -> Coloring:
    """Return `coloring` as RGB blended toward white.

    A ramp is converted to grayscale, so that its hues are not confused with those of errors.
    """
    rgb = coloring.as_rgb()
    if coloring.scale is not None:
        rgb = np.repeat(rgb[:, 1:2], 3, axis=1)
    lookup_table = (np.arange(256) * (1 - _FADE_STRENGTH) + 255 * _FADE_STRENGTH).astype(np.uint8)
    return Coloring.rgb(lookup_table[rgb])


def overlay_on_backdrop(coloring: Coloring, backdrop: Coloring) -> Coloring:
    """Return `coloring` for the marked points and the RGB `backdrop` for all others."""
    assert coloring.on_top is not None
    point_colors = coloring.palette[coloring.codes] if coloring.swatches else coloring.codes
    return Coloring(np.where(coloring.on_top, point_colors, backdrop.codes), on_top=coloring.on_top)
