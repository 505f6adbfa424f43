"""Chooses round-number edges for the slicings that specify none, once per run."""

import math
from collections.abc import Iterable

import numpy as np

from segviz.config.scoring_settings import Settings
from segviz.core.quantity_slicing import Slicing
from segviz.core.scene import Scene
from segviz.datasets.scene_source_protocols import SceneStream
from segviz.evaluation.quantity_slices import compute_quantity_values, find_quantity
from segviz.evaluation.scene_evaluation import SceneEvaluation
from segviz.evaluation.scene_evaluation_factory import create_scene_evaluation
from segviz.plugin.extension_types import Quantity
from segviz.plugin.registry import Registry
from segviz.utils.arrays import Array, sample_strided
from segviz.utils.errors import SegvizError
from segviz.utils.option_messages import OptionRef
from segviz.utils.progress import report_progress
from segviz.utils.shared_constants import TRUTH

_MAX_SCANNED_POINTS = 2_000_000  # no further scene is read after this many
_SAMPLED_POINTS_PER_SCENE = 50_000  # points
_TARGET_SLICE_COUNT = 8  # approximate
_MAX_DISCRETE_VALUES = 12  # up to this many distinct integers get one slice each
_MIN_LOG_SCALE_RATIO = 50  # a positive quantity that spans this factor gets logarithmic edges
_ROUND_MANTISSAS = (1, 2, 5)


def has_missing_slice_edges(settings: Settings) -> bool:
    return any(not Slicing(slicing_spec).edges for slicing_spec in settings.by)


def resolve_slice_edges(
    settings: Settings,
    registry: Registry,
    scenes: Iterable[Scene],
    source: SceneStream | None = None,
) -> Settings:
    """Return `settings` with edges for every slicing, chosen from a sample of `scenes`.

    `scenes` is consumed only as far as needed. `source` provides the neighboring tiles.
    """
    if not has_missing_slice_edges(settings):
        return settings
    report_progress("Choosing slice edges")
    unresolved_quantity_names = [
        slicing_spec for slicing_spec in settings.by if not Slicing(slicing_spec).edges
    ]
    samples_by_quantity: dict[str, list[Array]] = {
        quantity_name: [] for quantity_name in unresolved_quantity_names
    }
    needs_objects = any(
        find_quantity(registry, quantity_name).object_cell_size
        for quantity_name in unresolved_quantity_names
    )
    scanned_point_count = 0
    for scene in scenes:
        neighbor_tiles = source.get_neighbor_tiles(scene.name) if source and needs_objects else None
        evaluation = create_scene_evaluation(
            scene, registry, settings, neighbor_tiles=neighbor_tiles
        )
        for quantity_name, quantity_samples in samples_by_quantity.items():
            quantity_samples += _sample_quantity(find_quantity(registry, quantity_name), evaluation)
        scanned_point_count += len(scene)
        if scanned_point_count >= _MAX_SCANNED_POINTS:
            break
    resolved_specs = {
        quantity_name: _choose_slicing(quantity_name, np.concatenate(quantity_samples)).spec
        for quantity_name, quantity_samples in samples_by_quantity.items()
    }
    return settings.replace(
        by=tuple(resolved_specs.get(slicing_spec, slicing_spec) for slicing_spec in settings.by)
    )


def _sample_quantity(quantity: Quantity, evaluation: SceneEvaluation) -> list[Array]:
    """Return the quantity at a sample of the scored points, as one array per source."""
    is_scored = sample_strided(evaluation.get_subset_mask(), _SAMPLED_POINTS_PER_SCENE)
    source_names = evaluation.models if quantity.per_model else [TRUTH]
    return [
        sample_strided(
            compute_quantity_values(quantity, evaluation, source_name), _SAMPLED_POINTS_PER_SCENE
        )[is_scored]
        for source_name in source_names
    ]


def _choose_slicing(quantity_name: str, quantity_values: Array) -> Slicing:
    """Return a slicing whose unbounded outer slices cover the values of other scenes."""
    finite_values = quantity_values[np.isfinite(quantity_values)].astype(np.float64)
    if not len(finite_values):
        raise SegvizError(
            t"cannot choose edges, because no point has a finite value; give {quantity_name}:EDGES",
            source=OptionRef(by=quantity_name),
        )
    inner_edges = [
        edge for edge in _compute_round_edges(finite_values) if edge > finite_values.min()
    ]
    return Slicing(quantity_name).with_edges([-math.inf, *inner_edges, math.inf])


def _compute_round_edges(quantity_values: Array) -> list[float]:
    """Return discrete, logarithmic or linear edges, whichever suits `quantity_values`."""
    unique_values = np.unique(quantity_values)
    if (
        len(unique_values) <= _MAX_DISCRETE_VALUES
        and (unique_values == unique_values.round()).all()
    ):
        return list(unique_values.tolist())
    lower_bound, upper_bound = np.percentile(quantity_values, [1, 99]).tolist()
    if lower_bound == upper_bound:
        lower_bound, upper_bound = unique_values[[0, -1]].tolist()
    if lower_bound == upper_bound:
        return []
    if (
        lower_bound > 0
        and upper_bound > _MIN_LOG_SCALE_RATIO * lower_bound
        and np.median(quantity_values) < upper_bound / 4
    ):
        log_edges = [
            step
            for step in _list_round_numbers(lower_bound, upper_bound)
            if lower_bound < step <= upper_bound
        ]
        return (
            log_edges
            if len(log_edges) <= _TARGET_SLICE_COUNT + 2
            else [edge for edge in log_edges if _is_power_of_ten(edge)]
        )
    min_slice_width = (upper_bound - lower_bound) / (_TARGET_SLICE_COUNT + 2)
    step = next(
        step
        for step in _list_round_numbers(min_slice_width, 10 * min_slice_width)
        if step >= min_slice_width
    )
    return [
        edge_index * step
        for edge_index in range(math.floor(lower_bound / step) + 1, math.ceil(upper_bound / step))
    ]


def _list_round_numbers(lower_bound: float, upper_bound: float) -> list[float]:
    """Return 1, 2 and 5 times each power of ten, covering at least the range of the bounds."""
    exponents = range(math.floor(math.log10(lower_bound)), math.ceil(math.log10(upper_bound)) + 1)
    return [
        float(f"{mantissa}e{exponent}") for exponent in exponents for mantissa in _ROUND_MANTISSAS
    ]


def _is_power_of_ten(number: float) -> bool:
    return math.isclose(number, 10.0 ** round(math.log10(number)))
