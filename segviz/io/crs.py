"""Parses, compares and converts coordinate reference systems and their units."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from pyproj import CRS, Transformer
from pyproj.crs import CompoundCRS
from pyproj.database import get_units_map
from pyproj.exceptions import CRSError, ProjError

from segviz.plugin.io_types import CoordinateUnits
from segviz.utils.arrays import Array
from segviz.utils.option_messages import Message, OptionRef

DEGREE_UNIT = 0.0  # represents degrees in a list of unit lengths in meters
UNKNOWN_UNIT = math.inf  # a unit that is declared but cannot be parsed
# A relative tolerance. The foot and the US survey foot differ by 2e-6, and files confuse them.
_UNIT_RELATIVE_TOLERANCE = 1e-4
# National grids are used some degrees beyond their official area, as UTM 33N is for all of Norway.
_AREA_MARGIN_DEGREES = 10.0
_UNKNOWN_VERTICAL_DATUM = "unknown"
_UNKNOWN_VERTICAL_CRS_WKT = (
    f'VERT_CS["height",VERT_DATUM["{_UNKNOWN_VERTICAL_DATUM}",2005],UNIT["metre",1],AXIS["Up",UP]]'
)


def parse_crs_and_units(crs_definition: Any) -> tuple[str, CoordinateUnits | None]:
    """Return the WKT and units of `crs_definition`, which is WKT, PROJJSON or an authority code.

    An invalid definition gives "" and units that have a `unit_error`.
    """
    try:
        return _parse_wkt_and_units(CRS.from_user_input(crs_definition).to_wkt())
    except CRSError:
        return "", resolve_unit_candidates([UNKNOWN_UNIT], [])


@lru_cache(maxsize=16)
def _parse_wkt_and_units(wkt: str) -> tuple[str, CoordinateUnits | None]:
    """Return `wkt` in PROJ's default dialect, and the units of its axes."""
    crs = CRS.from_wkt(wkt)
    return crs.to_wkt(), resolve_unit_candidates(*list_axis_unit_lengths(crs))


@lru_cache(maxsize=64)
def is_same_crs(first_wkt: str, second_wkt: str) -> bool:
    """Return whether a position has the same x and y, and the same height datum, in both CRSs.

    The WKT dialect, names and axis order are ignored, because files always store easting first.
    Height datums are compared only if both CRSs declare one.
    """
    if first_wkt == second_wkt:
        return True
    (first_horizontal_crs, first_vertical_crs), (second_horizontal_crs, second_vertical_crs) = (
        _split_compound_crs(CRS.from_wkt(wkt)) for wkt in (first_wkt, second_wkt)
    )
    vertical_datums = [
        crs.datum for crs in (first_vertical_crs, second_vertical_crs) if crs and crs.datum
    ]
    vertical_datums = [datum for datum in vertical_datums if datum.name != _UNKNOWN_VERTICAL_DATUM]
    if len(vertical_datums) == 2 and vertical_datums[0] != vertical_datums[1]:
        return False
    if first_horizontal_crs.equals(second_horizontal_crs, ignore_axis_order=True):
        return True
    try:
        return (
            Transformer.from_crs(first_horizontal_crs, second_horizontal_crs, always_xy=True).name
            == "noop"
        )
    except ProjError:  # a local CRS has no transformation to any other
        return False


def is_same_unit(first_unit_meters: float | None, second_unit_meters: float | None) -> bool:
    """Return whether two units are equal. Each is a length in meters, or None for degrees."""
    return _are_unit_lengths_equal(
        [first_unit_meters or DEGREE_UNIT, second_unit_meters or DEGREE_UNIT]
    )


@lru_cache(maxsize=16)
def count_crs_axes(wkt: str) -> int:
    return len(CRS.from_wkt(wkt).axis_info)


def get_crs_name(wkt: str) -> str:
    return CRS.from_wkt(wkt).name


@lru_cache(maxsize=16)
def convert_crs_units(wkt: str, units: CoordinateUnits) -> str:
    """Return the CRS with its axes in `units`, or "" if only one of the two uses degrees."""
    crs = CRS.from_wkt(wkt)
    if crs.is_geographic != (units.horizontal is None):
        return ""
    if has_axis_units(crs, units) or crs.is_geocentric or len(crs.axis_info) < 2:
        return wkt
    horizontal_crs, vertical_crs = _split_compound_crs(crs)
    if units.horizontal is not None:
        horizontal_crs = with_axis_unit(horizontal_crs, units.horizontal)
    if vertical_crs is None and has_axis_units(horizontal_crs, units):
        return horizontal_crs.to_wkt()
    vertical_crs = with_axis_unit(
        vertical_crs or CRS.from_wkt(_UNKNOWN_VERTICAL_CRS_WKT), units.vertical
    )
    return build_compound_crs(horizontal_crs, vertical_crs).to_wkt()


def convert_to_wkt1(wkt: str) -> str | None:
    """Return the CRS as WKT1 (OGC 01-009), or None if WKT1 cannot express it."""
    crs = CRS.from_wkt(wkt)
    units = resolve_unit_candidates(*list_axis_unit_lengths(crs))
    has_ellipsoidal_height = len(crs.axis_info) == 3 and not (crs.is_compound or crs.is_geocentric)
    if has_ellipsoidal_height and units:  # WKT1 has no 3D projected or geographic CRS
        crs = CRS.from_wkt(convert_crs_units(crs.to_2d().to_wkt(), units))
    try:
        return crs.to_wkt("WKT1_GDAL")
    except CRSError:
        return None


@lru_cache(maxsize=16)
def get_area_of_use(wkt: str) -> Any:
    """Return the area of use of the horizontal CRS, or None.

    WKT1 has no area of use, so it is looked up in the EPSG database.
    """
    crs = _split_compound_crs(CRS.from_wkt(wkt))[0]
    if crs.area_of_use is None and (epsg_code := crs.to_epsg(min_confidence=25)):
        crs = CRS.from_epsg(epsg_code)
    return crs.area_of_use


def is_near_area_of_use(wkt: str, longitudes: Array, latitudes: Array) -> Array:
    """Return whether each position, in degrees, is plausible for the CRS."""
    is_valid = (np.abs(longitudes) <= 360) & (np.abs(latitudes) <= 90)
    area_of_use = get_area_of_use(wkt)
    if area_of_use is None:
        return is_valid
    margin_degrees = _AREA_MARGIN_DEGREES
    longitude_span_degrees = (
        area_of_use.east - area_of_use.west + 360 * (area_of_use.east < area_of_use.west)
    )
    east_offsets_degrees = (
        np.where(is_valid, longitudes, 0) - area_of_use.west + margin_degrees
    ) % 360
    is_in_latitude_range = (latitudes >= area_of_use.south - margin_degrees) & (
        latitudes <= area_of_use.north + margin_degrees
    )
    return (
        is_valid
        & is_in_latitude_range
        & (east_offsets_degrees <= longitude_span_degrees + 2 * margin_degrees)
    )


def _split_compound_crs(crs: CRS) -> tuple[CRS, CRS | None]:
    """Return the horizontal and the vertical CRS, without TOWGS84 parameters or geoid grids."""
    crs = unbind_crs(crs)
    components = [unbind_crs(component) for component in crs.sub_crs_list] or [crs]
    return components[0].to_2d(), next(
        (component for component in components[1:] if component.is_vertical), None
    )


def unbind_crs(crs: CRS) -> CRS:
    """Return `crs` without the datum transformation that a bound CRS attaches to it."""
    return crs.source_crs or crs if crs.is_bound else crs


def build_compound_crs(horizontal_crs: CRS, vertical_crs: CRS) -> CRS:
    return CRS(
        CompoundCRS(f"{horizontal_crs.name} + {vertical_crs.name}", [horizontal_crs, vertical_crs])
    )


def has_axis_units(crs: CRS, units: CoordinateUnits) -> bool:
    crs_units = resolve_unit_candidates(*list_axis_unit_lengths(crs)) or CoordinateUnits()
    return is_same_unit(crs_units.horizontal, units.horizontal) and is_same_unit(
        crs_units.vertical, units.vertical
    )


def with_axis_unit(crs: CRS, meters_per_unit: float) -> CRS:
    """Return `crs` with axes in units of `meters_per_unit`. Projection parameters are unchanged."""
    if _are_unit_lengths_equal(
        [meters_per_unit, *(axis.unit_conversion_factor for axis in crs.axis_info)]
    ):
        return crs
    unit_name = next(
        (
            unit.name
            for unit in get_units_map("EPSG", "linear").values()
            if math.isclose(unit.conv_factor, meters_per_unit, rel_tol=1e-9)
        ),
        f"{meters_per_unit:.10g} m",
    )
    unit = {"type": "LinearUnit", "name": unit_name, "conversion_factor": meters_per_unit}
    projjson = crs.to_json_dict()
    for id_key in ("id", "ids"):  # the authority's code denotes the original unit
        projjson.pop(id_key, None)
    projjson["name"] = f"{crs.name} ({unit_name})"
    projjson["coordinate_system"].pop("id", None)
    for axis in projjson["coordinate_system"]["axis"]:
        axis["unit"] = unit
    return CRS.from_json_dict(projjson)


def list_axis_unit_lengths(crs: CRS | None) -> tuple[list[float | None], list[float | None]]:
    """Return the unit lengths in meters of the horizontal axes and of the vertical axes."""
    axes = crs.axis_info if crs else []
    horizontal_unit_override = DEGREE_UNIT if crs and crs.is_geographic else None
    return (
        [
            axis.unit_conversion_factor
            if horizontal_unit_override is None
            else horizontal_unit_override
            for axis in axes
            if axis.direction != "up"
        ],
        [axis.unit_conversion_factor for axis in axes if axis.direction == "up"],
    )


def resolve_unit_candidates(
    horizontal_candidates: list[float | None], vertical_candidates: list[float | None]
) -> CoordinateUnits | None:
    """Return the units that the candidate lengths agree on, or None if there are no candidates.

    The result has a `unit_error` if they conflict, or if only a non-meter vertical unit is given.
    """
    horizontal_units, vertical_units = (
        [unit for unit in candidates if unit is not None]
        for candidates in (horizontal_candidates, vertical_candidates)
    )
    if not horizontal_units and not vertical_units:
        return None
    has_only_vertical_unit = not horizontal_units and vertical_units[0] != 1
    if has_only_vertical_unit or not (
        _are_unit_lengths_equal(horizontal_units) and _are_unit_lengths_equal(vertical_units)
    ):
        return CoordinateUnits(
            unit_error=Message(
                t"the coordinate system gives an ambiguous unit, which distances require; "
                t"specify it with {OptionRef(units='m')}, ft, us-ft or deg"
            )
        )
    if horizontal_units and horizontal_units[0] == DEGREE_UNIT:
        return CoordinateUnits(None, vertical_units[0] if vertical_units else 1.0)
    return CoordinateUnits(
        (horizontal_units or vertical_units)[0], (vertical_units or horizontal_units)[0]
    )


def _are_unit_lengths_equal(unit_lengths: list[float]) -> bool:
    """Return whether all `unit_lengths` are known and equal. All kinds of foot count as equal."""
    if UNKNOWN_UNIT in unit_lengths:
        return False
    return not unit_lengths or math.isclose(
        min(unit_lengths), max(unit_lengths), rel_tol=_UNIT_RELATIVE_TOLERANCE
    )
