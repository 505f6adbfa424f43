"""The Project, which specifies the inputs of a run, and the naming of its models.

Each field with an `OptionSpec` is an option. The other options are fields of `Settings`.
"""

import math
import re
from collections import Counter
from collections.abc import Container, Sequence
from itertools import chain, count
from pathlib import PurePath
from typing import Annotated, Any, Literal

from msgspec import field

from segviz.config import option_parsers
from segviz.config.option_spec import (
    DefaultSources,
    HelpSection,
    OptionSpec,
    PipelineStage,
    list_options,
)
from segviz.config.scoring_settings import Settings
from segviz.core.labels.label_set import LabelSet
from segviz.utils.errors import SegvizError
from segviz.utils.option_messages import OptionRef
from segviz.utils.serialization import Record
from segviz.utils.shared_constants import SCORE_KINDS, TRUTH
from segviz.utils.text_formatting import format_list

# Directory names that frameworks use in every run, so they do not identify a model.
_GENERIC_DIRECTORY_NAMES = {"predictions", "result", "results", "sequences"}


class Source(Record, frozen=True):
    """The ground truth or one model: a file, a directory of scenes, or a path pattern."""

    path: str
    field: str = ""
    name: str = ""
    map: Annotated[
        str,
        OptionSpec(
            "Map a source's ids to the label set's with a name such as `train`, "
            "an offset such as +1, a table such as 0:2,1:5, FILE:SOURCE:TARGET, or `none`.",
            PipelineStage.LOADING,
            option_parsers.LabelMappingParser(),
            metavar="MAPPING",
            keyword="maps",
            help_section=HelpSection.CLASSES,
            is_common=True,
        ),
    ] = ""
    layout: Annotated[
        str,
        OptionSpec(
            "Set the directory layout of a source. `segviz plugins` lists the layouts.",
            PipelineStage.LOADING,
            metavar="LAYOUT",
            keyword="layouts",
            default_sources=DefaultSources.TRUTH,
        ),
    ] = ""
    order: Annotated[
        str,
        OptionSpec(
            "Pair sequentially numbered files with scenes, using a text file that lists the scene "
            "names in the same order.",
            PipelineStage.LOADING,
            option_parsers.PathParser(),
            metavar="FILE",
            header_template="{name} paired in the order of {value}",
            default_sources=DefaultSources.ONLY_MODEL,
        ),
    ] = ""
    columns: Annotated[
        str,
        OptionSpec(
            "Name the columns of a file that has no header. For a raw binary file, start with the "
            "data type, as in float32:x,y,z,intensity.",
            PipelineStage.LOADING,
            metavar="[TYPE:]NAMES",
            default_sources=DefaultSources.TRUTH,
        ),
    ] = ""
    points: Annotated[
        str,
        OptionSpec(
            "Read the coordinates from this path if the label files have none.",
            PipelineStage.LOADING,
            option_parsers.PathParser(),
            metavar="PATH",
            default_sources=DefaultSources.TRUTH,
            help_section=HelpSection.COORDINATES,
            is_common=True,
        ),
    ] = ""
    point_columns: Annotated[
        str,
        OptionSpec(
            "Name the columns of the separate coordinate files, if they have no header. For a raw "
            "binary file, start with the data type.",
            PipelineStage.LOADING,
            metavar="[TYPE:]NAMES",
            default_sources=DefaultSources.TRUTH,
            help_section=HelpSection.COORDINATES,
        ),
    ] = ""
    instances: Annotated[
        str,
        OptionSpec(
            "Read the instance ids from this field or from PATH[:FIELD]. `none` disables them.",
            PipelineStage.LOADING,
            option_parsers.NameOrPathParser(),
            metavar="FIELD",
            default_sources=DefaultSources.ALL_SOURCES,
        ),
    ] = ""
    instance_zero: Annotated[
        Literal["", "none", "object"],
        OptionSpec(
            "Specify whether the instance id 0 means no instance (`none`) or is an `object`.",
            PipelineStage.LOADING,
            option_parsers.ChoiceParser(("none", "object")),
            metavar="none|object",
            header_template="{name}'s instance id 0 is {value}",
            default_sources=DefaultSources.ALL_SOURCES,
        ),
    ] = ""
    transform: Annotated[
        str,
        OptionSpec(
            "Move a source into the ground truth's coordinate frame, with a file that holds a 4x4 "
            "matrix or with a translation X,Y,Z.",
            PipelineStage.LOADING,
            option_parsers.TransformParser(),
            metavar="FILE|X,Y,Z",
            header_template="{name} transformed by {value}",
            keyword="transforms",
            default_sources=DefaultSources.ONLY_MODEL,
            help_section=HelpSection.COORDINATES,
        ),
    ] = ""
    icp: Annotated[
        bool,
        OptionSpec(
            "Refine a model's alignment to the ground truth with ICP (iterative closest point).",
            PipelineStage.LOADING,
            option_parsers.FlagParser(),
            caption="Align by ICP",
            header_template="{name} aligned by ICP",
            help_section=HelpSection.COORDINATES,
        ),
    ] = False
    trust: Annotated[
        bool,
        OptionSpec(
            "Score this source even if it fails input validation.",
            PipelineStage.VALIDATION,
            option_parsers.FlagParser(),
            header_template="{name} trusted without input validation",
            is_common=True,
        ),
    ] = False
    class_scores: Annotated[
        Literal["", "probabilities", "logits", "weights", "none"],
        OptionSpec(
            "Declare the kind of a model's class scores: probabilities, logits, weights "
            "(normalized by their sum) or none (no calibration metrics).",
            PipelineStage.LOADING,
            option_parsers.ChoiceParser(SCORE_KINDS),
            metavar="KIND",
            header_template="{name}'s class scores read as {value}",
            default_sources=DefaultSources.ONLY_MODEL,
        ),
    ] = ""


class ExecutionOptions(Record, frozen=True):
    """How a run is executed. These options change no score, and are not saved in a project."""

    jobs: Annotated[
        int | None,
        OptionSpec(
            "Score this many scenes in parallel. By default, cores and memory decide.",
            PipelineStage.EXECUTION,
            option_parsers.NumberParser(is_integer=True, minimum=1),
            metavar="N",
            short_flag="-j",
            is_score_or_report_only=True,
            is_common=True,
        ),
    ] = None
    scheduler: Annotated[
        str,
        OptionSpec(
            "Run on the Dask cluster whose scheduler has this address.",
            PipelineStage.EXECUTION,
            metavar="ADDRESS",
            is_score_or_report_only=True,
        ),
    ] = ""
    resume: Annotated[
        str,
        OptionSpec(
            "Store per-scene statistics in this directory, and reuse those that are still valid.",
            PipelineStage.EXECUTION,
            option_parsers.PathParser(),
            metavar="DIR",
            needs_files=True,
            is_score_or_report_only=True,
        ),
    ] = ""
    keep_going: Annotated[
        bool,
        OptionSpec(
            "Continue if a scene fails: score the other scenes, and report the failures.",
            PipelineStage.EXECUTION,
            option_parsers.FlagParser(),
            is_score_or_report_only=True,
        ),
    ] = False

    def __post_init__(self) -> None:
        if self.jobs is not None and self.jobs < 1:
            raise SegvizError(t"{OptionRef('jobs')} must be at least 1, got {self.jobs}")


class SourcePin(Record, frozen=True):
    """The resolved options and the files that a pinned source must have in the Manifest."""

    choices: dict[str, str]
    files: dict[str, str]  # by scene, relative to the source's path


class Project(Record, frozen=True):
    """The inputs of a run, the options for reading them, and its `settings`."""

    truth: Source
    models: tuple[Source, ...] = ()
    labels: Annotated[
        str | LabelSet,
        OptionSpec(
            "Use this label set: a file, or a name that `segviz labels` lists.",
            PipelineStage.LOADING,
            option_parsers.LabelSetParser(),
            metavar="NAME|FILE",
            help_section=HelpSection.CLASSES,
            is_common=True,
        ),
    ] = ""
    ignore: Annotated[
        tuple[int, ...] | None,
        OptionSpec(
            "Treat these ids in the ground truth files (or `none`) as unlabeled.",
            PipelineStage.LOADING,
            option_parsers.IdListParser(),
            metavar="IDS",
            header_template="ignoring {value}",
            help_section=HelpSection.CLASSES,
            is_common=True,
        ),
    ] = None
    # The ids in `ignore` that come from a format 1 file, where they may be label-set ids.
    format_1_ignore: tuple[int, ...] = ()
    keep_unlabelled: Annotated[
        bool,
        OptionSpec(
            "Score unlabeled points as an additional class.",
            PipelineStage.LOADING,
            option_parsers.FlagParser(),
            help_section=HelpSection.CLASSES,
        ),
    ] = False
    keep_withheld: Annotated[
        bool,
        OptionSpec(
            "Score the points that a LAS file flags as withheld.",
            PipelineStage.LOADING,
            option_parsers.FlagParser(),
            header_template="withheld points scored",
        ),
    ] = False
    tau: Annotated[
        dict[str, float],  # by class name, id or "*"
        OptionSpec(
            "Set the distance beyond which an error counts as distant.",
            PipelineStage.EVALUATION,
            option_parsers.TauParser(),
            metavar="[CLASS=]METERS",
            is_common=True,
        ),
    ] = field(default_factory=dict)
    scenes: Annotated[
        tuple[str, ...],
        OptionSpec(
            "Use only these scenes: names, patterns, or a .txt file that lists them.",
            PipelineStage.SCENE_SELECTION,
            option_parsers.SceneNamesParser(),
            metavar="NAMES|FILE",
            header_template="only scenes {value}",
            is_common=True,
        ),
    ] = ()
    shared_scenes: Annotated[
        bool,
        OptionSpec(
            "Use only the scenes for which every model has a prediction.",
            PipelineStage.SCENE_SELECTION,
            option_parsers.FlagParser(),
            header_template="only scenes that every model has",
        ),
    ] = False
    units: Annotated[
        str,
        OptionSpec(
            "Set the unit of the coordinates, overriding the files: m, cm, mm, km, ft, us-ft or "
            "deg. A second unit applies to heights.",
            PipelineStage.LOADING,
            metavar="UNIT[,HEIGHT]",
            help_section=HelpSection.COORDINATES,
        ),
    ] = ""
    match_radius: Annotated[
        float | None,
        OptionSpec(
            "Match a ground truth point only to a predicted point within this distance. A point "
            "without a match counts as incorrect.",
            PipelineStage.LOADING,
            option_parsers.NumberParser(),
            metavar="METERS",
            header_template="matched within {value} m",
            help_section=HelpSection.COORDINATES,
        ),
    ] = None
    matched_only: Annotated[
        bool,
        OptionSpec(
            "Score only the ground truth points that have a match in every model.",
            PipelineStage.LOADING,
            option_parsers.FlagParser(),
            header_template="only points matched by every model",
            help_section=HelpSection.COORDINATES,
        ),
    ] = False
    ignore_depth: Annotated[
        bool,
        OptionSpec(
            "Render a predicted 3D map from each frame's camera, even if the frames have depth "
            "images.",
            PipelineStage.LOADING,
            option_parsers.FlagParser(),
            header_template="depth images not used",
            help_section=HelpSection.COORDINATES,
        ),
    ] = False
    contiguous: Annotated[
        bool,
        OptionSpec(
            "Treat the files as tiles of one survey, so that neighbor searches and objects extend "
            "across tile edges.",
            PipelineStage.LOADING,
            option_parsers.FlagParser(),
            header_template="tiles treated as contiguous",
            help_section=HelpSection.COORDINATES,
        ),
    ] = False
    review: Annotated[
        str,
        OptionSpec(
            "Apply the edits in this review log to the ground truth, or `none` for no edits. The "
            "default is the log next to the project file.",
            PipelineStage.EVALUATION,
            option_parsers.NameOrPathParser(),
            metavar="FILE",
            needs_files=True,
            help_section=HelpSection.FILES,
        ),
    ] = ""
    crs: Annotated[
        str,
        OptionSpec(
            "Set the ground truth's coordinate reference system, such as EPSG:2154, overriding the "
            "files.",
            PipelineStage.LOADING,
            applies_to_scenes=True,
            metavar="CRS",
            caption="CRS",
            help_section=HelpSection.COORDINATES,
        ),
    ] = ""
    require: Annotated[
        tuple[str, ...],
        OptionSpec(
            "Require the scores to satisfy a rule, such as `miou>=0.7`, `iou[Building]>=80%` or "
            "`new:mmde@hard<=old`. If one fails, the command line exits with status 3.",
            PipelineStage.AGGREGATION,
            option_parsers.ListParser(),
            metavar="RULE",
            is_score_or_report_only=True,
            help_section=HelpSection.MODELS,
        ),
    ] = ()
    settings: Settings = Settings()
    pinned: dict[str, SourcePin] = field(default_factory=dict)  # by source

    def __post_init__(self) -> None:
        model_names = [model.name for model in self.models if model.name]
        if duplicate_names := [
            model_name
            for model_name, occurrence_count in Counter(model_names).items()
            if occurrence_count > 1
        ]:
            raise SegvizError(
                f"more than one model is named {format_list(duplicate_names)}; "
                "give each a unique name as NAME=PATH"
            )
        if TRUTH in model_names:
            raise SegvizError(
                f"a model cannot be named {TRUTH!r}, which is reserved for the ground truth"
            )
        if self.match_radius is not None and not 0 < self.match_radius < math.inf:
            raise SegvizError(
                t"{OptionRef('match_radius')} must be positive and finite, got "
                t"{self.match_radius:g}"
            )

    @property
    def sources(self) -> dict[str, Source]:
        """The ground truth and then each model, by name."""
        return {TRUTH: self.truth} | {model.name: model for model in with_model_names(self.models)}

    @property
    def model_names(self) -> tuple[str, ...]:
        return tuple(self.sources)[1:]

    def with_source(self, source_name: str, /, **field_changes: object) -> Project:
        """Return a copy with `field_changes` applied to the source `source_name`."""
        source_by_name = self.sources
        if source_name not in source_by_name:
            raise SegvizError(
                f"there is no model {source_name!r}; the names are {format_list(source_by_name)}"
            )
        source_by_name[source_name] = source_by_name[source_name].replace(**field_changes)
        return self.replace(truth=source_by_name.pop(TRUTH), models=tuple(source_by_name.values()))

    def with_settings(self, **field_changes: object) -> Project:
        return self.replace(settings=self.settings.replace(**field_changes))

    def with_only_stage_options(self, retained_stages: Container[PipelineStage]) -> Project:
        """Return a copy in which the options of all other stages have their defaults.

        Two projects that are equal in this form give the same results in `retained_stages`.
        """

        def get_other_stage_defaults(record_type: type[Record]) -> dict[str, Any]:
            return {
                option.name: option.default
                for option in list_options(record_type)
                if option.stage not in retained_stages
            }

        return self.replace(
            truth=self.truth.replace(**get_other_stage_defaults(Source)),
            models=tuple(
                model.replace(**get_other_stage_defaults(Source)) for model in self.models
            ),
            settings=self.settings.replace(**get_other_stage_defaults(Settings)),
            pinned={},
            **get_other_stage_defaults(Project),
        )


OPTIONS = tuple(
    option
    for record in (Project, Source, Settings, ExecutionOptions)
    for option in list_options(record)
)


def with_model_names(models: Sequence[Source]) -> tuple[Source, ...]:
    """Return `models`, each unnamed one named after its file stem or another unique part."""
    model_names = generate_model_names(models)
    return tuple(
        model.replace(name=model_name)
        for model, model_name in zip(models, model_names, strict=True)
    )


def generate_model_names(models: Sequence[Source]) -> list[str]:
    """Return a unique name for each model, keeping explicit names.

    An unnamed model gets the first of its candidate names that no other model has as a candidate.
    """
    candidate_names_by_model = [
        [] if model.name else _list_candidate_names(model) for model in models
    ]
    name_counts = Counter(
        model_name
        for model_candidate_names in candidate_names_by_model
        for model_name in set(model_candidate_names)
    )
    used_names = {TRUTH, *(model.name for model in models)}
    selected_names = []
    for model, model_candidate_names in zip(models, candidate_names_by_model, strict=True):
        model_name = model.name or _select_unused_name(
            model_candidate_names, name_counts, used_names
        )
        used_names.add(model_name)
        selected_names.append(model_name)
    return selected_names


def _select_unused_name(
    candidate_names: list[str], name_counts: Counter[str], used_names: set[str]
) -> str:
    """Return the first of `candidate_names` that is unique and unused, or else a numbered name."""
    unique_names = [
        candidate_name for candidate_name in candidate_names if name_counts[candidate_name] == 1
    ]
    numbered_names = (f"{candidate_names[0]}-{suffix_number}" for suffix_number in count(1))
    return next(
        candidate_name
        for candidate_name in chain(unique_names, numbered_names)
        if candidate_name not in used_names
    )


def _list_candidate_names(model: Source) -> list[str]:
    """Return the names that can be derived from a model's path and field, best first."""
    path = PurePath(model.path)
    file_stem = re.sub(r"\.[A-Za-z][A-Za-z0-9]{1,5}$", "", path.name)
    parent_directory_names = [
        directory_name
        for directory_name in reversed(path.parent.parts)
        if directory_name not in (path.anchor, "..")
    ]
    candidate_names = [
        file_stem,
        *parent_directory_names[:1],
        model.field,
        *parent_directory_names[1:],
        path.name,
        str(path),
    ]
    return sorted(
        filter(None, candidate_names),
        key=lambda candidate_name: (
            candidate_name in _GENERIC_DIRECTORY_NAMES or "*" in candidate_name
        ),
    )
