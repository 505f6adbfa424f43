"""The types that declare an option. Options are fields of Project, Settings and others."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from enum import Enum, auto
from functools import cache
from typing import Any, get_args

import msgspec

from segviz.config.option_parsers import OptionParser


class PipelineStage(Enum):
    """The first stage of a run that an option affects. Changing it invalidates that stage."""

    SCENE_SELECTION = auto()  # which scenes are included
    LOADING = auto()  # the arrays of a scene
    VALIDATION = auto()  # whether input validation fails
    EVALUATION = auto()  # the per-scene statistics
    AGGREGATION = auto()  # the scores that are computed from the statistics
    EXECUTION = auto()  # only how the work is scheduled


class HelpSection(Enum):
    """The section headings of `--help`, in order."""

    FILES = "Reading the files"
    CLASSES = "Classes"
    COORDINATES = "Coordinates"
    SCORES = "Scores"
    MODELS = "Comparing models"
    EXECUTION = "Running"


_DEFAULT_HELP_SECTION_BY_STAGE = {
    PipelineStage.SCENE_SELECTION: HelpSection.FILES,
    PipelineStage.LOADING: HelpSection.FILES,
    PipelineStage.VALIDATION: HelpSection.FILES,
    PipelineStage.EVALUATION: HelpSection.SCORES,
    PipelineStage.AGGREGATION: HelpSection.SCORES,
    PipelineStage.EXECUTION: HelpSection.EXECUTION,
}


class DefaultSources(Enum):
    """The sources that a per-source option applies to when it is given without `NAME=`."""

    NONE = auto()
    TRUTH = auto()
    ONLY_MODEL = auto()
    ALL_SOURCES = auto()


@dataclass(frozen=True)
class OptionSpec:
    """The declaration of one option.

    Its flag, keyword, project key, dialog field and header note are all generated from this.

    Attributes:
        help: Full sentences for `--help`, the reference and tooltips. They must not spell a flag,
            because Python callers read them too.
        stage: The first stage of a run that the option affects.
        parser: Converts and formats its values.
        metavar: The placeholder for its value in `--help`.
        help_section: Its section in `--help`, if not the default for `stage`.
        is_common: Whether `--help` describes it. Other options are only listed there, and are
            described by `--help-all`.
        caption: Its label in a dialog, if not derived from its name.
        header_template: Its note in a table header, with `{value}` and a source's `{name}`, or a
            mapping from each value to its note.
        keyword: Its Python keyword, if not the field's name.
        flag: Its command-line flag, if not derived from the field's name. None means no flag.
        short_flag: Its one-letter flag, if any.
        default_sources: The sources that it applies to without `NAME=`.
        needs_files: Whether it is invalid for an in-memory Scene, although its stage is valid.
        applies_to_scenes: Whether it is valid for an in-memory Scene, although its stage is not.
        is_score_or_report_only: Whether only `score` and `report` take it.
    """

    help: str
    stage: PipelineStage
    parser: OptionParser = field(default_factory=OptionParser)
    _: KW_ONLY
    metavar: str = ""
    help_section: HelpSection | None = None
    is_common: bool = False
    caption: str = ""
    header_template: str | Mapping[str, str] = ""
    keyword: str = ""
    flag: str | None = ""
    short_flag: str = ""
    default_sources: DefaultSources = DefaultSources.NONE
    needs_files: bool = False
    applies_to_scenes: bool = False
    is_score_or_report_only: bool = False
    # `list_options` sets these from the annotated field.
    name: str = ""
    record_type: type | None = None
    default: Any = None

    @property
    def title(self) -> str:
        """The option's label in dialogs."""
        return self.caption or self.name.replace("_", " ").capitalize()

    @property
    def requires_files(self) -> bool:
        """Whether the option is invalid for an in-memory Scene."""
        is_input_stage = self.stage in (PipelineStage.SCENE_SELECTION, PipelineStage.LOADING)
        return self.needs_files or (is_input_stage and not self.applies_to_scenes)


@cache
def list_options(record_type: type[msgspec.Struct]) -> tuple[OptionSpec, ...]:
    """Return the options that are declared on the fields of `record_type`."""
    options = []
    for field_info in msgspec.structs.fields(record_type):
        for annotation in get_args(record_type.__annotations__[field_info.name]):
            if isinstance(annotation, OptionSpec):
                options.append(_bind_option_to_field(annotation, field_info, record_type))
    return tuple(options)


def _bind_option_to_field(
    option: OptionSpec, field_info: msgspec.structs.FieldInfo, record_type: type
) -> OptionSpec:
    """Return `option` with its name, default, keyword and flag filled in from its field."""
    has_default_factory = field_info.default_factory is not msgspec.NODEFAULT
    default_value = field_info.default_factory() if has_default_factory else field_info.default
    flag = option.flag
    if flag is not None:
        flag = flag or "--" + field_info.name.replace("_", "-")
    return replace(
        option,
        name=field_info.name,
        record_type=record_type,
        default=default_value,
        parser=option.parser.with_default(default_value),
        keyword=option.keyword or field_info.name,
        flag=flag,
        help_section=option.help_section or _DEFAULT_HELP_SECTION_BY_STAGE[option.stage],
    )
