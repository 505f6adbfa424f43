"""Extracts halos, so that a survey's tiles are scored as if merged, one tile at a time.

A tile's halo is the points of other tiles within the search radius. They are not scored, and serve
only as neighbors.
"""

import pickle
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from segviz.core.input_manifest import SceneFiles
from segviz.core.scene import Scene, concatenate_scenes
from segviz.datasets.loading.lazy_fields import LazyFields
from segviz.datasets.loading.scene_reader import SceneReader
from segviz.datasets.neighbor_tiles import extract_halo
from segviz.datasets.survey import Survey
from segviz.evaluation.executors.worker_pool import WorkerPool
from segviz.utils.arrays import Array
from segviz.utils.progress import report_progress


class HaloStore:
    """Extracts the tiles' halos in one pass, and keeps them in `halo_directory` until needed."""

    def __init__(self, survey: Survey, worker_pool: WorkerPool, halo_directory: Path) -> None:
        self._survey = survey
        self._worker_pool = worker_pool
        self._halo_directory = halo_directory
        self._tile_index_by_name = {
            tile_name: tile_index for tile_index, tile_name in enumerate(survey.tiles)
        }

    def extract_and_store_halos(
        self, target_tiles: Sequence[SceneFiles], search_radius: float
    ) -> None:
        """Store the halos of `target_tiles`, reading each adjacent tile once."""
        tile_extents = self._survey.compute_extents(self._worker_pool.map)
        target_tile_names = {tile.name for tile in target_tiles}
        extraction_tasks = []
        for tile_name, tile in self._survey.tiles.items():
            neighbor_names = target_tile_names.intersection(
                self._survey.find_tiles_within_radius(tile_name, search_radius)
            )
            if neighbor_names:
                extraction_tasks.append(
                    (
                        tile,
                        {
                            self._tile_index_by_name[neighbor_name]: tile_extents[neighbor_name].box
                            for neighbor_name in neighbor_names
                        },
                    )
                )
        extracted_halos = self._worker_pool.map(
            partial(_extract_tile_halos, self._survey.reader, search_radius), extraction_tasks
        )
        for completed_count, halos_by_tile_index in enumerate(extracted_halos, 1):
            report_progress("Extracting tile halos", completed_count, len(extraction_tasks))
            for tile_index, halo in halos_by_tile_index.items():
                with (self._halo_directory / str(tile_index)).open("ab") as halo_file:
                    pickle.dump(halo, halo_file)

    def consume_halos(self, tile: SceneFiles) -> Iterator[Scene]:
        """Yield the halo from each neighbor of `tile`, and then delete the stored file."""
        halo_path = self._halo_directory / str(self._tile_index_by_name[tile.name])
        if halo_path.exists():
            with halo_path.open("rb") as halo_file:
                while halo_file.peek(1):
                    yield pickle.load(
                        halo_file
                    )  # written by `extract_and_store_halos`, in a private directory
            halo_path.unlink()


def append_halos(tile: Scene, halos: Sequence[Scene]) -> Scene:
    """Return `tile` followed by the points of `halos`, which serve only as neighbors."""
    if not halos:
        return tile
    instance_ids_by_source = {
        source_name: instance_ids.astype(np.int64, copy=False)
        for source_name, instance_ids in tile.instances.items()
    }
    stripped_tile = tile.replace(instances=instance_ids_by_source, details={}, fields={})
    joined_scene = concatenate_scenes(
        [stripped_tile, *(_pad_halo(halo, tile) for halo in halos)], tile.name
    )
    halo_point_count = len(joined_scene) - len(tile)

    def read_padded_field(field_name: str) -> Array:
        field_values = tile.fields[field_name]
        return np.pad(field_values, [(0, halo_point_count)] + [(0, 0)] * (field_values.ndim - 1))

    detail_row_indices = (
        np.append(np.arange(len(tile)), np.full(halo_point_count, -1))
        if tile.details
        else slice(None)
    )
    # Cached statistics depend on the files of the halos too.
    input_paths = dict.fromkeys(
        input_path for source_scene in (tile, *halos) for input_path in source_scene.origin.files
    )
    return joined_scene.replace(
        origin=replace(tile.origin, files=tuple(input_paths)),
        mesh=tile.mesh,
        details={
            source_name: source_details.select_points(detail_row_indices)
            for source_name, source_details in tile.details.items()
        },
        fields=LazyFields(
            {field_name: partial(read_padded_field, field_name) for field_name in tile.fields}
        ),
    )


def _pad_halo(halo: Scene, tile: Scene) -> Scene:
    """Return `halo` with the arrays that `tile` has: unscored, unweighted and in no instance.

    A model that `halo` lacks, such as a copy that was edited with the brush, predicts no class.
    """
    point_count = len(halo)
    empty_prediction = np.full_like(halo.truth, len(tile.labels))
    return Scene.from_parts(
        name=halo.name,
        labels=halo.labels,
        points=halo.points,
        truth=halo.truth,
        predictions={
            model_name: halo.predictions.get(model_name, empty_prediction)
            for model_name in tile.models
        },
        weights=None if tile.weights is None else np.zeros(point_count, tile.weights.dtype),
        scored=np.zeros(point_count, bool),
        instances=dict.fromkeys(tile.instances, np.full(point_count, -1, np.int64)),
    )


def _extract_tile_halos(
    reader: SceneReader, search_radius: float, extraction_task: tuple[SceneFiles, dict[int, Array]]
) -> dict[int, Scene]:
    """Read one tile, and return its points near each neighbor's box, by tile index."""
    tile_files, neighbor_boxes = extraction_task
    tile = reader.read_scene(tile_files)
    return {
        tile_index: extract_halo(tile, neighbor_box, search_radius)
        for tile_index, neighbor_box in neighbor_boxes.items()
    }
