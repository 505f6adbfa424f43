"""The pages for contributors name only files and identifiers that exist."""

import re
from pathlib import Path

import pytest

REPOSITORY_ROOT = Path(__file__).parents[1]
PAGE_NAMES = ["architecture.md", "contributing.md"]
SOURCE_DIRECTORIES = ("segviz", "plugins", "resources", "scripts", "tests")


def list_code_spans(page_name):
    return re.findall(r"`([^`\n]+)`", (REPOSITORY_ROOT / "docs" / page_name).read_text())


@pytest.mark.parametrize("page_name", PAGE_NAMES)
def test_contributor_page_names_existing_paths(page_name):
    mentioned_paths = [
        code_span
        for code_span in list_code_spans(page_name)
        if code_span.split("/")[0] in SOURCE_DIRECTORIES
    ]
    assert [path for path in mentioned_paths if not (REPOSITORY_ROOT / path).exists()] == []


@pytest.mark.parametrize("page_name", PAGE_NAMES)
def test_contributor_page_names_existing_identifiers(page_name):
    source_paths = [
        source_path
        for name in SOURCE_DIRECTORIES
        for source_path in (REPOSITORY_ROOT / name).rglob("*.py")
    ]
    source_words = {
        word for source_path in source_paths for word in re.findall(r"\w+", source_path.read_text())
    }
    dotted_names = [
        code_span
        for code_span in list_code_spans(page_name)
        if re.fullmatch(r"\w[\w.]*", code_span)
    ]
    identifiers = {identifier for name in dotted_names for identifier in name.split(".")}
    assert identifiers - source_words == set()
