"""The vertical error that false ground points introduce into a terrain model."""

import numpy as np

from segviz import (
    Array,
    Assessment,
    Case,
    Coloring,
    Layer,
    NeighbourIndex,
    Option,
    Outcome,
    Score,
    Total,
    hookimpl,
    ratio,
)

OPTIONS = [
    Option("ground", "", "The name or id of the ground class; by default that of the label set"),
    Option(
        "tolerance", 0.3, "The height error, in meters, above which a point is a spike", minimum=0
    ),
    Option("reach", 30.0, "The horizontal search radius for true ground, in meters", minimum=0),
]


def is_ground_class(case: Case, class_indices: Array) -> Array:
    """Return whether each class index in `class_indices` is a ground class."""
    is_ground_by_class = case.labels.ground
    if class_key := case.options["ground"]:
        is_ground_by_class = np.arange(len(case.labels)) == case.labels.index(class_key)
    return np.append(is_ground_by_class, False)[class_indices]


def compute_height_errors(case: Case) -> Array:
    """Return each error's height above the nearest true ground point, in meters.

    It is 0 unless the error is false ground, and NaN if no true ground is within `reach`.
    """
    ground_class_key = case.options["ground"]
    errors = case.errors
    xy_projection = (1, 1, 0)

    def build_ground_index() -> tuple[Array, NeighbourIndex]:
        ground_points = case.points[is_ground_class(case, case.truth)]
        return np.append(ground_points[:, 2], np.nan), NeighbourIndex(ground_points * xy_projection)

    is_false_ground = is_ground_class(case, errors.prediction)
    false_ground_points = case.points[errors.index[is_false_ground]]
    height_errors = np.zeros(len(errors))
    if is_false_ground.any():
        ground_heights, ground_index = case.cached(
            ("terrain", ground_class_key), build_ground_index
        )
        nearest_indices = ground_index.nearest(
            false_ground_points * xy_projection, limit=case.options["reach"]
        ).where
        height_errors[is_false_ground] = false_ground_points[:, 2] - ground_heights[nearest_indices]
    return height_errors


def is_spike(case: Case, height_errors: Array) -> Array:
    """Return whether each height error exceeds the tolerance or is NaN."""
    return ~(np.abs(height_errors) <= case.options["tolerance"])


def compute_statistics(case: Case) -> dict[str, float]:
    """Return the counts and sums of one scene, which segviz adds up over all scenes."""
    errors = case.errors
    height_errors = compute_height_errors(case)
    predicted_counts = case.confusion.sum(axis=0)
    return {
        "ground": predicted_counts[is_ground_class(case, np.arange(len(predicted_counts)))].sum(),
        "unknown": errors.count(np.isnan(height_errors)),
        "sum": errors.count(np.nan_to_num(height_errors)),
        "squares": errors.count(np.nan_to_num(height_errors) ** 2),
        "spikes": errors.count(is_spike(case, height_errors)),
    }


def select_false_ground(case: Case, _: None = None) -> Array:
    return case.wrong & is_ground_class(case, case.prediction)


def select_spikes(case: Case, _: None) -> Array:
    return case.errors.spread(is_spike(case, compute_height_errors(case)))


def compute_scores(total: Total) -> list[Outcome]:
    """Return the RMSE, the bias and the spike rate, computed from the pooled statistics."""
    measured_count = total["ground"] - total["unknown"]
    rmse = np.sqrt(ratio(total["squares"], measured_count))
    spike_rate = ratio(total["spikes"], total["ground"])
    return [
        Score(
            "terrain_rmse",
            rmse,
            title="Terrain RMSE",
            unit="m",
            better="lower",
            select=select_false_ground,
        ),
        Score(
            "terrain_bias",
            ratio(total["sum"], measured_count),
            unit="m",
            select=select_false_ground,
        ),
        Score("terrain_spikes", spike_rate, unit="%", better="lower", select=select_spikes),
    ]


def color_by_height_error(case: Case) -> Coloring:
    is_false_ground = select_false_ground(case)
    max_height_error = 10 * case.options["tolerance"] or 1
    height_errors = case.errors.spread(np.abs(compute_height_errors(case)).astype(np.float32))
    special_categories = [("Not false ground", "#d2d2ce", ~is_false_ground)]
    return Coloring.ramp(
        height_errors,
        0,
        max_height_error,
        unit="m",
        colormap="plasma_r",
        special=special_categories,
        on_top=is_false_ground,
    )


@hookimpl
def segviz_assessments() -> list[Assessment]:
    assessment = Assessment(
        "terrain",
        compute_statistics,
        compute_scores,
        help=__doc__,
        needs=["points"],
        options=OPTIONS,
        reach=lambda options: options["reach"],
    )
    return [assessment]


@hookimpl
def segviz_layers() -> list[Layer]:
    return [
        Layer(
            "terrain-error",
            color_by_height_error,
            needs=["points"],
            options=OPTIONS,
            options_of="terrain",
        )
    ]
