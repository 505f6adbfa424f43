"""Decides how an input's files of one format are read, from previews of a few of them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from segviz.core.input_manifest import (
    EXPLICIT_REASON,
    FieldSpec,
    InputFile,
    ResolutionBasis,
    ResolvedOption,
)
from segviz.core.labels.id_encoding import as_ids
from segviz.core.labels.label_set import LabelSet
from segviz.datasets.columns_to_fields import ARGMAX_FIELD, RANKED_COLUMNS, SCORE_COLUMNS
from segviz.datasets.field_name_rules import (
    PALETTE_NAMES,
    NoLabelsError,
    RankedField,
    build_no_labels_error,
    find_matching_fields,
    is_score_field,
    is_vector_attribute,
    parse_score_kind_from_name,
    resolve_field_name,
    select_label_field,
)
from segviz.datasets.loading.label_color_decoding import (
    UnknownPaletteError,
    decode_ids_from_colors,
    describe_uninformative_colors,
)
from segviz.datasets.reader_dispatch import ReaderDispatcher
from segviz.datasets.resolution.class_score_resolver import ScoreFieldResolver
from segviz.datasets.resolution.file_name_parsing import ParsedFileName
from segviz.datasets.resolution.raw_binary_inference import (
    infer_raw_columns,
    validate_packed_columns,
    validate_raw_content,
)
from segviz.datasets.resolution.table_column_inference import (
    can_ranked_ids_be_vote_counts,
    infer_table_columns,
    parse_column_number,
)
from segviz.io.contents_builders import IMAGE_COLUMN_SPEC, parse_column_names
from segviz.io.packed_labels import LABEL_FIELD, UNPACKERS
from segviz.plugin.io_types import PREVIEW_ROW_COUNT, RGB, Contents
from segviz.plugin.layout_types import InputRole
from segviz.utils.arrays import Array, select_evenly_spaced
from segviz.utils.errors import SegvizError, prefix_errors
from segviz.utils.option_messages import OptionRef

PREVIEW_FILE_COUNT = 8  # a nonconforming file outside the sample is detected when it is loaded


class FieldResolution(NamedTuple):
    """A resolved FieldSpec, and the file previews that it is based on."""

    field_spec: FieldSpec
    previews: list[Contents]


@dataclass(frozen=True)
class FieldResolver:
    """Resolves the columns, label field and class scores of one input.

    Attributes:
        field: The field that the user selected, or an empty string.
        columns: The columns that the user specified, or an empty string.
        source_name: The name by which options refer to the input's source.
        count_matching_points: Returns the point count of a file's scene, if another input gives it.
        image_width: The width of the ground truth if it is an image, or else 0.
        are_labels_optional: Whether to accept files without labels, which can still be viewed.
        score_kind: The kind of class scores that the user declared.
        has_mapping: Whether the user gave a label mapping, so the ids need not be those of
            `labels`.
    """

    readers: ReaderDispatcher
    role: InputRole
    labels: LabelSet | None
    field: str = ""
    columns: str = ""
    source_name: str = ""
    count_matching_points: Callable[[ParsedFileName], int | None] = lambda file: None
    image_width: int = 0
    are_labels_optional: bool = False
    score_kind: str = ""
    has_mapping: bool = False

    def resolve_fields(self, parsed_names: Sequence[ParsedFileName]) -> FieldResolution:
        """Return how to read `parsed_names`, which all have the same reader.

        An unreadable file is skipped here unless all are, and is reported when it is loaded.
        """
        parsed_names = select_evenly_spaced(parsed_names, PREVIEW_FILE_COUNT)
        columns_option = _call_until_success(self._resolve_explicit_or_raw_columns, parsed_names)
        resolver = self
        if columns_option is not None and (column_number := parse_column_number(self.field)):
            resolver, columns_option = self._resolve_column_number(column_number, columns_option)
        previews = resolver._read_previews(parsed_names, columns_option)
        tables_by_file = {
            input_file: preview.table
            for input_file, preview in previews.items()
            if preview.table is not None
        }
        table_name = ""
        if tables_by_file:
            input_file = max(tables_by_file, key=lambda input_file: len(tables_by_file[input_file]))
            table_name = next(iter(previews[input_file].names), "")
            if self.field and find_matching_fields([table_name], self.field):
                resolver = replace(self, field="")
            with prefix_errors(input_file):
                columns_option = resolver._resolve_table_columns(
                    input_file, tables_by_file[input_file], table_name, resolver.field != self.field
                )
            previews = resolver._read_previews(parsed_names, columns_option)
        field_spec = FieldSpec(columns=columns_option)
        if self.role != "points":
            field_spec = resolver._resolve_label_field(
                field_spec, previews, parsed_names[0].scene_file.field, table_name
            )
        return FieldResolution(field_spec, list(previews.values()))

    def _resolve_column_number(
        self, column_number: int, columns_option: ResolvedOption
    ) -> tuple[FieldResolver, ResolvedOption | None]:
        """Translate `PATH:column8` into the name that `columns_option` gives the eighth column."""
        column_names = parse_column_names(columns_option.value)
        if find_matching_fields(column_names, self.field):
            return self, columns_option
        if columns_option.value == SCORE_COLUMNS and not columns_option.is_explicit:
            return self, None
        if column_number > len(column_names) or column_names[column_number - 1] in UNPACKERS:
            return self, columns_option
        return replace(self, field=column_names[column_number - 1]), columns_option

    def _resolve_table_columns(
        self, input_file: InputFile, sample_rows: Array, table_name: str, is_table_selected: bool
    ) -> ResolvedOption:
        """Return the columns of a table without a header.

        `is_table_selected` is true if the user selected the whole table, as `PATH:KEY`.
        """
        format_column_names = self.readers.by_name[input_file.reader].column_names
        columns_option = infer_table_columns(
            sample_rows, self.role, self.field, format_column_names, self.image_width
        )
        if (
            self.field
            or self.role == "points"
            or columns_option.value in (SCORE_COLUMNS, IMAGE_COLUMN_SPEC)
        ):
            return columns_option
        if self.score_kind:
            return ResolvedOption(
                SCORE_COLUMNS,
                ResolutionBasis.OTHER_OPTION,
                "the kind of class scores was specified",
            )
        has_labels = columns_option.value == RANKED_COLUMNS or LABEL_FIELD in parse_column_names(
            columns_option.value
        )
        has_score_name = (
            is_score_field(table_name) or parse_score_kind_from_name(table_name) is not None
        )
        if has_score_name or (
            is_table_selected and not has_labels and not is_vector_attribute(table_name)
        ):
            return ResolvedOption(
                SCORE_COLUMNS, ResolutionBasis.NAME, f"the array is named {table_name}"
            )
        class_count = 0 if self.labels is None or self.has_mapping else len(self.labels)
        if columns_option.value == RANKED_COLUMNS and can_ranked_ids_be_vote_counts(
            sample_rows, class_count
        ):
            raise SegvizError(
                t"its {class_count} columns could be votes for each class, or ids in ranked order; "
                t"give PATH:{ARGMAX_FIELD} for votes, or "
                t"{OptionRef(**self._build_columns_option(RANKED_COLUMNS))} for ids"
            )
        return columns_option

    def _build_columns_option(self, columns: str) -> dict[str, dict[str, str]]:
        """Return the keyword argument that declares `columns` for this input."""
        option_name = "point_columns" if self.role == "points" else "columns"
        return {option_name: {self.source_name: columns}}

    def has_data_for_role(self, parsed_name: ParsedFileName) -> bool:
        """Return whether a file holds data for this input's role, and is not a log or preview."""
        try:
            field_spec, (preview,) = replace(self, are_labels_optional=False).resolve_fields(
                [parsed_name]
            )
            if field_spec.field is not None and field_spec.field.value in preview.values:
                field_values = preview.values[field_spec.field.value]
                as_ids(field_values if field_values.ndim == 1 else field_values[:0, 0])
        except NoLabelsError:
            return False
        except SegvizError:
            return (
                not parsed_name.has_generic_suffix
            )  # a file in a data-only format is corrupt data
        return self.role != "points" or preview.points is not None

    def _resolve_explicit_or_raw_columns(
        self, parsed_name: ParsedFileName
    ) -> ResolvedOption | None:
        """Return the columns from the user, the layout or raw binary inference, or None."""
        if self.columns:
            return ResolvedOption.from_explicit_value(self.columns)
        path, build_columns_option = parsed_name.scene_file.path, self._build_columns_option
        candidate_formats = self.readers.by_name[parsed_name.scene_file.reader].raw_columns
        columns_option = (
            ResolvedOption(
                parsed_name.scene_file.columns, ResolutionBasis.LAYOUT, "defined by the layout"
            )
            if parsed_name.scene_file.columns
            else None
        )
        if not candidate_formats:
            return columns_option
        if not path.stat().st_size:
            raise SegvizError("is empty", source=parsed_name.input_file)
        validate_raw_content(path)
        columns_option = columns_option or infer_raw_columns(
            path, candidate_formats, self.count_matching_points(parsed_name), build_columns_option
        )

        def count_points() -> int | None:
            """Return the scene's point count from another input, or None for the ground truth.

            A model that is misread in the same way would falsely confirm the ground truth.
            """
            return self.count_matching_points(parsed_name) if self.role != "truth" else None

        if (
            parsed_name.scene_file.points is None
        ):  # otherwise the scan's point count is checked on reading
            validate_packed_columns(path, columns_option.value, count_points, build_columns_option)
        return columns_option

    def _read_previews(
        self, parsed_names: Sequence[ParsedFileName], columns_option: ResolvedOption | None
    ) -> dict[InputFile, Contents]:
        """Return a preview of each readable file. Raise the first error if none is readable."""
        previews = {}
        read_errors = []
        for parsed_name in parsed_names:
            try:
                preview = self.readers.read_file(
                    parsed_name.input_file,
                    columns_option.value if columns_option else "",
                    select_fields=self._select_preview_label_field,
                    is_preview=True,
                )
            except SegvizError as error:
                read_errors.append(error)
                continue
            previews[parsed_name.input_file] = preview
            if preview.count > PREVIEW_ROW_COUNT:
                break  # this reader loads whole files, which is too slow to repeat
        if not previews:
            raise read_errors[0]
        return previews

    def _select_preview_label_field(self, field_names: Sequence[str]) -> list[str]:
        """Return the label field that a preview should load, or no field if that is ambiguous."""
        with suppress(SegvizError):
            if self.field:
                return [resolve_field_name(field_names, self.field)]
            return [select_label_field(field_names, self.role).name]
        return []

    def _resolve_label_field(
        self,
        field_spec: FieldSpec,
        previews: dict[InputFile, Contents],
        layout_field: str,
        table_name: str,
    ) -> FieldSpec:
        """Return `field_spec` with the best label field in `previews`, and its class scores."""

        def select_ranked_field(input_file: InputFile) -> tuple[RankedField, InputFile]:
            field_names = previews[input_file].names
            with prefix_errors(input_file):
                if self.field:
                    field_name = resolve_field_name(field_names, self.field)
                    return RankedField(
                        0, field_name, ResolutionBasis.EXPLICIT, EXPLICIT_REASON
                    ), input_file
                if layout_field:
                    field_name = resolve_field_name(field_names, layout_field)
                    return RankedField(
                        0, field_name, ResolutionBasis.LAYOUT, "defined by the layout"
                    ), input_file
                return select_label_field(field_names, self.role), input_file

        try:
            best_field, input_file = min(
                _collect_successful_results(select_ranked_field, list(previews)),
                key=lambda field_and_file: field_and_file[0].rank,
            )
            field_name = (
                self._select_palette(input_file, field_spec, list(previews))
                if best_field.name == RGB
                else best_field.name
            )
        except NoLabelsError as error:
            if self.are_labels_optional:
                return field_spec
            raise self._with_argmax_hint(error, field_spec) from None
        score_resolver = ScoreFieldResolver(
            self.readers,
            self.labels,
            previews,
            self.role == "prediction",
            self.score_kind,
            table_name,
        )
        field_spec = field_spec.replace(
            field=ResolvedOption(field_name, best_field.basis, best_field.reason)
        )
        return score_resolver.resolve_scores(field_spec, input_file, best_field.name)

    def _with_argmax_hint(self, error: NoLabelsError, field_spec: FieldSpec) -> NoLabelsError:
        if field_spec.columns is None or self.role != "prediction":
            return error
        return NoLabelsError(
            t"{error.detail}. If its columns are logits or votes, give PATH:{ARGMAX_FIELD}",
            source=error.source,
        )

    def _select_palette(
        self, input_file: InputFile, field_spec: FieldSpec, previewed_files: Sequence[InputFile]
    ) -> str:
        """Return the name of the palette that maps all colors of `input_file` to label ids.

        A constant default color confirms no palette, so the other `previewed_files` are then tried.
        """
        if self.field in PALETTE_NAMES:
            return self.field
        columns = field_spec.columns.value if field_spec.columns else ""

        def read_colors(input_file: InputFile) -> tuple[InputFile, Contents]:
            contents = self.readers.read_file(
                input_file, columns, needs_points=False, select_fields=lambda field_names: [RGB]
            )
            with prefix_errors(input_file):
                if not self.field and (cause := describe_uninformative_colors(contents)):
                    raise build_no_labels_error(contents.names, f", and {cause}")
            return input_file, contents

        input_file, contents = _call_until_success(
            read_colors, [*dict.fromkeys([input_file, *previewed_files]), input_file]
        )
        is_image = contents.image_size is not None
        with prefix_errors(input_file):
            try:
                return decode_ids_from_colors(contents.values[RGB], self.labels, "", is_image)[1]
            except UnknownPaletteError as error:
                if self.field or is_image:
                    raise
                raise build_no_labels_error(contents.names, ", and " + error.message) from None


def _collect_successful_results[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Return the results for the `items` that succeed, or raise the first error if none does."""
    results = []
    errors = []
    for item in items:
        try:
            results.append(function(item))
        except SegvizError as error:
            errors.append(error)
    if not results:
        raise errors[0]
    return results


def _call_until_success[T, R](function: Callable[[T], R], items: Sequence[T]) -> R:
    """Return the result for the first of `items` that succeeds, or raise the last error."""
    for item in items[:-1]:
        with suppress(SegvizError):
            return function(item)
    return function(items[-1])
