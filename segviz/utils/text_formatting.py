"""Formats names, lists and counts for messages and tables."""

import re
from collections.abc import Container, Iterable, Mapping, Sequence
from itertools import islice

from segviz.utils.option_messages import Message, join_messages

_ANSI_SEQUENCE_PATTERN = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
# Control characters, and the code points that XML forbids. Surrogates represent the bytes of a file
# name that is not UTF-8.
_UNPRINTABLE_CHARACTER_PATTERN = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def format_list(items: Iterable[object], max_items: int = 30) -> str:
    """Join up to `max_items` items with commas, and append the count of the others."""
    item_iterator = iter(items)
    first_items = list(islice(item_iterator, max_items))
    item_texts = [item if isinstance(item, Message) else str(item) for item in first_items]
    has_messages = any(isinstance(item_text, Message) for item_text in item_texts)
    joined_text = join_messages(", ", item_texts) if has_messages else ", ".join(item_texts)
    omitted_count = sum(1 for _ in item_iterator)
    return joined_text + f" and {omitted_count:,} more" if omitted_count else joined_text or "none"


def join_with_and(items: Sequence[str]) -> str:
    """Join `items` as in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def format_count(count: int, noun: str) -> str:
    """Return `count` with `noun` in the singular or plural, as in "1,200 points"."""
    if count == 1:
        return f"1 {noun}"
    plural_suffix = "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{plural_suffix}"


def format_id_counts(point_count_by_id: Mapping[int, int]) -> str:
    """Format point counts by id, as in "7 (30 points), 9 (1 point)"."""
    return format_list(
        (
            f"{id_} ({format_count(point_count, 'point')})"
            for id_, point_count in sorted(point_count_by_id.items())
        ),
        8,
    )


def make_unique_name(name: str, used_names: Container[str], suffix_number: int = 2) -> str:
    """Return `name`, with a number from `suffix_number` up if it is in `used_names`."""
    candidate_name = name
    while candidate_name in used_names:
        candidate_name = f"{name} {suffix_number}"
        suffix_number += 1
    return candidate_name


def strip_control_characters(text: str) -> str:
    """Return `text` without ANSI escape sequences, and with a space for each control character.

    Every human-readable format applies this to names. JSON, CSV and GIS files keep them unchanged.
    """
    if text.isprintable():
        return text
    return _UNPRINTABLE_CHARACTER_PATTERN.sub(" ", _ANSI_SEQUENCE_PATTERN.sub("", text))
