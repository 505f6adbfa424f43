"""The entry point of `python -m segviz`."""

from segviz.cli import run

run()
