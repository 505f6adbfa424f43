"""The error types of input validation, and the configuration that inputs are checked under."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from segviz.core.labels.ignored_ids import find_ignored_label_ids
from segviz.core.labels.label_set import LabelSet
from segviz.core.labels.mappings import IDENTITY_MAPPING, LabelMapping
from segviz.utils.errors import SegvizError
from segviz.utils.option_messages import SuggestedFix
from segviz.utils.shared_constants import TRUTH


class InputValidationError(SegvizError):
    """An input can be scored, but was probably misinterpreted.

    Attributes:
        is_final: Whether the error holds regardless of the scenes that are not yet sampled.
    """

    code = "validation-failed"
    is_final = True


class ProvisionalValidationError(InputValidationError):
    """A validation error that is based on missing evidence, which more scenes may supply."""

    is_final = False


@dataclass(frozen=True)
class ValidationContext:
    """How the sources are interpreted, and which parts of that the user set explicitly.

    Attributes:
        labels: The classes that named mappings enumerate. They may include ignored classes.
        mappings: The label mapping in use, by source.
        default_mappings: For each source with an explicit mapping, the one it would otherwise have.
        ignored_ids: The ground truth's file ids that the user ignores, or None if not specified.
        labels_are_inferred: Whether `labels` was inferred from the ground truth's ids.
        keeps_unlabeled: Whether unlabeled points are scored as a class.
        sources_with_defined_zero: The sources for which the meaning of instance id 0 is known.
        trusted_sources: The sources that the user exempts from validation.
        paths: The path of each source. Empty for arrays.
        has_benchmark: Whether a benchmark prescribes the ids, so no custom table is suggested.
        is_validated: Whether the scenes have passed validation as part of a larger run.
        removed_class_ids: The classes that `labels` lacks only because of `ignored_ids`.
        score_column_counts: The column count of each model that predicts by argmax of class scores.
    """

    labels: LabelSet
    mappings: Mapping[str, LabelMapping]
    default_mappings: Mapping[str, LabelMapping] = field(default_factory=dict)
    ignored_ids: tuple[int, ...] | None = None
    labels_are_inferred: bool = False
    keeps_unlabeled: bool = False
    sources_with_defined_zero: frozenset[str] = frozenset()
    trusted_sources: frozenset[str] = frozenset()
    paths: Mapping[str, str] = field(default_factory=dict)
    has_benchmark: bool = False
    is_validated: bool = False
    removed_class_ids: frozenset[int] = frozenset()
    score_column_counts: Mapping[str, int] = field(default_factory=dict)

    def get_scored_labels(self) -> LabelSet:
        """Return `labels` without the classes that `ignored_ids` removes."""
        ignored_label_ids = find_ignored_label_ids(
            self.labels, self.mappings[TRUTH], self.ignored_ids or ()
        )
        return self.labels.with_ignored_ids(ignored_label_ids) if ignored_label_ids else self.labels

    def has_explicit_mapping(self, source_name: str) -> bool:
        return source_name in self.default_mappings

    def has_confirmed_mapping(self, source_name: str) -> bool:
        """Return whether the user explicitly set `source_name` to `none` or its default mapping."""
        if not self.has_explicit_mapping(source_name):
            return False
        return self.mappings[source_name].name in (
            IDENTITY_MAPPING.name,
            self.default_mappings[source_name].name,
        )

    def get_source_path(self, source_name: str) -> str:
        """Return the path of `source_name`, or its name if it is an array."""
        return self.paths.get(source_name, source_name)

    def suggest_mappings(self, mapping_by_source: Mapping[str, LabelMapping]) -> SuggestedFix:
        """Return the fix that gives each source its entry of `mapping_by_source`."""
        return SuggestedFix(
            maps={source_name: mapping.name for source_name, mapping in mapping_by_source.items()}
        )

    def suggest_ignored_ids(self, added_ids: Iterable[int]) -> SuggestedFix:
        """Return the fix that ignores `added_ids` too. With no id at all, it ignores nothing."""
        all_ignored_ids = [int(id_) for id_ in (*(self.ignored_ids or ()), *added_ids)]
        return SuggestedFix(
            ignore=all_ignored_ids[0] if len(all_ignored_ids) == 1 else all_ignored_ids
        )
