"""Resolves a source's class scores: their field, their kind and their column ids."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np

from segviz.core.class_scores import (
    compute_predicted_columns,
    infer_score_kind,
    is_ranked_id_table,
    refine_declared_kind,
    sample_predicted_rows,
)
from segviz.core.input_manifest import FieldSpec, InputFile, ResolutionBasis, ResolvedOption
from segviz.core.labels.label_set import NO_LABEL, LabelSet
from segviz.core.probability_summary import compute_transposed_probabilities
from segviz.datasets.columns_to_fields import are_column_positions, parse_score_column_numbers
from segviz.datasets.field_name_rules import (
    find_class_fields,
    find_matching_fields,
    is_prediction_field,
    is_score_field,
    is_vector_attribute,
    parse_score_kind_from_name,
)
from segviz.datasets.reader_dispatch import ReaderDispatcher
from segviz.plugin.io_types import RGB, Contents
from segviz.utils.arrays import Array
from segviz.utils.errors import SegvizError, prefix_errors
from segviz.utils.option_messages import OptionRef
from segviz.utils.shared_constants import ScoreKind
from segviz.utils.text_formatting import format_list

_SAME_PROBABILITY_TOLERANCE = 0.01  # float16 storage and 8-bit quantization stay below this


@dataclass(frozen=True)
class ScoreFieldResolver:
    """Resolves the class scores of one input's files of one format.

    Attributes:
        declared_kind: The value of the option `class_scores`, or an empty string.
        table_name: The name of an array with unnamed columns, such as the only key of an .npz file.
    """

    readers: ReaderDispatcher
    labels: LabelSet | None
    previews: Mapping[InputFile, Contents]
    is_prediction: bool
    declared_kind: str = ""
    table_name: str = ""

    def resolve_scores(
        self, field_spec: FieldSpec, input_file: InputFile, label_field: str
    ) -> FieldSpec:
        """Return `field_spec` with its class scores. `label_field` holds the file's labels."""
        preview = self.previews[input_file]
        with prefix_errors(input_file):
            if column_count := self._count_score_columns(preview, label_field):
                return self._resolve_score_field(field_spec, input_file, label_field, column_count)
            if self.is_prediction:
                field_spec = self._resolve_scores_in_other_fields(
                    field_spec, input_file, label_field
                )
            if self.declared_kind not in ("", "none") and field_spec.score_kind is None:
                raise SegvizError(
                    t"{OptionRef('class_scores')} is {self.declared_kind}, but the field "
                    t"{label_field} "
                    t"has one value per point and no class scores; select the scores with "
                    t"PATH:FIELD. Its fields are {format_list(preview.names, 60)}"
                )
        return field_spec

    def _count_score_columns(self, preview: Contents, field_name: str) -> int:
        """Return the number of score columns if the field is class scores or their argmax, or 0."""
        if preview.class_scores is not None:
            return int(preview.class_scores.shape[1])
        field_values = preview.values.get(field_name)
        if (
            field_name == RGB
            or field_values is None
            or field_values.ndim != 2
            or field_values.shape[1] < 2
        ):
            return 0
        if is_vector_attribute(field_name):
            raise SegvizError(
                f"the field {field_name} holds colors or geometry, not labels or class scores; "
                "save the label ids as a field, and select it with PATH:FIELD"
            )
        holds_scores = (
            self.declared_kind or is_score_field(field_name) or not is_ranked_id_table(field_values)
        )
        return int(field_values.shape[1]) if holds_scores else 0

    def _resolve_score_field(
        self, field_spec: FieldSpec, input_file: InputFile, label_field: str, column_count: int
    ) -> FieldSpec:
        """Return `field_spec` for a label `label_field` that itself holds the class scores."""
        column_ids = self._select_column_ids(self.previews[input_file], label_field)
        field_spec = field_spec.replace(
            score_column_count=0 if column_ids else column_count, column_ids=column_ids
        )
        if not self.is_prediction:
            return field_spec
        return field_spec.replace(
            score_kind=self._resolve_score_kind(field_spec, input_file, [label_field])
        )

    def _resolve_scores_in_other_fields(
        self, field_spec: FieldSpec, input_file: InputFile, label_field: str
    ) -> FieldSpec:
        """Return `field_spec` with the class scores in other fields of the label file, if any."""
        preview = self.previews[input_file]
        prediction_fields = [
            field_name for field_name in preview.names if is_prediction_field(field_name)
        ]
        if sum(not is_score_field(field_name) for field_name in prediction_fields) > 1:
            return field_spec  # the file holds several models, so the scores are ambiguous
        scores_by_field = {}
        for field_name in filter(is_score_field, prediction_fields):
            class_scores = self._read_field_values(field_spec, input_file, [field_name])
            if class_scores.ndim == 2 and class_scores.shape[1] > 1:
                scores_by_field[field_name] = class_scores
        if scores_by_field:
            expects_logits = self.declared_kind == "logits"
            matching_fields = [
                field_name
                for field_name in scores_by_field
                if self.declared_kind
                and (parse_score_kind_from_name(field_name) == "logits") == expects_logits
            ]
            field_name = (matching_fields or list(scores_by_field))[0]
            # A preview of a PLY or PCD file holds zeros, so the labels are read in full.
            read_label_ids = partial(
                self._read_field_values, field_spec, input_file, [label_field], is_preview=False
            )
            field_spec = field_spec.replace(
                probabilities=ResolvedOption(
                    field_name, ResolutionBasis.NAME, "the field holds class scores"
                ),
                column_ids=self._select_column_ids(preview, field_name, read_label_ids),
            )
            if not self.declared_kind and not _have_equal_probabilities(scores_by_field):
                reason = f"the fields {format_list(scores_by_field)} give different probabilities"
                return field_spec.replace(
                    score_kind=ResolvedOption("none", ResolutionBasis.CONTENT, reason)
                )
            return field_spec.replace(
                score_kind=self._resolve_score_kind(field_spec, input_file, [field_name])
            )
        class_names = () if self.labels is None else self.labels.names
        fields_by_class = [
            find_class_fields(preview.names, class_name) for class_name in class_names
        ]
        if len(fields_by_class) < 2 or any(
            len(class_fields) != 1 for class_fields in fields_by_class
        ):
            return field_spec
        score_fields = [class_fields[0] for class_fields in fields_by_class]
        return field_spec.replace(
            probabilities=ResolvedOption(
                ",".join(score_fields), ResolutionBasis.NAME, "each field is named after a class"
            ),
            score_kind=self._resolve_score_kind(field_spec, input_file, score_fields),
        )

    def _select_column_ids(
        self, preview: Contents, field_name: str, read_label_ids: Callable[[], Array] | None = None
    ) -> ResolvedOption | None:
        """Return the numbers in names such as `prob_5`, or None if they are column positions."""
        column_numbers = parse_score_column_numbers(preview.names, field_name)
        if not column_numbers:
            return None
        class_ids = [] if self.labels is None else list(self.labels.ids)
        are_reordered_ids = column_numbers == sorted(class_ids) != class_ids
        if are_column_positions(column_numbers) and not are_reordered_ids:
            if column_numbers[0] == 0 or len(column_numbers) == len(class_ids):
                return None
            if not class_ids and read_label_ids and (read_label_ids() == 0).any():
                return None
        return ResolvedOption(
            ",".join(map(str, column_numbers)), ResolutionBasis.NAME, "from the column names"
        )

    def _resolve_score_kind(
        self, field_spec: FieldSpec, input_file: InputFile, score_fields: Sequence[str]
    ) -> ResolvedOption:
        sample_rows = self._sample_score_rows(field_spec, input_file, score_fields)
        if self.declared_kind:
            return ResolvedOption.from_explicit_value(
                refine_declared_kind(sample_rows, cast("ScoreKind", self.declared_kind))
            )
        kinds_from_names = {
            parse_score_kind_from_name(self.table_name or field_name) for field_name in score_fields
        }
        kind_from_name = kinds_from_names.pop() if len(kinds_from_names) == 1 else None
        score_kind_decision = infer_score_kind(sample_rows, kind_from_name)
        if not len(sample_rows):  # the first rows of a file can all lack a prediction
            with suppress(SegvizError):
                class_scores = self._read_field_values(
                    field_spec, input_file, score_fields, is_preview=False
                )
                score_kind_decision = infer_score_kind(
                    sample_predicted_rows(class_scores), kind_from_name
                )
        basis = (
            ResolutionBasis.NAME
            if score_kind_decision.score_kind == kind_from_name
            else ResolutionBasis.CONTENT
        )
        return ResolvedOption(score_kind_decision.score_kind, basis, score_kind_decision.reason)

    def _sample_score_rows(
        self, field_spec: FieldSpec, input_file: InputFile, score_fields: Sequence[str]
    ) -> Array:
        """Return sample rows of `score_fields` from all previewed files.

        A file whose columns differ from those of `input_file` is skipped, and reported when it is
        loaded.
        """
        reference_scores = self._read_field_values(field_spec, input_file, score_fields)
        row_samples = [sample_predicted_rows(reference_scores)]
        for other_file in self.previews:
            with suppress(SegvizError):
                class_scores = self._read_field_values(field_spec, other_file, score_fields)
                if (
                    other_file != input_file
                    and class_scores.shape[1:] == reference_scores.shape[1:]
                ):
                    row_samples.append(sample_predicted_rows(class_scores))
        return np.concatenate(row_samples)

    def _read_field_values(
        self,
        field_spec: FieldSpec,
        input_file: InputFile,
        requested_fields: Sequence[str],
        is_preview: bool = True,
    ) -> Array:
        """Return the values of `requested_fields`, stacked as columns if there are several."""

        def select_fields(field_names: Sequence[str]) -> list[str]:
            return [
                matching_field
                for requested_field in requested_fields
                for matching_field in find_matching_fields(field_names, requested_field)
            ]

        contents = self.previews[input_file]
        if not is_preview or not set(requested_fields) <= contents.values.keys():
            columns = field_spec.columns.value if field_spec.columns else ""
            contents = self.readers.read_file(
                input_file,
                columns,
                needs_points=False,
                select_fields=select_fields,
                is_preview=is_preview,
            )
        if contents.class_scores is not None:
            return contents.class_scores
        field_arrays = [
            contents.values[field_name] for field_name in select_fields(list(contents.values))
        ]
        if len(field_arrays) != len(requested_fields):
            raise SegvizError(
                f"lacks one of the fields {format_list(requested_fields)}", source=input_file
            )
        return np.column_stack(field_arrays) if len(field_arrays) > 1 else field_arrays[0]


def resolve_column_positions(field_spec: FieldSpec, class_count: int) -> FieldSpec:
    """Return `field_spec` with columns numbered 1 to `class_count` as positions, not as ids.

    `ScoreFieldResolver` applies this rule to an explicit label set. The size of an inferred label
    set is only known later.
    """
    column_positions_text = ",".join(map(str, range(1, class_count + 1)))
    if field_spec.column_ids is None or field_spec.column_ids.value != column_positions_text:
        return field_spec
    return field_spec.replace(
        column_ids=None, score_column_count=0 if field_spec.probabilities else class_count
    )


def _have_equal_probabilities(scores_by_field: Mapping[str, Array]) -> bool:
    """Return whether fields such as `logits` and `probs` give the same probabilities."""
    if len(scores_by_field) == 1:
        return True
    probability_tables = []
    for field_name, class_scores in scores_by_field.items():
        score_kind = infer_score_kind(
            sample_predicted_rows(class_scores), parse_score_kind_from_name(field_name)
        ).score_kind
        probability_tables.append(
            compute_transposed_probabilities(class_scores, score_kind)[
                :, compute_predicted_columns(class_scores) != NO_LABEL
            ]
        )
    return all(
        probabilities.shape == probability_tables[0].shape
        and np.allclose(
            probabilities, probability_tables[0], rtol=0, atol=_SAME_PROBABILITY_TOLERANCE
        )
        for probabilities in probability_tables[1:]
    )
