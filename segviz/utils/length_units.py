"""Parses units of length in options and column headings."""

import re

from segviz.utils.errors import SegvizError

METERS_PER_UNIT = {
    "m": 1.0,
    "cm": 0.01,
    "mm": 0.001,
    "km": 1000.0,
    "ft": 0.3048,
    "us-ft": 1200 / 3937,
}
DEGREES_UNIT = "deg"

_PATTERN_BY_UNIT_NAME = {
    "m": r"m|met(re|er)s?",
    "cm": r"cm|centimet(re|er)s?",
    "mm": r"mm|millimet(re|er)s?",
    "km": r"km|kilomet(re|er)s?",
    "ft": r"ft|feet|foot",
    "us-ft": r"us-?(survey)?(ft|feet|foot)|ftus",
    DEGREES_UNIT: r"deg|degrees?|°",
}


def normalize_unit_name(unit_text: str) -> str | None:
    """Return the short name of the unit that `unit_text` spells, or None if it is unknown."""
    normalized_text = re.sub(r"[\s_]", "", unit_text).lower()
    return next(
        (
            unit_name
            for unit_name, unit_pattern in _PATTERN_BY_UNIT_NAME.items()
            if re.fullmatch(unit_pattern, normalized_text)
        ),
        None,
    )


def extract_column_header_unit(column_header: str) -> str:
    """Return the bracketed text at the end of a heading such as `X (ft)`, or ""."""
    unit_match = re.search(r"[(\[]([^()\[\]]*)[)\]]\s*$", column_header)
    return unit_match[1].strip() if unit_match else ""


def get_meters_per_unit(unit_text: str) -> float:
    unit_name = normalize_unit_name(unit_text)
    if unit_name not in METERS_PER_UNIT:
        raise SegvizError(
            f"{unit_text!r} is not a unit of length; expected one of {', '.join(METERS_PER_UNIT)}"
        )
    return METERS_PER_UNIT[unit_name]
