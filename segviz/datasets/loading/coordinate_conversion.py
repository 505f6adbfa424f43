"""Conversion of a file's coordinates to meters, by scaling or by reprojection."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from segviz.plugin.io_types import CoordinateUnits
from segviz.utils.arrays import Array, as_read_only, compute_bounding_box, sample_strided
from segviz.utils.errors import SegvizError
from segviz.utils.option_messages import Message, OptionRef

# The scale error of a projection that is left uncorrected. Within their areas of use, UTM and
# national grids stay below a few parts in a thousand.
_MAX_SCALE_ERROR = 0.01

# Thresholds for detecting degrees in a file that states no unit. Lengths are in the file's units.
_MIN_POINTS_TO_DETECT_DEGREES = 100  # fewer points have no meaningful shape
_MIN_HEIGHT_TO_WIDTH_RATIO = 100  # poles and tree stems in meters stay below it
# 55 km in degrees; in meters, less than the 1 m blocks of indoor datasets
_MAX_CORRIDOR_LENGTH = 0.5
_MIN_CORRIDOR_HEIGHT_TO_LENGTH_RATIO = 10  # for longer corridors: 10 m of relief in 110 km
# 1 m to 550 m in degrees. In meters, a synthetic plane is thinner and a scanned wall is thicker.
_CORRIDOR_WIDTH_RANGE = (1e-5, 5e-3)
_CORRIDOR_SEGMENT_COUNT = 8  # each segment is nearly straight, and has at least 12 points
_MIN_DISTANCE_FROM_ORIGIN = 1.0  # normalized shapes lie within it, and 0° N 0° E is open sea


@dataclass(frozen=True)
class CoordinateConversion:
    """The conversion from a file's coordinates to meters.

    If `meridian` is set, x and y are reprojected with a transverse Mercator projection about it.
    That applies to degrees, and to a `crs` that distorts lengths, such as Web Mercator.
    """

    units: CoordinateUnits = field(default_factory=CoordinateUnits)
    meridian: float | None = None
    crs: str = ""
    declared_crs: str = ""  # WKT from `--crs`, which replaces the file's CRS

    @classmethod
    def from_points(
        cls,
        points: Array,
        units: CoordinateUnits | None,
        crs: str = "",
        meridian: float | None = None,
    ) -> CoordinateConversion:
        """Create the conversion for a file with these `points`, `units` and `crs`.

        Pass `meridian` if the tiles of a survey must share one projection.
        """
        sample_points = sample_strided(points, 1000)
        if units is None and crs:  # a plugin's reader may return only the CRS
            from segviz.io.crs import parse_crs_and_units

            units = parse_crs_and_units(crs)[1]
        if units is None and _is_probably_degrees(sample_points):
            unit_error = Message(
                t"its x and y look like degrees; specify the unit with {OptionRef(units='deg')} or "
                t"{OptionRef(units='m')}"
            )
            return cls(CoordinateUnits(unit_error=unit_error))
        if units is None or units.unit_error:
            return cls(units or CoordinateUnits())
        if units.horizontal is None:
            if np.nanmax(np.abs(sample_points[:, 1])) > 90:
                raise SegvizError(
                    t"its coordinates cannot be degrees, because y exceeds ±90; give the unit with "
                    t"{OptionRef('units')}, or the correct CRS with {OptionRef('crs')}"
                )
            # An interpolated median of longitudes on both sides of the antimeridian would be 0.
            longitude = np.nanquantile(sample_points[:, 0], 0.5, method="lower")
            return cls(units, _round_to_whole_degrees(longitude) if meridian is None else meridian)
        if crs and _get_inverse_projection(crs) is not None:
            center = np.nanmedian(sample_points[:, :2], axis=0)
            if meridian is None and _exceeds_max_scale_error(crs, center, units.horizontal):
                meridian = _round_to_whole_degrees(_get_inverse_projection(crs)(*center)[0])
            return cls(units, meridian, crs)
        return cls(units)

    @property
    def is_identity(self) -> bool:
        return self.meridian is None and self.units.horizontal == self.units.vertical == 1

    def to_meters(self, points: Array) -> Array:
        horizontal_scale, vertical_scale, _ = self.units
        if self.is_identity:
            return points
        if self.meridian is None:
            return as_read_only(points * (horizontal_scale, horizontal_scale, vertical_scale))
        from pyproj import Proj

        x = points[:, 0]
        y = points[:, 1]
        if self.crs:
            x, y = _get_inverse_projection(self.crs)(x, y)
        x, y = Proj(proj="tmerc", lon_0=self.meridian, ellps="WGS84")(x, y)
        return as_read_only(np.column_stack([x, y, points[:, 2] * vertical_scale]))

    def resolve_crs(self, file_crs: str) -> str:
        """Return the CRS of the file's coordinates, in the units that they were read in."""
        crs = self.declared_crs or file_crs
        if not crs or self.units.unit_error:
            return crs
        from segviz.io.crs import convert_crs_units

        return convert_crs_units(crs, self.units)

    def length_to_meters(self, length: float) -> float:
        """Convert a horizontal `length` to meters. A length in degrees is unchanged."""
        return length if self.units.horizontal is None else length * self.units.horizontal

    def shift_to_file_units(self, shift: Array) -> Array | None:
        """Convert `shift` from meters to the file's units; None if points are reprojected."""
        horizontal_scale, vertical_scale, _ = self.units
        return (
            shift / (horizontal_scale, horizontal_scale, vertical_scale)
            if self.meridian is None
            else None
        )


def reproject_points(points: Array, source_wkt: str, target_wkt: str) -> Array:
    """Transform x and y of `points` from the CRS `source_wkt` to the CRS `target_wkt`."""
    from pyproj import CRS, Transformer
    from pyproj.exceptions import ProjError

    from segviz.io.crs import is_same_crs

    if is_same_crs(source_wkt, target_wkt):
        return points
    source_crs, target_crs = (CRS.from_wkt(wkt).to_2d() for wkt in (source_wkt, target_wkt))
    try:
        transformer = Transformer.from_crs(source_crs, target_crs, always_xy=True)
    except ProjError:
        raise SegvizError(
            t"its CRS, {source_crs.name}, has no transformation to the ground truth's CRS, "
            t"{target_crs.name}; give the transformation with {OptionRef('transforms')}"
        ) from None
    x, y = transformer.transform(points[:, 0], points[:, 1])
    return np.column_stack([x, y, points[:, 2]])


@lru_cache(maxsize=16)
def may_need_reprojection(wkt: str) -> bool:
    """Return whether the CRS's scale error can exceed `_MAX_SCALE_ERROR` in its area of use."""
    if not wkt or _get_inverse_projection(wkt) is None:
        return False
    from pyproj import CRS

    from segviz.io.crs import get_area_of_use

    area_of_use = get_area_of_use(wkt)
    if area_of_use is None:
        return True
    east_longitude = area_of_use.east + 360 * (area_of_use.east < area_of_use.west)
    # The scale error of a map projection is extreme at the center or on the boundary.
    lon_lat_grid = np.meshgrid(
        np.linspace(area_of_use.west, east_longitude, 3),
        np.linspace(area_of_use.south, area_of_use.north, 3),
    )
    projected_positions = np.column_stack(
        _get_inverse_projection(wkt)(*map(np.ravel, lon_lat_grid), direction="INVERSE")
    )
    meters_per_unit = CRS.from_wkt(wkt).axis_info[0].unit_conversion_factor
    return any(
        _exceeds_max_scale_error(wkt, position, meters_per_unit) for position in projected_positions
    )


def _round_to_whole_degrees(degrees: Any) -> float:
    return float(np.round(degrees))


@lru_cache(maxsize=16)
def _get_inverse_projection(wkt: str) -> Any:
    """Return the function from x and y to longitude and latitude; None if there is none."""
    from pyproj import CRS, Transformer
    from pyproj.exceptions import ProjError

    from segviz.io.crs import unbind_crs

    crs = unbind_crs(CRS.from_wkt(wkt).to_2d())
    if not crs.is_projected:
        return None
    geographic_crs = crs.geodetic_crs
    assert geographic_crs is not None and crs.prime_meridian is not None
    if crs.prime_meridian.longitude or geographic_crs.axis_info[0].unit_name.lower() != "degree":
        geographic_crs = CRS.from_epsg(4326)  # for example, French grids use grads from Paris
    try:
        return Transformer.from_crs(crs, geographic_crs, always_xy=True).transform
    except ProjError:  # PROJ does not implement the projection, or its inverse
        return None


def _exceeds_max_scale_error(wkt: str, position: Array, meters_per_unit: float) -> bool:
    """Return whether the projection's scale error at `position` exceeds the limit.

    Coordinates far outside the area of use were shifted to a local origin, so the CRS gives their
    unit but not their position.
    """
    from pyproj import Geod

    from segviz.io.crs import is_near_area_of_use

    longitudes, latitudes = _get_inverse_projection(wkt)(
        *(position + np.array([(0, 0), (1, 0), (0, 1)])).T
    )
    geodesic_lengths = Geod(ellps="WGS84").line_lengths(longitudes[[1, 0, 2]], latitudes[[1, 0, 2]])
    scale_errors = np.abs(np.divide(geodesic_lengths, meters_per_unit) - 1)
    return bool(
        (scale_errors > _MAX_SCALE_ERROR).any()
        and is_near_area_of_use(wkt, longitudes, latitudes).all()
    )


def _is_probably_degrees(points: Array) -> bool:
    """Return whether the shape is implausible in meters: a vertical line or a very thin strip."""
    if len(points) < _MIN_POINTS_TO_DETECT_DEGREES:
        return False
    bounding_box = compute_bounding_box(points)
    with np.errstate(all="ignore"):
        horizontal_extent, vertical_extent = (
            (bounding_box[1] - bounding_box[0])[:2].max(),
            bounding_box[1, 2] - bounding_box[0, 2],
        )
    if not (horizontal_extent > 0 and np.abs(bounding_box[:, :2]).max() <= 360):
        return False
    if vertical_extent > _MIN_HEIGHT_TO_WIDTH_RATIO * horizontal_extent:
        return True
    if horizontal_extent > max(
        _MAX_CORRIDOR_LENGTH, vertical_extent / _MIN_CORRIDOR_HEIGHT_TO_LENGTH_RATIO
    ):
        return False
    xy_points = points[np.isfinite(points).all(axis=1), :2]
    if (
        len(xy_points) < _MIN_POINTS_TO_DETECT_DEGREES
        or np.abs(xy_points).max() <= _MIN_DISTANCE_FROM_ORIGIN
    ):
        return False
    min_width, max_width = _CORRIDOR_WIDTH_RANGE
    return min_width < _measure_corridor_width(xy_points) < max_width


def _measure_corridor_width(xy_points: Array) -> float:
    """Return the median width of the segments of (N, 2) points along their principal axis."""

    def project_on_principal_axes(points: Array) -> Array:
        """Return the coordinates along the minor axis and the major axis, in that order."""
        centered_points = points - points.mean(axis=0)
        return centered_points @ np.linalg.eigh(centered_points.T @ centered_points).eigenvectors

    sorted_points = xy_points[np.argsort(project_on_principal_axes(xy_points)[:, 1])]
    corridor_segments = np.array_split(sorted_points, _CORRIDOR_SEGMENT_COUNT)
    return float(
        np.median(
            [
                np.ptp(project_on_principal_axes(segment_points)[:, 0])
                for segment_points in corridor_segments
            ]
        )
    )
