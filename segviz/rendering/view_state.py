"""The serializable state of a view: panes, camera, filters and display options."""

import math

from segviz.spatial.camera import Axis, Camera
from segviz.utils.errors import SegvizError
from segviz.utils.serialization import Record
from segviz.utils.shared_constants import ALL_POINTS_SUBSET, TRUTH

MAX_PANES = 9
MAX_ACCUMULATED_SCANS = 25
DEFAULT_LAYER = "class"  # of a pane for which the project file specifies no layer


class Pane(Record, frozen=True):
    """The model and layer that one pane shows."""

    model: str = TRUTH
    layer: str = DEFAULT_LAYER  # a plugin's layer, "rgb", "height" or a field
    other: str = ""  # the baseline model of a layer that compares two models


class Focus(Record, frozen=True):
    """A reference to the points that contribute to one metric value, or to an error region."""

    assessment: str
    metric: str
    model: str
    subset: str = ALL_POINTS_SUBSET
    cell: tuple[int, ...] = ()  # a class; a row and a column; or a class (-1 for any) and a bin
    title: str = ""
    scene: str = ""  # set only for an error region: the scene that contains it

    @property
    def is_error_region(self) -> bool:
        return bool(self.scene)


class Section(Record, frozen=True):
    """A cross-section: a vertical slab along a line in the XY plane, in meters."""

    start: tuple[float, float]
    end: tuple[float, float]
    width: float

    def __post_init__(self) -> None:
        if self.start == self.end or not self.width > 0:
            raise SegvizError(
                "a cross-section needs two different endpoints and a positive width, got "
                f"{self.start}, {self.end} and width {self.width:g}"
            )


class View(Record, frozen=True):
    """All state that determines a rendered image of a scene."""

    panes: tuple[Pane, ...] = ()
    scene: str = ""  # a scene name, or "*" for the entire survey
    camera: Camera | None = None  # None fits the camera to the scene
    hidden: tuple[int, ...] = ()  # class ids; -1 for unlabeled points
    only: str = ALL_POINTS_SUBSET  # the name of the subset to show
    focus: Focus | None = None
    context: bool = True  # draw the points outside `focus`, faded
    heights: tuple[float, float] = (-math.inf, math.inf)
    section: Section | None = None
    point_size: float = 1.0
    shading: bool = True
    cull_back_faces: bool | None = None  # None enables the cutaway for a room, mesh or cloud
    dark: bool = False
    over: str = ""  # the name of a layer to draw, faded, under the errors
    value_range: tuple[float, float] | None = None  # of every numeric layer
    colormap: str = ""
    up: Axis = "z"
    accumulate: int = 0  # number of scans to add before and after this one
    size: tuple[int, int] = (1600, 1000)  # of an exported image, in pixels

    def __post_init__(self) -> None:
        if len(self.panes) > MAX_PANES:
            raise SegvizError(f"the view has {len(self.panes)} panes; the maximum is {MAX_PANES}")
        if not 0 <= self.accumulate <= MAX_ACCUMULATED_SCANS:
            raise SegvizError(
                f"accumulate must be from 0 to {MAX_ACCUMULATED_SCANS} scans, got {self.accumulate}"
            )
        if not 0.1 <= self.point_size <= 20:
            raise SegvizError(f"the point size must be from 0.1 to 20, got {self.point_size:g}")
        if (
            self.value_range
            and not -math.inf < self.value_range[0] < self.value_range[1] < math.inf
        ):
            lower_bound, upper_bound = self.value_range
            raise SegvizError(
                f"the value range must be finite and increasing, got {lower_bound:g}, "
                f"{upper_bound:g}"
            )

    def with_renamed_model(self, old_name: str, new_name: str) -> View:
        """Return the view with a model renamed in its panes, and without a focus on it."""

        def map_layer_name(layer_name: str) -> str:
            return (
                new_name + layer_name[len(old_name) :]
                if layer_name.startswith(f"{old_name}.")
                else layer_name
            )

        def map_model_name(model_name: str) -> str:
            return new_name if model_name == old_name else model_name

        panes = tuple(
            Pane(map_model_name(pane.model), map_layer_name(pane.layer), map_model_name(pane.other))
            for pane in self.panes
        )
        return self.replace(
            panes=panes, focus=None if self.focus and self.focus.model == old_name else self.focus
        )

    def without_filters(self) -> View:
        """Return the view without its class, subset, height and cross-section filters."""
        return self.replace(
            hidden=(), only=ALL_POINTS_SUBSET, section=None, heights=(-math.inf, math.inf)
        )

    def with_pane(self, pane_index: int, pane: Pane) -> View:
        return self.replace(panes=(*self.panes[:pane_index], pane, *self.panes[pane_index + 1 :]))
