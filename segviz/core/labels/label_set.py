"""LabelSet and LabelClass, which define the classes that are scored."""

from __future__ import annotations  # keeps inspect.signature from evaluating TYPE_CHECKING names

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import field
from msgspec.structs import force_setattr

from segviz.core.labels.colors import UNLABELED_COLOR, get_default_color, to_hex
from segviz.utils.errors import SegvizError
from segviz.utils.serialization import Record
from segviz.utils.text_formatting import format_list

if TYPE_CHECKING:  # `segviz --help` imports this module, and importing NumPy is slow
    from segviz.utils.arrays import Array

DEFAULT_TAU = 5.0
MAX_CLASSES = 4096
NO_LABEL = -1  # unlabeled in every label set; also represents NaN and no-data values
COMMON_UNLABELED_IDS = (0, 255)
ALL_CLASSES_KEY = "*"
_GROUND_CLASS_NAMES = (
    "ground",
    "floor",
)  # complete class names that can only mean the ground surface


class LabelClass(Record, frozen=True):
    """One class of a label set.

    Args:
        id: The label id.
        name: The name in tables and legends.
        color: The display color, as `#rrggbb`, `r g b` or a CSS color. The default depends on `id`.
        tau: The distance in meters beyond which an error that predicts this class is distant.
        stuff: Whether the class has no instances, and so forms one segment per scene.
        file_color: The color that other tools use for the class, if it differs from `color`. It is
            recognized in input files, but is never drawn.
        ground: Whether the class is part of the ground surface, from which heights are measured.

    Raises:
        SegvizError: `tau` is not positive and finite, or `color` is invalid.
    """

    id: int
    name: str
    color: str = ""
    tau: float = DEFAULT_TAU
    stuff: bool = False
    file_color: str = ""
    ground: bool = False

    def __post_init__(self) -> None:
        if not 0 < self.tau < math.inf:
            raise SegvizError(f"tau of {self.name} must be positive and finite, got {self.tau:g}")
        # NumPy scalars cannot be serialized.
        for field_name, builtin_type in (("id", int), ("name", str), ("tau", float)):
            force_setattr(self, field_name, builtin_type(getattr(self, field_name)))
        force_setattr(self, "color", to_hex(str(self.color or get_default_color(self.id))))


class LabelSet(Record, frozen=True, dict=True):
    """The classes that are scored, and the ids that mean unlabeled.

    A scene stores a class *index* for each point: the position of its class in `classes`, or
    `len(labels)` if it has no class.

    Args:
        name: The name in table headers.
        classes: The classes, in display order.
        ignore: The ids that mean unlabeled. -1 always does.
        ignore_others: Whether unlisted ground truth ids are unlabeled, instead of being an error.
        ignore_withheld: Whether LAS points with the withheld flag are excluded.
        aliases: Additional ids, each with the id that it is merged into.
        numberings: Named label mappings, each from file ids to the ids of this set.
        truth_numbering: The default label mapping of ground truth files.
        prediction_numbering: The default label mapping of prediction files.
        min_instance_size: The point count below which panoptic quality does not penalize an
            unmatched segment.
        unlabelled_class: The id of the class that the `keep_unlabelled` option added, if any.
        note: A remark that `segviz labels` prints.
        groups: The ids in each class group, by the group's name.

    Attributes:
        ids: The id of each class.
        names: The name of each class.
        colors: The color of each class, as `#rrggbb`.

    Raises:
        SegvizError: An id is repeated or is both a class and ignored, an alias or a group refers to
            an unknown id, or there are more than 4,096 classes.
    """

    name: str
    classes: Sequence[LabelClass]
    ignore: Sequence[int] = ()
    ignore_others: bool = False
    ignore_withheld: bool = True
    aliases: dict[int, int] = field(default_factory=dict)
    numberings: dict[str, dict[int, int]] = field(default_factory=dict)
    truth_numbering: str = "none"
    prediction_numbering: str = "none"
    min_instance_size: int = 0
    unlabelled_class: int | None = None
    note: str = ""
    groups: Mapping[str, Sequence[int]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        force_setattr(self, "classes", tuple(self.classes))
        force_setattr(self, "ignore", tuple(map(int, self.ignore)))
        groups = {
            group_name: tuple(map(int, member_ids))
            for group_name, member_ids in self.groups.items()
        }
        force_setattr(self, "groups", groups)
        validate_class_count(len(self.classes))
        if duplicate_ids := [
            id_ for id_, occurrence_count in Counter(self.ids).items() if occurrence_count > 1
        ]:
            raise SegvizError(f"more than one class has the id {format_list(duplicate_ids)}")
        if conflicting_ids := set(self.ids) & set(self.ignore):
            raise SegvizError(
                f"id {format_list(sorted(conflicting_ids))} is both a class and ignored"
            )
        if unknown_ids := set(self.aliases.values()) - {*self.ids, *self.ignore, NO_LABEL}:
            raise SegvizError(
                f"an alias refers to the id {format_list(sorted(unknown_ids))}, "
                "which is not a class"
            )
        for group_name, member_ids in groups.items():
            if unknown_ids := set(member_ids) - {*self.ids, *self.ignore}:
                raise SegvizError(
                    f"the class group {group_name} has the id "
                    f"{format_list(sorted(unknown_ids))}, which "
                    "is not a class"
                )

    def __len__(self) -> int:
        return len(self.classes)

    @cached_property
    def ids(self) -> tuple[int, ...]:
        return tuple(label_class.id for label_class in self.classes)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(label_class.name for label_class in self.classes)

    @cached_property
    def colors(self) -> tuple[str, ...]:
        return tuple(label_class.color for label_class in self.classes)

    @cached_property
    def tau(self) -> Array:
        """The (C,) float64 distance threshold of each class, in meters."""
        import numpy as np

        tau_values = np.array([label_class.tau for label_class in self.classes], np.float64)
        tau_values.flags.writeable = False
        return tau_values

    @cached_property
    def index_by_id(self) -> dict[int, int]:
        """The class index of every id in the set, including ignored ids and aliases."""
        class_index_by_id = dict.fromkeys((NO_LABEL, *self.ignore), len(self))
        class_index_by_id |= {
            class_id: class_index for class_index, class_id in enumerate(self.ids)
        }
        if self.unlabelled_class in class_index_by_id:
            class_index_by_id[NO_LABEL] = class_index_by_id[self.unlabelled_class]
        return {
            alias_id: class_index_by_id[target_id] for alias_id, target_id in self.aliases.items()
        } | class_index_by_id

    @cached_property
    def stuff(self) -> Array:
        """The (C,) mask of the classes that have no instances."""
        import numpy as np

        return np.array([label_class.stuff for label_class in self.classes], bool)

    @cached_property
    def ground(self) -> Array:
        """The (C,) mask of the classes that form the ground surface.

        If no class is declared as ground, it selects the only class named Ground or Floor, if any.
        """
        import numpy as np

        is_ground = [label_class.ground for label_class in self.classes]
        has_ground_name = [
            class_name.casefold() in _GROUND_CLASS_NAMES for class_name in self.names
        ]
        if not any(is_ground) and sum(has_ground_name) == 1:
            is_ground = has_ground_name
        ground_mask = np.array(is_ground, bool)
        ground_mask.flags.writeable = False
        return ground_mask

    @cached_property
    def class_indices_by_group(self) -> dict[str, list[int]]:
        """The class indices of each class group."""
        return {
            group_name: [
                class_index
                for class_index, class_id in enumerate(self.ids)
                if class_id in member_ids
            ]
            for group_name, member_ids in self.groups.items()
        }

    @property
    def unlabeled_id(self) -> int:
        """The id to write for a point with no class."""
        return self.ignore[0] if self.ignore else NO_LABEL

    def index(self, key: int | str) -> int:
        """Return the index of a class.

        Args:
            key: The id or the case-insensitive name of the class. Ids take precedence.

        Returns:
            The position of the class in `classes`.

        Raises:
            SegvizError: No class matches `key`, or several classes have that name.
        """
        normalized_key = str(key).strip().casefold()
        for class_keys in (
            map(str, self.ids),
            (class_name.casefold() for class_name in self.names),
        ):
            matching_indices = [
                class_index
                for class_index, class_key in enumerate(class_keys)
                if class_key == normalized_key
            ]
            if len(matching_indices) > 1:
                raise SegvizError(f"several classes are named {key!r}; use the id instead")
            if matching_indices:
                return matching_indices[0]
        class_list_text = format_list(
            f"{label_class.id} {label_class.name}" for label_class in self.classes
        )
        raise SegvizError(
            f"the label set {self.name!r} has no class {key!r}; its classes are {class_list_text}"
        )

    def to_ids(self, indexes: Array) -> Array:
        """Convert class indices to label ids.

        Args:
            indexes: An array of class indices, such as `scene.truth`.

        Returns:
            The ids, with the same shape and in the smallest integer type that holds them. A point
                without a class gets the first id in `ignore`, or -1.
        """
        import numpy as np

        id_by_class_index = np.array([*self.ids, self.unlabeled_id])
        dtype = np.min_scalar_type(
            id_by_class_index.max()
            if id_by_class_index.min() >= 0
            else -np.abs(id_by_class_index).max() - 1
        )
        return id_by_class_index.astype(dtype)[indexes]

    def get_class_name(self, class_index: int) -> str:
        return self.names[class_index] if class_index < len(self) else "No class"

    def get_class_color(self, class_index: int) -> str:
        return self.colors[class_index] if class_index < len(self) else UNLABELED_COLOR

    def describe_tau(self, unit_name: str) -> str:
        """Return the tau of each class as text, grouping the classes that have the same tau."""
        class_names_by_tau: dict[float, list[str]] = {}
        for label_class in self.classes:
            class_names_by_tau.setdefault(label_class.tau, []).append(label_class.name)
        if len(class_names_by_tau) == 1:
            return f"{min(class_names_by_tau):g} {unit_name}"
        most_frequent_tau = (
            max(class_names_by_tau, key=lambda tau: len(class_names_by_tau[tau]))
            if len(self) > 10
            else None
        )
        tau_descriptions = [
            f"{tau:g} {unit_name} for {format_list(class_names_by_tau[tau], 12)}"
            for tau in sorted(class_names_by_tau)
            if tau != most_frequent_tau
        ]
        return "; ".join(
            [*tau_descriptions, f"{most_frequent_tau:g} {unit_name} for the rest"]
            if most_frequent_tau
            else tau_descriptions
        )

    def with_tau(self, tau: float | Mapping[str, float]) -> LabelSet:
        """Return a copy with one `tau` for all classes, or a tau by class name, id or `*`."""
        tau_by_class = dict(tau) if isinstance(tau, Mapping) else {ALL_CLASSES_KEY: tau}
        default_tau = tau_by_class.pop(ALL_CLASSES_KEY, None)
        tau_values = [
            label_class.tau if default_tau is None else default_tau for label_class in self.classes
        ]
        for class_key, class_tau in tau_by_class.items():
            tau_values[self.index(class_key)] = class_tau
        updated_classes = (
            label_class.replace(tau=float(class_tau))
            for label_class, class_tau in zip(self.classes, tau_values, strict=True)
        )
        return self.replace(classes=tuple(updated_classes))

    def with_scoring_options(self, *, keep_unlabeled: bool, keep_withheld: bool) -> LabelSet:
        """Return a copy that also scores unlabeled or withheld points."""
        labels = self.with_unlabeled_class() if keep_unlabeled else self
        return labels.replace(ignore_withheld=False) if keep_withheld else labels

    def with_ignored_ids(self, added_ids: Iterable[int]) -> LabelSet:
        """Return a copy in which `added_ids` are unlabeled, and their classes are removed."""
        ignored_ids = tuple(dict.fromkeys((*self.ignore, *added_ids)))
        remaining_classes = tuple(
            label_class for label_class in self.classes if label_class.id not in ignored_ids
        )
        return self.replace(classes=remaining_classes, ignore=ignored_ids)

    def with_unlabeled_class(self) -> LabelSet:
        """Return a copy in which all unlabeled ids form one additional class."""
        # Results files and requirement rules refer to the class by this spelling.
        unlabeled_class = LabelClass(self.unlabeled_id, "Unlabelled", UNLABELED_COLOR, stuff=True)
        unlabeled_aliases = {
            label_id: unlabeled_class.id
            for label_id, class_index in self.index_by_id.items()
            if class_index == len(self)
        }
        return self.replace(
            classes=(*self.classes, unlabeled_class),
            ignore=(),
            aliases=self.aliases | unlabeled_aliases,
            unlabelled_class=unlabeled_class.id,
        )


def validate_class_count(class_count: int) -> None:
    if class_count > MAX_CLASSES:
        raise SegvizError(
            f"{class_count:,} classes exceed the limit of {MAX_CLASSES:,}; "
            "if this field holds instance ids, select the class field with PATH:FIELD"
        )
