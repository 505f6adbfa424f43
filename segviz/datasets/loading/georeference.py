"""A file's CRS and units, from its header and the `--crs` and `--units` options."""

import math
from functools import lru_cache
from typing import NamedTuple

from segviz.core.input_manifest import AMBIGUOUS_UNITS
from segviz.plugin.io_types import Contents, CoordinateUnits
from segviz.utils.errors import SegvizError
from segviz.utils.length_units import DEGREES_UNIT, METERS_PER_UNIT, normalize_unit_name
from segviz.utils.option_messages import Message, OptionRef
from segviz.utils.text_formatting import format_list


class Georeference(NamedTuple):
    """The coordinate reference system (CRS) and units of a file."""

    crs: str  # WKT, or "" if there is none
    units: CoordinateUnits | None


@lru_cache(maxsize=4)
def parse_crs_option(crs_definition: str) -> Georeference:
    """Parse the value of `--crs`: an authority code, WKT, PROJJSON or a PROJ string."""
    from segviz.io.crs import count_crs_axes, parse_crs_and_units

    crs, units = parse_crs_and_units(crs_definition)
    if not crs or count_crs_axes(crs) < 2:
        raise SegvizError(
            t"{OptionRef(crs=crs_definition)} is not a CRS with x and y axes; expected a "
            t"definition "
            t"such as EPSG:2154"
        )
    return Georeference(crs, units)


def resolve_georeference(header: Contents, declared_crs: str) -> Georeference:
    """Return the CRS and units of a ground-truth file. `declared_crs` is `--crs`, or ""."""
    if not declared_crs:
        return Georeference(header.crs, header.units)
    from segviz.io.crs import convert_crs_units, count_crs_axes, is_same_unit

    crs, units = parse_crs_option(declared_crs)
    header_units = header.units
    if units is None or header_units is None or header_units.unit_error:
        return Georeference(crs, units)
    if not header.crs and not is_same_unit(header_units.horizontal, units.horizontal):
        # This unit comes from the column headers or the format, which `--crs` does not override.
        unit_error = Message(
            t"its unit differs from that of {OptionRef(crs=declared_crs)}; specify the unit with "
            t"{OptionRef('units')}"
        )
        return Georeference(crs, CoordinateUnits(unit_error=unit_error))
    has_separate_vertical_unit = not is_same_unit(
        header_units.vertical, header_units.horizontal or 1.0
    )
    if has_separate_vertical_unit and count_crs_axes(crs) == 2:  # a 2D CRS does not contradict it
        units = units._replace(vertical=header_units.vertical)
        crs = convert_crs_units(crs, units)
    return Georeference(crs, units)


def is_model_crs_overridden(
    model_header: Contents, truth_header: Contents, declared_crs: str
) -> bool:
    """Return whether a model's header repeats a ground-truth CRS that `declared_crs` replaces."""
    if not (declared_crs and model_header.crs and truth_header.crs):
        return False
    from segviz.io.crs import is_same_crs

    return is_same_crs(model_header.crs, truth_header.crs)


def parse_units_option(units_text: str) -> CoordinateUnits:
    """Parse the value of `--units`: `UNIT` or `HORIZONTAL,VERTICAL`."""
    unit_names = [normalize_unit_name(unit_name) for unit_name in units_text.split(",")]
    if len(unit_names) > 2 or None in unit_names or unit_names[1:] == [DEGREES_UNIT]:
        supported_units = format_list([*METERS_PER_UNIT, DEGREES_UNIT])
        raise SegvizError(
            t"expected one of {supported_units}, or a horizontal and a vertical unit such as ft,m",
            source=OptionRef(units=units_text),
        )
    horizontal_scale, vertical_scale = (
        METERS_PER_UNIT.get(unit_name or "") for unit_name in (unit_names[0], unit_names[-1])
    )
    return CoordinateUnits(horizontal_scale, vertical_scale or 1.0)


def format_units(units: CoordinateUnits) -> str:
    """Return `units` as `UNIT` or `HORIZONTAL,VERTICAL`, or AMBIGUOUS_UNITS."""
    if units.unit_error:
        return AMBIGUOUS_UNITS
    horizontal_unit = _get_unit_name(units.horizontal)
    vertical_unit = _get_unit_name(units.vertical)
    return (
        horizontal_unit
        if horizontal_unit == vertical_unit
        else f"{horizontal_unit},{vertical_unit}"
    )


def are_units_meters(units: CoordinateUnits) -> bool:
    return units == CoordinateUnits()


def _get_unit_name(meters_per_unit: float | None) -> str:
    if meters_per_unit is None:
        return DEGREES_UNIT
    matching_names = (
        unit_name
        for unit_name, unit_length_meters in METERS_PER_UNIT.items()
        if math.isclose(unit_length_meters, meters_per_unit, rel_tol=1e-8)
    )
    return next(matching_names, f"units of {meters_per_unit:.10g} m")
