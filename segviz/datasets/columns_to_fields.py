"""Conversion of table columns to named fields.

The columns of a table without a header get the names that the Manifest records. Per-class score
columns, such as `prob_0` and `prob_1`, are joined into one field.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from segviz.core.class_scores import compute_predicted_columns
from segviz.datasets.field_name_rules import normalize_field_name
from segviz.io.contents_builders import (
    IMAGE_COLUMN_SPEC,
    build_contents_from_columns,
    parse_column_names,
)
from segviz.plugin.io_types import Contents, Request
from segviz.utils.arrays import Array
from segviz.utils.errors import SegvizError
from segviz.utils.text_formatting import format_list

# Special values of `Request.columns`, which are used instead of column names.
SCORE_COLUMNS = "scores"  # one column of scores per class
RANKED_COLUMNS = "ranked"  # top-k labels, with the most likely first
ARGMAX_FIELD = "argmax"  # the field that holds the index of the highest score in each row
_SCORE_COLUMN_PATTERN = re.compile(r"(prob|logit)(?:s|as?|ability|abilities)?(?:class)?(\d+)")


def convert_table_to_fields(table: Array, request: Request) -> Contents:
    """Return the (N, M) `table` as named fields, according to `request.columns`."""
    row_count, column_count = table.shape
    if request.columns == IMAGE_COLUMN_SPEC:
        return replace(
            build_contents_from_columns({"label": table.ravel()}, request),
            image_size=(column_count, row_count),
        )
    if request.columns == RANKED_COLUMNS:
        return build_contents_from_columns({"label": table}, request)
    if request.columns == SCORE_COLUMNS:
        reduction_by_field: dict[str, Callable[[Array], Array]] = {
            ARGMAX_FIELD: compute_predicted_columns,
            "confidence": partial(np.max, axis=1),
        }
        fields = {
            field_name: reduction_by_field[field_name](table)
            for field_name in request.choose(list(reduction_by_field))
        }
        return Contents(fields=fields, names=list(reduction_by_field), class_scores=table)
    column_names = parse_column_names(request.columns)
    if len(column_names) != column_count:
        raise SegvizError(
            f"has {column_count} columns, expected the {len(column_names)} columns of this source: "
            f"{','.join(column_names)}"
        )
    if len(set(column_names)) < column_count:
        raise SegvizError(f"the column names {request.columns} are not unique")
    return build_contents_from_columns(dict(zip(column_names, table.T, strict=True)), request)


def read_and_join_score_columns(
    read_contents: Callable[[Request], Contents], request: Request
) -> Contents:
    """Call `read_contents`, and add a field that joins the per-class score columns, if any exist.

    The field has shape (N, C), and is named `probs` or `logits`.
    """

    def select_columns(field_names: Sequence[str]) -> list[str]:
        columns_by_joined_field = _find_joinable_score_columns(field_names)
        selected_fields = request.choose([*field_names, *columns_by_joined_field])
        return [
            column_name
            for field_name in selected_fields
            for column_name in columns_by_joined_field.get(field_name, [field_name])
        ]

    contents = read_contents(replace(request, choose=select_columns))
    if not isinstance(contents, Contents):
        raise TypeError(f"it returned {type(contents).__name__}, not Contents")
    for field_name, column_names in _find_joinable_score_columns(contents.names).items():
        contents.names = [*contents.names, field_name]
        if (
            field_name in request.choose(contents.names)
            and set(column_names) <= contents.fields.keys()
        ):
            score_matrix = np.column_stack(
                [contents.fields[column_name] for column_name in column_names]
            )
            contents.fields = {**contents.fields, field_name: score_matrix}
    return contents


def parse_score_column_numbers(column_names: Sequence[str], field_name: str) -> list[int]:
    """Return the ascending numbers in the names of the columns joined into `field_name`."""
    numbered_columns = _group_score_columns(column_names).get(field_name, [])
    column_numbers = [column_number for column_number, _ in numbered_columns]
    if len(set(column_numbers)) < len(column_numbers):
        duplicate_names = format_list(
            column_name
            for column_number, column_name in numbered_columns
            if column_numbers.count(column_number) > 1
        )
        raise SegvizError(
            f"has several score columns for one class id ({duplicate_names}); keep only one"
        )
    return column_numbers


def are_column_positions(column_numbers: Sequence[int]) -> bool:
    """Return whether ascending `column_numbers` count from 0 or 1 without a gap."""
    return (
        column_numbers[0] in (0, 1)
        and column_numbers[-1] - column_numbers[0] == len(column_numbers) - 1
    )


def _find_joinable_score_columns(column_names: Sequence[str]) -> dict[str, list[str]]:
    """Return the column names of each joined field, unless the file has a field of that name."""
    return {
        field_name: [column_name for _, column_name in numbered_columns]
        for field_name, numbered_columns in _group_score_columns(column_names).items()
        if field_name not in column_names
    }


def _group_score_columns(column_names: Sequence[str]) -> dict[str, list[tuple[int, str]]]:
    """Return the sorted (number, name) pairs of score columns, keyed by `probs` or `logits`."""
    columns_by_field = defaultdict(list)
    for column_name in column_names:
        if match := _SCORE_COLUMN_PATTERN.fullmatch(normalize_field_name(column_name)):
            columns_by_field[match[1] + "s"].append((int(match[2]), column_name))
    return {
        field_name: sorted(numbered_columns)
        for field_name, numbered_columns in columns_by_field.items()
        if len(numbered_columns) > 1
    }
