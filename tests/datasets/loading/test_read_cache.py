"""Tests for the disk cache of decoded files."""

import dataclasses
import os
import shutil
from pathlib import Path

import laspy
import numpy as np
import pytest
from helpers.format_samples import CLOUD_WRITERS, LABEL_IDS, MESH_WRITERS, OTHER_WRITERS, POINTS
from helpers.synthetic_data import (
    add_label_noise,
    assert_same_scores,
    make_grid_points,
    make_stripe_labels,
    write_las_file,
    write_text_file,
)

import segviz
from segviz.cache import open_cache
from segviz.cache.maintenance import compute_usage_by_category
from segviz.core.input_manifest import InputFile
from segviz.datasets import reader_dispatch
from segviz.datasets.loading import read_cache
from segviz.datasets.loading.contents_serialization import _ContentsMetadata
from segviz.plugin.registry import load_registry


@pytest.fixture(autouse=True)
def _zero_min_cached_file_size(monkeypatch):
    monkeypatch.setattr(read_cache, "MIN_CACHED_FILE_BYTES", 0)


@pytest.fixture
def decoded_paths(monkeypatch):
    """Return a list that records the path of every read that is not a preview."""
    recorded_paths = []
    original_read = reader_dispatch._read_contents

    def record_and_read(reader, request):
        if not request.glance:
            recorded_paths.append(request.path.as_posix())
        return original_read(reader, request)

    monkeypatch.setattr(reader_dispatch, "_read_contents", record_and_read)
    return recorded_paths


def read_file(file_name, column_spec="", **read_options):
    file_readers = reader_dispatch.ReaderDispatcher(load_registry())
    reader, _ = file_readers.identify_reader(Path(file_name), Path(file_name).is_dir())
    return file_readers.read_file(InputFile(file_name, reader.name), column_spec, **read_options)


def assert_deep_equal(actual, expected):
    """Assert that nested values are equal, and that their arrays are bitwise identical."""
    assert type(actual) is type(expected) or isinstance(actual, list | tuple)
    if dataclasses.is_dataclass(actual):
        assert_deep_equal(vars(actual), vars(expected))
    elif isinstance(actual, dict):
        assert_deep_equal(list(actual.items()), list(expected.items()))
    elif isinstance(actual, list | tuple):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_deep_equal(actual_item, expected_item)
    elif isinstance(actual, np.ndarray):
        assert actual.dtype == expected.dtype
        assert actual.shape == expected.shape
        assert actual.tobytes() == expected.tobytes()
    else:
        assert actual == expected


def _write_laz_with_metadata(path):
    write_las_file(
        path,
        POINTS,
        LABEL_IDS,
        7,
        crs="EPSG:2263",
        withheld=LABEL_IDS == 1,
        red=LABEL_IDS.astype("u2"),
    )
    las_data = laspy.read(path)
    las_data.add_extra_dim(laspy.ExtraBytesParams("big", "u8", no_data=[2**63 + 1]))
    las_data.write(path)


def _write_compressed_hdf5(path):
    import h5py

    with h5py.File(path, "w") as hdf5_file:
        hdf5_file.create_dataset("points", data=POINTS, compression="gzip")
        hdf5_file.create_dataset("label", data=LABEL_IDS, compression="gzip")


def _write_s3dis_room(path):
    for object_name in ("wall_1", "chair_1"):
        write_text_file(f"{path}/Annotations/{object_name}.txt", "0 1 2 3 4 5\n1 1 2 3 4 5\n")


def _write_mask_stack(path):
    instance_masks = np.array([LABEL_IDS == 1, LABEL_IDS == 9, LABEL_IDS > 1])
    np.savez_compressed(path, masks=instance_masks, labels=[1, 2, 3], scores=[0.5, 0.1, 0.9])


SAMPLE_WRITERS = CLOUD_WRITERS | MESH_WRITERS | OTHER_WRITERS
CACHED_FORMAT_WRITERS = {
    file_name: SAMPLE_WRITERS[file_name]
    for file_name in (
        *("old.laz", "new.laz", "text.ply", "text-mesh.ply", "ascii.pcd", "packed.pcd"),
        *("bare.xyz", "named.csv", "labels.txt", "arrays.npz", "scan.e57", "mask.json"),
        *("mesh.obj", "mesh.off"),
    )
} | {
    "metadata.laz": _write_laz_with_metadata,
    "packed.h5": _write_compressed_hdf5,
    "room": _write_s3dis_room,
    "stack.npz": _write_mask_stack,
    "special-values.csv": lambda path: write_text_file(
        path, "a,b,c,d\n-0.0,nan,300,1e12\n1,2,-1,3\n"
    ),
}


@pytest.mark.parametrize("file_name", CACHED_FORMAT_WRITERS)
@pytest.mark.parametrize("needs_points", [True, False])
def test_read_cache_returns_identical_contents_without_decoding(
    file_name, needs_points, decoded_paths
):
    CACHED_FORMAT_WRITERS[file_name](file_name)
    decoded_contents = read_file(file_name, needs_points=needs_points)
    assert_deep_equal(decoded_contents, read_file(file_name, needs_points=needs_points))
    assert decoded_paths == [file_name]


@pytest.mark.parametrize("file_name", CACHED_FORMAT_WRITERS)
def test_read_cache_stores_preview_and_full_read_separately(file_name, monkeypatch):
    CACHED_FORMAT_WRITERS[file_name](file_name)
    full_contents = read_file(file_name)
    monkeypatch.setattr(read_cache, "can_memoize_digest", lambda path: True)
    preview_contents = read_file(file_name, is_preview=True)
    monkeypatch.setattr(
        reader_dispatch, "_read_contents", lambda *arguments: pytest.fail("the file was decoded")
    )
    assert_deep_equal(read_file(file_name, is_preview=True), preview_contents)
    assert_deep_equal(read_file(file_name), full_contents)


def test_serialize_contents_covers_every_contents_field():
    """A new field of `Contents` needs support in `serialize_contents` and its inverse."""
    array_field_names = {"points", "table", "class_scores", "withheld", "bounds", "faces", "masks"}
    field_names = {field.name for field in dataclasses.fields(segviz.Contents)}
    assert field_names - array_field_names - set(_ContentsMetadata.__struct_fields__) == {"shot"}


@pytest.mark.parametrize(
    "file_name", ["old.las", "binary.ply", "binary.pcd", "columns.npy", "groups.h5"]
)
def test_read_cache_skips_uncompressed_binary_formats(file_name):
    CLOUD_WRITERS[file_name](file_name)
    read_file(file_name)
    assert not compute_usage_by_category(open_cache().directory)


def test_read_cache_distinguishes_requests_for_same_file():
    write_text_file("a.txt", "1 2 3 4\n5 6 7 8\n")
    for _ in range(2):
        assert read_file("a.txt", "x,y,z,a").fields["a"].tolist() == [4, 8]
        assert read_file("a.txt", "a,x,y,z").fields["a"].tolist() == [1, 5]
        assert read_file("a.txt", "a,x,y,z", needs_points=False).points is None
        assert read_file("a.txt", "scores").class_scores.shape == (2, 4)
        for field_name in "ab":
            assert list(
                read_file(
                    "a.txt",
                    "a,b,c,d",
                    select_fields=reader_dispatch.create_single_field_selector(field_name),
                ).fields
            ) == [field_name]


def test_read_cache_hits_for_copy_with_different_name(decoded_paths):
    _write_s3dis_room("room")
    read_file("room")
    shutil.copytree("room", "copy")
    assert {path.parts[0] for path in read_file("copy").files} == {"copy"}
    assert decoded_paths == ["room"]


def test_read_cache_misses_after_s3dis_object_file_is_renamed():
    _write_s3dis_room("room")
    original_labels = set(read_file("room").fields["label"])
    Path("room/Annotations/chair_1.txt").rename("room/Annotations/door_1.txt")
    assert set(read_file("room").fields["label"]) != original_labels


def test_read_cache_detects_change_with_same_size_and_mtime():
    write_text_file("a.txt", "1\n2\n")
    read_file("a.txt")
    original_stat = Path("a.txt").stat()
    write_text_file("a.txt", "2\n1\n")
    os.utime("a.txt", ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert read_file("a.txt").fields["label"].tolist() == [2, 1]


def test_read_cache_skips_file_modified_during_read(monkeypatch):
    def modify_and_read(reader, request, original_read=reader_dispatch._read_contents):
        write_text_file("a.txt", "2\n1\n")
        return original_read(reader, request)

    write_text_file("a.txt", "1\n2\n")
    with monkeypatch.context() as patch:
        patch.setattr(reader_dispatch, "_read_contents", modify_and_read)
        read_file("a.txt")
    write_text_file("a.txt", "1\n2\n")
    assert read_file("a.txt").fields["label"].tolist() == [1, 2]


PLUGIN_READER_SOURCE = """
import numpy as np
import segviz

def read(request):
    return segviz.Contents(fields={"label": np.loadtxt("external_labels", int)})

@segviz.hookimpl
def segviz_readers():
    return [segviz.Reader("custom", ".txt", read)]
"""


def test_read_cache_skips_third_party_reader():
    write_text_file("custom.py", PLUGIN_READER_SOURCE)
    write_text_file("a.txt", "1\n2\n")
    for label_ids in ([1, 2], [3, 4]):
        np.savetxt("external_labels", label_ids, "%d")
        scene = segviz.load("a.txt", plugins=["custom.py"])
        assert scene.labels.to_ids(scene.truth).tolist() == label_ids


@pytest.fixture
def sample_tile():
    points = make_grid_points()
    truth = make_stripe_labels(points)
    write_las_file("truth/a.laz", points, truth)
    write_las_file("one/a.laz", points, add_label_noise(truth, 0.1))
    write_las_file("two/a.laz", points[::-1], add_label_noise(truth, 0.2)[::-1])
    return points, truth


def score_without_cache(cli, command_line):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SEGVIZ_CACHE", "off")
        return cli.run_score(command_line)


def test_score_decodes_only_replaced_prediction_on_rerun(cli, sample_tile, decoded_paths):
    points, truth = sample_tile
    cli.run_score("truth one two")
    write_las_file("one/a.laz", points, add_label_noise(truth, 0.3))
    decoded_paths.clear()
    results = cli.run_score("truth one two")
    assert [Path(path).parent.name for path in decoded_paths] == ["one"]
    assert_same_scores(results, score_without_cache(cli, "truth one two"))


def test_read_cache_deduplicates_equal_coordinates(sample_tile):
    segviz.load("truth", ["one", "two"])
    assert (
        compute_usage_by_category(open_cache().directory)[
            read_cache.COORDINATES_CATEGORY
        ].entry_count
        == 2
    )
    points = read_file("truth/a.laz").points
    assert read_file("one/a.laz", expected=points).points is points


def test_read_cache_keeps_prediction_coordinates_when_truth_changes(cli, sample_tile):
    points, truth = sample_tile
    cli.run_score("truth one")
    write_las_file("truth/a.laz", points[::-1], truth[::-1])
    assert_same_scores(cli.run_score("truth one"), score_without_cache(cli, "truth one"))


@pytest.mark.parametrize("corruption", ["deleted", "bit flip"])
def test_load_is_unaffected_by_missing_or_corrupt_cache_entry(corruption, sample_tile):
    def load_scene_arrays():
        scene = segviz.load("truth", ["one", "two"])
        return [scene.points, scene.truth, scene.classes("one"), scene.classes("two")]

    expected_arrays = load_scene_arrays()
    for entry_path in list(open_cache().directory.glob("*.entry")):
        entry_bytes = bytearray(entry_path.read_bytes())
        entry_bytes[-40] ^= 1
        entry_path.write_bytes(entry_bytes)
        if corruption == "deleted":
            entry_path.unlink()
        assert_deep_equal(load_scene_arrays(), expected_arrays)


def test_read_cache_stores_predictions_when_coordinates_exceed_limit(monkeypatch, decoded_paths):
    monkeypatch.setenv("SEGVIZ_CACHE_GB", "0.0002")
    points = make_grid_points(100)  # 240 kB
    truth = make_stripe_labels(points)
    write_las_file("truth/a.laz", points, truth)
    write_las_file("net/a.laz", points, add_label_noise(truth, 0.1))
    uncached_scene = segviz.load("truth", "net")
    decoded_paths.clear()
    assert_deep_equal(segviz.load("truth", "net").classes("net"), uncached_scene.classes("net"))
    assert [Path(path).parent.name for path in decoded_paths] == ["truth"]
