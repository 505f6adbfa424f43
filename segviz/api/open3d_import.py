"""Create a Scene from Open3D geometry."""

from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from segviz.api.option_types import SceneOptions
from segviz.core.labels.label_set_loader import LabelSetLike
from segviz.core.scene import Scene
from segviz.plugin.io_types import RGB
from segviz.utils.arrays import Array
from segviz.utils.errors import SegvizError
from segviz.utils.optional_imports import import_open3d
from segviz.utils.text_formatting import format_list


def from_open3d(
    geometry: Any,
    truth: str | ArrayLike,
    predictions: Mapping[str, str | ArrayLike] | None = None,
    labels: LabelSetLike | None = None,
    *,
    instances: Mapping[str, str | ArrayLike] | None = None,
    **options: Unpack[SceneOptions],
) -> Scene:
    """Create a Scene from Open3D geometry.

    The geometry's attributes, except the normals, become fields of the scene.

    Args:
        geometry: A `PointCloud` or a `TriangleMesh`, either legacy or tensor.
        truth: The ground-truth label ids, or the name of the tensor attribute that holds them.
        predictions: The predicted label ids by model name, each an array or an attribute name.
        labels: The label set, in any form that `Scene` accepts.
        instances: The instance ids by model name or `"truth"`, each an array or an attribute name.
        **options: Further keyword arguments of `Scene`.

    Returns:
        The scene. It is a mesh if `geometry` is one.

    Raises:
        SegvizError: Open3D is not installed, `geometry` is empty or of another type, a named
            attribute does not exist, or the arrays are invalid.
    """
    point_attributes, face_attributes = _read_geometry_attributes(geometry)
    points = point_attributes.pop("positions")
    faces = face_attributes.pop("indices", None)
    if isinstance(truth, str) and faces is not None:
        options.setdefault("labels_on_faces", truth not in point_attributes)
    array_by_attribute = (
        point_attributes | face_attributes
        if options.get("labels_on_faces")
        else face_attributes | point_attributes
    )

    def resolve_array(name_or_array: str | ArrayLike) -> ArrayLike:
        """Return the attribute of that name, or the array itself. Tensors become NumPy arrays."""
        if not isinstance(name_or_array, str):
            return (
                name_or_array.cpu().numpy()
                if type(name_or_array).__module__.startswith("open3d")
                and hasattr(name_or_array, "cpu")
                else name_or_array
            )
        if name_or_array not in array_by_attribute:
            raise SegvizError(
                f"the geometry has no attribute {name_or_array!r}; it has "
                f"{format_list(array_by_attribute)}"
            )
        return array_by_attribute[name_or_array]

    truth_ids = np.asarray(resolve_array(truth))
    fields = {
        RGB if attribute_name == "colors" else attribute_name: attribute_values[:, 0]
        if attribute_values.shape[1:] == (1,)
        else attribute_values
        for attribute_name, attribute_values in array_by_attribute.items()
        if len(attribute_values) == len(truth_ids) and attribute_name != "normals"
    }
    options["fields"] = {**fields, **(options.get("fields") or {})}
    return Scene(
        points,
        truth_ids,
        {
            model_name: resolve_array(name_or_array)
            for model_name, name_or_array in (predictions or {}).items()
        },
        labels,
        faces=faces,
        instances={
            source_name: resolve_array(name_or_array)
            for source_name, name_or_array in (instances or {}).items()
        },
        **options,
    )


def _read_geometry_attributes(geometry: Any) -> tuple[dict[str, Array], dict[str, Array]]:
    """Return the per-point (or per-vertex) arrays and the per-face arrays, by attribute name."""
    open3d = import_open3d()

    def to_numpy_arrays(tensor_map: Any) -> dict[str, Array]:
        return {
            attribute_name: tensor.cpu().numpy() for attribute_name, tensor in tensor_map.items()
        }

    if (
        isinstance(geometry, open3d.t.geometry.PointCloud | open3d.t.geometry.TriangleMesh)
        and geometry.is_empty()
    ):
        raise SegvizError("the geometry has no points")
    if isinstance(geometry, open3d.t.geometry.PointCloud):
        return to_numpy_arrays(geometry.point), {}
    if isinstance(geometry, open3d.t.geometry.TriangleMesh):
        return to_numpy_arrays(geometry.vertex), to_numpy_arrays(geometry.triangle)
    if isinstance(geometry, open3d.geometry.PointCloud):
        return {"positions": np.array(geometry.points), "colors": np.array(geometry.colors)}, {}
    if isinstance(geometry, open3d.geometry.TriangleMesh):
        point_attributes = {
            "positions": np.array(geometry.vertices),
            "colors": np.array(geometry.vertex_colors),
        }
        return point_attributes, {"indices": np.array(geometry.triangles)}
    raise SegvizError(
        f"expected an Open3D PointCloud or TriangleMesh, not {type(geometry).__name__}"
    )
