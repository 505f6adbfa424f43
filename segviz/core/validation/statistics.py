"""Validation counts summed over scenes. Their size does not grow with the number of scenes."""

import math
from collections import Counter, defaultdict

from segviz.core.validation.argmax_agreement_checks import ArgmaxStatistics
from segviz.core.validation.scene_sample_counts import (
    AgreementCounts,
    IdPairCounts,
    SceneSampleCounts,
    SourceSampleCounts,
)
from segviz.utils.shared_constants import TRUTH

_MAX_UNMERGED_SCENES = 64  # the id pairs of this many scenes are merged at once
_MAX_WORST_SAMPLES = 8


class SourceValidationStatistics:
    """The validation counts of one source, summed over scenes."""

    def __init__(self) -> None:
        self.scene_count = 0
        self.min_id = math.inf
        self.max_id = -math.inf
        self.unknown_id_counts: Counter[int] = Counter()
        self.first_file_with_unknown_ids = ""
        self.ignored_id_counts: Counter[int] = Counter()
        self.agreement = AgreementCounts()
        self.max_kappa = -math.inf
        self.worst_samples: list[
            SourceSampleCounts
        ] = []  # lowest kappa first; includes any outlier file
        self.identical_scene_count = 0
        self.ambiguous_sample: SourceSampleCounts | None = None
        self.instance_zero_scene_count = 0  # scenes that use the instance id 0
        self.atypical_zero_scene_count = 0
        self.has_instances = False
        self.has_negative_instance_ids = False
        self.alignment = AlignmentStatistics()
        self.argmax_statistics = ArgmaxStatistics()
        self._unmerged_pair_counts: list[IdPairCounts] = []

    @property
    def pair_counts(self) -> IdPairCounts:
        if len(self._unmerged_pair_counts) > 1:
            self._unmerged_pair_counts = [IdPairCounts.merge_counts(self._unmerged_pair_counts)]
        return self._unmerged_pair_counts[0]

    @property
    def observed_ids(self) -> set[int]:
        """The sampled ids, plus the minimum and maximum id over all points."""
        return {*self.pair_counts.predicted_ids.tolist(), int(self.min_id), int(self.max_id)}

    def add_sample(self, source_sample: SourceSampleCounts) -> None:
        self.scene_count += 1
        self.min_id = min(self.min_id, source_sample.id_range[0])
        self.max_id = max(self.max_id, source_sample.id_range[1])
        if source_sample.unknown_id_counts:
            self.unknown_id_counts.update(source_sample.unknown_id_counts)
            self.first_file_with_unknown_ids = (
                self.first_file_with_unknown_ids or source_sample.file
            )
        if source_sample.ignored_counts:
            self.ignored_id_counts.update(source_sample.ignored_counts)
        self._unmerged_pair_counts.append(source_sample.pair_counts)
        if len(self._unmerged_pair_counts) > _MAX_UNMERGED_SCENES:
            self._unmerged_pair_counts = [IdPairCounts.merge_counts(self._unmerged_pair_counts)]
        self._add_agreement(source_sample)
        if source_sample.instance_zero is not None:
            self.has_instances = True
            self.has_negative_instance_ids |= source_sample.instance_zero.has_negative_ids
            self.instance_zero_scene_count += source_sample.instance_zero.is_used
            self.atypical_zero_scene_count += source_sample.instance_zero.is_atypical
        self.alignment.add_sample(source_sample)
        self.argmax_statistics.add_sample(source_sample)

    def merge_statistics(self, other: SourceValidationStatistics) -> None:
        self.scene_count += other.scene_count
        self.min_id = min(self.min_id, other.min_id)
        self.max_id = max(self.max_id, other.max_id)
        self.unknown_id_counts += other.unknown_id_counts
        self.ignored_id_counts += other.ignored_id_counts
        self.first_file_with_unknown_ids = (
            self.first_file_with_unknown_ids or other.first_file_with_unknown_ids
        )
        self.agreement = self.agreement.add_counts(other.agreement)
        self.max_kappa = max(self.max_kappa, other.max_kappa)
        self._update_worst_samples(other.worst_samples)
        self.identical_scene_count += other.identical_scene_count
        self.ambiguous_sample = self.ambiguous_sample or other.ambiguous_sample
        self.instance_zero_scene_count += other.instance_zero_scene_count
        self.atypical_zero_scene_count += other.atypical_zero_scene_count
        self.has_instances |= other.has_instances
        self.has_negative_instance_ids |= other.has_negative_instance_ids
        self.alignment.merge_statistics(other.alignment)
        self.argmax_statistics.merge_statistics(other.argmax_statistics)
        self._unmerged_pair_counts += other._unmerged_pair_counts

    def _update_worst_samples(self, new_samples: list[SourceSampleCounts]) -> None:
        self.worst_samples = sorted(
            self.worst_samples + new_samples,
            key=lambda source_sample: source_sample.agreement.kappa,
        )
        del self.worst_samples[_MAX_WORST_SAMPLES:]

    def _add_agreement(self, source_sample: SourceSampleCounts) -> None:
        """Add a sample's agreement counts, and keep it if its kappa is among the lowest."""
        self.agreement = self.agreement.add_counts(source_sample.agreement)
        self.identical_scene_count += source_sample.equals_truth
        if source_sample.ambiguous_candidates and self.ambiguous_sample is None:
            self.ambiguous_sample = source_sample
        if (
            source_sample.agreement.constant_histogram_distance
        ):  # kappa is meaningless with one class
            kappa = source_sample.agreement.kappa
            self.max_kappa = max(self.max_kappa, kappa)
            if (
                len(self.worst_samples) < _MAX_WORST_SAMPLES
                or kappa < self.worst_samples[-1].agreement.kappa
            ):
                self._update_worst_samples([source_sample])


class AlignmentStatistics:
    """Matching statistics, summed over the scenes in which a model has its own points."""

    def __init__(self) -> None:
        self.matched_point_count = 0
        self.distance_sum = 0.0
        self.max_distance = 0.0
        self.is_nearest_neighbor_match = False
        self.exceeds_truth_bounds = False
        self.unpaired_coincident_count = 0

    def add_sample(self, source_sample: SourceSampleCounts) -> None:
        if alignment := source_sample.alignment:
            self.matched_point_count += alignment.matched_count
            self.distance_sum += alignment.mean_distance * alignment.matched_count
            self.max_distance = max(self.max_distance, alignment.max_distance)
            self.is_nearest_neighbor_match |= alignment.is_nearest_neighbor_match
            self.exceeds_truth_bounds |= alignment.exceeds_truth_bounds
            self.unpaired_coincident_count += alignment.unpaired_coincident_count

    def merge_statistics(self, other: AlignmentStatistics) -> None:
        self.matched_point_count += other.matched_point_count
        self.distance_sum += other.distance_sum
        self.max_distance = max(self.max_distance, other.max_distance)
        self.is_nearest_neighbor_match |= other.is_nearest_neighbor_match
        self.exceeds_truth_bounds |= other.exceeds_truth_bounds
        self.unpaired_coincident_count += other.unpaired_coincident_count


class ValidationStatistics:
    """The validation counts of every source in a run."""

    def __init__(self) -> None:
        self.sources: dict[str, SourceValidationStatistics] = defaultdict(
            SourceValidationStatistics
        )
        self.withheld_point_count = 0

    @property
    def truth(self) -> SourceValidationStatistics:
        return self.sources[TRUTH]

    @property
    def models(self) -> dict[str, SourceValidationStatistics]:
        return {
            source_name: source_statistics
            for source_name, source_statistics in self.sources.items()
            if source_name != TRUTH
        }

    def add_scene(self, scene_sample: SceneSampleCounts) -> None:
        self.withheld_point_count += scene_sample.withheld_count
        for source_name, source_sample in scene_sample.sources.items():
            self.sources[source_name].add_sample(source_sample)

    def merge_statistics(self, other: ValidationStatistics) -> None:
        self.withheld_point_count += other.withheld_point_count
        for source_name, source_statistics in other.sources.items():
            self.sources[source_name].merge_statistics(source_statistics)
