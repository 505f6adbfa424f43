"""Converts projects and Manifests of format 1 to the current format.

The strings in these tables are those of saved files. Never reword them.
"""

import re
from typing import Any

from segviz.config.project import Project, SourcePin
from segviz.config.scoring_settings import Settings
from segviz.core.input_manifest import AMBIGUOUS_UNITS, INHERITED_UNITS, ResolutionBasis
from segviz.core.quantity_slicing import Slicing

# A regular expression for every `reason` that format 1 stored in place of a basis.
_REASON_PATTERNS_BY_BASIS = {
    ResolutionBasis.EXPLICIT: ("you stated it",),
    ResolutionBasis.OTHER_OPTION: (r"you asked for (its argmax|column \d+)", "the benchmark's"),
    ResolutionBasis.LAYOUT: (
        "its layout says so",
        "they lie where this layout has them",
        "it is a map of the room that the frames show",
    ),
    ResolutionBasis.FORMAT: (
        "its format says so",
        "its masks are counted from 0",
        "it is an image",
    ),
    ResolutionBasis.LABEL_SET: (
        "the files of .* are numbered so",
        "its colours are the label set's",
    ),
    ResolutionBasis.NAME: (
        "it is named like .+",
        "each is named after a class",
        "its files are named that way",
        "it holds a score for each class",
    ),
    ResolutionBasis.HEADER: ("its files say so", "another of its files leaves the unit in doubt"),
    ResolutionBasis.CONTENT: (
        "only its colours can tell the classes",
        "it holds masks",
        r"only this gives the [\d,]+ points of its partner",
        "only this reading gives plausible values",
        r"it has \d+ columns for \d+ classes",
        "it has no coordinates",
        "both have coordinates",
        "it has the shape of the truth's image",
        "each row sums to 1",
        "each row ranks different classes",
        "it has too few columns for coordinates",
        "it has four columns, and the last is whole numbers",
    ),
    ResolutionBasis.OTHER_SOURCE: (
        "the truth has no coordinates(, and takes this model's)?",
        "the truth is an image",
        "no file states a unit",
        "the files of .* are in .+",
    ),
    ResolutionBasis.DEFAULT: (
        "assumed",
        "the default",
        "no label set was named",
        "no data set's layout fits",
        "(its|the truth's) ids are the classes",
        "a table starts with its coordinates",
    ),
}
_UNIT_CODE_BY_TEXT = {"as the truth": INHERITED_UNITS, "in doubt": AMBIGUOUS_UNITS}
_PIN_TITLE_PATTERN = re.compile(r"(?:(points|instances)' )?(.+?)(?: in (.+))?")
_PIN_KEY_BY_TITLE = {"instance scores": "instance_scores", "instance id 0": "instance_zero"}

TITLE_PREFIX = "title:"  # marks a third-party extension's title, whose id the file does not hold

_TAB_ID_BY_TITLE = {
    "Summary": "summary",
    "Accuracy": "assessment:accuracy",
    "IoU": "assessment:iou",
    "Distance": "assessment:distance",
    "Hard points": "assessment:hard-points",
    "Confusion": "assessment:confusion",
    "Calibration": "assessment:calibration",
    "Instances": "assessment:instances",
    "Panoptic": "assessment:panoptic",
    "AP": "assessment:ap",
    "Top-k IoU": "assessment:top-k",
    "Shape parts": "assessment:shape-parts",
    "Missed distance": "assessment:missed-distance",
    "Tau sensitivity": "assessment:tau-sensitivity",
    "Kinds of error": "assessment:error-kinds",
    "Checkpoints": "trend:series",
    "Places": "error-regions",
}
_METRIC_ID_BY_TITLE = {
    "Accuracy": "accuracy",
    "Class accuracy": "class_accuracy",
    "mAcc": "mean_class_accuracy",
    "IoU": "iou",
    "FIoU": "fiou",
    "mIoU": "miou",
    "MDE": "mde",
    "mMDE": "mmde",
    "rho": "rho",
    "mu": "mu",
    "Unpredicted": "unpredicted_share",
    "Hard points": "hard_share",
    "Unique errors": "unique_error_share",
    "ECE": "ece",
    "Confidence minus accuracy": "overconfidence",
    "NLL": "nll",
    "Brier score": "brier",
    "Confident errors": "confident_errors",
    "Instance Accuracy": "instance_accuracy",
    "Instance FIoU": "instance_fiou",
    "Instance mIoU": "instance_miou",
    "Semantic instance Accuracy": "semantic_instance_accuracy",
    "Semantic instance FIoU": "semantic_instance_fiou",
    "Semantic instance mIoU": "semantic_instance_miou",
    "PQ": "pq",
    "mPQ": "mpq",
    "SQ": "sq",
    "mSQ": "msq",
    "RQ": "rq",
    "mRQ": "mrq",
    "PQ†": "pq_dagger",
    "PQ, things": "pq_things",
    "PQ, stuff": "pq_stuff",
    "AP": "ap",
    "AP50": "ap50",
    "AP25": "ap25",
    "mAP": "map",
    "mAP50": "map50",
    "mAP25": "map25",
    "Top-1 IoU": "top1_iou",
    "Top-1 mIoU": "top1_miou",
    "Top-3 IoU": "top3_iou",
    "Top-3 mIoU": "top3_miou",
    "mIoU over shapes": "shape_miou",
    "mIoU over categories": "category_miou",
    "Missed distance": "missed_distance",
    "Mean missed distance": "mean_missed_distance",
    "Boundary loss": "boundary_loss",
    "Part loss": "part_loss",
    "Object loss": "object_loss",
    "IoU lost at boundaries": "mean_boundary_loss",
    "IoU lost in parts of objects": "mean_part_loss",
    "IoU lost in whole objects": "mean_object_loss",
    "True objects": "objects",
    "Missed objects": "missed_objects",
    "Ghost objects": "ghost_objects",
}


def migrate_project(project: Project) -> Project:
    """Return a project that was read from format 1, with the meaning that it had there."""
    pin_by_source = {source_name: _migrate_pin(pin) for source_name, pin in project.pinned.items()}
    project = project.replace(format_1_ignore=project.ignore or (), pinned=pin_by_source)
    return project.with_settings(format_1_length_slices=True)


def migrate_manifest(json_value: Any) -> Any:
    """Return the decoded JSON of a format 1 Manifest, with a basis in each resolved option.

    Invalid data is returned unchanged, for the caller to validate.
    """
    if not isinstance(json_value, dict):
        return json_value
    if json_value.keys() == {"value", "reason"} and isinstance(json_value["reason"], str):
        return json_value | {"basis": _find_resolution_basis(json_value["reason"])}
    migrated_object = {key: migrate_manifest(value) for key, value in json_value.items()}
    match migrated_object:
        case {"units": {"value": str(value)} as units_option}:
            migrated_object["units"] = units_option | {
                "value": _UNIT_CODE_BY_TEXT.get(value, value)
            }
    return migrated_object


def migrate_table_titles(table_state: dict[str, Any], settings: Settings) -> dict[str, Any]:
    """Return `[tables]` with ids for its titles. Invalid values are left to validation."""
    migrated_state = dict(table_state)
    if isinstance(tab_text := table_state.get("tab"), str) and tab_text:
        title = tab_text.replace("&&", "&")  # Qt's escape in a tab's text
        quantity_names = (Slicing(slicing_spec).quantity for slicing_spec in settings.by)
        tab_id_by_title = {
            f"By {quantity_name}": f"trend:{quantity_name}" for quantity_name in quantity_names
        } | _TAB_ID_BY_TITLE
        migrated_state["tab"] = tab_id_by_title.get(title, TITLE_PREFIX + title)
    if isinstance(sort_order_title := table_state.get("order"), str) and sort_order_title:
        title, _, class_name = sort_order_title.removeprefix("Worst ").partition(": ")
        migrated_state["order"] = _find_metric_id(title) or TITLE_PREFIX + title
        migrated_state["order_class"] = class_name
    return migrated_state


def _find_metric_id(title: str) -> str | None:
    """Return the id of a built-in metric, including one that is derived for a class group."""
    if title in _METRIC_ID_BY_TITLE:
        return _METRIC_ID_BY_TITLE[title]
    if merged_title_match := re.fullmatch(r"(IoU|Accuracy), (.+) merged", title):
        return f"merged_{_METRIC_ID_BY_TITLE[merged_title_match[1]]}_{merged_title_match[2]}"
    base_title, _, title_suffix = title.rpartition(", ")
    if base_title and (base_metric_id := _find_metric_id(base_title)):
        return f"{base_metric_id}_{'shared' if title_suffix == 'shared classes' else title_suffix}"
    return None


def _find_resolution_basis(reason: str) -> ResolutionBasis:
    for basis, reason_patterns in _REASON_PATTERNS_BY_BASIS.items():
        if any(re.fullmatch(reason_pattern, reason) for reason_pattern in reason_patterns):
            return basis
    return ResolutionBasis.UNKNOWN


def _migrate_pin(pin: SourcePin) -> SourcePin:
    option_value_by_key = {
        _convert_pin_title_to_key(option_title): _UNIT_CODE_BY_TEXT.get(option_value, option_value)
        if option_title == "units"
        else option_value
        for option_title, option_value in pin.choices.items()
    }
    return pin.replace(choices=option_value_by_key)


def _convert_pin_title_to_key(title: str) -> str:
    """Convert a title such as "points' columns in text" to its `resolved_options` key."""
    title_match = _PIN_TITLE_PATTERN.fullmatch(title)
    if title_match is None:
        return title
    input_name, option_name, reader_name = title_match.groups()
    input_prefix = f"{input_name}." if input_name else ""
    reader_suffix = f":{reader_name}" if reader_name else ""
    return input_prefix + _PIN_KEY_BY_TITLE.get(option_name, option_name) + reader_suffix
