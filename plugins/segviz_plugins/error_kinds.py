"""The IoU that each class loses at boundaries, in parts of objects and in whole objects."""

from functools import partial
from typing import NamedTuple

import numpy as np

from segviz import (
    Array,
    Assessment,
    Case,
    Coloring,
    Layer,
    Mean,
    Objects,
    Option,
    Outcome,
    Rows,
    RowTable,
    Score,
    Subset,
    Total,
    hookimpl,
    ratio,
)
from segviz_plugins._class_metrics import compute_class_counts, get_subset_model_names
from segviz_plugins._error_colors import MUTED_COLOR, UNLABELED_COLOR, get_error_palette
from segviz_plugins._voxel_objects import CELL_SIZE_OPTION, find_objects, get_cell_size
from segviz_plugins.boundary import RADIUS_OPTION

ERROR_KIND_DESCRIPTIONS = {
    "boundary": "at boundaries",
    "part": "in parts of objects",
    "object": "in whole objects",
}
BOUNDARY_ERROR, PART_ERROR, OBJECT_ERROR = range(3)
LOSS_SCORE_NAMES = tuple(
    f"{prefix}{kind}_loss" for kind in ERROR_KIND_DESCRIPTIONS for prefix in ("", "mean_")
)
SCORE_NAMES = (*LOSS_SCORE_NAMES, "objects", "missed_objects", "ghost_objects", "lost_objects")
MIN_SIZE_OPTION = Option(
    "smallest",
    50,
    "The minimum size of a missed or ghost object, in points",
    minimum=0,
    owner=CELL_SIZE_OPTION.owner,
)
OPTIONS = (CELL_SIZE_OPTION, MIN_SIZE_OPTION, RADIUS_OPTION)
MIN_CORRECT_FRACTION = 0.1  # an object with a smaller correct fraction is missed, or a ghost

# The columns of the "missed" and "ghosts" statistics, which have one row per object.
CLASS_COLUMN, INDEX_COLUMN, SIZE_COLUMN = range(3)


class ObjectErrors(NamedTuple):
    """The errors as false negatives of true objects, or as false positives of predicted ones."""

    objects: Objects
    is_evaluated: Array  # (G,) bool: at least the minimum size
    is_unmatched: Array  # (G,) bool: missed, or a ghost
    error_kinds: Array  # (E,) BOUNDARY_ERROR, PART_ERROR or OBJECT_ERROR


def get_object_errors(case: Case) -> tuple[ObjectErrors, ObjectErrors]:
    """Return the cached classification of errors as (false negatives, false positives)."""

    def classify_errors() -> tuple[ObjectErrors, ObjectErrors]:
        is_at_boundary = _find_boundary_errors(case)
        false_negatives = _classify_object_errors(case, find_objects(case, "truth"), is_at_boundary)
        return false_negatives, _classify_object_errors(
            case, find_objects(case, case.model), is_at_boundary
        )

    return case.cached(("kinds of error", case.model, *case.options.values()), classify_errors)


def _find_boundary_errors(case: Case) -> Array:
    """Return the (E,) mask of errors whose error distance is within the boundary radius."""
    return case.errors.distance(case.options["radius"]) < np.inf


def _classify_object_errors(case: Case, objects: Objects, is_at_boundary: Array) -> ObjectErrors:
    """Assign each error a kind, according to its object in `objects`."""
    object_indices = objects.indexes[case.errors.index]
    correct_fractions = ratio(objects.sizes - objects.error_sizes, objects.sizes)
    is_evaluated = objects.point_counts >= case.options["smallest"]
    is_unmatched = is_evaluated & (correct_fractions < MIN_CORRECT_FRACTION)
    error_kinds = np.where(
        np.append(is_unmatched, False)[object_indices], OBJECT_ERROR, PART_ERROR
    ).astype(np.uint8)
    error_kinds[is_at_boundary] = BOUNDARY_ERROR
    return ObjectErrors(objects, is_evaluated, is_unmatched, error_kinds)


def compute_statistics(case: Case) -> dict[str, Array | Rows]:
    """Return the error counts by class and kind, and a row per missed or ghost object."""
    false_negatives, false_positives = get_object_errors(case)
    errors = case.errors
    class_count = len(case.labels)

    def count_errors_by_kind(class_indices: Array, object_errors: ObjectErrors) -> Array:
        cell_indices = (
            class_indices.astype(np.int32) * len(ERROR_KIND_DESCRIPTIONS)
            + object_errors.error_kinds
        )
        return errors.count_by(
            cell_indices, (class_count + 1) * len(ERROR_KIND_DESCRIPTIONS)
        ).reshape(class_count + 1, -1)[:class_count]

    def build_unmatched_object_rows(object_errors: ObjectErrors) -> Rows:
        objects = object_errors.objects
        object_indices = np.flatnonzero(object_errors.is_unmatched & objects.is_owned)
        return Rows(
            np.column_stack(
                [objects.classes[object_indices], object_indices, objects.sizes[object_indices]]
            )
        )

    evaluated_classes = false_negatives.objects.classes[
        false_negatives.is_evaluated & false_negatives.objects.is_owned
    ]
    return {
        "true_positives": compute_class_counts(case)["true_positives"],
        "errors_by_kind": count_errors_by_kind(errors.truth, false_negatives)
        + count_errors_by_kind(errors.prediction, false_positives),
        "objects": np.bincount(evaluated_classes, minlength=class_count),
        "missed": build_unmatched_object_rows(false_negatives),
        "ghosts": build_unmatched_object_rows(false_positives),
    }


def compute_scores(total: Total) -> list[Outcome]:
    """Return the IoU loss of each kind, the object counts and the unmatched object table."""
    union = total["true_positives"] + total["errors_by_kind"].sum(-1)
    outcomes: list[Outcome] = []
    for kind_index, (kind_name, kind_description) in enumerate(ERROR_KIND_DESCRIPTIONS.items()):
        loss_score = Score(
            f"{kind_name}_loss",
            ratio(total["errors_by_kind"][..., kind_index], union),
            title=f"{kind_name.capitalize()} loss",
            unit="%",
            better="lower",
            part_of=("iou", kind_description),
            select=partial(select_errors_by_kind, kind_index),
        )
        outcomes += [
            loss_score,
            Mean(f"mean_{kind_name}_loss", loss_score, title=f"IoU lost {kind_description}"),
        ]

    def count_objects_by_class(statistic_name: str) -> Array:
        class_membership = total[statistic_name][:, CLASS_COLUMN, None] == np.arange(
            len(total.labels)
        )
        return total.repeats_of(statistic_name) @ class_membership.astype(float)

    outcomes += [
        Score(
            "objects",
            total["objects"],
            title="Ground-truth objects",
            select=select_evaluated_objects,
        ),
        Score(
            "missed_objects",
            count_objects_by_class("missed"),
            select=partial(select_unmatched_objects, 0),
        ),
        Score(
            "ghost_objects",
            count_objects_by_class("ghosts"),
            select=partial(select_unmatched_objects, 1),
        ),
    ]
    return outcomes if total.is_batch else [*outcomes, _build_unmatched_object_table(total)]


def _build_unmatched_object_table(total: Total) -> RowTable:
    """Return a table of the missed and ghost objects, by descending size.

    The row id is a missed object's index, or `-1 - index` for a ghost object.
    """
    object_rows = np.vstack([total["missed"], total["ghosts"]])
    is_ghost = np.arange(len(object_rows)) >= len(total["missed"])
    size_order = np.argsort(-object_rows[:, SIZE_COLUMN], kind="stable")
    return RowTable(
        "lost_objects",
        {"Fault": is_ghost[size_order], "Size": object_rows[size_order, SIZE_COLUMN]},
        classes=object_rows[size_order, CLASS_COLUMN],
        ids=np.where(is_ghost, -1 - object_rows[:, INDEX_COLUMN], object_rows[:, INDEX_COLUMN])[
            size_order
        ],
        scenes=np.append(total.scenes_of("missed"), total.scenes_of("ghosts"))[size_order],
        names={"Fault": ("missed", "ghost")},
        title="Missed and ghost objects",
        select=select_unmatched_object_row,
    )


def select_errors_by_kind(kind_index: int, case: Case, class_index: int | None) -> Array:
    false_negatives, false_positives = get_object_errors(case)
    errors = case.errors
    is_false_negative = false_negatives.error_kinds == kind_index
    is_false_positive = (false_positives.error_kinds == kind_index) & (
        errors.prediction < len(case.labels)
    )
    if class_index is not None:
        is_false_negative &= errors.truth == class_index
        is_false_positive &= errors.prediction == class_index
    return errors.spread(is_false_negative | is_false_positive)


def _select_object_points(
    objects: Objects, is_object_selected: Array, class_index: int | None
) -> Array:
    if class_index is not None:
        is_object_selected = is_object_selected & (objects.classes == class_index)
    return np.append(is_object_selected, False)[objects.indexes]


def select_evaluated_objects(case: Case, class_index: int | None) -> Array:
    false_negatives = get_object_errors(case)[0]
    return _select_object_points(false_negatives.objects, false_negatives.is_evaluated, class_index)


def select_unmatched_objects(error_type_index: int, case: Case, class_index: int | None) -> Array:
    """Return the point mask of missed (`error_type_index` 0) or ghost (1) objects."""
    object_errors = get_object_errors(case)[error_type_index]
    return _select_object_points(object_errors.objects, object_errors.is_unmatched, class_index)


def select_unmatched_object_row(case: Case, table_cell: tuple[int, int]) -> Array:
    """Return the point mask of one row of the unmatched object table."""
    false_negatives, false_positives = get_object_errors(case)
    row_id = table_cell[1]
    return (
        false_positives.objects.indexes == -1 - row_id
        if row_id < 0
        else false_negatives.objects.indexes == row_id
    )


def compute_error_kinds(case: Case) -> Array:
    """Return the (E,) kind of each error.

    An error is an object error if it is one for either its true or its predicted class.
    """
    false_negatives, false_positives = get_object_errors(case)
    return np.maximum(false_negatives.error_kinds, false_positives.error_kinds)


def select_error_kind_subset(kind_index: int, case: Case) -> Array:
    """Return the mask of points that are an error of `kind_index` for any model of the subset."""

    def find_errors_of_kind(model_case: Case) -> Array:
        # Boundary errors do not depend on objects, and finding those takes a pass over all tiles.
        return (
            _find_boundary_errors(model_case)
            if kind_index == BOUNDARY_ERROR
            else compute_error_kinds(model_case) == kind_index
        )

    model_cases = map(case.of, get_subset_model_names(case))
    return np.any(
        [model_case.errors.spread(find_errors_of_kind(model_case)) for model_case in model_cases],
        axis=0,
    )


def color_by_error_kind(case: Case) -> Coloring:
    category_codes = case.errors.spread(compute_error_kinds(case) + np.uint8(1))
    palette = get_error_palette(case.labels)
    legend = {
        "Correct": MUTED_COLOR,
        "At a boundary": palette.boundary_error,
        "Part of an object": palette.part_error,
        "Missed or ghost object": palette.object_error,
        "Unlabeled": UNLABELED_COLOR,
    }
    category_codes[~case.mask] = len(legend) - 1
    return Coloring.categories(category_codes, legend, on_top=case.wrong)


@hookimpl
def segviz_assessments() -> list[Assessment]:
    assessment = Assessment(
        "error-kinds",
        compute_statistics,
        compute_scores,
        title="Kinds of error",
        help=__doc__,
        needs=["points"],
        scores=SCORE_NAMES,
        default=False,
        subsets=False,
        thread_safe=True,
        summarizes_batches=True,
        options=OPTIONS,
        reach=lambda options: options["radius"],
        object_cell_size=get_cell_size,
    )
    return [assessment]


@hookimpl
def segviz_subsets() -> list[Subset]:
    return [
        Subset(
            f"{kind_name}-errors",
            partial(select_error_kind_subset, kind_index),
            title=f"Errors {kind_description}",
            needs=["points"],
            min_models=1,
            default=False,
            per_model=True,
            kind_of_error=True,
            options=OPTIONS,
            reach=lambda options: options["radius"],
            object_cell_size=None if kind_index == BOUNDARY_ERROR else get_cell_size,
        )
        for kind_index, (kind_name, kind_description) in enumerate(ERROR_KIND_DESCRIPTIONS.items())
    ]


@hookimpl
def segviz_layers() -> list[Layer]:
    return [
        Layer(
            "error-kind",
            color_by_error_kind,
            title="Kind of error",
            needs=["points"],
            options=OPTIONS,
        )
    ]
