"""The basic layers: classes, the error map, and comparisons between models."""

import numpy as np

from segviz import Array, Case, Coloring, Layer, Option, Subset, hookimpl
from segviz_plugins._error_colors import MUTED_COLOR, UNLABELED_COLOR, get_error_palette

FAILURE_COUNT_COLORS = ("#c9a7eb", "#9a6fd0", "#64349f", "#2d0a57")
MIN_CONFIDENCE_OPTION = Option(
    "confidence",
    0.8,
    "The minimum confidence of a model that has probabilities",
    minimum=0,
    maximum=1,
)


def color_by_class(case: Case) -> Coloring:
    legend = [
        *zip(case.labels.names, case.labels.colors, strict=True),
        ("Unlabeled", UNLABELED_COLOR),
    ]
    return Coloring.categories(case.prediction, legend, are_classes=True)


def _build_highlight_coloring(
    case: Case, category_codes: Array, legend: dict[str, str]
) -> Coloring:
    """Return a categorical coloring in which code 0 is muted and other codes are highlighted.

    In a zoomed-out view, each pixel shows the fraction of its points that are highlighted.
    """
    is_highlighted = (category_codes > 0) & case.mask
    category_codes = np.where(case.mask, category_codes.astype(np.uint8, copy=False), len(legend))
    return Coloring.categories(
        category_codes, legend | {"Unlabeled": UNLABELED_COLOR}, on_top=is_highlighted
    )


def color_by_correctness(case: Case) -> Coloring:
    return _build_highlight_coloring(
        case,
        case.wrong,
        {"Correct": MUTED_COLOR, "Incorrect": get_error_palette(case.labels).incorrect},
    )


def color_by_failure_count(case: Case) -> Coloring:
    """Color each point by the number of models that misclassify it."""
    model_count = len(case.models)
    if model_count > len(FAILURE_COUNT_COLORS):
        special_categories = [
            ("All correct", MUTED_COLOR, case.failures == 0),
            ("Unlabeled", UNLABELED_COLOR, ~case.mask),
        ]
        return Coloring.ramp(
            case.failures,
            1,
            model_count,
            colormap=FAILURE_COUNT_COLORS,
            special=special_categories,
            on_top=case.failures > 0,
        )
    color_indices = (
        np.linspace(len(FAILURE_COUNT_COLORS) - 1, 0, model_count).round().astype(int)[::-1]
    )
    legend = {
        f"{failure_count} of {model_count} incorrect": FAILURE_COUNT_COLORS[color_index]
        for failure_count, color_index in enumerate(color_indices, 1)
    }
    return _build_highlight_coloring(case, case.failures, {"All correct": MUTED_COLOR} | legend)


def color_by_change_from_baseline(case: Case) -> Coloring:
    """Color each point by whether the model and the baseline `case.other` are correct."""
    is_baseline_error = case.of(case.other).wrong
    is_model_error = case.wrong
    palette = get_error_palette(case.labels)
    legend = {
        "Both correct": MUTED_COLOR,
        "Fixed": palette.fixed,
        "Broken": palette.broken,
        "Both incorrect": palette.both_incorrect,
    }
    return _build_highlight_coloring(case, is_baseline_error + is_model_error * np.uint8(2), legend)


def select_suspected_label_errors(case: Case) -> Array:
    """Return the mask of points for which all models predict the same incorrect class.

    A model that has probabilities must reach the `confidence` option.
    """
    first_prediction = case.of(case.models[0]).prediction
    is_unanimous = (case.failures == len(case.models)) & (first_prediction < len(case.labels))
    for model_name in case.models:
        is_unanimous &= case.of(model_name).prediction == first_prediction
        if probabilities := case.scene.get_details(model_name).probabilities:
            is_unanimous &= probabilities.confidence >= case.options["confidence"]
    return is_unanimous


def color_by_suspected_label_error(case: Case) -> Coloring:
    legend = {
        "Other points": MUTED_COLOR,
        "All agree, ground truth differs": get_error_palette(case.labels).suspected,
    }
    return _build_highlight_coloring(case, select_suspected_label_errors(case), legend)


@hookimpl
def segviz_subsets() -> list[Subset]:
    subset = Subset(
        "suspected",
        select_suspected_label_errors,
        title="Suspected label errors",
        help="All models agree on a class that differs from the ground truth. They may all be "
        "incorrect, so inspect the points before you edit them.",
        min_models=2,
        default=False,
        labels_only=True,
        kind_of_error=True,
        options=[MIN_CONFIDENCE_OPTION],
    )
    return [subset]


@hookimpl
def segviz_layers() -> list[Layer]:
    return [
        Layer("class", color_by_class, shows="either", shortcut="C"),
        Layer("error", color_by_correctness, title="Error map", shortcut="E", at_first=True),
        Layer(
            "change",
            color_by_change_from_baseline,
            shows="pair",
            help="The errors that one model fixes and introduces, compared with another",
        ),
        Layer(
            "failures",
            color_by_failure_count,
            title="Incorrect model count",
            shows="scene",
            min_models=1,
        ),
        Layer(
            "agreement",
            color_by_suspected_label_error,
            title="Suspected label errors",
            shows="scene",
            min_models=2,
            options=[MIN_CONFIDENCE_OPTION],
            options_of="suspected",
        ),
    ]
