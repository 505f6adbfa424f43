"""The types of extension that a plugin's hooks return, and their options."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, get_args

from numpy.typing import ArrayLike

from segviz.config.scoring_settings import OptionValue
from segviz.core.labels.label_set import LabelSet
from segviz.core.scene import Scene
from segviz.plugin.case import Case
from segviz.plugin.coloring import Coloring
from segviz.plugin.io_types import Contents, Correction, Request, RowStream
from segviz.plugin.layout_types import Found, Listing, Moment
from segviz.plugin.outcome_types import Outcome, Rows, Total
from segviz.utils.arrays import Array
from segviz.utils.errors import SegvizError
from segviz.utils.text_formatting import format_list

Prerequisite = Literal["points", "instances", "masks", "probabilities", "whole-scene"]

SearchRadius = float | Callable[[Mapping[str, Any]], float]
CellSizeFunction = Callable[[Mapping[str, Any], LabelSet], float]
_BOOLEAN_BY_TEXT = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@dataclass(frozen=True)
class Option:
    """A user-configurable setting of an extension.

    It gets a `--set EXTENSION.NAME` key, a key in the project file and a field in the viewer's
    settings. Its value is available as `case.options[name]` and `total.options[name]`.

    Args:
        name: The option's name.
        default: The default value, which also determines the type: bool, int, float or str.
        help: A one-line description.
        choices: The allowed values of a string option. By default, any string is allowed.
        minimum: The smallest allowed value of a numeric option.
        maximum: The largest allowed value of a numeric option.
        owner: The name of the extension that declares the option, if this one only shares it.
    """

    name: str
    default: OptionValue
    help: str = ""
    _: KW_ONLY
    choices: Sequence[str] = ()
    minimum: float = -math.inf
    maximum: float = math.inf
    owner: str = ""

    def parse(self, value: OptionValue) -> OptionValue:
        """Return `value` converted to the default's type, or raise if it is not allowed."""
        value_type = type(self.default)
        try:
            parsed_value = (
                _BOOLEAN_BY_TEXT[str(value).lower()]
                if value_type is bool
                else value_type(str(value))
            )
        except KeyError, ValueError:
            type_description = {bool: "true or false", int: "an integer"}.get(
                value_type, "a number"
            )
            raise SegvizError(f"{self.name} must be {type_description}, got {value!r}") from None
        if isinstance(parsed_value, str):
            if self.choices and parsed_value not in self.choices:
                raise SegvizError(
                    f"{self.name} must be one of {format_list(self.choices)}, got {value!r}"
                )
        elif not (math.isfinite(parsed_value) and self.minimum <= parsed_value <= self.maximum):
            raise SegvizError(
                f"{self.name} must be from {self.minimum:g} to {self.maximum:g}, got {value}"
            )
        return parsed_value


@dataclass(frozen=True)
class Extension:
    """The base class of every extension type. `Assessment` describes its fields."""

    kind: ClassVar[str]

    name: str
    _: KW_ONLY
    title: str = ""
    help: str = ""
    needs: Sequence[Prerequisite] = ()
    min_models: int = 0
    options: Sequence[Option] = ()
    options_of: str = ""
    labels_only: bool = False
    error_distances_only: bool = False

    def __post_init__(self) -> None:
        if not self.title:
            object.__setattr__(self, "title", format_title(self.name))
        if isinstance(self.needs, str):
            object.__setattr__(self, "needs", (self.needs,))
        if unknown_needs := set(self.needs) - set(get_args(Prerequisite)):
            raise ValueError(
                f"needs contains {format_list(unknown_needs)}, expected any of "
                f"{format_list(get_args(Prerequisite))}"
            )

    def __str__(self) -> str:
        return f"{self.kind} {self.name!r}"

    def settings(self, user_options: Mapping[str, Mapping[str, OptionValue]]) -> dict[str, Any]:
        """Return each option's value by name: that in `user_options`, or else its default."""
        return {
            option.name: option.parse(
                user_options.get(self.get_option_owner(option), {}).get(option.name, option.default)
            )
            for option in self.options
        }

    def get_option_owner(self, option: Option) -> str:
        """Return the name of the extension under which users set `option`."""
        return option.owner or self.options_of or self.name


@dataclass(frozen=True)
class Assessment(Extension):
    """A group of scores, computed from additive per-scene statistics.

    Every extension type accepts the arguments from `name` to `error_distances_only`.

    Args:
        name: The id by which users select the extension. It must be unique within its type.
        title: The display name. By default, it is derived from `name`.
        help: The description that `segviz plugins` shows.
        needs: The data that the extension requires. It is skipped for a model that lacks any.
        min_models: The minimum number of compared models. With fewer, the extension is skipped.
        options: The extension's options.
        options_of: The name of another extension that declares the same options, so that users set
            them only once.
        labels_only: Whether it never uses coordinates, so that a run may skip reading them.
        error_distances_only: Whether it uses coordinates only for error distances up to tau. A
            survey's tile samples store those, so it can be drawn without loading the full tiles.
        tally: Returns the statistics of one `Case` by name: finite counts and sums, or `Rows`. They
            must be additive across scenes.
        summarize: Returns the outcomes, given the `Total` of the statistics over all scenes.
        scores: The names of the outcomes, by which `--metrics` and `--require` can select the
            assessment. `*` is a wildcard. If this is empty, the assessment runs whenever a
            requested name is declared by no assessment.
        subsets: Whether it is also computed on each subset.
        default: Whether it runs without being named in `--metrics`.
        pointwise: Whether each point's contribution depends only on that point's labels.
        reach: Its search radius in meters if that exceeds tau, or a function that returns the
            radius given the options.
        reach_in_taus: Its search radius as a multiple of each class's tau.
        thread_safe: Whether `tally` may run concurrently for the models and subsets of a large
            scene.
        tallies_batches: Whether `tally` accepts a case of several concatenated scenes, whose counts
            have a leading scene axis.
        summarizes_batches: Whether `summarize` accepts several totals stacked along a leading axis.
        object_cell_size: Given the options and the label set, returns the `cell_size` that is
            passed to `case.find_objects`. `--contiguous` requires it to join objects across tiles.

    Raises:
        ValueError: `needs` contains an unknown name.
    """

    kind = "assessment"

    tally: Callable[[Case], Mapping[str, ArrayLike | Rows]]
    summarize: Callable[[Total], Sequence[Outcome]]
    _: KW_ONLY
    scores: Sequence[str] = ()
    subsets: bool = True
    default: bool = True
    pointwise: bool = False
    reach: SearchRadius = 0.0
    reach_in_taus: float = 1.0
    thread_safe: bool = False
    tallies_batches: bool = False
    summarizes_batches: bool = False
    object_cell_size: CellSizeFunction | None = None


@dataclass(frozen=True)
class Subset(Extension):
    """A subset of the points, on which the scores are computed again.

    `Assessment` describes the arguments that all extension types share.

    Args:
        mask: Returns (N,) booleans that mark the subset's points.
        help: The description, which is also printed under the subset's tables.
        default: Whether it is scored without being named in `--subset`.
        per_model: Whether a pane that shows only this subset calls `mask` with its own model.
        kind_of_error: Whether the viewer lists it as a filter for error regions.
        pointwise: Whether membership depends only on each point's labels, so that `mask` may
            receive several concatenated scenes.
        reach: As in `Assessment`.
        object_cell_size: As in `Assessment`.
    """

    kind = "subset"

    mask: Callable[[Case], ArrayLike]
    _: KW_ONLY
    default: bool = True
    per_model: bool = False
    kind_of_error: bool = False
    pointwise: bool = False
    reach: SearchRadius = 0.0
    object_cell_size: CellSizeFunction | None = None


@dataclass(frozen=True)
class Layer(Extension):
    """A way to color the points in the viewer and in rendered images.

    `Assessment` describes the arguments that all extension types share.

    Args:
        values: Returns (N,) numbers, (N,) booleans or a `Coloring`.
        shows: What one pane shows: a "model", a "pair" of models, the "scene" as a whole, or
            "either" a model or the ground truth.
        unit: The unit in the legend, if `values` returns numbers.
        shortcut: A key, such as "D", that applies the layer to every model's pane in the viewer.
        in_report: Whether the HTML report has images of the worst scenes in this layer.
        at_first: Whether every model's pane shows this layer when the viewer opens.
    """

    kind = "layer"

    values: Callable[[Case], Coloring | ArrayLike]
    _: KW_ONLY
    shows: Literal["model", "pair", "scene", "either"] = "model"
    unit: str = ""
    shortcut: str = ""
    in_report: bool = False
    at_first: bool = False


@dataclass(frozen=True)
class Quantity(Extension):
    """A per-point number that `--by` can divide into slices.

    `Assessment` describes the arguments that all extension types share.

    Args:
        values: Returns (N,) numbers, with NaN for points that have no value.
        unit: The unit of the values, such as "m".
        per_model: Whether the values depend on `case.model`.
        in_cloud: Whether `segviz cloud` writes it, as the field NAME or MODEL_NAME.
        reach: As in `Assessment`. Infinity means up to the last finite edge of its slices, and
            `case.reach` then gives that radius.
        object_cell_size: As in `Assessment`.
    """

    kind = "quantity"
    values: Callable[[Case], ArrayLike]
    _: KW_ONLY
    unit: str = ""
    per_model: bool = False
    in_cloud: bool = False
    reach: SearchRadius = 0.0
    object_cell_size: CellSizeFunction | None = None


@dataclass(frozen=True)
class Ensemble(Extension):
    """A model that `--derive` computes from the compared models.

    `Assessment` describes the arguments that all extension types share.

    Args:
        classes: Returns (N,) integer class indices, with `len(case.labels)` for no class.
    """

    kind = "ensemble"
    classes: Callable[[Case], ArrayLike]


@dataclass(frozen=True)
class Benchmark(Extension):
    """A leaderboard's label set and scoring rules, which `--benchmark NAME` applies.

    `Assessment` describes the arguments that all extension types share.

    Args:
        labels: The name of a built-in label set, or a `LabelSet`.
        metrics: The assessments that run by default, instead of the built-in defaults.
        absent_classes: The value of `--absent-classes`.
        rules: Option values by assessment, as in `{"ap": {"smallest": 100}}`.
        weight_field: The ground-truth field that holds each point's weight in every score.
    """

    kind = "benchmark"
    labels: str | LabelSet
    _: KW_ONLY
    metrics: Sequence[str] = ()
    absent_classes: Literal["skip", "zero", "truth"] = "skip"
    rules: Mapping[str, Mapping[str, OptionValue]] = field(default_factory=dict)
    weight_field: str = ""


@dataclass(frozen=True)
class Reader(Extension):
    """An input file format.

    `Assessment` describes the arguments that all extension types share.

    Args:
        suffixes: The file name suffixes of the format, such as ".xyz".
        read: Returns the `Contents` of the file that a `Request` names.
        recognise: Returns whether a path has this format, if the suffix is not sufficient.
        entries: Returns the names of the scenes in a file that contains several, such as a bag.
        is_folder: Whether `recognise` accepts only directories, so that it is not called for files.
        raw_columns: For a binary format without a header, each `TYPE:NAMES` that a file may have.
        column_names: The names that the format defines for the columns of `Contents.table`, if any.
        may_be_empty: Whether a file of 0 bytes is valid.
        states_bounds: Whether `read` returns `Contents.bounds` from the header when
            `Request.glance` is true.
        generic_suffixes: Those of `suffixes` that notes, logs and previews also have. A file with
            such a suffix is skipped if it contains no labels.
        has_independent_arrays: Whether the arrays of a file may differ in length.
        list_sidecar_patterns: Returns patterns of the other files that `read` opens, relative to
            the path if it is a directory, and otherwise to its parent. Only `*` is special. Those
            files are part of the keys of cached results, and no output may overwrite them.
        list_cache_inputs: Returns the files that determine what `read` returns for a path, or none
            if decoding is too fast to benefit from caching. Only built-in readers are cached.
        libraries: The distributions that decode the format. Their versions are in the cache keys.
        open_stream: Opens a file as a stream of rows, for `segviz cut`.
    """

    kind = "reader"

    suffixes: Sequence[str]
    read: Callable[[Request], Contents]
    _: KW_ONLY
    recognise: Callable[[Path], bool] | None = None
    entries: Callable[[Path], Sequence[str]] | None = None
    is_folder: bool = False
    raw_columns: Sequence[str] = ()
    column_names: Sequence[str] = ()
    may_be_empty: bool = False
    states_bounds: bool = False
    generic_suffixes: Sequence[str] = ()
    has_independent_arrays: bool = False
    list_sidecar_patterns: Callable[[Path], Sequence[str]] | None = None
    list_cache_inputs: Callable[[Path], Sequence[Path]] | None = None
    libraries: Sequence[str] = ()
    open_stream: Callable[[Path], RowStream] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "suffixes", _normalize_suffixes(self.suffixes))
        object.__setattr__(self, "generic_suffixes", _normalize_suffixes(self.generic_suffixes))


@dataclass(frozen=True)
class Writer(Extension):
    """Writes corrected copies of the files that the reader of the same name opens.

    segviz reads each copy back, and rejects it unless it has exactly the expected ids. `Assessment`
    describes the arguments that all extension types share.

    Args:
        write: Writes the copy that a `Correction` describes. It must raise `SegvizError` for an id
            that the field cannot hold.
        write_entries: For a file that contains several scenes, writes all of their corrections,
            which share `path` and `out`, to one copy. By default, `write` is called for each.
        suffixes: The suffixes of the files that `write_cloud` and `write_labels` create.
        write_cloud: Writes a scene's points with (N,) fields by name, for `segviz cloud`.
        write_labels: Writes (N,) label ids for a scene's points, for the viewer's brush.
    """

    kind = "writer"

    write: Callable[[Correction], None]
    _: KW_ONLY
    write_entries: Callable[[Sequence[Correction]], None] | None = None
    suffixes: Sequence[str] = ()
    write_cloud: Callable[[Scene, Mapping[str, Array], Path], None] | None = None
    write_labels: Callable[[Scene, Array, Path], None] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "suffixes", _normalize_suffixes(self.suffixes))
        default_help = f"Corrected copies for the {self.name} reader"
        object.__setattr__(self, "help", self.help or default_help)


@dataclass(frozen=True)
class Layout(Extension):
    """The directory structure of a dataset, or of a framework's output.

    `Assessment` describes the arguments that all extension types share.

    Args:
        find: Returns one `Found` per scene, or nothing if the `Listing` does not have this layout.
        help: The description that `segviz plugins` shows. The default is the docstring of `find`.
        keys: Returns the keys by which files are paired instead of their names, if both the ground
            truth and a model have this layout.
        map_help: If not empty, the error message that ends the run when the label set lacks the
            label mapping in `Found.numbering`.
        instance_zero: Whether the instance id 0 means "none" or an "object". Empty if unknown.
        outranks: The names of the layouts over which this one takes precedence if both match.
        moments: Given the ground-truth scenes, returns the `Moment` of each, or None for a scene
            that has none.
    """

    kind = "layout"

    find: Callable[[Listing], Sequence[Found]]
    _: KW_ONLY
    keys: Callable[[Sequence[Found]], Sequence[str]] | None = None
    map_help: str = ""
    instance_zero: Literal["", "none", "object"] = ""
    outranks: Sequence[str] = ()
    moments: Callable[[Sequence[Found]], Sequence[Moment | None]] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "help", self.help or self.find.__doc__ or "")


def _normalize_suffixes(suffixes: str | Sequence[str]) -> tuple[str, ...]:
    """Return `suffixes` in lowercase, with a leading dot added to each that has no dot."""
    suffixes = [suffixes] if isinstance(suffixes, str) else suffixes
    return tuple((suffix if "." in suffix else f".{suffix}").lower() for suffix in suffixes)


def format_title(identifier: str) -> str:
    """Return the default display name of `identifier`, such as "Far errors" for "far-errors"."""
    return re.sub(r"[-_]", " ", identifier[:1].upper() + identifier[1:])
