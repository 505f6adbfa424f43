"""Updates a view's panes, subset and focus to match a newly loaded project or scene."""

from collections.abc import Sequence

from segviz.evaluation.subset_masks import collect_available_subsets
from segviz.gui.state.project_loader import LoadedState
from segviz.rendering.pane_layers import build_default_panes, collect_available_layers
from segviz.rendering.view_state import DEFAULT_LAYER, MAX_PANES, Pane, View
from segviz.utils.shared_constants import ALL_POINTS_SUBSET, TRUTH


def reconcile_view(
    view: View, loaded_state: LoadedState, previous_state: LoadedState | None
) -> View:
    """Return `view` with a pane per new model, and without what `loaded_state` lacks."""
    evaluation = loaded_state.render_scene.evaluation
    subsets_by_name = collect_available_subsets(
        loaded_state.render_scene.registry, evaluation.settings
    )
    usable_subset_names = {
        ALL_POINTS_SUBSET,
        *(
            subset_name
            for subset_name, subset in subsets_by_name.items()
            if subset.min_models <= len(evaluation.models)
        ),
    }
    focus = view.focus
    has_same_classes = (
        previous_state is None
        or previous_state.source_scene.labels.ids == loaded_state.source_scene.labels.ids
    )
    is_focus_valid = (
        focus
        and focus.model in _get_valid_model_names(loaded_state)
        and focus.subset in usable_subset_names
        and has_same_classes
    )
    is_focus_in_scene = loaded_state.is_survey or (
        focus and focus.scene in ("", loaded_state.source_scene.name)
    )
    has_same_models = (
        previous_state is None or previous_state.render_scene.evaluation.models == evaluation.models
    )
    # An error region depends on the set of models.
    if focus and focus.is_error_region and not has_same_models:
        is_focus_valid = False
    return view.replace(
        panes=_reconcile_panes(view.panes, loaded_state, previous_state or loaded_state)[
            :MAX_PANES
        ],
        scene=loaded_state.source_scene.name,
        only=view.only if view.only in usable_subset_names else ALL_POINTS_SUBSET,
        focus=focus if is_focus_valid and is_focus_in_scene else None,
    )


def _reconcile_panes(
    previous_panes: Sequence[Pane], loaded_state: LoadedState, previous_state: LoadedState
) -> tuple[Pane, ...]:
    """Return the panes that remain valid plus one per new model, or else the default panes."""
    render_scene = loaded_state.render_scene
    valid_model_names = _get_valid_model_names(loaded_state)
    layers_by_name = collect_available_layers(render_scene.registry, render_scene.scene)
    valid_panes = [pane for pane in previous_panes if {pane.model, pane.other} <= valid_model_names]
    are_fields_pending = (
        loaded_state.is_survey and not loaded_state.tile_samples
    )  # no tile has been read yet
    panes = [
        pane if pane.layer in layers_by_name or are_fields_pending else Pane(pane.model)
        for pane in valid_panes
    ]

    single_model_panes = [pane for pane in panes if pane.model != TRUTH and not pane.other]
    template_pane = single_model_panes[0] if single_model_panes else Pane()
    existing_model_names = {*previous_state.displayed_models, *(pane.model for pane in panes)}
    panes += [
        template_pane.replace(model=model_name)
        for model_name in loaded_state.displayed_models
        if model_name not in existing_model_names
    ]
    fallback_panes = (
        pane
        for pane in build_default_panes(render_scene.registry, render_scene.scene)
        if pane.model in valid_model_names
    )
    initial_layer_name = next(
        (layer_name for layer_name, layer in layers_by_name.items() if layer.at_first),
        DEFAULT_LAYER,
    )
    return tuple(
        panes
        or (
            pane if pane.model == TRUTH else Pane(pane.model, initial_layer_name)
            for pane in fallback_panes
        )
    )


def _get_valid_model_names(loaded_state: LoadedState) -> set[str]:
    """Return the model names that a pane or a focus may reference; "" means no model."""
    return {TRUTH, "", *loaded_state.displayed_models}
