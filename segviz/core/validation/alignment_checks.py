"""Checks for labels that are assigned to the incorrect points.

The causes are a different point order, a different coordinate frame, and incomplete coverage.
"""

from collections.abc import Iterator

from segviz.core.validation.context import (
    InputValidationError,
    ProvisionalValidationError,
    ValidationContext,
)
from segviz.core.validation.scene_sample_counts import (
    AgreementCounts,
    SceneSampleCounts,
    SourceSampleCounts,
)
from segviz.core.validation.statistics import SourceValidationStatistics, ValidationStatistics
from segviz.utils.option_messages import Message, OptionRef, SuggestedFix

# Fraction of the labeled points that may have no predicted point nearby, such as isolated outliers.
MAX_UNCOVERED_FRACTION = 0.01

_MAX_CHANCE_KAPPA = 0.1  # a model that has learned anything in its first epoch exceeds this
_MIN_POINT_COUNT = 200
# With fewer points outside the majority class, a few stray labels match the class frequencies.
_MIN_MINORITY_FRACTION = 0.05
# Relative to the histogram distance of a model that does not know the class frequencies.
_MAX_HISTOGRAM_DISTANCE_RATIO = 0.5
_HISTOGRAM_SAMPLING_ERROR = 0.04  # between the class frequencies of two samples of one scene
_MIN_REFERENCE_KAPPA = 0.5  # some scene must reach this before another counts as an outlier


def find_alignment_errors(
    scene_sample: SceneSampleCounts, context: ValidationContext
) -> Iterator[InputValidationError]:
    """Yield an error for each prediction in `scene_sample` that is shifted or lacks coverage."""
    for model_name, source_sample in scene_sample.sources.items():
        alignment = source_sample.alignment
        if alignment is None or model_name in context.trusted_sources or context.is_validated:
            continue
        if alignment.shift:
            yield _create_shift_error(model_name, source_sample)
        elif alignment.voxel_size and (
            alignment.extra_voxel_count or alignment.missing_voxel_count
        ):
            yield _create_occupancy_error(source_sample)
        elif alignment.uncovered_fraction > MAX_UNCOVERED_FRACTION:
            yield _create_coverage_error(model_name, source_sample, context)


def find_point_order_errors(
    statistics: ValidationStatistics, context: ValidationContext
) -> Iterator[InputValidationError]:
    """Yield an error for each model with correct class frequencies but chance agreement."""
    for model_name, model_statistics in statistics.models.items():
        if model_name in context.trusted_sources:
            continue
        is_confirmed_id_offset = (
            context.has_confirmed_mapping(model_name)
            and model_statistics.agreement.kappa < -_MAX_CHANCE_KAPPA
        )
        if is_confirmed_id_offset:
            continue
        if _is_shuffled(model_statistics.agreement, model_statistics) or _has_unit_mismatch(
            model_statistics
        ):
            yield ProvisionalValidationError(
                _format_point_order_message(model_name, model_statistics),
                source=context.get_source_path(model_name),
            )
        elif model_statistics.max_kappa > _MIN_REFERENCE_KAPPA:
            outlier_samples = [
                outlier_sample
                for outlier_sample in model_statistics.worst_samples
                if _is_shuffled_outlier(outlier_sample, model_statistics)
            ]
            for outlier_sample in outlier_samples[:1]:
                yield InputValidationError(
                    _format_point_order_message(model_name, model_statistics),
                    source=outlier_sample.file or f"a scene of {model_name}",
                )


def is_chance_level(agreement: AgreementCounts) -> bool:
    """Return whether kappa is near 0, on enough points for that to be meaningful."""
    is_measurable = (
        agreement.point_count >= _MIN_POINT_COUNT and agreement.constant_histogram_distance > 0
    )
    return is_measurable and agreement.kappa < _MAX_CHANCE_KAPPA / 2


def _is_shuffled(agreement: AgreementCounts, model_statistics: SourceValidationStatistics) -> bool:
    """Return whether the class frequencies match the ground truth but kappa is near 0."""
    point_count = agreement.point_count
    if (
        point_count < _MIN_POINT_COUNT
        or agreement.constant_histogram_distance < _MIN_MINORITY_FRACTION * point_count
    ):
        return False
    if (
        agreement.kappa >= _MAX_CHANCE_KAPPA
        or agreement.histogram_distance
        > _MAX_HISTOGRAM_DISTANCE_RATIO * agreement.constant_histogram_distance
    ):
        return False
    if agreement.uniform_histogram_distance > 2 * _HISTOGRAM_SAMPLING_ERROR * point_count:
        return (
            agreement.histogram_distance
            <= _MAX_HISTOGRAM_DISTANCE_RATIO * agreement.uniform_histogram_distance
        )
    # If the classes have equal sizes, a random model has the correct frequencies too. That is the
    # likelier cause if the model's own points were matched to the ground truth's by position.
    return (
        agreement.histogram_distance <= _HISTOGRAM_SAMPLING_ERROR * point_count
        and not model_statistics.alignment.is_nearest_neighbor_match
    )


def _is_shuffled_outlier(
    source_sample: SourceSampleCounts, model_statistics: SourceValidationStatistics
) -> bool:
    """Return whether one scene looks shuffled, and has enough minority points to tell."""
    has_class_diversity = source_sample.agreement.constant_histogram_distance >= _MIN_POINT_COUNT
    return has_class_diversity and _is_shuffled(source_sample.agreement, model_statistics)


def _has_unit_mismatch(model_statistics: SourceValidationStatistics) -> bool:
    """Return whether the prediction's coordinates are probably in another unit.

    Voxel indices or centimeters give a cloud that is many times larger than the ground truth.
    """
    return model_statistics.alignment.exceeds_truth_bounds and is_chance_level(
        model_statistics.agreement
    )


def _format_point_order_message(
    model_name: str, model_statistics: SourceValidationStatistics
) -> str:
    if model_statistics.alignment.is_nearest_neighbor_match:
        return Message(
            t"the labels of its nearest neighbors agree with the ground truth no better than "
            t"chance, so its points are probably in another coordinate frame or unit; "
            t"align them with {OptionRef('transforms')}, or give "
            t"{SuggestedFix(trust=model_name)} if "
            t"the model is untrained"
        )
    return Message(
        t"its labels are probably in another order than the ground truth's points: the class "
        t"frequencies match, but point-by-point agreement is at chance level; save the labels in "
        t"the ground truth's order or with their coordinates, or give "
        t"{SuggestedFix(trust=model_name)} "
        t"if the model is untrained"
    )


def _create_shift_error(model_name: str, source_sample: SourceSampleCounts) -> InputValidationError:
    alignment = source_sample.alignment
    assert alignment is not None
    shift_text = ",".join(f"{axis_offset:.12g}" for axis_offset in alignment.shift)
    fix_options: dict[str, object] = (
        {"icp": model_name} if alignment.needs_icp else {"transforms": {model_name: shift_text}}
    )
    if alignment.needs_radius:
        fix_options["match_radius"] = _round_radius(alignment.search_radius)
    return InputValidationError(
        t"its points are shifted relative to the ground truth's; give "
        t"{SuggestedFix(**fix_options)} "
        t"to align them, or supply the exact transformation matrix (or "
        t"{SuggestedFix(trust=model_name)} to score them unaligned)",
        source=source_sample.file,
    )


def _create_occupancy_error(source_sample: SourceSampleCounts) -> InputValidationError:
    alignment = source_sample.alignment
    assert alignment is not None
    return InputValidationError(
        t"its occupied voxels differ from the ground truth's ({alignment.extra_voxel_count:,} "
        t"extra, {alignment.missing_voxel_count:,} missing), and nearest-neighbor matching would "
        t"not count those as errors; save both files with a label for every voxel of the grid, "
        t"including an id for empty voxels, or give "
        t"{SuggestedFix(match_radius=_round_radius(alignment.voxel_size / 2))} to score only the "
        t"ground truth's voxels",
        source=source_sample.file,
    )


def _round_radius(radius_meters: float) -> float:
    """Return `radius_meters` with two significant digits."""
    return float(f"{radius_meters:.2g}")


def _create_coverage_error(
    model_name: str, source_sample: SourceSampleCounts, context: ValidationContext
) -> InputValidationError:
    alignment = source_sample.alignment
    assert alignment is not None
    cause_text = (
        f"{alignment.uncovered_fraction:.0%} of the labeled ground truth points have no predicted "
        f"point within {alignment.search_radius:.3g} m, so they would take the labels of distant "
        "points"
    )
    if alignment.uncovered_fraction == 1:
        return InputValidationError(
            t"{cause_text}; move it into the ground truth's coordinate frame with "
            t"{OptionRef('transforms')}",
            source=source_sample.file,
        )
    return InputValidationError(
        t"{cause_text}; give "
        t"{SuggestedFix(match_radius=_round_radius(alignment.search_radius))} if "
        t"the prediction covers only part of the scene, or align it with "
        t"{OptionRef('transforms')} if it is in another coordinate frame",
        source=source_sample.file,
    )
