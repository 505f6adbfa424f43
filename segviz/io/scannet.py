"""Reads the labeled meshes of ScanNet and ScanNet++, with their sidecar files."""

import glob
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from segviz.io import ply
from segviz.io.packed_labels import INSTANCE_FIELD
from segviz.plugin.extension_types import Reader, Writer
from segviz.plugin.io_types import Contents, Request
from segviz.utils.arrays import Array
from segviz.utils.errors import SegvizError
from segviz.utils.filesystem import read_text


class _SegmentsFile(msgspec.Struct, rename="camel"):
    """ScanNet's `*.segs.json`: the segment id of each vertex."""

    seg_indices: list[int]


class _SegmentGroup(msgspec.Struct):
    """The segment ids of one instance."""

    segments: list[int]


class _AggregationFile(msgspec.Struct, rename="camel"):
    """ScanNet's `*.aggregation.json`: one group of segments per instance."""

    seg_groups: list[_SegmentGroup]


def read_scannet_mesh(request: Request) -> Contents:
    """Read a `.labels.ply` mesh, with the field `instance` if both JSON sidecar files exist."""
    directory = request.path.parent
    mesh_name = request.path.name[: -len(".labels.ply")]
    scan_name = mesh_name.partition("_vh_clean")[0]
    segments_path = next(iter(sorted(directory.glob(f"{glob.escape(mesh_name)}.*segs.json"))), None)
    aggregation_path = directory / f"{scan_name}.aggregation.json"
    if segments_path is None or not aggregation_path.is_file():
        contents = ply.read_ply(request)
        contents.files = [
            segments_path or directory / f"{mesh_name}.0.010000.segs.json",
            aggregation_path,
        ]
    else:

        def select_ply_fields(field_names: list[str]) -> list[str]:
            return [
                field_name
                for field_name in request.choose([*field_names, INSTANCE_FIELD])
                if field_name in field_names
            ]

        contents = ply.read_ply(
            replace(request, choose=lambda field_names: select_ply_fields(list(field_names)))
        )
        contents.names = [*contents.names, INSTANCE_FIELD]
        contents.files = [segments_path, aggregation_path]
        if INSTANCE_FIELD in request.choose(contents.names) and not request.glance:
            contents.fields = {
                **contents.fields,
                INSTANCE_FIELD: _read_instance_ids(segments_path, aggregation_path),
            }
    return contents


def read_scannetpp_mesh(request: Request) -> Contents:
    """Read a ScanNet++ mesh, marking the anonymized vertices in `*_mask.txt` as withheld.

    The benchmark does not score those vertices.
    """
    contents = ply.read_ply(request)
    mask_path = request.path.with_name(f"{request.path.stem}_mask.txt")
    if request.glance or not mask_path.is_file():
        return replace(contents, files=[mask_path])
    anonymized_vertex_indices = np.array(read_text(mask_path).split(), np.int64)
    return replace(
        contents,
        withheld=np.isin(np.arange(contents.count), anonymized_vertex_indices),
        files=[mask_path],
    )


def _read_instance_ids(segments_path: Path, aggregation_path: Path) -> Array:
    """Return the instance id of each vertex, or -1 if its segment is in no group."""
    try:
        segment_ids = msgspec.json.decode(
            segments_path.read_bytes(), type=_SegmentsFile
        ).seg_indices
        segment_groups = msgspec.json.decode(
            aggregation_path.read_bytes(), type=_AggregationFile
        ).seg_groups
    except msgspec.DecodeError as error:
        raise SegvizError(f"{segments_path.name} or {aggregation_path.name}: {error}") from None
    instance_by_segment = {
        segment_id: instance_id
        for instance_id, segment_group in enumerate(segment_groups)
        for segment_id in segment_group.segments
    }
    unique_segment_ids, inverse_indices = np.unique(segment_ids, return_inverse=True)
    return np.array(
        [instance_by_segment.get(segment_id, -1) for segment_id in unique_segment_ids.tolist()],
        np.int32,
    )[inverse_indices]


def _get_scan_name(path: Path) -> str:
    return path.name.partition("_vh_clean")[0].partition(".")[0]


def _list_instance_sidecar_patterns(path: Path) -> list[str]:
    return [f"{_get_scan_name(path)}*{suffix}" for suffix in ("segs.json", ".aggregation.json")]


EXTENSIONS = [
    Reader(
        "scannet",
        (".labels.ply",),
        read_scannet_mesh,
        list_sidecar_patterns=_list_instance_sidecar_patterns,
    ),
    Reader(
        "scannetpp",
        (),
        read_scannetpp_mesh,
        list_sidecar_patterns=lambda path: [f"{_get_scan_name(path)}*_mask.txt"],
        help="A ScanNet++ mesh",
    ),
    Writer("scannet", ply.write_correction),
    Writer("scannetpp", ply.write_correction),
]
