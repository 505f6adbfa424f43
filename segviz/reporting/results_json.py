"""The JSON results file, from which every table can be exported again."""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from segviz import __version__
from segviz.config.format_migration import migrate_manifest
from segviz.config.option_formatting import format_for_shell
from segviz.core.input_manifest import Manifest
from segviz.core.model_comparison_records import ModelGrouping, SignificantDifference
from segviz.core.quantity_slicing import Slicing
from segviz.core.results import (
    FIRST_VALUE_COLUMN,
    AveragedClassSet,
    MeanCoverage,
    MetricSpec,
    ResamplingUnits,
    ResultKey,
    Results,
    RunSummary,
    find_per_class_metric_name,
)
from segviz.reporting.displayable_results import DisplayableResults
from segviz.reporting.summary_text import describe_significant_differences, format_summary
from segviz.reporting.tables.inversion_table import build_inversion_table
from segviz.utils.arrays import Array
from segviz.utils.errors import SegvizError
from segviz.utils.filesystem import PathLike, make_relative_path, read_text, resolve_stored_path

# Version 2 adds `resampling` and `class_sets`, which qualify the intervals and rankings.
FORMAT_VERSION = 2


class _FormatHeader(msgspec.Struct):
    """The `format` key alone, which is decoded before the rest of the file."""

    format: Any = None


class _KeyedEntry(msgspec.Struct, gc=False):
    """An entry that belongs to one ResultKey."""

    model: str
    subset: str
    metric: str

    @property
    def result_key(self) -> ResultKey:
        return ResultKey(self.model, self.subset, self.metric)


class _ScoreRow(_KeyedEntry):
    """One value of `scores`. `cls` is a class id, and `scene` is None for a pooled value."""

    value: float | None
    cls: int | None = msgspec.field(name="class")
    scene: str | None = None
    low: float | None = None
    high: float | None = None
    std: float | None = None


class _ArrayEntry(_KeyedEntry):
    """The nested values of an array."""

    values: list[Any]


class _DifferenceIntervalEntry(_ArrayEntry):
    """The confidence interval of the difference between `model` and the model `minus`."""

    minus: str


class _MeanCoverageEntry(_KeyedEntry):
    """The coverage of an incomplete mean."""

    shortfall: MeanCoverage


class _ClassSetEntry(_KeyedEntry):
    """The classes that a mean is taken over, if they differ between models."""

    classes: AveragedClassSet


class _ResultsFile(msgspec.Struct):
    """The schema of a results file. Field names, or their `name=`, are the stored keys."""

    settings: RunSummary
    metrics: list[MetricSpec]
    scores: list[_ScoreRow]
    scenes: list[str]
    grids: list[_ArrayEntry]
    gaps: list[_DifferenceIntervalEntry]
    shortfalls: list[_MeanCoverageEntry]
    warnings: list[str]
    failures: list[str]
    notes: list[str] = []
    manifest: Manifest | None = None
    inputs: list[tuple[str, int | None]] = []
    grouping: ModelGrouping = msgspec.field(name="lineup", default=ModelGrouping())
    slicings: list[Slicing] = []
    sizes: list[tuple[str, str, float]] = []
    differences: list[SignificantDifference] = []
    featured_assessments: list[str] = msgspec.field(name="featured", default=[])
    unedited: list[_ArrayEntry] = []
    resampling: ResamplingUnits | None = None
    class_sets: list[_ClassSetEntry] = []


class _ArrayAxis(NamedTuple):
    """One axis of a score array, indexed by a field of `_ScoreRow`."""

    field_name: str
    indices_by_value: dict[Any, int]  # by field value


def encode_results_json(results: Results, base_directory: Path) -> bytes:
    """Return the results file, with one line per row so that grep and diff work on it.

    Paths are stored relative to `base_directory`.
    """
    to_relative_path = partial(make_relative_path, base_directory.resolve())
    array_values = {
        result_key: values
        for result_key, values in results.values.items()
        if not results.metrics[result_key.metric].is_score
    }
    sections_by_name = {
        "format": FORMAT_VERSION,
        "segviz": __version__,
        "verdict": format_summary(results),
        "findings": [statement.text for statement in describe_significant_differences(results)],
        "settings": results.run,
        "resampling": results.resampling,
        "lineup": results.grouping,
        "slicings": list(results.slicings),
        "sizes": [
            (*model_and_subset, size) for model_and_subset, size in results.subset_sizes.items()
        ],
        "differences": list(results.differences),
        "featured": list(results.requested_assessments),
        "warnings": list(results.warnings),
        "failures": list(results.failures),
        "notes": list(results.notes),
        "inversions": [[cell.text for cell in row] for row in build_inversion_table(results).rows],
        "metrics": list(results.metrics.values()),
        "scenes": list(results.scenes),
        "scores": list(results.rows()),
        "shortfalls": [
            _MeanCoverageEntry(*result_key, mean_coverage)
            for result_key, mean_coverage in results.mean_coverages.items()
        ],
        "class_sets": [
            _ClassSetEntry(*result_key, class_set)
            for result_key, class_set in results.class_sets.items()
        ],
        "gaps": [
            _DifferenceIntervalEntry(*result_key, interval.tolist(), baseline)
            for (result_key, baseline), interval in results.difference_intervals.items()
        ],
        "grids": [
            _ArrayEntry(*result_key, values.tolist()) for result_key, values in array_values.items()
        ],
        "unedited": [
            _ArrayEntry(*result_key, values.ravel().tolist())
            for result_key, values in results.unedited.items()
        ],
        "inputs": [
            (to_relative_path(path), size or _get_file_size(path))
            for path, size in results.inputs.items()
        ],
        "manifest": results.manifest and results.manifest.relocate_paths(to_relative_path),
    }

    encoder = msgspec.json.Encoder(enc_hook=format_for_shell)  # for Messages

    def encode_section(section_value: object) -> bytes:
        if isinstance(section_value, list) and section_value:
            return b"[\n" + b",\n".join(map(encoder.encode, section_value)) + b"\n]"
        return encoder.encode(section_value)

    return (
        b"{\n"
        + b",\n".join(
            b'"%s": %s' % (section_name.encode(), encode_section(values))
            for section_name, values in sections_by_name.items()
        )
        + b"\n}\n"
    )


def _get_file_size(path: str) -> int | None:
    return os.path.getsize(path) if os.path.isfile(path) else None  # noqa: PTH113, PTH202 (faster)


def load_results(path: PathLike) -> Results:
    """Load results that `segviz score --out FILE.json` or `segviz.save` wrote.

    Args:
        path: The JSON results file.

    Returns:
        The results, which `segviz.save` can export without the input files.

    Raises:
        SegvizError: The file is unreadable, is not a results file, is corrupt, or needs a newer
            segviz.
    """
    path = Path(path)
    json_text = read_text(path)
    format_version = _read_format_version(json_text, path)
    try:
        if format_version == 1:
            document = msgspec.json.decode(json_text)
            document["manifest"] = migrate_manifest(document.get("manifest"))
            json_text = msgspec.json.encode(document).decode()
        results_file = msgspec.json.decode(json_text, type=_ResultsFile)
    except msgspec.ValidationError as error:
        raise SegvizError(str(error).replace("`$.", "`"), source=path) from None
    try:
        return _build_results(results_file, path)
    except (KeyError, ValueError, TypeError) as error:
        raise SegvizError(
            f"is corrupt: its sections are inconsistent ({error})", source=path
        ) from None


def _read_format_version(json_text: str, path: Path) -> int:
    try:
        format_version = msgspec.json.decode(json_text, type=_FormatHeader).format
    except msgspec.ValidationError:
        format_version = None
    except msgspec.DecodeError as error:
        raise SegvizError(f"is not a results file: {error}", source=path) from None
    if not format_version:
        raise SegvizError("is not a results file", source=path)
    if format_version not in (1, FORMAT_VERSION):
        raise SegvizError(f"has format {format_version}, which needs a newer segviz", source=path)
    return format_version


def _build_results(results_file: _ResultsFile, path: Path) -> Results:
    run_summary = results_file.settings
    metrics_by_name = {metric.name: metric for metric in results_file.metrics}
    score_arrays = _build_score_arrays(results_file, metrics_by_name)
    resolve_path = partial(resolve_stored_path, path.parent.resolve())
    if len(results_file.scenes) == 1:
        score_arrays["scenes"] = {
            result_key: pooled_scores[None]
            for result_key, pooled_scores in score_arrays["pooled"].items()
        }
    return DisplayableResults(
        run_summary,
        metrics_by_name,
        score_arrays["pooled"]
        | {
            array_entry.result_key: _decode_metric_array(
                array_entry, metrics_by_name[array_entry.metric]
            )
            for array_entry in results_file.grids
        },
        {keyed_entry.result_key: keyed_entry.shortfall for keyed_entry in results_file.shortfalls},
        tuple(results_file.scenes),
        score_arrays["scenes"],
        score_arrays["intervals"],
        {
            (interval_entry.result_key, interval_entry.minus): np.array(
                interval_entry.values, np.float64
            )
            for interval_entry in results_file.gaps
        },
        tuple(results_file.warnings),
        tuple(results_file.failures),
        tuple(results_file.notes),
        results_file.manifest and results_file.manifest.relocate_paths(resolve_path),
        str(path.absolute()),
        {resolve_path(stored_path): size for stored_path, size in results_file.inputs},
        results_file.grouping,
        score_arrays["stds"],
        tuple(results_file.slicings),
        {(model, subset): size for model, subset, size in results_file.sizes},
        tuple(results_file.differences),
        tuple(results_file.featured_assessments),
        {
            array_entry.result_key: _decode_score_array(
                array_entry, metrics_by_name[array_entry.metric]
            )
            for array_entry in results_file.unedited
        },
        results_file.resampling,
        {keyed_entry.result_key: keyed_entry.classes for keyed_entry in results_file.class_sets},
    )


def _build_score_arrays(
    results_file: _ResultsFile, metrics_by_name: dict[str, MetricSpec]
) -> dict[str, dict[ResultKey, Array]]:
    """Return the score arrays, grouped as "pooled", "scenes", "stds" and "intervals"."""
    run_summary = results_file.settings
    class_index_by_id = {class_id: index for index, class_id in enumerate(run_summary.labels.ids)}
    scene_index_by_name = {
        stored_name: index for index, stored_name in enumerate(results_file.scenes)
    }
    grouped_rows: dict[tuple[str, str, str, bool, bool], list[_ScoreRow]] = defaultdict(list)
    for score_row in results_file.scores:
        grouped_rows[
            score_row.model,
            score_row.subset,
            score_row.metric,
            score_row.cls is None,
            score_row.scene is None,
        ].append(score_row)
    score_arrays: dict[str, dict[ResultKey, Array]] = defaultdict(dict)
    for (
        model_name,
        subset_name,
        stored_name,
        is_scalar,
        is_pooled,
    ), score_rows in grouped_rows.items():
        if subset_name not in run_summary.subsets:
            raise KeyError(subset_name)
        metric = metrics_by_name[
            stored_name
            if is_scalar
            else find_per_class_metric_name(stored_name, results_file.metrics)
        ]
        if is_scalar != (metric.kind == "scalar"):
            raise KeyError(stored_name)
        result_key = ResultKey(model_name, subset_name, metric.name)
        array_axes = [] if is_pooled else [_ArrayAxis("scene", scene_index_by_name)]
        if not is_scalar:
            array_axes.append(_ArrayAxis("cls", class_index_by_id))
        score_arrays["pooled" if is_pooled else "scenes"][result_key] = _scatter_row_values(
            score_rows, "value", array_axes
        )
        if is_pooled and model_name in results_file.grouping.methods:
            score_arrays["stds"][result_key] = _scatter_row_values(score_rows, "std", array_axes)
        if is_pooled and run_summary.resample_count and metric.better:
            interval_bounds = [
                _scatter_row_values(score_rows, bound_name, array_axes)
                for bound_name in ("low", "high")
            ]
            score_arrays["intervals"][result_key] = np.array(interval_bounds)
    return score_arrays


def _scatter_row_values(
    score_rows: Sequence[_ScoreRow], field_name: str, array_axes: Sequence[_ArrayAxis]
) -> Array:
    """Return `field_name` of `score_rows` as an array, with NaN for nulls and missing rows."""
    row_values = np.array(list(map(attrgetter(field_name), score_rows)), np.float64)
    if not array_axes:
        return row_values.reshape(())
    score_array = np.full([len(axis.indices_by_value) for axis in array_axes], np.nan)
    indices_per_axis = (
        [
            axis.indices_by_value[field_value]
            for field_value in map(attrgetter(axis.field_name), score_rows)
        ]
        for axis in array_axes
    )
    score_array[tuple(indices_per_axis)] = row_values
    return score_array


def _decode_score_array(array_entry: _ArrayEntry, metric: MetricSpec) -> Array:
    return np.array(array_entry.values, np.float64).reshape(() if metric.kind == "scalar" else -1)


def _decode_metric_array(array_entry: _ArrayEntry, metric: MetricSpec) -> Array:
    metric_array = np.array(array_entry.values, np.float64)
    if metric.kind == "rows":  # an empty list loses the column count
        return metric_array.reshape(-1, FIRST_VALUE_COLUMN + len(metric.columns))
    return metric_array
