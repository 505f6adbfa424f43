"""Alignment of one model's labels with the ground truth's points, faces or pixels."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from segviz.config.project import Project, Source
from segviz.core.points_and_meshes import Mesh
from segviz.datasets.alignment.cloud_registration import (
    apply_affine_transform,
    read_transform,
    refine_by_icp,
)
from segviz.datasets.alignment.coincident_points import PointAttributes
from segviz.datasets.alignment.point_matching import PointMatch, match_mesh_elements, match_points
from segviz.datasets.alignment.row_order_checks import (
    are_points_in_same_order,
    are_points_in_same_order_after_transform,
)
from segviz.datasets.loading.coordinate_conversion import CoordinateConversion, reproject_points
from segviz.datasets.loading.georeference import is_model_crs_overridden, resolve_georeference
from segviz.datasets.loading.label_reader import LabelData
from segviz.utils.arrays import Array
from segviz.utils.errors import SegvizError
from segviz.utils.option_messages import Message, OptionRef

_TOLERANCE_METERS = 1e-6
_TOLERANCE_DEGREES = 1e-9


@dataclass(frozen=True)
class AlignmentTarget:
    """The ground truth as read from its file, and the positions of its labels."""

    label_data: LabelData
    conversion: CoordinateConversion
    vertices: Array | None  # (V, 3) meters
    positions: Array | None  # (N, 3) meters: the vertices, or the faces' centroids
    label_count: int


def compute_label_positions_and_mesh(
    label_data: LabelData, vertices: Array
) -> tuple[Array, Mesh | None]:
    """Return the position of each label of a source, and its mesh or None."""
    faces = label_data.contents.faces
    if faces is None:
        return vertices, None
    positions = faces.compute_centroids_and_areas(vertices)[0] if label_data.on_faces else vertices
    return positions, Mesh(vertices, faces, label_data.on_faces)


def transform_to_truth_frame(
    target: AlignmentTarget, model_data: LabelData, model_source: Source, project: Project
) -> Array:
    """Return the model's coordinates in the ground truth's frame, in meters."""
    truth_contents = target.label_data.contents
    model_contents = model_data.contents
    model_points = model_contents.points
    conversion = target.conversion
    assert model_points is not None
    if model_source.transform:
        return conversion.to_meters(
            apply_affine_transform(model_points, read_transform(model_source.transform))
        )
    repeats_truth_crs = is_model_crs_overridden(model_contents, truth_contents, project.crs)
    model_crs, model_units = resolve_georeference(
        model_contents, project.crs if repeats_truth_crs else ""
    )
    if project.units or model_units is None or model_units.unit_error:
        return conversion.to_meters(model_points)
    truth_crs = conversion.declared_crs or truth_contents.crs
    if truth_crs and model_crs and truth_crs != model_crs:
        model_points = reproject_points(model_points, model_crs, truth_crs)
        units = conversion.units._replace(vertical=model_units.vertical)
        return replace(conversion, units=units).to_meters(model_points)
    if conversion.meridian is None and model_units.horizontal is not None:
        conversion = CoordinateConversion(model_units)
    return conversion.to_meters(model_points)


def align_prediction(
    target: AlignmentTarget,
    model_data: LabelData,
    model_source: Source,
    project: Project,
    iter_shared_fields: Callable[[], Iterable[tuple[Array, Array]]],
) -> PointMatch:
    """Return the row of `model_data` that corresponds to each ground-truth label.

    Rows are matched by index if either source lacks coordinates or both have the same order, by
    incidence between the vertices and faces of one mesh, and otherwise by nearest neighbor.
    """
    truth_contents = target.label_data.contents
    model_data = _with_ground_truth_mesh(target, model_data)
    model_contents = model_data.contents
    assert model_data.ids is not None
    if truth_contents.image_size and model_contents.image_size:
        _validate_image_size(target, model_data)
        return PointMatch()
    if model_contents.points is None or truth_contents.points is None or target.positions is None:
        if model_source.transform or model_source.icp:
            raise SegvizError(
                t"{OptionRef('transforms')} and {OptionRef('icp')} require coordinates in both the "
                t"ground truth and the prediction"
            )
        return _match_by_row_index(target, model_data)
    if truth_contents.image_size:
        raise SegvizError(
            f"has 3D coordinates, but {target.label_data.file} is an image with no camera pose"
        )
    coordinate_resolution = max(truth_contents.resolution, model_contents.resolution)
    if have_same_row_order(target, model_data, coordinate_resolution):
        return PointMatch()
    if not (model_source.transform or model_source.icp) and _has_vertex_face_mismatch(
        target, model_data, coordinate_resolution
    ):
        assert target.vertices is not None and truth_contents.faces is not None
        labels_on_faces = target.label_data.on_faces
        if point_match := match_mesh_elements(
            target.vertices, truth_contents.faces, labels_on_faces, project.match_radius
        ):
            return point_match
    model_positions, _ = compute_label_positions_and_mesh(
        model_data, transform_to_truth_frame(target, model_data, model_source, project)
    )
    if model_source.icp:
        model_positions = refine_by_icp(model_positions, target.positions)
    true_ids = (
        target.label_data.ids
        if target.label_data.ids is not None
        else np.zeros(target.label_count, int)
    )
    point_attributes = PointAttributes(true_ids, model_data.ids, iter_shared_fields)
    tolerance_meters = target.conversion.length_to_meters(coordinate_resolution) + _TOLERANCE_METERS
    point_match = match_points(
        target.positions, model_positions, project.match_radius, tolerance_meters, point_attributes
    )
    return _with_suggested_shift(point_match, target.conversion, model_source)


def _with_ground_truth_mesh(target: AlignmentTarget, model_data: LabelData) -> LabelData:
    """Attach the ground truth's mesh to a `model_data` that labels the mesh's other element type.

    This applies if `model_data` has no coordinates, and has one label per vertex while the ground
    truth has one per face, or the reverse.
    """
    assert model_data.ids is not None
    truth_data = target.label_data
    vertices, faces = truth_data.contents.points, truth_data.contents.faces
    if vertices is None or faces is None or model_data.contents.points is not None:
        return model_data
    other_element_count = len(vertices) if truth_data.on_faces else faces.count
    if len(model_data.ids) == target.label_count or len(model_data.ids) != other_element_count:
        return model_data
    contents = replace(model_data.contents, points=vertices, faces=faces)
    return replace(model_data, contents=contents, on_faces=not truth_data.on_faces)


def _has_vertex_face_mismatch(
    target: AlignmentTarget, model_data: LabelData, coordinate_resolution: float
) -> bool:
    """Return whether one source labels the vertices and the other the faces of the same mesh."""
    truth_data = target.label_data
    faces = truth_data.contents.faces
    if faces is None or model_data.on_faces == truth_data.on_faces:
        return False
    if model_data.on_faces and not _have_same_label_elements(
        replace(truth_data, on_faces=True), model_data
    ):
        return False
    return _have_same_vertices_up_to_transform(target, model_data, coordinate_resolution)


def have_same_row_order(
    target: AlignmentTarget, model_data: LabelData, coordinate_resolution: float
) -> bool:
    """Return whether each row of `model_data` labels the same element as in the ground truth."""
    return _have_same_label_elements(
        target.label_data, model_data
    ) and _have_same_vertices_up_to_transform(target, model_data, coordinate_resolution)


def _have_same_vertices_up_to_transform(
    target: AlignmentTarget, model_data: LabelData, coordinate_resolution: float
) -> bool:
    truth_points = target.label_data.contents.points
    model_points = model_data.contents.points
    assert truth_points is not None and model_points is not None
    is_degrees = target.conversion.units.horizontal is None
    tolerance = _TOLERANCE_DEGREES if is_degrees else coordinate_resolution + _TOLERANCE_METERS
    return are_points_in_same_order(
        truth_points, model_points, tolerance
    ) or are_points_in_same_order_after_transform(truth_points, model_points, tolerance)


def _with_suggested_shift(
    point_match: PointMatch, conversion: CoordinateConversion, model_source: Source
) -> PointMatch:
    """Return `point_match` with its detected shift converted to a value for `--transform`.

    If no such value exists, the result suggests ICP instead.
    """
    alignment = point_match.alignment
    assert alignment is not None
    if not alignment.shift:
        return point_match
    if model_source.icp:  # ICP has already refined the alignment
        return replace(point_match, alignment=replace(alignment, shift=()))
    shift = conversion.shift_to_file_units(np.array(alignment.shift))
    if shift is None or model_source.transform:
        return replace(point_match, alignment=replace(alignment, needs_icp=True))
    return replace(point_match, alignment=replace(alignment, shift=tuple(shift.round(6).tolist())))


def _validate_image_size(target: AlignmentTarget, model_data: LabelData) -> None:
    truth_size_text, model_size_text = (
        " x ".join(map(str, label_data.contents.image_size or ()))
        for label_data in (target.label_data, model_data)
    )
    if truth_size_text != model_size_text:
        raise SegvizError(
            f"is {model_size_text} pixels, expected {truth_size_text} as in "
            f"{target.label_data.file}"
        )


def _have_same_label_elements(first_data: LabelData, second_data: LabelData) -> bool:
    """Return whether both sources label vertices, or both label identical faces."""
    first_faces, second_faces = (
        label_data.contents.faces if label_data.on_faces else None
        for label_data in (first_data, second_data)
    )
    return (
        np.array_equal(first_faces.triangles, second_faces.triangles)
        if first_faces and second_faces
        else first_faces is second_faces
    )


def _match_by_row_index(target: AlignmentTarget, model_data: LabelData) -> PointMatch:
    """Match labels by row index, or raise if their number differs from the ground truth's."""
    assert model_data.ids is not None
    truth_data = target.label_data
    if len(model_data.ids) == target.label_count:
        return PointMatch()
    if truth_data.contents.points is not None and not truth_data.on_faces:
        is_finite = np.isfinite(truth_data.contents.points).all(axis=1)
        if len(model_data.ids) == is_finite.sum():  # only the finite points have labels
            return PointMatch(np.where(is_finite, np.cumsum(is_finite) - 1, -1))
    suggestion = ""
    if model_data.contents.points is not None:
        suggestion = Message(
            t"; to match by position, give the ground truth's coordinates with "
            t"{OptionRef('points')}"
        )
    elif len(model_data.ids) == target.label_count + 1:
        suggestion = (
            "; if its first line is a header, such as the 0 of pandas, save it with header=False"
        )
    if truth_data.has_independent_arrays or model_data.has_independent_arrays:
        suggestion += (
            f"; the fields in use are {model_data.field_name} and the ground truth's "
            f"{truth_data.field_name}; "
            "name another array as PATH:FIELD"
        )
    element_name = "face" if truth_data.on_faces else "point"
    raise SegvizError(
        t"has {len(model_data.ids):,} labels, expected {target.label_count:,} (one per "
        t"{element_name} "
        t"of {truth_data.file}){suggestion}"
    )
