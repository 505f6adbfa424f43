"""Search for other fields and files that may hold a prediction that equals the ground truth.

Such a prediction suggests that the wrong field or file was selected.
"""

from pathlib import Path

import numpy as np

from segviz.core.input_manifest import SourceSpec
from segviz.core.labels.label_set import MAX_CLASSES
from segviz.datasets.field_name_rules import (
    find_matching_fields,
    is_prediction_field,
    may_be_prediction_field,
)
from segviz.datasets.loading.label_reader import LabelData
from segviz.datasets.loading.source_reader import AlignedSource, SourceReader
from segviz.io.contents_builders import is_integer_valued
from segviz.utils.arrays import Array, sample_strided

_FIELD_SAMPLE_SIZE = 20_000
_MAX_DISTINCT_FRACTION = 0.5  # of the rows; more indicates a row index or a measurement


def find_alternative_predictions(
    aligned_model: AlignedSource,
    truth_data: LabelData,
    source_spec: SourceSpec,
    scene_name: str,
    source_reader: SourceReader,
) -> tuple[str, ...]:
    """Return the model's other fields and files that could hold the actual prediction."""
    label_data = aligned_model.label_data
    field_spec = source_spec.labels.field_specs[label_data.file.reader]
    field_option = field_spec.field
    if (
        field_option is None
        or field_option.is_explicit
        or is_prediction_field(label_data.field_name)
    ):
        return ()
    field_names = label_data.contents.names
    instance_field_patterns = [
        instance_option.value
        for instance_option in (field_spec.instances, field_spec.instance_scores)
        if instance_option
    ]
    if source_spec.instances and Path(source_spec.instances.path) == Path(source_spec.labels.path):
        instance_field_patterns += [
            instance_spec.field.value
            for instance_spec in source_spec.instances.field_specs.values()
            if instance_spec.field
        ]
    used_field_names = {
        label_data.field_name,
        *(
            field_name
            for field_pattern in instance_field_patterns
            for field_name in find_matching_fields(field_names, field_pattern)
        ),
    }
    unused_field_names = [
        field_name
        for field_name in field_names
        if field_name not in used_field_names and may_be_prediction_field(field_name)
    ]
    candidate_field_names = [
        field_name
        for field_name in unused_field_names
        if _may_hold_predictions(field_name, aligned_model, truth_data, source_reader)
    ]
    scene_stem = scene_name.rpartition("/")[2]
    candidate_paths = [
        path for path in source_spec.labels.unrecognized_files if scene_stem in Path(path).stem
    ]
    return (*candidate_field_names, *candidate_paths)


def _may_hold_predictions(
    field_name: str,
    aligned_model: AlignedSource,
    truth_data: LabelData,
    source_reader: SourceReader,
) -> bool:
    """Return whether a field resembles labels or scores not copied from the ground truth."""
    field_values = source_reader.read_field_values(aligned_model.label_data, field_name)
    if field_values.ndim > 1:  # per-class scores
        return field_values.dtype.kind == "f" and field_name not in truth_data.contents.names
    if not _are_plausible_ids(sample_strided(field_values, _FIELD_SAMPLE_SIZE)):
        return False
    if field_name not in truth_data.contents.names:
        return True
    return not np.array_equal(
        aligned_model.point_match.gather_values(field_values, np.nan),
        source_reader.read_field_values(truth_data, field_name),
        True,
    )


def _are_plausible_ids(field_values: Array) -> bool:
    """Return whether `field_values` are integers with few distinct values, and not all zero."""
    distinct_count = len(np.unique(field_values))
    has_low_cardinality = distinct_count <= min(
        MAX_CLASSES, max(_MAX_DISTINCT_FRACTION * len(field_values), 3)
    )
    return is_integer_valued(field_values) and has_low_cardinality and bool(field_values.any())
