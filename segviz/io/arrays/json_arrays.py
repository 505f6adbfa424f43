"""Reads JSON files that hold a list of labels, or an object with one list per field."""

from contextlib import suppress

import msgspec
import numpy as np

from segviz.io.arrays.named_arrays import build_contents_from_named_arrays
from segviz.plugin.io_types import Contents, Request
from segviz.utils.errors import SegvizError
from segviz.utils.filesystem import read_text

_CONVERSION_HINT = "convert the points to LAS, LAZ or COPC"

# JSON metadata formats that accompany point clouds, by the keys that their specifications require.
_FORMAT_DESCRIPTIONS_BY_KEYS = {
    ("bounds", "dataType", "schema"): (
        f"the index of an Entwine Point Tile dataset; {_CONVERSION_HINT}"
    ),
    ("attributes", "boundingBox", "hierarchy"): (
        f"the index of a Potree dataset; {_CONVERSION_HINT}"
    ),
    ("asset", "geometricError", "root"): f"the index of a 3D Tiles dataset; {_CONVERSION_HINT}",
    ("type", "features"): "a GeoJSON feature collection",
    ("type", "geometry", "properties"): "a GeoJSON feature or a STAC item",
}


def read_json(request: Request) -> Contents:
    """Read the lists of a JSON file as arrays. Raise SegvizError for a known metadata format."""
    json_document = msgspec.json.decode(read_text(request.path))
    values_by_name = json_document if isinstance(json_document, dict) else {"label": json_document}
    for required_keys, format_description in _FORMAT_DESCRIPTIONS_BY_KEYS.items():
        if set(required_keys) <= values_by_name.keys():
            raise SegvizError(f"contains no labels: it is {format_description}")
    arrays = {}
    for array_name, json_value in values_by_name.items():
        if isinstance(json_value, list):
            with suppress(ValueError, TypeError):  # a ragged list, or a list of objects
                array = np.array(json_value)
                arrays[array_name] = np.array(json_value, float) if array.dtype == object else array
    contents = build_contents_from_named_arrays(arrays, request)
    contents.numbering = "train" if "pts_semantic_mask" in values_by_name else contents.numbering
    return contents
