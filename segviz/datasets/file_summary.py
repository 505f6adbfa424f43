"""Computes the summary of a file that `segviz info` prints."""

from contextlib import suppress
from typing import Any

import numpy as np

from segviz.config.project import Project
from segviz.core.labels.id_encoding import as_ids, count_ids
from segviz.core.labels.label_set import MAX_CLASSES, LabelSet
from segviz.core.labels.label_set_loader import load_labels
from segviz.core.labels.mappings import IDENTITY_MAPPING, LabelMapping, load_mapping
from segviz.core.points_and_meshes import has_finite_coordinates
from segviz.datasets.field_name_rules import (
    find_instance_fields,
    is_prediction_field,
    resolve_field_name,
    select_label_field,
)
from segviz.datasets.loading.georeference import format_units
from segviz.datasets.loading.label_reader import get_column_spec
from segviz.datasets.reader_dispatch import ReaderDispatcher
from segviz.datasets.resolution.default_label_mappings import resolve_default_mapping
from segviz.datasets.resolution.input_resolver import InputResolver, ResolvedInput
from segviz.datasets.tiling.cut_suggestion import suggest_cut_if_too_large
from segviz.plugin.io_types import RGB, Contents
from segviz.utils.arrays import Array, compute_bounding_box
from segviz.utils.errors import SegvizError
from segviz.utils.shared_constants import TRUTH


def summarize_first_truth_file(project: Project, readers: ReaderDispatcher) -> dict[str, Any]:
    """Return a JSON-serializable summary of the first scene of the ground truth."""
    labels = load_labels(project.labels) if project.labels else None
    with suggest_cut_if_too_large(project, readers):
        pairing, inputs_by_source = InputResolver(
            project, readers, labels, is_viewing=True
        ).resolve_inputs()
    truth_file = pairing.truth.files[0].input_file
    contents = readers.read_file(
        truth_file, get_column_spec(inputs_by_source[TRUTH]["truth"].to_input_spec(), truth_file)
    )
    id_counts_by_field = _count_ids_by_field(contents, project.truth.field)
    labels_and_mapping_by_field = {
        field_name: _select_label_set_and_mapping(
            field_name, contents, project, inputs_by_source[TRUTH]["truth"], labels
        )
        for field_name in id_counts_by_field
        if field_name not in find_instance_fields(contents.names)
    }
    class_names_by_field = {
        field_name: _map_file_ids_to_names(*labels_and_mapping)
        if labels_and_mapping
        else dict(contents.class_names)
        for field_name, labels_and_mapping in labels_and_mapping_by_field.items()
    }
    cloud_contents = contents
    if "points" in inputs_by_source[TRUTH] and (
        points_file := inputs_by_source[TRUTH]["points"].get_file(0)
    ):
        cloud_contents = readers.read_file(
            points_file,
            get_column_spec(inputs_by_source[TRUTH]["points"].to_input_spec(), points_file),
        )
    return {
        "file": str(truth_file),
        "format": truth_file.reader,
        "scenes": len(pairing.scene_names),
        "points": contents.count,
        "faces": cloud_contents.faces.count if cloud_contents.faces else 0,
        **_summarize_coordinates(cloud_contents),
        "fields": {
            field_name: _summarize_field(field_values, file_contents.no_data.get(field_name))
            | {"on": "faces" if field_name in file_contents.face_fields else "points"}
            for file_contents in (
                cloud_contents,
                contents,
            )  # if both have a field, the label file's is reported
            for field_name, field_values in file_contents.values.items()
        },
        "labels": id_counts_by_field,
        "class_names": next(iter(class_names_by_field.values()), {}),
        "class_names_by_field": class_names_by_field,
        "numberings": {
            field_name: labels_and_mapping[1].name
            for field_name, labels_and_mapping in labels_and_mapping_by_field.items()
            if labels_and_mapping
        },
    }


def read_truth_field_names(project: Project, readers: ReaderDispatcher) -> list[str]:
    """Return the field names of the ground truth, from a preview of its files."""
    _, inputs_by_source = InputResolver(project, readers, None, is_viewing=True).resolve_inputs()
    return list(inputs_by_source[TRUTH]["truth"].all_previews[0].names)


def _select_label_set_and_mapping(
    field_name: str,
    contents: Contents,
    project: Project,
    truth_input: ResolvedInput,
    labels: LabelSet | None,
) -> tuple[LabelSet, LabelMapping] | None:
    """Return the label set and the mapping under which a run would read a label field."""
    if labels is None:
        standard_name = contents.standards.get(field_name)
        return (load_labels(standard_name), IDENTITY_MAPPING) if standard_name else None
    source_name = "prediction" if is_prediction_field(field_name) else TRUTH
    mapping_name = (
        project.truth.map
        or resolve_default_mapping(
            source_name, truth_input, labels, has_explicit_label_set=True
        ).value
    )
    return labels, load_mapping(mapping_name, labels)


def _map_file_ids_to_names(labels: LabelSet, mapping: LabelMapping) -> dict[int, str]:
    class_index_by_id = mapping.build_class_lookup(labels)
    return {
        file_id: labels.names[class_index]
        for file_id, class_index in class_index_by_id.items()
        if class_index < len(labels)
    }


def _summarize_coordinates(cloud_contents: Contents) -> dict[str, Any]:
    """Return the non-finite point count, bounding box, units and CRS name of `cloud_contents`."""
    finite_points = cloud_contents.points
    if finite_points is not None and not has_finite_coordinates(finite_points):
        finite_points = finite_points[np.isfinite(finite_points).all(axis=1)]
    extent = None
    if finite_points is not None and len(finite_points):
        extent = dict(
            zip(("min", "max"), compute_bounding_box(finite_points).tolist(), strict=True)
        )
    units_text = (
        "not specified (assumed m)"
        if cloud_contents.units is None
        else format_units(cloud_contents.units)
    )
    return {
        "invalid_points": 0 if finite_points is None else cloud_contents.count - len(finite_points),
        "extent": extent,
        "units": "px" if cloud_contents.image_size else units_text,
        "crs": cloud_contents.crs.split('"')[1] if '"' in cloud_contents.crs else None,
    }


def _count_ids_by_field(contents: Contents, explicit_field: str) -> dict[str, dict[int, int]]:
    """Return the count of each id in `explicit_field`, or in each label and instance field."""
    field_names = [resolve_field_name(contents.names, explicit_field)] if explicit_field else []
    if not explicit_field:
        for role in ("truth", "prediction"):
            with suppress(SegvizError):
                field_names.append(select_label_field(contents.names, role).name)
        field_names += find_instance_fields(contents.names)
    counts_by_field = {}
    for field_name in dict.fromkeys(field_names):
        with suppress(SegvizError):
            if field_name != RGB:
                ids = as_ids(contents.values[field_name], contents.no_data.get(field_name))
                if field_name in find_instance_fields(contents.names) and ids.dtype.kind == "i":
                    ids = np.maximum(ids, -1)  # every negative id means no instance
                counts_by_field[field_name] = count_ids(ids)
    return {
        field_name: id_counts
        for field_name, id_counts in counts_by_field.items()
        if len(id_counts) <= MAX_CLASSES
    }


def _summarize_field(field_values: Array, no_data_value: float | None) -> dict[str, Any]:
    """Return the data type and range of `field_values`, without no-data and non-finite values."""
    is_valid = np.isfinite(field_values) & (no_data_value is None or field_values != no_data_value)
    valid_values = field_values if is_valid.all() else field_values[is_valid]
    value_range = (
        [valid_values.min().item(), valid_values.max().item()]
        if valid_values.size
        else [None, None]
    )
    width_suffix = f" x {field_values.shape[1]}" if field_values.ndim > 1 else ""
    return {
        "type": f"{field_values.dtype}{width_suffix}",
        "min": value_range[0],
        "max": value_range[1],
    }
