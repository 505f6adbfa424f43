"""Benchmark data: copies of the public village scan if available, or else of the demo town."""

import math
import os
import runpy
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import laspy
import numpy as np
from plyfile import PlyData, PlyElement

import segviz
from segviz import Array


@dataclass(frozen=True)
class WorkloadTile:
    """The arrays of a scene, from which a benchmark creates a Scene or writes files."""

    points: Array
    truth: Array  # uint8 ids
    predictions: dict[str, Array]
    labels: segviz.LabelSet

    def to_scene(self, **scene_options: object) -> segviz.Scene:
        return segviz.Scene(self.points, self.truth, self.predictions, self.labels, **scene_options)

    def select_rows(self, row_indices: Array | slice) -> WorkloadTile:
        predictions = {
            model_name: predicted_ids[row_indices]
            for model_name, predicted_ids in self.predictions.items()
        }
        return WorkloadTile(
            self.points[row_indices], self.truth[row_indices], predictions, self.labels
        )

    def repeat_on_grid(self, copy_count: int) -> WorkloadTile:
        copies_per_side = math.ceil(math.sqrt(copy_count))
        tile_size = np.ceil(np.ptp(self.points, axis=0))
        copy_offsets = (
            np.array(
                [
                    (copy_index % copies_per_side, copy_index // copies_per_side, 0)
                    for copy_index in range(copy_count)
                ]
            )
            * tile_size
        )
        return replace(
            self,
            points=(self.points + copy_offsets[:, None]).reshape(-1, 3),
            truth=np.tile(self.truth, copy_count),
            predictions={
                model_name: np.tile(predicted_ids, copy_count)
                for model_name, predicted_ids in self.predictions.items()
            },
        )


class BenchmarkContext:
    """The options, working directory and shared data of a benchmark run."""

    def __init__(
        self,
        directory: Path,
        point_count: int,
        baseline_script: Path,
        evaluator_directory: Path | None = None,
        survey_directory: Path | None = None,
    ) -> None:
        os.environ["SEGVIZ_CACHE"] = "off"  # otherwise, later rounds would hit the cache
        self.directory = directory
        self.point_count = point_count
        self.baseline_script = baseline_script
        self.evaluator_directory = evaluator_directory
        self.survey_directory = survey_directory
        self.baseline_score = runpy.run_path(str(baseline_script))["score"]
        self._village_directory = Path(os.environ.get("SEGVIZ_TEST_DATA", ""), "village")
        self.data_description = (
            "the village" if self._village_directory.is_dir() else "the synthetic demo town"
        )

    @cached_property
    def small_tile(self) -> WorkloadTile:
        """The village or the demo town, with about half a million points."""
        if self._village_directory.is_dir():
            model_directories = [
                self._village_directory / model_name
                for model_name in ("forest", "pointwise", "voxel")
            ]
            load_options = {"labels": self._village_directory / "labels.csv"}
            scenes = [
                segviz.load(
                    self._village_directory / "truth",
                    model_directories,
                    scene=truth_path.stem,
                    **load_options,
                )
                for truth_path in sorted((self._village_directory / "truth").iterdir())
            ]
        else:
            scenes = [segviz.demo_town(size=210)]
        labels = scenes[0].labels

        def concatenate_ids(source_name: str) -> Array:
            return labels.to_ids(np.concatenate([scene.classes(source_name) for scene in scenes]))

        points = np.concatenate([scene.points for scene in scenes])
        predictions = {
            model_name: concatenate_ids(model_name).astype(np.uint8)
            for model_name in scenes[0].models
        }
        return WorkloadTile(points, concatenate_ids("truth").astype(np.uint8), predictions, labels)

    @cached_property
    def large_tile(self) -> WorkloadTile:
        return self.create_tile(self.point_count)

    def create_tile(self, point_count: int) -> WorkloadTile:
        return self.small_tile.repeat_on_grid(
            max(1, round(point_count / len(self.small_tile.points)))
        )

    @cached_property
    def labels_file(self) -> Path:
        csv_lines = [
            f"{label_class.id},{label_class.name},{label_class.tau}\n"
            for label_class in self.small_tile.labels.classes
        ]
        (self.directory / "labels.csv").write_text("".join(["id,name,tau\n", *csv_lines]))
        return self.directory / "labels.csv"

    def prepare_small_tile_files(self) -> list[Path]:
        """Return the source directories of four tiles, with predictions in three formats."""
        if self._village_directory.is_dir():
            return [
                self._village_directory / source_name
                for source_name in ("truth", *self.small_tile.predictions)
            ]
        for tile_index, row_indices in enumerate(
            np.array_split(self.small_tile.points[:, 0].argsort(), 4)
        ):
            source_directories = self.write_tile(
                "small",
                self.small_tile.select_rows(row_indices),
                "laz npy laz txt",
                f"t{tile_index}",
            )
        return source_directories

    def write_tile(
        self, directory_name: str, tile: WorkloadTile, suffixes_text: str, stem: str = "tile"
    ) -> list[Path]:
        """Write `tile`, and return the directories of the ground truth and of each model.

        `suffixes_text` has a space-separated file suffix for each source. The last one is repeated.
        """
        ids_by_source = {"truth": tile.truth, **tile.predictions}
        file_suffixes = suffixes_text.split()
        for source_index, (source_name, label_ids) in enumerate(ids_by_source.items()):
            path = (
                self.directory
                / directory_name
                / source_name
                / f"{stem}.{file_suffixes[min(source_index, len(file_suffixes) - 1)]}"
            )
            path.parent.mkdir(parents=True, exist_ok=True)
            if not path.exists():
                write_cloud(path, tile.points, label_ids)
        return [self.directory / directory_name / source_name for source_name in ids_by_source]

    def create_linked_scenes(self, source_directories: list[Path], scene_count: int) -> list[Path]:
        """Return new directories with `scene_count` links to each source directory's file."""
        link_directories = [
            source_directory.parent / f"x{scene_count}" / source_directory.name
            for source_directory in source_directories
        ]
        for source_directory, link_directory in zip(
            source_directories, link_directories, strict=True
        ):
            link_directory.mkdir(parents=True)
            (target_path,) = source_directory.iterdir()
            for scene_index in range(scene_count):
                (link_directory / f"tile_{scene_index}{target_path.suffix}").symlink_to(target_path)
        return link_directories


def write_cloud(path: Path, points: Array, label_ids: Array) -> None:
    if path.suffix == ".npy":
        np.save(path, label_ids)
    elif path.suffix == ".txt":
        np.savetxt(path, label_ids, "%d")
    elif path.suffix == ".ply":
        vertices = np.rec.fromarrays([*points.T, label_ids], names="x,y,z,label")
        PlyData([PlyElement.describe(vertices, "vertex")]).write(path)
    else:
        cloud = laspy.create(point_format=6)
        cloud.header.offsets = points[0].round()
        cloud.header.scales = [0.01] * 3
        cloud.x, cloud.y, cloud.z = points.T
        cloud.classification = label_ids
        cloud.write(path)
