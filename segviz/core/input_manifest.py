"""The Manifest, which records how each input of a run is read, and why."""

import os
from collections.abc import Callable, Container, Iterator
from enum import StrEnum
from pathlib import Path
from typing import Any

import msgspec
from msgspec import field

from segviz.utils.option_messages import Message, OptionRef
from segviz.utils.serialization import Record
from segviz.utils.shared_constants import TRUTH

EXPLICIT_REASON = "set explicitly"
# Values of `SourceSpec.units` that are not a unit. Pins store them.
INHERITED_UNITS = "inherited"  # from the ground truth
AMBIGUOUS_UNITS = "ambiguous"


class ResolutionBasis(StrEnum):
    """What decided an option's value. Results files store these codes."""

    EXPLICIT = "explicit"  # the user set this option
    OTHER_OPTION = "other_option"  # it follows from another option that the user set
    LAYOUT = "layout"
    FORMAT = "format"
    LABEL_SET = "label_set"
    NAME = "name"  # of a file, field or column
    HEADER = "header"
    CONTENT = "content"  # the values or the shape of the data
    OTHER_SOURCE = "other_source"  # it is taken from the ground truth or from a model
    DEFAULT = "default"  # there is no evidence
    UNKNOWN = "unknown"  # a format 1 results file has an unrecognized reason


class ResolvedOption(Record, frozen=True):
    """The value that an input option resolved to, and the evidence for it.

    Attributes:
        value: The value, spelled as on the command line.
        basis: What decided the value.
        reason: A sentence that explains the value. It is for display only.
    """

    value: str
    basis: ResolutionBasis
    reason: str

    @classmethod
    def from_explicit_value(cls, value: str) -> ResolvedOption:
        """Return the resolved option for a `value` that the user set explicitly."""
        return cls(value, ResolutionBasis.EXPLICIT, EXPLICIT_REASON)

    @property
    def is_explicit(self) -> bool:
        return self.basis is ResolutionBasis.EXPLICIT


class InputFile(Record, frozen=True):
    """A file that holds one scene, or one `entry` of a file that holds several."""

    path: str
    reader: str
    entry: str = ""

    def is_same_file(self, other: InputFile) -> bool:
        return os.path.samefile(self.path, other.path)  # noqa: PTH121 (called for each scene)

    def __str__(self) -> str:
        return f"{self.path} ({self.entry})" if self.entry else self.path


class FieldSpec(Record, frozen=True):
    """The fields to read from the files of one format within one input."""

    field: ResolvedOption | None = None  # None if no ids are needed, or the ground truth has none
    columns: ResolvedOption | None = None  # column names, for a file that has none
    instances: ResolvedOption | None = None
    instance_scores: ResolvedOption | None = None
    # The field, or comma-separated fields, with class scores that accompany the ids.
    probabilities: ResolvedOption | None = None
    # The number of columns, if `field` holds one score per class in positional order.
    score_column_count: int = msgspec.field(name="class_columns", default=0)
    score_kind: ResolvedOption | None = None  # of the class scores in `field` or `probabilities`
    # The comma-separated class ids of the score columns, if the column names contain them.
    column_ids: ResolvedOption | None = None


class InputSpec(Record, frozen=True):
    """How one input is read: a path that the user gave, or sidecar files of a layout."""

    path: str
    layout: ResolvedOption
    field_specs: dict[str, FieldSpec] = msgspec.field(name="decodings")  # by reader
    # The reason for skipping each file, by path.
    skipped_files: dict[str, str] = field(name="passed_over", default_factory=dict)
    # The skipped files whose names do not indicate their content.
    unrecognized_files: tuple[str, ...] = msgspec.field(name="unexplained", default=())


class SourceSpec(Record, frozen=True):
    """How one source, the ground truth or a model, is read."""

    labels: InputSpec
    numbering: ResolvedOption
    points: InputSpec | None = None
    instances: InputSpec | None = None
    units: ResolvedOption | None = None  # None without coordinates
    matching: ResolvedOption | None = None  # None for the ground truth
    instance_zero: ResolvedOption | None = None
    # Whether the source is a 3D map of a whole room, and the ground truth is camera frames.
    is_room_map: bool = msgspec.field(name="is_a_map", default=False)
    # The ignored file ids with their classes, if the label set has other ids for those classes.
    ignored_ids: ResolvedOption | None = None

    @property
    def inputs(self) -> list[InputSpec]:
        return [
            input_spec for input_spec in (self.labels, self.points, self.instances) if input_spec
        ]

    @property
    def resolved_options(self) -> dict[str, ResolvedOption]:
        """The resolved options by key, `[INPUT.]NAME[:READER]`. Pins store these keys.

        INPUT is `points` or `instances`. READER is present if the input has several formats.
        """
        option_by_key: dict[str, ResolvedOption | None] = {"layout": self.labels.layout}
        input_by_prefix = {"": self.labels, "points.": self.points, "instances.": self.instances}
        for input_prefix, input_spec in input_by_prefix.items():
            field_specs = input_spec.field_specs if input_spec else {}
            for reader_name, field_spec in field_specs.items():
                reader_suffix = f":{reader_name}" if len(field_specs) > 1 else ""
                option_by_key[f"{input_prefix}columns{reader_suffix}"] = field_spec.columns
                option_by_key[f"{input_prefix}field{reader_suffix}"] = field_spec.field
                option_by_key[f"{input_prefix}instances{reader_suffix}"] = field_spec.instances
                option_by_key[f"{input_prefix}instance_scores{reader_suffix}"] = (
                    field_spec.instance_scores
                )
                option_by_key[f"{input_prefix}probabilities{reader_suffix}"] = (
                    field_spec.probabilities
                )
                option_by_key[f"{input_prefix}class_scores{reader_suffix}"] = field_spec.score_kind
                option_by_key[f"{input_prefix}column_ids{reader_suffix}"] = field_spec.column_ids
        option_by_key["numbering"] = self.numbering
        option_by_key["ignored_ids"] = self.ignored_ids
        option_by_key["units"] = self.units
        option_by_key["matching"] = self.matching
        option_by_key["instance_zero"] = self.instance_zero
        return {
            key: resolved_option
            for key, resolved_option in option_by_key.items()
            if resolved_option
        }

    @property
    def cache_key(self) -> tuple[dict[str, tuple[str, ResolutionBasis]], bool]:
        """The values that a cached result depends on, without any display text.

        `matching` and `ignored_ids` are omitted, because they only describe the project's options.
        """
        value_and_basis_by_key = {
            key: (resolved_option.value, resolved_option.basis)
            for key, resolved_option in self.resolved_options.items()
            if key not in ("matching", "ignored_ids")
        }
        return value_and_basis_by_key, self.is_room_map

    @property
    def summary(self) -> str:
        """The field and the label mapping, as shown in a table header."""
        field_names = [
            field_spec.field.value
            for field_spec in self.labels.field_specs.values()
            if field_spec.field
        ]
        fields_text = " or ".join(dict.fromkeys(field_names))
        if self.numbering.value == "none":
            return fields_text
        return f"{fields_text}, map {self.numbering.value}"


def format_resolved_option_title(option_key: str) -> str:
    """Return the display title of a key of `SourceSpec.resolved_options`."""
    qualified_name, _, reader_name = option_key.partition(":")
    title = qualified_name.replace("instance_zero", "instance id 0")
    title = title.replace("numbering", "label mapping").replace("_", " ").replace(".", " file ")
    return f"{title} in {reader_name}" if reader_name else title


class SourceFiles(Record, frozen=True):
    """One source's files for one scene."""

    labels: InputFile
    points: InputFile | None = None
    instances: InputFile | None = None


class SceneFiles(Record, frozen=True):
    """The files of every source for one scene."""

    name: str
    sources: dict[str, SourceFiles]  # the ground truth, then each model
    group: str = ""  # the resampling unit, shared by scenes that are not independent

    @property
    def truth(self) -> InputFile:
        return self.sources[TRUTH].labels

    @property
    def files(self) -> Iterator[InputFile]:
        for source_files in self.sources.values():
            yield from filter(
                None, (source_files.labels, source_files.points, source_files.instances)
            )

    def without_truth_points_file(self) -> SceneFiles:
        truth_files = self.sources[TRUTH].replace(points=None)
        return self.replace(sources=self.sources | {TRUTH: truth_files})


class Manifest(Record, frozen=True):
    """The resolved inputs of a run: how each source is read, and the files of each scene."""

    labels: ResolvedOption
    sources: dict[str, SourceSpec]
    scenes: tuple[SceneFiles, ...]
    # The reason for excluding each scene, by name.
    excluded_scenes: dict[str, str] = field(name="left_out", default_factory=dict)
    # Files in the input directories that hold no labels.
    non_label_files: tuple[str, ...] = msgspec.field(name="notes_beside", default=())
    settings_files: tuple[str, ...] = ()  # label set, mappings and transforms

    @property
    def paths(self) -> list[str]:
        """Every data or settings file, including skipped ones. No output may replace one."""
        paths = [*self.settings_files]
        paths += [
            input_file.path for scene_files in self.scenes for input_file in scene_files.files
        ]
        for source_spec in self.sources.values():
            paths += [
                path for input_spec in source_spec.inputs for path in input_spec.skipped_files
            ]
        return list(dict.fromkeys(paths))

    def list_warnings(self) -> list[str]:
        """Return a warning for each model whose class scores are of an undetermined kind."""
        warnings = []
        for source_name, source_spec in self.sources.items():
            kind_options = (
                field_spec.score_kind for field_spec in source_spec.labels.field_specs.values()
            )
            for kind_option in filter(None, kind_options):
                if kind_option.value == "none" and not kind_option.is_explicit:
                    warnings.append(
                        Message(
                            t"{source_name} has no calibration metrics, because the kind of its "
                            t"class "
                            t"scores is unknown: {kind_option.reason}; declare it with "
                            t"{OptionRef(class_scores={source_name: 'KIND'})}, where KIND is "
                            t"logits, "
                            t"weights (non-negative, divided by their sum) or none"
                        )
                    )
        return list(dict.fromkeys(warnings))

    def relocate_paths(self, convert_path: Callable[[str], str]) -> Manifest:
        """Return a copy with `convert_path` applied to every path."""

        def relocate_file(input_file: InputFile | None) -> InputFile | None:
            return input_file and input_file.replace(path=convert_path(input_file.path))

        def relocate_input(input_spec: InputSpec | None) -> InputSpec | None:
            return input_spec and input_spec.replace(
                path=convert_path(input_spec.path),
                skipped_files={
                    convert_path(path): reason for path, reason in input_spec.skipped_files.items()
                },
                unrecognized_files=tuple(map(convert_path, input_spec.unrecognized_files)),
            )

        def map_inputs(record: Any, convert_input: Callable[[Any], object]) -> Any:
            input_names = ("labels", "points", "instances")
            return record.replace(
                **{
                    input_name: convert_input(getattr(record, input_name))
                    for input_name in input_names
                }
            )

        relocated_scenes = [
            scene_files.replace(
                sources={
                    source_name: map_inputs(source_files, relocate_file)
                    for source_name, source_files in scene_files.sources.items()
                },
                group=convert_path(scene_files.group)
                if Path(scene_files.group).is_absolute()
                else scene_files.group,
            )
            for scene_files in self.scenes
        ]
        return self.replace(
            sources={
                source_name: map_inputs(source_spec, relocate_input)
                for source_name, source_spec in self.sources.items()
            },
            scenes=tuple(relocated_scenes),
            non_label_files=tuple(map(convert_path, self.non_label_files)),
            settings_files=tuple(map(convert_path, self.settings_files)),
        )

    def select_sources(self, source_names: Container[str]) -> Manifest:
        """Return a copy that has only the named `source_names`."""
        filtered_scenes = [
            scene_files.replace(
                sources={
                    source_name: source_files
                    for source_name, source_files in scene_files.sources.items()
                    if source_name in source_names
                }
            )
            for scene_files in self.scenes
        ]
        source_specs = {
            source_name: source_spec
            for source_name, source_spec in self.sources.items()
            if source_name in source_names
        }
        return self.replace(sources=source_specs, scenes=tuple(filtered_scenes))
