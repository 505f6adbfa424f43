"""Export of ranked error regions as GeoPackage, GeoJSON or CSV."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from segviz.core.results import to_optional_float
from segviz.datasets.review_decisions_and_edits import DECISION_TITLES, Review
from segviz.inspection.error_region_ranking import ErrorRegion, ErrorRegionRanking
from segviz.reporting.gis_writers import GisFeature, get_shared_crs, write_geojson, write_geopackage
from segviz.reporting.suffix_validation import validate_suffix
from segviz.reporting.tables.table_writers import format_delimited_rows
from segviz.utils.atomic_output import create_atomic_output
from segviz.utils.errors import prefix_errors
from segviz.utils.filesystem import PathLike

ERROR_REGION_SUFFIXES = (".gpkg", ".geojson", ".csv")
_POSITION_COLUMNS = ("x", "y", "z", "min_x", "min_y", "min_z", "max_x", "max_y", "max_z")
_REGION_COLUMN_TYPES: dict[str, type] = {
    "scene": str,
    "model": str,
    "rank": int,
    "truth": str,
    "prediction": str,
    "truth_id": int,
    "prediction_id": int,
    "points": int,
    "size": float,
    "mean_distance": float,
    "severity": float,
    **dict.fromkeys(_POSITION_COLUMNS, float),
    "label_set": str,
    "tau": float,
    "kind": str,
    "verdict": str,
    "note": str,
}


def save_error_regions(
    ranked_regions: Sequence[tuple[int, ErrorRegion]],
    ranking: ErrorRegionRanking,
    output_path: Path,
    review: Review = Review(),  # noqa: B008 (immutable)
    input_paths: Iterable[PathLike] = (),
) -> None:
    """Write (rank, region) pairs and their review decisions, in the format of the suffix."""
    validate_suffix(output_path, ERROR_REGION_SUFFIXES)
    suffix = output_path.suffix.lower()
    features = [
        _build_region_feature(rank, error_region, ranking, review)
        for rank, error_region in ranked_regions
    ]
    with (
        create_atomic_output(output_path, input_paths) as temporary_path,
        prefix_errors(output_path),
    ):
        if suffix == ".csv":
            csv_rows = [list(feature.properties.values()) for feature in features]
            temporary_path.write_text(
                format_delimited_rows([list(_REGION_COLUMN_TYPES), *csv_rows]), "utf-8"
            )
        elif suffix == ".geojson":
            write_geojson(temporary_path, features, get_shared_crs(ranking.crs_definitions))
        else:
            write_geopackage(
                temporary_path,
                features,
                _REGION_COLUMN_TYPES,
                get_shared_crs(ranking.crs_definitions),
            )


def _build_region_feature(
    rank: int, error_region: ErrorRegion, ranking: ErrorRegionRanking, review: Review
) -> GisFeature:
    labels = ranking.labels
    has_predicted_class = error_region.prediction < len(labels)
    position_values = np.append(error_region.centroid, error_region.file_box).round(8).tolist()
    decision = ranking.find_review_decision(error_region, review)
    properties = {
        "scene": error_region.scene,
        "model": ", ".join(error_region.models),
        "rank": rank,
        "truth": labels.get_class_name(error_region.truth),
        "prediction": labels.get_class_name(error_region.prediction),
        "truth_id": labels.ids[error_region.truth],
        "prediction_id": labels.ids[error_region.prediction] if has_predicted_class else None,
        "points": error_region.point_count,
        "size": error_region.size,
        "mean_distance": to_optional_float(error_region.mean_distance),
        "severity": error_region.severity,
        **dict(zip(_POSITION_COLUMNS, position_values, strict=True)),
        "label_set": labels.name,
        "tau": float(labels.tau[error_region.prediction]) if has_predicted_class else None,
        "kind": error_region.error_kind,
        "verdict": decision and DECISION_TITLES[decision.verdict],
        "note": decision and decision.note,
    }
    has_area = len(error_region.footprint) >= 3
    return GisFeature(
        properties, error_region.footprint if has_area else error_region.centroid[None, :2]
    )
