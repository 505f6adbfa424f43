"""Computes per-point quantities, from plugins or from a scene's fields, and their slices.

One pass over a scene computes each point's slice index, which all slices of the quantity share.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from segviz.config.scoring_settings import Settings
from segviz.core.quantity_slicing import Slicing
from segviz.core.scene import Scene
from segviz.evaluation.extension_prerequisites import create_case, find_unmet_prerequisite
from segviz.evaluation.scene_evaluation import SceneEvaluation
from segviz.plugin.case import Case
from segviz.plugin.extension_types import Quantity
from segviz.plugin.registry import Registry
from segviz.utils.arrays import Array, as_read_only, count_values, iter_chunk_slices
from segviz.utils.concurrency import map_ranges_in_threads
from segviz.utils.errors import PluginError, SegvizError, wrap_plugin_errors
from segviz.utils.option_messages import OptionRef
from segviz.utils.shared_constants import TRUTH
from segviz.utils.text_formatting import format_list

HEIGHT_FIELD = "height"
_MIN_ROWS_PER_THREAD = 1 << 20


def find_quantity(registry: Registry, quantity_name: str) -> Quantity:
    """Return the registered quantity `quantity_name`, or else one that reads that field.

    Whether that field exists is checked only when a scene is evaluated.
    """
    registered_quantities = registry.get_extensions(Quantity)
    if quantity_name in registered_quantities:
        return registered_quantities[quantity_name]
    return Quantity(
        quantity_name,
        partial(_read_field_quantity, quantity_name, format_list(registered_quantities)),
        title=quantity_name,
    )


def resolve_slicings(registry: Registry, settings: Settings) -> list[Slicing]:
    """Return the slicings of `settings.by`, with the titles and units of their quantities."""
    slicings = []
    for slicing in map(Slicing, settings.by):
        quantity = find_quantity(registry, slicing.quantity)
        is_closed = not (settings.format_1_length_slices and quantity.unit == "m")
        slicings.append(
            Slicing(slicing.spec, quantity.title, quantity.unit, quantity.per_model, is_closed)
        )
    return slicings


def compute_quantity_values(
    quantity: Quantity, evaluation: SceneEvaluation, model: str = TRUTH
) -> Array:
    """Return the (N,) values of `quantity`, or all NaN if `model` lacks its prerequisites.

    Raises:
        PluginError: No model has what the quantity needs, or its function fails.
    """
    unmet_prerequisite = find_unmet_prerequisite(quantity, evaluation, model)
    if unmet_prerequisite and all(
        find_unmet_prerequisite(quantity, evaluation, other_model)
        for other_model in evaluation.models
    ):
        raise PluginError(t"{quantity} needs {unmet_prerequisite}")
    if unmet_prerequisite or (quantity.per_model and model == TRUTH):
        return np.full(len(evaluation.scene), np.nan, np.float32)
    with wrap_plugin_errors(str(quantity)):
        quantity_values = np.asarray(quantity.values(create_case(quantity, evaluation, model)))
        if quantity_values.shape != (len(evaluation.scene),):
            raise ValueError(
                f"values returned shape {quantity_values.shape}, expected "
                f"({len(evaluation.scene)},)"
            )
        return quantity_values


def get_field_values(scene: Scene, field_name: str) -> Array:
    """Return (N,) values of a numeric field, or of `height`."""
    # `list` makes the match exact, so that a field such as `scalar_height` does not replace z.
    if field_name == HEIGHT_FIELD and field_name not in list(scene.fields):
        return scene.require_points()[:, 2]
    if field_name not in scene.fields or scene.fields[field_name].ndim != 1:
        field_names_text = format_list([HEIGHT_FIELD, *scene.fields])
        raise SegvizError(
            f"has no numeric field {field_name!r}; its fields are {field_names_text}",
            source=scene.name,
        )
    return scene.fields[field_name]


def _read_field_quantity(field_name: str, quantity_names_text: str, case: Case) -> Array:
    try:
        return get_field_values(case.scene, field_name)
    except SegvizError as error:
        raise PluginError(
            t"{error.message}; the quantities are {quantity_names_text}",
            source=OptionRef(by=field_name),
        ) from None


@dataclass(frozen=True)
class QuantitySlice:
    """The subset of points whose quantity is in one interval of a slicing.

    `compute_values(evaluation, model)` returns the (N,) values of the quantity.
    """

    slicing: Slicing
    slice_index: int
    compute_values: Callable[[SceneEvaluation, str], Array]

    def compute_mask(self, evaluation: SceneEvaluation, model: str) -> Array:
        return self._get_slice_codes(evaluation, model) == self._slice_code

    def get_truth_counts(self, evaluation: SceneEvaluation, model: str) -> Array:
        """Return the (classes,) weighted ground-truth counts of the slice."""

        def count_true_classes() -> Array:
            slice_codes = self._get_slice_codes(evaluation, model)
            return _count_by_slice_and_class(slice_codes, len(self.slicing.edges) + 1, evaluation)

        cache_key = "slice truth counts", self.slicing.spec, self.get_quantity_source(model)
        return evaluation.get_or_compute(
            cache_key, count_true_classes, [self.get_quantity_source(model)]
        )[self._slice_code, :-1]

    def select_error_indices(self, evaluation: SceneEvaluation, model: str) -> Array:
        """Return the indices, among a model's misclassifications, of those in this slice."""

        def group_errors_by_slice() -> list[Array]:
            slice_codes = self._get_slice_codes(evaluation, model)[
                evaluation.get_misclassifications(model).indices
            ]
            error_counts = np.bincount(slice_codes, minlength=len(self.slicing.edges) + 1)
            return np.split(slice_codes.argsort(kind="stable"), error_counts.cumsum())

        cache_key = "slice errors", self.slicing.spec, model
        return evaluation.get_or_compute(cache_key, group_errors_by_slice, [model])[
            self._slice_code
        ]

    def get_quantity_source(self, model: str) -> str:
        """Return the source whose quantity defines the slice: `model`, or else TRUTH."""
        return model if self.slicing.per_model else TRUTH

    @property
    def _slice_code(self) -> int:
        return self.slice_index + 1

    def _get_slice_codes(self, evaluation: SceneEvaluation, model: str) -> Array:
        source_name = self.get_quantity_source(model)

        def compute_slice_codes() -> Array:
            return _compute_slice_codes(
                self.compute_values(evaluation, source_name),
                self.slicing,
                evaluation.get_subset_mask(),
            )

        return evaluation.get_or_compute(
            ("slices", self.slicing, source_name), compute_slice_codes, [source_name]
        )


def _compute_slice_codes(quantity_values: Array, slicing: Slicing, is_scored: Array) -> Array:
    """Return each point's slice index plus 1; 0 if it is NaN, unscored or below the first edge.

    Values beyond the last slice get the number of edges.
    """
    slice_edges = slicing.edges
    edge_comparator = np.greater if slicing.is_closed else np.greater_equal
    slice_codes = np.zeros(len(quantity_values), np.uint8)

    def fill_codes(start: int, stop: int) -> None:
        for row_slice in iter_chunk_slices(stop, start):
            chunk_values = (
                quantity_values[row_slice]
                if quantity_values.dtype.kind == "f"
                else quantity_values[row_slice].astype(float)
            )
            for edge in slice_edges[:-1]:
                slice_codes[row_slice] += (chunk_values >= edge).view(np.uint8)
            if slice_edges[-1] < math.inf:
                slice_codes[row_slice] += edge_comparator(chunk_values, slice_edges[-1]).view(
                    np.uint8
                )
            slice_codes[row_slice] *= is_scored[row_slice]

    map_ranges_in_threads(fill_codes, len(quantity_values), _MIN_ROWS_PER_THREAD)
    return as_read_only(slice_codes)


def _count_by_slice_and_class(
    slice_codes: Array, code_count: int, evaluation: SceneEvaluation
) -> Array:
    """Return the (code_count, classes + 1) weighted ground-truth counts."""
    scene = evaluation.scene
    column_count = evaluation.class_count + 1

    def count_point_range(start: int, stop: int) -> Array:
        flat_bin_indices = np.multiply(
            slice_codes[start:stop],
            column_count,
            dtype=np.min_scalar_type(code_count * column_count),
        )
        flat_bin_indices += scene.truth[start:stop]
        point_weights = None if scene.weights is None else scene.weights[start:stop]
        return count_values(flat_bin_indices, code_count * column_count, point_weights)

    partial_counts = map_ranges_in_threads(
        count_point_range, len(slice_codes), _MIN_ROWS_PER_THREAD
    )
    return as_read_only(np.sum(partial_counts, axis=0).reshape(code_count, column_count))
