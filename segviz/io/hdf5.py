"""Reads and corrects HDF5 files.

Each dataset is a field, named by its path. In a batch of blocks, each block is one scene.
"""

import re
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from segviz.core.labels.id_encoding import could_be_top_k_labels, is_one_hot
from segviz.io.arrays.named_arrays import (
    POINT_ARRAY_NAMES,
    build_contents_from_named_arrays,
    correct_matching_array,
)
from segviz.io.column_correction import find_field_column
from segviz.io.contents_builders import (
    LABEL_COLUMN_KEYWORDS,
    build_contents_from_array,
    extract_numeric_columns,
    find_matching_column_names,
    validate_numeric_coordinates,
    validate_scene_size,
)
from segviz.plugin.extension_types import Reader, Writer
from segviz.plugin.io_types import PREVIEW_ROW_COUNT, Contents, Correction, Request
from segviz.utils.arrays import Array
from segviz.utils.errors import SegvizError
from segviz.utils.optional_imports import import_optional_module
from segviz.utils.text_formatting import format_list

_BLOCK_DATASET_NAME = "data"  # PointNet's name for each block's coordinates and features
_MIN_POINTS_PER_BLOCK = 64  # narrower rows are a point's ranked labels, or a shape's category
_SAMPLE_ROW_COUNT = 8  # enough to distinguish blocks of labels from one-hot or ranked rows
_MAX_VOTE_COLUMNS = 255  # ScanNet200 has 200 classes, and blocks usually have 1,024 points or more
_SCORE_KEYWORDS = {"logits", "probs", "probabilities", "scores", "votes"}


def list_block_entries(path: Path) -> list[str]:
    """Return the zero-padded index of each block, or `[""]` if the file is a single scene."""
    with open_datasets(path) as datasets:
        batch_shape = _find_batch_shape(datasets)
        return (
            [f"{block_index:06d}" for block_index in range(batch_shape[0])] if batch_shape else [""]
        )


def read_hdf5(request: Request) -> Contents:
    """Read the block that `request.entry` names, or the whole file if it is empty."""
    with open_datasets(request.path) as datasets:
        if request.entry:
            batch_shape = _find_batch_shape(datasets)
            batch_datasets = {
                dataset_name: dataset
                for dataset_name, dataset in datasets.items()
                if dataset.shape[:2] == batch_shape
            }
            arrays = {
                dataset_name: dataset[int(request.entry)]
                for dataset_name, dataset in batch_datasets.items()
            }
            return _read_datasets(arrays, request)
        return _read_datasets(datasets, request)


@contextmanager
def open_datasets(path: Path) -> Iterator[dict[str, Any]]:
    """Yield the numeric and compound h5py datasets of a file, by path.

    Raises SegvizError if there are none, or if one is external or virtual.
    """
    h5py = import_optional_module("h5py", "hdf5")
    datasets = {}
    node_names = []

    def collect_dataset(dataset_name: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset) and node.shape:
            node_names.append(PurePosixPath(dataset_name).name)
        if isinstance(node, h5py.Dataset) and node.shape and node.dtype.kind in "biufV":
            if node.external or node.is_virtual:
                raise SegvizError(
                    f"dataset {dataset_name} is stored in other files, which is not supported"
                )
            datasets[dataset_name] = node

    with h5py.File(path, "r") as hdf5_file:
        hdf5_file.visititems(collect_dataset)  # does not follow external links
        if not datasets:
            raise SegvizError("contains no numeric arrays")
        validate_numeric_coordinates(
            node_names, [PurePosixPath(dataset_name).name for dataset_name in datasets]
        )
        yield datasets


def _find_batch_shape(datasets: Mapping[str, Any]) -> tuple[int, int] | None:
    """Return (block count, points per block), or None if each row of the file is one point.

    This is determined by the shape of the coordinates or, if there are none, of the labels.
    """
    candidate_datasets = {
        dataset_name: dataset
        for dataset_name, dataset in datasets.items()
        if _can_contain_blocks(dataset_name, dataset)
    }
    if not candidate_datasets:
        return None
    block_datasets: Mapping[str, Any] = {
        dataset_name: dataset
        for dataset_name, dataset in candidate_datasets.items()
        if dataset.ndim == 3
        and PurePosixPath(dataset_name).name in (*POINT_ARRAY_NAMES, _BLOCK_DATASET_NAME)
    }
    if not block_datasets:
        if _find_coordinate_dataset_names(datasets):
            return None
        block_datasets = _select_label_block_datasets(datasets, candidate_datasets)
    batch_shapes = {dataset.shape[:2] for dataset in block_datasets.values()}
    if len(batch_shapes) > 1:
        raise SegvizError(
            f"contains batches of different shapes ({_format_dataset_shapes(block_datasets)}); "
            "save each batch in a separate file"
        )
    return batch_shapes.pop() if batch_shapes else None


def _can_contain_blocks(dataset_name: str, dataset: Any) -> bool:
    """Return whether the axes of `dataset` could be (blocks, points, ...)."""
    if dataset.ndim not in (2, 3) or dataset.shape[1] < _MIN_POINTS_PER_BLOCK or not len(dataset):
        return False
    if dataset.ndim == 3:
        return True
    if dataset.dtype.kind not in "iu" or _tokenize_dataset_name(dataset_name) & _SCORE_KEYWORDS:
        return False
    sample_rows = dataset[:_SAMPLE_ROW_COUNT]
    # A single nonzero value other than 1 is a class id, in a block with one foreground point.
    is_binary_one_hot = is_one_hot(sample_rows) and (sample_rows.sum(axis=1) == 1).all()
    return not (is_binary_one_hot or could_be_top_k_labels(sample_rows))


def _select_label_block_datasets(
    datasets: Mapping[str, Any], candidate_datasets: Mapping[str, Any]
) -> Mapping[str, Any]:
    """Return the datasets that hold one label per point per block; none for a single scene."""
    row_counts = {len(dataset) for dataset in candidate_datasets.values()}
    single_column_datasets = {
        dataset_name: dataset
        for dataset_name, dataset in datasets.items()
        if dataset.shape[1:] in ((), (1,)) and len(dataset) in row_counts
    }
    label_blocks, label_columns = (
        {
            dataset_name: dataset
            for dataset_name, dataset in dataset_group.items()
            if _tokenize_dataset_name(dataset_name) & LABEL_COLUMN_KEYWORDS
        }
        for dataset_group in (candidate_datasets, single_column_datasets)
    )
    if not single_column_datasets:
        return label_blocks or candidate_datasets
    # If wider rows of labels exist, a single column of labels holds each shape's category.
    is_too_wide_for_votes = any(
        dataset.shape[1] > _MAX_VOTE_COLUMNS for dataset in label_blocks.values()
    )
    if is_too_wide_for_votes or bool(label_blocks) != bool(label_columns):
        return label_blocks
    raise SegvizError(
        f"the rows could be points or blocks "
        f"({_format_dataset_shapes({**single_column_datasets, **candidate_datasets})}); "
        "save the labels in a separate file, or add their coordinates as a dataset 'points'"
    )


def _tokenize_dataset_name(dataset_name: str) -> set[str]:
    """Return the lowercase words in the last component of the dataset path `dataset_name`."""
    return set(re.findall("[a-z]+", PurePosixPath(dataset_name).name.lower()))


def _format_dataset_shapes(datasets: Mapping[str, Any]) -> str:
    return format_list(
        f"{dataset_name} {dataset.shape}" for dataset_name, dataset in datasets.items()
    )


def _read_datasets(datasets: Mapping[str, Any], request: Request) -> Contents:
    """Read only the requested datasets, and the coordinates in the nearest enclosing group."""
    first_dataset = next(iter(datasets.values()))
    if len(datasets) == 1 and (first_dataset.dtype.names or first_dataset.ndim > 1):
        contents = build_contents_from_array(_load_dataset(first_dataset, request), request)
        return contents if contents.table is None else replace(contents, names=list(datasets))
    coordinate_names = _find_coordinate_dataset_names(datasets)
    field_names = [
        dataset_name for dataset_name in datasets if dataset_name not in coordinate_names
    ]
    requested_names = list(request.choose(field_names))
    coordinate_paths = _find_nearest_coordinate_paths(requested_names or field_names, datasets)
    arrays = {
        dataset_name: _load_dataset(datasets[dataset_name], request)
        for dataset_name in requested_names
    }
    if request.points or not arrays:
        arrays |= {
            array_name: _load_dataset(datasets[dataset_name], request)
            for array_name, dataset_name in coordinate_paths.items()
        }
    if not arrays:
        return Contents(names=field_names)
    for dataset_name in [
        dataset_name for dataset_name in arrays if arrays[dataset_name].dtype.names
    ]:
        arrays |= extract_numeric_columns(arrays.pop(dataset_name))
    contents = build_contents_from_named_arrays(
        arrays, replace(request, choose=list), has_field_names=True
    )
    return replace(contents, names=field_names)


def _find_group_coordinate_paths(
    datasets: Mapping[str, Any], group_path: PurePosixPath
) -> dict[str, str]:
    """Return the paths of the three axis datasets of `group_path`, or else of its point table.

    The keys are the array names that `build_contents_from_named_arrays` recognizes as coordinates.
    """
    paths_by_name = {
        PurePosixPath(dataset_name).name: dataset_name
        for dataset_name in datasets
        if PurePosixPath(dataset_name).parent == group_path
    }
    if axis_names := find_matching_column_names(list(paths_by_name)):
        return {axis_name: paths_by_name[axis_name] for axis_name in axis_names}
    point_table_paths = [
        dataset_name
        for dataset_name in paths_by_name.values()
        if _is_point_table(dataset_name, datasets[dataset_name])
    ]
    return {POINT_ARRAY_NAMES[0]: point_table_paths[0]} if point_table_paths else {}


def _is_point_table(dataset_name: str, dataset: Any) -> bool:
    has_coordinate_name = PurePosixPath(dataset_name).name in (
        *POINT_ARRAY_NAMES,
        _BLOCK_DATASET_NAME,
    )
    return has_coordinate_name and dataset.ndim == 2 and dataset.shape[1] >= 3


def _find_coordinate_dataset_names(datasets: Mapping[str, Any]) -> set[str]:
    """Return the datasets that hold coordinates. Two axes without a third remain fields."""
    names_by_group = defaultdict(list)
    for dataset_name in datasets:
        names_by_group[dataset_name.rpartition("/")[0]].append(dataset_name.rpartition("/")[2])
    axis_paths = {
        f"{group_path}/{axis_name}".lstrip("/")
        for group_path, member_names in names_by_group.items()
        for axis_name in find_matching_column_names(member_names)
    }
    return axis_paths | {
        dataset_name
        for dataset_name, dataset in datasets.items()
        if _is_point_table(dataset_name, dataset)
    }


def _find_nearest_coordinate_paths(
    field_names: list[str], datasets: Mapping[str, Any]
) -> dict[str, str]:
    """Return the coordinate datasets of the first field's group, or of its nearest ancestor."""
    ancestor_group_paths = PurePosixPath(
        field_names[0] if field_names else next(iter(datasets))
    ).parents
    return next(
        filter(
            None,
            (
                _find_group_coordinate_paths(datasets, group_path)
                for group_path in ancestor_group_paths
            ),
        ),
        {},
    )


def _load_dataset(dataset: Any, request: Request) -> Array:
    validate_scene_size(len(dataset))
    return np.asarray(dataset[:PREVIEW_ROW_COUNT] if request.glance else dataset[:])


def write_block_corrections(corrections: Sequence[Correction]) -> None:
    """Apply `corrections` to one copy of a file, preserving its groups, attributes and filters."""
    source_path, output_path = corrections[0].path, corrections[0].out
    shutil.copyfile(source_path, output_path)
    with (
        open_datasets(source_path) as source_datasets,
        import_optional_module("h5py", "hdf5").File(output_path, "r+") as output_file,
    ):
        for correction in corrections:
            block_index = int(correction.entry) if correction.entry else ()
            column_name = find_field_column(correction.field, source_datasets)
            arrays = {
                dataset_name: source_datasets[dataset_name][block_index]
                for dataset_name in ([column_name] if column_name else source_datasets)
            }
            corrected_dataset_name = correct_matching_array(arrays, correction)
            output_file[corrected_dataset_name][block_index] = arrays[corrected_dataset_name]


def _list_cache_inputs(path: Path) -> list[Path]:
    """Return `[path]` if any dataset is compressed, and therefore slow to read; otherwise `[]`."""
    with open_datasets(path) as datasets:
        return [path] if any(dataset.compression for dataset in datasets.values()) else []


EXTENSIONS = [
    Reader(
        "hdf5",
        (".h5", ".hdf5"),
        read_hdf5,
        entries=list_block_entries,
        list_cache_inputs=_list_cache_inputs,
        libraries=("h5py",),
    ),
    Writer(
        "hdf5",
        lambda correction: write_block_corrections([correction]),
        write_entries=write_block_corrections,
    ),
]
