"""Reading files: 1 M labeled points, compared with the usual library for each format."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import h5py
import laspy
import numpy as np
import plyfile
import pyarrow
import pye57
import pypcd4
import trimesh
from PIL import Image
from pyarrow import parquet

import segviz
from benchmarks.measurement import ComparisonRow, measure_best_times
from benchmarks.workloads import BenchmarkContext, write_cloud
from segviz.core.input_manifest import InputFile
from segviz.datasets.reader_dispatch import ReaderDispatcher
from segviz.plugin.registry import load_registry


def run_benchmarks(context: BenchmarkContext) -> Iterator[ComparisonRow]:
    readers = ReaderDispatcher(load_registry())
    tile = context.create_tile(min(1_000_000, context.point_count))

    def compare_readers(
        description: str, path: Path, library_name: str, read_with_library: Callable[[Path], object]
    ) -> ComparisonRow:
        input_file = InputFile(
            str(path), readers.identify_reader(path, is_directory=False).reader.name
        )

        def select_label_field(field_names: list[str]) -> list[str]:
            label_fields = [
                field_name
                for field_name in field_names
                if field_name in ("classification", "label")
            ]
            return label_fields or field_names[:1]

        segviz_seconds, library_seconds = measure_best_times(
            lambda: readers.read_file(input_file, "x,y,z,label", select_fields=select_label_field),
            lambda: read_with_library(path),
            round_count=5,
        )
        return ComparisonRow(
            description, segviz_seconds, library_name, library_seconds, max_ratio=1.3
        )

    for suffix, library_name, read_with_library in (
        ("las", "laspy", _read_with_laspy),
        ("laz", "laspy", _read_with_laspy),
        ("ply", "plyfile", _read_with_plyfile),
        ("txt", "NumPy", lambda path: np.loadtxt(path, np.int32)),
    ):
        write_cloud(path := context.directory / f"read.{suffix}", tile.points, tile.truth)
        yield compare_readers(suffix.upper(), path, library_name, read_with_library)

    table = np.column_stack([tile.points - tile.points[0], tile.truth])
    np.savetxt(path := context.directory / "read.csv", table, "%.2f", ",", header="x,y,z,label")
    yield compare_readers(
        "CSV", path, "NumPy", lambda path: _split_points_and_labels(np.loadtxt(path, delimiter=","))
    )
    np.save(path := context.directory / "read.npy", table)
    yield compare_readers(
        "npy, four columns", path, "NumPy", lambda path: _split_points_and_labels(np.load(path))
    )
    np.savez(path := context.directory / "read.npz", points=tile.points, label=tile.truth)
    yield compare_readers("npz", path, "NumPy", lambda path: dict(np.load(path)))

    decimal_comma_text = (
        (context.directory / "read.csv").read_text().replace(",", ";").replace(".", ",")
    )
    (path := context.directory / "sheet.csv").write_text(decimal_comma_text)
    standard_csv_path = context.directory / "read.csv"
    comparison_row = compare_readers(
        "CSV with decimal commas",
        path,
        "NumPy, on the file with decimal points",
        lambda _: _split_points_and_labels(np.loadtxt(standard_csv_path, delimiter=",")),
    )
    yield replace(comparison_row, max_ratio=None)
    for description, write_file, library_name, read_with_library in (
        (
            "PTX",
            _write_ptx,
            "NumPy",
            lambda path: _split_points_and_labels(np.loadtxt(path, skiprows=10)),
        ),
        ("H5", _write_hdf5, "h5py", _read_with_h5py),
        ("Parquet", _write_parquet, "PyArrow", _read_with_pyarrow),
        ("E57", _write_e57, "pye57", _read_with_pye57),
    ):
        write_file(path := context.directory / f"read.{description.lower()}", table)
        yield compare_readers(description, path, library_name, read_with_library)

    cloud = pypcd4.PointCloud.from_xyzl_points(table.astype(np.float32))
    for encoding in ("ascii", "binary", "binary_compressed"):
        cloud.save(path := context.directory / "read.pcd", pypcd4.Encoding(encoding))
        yield compare_readers(f"PCD, {encoding}", path, "pypcd4", _read_with_pypcd4)

    image_side_pixels = int(len(tile.truth) ** 0.5)
    Image.fromarray(
        tile.truth[: image_side_pixels**2].reshape(image_side_pixels, image_side_pixels)
    ).save(path := context.directory / "a.png")
    yield compare_readers("PNG", path, "Pillow", lambda path: np.asarray(Image.open(path)))

    mesh = segviz.demo_room().mesh
    room_mesh = trimesh.Trimesh(mesh.vertices, mesh.faces.triangles, process=False)
    for suffix in ("obj", "off", "stl", "glb"):
        room_mesh.export(path := context.directory / f"room.{suffix}")
        description = f"{suffix.upper()}, {mesh.faces.count / 1e6:.1f} M faces"
        yield compare_readers(description, path, "trimesh", _read_with_trimesh)


def _split_points_and_labels(table: np.ndarray) -> object:
    return np.ascontiguousarray(table[:, :3]), table[:, 3].copy()


def _write_ptx(path: Path, table: np.ndarray) -> None:
    """Write `table` as a PTX file, with the label in the intensity column."""
    axes_text = "0 0 0\n1 0 0\n0 1 0\n0 0 1"
    matrix_text = "0 1 0 0\n-1 0 0 0\n0 0 1 0\n0 0 5 1"
    np.savetxt(
        path, table, "%.2f", header=f"{len(table)}\n1\n{axes_text}\n{matrix_text}", comments=""
    )


def _write_hdf5(path: Path, table: np.ndarray) -> None:
    with h5py.File(path, "w") as hdf5_file:
        hdf5_file["points"], hdf5_file["label"] = _split_points_and_labels(table)


def _read_with_h5py(path: Path) -> object:
    with h5py.File(path) as hdf5_file:
        return hdf5_file["points"][:], hdf5_file["label"][:]


def _write_parquet(path: Path, table: np.ndarray) -> None:
    parquet.write_table(pyarrow.table(list(table.T), ["x", "y", "z", "label"]), path)


def _read_with_pyarrow(path: Path) -> object:
    arrow_table = parquet.read_table(path)
    return np.column_stack([arrow_table[axis] for axis in "xyz"]), arrow_table["label"].to_numpy()


def _write_e57(path: Path, table: np.ndarray) -> None:
    """Write `table` as E57, with the label as intensity, since pye57 writes no extensions."""
    field_names = ("cartesianX", "cartesianY", "cartesianZ", "intensity")
    with pye57.E57(str(path), "w") as e57_file:
        e57_file.write_scan_raw(dict(zip(field_names, table.T.copy(), strict=True)))


def _read_with_pye57(path: Path) -> object:
    with pye57.E57(str(path)) as e57_file:
        scan_fields = e57_file.read_scan(0, intensity=True, ignore_missing_fields=True)
    return np.column_stack([scan_fields[f"cartesian{axis}"] for axis in "XYZ"]), scan_fields[
        "intensity"
    ]


def _read_with_laspy(path: Path) -> object:
    cloud = laspy.read(path)
    return cloud.xyz, np.array(cloud.classification)


def _read_with_plyfile(path: Path) -> object:
    vertices = plyfile.PlyData.read(path)["vertex"]
    return np.column_stack([vertices[axis] for axis in "xyz"]), np.array(vertices["label"])


def _read_with_pypcd4(path: Path) -> object:
    point_records = pypcd4.PointCloud.from_path(path).pc_data
    return np.stack([point_records[axis] for axis in "xyz"], axis=1, dtype=float), point_records[
        "label"
    ].copy()


def _read_with_trimesh(path: Path) -> object:
    (mesh,) = trimesh.load_scene(path, process=False).geometry.values()
    return np.asarray(mesh.vertices), np.asarray(mesh.faces, np.int32)
