"""Data files that ship with segviz: label sets, HTML templates and the icon."""

from pathlib import Path

RESOURCE_DIRECTORY = Path(__file__).parent
