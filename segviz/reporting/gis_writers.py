"""Writers for GeoPackage, GeoJSON and GeoTIFF, and the selection of their CRS.

Projected coordinates are never written where a reader would interpret them as degrees.
"""

import struct
import warnings
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
import numpy as np

from segviz.reporting.geojson_rings import split_at_antimeridian, to_closed_counterclockwise_ring
from segviz.utils.arrays import Array
from segviz.utils.errors import SegvizError
from segviz.utils.option_messages import Message, OptionRef
from segviz.utils.optional_imports import import_optional_module

if TYPE_CHECKING:
    from pyproj import CRS

_GIS_EXTRA = "gis"
_UNDEFINED_CRS_WKT = (
    'LOCAL_CS["Undefined Cartesian SRS"]'  # else a GeoPackage may default to degrees
)
_ASSIGN_CRS_HINT = Message(t"assign a CRS, as with {OptionRef(crs='EPSG:2154')}")
_WKB_POINT, _WKB_POLYGON = 1, 3


class GisFeature(NamedTuple):
    """A polygon or a point, and its attributes."""

    properties: Mapping[str, Any]
    corners: Array  # (K, 2) in file coordinates, counterclockwise; K = 1 for a point


def get_shared_crs(crs_wkts: Collection[str]) -> CRS | None:
    """Return the horizontal CRS that all scenes share, or None if none has one.

    `crs_wkts` contains each scene's WKT, or "" for a scene without a CRS.
    """
    if not any(crs_wkts):
        return None
    from pyproj import CRS

    from segviz.io.crs import is_same_crs

    first_crs, *other_crs_list = (
        CRS.from_wkt(wkt).to_2d() for wkt in sorted(filter(None, crs_wkts))
    )
    for other_crs in other_crs_list:
        if not is_same_crs(first_crs.to_wkt(), other_crs.to_wkt()):
            raise SegvizError(
                t"the scenes are in different CRSs, {first_crs.name} and {other_crs.name}; "
                t"select the scenes of one CRS with {OptionRef('scenes')} or, if a file's CRS is "
                t"incorrect, {_ASSIGN_CRS_HINT}"
            )
    if "" in crs_wkts:
        raise SegvizError(t"only some of the scenes have a CRS; {_ASSIGN_CRS_HINT}")
    return first_crs


def write_geojson(output_path: Path, features: Sequence[GisFeature], crs: CRS | None) -> None:
    """Write `features` transformed from `crs` to WGS 84, the only CRS of GeoJSON."""
    if crs is None or not _is_georeferenced(crs):
        raise SegvizError(
            t"GeoJSON is in degrees, but the ground truth has no CRS to transform from; "
            t"{_ASSIGN_CRS_HINT}, or write .gpkg or .csv"
        )
    for feature in features:
        _validate_area_of_use(crs, feature.corners)
    geojson_features = [
        {
            "type": "Feature",
            "geometry": _build_geojson_geometry(_to_longitude_latitude(crs, corners)),
            "properties": properties,
        }
        for properties, corners in features
    ]
    output_path.write_bytes(
        msgspec.json.encode({"type": "FeatureCollection", "features": geojson_features})
    )


def write_geopackage(
    output_path: Path,
    features: Sequence[GisFeature],
    column_types: Mapping[str, type],
    crs: CRS | None,
) -> None:
    """Write `features` in `crs`. `column_types` maps each property to str, int or float."""
    pyogrio_raw = import_optional_module("pyogrio.raw", _GIS_EXTRA)
    pyogrio_errors = import_optional_module("pyogrio.errors", _GIS_EXTRA)
    values_by_column = {
        column_name: [feature.properties[column_name] for feature in features]
        for column_name in column_types
    }
    null_masks = [
        np.array([value is None for value in values_by_column[column_name]], bool)
        for column_name in column_types
    ]
    column_arrays: list[Array] = [
        np.array(
            [column_type() if value is None else value for value in values_by_column[column_name]],
            object if column_type is str else column_type,
        )
        for column_name, column_type in column_types.items()
    ]
    try:
        pyogrio_raw.write(
            str(output_path),
            np.array([_encode_wkb(feature.corners) for feature in features], object),
            column_arrays,
            list(column_types),
            field_mask=null_masks,
            layer="error_regions",
            driver="GPKG",
            geometry_type="Unknown"
            if any(len(feature.corners) == 1 for feature in features)
            else "Polygon",
            crs=crs.to_wkt() if crs else _UNDEFINED_CRS_WKT,
            dataset_options={"VERSION": "1.2"},  # older GDAL warns about later versions
        )
    except (pyogrio_errors.DataSourceError, pyogrio_errors.DataLayerError) as error:
        raise OSError(str(error)) from error


def write_geotiff(
    output_path: Path,
    bands_by_name: Mapping[str, Array],
    northwest_corner: Array,
    cell_size: float,
    crs: CRS | None,
) -> None:
    """Write `bands_by_name`, each (rows, columns) with the north row first and NaN for no data."""
    rasterio = import_optional_module("rasterio", _GIS_EXTRA)
    row_count, column_count = next(iter(bands_by_name.values())).shape
    georeference = {
        "crs": crs and crs.to_wkt(),
        "transform": rasterio.Affine(
            cell_size, 0, northwest_corner[0], 0, -cell_size, northwest_corner[1]
        ),
    }
    storage_options = {"dtype": "float32", "nodata": np.nan, "compress": "deflate", "tiled": True}
    # Encode in memory, since GDAL logs a full disk instead of raising an error.
    with rasterio.MemoryFile() as memory_file, warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        with memory_file.open(
            "GTiff", column_count, row_count, len(bands_by_name), **georeference, **storage_options
        ) as raster_dataset:
            for band_number, (band_name, band_values) in enumerate(bands_by_name.items(), 1):
                raster_dataset.write(band_values.astype(np.float32), band_number)
                raster_dataset.set_band_description(band_number, band_name)
        output_path.write_bytes(memory_file.read())


def _is_georeferenced(crs: CRS) -> bool:
    return crs.is_projected or crs.is_geographic


def _to_longitude_latitude(crs: CRS, points: Array) -> Array:
    return np.column_stack(_get_wgs84_transformer(crs).transform(points[:, 0], points[:, 1]))


@lru_cache(maxsize=4)
def _get_wgs84_transformer(crs: CRS) -> Any:
    from pyproj import Transformer

    return Transformer.from_crs(crs, 4326, always_xy=True)


def _validate_area_of_use(crs: CRS, positions: Array) -> None:
    """Raise if any of the (N, 2) `positions` is far outside the area of use of `crs`."""
    from segviz.io.crs import is_near_area_of_use

    is_near_area = is_near_area_of_use(crs.to_wkt(), *_to_longitude_latitude(crs, positions).T)
    if not is_near_area.all():
        x, y = positions[~is_near_area][0]
        raise SegvizError(
            t"the position {x:.10g}, {y:.10g} is outside the area of use of {crs.name}; write "
            t".gpkg or .csv, or {_ASSIGN_CRS_HINT}"
        )


def _build_geojson_geometry(corners: Array) -> dict[str, Any]:
    """Return the GeoJSON geometry of (K, 2) longitudes and latitudes, as RFC 7946 defines it."""
    if not np.isfinite(corners).all():
        raise SegvizError(
            t"the coordinates are outside the domain of their CRS; {_ASSIGN_CRS_HINT}"
        )
    corners = corners - np.outer(np.round(corners[:, 0] / 360), (360, 0))
    if len(corners) == 1:
        return {"type": "Point", "coordinates": corners[0].tolist()}
    polygons = [[to_closed_counterclockwise_ring(ring)] for ring in split_at_antimeridian(corners)]
    if len(polygons) == 1:
        return {"type": "Polygon", "coordinates": polygons[0]}
    return {"type": "MultiPolygon", "coordinates": polygons}


def _encode_wkb(corners: Array) -> bytes:
    little_endian_flag = 1
    if len(corners) == 1:
        return struct.pack("<BIdd", little_endian_flag, _WKB_POINT, *corners[0])
    ring = np.vstack([corners, corners[:1]]).astype("<f8")
    return struct.pack("<BIII", little_endian_flag, _WKB_POLYGON, 1, len(ring)) + ring.tobytes()
