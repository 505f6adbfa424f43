"""Collects a run's provenance: its input files, validation statistics, warnings and notes."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from segviz.core.input_manifest import Manifest, ResolutionBasis
from segviz.core.validation.context import InputValidationError, ValidationContext
from segviz.core.validation.ignored_id_checks import list_ignore_notes, list_ignore_warnings
from segviz.core.validation.statistics import ValidationStatistics
from segviz.core.validation.validator import (
    find_input_validation_error,
    list_validation_notes,
    list_validation_warnings,
)
from segviz.evaluation.scene_statistics import SceneMetadata
from segviz.utils.arrays import ratio
from segviz.utils.shared_constants import TRUTH
from segviz.utils.text_formatting import format_count

_MAX_WARNING_COUNT = 20


@dataclass(frozen=True)
class RunMetadata:
    """The information about a run that is available before any scene is read."""

    rules: tuple[str, ...] = ()
    validation_context: ValidationContext | None = None
    manifest: Manifest | None = None
    warnings: tuple[str, ...] = ()
    input_paths: tuple[str, ...] = ()
    edit_rules: tuple[str, ...] = ()  # the members of `rules` that describe a review's edits

    def __deepcopy__(self, memo: object) -> RunMetadata:
        return self  # it is immutable, and its manifest can be large


class InputProvenance:
    """Accumulates the scenes' files, warnings, point coverage and validation statistics."""

    def __init__(
        self, run_metadata: RunMetadata, model_names: Sequence[str], clusters_instances: bool
    ) -> None:
        self.run_metadata = run_metadata
        self.point_count = 0
        self.coordinate_unit = "m"
        self.source_descriptions: dict[str, str] = {}
        self.file_paths = dict.fromkeys(run_metadata.input_paths)
        self.validation_statistics = ValidationStatistics()
        self._clusters_instances = clusters_instances
        self._scene_name_by_warning: dict[str, str] = {}  # the first scene that caused each warning
        self._omitted_warning_count = 0
        self._model_names = model_names
        self._matched_point_counts = dict.fromkeys(
            model_names, 0
        )  # labeled points that were matched
        self._expected_point_counts = dict.fromkeys(model_names, 0)
        self._aligned_model_names: set[str] = set()

    def add_scene(self, scene_metadata: SceneMetadata) -> None:
        self.point_count += scene_metadata.point_count
        self.coordinate_unit = scene_metadata.unit
        self.source_descriptions = scene_metadata.source_descriptions
        # Readers also list the optional files that they did not find.
        self.file_paths |= dict.fromkeys(filter(os.path.exists, scene_metadata.files))
        for warning in scene_metadata.warnings:
            self._add_warning(warning, scene_metadata.name)
        source_samples = (
            scene_metadata.validation_sample.sources if scene_metadata.validation_sample else {}
        )
        for model_name in self._model_names:
            alignment = (
                source_samples[model_name].alignment if model_name in source_samples else None
            )
            if alignment:
                self._aligned_model_names.add(model_name)
            self._matched_point_counts[model_name] += (
                alignment.matched_count if alignment else scene_metadata.point_count
            )
            self._expected_point_counts[model_name] += (
                alignment.labeled_count if alignment else scene_metadata.point_count
            )
        if scene_metadata.validation_sample is not None:
            self.validation_statistics.add_scene(scene_metadata.validation_sample)

    def merge(self, other: InputProvenance) -> None:
        if other.point_count:
            self.coordinate_unit = other.coordinate_unit
            self.source_descriptions = other.source_descriptions
        self.point_count += other.point_count
        self.file_paths |= other.file_paths
        self.validation_statistics.merge_statistics(other.validation_statistics)
        for warning, scene_name in other._scene_name_by_warning.items():
            self._add_warning(warning, scene_name)
        self._omitted_warning_count += other._omitted_warning_count
        self._aligned_model_names |= other._aligned_model_names
        for model_name in self._model_names:
            self._matched_point_counts[model_name] += other._matched_point_counts[model_name]
            self._expected_point_counts[model_name] += other._expected_point_counts[model_name]

    def _add_warning(self, warning: str, scene_name: str) -> None:
        if len(self._scene_name_by_warning) < _MAX_WARNING_COUNT:
            self._scene_name_by_warning.setdefault(warning, scene_name)
        elif warning not in self._scene_name_by_warning:
            self._omitted_warning_count += 1

    def find_validation_error(self) -> InputValidationError | None:
        validation_context = self.run_metadata.validation_context
        return (
            None
            if validation_context is None
            else find_input_validation_error(
                self.validation_statistics, validation_context, self._clusters_instances
            )
        )

    def list_warnings(self) -> list[str]:
        warnings = list(self.run_metadata.warnings)
        warnings += (
            f"{scene_name}: " + warning
            for warning, scene_name in self._scene_name_by_warning.items()
        )
        if omitted_count := self._omitted_warning_count:
            warnings.append(f"and {format_count(omitted_count, 'more warning')} of this kind")
        if self.run_metadata.validation_context is not None:
            warnings += list_validation_warnings(
                self.validation_statistics, self.run_metadata.validation_context
            )
            warnings += list_ignore_warnings(
                self.validation_statistics, self.run_metadata.validation_context
            )
        return warnings

    def list_notes(self) -> list[str]:
        """Return the header's notes on the inputs: coordinate units and validation notes."""
        manifest = self.run_metadata.manifest
        resolved_units = manifest.sources[TRUTH].units if manifest else None
        notes = list_validation_notes(self.validation_statistics)
        if self.run_metadata.validation_context is not None:
            notes += list_ignore_notes(
                self.validation_statistics, self.run_metadata.validation_context
            )
        if resolved_units is None or resolved_units.value == self.coordinate_unit == "px":
            return notes
        assert manifest is not None
        points_spec = manifest.sources[TRUTH].points
        is_from_other_source = (
            points_spec is not None and points_spec.layout.basis is ResolutionBasis.OTHER_SOURCE
        )
        source_suffix = (
            f" of {points_spec.layout.value}" if points_spec and is_from_other_source else ""
        )
        return [
            f"coordinates{source_suffix} in {resolved_units.value} ({resolved_units.reason})",
            *notes,
        ]

    def compute_matched_point_fractions(self) -> dict[str, float]:
        """Return each aligned model's fraction of labeled points that were matched."""
        aligned_model_names = [
            model_name
            for model_name in self._model_names
            if model_name in self._aligned_model_names
        ]
        return {
            model_name: float(
                ratio(
                    self._matched_point_counts[model_name], self._expected_point_counts[model_name]
                )
            )
            for model_name in aligned_model_names
        }
