"""Writes corrected copies of PLY files, in which only the corrected ids differ."""

import shutil
from collections.abc import Sequence
from functools import partial

import numpy as np

from segviz.io.column_correction import correct_column_bytes, find_field_column
from segviz.io.ply.reader import ElementSpec, get_property_dtype, read_elements, read_header
from segviz.io.text.correction_writer import (
    TextTableLayout,
    copy_with_cell_edits,
    list_column_edits,
)
from segviz.plugin.io_types import Correction
from segviz.utils.arrays import Array
from segviz.utils.errors import SegvizError

type PropertyDeclarations = Sequence[Sequence[str]]


def write_correction(correction: Correction) -> None:
    """Write a copy with the corrected vertex or face property, in the source's encoding."""
    header = read_header(correction.path)
    elements = header.elements
    element, property_index = _find_field_property(elements, correction.field)
    preceding_elements = elements[: elements.index(element)]
    *_, type_name, property_name = element.properties[property_index]
    if header.is_text:
        cell_locator = partial(_locate_property_cell, element.properties)
        table_layout = TextTableLayout(
            len(header.sanitized_bytes.splitlines()),
            property_name,
            get_property_dtype(type_name),
            locate_cell=cell_locator,
        )
        preceding_row_count = sum(
            preceding_element.row_count for preceding_element in preceding_elements
        )
        copy_with_cell_edits(
            correction,
            table_layout,
            list_column_edits(correction, property_index, preceding_row_count),
        )
        return
    records_by_element = read_elements(correction.path, is_preview=False)
    element_offset = len(header.sanitized_bytes)
    element_offset += sum(
        int(
            _compute_row_offsets(
                np.array(ply_element.row_count), ply_element, records_by_element[ply_element.name]
            )
        )
        for ply_element in preceding_elements
    )
    element_records = records_by_element[element.name]
    byte_offsets = element_offset + _compute_row_offsets(correction.rows, element, element_records)
    byte_offsets += _compute_row_sizes(
        element.properties[:property_index], element_records[correction.rows]
    )
    dtype = get_property_dtype(type_name).newbyteorder(header.byte_order)
    shutil.copyfile(correction.path, correction.out)
    correct_column_bytes(
        np.memmap(correction.out, mode="r+"), byte_offsets, dtype, property_name, correction.ids
    )


def _find_field_property(
    elements: Sequence[ElementSpec], requested_field_name: str
) -> tuple[ElementSpec, int]:
    """Return the element that stores `requested_field_name`, and the index of its property.

    A name that vertices and faces share refers to the vertex property, and `face_NAME` to the face
    property.
    """
    sorted_elements = sorted(
        elements, key=lambda ply_element: (ply_element.has_lists, ply_element.name != "vertex")
    )
    element_field_pairs = [(element, requested_field_name) for element in sorted_elements]
    element_field_pairs += [
        (ply_element, requested_field_name.removeprefix("face_"))
        for ply_element in elements
        if ply_element.has_lists
    ]
    for element, field_name in element_field_pairs:
        indices_by_property = {
            property_tokens[-1]: property_index
            for property_index, property_tokens in enumerate(element.properties)
            if property_tokens[0] != "list"
        }
        if property_name := find_field_column(field_name, indices_by_property):
            return element, indices_by_property[property_name]
    raise SegvizError(
        f"field {requested_field_name!r} is not stored as one id per point, so it cannot be "
        f"corrected"
    )


def _locate_property_cell(
    properties: PropertyDeclarations, cells: list[str], property_index: int
) -> int:
    """Return the index in `cells` of the property at `property_index`, skipping lists."""
    cell_index = 0
    for property_tokens in properties[:property_index]:
        cell_index += 1 + (int(cells[cell_index]) if property_tokens[0] == "list" else 0)
    return cell_index


def _compute_row_offsets(row_indices: Array, element: ElementSpec, records: Array) -> Array:
    """Return the byte offset of each of `row_indices` from the start of the binary `element`."""
    row_sizes = _compute_row_sizes(element.properties, records)
    if isinstance(row_sizes, int):
        return row_indices * row_sizes
    return np.concatenate([[0], np.cumsum(row_sizes)])[row_indices]


def _compute_row_sizes(properties: PropertyDeclarations, records: Array) -> Array | int:
    """Return the byte size of `properties` in each record, or one int if it is constant."""
    row_sizes: Array | int = 0
    for *type_tokens, property_name in properties:
        value_bytes = get_property_dtype(type_tokens[-1]).itemsize
        if type_tokens[0] != "list":
            row_sizes += value_bytes
        elif (list_values := records[property_name]).dtype == object:
            list_lengths = np.fromiter(map(len, list_values), np.int64, len(list_values))
            row_sizes += get_property_dtype(type_tokens[1]).itemsize + value_bytes * list_lengths
        else:
            row_sizes += (
                get_property_dtype(type_tokens[1]).itemsize + value_bytes * list_values.shape[1]
            )
    return row_sizes
