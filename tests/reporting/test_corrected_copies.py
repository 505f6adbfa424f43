"""Corrected copies of the ground truth, in each format. All data are synthetic."""

import shutil
import stat
from pathlib import Path

import h5py
import laspy
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from helpers.format_samples import (
    CLOUD_WRITERS,
    LABEL_IDS,
    OTHER_WRITERS,
    POINT_TABLE,
    POINTS,
    POLYGONS,
    VERTICES,
)
from helpers.synthetic_data import (
    ABC_LABELS,
    ensure_parent_directory,
    make_grid_points,
    make_label_set,
    make_stripe_labels,
    write_las_file,
    write_npy_file,
    write_ply_file,
    write_text_file,
)
from PIL import Image

import segviz
from segviz.api.project_loader import open_input_project
from segviz.io.arrays.npy import write_directory_correction
from segviz.plugin.io_types import Correction
from segviz.reporting.corrected_copies import save_corrected_copies

FILE_NAMES_WITHOUT_WRITER = ("scan.e57", "one.bag", "ros1.mcap", "ros2.mcap", "ros2-directory")


def open_scene_source(truth_path, **input_options):
    input_options.setdefault("labels", ABC_LABELS)
    return open_input_project(truth_path, None, input_options).source


def load_truth_classes(truth_path, **input_options):
    scene_source = open_scene_source(truth_path, **input_options)
    return {
        scene_name: scene_source.load_scene(scene_name).truth
        for scene_name in scene_source.scene_names
    }


def save_corrections(
    truth_path, row_indices, class_indices, output_directory="out", **input_options
):
    scene_source = open_scene_source(truth_path, **input_options)
    changes_by_scene = dict.fromkeys(
        scene_source.scene_names, (np.array(row_indices), np.array(class_indices))
    )
    return save_corrected_copies(scene_source, changes_by_scene, Path(output_directory))


def write_pointcept_scene(scene_directory):
    write_npy_file(f"{scene_directory}/coord.npy", POINTS)
    write_npy_file(f"{scene_directory}/segment.npy", LABEL_IDS[:, None].astype("i2") - 1)


def write_hdf5_blocks(path):
    with h5py.File(path, "w") as hdf5_file:
        hdf5_file["data"] = np.stack([POINTS, POINTS + 9])
        hdf5_file["label"] = np.stack([LABEL_IDS, LABEL_IDS[::-1]])


def create_face_label_writer(**ply_options):
    face_fields = {"label": np.arange(40) % 3 + 1}
    return lambda path: write_ply_file(
        path, VERTICES, POLYGONS * 20, face_fields, writer_options=ply_options
    )


def write_palette_image(path):
    image = Image.fromarray(LABEL_IDS.reshape(8, 8))
    image.putpalette(range(12))
    image.save(path)


WRITERS_BY_FILE_NAME = {
    name: write for name, write in CLOUD_WRITERS.items() if name not in FILE_NAMES_WITHOUT_WRITER
} | {
    **{name: OTHER_WRITERS[name] for name in ("labels.txt", "image.png", "scan.label")},
    "plain.npy": lambda path: write_npy_file(path, LABEL_IDS),
    "batch.npy": lambda path: write_npy_file(path, LABEL_IDS[None]),
    "by-column.npy": lambda path: write_npy_file(path, np.asfortranarray(POINT_TABLE)),
    "single-array.npz": lambda path: np.savez(path, LABEL_IDS),
    "one-row.txt": lambda path: np.savetxt(path, LABEL_IDS[None], "%d"),
    "floats.txt": lambda path: np.savetxt(path, POINT_TABLE),
    "titled.txt": lambda path: np.savetxt(
        path, POINT_TABLE, header="[survey]\nx y z label", comments=""
    ),
    "faces.ply": create_face_label_writer(),
    "text-faces.ply": create_face_label_writer(text=True),
    "big-faces.ply": create_face_label_writer(byte_order=">"),
    "ascii-comment.ply": create_face_label_writer(comments=["was format ascii 1.0"]),
    "big-endian-comment.ply": lambda path: write_ply_file(
        path,
        POINTS,
        writer_options={"comments": ["was binary_big_endian"]},
        label=LABEL_IDS.astype("i4"),
    ),
    "room": write_pointcept_scene,
    "blocks.h5": write_hdf5_blocks,
    "palette.png": write_palette_image,
    "16-bit.png": lambda path: Image.fromarray(LABEL_IDS.reshape(8, 8).astype("u2")).save(path),
}


def read_file_contents(path):
    file_paths = sorted(Path(path).rglob("*")) if Path(path).is_dir() else [Path(path)]
    return [file_path.read_bytes() for file_path in file_paths]


@pytest.mark.parametrize("file_name", WRITERS_BY_FILE_NAME)
def test_save_corrected_round_trips_random_edits_and_preserves_other_fields(file_name):
    WRITERS_BY_FILE_NAME[file_name](file_name)
    original_contents = read_file_contents(file_name)
    scene_source = open_scene_source(file_name)
    rng = np.random.default_rng(len(file_name))
    for edit_count in (1, 9, 200):
        expected_classes = {}
        changes_by_scene = {}
        for scene_name in scene_source.scene_names:
            expected_classes[scene_name] = scene_source.load_scene(scene_name).truth.copy()
            row_indices = rng.integers(len(expected_classes[scene_name]), size=edit_count)
            class_indices = rng.integers(len(ABC_LABELS) + 1, size=edit_count)
            changes_by_scene[scene_name] = row_indices, class_indices
            for row_index, class_index in zip(row_indices, class_indices, strict=True):
                expected_classes[scene_name][row_index] = class_index
        assert save_corrected_copies(scene_source, changes_by_scene, Path("out")) == [
            Path("out", file_name)
        ]
        corrected_source = open_scene_source(
            f"out/{file_name}", columns=get_column_spec(scene_source), trust="truth"
        )
        for scene_name in scene_source.scene_names:
            original_scene = scene_source.load_scene(scene_name)
            corrected_scene = corrected_source.load_scene(scene_name)
            assert corrected_scene.truth.tolist() == expected_classes[scene_name].tolist()
            assert np.array_equal(original_scene.points, corrected_scene.points)
            changed_fields = [
                field_name
                for field_name in original_scene.fields
                if (original_scene.fields[field_name] != corrected_scene.fields[field_name]).any()
            ]
            # Packed instance ids include the class, so they may change too.
            assert len(set(changed_fields) - {"instance"}) <= 1
    assert read_file_contents(file_name) == original_contents
    assert {path.name for path in Path("out").iterdir()} == {file_name, ".corrected.json"}


def get_column_spec(scene_source):
    (field_spec,) = scene_source.manifest.sources["truth"].labels.field_specs.values()
    return field_spec.columns.value if field_spec.columns else None


@pytest.mark.parametrize(
    "file_name",
    [name for name in WRITERS_BY_FILE_NAME if name.endswith((".las", ".ply", ".npy", "y.pcd"))],
)
def test_save_corrected_changes_only_bytes_of_edited_label(file_name):
    WRITERS_BY_FILE_NAME[file_name](file_name)
    (copy_path,) = save_corrections(
        file_name, [30], [1 if load_truth_classes(file_name).popitem()[1][30] != 1 else 2]
    )
    original_bytes, corrected_bytes = (
        np.fromfile(path, np.uint8) for path in (file_name, copy_path)
    )
    assert 1 <= np.count_nonzero(original_bytes != corrected_bytes) <= 2


def test_save_corrected_preserves_text_bytes_and_number_format():
    lines = [
        "\ufeffSurvey été;;;;\r\n",
        'x;y;z;note;"class"\r\n',
        '0,5;1;2;"a;b";1,00\r\n',
        "# checked\r\n",
        ";;;;\r\n",
        '1,5;1;2;c; "2" # unsure\r\n',
        "2,5;1;2;d;\r\n",
        "3,5;1;2;e;3",
    ]
    write_text_file("a.csv", "".join(lines))
    (copy_path,) = save_corrections("a.csv", [0, 1, 2], [2, 0, 1])
    lines[2] = '0,5;1;2;"a;b";3,00\r\n'
    lines[5] = '1,5;1;2;c; "1" # unsure\r\n'
    lines[6] = "2,5;1;2;d;2\r\n"
    assert copy_path.read_bytes() == "".join(lines).encode()


def test_save_corrected_writes_canonical_semantickitti_ids_and_preserves_instances():
    raw_ids = np.array([252, 252, 40, 60, 13, 52, 40], "u4")
    instance_bits = np.array([7, 7, 0, 0, 9, 0, 0], "u4") << 16
    (raw_ids | instance_bits).tofile(
        ensure_parent_directory("kitti/sequences/08/labels/000000.label")
    )
    labels = segviz.load_labels("semantickitti")
    car_index = labels.index("car")
    class_indices = [car_index, labels.index("other-vehicle"), car_index, len(labels)]
    (copy_path,) = save_corrections("kitti", [0, 1, 2, 6], class_indices, labels="semantickitti")
    assert copy_path == Path("out/sequences/08/labels/000000.label")
    assert (
        np.fromfile(copy_path, "u4").tolist()
        == ([252, 20, 10, 60, 13, 52, 0] | instance_bits).tolist()
    )


def test_save_corrected_preserves_instances_in_packed1000_ids():
    np.savez("a_panoptic.npz", data=np.array([17003, 17003, 24000, 23001], "u2"))
    labels = segviz.load_labels("nuscenes")
    (copy_path,) = save_corrections("a_panoptic.npz", [1], [labels.index("bus")], labels="nuscenes")
    assert np.load(copy_path)["data"].tolist() == [17003, 16003, 24000, 23001]


def test_save_corrected_avoids_aliases_and_inverts_label_mapping():
    labels = make_label_set("A", "B", "C", aliases={-7: 2, 9: 2})
    write_npy_file("a.npy", np.array([1, 9, 3, 1]))
    (copy_path,) = save_corrections("a.npy", [0, 1], [1, 1], labels=labels)
    assert np.load(copy_path).tolist() == [2, 9, 3, 1]
    write_npy_file("b.npy", np.array([0, 1, 2, 0]))
    (copy_path,) = save_corrections("b.npy", [0, 1], [2, 3], maps={"truth": "train"})
    assert np.load(copy_path).tolist() == [2, -1, 2, 0]


@pytest.mark.parametrize(("suffix", "point_format"), [("las", 1), ("laz", 3), ("laz", 7)])
def test_save_corrected_preserves_las_flags_records_and_unedited_points(suffix, point_format):
    points = make_grid_points(350)  # three chunks
    rng = np.random.default_rng(0)
    flags_by_name = {
        flag_name: rng.integers(2, size=len(points), dtype="u1")
        for flag_name in ("synthetic", "key_point")
    }
    write_las_file(
        f"a.{suffix}",
        points,
        make_stripe_labels(points),
        point_format,
        "EPSG:2154",
        **flags_by_name,
    )
    expected_cloud = laspy.read(f"a.{suffix}")
    if point_format > 5:
        expected_cloud.evlrs.append(laspy.VLR("custom", 7, "a note", b"kept"))
    expected_cloud.write(f"a.{suffix}")
    row_indices = [*range(0, 50_000, 7), len(points) - 1]
    class_indices = rng.integers(3, size=len(row_indices))
    (copy_path,) = save_corrections(f"a.{suffix}", row_indices, class_indices)
    corrected_cloud = laspy.read(copy_path)
    expected_cloud.classification[row_indices] = class_indices + 1
    assert corrected_cloud.points.array.tobytes() == expected_cloud.points.array.tobytes()
    assert [record.record_data for record in corrected_cloud.evlrs or []] == [b"kept"] * (
        point_format > 5
    )
    vlr_byte_slice = slice(375, corrected_cloud.header.offset_to_point_data)
    assert (
        copy_path.read_bytes()[vlr_byte_slice] == Path(f"a.{suffix}").read_bytes()[vlr_byte_slice]
    )


def test_save_corrected_preserves_public_las_fields_and_copc_index(public_data_directory):
    for file_name in (
        "laspy_1_4_w_evlr.laz",
        "laspy_simple1_3.las",
        "pdal_1.2-with-color.copc.laz",
    ):
        shutil.copy(public_data_directory / "formats" / file_name, file_name)
        expected_cloud = laspy.read(file_name)
        row_indices = np.arange(0, len(expected_cloud), 3)
        class_index = segviz.load_labels("asprs").index(6)
        (copy_path,) = save_corrections(
            file_name, row_indices, np.full(len(row_indices), class_index), labels="asprs"
        )
        expected_cloud.classification[row_indices] = 6
        assert laspy.read(copy_path).points.array.tobytes() == expected_cloud.points.array.tobytes()
    with laspy.CopcReader.open(copy_path) as copc_reader:
        assert (
            np.sort(copc_reader.query().array).tobytes()
            == np.sort(expected_cloud.points.array).tobytes()
        )


def test_save_corrected_preserves_parquet_nulls_row_groups_and_metadata():
    columns = {"label": pyarrow.array([1, None, None, 2, 3], "uint8"), "note": list("abcde")}
    table = pyarrow.table(columns, metadata={"by": "me"})
    pyarrow.parquet.write_table(table, "a.parquet", row_group_size=2)
    corrected_file = pyarrow.parquet.ParquetFile(save_corrections("a.parquet", [2, 4], [1, 0])[0])
    assert corrected_file.read().to_pydict() == {"label": [1, None, 2, 2, 1], "note": list("abcde")}
    assert corrected_file.schema_arrow.equals(table.schema, check_metadata=True)
    assert corrected_file.num_row_groups == 3


def test_save_corrected_writes_nothing_if_an_id_is_out_of_range():
    write_las_file("truth/a.las", POINTS, LABEL_IDS, 6)
    write_las_file("truth/b.las", POINTS, LABEL_IDS, 1)
    labels = ABC_LABELS.replace(classes=(*ABC_LABELS.classes, segviz.LabelClass(64, "Wire")))
    with pytest.raises(segviz.SegvizError, match=r"b\.las: id 64 is out of range .* 0 to 31$"):
        save_corrections("truth", [0], [3], labels=labels)
    assert not Path("out").exists()


def test_save_corrected_rejects_unsupported_formats_and_invalid_changes():
    CLOUD_WRITERS["scan.e57"]("scan.e57")
    write_npy_file("a.npy", LABEL_IDS)
    write_las_file("withheld.las", POINTS, LABEL_IDS, withheld=(LABEL_IDS == 1).astype("u1"))
    invalid_cases = [
        ("cannot be written in the e57 format", "scan.e57", [0], [1], ABC_LABELS),
        ("no id for unlabeled", "a.npy", [0], [3], ABC_LABELS.replace(ignore=())),
        ("rows from 0 to 63, got .* 64 to 64", "a.npy", [64], [1], ABC_LABELS),
        ("class indices from 0 to 3 for test, got 4", "a.npy", [0], [4], ABC_LABELS),
        ("give keep_withheld=True", "withheld.las", [0], [1], ABC_LABELS),
    ]
    for expected_message, truth_path, row_indices, class_indices, labels in invalid_cases:
        with pytest.raises(segviz.SegvizError, match=expected_message):
            save_corrections(truth_path, row_indices, class_indices, labels=labels)


def test_save_corrected_never_overwrites_inputs():
    write_npy_file("truth/a.npy", LABEL_IDS)
    write_pointcept_scene("room")
    Path("link").symlink_to("truth")
    truth_and_output_paths = [
        ("truth/a.npy", "link"),
        ("truth", "truth/new"),
        ("truth/*.npy", "truth"),
        ("room", "."),
    ]
    for truth_path, output_directory in truth_and_output_paths:
        original_contents = read_file_contents("truth") + read_file_contents("room")
        with pytest.raises(segviz.SegvizError, match="input"):
            save_corrections(truth_path, [0], [2], output_directory)
        assert read_file_contents("truth") + read_file_contents("room") == original_contents


def test_save_corrected_uses_plugin_writer_and_verifies_its_output():
    def read_labels(request):
        return segviz.Contents(fields={"label": np.fromfile(request.path, "u1")})

    def write_correction(correction):
        label_ids = np.fromfile(correction.path, "u1")
        label_ids[correction.rows] = correction.ids
        label_ids.tofile(correction.out)

    LABEL_IDS.tofile("a.custom")
    reader = segviz.Reader("custom", [".custom"], read_labels)
    (copy_path,) = save_corrections(
        "a.custom", [0], [2], plugins=[reader, segviz.Writer("custom", write_correction)]
    )
    assert np.fromfile(copy_path, "u1").tolist() == [3, *LABEL_IDS[1:]]
    noop_writer = segviz.Writer(
        "custom", lambda correction: shutil.copy(correction.path, correction.out)
    )
    with pytest.raises(segviz.SegvizError, match="does not read back"):
        save_corrections("a.custom", [0], [2], plugins=[reader, noop_writer])


def test_directory_writer_makes_copy_of_read_only_directory_writable():
    """Check the mode bits, since a write would succeed regardless if the test runs as root."""
    write_pointcept_scene("room")
    write_text_file("room/notes/about.txt", "synthetic")
    Path("room/notes").chmod(0o555)
    Path("room").chmod(0o555)
    write_directory_correction(
        Correction(Path("room"), Path("copy"), "segment", np.array([0]), np.array([2]))
    )
    assert all(
        Path(directory).stat().st_mode & stat.S_IWUSR for directory in ("copy", "copy/notes")
    )
