"""Convert a Scene to Open3D geometry that is colored by a layer."""

from typing import Any, Unpack

import numpy as np

from segviz.api.option_types import EvaluationOptions
from segviz.api.project_loader import open_input_project
from segviz.core.scene import Scene
from segviz.rendering.layer_coloring import compute_layer_coloring
from segviz.rendering.pane_layers import find_layer
from segviz.rendering.view_state import DEFAULT_LAYER, Pane
from segviz.utils.arrays import Array
from segviz.utils.errors import SegvizError
from segviz.utils.optional_imports import import_open3d
from segviz.utils.shared_constants import TRUTH
from segviz.utils.text_formatting import format_list


def to_open3d(
    scene: Scene,
    color_by: str = DEFAULT_LAYER,
    model: str | None = None,
    *,
    other: str | None = None,
    tensor: bool = False,
    **options: Unpack[EvaluationOptions],
) -> Any:
    """Convert a scene to Open3D geometry that is colored by a layer.

    Args:
        scene: The scene to convert.
        color_by: The layer, such as `"class"`, `"error"` or `"distance"`.
        model: The model whose prediction is shown. None selects the ground truth or, if the layer
            needs a model, the scene's only model.
        other: The baseline model of a layer that compares two models, by default the first model.
        tensor: Return tensor geometry (`open3d.t.geometry`) instead of legacy geometry.
        **options: The options of `score` that apply to scenes in memory, such as `tau`.

    Returns:
        A `TriangleMesh` if the scene has faces, and a `PointCloud` otherwise.

    Raises:
        SegvizError: Open3D is not installed, the scene has no coordinates, the layer is unknown, or
            the layer needs `model` and the scene does not have exactly one model.
        TypeError: A keyword is not an option.
    """
    open_project = open_input_project(scene, None, options)
    evaluation = open_project.load_evaluation(scene.name)
    layer = find_layer(open_project.registry, evaluation.scene, color_by)
    if model is None and layer.shows in ("model", "pair"):
        if len(scene.models) != 1:
            raise SegvizError(f"{layer} needs model= to be one of {format_list(scene.models)}")
        model = scene.models[0]
    pane = Pane(model or TRUTH, color_by, other or next(iter(scene.models), ""))
    return _build_colored_geometry(
        scene, compute_layer_coloring(layer, pane, evaluation).as_rgb(), tensor
    )


def _build_colored_geometry(scene: Scene, rgb_colors: Array, as_tensor: bool) -> Any:
    """Return `scene` as Open3D geometry with the (N, 3) uint8 `rgb_colors`."""
    open3d = import_open3d()
    mesh = scene.mesh
    normalized_colors = rgb_colors / 255
    to_vector3d = open3d.utility.Vector3dVector
    if mesh is None:
        geometry = open3d.geometry.PointCloud(
            to_vector3d(np.array(scene.require_points(), order="C"))
        )
        geometry.colors = to_vector3d(normalized_colors)
        return (
            open3d.t.geometry.PointCloud.from_legacy(geometry, open3d.core.float64)
            if as_tensor
            else geometry
        )
    vertices = np.array(mesh.vertices, order="C")
    triangles = np.array(mesh.faces.triangles)
    # Open3D's viewers color vertices only, so each face gets separate vertices.
    if mesh.labels_on_faces:
        vertices = vertices[triangles.ravel()]
        normalized_colors = np.repeat(normalized_colors[mesh.faces.polygon_indices], 3, axis=0)
        triangles = np.arange(triangles.size, dtype=np.int32).reshape(-1, 3)
    geometry = open3d.geometry.TriangleMesh(
        to_vector3d(vertices), open3d.utility.Vector3iVector(triangles)
    )
    geometry.vertex_colors = to_vector3d(normalized_colors)
    return (
        open3d.t.geometry.TriangleMesh.from_legacy(geometry, open3d.core.float64)
        if as_tensor
        else geometry
    )
