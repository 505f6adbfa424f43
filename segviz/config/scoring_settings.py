"""The options that select metrics and scoring rules, saved under `[settings]`."""

import math
from typing import Annotated, Literal

from msgspec import field

from segviz.config import option_parsers
from segviz.config.option_spec import HelpSection, OptionSpec, PipelineStage
from segviz.core.quantity_slicing import Slicing
from segviz.utils.errors import SegvizError
from segviz.utils.option_messages import OptionRef
from segviz.utils.serialization import Record

OptionValue = bool | int | float | str

MAX_RESAMPLE_COUNT = 100_000


class Selection(Record, frozen=True):
    """A subset of points, defined by a polygon that the user drew or by a field's range."""

    name: str
    outline: tuple[tuple[float, float], ...] = ()  # x and y in meters, unless there is a projection
    projection: tuple[tuple[float, float, float, float], ...] = ()  # (x, y, z, 1) to (uw, vw, w)
    field: str = ""
    low: float = -math.inf
    high: float = math.inf

    def __post_init__(self) -> None:
        if not self.field and len(self.outline) < 3:
            raise SegvizError(
                f"selection {self.name} needs a field or an outline with at least 3 vertices"
            )
        if len(self.projection) not in (0, 3):
            raise SegvizError(
                f"the projection of selection {self.name} has {len(self.projection)} rows, "
                "expected 3"
            )


class Settings(Record, frozen=True):
    """The metrics to compute and the rules for scoring. Each `OptionSpec` is an option."""

    benchmark: Annotated[
        str,
        OptionSpec(
            "Score by the rules of a benchmark that `segviz plugins` lists.",
            PipelineStage.LOADING,
            metavar="NAME",
            header_template="benchmark {value}",
            applies_to_scenes=True,
            help_section=HelpSection.SCORES,
            is_common=True,
        ),
    ] = ""
    metrics: Annotated[
        tuple[str, ...],
        OptionSpec(
            "Compute these assessments or metrics, the `default` ones, or `all`.",
            PipelineStage.EVALUATION,
            option_parsers.CommaListParser(),
            metavar="NAMES",
            is_common=True,
        ),
    ] = ()
    subsets: Annotated[
        tuple[str, ...],
        OptionSpec(
            "Score these subsets in addition to all points.",
            PipelineStage.EVALUATION,
            option_parsers.CommaListParser(),
            metavar="NAMES",
            flag="--subset",
            is_common=True,
        ),
    ] = ()
    by: Annotated[
        tuple[str, ...],
        OptionSpec(
            "Score slices of a quantity: range, z, above-ground, density, edge, size, confidence "
            "or a field.",
            PipelineStage.EVALUATION,
            option_parsers.SlicingParser(),
            metavar="QUANTITY[:EDGE,...]",
            caption="Slice by",
            is_common=True,
        ),
    ] = ()
    groups: Annotated[
        dict[str, str],
        OptionSpec(
            "Report the mean and standard deviation over the runs of one method.",
            PipelineStage.AGGREGATION,
            option_parsers.NamedPatternParser(),
            metavar="NAME=PATTERN",
            caption="Methods",
            flag="--group",
            help_section=HelpSection.MODELS,
            is_common=True,
        ),
    ] = field(default_factory=dict)
    series: Annotated[
        dict[str, str],
        OptionSpec(
            "Treat the matching models as checkpoints of one training run, ordered by the number "
            "in their names.",
            PipelineStage.AGGREGATION,
            option_parsers.NamedPatternParser(),
            metavar="NAME=PATTERN",
            help_section=HelpSection.MODELS,
        ),
    ] = field(default_factory=dict)
    derive: Annotated[
        tuple[str, ...],
        OptionSpec(
            "Add models that are derived from the others, such as `vote` and `ceiling`.",
            PipelineStage.EVALUATION,
            option_parsers.CommaListParser(),
            metavar="NAMES",
            help_section=HelpSection.MODELS,
        ),
    ] = ()
    regions: Annotated[
        tuple[Selection, ...],
        OptionSpec(
            "Define selections: subsets given by a polygon or by a range of a field.",
            PipelineStage.EVALUATION,
            option_parsers.RecordListParser(),
            flag=None,
        ),
    ] = ()
    untrained: Annotated[
        dict[str, tuple[str | int, ...]],
        OptionSpec(
            "Declare the classes that a model was not trained on.",
            PipelineStage.AGGREGATION,
            option_parsers.ClassesByModelParser(),
            metavar="NAME=CLASSES",
            help_section=HelpSection.MODELS,
        ),
    ] = field(default_factory=dict)
    absent_classes: Annotated[
        Literal["skip", "zero", "truth"],
        OptionSpec(
            "Choose the classes that a mean covers: those in the ground truth or the prediction "
            "(`skip`), all classes, with absent ones scoring 0 (`zero`), or only those in the "
            "ground truth (`truth`).",
            PipelineStage.AGGREGATION,
            option_parsers.ChoiceParser(("skip", "zero", "truth")),
            header_template={
                "zero": "absent classes score 0",
                "truth": "means over the ground truth's classes",
            },
        ),
    ] = "skip"
    average: Annotated[
        Literal["points", "scenes"],
        OptionSpec(
            "Compute scores from the pooled `points` of all scenes, or as the mean over `scenes`.",
            PipelineStage.AGGREGATION,
            option_parsers.ChoiceParser(("points", "scenes")),
            header_template="mean of per-scene scores",
        ),
    ] = "points"
    cluster_instances: Annotated[
        float,
        OptionSpec(
            "Create instance ids for models that have none, by clustering points of one class "
            "within this distance.",
            PipelineStage.EVALUATION,
            option_parsers.NumberParser(),
            metavar="METERS",
            header_template="instances clustered at {value} m",
        ),
    ] = 0.0
    bootstrap: Annotated[
        int,
        OptionSpec(
            "Compute confidence intervals from this many bootstrap resamples. 0 disables them.",
            PipelineStage.AGGREGATION,
            option_parsers.NumberParser(is_integer=True),
            metavar="N",
            is_score_or_report_only=True,
            help_section=HelpSection.MODELS,
        ),
    ] = 1000
    per_scene: Annotated[
        bool,
        OptionSpec(
            "List the scores of every scene, and keep each scene's per-class scores.",
            PipelineStage.AGGREGATION,
            option_parsers.FlagParser(),
            is_score_or_report_only=True,
        ),
    ] = False
    options: Annotated[
        dict[str, dict[str, OptionValue]],
        OptionSpec(
            "Set an option of a plugin. `segviz plugins` lists the options.",
            PipelineStage.EVALUATION,
            option_parsers.PluginOptionsParser(),
            metavar="PLUGIN.OPTION=VALUE",
            flag="--set",
        ),
    ] = field(default_factory=dict)
    # Set for a project of format 1, whose last slice of a length excludes its upper edge. Other
    # quantities can saturate at that edge, as a confidence does at 1, so they always include it.
    format_1_length_slices: bool = False

    def __post_init__(self) -> None:
        quantity_names = [Slicing(slicing_spec).quantity for slicing_spec in self.by]
        if len(set(quantity_names)) < len(quantity_names):
            raise SegvizError(t"{OptionRef('by')} lists the same quantity twice")
        if not 0 <= self.cluster_instances < math.inf:
            raise SegvizError(
                t"{OptionRef('cluster_instances')} must be positive and finite, "
                t"got {self.cluster_instances:g}"
            )
        if not 0 <= self.bootstrap <= MAX_RESAMPLE_COUNT:
            raise SegvizError(
                t"{OptionRef('bootstrap')} must be between 0 and {MAX_RESAMPLE_COUNT:,}, "
                t"got {self.bootstrap:,}"
            )
