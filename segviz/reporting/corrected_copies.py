"""Corrected copies of ground truth files, as `segviz correct` writes them."""

import os
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from pathlib import Path

import numpy as np

from segviz.core.input_manifest import InputFile, Manifest
from segviz.core.labels.id_encoding import encode_ids
from segviz.core.labels.label_set import NO_LABEL
from segviz.core.labels.mappings import list_file_ids
from segviz.datasets.loading.label_reader import LabelData
from segviz.datasets.loading.scene_reader import SceneReader
from segviz.datasets.review_decisions_and_edits import ReviewStep
from segviz.datasets.scene_source_protocols import SceneSource
from segviz.io.column_correction import get_exact_integer_range
from segviz.plugin.extension_types import Writer
from segviz.plugin.io_types import RGB, Correction
from segviz.reporting.correction_directory import CorrectionDirectory
from segviz.utils.arrays import Array
from segviz.utils.atomic_output import (
    copy_permissions,
    create_atomic_directory,
)
from segviz.utils.errors import PluginError, SegvizError, format_exception_message, prefix_errors
from segviz.utils.option_messages import OptionRef
from segviz.utils.progress import iter_with_progress
from segviz.utils.shared_constants import TRUTH
from segviz.utils.text_formatting import format_count, format_list


def save_reviewed_copies(
    source: SceneSource, output_directory: Path, on_warning: Callable[[str], None] = warnings.warn
) -> list[Path]:
    """Write corrected copies with the edits of the review log, and return their paths.

    Args:
        on_warning: Receives a message about earlier copies in `output_directory` of files that have
            no edits.
    """
    for change in (
        change for scene_name in source.edits for change in source.review.edits_by_scene[scene_name]
    ):
        assert source.validation_context is not None  # edits apply only to files
        labels, mapping = source.labels, source.validation_context.mappings[TRUTH]
        raw_ids = list_file_ids(labels, mapping, change.get_class_index(labels, mapping))
        if change.to not in (NO_LABEL, *raw_ids[:1]):
            raise SegvizError(
                f"an edit assigns {change.name}, which this label set ignores or merges; "
                "use the label set that the review was made with"
            )
    return save_corrected_copies(source, source.edits, output_directory, on_warning)


def save_corrected_copies(
    source: SceneSource,
    changes_by_scene: Mapping[str, tuple[Array, Array]],
    output_directory: Path,
    on_warning: Callable[[str], None] = warnings.warn,
) -> list[Path]:
    """Write a corrected copy of each changed ground truth file, and return their paths.

    A copy's path relative to `output_directory` is that of its original relative to the ground
    truth directory. Either all files are written or none. A point that already has its new class
    keeps its raw id.

    Args:
        changes_by_scene: The rows and their new class indices, by scene. The last entry for a row
            wins. The class index `len(labels)` means unlabeled.
    """
    reader, manifest = source.create_reader(), source.manifest
    if reader is None or manifest is None:  # there are no files to copy
        return []
    if unknown_scene_names := [
        scene_name for scene_name in changes_by_scene if scene_name not in source.scene_files
    ]:
        raise SegvizError(f"unknown scene {format_list(unknown_scene_names)}")
    scene_names_by_path = defaultdict(list)  # the blocks of an HDF5 batch share one file
    for scene_name, (row_indices, _) in changes_by_scene.items():
        if len(row_indices):
            validate_correctable(reader, source.scene_files[scene_name].truth)
            scene_names_by_path[Path(source.scene_files[scene_name].truth.path)].append(scene_name)
    undone_truth_paths = _find_undone_files(source) - scene_names_by_path.keys()
    if not (scene_names_by_path or (undone_truth_paths and output_directory.exists())):
        return []
    _validate_output_directory(manifest, output_directory)
    truth_root = _find_truth_root(manifest)
    truth_paths = {Path(scene_files.truth.path) for scene_files in source.scene_files.values()}
    relative_paths = {
        truth_path: _to_absolute_path(truth_path).relative_to(truth_root)
        for truth_path in truth_paths
    }
    correction_directory = CorrectionDirectory(output_directory, truth_root, source.input_paths)
    undone_paths = [relative_paths[truth_path] for truth_path in undone_truth_paths]
    commit_copies = partial(correction_directory.commit_copies, undone_paths=undone_paths)
    with create_atomic_directory(
        output_directory, merge_into_output=commit_copies
    ) as staging_directory:
        for truth_path, scene_names in iter_with_progress(
            "Writing corrected copies", scene_names_by_path.items()
        ):
            with prefix_errors(truth_path):
                file_changes = {
                    source.scene_files[scene_name].truth: changes_by_scene[scene_name]
                    for scene_name in scene_names
                }
                _write_verified_copy(
                    reader, file_changes, staging_directory / relative_paths[truth_path]
                )
    if correction_directory.reverted_files:
        on_warning(
            f"reverted {format_list(correction_directory.reverted_files, 3)}, whose edits were "
            f"undone"
        )
    unedited_paths = sorted(
        relative_paths[truth_path] for truth_path in truth_paths - scene_names_by_path.keys()
    )
    if other_review_paths := correction_directory.list_recorded_files(unedited_paths):
        on_warning(
            f"{output_directory}: still contains {format_list(other_review_paths, 3)}, with the "
            f"edits of "
            "another review"
        )
    return [output_directory / relative_paths[truth_path] for truth_path in scene_names_by_path]


def _find_undone_files(source: SceneSource) -> set[Path]:
    """Return the ground truth files whose logged edits have all been undone."""
    edit_steps = (
        [log_entry for log_entry in source.review_log.entries if isinstance(log_entry, ReviewStep)]
        if source.review_log
        else []
    )
    edited_scene_names = {
        change.scene for edit_step in edit_steps for change in edit_step.changes
    } & source.scene_files.keys()
    return {
        Path(source.scene_files[scene_name].truth.path)
        for scene_name in edited_scene_names - source.edits.keys()
    }


def validate_correctable(reader: SceneReader, truth_file: InputFile) -> None:
    """Raise if no corrected copy of `truth_file` can be written, without reading it."""
    label_field = (
        reader.source_reader.source_specs[TRUTH].labels.field_specs[truth_file.reader].field
    )
    writers_by_format = reader.source_reader.readers.registry.get_extensions(Writer)
    if truth_file.reader not in writers_by_format:
        raise SegvizError(
            f"corrected copies cannot be written in the {truth_file.reader} format; "
            "convert the ground truth to LAS, PLY or .npy, or add a Writer in a plugin",
            source=truth_file.path,
        )
    if label_field is None:
        raise SegvizError("has no labels to correct", source=truth_file.path)


def _write_verified_copy(
    reader: SceneReader, changes_by_file: Mapping[InputFile, tuple[Array, Array]], copy_path: Path
) -> None:
    """Write one copy with the changes of all of a file's scenes, and verify it by reading it."""
    copy_path.parent.mkdir(parents=True, exist_ok=True)
    corrections_and_expected_ids = {
        truth_file: _build_correction_and_expected_ids(
            reader, truth_file, changes_by_file[truth_file], copy_path
        )
        for truth_file in changes_by_file
    }
    first_file = next(iter(changes_by_file))
    _write_corrections(
        reader, first_file, [correction for correction, _ in corrections_and_expected_ids.values()]
    )
    for truth_file, (_, expected_ids) in corrections_and_expected_ids.items():
        written_ids = reader.source_reader.read_labels(
            TRUTH, truth_file.replace(path=os.fspath(copy_path))
        ).ids
        if written_ids is None or not np.array_equal(written_ids, expected_ids):
            raise SegvizError(
                "the corrected copy does not read back with the expected labels; nothing was "
                "written"
            )
    for written_path in filter(Path.is_file, (copy_path, *copy_path.rglob("*"))):
        original_path = first_file.path / written_path.relative_to(copy_path)
        if original_path.exists():
            copy_permissions(original_path, written_path)


def _build_correction_and_expected_ids(
    reader: SceneReader,
    truth_file: InputFile,
    rows_and_classes: tuple[Array, Array],
    copy_path: Path,
) -> tuple[Correction, Array]:
    """Return the Correction for the writer, and the ids that its copy must contain."""
    source_reader = reader.source_reader
    truth_data = source_reader.read_labels(TRUTH, truth_file)
    assert truth_data.ids is not None
    if (
        truth_data.field_name == RGB
        or truth_data.details.ranked_ids is not None
        or truth_data.details.scores is not None
    ):
        raise SegvizError(
            "stores colors or several values per point instead of one id, so it cannot be corrected"
        )
    row_indices, class_indices = _filter_effective_changes(reader, truth_data, *rows_and_classes)
    unique_classes, inverse_indices = np.unique(class_indices, return_inverse=True)
    raw_ids = np.array(
        [
            _select_raw_id(reader, truth_data, class_index)
            for class_index in unique_classes.tolist()
        ],
        np.int64,
    )[inverse_indices]
    no_data_id = truth_data.contents.no_data.get(truth_data.field_name, NO_LABEL)
    expected_ids = truth_data.ids.astype(np.int64)
    expected_ids[row_indices] = np.where(raw_ids == no_data_id, NO_LABEL, raw_ids)
    source_path = Path(truth_file.path)
    return Correction(
        source_path,
        copy_path,
        truth_data.field_name,
        row_indices,
        raw_ids,
        truth_file.entry,
        truth_data.column_spec,
    ), expected_ids


def _filter_effective_changes(
    reader: SceneReader, truth_data: LabelData, row_indices: Array, class_indices: Array
) -> tuple[Array, Array]:
    """Return the sorted, unique rows whose class differs from the file's, and their classes."""
    assert truth_data.ids is not None
    labels = reader.labels
    if (
        len(row_indices) != len(class_indices)
        or np.min(row_indices) < 0
        or np.max(row_indices) >= len(truth_data.ids)
    ):
        raise SegvizError(
            f"the changes must have one class per row and rows from 0 to "
            f"{len(truth_data.ids) - 1}, got "
            f"{len(class_indices)} classes and {len(row_indices)} rows from "
            f"{np.min(row_indices)} to {np.max(row_indices)}"
        )
    if np.min(class_indices) < 0 or np.max(class_indices) > len(labels):
        raise SegvizError(
            f"the changes must have class indices from 0 to {len(labels)} for {labels.name}, got "
            f"{np.min(class_indices)} to {np.max(class_indices)}"
        )
    row_indices, last_indices = np.unique(
        np.asarray(row_indices, np.int64)[::-1], return_index=True
    )
    class_indices = np.asarray(class_indices)[::-1][last_indices]
    original_classes = encode_ids(
        truth_data.ids[row_indices], labels, reader.validation_context.mappings[TRUTH]
    ).class_indices
    if labels.ignore_withheld and truth_data.contents.withheld is not None:
        is_withheld = truth_data.contents.withheld[row_indices]
        if withheld_count := int(np.count_nonzero(class_indices[is_withheld] < len(labels))):
            raise SegvizError(
                t"flags {format_count(withheld_count, 'changed point')} as withheld, which would "
                t"stay unlabeled; to correct such points, give {OptionRef(keep_withheld=True)}"
            )
        original_classes[is_withheld] = len(labels)
    is_changed = original_classes != class_indices
    return row_indices[is_changed], class_indices[is_changed]


def _select_raw_id(reader: SceneReader, truth_data: LabelData, class_index: int) -> int:
    """Return the first of a class's raw ids that the field's dtype can represent.

    If none fits, return the first id, for which the writer raises an error.
    """
    assert truth_data.ids is not None
    labels = reader.labels
    raw_ids = list_file_ids(labels, reader.validation_context.mappings[TRUTH], class_index)
    if not raw_ids:
        raise SegvizError(f"the label mapping has no id for {labels.get_class_name(class_index)}")
    no_data_id = truth_data.contents.no_data.get(truth_data.field_name)
    if NO_LABEL in raw_ids and no_data_id is not None and float(no_data_id).is_integer():
        return int(no_data_id)
    min_id, max_id = get_exact_integer_range(truth_data.ids.dtype)
    representable_ids = [raw_id for raw_id in raw_ids if min_id <= raw_id <= max_id]
    if not representable_ids and raw_ids == [NO_LABEL]:
        raise SegvizError(
            t"the field {truth_data.field_name} has no id for unlabeled points; give one with "
            t"{OptionRef('ignore')}"
        )
    return (representable_ids or raw_ids)[0]


def _write_corrections(
    reader: SceneReader, truth_file: InputFile, corrections: Sequence[Correction]
) -> None:
    """Apply all `corrections` to one copy, in sequence if the writer lacks `write_entries`."""
    writer = reader.source_reader.readers.registry.get_extensions(Writer)[truth_file.reader]
    try:
        if writer.write_entries is not None:
            writer.write_entries(corrections)
            return
        writer.write(corrections[0])
        for correction in corrections[1:]:
            previous_copy_path = correction.out.with_name(f".{correction.out.name}")
            correction.out.replace(previous_copy_path)
            writer.write(replace(correction, path=previous_copy_path))
            previous_copy_path.unlink()
    except SegvizError, OSError, MemoryError:
        raise
    except Exception as error:
        raise PluginError(t"{writer} failed: {format_exception_message(error)}") from error


def _to_absolute_path(path: Path) -> Path:
    """Return an absolute path without resolving symlinks, of which a dataset may consist."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def _find_truth_root(manifest: Manifest) -> Path:
    """Return the ground truth directory, or the directory of its file or glob pattern."""
    truth_path = _to_absolute_path(Path(manifest.sources[TRUTH].labels.path))
    literal_prefix = Path(*takewhile(lambda component: "*" not in component, truth_path.parts))
    parent_directories = {
        _to_absolute_path(Path(scene_files.truth.path)).parent for scene_files in manifest.scenes
    }
    return Path(os.path.commonpath([literal_prefix, *parent_directories]))


def _validate_output_directory(manifest: Manifest, output_directory: Path) -> None:
    if output_directory.exists() and not output_directory.is_dir():
        raise SegvizError("is a file, expected a directory", source=output_directory)
    for source_spec in manifest.sources.values():
        for source_input in source_spec.inputs:
            if output_directory.resolve().is_relative_to(Path(source_input.path).resolve()):
                raise SegvizError(
                    f"is inside the input {source_input.path}; choose a directory outside it",
                    source=output_directory,
                )
