"""Reads the CRS and units that the WKT and GeoTIFF records of a LAS header declare."""

import re
from functools import lru_cache
from typing import Any

from pyproj import CRS
from pyproj.database import get_units_map
from pyproj.exceptions import CRSError

from segviz.io.crs import (
    DEGREE_UNIT,
    UNKNOWN_UNIT,
    build_compound_crs,
    convert_crs_units,
    count_crs_axes,
    has_axis_units,
    is_same_crs,
    list_axis_unit_lengths,
    resolve_unit_candidates,
    with_axis_unit,
)
from segviz.plugin.io_types import CoordinateUnits

_METERS_BY_UNIT_KEYWORD = {"met": 1.0, "us": 1200 / 3937, "foot": 0.3048, "feet": 0.3048}
# GeoTIFF keys
_MODEL_TYPE_KEY = 1024
_GEOGRAPHIC_CRS_KEY = 2048
_PROJECTED_CRS_KEY = 3072
_LINEAR_UNIT_KEY = 3076
_LINEAR_UNIT_SIZE_KEY = 3077
_VERTICAL_CRS_KEY = 4096
_VERTICAL_UNIT_KEY = 4099
_USER_DEFINED_CODE = 32767
_GEO_DOUBLE_PARAMS_TAG = 34736  # the tag that stores the non-integer values of keys


def read_las_crs_and_units(header: Any) -> tuple[str, CoordinateUnits | None]:
    """Return the WKT and units from a LAS header's WKT and GeoTIFF records, or ("", None)."""
    vlrs_and_evlrs = [*header.vlrs, *(header.evlrs or ())]
    wkt = next(
        (vlr.string for vlr in vlrs_and_evlrs if type(vlr).__name__ == "WktCoordinateSystemVlr"), ""
    )
    double_parameters = [
        double_parameter.value
        for record in vlrs_and_evlrs
        for double_parameter in getattr(record, "doubles", ())
    ]
    geo_keys = tuple(
        (
            geo_key.id,
            double_parameters[geo_key.value_offset]
            if geo_key.tiff_tag_location
            else geo_key.value_offset,
        )
        for record in vlrs_and_evlrs
        for geo_key in getattr(record, "geo_keys", ())
        if not geo_key.tiff_tag_location
        or (
            geo_key.tiff_tag_location == _GEO_DOUBLE_PARAMS_TAG
            and geo_key.value_offset < len(double_parameters)
        )
    )
    return (
        _resolve_wkt_and_geotiff_keys(wkt, geo_keys, header.global_encoding.wkt)
        if wkt or geo_keys
        else ("", None)
    )


def is_crs_declared_in_header(header: Any, wkt: str) -> bool:
    """Return whether a LAS `header` declares the same CRS, units and datums as `wkt`."""
    header_wkt, units = read_las_crs_and_units(header)
    if not header_wkt or units is None or units.unit_error:
        return False
    header_wkt = convert_crs_units(header_wkt, units)
    return (
        is_same_crs(header_wkt, wkt)
        and has_axis_units(CRS.from_wkt(wkt), units)
        and count_crs_axes(header_wkt) >= count_crs_axes(wkt)
    )


@lru_cache(maxsize=16)
def _resolve_wkt_and_geotiff_keys(
    wkt: str, geo_key_items: tuple[tuple[int, Any], ...], has_wkt_bit: bool
) -> tuple[str, CoordinateUnits | None]:
    """Return the WKT and units that `wkt` and the GeoTIFF `geo_key_items` declare together.

    If they name different CRSs, `has_wkt_bit` selects `wkt`.
    """
    geo_keys = dict(geo_key_items)
    is_projected = geo_keys.get(_MODEL_TYPE_KEY) == 1 or _PROJECTED_CRS_KEY in geo_keys
    wkt_crs = _try_parse_crs(wkt)
    geotiff_crs = _try_parse_crs(
        geo_keys.get(_PROJECTED_CRS_KEY if is_projected else _GEOGRAPHIC_CRS_KEY)
    )
    if wkt_crs and geotiff_crs and not has_wkt_bit and not is_same_crs(wkt, geotiff_crs.to_wkt()):
        wkt, wkt_crs = "", None  # the WKT bit of a LAS header selects between the two
    crs = wkt_crs or geotiff_crs
    horizontal_units, vertical_units = list_axis_unit_lengths(crs)
    if _LINEAR_UNIT_KEY in geo_keys and geo_keys.get(_MODEL_TYPE_KEY) != 2:
        custom_unit_meters = geo_keys.get(_LINEAR_UNIT_SIZE_KEY)
        has_custom_unit_size = (
            geo_keys[_LINEAR_UNIT_KEY] == _USER_DEFINED_CODE and custom_unit_meters
        )
        horizontal_units.append(
            custom_unit_meters
            if has_custom_unit_size
            else _get_epsg_unit_meters(geo_keys[_LINEAR_UNIT_KEY])
        )
    if crs is None and geo_keys.get(_MODEL_TYPE_KEY) == 2:
        horizontal_units.append(DEGREE_UNIT)
    if wkt_crs is None:
        horizontal_units += _extract_units_from_invalid_wkt(wkt)
    # Heights in feet above a datum defined in meters are common, so the unit key takes precedence.
    declared_vertical_unit = _get_epsg_unit_meters(geo_keys.get(_VERTICAL_UNIT_KEY, 0))
    vertical_units += (
        [declared_vertical_unit]
        if declared_vertical_unit
        else list_axis_unit_lengths(_try_parse_crs(geo_keys.get(_VERTICAL_CRS_KEY)))[1]
    )
    if crs and not wkt_crs:
        crs = _apply_geotiff_keys(crs, geo_keys, horizontal_units[-1])
    return crs.to_wkt() if crs else "", resolve_unit_candidates(horizontal_units, vertical_units)


def _apply_geotiff_keys(
    crs: CRS, geo_keys: dict[int, Any], linear_unit_meters: float | None
) -> CRS:
    """Return `crs` with the units and the vertical CRS of `geo_keys`.

    The unit keys override the units of the EPSG codes, as in GDAL.
    """
    if len(crs.axis_info) != 2:
        return crs
    if crs.is_projected and linear_unit_meters and linear_unit_meters != UNKNOWN_UNIT:
        crs = with_axis_unit(crs, linear_unit_meters)
    vertical_crs = _try_parse_crs(geo_keys.get(_VERTICAL_CRS_KEY))
    if vertical_crs is None or not vertical_crs.is_vertical or vertical_crs.is_compound:
        return crs
    vertical_unit_meters = _get_epsg_unit_meters(geo_keys.get(_VERTICAL_UNIT_KEY, 0))
    if vertical_unit_meters and vertical_unit_meters != UNKNOWN_UNIT:
        vertical_crs = with_axis_unit(vertical_crs, vertical_unit_meters)
    return build_compound_crs(crs, vertical_crs)


def _get_epsg_unit_meters(epsg_code: int) -> float | None:
    """Return the length in meters of an EPSG unit; None for 0, GeoTIFF's "undefined" code."""
    if not epsg_code:
        return None
    units = get_units_map("EPSG", "linear").values()
    return next((unit.conv_factor for unit in units if unit.code == str(epsg_code)), UNKNOWN_UNIT)


def _try_parse_crs(wkt_or_epsg_code: str | int | None) -> CRS | None:
    """Return the CRS of a WKT string or EPSG code; None if it is invalid or user-defined."""
    if not wkt_or_epsg_code or wkt_or_epsg_code == _USER_DEFINED_CODE:
        return None
    try:
        return (
            CRS.from_epsg(wkt_or_epsg_code)
            if isinstance(wkt_or_epsg_code, int)
            else CRS.from_wkt(wkt_or_epsg_code)
        )
    except CRSError:
        return None


def _extract_units_from_invalid_wkt(wkt: str) -> list[float | None]:
    """Return the unit lengths that keywords in an unparsable `wkt` indicate."""
    unit_names = [unit_name.lower() for unit_name in re.findall(r'UNIT\["([^"]+)"', wkt)]
    unit_lengths: list[float | None] = [
        next(
            (meters for keyword, meters in _METERS_BY_UNIT_KEYWORD.items() if keyword in unit_name),
            None,
        )
        for unit_name in unit_names
    ]
    if wkt.lstrip().startswith("GEOG"):
        return [DEGREE_UNIT]
    if not any(unit_lengths) and re.search(r"(?i)f[oe]{2}t|ftUS|degree", wkt):
        return [1.0, 0.3048]  # conflicting on purpose, so that the unit is reported as ambiguous
    return unit_lengths
