"""Joins objects across the edges of a survey's tiles, with one tile in memory at a time.

Each tile is reduced to its border: the grid cells next to another tile, and the totals of the
components that occupy them. Components whose cells touch are one object.
"""

import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from segviz.cache import compute_code_key, open_cache
from segviz.config.option_spec import PipelineStage
from segviz.config.project_file import relocate_project_paths
from segviz.config.scoring_settings import Settings
from segviz.core.input_manifest import SceneFiles
from segviz.datasets.file_change_detection import InputDigests
from segviz.datasets.loading.scene_reader import SceneReader
from segviz.datasets.resolution.resampling_units import is_cut_output_directory
from segviz.datasets.survey import Survey
from segviz.evaluation.executors.worker_pool import WorkerPool
from segviz.evaluation.msgpack_encoding import compute_digest
from segviz.evaluation.plan import EvaluationPlan
from segviz.evaluation.scene_evaluation_factory import create_scene_evaluation
from segviz.evaluation.scene_objects import (
    FIRST_ERROR_SIZE_COLUMN,
    POINT_COUNT_COLUMN,
    SpanningObjects,
    compute_component_totals,
    find_components,
)
from segviz.plugin.extension_types import Assessment, Ensemble, Quantity, Subset
from segviz.utils.arrays import Array, iter_chunk_slices
from segviz.utils.errors import wrap_plugin_errors
from segviz.utils.progress import report_progress
from segviz.utils.shared_constants import TRUTH

# Points in touching cells are under 2 cell sizes apart on each axis. The third absorbs rounding.
_BORDER_WIDTH_IN_CELLS = 3


class _TileBorder(NamedTuple):
    """The C components of a tile that may continue in another, and their M border cells."""

    source_indices: Array  # (C,)
    representative_point_indices: Array  # (C,) the index of one point of each component
    source_class_codes: Array  # (C,) source index * class count + class index
    instance_ids: Array  # (C,) -1 unless the component is an instance whose id other tiles share
    totals: Array  # (C, FIRST_ERROR_SIZE_COLUMN + sources)
    cell_coordinates: (
        Array  # (M, 3) grid coordinates; a cell occurs once for each of its components
    )
    cell_component_indices: Array  # (M,) component indices, below C


@dataclass(frozen=True)
class _BorderRequest:
    """The parameters of the border computation that all tiles share. It is sent to workers."""

    reader: SceneReader
    cell_size: float
    settings: Settings  # only what derived models need
    compared_models: tuple[str, ...]  # the inputs of the derived models

    @property
    def sources(self) -> tuple[str, ...]:
        return (TRUTH, *self.reader.source_reader.project.model_names, *self.settings.derive)


class _BorderTask(NamedTuple):
    """The per-tile parameters of the border computation."""

    tile: SceneFiles
    neighbor_boxes: Array  # (T, 2, 3)
    shares_instance_ids: bool


def list_object_cell_sizes(plan: EvaluationPlan) -> list[float]:
    """Return the cell sizes with which the plan's extensions find objects."""
    extensions: list[Assessment | Subset | Quantity] = [
        *plan.assessments,
        *plan.subsets,
        *plan.quantities,
    ]
    cell_sizes = set()
    for extension in extensions:
        if extension.object_cell_size:
            with wrap_plugin_errors(str(extension)):
                option_values = extension.settings(plan.settings.options)
                cell_sizes.add(float(extension.object_cell_size(option_values, plan.labels)))
    return sorted(cell_sizes)


def find_spanning_objects_for_plan(
    survey: Survey | None, plan: EvaluationPlan, worker_pool: WorkerPool | None = None
) -> dict[str, dict[float, SpanningObjects]]:
    """Return the spanning objects that `plan` needs, by tile name and then by cell size."""
    if survey is None:
        return {}
    objects_by_cell_size = {
        cell_size: find_spanning_objects(survey, cell_size, plan.settings, plan.models, worker_pool)
        for cell_size in list_object_cell_sizes(plan)
    }
    return {
        tile_name: {
            cell_size: objects_by_cell_size[cell_size][tile_name]
            for cell_size in objects_by_cell_size
        }
        for tile_name in survey.tiles
    }


def find_spanning_objects(
    survey: Survey,
    cell_size: float,
    settings: Settings,
    model_names: Sequence[str],
    worker_pool: WorkerPool | None = None,
) -> Mapping[str, SpanningObjects]:
    """Return each tile's parts of the objects that span several tiles, by tile name.

    `settings` and `model_names` define the derived models. These are excluded if one of
    `model_names` is missing from the other tiles, such as a copy that was edited with the brush.
    """
    border_request = _BorderRequest(survey.reader, cell_size, Settings(), ())
    if settings.derive and all(map(survey.has_source, model_names)):
        derivation_settings = Settings(derive=settings.derive, options=settings.options)
        border_request = _BorderRequest(
            survey.reader, cell_size, derivation_settings, tuple(model_names)
        )
    cache_key = compute_digest(
        cell_size,
        border_request.settings,
        border_request.compared_models,
        border_request.reader.edits,
    )
    return survey.get_or_compute_result(
        cache_key,
        partial(_join_objects_across_tiles, survey, border_request, worker_pool or WorkerPool()),
    )


def _join_objects_across_tiles(
    survey: Survey, request: _BorderRequest, worker_pool: WorkerPool
) -> dict[str, SpanningObjects]:
    tile_extents = survey.compute_extents()
    border_width = _BORDER_WIDTH_IN_CELLS * request.cell_size
    neighbor_names_by_tile = {
        tile_name: survey.find_tiles_within_radius(tile_name, border_width)
        for tile_name in survey.tiles
    }
    border_tasks = [
        _BorderTask(
            tile,
            np.array(
                [
                    tile_extents[neighbor_name].box
                    for neighbor_name in neighbor_names_by_tile[tile_name]
                ]
            ).reshape(-1, 2, 3),
            is_cut_output_directory(tile.group),
        )
        for tile_name, tile in survey.tiles.items()
    ]
    border_tasks = [
        task for task in border_tasks if len(task.neighbor_boxes) or task.shares_instance_ids
    ]
    border_graph = _BorderGraph(len(request.sources) * len(request.reader.labels))
    for task, tile_border in zip(
        border_tasks,
        _load_or_compute_borders(survey, request, border_tasks, worker_pool),
        strict=True,
    ):
        border_graph.add_tile(task.tile, tile_border, neighbor_names_by_tile[task.tile.name])
        report_progress(
            "Joining objects across tiles", len(border_graph.borders_by_tile), len(border_tasks)
        )
    empty_indices = np.zeros(0, np.int64)
    empty_totals = np.zeros((0, FIRST_ERROR_SIZE_COLUMN + len(request.sources)))
    empty_objects = SpanningObjects(
        request.sources,
        empty_indices,
        empty_indices,
        empty_indices,
        empty_totals,
        empty_indices > 0,
    )
    return dict.fromkeys(survey.tiles, empty_objects) | dict(
        border_graph.iter_spanning_objects(request.sources)
    )


class _BorderGraph:
    """A graph of border components. A tile's cells are kept until its neighbors are added."""

    def __init__(self, source_class_count: int) -> None:
        self.borders_by_tile: dict[str, _TileBorder] = {}  # without their cells
        self._source_class_count = source_class_count
        self._component_count = 0
        self._id_space_by_directory: dict[str, int] = {}  # by the output directory of `segviz cut`
        self._instance_tables: list[
            Array
        ] = []  # rows of component, id space, instance id and group
        self._edge_arrays: list[Array] = []  # each (2, E) component indices
        self._cells_by_tile: dict[
            str, tuple[Array, Array, Array]
        ] = {}  # with groups and components
        self._pending_neighbors_by_tile: dict[str, set[str]] = {}

    def add_tile(
        self, tile: SceneFiles, border: _TileBorder, neighbor_names: Sequence[str]
    ) -> None:
        component_offset = self._component_count
        self._component_count += len(border.representative_point_indices)
        self.borders_by_tile[tile.name] = border._replace(
            cell_coordinates=np.zeros((0, 3)), cell_component_indices=np.zeros(0, int)
        )
        instance_component_indices = np.flatnonzero(border.instance_ids >= 0)
        id_space_index = self._id_space_by_directory.setdefault(
            tile.group, len(self._id_space_by_directory)
        )
        instance_keys = (
            np.full(len(instance_component_indices), id_space_index),
            border.instance_ids[instance_component_indices],
        )
        self._instance_tables.append(
            np.column_stack(
                [
                    component_offset + instance_component_indices,
                    *instance_keys,
                    border.source_class_codes[instance_component_indices],
                ]
            )
        )

        component_indices = border.cell_component_indices
        self._cells_by_tile[tile.name] = (
            border.cell_coordinates,
            border.source_class_codes[component_indices],
            component_offset + component_indices,
        )
        self._connect_cells(
            [
                tile_name
                for tile_name in (tile.name, *neighbor_names)
                if tile_name in self._cells_by_tile
            ]
        )
        self._pending_neighbors_by_tile[tile.name] = {
            tile_name for tile_name in neighbor_names if tile_name not in self.borders_by_tile
        }
        for tile_name in (tile.name, *neighbor_names):
            if tile_name in self._cells_by_tile:
                self._pending_neighbors_by_tile[tile_name].discard(tile.name)
                if not self._pending_neighbors_by_tile[tile_name]:
                    del self._cells_by_tile[tile_name], self._pending_neighbors_by_tile[tile_name]

    def iter_spanning_objects(
        self, source_names: tuple[str, ...]
    ) -> Iterator[tuple[str, SpanningObjects]]:
        if not self._component_count:
            return
        object_indices = self._compute_object_indices()
        component_totals = np.concatenate(
            [border.totals for border in self.borders_by_tile.values()]
        )
        object_totals = np.column_stack(
            [np.bincount(object_indices, totals_column) for totals_column in component_totals.T]
        )
        is_spanning = np.bincount(object_indices) > 1
        size_order = np.argsort(-component_totals[:, POINT_COUNT_COLUMN], kind="stable")
        largest_component_by_object = size_order[
            np.unique(object_indices[size_order], return_index=True)[1]
        ]
        stop_index = 0
        for tile_name, border in self.borders_by_tile.items():
            start_index, stop_index = (
                stop_index,
                stop_index + len(border.representative_point_indices),
            )
            part_indices = np.flatnonzero(is_spanning[object_indices[start_index:stop_index]])
            part_object_indices = object_indices[start_index + part_indices]
            largest_component_indices = largest_component_by_object[part_object_indices]
            spanning_objects = SpanningObjects(
                source_names,
                border.source_indices[part_indices],
                border.representative_point_indices[part_indices],
                _find_first_occurrences(part_object_indices),
                object_totals[part_object_indices],
                (largest_component_indices >= start_index)
                & (largest_component_indices < stop_index),
            )
            yield tile_name, spanning_objects

    def _connect_cells(self, tile_names: Iterable[str]) -> None:
        """Add edges between the components of these tiles that have touching cells."""
        from segviz.spatial.voxel_connected_components import Grid

        arrays_by_field = zip(
            *(self._cells_by_tile[tile_name] for tile_name in tile_names), strict=True
        )
        cell_coordinates, source_class_codes, component_indices = map(
            np.concatenate, arrays_by_field
        )
        if len(cell_coordinates):
            cell_cluster_indices = (
                Grid(cell_coordinates, 1.0)
                .pieces(source_class_codes, self._source_class_count)
                .number
            )
            root_component_indices = component_indices[
                _find_first_occurrences(cell_cluster_indices)
            ]
            edge_codes = np.unique(
                component_indices * self._component_count + root_component_indices
            )
            self._edge_arrays.append(np.array(np.divmod(edge_codes, self._component_count)))

    def _compute_object_indices(self) -> Array:
        """Return each component's object index."""
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        instance_table = np.concatenate(self._instance_tables)
        component_indices = instance_table[:, 0]
        instance_edges = np.array(
            [component_indices, component_indices[_find_first_occurrences(instance_table[:, 1:])]]
        )
        edges = np.concatenate([*self._edge_arrays, instance_edges], axis=1)
        matrix_shape = self._component_count, self._component_count
        adjacency_matrix = coo_array((np.ones(edges.shape[1], bool), tuple(edges)), matrix_shape)
        return connected_components(adjacency_matrix, directed=False)[1]


def _find_first_occurrences(keys: Array) -> Array:
    """Return the index of the first occurrence of each value, or row, of `keys`."""
    _, first_indices, inverse_indices = np.unique(
        keys, True, True, axis=0 if keys.ndim > 1 else None
    )
    return first_indices[inverse_indices]


def _load_or_compute_borders(
    survey: Survey, request: _BorderRequest, tasks: Sequence[_BorderTask], worker_pool: WorkerPool
) -> Iterator[_TileBorder]:
    """Yield each task's border, from the cache or from a worker."""
    cache = open_cache()
    key_builder = _BorderCacheKeyBuilder(survey, request)
    cache_keys = list(map(key_builder.compute_key, tasks))
    is_cached_by_task = [
        bool(cache_key and cache.load_arrays(cache_key)) for cache_key in cache_keys
    ]
    uncached_tasks = [
        task for task, is_cached in zip(tasks, is_cached_by_task, strict=True) if not is_cached
    ]
    worker_pool.start_for_scenes([task.tile for task in uncached_tasks])
    computed_borders = worker_pool.map(partial(_compute_border, request), uncached_tasks)
    for task, cache_key, is_cached in zip(tasks, cache_keys, is_cached_by_task, strict=True):
        if is_cached:
            border_arrays = cache.load_arrays(cache_key)  # it may have been evicted since
            yield (
                _TileBorder(**border_arrays) if border_arrays else _compute_border(request, task)[0]
            )
            continue
        border, read_paths, elapsed_seconds = next(computed_borders)
        # The key covers neither a sidecar file that the reader found, nor a change during the read.
        listed_paths = [input_file.path for input_file in task.tile.files]
        are_paths_in_key = all(any(map(path.is_relative_to, listed_paths)) for path in read_paths)
        if cache_key and are_paths_in_key and cache_key == key_builder.compute_key(task):
            cache.store_arrays(cache_key, border._asdict(), elapsed_seconds, "summaries")
        yield border


class _BorderCacheKeyBuilder:
    """Digests all inputs of a tile's border. Third-party extensions disable caching."""

    def __init__(self, survey: Survey, request: _BorderRequest) -> None:
        self._request = request
        source_reader = request.reader.source_reader
        registry = source_reader.readers.registry
        self._input_digests = InputDigests(survey.manifest, registry)
        reader_names = {
            input_file.reader for tile in survey.tiles.values() for input_file in tile.files
        }
        extensions = [
            *(source_reader.readers.by_name[name] for name in reader_names),
            *(registry.find_extension(Ensemble, name) for name in request.settings.derive),
        ]
        self._shared_key = ""
        if open_cache().is_enabled and not any(map(registry.is_third_party, extensions)):
            self._shared_key = compute_digest(
                "object borders",
                compute_code_key(),
                relocate_project_paths(
                    source_reader.project, os.path.abspath
                ).with_only_stage_options([PipelineStage.LOADING]),
                source_reader.meridian,
                request.reader.labels,
                {
                    name: source_spec.cache_key
                    for name, source_spec in survey.manifest.sources.items()
                },
                list(
                    map(
                        self._input_digests.compute_path_fingerprint, survey.manifest.settings_files
                    )
                ),
                request.cell_size,
                request.settings,
                request.compared_models,
            )

    def compute_key(self, task: _BorderTask) -> str:
        """Return the cache key of the task's border, or "" if it must not be cached."""
        if self._shared_key:
            with suppress(OSError):  # reading the tile reports it
                return compute_digest(
                    self._shared_key,
                    self._input_digests.compute_scene_fingerprint(task.tile),
                    self._request.reader.edits.get(task.tile.name),
                    task.neighbor_boxes,
                    task.shares_instance_ids,
                )
        return ""


def _compute_border(
    request: _BorderRequest, task: _BorderTask
) -> tuple[_TileBorder, Sequence[Path], float]:
    """Return a tile's border, the files that were read, and the elapsed seconds."""
    start_time = time.perf_counter()
    scene = request.reader.read_scene(task.tile)
    registry = request.reader.source_reader.readers.registry
    evaluation = create_scene_evaluation(
        scene, registry, request.settings, request.compared_models or None
    )
    points = scene.require_points()
    border_point_indices = _find_border_point_indices(
        points, task.neighbor_boxes, request.cell_size
    )
    cell_coordinates = np.floor(points[border_point_indices] / request.cell_size)
    sort_order = np.lexsort(cell_coordinates.T)
    border_point_indices, cell_coordinates = (
        border_point_indices[sort_order],
        cell_coordinates[sort_order],
    )
    cell_indices = np.cumsum(
        (np.diff(cell_coordinates, axis=0, prepend=cell_coordinates[:1]) != 0).any(axis=1)
    )

    source_borders = []
    component_offset = 0
    for source_index, source_name in enumerate(request.sources):
        components = find_components(evaluation, source_name, request.cell_size)
        component_count = len(components.classes)
        first_instance_index = component_count - len(components.instance_ids)
        border_component_indices = components.component_indices[border_point_indices]
        # An instance is joined by its id, and not by contact.
        node_indices = np.flatnonzero(
            (border_component_indices >= 0) & (border_component_indices < first_instance_index)
        )
        node_keys = (
            cell_indices[node_indices] * component_count + border_component_indices[node_indices]
        )
        node_indices = node_indices[np.unique(node_keys, return_index=True)[1]]
        representative_point_indices = np.full(component_count, -1)
        np.maximum.at(
            representative_point_indices,
            border_component_indices[node_indices],
            border_point_indices[node_indices],
        )
        instance_ids = np.full(component_count, -1)
        if task.shares_instance_ids and first_instance_index < component_count:
            instance_ids[first_instance_index:] = components.instance_ids
            instance_point_indices = np.flatnonzero(
                components.component_indices >= first_instance_index
            )
            np.maximum.at(
                representative_point_indices,
                components.component_indices[instance_point_indices],
                instance_point_indices,
            )
        selected_components = np.flatnonzero(representative_point_indices >= 0)
        source_borders.append(
            _TileBorder(
                np.full(len(selected_components), source_index),
                representative_point_indices[selected_components],
                source_index * evaluation.class_count
                + components.classes[selected_components].astype(np.int64),
                instance_ids[selected_components],
                compute_component_totals(evaluation, components, request.sources)[
                    selected_components
                ],
                cell_coordinates[node_indices],
                component_offset
                + selected_components.searchsorted(border_component_indices[node_indices]),
            )
        )
        component_offset += len(selected_components)
    border = _TileBorder(*map(np.concatenate, zip(*source_borders, strict=True)))
    return border, scene.origin.files, time.perf_counter() - start_time


def _find_border_point_indices(points: Array, neighbor_boxes: Array, cell_size: float) -> Array:
    """Return the indices of the finite points whose cell can touch a cell in `neighbor_boxes`."""
    min_cells = np.floor(neighbor_boxes[:, 0] / cell_size) - 1
    max_cells = np.floor(neighbor_boxes[:, 1] / cell_size) + 1
    is_near_neighbor = np.zeros(len(points), bool)
    for point_slice in iter_chunk_slices(len(points)):
        cell_x, cell_y = (np.floor(points[point_slice, axis] / cell_size) for axis in range(2))
        for min_cell, max_cell in zip(min_cells, max_cells, strict=True):
            is_near_neighbor[point_slice] |= (
                (cell_x >= min_cell[0])
                & (cell_x <= max_cell[0])
                & (cell_y >= min_cell[1])
                & (cell_y <= max_cell[1])
            )
    point_indices = np.flatnonzero(is_near_neighbor)
    return point_indices[np.isfinite(points[point_indices]).all(axis=1)]
