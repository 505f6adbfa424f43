"""Builds each source's SourceSpec, with its coordinate units and point matching method."""

from collections.abc import Mapping

from segviz.config.project import Project
from segviz.core.input_manifest import (
    AMBIGUOUS_UNITS,
    INHERITED_UNITS,
    ResolutionBasis,
    ResolvedOption,
    SourceSpec,
)
from segviz.datasets.loading.georeference import (
    are_units_meters,
    format_units,
    is_model_crs_overridden,
    parse_units_option,
    resolve_georeference,
)
from segviz.datasets.resolution.input_resolver import SourceInputs, get_label_input
from segviz.datasets.resolution.instance_field_resolution import resolve_instance_zero
from segviz.plugin.io_types import Contents, CoordinateUnits
from segviz.utils.shared_constants import TRUTH


def build_source_spec(
    source_name: str,
    project: Project,
    inputs_by_source: Mapping[str, SourceInputs],
    mapping_option: ResolvedOption,
) -> SourceSpec:
    inputs_by_role = inputs_by_source[source_name]
    label_input = get_label_input(inputs_by_role)
    is_room_map = label_input.matched_files.is_shared_by_scenes
    return SourceSpec(
        label_input.to_input_spec(),
        mapping_option,
        inputs_by_role["points"].to_input_spec() if "points" in inputs_by_role else None,
        inputs_by_role["instances"].to_input_spec() if "instances" in inputs_by_role else None,
        _resolve_units(source_name, project, inputs_by_source),
        None
        if source_name == TRUTH
        else _resolve_matching_method(
            inputs_by_role, inputs_by_source[TRUTH], project, is_room_map
        ),
        resolve_instance_zero(project.sources[source_name], inputs_by_role),
        is_room_map,
    )


def _list_coordinate_previews(inputs_by_role: SourceInputs) -> list[Contents]:
    """Return the previews of the files that hold a source's coordinates."""
    resolved_input = inputs_by_role.get("points") or get_label_input(inputs_by_role)
    return [preview for preview in resolved_input.all_previews if preview.points is not None]


def _resolve_units(
    source_name: str, project: Project, inputs_by_source: Mapping[str, SourceInputs]
) -> ResolvedOption | None:
    """Return the units of the source `source_name`, or None if it has no coordinates."""
    cloud_previews = _list_coordinate_previews(inputs_by_source[source_name])
    if not cloud_previews:
        return None
    if cloud_previews[0].image_size:
        return ResolvedOption("px", ResolutionBasis.FORMAT, "the source is an image")
    if project.units:
        return ResolvedOption.from_explicit_value(format_units(parse_units_option(project.units)))
    truth_previews = _list_coordinate_previews(inputs_by_source[TRUTH])
    if project.crs and (
        source_name == TRUTH
        or any(
            is_model_crs_overridden(cloud_previews[0], truth_preview, project.crs)
            for truth_preview in truth_previews
        )
    ):
        declared_units = resolve_georeference(cloud_previews[0], project.crs).units
        return ResolvedOption.from_explicit_value(format_units(declared_units or CoordinateUnits()))
    header_units = [
        cloud_preview.units for cloud_preview in cloud_previews if cloud_preview.units is not None
    ]
    non_meter_units = [units for units in header_units if not are_units_meters(units)]
    if non_meter_units and non_meter_units[0].unit_error:
        return ResolvedOption(
            AMBIGUOUS_UNITS,
            ResolutionBasis.HEADER,
            "another file of this source has an ambiguous unit",
        )
    if header_units:
        return ResolvedOption(
            format_units((non_meter_units or header_units)[0]),
            ResolutionBasis.HEADER,
            "from the file headers",
        )
    if source_name != TRUTH:
        return ResolvedOption(
            INHERITED_UNITS, ResolutionBasis.OTHER_SOURCE, "no file specifies a unit"
        )
    for model_name in project.model_names:
        model_units = [
            cloud_preview.units
            for cloud_preview in _list_coordinate_previews(inputs_by_source[model_name])
            if cloud_preview.units is not None
        ]
        if model_units and not are_units_meters(model_units[0]):
            return ResolvedOption(
                AMBIGUOUS_UNITS,
                ResolutionBasis.OTHER_SOURCE,
                f"the files of {model_name} are in {format_units(model_units[0])}",
            )
    return ResolvedOption("m", ResolutionBasis.DEFAULT, "assumed")


def _resolve_matching_method(
    inputs_by_role: SourceInputs, truth_inputs: SourceInputs, project: Project, is_room_map: bool
) -> ResolvedOption:
    """Return how a model's points are matched to those of the ground truth."""
    truth_previews = _list_coordinate_previews(truth_inputs)
    if is_room_map:
        return ResolvedOption(
            "through the camera",
            ResolutionBasis.LAYOUT,
            "the model is a map of the room in the frames",
        )
    if not _list_coordinate_previews(inputs_by_role):
        return ResolvedOption("by row", ResolutionBasis.CONTENT, "the model has no coordinates")
    if not truth_previews:
        return ResolvedOption(
            "by row", ResolutionBasis.OTHER_SOURCE, "the ground truth has no coordinates"
        )
    if truth_previews[0].image_size:
        return ResolvedOption(
            "by pixel", ResolutionBasis.OTHER_SOURCE, "the ground truth is an image"
        )
    radius_text = f" within {project.match_radius:g} m" if project.match_radius else ""
    return ResolvedOption(
        f"by row where the rows hold the same points, else by nearest point{radius_text}",
        ResolutionBasis.CONTENT,
        "both have coordinates",
    )
