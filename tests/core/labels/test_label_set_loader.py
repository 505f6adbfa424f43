"""Tests for reading label sets and label mappings from files, and for ground classes."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers.synthetic_data import write_npy_file, write_ply_file, write_text_file

import segviz
from segviz.core.labels.label_set_loader import list_builtin_label_sets

CANONICAL_CSV = "id,name,color,tau\n1,Ground,#c9b28f,2.5\n2,Low vegetation,#d9e86b,3\n"
CSV_VARIANTS = {
    "semicolons": CANONICAL_CSV.replace(",", ";").replace("2.5", "2,5"),
    "tabs": CANONICAL_CSV.replace(",", "\t"),
    "bom and crlf": "\ufeff" + CANONICAL_CSV.replace("\n", "\r\n"),
    "header case": CANONICAL_CSV.replace("id,name,color,tau", " ID , Name ,Colour, Tau (m)"),
    "blank rows": "\n" + CANONICAL_CSV.replace("\n", "\n,,,\n\n"),
    "title row": "Our classes, version 2,,\n" + CANONICAL_CSV,
    "quoted": CANONICAL_CSV.replace("Ground", '"Ground"').replace("1,", "1.0,"),
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_class_table_variants_equal_canonical_csv(variant):
    write_text_file("clean.csv", CANONICAL_CSV)
    write_text_file("saved.csv", CSV_VARIANTS[variant])
    assert segviz.load_labels("saved.csv").classes == segviz.load_labels("clean.csv").classes


@pytest.mark.parametrize(
    ("file_content", "expected_message"),
    [
        ("id,name\n1,A\n1,B\n", "more than one class has the id 1"),
        ("id,name,tau\n1,A,0\n", "line 2: tau of A must be positive"),
        ("id,name\nx,A\n", "line 2: id 'x' is not a number"),
        ("id,name,color\n1,A,nope\n", "not a color"),
        ("id,name\n1,Trees, bushes\n", "more cells than the header"),
        ("1,A\n", "no header row"),
    ],
)
def test_class_table_error_reports_file_and_cause(cli, file_content, expected_message):
    write_text_file("bad.csv", file_content)
    error_message = cli.capture_error("labels bad.csv")
    assert "bad.csv" in error_message
    assert expected_message in error_message


@pytest.mark.parametrize("label_set_name", list_builtin_label_sets())
def test_builtin_label_set_round_trips_through_toml(cli, label_set_name):
    assert segviz.load_labels(label_set_name).names[0] in cli(f"labels {label_set_name}").stdout
    cli(f"labels {label_set_name} --out mine.toml")
    assert segviz.load_labels("mine.toml") == segviz.load_labels(label_set_name)


def test_label_set_round_trips_through_csv(cli):
    cli("labels dales --out mine.csv")
    exported_labels = segviz.load_labels("mine.csv")
    builtin_labels = segviz.load_labels("dales")
    assert exported_labels.ids == builtin_labels.ids
    assert exported_labels.colors == builtin_labels.colors
    assert exported_labels.ignore == builtin_labels.ignore


def test_builtin_label_sets_match_published_ids_and_tau(public_data_directory):
    published_label_sets = json.loads((public_data_directory / "label-sets.json").read_text())
    del published_label_sets["_about"]
    for label_set_name, published_definition in published_label_sets.items():
        labels = segviz.load_labels(label_set_name)
        assert {class_record["id"] for class_record in published_definition["classes"]} <= set(
            labels.index_by_id
        )
        for class_id, tau_meters in published_definition.get("tau_m", {}).items():
            assert labels.tau[labels.index(class_id)] == tau_meters
        for mapping_key in {"learning_map", "raw_to_challenge", "from_nyu40"} & set(
            published_definition
        ):
            published_table = {
                int(raw_id): class_id
                for raw_id, class_id in published_definition[mapping_key].items()
            }
            assert any(
                published_table.items() <= builtin_table.items()
                for builtin_table in labels.numberings.values()
            )


def test_mapping_file_uses_first_row_and_maps_empty_target_to_unlabeled(cli):
    write_text_file("map.tsv", "raw\tnyu40id\teigen13id\nx\t10\t1\ny\t10\t2\nz\t20\t\nw\t30\t2\n")
    write_npy_file("truth.npy", [10, 10, 20, 30])
    write_npy_file("m.npy", [1, 1, 1, 1])
    results = cli.run_score("truth.npy m.npy --labels nyu13 --map truth=map.tsv:nyu40id:eigen13id")
    assert results.value("accuracy") == pytest.approx(2 / 3)


@pytest.mark.parametrize("table_text", ["old,new\n10,1\n20,2", "Target;note;Source\n1;;10\n2;x;20"])
def test_mapping_file_selects_columns_by_heading_or_position(cli, table_text):
    write_text_file("map.csv", table_text)
    write_npy_file("t.npy", [1, 2])
    write_npy_file("m.npy", [10, 20])
    assert cli.run_score("t.npy m.npy --labels dales --map m=map.csv").value("accuracy") == 1


@pytest.mark.parametrize(
    ("column_header", "cell", "expected_meters"),
    [("tau (cm)", "50", 0.5), ("Tau [ft]", "10", 3.048), ("tau", "50 cm", 0.5), ("tau", "2m", 2)],
)
def test_class_table_converts_tau_to_meters(column_header, cell, expected_meters):
    write_text_file("labels.csv", f"id,name,{column_header}\n1,Ground,{cell}\n")
    assert segviz.load_labels("labels.csv").tau == pytest.approx([expected_meters])


def test_class_table_rejects_unknown_tau_unit():
    write_text_file("labels.csv", "id,name,tau (voxels)\n1,Ground,3\n")
    with pytest.raises(segviz.SegvizError, match="'voxels' is not a unit of length"):
        segviz.load_labels("labels.csv")


LEARNING_MAP_YAML = """
name: "mine"
labels: {0: "unlabeled", 1: "outlier", 10: "car", 40: "road", 60: "lane-marking", 252: "moving-car"}
color_map: # bgr
  10: [245, 150, 100]
learning_map: {0: 0, 1: 0, 10: 1, 40: 2, 60: 2, 252: 1}
learning_map_inv: {0: 0, 1: 10, 2: 40}
learning_ignore: {0: True, 1: False, 2: False}
split: {valid: [8]}
"""


def test_learning_map_loads_as_label_set_for_raw_ids(cli):
    write_text_file("mine.yaml", LEARNING_MAP_YAML)
    write_npy_file("t.npy", [1, 10, 252, 40, 60])
    write_npy_file("m.npy", [10, 10, 10, 40, 10])
    results = cli.run_score("t.npy m.npy --labels mine.yaml")
    assert results.labels.names == ("car", "road")
    assert results.labels.colors[0] == "#6496f5"
    assert results.array("iou").tolist() == [2 / 3, 1 / 2]


def test_learning_map_does_not_execute_yaml_tags(cli):
    write_text_file("mine.yaml", "labels: !!python/object/apply:os.mkdir [created]")
    assert "is not valid YAML" in cli.capture_error("labels mine.yaml")
    assert not Path("created").exists()


@pytest.mark.parametrize(
    ("file_content", "expected_ids"),
    [
        ("wall\nshower curtain\n", (0, 1)),
        ("\ufeff# ours\r\nunlabeled\r\nwall \r\nshower curtain\r\n\r\n", (1, 2)),
        ("3: wall\n7 shower curtain", (3, 7)),
        ("id,name\n3,wall\n7,shower curtain", (3, 7)),
    ],
)
def test_name_list_loads_as_label_set(file_content, expected_ids):
    write_text_file("names.txt", file_content)
    labels = segviz.load_labels("names.txt")
    assert (labels.ids, labels.names) == (expected_ids, ("wall", "shower curtain"))


@pytest.mark.parametrize(
    ("file_content", "expected_message"),
    [("1\n2\n", "holds numbers"), ("1 a\nb\n", "'b' has no id")],
)
def test_name_list_rejects_ambiguous_lines(cli, file_content, expected_message):
    write_text_file("names.txt", file_content)
    assert expected_message in cli.capture_error("labels names.txt")


def test_ply_header_comments_define_class_names(cli):
    header_comments = [
        "label -1 unclassified",
        "label 1 ground",
        "label 2 high vegetation",
        "label 3 boat",
    ]
    write_ply_file(
        "t.ply",
        np.eye(3),
        writer_options={"comments": header_comments},
        label=np.array([1, 2, 2], "i4"),
    )
    assert segviz.load("t.ply").labels.names == ("ground", "high vegetation")
    assert segviz.load_labels("t.ply").names == ("ground", "high vegetation", "boat")


@pytest.mark.parametrize(
    ("label_set_name", "class_count", "expected_names"),
    [
        ("scannet200", 200, {1: "wall", 2: "chair", 3: "floor", 1191: "mattress"}),
        ("scannet++", 100, {0: "wall", 1: "ceiling", 2: "floor", 3: "table"}),
        ("KITTI-360", 15, {7: "road", 11: "building", 26: "car", 33: "bicycle"}),
        ("waymo", 22, {1: "Car", 14: "Building", 20: "Other ground", 22: "Sidewalk"}),
        ("sensaturban", 13, {0: "Ground", 4: "Bridge", 12: "Water"}),
        ("shapenetpart", 50, {0: "Airplane 1", 12: "Chair 1", 49: "Table 3"}),
        ("eclair", 11, {4: "Buildings", 5: "Noise", 11: "Vehicles"}),
    ],
)
def test_builtin_label_set_has_expected_class_count_and_names(
    label_set_name, class_count, expected_names
):
    labels = segviz.load_labels(label_set_name)
    assert len(labels) == class_count
    assert {id_: labels.names[labels.index(id_)] for id_ in expected_names} == expected_names


CLASS_NAMES = ["floor", "pallet", "crate"]
CLASS_RECORDS = [{"id": id_, "name": class_name} for id_, class_name in enumerate(CLASS_NAMES)]


@pytest.mark.parametrize("suffix", [".json", ".txt"])
@pytest.mark.parametrize(
    "file_content",
    [
        json.dumps({"classes": CLASS_RECORDS}, indent=4),
        json.dumps(CLASS_NAMES),
        json.dumps(dict(enumerate(CLASS_NAMES)), indent=1),
        "<classes>\n<class>floor</class>\n</classes>\n",
        "names:\n  - floor\n  - pallet\n",
        "nc: 2\ntask: segment\n",
        "FLOOR = 0\nPALLET = 1\n",
        "floor,pallet,crate\n",
        "floor,2\npallet,1\n",
        "floor\t2\npallet\t1\n",
        "floor 255 0 0\npallet 0 255 0\n",
        "1,floor,#ff0000\n2,pallet,#00ff00\n",
        "1 2 3 4\n5 6 7 8\n",
        "0.5 1.5 2.5\n1.5 2.5 3.5\n",
        "floor 1\npallet 2\n",
        "Warehouse classes\n\nfloor\npallet\n",
    ],
)
def test_name_list_rejects_other_content(cli, file_content, suffix):
    write_text_file(f"classes{suffix}", file_content)
    assert f"classes{suffix}: " in cli.capture_error(f"labels classes{suffix}")


@pytest.mark.parametrize(
    ("file_content", "expected_names_by_id"),
    [
        ("Class name\nfloor\npallet\n", {0: "floor", 1: "pallet"}),
        ("1. floor\n2. pallet\n", {1: "floor", 2: "pallet"}),
        ("'floor',\n'pallet',\n", {0: "floor", 1: "pallet"}),
        ("floor\r\r\npallet\r\r\ncrate\r\r\n", dict(enumerate(CLASS_NAMES))),
        ("__ignore__\n_background_\nfloor\n", {0: "_background_", 1: "floor"}),
        ("Class 0\nClass 1\n", {0: "Class 0", 1: "Class 1"}),
        (
            "Trees, bushes\n3D printer\nWire - Guard (Shield)\nLow [<2 m] plants\n樹木\n",
            {
                0: "Trees, bushes",
                1: "3D printer",
                2: "Wire - Guard (Shield)",
                3: "Low [<2 m] plants",
                4: "樹木",
            },
        ),
        ("Height [m]\nSlope >= 5\n", {0: "Height [m]", 1: "Slope >= 5"}),
    ],
)
def test_name_list_assigns_ids(file_content, expected_names_by_id):
    write_text_file("names.txt", file_content)
    labels = segviz.load_labels("names.txt")
    assert dict(zip(labels.ids, labels.names, strict=True)) == expected_names_by_id


@pytest.mark.parametrize("label_set_name", list_builtin_label_sets())
def test_name_list_accepts_builtin_class_names(label_set_name):
    class_names = segviz.load_labels(label_set_name).names
    write_text_file("names.txt", "\n".join(class_names))
    assert segviz.load_labels("names.txt").names == class_names


def test_class_table_merges_spellings_of_a_group():
    write_text_file("labels.csv", "id,name,group\n1,A,Café\n2,B,CAFE\u0301.\n3,C,other\n")
    assert segviz.load_labels("labels.csv").groups == {"Café": (1, 2), "other": (3,)}


@pytest.mark.parametrize("output_arguments", ["", "--out copy.toml"])
def test_labels_command_warns_of_unknown_columns(cli, output_arguments):
    write_text_file("labels.csv", "id,name,threshold\n1,A,2\n")
    stderr = cli(f"labels labels.csv {output_arguments}").stderr
    assert "warning: labels.csv: ignoring unknown columns: threshold" in stderr


def test_labels_command_rejects_lossy_csv_export(cli):
    write_text_file("mine.toml", 'min_instance_size = 50\nclasses = [{id = 1, name = "A"}]')
    assert "lose the min_instance_size" in cli.capture_error("labels mine.toml --out mine.csv")


def test_labels_command_does_not_overwrite_project_file(cli):
    write_text_file("segviz.toml", 'truth = "t.npy"')
    assert "is a segviz project" in cli.capture_error("labels dales --out segviz.toml")


@pytest.mark.parametrize(
    ("table_text", "expected_message"),
    [
        ("source,target\n1,1\n1,2\n", "line 3: the id 1 is mapped to both 1 and 2"),
        ("-100,0\n1,1\n2,2\n", "needs a header row"),
        ("source,target\n,1\n2,2\n", "line 2: id '' is not a number"),
        ("source,target\n1,\n2,\n", "maps no ids to a class"),
    ],
)
def test_mapping_file_rejects_ambiguous_rows(cli, table_text, expected_message):
    write_text_file("map.csv", table_text)
    write_npy_file("t.npy", [1, 2])
    write_npy_file("m.npy", [1, 2])
    assert expected_message in cli.capture_error("score t.npy m.npy --labels dales --map m=map.csv")


def test_mapping_text_rejects_two_targets_for_one_id():
    with pytest.raises(segviz.SegvizError, match="mapped to both 1 and 2"):
        segviz.Scene(None, [1, 2], {"m": [1, 2]}, "dales", maps={"m": "1:1,1:2"})


def write_layered_scene():
    """Write class 0 at z = 0 below classes 1 and 2 at z = 10. Half of class 1 is misclassified."""
    truth = np.arange(600) % 3
    points = np.c_[np.arange(600) / 10, np.zeros(600), np.where(truth == 0, 0, 10)]
    write_npy_file("t.npy", np.c_[points, truth])
    write_npy_file("m.npy", np.where(np.arange(600) % 6 == 1, 2, truth))
    return "t.npy m.npy --by above-ground:2"


@pytest.mark.parametrize(
    ("file_name", "file_content"),
    [
        ("labels.csv", "id,name,ground\n0,Soil,yes\n1,Broadleaf,\n2,Ground,\n"),
        ("labels.txt", "GROUND\nBroadleaf\nBackground\n"),
        (
            "labels.toml",
            'classes = [{id = 0, name = "Soil", ground = true}, {id = 1, name = "Broadleaf"}, '
            '{id = 2, name = "Roof"}]',
        ),
    ],
)
def test_above_ground_uses_the_declared_ground_classes(cli, file_name, file_content):
    write_text_file(file_name, file_content)
    results = cli.run_score(f"{write_layered_scene()} --labels {file_name}")
    assert results.value("accuracy", subset="above-ground:2..") == 0.75


@pytest.mark.parametrize("name_list_text", ["Terrain\nBroadleaf\nRoof", "Ground\nFloor\nRoof"])
def test_above_ground_requires_declared_ground_classes(cli, name_list_text):
    write_text_file("labels.txt", name_list_text)
    arguments = f"{write_layered_scene()} --labels labels.txt"
    assert "--set above-ground.classes=NAMES" in cli(f"score {arguments}", status=1).stderr
    results = cli.run_score(f"{arguments} --set above-ground.classes={name_list_text.split()[0]}")
    assert results.value("accuracy", subset="above-ground:2..") == 0.75


@pytest.mark.parametrize(
    "label_set_name", sorted(set(list_builtin_label_sets()) - {"shapenetpart"})
)
def test_builtin_label_set_declares_ground_class(label_set_name):
    assert any(label_class.ground for label_class in segviz.load_labels(label_set_name).classes)


def test_labels_command_shows_and_exports_ground(cli):
    output_lines = cli("labels toronto3d").stdout.splitlines()
    assert [line.split()[0] for line in output_lines if line.endswith("  ground")] == ["1", "2"]
    cli("labels toronto3d --out mine.csv")
    assert np.flatnonzero(segviz.load_labels("mine.csv").ground).tolist() == [0, 1]
