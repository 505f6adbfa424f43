"""Parses docstrings in Google's format, which docs/contributing.md describes."""

import inspect
import re
import textwrap
from typing import NamedTuple

_HEADING_PATTERN = re.compile(r"(?m)^(Args|Attributes|Returns|Yields|Raises|Warns|Example):\n")
_ENTRY_PATTERN = re.compile(r"(?m)^\*{0,2}([\w.]+):\s")


class Docstring(NamedTuple):
    """A parsed docstring: its free text and its sections."""

    description: str
    sections: dict[str, str]  # dedented text by heading

    def parse_entries(self, heading: str) -> dict[str, str]:
        """Return the `name: text` entries of a section, each joined into one line."""
        preamble, *names_and_texts = _ENTRY_PATTERN.split(self.sections.get(heading, ""))
        if preamble:
            raise ValueError(f"expected `name: text` under {heading}, got {preamble!r}")
        return dict(zip(names_and_texts[::2], map(join_lines, names_and_texts[1::2]), strict=True))


def parse_docstring(documented_object: object) -> Docstring:
    """Split an object's docstring. Unindented text after a section joins the description."""
    description, *headings_and_bodies = _HEADING_PATTERN.split(
        inspect.getdoc(documented_object) or ""
    )
    sections = {}
    for heading, section_text in zip(
        headings_and_bodies[::2], headings_and_bodies[1::2], strict=True
    ):
        section_body, *paragraphs = re.split(r"\n\n(?=\S)", section_text)
        sections[heading] = textwrap.dedent(section_body).strip()
        description = "\n\n".join([description.strip(), *paragraphs])
    return Docstring(description.strip(), sections)


def join_lines(text: str) -> str:
    """Return `text` with each run of whitespace replaced by one space."""
    return " ".join(text.split())
