"""The layers that plugins and a scene's fields provide, and the panes that show them."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from segviz.core.scene import Scene
from segviz.datasets.loading.lazy_fields import resolve_scalar_prefix
from segviz.evaluation.quantity_slices import HEIGHT_FIELD, get_field_values
from segviz.plugin.case import Case
from segviz.plugin.coloring import Coloring
from segviz.plugin.extension_types import Layer
from segviz.plugin.io_types import RGB
from segviz.plugin.registry import Registry
from segviz.rendering.view_state import DEFAULT_LAYER, MAX_PANES, Pane
from segviz.utils.errors import SegvizError
from segviz.utils.shared_constants import TRUTH
from segviz.utils.text_formatting import format_list


def collect_available_layers(registry: Registry, scene: Scene) -> dict[str, Layer]:
    """Return the registered layers, and a layer for the height and for each field, by name."""
    layers_by_name = dict(registry.get_extensions(Layer))
    for field_name in (HEIGHT_FIELD, *scene.fields):
        title = {RGB: "RGB", HEIGHT_FIELD: "Height"}.get(field_name, field_name)
        unit = scene.origin.unit if field_name == HEIGHT_FIELD else ""
        layers_by_name.setdefault(
            field_name,
            Layer(
                field_name,
                partial(_get_field_layer_values, field_name),
                title=title,
                shows="scene",
                unit=unit,
            ),
        )
    return layers_by_name


def find_layer(registry: Registry, scene: Scene, layer_name: str) -> Layer:
    layers_by_name = collect_available_layers(registry, scene)
    layer_name = (
        layer_name
        if layer_name in layers_by_name
        else resolve_scalar_prefix(scene.fields, layer_name)
    )
    if layer_name not in layers_by_name:
        raise SegvizError(
            f"unknown layer {layer_name!r}; choose from {format_list(layers_by_name, 60)}"
        )
    return layers_by_name[layer_name]


def build_panes(
    registry: Registry, scene: Scene, layer_names: Sequence[str] = (DEFAULT_LAYER,)
) -> tuple[Pane, ...]:
    """Return the ground truth pane, then the panes that show each layer for every model."""
    panes = [Pane()]
    for layer_name in layer_names:
        model_field_names = [
            f"{model_name}.{layer_name}"
            for model_name in scene.models
            if f"{model_name}.{layer_name}" in scene.fields
        ]
        if model_field_names and layer_name not in collect_available_layers(registry, scene):
            panes += [Pane(layer=field_name) for field_name in model_field_names]
            continue
        layer = find_layer(registry, scene, layer_name)
        if layer.shows == "either" and len(layer_names) == 1:
            panes[0] = Pane(layer=layer_name)
        if layer.shows == "scene" and not scene.models:  # this pane replaces the ground truth pane
            panes = panes[1:]
        panes += _build_layer_panes(layer, scene.models)
    return tuple(panes)


def _build_layer_panes(layer: Layer, model_names: Sequence[str]) -> list[Pane]:
    if layer.shows == "scene":
        return [Pane(layer=layer.name)]
    if layer.shows == "pair":
        if len(model_names) < 2:
            raise SegvizError(f"{layer} needs two predictions, got {len(model_names)}")
        return [Pane(model_name, layer.name, model_names[0]) for model_name in model_names[1:]]
    if layer.shows == "model" and not model_names:
        raise SegvizError(f"{layer} needs a prediction")
    return [Pane(model_name, layer.name) for model_name in model_names]


def build_default_panes(registry: Registry, scene: Scene) -> tuple[Pane, ...]:
    """Return the class panes, or one RGB or height pane if the scene has no labels."""
    if not scene.models and not (scene.truth < len(scene.labels)).any():
        return (Pane(layer=RGB if RGB in scene.fields else HEIGHT_FIELD),)
    return build_panes(registry, scene)[:MAX_PANES]


def format_pane_title(pane: Pane, layer: Layer) -> str:
    source_title = "Ground truth" if pane.model == TRUTH else pane.model
    if layer.shows == "scene":
        return layer.title
    if layer.shows == "pair":
        return f"{pane.other} → {source_title}"
    return source_title


def _get_field_layer_values(field_name: str, case: Case) -> Coloring | np.ndarray:
    field_values = case.scene.fields.get(field_name)
    if field_values is not None and field_values.shape[1:] == (3,):
        return Coloring.rgb(field_values)
    return get_field_values(case.scene, field_name)
